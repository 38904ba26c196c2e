"""A folder of results that is replaced whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bayesseq.support.errors import InputError

__all__ = ["PROTOCOL", "REPORT", "RESULTS", "RULE", "staged"]

RESULTS, PROTOCOL, RULE, REPORT = "results.nc", "protocol.json", "rule.json", "report.html"


@contextmanager
def staged(folder: Path, names: Collection[str], inputs: Collection[Path]) -> Iterator[Path]:
    """Yield a scratch folder whose files `names` move to `folder` if the block succeeds.

    Whatever would stop the move is refused on entry, before any work is done.
    """
    with ExitStack() as cleanup:
        try:
            _check(folder, names, inputs)
            for created in reversed([p for p in (folder, *folder.parents) if not p.exists()]):
                created.mkdir(exist_ok=True)
                cleanup.callback(_remove_if_empty, created)
            scratch = Path(tempfile.mkdtemp(prefix=".bayesseq-", dir=folder))
            cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
        except OSError as error:
            raise InputError(f"Cannot write in {folder}: {error.strerror}.") from error
        yield scratch
        try:
            _exchange(scratch, folder, names)
        except OSError as error:
            raise InputError(
                f"Cannot replace the results in {folder}: {error.strerror}. They are unchanged."
            ) from error


def _check(folder: Path, names: Collection[str], inputs: Collection[Path]) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    for name in (RESULTS, PROTOCOL, RULE, REPORT):
        if not (path := folder / name).exists():
            continue
        if any(path.samefile(source) for source in inputs):
            problem = "is an input of this run"
        elif name not in names:
            problem = "is from another kind of analysis, and would not match the new results"
        elif path.is_dir():
            problem = "is a folder"
        elif not os.access(path, os.W_OK):
            problem = "is read-only"
        else:
            continue
        raise InputError(f"{path} {problem}. Move it, or give --out another folder.")


def _exchange(scratch: Path, folder: Path, names: Collection[str]) -> None:
    """Move every old file out before any new one comes in, so that the two never meet."""
    old = [name for name in names if (folder / name).exists()]
    for name in old:
        shutil.copymode(folder / name, scratch / name)
    moves = [(folder / name, scratch / f"old-{name}") for name in old]
    moves += [(scratch / name, folder / name) for name in names]
    with ExitStack() as undo:
        for source, target in moves:
            undo.callback(_move_back, source, target)
            source.replace(target)
        undo.pop_all()


def _move_back(source: Path, target: Path) -> None:
    if not source.exists():
        target.replace(source)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
