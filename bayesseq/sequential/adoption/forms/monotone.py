"""The nearest score under which no worse result lowers the risk."""

import numpy as np
from scipy.optimize import lsq_linear

from bayesseq.features.basis import Basis, Factor, Scale
from bayesseq.rules.stages.risk import Score
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.logistic import probability

__all__ = ["monotone"]

_MOST_ROWS = 20_000


def monotone(score: Score, directions: Ints, values: Floats, weights: Floats) -> Score:
    """Refit a score so that it rises (1) or falls (-1) with the columns that have `directions`.

    Each such column gets a broken line of its own and takes part in no interaction, so the order
    holds whatever the other results are, and beyond the training patients too.
    """
    rows = np.random.default_rng(0).permutation(len(values))[:_MOST_ROWS]
    values, weights, basis = values[rows], weights[rows], score.basis
    bound = np.flatnonzero(directions).tolist()
    free = basis.restricted(set(range(len(basis.columns))) - set(bound))
    rises = [directions[at] * _rises(basis.scales[at], values[:, at]) for at in bound]
    features = np.column_stack([*rises, free.features(values), np.ones(len(values))])
    count = sum(each.shape[1] for each in rises)

    # Least squares on the log-odds, which matter less where the outcome is all but certain.
    target = score(values)
    risk = probability(target)
    weights = weights * (risk * (1 - risk) + 1e-4)
    weighted = features.T * (weights / weights.sum())
    root = np.linalg.cholesky(weighted @ features + 1e-7 * np.eye(len(weighted)))
    lowest = np.where(np.arange(len(weighted)) < count, 0.0, -np.inf)
    fitted = lsq_linear(
        root.T, np.linalg.solve(root, weighted @ target), (lowest, np.inf), "bvls"
    ).x
    fitted = np.maximum(fitted, lowest)

    scales, terms, coefficients = list(basis.scales), [], []
    sizes = np.cumsum([each.shape[1] for each in rises])
    for at, steps in zip(bound, np.split(fitted[:count], sizes[:-1]), strict=True):
        if scales[at].knots:
            scales[at] = Scale(knots=scales[at].knots, scores=(0.0, *np.cumsum(steps)))
        terms.append((Factor(at, 1 if scales[at].shares else 0),))
        coefficients.append(directions[at] * (1.0 if scales[at].knots else steps[0]))
    return Score(
        basis=Basis(columns=basis.columns, scales=tuple(scales), terms=(*terms, *free.terms)),
        intercept=fitted[-1],
        coefficients=(*coefficients, *fitted[count:-1]),
    )


def _rises(scale: Scale, values: Floats) -> Floats:
    """Features that never fall with a column: a ramp between each two knots, or else its slope."""
    if scale.shares:
        return 2 * (values[:, None] - scale.shares[1])
    if not scale.knots:
        return scale.score(values)[:, None]
    return np.clip((values[:, None] - scale.knots[:-1]) / np.diff(scale.knots), 0, 1)
