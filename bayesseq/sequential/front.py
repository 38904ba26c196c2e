"""The Pareto front: each draw's own optimum at each limit."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import xarray as xr

from bayesseq.cohort import Study
from bayesseq.cohort.goals import Limit
from bayesseq.dual import FPR, REACH, TPR, Chains, Layout, Prices, chain_batches, cutoffs, solve
from bayesseq.posterior.draws import Arrays
from bayesseq.sequential.marker import Marker, marker_of
from bayesseq.sequential.pathway import Pathway, step_draws
from bayesseq.sequential.programmes import Programmes
from bayesseq.sequential.projection import Projection
from bayesseq.sequential.risk import CompletedTable
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.convergence import Convergence
from bayesseq.support.errors import ConvergenceWarning, InputError
from bayesseq.support.labelled import SAMPLE_DIMS, over_draws
from bayesseq.support.logistic import probability

__all__ = ["front", "limits_of", "solver_statistics"]

MAX_GAP = 1e-6
MAX_SOLVES = 20_000_000
_BUDGETS = 19
_DECIMALS = 7  # above the solver's noise, which would make a constant look like a tiny variation
_STATISTICS = ("duality_gap", "over_limit", "rule_out_empty", "refer_empty", "not_intervals")


def limits_of(pathway: Pathway, budget: Any, max_reach: Any) -> list[Limit]:
    """Check the limits that a caller gave, or choose budgets that span the front."""
    study = pathway.risk.cohort.study
    if max_reach is None and budget is None:
        return [Limit(float(each)) for each in _default_budgets(pathway)]
    if budget is None and isinstance(max_reach, str) and max_reach == "surface":
        later = len(study.steps) - 1
        shares = np.linspace(1, 0, {1: 21, 2: 11, 3: 6}.get(later, 3)).round(2).tolist()
        return [Limit(reach=each) for each in combinations_with_replacement(shares, later)][::-1]
    given = budget if max_reach is None else max_reach
    given = given.tolist() if isinstance(given, np.ndarray) else given
    several = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    if not (points := list(given) if several else [given]):
        raise InputError("The list of limits is empty; give at least one.")
    if any(point is None for point in points):
        raise InputError("The list of limits holds None; give a budget or max_reach for each.")
    if max_reach is not None:
        return [study.limit(budget, point) for point in points]
    return list(dict.fromkeys(map(study.limit, points)))


def _default_budgets(pathway: Pathway) -> Floats:
    """From the cheapest protocol to testing everyone, closer together where the front is steep."""
    problem = pathway.problem
    low, high = problem.costs[0], problem.costs.sum() + problem.study.referral_cost
    if problem.study.referral_cost or problem.barred[0].any():
        nothing = Limit(low)
        program, bounds = problem.most_accurate(nothing), problem.bounds(nothing)
        low = problem.cost(solve(pathway.mean_chain[0], program, bounds[None]).outcomes[0, 0])
    budgets = low + (high - low) * np.linspace(0, 1, _BUDGETS) ** 1.5
    decimals = 2 - int(np.floor(np.log10(high - low))) if high > low else 0
    return np.unique([low, *budgets[1:-1].round(decimals).clip(low, high), high])


def front(
    pathway: Pathway, limits: Sequence[Limit], fpr_within: float, convergence: Convergence
) -> xr.Dataset:
    """Solve every draw at every limit."""
    risk, study, problem = pathway.risk, pathway.risk.cohort.study, pathway.problem
    if (solves := len(limits) * risk.count) > MAX_SOLVES:
        raise InputError(f"Points × draws is {solves:,}; the limit is {MAX_SOLVES:,}. Use fewer.")
    first = [risk.cohort.columns[column] for column in study.step_columns[0]]
    has_marker = len(study.steps) > 1 and [column.kind for column in first] == ["numeric"]

    def work_on(number: int) -> Callable[[Ints], Arrays]:
        table, marker = risk.table(number), None
        projections = pathway.projections(table)
        if has_marker:
            values, log_odds = pathway.subsets.values[:, 0], pathway.scored[0].log_odds
            marker = marker_of(projections[0], values, log_odds)
        layout = pathway.layout(number)
        return partial(
            _solve_block, table, projections, layout, marker, problem, limits, fpr_within
        )

    arrays = risk.map(work_on, "Solving each draw")
    attrs = {**convergence.attrs(), "result": "front", "fpr_within": fpr_within}
    attrs |= study.model_dump(include={"min_tpr", "max_fpr"}, exclude_none=True)
    if (gap := arrays["duality_gap"].max()) > MAX_GAP:
        failure = f"NOT CONVERGED: the dual solver ended with a gap of {gap:.1e}."
        warnings.warn(failure, ConvergenceWarning, stacklevel=3)
        attrs |= {"converged": 0, "convergence": f"{failure} Sampler: {convergence}"}
    labelled = partial(_labelled, study, limits, risk.shape)
    statistics = labelled({name: arrays.pop(name) for name in _STATISTICS})
    result = labelled(arrays).assign_attrs(attrs)
    # The encoding follows a dataset through selections, and neither ArviZ nor a file sees it.
    result.encoding["statistics"] = statistics
    return result


def solver_statistics(pathway: Pathway, result: xr.Dataset, convergence: Convergence) -> xr.Dataset:
    """The solver's statistics for a front, or for any selection from one, under its labels."""
    if not isinstance(result, xr.Dataset) or not {"budget", "max_reach"} & set(result.coords):
        raise InputError("This is not a front. Get one from fit.front().")
    wanted, statistics = _limits_in(result), result.encoding.get("statistics")
    if statistics is None or not set(wanted) <= set(_limits_in(statistics)):
        within = result.attrs.get("fpr_within", 0.0)
        statistics = front(pathway, wanted, within, convergence).encoding["statistics"]
    point = "point" if "max_reach" in result.coords else "budget"
    solved = {limit: place for place, limit in enumerate(_limits_in(statistics))}
    places = np.reshape([solved[limit] for limit in wanted], result[point].shape)
    shared = {
        dim: result[dim].to_numpy() for dim in (*SAMPLE_DIMS, "early_step") if dim in result.coords
    }
    return (
        statistics.isel({point: places}).assign_coords({point: result[point].variable}).sel(shared)
    )


def _limits_in(result: xr.Dataset) -> list[Limit]:
    if "max_reach" in result.coords:
        return [Limit(reach=tuple(row)) for row in np.atleast_2d(result["max_reach"]).tolist()]
    return [Limit(budget) for budget in np.atleast_1d(result["budget"]).tolist()]


def _labelled(
    study: Study, limits: Sequence[Limit], shape: tuple[int, int], arrays: Arrays
) -> xr.Dataset:
    names = [step.name for step in study.steps]
    by_reach = limits[0].reach is not None
    point = "point" if by_reach else "budget"
    variables = {}
    for name, array in arrays.items():
        step = "later_step" if name.startswith("reach") else "early_step"
        if array.size:
            variables[name] = ((point, step)[: array.ndim - 1], array)
    coords: dict[str, Any] = {"budget": [limit.budget for limit in limits]}
    if by_reach:
        coords = {
            "point": np.arange(len(limits)),
            # On a dimension of its own: ArviZ fails on a coordinate that only some variables have.
            "max_reach": (("point", "limited_step"), np.array([limit.reach for limit in limits])),
            "limited_step": names[1:],
        }
    if len(names) > 1:
        coords |= {"later_step": names[1:], "early_step": names[:-1]}
    return over_draws(shape, variables, coords)


def _solve_block(
    table: CompletedTable,
    projections: list[Projection],
    layout: Layout,
    marker: Marker | None,
    problem: Programmes,
    limits: Sequence[Limit],
    fpr_within: float,
    draws: Ints,
) -> Arrays:
    log_odds, weights, coefficients = step_draws(table, projections, draws, held_out=True)
    program = problem.most_accurate(limits[0])
    # One more point, with no limit, is where the sweet spot is measured from.
    bounds = np.array([problem.bounds(limit) for limit in (*limits, problem.unlimited(limits[0]))])

    def solved(chains: Chains) -> tuple[np.ndarray, ...]:
        best = solve(chains, program, bounds, described=len(log_odds) - 1)
        sweet = problem.sweet_spot(chains, best.outcomes[:, -1], fpr_within)
        threshold = Prices.of(program, best).risk_threshold(chains)
        by_point = best.outcomes, best.multipliers, np.maximum(best.gap, sweet.gap), best.violation
        parts = (part[:, :-1] for part in (*by_point, threshold, *cutoffs(chains, best)))
        return *parts, sweet.outcomes[:, 0]

    results = [solved(chains) for _, chains in chain_batches(log_odds, weights, layout)]
    outcomes, multipliers, gap, violation, threshold, lower, upper, ragged, sweet = map(
        np.concatenate, zip(*results, strict=True)
    )

    over_limit = violation > 1e-6
    outcomes = outcomes.round(_DECIMALS)
    cost = problem.cost(outcomes)
    if limits[0].reach is None:
        budgets = np.array([limit.budget for limit in limits])
        cost = np.where(np.abs(cost - budgets) < 1e-6 * problem.cost_scale, budgets, cost)
    error, guarded = ("fpr", "tpr") if problem.target.rules_out else ("tpr", "fpr")
    arrays = {
        error: outcomes[..., FPR if problem.target.rules_out else TPR],
        "expected_cost": cost,
        "risk_threshold": threshold,
        f"{guarded}_multiplier": multipliers[..., 0],
        "reach": outcomes[..., REACH:],
        "reach_multiplier": (multipliers @ program.rows)[..., REACH:].round(_DECIMALS),
        "rule_out_below": probability(lower),
        "refer_above": probability(upper),
        "sweet_spot": problem.cost(sweet.round(_DECIMALS)),
    }
    if marker:
        for name, cuts in (("marker_rule_out", lower), ("marker_refer", upper)):
            arrays[name], inexact = marker.locate(coefficients[0], cuts[..., 0])
            ragged[..., 0] |= inexact
    flags = over_limit, np.isneginf(lower), np.isposinf(upper), ragged
    return arrays | dict(zip(_STATISTICS, (gap, *(f.astype(np.int8) for f in flags)), strict=True))
