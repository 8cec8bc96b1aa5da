"""lognormal(mu, sigma, shift=0): log(y - shift) is normal(mu, sigma)."""

from dataclasses import dataclass

import numpy as np

from likelier.arrays import Floats
from likelier.families.base import Anchor, Positive, Values
from likelier.families.kinds import Shifted
from likelier.families.normal import Normal
from likelier.graph.elementary import exp, expm1, magnitude, plain_log, square
from likelier.graph.expr import ZERO, Expr
from likelier.special.gaussian import log_Phi_between
from likelier.special.logarithmic import Tails


@dataclass(frozen=True)
class LogNormal(Shifted):
    name = "lognormal"
    starts_at_zero = True
    mu: Expr
    sigma: Positive
    shift: Expr = ZERO

    @property
    def _normal(self) -> Normal:
        return Normal(self.mu, self.sigma)

    def log_kernel(self, y: Expr) -> Expr:
        logged = plain_log(y - self.shift)
        return self._normal.log_kernel(logged) - logged

    def log_constant(self, y: Expr) -> Expr:
        return self._normal.log_constant(y)

    def inner_tails(self, y: Expr) -> Tails:
        return self._normal.inner_tails(plain_log(y - self.shift))

    def log_imbalance(self, y: Expr) -> Expr:
        z = (plain_log(y - self.shift) - self.mu) / self.sigma
        return self.mu + 0.5 * square(self.sigma) + log_Phi_between(z - self.sigma, z)

    def mean(self) -> Expr:
        return self.shift + exp(self.mu + 0.5 * square(self.sigma))

    def variance(self) -> Expr:
        return expm1(square(self.sigma)) * exp(2 * self.mu + square(self.sigma))

    def waits(self, rng: np.random.Generator, values: Values) -> Floats:
        return np.exp(self._normal.sample(rng, values))

    def anchors(self, y: Expr) -> list[Anchor]:
        return [*self._normal.anchors(plain_log(magnitude(y))), *super().anchors(y)]

    def scoring(self, y: Expr) -> list[tuple[Expr, Expr]]:
        return [] if self.shift.has_parameters else self._normal.scoring(plain_log(y - self.shift))
