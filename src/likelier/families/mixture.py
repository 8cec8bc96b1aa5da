"""mixture(w1, …, d1, d2, …): each row comes from one component. The last weight is what the others leave."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from likelier.arrays import Floats
from likelier.errors import ModelError
from likelier.families.base import Anchor, Call, Cell, Family, Limit, Requirement, Values, at_rows, probability
from likelier.families.contaminant import Contaminant
from likelier.families.shares import drawn_positions, listed, share_limits, sum_limits
from likelier.families.wrapping import PROBE, Coarsened, in_support, loosened
from likelier.graph.elementary import exp, square
from likelier.graph.expr import (
    ADD,
    DIV,
    INFINITY,
    MUL,
    NEG,
    ONE,
    SUB,
    VECTOR,
    ZERO,
    Expr,
    any_of,
    constant,
    equal,
    gate,
    total,
    truth,
    where,
)
from likelier.graph.lookup import chosen, is_choice
from likelier.graph.walk import in_order
from likelier.special.logarithmic import Tails, largest, log_weighted_sum, smallest
from likelier.special.stable import complement


@dataclass(frozen=True)
class Mixture(Family):
    name = "mixture"
    any_width = True
    weights: tuple[Expr, ...]
    components: tuple[Family, ...]
    weight_limits: tuple[Limit, ...] = ()

    @classmethod
    def build(cls, call: Call) -> Self:
        components = [argument for argument in call.positional if isinstance(argument, Family)]
        weights = listed(call.positional[: len(call.positional) - len(components)], cls.name)
        if call.keywords or len(components) < 2 or len(components) - len(weights) not in (0, 1):
            raise ModelError(
                f"mixture got {len(weights)} weight(s) and {len(components)} component(s). It takes, by position, "
                "a weight for each component but the last, then the components: mixture(w, d1, d2)."
            )
        if len({part.is_mass(PROBE) for part in components if part.name != "custom"}) > 1:
            raise ModelError("A mixture cannot add a probability to a density: make its components all of one kind.")
        if choices := next((part.responses for part in components if part.responses), ()):
            if any(isinstance(part, Coarsened) for part in components):
                raise ModelError("A deadline holds for every component, so write censored(mixture(…), right=…).")
            components = [Contaminant(part, choices) if part.columns == 1 else part for part in components]
        if odd := next((part for part in components if part.columns != call.width), None):
            raise ModelError(f"{odd.name} describes {odd.columns} column(s), but {call.width} stand before the ~.")
        description = "each of mixture's weights"
        limits = [limit for weight in weights for limit in share_limits(weight, description, ONE)]
        if len(weights) == len(components):
            return cls(weights, tuple(components), (*limits, *sum_limits(weights, "mixture's weights")))
        at_most_one = probability(total(weights), "the sum of mixture's weights" if weights[1:] else description)[1]
        return cls((*weights, complement(total(weights))), tuple(components), (*limits, at_most_one))

    @property
    def columns(self) -> int:
        return self.components[0].columns

    @property
    def responses(self) -> tuple[float, ...]:
        return max((part.responses for part in self.components), key=len)

    @property
    def discrete(self) -> bool:
        return any(part.discrete for part in self.components)

    def is_mass(self, y: Expr) -> Expr:
        return any_of(part.is_mass(y) for part in self.components)

    @property
    def has_spikes(self) -> bool:
        return not self.discrete

    def _present(self) -> list[tuple[Expr, Family]]:
        """Each component with the test, free of parameters, for the rows where it takes part."""
        return [(_can_be_nonzero(weight), part) for weight, part in zip(self.weights, self.components, strict=True)]

    def arguments(self) -> list[Expr]:
        return list(self.weights)

    def determinants(self) -> list[Expr]:
        return [*self.weights, *(x for part in self.components for x in part.determinants())]

    def _log_weighted_sum(self, logs: Sequence[Expr]) -> Expr:
        return log_weighted_sum(self.weights, self._where_present(logs))

    def _where_present(self, logs: Sequence[Expr]) -> list[Expr]:
        return [where(present, logged, -INFINITY) for (present, _), logged in zip(self._present(), logs, strict=True)]

    def _shared(self, feature: Callable[[Family], Expr]) -> Expr | None:
        first, *others = map(feature, self.components)
        return first if all(other is first for other in others) else None

    def _shared_constant(self, y: Expr) -> Expr | None:
        return self._shared(lambda part: part.log_constant(y))

    def log_kernel(self, y: Expr) -> Expr:
        return self._log_weighted_sum(self._log_kernels(y))

    def _log_kernels(self, y: Expr) -> list[Expr]:
        shared = self._shared_constant(y) is not None
        logs = [part.log_kernel(y) if shared else part.log_density(y) for part in self.components]
        supports = [in_support(part, y) for part in self.components]
        return [where(*pair, -INFINITY) for pair in zip(supports, logs, strict=True)]

    def log_constant(self, y: Expr) -> Expr:
        shared = self._shared_constant(y)
        return ZERO if shared is None else shared

    def log_tails(self, y: Expr) -> Tails:
        return Tails(*map(self._log_weighted_sum, zip(*(part.log_tails(y) for part in self.components), strict=True)))

    def before(self, y: Expr) -> Expr:
        return largest(part.before(y) for part in self.components)

    def _average(self, values: Sequence[Expr | None]) -> Expr | None:
        known = [value for value in values if value is not None]
        return total(map(gate, self.weights, known)) if len(known) == len(values) else None

    def mean(self) -> Expr | None:
        return self._average([part.mean() for part in self.components])

    def timed_outcomes(self) -> list[Expr] | None:
        each = [outcomes for part in self.components if (outcomes := part.timed_outcomes())]
        if len(each) < len(self.components):
            return None
        return [total(map(gate, self.weights, same)) for same in zip(*each, strict=True)]

    def angles(self) -> list[Expr]:
        return [angle for part in self.components for angle in part.angles()]

    def mean_within(self, low: Expr, high: Expr) -> Expr | None:
        means = [part.mean_within(low, high) for part in self.components]
        logs = (part.log_within(low, high) - self.log_within(low, high) for part in self.components)
        pairs = zip(logs, means, strict=True)
        return self._average([None if mean is None else where(x > -INFINITY, exp(x) * mean, 0) for x, mean in pairs])

    def variance(self) -> Expr | None:
        centre, within = self.mean(), self._average([part.variance() for part in self.components])
        means = [mean for part in self.components if (mean := part.mean()) is not None]
        if centre is None or within is None:
            return None
        return within + total(map(gate, self.weights, (square(mean - centre) for mean in means)))

    def _on_one_scale(self) -> bool:
        return self.columns == 1 and self._shared(lambda part: part.observed(PROBE)) is not None

    def curve(self) -> Expr | None:
        return self._average([part.curve() for part in self.components]) if self._on_one_scale() else self.mean()

    def observed(self, y: Expr) -> Expr:
        return self.components[0].observed(y) if self._on_one_scale() else y

    def trials(self, y: Expr) -> Expr:
        shared = self._shared(lambda part: part.trials(y))
        return ONE if shared is None else shared

    def cells(self, y: Expr) -> list[Cell]:
        each = [part.cells(y) for part in self.components]
        if len({tuple(cell.value for cell in cells) for cells in each}) > 1:
            return []
        return [
            replace(same[0], probability=total(map(gate, self.weights, (cell.probability for cell in same))))
            for same in zip(*each, strict=True)
        ]

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        drawn = drawn_positions(rng, [values(weight) for weight in self.weights])
        draws = np.empty((self.columns, drawn.size))
        for position, part in enumerate(self.components):
            draws[:, drawn == position] = part.sample(rng, at_rows(values, drawn == position))
        return draws if self.columns > 1 else draws[0]

    def support(self) -> tuple[Expr, Expr]:
        lows = (where(present, part.support()[0], INFINITY) for present, part in self._present())
        highs = (where(present, part.support()[1], -INFINITY) for present, part in self._present())
        return smallest(lows), largest(highs)

    def edges(self) -> list[Expr]:
        return []

    def parts(self) -> tuple[Family, ...]:
        return self.components

    def limits(self, y: Expr) -> list[Limit]:
        inherited = [
            replace(loosened(limit), applies=limit.applies & present)
            for present, part in self._present()
            for limit in part.limits(y)
            if not limit.of_support
        ]
        return [*self.weight_limits, *inherited]

    def requirements(self, y: Expr) -> list[Requirement]:
        inherited = [
            replace(need, holds=need.holds | ~present)
            for present, part in self._present()
            for need in part.requirements(y)
            if not need.of_support
        ]
        possible = any_of(present & in_support(part, y, data_only=True) for present, part in self._present())
        subject = y.args[0] if y.op is VECTOR else y
        problem = "is impossible under every component of the mixture"
        return [*inherited, Requirement(subject, possible, problem, of_support=True)]

    def open_ends(self, y: Expr) -> list[Expr]:
        return [end for part in self.components for end in part.open_ends(y)]

    def is_missing(self, y: Expr) -> Expr:
        return self.components[0].is_missing(y)

    def anchors(self, y: Expr) -> list[Anchor]:
        even = constant(1 / len(self.weights))
        return [*(Anchor(w, even) for w in self.weights), *(one for part in self.components for one in part.anchors(y))]


def _can_be_nonzero(weight: Expr) -> Expr:
    """The test, free of parameters, that fails at the rows where the data alone make a weight 0."""
    tests: dict[Expr, Expr] = {}
    for node in in_order([weight], lambda node: node.has_parameters):
        if not node.has_parameters:
            tests[node] = ~equal(node, 0)
        elif node.op in (MUL, gate):
            tests[node] = tests[node.args[0]] & tests[node.args[1]]
        elif node.op in (ADD, SUB):
            tests[node] = tests[node.args[0]] | tests[node.args[1]]
        elif is_choice(node) and not node.args[0].has_parameters:
            tests[node] = truth(chosen(node, tests))
        else:
            tests[node] = tests[node.args[0]] if node.op in (DIV, NEG) else ONE
    return tests[weight]
