"""Phrases that error messages and notes share."""

import warnings
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path

import numpy as np
import pandas as pd

from bayesseq.support.arrays import Bools

# A table read from a file is indexed by the numbers that an editor or spreadsheet shows.
LINE, ROW = "line", "row"


def warn(message: str) -> None:
    """Warn at the line of the user's own code that led here."""
    warnings.warn(message, stacklevel=2, skip_file_prefixes=(str(Path(__file__).parents[1]),))


def counted(count: int, noun: str) -> str:
    """Return "1 row" or "2 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quoted(value: object) -> str:
    """Show one of the user's values: text in quotes, shortened and with control codes escaped."""
    if not isinstance(value, str):
        return str(value)
    return repr(str(value) if len(value) <= 60 else value[:57] + "...")


def listing(values: Sequence[object] | pd.Index, most: int = 8) -> str:
    """List the first few values and count the rest."""
    shown = ", ".join(quoted(value) for value in values[:most])
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def name_rows(index: pd.Index) -> str:
    """Name rows as the user sees them: by file line, sheet row or index label."""
    noun = LINE if index.name == LINE else ROW
    return f"{noun}{'' if len(index) == 1 else 's'} {listing(index, 5)}"


def name_cells(cells: pd.Series, which: Bools) -> str:
    """Name the offending values of a column, and their rows."""
    chosen = cells.iloc[np.flatnonzero(which)]
    return f"{listing(chosen.drop_duplicates().tolist(), 5)} ({name_rows(chosen.index)})"


def nearest(word: str, choices: Iterable[object], cutoff: float = 0.6) -> str | None:
    """Return the choice that `word` is most likely a misspelling of."""
    folded = {str(choice).casefold()[:100]: str(choice) for choice in choices}
    close = get_close_matches(word.casefold()[:100], folded, n=1, cutoff=cutoff)
    return folded[close[0]] if close else None


def suggest(word: str, choices: Iterable[object]) -> str:
    """Offer the nearest choice, or list the choices when none is near."""
    names = list(choices)
    if (near := nearest(word, names)) is not None:
        return f"Did you mean {quoted(near)}?"
    return f"The choices are {listing(names, 25)}." if names else "There is none to choose from."
