"""Compiles the replay's inner loops."""

from collections.abc import Callable
from typing import Any

from numba import njit


def kernel(function: Callable[..., Any]) -> Any:
    """Cached on disk, unless neither the package's folder nor the user's can be written to."""
    try:
        return njit(cache=True)(function)
    except RuntimeError:
        return njit(function)
