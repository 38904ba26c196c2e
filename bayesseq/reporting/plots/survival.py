"""Plots of events over time."""

from collections.abc import Mapping
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from bayesseq.cohort.outcomes.censored import COMPETING, Censored
from bayesseq.cohort.sample import Sample
from bayesseq.evaluation.survival import cumulative_incidence
from bayesseq.reporting.plots import style
from bayesseq.reporting.plots.style import BLUE, GREY, INK, LITERAL, ORANGE
from bayesseq.support.arrays import Bools

__all__ = ["incidence"]

_TIMES = 61  # so that no step is at a patient's own time
_MARKS = 5


def incidence(sample: Sample, groups: Mapping[str, Bools], *, ax: Axes | None = None) -> Axes:
    """The groups' shares with the event up to the horizon, and how many are still at risk."""
    outcome, ax = sample.outcome, style.axes(ax, (7.5, 3.6))
    assert isinstance(outcome, Censored)
    grid, marks = (np.linspace(0, outcome.horizon, count) for count in (_TIMES, _MARKS))
    at_risk = []
    looks = zip(groups.items(), cycle((ORANGE, BLUE, GREY, INK)), cycle(("-", "--", ":")))
    for (name, members), colour, line in looks:
        if members.any():
            curve = cumulative_incidence(outcome, sample.weights * members, grid)
            ax.step(grid, curve, line, where="post", color=colour, label=style.short(name))
            at_risk.append([f"{np.sum(outcome.time[members] >= mark):,}" for mark in marks])
    counts = map(" / ".join, zip(*at_risk, strict=True))
    ax.set_xticks(marks, [f"{mark:,.6g}\n{n}" for mark, n in zip(marks, counts, strict=True)])
    ax.set_xlabel(f"{style.short(sample.spec.time)}, and each group's number at risk", **LITERAL)
    method = "Aalen–Johansen" if (outcome.status == COMPETING).any() else "Kaplan–Meier"
    ax.set(xlim=(0, outcome.horizon), ylim=(0, None), ylabel=f"Had the event ({method})")
    style.as_percent(ax.yaxis)
    style.legend(ax)
    return ax
