"""Taking fewer rows, in a way that owes nothing to their order."""

import numpy as np

from bayesseq.support.arrays import Ints

__all__ = ["some_rows"]


def some_rows(count: int, most: int = 5000) -> Ints:
    """All of `count` rows, or a random `most` of them. Every k-th could follow a table's rhythm."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))
