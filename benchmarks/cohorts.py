"""The real cohorts and the demonstration cohort, each with its study and budget."""

import warnings
from functools import cache
from pathlib import Path
from typing import NamedTuple

import bayesseq as bs
from bayesseq.cohort import Cohort, load_cohort
from benchmarks.runner import SHARED

MODELS = Path(__file__).resolve().parents[1] / "models"


class Example(NamedTuple):
    study: "bs.Study"
    cohort: Cohort
    budget: float


@cache
def example(name: str) -> Example:
    """The synthetic "prostate" cohort, or the complete rows of "heart" (Cleveland) or "pima"."""
    if name == "prostate":
        study, data, budget = bs.synthetic.prostate_study(), bs.synthetic.prostate(), 2000
    elif name == "heart":
        study = bs.Study.from_toml(MODELS / "heart-cleveland.toml")
        data, budget = SHARED / "data" / "heart.csv", 150
    else:
        from faraway.datasets import pima

        history = ["pregnant", "diastolic", "triceps", "bmi", "diabetes", "age"]
        steps = [
            bs.Step("History", history, cost=6.00),
            bs.Step("Glucose", ["glucose"], cost=17.61),
            bs.Step("Insulin", ["insulin"], cost=20.68),
        ]
        zeros = {column: [0] for column in ("glucose", "diastolic", "triceps", "insulin", "bmi")}
        study = bs.Study("test", steps, missing="drop", missing_codes=zeros)
        data, budget = pima.load(), 20
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return Example(study, load_cohort(study, data), budget)
