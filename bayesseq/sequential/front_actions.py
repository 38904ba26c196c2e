"""What each draw's own cut-offs do with patients, along one column."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logit

from bayesseq.dual import Layout
from bayesseq.evaluation.paths import ACTIONS, REFER, follow
from bayesseq.posterior.draws import Arrays
from bayesseq.sequential import summaries
from bayesseq.sequential.fit import Fit
from bayesseq.sequential.pathway import step_draws
from bayesseq.sequential.projection import Projection
from bayesseq.sequential.risk import CompletedTable
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.labelled import check_draws

__all__ = ["action_shares", "leading_column"]

_DRAWS = 200
_MOST_GROUPS, _GROUP_SIZE = 25, 12


def leading_column(fit: Fit) -> int:
    """The position of step 1's column that most moves the risk."""
    log_odds = fit.pathway.scored[0].log_odds

    def explained(column: int) -> float:
        group = _groups(fit, column, 5)
        return float(np.sum(np.bincount(group, log_odds) ** 2 / np.bincount(group)))

    return max(fit.study.step_columns[0], key=explained)


def action_shares(fit: Fit, point: xr.Dataset, column: int) -> pd.DataFrame:
    """Each action's share of the patients who reach a column's step, at one point of a front.

    Rows are groups of patients, indexed by their mean value of the column.
    """
    check_draws(point, fit.draws.shape, "front")
    step = next(t for t, own in enumerate(fit.study.step_columns) if column in own)
    cuts = logit(list(summaries.threshold_draws(point, "").values()))
    lower, upper = np.vstack([cuts[:-1:2], cuts[-1]]), np.vstack([cuts[1::2], cuts[-1]])
    patients, last = len(fit.cohort), len(fit.study.steps) - 1
    group = _groups(fit, column, int(np.clip(patients // _GROUP_SIZE, 2, _MOST_GROUPS)))
    sizes = np.bincount(group)

    def count(
        table: CompletedTable, steps: list[Projection], layout: Layout, block: Ints
    ) -> Arrays:
        log_odds, weights, _ = step_draws(table, steps, block, held_out=True)
        chance = np.random.default_rng([fit.seed, 6, block[0]]).random(weights.shape)

        def act(t: int, cells: Ints) -> Ints:
            ends = np.array([lower[t, block], upper[t, block]])
            if t < min(layout.discrete, last):
                below = chance < _shares_below(ends, log_odds[t], weights, layout.group[t])
            else:
                below = log_odds[t] < ends[..., None]
            return (REFER - below.sum(axis=0)).ravel()[cells]

        paths = follow(act, step + 1, weights.size)
        cell = (
            paths.action.reshape(weights.shape) * np.int64(len(sizes))
            + group[fit.draws.rows(table.number)]
        )
        reached = weights * (paths.step == step).reshape(weights.shape)
        size = len(ACTIONS) * len(sizes)
        return {
            "totals": np.array(
                [np.bincount(*draw, size) for draw in zip(cell, reached, strict=True)]
            )
        }

    def work_on(number: int) -> Callable[[Ints], Arrays]:
        table = fit.draws.table(number)
        return partial(count, table, fit.pathway.projections(table), fit.pathway.layout(number))

    by_draw = fit.draws.map(work_on, "Following draws", most=_DRAWS)["totals"]
    totals = by_draw.sum(axis=0).reshape(len(ACTIONS), -1)
    centres = np.bincount(group, fit.pathway.subsets.values[:, column]) / sizes
    shares = pd.DataFrame(totals.T, centres, ACTIONS).drop(columns=["test"] * (step == last))
    shares = shares[shares.sum(axis="columns") > 0]
    return shares.div(shares.sum(axis="columns"), axis="index")


def _groups(fit: Fit, column: int, count: int) -> Ints:
    """Each row's level, or its place among `count` quantile groups."""
    values = fit.pathway.subsets.values[:, column]
    edges = np.quantile(values, np.arange(1, count) / count)
    places = values if fit.cohort.columns[column].levels else np.searchsorted(edges, values)
    return np.unique(places, return_inverse=True)[1]


def _shares_below(cuts: Floats, log_odds: Floats, weights: Floats, history: Ints) -> Floats:
    """How much of each patient lies below `cuts` (cut, draw), at a step of few histories.

    A draw's optimum may split a history. Its cut-off then lies that far into the history's cell,
    which runs halfway to the neighbouring ones.
    """
    shares = np.empty((*cuts.shape, len(history)))
    for draw, (scores, weight) in enumerate(zip(log_odds, weights, strict=True)):
        nodes = np.bincount(history, weight * scores) / np.bincount(history, weight)
        ordered = np.sort(nodes)
        edges = np.concatenate([ordered[:1], (ordered[1:] + ordered[:-1]) / 2, ordered[-1:]])
        cells_below = np.interp(cuts[:, draw], edges, np.arange(len(edges)))
        shares[:, draw] = (cells_below[:, None] - nodes.argsort().argsort()[history]).clip(0, 1)
    return shares
