import numpy as np
import pandas as pd
import pytest

import bayesseq as bs
from bayesseq.cohort import load_cohort, load_trial
from bayesseq.cohort.ranges import derived_range, outside, strays

RNG = np.random.default_rng(0)
AGES = RNG.normal(62, 8, 300).round()
SHAPES = {
    "normal": lambda rng, n: rng.normal(3, 1, n) - 3,
    "ages": lambda rng, n: rng.normal(62, 8, n).round(),
    "skewed": lambda rng, n: rng.lognormal(2, 2, n),
    "heavy": lambda rng, n: rng.standard_t(3, n),
    "counts": lambda rng, n: 1.0 * rng.poisson(1, n),
    "mostly zero": lambda rng, n: rng.lognormal(0, 1, n) * (rng.random(n) < 0.2),
    "scale": lambda rng, n: 1.0 * rng.integers(-1, 9, n),
}


def load(x, **keys):
    frame = pd.DataFrame({"x": x, "y": np.arange(len(x)) % 2})
    return load_cohort(bs.Study("y", [bs.Step("a", "x", 1)], **keys), frame)


@pytest.mark.parametrize("shape", SHAPES)
def test_real_values_pass(shape):
    samples = SHAPES[shape](np.random.default_rng(1), (100, 300))
    assert np.mean([strays(sample).any() for sample in samples]) <= 0.01
    assert np.mean([outside(samples, derived_range(own)).mean() for own in samples]) < 2e-4


@pytest.mark.parametrize("codes", [[999] * 12, [999], [997, 998, 999], [-1], [-9, 999], [999.9]])
def test_codes_are_refused_by_name(codes):
    ages = np.append(AGES, codes)
    assert ages[strays(ages)].tolist() == codes
    with pytest.raises(bs.InputError, match=f"{codes[-1]}.*`missing_codes`.*`ranges`"):
        load(ages)
    assert load(ages, ranges={"X": [-10, np.inf]}).values.max() == ages.max()
    blanked = load(ages, missing_codes=sorted(set(codes)), missing="impute")
    assert np.isnan(blanked.values).sum() == len(codes)


def test_a_stated_range_binds_training_too():
    with pytest.raises(bs.InputError, match="its range is 50 to 120"):
        load(AGES, ranges={"x": [50, 120]})


@pytest.mark.parametrize("limits", [[1], [5, 1], [1, 1], ["a", 2], [np.nan, 1], [0, 1, 2]])
def test_a_range_is_two_increasing_numbers(limits):
    with pytest.raises(bs.InputError, match="lowest value and the highest"):
        load(AGES, ranges={"x": limits})


def test_a_result_beyond_a_limit_is_just_beyond_it():
    cohort = load(["<0.7", "0.7", "3", "100", "> 100", "≤0"])
    low, limit, _, top, high, negative = cohort.values[:, 0]
    assert 0.699 < low < limit and top < high < 100.001 and -0.001 < negative < 0
    assert "(x 3)" in cohort.notes[0]


def test_a_lone_slip_in_an_outcome_is_pulled_in_and_a_code_is_refused():
    frame = pd.DataFrame({"x": AGES, "t": np.arange(300) % 2, "y": RNG.normal(size=300)})
    keys, top = {"outcome": "y", "arm": "t", "covariates": "x"}, frame["y"][1:].max()
    frame.loc[0, "y"] = 100
    with pytest.warns(UserWarning, match=r"100.0 \(row 0\)"):
        data = load_trial(bs.Trial(**keys), frame)
    assert data.outcome.values[0] == top and "100" not in data.notes[0]
    assert load_trial(bs.Trial(**keys, ranges={"y": [-10, 200]}), frame).outcome.values[0] == 100
    frame.loc[1, "y"] = 100
    with pytest.raises(bs.InputError, match="`missing_codes`"):
        load_trial(bs.Trial(**keys), frame)
