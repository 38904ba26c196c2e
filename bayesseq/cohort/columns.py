"""The type of each modelled column, and its values as numbers."""

import re
from collections.abc import Collection, Sequence
from typing import Literal, NoReturn, Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from bayesseq.cohort.reading.labels import MISSING, display, is_number, label_key, name_key, sides
from bayesseq.cohort.reading.levels import Levels, read_known_levels, read_levels, value_labels
from bayesseq.cohort.reading.numbers import parse_numbers
from bayesseq.cohort.reading.tables import column_if_present, find_column
from bayesseq.cohort.spec import Spec
from bayesseq.support import size_limits
from bayesseq.support.arrays import Bools, Floats
from bayesseq.support.errors import InputError
from bayesseq.support.messages import name_cells, nearest, quoted, warn
from bayesseq.support.records import Record

# Two numbers such as these are codes; any other two are measurements that happen to repeat.
_CODE_PAIRS = ([0, 1], [1, 2], [-1, 1])
# Words that start with a number are bands, such as "50-59", only while there are few of them.
_MOST_BANDS = 12
_STARTS_WITH_NUMBER = re.compile(r"[<>≤≥=~$€£(+\- ]*[.,]?\d")
_NUMBER_WITH_UNIT = re.compile(r"([$€£]?)-?[\d.,]+([^\d+]*)")


class Column(Record):
    """How one column was read in training, and so how it is read ever after.

    Attributes
    ----------
    name : str
    kind : {"numeric", "binary", "categorical"}
    levels : tuple of str
        The labels of codes 0, 1, ...; empty for a numeric column.
    ordered : bool
        Whether the levels rise in that order. The model then uses their ranks as a number.
    missing_codes : tuple of str
        Values that mean "missing" in this column, beside the usual spellings.
    """

    name: str
    kind: Literal["numeric", "binary", "categorical"]
    levels: tuple[str, ...] = ()
    ordered: bool = False
    missing_codes: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        count = len(self.levels)
        if not {"numeric": count == 0, "binary": count == 2, "categorical": count > 0}[self.kind]:
            raise InputError(f"A {self.kind} column cannot have {count} levels.")
        return self

    @property
    def nominal(self) -> bool:
        """Whether the model gives each level an effect of its own."""
        return bool(self.levels) and not (self.ordered and self.kind == "categorical")

    @property
    def has_direction(self) -> bool:
        """Whether it is clear which of two values is the higher."""
        keys = [label_key(level) for level in self.levels]
        plain_pair = len(keys) == 2 and (sides(keys) == [0, 1] or all(map(is_number, keys)))
        return not self.levels or self.ordered or plain_pair


def shown(spec: Spec, column: Column) -> Column:
    """The column under the names that a reader should see."""
    levels = tuple(spec.name_of_level(column.name, level) for level in column.levels)
    return column.model_copy(update={"name": spec.name_of(column.name), "levels": levels})


def read_numbers(cells: pd.Series, missing_codes: Collection[str] = ()) -> Floats:
    """Read a column that must hold numbers; NaN where it is missing."""
    values, words, _ = parse_numbers(cells, _with_labelled(cells, missing_codes))
    if words.any():
        _refuse_words(cells, words)
    return values


def _with_labelled(cells: pd.Series, missing_codes: Collection[str]) -> tuple[str, ...]:
    """The missing codes, and the codes whose labels say that they are missing."""
    absent = MISSING.union(missing_codes)
    return (*missing_codes, *(k for k, v in value_labels(cells).items() if label_key(v) in absent))


def is_labelled(cells: pd.Series, missing_codes: Collection[str]) -> bool:
    """Whether every value is a code with a label, as against a number of which a few have one."""
    return bool(value_labels(cells)) and set(read_levels(cells, missing_codes).keys) <= set(
        map(label_key, value_labels(cells).values())
    )


def _refuse_words(cells: pd.Series, words: Bools, alternative: str = "") -> NoReturn:
    raise InputError(
        f"Column {quoted(cells.name)} has values that are not plain numbers: "
        f"{name_cells(cells, words)}. Replace them with numbers, or list them under "
        f'`missing_codes` if they mean "missing".{alternative}'
    )


def infer_column(cells: pd.Series, name: str, spec: Spec) -> tuple[Column, Floats]:
    """Work out a training column's type, unless the definition declares it, and encode it."""
    declared, missing_codes = spec.declared_kind(name), spec.codes_for(name)
    missing_codes = _with_labelled(cells, missing_codes)
    numeric = Column(name=name, kind="numeric", missing_codes=missing_codes)
    if declared == "numeric":
        return numeric, read_numbers(cells, missing_codes)
    if stated := spec.levels_for(name):
        return _with_ordered_levels(numeric, cells, stated)
    if declared is None and isinstance(cells.dtype, pd.CategoricalDtype) and cells.cat.ordered:
        # Its categories may spell one level twice, or list blanks.
        found = read_levels(cells.cat.categories.to_series(), missing_codes)
        if len(order := list(dict.fromkeys(found.codes[found.codes >= 0]))) > 1:
            return _with_ordered_levels(numeric, cells, [found.spellings[at] for at in order])
    as_codes = (
        isinstance(cells.dtype, pd.CategoricalDtype) and cells.cat.categories.dtype.kind in "iuf"
    )
    if declared == "categorical" or as_codes or is_labelled(cells, missing_codes):
        return _with_levels(numeric, read_levels(cells, missing_codes))
    if cells.dtype.kind in "mM":
        raise InputError(
            f"Column {quoted(name)} holds dates or times. Turn them into numbers, such as an age."
        )
    if pd.api.types.infer_dtype(cells) == "boolean":
        cells = cells.astype("Float64")
    values, words, beyond = parse_numbers(cells, missing_codes)
    # Limits alone, such as "<50" and ">=50", are bands.
    if not words.any() and (not beyond.any() or np.any(np.isfinite(values) & (beyond == 0))):
        distinct = np.unique(values[~np.isnan(values)])
        if len(distinct) != 2 or distinct.tolist() not in _CODE_PAIRS:
            return numeric, values
        levels = tuple(map(display, distinct))
        column = Column(name=name, kind="binary", levels=levels, missing_codes=missing_codes)
        return column, np.where(np.isnan(values), np.nan, values == distinct[1])
    found = read_levels(cells, missing_codes)
    if words.any() and sides(found.keys) is None and _are_measurements(found.keys):
        _refuse_words(cells, words, " If the column holds categories, list it under `categorical`.")
    return _with_levels(numeric, found)


def _are_measurements(keys: Sequence[str]) -> bool:
    with_number = sum(_STARTS_WITH_NUMBER.match(key) is not None for key in keys)
    with_unit = [_NUMBER_WITH_UNIT.fullmatch(key) for key in keys]
    units = [(found[1], found[2].strip()) for found in with_unit if found]
    one_unit = len(units) > 2 and len(set(units)) == 1
    return with_number > _MOST_BANDS or one_unit or any(map(is_number, keys))


def _with_ordered_levels(
    column: Column, cells: pd.Series, stated: Sequence[object]
) -> tuple[Column, Floats]:
    levels = tuple(map(display, stated))
    size_limits.check_limit(
        len(levels),
        size_limits.MAX_LEVELS,
        f"levels in column {quoted(column.name)}",
        "Give it as a number.",
    )
    remedy = "Correct them, or list them under `ordered` or `missing_codes`."
    update = {"kind": "binary" if len(levels) == 2 else "categorical", "levels": levels}
    values = read_known_levels(cells, levels, column.missing_codes, remedy)
    return column.model_copy(update=update | {"ordered": True}), values


def _with_levels(column: Column, found: Levels) -> tuple[Column, Floats]:
    if not found.keys:
        return column, found.recode([])
    size_limits.check_limit(
        len(found.keys),
        size_limits.MAX_LEVELS,
        f"levels in column {quoted(column.name)}",
        "Group the rare ones, or leave out the column if it is free text or an identifier.",
    )
    codes = sides(found.keys) or list(range(len(found.keys)))
    spelling = dict(zip(codes, found.spellings, strict=True))
    levels = tuple(spelling[code] for code in sorted(spelling))
    kind = "binary" if len(levels) == 2 else "categorical"
    return column.model_copy(update={"kind": kind, "levels": levels}), found.recode(codes)


def encode(
    table: pd.DataFrame, columns: Sequence[Column], required: Collection[str] = ()
) -> Floats:
    """Read new patients' columns as training did.

    Parameters
    ----------
    table : DataFrame
        From `read_table`.
    columns : sequence of Column
    required : collection of str
        Names of the columns that the table must have. Their cells may still be blank.

    Returns
    -------
    ndarray of shape (rows, columns)
        Numbers as they are, levels as codes, and NaN for blank cells and absent columns.
    """
    values = np.full((len(table), len(columns)), np.nan)
    for j, column in enumerate(columns):
        find = find_column if column.name in required else column_if_present
        cells = find(table, column.name)
        if cells is None:
            _warn_if_misspelt(table, column.name, columns)
        elif column.kind == "numeric":
            values[:, j] = read_numbers(cells, column.missing_codes)
        else:
            remedy = "Correct them, or leave them blank: training had no such patient."
            if column.kind == "binary" and all(map(is_number, column.levels)):
                remedy += " If the column is a count, list it under `numeric` and fit again."
            values[:, j] = read_known_levels(cells, column.levels, column.missing_codes, remedy)
    return values


def _warn_if_misspelt(table: pd.DataFrame, name: str, columns: Sequence[Column]) -> None:
    modelled = {name_key(column.name) for column in columns}
    spare = [header for header in table.columns if name_key(header) not in modelled]
    if (near := nearest(name, spare, cutoff=0.75)) is not None:
        warn(
            f"The table has no column {quoted(name)}, so that test counts as not yet done. "
            f"If {quoted(near)} holds its results, rename it."
        )
