"""Reading a column as labels."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesseq.cohort.reading.labels import (
    DASHES,
    MISSING,
    display,
    label_key,
    match_labels,
    natural_order,
)
from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.errors import InputError
from bayesseq.support.messages import listing, name_cells, quoted


@dataclass(frozen=True)
class Levels:
    """The distinct labels of a column, in an order that ignores row order and spelling."""

    keys: list[str]
    spellings: list[str]
    codes: Ints  # for each row, its label's position; -1 where missing

    def recode(self, numbers: Sequence[float]) -> Floats:
        """Give each row the number of its label, and NaN where it is missing."""
        return np.array([*numbers, np.nan])[self.codes]


def read_levels(
    cells: pd.Series, missing_codes: Collection[str] = (), known: Collection[object] = ()
) -> Levels:
    """Find the labels in a column; `known` labels are never taken for blanks."""
    hashable = cells.astype(str) if cells.dtype == object else cells
    codes, uniques = pd.factorize(hashable)
    raw = list(uniques.to_numpy() if uniques.dtype == np.float32 else uniques)
    keys = [label_key(label) for label in raw]
    expected = {label_key(label) for label in known}
    blanks = {*MISSING, *DASHES}
    if any(key.startswith("+") for key in (*keys, *expected)):
        blanks.remove("-")
    ordered = natural_order(set(keys) - (blanks - expected) - set(missing_codes))
    position = {key: place for place, key in enumerate(ordered)}
    uses = np.bincount(codes[codes >= 0], minlength=len(raw))
    # The commonest spelling of each label comes last, and stays.
    spelling = {k: s for _, s, k in sorted(zip(uses, map(display, raw), keys, strict=True))}
    places = np.array([*(position.get(key, -1) for key in keys), -1])
    return Levels(ordered, [spelling[key] for key in ordered], places[codes])


def read_known_levels(
    cells: pd.Series, known: Sequence[str], missing_codes: Collection[str], remedy: str
) -> Floats:
    """Give each row its label's position among the `known` ones, and refuse any other."""
    levels = read_levels(cells, missing_codes, known)
    positions = levels.recode(match_labels(levels.keys, known))
    if (unseen := positions < 0).any():
        raise InputError(
            f"Column {quoted(cells.name)} has {name_cells(cells, unseen)}, but the known values "
            f"are {listing(known, 12)}. {remedy}"
        )
    return positions
