"""Bayesian-bootstrap weights, and the threaded loop over posterior draws."""

import os
import secrets
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from bayesseq.arrays import Floats, Ints
from bayesseq.compiled import kernel
from bayesseq.errors import InputError
from bayesseq.progress import progress_bar

__all__ = ["bootstrap_weights", "map_blocks", "resolve_seed", "single_blas_thread", "threads"]

_BLOCK_CELLS = 2_000_000  # draws × patients that one thread holds at a time
_BLOCK_DRAWS = 125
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


def resolve_seed(seed: int | None) -> int:
    """The seed given, checked, or a fresh one that results can record."""
    if seed is None:
        return secrets.randbits(32)
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise InputError(f"seed must be a whole number from 0 to 2**63 - 1, not {seed!r}.")
    return int(seed)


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


def bootstrap_weights(seed: int, chain: Ints, draw: Ints, patients: int) -> Floats:
    """Dirichlet(1) weights, (draw, patient), each row a function of seed, chain and draw alone."""
    weights = np.log(_uniforms(seed, np.asarray(chain), np.asarray(draw), patients))
    weights /= weights.sum(axis=1, keepdims=True)
    return weights


@kernel
def _scramble(state: np.uint64) -> np.uint64:
    """The output function of the SplitMix64 generator."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@kernel
def _uniforms(seed: int, chain: Ints, draw: Ints, count: int) -> Floats:
    stride = np.uint64(0x9E3779B97F4A7C15)
    uniforms = np.empty((len(draw), count))
    for row in range(len(draw)):
        key = _scramble(_scramble(np.uint64(seed) + stride) + np.uint64(chain[row]) * stride)
        key = _scramble(key + np.uint64(draw[row]) * stride)
        for at in range(count):
            bits = _scramble(key + np.uint64(at + 1) * stride) >> np.uint64(12)
            uniforms[row, at] = (np.int64(bits) + 0.5) * 2.0**-52
    return uniforms


def map_blocks[T](
    function: Callable[[Ints], T], draws: Ints, patients: int, description: str = "Solving"
) -> Iterator[T]:
    """Apply `function` to consecutive blocks of `draws` on a thread pool; yield results in order.

    Blocks depend on the problem's size alone, so results do not depend on the number of threads.
    """
    size = min(_BLOCK_DRAWS, max(4, _BLOCK_CELLS // patients))
    blocks = [draws[start : start + size] for start in range(0, len(draws), size)]
    pool = ThreadPoolExecutor(threads())
    try:
        with single_blas_thread(), progress_bar(description, len(blocks)) as report:
            for done, result in enumerate(pool.map(function, blocks), 1):
                report(done)
                yield result
    finally:
        pool.shutdown(cancel_futures=True)
