"""A protocol in words that a clinician can read."""

import textwrap
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from bayesseq.evaluation.counts import per_thousand
from bayesseq.evaluation.paths import TEST
from bayesseq.rules.protocol_definition import Definition
from bayesseq.rules.words.kinds import action_words, kinds_of_patient
from bayesseq.rules.words.regions import conditions, item_in_words
from bayesseq.support.arrays import Floats
from bayesseq.support.formats import WIDTH, chance, count, exactly, money
from bayesseq.support.intervals import interval

__all__ = ["aim", "describe", "instruction"]


def aim(definition: Definition) -> str:
    """What the protocol was asked to do."""
    study, request = definition.study, definition.request
    if not definition.fitted:
        return "Practice as stated, in plain cut-offs."
    if study.target.rules_out:
        floor = 100 * (1 - study.target.allowance)
        goal = f"Fewest needless referrals with sensitivity of at least {floor:g}%"
        for column, least in study.min_tpr_by.items():
            goal += f", and {100 * least:g}% at each level of {study.name_of(column)}"
    else:
        ceiling = 100 * study.target.allowance
        goal = f"Most cases found with a false-positive rate of at most {ceiling:g}%"
    if request.budget is not None:
        limit = f"within a budget of {money(request.budget, study.currency)} a patient"
    elif request.max_reach:
        shares = (
            f"{name} for at most {100 * share:g}%" for name, share in request.max_reach.items()
        )
        limit = f"with {' and '.join(shares)} of patients"
    else:
        limit = "at the least cost that is nearly as accurate as giving everyone every test"
    return f"{goal} (assurance {100 * request.assurance:g}%), {limit}."


def instruction(definition: Definition, step: int) -> str:
    """One step's rule as a sentence, less any sum of points."""
    verbs = action_words(definition, step)
    found, rest = conditions(definition.regions(step)), definition.stages[step].rest
    *first, last = sorted((action for action in verbs if action in found), key=lambda a: a == rest)
    if not first:
        return f"{verbs[last]} {'for everyone' if last == TEST else 'everyone'}."
    clauses = [f"{verbs[action]} if {found[action]}" for action in first]
    return f"{'; '.join(clauses)}; otherwise {verbs[last]}."


def describe(definition: Definition, ci_prob: float) -> str:
    """The rule, step by step, then its performance and any cautions."""
    study, used = definition.study, definition.steps_used
    shares = [""] * used
    if definition.fitted:
        reach = np.reshape(definition.draws["reach"], (len(definition.draws["tpr"]), -1))
        shares = [f" ({_share(share)} of patients)" for share in (1.0, *reach.mean(axis=0))]
    lines = [line for step in range(used) for line in _step(definition, step, shares[step])]
    if unused := [step.name for step in study.steps[used:]]:
        lines.append(f"  Never ordered: {', '.join(unused)}.")
    kinds = kinds_of_patient(definition)
    verdict = definition.convergence
    warning = [str(verdict)] if verdict and not verdict.converged else []
    paragraphs = [
        [textwrap.fill(text, WIDTH) for text in (*warning, study.title, aim(definition)) if text],
        lines,
        *([] if kinds is None else [[textwrap.indent(kinds.to_string(index=False), "  ")]]),
        *(_expectations(definition, ci_prob) if definition.fitted else ()),
    ]
    return "\n\n".join("\n".join(paragraph) for paragraph in paragraphs)


def _share(value: float) -> str:
    return "under 1%" if value < 0.005 else f"{value:.0%}"


def _step(definition: Definition, step: int, share: str) -> Iterator[str]:
    """A step's instruction, and the points of any score that it needs."""
    name, items = definition.study.steps[step].name, definition.items(step)
    text = f"{step + 1}. {name}{share}: {instruction(definition, step)}"
    text += " The score adds up:" * bool(items)
    yield textwrap.fill(text, WIDTH, initial_indent="  ", subsequent_indent=" " * 5)
    for item in items:
        yield f"{exactly(item.points):>9}  {item_in_words(item)}"


def _expectations(definition: Definition, ci_prob: float) -> list[list[str]]:
    """Two paragraphs: the performance to expect, and what it rests on."""
    draws = {name: np.array(values) for name, values in definition.draws.items()}

    def estimate(values: Floats, style: Callable[[float], str]) -> str:
        return "{} ({} to {})".format(*map(style, interval(values, ci_prob)))

    missed, needless = per_thousand(draws["tpr"], draws["fpr"], draws["prevalence"])
    rows = {
        "Sensitivity": estimate(draws["tpr"], "{:.1%}".format),
        "False-positive rate": estimate(draws["fpr"], "{:.1%}".format),
        "Cost per patient": estimate(
            draws["expected_cost"], partial(money, currency=definition.study.currency)
        ),
        "Missed cases per 1,000": estimate(missed, count),
        "Needless referrals per 1,000": estimate(needless, count),
    }
    counts = definition.counts
    basis = (
        f"Intervals are {100 * ci_prob:g}%. The probability that the target is met is "
        f"{chance(definition.assured_by_model)} by the model and "
        f"{chance(definition.assured_by_outcomes)} by the outcomes alone: each left out in turn, "
        f"{'the equivalent of ' * definition.effective}"
        f"{counts.caught:,.0f} of {counts.caught + counts.missed:,.0f} cases and "
        f"{counts.false_alarms:,.0f} of {counts.false_alarms + counts.cleared:,.0f} controls "
        "were referred."
    )
    return [
        [f"  {label:<30}{value}" for label, value in rows.items()],
        [textwrap.fill(text, WIDTH) for text in (basis, *definition.notes)],
    ]
