"""Random effects as mean + L z, with z standard normal, so that an sd of 0 is a bound like any other."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError, listing
from likelier.families.base import Limit
from likelier.families.curve import Curve
from likelier.graph.elementary import plain_log, sqrt
from likelier.graph.expr import BY_PARAMETER, BY_ROW, ONE, ZERO, Expr, symbol, total
from likelier.graph.scan import State, changed, moved_by
from likelier.graph.walk import substitute, symbols
from likelier.language.structure import Effects, Observation, Structure
from likelier.model.sample import Sample
from likelier.model.scales import branches

MOST_EFFECTS, MOST_PARAMETERS = 10, 200
# Correlations are shrunk by this much, which keeps the slope of their Cholesky factor finite at a correlation of 1.
_SHRINKAGE = 1e-8


class Hierarchy(NamedTuple):
    """`values` gives each effect, and `means` its mean, in the parameters, `standard` and the `covariates`.

    `spreads` are the parameters that are an effect's sd, and `partners` each one's correlations.
    """

    group: Expr
    effects: tuple[Expr, ...]
    standard: tuple[Expr, ...]
    values: tuple[Expr, ...]
    means: tuple[Expr, ...]
    covariates: tuple[Expr, ...]
    spreads: tuple[Expr, ...]
    partners: tuple[tuple[Expr, ...], ...]


def _pairs(size: int) -> list[tuple[int, int]]:
    return [(i, j) for i in range(size) for j in range(i)]


def _cholesky(effects: Effects, shrinkage: float) -> tuple[list[list[Expr]], list[Expr]]:
    """The correlation matrix's factor by rows, and the squares of its diagonal."""
    size = len(effects.symbols)
    correlation = dict(zip(_pairs(size), effects.correlations, strict=True))
    factor: list[list[Expr]] = []
    pivots = []
    for i in range(size):
        row: list[Expr] = []
        for j in range(i):
            shared = total(a * b for a, b in zip(row, factor[j], strict=False))
            row.append(((1 - shrinkage) * correlation[i, j] - shared) / factor[j][j])
        pivots.append(ONE - total(x * x for x in row))
        factor.append([*row, sqrt(pivots[-1])])
    return factor, pivots


@lru_cache(maxsize=128)
def hierarchy_of(structure: Structure) -> Hierarchy:
    effects = tuple(leaf for together in structure.effects for leaf in together.symbols)
    if len(effects) > MOST_EFFECTS:
        raise ModelError(f"The model has {len(effects)} random effects. The limit is {MOST_EFFECTS}.")
    if len(structure.parameters) > MOST_PARAMETERS:
        count = len(structure.parameters)
        raise ModelError(f"The model has {count:,} parameters. With random effects the limit is {MOST_PARAMETERS}.")
    standard = {leaf: symbol(f"standard {leaf.name}", BY_PARAMETER) for leaf in effects}
    values: list[Expr] = []
    partners: dict[Expr, tuple[Expr, ...]] = {}
    for together in structure.effects:
        factor, pairs = _cholesky(together, _SHRINKAGE)[0], _pairs(len(together.symbols))
        for i, (mean, sd) in enumerate(zip(together.means, together.sds, strict=True)):
            mixed = total(x * standard[leaf] for x, leaf in zip(factor[i], together.symbols, strict=False))
            values.append(mean + sd * mixed)
            own = tuple(x for x, pair in zip(together.correlations, pairs, strict=True) if i in pair)
            partners |= {leaf: own for leaf in branches(sd) if leaf in structure.parameters}
    # One effect's distribution may depend on another.
    for _ in effects:
        values = substitute(values, dict(zip(effects, values, strict=True)))
    leaves = symbols(values)
    if circular := [leaf.name for leaf in leaves if leaf in standard]:
        raise ModelError(f"The distribution of the random effect {listing(circular)} depends on the effect itself.")
    if states := [leaf.name for leaf in leaves if leaf.varies == BY_ROW | BY_PARAMETER]:
        raise ModelError(
            f"A random effect is drawn once per group, so it cannot depend on the state {listing(states)}."
        )
    return Hierarchy(
        group=next(
            leaf for leaf, facts in structure.columns.items() if (facts.header or facts.name) == structure.group
        ),
        effects=effects,
        standard=tuple(standard.values()),
        values=tuple(values),
        means=tuple(substitute(values, dict.fromkeys(standard.values(), ZERO))),
        covariates=tuple(leaf for leaf in leaves if leaf.varies == BY_ROW),
        spreads=tuple(partners),
        partners=tuple(partners.values()),
    )


def _used(observations: Sequence[Observation], states: Sequence[State]) -> set[Expr]:
    densities = [one.family.log_density(one.response) for one in observations]
    return set(symbols([*densities, *(x for state in states for x in state)]))


def _limits(together: Effects) -> Iterator[Limit]:
    for leaf, sd in zip(together.symbols, together.sds, strict=True):
        if sd.high < 0:
            raise ModelError(f"The sd of the random effect {leaf.name} is negative.")
        if sd.low < 0:
            yield Limit(ZERO, sd, f"the sd of {leaf.name} must not be negative")
    names = listing(leaf.name for leaf in together.symbols)
    rule = f"the correlations of {names} must be possible together (their matrix is singular at the edge)"
    # The first two pivots are secured by the correlation's bounds.
    for pivot in _cholesky(together, 0.0)[1][2:]:
        yield Limit(ZERO, pivot, rule, log_slack=plain_log(pivot))


@lru_cache(maxsize=128)
def nested(structure: Structure) -> Structure:
    """The model with the limits that its effects imply, and with its rows ordered by group."""
    if not structure.effects:
        return structure
    hierarchy = hierarchy_of(structure)
    for one in structure.scored:
        if isinstance(one.family, Curve):
            raise one.place.error("Random effects need a family, such as normal(curve, sd), to weigh the data by.")
    used = _used(structure.observations, structure.states)
    used |= {*symbols(x for together in structure.effects for x in (*together.means, *together.sds))}
    if idle := [leaf.name for leaf in hierarchy.effects if leaf not in used]:
        raise ModelError(f"The random effect {listing(idle)} is not used by the model.")
    limits = [limit for together in structure.effects for limit in _limits(together)]
    # As keys, the covariates also have their blanks seen to.
    keys = tuple(dict.fromkeys([hierarchy.group, *hierarchy.covariates, *structure.resets]))
    limits = [limit for limit in limits if limit not in structure.restrictions]
    if keys == structure.resets and not limits:
        return structure
    return replace(structure, restrictions=(*structure.restrictions, *limits), resets=keys)


def without_effects(structure: Structure, values: Sequence[Expr]) -> Structure:
    """The model with these expressions in the places of its effects."""
    places = dict(zip(hierarchy_of(structure).effects, values, strict=True))
    return replace(
        structure,
        observations=tuple(one._replace(family=_replaced(one.family, places)) for one in structure.observations),
        restrictions=_replaced(structure.restrictions, places),
        states=tuple(changed(structure.states, lambda roots: substitute(roots, places))),
        effects=(),
        group=None,
    )


@lru_cache(maxsize=128)
def pooled(structure: Structure, keep_idle: bool = False) -> Structure:
    """The model with every effect at its mean, by default without the parameters that then have no part."""
    plain = without_effects(structure, hierarchy_of(structure).means)
    used = _used(plain.scored, plain.states)
    return replace(plain, parameters=tuple(x for x in structure.parameters if keep_idle or x in used))


def _replaced(record: Any, replacements: Mapping[Expr, Expr]) -> Any:
    """A family, a limit or a tuple of them, with symbols replaced in every expression."""
    if isinstance(record, Expr):
        return substitute([record], replacements)[0]
    if type(record) is tuple:
        return tuple(_replaced(item, replacements) for item in record)
    if is_dataclass(record) and not isinstance(record, type):
        parts = {field.name: _replaced(getattr(record, field.name), replacements) for field in fields(record)}
        return replace(record, **parts)
    return record


def varies_by_effect(structure: Structure, roots: Sequence[Expr]) -> bool:
    """Whether an effect enters any of these, itself or through a state. One whose sd is fixed at 0 does not count."""
    hierarchy = hierarchy_of(structure)
    varying = zip(hierarchy.effects, hierarchy.values, hierarchy.means, strict=True)
    return not moved_by(structure.states, [leaf for leaf, x, mean in varying if x is not mean]).isdisjoint(
        symbols(roots)
    )


def unsteady_covariates(structure: Structure, sample: Sample) -> Iterator[tuple[Expr, Ints, str]]:
    """Columns in the effects' distribution that change within a group: each with the table's rows, and the problem."""
    hierarchy = hierarchy_of(structure)
    same_group = (np.diff(sample.columns[hierarchy.group]) == 0) & (np.diff(sample.unit_of_row) == 0)
    for leaf in hierarchy.covariates:
        if len(rows := 1 + np.flatnonzero(same_group & (np.diff(sample.columns[leaf]) != 0))):
            problem = (
                f"differs from other rows of its {structure.group}. A random effect is drawn once per group, so its "
                f"mean and sd cannot change within one.\nAdd the term in {leaf.name} where the effect is used instead."
            )
            yield leaf, np.sort(sample.table_rows(rows)), problem


def drawn_effects(
    structure: Structure, sample: Sample, starts: Ints, parameters: Mapping[Expr, Floats], rng: np.random.Generator
) -> dict[Expr, Floats]:
    """New effects for the groups that begin at these rows, as columns. `parameters` has a value per unit."""
    hierarchy, sizes = hierarchy_of(structure), np.diff(starts, append=len(sample))
    standard = np.repeat(rng.standard_normal((len(hierarchy.effects), len(starts))), sizes, axis=1)
    with_standard = sample.with_columns(dict(zip(hierarchy.standard, standard, strict=True)))
    return dict(zip(hierarchy.effects, with_standard.values(hierarchy.values, parameters), strict=True))
