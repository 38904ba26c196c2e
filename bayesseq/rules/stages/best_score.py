"""A stage that chooses among three or more arms by the highest score."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from bayesseq.cohort import Column
from bayesseq.rules.stages.boundary import Boundary
from bayesseq.rules.stages.stage import Region, Stage
from bayesseq.support.arrays import Floats, Ints

__all__ = ["BestScore"]


class BestScore(Stage):
    """The first arm scores 0, and each other has one of `scores`. A tie goes to the earlier."""

    kind: Literal["scores"] = "scores"
    scores: tuple[Boundary, ...]

    def act(self, values: Floats, lottery: Floats | None = None) -> tuple[Ints, Floats]:
        scores = [np.zeros(len(values)), *(each.score(values) for each in self.scores)]
        return np.argmax(scores, axis=0), np.full(len(values), np.nan)

    @property
    def used(self) -> list[int]:
        return list(dict.fromkeys(at for each in self.scores for at in each.used))

    def fits(self, columns: Sequence[Column]) -> bool:
        return all(each.fits(columns) for each in self.scores)

    def actions(self, columns: Sequence[Column]) -> set[int]:
        return set(range(len(self.scores) + 1)) if self.used else super().actions(columns)

    def regions(self, columns: Sequence[Column]) -> list[Region]:
        """Scores that vary have no regions to name."""
        return [] if self.used else [Region(int(self.act(np.zeros((1, len(columns))))[0][0]))]
