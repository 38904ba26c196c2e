"""Large-sample accuracy, convergence under default settings, and what must not change a protocol.

    python -m benchmarks.accuracy
    python -m benchmarks.accuracy --only 'optima-*'

Only the "optima" and "case-control" settings use `--draws` and `--chains`; the rest use defaults.
"""

import json
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

import bayesseq as bs
from bayesseq.cohort import Cohort
from bayesseq.cross_validation import held_out
from benchmarks import runner
from benchmarks.cohorts import example
from benchmarks.runner import SHARED, Row, Task, table
from benchmarks.scenarios import ORDINARY, RARE, SCENARIOS
from benchmarks.simulation import quick_fit, sampling_parser

EXAMPLES = ("prostate", "heart", "pima")
COHORTS = (
    {(f"optima-logistic-{steps}", "logistic"): 1 for steps in (2, 3)}
    | {(f"optima-unimodal-{steps}", "gp"): 1 for steps in (2, 3)}
    | {(f"convergence-{name}", "gp"): 1 for name in (*EXAMPLES, *ORDINARY, "separation")}
    | {("invariance-prostate", "gp"): 5, ("invariance-pima", "gp"): 5}
    | {("case-control", "gp"): 1, ("rule-in", "gp"): 1}
)
# For each scenario: the patients to simulate, and the tolerance on FPR.
LARGE = {"logistic": (50_000, 0.01), "unimodal": (20_000, 0.015)}
MARKERS = {"prostate": "mps2", "pima": "glucose"}


def check(quantity: str, value: float, low: float = -np.inf, high: float = np.inf) -> Row:
    """A measured value and the range that it should lie in."""
    return {"quantity": quantity, "value": float(value), "low": low, "high": high}


def _optima(task: Task, name: str, draws: int, chains: int) -> Iterator[Row]:
    scenario, steps = name.split("-")
    size, tolerance = LARGE[scenario]
    known = json.loads((SHARED / "known-optima.json").read_text())[scenario]
    study = bs.synthetic.scenario_study(int(steps))
    cohort = bs.synthetic.scenario(scenario, size, int(steps), seed=task.seed)
    fit = quick_fit(study, cohort, task.method, task.seed, draws, chains)

    points = pd.DataFrame(known["two_steps" if steps == "2" else "three_steps"])
    later = [step.name for step in study.steps[1:]]
    front = fit.front(max_reach=[dict(zip(later, reach, strict=True)) for reach in points["reach"]])
    front = front.mean(("chain", "draw"))
    yield check(
        "largest FPR error by reach",
        abs(front["fpr"] - points["fpr"].to_numpy()).max(),
        high=tolerance,
    )
    if "x1_lower" in points:
        judged = points["reach"].str[0].between(0.1, 0.5).to_numpy()
        cut_offs = np.column_stack([front["marker_rule_out"], front["marker_refer"]])
        errors = abs(cut_offs - points[["x1_lower", "x1_upper"]].to_numpy())[judged]
        yield check("largest cut-off error at reach 0.1–0.5", errors.max(), high=0.05)
    if steps == "3":
        points = pd.DataFrame(known["three_steps_by_budget"])
        fpr = fit.front(budget=points["budget"].tolist())["fpr"].mean(("chain", "draw"))
        yield check(
            "largest FPR error by budget", abs(fpr - points["fpr"].to_numpy()).max(), high=tolerance
        )


def _convergence(task: Task, name: str) -> Iterator[Row]:
    if name in EXAMPLES:
        study, cohort, _ = example(name)
    else:
        study, cohort = SCENARIOS[name].study(), SCENARIOS[name].cohort(task.seed)
    fit = bs.fit(study, cohort, seed=task.seed)
    if name == "separation":
        scenario, limit = SCENARIOS[name], {"second": 0.25}
        front, protocol = fit.front(max_reach=[limit]), fit.protocol(max_reach=limit)
        score = scenario.score_decisions(protocol.decide(scenario.population), 0.25)
        yield check(
            "values of the front that are not finite",
            sum((~np.isfinite(v)).sum() for v in front.values()),
            high=0,
        )
        yield check("error of the front's FPR", front["fpr"].mean() - scenario.optimum(0.25).fpr)
        yield check("true TPR of the protocol", score.tpr, low=0.9)
        yield check("true FPR of the protocol", score.fpr)
    yield check("R-hat", fit.convergence.rhat, high=1.01)
    yield check("bulk ESS", fit.convergence.ess, low=400)
    yield check("share of divergences", fit.convergence.divergent, high=0.005)
    yield check("runs of the sampler", fit.convergence.attempts)


def _paths(training: Cohort, patients: Cohort, budget: float, seed: int) -> pd.DataFrame:
    """Where the default protocol, fitted to `training`, stops for each patient and what it says."""
    protocol = bs.fit(training.study, training, seed=seed).protocol(budget=budget)
    return held_out(protocol, training, patients)[["step", "action"]]


def _invariance(task: Task, name: str) -> Iterator[Row]:
    study, cohort, budget = example(name)
    column = study.columns.index(MARKERS[name])
    logged, mistyped = cohort.values.copy(), cohort.values.copy()
    logged[:, column] = np.log(logged[:, column])
    mistyped[np.random.default_rng(task.seed).integers(len(cohort)), column] *= 1000

    plain = _paths(cohort, cohort, budget, task.seed)
    on_logs = replace(cohort, values=logged)
    changed = {
        "another seed": _paths(cohort, cohort, budget, task.seed + 1),
        f"the log of {MARKERS[name]}": _paths(on_logs, on_logs, budget, task.seed),
        "one value 1,000 times too large": _paths(
            replace(cohort, values=mistyped), cohort, budget, task.seed
        ),
    }
    for change, paths in changed.items():
        same, low = paths == plain, -np.inf if change == "another seed" else 0.97
        yield check(f"same decision with {change}", same["action"].mean(), low=low)
        yield check(f"same tests and decision with {change}", same.all(axis=1).mean(), low=low)


def _case_control(task: Task, draws: int, chains: int) -> Iterator[Row]:
    cohort = replace(RARE, size=20_000, cases=10_000).cohort(task.seed)
    fit = quick_fit(RARE.study(prevalence=0.1), cohort, task.method, task.seed, draws, chains)
    limits = (0.0, *RARE.reaches, 1.0)
    front = fit.front(max_reach=[{"second": limit} for limit in limits]).mean(("chain", "draw"))
    for name, label in {"fpr": "FPR", "risk_threshold": "risk threshold"}.items():
        truth = np.array([getattr(RARE.optimum(limit), name) for limit in limits])
        yield check(f"largest {label} error", abs(front[name] - truth).max(), high=0.02)


def _rule_in(task: Task) -> Iterator[Row]:
    scenario = SCENARIOS["logistic-1000"]
    cohort, limits = scenario.cohort(task.seed), [{"second": limit} for limit in scenario.reaches]
    rule_out = bs.fit(scenario.study(), cohort, seed=task.seed)
    mirrored = scenario.study(min_tpr=None, max_fpr=0.1)
    rule_in = bs.fit(mirrored, cohort.assign(y=1 - cohort["y"]), seed=task.seed)
    total = rule_out.front(max_reach=limits)["fpr"] + rule_in.front(max_reach=limits)["tpr"]
    yield check(
        "largest gap from FPR to 1 − mirrored TPR",
        abs(total.mean(("chain", "draw")) - 1).max(),
        high=0.005,
    )

    one, other = (
        fit.protocol(max_reach=limits[1]).decide(scenario.population) for fit in (rule_out, rule_in)
    )
    opposite = (one["step"] == other["step"]) & (one["action"] != other["action"])
    yield check("same tests and opposite decision", opposite.mean(), low=0.97)


def measure(task: Task, draws: int = 400, chains: int = 1) -> list[Row]:
    """One row for each quantity that the setting checks."""
    kind, _, name = task.setting.partition("-")
    checks = {
        "optima": partial(_optima, task, name, draws, chains),
        "convergence": partial(_convergence, task, name),
        "invariance": partial(_invariance, task, name),
        "case": partial(_case_control, task, draws, chains),
        "rule": partial(_rule_in, task),
    }
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return list(checks[kind]())


def accuracy_table(results: pd.DataFrame) -> str:
    lines = []
    for (setting, quantity), rows in results.groupby(["setting", "quantity"], sort=False):
        low, high = rows["low"].iloc[0], rows["high"].iloc[0]
        target = f"≥ {low:g}" if np.isfinite(low) else f"≤ {high:g}" if np.isfinite(high) else ""
        met = "yes" if rows["value"].between(low, high).all() else "NO"
        lines.append(
            {
                "Setting": setting,
                "Quantity": quantity,
                "Measured": ", ".join(f"{round(value, 4):g}" for value in rows["value"]),
                "Target": target,
                "Met": met if target else "",
            }
        )
    return table(lines)


def main() -> None:
    options = sampling_parser(__doc__).parse_args()
    one_task = partial(measure, draws=options.draws, chains=options.chains)
    print(accuracy_table(runner.run("accuracy", one_task, runner.plan(COHORTS, options), options)))


if __name__ == "__main__":
    main()
