"""Time and peak memory of every public call and command, on small and large cohorts.

    python -m benchmarks.speed
    python -m benchmarks.speed --only 'study-300' --only commands --redo

A setting is a workflow, a number of patients and, if not the default, of draws a chain. Each runs
in a new process on all cores, so run this on an idle machine. Times are wall-clock seconds. Memory
is the process's peak. All data are synthetic.
"""

import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import bayesseq as bs
from bayesseq.cohort.synthetic_trials import synthetic_trial
from benchmarks import runner
from benchmarks.cohorts import MODELS
from benchmarks.runner import Row, Task, table

SIZES = ("300", "10000", "100000")
DESIGNS = ("unverified", "censored", "clustered", "weighted")
SETTINGS = (
    *(f"{workflow}-{size}" for workflow in ("study", "trial") for size in (*SIZES, "300-10000")),
    *(f"{workflow}-{size}" for workflow in ("binary", "arms") for size in SIZES[:2]),
    *(f"{design}-{SIZES[2]}" for design in DESIGNS),
    "commands",
)
COVARIATES = [f"x{number}" for number in range(1, 11)]
SLOW_ABOVE = (
    10_000  # patients beyond which calls that refit, or hold draws by patients, are skipped
)
DECIDED = 1_000_000


class Stopwatch:
    """Calls a function and keeps a row of its time and the peak memory so far."""

    def __init__(self) -> None:
        self.rows: list[Row] = []

    def __call__(self, name: str, function: Callable[..., Any], *given: Any, **options: Any) -> Any:
        start = time.perf_counter()
        result = function(*given, **options)
        who = resource.RUSAGE_CHILDREN if function is _command else resource.RUSAGE_SELF
        megabytes = resource.getrusage(who).ru_maxrss / (
            2**20 if sys.platform == "darwin" else 1024
        )
        self.rows.append({"call": name, "wall": time.perf_counter() - start, "peak": megabytes})
        return result


def _study(timed: Stopwatch, patients: int, draws: int, folder: Path) -> None:
    study, cohort = bs.synthetic.prostate_study(), bs.synthetic.prostate(patients, seed=7)
    fit = timed("fit", bs.fit, study, cohort, draws=draws, seed=1)
    front = timed("front", fit.front)
    protocol = timed("protocol", fit.protocol, budget=2000)
    timed("report", bs.report, fit, folder / "report.html", protocol=protocol, front=front)
    timed("front, surface", fit.front, max_reach="surface")
    timed("scorecard", fit.protocol, budget=2000, form="scorecard")
    timed("cutoffs", fit.protocol, budget=2000, form="cutoffs")
    timed("plan", fit.plan, budget=2000)
    timed("calculator", protocol.calculator, folder / "calculator.html")
    timed("compare", fit.compare)
    timed("owl_rules", fit.owl_rules, budget=2000)
    timed("prior_sensitivity", fit.prior_sensitivity, front.isel(budget=[8]))
    timed("decide", protocol.decide, cohort)
    timed("evaluate", protocol.evaluate, cohort, against=fit.protocol(budget=1000))
    timed("save", fit.save, folder / "results.nc")
    timed("load", bs.load, folder / "results.nc")
    timed("plug_in", bs.baselines.plug_in, study, cohort, budget=2000)
    timed("build_model", bs.build_model, study, cohort)
    if patients <= SLOW_ABOVE and draws == 1000:
        timed("cross_validate", bs.cross_validate, study, cohort, budget=2000, seed=1)
        risk = timed("risk", fit.risk)["risk"].isel(step=-1)
        timed("from_draws", bs.from_draws, study, cohort, risk, seed=1)


def _designed(design: str, timed: Stopwatch, patients: int, draws: int, folder: Path) -> None:
    rng, cohort = np.random.default_rng(7), bs.synthetic.prostate(patients, seed=7)
    keys: dict[str, Any] = {}
    if design == "unverified":
        known = rng.random(patients) < 0.4 + 0.5 * cohort["mri"]
        cohort["cancer"], keys["missing"] = cohort["cancer"].where(known), "impute"
    elif design == "censored":
        event, lost = (
            rng.random(patients) + 2 * (1 - cohort["cancer"]),
            rng.exponential(3, patients),
        )
        cohort["cancer"] *= event < lost
        cohort["years"], keys = np.minimum(event, lost), {"time": "years", "horizon": 1}
    elif design == "clustered":
        cohort["site"], keys["cluster"] = rng.integers(50, size=patients), "site"
    else:
        cohort["weight"], keys["weight"] = rng.uniform(1, 3, patients), "weight"
    study = bs.Study("cancer", bs.synthetic.prostate_study().steps, **keys)
    fit = timed("fit", bs.fit, study, cohort, draws=draws, seed=1)
    protocol = timed("protocol", fit.protocol, budget=2000)
    timed("report", bs.report, fit, folder / "report.html", protocol=protocol)


def _trial(kind: str, timed: Stopwatch, patients: int, draws: int, folder: Path) -> None:
    data = synthetic_trial("circle", patients, covariates=len(COVARIATES), seed=1)
    arms: dict[str, Any] = {"treatment": "new"}
    if kind == "binary":
        data["outcome"] = data["outcome"] > data["outcome"].median()
    elif kind == "arms":
        data.loc[::3, "arm"], arms = "other", {"arms": ["usual", "new", "other"]}
    trial = bs.Trial(outcome="outcome", arm="arm", covariates=COVARIATES, **arms)
    fit = timed("fit", bs.fit, trial, data, draws=draws, seed=1)
    rule = timed("rule", fit.rule)
    timed("rule, a tree", fit.rule, form="tree")
    timed("front", fit.front)
    rules = None if kind == "arms" else timed("owl_rules", fit.owl_rules)
    timed("report", bs.report, fit, folder / "report.html", rule=rule, rules=rules)
    if kind == "trial":
        timed("owl_rules, Gaussian", fit.owl_rules, kernel="gaussian")
    timed("decide", rule.decide, data)
    timed("evaluate", rule.evaluate, data)
    timed("save", fit.save, folder / "results.nc")
    timed("load", bs.load, folder / "results.nc")


def _command(folder: Path, *arguments: object) -> None:
    with (folder / "output").open("w") as output:
        subprocess.run(
            [sys.executable, *map(str, arguments)], cwd=folder, stdout=output, check=True
        )


def _commands(timed: Stopwatch, folder: Path) -> None:
    def bayesseq(name: str, *arguments: object) -> None:
        timed(name, _command, folder, "-m", "bayesseq", *arguments)

    bayesseq("--help", "--help")
    bayesseq("demo", "demo", "--out", "demo")
    for size in (300, 10_000, DECIDED):
        bs.synthetic.prostate(size, seed=7).to_csv(folder / f"{size}.csv", index=False)
    bayesseq(
        "run, 10,000 rows", "run", MODELS / "prostate.toml", "--data", "10000.csv", "--out", "run"
    )
    bayesseq("evaluate, 10,000 rows", "evaluate", "demo/protocol.json", "10000.csv")
    for size in (300, DECIDED):
        bayesseq(f"decide, {size:,} rows", "decide", "demo/protocol.json", f"{size}.csv")
    decisions = pd.read_csv(folder / "output")
    timed(
        f"pandas reads those {DECIDED:,} rows and writes that result",
        lambda: (
            pd.read_csv(folder / f"{DECIDED}.csv"),
            decisions.to_csv(folder / "out", index=False),
        ),
    )


def _in_this_process(setting: str) -> list[Row]:
    workflow, *numbers = setting.split("-")
    timed = Stopwatch()
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="default"):
        if workflow == "commands":
            _commands(timed, Path(folder))
        else:
            patients, draws, *_ = (*map(int, numbers), 1000)
            work = partial(_designed if workflow in DESIGNS else _trial, workflow)
            (_study if workflow == "study" else work)(timed, patients, draws, Path(folder))
    return timed.rows


def measure(task: Task) -> list[Row]:
    """One row for each call."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_in_this_process, task.setting).result()


def seconds_table(results: pd.DataFrame) -> str:
    """Each call's seconds in each setting, and the setting's peak megabytes."""
    settings = [setting for setting in SETTINGS if setting in set(results["setting"])]
    calls = results.sort_values("setting", key=lambda s: s.map(settings.index), kind="stable")
    wall = calls.pivot(index="call", columns="setting", values="wall")
    cells = wall.loc[calls["call"].unique(), settings].map("{:.1f}".format).replace("nan", "–")
    cells.loc["Peak MB"] = calls.groupby("setting")["peak"].max().map("{:,.0f}".format)
    return table(cells.rename_axis("Call").reset_index().to_dict("records"))


def main() -> None:
    options = runner.parser(__doc__).parse_args()
    tasks = runner.plan({(setting, "default"): 1 for setting in SETTINGS}, options)
    results = runner.run("speed", measure, tasks, options)
    workflow = results["setting"].str.partition("-")[0]
    for kinds in (["study", *DESIGNS], ["trial", "binary", "arms"], ["commands"]):
        if (chosen := workflow.isin(kinds)).any():
            print(seconds_table(results[chosen]))


if __name__ == "__main__":
    main()
