"""(rt, response) ~ lba([v1, v2, …], A, b, t0, sd=1): Brown and Heathcote's (2008) linear ballistic accumulator.

Each response has an accumulator, which starts uniformly between 0 and A and rises to b at a rate that is normal(v, sd)
truncated at 0. The first to arrive gives the response. A, b and sd may be vectors too.

To arrive at time t, an accumulator needs a rate between (b - A)/t and b/t. Its density and its chance of not having
arrived are sums of positive terms in the mass and the mean of its rate over that band, so nothing cancels in the tails.
"""

from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from likelier.arrays import Floats
from likelier.errors import ModelError
from likelier.families.base import Anchor, Call, Limit, NotNegative, Positive, Values
from likelier.families.kinds import TimedChoice
from likelier.graph.elementary import exp, expm1, magnitude, maximum, plain_log, square
from likelier.graph.expr import (
    INFINITY,
    ONE,
    VECTOR,
    Expr,
    Primitive,
    any_of,
    choose,
    constant,
    equal,
    fold,
    frozen,
    total,
    where,
)
from likelier.special.gaussian import excess, log_Phi, log_phi
from likelier.special.logarithmic import Tails, log_weighted_sum, tails_of_first
from likelier.special.quadrature import sums_over


class Accumulator(NamedTuple):
    v: Expr
    A: Expr
    b: Expr
    sd: Expr

    def _band(self, t: Expr) -> tuple[Expr, Expr]:
        """The middle and half the width of the rates that arrive at t, in standard deviations from 0."""
        scale = (1 / self.sd) * (1 / t)
        return (self.b - 0.5 * self.A) * scale, 0.5 * self.A * scale

    @property
    def standard_mean(self) -> Expr:
        return self.v * (1 / self.sd)

    def log_arrival(self, t: Expr) -> Expr:
        """The density of arriving at t. Like `log_pending`, it is yet to be divided by the chance of rising at all."""
        middle, half = self._band(t)
        log_height, offset = _normal_band(middle - self.standard_mean, half)
        return log_height + plain_log((middle + offset) * (1 / t))

    def log_pending(self, t: Expr) -> Expr:
        """The chance of rising, but too slowly: below the band, or within it from too low a start."""
        middle, half = self._band(t)
        log_height, offset = _normal_band(middle - self.standard_mean, half)
        low, high = -self.standard_mean, (middle - half) - self.standard_mean
        mirrored = low + high > 0
        larger, smaller = log_Phi(where(mirrored, -low, high)), log_Phi(where(mirrored, -high, low))
        # Added outside the logs, because the first term is 0, with a slope, where b = A.
        shift = frozen(where(larger < log_height, log_height, larger))
        slower = exp(larger - shift) * -expm1(smaller - larger)
        return shift + plain_log(slower + exp(log_height - shift) * (half - offset))

    def log_tails(self, t: Expr) -> Tails:
        """Given that it rises. To have arrived, its rate is above the band, or within it from a high enough start."""
        middle, half = self._band(t)
        log_height, offset = _normal_band(middle - self.standard_mean, half)
        arrived = log_weighted_sum([ONE, half + offset], [log_Phi(self.standard_mean - (middle + half)), log_height])
        return Tails(*(x - log_Phi(self.standard_mean) for x in (arrived, self.log_pending(t))))


def _normal_band(middle: Expr, half: Expr) -> tuple[Expr, Expr]:
    """The log of the standard normal's average density over middle ± half, and its mean there less the middle."""
    near = magnitude(middle) - half
    far = magnitude(middle) + half
    log_ratio = log_Phi(-far) - log_Phi(-near)
    kept = -expm1(log_ratio)
    inwards = half - (excess(near) - exp(log_ratio) * (2 * half + excess(far))) / kept
    # A narrow band has a Taylor series in Hermite polynomials, here in s = (middle half)² and h = half².
    s, h = square(middle * half), square(half)
    height = (
        1 + (s - h) / 6 + (s * (s - 6 * h) + 3 * h * h) / 120 + s * s * (s - 15 * h) / 5040 + h * h * (3 * s - h) / 336
    )
    slope = 1 / 3 + (s - 3 * h) / 30 + (s * (s - 10 * h) + 15 * h * h) / 840
    narrow = half * (1 + magnitude(middle)) < 0.03
    log_height = where(narrow, log_phi(middle), log_Phi(-near)) + plain_log(where(narrow, height, kept / (2 * half)))
    return log_height, where(narrow, -middle * h * slope / height, where(middle < 0, inwards, -inwards))


@cache
def _outcomes(count: int) -> list[Primitive]:
    """The mean time of the first arrival, and each accumulator's chance to be first, by the trapezoid rule.

    The nodes lie evenly in the inverse sinh of log time, closest around the time that the quickest would take.
    """
    steps, width = np.linspace(-6, 6.2, 245), 0.1
    nodes = width * np.sinh(steps), width * np.cosh(steps) * (steps[1] - steps[0])
    return sums_over("lba outcome", 4 * count, _outcome_terms, *nodes)


def _outcome_terms(log_time: Expr, weight: Expr, *arguments: Expr) -> list[Expr]:
    racers = [Accumulator(*arguments[i : i + 4]) for i in range(0, len(arguments), 4)]
    paces = (racer.sd * excess(-racer.standard_mean) / (racer.b - 0.5 * racer.A) for racer in racers)
    t = exp(log_time) / frozen(fold(maximum, paces, ONE))
    terms = [weight * t * exp(_log_first(t, racers, x, racers[:i] + racers[i + 1 :])) for i, x in enumerate(racers)]
    return [t * total(terms), *terms]


def _log_first(t: Expr, racers: list[Accumulator], winner: Accumulator, losers: list[Accumulator]) -> Expr:
    """The density of the winner arriving at t, before the others."""
    log_rising = total(log_Phi(racer.standard_mean) for racer in racers)
    return winner.log_arrival(t) + total(loser.log_pending(t) for loser in losers) - log_rising


@dataclass(frozen=True)
class LinearBallistic(TimedChoice):
    name = "lba"
    over_levels = True
    coding = ("is none of the levels that lba has a drift for", "Give one drift for each of the response's levels.")
    v: Expr
    A: NotNegative
    b: Positive
    t0: NotNegative
    sd: Positive = ONE
    levels: tuple[float, ...] = field(kw_only=True)

    @classmethod
    def build(cls, call: Call) -> Self:
        arguments = {}
        for name, argument in cls.match(call).items():
            if name != "t0" and isinstance(argument, Expr) and argument.op is VECTOR:
                if len(argument.args) != len(call.levels):
                    raise ModelError(f"lba's {name} has {len(argument.args)} values for {len(call.levels)} responses.")
                arguments[name] = argument
            elif name == "v":
                raise ModelError("lba takes its drifts as a vector, one for each response: lba([v1, v2], A, b, t0).")
            else:
                arguments[name] = cls.scalar(name, argument)
        return cls(**arguments, levels=call.levels)

    @property
    def responses(self) -> tuple[float, ...]:
        return self.levels

    @property
    def _accumulators(self) -> list[Accumulator]:
        each = (x.args if x.op is VECTOR else [x] * len(self.levels) for x in (self.v, self.A, self.b, self.sd))
        return list(map(Accumulator, *each))

    def log_kernel(self, y: Expr) -> Expr:
        t, racers = y.args[0] - self.t0, self._accumulators
        won = [equal(y.args[1], level) for level in self.levels]
        # Picking the winner's and the losers' arguments first spares each accumulator the formula it does not need.
        parts = zip(*racers, strict=True)
        winner = Accumulator(*(choose(list(zip(won, part[:-1], strict=False)), part[-1]) for part in parts))
        losers = [
            Accumulator(*(where(any_of(won[: i + 1]), *pair) for pair in zip(racers[i + 1], racers[i], strict=True)))
            for i in range(len(racers) - 1)
        ]
        return _log_first(t, racers, winner, losers)

    def inner_tails(self, y: Expr) -> Tails:
        return tails_of_first([racer.log_tails(y - self.t0) for racer in self._accumulators])

    def timed_outcomes(self) -> list[Expr]:
        arguments = [x for racer in self._accumulators for x in racer]
        time, *chances = (outcome(*arguments) for outcome in _outcomes(len(self.levels)))
        # A lone accumulator is too often too slow to have a mean time.
        return [self.t0 + time if len(self.levels) > 1 else INFINITY, *chances]

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        from scipy.special import ndtri_exp

        times = []
        for racer in self._accumulators:
            log_rising = values(log_Phi(racer.standard_mean))
            z = ndtri_exp(log_rising - rng.standard_exponential(log_rising.shape))
            rate = values(racer.v) - values(racer.sd) * z
            times.append((values(racer.b) - values(racer.A) * rng.random(rate.shape)) / np.abs(rate))
        return np.stack([values(self.t0) + np.min(times, axis=0), np.array(self.levels)[np.argmin(times, axis=0)]])

    def limits(self, y: Expr) -> list[Limit]:
        rule = "lba's threshold b must be at least its highest start A"
        return [*super().limits(y), *dict.fromkeys(Limit(racer.A, racer.b, rule) for racer in self._accumulators)]

    def anchors(self, y: Expr) -> list[Anchor]:
        like = Accumulator(constant(2), y.args[0], 2 * y.args[0], ONE)
        own = (anchor for racer in self._accumulators for anchor in map(Anchor, racer, like))
        return [*dict.fromkeys(own), *super().anchors(y)]
