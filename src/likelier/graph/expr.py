"""Expressions: immutable nodes, shared so that equal expressions are one object, and their arithmetic."""

from __future__ import annotations

import math
import threading
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from likelier.graph import intervals
from likelier.graph.intervals import ANYTHING, TINY, UNIT, Interval

# What an expression changes with, as bits of `Expr.varies`.
BY_PARAMETER, BY_ROW, BY_INPUT = 1, 2, 4

Operand: TypeAlias = "Expr | float"


@dataclass(frozen=True, eq=False, repr=False)
class Primitive:
    """One operation, with all that is known about it. Calling it builds an expression.

    evaluate    The NumPy function. That of a `boolean` primitive gives booleans.
    partials    (result, *arguments) -> one first derivative per argument. None: flat. Higher orders follow from these.
    bounds      (*argument ranges) -> range of the result.
    simplify    (*arguments) -> a simpler equal expression, or None.
    expand      (*arguments) -> the same value from simpler primitives, for the compiler. Every primitive that a
                likelihood can hold has one, or is native to the compiler.
    log         (*arguments) -> the log of the result, where that can be had without underflow.
    complement  (*arguments) -> 1 - result, where that can be had without cancellation.
    steep       Its slope can be infinite at a point that matters, so a weight of 0 must not turn it into NaN.
    """

    name: str
    evaluate: Callable[..., Any]
    partials: Callable[..., Sequence[Operand]] | None = None
    bounds: Callable[..., Interval] | None = None
    simplify: Callable[..., Expr | None] | None = None
    expand: Callable[..., Expr] | None = None
    log: Callable[..., Expr] | None = None
    complement: Callable[..., Expr] | None = None
    steep: bool = False
    commutes: bool = False
    boolean: bool = False

    def __call__(self, *operands: Operand) -> Expr:
        args = tuple([x if type(x) is Expr else constant(x) for x in operands])  # type: ignore[arg-type]
        for arg in args:
            if arg.op is not CONSTANT:
                break
        else:
            if self is not VECTOR:
                with np.errstate(all="ignore"):
                    return constant(self.evaluate(*[np.float64(arg.low) for arg in args]))
        if self.commutes and (args[1].op is not CONSTANT, args[1].digest) < (
            args[0].op is not CONSTANT,
            args[0].digest,
        ):
            args = (args[1], args[0])
        known = _NODES.get((self, args))
        if known is not None:
            return known
        if self.simplify and (simpler := self.simplify(*args)) is not None:
            return simpler
        varies = 0
        for arg in args:
            varies |= arg.varies
        span = UNIT if self.boolean else self.bounds(*[arg.range for arg in args]) if self.bounds else ANYTHING
        return _shared((self, args), Expr(self, args, self.name, varies, span))

    def __repr__(self) -> str:
        return self.name


class Expr:
    """A node of the graph. `==` is identity; `equal` builds a comparison. Tests are 0 or 1 and combine by & | ~."""

    __slots__ = ("__weakref__", "args", "depth", "digest", "high", "low", "name", "op", "range", "varies")
    __array_ufunc__ = None

    def __init__(self, op: Primitive, args: tuple[Expr, ...], name: str, varies: int, span: Interval) -> None:
        self.op, self.args, self.name, self.varies, self.range = op, args, name, varies, span
        self.low, self.high = span
        self.depth: int = 1 + max([arg.depth for arg in args], default=0)
        # Orders operands by structure alone, so that rounding does not depend on what was built before.
        self.digest: int = hash((zlib.crc32(name.encode(errors="replace")), *[arg.digest for arg in args]))

    @property
    def is_constant(self) -> bool:
        return self.op is CONSTANT

    @property
    def has_parameters(self) -> bool:
        return bool(self.varies & BY_PARAMETER)

    def __repr__(self) -> str:
        if not self.args:
            return self.name
        return f"{self.name}({', '.join(map(repr, self.args)) if self.depth < 8 else '…'})"

    def __add__(self, other: Operand) -> Expr:
        return ADD(self, other)

    def __sub__(self, other: Operand) -> Expr:
        return SUB(self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return SUB(other, self)

    def __mul__(self, other: Operand) -> Expr:
        return MUL(self, other)

    def __truediv__(self, other: Operand) -> Expr:
        return DIV(self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return DIV(other, self)

    def __neg__(self) -> Expr:
        return NEG(self)

    def __lt__(self, other: Operand) -> Expr:
        return less(self, other)

    def __le__(self, other: Operand) -> Expr:
        return at_most(self, other)

    def __gt__(self, other: Operand) -> Expr:
        return less(other, self)

    def __ge__(self, other: Operand) -> Expr:
        return at_most(other, self)

    def __and__(self, other: Operand) -> Expr:
        return AND(self, other)

    def __or__(self, other: Operand) -> Expr:
        return OR(self, other)

    def __invert__(self) -> Expr:
        return NOT(self)

    def __bool__(self) -> bool:
        raise TypeError("An expression has no truth value until it is evaluated.")

    __radd__, __rmul__ = __add__, __mul__


_NODES: WeakValueDictionary[tuple[Any, ...], Expr] = WeakValueDictionary()
_NODES_LOCK = threading.RLock()

CONSTANT = Primitive("constant", float)
SYMBOL = Primitive("symbol", float)
# Several values as one argument or response. It is taken apart through `.args`, and never evaluated.
VECTOR = Primitive("vector", float)


def _shared(key: tuple[Any, ...], node: Expr) -> Expr:
    """The one node of this key, whichever thread builds it first."""
    with _NODES_LOCK:
        return _NODES.setdefault(key, node)


def constant(value: float) -> Expr:
    number = float(value) + 0.0
    key = (CONSTANT, number if number == number else "nan")
    known = _NODES.get(key)
    if known is not None:
        return known
    return _shared(key, Expr(CONSTANT, (), repr(number), 0, (number, number)))


def symbol(name: str, varies: int, span: Interval = ANYTHING) -> Expr:
    """A leaf whose value comes from outside. Rewrites rely on `span`, so no value may lie beyond it."""
    return _shared((SYMBOL, name, varies, span), Expr(SYMBOL, (), name, varies, span))


ZERO, ONE, NAN, INFINITY = map(constant, (0, 1, math.nan, math.inf))


def _simplify_add(a: Expr, b: Expr) -> Expr | None:
    if a is ZERO:
        return b
    if b.op is NEG:
        return a - b.args[0]
    return b - a.args[0] if a.op is NEG else None


def _simplify_sub(a: Expr, b: Expr) -> Expr | None:
    if b is ZERO:
        return a
    if a is ZERO:
        return -b
    return a + b.args[0] if b.op is NEG else None


def _signs_outside(op: Primitive, a: Expr, b: Expr) -> Expr | None:
    if a.op is NEG:
        return -op(a.args[0], b)
    return -op(a, b.args[0]) if b.op is NEG else None


def _simplify_mul(a: Expr, b: Expr) -> Expr | None:
    if a.op is CONSTANT:
        if a is ZERO or a is ONE:
            return b if a is ONE else ZERO
        if a.low < 0:
            return -MUL(-a.low, b)
    return _signs_outside(MUL, a, b)


def _simplify_div(a: Expr, b: Expr) -> Expr | None:
    return a if b is ONE or a is ZERO else _signs_outside(DIV, a, b)


def _simplify_where(test: Expr, a: Expr, b: Expr) -> Expr | None:
    if test.op is CONSTANT:
        return b if test is ZERO else a
    if test.op is NOT:
        return where(test.args[0], b, a)
    if a is ONE and b is ZERO and test.op.boolean:
        return test
    if a.has_parameters and not test.has_parameters and NEG in (a.op, b.op) and a is -b:
        # A sign from the data has fewer derivatives than a choice between two expressions.
        return b * where(test, -1, 1)
    return a if a is b else None


def _simplify_gate(weight: Expr, x: Expr) -> Expr | None:
    if weight.op is NEG:
        return -gate(weight.args[0], x)
    harmless = weight.op is CONSTANT or weight.low > TINY or (x.op is CONSTANT and math.isfinite(x.low))
    return weight * x if harmless else None


def _decided(true: bool, false: bool) -> Expr | None:
    return ONE if true else ZERO if false else None


def _simplify_and(a: Expr, b: Expr) -> Expr | None:
    return ZERO if a is ZERO else truth(b) if a.op is CONSTANT or a is b else None


def _simplify_or(a: Expr, b: Expr) -> Expr | None:
    return truth(b) if a is ZERO or a is b else ONE if a.op is CONSTANT else None


def _test(name: str, evaluate: Callable[..., Any], simplify: Callable[..., Expr | None], both: bool) -> Primitive:
    return Primitive(name, evaluate, simplify=simplify, boolean=True, commutes=both)


ADD = Primitive("add", np.add, lambda _, a, b: (1, 1), intervals.plus, _simplify_add, commutes=True)
SUB = Primitive(
    "sub", np.subtract, lambda _, a, b: (1, -1), lambda a, b: intervals.plus(a, intervals.negated(b)), _simplify_sub
)
NEG: Primitive = Primitive(
    "neg", np.negative, lambda _, a: (-1,), intervals.negated, lambda a: a.args[0] if a.op is NEG else None
)
MUL = Primitive("mul", np.multiply, lambda _, a, b: (b, a), intervals.times, _simplify_mul, commutes=True)
DIV = Primitive(
    "div",
    np.divide,
    lambda ratio, a, b: (1 / b, -ratio * (1 / b)),
    lambda a, b: intervals.times(a, intervals.reciprocal(b)),
    _simplify_div,
    steep=True,
)
where = Primitive(
    "where",
    np.where,
    lambda _, test, a, b: (0, truth(test), ~test),
    lambda test, a, b: intervals.hull(a, b),
    _simplify_where,
)
# weight * x, but 0 where the weight is 0 even if x is infinite or blank.
gate = Primitive(
    "gate",
    lambda weight, x: np.where(weight == 0, 0.0, weight * x),
    lambda _, weight, x: (x, weight),
    intervals.times,
    _simplify_gate,
    expand=lambda weight, x: where(equal(weight, 0), 0, weight * x),
)
# The same, if either is 0. As a `where` it would have no slope at a factor of exactly 0.
either_gate = Primitive(
    "either_gate",
    lambda a, b: np.where((a == 0) | (b == 0), 0.0, a * b),
    lambda _, a, b: (b, a),
    intervals.times,
    lambda a, b: a * b if a.is_constant or b.is_constant else None,
    expand=lambda a, b: where(equal(a, 0) | equal(b, 0), 0, a * b),
    commutes=True,
)
less = _test("less", np.less, lambda a, b: _decided(a.high < b.low, a.low >= b.high), False)
at_most = _test("at_most", np.less_equal, lambda a, b: _decided(a.high <= b.low, a.low > b.high), False)
# What is only known to be positive may still underflow to 0.
equal: Primitive = _test(
    "equal", np.equal, lambda a, b: _decided(False, max(b.low - a.high, a.low - b.high) > TINY), True
)
AND = _test("and", np.logical_and, _simplify_and, True)
OR = _test("or", np.logical_or, _simplify_or, True)
NOT: Primitive = _test(
    "not", np.logical_not, lambda a: a.args[0] if a.op is NOT and a.args[0].op.boolean else None, False
)
# Marks a test at which the likelihood may jump, so that the search knows not to trust slopes in its parameters.
jump = Primitive(
    "jump",
    np.asarray,
    simplify=lambda test: None if test.has_parameters else test,
    expand=lambda test: test,
    boolean=True,
)
# The same value, but constant to differentiation: for a shift or scale that cancels out of the result.
frozen = Primitive("frozen", np.positive, bounds=lambda x: x, expand=lambda x: x)


def truth(x: Expr) -> Expr:
    """1 where x is not 0, else 0."""
    return x if x.op.boolean else ~equal(x, 0)


def is_blank(x: Expr) -> Expr:
    return ~equal(x, x)


def total(terms: Iterable[Operand]) -> Expr:
    return fold(ADD, terms, ZERO)


def all_of(tests: Iterable[Operand]) -> Expr:
    return fold(AND, tests, ONE)


def any_of(tests: Iterable[Operand]) -> Expr:
    return fold(OR, tests, ZERO)


def fold(combine: Callable[[Expr, Expr], Expr], operands: Iterable[Operand], empty: Expr) -> Expr:
    """Combine pairwise, which keeps the graph shallow however many operands there are."""
    level = [x if isinstance(x, Expr) else constant(x) for x in operands] or [empty]
    while len(level) > 1:
        level = [combine(*level[i : i + 2]) if i + 1 < len(level) else level[i] for i in range(0, len(level), 2)]
    return level[0]


def choose(cases: Sequence[tuple[Expr, Operand]], otherwise: Operand = NAN) -> Expr:
    """The value of the first case whose test holds."""
    if len(cases) > 8:
        half = len(cases) // 2
        first = any_of(test for test, _ in cases[:half])
        return where(first, choose(cases[:half], otherwise), choose(cases[half:], otherwise))
    result = otherwise if isinstance(otherwise, Expr) else constant(otherwise)
    for test, value in reversed(cases):
        result = where(test, value, result)
    return result
