"""A quick Gaussian approximation to a regression whose blocks of coefficients share scales."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit

from bayesseq.support.arrays import Floats, Ints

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
    *,
    binary: bool,
    start_sd: Floats,
    block: Ints,
    group: Ints,
) -> Laplace:
    """Fit a logistic or Gaussian regression, estimating prior scales by MacKay's updates.

    Parameters
    ----------
    features, outcome
        (patient, feature), the intercept's column included, and (patient,).
    start_sd
        A first guess of each coefficient's prior standard deviation. Those of a block keep their
        ratios.
    block
        Each coefficient's block; -1 keeps its prior as given.
    group
        Each block's group. The scales of a group's blocks are pulled together.
    """
    free = block >= 0
    coefficients, prior_sd, noise = np.zeros(features.shape[1]), start_sd, float(np.var(outcome))
    gram = None if binary else features.T @ features
    for _ in range(_ROUNDS):
        fitted = features @ coefficients
        if gram is None:
            risk = expit(fitted)
            rooted = features * np.sqrt(risk * (1 - risk))[:, None]
            information, score = rooted.T @ rooted, features.T @ (outcome - risk)
        else:
            information, score = gram / noise, features.T @ (outcome - fitted) / noise
        factor = cho_factor(information + np.diag(prior_sd**-2.0), check_finite=False)
        covariance = cho_solve(factor, np.eye(len(prior_sd)), check_finite=False)
        step = covariance @ (score - coefficients / prior_sd**2)
        if binary:
            step /= max(1.0, np.sqrt(np.mean((features @ step) ** 2)) / 2)
        coefficients = coefficients + step
        result = Laplace(coefficients, covariance, prior_sd, 1.0 if binary else np.sqrt(noise))

        determined = 1 - np.diag(covariance) / prior_sd**2
        if not binary:
            residual = outcome - features @ coefficients
            noise = max(residual @ residual / max(len(outcome) - determined.sum(), 1), 1e-8)
        squares = np.bincount(block[free], (coefficients / start_sd)[free] ** 2, len(group))
        counts = np.bincount(block[free], determined[free], len(group))
        pooled = (np.bincount(group, squares) + 0.25) / (np.bincount(group, counts) + 0.5)
        ratios = np.sqrt((squares + _POOLING * pooled[group]) / (counts + _POOLING))
        prior_sd = start_sd * np.append(np.minimum(ratios, 10.0), 1.0)[block]
    return result
