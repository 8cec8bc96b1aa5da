"""beta(a, b): f(y) = y^(a - 1) (1 - y)^(b - 1) / B(a, b)."""

from dataclasses import dataclass

import numpy as np

from likelier.arrays import Floats
from likelier.families.base import Anchor, Family, Positive, Requirement, Values
from likelier.graph.elementary import log1p, plain_log, square
from likelier.graph.expr import ONE, ZERO, Expr, constant
from likelier.special.gamma import beta_tails, log_beta_factor
from likelier.special.logarithmic import Tails
from likelier.special.stable import log


@dataclass(frozen=True)
class Beta(Family):
    name = "beta"
    a: Positive
    b: Positive

    def log_kernel(self, y: Expr) -> Expr:
        return log_beta_factor(self.a, self.b, y, 1 - y) - (plain_log(y) + log1p(-y))

    def inner_tails(self, y: Expr) -> Tails:
        return beta_tails(self.a, self.b, y, 1 - y)

    def log_imbalance(self, y: Expr) -> Expr:
        return self.log_density(y) + log(y * (1 - y) / (self.a + self.b))

    def mean(self) -> Expr:
        return self.a / (self.a + self.b)

    def variance(self) -> Expr:
        return self.a * self.b / (square(self.a + self.b) * (self.a + self.b + 1))

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        # With small shapes a draw can round to an end, where no beta density can score it.
        return np.clip(rng.beta(values(self.a), values(self.b)), np.finfo(float).tiny, np.nextafter(1, 0))

    def support(self) -> tuple[Expr, Expr]:
        return (ZERO, ONE)

    def requirements(self, y: Expr) -> list[Requirement]:
        advice = "If these are proportions of trials, fit the counts with binomial or betabinomial."
        problem = "is not strictly between 0 and 1, which beta needs"
        return [Requirement(y, (y > 0) & (y < 1), problem, advice, of_support=True)]

    def anchors(self, y: Expr) -> list[Anchor]:
        return [Anchor(self.a, constant(2)), Anchor(self.b, constant(2))]
