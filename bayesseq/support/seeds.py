"""Seeds."""

import secrets

import numpy as np

from bayesseq.support.errors import InputError

__all__ = ["resolve_seed"]


def resolve_seed(seed: int | None) -> int:
    """The seed given, checked, or a fresh one that results can record."""
    if seed is None:
        return secrets.randbits(32)
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise InputError(f"seed must be a whole number from 0 to 2**63 - 1, not {seed!r}.")
    return int(seed)
