"""Keeping threads, such as a Dask worker's, from using PyTensor at once."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock

from bayesseq.support.signals import stopping_on

__all__ = ["one_at_a_time"]

_LOCK = RLock()


@contextmanager
def one_at_a_time() -> Iterator[None]:
    """Guard building or compiling a model, which changes PyTensor's global state as it goes."""
    with _LOCK, stopping_on(signal.SIGINT):
        yield
