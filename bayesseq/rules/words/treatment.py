"""A treatment rule in words that a clinician can read."""

import math
import textwrap

from bayesseq.rules.treatment_definition import TreatmentDefinition
from bayesseq.rules.words.regions import conditions
from bayesseq.support.messages import counted

__all__ = ["arm_names", "decimals", "describe", "finding", "outcome_name", "recommendation"]

_YES = {"yes", "y", "true", "1"}
_CODES = {*_YES, "no", "n", "false"}


def describe(rule: TreatmentDefinition, ci_prob: float) -> str:
    """The recommendation, what supports it, and a table of estimates."""
    trial, table = rule.trial, rule.summary(ci_prob)
    control, treatment = arm_names(rule)
    constant = (control, treatment)[rule.evidence.constant_treats]
    digits = decimals(rule, ci_prob)

    def estimate(name: str, sign: str = "") -> str:
        mean, lower, upper = table.loc[name]
        if name == "share_treated" or (rule.coding.binary and not sign):
            return f"{mean:z.1%} ({lower:z.1%} to {upper:z.1%})"
        if rule.coding.binary:
            return f"{100 * mean:+z.1f} points ({100 * lower:+z.1f} to {100 * upper:+z.1f})"
        style = f"{sign}z,.{digits}f"
        return f"{mean:{style}} ({lower:{style}} to {upper:{style}})"

    outcome = f"{'Rate of' if rule.coding.binary else 'Mean'} {outcome_name(rule)}"
    better = "Larger" if trial.larger_is_better else "Smaller"
    if rule.coding.binary:
        better = f"A {better.lower()} rate of"
    gain = "Gain" if rule.verdict != "alike" else "Gain of tailoring (not adopted)"
    rows = {
        f"{gain} over {constant} for all": estimate("tailoring_gain", "+"),
        f"Average effect, {treatment} less {control}": estimate("average_effect", "+"),
        f"{outcome} under the rule": estimate("value"),
    }
    if rule.verdict != "alike":
        rows[f"Share given {treatment}"] = estimate("share_treated")
    basis = (
        f"From {counted(rule.evidence.patients, 'patient')}; cross-fitted, with {100 * ci_prob:g}% "
        f"intervals. {better} {outcome_name(rule)} is better."
    )
    if not trial.larger_is_better:
        basis += " A gain above zero is a fall in it."
    if trial.min_benefit:
        basis += f" Gains are net of min_benefit, {trial.min_benefit:g} for each patient treated."
    warning = [] if rule.convergence.converged else [str(rule.convergence)]
    lead = [*warning, *filter(None, [trial.title]), recommendation(rule), finding(rule)]
    return "\n".join(
        [
            *(textwrap.fill(text, 96) for text in lead),
            "",
            *(f"  {label:<{max(map(len, rows))}}  {value}" for label, value in rows.items()),
            "",
            *(textwrap.fill(text, 96) for text in (basis, *rule.notes)),
        ]
    )


def recommendation(rule: TreatmentDefinition) -> str:
    """Who should get which arm."""
    control, treatment = arm_names(rule)
    found = conditions(rule.boundary.regions(rule.columns))
    if not found:
        return (
            f"Choose between {treatment} and {control} by {', '.join(rule.uses)}. "
            "The boundary is curved, so apply it with decide."
        )
    if len(found) == 1:
        return f"Treat everyone alike: give {(control, treatment)[next(iter(found))]}."
    return f"Give {treatment} if {found[1]}; otherwise give {control}."


def finding(rule: TreatmentDefinition) -> str:
    """How far the trial supports the recommendation."""
    if rule.verdict == "confirmed":
        return "In patients it was not learnt from, this rule did better than one arm for all."
    if rule.verdict == "promising":
        return (
            "The effect differs between patients and this rule is the best bet, but the trial does "
            "not establish that it beats one arm for all. Confirm it in new patients."
        )
    text = "The data do not show that choosing by these covariates would do better."
    _, lower, upper = rule.summary().loc["average_effect"]
    turning = rule.trial.min_benefit * (1 if rule.trial.larger_is_better else -1)
    return f"{text} Nor is it clear which arm is better." if lower < turning < upper else text


def arm_names(rule: TreatmentDefinition) -> list[str]:
    """Arms named by a word stand alone; a code gets its column's name."""
    return [
        label
        if label[:1].isalpha() and label.lower() not in _CODES
        else f"{rule.trial.arm} = {label}"
        for label in rule.arm_labels
    ]


def outcome_name(rule: TreatmentDefinition) -> str:
    """The outcome's column, with the labels that count as the event unless they just say yes."""
    positive = rule.coding.positive
    labels = "" if {label.lower() for label in positive} <= _YES else f" = {' or '.join(positive)}"
    return f"{rule.trial.outcome}{labels}{rule.trial.by_horizon}"


def decimals(rule: TreatmentDefinition, ci_prob: float) -> int:
    """Enough for two figures of the width of the average effect's interval."""
    _, lower, upper = rule.summary(ci_prob).loc["average_effect"]
    return max(0, 1 - math.floor(math.log10(upper - lower or 1.0)))
