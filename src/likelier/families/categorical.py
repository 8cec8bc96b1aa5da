"""categorical(p…): the response is each of its levels with the matching probability."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import numpy as np

from likelier.arrays import Floats
from likelier.errors import ModelError
from likelier.families.base import UNIFORM, Anchor, Call, Cell, Family, Limit, Requirement, Values
from likelier.families.shares import drawn_positions, listed, share_limits, sum_limits
from likelier.graph.expr import INFINITY, NOT, Expr, any_of, choose, constant, equal, total, truth, where
from likelier.graph.lookup import FEW, is_among, pick, position
from likelier.special.gaussian import log_Phi_between
from likelier.special.logarithmic import Tails
from likelier.special.stable import as_band, as_open_band, log


def _selected(cases: Sequence[tuple[Expr, Expr]]) -> Expr:
    """One case must hold, so the last needs no test."""
    return choose(cases[:-1], cases[-1][1])


@dataclass(frozen=True)
class Categorical(Family):
    name = "categorical"
    discrete = True
    over_levels = True
    p: tuple[Expr, ...]
    levels: tuple[float, ...]
    unproven_sum: tuple[Limit, ...] = ()

    @classmethod
    def build(cls, call: Call) -> Self:
        if call.width != 1:
            raise ModelError("categorical describes one column. For counts in several columns, use multinomial.")
        if call.keywords:
            raise ModelError("categorical takes probabilities in order or with labels, as in (hit: p, miss: 1 - p).")
        p = listed(call.positional, cls.name)
        if not p or len(p) != len(call.levels):
            raise ModelError(
                f"categorical got {len(p)} probabilities, but the response has {len(call.levels)} levels. "
                "Label the probabilities, as in (hit: p, miss: 1 - p), or declare the levels."
            )
        return cls(p, call.levels, sum_limits(p, "categorical's probabilities"))

    def arguments(self) -> list[Expr]:
        return list(self.p)

    def _cases(self, y: Expr) -> list[tuple[Expr, Expr]]:
        return [(equal(y, level), p) for level, p in zip(self.levels, self.p, strict=True)]

    def log_kernel(self, y: Expr) -> Expr:
        if len(self.p) > FEW:
            return pick(position(y, self.levels), *map(log, self.p))
        cases = self._cases(y)
        if not any(map(as_band, self.p)):
            return log(_selected(cases))
        # A rating model: choosing the row's criteria first leaves one band to evaluate, not one for each level.
        bands = [(test, band) for test, p in cases if (band := as_band(p) or as_open_band(p))]
        weight, low, high = (_selected([(test, band[part]) for test, band in bands]) for part in range(3))
        logged = log(weight) + log_Phi_between(low, high)
        others = [(test, p) for test, p in cases if not (as_band(p) or as_open_band(p))]
        return where(any_of(test for test, _ in others), log(_selected(others)), logged) if others else logged

    def log_tails(self, y: Expr) -> Tails:
        pairs = list(zip(self.levels, self.p, strict=True))
        return Tails(*(log(total(where(side(y >= level), p, 0) for level, p in pairs)) for side in (truth, NOT)))

    def before(self, y: Expr) -> Expr:
        return choose([(y > level, level) for level in sorted(self.levels, reverse=True)], -INFINITY)

    def cells(self, y: Expr) -> list[Cell]:
        return [Cell(level, p, test) for level, (test, p) in zip(self.levels, self._cases(y), strict=True)]

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        return np.array(self.levels, dtype=float)[drawn_positions(rng, [values(p) for p in self.p])]

    def from_noise(self) -> Expr:
        *ends, whole = accumulate(self.p)
        cases = [(UNIFORM * whole < end, level) for end, level in zip(ends, self.levels, strict=False)]
        return choose(cases, self.levels[-1])

    def support(self) -> tuple[Expr, Expr]:
        return (constant(min(self.levels)), constant(max(self.levels)))

    def limits(self, y: Expr) -> list[Limit]:
        each = (share_limits(p, "each of categorical's probabilities", ~test) for test, p in self._cases(y))
        return [*self.unproven_sum, *(limit for limits in each for limit in limits)]

    def requirements(self, y: Expr) -> list[Requirement]:
        known = is_among(y, self.levels)
        return [Requirement(y, known, "is none of the levels that categorical gives a probability", of_support=True)]

    def anchors(self, y: Expr) -> list[Anchor]:
        return [Anchor(p, constant(1 / len(self.p))) for p in self.p]
