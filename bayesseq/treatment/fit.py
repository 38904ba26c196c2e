"""A fitted trial, and everything that can be asked of it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import xarray as xr

from bayesseq.cohort import Trial, TrialCohort
from bayesseq.cohort.intake import Intake
from bayesseq.posterior.draws import Arrays
from bayesseq.posterior.fit import BaseFit
from bayesseq.posterior.netcdf import patient_coordinate
from bayesseq.rules.stages.boundary import KERNELS, Kernel, check_kernel
from bayesseq.rules.treatment import TreatmentRule
from bayesseq.support.arrays import Ints
from bayesseq.support.messages import counted, quoted
from bayesseq.support.threads import single_blas_thread
from bayesseq.treatment.adoption import CrossFit, adopt, cross_fit
from bayesseq.treatment.draw_rules import draw_rules
from bayesseq.treatment.effects import Effects
from bayesseq.treatment.learning import OwlLearner
from bayesseq.treatment.regression import TrialRegression

__all__ = ["TrialFit"]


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

        It holds draws by patients, which `rule` and `owl_rules` never do.
        """

        def work_on(table: int) -> Callable[[Ints], Arrays]:
            effects = Effects(self.regression, self.draws, self.draws.values(table))
            return lambda block: {"effect": effects.at(block)}

        effect = self.draws.map(work_on, "Computing effects")["effect"]
        coords = {"patient": patient_coordinate(self.cohort)}
        return self.labelled({"effect": (("patient",), effect)}, coords)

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
        with single_blas_thread():
            rules = draw_rules(self._effects, self._learner, kernel)
        return rules.assign_attrs(self.convergence.attrs())

    def rule(self, kernel: Kernel | Literal["auto"] = "auto") -> TreatmentRule:
        """The rule to adopt. It treats everyone alike unless the data support more.

        Parameters
        ----------
        kernel
            "auto" takes a linear rule unless a Gaussian-kernel one does clearly better.
        """
        check_kernel(kernel, "auto")
        kernels = KERNELS if kernel == "auto" else [kernel]
        with single_blas_thread():
            boundary, evidence = adopt(self._effects, self._learner, self._cross_fit, kernels)
            curve = self._effects.curve()
        return TreatmentRule(
            trial=self.trial.without_filters(),
            arm_labels=self.cohort.arm_labels,
            arm_values=self.cohort.arm_values,
            intake=Intake.of(self.cohort),
            coding=self.cohort.outcome.coding,
            boundary=boundary,
            curve=curve,
            evidence=evidence,
            convergence=self.convergence,
            notes=self.cohort.notes,
        )

    def __repr__(self) -> str:
        data = self.cohort
        control, treatment = (
            f"{quoted(label)} ({counted(int(size), 'patient')})"
            for label, size in zip(data.arm_labels, np.bincount(data.treated), strict=True)
        )
        kind = "binary" if data.outcome.binary else "continuous"
        better = "larger" if self.trial.larger_is_better else "smaller"
        roles = ["covariate"] * len(self.trial.covariates) + ["adjust"] * len(self.trial.adjust)
        return "\n".join(
            [
                f"Trial fit: {self.trial.arm} {treatment} against {control}",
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
    def _learner(self) -> OwlLearner:
        count = len(self.trial.covariates)
        return OwlLearner.on(self.cohort.columns[:count], self._effects.values[:, :count])

    @cached_property
    def _cross_fit(self) -> list[CrossFit]:
        return cross_fit(self._effects)
