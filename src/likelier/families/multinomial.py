"""multinomial(p…): counts in several columns, P(y) = n! Π p^y / y!.

The number of trials n is the sum of the counts. Only simulating without counts needs it as the argument `n=`.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from likelier.arrays import Floats
from likelier.errors import ModelError
from likelier.families.base import Anchor, Call, Cell, Family, Limit, Requirement, Values, count
from likelier.families.shares import listed, share_limits, sum_limits
from likelier.graph.expr import Expr, constant, equal, gate, total
from likelier.special.gamma import log_factorial
from likelier.special.stable import log


@dataclass(frozen=True)
class Multinomial(Family):
    name = "multinomial"
    any_width = True
    discrete = True
    p: tuple[Expr, ...]
    n: Expr | None = None
    unproven_sum: tuple[Limit, ...] = ()

    @classmethod
    def build(cls, call: Call) -> Self:
        p = listed(call.positional, cls.name)
        if len(p) != call.width or call.width < 2:
            raise ModelError(
                f"multinomial got {len(p)} probabilities for {call.width} column(s). It needs one for each of "
                "two or more count columns, as in (hit, miss) ~ multinomial(p, 1 - p)."
            )
        if unknown := set(call.keywords) - {"n"}:
            raise ModelError(f"multinomial(p…, n) has no argument {min(unknown)}.")
        n = cls.scalar("n", call.keywords["n"]) if call.keywords else call.response
        if n is not None and n is call.response:
            n = total(n.args)
        return cls(p, n, sum_limits(p, "multinomial's probabilities"))

    @property
    def columns(self) -> int:
        return len(self.p)

    def arguments(self) -> list[Expr]:
        return [*self.p] if self.n is None else [*self.p, self.n]

    def determinants(self) -> list[Expr]:
        return [*self.p]

    def log_kernel(self, y: Expr) -> Expr:
        return total(gate(cell.count, log(cell.probability)) for cell in self.cells(y))

    def log_constant(self, y: Expr) -> Expr:
        return log_factorial(self.trials(y)) - total(map(log_factorial, y.args))

    def cells(self, y: Expr) -> list[Cell]:
        return [Cell(i, p, number) for i, (p, number) in enumerate(zip(self.p, y.args, strict=True))]

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        if self.n is None or np.isnan(n := values(self.n)).any():
            raise ModelError("To draw from multinomial without counts, give the trials: multinomial(…, n=trials).")
        # Only rounding can have made a valid share negative or the sum exceed 1, but NumPy refuses both.
        shares = np.abs(np.stack([values(p) for p in self.p], axis=-1))
        return rng.multinomial(n.astype(np.int64), shares / shares.sum(axis=-1, keepdims=True)).T.astype(float)

    def limits(self, y: Expr) -> list[Limit]:
        description = "each of multinomial's probabilities"
        each = (share_limits(cell.probability, description, equal(cell.count, 0)) for cell in self.cells(y))
        return [*self.unproven_sum, *(limit for limits in each for limit in limits)]

    def requirements(self, y: Expr) -> list[Requirement]:
        counts = [count(column, self.name) for column in y.args]
        if self.n is None or self.n is self.trials(y):
            return counts
        return [*counts, Requirement(self.n, equal(self.n, self.trials(y)), "is not the sum of the row's counts")]

    def trials(self, y: Expr) -> Expr:
        return total(y.args)

    def anchors(self, y: Expr) -> list[Anchor]:
        return [Anchor(p, constant(1 / len(self.p))) for p in self.p]
