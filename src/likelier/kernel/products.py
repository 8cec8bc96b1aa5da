"""A sum of logs as the log of a product, which takes one logarithm for a lane instead of one for each row."""

import math
from collections.abc import Sequence

from likelier.graph.elementary import plain_log
from likelier.graph.expr import BY_ROW, Expr
from likelier.graph.walk import in_order
from likelier.kernel.vector_ir import VectorIR, bits_of
from likelier.special.stable import summands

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
    """Create it among the loop's phi instructions, `multiply` in its body, and take the `total` after it."""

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
