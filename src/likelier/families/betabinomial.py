"""betabinomial(n, p, precision): a binomial whose probability is beta(p precision, (1 - p) precision)."""

from dataclasses import dataclass

import numpy as np

from likelier.arrays import Floats
from likelier.families.base import Anchor, Limit, Values, positive
from likelier.families.binomial import Binomial
from likelier.graph.elementary import exp
from likelier.graph.expr import INFINITY, Expr, constant, equal, frozen, where
from likelier.graph.loops import Loop, Recurrence
from likelier.special.gamma import log_rising_ratio
from likelier.special.logarithmic import Tails, log_sum, reciprocal
from likelier.special.stable import complement, log


@dataclass(frozen=True)
class BetaBinomial(Binomial):
    name = "betabinomial"
    precision: Expr

    def log_kernel(self, y: Expr) -> Expr:
        # The binomial's kernel with corrections that vanish, derivatives and all, as the precision grows.
        spread = reciprocal(self.precision)
        hits, misses = (
            where(equal(number, 0), 0, log_rising_ratio(spread / share, number))
            for number, share in ((y, self.p), (self.n - y, complement(self.p)))
        )
        return super().log_kernel(y) + hits + misses - log_rising_ratio(spread, self.n)

    def inner_tails(self, y: Expr) -> Tails:
        lower = _log_mass(0, y, self.n, self.p, self.precision)
        upper = _log_mass(y + 1, self.n, self.n, self.p, self.precision)
        return Tails.from_one(exp(lower) < 0.5, where(exp(lower) < 0.5, lower, upper))

    def log_imbalance(self, y: Expr) -> Expr:
        return self.log_density(y) + log((self.n - y) * (self.p + y * reciprocal(self.precision)))

    def variance(self) -> Expr:
        return super().variance() * (1 + (self.n - 1) / (1 + self.precision))

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        p, precision = values(self.p).copy(), values(self.precision)
        varies = (p > 0) & (p < 1) & np.isfinite(precision)
        p[varies] = rng.beta(p[varies] * precision[varies], (1 - p[varies]) * precision[varies])
        return rng.binomial(values(self.n).astype(np.int64), p).astype(float)

    def limits(self, y: Expr) -> list[Limit]:
        return [*super().limits(y), positive(self.precision, "betabinomial's precision")]

    def anchors(self, y: Expr) -> list[Anchor]:
        return [*super().anchors(y), Anchor(self.precision, constant(10))]


def _define_log_mass(first: Expr, last: Expr, n: Expr, p: Expr, precision: Expr) -> Recurrence:
    """log P(first <= Y <= last), which has no closed form."""
    family = BetaBinomial(frozen(n), p, precision)
    return Recurrence(
        (-INFINITY, frozen(first)),
        lambda so_far, y: (log_sum(so_far, family.log_density(y)), y + 1),
        lambda _, y: (y <= last) & (y >= 0) & (last <= n),
    )


_log_mass = Loop("betabinomial_mass", 5, _define_log_mass)
