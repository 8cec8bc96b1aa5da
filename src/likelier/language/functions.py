"""The language's operators and functions, on single expressions."""

import math
from collections.abc import Callable
from typing import Any

from likelier.graph import elementary
from likelier.graph.expr import ONE, Expr, Primitive, equal, jump, where
from likelier.special import stable
from likelier.special.gamma import lgamma
from likelier.special.gaussian import Phi, excess, hazard, log_Phi, phi
from likelier.special.trigonometric import atan, cos, sin, tan


def _normal_quantile(p: Any) -> Any:
    from scipy.special import ndtri

    return ndtri(p)


def _expand_probit(p: Expr) -> Expr:
    """Halley's method on log Φ in the smaller tail. It triples the digits, and the start is off by less than 1.2."""
    logged = elementary.plain_log(where(p < 0.5, p, 1 - p))
    z = -elementary.sqrt(-2 * logged)
    for _ in range(4):
        newton = (log_Phi(z) - logged) / hazard(-z)
        z -= newton / (1 + 0.5 * newton * excess(-z))
    z = where(equal(logged, -math.inf), logged, z)
    return where(p < 0.5, z, -z)


probit = Primitive("probit", _normal_quantile, lambda z, p: (1 / phi(z),), expand=_expand_probit, steep=True)

OPERATORS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "+": lambda a, b: a + b,
    "-": lambda a, b: stable.complement(b) if a is ONE else a - b,
    "*": lambda a, b: elementary.square(a) if a is b else a * b,
    "/": stable.divide,
    "^": elementary.power,
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "<": lambda a, b: jump(a < b),
    "<=": lambda a, b: jump(a <= b),
    ">": lambda a, b: jump(a > b),
    ">=": lambda a, b: jump(a >= b),
    "==": lambda a, b: jump(equal(a, b)),
    "!=": lambda a, b: jump(~equal(a, b)),
}

FUNCTIONS: dict[str, Callable[[Expr], Expr]] = {
    "exp": elementary.exp,
    "log": stable.log,
    "log10": lambda x: stable.log(x) / math.log(10),
    "log1p": elementary.log1p,
    "expm1": elementary.expm1,
    "sqrt": elementary.sqrt,
    "abs": elementary.absolute,
    "sin": sin,
    "cos": cos,
    "tan": tan,
    "atan": atan,
    "tanh": elementary.tanh,
    "logistic": elementary.logistic,
    "logit": lambda p: stable.log(p) - stable.log(stable.complement(p)),
    "Phi": Phi,
    "probit": probit,
    "lgamma": lgamma,
}

OTHER_FUNCTIONS = ("min", "max", "where", "sum", "softmax", "blank", "preset", "each", "cuts", "bands")

# What other languages call them, for the message.
ELSEWHERE = {
    "ln": "log",
    "pnorm": "Phi",
    "qnorm": "probit",
    "norminv": "probit",
    "normcdf": "Phi",
    "phi": "Phi",
    "plogis": "logistic",
    "expit": "logistic",
    "sigmoid": "logistic",
    "inv_logit": "logistic",
    "qlogis": "logit",
    "ifelse": "where",
    "arctan": "atan",
    "gaussian": "normal",
    "pow": "the operator ^",
}
