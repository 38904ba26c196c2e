"""Finding subgroups in which later tests say more than the risk so far would suggest.

Risk alone is a sufficient state only if patients of equal risk have as much to gain from the next
test. Strata cost precision, so they are used only on evidence that this fails.
"""

import numpy as np

from bayesseq.features.feature_map import FeatureMap
from bayesseq.rules.stages.risk import Score, Strata, risk_powers
from bayesseq.support.arrays import Floats
from bayesseq.support.subsamples import some_rows

__all__ = ["MOST_STRATA", "find_strata"]

MOST_STRATA = 3
_MIN_PATIENTS = 30  # in a stratum
_MIN_SHARE = 0.05
_MIN_EXPLAINED = 0.1  # of the variance that the risk leaves, on held-out patients
_MIN_SPREAD = 0.15  # log-odds
_MOST_ROWS = 20_000


def find_strata(
    feature_map: FeatureMap, values: Floats, log_odds: Floats, later: Floats
) -> Strata | None:
    """Stratify on the expected size of the move from `log_odds` to `later`, (step, patient)."""
    rows = some_rows(len(values), _MOST_ROWS)
    values, log_odds, later = values[rows], log_odds[rows], later[:, rows]
    if len(values) < MOST_STRATA * _MIN_PATIENTS or not len(feature_map.block):
        return None
    move = np.abs(np.clip(later, -5, 5) - np.clip(log_odds, -5, 5)).mean(axis=0)
    both = np.column_stack([feature_map.matrix(values) * feature_map.amplitude, move])
    powers = risk_powers(log_odds)
    on_risk = np.linalg.lstsq(powers, both, rcond=1e-8)[0]
    both -= powers @ on_risk
    features, move = both[:, :-1], both[:, -1]

    coefficients, explained = _ridge(features, move)
    spread = features @ coefficients
    if explained < _MIN_EXPLAINED or spread.std() < _MIN_SPREAD:
        return None
    if not (edges := _gaps(spread)):
        return None
    intercept, on_terms = feature_map.on_terms(0.0, coefficients * feature_map.amplitude)
    return Strata(
        score=Score(basis=feature_map.basis, intercept=intercept, coefficients=tuple(on_terms)),
        powers=tuple(-on_risk[:, :-1] @ coefficients),
        edges=edges,
    )


# scikit-learn has both of these, but importing it takes longer than a whole front.
def _ridge(features: Floats, target: Floats) -> tuple[Floats, float]:
    """The ridge regression with the least leave-one-out error, and the share that it explains."""
    variances, directions = np.linalg.eigh(features.T @ features)
    components = features @ directions
    shrinkage = 1 / (variances[:, None] + np.geomspace(1, 3000, 8))
    coefficients = shrinkage * (target @ components)[:, None]
    leverage = components**2 @ shrinkage
    errors = (((target[:, None] - components @ coefficients) / (1 - leverage)) ** 2).sum(axis=0)
    best = int(errors.argmin())
    return directions @ coefficients[:, best], float(1 - errors[best] / (target @ target + 1e-12))


def _gaps(spread: Floats) -> tuple[float, ...]:
    """Edges between clusters (k-means), which fall between subgroups where quantiles would not."""
    least = max(_MIN_PATIENTS, _MIN_SHARE * len(spread))
    low, high = np.quantile(spread, [0.05, 0.95])
    for count in range(MOST_STRATA, 1, -1):
        centres = np.linspace(low, high, count)
        for _ in range(20):
            edges = (centres[1:] + centres[:-1]) / 2
            cluster = np.searchsorted(edges, spread)
            sizes = np.bincount(cluster, minlength=count)
            centres = np.where(sizes, np.bincount(cluster, spread, count) / sizes.clip(1), centres)
        if sizes.min() >= least:
            return tuple(edges)
    return ()
