"""censored(d, right=test, left=test): where a test holds, the true value is at least, or at most, the one recorded."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from likelier.arrays import Floats
from likelier.errors import ModelError
from likelier.families.base import Call, Family, Requirement, Values
from likelier.families.wrapping import Coarsened
from likelier.graph.expr import ZERO, Expr, at_most, equal, truth, where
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
        uncensored = where(truth(self.left), self.d.log_cdf(y), self.d.log_kernel(y))
        return where(truth(self.right), self.d.log_sf(self.d.before(y)), uncensored)

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        draws = self.d.sample(rng, values)
        if self.right is not ZERO:
            draws = np.minimum(draws, values(self._cut(self.right, 1)))
        return draws if self.left is ZERO else np.maximum(draws, values(self._cut(self.left, 0)))

    def _cut(self, test: Expr, side: int) -> Expr:
        """The point at which a test censors the response, which stands on this `side` of a comparison."""
        if test.op in (at_most, equal) and self.response in test.args:
            cut = test.args[test.args[0] is self.response]
            if (test.op is equal or test.args[side] is self.response) and self.response not in symbols([cut]):
                return cut
        raise ModelError(
            "A flag says which rows were censored, but not where a new draw would be. "
            "To simulate, compare the response with its limit, as in censored(d, right=time >= deadline)."
        )

    def support(self) -> tuple[Expr, Expr]:
        return self.d.support()

    def requirements(self, y: Expr) -> list[Requirement]:
        one_side = Requirement(y, ~(self.right & self.left), "is censored on both the right and the left")
        return [one_side, *super().requirements(y)]
