"""Multiple imputation by chained equations.

Each incomplete column is regressed on the outcome and the other columns, with coefficients
drawn from their posterior. A numeric column, on normal scores, gets its prediction plus the
residual of a similar patient; levels come from logistic regressions.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bayesseq.cohort.columns import Column
from bayesseq.support.arrays import Bools, Floats, Ints
from bayesseq.support.errors import InputError
from bayesseq.support.logistic import newton_step
from bayesseq.support.messages import quoted

_SWEEPS = 6
_MOST_PREDICTORS = 30
_ROWS_PER_TERM = 8
_FEWEST_DONORS = 10
_NEWTON_STEPS = 30
# Prior precisions of standardised terms, in units of the residual's precision.
_OUTCOME_PENALTY, _LINEAR_PENALTY, _FLEXIBLE_PENALTY = 0.1, 1.0, 2.0
# A coefficient of log odds is about twice its linear counterpart.
_LOGIT_PENALTY_RATIO = 0.25


class _Scale(NamedTuple):
    """A column's distinct observed values, and the standardised features of each."""

    distinct: Floats
    features: Floats  # (distinct, features)


class _Terms(NamedTuple):
    """A regression's design matrix and the prior precision of each coefficient."""

    design: Floats
    penalty: Floats


def impute(
    values: Floats, columns: Sequence[Column], outcome: ArrayLike, rng: np.random.Generator
) -> Floats:
    """Draw one completed copy of `values`, assuming that they are missing at random.

    Copies differ as much as the missing values are uncertain, so analyses of several can be
    pooled by Rubin's rules or by mixing their posterior draws.

    Parameters
    ----------
    values : ndarray of shape (patients, columns)
        Encoded values, NaN where missing.
    columns : sequence of Column
    outcome : array of shape (patients,) or (patients, k)
        Fully observed predictors: the outcome and, in a trial, the arm; k may be 0.
    rng : Generator

    Returns
    -------
    ndarray of shape (patients, columns)
        Every imputed value is one that the column holds for some other patient.
    """
    completed = np.array(values, dtype=np.float64)
    gaps = np.isnan(completed)
    if not gaps.any():
        return completed
    for j in np.flatnonzero(gaps.all(axis=0)).tolist():
        raise InputError(f"Column {quoted(columns[j].name)} has no value to impute from.")
    known, strata = _outcome_terms(np.column_stack([np.asarray(outcome, dtype=np.float64)]))
    scales, codes = zip(*map(_scale, completed.T, [c.kind for c in columns]), strict=True)
    owner = np.repeat(np.arange(len(columns)), [scale.features.shape[1] for scale in scales])
    curved = np.array([len(scale.distinct) > 2 for scale in scales])
    curved &= [column.kind == "numeric" for column in columns]
    features = np.hstack([s.features[code] for s, code in zip(scales, codes, strict=True)])

    counts = gaps.sum(axis=0)
    order = [j for j in np.argsort(counts, kind="stable") if counts[j]]
    # The first pass uses only columns already filled. When each patient's results simply stop
    # at some test, that is an exact draw and there is nothing to iterate.
    monotone = (gaps[:, order[:-1]] <= gaps[:, order[1:]]).all()
    filled = counts == 0
    for j in order * (1 if monotone else 1 + _SWEEPS):
        gap, scale, code = gaps[:, j], scales[j], codes[j]
        if len(scale.distinct) > 1:
            usable = filled[owner] & (owner != j)
            target = scale.features[code[~gap]]
            terms = _terms(known, features[:, usable], curved[owner[usable]], target, gap)
            if curved[j]:
                scores = _draw_scores(terms, target[:, 0], gap, strata, rng)
                grid = scale.features[:, 0]
                code[gap] = np.searchsorted((grid[1:] + grid[:-1]) / 2, scores)
            else:
                code[gap] = _draw_levels(terms, code[~gap], gap, rng)
            features[np.ix_(gap, owner == j)] = scale.features[code[gap]]
        completed[gap, j] = scale.distinct[code[gap]]
        filled[j] = True
    return completed


def _scale(column: Floats, kind: str) -> tuple[_Scale, Ints]:
    """Return normal scores or standardised indicators, and each row's place among them."""
    from scipy.special import ndtri  # deferred: applying a saved rule needs no SciPy

    seen = ~np.isnan(column)
    codes = np.zeros(len(column), dtype=np.intp)
    distinct, codes[seen], counts = np.unique(column[seen], return_inverse=True, return_counts=True)
    share = counts / counts.sum()
    if kind == "numeric" and len(distinct) > 2:
        return _Scale(distinct, ndtri(np.cumsum(share) - share / 2)[:, None]), codes
    indicators = np.delete(np.eye(len(distinct)) - share, share.argmax(), axis=1)
    return _Scale(distinct, 2 * indicators), codes


def _outcome_terms(outcome: Floats) -> tuple[Floats, Ints]:
    """Return the outcomes with their products, and the groups that the binary ones form."""
    parts: list[Floats] = [np.empty((len(outcome), 0))]
    strata = np.zeros(len(outcome), dtype=np.intp)
    for column in outcome.T:
        scale, codes = _scale(column, "numeric")
        parts.append(scale.features[codes])
        if len(scale.distinct) == 2:
            strata = 2 * strata + codes
    main = np.hstack(parts)
    return np.column_stack([main, *(a * b for a, b in combinations(main.T, 2))]), strata


def _terms(known: Floats, others: Floats, curved: Bools, target: Floats, gap: Bools) -> _Terms:
    """Build the richest regression that the observed rows can support."""
    if others.shape[1] > _MOST_PREDICTORS:
        best = np.argsort(-_relevance(others, target, gap), kind="stable")[:_MOST_PREDICTORS]
        others, curved = others[:, best], curved[best]
    blocks = [np.ones((len(gap), 1)), known, others]
    penalty = [_OUTCOME_PENALTY] * (1 + known.shape[1]) + [_LINEAR_PENALTY] * others.shape[1]
    # Grows like a square near the centre but linearly in the tails, where it extrapolates.
    bends = 2 * np.hypot(1, others[:, curved]) - 2.7
    # An S shape, less its linear part.
    swerves = 4 * (np.tanh(others[:, curved]) - 0.6 * others[:, curved])
    tiers = [(others, True), (bends, False), (bends, True), (swerves, False), (swerves, True)]
    for base, by_outcome in tiers:
        width = base.shape[1] * (known.shape[1] if by_outcome else 1)
        if (len(penalty) + width) * _ROWS_PER_TERM <= len(target):
            blocks += [base * k[:, None] for k in known.T] if by_outcome else [base]
            penalty += [_FLEXIBLE_PENALTY * width] * width
    return _Terms(np.hstack(blocks), np.array(penalty))


def _relevance(others: Floats, target: Floats, gap: Bools) -> Floats:
    """Score predictors by their covariance with the column, or with its being missing."""
    with_target = np.abs(others[~gap].T @ (target - target.mean(axis=0))).max(axis=1) / len(target)
    with_gap = np.abs(others.T @ (gap - gap.mean())) / (len(gap) * gap.std())
    return np.maximum(with_target, with_gap)


def _draw_scores(
    terms: _Terms, target: Floats, gap: Bools, strata: Ints, rng: np.random.Generator
) -> Floats:
    """Draw from a Bayesian linear regression whose errors are those of similar patients."""
    seen, unseen = terms.design[~gap], terms.design[gap]
    root = np.linalg.inv(np.linalg.cholesky(seen.T @ seen + np.diag(terms.penalty)))
    whitened = seen @ root.T
    centre = whitened.T @ target
    fitted = whitened @ centre
    leverage = np.einsum("ij,ij->i", whitened, whitened)
    residuals = (target - fitted) / np.sqrt(1 - leverage)
    freedom = max(len(target) - leverage.sum(), 3.0)
    inflation = np.sqrt(freedom / rng.chisquare(freedom))
    sigma = inflation * np.sqrt(np.mean(residuals**2))
    predicted = unseen @ (root.T @ (centre + sigma * rng.standard_normal(len(centre))))
    errors = np.empty(len(predicted))
    for stratum in np.unique(strata[gap]):
        takers, givers = strata[gap] == stratum, strata[~gap] == stratum
        givers |= givers.sum() < _FEWEST_DONORS
        errors[takers] = residuals[givers][_donors(fitted[givers], predicted[takers], rng)]
    return predicted + inflation * errors


def _donors(fitted: Floats, predicted: Floats, rng: np.random.Generator) -> Ints:
    """Pick a donor with a near prediction, under Bayesian-bootstrap weights."""
    count = len(fitted)
    order = np.lexsort((rng.random(count), fitted))
    pool = min(count, max(_FEWEST_DONORS, round(count ** (2 / 3))))
    # Where donors share one prediction, as with discrete predictors, any of them will do.
    ranked = fitted[order]
    above = np.searchsorted(ranked, predicted).clip(max=count - 1)
    below = (above - 1).clip(min=0)
    near = ranked[np.where(predicted - ranked[below] < ranked[above] - predicted, below, above)]
    first, last = np.searchsorted(ranked, near, "left"), np.searchsorted(ranked, near, "right")
    width = np.maximum(last - first, pool)
    start = np.clip((first + last - width) // 2, 0, count - width)
    mass = np.concatenate([[0.0], np.cumsum(rng.standard_exponential(count))])
    picked = np.searchsorted(mass, rng.uniform(mass[start], mass[start + width]), "right") - 1
    return order[picked.clip(max=count - 1)]


def _draw_levels(terms: _Terms, codes: Ints, gap: Bools, rng: np.random.Generator) -> Ints:
    """Draw levels by asking of each in turn, commonest first, "this one or a rarer one?"."""
    seen, unseen = terms.design[~gap], terms.design[gap]
    *common, rarest = np.argsort(-np.bincount(codes), kind="stable")
    drawn = np.full(len(unseen), rarest)
    for level in common:
        chosen = codes == level
        logit = unseen @ _draw_logistic(seen, chosen, _LOGIT_PENALTY_RATIO * terms.penalty, rng)
        drawn[(drawn == rarest) & (rng.logistic(size=len(unseen)) < logit)] = level
        seen, codes = seen[~chosen], codes[~chosen]
    return drawn


def _draw_logistic(
    design: Floats, success: Bools, penalty: Floats, rng: np.random.Generator
) -> Floats:
    """Draw coefficients from the Laplace approximation of a logistic regression's posterior."""
    mode: Floats = np.zeros(len(penalty))
    for _ in range(_NEWTON_STEPS):
        step = newton_step(design, success, mode, penalty)
        mode = step.coefficients
        if step.decrement < 0.05:  # the step was a small part of one posterior deviation
            break
    precision = step.information + np.diag(penalty)
    return mode + np.linalg.solve(np.linalg.cholesky(precision).T, rng.standard_normal(len(mode)))
