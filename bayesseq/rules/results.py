"""New patients' results, as a protocol reads them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesseq.cohort import Column, encode
from bayesseq.cohort.reading.labels import label_key
from bayesseq.cohort.reading.levels import read_levels
from bayesseq.cohort.reading.numbers import limit_signs
from bayesseq.cohort.reading.tables import column_if_present
from bayesseq.rules.protocol_definition import Definition
from bayesseq.support.arrays import Bools, Floats
from bayesseq.support.errors import InputError
from bayesseq.support.messages import name_cells, quoted, warn

__all__ = ["LOTTERY", "UNOBTAINABLE", "Results", "read_results"]

LOTTERY = Column(name="lottery", kind="numeric")
UNOBTAINABLE = "unobtainable"
_WILD = 10  # times the width of the training range, beyond its ends


class Results(NamedTuple):
    """Each is (patient, column), but for the `lottery` numbers."""

    values: Floats  # NaN for a test not yet done
    implausible: Bools
    unobtainable: Bools
    beyond: Floats  # -1 for a result such as <0.1, and 1 for one such as >100
    lottery: Floats | None


def read_results(
    definition: Definition, table: pd.DataFrame, unobtainable: str | Sequence[str] = ()
) -> Results:
    """Read the columns that a protocol asks for; some words mark those that cannot be had."""
    words = [unobtainable] if isinstance(unobtainable, str) else unobtainable
    marks = tuple(map(label_key, (UNOBTAINABLE, *words)))
    columns = [
        column.model_copy(update={"missing_codes": (*column.missing_codes, *marks)})
        for column in definition.columns
    ]
    asked, shape = definition.asked, (len(table), len(columns))
    values, marked, beyond = np.zeros(shape), np.zeros(shape, dtype=bool), np.zeros(shape)
    values[:, asked] = encode(
        table, [columns[at] for at in asked], definition.study.steps[0].columns
    )
    implausible = np.zeros(shape, dtype=bool)
    implausible[:, asked] = definition.intake.implausible(columns, values)[:, asked]
    for own in map(list, definition.study.step_columns[: definition.steps_used]):
        idle, done = set(asked).isdisjoint(own), np.zeros(len(table), dtype=bool)
        for at in own:
            if (cells := column_if_present(table, columns[at].name)) is None:
                continue
            if idle:  # its results do not matter, but the step must have been taken
                done |= read_levels(cells, definition.columns[at].missing_codes).codes >= 0
            elif at in asked:
                blank = np.isnan(values[:, at])
                found = read_levels(cells[blank], known=marks)
                marked[blank, at] = found.recode([key in marks for key in found.keys]) == 1
                if not columns[at].levels and cells.dtype.kind == "O":
                    beyond[:, at] = limit_signs(cells.astype(str).str.lstrip()) * ~blank
        values[idle & ~done, own[0]] = np.nan
        # No one is sent back for the rest of a test that has failed.
        marked[:, own] = marked[:, own].any(axis=1, keepdims=True) & np.isnan(values[:, own])
    if not definition.intake.ranges:
        _warn_if_wild(definition.stages[0].usual_ranges, columns, values, table.index)
    lottery = _lottery(table) if definition.uses_lottery else None
    return Results(values, implausible, marked, beyond, lottery)


def _lottery(table: pd.DataFrame) -> Floats:
    numbers = encode(table, [LOTTERY])[:, 0]
    if not np.all((numbers >= 0) & (numbers <= 1)):
        raise InputError(
            "This protocol tests a share of patients by lottery. Add a column 'lottery' with "
            "a random number from 0 to 1 for every patient, drawn once and kept."
        )
    return numbers


def _warn_if_wild(
    ranges: Sequence[tuple[float, float]],
    columns: Sequence[Column],
    values: Floats,
    index: pd.Index,
) -> None:
    """Point out values such as -999 to a protocol that was saved without plausible ranges."""
    for column, ends, own in zip(columns, ranges, values.T, strict=False):
        room = _WILD * (ends[-1] - ends[0])
        wild = (own < ends[0] - room) | (own > ends[-1] + room)
        if room and not column.levels and wild.any():
            warn(
                f"Column {quoted(column.name)} has {name_cells(pd.Series(own, index), wild)}, far "
                "beyond the training patients' values, and taken as a true result. Check the "
                'units, and leave blank any code for "missing".'
            )
