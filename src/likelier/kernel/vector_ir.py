"""LLVM instructions on vectors of doubles, as text, with inline `exp` and `log`, loops and indexed memory.

Text is several times quicker to produce than llvmlite's object tree. No flag assumes finite values, and nothing here
becomes a library call on any processor, so the code has no symbol to resolve.
"""

import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from likelier.graph.elementary import plain_log
from likelier.graph.expr import BY_ROW, Expr
from likelier.graph.walk import in_order
from likelier.special.stable import summands

# ln 2 in two parts. The first has 21 trailing zero bits, so its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = float.fromhex("0x1.62e42feep-1"), float.fromhex("0x1.a39ef35793c76p-33")
_SMALLEST_NORMAL = 2.0**-1022


def bits_of(value: float) -> int:
    return int(struct.unpack("<Q", struct.pack("<d", value))[0])


class VectorIR:
    """Collects the lines of one function. Methods take and return the names of values."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.double, self.integer, self.mask = (f"<{width} x {kind}>" for kind in ("double", "i64", "i1"))
        self.lines: list[str] = []

    def declarations(self) -> str:
        vector, suffix = self.double, f"v{self.width}f64"
        return "\n".join(
            f"declare {vector} @llvm.{name}.{suffix}({', '.join([vector] * arity)})"
            for name, arity in (("sqrt", 1), ("fabs", 1), ("fmuladd", 3))
        )

    def emit(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def number(self, value: float) -> str:
        return f"splat (double 0x{bits_of(value):016X})"

    def arithmetic(self, opcode: str, a: str, b: str) -> str:
        return self.emit(f"{opcode} contract {self.double} {a}, {b}")

    def intrinsic(self, name: str, *args: str) -> str:
        listed = ", ".join([f"{self.double} {arg}" for arg in args])
        return self.emit(f"call {self.double} @llvm.{name}.v{self.width}f64({listed})")

    def compare(self, condition: str, a: str, b: str) -> str:
        return self.emit(f"fcmp {condition} {self.double} {a}, {b}")

    def select(self, mask: str, a: str, b: str) -> str:
        return self.emit(f"select {self.mask} {mask}, {self.double} {a}, {self.double} {b}")

    def broadcast(self, scalar: str) -> str:
        single = self.emit(f"insertelement {self.double} poison, double {scalar}, i32 0")
        order = f"<{self.width} x i32> zeroinitializer"
        return self.emit(f"shufflevector {self.double} {single}, {self.double} poison, {order}")

    def address(self, kind: str, pointer: str, index: int | str) -> str:
        return self.emit(f"getelementptr {kind}, ptr {pointer}, i64 {index}")

    def element(self, kind: str, pointer: str, index: int | str) -> str:
        return self.emit(f"load {kind}, ptr {self.address(kind, pointer, index)}")

    def load(self, pointer: str) -> str:
        return self.emit(f"load {self.double}, ptr {pointer}, align 8")

    def store(self, pointer: str, value: str) -> None:
        self.lines.append(f"store {self.double} {value}, ptr {pointer}, align 8")

    def gather(self, pointers: Sequence[str]) -> str:
        # Scalar loads beat the gather instruction on the processors that have one.
        vector = "poison"
        for lane, pointer in enumerate(pointers):
            scalar = self.emit(f"load double, ptr {pointer}")
            vector = self.emit(f"insertelement {self.double} {vector}, double {scalar}, i32 {lane}")
        return vector

    def scatter(self, pointers: Sequence[str], value: str) -> None:
        for lane, pointer in enumerate(pointers):
            scalar = self.emit(f"extractelement {self.double} {value}, i32 {lane}")
            self.lines.append(f"store double {scalar}, ptr {pointer}")

    def indices(self, position: str, size: str) -> tuple[str, list[str]]:
        """The mask of the lanes whose position lies in [0, size), and each lane's index, which is `size` in the others.

        Machine code checks nothing else, so whatever is indexed has a spare entry at its end.
        """
        above, below = self.compare("oge", position, self.number(0)), self.compare("olt", position, size)
        inside, narrow = self.emit(f"and {self.mask} {above}, {below}"), f"<{self.width} x i32>"
        whole = self.emit(f"fptosi {self.double} {self.select(inside, position, size)} to {narrow}")
        each = (self.emit(f"extractelement {narrow} {whole}, i32 {lane}") for lane in range(self.width))
        return inside, [self.emit(f"zext i32 {index} to i64") for index in each]

    def cells(self, vectors: str, indices: Sequence[str]) -> list[str]:
        """Pointers to each lane's own part of the vector at its index."""
        kind = f"[{self.width} x double]"
        return [self.emit(f"getelementptr {kind}, ptr {vectors}, i64 {x}, i64 {i}") for i, x in enumerate(indices)]

    @contextmanager
    def repeat(self, count: int | str) -> Iterator[str]:
        """A loop around the lines that are emitted meanwhile. It gives their index."""
        label = f"repeat{len(self.lines)}"
        self.lines += [f"br label %{label}.start", f"{label}.start:", f"br label %{label}", f"{label}:"]
        index = self.emit(f"phi i64 [0, %{label}.start], [%{label}.next, %{label}.end]")
        more = self.emit(f"icmp slt i64 {index}, {count}")
        self.lines += [f"br i1 {more}, label %{label}.step, label %{label}.done", f"{label}.step:"]
        yield index
        self.lines += [f"br label %{label}.end", f"{label}.end:", f"%{label}.next = add i64 {index}, 1"]
        self.lines += [f"br label %{label}", f"{label}.done:"]

    def _fused(self, a: str, b: str, c: str) -> str:
        return self.intrinsic("fmuladd", a, b, c)

    def on_bits(self, opcode: str, a: str, b: str | int) -> str:
        return self.emit(f"{opcode} {self.integer} {a}, {b if isinstance(b, str) else f'splat (i64 {b})'}")

    def as_bits(self, x: str) -> str:
        return self.emit(f"bitcast {self.double} {x} to {self.integer}")

    def _from_bits(self, bits: str) -> str:
        return self.emit(f"bitcast {self.integer} {bits} to {self.double}")

    def _polynomial(self, x: str, x_squared: str, coefficients: Sequence[float]) -> str:
        even, odd = (self.number(part[-1]) for part in (coefficients[::2], coefficients[1::2]))
        for coefficient in reversed(coefficients[::2][:-1]):
            even = self._fused(even, x_squared, self.number(coefficient))
        for coefficient in reversed(coefficients[1::2][:-1]):
            odd = self._fused(odd, x_squared, self.number(coefficient))
        return self._fused(odd, x, even)

    def exp(self, x: str, low: float, high: float) -> str:
        """2^n exp(r) with |r| <= ln(2)/2, for x known to lie in [low, high]."""
        for condition, end, needed in (("olt", -746.0, low < -746), ("ogt", 710.0, high > 710)):
            if needed:
                x = self.select(self.compare(condition, x, self.number(end)), self.number(end), x)
        # Adding this rounds to an integer, and leaves n + 2 * 1023 in the low bits.
        rounder = self.number(1.5 * 2.0**52 + 2046)
        shifted = self._fused(x, self.number(1 / math.log(2)), rounder)
        n = self.emit(f"fsub {self.double} {shifted}, {rounder}")
        r = self._fused(n, self.number(-_LN2_LOW), self._fused(n, self.number(-_LN2_HIGH), x))
        r_squared = self.arithmetic("fmul", r, r)
        tail = self._polynomial(r, r_squared, [1 / math.factorial(i) for i in range(2, 14)])
        result = self.arithmetic("fadd", self._fused(tail, r_squared, r), self.number(1))
        # 2^n as two factors, so that overflow and subnormal results come from ordinary multiplication.
        bits = self.as_bits(shifted)
        half = self.on_bits("lshr", bits, 1)
        for exponent in (half, self.on_bits("sub", bits, half)):
            result = self.emit(f"fmul {self.double} {result}, {self._from_bits(self.on_bits('shl', exponent, 52))}")
        return result

    def log(self, x: str, low: float, high: float) -> str:
        """n ln(2) + 2 atanh(f / (2 + f)), where x = 2^n (1 + f) and 1 + f lies within a factor √2 of 1."""
        ordinary = low >= _SMALLEST_NORMAL and high < math.inf
        scaled, bias = x, self.number(2.0**52 + 1023)
        if not ordinary:
            subnormal = self.compare("olt", x, self.number(_SMALLEST_NORMAL))
            scaled = self.select(subnormal, self.emit(f"fmul {self.double} {x}, {self.number(2.0**54)}"), x)
            bias = self.select(subnormal, self.number(2.0**52 + 1023 + 54), bias)
        root_half = bits_of(math.sqrt(0.5))
        bits = self.on_bits("add", self.as_bits(scaled), bits_of(1.0) - root_half)
        biased = self._from_bits(self.on_bits("or", self.on_bits("lshr", bits, 52), bits_of(2.0**52)))
        n = self.arithmetic("fsub", biased, bias)
        mantissa = self._from_bits(self.on_bits("add", self.on_bits("and", bits, 2**52 - 1), root_half))
        f = self.arithmetic("fsub", mantissa, self.number(1))
        s = self.arithmetic("fdiv", f, self.arithmetic("fadd", mantissa, self.number(1)))
        z = self.arithmetic("fmul", s, s)
        series = self._polynomial(z, self.arithmetic("fmul", z, z), [2 / (2 * i + 1) for i in range(1, 11)])
        # 2s = f - s f, so all rounding but the last falls on terms that are small beside f.
        correction = self._fused(series, z, self.emit(f"fneg {self.double} {f}"))
        small = self._fused(s, correction, self.arithmetic("fmul", n, self.number(_LN2_LOW)))
        result = self._fused(n, self.number(_LN2_HIGH), self.arithmetic("fadd", f, small))
        if ordinary:
            return self._fused(x, self.number(0), result)  # NaN stays NaN
        result = self.select(self.compare("olt", x, self.number(math.inf)), result, x)
        not_positive = self.select(self.compare("oeq", x, self.number(0)), *map(self.number, (-math.inf, math.nan)))
        return self.select(self.compare("ole", x, self.number(0)), not_positive, result)


# The running product is kept just above this power of 2, so that a subnormal factor still gives a normal number.
_EXPONENT = 60
# A larger factor would overflow it, and counts as having no log.
_LARGEST = 2.0**960


def lone_log(roots: Sequence[Expr]) -> tuple[Expr, int] | None:
    """A log that the first root adds up with other terms and that nothing else needs, with its coefficient."""
    terms = summands(roots[0])
    for term, coefficient in terms.items():
        if term.op is plain_log and term.varies & BY_ROW:
            others = [*(other for other in terms if other is not term), *roots[1:]]
            if term not in in_order(others):
                return term, coefficient
    return None


class LogOfProduct:
    """A sum of logs as the log of a product, which takes one logarithm for a lane instead of one for each row.

    Create it among the loop's phi instructions, `multiply` in its body, and take the `total` after it.
    """

    def __init__(self, ir: VectorIR) -> None:
        self.ir = ir
        self.product = ir.emit(f"phi {ir.double} [{ir.number(2.0**_EXPONENT)}, %start], [%product, %end]")
        self.exponent = ir.emit(f"phi {ir.integer} [zeroinitializer, %start], [%exponent, %end]")
        self.spoiled = ir.emit(f"phi {ir.double} [zeroinitializer, %start], [%spoiled, %end]")

    def multiply(self, x: str, running: str) -> None:
        ir = self.ir
        factor = ir.select(running, x, ir.number(1))
        above, below = ir.compare("ogt", factor, ir.number(0)), ir.compare("olt", factor, ir.number(_LARGEST))
        ordinary = ir.emit(f"and {ir.mask} {above}, {below}")
        special = ir.select(ir.compare("oeq", factor, ir.number(0)), ir.number(-math.inf), ir.number(math.nan))
        spoiled = ir.select(ordinary, self.spoiled, ir.arithmetic("fadd", self.spoiled, special))
        bits = ir.as_bits(ir.arithmetic("fmul", self.product, factor))
        gained = ir.on_bits("sub", ir.on_bits("lshr", bits, 52), 1023 + _EXPONENT)
        mantissa = ir.on_bits("or", ir.on_bits("and", bits, 2**52 - 1), bits_of(2.0**_EXPONENT))
        ir.lines += [
            f"%product = bitcast {ir.integer} {mantissa} to {ir.double}",
            f"%exponent = add {ir.integer} {self.exponent}, {gained}",
            f"%spoiled = bitcast {ir.double} {spoiled} to {ir.double}",
        ]

    def total(self) -> str:
        ir = self.ir
        mantissa = ir.arithmetic("fmul", "%product", ir.number(2.0**-_EXPONENT))
        twos = ir.emit(f"sitofp {ir.integer} %exponent to {ir.double}")
        logged = ir.arithmetic("fadd", ir.log(mantissa, 1, 2), ir.arithmetic("fmul", twos, ir.number(math.log(2))))
        return ir.arithmetic("fadd", logged, "%spoiled")
