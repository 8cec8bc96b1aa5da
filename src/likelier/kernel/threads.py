"""Shares pieces of work among threads, and finds a large stack for the libraries that need one."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from likelier.errors import LikelierError

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

Piece = TypeVar("Piece")
Result = TypeVar("Result")

# Twice what Linux gives the main thread, which is what libraries are written for.
_LARGE_STACK = 16 * 2**20
# The size of new threads' stacks is one setting for the whole process.
_SIZING = threading.RLock()


def thread_count() -> int:
    """LIKELIER_THREADS, or else the processors that this process may use."""
    asked = os.environ.get("LIKELIER_THREADS")
    if asked is None:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not asked.isdecimal() or not 1 <= int(asked) <= 1024:
        raise LikelierError(f'LIKELIER_THREADS is "{asked}". Use a whole number from 1 to 1024.')
    return int(asked)


@cache
def _pool(helpers: int) -> "ThreadPoolExecutor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(helpers, thread_name_prefix="likelier")


if hasattr(os, "register_at_fork"):
    # A forked child has the pool but none of its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)


def share(work: Callable[[Piece], object], pieces: Iterable[Piece]) -> None:
    """The caller's thread takes part, so Ctrl-C is seen between pieces."""
    waiting = deque(pieces)

    def drain() -> None:
        while True:
            try:
                piece = waiting.popleft()
            except IndexError:
                return
            work(piece)

    helpers = thread_count() - 1
    futures: list[Future[None]] = []
    try:
        try:
            futures += (_pool(helpers).submit(drain) for _ in range(min(helpers, len(waiting) - 1)))
        except RuntimeError as refusal:
            # Once the main thread has ended, Python takes no work for a pool, though the user's threads run on.
            if "shutdown" not in str(refusal):
                raise
        drain()
    finally:
        waiting.clear()
        for future in futures:
            if not future.cancel():
                future.result()


def on_large_stack(work: Callable[[], Result]) -> Result:
    """For LLVM, and for LAPACK's LU, which puts over 1 MB on the stack. A thread's own may be as small as 64 kB."""
    if threading.current_thread() is threading.main_thread():
        return work()
    results: list[Result] = []
    errors: list[BaseException] = []

    def attempt() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=attempt, name="likelier")
    with _SIZING:
        usual = threading.stack_size(_LARGE_STACK)
        try:
            thread.start()
        except RuntimeError:  # No new thread is allowed, as when Python is shutting down.
            return work()
        finally:
            threading.stack_size(usual)
    thread.join()
    if errors:
        raise errors[0]
    return results[0]
