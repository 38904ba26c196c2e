"""Synthetic two-arm trials whose best treatment rule is known.

Covariates are independent and uniform on [-1, 1], the arm A is -1 or 1, and the outcome is normal
with variance 1 and mean ``1 + 2 x1 + x2 + 0.5 x3 + A * contrast(x)``. The first four contrasts are
those of Zhao, Zeng, Rush and Kosorok (2012) as public reproductions give them. A constant rule is
nearly optimal in each, which is why the next two exist. The last two have no heterogeneity.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from bayesseq.support.errors import InputError

__all__ = ["CONTRASTS", "synthetic_trial"]

CONTRASTS: dict[str, Callable[[pd.DataFrame], pd.Series]] = {
    "corner": lambda x: 0.442 * (1 - x.x1 - x.x2),
    "parabola": lambda x: x.x2 - 0.25 * x.x1**2 - 1,
    "ring": lambda x: (0.5 - x.x1**2 - x.x2**2) * (x.x1**2 + x.x2**2 - 0.3),
    "tangle": lambda x: 1 - x.x1**3 + np.exp(x.x3**2 + x.x5) + 0.6 * x.x6 - (x.x7 + x.x8) ** 2,
    "diagonal": lambda x: x.x1 - x.x2,
    "circle": lambda x: 1.5 * (x.x1**2 + x.x2**2 - 2 / 3),
    "no effect": lambda x: 0 * x.x1,
    "same effect": lambda x: 0 * x.x1 + 0.15,
}


def synthetic_trial(
    scenario: str = "diagonal",
    patients: int = 400,
    *,
    covariates: int = 8,
    seed: int | np.random.Generator | None = None,
) -> pd.DataFrame:
    """Draw a trial with equal allocation.

    Returns
    -------
    DataFrame
        The covariates ``x1``, ``x2``, ..., ``arm`` ("new" or "usual") and ``outcome`` (larger is
        better), then the truth, which no real trial has: ``true_usual``, the expected outcome
        under usual care, and ``true_effect``, what the new treatment adds to it.
    """
    if scenario not in CONTRASTS:
        raise InputError(f"scenario must be one of {list(CONTRASTS)}, not {scenario!r}.")
    least = 8 if scenario == "tangle" else 3
    if covariates < least:
        raise InputError(f"The scenario {scenario!r} needs at least {least} covariates.")
    rng = np.random.default_rng(seed)
    names = [f"x{number}" for number in range(1, covariates + 1)]
    x = pd.DataFrame(rng.uniform(-1, 1, (patients, covariates)), columns=names)
    treated = rng.random(patients) < 0.5
    effect = 2 * CONTRASTS[scenario](x)
    usual = 1 + 2 * x.x1 + x.x2 + 0.5 * x.x3 - effect / 2
    return x.assign(
        arm=np.where(treated, "new", "usual"),
        outcome=usual + treated * effect + rng.normal(size=patients),
        true_usual=usual,
        true_effect=effect,
    )
