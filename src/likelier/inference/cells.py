"""Observed against expected counts: G² and Pearson's X²."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import Density
from likelier.families.binomial import Binomial
from likelier.families.multinomial import Multinomial
from likelier.families.poisson import Poisson
from likelier.graph.expr import ONE, ZERO, Expr
from likelier.graph.walk import symbols
from likelier.language.structure import Observation
from likelier.optimize.starts import draw
from likelier.special.stable import complement

_DRAWS, _ROUNDING = 12, 1e-12


class Outcomes(NamedTuple):
    """A row's counts, and each one's expectation per trial. `closed` counts add up to the trials."""

    counts: list[Expr]
    rates: list[Expr]
    trials: Expr
    closed: bool


class Tally(NamedTuple):
    """By unit. `free` counts the cells that their totals do not fix, and `sets` the rows after pooling."""

    g2: Floats
    x2: Floats
    free: Floats
    sets: Floats
    sparse: Flags


def outcomes_of(observation: Observation) -> Outcomes | None:
    """None unless the counts are multinomial or Poisson, which is what makes pooled rows follow the same law."""
    family, y = observation.family, observation.response
    trials, curve = family.trials(y), family.curve()
    # A mixture or a beta-binomial draws its probabilities once for a whole row, so its trials are not independent.
    if trials is not ONE and type(family) not in (Binomial, Multinomial):
        return None
    if cells := family.cells(y):
        return Outcomes([cell.count for cell in cells], [cell.probability for cell in cells], trials, True)
    if isinstance(family, Poisson):
        return Outcomes([y], [family.rate], ONE, False)
    if curve is not None and (isinstance(family, Binomial) or (family.discrete and family.support() == (ZERO, ONE))):
        return Outcomes([y, trials - y], [curve, complement(curve)], trials, True)
    return None


def discrepancies(observed: Floats, expected: Floats) -> tuple[Floats, Floats]:
    """Each cell's term of G² and of X². One that is expected to be empty, and is, adds nothing."""
    with np.errstate(all="ignore"):
        deviance = 2 * (np.where(observed > 0, observed * np.log(observed / expected), 0.0) - observed + expected)
        return np.maximum(deviance, 0), np.where(observed == expected, 0.0, (observed - expected) ** 2 / expected)


class _Cells(NamedTuple):
    """Counts are (outcomes, sets). Each set of rows belongs to the unit `owner`, and occurs `copies` times."""

    observed: Floats
    expected: Floats
    copies: Floats
    owner: Ints
    closed: bool

    def summed(self, terms: Sequence[Floats], units: int) -> Floats:
        return np.array([np.bincount(self.owner, term * self.copies, units) for term in terms], float)


def _cells(density: Density, points: Floats, pool: bool) -> Iterator[_Cells]:
    sample, parameters = density.sample, density.parameters(points)
    for one in density.observations:
        outcomes = outcomes_of(one)
        assert outcomes
        roots = [density.likelihood.scores(one), outcomes.trials, *outcomes.counts, *outcomes.rates]
        values = density.values(roots, parameters)
        used = np.flatnonzero((values[0] != 0) & (values[1] > 0) & (density.weights > 0))
        if len(used) == 0:
            continue
        values = values if len(used) == len(sample) else values.take(used, axis=1)
        observed, rates = np.split(values[2:], 2)
        expected, copies, owner = rates * values[1], density.weights[used], sample.unit_of_row[used]
        leaves = symbols(outcomes.rates)
        # What a state expects depends on the rows before, so no two rows are alike.
        if pool and not any(state.symbol in leaves for state in density.states):
            order, first = _alike([sample.columns[leaf][used] for leaf in leaves if leaf in sample.columns], owner)
            if len(first) < len(used):
                weighted = ((x * copies).take(order, axis=1) for x in (observed, expected))
                observed, expected = (np.add.reduceat(x, first, axis=1) for x in weighted)
                owner = owner[order[first]]
            else:
                observed, expected = observed * copies, expected * copies
            copies = np.ones(len(first))
        yield _Cells(observed, expected, copies, owner, outcomes.closed)


def g2_and_x2(density: Density, points: Floats, pool: bool) -> Floats:
    """The first two of a `tally`, which are all that a replicate needs."""
    sums = np.zeros((2, density.units))
    for cells in _cells(density, points, pool):
        sums += cells.summed([x.sum(axis=0) for x in discrepancies(cells.observed, cells.expected)], sums.shape[1])
    return sums


def tally(density: Density, points: Floats, pool: bool) -> Tally:
    sums = np.zeros((7, density.units))
    found = list(_cells(density, points, pool))
    for cells, possible in zip(found, _possible(density, found, pool), strict=True):
        observed, expected, ones = cells.observed, cells.expected, np.ones(len(cells.owner))
        each = [*discrepancies(observed, expected), possible, possible & (expected < 5), possible & (expected < 1)]
        sums += cells.summed([*(x.sum(axis=0) for x in each), ones, ones * cells.closed], sums.shape[1])
    g2, x2, count, below_five, below_one, sets, totals = sums
    # Cochran's rule.
    return Tally(g2, x2, count - totals, sets, (below_one > 0) | (below_five > 0.2 * count))


def _possible(density: Density, found: Sequence[_Cells], pool: bool) -> list[Flags]:
    """A cell that is empty at the estimates, by rounding or at a bound, still counts if other values would fill it."""
    possible = [(cells.expected > 0) | (cells.observed > 0) for cells in found]
    draws = draw(density, np.arange(density.units), _DRAWS, np.random.default_rng(0))
    for points in draws.transpose(2, 0, 1):
        if all(flags.all() for flags in possible):
            break
        for flags, cells in zip(possible, _cells(density, points, pool), strict=True):
            flags |= np.abs(cells.expected) > _ROUNDING * np.abs(cells.expected).sum(axis=0)
    return possible


def order_within(owner: Ints, values: Floats) -> Ints:
    """Sorts each unit's values, with ties in any order. `owner` is sorted already."""
    sizes = np.bincount(owner)
    if (sizes != sizes[0]).any():
        return np.lexsort([values, owner])
    # Replicates are of one size, and sorting them side by side is many times quicker.
    return np.asarray(
        values.reshape(len(sizes), -1).argsort(axis=1) + sizes[0] * np.arange(len(sizes))[:, None]
    ).ravel()


def _alike(keys: list[Floats], owner: Ints) -> tuple[Ints, Ints]:
    """An order that brings a unit's rows with the same keys together, and where each set begins in it."""
    filled = [np.where(np.isnan(key), np.inf, key) for key in keys]

    def beginnings(order: Ints, keys: list[Floats]) -> Ints:
        changed = [np.not_equal(x[1:], x[:-1]) for x in (owner, *(key[order] for key in keys))]
        return np.flatnonzero(np.append(True, np.logical_or.reduce(changed)))

    order = np.arange(len(owner))
    for key in filled:
        # One continuous predictor tells all rows apart.
        if len(first := beginnings(order := order_within(owner, key), [key])) == len(owner) or len(filled) == 1:
            return order, first
    order = np.lexsort([*filled, owner])
    return order, beginnings(order, filled)
