"""Each draw's best benefit at each limit on the share treated."""

from collections.abc import Iterable

import numpy as np
import xarray as xr

from bayesseq.evaluation.doubly_robust import net_benefit
from bayesseq.posterior.draws import map_blocks
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.errors import InputError
from bayesseq.support.labelled import over_draws
from bayesseq.support.size_limits import check_limit
from bayesseq.treatment.effects import Effects
from bayesseq.treatment.limits import check_share, threshold

__all__ = ["front"]

_SHARES = np.arange(21) / 20
_MOST_SHARES = 1000
_VARIABLES = ("value", "gain", "threshold", "share_treated")


def front(effects: Effects, max_share: float | Iterable[float] | None) -> xr.Dataset:
    """Treat those whose net benefit is above the threshold, and some of those at it."""
    given = _SHARES if max_share is None else np.ravel(np.array(max_share, dtype=object))
    shares = np.unique([check_share(share) for share in given])
    if not len(shares):
        raise InputError("max_share is empty. Give one or more shares, or leave it out.")
    check_limit(len(shares), _MOST_SHARES, "shares", "Give fewer.")
    trial = effects.cohort.trial

    def solve(draws: Ints) -> Floats:
        effect, weights = effects.by_covariates(draws), effects.draws.weights(draws)
        untreated = effects.value(effect, weights, 0)
        benefit = net_benefit(trial, effect).max(axis=1)
        price, gain, share = np.stack(
            [_optimum(*each, shares) for each in zip(benefit, weights, strict=True)], axis=1
        )
        moved = (gain + trial.min_benefit * share) * (1 if trial.larger_is_better else -1)
        value = untreated[:, None] + moved
        value = value.clip(0, 1) if effects.cohort.outcome.binary else value
        return np.array([value, gain, price, share])

    solved = np.concatenate(list(map_blocks(solve, effects.numbers, len(effects.cohort))), axis=1)
    return over_draws(
        effects.draws.shape,
        {name: (("max_share",), each) for name, each in zip(_VARIABLES, solved, strict=True)},
        coords={"max_share": shares},
        attrs={
            "note": "Each draw's optimum knows that draw's effects, so it is not what any one rule "
            "will achieve. For that, see rule(max_share=...).performance."
        },
    )


def _optimum(benefit: Floats, weights: Floats, shares: Floats) -> Floats:
    """The threshold, the gain and the share treated. Only a limit that binds has a price."""
    order = np.argsort(-benefit)[: np.count_nonzero(benefit > 0)]
    benefit, weights = benefit[order], weights[order]
    filled, gained = (np.append(0, each.cumsum()) for each in (weights, weights * benefit))
    price = threshold(np.append(benefit, 0), np.append(weights, 1 - filled[-1]), shares)
    return np.array([price, np.interp(shares, filled, gained), np.minimum(shares, filled[-1])])
