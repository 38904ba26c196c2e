"""The plot of what more patients would bring."""

import xarray as xr
from matplotlib.axes import Axes

from bayesseq.evaluation.summaries import summarise
from bayesseq.reporting.plots import style
from bayesseq.reporting.plots.style import BLUE, PALE_BLUE, RATE_NAMES
from bayesseq.support.errors import InputError

__all__ = ["plan"]


def plan(plan: xr.Dataset, *, ci_prob: float = 0.9, ax: Axes | None = None) -> Axes:
    """The error of an assured protocol against the size of its cohort, from `Fit.plan`."""
    if not isinstance(plan, xr.Dataset) or "patients" not in plan.dims:
        raise InputError("This is not a plan. Get one from fit.plan().")
    error, table = plan.attrs["error"], summarise(plan, ci_prob, "patients")
    ax = style.axes(ax, (6.5, 3.2))
    ax.plot(table.index, table[error], "o-", color=BLUE, label="To expect")
    band = table[f"{error}_lower"], table[f"{error}_upper"]
    ax.fill_between(
        table.index,
        *band,
        color=PALE_BLUE,
        linewidth=len(table) == 1,
        label=style.interval_name(ci_prob),
    )
    ax.set(xscale="log", xlabel="Patients in the cohort", ylabel=RATE_NAMES[error])
    ticks = table.index[:: -(-len(table) // 8)]
    ax.set_xticks(ticks, [f"{n:,}" + " (now)" * (n == plan.attrs["cohort"]) for n in ticks])
    ax.minorticks_off()
    style.as_percent(ax.yaxis)
    style.legend(ax, beside=True)
    return style.finish(ax, plan)
