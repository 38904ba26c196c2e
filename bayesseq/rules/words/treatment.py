"""A treatment rule in words that a clinician can read."""

import math
import textwrap

import numpy as np

from bayesseq.cohort.columns import shown
from bayesseq.rules.evidence import LEVEL, passes_test
from bayesseq.rules.stages.boundary import Boundary
from bayesseq.rules.treatment_definition import TreatmentDefinition
from bayesseq.rules.words.regions import conditions
from bayesseq.support.formats import WIDTH, chance, exactly
from bayesseq.support.messages import counted

__all__ = [
    "arm_names",
    "decimals",
    "describe",
    "estimates",
    "finding",
    "outcome_name",
    "recommendation",
]

_YES = {"yes", "y", "true", "1"}
_CODES = {*_YES, "no", "n", "false"}
_TEST = "The test for tailoring, of whether effects predicted for held-out patients came true,"


def describe(rule: TreatmentDefinition, ci_prob: float) -> str:
    """The recommendation, what supports it, and a table of estimates."""
    trial, rows = rule.trial, estimates(rule, ci_prob)
    better = "Larger" if trial.larger_is_better else "Smaller"
    if rule.coding.binary:
        better = f"A {better.lower()} rate of"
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
            *(textwrap.fill(text, WIDTH, break_on_hyphens=False) for text in lead),
            "",
            *(f"  {label:<{max(map(len, rows))}}  {value}" for label, value in rows.items()),
            "",
            *(textwrap.fill(text, WIDTH) for text in (basis, *rule.notes)),
        ]
    )


def estimates(rule: TreatmentDefinition, ci_prob: float) -> dict[str, str]:
    """The figures that matter, by heading, each with its interval."""
    table, names, digits = rule.summary(ci_prob), arm_names(rule), decimals(rule, ci_prob)
    several, tailored = len(names) > 2, rule.verdict != "alike"

    def estimate(name: str, sign: str = "") -> str:
        mean, lower, upper = table.loc[name]
        if name.startswith(("share", "arm_share")) or (rule.coding.binary and not sign):
            return f"{mean:z.1%} ({lower:z.1%} to {upper:z.1%})"
        if rule.coding.binary:
            return f"{100 * mean:+z.1f} points ({100 * lower:+z.1f} to {100 * upper:+z.1f})"
        style = f"{sign}z,.{digits}f"
        return f"{mean:{style}} ({lower:{style}} to {upper:{style}})"

    gain = "Gain" if tailored else "Gain of tailoring (not adopted)"
    rows = {f"{gain} over {names[rule.evidence.constant]} for all": estimate("tailoring_gain", "+")}
    arms = list(zip(names, rule.arm_labels, strict=True))
    for name, label in arms[1:]:
        key = "average_effect" + f"[{label}]" * several
        rows[f"Average effect, {name} less {names[0]}"] = estimate(key, "+")
    outcome = f"{'Rate of' if rule.coding.binary else 'Mean'} {outcome_name(rule)}"
    rows[f"{outcome} under the rule"] = estimate("value")
    for name, label in arms[not several :] * tailored:
        rows[f"Share given {name}"] = estimate(
            f"arm_share[{label}]" if several else "share_treated"
        )
    if rule.evidence.price:
        rows["Loss against the best rule, by the model"] = estimate("price", "+")
    for name, share in zip(names, rule.prob_best, strict=True) if several else ():
        rows[f"Probability that {name} is best on average"] = chance(share)
    return rows


def recommendation(rule: TreatmentDefinition) -> str:
    """Who should get which arm."""
    columns = tuple(shown(rule.trial, column) for column in rule.columns)
    named = [
        score.model_copy(update={"basis": score.basis.model_copy(update={"columns": columns})})
        for score in rule.scores
    ]
    stage = named[0] if len(named) == 1 else rule.boundary
    names, found = arm_names(rule), conditions(stage.regions(columns))
    if len(found) == 1:
        return f"Treat everyone alike: give {names[next(iter(found))]}."
    if found:
        rest, *others = sorted(found)
        cases = "; give ".join(f"{names[arm]} if {found[arm]}" for arm in others)
        return f"Give {cases}; otherwise give {names[rest]}."
    if rule.kernel == "linear":
        scores = zip(names, ["0", *map(_score, named)], strict=True)
        listed = "; ".join(f"{name} scores {score}" for name, score in scores)
        return f"Give the arm with the highest score: {listed}."
    return (
        f"Choose between {', '.join(names[1:])} and {names[0]} by "
        f"{', '.join(map(rule.trial.name_of, rule.uses))}. The boundary is curved, so apply it "
        "with the calculator or decide."
    )


def _score(score: Boundary) -> str:
    if not score.used:
        return exactly(score.intercept)
    written = score.inequality()
    offset = f" {'-' if written.cut > 0 else '+'} {exactly(abs(written.cut))}" * bool(written.cut)
    return f"{exactly(float(f'{written.scale:.6g}'))} × ({written.sum()}{offset})"


def finding(rule: TreatmentDefinition) -> str:
    """How far the trial supports the recommendation."""
    evidence, names = rule.evidence, arm_names(rule)
    passed, alike = passes_test(evidence.heterogeneity_z), rule.verdict == "alike"
    p = "p < 0.001" if evidence.p_value < 0.001 else f"p = {evidence.p_value:.3f}"
    limited = evidence.max_share < 1
    rival = f"{names[evidence.constant]} for all" if limited else "one arm for all"
    other = names[1] if len(names) == 2 else f"an arm other than {names[0]}"
    parts = [f"At most {100 * evidence.max_share:g}% may be given {other}."] * limited
    if passed:
        parts.append(f"{_TEST} was passed ({p}).")
    else:
        parts.append(f"{_TEST} was not passed ({p}; it needs under {LEVEL:g}).")
    if not passed and not alike and limited:
        parts.append("So choosing these patients may do no better than choosing as many by lot.")
    elif not passed and not alike and evidence.imposed:
        parts.append("The rule is tailored on request.")
    if rule.verdict == "confirmed":
        parts.append(f"In patients it was not learnt from, this rule did better than {rival}.")
    elif not alike:
        parts.append(
            f"This rule is the best bet, but the trial does not establish that it beats {rival}. "
            "Confirm it in new patients."
        )
    elif limited and evidence.max_share and rule.prob_best.argmax():
        best = names[int(rule.prob_best.argmax())]
        parts.append(
            f"No group that gains fits the limit. On average {best} is best, so draw lots."
        )
    elif passed or evidence.imposed:
        parts.append("The model finds no group worth giving another arm.")
    elif np.quantile(evidence.draws["tailoring_gain"], LEVEL) > 0:
        parts.append("Yet a tailored rule gained in those patients; tailor=True adopts it.")
    if alike and not limited and rule.prob_best.max() < 1 - LEVEL:
        parts.append(f"It is not clear which arm is {'better' if len(names) == 2 else 'best'}.")
    return " ".join(parts)


def arm_names(rule: TreatmentDefinition) -> list[str]:
    """Arms named by a word stand alone; a code gets its column's name."""
    trial, names = rule.trial, []
    for label in rule.arm_labels:
        name = trial.name_of_level(trial.arm, label)
        is_code = name == label and (not label[:1].isalpha() or label.lower() in _CODES)
        names.append(f"{trial.name_of(trial.arm)} = {label}" if is_code else name)
    return names


def outcome_name(rule: TreatmentDefinition) -> str:
    """The outcome's column, with the labels that count as the event unless they just say yes."""
    trial = rule.trial
    positive = [trial.name_of_level(trial.outcome, label) for label in rule.coding.positive]
    labels = "" if {label.lower() for label in positive} <= _YES else f" = {' or '.join(positive)}"
    return f"{trial.name_of(trial.outcome)}{labels}{trial.by_horizon}"


def decimals(rule: TreatmentDefinition, ci_prob: float) -> int:
    """Enough for two figures of the width of the average effect's interval."""
    _, lower, upper = rule.summary(ci_prob).filter(like="average_effect", axis=0).iloc[-1]
    return max(0, 1 - math.floor(math.log10(upper - lower or 1.0)))
