"""Every kind of rule: its words, `decide`, `evaluate` and its file all agree."""

import re

import numpy as np
import pandas as pd
import pytest

import bayesseq as bs
from tests.rules.browser import interpreted
from tests.rules.cases import CASES, trial
from tests.rules.clinician import instructions, permitted, plain, printed_mean, total, within

pytestmark = pytest.mark.filterwarnings("ignore::bayesseq.ConvergenceWarning")


@pytest.fixture(scope="module", params=CASES)
def case(request):
    made = CASES[request.param](request)
    assert re.search(made.kind, " ".join(plain(made.rule).split())), "not the kind of rule intended"
    return made


def protocol_follows_its_words(protocol, patients, rounded):
    printed, never = instructions(protocol)
    steps = protocol.study.steps
    assert sorted([*printed, *never]) == sorted(step.name for step in steps)
    final = protocol.decide(patients)
    due = pd.Series(steps[0].name, patients.index)
    cost = pd.Series(0.0, patients.index)
    for at, step in enumerate(steps):
        here = due == step.name
        assert here.any() == (step.name not in never), step.name
        if step.name in never:
            continue
        later = [name for other in steps[at + 1 :] for name in other.columns]
        known = patients[here].drop(columns=later)
        decided = protocol.decide(known)
        assert (decided["step"] == step.name).all()
        done = decided["action"].astype(str).str.replace("_", " ")
        done = done.mask(done == "test", "order " + decided["next_test"].astype(str))

        # The words do not say who is in which subgroup, so a patient may follow any one of them.
        words, known = printed[step.name], known.assign(**{"the risk": decided["risk"]})
        subgroups = set(re.findall(r"in subgroup (\d+)", words)) or {None}
        readings = [permitted(words, known, rounded, subgroup) for subgroup in subgroups]
        allowed = [pd.DataFrame(reading, known.index) for reading in readings]
        for each in allowed:
            assert (each.sum(axis=1) == 1).mean() > 0.97, f"too vague: {words}"
        agrees = [
            pd.concat([each[action] & (done == action) for action in each], axis=1).any(axis=1)
            for each in allowed
        ]
        assert np.any(agrees, axis=0).all(), words

        cost[here] += step.cost
        due[here] = decided["next_test"].astype(object)
        stopped = decided[decided["action"] != "test"].drop(columns="note")
        pd.testing.assert_frame_equal(final.loc[stopped.index, stopped.columns], stopped)
    assert due.isna().all()
    np.testing.assert_allclose(final["cost_so_far"], cost)


def treatment_follows_its_words(rule, patients):
    words, arm = " ".join(plain(rule).split()), rule.decide(patients)["arm"]
    if alike := re.search(r"Treat everyone alike: give (\w+)\.", words):
        assert set(arm) == {alike[1]}
    elif rule.kernel == "tree":
        *cases, rest = re.split("; (?:otherwise )?give ", re.search(r"Give (.+?)\. ", words)[1])
        expected = pd.Series(rest, patients.index)
        for name, condition in (each.split(" if ", 1) for each in cases):
            said = permitted(f"refer if {condition}; otherwise rule out", patients, False, None)
            expected[said["refer"]] = name
        assert arm.tolist() == expected.tolist()
    elif "highest score" in words:
        scores = {}
        for name, scale, terms, sign, offset in re.findall(
            r"(\w+) scores (\S+) × \((.+?) ([+-]) ([\d.]+)\)", words
        ):
            scores[name] = float(scale) * (total(terms, patients) + float(sign + offset))
        assert arm.tolist() == pd.DataFrame({"usual": 0.0, **scores}).idxmax(axis=1).tolist()
    elif linear := re.search(r"Give (\w+) if (.+?) is (.+?); otherwise give (\w+)\.", words):
        first, formula, span, second = linear.groups()
        met = within(total(formula, patients), span, rounded=False).surely
        assert arm.tolist() == np.where(met, first, second).tolist()
        assert set(arm) == {first, second}
    else:
        # A curved boundary cannot be worked by hand, but its words name the columns that matter.
        *arms, named = re.search(r"Choose between (\w+) and (\w+) by (.+?)\.", words).groups()
        assert set(arm) == set(arms)
        matter = {
            name
            for name in rule.trial.covariates
            if not rule.decide(patients.assign(**{name: np.roll(patients[name], 1)})).arm.equals(
                arm
            )
        }
        assert matter == set(named.split(", "))


def test_the_words_give_the_decisions(case):
    if hasattr(case.rule, "study"):
        protocol_follows_its_words(case.rule, case.patients, case.rounded)
    else:
        treatment_follows_its_words(case.rule, case.patients)


def protocol_is_evaluated_as_it_decides(protocol, patients):
    decided, result = protocol.decide(patients), protocol.evaluate(patients)
    referred, ill = decided["action"] == "refer", patients[protocol.study.outcome] == 1
    expected = {
        "unresolved": 0,
        "caught": (referred & ill).sum(),
        "missed": (~referred & ill).sum(),
        "tpr": referred[ill].mean(),
        "fpr": referred[~ill].mean(),
        "expected_cost": decided["cost_so_far"].mean(),
    }
    assert result.table.loc["all", list(expected)].to_dict() == pytest.approx(expected)
    pd.testing.assert_frame_equal(result.decisions[decided.columns], decided)
    for step, row in result.flow.loc["all"].iterrows():
        ended = decided["step"] == step
        assert row["referred"] == (ended & referred).sum()
        assert row["ruled_out"] == (ended & ~referred).sum()
    if protocol.fitted:
        labels = {"tpr": "Sensitivity", "fpr": "False-positive rate"}
        for name, label in (labels | {"expected_cost": "Cost per patient"}).items():
            draws = protocol.performance[name]
            assert float(draws.mean()) == printed_mean(protocol, label)
            # These patients are of the training population, and far more numerous.
            assert expected[name] == pytest.approx(float(draws.mean()), abs=4 * float(draws.std()))


def treatment_is_evaluated_as_it_decides(rule, patients):
    arm = rule.decide(patients)["arm"]
    treated = arm != "usual"
    row = rule.evaluate(patients).loc["all"]
    assert row["patients"] == len(patients)
    assert row["share_treated"] == pytest.approx(treated.mean())
    # With noise of variance 1 and 3,000 patients, the standard error is about 0.03.
    if "true_effect" in patients:
        patients = patients.assign(true_new=patients.true_usual + patients.true_effect)
    truth = sum((patients[f"true_{name}"] * (arm == name)).mean() for name in rule.arm_labels)
    assert row["value"] == pytest.approx(truth, abs=0.1)
    assert float(rule.performance["value"].mean()) == printed_mean(rule, "under the rule")


def test_evaluation_counts_the_decisions(case):
    if hasattr(case.rule, "study"):
        protocol_is_evaluated_as_it_decides(case.rule, case.patients)
    else:
        treatment_is_evaluated_as_it_decides(case.rule, case.patients)


def test_the_reloaded_file_is_the_same_rule(case, tmp_path):
    rule, patients = case.rule, case.patients
    rule.save(tmp_path / "rule.json")
    loaded = bs.load(tmp_path / "rule.json")
    assert loaded.describe() == rule.describe()
    pd.testing.assert_frame_equal(loaded.decide(patients), rule.decide(patients))
    results = (each.evaluate(patients) for each in (loaded, rule))
    pd.testing.assert_frame_equal(*(getattr(result, "table", result) for result in results))


def at_the_edges(case, count):
    """Patients of whom half have a value on, or just beside, a number that the rule turns on."""
    rule, rng = case.rule, np.random.default_rng(0)
    patients = case.patients.sample(count, replace=True, random_state=0, ignore_index=True)
    definition = getattr(rule, "definition", rule)
    printed = [float(n) for n in re.findall(r"-?\d+\.?\d*", plain(rule).partition("\n\n  Sens")[0])]
    for at, column in enumerate(definition.columns):
        own = patients[column.name].astype(object)
        if not column.levels:
            limits = [
                end for end in definition.intake.ranges.get(column.name, ()) if end is not None
            ]
            stages = getattr(definition, "stages", None) or [definition.boundary]
            marks = [x for stage in stages for x in stage.landmarks(at)]
            edges = rng.choice([*printed, *marks, *limits], count)
            edges += rng.choice([0, 0, -1e-7, 1e-7], count) * np.abs(edges)
            own = own.mask(rng.random(count) < 0.5 / len(definition.columns), edges)
        if hasattr(rule, "study"):
            own = own.mask(rng.random(count) < 0.002, "unobtainable").mask(rng.random(count) < 0.01)
            limited = (rng.random(count) < 0.01) & own.map(lambda v: type(v) is float and v == v)
            own[limited] = rng.choice(["<", ">"], limited.sum()) + own[limited].astype(str)
        patients[column.name] = own
    return patients


@pytest.mark.filterwarnings("ignore:Column .* far beyond")
def test_the_calculator_gives_the_decisions(case, request, tmp_path):
    thorough = request.node.callspec.id in (
        "many columns",
        "scorecard",
        "cut-offs",
        "practice",
        "linear",
        "gaussian",
        "tree",
        "scores",
    )
    rule, patients = case.rule, at_the_edges(case, 10_000 if thorough else 400)
    rule.calculator(tmp_path / "page.html")
    columns = getattr(rule, "definition", rule).columns
    found = interpreted((tmp_path / "page.html").read_text(encoding="utf-8"), columns, patients)
    if hasattr(rule, "study"):
        decided = rule.decide(patients)
        actions, refused = decided["action"].cat.codes, decided["note"].str.contains("is plausible")
        assert (found["step"] == decided["step"].cat.codes)[~refused].all()
        noted = decided["note"].str.contains("cannot be obtained")
        assert (
            found.reindex(columns=["note"])["note"].dropna().tolist()
            == decided["note"][noted].str.split(" Review").str[0].tolist()
        )
        if "risk" in found:
            np.testing.assert_allclose(
                found["risk"].dropna(), decided["risk"][found["risk"].notna()], atol=1e-9
            )
    else:
        unused = {c.name: case.patients[c.name][0] for c in columns if c.name not in rule.uses}
        arms = rule.decide(patients.assign(**unused))["arm"]
        actions, refused = pd.Index(rule.arm_labels).get_indexer(arms), arms.isna()
    assert found["action"].isna().tolist() == refused.tolist()
    assert (found["action"] == actions)[~refused].all()


def test_a_treatment_rule_speaks_in_display_names(tmp_path):
    table = trial("diagonal", 400, 1).assign(arm=lambda t: (t.arm == "new") * 1)
    spec = bs.Trial(
        outcome="outcome",
        arm="arm",
        covariates=["x1", "x2", "site"],
        names={"x1": "Age", "outcome": "walking distance"},
        level_names={"arm": {0: "rest", 1: "exercise"}, "site": {"north": "Northern"}},
    )
    draws = table.true_effect.to_numpy() + np.random.default_rng(0).normal(0, 0.1, (2, 50, 1))
    fit = bs.from_draws(spec, table, draws, seed=1)
    rule = fit.rule("linear")
    words = " ".join(str(rule).split())
    assert re.search(r"Give exercise if .*Age.*site = Northern.*give rest.*walking distance", words)
    assert set(rule.decide(table)["arm"]) == {0, 1}
    rule.calculator(tmp_path / "page.html")
    assert "Give exercise" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert not re.search(
        r"\bx1\b", re.sub(r"(?s)<pre.*?</pre>", "", bs.report(fit, rule=rule).html)
    )
