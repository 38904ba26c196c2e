import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import bayesseq as bs
from benchmarks.scenarios import HARD

scenario, scenario_study = bs.synthetic.scenario, bs.synthetic.scenario_study


def hard_fit(known_fit, name, size, link="logistic"):
    hard = HARD[name]
    cohort = hard.population.assign(risk=hard.risk).sample(size, random_state=0)
    cohort["y"] = np.random.default_rng(0).random(size) < cohort["risk"]
    return hard, known_fit(hard.study(), cohort, link)


def test_the_protocol_keeps_its_budget_and_both_assurances(demo_fit):
    protocol = demo_fit.protocol(budget=1200, fpr_within=0)
    performance, counts = protocol.performance, protocol.definition.counts
    assert float(performance["expected_cost"].mean()) == pytest.approx(1200, rel=0.03)
    assert float((performance["tpr"] >= 0.9).mean()) >= 0.9
    assert stats.beta(counts.caught, counts.missed + 0.5).sf(0.9) >= 0.9
    bolder = demo_fit.protocol(budget=1200, fpr_within=0, assurance=0.5).performance
    assert bolder["fpr"].mean() < performance["fpr"].mean()


def test_limits_on_reach_hold(demo_fit):
    protocol = demo_fit.protocol(max_reach={"MPS2": 0.6, "MRI": 0.1}, fpr_within=0)
    np.testing.assert_allclose(
        protocol.performance["reach"].mean(("chain", "draw")), [0.6, 0.1], atol=0.015
    )


def test_without_a_limit_the_sweet_spot_is_cheaper_than_the_best(demo_fit):
    best, sweet = (
        demo_fit.protocol(fpr_within=w, assurance=0.5).performance.mean() for w in (0, 0.01)
    )
    assert sweet["expected_cost"] < 0.7 * best["expected_cost"]
    assert sweet["fpr"] < best["fpr"] + 0.03


def test_a_wrong_model_is_caught_by_the_outcomes(known_fit):
    cohort = scenario("logistic", 3000, 2)
    truth = cohort["risk"].copy()
    cohort["risk"] = truth**3 / (truth**3 + (1 - truth) ** 3)
    referred = known_fit(scenario_study(2), cohort).protocol().decide(cohort)["action"] == "refer"
    assert np.average(referred, weights=truth) > 0.895


def test_decide_asks_for_the_next_test_and_keeps_the_index(demo_fit):
    protocol, cohort = demo_fit.protocol(budget=2000), bs.synthetic.prostate()
    cohort.index = [f"p{k}" for k in range(len(cohort))]
    full, first = protocol.decide(cohort), protocol.decide(cohort[["pcpt"]])
    assert set(full["action"]) == {"rule_out", "refer"}
    assert first.index.equals(cohort.index)
    waiting = full["step"] != "PCPT"
    assert (first["action"] == "test").equals(waiting)
    assert set(first["next_test"][waiting]) == {"MPS2"}
    assert first[~waiting].equals(full[~waiting])
    assert set(full["cost_so_far"]) == {50, 810, 5229}


def test_a_saved_protocol_decides_alike_alone_in_batches_and_without_pymc(demo_fit, tmp_path):
    protocol, cohort = demo_fit.protocol(budget=2000), bs.synthetic.prostate(120, seed=5)
    protocol.save(tmp_path / "protocol.json")
    cohort.to_csv(tmp_path / "patients.csv", index=False)
    loaded, expected = bs.load(tmp_path / "protocol.json"), protocol.decide(cohort)
    assert loaded.performance.identical(protocol.performance)
    pd.testing.assert_frame_equal(
        pd.concat(loaded.decide(cohort.loc[[k]]) for k in cohort.index), expected
    )
    script = (
        "import sys, bayesseq as bs;"
        "print(*bs.load('protocol.json').decide('patients.csv')['action']);"
        "assert not {'pymc', 'matplotlib', 'numba'} & set(sys.modules)"
    )
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True
    )
    assert run.stdout.decode().split() == expected["action"].tolist()


@pytest.mark.parametrize(("cases", "note"), [(13, "needs at least 14"), (20, "from 22 cases")])
def test_too_few_cases_are_named(known_fit, cases, note):
    x = np.linspace(-3, 3, 200)
    cohort = pd.DataFrame({"x1": x, "x2": np.sin(9 * x), "y": np.arange(200) >= 200 - cases})
    cohort["risk"] = expit(20 * (x - x[-cases]))
    protocol = known_fit(scenario_study(2), cohort).protocol()
    assert note in " ".join(protocol.notes)
    assert (protocol.decide(cohort)["action"] == "refer").all() == (cases < 14)


@pytest.mark.parametrize("name", ["2-levels", "3-levels"])
def test_levels_larger_than_the_limit_are_offered_a_lottery(known_fit, name):
    hard, fit = hard_fit(known_fit, name, 3000)
    plain = fit.protocol(max_reach={"second": 0.25})
    assert "lottery=True" in " ".join(plain.notes)
    assert float(plain.performance["reach"].max()) == 0
    drawn = fit.protocol(max_reach={"second": 0.25}, lottery=True)
    with pytest.raises(bs.InputError, match="lottery"):
        drawn.decide(hard.population)
    numbers = np.random.default_rng(0).random(len(hard.population))
    score = hard.score_decisions(drawn.decide(hard.population.assign(lottery=numbers)), 0.25)
    assert score.tpr > 0.89
    assert score.reach < 0.27
    assert score.fpr < 0.8


def test_a_test_that_informs_a_subgroup_goes_to_that_subgroup(known_fit):
    hard, fit = hard_fit(known_fit, "subgroup", 1000, "gp")
    protocol = fit.protocol(max_reach={"second": 0.25}, fpr_within=0)
    tested = protocol.decide(hard.population)["step"] == "second"
    assert hard.population["group"][tested].mean() > 0.95
    assert "subgroups" in " ".join(protocol.notes)


def test_a_useless_test_is_not_ordered(known_fit):
    _, fit = hard_fit(known_fit, "useless-last", 1000)
    assert "Never ordered: second" in repr(fit.protocol(max_reach={"second": 0.5}))


def test_a_marker_that_is_not_monotone_is_described_by_its_regions(known_fit):
    fit = known_fit(scenario_study(2), scenario("unimodal", 2000, 2), "gp")
    protocol = fit.protocol(budget=250)
    assert "not monotone in x1" in " ".join(protocol.notes)
    actions = protocol.decide(pd.DataFrame({"x1": [-3, -0.8, 0, 0.8, 3]}))["action"]
    assert actions.tolist() == ["rule_out", "test", "refer", "test", "rule_out"]
    assert "or above" in repr(protocol)
    assert fit.solver_stats(fit.front(budget=250))["not_intervals"].mean() == 1


@pytest.mark.parametrize(
    "options", [{"assurance": 90}, {"fpr_within": -1}, {"form": "card"}, {"budget": 1}]
)
def test_bad_requests_are_refused(demo_fit, options):
    with pytest.raises(bs.InputError, match=next(iter(options))):
        demo_fit.protocol(**options)
