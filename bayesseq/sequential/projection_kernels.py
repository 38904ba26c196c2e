"""A projection's passes over draws and patients, fused so that each reads its arrays once.

The arrays are (draw, patient). `centred` is ``tanh(log_odds / 2)``, or ``2 * risk - 1``, which
NumPy computes faster than a loop here could.
"""

import numpy as np

from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.compiled import kernel

__all__ = ["add_step", "fill_residuals", "moments_along", "within_units"]

_HALF, _ONE = np.float32(0.5), np.float32(1)


@kernel
def fill_residuals(out: Floats, counts: Floats, mu: Floats, centred: Floats) -> None:
    """``counts * (mu - risk)``."""
    for draw in range(len(out)):
        for at in range(out.shape[1]):
            out[draw, at] = counts[draw, at] * (mu[draw, at] - _HALF - _HALF * centred[draw, at])


@kernel
def moments_along(change: Floats, counts: Floats, centred: Floats) -> Floats:
    """Each draw's curvature along a `change` of the log-odds, and that change's mean square."""
    moments = np.empty((2, len(change)), np.float32)
    for draw in range(len(change)):
        curvature = total = np.float32(0)
        for at in range(change.shape[1]):
            square = counts[draw, at] * change[draw, at] * change[draw, at]
            curvature += square * (_ONE - centred[draw, at] * centred[draw, at])
            total += square
        moments[0, draw], moments[1, draw] = curvature / 4, total / change.shape[1]
    return moments


@kernel
def add_step(total: Floats, step: Floats, change: Floats) -> None:
    """``total += step[:, None] * change``."""
    for draw in range(len(total)):
        length = step[draw]
        for at in range(total.shape[1]):
            total[draw, at] += length * change[draw, at]


@kernel
def within_units(residuals: Floats, features: Floats, order: Ints, starts: Ints) -> Floats:
    """``residuals @ features @ features.T``, with only the products within a unit.

    The patients of a unit are ``order[starts[unit] : starts[unit + 1]]``.
    """
    count, width = len(residuals), features.shape[1]
    across, out = residuals.T.copy(), np.zeros((len(order), count), residuals.dtype)
    sums = np.empty((width, count), residuals.dtype)
    for unit in range(len(starts) - 1):
        sums[:], members = 0, order[starts[unit] : starts[unit + 1]]
        for at in members:
            for feature in range(width):
                value = features[at, feature]
                for draw in range(count):
                    sums[feature, draw] += value * across[at, draw]
        for at in members:
            for feature in range(width):
                value = features[at, feature]
                for draw in range(count):
                    out[at, draw] += value * sums[feature, draw]
    return out.T
