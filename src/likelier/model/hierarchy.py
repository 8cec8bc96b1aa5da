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
from likelier.language.limits import EFFECTS
from likelier.language.structure import Effects, Observation, Structure
from likelier.model.likelihood import DRAWN, STARTS_SEQUENCE, UNDER_A_ROOT, radicands
from likelier.model.sample import Sample
from likelier.model.scales import branches

# Correlations are shrunk by this much, which keeps the slope of their Cholesky factor finite at a correlation of 1.
SHRINKAGE = 1e-8


class Grouping(NamedTuple):
    """Columns that tell groups apart, and the places of the `effects` that each group draws.

    The `steady` columns enter their distribution, and so cannot change within a group.
    """

    keys: tuple[Expr, ...]
    headers: tuple[str, ...]
    effects: slice
    steady: tuple[Expr, ...]

    @property
    def name(self) -> str:
        return " × ".join(self.headers)

    @property
    def size(self) -> int:
        return int(self.effects.stop - self.effects.start)


class Hierarchy(NamedTuple):
    """`values` gives each effect, and `means` its mean, in the parameters, `standard` and the `covariates`.

    `given` is as `values`, but leaves standing any other effect that enters one's distribution. `spreads` are the
    parameters that are an effect's sd, and `partners` each one's correlations.
    """

    groupings: tuple[Grouping, ...]
    effects: tuple[Expr, ...]
    standard: tuple[Expr, ...]
    given: tuple[Expr, ...]
    values: tuple[Expr, ...]
    means: tuple[Expr, ...]
    covariates: tuple[Expr, ...]
    spreads: tuple[Expr, ...]
    partners: tuple[tuple[Expr, ...], ...]

    @property
    def keys(self) -> tuple[Expr, ...]:
        return tuple(dict.fromkeys(key for grouping in self.groupings for key in grouping.keys))

    def resolved(self, given: Sequence[Expr]) -> list[Expr]:
        return _resolved(self.effects, given)


def _resolved(effects: Sequence[Expr], given: Sequence[Expr]) -> list[Expr]:
    """One effect's distribution may depend on another."""
    values = list(given)
    for _ in range(len(effects).bit_length()):
        values = substitute(values, dict(zip(effects, values, strict=True)))
    return values


def _pairs(size: int) -> list[tuple[int, int]]:
    return [(i, j) for i in range(size) for j in range(i)]


def correlation_factor(effects: Effects, shrinkage: float) -> tuple[list[list[Expr]], list[Expr]]:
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
    by_keys: dict[frozenset[Expr], list[Effects]] = {}
    for together in structure.effects:
        by_keys.setdefault(frozenset(together.keys), []).append(together)
    statements = [together for some in by_keys.values() for together in some]
    effects = tuple(leaf for together in statements for leaf in together.symbols)
    if len(effects) > EFFECTS:
        raise ModelError(f"The model has {len(effects)} random effects. The limit is {EFFECTS}.")
    standard = {leaf: symbol(f"standard {leaf.name}", BY_PARAMETER) for leaf in effects}
    values: list[Expr] = []
    partners: dict[Expr, tuple[Expr, ...]] = {}
    for together in statements:
        factor, pairs = correlation_factor(together, SHRINKAGE)[0], _pairs(len(together.symbols))
        for i, (mean, sd) in enumerate(zip(together.means, together.sds, strict=True)):
            mixed = total(x * standard[leaf] for x, leaf in zip(factor[i], together.symbols, strict=False))
            values.append(mean + sd * mixed)
            own = tuple(x for x, pair in zip(together.correlations, pairs, strict=True) if i in pair)
            partners |= {leaf: own for leaf in branches(sd) if leaf in structure.parameters}
    given, values = values, _resolved(effects, values)
    leaves = symbols(values)
    if circular := [leaf.name for leaf in leaves if leaf in standard]:
        raise ModelError(f"The distribution of the random effect {listing(circular)} depends on the effect itself.")
    if states := [leaf.name for leaf in leaves if leaf.varies == BY_ROW | BY_PARAMETER]:
        raise ModelError(
            f"A random effect is drawn once per group, so it cannot depend on the state {listing(states)}."
        )
    keys_of = {standard[leaf]: together.keys for together in statements for leaf in together.symbols}
    groupings, end = [], 0
    for some in by_keys.values():
        places = slice(end, end := end + sum(len(together.symbols) for together in some))
        read = (x for leaf in symbols(values[places]) for x in keys_of.get(leaf, [leaf]) if x.varies == BY_ROW)
        keys = some[0].keys
        groupings.append(Grouping(keys, structure.headers(keys), places, tuple(dict.fromkeys(read))))
    return Hierarchy(
        groupings=tuple(groupings),
        effects=effects,
        standard=tuple(standard.values()),
        given=tuple(given),
        values=tuple(values),
        means=tuple(substitute(values, dict.fromkeys(standard.values(), ZERO))),
        covariates=tuple(leaf for leaf in leaves if leaf.varies == BY_ROW),
        spreads=tuple(partners),
        partners=tuple(partners.values()),
    )


def groupings_of(structure: Structure) -> tuple[Grouping, ...]:
    return hierarchy_of(structure).groupings if structure.effects else ()


def _used(observations: Sequence[Observation], states: Sequence[State]) -> set[Expr]:
    densities = [one.family.log_density(one.response) for one in observations]
    return set(symbols([*densities, *(x for state in states for x in state)]))


def implied_limits(together: Effects) -> Iterator[Limit]:
    for leaf, sd in zip(together.symbols, together.sds, strict=True):
        if sd.high < 0:
            raise ModelError(f"The sd of the random effect {leaf.name} is negative.")
        if sd.low < 0:
            yield Limit(ZERO, sd, f"the sd of {leaf.name} must not be negative")
    # Unlike a response's sd, an effect's can be 0. The likelihood is smooth in its variance, so that is no cusp.
    yield from (Limit(ZERO, base, UNDER_A_ROOT) for base in radicands(together.sds))
    names = listing(leaf.name for leaf in together.symbols)
    rule = f"the correlations of {names} must be possible together (their matrix is singular at the edge)"
    # The first two pivots are secured by the correlation's bounds.
    for pivot in correlation_factor(together, 0.0)[1][2:]:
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
    limits = [limit for together in structure.effects for limit in implied_limits(together)]
    # As keys, the covariates also have their blanks seen to.
    keys = tuple(dict.fromkeys([*hierarchy.keys, *hierarchy.covariates, *structure.resets]))
    if structure.states and len(hierarchy.groupings) > 1:
        keys = structure.resets
        if not keys:
            raise ModelError(
                "With effects by several groupings, it is not plain where the state begins anew. Say so, as in "
                f'"reset {", ".join(hierarchy.groupings[0].headers)}".'
            )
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
        integration="auto",
        hidden=structure.hidden and structure.hidden._replace(chain=_replaced(structure.hidden.chain, places)),
    )


@lru_cache(maxsize=128)
def pooled(structure: Structure, keep_idle: bool = False) -> Structure:
    """The model with every effect at its mean, by default without the parameters that then have no part."""
    plain = without_effects(structure, hierarchy_of(structure).means)
    used = _used(plain.scored, plain.states)
    implied = {limit for together in structure.effects for limit in implied_limits(together) if not keep_idle}
    limits = tuple(limit for limit in plain.restrictions if limit not in implied)
    return replace(
        plain, restrictions=limits, parameters=tuple(x for x in structure.parameters if keep_idle or x in used)
    )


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


def groups_in(sample: Sample, keys: Sequence[Expr]) -> tuple[Ints, Ints]:
    """Each row's group, numbered by unit and then by the keys; and each group's first row."""
    level = sample.unit_of_row
    for key in [*[DRAWN] * (DRAWN in sample.columns), *keys]:
        values, codes = np.unique(sample.columns[key], return_inverse=True)
        _, first, level = np.unique(level * len(values) + codes, return_index=True, return_inverse=True)
    return level, first


def unsteady_columns(structure: Structure, sample: Sample) -> Iterator[tuple[Expr, Ints, str]]:
    """Columns that change where the effects need them not to: each with the table's rows, and the problem."""
    hierarchy = hierarchy_of(structure)
    for grouping in hierarchy.groupings:
        steady = [leaf for leaf in grouping.steady if leaf not in grouping.keys]
        level, first = groups_in(sample, grouping.keys) if steady else (sample.bounds, sample.bounds)
        for leaf in steady:
            if len(rows := np.flatnonzero(sample.columns[leaf] != sample.columns[leaf][first[level]])):
                advice = f"If labels recur in each {leaf.name}, index by both: [{leaf.name}, {grouping.headers[-1]}]."
                if leaf not in hierarchy.keys:
                    advice += f" Else add the term in {leaf.name} where the effect is used."
                problem = (
                    f"differs from other rows of its {grouping.name}. A random effect is drawn once per group, so its "
                    f"mean and sd cannot change within one.\n{advice}"
                )
                yield leaf, np.sort(sample.table_rows(rows)), problem
    for leaf in (*hierarchy.keys, *hierarchy.covariates) if structure.states else ():
        if len(rows := np.flatnonzero(np.isnan(sample.columns[leaf]))):
            yield leaf, np.sort(sample.table_rows(rows)), "leaves the row without its random effects. Fill it in."
        if len(rows := _changes(sample, leaf)) == 0 or leaf not in columns_in_states(structure):
            continue
        if leaf in _drawing(structure, [state.initial for state in structure.states]):
            problem = (
                "changes within a sequence, but a state's first value reads only the first row.\nBegin the state at 0, "
                f"and add the effect wherever the state is read, as in q[{leaf.name}] + w[{leaf.name}]."
            )
            yield leaf, np.sort(sample.table_rows(rows)), problem
        elif all(any(len(_changes(sample, key)) for key in one.keys) for one in hierarchy.groupings):
            problem = (
                "changes within a sequence, and its effect enters a state. Then some other grouping must be the same "
                "throughout each sequence.\nAdd an effect by the column that reset names."
            )
            yield leaf, np.sort(sample.table_rows(rows)), problem


def _changes(sample: Sample, leaf: Expr) -> Ints:
    """The rows at which a column changes within a sequence."""
    return 1 + np.flatnonzero((np.diff(sample.columns[leaf]) != 0) & (sample.columns[STARTS_SEQUENCE][1:] == 0))


def couples(structure: Structure, sample: Sample) -> bool:
    """Whether a state carries some row's effects to a later row that has others."""
    return any(len(_changes(sample, leaf)) for leaf in columns_in_states(structure))


def columns_in_states(structure: Structure) -> set[Expr]:
    return _drawing(structure, [x for state in structure.states for x in state[1:]])


def _drawing(structure: Structure, roots: Sequence[Expr]) -> set[Expr]:
    """The columns that choose or shape an effect which these expressions read."""
    hierarchy, read = hierarchy_of(structure), {*symbols(roots)}
    leaves = {*symbols(x for leaf, x in zip(hierarchy.effects, hierarchy.values, strict=True) if leaf in read)}
    drawing = [one for one in hierarchy.groupings if not leaves.isdisjoint(hierarchy.standard[one.effects])]
    return leaves.intersection(hierarchy.covariates).union(*(one.keys for one in drawing))


def drawn_effects(
    structure: Structure, sample: Sample, parameters: Mapping[Expr, Floats], rng: np.random.Generator
) -> dict[Expr, Floats]:
    """New effects for every group, as columns. `parameters` has a value per unit."""
    hierarchy, standard = hierarchy_of(structure), []
    for grouping in hierarchy.groupings:
        level, first = groups_in(sample, grouping.keys)
        standard += [*rng.standard_normal((grouping.size, len(first)))[:, level]]
    with_standard = sample.with_columns(dict(zip(hierarchy.standard, standard, strict=True)))
    return dict(zip(hierarchy.effects, with_standard.values(hierarchy.values, parameters), strict=True))
