"""How many patients it takes to show that a target is met."""

from math import ceil
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, betainc

from bayesseq.cohort.goals import Target
from bayesseq.support.arrays import Floats
from bayesseq.support.errors import InputError

__all__ = ["ValidationSize", "most_lapses", "validation_size"]

_MOST_GUARDED = 100_000


class ValidationSize(NamedTuple):
    """A study of independent patients that would confirm a protocol's target.

    Attributes
    ----------
    cases, patients : int
        The cases needed, and the consecutive patients among whom to expect them.
    most_wrong : int
        The target is confirmed if at most this many cases are missed; in a rule-in study, if at
        most this many of the others are referred.
    power : float
        The chance of that, if the protocol is just as good as expected.
    chance : float
        The same, averaged over how good it may really be.
    """

    cases: int
    patients: int
    most_wrong: int
    power: float
    chance: float


def most_lapses(counts: Floats, allowance: float, level: float) -> Floats:
    """The most lapses among so many patients that leave the target this likely; or -1."""
    low, high = np.full(len(counts), -1.0), np.asarray(counts, dtype=float)
    while (high - low > 1).any():
        middle = np.ceil((low + high) / 2)
        sure = betainc(middle + 0.5, counts - middle + 0.5, allowance) >= level
        low, high = np.where(sure, middle, low), np.where(sure, high, middle)
    return low


def validation_size(
    target: Target, lapse: Floats, prevalence: float, power: float, level: float
) -> ValidationSize:
    """The least size from which every larger one has the `power`, given draws of the `lapse`."""
    expected, allowance = float(lapse.mean()), target.allowance
    counts = np.arange(1.0, 65)
    while expected < allowance and len(counts) <= 2 * _MOST_GUARDED:
        allowed = most_lapses(counts, allowance, level)
        powers = np.where(
            allowed < 0, 0, bdtr(np.maximum(allowed, 0), counts.astype(int), expected)
        )
        # Power falls back each time that one more patient allows no more lapses.
        if (at := int(np.flatnonzero(powers < power).max(initial=-1)) + 1) < len(counts) / 2:
            patients = ceil(counts[at] / (prevalence if target.rules_out else 1 - prevalence))
            cases = int(counts[at]) if target.rules_out else patients - int(counts[at])
            chance = bdtr(allowed[at], int(counts[at]), lapse).mean()
            return ValidationSize(
                cases, patients, int(allowed[at]), float(powers[at]), float(chance)
            )
        counts = np.arange(1.0, 2 * len(counts) + 1)
    name, rate = (
        ("sensitivity", 1 - expected) if target.rules_out else ("false-positive rate", expected)
    )
    raise InputError(
        f"The expected {name}, {rate:.1%}, is not far enough inside the target for a study to "
        "confirm it. Adopt a protocol with more assurance."
    )
