"""The Pareto front: each draw's own optimum at each limit."""

import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bayesseq.dual import FPR, REACH, REFERRED, TPR, Chains, Layout, chain_batches, cutoffs, solve
from bayesseq.posterior.draws import map_blocks
from bayesseq.sequential.marker import Marker, marker_of
from bayesseq.sequential.pathway import Pathway, step_draws
from bayesseq.sequential.programmes import Programmes
from bayesseq.sequential.projection import Projection
from bayesseq.sequential.risk import CompletedTable
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.convergence import Convergence
from bayesseq.support.errors import ConvergenceWarning, InputError
from bayesseq.support.labelled import over_draws
from bayesseq.support.logistic import probability

__all__ = ["Grid", "front", "grid_of", "risk_threshold"]

MAX_GAP = 1e-6
MAX_SOLVES = 20_000_000
_BUDGETS = 19
_DECIMALS = 7  # above the solver's noise, which would make a constant look like a tiny variation
_STATISTICS = ("duality_gap", "over_limit", "rule_out_empty", "refer_empty", "not_intervals")

type Arrays = dict[str, np.ndarray]


class Grid(NamedTuple):
    """The limits of a front's points: budgets (point,), or shares (point, later step)."""

    by_reach: bool
    limits: Floats


def grid_of(pathway: Pathway, budget: Any, max_reach: Any) -> Grid:
    """Check the limits that a caller gave, or choose budgets that span the front."""
    study = pathway.risk.cohort.study
    if budget is not None and max_reach is not None:
        raise InputError("Give budget or max_reach, not both.")
    if max_reach is None and budget is None:
        return Grid(False, _default_budgets(pathway))
    if isinstance(max_reach, str) and max_reach == "surface":
        later = len(study.steps) - 1
        shares = np.linspace(1, 0, {1: 21, 2: 11, 3: 6}.get(later, 3)).round(2)
        return Grid(True, np.array(list(combinations_with_replacement(shares, later)))[::-1])
    given = budget if max_reach is None else max_reach
    given = given.tolist() if isinstance(given, np.ndarray) else given
    several = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    points = list(given) if several else [given]
    if not points:
        raise InputError("The list of limits is empty; give at least one.")
    if max_reach is not None:
        return Grid(True, np.array([study.reach_limits(point) for point in points]))
    return Grid(False, np.array(list(dict.fromkeys(map(study.check_budget, points)))))


def _default_budgets(pathway: Pathway) -> Floats:
    """From the cheapest protocol to testing everyone, closer together where the front is steep."""
    problem = pathway.problem
    low, high = pathway.costs[0], pathway.costs.sum() + problem.study.referral_cost
    if problem.study.referral_cost:
        bounds = np.array([[problem.lapse_bound(problem.allowance), 0.0]])
        cheapest = solve(pathway.mean_chain[0], problem.most_accurate(False), bounds)
        low = problem.cost(cheapest.outcomes[0, 0])
    budgets = low + (high - low) * np.linspace(0, 1, _BUDGETS) ** 1.5
    decimals = 2 - int(np.floor(np.log10(high - low))) if high > low else 0
    return np.unique([low, *budgets[1:-1].round(decimals).clip(low, high), high])


def front(
    pathway: Pathway, grid: Grid, fpr_within: float, convergence: Convergence
) -> tuple[xr.Dataset, xr.Dataset]:
    """Solve every draw at every point; return the front and the solver's statistics."""
    risk, study = pathway.risk, pathway.risk.cohort.study
    if (solves := len(grid.limits) * risk.shape[0] * risk.shape[1]) > MAX_SOLVES:
        raise InputError(f"Points × draws is {solves:,}; the limit is {MAX_SOLVES:,}. Use fewer.")
    first = [risk.cohort.columns[column] for column in study.step_columns[0]]
    has_marker = len(study.steps) > 1 and [column.kind for column in first] == ["numeric"]
    problem = pathway.problem
    blocks: list[Arrays] = []
    for table in risk.tables():
        projections = pathway.projections(table)
        marker = None
        if has_marker:
            marker = marker_of(
                projections[0], pathway.subsets.values[:, 0], pathway.scored[0].log_odds
            )
        layout = pathway.layout(table.number)
        work = partial(_solve_block, table, projections, layout, marker, problem, grid, fpr_within)
        blocks += map_blocks(work, table.draws, len(table.values), "Solving each draw")
    arrays = risk.gather(blocks)

    attrs = {**convergence.attrs(), "result": "front", "fpr_within": fpr_within}
    attrs |= study.model_dump(include={"min_tpr", "max_fpr"}, exclude_none=True)
    if (gap := arrays["duality_gap"].max()) > MAX_GAP:
        failure = f"NOT CONVERGED: the dual solver ended with a gap of {gap:.1e}."
        warnings.warn(failure, ConvergenceWarning, stacklevel=3)
        attrs |= {"converged": 0, "convergence": f"{failure} Sampler: {convergence}"}
    statistics = {name: arrays.pop(name) for name in _STATISTICS}
    labelled = partial(_labelled, problem, grid, risk.shape)
    return labelled(arrays).assign_attrs(attrs), labelled(statistics)


def _labelled(
    problem: Programmes, grid: Grid, shape: tuple[int, int], arrays: Arrays
) -> xr.Dataset:
    names = [step.name for step in problem.study.steps]
    point = "point" if grid.by_reach else "budget"
    variables = {}
    for name, array in arrays.items():
        step = "later_step" if name.startswith("reach") else "early_step"
        if array.size:
            variables[name] = ((point, step)[: array.ndim - 1], array)
    coords: dict[str, Any] = {"budget": grid.limits}
    if grid.by_reach:
        coords = {
            "point": np.arange(len(grid.limits)),
            # On a dimension of its own: ArviZ fails on a coordinate that only some variables have.
            "max_reach": (("point", "limited_step"), grid.limits),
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
    grid: Grid,
    fpr_within: float,
    draws: Ints,
) -> Arrays:
    log_odds, weights, coefficients = step_draws(table, projections, draws, held_out=True)
    program, cheapest = problem.most_accurate(grid.by_reach), problem.cheapest(False)
    limits = grid.limits if grid.by_reach else problem.spending(grid.limits)[:, None]
    # One more point, with no limit, is where the sweet spot is measured from.
    limits = np.vstack([limits, np.full(limits.shape[1], 2.0)])
    lapse = problem.lapse_bound(problem.allowance)
    bounds = np.column_stack([np.full(len(limits), lapse), limits])
    error_row = problem.error_row

    def solved(chains: Chains) -> tuple[np.ndarray, ...]:
        best = solve(chains, program, bounds, described=len(log_odds) - 1)
        near = np.tile([lapse, 2.0, fpr_within], (len(best.gap), 1, 1))
        near[:, 0, 2] += best.outcomes[:, -1] @ error_row
        sweet = solve(chains, cheapest, near, described=0)
        by_point = best.outcomes, best.multipliers, np.maximum(best.gap, sweet.gap), best.violation
        prevalence = np.vecdot(chains.mass[:, 0], chains.risk[:, 0])
        parts = (part[:, :-1] for part in (*by_point, *cutoffs(chains, best)))
        return *parts, sweet.outcomes[:, 0], prevalence[:, None]

    results = [solved(chains) for _, chains in chain_batches(log_odds, weights, layout)]
    outcomes, multipliers, gap, violation, lower, upper, ragged, sweet, prevalence = map(
        np.concatenate, zip(*results, strict=True)
    )

    prices = program.objective + multipliers @ program.rows
    over_limit = violation > 1e-6
    outcomes = outcomes.round(_DECIMALS)
    cost = problem.cost(outcomes)
    if not grid.by_reach:
        cost = np.where(np.abs(cost - grid.limits) < 1e-6 * problem.cost_scale, grid.limits, cost)
    error, guarded = ("fpr", "tpr") if problem.rules_out else ("tpr", "fpr")
    arrays = {
        error: outcomes[..., FPR if problem.rules_out else TPR],
        "expected_cost": cost,
        "risk_threshold": risk_threshold(prices, prevalence),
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


def risk_threshold(prices: Floats, prevalence: Floats) -> Floats:
    """The risk above which, at these prices of the outcomes, referring beats ruling out."""
    per_control = prices[..., FPR] / (1 - prevalence) + prices[..., REFERRED]
    per_case = prices[..., TPR] / prevalence + prices[..., REFERRED]
    return np.clip(per_control / np.maximum(per_control - per_case, 1e-12), 0, 1)
