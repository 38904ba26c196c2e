"""Cut-offs on a score."""

from itertools import compress
from typing import Self

import numpy as np
from pydantic import model_validator

from bayesseq.cohort import Column
from bayesseq.evaluation.paths import REFER, RULE_OUT, TEST
from bayesseq.rules.stages.stage import Among, Region, Span
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.records import Part

__all__ = ["Bands", "apply_bands"]


class Bands(Part):
    """Actions on the intervals into which increasing `cuts` divide the log-odds, or a score.

    Under a lottery, `tested` gives the share of each band that is tested in spite of its action.
    """

    cuts: tuple[float, ...]
    actions: tuple[int, ...]
    tested: tuple[float, ...] = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.actions) != len(self.cuts) + 1 or list(self.cuts) != sorted(self.cuts):
            raise ValueError("cuts must increase, with one action for each band")
        if not set(self.actions) <= {RULE_OUT, TEST, REFER}:
            raise ValueError("an action is unknown")
        if len(self.tested) not in (0, len(self.actions)):
            raise ValueError("there must be one share for each band")
        return self

    def __call__(self, score: Floats, lottery: Floats | None) -> Ints:
        band = np.searchsorted(self.cuts, score)
        actions = np.array(self.actions, dtype=np.int8)[band]
        if self.tested and lottery is not None:
            actions[lottery < np.array(self.tested)[band]] = TEST
        return actions

    def regions(self, band: int, *conditions: Span | Among) -> list[Region]:
        """The actions of the patients in a band, who are those that meet the `conditions`."""
        if not self.tested or not (share := self.tested[band]):
            return [Region(self.actions[band], conditions)]
        return [
            Region(TEST, conditions, (0.0, share)),
            Region(self.actions[band], conditions, (share, 1.0)),
        ]

    def by_level(self, column: Column, scores: Floats) -> list[Region]:
        """The regions of a category whose levels have these `scores`."""
        found = np.searchsorted(self.cuts, scores)
        return [
            region
            for band in dict.fromkeys(found.tolist())
            for region in self.regions(
                band, Among(column.name, tuple(compress(column.levels, found == band)))
            )
        ]


def apply_bands(
    bands: tuple[Bands, ...], score: Floats, stratum: Ints | None, lottery: Floats | None
) -> Ints:
    """Each patient's action under the bands of their stratum."""
    if stratum is None:
        return bands[0](score, lottery)
    return np.array([each(score, lottery) for each in bands])[stratum, np.arange(len(stratum))]
