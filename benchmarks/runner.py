"""A resumable runner for studies made of many small tasks, and their Markdown tables.

A study lists its tasks with `plan`, and passes `run` a function from a task to its measurements.
Each finished task becomes one JSON line in ``benchmarks/runs/NAME.jsonl`` and is not run again.
"""

import argparse
import hashlib
import json
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from fnmatch import fnmatchcase
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesseq.support.parallel import map_tasks

RUNS = Path(__file__).parent / "runs"
SHARED = Path(__file__).resolve().parents[2] / "shared"

type Row = dict[str, Any]


class Task(NamedTuple):
    """One method applied to one cohort of one setting."""

    setting: str
    method: str
    cohort: int

    @property
    def seed(self) -> int:
        """The same for every method, so that methods are compared on the same cohorts."""
        return seed_of(self.setting, self.cohort)


def seed_of(*key: object) -> int:
    """A 31-bit seed that depends on the key alone."""
    digest = hashlib.sha256("/".join(map(str, key)).encode()).digest()
    return int.from_bytes(digest[:4]) >> 1


def parser(description: str | None) -> argparse.ArgumentParser:
    """The options that every study takes; a study may add its own."""
    options = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = options.add_argument
    add("--workers", type=int, default=1, help="local processes (default 1)")
    add("--dask", metavar="ADDRESS", help="run on this Dask scheduler instead")
    add("--cohorts", type=int, metavar="N", help="cohorts a setting, instead of the study's own")
    add("--only", action="append", metavar="SETTING", help="these settings; * matches anything")
    add("--method", action="append", help="these methods; * matches anything")
    add("--redo", action="store_true", help="forget the selected tasks and run them again")
    add("--report", action="store_true", help="run nothing; report the finished tasks")
    add("--runs", type=Path, default=RUNS, metavar="DIR", help="where finished tasks are kept")
    return options


def plan(cohorts: Mapping[tuple[str, str], int], options: argparse.Namespace) -> list[Task]:
    """The selected tasks, ordered so that a partial run covers all settings evenly.

    `cohorts` gives the number of cohorts for each (setting, method).
    """
    counts = {
        (setting, method): options.cohorts or count
        for (setting, method), count in cohorts.items()
        if _matches(setting, options.only) and _matches(method, options.method)
    }
    if not counts:
        known = "\n".join(f"  {setting}: {method}" for setting, method in cohorts)
        raise SystemExit(f"Nothing matches. The settings and their methods are:\n{known}")
    tasks = [Task(*key, cohort) for key, count in counts.items() for cohort in range(count)]
    return sorted(tasks, key=lambda task: task.cohort / counts[task.setting, task.method])


def run(
    name: str,
    measure: Callable[[Task], Row | list[Row]],
    tasks: Sequence[Task],
    options: argparse.Namespace,
) -> pd.DataFrame:
    """Run the unfinished tasks and return every finished task of the study.

    The table has one line for each row that `measure` returned, with the task's `setting`,
    `method`, `cohort` and CPU `seconds`. A task that raises is reported and tried again next time.
    """
    path = options.runs / f"{name}.jsonl"
    if not options.report:
        path.parent.mkdir(parents=True, exist_ok=True)
        if options.redo:
            for task in set(tasks) & set(_read(path)):
                _append(path, task._asdict())
        finished = _read(path)
        pending = [task for task in tasks if task not in finished]
        with _client(options.dask) as client:
            attempt = partial(_attempt, _importable(measure))
            records = map_tasks(attempt, pending, workers=options.workers, client=client)
            for count, (task, record) in enumerate(zip(pending, records, strict=True), 1):
                _append(path, record)
                outcome = record.get("error") or f"{record['seconds']:.1f} s"
                print(f"[{count}/{len(pending)}]", *task, outcome, file=sys.stderr, flush=True)
    finished = _read(path)
    if missing := sum(task not in finished for task in tasks):
        print(f"{missing} of {len(tasks)} tasks have failed or not run; the tables omit them.\n")
    rows = [
        {**task._asdict(), "seconds": finished[task]["seconds"], **row}
        for task in sorted(finished)
        for row in finished[task]["rows"]
    ]
    if not rows:
        raise SystemExit("No task has finished.")
    return pd.DataFrame(rows)


def _matches(name: str, patterns: list[str] | None) -> bool:
    return not patterns or any(fnmatchcase(name, pattern) for pattern in patterns)


def _client(address: str | None) -> Any:
    if address is None:
        return nullcontext()
    from distributed import Client

    return Client(address)


def _importable(measure: Any) -> Any:
    """The function in its module by name, since workers cannot unpickle all of ``__main__``."""
    if isinstance(measure, partial):
        return partial(_importable(measure.func), *measure.args, **measure.keywords)
    if measure.__module__ != "__main__":
        return measure
    return getattr(import_module(sys.modules["__main__"].__spec__.name), measure.__name__)


def _attempt(measure: Callable[[Task], Row | list[Row]], task: Task) -> Row:
    start = time.process_time()
    try:
        rows = measure(task)
    except Exception:
        return {**task._asdict(), "error": traceback.format_exc()}
    rows = rows if isinstance(rows, list) else [rows]
    return {**task._asdict(), "seconds": time.process_time() - start, "rows": rows}


def _append(path: Path, record: Row) -> None:
    line = json.dumps(record, default=lambda value: np.asarray(value).tolist())
    # The line break comes first, to end a line that an interrupted run left unfinished.
    with path.open("a", encoding="utf-8") as file:
        file.write(f"\n{line}")


def _read(path: Path) -> dict[Task, Row]:
    """The finished tasks: those whose latest line has rows."""
    latest = {}
    for line in path.read_text(encoding="utf-8").splitlines() if path.exists() else []:
        try:
            record = json.loads(line)
        except json.JSONDecodeError:
            continue
        latest[Task(*(record[field] for field in Task._fields))] = record
    return {task: record for task, record in latest.items() if "rows" in record}


def mean_and_error(values: ArrayLike) -> tuple[float, float]:
    """The mean of independent values and its Monte Carlo standard error, ignoring NaN."""
    series = pd.Series(np.asarray(values, dtype=float))
    return float(series.mean()), float(series.sem())


def mean(values: ArrayLike, digits: int = 3) -> str:
    """Format independent values as "mean ± standard error"."""
    centre, error = mean_and_error(values)
    if np.isnan(centre):
        return "–"
    return f"{centre:z.{digits}f}" + ("" if np.isnan(error) else f" ± {error:.{digits}f}")


def percent(values: ArrayLike) -> str:
    """Format independent shares or truth values as "90 ± 2%"."""
    text = mean(100 * np.asarray(values, dtype=float), digits=0)
    return text if text == "–" else f"{text}%"


def table(rows: Iterable[Mapping[str, object]]) -> str:
    """A Markdown table whose columns are the rows' keys, ending in a blank line."""
    rows = list(rows)
    if not rows:
        return "(no finished tasks)\n"
    columns = list(dict.fromkeys(column for row in rows for column in row))
    body = [[str(row.get(column, "–")) for column in columns] for row in rows]
    lines = [columns, ["---"] * len(columns), *body]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
