"""Stepwise least squares in which each column has a price."""

import numpy as np

from bayesseq.support.arrays import Floats

__all__ = ["stepwise"]

_COLLINEAR = 1e-3  # the share of a column's variance that must be its own
_EXACT = 1e-6  # residuals this small a share of the outcome's variance leave nothing to find


def stepwise(
    gram: Floats, prices: Floats, size: float, start: list[int], most: int
) -> tuple[list[int], float]:
    """Minimise ``size / 2 * log(residual squares) + prices`` by adding, dropping and swapping.

    Parameters
    ----------
    gram
        The inner products of the candidate columns and, last, of the outcome.
    start, most
        The columns to begin with, unless they repeat each other, and the most to choose.

    Returns
    -------
    The columns chosen, and their objective.
    """
    own, moments, total = np.diag(gram)[:-1], gram[-1, :-1], gram[-1, -1] + 1e-300
    chosen: list[int] = []
    for at in start:
        shared = gram[at, chosen] @ np.linalg.solve(gram[np.ix_(chosen, chosen)], gram[chosen, at])
        chosen += [at] * bool(own[at] - shared > _COLLINEAR * own[at] + 1e-300)

    def objective(squares: Floats) -> Floats:
        return size / 2 * np.log(np.maximum(squares, 0) + _EXACT * total)

    while True:
        inverse = np.linalg.inv(gram[np.ix_(chosen, chosen)])
        loadings, slopes = inverse @ gram[chosen, :-1], inverse @ moments[chosen]
        squares = total - slopes @ moments[chosen]
        # Row 0 keeps every column, and each further row does without one.
        root = np.sqrt(np.diag(inverse))
        freed = np.vstack([np.zeros(len(own)), loadings / root[:, None]])
        lost = np.append(0.0, slopes / root)[:, None]
        variance = own - np.einsum("ij,ij->j", loadings, gram[chosen, :-1]) + freed**2
        covariance = moments - slopes @ gram[chosen, :-1] + freed * lost
        gain = covariance**2 / np.where(variance > _COLLINEAR * own + 1e-300, variance, np.inf)
        gain[0] *= len(chosen) < most
        # The last column adds nothing.
        moves = objective(squares + lost**2 - np.pad(gain, ((0, 0), (0, 1))))
        moves += np.append(prices, 0.0) - np.append(0.0, prices[chosen])[:, None]
        dropped, added = divmod(int(moves.argmin()), len(own) + 1)
        if moves[dropped, added] > moves[0, -1] - 1e-3:
            return chosen, float(moves[0, -1] + prices[chosen].sum())
        chosen = [at for place, at in enumerate(chosen, 1) if place != dropped]
        chosen += [added] * (added < len(own))
