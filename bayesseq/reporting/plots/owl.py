"""Plots of treatment effects and of outcome-weighted learning rules."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import FuncFormatter
from scipy.special import ndtri

from bayesseq.cohort.columns import shown
from bayesseq.evaluation.summaries import summarise
from bayesseq.features.basis import Basis
from bayesseq.reporting.plots import style
from bayesseq.reporting.plots.style import BLUE, GREY, INK, LITERAL
from bayesseq.reporting.plots.trials import arm_look, effect_axis
from bayesseq.rules.treatment import TreatmentRule
from bayesseq.rules.words.treatment import arm_names
from bayesseq.support.arrays import Floats
from bayesseq.support.errors import InputError
from bayesseq.support.intervals import tails
from bayesseq.treatment.fit import TrialFit

__all__ = ["by_importance", "effect", "owl_boundary", "owl_coefficients"]

_POINTS, _LINES = 60, 40


def owl_coefficients(
    rules: xr.Dataset,
    *,
    step: str | None = None,
    decision: str = "refer",
    most: int = 15,
    ci_prob: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """The `most` largest coefficients of the draws' linear rules, with their intervals.

    Parameters
    ----------
    rules
        From a study's or a trial's `owl_rules`.
    step, decision
        Of a study's rules, the one to show: "refer" or "rule_out", by default at the last step.
    """
    if "coefficient" not in rules or "centre" in rules.dims:
        raise InputError("This needs linear rules. Get them from fit.owl_rules().")
    label, draws = "Standardised coefficient", rules[["coefficient"]]
    if "step" in draws.dims:
        at = -1 if step is None else style.position(step, draws.indexes["step"], "step")
        draws = draws.isel(step=at)
    if "decision" in draws.dims:
        draws = draws.isel(decision=style.position(decision, draws.indexes["decision"], "decision"))
    if "term" in draws.dims:
        verb = draws["decision"].item().replace("_", " ")
        label += f": {verb} after {style.short(draws['step'].item(), 24)}"
        if (known := draws["coefficient"].any(("chain", "draw"))).any():
            draws = draws.isel(term=known)  # later steps' columns are zero
    table = summarise(draws, ci_prob, "term" if "term" in draws.dims else "covariate")
    table = table.sort_values("coefficient", key=abs, ascending=False).head(most)
    rows = np.arange(len(table))
    ax = style.axes(ax, (7.0, 1.2 + 0.25 * len(table)))
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.plot(table["coefficient"], rows, "o", color=BLUE, markersize=5, label="Mean")
    bounds = table["coefficient_lower"], table["coefficient_upper"]
    ax.hlines(rows, *bounds, color=BLUE, label=style.interval_name(ci_prob))
    ax.set_yticks(rows, [style.short(name) for name in table.index], **LITERAL)
    ax.set_ylim(len(rows) - 0.4, -0.6)
    ax.set_xlabel(label, **LITERAL)
    style.legend(ax)
    return style.finish(ax, rules)


def effect(
    fit: TrialFit,
    rule: TreatmentRule,
    *,
    covariate: str | None = None,
    ci_prob: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """Each arm less the control along a `covariate` (by default the most important one).

    The other covariates are held at their medians or commonest levels.
    """
    names, band = fit.trial.covariates, style.interval_name(ci_prob)
    at = (
        by_importance(fit)[0]
        if covariate is None
        else style.position(covariate, names, "covariate")
    )
    levels = shown(fit.trial, rule.columns[at]).levels
    grid = np.arange(len(levels), dtype=float) if levels else _span(fit, at)
    limit, others = 1 if rule.coding.binary else np.inf, arm_names(rule)[1:]
    ax, widths = style.axes(ax, (5.0, 3.6)), ndtri([[0.5], *zip(tails(ci_prob))])
    for number, arm in enumerate(others):
        mean, sd = rule.curve.moments(_typical(fit, {at: grid}), number + 1)
        mean, lower, upper = np.clip(mean + widths * sd, -limit, limit)
        (colour, marker), label = arm_look(number), style.short(arm, 16) if others[1:] else band
        if levels:
            places = grid + 0.5 * ((number + 0.5) / len(others) - 0.5)
            ax.vlines(places, lower, upper, color=colour, label=label)
            ax.plot(places, mean, marker, color=colour)
            style.level_ticks(ax, levels)
        else:
            ax.fill_between(grid, lower, upper, color=colour, alpha=0.2, linewidth=0, label=label)
            ax.plot(grid, mean, color=colour)
    ax.axhline(fit.trial.break_even, color=INK, linestyle="--", linewidth=0.9, label="Break-even")
    ax.set_xlabel(style.short(fit.trial.name_of(names[at])), **LITERAL)
    effect_axis(ax, "y", "Effect", rule)
    style.legend(ax)
    return style.finish(ax, fit, rule)


def owl_boundary(
    fit: TrialFit,
    rule: TreatmentRule,
    *,
    rules: xr.Dataset | None = None,
    covariates: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The adopted rule's boundary, over the probability that treatment is the better arm.

    Parameters
    ----------
    rules
        From ``fit.owl_rules()``: some draws' own linear boundaries are added.
    covariates
        Two numeric ones; by default the most important. The others are held at their medians or
        commonest levels.
    """
    if len(rule.arm_labels) > 2:
        raise InputError("A boundary lies between two arms. For more, use plots.effect.")
    names = fit.trial.covariates
    numeric = [at for at in by_importance(fit) if not rule.columns[at].levels]
    pair = [style.position(name, names, "covariate") for name in covariates or ()] or numeric[:2]
    if len(set(pair)) != 2 or not set(pair) <= set(numeric):
        raise InputError("A boundary needs two numeric covariates. For others, use plots.effect.")
    x, y = np.meshgrid(*(_span(fit, at) for at in pair))
    patients = _typical(fit, dict(zip(pair, (x.ravel(), y.ravel()), strict=True)))
    mean, sd = rule.curve.moments(patients)
    better = rule.prob_better(mean, sd).reshape(x.shape)
    ax = style.axes(ax, (6.5, 4.8))
    shades = LinearSegmentedColormap.from_list("shades", ["#fdf6ef", "#5b93ba"])
    filled = ax.contourf(x, y, better, np.linspace(0, 1, 11), cmap=shades)
    title = "Probability that treatment is better"
    ax.figure.colorbar(filled, ax=ax, label=title, format=FuncFormatter(style.percent))

    def trace(scores: Floats, width: float, colour: str) -> bool:
        if crosses := bool(scores.min() < 0 < scores.max()):
            ax.contour(x, y, scores.reshape(x.shape), [0], colors=colour, linewidths=width)
        return crosses

    if rules is not None:
        if rules.attrs.get("kernel") != "linear":
            raise InputError('Only linear rules can be added: use owl_rules(kernel="linear").')
        basis = Basis.fit(rule.columns, fit.cohort.blind_imputation(fit.seed), smooth=False)
        draws = rules.stack(sample=("chain", "draw"))
        draws = draws.isel(sample=slice(None, None, -(-draws.sizes["sample"] // _LINES)))
        scores = basis.combine(patients, draws["coefficient"].values) + draws["intercept"].values
        if sum(trace(own, 0.4, GREY) for own in scores.T):
            ax.plot([], [], color=GREY, linewidth=0.6, label="Single draws’ rules")
    score = rule.scores[0].score(patients) if rule.scores else rule.boundary.act(patients)[0] - 0.5
    crosses = trace(score, 2.2, INK)
    name = "Adopted rule" if crosses else "Adopted rule: one arm throughout"
    ax.plot([], [], color=INK, linewidth=2.2 * crosses, label=name)
    ax.set_xlabel(style.short(fit.trial.name_of(names[pair[0]])), **LITERAL)
    ax.set_ylabel(style.short(fit.trial.name_of(names[pair[1]])), **LITERAL)
    style.legend(ax)
    return style.finish(ax, fit, rule, rules)


def by_importance(fit: TrialFit) -> list[int]:
    """The positions of the covariates that vary, from the one that most moves the effect."""
    importance = fit.importance()["importance"].mean(("chain", "draw")).to_numpy()
    return [
        at for at in np.argsort(-importance).tolist() if np.nanstd(fit.cohort.values[:, at]) > 0
    ]


def _span(fit: TrialFit, column: int) -> Floats:
    """A grid over the middle 95% of a column, or all of it if that is one value."""
    ends = np.nanquantile(fit.cohort.values[:, column], [[0.025, 0.975], [0, 1]])
    low, high = ends[0 if np.ptp(ends[0]) else 1]
    return np.linspace(low, high, _POINTS)


def _typical(fit: TrialFit, varied: dict[int, Floats]) -> Floats:
    """Patients who are typical in all but the `varied` covariates."""
    typical = []
    for column, values in zip(fit.cohort.columns, fit.cohort.values.T, strict=True):
        seen = values[~np.isnan(values)]
        typical.append(np.bincount(seen.astype(int)).argmax() if column.levels else np.median(seen))
    size = len(next(iter(varied.values())))
    patients = np.tile(np.array(typical[: len(fit.trial.covariates)], dtype=float), (size, 1))
    patients[:, list(varied)] = np.column_stack(list(varied.values()))
    return patients
