"""CSV and its relatives."""

import csv
import io
import re
from collections.abc import Collection
from itertools import islice

import numpy as np
import pandas as pd

from bayesseq.cohort.reading.layout import HEAD_ROWS, find_header, tidy
from bayesseq.support import size_limits
from bayesseq.support.errors import InputError
from bayesseq.support.messages import LINE, name_rows

# In a tie the first wins, so a lone column of "0,12" is not split at its commas.
_SEPARATORS = "\t,;|"


def read_delimited(text: str, wanted: Collection[str]) -> pd.DataFrame:
    """Read every cell as text, indexed by the line on which its row starts."""
    size_limits.check_limit(text.count("\n") - 1, size_limits.MAX_TABLE_ROWS, "rows", "Split it.")
    data = text.encode()

    def rows(separator: str) -> "csv.Reader":  # type: ignore[name-defined]
        lines = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8")
        return csv.reader(lines, delimiter=separator, skipinitialspace=True)

    headers = {each: find_header(islice(rows(each), HEAD_ROWS), wanted) for each in _SEPARATORS}
    separator = max(headers, key=lambda each: headers[each].score)
    # pandas hides each row's length by padding it, and does not say which line it came from.
    reader, header = rows(separator), headers[separator].checked()
    lengths, ends = np.fromiter(((len(row), reader.line_num) for row in reader), (int, 2)).T
    lines, width = pd.Index(np.append(1, ends[:-1] + 1), name=LINE), lengths[header]
    size_limits.check_limit(lengths.max(), size_limits.MAX_TABLE_COLUMNS, "columns", "Remove some.")
    try:
        grid = pd.read_csv(
            io.BytesIO(data),
            sep=separator,
            names=range(lengths.max()),
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        ).set_axis(lines)
    except pd.errors.ParserError as error:
        raise InputError(f"A quote in line {lines[-1]} is never closed.") from error

    # "0,12,," under three names is a stray comma, or a decimal comma that shifted the row. Only a
    # program that writes decimal points and ends every row so is taken on trust.
    body, long = grid.iloc[header + 1 :], lengths[header + 1 :] > width
    if separator != "," or (long.all() and re.search(r"\d\.\d", text)):
        long[:] = False
    for _, cells in body.iloc[:, width:].items():
        long |= (cells.str.strip() != "").to_numpy()
    if long.any():
        raise InputError(
            f"There are more cells than the header has names in {name_rows(body.index[long])}. Put "
            "quotes round values that hold the separator, such as decimal commas, remove stray "
            "separators, and give every column a name (in R, write with row.names = FALSE)."
        )
    if '"' in text:
        _refuse_swallowed(body, re.escape(separator), width)
    table = tidy(grid.iloc[:, :width], header, wanted)
    table.attrs["separator"] = separator
    return table


def _refuse_swallowed(body: pd.DataFrame, separator: str, width: int) -> None:
    """Quotes that stand alone, as ditto marks do, or that hold a whole row, hide patients."""
    edge = f"[{separator}\n]"
    for _, cells in body.items():
        whole_row = cells.str.contains("\n") & (cells.str.count(separator) >= max(width - 1, 1))
        if (hiding := whole_row | cells.str.fullmatch(f"(?s){edge}(?:.*{edge})?")).any():
            raise InputError(
                f"A quote in {name_rows(body.index[hiding])} takes in other cells or rows. If it "
                "is a ditto mark, write the value out."
            )
