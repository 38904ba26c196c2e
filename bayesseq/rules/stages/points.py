"""Steps that can be worked on paper: a card of points, or plain cut-offs."""

from collections.abc import Sequence
from math import prod
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from bayesseq.cohort import Column
from bayesseq.evaluation.paths import REFER, RULE_OUT
from bayesseq.rules.stages.risk import Bands, Part
from bayesseq.support.arrays import Bools, Floats, Ints
from bayesseq.support.logistic import probability
from bayesseq.support.size_limits import check_limit

__all__ = ["COMPARISONS", "Card", "CardStage", "Clauses", "Condition", "CutoffStage", "Points"]

COMPARISONS = {
    "below": np.less,
    "at_most": np.less_equal,
    "above": np.greater,
    "at_least": np.greater_equal,
}
_MAX_CELLS = 1_000_000


class Points(Part):
    """What one column adds to a score: points `per_unit` of a number, or `by_level`."""

    column: int
    per_unit: float = 0.0
    by_level: tuple[int, ...] = ()

    def __call__(self, values: Floats) -> Floats:
        own = values[:, self.column]
        return np.array(self.by_level)[own.astype(int)] if self.by_level else self.per_unit * own

    def fits(self, columns: Sequence[Column]) -> bool:
        """Whether the column is among these, with as many levels."""
        known = 0 <= self.column < len(columns)
        return known and len(self.by_level) == len(columns[self.column].levels)


class Card(Part):
    """A sum of points, and a table of the `log_odds` that some `scores` stand for."""

    points: tuple[Points, ...] = ()
    scores: tuple[float, ...] = (0.0, 1.0)
    log_odds: tuple[float, ...] = (0.0, 1.0)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        paired = len(self.scores) == len(self.log_odds) > 1
        if not paired or np.diff([self.scores, self.log_odds]).min() <= 0:
            raise ValueError("scores and their log-odds must increase together")
        return self

    def __call__(self, values: Floats) -> Floats:
        score = sum((points(values) for points in self.points), np.zeros(len(values)))
        # On paper 0.7 + 0.1 reaches a cut-off of 0.8, so it must here.
        return score.round(9) if len(self.points) > 1 else score

    def to_log_odds(self, scores: Floats) -> Floats:
        """The log-odds of the outcome at these scores."""
        return _broken_line(scores, self.scores, self.log_odds)

    def to_scores(self, log_odds: Floats) -> Floats:
        """The inverse of `to_log_odds`."""
        return _broken_line(log_odds, self.log_odds, self.scores)

    @property
    def whole(self) -> bool:
        """Whether every score is a whole number."""
        return all(points.by_level for points in self.points)


def _broken_line(at: Floats, x: Sequence[float], y: Sequence[float]) -> Floats:
    """Interpolate, and go on beyond the ends at the mean slope."""
    beyond = at - np.clip(at, x[0], x[-1])
    return np.interp(at, x, y) + beyond * (y[-1] - y[0]) / (x[-1] - x[0])


class CardStage(Part):
    """Cut-offs on a card's score. A score equal to a cut-off belongs to the band above it."""

    kind: Literal["card"] = "card"
    card: Card
    bands: Bands

    def __call__(self, values: Floats) -> tuple[Ints, Floats]:
        """Actions and risks. A lottery's numbers are the last column of `values`."""
        card, score = self.card, self.card(values)
        log_odds = card.to_log_odds(score) if card.points else score * np.nan
        return self.bands(np.nextafter(score, np.inf), values[:, -1]), probability(log_odds)

    @property
    def parts(self) -> tuple[Points, ...]:
        """The parts that each read one column."""
        return self.card.points


class Condition(Part):
    """A number compared with a `value`, or a category that is one of some `levels`."""

    column: int
    comparison: Literal["below", "at_most", "above", "at_least", "is"]
    value: float = 0.0
    levels: tuple[int, ...] = ()

    def __call__(self, values: Floats) -> Bools:
        own = values[:, self.column]
        if self.comparison == "is":
            return np.isin(own, self.levels)
        return COMPARISONS[self.comparison](own, self.value)

    def fits(self, columns: Sequence[Column]) -> bool:
        """Whether the column is among these, with the levels named."""
        known = 0 <= self.column < len(columns)
        return known and set(self.levels) <= set(range(len(columns[self.column].levels)))


type Clauses = tuple[tuple[Condition, ...], ...]
"""Alternatives, each a set of conditions that must all hold."""


class CutoffStage(Part):
    """Conditions for each verdict. Referral wins where both hold."""

    kind: Literal["cutoffs"] = "cutoffs"
    refer: Clauses = ()
    rule_out: Clauses = ()
    otherwise: int

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not RULE_OUT <= self.otherwise <= REFER:
            raise ValueError("an action is unknown")
        return self

    def __call__(self, values: Floats) -> tuple[Ints, Floats]:
        """Actions, and NaN for the risks, of which cut-offs say nothing."""
        actions = np.select(self.holds(values), [REFER, RULE_OUT], self.otherwise)
        return actions, np.full(len(values), np.nan)

    def holds(self, values: Floats) -> list[Bools]:
        """Who meets the conditions for referral, and who those for ruling out."""
        met = [np.zeros(len(values), dtype=bool) for _ in range(2)]
        for anyone, clauses in zip(met, (self.refer, self.rule_out), strict=True):
            for clause in clauses:
                anyone |= np.all([condition(values) for condition in clause], axis=0)
        return met

    @property
    def parts(self) -> tuple[Condition, ...]:
        """The parts that each read one column."""
        return tuple(each for clause in (*self.refer, *self.rule_out) for each in clause)

    def cells(self, columns: Sequence[Column]) -> Floats:
        """A patient of each kind that the conditions tell apart, in increasing order.

        A number takes each of its cut-offs and a value on either side of it.
        """
        axes: dict[int, Floats] = {}
        for at in sorted({part.column for part in self.parts}):
            cuts = np.unique([part.value for part in self.parts if part.column == at])
            around = np.unique([-np.inf, *cuts, *(cuts[1:] + cuts[:-1]) / 2, np.inf])
            axes[at] = np.arange(len(columns[at].levels)) * 1.0 if columns[at].levels else around
        count = prod(map(len, axes.values()))
        check_limit(count, _MAX_CELLS, "combinations of conditions in a step", "Use a score.")
        cells = np.zeros((max(axes, default=0) + 1, count))
        for at, grid in zip(axes, np.meshgrid(*axes.values()), strict=True):
            cells[at] = grid.ravel()
        return cells.T
