"""`Fit.front` against the paper's Algorithm 1 run on each draw.

    python -m benchmarks.front_speed

The cohort is the synthetic prostate one: 311 patients, 3 steps, 4,000 draws and 19 budgets.
Our time is that of a freshly loaded fit, so it includes projecting the draws and building their
chains. Algorithm 1 is handed each draw's risks at every step and its least-squares projections;
only its search for the multipliers is timed, on an even subset of the draws. Run it on an idle
machine: the times are wall-clock, the best of several. The two fronts differ, because Algorithm 1
takes the benefit of waiting to be linear in the markers.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

import bayesseq as bs
from bayesseq.baselines.algorithm import Limits, Problem, maximise_dual
from bayesseq.baselines.estimator import smooth
from bayesseq.support.arrays import Floats
from bayesseq.support.threads import single_blas_thread, threads
from benchmarks.cohorts import example
from benchmarks.runner import table


def time_front(saved: Path, budgets: Floats, thread_count: int, repeats: int) -> float:
    """Seconds for the whole front, on a fit that has computed nothing yet."""
    times = []
    with mock.patch.dict(os.environ, BAYESSEQ_THREADS=str(thread_count)):
        for _ in range(repeats):
            fit = bs.load(saved)
            start = time.perf_counter()
            fit.front(budget=budgets)
            times.append(time.perf_counter() - start)
    return min(times)


def time_algorithm_1(risks: Floats, budgets: Floats, repeats: int) -> tuple[float, Floats]:
    """Seconds a draw for (draw, step, patient) `risks`, and the mean optimal FPR by budget."""
    study, cohort, _ = example("prostate")
    projections = [smoother.fitted for smoother in smooth(study, cohort, "linear").smoothers[:-1]]
    shares = np.full(len(cohort), 1 / len(cohort))
    limits = [Limits.on_budget(study.costs, budget) for budget in budgets]

    def solve(risk: Floats) -> list[float]:
        problems = (Problem(float(risk[-1].mean()), study.min_tpr, limit) for limit in limits)
        return [maximise_dual(risk, projections, shares, problem)[1] for problem in problems]

    times = []
    with single_blas_thread():
        for _ in range(repeats):
            start = time.perf_counter()
            fronts = list(map(solve, risks))
            times.append(time.perf_counter() - start)
    return min(times) / len(risks), np.mean(fronts, axis=0)


def compare(link: str, subset: int, repeats: int) -> dict[str, str]:
    """One line of the table."""
    study, cohort, _ = example("prostate")
    fit = bs.fit(study, cohort, link=link, draws=1000, chains=4, seed=1, retry=False)
    front = fit.front()  # also compiles the kernels
    budgets = front["budget"].to_numpy()
    risks = (
        fit.risk()["risk"].stack(sample=("chain", "draw")).transpose("sample", "step", "patient")
    )
    chosen = np.ascontiguousarray(risks[:: len(risks) // subset][:subset], dtype=float)

    per_draw, fpr = time_algorithm_1(chosen, budgets, repeats)
    theirs = per_draw * len(risks)
    line = {
        "Link": link,
        "Draws × budgets": f"{len(risks):,} × {len(budgets)}",
        "Algorithm 1": f"{theirs:.0f} s ({1000 * per_draw / len(budgets):.2f} ms a solve)",
    }
    with tempfile.TemporaryDirectory() as folder:
        fit.save(saved := Path(folder, "fit.nc"))
        for count in sorted({threads(), 1}, reverse=True):
            ours = time_front(saved, budgets, count, repeats)
            line[f"front, threads: {count}"] = f"{ours:.2f} s ({theirs / ours:.0f} times faster)"
    excess = fpr - front["fpr"].mean(("chain", "draw")).to_numpy()
    return line | {"Algorithm 1's FPR less ours": f"{excess.min():.3f} to {excess.max():.3f}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--link", action="append", choices=["logistic", "gp"])
    parser.add_argument("--subset", type=int, default=40, help="draws given to Algorithm 1")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    links = options.link or ["logistic", "gp"]
    print(table(compare(link, options.subset, options.repeats) for link in links))


if __name__ == "__main__":
    main()
