"""A deterministic approximation to regression under a horseshoe prior on blocks of coefficients.

Each round fits a ridge regression and asks what the data say of each coefficient apart from its
own prior. The horseshoe's scales are integrated out on a grid given that, and the next round's
ridge shrinks each coefficient as much as the horseshoe would. Estimating one scale a block by
maximum likelihood instead keeps far too many noise columns to find a subgroup in a small trial.
"""

import numpy as np
from scipy.special import gammainc, softmax

from bayesseq.links.laplace import Laplace
from bayesseq.support.arrays import Bools, Floats, Ints
from bayesseq.support.logistic import invert_hessian, newton_step

__all__ = ["DENSE_SCALE", "DENSE_SHAPE", "approximate_horseshoe"]

_ROUNDS = 10
_DAMPING = 0.3
_SCALES = np.geomspace(0.003, 30.0, 24)
_SHARED_SCALE = 0.25
# On a logarithmic grid: a half-normal shared scale, and a half-Cauchy block scale given it.
_SHARED_LOG_PRIOR = np.log(_SCALES) - 0.5 * (_SCALES / _SHARED_SCALE) ** 2
_SPARSE_PRIOR = softmax(-np.log(np.cosh(np.log(_SCALES / _SCALES[:, None]))), axis=1)
# A dense scale is a floor under the blocks' scales. Its prior is a gamma of shape 1/4.
DENSE_SHAPE, DENSE_SCALE = 0.25, 0.5
_FLOORS = np.array([0, *range(6, 16)])
_FLOOR_EDGES = np.sqrt(_SCALES[_FLOORS[1:]] * _SCALES[_FLOORS[1:] - 1]) / DENSE_SCALE
_FLOOR_PRIOR = np.diff(gammainc(DENSE_SHAPE, _FLOOR_EDGES), prepend=0, append=1)
_BLOCK_PRIOR = np.vstack(
    [_SPARSE_PRIOR @ np.eye(len(_SCALES))[np.arange(len(_SCALES)).clip(at)] for at in _FLOORS]
)


def approximate_horseshoe(
    features: Floats,
    outcome: Floats,
    weights: Floats,
    *,
    binary: bool,
    amplitude: Floats,
    block: Ints,
    group: Ints,
    dense: Bools,
) -> Laplace:
    """Fit a logistic or Gaussian regression whose outcome, if Gaussian, has unit variance.

    Parameters
    ----------
    amplitude
        Each coefficient's prior standard deviation at a scale of 1.
    block
        Each coefficient's block; -1 fixes its scale at 1.
    group
        Each block's group, whose blocks share one scale.
    dense
        Whether each group has a dense part too: a least scale for all of its blocks.
    """
    free = block >= 0
    variance = (amplitude * np.where(free, _SHARED_SCALE, 1.0)) ** 2
    mean: Floats = np.zeros(len(block))
    noise = 0.5
    if not binary:
        if (weights != 1).any():
            features, outcome = features * np.sqrt(weights)[:, None], outcome * np.sqrt(weights)
        gram, moments = features.T @ features, features.T @ outcome
    for _ in range(_ROUNDS):
        if binary:
            step = newton_step(features, outcome, mean, 1 / variance, weights=weights)
            mean, covariance = step.coefficients, step.covariance
        else:
            covariance = invert_hessian(gram / noise, 1 / variance)
            mean = mean + covariance @ ((moments - gram @ mean) / noise - mean / variance)
        result = Laplace(mean, covariance, np.sqrt(variance), 1.0 if binary else np.sqrt(noise))

        precision = 1 / np.diag(covariance)
        if not binary:
            squares = outcome @ outcome - 2 * moments @ mean + mean @ gram @ mean
            determined = np.sum(1 - 1 / (precision * variance))
            noise = max(float(squares / max(weights.sum() - determined, 1)), 1e-8)
        apart = np.maximum(precision - 1 / variance, 0.0)[free], (precision * mean)[free]
        matched = _matching_variance(*apart, amplitude[free], block[free], group, dense)
        variance[free] = variance[free] ** _DAMPING * matched ** (1 - _DAMPING)
    return result


def _matching_variance(
    information: Floats, evidence: Floats, amplitude: Floats, block: Ints, group: Ints, dense: Bools
) -> Floats:
    """The normal prior under which each coefficient has the horseshoe's posterior mean."""
    variance = np.outer(amplitude, _SCALES) ** 2
    kept = 1 / (1 + information[:, None] * variance)
    log_likelihood = np.zeros((len(group), len(_SCALES)))
    np.add.at(log_likelihood, block, (np.log(kept) + evidence[:, None] ** 2 * variance * kept) / 2)
    likelihood = softmax(log_likelihood, axis=1)
    given_shared = likelihood @ _BLOCK_PRIOR.T + 1e-300
    floors = np.where(dense[:, None], np.log(_FLOOR_PRIOR), np.where(_FLOORS, -np.inf, 0.0))
    shared = (floors[..., None] + _SHARED_LOG_PRIOR).reshape(len(dense), -1)
    shared += (group == np.arange(len(dense))[:, None]) @ np.log(given_shared)
    posterior = likelihood * (softmax(shared, axis=1)[group] / given_shared @ _BLOCK_PRIOR)
    return np.average(variance, axis=1, weights=posterior[block] * kept)
