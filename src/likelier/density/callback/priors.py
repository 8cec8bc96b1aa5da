"""A function's priors, as those of a model in the language that has its parameters and bounds, and no data.

So they are read, cut, renormalised and drawn from just as any others are.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from likelier.errors import listing
from likelier.graph.expr import BY_PARAMETER, ZERO, symbol
from likelier.graph.walk import Evaluator
from likelier.language import syntax
from likelier.language.binding import bind_to
from likelier.language.outline import Outline
from likelier.language.parser import parse
from likelier.language.priors import with_priors
from likelier.language.roles import CONSTANTS, assign_roles, column_facts
from likelier.model.function import Function
from likelier.model.likelihood import Likelihood, likelihood_of
from likelier.model.priors import priors_of
from likelier.tables import as_table

_RESPONSE = "the function's rows"
_VALUES = symbol("the parameters that have one prior", BY_PARAMETER)


class FunctionPriors:
    """The `likelihood` is 1 wherever the limits that the priors set hold."""

    def __init__(self, function: Function, is_unconstrained: bool) -> None:
        own = function.priors, function.names, function.lower, function.upper
        self.likelihood = _without_data(*own, is_unconstrained)
        priors = priors_of(self.likelihood)
        assert priors
        # Parameters that share a prior take one evaluation, since each step of one costs as much as a quick function.
        terms = ((own, priors.term(margin, _VALUES)) for margin, own in priors.alike.items())
        self._terms = [(own, Evaluator([term])) for own, term in terms if term is not ZERO]
        self.priors, self._limits = priors, Evaluator([self.likelihood.loss])

    def penalty(self, point: Sequence[float]) -> float:
        """Infinite where the priors rule the point out."""
        values = np.array(point)
        value = float(self._limits(dict(zip(self.priors.parameters, values, strict=True)))[0])
        value += sum(float(term({_VALUES: values[own]})[0].sum()) for own, term in self._terms)
        return value if math.isfinite(value) else math.inf

    def confined(self, function: Function) -> Function:
        """With the priors' ranges as its bounds, and a start that lies inside them."""
        (lower, upper), start = self.priors.bounds, np.array(function.start)
        inside = np.nan_to_num(np.median(self.priors.typical, axis=1), nan=np.inf)
        inside = np.where(inside < np.inf, inside, np.where(lower > -np.inf, lower + 1, upper - 1))
        start = np.where((start > lower) & (start < upper), start, inside)
        return replace(function, lower=(*lower.tolist(),), upper=(*upper.tolist(),), start=(*start.tolist(),))


@lru_cache(maxsize=64)
def _without_data(
    text: str, names: tuple[str, ...], lower: tuple[float, ...], upper: tuple[float, ...], is_unconstrained: bool
) -> Likelihood:
    """Its own statements are not parsed, since a function's parameter may have a name that the language cannot."""
    statements, place = _stated(text, names), syntax.Place(text, 0, len(text))
    for name, low, high in zip(names, lower, upper, strict=True):
        own = syntax.Name(name, place)
        statements += [
            syntax.Parameter(own, place),
            syntax.Restriction(syntax.Number(low, place), own, place),
            syntax.Restriction(own, syntax.Number(high, place), place),
        ]
    # Each parameter must be used, if only as a factor of 0.
    factors: tuple[syntax.Term, ...] = (syntax.Number(0.0, place), *(syntax.Name(name, place) for name in names))
    nothing = syntax.Apply("custom", (syntax.Operation(("*",) * len(names), factors, place),), (None,), place)
    model = Outline(
        text, [*statements, syntax.Observation((syntax.Name(_RESPONSE, place),), nothing, None, False, place)]
    )
    table = as_table({_RESPONSE: [0.0]})
    roles = assign_roles(model, table.names, frozenset(names))
    structure = with_priors(bind_to(model, roles, column_facts(roles, table), table), is_unconstrained)
    return likelihood_of(structure, False, False, frozenset(), frozenset())


def _stated(text: str, names: tuple[str, ...]) -> list[syntax.Statement]:
    statements = parse(text) if text.strip() else []
    for one in statements:
        if not isinstance(one, syntax.Prior | syntax.Restriction):
            raise one.place.error(
                'A function\'s priors are statements such as "prior a ~ normal(0, 1)", and limits such as "a < b".'
            )
        for term in syntax.terms_in(*(one[:2] if isinstance(one, syntax.Restriction) else one[:1])):
            if isinstance(term, syntax.Index) or (
                isinstance(term, syntax.Name) and term.name not in (*names, *CONSTANTS)
            ):
                raise term.place.error(f"There is no parameter {term.place.text}. start names {listing(names)}.")
    return [*statements]
