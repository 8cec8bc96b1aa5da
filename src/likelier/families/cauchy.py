"""cauchy(loc, scale): f(y) = 1 / (π scale (1 + z²)), with z = (y - loc) / scale."""

import math
from dataclasses import dataclass

import numpy as np

from likelier.arrays import Floats
from likelier.families.base import Positive, Values
from likelier.families.kinds import LocationScale
from likelier.graph.elementary import log1p, plain_log, square
from likelier.graph.expr import Expr, constant, where
from likelier.special.stable import log
from likelier.special.trigonometric import atan


@dataclass(frozen=True)
class Cauchy(LocationScale):
    name = "cauchy"
    loc: Expr
    scale: Positive

    def log_kernel(self, y: Expr) -> Expr:
        return -log1p(square(self.standard(y))) - log(self.scale)

    def log_constant(self, y: Expr) -> Expr:
        return constant(-math.log(math.pi))

    def log_beyond(self, distance: Expr) -> Expr:
        angle = atan(where(distance < 1, distance, 1 / distance)) * (1 / math.pi)
        return plain_log(where(distance < 1, 0.5 - angle, angle))

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        loc = values(self.loc)
        return loc + values(self.scale) * rng.standard_cauchy(loc.shape)
