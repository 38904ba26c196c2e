"""Files of SPSS and Stata, whose codes have labels."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from scipy.special import expit

import bayesseq as bs
from bayesseq.cohort import load_cohort

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"age": RNG.integers(40, 80, 400), "scan": RNG.integers(1, 3, 400)}) * 1.0
RISK = expit(6 * (FRAME["scan"] - 1.5)).to_numpy()
FRAME["y"] = 1.0 * (RNG.random(400) >= RISK)
LABELS = {"scan": {1: "Negative", 2: "Positive"}, "y": {0: "Yes", 1: "No"}}
STEPS = [bs.Step("Scan", ["scan", "age"], 1)]


@pytest.fixture(params=["sav", "dta"])
def save(request, tmp_path):
    def write(frame=FRAME, **labels):
        path, writer = (
            tmp_path / f"a.{request.param}",
            getattr(pyreadstat, f"write_{request.param}"),
        )
        writer(frame, path, variable_value_labels=LABELS | labels)
        return path

    return write


@pytest.mark.parametrize("labels", [{999: "Unknown"}, {40: "Youngest", 79: "Oldest"}])
def test_a_number_with_a_few_labels_is_a_number(save, labels):
    cohort = load_cohort(bs.Study("y", STEPS), save(age=labels))
    assert cohort.values[:, 1].tolist() == FRAME["age"].tolist()


@pytest.mark.parametrize("named", ["unknown", 999])
def test_a_missing_code_is_named_by_either(save, named):
    path = save(FRAME.assign(age=FRAME["age"].mask(FRAME.index < 3, 999)), age={999: "Unknown"})
    study = bs.Study("y", STEPS, missing="impute", missing_codes=[named])
    assert np.isnan(load_cohort(study, path).values).sum(axis=0).tolist() == [0, 3]


def test_codes_that_share_a_label_stay_apart(save):
    path = save(scan={1: "Other", 2: "Other"})
    assert load_cohort(bs.Study("y", STEPS), path).columns[0].levels == ("Other (1)", "Other (2)")


@pytest.mark.parametrize("keys", [{}, {"positive": "Yes"}, {"positive": "y", "negative": "n"}])
def test_the_outcome_goes_by_its_labels(save, keys):
    assert (load_cohort(bs.Study("y", STEPS, **keys), save()).cases == (FRAME["y"] == 0)).all()


@pytest.mark.filterwarnings("ignore::bayesseq.ConvergenceWarning")
def test_a_bare_code_means_what_it_meant_in_training(save, tmp_path):
    draws = np.tile(RISK, (2, 50, 1))
    bs.from_draws(bs.Study("y", STEPS), save(), draws, link="logistic").save(tmp_path / "fit.nc")
    bs.load(tmp_path / "fit.nc").protocol().save(tmp_path / "protocol.json")
    protocol, expected = bs.load(tmp_path / "protocol.json"), ["rule_out", "refer"]
    for scan in ([1, 2], ["negative", "positive"]):
        assert (
            protocol.decide(pd.DataFrame({"scan": scan, "age": 60}))["action"].tolist() == expected
        )
    with pytest.raises(bs.InputError, match="known values"):
        protocol.decide(pd.DataFrame({"scan": [0], "age": 60}))
    assert protocol.evaluate(FRAME).table["tpr"].item() > 0.9
    recoded = save(
        pd.DataFrame({"scan": [2.0, 1.0], "age": 60.0, "y": 0.0}),
        scan={1: "Positive", 2: "Negative"},
    )
    assert protocol.decide(recoded)["action"].tolist() == expected
