"""What the commands print. Nothing here reads its text as markup."""

import io
import re
import sys
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    import pandas as pd

__all__ = [
    "BAD_INPUT",
    "IMPLAUSIBLE",
    "NOT_CONVERGED",
    "announce",
    "say",
    "show_warning",
    "tell",
    "write_csv",
]

BAD_INPUT, NOT_CONVERGED, IMPLAUSIBLE = (
    1,
    3,
    4,
)  # exit statuses; 2 is Typer's, for a mistyped command

_CONTROL_CODES = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FORMULA = r"\s*[=+\-@]|[\t\r]"
_SIGNED_NUMBER = r"[+\-]\d+(\.\d+)?"


def say(text: object) -> None:
    """Print a result on standard output."""
    _print(text, sys.stdout)


def tell(text: object) -> None:
    """Print a remark on standard error."""
    _print(text, sys.stderr)


def _print(text: object, stream: TextIO) -> None:
    """Redirected text is UTF-8, since Windows' code pages would lose signs and names."""
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    print(_CONTROL_CODES.sub(" ", str(text)), file=stream, flush=True)


def show_warning(message: Warning | str, *_: object, **__: object) -> None:
    """Print a warning without its source line."""
    tell(f"Warning: {message}")


def announce(stage: str) -> None:
    """On a terminal, name the stage that starts now; its loops bring their own progress bars."""
    if sys.stderr.isatty():
        tell(f"{stage}...")


def write_csv(table: "pd.DataFrame") -> None:
    """Write a table, less its index, as UTF-8 on standard output."""
    inert = table.set_axis(range(table.shape[1]), axis="columns").apply(_as_text)
    header = _as_text(table.columns.to_series()).tolist()
    sys.stdout.flush()
    inert.to_csv(sys.stdout.buffer, header=header, index=False, lineterminator="\n")
    sys.stdout.buffer.flush()


def _as_text(cells: "pd.Series") -> "pd.Series":
    """Put an apostrophe before whatever a spreadsheet would run as a formula."""
    if cells.dtype.kind != "O":
        return cells
    text = cells.astype("str")
    formula = text.str.match(_FORMULA)
    if not formula.any():
        return cells
    return text.mask(formula & ~text.str.fullmatch(_SIGNED_NUMBER), "'" + text)
