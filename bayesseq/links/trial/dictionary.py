"""Every slope, cosine and step of a table's columns, and quick sums over them all."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from bayesseq.features.basis import Basis, Factor
from bayesseq.features.steps import Step, StepBasis, cut_points, passes
from bayesseq.support.arrays import Bools, Floats, Ints

__all__ = ["Dictionary"]

_CUTS = 31
_SIDES = ((0.0, 1.0), (1.0, 0.0), (-1.0, 1.0))  # a step's values: a subgroup, or a change of sign
_COSINES = (2, 3)


@dataclass(frozen=True, eq=False)
class Dictionary:
    """Every factor, as the `basis`' terms: the `smooth` ones, then each column's steps."""

    basis: StepBasis
    smooth: Floats  # (patient, factor)
    bins: Ints  # (patient, column): the cuts below the patient, or the place of their level
    shares: Floats  # (column, cut, side): who passes each step; 0 pads columns with few cuts

    @classmethod
    def of(cls, basis: Basis, values: Floats) -> Self:
        """The factors of complete `values`."""
        smooth = [
            term
            for term, kind in zip(basis.terms, basis.kinds(), strict=True)
            if kind == "linear" or (kind == "smooth" and term[0].order in _COSINES)
        ]
        bins, steps = np.empty(values.shape, int), []
        shares = np.zeros((len(basis.columns), _CUTS, len(_SIDES)))
        for at, column in enumerate(basis.columns):
            cuts = cut_points(column, values[:, at], _CUTS)
            bins[:, at] = np.searchsorted(cuts, values[:, at])
            if column.nominal:
                bins[~np.isin(values[:, at], cuts), at] = _CUTS
            steps += [Step(float(cut), *side) for cut in np.resize(cuts, _CUTS) for side in _SIDES]
            shares[at, : len(cuts), :].T[:] = passes(column, values[:, [at]], cuts).mean(axis=0)
        stepped = [(Factor(at // (_CUTS * len(_SIDES)), ~at),) for at in range(len(steps))]
        whole = StepBasis.model_construct(
            columns=basis.columns, scales=basis.scales, terms=(*smooth, *stepped), steps=steps
        )
        return cls(whole, basis.with_terms(smooth).features(values), bins, shares)

    def take(self, rows: Ints) -> Self:
        """The factors of some of the patients."""
        return type(self)(self.basis, self.smooth[rows], self.bins[rows], self.shares)

    @cached_property
    def column(self) -> Ints:
        """Each factor's column."""
        return np.array([term[0].column for term in self.basis.terms])

    @cached_property
    def is_slope(self) -> Bools:
        """Which of the smooth factors are slopes."""
        smooth = self.basis.with_terms(self.basis.terms[: self.smooth.shape[1]])
        return np.array(smooth.kinds()) == "linear"

    def sides(self, at: int) -> range:
        """The places of a step's other forms at the same cut, and its own; or a smooth factor's."""
        if (step := at - self.smooth.shape[1]) < 0:
            return range(at, at + 1)
        return range(first := at - step % len(_SIDES), first + len(_SIDES))

    def roots(self) -> Ints:
        """For each cut, the places of those who pass it and of the rest: (cut, 2)."""
        cuts = np.flatnonzero(self.shares[..., 0] > 0)
        return self.smooth.shape[1] + len(_SIDES) * cuts[:, None] + np.arange(2)

    def product(self, factors: tuple[int, ...]) -> Floats:
        """The values of a product of the factors at these places."""
        result = np.ones(len(self.bins))
        for at in factors:
            if (step := at - self.smooth.shape[1]) < 0:
                result *= self.smooth[:, at]
                continue
            place, side = divmod(step % (_CUTS * len(_SIDES)), len(_SIDES))
            bins, (no, yes) = self.bins[:, self.column[at]], _SIDES[side]
            passed = bins == place if self._nominal[self.column[at]] else bins > place
            result *= no + (yes - no) * passed
        return result

    def sums(self, amounts: Floats, power: int, *, steps: bool) -> Floats:
        """Each factor's power times `amounts` (patient, k), summed over patients: (factor, k)."""
        smooth = (self.smooth**power).T @ amounts
        if not steps:
            return smooth
        binned = (self._membership @ amounts).reshape(self.bins.shape[1], _CUTS + 1, -1)
        total = amounts.sum(axis=0)
        passed = total - binned.cumsum(axis=1)
        passed[self._nominal] = binned[self._nominal]
        no, yes = np.transpose(_SIDES)[..., None] ** power
        stepped = passed[:, :-1, None] * (yes - no) + total * no
        return np.vstack([smooth, stepped.reshape(-1, len(total))])

    @cached_property
    def _nominal(self) -> Bools:
        return np.array([column.nominal for column in self.basis.columns])

    @cached_property
    def _membership(self) -> csr_array:
        patients, columns = self.bins.shape
        cells = (self.bins + (_CUTS + 1) * np.arange(columns)).ravel()
        places = cells, np.repeat(np.arange(patients), columns)
        return csr_array((np.ones(len(cells)), places), shape=(columns * (_CUTS + 1), patients))
