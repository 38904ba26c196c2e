"""Everything that a treatment rule's file holds. None of it is a patient's row."""

from typing import Literal, Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from bayesseq.cohort import Coding, Column, Trial
from bayesseq.cohort.intake import Intake
from bayesseq.cohort.reading.labels import Label
from bayesseq.features.basis import Basis
from bayesseq.rules.stages.boundary import Boundary, Vector
from bayesseq.support.arrays import Floats
from bayesseq.support.convergence import Convergence
from bayesseq.support.intervals import interval
from bayesseq.support.notes import Notes
from bayesseq.support.records import Part

__all__ = ["MEASURES", "EffectCurve", "Evidence", "TreatmentDefinition"]

_CHUNK = 20_000
_FEWEST_DIFFERING = 20  # an interval that rests on fewer patients is too narrow to confirm a gain
MEASURES = (
    "value",
    "gain_over_constant",
    "share_treated",
    "average_effect",
    "constant_value",
    "tailoring_gain",
)


class EffectCurve(Part):
    """A normal approximation to the posterior of the effect at any covariates.

    `loadings` has a row for the constant and one for each term. Its first column gives the
    posterior mean, and the squares of the others sum to the variance.
    """

    basis: Basis
    loadings: tuple[Vector, ...]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        widths = set(map(len, self.loadings))
        if len(self.loadings) != len(self.basis.terms) + 1 or len(widths) > 1 or 0 in widths:
            raise ValueError("the effect's terms and loadings do not match")
        return self

    def moments(self, values: Floats) -> tuple[Floats, Floats]:
        """The effect's mean and standard deviation; NaN for patients with a blank."""
        loadings = np.array(self.loadings)
        mean, sd = np.empty((2, len(values)))
        for start in range(0, len(values), _CHUNK):
            rows = slice(start, start + _CHUNK)
            parts = self.basis.combine(values[rows], loadings[1:])
            parts += loadings[0]
            mean[rows] = parts[:, 0]
            sd[rows] = np.sqrt(np.einsum("ij,ij->i", parts[:, 1:], parts[:, 1:]))
        blank = np.isnan(values).any(axis=1)
        mean[blank] = sd[blank] = np.nan
        return mean, sd


class Evidence(Part):
    """Why the rule was adopted, and how it should perform.

    Attributes
    ----------
    patients, chains : int
    constant_treats : bool
        Whether the better constant rule treats everyone, or no one.
    heterogeneity_z : float
        How well effects predicted without a patient agree with that patient's outcome. It is
        near 0 if the effect is the same for all.
    prob_gain : float
        The posterior probability that the best tailored rule beats the constant one.
    differing : int
        The patients for whom a tailored rule, learnt without them, differs from the constant.
    draws : dict
        Each measure of performance, chain by chain.
    """

    patients: int
    chains: int
    constant_treats: bool
    heterogeneity_z: float
    prob_gain: float
    differing: int
    draws: dict[str, Vector]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        lengths = set(map(len, self.draws.values()))
        whole = (
            set(self.draws) == set(MEASURES)
            and len(lengths) == 1
            and 0 < self.chains <= min(lengths)
        )
        if not whole or min(lengths) % self.chains:
            raise ValueError("the draws of performance are incomplete")
        return self


class TreatmentDefinition(Part):
    """A treatment rule and the evidence for it; see `TreatmentRule`."""

    trial: Trial
    arm_labels: tuple[str, str]
    arm_values: tuple[Label, ...] = ()
    coding: Coding
    intake: Intake = Intake()
    boundary: Boundary
    curve: EffectCurve
    evidence: Evidence
    convergence: Convergence
    notes: Notes = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.boundary.fits(self.columns):
            raise ValueError("the boundary and the effect are of different columns")
        return self

    @property
    def columns(self) -> tuple[Column, ...]:
        """The covariates, as they were read in training."""
        return self.curve.basis.columns

    @property
    def kernel(self) -> Literal["constant", "linear", "gaussian"]:
        """The form of the rule."""
        if not self.boundary.used:
            return "constant"
        return "gaussian" if self.boundary.centres else "linear"

    @property
    def uses(self) -> tuple[str, ...]:
        """The covariates on which the arm depends, most important first."""
        return tuple(self.columns[position].name for position in self.boundary.used)

    @property
    def constant_arm(self) -> str:
        """The arm that is better for everyone to get, if all must get the same."""
        return self.arm_labels[self.evidence.constant_treats]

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
        """The `mean` of each measure of `performance`, and its `lower` and `upper` bounds."""
        draws = np.array([self.evidence.draws[name] for name in MEASURES])
        return pd.DataFrame(interval(draws.T, ci_prob).T, MEASURES, ["mean", "lower", "upper"])
