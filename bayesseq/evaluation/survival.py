"""Censored follow-up: the chance of being followed for long enough, and cumulative incidence."""

import numpy as np

from bayesseq.cohort.outcomes.censored import EVENT, NO_EVENT, Censored
from bayesseq.support.arrays import Bools, Floats

__all__ = ["chance_of_follow_up", "cumulative_incidence"]

_ROUNDS = 3


def chance_of_follow_up(outcome: Censored, features: Floats, weights: Floats) -> Floats:
    """Each patient's chance of staying uncensored until their event, or else the horizon.

    Censoring has proportional hazards in the `features`, whose log hazard ratios together have a
    prior standard deviation of 1. Without features these are Kaplan-Meier's chances.
    """
    from sklearn.linear_model import PoissonRegressor  # deferred: slow to import

    lost = ~outcome.known
    end = np.minimum(np.nan_to_num(outcome.time), outcome.horizon)
    times, place = np.unique(end[lost], return_inverse=True)
    # How many censoring times each patient was exposed to. An event comes before a tied one.
    exposed = np.searchsorted(times, end) + lost
    losses, ratio = np.bincount(place, weights[lost]), np.ones(len(end))

    def hazards() -> Floats:
        at_risk = np.bincount(exposed, weights * ratio, len(times) + 1)[::-1].cumsum()[::-1]
        return losses / at_risk[1:]

    # Poisson regression on Breslow's exposure, in turns, is Cox regression.
    for _ in range(_ROUNDS * bool(features.size and len(times))):
        exposure = np.append(0, hazards().cumsum())[exposed]
        used, amounts = exposure > 0, exposure * weights
        model = PoissonRegressor(alpha=features.shape[1] / amounts.sum(), solver="newton-cholesky")
        ratio = model.fit(features[used], lost[used] / exposure[used], amounts[used]).predict(
            features
        )
    staying = np.append(1, np.cumprod(1 - hazards().clip(max=1)))
    return staying[np.where(lost, len(times), exposed)] ** ratio


def cumulative_incidence(outcome: Censored, weights: Floats | Bools, grid: Floats) -> Floats:
    """Aalen and Johansen's share with the event by each time: 1 - Kaplan-Meier if none compete."""
    times, place = np.unique(np.nan_to_num(outcome.time), return_inverse=True)
    at_risk = np.maximum(np.bincount(place, weights)[::-1].cumsum()[::-1], 1e-300)
    event, any_event = (
        np.bincount(place, weights * who) / at_risk
        for who in (outcome.status == EVENT, outcome.status != NO_EVENT)
    )
    free = np.append(1, np.cumprod(1 - any_event))[:-1]
    return np.append(0, np.cumsum(free * event))[np.searchsorted(times, grid, "right")]
