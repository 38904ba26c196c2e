"""A stage that cuts on the estimated risk."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from bayesseq.cohort import Column
from bayesseq.features.basis import Basis
from bayesseq.rules.stages.bands import BandedStage, Bands
from bayesseq.rules.stages.conditions import CutoffStage
from bayesseq.rules.stages.stage import End, Region, Span
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.logistic import probability
from bayesseq.support.records import Part

__all__ = ["ON_A_CUT", "RiskStage", "Score", "Strata", "risk_powers"]

ON_A_CUT = 1e-9
"""A cut this near the log-odds of a marker's value stands for a cut-off at that very value."""
_FURTHEST = 1e9  # standard deviations from a marker's mean at which a cut-off is looked for


class Score(Part):
    """A linear function of a basis."""

    basis: Basis
    intercept: float
    coefficients: tuple[float, ...]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.coefficients) != len(self.basis.terms):
            raise ValueError("there must be one coefficient for each term")
        return self

    def select(self, columns: Sequence[int]) -> Self:
        """The same score of a table of just these columns, among which are all that it uses."""
        return self.model_copy(update={"basis": self.basis.select(columns)})

    def __call__(self, values: Floats) -> Floats:
        return self.intercept + self.basis.combine(values, np.array(self.coefficients))


def risk_powers(log_odds: Floats) -> Floats:
    """Powers 0 to 4 of the centred risk, (patient, power)."""
    return np.vander(2 * probability(log_odds) - 1, 5, increasing=True)


class Strata(Part):
    """Groups of patients whom later tests inform more or less than others of their risk."""

    score: Score
    powers: tuple[float, float, float, float, float]
    edges: tuple[float, ...]

    def __call__(self, values: Floats, log_odds: Floats) -> Ints:
        spread = self.score(values) + risk_powers(log_odds) @ self.powers
        return np.searchsorted(self.edges, spread)


class RiskStage(BandedStage):
    """Cut-offs on the estimated risk; or the `plain` ones on a result that those amounted to."""

    kind: Literal["risk"] = "risk"
    score: Score
    strata: Strata | None = None
    plain: CutoffStage | None = None

    @property
    def strata_count(self) -> int:
        return len(self.strata.edges) + 1 if self.strata else 1

    def act(self, values: Floats, lottery: Floats | None = None) -> tuple[Ints, Floats]:
        log_odds = self.score(values)
        if self.plain:
            return self.plain.act(values)[0], probability(log_odds)
        stratum = self.strata(values, log_odds) if self.strata else 0
        return self._apply(log_odds, values, stratum, lottery), probability(log_odds)

    @property
    def as_learnt(self) -> Self:
        return self.model_copy(update={"plain": None})

    @property
    def rest(self) -> int | None:
        return self.plain.rest if self.plain else None

    def actions(self, columns: Sequence[Column]) -> set[int]:
        return self.plain.actions(columns) if self.plain else super().actions(columns)

    def regions(self, columns: Sequence[Column]) -> list[Region]:
        return self.plain.regions(columns) if self.plain else super().regions(columns)

    @property
    def used(self) -> list[int]:
        scores = [self.score, *([self.strata.score] if self.strata else [])]
        return sorted(
            {*self.by, *(f.column for s in scores for term in s.basis.terms for f in term)}
        )

    def fits(self, columns: Sequence[Column]) -> bool:
        own = self.score.basis.columns
        sound = super().fits(columns) and (self.plain is None or self.plain.fits(columns))
        return sound and all(
            own[at : at + 1] == tuple(columns[at : at + 1]) != () for at in self.used
        )

    def landmarks(self, column: int) -> Iterable[float]:
        knots = self.score.basis.scales[column].knots if column in self.used else ()
        return self.plain.landmarks(column) if self.plain else knots

    @property
    def usual_ranges(self) -> list[tuple[float, float]]:
        return [
            (s.knots[0], s.knots[-1])
            if s.knots
            else (s.centre - 3 * s.spread, s.centre + 3 * s.spread)
            for s in self.score.basis.scales
        ]

    def _regions(self, bands: Bands, columns: Sequence[Column]) -> Iterable[Region]:
        """By the risk; or, if a single column is known so far, in that column's own terms."""
        if len(columns) > 1 or self.strata or self.by:
            return _by_risk(bands)
        if levels := columns[0].levels:
            return bands.by_level(columns[0], self.score(np.arange(len(levels))[:, None] * 1.0))
        return _by_marker(columns[0].name, self.score, bands)


def _by_risk(bands: Bands) -> Iterator[Region]:
    edges = [-np.inf, *probability(np.array(bands.cuts)).tolist(), np.inf]
    for band, (low, high) in enumerate(pairwise(edges)):
        yield from bands.regions(band, Span("the risk", End(low), End(high), is_risk=True))


def _by_marker(name: str, score: Score, bands: Bands) -> list[Region]:
    """The intervals of a lone numeric column, between the values at which the score meets a cut."""
    scale = score.basis.scales[0]
    ends = scale.knots or scale.centre + scale.spread * np.array([-_FURTHEST, _FURTHEST])
    grid = np.interp(np.linspace(0, len(ends) - 1, 2000), np.arange(len(ends)), ends)
    cuts = np.array(bands.cuts)
    which, cell = np.nonzero(np.diff(score(grid[:, None]) > cuts[:, None]))
    left, right = grid[cell], grid[cell + 1]
    starts_above = score(left[:, None]) > cuts[which]
    for _ in range(80):
        middle = (left + right) / 2
        same = (score(middle[:, None]) > cuts[which]) == starts_above
        left, right = np.where(same, middle, left), np.where(same, right, middle)
    edges = np.array([grid[0], *np.sort(right), grid[-1]])
    found = np.searchsorted(cuts, score((edges[1:, None] + edges[:-1, None]) / 2))
    starts, stops = [End(-np.inf)], []
    for edge, above in zip(edges[1:-1], found[1:], strict=True):
        value, exact = _printed(edge, score, cuts)
        goes_above = np.searchsorted(cuts, score(np.array([[value]]))[0]) == above
        stops.append(End(value, exact and not goes_above))
        starts.append(End(value, exact and goes_above))
    return [
        region
        for band, low, high in zip(found.tolist(), starts, [*stops, End(np.inf)], strict=True)
        for region in bands.regions(band, Span(name, low, high))
    ]


def _printed(edge: float, score: Score, cuts: Floats) -> tuple[float, bool]:
    """The round value that a cut stands for, and True; or else the `edge` to four digits or more.

    An inexact edge is never rounded onto a plainer number, which patients may well have.
    """
    texts = [np.format_float_positional(edge, d, fractional=False, trim="-") for d in range(1, 13)]
    values = np.array([0.0, *map(float, texts)])
    on_a_cut = np.abs(score(values[:, None])[:, None] - cuts).min(axis=1) < 2 * ON_A_CUT
    scale = score.basis.scales[0]  # where the score is flat, distant values are on the cut too
    near = np.abs(values - edge) < 1e-4 * np.ptp(scale.knots or [0, scale.spread])
    if (exact := values[:9][(on_a_cut & near)[:9]]).size:
        return float(exact[0]), True
    for digits, text in enumerate(texts[3:], 4):
        if "." in text and len(text.lstrip("-0.").replace(".", "")) == digits:
            break
    return float(text), False
