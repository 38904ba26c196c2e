"""The risk given only some columns: a draw's full risk, regressed on their basis.

Projecting one model, rather than fitting one for each step, keeps the steps in agreement within
every draw, and gives any subset or order of the tests without sampling again.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import solve_triangular

from bayesseq.cohort.design import Design
from bayesseq.features.feature_map import FeatureMap
from bayesseq.rules.stages.risk import Score
from bayesseq.sequential import projection_kernels as kernels
from bayesseq.sequential.risk import CompletedTable
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.logistic import newton_step, probability

__all__ = ["MANY_ALIKE", "Projection", "histories"]

_LIGHTEST_PENALTY = 1e-3
_MAX_ITERATIONS = 60
_TOLERANCE = 1e-3  # squared distance from the optimum, in standard errors of a fit to outcomes
MANY_ALIKE = 10  # patients who share a history this often are not left out of it


def histories(values: Floats, columns: Sequence[int]) -> Ints:
    """Number the distinct rows of some columns, from 0."""
    codes = np.zeros(len(values), dtype=np.int64)
    for column in columns:
        levels, level = np.unique(values[:, column], return_inverse=True)
        distinct, codes = np.unique(codes * len(levels) + level, return_inverse=True)
        if len(distinct) == len(values):
            break
    return codes


class Projection:
    """Penalised logistic regressions of draws' risks on one map's features, in one completed table.

    The posterior-mean risk is fitted once. That fit is the protocol's score, and its curvature
    whitens the features, so that each draw needs only a few conjugate-gradient steps from it.
    """

    def __init__(
        self, table: CompletedTable, feature_map: FeatureMap, columns: Sequence[int]
    ) -> None:
        self.table, self.feature_map = table, feature_map
        base = table.cohort.weights
        features = feature_map.with_ones(table.values)
        self._anchor, penalty, hessian = _fit_mean(features, table, feature_map)
        self.log_odds = features @ self._anchor
        self._unwhiten = solve_triangular(
            np.linalg.cholesky(hessian), np.eye(len(hessian)), lower=True
        )
        self._whitened = (features @ self._unwhiten.T).astype(np.float32)
        self._penalty = (self._unwhiten * penalty @ self._unwhiten.T).astype(np.float32)
        self._pull = (self._unwhiten @ (penalty * self._anchor)).astype(np.float32)

        self.history = histories(table.values, columns)
        # Leaving out one of many equal patients would part them, which no real rule can.
        self._rare = np.bincount(self.history)[self.history] < MANY_ALIKE
        self._own_effect = _own_effect(self._whitened, table.cohort.design)
        mu = probability(self.log_odds)
        leverage = self._own_effect(base * mu * (1 - mu)[None])[0].clip(0, 0.9)
        self._inflation = (self._rare / (1 - leverage)).astype(np.float32)

    @property
    def score(self) -> Score:
        """The projection of the posterior-mean risk, as a function of a patient's columns."""
        intercept, coefficients = self.feature_map.on_terms(self._anchor[-1], self._anchor[:-1])
        return Score(
            basis=self.feature_map.basis, intercept=intercept, coefficients=tuple(coefficients)
        )

    def shifts(self) -> tuple[Floats, Floats]:
        """How each patient's `score` would move without their unit in model and projection.

        Returns the whole move, and the part of it that changes their rank. A cut-off is placed
        among the patients, so it follows any change in the score's level or scale.
        """
        table, base = self.table, self.table.cohort.weights
        log_odds, mu = table.deviations
        fitted = probability(self.log_odds)
        slope = fitted * (1 - fitted)
        projected = (mu * base.astype(np.float32)) @ self._whitened @ self._whitened.T
        design = table.cohort.design
        pulls = design.pooled(log_odds * table.influence.astype(np.float32))

        def by_own_outcome(deviations: Floats) -> Floats:
            return self._rare * (deviations * pulls).mean(axis=0)

        # First the outcome leaves the model, and then the row leaves the projection.
        whole = by_own_outcome(projected)
        unexplained = base * (table.mean_risk - by_own_outcome(mu) - fitted + slope * whole)

        variance = base * slope
        line = np.array(
            [np.ones(len(base)), self.log_odds - variance @ self.log_odds / variance.sum()]
        )
        line /= np.sqrt(line**2 @ variance + 1e-12)[:, None]
        in_rank = by_own_outcome(projected - projected @ (line * variance).T @ line)
        own_row = self._inflation * self._own_effect(unexplained[None])[0]
        along_line = self._rare * _own_effect(line.T, design)(unexplained[None])[0]
        off_line = np.where(np.abs(along_line) < np.abs(own_row), own_row - along_line, 0)
        return -whole - own_row, -in_rank - off_line

    def project(self, mu: Floats, weights: Floats, *, held_out: bool) -> tuple[Floats, Floats]:
        """Regress risks `mu` under `weights`, both (draw, patient).

        Returns the log-odds, (draw, patient), and the coefficients, intercept last. With
        `held_out`, each patient's log-odds come from the fit without them, so that many columns
        cannot pass off a later test's results as their own.
        """
        features, counts = self._whitened, weights * np.float32(len(self.log_odds))
        halved = np.tile((self.log_odds / 2).astype(np.float32), (len(mu), 1))
        centred, residual, change = np.empty((3, *halved.shape), np.float32)
        position = np.zeros((len(mu), features.shape[1]), dtype=np.float32)
        direction, previous, previous_norm = position.copy(), position.copy(), np.float32(1)
        for _ in range(_MAX_ITERATIONS):
            kernels.fill_residuals(residual, counts, mu, np.tanh(halved, out=centred))
            gradient = residual @ features - position @ self._penalty - self._pull
            norm = np.vecdot(gradient, gradient) + np.float32(1e-20)
            moving = norm > _TOLERANCE
            if not moving.any():
                break
            carry = np.clip(np.vecdot(gradient, gradient - previous) / previous_norm, 0, 1)
            direction = gradient + carry[:, None] * direction
            np.matmul(direction, features.T, out=change)
            curvature, mean_square = kernels.moments_along(change, counts, centred)
            curvature += np.vecdot(direction @ self._penalty, direction) + np.float32(1e-20)
            # A Newton step along the direction, but of no more than 1 in the typical log-odds.
            longest = 1 / np.sqrt(mean_square + np.float32(1e-20))
            step = np.clip(np.vecdot(gradient, direction) / curvature, -longest, longest)
            step *= moving
            position += step[:, None] * direction
            kernels.add_step(halved, step / 2, change)
            previous, previous_norm = gradient, norm
        log_odds = np.multiply(halved, 2, out=halved)
        if held_out:
            log_odds -= np.multiply(self._own_effect(residual), self._inflation, out=change)
        return log_odds, self._anchor + position @ self._unwhiten


def _own_effect(whitened: Floats, design: Design) -> Callable[[Floats], Floats]:
    """From residuals, (draw, patient), to how far those of a patient's own unit move their fit."""
    if design.units is None:
        distance = np.vecdot(whitened, whitened)
        return lambda residuals: distance * residuals
    order = np.argsort(design.units, kind="stable")
    starts = np.append(0, np.bincount(design.units).cumsum())
    whitened = np.ascontiguousarray(whitened)
    return lambda residuals: kernels.within_units(residuals, whitened, order, starts)


def _fit_mean(
    features: Floats, table: CompletedTable, feature_map: FeatureMap
) -> tuple[Floats, Floats, Floats]:
    """Fit the posterior-mean risk; return coefficients, penalties and the penalised Hessian.

    Slopes, curves and interactions each get the penalty that MacKay's evidence updates choose for
    a typical draw, the later tests' contribution being the noise.
    """
    base, target = table.cohort.weights, table.mean_risk
    moves = (table.deviations[1][:32] * base) @ features
    kinds, kind = np.unique(feature_map.kinds(), return_inverse=True)
    coefficients: Floats = np.zeros(features.shape[1])
    penalty = np.append(0.1 / feature_map.amplitude**2, _LIGHTEST_PENALTY)
    information = None
    for iteration in range(40):
        if iteration < 6 or iteration % 4 == 0:
            information = None
        start = coefficients
        coefficients, information, inverse, decrement = newton_step(
            features, target, start, penalty, weights=base, information=information
        )
        hessian = information + np.diag(penalty)
        if iteration >= 10:
            if decrement < _TOLERANCE / 10:
                break
        elif iteration >= 2:
            fitted = probability(features @ start)
            residual, variance = base * (target - fitted), base * fitted * (1 - fitted)
            determined = (1 - penalty * np.diag(inverse))[:-1]
            freedom = max(1 - determined.sum() / len(base), 0.1)
            noise = residual @ residual / variance.sum() / freedom
            squares = (coefficients**2 + np.mean((moves @ inverse) ** 2, axis=0))[:-1]
            signal = np.bincount(kind, squares / feature_map.amplitude**2, len(kinds))
            ratio = noise * np.bincount(kind, determined, len(kinds)) / (signal + 1e-12)
            penalty[:-1] = np.clip(ratio[kind] / feature_map.amplitude**2, _LIGHTEST_PENALTY, 1e9)
    return coefficients, penalty, hessian
