"""What the report of a trial shows."""

from collections.abc import Mapping
from functools import partial

import pandas as pd
import xarray as xr

from bayesseq.cohort import columns
from bayesseq.evaluation.summaries import characteristics, summarise
from bayesseq.reporting import plots
from bayesseq.reporting.designs import with_participants
from bayesseq.reporting.plots.owl import by_importance
from bayesseq.reporting.plots.trials import balance, overlap
from bayesseq.reporting.rendering import Page, Plot, diagnostics
from bayesseq.rules.treatment import TreatmentRule
from bayesseq.rules.words.treatment import (
    arm_names,
    decimals,
    finding,
    outcome_name,
    recommendation,
)
from bayesseq.support.errors import InputError
from bayesseq.support.labelled import check_draws
from bayesseq.treatment.fit import TrialFit

__all__ = ["trial_page"]

_EFFECTS_SHOWN, _COEFFICIENTS_SHOWN = 2, 15


def trial_page(
    fit: TrialFit, rule: TreatmentRule | None, rules: xr.Dataset | None, ci_prob: float
) -> Page:
    """Work out whatever was not given, and lay out the tables and plots."""
    rule, data = fit.rule() if rule is None else rule, fit.cohort
    expected = fit.trial.without_filters(), fit.convergence, len(data)
    if not isinstance(rule, TreatmentRule) or expected != (
        rule.trial,
        rule.convergence,
        rule.evidence.patients,
    ):
        raise InputError("The rule was not adopted from this fit. Get one from fit.rule().")
    names, several = arm_names(rule), len(rule.arm_labels) > 2
    results = {"performance": rule.performance, "importance": fit.importance()}
    results["front"] = fit.front()
    arms = {name: data.arm == code for code, name in reversed(list(enumerate(names)))}
    roles = [f"Had {name}" for name in arms] if several else ["Treatment", "Control"]
    importance = summarise(results["importance"], ci_prob, "covariate")
    made = {
        "performance": summarise(rule.performance, ci_prob),
        "importance": importance.sort_values("importance", ascending=False),
        "front": summarise(results["front"], ci_prob, "max_share"),
        **fit.observed(rule, ci_prob),
        "diagnostics": diagnostics(fit.convergence),
        "patients": characteristics(data, dict(zip(roles, arms.values(), strict=True))),
    }
    for name in made.keys() & {"risk_ratios", "overlap"}:
        made[name] = made[name].rename(dict(zip(rule.arm_labels, names, strict=True)))
    shown = _plots(fit, rule, made, results["front"], ci_prob)
    if several:
        by_arm = summarise(rule.performance, ci_prob, "arm").assign(prob_best=rule.prob_best)
        made["arms"] = by_arm.set_axis(names)
    if rules is not None or not several:
        results["rules"] = rules = _checked(fit, fit.owl_rules() if rules is None else rules)
        made["coefficients"] = summarise(rules[["coefficient"]], ci_prob, "covariate")
        shown |= _rule_plots(fit, rule, rules, ci_prob)

    digits = decimals(rule, ci_prob)
    facts = {
        "fit": fit,
        "spec": fit.trial,
        "sample": data,
        "rule": rule,
        "recommendation": recommendation(rule),
        "finding": finding(rule),
        "outcome_name": outcome_name(rule),
        "names": names,
        "sizes": [int(arms[name].sum()) for name in names],
        "level": "percent" if data.outcome.binary else f"z,.{digits}f",
        "change": "points" if data.outcome.binary else f"+z,.{digits}f",
        "spread": "percent" if data.outcome.binary else f"z,.{digits + 1}f",
        "alike": None if rules is None else float(rules["share_treated"].isin([0, 1]).mean()),
    }
    return with_participants(Page("trial.html", made, results, shown, facts), data, arms)


def _checked(fit: TrialFit, rules: xr.Dataset) -> xr.Dataset:
    if getattr(rules, "attrs", {}).get("kernel") != "linear" or len(fit.cohort.arm_labels) > 2:
        raise InputError('rules must come from fit.owl_rules(kernel="linear").')
    check_draws(rules, fit.draws.shape, "rules")
    return rules


def _display_names(fit: TrialFit) -> dict[str, str]:
    """What a reader should see each column, and each level's indicator, called."""
    names = {}
    for column in fit.cohort.columns:
        said = columns.shown(fit.trial, column)
        names[column.name] = said.name
        for level, name in zip(column.levels, said.levels, strict=True):
            names[f"{column.name} = {level}"] = f"{said.name} = {name}"
    return names


def _plots(
    fit: TrialFit,
    rule: TreatmentRule,
    tables: Mapping[str, pd.DataFrame],
    front: xr.Dataset,
    ci_prob: float,
) -> dict[str, Plot]:
    """The plots of any number of arms."""
    groups = tables["subgroups"]
    height = 0.9 + 0.1 * len(groups) + 0.11 * len(groups.index.droplevel("arm").unique())
    shown = {
        "subgroups": Plot(partial(plots.subgroups, groups, rule, ci_prob=ci_prob), (7.6, height)),
        "front": Plot(partial(plots.benefit_front, front, rule, ci_prob=ci_prob), (7.6, 3.0)),
    }
    if len(fifths := tables["calibration"]):
        shown["calibration"] = Plot(
            partial(plots.observed_effect, fifths, rule, ci_prob=ci_prob), (7.6, 3.0)
        )
    for number, at in enumerate(by_importance(fit)[:_EFFECTS_SHOWN]):
        effect = partial(plots.effect, fit, rule, covariate=rule.columns[at].name, ci_prob=ci_prob)
        shown[f"effect_{number}"] = Plot(effect, (3.8, 2.7))
    if "balance" in tables:
        named = tables["balance"].rename(_display_names(fit))
        shown["balance"] = Plot(partial(balance, named), (3.8, 3.2))
        shown["overlap"] = Plot(partial(overlap, tables["overlap"]), (3.8, 3.2))
    return shown


def _rule_plots(
    fit: TrialFit, rule: TreatmentRule, rules: xr.Dataset, ci_prob: float
) -> dict[str, Plot]:
    """The plots of a choice between two arms."""
    rows = min(rules.sizes["covariate"], _COEFFICIENTS_SHOWN)
    names = rules["covariate"].to_series().replace(_display_names(fit)).to_numpy()
    named = rules.assign_coords(covariate=names)
    coefficients = partial(plots.owl_coefficients, named, most=rows, ci_prob=ci_prob)
    shown = {"coefficients": Plot(coefficients, (7.6, 0.9 + 0.2 * rows))}
    ranked = (rule.columns[at] for at in by_importance(fit))
    numeric = [column.name for column in ranked if not column.levels][:2]
    if len(numeric) == 2 and set(numeric) & set(rule.uses):
        lines = rules if rule.kernel == "linear" else None
        shown["boundary"] = Plot(partial(plots.owl_boundary, fit, rule, rules=lines), (7.6, 4.2))
    return shown
