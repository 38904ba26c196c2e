"""The keys of a TOML file."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bayesseq.cohort.reading.text import read_text
from bayesseq.support.errors import InputError
from bayesseq.support.files import PathLike
from bayesseq.support.messages import quoted
from bayesseq.support.size_limits import MAX_STUDY_FILE_BYTES

__all__ = ["study_file_keys"]


@contextmanager
def study_file_keys(path: PathLike) -> Iterator[dict[str, Any]]:
    """Yield a study file's keys; an `InputError` in the block is put down to the file."""
    text = read_text(Path(path).expanduser(), MAX_STUDY_FILE_BYTES)
    text = text.replace("\u00a0", " ")  # as pasted from a web page
    try:
        yield _parse(text)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _parse(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError("This is not a study file: its lists are nested too deeply.") from None
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1].strip() if place else ""
        raise InputError(
            f"This is not valid TOML. {error}{': ' + quoted(line) if line else ''}. Write each "
            'key once, text in straight quotes ("PSA"), numbers like 4419.5, and true or false '
            "in lower case."
        ) from None
