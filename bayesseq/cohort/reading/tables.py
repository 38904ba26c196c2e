"""The one reader of tables, and the lookup of their columns."""

import os
from collections.abc import Collection, Iterable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Protocol

import pandas as pd

from bayesseq.cohort.reading.delimited import read_delimited
from bayesseq.cohort.reading.labels import label_key, name_key
from bayesseq.cohort.reading.layout import HEAD_ROWS, find_header, tidy
from bayesseq.cohort.reading.text import read_text, reading
from bayesseq.support import size_limits
from bayesseq.support.errors import InputError
from bayesseq.support.files import PathLike
from bayesseq.support.messages import LINE, ROW, listing, quoted, suggest

_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_STATISTICAL = {
    ".sav": "sav",
    ".zsav": "sav",
    ".dta": "dta",
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
}


@dataclass(frozen=True)
class File:
    """A path, with what settles an ambiguous file: its `encoding`, `decimal` mark or `sheet`."""

    path: PathLike
    _: KW_ONLY
    encoding: str | None = None
    decimal: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f'decimal is "." or ",", not {quoted(self.decimal)}.')


class ArrowStream(Protocol):
    """A table of polars, DuckDB, pyarrow or the like."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


type TableSource = pd.DataFrame | PathLike | File | ArrowStream


def read_table(source: TableSource, wanted: Iterable[str] = ()) -> pd.DataFrame:
    """Return the table in a file, or a DataFrame as it is.

    The `wanted` names tell the header from a title, and one sheet from another. A file's rows are
    indexed by their numbers, and text stays text, so that an identifier keeps its zeros.
    """
    if isinstance(source, pd.DataFrame):
        table = source
    elif isinstance(source, str | os.PathLike | File):
        table = _read_file(source if isinstance(source, File) else File(source), tuple(wanted))
    elif hasattr(source, "__arrow_c_stream__"):
        table = pd.DataFrame.from_arrow(source)
    else:
        raise InputError(f"The data must be a DataFrame or a path, not {type(source).__name__}.")
    size_limits.check_limit(len(table), size_limits.MAX_TABLE_ROWS, "rows", "Split the table.")
    return table


def _read_file(file: File, wanted: Collection[str]) -> pd.DataFrame:
    path, limit = Path(file.path).expanduser(), size_limits.MAX_FILE_BYTES
    suffix = path.suffix.lower()
    with reading(path, size_limits.MAX_WORKBOOK_BYTES if suffix in _WORKBOOKS else limit):
        if suffix in _WORKBOOKS:
            table = _read_workbook(path, file.sheet, wanted)
        elif suffix in (".parquet", ".pq"):
            table = _numbered(_read_parquet(path))
        elif suffix in _STATISTICAL:
            table = _numbered(_read_statistical(path, file.encoding, wanted))
        else:
            table = read_delimited(read_text(path, limit, file.encoding), wanted)
    table.attrs["decimal"] = file.decimal
    return table


def _numbered(table: pd.DataFrame) -> pd.DataFrame:
    return table.set_axis(pd.RangeIndex(1, len(table) + 1, name=ROW))


def _read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow.parquet import read_metadata

    rows = read_metadata(path).num_rows
    size_limits.check_limit(rows, size_limits.MAX_TABLE_ROWS, "rows", "Split the file.")
    table = pd.read_parquet(path)
    return table.reset_index(allow_duplicates=True) if any(table.index.names) else table


def _read_statistical(path: Path, encoding: str | None, wanted: Collection[str]) -> pd.DataFrame:
    """The codes, with their labels in ``attrs``."""
    import pyreadstat

    read = getattr(pyreadstat, f"read_{_STATISTICAL[path.suffix.lower()]}")
    table, about = read(path, encoding=encoding)
    single = [name for name, kind in about.readstat_variable_types.items() if kind == "float"]
    table = table.astype(dict.fromkeys(single, "float32"))
    table.attrs["value_labels"] = {
        name_key(name): {label_key(code): label for code, label in labels.items()}
        for name, labels in about.variable_value_labels.items()
        if not wanted or name_key(name) in map(name_key, wanted)
    }
    return table


def _read_workbook(path: Path, sheet: str | None, wanted: Collection[str]) -> pd.DataFrame:
    with pd.ExcelFile(path, engine="calamine") as book:
        sheets = [s.name for s in book.book.sheets_metadata if s.visible == type(s.visible).Visible]
        sheets = [name for name in sheets if name in book.sheet_names]
        if sheet is not None:
            sheets = [name for name in book.sheet_names if name_key(name) == name_key(sheet)]
            if not sheets:
                raise InputError(
                    f"sheet: there is no {sheet!r}. {suggest(str(sheet), book.sheet_names)}"
                )
        grids = pd.read_excel(book, sheets, header=None, dtype=object, na_filter=False)
    headers = {k: find_header(v.head(HEAD_ROWS).to_numpy(), wanted) for k, v in grids.items()}
    merit = {name: (score[0], score[1] > 0) for name, (score, _) in headers.items()}
    first, *others = (name for name in merit if merit[name] == max(merit.values()))
    header = headers[first].checked()
    if others and (merit[first][0] or not wanted):
        raise InputError(
            f"{path} has several sheets that could be the table: {listing([first, *others])}. "
            "Say which with `sheet`."
        )
    table = tidy(_numbered(grids[first].fillna("")), header, wanted)
    table.attrs["separator"] = "cells"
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
