"""Rewrites that keep precision where the formula as written would lose it."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from likelier.graph.elementary import exp, exponent_of, log1p, logistic, plain_log, softplus
from likelier.graph.expr import (
    ADD,
    DIV,
    INFINITY,
    MUL,
    NEG,
    ONE,
    SUB,
    ZERO,
    Expr,
    constant,
    fold,
    frozen,
    total,
    where,
)
from likelier.graph.intervals import Interval
from likelier.graph.walk import evaluate, in_order, substitute
from likelier.special.gaussian import FAR, Phi, log_Phi_between

_POLYNOMIAL = (ADD, SUB, NEG, MUL)
# A rewrite gives up below this many levels, which bounds its work on any input.
_REACH = 8


def log(x: Expr, reach: int = _REACH) -> Expr:
    """log x, taken before x is formed wherever x might underflow or round to 1."""
    if x.op.log:
        return x.op.log(*x.args)
    if band := as_band(x):
        return log(band.weight, reach) + log_Phi_between(band.low, band.high)
    if reach and _has_own_log(x, reach):
        if x.op is where:
            test, a, b = x.args
            if a.op is b.op and len(a.args) == 1:
                return log(a.op(where(test, a.args[0], b.args[0])), reach - 1)
            return where(test, log(a, reach - 1), log(b, reach - 1))
        a, b = (log(arg, reach - 1) for arg in x.args)
        return a + b if x.op is MUL else a - b
    if x.op is ADD and x.args[0] is ONE:
        return log1p(x.args[1]) if (z := exponent_of(x.args[1])) is None else softplus(z)
    if x.op is ADD and all(arg.op is exp for arg in x.args):
        return log_sum_exp([arg.args[0] for arg in x.args])
    if x.op is SUB and x.args[0] is ONE and (other := complement(x.args[1])) is not x:
        return log(other, reach - 1) if reach else plain_log(other)
    return plain_log(x)


def unlogged(logged: Expr) -> tuple[Expr, Expr]:
    """Its exponential, as a logarithm and a multiple. A probability of exactly 0 has a slope only as the multiple."""
    if logged.op is plain_log or logged.op is log1p:
        return ZERO, logged.args[0] if logged.op is plain_log else 1 + logged.args[0]
    if logged.op is NEG and logged.args[0].op is softplus:
        return ZERO, logistic(-logged.args[0].args[0])
    if logged.op is where:
        (a, b), (c, d) = (unlogged(x) if x is not -INFINITY else (ZERO, ZERO) for x in logged.args[1:])
        return where(logged.args[0], a, c), where(logged.args[0], b, d)
    return logged, ONE


def _has_own_log(x: Expr, reach: int) -> bool:
    if x.op.log or as_band(x):
        return True
    if not reach:
        return False
    if x.op is where:
        return any(_has_own_log(arg, reach - 1) for arg in x.args[1:])
    # Splitting is right only if the factors cannot both be negative.
    splits = x.op in (MUL, DIV) and any(arg.low >= 0 for arg in x.args)
    return splits and any(_has_own_log(arg, reach - 1) for arg in x.args)


def complement(p: Expr, reach: int = _REACH) -> Expr:
    """1 - p, without cancellation where p is a sigmoid or a straight function of one."""
    if p.op.complement:
        return p.op.complement(*p.args)
    if p.op is SUB and p.args[0] is ONE:
        return p.args[1]
    if p.op is NEG and p.args[0].op.name == "expm1":
        return exp(p.args[0].args[0])
    if p.op is where and reach:
        return where(p.args[0], complement(p.args[1], reach - 1), complement(p.args[2], reach - 1))
    if parts := _between_asymptotes(p):
        _, lapse, rise, sigmoid = parts
        return lapse + rise * complement(sigmoid)
    return 1 - p


def _between_asymptotes(p: Expr) -> tuple[Expr, Expr, Expr, Expr] | None:
    """If p is guess + rise * sigmoid, and so 1 - lapse at the top: the guess, lapse, rise and sigmoid."""
    atoms = straight_atoms(p) or []
    sigmoids = [atom for atom in atoms if atom.low >= 0 and atom.high <= 1 and atom.op is not exp]
    sigmoids = [atom for atom in sigmoids if atom.op.complement or atom.op is NEG]
    if len(sigmoids) != 1:
        return None
    at_zero, at_one = (substitute([p], {sigmoids[0]: end})[0] for end in (ZERO, ONE))
    return at_zero, collected(1 - at_one), collected(at_one - at_zero), sigmoids[0]


def log_chance(failed: Expr, p: Expr) -> Expr:
    """log(1 - p) where `failed`, and else log p. A symmetric sigmoid is then evaluated once for both."""
    if parts := _between_asymptotes(p):
        guess, lapse, rise, sigmoid = parts
        mirrored = complement(sigmoid)
        if mirrored.op is sigmoid.op and ZERO not in (guess, lapse):
            return plain_log(
                where(failed, lapse, guess) + rise * sigmoid.op(where(failed, mirrored.args[0], sigmoid.args[0]))
            )
    return log(where(failed, complement(p), p))


def divide(a: Expr, b: Expr) -> Expr:
    """a / b, seeing a logistic curve that was written out, as Hill's is."""
    exponents = [ZERO if x is ONE else exponent_of(x) for x in b.args] if b.op is ADD else [None]
    if any(x is None for x in exponents):
        return a / b
    first, second = cast("list[Expr]", exponents)
    for term, lead in ((b.args[1], second - first), (b.args[0], first - second)):
        if term is ONE or term is a:
            return logistic(lead) if term is a else a * logistic(lead)
        if a.op is MUL and any(term is x for x in a.args):
            return a.args[a.args[0] is term] * logistic(lead)
    return a / b


def log_sum_exp(terms: Sequence[Expr]) -> Expr:
    """log Σ exp(term), without overflow."""
    if len(terms) == 1:
        return terms[0]
    top = fold(lambda a, b: where(a < b, b, a), terms, ZERO)
    shift = frozen(where(top > -INFINITY, top, 0))
    return shift + plain_log(total(exp(term - shift) for term in terms))


def softmax(values: Sequence[Expr]) -> list[Expr]:
    if len(values) == 2:
        difference = values[1] - values[0]
        return [logistic(-difference), logistic(difference)]
    normaliser = log_sum_exp(values)
    return [exp(value - normaliser) for value in values]


def summands(x: Expr) -> Counter[Expr]:
    """The terms that x adds and subtracts, each with its coefficient."""
    weights: Counter[Expr] = Counter({x: 1})
    for node in reversed(in_order([x], lambda node: node.op in (ADD, SUB, NEG))):
        if node.op in (ADD, SUB, NEG):
            weight = weights.pop(node, 0)
            weights[node.args[0]] += -weight if node.op is NEG else weight
            if node.op is not NEG:
                weights[node.args[1]] += -weight if node.op is SUB else weight
    return weights


def collected(x: Expr) -> Expr:
    """A sum with its like terms combined: g + (1 - g) becomes 1."""
    weights = summands(x)
    fixed = total(weight * term for term, weight in weights.items() if term.is_constant)
    return fixed + total(weight * term for term, weight in weights.items() if not term.is_constant)


def _is_atom(node: Expr) -> bool:
    return node.op not in _POLYNOMIAL or (node.op is NEG and node.args[0].op.name == "expm1")


def straight_atoms(x: Expr) -> list[Expr] | None:
    """The terms that x is a polynomial in, if it is of degree one in each."""
    used: dict[Expr, frozenset[Expr]] = {}
    atoms: list[Expr] = []
    for node in in_order([x], lambda node: not _is_atom(node)):
        if _is_atom(node):
            used[node] = frozenset(() if node.is_constant else (node,))
            atoms += used[node]
        elif node.op is MUL and used[node.args[0]] & used[node.args[1]]:
            return None
        else:
            used[node] = frozenset().union(*(used[arg] for arg in node.args))
    return atoms


def tight_range(x: Expr) -> Interval:
    """The range of x, exact where it is of degree one in each of a few bounded terms, as a tree's probabilities are."""
    atoms = straight_atoms(x)
    if not atoms or len(atoms) > 12 or not all(np.isfinite(atom.range).all() for atom in atoms):
        return x.range
    corners = np.array(list(itertools.product(*(atom.range for atom in atoms))))
    values: dict[Expr, object] = dict(zip(atoms, corners.T, strict=True))
    for node in in_order([x], lambda node: not _is_atom(node)):
        if node not in values:
            values[node] = node.op.evaluate(*(values[arg] for arg in node.args)) if node.args else evaluate(node, {})
    low, high = np.round([np.min(values[x]), np.max(values[x])], 13)  # type: ignore[call-overload]
    return (max(float(low), x.low), min(float(high), x.high))


class Band(NamedTuple):
    """weight (Φ(high) - Φ(low)), with a weight that cannot be negative."""

    weight: Expr
    low: Expr
    high: Expr


def as_band(x: Expr) -> Band | None:
    if x.op is not SUB:
        return None
    upper, lower = map(_below_criterion, x.args)
    return Band(upper.weight, lower.high, upper.high) if upper and lower and upper.weight is lower.weight else None


def as_open_band(x: Expr) -> Band | None:
    """The first or last category, which has one criterion."""
    if x.op is SUB and x.args[0] is ONE and x.args[1].op is Phi:
        return Band(ONE, x.args[1].args[0], constant(FAR))
    return _below_criterion(x)


def _below_criterion(x: Expr) -> Band | None:
    for weight, area in (x.args, x.args[::-1]) if x.op is MUL else [(ONE, x)]:
        if area.op is Phi and weight.low >= 0:
            return Band(weight, constant(-FAR), area.args[0])
    return None
