"""From a linear predictor to few, round points, and from a cut-off to a round one."""

from collections.abc import Iterator, Sequence
from math import floor, log10

import numpy as np

from bayesseq.arrays import Floats, Ints
from bayesseq.basis import Basis
from bayesseq.rules.paper_stages import Card, Points
from bayesseq.rules.stages import probability

__all__ = ["round_card", "round_cut"]

# What dropping terms, then rounding, may add to the mean squared error of the log-odds: a share of
# their variance, but no more than a fixed amount.
_DROPPING, _ROUNDING = (0.02, 0.02), (0.005, 0.005)
_TOP_POINTS = (*range(1, 11), 12, 15, 20, 25, 30, 40, 50, 100)
_MOVED = 0.004  # the share of patients whom rounding a cut-off may move across it
_SHIFT = 0.1  # and how far it may move, in log-odds
_MOST_ROWS = 20_000


def round_card(basis: Basis, values: Floats, log_odds: Floats, weights: Floats) -> Card:
    """The simplest card that is close to `log_odds`, which are linear in the `basis`."""
    rows = slice(None, None, -(-len(values) // _MOST_ROWS))
    values, log_odds = values[rows], log_odds[rows]
    # An error matters less where the outcome is all but certain.
    weights = weights[rows] * (probability(log_odds) * probability(-log_odds) + 1e-9)
    weights = weights / weights.sum()
    mean = float(weights @ log_odds)
    variance = float(weights @ (log_odds - mean) ** 2)
    if variance < 1e-10:
        return Card(intercept=mean)

    def calibrated(points: tuple[Points, ...]) -> tuple[Card, float]:
        score = Card(points=points)(values)
        centred = score - weights @ score
        spread = weights @ centred**2
        slope = weights @ (centred * log_odds) / spread if spread else 0.0
        card = Card(points=points, intercept=mean - slope * (weights @ score), slope=slope)
        return card, variance - slope**2 * spread

    features = basis.features(values)
    features = (features - weights @ features) * np.sqrt(weights)[:, None]
    owner = np.array([term[0].column for term in basis.terms])
    allowed = min(_DROPPING[0] * variance, _DROPPING[1])
    slopes, lost = _drop_columns(features, (log_odds - mean) * np.sqrt(weights), owner, allowed)
    for points in _roundings(_effects(basis, slopes)):
        card, error = calibrated(points)
        if error <= lost + min(_ROUNDING[0] * variance, _ROUNDING[1]):
            break
    return card


def round_cut(card: Card, log_odds: float, scores: Floats) -> float:
    """The roundest score near a cut-off on the `log_odds`, given patients' sorted `scores`."""
    exact = (log_odds - card.intercept) / card.slope
    if card.whole:
        return float(np.ceil(exact))
    below = np.searchsorted(scores, exact)
    coarsest = floor(log10(max(abs(exact), 1 / card.slope))) + 1
    for power in range(coarsest, coarsest - 12, -1):
        cut = round(exact, -power) + 0.0
        moved = abs(np.searchsorted(scores, cut) - below) / len(scores)
        if moved <= _MOVED and abs(cut - exact) * card.slope <= _SHIFT:
            break
    return float(cut)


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
        lost += min(losses)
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
            effects[column] = np.array([slope / scale.spread])
    return {at: each - each.min() * (len(each) > 1) for at, each in effects.items()}


def _roundings(effects: dict[int, Floats]) -> Iterator[tuple[Points, ...]]:
    """Ever finer points: whole ones for levels, and one digit or more for each unit of a number."""
    of_levels = [each.max() for each in effects.values() if len(each) > 1]
    units: Sequence[float] = (
        [max(of_levels) / top for top in _TOP_POINTS]
        if of_levels
        # With numbers alone, the one with the least effect for each unit counts for 1, 2, ...
        else [min(abs(each[0]) for each in effects.values()) / top for top in range(1, 6)]
    )
    for digits, few in ((1, units[:10]), (2, units), (3, units[-1:])):
        for unit in few:
            points = (_points(column, each / unit, digits) for column, each in effects.items())
            yield tuple(each for each in points if each.per_unit or any(each.by_level))


def _points(column: int, exact: Floats, digits: int) -> Points:
    if len(exact) > 1:
        return Points(column=column, by_level=tuple(map(round, exact)))
    return Points(column=column, per_unit=float(f"{exact[0]:.{digits}g}"))
