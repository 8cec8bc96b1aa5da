"""truncated(d, lo, hi): d, given that it lies from lo to hi, both included. An end that is left out is open."""

from dataclasses import dataclass

import numpy as np

from likelier.arrays import Floats
from likelier.families.base import Family, Limit, Values, at_rows
from likelier.families.wrapping import PROBE, Wrapper, inverted
from likelier.graph.expr import INFINITY, Expr, where
from likelier.graph.walk import Evaluator
from likelier.special.logarithmic import Tails, log_between

_REJECTION_ROUNDS = 20


@dataclass(frozen=True)
class Truncated(Wrapper):
    name = "truncated"
    d: Family
    lo: Expr = -INFINITY
    hi: Expr = INFINITY

    def _log_mass(self) -> Expr:
        return self.d.log_within(self.lo, self.hi)

    def log_kernel(self, y: Expr) -> Expr:
        return self.d.log_kernel(y) - self._log_mass()

    def log_tails(self, y: Expr) -> Tails:
        start, here, end = map(self.d.log_tails, (self.d.before(self.lo), y, self.hi))
        lower, upper = log_between(start, here), log_between(here, end)
        inner = Tails.from_one(lower < upper, where(lower < upper, lower, upper) - self._log_mass())
        return inner.emptied(y < self.lo if self.discrete else y <= self.lo, y >= self.hi)

    def _narrowed(self, low: Expr, high: Expr) -> tuple[Expr, Expr]:
        return where(low < self.lo, self.lo, low), where(self.hi < high, self.hi, high)

    def mean(self) -> Expr | None:
        return self.d.mean_within(self.lo, self.hi)

    def mean_within(self, low: Expr, high: Expr) -> Expr | None:
        return self.d.mean_within(*self._narrowed(low, high))

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        lo, hi = values(self.lo), values(self.hi)
        draws, waiting = np.empty(lo.shape), np.arange(lo.size)
        for _ in range(_REJECTION_ROUNDS):
            draws[waiting] = tried = self.d.sample(rng, at_rows(values, waiting))
            waiting = waiting[(tried < lo[waiting]) | (tried > hi[waiting])]
            if not waiting.size:
                return draws
        draws[waiting] = self._quantiles(rng.random(waiting.size), at_rows(values, waiting))
        return draws

    def _quantiles(self, levels: Floats, values: Values) -> Floats:
        log_cdf = Evaluator([self.log_cdf(PROBE)])
        given = {leaf: values(leaf) for leaf in log_cdf.symbols if leaf is not PROBE}
        return inverted(lambda y: log_cdf(given | {PROBE: y})[0], levels, *map(values, self.support()))

    def support(self) -> tuple[Expr, Expr]:
        return self._narrowed(*self.d.support())

    def limits(self, y: Expr) -> list[Limit]:
        return [
            *self.d.limits(y),
            Limit(self.lo, y, "the response must be at least truncated's lo", of_support=True),
            Limit(y, self.hi, "the response must be at most truncated's hi", of_support=True),
        ]

    def open_ends(self, y: Expr) -> list[Expr]:
        return [self.lo, self.hi, *self.d.open_ends(y)]
