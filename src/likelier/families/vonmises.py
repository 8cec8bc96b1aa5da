"""vonmises(mean, kappa): f(y) = exp(kappa cos(y - mean)) / (2π I0(kappa)), in radians.

The density has period 2π. Draws and the distribution function take the circle as running from -π to π.
"""

import math
from dataclasses import dataclass

import numpy as np

from likelier.arrays import Floats
from likelier.families.base import Anchor, Family, NotNegative, Requirement, Values
from likelier.graph.elementary import magnitude, plain_log, rint, sqrt, square
from likelier.graph.expr import INFINITY, NAN, Expr, constant, frozen, where
from likelier.special.logarithmic import Tails, log_sum
from likelier.special.quadrature import log_unit_integral
from likelier.special.trigonometric import atan, bessel_ratio_gap, log_scaled_i0, sin

_TURN = 2 * math.pi


def _wrapped(angle: Expr) -> Expr:
    return angle - _TURN * rint(angle * (1 / _TURN))


# The mean density along an arc that leads away from the mode, as a share of the density at its start.
_log_mean_share = log_unit_integral(
    "vonmises_arc",
    3,
    lambda x, start, length, kappa: -2 * kappa * sin(0.5 * length * x) * sin(start + 0.5 * length * x),
)


@dataclass(frozen=True)
class VonMises(Family):
    name = "vonmises"
    mean_: Expr
    kappa: NotNegative

    def _centred_kernel(self, distance: Expr) -> Expr:
        # cos d - 1 = -2 sin²(d/2), which keeps its digits at the small distances that a large kappa allows.
        return -self.kappa * (2 * square(sin(0.5 * distance))) - log_scaled_i0(self.kappa)

    def log_kernel(self, y: Expr) -> Expr:
        return self._centred_kernel(y - self.mean_)

    def log_constant(self, y: Expr) -> Expr:
        return constant(-math.log(_TURN))

    def _log_slope(self, near: Expr, far: Expr) -> Expr:
        """The log probability between two distances from the mean, on one side. Neither exceeds π."""
        # Beyond `reach` the density has fallen by exp(-38).
        height = square(sin(0.5 * near)) + 19 / self.kappa
        reach = 2 * atan(sqrt(height / (1 - height)))
        length = where((height < 1) & (reach < far), frozen(reach - near), far - near)
        log_share = _log_mean_share(where(near < far, 44, NAN), near, length, self.kappa)
        return where(near < far, self._centred_kernel(near) + log_share + plain_log(length / _TURN), -INFINITY)

    def _log_arc(self, start: Expr, length: Expr) -> Expr:
        """An arc of less than a turn is at most three slopes, which meet at the mode and opposite it."""
        # A slope of no length is left out, derivatives and all, so where two meet, an end belongs to the longer.
        start = _wrapped(start - self.mean_)
        start = where(start < math.pi, start, start - _TURN)
        falling = start >= 0
        first = magnitude(start)
        room = where(falling, math.pi - first, first)
        result = -INFINITY
        for begin, run, outwards in (
            (first, where(length <= room, length, room), falling),
            (where(falling, math.pi, 0), where(length - room <= math.pi, length - room, math.pi), ~falling),
            (where(falling, 0, math.pi), length - room - math.pi, falling),
        ):
            slope = self._log_slope(where(outwards, begin, begin - run), where(outwards, begin + run, begin))
            result = log_sum(result, slope)
        return result

    def inner_tails(self, y: Expr) -> Tails:
        return Tails(self._log_arc(constant(-math.pi), y + math.pi), self._log_arc(y, math.pi - y))

    def mean(self) -> Expr:
        """The mean direction."""
        return self.mean_

    def angles(self) -> list[Expr]:
        return [self.mean_]

    def variance(self) -> Expr:
        """The circular variance, 1 - E cos(y - mean)."""
        return bessel_ratio_gap(self.kappa)

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        return rng.vonmises(values(_wrapped(self.mean_)), values(self.kappa))

    def support(self) -> tuple[Expr, Expr]:
        return (constant(-math.pi), constant(math.pi))

    def requirements(self, y: Expr) -> list[Requirement]:
        advice = "If these are degrees, multiply them by pi/180."
        # A little more than a turn, for angles that were rounded.
        return [Requirement(y, magnitude(y) <= 6.3, "is more than a full turn in radians, which vonmises uses", advice)]

    def anchors(self, y: Expr) -> list[Anchor]:
        return [Anchor(self.mean_, y, "location"), Anchor(self.kappa, constant(5))]
