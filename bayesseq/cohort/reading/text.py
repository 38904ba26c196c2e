"""Reading a text file of bounded size."""

import gzip
import zlib
from math import inf
from pathlib import Path

from charset_normalizer import from_bytes

from bayesseq.support.errors import InputError
from bayesseq.support.size_limits import check_limit

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_REMEDY = "Leave out what the analysis does not need."


def check_size(path: Path, limit: int) -> None:
    """Refuse a file that is absent or larger than `limit` bytes."""
    try:
        size = path.stat().st_size
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    check_limit(size, limit, f"bytes in {path}", _REMEDY)


def read_text(path: Path, limit: int) -> str:
    """Return the text of a file, which may be gzipped, with Unix line ends."""
    check_size(path, limit)
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            data = file.read(limit + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"Cannot read {path}: {getattr(error, 'strerror', None) or error}."
        ) from error
    check_limit(len(data), limit, f"bytes in {path}", _REMEDY)
    # A table is not prose: with so small a sample, validity decides and not the look of the text.
    decoded = from_bytes(data, steps=1, chunk_size=1, threshold=inf, cp_isolation=_ENCODINGS).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise InputError(f"{path} is not a text file. Save it as UTF-8, or correct its extension.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
