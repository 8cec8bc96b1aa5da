"""censored(d, right=test, left=test): where a test holds, the true value is at least, or at most, the one recorded.

Over a time with a choice, it is the time that is censored, and such a row's choice is not read.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from likelier.arrays import Floats
from likelier.errors import ModelError
from likelier.families.base import Call, Family, Requirement, Values
from likelier.families.integrated import Integrated
from likelier.families.truncated import Truncated
from likelier.families.wrapping import Coarsened
from likelier.graph.expr import (
    BY_ROW,
    INFINITY,
    NAN,
    OR,
    ZERO,
    Expr,
    any_of,
    at_most,
    equal,
    is_blank,
    less,
    truth,
    where,
)
from likelier.graph.walk import symbols

# A draw is recorded this far beyond an end that its test excludes, as a share: enough to survive a change of units.
_BEYOND = 1e-12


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
        """A trial without a response says only that none came by the deadline, whatever time was logged for it.

        A flag may end one earlier, at a time of its own, as for a dropout.
        """
        time, bound = self.measurement(y), self._bound(side) if self.responses else None
        if bound is None:
            return time
        deadline = self._other_side(bound)
        if side == 0 or not self.may_end_early:
            return deadline
        is_coded = any_of(x for x in self._alternatives(side) if self._reads_time(x))
        return where(~is_blank(time) & ~is_coded & self._can_be_time(time) & (time < deadline), time, deadline)

    @property
    def may_end_early(self) -> bool:
        return self.right is not ZERO and not all(map(self._reads_time, self._alternatives(1)))

    def _can_be_time(self, x: Expr) -> Expr:
        return x > (-INFINITY if self.d.support()[0].high < 0 else ZERO)

    def known(self, y: Expr) -> Expr:
        """The value at an exact row, and at any other the point that it lies beyond."""
        unless_right = where(truth(self.left), self._end(y, 0), self.measurement(y))
        return where(truth(self.right), self._end(y, 1), unless_right)

    def _scored_at(self, y: Expr, side: int) -> Expr:
        point, test = self._end(y, side), (self.left, self.right)[side]
        is_by_row = any(x.varies & BY_ROW for x in (point, *self.d.determinants()))
        # Tails may be integrals, which cost nothing at a blank. Ones that all rows share are computed once anyway.
        return where(truth(test), point, NAN) if is_by_row and self.responses else point

    def _alternatives(self, side: int) -> list[Expr]:
        """Over a time with a choice, the ways in which the table may log a trial that timed out."""
        test = (self.left, self.right)[side]
        return _alternatives(test) if self.responses else [test]

    def _reads_time(self, test: Expr) -> bool:
        return self.response is not None and self.measurement(self.response) in symbols([test])

    def _other_side(self, comparison: Expr) -> Expr:
        assert self.response is not None
        return comparison.args[comparison.args[0] is self.measurement(self.response)]

    def _bound(self, side: int) -> Expr | None:
        """The one comparison that states the point of censoring. Others, such as rt == 0, name a code for a timeout."""
        if self.response is None:
            return None
        y, orders = self.measurement(self.response), (at_most, less) if self.responses else (at_most,)
        tests = [x for x in self._alternatives(side) if x.op in (*orders, equal) and y in x.args]
        tests = [x for x in tests if not self._reads_time(self._other_side(x))]
        found = [x for x in tests if x.op in orders and x.args[side] is y] or [
            x
            for x in tests
            if x.op is equal and not (self.responses and self._can_be_time(self._other_side(x)) is ZERO)
        ]
        return found[0] if len(found) == 1 else None

    def cut(self, side: int) -> Expr | None:
        """The point beyond which values are censored, on the left (0) or the right (1). None if a flag hides it."""
        if (self.left, self.right)[side] is ZERO:
            return (-INFINITY, INFINITY)[side]
        if self.response is None or (bound := self._bound(side)) is None:
            return None
        others = (x for x in self._alternatives(side) if x is not bound)
        return self._other_side(bound) if {*symbols(others)} <= {*symbols([self.response])} else None

    def uncensored(self) -> Family | None:
        """The family of the rows that are exact, if the points of censoring are known."""
        low, high = self.cut(0), self.cut(1)
        return None if low is None or high is None else Truncated(self.d, low, high)

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        draws = self.as_recorded(self.d.sample(rng, values), values)
        y, deadline = self.response, self.cut(1)
        if y is None or deadline is None or not self.may_end_early:
            return draws
        if values(truth(self.right) & (self._end(y, 1) < deadline)).any():
            raise ModelError(
                "Some rows were censored before the deadline, and the model does not say when a new draw would be. "
                "To simulate, give each row's limit as a column, as in censored(d, right=time >= deadline)."
            )
        return draws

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
        choices = np.where((least < times) & (times < most), draws[1], np.nan)
        for side, end in enumerate((least, most)):
            if (bound := self._bound(side)) is not None and bound.op is less:
                times = np.where(times == end, times + (2 * side - 1) * _BEYOND * np.abs(times), times)
        return np.stack([times, choices])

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
            time, choice = y.args
            unread = {choice: ~self.exact(y), time: ~self.exact(y) & ~equal(self.known(y), time)}
            needs = [replace(need, holds=need.holds | unread.get(need.subject, ZERO)) for need in needs]
            # No response can come by a time of 0, so the row would count for nothing.
            holds = self.exact(y) | self._can_be_time(self.known(y))
            advice = "If it is a code for a timeout, state the deadline too, as in right=rt >= 2 or rt <= 0."
            needs.append(Requirement(time, holds, "is censored at a time that is not positive", advice))
        return [Requirement(self.measurement(y), ~(self.right & self.left), both), *needs]


def with_deadline(family: Family) -> Censored | None:
    """The censored time with a choice that this family is, or holds for each level of a hidden variable."""
    if isinstance(family, Censored):
        return family if family.responses else None
    inside = (family.d,) if isinstance(family, Integrated) else family.parts()
    return next(filter(None, map(with_deadline, inside)), None)


def _alternatives(test: Expr) -> list[Expr]:
    return [x for arg in test.args for x in _alternatives(arg)] if test.op is OR else [test]
