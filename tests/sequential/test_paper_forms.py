import re
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import bayesseq as bs
from bayesseq.evaluation.paths import RULE_OUT, TEST
from bayesseq.rules.words.kinds import kinds_of_patient
from bayesseq.rules.words.regions import conditions
from bayesseq.sequential.adoption.learner import round_cuts

SAVED = Path(__file__).parents[1] / "saved"


def known_risk(study, table, log_odds, link="logistic"):
    """A fit whose draws scatter a little about the true risk."""
    rng = np.random.default_rng(0)
    table = table.assign(y=(rng.random(len(table)) < expit(log_odds)).astype(int))
    risk = expit(np.asarray(log_odds) + 0.05 * rng.standard_normal((2, 400, 1)))
    return bs.from_draws(study, table, risk, link=link, seed=1), table


@pytest.fixture(scope="module")
def card(demo_fit):
    return demo_fit.protocol(budget=2000, form="scorecard")


@pytest.fixture(scope="module")
def mixed():
    """Columns in different units, a category, and one column of noise."""
    rng, n = np.random.default_rng(1), 1500
    table = pd.DataFrame(
        {
            "age": rng.normal(60, 10, n).round(),
            "pain": rng.choice(["none", "mild", "severe"], n),
            "noise": rng.normal(size=n),
            "level": rng.normal(500, 100, n).round(),
        }
    )
    pain = table["pain"].map({"none": 0, "mild": 0.7, "severe": 2.1})
    steps = [bs.Step("History", ["age", "pain", "noise"], 1), bs.Step("Assay", ["level"], 100)]
    log_odds = 0.07 * table["age"] + pain - 0.014 * table["level"] + 1.5
    return known_risk(bs.Study("y", steps), table, log_odds)


def holds(text, value):
    """Read a condition as a person would."""
    text = re.sub(r"(\d+) to (\d+)", r"at least \1 and at most \2", text)
    patterns = {
        r"below (\S+)": Decimal.__lt__,
        r"above (\S+)": Decimal.__gt__,
        r"at least (\S+)|(\S+) or more": Decimal.__ge__,
        r"at most (\S+)|(\S+) or less": Decimal.__le__,
    }
    found = [
        compare(value, Decimal(match[match.lastindex].replace("−", "-")))
        for pattern, compare in patterns.items()
        for match in re.finditer(pattern, text)
    ]
    return all(found) if found else text == "always" or text.endswith(f" is {value}")


def on_paper(card, patient):
    for _, lines in card.groupby("step", sort=False):
        known = {name: Decimal(str(v)) for name, v in patient.items() if not isinstance(v, str)}
        earned = (
            row.points
            for row in lines.dropna(subset="points").itertuples()
            if holds(row.item, (patient | known)[row.item.split(" is ")[0]])
        )
        known["the score"] = Decimal(sum(earned))
        (action,) = (
            row.action
            for row in lines[lines["action"] != ""].itertuples()
            if holds(row.item, known.get(row.item.split(" is ")[0]))
        )
        if action != "test":
            break
    return action


def test_the_printed_card_decides_as_the_protocol_does(card, mixed):
    fit, table = mixed
    for protocol, patients in (
        (card, bs.synthetic.prostate(150).round(2)),
        (fit.protocol(budget=50, form="scorecard"), table[:150]),
    ):
        lines = protocol.scorecard()
        by_hand = [on_paper(lines, patient) for patient in patients.to_dict("records")]
        assert by_hand == protocol.decide(patients)["action"].tolist()
        assert set(by_hand) == {"rule_out", "refer"}


def test_points_are_round_and_true_and_noise_is_not_asked_for(mixed):
    fit, table = mixed
    protocol = fit.protocol(budget=50, form="scorecard")
    lines = protocol.scorecard().query("step == 'Assay'").dropna()
    points = dict(zip(lines["item"], lines["points"], strict=True))
    assert all(value == round(value) > 0 for value in points.values())
    assert points["pain is severe"] == pytest.approx(3 * points["pain is mild"], abs=2)
    for column, sign in (("age", 1), ("level", -1)):
        own = [value for item, value in points.items() if item.startswith(column)]
        assert 2 <= len(own) <= 5 and np.all(sign * np.diff(own) > 0)
    decided = protocol.decide(table.drop(columns="noise"))
    assert (decided["action"] != "test").all()
    assert decided["risk"].mean() == pytest.approx(table["y"].mean(), abs=0.03)
    assert abs(protocol.price["fpr_difference"].mean()) < 0.04


@pytest.mark.parametrize("limit", [{"budget": 30}, {"max_reach": {"Assay": 0.2}}])
def test_limits_and_target_hold_after_rounding(mixed, limit):
    fit, table = mixed
    result = fit.protocol(form="scorecard", **limit).evaluate(table)
    assert result.table.loc["all", "tpr"] >= 0.9
    allowed = 0.29 if "budget" in limit else 0.2
    tested = result.flow.loc[("all", "Assay"), "ordered"] / len(table)
    assert 0.6 * allowed < tested < allowed + 0.005  # whole scores cannot use all of a limit


def test_the_price_is_the_paired_difference_from_the_full_protocol(demo_fit, card):
    difference = card.performance["fpr"] - demo_fit.protocol(budget=2000).performance["fpr"]
    np.testing.assert_allclose(card.price["fpr_difference"], difference, atol=1e-6)
    assert f"false-positive rate by {100 * float(difference.mean()):+.1f}" in " ".join(card.notes)
    assert min(card.definition.assured_by_model, card.definition.assured_by_outcomes) >= 0.9
    with pytest.raises(bs.InputError, match="not a scorecard"):
        demo_fit.protocol(budget=2000).scorecard()


@pytest.mark.parametrize("target", [{"min_tpr": 0.9}, {"max_fpr": 0.1}])
def test_a_marker_that_falls_with_risk_gets_plain_cut_offs(target):
    table = pd.DataFrame({"gfr": np.random.default_rng(2).normal(80, 20, 600).round()})
    study = bs.Study("y", [bs.Step("Blood", ["gfr"], 1)], **target)
    fit, table = known_risk(study, table, (80 - table["gfr"]) / 10)
    protocol = fit.protocol(form="scorecard")
    cut = float(
        re.fullmatch(r"gfr is above (\S+)", conditions(protocol.definition.regions(0))[RULE_OUT])[1]
    )
    decided = protocol.decide(pd.DataFrame({"gfr": [cut, cut + 0.01]}))
    assert decided["action"].tolist() == ["refer", "rule_out"]
    assert protocol.evaluate(table).table.loc["all", "prob_on_target"] > 0.85


@pytest.mark.parametrize("form", ["cutoffs", "scorecard"])
def test_a_large_cohort_is_learnt_from_a_sample_and_judged_whole(form):
    table = bs.synthetic.scenario("logistic", 25_000)
    fit, table = known_risk(bs.synthetic.scenario_study(), table, table["x1"] + table["x2"])
    protocol = fit.protocol(budget=400, form=form)
    found = protocol.evaluate(table).table.loc["all"]
    assert found["tpr"] >= 0.9 and found["expected_cost"] <= 400
    assert protocol.price["fpr_difference"].mean() < 0.03


def test_the_columns_units_change_no_decision_to_speak_of():
    table, decided = bs.synthetic.scenario("logistic", 600), []
    for unit in (1, 1e-12):
        rescaled = table.assign(x1=unit * table["x1"], x2=unit * table["x2"])
        fit, _ = known_risk(bs.synthetic.scenario_study(), rescaled, table["x1"] + table["x2"])
        decided.append(fit.protocol(budget=500, form="scorecard").decide(rescaled)["action"])
    assert np.mean(decided[0] == decided[1]) > 0.99


def test_a_risk_that_no_sum_follows_is_still_assured_and_flagged():
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(600, 2)), columns=["x1", "x2"])
    fit, table = known_risk(
        bs.synthetic.scenario_study(), table, 3 * table["x1"] * table["x2"], "gp"
    )
    protocol = fit.protocol(budget=800, form="scorecard")
    assert protocol.evaluate(table).table.loc["all", "tpr"] >= 0.9
    assert "Prefer the full protocol" in protocol.notes[-1]


@pytest.mark.parametrize("form", ["cutoffs", "scorecard"])
@pytest.mark.parametrize("shape", ["skewed", "peaked", "U-shaped"])
def test_skew_and_curves_cost_a_paper_form_little(form, shape):
    a, b = np.random.default_rng(1).normal(size=(2, 3000))
    curve = {"skewed": 2 * b, "peaked": 2 - 2.5 * b**2, "U-shaped": 2 * b**2 - 2}[shape]
    table = pd.DataFrame({"x1": np.exp(2 * a), "x2": np.exp(2 * b)})
    fit, table = known_risk(bs.synthetic.scenario_study(), table, 0.5 * a + curve, "gp")
    assert fit.protocol(budget=810, form=form).price["fpr_difference"].mean() < 0.04


@pytest.mark.parametrize("target", [{"min_tpr": 0.9}, {"max_fpr": 0.1}])
def test_cut_offs_are_a_practice_in_few_round_conditions(mixed, target):
    table = mixed[1]
    study = bs.Study("y", mixed[0].study.steps, **target)
    protocol = bs.from_draws(
        study, table, mixed[0].posterior["risk"].values, link="logistic", seed=1
    ).protocol(budget=60, form="cutoffs")
    columns = protocol.definition.columns

    def stated(clause):
        said = {}
        for each in clause:
            column = columns[each.column]
            assert each.value == round(each.value) and column.name != "noise"
            said[column.name] = [column.levels[at] for at in each.levels] or said.get(
                column.name, {}
            ) | {each.comparison: each.value}
        return said

    steps = {}
    for step, stage in zip(study.steps, protocol.definition.stages, strict=True):
        said = {"refer": stage.refer, "rule_out": stage.rule_out}
        assert all(sum(map(len, clauses)) <= 3 for clauses in said.values())
        steps[step.name] = {k: list(map(stated, v)) for k, v in said.items() if v} or "everyone"
    practice = bs.practice(study, steps, levels={"pain": ["none", "mild", "severe"]})
    assert practice.decide(table)["action"].equals(protocol.decide(table)["action"])
    found = protocol.evaluate(table).table.loc["all"]
    assert found["prob_on_target"] > 0.85 and found["expected_cost"] <= 60


@pytest.mark.parametrize("form", ["cutoffs", "scorecard"])
def test_a_paper_form_keeps_every_constraint(mixed, form):
    fit, table = mixed
    steps = [bs.Step("History", ["age", "pain", "noise"], 1, refer=False), fit.study.steps[1]]
    study = bs.Study(
        "y", steps, min_tpr_by={"pain": 0.85}, decreasing=["age"], increasing=["noise"]
    )
    protocol = bs.from_draws(
        study, table, fit.posterior["risk"].values, link="logistic", seed=1
    ).protocol(form=form)
    assert protocol.evaluate(table, by="pain").table["tpr"].min() >= 0.85
    assert "refer" not in set(protocol.decide(table.drop(columns="level"))["action"])
    younger = table.assign(age=table["age"] - 10)
    assert (
        protocol.decide(younger)["action"].cat.codes >= protocol.decide(table)["action"].cat.codes
    ).all()


def test_a_step_that_amounts_to_one_condition_says_it():
    rng = np.random.default_rng(5)
    table = pd.DataFrame({"x": rng.normal(size=800), "scan": rng.choice(["clear", "shadow"], 800)})
    study = bs.Study("y", [bs.Step("Blood", "x", 1), bs.Step("Scan", "scan", 100)])
    fit, table = known_risk(study, table, table["x"] + 6 * (table["scan"] == "shadow") - 4)
    protocol = fit.protocol(budget=70)
    assert "rule out if scan is clear; otherwise refer" in " ".join(str(protocol).split())
    assert protocol.decide(table)["risk"].notna().all()


def test_few_kinds_of_patient_print_as_a_table():
    table = pd.DataFrame(np.random.default_rng(6).choice(["no", "yes"], (900, 3)), columns=[*"abc"])
    study = bs.Study("y", [bs.Step("Ask", ["a", "b"], 1), bs.Step("Scan", "c", 100)])
    protocol = known_risk(study, table, (table == "yes") @ np.array([2, 1.5, 3]) - 4)[0].protocol()
    kinds, decided = kinds_of_patient(protocol.definition), protocol.decide(table)
    assert kinds.to_string(index=False).split() == str(protocol).split("\n\n")[2].split()
    for row, patient in table.drop_duplicates().iterrows():
        (verdict,) = kinds[
            (kinds[[*"abc"]].eq(patient) | kinds.isin(["", "any"]))[[*"abc"]].all(axis=1)
        ]["Verdict"]
        assert verdict == f"{decided.action[row]} after {decided.step[row]}".replace("_", " ")


def test_levels_of_like_risk_stay_apart_where_the_budget_covers_only_one():
    rng = np.random.default_rng(4)
    table = pd.DataFrame({"group": rng.choice(list("uvw"), 600), "x": rng.normal(size=600)})
    study = bs.Study("y", [bs.Step("Look", ["group"], 0), bs.Step("Scan", ["x"], 100)])
    log_odds = table["group"].map({"u": 3, "v": 0.1, "w": 0}) + 2 * table["x"] - 1
    protocol = known_risk(study, table, log_odds)[0].protocol(budget=40, form="scorecard")
    assert conditions(protocol.definition.regions(0))[TEST] in ("group is v", "group is w")


def test_levels_and_a_lottery_fit_on_a_card():
    rng = np.random.default_rng(3)
    table = pd.DataFrame({"sign": rng.choice(["no", "yes"], 800), "x": rng.normal(size=800)})
    study = bs.Study("y", [bs.Step("Look", ["sign"], 0), bs.Step("Scan", ["x"], 100)])
    fit, table = known_risk(study, table, 3 * table["x"] + (table["sign"] == "yes"))
    protocol = fit.protocol(budget=30, form="scorecard", lottery=True)
    assert re.search(
        r"sign is \w+ with a lottery number below", conditions(protocol.definition.regions(0))[TEST]
    )
    cost = protocol.decide(table.assign(lottery=rng.random(800)))["cost_so_far"].mean()
    assert cost == pytest.approx(30, abs=4)


@given(st.integers(-8, 8), st.integers(0, 100))
def test_cut_offs_are_round_and_evenly_spread_in_any_units(power, seed):
    unit = 10.0**power
    scores = np.random.default_rng(seed).normal(0, unit, 1000)
    cuts = round_cuts(scores, np.ones(1000), 50)
    assert np.bincount(np.searchsorted(cuts, scores, "right")).max() <= 2 * 1000 / 49 + 1
    assert cuts / unit == pytest.approx((cuts / unit).round(2))


def test_it_is_saved_whole_and_compared_leave_one_out(demo_fit, card, tmp_path):
    card.save(tmp_path / "card.json")
    loaded = bs.load(tmp_path / "card.json")
    assert loaded == card
    compared = demo_fit.compare(protocols={"Card": loaded}).sel(strategy="Card")
    for name in ("tpr", "fpr", "expected_cost"):
        np.testing.assert_allclose(compared[name], card.performance[name], rtol=1e-4)


def test_practice_is_compared_at_the_cost_of_its_own_steps(demo_fit):
    low = {"rule_out": {"pcpt": {"below": 0.07}}}
    steps = {"PCPT": low, "MPS2": "skip", "MRI": {"refer": {"mri": "yes"}}}
    today, table = bs.practice(demo_fit.study, steps), bs.synthetic.prostate()
    compared = demo_fit.compare(protocols={"Today": today}).sel(strategy="Today").mean()
    scanned = table["pcpt"] >= 0.07
    risk = demo_fit.risk()["risk"].isel(step=-1).mean(["chain", "draw"]).to_numpy()
    caught = risk[scanned & (table["mri"] == 1)].sum() / risk.sum()
    assert compared["tpr"] == pytest.approx(caught, abs=0.005)
    assert compared["expected_cost"] == pytest.approx(50 + 4419 * scanned.mean(), rel=0.005)
    assert compared["cost_difference"] == pytest.approx(float(compared["expected_cost"]) - 5229)
    assert demo_fit.performance(today)["later_step"].values.tolist() == ["MRI"]


@pytest.mark.filterwarnings("ignore:NOT CONVERGED")  # the file is kept small by having few draws
@pytest.mark.parametrize("name", ["scorecard", "practice"])
def test_saved_files_of_version_1_still_decide(name):
    patients = pd.DataFrame({"pcpt": [0.5, 0.08, 0.08], "mps2": [None, None, 0.001], "mri": 0})
    decided = bs.load(SAVED / f"{name}-v1.json").decide(patients)
    assert decided["action"].tolist() == ["refer", "test", "rule_out"]
