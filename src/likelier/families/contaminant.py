"""A family of response times alone, inside a mixture that describes a response time and a choice."""

import math
from dataclasses import dataclass

import numpy as np

from likelier.arrays import Floats
from likelier.families.base import Family, Values
from likelier.families.wrapping import Wrapper
from likelier.graph.expr import Expr, constant
from likelier.special.logarithmic import Tails


@dataclass(frozen=True)
class Contaminant(Wrapper):
    """The time follows `d`, and each choice is as likely as any other."""

    name = "contaminant"
    width = 2
    d: Family
    choices: tuple[float, ...]

    @property
    def responses(self) -> tuple[float, ...]:
        return self.choices

    def point(self, y: Expr) -> Expr:
        return y.args[0]

    def log_kernel(self, y: Expr) -> Expr:
        return self.d.log_kernel(self.point(y)) - math.log(len(self.choices))

    def log_tails(self, y: Expr) -> Tails:
        return self.d.log_tails(y)

    def support(self) -> tuple[Expr, Expr]:
        return self.d.support()

    def timed_outcomes(self) -> list[Expr] | None:
        mean = self.d.mean()
        return None if mean is None else [mean, *[constant(1 / len(self.choices))] * len(self.choices)]

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        times = self.d.sample(rng, values)
        return np.stack([times, rng.choice(self.choices, times.shape)])
