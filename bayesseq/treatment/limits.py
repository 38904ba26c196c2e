"""The best use of a limited share of treatment: a knapsack, solved by its dual."""

import numpy as np

from bayesseq.cohort.keys import is_finite_number
from bayesseq.support.arrays import Floats
from bayesseq.support.errors import InputError
from bayesseq.support.messages import quoted

__all__ = ["check_share", "threshold"]


def threshold(benefit: Floats, weights: Floats, shares: Floats | float) -> Floats:
    """The least price of treatment, 0 or more, that at most each share of patients would pay."""
    order = np.argsort(-benefit, kind="stable")
    filled = np.cumsum(weights[order]) / weights.sum()
    first_refused = np.searchsorted(filled, np.asarray(shares) + 1e-12, "right")
    return np.append(benefit[order], 0.0)[first_refused].clip(min=0.0)


def check_share(share: object) -> float:
    """Refuse a limit that is not a share of the patients."""
    if not is_finite_number(share) or not 0 <= (number := float(str(share))) <= 1:
        raise InputError(
            f"max_share is a share of the patients, from 0 to 1, not {quoted(share)}. "
            "For 30%, write 0.3."
        )
    return number
