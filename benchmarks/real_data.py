"""Held-out performance on real cohorts, and the synthetic prostate cohort beside the paper's.

    python -m benchmarks.real_data --workers 2

"heart" and "pima" are split at random, two thirds to train; a "cohort" is one split. For
"prostate" it is one repeat of 5-fold cross-validation. Every method gets the same splits.
"""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import bayesseq as bs
from bayesseq.baselines.smoothers import ESTIMATORS
from bayesseq.cohort import Cohort, load_cohort
from bayesseq.cross_validation import held_out, summarise
from bayesseq.evaluation.folds import assign_folds
from benchmarks import runner
from benchmarks.cohorts import example
from benchmarks.runner import Row, Task, mean, percent, table
from benchmarks.simulation import PROTOCOLS, quick_fit, sampling_parser

COHORTS = {
    ("heart", "gp"): 50,
    ("heart", "baselines"): 50,
    ("pima", "gp"): 50,
    ("pima", "baselines"): 50,
    ("prostate", "gp"): 3,
    ("prostate", "baselines"): 20,
}
# Published means and 95% intervals: cost, FPR %, TPR %.
TABLE_2_2 = {
    "PCPT": ("50", "74 (64, 82)", "89 (88, 91)"),
    "MPS2": ("760", "52 (37, 70)", "90 (88, 91)"),
    "MRI": ("4,419", "56 (49, 62)", "91 (86, 95)"),
    "PCPT + MPS2": ("810", "52 (39, 68)", "90 (87, 91)"),
    "PCPT + MRI": ("4,469", "52 (39, 65)", "90 (88, 91)"),
    "MPS2 + MRI": ("5,179", "46 (34, 60)", "89 (87, 91)"),
    "PCPT + MPS2 + MRI": ("5,229", "46 (34, 62)", "89 (87, 91)"),
}
TABLE_7_2 = {
    "PCPT + 95% MPS2 + 28.5% MRI": ("2,027", "48 (35, 63)", "90 (88, 92)"),
    "MPS2 + 25% MRI": ("1,857", "48 (34, 61)", "90 (89, 92)"),
    "MPS2 + 40% MRI": ("2,516", "47 (36, 57)", "90 (88, 92)"),
}
# By the number of steps: the limits of the protocols of Table 7.2.
MAX_REACH = {
    3: {"PCPT + 95% MPS2 + 28.5% MRI": {"MPS2": 0.95, "MRI": 0.285}},
    2: {"MPS2 + 25% MRI": {"MRI": 0.25}, "MPS2 + 40% MRI": {"MRI": 0.4}},
}


def measure(task: Task, draws: int = 400, chains: int = 1) -> list[Row]:
    """One row for each `rule` under each `protocol`'s limit."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return list((_prostate if task.setting == "prostate" else _split)(task, draws, chains))


def _rules(
    task: Task, training: Cohort, limits: dict[str, Row], draws: int, chains: int
) -> Iterator[tuple[str, str, Any]]:
    """Each of the method's rules under each limit, after the limit's name and its own."""
    study = training.study
    if task.method == "baselines":
        variants = {name: {"estimator": name} for name in ESTIMATORS}
        variants |= {f"linear, split={split}": {"split": split} for split in (0, 0.5)}
        for variant, options in variants.items():
            smoothed = bs.baselines.plug_in(study, training, seed=task.seed, **options).smoothed
            label = f"plug-in, {variant}"
            yield from ((name, label, smoothed.rule(**limit)) for name, limit in limits.items())
        return
    fit = quick_fit(study, training, task.method, task.seed, draws, chains)
    for options in PROTOCOLS.values():
        label = f"bayesseq, assurance {options['assurance']}"
        yield from (
            (name, label, fit.protocol(**limit, **options)) for name, limit in limits.items()
        )


def _split(task: Task, draws: int, chains: int) -> Iterator[Row]:
    study, cohort, budget = example(task.setting)
    aside = assign_folds(cohort.outcome.values == 1, 3, np.random.default_rng(task.seed)) == 0
    training, testing = cohort.take(~aside), cohort.take(aside)
    for _, label, rule in _rules(task, training, {"": {"budget": budget}}, draws, chains):
        yield {
            "rule": label,
            "budget": budget,
            **summarise(held_out(rule, training, testing), study),
        }


def _prostate(task: Task, draws: int, chains: int) -> Iterator[Row]:
    for steps, protocols in MAX_REACH.items():
        study = bs.synthetic.prostate_study(steps)
        cohort = load_cohort(study, bs.synthetic.prostate())
        folds = assign_folds(cohort.outcome.values == 1, 5, np.random.default_rng(task.seed))
        limits = {name: {"max_reach": reach} for name, reach in protocols.items()}
        decisions, priced = defaultdict(list), {}
        for fold in range(5):
            training, testing = cohort.take(folds != fold), cohort.take(folds == fold)
            rules = list(_rules(task, training, limits, draws, chains))
            if task.method == "baselines" and steps == 3:
                together = partial(bs.baselines.neyman_pearson, study, training)
                rules += [
                    (name, "Neyman–Pearson", together(steps=name.split(" + ")))
                    for name in TABLE_2_2
                ]
            for name, label, rule in rules:
                decisions[name, label].append(held_out(rule, training, testing))
                priced[name, label] = rule.study
        for (name, label), parts in decisions.items():
            summary = summarise(pd.concat(parts), priced[name, label], 0.95)
            yield {"protocol": name, "rule": label, **summary}


def splits_table(results: pd.DataFrame) -> str:
    return table(
        {
            "Cohort": f"{setting}, budget {rows['budget'].iloc[0]:g}",
            "Rule": rule,
            "Splits": len(rows),
            "TPR": mean(rows["tpr"]),
            "TPR ≥ 0.9": percent(rows["tpr"] >= 0.9),
            "FPR": mean(rows["fpr"]),
            "Cost": mean(rows["expected_cost"], 1),
            "Within budget": percent(rows["expected_cost"] <= rows["budget"]),
            "Undecided": f"{rows['undecided'].mean():.1f}",
        }
        for (setting, rule), rows in results.query("setting != 'prostate'").groupby(
            ["setting", "rule"]
        )
    )


def prostate_table(results: pd.DataFrame, published: dict[str, tuple[str, str, str]]) -> str:
    results = results.reindex(columns=results.columns.union(["protocol"]))
    lines = []
    for name, figures in published.items():
        lines.append((name, "published, real cohort", *figures))
        for rule, rows in results[results["protocol"] == name].groupby("rule"):
            means = rows.mean(numeric_only=True)
            rates = (
                "{:.0f} ({:.0f}, {:.0f})".format(
                    *100 * means[[rate, f"{rate}_lower", f"{rate}_upper"]]
                )
                for rate in ("fpr", "tpr")
            )
            lines.append(("", rule, f"{means['expected_cost']:,.0f}", *rates))
    columns = ("Protocol", "Rule", "Cost", "FPR %", "TPR %")
    return table(dict(zip(columns, line, strict=True)) for line in lines)


def main() -> None:
    options = sampling_parser(__doc__).parse_args()
    one_task = partial(measure, draws=options.draws, chains=options.chains)
    results = runner.run("real_data", one_task, runner.plan(COHORTS, options), options)

    print("## Held-out performance over repeated splits\n", splits_table(results), sep="\n")
    print("± is the error from the choice of splits alone: they share their patients.\n")
    print(
        "## The synthetic prostate cohort beside Table 2.2\n",
        prostate_table(results, TABLE_2_2),
        sep="\n",
    )
    print(
        "## The synthetic prostate cohort beside Table 7.2\n",
        prostate_table(results, TABLE_7_2),
        sep="\n",
    )
    print("Published intervals are bootstrap ones; the others are 95% binomial intervals.")


if __name__ == "__main__":
    main()
