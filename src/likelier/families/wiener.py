"""(rt, upper) ~ wiener(a, v, t0, w, sv=0, sw=0, st0=0): Ratcliff's diffusion model, with a diffusion constant of 1.

Evidence starts at w a and drifts at v until it reaches a (upper is 1) or 0. From trial to trial the drift is normal
with sd sv, w is uniform over a range sw around it, and the non-decision time is uniform from t0 to t0 + st0.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from likelier.arrays import Floats
from likelier.families.base import Anchor, Limit, NotNegative, Positive, Values
from likelier.families.kinds import TimedChoice
from likelier.families.wald import Wald, passage_times
from likelier.graph.elementary import exp, expm1, magnitude, sqrt, square
from likelier.graph.expr import BY_ROW, ONE, ZERO, Expr, Primitive, constant, equal, symbol, where
from likelier.graph.walk import Evaluator
from likelier.special.exit_times import exit_tails, mixed_exit_tails
from likelier.special.first_passage import log_passage, log_passage_over_times
from likelier.special.logarithmic import Tails
from likelier.special.quadrature import sums_over
from likelier.special.stable import complement, log

# Below this drift the closed forms cancel, and their series takes over.
_SLIGHT = 1e-3


@dataclass(frozen=True)
class Wiener(TimedChoice):
    name = "wiener"
    responses = (0.0, 1.0)
    coding = (
        "is neither 0 nor 1, which wiener needs",
        "Code the upper boundary as 1 and the lower as 0, for example with (rt, response == 2) ~ wiener(…).",
    )
    a: Positive
    v: Expr
    t0: NotNegative
    w: Positive
    sv: NotNegative = ZERO
    sw: NotNegative = ZERO
    st0: NotNegative = ZERO

    def log_kernel(self, y: Expr) -> Expr:
        time, lower = y.args[0], equal(y.args[1], 0)
        # Leaving through the upper boundary is leaving through the lower one in the mirror.
        w, drift = where(lower, self.w, complement(self.w)), where(lower, 1, -1) * (self.v * self.a)
        pace = square(1 / self.a)
        u, span, spread = (time - self.t0) * pace, self.st0 * pace, square(self.sv * self.a)
        return log_passage_over_times(u, span, w, self.sw, drift, spread) - 2 * log(self.a)

    def inner_tails(self, y: Expr) -> Tails:
        pace, drift = square(1 / self.a), self.v * self.a
        u, span = (y - self.t0) * pace, self.st0 * pace
        if self.sv is ZERO and self.sw is ZERO and self.st0 is ZERO:
            return exit_tails(u, self.w, drift)
        is_early = u - 0.5 * span < _outcomes(drift, self.w)[0]
        return mixed_exit_tails(u, span, self.w, self.sw, drift, square(self.sv * self.a), is_early)

    def edges(self) -> list[Expr]:
        return [self.t0, self.t0 + self.st0]

    def timed_outcomes(self) -> list[Expr]:
        drift = self.v * self.a
        if self.sv is ZERO and self.sw is ZERO:
            time, *chances = _outcomes(drift, self.w)
        else:
            time, *chances = (mean(drift, self.w, self.sv * self.a, self.sw) for mean in _mean_outcomes())
        return [self.t0 + 0.5 * self.st0 + square(self.a) * time, *chances]

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        a = values(self.a)
        w = values(self.w) + values(self.sw) * (rng.random(a.shape) - 0.5)
        times, upper = _exits(rng, a * rng.normal(values(self.v), values(self.sv)), w)
        return np.stack([a**2 * times + values(self.t0) + values(self.st0) * rng.random(a.shape), upper])

    def limits(self, y: Expr) -> list[Limit]:
        ranges = [
            Limit(0.5 * self.sw, self.w, "wiener's lowest start, w - sw/2, must be at least 0"),
            Limit(self.w + 0.5 * self.sw, ONE, "wiener's highest start, w + sw/2, must be at most 1"),
        ]
        below_one = Limit(self.w, ONE, "wiener's w, the start as a share of a, must be below 1", reachable=ZERO)
        return [below_one, *([] if self.sw is ZERO else ranges), *super().limits(y)]

    def anchors(self, y: Expr) -> list[Anchor]:
        time = magnitude(y.args[0])
        return [
            Anchor(self.a, 2 * sqrt(time)),
            Anchor(self.v, 1 / sqrt(time)),
            Anchor(self.w, constant(0.5)),
            Anchor(self.sv, 0.5 / sqrt(time)),
            Anchor(self.sw, constant(0.2)),
            Anchor(self.st0, 0.15 * time),
            *super().anchors(y),
        ]


def _outcomes(drift: Expr, w: Expr) -> list[Expr]:
    """The mean time to leave [0, 1] from w, and the chances of leaving below and above."""
    lower, upper = _chance_above(-drift, complement(w)), _chance_above(drift, w)
    return [where(magnitude(drift) < _SLIGHT, _time_series(drift, w), (upper - w) / drift), lower, upper]


def _time_series(drift: Expr, w: Expr) -> Expr:
    product, lean = w * complement(w), 1 - 2 * w
    return product * (1 + drift * (lean / 3 - drift * (product / 3 + drift * lean * (1 + 3 * product) / 45)))


def _chance_above(drift: Expr, w: Expr) -> Expr:
    size = 2 * magnitude(drift)
    exact = expm1(-size * w) / expm1(-size) * exp(where(drift < 0, -size * complement(w), 0))
    return where(magnitude(drift) < _SLIGHT, w + drift * _time_series(drift, w), exact)


@cache
def _mean_outcomes() -> list[Primitive]:
    """`_outcomes` averaged over drifts by the trapezoid rule, and over starts by Gauss–Legendre."""

    def terms(z: Expr, offset: Expr, weight: Expr, drift: Expr, w: Expr, spread: Expr, width: Expr) -> list[Expr]:
        return [weight * term for term in _outcomes(drift + spread * z, w + width * offset)]

    scores, (offsets, shares) = np.linspace(-6.5, 6.5, 105), np.polynomial.legendre.leggauss(8)
    weights = np.outer(np.exp(-(scores**2) / 2), shares).ravel()
    nodes = np.repeat(scores, 8), np.tile(offsets / 2, len(scores)), weights / weights.sum()
    return sums_over("wiener outcome", 4, terms, *nodes)


def _exits(rng: np.random.Generator, drift: Floats, w: Floats) -> tuple[Floats, Floats]:
    """Exact times and boundaries of leaving [0, 1], by rejection.

    A proposal is a path that reaches one boundary as if the other were not there. It stands with the chance that it
    did not touch the other first, which does not depend on the drift. At least half of all proposals stand.
    """
    time, distance = symbol("time", BY_ROW), symbol("distance", BY_ROW)
    log_chance = Evaluator([log_passage(time, distance, ZERO, ZERO) - Wald(ZERO, distance).log_density(time)])
    lower_reach, upper_reach = (np.exp(-2 * np.maximum(away, 0)) for away in (drift * w, -drift * (1 - w)))
    upper_share = upper_reach / (lower_reach + upper_reach)
    times, upper, waiting = np.empty(w.shape), np.empty(w.shape), np.arange(w.size)
    while waiting.size:
        upper[waiting] = rising = rng.random(waiting.size) < upper_share[waiting]
        distances = np.where(rising, 1 - w[waiting], w[waiting])
        times[waiting] = passage_times(rng, np.abs(drift[waiting]), distances)
        (logged,) = log_chance({time: times[waiting], distance: distances})
        waiting = waiting[rng.standard_exponential(waiting.size) < -logged]
    return times, upper
