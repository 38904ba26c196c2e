"""The values that a numeric column can plausibly take."""

from collections.abc import Iterator

import numpy as np

from bayesseq.cohort.keys import Range
from bayesseq.support.arrays import Bools, Floats
from bayesseq.support.formats import exactly

__all__ = ["derived_range", "in_words", "outside", "strays"]

_RARITY = 2e-5  # of a real value beyond the range, were the tail as heavy as a power law's
_MOST_CODES = 3  # at one end, such as 997, 998 and 999


def derived_range(values: Floats) -> Range:
    """Round limits that new patients hardly ever pass. What was never negative cannot be."""
    distinct, count = _distinct(values)
    if len(distinct) < 2:
        return None, None
    low, high = _limits(distinct, count, signed=distinct[0] < 0)
    if distinct[0] >= 0 and distinct[-1] <= 1 and len(distinct) > 2:
        return 0.0, 1.0  # a proportion, which must not be given as a percentage
    # To two digits of the margin, so that neither limit tells a patient's value.
    steps = [
        10 ** np.floor(np.log10(max(m, 1e-300)) - 0.5)
        for m in (distinct[0] - low, high - distinct[-1])
    ]
    rounded = np.floor(low / steps[0]) * steps[0], np.ceil(high / steps[1]) * steps[1]
    low, high = (float(f"{each:.12g}") for each in rounded)
    return low + 0.0, high + 0.0


def outside(values: Floats, limits: Range) -> Bools:
    """Which values lie beyond the limits."""
    low, high = limits
    return (values < (-np.inf if low is None else low)) | (
        values > (np.inf if high is None else high)
    )


def strays(values: Floats) -> Bools:
    """Training values, such as 999 among ages, that the others make implausible."""
    return np.isin(values, list(_strays(*_distinct(values))))


def in_words(limits: Range) -> str:
    """Such as "0 to 1"."""
    low, high = (None if each is None else exactly(each) for each in limits)
    return f"{low} to {high}" if low and high else f"at least {low}" if low else f"at most {high}"


def _distinct(values: Floats) -> tuple[Floats, int]:
    """The distinct values, and the patients who tell of the tails: not those piled on one value."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    return distinct, int(counts.sum() - counts.max(initial=0)) + 3


def _strays(distinct: Floats, patients: int) -> Iterator[float]:
    """Each end's values are judged without the few at the other end, which may be codes too."""
    most = min(_MOST_CODES, (len(distinct) - 2) // 3)
    for count in range(1, most + 1):
        for suspects, rest in (
            (distinct[-count:], distinct[most:-count]),
            (distinct[:count], distinct[count:-most]),
        ):
            # Codes are whole numbers. Anything else must lie further out still.
            whole = not (suspects % 1).any()
            # -1 is a code among positive results, but may be the next step down from 0.
            apart = rest[0] > 0 or -suspects[-1] > rest[-1]
            signed = rest[0] < 0 or (suspects[0] < 0 and not (whole and apart))
            if outside(suspects, _limits(rest, patients, signed, 1.5 if whole else 2)).all():
                yield from suspects


def _limits(distinct: Floats, count: int, signed: bool, leniency: float = 1) -> tuple[float, float]:
    """Extend each end by a multiple of its distance from the middle, on a logarithmic scale.

    The multiple is what takes an exponential tail from the last value seen to `_RARITY`.
    """
    stretch = 1 + leniency * max(np.log(count * _RARITY) / np.log(2 / count), 1)
    least, lower, middle, upper, most = np.quantile(distinct, [0, 0.25, 0.5, 0.75, 1])
    if not signed:
        return max(middle - stretch * (middle - least), 0), middle * (most / middle) ** stretch
    ends = np.arcsinh((np.array([least, most]) - middle) / (upper - lower))
    low, high = middle + (upper - lower) * np.sinh(np.clip(stretch * ends, -100, 100))
    return low, high
