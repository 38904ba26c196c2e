"""A diagnostic cohort, checked and encoded."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from bayesseq.cohort.imputation import impute
from bayesseq.cohort.reading.tables import TableSource
from bayesseq.cohort.sample import Sample, build_sample, select_rows
from bayesseq.cohort.study import Study
from bayesseq.support.arrays import Bools, Floats


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Cohort(Sample):
    """The patients of a `study`."""

    study: Study

    @property
    def spec(self) -> Study:
        return self.study

    @property
    def cases(self) -> Bools:
        """Who has the disease."""
        return self.outcome.values == 1

    @property
    def prevalence(self) -> float:
        """The population's: as the study states it, or else the sample's."""
        return self.study.prevalence or float(self.cases.mean())

    @cached_property
    def weights(self) -> Floats:
        """Weights, averaging 1, that make a case-control sample stand for its population."""
        stated, sampled = self.prevalence, self.cases.mean()
        return np.where(self.cases, stated / sampled, (1 - stated) / (1 - sampled))

    @property
    def offset(self) -> float:
        """The population's log-odds less the sample's."""
        return float(np.log(self.weights[self.cases.argmax()] / self.weights[self.cases.argmin()]))

    @property
    def fixed_shares(self) -> tuple[Bools, ...]:
        return () if self.study.prevalence is None else (self.cases, ~self.cases)

    def imputation(self, seed: int, number: int) -> Floats:
        rng = np.random.default_rng([seed, 3, number])
        return impute(self.values, self.columns, self.outcome.values, rng)


def load_cohort(study: Study, data: TableSource | Cohort) -> Cohort:
    """Read, check and encode a study's patients.

    A `Cohort` is not read again, but takes this study's target, costs and prevalence.
    """
    if isinstance(data, Sample):
        data.check_read_as(study)
        return replace(cast(Cohort, data), study=study)
    parts, _ = build_sample(study, select_rows(study, data), {})
    return Cohort(study=study, **parts)
