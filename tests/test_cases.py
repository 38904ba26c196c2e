"""The small tables in ../shared/cases, each of which stands for a kind of fault."""

import io

import numpy as np
import pandas as pd
import pytest

import bayesseq as bs
from bayesseq.cli import main
from bayesseq.cohort import load_cohort


@pytest.fixture
def load(shared):
    def read(name, columns=("a", "b"), **keys):
        steps = [bs.Step("A", columns[0], 10), bs.Step("B", columns[1], 100)]
        return load_cohort(bs.Study("y", steps, **keys), shared / "cases" / name)

    return read


@pytest.fixture
def decide(shared, demo_fit, tmp_path, capsys):
    def run(name):
        demo_fit.protocol(budget=2000).save(path := tmp_path / "protocol.json")
        with pytest.raises(SystemExit) as stopped:
            main(["decide", str(path), str(shared / "cases" / name), "--id", "patient"])
        return stopped.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    "name", ["labelled-age.sav", "labelled-age.dta", "repeated-labels.dta", "version-8.xpt"]
)
def test_statistical_files_keep_their_numbers(load, name):
    cohort = load(name)
    assert len(cohort) == 300 and cohort.columns[0].kind == "numeric"


@pytest.mark.parametrize("keys", [{}, {"numeric": "a"}])
def test_a_scale_with_labelled_ends_is_a_scale(load, keys):
    assert set(load("end-labelled-scale.sav", **keys).values[:, 0]) == set(range(11))


def test_levels_are_kept(load):
    assert set(load("gbk.csv", encoding="gbk").columns[1].levels) == {"阳性", "阴性"}
    assert set(load("dipstick.csv").columns[1].levels) == {"-", "1+", "2+", "3+"}
    assert np.ptp(np.diff(load("checkboxes.csv", ["q___1", "q____1"]).values)) == 2


def test_a_result_below_the_limit_is_low(load):
    cohort = load("detection-limit.csv")
    assert cohort.values[3, 1] == cohort.values[:, 1].min() and cohort.notes[0].topic == "limits"


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("gbk.csv", {}, "`encoding`.*gbk"),
        ("age-999.csv", {}, "999.*`missing_codes`.*`ranges`"),
        ("undecided-outcome.csv", {"positive": "Cancer"}, "Non-diag.*`negative`.*`missing_codes`"),
    ],
)
def test_what_is_unclear_is_refused(load, name, keys, message):
    with pytest.raises(bs.InputError, match=message):
        load(name, **keys)


@pytest.mark.filterwarnings("ignore")
def test_one_extreme_outcome_does_not_erase_a_rule(shared):
    trial, path = (
        bs.Trial(outcome="y", arm="t", covariates=["x", "z"]),
        shared / "cases" / "extreme-outcome.csv",
    )
    rule = bs.fit(trial, path, link="linear", chains=2, draws=200, seed=1).rule()
    assert np.mean(rule.decide(path)["arm"].to_numpy() == (pd.read_csv(path)["x"] > 0)) > 0.9
    assert rule.summary().loc["gain_over_constant", "mean"] == pytest.approx(0.6, abs=0.15)


def test_implausible_values_are_left_undecided_and_the_command_fails(decide):
    status, out, err = decide("implausible-values.csv")
    decided = pd.read_csv(io.StringIO(out))
    assert decided["action"].tolist() == ["test", "test", "test", "rule_out"]
    assert decided["note"].notna().tolist() == [True, True, True, False]
    assert status == 4 and "3 patients" in err


@pytest.mark.parametrize(
    ("name", "line"), [("ditto-marks.csv", "line 3"), ("two-headers.csv", "1, 5")]
)
def test_a_file_that_would_lose_a_patient_is_refused(decide, name, line):
    status, out, err = decide(name)
    assert (status, out) == (1, "") and line in err


def test_the_visible_sheet_is_decided(decide):
    assert pd.read_csv(io.StringIO(decide("hidden-sheet.xlsx")[1]))["patient"].tolist() == [
        "NEW1",
        "NEW2",
    ]
