"""Which outcomes are the disease."""

import numpy as np
import pandas as pd

from bayesseq.cohort.columns import read_numbers
from bayesseq.cohort.reading.labels import display, is_number, label_key, match_labels, sides
from bayesseq.cohort.reading.levels import Levels, read_known_levels, read_levels
from bayesseq.cohort.reading.numbers import parse_numbers
from bayesseq.cohort.reading.tables import find_column
from bayesseq.cohort.study import Spec, Trial
from bayesseq.support.arrays import Floats
from bayesseq.support.errors import InputError
from bayesseq.support.messages import listing, name_cells, nearest, quoted
from bayesseq.support.records import Record
from bayesseq.support.size_limits import MAX_LEVELS

# Outcomes that must not count as "no disease" merely because they are not listed as positive.
_UNDECIDED = {"unknown", "unk", "pending", "not done", "nd", "indeterminate", "inconclusive"}
_UNDECIDED |= {
    "equivocal",
    "lost",
    "lost to follow-up",
    "refused",
    "99",
    "999",
    "-9",
    "-99",
    "-999",
}


class Coding(Record):
    """How an outcome was read in training: which labels are 1 and which are 0.

    A trial's continuous outcome has no labels.
    """

    positive: tuple[str, ...] = ()
    negative: tuple[str, ...] = ()
    missing_codes: tuple[str, ...] = ()

    @property
    def binary(self) -> bool:
        """Whether the outcome is read as 0 or 1."""
        return bool(self.positive)


def encode_outcome(table: pd.DataFrame, name: str, coding: Coding) -> Floats:
    """Read an outcome as training did; NaN where it is missing."""
    cells = find_column(table, name)
    if not coding.binary:
        return read_numbers(cells, coding.missing_codes)
    known = (*coding.negative, *coding.positive)
    remedy = "Correct them, leave them blank, or list them under `positive` or `negative`."
    positions = read_known_levels(cells, known, coding.missing_codes, remedy)
    return np.where(np.isnan(positions), np.nan, positions >= len(coding.negative))


def infer_coding(table: pd.DataFrame, spec: Spec) -> Coding:
    """Work out how to read the outcome, without ever guessing which label is the disease."""
    cells = find_column(table, spec.outcome)
    codes = spec.codes_for(spec.outcome)
    if isinstance(spec, Trial) and spec.positive is None and _is_continuous(cells, spec):
        return Coding(missing_codes=codes)
    found = read_levels(cells, codes, (*(spec.positive or ()), *(spec.negative or ())))
    if not found.keys:
        raise InputError(f"The outcome {quoted(spec.outcome)} is missing in every row.")
    if spec.positive is None:
        positive, negative = _familiar(cells, found)
    else:
        positive, negative = _stated(cells, found, spec)
    return Coding(positive=tuple(positive), negative=tuple(negative), missing_codes=codes)


def _is_continuous(cells: pd.Series, trial: Trial) -> bool:
    if declared := trial.declared_kind(trial.outcome):
        return declared == "numeric"
    values, _ = parse_numbers(cells, trial.codes_for(trial.outcome))
    return len(np.unique(values[~np.isnan(values)])) > 2


def _familiar(cells: pd.Series, found: Levels) -> tuple[list[str], list[str]]:
    name = quoted(cells.name)
    if len(found.keys) == 1:
        raise InputError(
            f"The outcome {name} is {quoted(found.spellings[0])} in every row. "
            "Patients with and without it are both needed."
        )
    if (side := sides(found.keys)) is None:
        rarest = found.codes == np.bincount(found.codes[found.codes >= 0]).argmin()
        odd = f" The rarest is {name_cells(cells, rarest)}." if len(found.keys) > 2 else ""
        raise InputError(
            f"The outcome {name} has the values {listing(found.spellings)}.{odd} Say which of "
            "them count as the disease or event with `positive`, which takes one value or a list."
        )
    pairs = list(zip(found.spellings, side, strict=True))
    return [label for label, s in pairs if s], [label for label, s in pairs if not s]


def _stated(cells: pd.Series, found: Levels, spec: Spec) -> tuple[list[str], list[str]]:
    positive = [display(label) for label in spec.positive or ()]
    matched = match_labels(found.keys, positive)
    if max(matched) < 0:
        raise InputError(
            f"positive: the outcome {quoted(cells.name)} is never {listing(positive)}. "
            f"Its values are {listing(found.spellings)}."
        )
    if spec.negative is not None:
        return positive, [display(label) for label in spec.negative]
    rest = [place for place, match in enumerate(matched) if match < 0]
    if len(rest) > MAX_LEVELS:
        raise InputError(
            f"The outcome {quoted(cells.name)} has {len(found.keys):,} different values. "
            "Give a column that says who has the disease or event."
        )
    if len(rest) > 1 and (odd := [p for p in rest if _is_doubtful(found.keys[p], positive)]):
        raise InputError(
            f"The outcome {quoted(cells.name)} has {name_cells(cells, np.isin(found.codes, odd))}, "
            "which may not mean that the patient is negative. Correct them, or list them under "
            "`positive`, `negative` or `missing_codes`."
        )
    return positive, [found.spellings[place] for place in rest]


def _is_doubtful(key: str, positive: list[str]) -> bool:
    """Whether an unlisted label looks undecided, or like a slip for a positive one."""
    words = [label_key(label) for label in positive if not any(map(str.isdigit, label))]
    slip = not is_number(key) and nearest(key, words, cutoff=0.8) is not None
    return slip or key in _UNDECIDED
