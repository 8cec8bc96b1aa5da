"""What inference asks of an objective that is differentiated numerically, as a Python function is."""

from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

from likelier.arrays import Flags, Floats, Ints
from likelier.kernel.routine import Workspace


@runtime_checkable
class Differenced(Protocol):
    """It has no barrier, but finds the edge of its valid region by trial and follows it."""

    def evaluate_adding(
        self, workspace: Workspace, units: Ints, term: Callable[[int, Sequence[float]], float] | None
    ) -> Flags:
        """As `evaluate`. Returns the lanes at an edge, to which it has added `term` of the lane and a point."""

    def on_edges(self, points: Floats, units: Ints) -> Flags:
        """(parameters, lanes): which are held by an edge."""
