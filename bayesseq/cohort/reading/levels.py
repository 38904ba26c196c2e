"""Reading a column as labels."""

from collections import Counter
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
    name_key,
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


def value_labels(cells: pd.Series) -> dict[str, str]:
    """The label of each code, from SPSS or Stata. Codes that share a label stay apart."""
    labels = cells.attrs.get("value_labels", {}).get(name_key(cells.name), {})
    uses = Counter(map(label_key, labels.values()))
    return {k: v if uses[label_key(v)] == 1 else f"{v} ({k})" for k, v in labels.items()}


def read_levels(
    cells: pd.Series, missing_codes: Collection[str] = (), known: Collection[object] = ()
) -> Levels:
    """Find the labels in a column; `known` labels are never taken for blanks.

    A code stands for its label, unless only the code is `known`, or it is a missing code.
    """
    codes, uniques = pd.factorize(cells.astype(str) if cells.dtype == object else cells)
    raw = list(uniques.to_numpy() if uniques.dtype == np.float32 else uniques)
    expected, labels = {label_key(label) for label in known}, value_labels(cells)
    for at, code in enumerate(map(label_key, raw) if labels else ()):
        if code in labels and code not in missing_codes:
            named = match_labels([label_key(labels[code])], known)[0] >= 0
            raw[at] = labels[code] if named or code not in expected else code
    keys = [label_key(label) for label in raw]
    blanks = {*MISSING, *DASHES}
    if any("+" in key for key in (*keys, *expected)):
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
    # Where codes have labels, a 1 that has none is not "yes".
    bare = {"0", "1"} - set(map(label_key, known)) if value_labels(cells) else ()
    positions = levels.recode(match_labels(["" if k in bare else k for k in levels.keys], known))
    if (unseen := positions < 0).any():
        raise InputError(
            f"Column {quoted(cells.name)} has {name_cells(cells, unseen)}, but the known values "
            f"are {listing(known, 12)}. {remedy}"
        )
    return positions
