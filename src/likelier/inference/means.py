"""Marginal means: a linear predictor averaged evenly over the factors not asked about, with covariates at their means.

Each is a linear function of the coefficients (Searle, Speed and Milliken 1980), and so is any difference of them.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import permutations, product
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.errors import ModelError, call, listing, named, option
from likelier.fitting.fitted import Fitted
from likelier.graph.derivatives import gradient
from likelier.graph.elementary import exp, logistic, softplus
from likelier.graph.expr import BY_PARAMETER, BY_ROW, NAN, ZERO, Expr, Primitive, all_of, where
from likelier.graph.lookup import is_among
from likelier.graph.walk import in_order, substitute, symbols
from likelier.inference.quantities import Contrasts
from likelier.language.keys import label
from likelier.language.structure import Structure
from likelier.model.expressions import with_expressions
from likelier.model.hierarchy import hierarchy_of
from likelier.model.prediction import design_of, on_new_table
from likelier.special.gaussian import Phi
from likelier.tables.table import Table

LINKS = (logistic, exp, Phi, softplus)
# Cells of the grid, or contrasts, times the coefficients.
MOST_WEIGHTS = 20_000_000


class Margins(NamedTuple):
    """`levels` has the values of each column that the `means` are by, of which the first `compared` vary fastest.

    `link` leads from the predictor that they are `of` to the response's scale. They are `averaged` over some factors,
    and hold the covariates `at` these values.
    """

    levels: dict[str, tuple[Any, ...]]
    compared: int
    means: Contrasts
    of: str
    link: Primitive | None
    averaged: tuple[str, ...]
    at: dict[str, float]

    @property
    def cells(self) -> dict[str, list[Any]]:
        """Each mean's value of each column."""
        names = [*self.levels][self.compared :] + [*self.levels][: self.compared]
        cells = zip(*product(*(self.levels[name] for name in names)), strict=True)
        return {name: [*cell] for name, cell in zip(names, cells, strict=True)}

    @property
    def width(self) -> int:
        """How many means are compared in each family."""
        return math.prod(len(x) for x in [*self.levels.values()][: self.compared])


class _Predictor(NamedTuple):
    name: str
    root: Expr
    link: Primitive | None
    factors: Mapping[str, tuple[Any, ...]]
    covariates: tuple[str, ...]
    inestimable: Expr = ZERO


def margins(
    fitted: Fitted, compared: Sequence[str], by: Sequence[str], of: str | None, at: Mapping[str, Any]
) -> Margins:
    setup = fitted.setup.whole or fitted.setup
    table, rows = setup.table, setup.density.sample.table_rows(scored := setup.density.scored)
    asked, given = [*map(table.find, [*compared, *by])], {table.find(name): _values(name, x) for name, x in at.items()}
    if not compared or len({*asked}) < len(asked):
        raise ModelError('Name each column once, and at least one to compare, as in means("tension | wool").')
    structure = on_new_table(setup.structure, table)
    structure, predictor = _predictor(structure, table, asked, of)
    grid = _grid(predictor, table, rows, setup.density.weights[scored], asked, given)
    parameters = [leaf for leaf in symbols([predictor.root]) if leaf in structure.parameters]
    if (size := math.prod(map(len, grid.values()))) * len(parameters) > MOST_WEIGHTS:
        raise ModelError(
            f"The factors make {size:,} cells, which is too many for {len(parameters):,} coefficients. "
            "Choose some of their levels with " + named("at") + "."
        )
    order = [*asked[len(compared) :], *asked[: len(compared)], *(name for name in grid if name not in asked)]
    places = np.indices([len(grid[name]) for name in order]).reshape(len(order), -1)
    cells = {name: np.array(grid[name])[place] for name, place in zip(order, places, strict=True)}
    design = design_of(structure, table.take(np.full(size, rows[0])).with_columns(cells))
    roots = [predictor.inestimable, predictor.root, *gradient(predictor.root, parameters)]
    # A cell without rows has no coefficient to look up.
    read = {*symbols([predictor.root])}
    known = all_of(is_among(key, x) for key, x, _ in structure.lookups if read.issuperset(symbols([key])))
    roots[0] = where(known, roots[0], NAN)
    values = design.in_table_order(design.sample.values(roots, dict.fromkeys(structure.parameters, np.zeros(1))))
    shape = (math.prod(len(grid[x]) for x in asked), -1)
    counted = _occurring(cells, [*predictor.factors], table, rows).reshape(shape)
    with np.errstate(invalid="ignore"):
        unknown, offsets, *slopes = np.where(counted, values.reshape(len(roots), *shape), 0).sum(axis=2) / counted.sum(
            axis=1
        )
    weights = np.zeros((len(setup.names), len(offsets)))
    weights[[setup.names.index(leaf.name) for leaf in parameters]] = np.nan_to_num(slopes)
    means = Contrasts(weights, np.where(np.abs(unknown) < 1e-8, offsets, np.nan))
    rest = {name: x for name, x in grid.items() if name not in asked}
    held = {name: x[0] for name, x in rest.items() if len(x) == 1}
    averaged = tuple(name for name in rest if name not in held)
    return Margins({x: grid[x] for x in asked}, len(compared), means, predictor.name, predictor.link, averaged, held)


def _occurring(cells: Mapping[str, Any], factors: Sequence[str], table: Table, rows: Ints) -> Flags:
    """The grid's cells, but for those that put a nested factor's level under another's that it is not in."""
    found = np.ones(len(next(iter(cells.values()))), bool)
    for inner, outer in permutations(factors, 2):
        own, other = (table.column(name).levels() for name in (inner, outer))
        pairs = np.unique(own.codes[rows] * len(other.labels) + other.codes[rows])
        pairs = pairs[~np.isnan(pairs)].astype(np.int64)
        parent = {
            label(own.values[i]): label(other.values[j]) for i, j in (divmod(x, len(other.labels)) for x in pairs)
        }
        if len(parent) == len(pairs):
            found &= [
                parent.get(label(x)) == label(y)
                for x, y in zip(cells[inner].tolist(), cells[outer].tolist(), strict=True)
            ]
    return found


def _values(name: str, given: Any) -> tuple[Any, ...]:
    values = (given,) if isinstance(given, str | Real) else tuple(given) if np.iterable(given) else ()
    if not values or not all(isinstance(x, str | Real) for x in values):
        raise ModelError(named("at") + f" gives {name} {given!r}. Give a value or a list of them.")
    return tuple(dict.fromkeys(values))


def _grid(
    predictor: _Predictor,
    table: Table,
    rows: Ints,
    weights: Floats,
    asked: Sequence[str],
    given: Mapping[str, tuple[Any, ...]],
) -> dict[str, tuple[Any, ...]]:
    """The values that each column takes."""
    known = [*predictor.factors, *predictor.covariates]
    if strange := [name for name in (*asked, *given) if name not in known]:
        raise ModelError(
            f"{predictor.name} does not depend on {listing(strange)}, but on {listing(known) or 'nothing'}."
        )
    grid = dict(predictor.factors)
    for name, levels in predictor.factors.items():
        by_label = {label(level): level for level in levels}
        if odd := [x for x in given.get(name, ()) if label(x) not in by_label]:
            raise ModelError(f"{odd[0]!r} is no level of {name}, which has {listing(by_label)}.")
        grid[name] = tuple(by_label[label(x)] for x in given[name]) if name in given else levels
    for name in predictor.covariates:
        values = table.column(name).numbers()[rows]
        if name in given and not all(isinstance(x, Real) for x in given[name]):
            raise ModelError(named("at") + f" gives text to {name}, which holds numbers.")
        # As a 0/1 code does, two values stand for a factor.
        if name not in given and len(distinct := np.unique(values)) == 2 and name in asked:
            grid[name] = tuple(distinct.tolist())
        elif name in asked and name not in given:
            some = option("at", {name: np.quantile(values, [0.25, 0.75]).round(2).tolist()})
            raise ModelError(f"{name} is a number in this model. Say at which values, as in " + some + ".")
        else:
            grid[name] = given.get(name, (float(np.average(values, weights=weights)),))
    return grid


def _predictor(
    structure: Structure, table: Table, asked: Sequence[str], of: str | None
) -> tuple[Structure, _Predictor]:
    """The one that `of` names, or else the only one that reads these columns."""
    linears = [one for one in structure.linears if one.name == of]
    if of is None:
        reading = [one for one in structure.linears if {*asked} <= {*one.factors, *one.covariates}]
        linears = reading or list(structure.linears[:1])
    if len(linears) > 1:
        choices = listing(f"{one.name!r}" for one in linears)
        raise ModelError(
            f"{choices} depend on {listing(asked)}. Choose one, as in " + option("of", linears[0].name) + "."
        )
    if linears:
        one, arguments = linears[0], [x for each in structure.scored for x in each.family.arguments()]
        nodes = in_order([*arguments, *(x for state in structure.states for x in state)])
        link = next((node.op for node in nodes if node.op in LINKS and node.args[0] is one.value), None)
        unknown = ZERO if one.inestimable is None else one.inestimable
        found = _Predictor(one.name or "the linear predictor", one.fixed, link, one.factors, one.covariates, unknown)
    elif of is None:
        each = [_of_root(structure, x, "the predictor") for one in structure.scored for x in one.family.arguments()]
        found = next((x for x in each if {*asked} <= {*x.factors, *x.covariates} and x.root.has_parameters), each[0])
    else:
        structure, ((first, *others),) = (
            (both := with_expressions(structure, table, [of]))[0],
            [x.values() for x in both[1]],
        )
        if others:
            raise ModelError(f"{of} is a vector. Name one of its elements.")
        found = _of_root(structure, first.root, of)
    leaves = symbols([found.root])
    slopes = gradient(found.root, [leaf for leaf in leaves if leaf in structure.parameters])
    if not slopes or any(x.has_parameters for x in slopes) or any(x.varies == BY_ROW | BY_PARAMETER for x in leaves):
        raise ModelError(
            f"Means need a predictor that is linear in its parameters and reads no state, and {found.name} is none. "
            "Name a definition or an indexed parameter, as in "
            + option("of", "w2")
            + ", or use "
            + call("derive")
            + "."
        )
    return structure, found


def _of_root(structure: Structure, root: Expr, name: str) -> _Predictor:
    """With any random effects at their means."""
    link = root.op if root.op in LINKS else None
    root = root.args[0] if link else root
    if structure.effects:
        hierarchy = hierarchy_of(structure)
        (root,) = substitute([root], dict(zip(hierarchy.effects, hierarchy.means, strict=True)))
    read = [structure.columns[leaf] for leaf in symbols([root]) if leaf in structure.columns]
    factors = {x.header: x.levels for x in read if x.header and x.levels}
    return _Predictor(name, root, link, factors, tuple(x.header for x in read if x.header and not x.levels))
