"""What a protocol does at one step."""

from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, model_validator

from bayesseq.evaluation.paths import REFER, RULE_OUT, TEST
from bayesseq.features.basis import Basis
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.logistic import probability

__all__ = [
    "Bands",
    "Part",
    "RiskStage",
    "Score",
    "Strata",
    "apply_bands",
    "risk_powers",
]


class Part(BaseModel):
    """An immutable part of a saved rule."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Score(Part):
    """A linear function of a basis."""

    basis: Basis
    intercept: float
    coefficients: tuple[float, ...]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.coefficients) != len(self.basis.terms):
            raise ValueError("there must be one coefficient for each term")
        return self

    def __call__(self, values: Floats) -> Floats:
        return self.intercept + self.basis.combine(values, np.array(self.coefficients))


def risk_powers(log_odds: Floats) -> Floats:
    """Powers 0 to 4 of the centred risk, (patient, power)."""
    return np.vander(2 * probability(log_odds) - 1, 5, increasing=True)


class Strata(Part):
    """Groups of patients whom later tests inform more or less than others of their risk."""

    score: Score
    powers: tuple[float, float, float, float, float]
    edges: tuple[float, ...]

    def __call__(self, values: Floats, log_odds: Floats) -> Ints:
        spread = self.score(values) + risk_powers(log_odds) @ self.powers
        return np.searchsorted(self.edges, spread)


class Bands(Part):
    """Actions on the intervals into which increasing `cuts` divide the log-odds, or a score.

    Under a lottery, `tested` gives the share of each band that is tested in spite of its action.
    """

    cuts: tuple[float, ...]
    actions: tuple[int, ...]
    tested: tuple[float, ...] = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.actions) != len(self.cuts) + 1 or list(self.cuts) != sorted(self.cuts):
            raise ValueError("cuts must increase, with one action for each band")
        if not set(self.actions) <= {RULE_OUT, TEST, REFER}:
            raise ValueError("an action is unknown")
        if len(self.tested) not in (0, len(self.actions)):
            raise ValueError("there must be one share for each band")
        return self

    def __call__(self, log_odds: Floats, lottery: Floats) -> Ints:
        band = np.searchsorted(self.cuts, log_odds)
        actions = np.array(self.actions, dtype=np.int8)[band]
        if self.tested:
            actions[lottery < np.array(self.tested)[band]] = TEST
        return actions

    def drawn(self, band: int) -> list[tuple[int, str]]:
        """A band's actions, each with the lottery numbers that get it, in words."""
        if not self.tested or not (share := self.tested[band]):
            return [(self.actions[band], "")]
        return [
            (TEST, f" with a lottery number below {share:.3f}"),
            (self.actions[band], f" with a lottery number from {share:.3f}"),
        ]


class RiskStage(Part):
    """Cut-offs on the estimated risk, one set for each stratum."""

    kind: Literal["risk"] = "risk"
    score: Score
    strata: Strata | None = None
    bands: tuple[Bands, ...]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.bands) != (len(self.strata.edges) + 1 if self.strata else 1):
            raise ValueError("there must be one set of bands for each stratum")
        return self

    def __call__(self, values: Floats) -> tuple[Ints, Floats]:
        """Actions and risks. A lottery's numbers are the last column of `values`."""
        log_odds = self.score(values)
        stratum = self.strata(values, log_odds) if self.strata else None
        return apply_bands(self.bands, log_odds, stratum, values[:, -1]), probability(log_odds)


def apply_bands(
    bands: tuple[Bands, ...], log_odds: Floats, stratum: Ints | None, lottery: Floats
) -> Ints:
    """Each patient's action under the bands of their stratum."""
    if stratum is None:
        return bands[0](log_odds, lottery)
    return np.choose(stratum, [each(log_odds, lottery) for each in bands])
