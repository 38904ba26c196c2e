import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesseq as bs
from bayesseq.evaluation.paths import REFER, RULE_OUT, TEST
from bayesseq.rules.words.regions import conditions

STUDY = bs.Study(
    "cancer",
    [
        bs.Step("Blood", ["psa", "age", "family"], 10),
        bs.Step("Urine", ["pca3"], 100),
        bs.Step("MRI", ["mri"], 1000),
    ],
    missing_codes={"pca3": [-1], "psa": [999]},
)
LOW = {"rule_out": {"psa": {"below": 4}}}
MRI = {"refer": {"mri": "positive"}}
TODAY = {"Blood": LOW | {"refer": {"psa": {"above": 10}}}, "Urine": "skip", "MRI": MRI}


def test_cut_offs_decide_and_a_skipped_step_costs_nothing():
    patients = pd.DataFrame(
        {
            "psa": [3.9, 4, 10, 10.1, 5, 999],
            "mri": ["yes", "Positive", "neg", None, None, None],
        },
        index=list("abcdef"),
    )
    decided = bs.practice(STUDY, TODAY).decide(patients)
    assert decided["action"].tolist() == ["rule_out", "refer", "rule_out", "refer", "test", "test"]
    assert decided["next_test"].dropna().to_dict() == {"e": "MRI", "f": "Blood"}
    assert decided["cost_so_far"].tolist() == [10, 1010, 1010, 10, 10, 0]


def test_a_step_for_everyone_is_awaited_whatever_its_results_look_like():
    today = bs.practice(STUDY, {"Blood": "everyone", "Urine": {"refer": {"pca3": {"above": 35}}}})
    patients = pd.DataFrame({"family": ["father", "none", None], "pca3": [40, -1, 40]})
    decided = today.decide(patients)
    assert decided["action"].tolist() == ["refer", "test", "test"]
    assert decided["next_test"].tolist()[1:] == ["Urine", "Blood"]


def test_conditions_combine_and_referral_wins():
    refer = [{"family": ["father", "brother"], "age": {"at_least": 50}}, {"psa": {"above": 10}}]
    today = bs.practice(
        STUDY,
        {"Blood": LOW | {"refer": refer}, "Urine": "rule_out"},
        levels={"family": "none"},
    )
    patients = pd.DataFrame(
        {"psa": [1, 1, 11, 5], "age": [50, 49, 30, 70], "family": ["Father"] * 2 + ["none"] * 2}
    )
    assert today.decide(patients)["action"].tolist() == ["refer", "rule_out", "refer", "test"]
    assert conditions(today.definition.regions(0)) == {
        RULE_OUT: "psa is below 4 (unless referred)",
        TEST: "no other rule applies",
        REFER: "family is father or brother and age is 50 or more, or psa is above 10",
    }
    with pytest.raises(bs.InputError, match="'fater'"):
        today.decide(patients.assign(family="fater"))


@given(
    st.sampled_from(["below", "at_most"]),
    st.sampled_from(["above", "at_least"]),
    st.integers(0, 3),
    st.integers(4, 8),
)
def test_the_words_say_what_the_rule_does(under, over, low, high):
    rule = {"rule_out": {"psa": {under: low}}, "refer": {"psa": {over: high}}}
    today = bs.practice(STUDY, {"Blood": rule, "Urine": "refer"})
    start, end = (
        "at least" if under == "below" else "above",
        "at most" if over == "above" else "below",
    )
    middle = f"{start} {low} and {end} {high}"
    if (start, end) == ("at least", "at most"):
        middle = f"{low} to {high}"
    assert conditions(today.definition.regions(0))[TEST] == f"psa is {middle}"
    tested = today.decide(pd.DataFrame({"psa": [low, high]}))["action"] == "test"
    assert tested.tolist() == [start == "at least", end == "at most"]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ({"Blod": LOW}, "Did you mean 'Blood'"),
        ({"Blood": LOW, "MRI": MRI}, "Say what happens at 'Urine'"),
        ({"MRI": MRI, "Blood": LOW, "Urine": "skip"}, "the study's order"),
        ({"Blood": "skip"}, "no step"),
        ({"Blood": "always"}, "Step 'Blood': give"),
        ({"Blood": "everyone"}, "leaves some patients undecided"),
        ({"Blood": TODAY["Blood"]}, "leaves some patients undecided"),
        ({"Blood": "refer", "Urine": "refer"}, "No patient reaches 'Urine'"),
        ({"Blood": MRI}, "'mri' is not known yet"),
        ({"Blood": {"ruleout": LOW["rule_out"]}}, "Did you mean 'rule_out'"),
        ({"Blood": {"refer": "psa > 4"}}, "a condition looks like"),
        ({"Blood": {"refer": {"psa": 4}}}, "for a cut-off"),
        ({"Blood": {"refer": {"psa": {"over": 4}}}}, "Unknown key 'over'"),
        ({"Blood": {"refer": {"psa": {"above": np.nan}}}}, "must be a number"),
        ({"Blood": {"refer": {"psa": {"above": 9, "below": 4}}}}, "no value can meet"),
        ({"Blood": LOW | {"refer": {"psa": {"above": 3}}}}, "both ruled out and referred"),
        ({"Blood": LOW | {"refer": {"psa": [5, 6]}}}, "both levels and cut-offs"),
        ({"Blood": LOW | {"otherwise": "biopsy"}}, "otherwise is one of"),
        ([LOW], "Expected a dict"),
    ],
)
def test_a_faulty_statement_is_refused_with_its_cause(steps, message):
    with pytest.raises(bs.InputError, match=re.escape(message)):
        bs.practice(STUDY, steps)


def test_it_prints_saves_and_loads(tmp_path):
    today = bs.practice(STUDY, TODAY)
    assert "rule out if psa is below 4; refer if psa is above 10; otherwise order MRI" in str(today)
    today.save(path := tmp_path / "today.json")
    assert bs.load(path) == today
    with pytest.raises(bs.InputError, match=r"fit\.performance"):
        _ = today.performance
    unsigned = re.sub(r'3, ("kind": "protocol"), "checksum": "\w+"', r"2, \1", path.read_text())
    path.write_text(unsigned.replace('"column": 0', '"column": 7'))
    with pytest.raises(bs.InputError, match="damaged"):
        bs.load(path)


def test_stating_and_evaluating_need_no_sampler():
    script = """
import sys, bayesseq as bs
steps = {"PCPT": {"refer": {"pcpt": {"above": 0.1}}}}
str(bs.practice(bs.synthetic.prostate_study(), steps).evaluate(bs.synthetic.prostate()))
assert not {"pymc", "numba", "matplotlib"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
