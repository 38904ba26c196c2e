"""Cross-fitted regressions, for propensities and for the outcome in each arm."""

import numpy as np

from bayesseq.cohort import TrialCohort
from bayesseq.features.basis import Basis
from bayesseq.support.arrays import Bools, Floats, Ints

__all__ = ["cross_fitted", "nuisance_features"]

_RIDGES = (1000.0, 100.0, 10.0, 1.0)


def nuisance_features(data: TrialCohort, values: Floats) -> Floats:
    """Slopes and gentle curves, each scaled by its prior size."""
    basis = Basis.fit(data.columns, values, smooth=True)
    basis = basis.with_terms(
        term
        for term, kind in zip(basis.terms, basis.kinds(), strict=True)
        if kind == "linear" or (kind == "smooth" and term[0].order <= 3)
    )
    return basis.features(values) * basis.amplitudes()


def cross_fitted(
    features: Floats, target: Floats, used: Bools, folds: Ints, *, binary: bool
) -> Floats:
    """Predict each fold from the `used` patients of the others, at the ridge that does best."""
    predictions = np.empty((len(_RIDGES), len(target)))
    for fold in range(folds.max() + 1):
        held, train = folds == fold, used & (folds != fold)
        predictions[:, held] = _ridge_path(features[train], target[train], features[held], binary)
    return predictions[np.argmin(((predictions - target)[:, used] ** 2).sum(axis=1))]


def _ridge_path(features: Floats, target: Floats, new: Floats, binary: bool) -> Floats:
    """Predictions for the `new` patients, (ridge, patient)."""
    from sklearn.linear_model import LogisticRegression, Ridge  # decide must not load it

    if not binary:
        copies = np.tile(target[:, None], len(_RIDGES))
        return Ridge(np.array(_RIDGES)).fit(features, copies).predict(new).T
    # Half an average patient of each outcome keeps the fit finite where one outcome is absent.
    features = np.vstack([features, np.tile(features.mean(axis=0), (2, 1))])
    target, weights = np.append(target, [0, 1]), np.append(np.ones(len(target)), [0.5, 0.5])
    model = LogisticRegression(alpha=1.0, solver="newton-cholesky", warm_start=True)
    fits = (model.set_params(alpha=ridge) for ridge in _RIDGES)
    return np.array([fit.fit(features, target, weights).predict_proba(new)[:, 1] for fit in fits])
