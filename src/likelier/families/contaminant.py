"""A family of response times alone, inside a mixture that describes a response time and a choice."""

import math
from dataclasses import dataclass

import numpy as np

from likelier.arrays import Floats
from likelier.families.base import Anchor, Family, Limit, Requirement, Values
from likelier.graph.expr import Expr, constant


@dataclass(frozen=True)
class Contaminant(Family):
    """The time follows `d`, and each choice is as likely as any other."""

    name = "contaminant"
    width = 2
    d: Family
    choices: tuple[float, ...]

    def arguments(self) -> list[Expr]:
        return self.d.arguments()

    def determinants(self) -> list[Expr]:
        return self.d.determinants()

    def log_kernel(self, y: Expr) -> Expr:
        return self.d.log_density(y.args[0]) - math.log(len(self.choices))

    def timed_outcomes(self) -> list[Expr] | None:
        mean = self.d.mean()
        return None if mean is None else [mean, *[constant(1 / len(self.choices))] * len(self.choices)]

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        times = self.d.sample(rng, values)
        return np.stack([times, rng.choice(self.choices, times.shape)])

    def limits(self, y: Expr) -> list[Limit]:
        return self.d.limits(y.args[0])

    def requirements(self, y: Expr) -> list[Requirement]:
        return self.d.requirements(y.args[0])

    def open_ends(self, y: Expr) -> list[Expr]:
        return self.d.open_ends(y.args[0])

    def anchors(self, y: Expr) -> list[Anchor]:
        return self.d.anchors(y.args[0])
