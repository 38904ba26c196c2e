"""The terms that a search should try next."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from bayesseq.links.trial.problem import Candidate, Fit, Problem, reusing
from bayesseq.support.arrays import Floats

__all__ = ["BEAM", "beam", "children", "forked", "neighbours", "pure_products"]

BEAM = 8
_DEPTH = 3  # of the beam; each round can then add a factor to any term chosen
_PAIRED = 24  # slopes of which every two are tried with every third
_ROOTS, _FORKS = 200, 3  # the cheapest cuts, which may fork; and the best forks, which are fitted


def children(
    problem: Problem,
    parents: Sequence[Candidate],
    residuals: Floats,
    each: int,
    *,
    steps: bool = True,
) -> list[Candidate]:
    """Up to `each` extensions of every parent by one factor, the best of all first."""
    if not parents:
        return []
    worth = problem.gains(parents, residuals, steps=steps).T
    columns, ranked = problem.dictionary.column[: worth.shape[1]], []
    for (multiplier, product), own in zip(parents, worth, strict=True):
        own = own - problem.prices[multiplier, : len(own)]
        for at in product:
            own[columns == problem.dictionary.column[at]] = -np.inf
        for _ in range(each):
            if own[best := int(own.argmax())] > -np.inf:
                net = own[best] - problem.price((multiplier, product)) + np.log(len(product) + 1)
                ranked.append((-net, (multiplier, tuple(sorted((*product, best))))))
                own[columns == columns[best]] = -np.inf
    return list(dict.fromkeys(candidate for _, candidate in sorted(ranked)))


def neighbours(problem: Problem, terms: Sequence[Candidate], residuals: Floats) -> list[Candidate]:
    """Terms with one factor less, or with another in its place, given each one's residuals."""
    places = [(row, at) for row, (_, product) in enumerate(terms) for at in product]
    parents = [(terms[r][0], tuple(f for f in terms[r][1] if f != at)) for r, at in places]
    replaced = children(problem, parents, residuals[[row for row, _ in places]], 1)
    return [*_turned(problem, [*terms, *replaced]), *(parent for parent in parents if parent[1])]


def beam(problem: Problem, fit: Fit, multiplier: int) -> Iterator[Candidate]:
    """Products grown a factor at a time, from nothing and from the terms chosen."""
    level = children(problem, [(multiplier, ())], fit.residuals, BEAM)
    yield from level
    chosen = [each for each in fit.chosen if each[0] == multiplier][: 2 * BEAM]
    level += [(multiplier, (at,)) for _, product in chosen for at in product]
    level = list(dict.fromkeys([*_turned(problem, level), *chosen]))
    for _ in range(_DEPTH - 1):
        level = children(problem, level, fit.residuals, 2)[: 2 * BEAM]
        yield from level
        level = level[:BEAM]


def pure_products(problem: Problem, fit: Fit, multiplier: int) -> Iterator[Candidate]:
    """Products of two or three slopes, which none of their parts need give away."""
    slopes = np.flatnonzero(problem.dictionary.is_slope)
    worth = problem.gains([(multiplier, ())], fit.residuals, steps=False)[slopes, 0]
    prices, column = problem.prices[multiplier, slopes], problem.dictionary.column
    leading = slopes[np.lexsort((-worth, prices))][: min(_PAIRED, np.isfinite(prices).sum())]
    for order in (1, 2):
        parents = [
            (multiplier, product)
            for product in combinations(sorted(leading.tolist()), order)
            if len({column[at] for at in product}) == order
        ]
        yield from children(problem, parents, fit.residuals, 1, steps=False)[:BEAM]


def forked(problem: Problem, fit: Fit, multiplier: int) -> tuple[Problem, Fit]:
    """The problem and its fit after trying the `_forks`, with and without a dense part.

    Neither branch alone may earn the price of their cut, so single moves would not get there.
    """
    tried, rest = [(problem, fit)], [each for each in fit.chosen if each[0] != multiplier]
    sparse = tuple(each for each in problem.dense if each.multiplier != multiplier)
    for fork in _forks(problem, fit, multiplier):
        prices = reusing(problem.dictionary, problem.prices, fork[:1])
        for dense in [problem.dense, sparse][: 1 + (len(sparse) < len(problem.dense))]:
            other = replace(problem, prices=prices, dense=dense)
            found = other.select([*fit.chosen, *_turned(problem, fork)], [*rest, *fork])
            used = {at for m, product in found.chosen if m == multiplier for at in product}
            # The lower price holds only if the cut is indeed shared.
            if any(len(used & {*problem.dictionary.sides(at)}) > 1 for at in fork[0][1]):
                tried.append((other, found))
    return min(tried, key=lambda pair: pair[1].objective)


def _forks(problem: Problem, fit: Fit, multiplier: int) -> Iterator[list[Candidate]]:
    """The best pairs of branches of one cut, to take the place of a multiplier's terms."""
    own = [m == multiplier for m, _ in fit.chosen]
    residuals, column = fit.residuals + fit.shares[own].sum(axis=0), problem.dictionary.column
    roots, prices = problem.dictionary.roots(), problem.prices[multiplier]
    roots = roots[np.argsort(prices[roots[:, 0]], kind="stable")[:_ROOTS]]
    if not len(roots := roots[np.isfinite(prices[roots[:, 0]])]):
        return
    parents = [(multiplier, (at,)) for at in roots.ravel().tolist()]
    worth = problem.gains(parents, residuals, steps=True) - prices[:, None]
    worth[column[:, None] == column[roots.ravel()]] = -np.inf
    total = worth.max(axis=0).reshape(-1, 2).sum(axis=1) - prices[roots[:, 0]]
    pairs = np.sort(np.dstack([roots, worth.argmax(axis=0).reshape(-1, 2)]))
    for best in np.argsort(-total, kind="stable")[: min(_FORKS, np.sum(total > 0))]:
        yield [(multiplier, tuple(pair)) for pair in pairs[best].tolist()]


def _turned(problem: Problem, candidates: Sequence[Candidate]) -> list[Candidate]:
    """The candidates, and each with any one of its steps in another form."""
    return [
        (multiplier, (*product[:place], side, *product[place + 1 :]))
        for multiplier, product in candidates
        for place, at in enumerate(product)
        for side in problem.dictionary.sides(at)
    ]
