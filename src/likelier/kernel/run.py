"""Compiles routines on first use and runs them over a workspace."""

import ctypes
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from likelier.arrays import Floats
from likelier.graph.lookup import Search, pick
from likelier.graph.walk import in_order
from likelier.kernel.interpret import interpret
from likelier.kernel.lowering import Lowered, driver_ir, unrolled
from likelier.kernel.native import MachineCode, Target, assemble, current_target
from likelier.kernel.routine import BLOCK, Routine, Rows, Workspace
from likelier.kernel.tape import taped
from likelier.kernel.threads import share

# Sizes of work in instructions on a block of lanes, of which a core does about three per nanosecond.
_WORTH_A_THREAD = 600_000
_LONGEST_PIECE = 100_000_000
# With more operands than this, compiling takes a third of a second or more, and a tape is nearly as quick.
_LONGEST_UNROLLED = 12_000
# What a record or one of a pick's values counts for among them, since LLVM is slow to order many stores.
_PER_STORE = 150
# Bytes below the frames for a signal's handler, such as Ctrl-C's or a profiler's, which runs wherever the thread is.
_ROOM_FOR_SIGNALS = 2**18

# A routine, or a function that runs some and finishes their work with NumPy.
Stage: TypeAlias = Routine | Callable[[Workspace, Rows], None]

NO_ROWS = Rows((), np.zeros(0, np.int64), np.zeros(0, np.int64))


@dataclass(frozen=True)
class _Compiled:
    code: MachineCode
    frame: int
    slots: int
    work: int
    owned: object


_COMPILED: WeakKeyDictionary[Routine, dict[Target, _Compiled | None]] = WeakKeyDictionary()


def lowered(routine: Routine, target: Target) -> Lowered:
    order = in_order(routine.roots)
    size = sum(len(node.args) * (_PER_STORE if node.op is pick else 1) for node in order)
    size += len(routine.writes) + _PER_STORE * len(routine.records)
    size += _PER_STORE * sum(node.op.stores for node in order if isinstance(node.op, Search))
    return taped(routine, target) if size > _LONGEST_UNROLLED else unrolled(routine, target.width)


def _compiled(routine: Routine, target: Target | None) -> _Compiled | None:
    if target is None or not _driver(target):
        return None
    known = _COMPILED.setdefault(routine, {})
    if target not in known:
        text, memory, work, owned = lowered(routine, target)
        code, frame = assemble(text, target), largest_frame(text.count("\n"), target) + 8 * target.width * memory
        known[target] = _Compiled(code, frame, routine.slots, work, owned) if code else None
    return known[target]


def largest_frame(instructions: int, target: Target) -> int:
    """In bytes: as if no two values shared a place, and each instruction spilled its result and one vector more."""
    return 2 * 8 * target.width * instructions


class _Stack(threading.local):
    """Each thread's memory for frames. Only the pages that a frame reaches are ever backed."""

    size = 0

    def top(self, frame: int) -> int:
        if frame > self.size:
            # The driver writes at the top itself, once that is aligned.
            self.memory = np.empty(_ROOM_FOR_SIGNALS + frame + 64, np.uint8)
            self.address, self.size = _address(self.memory) + _ROOM_FOR_SIGNALS + frame, frame
        return self.address


_STACK = _Stack()


def is_compiled(routine: Routine) -> bool:
    return _compiled(routine, current_target()) is not None


@cache
def _driver(target: Target) -> Any:
    """The driver's code and the function that calls it, or None if there can be no code."""
    code = assemble(driver_ir(target.width), target, optimise=False)
    pointer, integer = ctypes.c_void_p, ctypes.c_int64
    return code and (code, ctypes.CFUNCTYPE(None, pointer, integer, *[pointer] * 4, *[integer] * 6)(code.address))


def run(
    routines: Sequence[Stage], workspace: Workspace, rows: Rows = NO_ROWS, *, repeats: int = 1, watched: int = 0
) -> None:
    """Run the routines in turn, up to `repeats` times. A lane whose slot `watched` is 0 may be left out of a repeat."""
    if workspace.lanes == 0:
        return
    target = current_target()
    plain = [routine for routine in routines if isinstance(routine, Routine)]
    ready = [stage for routine in plain if (stage := _compiled(routine, target))]
    if target and len(ready) == len(routines):
        _run_compiled(plain, ready, target, workspace, rows, repeats, watched)
        return
    for _ in range(repeats):
        for routine in routines:
            if not isinstance(routine, Routine):
                routine(workspace, rows)
            elif _compiled(routine, target):
                run([routine], workspace, rows)
            else:
                interpret(routine, workspace.values, rows)
        if not workspace.values[watched].any():
            break


def record(routine: Routine, workspace: Workspace, rows: Rows) -> Floats:
    """Runs the routine, and gives its records: (rows, records), for the rows of one lane after another."""
    records = np.empty((int(rows.count.sum()), len(routine.records)))
    run([routine], workspace, replace(rows, records=records))
    return records


def _run_compiled(
    routines: Sequence[Routine],
    stages: Sequence[_Compiled],
    target: Target,
    workspace: Workspace,
    rows: Rows,
    repeats: int,
    watched: int,
) -> None:
    lanes = workspace.lanes
    if workspace.is_packed:
        padded = Workspace(workspace.slots, lanes, for_machine_code=True)
        touched = np.concatenate([[watched], *(routine.touched for routine in routines)])
        padded.values[touched] = workspace.values[touched]
        _run_compiled(routines, stages, target, padded, rows, repeats, watched)
        workspace.values[touched] = padded.values[touched]
        return
    # The spare lanes of the last block read row 0, and add nothing. The third row points to each lane's records.
    ranges = np.zeros((3, workspace.stride), np.int64)
    longest = 1
    if any(routine.summed for routine in routines):
        ranges[0, :lanes], ranges[1, :lanes] = rows.first, rows.count
        longest = _checked_longest(ranges[:2], rows)
    for routine, stage in zip(routines, stages, strict=True):
        if not 0 <= watched < workspace.slots >= stage.slots or len(routine.columns) > len(rows.columns):
            raise ValueError("The routine needs more slots or columns than it was given.")
        if routine.records:
            kept = rows.records
            if kept is None or kept.shape != (rows.count.sum(), len(routine.records)) or not kept.flags.c_contiguous:
                raise ValueError("There is no room for the routine's records.")
            ranges[2, :lanes] = _address(kept) + 8 * len(routine.records) * (np.cumsum(rows.count) - rows.count)
    columns = (ctypes.c_void_p * len(rows.columns))(*[_address(column) for column in rows.columns])
    functions = (ctypes.c_void_p * len(stages))(*[stage.code.address for stage in stages])
    frame = max(stage.frame for stage in stages)
    first = _address(ranges)
    fixed = (workspace.address, workspace.stride, first, first + 8 * workspace.stride, columns, functions)
    driver_code, driver = _driver(target)

    def piece(begin: int) -> None:
        # Naming the owners keeps their memory alive, even if an interrupt has unwound the caller, or another thread's
        # compilation has won the place in a cache.
        _ = (workspace, ranges, rows, stages, driver_code)
        driver(*fixed, len(stages), watched, repeats, begin, min(begin + size, lanes), _STACK.top(frame))

    sizes = (stage.work * (longest if r.summed else 1) for r, stage in zip(routines, stages, strict=True))
    per_block, blocks = min(repeats, 16) * sum(sizes), -(-lanes // BLOCK)
    if per_block * blocks < _WORTH_A_THREAD:
        size = lanes
        piece(0)
    else:
        size = BLOCK * max(1, min(blocks // 16, _LONGEST_PIECE // per_block), _WORTH_A_THREAD // 4 // per_block)
        share(piece, range(0, lanes, size))


def _address(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


def _checked_longest(ranges: np.ndarray, rows: Rows) -> int:
    """Machine code checks nothing, so every index that it will form is checked here."""
    first, count = ranges
    needed = int((first + np.maximum(count, 1)).max())
    for column in rows.columns:
        if column.dtype != np.float64 or column.ndim != 1 or not column.flags.c_contiguous or len(column) < needed:
            raise ValueError("A column is not a contiguous float64 array that covers every lane's rows.")
    # Negative numbers, and any large enough to overflow the sum, have one of the top bits set.
    if int(ranges.view(np.uint64).max()) >= 2**60:
        raise ValueError("A lane's range of rows is out of bounds.")
    return int(count.max())
