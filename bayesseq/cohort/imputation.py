"""Multiple imputation by chained equations."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from bayesseq.arrays import Floats
from bayesseq.cohort.columns import Column


def impute(
    values: Floats, columns: Sequence[Column], outcome: ArrayLike, rng: np.random.Generator
) -> Floats:
    """Return one completed copy of `values`."""
    completed = np.array(values, dtype=np.float64)
    for column in completed.T:
        gap = np.isnan(column)
        column[gap] = rng.choice(column[~gap], gap.sum())
    return completed
