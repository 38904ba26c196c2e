"""Equal-tailed credible intervals."""

from numbers import Real

import numpy as np

from bayesseq.support.arrays import Floats
from bayesseq.support.errors import InputError

__all__ = ["interval", "tails"]


def tails(ci_prob: float) -> tuple[float, float]:
    """The quantiles that bound an interval of probability `ci_prob`."""
    if not isinstance(ci_prob, Real) or not 0 < ci_prob < 1:
        raise InputError(f"ci_prob must be above 0 and below 1, such as 0.9, not {ci_prob!r}.")
    return (1 - ci_prob) / 2, (1 + ci_prob) / 2


def interval(draws: Floats, ci_prob: float) -> Floats:
    """The mean, lower bound and upper bound of draws along their first axis, stacked."""
    return np.array([np.mean(draws, axis=0), *np.quantile(draws, tails(ci_prob), axis=0)])
