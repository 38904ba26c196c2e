"""A stage of plain cut-offs on the results themselves."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from math import prod
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from bayesseq.cohort import Column
from bayesseq.evaluation.paths import REFER, RULE_OUT
from bayesseq.rules.stages.stage import Among, End, Region, Span, Stage
from bayesseq.support.arrays import Bools, Floats, Ints
from bayesseq.support.records import Part
from bayesseq.support.size_limits import check_limit

__all__ = ["COMPARISONS", "Clauses", "Condition", "CutoffStage"]

COMPARISONS = {
    "below": np.less,
    "at_most": np.less_equal,
    "above": np.greater,
    "at_least": np.greater_equal,
}


_MAX_CELLS = 1_000_000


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

    def described(self, columns: Sequence[Column]) -> Span | Among:
        """The condition as part of a `Region`."""
        column = columns[self.column]
        if self.comparison == "is":
            return Among(column.name, tuple(column.levels[at] for at in self.levels))
        end = End(self.value, self.comparison in ("at_most", "at_least"))
        if self.comparison in ("below", "at_most"):
            return Span(column.name, End(-np.inf), end)
        return Span(column.name, end, End(np.inf))

    def fits(self, columns: Sequence[Column]) -> bool:
        """Whether the column is among these, with the levels named."""
        known = 0 <= self.column < len(columns)
        return known and set(self.levels) <= set(range(len(columns[self.column].levels)))


type Clauses = tuple[tuple[Condition, ...], ...]
"""Alternatives, each a set of conditions that must all hold."""


class CutoffStage(Stage):
    """Conditions for each verdict. Referral wins where both hold."""

    on_paper = True

    kind: Literal["cutoffs"] = "cutoffs"
    refer: Clauses = ()
    rule_out: Clauses = ()
    otherwise: int

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not RULE_OUT <= self.otherwise <= REFER:
            raise ValueError("an action is unknown")
        return self

    def act(self, values: Floats, lottery: Floats | None = None) -> tuple[Ints, Floats]:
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

    @property
    def used(self) -> list[int]:
        return sorted({part.column for part in self.parts})

    def landmarks(self, column: int) -> list[float]:
        return [part.value for part in self.parts if part.column == column]

    @property
    def rest(self) -> int:
        return self.otherwise

    def fits(self, columns: Sequence[Column]) -> bool:
        return all(part.fits(columns) for part in self.parts)

    def regions(self, columns: Sequence[Column]) -> list[Region]:
        """The intervals or levels of a lone column; or else the conditions as they were stated."""
        cells = self.cells(columns)
        actions = self.act(cells)[0].tolist()
        if len(self.used) == 1:
            return list(_runs(columns[self.used[0]], cells[:, self.used[0]], actions))
        held = self.holds(cells)
        overlap = bool(np.all(held, axis=0).any())
        regions = [
            Region(
                action,
                tuple(condition.described(columns) for condition in clause),
                gives_way=overlap and action == RULE_OUT,
            )
            for action, clauses in ((RULE_OUT, self.rule_out), (REFER, self.refer))
            for clause in clauses
            if action in actions
        ]
        return regions if np.any(held, axis=0).all() else [*regions, Region(self.otherwise)]

    def cells(self, columns: Sequence[Column]) -> Floats:
        """A patient of each kind that the conditions tell apart, in increasing order.

        A number takes each of its cut-offs and a value on either side of it.
        """
        axes: dict[int, Floats] = {}
        for at in self.used:
            cuts = np.unique([part.value for part in self.parts if part.column == at])
            around = np.unique([-np.inf, *cuts, *(cuts[1:] + cuts[:-1]) / 2, np.inf])
            axes[at] = np.arange(len(columns[at].levels)) * 1.0 if columns[at].levels else around
        count = prod(map(len, axes.values()))
        check_limit(count, _MAX_CELLS, "combinations of conditions in a step", "Use a score.")
        cells = np.zeros((max(axes, default=0) + 1, count))
        for at, grid in zip(axes, np.meshgrid(*axes.values()), strict=True):
            cells[at] = grid.ravel()
        return cells.T


def _runs(column: Column, values: Floats, actions: list[int]) -> Iterator[Region]:
    """A region for each run of equal actions along one column's `cells`."""
    for action, run in groupby(range(len(values)), actions.__getitem__):
        places = list(run)
        first, last = places[0], places[-1]
        if column.levels:
            yield Region(action, (Among(column.name, column.levels[first : last + 1]),))
            continue
        # Odd places are the cut-offs themselves; even ones lie between them.
        low = End(values[first if first % 2 else max(first - 1, 0)], bool(first % 2))
        high = End(values[last if last % 2 else min(last + 1, len(values) - 1)], bool(last % 2))
        yield Region(action, (Span(column.name, low, high),))
