"""The hinge-loss dual on a kernel matrix, by sequential minimal optimisation.

Each step moves weight between two patients' signed multipliers, so their sum stays zero. The pair
is the worst violator of optimality and the partner that then gains most.
"""

import numpy as np

from bayesseq.support.arrays import Floats
from bayesseq.support.compiled import kernel

MAX_PATIENTS = 2**16
_STEPS_BETWEEN_CHECKS = 25
_CHECKS = 100_000
_INDEX_BITS = MAX_PATIENTS - 1
_LOWEST_KEY = -(2**63)


@kernel
def pairwise_ascent(
    gram: Floats, costs: Floats, tolerance: float
) -> tuple[Floats, float, float, float]:
    """Return the signed multipliers, the intercept and the primal and dual objectives."""
    patients = len(costs)
    lower, upper = np.minimum(costs, 0.0), np.maximum(costs, 0.0)
    diagonal = np.diag(gram).copy()
    alpha = np.zeros(patients)
    residual = np.sign(costs)  # label less score, without the intercept
    can_rise, can_fall = alpha < upper, alpha > lower
    i = int(np.argmax(costs))
    intercept = primal = dual = 0.0

    for _ in range(_CHECKS):
        optimal = False
        for _ in range(_STEPS_BETWEEN_CHECKS):
            j = _best_partner(gram[i], diagonal, residual, can_fall, i)
            excess = residual[i] - residual[j]
            intercept = residual[i] - 0.5 * excess
            optimal = excess <= 1e-12
            if optimal:
                break
            curvature = max(diagonal[i] + diagonal[j] - 2.0 * gram[i, j], 1e-12)
            room_i, room_j = upper[i] - alpha[i], alpha[j] - lower[j]
            step = min(excess / curvature, room_i, room_j)
            alpha[i] = upper[i] if step == room_i else alpha[i] + step
            alpha[j] = lower[j] if step == room_j else alpha[j] - step
            for k in (i, j):
                can_rise[k], can_fall[k] = alpha[k] < upper[k], alpha[k] > lower[k]
            i = _move(gram[i], gram[j], step, residual, can_rise)
        primal, dual = _objectives(costs, alpha, residual, intercept)
        if optimal or primal - dual <= tolerance * primal:
            break
    return alpha, intercept, primal, dual


@kernel
def _key(value: float, index: int) -> int:
    """An integer that sorts like `value` and ends in `index`: its maximum vectorises."""
    bits = int(np.float64(value).view(np.int64))
    return ((bits ^ ((bits >> 63) & ~_LOWEST_KEY)) & ~_INDEX_BITS) | index


@kernel
def _move(row_i: Floats, row_j: Floats, step: float, residual: Floats, can_rise: np.ndarray) -> int:
    """Update the residuals, and find the largest whose multiplier can rise."""
    best = _LOWEST_KEY
    for k in range(len(residual)):
        residual[k] -= step * (row_i[k] - row_j[k])
        key = _key(residual[k], k)
        best = max(best, key if can_rise[k] else _LOWEST_KEY)
    return best & _INDEX_BITS


@kernel
def _best_partner(
    row: Floats, diagonal: Floats, residual: Floats, can_fall: np.ndarray, i: int
) -> int:
    """The patient whose multiplier can fall with most gain or, if none gains, least loss."""
    best, top, own = _LOWEST_KEY, residual[i], diagonal[i]
    for k in range(len(residual)):
        excess = top - residual[k]
        curvature = max(own + diagonal[k] - 2.0 * row[k], 1e-12)
        key = _key(excess * excess / curvature if excess > 0.0 else excess, k)
        best = max(best, key if can_fall[k] else _LOWEST_KEY)
    return best & _INDEX_BITS


@kernel
def _objectives(
    costs: Floats, alpha: Floats, residual: Floats, intercept: float
) -> tuple[float, float]:
    loss = total = explained = 0.0
    for k in range(len(costs)):
        loss += max(costs[k] * (residual[k] - intercept), 0.0)
        total += abs(alpha[k])
        explained += alpha[k] * residual[k]
    half_norm = 0.5 * (total - explained)
    return loss + half_norm, total - half_norm
