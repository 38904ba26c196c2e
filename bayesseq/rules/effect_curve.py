"""The posterior of a new patient's treatment effects, as a saved rule holds it."""

from collections.abc import Iterator
from typing import Self

import numpy as np
from pydantic import NonNegativeFloat, model_validator
from scipy.special import ndtri

from bayesseq.features.steps import StepBasis
from bayesseq.rules.stages.boundary import Vector
from bayesseq.support.arrays import Floats
from bayesseq.support.records import Part

__all__ = ["EffectCurve", "chances_of_best"]

_CHUNK = 5000
_POINTS = 1000
_PRIMES = (2, 3, 5, 7, 11, 13, 17)


class EffectCurve(Part):
    """A normal approximation to the posterior of the effect at any covariates.

    `loadings` has a row for the constant and one for each term. Its first column gives the
    posterior mean, and the squares of the others, with that of `unseen`, sum to the variance.
    They are of the second arm less the first; each `further` arm has its own, on the same columns.
    """

    basis: StepBasis
    loadings: tuple[Vector, ...]
    further: tuple[tuple[Vector, ...], ...] = ()
    unseen: NonNegativeFloat = 0.0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        every = (self.loadings, *self.further)
        widths = {len(row) for rows in every for row in rows}
        if set(map(len, every)) != {len(self.basis.terms) + 1} or len(widths) > 1 or 0 in widths:
            raise ValueError("the effect's terms and loadings do not match")
        return self

    def moments(self, values: Floats, arm: int = 1) -> tuple[Floats, Floats]:
        """The mean and standard deviation of an arm's effect; NaN for patients with a blank."""
        mean, covariance = self.joint(values)
        return mean[:, arm - 1], np.sqrt(covariance[:, arm - 1, arm - 1])

    def joint(self, values: Floats) -> tuple[Floats, Floats]:
        """The effects' means, (patient, arm - 1), and their covariances."""
        loadings = np.stack([self.loadings, *self.further], axis=1)
        others, flat = loadings.shape[1], loadings.reshape(len(loadings), -1)
        mean, covariance = np.empty((len(values), others)), np.empty((len(values), others, others))
        for rows in _chunks(len(values)):
            parts = self.basis.combine(values[rows], flat[1:]) + flat[0]
            parts = parts.reshape(-1, *loadings.shape[1:])
            mean[rows], covariance[rows] = parts[..., 0], parts[..., 1:] @ parts[..., 1:].mT
        # What is unseen is each arm's own, and every effect holds the first arm's.
        covariance += self.unseen**2 * (1 + np.eye(others)) / 2
        blank = np.isnan(values).any(axis=1)
        mean[blank] = covariance[blank] = np.nan
        return mean, covariance


def chances_of_best(benefit: Floats, covariance: Floats) -> Floats:
    """Each arm's probability of being best, (patient, arm), from the others' normal benefits.

    It is the share of 1,000 evenly spread points, so the same for a patient in any table.
    """
    others, known = benefit.shape[1], np.flatnonzero(~np.isnan(benefit).any(axis=1))
    lattice = ndtri(np.outer(np.sqrt(_PRIMES[:others]), np.arange(1, _POINTS // 2 + 1)) % 1)
    points, chances = np.hstack([lattice, -lattice]), np.full((len(benefit), others + 1), np.nan)
    for chunk in _chunks(len(known)):
        rows = known[chunk]
        jitter = (1e-9 * covariance[rows] + 1e-200) * np.eye(others)
        drawn = benefit[rows, :, None] + np.linalg.cholesky(covariance[rows] + jitter) @ points
        best = np.insert(drawn, 0, 0.0, axis=1).argmax(axis=1)
        chances[rows] = np.transpose([(best == arm).mean(axis=1) for arm in range(others + 1)])
    return chances


def _chunks(count: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, count, _CHUNK))
