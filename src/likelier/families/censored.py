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
from likelier.graph.expr import BY_ROW, INFINITY, NAN, OR, ZERO, Expr, any_of, at_most, equal, is_blank, truth, where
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
        uncensored = where(truth(self.left), self.d.log_cdf(self._scored_at(y, 0)), self.d.log_kernel(y))
        return where(truth(self.right), self.d.log_sf(self.d.before(self._scored_at(y, 1))), uncensored)

    def _end(self, y: Expr, side: int) -> Expr:
        """A trial without a response says only that none came by the deadline, whatever time was logged for it."""
        cut = self.cut(side) if self.responses else None
        return self.measurement(y) if cut is None else cut

    def known(self, y: Expr) -> Expr:
        """The value at an exact row, and at any other the point that it lies beyond."""
        unless_right = where(truth(self.left), self._end(y, 0), self.measurement(y))
        return where(truth(self.right), self._end(y, 1), unless_right)

    def _scored_at(self, y: Expr, side: int) -> Expr:
        point, test = self._end(y, side), (self.left, self.right)[side]
        is_by_row = any(x.varies & BY_ROW for x in (point, *self.d.determinants()))
        # Tails may be integrals, which cost nothing at a blank. Ones that all rows share are computed once anyway.
        return where(truth(test), point, NAN) if is_by_row and self.responses else point

    def cut(self, side: int) -> Expr | None:
        """The point beyond which values are censored, on the left (0) or the right (1). None if a flag hides it."""
        test = (self.left, self.right)[side]
        if test is ZERO:
            return (-INFINITY, INFINITY)[side]
        if self.response is None:
            return None
        y = self.measurement(self.response)
        if self.responses:
            # A blank is one more way to log a trial that timed out.
            blanks = list(map(is_blank, self.response.args))
            test = any_of(x for x in _alternatives(test) if x not in blanks)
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
        return where(self.exact(y), super().is_missing(y), is_blank(self.known(y)))

    def requirements(self, y: Expr) -> list[Requirement]:
        both = "is censored on both the right and the left"
        needs = super().requirements(y)
        if self.responses:
            unread = {y.args[1]: ~self.exact(y), y.args[0]: ~self.exact(y) & is_blank(y.args[0])}
            needs = [replace(need, holds=need.holds | unread.get(need.subject, ZERO)) for need in needs]
        return [Requirement(self.measurement(y), ~(self.right & self.left), both), *needs]


def _alternatives(test: Expr) -> list[Expr]:
    return [x for arg in test.args for x in _alternatives(arg)] if test.op is OR else [test]
