"""Fronts and comparisons, summarised as tables."""

import numpy as np
import pandas as pd
import xarray as xr

from bayesseq.evaluation.counts import per_thousand
from bayesseq.evaluation.summaries import summarise
from bayesseq.support.errors import InputError
from bayesseq.support.intervals import tails
from bayesseq.support.labelled import SAMPLE_DIMS

__all__ = [
    "affordable",
    "at_budget",
    "clinical_measures",
    "comparison",
    "differences",
    "efficient",
    "error_of",
    "rules_per_thousand",
    "threshold_draws",
    "thresholds",
]


def rules_per_thousand(
    rules: xr.Dataset, prevalence: xr.DataArray, ci_prob: float, dim: str
) -> pd.DataFrame:
    """Rules' rates, and their `missed` cases, `needless` referrals and `cost` in 1,000 patients."""
    missed, needless = per_thousand(rules["tpr"], rules["fpr"], prevalence)  # type: ignore[arg-type]
    counted = rules.assign(missed=missed, needless=needless, cost=1000 * rules["expected_cost"])
    return summarise(counted, ci_prob, dim)


def clinical_measures(performance: xr.Dataset, ci_prob: float) -> pd.DataFrame:
    """A protocol's measures, with its `specificity`, likelihood ratios and `cost_per_case` found.

    The ratios are summarised by their medians, since their means need not exist.
    """
    tpr, fpr = performance["tpr"], performance["fpr"]
    table = summarise(performance.assign(specificity=1 - fpr), ci_prob)
    ratios = {
        "positive_lr": (tpr, fpr),
        "negative_lr": (1 - tpr, 1 - fpr),
        "cost_per_case": (performance["expected_cost"], tpr * performance["prevalence"]),
    }
    for name, (above, below) in ratios.items():
        draws = (above / below.where(below > 0)).to_numpy().ravel()
        ends = np.quantile(draws, [0.5, *tails(ci_prob)])
        table[[name, f"{name}_lower", f"{name}_upper"]] = [ends]
    return table


def comparison(draws: xr.Dataset, ci_prob: float) -> pd.DataFrame:
    """Each strategy of `Fit.compare`, its `kind`, and its probability of being `near_best`."""
    table = summarise(draws, ci_prob, "strategy").assign(kind=draws["kind"].to_numpy())
    return table.drop(columns=["near_best_lower", "near_best_upper"])


def differences(draws: xr.Dataset, adopted: str, ci_prob: float) -> pd.DataFrame:
    """The `adopted` protocol's `tpr`, `fpr` and `cost` less each other protocol's, draw by draw."""
    names = draws["strategy"][draws["kind"] == "protocol"].to_numpy().tolist()
    if adopted not in names:
        return pd.DataFrame()
    paired = draws[["tpr_difference", "fpr_difference", "cost_difference"]]
    others = paired.sel(strategy=[name for name in names if name != adopted])
    return summarise(paired.sel(strategy=adopted, drop=True) - others, ci_prob, "strategy")


def efficient(strategies: pd.DataFrame, error: str, most: int) -> pd.DataFrame:
    """At most `most` strategies: those that nothing cheaper beats, then the others by cost."""
    ranked = strategies.sort_values("expected_cost", kind="stable")
    loss = ranked[error] if error == "fpr" else -ranked[error]
    unbeaten = np.flatnonzero(loss <= loss.cummin())
    if len(unbeaten) > most:
        return ranked.iloc[unbeaten[np.linspace(0, len(unbeaten) - 1, most).round().astype(int)]]
    beaten = np.setdiff1d(np.arange(len(ranked)), unbeaten)[: most - len(unbeaten)]
    return ranked.iloc[np.union1d(unbeaten, beaten)]


def error_of(front: xr.Dataset) -> str:
    """The rate that a front trades against cost: "fpr" or, in a rule-in study, "tpr"."""
    if not isinstance(front, xr.Dataset) or "risk_threshold" not in front:
        raise InputError("This is not a front. Get one from fit.front().")
    return "fpr" if "fpr" in front else "tpr"


def affordable(front: xr.Dataset, ci_prob: float) -> xr.Dataset:
    """A front in order of budget, less the budgets that referrals alone may well exceed."""
    error_of(front)
    if "budget" not in front.dims:
        raise InputError("This needs a front over budgets: fit.front() or fit.front(budget=[...]).")
    over = (front["expected_cost"] > front["budget"] * (1 + 1e-5)).mean(SAMPLE_DIMS)
    return front.isel(budget=over <= max(tails(ci_prob)[0], float(over.min()))).sortby("budget")


def at_budget(front: xr.Dataset, budget: float | None) -> xr.Dataset:
    """A front's point nearest to a budget; by default, to its sweet spot."""
    error_of(front)
    if "budget" in front.dims:
        wanted = front["sweet_spot"].mean() if budget is None else budget
        return front.isel(budget=int(abs(front["budget"] - wanted).to_numpy().argmin()))
    if front.sizes.get("point", 1) > 1:
        raise InputError("Choose one point of this front, as in front.isel(point=3).")
    return front.isel(point=0, missing_dims="ignore")


def thresholds(point: xr.Dataset, last_step: str, ci_prob: float) -> pd.DataFrame:
    """The posterior median `threshold` of each `step` and `action`, at one point of a front."""
    rows = {
        (step, action): np.quantile(draws, [0.5, *tails(ci_prob)])
        for (step, action), draws in threshold_draws(point, last_step).items()
    }
    index = pd.MultiIndex.from_tuples(rows, names=["step", "action"])
    return pd.DataFrame(rows.values(), index, ["threshold", "threshold_lower", "threshold_upper"])


def threshold_draws(point: xr.Dataset, last_step: str) -> dict[tuple[str, str], np.ndarray]:
    """Draws of each cut-off on the risk, by step and action."""
    draws = {
        (step, action): point[name].sel(early_step=step).to_numpy().ravel()
        for step in point.indexes.get("early_step", ())
        for action, name in (("rule out below", "rule_out_below"), ("refer above", "refer_above"))
    }
    return draws | {(last_step, "refer above"): point["risk_threshold"].to_numpy().ravel()}
