"""The chances that a diffusion has left [0, 1] by time u, and that it has not, in the units of `first_passage`.

With one drift and one start, both are series (Cox and Miller, 1965, section 5.7). Otherwise the smaller is an integral
of the density at both boundaries, whose terms are all positive.
"""

import math
from collections.abc import Callable
from functools import cache

from likelier.graph.elementary import exp, expm1, log1p, magnitude, plain_log, polynomial, softplus, sqrt, square
from likelier.graph.expr import INFINITY, NAN, ONE, ZERO, Expr, frozen, total, where
from likelier.graph.loops import Loop, Recurrence
from likelier.special.first_passage import over_log_time, time_rule
from likelier.special.gaussian import log_Phi, log_Phi_between
from likelier.special.logarithmic import Tails, log_weighted_sum
from likelier.special.quadrature import log_unit_integral
from likelier.special.stable import complement
from likelier.special.trigonometric import sin

# Before this time four images give twelve digits, and after it the eigenfunctions cancel by less than four.
_SWITCH = 0.07
# The log of a term's share, below which the rest of a series is left out.
_NEGLIGIBLE = -40.0
_DECAY = math.pi**2 / 2
# From any time, the density's window ends within this much more.
_HORIZON = 5.0


def exit_tails(u: Expr, w: Expr, drift: Expr) -> Tails:
    # Either way up the chances are the same. Drifting down, no exponential overflows.
    w, drift = where(drift > 0, complement(w), w), where(drift > 0, -drift, drift)
    is_early, odds = u < _SWITCH, _early_log_odds(u, w, drift)
    remaining = plain_log(_waves(u, w, drift)) - drift * (w + 0.5 * drift * u) - _DECAY * u
    return Tails.from_one(is_early & (odds < 0), where(is_early, -softplus(magnitude(odds)), remaining))


def _by_images(u: Expr, w: Expr, drift: Expr) -> Recurrence:
    """What remains is a free diffusion's mass between the boundaries, less its mirror images', plus theirs.

    It gives the log odds of having left. As a loop of one step, it costs nothing at a late or blank time.
    """
    scale, centre = 1 / sqrt(u), w + drift * u

    def log_mass(offset: Expr) -> Expr:
        return offset * drift + log_Phi_between(-(centre + offset) * scale, (1 - centre - offset) * scale)

    free, images = log_mass(ZERO), [log_mass(offset) for offset in (-2 * w, 2 * complement(w), 2 * ONE, -2 * ONE)]
    outside = [log_Phi(-centre * scale), log_Phi((centre - 1) * scale)]

    def returned(log_unit: Expr) -> Expr:
        first, second, third, fourth = (exp(image - log_unit) for image in images)
        return (first + second) - (third + fourth)

    top = frozen(where(outside[0] < outside[1], outside[1], outside[0]))
    left = top + plain_log(total(exp(x - top) for x in outside) + returned(top))
    odds = left - (free + log1p(-returned(free)))
    return Recurrence((0, u < _SWITCH), lambda _, due: (odds, 0), lambda _, due: due > 0)


def _by_waves(u: Expr, w: Expr, drift: Expr) -> Recurrence:
    """The eigenfunctions' sum, without the first one's decay."""

    def log_size(k: Expr) -> Expr:
        return (1 - square(k)) * (_DECAY * u)

    def step(so_far: Expr, k: Expr, sign: Expr) -> tuple[Expr, ...]:
        turn = k * math.pi
        term = 2 * turn * sin(turn * w) * (1 + sign * exp(drift)) / (square(drift) + square(turn))
        return so_far + term * exp(log_size(k)), k + 1, -sign

    return Recurrence((0, 1, 1), step, lambda _, k, sign: (u >= _SWITCH) & (log_size(k) > _NEGLIGIBLE))


_early_log_odds, _waves = Loop("exit_images", 3, _by_images), Loop("exit_waves", 3, _by_waves)


@cache
def _integral(has_starts: bool, has_ramp: bool) -> Callable[..., Expr]:
    """Of the density over log time. A ramp weighs it by `base` plus `slope` times how long before `top` it is."""

    def log_integrand(x: Expr, top: Expr, length: Expr, w: Expr, drift: Expr, spread: Expr, *rest: Expr) -> Expr:
        logged = over_log_time(x, top, length, w, rest[0] if has_starts else ZERO, drift, spread)
        return logged + plain_log(rest[-2] + rest[-1] * x * _mean_decay(length * x)) if has_ramp else logged

    name = "exits" + "_over_starts" * has_starts + "_on_ramp" * has_ramp
    return log_unit_integral(name, 5 + has_starts + 2 * has_ramp, log_integrand)


def _mean_decay(x: Expr) -> Expr:
    """(1 - exp(-x)) / x, with derivatives that stay accurate down to x = 0."""
    return where(magnitude(x) < 0.03, polynomial(-x, [1 / math.factorial(n) for n in range(1, 10)]), -expm1(-x) / x)


def mixed_exit_tails(u: Expr, span: Expr, w: Expr, sw: Expr, drift: Expr, spread: Expr, is_lower: Expr) -> Tails:
    """With a delay that is uniform from 0 to `span`. `is_lower` is a guess at which tail is the smaller.

    An exit before u - span is in time and one after u is late. Between them, the chance of either is a straight ramp.
    """
    end = where(is_lower, u - span, u + _HORIZON)
    length = where(is_lower, end, _HORIZON)
    starts, weights, logs = () if sw is ZERO else (sw,), [], []
    for start, towards in ((w, drift), (complement(w), -drift)):
        rule = time_rule(end, length, start, sw, towards, spread)
        points = where(end > 0, rule.points, NAN)
        integral = _integral(bool(starts), False)(points, rule.top, rule.length, start, towards, spread, *starts)
        weights.append(where(end > 0, length, 0))
        logs.append(where(end > 0, integral + rule.log_scale, -INFINITY))
        if span is not ZERO:
            rule = time_rule(u, span, start, sw, towards, spread)
            base, slope = where(rule.top < u, (u - rule.top) / span, 0), exp(rule.log_scale)
            ramp = where(is_lower, base, 1 - base), where(is_lower, slope, -slope)
            arguments = (where(u > 0, rule.points, NAN), rule.top, rule.length, start, towards, spread, *starts, *ramp)
            weights.append(span)
            logs.append(_integral(bool(starts), True)(*arguments) + rule.log_scale)
    return Tails.from_one(is_lower, log_weighted_sum(weights, logs))
