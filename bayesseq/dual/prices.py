"""From a solution's multipliers to what each action loses."""

from typing import NamedTuple, Self

import numpy as np

from bayesseq.dual.chain import Chains
from bayesseq.dual.program import FPR, REACH, REFERRED, TPR, Program, Solution
from bayesseq.support.arrays import Bools, Floats

__all__ = ["Prices"]

_BARRED = 1e6  # the loss of an action that is barred, in units of the largest other


class Prices(NamedTuple):
    """What the Lagrangian charges for each of a rule's `outcomes`, and for its `groups`' TPRs."""

    outcomes: Floats  # (draw, point, outcome)
    groups: Floats  # (draw, point, group)

    @classmethod
    def of(cls, program: Program, solution: Solution) -> Self:
        """The prices at which a solution is the best rule."""
        outcomes = program.objective + solution.multipliers @ program.rows
        return cls(outcomes, -solution.group_multipliers)

    def per_referral(self, chains: Chains) -> tuple[Floats, Floats]:
        """The prices of referring a case and a control, (draw, point), apart from any floors."""
        prevalence, referral = chains.prevalence[:, None], self.outcomes[..., REFERRED]
        per_case = self.outcomes[..., TPR] / prevalence + referral
        return per_case, self.outcomes[..., FPR] / (1 - prevalence) + referral

    def risk_threshold(self, chains: Chains) -> Floats:
        """The risk above which referring beats ruling out, where no floor binds."""
        per_case, per_control = self.per_referral(chains)
        return np.clip(per_control / np.maximum(per_control - per_case, 1e-12), 0, 1)

    def action_losses(self, chains: Chains, barred: Bools) -> Floats:
        """The losses of ruling out, testing and referring at the first point.

        They run over (draw, step, action, state). A test is followed by the best actions.
        """
        per_case, per_control = (each[:, :1, None] for each in self.per_referral(chains))
        cases = (chains.mass[:, 0] * chains.risk[:, 0]) @ chains.members[:, 0].T
        per_case = per_case + np.tensordot(self.groups[:, 0] / (cases + 1e-300), chains.members, 1)
        losses = np.zeros((*chains.risk.shape[:2], 3, chains.risk.shape[2]))
        losses[:, :, 2] = per_control + (per_case - per_control) * chains.risk
        losses += _BARRED * np.abs(losses).max() * barred[..., None]
        for step in reversed(range(chains.transition.shape[1])):
            ahead = chains.transition[:, step] @ losses[:, step + 1].min(axis=1)[..., None]
            losses[:, step, 1] += self.outcomes[:, 0, REACH + step, None] + ahead[..., 0]
        return losses
