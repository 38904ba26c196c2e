"""An adopted treatment rule: applied, evaluated and saved without PyMC."""

from typing import TYPE_CHECKING, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from pydantic import model_validator
from scipy.special import ndtr, ndtri

from bayesseq.cohort import Coding, Column, TableSource, Trial, encode, read_table
from bayesseq.cohort.reading.tables import column_if_present
from bayesseq.evaluation.doubly_robust import net_benefit
from bayesseq.evaluation.treatment import observed_performance, try_out
from bayesseq.rules.saving import write_json
from bayesseq.rules.stages.boundary import MEASURES, Boundary, EffectCurve, Evidence
from bayesseq.rules.stages.risk import Part
from bayesseq.rules.words.treatment import describe
from bayesseq.support.arrays import Floats
from bayesseq.support.convergence import Convergence
from bayesseq.support.errors import InputError
from bayesseq.support.files import PathLike
from bayesseq.support.intervals import interval, tails
from bayesseq.support.messages import listing, warn

if TYPE_CHECKING:
    import xarray as xr

__all__ = ["TreatmentRule"]

_FEWEST_DIFFERING = 20  # an interval that rests on fewer patients is too narrow to confirm a gain


class TreatmentRule(Part):
    """Which arm each patient should get, and how well that should do.

    Attributes
    ----------
    trial : Trial
    arm_labels : tuple of str
        The control's label, then the treatment's.
    boundary : Boundary
        The rule itself.
    curve : EffectCurve
        The posterior of a new patient's effect.
    evidence : Evidence
    convergence : Convergence
        Of the fit that the rule came from.
    """

    KIND: ClassVar[str] = "treatment_rule"

    trial: Trial
    arm_labels: tuple[str, str]
    coding: Coding
    boundary: Boundary
    curve: EffectCurve
    evidence: Evidence
    convergence: Convergence
    notes: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.boundary.basis.columns != self.curve.basis.columns:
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

    @property
    def coefficients(self) -> pd.Series:
        """A linear rule in the columns' own units: treat where the sum is above zero."""
        if self.kernel == "gaussian":
            raise InputError('This rule is not linear; for one that is, use kernel="linear".')
        intercept, slopes = self.boundary.in_own_units()
        return pd.Series([intercept, *slopes], ["(intercept)", *slopes.index], name="coefficient")

    @property
    def performance(self) -> "xr.Dataset":
        """Bayesian-bootstrap draws of cross-fitted, doubly robust estimates, (chain, draw).

        `value` is the mean outcome under the rule and `constant_value` under `constant_arm`.
        `gain_over_constant` is positive where the rule is better, and is net of `min_benefit`.
        `tailoring_gain` is that of the best tailored rule, adopted or not. `average_effect` is
        treatment less control.
        """
        from bayesseq.support.labelled import over_draws

        draws, chains = self.evidence.draws, self.evidence.chains
        return over_draws(
            (chains, len(draws["value"]) // chains),
            {name: ((), np.array(draws[name])) for name in MEASURES},
            attrs={"verdict": self.verdict, **self.convergence.attrs()},
        )

    def summary(self, ci_prob: float = 0.9) -> pd.DataFrame:
        """The `mean` of each measure of `performance`, and its `lower` and `upper` bounds."""
        draws = np.array([self.evidence.draws[name] for name in MEASURES])
        return pd.DataFrame(interval(draws.T, ci_prob).T, MEASURES, ["mean", "lower", "upper"])

    def decide(self, patients: TableSource, ci_prob: float = 0.9) -> pd.DataFrame:
        """Give each patient an arm.

        Returns
        -------
        DataFrame
            On the patients' index: `arm`; the `effect` of treatment less control, with
            `effect_lower` and `effect_upper`; and `prob_better`, the probability that treatment is
            better by more than `min_benefit`. A covariate that the rule `uses` must be filled in;
            where another is blank or absent, all but the arm is blank.
        """
        width = ndtri(tails(ci_prob)[1])
        self.convergence.warn()
        table = read_table(patients, self.trial.covariates)
        values = self.boundary.read(table)
        arm = pd.array(self.arm_labels, dtype="str").take((self.boundary.score(values) > 0) * 1)
        effect, sd = self.curve.moments(self._with_unused(values, table))
        bounds = np.array([effect, effect - width * sd, effect + width * sd])
        effect, lower, upper = np.clip(bounds, -1, 1) if self.coding.binary else bounds
        better = ndtr(net_benefit(self.trial, bounds[0]) / np.maximum(sd, 1e-150))
        better = better.round(4)  # the approximation says nothing of the far tails
        result = {"arm": arm, "effect": effect, "effect_lower": lower, "effect_upper": upper}
        return pd.DataFrame({**result, "prob_better": better}, index=table.index)

    def evaluate(
        self,
        patients: TableSource,
        by: str | None = None,
        ci_prob: float = 0.9,
        *,
        propensity: float | str | None = None,
    ) -> pd.DataFrame:
        """Estimate how the frozen rule performs in another trial of the same two arms.

        On the patients that the rule was learnt from, this flatters it: use `performance`.
        Patients who lack the outcome, the arm or a covariate that the rule `uses` are left out,
        with a warning. Other columns are needed only to estimate propensities.

        Parameters
        ----------
        by
            A column whose groups are also to be reported one by one.
        propensity
            As in `Trial`, for these patients. By default a column or "estimate" is as in
            training, and a fixed allocation is the one observed here.

        Returns
        -------
        DataFrame
            A row for "all" and each group: `patients`, then `value`, `gain_over_constant`,
            `share_treated` and `average_effect`, each with `_lower` and `_upper` bounds.
        """
        tail = tails(ci_prob)[1]
        self.convergence.warn()
        tried = try_out(
            self.boundary, self.trial, self.arm_labels, self.coding, patients, propensity, by
        )
        return observed_performance(tried, self.evidence.constant_treats, by, tail)

    def save(self, path: PathLike) -> None:
        """Write the rule as JSON, which holds no patient's row."""
        write_json(path, self.KIND, self)

    def describe(self, ci_prob: float = 0.9) -> str:
        """The rule and its evidence in plain words."""
        return describe(self, ci_prob)

    def _with_unused(self, values: Floats, table: pd.DataFrame) -> Floats:
        """Fill in the covariates that bear on the effect alone."""
        absent = []
        for position, column in enumerate(self.columns):
            if column_if_present(table, column.name) is None:
                absent.append(column.name)
            elif position not in self.boundary.used:
                values[:, [position]] = encode(table, [column])
        if absent:
            warn(f"The table lacks {listing(absent)}, so it gets arms but no estimates of effects.")
        return values

    def __str__(self) -> str:
        return self.describe()

    __repr__ = __str__
