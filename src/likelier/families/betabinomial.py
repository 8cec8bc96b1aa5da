"""betabinomial(n, p, precision): a binomial whose probability is beta(p precision, (1 - p) precision)."""

from dataclasses import dataclass

import numpy as np

from likelier.arrays import Floats
from likelier.families.base import Anchor, Positive, Values
from likelier.families.binomial import Binomial
from likelier.graph.elementary import plain_log, softplus
from likelier.graph.expr import INFINITY, NAN, Expr, constant, equal, frozen, where
from likelier.graph.loops import Loop, Recurrence
from likelier.special.gamma import log_rising_ratio
from likelier.special.logarithmic import Tails, reciprocal
from likelier.special.stable import complement, log


@dataclass(frozen=True)
class BetaBinomial(Binomial):
    name = "betabinomial"
    precision: Positive

    def log_kernel(self, y: Expr) -> Expr:
        # The binomial's kernel with corrections that vanish, derivatives and all, as the precision grows.
        spread = reciprocal(self.precision)
        hits, misses = (
            where(equal(number, 0), 0, log_rising_ratio(spread / share, number))
            for number, share in ((y, self.p), (self.n - y, complement(self.p)))
        )
        return super().log_kernel(y) + hits + misses - log_rising_ratio(spread, self.n)

    def inner_tails(self, y: Expr) -> Tails:
        # There is no closed form. Each tail is summed as a multiple of P(y), and together they make 1.
        p, q, spread = self.p, complement(self.p), reciprocal(self.precision)
        log_odds = softplus(_log_below(y, self.n, p, q, spread)) - _log_below(self.n - y, self.n, q, p, spread)
        return Tails(-softplus(-log_odds), -softplus(log_odds))

    def log_imbalance(self, y: Expr) -> Expr:
        return self.log_density(y) + log((self.n - y) * (self.p + y * reciprocal(self.precision)))

    def variance(self) -> Expr:
        return super().variance() * (1 + (self.n - 1) / (1 + self.precision))

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        p, precision = values(self.p).copy(), values(self.precision)
        varies = (p > 0) & (p < 1) & np.isfinite(precision)
        p[varies] = rng.beta(p[varies] * precision[varies], (1 - p[varies]) * precision[varies])
        return rng.binomial(values(self.n).astype(np.int64), p).astype(float)

    def anchors(self, y: Expr) -> list[Anchor]:
        return [*super().anchors(y), Anchor(self.precision, constant(10))]


def _define_log_below(y: Expr, n: Expr, p: Expr, q: Expr, spread: Expr) -> Recurrence:
    """log(P(Y < y) / P(y)), by the ratios P(k) / P(k + 1)."""

    def step(so_far: Expr, k: Expr) -> tuple[Expr, Expr]:
        left = frozen(n) - k
        return softplus(so_far) + plain_log((k + 1) / left * (q + (left - 1) * spread) / (p + k * spread)), k + 1

    return Recurrence((where(y >= 0, -INFINITY, NAN), 0), step, lambda _, k: (k < y) & (y <= n))


_log_below = Loop("betabinomial_below", 5, _define_log_below)
