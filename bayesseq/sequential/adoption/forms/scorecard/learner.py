"""A protocol for use on paper: one rounded linear score at each step, and round cut-offs.

The search is offered only round cut-offs, so its limits and assurance are those of the card as
printed.
"""

from functools import cached_property

import numpy as np

from bayesseq.rules.stages import CardStage
from bayesseq.rules.stages.bands import Bands
from bayesseq.rules.stages.points import Card
from bayesseq.sequential.adoption.forms.scorecard.points import calibrated, round_points
from bayesseq.sequential.adoption.forms.scorecard.scores import linear_scores
from bayesseq.sequential.adoption.learner import Learner, StepScore
from bayesseq.support.arrays import Floats
from bayesseq.support.logistic import probability

__all__ = ["CardLearner"]

_CUTS = 120


class CardLearner(Learner):
    """Cuts a sum of points."""

    def score(self, step: int) -> StepScore:
        card, shift = self._cards[step]
        scores = card(self.pathway.values)
        cuts = self.round_cuts(scores, _CUTS)
        if card.whole:
            cuts = np.unique(np.ceil(cuts))
        log_odds = card.to_log_odds(scores)
        moved = card.to_log_odds(scores + shift) - log_odds
        return StepScore(cuts, np.searchsorted(cuts, scores, side="right"), log_odds, moved)

    def stage(self, step: int, bands: tuple[Bands, ...]) -> CardStage:
        """A step that treats everyone alike asks for nothing."""
        if len(set(bands)) == 1 and not bands[0].cuts and not any(bands[0].tested):
            return CardStage(card=Card(), bands=bands[:1])
        cells = self.pathway.cells
        return CardStage(card=self._cards[step][0], bands=bands, by=cells.by, sizes=cells.sizes)

    @cached_property
    def _cards(self) -> list[tuple[Card, Floats]]:
        """Each step's card, and how far each row's score would move were the patient left out."""
        pathway, cards = self.pathway, []
        values, weights = pathway.values, pathway.subsets.weights
        for linear, exact in zip(linear_scores(pathway), pathway.scored, strict=True):
            points, worth = round_points(linear, values, pathway.study.directions)
            card = calibrated(points, values, probability(exact.log_odds), weights)
            # Left out, a patient moves as far as under the score of every column. That is further
            # than under the columns kept, and so also allows for their having been chosen.
            cards.append((card, linear.shift / worth * bool(card.points)))
        return cards
