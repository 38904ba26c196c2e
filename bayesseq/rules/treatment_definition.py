"""Everything that a treatment rule's file holds. None of it is a patient's row."""

from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from bayesseq.cohort import Coding, Column, Trial
from bayesseq.cohort.intake import Intake
from bayesseq.cohort.reading.labels import Label
from bayesseq.evaluation.doubly_robust import benefits
from bayesseq.rules.effect_curve import EffectCurve
from bayesseq.rules.evidence import Evidence
from bayesseq.rules.stages.best_score import BestScore
from bayesseq.rules.stages.boundary import Boundary
from bayesseq.rules.stages.tree import Tree
from bayesseq.support.arrays import Floats
from bayesseq.support.convergence import Convergence
from bayesseq.support.intervals import interval
from bayesseq.support.notes import Notes
from bayesseq.support.records import Part

__all__ = ["ArmStage", "TreatmentDefinition"]

type ArmStage = Boundary | BestScore | Tree
"""The stages that a treatment rule's file may hold."""

_FEWEST_DIFFERING = 20  # an interval that rests on fewer patients is too narrow to confirm a gain


class TreatmentDefinition(Part):
    """A treatment rule and the evidence for it; see `TreatmentRule`."""

    trial: Trial
    arm_labels: tuple[str, ...]
    arm_values: tuple[Label, ...] = ()
    coding: Coding
    intake: Intake = Intake()
    boundary: ArmStage
    curve: EffectCurve
    evidence: Evidence
    convergence: Convergence
    notes: Notes = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.boundary.fits(self.columns):
            raise ValueError("the boundary and the effect are of different columns")
        arms, evidence = len(self.arm_labels), self.evidence
        counts = {len(self.curve.further) + 2, len(self.arm_values) or arms}
        counts |= {len(self.scores) + 1} if self.scores else set()
        counts |= set(map(len, evidence.by_arm.values())) or {2}
        if counts != {arms} or max(evidence.constant, *self.boundary.actions(self.columns)) >= arms:
            raise ValueError("its parts are of different numbers of arms")
        return self

    @property
    def columns(self) -> tuple[Column, ...]:
        """The covariates, as they were read in training."""
        return self.curve.basis.columns

    @property
    def scores(self) -> tuple[Boundary, ...]:
        """The score of each arm but the first; a tree has none."""
        if isinstance(self.boundary, Tree):
            return ()
        return self.boundary.scores if isinstance(self.boundary, BestScore) else (self.boundary,)

    @property
    def kernel(self) -> Literal["constant", "tree", "linear", "gaussian"]:
        """The form of the rule."""
        if not self.boundary.used:
            return "constant"
        if not self.scores:
            return "tree"
        return "gaussian" if any(score.centres for score in self.scores) else "linear"

    @property
    def uses(self) -> tuple[str, ...]:
        """The covariates on which the arm depends, most important first."""
        return tuple(self.columns[position].name for position in self.boundary.used)

    @property
    def constant_arm(self) -> str:
        """The arm that is best for everyone to get; under a `max_share`, the control."""
        return self.arm_labels[self.evidence.constant]

    @property
    def prob_best(self) -> pd.Series:
        """Each arm's probability of being the best for everyone to get, net of `min_benefit`."""
        effects = np.atleast_2d(self.evidence.measures()["average_effect"].T)
        best = benefits(self.trial, effects[1 - len(self.arm_labels) :]).argmax(axis=0)
        shares = np.bincount(best, minlength=len(self.arm_labels)) / len(best)
        return pd.Series(shares, pd.Index(self.arm_labels, name="arm"), name="prob_best")

    @property
    def verdict(self) -> Literal["alike", "promising", "confirmed"]:
        """Whether to treat everyone alike and, if not, whether the gain is established.

        It is "confirmed" when the cross-fitted gain's 90% interval lies above zero.
        """
        if self.kernel == "constant":
            return "alike"
        lower = np.quantile(self.evidence.draws["gain_over_constant"], 0.05)
        enough = self.evidence.differing >= _FEWEST_DIFFERING
        return "confirmed" if lower > 0 and enough else "promising"

    def summary(self, ci_prob: float = 0.9) -> pd.DataFrame:
        """The `mean` of each measure of `performance`, and its `lower` and `upper` bounds.

        A measure by arm has a row for each, such as ``arm_value[A]``.
        """
        rows: dict[str, Floats] = {}
        for name, draws in self.evidence.measures().items():
            names = [f"{name}[{arm}]" for arm in self.arm_labels] if draws.ndim > 1 else [name]
            rows |= zip(names, np.atleast_2d(draws.T), strict=True)
        bounds = interval(np.transpose(list(rows.values())), ci_prob)
        return pd.DataFrame(bounds.T, list(rows), ["mean", "lower", "upper"])
