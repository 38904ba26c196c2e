"""Posterior draws, the completed table behind each, and the threaded loop over them."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import xarray as xr

from bayesseq.cohort.sample import Sample
from bayesseq.evaluation.resampling import Resampling
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.progress import progress_bar
from bayesseq.support.threads import single_blas_thread, threads

__all__ = ["Arrays", "Draws", "Imputations", "map_blocks"]

_BLOCK_CELLS = 2_000_000  # draws × patients that one thread holds at a time
_BLOCK_DRAWS = 125

type Arrays = dict[str, np.ndarray]


class Imputations(NamedTuple):
    """Each completed table's values of the missing `cells`. A complete cohort has one, of none."""

    cells: Floats  # (table, missing cell)
    of_draw: Ints  # the table behind each draw of a chain

    @classmethod
    def of(cls, cohort: Sample, seed: int, tables: int = 1, draws: int = 1) -> Self:
        """Complete a cohort `tables` times if need be, for consecutive shares of the draws."""
        missing = np.isnan(cohort.values)
        count = tables if missing.any() else 1
        with single_blas_thread():
            cells = np.array([cohort.imputation(seed, number)[missing] for number in range(count)])
        return cls(cells, np.arange(draws) * count // draws)

    def table(self, cohort: Sample, number: int) -> Floats:
        """One completed table."""
        values = cohort.values.copy()
        values[np.isnan(values)] = self.cells[number]
        return values


@dataclass(frozen=True, eq=False)
class Draws[C: Sample]:
    """A posterior sample for a cohort. Draws are numbered through, chain by chain."""

    cohort: C
    posterior: xr.Dataset
    imputations: Imputations
    seed: int

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The numbers of chains and of draws in each."""
        return self.posterior.sizes["chain"], self.posterior.sizes["draw"]

    @property
    def count(self) -> int:
        """The number of draws in all."""
        return self.shape[0] * self.shape[1]

    @property
    def tables(self) -> range:
        """The numbers of the completed tables."""
        return range(len(self.imputations.cells))

    @property
    def resampling(self) -> Resampling:
        """How the cohort is resampled."""
        return Resampling(self.cohort, self.seed)

    def values(self, table: int) -> Floats:
        """One completed table."""
        return self.imputations.table(self.cohort, table)

    def fitted_to(self, table: int) -> Ints:
        """The draws that go with one completed table."""
        return np.flatnonzero(np.tile(self.imputations.of_draw, self.shape[0]) == table)

    def stacked(self, name: str) -> Floats:
        """A variable of the posterior, (draw, ...)."""
        values = self.posterior[name].to_numpy()
        return values.reshape(self.count, *values.shape[2:])

    def cluster_effects(self, draws: Ints, patients: slice = slice(None)) -> Floats | float:
        """What their cluster's intercept adds to each patient's predictor, (draw, patient)."""
        if (clusters := self.cohort.intercepts) is None or "cluster_effect" not in self.posterior:
            return 0.0
        return self.stacked("cluster_effect")[draws][:, clusters[patients]]

    def weights(self, draws: Ints) -> Floats:
        """Bayesian-bootstrap weights that sum to 1, (draw, patient)."""
        return self.resampling.bootstrap(*np.divmod(draws, self.shape[1]))

    def map(
        self,
        work_on: Callable[[int], Callable[[Ints], Arrays]],
        description: str,
        most: int | None = None,
    ) -> Arrays:
        """Work through every completed table, and through its draws a block at a time.

        Parameters
        ----------
        work_on
            Takes a table's number; returns a function from a block of its draws to arrays whose
            first axis runs over the block.
        most
            Take only about this many draws, evenly spaced within each table.

        Returns
        -------
        dict
            The same arrays, over the draws taken in their own order.
        """
        stride = 1 if most is None else -(-self.count // most)
        by_table = [self.fitted_to(table)[::stride] for table in self.tables]
        taken, gathered = np.sort(np.concatenate(by_table)), {}
        with single_blas_thread():
            for table, draws in enumerate(by_table):
                places, done = np.searchsorted(taken, draws), 0
                for arrays in map_blocks(work_on(table), draws, len(self.cohort), description):
                    for name, array in arrays.items():
                        if name not in gathered:
                            gathered[name] = np.empty((len(taken), *array.shape[1:]), array.dtype)
                        gathered[name][places[done : done + len(array)]] = array
                    done += len(array)
        return gathered


def map_blocks[T](
    function: Callable[[Ints], T], draws: Ints, patients: int, description: str = "Solving"
) -> Iterator[T]:
    """Apply `function` to consecutive blocks of `draws` on a thread pool; yield results in order.

    Blocks depend on the problem's size alone, so results do not depend on the number of threads.
    """
    size = min(_BLOCK_DRAWS, max(4, _BLOCK_CELLS // patients))
    blocks = [draws[start : start + size] for start in range(0, len(draws), size)]
    pool = ThreadPoolExecutor(threads())
    try:
        with single_blas_thread(), progress_bar(description, len(blocks)) as report:
            for done, result in enumerate(pool.map(function, blocks), 1):
                report(done)
                yield result
    finally:
        pool.shutdown(cancel_futures=True)
