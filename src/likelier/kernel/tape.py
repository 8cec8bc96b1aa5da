"""Runs a long routine from a tape, so that the machine code does not grow with it.

Nodes of one depth and one primitive form a batch, which is a loop over their operands, the numbers of vectors in
memory. Each primitive's loop is compiled once in a process, and a routine's own code only steps through the batches.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain
from typing import TypeAlias

import numpy as np

from likelier.graph.expr import BY_PARAMETER, ZERO, Expr, Primitive, constant, frozen, symbol
from likelier.graph.lookup import Search, load, pick, slots_of, store, stores
from likelier.graph.loops import LoopResult
from likelier.graph.walk import in_order, rebuild
from likelier.kernel.lowering import Function, Lowered, expanded
from likelier.kernel.native import MachineCode, Target, assemble
from likelier.kernel.routine import Routine

# The name of a move to or from memory, or primitives that are computed together from the same arguments.
_Kind: TypeAlias = str | tuple[Primitive, ...]
# With the operands of each of its instances.
_Batch: TypeAlias = tuple[_Kind, list[tuple[int, ...]]]

# The first vectors of memory hold, for the row at hand: each lane's row, whether it runs, and where its records go.
_ROW, _RUNNING, _RECORDS, _RESERVED = range(4)
_SHARED = "ptr %memory, ptr %slots, i64 %stride, ptr %columns"


def _instance(code: Function, kind: _Kind, operands: Sequence[str]) -> None:
    """The first operand, or one for each primitive, is the vector that is set or that is put elsewhere."""

    def vector(number: int | str) -> str:
        return code.address(code.double, "%memory", number)

    def value(index: int) -> str:
        return code.load(vector(operands[index]))

    def by_lane(kind: str, number: int) -> list[str]:
        return [code.element(kind, "%memory", number * code.width + lane) for lane in range(code.width)]

    if kind == "write":
        return code.store(code.slot(operands[1]), value(0))
    if kind == "record":
        return code.scatter([code.address("double", x, operands[1]) for x in by_lane("ptr", _RECORDS)], value(0))
    if kind == (store,):
        return code.scatter(code.cells(vector(operands[0]), code.indices(value(1), value(2))[1]), value(3))
    if kind == "number":
        result = code.broadcast(code.emit(f"bitcast i64 {operands[1]} to double"))
    elif kind == "read":
        result = code.load(code.slot(operands[1]))
    elif kind == "column":
        column = code.element("ptr", "%columns", operands[1])
        result = code.gather([code.address("double", column, row) for row in by_lane("i64", _ROW)])
    elif kind == "sum":
        running = code.compare("one", code.load(vector(_RUNNING)), code.number(0))
        result = code.select(running, code.arithmetic("fadd", value(0), value(1)), value(0))
    elif kind == (load,):
        inside, indices = code.indices(value(2), value(3))
        result = code.looked_up(inside, code.cells(vector(operands[1]), indices))
    elif kind == (pick,):
        (inside, indices), listed = code.indices(value(1), value(2)), code.emit(f"inttoptr i64 {operands[3]} to ptr")
        result = code.looked_up(inside, code.cells("%memory", [code.element("i64", listed, x) for x in indices]))
    else:
        assert isinstance(kind, tuple)
        holders = [symbol(f"argument {index}", BY_PARAMETER) for index in range(len(operands) - len(kind))]
        code.doubles.update((holder, value(index)) for index, holder in enumerate(holders, len(kind)))
        first, *others = roots = expanded([primitive(*holders) for primitive in kind])
        code.compute(node for node in in_order(roots) if node.args)
        result = code.value(first)
        for operand, root in zip(operands[1:], others, strict=False):
            code.store(vector(operand), code.value(root))
    return code.store(vector(operands[0]), result)


@cache
def _loop(kind: _Kind, arity: int, target: Target) -> tuple[MachineCode, int, int]:
    """The code of a batch, its number of instructions, and its work for each instance."""
    code = Function(Routine({}, {}), target.width)
    with code.repeat("%instances") as index:
        own = code.address(f"[{arity} x i64]", "%operands", index)
        _instance(code, kind, [code.element("i64", own, i) for i in range(arity)])
    machine_code = assemble(code.module(f"{_SHARED}, ptr %operands, i64 %instances"), target)
    assert machine_code
    return machine_code, len(code.lines), code.work


class _Tape:
    """Gives each node a vector of memory, which another may have once the node's last user has run."""

    def __init__(self, routine: Routine, roots: Iterable[Expr]) -> None:
        self.size, self.kept = _RESERVED, set(roots)
        self.vectors: dict[Expr, int] = {}
        self.owned: list[object] = []
        self.sources = {leaf: ("read", slot) for leaf, slot in routine.reads.items()}
        self.sources |= {leaf: ("column", index) for index, leaf in enumerate(routine.columns)}

    def allot(self, count: int = 1) -> int:
        self.size += count
        return self.size - count

    def pointer(self, numbers: Iterable[int]) -> int:
        self.owned.append(array := np.fromiter(numbers, np.int64))
        return int(array.ctypes.data)

    def batches(self, nodes: Sequence[Expr]) -> list[_Batch]:
        depths: dict[Expr, int] = {}
        # An inner loop runs once for all the derivatives of its result.
        instances: defaultdict[object, list[Expr]] = defaultdict(list)
        for node in nodes:
            depths[node] = 1 + max([depths.get(arg, 0) for arg in node.args], default=0)
            instances[(node.op.loop, node.args) if isinstance(node.op, LoopResult) else node].append(node)
        grouped: defaultdict[tuple[int, _Kind], list[list[Expr]]] = defaultdict(list)
        for together in sorted(instances.values(), key=lambda together: depths[together[0]]):
            together.sort(key=lambda node: node.name)
            node = together[0]
            kind = tuple([x.op for x in together]) if node.args else self.sources.get(node, ("number",))[0]
            grouped[depths[node], kind].append(together)
        last_use = {arg: index for index, group in enumerate(grouped.values()) for x in group for arg in x[0].args}
        ending: defaultdict[int, list[Expr]] = defaultdict(list)
        for node in nodes:
            if node in last_use and node not in self.kept:
                ending[last_use[node]].append(node)
        batches: list[_Batch] = []
        free: list[int] = []
        for index, ((_, kind), group) in enumerate(grouped.items()):
            self.vectors.update((node, free.pop() if free else self.allot()) for node in chain(*group))
            batches.append((kind, [(*map(self.vectors.__getitem__, x), *self._operands(x[0])) for x in group]))
            free += [self.vectors[node] for node in ending[index]]
        return batches

    def _operands(self, node: Expr) -> list[int]:
        if not node.args:
            return [int(np.float64(node.low).view(np.int64)) if node.is_constant else self.sources[node][1]]
        vectors = [self.vectors[arg] for arg in node.args]
        if node.op is pick:
            return [vectors[0], self.vectors[constant(len(vectors) - 1)], self.pointer([*vectors[1:], _RUNNING])]
        return vectors


def _sections(routine: Routine) -> tuple[_Tape, list[list[_Batch]]]:
    """What runs before the rows, for each row, and after them."""
    # A search is long, and unlike any other primitive, so its steps go on the tape.
    searched = rebuild(
        routine.roots, lambda x, args: x.op.expand(*args) if isinstance(x.op, Search) and x.op.expand else None
    )
    roots = iter(searched)
    writes, records = {slot: next(roots) for slot in routine.writes}, [next(roots) for _ in routine.records]
    # A carry that takes another's value needs a copy of it, since they are set one after another.
    carries = {leaf: frozen(x) if x in routine.carries else x for leaf, x in zip(routine.carries, roots, strict=True)}
    stored = [(leaf, *one.args[1:]) for leaf, x in carries.items() for one in stores(x)]
    numbers = {leaf: x for leaf, x in carries.items() if x.op is not store}
    ends = [*writes.values(), *records, *numbers.values(), *chain(*stored)]
    order = [node for node in in_order(ends) if node not in carries]
    sizes = [constant(len(node.args) - 1) for node in order if node.op is pick]
    changing = routine.by_row(order)
    steady = list(dict.fromkeys([*sizes, *(node for node in order if node not in changing)]))

    tape = _Tape(routine, [*ends, *steady])
    tape.vectors |= {leaf: tape.allot(slots_of(x) + 1) for leaf, x in carries.items()}
    sums = {x: tape.allot() for x in dict.fromkeys(writes.values()) if routine.summed and x is not ZERO}
    cleared: _Batch = ("number", [(vector, 0) for vector in range(_RESERVED, tape.size)])
    before, each = [cleared, *tape.batches(steady)], tape.batches([node for node in order if node in changing])
    at = tape.vectors
    each += [
        ("sum", [(vector, at[x]) for x, vector in sums.items()]),
        ("record", [(at[x], index) for index, x in enumerate(records)]),
        ((store,), [tuple(at[x] for x in one) for one in stored]),
        ((frozen,), [(at[leaf], at[x]) for leaf, x in numbers.items()]),
    ]
    return tape, [before, each, [("write", [(sums.get(x, at[x]), slot) for slot, x in writes.items()])]]


def taped(routine: Routine, target: Target) -> Lowered:
    (tape, (before, each, after)), code = _sections(routine), Function(routine, target.width)
    code.allot(tape.size)
    loops = {kind: _loop(kind, len(some[0]), target) for kind, some in (*before, *each, *after) if some}

    def play(batches: list[_Batch]) -> None:
        entries = [(loops[kind][0].address, tape.pointer(chain(*some)), len(some)) for kind, some in batches if some]
        first = code.emit(f"inttoptr i64 {tape.pointer(chain(*entries))} to ptr")
        with code.repeat(len(entries)) as index:
            entry = code.address("[3 x i64]", first, index)
            loop, operands, count = (code.element(kind, entry, i) for i, kind in enumerate(("ptr", "ptr", "i64")))
            code.lines.append(f"call void {loop}({_SHARED}, ptr {operands}, i64 {count})")

    def share(kind: str, vector: int, by_lane: Sequence[str]) -> None:
        for place, x in enumerate(by_lane, vector * code.width):
            code.lines.append(f"store {kind} {x}, ptr {code.address(kind, '%memory', place)}")

    play(before)
    if routine.summed:
        code.open_rows()
        running = code.enter_row()
        share("i64", _ROW, code.row_offsets)
        share("ptr", _RECORDS, code.record_pointers(running))
        code.store(code.address(code.double, "%memory", _RUNNING), code.select(running, code.number(1), code.number(0)))
        play(each)
        code.close_rows()
    play(after)
    work = sum(loops[kind][2] * len(some) for kind, some in (each if routine.summed else before) if some)
    # A batch's own frame lies below the routine's.
    frame = 2 * max(instructions for _, instructions, _ in loops.values())
    return Lowered(code.module(), code.memory + frame, 1 + work, (tape.owned, loops))
