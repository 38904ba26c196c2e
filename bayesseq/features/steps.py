"""Steps at round cut-offs, and a basis whose terms may hold them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from pydantic import model_validator

from bayesseq.cohort import Column
from bayesseq.features.basis import Basis, Factor, Term
from bayesseq.support.arrays import Bools, Floats
from bayesseq.support.formats import exactly

__all__ = ["Step", "StepBasis", "cut_points", "passes", "roundest"]


class Step(NamedTuple):
    """Worth `yes` for a patient who `passes` the `cut`, and `no` for any other."""

    cut: float
    no: float
    yes: float


class StepBasis(Basis):
    """A basis in which a factor of order -1, -2, ... is the first, second, ... of the `steps`."""

    steps: tuple[Step, ...] = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if any(factor.order < -len(self.steps) for term in self.terms for factor in term):
            raise ValueError("a term names a step that does not exist")
        Basis(columns=self.columns, scales=self.scales, terms=_without_steps(self.terms))
        return self

    def keeping(self, columns: int, terms: Sequence[Term]) -> Self:
        """The first `columns` with these terms, and only the steps that they use."""
        used = sorted({~f.order for term in terms for f in term if f.order < 0})
        order = {~old: ~new for new, old in enumerate(used)}
        return self.model_copy(
            update={
                "columns": self.columns[:columns],
                "scales": self.scales[:columns],
                "terms": tuple(tuple(Factor(c, order.get(o, o)) for c, o in t) for t in terms),
                "steps": tuple(self.steps[at] for at in used),
            }
        )

    def _factors(self, values: Floats) -> dict[Factor, Floats]:
        factors = Basis._factors(self.with_terms(_without_steps(self.terms)), values)
        for column, order in {f for term in self.terms for f in term if f.order < 0}:
            cut, no, yes = self.steps[~order]
            passed = passes(self.columns[column], values[:, column], cut)
            factors[Factor(column, order)] = np.where(passed, yes, no)
        return factors

    def _name(self, factor: Factor) -> str:
        if factor.order >= 0:
            return super()._name(factor)
        column, (cut, no, yes) = self.columns[factor.column], self.steps[~factor.order]
        sign = ("≠=" if column.nominal else "≤>")[yes > no]
        value = column.levels[int(cut)] if column.levels else exactly(cut)
        return f"{'±' * (no < 0)}[{column.name} {sign} {value}]"


def passes(column: Column, values: Floats, cut: float | Floats) -> Bools:
    """Who is above the cut or, if the column's levels have no order, at that level."""
    return values == cut if column.nominal else values > cut


def cut_points(column: Column, values: Floats, most: int) -> Floats:
    """Up to `most` cuts: the commonest levels, or round numbers near evenly spaced quantiles."""
    if column.nominal:
        counts = np.bincount(values.astype(int))
        present = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        return 1.0 * np.sort(present[: most if len(present) > 2 else len(present) - 1])
    ordered, middles = np.sort(values), np.arange(1, most + 1)
    low, high = (
        ordered[((middles + side) / (most + 1) * len(values)).astype(int)] for side in (-0.3, 0.3)
    )
    # The top value makes no cut, so the one below it stands in.
    distinct = np.unique(ordered)
    if len(distinct) < 2:
        return np.empty(0)
    low, high = np.minimum(low, distinct[-2]), np.minimum(high, distinct[-2])
    beyond = distinct[np.searchsorted(distinct, high, "right")]
    cuts = np.unique([roundest(*ends) for ends in set(zip(low, beyond, strict=True))])
    return cuts[np.unique(np.searchsorted(ordered, cuts, "right"), return_index=True)[1]]


def roundest(low: float, high: float) -> float:
    """The number with the fewest digits that is at least `low` and below `high`."""
    first = -int(np.ceil(np.log10(high - low))) - 1
    for digits in range(first, first + 4):
        for near in ((low + high) / 2, low):
            if low <= (value := round(float(near), digits)) < high:
                return value + 0.0
    return float(low)


def _without_steps(terms: Iterable[Term]) -> tuple[Term, ...]:
    return tuple(tuple(f if f.order >= 0 else Factor(f.column, 0) for f in term) for term in terms)
