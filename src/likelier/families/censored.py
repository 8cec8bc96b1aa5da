"""censored(d, right=test, left=test): where a test holds, the true value is at least, or at most, the one recorded.

Over a time with a choice, it is the time that is censored, and such a row's choice is not read.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from likelier.arrays import Floats
from likelier.errors import ModelError
from likelier.families.base import Call, Family, Requirement, Values
from likelier.families.truncated import Truncated
from likelier.families.wrapping import Coarsened
from likelier.graph.expr import BY_ROW, INFINITY, NAN, ZERO, Expr, at_most, equal, is_blank, truth, where
from likelier.graph.walk import symbols


@dataclass(frozen=True)
class Censored(Coarsened):
    name = "censored"
    d: Family
    right: Expr = ZERO
    left: Expr = ZERO
    response: Expr | None = field(default=None, kw_only=True)

    @classmethod
    def build(cls, call: Call) -> Self:
        built = super().build(call)
        if len(call.positional) + len(call.keywords) == 1:
            raise ModelError("censored also needs a test for its rows, as in censored(d, right=status == 0).")
        if built.right.has_parameters or built.left.has_parameters:
            raise ModelError("Which rows are censored is a fact of the data, so the tests may use no parameter.")
        return replace(built, response=call.response)

    def exact(self, y: Expr) -> Expr:
        return ~(self.right | self.left)

    def log_kernel(self, y: Expr) -> Expr:
        right, left = (self._scored_at(y, test, side) for side, test in ((1, self.right), (0, self.left)))
        uncensored = where(truth(self.left), self.d.log_cdf(left), self.d.log_kernel(y))
        return where(truth(self.right), self.d.log_sf(self.d.before(right)), uncensored)

    def _scored_at(self, y: Expr, test: Expr, side: int) -> Expr:
        """A trial without a response says only that none came by the deadline, whatever time was logged for it."""
        if not self.responses:
            return y
        cut = self.cut(side)
        point = y.args[0] if cut is None else cut
        is_by_row = any(x.varies & BY_ROW for x in (point, *self.d.determinants()))
        # Tails may be integrals, which cost nothing at a blank. Ones that all rows share are computed once anyway.
        return where(truth(test), point, NAN) if is_by_row else point

    def cut(self, side: int) -> Expr | None:
        """The point beyond which values are censored, on the left (0) or the right (1). None if a flag hides it."""
        test = (self.left, self.right)[side]
        if test is ZERO:
            return (-INFINITY, INFINITY)[side]
        y = None if self.response is None else self.measurement(self.response)
        if test.op in (at_most, equal) and y in test.args:
            cut = test.args[test.args[0] is y]
            if (test.op is equal or test.args[side] is y) and y not in symbols([cut]):
                return cut
        return None

    def uncensored(self) -> Family | None:
        """The family of the rows that are exact, if the points of censoring are known."""
        low, high = self.cut(0), self.cut(1)
        return None if low is None or high is None else Truncated(self.d, low, high)

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        return self.as_recorded(self.d.sample(rng, values), values)

    def as_recorded(self, draws: Floats, values: Values) -> Floats:
        """A censored time has no choice."""
        low, high = self.cut(0), self.cut(1)
        if low is None or high is None:
            raise ModelError(
                "A flag says which rows were censored, but not where a new draw would be. "
                "To simulate, compare the response with its limit, as in censored(d, right=time >= deadline)."
            )
        least, most = values(low), values(high)
        times = np.maximum(np.minimum(draws[0] if self.responses else draws, most), least)
        if not self.responses:
            return times
        return np.stack([times, np.where((least < times) & (times < most), draws[1], np.nan)])

    def support(self) -> tuple[Expr, Expr]:
        return self.d.support()

    def is_missing(self, y: Expr) -> Expr:
        if not self.responses:
            return super().is_missing(y)
        time, choice = y.args
        return is_blank(time) | (is_blank(choice) & self.exact(y))

    def requirements(self, y: Expr) -> list[Requirement]:
        both = "is censored on both the right and the left"
        needs = super().requirements(y)
        if self.responses:
            needs = [replace(x, holds=x.holds | ~self.exact(y)) if x.subject is y.args[1] else x for x in needs]
        return [Requirement(self.measurement(y), ~(self.right & self.left), both), *needs]
