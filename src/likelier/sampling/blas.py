"""Keeps BLAS to one thread while chains run.

A trajectory makes thousands of products just large enough to be shared out, between which OpenBLAS's threads spin and
the kernel's want the same cores. On a busy machine each product then waits for a turn of the scheduler, which made a
hierarchical model ten times slower.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_LOCK = threading.Lock()
# The limit of each sampler under way, which remembers what it found. The first found the user's own.
_LIMITS: list[Any] = []
_controller = cache(ThreadpoolController)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The number is the whole process's, and is put back when the last sampler ends."""
    with _LOCK:
        _LIMITS.append(_controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _LOCK:
            _LIMITS.pop().restore_original_limits()
