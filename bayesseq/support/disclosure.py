"""Keeping any one patient out of a table of counts."""

from collections.abc import Sequence

import numpy as np

__all__ = ["FEWEST_SHOWN", "pooled"]

FEWEST_SHOWN = 5


def pooled(sizes: Sequence[float]) -> list[list[int]]:
    """Groups by position, the smallest joined until none is too small to show or to work out."""
    order = [at for at in np.argsort(sizes, kind="stable").tolist() if sizes[at]]
    count = sum(sizes[at] < FEWEST_SHOWN for at in order)
    count += 0 < sum(sizes[at] for at in order[:count]) < FEWEST_SHOWN
    return sorted(filter(None, [sorted(order[:count]), *([at] for at in order[count:])]))
