"""A correction to the shape of the link, for cohorts large enough to show that it needs one.

A smooth surface of log-odds can order patients well and still misstate their risks, as where the
true risk nears 1 along a ridge. The front, which takes risks at their word, is then biased. A
curve in the risk of a preliminary fit, added to the model as a few more features, removes that.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from bayesseq.support.arrays import Floats

__all__ = ["ORDERS", "LinkCurve"]

ORDERS = np.arange(1, 6)


class LinkCurve(NamedTuple):
    """Cosines of a preliminary risk, less their linear trend in its log-odds.

    Without the trend, the curve cannot reward the preliminary fit for having seen the outcomes.
    """

    pilot: Floats  # (feature + 1,): the preliminary coefficients, intercept last
    trend: Floats  # (2, order)

    @classmethod
    def fit(cls, features: Floats, pilot: Floats) -> Self:
        """Find the trend among the patients, weighted by what their outcomes can tell."""
        line, cosines = _parts(features, pilot)
        risk = expit(line[:, :1])
        weight = np.sqrt(risk * (1 - risk))
        return cls(pilot, np.linalg.lstsq(line * weight, cosines * weight)[0])

    def extend(self, features: Floats) -> Floats:
        """The features, with the curve's after them."""
        line, cosines = _parts(features, self.pilot)
        return np.hstack([features, cosines - line @ self.trend])


def _parts(features: Floats, pilot: Floats) -> tuple[Floats, Floats]:
    log_odds = features @ pilot[:-1] + pilot[-1]
    line = np.column_stack([log_odds, np.ones(len(log_odds))])
    return line, np.cos(np.pi * np.outer(expit(log_odds), ORDERS))
