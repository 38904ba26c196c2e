"""Every kind of rule: its words, `decide`, `evaluate` and its file all agree."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayesseq as bs
from bayesseq.cohort.synthetic_trials import synthetic_trial
from tests.rules.browser import interpreted
from tests.rules.clinician import instructions, permitted, plain, printed_mean, total, within

pytestmark = pytest.mark.filterwarnings("ignore::bayesseq.ConvergenceWarning")

SAVED = Path(__file__).parents[1] / "saved"

# The rules


def clinic(size, seed):
    """Results as a laboratory rounds them, so that some fall exactly on a plain cut-off."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.standard_normal((size, 4)).round(2), columns=[*"abc", "noise"])
    table["age"] = rng.integers(40, 80, size)
    table["grade"] = rng.choice(["low", "middle", "high"], size)
    table["scan"] = rng.choice(["clear", "shadow"], size)
    log_odds = table.a + 1.2 * table.b - table.c + 0.05 * (table.age - 60)
    log_odds += table.grade.map({"low": -2, "middle": 0, "high": 2}) + (table.scan == "shadow")
    return table.assign(y=(rng.random(size) < expit(log_odds - 1)) * 1, lottery=rng.random(size))


def two_groups(size, seed):
    """The second test informs only one group, whose risk before it is like the other's."""
    rng = np.random.default_rng(seed)
    a, b, group = *rng.standard_normal((2, size)), rng.integers(0, 2, size)
    risk = expit(0.8 * a + group * (a + 3.5 * b))
    return pd.DataFrame({"a": a, "group": group, "b": b, "risk": risk}).assign(
        y=(rng.random(size) < risk) * 1
    )


def study(*steps, **keys):
    names = ["First", "Second", "Third"]
    return bs.Study(
        "y", [bs.Step(names[t], own.split(), 10 ** (t + 1)) for t, own in enumerate(steps)], **keys
    )


class Case(NamedTuple):
    """A rule, other patients, and a pattern that shows the rule to be of the kind intended."""

    rule: object
    patients: pd.DataFrame
    kind: str = ""
    rounded: bool = False  # whether printed cut-offs on a column may differ from the real ones


def fitted(spec, kind, **options):
    def make(request):
        rule = request.getfixturevalue("uncertain_fit")(spec, clinic(600, 1)).protocol(**options)
        return Case(rule, clinic(3000, 2), kind, rounded=False)

    return make


def with_strata(request):
    fit = request.getfixturevalue("known_fit")(study("a group", "b"), two_groups(1000, 1), "gp")
    rule = fit.protocol(max_reach={"Second": 0.25}, fpr_within=0)
    return Case(rule, two_groups(3000, 2).drop(columns="risk"), "subgroup")


def stated(steps, kind):
    levels = {"grade": ["low", "middle", "high"], "scan": ["clear", "shadow"]}
    spec = study("a age grade", "b", "scan")
    return lambda _: Case(bs.practice(spec, steps, levels=levels), clinic(3000, 2), kind)


def trial(scenario, size, seed):
    table = synthetic_trial(scenario, size, covariates=3, seed=seed)
    table["site"] = np.resize(["east", "north", "west"], size)
    harm = 1.5 * (table.site == "north") * (scenario == "diagonal")
    table["true_effect"] -= harm
    table["outcome"] -= harm * (table.arm == "new")
    return table


def learnt(scenario, kernel, kind):
    def make(_):
        table, covariates = trial(scenario, 400, 1), ["x1", "x2", "x3", "site"]
        spec = bs.Trial(outcome="outcome", arm="arm", treatment="new", covariates=covariates)
        draws = table.true_effect.to_numpy() + np.random.default_rng(0).normal(0, 0.1, (2, 50, 1))
        rule = bs.from_draws(spec, table, draws, seed=1).rule(kernel)
        return Case(rule, trial(scenario, 3000, 2), kind)

    return make


def three_arms(size, seed):
    rng, table = np.random.default_rng(seed + 10), clinic(size, seed)
    means = {"usual": 0.0, "new": np.sign(table.a), "other": 2.0 * (table.grade == "high") - 0.5}
    table = table.assign(**{f"true_{arm}": mean for arm, mean in means.items()})
    table["arm"] = rng.choice(list(means), size)
    given = sum(mean * (table.arm == arm) for arm, mean in means.items())
    return table.assign(outcome=given + rng.normal(size=size))


@cache
def three_arm_fit():
    keys = {"arms": ["usual", "new", "other"], "covariates": ["a", "grade"]}
    return bs.fit(bs.Trial(outcome="outcome", arm="arm", **keys), three_arms(900, 1), seed=1)


def among_three(kind, **options):
    return lambda _: Case(three_arm_fit().rule(**options), three_arms(3000, 2), kind)


def from_file(path):
    def make(_):
        rule = bs.load(path)
        if path.suffix == ".nc":
            rule = rule.protocol(budget=2000) if hasattr(rule, "study") else rule.rule()
        if not hasattr(rule, "study"):
            return Case(rule, trial("circle", 3000, 2))
        rounded = path.name == "protocol-v1.json"  # later cut-offs are round numbers themselves
        return Case(rule, bs.synthetic.prostate(3000, seed=2), rounded=rounded)

    return make


CASES = {
    "one marker": fitted(study("a", "b", "c"), "if a is .* order Third", budget=300),
    "many columns": fitted(study("a age grade", "b c"), "First[^:]*: [a-z ]+ the risk", budget=50),
    "categories": fitted(study("grade", "a b c"), "if grade is .* order Second", budget=85),
    "strata": with_strata,
    "lottery": fitted(
        study("grade", "a b c"), "lottery number", max_reach={"Second": 0.2}, lottery=True
    ),
    "rule-in": fitted(study("a", "b grade", max_fpr=0.1), "at most 10%", budget=60),
    "floors": fitted(
        study("a age grade", "b c", min_tpr_by={"grade": 0.7}),
        "grade is low and the risk",
        budget=60,
    ),
    "another order": fitted(
        study("a", "b grade", "c"), "1. Third.*2. First", order=["Third", "First"], budget=1005
    ),
    "scorecard with floors": fitted(
        study("a grade", "b", min_tpr_by={"grade": 0.7}),
        "grade is low and",
        budget=60,
        form="scorecard",
    ),
    "unused test": fitted(study("a", "b grade", "noise"), "Never ordered: Third", budget=70),
    "scorecard": fitted(
        study("a age grade", "b scan"), r"adds up: .* grade is", budget=50, form="scorecard"
    ),
    "scorecard of one marker": fitted(study("a", "b c"), "if a is", budget=60, form="scorecard"),
    "cut-offs": fitted(study("a age grade", "b c"), "if .* and ", budget=50, form="cutoffs"),
    "cut-offs with floors": fitted(
        study("a grade", "b", min_tpr_by={"grade": 0.7}),
        "grade is low and",
        budget=60,
        form="cutoffs",
    ),
    "practice": stated(
        {
            "First": {"rule_out": {"age": {"at_most": 50}}, "refer": {"age": {"above": 70}}},
            "Second": {"refer": {"b": {"at_least": -0.5, "below": 0.5}}},
            "Third": {"refer": {"scan": "shadow"}},
        },
        "if age is",
    ),
    "practice of several conditions": stated(
        {
            "First": {
                "rule_out": {"a": {"below": 0}},
                "refer": [
                    {"grade": ["middle", "high"], "age": {"at_least": 65}},
                    {"a": {"above": 1}},
                ],
            },
            "Second": {"rule_out": {"b": {"at_least": -1, "at_most": 1}}, "otherwise": "refer"},
        },
        "unless referred",
    ),
    "practice that skips a test": stated(
        {"First": "everyone", "Second": "skip", "Third": {"refer": {"scan": "shadow"}}},
        "order Third for everyone",
    ),
    "constant": learnt("same effect", "auto", "Treat everyone alike"),
    "linear": learnt("diagonal", "linear", "Give new if .*site = north"),
    "gaussian": learnt("circle", "gaussian", "curved"),
    "tree": among_three("Give new if .*; give other if", form="tree"),
    "scores": among_three("highest score", kernel="linear"),
    **{path.name: from_file(path) for path in sorted(SAVED.glob("*.*"))},
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    made = CASES[request.param](request)
    assert re.search(made.kind, " ".join(plain(made.rule).split())), "not the kind of rule intended"
    return made


# The contract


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
