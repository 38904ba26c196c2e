"""How many threads work, in bayesseq and in BLAS."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

from bayesseq.support.errors import InputError

__all__ = ["single_blas_thread", "threads"]

_blas_lock = Lock()


_blas_limits: list[Any] = []


def threads() -> int:
    """The number of threads to use: ``BAYESSEQ_THREADS``, or else every available core."""
    setting = os.environ.get("BAYESSEQ_THREADS", "")
    if not setting:
        return (
            len(os.sched_getaffinity(0))
            if hasattr(os, "sched_getaffinity")
            else os.cpu_count() or 1
        )
    if not setting.isdigit() or not int(setting):
        raise InputError(f"BAYESSEQ_THREADS must be a positive whole number, not {setting!r}.")
    return int(setting)


@contextmanager
def single_blas_thread() -> Iterator[None]:
    """A context in which BLAS uses one thread, so that no sum depends on the number of cores."""
    # The setting is the whole process's, so the first thread in sets it and the last restores it.
    with _blas_lock:
        _blas_limits.append(
            None if _blas_limits else _controller().limit(limits=1, user_api="blas")
        )
    try:
        yield
    finally:
        with _blas_lock:
            if first := _blas_limits.pop():
                first.restore_original_limits()


@cache
def _controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # SciPy has its own BLAS, which must be loaded to be seen

    return ThreadpoolController()
