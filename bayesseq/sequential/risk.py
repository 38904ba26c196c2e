"""Posterior draws of the last step's risk, produced a block at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import logit

from bayesseq.cohort import Cohort
from bayesseq.features.basis import Basis
from bayesseq.features.link_curve import LinkCurve
from bayesseq.posterior.draws import bootstrap_weights, map_blocks
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.logistic import probability

__all__ = ["CompletedTable", "GivenDraws", "LinearDraws", "RiskDraws"]

_SAMPLE_DRAWS = 400
_SAMPLE_CELLS = 4_000_000
_KEPT_ROWS = 200_000  # imputed tables keep their features only while this many rows hold them all


class LinearDraws(NamedTuple):
    """Log-odds ``intercept + features @ coefficient``, with the features of a model's design."""

    rotation: Floats  # (term, feature)
    offset: Floats  # (feature,)
    curve: LinkCurve | None
    intercept: Floats  # (draw,)
    coefficient: Floats  # (draw, feature)

    @classmethod
    def of(
        cls, posterior: xr.Dataset, rotation: Floats, offset: Floats, curve: LinkCurve | None
    ) -> "LinearDraws":
        """Take the draws from the built-in model's posterior."""
        intercept = posterior["intercept"].to_numpy().ravel()
        coefficient = posterior["coefficient"].to_numpy().reshape(len(intercept), -1)
        return cls(rotation, offset, curve, intercept, coefficient)

    def features(self, basis: Basis, values: Floats) -> Floats:
        """The patients' features, in single precision."""
        features = basis.combine(values, self.rotation)
        features -= self.offset
        return (self.curve.extend(features) if self.curve else features).astype(np.float32)


class GivenDraws(NamedTuple):
    """Risks from any model, (draw, patient)."""

    risk: Floats

    @classmethod
    def of(cls, posterior: xr.Dataset) -> "GivenDraws":
        """Take the draws from a posterior's `risk`, (chain, draw, patient)."""
        risk = posterior["risk"].to_numpy()
        return cls(risk.reshape(-1, risk.shape[2]))


@dataclass(frozen=True, eq=False)
class RiskDraws:
    """The posterior of every patient's risk. Draws are numbered through, chain by chain.

    `imputed` holds each imputation's values of the cohort's missing cells, and `imputation` says
    which one is behind each draw of a chain. A complete cohort has one, of no cells.
    """

    cohort: Cohort
    basis: Basis
    source: LinearDraws | GivenDraws
    shape: tuple[int, int]
    seed: int
    imputed: Floats
    imputation: Ints

    @cached_property
    def base_weights(self) -> Floats:
        """Weights, averaging 1, that make a case-control sample stand for its population."""
        prevalence, outcome = self.cohort.study.prevalence, self.cohort.outcome
        if prevalence is None:
            return np.ones(len(outcome))
        return np.where(
            outcome, prevalence / outcome.mean(), (1 - prevalence) / (1 - outcome.mean())
        )

    @property
    def offset(self) -> float:
        """The population's log-odds less the sample's."""
        outcome = self.cohort.outcome
        return float(
            np.log(self.base_weights[outcome.argmax()] / self.base_weights[outcome.argmin()])
        )

    @property
    def effective_size(self) -> float:
        """The number of patients that the weighted cohort is worth."""
        return float(self.base_weights.sum() ** 2 / (self.base_weights**2).sum())

    def values(self, imputation: int) -> Floats:
        """One completed table."""
        values = self.cohort.values.copy()
        values[np.isnan(values)] = self.imputed[imputation]
        return values

    def tables(self) -> Iterator["CompletedTable"]:
        """Each completed table, with the draws that were fitted to it."""
        for number in range(len(self.imputed)):
            yield self._kept[number] if self._kept else CompletedTable(self, number)

    @cached_property
    def _kept(self) -> list["CompletedTable"]:
        count = len(self.imputed)
        keep = count == 1 or count * len(self.cohort) <= _KEPT_ROWS
        return [CompletedTable(self, number) for number in range(count)] if keep else []

    def gather(self, blocks: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        """Join results by block, in the order of `tables`, into arrays in the order of draws."""
        order = np.argsort(np.argsort(np.tile(self.imputation, self.shape[0]), kind="stable"))
        return {name: np.concatenate([b[name] for b in blocks])[order] for name in blocks[0]}


class CompletedTable:
    """One complete table and the draws that go with it."""

    def __init__(self, risk: RiskDraws, number: int) -> None:
        self.risk, self.number = risk, number
        self.values = risk.values(number)
        self.draws = np.flatnonzero(np.tile(risk.imputation, risk.shape[0]) == number)
        if isinstance(risk.source, LinearDraws):
            self._features = risk.source.features(risk.basis, self.values)

    def sample_log_odds(self, draws: Ints) -> Floats:
        """The model's own log-odds, (draw, patient), before any correction for prevalence."""
        source = self.risk.source
        if isinstance(source, GivenDraws):
            return logit(source.risk[draws].astype(float)).clip(-30, 30).astype(np.float32)
        log_odds = source.coefficient[draws].astype(np.float32) @ self._features.T
        log_odds += source.intercept[draws, None].astype(np.float32)
        return log_odds

    def draw(self, draws: Ints) -> tuple[Floats, Floats]:
        """Log-odds in the population, and bootstrap weights that sum to 1, (draw, patient)."""
        risk, log_odds = self.risk, self.sample_log_odds(draws)
        weights = bootstrap_weights(risk.seed, *np.divmod(draws, risk.shape[1]), len(self.values))
        weights = weights.astype(np.float32)
        prevalence, cases = risk.cohort.study.prevalence, risk.cohort.outcome == 1
        if prevalence is None:
            return log_odds, weights
        for group, share in ((cases, prevalence), (~cases, 1 - prevalence)):
            weights[:, group] *= share / weights[:, group].sum(axis=1, keepdims=True)
        # The prevalence is stated, not estimated: each draw's intercept is set to give it.
        log_odds += risk.offset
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
            log_odds = self.sample_log_odds(draws) + self.risk.offset
            return probability(log_odds).sum(axis=0, dtype=float)

        sums = map_blocks(total, self.draws, len(self.values), "Averaging the risk")
        return sum(sums, np.zeros(len(self.values))) / len(self.draws)

    @cached_property
    def deviations(self) -> tuple[Floats, Floats]:
        """The log-odds and risks of an even sample of draws, less their means."""
        count = min(len(self.draws), _SAMPLE_DRAWS, max(20, _SAMPLE_CELLS // len(self.values)))
        chosen = self.draws[np.linspace(0, len(self.draws) - 1, count).astype(int)]
        log_odds = self.sample_log_odds(chosen) + self.risk.offset
        mu = probability(log_odds)
        return log_odds - log_odds.mean(axis=0), mu - mu.mean(axis=0)

    @cached_property
    def influence(self) -> Floats:
        """Times a quantity's covariance with a patient's log-odds: what their outcome moved it."""
        odds = np.exp(self.risk.offset)
        in_sample = self.mean_risk / (self.mean_risk + odds * (1 - self.mean_risk))
        log_odds, mu = self.deviations
        rescaling = odds / (1 + (odds - 1) * in_sample) ** 2
        leverage = np.clip((log_odds * mu).mean(axis=0) / rescaling, 0, 0.9)
        return (self.risk.cohort.outcome - in_sample) / (1 - leverage)
