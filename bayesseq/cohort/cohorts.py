"""A diagnostic cohort, checked and encoded."""

from dataclasses import dataclass

import numpy as np

from bayesseq.cohort.reading.tables import TableSource
from bayesseq.cohort.sample import Sample, build_sample, select_rows
from bayesseq.cohort.study import Study


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Cohort(Sample):
    """The patients of a `study`; `outcome` is 1 for the disease and 0 otherwise."""

    study: Study


def load_cohort(study: Study, data: TableSource | Cohort) -> Cohort:
    """Read, check and encode a study's patients; a `Cohort` is returned as it is."""
    if isinstance(data, Cohort):
        return data
    parts, _ = build_sample(study, select_rows(study, data), {})
    parts["outcome"] = parts["outcome"].astype(np.int8)
    return Cohort(study=study, **parts)
