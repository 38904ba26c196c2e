"""What the fit of a study and the fit of a trial both are."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesseq.cohort.sample import Sample
from bayesseq.posterior import checks, netcdf
from bayesseq.posterior.draws import Draws, Imputations
from bayesseq.posterior.regression import Regression
from bayesseq.support.convergence import Convergence
from bayesseq.support.errors import InputError
from bayesseq.support.files import PathLike
from bayesseq.support.labelled import check_draws, over_draws
from bayesseq.support.messages import counted

if TYPE_CHECKING:
    from bayesseq.links.priors import Model

__all__ = ["BaseFit"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BaseFit[C: Sample, R: Regression[Any]](ABC):
    """A posterior sample, and how it came about.

    Attributes
    ----------
    link : str
    seed : int
        Of the sampler and of the bootstrap weights.
    posterior, sample_stats : Dataset
        The model's parameters; for your own model or draws, also each patient's risk or effect.
    convergence : Convergence
    priors : str
        The model's variables and their priors; empty for your own draws.
    versions : str
        The libraries that made the fit.
    model : pymc.Model or None
        The model that was sampled. It is not saved.
    saved : dict of Dataset
        For a loaded fit, the further groups of its file. Saving again keeps them.
    """

    REGRESSION: ClassVar[type[Regression[Any]]]

    regression: R
    imputations: Imputations
    link: str
    seed: int
    posterior: xr.Dataset
    sample_stats: xr.Dataset
    convergence: Convergence
    priors: str
    versions: str
    model: "Model | None" = None
    saved: Mapping[str, xr.Dataset] = field(default_factory=dict)

    @property
    def cohort(self) -> C:
        """The patients, with `notes` on what was left out, imputed or estimated."""
        return self.regression.cohort

    @property
    def origin(self) -> Literal["built-in", "own model", "own draws"]:
        """Where the draws came from."""
        if self.regression.QUANTITY not in self.posterior:
            return "built-in"
        return "own model" if self.priors else "own draws"

    @cached_property
    def draws(self) -> Draws[C]:
        """The draws, each with its completed table and bootstrap weights."""
        return Draws(self.cohort, self.posterior, self.imputations, self.seed)

    def prior_sensitivity(self, result: xr.Dataset) -> pd.DataFrame:
        """How much each quantity of a `result` moves when the prior is reweighted.

        Returns ArviZ's power-scaling summary, in which values above 0.05 call for a look.
        """
        check_draws(result, self.draws.shape, "result")
        model = self._model()
        return checks.prior_sensitivity(self.regression, self.draws, model, result)

    def to_datatree(
        self,
        *,
        log_likelihood: bool = False,
        posterior_predictive: bool = False,
        log_prior: bool = False,
        **groups: xr.Dataset,
    ) -> xr.DataTree:
        """The fit in ArviZ's layout, with any results passed as further groups.

        A front or a trial's OWL rules, passed as ``name``, bring the solver's statistics as
        ``name_stats``. `log_likelihood`, `posterior_predictive` and `log_prior` add those groups;
        the first two hold draws by patients.
        """
        own = netcdf.own_groups(self.regression, self.draws, self.sample_stats, self.convergence)
        if log_likelihood:
            own["log_likelihood"] = checks.log_likelihood(self.regression, self.draws)
        if posterior_predictive:
            own["posterior_predictive"] = checks.posterior_predictive(self.regression, self.draws)
        if log_prior:
            own["log_prior"] = checks.log_prior(self._model(), self.posterior)
        further = {name: group for name, group in self.saved.items() if name not in own}
        for name, group in groups.items():
            netcdf.check_group(name, group, own)
            further |= self._with_statistics(name, group)
        attrs = {name: getattr(self, name) for name in netcdf.ATTRIBUTES}
        return netcdf.build_tree(self.regression, self.convergence, attrs, own | further)

    @classmethod
    def from_datatree(cls, tree: xr.DataTree) -> Self:
        """The fit that `to_datatree` described."""
        return cls(**netcdf.fit_fields(tree, cls.REGRESSION))

    def save(self, path: PathLike, **groups: Any) -> None:
        """Write ``to_datatree(**groups)`` as netCDF. It holds the patients' modelled columns."""
        netcdf.write_tree(self.to_datatree(**groups), path)

    def labelled(
        self,
        variables: Mapping[str, tuple[tuple[str, ...], np.ndarray]],
        coords: Mapping[str, Any] | None = None,
    ) -> xr.Dataset:
        """Arrays over this fit's draws as a result, which repeats the sampler's verdict."""
        return over_draws(self.draws.shape, variables, coords, self.convergence.attrs())

    @abstractmethod
    def _with_statistics(self, name: str, result: xr.Dataset) -> dict[str, xr.Dataset]:
        """The groups under which a result is kept: itself, and any statistics of its solver."""

    def _sampling_summary(self) -> list[str]:
        chains, draws = self.draws.shape
        source = f"{self.link} link" if self.origin == "built-in" else f"your {self.origin}"
        return [
            f"{counted(chains, 'chain')} of {draws:,} draws, {source}, seed {self.seed}",
            str(self.convergence),
            *self.cohort.notes,
        ]

    def _model(self) -> "Model":
        """The model that was sampled; a loaded fit rebuilds it if its priors are the defaults."""
        from bayesseq.links.priors import describe_priors, top_level

        model = self.model
        if model is None and self.origin == "built-in":
            model = self.regression.model(self.draws.values(0), None)
        if model is None or top_level(describe_priors(model)) != top_level(self.priors):
            raise InputError(
                "This fit does not hold its model: it came from outside draws, or was saved with "
                "priors of your own. Use arviz.psense_summary with your model's log_prior group."
            )
        return model
