"""The paper's projections: least squares, and local polynomials of degree 0 and 1."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.optimize import minimize_scalar

from bayesseq.support.arrays import Floats
from bayesseq.support.errors import InputError

__all__ = ["ESTIMATORS", "Estimator", "Linear", "Local", "Smoother", "Smoothing", "fit_smoother"]

type Estimator = Literal["linear", "local0", "local1"]
type Smoothing = Callable[[Floats], Floats]

ESTIMATORS: tuple[Estimator, ...] = ("linear", "local0", "local1")

# A local smoother keeps a patients-by-patients matrix, and solves a system for each patient.
MAX_LOCAL_PATIENTS = 5_000
MAX_LOCAL_LINEAR_FEATURES = 60

_BANDWIDTHS = (0.05, 20.0)
_CHUNK_CELLS = 2**18
_SLOPE_RIDGE = 1e-6


@dataclass(frozen=True, eq=False)
class Smoother(ABC):
    """Estimates the conditional mean of any values given the training patients' `features`."""

    features: Floats
    weights: Floats

    @abstractmethod
    def at(self, features: Floats) -> Smoothing:
        """Precompute the map from training values to their estimates at `features`."""

    @abstractmethod
    def predict(self, features: Floats, values: Floats) -> Floats:
        """Estimate `values`, (patient,) or (patient, k), at `features` in bounded memory."""

    @property
    @abstractmethod
    def degrees_of_freedom(self) -> float:
        """The trace of the hat matrix."""

    @property
    def fitted(self) -> Smoothing:
        """The map from training values to their fitted values."""
        return self.at(self.features)

    def gcv(self, values: Floats) -> float:
        """Generalised cross-validation: mean squared residual over (1 − trace/n)²."""
        unused = 1 - self.degrees_of_freedom / len(values)
        error = np.average((values - self.fitted(values)) ** 2, weights=self.weights)
        return float(error / unused**2) if unused > 1e-9 else np.inf

    @cached_property
    def _centre(self) -> Floats:
        return self.features.mean(axis=0)

    @cached_property
    def _scale(self) -> Floats:
        return np.where(np.ptp(self.features, axis=0) > 0, self.features.std(axis=0), np.inf)

    def _design(self, features: Floats) -> Floats:
        """A column of ones and the standardised features."""
        return np.column_stack([np.ones(len(features)), (features - self._centre) / self._scale])


@dataclass(frozen=True, eq=False)
class Linear(Smoother):
    """Weighted least squares; the minimum-norm fit where features are collinear."""

    @cached_property
    def _solver(self) -> Floats:
        root = np.sqrt(self.weights)
        return np.linalg.pinv(self._design(self.features) * root[:, None], rcond=1e-10) * root

    def at(self, features: Floats) -> Smoothing:
        design, solver = self._design(features), self._solver
        return lambda values: design @ (solver @ values)

    def predict(self, features: Floats, values: Floats) -> Floats:
        return self.at(features)(values)

    @property
    def degrees_of_freedom(self) -> float:
        return float(np.sum(self._design(self.features) * self._solver.T))

    def coefficients(self, values: Floats) -> Floats:
        """The intercept and slopes of the fit to `values`, in the features' own units."""
        standard = self._solver @ values
        slopes = standard[1:] / self._scale
        return np.concatenate([[standard[0] - slopes @ self._centre], slopes])


@dataclass(frozen=True, eq=False)
class Local(Smoother):
    """Local least squares under a Gaussian kernel; `bandwidth` is in standard deviations."""

    degree: int
    bandwidth: float

    @cached_property
    def _hat(self) -> Floats:
        return self._matrix(self.features)

    def at(self, features: Floats) -> Smoothing:
        return (self._hat if features is self.features else self._matrix(features)).dot

    def predict(self, features: Floats, values: Floats) -> Floats:
        return np.concatenate([self._rows(chunk) @ values for chunk in self._chunks(features)])

    @property
    def degrees_of_freedom(self) -> float:
        return float(np.trace(self._hat))

    def _matrix(self, features: Floats) -> Floats:
        return np.concatenate([self._rows(chunk) for chunk in self._chunks(features)])

    def _chunks(self, features: Floats) -> list[Floats]:
        cells = max(len(self.features), self.degree * features.shape[1] ** 2)
        return np.array_split(features, 1 + len(features) * cells // _CHUNK_CELLS)

    @cached_property
    def _training(self) -> Floats:
        return self._design(self.features)

    @cached_property
    def _log_kernel(self) -> Floats:
        """Times a design row, this gives that patient's log weights up to a constant."""
        scaled = self._training[:, 1:].T / self.bandwidth
        offset = np.log(self.weights) - 0.5 * np.sum(scaled**2, axis=0)
        return np.vstack([offset, scaled / self.bandwidth])

    @cached_property
    def _products(self) -> Floats:
        design = self._training
        return (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)

    def _rows(self, features: Floats) -> Floats:
        """The weight of each training patient in the estimate at each row of `features`."""
        design = self._design(features)
        kernel = design @ self._log_kernel
        kernel -= kernel.max(axis=1, keepdims=True)
        # The floor avoids subnormal numbers, which are very slow.
        np.exp(np.maximum(kernel, -200, out=kernel), out=kernel)
        kernel /= kernel.sum(axis=1, keepdims=True)
        if self.degree == 1:
            size = design.shape[1]
            moments = (kernel @ self._products).reshape(-1, size, size)
            moments += _SLOPE_RIDGE * np.diag(np.arange(size) > 0)
            kernel *= np.linalg.solve(moments, design[:, :, None])[:, :, 0] @ self._training.T
        return kernel


def fit_smoother(
    estimator: Estimator,
    features: Floats,
    outcome: Floats,
    weights: Floats,
    bandwidth: float | None = None,
) -> Smoother:
    """The named smoother; without a `bandwidth`, a local one minimises the outcome's GCV score."""
    if estimator not in ESTIMATORS:
        raise InputError(f"estimator must be one of {', '.join(ESTIMATORS)}, not {estimator!r}.")
    if estimator == "linear":
        if bandwidth is not None:
            raise InputError("The linear estimator has no bandwidth; choose local0 or local1.")
        return Linear(features, weights)
    degree = int(estimator == "local1")
    _check_local_size(len(features), features.shape[1], degree)
    if bandwidth is None:
        bandwidth = _best_bandwidth(features, outcome, weights, degree)
    elif not 0 < bandwidth < np.inf:
        raise InputError(f"bandwidth must be a positive number, not {bandwidth!r}.")
    return Local(features, weights, degree, bandwidth)


def _check_local_size(patients: int, features: int, degree: int) -> None:
    if patients > MAX_LOCAL_PATIENTS:
        raise InputError(
            f"Local estimators train on at most {MAX_LOCAL_PATIENTS:,} patients, not "
            f"{patients:,}. Use a sample of the cohort, or the linear estimator."
        )
    if degree == 1 and features > MAX_LOCAL_LINEAR_FEATURES:
        raise InputError(
            f"local1 takes at most {MAX_LOCAL_LINEAR_FEATURES} numeric columns and category "
            f"indicators, not {features}. Use local0 or linear."
        )


def _best_bandwidth(features: Floats, outcome: Floats, weights: Floats, degree: int) -> float:
    def score(log_bandwidth: float) -> float:
        smoother = Local(features, weights, degree, float(np.exp(log_bandwidth)))
        # Near interpolation GCV tends to 0/0 and can win by accident; such fits rank last.
        excess = smoother.degrees_of_freedom / len(outcome) - 0.5
        return 2 + excess if excess > 0 else smoother.gcv(outcome)

    best = minimize_scalar(
        score, bounds=np.log(_BANDWIDTHS), method="bounded", options={"xatol": 0.1}
    )
    return float(np.exp(best.x))
