"""A search for the steps and products, of any order, that a trial's outcome calls for.

A term is a product of slopes, cosines and steps of different columns. Its price is minus the log
of its prior probability, which grows with the number of terms like it, and it is chosen only if it
adds more than that to the log-likelihood. So chance alone seldom puts a term in the model.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import lgamma
from typing import NamedTuple, Self

import numpy as np

from bayesseq.features.basis import Term
from bayesseq.links.trial.dictionary import Dictionary
from bayesseq.links.trial.stepwise import stepwise
from bayesseq.support.arrays import Floats

__all__ = ["Found", "search"]

# Prices, in units of log-likelihood: of a factor's shape given its column, and of a coefficient.
_SLOPE, _COSINE, _STEP, _COEFFICIENT = 1.0, 2.6, 2.0, 1.8
_ROBUST_SHARE = 0.4  # of its price, that a term must earn in `holds_up`
_REUSED = 2.0  # in place of a step's and its column's
_TIE = 1e-4
_DENSE, _DENSE_SIZES = 2.0, (1.5, 6.0)  # its price, and a slope's variance over its estimate's
_ROUNDS = 5
_BEAM = 8
_DEPTH = 3  # of the beam; each round can then add a factor to any term chosen
_PAIRED = 24  # slopes of which every two are tried with every third
_MOST_TERMS = 48

type Product = tuple[int, ...]
"""Places in the dictionary, in order."""
type Candidate = tuple[int, Product]
"""The number of the multiplier, and the product."""


class Found(NamedTuple):
    """One part's terms, the weightiest first, and how strongly each column bears on it."""

    terms: list[Term]
    strength: Floats


class _Dense(NamedTuple):
    """Small random slopes on every column, integrated out by shrinking their `directions`."""

    directions: Floats  # (patient, slope)
    taken: Floats
    price: float


class _Fit(NamedTuple):
    chosen: list[Candidate]
    residuals: Floats
    shares: Floats  # (chosen, patient): what the residuals would gain without each
    objective: float


@dataclass(frozen=True, eq=False)
class _Search:
    """A least-squares problem whose rows are already weighted."""

    dictionary: Dictionary
    outcome: Floats
    multipliers: Floats  # (multiplier, patient)
    prices: Floats  # (multiplier, factor); infinite for a factor that a multiplier may not take
    size: float
    dense: tuple[_Dense, ...] = ()

    def price(self, candidate: Candidate) -> float:
        multiplier, product = candidate
        # Some sets of steps fit exactly alike, and rounding must not choose among them.
        own = sum(self.prices[multiplier, at] + _TIE * at**0.5 for at in product)
        return _COEFFICIENT + own - lgamma(len(product) + 1)

    def select(self, pool: Sequence[Candidate], start: Sequence[Candidate]) -> _Fit:
        """The best of a pool, searching both from the `start` and from nothing."""
        pool = list(dict.fromkeys([*start, *pool]))
        rows = [self.multipliers[m] * self.dictionary.product(product) for m, product in pool]
        columns = np.array([*rows, self.outcome])
        columns -= columns @ np.linalg.pinv(self.multipliers, 1e-8) @ self.multipliers
        for directions, taken, _ in self.dense:
            columns -= columns @ directions * taken @ directions.T
        gram, prices = columns @ columns.T, np.array(list(map(self.price, pool)))
        most = min(_MOST_TERMS, len(self.outcome) // 10)
        starts = [list(range(len(start))), []][: 1 + bool(start)]
        tried = (stepwise(gram, prices, self.size, each, most) for each in starts)
        chosen, objective = min(tried, key=lambda pair: pair[1])
        inverse = np.linalg.inv(gram[np.ix_(chosen, chosen)])
        slopes = inverse @ gram[chosen, -1]
        shares = (slopes / np.diag(inverse))[:, None] * (inverse @ columns[chosen])
        residuals = columns[-1] - slopes @ columns[chosen]
        objective += sum(each.price for each in self.dense)
        return _Fit([pool[at] for at in chosen], residuals, shares, objective)

    def denser(self, multiplier: int) -> Iterator[Self]:
        """The problem with a dense part on one multiplier, of each size in turn."""
        slopes = self.dictionary.is_slope
        slopes = slopes & np.isfinite(self.prices[multiplier, : len(slopes)])
        columns = self.multipliers[multiplier][:, None] * self.dictionary.smooth[:, slopes]
        directions, spreads, _ = np.linalg.svd(columns, full_matrices=False)
        for size in _DENSE_SIZES:
            inflation = 1 + size * spreads**2 / (np.mean(spreads**2) or 1.0)
            dense = _Dense(directions, 1 - inflation**-0.5, _DENSE + np.log(inflation).sum() / 2)
            yield replace(self, dense=(*self.dense, dense))

    def gains(self, parents: Sequence[Candidate], residuals: Floats, *, steps: bool) -> Floats:
        """Roughly, the log-likelihood that each factor times each parent adds, (factor, parent)."""
        multipliers = self.multipliers[[m for m, _ in parents]]
        own = multipliers * [self.dictionary.product(product) for _, product in parents]
        unit = multipliers / np.linalg.norm(multipliers, axis=1, keepdims=True)
        covariance, mean, squares = (
            self.dictionary.sums((own * other).T, power, steps=steps)
            for other, power in ((residuals, 1), (unit, 1), (own, 2))
        )
        noise = 2 * (residuals**2).sum(axis=-1) / self.size + 1e-300
        return covariance**2 / ((squares - 0.999 * mean**2 + 1e-9) * noise)

    def children(
        self, parents: Sequence[Candidate], residuals: Floats, each: int, *, steps: bool = True
    ) -> list[Candidate]:
        """Up to `each` extensions of every parent by one factor, the best of all first."""
        if not parents:
            return []
        worth = self.gains(parents, residuals, steps=steps).T
        columns, ranked = self.dictionary.column[: worth.shape[1]], []
        for (multiplier, product), own in zip(parents, worth, strict=True):
            own = own - self.prices[multiplier, : len(own)]
            for at in product:
                own[columns == self.dictionary.column[at]] = -np.inf
            for _ in range(each):
                if own[best := int(own.argmax())] > -np.inf:
                    net = own[best] - self.price((multiplier, product)) + np.log(len(product) + 1)
                    ranked.append((-net, (multiplier, tuple(sorted((*product, best))))))
                    own[columns == columns[best]] = -np.inf
        return list(dict.fromkeys(candidate for _, candidate in sorted(ranked)))

    def turned(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """The candidates, and each with any one of its steps in another form."""
        return [
            (multiplier, (*product[:place], side, *product[place + 1 :]))
            for multiplier, product in candidates
            for place, at in enumerate(product)
            for side in self.dictionary.sides(at)
        ]

    def beam(self, fit: _Fit, multiplier: int) -> Iterator[Candidate]:
        """Products grown a factor at a time, from nothing and from the terms chosen."""
        level = self.children([(multiplier, ())], fit.residuals, _BEAM)
        yield from level
        chosen = [each for each in fit.chosen if each[0] == multiplier][: 2 * _BEAM]
        level += [(multiplier, (at,)) for _, product in chosen for at in product]
        level = list(dict.fromkeys([*self.turned(level), *chosen]))
        for _ in range(_DEPTH - 1):
            level = self.children(level, fit.residuals, 2)[: 2 * _BEAM]
            yield from level
            level = level[:_BEAM]

    def pure_products(self, fit: _Fit, multiplier: int) -> Iterator[Candidate]:
        """Products of two or three slopes, which none of their parts need give away."""
        slopes = np.flatnonzero(self.dictionary.is_slope)
        worth = self.gains([(multiplier, ())], fit.residuals, steps=False)[slopes, 0]
        prices, column = self.prices[multiplier, slopes], self.dictionary.column
        leading = slopes[np.lexsort((-worth, prices))][: min(_PAIRED, np.isfinite(prices).sum())]
        for order in (1, 2):
            parents = [
                (multiplier, product)
                for product in combinations(sorted(leading.tolist()), order)
                if len({column[at] for at in product}) == order
            ]
            yield from self.children(parents, fit.residuals, 1, steps=False)[:_BEAM]

    def neighbours(self, terms: Sequence[Candidate], residuals: Floats) -> list[Candidate]:
        """Terms with one factor less, or with another in its place, given each one's residuals."""
        places = [(row, at) for row, (_, product) in enumerate(terms) for at in product]
        parents = [(terms[r][0], tuple(f for f in terms[r][1] if f != at)) for r, at in places]
        replaced = self.children(parents, residuals[[row for row, _ in places]], 1)
        return [*self.turned([*terms, *replaced]), *(parent for parent in parents if parent[1])]

    def holds_up(self, candidate: Candidate, fit: _Fit, share: Floats) -> bool:
        """Whether a term passes a score test that a few extreme outcomes cannot."""
        scores = share * (fit.residuals + share)
        evidence = scores.sum() ** 2 / (2 * scores @ scores + 1e-300)
        return bool(evidence > _ROBUST_SHARE * self.price(candidate))

    def found(self, fit: _Fit, multipliers: Sequence[int]) -> Found:
        """The terms of some multipliers, and each column's part in them and in the residuals."""
        dictionary, strength = self.dictionary, np.zeros(self.dictionary.bins.shape[1])
        gains = self.gains([(m, ()) for m in multipliers], fit.residuals, steps=False).sum(axis=1)
        np.maximum.at(strength, dictionary.column[: len(gains)], gains)
        noise, terms = 2 * fit.residuals @ fit.residuals / self.size + 1e-300, []
        for (multiplier, product), share in zip(fit.chosen, fit.shares, strict=True):
            if multiplier in multipliers and self.holds_up((multiplier, product), fit, share):
                strength[dictionary.column[list(product)]] += share @ share / noise
                term = tuple(dictionary.basis.terms[at][0] for at in product)
                terms.append((-share @ share, term))
        return Found(list(dict.fromkeys(term for _, term in sorted(terms))), strength)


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
    prices = np.array([_prices(dictionary, count, set()) for count in allowed])
    problem = _Search(dictionary, np.sqrt(weights) * outcome, multipliers, prices, size)
    singles: list[Candidate] = [
        (int(multiplier), (int(at),))
        for multiplier, at in np.argwhere(np.isfinite(prices[:, : dictionary.smooth.shape[1]]))
    ]
    fit = problem.select(singles, [])
    for multiplier in range(len(multipliers)):
        singles += problem.children([(multiplier, ())], fit.residuals, _BEAM)
    singles += problem.neighbours(fit.chosen, fit.residuals + fit.shares)
    fit = problem.select(singles, fit.chosen)
    # Without a dense part, a product of two steps would pass for two weak slopes.
    for multiplier in range(len(multipliers)):
        tried = [(each, each.select(singles, [])) for each in problem.denser(multiplier)]
        problem, fit = min([(problem, fit), *tried], key=lambda pair: pair[1].objective)
    mattering = {int(dictionary.column[at]) for _, (at,) in fit.chosen}
    prices = np.array([_prices(dictionary, count, mattering) for count in allowed])
    kept = list(fit.chosen)
    for number in range(_ROUNDS):
        problem = replace(problem, prices=_reusing(dictionary, prices, fit.chosen))
        pool = problem.neighbours(fit.chosen, fit.residuals + fit.shares)
        for multiplier in range(len(multipliers)):
            pool += problem.beam(fit, multiplier)
            pool += problem.pure_products(fit, multiplier) if not number else []
        before, fit = fit.chosen, problem.select([*kept, *pool], fit.chosen)
        kept += fit.chosen
        if set(fit.chosen) == set(before):
            break
    return problem.found(fit, [0]), problem.found(fit, range(1, len(multipliers)))


def _prices(dictionary: Dictionary, columns: int, mattering: set[int]) -> Floats:
    """Each factor's price. Half the prior is on the columns that have a main effect, if any do."""
    chance = np.isin(np.arange(columns), list(mattering)) / max(len(mattering), 1) + 1 / columns
    of_column = np.append(-np.log(chance / chance.sum()), np.inf)
    # A column's price for a step rises with its number of cuts, and towards its ends.
    balance = 4 * dictionary.shares * (1 - dictionary.shares)
    cuts = np.count_nonzero(balance[..., :1], axis=1, keepdims=True)
    with np.errstate(divide="ignore"):
        of_step = _STEP + np.log1p(cuts) / 2 - 2 * np.log(balance)
    of_shape = np.append(np.where(dictionary.is_slope, _SLOPE, _COSINE), of_step)
    return of_shape + of_column[np.minimum(dictionary.column, columns)]


def _reusing(dictionary: Dictionary, prices: Floats, chosen: Sequence[Candidate]) -> Floats:
    """The prices, less for the other sides of a cut in use: a tree's branches share its root."""
    prices = prices.copy()
    for multiplier, product in chosen:
        for at in product:
            others = [side for side in dictionary.sides(at) if side != at]
            prices[multiplier, others] = prices[multiplier, others].clip(max=_REUSED)
    return prices
