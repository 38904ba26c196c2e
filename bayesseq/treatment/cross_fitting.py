"""Refitting the outcome model without each fold, and testing whether the effect varies."""

from typing import NamedTuple

import numpy as np

from bayesseq.cohort import TrialCohort
from bayesseq.evaluation.doubly_robust import doubly_robust, residuals_of
from bayesseq.evaluation.resampling import Resampling
from bayesseq.links.trial.structure import Structure
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.subsamples import some_rows

__all__ = ["CrossFit", "cross_fit"]

_MANY_PATIENTS = 5000
_CLUSTER_SPLITS = 5


class CrossFit(NamedTuple):
    """Quick refits, each of which chose its terms and coefficients without one fold.

    Attributes
    ----------
    folds : (patient,)
    scores : (arm, patient)
        Doubly robust.
    effects : (fold, arm - 1, patient)
        Each refit's, as a function of the covariates.
    importance : (fold, covariate)
    heterogeneity_z : float
        The robust z statistic for the covariance of the `predicted` effects with the scores.
    """

    folds: Ints
    scores: Floats
    effects: Floats
    importance: Floats
    heterogeneity_z: float

    @property
    def predicted(self) -> Floats:
        """Each patient's effects by the refit without them, (arm - 1, patient)."""
        return self.effects[self.folds, :, np.arange(len(self.folds))].T


def cross_fit(structure: Structure, resampling: Resampling) -> list[CrossFit]:
    """Refit, approximately, without each fold, and score the fold's patients.

    Clusters are few enough for a verdict to hang on how they fall into folds, so they are split
    several times over, and the draws are shared among the splits.
    """
    data = structure.cohort
    count = 10 if len(data) < _MANY_PATIENTS else 4
    return [
        _one_split(structure, resampling.folds(data.arm, count, stream=3 + 10 * split))
        for split in range(1 if data.design.units is None else _CLUSTER_SPLITS)
    ]


def _one_split(structure: Structure, folds: Ints) -> CrossFit:
    data, values, propensity = structure.cohort, structure.values, structure.propensity
    sample, outcomes = some_rows(len(data)), np.empty(propensity.T.shape)
    effects, importance = [], []
    for fold in range(folds.max() + 1):
        predictor, fitted, _ = structure.fit(np.flatnonzero(folds != fold))
        features = predictor.features(values, propensity)
        outcomes[:, folds == fold] = predictor.outcomes(features.take(folds == fold), fitted)
        coefficients = predictor.spread * predictor.differences(fitted)
        if predictor.binary:
            some = features.take(sample)
            coefficients = predictor.effects(some, fitted) @ predictor.projection(some.effect)
        effects.append(coefficients @ features.effect.T)
        importance.append(predictor.importance(values[sample], coefficients))
    scores = doubly_robust(data, propensity, outcomes)
    refits = CrossFit(folds, scores, np.array(effects), np.array(importance), np.nan)
    # The test, unlike an estimate, may use whatever the model allows itself against heavy tails.
    residuals, known = residuals_of(data, outcomes), np.flatnonzero(data.design.known)
    residuals[known] -= structure.tails(residuals[known], known).excess
    tempered = doubly_robust(data, propensity, outcomes, residuals)
    return refits._replace(heterogeneity_z=_agreement(data, refits, tempered))


def _agreement(data: TrialCohort, refits: CrossFit, scores: Floats) -> float:
    predicted, weights = np.insert(refits.predicted, 0, 0.0, axis=0), data.weights
    predicted -= predicted.mean(axis=0)
    for fold in range(len(refits.effects)):
        held = refits.folds == fold
        predicted[:, held] -= np.average(predicted[:, held], 1, weights[held], keepdims=True)
    centred = scores - np.average(scores, 1, weights, keepdims=True)
    products = data.design.totals(weights * (predicted * centred).sum(axis=0))
    return float(products.sum() / (np.linalg.norm(products) or 1.0))
