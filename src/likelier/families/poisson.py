"""poisson(rate): P(y) = rate^y exp(-rate) / y!."""

from dataclasses import dataclass

import numpy as np

from likelier.arrays import Floats
from likelier.families.base import Anchor, Family, Limit, Requirement, Values, count, not_negative
from likelier.graph.expr import INFINITY, ZERO, Expr, equal, gate
from likelier.special.gamma import gamma_tails, log_factorial
from likelier.special.logarithmic import Tails, log1mexp
from likelier.special.stable import log


@dataclass(frozen=True)
class Poisson(Family):
    name = "poisson"
    discrete = True
    rate: Expr

    def log_kernel(self, y: Expr) -> Expr:
        return gate(y, log(self.rate)) - self.rate

    def log_constant(self, y: Expr) -> Expr:
        return -log_factorial(y)

    def inner_tails(self, y: Expr) -> Tails:
        if y is ZERO:  # Truncation at 0 is common enough to spare it the continued fraction.
            return Tails(-self.rate, log1mexp(-self.rate))
        return gamma_tails(y + 1, self.rate).swapped()

    def log_imbalance(self, y: Expr) -> Expr:
        return self.log_density(y) + log(self.rate)

    def mean(self) -> Expr:
        return self.rate

    def variance(self) -> Expr:
        return self.rate

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        return counts_at(values(self.rate), rng)

    def support(self) -> tuple[Expr, Expr]:
        return (ZERO, INFINITY)

    def limits(self, y: Expr) -> list[Limit]:
        return [not_negative(self.rate, "poisson's rate", equal(y, 0))]

    def requirements(self, y: Expr) -> list[Requirement]:
        return [count(y, self.name)]

    def anchors(self, y: Expr) -> list[Anchor]:
        return [Anchor(self.rate, y)]


def counts_at(rates: Floats, rng: np.random.Generator) -> Floats:
    """NumPy's counts end at 2⁶³. Long before, the normal law is as close as matters."""
    if not (is_huge := rates > 1e18).any():
        return rng.poisson(rates).astype(float)
    return np.where(is_huge, rng.normal(rates, np.sqrt(rates)), rng.poisson(np.where(is_huge, 0.0, rates)))
