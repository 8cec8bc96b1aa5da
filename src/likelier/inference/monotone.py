"""A profile interval passes through any monotone function, so only what lies inside such functions is profiled.

That is quicker, and exact where the outer function saturates, as a logistic does.
"""

from dataclasses import replace

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.graph.elementary import exp, expm1, log1p, logistic, plain_log, softplus, sqrt, tanh
from likelier.graph.expr import ADD, DIV, MUL, NEG, SUB, Expr, where
from likelier.inference.crossing import BOUND, FAILED, INFINITE
from likelier.inference.quantities import Quantity
from likelier.special.gaussian import Phi
from likelier.special.trigonometric import atan

_MONOTONE = {NEG, ADD, SUB, MUL, DIV, where, exp, expm1, plain_log, log1p, sqrt, logistic, softplus, Phi, tanh, atan}
_LEAST_ARGUMENT = {plain_log: 0.0, sqrt: 0.0, log1p: -1.0}


def peeled(quantity: Quantity) -> tuple[Quantity, list[Expr]]:
    """The innermost quantity, and the nodes around it from the inside out."""
    root, layers = quantity.root, []
    while root.op in _MONOTONE and sum(arg.has_parameters for arg in root.args) == 1:
        if root.op is where and root.args[0].has_parameters:
            break
        layers.append(root)
        root = next(arg for arg in root.args if arg.has_parameters)
    return replace(quantity, root=root), layers[::-1]


def through(layers: list[Expr], quantity: Quantity, ends: Floats, kinds: Ints) -> tuple[Floats, Ints]:
    """The ends, (2, items), of the innermost quantity as those of the whole."""
    nowhere = np.zeros((len(quantity.parameters), ends.shape[1]))
    for node in layers:
        inner = np.maximum(ends, _LEAST_ARGUMENT.get(node.op, -np.inf))
        kinds = np.where(inner > ends, BOUND, kinds)
        # An upper end of 0 is approached from below.
        inner[1, inner[1] == 0] = -0.0
        args = [inner if x.has_parameters else replace(quantity, root=x).value(nowhere) for x in node.args]
        with np.errstate(all="ignore"):
            ends = np.broadcast_to(node.op.evaluate(*args), inner.shape) + 0.0
        if node.op is MUL:
            ends = np.where((args[0] == 0) | (args[1] == 0), 0.0, ends)
        if node.op is DIV and node.args[1].has_parameters:
            # Across a pole the values form two rays, which only the whole line holds.
            ends = np.where((inner[0] < 0) & (inner[1] > 0), [[-np.inf], [np.inf]], ends)
        falling = ends[0] > ends[1]
        ends, kinds = np.where(falling, ends[::-1], ends), np.where(falling, kinds[::-1], kinds)
        # With one end unknown, so is the direction.
        if node.op in (NEG, SUB, MUL, DIV):
            ends = np.where(np.isnan(ends).any(axis=0), np.nan, ends)
    kinds = np.where(np.isinf(ends), INFINITE, np.where(kinds == INFINITE, BOUND, kinds))
    return ends, np.where(np.isnan(ends), FAILED, kinds)
