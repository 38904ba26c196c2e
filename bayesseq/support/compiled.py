"""How numerical kernels are compiled."""

from collections.abc import Callable
from typing import Any, cast

import numba

__all__ = ["inner_kernel", "kernel"]

# Reordering sums lets loops vectorise; infinities and NaN keep their meaning.
_OPTIONS = {"nogil": True, "fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` with numba, releasing the GIL and caching where a folder is writable.

    A kernel should call only kernels of its own file: numba's cache does not notice edits to
    others.
    """
    try:
        return cast(F, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:
        return cast(F, numba.njit(**_OPTIONS)(function))


def inner_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels call and that allocates nothing.

    It counts no references to its arrays, which in a small function costs more than the work.
    """
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, numba.njit(**_OPTIONS, **options)(function))
