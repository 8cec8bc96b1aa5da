"""exponential(rate, shift=0): f(y) = rate exp(-rate t), with t = y - shift."""

from dataclasses import dataclass

import numpy as np

from likelier.arrays import Floats
from likelier.families.base import Anchor, Limit, Requirement, Values, positive
from likelier.families.shifted import Shifted
from likelier.graph.elementary import square
from likelier.graph.expr import ZERO, Expr
from likelier.special.logarithmic import Tails, log1mexp
from likelier.special.stable import log


@dataclass(frozen=True)
class Exponential(Shifted):
    name = "exponential"
    has_spikes = False
    rate: Expr
    shift: Expr = ZERO

    def log_kernel(self, y: Expr) -> Expr:
        return log(self.rate) - self.rate * (y - self.shift)

    def inner_tails(self, y: Expr) -> Tails:
        upper = -self.rate * (y - self.shift)
        return Tails(log1mexp(upper), upper)

    def log_imbalance(self, y: Expr) -> Expr:
        return self.log_density(y) + log((y - self.shift) / self.rate)

    def mean(self) -> Expr:
        return self.shift + 1 / self.rate

    def variance(self) -> Expr:
        return square(1 / self.rate)

    def waits(self, rng: np.random.Generator, values: Values) -> Floats:
        return rng.exponential(1 / values(self.rate))

    def limits(self, y: Expr) -> list[Limit]:
        start = "0" if self.shift is ZERO else "exponential's shift"
        rule = f"the response must be at least {start}"
        return [positive(self.rate, "exponential's rate"), Limit(self.shift, y, rule, of_support=True)]

    def requirements(self, y: Expr) -> list[Requirement]:
        """None, since this density is finite and positive at the shift itself."""
        return []

    def anchors(self, y: Expr) -> list[Anchor]:
        return [Anchor(self.rate, 1 / y), *super().anchors(y)]
