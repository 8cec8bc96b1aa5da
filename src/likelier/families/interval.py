"""(lower, upper) ~ interval(d): the value lies between two ends. Equal ends are exact, and a blank end is open."""

from dataclasses import dataclass

import numpy as np

from likelier.arrays import Floats
from likelier.families.base import Family, Requirement, Values
from likelier.families.wrapping import Coarsened
from likelier.graph.elementary import magnitude
from likelier.graph.expr import INFINITY, Expr, equal, is_blank, where


def _ends(y: Expr) -> tuple[Expr, Expr]:
    lower, upper = y.args
    return where(is_blank(lower), -INFINITY, lower), where(is_blank(upper), INFINITY, upper)


@dataclass(frozen=True)
class Interval(Coarsened):
    name = "interval"
    width = 2
    inner_width = 1
    d: Family

    def point(self, y: Expr) -> Expr:
        """A closed end, which is the value itself at an exact row."""
        lower, upper = _ends(y)
        return where(lower > -INFINITY, lower, upper)

    def exact(self, y: Expr) -> Expr:
        return equal(*_ends(y))

    def log_kernel(self, y: Expr) -> Expr:
        return where(self.exact(y), self.d.log_kernel(self.point(y)), self.d.log_within(*_ends(y)))

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        """Exact values, since the model does not say how the intervals came about."""
        return np.stack([self.d.sample(rng, values)] * 2)

    def requirements(self, y: Expr) -> list[Requirement]:
        (lower, upper), point = _ends(y), self.point(y)
        return [
            Requirement(y.args[0], lower <= upper, "is above the interval's upper end, {other}", other=y.args[1]),
            Requirement(y.args[0], magnitude(point) < INFINITY, "leaves no value between the interval's ends"),
            *super().requirements(y),
        ]

    def is_missing(self, y: Expr) -> Expr:
        lower, upper = _ends(y)
        return equal(lower, -INFINITY) & equal(upper, INFINITY)

    def open_ends(self, y: Expr) -> list[Expr]:
        return [*y.args, *super().open_ends(y)]
