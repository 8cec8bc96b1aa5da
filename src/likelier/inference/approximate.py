"""What inference asks of an objective that only approximates its function, as one with random effects does."""

from typing import Protocol, runtime_checkable

from likelier.arrays import Flags, Floats, Ints
from likelier.optimize.objective import Objective, Runs


@runtime_checkable
class Approximate(Protocol):
    def sharpened(self, points: Floats, units: Ints) -> Objective:
        """The same, made accurate near these points."""

    def loosened(self) -> Objective:
        """The same, aiming at less accuracy."""

    def reconsidered(self, runs: Runs, held: Flags) -> Runs:
        """The runs, after another try at any that ended where this objective is known to trap them."""


def sharpened(objective: Objective, points: Floats, units: Ints) -> Objective:
    return objective.sharpened(points, units) if isinstance(objective, Approximate) else objective
