"""Solve many weighted hinge-loss problems on the same patients.

Each row of signed weights w poses the problem of Zhao, Zeng, Rush and Kosorok (2012),

    minimise  sum_i |w_i| max(0, 1 - sign(w_i) f(x_i)) / sum_i |w_i|  +  penalty ||f||^2,

with an unpenalised intercept. Its dual has one multiplier a patient, between 0 and the cost
|w_i| / (2 penalty sum |w|), and one equality constraint. The unit of the weights is immaterial.
"""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bayesseq.owl.newton import newton_multipliers
from bayesseq.owl.pairwise import MAX_PATIENTS, pairwise_ascent
from bayesseq.owl.screening import Result, screened
from bayesseq.support.arrays import Floats
from bayesseq.support.errors import ConvergenceWarning, InputError

TOLERANCE = 1e-5
_WORST_GAP = 1e-3
_MANY_PATIENTS = 8000


class Solution(NamedTuple):
    """One decision function for each row of weights.

    Attributes
    ----------
    slopes : (problems, columns)
        Scores are ``matrix @ slopes + intercept``, for the features or the kernel matrix.
    intercepts : (problems,)
    gaps : (problems,)
        Primal less dual objective, over the primal: a bound on the relative error.
    """

    slopes: Floats
    intercepts: Floats
    gaps: Floats


def solve_linear(
    x: ArrayLike, signed_weights: ArrayLike, penalty: ArrayLike, *, tolerance: float = TOLERANCE
) -> Solution:
    """Fit linear decision functions, in time linear in the number of patients.

    Parameters
    ----------
    x : (patients, features)
        The penalty treats the features alike, so put them on one scale.
    signed_weights : (problems, patients)
        The sign is the label. A weight of zero leaves the patient out.
    penalty : float or (problems,)
    tolerance : float
        The relative duality gap at which to stop.

    Returns
    -------
    Solution
        Where a constant is optimal the slopes are exactly zero and the intercept is 1 or -1
        (-1 if there is no weight at all).
    """
    given = _finite_matrix(np.transpose(x), "features")
    centre = given.mean(axis=1)
    columns = np.ones((len(given) + 1, given.shape[1]))
    np.subtract(given, centre[:, None], out=columns[:-1])
    rows = np.ascontiguousarray(columns.T)

    last: tuple[Floats, Result] | None = None

    def solve(costs: Floats) -> Result:
        nonlocal last
        found = len(rows) >= _MANY_PATIENTS and screened(rows, columns, costs, tolerance, last)
        last = costs, found or newton_multipliers(rows, columns, costs, tolerance)
        return last[1]

    slopes, intercepts, gaps = _solve_each(solve, given.T.shape, signed_weights, penalty)
    return Solution(slopes, intercepts - slopes @ centre, gaps)


def solve_kernel(
    gram: ArrayLike, signed_weights: ArrayLike, penalty: ArrayLike, *, tolerance: float = TOLERANCE
) -> Solution:
    """Fit decision functions in a kernel's space, sharing its matrix between the problems.

    As `solve_linear`, with the (patients, patients) kernel matrix in place of the features.
    The slopes are the dual's signed multipliers.
    """
    matrix = _finite_matrix(gram, "kernel matrix")
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"The kernel matrix must be square, not of shape {matrix.shape}.")
    if len(matrix) > MAX_PATIENTS:
        raise InputError(f"A kernel matrix may have at most {MAX_PATIENTS:,} rows: use features.")
    return _solve_each(
        lambda costs: pairwise_ascent(matrix, costs, tolerance),
        matrix.shape,
        signed_weights,
        penalty,
    )


def check_gaps(gaps: Floats) -> None:
    """Warn of any solution that its duality gap does not certify."""
    if failed := int(np.sum(~(gaps <= _WORST_GAP))):
        message = f"{failed:,} of {len(gaps):,} hinge-loss problems were not solved to optimality."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)


def _solve_each(
    solve: Callable[[Floats], Result],
    shape: tuple[int, ...],
    signed_weights: ArrayLike,
    penalty: ArrayLike,
) -> Solution:
    """Run `solve` on each row's costs."""
    weights = _finite_matrix(np.atleast_2d(signed_weights), "weights")
    if weights.shape[1] != shape[0]:
        raise InputError(f"Got {weights.shape[1]} weights a problem for {shape[0]} patients.")
    penalties = np.broadcast_to(np.asarray(penalty, dtype=float), len(weights))
    if not np.all((penalties > 0) & np.isfinite(penalties)):
        raise InputError(f"penalty must be a positive number, not {penalty!r}.")

    slopes = np.zeros((len(weights), shape[1]))
    intercepts, gaps = np.zeros((2, len(weights)))
    for k, row in enumerate(weights):
        positive, negative = np.maximum(row, 0).sum(), -np.minimum(row, 0).sum()
        intercepts[k] = 1.0 if positive > negative else -1.0
        total, minority = positive + negative, min(positive, negative)
        if minority <= np.finfo(float).eps * total:
            continue
        slope, intercept, primal, dual = solve(row / total / (2 * penalties[k]))
        constant_primal = minority / total / penalties[k]
        if primal < constant_primal * (1 - 1e-9):
            slopes[k], intercepts[k] = slope, intercept
        gaps[k] = max(1 - max(dual, 0.0) / min(primal, constant_primal), 0.0)
    return Solution(slopes, intercepts, gaps)


def _finite_matrix(values: ArrayLike, name: str) -> Floats:
    matrix = np.ascontiguousarray(values, dtype=float)
    if matrix.ndim != 2 or not np.isfinite(matrix).all():
        raise InputError(f"The {name} must be a two-dimensional array of finite numbers.")
    return matrix
