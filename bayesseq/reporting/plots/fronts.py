"""Plots of a front: what could be achieved if the risks were known, and with which thresholds."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import FuncFormatter

from bayesseq.evaluation.summaries import summarise
from bayesseq.reporting.plots import style
from bayesseq.reporting.plots.style import BLUE, GREY, INK, LITERAL, ORANGE, PALE_BLUE, RATE_NAMES
from bayesseq.rules.protocol import Protocol
from bayesseq.sequential import summaries
from bayesseq.sequential.alternatives import ADOPTED
from bayesseq.support.errors import InputError
from bayesseq.support.formats import amount
from bayesseq.support.intervals import tails

__all__ = ["front", "reach_surface", "thresholds"]

_SUBSET_MARKERS, _PROTOCOL_MARKERS = "ov^<>ph", "PXd*"
_BINS = 50


def front(
    front: xr.Dataset,
    *,
    protocol: Protocol | None = None,
    comparison: xr.Dataset | None = None,
    ci_prob: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """The front against the budget, with its credible band.

    Parameters
    ----------
    protocol
        The adopted protocol, marked at the performance to expect.
    comparison
        From `Fit.compare`: marks the best subsets given to everyone, and any further protocols.
    """
    error, band = summaries.error_of(front), style.interval_name(ci_prob)
    curve = summarise(summaries.affordable(front, ci_prob), ci_prob, "budget")
    ax = style.axes(ax)
    name = "Best possible, if the\nrisks were known"
    ax.plot(
        curve.index, curve[error], color=BLUE, marker="_" if len(curve) == 1 else "", label=name
    )
    bounds = curve[f"{error}_lower"], curve[f"{error}_upper"]
    ax.fill_between(curve.index, *bounds, color=PALE_BLUE, linewidth=len(curve) == 1, label=band)

    def mark(row: pd.Series, marker: str, label: str, fill: str, size: int = 6) -> None:
        cost, rate = row["expected_cost"], row[error]
        ax.plot(cost, rate, marker, color=INK, mfc=fill, ms=size, zorder=4 + size, label=label)
        if fill != "white":
            ax.vlines(cost, row[f"{error}_lower"], row[f"{error}_upper"], color=fill)
            ax.hlines(rate, row["expected_cost_lower"], row["expected_cost_upper"], color=fill)

    if protocol is not None:
        adopted = summarise(protocol.performance, ci_prob).iloc[0]
        mark(adopted, "D", "This protocol: what\nto expect", ORANGE, 8)
    if comparison is not None:
        strategies, reference = summaries.comparison(comparison, ci_prob), comparison.reference
        if len(sequences := strategies[strategies["kind"] == "sequential"]):
            mark(sequences.iloc[0], "D", "In sequence, without\nassurance", "white")
        guarded = "tpr" if error == "fpr" else "fpr"
        others = strategies[strategies["kind"] == "protocol"].drop(ADOPTED, errors="ignore")
        for marker, (name, row) in zip(_PROTOCOL_MARKERS, others.iterrows(), strict=False):
            # These need not meet the target, so their place alone would mislead.
            rate = f"{RATE_NAMES[guarded].lower()} {row[guarded]:.0%}"
            mark(row, marker, f"Protocol: {style.short(name, 20, 2)}\n({rate})", GREY, 7)
        subsets = strategies[strategies["kind"] == "everyone"].drop(reference)
        subsets = summaries.efficient(subsets, error, 6 - min(2 * len(others), 4))
        for marker, (name, row) in zip(_SUBSET_MARKERS, subsets.iterrows(), strict=False):
            mark(row, marker, style.short(f"All get {name}", 32, 2), "white")
        mark(strategies.loc[reference], "s", "All get every test", "white")
    currency = f" ({protocol.study.currency})" if protocol and protocol.study.currency else ""
    ax.set_xlabel(f"Mean cost per patient{currency}", **LITERAL)
    ax.set_ylabel(RATE_NAMES[error])
    style.as_amount(ax.xaxis)
    style.as_percent(ax.yaxis)
    style.legend(ax, beside=True)
    return style.finish(ax, front, protocol, comparison)


def reach_surface(
    front: xr.Dataset,
    *,
    steps: Sequence[str] | None = None,
    ci_prob: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """The front over the shares of patients who may have two later steps, with cost contours.

    Parameters
    ----------
    front
        From ``fit.front(max_reach="surface")``. With one later step, the surface is a curve.
    steps
        The two steps; by default the first and last of the later ones. Any others are as free as
        the front allows.
    """
    error, band = summaries.error_of(front), style.interval_name(ci_prob)
    if "point" not in front.dims or "later_step" not in front.dims:
        raise InputError('This needs fit.front(max_reach="surface"), and two steps or more.')
    names, limits = list(front.indexes["later_step"]), front["max_reach"].to_numpy()
    places = [style.position(name, names, "later step") for name in steps or (names[0], names[-1])]
    labels = [f"Most who may have {style.short(names[place])}" for place in places]
    table = summarise(front, ci_prob, "point")
    table = table.assign(x=limits[:, places[0]], y=limits[:, places[-1]])
    table = table.sort_values(error, ascending=error == "fpr").drop_duplicates(["x", "y"])
    title = f"{RATE_NAMES[error]}\nif the risks were known"
    ax = style.axes(ax, (6.5, 4.6))
    ax.set_xlabel(labels[0], **LITERAL)
    style.as_percent(ax.xaxis, ax.yaxis)
    if np.linalg.matrix_rank(table[["x", "y"]] - table[["x", "y"]].iloc[0]) < 2:
        curve = table.sort_values("x")
        ax.plot(curve["x"], curve[error], color=BLUE, label="Posterior mean")
        bounds = curve[f"{error}_lower"], curve[f"{error}_upper"]
        ax.fill_between(curve["x"], *bounds, color=PALE_BLUE, linewidth=0, label=band)
        ax.set_ylabel(title)
        style.legend(ax)
        return style.finish(ax, front)
    shades = LinearSegmentedColormap.from_list("shades", ["#f4f8fb", "#5b93ba"])
    filled = ax.tricontourf(table["x"], table["y"], table[error], levels=10, cmap=shades)
    ax.figure.colorbar(filled, ax=ax, label=title, format=FuncFormatter(style.percent))
    lines = ax.tricontour(
        table["x"], table["y"], table["expected_cost"], 6, colors=INK, linewidths=1
    )
    ax.clabel(lines, fmt=amount, fontsize="small")
    ax.plot([], [], color=INK, linewidth=1, label="Mean cost per patient")
    ax.set_ylabel(labels[-1], **LITERAL)
    style.legend(ax)
    return style.finish(ax, front)


def thresholds(
    front: xr.Dataset,
    *,
    budget: float | None = None,
    marker: str | None = None,
    ci_prob: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """The posterior of the best cut-offs at each step, with their medians and intervals.

    Parameters
    ----------
    budget
        The front's nearest budget is shown; by default, that nearest its sweet spot.
    marker
        The name of step 1's one numeric column, to show that step's cut-offs in its units.
    """
    point, band = summaries.at_budget(front, budget), style.interval_name(ci_prob)
    steps = point.indexes.get("later_step", ["Last step"])
    draws = summaries.threshold_draws(point, steps[-1])
    span = 0.0, min(1.0, 1.1 * max(map(np.max, draws.values()))) or 1.0
    if marker is not None:
        if "marker_refer" not in point:
            raise InputError("Cut-offs have a marker's units only if step 1 is one numeric column.")
        pairs = ("rule out at", "marker_rule_out"), ("refer at", "marker_refer")
        draws = {(marker, action): point[name].to_numpy().ravel() for action, name in pairs}
        span = min(map(np.min, draws.values())), max(map(np.max, draws.values()))
    ax = style.axes(ax, (7.5, 1.3 + 0.42 * len(draws)))
    for row, ((_, action), values) in enumerate(draws.items()):
        counts, edges = np.histogram(values, _BINS, span)
        colour = style.PALE_ORANGE if action.startswith("refer") else PALE_BLUE
        heights = row - 0.75 * counts / counts.max()
        ax.stairs(heights, edges, baseline=row, fill=True, fc=colour, ec=GREY, linewidth=0.5)
    lower, upper = tails(ci_prob)
    low, median, high = np.quantile(list(draws.values()), [lower, 0.5, upper], axis=1)
    rows = np.arange(len(draws))
    ax.plot(median, rows, "o", color=INK, markersize=5, label="Median", clip_on=False)
    ax.hlines(rows, low, high, color=INK, linewidth=2, label=band)
    labels = [f"{style.short(step, 24)}: {action}" for step, action in draws]
    ax.set_yticks(rows, labels, **LITERAL)
    ax.set_ylim(len(draws) - 0.6, -1)
    where = f", at a budget of {amount(float(point.budget))}" if "budget" in point.coords else ""
    ax.set_xlabel(f"{'Risk' if marker is None else style.short(marker)}{where}", **LITERAL)
    if marker is None:
        ax.set_xlim(span)
        style.as_percent(ax.xaxis)
    style.legend(ax)
    return style.finish(ax, front)
