import numpy as np
import pytest

import bayesseq as bs

DRAWS = ("chain", "draw")


def test_strategies_reach_their_known_optima(known_fit):
    cohort = bs.synthetic.scenario("logistic", 20_000, 2)
    fit = known_fit(bs.synthetic.scenario_study(2), cohort)
    means = fit.compare(budget=50 + 0.25 * 760, fpr_within=0).mean(DRAWS)
    assert means["strategy"].to_numpy().tolist() == ["x1", "x2", "x1 + x2", "x1 → x2"]
    np.testing.assert_allclose(means["fpr"], [0.5807, 0.5807, 0.5108, 0.527], atol=0.01)
    np.testing.assert_allclose(means["tpr"], 0.9, atol=0.006)  # 2 binomial standard errors
    np.testing.assert_allclose(means["expected_cost"][:3], [50, 760, 810])
    assert 230 < means["expected_cost"][3] <= 240.1
    np.testing.assert_allclose(means["behind_best"], [0.07, 0.07, 0, 0.016], atol=0.015)
    assert means["near_best"].round().to_numpy().tolist()[:3] == [0, 0, 1]


def test_differences_are_paired_and_an_adopted_protocol_keeps_its_figures(demo_fit):
    protocol = demo_fit.protocol(budget=2000)
    comparison = demo_fit.compare(protocols={"Adopted": protocol})
    assert comparison.sizes["strategy"] == 7 + 12 + 1
    pair = comparison.sel(strategy="MPS2 + MRI")
    assert pair["fpr_difference"].std() < 0.6 * pair["fpr"].std()
    np.testing.assert_allclose(
        comparison["fpr"].sel(strategy="Adopted"), protocol.performance["fpr"], atol=1e-5
    )


def test_a_protocol_of_another_study_is_refused(demo_fit, known_fit):
    other = known_fit(bs.synthetic.scenario_study(2), bs.synthetic.scenario("logistic", 300, 2))
    with pytest.raises(bs.InputError, match="not in this fit's study"):
        demo_fit.compare(protocols={"Other": other.protocol()})
