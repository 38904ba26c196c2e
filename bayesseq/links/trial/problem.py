"""The choice of terms as least squares, with a price on each.

A term is a product of slopes, cosines and steps of different columns. Its price is minus the log
of its prior probability, which grows with the number of terms like it, and it is chosen only if it
adds more than that to the log-likelihood. So chance alone seldom puts a term in the model.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import lgamma
from typing import NamedTuple, Self

import numpy as np

from bayesseq.links.trial.dictionary import Dictionary
from bayesseq.links.trial.stepwise import stepwise
from bayesseq.support.arrays import Floats

__all__ = ["Candidate", "Fit", "Problem", "factor_prices", "reusing"]

# Prices, in units of log-likelihood: of a factor's shape given its column, and of a coefficient.
_SLOPE, _COSINE, _STEP, _COEFFICIENT = 1.0, 2.6, 2.0, 1.8
_REUSED = 2.0  # in place of a step's and its column's
_TIE = 1e-4
_DENSE, _DENSE_SIZES = 2.0, (1.5, 6.0)  # its price, and a slope's variance over its estimate's
_MOST_TERMS = 48

type Candidate = tuple[int, tuple[int, ...]]
"""The number of the multiplier, and the factors' places in the dictionary, in order."""


class _Dense(NamedTuple):
    """Small random slopes on every column, integrated out by shrinking their `directions`."""

    directions: Floats  # (patient, slope)
    taken: Floats
    price: float
    multiplier: int


class Fit(NamedTuple):
    """The terms chosen from a pool. A lower `objective` is better."""

    chosen: list[Candidate]
    residuals: Floats
    shares: Floats  # (chosen, patient): what the residuals would gain without each
    objective: float


@dataclass(frozen=True, eq=False)
class Problem:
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

    def select(self, pool: Sequence[Candidate], start: Sequence[Candidate]) -> Fit:
        """The best of a pool, searching both from the `start` and from nothing."""
        pool = list(dict.fromkeys([*start, *pool]))
        rows = [self.multipliers[m] * self.dictionary.product(product) for m, product in pool]
        columns = np.array([*rows, self.outcome])
        columns -= columns @ np.linalg.pinv(self.multipliers, 1e-8) @ self.multipliers
        for directions, taken, *_ in self.dense:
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
        return Fit([pool[at] for at in chosen], residuals, shares, objective)

    def denser(self, multiplier: int) -> Iterator[Self]:
        """The problem with a dense part on one multiplier, of each size in turn."""
        slopes = self.dictionary.is_slope
        slopes = slopes & np.isfinite(self.prices[multiplier, : len(slopes)])
        columns = self.multipliers[multiplier][:, None] * self.dictionary.smooth[:, slopes]
        directions, spreads, _ = np.linalg.svd(columns, full_matrices=False)
        for size in _DENSE_SIZES:
            inflation = 1 + size * spreads**2 / (np.mean(spreads**2) or 1.0)
            price = _DENSE + np.log(inflation).sum() / 2
            dense = _Dense(directions, 1 - inflation**-0.5, price, multiplier)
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


def factor_prices(dictionary: Dictionary, columns: int, mattering: set[int]) -> Floats:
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


def reusing(dictionary: Dictionary, prices: Floats, chosen: Sequence[Candidate]) -> Floats:
    """The prices, less for the other sides of a cut in use: a tree's branches share its root."""
    prices = prices.copy()
    for multiplier, product in chosen:
        for at in product:
            others = [side for side in dictionary.sides(at) if side != at]
            prices[multiplier, others] = prices[multiplier, others].clip(max=_REUSED)
    return prices
