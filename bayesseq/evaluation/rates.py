"""Observed accuracy and cost, with intervals, when some patients are left unresolved."""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc, betaincinv

from bayesseq.cohort import Study
from bayesseq.cohort.design import Design
from bayesseq.cohort.goals import Target
from bayesseq.evaluation.paths import REFER, RULE_OUT, TEST, safe_action
from bayesseq.evaluation.resampling import effective_counts
from bayesseq.support.arrays import Bools, Floats, Ints

__all__ = [
    "Estimate",
    "cost",
    "cost_bounds",
    "counts_of",
    "design_rates",
    "jeffreys",
    "mean_between",
    "prob_on_target",
    "rates",
    "weights_of",
]


class Estimate(NamedTuple):
    """A measure, and how far unresolved patients and chance could move it.

    `least` and `most` bound its value in these patients, whatever becomes of the unresolved.
    `lower` and `upper` are the outer limits of the intervals of those two cases.
    """

    value: float
    lower: float
    upper: float
    least: float
    most: float


_UNKNOWN = Estimate(*[np.nan] * 5)


def counts_of(outcome: Floats, action: Ints, weights: Floats | None = None) -> Floats:
    """Patients by (outcome, action). Those with no outcome are left out."""
    known = ~np.isnan(outcome)
    cells = 3 * outcome[known].astype(int) + action[known]
    return (
        np.bincount(cells, None if weights is None else weights[known], 6)
        .reshape(2, 3)
        .astype(float)
    )


def weights_of(outcome: Floats, prevalence: float | None, sampled: Floats) -> Floats:
    """Weights that give a sample with `sampled` controls and cases the stated `prevalence`.

    A subgroup keeps the weights that it has in the whole sample, and so has a risk of its own.
    They are 0 where they cannot be known.
    """
    if prevalence is None:
        return np.ones(len(outcome))
    each = np.array([1 - prevalence, prevalence]) / sampled if sampled.all() else np.zeros(2)
    return np.select([outcome == 0, outcome == 1], each.tolist())


def rates(
    counts: Floats, tail: float, prevalence: float | None = None, sampled: Floats | None = None
) -> dict[str, Estimate]:
    """TPR, FPR and predictive values from `counts_of`, with Jeffreys intervals.

    Under a stated `prevalence`, `sampled` gives the whole sample's numbers of controls and cases.
    """
    (cleared, open_controls, alarms), (missed, open_cases, caught) = counts
    result = {
        "tpr": _share(caught, missed, open_cases, open_cases, tail),
        "fpr": _share(alarms, cleared, open_controls, open_controls, tail),
    }
    if prevalence is None or sampled is None:
        return result | {
            "ppv": _share(caught, alarms, open_cases, open_controls, tail),
            "npv": _share(cleared, missed, open_controls, open_cases, tail),
        }
    if not sampled.all():
        return result | {"ppv": _UNKNOWN, "npv": _UNKNOWN}
    shares = np.array([1 - prevalence, prevalence])
    return result | {
        "ppv": _weighted_share(
            counts[::-1, REFER], counts[::-1, TEST], shares[::-1], sampled[::-1], tail
        ),
        "npv": _weighted_share(counts[:, RULE_OUT], counts[:, TEST], shares, sampled, tail),
    }


def design_rates(
    outcome: Floats,
    action: Ints,
    design: Design,
    tail: float,
    prevalence: float | None,
    sampled: Floats,
    repeats: int = 1,
) -> tuple[dict[str, Estimate], Floats]:
    """`rates` under any design, and the counts that each class is worth.

    Each patient has `repeats` rows.
    """
    if design.by_head:
        counts: Floats = counts_of(outcome, action) / repeats
        return rates(counts, tail, prevalence, sampled), counts
    design = design.calibrated(action)
    counts = counts_of(outcome, action, design.counted)

    def scale(among: Bools, hit: Bools) -> float:
        worth = effective_counts(design, among, hit, repeats).sum()
        return float(worth / (design.counted[among].sum() or 1.0))

    by_class = np.array([scale(outcome == value, action == REFER) for value in (0, 1)])
    found = rates(counts * by_class[:, None], tail, prevalence, sampled * by_class * repeats)
    for name, verdict in (("ppv", REFER), ("npv", RULE_OUT)) if prevalence is None else ():
        found[name] = rates(counts * (scale(action == verdict, outcome == 1) or 1), tail)[name]
    return found, counts * by_class[:, None]


def prob_on_target(counts: Floats, unverified: Ints, target: Target) -> tuple[float, float]:
    """The probability that the study's target is met, in the worst case and in the best.

    `unverified` counts, by action, the patients with no outcome. In the worst case they are of the
    guarded class wherever that would be a lapse.
    """
    guarded, safe = counts[target.guarded], safe_action(target)
    if not guarded.any():
        return np.nan, np.nan
    right = guarded[safe] + np.array([0, guarded[TEST]])
    wrong = guarded.sum() - right + np.array([unverified.sum() - unverified[safe], 0])
    worst, best = betainc(wrong + 0.5, right + 0.5, target.allowance)
    return worst, best


def cost(
    study: Study,
    action: Ints,
    step: Ints,
    weights: Floats,
    design: Design,
    tail: float,
    repeats: int = 1,
) -> Estimate:
    """The mean cost of patients whose last `action` came at `step`, each `repeats` times over.

    An unresolved patient costs at least the test that was ordered, which is what `value` counts,
    and at most every test and a referral.
    """
    least, most = cost_bounds(study, action, step)
    ends = study.costs[0], float(study.costs.sum()) + study.referral_cost
    found = mean_between(least, most, ends, weights, design, tail, repeats)
    return found._replace(value=found.least)


def cost_bounds(study: Study, action: Ints, step: Ints) -> tuple[Floats, Floats]:
    """The least and the most that each patient can come to cost."""
    spent, unresolved = np.cumsum(study.costs), action == TEST
    least = spent[step + unresolved] + study.referral_cost * (action == REFER)
    return least, np.where(unresolved, spent[-1] + study.referral_cost, least)


def mean_between(
    least: Floats,
    most: Floats,
    ends: tuple[float, float],
    weights: Floats,
    design: Design,
    tail: float,
    repeats: int = 1,
) -> Estimate:
    """The weighted mean of values that are known to lie between bounds, and within the `ends`."""
    if not weights @ design.sampling > 0:
        return _UNKNOWN
    shares = weights * design.sampling / (weights @ design.sampling)
    deviations = shares * (least - shares @ least)
    effect = (design.totals(deviations) ** 2).sum() / (deviations @ deviations or 1.0)
    alike, exact = max(float(effect), repeats), shares * (least == most)
    low, lower, _ = _bounded_mean(least, shares, *ends, tail, alike)
    high, _, upper = _bounded_mean(most, shares, *ends, tail, alike)
    return Estimate(exact @ least / exact.sum() if exact.any() else np.nan, lower, upper, low, high)


def jeffreys(yes: float, no: float, tail: float = 0.05) -> tuple[float, float, float]:
    """A share and its interval; NaN with nobody to count."""
    return _share(yes, no, 0, 0, tail)[:3]


def _share(yes: float, no: float, maybe_yes: float, maybe_no: float, tail: float) -> Estimate:
    """``yes / (yes + no)``, where the unresolved may add to either count."""
    if not yes + no + maybe_yes + maybe_no:
        return _UNKNOWN
    return Estimate(
        yes / (yes + no) if yes + no else np.nan,
        betaincinv(yes + 0.5, no + maybe_no + 0.5, tail) if yes else 0.0,
        betaincinv(yes + maybe_yes + 0.5, no + 0.5, 1 - tail) if no else 1.0,
        yes / (yes + no + maybe_no) if yes else float(not no + maybe_no),
        (yes + maybe_yes) / (yes + maybe_yes + no) if no else float(bool(yes + maybe_yes)),
    )


def _weighted_share(
    counts: Floats, maybe: Floats, shares: Floats, sampled: Floats, tail: float
) -> Estimate:
    """As `_share`, for the counts of two classes that have these `shares` of the population."""
    # A count out of a fixed number varies less than a free one: as much as a larger count would.
    worth = 1 / (1 - counts / (sampled + 1))
    (yes, no), (maybe_yes, maybe_no) = counts * worth, maybe * worth
    share = np.array(_share(yes, no, maybe_yes, maybe_no, tail))
    first, second = shares / sampled / worth
    return Estimate(*(first * share / (first * share + second * (1 - share))))


def _bounded_mean(
    values: Floats, shares: Floats, low: float, high: float, tail: float, repeats: float
) -> tuple[float, float, float]:
    """A weighted mean of values from `low` to `high`, and its interval.

    This is the beta distribution with the moments of the Bayesian bootstrap, given half a patient
    more at each end. For values that are all at the ends it is Jeffreys' interval.
    """
    if high <= low:
        return low, low, low
    scaled = (values - low) / (high - low)
    mean, size = shares @ scaled, 1 / (shares @ shares) / repeats
    variance = shares**2 @ (scaled - mean) ** 2 / (shares @ shares)
    centre = (size * mean + 0.5) / (size + 1)
    squares = size * (variance + (mean - centre) ** 2) + (centre**2 + (1 - centre) ** 2) / 2
    strength = np.maximum(centre * (1 - centre) * (size + 1) * (size + 2) / squares - 1, 0.1)
    lower, upper = betaincinv(strength * centre, strength * (1 - centre), [tail, 1 - tail])
    estimate = float(shares @ values)
    return (
        estimate,
        min(low + (high - low) * lower, estimate),
        max(low + (high - low) * upper, estimate),
    )
