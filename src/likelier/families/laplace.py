"""laplace(loc, scale): f(y) = exp(-|y - loc| / scale) / (2 scale)."""

import math
from dataclasses import dataclass

import numpy as np

from likelier.arrays import Floats
from likelier.families.base import Positive, Values
from likelier.families.kinds import LocationScale
from likelier.graph.elementary import absolute, magnitude, square
from likelier.graph.expr import Expr, constant
from likelier.special.stable import log


@dataclass(frozen=True)
class Laplace(LocationScale):
    name = "laplace"
    loc: Expr
    scale: Positive

    def log_kernel(self, y: Expr) -> Expr:
        return -absolute(y - self.loc) * (1 / self.scale) - log(self.scale)

    def log_constant(self, y: Expr) -> Expr:
        return constant(-math.log(2))

    def log_beyond(self, distance: Expr) -> Expr:
        return -distance - math.log(2)

    def log_imbalance(self, y: Expr) -> Expr:
        return self.log_density(y) + log(self.scale * (self.scale + magnitude(y - self.loc)))

    def mean(self) -> Expr:
        return self.loc

    def variance(self) -> Expr:
        return 2 * square(self.scale)

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        return rng.laplace(values(self.loc), values(self.scale))
