"""Writes a routine as an LLVM function over one vector of lanes, and the driver that calls such functions."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from likelier.graph import expr
from likelier.graph.derivatives import Derivative
from likelier.graph.elementary import exp, magnitude, plain_log, sqrt
from likelier.graph.expr import Expr
from likelier.graph.lookup import load, pick, slots_of, store, stores
from likelier.graph.loops import Loop, LoopResult
from likelier.graph.walk import in_order, substitute
from likelier.kernel.routine import Routine
from likelier.kernel.vector_ir import LogOfProduct, VectorIR, lone_log

_ARITHMETIC = {expr.ADD: "fadd", expr.SUB: "fsub", expr.MUL: "fmul", expr.DIV: "fdiv"}
_COMPARISONS = {expr.less: "olt", expr.at_most: "ole", expr.equal: "oeq"}
_LOGIC = {expr.AND: "and", expr.OR: "or"}
_INTRINSICS = {sqrt: "sqrt", magnitude: "fabs"}
_NATIVE = {*_ARITHMETIC, *_COMPARISONS, *_LOGIC, *_INTRINSICS, expr.NOT, expr.where, expr.NEG, pick, exp, plain_log}

# Windows would call __chkstk for a large frame. Frames lie on the heap, which needs no such probe.
_ATTRIBUTES = 'nounwind "no-stack-arg-probe"'
STAGE_ARGUMENTS = "ptr %slots, i64 %stride, ptr %first, ptr %count, ptr %columns"


def expanded(roots: Sequence[Expr], built: dict[Expr, Expr] | None = None) -> list[Expr]:
    """The same values, with every primitive that has an expansion replaced by it."""
    built = {} if built is None else built
    for node in in_order(roots, lambda node: node not in built):
        if node in built:
            continue
        args = tuple([built[arg] for arg in node.args])
        result = node.op.expand(*args) if node.op.expand else node if args == node.args else node.op(*args)
        built[node] = result if result is node else expanded([result], built)[0]
    return [built[root] for root in roots]


def has_code(roots: Sequence[Expr]) -> bool:
    """Whether they can be compiled. Some means and quantiles are for NumPy alone."""
    nodes = in_order(expanded(roots))
    loops = {node.op.loop for node in nodes if isinstance(node.op, LoopResult)}
    is_known = all(not node.args or node.op in _NATIVE or isinstance(node.op, LoopResult) for node in nodes)
    return is_known and all(has_code([x for state in loop.states([()]) for x in state]) for loop in loops)


def operations(roots: Sequence[Expr]) -> int:
    """Roughly how many operations the values take, with the usual steps of each inner loop."""
    nodes = in_order(expanded(roots))
    loops = {(node.op.loop, node.args) for node in nodes if isinstance(node.op, LoopResult)}
    return len(nodes) + sum(loop.steps * operations([x.following for x in loop.states([()])]) for loop, _ in loops)


class Lowered(NamedTuple):
    """A module that defines `@stage`.

    memory  The vectors of memory that it uses, beyond spilled registers.
    work    Roughly how many instructions run for one row.
    owned   What its code points to.
    """

    text: str
    memory: int
    work: int
    owned: object = None


class Function(VectorIR):
    """Tests are kept as masks and numbers as doubles, and each is converted only where the other is needed."""

    def __init__(self, routine: Routine, width: int) -> None:
        super().__init__(width)
        self.routine = routine
        self.doubles: dict[Expr, str] = {}
        self.masks: dict[Expr, str] = {}
        self.row_offsets: list[str] = []
        self.column_pointers: dict[Expr, str] = {}
        self.changing: set[Expr] = set()
        self._has_loop = False
        # The vectors of memory so far, and where each table and each pick's values begin in it.
        self.memory = 0
        self.arrays: dict[Expr, str] = {}
        self._indices: dict[tuple[Expr, int], tuple[str, list[str]]] = {}

    def module(self, arguments: str = STAGE_ARGUMENTS) -> str:
        body = "\n".join(self.lines)
        return f"""{self.declarations()}
declare i64 @llvm.smax.i64(i64, i64)
declare i64 @llvm.umin.i64(i64, i64)
declare i64 @llvm.usub.sat.i64(i64, i64)
define void @stage({arguments}) {_ATTRIBUTES} {{
entry:
{f"%memory = alloca {self.double}, i64 {self.memory}" if self.memory else ""}
{body}
ret void
}}
"""

    @property
    def work(self) -> int:
        """An inner loop runs many more instructions than it has."""
        return len(self.lines) * (20 if self._has_loop else 1)

    def allot(self, vectors: int) -> str:
        self.memory += vectors
        return self.address(self.double, "%memory", self.memory - vectors)

    def value(self, node: Expr) -> str:
        if node.is_constant:
            return self.number(node.low)
        if node in self.doubles:
            return self.doubles[node]
        return self.select(self.masks[node], self.number(1), self.number(0))

    def test(self, node: Expr) -> str:
        return self.masks.get(node) or self.compare("une", self.value(node), self.number(0))

    def slot(self, index: int | str) -> str:
        return self.address("double", "%slots", self.emit(f"mul i64 %stride, {index}"))

    def looked_up(self, inside: str, pointers: Sequence[str]) -> str:
        return self.select(inside, self.gather(pointers), self.number(math.nan))

    def _cells(self, array: Expr, position: Expr, size: int) -> tuple[str, list[str]]:
        if (position, size) not in self._indices:
            self._indices[position, size] = self.indices(self.value(position), self.number(size))
        inside, indices = self._indices[position, size]
        return inside, self.cells(self.arrays[array], indices)

    def _list(self, node: Expr, wanted: Iterable[Expr]) -> None:
        """Puts some of a pick's values in memory."""
        if node not in self.arrays:
            self.arrays[node] = self.allot(len(node.args))
        chosen = set(wanted)
        for index, value in enumerate(node.args[1:]):
            if value in chosen:
                self.store(self.address(self.double, self.arrays[node], index), self.value(value))

    def compute(self, nodes: Iterable[Expr]) -> None:
        nodes = list(nodes)
        loops: dict[tuple[Loop, tuple[Expr, ...]], dict[Derivative, Expr]] = {}
        for node in nodes:
            if isinstance(node.op, LoopResult):
                loops.setdefault((node.op.loop, node.args), {})[node.op.derivative] = node
        for node in nodes:
            if isinstance(node.op, LoopResult):
                if results := loops.pop((node.op.loop, node.args), None):
                    self._loop(node.op.loop, node.args, results)
            elif node.op.boolean:
                self.masks[node] = self._mask(node)
            elif not node.is_constant and node.op is not store:
                self.doubles[node] = self._double(node) if node.args else self._load(node)

    def _loop(self, loop: Loop, args: Sequence[Expr], results: dict[Derivative, Expr]) -> None:
        """Runs until every lane has finished. A lane that has finished keeps its state."""
        states = loop.states(results)
        given = dict(zip(loop.holders, args, strict=True))
        parts = [loop.more, *(part for state in states for part in state[1:])]
        more, *parts = expanded(substitute(parts, {holder: arg for holder, arg in given.items() if arg.is_constant}))
        outer, arguments = (self.doubles, self.masks), {holder: self.value(arg) for holder, arg in given.items()}
        self.doubles, self.masks = arguments, {}
        leaves = [state.symbol for state in states]
        order, changing = [node for node in in_order([more, *parts]) if node.args], set(leaves)
        changing.update(node for node in order if not changing.isdisjoint(node.args))
        self.compute(node for node in order if node not in changing)
        initial = [self.value(part) for part in parts[::2]]
        label, self._has_loop = f"inner{len(self.lines)}", True
        self.lines += [f"br label %{label}.start", f"{label}.start:", f"br label %{label}", f"{label}:"]
        for i, (own, first) in enumerate(zip(leaves, initial, strict=True)):
            self.doubles[own] = self.emit(f"phi {self.double} [{first}, %{label}.start], [%{label}.{i}, %{label}.end]")
        tested = set(in_order([more])) & changing
        self.compute(node for node in order if node in tested)
        going = self.test(more)
        any_going = self.emit(f"icmp ne i{self.width} {self.emit(f'bitcast {self.mask} {going} to i{self.width}')}, 0")
        self.lines += [f"br i1 {any_going}, label %{label}.step, label %{label}.done", f"{label}.step:"]
        self.compute(node for node in order if node in changing and node not in tested)
        for i, (own, following) in enumerate(zip(leaves, parts[1::2], strict=True)):
            kept = self.select(going, self.value(following), self.doubles[own])
            self.lines.append(f"%{label}.{i} = bitcast {self.double} {kept} to {self.double}")
        self.lines += [f"br label %{label}.end", f"{label}.end:", f"br label %{label}", f"{label}.done:"]
        ends = {node: self.doubles[loop.state(derivative)] for derivative, node in results.items()}
        self.doubles, self.masks = outer
        self.doubles.update(ends)

    def _mask(self, node: Expr) -> str:
        if node.op in _COMPARISONS:
            return self.compare(_COMPARISONS[node.op], *map(self.value, node.args))
        if node.op is expr.NOT:
            return self.emit(f"xor {self.mask} {self.test(node.args[0])}, splat (i1 true)")
        return self.emit(f"{_LOGIC[node.op]} {self.mask} {', '.join(map(self.test, node.args))}")

    def _double(self, node: Expr) -> str:
        op, first = node.op, node.args[0]
        if op in _ARITHMETIC:
            return self.arithmetic(_ARITHMETIC[op], self.value(first), self.value(node.args[1]))
        if op is expr.where:
            return self.select(self.test(first), self.value(node.args[1]), self.value(node.args[2]))
        if op is expr.NEG:
            return self.emit(f"fneg {self.double} {self.value(first)}")
        if op is load:
            return self.looked_up(*self._cells(first, node.args[1], slots_of(self.routine.carries[first])))
        if op is pick:
            self._list(node, self.changing.intersection(node.args) if node in self.arrays else node.args)
            return self.looked_up(*self._cells(node, first, len(node.args) - 1))
        if op in _INTRINSICS:
            return self.intrinsic(_INTRINSICS[op], self.value(first))
        return {exp: self.exp, plain_log: self.log}[op](self.value(first), *first.range)

    def _load(self, leaf: Expr) -> str:
        if leaf in self.routine.reads:
            return self.load(self.slot(self.routine.reads[leaf]))
        return self.gather([self.address("double", self.column_pointers[leaf], x) for x in self.row_offsets])

    def open_rows(self) -> None:
        """Begins the loop over rows, up to its phi instructions. It runs as long as the longest lane."""
        self._longest, self._ranges = "0", []
        for lane in range(self.width):
            first, count = self.element("i64", "%first", lane), self.element("i64", "%count", lane)
            self._longest = self.emit(f"call i64 @llvm.smax.i64(i64 {self._longest}, i64 {count})")
            self._ranges.append((first, self.emit(f"call i64 @llvm.usub.sat.i64(i64 {count}, i64 1)")))
        counts = self.emit(f"load {self.integer}, ptr %count, align 8")
        self.lines += ["br label %start", "start:", "br label %rows", "rows:"]
        self.lines.append("%row = phi i64 [0, %start], [%next_row, %end]")
        self.lines.append(f"%left = phi {self.integer} [{counts}, %start], [%next_left, %end]")

    def enter_row(self) -> str:
        """Gives the mask of the lanes that still run. A lane that has ended rereads its last row."""
        for first, last in self._ranges:
            within = self.emit(f"call i64 @llvm.umin.i64(i64 %row, i64 {last})")
            self.row_offsets.append(self.emit(f"add i64 {first}, {within}"))
        return self.emit(f"icmp sgt {self.integer} %left, zeroinitializer")

    def record_pointers(self, running: str) -> list[str]:
        """Where each lane's records of this row go: to spare memory, if it has ended."""
        size = len(self.routine.records)
        spare, passed = self.allot(-(-size // self.width)), self.emit(f"mul i64 %row, {size}")
        firsts, pointers = self.address("i64", "%count", "%stride"), []
        for lane in range(self.width):
            own = self.address("double", self.element("ptr", firsts, lane), passed)
            runs = self.emit(f"extractelement {self.mask} {running}, i32 {lane}")
            pointers.append(self.emit(f"select i1 {runs}, ptr {own}, ptr {spare}"))
        return pointers

    def close_rows(self) -> None:
        self.lines += ["%next_row = add i64 %row, 1", f"%next_left = sub {self.integer} %left, splat (i64 1)"]
        more = self.emit(f"icmp slt i64 %next_row, {self._longest}")
        self.lines += ["br label %end", "end:", f"br i1 {more}, label %rows, label %done", "done:"]

    def sum_over_rows(self, terms: list[Expr], records: list[Expr], carries: dict[Expr, Expr]) -> list[str]:
        logged = lone_log([*terms, *records, *carries.values()]) if terms else None
        if logged:
            terms = [*substitute(terms[:1], {logged[0]: expr.ZERO}), *terms[1:]]
        order = in_order([*terms, *records, *carries.values(), *(logged[0].args if logged else ())])
        self.changing = self.routine.by_row(order)
        self.compute(node for node in order if node not in self.changing)
        for node in order:
            if node.op is pick and node in self.changing:
                self._list(node, set(node.args) - self.changing)
        tables = {leaf: following for leaf, following in carries.items() if following.op is store}
        numbers = {leaf: following for leaf, following in carries.items() if leaf not in tables}
        for leaf, following in tables.items():
            self.arrays[leaf] = self.allot(slots_of(following) + 1)
            with self.repeat(slots_of(following)) as place:
                self.store(self.address(self.double, self.arrays[leaf], place), "zeroinitializer")
        for index, column in enumerate(self.routine.columns):
            self.column_pointers[column] = self.element("ptr", "%columns", index)
        self.open_rows()
        sums, carried = (
            [self.emit(f"phi {self.double} [zeroinitializer, %start], [%{name}{i}, %end]") for i in range(number)]
            for name, number in (("sum", len(terms)), ("carry", len(numbers)))
        )
        self.doubles.update(zip(numbers, carried, strict=True))
        product = LogOfProduct(self) if logged else None
        running = self.enter_row()
        self.compute(node for node in order if node in self.changing and node not in carries)
        for i, (term, so_far) in enumerate(zip(terms, sums, strict=True)):
            added = self.select(running, self.arithmetic("fadd", so_far, self.value(term)), so_far)
            self.lines.append(f"%sum{i} = bitcast {self.double} {added} to {self.double}")
        if logged and product:
            product.multiply(self.value(logged[0].args[0]), running)
        pointers = self.record_pointers(running) if records else []
        for index, x in enumerate(records):
            self.scatter([self.address("double", pointer, index) for pointer in pointers], self.value(x))
        for leaf, following in tables.items():
            for one in stores(following):
                self.scatter(self._cells(leaf, one.args[1], slots_of(following))[1], self.value(one.args[3]))
        for i, following in enumerate(numbers.values()):
            self.lines.append(f"%carry{i} = bitcast {self.double} {self.value(following)} to {self.double}")
        self.close_rows()
        totals = [f"%sum{i}" for i in range(len(terms))]
        if logged and product:
            totals[0] = self.intrinsic("fmuladd", product.total(), self.number(logged[1]), totals[0])
        return totals


def unrolled(routine: Routine, width: int) -> Lowered:
    """The routine with instructions of its own for every node."""
    roots = iter(expanded(routine.roots))
    written = {slot: next(roots) for slot in routine.writes}
    distinct = list(dict.fromkeys(root for root in written.values() if root is not expr.ZERO))
    function = Function(routine, width)
    if routine.summed:
        records = [next(roots) for _ in routine.records]
        results = function.sum_over_rows(distinct, records, dict(zip(routine.carries, roots, strict=True)))
    else:
        function.compute(in_order(distinct))
        results = [function.value(root) for root in distinct]
    names = dict(zip(distinct, results, strict=True))
    for index, root in written.items():
        function.store(function.slot(index), names.get(root, "zeroinitializer"))
    return Lowered(function.module(), function.memory, function.work)


def driver_ir(width: int) -> str:
    """`@stage` here runs the stages on each vector of lanes, again and again while slot `watched` is not all 0.

    Their frames lie below `stack_top`, which is on the heap. Most of a frame is spilled registers, which LLVM puts
    wherever the stack pointer is, so the driver moves that pointer: it allocates the distance, modulo 2⁶⁴.
    """
    vector = f"<{width} x double>"
    return f"""
declare ptr @llvm.stacksave.p0()
define void @stage({STAGE_ARGUMENTS}, ptr %stages, i64 %stage_count,
                   i64 %watched, i64 %repeats, i64 %begin, i64 %end, i64 %stack_top) {_ATTRIBUTES} {{
entry:
  %stack = call ptr @llvm.stacksave.p0()
  %stack_now = ptrtoint ptr %stack to i64
  %distance = sub i64 %stack_now, %stack_top
  %moved = alloca i8, i64 %distance
  store volatile i8 0, ptr %moved
  %watched_offset = mul i64 %watched, %stride
  br label %lanes
lanes:
  %lane = phi i64 [%begin, %entry], [%next_lane, %finished]
  %lane_slots = getelementptr double, ptr %slots, i64 %lane
  %lane_first = getelementptr i64, ptr %first, i64 %lane
  %lane_count = getelementptr i64, ptr %count, i64 %lane
  br label %repeat
repeat:
  %pass = phi i64 [1, %lanes], [%next_pass, %check]
  br label %call
call:
  %index = phi i64 [0, %repeat], [%next_index, %call]
  %entry_pointer = getelementptr ptr, ptr %stages, i64 %index
  %function = load ptr, ptr %entry_pointer
  call void %function(ptr %lane_slots, i64 %stride, ptr %lane_first, ptr %lane_count, ptr %columns)
  %next_index = add i64 %index, 1
  %more_stages = icmp slt i64 %next_index, %stage_count
  br i1 %more_stages, label %call, label %check
check:
  %watched_pointer = getelementptr double, ptr %lane_slots, i64 %watched_offset
  %flags = load {vector}, ptr %watched_pointer, align 8
  %set = fcmp one {vector} %flags, zeroinitializer
  %bits = bitcast <{width} x i1> %set to i{width}
  %any = icmp ne i{width} %bits, 0
  %next_pass = add i64 %pass, 1
  %allowed = icmp slt i64 %pass, %repeats
  %again = and i1 %any, %allowed
  br i1 %again, label %repeat, label %finished
finished:
  %next_lane = add i64 %lane, {width}
  %more_lanes = icmp slt i64 %next_lane, %end
  br i1 %more_lanes, label %lanes, label %done
done:
  ret void
}}
"""
