"""Objectives that are sums over levels, each with parameters of its own beside some shared ones.

Their curvature is an arrow, so Newton's method can work on the whole. But it would then have one damping and one step
length, and the hardest of a thousand levels would set both. So given the shared parameters, the levels are minimised
as lanes of their own. That leaves a profile in the shared parameters, whose Hessian is the Schur complement of the
levels' blocks, and on which the ordinary optimiser runs.
"""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from likelier.arrays import Flags, Floats, Ints, offsets, ranges
from likelier.kernel.routine import Routine, Rows, Workspace
from likelier.optimize.curvature import SHARED, Arrow, partial_inverse
from likelier.optimize.descend import FIRST_SMOOTHING, descend, evaluate, made_valid
from likelier.optimize.finish import better, finish, off_idle_bounds
from likelier.optimize.newton import LEAST_SMOOTHING
from likelier.optimize.objective import Layout, Objective, Runs, Wrapper, layout, margin
from likelier.optimize.optima import KEPT, SAME
from likelier.optimize.quadratic import at_bounds, least_pivot, spiking
from likelier.optimize.scans import handicaps, scanner_of
from likelier.optimize.search import search
from likelier.optimize.starts import draw
from likelier.optimize.verdict import Trouble

# Numbers in the evaluations of the cells that are handled together. A cell has one for each pair of its slots.
_NUMBERS_AT_ONCE = 2_000_000
_TRIES = 32
# What a cell's descent leaves undone, in log-likelihood units.
_CELL_NOISE = 1e-12


class Members:
    """How a cell's parameters, its slots, stand for the whole's. `parameter` is (slots, levels), and -1 for none."""

    def __init__(self, parameter: Ints, is_shared: Flags, size: int, coupled: Ints | None = None) -> None:
        self.parameter, self.is_shared = parameter, is_shared
        level, own = np.full(size, SHARED), parameter[~is_shared]
        level[own[own >= 0]] = np.nonzero(own >= 0)[1]
        level[[] if coupled is None else coupled] = SHARED
        at, cell = Layout(Arrow(level)), layout(len(parameter))
        entries = at.shape.position(parameter[cell.rows], parameter[cell.columns])
        once = np.zeros((1, parameter.shape[1]), np.int64)
        blocks = [(at.value, once), (at.gradient.start, parameter), (at.hessian.start, entries)]
        blocks += [(at.smoothing_slope, once), (at.smoothing_gradient.start, parameter)]
        # Where each part of a level's evaluation goes in the whole's: one slot past its end if it has no place.
        self.layout, self.places = at, np.vstack([np.where(x < 0, at.best.stop, start + x) for start, x in blocks])


class Separable(Objective):
    """The rows of one unit at one level are a cell. `cells` is the objective whose units these are.

    Unit u has the cells `first_cell[u]` up to `first_cell[u + 1]`, and `level` is each one's. By slot and cell,
    `parameter` is the whole's parameter or -1, and `resting` is the value where it is -1.
    """

    members: Members
    first_cell: Ints
    level: Ints
    parameter: Ints
    resting: Floats

    @property
    @abstractmethod
    def cells(self) -> Objective: ...

    @abstractmethod
    def alike(self) -> Objective:
        """The objective of one cell's parameters, over all of each unit's rows."""

    def rough_cells(self) -> Objective:
        """`cells`, or a cheaper subsample that can stand in for them."""
        return self.cells.subsampled(0) or self.cells

    def combined(self, values: Floats, cells: Ints, counts: Ints) -> tuple[Floats, Floats]:
        """The whole's value for each run of `counts` cells, and the weight that each cell's derivatives have in it."""
        with np.errstate(invalid="ignore"):
            return np.add.reduceat(values, offsets(counts)[:-1]), np.ones(len(cells))

    @property
    def layout(self) -> Layout:
        return self.members.layout

    def ordinary(self, units: Ints) -> Floats:
        """Where a parameter rests that has no rows: where the verdict leaves one in a dense model."""
        space = self.space
        point = space.origin + space.scale * (space.positive | space.divisor)[:, None]
        return self.settled(np.clip(point[:, units], self.lower[:, units], self.upper[:, units]), units)

    def beyond_cells(self, points: Floats, units: Ints, smoothing: Floats | float = 0.0) -> Floats:
        """What the parameters that have no rows add to the whole's evaluation, each by a term of its own."""
        return np.zeros((1, len(units)))

    def settled(self, points: Floats, units: Ints) -> Floats:
        """With those terms at their minima."""
        return points

    def trouble_beyond_cells(self, units: Ints) -> Ints:
        """The verdict at those minima. Without a term, a parameter that has no rows is unidentified."""
        return np.full((self.size, len(units)), int(Trouble.FLAT))

    def coupling(self, parameters: Ints) -> Self:
        other = copy.copy(self)
        other.members = Members(self.members.parameter, self.members.is_shared, self.size, parameters)
        return other

    def cells_of(self, units: Ints) -> tuple[Ints, Ints]:
        """These units' cells, one unit after another, and how many each has."""
        counts = np.diff(self.first_cell)[units]
        return ranges(self.first_cell[units], counts), counts

    def batches(self, lanes: int, cells: int) -> Iterator[slice]:
        """Of lanes with up to this many cells each, so that memory does not grow with their number."""
        size = max(1, _NUMBERS_AT_ONCE // (cells * self.cells.layout.kept.stop))
        return (slice(begin, begin + size) for begin in range(0, lanes, size))

    def by_cell(self, points: Floats, cells: Ints, counts: Ints) -> Floats:
        """(slots, cells), from a point of the whole model for each run of `counts` cells."""
        parameter, lane = self.parameter[:, cells], np.repeat(np.arange(len(counts)), counts)
        return np.where(parameter >= 0, points[parameter, lane], self.resting[:, cells])

    def by_parameter(self, values: np.ndarray, cells: Ints, counts: Ints, otherwise: np.ndarray) -> np.ndarray:
        """The reverse of `by_cell`. A parameter that none of the cells has keeps its entry in `otherwise`."""
        parameter, result = self.parameter[:, cells], otherwise.copy()
        slot, cell = np.nonzero(parameter >= 0)
        result[parameter[slot, cell], np.repeat(np.arange(len(counts)), counts)[cell]] = values[slot, cell]
        return result

    def evaluate(self, workspace: Workspace, units: Ints) -> None:
        at, slots = self.layout, workspace.values
        most = int(np.diff(self.first_cell).max())
        alike = (np.flatnonzero(slots[at.trial_exactness] == x) for x in np.unique(slots[at.trial_exactness]))
        for lanes in (some[batch] for some in alike for batch in self.batches(len(some), most)):
            exactness = slots[at.trial_exactness, lanes[0]]
            cells, counts = self.cells_of(units[lanes])
            points = self.by_cell(slots[at.trial][:, lanes], cells, counts)
            runs = evaluate(self.cells, points, cells, np.repeat(slots[at.trial_smoothing, lanes], counts), exactness)
            beyond = self.beyond_cells(slots[at.trial][:, lanes], units[lanes], slots[at.trial_smoothing, lanes])
            slots[at.evaluation, lanes], slots[at.trial_error, lanes] = (
                self.gathered(runs, counts) + beyond,
                self.error_of(runs, counts),
            )

    def error_of(self, runs: Runs, counts: Ints) -> Floats:
        """The whole's rounding error, from those of each run of `counts` cells."""
        weights = self.combined(runs.smoothed_value, runs.units, counts)[1]
        return np.add.reduceat(np.nan_to_num(weights) * runs.error, offsets(counts)[:-1])

    def gathered(self, runs: Runs, counts: Ints) -> Floats:
        """The whole's evaluation, from those of each run of `counts` cells."""
        value, weights = self.combined(runs.smoothed_value, runs.units, counts)
        places = self.members.places[:, self.level[runs.units]] * len(counts) + np.repeat(
            np.arange(len(counts)), counts
        )
        with np.errstate(all="ignore"):
            parts = runs.slots[runs.at.best] * weights
        sums = np.bincount(places.ravel(), parts.ravel(), (self.layout.best.stop + 1) * len(counts))
        return np.vstack([value, sums.reshape(-1, len(counts))[1:-1]])


class Held(Wrapper):
    """With the `held` parameters at each unit's column of `points`.

    `smoothing`, by unit, is added to the optimiser's own, so that the minimum stays smoothed by that much.
    """

    def __init__(self, inner: Objective, units: Ints, points: Floats, held: Flags, smoothing: Floats | None = None):
        super().__init__(inner, units)
        self.points, self.held, self.smoothing = points, held, smoothing
        self.lower, self.upper = np.where(held, points, self.lower), np.where(held, points, self.upper)

    def evaluate(self, workspace: Workspace, units: Ints) -> None:
        smoothing = workspace.values[self.layout.trial_smoothing]
        own = smoothing.copy()
        smoothing += 0.0 if self.smoothing is None else self.smoothing[units]
        self.inner.evaluate(workspace, self.inner_units[units])
        smoothing[:] = own

    def stages(self, workspace: Workspace, units: Ints) -> tuple[Sequence[Routine], Rows] | None:
        return self.inner.stages(workspace, self.inner_units[units]) if self.smoothing is None else None

    def _of(self, inner: Objective) -> Held:
        other = Held(inner, self.inner_units, self.points, self.held)
        other.budget = self.budget
        return other

    def without_barrier(self) -> Held:
        return self._of(self.inner.without_barrier())

    def with_sharp_kinks(self) -> Held:
        return self._of(self.inner.with_sharp_kinks())

    def up_to(self, order: int) -> Held:
        return self._of(self.inner.up_to(order))

    def subsampled(self, level: int) -> Held | None:
        return self._of(inner) if (inner := self.inner.subsampled(level)) else None

    def violation(self) -> Held | None:
        return self._of(inner) if (inner := self.inner.violation()) else None


class Profiled(Objective):
    """Unit i is the whole's unit `owners[i]`, or a part of it: the next `counts[i]` entries of `cells`.

    `points`, (slots, entries), is where each cell sets out from. It moves to the best place seen so far, so that
    an evaluation nearby takes few steps. `pinned` marks own parameters that must stay as they are.
    """

    def __init__(
        self,
        whole: Separable,
        owners: Ints,
        cells: Ints,
        counts: Ints,
        points: Floats,
        pinned: Flags | None = None,
    ) -> None:
        self.whole, self.inner, self.owners, self.cells, self.counts = whole, whole.cells, owners, cells, counts
        self.is_shared, self.first = whole.members.is_shared, offsets(counts)[:-1]
        self.shared, self.own = np.flatnonzero(self.is_shared), np.flatnonzero(~self.is_shared)
        self.held = self.is_shared[:, None] | (whole.parameter[:, cells] < 0) | (False if pinned is None else pinned)
        self.points = points.copy()
        self.smoothing = np.full(len(cells), FIRST_SMOOTHING)
        # (slots, entries, optima): what the last search of each cell found.
        self.optima = np.broadcast_to(points[:, :, None], (*points.shape, KEPT))
        self._rates = np.zeros((len(self.own), len(self.shared), len(cells)))
        self._best = np.full(len(owners), np.inf)
        self.on_spike = np.zeros(len(cells), bool)

        self.parameters = whole.members.parameter[self.shared, 0]
        self.lower, self.upper = (bound[self.parameters][:, owners] for bound in (whole.lower, whole.upper))
        self.space = self.inner.space.of_units(cells[self.first]).of_parameters(self.shared)
        self.noise = np.add.reduceat(self.inner.noise[cells] + _CELL_NOISE, self.first)
        self.cost = 1e5 + 6 * (self.inner.cost + 100) * len(cells) / len(owners)
        self.take_traits(whole)
        self.has_scoring = False

    @property
    def shared_points(self) -> Floats:
        return self.points[self.shared][:, self.first]

    def entries(self, units: Ints) -> tuple[Ints, Ints]:
        """These units' positions in `cells`, one unit after another, and how many each has."""
        return ranges(self.first[units], self.counts[units]), self.counts[units]

    def with_sharp_kinks(self) -> Profiled:
        other = copy.copy(self)
        other.inner, other.has_kinks, other._best = self.inner.with_sharp_kinks(), False, np.full(self.units, -np.inf)
        return other

    def solve(self, shared: Floats, units: Ints, smoothing: Floats | None = None) -> tuple[Held, Runs]:
        """The cells of each of these lanes, at their best given its shared parameters."""
        entries, counts = self.entries(units)
        last, moved = self.points[:, entries], np.repeat(shared, counts, axis=1)
        with np.errstate(all="ignore"):
            change = np.zeros(last.shape)
            change[self.own] = np.einsum("osc,sc->oc", self._rates[:, :, entries], moved - last[self.shared])
            # A parameter that the data hardly fix may seem to follow at any rate.
            change = np.where(np.abs(change) < 30 * self.inner.space.reach_at(last, self.cells[entries]), change, 0.0)
        last[self.shared] = moved
        extra = np.repeat(smoothing, counts) if smoothing is not None and self.is_smoothed else None
        held, lanes = Held(self.inner, self.cells[entries], last, self.held[:, entries], extra), np.arange(len(entries))
        start = np.clip(last + change, held.lower, held.upper)
        own = np.maximum(self.smoothing[entries] - (0.0 if extra is None else extra), LEAST_SMOOTHING)
        runs = self._descend_cells(held, start, lanes, steps=40, smoothing=own, damping=1e-7)
        if len(lost := np.flatnonzero(~runs.converged)):
            start = np.where(runs.value[lost] < np.inf, runs.point[:, lost], last[:, lost])
            start = made_valid(held, start, lost, chosen=np.ones(len(lost), bool))
            runs = runs.replaced(lost, better(runs[lost], self._descend_cells(held, start, lost, steps=80), -1e-7))
        return held, runs

    def _descend_cells(self, held: Held, start: Floats, lanes: Ints, **options: Any) -> Runs:
        """As `descend`, which would compute the curvature among the shared parameters at each step, only to drop it."""
        own, inner = self.own, self.inner.given(self.is_shared, held.points[self.shared], held.inner_units)
        if inner is None or len(self.shared) == 0:
            return descend(held, start, lanes, **options)
        narrow = Held(inner, np.arange(held.units), held.points[own], held.held[own], held.smoothing)
        at, found = held.layout, descend(narrow, start[own], lanes, **options)
        entries = at.shape.position(own[found.at.rows], own[found.at.columns])
        places = np.r_[at.value, at.gradient.start + own, at.hessian.start + entries, at.smoothing_slope]
        places = np.r_[places, at.smoothing_gradient.start + own, at.point.start + own, at.point.stop : at.kept.stop]
        slots = np.zeros((at.kept.stop, len(lanes)))
        slots[at.point] = np.clip(start, held.lower[:, lanes], held.upper[:, lanes])
        slots[places] = found.slots
        return Runs(at, slots, lanes)

    def evaluate(self, workspace: Workspace, units: Ints) -> None:
        at, slots = self.layout, workspace.values
        for lanes in self.whole.batches(len(units), int(self.counts.max())):
            slots[at.evaluation, lanes], slots[at.trial_error, lanes] = self._evaluation(
                slots[at.trial, lanes], units[lanes], slots[at.trial_smoothing, lanes]
            )

    def _evaluation(self, shared: Floats, units: Ints, smoothing: Floats) -> tuple[Floats, Floats]:
        held, runs = self.solve(shared, units, smoothing)
        at, (entries, counts) = self.layout, self.entries(units)
        # The descent leaves out the derivatives by what it holds.
        exact = evaluate(held, runs.point, runs.units, runs.smoothing)
        low, high = at_bounds(held, exact)
        free = ~held.held & ~(low & (exact.gradient >= 0)) & ~(high & (exact.gradient <= 0))
        rates, reduced = self._condensed(exact, free[self.own])
        value, weights = self.whole.combined(exact.smoothed_value, held.inner_units, counts)
        # A step that tips a level from its regular maximum onto a spike has gone too far.
        value[np.logical_or.reduceat(self._spikes(held, runs) & ~self.on_spike[entries], offsets(counts)[:-1])] = np.nan
        with np.errstate(all="ignore"):
            result = np.vstack([value, np.add.reduceat(reduced * weights, offsets(counts)[:-1], axis=1)])
            sharp = np.where(np.isfinite(result.sum(axis=0)), value - smoothing * result[at.smoothing_slope], np.inf)

        error = self.whole.error_of(Runs(exact.at, exact.slots, held.inner_units), counts)
        sharp += margin(error)
        order = np.argsort(sharp, kind="stable")
        leaders = order[np.unique(units[order], return_index=True)[1]]
        leaders = leaders[sharp[leaders] < self._best[units[leaders]]]
        self._best[units[leaders]] = sharp[leaders]
        chosen = ranges(offsets(counts)[leaders], counts[leaders])
        self.points[:, entries[chosen]] = runs.point[:, chosen]
        self.smoothing[entries[chosen]] = (runs.smoothing + np.repeat(smoothing, counts))[chosen]
        self._rates[:, :, entries[chosen]] = rates[..., chosen]
        return result, error

    def _condensed(self, runs: Runs, free: Flags) -> tuple[Floats, Floats]:
        """For cells: how their `free` parameters follow the shared ones, and the rest of their profile's evaluation."""
        at, own, shared, position = self.layout, self.own, self.shared, runs.at.shape.position
        entries = runs.slots[runs.at.hessian]
        # Derivatives by a parameter that stays where it is may be infinite.
        block = np.where(free & free[:, None], entries[position(own[:, None], own)], 0.0)
        border = np.where(free[:, None], entries[position(own[:, None], shared)], 0.0)
        with np.errstate(all="ignore"):
            rates = -np.einsum("opc,psc->osc", partial_inverse(block, free, least_pivot(runs))[0], border)
            slope, smoothing_gradient = (
                x[shared] + np.einsum("osc,oc->sc", rates, np.where(free, x[own], 0.0))
                for x in (runs.gradient, runs.smoothing_gradient)
            )
            taken = np.einsum("oec,oec->ec", border[:, at.rows], rates[:, at.columns])
            hessian = entries[position(shared[at.rows], shared[at.columns])] + taken
        return rates, np.vstack([slope, hessian, runs.slots[runs.at.smoothing_slope], smoothing_gradient])

    def descend(self, units: Ints, held: Flags | None = None, steps: int | None = None) -> Runs:
        """The minimum that each unit's present point leads to, or as far towards it as so many `steps` go."""
        shared = self.shared_points[:, units]
        if self.size == 0:
            return evaluate(self, shared, units)
        # The barrier draws the point away from the best one seen, and the cells must follow it.
        self._best[units] = np.inf
        runs = descend(self, shared, units, steps=steps or 60, held=held, smoothing=0.05 * FIRST_SMOOTHING)
        return finish(self, off_idle_bounds(self, runs, held), held) if steps is None else runs

    def search_cells(self, shared: Floats, units: Ints, seed: int, wanted: Flags | bool = True) -> Flags:
        """Searches the `wanted` cells in full, given the shared parameters. Tells which units have gained."""
        entries, counts = self.entries(units)
        held, known = self.solve(shared, units)
        # Where no point is valid the search tries longest, so shared values that rule a cell out are dropped first.
        is_possible = np.logical_and.reduceat(_has_valid_point(held, known, seed), offsets(counts)[:-1])
        gained = np.repeat(is_possible, counts) & wanted & ~(known.converged & held.has_one_minimum)
        if gained.any():
            held.budget = self.budget
            optima, self.optima = search(held, known.units[gained], seed).optima, self.optima.copy()
            found, self.optima[:, entries[gained]] = optima[::KEPT], optima.point.reshape(held.size, -1, KEPT)
            scanner, lanes = scanner_of(held, found.units), np.arange(len(found))
            old, new = (
                np.where(self._spikes(held, runs), 1e300, runs.value + handicaps(scanner, runs, lanes))
                for runs in (known[gained], found)
            )
            gained[gained] = wins = new < old - SAME
            known = known.replaced(gained, found[wins])
        self.points[:, entries], self.smoothing[entries] = known.point, known.smoothing
        self.on_spike[entries] = self._spikes(held, known)
        self._rates[:, :, entries[gained]], self._best[units] = 0.0, np.inf
        return np.asarray(np.logical_or.reduceat(gained, offsets(counts)[:-1]))

    def as_whole(self, runs: Runs, held: Held, own: Runs, otherwise: Floats) -> Runs:
        """Runs of the profile as those of the whole, given their cells. `otherwise` serves levels without rows."""
        whole, at, counts = self.whole, self.whole.layout, self.counts[runs.units]
        cells, first = held.inner_units, offsets(counts)[:-1]
        smoothing = own.smoothing + (0.0 if held.smoothing is None else held.smoothing)
        exact = evaluate(self.inner, own.point, cells, smoothing)
        # A barrier is straight in the smoothing, but the rounding of a kink is not.
        sharp = evaluate(self.inner, own.point, cells) if self.has_kinks else exact
        slots = np.zeros((at.kept.stop, len(counts)))
        slots[at.best], slots[at.point] = (
            whole.gathered(exact, counts),
            whole.by_parameter(own.point, cells, counts, otherwise),
        )
        value = np.where(runs.value < np.inf, whole.combined(sharp.value, cells, counts)[0], np.inf)
        slots[at.smoothing], slots[at.exactness] = np.minimum.reduceat(exact.smoothing, first), 1.0
        slots[at.best] += whole.beyond_cells(slots[at.point], owners := self.owners[runs.units], slots[at.smoothing])
        value += whole.beyond_cells(slots[at.point], owners)[at.value]
        slots[at.smoothing_slope] = np.nan_to_num(slots[at.smoothing_slope], posinf=0.0, neginf=0.0)
        slots[at.value] = np.fmin(value, np.inf) + slots[at.smoothing] * slots[at.smoothing_slope]
        slots[at.error] = whole.error_of(exact, counts)
        slots[at.converged] = (runs.converged | (self.size == 0)) & (value < np.inf)
        return Runs(at, slots, owners)

    def finished(self, runs: Runs, otherwise: Floats, touched: Flags | bool = True) -> Runs:
        """Runs of the profile as those of the whole, with every `touched` cell brought to its minimum."""
        held, own = self.solve(runs.point, runs.units, runs.smoothing)
        cells = np.flatnonzero(touched | ~own.converged)
        return self.as_whole(
            runs, held, own.replaced(cells, finish(held, off_idle_bounds(held, own[cells]))), otherwise
        )

    def _spikes(self, held: Held, runs: Runs) -> Flags:
        """The runs that are on a spike, in a model where a regular maximum is the one wanted."""
        return np.asarray(spiking(held, runs).any(axis=0)) if self.has_spikes else np.zeros(len(runs), bool)


def _has_valid_point(held: Held, known: Runs, seed: int) -> Flags:
    valid = known.value < np.inf
    if len(lost := np.flatnonzero(~valid)):
        points = draw(held, lost, _TRIES, np.random.default_rng(seed)).reshape(held.size, -1)
        lanes = np.repeat(lost, _TRIES)
        valid[lost] = evaluate(held, made_valid(held, points, lanes), lanes).best_of(_TRIES).value < np.inf
    return valid


def profiled_at(whole: Separable, points: Floats, units: Ints, pinned: Flags | None = None) -> Profiled:
    """With a unit for each column of `points`, which are the whole's, as `pinned` is."""
    cells, counts = whole.cells_of(units)
    held = None if pinned is None else whole.by_cell(pinned.astype(float), cells, counts) == 1
    points = whole.by_cell(np.clip(points, whole.lower[:, units], whole.upper[:, units]), cells, counts)
    profile = Profiled(whole, units, cells, counts, points, held)
    if whole.has_spikes:
        profile.on_spike = np.asarray(spiking(whole.cells, evaluate(whole.cells, points, cells)).any(axis=0))
    return profile
