"""Cross-fitted regressions, for propensities, verification and the outcome in each arm."""

from collections.abc import Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from bayesseq.cohort import Column
from bayesseq.features.basis import Basis
from bayesseq.support.arrays import Floats, Ints

__all__ = ["best_logistic", "cross_fitted", "nuisance_features"]

_RIDGES = (1000.0, 100.0, 10.0, 1.0)
_LEAVES, _SMALLEST_LEAF = (3, 6), 20


def nuisance_features(columns: Sequence[Column], values: Floats) -> Floats:
    """Slopes and gentle curves, each scaled by its prior size."""
    basis = Basis.fit(columns, values, smooth=True)
    basis = basis.with_terms(
        term
        for term, kind in zip(basis.terms, basis.kinds(), strict=True)
        if kind == "linear" or (kind == "smooth" and term[0].order <= 3)
    )
    return basis.features(values) * basis.amplitudes()


def cross_fitted(
    columns: Sequence[Column],
    values: Floats,
    target: Floats,
    weights: Floats,
    folds: Ints,
    *,
    binary: bool,
) -> Floats:
    """Predict each fold from the others, by the best mix of ridge, tree and boosted regressions."""
    from scipy.optimize import nnls

    smooth = _held_out(nuisance_features(columns, values), target, weights, folds, binary)
    slopes = Basis.fit(columns, values, smooth=False).features(values)
    stepped = _held_out_trees(slopes, target, weights, folds)
    predictions = np.vstack([smooth, stepped.clip(0, 1) if binary else stepped])
    errors = (predictions - target) * np.sqrt(weights)
    # A row that asks the shares to sum to 1 leaves their proportions those of the best mix.
    system = np.vstack([errors.T / (np.linalg.norm(errors) or 1.0), np.ones(len(errors))])
    shares = nnls(system, np.arange(len(system)) == len(target))[0]
    return shares @ predictions / shares.sum()


def _held_out_trees(features: Floats, target: Floats, weights: Floats, folds: Ints) -> Floats:
    """Each fold's predictions from the others by small trees and by boosting, (model, patient)."""
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.tree import DecisionTreeRegressor

    shared = {"min_samples_leaf": _SMALLEST_LEAF, "random_state": 0}
    models = [
        *(DecisionTreeRegressor(max_leaf_nodes=leaves, **shared) for leaves in _LEAVES),
        HistGradientBoostingRegressor(
            learning_rate=0.15,
            max_iter=40,
            max_depth=3,
            max_bins=63,
            early_stopping=False,
            **shared,
        ),
    ]
    predictions = np.empty((len(models), len(target)))
    with threadpool_limits(1, user_api="openmp"):
        for fold in range(folds.max() + 1):
            held, train = folds == fold, (weights > 0) & (folds != fold)
            for row, model in zip(predictions, models, strict=True):
                own = weights[train] if np.ptp(weights[train]) else None
                model.fit(features[train], target[train], sample_weight=own)
                row[held] = model.predict(features[held])
    return predictions


def best_logistic(
    choices: Sequence[Floats], target: Floats, weights: Floats, folds: Ints
) -> Floats:
    """Everyone's fitted probability, from the features and ridge that predict the folds best."""
    held_out = np.array([_held_out(each, target, weights, folds, True) for each in choices])
    scores = np.log(np.abs(1 - target - held_out) + 1e-12) @ weights
    choice, ridge = divmod(int(scores.argmax()), len(_RIDGES))
    return _ridge_path(choices[choice], target, weights, choices[choice], True)[ridge]


def _held_out(
    features: Floats, target: Floats, weights: Floats, folds: Ints, binary: bool
) -> Floats:
    """Each fold's predictions from the others, (ridge, patient)."""
    predictions = np.empty((len(_RIDGES), len(target)))
    for fold in range(folds.max() + 1):
        held, train = folds == fold, (weights > 0) & (folds != fold)
        predictions[:, held] = _ridge_path(
            features[train], target[train], weights[train], features[held], binary
        )
    return predictions


def _ridge_path(
    features: Floats, target: Floats, weights: Floats, new: Floats, binary: bool
) -> Floats:
    """Predictions for the `new` patients, (ridge, patient)."""
    from sklearn.linear_model import LogisticRegression, Ridge  # decide must not load it

    if not binary:
        copies = np.tile(target[:, None], len(_RIDGES))
        return Ridge(np.array(_RIDGES)).fit(features, copies, weights).predict(new).T
    # Half an average patient of each outcome keeps the fit finite where one outcome is absent.
    features = np.vstack([features, np.tile(features.mean(axis=0), (2, 1))])
    target, weights = np.append(target, [0, 1]), np.append(weights, [0.5, 0.5])
    model = LogisticRegression(alpha=1.0, solver="newton-cholesky", warm_start=True)
    fits = (model.set_params(alpha=ridge) for ridge in _RIDGES)
    return np.array([fit.fit(features, target, weights).predict_proba(new)[:, 1] for fit in fits])
