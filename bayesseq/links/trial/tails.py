"""Heavy-tailed noise, at the cost of normal noise.

Near its optimum, a Student-t likelihood is a normal one for outcomes whose residuals are replaced
by the t's score over its information. That estimates the mean only if the tails are balanced, so
it is used only where what it removes has nothing to do with the arms.
"""

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import gammaln, ndtri

from bayesseq.evaluation.outliers import capped
from bayesseq.support.arrays import Floats

__all__ = ["Tails", "tails_of"]

_FREEDOMS = np.array([2.0, 3.0, 4.5, 7.0, 12.0])[:, None]
_ROUNDS = 15
_FALSE_ALARM = 0.05


class Tails(NamedTuple):
    """The `shape` of the noise, and the `excess` to take off each outcome."""

    shape: Literal["normal", "heavy", "skewed"]
    excess: Floats


def tails_of(residuals: Floats, directions: Floats) -> Tails:
    """Judge the noise. The excess must not go with any of the `directions`, (patient, k)."""
    count, limited = len(residuals), capped(residuals)
    squares = residuals**2 + 1e-6 * np.mean(residuals**2) + 1e-100
    variance = np.full(_FREEDOMS.shape, squares.mean())
    for _ in range(_ROUNDS):
        weights = (_FREEDOMS + 1) / (_FREEDOMS + squares / variance)
        variance = (weights @ squares / weights.sum(axis=1))[:, None]
    constant = gammaln((_FREEDOMS + 1) / 2) - gammaln(_FREEDOMS / 2)
    constant -= np.log(np.pi * _FREEDOMS * variance) / 2
    student = (constant - (_FREEDOMS + 1) / 2 * np.log1p(squares / variance / _FREEDOMS)).sum(1)
    normal = -count / 2 * np.log(2 * np.pi * np.e * squares.mean())
    if student.max() - normal < np.log(count) / 2:
        return Tails("normal", residuals - limited)

    freedom, scale = _FREEDOMS[student.argmax(), 0], variance[student.argmax(), 0]
    tempered = residuals * (freedom + 3) / (freedom + squares / scale)
    products = (limited - tempered)[:, None] * directions
    z = products.sum(axis=0) / (np.linalg.norm(products, axis=0) + 1e-300)
    if np.abs(z).max() > -ndtri(_FALSE_ALARM / 2 / len(z)):
        return Tails("skewed", residuals - limited)
    return Tails("heavy", residuals - tempered)
