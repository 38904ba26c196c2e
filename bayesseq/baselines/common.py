"""What the diagnostic baselines share: features, limits and the `decide` method."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesseq.baselines.algorithm import Limits, Problem
from bayesseq.cohort import Cohort, Column, Study, TableSource, encode, load_cohort, read_table
from bayesseq.cohort.sample import Sample
from bayesseq.evaluation.paths import Paths, decisions, follow_results
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.errors import InputError

__all__ = [
    "Baseline",
    "check_plain",
    "complete_cohort",
    "feature_names",
    "features",
    "history",
    "problem_of",
    "shares_of",
]


@dataclass(frozen=True, eq=False, repr=False)
class Baseline(ABC):
    """A rule for a `study`, estimated from a `cohort`."""

    study: Study
    cohort: Cohort

    @abstractmethod
    def act(self, step: int, values: Floats) -> tuple[Ints, Floats]:
        """The action codes and estimated risks of encoded patients who have had `step`."""

    def decide(self, patients: TableSource) -> pd.DataFrame:
        """Apply the rule, as a protocol's ``decide`` does; later tests may be blank or absent.

        Returns
        -------
        DataFrame
            On the patients' index: action, step, next_test, risk and cost_so_far.
        """
        table = read_table(patients, self.study.columns)
        values = encode(table, self.cohort.columns, required=self.study.steps[0].columns)
        return decisions(self.study, *self.follow(values), table.index)

    def follow(self, values: Floats) -> tuple[Paths, Floats]:
        """The paths of encoded patients through the steps, and their last risks."""
        return follow_results(self.study, values, lambda step, rows: self.act(step, values[rows]))


def complete_cohort(study: Study, data: TableSource | Cohort) -> Cohort:
    """Load a cohort, and refuse one with values still to be imputed."""
    if not isinstance(study, Study):
        raise InputError(f"This baseline needs a Study, not {type(study).__name__}.")
    cohort = load_cohort(study, data)
    check_plain(cohort)
    gaps = np.isnan(cohort.values).sum(axis=0)
    if gaps.any():
        pairs = zip(study.columns, gaps, strict=True)
        counts = ", ".join(f"{name} {count:,}" for name, count in pairs if count)
        raise InputError(
            f"The paper's estimators cannot impute, and values are missing ({counts}). "
            'Set missing="drop" in the study to train them on the complete rows.'
        )
    return cohort


def check_plain(sample: Sample) -> None:
    """Refuse a design for which the papers' estimators would be wrong."""
    if not sample.design.plain:
        raise InputError(
            "The papers' estimators need independent patients of equal weight, each with a known "
            "outcome. These have clusters, weights or unknown outcomes; use bayesseq.fit."
        )


def history(study: Study, step: int) -> range:
    """The positions of the columns known once `step` is done."""
    return range(study.step_columns[step][-1] + 1)


def features(columns: Sequence[Column], values: Floats, positions: Iterable[int]) -> Floats:
    """Numbers as they are, and an indicator for each level but the first."""
    parts = [
        values[:, [j]] == np.arange(1, len(columns[j].levels))
        if columns[j].levels
        else values[:, j]
        for j in positions
    ]
    return np.column_stack(parts).astype(float)


def feature_names(columns: Sequence[Column], positions: Iterable[int]) -> list[str]:
    """The names of the columns of `features`."""
    return [
        f"{columns[j].name}{suffix}"
        for j in positions
        for suffix in ([f"={x}" for x in columns[j].levels[1:]] if columns[j].levels else [""])
    ]


def problem_of(
    study: Study,
    outcome: Floats,
    budget: float | None = None,
    max_reach: Mapping[str, float] | None = None,
) -> Problem:
    """The study's target and prevalence, under one kind of limit or none."""
    limit = study.limit(budget, max_reach)
    if limit.budget is None:
        limits = Limits.on_reach(np.array(limit.reach or [1.0] * (len(study.steps) - 1)))
    else:
        limits = Limits.on_budget(study.costs, limit.budget, study.referral_cost)
    target = study.max_fpr or study.min_tpr
    assert target is not None
    prevalence = study.prevalence or float(np.mean(outcome))
    return Problem(prevalence, target, limits, rule_in=study.max_fpr is not None)


def shares_of(cohort: Cohort) -> Floats:
    """The share of the population that each patient stands for."""
    return cohort.weights / len(cohort)
