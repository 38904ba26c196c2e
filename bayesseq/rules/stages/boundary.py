"""A stage that chooses between two arms by the sign of a linear or Gaussian-kernel score."""

from collections.abc import Sequence
from itertools import compress
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from bayesseq.cohort import Column, encode
from bayesseq.features.basis import Basis
from bayesseq.rules.stages.stage import Among, End, Region, Span, Stage
from bayesseq.support.arrays import Bools, Floats, Ints
from bayesseq.support.errors import InputError
from bayesseq.support.formats import exactly
from bayesseq.support.messages import name_rows, quoted

__all__ = [
    "KERNELS",
    "Boundary",
    "Inequality",
    "Kernel",
    "check_kernel",
    "gaussian_kernel",
    "read_used",
]

type Kernel = Literal["linear", "gaussian"]
type Vector = tuple[float, ...]

KERNELS: tuple[Kernel, ...] = ("linear", "gaussian")
_CHUNK = 20_000
_DECIMALS = 3  # of a written rule, where its weightiest term has a spread of 1 to 10
_TIE = 1e-8


def check_kernel(kernel: str, *others: str) -> None:
    """Refuse a name that is neither a kernel's nor among `others`."""
    if kernel not in (choices := [*others, *KERNELS]):
        raise InputError(f"kernel must be one of {choices}, not {quoted(kernel)}.")


def gaussian_kernel(points: Floats, centres: Floats) -> Floats:
    """``exp(-|point - centre|**2 / 2)``, (point, centre)."""
    exponent = points @ centres.T
    exponent -= 0.5 * (points**2).sum(axis=1)[:, None]
    exponent -= 0.5 * (centres**2).sum(axis=1)
    return np.exp(exponent, out=exponent)


def read_used(table: pd.DataFrame, columns: Sequence[Column], used: list[int]) -> Floats:
    """Encode the columns that a rule uses, and refuse a blank there. The rest are NaN."""
    own = [columns[position] for position in used]
    needed = encode(table, own, required=[column.name for column in own])
    for column, blank in zip(own, np.isnan(needed).T, strict=True):
        if blank.any():
            raise InputError(
                f"The rule needs {quoted(column.name)}, which is blank in "
                f"{name_rows(table.index[blank])}. Fill it in, or leave those patients out."
            )
    values = np.full((len(table), len(columns)), np.nan)
    values[:, used] = needed
    return values


class Inequality(NamedTuple):
    """Treat where ``scale * (terms @ factors - cut)`` is above zero. The `first` factor is 1."""

    scale: float
    factors: pd.Series
    is_level: list[bool]
    first: int
    cut: float

    def sum(self) -> str:
        """The left-hand side, in which a level stands in brackets."""
        names = [
            f"[{name}]" if level else name
            for name, level in zip(self.factors.index, self.is_level, strict=True)
        ]
        total = names[self.first]
        for at, (name, factor) in enumerate(zip(names, self.factors, strict=True)):
            if factor and at != self.first:
                times = "" if abs(factor) == 1 else f"{exactly(abs(factor))} × "
                total += f" {'+' if factor > 0 else '-'} {times}{name}"
        return total


class Boundary(Stage):
    """A score that is positive for the patients to treat.

    The inputs are the basis' features times `weights`. The score is linear in them or, where
    there are `centres`, in their Gaussian kernels with those. Without terms it is a constant.
    """

    basis: Basis
    weights: Vector = ()
    centres: tuple[Vector, ...] = ()
    slopes: Vector = ()
    intercept: float

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        widths = {len(self.basis.terms), len(self.weights), *map(len, self.centres)}
        if len(widths) > 1 or len(self.slopes) != len(self.centres or self.weights):
            raise ValueError("the boundary's terms, weights, centres and slopes do not match")
        return self

    @property
    def used(self) -> list[int]:
        """The positions of the columns that the score needs, most important first."""
        return list(dict.fromkeys(term[0].column for term in self.basis.terms))

    def act(self, values: Floats, lottery: Floats | None = None) -> tuple[Ints, Floats]:
        return (self.score(values) > 0).astype(np.int8), np.full(len(values), np.nan)

    def fits(self, columns: Sequence[Column]) -> bool:
        return self.basis.columns == tuple(columns)

    def actions(self, columns: Sequence[Column]) -> set[int]:
        return {0, 1} if self.centres else super().actions(columns)

    def regions(self, columns: Sequence[Column]) -> list[Region]:
        """Who is treated, and then everyone else. A curved boundary has no regions to name."""
        if self.centres:
            return []
        if not self.used:
            return [Region(int(self.intercept > 0))]
        first = columns[self.used[0]]
        if len(self.used) == 1 and first.levels:
            codes = np.repeat(np.arange(len(first.levels))[:, None], len(columns), axis=1)
            treated = tuple(compress(first.levels, self.act(codes.astype(float))[0]))
            return [Region(1, (Among(first.name, treated),)), Region(0)]
        inequality = self.inequality()
        low, high = sorted([End(inequality.cut), End(np.inf * np.sign(inequality.scale))])
        return [Region(1, (Span(inequality.sum(), low, high),)), Region(0)]

    def read(self, table: pd.DataFrame) -> Floats:
        """Encode the columns that the score needs."""
        return read_used(table, self.basis.columns, self.used)

    def treats(self, table: pd.DataFrame) -> Bools:
        """Whom the boundary treats, among a table's patients."""
        return self.score(self.read(table)) > 0

    def score(self, values: Floats) -> Floats:
        """Each patient's score."""
        weights, slopes, centres = map(np.array, (self.weights, self.slopes, self.centres))
        scores = np.full(len(values), self.intercept)
        for start in range(0, len(values), _CHUNK):
            inputs = self.basis.features(values[start : start + _CHUNK]) * weights
            expanded = gaussian_kernel(inputs, centres) if self.centres else inputs
            scores[start : start + _CHUNK] += expanded @ slopes
        return scores

    def in_own_units(self) -> tuple[float, pd.Series]:
        """A linear score's intercept, and its slope for each unit of a column or for a level."""
        origin = np.array([[-1.0 if column.nominal else 0.0 for column in self.basis.columns]])
        probes = np.repeat(origin, len(self.basis.terms) + 1, axis=0)
        steps = [self.basis.scales[column].spread for ((column, _),) in self.basis.terms]
        for probe, ((column, order),), step in zip(
            probes[1:], self.basis.terms, steps, strict=True
        ):
            probe[column] = order if self.basis.columns[column].nominal else step
        features = self.basis.features(probes)
        slopes = np.diag(features[1:] - features[0]) / steps * self.weights * self.slopes
        return float(self.score(origin)[0]), pd.Series(slopes, self.basis.names(), name="slope")

    def inequality(self) -> Inequality:
        """A linear score in round numbers, and in the units of its main numeric column if any."""
        intercept, slopes = self.in_own_units()
        scales = [(self.basis.scales[column], order) for ((column, order),) in self.basis.terms]
        means = np.array([s.shares[order] if s.shares else s.centre for s, order in scales])
        spreads = np.array([scale.spread for scale, _ in scales])
        is_level = [bool(scale.shares) for scale, _ in scales]
        sizes = np.abs(slopes.to_numpy()) * spreads
        numeric = (sizes > 0.01 * sizes.max()) & ~np.array(is_level)
        first = int(numeric.argmax() if numeric.any() else sizes.argmax())
        scale = float(slopes.iloc[first])

        def rounded(value: float, spread: float) -> float:
            magnitude = np.log10(sizes.max() / abs(scale) / spread) + _TIE
            return round(float(value), _DECIMALS - int(np.floor(magnitude))) + 0.0

        factors = pd.Series(map(rounded, slopes / scale, spreads), slopes.index)
        factors.iloc[first] = 1.0
        # The average patient keeps their score, however far a column lies from zero.
        cut = factors @ means - (intercept + slopes @ means) / scale
        return Inequality(scale, factors, is_level, first, rounded(cut, 1.0))

    def as_written(self) -> Self:
        """The linear score that is exactly its `inequality`, without the columns that drop out.

        Whole-number covariates put patients on the boundary itself. Unrounded, the solver's noise
        would give them either arm, whatever the rule in words says.
        """
        scale, factors, _, _, cut = self.inequality()
        scale = float(f"{scale:.4g}")
        columns = np.array([term[0].column for term in self.basis.terms])
        kept = np.isin(columns, columns[factors != 0])
        unit = self.model_copy(
            update={
                "basis": self.basis.restricted(columns[kept]),
                "weights": tuple(np.array(self.weights)[kept].tolist()),
                "slopes": (1.0,) * kept.sum(),
            }
        )
        slopes = scale * factors[kept].to_numpy() / unit.in_own_units()[1].to_numpy()
        moved = unit.model_copy(update={"slopes": tuple(slopes.tolist())})
        intercept = self.intercept - moved.in_own_units()[0] - scale * cut - _TIE
        return moved.model_copy(update={"intercept": intercept})
