"""What the forms for use on paper share: graded results, and the risk that they imitate."""

from abc import abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import logit, xlogy

from bayesseq.cohort.goals import Limit
from bayesseq.evaluation.paths import REFER, RULE_OUT, TEST, follow
from bayesseq.rules.protocol_definition import Request
from bayesseq.sequential.adoption.learner import Learner, StepScore, round_cuts
from bayesseq.sequential.owl_rules import gains_at, scaled_prices
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.logistic import probability

__all__ = ["Grading", "PaperLearner", "Teacher"]

_BYSTANDER = 0.03  # the weight of patients whom the full protocol decides earlier
_MOST_ROWS = 5000
_LEAST_RISE = 1e-3  # in log-odds, from one score to the next


class Teacher(NamedTuple):
    """Some rows, the full protocol's `risk` for them at a step, and `weights` that sum to 1.

    `nearness` is 1 for the rows between the step's cut-offs, and falls away beyond them.
    """

    values: Floats
    risk: Floats
    weights: Floats
    nearness: Floats

    def focused(self) -> "Teacher":
        """The same rows, weighted toward those who are nearly decided otherwise."""
        weights = self.weights * self.nearness
        return self._replace(weights=weights / weights.sum())

    def loss(self, fitted: Floats | float) -> float:
        """The log loss of some risks. It sums the regret of deciding by them at every threshold."""
        fitted = np.clip(fitted, 1e-6, 1 - 1e-6)
        return -float(self.weights @ (xlogy(self.risk, fitted) + xlogy(1 - self.risk, 1 - fitted)))

    @property
    def attainable(self) -> float:
        """The fall in `loss` from knowing nothing to knowing the risk."""
        return self.loss(self.weights @ self.risk) - self.loss(self.risk)

    def calibrated(self, scores: Floats) -> tuple[Floats, Floats]:
        """The distinct scores, and the log-odds that they stand for, which rise with them."""
        distinct, place = np.unique(scores, return_inverse=True)
        mass = np.bincount(place, self.weights)
        mean = np.bincount(place, self.weights * self.risk) / mass
        rising = isotonic_regression(mean, weights=mass).x.clip(1e-5, 1 - 1e-5)
        return distinct, logit(rising) + _LEAST_RISE * np.linspace(-1, 1, len(distinct))


class Grading(NamedTuple):
    """A column's values as grades 0, 1, ...: bands between round `edges`, or levels in `order`."""

    column: int
    edges: Floats
    order: Ints

    def __call__(self, values: Floats) -> Ints:
        own = values[:, self.column]
        if len(self.order):
            return np.argsort(self.order)[own.astype(int)]
        return np.searchsorted(self.edges, own, side="right")

    @property
    def size(self) -> int:
        """The number of grades."""
        return len(self.order) or len(self.edges) + 1


class PaperLearner(Learner):
    """A form whose score imitates the full protocol's risk, among those who reach each step.

    The search is offered only what can be printed, so its limits and assurance are those of the
    rule on paper.
    """

    @abstractmethod
    def scored(self, step: int, values: Floats) -> Floats:
        """The score of some rows, which rises with their risk."""

    @abstractmethod
    def cuts(self, step: int, scores: Floats) -> Floats:
        """The cut-offs allowed. A score on a cut-off belongs above it."""

    def score(self, step: int) -> StepScore:
        teacher, exact = self.teachers[step], self.pathway.scored[step]
        scores = self.scored(step, self.pathway.values)
        cuts = self.cuts(step, scores)
        log_odds = np.interp(scores, *teacher.calibrated(self.scored(step, teacher.values)))
        # Left out, a patient moves past as many others as under the full risk. That is further
        # than under the columns kept, and so also allows for their having been chosen.
        place = np.empty(len(scores))
        place[np.lexsort((exact.log_odds, scores))] = np.sort(exact.log_odds)
        bins = np.searchsorted(cuts, scores, side="right")
        return StepScore(cuts, bins, log_odds, place, exact.rank_shift)

    def gradings(self, step: int, teacher: Teacher, most: int) -> list[Grading]:
        """Each column known by a step, with about `most` round edges if it is a number."""
        study, found = self.pathway.study, []
        guarded = teacher.weights * np.abs(1 - study.target.guarded - teacher.risk)
        for at in range(study.step_columns[step][-1] + 1):
            column = self.pathway.risk.cohort.columns[self.pathway.positions[at]]
            own, count = teacher.values[:, at], len(column.levels)
            if not count:
                edges = round_cuts(own, teacher.weights + guarded / guarded.sum(), most)
                found.append(Grading(at, edges, np.arange(0)))
                continue
            mass, sick = (
                np.bincount(own.astype(int), teacher.weights * w, count) for w in (1, teacher.risk)
            )
            # A level that no one here had counts as the worst for the target.
            risks = np.divide(
                sick, mass, np.full(count, 1.0 * study.target.guarded), where=mass > 0
            )
            order = np.arange(count) if column.has_direction else np.argsort(risks, kind="stable")
            found.append(Grading(at, np.empty(0), order))
        return [each for each in found if each.size > 1]

    @cached_property
    def teachers(self) -> list[Teacher]:
        """Each step's, weighted by who reaches it at the sweet spot."""
        full, (chain, layout) = self.pathway, self.pathway.mean_chain
        prices = scaled_prices(chain, full.problem, Limit(), Request().fpr_within)
        losses = prices.action_losses(chain, full.problem.barred)[0]
        risks = [probability(scored.log_odds) for scored in full.scored]

        def act(step: int, rows: Ints) -> Ints:
            gains = gains_at(layout, chain.log_odds[0], losses, step, risks[step][rows], rows)
            rest = TEST if len(gains) > 1 else RULE_OUT
            return np.select([gains[-1] > 0, gains[0] > 0], [REFER, RULE_OUT], rest)

        (action, last), teachers = follow(act, len(risks), len(full.values)), []
        for step, risk in enumerate(risks):
            weights = full.subsets.weights * np.where(last >= step, 1.0, _BYSTANDER)
            # Of many rows, each is kept with a chance that follows what it has to teach.
            worth = weights * (np.sqrt(risk * (1 - risk)) + 0.01)
            chance = np.minimum(_MOST_ROWS * worth / worth.sum(), 1) ** (len(risk) > _MOST_ROWS)
            rows = np.random.default_rng(0).random(len(risk)) < chance
            weights, log_odds = (weights / chance)[rows], full.scored[step].log_odds
            low, high = sorted(
                [
                    log_odds[(last == step) & (action == RULE_OUT)].max(initial=log_odds.min()),
                    log_odds[(last == step) & (action == REFER)].min(initial=log_odds.max()),
                ]
            )
            beyond = (log_odds - log_odds.clip(low, high))[rows]
            nearness = np.exp(-0.5 * beyond**2) + _BYSTANDER
            teachers.append(
                Teacher(full.values[rows], risk[rows], weights / weights.sum(), nearness)
            )
        return teachers
