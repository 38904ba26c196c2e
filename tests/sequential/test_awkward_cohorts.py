"""Ties, rare diseases, coarse markers and draws that do not belong to the table."""

import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import expit

import bayesseq as bs

pytestmark = pytest.mark.filterwarnings("ignore::bayesseq.support.errors.ConvergenceWarning")


def study_of(**keys):
    steps = [bs.Step(name.upper(), [name], cost=10 * 3**at) for at, name in enumerate("abc")]
    return bs.Study(outcome="y", steps=steps, **({"min_tpr": 0.9} | keys))


def patients(size, seed=1, recorded=lambda x: x, intercept=-0.5):
    """Three correlated markers, whose `recorded` values give the risk."""
    rng = np.random.default_rng(seed)
    x = recorded(rng.normal(size=(size, 3)) @ [[1, 0.4, 0.16], [0, 0.92, 0.37], [0, 0, 0.92]])
    risk = expit(intercept + x.sum(axis=1))
    table = pd.DataFrame(x, columns=list("abc"))
    return table.assign(risk=risk, y=(rng.random(size) < risk).astype(int))


def rates(protocol, table):
    """The true sensitivity, false-positive rate and cost."""
    decided = protocol.decide(table)
    referred = decided.action == "refer"
    tpr, fpr = (np.average(referred, weights=w) for w in (table.risk, 1 - table.risk))
    return tpr, fpr, decided.cost_so_far.mean()


class TestLimitOfDetection:
    @staticmethod
    def table(size, seed=1):
        return patients(size, seed, lambda x: 1.5 * np.maximum(x, [0, 0, -0.5]), intercept=-2.5)

    @pytest.mark.parametrize(("min_tpr", "budget"), [(0.86, 50), (0.87, 50)])
    def test_a_cut_off_inside_a_tie_does_not_end_the_search(self, known_fit, min_tpr, budget):
        fit = known_fit(study_of(min_tpr=min_tpr), self.table(2000), draws=50)
        tpr, fpr, cost = rates(fit.protocol(budget=budget), self.table(20_000, seed=2))
        assert tpr >= min_tpr - 0.01
        assert fpr < 0.7
        assert cost < 1.05 * budget

    def test_a_tie_too_large_to_test_is_named(self, known_fit):
        table = self.table(2000)
        protocol = known_fit(study_of(), table, draws=50).protocol(budget=12)
        share = (table.a == 0).mean()
        assert f"{share:.0%} of patients have the same result at A" in " ".join(protocol.notes)


class TestManyLevels:
    @pytest.mark.parametrize("seed", [1, 2, 3])
    def test_five_point_scores_get_cut_offs_not_a_patchwork(self, known_fit, seed):
        table = patients(600, seed, lambda x: x.round().clip(-2, 2), intercept=-1.5)
        protocol = known_fit(study_of(), table, draws=50).protocol(budget=60)
        for stage in protocol.definition.stages:
            assert list(stage.bands[0].actions) == sorted(stage.bands[0].actions)

    def test_a_test_that_informs_one_sex_is_still_kept_for_that_sex(self, known_fit):
        rng = np.random.default_rng(1)
        a, sex, b = rng.integers(0, 4, 2000), rng.integers(0, 2, 2000), rng.normal(size=2000)
        risk = expit(-2 + 0.7 * a + 2.5 * b * sex)
        table = pd.DataFrame({"a": a, "sex": sex, "b": b, "risk": risk})
        steps = [bs.Step("A", ["a", "sex"], cost=10), bs.Step("B", ["b"], cost=30)]
        study = bs.Study(outcome="y", steps=steps, min_tpr=0.9)
        fit = known_fit(study, table.assign(y=rng.random(2000) < risk), link="gp", draws=50)
        tested = fit.protocol(budget=26).decide(table).step == "B"
        assert tested[sex == 1].mean() > 0.7
        assert not tested[sex == 0].any()


@pytest.mark.parametrize("link", ["gp", "logistic"])
def test_a_code_for_missing_does_not_rule_a_patient_out_in_silence(known_fit, link):
    protocol = known_fit(study_of(), patients(400), link=link, draws=50).protocol()
    notes = protocol.decide(pd.DataFrame({"a": [-6, 6, -999]}))["note"]
    assert notes.str.startswith("a is -999").tolist() == [False, False, True]


def test_a_rule_that_goes_against_the_risk_says_so(known_fit):
    def recorded(x):
        return np.column_stack([0.5 * (x[:, 0] > 0.5), 2 * x[:, 1:]])

    # The budget can test only those with a positive first test, who hold 52% of the cases.
    table, remarked = patients(3000, recorded=recorded, intercept=-2.6), []
    for min_tpr in (0.42, 0.48):
        protocol = known_fit(study_of(min_tpr=min_tpr), table, draws=50).protocol(budget=22)
        risk = protocol.decide(table).groupby("action").risk
        remarked.append("rules out others at" in " ".join(protocol.notes))
        assert remarked[-1] == (risk.max()["rule_out"] > risk.min()["refer"])
    assert any(remarked)


class TestPrintedRule:
    def test_a_rare_diseases_cut_offs_are_not_rounded_away(self, known_fit):
        table = patients(2000)
        protocol = known_fit(study_of(prevalence=0.002), table, draws=50).protocol(budget=50)
        text = " ".join(str(protocol).split())
        low, high = re.search(r"2\. B.*?below ([\d.]+)%.*?above ([\d.]+)%", text).groups()
        at_b = protocol.decide(table[["a", "b"]]).query("step == 'B'")
        tested = 100 * at_b.risk[at_b.action == "test"]
        assert [float(low), float(high)] == pytest.approx([tested.min(), tested.max()], rel=0.06)
        missed = float(re.search(r"Missed cases per 1,000 ([\d.]+)", text)[1])
        assert missed == pytest.approx(2 * float(1 - protocol.performance.tpr.mean()), rel=0.06)

    @pytest.mark.parametrize("centre", [1500, 150_000])
    def test_whole_numbers_fall_on_the_printed_side_of_a_cut_off(self, known_fit, centre):
        table = patients(2000).assign(a=lambda t: (centre + 100 * t.a).round())
        fit = known_fit(study_of(), table, draws=50)
        a = centre + np.arange(-400, 400)
        for budget in (20, 30, 40):
            protocol = fit.protocol(budget=budget)
            text = " ".join(str(protocol).split())
            low, high = map(
                float, re.search(r"below (\d+); refer if a is (\d+) or more", text).groups()
            )
            printed = np.select([a < low, a >= high], ["rule_out", "refer"], "test")
            assert protocol.decide(pd.DataFrame({"a": a})).action.tolist() == printed.tolist()

    def test_a_scorecards_levels_are_not_mistaken_for_lottery_numbers(self, known_fit):
        table = patients(2000, recorded=lambda x: np.column_stack([x[:, 0] > 0, x[:, 1:]]))
        fit = known_fit(study_of(), table, draws=50)
        text = " ".join(str(fit.protocol(budget=16, lottery=True, form="scorecard")).split())
        assert re.search(r"lottery number from [\d.]+, or if a is 1", text)


@pytest.mark.parametrize("prevalence", [0.0002, 0.9998])
def test_a_prevalence_beyond_the_solvers_reach_is_refused(known_fit, prevalence):
    with pytest.raises(bs.InputError, match=r"Fit with prevalence=0\.(001|999):"):
        known_fit(study_of(prevalence=prevalence), patients(200))


class TestDrawsOfOtherPatients:
    table = patients(400)
    risk = np.tile(table.risk, (2, 20, 1)) * np.linspace(0.99, 1, 20)[:, None]

    @pytest.mark.parametrize(
        ("draws", "message"),
        [
            (risk[..., ::-1], "same order"),
            (risk / 10, "risks in this sample"),
            (1.0 * (np.random.default_rng(0).random(risk.shape) < risk), "not outcomes"),
            (xr.Dataset({"p": (("chain", "draw", "patient"), risk)}), "one variable"),
        ],
        ids=["reordered", "population", "predictive", "dataset"],
    )
    def test_are_refused(self, draws, message):
        with pytest.raises(bs.InputError, match=message):
            bs.from_draws(study_of(), self.table, draws)

    def test_a_model_that_finds_nothing_is_accepted(self):
        fit = bs.from_draws(study_of(), self.table, np.full_like(self.risk, 0.4), seed=1)
        assert float(fit.front(budget=50).fpr.mean()) == pytest.approx(0.9, abs=0.01)
