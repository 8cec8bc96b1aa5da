"""zeroinflated(p, d): a row is 0 with probability p, and otherwise follows d.

Counts may give zeros of their own. A continuous d gives none, so p is then the chance of a 0, as in a hurdle model.
"""

import sys
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from likelier.arrays import Floats
from likelier.errors import ModelError
from likelier.families.base import Anchor, Call, Family, Limit, Requirement, Values, probability
from likelier.families.wrapping import Wrapper, in_support, loosened
from likelier.graph.elementary import exp, square
from likelier.graph.expr import INFINITY, ONE, ZERO, Expr, constant, equal, gate, where
from likelier.special.logarithmic import Tails, largest, log_weighted_sum, smallest
from likelier.special.stable import complement, log, log_chance


@dataclass(frozen=True)
class ZeroInflated(Wrapper):
    name = "zeroinflated"
    p: Expr
    d: Family

    @classmethod
    def build(cls, call: Call) -> Self:
        built = super().build(call)
        if built.responses or built.d.over_levels:
            raise ModelError(f"zeroinflated takes a family of counts or measurements, which {built.d.name} is not.")
        return built

    def is_mass(self, y: Expr) -> Expr:
        return equal(y, 0) | self.d.is_mass(y)

    def _either(self, of_zero: Expr, of_rest: Expr) -> Expr:
        """The log probability of an event, from whether 0 is part of it and its log probability under d."""
        return log_weighted_sum([self.p, complement(self.p)], [where(of_zero, 0, -INFINITY), of_rest])

    def log_kernel(self, y: Expr) -> Expr:
        if self.d.is_mass(ZERO) is ZERO:
            return log_chance(~equal(y, 0), self.p) + where(equal(y, 0), 0, self.d.log_kernel(y))
        at_zero = self._either(ONE, where(in_support(self.d, ZERO), self.d.log_density(ZERO), -INFINITY))
        return where(equal(y, 0), at_zero, log(complement(self.p)) + self.d.log_kernel(y))

    def log_constant(self, y: Expr) -> Expr:
        return where(equal(y, 0), 0, self.d.log_constant(y))

    def log_tails(self, y: Expr) -> Tails:
        return Tails(*map(self._either, (y >= 0, y < 0), self.d.log_tails(y)))

    def before(self, y: Expr) -> Expr:
        return where(equal(y, 0), -sys.float_info.min, self.d.before(y))

    def mean(self) -> Expr | None:
        mean = self.d.mean()
        return None if mean is None else complement(self.p) * mean

    def mean_within(self, low: Expr, high: Expr) -> Expr | None:
        mean, logged = self.d.mean_within(low, high), self.d.log_within(low, high)
        share = complement(self.p) * exp(logged - self.log_within(low, high))
        return None if mean is None else gate(share, mean)

    def variance(self) -> Expr | None:
        mean, variance = self.d.mean(), self.d.variance()
        return None if mean is None or variance is None else complement(self.p) * (variance + self.p * square(mean))

    def curve(self) -> Expr | None:
        curve = self.d.curve()
        return None if curve is None else complement(self.p) * curve

    def observed(self, y: Expr) -> Expr:
        return self.d.observed(y)

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        draws = self.d.sample(rng, values)
        return np.where(rng.random(draws.shape) < values(self.p), 0.0, draws)

    def support(self) -> tuple[Expr, Expr]:
        low, high = self.d.support()
        return smallest([ZERO, low]), largest([ZERO, high])

    def limits(self, y: Expr) -> list[Limit]:
        is_zero = equal(y, 0)
        inherited = (
            replace(limit, applies=limit.applies & ~is_zero) if limit.of_support else loosened(limit, is_zero)
            for limit in self.d.limits(y)
        )
        return [*probability(self.p, "zeroinflated's p", ~is_zero | self.d.is_mass(y), is_zero), *inherited]

    def requirements(self, y: Expr) -> list[Requirement]:
        return [replace(x, holds=x.holds | equal(y, 0)) if x.of_support else x for x in self.d.requirements(y)]

    def anchors(self, y: Expr) -> list[Anchor]:
        return [Anchor(self.p, constant(0.5)), *self.d.anchors(y)]
