"""A study's target and limits, as linear programmes over a rule's outcomes."""

from typing import NamedTuple

import numpy as np

from bayesseq.cohort import Study
from bayesseq.cohort.goals import Limit, Target
from bayesseq.dual import FPR, REACH, REFERRED, TPR, Chains, Program, Solution, solve
from bayesseq.evaluation.paths import TEST
from bayesseq.support.arrays import Bools, Floats

__all__ = ["TIE_BREAK", "Programmes"]

TIE_BREAK = 1e-5
"""What giving everyone every test adds to the objective: among equal rules the cheapest wins."""
_UNLIMITED = 2.0  # no rule's spending, or share of patients, is above 1


class Programmes(NamedTuple):
    """Minimise the error while the lapse stays within its allowance; see `Target`.

    A budget limits *spending*: the mean cost beyond step 1, over `cost_scale`.
    """

    study: Study
    floors: tuple[float, ...] = ()  # on the TPR of each of the chains' groups

    @property
    def costs(self) -> Floats:
        """The cost of each step."""
        return self.study.costs

    @property
    def barred(self) -> Bools:
        """The actions that may not be taken, (step, action)."""
        barred = np.array([(not step.rule_out, False, not step.refer) for step in self.study.steps])
        barred[-1, TEST] = True
        return barred

    @property
    def target(self) -> Target:
        """The accuracy demanded."""
        return self.study.target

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
        return self.unit[FPR] if self.target.rules_out else -self.unit[TPR]

    def cost(self, outcomes: Floats) -> Floats:
        """The mean cost per patient."""
        return self.costs[0] + outcomes @ self.cost_row * self.cost_scale

    def limit_rows(self, limit: Limit) -> Floats:
        """Outcomes to what a limit of this kind limits."""
        return self.cost_row[None] if limit.reach is None else self.unit[REACH:]

    def limit_bounds(self, limit: Limit) -> Floats:
        """The most that each of the `limit_rows` may be."""
        if limit.reach is not None:
            return np.array(limit.reach)
        if limit.budget is None:
            return np.array([_UNLIMITED])
        return np.array([(limit.budget - self.costs[0]) / self.cost_scale])

    def unlimited(self, limit: Limit) -> Limit:
        """A limit of the same kind that binds no rule."""
        return Limit() if limit.reach is None else Limit(reach=(_UNLIMITED,) * len(limit.reach))

    def bounds(self, limit: Limit, boldness: float = 1.0) -> Floats:
        """The bounds of `most_accurate`, with every allowance of lapses times `boldness`."""
        lapse = boldness * self.target.allowance - self.target.rules_out
        floors = boldness * (1 - np.array(self.floors)) - 1
        return np.concatenate([[lapse], self.limit_bounds(limit), floors])

    def most_accurate(self, limit: Limit) -> Program:
        """The least error. Rows: lapse, limits; then floors."""
        return Program(self.error_row + TIE_BREAK * self.effort, self._rows(limit), self.barred)

    def cheapest(self, limit: Limit) -> Program:
        """The least cost. Rows: lapse, limits, error; then floors."""
        rows = np.vstack([self._rows(limit), self.error_row])
        return Program(self.effort + TIE_BREAK * self.error_row, rows, self.barred)

    def sweet_spot(self, chains: Chains, best: Floats, within: float) -> Solution:
        """Each draw's cheapest rule whose error is `within` that of the outcomes `best`."""
        bounds = np.tile(np.insert(self.bounds(Limit()), 2, within), (len(best), 1, 1))
        bounds[:, 0, 2] += best @ self.error_row
        return solve(chains, self.cheapest(Limit()), bounds, described=0)

    @property
    def effort(self) -> Floats:
        """Spending, in which free tests count a little, so that none is ordered for nothing."""
        return self.cost_row + (1e-3 * (self.costs[1:] == 0)) @ self.unit[REACH:]

    def _rows(self, limit: Limit) -> Floats:
        lapse = -self.unit[TPR] if self.target.rules_out else self.unit[FPR]
        return np.vstack([lapse, self.limit_rows(limit)])
