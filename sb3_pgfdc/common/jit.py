"""Just-in-time compilation of the loops that NumPy cannot vectorize."""

from collections.abc import Callable
from typing import Any

import numba


def jit_compile(function: Callable[..., Any]) -> Any:
    """
    Compile a function with Numba, and cache the result on disk if possible.

    :param function: Function that Numba supports in nopython mode
    :return: The compiled function
    """
    try:
        return numba.njit(cache=True)(function)
    except RuntimeError:  # No cache directory is writable, as in a read-only install without a home directory.
        return numba.njit(function)
