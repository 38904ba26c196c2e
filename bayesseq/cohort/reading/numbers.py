"""Numbers as people write them: 0.5, 0,5, 1,234.5, 1 234,5, <0.1."""

from collections.abc import Collection
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesseq.cohort.reading.labels import DASHES, MISSING, is_number
from bayesseq.support.arrays import Bools, Floats
from bayesseq.support.errors import InputError
from bayesseq.support.messages import name_cells, quoted

# The minus sign and full-width forms. Unicode normalisation would also turn 10² into 102.
_TO_ASCII = {ord("−"): "-"} | {0xFEE0 + ord(plain): plain for plain in "0123456789.,+-<>"}
_SPACES = "[ \u00a0\u202f\u2009'’]"
_EITHER = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # 1.234 is about one, or about a thousand
BEYOND = 1e-6  # of a limit: how far past it a result such as <0.1 is placed


class Numbers(NamedTuple):
    """A column as numbers."""

    values: Floats  # NaN where a cell is missing or is not a number
    words: Bools  # where it is neither
    beyond: Floats  # -1 for a result below a limit, 1 for one above, and otherwise 0


def _pattern(point: str, group: str) -> str:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:(?:[{group}]|{_SPACES})\d{{3}})+)"
    return rf"[+-]?(?:{whole}(?:[{point}]\d*)?|[{point}]\d+)(?:e[+-]?\d+)?|[+-]?inf(?:inity)?"


def parse_numbers(cells: pd.Series, missing_codes: Collection[str] = ()) -> Numbers:
    """Read a column as numbers. Booleans and dates are words."""
    typed = np.full(len(cells), cells.dtype.kind in "iuf")
    if cells.dtype == object or isinstance(cells.dtype, pd.CategoricalDtype):
        # A spreadsheet's true numbers are not subject to its text cells' decimal mark.
        typed[:] = [isinstance(c, float | np.number | Decimal) or type(c) is int for c in cells]
    found = Numbers(np.empty(len(cells)), np.zeros(len(cells), dtype=bool), np.zeros(len(cells)))
    if str(cells.dtype).lower() in ("float32", "float[pyarrow]"):
        # Through the shortest decimal, so that a single-precision 0.1 is a CSV's 0.1.
        found.values[:] = _cast(pa.array(cells).cast(pa.string()))
    else:
        found.values[typed] = cells[typed].to_numpy(dtype=float, na_value=np.nan)
    if not typed.all():
        parts = _from_text(cells[~typed], [*MISSING, *DASHES, *missing_codes])
        found.values[~typed], found.words[~typed], found.beyond[~typed] = parts
    codes = [float(code) for code in missing_codes if is_number(code) or code in ("inf", "-inf")]
    found.values[np.isin(found.values, codes)] = np.nan
    if (infinite := np.isinf(found.values)).any():
        raise InputError(
            f"Column {quoted(cells.name)} has infinite values: {name_cells(cells, infinite)}. "
            "Replace them with numbers, or leave them blank."
        )
    return found


def limit_signs(text: pd.Series) -> Floats:
    """1 for a cell such as >100, -1 for one such as <0.1, and 0 for any other."""
    return 1.0 * text.str.match("[>≥]").to_numpy() - text.str.match("[<≤]").to_numpy()


def _cast(text: pa.Array) -> Floats:
    return text.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _from_text(cells: pd.Series, blanks: list[str]) -> tuple[Floats, Bools | bool, Floats | int]:
    text, stated = cells.astype(str), cells.attrs.get("decimal")
    separator = cells.attrs.get("separator", ",")
    if stated == "." or (not stated and separator == ","):
        with suppress(pa.ArrowInvalid):  # a clean column needs no patterns
            absent = pc.is_in(clean := pa.array(text), pa.array(blanks))
            return _cast(pc.if_else(absent, None, clean)), False, 0
    text = text.fillna("").str.strip().str.lower()
    text = text if text.str.isascii().all() else text.str.translate(_TO_ASCII)
    filled = ~text.isin(blanks).to_numpy()
    beyond = limit_signs(text)
    text = text.str.replace(r"^(?:[<>]=?|[≤≥]) *", "", regex=True)
    point, comma, either = (
        text.str.fullmatch(f"(?:{pattern})").to_numpy() & filled
        for pattern in (_pattern(".", ","), _pattern(",", "."), _EITHER)
    )
    marks = {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}
    marks |= _implied_marks(text, either, marks, separator)
    if either.any() and not stated and len(marks) != 1:
        raise InputError(
            f"Column {quoted(cells.name)} has {name_cells(cells, either)}, where the mark could be "
            'a decimal mark or a thousands separator. Give the file\'s `decimal`, "." or ",".'
        )
    swap = comma & (~point | (either & ({stated} if stated else marks).issuperset(",")))
    swapped = text.str.replace(".", "", regex=False).str.replace(",", ".", regex=False)
    plain = text.str.replace(",", "", regex=False).mask(swap, swapped).where(point | comma)
    values = _cast(pa.array(plain.str.replace(_SPACES, "", regex=True)))
    beyond *= np.isfinite(values)
    values = values + BEYOND * beyond * np.abs(np.nan_to_num(values + (values == 0)))
    return values, filled & ~(point | comma), beyond


def _implied_marks(text: pd.Series, either: Bools, shown: set[str], separator: str) -> set[str]:
    """What cells such as 1.234 themselves say of the decimal mark, beside the marks `shown`."""
    written = {mark for mark in ".," if text[either].str.contains(mark, regex=False).any()}
    hundreds = int(text.str.fullmatch(r"\d{3}").sum()) if written else 0
    if "." in written and (separator == "," or (separator != ";" and "," in shown)):
        return {"."}
    if (
        not shown and min(hundreds, int(either.sum())) >= 3
    ):  # thousands, among hundreds with no decimals
        return {"." if mark == "," else "," for mark in written}
    return written - {","} if separator in "\t|" and not hundreds else set()
