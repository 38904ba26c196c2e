"""A quick Gaussian approximation to a regression whose blocks of coefficients share scales."""

from typing import NamedTuple

import numpy as np

from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.logistic import newton_step

__all__ = ["Laplace", "empirical_bayes"]

_ROUNDS = 15
_POOLING = 1.0  # a block's scale is pulled to its group's with the weight of this many coefficients


class Laplace(NamedTuple):
    """The approximate posterior of the coefficients at the estimated prior scales."""

    mean: Floats
    covariance: Floats
    prior_sd: Floats
    noise_sd: float


def empirical_bayes(
    features: Floats,
    outcome: Floats,
    weights: Floats | float = 1.0,
    *,
    start_sd: Floats,
    block: Ints,
    group: Ints,
) -> Laplace:
    """Fit a logistic regression, estimating prior scales by MacKay's updates.

    Parameters
    ----------
    features, outcome, weights
        (patient, feature), the intercept's column included; (patient,) and (patient,).
    start_sd
        A first guess of each coefficient's prior standard deviation. Those of a block keep their
        ratios.
    block
        Each coefficient's block; -1 keeps its prior as given.
    group
        Each block's group. The scales of a group's blocks are pulled together.
    """
    free = block >= 0
    coefficients: Floats = np.zeros(features.shape[1])
    prior_sd = start_sd
    for _ in range(_ROUNDS):
        step = newton_step(features, outcome, coefficients, prior_sd**-2.0, weights=weights)
        coefficients, covariance = step.coefficients, step.covariance
        result = Laplace(coefficients, covariance, prior_sd, 1.0)

        determined = 1 - np.diag(covariance) / prior_sd**2
        squares = np.bincount(block[free], (coefficients / start_sd)[free] ** 2, len(group))
        counts = np.bincount(block[free], determined[free], len(group))
        pooled = (np.bincount(group, squares) + 0.25) / (np.bincount(group, counts) + 0.5)
        ratios = np.sqrt((squares + _POOLING * pooled[group]) / (counts + _POOLING))
        prior_sd = start_sd * np.append(np.minimum(ratios, 10.0), 1.0)[block]
    return result
