"""How patients came into a table: their weights, their clusters, and whose outcome is known."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesseq.cohort.columns import read_numbers
from bayesseq.cohort.reading.levels import read_levels
from bayesseq.cohort.reading.tables import column_if_present
from bayesseq.cohort.spec import Spec
from bayesseq.support.arrays import Bools, Floats, Ints
from bayesseq.support.errors import InputError
from bayesseq.support.messages import name_cells, name_rows, quoted

__all__ = ["MANY_CLUSTERS", "Design", "kish", "read_design", "read_weights"]

MANY_CLUSTERS = 10
"""Fewer say too little about the clusters not seen, so results are for the ones in hand."""
_LEAST_CHANCE = 0.01  # of an outcome's being known, for one patient to stand for the others


@dataclass(frozen=True, eq=False)
class Design:
    """What each patient stands for, and with whom they are resampled.

    Attributes
    ----------
    known : ndarray of bool
        Whose outcome is known.
    chance : ndarray
        The chance that it would be; 1 until that has been estimated.
    sampling : ndarray
        Sampling weights, averaging 1 over a whole table.
    clusters : ndarray of int or None
        Each patient's cluster, numbered from 0.
    sites : tuple of str
        The clusters' names, if they are few. Those of many could identify people.
    """

    known: Bools
    chance: Floats
    sampling: Floats
    clusters: Ints | None = None
    sites: tuple[str, ...] = ()

    @classmethod
    def of(cls, known: Bools) -> Self:
        """Independent patients of equal weight."""
        return cls(known, np.ones(len(known)), np.ones(len(known)))

    @cached_property
    def by_head(self) -> bool:
        """Whether every patient counts once: independent, of equal weight and of known outcome."""
        return self.units is None and bool(self.known.all()) and not np.ptp(self.sampling)

    @property
    def plain(self) -> bool:
        """Whether they count `by_head`, and have no sites either."""
        return self.by_head and self.clusters is None

    @cached_property
    def cluster_count(self) -> int:
        """The number of clusters; 0 without any."""
        return 0 if self.clusters is None else int(self.clusters.max()) + 1

    @property
    def units(self) -> Ints | None:
        """The clusters, if they are enough to be resampled whole."""
        return self.clusters if self.cluster_count >= MANY_CLUSTERS else None

    @cached_property
    def unseen(self) -> Bools:
        """Patients of a kind of whom almost no one has a known outcome, and who lack one too."""
        order = np.argsort(self.chance, kind="stable")
        scarce = np.cumsum(self.known[order]) <= _LEAST_CHANCE * np.arange(1, len(order) + 1)
        scarce &= self.chance[order] < 2 * _LEAST_CHANCE
        return ~self.known & (self.chance <= self.chance[order][scarce].max(initial=-1.0))

    @cached_property
    def inverse(self) -> Floats:
        """How many patients each known outcome stands for; 0 for the unknown."""
        return self.known / np.maximum(self.chance, _LEAST_CHANCE)

    @property
    def counted(self) -> Floats:
        """How much of the population each outcome stands for."""
        return self.sampling * self.inverse

    def totals(self, amounts: Floats) -> Floats:
        """Sum the last axis within each unit of resampling."""
        if self.units is None:
            return amounts
        order = np.argsort(self.units, kind="stable")
        starts = np.searchsorted(self.units[order], np.arange(self.cluster_count))
        return np.add.reduceat(amounts[..., order], starts, axis=-1)

    def pooled(self, amounts: Floats) -> Floats:
        """Give each patient their unit's `totals`."""
        return amounts if self.units is None else self.totals(amounts)[..., self.units]

    def calibrated(self, groups: Ints | Bools) -> Self:
        """Make each group's known outcomes stand for just that group, whose size is known."""
        everyone, known = (
            np.bincount(groups, w) for w in (self.sampling * ~self.unseen, self.counted)
        )
        return replace(
            self, sampling=self.sampling * (everyone / np.where(known, known, 1))[1 * groups]
        )

    def take(self, positions: ArrayLike) -> Self:
        """The design of some of the patients."""
        rows = np.asarray(positions)
        taken = type(self)(self.known[rows], self.chance[rows], self.sampling[rows])
        if self.clusters is None:
            return taken
        present, clusters = np.unique(self.clusters[rows], return_inverse=True)
        sites = tuple(self.sites[at] for at in present) if self.sites else ()
        return replace(taken, clusters=clusters, sites=sites)


def kish(weights: Floats) -> float:
    """The number of equal patients that some weighted ones are worth."""
    return float(weights.sum() ** 2 / ((weights**2).sum() or 1.0))


def read_design(spec: Spec, table: pd.DataFrame, known: Bools) -> Design:
    """Read the weights and clusters, where the definition names them and the table has them."""
    weights = read_weights(spec, table)
    design = replace(Design.of(known), sampling=weights / weights.mean())
    if not spec.cluster or (cells := column_if_present(table, spec.cluster)) is None:
        return design
    levels = read_levels(cells, spec.codes_for(spec.cluster))
    if (blank := levels.codes < 0).any():
        raise InputError(
            f"cluster: column {quoted(spec.cluster)} is blank in {name_rows(cells.index[blank])}. "
            "Fill it in; a patient who belongs to no cluster needs a value of their own."
        )
    named = len(levels.keys) < MANY_CLUSTERS and spec.id == spec.row_id
    return replace(design, clusters=levels.codes, sites=tuple(levels.spellings) * named)


def read_weights(spec: Spec, table: pd.DataFrame) -> Floats:
    """The sampling weights as the table has them, or else ones."""
    if not spec.weight or (cells := column_if_present(table, spec.weight)) is None:
        return np.ones(len(table))
    weights = read_numbers(cells, spec.codes_for(spec.weight))
    if (blank := np.isnan(weights)).any():
        raise InputError(
            f"weight: column {quoted(spec.weight)} is blank in {name_rows(cells.index[blank])}. "
            "Fill it in; a weight of 0 leaves a patient out."
        )
    if (weights < 0).any() or not weights.any():
        raise InputError(
            f"weight: column {quoted(spec.weight)} has "
            f"{name_cells(cells, weights < 0) if weights.any() else 'only zeros'}. A weight is "
            "the number of people whom a patient stands for."
        )
    return weights
