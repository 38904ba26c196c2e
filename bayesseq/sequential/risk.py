"""Posterior draws of the last step's risk, produced a block at a time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bayesseq.cohort import Cohort
from bayesseq.posterior.draws import Draws, map_blocks
from bayesseq.sequential.regression import RiskRegression
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.logistic import probability

__all__ = ["CompletedTable", "RiskDraws"]

_SAMPLE_DRAWS = 400
_SAMPLE_CELLS = 4_000_000
_KEPT_ROWS = 200_000  # imputed tables keep their features only while this many rows hold them all


@dataclass(frozen=True, eq=False)
class RiskDraws(Draws[Cohort]):
    """The posterior of every patient's risk."""

    regression: RiskRegression

    def table(self, number: int) -> "CompletedTable":
        """One completed table, with the draws that were fitted to it."""
        return self._kept[number] if self._kept else CompletedTable(self, number)

    def rows(self, table: int) -> slice:
        """A table's place where all of them are stacked."""
        return slice(table * len(self.cohort), (table + 1) * len(self.cohort))

    @cached_property
    def freedom(self) -> float:
        """The model's effective number of parameters."""
        return float(self.table(0).leverage.sum())

    @cached_property
    def _kept(self) -> list["CompletedTable"]:
        keep = len(self.tables) == 1 or len(self.tables) * len(self.cohort) <= _KEPT_ROWS
        return [CompletedTable(self, number) for number in self.tables] if keep else []


class CompletedTable:
    """One complete table and the draws that go with it."""

    def __init__(self, risk: RiskDraws, number: int) -> None:
        self.risk, self.cohort, self.number = risk, risk.cohort, number
        self.values, self.draws = risk.values(number), risk.fitted_to(number)
        self.sample_log_odds = risk.regression.predictor(risk, number)

    def draw(self, draws: Ints) -> tuple[Floats, Floats]:
        """Log-odds in the population, and bootstrap weights that sum to 1, (draw, patient)."""
        log_odds, weights = self.sample_log_odds(draws), self.risk.weights(draws).astype(np.float32)
        if (prevalence := self.cohort.study.prevalence) is None:
            return log_odds, weights
        # The prevalence is stated, not estimated: each draw's intercept is set to give it.
        log_odds += self.cohort.offset
        for _ in range(3):
            mu = probability(log_odds)
            excess = np.vecdot(weights, mu) - prevalence
            slope = np.vecdot(weights, mu * (1 - mu)) + 1e-9
            log_odds -= np.clip(excess / slope, -1, 1)[:, None]
        return log_odds, weights

    @cached_property
    def mean_risk(self) -> Floats:
        """The posterior mean of each patient's risk."""

        def total(draws: Ints) -> Floats:
            log_odds = self.sample_log_odds(draws) + self.cohort.offset
            return probability(log_odds).sum(axis=0, dtype=float)

        sums = map_blocks(total, self.draws, len(self.values), "Averaging the risk")
        return sum(sums, np.zeros(len(self.values))) / len(self.draws)

    @cached_property
    def deviations(self) -> tuple[Floats, Floats]:
        """The log-odds and risks of an even sample of draws, less their means."""
        count = min(len(self.draws), _SAMPLE_DRAWS, max(20, _SAMPLE_CELLS // len(self.values)))
        chosen = self.draws[np.linspace(0, len(self.draws) - 1, count).astype(int)]
        log_odds = self.sample_log_odds(chosen) + self.cohort.offset
        mu = probability(log_odds)
        return log_odds - log_odds.mean(axis=0), mu - mu.mean(axis=0)

    @cached_property
    def leverage(self) -> Floats:
        """How far each patient's risk follows their own outcome."""
        odds, (log_odds, mu) = np.exp(self.cohort.offset), self.deviations
        rescaling = odds / (1 + (odds - 1) * self._sample_risk) ** 2
        return np.clip(
            self.cohort.likelihood_weights * (log_odds * mu).mean(axis=0) / rescaling, 0, 0.9
        )

    @cached_property
    def influence(self) -> Floats:
        """Times a quantity's covariance with a patient's log-odds: what their outcome moved it."""
        residual = self.cohort.outcome.filled - self._sample_risk
        leverage = self.leverage
        if self.cohort.outcome_is_shared:
            leverage = np.minimum(self.cohort.design.pooled(leverage), 0.9)
        return self.cohort.likelihood_weights * residual / (1 - leverage)

    @property
    def _sample_risk(self) -> Floats:
        """The `mean_risk` before any correction for prevalence."""
        return self.mean_risk / (self.mean_risk + np.exp(self.cohort.offset) * (1 - self.mean_risk))
