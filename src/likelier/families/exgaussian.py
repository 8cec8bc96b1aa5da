"""exgaussian(mu, sigma, tau): a normal(mu, sigma) plus an exponential with mean tau.

With u = (y - mu) / sigma and z = sigma/tau - u, f(y) = φ(u) Φ(-z) / (φ(z) tau). Either sigma or tau may be 0.
"""

from dataclasses import dataclass

import numpy as np

from likelier.arrays import Floats
from likelier.families.base import Anchor, Family, NotNegative, Values
from likelier.graph.elementary import plain_log, square
from likelier.graph.expr import Expr, where
from likelier.special.gaussian import excess, log_mills, log_Phi, log_phi
from likelier.special.logarithmic import Tails, log1mexp, log_sum


@dataclass(frozen=True)
class ExGaussian(Family):
    name = "exgaussian"
    mu: Expr
    sigma: NotNegative
    tau: NotNegative

    def _standard(self, y: Expr) -> tuple[Expr, Expr]:
        u = (y - self.mu) * (1 / self.sigma)
        return u, self.sigma * (1 / self.tau) - u

    def log_kernel(self, y: Expr) -> Expr:
        sigma, tau = self.sigma, self.tau
        u, _ = self._standard(y)
        # Where z > 0, f = φ(u) / (tau (z + excess)). Multiplying tau in leaves nothing that grows as it falls to 0.
        tau_z = sigma - u * tau
        inverse, is_skewed = tau / tau_z, tau_z < 1e3 * tau
        # A rate that is not needed must not be infinite, or there would be no slopes at tau = 0.
        rate = 1 / where(is_skewed, tau, sigma)
        z = where(is_skewed, sigma * rate - u, 1e3)
        scale = tau_z + tau * where(is_skewed, excess(z), inverse * (1 - square(inverse) * (2 - 10 * square(inverse))))
        # Elsewhere the two squares are cancelled by hand, which leaves nothing that grows as sigma falls to 0.
        exponential = (0.5 * square(sigma) * rate - (y - self.mu)) * rate + where(z > -40, log_Phi(-z), 0)
        return where(z > 0, log_phi(u), exponential) - plain_log(where(z > 0, scale, tau))

    def inner_tails(self, y: Expr) -> Tails:
        u, z = self._standard(y)
        lower = log_Phi(u) + log1mexp(log_mills(z) - log_mills(-u))
        upper = log_sum(log_Phi(-u), plain_log(self.tau) + self.log_kernel(y))
        return Tails.from_one(u < 1, where(u < 1, lower, upper))

    def log_imbalance(self, y: Expr) -> Expr:
        _, z = self._standard(y)
        return self.log_density(y) + plain_log(self.sigma * (self.sigma + self.tau * excess(z)))

    def mean(self) -> Expr:
        return self.mu + self.tau

    def variance(self) -> Expr:
        return square(self.sigma) + square(self.tau)

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        return rng.normal(values(self.mu), values(self.sigma)) + rng.exponential(values(self.tau))

    def anchors(self, y: Expr) -> list[Anchor]:
        return [Anchor(self.mu, y, "location"), Anchor(self.sigma, y, "spread"), Anchor(self.tau, y, "spread")]
