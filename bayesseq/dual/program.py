"""What the solver is asked, and what it answers."""

from typing import NamedTuple

from bayesseq.support.arrays import Bools, Floats

__all__ = ["FPR", "REACH", "REFERRED", "TPR", "Program", "Solution"]

# Positions in a rule's outcomes; the shares that reach steps 2, 3, ... start at REACH.
FPR, TPR, REFERRED, REACH = range(4)


class Program(NamedTuple):
    """Minimise ``objective @ outcomes`` subject to ``rows @ outcomes <= bounds``.

    The first row is the target for accuracy. Rows should be scaled to about unit size, and neither
    they nor the objective may reward testing. If the chains have `members`, the bounds end with one
    more for each of those groups: minus its least TPR.
    """

    objective: Floats  # (outcome,)
    rows: Floats  # (row, outcome)
    barred: Bools | None = None  # (step, action): where no rule may rule out, test or refer


class Solution(NamedTuple):
    """The optimum for each draw and point."""

    outcomes: Floats  # (draw, point, outcome)
    multipliers: Floats  # (draw, point, row)
    group_multipliers: Floats  # (draw, point, group)
    ruled_out: Floats  # (draw, point, step, state): the share of those who get there
    referred: Floats  # likewise
    gap: Floats  # (draw, point): the duality gap, relative to the largest multiplier if above 1
    violation: Floats  # (draw, point): by how much the constraints, if they conflict, are broken
