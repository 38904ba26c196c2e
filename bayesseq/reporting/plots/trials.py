"""Plots of what a trial's outcomes show, and of its front. Tables are from `TrialFit.observed`."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from bayesseq.evaluation.summaries import summarise
from bayesseq.reporting.plots import style
from bayesseq.reporting.plots.style import BLUE, GREY, INK, LITERAL, ORANGE, PALE_BLUE
from bayesseq.rules.treatment import TreatmentRule
from bayesseq.rules.words.treatment import arm_names
from bayesseq.support.errors import InputError

__all__ = [
    "arm_look",
    "balance",
    "benefit_front",
    "effect_axis",
    "observed_effect",
    "overlap",
    "subgroups",
]

_BALANCED = 0.1  # the customary limit of a standardised difference


def arm_look(number: int) -> tuple[str, str]:
    """The colour and marker of the first, second, ... arm after the control."""
    return (BLUE, ORANGE, GREY, INK)[number % 4], "os^Dv<>"[number]


def subgroups(
    table: pd.DataFrame, rule: TreatmentRule, *, ci_prob: float = 0.9, ax: Axes | None = None
) -> Axes:
    """A forest plot of the observed effect in each subgroup. `ci_prob` is the table's."""
    groups, arms = table.index.droplevel("arm").unique(), table.index.unique("arm")
    ax = style.axes(ax, (7.6, 1.2 + 0.15 * (len(groups) + len(table))))
    first = ~groups.get_level_values("covariate").duplicated()
    rows = np.arange(len(groups)) + 0.5 * first.cumsum()
    for number, arm in enumerate(arms):
        own, (colour, marker) = table.xs(arm).reindex(groups), arm_look(number)
        places = rows + 0.6 * ((number + 0.5) / len(arms) - 0.5)
        ax.hlines(places, own["effect_lower"], own["effect_upper"], color=colour)
        ax.plot(own["effect"], places, marker, color=colour, markersize=4, label=_arm(rule, arm))
        ax.axvline(own["effect"].iloc[0], color=colour, linestyle=":", linewidth=0.8)
    ax.axvline(rule.trial.break_even, color=INK, linestyle="--", linewidth=0.9, label="Break-even")
    sizes = table.xs(arms[0]).reindex(groups)["patients"]
    labels = [
        f"{style.short(covariate, 20)}{': ' * bool(group)}{style.short(group, 28)} ({size:,})"
        for (covariate, group), size in zip(groups, sizes, strict=True)
    ]
    ax.set_yticks(rows, labels, **LITERAL)
    ax.set_ylim(rows[-1] + 0.7, rows[0] - 0.7)
    effect_axis(ax, "x", "Observed effect", rule)
    ax.plot([], [], color=BLUE, label=style.interval_name(ci_prob))
    style.legend(ax, columns=4)
    return style.finish(ax, rule)


def observed_effect(
    table: pd.DataFrame, rule: TreatmentRule, *, ci_prob: float = 0.9, ax: Axes | None = None
) -> Axes:
    """The observed effect against that predicted, in fifths. `ci_prob` is the table's."""
    ax = style.axes(ax, (5.0, 3.6))
    for number, arm in enumerate(table.index.unique("arm")):
        own, (colour, marker) = table.xs(arm), arm_look(number)
        ax.vlines(own["predicted"], own["effect_lower"], own["effect_upper"], color=colour)
        ax.plot(own["predicted"], own["effect"], marker, color=colour, label=_arm(rule, arm))
    ends = table["predicted"].agg(["min", "max"])
    ax.plot(ends, ends, ":", color=GREY, label="As predicted")
    ax.axhline(rule.trial.break_even, color=INK, linestyle="--", linewidth=0.9)
    effect_axis(ax, "x", "Predicted effect", rule)
    effect_axis(ax, "y", "Observed effect", rule)
    ax.plot([], [], color=BLUE, label=style.interval_name(ci_prob))
    style.legend(ax, columns=4)
    return style.finish(ax, rule)


def benefit_front(
    front: xr.Dataset, rule: TreatmentRule, *, ci_prob: float = 0.9, ax: Axes | None = None
) -> Axes:
    """A trial's front: the gain over the control for all, by the limit on the share treated."""
    if "max_share" not in getattr(front, "dims", ()):
        raise InputError("This needs a trial's front. Get one from fit.front().")
    table, ax = summarise(front, ci_prob, "max_share"), style.axes(ax, (5.0, 3.6))
    band = table.index, table["gain_lower"], table["gain_upper"]
    ax.fill_between(*band, color=PALE_BLUE, linewidth=0, label=style.interval_name(ci_prob))
    ax.plot(table["gain"], color=BLUE)
    share = rule.summary()["mean"]["share_treated"]
    ax.axvline(share, color=ORANGE, linestyle="--", label="The rule’s share")
    ax.set(xlabel="Most that may be treated", ylim=(0, None))
    style.as_percent(ax.xaxis)
    effect_axis(ax, "y", "Best gain", rule)
    style.legend(ax)
    return style.finish(ax, front, rule)


def balance(table: pd.DataFrame, *, most: int = 12, ax: Axes | None = None) -> Axes:
    """The `most` unbalanced columns' differences between the arms, before and after weighting."""
    table = table.loc[table.max(axis="columns").nlargest(most).index]
    rows, ax = np.arange(len(table)), style.axes(ax, (5.0, 1.2 + 0.25 * len(table)))
    ax.hlines(rows, table["before"], table["after"], color=GREY, linewidth=0.6)
    ax.plot(table["before"], rows, "o", color=ORANGE, fillstyle="none", label="As observed")
    ax.plot(table["after"], rows, "o", color=BLUE, label="Weighted")
    ax.axvline(_BALANCED, color=INK, linestyle="--", linewidth=0.9)
    ax.set_yticks(rows, [style.short(name, 18) for name in table.index], **LITERAL)
    ax.set(xlabel="Standardised difference", xlim=(0, None), ylim=(len(rows) - 0.4, -0.6))
    style.legend(ax)
    return ax


def overlap(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """The median, middle half and middle 90% of the propensities of those who had each arm."""
    rows, ax = np.arange(len(table)), style.axes(ax, (5.0, 1.2 + 0.4 * len(table)))
    ax.hlines(rows, table["5%"], table["95%"], color=BLUE)
    ax.hlines(rows, table["25%"], table["75%"], color=BLUE, linewidth=7)
    ax.plot(table["50%"], rows, "|", color="white", markeredgewidth=2)
    arms = table.index.unique("chance_of")
    labels = [
        f"Had {style.short(had, 12)}" + f": chance of {style.short(arm, 12)}" * (len(arms) > 1)
        for arm, had in table.index
    ]
    ax.set_yticks(rows, labels, **LITERAL)
    subject = style.short(arms[0], 16) if len(arms) == 1 else "an arm"
    ax.set_xlabel(f"Estimated chance of {subject}", **LITERAL)
    ax.set(xlim=(0, 1), ylim=(len(rows) - 0.4, -0.6))
    style.as_percent(ax.xaxis)
    return ax


def effect_axis(ax: Axes, which: str, title: str, rule: TreatmentRule) -> None:
    """Label an axis that is in the outcome's units, or in percentage points."""
    axis = ax.xaxis if which == "x" else ax.yaxis
    outcome = style.short(rule.trial.name_of(rule.trial.outcome), 14)
    axis.set_label_text(f"{title}: {outcome}", **LITERAL)
    if rule.coding.binary:
        style.as_percent(axis)


def _arm(rule: TreatmentRule, label: str) -> str:
    return style.short(arm_names(rule)[rule.arm_labels.index(label)], 20)
