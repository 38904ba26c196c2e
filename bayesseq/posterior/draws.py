"""Bayesian-bootstrap weights, and the threaded loop over posterior draws."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.compiled import kernel
from bayesseq.support.progress import progress_bar
from bayesseq.support.threads import single_blas_thread, threads

__all__ = [
    "bootstrap_weights",
    "map_blocks",
]

_BLOCK_CELLS = 2_000_000  # draws × patients that one thread holds at a time
_BLOCK_DRAWS = 125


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
