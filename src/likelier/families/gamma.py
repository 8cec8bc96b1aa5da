"""gamma(shape, rate, shift=0): f(y) = rate^shape t^(shape - 1) exp(-rate t) / Γ(shape), with t = y - shift."""

from dataclasses import dataclass

import numpy as np

from likelier.arrays import Floats
from likelier.families.base import Anchor, Positive, Values
from likelier.families.kinds import Shifted
from likelier.graph.elementary import plain_log, square
from likelier.graph.expr import ZERO, Expr, constant
from likelier.special.gamma import gamma_tails, log_gamma_factor
from likelier.special.logarithmic import Tails
from likelier.special.stable import log


@dataclass(frozen=True)
class Gamma(Shifted):
    name = "gamma"
    shape: Positive
    rate: Positive
    shift: Expr = ZERO

    def log_kernel(self, y: Expr) -> Expr:
        return log_gamma_factor(self.shape, self.rate * (y - self.shift)) - plain_log(y - self.shift)

    def inner_tails(self, y: Expr) -> Tails:
        return gamma_tails(self.shape, self.rate * (y - self.shift))

    def log_imbalance(self, y: Expr) -> Expr:
        return self.log_density(y) + log((y - self.shift) / self.rate)

    def mean(self) -> Expr:
        return self.shift + self.shape / self.rate

    def variance(self) -> Expr:
        return self.shape / square(self.rate)

    def waits(self, rng: np.random.Generator, values: Values) -> Floats:
        return rng.gamma(values(self.shape), 1 / values(self.rate))

    def anchors(self, y: Expr) -> list[Anchor]:
        return [Anchor(self.shape, constant(3)), Anchor(3 / self.rate, y), *super().anchors(y)]
