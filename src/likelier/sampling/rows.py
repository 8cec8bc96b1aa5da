"""A sum over rows as a stage. Its cells are the rows that read the same effects and levels, or whole sequences.

So a row costs the same however many groups there are. A sequence that meets several has a slot for each of them.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from likelier.arrays import Ints, numbered_within, offsets
from likelier.density.base import Density
from likelier.graph.expr import BY_PARAMETER, BY_ROW, ONE, Expr, symbol
from likelier.graph.lookup import pick
from likelier.graph.scan import State, changed, reached
from likelier.graph.walk import in_order, substitute, symbols
from likelier.model.likelihood import COPIES, Likelihood
from likelier.model.sample import Sample
from likelier.model.subsample import kinds, pooled
from likelier.sampling.effects import Members, spans_of
from likelier.sampling.stage import Program, Stage


@lru_cache(maxsize=64)
def lookups_of(likelihood: Likelihood) -> tuple[tuple[Expr, ...], tuple[float, ...]]:
    """The parameters that a row looks up by its columns; and NaN, with the numbers that fix some of their levels."""
    own = {*likelihood.parameters}
    found = tuple(
        node
        for node in in_order(likelihood.roots)
        if node.op is pick and node.has_parameters and not node.args[0].has_parameters
        if all(x in own or x.is_constant for x in node.args[1:])
    )
    return found, (np.nan, *{x.low: None for node in found for x in node.args[1:] if x.is_constant})


def row_stage(
    density: Density, likelihood: Likelihood, members: Members, loss: Expr, further: Sequence[State] = ()
) -> Stage:
    """A ledger has all coordinates, then their values, and then the numbers of `lookups_of`.

    The loss may read `further` states than the model's.
    """
    sample, size, (lookups, numbers) = density.sample, density.size + len(members.effect), lookups_of(likelihood)
    place = {leaf: size + i for i, leaf in enumerate(likelihood.parameters)}
    states = reached([*likelihood.states, *further], [loss])
    nodes = {*in_order([loss, *(x for state in states for x in state[1:])])}
    of_row = dict(zip(members.symbols, size + density.size + members.of_row, strict=True))
    for node in lookups:
        levels = [place[x] if x in place else 2 * size + numbers.index(x.low) for x in node.args[1:]]
        of_row[node] = np.array([*levels, 2 * size])[np.nan_to_num(sample.column(node.args[0]), nan=-1).astype(int)]
    of_row = {node: places for node, places in of_row.items() if node in nodes}

    if states:
        cell = np.repeat(np.arange(len(sample.sequences) - 1), np.diff(sample.sequences))
    else:
        cell = kinds([sample.unit_of_row, *of_row.values()])
    order, counts = np.argsort(cell, kind="stable"), np.bincount(cell)
    gathered = [_gathered(cell, places) for places in of_row.values()]
    marks = {_mark(i): marks.astype(float) for i, (own, marks) in enumerate(gathered) if len(own) > 1}
    rows: Sample = sample.with_columns(marks).take(order, counts)
    distinct = None if states else pooled(rows)
    widths = tuple((node, len(own)) for node, (own, _) in zip(of_row, gathered, strict=True))
    program, shared = _program(likelihood, loss, tuple(states), widths, distinct is not None)
    sources = np.vstack([np.tile([place[x] for x in shared], (len(counts), 1)).T, *(own for own, _ in gathered)])
    owners, none = sample.unit_of_row[order[offsets(counts)[:-1]]], np.zeros((0, len(counts)), np.int64)
    groups = spans_of(density, members)[1][:, order]
    low, high = (x.reduceat(groups, offsets(counts)[:-1], axis=1) for x in (np.minimum, np.maximum))
    return Stage(
        program,
        owners,
        sources.astype(np.int64),
        none,
        np.zeros(none.shape),
        np.where(low == high, low, -1),
        distinct or rows,
    )


def _gathered(cell: Ints, places: Ints) -> tuple[Ints, Ints]:
    """(slots, cells): the places that each cell's rows read; and for each row, which of its cell's slots it reads."""
    keys, which = np.unique(cell * (width := places.max() + 1) + places, return_inverse=True)
    within = numbered_within(keys // width)
    found = np.tile(keys[within == 0] % width, (within.max() + 1, 1))
    found[within, keys // width] = keys % width
    return found, within[which]


def _mark(index: int) -> Expr:
    return symbol(f"slot of lookup {index}", BY_ROW)


@lru_cache(maxsize=64)
def _program(
    likelihood: Likelihood, loss: Expr, scan: tuple[State, ...], widths: tuple[tuple[Expr, int], ...], is_pooled: bool
) -> tuple[Program, list[Expr]]:
    """With the parameters that are its first inputs."""
    places, slots = {}, list[Expr]()
    for i, (node, width) in enumerate(widths):
        own = [symbol(f"lookup {i} in slot {j}", BY_PARAMETER, node.range) for j in range(width)]
        places[node], slots = pick(_mark(i), *own) if width > 1 else own[0], slots + own
    states = changed(scan, lambda roots: substitute(roots, places))
    loss, *defined = substitute([loss, *likelihood.defined], places)
    read = {*symbols([loss, *(x for state in states for x in state)])}
    shared = [leaf for leaf in likelihood.parameters if leaf in read]
    blanks = {*likelihood.blanks, *(slots if likelihood.blanks else ())}
    return Program([*shared, *slots], [], (COPIES if is_pooled else ONE) * loss, (), states, blanks, defined), shared
