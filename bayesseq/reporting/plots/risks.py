"""Plots of how well the estimated risks serve."""

import numpy as np
from matplotlib.axes import Axes

from bayesseq.evaluation.calibration import (
    calibration_groups,
    fixed_rule_benefit,
    referring_above,
)
from bayesseq.reporting.plots import style
from bayesseq.reporting.plots.style import BLUE, GREY, INK, LITERAL, ORANGE, PALE_ORANGE
from bayesseq.rules.protocol import Protocol
from bayesseq.sequential.fit import Fit
from bayesseq.support.intervals import interval

__all__ = ["calibration", "decision_curve"]


def calibration(
    fit: Fit, *, step: str | None = None, ci_prob: float = 0.9, ax: Axes | None = None
) -> Axes:
    """Observed against leave-one-out risk after a `step` (by default the last), in groups."""
    names = [each.name for each in fit.study.steps]
    at = -1 if step is None else style.position(step, names, "step")
    groups = calibration_groups(fit.pathway.held_out_risks(at), ci_prob)
    ax = style.axes(ax, (4.4, 4.4))
    top = min(1.0, 1.1 * groups[["predicted", "observed_upper"]].to_numpy().max())
    ax.plot([0, top], [0, top], "--", color=GREY, linewidth=1, label="Perfect")
    bounds = groups["observed_lower"], groups["observed_upper"]
    ax.vlines(groups["predicted"], *bounds, color=BLUE, label=style.interval_name(ci_prob))
    ax.plot(groups["predicted"], groups["observed"], "o", color=BLUE, markersize=5, clip_on=False)
    ax.set(xlim=(0, top), ylim=(0, top), ylabel="Observed risk")
    ax.set_xlabel(f"Predicted risk after {style.short(names[at], 22)}", **LITERAL)
    style.as_percent(ax.xaxis, ax.yaxis)
    style.legend(ax)
    return style.finish(ax, fit)


def decision_curve(
    fit: Fit, protocol: Protocol | None = None, *, ci_prob: float = 0.9, ax: Axes | None = None
) -> Axes:
    """Net benefit against the threshold probability. The cost of the tests is not counted.

    The protocol is one fixed rule at every threshold; "every test" refers the patients whose
    leave-one-out risk is above the threshold.
    """
    risks, band = fit.pathway.held_out_risks(-1), style.interval_name(ci_prob)
    prevalence = float(risks.weights @ risks.cases)
    thresholds = np.linspace(0, min(0.9, max(5 * prevalence, 0.05), prevalence + 0.35), 61)
    ax = style.axes(ax, (5.4, 4.4))
    if protocol is not None:
        tpr, fpr, share = (
            protocol.performance[name].to_numpy().reshape(-1, 1)
            for name in ("tpr", "fpr", "prevalence")
        )
        mean, lower, upper = interval(fixed_rule_benefit(tpr, fpr, share, thresholds), ci_prob)
        ax.plot(thresholds, mean, color=ORANGE, linewidth=2, label="This protocol")
        ax.fill_between(thresholds, lower, upper, color=PALE_ORANGE, linewidth=0, label=band)
    ax.plot(thresholds, referring_above(risks, thresholds), "--", color=BLUE, label="Every test")
    ax.plot(
        thresholds,
        fixed_rule_benefit(1.0, 1.0, prevalence, thresholds),
        ":",
        color=INK,
        label="Refer everyone",
    )
    ax.axhline(0, color=GREY, linewidth=0.8, label="Refer no one")
    ax.set(xlim=(0, thresholds[-1]), ylim=(-0.1 * prevalence, 1.1 * prevalence))
    ax.set(xlabel="Risk at which referral is worthwhile", ylabel="Net benefit")
    style.as_percent(ax.xaxis)
    style.legend(ax, columns=3)
    return style.finish(ax, fit, protocol)
