"""What a protocol must achieve, and what it may spend. `Study` checks them and makes them."""

from typing import NamedTuple

from bayesseq.support.arrays import Floats

__all__ = ["Limit", "Target"]


class Target(NamedTuple):
    """The accuracy that a study demands.

    One class of patients is *guarded*: the cases of a rule-out study, or the controls of a rule-in
    study. A wrong verdict on one of them is a *lapse*, and their share of lapses must stay within
    the `allowance`. The share of wrong verdicts in the other class is the *error*, to be minimised.
    """

    rules_out: bool
    allowance: float

    @property
    def guarded(self) -> int:
        """The outcome of the guarded patients."""
        return int(self.rules_out)

    def lapse(self, tpr: Floats, fpr: Floats) -> Floats:
        """The share of the guarded class that gets the wrong verdict."""
        return 1 - tpr if self.rules_out else fpr

    def error(self, tpr: Floats, fpr: Floats) -> Floats:
        """The share of the other class that does."""
        return fpr if self.rules_out else 1 - tpr


class Limit(NamedTuple):
    """A mean cost per patient, or the largest share of patients at each later step, or neither."""

    budget: float | None = None
    reach: tuple[float, ...] | None = None
