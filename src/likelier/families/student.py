"""student(df, loc, scale): f(y) ∝ (1 + z²/df)^(-(df + 1)/2) / scale, with z = (y - loc) / scale."""

import math
from dataclasses import dataclass

import numpy as np

from likelier.arrays import Floats
from likelier.families.base import Anchor, Positive, Values
from likelier.families.kinds import LocationScale
from likelier.graph.elementary import exp, log1p, plain_log, square
from likelier.graph.expr import INFINITY, NAN, Expr, constant, where
from likelier.special.gamma import beta_fraction, log_rising_ratio
from likelier.special.gaussian import LOG_ROOT_TWO_PI
from likelier.special.logarithmic import log1p_ratio, reciprocal
from likelier.special.stable import log


@dataclass(frozen=True)
class Student(LocationScale):
    name = "student"
    df: Positive
    loc: Expr
    scale: Positive

    def _standard_kernel(self, z: Expr) -> Expr:
        # In terms of 1/df, so that it passes smoothly into the normal's kernel.
        c = reciprocal(self.df)
        return log_rising_ratio(2 * c, constant(0.5)) - 0.5 * (1 + c) * (square(z) * log1p_ratio(square(z) * c))

    def log_kernel(self, y: Expr) -> Expr:
        return self._standard_kernel(self.standard(y)) - log(self.scale)

    def log_constant(self, y: Expr) -> Expr:
        return constant(-LOG_ROOT_TWO_PI)

    def log_beyond(self, distance: Expr) -> Expr:
        # Both incomplete beta functions have the factor z f(z). Written so, the central one is smooth at z = 0.
        half, odds = 0.5 * self.df, square(distance) / self.df
        central = odds * (half + 1) < 1.5
        fraction = beta_fraction(where(central, 0.5, half), where(central, half, 0.5), where(central, odds, 1 / odds))
        log_density = self._standard_kernel(distance) - LOG_ROOT_TWO_PI
        ratio = distance / fraction
        return where(central, log1p(-ratio * exp(log_density)), plain_log(ratio) + log_density) - math.log(2)

    def log_imbalance(self, y: Expr) -> Expr:
        return self.log_density(y) + log(
            (square(self.scale) + square(y - self.loc) / self.df) / (1 - reciprocal(self.df))
        )

    def mean(self) -> Expr:
        return where(self.df > 1, self.loc, NAN)

    def variance(self) -> Expr:
        return where(self.df > 2, square(self.scale) / (1 - 2 / self.df), where(self.df > 1, INFINITY, NAN))

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        return values(self.loc) + values(self.scale) * rng.standard_t(np.minimum(values(self.df), 1e300))

    def anchors(self, y: Expr) -> list[Anchor]:
        return [Anchor(self.df, constant(5)), *super().anchors(y)]
