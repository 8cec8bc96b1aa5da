"""wald(drift, threshold, shift=0): the time t = y - shift that a unit diffusion takes to reach the threshold.

f(y) = threshold φ((drift t - threshold) / √t) / t^(3/2).
"""

from dataclasses import dataclass

import numpy as np

from likelier.arrays import Floats
from likelier.families.base import Anchor, NotNegative, Positive, Values
from likelier.families.kinds import Shifted
from likelier.graph.elementary import magnitude, plain_log, power, softplus, sqrt, square
from likelier.graph.expr import ZERO, Expr, constant, where
from likelier.special.gaussian import LOG_ROOT_TWO_PI, log_mills, log_Phi, log_phi
from likelier.special.logarithmic import Tails, log1mexp
from likelier.special.stable import log


@dataclass(frozen=True)
class Wald(Shifted):
    name = "wald"
    starts_at_zero = True
    drift: NotNegative
    threshold: Positive
    shift: Expr = ZERO

    def log_kernel(self, y: Expr) -> Expr:
        t = y - self.shift
        return log(self.threshold) - 1.5 * plain_log(t) - square(self.drift * t - self.threshold) * (0.5 / t)

    def log_constant(self, y: Expr) -> Expr:
        return constant(-LOG_ROOT_TWO_PI)

    def _distances(self, y: Expr) -> tuple[Expr, Expr]:
        """How many standard deviations the free diffusion lies past the threshold, and past its mirror image."""
        t = y - self.shift
        return (self.drift * t - self.threshold) / sqrt(t), (self.drift * t + self.threshold) / sqrt(t)

    def inner_tails(self, y: Expr) -> Tails:
        # The usual term exp(2 drift threshold) Φ(-mirrored) overflows. As a share of the other, it is a Mills ratio.
        direct, mirrored = self._distances(y)
        share = log_mills(mirrored) - log_mills(magnitude(direct))
        tail = log_Phi(-magnitude(direct)) + where(direct < 0, softplus(share), log1mexp(share))
        return Tails.from_one(direct < 0, tail)

    def log_imbalance(self, y: Expr) -> Expr:
        direct, mirrored = self._distances(y)
        return log(2 * self.threshold / self.drift) + log_phi(direct) + log_mills(mirrored)

    def mean(self) -> Expr:
        return self.shift + self.threshold / self.drift

    def variance(self) -> Expr:
        return self.threshold / power(self.drift, 3)

    def waits(self, rng: np.random.Generator, values: Values) -> Floats:
        return passage_times(rng, values(self.drift), values(self.threshold))

    def anchors(self, y: Expr) -> list[Anchor]:
        root = sqrt(magnitude(y))
        return [Anchor(self.drift, 2 / root), Anchor(self.threshold, 2 * root), *super().anchors(y)]


def passage_times(rng: np.random.Generator, drift: Floats, threshold: Floats) -> Floats:
    """Michael, Schucany and Haas's (1976) sampler, with the root in a form that holds down to a drift of 0."""
    chi, pull = rng.standard_normal(drift.shape) ** 2, drift * threshold
    times: Floats = 2 * threshold**2 / (2 * pull + chi + np.sqrt(chi * (chi + 4 * pull)))
    late = rng.random(drift.shape) * (threshold + drift * times) > threshold
    times[late] = (threshold[late] / drift[late]) ** 2 / times[late]
    return times
