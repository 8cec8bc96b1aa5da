"""exponential(rate, shift=0): f(y) = rate exp(-rate t), with t = y - shift. It is a gamma of shape 1."""

from dataclasses import dataclass, field

from likelier.families.base import Anchor, Limit, Requirement, positive
from likelier.families.gamma import Gamma
from likelier.graph.expr import ONE, ZERO, Expr
from likelier.special.logarithmic import Tails, log1mexp
from likelier.special.stable import log


@dataclass(frozen=True)
class Exponential(Gamma):
    name = "exponential"
    has_spikes = False
    shape: Expr = field(default=ONE, kw_only=True)

    def log_kernel(self, y: Expr) -> Expr:
        return log(self.rate) - self.rate * (y - self.shift)

    def inner_tails(self, y: Expr) -> Tails:
        upper = -self.rate * (y - self.shift)
        return Tails(log1mexp(upper), upper)

    def limits(self, y: Expr) -> list[Limit]:
        start = "0" if self.shift is ZERO else "exponential's shift"
        rule = f"the response must be at least {start}"
        return [positive(self.rate, "exponential's rate"), Limit(self.shift, y, rule, of_support=True)]

    def requirements(self, y: Expr) -> list[Requirement]:
        """None, since this density is finite and positive at the shift itself."""
        return []

    def anchors(self, y: Expr) -> list[Anchor]:
        return [Anchor(1 / self.rate, y), Anchor(self.shift, y)]
