"""Cut-offs on a score."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from itertools import compress, product
from typing import Self

import numpy as np
from pydantic import model_validator

from bayesseq.cohort import Column
from bayesseq.cohort.cells import cell_numbers
from bayesseq.evaluation.paths import REFER, RULE_OUT, TEST
from bayesseq.rules.stages.stage import Among, Region, Span, Stage
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.records import Part

__all__ = ["BandedStage", "Bands"]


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


class BandedStage(Stage):
    """Cut-offs on a score, with a set of `bands` for each cell and, within it, each stratum.

    The cells are the combinations of levels of the columns `by`, which have `sizes` levels.
    """

    bands: tuple[Bands, ...]
    by: tuple[int, ...] = ()
    sizes: tuple[int, ...] = ()

    @property
    def strata_count(self) -> int:
        """The number of strata in each cell."""
        return 1

    @model_validator(mode="after")
    def _one_set_each(self) -> Self:
        if (
            len(self.by) != len(self.sizes)
            or len(self.bands) != math.prod(self.sizes) * self.strata_count
        ):
            raise ValueError("there must be one set of bands for each group and stratum")
        return self

    @property
    def uses_lottery(self) -> bool:
        return any(any(bands.tested) for bands in self.bands)

    def actions(self, columns: Sequence[Column]) -> set[int]:
        return {a for bands in self.bands for a in bands.actions} | (
            {TEST} if self.uses_lottery else set()
        )

    def fits(self, columns: Sequence[Column]) -> bool:
        known = {at: len(column.levels) for at, column in enumerate(columns)}
        return tuple(map(known.get, self.by)) == self.sizes

    def regions(self, columns: Sequence[Column]) -> list[Region]:
        """Each set of bands, for the patients whom it serves. Equal sets are given once."""
        if len(set(self.bands)) == 1:
            return list(self._regions(self.bands[0], columns))
        cells = product(*(columns[at].levels for at in self.by))
        served = product(cells, range(1, self.strata_count + 1))
        return [
            region._replace(
                conditions=(*self._cell(columns, levels), *region.conditions),
                subgroup=stratum if self.strata_count > 1 else None,
            )
            for bands, (levels, stratum) in zip(self.bands, served, strict=True)
            for region in self._regions(bands, columns)
        ]

    @abstractmethod
    def _regions(self, bands: Bands, columns: Sequence[Column]) -> Iterable[Region]:
        """The regions of one set of bands."""

    def _cell(self, columns: Sequence[Column], levels: Sequence[str]) -> list[Among]:
        return [
            Among(columns[at].name, (level,)) for at, level in zip(self.by, levels, strict=True)
        ]

    def _apply(
        self, score: Floats, values: Floats, stratum: Ints | int, lottery: Floats | None
    ) -> Ints:
        if len(self.bands) == 1:
            return self.bands[0](score, lottery)
        group = cell_numbers(values, self.by, self.sizes) * self.strata_count + stratum
        return np.array([bands(score, lottery) for bands in self.bands])[
            group, np.arange(len(group))
        ]
