"""Plots of where patients go."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from bayesseq.cohort.columns import shown
from bayesseq.reporting.plots import style
from bayesseq.reporting.plots.style import BLUE, GREY, INK, LITERAL, ORANGE, PALE_BLUE, PALE_ORANGE
from bayesseq.rules.protocol import Protocol
from bayesseq.sequential import alternatives, summaries
from bayesseq.sequential.fit import Fit
from bayesseq.sequential.front_actions import action_shares, leading_column
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.formats import amount

__all__ = ["actions", "flow", "flow_chart", "flow_size"]

_INCHES = 5.2
_SIDE, _MIDDLE, _HEIGHT = 0.27, 0.35, 0.7  # of the boxes, in a row of width and height 1


def flow(fit: Fit, protocol: Protocol, *, ax: Axes | None = None) -> Axes:
    """The protocol's flow chart, with the patients to expect at each exit in 1,000."""
    return flow_chart(alternatives.flow(fit, protocol), protocol, ax=ax)


def flow_size(protocol: Protocol) -> tuple[float, float]:
    """The inches that a protocol's flow chart needs."""
    return _INCHES, 0.3 + 0.74 * protocol.definition.steps_used


def flow_chart(draws: xr.Dataset, protocol: Protocol, *, ax: Axes | None = None) -> Axes:
    """Draw the counts of `alternatives.flow`."""
    mean, used = draws.mean(("chain", "draw")), protocol.definition.steps_used
    exits = _whole(np.concatenate([mean["ruled_out"], mean["referred"]])).reshape(2, -1)
    errors = np.minimum([_whole(mean[name].to_numpy()) for name in ("missed", "needless")], exits)
    tested = exits.sum(axis=0)[::-1].cumsum()[::-1]
    ax = style.axes(ax, flow_size(protocol))
    ax.set(xlim=(-0.505, 0.505), ylim=(used - 0.6, -0.7))
    ax.set_axis_off()
    write: Any = partial(ax.text, ha="center", va="center", color=INK, **LITERAL)
    arrow: dict[str, Any] = {"arrowstyle": "-|>", "color": GREY, "shrinkA": 0, "shrinkB": 0}

    def box(x: float, y: float, width: float, head: str, foot: str, fill: str, edge: str) -> None:
        corner = x - width / 2, y - _HEIGHT / 2
        ax.add_patch(Rectangle(corner, width, _HEIGHT, fc=fill, ec=edge, linewidth=1))
        lines = head.split("\n")
        for height, line in zip([-0.12] if len(lines) == 1 else [-0.2, -0.02], lines, strict=True):
            text = write(x, y + height, line, size=10 if len(head) <= 16 else 8.5, weight="bold")
            share = text.get_window_extent().width / ax.figure.dpi / (0.9 * width * _INCHES)
            text.set_size(text.get_size() / max(share, 1))
        write(x, y + (0.15 if len(lines) == 1 else 0.19), foot, size=8.5)

    write(0, -0.55, "Of 1,000 patients", size=9)
    sides = (
        (-1, "ruled out", "missed", PALE_BLUE, BLUE),
        (1, "referred", "needlessly", PALE_ORANGE, ORANGE),
    )
    for row, step in enumerate(protocol.study.steps[:used]):
        box(0, row, _MIDDLE, style.short(step.name, 22, 2), f"{tested[row]:,} tested", "white", INK)
        if row:
            ax.annotate("", (0, row - _HEIGHT / 2), (0, row - 1 + _HEIGHT / 2), arrowprops=arrow)
        for side, count, wrong in zip(sides, exits[:, row], errors[:, row], strict=True):
            sign, verb, mistake, *colours = side
            if count:
                centre = sign * (0.5 - _SIDE / 2)
                box(centre, row, _SIDE, f"{count:,} {verb}", f"{wrong:,} {mistake}", *colours)
                ends = (sign * (0.5 - _SIDE), row), (sign * _MIDDLE / 2, row)
                ax.annotate("", *ends, arrowprops=arrow)
    return style.finish(ax, draws, protocol)


def _whole(counts: Floats) -> Ints:
    """Round counts so that they still add up to their rounded total."""
    whole = np.floor(counts).astype(int)
    whole[np.argsort(whole - counts, kind="stable")[: round(counts.sum()) - whole.sum()]] += 1
    return whole


def actions(
    fit: Fit,
    front: xr.Dataset,
    *,
    marker: str | None = None,
    budget: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The posterior probability of each action being best, along a marker.

    Patients are those who reach the marker's step, grouped by its value.

    Parameters
    ----------
    marker
        A column of any step; by default, that of step 1 which most moves the risk.
    budget
        The front's nearest budget is shown; by default, that nearest its sweet spot.
    """
    point = summaries.at_budget(front, budget)
    if marker is None:
        column = leading_column(fit)
    else:
        column = style.position(marker, fit.study.columns, "column")
    shares = action_shares(fit, point, column)
    described = shown(fit.study, fit.cohort.columns[column])
    ax = style.axes(ax, (6.5, 3.6))
    looks = {
        "rule_out": {"label": "Rule out", "facecolor": BLUE},
        "test": {"label": "Order the next test", "facecolor": "#eef1f4"},
        "refer": {"label": "Refer", "facecolor": "#eaa56f"},
    }
    tops = shares.cumsum(axis="columns")
    for action in shares:
        top, share = tops[action], shares[action]
        look: dict[str, Any] = {**looks[action], "edgecolor": INK, "linewidth": 0.5}
        if described.levels or len(shares) < 3:
            ax.bar(np.arange(len(shares)), share, bottom=top - share, width=0.7, **look)
        else:
            ax.fill_between(shares.index, top - share, top, **look)
            ax.margins(x=0)
    if described.levels or len(shares) < 3:
        levels = [
            described.levels[round(x)] if described.levels else f"{x:g}" for x in shares.index
        ]
        style.level_ticks(ax, levels)
    where = f", at a budget of {amount(float(point.budget))}" if "budget" in point.coords else ""
    ax.set_xlabel(f"{style.short(described.name, 24)}{where}", **LITERAL)
    ax.set(ylim=(0, 1), ylabel="Probability of being best")
    style.as_percent(ax.yaxis)
    style.legend(ax, columns=3)
    return style.finish(ax, fit, front)
