"""A fitted trial, and everything that can be asked of it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr

from bayesseq.cohort import Trial, TrialCohort
from bayesseq.cohort.intake import Intake
from bayesseq.links.trial.structure import Structure
from bayesseq.posterior.draws import Arrays
from bayesseq.posterior.fit import BaseFit
from bayesseq.posterior.netcdf import patient_coordinate
from bayesseq.rules.stages.boundary import Kernel, check_kernel
from bayesseq.rules.treatment import TreatmentRule
from bayesseq.support.arrays import Ints
from bayesseq.support.errors import InputError
from bayesseq.support.intervals import tails
from bayesseq.support.messages import counted, quoted
from bayesseq.support.notes import Note
from bayesseq.support.threads import single_blas_thread
from bayesseq.treatment.adoption import Request, adopt
from bayesseq.treatment.cross_fitting import CrossFit, cross_fit
from bayesseq.treatment.draw_rules import draw_rules
from bayesseq.treatment.effects import Effects
from bayesseq.treatment.front import front
from bayesseq.treatment.learning import RuleLearner
from bayesseq.treatment.observed import observed_tables
from bayesseq.treatment.regression import TrialRegression

__all__ = ["TrialFit"]

_STAND_IN = Note(
    "stand_in",
    "Your own model cannot be refitted to each fold. The test and the figures are the built-in "
    "model's, less whatever it predicts that your rule loses against its own.",
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TrialFit(BaseFit[TrialCohort, TrialRegression]):
    """The posterior of a trial's treatment effects. `BaseFit` lists its attributes."""

    REGRESSION = TrialRegression

    @property
    def trial(self) -> Trial:
        """The trial's definition."""
        return self.cohort.trial

    def effect(self) -> xr.Dataset:
        """Draws of `effect` (chain, draw, patient): treatment less control, in outcome units.

        Among more arms it is each `arm` less the first, with that dimension before `patient`.
        It holds draws by patients, which `rule` and `owl_rules` never do.
        """

        def work_on(table: int) -> Callable[[Ints], Arrays]:
            effects = Effects(self.regression, self.draws, self.draws.values(table))
            return lambda block: {"effect": effects.at(block)}

        effect = self.draws.map(work_on, "Computing effects")["effect"]
        coords = {"patient": patient_coordinate(self.cohort)}
        if effect.shape[1] == 1:
            return self.labelled({"effect": (("patient",), effect[:, 0])}, coords)
        arms = {"arm": list(self.cohort.arm_labels[1:])}
        return self.labelled({"effect": (("arm", "patient"), effect)}, arms | coords)

    def importance(self) -> xr.Dataset:
        """Draws of `importance` (chain, draw, covariate).

        It is the standard deviation over patients, in the outcome's units, of the part of the
        effect that involves the covariate.
        """
        spreads = self._effects.importance(self._effects.on_covariates)
        coords = {"covariate": list(self.trial.covariates)}
        return self.labelled({"importance": (("covariate",), spreads)}, coords)

    def owl_rules(self, kernel: Kernel = "linear") -> xr.Dataset:
        """Each draw's own rule: how sure we are of who should be treated.

        Returns
        -------
        Dataset
            Over (chain, draw): `coefficient`, `intercept`, `value` and `share_treated`, with
            `duality_gap` as a coordinate. Linear coefficients are of standardised covariates, at
            unit norm, and positive where they favour treatment; Gaussian ones are of synthetic
            centres. A draw that treats everyone alike has zero coefficients. A draw's own rule
            flatters `value`; for the performance to expect, use `rule`.
        """
        check_kernel(kernel)
        if len(self.cohort.arm_labels) > 2:
            raise InputError("Outcome-weighted learning compares two arms. Use fit_pairs.")
        with single_blas_thread():
            rules = draw_rules(self._effects, self._learner, kernel)
        return rules.assign_attrs(self.convergence.attrs())

    def front(self, max_share: float | Iterable[float] | None = None) -> xr.Dataset:
        """Each draw's best use of treatment, where only a share of the patients may have it.

        Parameters
        ----------
        max_share
            The limits on the share given an arm other than the control; by default every 5%.

        Returns
        -------
        Dataset
            Over (chain, draw, max_share): the mean outcome `value`; the `gain` in net benefit over
            the control for all; the `threshold` of net benefit above which a patient is treated,
            which is the gain's slope; and the `share_treated`. Each draw's optimum flatters these;
            for the performance to expect, use `rule`.
        """
        with single_blas_thread():
            return front(self._effects, max_share).assign_attrs(self.convergence.attrs())

    def rule(
        self,
        kernel: Kernel | Literal["auto"] = "auto",
        *,
        form: Literal["auto", "full", "tree"] = "auto",
        max_share: float | None = None,
        tailor: bool = False,
    ) -> TreatmentRule:
        """The rule to adopt. It treats everyone alike unless the test for tailoring is passed.

        Parameters
        ----------
        kernel
            "auto" takes a linear score unless a Gaussian-kernel one does clearly better.
        form
            "tree" asks at most three questions in a row, and "full" is a score. "auto" takes the
            tree where it loses next to nothing, unless a `kernel` is named.
        max_share
            The largest share of patients like these who may get an arm other than the control.
        tailor
            True skips the test.
        """
        request, data = Request.of(kernel, form, max_share, tailor), self.cohort
        with single_blas_thread():
            boundary, evidence = adopt(self._effects, self._learner, self._cross_fit, request)
            curve = self._effects.curve()
        return TreatmentRule(
            trial=self.trial.without_filters(),
            arm_labels=data.arm_labels,
            arm_values=data.arm_values,
            intake=Intake.of(data),
            coding=data.outcome.coding,
            boundary=boundary,
            curve=curve,
            evidence=evidence,
            convergence=self.convergence,
            notes=(*data.notes, *[_STAND_IN] * self._effects.is_own),
        )

    def observed(self, rule: TreatmentRule, ci_prob: float = 0.9) -> dict[str, pd.DataFrame]:
        """Tables of what the outcomes themselves show, from cross-fitted, doubly robust scores.

        Returns
        -------
        dict of DataFrame
            `subgroups`, of the `rule`'s covariates and the most important; `calibration`, by fifths
            of the predicted effect; for a binary outcome, `risk_ratios`; and for estimated
            propensities, `balance` and `overlap`.
        """
        with single_blas_thread():
            return observed_tables(self._effects, self._cross_fit, rule, tails(ci_prob)[1])

    def __repr__(self) -> str:
        data = self.cohort
        control, *others = (
            f"{quoted(label)} ({counted(int(size), 'patient')})"
            for label, size in zip(data.arm_labels, np.bincount(data.arm), strict=True)
        )
        kind = "binary" if data.outcome.binary else "continuous"
        better = "larger" if self.trial.larger_is_better else "smaller"
        roles = ["covariate"] * len(self.trial.covariates) + ["adjust"] * len(self.trial.adjust)
        return "\n".join(
            [
                f"Trial fit: {self.trial.arm} {', '.join(others)} against {control}",
                f"Outcome: {self.trial.outcome} ({kind}; {better} is better)",
                *self._sampling_summary(),
                data.describe().assign(role=roles).rename_axis(None).to_string(),
            ]
        )

    def _with_statistics(self, name: str, result: xr.Dataset) -> dict[str, xr.Dataset]:
        if "duality_gap" not in result.coords:
            return {name: result}
        statistics = result.reset_coords("duality_gap")[["duality_gap"]]
        return {name: result.drop_vars("duality_gap"), f"{name}_stats": statistics}

    @cached_property
    def _effects(self) -> Effects:
        return Effects(self.regression, self.draws, self.cohort.blind_imputation(self.seed))

    @cached_property
    def _learner(self) -> RuleLearner:
        count = len(self.trial.covariates)
        return RuleLearner.on(self.cohort.columns[:count], self._effects.values[:, :count])

    @cached_property
    def _cross_fit(self) -> list[CrossFit]:
        patients = self.cohort, self._effects.values, self.regression.propensity
        return cross_fit(Structure.of(*patients, smooth=self.link == "gp"), self.draws.resampling)
