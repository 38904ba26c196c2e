"""A treatment rule in words that a clinician can read."""

import math
import textwrap
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from bayesseq.cohort.messages import counted

if TYPE_CHECKING:
    from bayesseq.rules.treatment import TreatmentRule

__all__ = ["describe", "finding", "recommendation"]

_CODES = {"yes", "no", "y", "n", "true", "false"}


def describe(rule: "TreatmentRule", ci_prob: float) -> str:
    """The recommendation, what supports it, and a table of estimates."""
    trial, table = rule.trial, rule.summary(ci_prob)
    control, treatment = _arms(rule)
    constant = (control, treatment)[rule.evidence.constant_treats]
    # Two figures of the average effect's interval set the decimals of everything.
    width = table.loc["average_effect", "upper"] - table.loc["average_effect", "lower"]
    digits = max(0, 1 - math.floor(math.log10(width or 1.0)))

    def estimate(name: str, sign: str = "") -> str:
        mean, lower, upper = table.loc[name]
        if name == "share_treated" or (rule.coding.binary and not sign):
            return f"{mean:z.1%} ({lower:z.1%} to {upper:z.1%})"
        if rule.coding.binary:
            return f"{100 * mean:+z.1f} points ({100 * lower:+z.1f} to {100 * upper:+z.1f})"
        style = f"{sign}z,.{digits}f"
        return f"{mean:{style}} ({lower:{style}} to {upper:{style}})"

    outcome = f"{'Rate of' if rule.coding.binary else 'Mean'} {trial.outcome}"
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
        f"intervals. {'Larger' if trial.larger_is_better else 'Smaller'} {trial.outcome} is better."
    )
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


def recommendation(rule: "TreatmentRule") -> str:
    """Who should get which arm."""
    control, treatment = _arms(rule)
    if rule.kernel == "constant":
        return f"Treat everyone alike: give {(control, treatment)[rule.evidence.constant_treats]}."
    if rule.kernel == "gaussian":
        return (
            f"Choose between {treatment} and {control} by {', '.join(rule.uses)}. "
            "The boundary is curved, so apply it with decide."
        )
    by_level = len(rule.uses) == 1 and rule.columns[rule.boundary.used[0]].levels
    condition = _levels_treated(rule) if by_level else _inequality(rule)
    return f"Give {treatment} if {condition}; otherwise give {control}."


def finding(rule: "TreatmentRule") -> str:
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


def _levels_treated(rule: "TreatmentRule") -> str:
    column = rule.columns[rule.boundary.used[0]]
    codes = np.arange(len(column.levels), dtype=float)
    treat = rule.boundary.score(np.repeat(codes[:, None], len(rule.columns), axis=1)) > 0
    return f"{column.name} is {' or '.join(compress(column.levels, treat))}"


def _inequality(rule: "TreatmentRule") -> str:
    """A linear rule, divided by its leading slope so as to be in the main covariate's units."""
    intercept, slopes = rule.boundary.in_own_units()
    leading = slopes.iloc[0]
    # A column far from zero, such as a year, needs more figures.
    scales = [rule.boundary.basis.scales[position] for position in rule.boundary.used]
    figures = 4 + int(math.log10(max(1.0, *(abs(s.centre) / s.spread for s in scales))))
    others = "".join(
        f" {'+' if slope >= 0 else '-'} {abs(slope):.{figures}g} × {_term(label)}"
        for label, slope in (slopes.iloc[1:] / leading).items()
    )
    side = "above" if leading > 0 else "below"
    return f"{_term(slopes.index[0])}{others} is {side} {-intercept / leading:z.{figures}g}"


def _arms(rule: "TreatmentRule") -> list[str]:
    """Arms named by a word stand alone; a code gets its column's name."""
    return [
        label
        if label[:1].isalpha() and label.lower() not in _CODES
        else f"{rule.trial.arm} = {label}"
        for label in rule.arm_labels
    ]


def _term(label: object) -> str:
    return f"[{label}]" if " = " in str(label) else str(label)
