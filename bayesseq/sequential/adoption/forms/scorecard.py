"""The scorecard: whole points for bands of each result, and cut-offs on their sum."""

from functools import cached_property

import numpy as np

from bayesseq.rules.stages import CardStage
from bayesseq.rules.stages.bands import Bands
from bayesseq.rules.stages.points import Card, Points
from bayesseq.sequential.adoption.forms.paper import Grading, PaperLearner, Teacher
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.logistic import newton_step, probability

__all__ = ["CardLearner"]

_EDGES, _CUTS = 24, 120  # to choose from: for a column's bands, and for a lone marker's cut-offs
_MOST_BANDS, _MOST_LINES = 6, 16  # of a number, and of a step's card
_WORTH_A_LINE = 0.008  # of the attainable fall in loss
_TOP_SCORE = 30
_RIDGE = 1e-5
_KEPT_SCORES = 40  # in the table from scores to risks

type _Rise = tuple[Grading, int]
"""A line of a card: the points change from this grade of a column on."""


class CardLearner(PaperLearner):
    """Cuts a sum of points."""

    def scored(self, step: int, values: Floats) -> Floats:
        return self._cards[step](values)

    def cuts(self, step: int, scores: Floats) -> Floats:
        return np.unique(scores)[1:] if self._cards[step].whole else self.round_cuts(scores, _CUTS)

    def stage(self, step: int, bands: tuple[Bands, ...]) -> CardStage:
        """A step that treats everyone alike asks for nothing."""
        if len(set(bands)) == 1 and not bands[0].cuts and not any(bands[0].tested):
            return CardStage(card=Card(), bands=bands[:1])
        cells = self.pathway.cells
        return CardStage(card=self._cards[step], bands=bands, by=cells.by, sizes=cells.sizes)

    @cached_property
    def _cards(self) -> list[Card]:
        cards, directions = [], self.pathway.study.directions
        for step, teacher in enumerate(self.teachers):
            near = teacher.focused()
            rises = _stepwise(near, self.gradings(step, near, _EDGES), directions)
            points = _alone(rises) or _whole_points(rises)
            scores = Card(points=points)(teacher.values)
            # The table's scores are round, so that none is a patient's own result.
            marks = (
                np.unique(scores)
                if Card(points=points).whole
                else self.round_cuts(Card(points=points)(self.pathway.values), _KEPT_SCORES)
            )
            if len(marks) < 2:
                cards.append(Card())
                continue
            log_odds = np.interp(marks, *teacher.calibrated(scores)) + 1e-6 * np.arange(len(marks))
            cards.append(Card(points=points, scores=tuple(marks), log_odds=tuple(log_odds)))
        return cards


def _stepwise(
    teacher: Teacher, gradings: list[Grading], directions: Ints
) -> list[tuple[_Rise, float]]:
    """A logistic regression on rises, each the one that helps most; and their log-odds."""
    rises = [(grading, grade) for grading in gradings for grade in range(1, grading.size)]
    if not rises or (attainable := teacher.attainable) < 1e-9:
        return []
    steps = np.hstack([g(teacher.values)[:, None] >= np.arange(1, g.size) for g in gradings]) * 1.0
    owner = np.array([grading.column for grading, _ in rises])
    room = np.array([grading.size if len(grading.order) else _MOST_BANDS for grading, _ in rises])
    chosen, barred = list[int](), np.zeros(len(rises), dtype=bool)
    while True:
        features = np.column_stack([steps[:, chosen], np.ones(len(steps))])
        slopes, covariance = _logistic(features, teacher)
        if (contrary := slopes[:-1] * directions[owner[chosen]] < 0).any():
            barred[chosen.pop(int(contrary.argmax()))] = True
            continue
        # The score test of each further rise.
        fitted = probability(features @ slopes)
        variance = teacher.weights * fitted * (1 - fitted)
        pull, overlap = (
            (teacher.weights * (teacher.risk - fitted)) @ steps,
            features.T * variance @ steps,
        )
        spread = variance @ steps - np.einsum("ij,ij->j", overlap, covariance @ overlap) + _RIDGE
        full = np.bincount(owner[chosen], minlength=owner.max() + 1)[owner] + 1 >= room
        gains = np.where(barred | full | (pull * directions[owner] < 0), 0, pull**2 / spread / 2)
        gains[chosen] = 0
        if len(chosen) == _MOST_LINES or gains.max() < _WORTH_A_LINE * attainable:
            return [(rises[at], slope) for at, slope in zip(chosen, slopes, strict=False)]
        chosen.append(int(gains.argmax()))


def _logistic(features: Floats, teacher: Teacher) -> tuple[Floats, Floats]:
    slopes: Floats = np.zeros(features.shape[1])
    penalty = np.full(len(slopes), _RIDGE)
    for _ in range(30):
        step = newton_step(features, teacher.risk, slopes, penalty, weights=teacher.weights)
        slopes = step.coefficients
        if step.decrement < 1e-9:
            break
    return slopes, step.covariance


def _alone(rises: list[tuple[_Rise, float]]) -> tuple[Points, ...]:
    """A lone column that never turns needs no points: it can be cut at any of its own values."""
    ways = {(grading.column, np.sign(slope)) for (grading, _), slope in rises}
    if len(ways) != 1:
        return ()
    ((column, sign),), ranks = ways, np.argsort(rises[0][0][0].order)
    if len(ranks):
        return (Points(column=column, by_level=tuple(ranks if sign > 0 else ranks.max() - ranks)),)
    return (Points(column=column, per_unit=sign),)


def _whole_points(rises: list[tuple[_Rise, float]]) -> tuple[Points, ...]:
    """Points from 0 up in each column."""
    gradings = {grading.column: grading for (grading, _), _ in rises}
    effects = {column: np.zeros(gradings[column].size) for column in sorted(gradings)}
    for (grading, grade), slope in rises:
        effects[grading.column][grade:] += slope
    unit = sum(map(np.ptp, effects.values())) / _TOP_SCORE or 1.0
    whole = {at: ((each - each.min()) / unit).round().astype(int) for at, each in effects.items()}
    divisor = np.gcd.reduce(np.concatenate([[0], *whole.values()])) or 1
    return tuple(_points(gradings[at], own // divisor) for at, own in whole.items() if own.any())


def _points(grading: Grading, by_grade: Ints) -> Points:
    if len(grading.order):
        return Points(column=grading.column, by_level=tuple(by_grade[np.argsort(grading.order)]))
    changes = np.flatnonzero(np.diff(by_grade))
    by_band = by_grade[np.append(0, changes + 1)]
    return Points(
        column=grading.column, edges=tuple(grading.edges[changes]), by_level=tuple(by_band)
    )
