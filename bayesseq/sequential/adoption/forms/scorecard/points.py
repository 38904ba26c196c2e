"""From a linear predictor to few, round points."""

from collections.abc import Iterator
from math import floor, log10

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import logit

from bayesseq.features.basis import Basis
from bayesseq.rules.stages.points import Card, Points
from bayesseq.sequential.adoption.forms.scorecard.scores import LinearScore
from bayesseq.support.arrays import Floats, Ints

__all__ = ["calibrated", "round_points"]

# Dropping terms may add this to the squared error of the log-odds, averaged over all patients, but
# no more than a share of their variance. Rounding may add half as much again.
_LOST, _LOST_SHARE = 0.02, 0.05
_TOP_POINTS = (*range(1, 11), 12, 15, 20, 25, 30, 40, 50, 100)
_BINS = (0, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98)
_LEAST_RISE = 0.01
_MOST_ROWS = 20_000


def round_points(
    linear: LinearScore, values: Floats, directions: Ints
) -> tuple[tuple[Points, ...], float]:
    """The simplest points that follow a score, and the log-odds that one point is worth.

    A column whose points would run against its direction is left out.
    """
    basis, rows = linear.basis, slice(None, None, -(-len(values) // _MOST_ROWS))
    values, weights = values[rows], linear.weights[rows] / linear.weights[rows].sum()

    def weighted(matrix: Floats) -> Floats:
        return ((matrix - weights @ matrix).T * np.sqrt(weights)).T

    target = weighted(linear.log_odds[rows])
    if (variance := float(target @ target)) < 1e-10:
        return (), 1.0
    allowed = min(_LOST_SHARE * variance, _LOST / max(linear.reach, _LOST))
    while basis.terms:
        owner = np.array([term[0].column for term in basis.terms])
        slopes, lost = _drop_columns(weighted(basis.features(values)), target, owner, allowed)
        if not (contrary := owner[slopes * directions[owner] < 0]).size:
            break
        basis = basis.restricted(set(owner) - set(contrary))
    else:
        return (), 1.0
    for points in _roundings(_effects(basis, slopes)):
        score = weighted(Card(points=points)(values))
        slope = float(score @ target / (score @ score))
        error = variance - slope * (score @ target)
        if error <= lost + allowed / 2:
            break
    return points, slope


def calibrated(points: tuple[Points, ...], values: Floats, risk: Floats, weights: Floats) -> Card:
    """A card whose log-odds follow the mean `risk` through bins of its score, and rise with it."""
    scores = Card(points=points)(values)
    edges = np.unique(scores)
    if len(edges) > len(_BINS):
        edges = np.unique(np.quantile(scores, _BINS, method="higher"))
    bins = np.searchsorted(edges, scores, side="right") - 1
    mass = np.bincount(bins, weights)
    centres, risks = (np.bincount(bins, weights * each) / mass for each in (scores, risk))
    log_odds = isotonic_regression(logit(risks.clip(1e-4, 1 - 1e-4)), weights=mass).x
    if len(centres) == 1:
        return Card(log_odds=(log_odds[0], log_odds[0] + 1))
    log_odds += _LEAST_RISE * (np.arange(len(centres)) - len(centres) / 2)
    return Card(points=points, scores=tuple(centres), log_odds=tuple(log_odds))


def _drop_columns(
    features: Floats, target: Floats, owner: Ints, allowed: float
) -> tuple[Floats, float]:
    """Least squares, less the columns that add least, and the squared error that leaves."""
    inverse = np.linalg.inv(features.T @ features + 1e-8 * np.eye(len(owner)))
    slopes = inverse @ (target @ features)
    kept, lost = [np.flatnonzero(owner == column) for column in np.unique(owner)], 0.0
    while len(kept) > 1:
        losses = [slopes[at] @ np.linalg.solve(inverse[np.ix_(at, at)], slopes[at]) for at in kept]
        if lost + min(losses) > allowed:
            break
        at = kept.pop(int(np.argmin(losses)))
        lost += float(min(losses))
        carry = np.linalg.solve(inverse[np.ix_(at, at)], inverse[at]).T
        slopes, inverse = slopes - carry @ slopes[at], inverse - carry @ inverse[at]
    return np.where(np.isin(np.arange(len(owner)), np.concatenate(kept)), slopes, 0.0), lost


def _effects(basis: Basis, slopes: Floats) -> dict[int, Floats]:
    """Each column's log-odds: one number for each unit, or one for each level, from 0 up."""
    effects: dict[int, Floats] = {}
    for ((column, level),), slope in zip(basis.terms, slopes, strict=True):
        scale = basis.scales[column]
        if slope and scale.shares:
            effects.setdefault(column, np.zeros(len(scale.shares)))[level] = 2 * slope
        elif slope:
            ranks = np.arange(len(basis.columns[column].levels))
            effects[column] = slope / scale.spread * (ranks if len(ranks) else np.ones(1))
    return {at: each - each.min() * (len(each) > 1) for at, each in effects.items()}


def _roundings(effects: dict[int, Floats]) -> Iterator[tuple[Points, ...]]:
    """Ever finer points: whole ones for levels, and one digit or more for each unit of a number."""
    of_levels = [float(each.max()) for each in effects.values() if len(each) > 1]
    if of_levels:
        # A category alone is printed by its levels, so coarse points would only merge them.
        tops = _TOP_POINTS if len(effects) > 1 else _TOP_POINTS[-1:]
        units = [max(of_levels) / top for top in tops]
    else:
        # The number with the least effect for each unit counts for 1, 2, ..., or for a power of ten
        # times that where the units are so large that the sum would be minute.
        least = min(abs(each[0]) for each in effects.values())
        least /= 10 ** max(floor(log10(least)) - 1, 0) if len(effects) > 1 else 1
        units = [least / top for top in range(1, 6)]
    for digits, few in ((1, units[:10]), (2, units), (3, units[-1:])):
        for unit in few:
            points = (_points(column, each / unit, digits) for column, each in effects.items())
            yield tuple(each for each in points if each.per_unit or any(each.by_level))


def _points(column: int, exact: Floats, digits: int) -> Points:
    if len(exact) > 1:
        return Points(column=column, by_level=tuple(map(round, exact)))
    return Points(column=column, per_unit=float(f"{exact[0]:.{digits}g}"))
