"""Scorecards and plain cut-offs, in words and as a table."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from bayesseq.cohort import Column
from bayesseq.evaluation.paths import REFER, RULE_OUT
from bayesseq.rules.stages.points import Card, CardStage, Clauses, Condition, CutoffStage

__all__ = ["card_conditions", "card_rows", "cutoff_conditions", "score_formula", "sentences"]

_COMPARED = {
    "below": "below {}",
    "at_most": "{} or less",
    "above": "above {}",
    "at_least": "{} or more",
}


class _End(NamedTuple):
    value: float
    included: bool = False


def card_conditions(stage: CardStage, columns: Sequence[Column]) -> dict[int, str]:
    """When a card gives each action. A card of one column is stated in that column's terms."""
    card, bands = stage.card, stage.bands
    subject, only = "the score", card.points[0] if len(card.points) == 1 else None
    if only:
        subject = columns[only.column].name
    if only and only.by_level:
        found = np.searchsorted(bands.cuts, only.by_level, side="right")
        labelled = list(zip(found, columns[only.column].levels, strict=True))
    else:
        edges, labelled = [-np.inf, *bands.cuts, np.inf], []
        for band in range(len(bands.actions)):
            low, high = _End(edges[band], True), _End(edges[band + 1])
            if card.whole:
                high = _End(high.value - 1, True)
            elif only:
                low, high = sorted(_End(e.value / only.per_unit, e.included) for e in (low, high))
            labelled.append((band, _span(low, high)))
    phrases: dict[int, list[str]] = {}
    for band, label in labelled:
        for action, proviso in bands.drawn(band):
            phrases.setdefault(action, []).append(label + proviso)
    return sentences(subject, phrases, any(bands.tested))


def score_formula(card: Card, columns: Sequence[Column]) -> str:
    """A card's sum; empty where it has one column, and so needs no sum."""
    if len(card.points) < 2:
        return ""
    terms = []
    for column, level, points in card_rows(card, columns):
        size = _number(abs(points))
        term = f"{size} (if {column} is {level})" if level else f"{size} × {column}"
        terms.append(("− " if points < 0 else "+ ") + term.removeprefix("1 × "))
    return " ".join(terms).removeprefix("+ ")


def card_rows(card: Card, columns: Sequence[Column]) -> Iterator[tuple[str, str, float]]:
    """Each column's name, its level if it has any, and the points."""
    for points in card.points:
        column = columns[points.column]
        if not points.by_level:
            yield column.name, "", points.per_unit
        for level, worth in zip(column.levels, points.by_level, strict=True):
            if worth:
                yield column.name, level, worth


def cutoff_conditions(stage: CutoffStage, columns: Sequence[Column]) -> dict[int, str]:
    """When plain cut-offs give each action that they can."""
    cells = stage.cells(columns)
    actions = stage(cells)[0].tolist()
    used = {part.column for part in stage.parts}
    if len(used) != 1:
        texts = {REFER: _clauses(stage.refer, columns), RULE_OUT: _clauses(stage.rule_out, columns)}
        if np.all(stage.holds(cells), axis=0).any():
            texts[RULE_OUT] += " (unless referred)"
        if not np.any(stage.holds(cells), axis=0).all():
            texts[stage.otherwise] = "no other rule applies"
        return {action: texts[action] for action in set(actions)}

    (at,) = used
    column, values = columns[at], cells[:, at]
    phrases: dict[int, list[str]] = {}
    for action, run in groupby(range(len(values)), actions.__getitem__):
        places = list(run)
        # Odd places are the cut-offs themselves; even ones lie between them.
        first, last = places[0], places[-1]
        low = _End(values[first if first % 2 else max(first - 1, 0)], bool(first % 2))
        high = _End(values[last if last % 2 else min(last + 1, len(values) - 1)], bool(last % 2))
        labels = column.levels[first : last + 1] or [_span(low, high)]
        phrases.setdefault(action, []).extend(labels)
    return sentences(column.name, phrases)


def sentences(
    subject: str, phrases: Mapping[int, list[str]], lottery: bool = False
) -> dict[int, str]:
    """Join each action's phrases. Beside lottery numbers, the subject must be repeated."""
    either = f", or if {subject} is " if lottery else " or "
    return {action: f"{subject} is {either.join(listed)}" for action, listed in phrases.items()}


def _clauses(clauses: Clauses, columns: Sequence[Column]) -> str:
    def said(condition: Condition) -> str:
        column = columns[condition.column]
        if condition.comparison == "is":
            return f"{column.name} is {' or '.join(column.levels[at] for at in condition.levels)}"
        return f"{column.name} is {_compared(condition.comparison, condition.value)}"

    return ", or ".join(" and ".join(map(said, clause)) for clause in clauses)


def _span(low: _End, high: _End) -> str:
    if low.value == high.value:
        return _number(low.value)
    if np.isinf(low.value):
        return _compared("at_most" if high.included else "below", high.value)
    if np.isinf(high.value):
        return _compared("at_least" if low.included else "above", low.value)
    if low.included and high.included:
        return f"{_number(low.value)} to {_number(high.value)}"
    return (
        f"{'at least' if low.included else 'above'} {_number(low.value)} and "
        f"{'at most' if high.included else 'below'} {_number(high.value)}"
    )


def _compared(comparison: str, value: float) -> str:
    return _COMPARED[comparison].format(_number(value))


def _number(value: float) -> str:
    return np.format_float_positional(value + 0.0, trim="-").replace("-", "−")
