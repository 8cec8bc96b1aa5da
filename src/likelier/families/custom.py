"""custom(expression): a row's log density, as written."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from likelier.arrays import Floats
from likelier.errors import ModelError
from likelier.families.base import Call, Family, Values
from likelier.graph.expr import Expr


@dataclass(frozen=True)
class Custom(Family):
    name = "custom"
    any_width = True
    expression: Expr
    described: int = field(default=1, kw_only=True)

    @classmethod
    def build(cls, call: Call) -> Self:
        return replace(super().build(replace(call, width=1)), described=call.width)

    @property
    def columns(self) -> int:
        return self.described

    def determinants(self) -> list[Expr]:
        return []

    def log_kernel(self, y: Expr) -> Expr:
        return self.expression

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        raise ModelError("custom gives only a log density, so nothing can be drawn from it. Use a named family.")
