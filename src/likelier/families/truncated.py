"""truncated(d, lo, hi): d, given that it lies from lo to hi, both included. An end that is left out is open."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.families.base import Family, Limit, Values, at_rows
from likelier.families.outcomes import integrated_outcomes
from likelier.families.wrapping import PROBE, Wrapper, in_support, inverted
from likelier.graph.expr import INFINITY, VECTOR, ZERO, Expr, constant, where
from likelier.graph.walk import Evaluator
from likelier.special.logarithmic import Tails, log_between

# Draws for each row, on average and at most, before those still outside the range are found by the slower inversion.
_MEAN_TRIES, _MOST_TRIES = 20, 200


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

    def timed_outcomes(self) -> list[Expr] | None:
        return integrated_outcomes(self) if self.responses else None

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        lo, hi = values(self.lo), values(self.hi)
        draws, waiting, tries = np.empty((self.columns, lo.size)), np.arange(lo.size), list[int]()
        while waiting.size and sum(tries) < _MEAN_TRIES * lo.size and len(tries) < _MOST_TRIES:
            tries.append(waiting.size)
            draws[:, waiting] = self.d.sample(rng, at_rows(values, waiting))
            waiting = waiting[(draws[0, waiting] < lo[waiting]) | (draws[0, waiting] > hi[waiting])]
        if waiting.size:
            draws[0, waiting] = self._quantiles(rng.random(waiting.size), at_rows(values, waiting))
            if self.responses:
                draws[1, waiting] = self._choices(rng, draws[0, waiting], at_rows(values, waiting))
        return draws if self.responses else draws[0]

    def _choices(self, rng: np.random.Generator, times: Floats, values: Values) -> Floats:
        """Each in proportion to its density at the time, by the largest of logs with Gumbel noise."""
        each = (VECTOR(PROBE, constant(response)) for response in self.responses)
        logs = _probed([where(in_support(self.d, y), self.d.log_density(y), -INFINITY) for y in each], values)(times)
        picked: Ints = np.argmax([x + rng.gumbel(size=times.shape) for x in logs], axis=0)
        return np.array(self.responses)[picked]

    def _quantiles(self, levels: Floats, values: Values) -> Floats:
        log_cdf = _probed([self.log_cdf(PROBE)], values)
        return inverted(lambda y: log_cdf(y)[0], levels, *map(values, self.support()))

    def support(self) -> tuple[Expr, Expr]:
        return self._narrowed(*self.d.support())

    def limits(self, y: Expr) -> list[Limit]:
        return [
            *self.d.limits(y),
            Limit(self.lo, self.hi, "truncated's lo must not be above its hi", reachable=ZERO),
            Limit(self.lo, self.measurement(y), "the response must be at least truncated's lo", of_support=True),
            Limit(self.measurement(y), self.hi, "the response must be at most truncated's hi", of_support=True),
        ]

    def open_ends(self, y: Expr) -> list[Expr]:
        return [self.lo, self.hi, *self.d.open_ends(y)]


def _probed(roots: Sequence[Expr], values: Values) -> Callable[[Floats], Sequence[Floats]]:
    """The roots as a function of `PROBE`."""
    evaluator = Evaluator(roots)
    given = {leaf: values(leaf) for leaf in evaluator.symbols if leaf is not PROBE}
    return lambda y: evaluator(given | {PROBE: y})
