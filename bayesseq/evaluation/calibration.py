"""Calibration and discrimination of a fit's leave-one-out risks."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import betaincinv, ndtri

from bayesseq.cohort import Cohort
from bayesseq.cohort.design import Design
from bayesseq.evaluation.resampling import effective_counts
from bayesseq.support.arrays import Bools, Floats
from bayesseq.support.intervals import tails
from bayesseq.support.logistic import newton_step, probability

__all__ = [
    "HeldOut",
    "accuracy",
    "calibration_groups",
    "fixed_rule_benefit",
    "referring_above",
]

_GROUP_SIZE, _MOST_GROUPS = 30, 10


class HeldOut(NamedTuple):
    """Leave-one-out log-odds of those with a known outcome, through `tables` imputations in turn.

    The `weights` sum to 1. The `design` is of the same rows, unless they count by head.
    """

    log_odds: Floats
    cases: Bools
    weights: Floats
    tables: int
    design: Design | None = None

    @classmethod
    def of(cls, cohort: Cohort, log_odds: Floats) -> Self:
        """Pick the known outcomes, given the log-odds of every row of every completed table."""
        tables, design = len(log_odds) // len(cohort), cohort.design
        rows = np.tile(np.flatnonzero(design.known), tables)
        weights = (cohort.weights * design.inverse)[rows]
        own = None if design.by_head else design.take(rows)
        known = log_odds[np.tile(design.known, tables)]
        return cls(known, cohort.cases[rows], weights / weights.sum(), tables, own)

    @property
    def counting(self) -> Design:
        """The design, plain or not."""
        return self.design or Design.of(np.ones_like(self.cases))

    def variance(self, influence: Floats) -> float:
        """That of an estimate to which each row adds its `influence`."""
        # Imputations repeat the patients; they add none.
        repeats = self.tables if self.counting.units is None else 1
        return float((self.counting.totals(influence) ** 2).sum() * repeats)


def calibration_groups(risks: HeldOut, ci_prob: float) -> pd.DataFrame:
    """The `predicted` and `observed` risk in groups of like risk, with Jeffreys intervals."""
    (log_odds, cases, weights, tables, _), design = risks, risks.counting
    count = int(np.clip(len(cases) // tables // _GROUP_SIZE, 2, _MOST_GROUPS))
    edges = np.quantile(log_odds, np.arange(1, count) / count)
    group = np.unique(np.searchsorted(edges, log_odds), return_inverse=True)[1]
    sick, well = np.transpose(
        [effective_counts(design, group == each, cases, tables) for each in np.unique(group)]
    )
    enrichment = (weights / design.counted)[cases][0] / (weights / design.counted)[~cases][0]

    def in_population(share: Floats) -> Floats:
        return enrichment * share / (enrichment * share + 1 - share)

    lower, upper = (betaincinv(sick + 0.5, well + 0.5, tail) for tail in tails(ci_prob))
    observed = sick / (sick + well)
    predicted = np.bincount(group, weights * probability(log_odds)) / np.bincount(group, weights)
    return pd.DataFrame(
        {
            "patients": np.bincount(group) / tables,
            "predicted": predicted,
            "observed": in_population(observed),
            "observed_lower": in_population(np.minimum(lower, observed)),
            "observed_upper": in_population(np.maximum(upper, observed)),
        }
    ).rename_axis("group")


def accuracy(risks: HeldOut, ci_prob: float) -> dict[str, float]:
    """The `auc`, calibration `slope` and `brier` score, with normal intervals."""
    width = ndtri(tails(ci_prob)[1])
    result: dict[str, float] = {}
    for name, measure, limits in (
        ("auc", _auc, (0, 1)),
        ("slope", _slope, (-np.inf, np.inf)),
        ("brier", _brier, (0, 1)),
    ):
        value, variance = measure(risks)
        bounds = value + width * np.sqrt(variance) * np.array([0, -1, 1])
        names = name, f"{name}_lower", f"{name}_upper"
        result |= dict(zip(names, bounds.clip(*limits).tolist(), strict=True))
    return result


def _auc(risks: HeldOut) -> tuple[float, float]:
    """The area under the ROC curve, and DeLong's variance."""
    # The variance needs each patient's placement, which roc_auc_score does not give.
    _, rank = np.unique(risks.log_odds, return_inverse=True)
    sick, well = (
        risks.weights * who / (risks.weights @ who) for who in (risks.cases, ~risks.cases)
    )
    above, below = (
        (at.cumsum() - at / 2)[rank] for at in (np.bincount(rank, well), np.bincount(rank, sick))
    )
    area = float(sick @ above)
    return area, risks.variance(sick * (above - area) + well * (1 - below - area))


def _slope(risks: HeldOut) -> tuple[float, float]:
    """The outcome's logistic slope on the log-odds; NaN where it does not exist."""
    from sklearn.linear_model import LogisticRegression  # deferred: slow to import

    log_odds, cases = risks.log_odds, risks.cases
    sick, well = log_odds[cases], log_odds[~cases]
    if sick.min() >= well.max() or well.min() >= sick.max():
        return np.nan, np.nan
    scale, counted = log_odds.std(), risks.counting.counted
    design = np.column_stack([np.ones_like(log_odds), (log_odds - log_odds.mean()) / scale])
    line = (
        LogisticRegression(alpha=0, fit_intercept=False, tol=1e-10)
        .fit(design, cases, counted)
        .coef_[0]
    )
    covariance = newton_step(design, cases, line, np.zeros(2), weights=counted).covariance
    influence = counted * (cases - probability(design @ line)) * (design @ covariance[1])
    variance = risks.variance(influence) if risks.design else covariance[1, 1] * risks.tables
    return line[1] / scale, float(variance / scale**2)


def _brier(risks: HeldOut) -> tuple[float, float]:
    errors = (risks.cases - probability(risks.log_odds)) ** 2
    mean = risks.weights @ errors
    return float(mean), risks.variance(risks.weights * (errors - mean))


def referring_above(risks: HeldOut, thresholds: Floats) -> Floats:
    """The net benefit of referring the patients whose risk is above each of the `thresholds`."""
    passed = np.searchsorted(thresholds, probability(risks.log_odds))
    caught, needless = (
        np.bincount(passed, risks.weights * who, len(thresholds) + 1)[::-1].cumsum()[::-1][1:]
        for who in (risks.cases, ~risks.cases)
    )
    return caught - needless * thresholds / (1 - thresholds)


def fixed_rule_benefit(
    tpr: Floats | float, fpr: Floats | float, prevalence: Floats | float, thresholds: Floats
) -> Floats:
    """The net benefit of one rule, were referral worthwhile from each of the `thresholds`."""
    return tpr * prevalence - fpr * (1 - prevalence) * thresholds / (1 - thresholds)
