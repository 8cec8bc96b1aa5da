"""loglogistic(shape, scale, shift=0): P(Y > y) = 1 / (1 + (t / scale)^shape), with t = y - shift."""

import math
from dataclasses import dataclass

import numpy as np

from likelier.arrays import Floats
from likelier.families.base import Anchor, Positive, Values
from likelier.families.kinds import Shifted
from likelier.graph.elementary import logistic, plain_log, softplus, square
from likelier.graph.expr import INFINITY, ZERO, Expr, constant, where
from likelier.special.gamma import beta_tails
from likelier.special.logarithmic import Tails, log_between
from likelier.special.stable import log
from likelier.special.trigonometric import sin, tan


@dataclass(frozen=True)
class LogLogistic(Shifted):
    name = "loglogistic"
    shape: Positive
    scale: Positive
    shift: Expr = ZERO

    def _log_odds(self, y: Expr) -> Expr:
        return self.shape * (plain_log(y - self.shift) - log(self.scale))

    def log_kernel(self, y: Expr) -> Expr:
        odds = self._log_odds(y)
        return log(self.shape) - plain_log(y - self.shift) + odds - 2 * softplus(odds)

    def inner_tails(self, y: Expr) -> Tails:
        odds = self._log_odds(y)
        return Tails(-softplus(-odds), -softplus(odds))

    def _mean_wait(self) -> Expr:
        angle = math.pi / self.shape
        return where(self.shape > 1, self.scale * angle / sin(angle), INFINITY)

    def log_imbalance(self, y: Expr) -> Expr:
        odds = self._log_odds(y)
        weighted = beta_tails(1 + 1 / self.shape, 1 - 1 / self.shape, logistic(odds), logistic(-odds))
        return log(self._mean_wait()) + log_between(weighted, self.inner_tails(y))

    def mean(self) -> Expr:
        return self.shift + self._mean_wait()

    def variance(self) -> Expr:
        angle = math.pi / self.shape
        return where(self.shape > 2, square(self._mean_wait()) * (tan(angle) / angle - 1), INFINITY)

    def waits(self, rng: np.random.Generator, values: Values) -> Floats:
        return values(self.scale) * np.exp(rng.logistic(0, 1 / values(self.shape)))

    def anchors(self, y: Expr) -> list[Anchor]:
        return [Anchor(self.shape, constant(2.5)), Anchor(self.scale, y), *super().anchors(y)]
