"""The solver's compiled loop: a small simplex whose columns come from backward induction."""

from typing import NamedTuple

import numpy as np

from bayesseq.dual.chain import Chains
from bayesseq.dual.program import FPR, REACH, REFERRED, TPR, Solution
from bayesseq.support.arrays import Bools, Floats, Ints
from bayesseq.support.compiled import inner_kernel, kernel

__all__ = ["Pool", "Rows", "Work", "solve_all"]

_RULE_OUT, _TEST, _REFER = range(3)

_TOLERANCE = 1e-11
_MAX_PIVOTS = 3000


class Rows(NamedTuple):
    """A `Program` whose outcomes end with the TPR of each group."""

    objective: Floats
    rows: Floats


class _Chain(NamedTuple):
    sizes: Ints
    start: Floats
    risk: Floats
    transition: Floats
    prevalence: float
    barrier: Floats  # (step, action): infinite where an action is barred, or else 0
    members: Bools


class Pool(NamedTuple):
    """Columns of the programme: slacks, their negatives, the first rule, then a ring of others."""

    columns: Floats  # (row, slot)
    costs: Floats
    outcomes: Floats
    actions: Ints


class Work(NamedTuple):
    """The simplex's state, and scratch space."""

    basis: Ints
    weights: Floats
    duals: Floats
    direction: Floats
    factors: Floats
    pivots: Ints
    reduced: Floats
    prices: Floats
    by_state: Floats  # (2, step, state)
    # Few actions change from one rule to the next, so the effects of two steps' are kept up to
    # date: whom step 1 sends to each state of step 2, and the cases and controls that the last
    # step refers from each state of the one before.
    initial: Ints
    entered: Floats
    final: Ints
    gathered: Floats
    group_cases: Floats  # the share of patients who are cases of each group
    surcharge: Floats  # (step, state): what the groups' floors add to the price of a case


@kernel
def solve_all(
    chains: Chains,
    barrier: Floats,
    program: Rows,
    bounds: Floats,
    pool: Pool,
    work: Work,
    solution: Solution,
) -> None:
    """Fill in `solution` for every draw and point."""
    sizes = np.empty(len(chains.nodes), dtype=np.int64)
    for t in range(len(sizes)):
        sizes[t] = chains.nodes[t] * chains.strata[t]
    for draw in range(len(bounds)):
        start, risk = chains.mass[draw, 0], chains.risk[draw]
        prevalence = 0.0
        for state in range(sizes[0]):
            prevalence += start[state] * risk[0, state]
        for group in range(len(chains.members)):
            work.group_cases[group] = np.sum(start * risk[0] * chains.members[group, 0])
        transition = chains.transition[draw]
        chain = _Chain(sizes, start, risk, transition, prevalence, barrier, chains.members)
        _solve_chain(chain, program, bounds[draw], pool, work, solution, draw)


@inner_kernel
def _solve_chain(
    chain: _Chain,
    program: Rows,
    bounds: Floats,
    pool: Pool,
    work: Work,
    solution: Solution,
    draw: int,
) -> None:
    rows, width = program.rows.shape
    first = newest = 2 * rows
    pool.costs[first:] = np.inf
    work.initial[:] = work.final[:] = 0
    work.entered[:] = work.gathered[:] = 0.0
    for k in range(width):
        work.prices[k] = program.rows[0, k] + 1e-9 * (REACH <= k < width - len(chain.members))
    _add_best_rule(chain, program, pool, work, first)
    for point in range(len(bounds)):
        gap, newest = _optimise(chain, program, bounds[point], pool, work, newest)
        solution.gap[draw, point] = gap
        for row in range(rows):
            solution.multipliers[draw, point, row] = max(-work.duals[row], 0.0)
        for at in range(rows + 1):
            slot, weight = work.basis[at], work.weights[at]
            if slot >= first:
                for k in range(width):
                    solution.outcomes[draw, point, k] += weight * pool.outcomes[slot, k]
            elif slot >= rows:
                solution.violation[draw, point] += weight
        ruled_out, referred = solution.ruled_out[draw, point], solution.referred[draw, point]
        _shares(chain, pool, work, first, newest, ruled_out, referred)


@inner_kernel
def _optimise(
    chain: _Chain, program: Rows, bounds: Floats, pool: Pool, work: Work, newest: int
) -> tuple[float, int]:
    """Run the simplex from the best feasible rule; return the gap and the last priced slot."""
    rows, width = program.rows.shape
    first, size, capacity = 2 * rows, rows + 1, len(pool.costs)
    columns, basis, weights, duals = pool.columns, work.basis, work.weights, work.duals
    start, lowest = first, np.inf
    for slot in range(first, capacity):
        feasible = pool.costs[slot] < lowest
        for row in range(rows):
            feasible &= columns[row, slot] <= bounds[row]
        if feasible:
            start, lowest = slot, pool.costs[slot]
    for row in range(rows):
        basis[row] = row if columns[row, start] <= bounds[row] else rows + row
    basis[rows] = start

    gap = 1.0
    for _ in range(_MAX_PIVOTS):
        # Factoring afresh, rather than updating an inverse, keeps nearly equal rules apart.
        _factor(columns, basis, work.factors, work.pivots)
        for at in range(size):
            duals[at] = pool.costs[basis[at]]
            weights[at] = bounds[at] if at < rows else 1.0
        _solve_transposed(work.factors, work.pivots, duals)
        _solve_factored(work.factors, work.pivots, weights)
        scale = 1.0
        for slot in range(capacity):
            work.reduced[slot] = pool.costs[slot]
        for at in range(size):
            dual = duals[at]
            scale = max(scale, abs(dual))
            for slot in range(capacity):
                work.reduced[slot] -= dual * columns[at, slot]
        entering, least = -1, -_TOLERANCE * scale
        for slot in range(capacity):
            if work.reduced[slot] < least:
                entering, least = slot, work.reduced[slot]

        if entering < 0:
            for k in range(width):
                work.prices[k] = program.objective[k]
                for row in range(rows):
                    work.prices[k] += max(-duals[row], 0.0) * program.rows[row, k]
            entering = newest = _next_free(newest, first + 1, capacity, basis)
            _add_best_rule(chain, program, pool, work, entering)
            least = pool.costs[entering]
            for at in range(size):
                least -= duals[at] * columns[at, entering]
            gap = max(-least, 0.0) / scale
            if gap <= _TOLERANCE:
                break

        for at in range(size):
            work.direction[at] = columns[at, entering]
        _solve_factored(work.factors, work.pivots, work.direction)
        leaving, fastest = -1, 0.0
        for at in range(size):
            rate = work.direction[at] / (max(weights[at], 0.0) + 1e-15)
            if work.direction[at] > 1e-13 and rate > fastest:
                leaving, fastest = at, rate
        if leaving < 0:
            return 1.0, newest
        basis[leaving] = entering
        gap = 1.0
    return gap, newest


@inner_kernel
def _next_free(slot: int, lowest: int, capacity: int, basis: Ints) -> int:
    """The next slot, in a ring, that holds no rule of the basis."""
    while True:
        slot = slot + 1 if slot + 1 < capacity else lowest
        taken = False
        for at in range(len(basis)):
            taken |= np.int64(basis[at]) == slot
        if not taken:
            return slot


@inner_kernel
def _factor(columns: Floats, basis: Ints, factors: Floats, pivots: Ints) -> None:
    """The basis' LU factors, with partial pivoting and the diagonal of U inverted."""
    size = len(basis)
    for i in range(size):
        for j in range(size):
            factors[i, j] = columns[i, basis[j]]
    for k in range(size):
        pivots[k] = k
        for i in range(k + 1, size):
            if abs(factors[i, k]) > abs(factors[pivots[k], k]):
                pivots[k] = i
        for j in range(size):
            factors[k, j], factors[pivots[k], j] = factors[pivots[k], j], factors[k, j]
        factors[k, k] = 1 / factors[k, k]
        for i in range(k + 1, size):
            factors[i, k] *= factors[k, k]
            for j in range(k + 1, size):
                factors[i, j] -= factors[i, k] * factors[k, j]


@inner_kernel
def _solve_factored(factors: Floats, pivots: Ints, x: Floats) -> None:
    size = len(pivots)
    for k in range(size):
        x[k], x[pivots[k]] = x[pivots[k]], x[k]
        for j in range(k):
            x[k] -= factors[k, j] * x[j]
    for k in range(size - 1, -1, -1):
        x[k] *= factors[k, k]
        for i in range(k):
            x[i] -= factors[i, k] * x[k]


@inner_kernel
def _solve_transposed(factors: Floats, pivots: Ints, x: Floats) -> None:
    size = len(pivots)
    for k in range(size):
        for j in range(k):
            x[k] -= factors[j, k] * x[j]
        x[k] *= factors[k, k]
    for k in range(size - 1, -1, -1):
        for i in range(k):
            x[i] -= factors[k, i] * x[k]
    for k in range(size - 1, -1, -1):
        x[k], x[pivots[k]] = x[pivots[k]], x[k]


@inner_kernel
def _add_best_rule(chain: _Chain, program: Rows, pool: Pool, work: Work, slot: int) -> None:
    """Store in `slot` the best rule at the current prices, with its outcomes."""
    sizes, risk, actions, outcomes = (
        chain.sizes,
        chain.risk,
        pool.actions[slot],
        pool.outcomes[slot],
    )
    last, arrived = len(sizes) - 1, work.by_state[0]
    _induct(chain, work, actions)
    _arrivals(chain, work, actions, max(last, 1))
    cases = controls = 0.0
    for t in range(max(last, 1)):
        tested = 0.0
        for state in range(sizes[t]):
            sent = arrived[t, state] * (actions[t, state] == _REFER)
            tested += arrived[t, state] * (actions[t, state] == _TEST)
            cases += sent * risk[t, state]
            controls += sent * (1 - risk[t, state])
        if last:
            outcomes[REACH + t] = tested
    for state in range(sizes[last - 1] if last else 0):
        tested = arrived[last - 1, state] * (actions[last - 1, state] == _TEST)
        cases += tested * work.gathered[0, state]
        controls += tested * work.gathered[1, state]
    outcomes[FPR], outcomes[TPR] = controls / (1 - chain.prevalence), cases / chain.prevalence
    outcomes[REFERRED] = cases + controls
    for group in range(len(chain.members)):
        outcomes[REACH + last + group] = _group_tpr(chain, work, actions, group)

    rows, width = program.rows.shape
    pool.costs[slot], pool.columns[rows, slot] = 0.0, 1.0
    for row in range(rows):
        pool.columns[row, slot] = 0.0
    for k in range(width):
        pool.costs[slot] += program.objective[k] * outcomes[k]
        for row in range(rows):
            pool.columns[row, slot] += program.rows[row, k] * outcomes[k]


@inner_kernel
def _group_tpr(chain: _Chain, work: Work, actions: Ints, group: int) -> float:
    """A group's TPR, once `_arrivals` are known; 1 if it is empty. No patient changes group."""
    last, arrived, caught = len(chain.sizes) - 1, work.by_state[0], 0.0
    for t in range(max(last, 1)):
        for state in range(chain.sizes[t]):
            share = arrived[t, state] * chain.members[group, t, state]
            if actions[t, state] == _REFER:
                caught += share * chain.risk[t, state]
            elif actions[t, state] == _TEST and t == last - 1:
                caught += share * work.gathered[0, state]
    return caught / work.group_cases[group] if work.group_cases[group] > 0 else 1.0


@inner_kernel
def _price_groups(chain: _Chain, work: Work) -> None:
    """Put in `surcharge` what catching a case adds to the TPRs of their groups, at its prices."""
    steps = len(chain.sizes)
    work.surcharge[:] = 0.0
    for group in range(len(chain.members)):
        price = work.prices[REACH + steps - 1 + group] / max(work.group_cases[group], 1e-300)
        for t in range(steps):
            for state in range(chain.sizes[t]):
                work.surcharge[t, state] += price if chain.members[group, t, state] else 0.0


@inner_kernel
def _induct(chain: _Chain, work: Work, actions: Ints) -> None:
    """Backward induction: at every state, the action of least expected loss."""
    sizes, risk, transition, barrier = chain.sizes, chain.risk, chain.transition, chain.barrier
    prices, gathered, loss = work.prices, work.gathered, work.by_state[0]
    last = len(sizes) - 1
    per_case = prices[TPR] / chain.prevalence + prices[REFERRED]
    per_control = prices[FPR] / (1 - chain.prevalence) + prices[REFERRED]
    surcharge = work.surcharge
    if len(chain.members):
        _price_groups(chain, work)
    for t in range(last, -1, -1):
        if t == last - 1:
            for to in range(sizes[last]):
                if actions[last, to] != work.final[to]:
                    sign, work.final[to] = actions[last, to] - 1.0, actions[last, to]
                    case, control = sign * risk[last, to], sign * (1 - risk[last, to])
                    for state in range(sizes[t]):
                        gathered[0, state] += transition[t, state, to] * case
                        gathered[1, state] += transition[t, state, to] * control
            for state in range(sizes[t]):
                own = per_case + surcharge[t, state]
                loss[t, state] = own * gathered[0, state] + per_control * gathered[1, state]
        elif t < last:
            _expect(transition[t], loss[t + 1, : sizes[t + 1]], loss[t, : sizes[t]])
        price = prices[REACH + t] + barrier[t, _TEST] if t < last else np.inf
        out, referring = barrier[t, _RULE_OUT], barrier[t, _REFER] + per_control
        for state in range(sizes[t]):
            refer = referring + (per_case - per_control + surcharge[t, state]) * risk[t, state]
            test = price + (loss[t, state] if t < last else 0.0)
            stop = refer if refer < out else out
            actions[t, state] = _TEST if test < stop else _REFER if refer < out else _RULE_OUT
            loss[t, state] = test if test < stop else stop


@inner_kernel
def _expect(transition: Floats, values: Floats, out: Floats) -> None:
    """``transition @ values``, four rows at a time so that each value is loaded once for all."""
    for block in range(len(out) // 4):
        row = 4 * block
        a = b = c = d = 0.0
        for to in range(len(values)):
            a += transition[row, to] * values[to]
            b += transition[row + 1, to] * values[to]
            c += transition[row + 2, to] * values[to]
            d += transition[row + 3, to] * values[to]
        out[row], out[row + 1], out[row + 2], out[row + 3] = a, b, c, d
    for row in range(len(out) // 4 * 4, len(out)):
        out[row] = 0.0
        for to in range(len(values)):
            out[row] += transition[row, to] * values[to]


@inner_kernel
def _arrivals(chain: _Chain, work: Work, actions: Ints, steps: int) -> None:
    """Put in ``by_state[0]`` the share of patients that a rule brings to the first `steps`."""
    sizes, transition, arrived = chain.sizes, chain.transition, work.by_state[0]
    for state in range(sizes[0]):
        arrived[0, state] = chain.start[state]
    if steps == 1:
        return
    for state in range(sizes[0]):
        tested = actions[0, state] == _TEST
        if tested != (work.initial[state] == _TEST):
            work.initial[state] = actions[0, state]
            share = chain.start[state] if tested else -chain.start[state]
            for to in range(sizes[1]):
                work.entered[to] += share * transition[0, state, to]
    for to in range(sizes[1]):
        arrived[1, to] = work.entered[to]
    for t in range(1, steps - 1):
        for to in range(sizes[t + 1]):
            arrived[t + 1, to] = 0.0
        for state in range(sizes[t]):
            if actions[t, state] == _TEST:
                share = arrived[t, state]
                for to in range(sizes[t + 1]):
                    arrived[t + 1, to] += share * transition[t, state, to]


@inner_kernel
def _shares(
    chain: _Chain,
    pool: Pool,
    work: Work,
    first: int,
    newest: int,
    ruled_out: Floats,
    referred: Floats,
) -> None:
    """The mixture's actions by state; where next to no one arrives, those at the final prices."""
    steps, states = ruled_out.shape
    arrived, total = work.by_state[0], work.by_state[1]
    for t in range(steps):
        for state in range(states):
            ruled_out[t, state] = referred[t, state] = total[t, state] = 0.0
    for at in range(len(work.basis) if steps else 0):
        actions, weight = pool.actions[work.basis[at]], work.weights[at]
        if work.basis[at] >= first and weight > 1e-6:
            _arrivals(chain, work, actions, steps)
            for t in range(steps):
                for state in range(chain.sizes[t]):
                    share = weight * arrived[t, state]
                    total[t, state] += share
                    ruled_out[t, state] += share * (actions[t, state] == _RULE_OUT)
                    referred[t, state] += share * (actions[t, state] == _REFER)
    for t in range(steps):
        for state in range(states):
            share, action = total[t, state], pool.actions[newest, t, state]
            some = share > 1e-7
            ruled_out[t, state] = ruled_out[t, state] / share if some else action == _RULE_OUT
            referred[t, state] = referred[t, state] / share if some else action == _REFER
