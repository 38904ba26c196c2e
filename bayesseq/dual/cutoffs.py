"""From the actions on a chain's states to cut-offs on the log-odds."""

from typing import NamedTuple

import numpy as np

from bayesseq.dual.chain import Chains
from bayesseq.dual.program import Solution
from bayesseq.support.arrays import Bools, Floats, Ints
from bayesseq.support.compiled import kernel

__all__ = ["Cutoffs", "cutoffs"]

_NEGLIGIBLE = 1e-6
_MISPLACED = 0.01  # the share of patients that cut-offs may misdescribe and still count as exact


class Cutoffs(NamedTuple):
    """Rule out below `lower` and refer above `upper`, (draw, point, step).

    They are infinite where a region is empty or holds everyone. Where the regions are not
    intervals, which `ragged` flags, they mark off the same shares of patients as the regions.
    """

    lower: Floats
    upper: Floats
    ragged: Bools


def cutoffs(chains: Chains, solution: Solution, stratum: int | None = None) -> Cutoffs:
    """The cut-offs of one stratum, or of all pooled.

    A node stands for the cell around it, and a cut-off lies as far into its cell as the share of
    the node that the solution sends each way.
    """
    shape = solution.ruled_out.shape[:3]
    result = Cutoffs(np.empty(shape), np.empty(shape), np.empty(shape, dtype=bool))
    begin = (
        np.zeros_like(chains.strata) if stratum is None else np.minimum(stratum, chains.strata - 1)
    )
    end = chains.strata if stratum is None else begin + 1
    _locate_all(chains, solution.ruled_out, solution.referred, begin, end, result)
    return result


@kernel
def _locate_all(
    chains: Chains, ruled_out: Floats, referred: Floats, begin: Ints, end: Ints, result: Cutoffs
) -> None:
    draws, points, steps, _ = ruled_out.shape
    for t in range(steps):
        count = chains.nodes[t]
        edges, below = np.empty(count + 1), np.zeros(count + 1)
        for draw in range(draws):
            nodes, mass = chains.log_odds[draw, t, :count], chains.mass[draw, t]
            edges[0], edges[count] = nodes[0], nodes[-1]
            for node in range(count):
                if node:
                    edges[node] = (nodes[node - 1] + nodes[node]) / 2
                below[node + 1] = below[node]
                for stratum in range(begin[t], end[t]):
                    # A trace in every cell places cut-offs that fall where no patient is.
                    below[node + 1] += mass[stratum * count + node] + 1e-5
            total = below[count]
            for point in range(points):
                out = sent = 0.0
                for state in range(begin[t] * count, end[t] * count):
                    out += (mass[state] + 1e-5) * ruled_out[draw, point, t, state]
                    sent += (mass[state] + 1e-5) * referred[draw, point, t, state]
                low, lower = _locate(edges, below, out)
                high, upper = _locate(edges, below, total - sent)
                misplaced = 0.0
                for stratum in range(begin[t], end[t]):
                    for state in range(stratum * count + low + 1, (stratum + 1) * count):
                        misplaced += mass[state] * ruled_out[draw, point, t, state]
                    for state in range(stratum * count, stratum * count + high):
                        misplaced += mass[state] * referred[draw, point, t, state]
                result.lower[draw, point, t] = lower
                result.upper[draw, point, t] = lower if total - sent - out < _NEGLIGIBLE else upper
                result.ragged[draw, point, t] = misplaced > _MISPLACED * total


@kernel
def _locate(edges: Floats, below: Floats, share: float) -> tuple[int, float]:
    """The cell, and the log-odds within it, that have `share` of the patients below them."""
    if share < _NEGLIGIBLE:
        return -1, -np.inf
    if share > below[-1] - _NEGLIGIBLE:
        return len(edges) - 1, np.inf
    cell = 0
    while below[cell + 1] < share:
        cell += 1
    within = (share - below[cell]) / (below[cell + 1] - below[cell])
    return cell, edges[cell] + within * (edges[cell + 1] - edges[cell])
