import os
import subprocess
import sys

import numpy as np
import pytest

from benchmarks import runner

COHORTS = {("small", "a"): 2, ("small", "b"): 2, ("large", "a"): 4}


def study(folder, measure, *arguments):
    options = runner.parser("").parse_args(["--runs", str(folder), *arguments])
    return runner.run("study", measure, runner.plan(COHORTS, options), options)


def draw(task):
    return {"value": np.random.default_rng(task.seed).normal()}


def test_half_of_the_plan_covers_half_of_every_setting():
    tasks = runner.plan(COHORTS, runner.parser("").parse_args([]))
    assert sorted(task.setting for task in tasks[:4]) == ["large", "large", "small", "small"]


def test_methods_share_cohorts_and_settings_do_not(tmp_path):
    values = study(tmp_path, draw).set_index(["setting", "method", "cohort"])["value"]
    assert values["small", "a"].equals(values["small", "b"])
    assert values.nunique() == 6


def test_an_interrupted_run_resumes(tmp_path):
    study(tmp_path, draw, "--cohorts", "1")
    with (tmp_path / "study.jsonl").open("a") as file:
        file.write('\n{"setting": "large", "meth')
    seen = []
    resumed = study(tmp_path, lambda task: seen.append(task) or draw(task))
    assert len(seen) == 5
    assert resumed["value"].equals(study(tmp_path / "whole", draw)["value"])


def test_redo_replaces_only_the_selected_tasks(tmp_path):
    study(tmp_path, draw)
    results = study(tmp_path, lambda task: {"value": 7}, "--redo", "--method", "b")
    assert (results["value"] == 7).equals(results["method"] == "b")


def test_a_failure_is_reported_and_tried_again(tmp_path, capsys):
    assert len(study(tmp_path, lambda task: {"value": 1 / task.cohort})) == 5
    output = capsys.readouterr()
    assert "3 of 8 tasks have failed" in output.out
    assert "ZeroDivisionError" in output.err
    assert len(study(tmp_path, draw)) == 8


def test_an_unknown_setting_lists_the_known_ones(tmp_path):
    with pytest.raises(SystemExit, match="large: a"):
        study(tmp_path, draw, "--only", "huge")


def test_tables_show_monte_carlo_errors():
    row = {"mean": runner.mean([1, 3, np.nan], 1), "share": runner.percent([True, False] * 50)}
    assert runner.table([row]) == "| mean | share |\n| --- | --- |\n| 2.0 ± 1.0 | 50 ± 5% |\n"


def test_a_study_run_as_a_module_may_use_workers(tmp_path):
    (tmp_path / "study.py").write_text(
        "from benchmarks import runner\n"
        "type Row = dict\n"
        "def measure(task) -> Row:\n"
        "    return {'square': task.cohort**2}\n"
        "if __name__ == '__main__':\n"
        "    options = runner.parser('').parse_args()\n"
        "    tasks = runner.plan({('a', 'b'): 3}, options)\n"
        "    print(runner.run('study', measure, tasks, options).square.tolist())\n"
    )
    command = [sys.executable, "-m", "study", "--workers", "2", "--runs", "."]
    environment = os.environ | {"PYTHONPATH": str(runner.RUNS.parents[1])}
    output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert output.strip() == "[0, 1, 4]"
