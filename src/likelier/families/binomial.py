"""binomial(n, p): P(y) = C(n, y) p^y (1 - p)^(n - y)."""

from dataclasses import dataclass

import numpy as np

from likelier.arrays import Floats
from likelier.errors import option
from likelier.families.base import Anchor, Family, Limit, Requirement, Values, count, probability
from likelier.graph.expr import ZERO, Expr, constant, equal, gate
from likelier.special.gamma import beta_tails, log_factorial
from likelier.special.logarithmic import Tails
from likelier.special.stable import complement, log


@dataclass(frozen=True)
class Binomial(Family):
    name = "binomial"
    discrete = True
    n: Expr
    p: Expr

    def log_kernel(self, y: Expr) -> Expr:
        return gate(y, log(self.p)) + gate(self.n - y, log(complement(self.p)))

    def log_constant(self, y: Expr) -> Expr:
        return log_factorial(self.n) - log_factorial(y) - log_factorial(self.n - y)

    def inner_tails(self, y: Expr) -> Tails:
        return beta_tails(self.n - y, y + 1, complement(self.p), self.p)

    def log_imbalance(self, y: Expr) -> Expr:
        return self.log_density(y) + log((self.n - y) * self.p)

    def mean(self) -> Expr:
        return self.n * self.p

    def variance(self) -> Expr:
        return self.n * self.p * complement(self.p)

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        return rng.binomial(values(self.n).astype(np.int64), values(self.p)).astype(float)

    def support(self) -> tuple[Expr, Expr]:
        return (ZERO, self.n)

    def limits(self, y: Expr) -> list[Limit]:
        return [*probability(self.p, f"{self.name}'s p", equal(y, 0), equal(y, self.n)), *super().limits(y)]

    def requirements(self, y: Expr) -> list[Requirement]:
        advice = "If these are proportions, give the counts, or fit them with " + option("method", "lse") + "."
        few = Requirement(y, y <= self.n, "is more than the number of trials, {other}", other=self.n, of_support=True)
        return [count(self.n, self.name), count(y, self.name, advice), few]

    def trials(self, y: Expr) -> Expr:
        return self.n

    def curve(self) -> Expr:
        return self.p

    def observed(self, y: Expr) -> Expr:
        return y / self.n

    def anchors(self, y: Expr) -> list[Anchor]:
        return [Anchor(self.p, constant(0.5))]
