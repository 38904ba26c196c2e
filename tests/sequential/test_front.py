import json

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import bayesseq as bs

scenario, scenario_study = bs.synthetic.scenario, bs.synthetic.scenario_study
DRAWS = ("chain", "draw")


@pytest.mark.parametrize(("name", "link"), [("logistic", "logistic"), ("unimodal", "gp")])
def test_true_risks_give_the_known_optima(shared, known_fit, name, link):
    known = json.loads((shared / "known-optima.json").read_text())[name]
    two = known_fit(scenario_study(2), scenario(name, 20_000, 2), link)
    front = two.front(max_reach=[{"x2": p["reach"][0]} for p in known["two_steps"]]).mean(DRAWS)
    for point, optimum in enumerate(known["two_steps"]):
        assert front["fpr"][point] == pytest.approx(optimum["fpr"], abs=0.012)
        assert front["risk_threshold"][point] == pytest.approx(optimum["risk_threshold"], abs=0.015)
        if "x1_lower" in optimum and optimum["reach"][0] <= 0.5:
            assert front["marker_rule_out"][point] == pytest.approx(optimum["x1_lower"], abs=0.05)
            assert front["marker_refer"][point] == pytest.approx(optimum["x1_upper"], abs=0.05)
    three = known_fit(scenario_study(3), scenario(name, 20_000, 3), link)
    budgets, fpr = zip(*(p.values() for p in known["three_steps_by_budget"]), strict=True)
    np.testing.assert_allclose(three.front(budget=budgets)["fpr"].mean(DRAWS), fpr, atol=0.012)


def test_a_projection_is_the_weighted_logistic_regression(known_fit):
    cohort = scenario("logistic", 2000, 3)
    fit = known_fit(scenario_study(3), cohort)
    risk = fit.risk()["risk"].sel(chain=1, draw=7).to_numpy()
    weights, x = (
        fit.draws.resampling.bootstrap(np.array([1]), np.array([7]))[0] * 2000,
        cohort[["x1", "x2"]].to_numpy(),
    )
    soft = np.concatenate([weights * risk[:, 2], weights * (1 - risk[:, 2])])
    reference = LogisticRegression(alpha=0, tol=1e-8).fit(
        np.vstack([x, x]), np.repeat([1, 0], 2000), soft
    )
    np.testing.assert_allclose(risk[:, 1], expit(reference.decision_function(x)), atol=0.002)


def test_every_draws_front_is_finite_falling_and_within_budget(demo_fit):
    front = demo_fit.front()
    assert front.sizes["budget"] == 19
    for variable in front.data_vars.values():
        assert variable.dims[:2] == DRAWS
        assert np.isfinite(variable).all()
    assert front["fpr"].diff("budget").max() <= 1e-6
    assert (front["expected_cost"] <= front["budget"]).all()
    assert (front["rule_out_below"] <= front["refer_above"]).all()
    assert front["reach"].diff("later_step").max() <= 1e-6
    assert demo_fit.solver_stats(front)["duality_gap"].max() < 1e-9


def test_a_budget_gives_the_same_result_alone(demo_fit):
    front = demo_fit.front()
    for at in (0, 6, 12):
        alone = demo_fit.front(budget=float(front["budget"][at]))
        for name, variable in alone.data_vars.items():
            tolerance = 0.05 if name in ("expected_cost", "sweet_spot") else 1e-3
            np.testing.assert_allclose(
                variable, front.isel(budget=[at])[name], atol=tolerance, err_msg=name
            )


def test_results_do_not_depend_on_the_threads(demo_fit, monkeypatch):
    results = []
    for count in ("1", "3"):
        monkeypatch.setenv("BAYESSEQ_THREADS", count)
        fit = bs.Fit.from_datatree(demo_fit.to_datatree())
        results.append((fit.front(), fit.protocol(budget=2000)))
    assert results[0][0].identical(results[1][0])
    assert results[0][1] == results[1][1]


def test_the_sweet_spot_is_the_least_budget_near_the_best(demo_fit):
    sweet = float(demo_fit.front(budget=5229)["sweet_spot"][0, 0])
    fpr = demo_fit.front(budget=[0.9 * sweet, sweet, 5229])["fpr"][0, 0].to_numpy()
    assert fpr[1] - fpr[2] == pytest.approx(0.01, abs=1e-4)
    assert fpr[0] > fpr[1] + 1e-4


def test_the_surface_keeps_each_limit(demo_fit):
    surface = demo_fit.front(max_reach="surface")
    assert surface.sizes["point"] == 66
    assert (surface["reach"] <= surface["max_reach"].rename(limited_step="later_step") + 1e-6).all()


def test_a_rule_in_study_mirrors_the_rule_out_study(known_fit):
    cohort, study = scenario("logistic", 1000, 2), scenario_study(2)
    flipped = cohort.assign(y=1 - cohort["y"], risk=1 - cohort["risk"])
    out = known_fit(study, cohort, noise=1e-5)
    into = known_fit(bs.Study("y", study.steps, max_fpr=0.1), flipped, noise=1e-5)
    a, b = out.front(budget=[50, 300]), into.front(budget=[50, 300])
    np.testing.assert_allclose(a["fpr"], 1 - b["tpr"], atol=1e-3)
    assert abs(a["marker_rule_out"] - b["marker_refer"]).mean() < 0.002
    first, second = (fit.protocol(budget=300).decide(cohort)["action"] for fit in (out, into))
    assert ((first == "refer") == (second == "rule_out")).mean() > 0.995


def test_a_case_control_sample_stands_for_its_population(known_fit):
    population = scenario("logistic", 60_000, 2)
    odds = population["risk"] / (1 - population["risk"]) / 20
    population["risk"] = odds / (1 + odds)
    population["y"] = np.random.default_rng(1).random(len(population)) < population["risk"]
    prevalence, study = population["risk"].mean(), scenario_study(2)
    sample = population.groupby("y").head(5000)
    odds = odds[sample.index] * (1 - prevalence) / prevalence
    weighted = bs.Study("y", study.steps, prevalence=prevalence)
    fit = known_fit(weighted, sample.assign(risk=odds / (1 + odds)))
    expected = known_fit(study, population[:20_000]).front(budget=[50, 300]).mean(DRAWS)
    front = fit.front(budget=[50, 300]).mean(DRAWS)
    for name in ("fpr", "risk_threshold", "reach"):
        np.testing.assert_allclose(front[name], expected[name], atol=0.02)
    protocol = fit.protocol(budget=300, fpr_within=0)
    decisions, performance = protocol.decide(population), protocol.performance.mean(DRAWS)
    assert decisions["cost_so_far"].mean() == pytest.approx(300, rel=0.05)
    ppv = population["risk"][decisions["action"] == "refer"].mean()
    assert float(performance["ppv"]) == pytest.approx(ppv, abs=0.01)


def test_referrals_count_in_the_budget(known_fit):
    cohort = scenario("logistic", 2000, 2)
    fit = known_fit(bs.Study("y", scenario_study(2).steps, referral_cost=1000), cohort)
    front = fit.front(budget=[100, 950])
    over = fit.solver_stats(front)["over_limit"].mean(DRAWS)
    assert over.to_numpy().tolist() == [1, 0]
    decisions = fit.protocol(budget=950, fpr_within=0).decide(cohort)
    spent = decisions["cost_so_far"].mean() + 1000 * (decisions["action"] == "refer").mean()
    assert spent == pytest.approx(950, rel=0.01)
    with pytest.raises(bs.InputError, match="cheapest protocol"):
        fit.protocol(budget=400)


def test_one_step_is_the_neyman_pearson_rule(known_fit):
    fit = known_fit(scenario_study(1), scenario("logistic", 20_000, 1))
    assert float(fit.front()["fpr"].mean()) == pytest.approx(0.5108, abs=0.01)
    assert float(fit.protocol(assurance=0.5).performance["fpr"].mean()) == pytest.approx(
        0.5108, abs=0.02
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 10}, "below the cost"),
        ({"budget": []}, "empty"),
        ({"budget": float("nan")}, "finite"),
        ({"budget": 900, "max_reach": {"MRI": 0.2}}, "not both"),
        ({"max_reach": {"MRY": 0.2}}, "MRI"),
        ({"budget": np.linspace(50, 5000, 20_000)}, "limit is"),
    ],
)
def test_bad_limits_are_refused(demo_fit, options, message):
    with pytest.raises(bs.InputError, match=message):
        demo_fit.front(**options)
