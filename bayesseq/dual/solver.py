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
from bayesseq.dual.simplex import Pool, Work, solve_all
from bayesseq.support.arrays import Bools, Floats

__all__ = ["solve"]

_POOL = 10  # recent rules, tried before a new one is priced
# Constraints can be broken at a price, the first at a far higher one, so a solution always exists.
_BREAKING_FIRST, _BREAKING = 1e10, 1e6
# Bounds are loosened by this much, which makes the multipliers unique even at a limit of zero.
_LOOSENING = 1e-9


def solve(
    chains: Chains,
    program: Program,
    bounds: Floats,
    *,
    barred: Bools | None = None,
    described: int | None = None,
) -> Solution:
    """Solve each draw's chain at each point.

    Parameters
    ----------
    bounds
        (point, row), or (draw, point, row).
    barred
        (step, action, state): where no rule may rule out, test or refer.
    described
        The number of steps whose actions to report; by default all.
    """
    draws, steps, states = chains.risk.shape
    points, rows = bounds.shape[-2:]
    width, size, capacity = REACH + steps - 1, rows + 1, 4 * rows + 2 + _POOL
    shares = draws, points, steps if described is None else described, states
    solution = Solution(
        np.zeros((draws, points, width)),
        np.zeros((draws, points, rows)),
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
    pool.costs[rows : 2 * rows] = _BREAKING_FIRST, *[_BREAKING] * (rows - 1)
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
    )
    barrier = np.zeros((steps, 3, states)) if barred is None else np.where(barred, np.inf, 0.0)
    loosened = np.zeros((draws, 1, 1)) + bounds + _LOOSENING * np.sqrt(np.arange(rows, 0, -1))
    solve_all(chains, barrier, program, loosened, pool, work, solution)
    return solution
