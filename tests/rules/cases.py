"""One rule of every kind, with other patients to try it on."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import bayesseq as bs
from bayesseq.cohort.synthetic_trials import synthetic_trial

SAVED = Path(__file__).parents[1] / "saved"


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
