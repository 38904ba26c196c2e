"""Logistic regression's small parts."""

from typing import NamedTuple

import numpy as np

from bayesseq.support.arrays import Bools, Floats

__all__ = ["NewtonStep", "chunks", "invert_hessian", "newton_step", "probability"]

_CHUNK = 10_000
_LONGEST_STEP = 2.0  # root mean square change in the log-odds


class NewtonStep(NamedTuple):
    """Where a Newton step ends, and the curvature where it began.

    Attributes
    ----------
    coefficients
        After the step.
    information
        The Hessian of the negative log-likelihood, without the penalty.
    covariance
        The inverse of the penalised Hessian.
    decrement
        The squared length of the undamped step, in standard errors.
    """

    coefficients: Floats
    information: Floats
    covariance: Floats
    decrement: float


def probability(log_odds: Floats) -> Floats:
    """The logistic function, without importing SciPy."""
    return 0.5 + 0.5 * np.tanh(0.5 * log_odds)


def newton_step(
    features: Floats,
    target: Floats | Bools,
    coefficients: Floats,
    penalty: Floats,
    *,
    weights: Floats | float = 1.0,
    information: Floats | None = None,
    blur: Floats | float = 1.0,
) -> NewtonStep:
    """Take one damped Newton step of a penalised logistic regression.

    The loss is the weighted negative log-likelihood plus ``penalty @ coefficients**2 / 2``.

    Parameters
    ----------
    features : ndarray of shape (patients, features)
        The intercept's column included.
    target : ndarray of shape (patients,)
        Outcomes, or probabilities.
    coefficients, penalty : ndarray of shape (features,)
        Where to start, and each coefficient's prior precision.
    weights : float or ndarray of shape (patients,)
        How many patients each row counts for.
    information : ndarray of shape (features, features), optional
        An earlier step's, which saves most of the work and leads to the same optimum.
    blur : float or ndarray of shape (patients,)
        A factor on each row's log-odds, which averages its risk over their uncertainty.
    """
    fitted = probability(blur * (features @ coefficients))
    if information is None:
        root = np.sqrt(blur * weights * fitted * (1 - fitted))[:, None]
        information = np.zeros((len(penalty), len(penalty)))
        for chunk in chunks(len(features)):
            rooted = features[chunk] * root[chunk]
            information += rooted.T @ rooted
    covariance = invert_hessian(information, penalty)
    gradient = (weights * (target - fitted)) @ features - penalty * coefficients
    step = covariance @ gradient
    damping = max(1.0, np.sqrt(np.mean((features @ step) ** 2)) / _LONGEST_STEP)
    decrement = float(step @ gradient)
    return NewtonStep(coefficients + step / damping, information, covariance, decrement)


def invert_hessian(information: Floats, penalty: Floats) -> Floats:
    """A regression's posterior covariance, given each coefficient's prior precision."""
    from scipy.linalg import lapack  # deferred: applying a saved rule needs no SciPy

    root, _ = lapack.dtrtri(np.linalg.cholesky(information + np.diag(penalty)), lower=True)
    return root.T @ root


def chunks(count: int) -> list[slice]:
    """Consecutive slices of rows, few enough at a time that copying them costs no memory."""
    return [slice(start, start + _CHUNK) for start in range(0, count, _CHUNK)]
