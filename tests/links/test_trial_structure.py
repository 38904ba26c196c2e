"""The search for steps and products, and the treatment of tails, without sampling."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bayesseq.cohort import Column, Trial, load_trial
from bayesseq.evaluation.outliers import capped
from bayesseq.features.basis import Basis, Factor
from bayesseq.features.steps import Step, StepBasis, cut_points
from bayesseq.links.trial.dictionary import Dictionary
from bayesseq.links.trial.stepwise import stepwise
from bayesseq.links.trial.structure import Structure

NAMES = list("abcdefgh")
NUMBER = Column(name="x", kind="numeric")


def quick(effect, noise=None, patients=800, seed=0):
    """The quick fit, its patients' estimated effects, and the true ones."""
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(patients, len(NAMES))), columns=NAMES)
    arm = rng.integers(2, size=patients)
    errors = noise(rng, arm) if noise else rng.normal(size=patients)
    table = x.assign(arm=arm, y=x.a + arm * effect(x) + errors)
    data = load_trial(
        Trial(outcome="y", arm="arm", covariates=NAMES, ranges={"y": [-1e9, 1e9]}), table
    )
    propensity = np.full((patients, 2), 0.5)
    fit = Structure.of(data, data.values, propensity, smooth=True).fit(np.arange(patients))
    features = fit.predictor.features(data.values, propensity)
    return fit, fit.predictor.effects(features, fit.coefficients)[0], effect(x).to_numpy()


def found(fit):
    pairs = zip(fit.predictor.subjects(), fit.predictor.groups(), strict=True)
    return [name for name, group in pairs if group == "effect_found" and "unused" not in name]


@pytest.mark.parametrize(
    "effect",
    [
        lambda x: 2.0 * (x.c > 0.4),
        lambda x: np.sign(x.b) * np.sign(x.g - 0.3),
        lambda x: x.c * x.e * x.h,
        lambda x: 1.5 * x.b * x.c * x.d * (x.f > 0),
    ],
    ids=["step", "checkerboard", "three-way", "four-way"],
)
def test_steps_and_products_are_found(effect):
    fit, estimated, truth = quick(effect)
    assert found(fit)
    assert np.corrcoef(estimated, truth)[0, 1] > 0.9


def test_both_branches_of_a_weak_tree_are_found():
    def tree(x):
        return (x.d > 0).where(x.b > 0.2, x.f < -0.2) - 0.5

    fits = (quick(tree, patients=1200, seed=seed) for seed in range(12))
    right = [np.mean(estimated * truth > 0) for _, estimated, truth in fits]
    assert np.mean(right) > 0.87  # one branch alone gives 0.75


def test_chance_seldom_puts_a_term_in_the_model():
    assert sum(bool(found(quick(lambda x: 0 * x.a, seed=seed)[0])) for seed in range(20)) <= 2


def test_many_weak_slopes_do_not_pass_for_steps():
    fits = (quick(lambda x: 0.3 * x.sum(axis=1), patients=500, seed=seed)[0] for seed in range(20))
    assert sum(bool(found(fit)) for fit in fits) <= 2


def test_heavy_tails_cost_far_less_than_their_variance():
    def cauchy(rng, arm):
        return rng.standard_t(1.5, len(arm))

    fit, estimated, truth = quick(lambda x: 0.6 * x.b, cauchy)
    assert fit.tails.shape == "heavy"
    assert np.sqrt(np.mean((estimated - truth) ** 2)) < 0.3


def test_a_skewed_effect_is_still_the_mean():
    def jackpot(rng, arm):
        return rng.normal(size=len(arm)) + arm * 10 * ((rng.random(len(arm)) < 0.1) - 0.1)

    # The typical patient's effect is -0.5.
    fit, estimated, _ = quick(lambda x: 0.5 + 0 * x.a, jackpot, patients=3000)
    assert fit.tails.shape == "skewed"
    assert estimated.mean() == pytest.approx(0.5, abs=0.2)


def test_the_cap_spares_ordinary_noise_and_limits_a_slip():
    noise = stats.norm.ppf((np.arange(400) + 0.5) / 400)
    assert np.array_equal(capped(noise), noise)
    limited = capped(np.append(noise, 1000))
    assert limited[-1] ** 2 / (limited @ limited) == pytest.approx(1 / np.log(401))
    assert capped(np.r_[np.zeros(99), 5.0]).sum() == 5


def test_stepwise_finds_the_best_subset_of_a_small_problem():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(100, 7))
    x[:, 2] = x[:, 0] + x[:, 1] + 0.6 * x[:, 2]  # a decoy, which is taken first
    y, prices = x[:, 0] + x[:, 1] + 0.5 * rng.normal(size=100), rng.uniform(2, 4, 7)

    def objective(subset):
        residuals = y - x[:, subset] @ np.linalg.lstsq(x[:, subset], y)[0]
        return 50 * np.log(residuals @ residuals) + prices[subset].sum()

    best = min((list(s) for size in range(5) for s in combinations(range(7), size)), key=objective)
    columns = np.column_stack([x, y])
    chosen, value = stepwise(columns.T @ columns, prices, 100, [], 7)
    assert sorted(chosen) == best and value == pytest.approx(objective(best), abs=0.01)


def test_the_dictionarys_sums_are_those_of_its_basis():
    rng = np.random.default_rng(0)
    site = Column(name="site", kind="categorical", levels=("a", "b", "c"))
    values = np.column_stack([rng.lognormal(size=200), rng.integers(3, size=(200, 2))])
    columns = NUMBER, site, NUMBER.model_copy(update={"name": "count"})
    dictionary = Dictionary.of(Basis.fit(columns, values, smooth=True), values)
    real = np.append(np.ones(len(dictionary.is_slope), bool), dictionary.shares > 0)
    features, amounts = dictionary.basis.features(values)[:, real], rng.normal(size=(200, 2))
    for power in (1, 2):
        sums = dictionary.sums(amounts, power, steps=True)[real]
        np.testing.assert_allclose(sums, (features**power).T @ amounts, atol=1e-9)
    products = [dictionary.product((at,)) for at in np.flatnonzero(real)]
    np.testing.assert_allclose(np.transpose(products), features)


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e9])
def test_cuts_are_round_and_no_patients_value(unit):
    values = np.random.default_rng(0).normal(50, 10, 500) * unit
    cuts = cut_points(NUMBER, values, 15)
    assert not np.isin(cuts, values).any()
    assert all(float(f"{cut:.3g}") == cut for cut in cuts)
    np.testing.assert_allclose((values[:, None] <= cuts).mean(axis=0), np.r_[1:16] / 16, atol=0.025)


def test_a_basis_refuses_a_step_that_it_lacks():
    plain = dict(Basis.fit([NUMBER], np.arange(9.0)[:, None], smooth=False))
    with pytest.raises(ValueError, match="step that does not exist"):
        StepBasis(**plain | {"terms": [[Factor(0, -2)]], "steps": [Step(1.0, 0.0, 1.0)]})
