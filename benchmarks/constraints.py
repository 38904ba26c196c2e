"""Floors within groups, the naming of groups, and the choice of order, on synthetic cohorts.

    python -m benchmarks.constraints --workers 2

Every protocol is the default one, at assurance 0.9, and is scored on 40,000 further patients.
"""

import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import bayesseq as bs
from bayesseq.sequential.alternatives import better_order
from benchmarks import runner
from benchmarks.runner import Row, Task, mean, percent, table
from benchmarks.simulation import against, quick_fit, sampling_parser

FLOOR = 0.8
BANDS = {"young": -1.5, "middle": 0.0, "old": 0.7}  # their effects on the log-odds
COHORTS = {
    ("floors-1500", "gp"): 100,
    ("floors-600", "gp"): 100,
    ("no-group-at-fault", "gp"): 100,
    ("equal-orders", "gp"): 100,
    ("wrong-order", "gp"): 100,
}


def patients(setting: str, size: int, seed: int) -> pd.DataFrame:
    """Three independent markers, an age band, and columns that matter to nothing."""
    rng = np.random.default_rng(seed)
    found = pd.DataFrame(rng.standard_normal((size, 4)), columns=["a", "b", "c", "weight"])
    found["band"] = rng.choice(list(BANDS), size)
    found["sex"], found["site"] = rng.integers(0, 2, size), rng.choice(list("PQRS"), size)
    log_odds = {
        "floors": found["band"].map(BANDS) + found["a"] + 1.5 * found["b"] - 1,
        "no": 2 * found["b"],
        "equal": found["a"] + found["b"] + found["c"],
        "wrong": 2 * found["c"] + 0.5 * found["b"],
    }[setting.split("-")[0]]
    return found.assign(risk=expit(log_odds), y=1 * (rng.random(size) < expit(log_odds)))


def measure(task: Task, draws: int = 400, chains: int = 1) -> Row:
    size = int(task.setting[7:]) if task.setting.startswith("floors") else 400
    cohort, population = patients(task.setting, size, task.seed), patients(task.setting, 40_000, 0)

    def fitted(steps: list[bs.Step], **keys: object) -> "bs.Fit":
        return quick_fit(
            bs.Study("y", steps, **keys), cohort, task.method, task.seed, draws, chains
        )

    marker = bs.Step("B", "b", 100)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        if task.setting.startswith("floors"):
            steps = [bs.Step("History", ["band", "a"], 10), marker]
            free, floored = fitted(steps), fitted(steps, min_tpr_by={"band": FLOOR})
            return _floors(free.protocol(budget=60), floored.protocol(budget=60), population)
        if task.setting.startswith("no"):
            history = bs.Step("History", ["band", "sex", "site", "weight"], 10)
            return {"named": fitted([history, marker]).protocol().subgroups["flagged"].any()}
        return _orders(fitted([bs.Step(name.upper(), name, 100) for name in "abc"]), population)


def _rates(protocol: "bs.Protocol", population: pd.DataFrame) -> tuple[float, float]:
    referred = protocol.decide(population)["action"] == "refer"
    risk = population["risk"]
    return np.average(referred, weights=risk), np.average(referred, weights=1 - risk)


def _floors(free: "bs.Protocol", floored: "bs.Protocol", population: pd.DataFrame) -> Row:
    by_band = {band: _rates(floored, own)[0] for band, own in population.groupby("band")}
    tpr, fpr = _rates(floored, population)
    return {
        "free_young": _rates(free, population[population["band"] == "young"])[0],
        "named": free.subgroups.loc[("band", "young"), "flagged"],
        **{f"{band}_met": own >= FLOOR for band, own in by_band.items()},
        "young": by_band["young"],
        "met": tpr >= 0.9,
        "paid": fpr - _rates(free, population)[1],
    }


def _orders(fit: "bs.Fit", population: pd.DataFrame) -> Row:
    stated, best = fit.protocol(budget=150), fit.protocol(budget=150, order="best")
    tpr, fpr = _rates(best, population)
    return {
        "advised": bool(better_order(fit, stated)),
        "met": tpr >= 0.9,
        "gain": _rates(stated, population)[1] - fpr,
        **against("tpr", best.performance["tpr"], tpr),
        **against("fpr", best.performance["fpr"], fpr),
    }


def main() -> None:
    options = sampling_parser(__doc__).parse_args()
    one_task = partial(measure, draws=options.draws, chains=options.chains)
    results = runner.run("constraints", one_task, runner.plan(COHORTS, options), options)
    groups = dict(list(results.groupby("setting")))
    floors = (
        {
            "Setting": setting,
            "Young: TPR with no floor": mean(rows["free_young"]),
            "Named": percent(rows["named"]),
            "TPR with the floor": mean(rows["young"]),
            **{f"Floor met, {band}": percent(rows[f"{band}_met"]) for band in BANDS},
            "Target met": percent(rows["met"]),
            "FPR paid": mean(rows["paid"]),
        }
        for setting, rows in groups.items()
        if setting.startswith("floors")
    )
    orders = (
        {
            "Setting": setting,
            "Another order advised": percent(rows["advised"]),
            "FPR gained by the best": mean(rows["gain"]),
            "Target met": percent(rows["met"]),
            "Covers its TPR": percent(rows["tpr_covered"]),
            "Covers its FPR": percent(rows["fpr_covered"]),
            "TPR bias": mean(rows["tpr_error"]),
            "FPR bias": mean(rows["fpr_error"]),
        }
        for setting, rows in groups.items()
        if "order" in setting
    )
    print(table(floors), table(orders), sep="\n")
    if (clean := groups.get("no-group-at-fault")) is not None:
        print(f"With no group at fault, one was named in {percent(clean['named'])} of cohorts.")


if __name__ == "__main__":
    main()
