"""A quick Gaussian approximation to a regression whose blocks of coefficients share scales."""

from typing import NamedTuple

import numpy as np

from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.logistic import chunks, invert_hessian, newton_step

__all__ = ["Laplace", "empirical_bayes"]

_MOST_ROUNDS, _SHARP_ROUNDS, _SCALE_UPDATES = 30, 3, 3
_SETTLED = 0.05  # a Newton step's squared length, in standard errors
_POOLING = 1.0  # a block's scale is pulled to its group's with the weight of this many coefficients


class Laplace(NamedTuple):
    """The approximate posterior of the coefficients at the estimated prior scales."""

    mean: Floats
    covariance: Floats
    prior_sd: Floats
    noise_sd: float

    def first(self, count: int) -> "Laplace":
        """The marginal posterior of the leading coefficients."""
        mean, covariance, prior_sd, noise_sd = self
        return Laplace(mean[:count], covariance[:count, :count], prior_sd[:count], noise_sd)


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

    Each risk is averaged over its own uncertainty. Near separation, the curvature at the mode
    alone would overlook the patients whom a small step away would misclassify.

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
    coefficients: Floats = np.zeros(features.shape[1])
    prior_sd, blur = start_sd, np.ones(len(features))
    for number in range(_MOST_ROUNDS):
        penalty = prior_sd**-2.0
        step = newton_step(features, outcome, coefficients, penalty, weights=weights, blur=blur)
        result = Laplace(step.coefficients, step.covariance, prior_sd, 1.0)
        if number > _SHARP_ROUNDS and step.decrement < _SETTLED:
            break
        coefficients, covariance = step.coefficients, step.covariance
        evidence = step.information @ coefficients + penalty * coefficients
        for _ in range(_SCALE_UPDATES):  # these need no pass over the patients
            prior_sd = start_sd * _ratios(
                coefficients, covariance, prior_sd, start_sd, block, group
            )
            covariance = invert_hessian(step.information, prior_sd**-2.0)
            coefficients = covariance @ evidence
        if number >= _SHARP_ROUNDS:
            variance = np.concatenate(
                [((features[c] @ covariance) * features[c]).sum(1) for c in chunks(len(features))]
            )
            blur = (blur + 1 / np.sqrt(1 + np.pi / 8 * variance)) / 2
    return result


def _ratios(
    mean: Floats, covariance: Floats, prior_sd: Floats, start_sd: Floats, block: Ints, group: Ints
) -> Floats:
    """Each coefficient's updated prior scale, as a multiple of its first."""
    free = block >= 0
    determined = 1 - np.diag(covariance) / prior_sd**2
    squares = np.bincount(block[free], (mean / start_sd)[free] ** 2, len(group))
    counts = np.bincount(block[free], determined[free], len(group))
    pooled = (np.bincount(group, squares) + 0.25) / (np.bincount(group, counts) + 0.5)
    ratios = np.sqrt((squares + _POOLING * pooled[group]) / (counts + _POOLING))
    return np.append(np.minimum(ratios, 10.0), 1.0)[block]
