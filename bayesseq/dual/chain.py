"""From patients' log-odds at each step to a finite Markov chain of risks.

A state is a node of log-odds within a stratum. From node ``g``, the next step's log-odds are
distributed as ``z[t + 1, i] + slope * (g - z[t, i])`` over patients ``i``, weighted by a Gaussian
kernel in ``g - z[t, i]``. Each row is then tilted until its mean risk is the node's, so that the
steps agree and an optimiser finds no noise to exploit.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesseq.support.arrays import Bools, Floats, Ints
from bayesseq.support.compiled import inner_kernel, kernel

__all__ = ["CLIP", "Chains", "Layout", "build_chains", "chain_batches"]

CLIP = 10.0
_BANDWIDTH = 2.0  # times sd × n^-0.2
_BORROWED = 10.0  # patients that an atom borrows from its neighbours
_MAX_SLOPE = 3.0
_BATCH_CELLS = 200_000
_NO_GROUPS = np.zeros((0, 0, 0), dtype=bool)


class Layout(NamedTuple):
    """Which states the patients occupy, in every draw alike.

    The first `discrete` steps have an exact node for each distinct history, given by `group`.
    At the others, `group` is the patient's stratum and the nodes are an even grid. Log-odds are
    held within `clip`. `members` says which strata make up each group that has a floor on its TPR.
    """

    nodes: Ints  # (step,)
    strata: Ints  # (step,)
    group: Ints  # (step, patient)
    discrete: int
    effective_size: float
    clip: tuple[float, float] = (-CLIP, CLIP)
    members: Bools = _NO_GROUPS  # (group, step, stratum)


class Chains(NamedTuple):
    """One chain for each draw. State ``stratum * nodes + node``; unused states are zero."""

    nodes: Ints  # (step,)
    strata: Ints  # (step,)
    log_odds: Floats  # (draw, step, node), increasing
    risk: Floats  # (draw, step, state)
    mass: Floats  # (draw, step, state), were everyone to have every test
    transition: Floats  # (draw, step - 1, state, next state)
    members: Bools = _NO_GROUPS  # (group, step, state)

    @property
    def prevalence(self) -> Floats:
        """The share of cases, (draw,)."""
        return np.vecdot(self.mass[:, 0], self.risk[:, 0])


def build_chains(log_odds: Floats, weights: Floats, layout: Layout) -> Chains:
    """Build chains from `log_odds` (step, draw, patient) and `weights` (draw, patient)."""
    steps, draws, _ = log_odds.shape
    states = int((layout.nodes * layout.strata).max())
    chains = Chains(
        layout.nodes,
        layout.strata,
        np.zeros((draws, steps, int(layout.nodes.max()))),
        np.zeros((draws, steps, states)),
        np.zeros((draws, steps, states)),
        np.zeros((draws, steps - 1, states, states)),
        np.zeros((len(layout.members), steps, states), dtype=bool),
    )
    for t, (nodes, strata) in enumerate(zip(layout.nodes, layout.strata, strict=True)):
        for of_states, of_strata in zip(chains.members, layout.members, strict=True):
            of_states[t, : nodes * strata] = np.repeat(of_strata[t, :strata], nodes)
    _build(np.clip(log_odds, *layout.clip), weights, layout, chains)
    mass = chains.mass
    mass[:, 0] /= mass[:, 0].sum(axis=1, keepdims=True)
    for t in range(steps - 1):
        mass[:, t + 1] = np.vecmat(mass[:, t], chains.transition[:, t])
    return chains


def chain_batches(
    log_odds: Floats, weights: Floats, layout: Layout
) -> Iterator[tuple[slice, Chains]]:
    """`build_chains` for a few draws at a time, so that they are solved from the CPU's cache."""
    size = max(1, _BATCH_CELLS // int((layout.nodes * layout.strata).max() ** 2 * len(log_odds)))
    for start in range(0, len(weights), size):
        batch = slice(start, start + size)
        yield batch, build_chains(log_odds[:, batch], weights[batch], layout)


@kernel
def _build(log_odds: Floats, weights: Floats, layout: Layout, chains: Chains) -> None:
    steps, draws, patients = log_odds.shape
    state = np.empty((steps, patients), dtype=np.int64)
    for draw in range(draws):
        weight, grid, risk = weights[draw], chains.log_odds[draw], chains.risk[draw]
        mass, transition = chains.mass[draw], chains.transition[draw]
        low, high = np.inf, -np.inf
        for t in range(steps):
            z, count = log_odds[t, draw], layout.nodes[t]
            # Each grid spans the earlier ones, so that every row can be tilted to its mean.
            for value in z:
                low, high = min(low, value), max(high, value)
            if t < layout.discrete:
                _place_atoms(z, weight, layout.group[t], grid[t, :count], state[t], mass[t])
            else:
                for node in range(count):
                    grid[t, node] = low + max(high - low, 1e-6) * node / (count - 1)
                _place_on_grid(z, weight, layout.group[t], grid[t, :count], state[t], mass[t])
            for at in range(count * layout.strata[t]):
                risk[t, at] = 1 / (1 + np.exp(-grid[t, at % count]))

        for t in range(steps - 1):
            if t + 1 < layout.discrete:
                for i in range(patients):
                    transition[t, state[t, i], state[t + 1, i]] += weight[i]
                continue
            for stratum in range(layout.strata[t]):
                _smooth_transition(
                    log_odds[t, draw],
                    log_odds[t + 1, draw],
                    weight,
                    state[t],
                    grid[t, : layout.nodes[t]],
                    grid[t + 1, : layout.nodes[t + 1]],
                    layout,
                    t,
                    stratum,
                    transition[t],
                )
        for t in range(steps - 2, -1, -1):
            size, size_next = (
                layout.nodes[t] * layout.strata[t],
                layout.nodes[t + 1] * layout.strata[t + 1],
            )
            _tilt(transition[t], risk[t, :size], risk[t + 1, :size_next], layout.nodes[t + 1])


@kernel
def _place_atoms(
    z: Floats, weight: Floats, atom: Ints, nodes: Floats, state: Ints, mass: Floats
) -> None:
    """Give each distinct history a node at its mean risk, in order of risk."""
    total, cases = np.zeros(len(nodes)), np.zeros(len(nodes))
    for i in range(len(z)):
        total[atom[i]] += weight[i]
        cases[atom[i]] += weight[i] / (1 + np.exp(-np.float64(z[i])))
    place = np.zeros(len(nodes), dtype=np.int64)
    for a in range(len(nodes)):
        for b in range(a):
            place[a if cases[a] / total[a] >= cases[b] / total[b] else b] += 1
    for a in range(len(nodes)):
        nodes[place[a]] = np.log(cases[a] / (total[a] - cases[a]))
        mass[place[a]] = total[a]
    for i in range(len(z)):
        state[i] = place[atom[i]]


@inner_kernel
def _place_on_grid(
    z: Floats, weight: Floats, stratum: Ints, nodes: Floats, state: Ints, mass: Floats
) -> None:
    """Share each patient's weight between two nodes; their state is the nearer one."""
    count = len(nodes)
    per_unit = (count - 1) / (nodes[-1] - nodes[0])
    for i in range(len(z)):
        position = (z[i] - nodes[0]) * per_unit
        left = min(int(position), count - 2)
        beyond = min(position - left, 1.0)
        left += stratum[i] * count
        mass[left] += weight[i] * (1 - beyond)
        mass[left + 1] += weight[i] * beyond
        state[i] = left + (beyond > 0.5)


@kernel
def _smooth_transition(
    z: Floats,
    z_next: Floats,
    weight: Floats,
    state: Ints,
    nodes: Floats,
    nodes_next: Floats,
    layout: Layout,
    t: int,
    stratum: int,
    transition: Floats,
) -> None:
    """Fill one stratum's rows, unnormalised. Binning first makes smoothing free of the size."""
    count, count_next, strata_next = len(nodes), len(nodes_next), layout.strata[t + 1]
    first = stratum * count
    total = mean = mean_next = square = cross = 0.0
    for i in range(len(z)):
        w = np.float64(weight[i]) * (first <= state[i] < first + count)
        total += w
        mean += w * z[i]
        mean_next += w * z_next[i]
        square += w * z[i] * z[i]
        cross += w * z[i] * z_next[i]
    mean, mean_next = mean / total, mean_next / total
    variance = max(square / total - mean * mean, 1e-10)
    slope = min(max((cross / total - mean * mean_next) / variance, 0.0), _MAX_SLOPE)

    # Residuals in units of the next grid's spacing, so that moving a row is a shift.
    per_unit = (count_next - 1) / (nodes_next[-1] - nodes_next[0])
    low, high = np.inf, -np.inf
    for i in range(len(z)):
        residual = z_next[i] - slope * z[i]
        low, high = min(low, residual), max(high, residual)
    width = int((high - low) * per_unit) + 3
    binned = np.zeros((count, strata_next * width))
    for i in range(len(z)):
        if first <= state[i] < first + count:
            position = max(z_next[i] - slope * z[i] - low, 0.0) * per_unit
            beyond = position - int(position)
            at = layout.group[t + 1, i] * width + int(position)
            binned[state[i] - first, at] += weight[i] * (1 - beyond)
            binned[state[i] - first, at + 1] += weight[i] * beyond

    size = layout.effective_size * total
    bandwidth = _BANDWIDTH * np.sqrt(variance) * size**-0.2
    borrowing = min(_BORROWED / size, 1.0) if t < layout.discrete else 0.0
    smoothed = np.dot(_closeness(nodes, bandwidth, borrowing), binned)
    for node in range(count):
        position = (slope * nodes[node] + low - nodes_next[0]) * per_unit
        shift = int(np.floor(position))
        beyond = position - shift
        for stratum_next in range(strata_next):
            carried = 0.0
            for at in range(width):
                here = smoothed[node, stratum_next * width + at]
                to = stratum_next * count_next + min(max(at + shift, 0), count_next - 1)
                transition[first + node, to] += carried + here * (1 - beyond)
                carried = here * beyond


@kernel
def _closeness(nodes: Floats, bandwidth: float, borrowing: float) -> Floats:
    """Kernel weights between nodes: of a grid, or of atoms that borrow little from each other."""
    count = len(nodes)
    closeness = np.empty((count, count))
    # The floor gives nodes far from any patient the distribution of the whole stratum.
    for a in range(count):
        for b in range(count):
            if a and not borrowing:
                closeness[a, b] = closeness[0, abs(a - b)]
            else:
                distance = (nodes[a] - nodes[b]) / bandwidth
                weight = np.exp(-0.5 * min(distance * distance, 50.0))
                closeness[a, b] = weight * borrowing if borrowing and a != b else weight
    return closeness


@inner_kernel
def _tilt(transition: Floats, risk: Floats, risk_next: Floats, nodes_next: int) -> None:
    """Normalise each row and make its mean risk the state's own.

    The side of the mean that is too light is weighted up in proportion to its distance from it,
    which has a closed form. Where no weighting can do it, the state takes the row's mean.
    """
    for state in range(len(risk)):
        target = risk[state]
        excess = above = below = 0.0
        for to in range(len(risk_next)):
            distance = risk_next[to] - target
            moment = transition[state, to] * distance
            excess += moment
            above += moment * distance if distance > 0 else 0.0
            below += moment * distance if distance < 0 else 0.0
        sign = 1.0 if excess < 0 else -1.0
        leverage = above if excess < 0 else below
        if leverage == 0:
            leverage = _seed_nearest(transition[state], risk_next, nodes_next, target, sign)
        tilt = -excess / leverage if leverage > 0 else 0.0
        total = cases = 0.0
        for to in range(len(risk_next)):
            weight = transition[state, to] * (1 + max(tilt * (risk_next[to] - target), 0.0))
            transition[state, to] = weight
            total += weight
            cases += weight * risk_next[to]
        scale = 1 / total
        for to in range(len(risk_next)):
            transition[state, to] *= scale
        risk[state] = cases * scale


@inner_kernel
def _seed_nearest(row: Floats, risk_next: Floats, nodes: int, target: float, sign: float) -> float:
    """Put a trace of weight on the nearest state to one side of `target`; return its leverage.

    It goes in the stratum where the row has most weight, so that no patient changes group.
    """
    nearest, distance, heaviest = -1, np.inf, 0
    for to in range(len(risk_next)):
        heaviest = to if row[to] > row[heaviest] else heaviest
    for to in range(heaviest // nodes * nodes, (heaviest // nodes + 1) * nodes):
        if 1e-14 < sign * (risk_next[to] - target) < distance:
            nearest, distance = to, sign * (risk_next[to] - target)
    if nearest < 0:
        return 0.0
    row[nearest] = 1e-40
    return 1e-40 * distance**2
