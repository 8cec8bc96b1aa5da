"""normal(mean, sd): f(y) = exp(-z²/2) / (sd √(2π)), with z = (y - mean) / sd."""

from dataclasses import dataclass

import numpy as np

from likelier.arrays import Floats
from likelier.families.base import NORMAL, Anchor, Family, Positive, Values
from likelier.graph.elementary import square
from likelier.graph.expr import Expr, constant
from likelier.special.gaussian import LOG_ROOT_TWO_PI, log_Phi
from likelier.special.logarithmic import Tails
from likelier.special.stable import log


@dataclass(frozen=True)
class Normal(Family):
    name = "normal"
    mean_: Expr
    sd: Positive

    def _standard(self, y: Expr) -> Expr:
        return (y - self.mean_) * (1 / self.sd)

    def log_kernel(self, y: Expr) -> Expr:
        return -0.5 * square(self._standard(y)) - log(self.sd)

    def log_constant(self, y: Expr) -> Expr:
        return constant(-LOG_ROOT_TWO_PI)

    def inner_tails(self, y: Expr) -> Tails:
        return Tails(log_Phi(self._standard(y)), log_Phi(-self._standard(y)))

    def log_imbalance(self, y: Expr) -> Expr:
        return self.log_density(y) + log(square(self.sd))

    def mean(self) -> Expr:
        return self.mean_

    def variance(self) -> Expr:
        return square(self.sd)

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        return rng.normal(values(self.mean_), values(self.sd))

    def from_noise(self) -> Expr:
        return self.mean_ + self.sd * NORMAL

    def anchors(self, y: Expr) -> list[Anchor]:
        return [Anchor(self.mean_, y, "location"), Anchor(self.sd, y, "spread")]

    def scoring(self, y: Expr) -> list[tuple[Expr, Expr]]:
        # The weight 1 + z² has the information's mean of 2, and keeps an sd that is far too small from overshooting.
        precision = square(1 / self.sd)
        return [(precision, self.mean_), (precision * (1 + square(self._standard(y))), self.sd)]
