"""Columns to features, with state that is plain JSON.

Each column supplies a few *factors*: a numeric one its score and cosines of that score (the
eigenfunctions of a Hilbert-space Gaussian process), any other one centred indicators of its
levels. A *term* is a product of factors of different columns, and a feature is a term's value.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, product
from statistics import NormalDist
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, model_validator

from bayesseq.cohort import Column
from bayesseq.support.arrays import Floats
from bayesseq.support.disclosure import FEWEST_SHOWN

__all__ = ["Basis", "Factor", "Scale", "Term", "TermKind"]

_KNOTS = 17
_WIDEST_SCORE = 3.0
_HALF_DOMAIN = 3.5
_LENGTHSCALE = 2.0
_FREQUENCIES = 10
_JOINT_SLOPES = 10  # slopes that take part in interactions
_JOINT_DEGREE = 8
_CHUNK_CELLS = 400_000


class Factor(NamedTuple):
    """A function of one column: a level's indicator, or else the score (0) or a cosine (1...)."""

    column: int
    order: int


type Term = tuple[Factor, ...]
type TermKind = Literal["linear", "smooth", "joint"]


class Scale(BaseModel):
    """How one column becomes a score.

    The score is the interpolation of `scores` between `knots`, flat outside them; without knots
    it is ``(x - centre) / spread``. A column of unordered levels has their `shares` instead.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    centre: float = 0.0
    spread: float = 1.0
    knots: tuple[float, ...] = ()
    scores: tuple[float, ...] = ()
    shares: tuple[float, ...] = ()

    def score(self, values: Floats) -> Floats:
        """The scores of a numeric column."""
        if self.knots:
            return np.interp(values, self.knots, self.scores)
        return (values - self.centre) / self.spread


class Basis(BaseModel):
    """Features of a table's columns. The intercept is not among them."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    columns: tuple[Column, ...]
    scales: tuple[Scale, ...]
    terms: tuple[tuple[Factor, ...], ...]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.scales) != len(self.columns):
            raise ValueError("there must be one scale for each column")
        for column, scale in zip(self.columns, self.scales, strict=True):
            if (
                len(scale.knots) != len(scale.scores)
                or len(scale.shares) != len(column.levels) * column.nominal
            ):
                raise ValueError(f"the scale of {column.name!r} does not fit it")
        for column_at, order in {factor for term in self.terms for factor in term}:
            known = 0 <= column_at < len(self.columns)
            if not known or not 0 <= order < (len(self.scales[column_at].shares) or 100):
                raise ValueError("a term names a column or level that does not exist")
        return self

    @classmethod
    def fit(
        cls,
        columns: Sequence[Column],
        values: Floats,
        *,
        smooth: bool,
        outcome: Floats | None = None,
    ) -> Self:
        """Learn the basis of a table.

        Parameters
        ----------
        columns, values
            The table, encoded, (patient, column). Missing values are ignored.
        smooth
            False gives slopes of standardised columns. True gives slopes, cosines and
            interactions of rank-normalised columns.
        outcome
            Where the columns are too many for all to interact, those with the strongest main
            effect on it are chosen; without it, the first.
        """
        scales = tuple(_scale(column, values[:, at], smooth) for at, column in enumerate(columns))
        slopes = [_slopes(at, scale) for at, scale in enumerate(scales)]
        basis = cls(
            columns=tuple(columns),
            scales=scales,
            terms=tuple((factor,) for factors in slopes for factor in factors),
        )
        if not smooth:
            return basis
        waves = [_waves(at, scale, len(columns)) for at, scale in enumerate(scales)]
        ranked = range(len(columns)) if outcome is None else _by_effect(basis, values, outcome)
        most = 64 if len(values) < 2000 else 160
        curves = tuple((factor,) for factors in waves for factor in factors)
        joint = _joint_terms(_interacting(ranked, slopes), slopes, waves, most)
        return basis.with_terms(basis.terms + curves + joint)

    def with_terms(self, terms: Iterable[Term]) -> Self:
        """The same columns with other terms."""
        return self.model_copy(update={"terms": tuple(terms)})

    def restricted(self, columns: Iterable[int]) -> Self:
        """The terms that use only the columns at these positions."""
        kept = set(columns)
        return self.with_terms(t for t in self.terms if all(f.column in kept for f in t))

    def select(self, columns: Sequence[int]) -> Self:
        """The basis of a table of just these columns, in this order."""
        place = {column: at for at, column in enumerate(columns)}
        terms = self.restricted(columns).terms
        return type(self)(
            columns=tuple(self.columns[at] for at in columns),
            scales=tuple(self.scales[at] for at in columns),
            terms=tuple(tuple(Factor(place[f.column], f.order) for f in term) for term in terms),
        )

    def slopes(self) -> Self:
        """The linear terms alone."""
        return self.with_terms(t for t in self.terms if _kind(t, self.scales) == "linear")

    def kinds(self) -> list[TermKind]:
        """Whether each term is a slope, part of a column's curve or an interaction."""
        return [_kind(term, self.scales) for term in self.terms]

    def names(self) -> list[str]:
        """A label for each term."""
        return [" × ".join(self._name(factor) for factor in term) for term in self.terms]

    def amplitudes(self) -> Floats:
        """Prior standard deviations of terms of one kind, relative to each other."""
        return np.array(
            [
                np.prod([self._amplitude(factor) for factor in term]) * 0.5 ** len(term[2:])
                for term in self.terms
            ]
        )

    def features(self, values: Floats) -> Floats:
        """The terms' values, (patient, term). Columns that no term uses may be missing."""
        factors = self._factors(values)
        features = np.empty((len(self.terms), len(values)))
        for row, (first, *others) in zip(features, self.terms, strict=True):
            row[:] = factors[first]
            for other in others:
                row *= factors[other]
        return features.T

    def combine(self, values: Floats, coefficients: Floats) -> Floats:
        """``features(values) @ coefficients``, without holding every patient's features."""
        rows = max(256, _CHUNK_CELLS // max(1, len(self.terms)))
        result = np.empty((len(values), *coefficients.shape[1:]))
        for start in range(0, len(values), rows):
            chunk = slice(start, start + rows)
            result[chunk] = self.features(values[chunk]) @ coefficients
        return result

    def _factors(self, values: Floats) -> dict[Factor, Floats]:
        highest: dict[int, int] = {}
        for column, order in {factor for term in self.terms for factor in term}:
            highest[column] = max(order, highest.get(column, 0))
        return {
            Factor(column, order): factor
            for column, top in highest.items()
            for order, factor in enumerate(_factors(self.scales[column], values[:, column], top))
        }

    def _name(self, factor: Factor) -> str:
        column = self.columns[factor.column]
        if column.nominal:
            return f"{column.name} = {column.levels[factor.order]}"
        if column.levels and not factor.order:
            ranks = ", ".join(f"{level} {rank}" for rank, level in enumerate(column.levels))
            return f"{column.name} ({ranks})"
        return f"{column.name} (cosine {factor.order})" if factor.order else column.name

    def _amplitude(self, factor: Factor) -> float:
        if self.scales[factor.column].shares or not factor.order:
            return 1.0
        return _matern_amplitude(factor.order) / _matern_amplitude(1)


def _kind(term: Term, scales: Sequence[Scale]) -> TermKind:
    """Whether a term is a slope, part of a column's curve or an interaction."""
    if len(term) > 1:
        return "joint"
    return "smooth" if term[0].order and not scales[term[0].column].shares else "linear"


def _matern_amplitude(order: int) -> float:
    """Square root of the Matérn 5/2 spectral density at a cosine's frequency, up to a factor."""
    frequency = order * np.pi / (2 * _HALF_DOMAIN)
    return float((5 / _LENGTHSCALE**2 + frequency**2) ** -1.5)


def _factors(scale: Scale, values: Floats, highest: int) -> Iterator[Floats]:
    if scale.shares:
        for level in range(highest + 1):
            yield 2 * ((values == level) - scale.shares[level])
        return
    score = scale.score(values)
    yield score
    if highest:
        first = np.cos((score + _HALF_DOMAIN) * (np.pi / (2 * _HALF_DOMAIN)))
        previous, current = np.ones_like(first), first
        for _ in range(highest):
            yield current
            previous, current = current, 2 * first * current - previous


def _scale(column: Column, values: Floats, ranked: bool) -> Scale:
    seen = np.sort(values[~np.isnan(values)])
    if column.nominal:
        counts = np.bincount(seen.astype(int), minlength=len(column.levels))
        return Scale(shares=tuple(counts / len(seen)))
    if not ranked:
        spread = float(seen.std()) if seen[0] < seen[-1] else 1.0
        return Scale(centre=float(seen.mean()), spread=spread)
    normal = NormalDist()
    knots = np.unique(seen)
    if len(knots) > _KNOTS:
        # The outer knots lie inside the extremes, so that one wild value moves nothing.
        widest = min(_WIDEST_SCORE, normal.inv_cdf(1 - 2.5 / len(seen)))
        levels = np.array([normal.cdf(z) for z in np.linspace(-widest, widest, _KNOTS)])
        knots = np.unique(seen[(levels * len(seen)).astype(int)])
    knots = np.unique(_rounded(knots, seen))
    mid_ranks = (np.searchsorted(seen, knots) + np.searchsorted(seen, knots, "right")) / 2
    mid_ranks = mid_ranks.clip(0.5, len(seen) - 0.5)
    scores = np.clip(
        [normal.inv_cdf(r / len(seen)) for r in mid_ranks], -_WIDEST_SCORE, _WIDEST_SCORE
    )
    return Scale(knots=tuple(knots), scores=tuple(scores))


def _rounded(knots: Floats, seen: Floats) -> Floats:
    """Knots are saved with a rule, so those that few patients share lose their telling digits."""
    shared = np.searchsorted(seen, knots, "right") - np.searchsorted(seen, knots) >= FEWEST_SHOWN
    gaps = np.diff(knots, prepend=-np.inf, append=np.inf)
    gaps = np.minimum(np.minimum(gaps[1:], gaps[:-1]), np.abs(knots).max() or 1.0)
    digits = -np.floor(np.log10(gaps / 3)).astype(int)
    return np.where(shared, knots, list(map(round, knots.tolist(), digits.tolist()))) + 0.0


def _slopes(column: int, scale: Scale) -> list[Factor]:
    if not scale.shares:
        return [Factor(column, 0)]
    reference = 0 if len(scale.shares) == 2 else int(np.argmax(scale.shares))
    return [Factor(column, level) for level in range(len(scale.shares)) if level != reference]


def _waves(column: int, scale: Scale, width: int) -> list[Factor]:
    count = (_FREQUENCIES if width <= 20 else 6) if len(scale.knots) > 2 else 0
    return [Factor(column, order) for order in range(1, count + 1)]


def _by_effect(linear: Basis, values: Floats, outcome: Floats) -> list[int]:
    """Columns by the strength of their linear or U-shaped association with the outcome.

    Main effects are nearly independent of interactions' estimates, so choosing on them does not
    flatter the fit as choosing on the interactions would.
    """
    strength = np.zeros(len(linear.columns))
    for term in linear.terms:
        column = term[0].column
        seen = ~np.isnan(values[:, column])
        slope = linear.with_terms([term]).features(values[seen])[:, 0]
        shapes = [slope] if linear.scales[column].shares else [slope, slope**2]
        for shape in shapes:
            centred = shape - shape.mean()
            strength[column] += (centred @ outcome[seen]) ** 2 / (centred @ centred + 1e-9)
    return [int(column) for column in np.argsort(-strength, kind="stable")]


def _interacting(ranked: Iterable[int], slopes: list[list[Factor]]) -> list[int]:
    chosen, room = [], _JOINT_SLOPES
    for column in ranked:
        if len(slopes[column]) <= room:
            chosen.append(column)
            room -= len(slopes[column])
    return sorted(chosen)


def _joint_terms(
    columns: list[int], slopes: list[list[Factor]], waves: list[list[Factor]], most: int
) -> tuple[Term, ...]:
    """Products of two or three columns' factors, whole degrees at a time, up to `most` terms."""
    # The slope stands in for the first cosine, which it resembles.
    by_degree = {c: [slopes[c], *([wave] for wave in waves[c][1:])] for c in columns}
    terms: list[Term] = []
    for degree in range(2, _JOINT_DEGREE + 1):
        layer = [
            term
            for size in (2, 3)
            for group in combinations(columns, size)
            for degrees in product(*(range(min(degree, len(by_degree[c]))) for c in group))
            if sum(degrees) + size == degree
            for term in product(*(by_degree[c][d] for c, d in zip(group, degrees, strict=True)))
        ]
        if len(terms) + len(layer) > most:
            break
        terms += layer
    return tuple(terms)
