"""A fitted diagnostic study, and everything that can be asked of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesseq.cohort import Cohort, Study
from bayesseq.posterior import checks
from bayesseq.posterior.draws import map_blocks
from bayesseq.posterior.groups import patient_labels
from bayesseq.posterior.netcdf import build_tree, further_groups, write_tree
from bayesseq.rules.protocol import Protocol, Request, by_draw
from bayesseq.sequential import any_protocol, storage
from bayesseq.sequential.adoption.adopt import adopt
from bayesseq.sequential.adoption.scorecard.learner import adopt_scorecard
from bayesseq.sequential.compare import compare
from bayesseq.sequential.front import front, grid_of
from bayesseq.sequential.owl_rules import owl_rules
from bayesseq.sequential.pathway import Pathway, Subsets, step_draws
from bayesseq.sequential.projection import Projection
from bayesseq.sequential.risk import CompletedTable, RiskDraws
from bayesseq.support.arrays import Ints
from bayesseq.support.convergence import Convergence
from bayesseq.support.errors import InputError
from bayesseq.support.files import PathLike
from bayesseq.support.labelled import over_draws
from bayesseq.support.logistic import probability
from bayesseq.support.messages import counted
from bayesseq.support.threads import single_blas_thread

__all__ = ["Fit"]

type Reach = Mapping[str, float]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit:
    """The posterior of a cohort's risks.

    Attributes
    ----------
    link : {"gp", "logistic"}
    posterior, sample_stats : Dataset
        The model's parameters; or `risk`, for outside draws.
    convergence : Convergence
    priors : str
        The model's variables and their priors; empty for outside draws.
    versions : str
        The libraries that made the fit.
    model : pymc.Model or None
        The model that was sampled. It is not saved.
    saved : dict of Dataset
        For a loaded fit, the further groups of its file. Saving again keeps them.
    """

    draws: RiskDraws
    link: str
    posterior: xr.Dataset
    sample_stats: xr.Dataset
    convergence: Convergence
    priors: str
    versions: str
    model: Any = None
    saved: Mapping[str, xr.Dataset] = field(default_factory=dict)
    _statistics: dict[Any, xr.Dataset] = field(default_factory=dict, init=False)

    @property
    def cohort(self) -> Cohort:
        """The patients, with `notes` on what was left out or imputed."""
        return self.draws.cohort

    @property
    def study(self) -> Study:
        """The study's definition."""
        return self.cohort.study

    @property
    def seed(self) -> int:
        """The seed of the sampler and of the bootstrap weights."""
        return self.draws.seed

    @cached_property
    def pathway(self) -> Pathway:
        """The study's steps, with the posterior-mean risk at each."""
        return Pathway(Subsets(self.draws), [[step] for step in range(len(self.study.steps))])

    def risk(self) -> xr.Dataset:
        """Draws of `risk` (chain, draw, patient, step): the risk given the tests up to each step.

        This holds draws by patients, at four bytes a value.
        """
        chains, draws = self.draws.shape
        names = [step.name for step in self.study.steps]
        risk = np.empty((chains * draws, len(self.cohort), len(names)), dtype=np.float32)

        def fill(table: CompletedTable, projections: list[Projection], block: Ints) -> None:
            log_odds = step_draws(table, projections, block, held_out=False).log_odds
            risk[block] = probability(log_odds).transpose(1, 2, 0)

        with single_blas_thread():
            for table in self.draws.tables():
                work = partial(fill, table, self.pathway.projections(table))
                list(map_blocks(work, table.draws, len(self.cohort), "Projecting each draw"))
        coords = {"patient": patient_labels(self.cohort), "step": names}
        variables = {"risk": (("patient", "step"), risk)}
        return over_draws(self.draws.shape, variables, coords, self.convergence.attrs())

    def front(
        self,
        *,
        budget: float | Sequence[float] | None = None,
        max_reach: Reach | Sequence[Reach] | Literal["surface"] | None = None,
        fpr_within: float = 0.01,
    ) -> xr.Dataset:
        """The posterior of the Pareto front: what could be achieved if the risks were known.

        Each draw solves its own problem, which flatters what one real rule can do. For the
        performance to expect, use `protocol`.

        Parameters
        ----------
        budget
            Mean costs per patient, step 1 included. By default, 19 that span the front.
        max_reach
            Instead of budgets: the largest shares of patients who may have the later steps, by
            name, or "surface" for a grid of all of them.
        fpr_within
            `sweet_spot` is the least budget whose error is within this of testing everyone.

        Returns
        -------
        Dataset
            Over (chain, draw) and `budget` or `point`: `fpr` (`tpr` in a rule-in study),
            `expected_cost`, `reach`, the thresholds and the multipliers.
        """
        fpr_within = Request(fpr_within=fpr_within).fpr_within
        with single_blas_thread():
            grid = grid_of(self.pathway, budget, max_reach)
            result, statistics = front(self.pathway, grid, fpr_within, self.convergence)
        self._statistics.clear()
        self._statistics[grid.by_reach, grid.limits.tobytes()] = statistics
        return result

    def solver_stats(self, front: xr.Dataset) -> xr.Dataset:
        """The duality gap of each of a front's solutions, and flags for those that need care.

        The flags are `over_limit` (referrals alone cost more than the budget), `rule_out_empty`,
        `refer_empty` and `not_intervals` (the cut-offs only approximate the regions).
        """
        by_reach = "max_reach" in front.coords
        limits = np.atleast_1d(front["max_reach" if by_reach else "budget"].to_numpy())
        if (by_reach, limits.tobytes()) not in self._statistics:
            if by_reach:
                names = front["limited_step"].to_numpy().tolist()
                self.front(
                    max_reach=[dict(zip(names, row, strict=True)) for row in np.atleast_2d(limits)]
                )
            else:
                self.front(budget=limits.tolist())
        return next(iter(self._statistics.values()))

    def protocol(
        self,
        *,
        budget: float | None = None,
        max_reach: Reach | None = None,
        assurance: float = 0.9,
        fpr_within: float = 0.01,
        form: Literal["full", "scorecard"] = "full",
        lottery: bool = False,
    ) -> Protocol:
        """The one rule to adopt.

        Parameters
        ----------
        budget, max_reach
            The limit, which holds on average. With neither, the sweet spot is chosen.
        assurance
            The probability with which the study's accuracy target must be met.
        fpr_within
            Adopt the cheapest rule whose error is within this of the best that the limit allows.
        form
            "scorecard" gives rounded linear scores, for use on paper.
        lottery
            Where step 1 has few levels, allow a random share of a level to be tested.
        """
        request = self._request(
            budget=budget,
            max_reach=max_reach,
            assurance=assurance,
            fpr_within=fpr_within,
            form=form,
            lottery=lottery,
        )
        with single_blas_thread():
            if request.form == "scorecard":
                return adopt_scorecard(self.pathway, request, self.convergence)
            return adopt(self.pathway, request, self.convergence)

    def owl_rules(
        self,
        *,
        budget: float | None = None,
        max_reach: Reach | None = None,
        fpr_within: float = 0.01,
    ) -> xr.Dataset:
        """Each draw's own decisions as linear rules, fitted by outcome-weighted learning.

        A rule fires where ``intercept + per_unit @ values`` is above 0, a level's value being 1 or
        0. Referral wins where both fire. For the one rule to adopt, use `protocol`.

        Parameters
        ----------
        budget, max_reach
            The limit whose prices the rules face. With neither, each draw's sweet spot.
        fpr_within
            Defines the sweet spot, as in `front`.

        Returns
        -------
        Dataset
            Over (chain, draw): `per_unit` (step, decision, term) and `intercept`; `coefficient`,
            the same slopes on standardised columns, of unit norm or else zero; and the rules' own
            `tpr`, `fpr`, `expected_cost` and `reach`.
        """
        request = self._request(budget=budget, max_reach=max_reach, fpr_within=fpr_within)
        with single_blas_thread():
            return owl_rules(self.pathway, request, self.convergence)

    def performance(self, protocol: Protocol) -> xr.Dataset:
        """How any protocol, such as today's `practice`, performs under this fit's draws.

        The variables are those of `Protocol.performance`.
        """
        with single_blas_thread():
            measures = any_protocol.performance(self.pathway, protocol)
        return by_draw(protocol.study, self.draws.shape, measures, self.convergence)

    def compare(
        self,
        *,
        budget: float | None = None,
        margin: float = 0.02,
        fpr_within: float = 0.01,
        protocols: Mapping[str, Protocol] | None = None,
    ) -> xr.Dataset:
        """Compare subsets of the tests given to everyone, and sequences that drop or reorder them.

        Each strategy is one fixed rule that meets the accuracy target on average, evaluated
        leave-one-out under every draw.

        Parameters
        ----------
        budget
            The limit on the sequences; without it, each is at its own sweet spot.
        margin
            `near_best` is 1 in the draws where a strategy's error is within this of the best.
        protocols
            Further protocols to compare, by name, such as today's `practice`.

        Returns
        -------
        Dataset
            Over (chain, draw, strategy): `tpr`, `fpr`, `expected_cost`, their paired differences
            from giving everyone every test, and `near_best`.
        """
        request = self._request(budget=budget, fpr_within=fpr_within)
        if not isinstance(margin, int | float) or not 0 <= margin < 1:
            raise InputError(f"margin must be from 0 to 1, such as 0.02, not {margin!r}.")
        if not isinstance(protocols, Mapping | None):
            raise InputError('protocols must give each a name, as in {"Today": practice}.')
        with single_blas_thread():
            return compare(self.pathway, request, margin, protocols or {}, self.convergence)

    def prior_sensitivity(self, result: xr.Dataset) -> pd.DataFrame:
        """How much each quantity of a front or other `result` moves when the prior is reweighted.

        Returns ArviZ's power-scaling summary, in which values above 0.05 call for a look.
        """
        return checks.prior_sensitivity(self.draws, self._log_prior(), result)

    def to_datatree(
        self,
        *,
        log_likelihood: bool = False,
        posterior_predictive: bool = False,
        log_prior: bool = False,
        **groups: xr.Dataset,
    ) -> xr.DataTree:
        """The fit in ArviZ's layout, with any results passed as further groups.

        A front named ``front`` brings its `solver_stats` as ``front_stats``. `log_likelihood` and
        `posterior_predictive` add those groups, which hold draws by patients.
        """
        own, attrs = storage.describe(self)
        if log_likelihood:
            own["log_likelihood"] = checks.log_likelihood(self.draws)
        if posterior_predictive:
            own["posterior_predictive"] = checks.posterior_predictive(self.draws)
        if log_prior:
            own["log_prior"] = self._log_prior()
        statistics = {
            f"{name}_stats": self.solver_stats(group)
            for name, group in groups.items()
            if isinstance(group, xr.Dataset) and group.attrs.get("result") == "front"
        }
        kept = {name: group for name, group in self.saved.items() if name not in own}
        return build_tree(storage.KIND, own, kept | statistics | groups, attrs)

    @classmethod
    def from_datatree(cls, tree: xr.DataTree) -> Self:
        """The fit that `to_datatree` described."""
        return cls(**storage.fields_of(tree), saved=further_groups(tree))

    def save(self, path: PathLike, **groups: Any) -> None:
        """Write ``to_datatree(**groups)`` as netCDF. It holds the patients' modelled columns."""
        write_tree(self.to_datatree(**groups), path)

    def __repr__(self) -> str:
        cohort, (chains, draws) = self.cohort, self.draws.shape
        source = f"{self.link} link" if self.priors else "outside draws"
        steps = [step.name for step in self.study.steps for _ in step.columns]
        return "\n".join(
            [
                f"{self.study.title or 'Diagnostic fit'}: {counted(len(cohort), 'patient')}, "
                f"{int(cohort.outcome.sum()):,} with {self.study.outcome}",
                f"{counted(chains, 'chain')} of {draws:,} draws, {source}, seed {self.seed}",
                str(self.convergence),
                *cohort.notes,
                *self.pathway.notes,
                cohort.describe().assign(step=steps).rename_axis(None).to_string(max_rows=30),
            ]
        )

    def _request(self, **settings: Any) -> Request:
        if settings.get("max_reach") is not None:
            self.study.reach_limits(settings["max_reach"])
        if settings["budget"] is not None:
            self.study.check_budget(settings["budget"])
        return Request(**settings)

    def _log_prior(self) -> xr.Dataset:
        return checks.log_prior(self.draws, self.posterior, self.priors, self.model)
