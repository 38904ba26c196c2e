"""Draws of each patient's treatment effect, computed a block at a time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesseq.cohort import TrialCohort
from bayesseq.links.trial.predictor import Features, TrialPredictor
from bayesseq.posterior.draws import Draws, map_blocks
from bayesseq.rules.treatment_definition import EffectCurve
from bayesseq.support.arrays import Floats, Ints
from bayesseq.treatment.regression import TrialRegression

__all__ = ["Effects", "evenly"]

_ENOUGH_PATIENTS = 5000
_VARIANCE_KEPT = 0.999


def evenly(count: int, most: int) -> slice:
    """At most `most` of `count` positions, evenly spaced."""
    return slice(None, None, -(-count // most))


@dataclass(frozen=True, eq=False)
class Effects:
    """A posterior applied to complete `values`. Draws are numbered chain by chain.

    The posterior holds either the built-in model's coefficients, or `effect` itself.
    """

    regression: TrialRegression
    draws: Draws[TrialCohort]
    values: Floats

    @property
    def cohort(self) -> TrialCohort:
        """The patients."""
        return self.regression.cohort

    @property
    def predictor(self) -> TrialPredictor:
        """The outcome model's features."""
        return self.regression.features

    @property
    def numbers(self) -> Ints:
        """Every draw's number."""
        return np.arange(self.draws.count)

    @cached_property
    def features(self) -> Features:
        """The patients' features."""
        return self.predictor.features(self.values, self.regression.propensity)

    def at(self, draws: Ints, patients: slice = slice(None)) -> Floats:
        """Treatment less control in the outcome's units, (draw, patient)."""
        if self._is_own:
            return self.draws.stacked("effect")[draws, patients].astype(float)
        shift = self.draws.cluster_effects(draws, patients)
        return self.predictor.effects(
            self.features.take(patients), self._coefficients[draws], shift
        )

    @cached_property
    def mean(self) -> Floats:
        """Each patient's posterior mean effect."""
        if self._is_linear:
            return self.features.effect @ self.on_covariates.mean(axis=0)
        _ = self.features  # built once, not by each thread
        sums = map_blocks(lambda draws: self.at(draws).sum(axis=0), self.numbers, len(self.cohort))
        return sum(sums, np.zeros(len(self.cohort))) / len(self.numbers)

    @cached_property
    def on_covariates(self) -> Floats:
        """Each draw's effect as coefficients of `features.effect`, (draw, feature).

        A risk difference depends on the baseline too, and outside draws on anything: these are
        projected, which averages over what the covariates do not tell.
        """
        if self._is_linear:
            return self.predictor.spread * self._coefficients[:, self.predictor.constants[1] :]
        rows = evenly(len(self.cohort), _ENOUGH_PATIENTS)
        projection = self.predictor.projection(self.features.effect[rows])
        blocks = map_blocks(lambda d: self.at(d, rows) @ projection, self.numbers, len(projection))
        return np.concatenate(list(blocks))

    def importance(self, coefficients: Floats) -> Floats:
        """For (draw, feature) coefficients, the spread of the effect's terms in each covariate."""
        part = self.predictor.effect
        on_terms = coefficients[:, 1:] @ part.rotation.T
        spreads = np.empty((len(coefficients), len(part.basis.columns)))
        for column, (terms, covariance) in enumerate(self._covariances):
            own = on_terms[:, terms]
            spreads[:, column] = np.sqrt(np.maximum(((own @ covariance) * own).sum(axis=1), 0))
        return spreads

    def curve(self) -> EffectCurve:
        """The posterior of the effect, summarised for new patients."""
        draws, part = self.on_covariates, self.predictor.effect
        variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(draws.T)))
        kept = np.cumsum(variances) > (1 - _VARIANCE_KEPT) * variances.sum()
        parts = np.column_stack([draws.mean(axis=0), directions[:, kept] * variances[kept] ** 0.5])
        loadings = np.vstack([parts[0] - part.offset @ parts[1:], part.rotation @ parts[1:]])
        return EffectCurve(basis=part.basis, loadings=loadings.tolist())

    @property
    def _is_linear(self) -> bool:
        return not self.predictor.binary and not self._is_own

    @cached_property
    def _coefficients(self) -> Floats:
        return self.regression.coefficients(self.draws)

    @property
    def _is_own(self) -> bool:
        return "effect" in self.draws.posterior

    @cached_property
    def _covariances(self) -> list[tuple[list[int], Floats]]:
        """For each covariate, the terms that involve it and their covariance."""
        basis = self.predictor.effect.basis
        raw = basis.features(self.values[evenly(len(self.cohort), _ENOUGH_PATIENTS)])
        raw -= raw.mean(axis=0)
        members = [
            [at for at, term in enumerate(basis.terms) if any(f.column == column for f in term)]
            for column in range(len(basis.columns))
        ]
        return [(terms, raw[:, terms].T @ raw[:, terms] / len(raw)) for terms in members]
