"""From a solution's multipliers to what each action loses."""

from typing import NamedTuple, Self

import numpy as np

from bayesseq.dual.chain import Chains
from bayesseq.dual.program import FPR, REACH, REFERRED, TPR, Program, Solution
from bayesseq.support.arrays import Floats

__all__ = ["Prices", "prices_of"]


class Prices(NamedTuple):
    """What the Lagrangian charges, each (draw, ...): for a referral, and for each later step."""

    per_case: Floats
    per_control: Floats
    per_test: Floats  # (draw, ..., later step)

    @classmethod
    def of(cls, of_outcomes: Floats, chains: Chains) -> Self:
        """Turn prices of a rule's outcomes, (draw, ..., outcome), into prices per patient."""
        prevalence = np.expand_dims(chains.prevalence, tuple(range(1, of_outcomes.ndim - 1)))
        referral = of_outcomes[..., REFERRED]
        return cls(
            of_outcomes[..., TPR] / prevalence + referral,
            of_outcomes[..., FPR] / (1 - prevalence) + referral,
            of_outcomes[..., REACH:],
        )

    @property
    def risk_threshold(self) -> Floats:
        """The risk above which referring beats ruling out."""
        return np.clip(self.per_control / np.maximum(self.per_control - self.per_case, 1e-12), 0, 1)

    def action_losses(self, chains: Chains) -> Floats:
        """The losses of referring and of testing, (draw, step, 2, state); ruling out loses 0.

        A test is followed by the best actions. The last step has none to order, and its loss there
        is left at 0.
        """
        slope = (self.per_case - self.per_control)[:, None, None]
        referring = self.per_control[:, None, None] + slope * chains.risk
        testing = np.zeros_like(referring)
        for step in reversed(range(chains.transition.shape[1])):
            best = np.minimum(np.minimum(referring[:, step + 1], testing[:, step + 1]), 0)
            ahead = (chains.transition[:, step] @ best[..., None])[..., 0]
            testing[:, step] = self.per_test[:, step, None] + ahead
        return np.stack([referring, testing], axis=2)


def prices_of(program: Program, solution: Solution) -> Floats:
    """The Lagrangian's price of each of a rule's outcomes, (draw, point, outcome)."""
    return program.objective + solution.multipliers @ program.rows
