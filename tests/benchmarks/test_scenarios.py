import json

import numpy as np
import pytest

from benchmarks.scenarios import HARD, LOGISTIC, MIN_TPR, RARE, SCENARIOS, UNIMODAL


@pytest.mark.parametrize(("name", "scenario"), [("logistic", LOGISTIC), ("unimodal", UNIMODAL)])
def test_optima_match_the_known_ones(shared, name, scenario):
    known = json.loads((shared / "known-optima.json").read_text())[name]
    assert scenario.prevalence == pytest.approx(known["prevalence"], abs=2e-4)
    for point in known["two_steps"]:
        optimum = scenario.optimum(*point["reach"])
        assert optimum.fpr == pytest.approx(point["fpr"], abs=3e-4)
        assert optimum.risk_threshold == pytest.approx(point["risk_threshold"], abs=2e-3)
        if "x1_lower" in point:
            assert optimum.marker_rule_out == pytest.approx(point["x1_lower"], abs=0.01)
            assert optimum.marker_refer == pytest.approx(point["x1_upper"], abs=0.01)


@pytest.mark.parametrize("name", ["logistic-300", "unimodal-300", *HARD])
def test_regret_is_the_lagrangian_excess(name):
    scenario = SCENARIOS[name]
    reach = scenario.reaches[0]
    tested = abs(scenario.first_risk / scenario.prevalence - 0.9) < 0.4
    referred = np.where(tested, scenario.risk, scenario.first_risk) > 0.8 * scenario.prevalence
    score, best = scenario.score(tested, referred, reach), scenario.optimum(reach)
    excess = (
        score.fpr
        + best.reach_multiplier * (score.reach - reach)
        + best.tpr_multiplier * (MIN_TPR - score.tpr)
        - best.fpr
    )
    assert score.regret == pytest.approx(excess, abs=3e-3)


def test_the_optimal_rule_has_no_regret():
    best, x1 = LOGISTIC.optimum(0.25), LOGISTIC.population["x1"].to_numpy()
    tested = (best.marker_rule_out <= x1) & (x1 <= best.marker_refer)
    referred = np.where(tested, LOGISTIC.risk > best.risk_threshold, x1 > best.marker_refer)
    score = LOGISTIC.score(tested, referred, 0.25)
    assert score[:3] == pytest.approx((MIN_TPR, best.fpr, 0.25), abs=1e-3)
    assert score.regret < 1e-9


def test_hard_cohorts_are_what_they_claim():
    assert HARD["40-cases"].cohort(1)["y"].agg(["sum", "size"]).tolist() == [40, 300]
    assert HARD["20-cases"].prevalence == pytest.approx(20 / 300, abs=1e-4)
    assert RARE.prevalence == pytest.approx(0.1, abs=1e-4)
    assert HARD["3-levels"].population["x1"].value_counts(normalize=True).min() > 0.25
    useless = HARD["useless-last"]
    assert useless.optimum(0.5).fpr == pytest.approx(useless.optimum(0).fpr, abs=1e-4)
    assert np.ptp(HARD["useless-first"].first_risk) == 0

    subgroup = HARD["subgroup"]
    order = np.argsort(subgroup.population["x1"].to_numpy())
    assert np.diff(subgroup.first_risk[order]).min() > -1e-4

    wide = HARD["100-columns"]
    markers = [wide.population.filter(regex=f"x{step}_[1-5]$").sum(axis=1) for step in (1, 2)]
    score = 1.5 * sum(markers) / np.sqrt(5 * 3.2)
    assert wide.population.shape[1] == 100
    np.testing.assert_allclose(1 / (1 + np.exp(-score)), wide.risk)
