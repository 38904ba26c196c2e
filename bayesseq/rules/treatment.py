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
from bayesseq.rules.effect_curve import chances_of_best
from bayesseq.rules.rule import Rule, with_notes
from bayesseq.rules.stages.boundary import read_used
from bayesseq.rules.treatment_definition import TreatmentDefinition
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
        The control's label, then those of the other arms.
    boundary : Boundary, BestScore or Tree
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
    def coefficients(self) -> pd.Series | pd.DataFrame:
        """A linear rule in the columns' own units: treat where the sum is above zero.

        Among more arms it has a column for each but the first, whose sum is 0; the highest wins.
        """
        if self.kernel in ("gaussian", "tree"):
            raise InputError('This rule is not linear; for one that is, use kernel="linear".')
        first, *others = sums = [
            pd.Series([intercept, *slopes], ["(intercept)", *slopes.index], name="coefficient")
            for intercept, slopes in (score.in_own_units() for score in self.scores)
        ]
        return pd.concat(sums, axis=1, keys=self.arm_labels[1:]).fillna(0.0) if others else first

    @property
    def performance(self) -> "xr.Dataset":
        """Bayesian-bootstrap draws of cross-fitted, doubly robust estimates, (chain, draw).

        `value` is the mean outcome under the rule and `constant_value` under `constant_arm`.
        `gain_over_constant` is positive where the rule is better, and is net of `min_benefit`.
        `tailoring_gain` is that of the best tailored rule, adopted or not. `average_effect` is
        treatment less control. A tree has its `price`: the benefit that, by the posterior, it gives
        up against the best rule. Among more arms, `arm_value`, `arm_share` and `average_effect`
        are by `arm`, and `share_treated` counts every arm but the first.
        """
        from bayesseq.support.labelled import over_draws

        draws, chains = self.evidence.measures(), self.evidence.chains
        return over_draws(
            (chains, len(draws["value"]) // chains),
            {name: (("arm",) * (each.ndim - 1), each) for name, each in draws.items()},
            coords={"arm": list(self.arm_labels)} if self.evidence.by_arm else None,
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
            implausible value gets no arm, and the `note` says why. Among more arms, each but the
            first has its effects, such as ``effect[B]``, and each has a ``prob_best[B]``.
        """
        width = ndtri(tails(ci_prob)[1])
        self.convergence.warn()
        table = self.intake.read(self.trial, patients, self.trial.covariates)
        values = self._with_unused(self._read(table), table)
        notes = self.intake.objections(self.columns, values)
        chosen = np.where(notes == "", self.boundary.act(values)[0], -1)
        # Where no arm is blank, plain integers and booleans will do.
        arms = pd.Series(self.arm_values or self.arm_labels)
        arms = arms.convert_dtypes() if (chosen < 0).any() and arms.dtype.kind in "biuf" else arms
        arm = arms.array.take(chosen, allow_fill=True)
        effects = self._effects(np.where(chosen[:, None] < 0, np.nan, values), width)
        decisions = pd.DataFrame({"arm": arm, **effects}, index=table.index)
        return with_notes(decisions, notes, chosen < 0, table)

    def evaluate(
        self,
        patients: TableSource,
        by: By = None,
        ci_prob: float = 0.9,
        *,
        propensity: float | str | None = None,
    ) -> pd.DataFrame:
        """Estimate how the frozen rule performs in another trial of the same arms.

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
            `share_treated` and `average_effect`, each with `_lower` and `_upper` bounds. Among
            more arms, each but the first has its own, such as ``average_effect[B]``.
        """
        tail = tails(ci_prob)[1]
        self.convergence.warn()
        tried = try_out(
            lambda table: self.boundary.act(self._read(table))[0],
            self.uses,
            self.trial,
            self.arm_labels,
            self.coding,
            patients,
            propensity,
            by,
            self.intake,
        )
        return observed_performance(tried, self.evidence.constant, by, tail)

    def describe(self, ci_prob: float = 0.9) -> str:
        """The rule and its evidence in plain words."""
        return describe(self, ci_prob)

    def prob_better(self, effect: Floats, sd: Floats) -> Floats:
        """The probability of a net benefit, given the moments of the `curve`."""
        return ndtr(net_benefit(self.trial, effect) / np.maximum(sd, 1e-150))

    def _read(self, table: pd.DataFrame) -> Floats:
        return read_used(table, self.columns, self.boundary.used)

    def _effects(self, values: Floats, width: float) -> dict[str, Floats]:
        """The columns of `decide` that come from the posterior."""
        mean, covariance = self.curve.joint(values)
        sd = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
        bounds = np.array([mean, mean - width * sd, mean + width * sd])
        bounds = bounds.clip(-1, 1) if self.coding.binary else bounds
        names = "effect", "effect_lower", "effect_upper"
        if len(self.arm_labels) == 2:
            # The approximation says nothing of the far tails.
            better = self.prob_better(mean[:, 0], sd[:, 0]).round(4)
            return dict(zip(names, bounds[..., 0], strict=True)) | {"prob_better": better}
        chances = chances_of_best(net_benefit(self.trial, mean), covariance)
        return {
            f"{name}[{arm}]": bound[:, at]
            for at, arm in enumerate(self.arm_labels[1:])
            for name, bound in zip(names, bounds, strict=True)
        } | {f"prob_best[{arm}]": chances[:, at] for at, arm in enumerate(self.arm_labels)}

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
