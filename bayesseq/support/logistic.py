"""Logistic regression's small parts."""

import numpy as np

from bayesseq.support.arrays import Floats

__all__ = ["probability"]


def probability(log_odds: Floats) -> Floats:
    """The logistic function, without importing SciPy."""
    return 0.5 + 0.5 * np.tanh(0.5 * log_odds)
