"""Posterior intervals are as wide as theory says: neither narrower nor wider."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logit

import bayesseq as bs

pytestmark = pytest.mark.filterwarnings("ignore::bayesseq.ConvergenceWarning")

STUDY = bs.synthetic.scenario_study(2)
SMALL, LARGE = 500, 8000
BUDGET = 50 + 0.4 * 760
WIDTH_IN_SDS = 2 * stats.norm.ppf(0.95)


def width(draws):
    lower, upper = draws.quantile([0.05, 0.95], ("chain", "draw")).to_numpy()
    return upper - lower


def cohort(size):
    return bs.synthetic.scenario("logistic", size, 2).drop(columns="risk")


@pytest.fixture(scope="module")
def fits(uncertain_fit):
    return {size: uncertain_fit(STUDY, cohort(size)) for size in (SMALL, LARGE)}


@pytest.fixture(scope="module")
def fronts(fits):
    return {size: fit.front(budget=[50, BUDGET, 810]) for size, fit in fits.items()}


@pytest.fixture(scope="module")
def protocols(fits):
    """With no margin of assurance, both sizes aim at the same rule."""
    return {n: fit.protocol(budget=BUDGET, assurance=0.5, fpr_within=0) for n, fit in fits.items()}


def test_the_fixture_gives_each_level_its_beta_posterior(uncertain_fit):
    sizes, cases = np.array([100, 400, 900]), np.array([30, 200, 720])
    outcomes = np.concatenate([np.arange(n) < k for n, k in zip(sizes, cases, strict=True)])
    table = pd.DataFrame({"grade": np.repeat(["a", "b", "c"], sizes), "y": outcomes})
    fit = uncertain_fit(bs.Study("y", [bs.Step("Grade", "grade", 1)]), table, draws=1000)
    risk = fit.risk()["risk"].isel(patient=sizes.cumsum() - 1, step=-1)
    lower, upper = stats.beta(cases, sizes - cases).interval(0.9)
    np.testing.assert_allclose(risk.mean(("chain", "draw")), cases / sizes, atol=0.01)
    np.testing.assert_allclose(width(risk), upper - lower, rtol=0.06)


def log_odds_covariance(table):
    """The regressors, the true risks, and the inverse of the Fisher information."""
    x = np.column_stack([np.ones(len(table)), table[["x1", "x2"]]])
    risk = expit(1.5 * (x[:, 1] + x[:, 2]) / np.sqrt(3.2))
    return x, risk, np.linalg.inv(x.T * (risk * (1 - risk)) @ x)


def test_the_fixture_has_the_spread_of_the_fisher_information(fits):
    x, _, covariance = log_odds_covariance(cohort(LARGE))
    draws = logit(fits[LARGE].posterior["risk"].isel(patient=slice(200)))
    expected = WIDTH_IN_SDS * np.sqrt(np.vecdot(x @ covariance, x))[:200]
    np.testing.assert_allclose(width(draws), expected, rtol=0.12)


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_a_protocols_intervals_have_the_width_of_its_counts(protocols, size):
    table, protocol = cohort(size), protocols[size]
    decided = protocol.decide(table)
    referred = (decided["action"] == "refer").to_numpy()
    expected = {
        "tpr": WIDTH_IN_SDS * stats.sem(referred[table["y"] == 1]),
        "fpr": WIDTH_IN_SDS * stats.sem(referred[table["y"] == 0]),
        "expected_cost": WIDTH_IN_SDS * decided["cost_so_far"].sem(),
        "prevalence": WIDTH_IN_SDS * table["y"].sem(),
    }
    found = {name: width(protocol.performance[name]) for name in expected}
    assert found == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_a_fronts_intervals_have_the_delta_methods_width(fronts, size):
    """Where everyone has both tests, the optimum refers above one threshold of the risk.

    By the envelope theorem its FPR varies as that fixed rule's FPR less multiplier × TPR.
    """
    x, risk, covariance = log_odds_covariance(cohort(size))
    threshold = np.quantile(risk, 0.1, weights=risk, method="inverted_cdf")
    multiplier = (1 - threshold) / threshold * risk.sum() / (1 - risk).sum()
    referred = risk >= threshold
    of_case, of_control = (
        (referred - np.average(referred, weights=member)) / member.sum()
        for member in (risk, 1 - risk)
    )
    gradient = ((of_control + multiplier * of_case) * risk * (1 - risk)) @ x
    mix = of_control * (1 - risk) - multiplier * of_case * risk
    expected = WIDTH_IN_SDS * np.sqrt(gradient @ covariance @ gradient + mix @ mix)
    assert width(fronts[size]["fpr"].sel(budget=810)) == pytest.approx(expected, rel=0.15)


def test_a_fronts_intervals_shrink_as_the_root_of_the_patients(fronts):
    ratio = width(fronts[SMALL]["fpr"]) / width(fronts[LARGE]["fpr"])
    np.testing.assert_allclose(ratio, np.sqrt(LARGE / SMALL), rtol=0.25)


@pytest.mark.parametrize("name", ["tpr", "fpr", "expected_cost", "ppv"])
def test_a_protocols_intervals_shrink_as_the_root_of_the_patients(protocols, name):
    small, large = (width(protocols[size].performance[name]) for size in (SMALL, LARGE))
    assert small / large == pytest.approx(np.sqrt(LARGE / SMALL), rel=0.25)
