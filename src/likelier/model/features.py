"""What the graph shows of parameters with many narrow optima: waves, thresholds, peaks and mixtures' components."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from likelier.families.mixture import Mixture
from likelier.families.wrapping import Wrapper
from likelier.graph.derivatives import gradient
from likelier.graph.elementary import absolute, maximum, sqrt, square
from likelier.graph.expr import (
    ADD,
    BY_INPUT,
    BY_PARAMETER,
    BY_ROW,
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
    at_most,
    less,
    symbol,
    total,
    where,
)
from likelier.graph.lookup import is_choice
from likelier.graph.solving import solved
from likelier.graph.walk import in_order, substitute, symbols
from likelier.model.algebra import terms
from likelier.model.likelihood import Likelihood
from likelier.model.scales import magnitudes_of
from likelier.model.symmetry import phases
from likelier.special.stable import summands
from likelier.special.trigonometric import cos, sin

TARGET = symbol("the value to solve for", BY_INPUT)
_HEIGHT = symbol("the height of a wave", BY_PARAMETER, (-1.0, 1.0))
# Each scan refits the model many times, so the parameters of a larger model are left to the draws.
_MOST_PARAMETERS = 32


class Wave(NamedTuple):
    """An angle that turns by `rate` for each unit of `clock`, which is NaN in the rows that it does not concern.

    `setting` is the parameter's value at which the rate is `TARGET`. `signals` are what the fit leaves unexplained.
    `partners` are the other parameters of the same term, and `phases` those that are added to the angle.
    """

    parameter: int
    clock: Expr
    rate: Expr
    setting: Expr
    signals: list[Expr]
    partners: list[int]
    phases: list[int]


class Place(NamedTuple):
    """A threshold or a peak among the values of `data`. `widths` go as these powers of a distance in the data.

    `end` is the next threshold among the same data.
    """

    parameter: int
    data: Expr
    partners: list[int]
    widths: dict[int, float]
    end: int | None


class Component(NamedTuple):
    """Part of a mixture. Each of its `settings` is a parameter, its value at `TARGET`, and an anchor's data and role.

    The role "share" stands for the component's weight.
    """

    response: Expr
    log_density: Expr
    settings: list[tuple[int, Expr, Expr, str]]


class Features(NamedTuple):
    waves: list[Wave]
    places: list[Place]
    components: list[Component]


@lru_cache(maxsize=128)
def features_of(likelihood: Likelihood) -> Features:
    if len(likelihood.parameters) > _MOST_PARAMETERS:
        return Features([], [], [])
    written = [x for one in likelihood.observations for x in one.family.determinants()]
    written += [state.following for state in likelihood.states]
    nodes = in_order(written, lambda node: node.has_parameters)
    return Features([*_waves(likelihood, nodes)], [*_places(likelihood, nodes)], [*_components(likelihood)])


@lru_cache(maxsize=128)
def residual(likelihood: Likelihood) -> Expr:
    """In standard deviations. Where the tails are too heavy for one, it tells the side of the family's location."""
    parts = []
    for one in likelihood.observations:
        family, y = one.family, one.response
        mean, variance = family.mean(), ONE if likelihood.squares else family.variance()
        sides = (where(x.argument < x.like, 1, -1) for x in family.anchors(y) if x.role == "location")
        part = next(sides, ZERO)
        if mean is not None and variance is not None and y.op is not VECTOR:
            part = where(variance < INFINITY, (y - mean) / sqrt(variance), part)
        parts.append(where(likelihood.scores(one), part, 0))
    return likelihood.weight * total(parts)


def _solutions(likelihood: Likelihood, x: Expr) -> Iterator[tuple[int, Expr]]:
    """The parameters that can give x any value in all rows, each with its own value at which x is `TARGET`."""
    leaves = symbols([x])
    if set(leaves) <= set(likelihood.parameters):
        for index, parameter in enumerate(likelihood.parameters):
            if parameter in leaves and (setting := solved(x, parameter, TARGET)) is not None:
                yield index, setting


def _partners(likelihood: Likelihood, nodes: Sequence[Expr], keys: Sequence[Expr]) -> list[int]:
    """The parameters in the outermost terms of a sum that hold these nodes, or all if there is no such sum."""
    holders, found = set(keys), set(likelihood.parameters)
    for node in nodes:
        if not holders.isdisjoint(node.args):
            holders.add(node)
    for node in reversed(nodes):
        if node in holders and node.op in (ADD, SUB):
            parts = [part for part in summands(node) if part.has_parameters]
            if not holders.issuperset(parts):
                found = set(symbols(part for part in parts if part in holders))
                break
    return [index for index, parameter in enumerate(likelihood.parameters) if parameter in found]


def _waves(likelihood: Likelihood, nodes: Sequence[Expr]) -> Iterator[Wave]:
    # A wave that is squared or rectified repeats twice as often.
    even = {node.args[0] for node in nodes if node.op in (square, absolute)}
    found: defaultdict[tuple[Expr, Expr], list[tuple[Expr, Expr]]] = defaultdict(list)
    for node in nodes:
        for rows, data, rate in terms(node.args[0]) if node.op in (sin, cos) and node.has_parameters else ():
            if data is not ONE and rate.has_parameters:
                found[data, 2 * rate if node in even else rate].append((node, rows))
    for (data, rate), uses in found.items():
        if solution := next(_solutions(likelihood, rate), None):
            own = [node for node, _ in uses]
            (loss,) = substitute([likelihood.loss], dict.fromkeys(own, _HEIGHT))
            (slope,) = gradient(loss, [_HEIGHT])
            without = substitute([residual(likelihood), slope], dict.fromkeys([*own, _HEIGHT], ZERO))
            clock = where(any_of(rows for _, rows in uses), data, float("nan"))
            signals = [x for x in (*without, residual(likelihood)) if x is not ZERO]
            added = set(chain(*phases(own, likelihood.parameters).values()))
            turning = [index for index, parameter in enumerate(likelihood.parameters) if parameter in added]
            yield Wave(solution[0], clock, rate, solution[1], signals, _partners(likelihood, nodes, own), turning)


def _places(likelihood: Likelihood, nodes: Sequence[Expr]) -> Iterator[Place]:
    """A location under a smooth rising function, as in a psychometric curve, is felt from afar and needs no scan."""
    magnitudes, parameters = magnitudes_of(likelihood), likelihood.parameters
    keys: defaultdict[Expr, list[Expr]] = defaultdict(list)
    for node in nodes if magnitudes.among else ():
        if node.op in (maximum, absolute, square, less, at_most):
            inside = in_order(node.args, lambda x: x.op in (ADD, SUB, NEG, MUL, DIV) or is_choice(x))
            for leaf in inside:
                if leaf in parameters and magnitudes.among.get(leaf) in inside:
                    keys[leaf].append(node)
    for leaf in sorted(keys, key=parameters.index):
        data, index = magnitudes.among[leaf], parameters.index(leaf)
        partners, powers = _partners(likelihood, nodes, keys[leaf]), magnitudes.powers_of((data, "spread"))
        widths = {i: powers[i] for i in partners if abs(powers[i]) > 0.25 and parameters[i] not in magnitudes.among}
        is_peak = any(node.op in (square, absolute) for node in keys[leaf])
        later = (i for i, x in enumerate(parameters) if i > index and x in keys and magnitudes.among[x] is data)
        yield Place(index, data, partners, widths if is_peak else {}, None if is_peak else next(later, None))


def _components(likelihood: Likelihood) -> Iterator[Component]:
    for one in likelihood.observations:
        family = one.family
        while isinstance(family, Wrapper):
            family = family.d
        if not isinstance(family, Mixture) or one.response.op is VECTOR:
            continue
        used = [set(symbols(part.determinants())) for part in family.components]
        log_density = where(likelihood.scores(one), one.family.log_density(one.response), float("nan"))
        for weight, part in zip(family.weights, family.components, strict=True):
            settings = [
                (index, setting, anchor.like, anchor.role)
                for anchor in part.anchors(one.response)
                for index, setting in _solutions(likelihood, anchor.argument)
                if anchor.like.varies == BY_ROW and sum(likelihood.parameters[index] in other for other in used) == 1
            ]
            if settings:
                share = [(index, setting, ONE, "share") for index, setting in _solutions(likelihood, weight)]
                yield Component(one.response, log_density, settings + share[-1:])
