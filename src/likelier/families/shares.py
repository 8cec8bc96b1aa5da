"""Probabilities that sum to 1, as categorical, multinomial and mixture take them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError
from likelier.families.base import Family, Limit, not_negative
from likelier.graph.expr import BY_PARAMETER, SYMBOL, VECTOR, ZERO, Expr, at_most, constant, equal, less, total
from likelier.graph.walk import in_order
from likelier.special.stable import as_band, log

_TOLERANCE = 1e-9
_POINTS = 256


def listed(arguments: Iterable[Expr | Family], family: str) -> tuple[Expr, ...]:
    """The probabilities one by one, whether they were given so or as a vector."""
    shares: list[Expr] = []
    for argument in arguments:
        if not isinstance(argument, Expr):
            raise ModelError(f"{family} takes probabilities here, not the family {argument.name}.")
        shares += argument.args if argument.op is VECTOR else [argument]
    return tuple(shares)


def sum_limits(shares: Sequence[Expr], description: str) -> tuple[Limit, ...]:
    """Nothing if the shares sum to 1 by their form, or limits if only the data can tell. Else raises ModelError."""
    whole = total(shares)
    values = _at_random_points(whole)
    with np.errstate(invalid="ignore"):
        size = sum(np.abs(values[share]) for share in shares if share in values)
        judged = np.isfinite(values[whole])
        wrong = judged & (np.abs(values[whole] - 1) > _TOLERANCE * np.maximum(size, 1))
    if judged.any() and not wrong.any():
        return ()
    if wrong.any() and not whole.varies & ~BY_PARAMETER:
        found = f"they sum to {whole.low:.10g}" if whole.is_constant else "their sum changes with the parameters"
        raise ModelError(
            f"{description} must sum to 1, but {found}. "
            "Write the last as 1 minus the others, or divide each by their sum, or use softmax([…])."
        )
    rule = f"{description} must sum to 1"
    return Limit(constant(1 - _TOLERANCE), whole, rule, ZERO), Limit(whole, constant(1 + _TOLERANCE), rule, ZERO)


def _at_random_points(root: Expr) -> dict[Expr, Floats]:
    """Tests of the data are drawn too, since `group == 2` or `age > 60` would never hold at a random point."""

    def is_drawn(node: Expr) -> bool:
        return node.op is SYMBOL or (node.op in (equal, less, at_most) and not node.has_parameters)

    rng = np.random.default_rng(0)
    values: dict[Expr, Floats] = {}
    with np.errstate(all="ignore"):
        for node in in_order([root], lambda node: not is_drawn(node)):
            if node.is_constant:
                values[node] = np.full(_POINTS, node.low)
            elif not is_drawn(node):
                values[node] = 1.0 * node.op.evaluate(*[values[arg] for arg in node.args])
            elif node.op.boolean:
                values[node] = (rng.random(_POINTS) < 0.3).astype(float)
            else:
                low = max(node.low, min(node.high, 2) - 3)
                values[node] = rng.uniform(low, min(node.high, low + 3), _POINTS)
    return values


def share_limits(share: Expr, description: str, may_be_zero: Expr) -> list[Limit]:
    """That it is not negative. With the sum fixed, that also keeps every share from exceeding 1."""
    if band := as_band(share):
        return [Limit(band.low, band.high, f"{description} must be at least 0, so criteria must rise", may_be_zero)]
    return [replace(not_negative(share, description, may_be_zero), log_slack=log(share))]


def drawn_positions(rng: np.random.Generator, shares: Sequence[Floats]) -> Ints:
    """For each row, the position of one share, drawn with that probability."""
    ends = np.cumsum(shares, axis=0)
    return np.asarray((rng.random(ends.shape[1:]) * ends[-1] >= ends[:-1]).sum(axis=0), dtype=np.int64)
