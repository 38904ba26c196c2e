"""A stage that cuts on a sum of points."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from bayesseq.cohort import Column
from bayesseq.rules.stages.bands import BandedStage, Bands
from bayesseq.rules.stages.stage import Among, End, Item, Region, Span
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.logistic import probability
from bayesseq.support.records import Part

__all__ = ["Card", "CardStage", "Points"]


class Points(Part):
    """What one column adds to a score: points `by_level`, or by band between a number's `edges`.

    A value on an edge is in the band above it. Without either, a number has points `per_unit`.
    """

    column: int
    per_unit: float = 0.0
    by_level: tuple[int, ...] = ()
    edges: tuple[float, ...] = ()

    def __call__(self, values: Floats) -> Floats:
        own = values[:, self.column]
        if not self.by_level:
            return self.per_unit * own
        at = np.searchsorted(self.edges, own, side="right") if self.edges else own.astype(int)
        return np.array(self.by_level)[at]

    def fits(self, columns: Sequence[Column]) -> bool:
        """Whether the column is among these, with as many levels or bands."""
        if not 0 <= self.column < len(columns):
            return False
        bands = len(self.edges) + 1 if self.edges else 0
        return len(self.by_level) == len(columns[self.column].levels) + bands

    def conditions(self, column: Column) -> Sequence[Span | Among | None]:
        """Who gets each of the points `by_level`; a lone None for points by unit."""
        if not self.edges:
            return [
                Among(column.name, (level,)) if level else None for level in column.levels or [""]
            ]
        bands = pairwise([-np.inf, *self.edges, np.inf])
        return [Span(column.name, End(low, True), End(high)) for low, high in bands]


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

    @property
    def whole(self) -> bool:
        """Whether every score is a whole number."""
        return all(points.by_level for points in self.points)


def _broken_line(at: Floats, x: Sequence[float], y: Sequence[float]) -> Floats:
    """Interpolate, and go on beyond the ends at the mean slope."""
    beyond = at - np.clip(at, x[0], x[-1])
    return np.interp(at, x, y) + beyond * (y[-1] - y[0]) / (x[-1] - x[0])


class CardStage(BandedStage):
    """Cut-offs on a card's score. A score equal to a cut-off belongs to the band above it."""

    on_paper = True

    kind: Literal["card"] = "card"
    card: Card

    def act(self, values: Floats, lottery: Floats | None = None) -> tuple[Ints, Floats]:
        card, score = self.card, self.card(values)
        log_odds = card.to_log_odds(score) if card.points else score * np.nan
        return self._apply(np.nextafter(score, np.inf), values, 0, lottery), probability(log_odds)

    @property
    def used(self) -> list[int]:
        return sorted({*self.by, *(points.column for points in self.card.points)})

    def fits(self, columns: Sequence[Column]) -> bool:
        return super().fits(columns) and all(points.fits(columns) for points in self.card.points)

    def landmarks(self, column: int) -> list[float]:
        own = [points for points in self.card.points if points.column == column]
        cuts = [cut for bands in self.bands for cut in bands.cuts]
        return [
            x for p in own for x in p.edges or (np.divide(cuts, p.per_unit) if p.per_unit else ())
        ]

    def items(self, columns: Sequence[Column]) -> list[Item]:
        if len(self.card.points) < 2:
            return []
        return [
            Item(columns[points.column].name, condition, worth)
            for points in self.card.points
            for condition, worth in zip(
                points.conditions(columns[points.column]),
                points.by_level or [points.per_unit],
                strict=True,
            )
            if worth
        ]

    def _regions(self, bands: Bands, columns: Sequence[Column]) -> Iterator[Region]:
        """By the score; or, for a card of one column, in that column's own terms."""
        only = self.card.points[0] if len(self.card.points) == 1 else None
        if only and only.edges:
            found = np.searchsorted(bands.cuts, only.by_level, side="right")
            starts = np.flatnonzero(np.diff(found, prepend=-1))
            ends = np.array([-np.inf, *only.edges, np.inf])[[*starts, -1]].tolist()
            for band, (start, stop) in zip(found[starts].tolist(), pairwise(ends), strict=True):
                span = Span(columns[only.column].name, End(start, True), End(stop))
                yield from bands.regions(band, span)
            return
        if only and only.by_level:
            yield from bands.by_level(columns[only.column], np.nextafter(only.by_level, np.inf))
            return
        subject = columns[only.column].name if only else "the score"
        for band, edges in enumerate(pairwise([-np.inf, *bands.cuts, np.inf])):
            low, high = End(edges[0], True), End(edges[1])
            if self.card.whole:
                high = End(high.value - 1, True)
            elif only:
                low, high = sorted(End(e.value / only.per_unit, e.included) for e in (low, high))
            yield from bands.regions(band, Span(subject, low, high))
