"""weibull(shape, scale, shift=0): P(Y > y) = exp(-(t / scale)^shape), with t = y - shift."""

from dataclasses import dataclass

import numpy as np

from likelier.arrays import Floats
from likelier.families.base import Anchor, Positive, Values
from likelier.families.kinds import Shifted
from likelier.graph.elementary import exp, expm1, plain_log, square
from likelier.graph.expr import ZERO, Expr, constant, where
from likelier.special.gamma import gamma_tails, lgamma
from likelier.special.logarithmic import Tails, log1mexp, log_between
from likelier.special.stable import log


@dataclass(frozen=True)
class Weibull(Shifted):
    name = "weibull"
    shape: Positive
    scale: Positive
    shift: Expr = ZERO

    def _log_cumulative_hazard(self, y: Expr) -> Expr:
        return self.shape * (plain_log(y - self.shift) - log(self.scale))

    def log_kernel(self, y: Expr) -> Expr:
        logged = self._log_cumulative_hazard(y)
        return log(self.shape) - plain_log(y - self.shift) + logged - exp(logged)

    def inner_tails(self, y: Expr) -> Tails:
        logged = self._log_cumulative_hazard(y)
        return Tails(where(logged < -40, logged, log1mexp(-exp(logged))), -exp(logged))

    def _mean_wait(self) -> Expr:
        return self.scale * exp(lgamma(1 + 1 / self.shape))

    def log_imbalance(self, y: Expr) -> Expr:
        weighted = gamma_tails(1 + 1 / self.shape, exp(self._log_cumulative_hazard(y)))
        return log(self._mean_wait()) + log_between(weighted, self.inner_tails(y))

    def mean(self) -> Expr:
        return self.shift + self._mean_wait()

    def variance(self) -> Expr:
        return square(self._mean_wait()) * expm1(lgamma(1 + 2 / self.shape) - 2 * lgamma(1 + 1 / self.shape))

    def waits(self, rng: np.random.Generator, values: Values) -> Floats:
        return values(self.scale) * rng.weibull(values(self.shape))

    def anchors(self, y: Expr) -> list[Anchor]:
        return [Anchor(self.shape, constant(1.5)), Anchor(self.scale, y), *super().anchors(y)]
