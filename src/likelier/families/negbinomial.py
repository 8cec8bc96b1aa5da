"""negbinomial(mean, size): a Poisson count whose rate is gamma distributed. The variance is mean + mean² / size."""

from dataclasses import dataclass

import numpy as np

from likelier.arrays import Floats
from likelier.families.base import Anchor, Family, Limit, Requirement, Values, count, not_negative, positive
from likelier.families.poisson import counts_at
from likelier.graph.elementary import log1p
from likelier.graph.expr import INFINITY, ONE, ZERO, Expr, equal, gate
from likelier.special.gamma import beta_tails, log_factorial, log_rising_ratio
from likelier.special.logarithmic import Tails, log1mexp, log1p_ratio, reciprocal
from likelier.special.stable import log


@dataclass(frozen=True)
class NegativeBinomial(Family):
    name = "negbinomial"
    discrete = True
    mean_: Expr
    size: Expr

    @property
    def _overdispersion(self) -> Expr:
        return self.mean_ * reciprocal(self.size)

    def _log_zero(self) -> Expr:
        return -self.mean_ * log1p_ratio(self._overdispersion)

    def log_kernel(self, y: Expr) -> Expr:
        # Poisson's kernel with corrections that vanish, derivatives and all, as the size grows.
        per_count = log(self.mean_) - log1p(self._overdispersion)
        return gate(y, per_count) + self._log_zero() + log_rising_ratio(reciprocal(self.size), y)

    def log_constant(self, y: Expr) -> Expr:
        return -log_factorial(y)

    def inner_tails(self, y: Expr) -> Tails:
        if y is ZERO:
            return Tails(self._log_zero(), log1mexp(self._log_zero()))
        p = 1 / (1 + self._overdispersion)
        return beta_tails(self.size, y + 1, p, self._overdispersion * p)

    def log_imbalance(self, y: Expr) -> Expr:
        return self.log_density(y) + log(self.mean_ + y * self._overdispersion)

    def mean(self) -> Expr:
        return self.mean_

    def variance(self) -> Expr:
        return self.mean_ * (1 + self._overdispersion)

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        size = np.minimum(values(self.size), 1e300)
        return counts_at(values(self.mean_) * (rng.standard_gamma(size) / size), rng)

    def support(self) -> tuple[Expr, Expr]:
        return (ZERO, INFINITY)

    def limits(self, y: Expr) -> list[Limit]:
        return [not_negative(self.mean_, "negbinomial's mean", equal(y, 0)), positive(self.size, "negbinomial's size")]

    def requirements(self, y: Expr) -> list[Requirement]:
        return [count(y, self.name)]

    def anchors(self, y: Expr) -> list[Anchor]:
        return [Anchor(self.mean_, y), Anchor(self.size, ONE)]
