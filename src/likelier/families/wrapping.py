"""What the wrappers share: taking a family as an argument, and its probability over a range."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError
from likelier.families.base import Anchor, Call, Family, Limit, Requirement
from likelier.graph.expr import BY_ROW, ONE, ZERO, Expr, all_of, jump, symbol, where

# Stands for the response where a family is examined, or evaluated at points other than the data.
PROBE = symbol("probed response", BY_ROW)


def loosened(limit: Limit, where_loose: Expr = ONE) -> Limit:
    """At rows that are not scored by this density alone, the response no longer keeps the optimum off the edge."""
    return limit if limit.reachable is ZERO else replace(limit, reachable=limit.reachable | where_loose)


def in_support(family: Family, y: Expr, data_only: bool = False) -> Expr:
    tests = [need.holds for need in family.requirements(y) if need.of_support]
    for limit in family.limits(y):
        if limit.of_support:
            # A density that does not fall to 0 at its end makes the likelihood jump as that end passes a row.
            inside = limit.low < limit.high if limit.reachable is ZERO else jump(limit.low <= limit.high)
            tests.append(inside | ~limit.applies)
    return all_of(test for test in tests if not (data_only and test.has_parameters))


def inverted(log_cdf: Callable[[Floats], Floats], levels: Floats, least: Floats, most: Floats) -> Floats:
    """Quantiles. Bisects the floating-point numbers in their order, which takes 64 steps however far out they lie."""
    low, high = (_ranked(np.array(end).view(np.int64)) for end in (least, most))
    low -= np.isfinite(least)
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + ((low | high) & 1)
        # Far beyond the range a log can overflow to NaN, and the sign says on which side that is.
        logged = log_cdf(_ranked(middle).view(float))
        reached = np.where(np.isnan(logged), middle > 0, np.exp(logged) > levels)
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return _ranked(high).view(float)


def _ranked(bits: Ints) -> Ints:
    """Turns the bits of doubles into integers in the same order, and back."""
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)


class Derived(Family):
    """A family made from one other, `d`, whose kind of response it keeps."""

    d: Family

    @property
    def responses(self) -> tuple[float, ...]:
        return self.d.responses

    @property
    def discrete(self) -> bool:
        return self.d.discrete

    @property
    def has_spikes(self) -> bool:
        return self.d.has_spikes

    def is_mass(self, y: Expr) -> Expr:
        return self.d.is_mass(y)

    def before(self, y: Expr) -> Expr:
        return self.d.before(y)


class Wrapper(Derived):
    """A family that changes how one other, `d`, is observed."""

    @classmethod
    def build(cls, call: Call) -> Self:
        for argument in (*call.positional, *call.keywords.values()):
            if isinstance(argument, Family):
                argument.log_tails(PROBE)  # One that has no distribution function says so.
        is_timed = any(isinstance(x, Family) and x.responses for x in (*call.positional, *call.keywords.values()))
        arguments = cls.match(replace(call, width=cls.width) if is_timed else call)
        inner = arguments.pop("d")
        if not isinstance(inner, Family):
            place = ("first", "second")[list(cls._fields()).index("d")]
            raise ModelError(f"The {place} argument of {cls.name} must be a family, such as normal(mu, sigma).")
        return cls(d=inner, **{name: cls.scalar(name, argument) for name, argument in arguments.items()})  # type: ignore[call-arg]

    def point(self, y: Expr) -> Expr:
        """The part of the response that `d` describes."""
        return y

    @property
    def columns(self) -> int:
        return 2 if self.responses else self.width

    def parts(self) -> tuple[Family, ...]:
        return (self.d,)

    def arguments(self) -> list[Expr]:
        return [*self.d.arguments(), *super().arguments()]

    def determinants(self) -> list[Expr]:
        return [*self.d.determinants(), *super().arguments()]

    def log_constant(self, y: Expr) -> Expr:
        return self.d.log_constant(self.point(y))

    def limits(self, y: Expr) -> list[Limit]:
        return self.d.limits(self.point(y))

    def requirements(self, y: Expr) -> list[Requirement]:
        return self.d.requirements(self.point(y))

    def open_ends(self, y: Expr) -> list[Expr]:
        return self.d.open_ends(self.point(y))

    def trials(self, y: Expr) -> Expr:
        return self.d.trials(self.point(y))

    def angles(self) -> list[Expr]:
        return self.d.angles()

    def anchors(self, y: Expr) -> list[Anchor]:
        return self.d.anchors(self.point(y))


class Coarsened(Wrapper):
    """The values follow `d`, but at some rows only a range that holds them is recorded."""

    @abstractmethod
    def exact(self, y: Expr) -> Expr:
        """The test for the other rows."""

    def log_constant(self, y: Expr) -> Expr:
        return where(self.exact(y), super().log_constant(y), 0)

    def determinants(self) -> list[Expr]:
        """Which range a value fell in is part of the response."""
        return self.d.determinants()

    def mean(self) -> Expr | None:
        """That of the true values, as is the variance."""
        return self.d.mean()

    def timed_outcomes(self) -> list[Expr] | None:
        return self.d.timed_outcomes()

    def variance(self) -> Expr | None:
        return self.d.variance()

    def curve(self) -> None:
        return None

    def limits(self, y: Expr) -> list[Limit]:
        """A row that is not exact may lie outside the support."""
        exact = self.exact(y)
        return [
            replace(limit, applies=limit.applies & exact) if limit.of_support else loosened(limit, ~exact)
            for limit in super().limits(y)
        ]

    def requirements(self, y: Expr) -> list[Requirement]:
        needs = super().requirements(y)
        return [replace(need, holds=need.holds | ~self.exact(y)) if need.of_support else need for need in needs]
