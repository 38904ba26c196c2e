"""The kinds of value that a definition's keys take, each checked in plain words."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BeforeValidator, StringConstraints

from bayesseq.cohort.reading.labels import Label, name_key
from bayesseq.support.errors import InputError
from bayesseq.support.messages import quoted

__all__ = [
    "Amount",
    "Labels",
    "Name",
    "Names",
    "Number",
    "OneLabel",
    "Proportion",
    "Range",
    "is_finite_number",
    "not_empty",
    "proportion",
    "refuse_repeats",
]


def _several(value: Any) -> Any:
    """Let one value stand for a list of one."""
    many = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    return tuple(value) if many else (value,)


def _label(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, int | float | str) or value != value:
        raise InputError(f"A label is a word, a number, true or false, not {quoted(value)}.")
    return value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool | np.bool_):
        raise InputError(f"It must be a number, not {value}.")
    return value


def _not_negative(value: float) -> float:
    if value < 0:
        raise InputError(f"It must be zero or more, not {value:g}.")
    return value


def proportion(value: float) -> float:
    if not 0 < value < 1:
        hint = f" For {value:g}%, write {value / 100:g}." if 1 < value < 100 else ""
        raise InputError(f"It must be above 0 and below 1, not {value:g}.{hint}")
    return value


def _range(value: Any) -> Any:
    """An end that is infinite, or None, is open."""
    ends = _several(value)
    closed = [end for end in ends if end not in (None, -math.inf, math.inf)]
    if len(ends) != 2 or not all(map(is_finite_number, closed)) or closed != sorted(set(closed)):
        raise InputError(f"Give the lowest value and the highest, as in [0, 120], not {value}.")
    return tuple(end if end in closed else None for end in ends)


def not_empty(values: tuple[Any, ...]) -> tuple[Any, ...]:
    if not values:
        raise InputError("The list is empty; give at least one entry.")
    return values


Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Names = Annotated[tuple[Name, ...], BeforeValidator(_several)]
OneLabel = Annotated[Label, BeforeValidator(_label)]
Labels = Annotated[tuple[OneLabel, ...], BeforeValidator(_several), AfterValidator(not_empty)]
Number = Annotated[float, BeforeValidator(_not_boolean)]
Amount = Annotated[Number, AfterValidator(_not_negative)]
Proportion = Annotated[Number, AfterValidator(proportion)]
Range = Annotated[tuple[float | None, float | None], BeforeValidator(_range)]


def refuse_repeats(names: Iterable[str], what: str, remedy: str) -> None:
    seen = set()
    for name in names:
        if name_key(name) in seen:
            raise InputError(f"The {what} {quoted(name)} is named twice. {remedy}")
        seen.add(name_key(name))


def is_finite_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
