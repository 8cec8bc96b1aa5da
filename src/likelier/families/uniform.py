"""uniform(lo, hi): f(y) = 1 / (hi - lo) between the ends."""

from dataclasses import dataclass

import numpy as np

from likelier.arrays import Floats
from likelier.families.base import Anchor, Family, Limit, Values
from likelier.graph.elementary import plain_log, square
from likelier.graph.expr import ZERO, Expr, where
from likelier.special.logarithmic import Tails
from likelier.special.stable import log


@dataclass(frozen=True)
class Uniform(Family):
    name = "uniform"
    lo: Expr
    hi: Expr

    def log_kernel(self, y: Expr) -> Expr:
        return -log(self.hi - self.lo)

    def inner_tails(self, y: Expr) -> Tails:
        below, above = y - self.lo, self.hi - y
        return Tails.from_one(below < above, plain_log(where(below < above, below, above) / (self.hi - self.lo)))

    def log_imbalance(self, y: Expr) -> Expr:
        return self.log_density(y) + log(0.5 * (y - self.lo) * (self.hi - y))

    def mean(self) -> Expr:
        return 0.5 * (self.lo + self.hi)

    def variance(self) -> Expr:
        return square(self.hi - self.lo) / 12

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        return rng.uniform(values(self.lo), values(self.hi))

    def support(self) -> tuple[Expr, Expr]:
        return (self.lo, self.hi)

    def limits(self, y: Expr) -> list[Limit]:
        return [
            Limit(self.lo, y, "the response must be at least uniform's lo", of_support=True),
            Limit(y, self.hi, "the response must be at most uniform's hi", of_support=True),
            Limit(self.lo, self.hi, "uniform's lo must be below its hi", reachable=ZERO),
        ]

    def anchors(self, y: Expr) -> list[Anchor]:
        return [Anchor(self.lo, y, "location"), Anchor(self.hi, y, "location")]
