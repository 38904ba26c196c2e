"""Each correction against an independent answer."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import bayesseq as bs
from bayesseq.cohort import Coding, load_cohort
from bayesseq.cohort.outcomes.censored import Censored
from bayesseq.cohort.outcomes.outcome import FollowUp
from bayesseq.evaluation.calibration import accuracy
from bayesseq.evaluation.resampling import Resampling
from bayesseq.evaluation.survival import chance_of_follow_up, cumulative_incidence

pytestmark = pytest.mark.filterwarnings("ignore::bayesseq.ConvergenceWarning")
STEPS = [bs.Step("A", "a", 1), bs.Step("B", "b", 10)]


def study(**keys):
    return bs.Study("y", STEPS, **keys)


def patients(size, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.standard_normal((size, 2)), columns=["a", "b"])
    table["risk"] = expit(1.5 * table.a + table.b - 0.5)
    return table.assign(y=1.0 * (rng.random(size) < table.risk), luck=rng.random(size))


def high_a(of):
    return bs.practice(of, {"A": {"refer": {"a": {"above": -0.5}}, "otherwise": "rule_out"}})


def true_rates(protocol):
    table = patients(100_000, seed=9)
    referred = protocol.decide(table)["action"] == "refer"
    return [np.average(referred, weights=w) for w in (table.risk, 1 - table.risk)]


def followed_up(time, status, horizon):
    follow_up = FollowUp(time="t", horizon=horizon, competing=("2",))
    coding = Coding(positive=("1",), negative=("0",), follow_up=follow_up)
    return Censored.read(pd.DataFrame({"t": time, "y": status}), "y", coding)


class TestCensoring:
    @given(st.integers(0, 1000), st.integers(2, 3))
    def test_the_weights_give_aalen_and_johansens_estimate_despite_ties(self, seed, kinds):
        rng = np.random.default_rng(seed)
        time, status = np.append(rng.integers(0, 8, 60), 9), rng.integers(0, kinds, 61)
        outcome, weights = followed_up(time, status, 5), rng.uniform(1, 3, 61)
        free, expected = 1.0, 0.0
        for moment in range(6):
            at_risk = weights @ (time >= moment)
            expected += free * (weights @ ((time == moment) & (status == 1))) / at_risk
            free *= 1 - weights @ ((time == moment) & (status > 0)) / at_risk
        chance = chance_of_follow_up(outcome, np.empty((61, 0)), weights)
        assert np.average((outcome.values == 1) / chance, weights=weights) == pytest.approx(
            expected
        )
        assert cumulative_incidence(outcome, weights, np.array([5])) == pytest.approx(expected)

    def test_the_curve_is_scipys_kaplan_meier(self):
        rng = np.random.default_rng(0)
        time, status, grid = rng.exponential(size=200), rng.integers(2, size=200), np.arange(9) / 4
        expected = stats.ecdf(stats.CensoredData.right_censored(time, status == 0)).cdf
        ours = cumulative_incidence(followed_up(time, status, 2), np.ones(200), grid)
        np.testing.assert_allclose(ours, expected.evaluate(grid))

    def test_the_chances_follow_a_known_hazard_ratio(self):
        rng = np.random.default_rng(0)
        x = rng.standard_normal((5000, 1))
        hazard = 0.5 * np.exp(0.8 * x[:, 0])
        outcome = followed_up(rng.exponential(1 / hazard), np.zeros(5000, int), 1)
        chance = chance_of_follow_up(outcome, x, np.ones(5000))
        assert np.abs(chance - np.exp(-hazard)).mean() < 0.015


def verified(table):
    return table.assign(y=table.y.where(table.luck < np.where(table.a > 0, 0.9, 0.2)))


def censored(table):
    event = np.where(table.y == 1, np.random.default_rng(1).random(len(table)), 2)
    lost = -np.log(table.luck) * np.exp(0.6 * table.a + 0.3)
    return table.assign(y=1 * ((table.y == 1) & (event < lost)), t=np.minimum(event, lost))


def two_phase(table):
    chance = np.where(table.a > 0, 1, 0.3)
    return table.assign(w=1 / chance)[table.luck < chance]


DESIGNS = {
    "verified": (verified, {"missing": "impute"}),
    "censored": (censored, {"time": "t", "horizon": 1}),
    "weighted": (two_phase, {"weight": "w"}),
}


@pytest.mark.parametrize("design", DESIGNS)
def test_every_figure_is_the_populations(known_fit, design):
    spoil, keys = DESIGNS[design]
    whole = patients(12_000)
    table, practice = spoil(whole), high_a(study(**keys))
    fit, truth = known_fit(study(**keys), table, draws=100), true_rates(practice)
    seen = table[table.y.notna() & ((table.y == 1) | (table.get("t", 1) >= 1))]
    assert (seen.a[seen.y == 0] > -0.5).mean() > truth[1] + 0.06  # what there is to correct

    stated, observed = fit.performance(practice).mean(), practice.evaluate(table).table.iloc[0]
    for found in (stated, observed):
        np.testing.assert_allclose([found["tpr"], found["fpr"]], truth, atol=0.02)
    assert observed["tpr_lower"] - 0.005 < truth[0] < observed["tpr_upper"] + 0.005
    assert float(stated["prevalence"]) == pytest.approx(whole.y.mean(), abs=0.015)
    area = accuracy(fit.pathway.held_out_risks(-1), 0.9)["auc"]
    assert area == pytest.approx(roc_auc_score(whole.y, whole.risk), abs=0.012)
    fronts = [
        each.front(budget=4)["fpr"].mean() for each in (fit, known_fit(study(), whole, draws=100))
    ]
    assert float(fronts[0]) == pytest.approx(float(fronts[1]), abs=0.015)
    assert 0.895 < true_rates(fit.protocol(budget=4))[0] < 0.93


def test_a_ceiling_and_a_floor_hold_when_outcomes_are_unverified(known_fit):
    table = verified(patients(8000)).assign(band=lambda t: np.where(t.a > 0, "high", "low"))
    ceiling = known_fit(study(missing="impute", max_fpr=0.1), table, draws=100).protocol()
    assert 0.07 < true_rates(ceiling)[1] < 0.105
    steps = [bs.Step("A", ["a", "band"], 1), STEPS[1]]
    floors = bs.Study("y", steps, missing="impute", min_tpr_by={"band": 0.85})
    referred = known_fit(floors, table, draws=100).protocol().decide(table)["action"] == "refer"
    low = table.band == "low"
    assert 0.84 < np.average(referred[low], weights=table.risk[low]) < 0.92


def test_one_binary_test_gets_begg_and_greenes_correction(shared):
    table = pd.read_csv(shared / "data" / "spect.csv")
    scan = bs.Study("cad", [bs.Step("SPECT", "spect", 1)], missing="impute")
    found = bs.practice(scan, {"SPECT": {"refer": {"spect": 1}}}).evaluate(table).table.iloc[0]
    assert [found["tpr"], 1 - found["fpr"]] == pytest.approx([0.819, 0.592], abs=0.001)
    assert found["tpr_lower"] < 0.75


class TestAssumptions:
    def test_no_assurance_comes_from_ruling_out_those_who_are_never_verified(self, known_fit):
        table = patients(2000)
        table["y"] = table.y.where(table.a > -0.5)
        protocol = known_fit(study(missing="impute"), table).protocol()
        ruled_out = protocol.decide(table)["action"] == "rule_out"
        assert (ruled_out & table.y.isna()).sum() < 0.1 * table.y.sum()
        assert "the data cannot show how such patients fare" in " ".join(protocol.notes)

    def test_the_tipping_point_is_where_arithmetic_puts_it(self, known_fit):
        table = verified(patients(20_000))
        protocol = known_fit(study(missing="impute"), table, draws=100).protocol()
        ratio = float(" ".join(protocol.notes).split("; at ")[1].split()[0])
        missed = protocol.decide(table)["action"] == "rule_out"
        unverified_for_each = np.where(table.a > 0, 1 / 9, 4)
        cases = table.y.eq(1) * (1 + ratio * unverified_for_each)
        assert np.average(missed, weights=cases) == pytest.approx(0.1, abs=0.008)
        assert ratio < 1.6


class TestClusters:
    def test_the_bootstrap_of_a_mean_spreads_as_students_t_does(self):
        table = patients(240).assign(site=np.arange(240) % 12)
        amounts = table.site.map(dict(enumerate(np.random.default_rng(0).standard_normal(12))))
        resampling = Resampling(load_cohort(study(cluster="site"), table), seed=1)
        means = resampling.bootstrap(np.zeros(20_000, int), np.arange(20_000)) @ amounts
        assert means.std() == pytest.approx(stats.t(11).std() * stats.sem(amounts[:12]), rel=0.12)
        folds = resampling.folds(table.y.to_numpy() == 1, 4)
        assert (pd.Series(folds).groupby(table.site).nunique() == 1).all()

    def test_repeating_every_patient_adds_no_certainty(self, known_fit):
        once = patients(400).assign(who=range(400))
        again = pd.concat([once] * 4, ignore_index=True)
        cases = (study(), once), (study(cluster="who", id="who"), again)
        spreads = [known_fit(*case).performance(high_a(case[0])).std() for case in cases]
        observed = [high_a(of).evaluate(table).table.iloc[0] for of, table in cases]
        for name in ("tpr", "fpr"):
            assert float(spreads[1][name]) == pytest.approx(float(spreads[0][name]), rel=0.15)
            assert observed[1][f"{name}_lower"] == pytest.approx(
                observed[0][f"{name}_lower"], abs=0.003
            )
        assert load_cohort(*cases[1]).likelihood_weights.sum() == pytest.approx(400)

    def test_a_left_out_patients_other_rows_are_left_out_too(self, uncertain_fit):
        rng, names = np.random.default_rng(0), [f"x{at}" for at in range(25)]
        once = pd.DataFrame(rng.standard_normal((150, 25)), columns=names)
        once = once.assign(y=1 * (rng.random(150) < expit(once.x0)), who=range(150))
        steps = [bs.Step("All", names, 1)]
        single = uncertain_fit(bs.Study("y", steps), once)
        draws = np.tile(single.posterior["risk"].to_numpy(), 4)
        again = pd.concat([once] * 4, ignore_index=True)
        repeated = bs.from_draws(bs.Study("y", steps, cluster="who"), again, draws, link="logistic")
        areas = [accuracy(f.pathway.held_out_risks(0), 0.9)["auc"] for f in (single, repeated)]
        assert areas[1] == pytest.approx(areas[0], abs=0.02)
        assert (
            roc_auc_score(once.y, single.posterior["risk"].mean(["chain", "draw"]))
            > areas[1] + 0.08
        )
