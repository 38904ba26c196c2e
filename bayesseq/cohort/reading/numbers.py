"""Numbers as people write them: 0.5, 0,5, 1,234.5, 1 234,5."""

from collections.abc import Collection
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesseq.cohort.reading.labels import DASHES, MISSING, is_number
from bayesseq.support.arrays import Bools, Floats
from bayesseq.support.errors import InputError
from bayesseq.support.messages import name_cells, quoted

# `table.attrs[_DECIMAL]` is the file's decimal mark, or _UNSURE where either is plausible.
_DECIMAL, _UNSURE = "decimal", "?"
_SAMPLED_CELLS = 50_000
# The minus sign and full-width forms. Unicode normalisation would also turn 10² into 102.
_TO_ASCII = {ord("−"): "-"} | {0xFEE0 + ord(plain): plain for plain in "0123456789.,+-"}
_NUMBER_TYPES = (float, int, np.number, np.bool_, Decimal)

_SPACES = "[ \u00a0\u202f\u2009'’]"
_EITHER = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # 1.234 is about one, or about a thousand


def _pattern(point: str, group: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:(?:[{group}]|{_SPACES})\d{{3}})+)"
    return rf"[+-]?(?:{whole}(?:[{point}]\d*)?|[{point}]\d+)(?:e[+-]?\d+)?"


_WITH_POINT, _WITH_COMMA = _pattern(".", ","), _pattern(",", ".")


def _matches(text: pd.Series, pattern: str) -> Bools:
    return text.str.fullmatch(pattern).to_numpy(dtype=bool, na_value=False)


def _marks(point: Bools, comma: Bools) -> set[str]:
    return {mark for mark, only in [(".", point & ~comma), (",", comma & ~point)] if only.any()}


def note_decimal_mark(table: pd.DataFrame, delimiter: str | None = None) -> str | None:
    """Record and return how a file's text cells write decimals, which settles 1.234."""
    sample = table.head(_SAMPLED_CELLS // table.shape[1] + 1).to_numpy().ravel()
    text = pd.Series([cell.strip() for cell in sample if isinstance(cell, str)], dtype=str)
    marks = _marks(_matches(text, _WITH_POINT), _matches(text, _WITH_COMMA))
    if len(marks) == 1:
        table.attrs[_DECIMAL] = marks.pop()
    elif delimiter == ";" or (marks and delimiter != ","):
        table.attrs[_DECIMAL] = _UNSURE
    return table.attrs.get(_DECIMAL)


def parse_numbers(cells: pd.Series, missing_codes: Collection[str] = ()) -> tuple[Floats, Bools]:
    """Read a column as numbers.

    Returns
    -------
    values : ndarray
        NaN where a cell is missing or is not a number.
    words : ndarray of bool
        Where a cell is neither a number nor missing.
    """
    blanks = [*MISSING, *DASHES, *missing_codes]
    if cells.dtype.kind in "biuf":
        values, words = _widened(cells), np.zeros(len(cells), dtype=bool)
    elif cells.dtype == object or isinstance(cells.dtype, pd.CategoricalDtype):
        values, words = _from_mixture(cells.astype(object), blanks)
    else:
        values, words = _from_text(cells, blanks)
    if codes := [
        float(code) for code in missing_codes if is_number(code) or code in ("inf", "-inf")
    ]:
        values = np.where(np.isin(values, codes), np.nan, values)
    if (infinite := np.isinf(values)).any():
        raise InputError(
            f"Column {quoted(cells.name)} has infinite values: {name_cells(cells, infinite)}. "
            "Replace them with numbers, or leave them blank."
        )
    return values, words


def _widened(cells: pd.Series) -> Floats:
    if getattr(cells.dtype, "itemsize", 8) == 4 and cells.dtype.kind == "f":
        # Through the shortest decimal, so that Stata's single-precision 0.1 is a CSV's 0.1.
        return _cast(pa.array(cells).cast(pa.string()))
    return cells.to_numpy(dtype=np.float64, na_value=np.nan)


def _cast(text: pa.Array) -> Floats:
    return text.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _from_mixture(cells: pd.Series, blanks: list[str]) -> tuple[Floats, Bools]:
    """A spreadsheet's true numbers are not subject to its text cells' decimal mark."""
    typed = np.array([isinstance(cell, _NUMBER_TYPES) for cell in cells], dtype=bool)
    values, words = np.empty(len(cells)), np.zeros(len(cells), dtype=bool)
    values[typed] = cells.to_numpy()[typed]
    values[~typed], words[~typed] = _from_text(cells.loc[~typed], blanks)
    return values, words


def _from_text(cells: pd.Series, blanks: list[str]) -> tuple[Floats, Bools]:
    text = cells.astype(str)
    if cells.attrs.get(_DECIMAL, ".") == ".":
        try:  # a clean column needs no patterns
            clean = pa.array(text)
            absent = pc.is_in(clean, pa.array([*blanks, *map(str.upper, blanks)]))
            return _cast(pc.if_else(absent, None, clean)), np.zeros(len(text), dtype=bool)
        except pa.ArrowInvalid:
            pass
    text = text.fillna("").str.strip().str.lower()
    if not text.str.isascii().all():
        text = text.str.translate(_TO_ASCII)
    blank = text.isin(blanks).to_numpy()
    point, comma = _matches(text, _WITH_POINT) & ~blank, _matches(text, _WITH_COMMA) & ~blank
    use_comma = comma & ~point
    if (either := _matches(text, _EITHER) & ~blank).any():
        use_comma |= either & (_settle(cells, either, _marks(point, comma)) == ",")
    pointed = text.str.replace(",", "", regex=False)
    if use_comma.any():
        swapped = text.str.replace(".", "", regex=False).str.replace(",", ".", regex=False)
        pointed = pointed.mask(use_comma, swapped)
    number = point | comma | (_matches(text, r"[+-]?inf(?:inity)?") & ~blank)
    plain = pointed.str.replace(_SPACES, "", regex=True).where(number)
    return _cast(pa.array(plain)), ~(number | blank)


def _settle(cells: pd.Series, either: Bools, in_column: set[str]) -> str:
    """Choose the decimal mark of cells like 1.234 from the column, else from the file."""
    in_file = cells.attrs.get(_DECIMAL)
    written = {
        mark for mark in ".," if cells[either].astype(str).str.contains(mark, regex=False).any()
    }
    if in_column == {"."} or (in_column == {","} and (written == {","} or in_file == ",")):
        return next(iter(in_column))
    if not in_column and in_file in (".", ","):
        return in_file
    if written == {"."} and in_file is None:
        return "."
    raise InputError(
        f"Column {quoted(cells.name)} has {name_cells(cells, either)}, where the mark could be a "
        "decimal mark or a thousands separator. Save the file as xlsx, or as comma-separated "
        "text with decimal points and no thousands separators."
    )
