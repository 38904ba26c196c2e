"""An adopted treatment rule: applied, evaluated and saved without PyMC."""

from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd
from pydantic import BaseModel
from scipy.special import ndtr, ndtri

from bayesseq.cohort import TableSource, Trial, encode
from bayesseq.cohort.reading.tables import column_if_present
from bayesseq.evaluation.doubly_robust import net_benefit
from bayesseq.evaluation.groups import By
from bayesseq.evaluation.treatment import observed_performance, try_out
from bayesseq.rules.rule import Rule, with_notes
from bayesseq.rules.treatment_definition import MEASURES, TreatmentDefinition
from bayesseq.rules.words.treatment import describe
from bayesseq.support.arrays import Floats
from bayesseq.support.errors import InputError
from bayesseq.support.intervals import tails
from bayesseq.support.messages import listing, warn

if TYPE_CHECKING:
    import xarray as xr

__all__ = ["TreatmentRule"]


class TreatmentRule(Rule, TreatmentDefinition):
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

    @property
    def spec(self) -> Trial:
        return self.trial

    @property
    def content(self) -> BaseModel:
        return self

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

    def decide(self, patients: TableSource, ci_prob: float = 0.9) -> pd.DataFrame:
        """Give each patient an arm.

        Returns
        -------
        DataFrame
            On the patients' index: `arm`; the `effect` of treatment less control, with
            `effect_lower` and `effect_upper`; and `prob_better`, the probability that treatment is
            better by more than `min_benefit`. A covariate that the rule `uses` must be filled in;
            where another is blank or absent, all but the arm is blank. A patient with an
            implausible value gets no arm, and the `note` says why.
        """
        width = ndtri(tails(ci_prob)[1])
        self.convergence.warn()
        table = self.intake.read(self.trial, patients, self.trial.covariates)
        values = self._with_unused(self.boundary.read(table), table)
        notes = self.intake.objections(self.columns, values)
        chosen = np.where(notes == "", self.boundary.act(values)[0], -1)
        # Where no arm is blank, plain integers and booleans will do.
        arms = pd.Series(self.arm_values or self.arm_labels)
        arms = arms.convert_dtypes(convert_string=False) if (chosen < 0).any() else arms
        arm = arms.array.take(chosen, allow_fill=True)
        effect, sd = self.curve.moments(np.where(chosen[:, None] < 0, np.nan, values))
        bounds = np.array([effect, effect - width * sd, effect + width * sd])
        effect, lower, upper = np.clip(bounds, -1, 1) if self.coding.binary else bounds
        # The approximation says nothing of the far tails.
        better = self.prob_better(bounds[0], sd).round(4)
        result = {"arm": arm, "effect": effect, "effect_lower": lower, "effect_upper": upper}
        decisions = pd.DataFrame({**result, "prob_better": better}, index=table.index)
        return with_notes(decisions, notes, chosen < 0, table)

    def evaluate(
        self,
        patients: TableSource,
        by: By = None,
        ci_prob: float = 0.9,
        *,
        propensity: float | str | None = None,
    ) -> pd.DataFrame:
        """Estimate how the frozen rule performs in another trial of the same two arms.

        On the patients that the rule was learnt from, this flatters it: use `performance`.
        Patients who lack the outcome, the arm or a plausible value of a covariate that the rule
        `uses` are left out, with a warning. Other columns are needed only to estimate propensities.

        Parameters
        ----------
        by
            A column, or a list of them, whose groups are also to be reported one by one.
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
            self.boundary.treats,
            self.uses,
            self.trial,
            self.arm_labels,
            self.coding,
            patients,
            propensity,
            by,
            self.intake,
        )
        return observed_performance(tried, self.evidence.constant_treats, by, tail)

    def describe(self, ci_prob: float = 0.9) -> str:
        """The rule and its evidence in plain words."""
        return describe(self, ci_prob)

    def prob_better(self, effect: Floats, sd: Floats) -> Floats:
        """The probability of a net benefit, given the moments of the `curve`."""
        return ndtr(net_benefit(self.trial, effect) / np.maximum(sd, 1e-150))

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
