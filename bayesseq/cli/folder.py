"""A folder of results that is replaced whole or not at all."""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bayesseq.rules.loading import load_rule
from bayesseq.support.errors import InputError
from bayesseq.support.files import unfinished

__all__ = ["CALCULATOR", "PROTOCOL", "REPORT", "RESULTS", "RULE", "publish", "staged"]

RESULTS, PROTOCOL, RULE, REPORT = "results.nc", "protocol.json", "rule.json", "report.html"
CALCULATOR = "calculator.html"


@contextmanager
def staged(folder: Path, names: Collection[str], inputs: Collection[Path]) -> Iterator[Path]:
    """Yield a scratch folder from which to `publish` the files `names` in `folder`.

    Whatever would stop the move is refused on entry, before any work is done.
    """
    with ExitStack() as cleanup:
        try:
            _check(folder, names, inputs)
            for created in reversed([p for p in (folder, *folder.parents) if not p.exists()]):
                created.mkdir(exist_ok=True)
                cleanup.callback(_remove_if_empty, created)
            # On Windows, mkdtemp would leave the results readable by their owner alone.
            scratch = folder / unfinished()
            cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
            scratch.mkdir()
        except OSError as error:
            raise InputError(f"Cannot write in {folder}: {error.strerror}.") from error
        yield scratch


def publish(scratch: Path, names: Collection[str], converged: bool) -> Path:
    """Move the files out of `scratch`, and return where to. Poor results never oust sound ones."""
    folder = scratch.parent
    try:
        if not converged and _holds_sound_results(folder):
            (folder := folder / "not-converged").mkdir(exist_ok=True)
        _exchange(scratch, folder, names)
    except OSError as error:
        raise InputError(
            f"Cannot replace the results in {folder}: {error.strerror}. They are unchanged."
        ) from error
    return folder


def _holds_sound_results(folder: Path) -> bool:
    """Results count as sound unless their rule says that they are not."""
    for name in (PROTOCOL, RULE):
        with suppress(InputError):
            return load_rule(folder / name).convergence.converged
    return any((folder / name).exists() for name in (RESULTS, PROTOCOL, RULE, REPORT))


def _check(folder: Path, names: Collection[str], inputs: Collection[Path]) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    for name in (RESULTS, PROTOCOL, RULE, REPORT, CALCULATOR):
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
