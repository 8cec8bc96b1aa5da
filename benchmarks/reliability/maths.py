"""The namespace that likelihoods are written against, so that one formula runs under both NumPy and mpmath.

An array of floats goes to NumPy. An array of `Exact` objects goes to mpmath, element by element, with IEEE's answers
for 1/0, 0^-1 and log(-1). `where`, `maximum`, `abs`, comparisons and sums are NumPy's own for both.
"""

import operator
from collections.abc import Callable
from typing import Any

import mpmath
import numpy as np
from mpmath import inf, mpf, nan
from scipy import special

Array = Any
pi, where, maximum, minimum = np.pi, np.where, np.maximum, np.minimum
# mpmath never overflows, so exp(exp(1e10)) would not return.
_HUGE = mpf("1e300")


def _unwrapped(number: Any) -> mpf:
    return number.value if type(number) is Exact else mpf(float(number))


def _exp(x: mpf) -> mpf:
    return (inf if x > 0 else mpf(0)) if abs(x) > _HUGE else mpmath.exp(x)


def _log(x: mpf) -> mpf:
    return mpmath.log(x) if x >= 0 else nan


def _divide(a: mpf, b: mpf) -> mpf:
    return a / b if b else a * inf


def _power(a: mpf, b: mpf) -> mpf:
    if b == 2:
        return a * a
    if b == 0 or a == 1:
        return mpf(1)
    if a < 0 and abs(b) < _HUGE and mpmath.isint(b):
        return _power(-a, b) * (-1 if int(b) % 2 else 1)
    return _exp(b * _log(a))


def _ndtr(x: mpf) -> mpf:
    # mpmath's series overflows far out, where the leading term is exact enough.
    if abs(x) > 1e8:
        return mpf(1) if x > 0 else _exp(-x * x / 2) / (-x * mpmath.sqrt(2 * mpmath.pi))
    return nan if mpmath.isnan(x) else mpmath.ncdf(x)


def _lgamma(x: mpf) -> mpf:
    return mpmath.loggamma(x) if 0 < x < inf else nan


def _operator(function: Callable[[mpf, mpf], Any], reflected: bool = False) -> Callable[["Exact", Any], Any]:
    def method(self: "Exact", other: Any) -> Any:
        if isinstance(other, np.ndarray):
            return NotImplemented
        result = function(_unwrapped(other), self.value) if reflected else function(self.value, _unwrapped(other))
        return result if type(result) is bool else Exact(result)

    return method


class Exact:
    """A real number at mpmath's working precision, which gives NaN or ±∞ where mpmath raises or turns complex."""

    __slots__ = ("value",)

    def __init__(self, value: mpf) -> None:
        self.value = value

    def __float__(self) -> float:
        return float(self.value)

    def __neg__(self) -> "Exact":
        return Exact(-self.value)

    def __abs__(self) -> "Exact":
        return Exact(abs(self.value))

    __add__ = __radd__ = _operator(operator.add)
    __mul__ = __rmul__ = _operator(operator.mul)
    __sub__, __rsub__ = _operator(operator.sub), _operator(operator.sub, reflected=True)
    __truediv__, __rtruediv__ = _operator(_divide), _operator(_divide, reflected=True)
    __pow__, __rpow__ = _operator(_power), _operator(_power, reflected=True)
    __lt__, __le__, __eq__ = _operator(operator.lt), _operator(operator.le), _operator(operator.eq)
    __gt__, __ge__, __ne__ = _operator(operator.gt), _operator(operator.ge), _operator(operator.ne)


def _both(fast: Callable[..., Array], exact: Callable[..., mpf]) -> Callable[..., Array]:
    def function(*arguments: Array) -> Array:
        if all(np.asarray(argument).dtype != object for argument in arguments):
            return fast(*arguments)
        return np.frompyfunc(lambda *row: Exact(exact(*map(_unwrapped, row))), len(arguments), 1)(*arguments)

    return function


exp, log = _both(np.exp, _exp), _both(np.log, _log)
expm1 = _both(np.expm1, lambda x: mpmath.expm1(x) if abs(x) < 1e-5 else _exp(x) - 1)
log1p = _both(np.log1p, lambda x: mpmath.log1p(x) if abs(x) < 1e-5 else _log(1 + x))
sqrt = _both(np.sqrt, lambda x: mpmath.sqrt(x) if x >= 0 else nan)
sin = _both(np.sin, lambda x: mpmath.sin(x) if abs(x) < _HUGE else nan)
cos = _both(np.cos, lambda x: mpmath.cos(x) if abs(x) < _HUGE else nan)
tanh = _both(np.tanh, lambda x: mpmath.tanh(x) if abs(x) < 1e4 else mpmath.sign(x))
atan = _both(np.arctan, mpmath.atan)
logistic = _both(special.expit, lambda x: 1 / (1 + _exp(-x)))
Phi, log_Phi = _both(special.ndtr, _ndtr), _both(special.log_ndtr, lambda x: _log(_ndtr(x)))
lgamma = _both(special.gammaln, _lgamma)
lbeta = _both(special.betaln, lambda a, b: _lgamma(a) + _lgamma(b) - _lgamma(a + b))
xlogy = _both(special.xlogy, lambda x, y: x * _log(y) if x or mpmath.isnan(y) else mpf(0))
# (exp(x) - 1)/x, which keeps a difference of merging exponentials free of rounding noise.
exprel = _both(special.exprel, lambda x: _divide(mpmath.expm1(x) if abs(x) < 1 else _exp(x) - 1, x) if x else mpf(1))
log_i0e = _both(lambda x: np.log(special.i0e(x)), lambda x: _log(mpmath.besseli(0, x)) - abs(x))


def logaddexp(a: Array, b: Array) -> Array:
    return maximum(a, b) + log1p(exp(-abs(a - b)))


def log1mexp(x: Array) -> Array:
    """log(1 - exp(-x))."""
    return where(x < 1, log(-expm1(-x)), log1p(-exp(-x)))
