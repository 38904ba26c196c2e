import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score

import bayesseq as bs
from bayesseq.evaluation.calibration import HeldOut, accuracy, calibration_groups


def simulated(seed, patients=200, decimals=3):
    rng = np.random.default_rng(seed)
    log_odds = rng.normal(0, 1.5, patients).round(decimals)
    cases = rng.random(patients) < expit(log_odds)
    return HeldOut(log_odds, cases, np.full(patients, 1 / patients), 1)


@given(st.integers(0, 1000), st.integers(0, 3))
def test_measures_equal_scikit_learns(seed, decimals):
    risks = simulated(seed, decimals=decimals)
    found = accuracy(risks, 0.9)
    # Stretching the score makes the penalty on its slope negligible.
    regression = LogisticRegression(tol=1e-9).fit(100 * risks.log_odds[:, None], risks.cases)
    assert found["auc"] == pytest.approx(roc_auc_score(risks.cases, risks.log_odds))
    assert found["brier"] == pytest.approx(brier_score_loss(risks.cases, expit(risks.log_odds)))
    assert found["slope"] == pytest.approx(100 * regression.coef_[0, 0], abs=1e-3)


def test_intervals_cover_the_population():
    truth = accuracy(simulated(0, 400_000), 0.9)
    samples = [accuracy(simulated(seed, 300), 0.9) for seed in range(1, 301)]
    for name in ("auc", "slope", "brier"):
        covered = [s[f"{name}_lower"] < truth[name] < s[f"{name}_upper"] for s in samples]
        assert 0.84 < np.mean(covered) < 0.96


def test_imputations_do_not_count_as_more_patients():
    once = simulated(1)
    thrice = HeldOut(*(np.tile(a, 3) for a in (once.log_odds, once.cases, once.weights / 3)), 3)
    assert accuracy(thrice, 0.9) == pytest.approx(accuracy(once, 0.9))
    assert calibration_groups(thrice, 0.9)["patients"].sum() == pytest.approx(200)


def test_a_case_control_sample_is_calibrated_to_its_population():
    log_odds, cases, *_ = simulated(2, 200_000)
    kept = cases | (np.arange(len(cases)) % 5 == 0)
    weights = np.where(cases, 1.0, 5.0)[kept]
    groups = calibration_groups(
        HeldOut(log_odds[kept], cases[kept], weights / weights.sum(), 1), 0.9
    )
    assert groups["observed"].values == pytest.approx(groups["predicted"].values, abs=0.015)


def test_a_separating_score_has_no_slope():
    risks = HeldOut(np.arange(4.0), np.arange(4) > 1, np.full(4, 0.25), 1)
    assert accuracy(risks, 0.9)["auc"] == 1 and np.isnan(accuracy(risks, 0.9)["slope"])


def test_leaving_one_out_does_not_rank_patients_with_the_same_results(outside_fit):
    cohort = bs.synthetic.scenario("logistic", 300)
    cohort["x1"] = (cohort["x1"] > 0).astype(int)
    fit = outside_fit(bs.synthetic.scenario_study(), cohort)
    found = accuracy(fit.pathway.held_out_risks(0), 0.9)
    assert found["auc"] == pytest.approx(roc_auc_score(cohort["y"], cohort["x1"]))


@pytest.mark.filterwarnings("error")
def test_a_nearly_separating_score_has_a_steep_and_uncertain_slope():
    log_odds = np.linspace(-3, 3, 2000)
    cases = log_odds > 0
    cases[[999, 1000]] = True, False
    found = accuracy(HeldOut(log_odds, cases, np.full(2000, 1 / 2000), 1), 0.9)
    assert found["slope_lower"] < 0 < 100 < found["slope"] < found["slope_upper"]
