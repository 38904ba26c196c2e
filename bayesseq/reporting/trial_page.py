"""What the report of a trial shows."""

from functools import partial

import xarray as xr

from bayesseq.evaluation.summaries import characteristics, summarise
from bayesseq.reporting import plots
from bayesseq.reporting.designs import with_participants
from bayesseq.reporting.plots.owl import by_importance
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
    shape = fit.draws.shape
    expected = fit.trial.without_filters(), fit.convergence, len(data)
    if not isinstance(rule, TreatmentRule) or expected != (
        rule.trial,
        rule.convergence,
        rule.evidence.patients,
    ):
        raise InputError("The rule was not adopted from this fit. Get one from fit.rule().")
    rules = fit.owl_rules() if rules is None else rules
    if getattr(rules, "attrs", {}).get("kernel") != "linear":
        raise InputError('rules must come from fit.owl_rules(kernel="linear").')
    check_draws(rules, shape, "rules")
    results = {"performance": rule.performance, "rules": rules, "importance": fit.importance()}

    control, treatment = arm_names(rule)
    groups = {"Treatment": data.treated, "Control": ~data.treated}
    importance = summarise(results["importance"], ci_prob, "covariate")
    made = {
        "performance": summarise(rule.performance, ci_prob),
        "importance": importance.sort_values("importance", ascending=False),
        "coefficients": summarise(rules[["coefficient"]], ci_prob, "covariate"),
        "diagnostics": diagnostics(fit.convergence),
        "patients": characteristics(data, groups),
    }

    ranked, rows = by_importance(fit), min(rules.sizes["covariate"], _COEFFICIENTS_SHOWN)
    coefficients = partial(plots.owl_coefficients, rules, most=rows, ci_prob=ci_prob)
    shown = {"coefficients": Plot(coefficients, (7.6, 0.9 + 0.2 * rows))}
    for number, at in enumerate(ranked[:_EFFECTS_SHOWN]):
        effect = partial(plots.effect, fit, rule, covariate=rule.columns[at].name, ci_prob=ci_prob)
        shown[f"effect_{number}"] = Plot(effect, (3.8, 2.7))
    numeric = [rule.columns[at].name for at in ranked if not rule.columns[at].levels][:2]
    if len(numeric) == 2 and set(numeric) & set(rule.uses):
        lines = rules if rule.kernel == "linear" else None
        shown["boundary"] = Plot(partial(plots.owl_boundary, fit, rule, rules=lines), (7.6, 4.2))

    digits = decimals(rule, ci_prob)
    facts = {
        "fit": fit,
        "spec": fit.trial,
        "sample": data,
        "rule": rule,
        "recommendation": recommendation(rule),
        "finding": finding(rule),
        "outcome_name": outcome_name(rule),
        "control": control,
        "treatment": treatment,
        "level": "percent" if data.outcome.binary else f"z,.{digits}f",
        "change": "points" if data.outcome.binary else f"+z,.{digits}f",
        "spread": "percent" if data.outcome.binary else f"z,.{digits + 1}f",
        "alike": float(rules["share_treated"].isin([0, 1]).mean()),
    }
    arms = {treatment: data.treated, control: ~data.treated}
    return with_participants(Page("trial.html", made, results, shown, facts), data, arms)
