"""The objective in the shared parameters alone, with every level's own at their best.

Its Hessian is the Schur complement of the levels' blocks, so an evaluation takes time in proportion to the rows, and
the ordinary solver, with its verdicts, runs on it. Each level has its own damping and meets its own edges.
"""

from __future__ import annotations

import copy

import numpy as np

from likelier.arrays import Flags, Floats, Ints, offsets, ranges
from likelier.density.indexed import IndexedProblem, part_of
from likelier.density.levels_held import Held, eliminate_own
from likelier.kernel.routine import Workspace
from likelier.optimize.descend import FIRST_SMOOTHING, descend, evaluate
from likelier.optimize.finish import better, finish
from likelier.optimize.newton import LEAST_SMOOTHING
from likelier.optimize.objective import Objective, Runs, layout
from likelier.optimize.pool import KEPT, SAME
from likelier.optimize.quadratic import at_bounds, spiking
from likelier.optimize.search import search
from likelier.optimize.starts import draw

_CELLS_AT_ONCE = 100_000
_TRIES = 32
# What a cell's descent leaves undone, in log-likelihood units.
_CELL_NOISE = 1e-12


class Profiled(Objective):
    """Unit i is the problem's unit `owners[i]`, or a part of it: the next `counts[i]` entries of `cells`.

    `points`, (slots, entries), is where each cell sets out from. It moves to the best place seen so far, so that
    an evaluation nearby takes few steps. `pinned` marks own parameters that must stay as they are.
    """

    def __init__(
        self,
        problem: IndexedProblem,
        owners: Ints,
        cells: Ints,
        counts: Ints,
        points: Floats,
        pinned: Flags | None = None,
    ) -> None:
        self.problem, self.inner, self.owners, self.cells, self.counts = problem, problem.cells, owners, cells, counts
        self.is_shared, self.first = problem.members.is_shared, offsets(counts)[:-1]
        self.shared = np.flatnonzero(self.is_shared)
        self.held = self.is_shared[:, None] | (problem.parameter[:, cells] < 0) | (False if pinned is None else pinned)
        self.points = points.copy()
        self._smoothing = np.full(len(cells), FIRST_SMOOTHING)
        self._rates = np.zeros((len(points), len(self.shared), len(cells)))
        self._best = np.full(len(owners), np.inf)
        self.on_spike = np.zeros(len(cells), bool)

        self.parameters = problem.members.parameter[self.shared, 0]
        self.lower, self.upper = (bound[self.parameters][:, owners] for bound in (problem.lower, problem.upper))
        self.space = part_of(self.inner.space, self.shared, cells[self.first])
        self.noise = np.add.reduceat(self.inner.noise[cells] + _CELL_NOISE, self.first)
        self.cost = 1e5 + 6 * (self.inner.cost + 100) * len(cells) / len(owners)
        self.has_edges, self.has_kinks = problem.has_edges, problem.has_kinks
        self.is_bounded, self.has_spikes = problem.is_bounded, problem.has_spikes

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
            change = np.einsum("isc,sc->ic", self._rates[:, :, entries], moved - last[self.shared])
            # A parameter that the data hardly fix may seem to follow at any rate.
            change = np.where(np.abs(change) < 30 * self.inner.space.reach(last), change, 0.0)
        last[self.shared] = moved
        extra = np.repeat(smoothing, counts) if smoothing is not None and self.is_smoothed else None
        held, lanes = Held(self.inner, self.cells[entries], last, self.held[:, entries], extra), np.arange(len(entries))
        start = np.clip(last + change, held.lower, held.upper)
        own = np.maximum(self._smoothing[entries] - (0.0 if extra is None else extra), LEAST_SMOOTHING)
        runs = descend(held, start, lanes, steps=40, smoothing=own, damping=1e-7)
        if len(lost := np.flatnonzero(~runs.converged)):
            start = np.where(runs.value[lost] < np.inf, runs.point[:, lost], last[:, lost])
            if violation := held.violation():
                start = descend(violation, start, lost, steps=20).point
            runs = runs.replaced(lost, better(runs[lost], descend(held, start, lost, steps=80), -1e-7))
        return held, runs

    def evaluate(self, workspace: Workspace, units: Ints) -> None:
        at, slots = layout(self.size), workspace.values
        at_once = max(1, _CELLS_AT_ONCE // int(self.counts.max()))
        for begin in range(0, len(units), at_once):
            lanes = slice(begin, begin + at_once)
            slots[at.evaluation, lanes] = self._evaluation(
                slots[at.trial, lanes], units[lanes], slots[at.trial_smoothing, lanes]
            )

    def _evaluation(self, shared: Floats, units: Ints, smoothing: Floats) -> Floats:
        held, runs = self.solve(shared, units, smoothing)
        at, (entries, counts) = layout(self.size), self.entries(units)
        # The descent leaves out the derivatives by what it holds.
        exact = evaluate(held, runs.point, runs.units, runs.smoothing)
        low, high = at_bounds(held, exact)
        free = ~held.held & ~(low & (exact.gradient >= 0)) & ~(high & (exact.gradient <= 0))
        reduced = eliminate_own(exact, free, self.is_shared)
        value, weights = self.problem.combined(exact.smoothed_value, held.cells, counts)
        # A step that tips a level from its regular maximum onto a spike has gone too far.
        value[np.logical_or.reduceat(self._spikes(held, runs) & ~self.on_spike[entries], offsets(counts)[:-1])] = np.nan
        slope, smoothing_gradient = reduced.gradients[self.shared].transpose(1, 0, 2)
        hessian = reduced.hessian[self.shared[at.rows], self.shared[at.columns]]
        with np.errstate(all="ignore"):
            parts = np.vstack([slope, hessian, exact.slots[exact.at.smoothing_slope], smoothing_gradient]) * weights
            result = np.vstack([value, np.add.reduceat(parts, offsets(counts)[:-1], axis=1)])
            sharp = np.where(np.isfinite(result.sum(axis=0)), value - smoothing * result[at.smoothing_slope], np.inf)

        order = np.argsort(sharp, kind="stable")
        leaders = order[np.unique(units[order], return_index=True)[1]]
        leaders = leaders[sharp[leaders] < self._best[units[leaders]]]
        self._best[units[leaders]] = sharp[leaders]
        chosen = ranges(offsets(counts)[leaders], counts[leaders])
        self.points[:, entries[chosen]] = runs.point[:, chosen]
        self._smoothing[entries[chosen]] = (runs.smoothing + np.repeat(smoothing, counts))[chosen]
        self._rates[:, :, entries[chosen]] = np.where(reduced.done[:, None], -reduced.hessian[:, self.shared], 0.0)[
            ..., chosen
        ]
        return result

    def descend(self, units: Ints, held: Flags | None = None, steps: int | None = None) -> Runs:
        """The minimum that each unit's present point leads to, or as far towards it as so many `steps` go."""
        shared = self.shared_points[:, units]
        if self.size == 0:
            return evaluate(self, shared, units)
        # The barrier draws the point away from the best one seen, and the cells must follow it.
        self._best[units] = np.inf
        runs = descend(self, shared, units, steps=steps or 60, held=held, smoothing=0.05 * FIRST_SMOOTHING)
        return finish(self, runs, held) if steps is None else runs

    def search_cells(self, shared: Floats, units: Ints, seed: int) -> Flags:
        """Searches every cell in full, given the shared parameters. Tells which units have found a better place."""
        entries, counts = self.entries(units)
        held, known = self.solve(shared, units)
        # Where no point is valid the search tries longest, so shared values that rule a cell out are dropped first.
        is_possible = np.logical_and.reduceat(_has_valid_point(held, known, seed), offsets(counts)[:-1])
        gained = np.repeat(is_possible, counts) & ~(known.converged & held.has_one_minimum)
        if gained.any():
            found = search(held, known.units[gained], seed).optima[::KEPT]
            old, new = (np.where(self._spikes(held, runs), 1e300, runs.value) for runs in (known[gained], found))
            gained[gained] = wins = new < old - SAME
            known = known.replaced(gained, found[wins])
        self.points[:, entries], self._smoothing[entries] = known.point, known.smoothing
        self.on_spike[entries] = self._spikes(held, known)
        self._rates[:, :, entries[gained]], self._best[units] = 0.0, np.inf
        return np.asarray(np.logical_or.reduceat(gained, offsets(counts)[:-1]))

    def _spikes(self, held: Held, runs: Runs) -> Flags:
        """The runs that are on a spike, in a model where a regular maximum is the one wanted."""
        return np.asarray(spiking(held, runs).any(axis=0)) if self.has_spikes else np.zeros(len(runs), bool)


def _has_valid_point(held: Held, known: Runs, seed: int) -> Flags:
    valid = known.value < np.inf
    if len(lost := np.flatnonzero(~valid)):
        points = draw(held, lost, _TRIES, np.random.default_rng(seed)).reshape(held.size, -1)
        lanes = np.repeat(lost, _TRIES)
        if violation := held.violation():
            points = descend(violation, points, lanes, steps=20).point
        valid[lost] = evaluate(held, points, lanes).best_of(_TRIES).value < np.inf
    return valid


def profiled_at(problem: IndexedProblem, points: Floats, units: Ints, pinned: Flags | None = None) -> Profiled:
    """With a unit for each column of `points`, which are the whole model's, as `pinned` is."""
    cells, counts = problem.cells_of(units)
    held = None if pinned is None else problem.by_cell(pinned.astype(float), cells, counts) == 1
    points = np.clip(points, problem.lower[:, units], problem.upper[:, units])
    return Profiled(problem, units, cells, counts, problem.by_cell(points, cells, counts), held)
