"""Decisions on results that are implausible, inexact, contradictory or not to be had."""

import json

import numpy as np
import pandas as pd
import pytest

import bayesseq as bs
from bayesseq.cohort.synthetic_trials import synthetic_trial

STUDY = bs.synthetic.prostate_study()
ODD = pd.DataFrame({"pcpt": [0.15, 0.15, 3.1, 0.9, 0.05], "mps2": [-999, -1, 1.2, -1, 0.01]})
TODAY = bs.practice(
    STUDY.model_copy(update={"ranges": {"pcpt": (0, 1), "mps2": (0, 1)}}),
    {
        "PCPT": {"rule_out": {"pcpt": {"below": 0.02}}, "refer": {"pcpt": {"above": 0.5}}},
        "MPS2": {"rule_out": [{"mps2": {"below": 0.1}}, {"pcpt": {"below": 0.03}}]},
        "MRI": {"refer": {"mri": 1, "pcpt": {"above": 0.04}}},
    },
)


@pytest.fixture(scope="module", params=["full", "scorecard", "practice"])
def protocol(request, demo_fit):
    return (
        TODAY if request.param == "practice" else demo_fit.protocol(budget=2000, form=request.param)
    )


def test_an_implausible_value_gets_no_verdict(protocol):
    decided = protocol.decide(ODD)
    assert decided["action"].tolist() == ["test"] * 4 + ["rule_out"]
    starts = ["mps2 is -999, but only 0 to 1", "mps2 is -1,", "pcpt is 3.1,", "mps2 is -1,"]
    assert all(map(str.startswith, decided["note"], starts)) and decided["note"][4] == ""
    assert decided["next_test"][2] == "PCPT" and pd.isna(decided["next_test"][3])
    assert protocol.evaluate(ODD.assign(cancer=[0, 1, 0, 1, 0])).table["unresolved"].item() == 4


def test_a_patient_is_decided_once(protocol):
    with_id = protocol.definition.model_copy(
        update={"study": protocol.study.model_copy(update={"id": "n"})}
    )
    with pytest.raises(bs.InputError, match="repeats patients: 7"):
        bs.Protocol(with_id).decide(ODD.assign(n=[7, 7, 1, 2, 3]))
    visits = with_id.model_copy(update={"study": with_id.study.model_copy(update={"cluster": "n"})})
    assert len(bs.Protocol(visits).decide(ODD.assign(n=7))) == 5


def test_a_result_in_hand_that_contradicts_a_rule_out_is_pointed_out():
    decided = TODAY.decide(pd.DataFrame({"pcpt": 0.2, "mps2": 0.05, "mri": [1, 0, None]}))
    assert set(decided["action"]) == {"rule_out"}
    assert decided["note"].str.contains("Review.*MRI").tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("pcpt", "mps2", "mri", "action", "note"),
    [
        (0.2, 0.5, "Unobtainable", "refer", "MRI cannot be obtained, and this is the safe"),
        (0.035, 0.5, "refused", "rule_out", "MRI cannot be obtained, and every plausible"),
        (0.2, "refused", None, "refer", "MPS2 cannot be obtained, and this is the safe"),
        (0.2, "refused", 0, "rule_out", "MPS2 cannot be obtained, and every plausible"),
        (0.025, "refused", None, "rule_out", "MPS2 cannot be obtained, and every plausible"),
        (0.2, None, "refused", "test", ""),
        (0.2, 0.05, "refused", "rule_out", ""),
        (0.2, "<0.1", None, "rule_out", ""),
        (0.2, "<0.2", None, "test", ""),
        (0.2, ">0.05", None, "test", ""),
        (">0.3", 0.05, None, "refer", ""),
    ],
)
def test_an_inexact_result_gets_what_every_value_allows(pcpt, mps2, mri, action, note):
    patient = pd.DataFrame({"pcpt": [pcpt], "mps2": [mps2], "mri": [mri]})
    decided = TODAY.decide(patient, unobtainable="Refused").iloc[0]
    assert decided["action"] == action
    assert decided["note"].startswith(note) and bool(decided["note"]) == bool(note)


def test_an_unobtainable_result_is_ruled_out_only_if_any_value_would_be(protocol):
    patients, grid = bs.synthetic.prostate(200, seed=3), np.linspace(0, 1, 201)
    decided = protocol.decide(patients.assign(mps2="unobtainable"))
    tried = protocol.decide(
        patients.loc[patients.index.repeat(len(grid))].assign(mps2=np.tile(grid, 200))
    )
    always = (tried["action"] == "rule_out").groupby(level=0).all()
    assert decided["action"].tolist() == np.where(always, "rule_out", "refer").tolist()


@pytest.mark.filterwarnings("ignore::bayesseq.ConvergenceWarning")
@pytest.mark.parametrize("arms", [(0, 1), (False, True), ("0", "1"), (0.0, 2.5)])
def test_arms_come_back_in_their_own_type_and_not_for_implausible_patients(arms, tmp_path):
    patients = synthetic_trial("diagonal", 300, covariates=3, seed=1)
    patients["arm"] = np.array(arms)[(patients["arm"] == "new") * 1]
    trial = bs.Trial(outcome="outcome", arm="arm", treatment=arms[1], covariates=["x1", "x2"])
    draws = np.tile(patients["true_effect"], (2, 10, 1))
    bs.from_draws(trial, patients, draws, link="linear", seed=1).rule().save(tmp_path / "rule.json")
    rule = bs.load(tmp_path / "rule.json")
    assert rule.decide(patients)["arm"].dtype == patients["arm"].dtype
    patients.loc[0, "x1"] = -999
    decided = rule.decide(patients)
    assert decided.iloc[0, :-1].isna().all() and decided["note"][0].startswith("x1 is -999")
    assert set(decided["arm"][1:].tolist()) == set(arms)
    with pytest.warns(UserWarning, match="Left out 1 patient with a blank or implausible"):
        assert rule.evaluate(patients)["patients"].item() == 299


def test_an_altered_file_is_refused_and_a_reformatted_one_is_not(tmp_path):
    TODAY.save(path := tmp_path / "today.json")
    text = path.read_text()
    path.write_text(json.dumps(json.loads(text.replace(".0,", ",")), indent=2, sort_keys=True))
    assert bs.load(path).decide(ODD).equals(TODAY.decide(ODD))
    for altered in (text.replace('"below"', '"above"', 1), text.replace("checksum", "sum")):
        path.write_text(altered)
        with pytest.raises(bs.InputError, match="was altered"):
            bs.load(path)
