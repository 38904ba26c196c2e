"""A study's target and limits, as linear programmes over a rule's outcomes."""

from typing import NamedTuple

import numpy as np

from bayesseq.cohort import Study
from bayesseq.dual import FPR, REACH, REFERRED, TPR, Program
from bayesseq.support.arrays import Floats

__all__ = ["TIE_BREAK", "Programmes"]

TIE_BREAK = 1e-5
"""What giving everyone every test adds to the objective: among equal rules the cheapest wins."""


class Programmes(NamedTuple):
    """Minimise the *error* while the *lapse* stays within its allowance.

    To rule out, the error is the FPR and the lapse is 1 - TPR; to rule in, they change places.
    Limits are *spending*: the mean cost beyond step 1, over `cost_scale`, or the shares that reach
    the later steps.
    """

    study: Study
    costs: Floats  # of the pathway's steps

    @property
    def rules_out(self) -> bool:
        """Whether the study guards sensitivity."""
        return self.study.max_fpr is None

    @property
    def allowance(self) -> float:
        """The largest lapse that the study accepts."""
        return self.study.max_fpr or 1 - (self.study.min_tpr or 0.0)

    @property
    def cost_scale(self) -> float:
        """The most that a patient can cost beyond step 1, or 1 if that is nothing."""
        return float(self.costs[1:].sum() + self.study.referral_cost) or 1.0

    @property
    def unit(self) -> Floats:
        """Rows that pick each outcome."""
        return np.eye(REACH + len(self.costs) - 1)

    @property
    def cost_row(self) -> Floats:
        """Outcomes to spending."""
        row = self.costs[1:] @ self.unit[REACH:] + self.study.referral_cost * self.unit[REFERRED]
        return row / self.cost_scale

    @property
    def error_row(self) -> Floats:
        """Outcomes to the error, up to a constant."""
        return self.unit[FPR] if self.rules_out else -self.unit[TPR]

    def limit_rows(self, by_reach: bool) -> Floats:
        """Outcomes to what is limited."""
        return self.unit[REACH:] if by_reach else self.cost_row[None]

    def spending(self, budget: Floats | float) -> Floats:
        """A budget on the scale of `cost_row`."""
        return (np.asarray(budget, dtype=float) - self.costs[0]) / self.cost_scale

    def cost(self, outcomes: Floats) -> Floats:
        """The mean cost per patient."""
        return self.costs[0] + outcomes @ self.cost_row * self.cost_scale

    def lapse(self, outcomes: Floats) -> Floats:
        """The share of the guarded class that a rule gets wrong."""
        return 1 - outcomes[..., TPR] if self.rules_out else outcomes[..., FPR]

    def lapse_bound(self, allowance: float) -> float:
        """The bound of a programme's first row."""
        return allowance - 1 if self.rules_out else allowance

    def most_accurate(self, by_reach: bool) -> Program:
        """The least error. Rows: lapse, limits."""
        return Program(self.error_row + TIE_BREAK * self._effort, self._rows(by_reach))

    def cheapest(self, by_reach: bool) -> Program:
        """The least cost. Rows: lapse, limits, error."""
        rows = np.vstack([self._rows(by_reach), self.error_row])
        return Program(self._effort + TIE_BREAK * self.error_row, rows)

    @property
    def _effort(self) -> Floats:
        # Free tests count a little, so that they too are ordered only where they help.
        return self.cost_row + (1e-3 * (self.costs[1:] == 0)) @ self.unit[REACH:]

    def _rows(self, by_reach: bool) -> Floats:
        lapse = -self.unit[TPR] if self.rules_out else self.unit[FPR]
        return np.vstack([lapse, self.limit_rows(by_reach)])
