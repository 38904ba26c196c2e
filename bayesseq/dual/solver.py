"""The exact solution of a chain's constrained stopping problem, by column generation.

The problem is a linear programme over mixtures of deterministic rules, with a row for each
constraint and one that makes the weights sum to 1. The simplex multipliers price the rules'
outcomes, and backward induction at those prices finds the best rule to add. That rule's reduced
cost is the duality gap, so the method ends with a proof of its optimum, and ties, binary tests and
slack limits need no special case.
"""

import numpy as np

from bayesseq.dual.chain import Chains
from bayesseq.dual.program import REACH, Program, Solution
from bayesseq.dual.simplex import Pool, Rows, Work, solve_all
from bayesseq.support.arrays import Floats

__all__ = ["solve"]

_POOL = 10  # recent rules, tried before a new one is priced
# So that a solution always exists, rows can be broken at a price: a far higher one for accuracy.
_BREAKING_ACCURACY, _BREAKING = 1e10, 1e6
# Bounds are loosened by this much, which makes the multipliers unique even at a limit of zero.
_LOOSENING = 1e-9


def solve(
    chains: Chains,
    program: Program,
    bounds: Floats,
    *,
    described: int | None = None,
) -> Solution:
    """Solve each draw's chain at each point.

    Parameters
    ----------
    bounds
        (point, row), or (draw, point, row).
    described
        The number of steps whose actions to report; by default all.
    """
    draws, steps, states = chains.risk.shape
    points, rows = bounds.shape[-2:]
    # Each group's TPR is one more outcome, with a row of its own.
    groups, own_rows = len(chains.members), len(program.rows)
    width, size, capacity = REACH + steps - 1 + groups, rows + 1, 4 * rows + 2 + _POOL
    shares = draws, points, steps if described is None else described, states
    solution = Solution(
        np.zeros((draws, points, width)),
        np.zeros((draws, points, rows)),
        np.empty((draws, points, 0)),
        np.empty(shares, dtype=np.float32),
        np.empty(shares, dtype=np.float32),
        np.zeros((draws, points)),
        np.zeros((draws, points)),
    )
    pool = Pool(
        np.zeros((size, capacity)),
        np.zeros(capacity),
        np.zeros((capacity, width)),
        np.zeros((capacity, steps, states), dtype=np.int8),
    )
    pool.columns[:rows, :rows], pool.columns[:rows, rows : 2 * rows] = np.eye(rows), -np.eye(rows)
    pool.costs[rows : 2 * rows] = _BREAKING_ACCURACY
    pool.costs[rows + 1 : rows + own_rows] = _BREAKING
    work = Work(
        basis=np.empty(size, dtype=np.uint64),
        weights=np.empty(size),
        duals=np.empty(size),
        direction=np.empty(size),
        factors=np.empty((size, size)),
        pivots=np.empty(size, dtype=np.uint64),
        reduced=np.empty(capacity),
        prices=np.empty(width),
        by_state=np.zeros((2, steps, states)),
        initial=np.empty(states, dtype=np.int8),
        entered=np.empty(states),
        final=np.empty(states, dtype=np.int8),
        gathered=np.empty((2, states)),
        group_cases=np.empty(groups),
        surcharge=np.zeros((steps, states)),
    )
    barrier = (
        np.zeros((steps, 3)) if program.barred is None else np.where(program.barred, np.inf, 0)
    )
    extended = Rows(np.append(program.objective, np.zeros(groups)), np.zeros((rows, width)))
    extended.rows[:own_rows, : width - groups] = program.rows
    extended.rows[own_rows:, width - groups :] = -np.eye(groups)
    loosened = np.zeros((draws, 1, 1)) + bounds + _LOOSENING * np.sqrt(np.arange(rows, 0, -1))
    solve_all(chains, barrier, extended, loosened, pool, work, solution)
    return solution._replace(
        outcomes=solution.outcomes[..., : width - groups],
        multipliers=solution.multipliers[..., :own_rows],
        group_multipliers=solution.multipliers[..., own_rows:],
    )
