"""A stage that gives an arm by a few questions about the columns themselves."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from pydantic import NonNegativeInt

from bayesseq.cohort import Column
from bayesseq.rules.stages.conditions import Condition
from bayesseq.rules.stages.stage import Among, End, Region, Span, Stage
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.records import Part

__all__ = ["Node", "Split", "Tree", "arms_by", "splits"]

type Path = tuple[tuple[Condition, bool], ...]


class Split(Part):
    """Go to `yes` if the `condition` holds, and else to `no`. Each is a split or an arm."""

    condition: Condition
    yes: "Split | NonNegativeInt"
    no: "Split | NonNegativeInt"


type Node = Split | int


class Tree(Stage):
    """Splits that lead to arms. A condition is that a number is "above", or a level "is"."""

    on_paper = True

    kind: Literal["tree"] = "tree"
    root: Split

    def act(self, values: Floats, lottery: Floats | None = None) -> tuple[Ints, Floats]:
        return arms_by(self.root, values), np.full(len(values), np.nan)

    @property
    def parts(self) -> list[Condition]:
        """The conditions, the root's first."""
        return list(dict.fromkeys(each for path, _ in _leaves(self.root) for each, _ in path))

    @property
    def used(self) -> list[int]:
        return list(dict.fromkeys(part.column for part in self.parts))

    def landmarks(self, column: int) -> list[float]:
        return [part.value for part in self.parts if part.column == column]

    def fits(self, columns: Sequence[Column]) -> bool:
        return all(
            part.fits(columns)
            and part.comparison == ("is" if columns[part.column].levels else "above")
            for part in self.parts
        )

    def regions(self, columns: Sequence[Column]) -> list[Region]:
        """A region for each leaf, which names each column once."""
        return [
            Region(
                arm,
                tuple(
                    _allowed(columns[at], tuple(step for step in path if step[0].column == at))
                    for at in dict.fromkeys(condition.column for condition, _ in path)
                ),
            )
            for path, arm in _leaves(self.root)
        ]


def arms_by(node: Node, values: Floats) -> Ints:
    """The arm at which each encoded patient ends."""
    if isinstance(node, int):
        return np.full(len(values), node)
    return np.where(node.condition(values), arms_by(node.yes, values), arms_by(node.no, values))


def splits(node: Node) -> int:
    """The number of questions in all."""
    return 0 if isinstance(node, int) else 1 + splits(node.yes) + splits(node.no)


def _leaves(node: Node, path: Path = ()) -> Iterator[tuple[Path, int]]:
    if isinstance(node, int):
        yield path, node
        return
    yield from _leaves(node.yes, (*path, (node.condition, True)))
    yield from _leaves(node.no, (*path, (node.condition, False)))


def _allowed(column: Column, path: Path) -> Span | Among:
    """The values of one column that a path's answers about it leave."""
    if column.levels:
        levels = (
            level
            for code, level in enumerate(column.levels)
            if all((code in condition.levels) == holds for condition, holds in path)
        )
        return Among(column.name, tuple(levels))
    low = max((condition.value for condition, holds in path if holds), default=-np.inf)
    high = min((condition.value for condition, holds in path if not holds), default=np.inf)
    return Span(column.name, End(low), End(high, included=bool(np.isfinite(high))))
