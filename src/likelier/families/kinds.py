"""What several families share: a location and a scale, a shift, or a response time with a choice."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from likelier.arrays import Floats
from likelier.families.base import Anchor, Family, Limit, Requirement, Values
from likelier.graph.elementary import magnitude
from likelier.graph.expr import INFINITY, ONE, ZERO, Expr, any_of, equal
from likelier.special.logarithmic import Tails

# In seconds. Hardly a response is slower, and in milliseconds hardly one is faster.
_SLOWEST = 200


class LocationScale(Family):
    """A symmetric family."""

    loc: Expr
    scale: Expr

    def standard(self, y: Expr) -> Expr:
        return (y - self.loc) * (1 / self.scale)

    @abstractmethod
    def log_beyond(self, distance: Expr) -> Expr:
        """log P(Z > distance) for the standard variable, at a distance of 0 or more."""

    def inner_tails(self, y: Expr) -> Tails:
        z = self.standard(y)
        return Tails.from_one(z < 0, self.log_beyond(magnitude(z)))

    def curve(self) -> Expr:
        """The median, which is the mean if there is one."""
        return self.loc

    def anchors(self, y: Expr) -> list[Anchor]:
        return [Anchor(self.loc, y, "location"), Anchor(self.scale, y, "spread")]


class Shifted(Family):
    """A waiting time: y is `shift` plus a positive variable."""

    shift: Expr
    # Whether the density falls to 0 at the shift, whatever the other arguments are.
    starts_at_zero: ClassVar[bool] = False

    @property
    def has_spikes(self) -> bool:
        return self.shift.has_parameters

    @abstractmethod
    def waits(self, rng: np.random.Generator, values: Values) -> Floats:
        """Draws of y - shift."""

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        shift = values(self.shift)
        # With a small shape a wait can be lost in rounding, and the density could not score the draw.
        return np.maximum(shift + self.waits(rng, values), np.nextafter(shift, np.inf))

    def support(self) -> tuple[Expr, Expr]:
        return (self.shift, INFINITY)

    def limits(self, y: Expr) -> list[Limit]:
        rule = f"the response must be above {self.name}'s shift"
        limit = Limit(self.shift, y, rule, ZERO if self.starts_at_zero else ONE, of_support=True)
        return [*super().limits(y), *([limit] if self.shift.has_parameters else [])]

    def requirements(self, y: Expr) -> list[Requirement]:
        if self.shift.has_parameters:
            return []
        if self.shift is ZERO:
            advice = "Leave such rows out, or let a mixture or censoring describe them."
            return [Requirement(y, y > 0, f"is not positive, which {self.name} needs", advice, of_support=True)]
        return [Requirement(y, y > self.shift, "is not above the shift, {other}", other=self.shift, of_support=True)]

    def anchors(self, y: Expr) -> list[Anchor]:
        return [Anchor(self.shift, y)]


class TimedChoice(Family):
    width = 2
    t0: Expr
    # What is wrong with a choice that is none of `responses`, and the way out.
    coding: ClassVar[tuple[str, str]]

    def support(self) -> tuple[Expr, Expr]:
        return (self.t0, INFINITY)

    def limits(self, y: Expr) -> list[Limit]:
        rule = f"each response time must exceed {self.name}'s t0"
        return [*super().limits(y), Limit(self.t0, y.args[0], rule, ZERO, of_support=True)]

    def requirements(self, y: Expr) -> list[Requirement]:
        time, choice = y.args
        return [
            Requirement(
                time,
                time <= _SLOWEST,
                f"is too long for a response time in seconds, which {self.name} takes",
                "If these are milliseconds, divide them by 1000. Otherwise leave such rows out.",
            ),
            Requirement(
                time,
                time > 0,
                "is not positive, as a response time must be",
                "Leave a missed trial blank, and give the choice in a column of its own, not as the time's sign.",
                of_support=True,
            ),
            Requirement(choice, any_of(equal(choice, value) for value in self.responses), *self.coding),
        ]

    def anchors(self, y: Expr) -> list[Anchor]:
        return [Anchor(self.t0, 0.25 * y.args[0])]
