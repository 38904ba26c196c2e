"""Reading a file of bounded size."""

import gzip
import re
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from pathlib import Path

from charset_normalizer import from_bytes

from bayesseq.support.errors import InputError
from bayesseq.support.messages import quoted
from bayesseq.support.size_limits import check_limit

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_NOT_WESTERN = re.compile(r"(?<![A-Za-z])[^\0-\x7f\s]{2,}(?![A-Za-z])")  # a word of accents alone
_TOO_LARGE = "Leave out what the analysis does not need."


@contextmanager
def reading(path: Path, limit: int) -> Iterator[None]:
    """Refuse a file over `limit` bytes, and one that the block's library cannot read."""
    try:
        check_limit(path.stat().st_size, limit, f"bytes in {path}", _TOO_LARGE)
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        advice = f"{str(error).strip()}. Check its extension, or save it again without a password"
        cause = getattr(error, "strerror", None) or advice
        raise InputError(f"Cannot read {path}: {cause}.") from error


def read_text(path: Path, limit: int, encoding: str | None = None) -> str:
    """Return the text of a file, which may be gzipped, with Unix line ends."""
    opened = gzip.open if path.suffix.lower() == ".gz" else open
    with reading(path, limit), opened(path, "rb") as file:
        data = file.read(limit + 1)
    check_limit(len(data), limit, f"bytes in {path}", _TOO_LARGE)
    # A table is not prose: with so small a sample, validity decides and not the look of the text.
    allowed = [encoding] if encoding else _ENCODINGS
    found = from_bytes(data, steps=1, chunk_size=1, threshold=inf, cp_isolation=allowed).best()
    remedy = 'Save it as UTF-8, or give its `encoding`, such as "gbk" or "cp1251".'
    if found is None or "\0" in (text := str(found)):
        raise InputError(f"{path} is not a text file in {encoding or 'a known encoding'}. {remedy}")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if not encoding and found.encoding == "cp1252" and (odd := _NOT_WESTERN.search(text)):
        line = text.count("\n", 0, odd.start()) + 1
        raise InputError(
            f"{path} is not UTF-8, and in Windows-1252 line {line} has {quoted(odd[0])}. {remedy}"
        )
    return text
