"""Limiting what any one patient can do to a mean, while still estimating the mean."""

import numpy as np

from bayesseq.support.arrays import Floats

__all__ = ["capped"]


def capped(residuals: Floats) -> Floats:
    """Residuals cut back until none holds more than ``1 / log(n)`` of their sum of squares.

    The cap grows as ``sqrt(n / log(n))`` standard deviations, so it hardly ever binds on normal
    noise, and on skewed noise its bias is small beside the standard error.
    """
    squares, parts = np.sort(residuals**2), np.log(max(len(residuals), 3))
    for cut in range(int(np.ceil(parts))):
        kept = squares[: len(squares) - cut]
        cap = kept.sum() / (parts - cut)
        if kept[-1] <= cap:
            break
    # Where all but a few residuals are zero, those few are the data.
    return np.clip(residuals, -np.sqrt(cap), np.sqrt(cap)) if cap else residuals
