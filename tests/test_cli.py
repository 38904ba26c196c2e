import io
import signal
import subprocess
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

import bayesseq as bs
from bayesseq.cli import main
from bayesseq.cohort import read_study_file
from bayesseq.cohort.synthetic_trials import synthetic_trial
from bayesseq.reporting.page import Report

STUDY = Path(__file__).parents[1] / "models" / "prostate.toml"
TRIAL = """outcome = "outcome"
arm = "arm"
treatment = "=new [bold]"
covariates = ["x1", "x2", "x3"]
id = "@number"
link = "linear"
draws = 500
seed = 1
"""
OUTPUTS = ["calculator.html", "protocol.json", "report.html", "results.nc"]


@pytest.fixture
def cli(capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return stopped.value.code, *capsys.readouterr()

    return call


@pytest.fixture
def cohort(tmp_path):
    bs.synthetic.prostate().to_csv(tmp_path / "cohort.csv", index=False)
    return tmp_path / "cohort.csv"


@pytest.fixture
def sampled(monkeypatch, demo_fit):
    """Stand the demo's fit in for sampling, and list the settings that each call had."""
    calls = []
    monkeypatch.setattr(
        "bayesseq.api.fit", lambda *_, **settings: calls.append(settings) or demo_fit
    )
    return calls


@pytest.fixture(scope="module")
def protocol(demo_fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "protocol.json"
    demo_fit.protocol(budget=2000).save(path)
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def read_csv(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


def test_the_demo_is_synthetic_and_leaves_a_study_to_run(cli, sampled, tmp_path):
    status, out, err = cli("demo", "--out", tmp_path, "--ci-prob", 0.8)
    assert (status, err, sampled) == (0, "", [{"seed": 1}])
    assert "synthetic" in out and "Intervals are 80%" in out and "binary" in out
    assert sorted(contents(tmp_path)) == [*OUTPUTS, "synthetic-cohort.csv", "synthetic-study.toml"]
    assert {"front", "performance", "comparison"} <= set(bs.load(tmp_path / "results.nc").saved)
    assert "80% interval" in (tmp_path / "report.html").read_text(encoding="utf-8")
    file = read_study_file(tmp_path / "synthetic-study.toml")
    assert (file.spec.steps, file.budget) == (bs.synthetic.prostate_study().steps, 2000)
    assert file.spec.name_of_level("mri", "1") == "positive"


@pytest.mark.parametrize(
    ("options", "asked"),
    [
        (["--max-reach", "MRI=0.1"], {"max_reach": {"MRI": 0.1}}),
        (["--sweet-spot", "--assurance", 0.8], {"assurance": 0.8}),
    ],
)
def test_options_override_the_file(cli, sampled, cohort, tmp_path, options, asked):
    arguments = "run", STUDY, "--data", cohort, "--out", tmp_path, "--draws", 77, *options
    assert cli(*arguments)[0] == 0 and sampled == [{"draws": 77}]
    request = bs.load(tmp_path / "protocol.json").definition.request
    assert request.model_dump(exclude_defaults=True) == asked


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--kernel", "linear"], "--kernel does not apply to a study"),
        (["--budget", 10], "below the cost of 'PCPT'"),
        (["--budget", 900, "--sweet-spot"], "not both"),
        (["--max-reach", "MRI"], "such as MRI=0.3"),
        (["--max-reach", "[/mri]=0.3"], "'[/mri]'"),
        (["--assurance", 90], "write 0.9"),
        (["--ci-prob", 95], "ci_prob must be"),
        (["--link", "linear"], "link must be"),
        (["--data", "absent.csv"], "absent.csv"),
        (["--out", "cohort.csv"], "is a file"),
        (["--out", "cohort.csv/inside"], "Cannot write in"),
    ],
)
def test_bad_input_is_refused_before_sampling(cli, sampled, cohort, monkeypatch, options, message):
    monkeypatch.chdir(cohort.parent)
    status, out, err = cli("run", STUDY, "--data", cohort, "--out", "results", *options)
    assert (status, out, sampled) == (1, "", [])
    assert err.startswith("Error: ") and message in err
    assert list(contents(cohort.parent)) == ["cohort.csv"]


def test_inputs_and_other_analyses_are_never_replaced(cli, sampled, cohort, tmp_path):
    (tmp_path / "rule.json").write_text("{}")
    assert "another kind" in cli("run", STUDY, "--data", cohort, "--out", tmp_path)[2]
    data = cohort.rename(tmp_path / "results.nc")
    before = contents(tmp_path)
    assert "is an input" in cli("run", STUDY, "--data", data, "--out", tmp_path)[2]
    assert contents(tmp_path) == before and not sampled


@pytest.mark.parametrize("failing", ["sampling", *OUTPUTS])
@pytest.mark.parametrize(("fault", "status"), [(KeyboardInterrupt(), 130), (OSError(5, "I/O"), 1)])
def test_a_failed_run_leaves_the_old_results(
    cli, sampled, cohort, monkeypatch, tmp_path, failing, fault, status
):
    out, replace, faults = tmp_path / "out", Path.replace, [fault]
    out.mkdir()
    for name in OUTPUTS:
        (out / name).write_text("old")

    def move(source, target):
        if target == out / failing and faults:
            raise faults.pop()
        return replace(source, target)

    def report(fit, path, **_):
        if failing == "sampling":
            raise fault if status == 130 else bs.InputError("No.")
        path.write_text("new")
        return Report("new", {}, {}, None)

    monkeypatch.setattr(Path, "replace", move)
    monkeypatch.setattr("bayesseq.reporting.page.report", report)
    found, printed, err = cli("run", STUDY, "--data", cohort, "--out", out)
    assert (found, printed) == (status, "") and "Traceback" not in err
    assert contents(out) == dict.fromkeys(OUTPUTS, b"old")


def test_the_order_comes_from_the_file_or_the_options(cli, sampled, cohort, tmp_path):
    study = tmp_path / "study.toml"
    study.write_text('order = ["MRI", "MPS2"]\n' + STUDY.read_text().replace("budget =", "# "))
    for options, first in (([], "MRI"), (["--order", "mps2", "--order", "MRI"], "MPS2")):
        status, out, _ = cli("run", study, "--data", cohort, "--out", tmp_path, *options)
        assert status == 0 and f"1. {first} (100% of patients)" in out
        assert ("Another order is clearly better" in out) == (first == "MRI")
    status, _, err = cli("run", study, "--data", cohort, "--out", tmp_path, "--order", "CT")
    assert status == 1 and "'CT' is not a step" in err and len(sampled) == 2


def test_a_poor_fit_is_saved_but_never_looks_good(cli, cohort, tmp_path):
    status, out, err = cli("demo", "--out", tmp_path, "--draws", 20)
    assert status == 3 and "NOT CONVERGED" in out and "NOT CONVERGED" in err
    assert "Converged" not in out and set(OUTPUTS) < set(contents(tmp_path))
    with warnings.catch_warnings(action="default"):
        status, out, err = cli("decide", tmp_path / "protocol.json", cohort)
    assert status == 3 and err.startswith("Warning: NOT CONVERGED") and err.count("\n") == 1


def test_a_poor_fit_never_replaces_a_sound_one(cli, protocol, tmp_path):
    (tmp_path / "protocol.json").write_bytes(sound := protocol.read_bytes())
    status, out, err = cli("demo", "--out", tmp_path, "--draws", 20)
    assert status == 3 and "were kept" in err and "not-converged" in out
    assert (tmp_path / "protocol.json").read_bytes() == sound
    assert sorted(contents(tmp_path / "not-converged")) == OUTPUTS


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
@pytest.mark.parametrize("swallowed", [False, True])
def test_a_signal_stops_a_run_and_leaves_nothing(
    cli, sampled, cohort, monkeypatch, number, status, swallowed
):
    def report(fit, path, **_):
        path.write_text("new")
        with suppress(*[BaseException] * swallowed):
            signal.raise_signal(number)
        return Report("new", {}, {}, None)

    monkeypatch.setattr("bayesseq.reporting.page.report", report)
    assert cli("run", STUDY, "--data", cohort, "--out", cohort.parent / "out")[0] == status
    assert list(contents(cohort.parent)) == ["cohort.csv"]


def test_a_full_disk_is_an_error_and_leaves_nothing(tmp_path):
    pytest.importorskip("resource")
    script = (
        "import resource, sys, bayesseq as bs; fit = bs.load(sys.argv[1]);"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)); fit.save('results.nc')"
    )
    command = [sys.executable, "-c", script, Path(__file__).parent / "saved" / "study-v1.nc"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "Cannot write" in done.stderr and not contents(tmp_path)


def test_windows_gets_every_sign_a_shared_folder_and_its_own_quotes(
    cli, sampled, tmp_path, monkeypatch
):
    redirected, modes = io.TextIOWrapper(io.BytesIO(), "cp437"), []

    def report(fit, path, **_):
        modes.append(path.parent.stat().st_mode)
        path.write_text("new")
        return Report("new", {}, {}, None, ("a − b × c",))

    monkeypatch.setattr("bayesseq.reporting.page.report", report)
    monkeypatch.setattr("bayesseq.cli.analysis.sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr("sys.stdout", redirected)
    cli("demo", "--out", out := tmp_path / "my results")
    printed = redirected.buffer.getvalue().decode()
    assert "a − b × c" in printed and f'decide "{out / "protocol.json"}"' in printed
    assert modes == [out.stat().st_mode]


def test_a_trial_is_run_decided_and_evaluated(cli, tmp_path):
    patients = synthetic_trial("diagonal", 300, covariates=3, seed=1)
    patients["arm"] = patients["arm"].replace("new", "=new [bold]")
    patients["@number"] = [f"{n:04}" for n in range(300)]
    patients.to_csv(data := tmp_path / "trial.csv", index=False)
    (tmp_path / "trial.toml").write_text(TRIAL)
    run = "run", tmp_path / "trial.toml", "--data", data, "--out", tmp_path
    assert "--budget does not apply to a trial" in cli(*run, "--budget", 5)[2]
    assert "A tree has no kernel" in cli(*run, "--form", "tree", "--kernel", "linear")[2]
    assert "max_share" in cli(*run, "--max-share", 30)[2]
    status, out, _ = cli(*run, "--max-share", 0.9, "--tailor")
    assert status == 0 and "=new [bold]" in out and "At most 90%" in out
    assert {"performance", "rules"} <= set(bs.load(tmp_path / "results.nc").saved)

    decided = read_csv(cli("decide", tmp_path / "rule.json", data)[1], dtype={"'@number": str})
    assert decided["'@number"].tolist() == patients["@number"].tolist()
    assert set(decided["arm"]) == {"'=new [bold]", "usual"}
    assert ((decided["arm"] != "usual") == (patients["true_effect"] > 0)).mean() > 0.9
    assert decided["effect"].dtype == float and decided["effect"].min() < 0
    evaluate = "evaluate", tmp_path / "rule.json", data
    assert "gain over constant" in cli(*evaluate, "--propensity", "estimate")[1]
    assert "--prevalence does not apply" in cli(*evaluate, "--prevalence", 0.1)[2]


def test_decisions_are_those_of_the_library_by_line(cli, protocol, tmp_path):
    path = tmp_path / "new.csv"
    path.write_text("Clinic list\npcpt;mps2\n0,9;\n\n0,08;\n0,05;0,01\n;\n")
    status, out, err = cli("decide", protocol, path)
    decided = read_csv(out, index_col="line")
    assert (status, decided.index.tolist()) == (0, [3, 5, 6]) and "titles (line 1)" in err
    assert decided["action"].tolist() == ["refer", "test", "rule_out"]
    assert decided["risk"].tolist() == pytest.approx(
        bs.load(protocol).decide(path)["risk"].tolist()
    )


def test_identifiers_stay_text(cli, protocol, tmp_path):
    names = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "-7", "007", 'a,"b"', "Zoë"]
    pd.DataFrame({"risk": names, "pcpt": 0.1}).to_csv(tmp_path / "new.csv", index=False)
    out = cli("decide", protocol, tmp_path / "new.csv", "--id", "risk")[1]
    expected = [f"'{name}" for name in names[:4]] + names[4:]
    assert read_csv(out, dtype=str).iloc[:, 0].tolist() == expected
    assert "repeats patients" in cli("decide", protocol, tmp_path / "new.csv", "--id", "pcpt")[2]
    assert "no column 'nhs'" in cli("decide", protocol, tmp_path / "new.csv", "--id", "nhs")[2]


def test_evaluate_prints_a_summary_or_csv(cli, protocol, cohort):
    status, out, _ = cli("evaluate", protocol, cohort, "--by", "mri", "--ci-prob", 0.8)
    assert status == 0 and "by mri, with 80% intervals" in out
    table = read_csv(cli("evaluate", protocol, cohort, "--csv", "--prevalence", 0.2)[1])
    expected = bs.load(protocol).evaluate(cohort, prevalence=0.2).table
    assert table["ppv"].tolist() == pytest.approx(expected["ppv"].tolist())


PRACTICE = """
[practice]
name = "MRI for all"
steps = { PCPT = "skip", MPS2 = "skip", MRI = { refer = { mri = 1 } } }
"""


def test_a_run_compares_with_practice_in_other_patients(cli, sampled, cohort, tmp_path):
    (study := tmp_path / "study.toml").write_text(STUDY.read_text() + PRACTICE)
    others = bs.synthetic.prostate(400, seed=5).assign(
        site=["n", "s"] * 200, arm=[1, 1, 2, 2] * 100
    )
    others.to_csv(path := tmp_path / "others.csv", index=False)
    run = "run", study, "--data", cohort, "--out", tmp_path / "out"
    assert "also training patients" in cli(*run, "--validation", cohort)[2]
    assert "no column 'ward'" in cli(*run, "--validation", path, "--by", "ward")[2] and not sampled
    assert cli(*run, "--validation", path, "--by", "site", "--by", "arm")[0] == 0
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert all(
        text in page for text in ("site = n", "arm = 2", "validation-differences", "MRI for all")
    )

    protocol = tmp_path / "out" / "protocol.json"
    table = read_csv(cli("evaluate", protocol, path, "--against", study, "--csv")[1]).iloc[0]
    scanned = others.groupby("cancer")["mri"].mean()
    assert table["tpr_difference"] == pytest.approx(table["tpr"] - scanned[1])
    assert cli("calculator", protocol, "--out", tmp_path / "again.html")[0] == 0
    assert (tmp_path / "again.html").read_bytes() == (
        tmp_path / "out" / "calculator.html"
    ).read_bytes()
    assert "an .html file" in cli("calculator", protocol, "--out", protocol)[2]


def test_help_and_decide_stay_light(protocol, cohort):
    for arguments, output in (
        (["--help"], "Usage: bayesseq"),
        (["--version"], f"bayesseq {bs.__version__}"),
        (["decide", protocol, cohort], "line,action"),
    ):
        command = [sys.executable, "-X", "importtime", "-m", "bayesseq", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
        assert done.stdout.startswith(output) and "typer" in imported
        assert imported.isdisjoint({"pymc", "matplotlib", "numba", "xarray", "scipy.stats"})


def test_a_closed_pipe_is_quiet(protocol, tmp_path):
    (tmp_path / "many.csv").write_text("pcpt\n" + "0.1\n" * 50_000)
    command = [sys.executable, "-m", "bayesseq", "decide", protocol, tmp_path / "many.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"line,action")
        process.stdout.close()
        assert process.stderr.read() == b""
