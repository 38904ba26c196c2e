"""A fitted diagnostic study, and everything that can be asked of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

import xarray as xr

from bayesseq.cohort import Cohort, Study
from bayesseq.posterior.draws import Arrays
from bayesseq.posterior.fit import BaseFit
from bayesseq.posterior.netcdf import patient_coordinate
from bayesseq.rules.protocol import Protocol, by_draw
from bayesseq.rules.protocol_definition import Request
from bayesseq.sequential.adoption.adopt import adopt
from bayesseq.sequential.adoption.search import Search
from bayesseq.sequential.any_protocol import followed
from bayesseq.sequential.compare import compare
from bayesseq.sequential.front import front, limits_of, solver_statistics
from bayesseq.sequential.owl_rules import owl_rules
from bayesseq.sequential.pathway import Pathway, step_draws
from bayesseq.sequential.performance import measures
from bayesseq.sequential.plan import cohort_sizes, plan
from bayesseq.sequential.regression import RiskRegression
from bayesseq.sequential.risk import RiskDraws
from bayesseq.support.arrays import Ints
from bayesseq.support.errors import InputError
from bayesseq.support.logistic import probability
from bayesseq.support.messages import counted
from bayesseq.support.threads import single_blas_thread

__all__ = ["Fit"]

type Reach = Mapping[str, float]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(BaseFit[Cohort, RiskRegression]):
    """The posterior of a cohort's risks. `BaseFit` lists its attributes."""

    REGRESSION = RiskRegression

    @property
    def study(self) -> Study:
        """The study's definition."""
        return self.cohort.study

    @cached_property
    def draws(self) -> RiskDraws:
        """The draws of each patient's risk."""
        return RiskDraws(self.cohort, self.posterior, self.imputations, self.seed, self.regression)

    @cached_property
    def search(self) -> Search:
        """The pathways and candidates that have been worked out so far."""
        return Search(self.draws)

    @property
    def pathway(self) -> Pathway:
        """The study's steps, with the posterior-mean risk at each."""
        return self.search.pathway(self.search.stated_order)

    def risk(self) -> xr.Dataset:
        """Draws of `risk` (chain, draw, patient, step): the risk given the tests up to each step.

        This holds draws by patients, at four bytes a value.
        """

        def work_on(number: int) -> Callable[[Ints], Arrays]:
            table = self.draws.table(number)
            project = partial(step_draws, table, self.pathway.projections(table), held_out=False)
            return lambda block: {"risk": probability(project(block).log_odds).transpose(1, 2, 0)}

        risk = self.draws.map(work_on, "Projecting each draw")["risk"]
        names = [step.name for step in self.study.steps]
        coords = {"patient": patient_coordinate(self.cohort), "step": names}
        return self.labelled({"risk": (("patient", "step"), risk)}, coords)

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
            limits = limits_of(self.pathway, budget, max_reach)
            return front(self.pathway, limits, fpr_within, self.convergence)

    def solver_stats(self, front: xr.Dataset) -> xr.Dataset:
        """The duality gap of each of a front's solutions, and flags for those that need care.

        The flags are `over_limit` (referrals alone cost more than the budget), `rule_out_empty`,
        `refer_empty` and `not_intervals` (the cut-offs only approximate the regions).
        """
        return solver_statistics(self.pathway, front, self.convergence)

    def protocol(
        self,
        *,
        budget: float | None = None,
        max_reach: Reach | None = None,
        assurance: float = 0.9,
        fpr_within: float = 0.01,
        form: Literal["full", "cutoffs", "scorecard"] = "full",
        lottery: bool = False,
        order: Sequence[str] | Literal["best"] | None = None,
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
            For use on paper, "cutoffs" gives a few conditions on the results themselves, and
            "scorecard" gives whole points for bands of each result.
        lottery
            Where many patients have the same result at step 1, allow a random share of them to be
            tested.
        order
            The names of the steps to use, in order; or "best", for the cheapest order whose error
            is within `fpr_within` of the least. By default, the study's own.
        """
        request = self._request(
            budget=budget,
            max_reach=max_reach,
            assurance=assurance,
            fpr_within=fpr_within,
            form=form,
            lottery=lottery,
            order=order,
        )
        with single_blas_thread():
            return adopt(self.search, request, self.convergence)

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
        limit, within = (
            self.study.limit(budget, max_reach),
            Request(fpr_within=fpr_within).fpr_within,
        )
        with single_blas_thread():
            return owl_rules(self.pathway, limit, within, self.convergence)

    def plan(
        self,
        *,
        patients: int | Sequence[int] | None = None,
        budget: float | None = None,
        max_reach: Reach | None = None,
        assurance: float = 0.9,
        fpr_within: float = 0.01,
    ) -> xr.Dataset:
        """What `protocol` would achieve with more patients like these, in the study's own order.

        Parameters
        ----------
        patients
            Sizes of the whole cohort. By default, 1, 2, 4 and 8 times this one's.
        budget, max_reach, assurance, fpr_within
            As for `protocol`.

        Returns
        -------
        Dataset
            Over (chain, draw, patients): the `tpr` and `fpr` of the protocol that such a cohort
            would give. The draws allow both for the population and for that cohort's luck.
        """
        limits = {"budget": budget, "max_reach": max_reach, "fpr_within": fpr_within}
        request, sizes = (
            self._request(assurance=assurance, **limits),
            cohort_sizes(patients, len(self.cohort)),
        )
        with single_blas_thread():
            return plan(self.search, request, sizes, self.convergence)

    def performance(self, protocol: Protocol) -> xr.Dataset:
        """How any protocol, such as today's `practice`, performs in this fit's patients.

        The variables are those of `Protocol.performance`.
        """
        with single_blas_thread():
            (draws,) = measures(self.draws, [followed(self.search, protocol, self.convergence)])
        return by_draw(protocol.study, self.draws.shape, draws, self.convergence)

    def compare(
        self,
        *,
        budget: float | None = None,
        max_reach: Reach | None = None,
        margin: float = 0.02,
        fpr_within: float = 0.01,
        protocols: Mapping[str, Protocol] | None = None,
    ) -> xr.Dataset:
        """Compare subsets of the tests given to everyone, and sequences that drop or reorder them.

        Each strategy is one fixed rule that meets the accuracy target on average, by the model.
        Its figures rest on the outcomes, with each patient left out in turn.

        Parameters
        ----------
        budget, max_reach
            The limit on the sequences; without one, each is at its own sweet spot.
        margin
            `near_best` is 1 in the draws where a strategy's error is within this of the best.
        protocols
            Further protocols to compare, by name, such as today's `practice`.

        Returns
        -------
        Dataset
            Over (chain, draw, strategy): `tpr`, `fpr`, `expected_cost`, their paired differences
            from giving everyone every test, `behind_best` and `near_best`.
        """
        request = self._request(budget=budget, max_reach=max_reach, fpr_within=fpr_within)
        if not isinstance(margin, int | float) or not 0 <= margin < 1:
            raise InputError(f"margin must be from 0 to 1, such as 0.02, not {margin!r}.")
        if not isinstance(protocols, Mapping | None):
            raise InputError('protocols must give each a name, as in {"Today": practice}.')
        with single_blas_thread():
            return compare(self.search, request, margin, protocols or {}, self.convergence)

    def __repr__(self) -> str:
        cohort, steps = self.cohort, [step.name for step in self.study.steps for _ in step.columns]
        return "\n".join(
            [
                f"{self.study.title or 'Diagnostic fit'}: {counted(len(cohort), 'patient')}, "
                f"{int(cohort.cases.sum()):,} with {self.study.outcome}{self.study.by_horizon}",
                *self._sampling_summary(),
                *self.pathway.notes,
                cohort.describe().assign(step=steps).rename_axis(None).to_string(max_rows=30),
            ]
        )

    def _with_statistics(self, name: str, result: xr.Dataset) -> dict[str, xr.Dataset]:
        if result.attrs.get("result") != "front":
            return {name: result}
        return {name: result, f"{name}_stats": self.solver_stats(result)}

    def _request(self, **settings: Any) -> Request:
        """Check a request. A limit is checked against the order once that is known."""
        if settings.get("order") is None:
            self.study.limit(settings["budget"], settings.get("max_reach"))
        request = Request(**settings)
        self.study.positions(request.max_reach or (), "max_reach")
        return request
