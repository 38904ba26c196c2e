"""Outcome-weighted learning with a model's net benefits as the signed weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from bayesseq.cohort import Column
from bayesseq.features.basis import Basis
from bayesseq.owl import check_gaps, solve_linear
from bayesseq.rules.stages.boundary import Boundary, Kernel, gaussian_kernel
from bayesseq.support.arrays import Floats
from bayesseq.treatment.effects import evenly

__all__ = ["OwlLearner", "Space", "Tuning"]

_SHARES = (0.9, 0.97, 0.995)
_PENALTIES = (1e-2, 1e-3, 1e-4, 1e-5)
_BANDWIDTHS = (2.0, 1.0, 0.5)
_GAUSSIAN_COLUMNS = 10
_CENTRES = 64
_TUNING_PATIENTS = 3000
_TUNING_FOLDS = 4
_SIMPLICITY = 0.02  # the share of the attainable gain that a simpler rule may give up
_TUNING_GAP = 1e-3


class Tuning(NamedTuple):
    """A kernel on the fewest covariates that hold `share` of the squared importance."""

    kernel: Kernel
    share: float
    bandwidth: float = 1.0
    penalty: float = 1e-3


class Space(NamedTuple):
    """Features in which a rule is linear. `whitening` takes their slopes to the boundary's."""

    basis: Basis
    weights: Floats
    centres: Floats
    whitening: Floats

    def features(self, values: Floats) -> Floats:
        """The features, (patient, feature), whose inner products are the kernel's."""
        inputs = self.basis.features(values) * self.weights
        if not len(self.centres):
            return inputs
        return gaussian_kernel(inputs, self.centres) @ self.whitening

    def boundary(self, slopes: Floats, intercept: float) -> Boundary:
        """The rule with these slopes on the features."""
        if not slopes.any():
            return Boundary(basis=self.basis.with_terms([]), intercept=intercept)
        boundary = Boundary(
            basis=self.basis,
            weights=self.weights.tolist(),
            centres=self.centres.tolist(),
            slopes=(self.whitening @ slopes).tolist(),
            intercept=intercept,
        )
        return boundary if boundary.centres else boundary.as_written()


@dataclass(frozen=True, eq=False)
class OwlLearner:
    """Learns rules on a trial's covariates: as they are if linear, rank-normalised if not."""

    values: Floats
    bases: dict[Kernel, Basis]

    @classmethod
    def on(cls, columns: Sequence[Column], values: Floats) -> Self:
        """Prepare complete covariates."""
        plain, ranked = (Basis.fit(columns, values, smooth=smooth) for smooth in (False, True))
        return cls(values, {"linear": plain, "gaussian": ranked.with_terms(plain.terms)})

    def space(self, importance: Floats, tuning: Tuning) -> Space:
        """Scale the covariates by their importance, so that noise cannot drown the kernel."""
        basis = self.bases[tuning.kernel]
        terms = [t for c in _leading(importance, tuning) for t in basis.terms if t[0].column == c]
        basis = basis.with_terms(terms)
        weights = importance[[term[0].column for term in terms]]
        weights = np.maximum(weights / (np.linalg.norm(weights) or 1.0), 1e-3) / tuning.bandwidth
        if tuning.kernel == "linear":
            return Space(basis, weights, np.empty((0, len(terms))), np.eye(len(terms)))
        centres = basis.features(self._synthetic_patients()) * weights
        spectrum, directions = np.linalg.eigh(gaussian_kernel(centres, centres))
        kept = spectrum > 1e-5 * spectrum[-1]
        return Space(basis, weights, centres, directions[:, kept] / np.sqrt(spectrum[kept]))

    def tune(
        self,
        benefit: Floats,
        importance: Floats,
        kernels: Sequence[Kernel],
        shares: Sequence[float] = _SHARES,
        negligible: float = 0.0,
    ) -> Tuning:
        """Choose the simplest rule whose cross-validated loss of benefit is near the least.

        A `negligible` loss per patient is always near enough.
        """
        rows = evenly(len(benefit), _TUNING_PATIENTS)
        benefit, values = benefit[rows], self.values[rows]
        held = np.arange(len(benefit)) % _TUNING_FOLDS == np.arange(_TUNING_FOLDS)[:, None]
        weights = np.tile(benefit * ~held, (len(_PENALTIES), 1))
        best: dict[tuple[Kernel, int], tuple[float, Tuning]] = {}
        for kernel in kernels:
            sizes = {len(_leading(importance, Tuning(kernel, share))): share for share in shares}
            for size, share in sizes.items():
                tried = []
                for bandwidth in _BANDWIDTHS if kernel == "gaussian" else (1.0,):
                    tuning = Tuning(kernel, share, bandwidth)
                    x = self.space(importance, tuning).features(values)
                    slopes, intercepts, _ = solve_linear(
                        x, weights, np.repeat(_PENALTIES, _TUNING_FOLDS), tolerance=_TUNING_GAP
                    )
                    wrong = (slopes @ x.T + intercepts[:, None] > 0) != (benefit > 0)
                    losses = (wrong.reshape(-1, *held.shape) & held).sum(axis=1) @ np.abs(benefit)
                    penalty = _PENALTIES[np.argmin(losses)]
                    tried.append((losses.min(), tuning._replace(penalty=penalty)))
                best[kernel, size] = min(tried, key=lambda pair: pair[0])
        attainable = min(benefit[benefit > 0].sum(), -benefit[benefit < 0].sum())
        slack = max(_SIMPLICITY * attainable, negligible * len(benefit))
        enough = min(loss for loss, _ in best.values()) + slack
        return next(tuning for loss, tuning in best.values() if loss <= enough)

    def learn(self, benefit: Floats, importance: Floats, tuning: Tuning) -> Boundary:
        """Fit one rule. A benefit of zero leaves the patient out."""
        space = self.space(importance, tuning)
        slopes, intercepts, gaps = solve_linear(
            space.features(self.values), benefit, tuning.penalty
        )
        check_gaps(gaps)
        return space.boundary(slopes[0], intercepts[0])

    def _synthetic_patients(self) -> Floats:
        """A Latin hypercube on the columns' quantiles: it spans the patients, and is none."""
        levels = (np.arange(_CENTRES) + 0.5) / _CENTRES
        sample = self.values[evenly(len(self.values), _TUNING_PATIENTS)]
        quantiles = np.quantile(sample, levels, axis=0, method="inverted_cdf")
        return np.random.default_rng(0).permuted(quantiles, axis=0)


def _leading(importance: Floats, tuning: Tuning) -> list[int]:
    """The covariates that a rule uses, most important first."""
    order = np.argsort(-importance, kind="stable")
    held = np.cumsum(importance[order] ** 2)
    count = len(order) if tuning.share == 1 else np.searchsorted(held, tuning.share * held[-1]) + 1
    return order[:count][: _GAUSSIAN_COLUMNS if tuning.kernel == "gaussian" else None].tolist()
