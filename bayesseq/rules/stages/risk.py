"""A stage that cuts on the estimated risk."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from bayesseq.cohort import Column
from bayesseq.features.basis import Basis
from bayesseq.rules.stages.bands import Bands, apply_bands
from bayesseq.rules.stages.stage import End, Region, Span, Stage
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.logistic import probability
from bayesseq.support.records import Part

__all__ = ["RiskStage", "Score", "Strata", "risk_powers"]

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


class RiskStage(Stage):
    """Cut-offs on the estimated risk, one set for each stratum."""

    kind: Literal["risk"] = "risk"
    score: Score
    strata: Strata | None = None
    bands: tuple[Bands, ...]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.bands) != (len(self.strata.edges) + 1 if self.strata else 1):
            raise ValueError("there must be one set of bands for each stratum")
        return self

    def act(self, values: Floats, lottery: Floats | None = None) -> tuple[Ints, Floats]:
        log_odds = self.score(values)
        stratum = self.strata(values, log_odds) if self.strata else None
        return apply_bands(self.bands, log_odds, stratum, lottery), probability(log_odds)

    @property
    def used(self) -> list[int]:
        return sorted({factor.column for term in self.score.basis.terms for factor in term})

    def fits(self, columns: Sequence[Column]) -> bool:
        own = self.score.basis.columns
        return all(at < len(columns) and own[at] == columns[at] for at in self.used)

    @property
    def usual_ranges(self) -> list[tuple[float, float]]:
        return [
            (s.knots[0], s.knots[-1])
            if s.knots
            else (s.centre - 3 * s.spread, s.centre + 3 * s.spread)
            for s in self.score.basis.scales
        ]

    @property
    def uses_lottery(self) -> bool:
        return any(any(bands.tested) for bands in self.bands)

    def regions(self, columns: Sequence[Column]) -> list[Region]:
        """By the risk; or, if a single column is known so far, in that column's own terms."""
        if len(columns) > 1 or self.strata:
            return [
                region._replace(subgroup=number if self.strata else None)
                for number, bands in enumerate(self.bands, 1)
                for region in _by_risk(bands)
            ]
        (column,), (bands,) = columns, self.bands
        if column.levels:
            return bands.by_level(column, self.score(np.arange(len(column.levels))[:, None] * 1.0))
        return _by_marker(column.name, self.score, bands)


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
    printed = [End(-np.inf), *(End(_significant(edge)) for edge in edges[1:-1]), End(np.inf)]
    return [
        region
        for band, (low, high) in zip(found.tolist(), pairwise(printed), strict=True)
        for region in bands.regions(band, Span(name, low, high))
    ]


def _significant(value: float) -> float:
    """Four digits or more, never rounded onto a plainer number, which patients may well have."""
    for digits in range(4, 11):
        text = np.format_float_positional(value, digits, fractional=False, trim="-")
        if "." in text and len(text.lstrip("-0.").replace(".", "")) == digits:
            break
    return float(text)
