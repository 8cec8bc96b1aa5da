"""When a diffusion between 0 and 1 first leaves through 0, in units where its variance grows by 1 per unit of time.

It starts at w, and its drift is normal with mean `drift` and variance `spread`. The density at time u is a Gaussian
factor, in which the drift is integrated out exactly, times a series in u and w alone (Navarro and Fuss, 2009). A range
of starts or of times is integrated numerically, over the window that holds all but 2e-9 of the integral.
"""

import math
from functools import lru_cache
from typing import NamedTuple

from likelier.graph.elementary import exp, log1p, magnitude, plain_log, sqrt, square
from likelier.graph.expr import NAN, ONE, ZERO, Expr, Primitive, frozen, total, where
from likelier.special.approximation import special
from likelier.special.gaussian import LOG_ROOT_TWO_PI
from likelier.special.logarithmic import log1p_ratio
from likelier.special.quadrature import log_unit_integral
from likelier.special.trigonometric import cos, sin

# Before this time seven images give every digit, and after it three eigenfunctions do.
_SWITCH = 0.5
_DECAY = math.pi**2 / 2
# How far the log of an integrand falls before the rest is left out.
_DROP = 20.0


def _image_terms(u: Expr, w: Expr, near: Expr) -> list[tuple[Expr, ...]]:
    """Each (w + 2k) exp(-2k (k + w) / u), with its derivatives by u, w, uu, uw and ww. `near` is that of k = -1."""
    rate = 1 / u
    far = exp(-2 * (1 + w) * rate)
    both = near * far
    cube = both * both * both
    sizes = {-1: near, 1: far, -2: both * (near * near), 2: both * (far * far)}
    sizes |= {-3: cube * (near * near * near), 3: cube * (far * far * far)}
    terms: list[tuple[Expr, ...]] = [(w, ZERO, ONE, ZERO, ZERO, ZERO)]
    for k, size in sizes.items():
        pull = -2 * k * rate
        growth = -(k + w) * (pull * rate)
        value = (w + 2 * k) * size
        by_u, by_w = growth * value, size + pull * value
        terms.append(
            (value, by_u, by_w, (growth - 2 * rate) * by_u, growth * by_w - (pull * rate) * value, pull * (size + by_w))
        )
    return terms


def _eigenfunction_terms(w: Expr, second: Expr) -> list[tuple[Expr, ...]]:
    """Each k sin(kπw) exp(-(k² - 1) π²u/2), with the same derivatives. `second` is exp(-π²u/2)."""
    sine, cosine = sin(math.pi * w), cos(math.pi * w)
    doubled = 4 * cosine * cosine
    sines, cosines = (
        (sine, 2 * sine * cosine, sine * (doubled - 1)),
        (cosine, 0.5 * doubled - 1, cosine * (doubled - 3)),
    )
    sizes = (ONE, square(second) * second, square(square(square(second))))
    terms: list[tuple[Expr, ...]] = []
    for k, size, wave, slope in zip((1, 2, 3), sizes, sines, cosines, strict=True):
        decay = (k * k - 1) * _DECAY
        value, by_w = k * size * wave, (k * k * math.pi) * size * slope
        terms.append((value, -decay * value, by_w, decay**2 * value, -decay * by_w, -((k * math.pi) ** 2) * value))
    return terms


@lru_cache(maxsize=4)
def _series(u: Expr, w: Expr) -> dict[str, Expr]:
    """The log of whichever series suits u, by the variables that it is differentiated by.

    Written out, the derivatives take under a third of the operations that `differentiate` would give.
    """
    early = u < _SWITCH
    shared = exp(where(early, -2 * (1 - w) * (1 / u), -_DECAY * u))
    sums = (
        map(total, zip(*terms, strict=True)) for terms in (_image_terms(u, w, shared), _eigenfunction_terms(w, shared))
    )
    value, *derivatives = (where(early, *pair) for pair in zip(*sums, strict=True))
    by_u, by_w, by_uu, by_uw, by_ww = (derivative * (1 / value) for derivative in derivatives)
    bends = {"uu": by_uu - by_u * by_u, "uw": by_uw - by_u * by_w, "ww": by_ww - by_w * by_w}
    return {"": plain_log(value), "u": by_u, "w": by_w, **bends}


def _series_primitive(by: str, *slopes: Primitive) -> Primitive:
    partials = (lambda _, u, w: [slope(u, w) for slope in slopes]) if slopes else None
    return special(f"log_passage_series[{by}]", lambda u, w: _series(u, w)[by], partials)


_BY_UU, _BY_UW, _BY_WW = map(_series_primitive, ("uu", "uw", "ww"))
_log_series = _series_primitive("", _series_primitive("u", _BY_UU, _BY_UW), _series_primitive("w", _BY_UW, _BY_WW))


def _exponent(u: Expr, w: Expr, drift: Expr, spread: Expr) -> Expr:
    return 0.5 * square(w + drift * u) * (1 / (u * (1 + spread * u)))


def log_passage(u: Expr, w: Expr, drift: Expr, spread: Expr) -> Expr:
    early = -1.5 * plain_log(u) - LOG_ROOT_TWO_PI
    late = 0.5 * square(w) * (1 / u) - _DECAY * u + math.log(math.pi)
    gaussian = -_exponent(u, w, drift, spread) - 0.5 * plain_log(1 + spread * u)
    return _log_series(u, w) + where(u < _SWITCH, early, late) + gaussian


def _within(x: Expr, low: Expr, high: Expr) -> Expr:
    return where(x < low, low, where(x > high, high, x))


def _points(fall: Expr, widths: Expr) -> Expr:
    """Nodes for about 1e-8, where a log integrand changes by `fall` over a range of so many `widths` of its peak.

    The form follows Gauss–Legendre's error on an exponential and on a Gaussian. The constants are from trials.
    """
    return 2.3 + sqrt(3.5 * fall + widths * (2.5 + 2.3 * widths))


_over_starts = log_unit_integral(
    "passage_over_starts", 5, lambda x, u, first, length, *drift: log_passage(u, first + length * x, *drift)
)


def log_passage_over_starts(u: Expr, w: Expr, sw: Expr, drift: Expr, spread: Expr) -> Expr:
    """The start is uniform from w - sw/2 to w + sw/2."""
    if sw is ZERO:
        return log_passage(u, w, drift, spread)
    low, high = w - 0.5 * sw, w + 0.5 * sw
    centre, variance = -drift * u, u * (1 + spread * u)
    distance = magnitude(_within(centre, low, high) - centre)
    reach = sqrt(square(distance) + 2 * _DROP * variance)
    # As fixed shares of the range, the window's ends move with it, and sw = 0 is no special case.
    begin = frozen(where(centre - reach > low, (centre - reach - low) / sw, 0))
    share = frozen(where(centre + reach < high, (centre + reach - low) / sw, 1) - begin)
    length = share * sw
    # The Gaussian's slope and width set the scale, and so does the layer beside the other boundary, where it is felt.
    layer = where(1 - (low + begin * sw + length) < 8 * u, 1 / u, 0)
    points = _points(length * (distance / variance + layer), length * (1 / sqrt(variance) + 1))
    return _over_starts(points, u, low + begin * sw, length, drift, spread) + plain_log(share)


def over_log_time(x: Expr, top: Expr, length: Expr, w: Expr, sw: Expr, drift: Expr, spread: Expr) -> Expr:
    return log_passage_over_starts(top * exp(-length * x), w, sw, drift, spread) - length * x


_over_times_and_starts = log_unit_integral("passage_over_times_and_starts", 6, over_log_time)
_over_times = log_unit_integral(
    "passage_over_times", 5, lambda x, top, length, w, *drift: over_log_time(x, top, length, w, ZERO, *drift)
)


def _time_window(u: Expr, span: Expr, low: Expr, high: Expr, drift: Expr, spread: Expr) -> tuple[Expr, Expr, Expr]:
    """Between which times the density counts, for starts from `low` to `high`, and how much its log varies there."""

    def exponent(time: Expr) -> Expr:
        return _exponent(time, _within(-drift * time, low, high), drift, spread)

    def half_sum(w: Expr) -> Expr:
        # The times at which the exponent equals `level` are w² over this, and this over the leading coefficient.
        return level - w * drift + sqrt(level * (level - 2 * w * drift + 2 * spread * square(w)))

    # Starts at the boundary itself leave a mass of √time below any time, so the range needs a floor.
    first = where(u - span > 1e-14 * u, u - span, 1e-14 * u)
    peak = _within(square(low) / (1.5 + sqrt(2.25 + square(drift * low))), first, u)
    level = exponent(peak) + _DROP
    leading = square(drift) - 2 * level * spread
    top = _within(peak + (_SWITCH + _DROP / _DECAY), peak, u)
    top = _within(where(leading > 0, half_sum(where(drift < 0, high, low)) / leading, top), peak, top)
    bottom = _within(square(low) / half_sum(low), first, peak)
    changes = (magnitude(exponent(end) - exponent(peak)) for end in (bottom, top))
    return bottom, top, total(changes) + _DECAY * (top - bottom)


class TimeRule(NamedTuple):
    """The mean of f over a range of times is exp(log_scale) ∫ f(top exp(-length x)) exp(-length x) dx, over [0, 1]."""

    points: Expr
    top: Expr
    length: Expr
    log_scale: Expr


def time_rule(u: Expr, span: Expr, w: Expr, sw: Expr, drift: Expr, spread: Expr) -> TimeRule:
    """For the density from u - span to u, in log time, in which its abrupt rise after 0 is smooth."""
    earliest, latest, variation = _time_window(u, span, w - 0.5 * sw, w + 0.5 * sw, drift, spread)
    top, bottom = where(latest < u, frozen(latest), u), where(earliest > u - span, frozen(earliest), u - span)
    # Over a short, whole range the scale comes from a series, so that span = 0 is no special case.
    short = (span < 0.5 * u) & ~(latest < u) & ~(earliest > u - span)
    length = where(short, -log1p(-span / u), plain_log(top / bottom))
    log_scale = plain_log(where(short, log1p_ratio(-span / u), top * length / span))
    points = _points(variation, length * sqrt(1 + magnitude(drift) * w))
    return TimeRule(where((w >= 0.5 * sw) & (w + 0.5 * sw <= 1), points, NAN), top, length, log_scale)


def log_passage_over_times(u: Expr, span: Expr, w: Expr, sw: Expr, drift: Expr, spread: Expr) -> Expr:
    """The density averaged from u - span to u."""
    if span is ZERO:
        return log_passage_over_starts(u, w, sw, drift, spread)
    points, top, length, log_scale = time_rule(u, span, w, sw, drift, spread)
    if sw is ZERO:
        return _over_times(points, top, length, w, drift, spread) + log_scale
    return _over_times_and_starts(points, top, length, w, sw, drift, spread) + log_scale
