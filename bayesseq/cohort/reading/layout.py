"""Finding the table in a grid of cells: the header, and the rows that are patients."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesseq.cohort.reading.labels import MISSING, name_key
from bayesseq.support.arrays import Bools
from bayesseq.support.errors import InputError
from bayesseq.support.messages import counted, name_rows

HEAD_ROWS = 100
_PROSE = r"^[#*`]|: |[^\W\d] [^\W\d]+ \S"  # a comment, a caption or three words
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt):?", re.IGNORECASE)
_NUMBER = r"[<>≤≥=+\-− ]*[.,]?\d[\d.,]*"


class Header(NamedTuple):
    """A candidate for the header row; the larger `score` is the likelier."""

    score: tuple[int, int]  # wanted names found, then cells filled
    position: int

    def checked(self) -> int:
        """The position, unless every row was empty."""
        if not any(self.score):
            raise InputError("The table has no header row with the names of the columns.")
        return self.position


def find_header(head: Iterable[Sequence[object]], wanted: Collection[str]) -> Header:
    """Pick the first row with most wanted names or, failing that, about as wide as any."""
    keys = set(map(name_key, wanted))
    rows = [[key for cell in row if (key := name_key(cell))] for row in head] or [[]]
    scores = [(len(keys.intersection(row)), len(row)) for row in rows]
    best = max(scores)
    best = next(s for s in scores if s[0] == best[0] and (2 * s[1] > best[1] or not best[1]))
    return Header(best, scores.index(best))


def tidy(grid: pd.DataFrame, header: int, wanted: Collection[str]) -> pd.DataFrame:
    """Name the columns, and keep the rows that could be patients; ``attrs`` count the others."""
    names = [str(name).strip() for name in grid.iloc[header]]
    text = grid.astype(str).apply(lambda cells: cells.str.strip())
    filled, place = (text != "").to_numpy(), np.arange(len(grid))
    read = np.isin([name_key(name) for name in names], [name_key(name) for name in wanted])
    headers = text.isin({*names, ""}).all(axis="columns").to_numpy() & (filled.sum(axis=1) > 1)
    repeats = headers.copy()
    repeats[headers] = (text[headers] == names).all(axis="columns")
    titles = filled.any(axis=1) & (place < header)
    if (other := headers & ~repeats).any():
        both = name_rows(grid.index[sorted([other.argmax(), header])])
        raise InputError(f"There are two different headers, in {both}. Put all rows under one.")
    if (above := _like_patients(text[titles], text.iloc[header + 1 :].head(HEAD_ROWS), read)).any():
        raise InputError(
            f"What is in {name_rows(grid.index[titles][above])} could be a patient, but is above "
            f"the header ({name_rows(grid.index[[header]])}). Move it below, or remove it."
        )
    rows = np.flatnonzero(filled.any(axis=1) & (place > header) & ~repeats)
    skipped = {"titles": titles, "a repeated header": repeats & (place > header)}
    for kind, find in (("footnotes", _footnotes), ("totals", _total), ("units", _units)):
        found = find(text.iloc[rows]) if len(rows) > 1 else np.zeros(len(rows), dtype=bool)
        skipped[kind], rows = np.isin(place, rows[found]), rows[~found]
    # Spreadsheets pad a table with columns that have neither name nor content.
    used = filled[header] | filled[rows].any(axis=0)
    table = grid.set_axis(names, axis="columns").iloc[rows, used]
    if parts := [f"{k} ({name_rows(grid.index[at])})" for k, at in skipped.items() if at.any()]:
        count = counted(int(np.sum(list(skipped.values()))), str(grid.index.name))
        table.attrs["skipped"] = f"Skipped {count} without a patient: {'; '.join(parts)}."
    return table


def _numbers(text: pd.DataFrame) -> Bools:
    return text.apply(lambda cells: cells.str.fullmatch(_NUMBER)).to_numpy(dtype=bool)


def _like_patients(lines: pd.DataFrame, below: pd.DataFrame, read: Bools) -> Bools:
    """Lines with a number in a column that is `read`, and full or no wordier than those below."""
    words, usual = (each.map(lambda cell: cell.count(" ")).astype(int) for each in (lines, below))
    alike = (words <= usual.max()).all(axis="columns") | (lines != "").all(axis="columns")
    return _numbers(lines)[:, read].any(axis=1) & alike.to_numpy()


def _footnotes(text: pd.DataFrame) -> Bools:
    """Last rows that are one cell of prose each, set apart and unlike the cells above them."""
    filled = (text != "").to_numpy()
    start = int(np.flatnonzero(filled.sum(axis=1) >= min(2, text.shape[1])).max(initial=0))
    found = np.zeros(len(text), dtype=bool)
    for at in range(len(text) - 1, max(start, len(text) - HEAD_ROWS), -1):
        cells = text.iloc[:, filled[at].argmax()]
        if not re.search(_PROSE, cell := cells.iloc[at]):
            break
        apart = text.index[at] > text.index[at - 1] + 1 or re.search(r"^\W|: ", cell)
        found[at:] |= bool(apart) and not cells.iloc[:at].str.contains(_PROSE).any()
    return found


def _total(text: pd.DataFrame) -> Bools:
    """A last row that says it is a total, and adds up: an operation can be total too."""
    last = np.arange(len(text)) == len(text) - 1
    if not _TOTAL.fullmatch(next(filter(None, text.iloc[-1]))):
        return last & False
    values = text.apply(lambda cells: pd.to_numeric(cells.str.replace(",", "."), errors="coerce"))
    sums = np.isclose(values.iloc[-1], values.iloc[:-1].sum(), rtol=1e-3)
    return last & (sums & ((values.iloc[:-1].abs() > 0).sum() > 2)).any()


def _units(text: pd.DataFrame) -> Bools:
    """A first row that has units over columns of numbers, and nothing that a patient has."""
    first, numbers = text.iloc[0], _numbers(text.head(HEAD_ROWS))
    words = ~first.str.lower().isin(MISSING | {"-"}).to_numpy()
    marked = first.str.contains(r"^[(\[]|[%/°]").to_numpy()
    over_numbers = words & numbers[1:].any(axis=0)
    is_units = marked[over_numbers].any() or first[over_numbers].nunique() > 1
    dashes = (first == "-").to_numpy()  # for "no unit"
    is_units |= dashes.sum() > 1 and not words.any() and numbers[1:, dashes].any(axis=0).all()
    is_units &= not numbers[0].any() and not (words & ~over_numbers & ~marked).any()
    return (np.arange(len(text)) == 0) & is_units
