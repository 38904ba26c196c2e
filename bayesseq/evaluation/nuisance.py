"""Cross-fitted regressions, for propensities and for the outcome in each arm."""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from bayesseq.cohort import TrialData
from bayesseq.features.basis import Basis
from bayesseq.support.arrays import Bools, Floats, Ints
from bayesseq.support.logistic import newton_step

__all__ = ["cross_fitted", "nuisance_features"]

_RIDGES = (1000.0, 100.0, 10.0, 1.0)


def nuisance_features(data: TrialData, values: Floats) -> Floats:
    """A constant, slopes and gentle curves, each scaled by its prior size."""
    basis = Basis.fit(data.columns, values, smooth=True)
    basis = basis.with_terms(
        term
        for term, kind in zip(basis.terms, basis.kinds(), strict=True)
        if kind == "linear" or (kind == "smooth" and term[0].order <= 3)
    )
    return np.insert(basis.features(values) * basis.amplitudes(), 0, 1.0, axis=1)


def cross_fitted(
    features: Floats, target: Floats, used: Bools, folds: Ints, *, binary: bool
) -> Floats:
    """Predict each fold from the `used` patients of the others, at the ridge that does best."""
    predictions = np.empty((len(_RIDGES), len(target)))
    for fold in range(folds.max() + 1):
        held, train = folds == fold, used & (folds != fold)
        path = np.array(list(_ridge_path(features[train], target[train], binary)))
        predictions[:, held] = path @ features[held].T
    if binary:
        predictions = expit(predictions)
    return predictions[np.argmin(((predictions - target)[:, used] ** 2).sum(axis=1))]


def _ridge_path(features: Floats, target: Floats, binary: bool) -> Iterator[Floats]:
    """Coefficients at each ridge: least squares, or logistic by warm-started Newton steps."""
    # Importing scikit-learn takes three times as long as evaluating a rule on 100,000 patients.
    coefficients: Floats = np.zeros(features.shape[1])
    penalties = [np.append(0.1 * binary, np.full(len(coefficients) - 1, r)) for r in _RIDGES]
    if not binary:
        gram, moment = features.T @ features, target @ features
        yield from (np.linalg.solve(gram + np.diag(penalty), moment) for penalty in penalties)
        return
    for penalty in penalties:
        for _ in range(4):
            coefficients = newton_step(features, target, coefficients, penalty).coefficients
        yield coefficients
