"""Large hinge-loss problems, with the patients far from the margin merged into their means.

Merging, by class and side, can only lower the objective, so the small problem's dual bounds the
whole one's.
"""

import numpy as np

from bayesseq.owl.newton import newton_multipliers
from bayesseq.support.arrays import Bools, Floats
from bayesseq.support.compiled import kernel

__all__ = ["Result", "screened"]

_STRIDE = 8  # one in so many gives a first guess, and as many near its margin stay apart
_ROUNDS = 3

type Result = tuple[Floats, float, float, float]  # slopes, intercept, primal, dual


def screened(
    rows: Floats,
    columns: Floats,
    costs: Floats,
    tolerance: float,
    last: tuple[Floats, Result] | None,
) -> Result | None:
    """Solve from a guess at the margin; None if that is not certified.

    The `last` problem's solution is the guess if its costs have nearly all the same signs.
    """

    def solve(some: Floats, their_costs: Floats, accuracy: float) -> Result:
        return newton_multipliers(some, np.ascontiguousarray(some.T), their_costs, accuracy)

    sign, cost = np.sign(costs), np.abs(costs)
    if last and np.mean(last[0] * costs < 0) < _STRIDE**-2:
        guess = last[1]
    else:
        guess = solve(rows[::_STRIDE].copy(), costs[::_STRIDE] * _STRIDE, 1e-3)
    slack = 1 - sign * (np.append(*guess[:2]) @ columns)
    apart = np.abs(slack) < np.quantile(np.abs(slack[::_STRIDE]), 1 / _STRIDE)
    apart[::50] = True  # a constant's margin holds a whole class, and needs patients all over
    constant = cost.sum() - abs(costs.sum())
    for _ in range(_ROUNDS):
        inside = slack > 0
        slopes, intercept, _, dual = solve(*_merged(rows, costs, inside, apart), tolerance / 2)
        slack = 1 - sign * (np.append(slopes, intercept) @ columns)
        primal = cost @ np.maximum(slack, 0) + slopes @ slopes / 2
        if dual >= (1 - tolerance) * min(primal, constant):
            return slopes, intercept, primal, dual
        apart |= inside != (slack > 0)
    return None


@kernel
def _merged(rows: Floats, costs: Floats, inside: Bools, apart: Bools) -> tuple[Floats, Floats]:
    """The rows and costs of four means of the other patients, and then of those `apart`."""
    some, their_costs = np.zeros((4 + apart.sum(), rows.shape[1])), np.zeros(4 + apart.sum())
    free = 4
    for i in range(len(costs)):
        at, weight = (free, 1.0) if apart[i] else (2 * inside[i] + (costs[i] > 0), costs[i])
        free += apart[i]
        their_costs[at] += costs[i]
        for j in range(rows.shape[1]):
            some[at, j] += weight * rows[i, j]
    for at in range(4):
        some[at] /= their_costs[at] or 1.0
    return some, their_costs
