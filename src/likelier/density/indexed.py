"""A model with one big index, as many small problems that have some parameters in common.

A cell's likelihood has the shared parameters and one level's own, so a row costs the same however many levels there
are, and the curvature is an arrow.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints, offsets
from likelier.density.base import Blocks
from likelier.density.compiled import Compiled
from likelier.density.priors import as_evaluation, modes_alone
from likelier.density.symbolic import DRAWS, Symbolic
from likelier.errors import option
from likelier.graph.expr import Expr
from likelier.language.binding import of_one_level
from likelier.model.features import features_of
from likelier.model.likelihood import WEIGHT, Likelihood, likelihood_of
from likelier.model.priors import Priors
from likelier.model.sample import Sample
from likelier.model.scanner import RowScanner
from likelier.optimize.descend import evaluate
from likelier.optimize.levelwise import (
    judge_by_level,
    minimise_by_level,
    search_by_level,
    with_shared_scans,
)
from likelier.optimize.objective import Objective, Proposal, Runs, Scan
from likelier.optimize.search import Mover, Search
from likelier.optimize.separable import Members, Profiled, Separable, profiled_at
from likelier.optimize.starts import draw
from likelier.optimize.verdict import Verdicts
from likelier.tables.table import Table


class OneLevel(NamedTuple):
    """The model of any one level. The last level is that of rows with a blank key.

    `fixed`, (slots, levels), is the value that the model's text gives a slot, or NaN.
    """

    likelihood: Likelihood
    members: Members
    fixed: Floats


@lru_cache(maxsize=32)
def one_level(likelihood: Likelihood) -> OneLevel:
    whole, one = likelihood.structure, of_one_level(likelihood.structure)
    assert whole.big_index
    own = likelihood_of(one, likelihood.squares, likelihood.weight is WEIGHT, likelihood.blanks, likelihood.proportions)
    position = {leaf: index for index, leaf in enumerate(likelihood.parameters)}
    slots = {leaf: index for index, leaf in enumerate(own.parameters)}
    levels = {level: index for index, level in enumerate(whole.big_index.levels)}
    shared = np.array([position.get(leaf, -1) for leaf in slots], np.int64)
    is_shared, parameter = np.ones(len(slots), bool), np.repeat(shared[:, None], len(levels) + 1, axis=1)
    fixed = np.full(parameter.shape, np.nan)
    for name, place in whole.indexing.local:
        for cell, value in whole.cells[name].items():
            if (slot := slots.get(one.cells[name].get(cell[:place] + cell[place + 1 :], value))) is not None:
                is_shared[slot], parameter[slot, -1] = False, -1
                parameter[slot, levels[cell[place]]] = position.get(value, -1)
                fixed[slot, levels[cell[place]]] = value.low if value.is_constant else np.nan
    return OneLevel(own, Members(parameter, is_shared, len(position)), fixed)


class Indexed(Separable, Symbolic):
    def __init__(self, likelihood: Likelihood, sample: Sample, table: Table) -> None:
        super().__init__(likelihood, sample, table)
        own, self.members, self._fixed = one_level(likelihood)
        by_cell = self._divide(sample)
        # A level may have too few rows to say anything of the shared parameters' sizes.
        self._set_cells(Compiled(own, by_cell, table, self.first_cell if self.members.is_shared.any() else None))

    @property
    def cells(self) -> Compiled:
        return self._cells

    def _set_rows(self, sample: Sample, parents: Ints | None = None) -> None:
        assert parents is not None
        known, width = self._keys, self.members.parameter.shape[1]
        by_cell = self._divide(sample)
        like = np.searchsorted(known, parents[self._keys // width] * width + self.level)
        self._set_cells(self.cells.on(by_cell, np.minimum(like, len(known) - 1), self.table))

    def _divide(self, sample: Sample) -> Sample:
        """The same rows with a unit for each cell."""
        big_index, width = self.likelihood.structure.big_index, self.members.parameter.shape[1]
        assert big_index
        level = np.nan_to_num(sample.values([big_index.level])[0], nan=width - 1).astype(np.int64)
        key = sample.unit_of_row * width + level
        self._keys, counts = np.unique(key, return_counts=True)
        self.sample, self.level = sample, self._keys % width
        self.first_cell = np.searchsorted(self._keys, width * np.arange(len(sample.counts) + 1))
        return sample.take(np.argsort(key, kind="stable"), counts)

    def _set_cells(self, cells: Compiled) -> None:
        members, first = self.members, self.first_cell[:-1]
        self._cells, self.sizes = cells, cells.sizes[:, first]
        self.take_traits(cells)
        self.parameter, fixed = members.parameter[:, self.level], self._fixed[:, self.level]
        ordinary = np.clip(cells.space.origin + cells.space.scale, cells.lower, cells.upper)
        self.resting = np.where(np.isnan(fixed), ordinary, fixed)
        if self.priors:
            counts, cells.sizes = np.diff(self.first_cell), cells.sizes.copy()
            shares = np.where(members.is_shared[:, None], 1 / counts.repeat(counts), 1.0)
            cells.sizes[-len(shares) :] = shares * (self.parameter >= 0)
        self.lower, self.upper = self._supports(len(first))
        used, owner = self.parameter >= 0, np.repeat(np.arange(len(first)), np.diff(self.first_cell))
        places = (self.parameter[used], np.broadcast_to(owner, used.shape)[used])
        np.maximum.at(self.lower, places, cells.lower[used])
        np.minimum.at(self.upper, places, cells.upper[used])
        # Parameters that have no rows in a unit, and so only their priors.
        self._unseen = np.full(self.lower.shape, self.priors is not None)
        self._unseen[places] = False
        self.trials, self.noise = (np.add.reduceat(x, first) for x in (cells.trials, cells.noise))
        slot_of = np.zeros(self.size + 1, np.int64)
        slot_of[members.parameter] = np.arange(len(members.parameter))[:, None]
        self.space = cells.space.of_units(first).of_parameters(slot_of[:-1])
        for name in ("scale", "origin"):
            whole, own = getattr(self.space, name), getattr(cells.space, name)
            # A level without rows takes the mean of the others.
            whole[:] = (np.add.reduceat(own, first, axis=1) / np.diff(self.first_cell))[slot_of[:-1]]
            whole[places] = own[used]
        self.cost = cells.cost * cells.units / self.units

    def _with_cells(self, cells: Compiled) -> Indexed:
        other = copy.copy(self)
        other._cells = cells
        other.take_traits(cells)
        return other

    def holding(self, held: Flags, points: Floats) -> Indexed:
        other, every = copy.copy(self), self.cells_of(np.arange(self.units))
        is_held = (self.by_cell(held.astype(float), *every) == 1) & (self.parameter >= 0)
        other._set_cells(self.cells.holding(is_held, self.by_cell(points, *every)))
        other.lower, other.upper = (np.where(held & self._unseen, points, x) for x in (other.lower, other.upper))
        return other

    def without_barrier(self) -> Indexed:
        return self._with_cells(self.cells.without_barrier())

    def with_spikes(self) -> Indexed:
        return self._with_cells(self.cells.with_spikes())

    def up_to(self, order: int) -> Indexed:
        return self._with_cells(self.cells.up_to(order))

    def violation(self) -> Indexed | None:
        return self._with_cells(cells) if (cells := self.cells.violation()) else None

    def alike(self) -> Compiled:
        rows = self.cells.sample
        return self.cells.on(Sample(rows.columns, rows.bounds[self.first_cell], rows.origin), self.first_cell[:-1])

    def rough_cells(self) -> Objective:
        # Sums of squares are pooled by their numbers of rows, which subsampling would change.
        return self.cells if self.squares else super().rough_cells()

    def combined(self, values: Floats, cells: Ints, counts: Ints) -> tuple[Floats, Floats]:
        if not self.squares or self.cells.variant == "violation":
            return super().combined(values, cells, counts)
        # A cell's value is (n/2) log(SSE/n), and it is the SSEs that add.
        rows, first = self.cells.trials[cells], offsets(counts)[:-1]
        with np.errstate(all="ignore"):
            variance, total = np.where(rows > 0, np.exp(2 * values / rows), 0.0), np.add.reduceat(rows, first)
            pooled = np.add.reduceat(rows * variance, first) / total
            return 0.5 * total * np.log(pooled), variance / np.repeat(pooled, counts)

    def penalty(self, points: Floats, units: Ints) -> Floats:
        if not (priors := self.cells.priors):
            return np.zeros(len(units))
        cells, counts = self.cells_of(units)
        shares, each = (
            self.cells.sizes[-len(priors.shares) :, cells],
            priors.jets(self.by_cell(points, cells, counts))[0],
        )
        seen = np.add.reduceat((np.where(shares > 0, each, 0.0) * shares).sum(axis=0), offsets(counts)[:-1])
        return np.asarray(seen + self.beyond_cells(points, units)[self.layout.value])

    def _priors_alone(self, units: Ints) -> Priors | None:
        """The priors, if they are all that is known of some parameter of these units."""
        return self.priors if self.cells.variant != "violation" and self._unseen[:, units].any() else None

    def beyond_cells(self, points: Floats, units: Ints, smoothing: Floats | float = 0.0) -> Floats:
        if not self._priors_alone(units):
            return super().beyond_cells(points, units)
        jets = self._prior_jets(points, units, np.broadcast_to(smoothing, len(units)))
        return as_evaluation(self.layout, np.where(self._unseen[:, units], jets, 0.0))

    def settled(self, points: Floats, units: Ints) -> Floats:
        if not (priors := self._priors_alone(units)):
            return points
        modes = np.clip(modes_alone(priors)[0][:, None], self.lower[:, units], self.upper[:, units])
        return np.where(self._unseen[:, units] & ~np.isnan(modes), modes, points)

    def trouble_beyond_cells(self, units: Ints) -> Ints:
        if not (priors := self._priors_alone(units)):
            return super().trouble_beyond_cells(units)
        return modes_alone(priors)[1][:, None].repeat(len(units), axis=1)

    def blocks(self, points: Floats) -> Blocks:
        by_cell = self.by_cell(points, *self.cells_of(np.arange(self.units)))
        return Blocks(self.cells, self.first_cell, ~self.members.is_shared, self.parameter, by_cell)

    def why_invalid(self, unit: int, point: Floats | None = None) -> str:
        if contradiction := self._crossed_bounds(unit):
            return contradiction
        cells, counts = self.cells_of(np.array([unit]))
        if point is None:
            points = draw(self.cells, cells, DRAWS, np.random.default_rng(0))
            points = np.where(self.parameter[:, cells, None] < 0, self.resting[:, cells, None], points)
        else:
            points = self.by_cell(point[:, None], cells, counts)[:, :, None]
        tried = evaluate(self.cells, points.reshape(len(points), -1), np.repeat(cells, points.shape[2]))
        valid = (tried.value < np.inf).reshape(len(cells), -1).sum(axis=1)
        worst = int(valid.argmin())
        if valid[worst] and point is None:
            cause = "No values of the shared parameters make the model valid at every level."
            return f"{cause} Index more of them, or use " + option("by") + "."
        return self.cells.why_invalid(cells[worst], None if point is None else points[:, worst, 0])

    def search(self, units: Ints, seed: int, start: Floats | None, mover: Mover | None) -> Search:
        found = search_by_level(self, units, seed, start, mover)
        if self.has_one_minimum or not self.members.is_shared.any() or not any(features_of(self.cells.likelihood)):
            return found
        profile = profiled_at(self, found.optima.point[:, :: len(found.optima) // len(units)], units)
        scanner = _SharedScanner(self, profile, start)
        return with_shared_scans(found, profile, scanner, seed) if scanner.scans else found

    def approach(self, points: Floats, units: Ints, doubted: Flags | None = None) -> Runs:
        if doubted is not None:
            return self.minimise(points, units, None, doubted)
        # With leave to search no level, a start that is not valid leads nowhere. Minimising would move it inside.
        runs = evaluate(self, points, units)
        valid = np.flatnonzero(runs.value < np.inf)
        return runs.replaced(valid, self.minimise(points[:, valid], units[valid])) if len(valid) else runs

    def minimise(self, points: Floats, units: Ints, held: Flags | None = None, doubted: Flags | None = None) -> Runs:
        return minimise_by_level(self, points, units, held, doubted)

    def judge(self, runs: Runs, with_errors: bool = True) -> Verdicts:
        return judge_by_level(self, runs, with_errors)


class _SharedScanner:
    """A `Scanner` of a profile. It reads the rows of all levels together, each at its own level's best fit."""

    def __init__(self, whole: Indexed, profile: Profiled, start: Floats | None) -> None:
        self.profile, self.cells, shared = profile, whole.cells, profile.shared
        # Equal bounds keep the levels' own parameters from being scanned.
        self._points = profile.points[:, profile.first]
        bounds, given = np.stack([self._points] * 2), np.full(self._points.shape, np.nan)
        bounds[:, shared] = profile.lower, profile.upper
        given[shared] = np.nan if start is None else start[profile.parameters]
        sample = whole.alike().sample.of_units(profile.owners)
        scale = self.cells.space.scale[:, profile.cells[profile.first]]
        self.rows = RowScanner(self.cells.likelihood, sample, scale, bounds, given, self._values)
        self.scans: list[Scan] = [partial(self._scan, scan) for scan in self.rows.scans]
        self.is_separable = self.rows.is_separable
        self.scanned, self.phases, self.limited = self.rows.scanned[shared], self.rows.phases[shared], self.rows.limited

    def _of_a_cell(self, shared: Floats, lanes: Ints) -> Floats:
        points = self._points[:, lanes]
        points[self.profile.shared] = shared
        return points

    def _values(self, roots: Sequence[Expr], points: Floats, lanes: Ints) -> Floats:
        held, runs = self.profile.solve(points[self.profile.shared], lanes)
        return self.cells.of_units(held.inner_units).values(roots, self.cells.parameter_values(runs.point))

    def _scan(self, scan: Scan, points: Floats, lanes: Ints, affordable: int) -> Proposal:
        values, partners, tries, partly = scan(self._of_a_cell(points, lanes), lanes, affordable)
        shared = np.flatnonzero(np.isin(self.profile.shared, partners)).tolist()
        return Proposal(values[self.profile.shared], shared, tries if shared else 1, partly)

    def aliases(self, points: Floats, lanes: Ints) -> Floats:
        return self.rows.aliases(self._of_a_cell(points, lanes), lanes)
