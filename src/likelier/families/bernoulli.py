"""bernoulli(p): P(1) = p, P(0) = 1 - p."""

from dataclasses import dataclass

import numpy as np

from likelier.arrays import Floats
from likelier.families.base import UNIFORM, Anchor, Family, Limit, Requirement, Values, probability
from likelier.graph.expr import ONE, ZERO, Expr, constant, equal
from likelier.special.logarithmic import Tails
from likelier.special.stable import complement, log, log_chance


@dataclass(frozen=True)
class Bernoulli(Family):
    name = "bernoulli"
    discrete = True
    p: Expr

    def log_kernel(self, y: Expr) -> Expr:
        return log_chance(equal(y, 0), self.p)

    def inner_tails(self, y: Expr) -> Tails:
        return Tails(log(complement(self.p)), log(self.p))

    def log_imbalance(self, y: Expr) -> Expr:
        return self.log_density(y) + log(self.p)

    def mean(self) -> Expr:
        return self.p

    def variance(self) -> Expr:
        return self.p * complement(self.p)

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        p = values(self.p)
        return (rng.random(p.shape) < p).astype(float)

    def from_noise(self) -> Expr:
        return self.p > UNIFORM

    def support(self) -> tuple[Expr, Expr]:
        return (ZERO, ONE)

    def limits(self, y: Expr) -> list[Limit]:
        return probability(self.p, "bernoulli's p", equal(y, 0), ~equal(y, 0))

    def requirements(self, y: Expr) -> list[Requirement]:
        advice = "Recode it, or use binomial(n, p) for counts and categorical(…) for other codes."
        problem = "is neither 0 nor 1, which bernoulli needs"
        return [Requirement(y, equal(y, 0) | equal(y, 1), problem, advice, of_support=True)]

    def anchors(self, y: Expr) -> list[Anchor]:
        return [Anchor(self.p, constant(0.5))]
