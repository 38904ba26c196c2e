"""Whether `plan`, `validation_size` and paired differences say what then happens.

All patients are synthetic, and the truth is that of a population of 100,000.
"""

import warnings
from functools import cache

import numpy as np
import pandas as pd

import bayesseq as bs
from benchmarks import runner

PATIENTS, GROWTH, BUDGET, STUDIES = 311, 4, 2000, 25
SETTINGS = {
    "prostate": (bs.synthetic.prostate_study(), "gp"),
    "logistic": (bs.synthetic.scenario_study(3), "logistic"),
}
TODAY = {
    "prostate": {
        "PCPT": {"rule_out": {"pcpt": {"below": 0.06}}},
        "MPS2": "skip",
        "MRI": {"refer": {"mri": 1}},
    },
    "logistic": {"x1": {"rule_out": {"x1": {"below": -1}}}, "x2": {"refer": {"x2": {"above": -1}}}},
}
DIFFERENCES = ["tpr_difference", "fpr_difference", "cost_difference"]


@cache
def _population(name: str) -> pd.DataFrame:
    if name == "prostate":
        return bs.synthetic.prostate(100_000)
    return bs.synthetic.scenario(name, 100_000, steps=3)


def measure(task: runner.Task) -> runner.Row:
    """Plan from one cohort, fit another of four times the size, and validate the first's rule."""
    warnings.simplefilter("ignore", bs.ConvergenceWarning)  # the chains are short
    (study, link), everyone = SETTINGS[task.setting], _population(task.setting)
    rng, today = np.random.default_rng(task.seed), bs.practice(study, TODAY[task.setting])

    def patients(count: int) -> pd.DataFrame:
        return everyone.iloc[rng.integers(len(everyone), size=count)]

    small, large = (
        bs.fit(study, patients(n), link=link, draws=250, chains=2, seed=task.seed, retry=False)
        for n in (PATIENTS, GROWTH * PATIENTS)
    )
    planned = small.plan(patients=GROWTH * PATIENTS, budget=BUDGET)
    later = large.protocol(budget=BUDGET).evaluate(everyone).table.loc["all"]
    protocol = small.protocol(budget=BUDGET)
    truth = protocol.evaluate(everyone, against=today)
    true = truth.table.loc["all"]
    low, high = planned["fpr"].quantile([0.05, 0.95])
    row = {
        "FPR now": true["fpr"],
        "FPR planned": float(planned["fpr"].mean()),
        "FPR reached": later["fpr"],
        "TPR planned": float(planned["tpr"].mean()),
        "TPR reached": later["tpr"],
        "plan covers": bool(low <= later["fpr"] <= high),
    }
    paired = pd.concat(
        protocol.evaluate(patients(400), against=today).differences for _ in range(STUDIES)
    )
    for name, value in truth.differences.loc["all", DIFFERENCES].items():
        inside = (paired[f"{name}_lower"] <= value) & (value <= paired[f"{name}_upper"])
        row[f"{name} covered"] = inside.mean()
    if true["tpr"] > 0.92:  # nearer the target, a study would be as large as the population
        size = protocol.validation_size(expected=true["tpr"])
        studies = (protocol.evaluate(patients(size.patients)).table for _ in range(STUDIES))
        row["confirmed"] = np.mean([each["tpr_lower"].item() >= 0.9 for each in studies])
        row["power stated"] = size.power
    return row


if __name__ == "__main__":
    options = runner.parser(__doc__).parse_args()
    tasks = runner.plan({(name, "plan"): 60 for name in SETTINGS}, options)
    results = runner.run("next_study", measure, tasks, options)
    settings = dict(list(results.groupby("setting", sort=False)))
    print(
        runner.table(
            {"": name, **{setting: runner.mean(own[name]) for setting, own in settings.items()}}
            for name in results.columns[4:]
        )
    )
