"""Draws of each patient's treatment effect, computed a block at a time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesseq.cohort import TrialCohort
from bayesseq.features.steps import StepBasis
from bayesseq.links.trial.predictor import Features, TrialPredictor
from bayesseq.posterior.draws import Draws, map_blocks
from bayesseq.rules.effect_curve import EffectCurve
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.subsamples import some_rows
from bayesseq.treatment.regression import TrialRegression

__all__ = ["Effects"]

_VARIANCE_KEPT = 0.999
_UNSEEN_TERMS = 30  # about the chi-squared at which the search finds a product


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

    @property
    def is_own(self) -> bool:
        """Whether the draws are of a user's own model."""
        return "effect" in self.draws.posterior

    def at(self, draws: Ints, patients: Ints | slice = slice(None)) -> Floats:
        """Each arm less the first in the outcome's units, (draw, arm - 1, patient)."""
        if self.is_own:
            return self.draws.stacked("effect")[draws][:, None, patients].astype(float)
        shift = np.asarray(self.draws.cluster_effects(draws))
        return self.predictor.effects(
            self.features.take(patients),
            self._coefficients[draws],
            shift[:, patients] if shift.ndim else 0.0,
        )

    def by_covariates(self, draws: Ints) -> Floats:
        """As `at`, but averaged over what a rule may not ask."""
        hidden = self.cohort.trial.adjust or self.cohort.intercepts is not None
        return self.on_covariates[draws] @ self.features.effect.T if hidden else self.at(draws)

    def value(self, effect: Floats, weights: Floats, arms: Ints | int) -> Floats:
        """Each draw's mean outcome: what happened, moved by its effects to the `arms` given."""
        data, inverse = self.cohort, self.cohort.design.inverse
        value = weights @ (inverse * data.outcome.filled) / (weights @ inverse)
        for arm, own in enumerate(effect.swapaxes(0, 1), 1):
            change = np.subtract(arms == arm, data.arm == arm, dtype=np.int8)
            value += np.vecdot(weights, own * change)
        return value

    @cached_property
    def mean(self) -> Floats:
        """Each patient's posterior mean effects, (arm - 1, patient)."""
        if self._is_linear:
            return self.on_covariates.mean(axis=0) @ self.features.effect.T
        _ = self.features  # built once, not by each thread
        sums = map_blocks(lambda draws: self.at(draws).sum(axis=0), self.numbers, len(self.cohort))
        return sum(sums, np.zeros(len(self.cohort))) / len(self.numbers)

    @cached_property
    def on_covariates(self) -> Floats:
        """Each draw's effects as coefficients of `features.effect`, (draw, arm - 1, feature).

        A risk difference depends on the baseline too, and outside draws on anything: these are
        projected, which averages over what the covariates do not tell.
        """
        if self._is_linear:
            return self.predictor.spread * self.predictor.differences(self._coefficients)
        rows = some_rows(len(self.cohort))
        projection = self.predictor.projection(self.features.effect[rows])
        blocks = map_blocks(lambda d: self.at(d, rows) @ projection, self.numbers, len(self.cohort))
        return np.concatenate(list(blocks))

    def importance(self, coefficients: Floats) -> Floats:
        """The spread of the effect's terms in each covariate, for some of `on_covariates`."""
        return self.predictor.importance(self.values[some_rows(len(self.values))], coefficients)

    def curve(self) -> EffectCurve:
        """The posterior of the effects, summarised for new patients."""
        draws, part = self.on_covariates, self.predictor.effect
        flat = draws.reshape(len(draws), -1)
        variances, directions = np.linalg.eigh(np.atleast_2d(np.cov(flat.T)))
        kept = np.cumsum(variances) > (1 - _VARIANCE_KEPT) * variances.sum()
        parts = np.column_stack([flat.mean(axis=0), directions[:, kept] * variances[kept] ** 0.5])
        first, *further = (
            np.vstack([own[0] - part.offset @ own[1:], part.rotation @ own[1:]]).tolist()
            for own in np.split(parts, draws.shape[1])
        )
        return EffectCurve(
            basis=StepBasis(**dict(part.basis)),
            loadings=first,
            further=tuple(further),
            unseen=0.0 if self.is_own else self._unseen(),
        )

    def _unseen(self) -> float:
        """The posterior standard deviation of steps and products too weak to have been found.

        Where the effect has curves or interactions, it may have more of them. A priori these are
        of like size, and the data bound each about as closely as they do the average effect.
        """
        features, draws = self.features.effect[some_rows(len(self.cohort))], self.on_covariates
        curved = np.append(False, self.predictor.effect.kinds() != "linear")
        own, covariance = draws[..., curved], features[:, curved].T @ features[:, curved]
        # What the draws allow of those, and as much again as they agree on.
        sizes = [(each @ covariance * each).sum(axis=-1).mean() for each in (own, own.mean(axis=0))]
        prior = sum(sizes) / len(features)
        bound = _UNSEEN_TERMS * (draws @ features.mean(axis=0)).var(axis=0).mean()
        return float(np.sqrt(prior * bound / (prior + bound or 1.0)))

    @property
    def _is_linear(self) -> bool:
        return not self.predictor.binary and not self.is_own

    @cached_property
    def _coefficients(self) -> Floats:
        return self.regression.coefficients(self.draws)
