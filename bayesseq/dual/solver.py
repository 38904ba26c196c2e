"""The exact solution of a chain's constrained stopping problem, by column generation.

The problem is a linear programme over mixtures of deterministic rules, with a row for each
constraint and one that makes the weights sum to 1. The simplex multipliers price the rules'
outcomes, and backward induction at those prices finds the best rule to add. That rule's reduced
cost is the duality gap, so the method ends with a proof of its optimum, and ties, binary tests and
slack limits need no special case.
"""

from typing import NamedTuple

import numpy as np

from bayesseq.arrays import Floats, Ints
from bayesseq.compiled import kernel
from bayesseq.dual.chain import Chains

__all__ = ["FPR", "FREE", "REACH", "REFERRED", "TPR", "Program", "Solution", "solve"]

# Positions in a rule's outcomes; the shares that reach steps 2, 3, ... start at REACH.
FPR, TPR, REFERRED, REACH = range(4)
FREE, _RULE_OUT, _TEST, _REFER = range(-1, 3)

_TOLERANCE = 1e-11
_MAX_PIVOTS = 3000
_POOL = 24  # recent rules, tried before a new one is priced
# Constraints can be broken at a price, the first at a far higher one, so a solution always exists.
_BREAKING_FIRST, _BREAKING = 1e10, 1e6
# Bounds are loosened by this much, which makes the multipliers unique even at a limit of zero.
_LOOSENING = 1e-9


class Program(NamedTuple):
    """Minimise ``objective @ outcomes`` subject to ``rows @ outcomes <= bounds``.

    The first row is the target for accuracy. Rows should be scaled to about unit size, and neither
    they nor the objective may reward testing.
    """

    objective: Floats  # (outcome,)
    rows: Floats  # (row, outcome)


class Solution(NamedTuple):
    """The optimum for each draw and point."""

    outcomes: Floats  # (draw, point, outcome)
    multipliers: Floats  # (draw, point, row)
    ruled_out: Floats  # (draw, point, step, state): the share of those who get there
    referred: Floats  # likewise
    gap: Floats  # (draw, point): the duality gap, relative to the largest multiplier if above 1
    violation: Floats  # (draw, point): by how much the constraints, if they conflict, are broken


class _Chain(NamedTuple):
    sizes: Ints
    start: Floats
    risk: Floats
    transition: Floats
    prevalence: float


class _Pool(NamedTuple):
    """Columns of the programme: slacks, then their negatives, then the first rule, then others."""

    columns: Floats
    costs: Floats
    outcomes: Floats
    actions: Ints


def solve(chains: Chains, program: Program, bounds: Floats, forced: Ints | None = None) -> Solution:
    """Solve each draw's chain at each point.

    Parameters
    ----------
    bounds
        (point, row), or (draw, point, row).
    forced
        (step, state): an action that every rule must take there, or `FREE`.
    """
    draws, steps, states = chains.risk.shape
    points, rows = bounds.shape[-2:]
    solution = Solution(
        np.zeros((draws, points, REACH + steps - 1)),
        np.zeros((draws, points, rows)),
        np.empty((draws, points, steps, states), dtype=np.float32),
        np.empty((draws, points, steps, states), dtype=np.float32),
        np.zeros((draws, points)),
        np.zeros((draws, points)),
    )
    loosened = np.zeros((draws, 1, 1)) + bounds + _LOOSENING * np.sqrt(np.arange(rows) + 1.0)[::-1]
    forced = np.full((steps, states), FREE, dtype=np.int8) if forced is None else forced
    _solve_all(chains, program, loosened, forced, solution)
    return solution


@kernel
def _solve_all(
    chains: Chains, program: Program, bounds: Floats, forced: Ints, solution: Solution
) -> None:
    draws, steps, states = chains.risk.shape
    rows, width = program.rows.shape
    first = 2 * rows
    capacity = first + rows + 2 + _POOL
    pool = _Pool(
        np.zeros((capacity, rows + 1)),
        np.zeros(capacity),
        np.zeros((capacity, width)),
        np.zeros((capacity, steps, states), dtype=np.int8),
    )
    for row in range(rows):
        pool.columns[row, row], pool.columns[rows + row, row] = 1.0, -1.0
        pool.costs[rows + row] = _BREAKING if row else _BREAKING_FIRST
    basis, weights = np.empty(rows + 1, dtype=np.int64), np.empty(rows + 1)
    duals, prices = np.empty(rows + 1), np.empty(width)
    scratch = np.zeros((2, steps, states))
    sizes = chains.nodes * chains.strata

    for draw in range(draws):
        start, risk = chains.mass[draw, 0], chains.risk[draw]
        chain = _Chain(sizes, start, risk, chains.transition[draw], (start * risk[0]).sum())
        pool.costs[first:] = np.inf
        prices[:] = program.rows[0]
        prices[REACH:] += 1e-9
        _add_best_rule(chain, program, prices, forced, pool, first, scratch)
        newest = first
        for point in range(bounds.shape[1]):
            gap, newest = _optimise(
                chain,
                program,
                bounds[draw, point],
                forced,
                pool,
                newest,
                basis,
                weights,
                duals,
                scratch,
            )
            solution.gap[draw, point] = gap
            for row in range(rows):
                solution.multipliers[draw, point, row] = max(-duals[row], 0.0)
            for at in range(rows + 1):
                if basis[at] >= first:
                    for k in range(width):
                        solution.outcomes[draw, point, k] += (
                            weights[at] * pool.outcomes[basis[at], k]
                        )
                elif basis[at] >= rows:
                    solution.violation[draw, point] += weights[at]
            ruled_out, referred = solution.ruled_out[draw, point], solution.referred[draw, point]
            _shares(chain, pool, first, newest, basis, weights, scratch, ruled_out, referred)


@kernel
def _optimise(
    chain: _Chain,
    program: Program,
    bounds: Floats,
    forced: Ints,
    pool: _Pool,
    newest: int,
    basis: Ints,
    weights: Floats,
    duals: Floats,
    scratch: Floats,
) -> tuple[float, int]:
    """Run the simplex from the first rule. Return the gap and where the last priced rule is."""
    rows, width = program.rows.shape
    first, size = 2 * rows, rows + 1
    columns, costs = pool.columns, pool.costs
    system, direction, prices = np.empty((size, size)), np.empty(size), np.empty(width)
    for row in range(rows):
        basis[row] = row if columns[first, row] <= bounds[row] else rows + row
    basis[rows] = first

    gap = np.inf
    for _ in range(_MAX_PIVOTS):
        for at in range(size):
            duals[at] = costs[basis[at]]
            weights[at] = bounds[at] if at < rows else 1.0
        _solve_basis(columns, basis, True, system, duals)
        _solve_basis(columns, basis, False, system, weights)
        scale = 1.0
        for at in range(size):
            scale = max(scale, abs(duals[at]))

        entering, best = -1, -_TOLERANCE * scale
        for column in range(len(costs)):
            reduced = costs[column]
            for at in range(size):
                reduced -= duals[at] * columns[column, at]
            if reduced < best:
                entering, best = column, reduced
        if entering < 0:
            for k in range(width):
                prices[k] = program.objective[k]
                for row in range(rows):
                    prices[k] += max(-duals[row], 0.0) * program.rows[row, k]
            entering = newest = _next_free(newest, first + 1, len(costs), basis)
            _add_best_rule(chain, program, prices, forced, pool, entering, scratch)
            reduced = costs[entering]
            for at in range(size):
                reduced -= duals[at] * columns[entering, at]
            gap = max(-reduced, 0.0) / scale
            if gap <= _TOLERANCE:
                break

        for at in range(size):
            direction[at] = columns[entering, at]
        _solve_basis(columns, basis, False, system, direction)
        leaving, step = -1, np.inf
        for at in range(size):
            if direction[at] > 1e-13 and (max(weights[at], 0.0) + 1e-15) / direction[at] < step:
                leaving, step = at, (max(weights[at], 0.0) + 1e-15) / direction[at]
        if leaving < 0:
            break
        basis[leaving] = entering
    return min(gap, 1.0), newest


@kernel
def _next_free(slot: int, lowest: int, capacity: int, basis: Ints) -> int:
    """The next slot, in a ring, that holds no rule of the basis."""
    while True:
        slot = slot + 1 if slot + 1 < capacity else lowest
        taken = False
        for at in range(len(basis)):
            taken |= basis[at] == slot
        if not taken:
            return slot


@kernel
def _solve_basis(columns: Floats, basis: Ints, transposed: bool, system: Floats, x: Floats) -> None:
    """Solve with the basis matrix in place. Eliminating afresh keeps near-equal rules apart."""
    size = len(basis)
    for i in range(size):
        for j in range(size):
            system[i, j] = columns[basis[i], j] if transposed else columns[basis[j], i]
    for k in range(size):
        pivot = k
        for i in range(k + 1, size):
            if abs(system[i, k]) > abs(system[pivot, k]):
                pivot = i
        if pivot != k:
            x[k], x[pivot] = x[pivot], x[k]
            for j in range(size):
                system[k, j], system[pivot, j] = system[pivot, j], system[k, j]
        for i in range(k + 1, size):
            factor = system[i, k] / system[k, k]
            x[i] -= factor * x[k]
            for j in range(size):
                system[i, j] -= factor * system[k, j]
    for k in range(size - 1, -1, -1):
        x[k] /= system[k, k]
        for i in range(k):
            x[i] -= system[i, k] * x[k]


@kernel
def _add_best_rule(
    chain: _Chain,
    program: Program,
    prices: Floats,
    forced: Ints,
    pool: _Pool,
    slot: int,
    scratch: Floats,
) -> None:
    """Find the rule of least priced outcomes by backward induction, and store it in `slot`."""
    sizes, risk, transition, actions = chain.sizes, chain.risk, chain.transition, pool.actions
    last = len(sizes) - 1
    per_case = prices[TPR] / chain.prevalence + prices[REFERRED]
    per_control = prices[FPR] / (1 - chain.prevalence) + prices[REFERRED]
    for t in range(last, -1, -1):
        for state in range(sizes[t]):
            mu, must = risk[t, state], forced[t, state]
            action, loss = _REFER, per_case * mu + per_control * (1 - mu)
            if must == _RULE_OUT or (must != _REFER and loss >= 0):
                action, loss = _RULE_OUT, 0.0
            if t < last:
                # Testing cannot do better than learning the outcome itself.
                at_best = min(per_case, 0.0) * mu + min(per_control, 0.0) * (1 - mu)
                if must == _TEST or (must == FREE and at_best + prices[REACH + t] < loss):
                    testing = prices[REACH + t]
                    for to in range(sizes[t + 1]):
                        testing += transition[t, state, to] * scratch[0, t + 1, to]
                    if must == _TEST or testing < loss:
                        action, loss = _TEST, testing
            actions[slot, t, state], scratch[0, t, state] = action, loss

    _arrivals(chain, actions, slot, scratch)
    cases = referred = 0.0
    for t in range(last + 1):
        arrived = 0.0
        for state in range(sizes[t]):
            sent = scratch[0, t, state] if actions[slot, t, state] == _REFER else 0.0
            arrived += scratch[0, t, state]
            referred += sent
            cases += sent * risk[t, state]
        if t:
            pool.outcomes[slot, REACH + t - 1] = arrived
    pool.outcomes[slot, FPR] = (referred - cases) / (1 - chain.prevalence)
    pool.outcomes[slot, TPR] = cases / chain.prevalence
    pool.outcomes[slot, REFERRED] = referred

    rows, width = program.rows.shape
    for row in range(rows + 1):
        total = 0.0
        for k in range(width):
            weight = program.rows[row, k] if row < rows else program.objective[k]
            total += weight * pool.outcomes[slot, k]
        pool.columns[slot, row] = total
    pool.costs[slot], pool.columns[slot, rows] = pool.columns[slot, rows], 1.0


@kernel
def _arrivals(chain: _Chain, actions: Ints, slot: int, scratch: Floats) -> None:
    """Put in ``scratch[0]`` the share of all patients that a rule brings to each state."""
    sizes, transition = chain.sizes, chain.transition
    for state in range(sizes[0]):
        scratch[0, 0, state] = chain.start[state]
    for t in range(len(sizes) - 1):
        for to in range(sizes[t + 1]):
            scratch[0, t + 1, to] = 0.0
        for state in range(sizes[t]):
            arrived = scratch[0, t, state]
            if actions[slot, t, state] == _TEST and arrived > 0:
                for to in range(sizes[t + 1]):
                    scratch[0, t + 1, to] += arrived * transition[t, state, to]


@kernel
def _shares(
    chain: _Chain,
    pool: _Pool,
    first: int,
    newest: int,
    basis: Ints,
    weights: Floats,
    scratch: Floats,
    ruled_out: Floats,
    referred: Floats,
) -> None:
    """The mixture's actions by state; where next to no one arrives, those at the final prices."""
    actions = pool.actions
    steps, states = ruled_out.shape
    ruled_out[:], referred[:] = 0.0, 0.0
    scratch[1] = 0.0
    for at in range(len(basis)):
        slot, weight = basis[at], weights[at]
        if slot >= first and weight > 1e-6:
            _arrivals(chain, actions, slot, scratch)
            for t in range(steps):
                for state in range(chain.sizes[t]):
                    arrived = weight * scratch[0, t, state]
                    scratch[1, t, state] += arrived
                    ruled_out[t, state] += arrived if actions[slot, t, state] == _RULE_OUT else 0.0
                    referred[t, state] += arrived if actions[slot, t, state] == _REFER else 0.0
    for t in range(steps):
        for state in range(states):
            arrived, action = scratch[1, t, state], actions[newest, t, state]
            some = arrived > 1e-7
            ruled_out[t, state] = ruled_out[t, state] / arrived if some else action == _RULE_OUT
            referred[t, state] = referred[t, state] / arrived if some else action == _REFER
