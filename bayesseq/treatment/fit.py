"""A fitted trial, and everything that can be asked of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import xarray as xr

from bayesseq.cohort import Trial, TrialData
from bayesseq.links.trial.predictor import TrialPredictor
from bayesseq.posterior.groups import patient_labels
from bayesseq.posterior.netcdf import build_tree, further_groups, write_tree
from bayesseq.rules.stages.boundary import KERNELS, Kernel, check_kernel
from bayesseq.rules.treatment import TreatmentRule
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.convergence import Convergence
from bayesseq.support.errors import InputError
from bayesseq.support.files import PathLike
from bayesseq.support.labelled import over_draws
from bayesseq.support.messages import counted, quoted
from bayesseq.support.threads import single_blas_thread
from bayesseq.treatment.adoption import CrossFit, adopt, cross_fit
from bayesseq.treatment.draw_rules import draw_rules
from bayesseq.treatment.effects import Effects, completed
from bayesseq.treatment.learning import OwlLearner
from bayesseq.treatment.storage import KIND, describe, fields_of

__all__ = ["TrialFit"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TrialFit:
    """The posterior of a trial's treatment effects.

    Attributes
    ----------
    data : TrialData
        The patients, with `notes` on what was left out, imputed or estimated.
    link : {"gp", "linear"}
    posterior, sample_stats : Dataset
        The model's parameters; or `effect`, for outside draws, which have no sampler statistics.
    convergence : Convergence
    priors : str
        The model's variables and their priors.
    propensity : ndarray
        Each patient's probability of treatment, given or estimated.
    imputation : ndarray
        For each draw number, the completed table that it was fitted to.
    versions : str
        The libraries that made the fit.
    saved : dict
        For a loaded fit, the further groups of its file. Saving again keeps them.
    """

    data: TrialData
    link: str
    seed: int
    design: TrialPredictor
    propensity: Floats
    posterior: xr.Dataset
    sample_stats: xr.Dataset
    imputation: Ints
    convergence: Convergence
    priors: str
    versions: str
    saved: Mapping[str, xr.Dataset] = field(default_factory=dict)

    @property
    def trial(self) -> Trial:
        """The trial's definition."""
        return self.data.trial

    def effect(self) -> xr.Dataset:
        """Draws of `effect` (chain, draw, patient): treatment less control, in outcome units.

        It holds draws by patients, which `rule` and `owl_rules` never do.
        """
        patients = patient_labels(self.data)
        return self._labelled({"effect": self._by_patient(Effects.at)}, {"patient": patients})

    def importance(self) -> xr.Dataset:
        """Draws of `importance` (chain, draw, covariate).

        It is the standard deviation over patients, in the outcome's units, of the part of the
        effect that involves the covariate.
        """
        spreads = self._effects.importance(self._effects.on_covariates)
        coords = {"covariate": list(self.trial.covariates)}
        return self._labelled({"importance": (("covariate",), spreads)}, coords)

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
            trial=self.trial.model_copy(update={"where": {}}),  # a filter may list identifiers
            arm_labels=self.data.arm_labels,
            coding=self.data.coding,
            boundary=boundary,
            curve=curve,
            evidence=evidence,
            convergence=self.convergence,
            notes=self.data.notes,
        )

    def to_datatree(
        self,
        *,
        log_likelihood: bool = False,
        posterior_predictive: bool = False,
        **groups: xr.Dataset,
    ) -> xr.DataTree:
        """The fit in ArviZ's layout, with any results passed as further groups.

        Rules named ``rules`` bring their duality gaps as ``rules_stats``. `log_likelihood` and
        `posterior_predictive` add those groups, which hold draws by patients.
        """
        own, attrs = describe(self)
        if log_likelihood or posterior_predictive:
            checks = self._outcome_groups()
            wanted = {
                "log_likelihood": log_likelihood,
                "posterior_predictive": posterior_predictive,
            }
            own |= {name: group for name, group in checks.items() if wanted[name]}
        further = {name: group for name, group in self.saved.items() if name not in own} | groups
        for name, group in groups.items():
            if "duality_gap" in getattr(group, "coords", ()):
                statistics = group.reset_coords("duality_gap")[["duality_gap"]]
                further[name], further[f"{name}_stats"] = group.drop_vars("duality_gap"), statistics
        return build_tree(KIND, own, further, attrs)

    @classmethod
    def from_datatree(cls, tree: xr.DataTree) -> Self:
        """The fit that `to_datatree` described."""
        return cls(**fields_of(tree), saved=further_groups(tree))

    def save(self, path: PathLike, **groups: Any) -> None:
        """Write ``to_datatree(**groups)`` as netCDF. It holds the patients' modelled columns."""
        write_tree(self.to_datatree(**groups), path)

    def __repr__(self) -> str:
        data, (chains, draws) = self.data, self._effects.shape
        control, treatment = (
            f"{quoted(label)} ({counted(int(size), 'patient')})"
            for label, size in zip(data.arm_labels, np.bincount(data.treated), strict=True)
        )
        kind = "binary" if data.binary else "continuous"
        better = "larger" if self.trial.larger_is_better else "smaller"
        source = f"{self.link} link" if "effect" not in self.posterior else "your own model"
        roles = ["covariate"] * len(self.trial.covariates) + ["adjust"] * len(self.trial.adjust)
        return "\n".join(
            [
                f"Trial fit: {self.trial.arm} {treatment} against {control}",
                f"Outcome: {self.trial.outcome} ({kind}; {better} is better)",
                f"{counted(chains, 'chain')} of {draws:,} draws, {source}, seed {self.seed}",
                str(self.convergence),
                *data.notes,
                data.describe().assign(role=roles).rename_axis(None).to_string(),
            ]
        )

    def _by_patient(
        self, measure: Callable[[Effects, Ints], Floats]
    ) -> tuple[tuple[str, ...], Floats]:
        """A variable over patients, each draw on the completed table that it was fitted to."""
        chains, draws = self._effects.shape
        result = np.empty((chains * draws, len(self.data)))
        for number in np.unique(self.imputation).tolist():
            effects = self._effects
            if self.imputation.any():
                effects = replace(effects, values=completed(self.data, self.seed, number))
            for chain in range(chains):
                own = chain * draws + np.flatnonzero(self.imputation == number)
                result[own] = measure(effects, own)
        return ("patient",), result

    def _outcome_groups(self) -> dict[str, xr.Dataset]:
        if "effect" in self.posterior:
            raise InputError("Only the built-in model's likelihood is known here; use your own.")
        dims, mean = self._by_patient(Effects.expected)
        outcome, rng = self.data.outcome, np.random.default_rng([self.seed, 5])
        if self.data.binary:
            density = np.log(np.maximum(np.where(outcome, mean, 1 - mean), 1e-16))
            simulated = 1.0 * (rng.random(mean.shape) < mean)
        else:
            sd = self.design.spread * self.posterior["noise"].values.reshape(-1, 1)
            density = -0.5 * ((outcome - mean) / sd) ** 2 - np.log(sd * np.sqrt(2 * np.pi))
            simulated = rng.normal(mean, sd)
        return {
            name: self._labelled({"outcome": (dims, values)}, {"patient": self.data.rows})
            for name, values in (("log_likelihood", density), ("posterior_predictive", simulated))
        }

    def _labelled(self, variables: dict[str, Any], coords: dict[str, Any]) -> xr.Dataset:
        return over_draws(self._effects.shape, variables, coords, self.convergence.attrs())

    @cached_property
    def _effects(self) -> Effects:
        values = completed(self.data, self.seed)
        return Effects(self.data, values, self.propensity, self.design, self.posterior, self.seed)

    @cached_property
    def _learner(self) -> OwlLearner:
        count = len(self.trial.covariates)
        return OwlLearner.on(self.data.columns[:count], self._effects.values[:, :count])

    @cached_property
    def _cross_fit(self) -> CrossFit:
        return cross_fit(self._effects)
