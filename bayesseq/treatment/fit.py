"""A fitted trial, and everything that can be asked of it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import xarray as xr

from bayesseq.arrays import Floats, Ints
from bayesseq.cohort import Trial, TrialData
from bayesseq.cohort.messages import counted, quoted
from bayesseq.convergence import Convergence
from bayesseq.draws import single_blas_thread
from bayesseq.files import PathLike
from bayesseq.links.trial_design import TrialDesign
from bayesseq.results import over_draws, write_tree
from bayesseq.rules.treatment import TreatmentRule
from bayesseq.rules.treatment_parts import KERNELS, Kernel, check_kernel
from bayesseq.treatment.adoption import CrossFit, adopt, cross_fit
from bayesseq.treatment.draw_rules import draw_rules
from bayesseq.treatment.effects import Effects, completed
from bayesseq.treatment.learning import Learner
from bayesseq.treatment.storage import fields_of, to_tree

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
    """

    data: TrialData
    link: str
    seed: int
    design: TrialDesign
    propensity: Floats
    posterior: xr.Dataset
    sample_stats: xr.Dataset
    imputation: Ints
    convergence: Convergence
    priors: str
    versions: str

    @property
    def trial(self) -> Trial:
        """The trial's definition."""
        return self.data.trial

    def effect(self) -> xr.Dataset:
        """Draws of `effect` (chain, draw, patient): treatment less control, in outcome units.

        This is the one call that holds draws by patients.
        """
        chains, draws = self._effects.shape
        effect = np.empty((chains, draws, len(self.data)))
        for number in np.unique(self.imputation).tolist():
            effects = self._effects
            if self.imputation.any():
                effects = replace(effects, values=completed(self.data, self.seed, number))
            own = np.flatnonzero(self.imputation == number)
            for chain in range(chains):
                effect[chain, own] = effects.at(chain * draws + own)
        stacked = effect.reshape(chains * draws, -1)
        patients = self.data.labels.to_flat_index().to_numpy()
        return self._labelled({"effect": (("patient",), stacked)}, {"patient": patients})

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

    def to_datatree(self, **groups: xr.Dataset) -> xr.DataTree:
        """The fit in ArviZ's layout, with any results passed as further groups."""
        return to_tree(self, groups)

    @classmethod
    def from_datatree(cls, tree: xr.DataTree) -> Self:
        """The fit that `to_datatree` described."""
        return cls(**fields_of(tree))

    def save(self, path: PathLike, **groups: xr.Dataset) -> None:
        """Write `to_datatree` as netCDF. The file holds the patients' modelled columns."""
        write_tree(self.to_datatree(**groups), path)

    def __repr__(self) -> str:
        data, (chains, draws) = self.data, self._effects.shape
        control, treatment = (
            f"{quoted(label)} ({counted(int(size), 'patient')})"
            for label, size in zip(data.arm_labels, np.bincount(data.treated), strict=True)
        )
        kind = "binary" if data.binary else "continuous"
        better = "larger" if self.trial.larger_is_better else "smaller"
        source = f"{self.link} link" if "coefficient" in self.posterior else "outside draws"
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

    def _labelled(self, variables: dict[str, Any], coords: dict[str, Any]) -> xr.Dataset:
        return over_draws(self._effects.shape, variables, coords, self.convergence.attrs())

    @cached_property
    def _effects(self) -> Effects:
        values = completed(self.data, self.seed)
        return Effects(self.data, values, self.propensity, self.design, self.posterior, self.seed)

    @cached_property
    def _learner(self) -> Learner:
        count = len(self.trial.covariates)
        return Learner.on(self.data.columns[:count], self._effects.values[:, :count])

    @cached_property
    def _cross_fit(self) -> CrossFit:
        return cross_fit(self._effects)
