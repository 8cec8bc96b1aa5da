"""Random effects in coordinates that are close to standard normal, whatever their sds are.

Each group's likelihood is summed up by a normal *site* in its effects. With their distribution that gives a normal
posterior for any parameters, and a coordinate is an effect in units of that. So a group that its data fix is centred,
one that they leave open is not, and there is no funnel in between. A site shifts with the parameters that the rows
read, as effects do with an intercept. The sites change only the sampler's speed.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.base import Density
from likelier.graph.elementary import plain_log, sqrt
from likelier.graph.expr import BY_INPUT, BY_PARAMETER, BY_ROW, MUL, ONE, ZERO, Expr, symbol, total
from likelier.graph.walk import substitute, symbols
from likelier.language.structure import Effects, Structure
from likelier.model.hierarchy import SHRINKAGE, correlation_factor, groupings_of, groups_in, hierarchy_of
from likelier.sampling.stage import Program, Stage


class Members(NamedTuple):
    """Where a density's random effects lie in a draw. Each has as many places as a unit has groups at most.

    of_row      (effects, rows): the place of the row's group.
    table_rows  (places, units): a row of the table for each place's group, or -1 where the unit has fewer groups.
    effect      For each place, which of the `symbols` it holds.
    """

    symbols: tuple[Expr, ...]
    of_row: Ints
    table_rows: Ints
    effect: Ints


def members_of(density: Density, like: Members | None = None) -> Members:
    """For some units of a study, `like` is the whole's."""
    structure, sample = density.likelihood.structure, density.sample
    of_row, table_rows, effect = list[Ints](), [np.zeros((0, density.units), np.int64)], list[int]()
    for grouping in groupings_of(structure):
        level, first = groups_in(sample, grouping.keys)
        owners = sample.unit_of_row[first]
        within = np.arange(len(first)) - np.searchsorted(owners, owners)
        count = int((like.effect == len(of_row)).sum() if like else within.max() + 1)
        rows = np.full((count, density.units), -1)
        rows[within, owners] = sample.table_rows(first)
        for _ in range(grouping.size):
            of_row.append(len(effect) + within[level])
            table_rows.append(rows)
            effect += [len(of_row) - 1] * count
    leaves = hierarchy_of(structure).effects if structure.effects else ()
    places = np.array(of_row, np.int64).reshape(-1, len(sample))
    return Members(leaves, places, np.vstack(table_rows), np.array(effect, np.int64))


class Span(NamedTuple):
    """The coordinates of one grouping: from the `first` on, each of its effects in all its groups."""

    number: int
    first: int
    effects: int
    groups: int

    @property
    def places(self) -> slice:
        return slice(self.first, self.first + self.effects * self.groups)

    def of(self, points: Floats) -> Floats:
        """(groups of all units, effects, draws)."""
        own = points[:, self.places].reshape(len(points), self.effects, self.groups, -1)
        return own.swapaxes(1, 2).reshape(-1, self.effects, points.shape[2])

    def put(self, points: Floats, effects: Floats) -> Floats:
        """The reverse, in place."""
        own = effects.reshape(len(points), self.groups, self.effects, -1).swapaxes(1, 2)
        points[:, self.places] = own.reshape(len(points), -1, points.shape[2])
        return points


def spans_of(density: Density, members: Members) -> tuple[tuple[Span, ...], Ints]:
    """With (groupings, rows), each row's group within its unit."""
    groupings = groupings_of(density.likelihood.structure)
    firsts = [one.effects.start for one in groupings]
    begins, counts = np.searchsorted(members.effect, firsts), np.bincount(members.effect)[firsts]
    spans = map(
        Span, range(len(firsts)), (density.size + begins).tolist(), (x.size for x in groupings), counts.tolist()
    )
    return tuple(spans), members.of_row[firsts] - begins[:, None]


class Block(NamedTuple):
    """Effects of one grouping that are drawn at once. The `program` reads their coordinates and then what is `given`.

    What is given begins with the parameters that shift the site. The fixed numbers are those of `fitted_sites`, and
    then the `covariates`.
    """

    effects: tuple[Expr, ...]
    given: tuple[Expr, ...]
    covariates: tuple[Expr, ...]
    program: Program


@lru_cache(maxsize=64)
def blocks_of(structure: Structure, shifting: tuple[Expr, ...]) -> list[Block]:
    """Each comes after those on which its distribution depends."""
    found, waiting = list[Block](), list(structure.effects)
    while waiting:
        unknown, ready = {leaf for one in waiting for leaf in one.symbols}, defaultdict(list)
        for one in waiting:
            if unknown.isdisjoint(symbols([*one.means, *one.sds])):
                ready[frozenset(one.keys)].append(one)
        waiting = [one for one in waiting if not any(one in some for some in ready.values())]
        found += [_block(some, shifting) for some in ready.values()]
    return found


def _block(statements: list[Effects], shifting: tuple[Expr, ...]) -> Block:
    effects = tuple(leaf for one in statements for leaf in one.symbols)
    size, loadings = len(effects), list[list[Expr]]()
    for one in statements:
        before = [ZERO] * len(loadings)
        for sd, row in zip(one.sds, correlation_factor(one, SHRINKAGE)[0], strict=True):
            loadings.append([*before, *(sd * x for x in row), *[ZERO] * size][:size])
    means, every = [x for one in statements for x in one.means], range(size)
    coordinates = [symbol(f"coordinate of effect {i}", BY_PARAMETER) for i in every]
    site = [[symbol(f"site {i} {j}", BY_INPUT) for j in range(size + len(shifting) + 1)] for i in every]
    precision, pulls = [row[:size] for row in site], [-_dot(row[size:], [*shifting, ONE]) for row in site]

    # The standard effects z have the precision P = I + AᵀΛA = CCᵀ and the mean P⁻¹Aᵀ(h - Λμ).
    columns = [*zip(*loadings, strict=True)]
    weighted = [[_dot(row, column) for row in precision] for column in columns]
    factor: list[list[Expr]] = []
    for i in every:
        factor.append(row := [])
        for j in range(i + 1):
            left = (i == j) + _dot(columns[i], weighted[j]) - _dot(row, factor[j])
            row.append(sqrt(left) if i == j else left / factor[j][j])
    rests, halfway = [pull - _dot(row, means) for pull, row in zip(pulls, precision, strict=True)], list[Expr]()
    for i in every:
        halfway.append((_dot(columns[i], rests) - _dot(factor[i], halfway)) / factor[i][i])
    standard: list[Expr] = []
    for i in reversed(every):
        later = _dot([row[i] for row in factor[i + 1 :]], standard)
        standard.insert(0, (halfway[i] + coordinates[i] - later) / factor[i][i])

    loss = 0.5 * (_dot(standard, standard) + size * math.log(2 * math.pi)) + total(plain_log(x[-1]) for x in factor)
    roots = [loss, *(mean + _dot(row, standard) for mean, row in zip(means, loadings, strict=True))]
    read = symbols([*shifting, *means, *(x for row in loadings for x in row)])
    covariates = {x: symbol(f"covariate {i}", BY_INPUT, x.range) for i, x in enumerate(read) if x.varies == BY_ROW}
    given = tuple(x for x in dict.fromkeys([*shifting, *read]) if x not in covariates)
    loss, *values = substitute(roots, covariates)
    fixed = [*(x for row in site for x in row), *covariates.values()]
    return Block(effects, given, tuple(covariates), Program([*coordinates, *given], fixed, loss, values))


def _dot(left: Sequence[Expr], right: Sequence[Expr]) -> Expr:
    """Over the length of the shorter."""
    return total(map(MUL, left, right))


def effect_stages(density: Density, members: Members, shifting: tuple[Expr, ...]) -> Iterator[Stage]:
    """With sites that say nothing. A ledger has all coordinates, and then their values."""
    sample, size = density.sample, density.size + len(members.effect)
    of_row = {leaf: density.size + places for leaf, places in zip(members.symbols, members.of_row, strict=True)}
    of_row |= {leaf: np.broadcast_to(i, len(sample)) for i, leaf in enumerate(density.symbols)}
    groups = spans_of(density, members)[1]
    for block in blocks_of(density.likelihood.structure, shifting):
        first = np.unique(sample.unit_of_row * size + of_row[block.effects[0]], return_index=True)[1]
        own, given = ([of_row[leaf][first] for leaf in some] for some in (block.effects, block.given))
        fixed = np.zeros((len(block.program.fixed), len(first)))
        for row, leaf in enumerate(block.covariates, len(fixed) - len(block.covariates)):
            fixed[row] = sample.columns[leaf][first]
        sources = np.array([*own, *(size + x for x in given)])
        yield Stage(block.program, sample.unit_of_row[first], sources, size + np.array(own), fixed, groups[:, first])


def with_sites(stage: Stage, sites: Floats) -> Stage:
    """With these in the place of its own, wherever they are finite."""
    fixed, sites = stage.fixed.copy(), sites.reshape(len(sites), -1).T
    fixed[: len(sites)] = np.where(np.isfinite(sites).all(axis=0), sites, fixed[: len(sites)])
    return replace(stage, fixed=fixed)


@np.errstate(all="ignore")
def fitted_sites(values: Floats, slopes: Floats) -> Floats:
    """(cells, effects, values + 1): the loss's slopes by the effects, as linear functions of the values and of 1.

    The values are the effects and what shifts them. Both arrays are (pairs, 2, …, cells, draws), and NaN if not valid.
    """
    is_valid = np.isfinite(np.concatenate([values, slopes], axis=2)).all(axis=(1, 2), keepdims=True)
    (values, slopes), size = (np.where(is_valid, x, 0.0) for x in (values, slopes)), slopes.shape[2]
    moves, changes = (
        np.moveaxis(x[:, 1] - x[:, 0], 0, 2).swapaxes(0, 1).reshape(*x.shape[3:1:-1], -1) for x in (values, slopes)
    )
    # In units of the moves, since their sizes may differ by many powers of ten.
    unit = np.linalg.norm(moves, axis=2, keepdims=True)
    moves = np.nan_to_num(moves / unit)
    found = np.linalg.solve(moves @ moves.mT + 1e-9 * np.eye(moves.shape[1]), moves @ (changes * unit[:, :size]).mT).mT
    sizes, axes = np.linalg.eigh(np.nan_to_num(found[..., :size] + found[..., :size].mT) / 2)
    # Where the likelihood bends the wrong way, a site that said nothing would leave its slope unchecked.
    found[..., :size] = (axes * np.abs(sizes)[:, None]) @ axes.mT
    found /= unit[:, :size] * np.where(unit > 0, unit, np.inf).mT
    mean, slope = (
        x.sum(axis=(0, 1, 4)).T[..., None] / (2 * is_valid.sum(axis=(0, 1, 4)).T[..., None]) for x in (values, slopes)
    )
    return np.concatenate([found, slope - found @ mean], axis=2)
