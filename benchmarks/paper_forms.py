"""What the forms for use on paper give up, and whether their assurance holds.

Synthetic cohorts are judged in their population, and the pancreas data in held-out fifths.
"""

import warnings
from functools import cache

import numpy as np
import pandas as pd

import bayesseq as bs
from bayesseq.sequential.alternatives import on_paper
from benchmarks import runner

POPULATION, NOISE, FOLDS = 40_000, 30, 5
URINE = [
    bs.Step("History", ["age", "sex"], 0),
    bs.Step("Urine", ["creatinine", "LYVE1", "REG1B", "TFF1"], 50),  # illustrative costs
]
BLOOD = bs.Step("Blood", "plasma_CA19_9", 100)
COHORTS = {
    "prostate, 2,000": 100,
    "prostate, 1,500": 100,
    "logistic, 30 noise columns": 60,
    "pancreas, urine": 4 * FOLDS,
    "pancreas, with CA19-9": 4 * FOLDS,
}


@cache
def _population(name: str) -> pd.DataFrame:
    if name == "prostate":
        return bs.synthetic.prostate(POPULATION)
    noise = pd.DataFrame(np.random.default_rng(1).standard_normal((POPULATION, NOISE)))
    return bs.synthetic.scenario("logistic", POPULATION, steps=3).join(noise.add_prefix("z"))


def _case(task: runner.Task) -> tuple[bs.Study, pd.DataFrame, pd.DataFrame, str, float | None]:
    """The study, the patients to train and to judge on, the link and the budget."""
    name, _, detail = task.setting.partition(", ")
    if name == "pancreas":
        table, steps = pd.read_csv(runner.SHARED / "data" / "pancreas.csv"), URINE
        if detail != "urine":
            table, steps = table.dropna(subset=BLOOD.columns), [*URINE, BLOOD]
        repeat, fold = divmod(task.cohort, FOLDS)
        held = np.random.default_rng(repeat).permutation(len(table)) % FOLDS == fold
        study = bs.Study("diagnosis", steps, positive=3, negative=[1, 2])
        return study, table[~held], table[held], "gp", None
    everyone = _population(name)
    cohort = everyone.sample(311, random_state=runner.seed_of(name, task.cohort))
    if name == "prostate":
        return bs.synthetic.prostate_study(), cohort, everyone, "gp", int(detail.replace(",", ""))
    first, *later = bs.synthetic.scenario_study(3).steps
    wide = bs.Step(first.name, [*first.columns, *(f"z{at}" for at in range(NOISE))], first.cost)
    return bs.Study("y", [wide, *later]), cohort, everyone, "logistic", 2000


def measure(task: runner.Task) -> list[runner.Row]:
    """Each form's results, and those of the paper form that the report would show."""
    warnings.simplefilter("ignore", bs.ConvergenceWarning)  # the chains are short
    study, training, others, link, budget = _case(task)
    fit = bs.fit(study, training, link=link, draws=250, chains=2, seed=task.seed, retry=False)
    forms = {f: fit.protocol(budget=budget, form=f) for f in ("full", "cutoffs", "scorecard")}
    forms["the better on paper"] = on_paper(forms, study.target)
    seen = {form: rule.evaluate(others).table.loc["all"] for form, rule in forms.items()}
    return [
        {
            "form": form,
            **seen[form][["tpr", "fpr", "expected_cost"]],
            "price": seen[form]["fpr"] - seen["full"]["fpr"],
            "stated tpr": float(rule.performance["tpr"].mean()),
            "stated fpr": float(rule.performance["fpr"].mean()),
        }
        for form, rule in forms.items()
    ]


if __name__ == "__main__":
    options = runner.parser(__doc__).parse_args()
    tasks = runner.plan({(name, "forms"): count for name, count in COHORTS.items()}, options)
    results = runner.run("paper_forms", measure, tasks, options)
    print(
        runner.table(
            {
                "Setting": setting,
                "Form": form,
                "Target met": "–" if "pancreas" in setting else runner.percent(own["tpr"] >= 0.9),
                "Sensitivity (stated)": f"{own['tpr'].mean():.3f} ({own['stated tpr'].mean():.3f})",
                "FPR (stated)": f"{own['fpr'].mean():.3f} ({own['stated fpr'].mean():.3f})",
                "FPR less the full one's": runner.mean(own["price"]),
                "Cost": f"{own['expected_cost'].mean():,.0f}",
            }
            for (setting, form), own in results.groupby(["setting", "form"], sort=False)
        )
    )
