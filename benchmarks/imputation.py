"""Whether intervals hold when 40% of the last test is missing at random, given the first.

    python -m benchmarks.imputation --workers 2

The lower the first marker, the likelier it is that the second test was not done.
"""

import warnings
from functools import partial

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from benchmarks import runner
from benchmarks.runner import Row, Task, mean, percent, table
from benchmarks.scenarios import SCENARIOS
from benchmarks.simulation import by_cohort, front_rows, quick_fit, sampling_parser, share

COHORTS = {("logistic-300", "gp"): 100, ("unimodal-300", "gp"): 100}
MISSING = 0.4


def measure(task: Task, draws: int = 400, chains: int = 1) -> list[Row]:
    """One row for each limit on reach."""
    scenario = SCENARIOS[task.setting]
    marker = scenario.population["x1"].to_numpy()
    shift = brentq(lambda value: expit(value - marker).mean() - MISSING, -5, 5)
    cohort = scenario.cohort(task.seed)
    chance = np.random.default_rng([task.seed, 1]).random(len(cohort))
    missing = chance < expit(shift - cohort["x1"])
    cohort["x2"] = cohort["x2"].mask(missing)
    study = scenario.study(missing="impute")
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        fit = quick_fit(study, cohort, task.method, task.seed, draws, chains)
        return [row | {"missing": missing.mean()} for row in front_rows(scenario, fit)]


def main() -> None:
    options = sampling_parser(__doc__).parse_args()
    one_task = partial(measure, draws=options.draws, chains=options.chains)
    results = runner.run("imputation", one_task, runner.plan(COHORTS, options), options)
    lines = (
        {
            "Setting": setting,
            "Link": link,
            "Cohorts": rows["cohort"].nunique(),
            "Missing": percent(by_cohort(rows, "missing")),
            "Covers optimal FPR": share(rows, "fpr_covered"),
            "FPR bias": mean(by_cohort(rows, "fpr_error")),
            "FPR width": f"{rows['fpr_width'].mean():.3f}",
            "Covers lower cut-off": share(rows, "marker_rule_out_covered"),
            "Covers upper cut-off": share(rows, "marker_refer_covered"),
        }
        for (setting, link), rows in results.groupby(["setting", "method"])
    )
    print("## The front's 90% intervals under imputation\n", table(lines), sep="\n")
    print("± is the Monte Carlo standard error; brackets give the range among the limits.")


if __name__ == "__main__":
    main()
