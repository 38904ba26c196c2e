"""Uniform random numbers that depend on seed, chain and draw alone, whatever the blocks."""

import numpy as np

from bayesseq.support.arrays import Floats, Ints
from bayesseq.support.compiled import kernel

__all__ = ["uniforms"]


@kernel
def _scramble(state: np.uint64) -> np.uint64:
    """The output function of the SplitMix64 generator."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@kernel
def uniforms(seed: int, chain: Ints, draw: Ints, count: int) -> Floats:
    """`count` numbers between 0 and 1 for each `chain` and `draw`."""
    stride = np.uint64(0x9E3779B97F4A7C15)
    numbers = np.empty((len(draw), count))
    for row in range(len(draw)):
        key = _scramble(_scramble(np.uint64(seed) + stride) + np.uint64(chain[row]) * stride)
        key = _scramble(key + np.uint64(draw[row]) * stride)
        for at in range(count):
            bits = _scramble(key + np.uint64(at + 1) * stride) >> np.uint64(12)
            numbers[row, at] = (np.int64(bits) + 0.5) * 2.0**-52
    return numbers
