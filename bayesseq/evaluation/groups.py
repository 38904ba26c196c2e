"""The groups of patients for which results are also reported."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesseq.cohort.keys import refuse_repeats
from bayesseq.cohort.reading.levels import read_levels
from bayesseq.cohort.reading.tables import find_column
from bayesseq.cohort.spec import Spec
from bayesseq.support.arrays import Ints
from bayesseq.support.errors import InputError
from bayesseq.support.messages import quoted
from bayesseq.support.size_limits import MAX_LEVELS, check_limit

__all__ = ["ALL", "By", "group_index", "grouping", "groups_of"]

ALL = "all"

type By = str | Sequence[str] | None


def grouping(by: By) -> list[str]:
    """The columns to group by, as a list of names."""
    names = list(by) if isinstance(by, list | tuple) else [by] * (by not in (None, ""))
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"by must name a column, or be a list of names, not {quoted(by)}.")
    refuse_repeats(map(str, names), "column", "Give it once in `by`.")
    return list(map(str, names))


def groups_of(spec: Spec, table: pd.DataFrame, by: By) -> dict[str, Ints]:
    """The positions of everyone, then of the patients at each level of each column in turn."""
    groups: dict[str, Ints] = {ALL: np.arange(len(table))}
    for column in (columns := grouping(by)):
        levels = read_levels(find_column(table, column), spec.codes_for(column))
        check_limit(
            len(levels.keys), 4 * MAX_LEVELS, f"groups in {quoted(column)}", "Band it first."
        )
        for code, level in (*enumerate(levels.spellings), (-1, "(missing)")):
            name = spec.name_of_level(column, level)
            if len(members := np.flatnonzero(levels.codes == code)):
                plain = len(columns) == 1 and name not in groups
                groups[name if plain else f"{spec.name_of(column)} = {name}"] = members
    return groups


def group_index(groups: Sequence[str], by: By) -> pd.Index:
    """The rows of a table of results by group."""
    return pd.Index(groups, name=", ".join(grouping(by)) or None)
