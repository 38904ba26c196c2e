"""Draws of each patient's treatment effect, computed a block at a time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from bayesseq.cohort import TrialData, impute
from bayesseq.links.trial.predictor import Features, TrialPredictor
from bayesseq.posterior.draws import bootstrap_weights, map_blocks
from bayesseq.rules.stages.boundary import EffectCurve
from bayesseq.support.arrays import Floats, Ints

__all__ = ["Effects", "completed", "evenly"]

_ENOUGH_PATIENTS = 5000
_VARIANCE_KEPT = 0.999


def evenly(count: int, most: int) -> slice:
    """At most `most` of `count` positions, evenly spaced."""
    return slice(None, None, -(-count // most))


def completed(data: TrialData, seed: int, imputation: int | None = None) -> Floats:
    """The columns with their gaps filled.

    A numbered `imputation` uses the outcome, the arm and their product, as a fit must. The
    default uses neither, so that a rule can be judged on it without having seen the outcome.
    """
    if imputation is None:
        blind = np.empty((len(data), 0))
        return impute(data.values, data.columns, blind, np.random.default_rng([seed, 1]))
    arm = np.where(data.treated == data.treated[0], 1.0, -1.0)
    known = np.column_stack([data.outcome, arm, arm * (data.outcome - data.outcome.mean())])
    return impute(data.values, data.columns, known, np.random.default_rng([seed, 2, imputation]))


@dataclass(frozen=True, eq=False)
class Effects:
    """A posterior applied to complete `values`. Draws are numbered chain by chain.

    The posterior holds either the built-in model's coefficients, or `effect` itself.
    """

    data: TrialData
    values: Floats
    propensity: Floats
    design: TrialPredictor
    posterior: xr.Dataset
    seed: int

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of chains and of draws in each."""
        return self.posterior.sizes["chain"], self.posterior.sizes["draw"]

    @property
    def draws(self) -> Ints:
        """Every draw's number."""
        return np.arange(np.prod(self.shape))

    @cached_property
    def features(self) -> Features:
        """The patients' features."""
        return self.design.features(self.values, self.propensity)

    def at(self, draws: Ints, patients: slice = slice(None)) -> Floats:
        """Treatment less control in the outcome's units, (draw, patient)."""
        if "effect" in self.posterior:
            return self._stacked("effect")[draws, patients].astype(float)
        return self.design.effects(self.features.take(patients), self._coefficients[draws])

    def expected(self, draws: Ints) -> Floats:
        """The built-in model's expected outcome on the arm given, (draw, patient)."""
        control, treatment = self.design.outcomes(self.features, self._coefficients[draws])
        return np.where(self.data.treated, treatment, control)

    def weights(self, draws: Ints) -> Floats:
        """Bayesian-bootstrap weights, (draw, patient)."""
        return bootstrap_weights(self.seed, *np.divmod(draws, self.shape[1]), len(self.data))

    @cached_property
    def mean(self) -> Floats:
        """Each patient's posterior mean effect."""
        if self._is_linear:
            return self.features.effect @ self.on_covariates.mean(axis=0)
        _ = self.features  # built once, not by each thread
        sums = map_blocks(lambda draws: self.at(draws).sum(axis=0), self.draws, len(self.data))
        return sum(sums, np.zeros(len(self.data))) / len(self.draws)

    @cached_property
    def on_covariates(self) -> Floats:
        """Each draw's effect as coefficients of `features.effect`, (draw, feature).

        A risk difference depends on the baseline too, and outside draws on anything: these are
        projected, which averages over what the covariates do not tell.
        """
        if self._is_linear:
            return self.design.spread * self._coefficients[:, self.design.constants[1] :]
        rows = evenly(len(self.data), _ENOUGH_PATIENTS)
        projection = self.design.projection(self.features.effect[rows])
        blocks = map_blocks(lambda d: self.at(d, rows) @ projection, self.draws, len(projection))
        return np.concatenate(list(blocks))

    def importance(self, coefficients: Floats) -> Floats:
        """For (draw, feature) coefficients, the spread of the effect's terms in each covariate."""
        design = self.design.effect
        on_terms = coefficients[:, 1:] @ design.rotation.T
        spreads = np.empty((len(coefficients), len(design.basis.columns)))
        for column, (terms, covariance) in enumerate(self._covariances):
            own = on_terms[:, terms]
            spreads[:, column] = np.sqrt(np.maximum(((own @ covariance) * own).sum(axis=1), 0))
        return spreads

    def curve(self) -> EffectCurve:
        """The posterior of the effect, summarised for new patients."""
        draws, design = self.on_covariates, self.design.effect
        variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(draws.T)))
        kept = np.cumsum(variances) > (1 - _VARIANCE_KEPT) * variances.sum()
        parts = np.column_stack([draws.mean(axis=0), directions[:, kept] * variances[kept] ** 0.5])
        loadings = np.vstack([parts[0] - design.offset @ parts[1:], design.rotation @ parts[1:]])
        return EffectCurve(basis=design.basis, loadings=loadings.tolist())

    @property
    def _is_linear(self) -> bool:
        return not self.design.binary and "effect" not in self.posterior

    def _stacked(self, name: str) -> Floats:
        draws = self.posterior[name].to_numpy()
        return draws.reshape(draws.shape[0] * draws.shape[1], -1)

    @cached_property
    def _coefficients(self) -> Floats:
        """The coefficients of the regressors, (draw, regressor)."""
        baseline, effect = np.hsplit(
            self._stacked("coefficient"), [len(self.design.baseline.block)]
        )
        intercept, main = (
            self.design.unit * self._stacked(n) for n in ("intercept", "main_effect")
        )
        return np.hstack([intercept, baseline, main, effect])

    @cached_property
    def _covariances(self) -> list[tuple[list[int], Floats]]:
        """For each covariate, the terms that involve it and their covariance."""
        basis = self.design.effect.basis
        raw = basis.features(self.values[evenly(len(self.data), _ENOUGH_PATIENTS)])
        raw -= raw.mean(axis=0)
        members = [
            [at for at, term in enumerate(basis.terms) if any(f.column == column for f in term)]
            for column in range(len(basis.columns))
        ]
        return [(terms, raw[:, terms].T @ raw[:, terms] / len(raw)) for terms in members]
