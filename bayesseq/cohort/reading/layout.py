"""Finding the table in a grid of cells: the header, and the rows that are patients."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesseq.cohort.reading.labels import name_key
from bayesseq.cohort.reading.numbers import parse_numbers
from bayesseq.support.arrays import Bools
from bayesseq.support.errors import InputError
from bayesseq.support.messages import name_rows

HEAD_ROWS = 100
_FOOTER_ROWS = 20
_NOTE = re.compile(r"^[#*]|: |[^\W\d] [^\W\d]+ \S")  # a comment, a caption or three words
_TOTAL = re.compile(r"((grand )?totals?|sum|summe|gesamt):?", re.IGNORECASE)


class Header(NamedTuple):
    """A candidate for the header row; the larger `score` is the likelier."""

    score: tuple[int, int]  # wanted names found, then cells filled
    position: int


def find_header(head: Iterable[Sequence[object]], wanted: Collection[str]) -> Header:
    """Pick the first row with most wanted names or, failing that, about as wide as any."""
    keys = set(map(name_key, wanted))
    rows = [[key for cell in row if (key := name_key(cell))] for row in head] or [[]]
    scores = [(len(keys.intersection(row)), len(row)) for row in rows]
    best = max(scores)
    if best[0] == 0:
        best = next(score for score in scores if 2 * score[1] > best[1] or best[1] == 0)
    return Header(best, scores.index(best))


def tidy(header: Sequence[object], body: pd.DataFrame, *, ragged: bool) -> pd.DataFrame:
    """Name the columns of `body`, and leave out empty rows, repeated headers and any footer.

    With `ragged`, cells beyond the header mean that a row's values have shifted.
    """
    names = [str(name).strip() for name in header]
    if ragged:
        _refuse_overflow(body.iloc[:, len(names) :])
    body = body.iloc[:, : len(names)]
    skipped = _rows_like(body, [""] * len(names)) | _rows_like(body, names)
    table = body.loc[~skipped] if skipped.any() else body
    table = _without_footer(table.set_axis(names, axis="columns"))
    # Spreadsheets pad a table with columns that have neither name nor content.
    used = [bool(name) or not _is(table.iloc[:, j], "").all() for j, name in enumerate(names)]
    return table.loc[:, used]


def _without_footer(table: pd.DataFrame) -> pd.DataFrame:
    """Leave out sentences set apart below the table, and a last row that adds up the others."""
    tail = table.tail(_FOOTER_ROWS + 1)
    filled = [[text for cell in row if (text := str(cell).strip())] for row in tail.to_numpy()]
    is_note = [len(row) == 1 and _NOTE.search(row[0]) is not None for row in filled]
    for last in range(len(tail) - 1):
        set_apart = tail.index[last + 1] > tail.index[last] + 1
        if set_apart and all(is_note[last + 1 :]) and table.shape[1] > 1:
            table, filled = table.iloc[: last + 1 - len(tail)], filled[: last + 1]
            break
    if len(table) > 2 and _TOTAL.fullmatch(filled[-1][0]) and _adds_up(table):
        return table.iloc[:-1]
    return table


def _adds_up(table: pd.DataFrame) -> bool:
    """Whether the last row holds sums; its label proves nothing, as an operation can be total."""
    for _, cells in table.items():
        with suppress(InputError):
            values, _ = parse_numbers(cells)
            above = values[:-1][~np.isnan(values[:-1])]
            if np.count_nonzero(above) > 1 and np.isclose(values[-1], above.sum(), rtol=1e-3):
                return True
    return False


def _is(cells: pd.Series, text: str) -> Bools:
    return (cells.astype(str).str.strip() == text).to_numpy()


def _rows_like(body: pd.DataFrame, cells: Sequence[str]) -> Bools:
    """Mark the rows that equal `cells`, looking only at those still in question."""
    found = np.ones(len(body), dtype=bool)
    for position, text in enumerate(cells):
        if not found.any():
            break
        found[found] = _is(body.iloc[:, position][found], text)
    return found


def _refuse_overflow(beyond: pd.DataFrame) -> None:
    filled = ~_rows_like(beyond, [""] * beyond.shape[1])
    if filled.any():
        raise InputError(too_many_cells(name_rows(beyond.index[filled])))


def too_many_cells(rows: str) -> str:
    """Explain rows that are longer than the header."""
    return (
        f"There are more cells than the header has names in {rows}. Put quotes round values "
        "that hold the separator, such as decimal commas, remove stray separators, "
        "and give every column a name (in R, write with row.names = FALSE)."
    )
