"""Keeps a forked child from waiting for a thread that only its parent has.

A fork copies every lock as it stands. Work that cannot be abandoned halfway is waited for: an import, a call into LLVM,
or one into OpenBLAS, which would hang the parent as it stops its threads. All other locks are made anew in the child.
"""

import _imp
import opcode
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from types import FrameType
from typing import Any

_LOCKS = (type(threading.Lock()), type(threading.RLock()))
# In seconds. An import may itself be waiting for the thread that forks, so the wait for one must end.
_LONGEST_WAIT, _PAUSE = 30.0, 0.001
# The instruction for `@`.
_MATRIX_PRODUCT = bytes([opcode.opmap["BINARY_OP"], 4])
# What each forking thread holds until its fork is done.
_HELD: dict[int, ExitStack] = {}


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == "likelier"


def _may_be_in_blas(frame: FrameType) -> bool:
    code = frame.f_code
    may_call = ".linalg" in frame.f_globals.get("__name__", "") or not {"dot", "matmul"}.isdisjoint(code.co_names)
    return may_call or code.co_code.startswith(_MATRIX_PRODUCT, frame.f_lasti)


def _is_midway(frame: FrameType | None) -> bool:
    """Whether the thread with this innermost frame is in an import or in linear algebra that likelier began."""
    if frame and not _may_be_in_blas(frame):
        while frame and frame.f_code.co_name != "_find_and_load":
            frame = frame.f_back
    while frame and not _is_ours(frame.f_globals.get("__name__", "")):
        frame = frame.f_back
    return frame is not None


def _before() -> None:
    """Never waits while it holds a lock, since the thread that it waits for might need that one."""
    forking, deadline = threading.get_ident(), time.monotonic() + _LONGEST_WAIT
    while len(sys._current_frames()) > 1:
        # On waking, this thread keeps the GIL for a whole interval, so that no other enters OpenBLAS before the fork.
        time.sleep(_PAUSE)
        with ExitStack() as held:
            # No import begins, and no call into LLVM, until the fork is done.
            _imp.acquire_lock()
            held.callback(_imp.release_lock)
            library = getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None)
            llvm = library._lock._lock if library else threading.Lock()
            if llvm.acquire(blocking=False):
                held.callback(llvm.release)
                others = (frame for thread, frame in sys._current_frames().items() if thread != forking)
                if not any(map(_is_midway, others)) or time.monotonic() > deadline:
                    _HELD[forking] = held.pop_all()
                    return


def _release() -> None:
    _HELD.pop(threading.get_ident(), ExitStack()).close()


def _namespaces() -> Iterator[dict[str, Any]]:
    """Those of likelier's modules and of their cached properties, each of which has a lock in Python 3.11."""
    for module in [module for name, module in sys.modules.items() if module and _is_ours(name)]:
        yield vars(module)
        for kind in [value for value in vars(module).values() if isinstance(value, type)]:
            yield from (vars(member) for member in vars(kind).values() if isinstance(member, cached_property))


def _in_child() -> None:
    _release()
    if figures := sys.modules.get("matplotlib.figure"):
        figures.Figure._render_lock = threading.RLock()
    for namespace in _namespaces():
        namespace.update({name: threading.RLock() for name, value in namespace.items() if isinstance(value, _LOCKS)})


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_release, after_in_child=_in_child)
