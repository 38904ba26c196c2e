"""The groups of patients that have floors on their sensitivity."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from bayesseq.cohort.columns import Column
from bayesseq.cohort.study import Study
from bayesseq.support.arrays import Bools, Floats, Ints

__all__ = ["Cells", "cell_numbers"]


class Cells(NamedTuple):
    """The combinations of levels of the `by` columns. Without floors, everyone is in one cell.

    A *group* is one level of one of those columns, and so is made of whole cells.
    """

    by: tuple[int, ...]
    sizes: tuple[int, ...]
    groups: tuple[tuple[str, str], ...]  # each one's column and level
    floors: tuple[float, ...]  # (group,)
    members: Bools  # (group, cell)

    @classmethod
    def of(cls, study: Study, columns: Sequence[Column]) -> Self:
        """The cells of a study whose columns were read as these."""
        by = study.floors
        sizes = tuple(len(columns[at].levels) for at in by)
        levels = np.indices(sizes).reshape(len(by), math.prod(sizes))
        groups = [(k, at, code) for k, at in enumerate(by) for code in range(sizes[k])]
        return cls(
            tuple(by),
            sizes,
            tuple((columns[at].name, columns[at].levels[code]) for _, at, code in groups),
            tuple(by[at] for _, at, _ in groups),
            np.array([levels[k] == code for k, _, code in groups], bool).reshape(
                -1, levels.shape[1]
            ),
        )

    def __call__(self, values: Floats) -> Ints:
        """Each patient's cell."""
        return cell_numbers(values, self.by, self.sizes)


def cell_numbers(values: Floats, by: Sequence[int], sizes: Sequence[int]) -> Ints:
    """Number the combinations of levels of some columns, the last column changing fastest."""
    numbers = np.zeros(len(values), dtype=np.int64)
    for column, size in zip(by, sizes, strict=True):
        numbers = numbers * size + values[:, column].astype(int)
    return numbers
