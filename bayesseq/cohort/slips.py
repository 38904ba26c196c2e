"""Codes and typing slips among a training table's numbers."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesseq.cohort.outcomes import Outcome
from bayesseq.cohort.ranges import in_words, outside, strays
from bayesseq.cohort.spec import Spec
from bayesseq.support.arrays import Floats
from bayesseq.support.errors import InputError
from bayesseq.support.messages import counted, name_cells, quoted, warn
from bayesseq.support.notes import Note, Notes

__all__ = ["refuse_implausible", "without_slips"]


def refuse_implausible(spec: Spec, cells: pd.Series, values: Floats) -> None:
    """Refuse values outside the stated range or, without one, far from all the others."""
    stated = spec.range_for(str(cells.name))
    if (odd := outside(values, stated) if stated else strays(values)).any():
        where = f"but its range is {in_words(stated)}" if stated else "far from every other value"
        raise InputError(
            f"Column {quoted(cells.name)} has {name_cells(cells, odd)}, {where}. List a code for "
            '"missing" under `missing_codes`, correct a slip, or allow a true result under '
            f"`ranges`, as in ranges={{{quoted(cells.name)}: [lowest, highest]}}."
        )


def without_slips(spec: Spec, cells: pd.Series, outcome: Outcome) -> tuple[Outcome, Notes]:
    """Pull a lone wild measurement in to the nearest other. A value that repeats is a code."""
    if outcome.binary:
        return outcome, ()
    values, odd = outcome.values, strays(outcome.values)
    if spec.range_for(spec.outcome) or not 0 < odd.sum() == len(np.unique(values[odd])):
        refuse_implausible(spec, cells, values)
        return outcome, ()
    text = (
        "far from every other was taken for a slip, and counts as the nearest other value. If it "
        "is true, allow it under `ranges`; the mean may then be far less certain."
    )
    warn(f"In column {quoted(cells.name)}, {name_cells(cells, odd)} {text}")
    note = Note("slips", f"For {counted(int(odd.sum()), 'patient')}, an outcome {text}")
    tamed = values.clip(np.nanmin(values[~odd]), np.nanmax(values[~odd]))
    return replace(outcome, values=tamed), (note,)
