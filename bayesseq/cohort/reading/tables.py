"""The one reader of tables, and the lookup of their columns."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pandas as pd

from bayesseq.cohort.reading.delimited import read_delimited
from bayesseq.cohort.reading.labels import name_key
from bayesseq.cohort.reading.layout import HEAD_ROWS, find_header, tidy
from bayesseq.cohort.reading.numbers import note_decimal_mark
from bayesseq.cohort.reading.text import check_size
from bayesseq.support import size_limits
from bayesseq.support.errors import InputError
from bayesseq.support.files import PathLike
from bayesseq.support.messages import LINE, ROW, listing, quoted, suggest

type TableSource = pd.DataFrame | PathLike

_XPORT_ZERO = 16.0**-65  # what pandas makes of a zero in a SAS transport file


def _read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow.parquet import read_metadata

    rows = read_metadata(path).num_rows
    size_limits.check_limit(rows, size_limits.MAX_TABLE_ROWS, f"rows in {path}", "Split the file.")
    table = pd.read_parquet(path)
    return table.reset_index(allow_duplicates=True) if any(table.index.names) else table


def _read_xport(path: Path) -> pd.DataFrame:
    return pd.read_sas(path, format="xport", encoding="utf-8").replace(_XPORT_ZERO, 0.0)


_WORKBOOKS = {".xlsx", ".xlsm", ".xls", ".ods"}
_TYPED_FORMATS: dict[str, Callable[[Path], pd.DataFrame]] = {
    ".parquet": _read_parquet,
    ".pq": _read_parquet,
    ".dta": partial(pd.read_stata, order_categoricals=False),  # labels need not be in order
    ".sav": pd.read_spss,
    ".zsav": pd.read_spss,
    ".sas7bdat": partial(pd.read_sas, format="sas7bdat", encoding="infer"),
    ".xpt": _read_xport,
}


def read_table(source: TableSource, wanted: Iterable[str] = ()) -> pd.DataFrame:
    """Return the table in a file, or a DataFrame as it is.

    Parameters
    ----------
    source : DataFrame or path
        CSV, TSV, xlsx, Parquet, Stata, SPSS or SAS.
    wanted : iterable of str
        Names to look for, which tell the header from a title and one sheet from another.
        They need not be present.

    Returns
    -------
    DataFrame
        From a file, indexed by line or row number. The cells of a text file stay text, so
        that an identifier keeps its zeros; `encode` turns them into numbers.
    """
    if isinstance(source, pd.DataFrame):
        table = source
    elif isinstance(source, str | os.PathLike):
        table = _read_file(Path(source).expanduser(), tuple(wanted))
    else:
        raise InputError(
            f"The data must be a pandas DataFrame or a path, not {type(source).__name__}."
        )
    size_limits.check_limit(len(table), size_limits.MAX_TABLE_ROWS, "rows", "Split the table.")
    return table


def _read_file(path: Path, wanted: Collection[str]) -> pd.DataFrame:
    suffix = path.suffix.lower()
    if suffix in _WORKBOOKS:
        check_size(path, size_limits.MAX_WORKBOOK_BYTES)
        return _read_workbook(path, wanted)
    if suffix in _TYPED_FORMATS:
        check_size(path, size_limits.MAX_FILE_BYTES)
        with _reading(path):
            table = _TYPED_FORMATS[suffix](path)
        return table.set_axis(pd.RangeIndex(1, len(table) + 1, name=ROW))
    return read_delimited(path, wanted)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Turn whatever a format's library raises about a damaged file into an InputError."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except ImportError as error:
        raise InputError(f"Cannot read {path}: {error} Or save it as CSV or xlsx.") from error
    except Exception as error:
        raise InputError(
            f"Cannot read {path} as a {path.suffix} file ({str(error).strip()}). "
            "Check its extension, or save it again, without a password."
        ) from error


def _read_workbook(path: Path, wanted: Collection[str]) -> pd.DataFrame:
    with _reading(path), pd.ExcelFile(path) as book:
        cells = partial(pd.read_excel, book, header=None, dtype=object, na_filter=False)
        headers = {
            sheet: find_header(cells(sheet, nrows=HEAD_ROWS).to_numpy().tolist(), wanted)
            for sheet in book.sheet_names
        }
        merit = {sheet: (h.score[0], h.score[1] > 0) for sheet, h in headers.items()}
        best = [sheet for sheet in merit if merit[sheet] == max(merit.values())]
        if not merit[best[0]][1]:
            raise InputError(f"{path} has no header row with the names of the columns.")
        if len(best) > 1 and (merit[best[0]][0] or not wanted):
            raise InputError(
                f"{path} has several sheets that could be the table: {listing(best)}. "
                "Save the one you mean as a file of its own."
            )
        grid = cells(best[0])
    grid.index = pd.RangeIndex(1, len(grid) + 1, name=ROW)
    position = headers[best[0]].position
    table = tidy(grid.iloc[position].tolist(), grid.iloc[position + 1 :], ragged=False)
    note_decimal_mark(table)
    return table


def column_if_present(table: pd.DataFrame, name: str) -> pd.Series | None:
    """Return the column called `name`, ignoring case and spaces, or None if there is none."""
    headers = table.columns.tolist()
    places = [j for j, header in enumerate(headers) if header == name]
    if not places:
        key = name_key(name)
        places = [j for j, header in enumerate(headers) if name_key(header) == key]
        if not places:
            return _index_level(table, key)
    first, *others = (table.iloc[:, j] for j in places)
    if not all(first.equals(other) for other in others):
        raise InputError(
            f"Columns {listing([j + 1 for j in places])} of the table are all called "
            f"{quoted(name)}, and they differ. Rename or remove all but one."
        )
    return first


def _index_level(table: pd.DataFrame, key: str) -> pd.Series | None:
    """A column that the caller has made the index is still a column."""
    for level, name in enumerate(table.index.names):
        if name is not None and name not in (LINE, ROW) and name_key(name) == key:
            return pd.Series(table.index.get_level_values(level), index=table.index, name=name)
    return None


def find_column(table: pd.DataFrame, name: str) -> pd.Series:
    """Return the cells of the column called `name`, ignoring case and spaces."""
    cells = column_if_present(table, name)
    if cells is None:
        raise InputError(f"The table has no column {quoted(name)}. {suggest(name, table.columns)}")
    return cells
