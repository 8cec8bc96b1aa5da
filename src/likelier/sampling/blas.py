"""Keeps NumPy's OpenBLAS to one thread while chains run.

A trajectory makes thousands of products just large enough to be shared out, between which OpenBLAS's threads spin and
the kernel's want the same cores. On a busy machine each product then waits for a turn of the scheduler, which made a
hierarchical model ten times slower.
"""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

_LOCK = threading.Lock()
# The number of threads that each sampler under way has found. The first is the user's own.
_FOUND: list[int] = []


@cache
def _controls() -> tuple[Any, Any] | None:
    """The functions that get and set the number, or None with another BLAS."""
    home = Path(np.__file__).parent
    # Windows looks for a name only in the library itself, and not in those that it has loaded.
    libraries = [*home.glob("linalg/_umath_linalg*"), *home.parent.glob("numpy.libs/*openblas*")]
    for path, prefix, suffix in product(libraries, ("scipy_", ""), ("64_", "")):
        with suppress(OSError, AttributeError):
            library, name = ctypes.CDLL(str(path)), f"{prefix}openblas_%s_num_threads{suffix}"
            return library[name % "get"], library[name % "set"]
    return None


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The number is the whole process's, and is put back when the last sampler ends."""
    get, put = _controls() or (int, int)
    with _LOCK:
        _FOUND.append(get())
        put(1)
    try:
        yield
    finally:
        with _LOCK:
            put(_FOUND.pop())
