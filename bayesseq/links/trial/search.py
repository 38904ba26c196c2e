"""A search for the steps and products, of any order, that a trial's outcome calls for."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesseq.features.basis import Term
from bayesseq.links.trial.dictionary import Dictionary
from bayesseq.links.trial.moves import BEAM, beam, children, forked, neighbours, pure_products
from bayesseq.links.trial.problem import Candidate, Fit, Problem, factor_prices, reusing
from bayesseq.support.arrays import Floats

__all__ = ["Found", "search"]

_ROUNDS = 5
_ROBUST_SHARE = 0.4  # of its price, that a term must earn in `_holds_up`


class Found(NamedTuple):
    """One part's terms, the weightiest first, and how strongly each column bears on it."""

    terms: list[Term]
    strength: Floats


def search(
    dictionary: Dictionary,
    outcome: Floats,
    weights: Floats,
    arms: Floats,
    *,
    covariates: int,
    size: float,
) -> tuple[Found, Found]:
    """Find the baseline's terms, and the effect's.

    Parameters
    ----------
    arms
        (arm, patient): whether the patient had the arm, less the probability of that.
    covariates
        The number of leading columns that the effect may use.
    size
        The number of independent patients that the rows are worth.
    """
    multipliers = np.sqrt(weights) * np.vstack([np.ones(len(outcome)), arms[len(arms) == 2 :]])
    allowed = [dictionary.bins.shape[1], *[covariates] * (len(multipliers) - 1)]
    prices = np.array([factor_prices(dictionary, count, set()) for count in allowed])
    problem = Problem(dictionary, np.sqrt(weights) * outcome, multipliers, prices, size)
    singles: list[Candidate] = [
        (int(multiplier), (int(at),))
        for multiplier, at in np.argwhere(np.isfinite(prices[:, : dictionary.smooth.shape[1]]))
    ]
    fit = problem.select(singles, [])
    for multiplier in range(len(multipliers)):
        singles += children(problem, [(multiplier, ())], fit.residuals, BEAM)
    singles += neighbours(problem, fit.chosen, fit.residuals + fit.shares)
    fit = problem.select(singles, fit.chosen)
    # Without a dense part, a product of two steps would pass for two weak slopes.
    for multiplier in range(len(multipliers)):
        tried = [(each, each.select(singles, [])) for each in problem.denser(multiplier)]
        problem, fit = min([(problem, fit), *tried], key=lambda pair: pair[1].objective)
    mattering = {int(dictionary.column[at]) for _, (at,) in fit.chosen}
    prices = np.array([factor_prices(dictionary, count, mattering) for count in allowed])
    kept = list(fit.chosen)
    for number in range(_ROUNDS):
        problem = replace(problem, prices=reusing(dictionary, prices, fit.chosen))
        pool = neighbours(problem, fit.chosen, fit.residuals + fit.shares)
        for multiplier in range(len(multipliers)):
            pool += beam(problem, fit, multiplier)
            pool += pure_products(problem, fit, multiplier) if not number else []
        before, fit = fit.chosen, problem.select([*kept, *pool], fit.chosen)
        if number == 0:
            for multiplier in range(1, len(multipliers)):
                problem, fit = forked(problem, fit, multiplier)
        kept += fit.chosen
        if set(fit.chosen) == set(before):
            break
    return _found(problem, fit, [0]), _found(problem, fit, range(1, len(multipliers)))


def _found(problem: Problem, fit: Fit, multipliers: Sequence[int]) -> Found:
    """The terms of some multipliers, and each column's part in them and in the residuals."""
    dictionary, strength = problem.dictionary, np.zeros(problem.dictionary.bins.shape[1])
    gains = problem.gains([(m, ()) for m in multipliers], fit.residuals, steps=False).sum(axis=1)
    np.maximum.at(strength, dictionary.column[: len(gains)], gains)
    noise, terms = 2 * fit.residuals @ fit.residuals / problem.size + 1e-300, []
    for (multiplier, product), share in zip(fit.chosen, fit.shares, strict=True):
        if multiplier in multipliers and _holds_up(problem, (multiplier, product), fit, share):
            strength[dictionary.column[list(product)]] += share @ share / noise
            term = tuple(dictionary.basis.terms[at][0] for at in product)
            terms.append((-share @ share, term))
    return Found(list(dict.fromkeys(term for _, term in sorted(terms))), strength)


def _holds_up(problem: Problem, candidate: Candidate, fit: Fit, share: Floats) -> bool:
    """Whether a term passes a score test that a few extreme outcomes cannot."""
    scores = share * (fit.residuals + share)
    evidence = scores.sum() ** 2 / (2 * scores @ scores + 1e-300)
    return bool(evidence > _ROBUST_SHARE * problem.price(candidate))
