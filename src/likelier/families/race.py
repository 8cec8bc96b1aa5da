"""(rt, response) ~ race(d1, d2, …): each response has a time of its own, and the first of them is recorded.

The times are independent, so a row's density is the winner's, times each other runner's chance of being later.
"""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from likelier.arrays import Floats
from likelier.errors import ModelError
from likelier.families.base import Anchor, Call, Family, Limit, Requirement, Values
from likelier.families.outcomes import integrated_outcomes
from likelier.families.wrapping import PROBE, loosened
from likelier.graph.expr import ZERO, Expr, any_of, choose, equal, total, where
from likelier.special.logarithmic import Tails, smallest, tails_of_first


@dataclass(frozen=True)
class Race(Family):
    name = "race"
    width = 2
    inner_width = 1
    over_levels = True
    runners: tuple[Family, ...]
    levels: tuple[float, ...]

    @classmethod
    def build(cls, call: Call) -> Self:
        usage = "(rt, response) ~ race(wald(v1, b, t0), wald(v2, b, t0))"
        runners = tuple(argument for argument in call.positional if isinstance(argument, Family))
        if call.width != cls.width:
            raise ModelError(f"race describes a time and a response, as in {usage}.")
        if call.keywords or len(runners) < len(call.positional):
            raise ModelError(f"race takes a family for each response, in order or with labels, as in {usage}.")
        for runner in runners:
            if runner.is_mass(PROBE) is not ZERO:
                raise ModelError(f"race needs continuous times. Those of {runner.name} could tie.")
            runner.log_tails(PROBE)  # One that has no distribution function says so.
        return cls(runners, call.levels)

    @property
    def responses(self) -> tuple[float, ...]:
        return self.levels

    @property
    def has_spikes(self) -> bool:
        return any(runner.has_spikes for runner in self.runners)

    def arguments(self) -> list[Expr]:
        return [x for runner in self.runners for x in runner.arguments()]

    def determinants(self) -> list[Expr]:
        return [x for runner in self.runners for x in runner.determinants()]

    def _wins(self, y: Expr) -> list[tuple[Expr, Family]]:
        return [(equal(y.args[1], level), runner) for level, runner in zip(self.levels, self.runners, strict=True)]

    def log_kernel(self, y: Expr) -> Expr:
        time, wins, shared = y.args[0], self._wins(y), self.log_constant(y) is not ZERO

        def arriving(runner: Family) -> Expr:
            return runner.log_kernel(time) if shared else runner.log_density(time)

        if not self._are_alike():
            return total(where(won, arriving(runner), runner.log_sf(time)) for won, runner in wins)
        # Picking the winner's and the losers' arguments first spares each runner the formula it does not need.
        losers = (
            _picked([(any_of(won for won, _ in wins[:place]), self.runners[place])], self.runners[place - 1])
            for place in range(1, len(wins))
        )
        return arriving(_picked(wins[:-1], self.runners[-1])) + total(loser.log_sf(time) for loser in losers)

    def _are_alike(self) -> bool:
        """Whether the runners differ only in their arguments' values."""
        plain = all(isinstance(value, Expr) for runner in self.runners for value in _by_field(runner).values())
        return plain and len(set(map(type, self.runners))) == 1

    def log_constant(self, y: Expr) -> Expr:
        first, *others = (runner.log_constant(y.args[0]) for runner in self.runners)
        return first if all(other is first for other in others) else ZERO

    def log_tails(self, y: Expr) -> Tails:
        return tails_of_first([runner.log_tails(y) for runner in self.runners])

    def timed_outcomes(self) -> list[Expr]:
        return integrated_outcomes(self)

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        times = [runner.sample(rng, values) for runner in self.runners]
        return np.stack([np.min(times, axis=0), np.array(self.levels)[np.argmin(times, axis=0)]])

    def support(self) -> tuple[Expr, Expr]:
        lows, highs = zip(*(runner.support() for runner in self.runners), strict=True)
        return smallest(lows), smallest(highs)

    def edges(self) -> list[Expr]:
        return []

    def parts(self) -> tuple[Family, ...]:
        return self.runners

    def limits(self, y: Expr) -> list[Limit]:
        """Only the winner must have begun, so a runner's shift may exceed the times that others gave."""
        each = (
            replace(limit, applies=limit.applies & won) if limit.of_support else loosened(limit, ~won)
            for won, runner in self._wins(y)
            for limit in runner.limits(y.args[0])
        )
        return list(dict.fromkeys(each))

    def requirements(self, y: Expr) -> list[Requirement]:
        (time, choice), wins = y.args, self._wins(y)
        inherited = (
            replace(need, holds=need.holds | ~won) if need.of_support else need
            for won, runner in wins
            for need in runner.requirements(time)
        )
        ends = (runner.support()[1] for runner in self.runners)
        late = "is later than one of the runners can finish"
        return [
            Requirement(choice, any_of(won for won, _ in wins), "is none of the levels that race has a runner for"),
            *inherited,
            *(Requirement(time, time <= end, late, of_support=True) for end in ends if not end.has_parameters),
        ]

    def open_ends(self, y: Expr) -> list[Expr]:
        return [end for runner in self.runners for end in runner.open_ends(y.args[0])]

    def anchors(self, y: Expr) -> list[Anchor]:
        return list(dict.fromkeys(anchor for runner in self.runners for anchor in runner.anchors(y.args[0])))


def _by_field(family: Family) -> dict[str, Expr]:
    return {field.name: getattr(family, field.name) for field in fields(family)}  # type: ignore[arg-type]


def _picked(cases: list[tuple[Expr, Family]], otherwise: Family) -> Family:
    """Of families that are alike, the one whose test holds at each row."""
    arguments = {
        name: choose([(test, getattr(family, name)) for test, family in cases], last)
        for name, last in _by_field(otherwise).items()
    }
    return type(otherwise)(**arguments)
