"""CSV and its relatives."""

import csv
import io
import re
from collections.abc import Collection
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from bayesseq.cohort.reading.layout import HEAD_ROWS, find_header, tidy, too_many_cells
from bayesseq.cohort.reading.numbers import note_decimal_mark
from bayesseq.cohort.reading.text import read_text
from bayesseq.support import size_limits
from bayesseq.support.arrays import Ints
from bayesseq.support.errors import InputError
from bayesseq.support.messages import LINE, name_rows

# In a tie the first wins, so a lone column of "0,12" is not split at its commas.
_DELIMITERS = "\t,;|"
_HEAD_CHARACTERS = 2_000_000


def read_delimited(path: Path, wanted: Collection[str]) -> pd.DataFrame:
    """Read every cell as text, indexed by the line on which its row starts."""
    text = read_text(path, size_limits.MAX_FILE_BYTES)
    line_count = text.count("\n") + (not text.endswith("\n"))
    size_limits.check_limit(
        line_count - 1, size_limits.MAX_TABLE_ROWS, f"rows in {path}", "Split the file."
    )
    heads = {delimiter: _head(text, delimiter) for delimiter in _DELIMITERS}
    headers = {delimiter: find_header(head, wanted) for delimiter, head in heads.items()}
    delimiter = max(headers, key=lambda delimiter: headers[delimiter].score)
    head, header = heads[delimiter], headers[delimiter]
    if header.score == (0, 0):
        raise InputError(f"{path} has no header row with the names of the columns.")
    # One spare column takes a stray separator at the end of a row.
    width = max(map(len, head)) + 1
    size_limits.check_limit(
        width - 1, size_limits.MAX_TABLE_COLUMNS, f"columns in {path}", "Leave some out."
    )
    grid = _parse(text, delimiter, width, path)
    grid.index = _line_numbers(grid, line_count)
    table = tidy(head[header.position], grid.iloc[header.position + 1 :], ragged=True)
    mark = note_decimal_mark(table, delimiter)
    if delimiter == "," and (",\n" in text or text.endswith(",")):
        # "0,12,," under three names is a stray comma, or a decimal comma that shifted the row.
        # Only a program that writes decimal points and ends every row so is taken on trust.
        long = _row_lengths(text)[grid.index.get_indexer(table.index)] > len(head[header.position])
        if long.any() and not (long.all() and mark == "."):
            raise InputError(too_many_cells(name_rows(table.index[long])))
    return table


def _head(text: str, delimiter: str) -> list[list[str]]:
    lines = io.StringIO(text[:_HEAD_CHARACTERS])
    rows: list[list[str]] = []
    try:
        for row in islice(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), HEAD_ROWS):
            rows.append(row)
    except csv.Error:
        pass  # an enormous cell: this is the wrong delimiter, or the header came before it
    return rows


def _parse(text: str, delimiter: str, width: int, path: Path) -> pd.DataFrame:
    try:
        return pd.read_csv(
            io.BytesIO(text.encode()),
            sep=delimiter,
            header=None,
            names=range(width),
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        if long_row := re.search(r"fields in (line \d+)", str(error)):
            raise InputError(too_many_cells(long_row[1])) from error
        if open_quote := re.search(r"inside string starting at row (\d+)", str(error)):
            line = int(open_quote[1]) + 1
            raise InputError(f"{path}: a quote in line {line} is never closed.") from error
        raise InputError(f"Cannot read {path} as a table: {error}") from error


def _row_lengths(text: str) -> Ints:
    """Count each row's cells, which pandas hides by padding."""
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8")
    try:
        return np.fromiter(map(len, csv.reader(lines, skipinitialspace=True)), dtype=np.intp)
    except csv.Error as error:
        raise InputError(f"A cell is enormous ({error}). Is a quote left open?") from error


def _line_numbers(grid: pd.DataFrame, line_count: int) -> pd.Index:
    if len(grid) == line_count:
        return pd.RangeIndex(1, line_count + 1, name=LINE)
    heights = 1 + sum(cells.str.count("\n").to_numpy(dtype=int) for _, cells in grid.items())
    return pd.Index(np.cumsum(heights) - heights + 1, name=LINE)
