"""The search for a protocol keeps its word, whatever the tests look like."""

import re
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit

import bayesseq as bs
from bayesseq.dual import TPR
from bayesseq.evaluation.paths import REFER, safe_action
from bayesseq.rules.protocol_definition import Request

pytestmark = pytest.mark.filterwarnings("ignore::bayesseq.ConvergenceWarning")

# How a standard normal is recorded, and its effect on the log-odds.
KINDS = {
    "plain": (lambda x: x, 1.2),
    "weak": (lambda x: x, 0.05),
    "tied": (lambda x: np.maximum(x, 0.3), 1.5),
    "score": (lambda x: x.round().clip(-2, 2), 1.0),
    "binary": (lambda x: 1.0 * (x > 0.3), 1.5),
    "skewed": (lambda x: np.exp(1.5 * x), 1.2),
}
cohorts = st.fixed_dictionaries(
    {
        "kinds": st.lists(st.sampled_from(list(KINDS)), min_size=1, max_size=5),
        "link": st.sampled_from(["logistic", "gp"]),
        "keys": st.sampled_from([{}, {}, {"max_fpr": 0.15}, {"prevalence": 0.15}]),
        "seed": st.integers(0, 1000),
    }
)


def made(uncertain_fit, kinds, link, keys, seed, size=250):
    rng = np.random.default_rng(seed)
    normals = rng.standard_normal((size, len(kinds)))
    table = pd.DataFrame({f"x{t}": KINDS[k][0](normals[:, t]) for t, k in enumerate(kinds)})
    table["y"] = 1 * (rng.random(size) < expit(normals @ [KINDS[k][1] for k in kinds] - 0.4))
    steps = [bs.Step(f"T{t}", f"x{t}", 10 * 3**t) for t in range(len(kinds))]
    return table, uncertain_fit(bs.Study("y", steps, **keys), table, link, draws=50)


def mean_error(fit, decided):
    """The rate that the protocol minimises, under the posterior-mean risk."""
    risk = fit.pathway.subsets.mean_risk
    weights, referred = fit.cohort.weights, decided["action"] == "refer"
    if fit.study.max_fpr:
        return np.average(~referred, weights=weights * risk)
    return np.average(referred, weights=weights * (1 - risk))


@given(cohorts, st.sampled_from(["full", "full", "scorecard"]), st.sampled_from([0, 0.01]))
def test_it_keeps_to_its_budget_and_more_is_never_worse(uncertain_fit, cohort, form, within):
    table, fit = made(uncertain_fit, **cohort)
    costs, least = fit.study.costs, np.inf
    for budget in costs[0] + costs[1:].sum() * np.array([0, 0.02, 0.1, 0.11, 0.3, 0.6, 1]):
        protocol = fit.protocol(budget=budget, form=form, fpr_within=within)
        decided = protocol.decide(table)
        spent = np.average(decided["cost_so_far"], weights=fit.cohort.weights)
        assert spent <= budget + 1e-6
        stated = protocol.performance["expected_cost"]
        assert float(stated.mean()) == pytest.approx(spent, abs=0.4 * float(stated.std()) + 1e-6)
        error = mean_error(fit, decided)
        assert error <= least + within + 1e-8
        least = min(least, error)


@given(cohorts, st.lists(st.sampled_from([0, 0.1, 0.35, 1]), min_size=4, max_size=4))
def test_it_keeps_to_its_shares_and_verdicts_follow_the_risk(uncertain_fit, cohort, shares):
    table, fit = made(uncertain_fit, **cohort)
    limits = dict(zip([step.name for step in fit.study.steps[1:]], shares, strict=False))
    protocol = fit.protocol(max_reach=limits, fpr_within=0)
    last = protocol.decide(table)["step"].cat.codes
    for step, share in enumerate(limits.values(), 1):
        assert np.average(last >= step, weights=fit.cohort.weights) <= share + 1e-8
    for step, stage in enumerate(protocol.definition.stages):
        decided = protocol.decide(table.iloc[:, : step + 1])[last >= step]
        if not stage.strata:
            assert decided.sort_values("risk")["action"].cat.codes.is_monotonic_increasing


@settings(max_examples=25)
@given(cohorts, st.sampled_from(["full", "scorecard"]), st.booleans())
def test_the_rule_that_ships_is_the_candidate_that_was_judged(uncertain_fit, cohort, form, lottery):
    _, fit = made(uncertain_fit, **cohort)
    request = Request(budget=10 + 0.2 * fit.study.costs[1:].sum(), form=form, lottery=lottery)
    found, _ = fit.search.assured(fit.search.stated_order, request)
    rule, (ladder, (rung,)), subsets = found.followed(), found.choice, fit.pathway.subsets
    referred = subsets.weights * (rule.delivered.action == REFER)
    reach = [subsets.weights @ (rule.delivered.step >= t) for t in range(1, len(fit.study.steps))]
    tpr = referred @ subsets.mean_risk / (subsets.weights @ subsets.mean_risk)
    np.testing.assert_allclose(found.outcomes[TPR:], [tpr, referred.sum(), *reach], atol=1e-9)
    bold = found.pool.held_out_sums(np.eye(len(referred)))[ladder, rung, 0]
    assert (bold == (rule.held_out.action != safe_action(fit.study.target))).all()


@pytest.mark.parametrize("budget", [10, 16, 22, 30, 40])
@pytest.mark.parametrize("seed", [1, 2])
def test_with_a_five_point_score_it_is_near_the_best_of_all_cut_offs(known_fit, seed, budget):
    rng = np.random.default_rng(seed)
    a, b = rng.integers(1, 6, 4000), rng.standard_normal(4000)
    risk = expit(0.8 * (a - 3.5) + 1.5 * b)
    table = pd.DataFrame({"a": a, "b": b, "risk": risk, "y": rng.random(4000) < risk})
    study = bs.Study("y", [bs.Step("A", "a", 10), bs.Step("B", "b", 30)])
    protocol = known_fit(study, table, draws=50).protocol(budget=budget, fpr_within=0)
    referred = protocol.decide(table)["action"] == "refer"
    tpr, best = np.average(referred, weights=risk), 1.0
    for low, high in combinations_with_replacement(range(1, 7), 2):
        tested = np.flatnonzero((a >= low) & (a < high))
        order = tested[np.argsort(-risk[tested])]
        caught, needless = (
            (w[a >= high].sum() + np.append(0, w[order].cumsum())) / w.sum()
            for w in (risk, 1 - risk)
        )
        if 10 + 30 * len(tested) / 4000 <= budget:
            best = min(best, needless[caught >= tpr - 1e-9].min(initial=1))
    assert np.average(referred, weights=1 - risk) < best + 0.005
    assert "1.4999" not in str(protocol)


def test_a_test_that_is_said_to_be_never_ordered_is_never_ordered(known_fit):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((3000, 2)), columns=["x1", "x2"])
    table["risk"] = expit(table.x1 + 1.5 * table.x2)
    table["y"] = rng.random(3000) < table.risk
    fit = known_fit(bs.synthetic.scenario_study(), table, draws=50)
    for budget in (50, 51, 52, 55):
        protocol = fit.protocol(budget=budget, fpr_within=0)
        tested = protocol.decide(table)["step"].eq("x2").sum()
        assert ("Never ordered" in str(protocol)) == (not tested)
        assert protocol.evaluate(table).flow["ordered"].iloc[1:].sum() == tested


class TestSharedCases:
    study = bs.Study("y", [bs.Step("A", "a", 10), bs.Step("B", "b", 100)])

    @pytest.mark.parametrize(
        ("name", "link"), [("weak-first-test", "logistic"), ("weak-first-test-gp", "gp")]
    )
    def test_a_weak_first_test_costs_what_it_states(self, shared, name, link):
        path = shared / "cases" / f"{name}.csv"
        fit = bs.fit(self.study, path, link=link, chains=2, draws=200, seed=1)
        protocol = fit.protocol(budget=60)
        spent = protocol.decide(path)["cost_so_far"].mean()
        assert 30 < spent <= 60
        assert float(protocol.performance["expected_cost"].mean()) == pytest.approx(spent, abs=0.6)

    def test_five_more_units_of_budget_change_little(self, shared, uncertain_fit):
        table = pd.read_csv(shared / "cases" / "budget-collapse.csv")
        study = bs.Study("y", [bs.Step(f"x{t}", f"x{t}", 10**t) for t in (1, 2, 3)])
        fit = uncertain_fit(study, table, "gp")
        rates = [float(fit.protocol(budget=b).performance["fpr"].mean()) for b in (495, 500, 505)]
        assert np.ptp(rates) < 0.03

    def test_a_rising_score_gets_its_actions_in_order(self, shared):
        path = shared / "cases" / "five-point-score.csv"
        fit = bs.fit(self.study, path, link="logistic", chains=2, draws=200, seed=1)
        protocol = fit.protocol(budget=60)
        actions = protocol.decide(pd.DataFrame({"a": range(1, 6)}))["action"]
        assert actions.cat.codes.is_monotonic_increasing
        assert re.search(r"refer if a is \d or more", str(protocol))

    def test_words_and_decisions_agree_on_a_wild_value(self, shared):
        path = shared / "cases" / "refers-everyone.csv"
        study = self.study.model_copy(update={"ranges": {"a": (0, 999)}})
        fit = bs.fit(study, path, link="logistic", chains=2, draws=200, seed=1)
        for budget in (10, 60):
            protocol = fit.protocol(budget=budget)
            everyone = protocol.decide(path)["action"].eq("refer").all()
            assert ("refer everyone" in str(protocol)) == everyone
            assert (float(protocol.performance["fpr"].min()) == 1) == everyone


class TestStatedPerformance:
    @pytest.fixture(scope="class")
    def sharp(self, uncertain_fit):
        """Everyone with the disease has a marker above 6, which no logistic curve can follow."""
        rng = np.random.default_rng(0)
        marker = np.exp(rng.normal(0.6, 1.1, 3000))
        ill = (marker > 6) & (rng.random(3000) < 0.7)
        table = pd.DataFrame({"age": rng.normal(size=3000), "marker": marker, "y": 1 * ill})
        study = bs.Study("y", [bs.Step("Age", "age", 1), bs.Step("Marker", "marker", 20)])
        today = bs.practice(
            study, {"Age": "everyone", "Marker": {"refer": {"marker": {"above": 6}}}}
        )
        return table, uncertain_fit(study, table, draws=2000), today

    def test_it_is_the_jeffreys_posterior_of_the_counts_whatever_the_model_says(self, sharp):
        table, fit, today = sharp
        assert np.average(table.marker > 6, weights=fit.pathway.subsets.mean_risk) < 0.85
        performance, cases = fit.performance(today), table.y.sum()
        alarms = np.sum((table.marker > 6) & (table.y == 0))
        for name, yes, no in (("tpr", cases, 0), ("fpr", alarms, 3000 - cases - alarms)):
            exact = stats.beta(yes + 0.5, no + 0.5)
            assert stats.kstest(performance[name].to_numpy().ravel(), exact.cdf).statistic < 0.03

    def test_no_protocol_is_claimed_to_be_more_sensitive_than_a_perfect_one(self, sharp):
        _, fit, today = sharp
        tpr = fit.compare(protocols={"Today": today, "Ours": fit.protocol()})["tpr"]
        assert float((tpr.sel(strategy="Ours") - tpr.sel(strategy="Today")).quantile(0.25)) < 0
