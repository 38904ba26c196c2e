"""A diagnostic cohort, checked and encoded."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from bayesseq.cohort.gaps import check_imputable
from bayesseq.cohort.imputation import impute
from bayesseq.cohort.reading.tables import TableSource
from bayesseq.cohort.sample import Sample, build_sample, select_rows
from bayesseq.cohort.study import Study
from bayesseq.support.arrays import Bools, Floats
from bayesseq.support.errors import InputError
from bayesseq.support.messages import quoted
from bayesseq.support.size_limits import MAX_CELLS_WITH_FLOORS, check_limit


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Cohort(Sample):
    """The patients of a `study`."""

    study: Study

    def __post_init__(self) -> None:
        if self.study.prevalence and not self.design.known.all():
            raise InputError(
                "prevalence is for a case-control sample, in which every outcome is known. Leave "
                'it out to have it estimated, or set missing="drop".'
            )
        for column, direction in zip(self.columns, self.study.directions, strict=True):
            if direction and not column.has_direction:
                raise InputError(
                    f"{'increasing' if direction > 0 else 'decreasing'}: the levels of "
                    f"{quoted(column.name)} have no order. Give it under `ordered`."
                )
        grouping = [self.columns[at] for at in self.study.floors]
        for column in grouping:
            if not column.levels:
                raise InputError(
                    f"min_tpr_by: {quoted(column.name)} is a number. If it holds codes, list it "
                    "under `categorical`; otherwise add a column of its bands to the first step."
                )
        count = math.prod(len(column.levels) for column in grouping)
        remedy = "Merge levels, or name fewer columns."
        check_limit(count, MAX_CELLS_WITH_FLOORS, "combinations of levels in min_tpr_by", remedy)

    @property
    def spec(self) -> Study:
        return self.study

    @property
    def cases(self) -> Bools:
        """Who is known to have the disease."""
        return self.outcome.values == 1

    @property
    def controls(self) -> Bools:
        """Who is known not to."""
        return self.outcome.values == 0

    @property
    def prevalence(self) -> float:
        """The population's: as the study states it, or else the sample's."""
        return self.study.prevalence or float(np.average(self.cases, weights=self.design.counted))

    @cached_property
    def weights(self) -> Floats:
        """Weights, averaging 1, that make the sample stand for its population."""
        if self.study.prevalence is None:
            return self.design.sampling
        stated, sampled = self.prevalence, self.cases.mean()
        return np.where(self.cases, stated / sampled, (1 - stated) / (1 - sampled))

    @property
    def offset(self) -> float:
        """The population's log-odds less a case-control sample's."""
        if self.study.prevalence is None:
            return 0.0
        return float(np.log(self.weights[self.cases.argmax()] / self.weights[self.cases.argmin()]))

    @property
    def fixed_shares(self) -> tuple[Bools, ...]:
        return () if self.study.prevalence is None else (self.cases, ~self.cases)

    def imputation(self, seed: int, number: int) -> Floats:
        rng = np.random.default_rng([seed, 3, number])
        outcome = self.guessed_outcomes(np.empty((len(self), 0)), rng)
        return impute(self.values, self.columns, outcome, rng)


def load_cohort(study: Study, data: TableSource | Cohort) -> Cohort:
    """Read, check and encode a study's patients.

    A `Cohort` is not read again, but takes this study's target, costs and prevalence.
    """
    if isinstance(data, Sample):
        data.check_read_as(study)
        return replace(cast(Cohort, data), study=study)
    parts, _ = build_sample(study, select_rows(study, data), {})
    check_imputable(parts["columns"], parts["values"], parts["outcome"])
    return Cohort(study=study, **parts)
