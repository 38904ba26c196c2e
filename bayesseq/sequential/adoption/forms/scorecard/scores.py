"""The linear score that stands in for the risk at each step, before rounding.

The risk projected on the columns is the best linear score overall. Where the risk is curved, the
best one near the cut-offs can be another, which outcome-weighted learning finds.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesseq.cohort.goals import Limit
from bayesseq.evaluation.paths import REFER, TEST, follow
from bayesseq.features.basis import Basis
from bayesseq.features.feature_map import FeatureMap, map_features
from bayesseq.owl import solve_linear
from bayesseq.rules.protocol_definition import Request
from bayesseq.sequential.owl_rules import gains_at, linear_basis, scaled_prices
from bayesseq.sequential.pathway import Pathway
from bayesseq.sequential.subsets import Scored, Subsets, Tests
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.logistic import probability

__all__ = ["LinearScore", "linear_scores"]

_BYSTANDER = 0.03  # the weight of patients whom the full protocol decides earlier
_PENALTY = 1e-4
_OFFSET = 10.0  # a feature this large is hardly penalised
_FOLDS = 10
_WORTH_OWL = 0.002  # the fall in the Lagrangian, in units of the error rate
_MOST_ROWS = 20_000


class LinearScore(NamedTuple):
    """One step's score for each row, in log-odds, and how it would `shift` were they left out.

    `weights` say for whom the score matters, and `reach` is the share who get to the step.
    """

    basis: Basis
    log_odds: Floats
    shift: Floats
    weights: Floats
    reach: float


class _LinearSubsets(Subsets):
    """The posterior-mean risk projected on the columns themselves, whatever the link."""

    @cached_property
    def basis(self) -> Basis:
        return linear_basis(self)

    def features(self, tests: Tests) -> FeatureMap:
        basis = self.basis.restricted(self.columns(tests))
        return map_features(basis, self.values[: len(self.risk.cohort)])


def linear_scores(full: Pathway) -> Iterator[LinearScore]:
    """Each step's score of the pathway's columns, for the patients and prices of the sweet spot."""
    subsets, (chain, layout) = _LinearSubsets(full.risk), full.mean_chain
    prices = scaled_prices(chain, full.problem, Limit(), Request().fpr_within)
    losses, everyone = (
        prices.action_losses(chain, full.problem.barred)[0],
        np.arange(len(subsets.values)),
    )

    def gains_of(step: int, rows: Ints) -> Floats:
        risk = probability(full.scored[step].log_odds[rows])
        return gains_at(layout, chain.log_odds[0], losses, step, risk, rows)

    def stop_or_test(step: int, rows: Ints) -> Ints:
        return np.where((gains_of(step, rows) > 0).any(axis=0), REFER, TEST)

    last = follow(stop_or_test, len(full.known), len(everyone)).step
    folds = np.tile(
        full.risk.resampling.folds(full.risk.cohort.cases, _FOLDS), len(full.risk.tables)
    )
    for step, (tests, exact) in enumerate(zip(full.known, full.scored, strict=True)):
        linear, risk = subsets.scored(tests), probability(exact.log_odds)
        present = subsets.weights * np.where(last >= step, 1.0, _BYSTANDER)
        # An error matters less where the outcome is all but certain.
        weights = present * (risk * (1 - risk) + 1e-9)
        gains = present * gains_of(step, everyone)
        gains[:-1] *= -1  # so that a high score is wanted wherever a gain is positive
        gains = gains[(gains.min(axis=1) < 0) & (gains.max(axis=1) > 0)]

        basis, log_odds = linear.score.basis.select(full.positions), linear.log_odds
        shift = linear.rank_shift
        if len(basis.terms) > 1 and (loss := _loss(log_odds, gains)) > _WORTH_OWL:
            features = basis.features(full.values)
            learnt, crossed = _owl_score(features, gains, folds, exact, weights)
            if _loss(crossed, gains) < loss - _WORTH_OWL:
                # A patient moved both the risk that the score imitates, and the imitation.
                log_odds, shift = learnt, exact.rank_shift + (crossed - learnt)
        yield LinearScore(basis, log_odds, shift, weights, float(subsets.weights @ (last >= step)))


def _loss(score: Floats, gains: Floats) -> float:
    """The gains forgone by the best cut-off on a score, summed over the decisions."""
    _, rank = np.unique(-score, return_inverse=True)
    taken = (max(np.bincount(rank, row).cumsum().max(), 0) for row in gains)
    return float(gains.clip(min=0).sum() - sum(taken))


def _owl_score(
    features: Floats, gains: Floats, folds: np.ndarray, exact: Scored, weights: Floats
) -> tuple[Floats, Floats]:
    """One score for all the decisions, each with its own cut-off; and the same cross-fitted."""
    rows = np.random.default_rng(0).permutation(len(features))[:_MOST_ROWS]
    decision = np.repeat(np.arange(len(gains)), len(rows))
    stacked = np.column_stack([np.tile(features[rows], (len(gains), 1)), _OFFSET * decision])
    used = np.tile(folds[rows], len(gains)) != np.arange(_FOLDS + 1)[:, None]
    slopes = solve_linear(stacked, used * gains[:, rows].ravel(), _PENALTY).slopes[:, :-1]

    # Put every fit on the scale of the log-odds.
    weights = weights / weights.sum()
    scores = (features - weights @ features) @ slopes.T
    scores *= (weights * exact.log_odds) @ scores / (weights @ scores**2 + 1e-12)
    scores += weights @ exact.log_odds
    return scores[:, -1], scores[np.arange(len(scores)), folds]
