"""Writes a routine as an LLVM function over one vector of lanes, and the driver that calls such functions."""

from collections.abc import Iterable, Sequence

from likelier.graph import expr
from likelier.graph.elementary import exp, magnitude, plain_log, sqrt
from likelier.graph.expr import BY_ROW, Expr
from likelier.graph.loops import Loop, LoopResult
from likelier.graph.scan import Derivative
from likelier.graph.walk import in_order, substitute
from likelier.kernel.products import LogOfProduct, lone_log
from likelier.kernel.routine import Routine
from likelier.kernel.vector_ir import VectorIR

_ARITHMETIC = {expr.ADD: "fadd", expr.SUB: "fsub", expr.MUL: "fmul", expr.DIV: "fdiv"}
_COMPARISONS = {expr.less: "olt", expr.at_most: "ole", expr.equal: "oeq"}
_LOGIC = {expr.AND: "and", expr.OR: "or"}
_INTRINSICS = {sqrt: "sqrt", magnitude: "fabs"}
NATIVE = {
    *(*_ARITHMETIC, *_COMPARISONS, *_LOGIC, *_INTRINSICS),
    *(expr.NEG, expr.NOT, expr.where, exp, plain_log, expr.CONSTANT, expr.SYMBOL),
}

# Starts the labels of an inner loop.
LOOP_LABEL = "inner"
# Windows would call __chkstk for a large frame. Frames lie on the heap, which needs no such probe.
_ATTRIBUTES = 'nounwind "no-stack-arg-probe"'
_STAGE_ARGUMENTS = "ptr %slots, i64 %stride, ptr %first, ptr %count, ptr %columns, ptr %constants"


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


def operations(roots: Sequence[Expr]) -> int:
    """Roughly how many operations the values take, with a dozen steps for each inner loop."""
    nodes = in_order(expanded(roots))
    loops = {(node.op.loop, node.args) for node in nodes if isinstance(node.op, LoopResult)}
    return len(nodes) + 12 * sum(operations([x.following for x in loop.states([()]).values()]) for loop, _ in loops)


class _Function(VectorIR):
    """Tests are kept as masks and numbers as doubles, and each is converted only where the other is needed."""

    def __init__(self, routine: Routine, width: int) -> None:
        super().__init__(width)
        self.routine = routine
        self.doubles: dict[Expr, str] = {}
        self.masks: dict[Expr, str] = {}
        self.row_offsets: list[str] = []
        self.column_pointers: dict[Expr, str] = {}

    def value(self, node: Expr) -> str:
        if node.is_constant:
            return self.number(node.low)
        if node in self.doubles:
            return self.doubles[node]
        return self.select(self.masks[node], self.number(1), self.number(0))

    def test(self, node: Expr) -> str:
        return self.masks.get(node) or self.compare("une", self.value(node), self.number(0))

    def slot(self, index: int) -> str:
        return self.emit(f"getelementptr double, ptr %slots, i64 {self.emit(f'mul i64 %stride, {index}')}")

    def element(self, kind: str, pointer: str, index: int | str) -> str:
        return self.emit(f"load {kind}, ptr {self.emit(f'getelementptr {kind}, ptr {pointer}, i64 {index}')}")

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
            elif not node.is_constant:
                self.doubles[node] = self._double(node) if node.args else self._load(node)

    def _loop(self, loop: Loop, args: Sequence[Expr], results: dict[Derivative, Expr]) -> None:
        """Runs until every lane has finished. A lane that has finished keeps its state."""
        states = loop.states(results)
        given = dict(zip(loop.holders, args, strict=True))
        parts = [loop.more, *(part for state in states.values() for part in state)]
        more, *parts = expanded(substitute(parts, {holder: arg for holder, arg in given.items() if arg.is_constant}))
        outer, arguments = (self.doubles, self.masks), {holder: self.value(arg) for holder, arg in given.items()}
        self.doubles, self.masks = arguments, {}
        order, changing = [node for node in in_order([more, *parts]) if node.args], set(states)
        changing.update(node for node in order if not changing.isdisjoint(node.args))
        self.compute(node for node in order if node not in changing)
        initial = [self.value(part) for part in parts[::2]]
        label = f"{LOOP_LABEL}{len(self.lines)}"
        self.lines += [f"br label %{label}.start", f"{label}.start:", f"br label %{label}", f"{label}:"]
        for i, (own, first) in enumerate(zip(states, initial, strict=True)):
            self.doubles[own] = self.emit(f"phi {self.double} [{first}, %{label}.start], [%{label}.{i}, %{label}.end]")
        tested = set(in_order([more])) & changing
        self.compute(node for node in order if node in tested)
        going = self.test(more)
        any_going = self.emit(f"icmp ne i{self.width} {self.emit(f'bitcast {self.mask} {going} to i{self.width}')}, 0")
        self.lines += [f"br i1 {any_going}, label %{label}.step, label %{label}.done", f"{label}.step:"]
        self.compute(node for node in order if node in changing and node not in tested)
        for i, (own, following) in enumerate(zip(states, parts[1::2], strict=True)):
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
        if op in _INTRINSICS:
            return self.intrinsic(_INTRINSICS[op], self.value(first))
        return (self.exp if op is exp else self.log)(self.value(first), *first.range)

    def _load(self, leaf: Expr) -> str:
        if leaf in self.routine.reads:
            return self.emit(f"load {self.double}, ptr {self.slot(self.routine.reads[leaf])}, align 8")
        if leaf not in self.column_pointers:
            return self.broadcast(self.element("double", "%constants", self.routine.constants.index(leaf)))
        # Scalar loads beat the gather instruction on the processors that have one.
        vector = "poison"
        for lane, offset in enumerate(self.row_offsets):
            scalar = self.element("double", self.column_pointers[leaf], offset)
            vector = self.emit(f"insertelement {self.double} {vector}, double {scalar}, i32 {lane}")
        return vector

    def sum_over_rows(self, terms: list[Expr], carries: dict[Expr, Expr]) -> list[str]:
        """The loop runs as long as the longest lane. A lane that has ended rereads its last row and adds nothing."""
        logged = lone_log([*terms, *carries.values()]) if terms else None
        if logged:
            terms = [*substitute(terms[:1], {logged[0]: expr.ZERO}), *terms[1:]]
        order = in_order([*terms, *carries.values(), *(logged[0].args if logged else ())])
        self.compute(node for node in order if not node.varies & BY_ROW)
        for index, column in enumerate(self.routine.columns):
            self.column_pointers[column] = self.element("ptr", "%columns", index)
        longest, ranges = "0", []
        for lane in range(self.width):
            first, count = self.element("i64", "%first", lane), self.element("i64", "%count", lane)
            longest = self.emit(f"call i64 @llvm.smax.i64(i64 {longest}, i64 {count})")
            last = self.emit(f"call i64 @llvm.usub.sat.i64(i64 {count}, i64 1)")
            ranges.append((first, last))
        counts = self.emit(f"load {self.integer}, ptr %count, align 8")
        self.lines += ["br label %start", "start:", "br label %rows", "rows:"]
        row = self.emit("phi i64 [0, %start], [%next_row, %end]")
        left = self.emit(f"phi {self.integer} [{counts}, %start], [%next_left, %end]")
        sums, carried = (
            [self.emit(f"phi {self.double} [zeroinitializer, %start], [%{name}{i}, %end]") for i in range(number)]
            for name, number in (("sum", len(terms)), ("carry", len(carries)))
        )
        self.doubles.update(zip(carries, carried, strict=True))
        product = LogOfProduct(self) if logged else None
        for first, last in ranges:
            within = self.emit(f"call i64 @llvm.umin.i64(i64 {row}, i64 {last})")
            self.row_offsets.append(self.emit(f"add i64 {first}, {within}"))
        running = self.emit(f"icmp sgt {self.integer} {left}, zeroinitializer")
        self.compute(node for node in order if node.varies & BY_ROW and node not in carries)
        for i, (term, so_far) in enumerate(zip(terms, sums, strict=True)):
            added = self.select(running, self.arithmetic("fadd", so_far, self.value(term)), so_far)
            self.lines.append(f"%sum{i} = bitcast {self.double} {added} to {self.double}")
        if logged and product:
            product.multiply(self.value(logged[0].args[0]), running)
        for i, following in enumerate(carries.values()):
            self.lines.append(f"%carry{i} = bitcast {self.double} {self.value(following)} to {self.double}")
        self.lines += ["%next_row = add i64 " + row + ", 1", f"%next_left = sub {self.integer} {left}, splat (i64 1)"]
        more = self.emit(f"icmp slt i64 %next_row, {longest}")
        self.lines += ["br label %end", "end:", f"br i1 {more}, label %rows, label %done", "done:"]
        totals = [f"%sum{i}" for i in range(len(terms))]
        if logged and product:
            totals[0] = self.intrinsic("fmuladd", product.total(), self.number(logged[1]), totals[0])
        return totals


def routine_ir(routine: Routine, width: int) -> str | None:
    """A module that defines `@stage`, or None if the routine needs a primitive that only NumPy has."""
    roots = expanded([*routine.writes.values(), *routine.carries.values()])
    order = in_order(roots)
    if any(node.op not in NATIVE and not isinstance(node.op, LoopResult) for node in order):
        return None
    written = dict(zip(routine.writes, roots, strict=False))
    distinct = list(dict.fromkeys(root for root in written.values() if root is not expr.ZERO))
    function = _Function(routine, width)
    if routine.summed:
        carries = dict(zip(routine.carries, roots[len(written) :], strict=True))
        results = function.sum_over_rows(distinct, carries)
    else:
        function.compute(order)
        results = [function.value(root) for root in distinct]
    names = dict(zip(distinct, results, strict=True))
    for index, root in written.items():
        result = names.get(root, "zeroinitializer")
        function.lines.append(f"store {function.double} {result}, ptr {function.slot(index)}, align 8")
    body = "\n".join(function.lines)
    return f"""{function.declarations()}
declare i64 @llvm.smax.i64(i64, i64)
declare i64 @llvm.umin.i64(i64, i64)
declare i64 @llvm.usub.sat.i64(i64, i64)
define void @stage({_STAGE_ARGUMENTS}) {_ATTRIBUTES} {{
entry:
{body}
ret void
}}
"""


def driver_ir(width: int) -> str:
    """`@stage` here runs the stages on each vector of lanes, again and again while slot `watched` is not all 0.

    Their frames lie below `stack_top`, which is on the heap. Most of a frame is spilled registers, which LLVM puts
    wherever the stack pointer is, so the driver moves that pointer: it allocates the distance, modulo 2⁶⁴.
    """
    vector = f"<{width} x double>"
    return f"""
declare ptr @llvm.stacksave.p0()
define void @stage({_STAGE_ARGUMENTS}, ptr %stages, i64 %stage_count,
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
  call void %function(ptr %lane_slots, i64 %stride, ptr %lane_first, ptr %lane_count, ptr %columns, ptr %constants)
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
