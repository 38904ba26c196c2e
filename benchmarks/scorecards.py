"""Whether a scorecard's assurance holds, and what it gives up, in synthetic cohorts of 300.

Run ``python -m benchmarks.scorecards [SCENARIO ...] [--cohorts 60]``.
"""

import argparse
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

import bayesseq as bs

PATIENTS, POPULATION, BUDGET, NOISE = 300, 40_000, 2000, 30


class Scenario(NamedTuple):
    """A study, its link, and a generator of its population."""

    study: bs.Study
    link: str
    population: Callable[[int], pd.DataFrame]


def _logistic(n: int) -> pd.DataFrame:
    noise = np.random.default_rng(1).standard_normal((n, NOISE))
    return bs.synthetic.scenario("logistic", n, steps=3).join(pd.DataFrame(noise).add_prefix("z"))


def _wide() -> bs.Study:
    first, *later = bs.synthetic.scenario_study(3).steps
    columns = [*first.columns, *(f"z{at}" for at in range(NOISE))]
    return bs.Study("y", [bs.Step(first.name, columns, first.cost), *later])


SCENARIOS = {
    "logistic": Scenario(bs.synthetic.scenario_study(3), "logistic", _logistic),
    "wide": Scenario(_wide(), "logistic", _logistic),
    "prostate": Scenario(bs.synthetic.prostate_study(), "gp", bs.synthetic.prostate),
}


def simulate(scenario: Scenario, cohorts: int) -> pd.DataFrame:
    """Each form's mean results in the population, over protocols fitted to samples of it."""
    population, rows = scenario.population(POPULATION), []
    for seed in range(cohorts):
        cohort = population.sample(PATIENTS, random_state=seed)
        fit = bs.fit(
            scenario.study, cohort, link=scenario.link, draws=250, chains=2, seed=seed, retry=False
        )
        for form in ("full", "scorecard"):
            protocol = fit.protocol(budget=BUDGET, form=form)
            true, stated = protocol.evaluate(population).table.loc["all"], protocol.performance
            low, high = stated["fpr"].quantile([0.05, 0.95])
            rows.append(
                {
                    "form": form,
                    "target met": true["tpr"] >= 0.9,
                    "tpr": true["tpr"],
                    "stated tpr": float(stated["tpr"].mean()),
                    "fpr": true["fpr"],
                    "stated fpr": float(stated["fpr"].mean()),
                    "fpr covered": bool(low <= true["fpr"] <= high),
                    "cost": true["expected_cost"],
                }
            )
    return pd.DataFrame(rows).groupby("form").mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", choices=list(SCENARIOS))
    parser.add_argument("--cohorts", type=int, default=60)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bs.ConvergenceWarning)  # the chains are short
    for name in arguments.scenarios or SCENARIOS:
        print(name, simulate(SCENARIOS[name], arguments.cohorts).round(3).to_string(), sep="\n")
