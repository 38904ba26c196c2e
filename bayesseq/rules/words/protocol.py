"""A protocol in words that a clinician can read."""

import textwrap
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from bayesseq.evaluation.paths import REFER, RULE_OUT, TEST
from bayesseq.rules.stages.points import CardStage, CutoffStage
from bayesseq.rules.stages.regions import Region, marker_regions
from bayesseq.rules.stages.risk import Bands, RiskStage
from bayesseq.rules.words.spans import (
    card_conditions,
    cutoff_conditions,
    score_formula,
    sentences,
)
from bayesseq.support.arrays import Floats
from bayesseq.support.intervals import interval
from bayesseq.support.logistic import probability

if TYPE_CHECKING:
    from bayesseq.rules.protocol import Protocol

__all__ = [
    "aim",
    "amount",
    "chance",
    "conditions",
    "count",
    "describe",
    "formula",
    "instruction",
    "per_thousand",
    "percent",
    "steps_used",
]

ALWAYS = "always"
WIDTH = 96


def amount(value: float) -> str:
    """A cost, to the nearest unit unless it is small."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:z.3g}"


def chance(value: float) -> str:
    """A probability, never shown as certain."""
    return "over 99%" if value > 0.99 else "under 1%" if value < 0.01 else f"{value:.0%}"


def count(value: float) -> str:
    """A number of patients in 1,000, with decimals where it is small."""
    return f"{value:z,.{_decimals(value, 0)}f}"


def percent(value: float) -> str:
    """A risk, with more decimals near 0 and 1, so that a rare disease's cut-offs differ."""
    return f"{value:z.{max(_decimals(100 * min(value, 1 - value), 1), 1)}%}"


def _decimals(value: float, otherwise: int) -> int:
    """Enough for two significant digits, up to four decimals."""
    if not 0 < abs(value) < 9.95:
        return otherwise
    return min(1 - int(np.floor(np.log10(abs(value)))), 4)


def aim(protocol: "Protocol") -> str:
    """What the protocol was asked to do."""
    study, request = protocol.study, protocol.definition.request
    if not protocol.fitted:
        return "Practice as stated, in plain cut-offs."
    if study.max_fpr is None:
        floor = 100 * (study.min_tpr or 0)
        goal = f"Fewest needless referrals with sensitivity of at least {floor:g}%"
    else:
        goal = f"Most cases found with a false-positive rate of at most {100 * study.max_fpr:g}%"
    if request.budget is not None:
        limit = f"within a budget of {amount(request.budget)} a patient"
    elif request.max_reach:
        shares = (
            f"{name} for at most {100 * share:g}%" for name, share in request.max_reach.items()
        )
        limit = f"with {' and '.join(shares)} of patients"
    else:
        limit = f"at the least cost within {100 * request.fpr_within:g} in 100 of testing everyone"
    return f"{goal} (assurance {100 * request.assurance:g}%), {limit}."


def conditions(protocol: "Protocol", step: int) -> dict[int, str]:
    """When each action that a step can take is taken; `ALWAYS` if it has only one."""
    stage, columns = protocol.definition.stages[step], protocol.definition.columns
    alone = step == 0 and len(protocol.study.step_columns[0]) == 1
    if isinstance(stage, CardStage):
        found = card_conditions(stage, columns)
    elif isinstance(stage, CutoffStage):
        found = cutoff_conditions(stage, columns)
    elif alone and columns[0].levels:
        found = _by_level(stage, columns[0].name, columns[0].levels)
    elif alone and not any(stage.bands[0].tested):
        found = _by_region(columns[0].name, marker_regions(stage))
    else:
        found = _by_risk(stage.bands)
    return dict(sorted(found.items())) if len(found) > 1 else dict.fromkeys(found, ALWAYS)


def formula(protocol: "Protocol", step: int) -> str:
    """The sum that a scorecard's `conditions` call "the score"; empty where a step has none."""
    stage, columns = protocol.definition.stages[step], protocol.definition.columns
    return score_formula(stage.card, columns) if isinstance(stage, CardStage) else ""


def steps_used(protocol: "Protocol") -> int:
    """How many steps the protocol can order."""
    steps = range(len(protocol.study.steps))
    return 1 + next((step for step in steps if TEST not in conditions(protocol, step)), steps[-1])


def instruction(protocol: "Protocol", step: int) -> str:
    """One step's rule, as a sentence."""
    steps = protocol.study.steps
    following = steps[min(step + 1, len(steps) - 1)].name
    verbs = {RULE_OUT: "rule out", REFER: "refer", TEST: f"order {following}"}
    found = conditions(protocol, step)
    stage, order = protocol.definition.stages[step], list(verbs)
    if isinstance(stage, CutoffStage):
        order.sort(key=lambda action: action == stage.otherwise)
    *first, last = (action for action in order if action in found)
    clauses = [f"{verbs[action]} if {found[action]}" for action in first]
    if not first:
        return f"{verbs[last]} {'for everyone' if last == TEST else 'everyone'}."
    score = f"score = {total}; " if (total := formula(protocol, step)) else ""
    return f"{score}{'; '.join(clauses)}; otherwise {verbs[last]}."


def per_thousand(tpr: Floats, fpr: Floats, prevalence: Floats) -> tuple[Floats, Floats]:
    """Missed cases and needless referrals in 1,000 patients."""
    return 1000 * prevalence * (1 - tpr), 1000 * (1 - prevalence) * fpr


def describe(protocol: "Protocol", ci_prob: float) -> str:
    """The rule, step by step, then its performance and any cautions."""
    definition, study = protocol.definition, protocol.study
    used = steps_used(protocol)
    shares = [""] * used
    if protocol.fitted:
        reach = np.reshape(definition.draws["reach"], (len(definition.draws["tpr"]), -1))
        shares = [f" ({share:.0%} of patients)" for share in (1.0, *reach.mean(axis=0))]
    lines = [
        f"{step + 1}. {study.steps[step].name}{shares[step]}: {instruction(protocol, step)}"
        for step in range(used)
    ]
    if unused := [step.name for step in study.steps[used:]]:
        lines.append(f"Never ordered: {', '.join(unused)}.")
    warning = [] if protocol.convergence.converged else [str(protocol.convergence)]
    paragraphs = [
        [textwrap.fill(text, WIDTH) for text in (*warning, study.title, aim(protocol)) if text],
        [
            textwrap.fill(line, WIDTH, initial_indent="  ", subsequent_indent=" " * 5)
            for line in lines
        ],
        *(_expectations(protocol, ci_prob) if protocol.fitted else ()),
    ]
    return "\n\n".join("\n".join(paragraph) for paragraph in paragraphs)


def _expectations(protocol: "Protocol", ci_prob: float) -> list[list[str]]:
    """Two paragraphs: the performance to expect, and what it rests on."""
    definition = protocol.definition
    draws = {name: np.array(values) for name, values in definition.draws.items()}

    def estimate(values: Floats, style: Callable[[float], str]) -> str:
        return "{} ({} to {})".format(*map(style, interval(values, ci_prob)))

    missed, needless = per_thousand(draws["tpr"], draws["fpr"], draws["prevalence"])
    rows = {
        "Sensitivity": estimate(draws["tpr"], "{:.1%}".format),
        "False-positive rate": estimate(draws["fpr"], "{:.1%}".format),
        "Cost per patient": estimate(draws["expected_cost"], amount),
        "Missed cases per 1,000": estimate(missed, count),
        "Needless referrals per 1,000": estimate(needless, count),
    }
    counts = definition.counts
    basis = (
        f"Intervals are {100 * ci_prob:g}%. The probability that the target is met is "
        f"{chance(definition.assured_by_model)} by the model and "
        f"{chance(definition.assured_by_outcomes)} by the outcomes alone: each left out in turn, "
        f"{counts.caught:,.0f} of {counts.caught + counts.missed:,.0f} cases and "
        f"{counts.false_alarms:,.0f} of {counts.false_alarms + counts.cleared:,.0f} controls "
        "were referred."
    )
    return [
        [f"  {label:<30}{value}" for label, value in rows.items()],
        [textwrap.fill(text, WIDTH) for text in (basis, *protocol.notes)],
    ]


def _significant(value: float) -> str:
    """Four digits or more, never rounded onto a plainer number, which patients may well have."""
    text = ""
    for digits in range(4, 11):
        text = np.format_float_positional(value, digits, fractional=False, trim="-")
        if "." in text and len(text.lstrip("-0.").replace(".", "")) == digits:
            break
    return text


def _by_level(stage: RiskStage, name: str, levels: Sequence[str]) -> dict[int, str]:
    codes = np.arange(len(levels), dtype=float)[:, None]
    log_odds, bands = stage.score(codes), stage.bands[0]
    found: dict[int, list[str]] = {}
    for level, band in zip(levels, np.searchsorted(bands.cuts, log_odds), strict=True):
        for action, proviso in bands.drawn(band):
            found.setdefault(action, []).append(level + proviso)
    return sentences(name, found, any(bands.tested))


def _span(region: Region, style: Callable[[float], str]) -> str:
    if np.isinf(region.low):
        return "anything" if np.isinf(region.high) else f"below {style(region.high)}"
    if np.isinf(region.high):
        return f"above {style(region.low)}"
    return f"from {style(region.low)} to {style(region.high)}"


def _by_region(name: str, regions: Sequence[Region]) -> dict[int, str]:
    found: dict[int, list[str]] = {}
    for region in regions:
        found.setdefault(region.action, []).append(_span(region, _significant))
    return sentences(name, found)


def _by_risk(strata: Sequence[Bands]) -> dict[int, str]:
    found: dict[int, list[str]] = {}
    for number, bands in enumerate(strata, 1):
        edges = [-np.inf, *probability(np.array(bands.cuts)), np.inf]
        subgroup = f" in subgroup {number}" if len(strata) > 1 else ""
        for band in range(len(bands.actions)):
            for action, proviso in bands.drawn(band):
                span = _span(Region(edges[band], edges[band + 1], action), percent)
                found.setdefault(action, []).append(span + proviso + subgroup)
    return sentences("the risk", found, any(strata[0].tested))
