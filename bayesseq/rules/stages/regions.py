"""A first step of one column, as regions of that column."""

from typing import NamedTuple

import numpy as np

from bayesseq.rules.stages.risk import RiskStage
from bayesseq.support.arrays import Floats, Ints

__all__ = ["Region", "marker_regions"]

_REACH = 8.0  # standard deviations searched either side of a marker's mean


class Region(NamedTuple):
    """Marker values from `low` to `high`, which may be infinite, and their action."""

    low: float
    high: float
    action: int


def marker_regions(stage: RiskStage) -> list[Region]:
    """The intervals of the first column, which is numeric and alone in its step."""
    scale = stage.score.basis.scales[0]
    ends = scale.knots or scale.centre + scale.spread * np.linspace(-_REACH, _REACH, 17)
    grid = np.interp(np.linspace(0, len(ends) - 1, 2000), np.arange(len(ends)), ends)

    def actions(values: Floats) -> Ints:
        return stage(np.column_stack([values, np.ones(len(values))]))[0]

    on_grid = actions(grid)
    changes = np.flatnonzero(np.diff(on_grid))
    left, right = grid[changes], grid[changes + 1]
    for _ in range(30):
        middle = (left + right) / 2
        same = actions(middle) == on_grid[changes]
        left, right = np.where(same, middle, left), np.where(same, right, middle)
    edges = [-np.inf, *right.tolist(), np.inf]
    taken = on_grid[np.append(0, changes + 1)].tolist()
    return [Region(edges[at], edges[at + 1], action) for at, action in enumerate(taken)]
