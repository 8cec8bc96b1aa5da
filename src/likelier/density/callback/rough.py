"""The density of a stepped or noisy function, such as a simulated likelihood: the smooth surface beneath its values.

The optimiser's tolerances lie far below such noise. So a running lane's evaluation goes straight to the surface's
minimum, where Newton's method has nothing left to do, and the search and the verdict allow for the noise themselves.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from likelier.arrays import Flags, Floats, Ints, scattered
from likelier.density.callback.axes import deepest_on_axes
from likelier.density.callback.density import Callback
from likelier.density.callback.edges import Lane, Spot
from likelier.density.callback.profiles import Top, examined, with_checked_errors
from likelier.density.callback.slopes import Planes, planes_through, redundant
from likelier.density.callback.surface import ONE_ERROR, SLIGHT, Smoother, Surface
from likelier.errors import listing
from likelier.graph.expr import Expr
from likelier.kernel.routine import Workspace
from likelier.model.function import Call
from likelier.model.sample import Sample
from likelier.optimize.objective import Runs
from likelier.optimize.optima import KEPT
from likelier.optimize.quadratic import spiking
from likelier.optimize.search import Mover, Search, Sought
from likelier.optimize.starts import draw
from likelier.optimize.verdict import FAILED, STATUS_OF, UNBOUNDED, Trouble, Verdicts

# As many runs confirm a minimum as the least round of a smooth search has. Each round here draws more boldly, and the
# rounds are the budget.
_RECURRENCES, _RUNS_PER_ROUND, _ROUNDS = 8, 24, 8
_DRAWS_PER_RUN = 4
# The estimates and their errors come from a window with up to this many times the points.
_EFFORT = 6
# A window widens by up to 4 at each fit, so three fits undo this.
_NARROWING = 64
# In units of a parameter's size: a stretch over which the ridge of a product or a ratio hardly bends.
STRAIGHT = 0.15
# Where a ridge is looked for, as shares of the way from the maximum to the start or to a draw.
_WAYS = (1.0, 1.0, 0.5, 1.0, 1.0, 0.5)
# For each parameter, the most parts into which a total is split. Each takes a call of its own.
_PARTS = 8


def _share_a_valley(lane: Lane, one: Spot, other: Spot, close: float) -> bool:
    """Whether no hill lies between them. A simplex stops too early for their places or their values to tell."""
    between = one.point + scattered(5)[1:, None] * np.subtract(other.point, one.point)
    return all(lane.loss(point) < max(one.value, other.value) + close for point in between.tolist())


class Rough(Callback):
    """`roughness` is the sd of the function about the surface, and `axes` are a window's for a single trial."""

    is_approximate, is_rough, score_error, effort = True, True, 0.05, _EFFORT
    axes: Floats
    roughness: float

    def __init__(self, plain: Callback, roughness: float) -> None:
        vars(self).update(vars(plain), roughness=roughness)
        self.space = replace(plain.space, rough=np.zeros(plain.size, bool))
        self._set_rows(plain.sample)

    def _set_rows(self, sample: Sample, parents: Ints | None = None) -> None:
        super()._set_rows(sample, parents)
        self.noise, self.cost = np.full(self.units, self.roughness), 10 * self.cost

    def smoother(self, unit: int) -> Smoother:
        return Smoother(self.lane(unit), self.space, self.roughness)

    def _axes(self, unit: int) -> Floats:
        return self.axes / math.sqrt(self.trials[unit] or 1)

    def _surface(self, smoother: Smoother, point: Sequence[float], unit: int, effort: int = 1) -> Surface | None:
        if (spot := smoother.lane.begun(list(point))).value == math.inf:
            return None
        surface = smoother.minimum(np.array(spot.point), axes := self._axes(unit), effort)
        if surface and not smoother.term and surface.value > spot.value + smoother.close:
            # The window was shaped in a wider valley, and has averaged this one away. A narrow one grows to fit.
            again = smoother.minimum(np.array(spot.point), axes := axes / _NARROWING, effort)
            surface = again if again and again.value < surface.value else surface
        if surface and not surface.is_minimum and smoother.lane.movable:
            again = smoother.minimum(np.array(smoother.descended(spot.point).point), axes, effort)
            return again if again and (again.is_minimum or again.value < surface.value) else surface
        return surface

    def _write(self, result: Floats, surface: Surface, movable: Sequence[int]) -> None:
        at, gradient = self.layout, surface.gradient.copy()
        # At a minimum, the slope that is left within the bounds is noise.
        gradient[list(movable)] *= np.logical_or(*self._at_bounds(surface.point))[list(movable)]
        result[at.value], result[at.gradient] = surface.value, gradient
        result[at.hessian] = surface.hessian[at.rows, at.columns]

    def _at_bounds(self, point: Floats) -> tuple[Flags, Flags]:
        return point <= self.lower[:, 0], point >= self.upper[:, 0]

    def _runs(self, surfaces: Sequence[Surface | None], units: Ints) -> Runs:
        at = self.layout
        slots = np.zeros((at.kept.stop, len(units)))
        slots[at.value], slots[at.point] = np.inf, np.array(self.caller.function.start)[:, None]
        for lane, surface in zip(slots.T, surfaces, strict=True):
            if surface:
                self._write(lane[at.best], surface, range(self.size))
                lane[at.point], lane[at.converged] = surface.point, surface.is_minimum
        return Runs(at, slots, units)

    def evaluate_adding(
        self, workspace: Workspace, units: Ints, term: Callable[[int, Sequence[float]], float] | None
    ) -> Flags:
        at, is_running = self.layout, workspace.values[self.layout.running] != 0
        for index, unit in enumerate(units.tolist()):
            slots, smoother = workspace.values[:, index], self.smoother(unit)
            result = slots[at.evaluation]
            if is_running[index] and slots[at.value] < np.inf:
                slots[at.trial], result[:] = slots[at.point], slots[at.best]
                continue
            smoother.lane.movable = np.flatnonzero(slots[at.lower] < slots[at.upper]).tolist()
            smoother = replace(smoother, term=partial(term, index)) if term and is_running[index] else smoother
            with np.errstate(all="ignore"):
                surface = self._surface(smoother, slots[at.trial].tolist(), unit)
            result[:], result[at.value] = 0.0, np.nan
            if surface:
                self._write(result, surface, smoother.lane.movable)
                slots[at.trial] = surface.point
                if smoother.term:
                    result[at.gradient] = 0.0
                    result[at.value] += smoother.term(surface.point.tolist())
        return np.asarray(is_running)

    def runs_from(self, unit: int, starts: Sequence[Sequence[float]], seed: int, *counts: int) -> Iterator[Spot]:
        """Ends of simplexes, in rounds of these counts: from the starts, then each from the best of a few draws."""
        smoother, loss, given, rng = self.smoother(unit), self.loss_of(unit), iter(starts), np.random.default_rng(seed)
        for attempt, count in enumerate(counts):
            draws = draw(self, np.array([unit]), _DRAWS_PER_RUN * count, rng, 1 + attempt / 4)[:, 0].T
            for some in np.split(draws, count):
                if loss(start := next(given, None) or min(some.tolist(), key=loss)) < math.inf:
                    yield smoother.descended(start)

    def _ends(self, unit: int, starts: Sequence[Sequence[float]], seed: int) -> tuple[list[Spot], bool]:
        """Of the runs, best first; and whether they gave reason to stop before the budget ran out."""
        lane, close = self.lane(unit), self.smoother(unit).close
        spots, valleys, latest = list[Spot](), list[Spot](), 0
        is_settled = False
        for count, spot in enumerate(self.runs_from(unit, starts, seed, *[_RUNS_PER_ROUND] * _ROUNDS), 1):
            spots = sorted([*spots, spot], key=lambda spot: spot.value)
            if len(valleys) < KEPT or spot.value < valleys[-1].value - close:
                known = next((x for x in valleys if _share_a_valley(lane, x, spot, close)), None)
                if known is None or spot.value < known.value - close:
                    valleys = sorted([spot, *(x for x in valleys if x is not known)], key=lambda x: x.value)[:KEPT]
                    latest = count
            best, sizes = spots[0], np.array(lane.sizes(spots[0].point))
            level = [x.point for x in spots if x.value < best.value + close]
            # Runs that end far apart on a plateau say nothing of peaks elsewhere.
            near = (np.abs(np.subtract(level, best.point)) < sizes / 2).all(axis=1).sum()
            is_unanimous = len(valleys) == 1 and near >= _RECURRENCES
            # While runs turn up new minima the next may be the best. So a round, and the later half, must find none.
            if is_unanimous or (len(level) >= _RECURRENCES and count - latest >= max(_RUNS_PER_ROUND, latest)):
                # Among so many peaks, as of a frequency, more lie beyond the draws unless bounds end them.
                is_settled = len(valleys) < KEPT or bool(np.isfinite(self.upper - self.lower).all())
                break
        if len(valleys) == KEPT:
            further = deepest_on_axes(lane, [spots[0].point, self.caller.function.start], close)
            ends = (x for x in map(self.smoother(unit).descended, further) if x.value < spots[0].value - close)
            spots = sorted([*spots, *ends], key=lambda spot: spot.value)
        return spots, is_settled

    def _minima(self, unit: int, starts: Sequence[Sequence[float]], seed: int) -> tuple[list[Surface | None], bool]:
        """The best distinct ones, and whether the runs have confirmed the first."""
        smoother, (spots, is_settled) = self.smoother(unit), self._ends(unit, starts, seed)
        close = smoother.close
        found: list[Surface] = []
        # Along a ridge the end nearest to ordinary values will do, and is the easiest to judge.
        level = [spot for spot in spots if spot.value < spots[0].value + ONE_ERROR]
        level.sort(key=lambda spot: np.abs(spot.point / self.space.scale[:, 0]).max())

        def is_new(point: Sequence[float] | Floats) -> bool:
            steps = [np.array(point) - known.point for known in found]
            return all(step @ known.hessian @ step > 4 * close for step, known in zip(steps, found, strict=True))

        for spot in [*level[:1], *spots[:KEPT]]:
            if spot.value < spots[0].value + 2 * close and is_new(spot.point):
                surface = self._surface(smoother, spot.point, unit)
                found += [surface] if surface and is_new(surface.point) else []
        ranked = sorted(found, key=lambda x: x.value - (x is found[0]) * (self.roughness + SLIGHT))
        is_confirmed = is_settled and any(x.value < spots[0].value + close for x in found)
        return [*ranked, *[None] * KEPT][:KEPT], is_confirmed

    def search(self, units: Ints, seed: int, start: Floats | None, mover: Mover | None) -> Search:
        starts = [[] if start is None else [start[:, index].tolist()] for index in range(len(units))]
        with np.errstate(all="ignore"):
            found = [self._minima(unit, own, seed) for unit, own in zip(units.tolist(), starts, strict=True)]
        sought = Sought.MANY_STARTS | Sought.GIVEN_START * (start is not None)
        optima = self._runs([surface for minima, _ in found for surface in minima], np.repeat(units, KEPT))
        return Search(optima, np.array([sought | Sought.CUT_SHORT * (not is_confirmed) for _, is_confirmed in found]))

    def approach(self, points: Floats, units: Ints, doubted: Flags | None = None) -> Runs:
        found = []
        with np.errstate(all="ignore"):
            for unit, start in zip(units.tolist(), points.T.tolist(), strict=True):
                spot = next(self.runs_from(unit, [start], 0, 1), None)
                found.append(spot and self._surface(self.smoother(unit), spot.point, unit))
        return self._runs(found, units)

    def loosened(self) -> Self:
        other = self._copy()
        other.effort = 1
        return other

    def refined(self, optima: Runs, count: int) -> tuple[Self, Runs]:
        lanes = np.arange(0, len(optima), len(optima) // count)
        lanes = lanes[(optima.value[lanes] < np.inf) & (self.effort > 1)]
        units, points = optima.units[lanes], optima.point[:, lanes].T.tolist()
        with np.errstate(all="ignore"):
            found = [
                self._surface(self.smoother(unit), point, unit, self.effort)
                for unit, point in zip(units.tolist(), points, strict=True)
            ]
        return self, optima.replaced(lanes, self._runs(found, units))

    def judge(self, runs: Runs, with_errors: bool = True) -> Verdicts:
        """By the profiles, since curvature that is fitted across a bent ridge or a plateau proves nothing."""
        trouble, status = np.zeros(runs.point.shape, np.int64), np.full(len(runs), FAILED)
        covariance = np.full((len(runs), self.size, self.size), np.nan)
        points, spikes = runs.point.copy(), spiking(self, runs)
        trouble[spikes], status[spikes.any(axis=0)] = Trouble.SPIKE, UNBOUNDED
        for index in np.flatnonzero((runs.value < np.inf) & ~spikes.any(axis=0)):
            lane, unit, may_move = np.array([index]), int(runs.units[index]), True
            for _ in range(4):
                top = Top(runs.point[:, index], float(runs.value[index]), runs[lane].hessian[0])
                smoother, refit = self.smoother(unit), partial(self._surface, unit=unit)
                with np.errstate(all="ignore"):
                    found = examined(smoother, refit, top, may_move, partial(self._redundant, unit))
                    if with_errors and not (found.is_beaten or found.is_undecided):
                        found = with_checked_errors(smoother, refit, top, found)
                if not found.is_beaten:
                    points[:, index], trouble[:, index], covariance[index] = found[:3]
                    status[index] = FAILED if found.is_undecided else STATUS_OF[found.trouble].max()
                    break
                again = self.refined(self.minimise(found.point[:, None], runs.units[lane]), 1)[1]
                # Beside a plateau a parabola dips below it, so that a gain may be none.
                if may_move := bool(again.value[0] < runs.value[index] - self.roughness):
                    runs, points[:, index] = runs.replaced(lane, again), again.point[:, 0]
        return Verdicts(runs, points, runs.value, status, trouble, covariance).with_covariance(covariance)

    def why_failed(self, unit: int, point: Floats, trouble: Ints) -> str:
        if not (names := [self.symbols[i].name for i in np.flatnonzero(trouble)]):
            return super().why_failed(unit, point, trouble)
        advice = "If the function simulates, use more draws, and if it calls a solver, tighten the tolerance"
        return (
            f"the function's noise hides whether the data identify {listing(names)}. The values shown are as good as "
            f"any that were found. {advice}"
            + ". A value for each row, and not their total, may tell"
            * (not self.by_row)
        )

    def on_edges(self, points: Floats, units: Ints) -> Flags:
        held = np.zeros(points.shape, bool)
        with np.errstate(all="ignore"):
            for index, (unit, point) in enumerate(zip(units.tolist(), points.T.tolist(), strict=True)):
                held[[pivot.parameter for pivot in self.lane(unit).blocked(point, range(self.size))], index] = True
        return held

    def _scores(self, unit: int, point: Sequence[float]) -> Floats:
        """The slopes of planes, fitted to each row's values within a window."""
        smoother, axes = self.smoother(unit), self._axes(unit)
        points, places = smoother.window(np.array(point), axes)
        rows = np.array([self.row_logliks(unit, x) for x in points.tolist()])
        valid = np.isfinite(rows).all(axis=1)
        slopes = np.linalg.lstsq(np.column_stack([np.ones(len(rows)), places])[valid], rows[valid], rcond=None)[0]
        return np.vstack([self.row_logliks(unit, point), np.linalg.solve(axes.T, slopes[1:])])

    def clear_gradients(self, parameters: dict[Expr, Floats]) -> Floats:
        return np.hstack([self._clear_scores(*each) for each in enumerate(self._points(parameters).T.tolist())])

    def _clear_scores(self, unit: int, point: Sequence[float]) -> Floats:
        here, planes = (
            self.row_logliks(unit, point),
            self._planes(unit, partial(self.row_logliks, unit), point, self._axes(unit)),
        )
        return np.vstack([here, planes.clear_gradients() if planes else np.full((self.size, len(here)), np.nan)])

    def _planes(self, unit: int, rows: Call, point: Sequence[float], axes: Floats) -> Planes | None:
        smoother = self.smoother(unit)
        sizes = np.array(smoother.lane.sizes(point))[:, None]
        turn, lengths, _ = np.linalg.svd(axes / sizes)
        points, _ = smoother.window(np.array(point), sizes * turn * np.minimum(lengths, STRAIGHT))
        return planes_through(points, np.array([rows(x) for x in points.tolist()]))

    def _redundant(self, unit: int, top: Floats) -> Flags | None:
        """The parameters of a ridge that the model has for any data. At ordinary values no bound cuts it short."""
        # A prior can fix what the rows leave open.
        if self.sample.counts[unit] < self.size or (self.priors and any(x.family for x in self.priors.margins)):
            return None
        draws = draw(self, np.array([unit]), len(_WAYS) - 1, np.random.default_rng(0), boldness=0.3)[:, 0].T
        points = top + np.array(_WAYS)[:, None] * (np.vstack([self.caller.function.start, draws]) - top)
        # The fit's own window suits parameters that are nearly collinear, and a wide one suits coarse steps.
        windows = [(x, axes) for x in points.tolist() for axes in (np.diag(self.lane(unit).sizes(x)), self._axes(unit))]
        # The fit may never have called the function on such rows or values, and must not be lost if it fails there.
        with suppress(Exception):
            if rows := partial(self.row_logliks, unit) if self.by_row else self._in_parts(unit, points.tolist()):
                return redundant(filter(None, (self._planes(unit, rows, *window) for window in windows)), self.size)
        return None

    def _in_parts(self, unit: int, points: Sequence[Sequence[float]]) -> Call | None:
        """For a function that returns a total: those of a few rows at a time, if they add up to it at these points."""
        rows = self.sample.table_rows(np.arange(*self.sample.bounds[unit : unit + 2]))
        calls = [self.caller.on(some) for some in np.array_split(rows, min(len(rows), _PARTS * self.size))]

        def parts(point: Sequence[float]) -> Floats:
            return np.array([np.sum(call(point)) for call in calls])

        gaps = [parts(x).sum() + loss for x in points if (loss := self.plain_loss_of(unit)(x)) < math.inf]
        return parts if len(gaps) > 1 and np.ptp(gaps) < len(calls) * self.roughness else None
