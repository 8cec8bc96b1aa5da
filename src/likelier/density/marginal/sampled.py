"""Fits a model with many random effects, which are integrated out by importance sampling.

A fit climbs the likelihood of fixed draws, draws again where it has arrived, and ends once its draws serve the maximum
that they show, and their noise leaves that close to the true one.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.marginal.density import MOST_POOLED, POOLED_OPTIMA, pooled_optima
from likelier.density.marginal.directions import Directions
from likelier.density.marginal.groups import HOPELESS, RIVALRY
from likelier.density.marginal.integrals import find_peaks
from likelier.density.marginal.surfaces import REFIT, ROUGH, Reweighted, Surface, each_lane
from likelier.model.features import features_of
from likelier.optimize.descend import FIRST_SMOOTHING, descend, evaluate, made_valid, of_lanes
from likelier.optimize.newton import LEAST_SMOOTHING
from likelier.optimize.objective import Runs, one_after_another
from likelier.optimize.optima import KEPT
from likelier.optimize.quadratic import looseness
from likelier.optimize.search import Mover, Search, Sought
from likelier.optimize.starts import completed, draw
from likelier.optimize.verdict import FAILED, UNBOUNDED, Verdicts

# A climb draws anew at most so often: roughly, and then in earnest.
_ROUGH_ROUNDS, _ROUNDS = 25, 5
# In log-likelihood units: a gain that is not worth new draws.
_SLIGHT = 0.25
# Likewise: by how much two sets of draws may differ on one group.
_ASTRAY = 0.1
# So often a maximum may get more draws.
_CONFIRMATIONS = 2
# Further starts that leave the best maximum standing, though none of them leads to it.
_WITHSTOOD = 2
# A variance, in units of the parameter's size squared, at which the fit without effects does not fix it.
_LOOSE = 0.1
# So many groups place a start to a fifth of the effects' sds, which is well within the reach of its first draws.
_STARTING_GROUPS = 25
_POOLED_RUNS = 16
# The sds that a search may start from, in their ordinary sizes.
_SPREADS = np.array([0.03, 0.3, 1.0])


class _Maximum(NamedTuple):
    """One run, and draws that serve it."""

    run: Runs
    surface: Surface

    @property
    def point(self) -> Floats:
        return self.run.point[:, 0]

    @property
    def value(self) -> float:
        return float(self.run.value[0])


class Sampled(Reweighted):
    """Its search, refits and verdicts."""

    def _possible(self, point: Floats, unit: int, held: Flags | None) -> Floats:
        """A start near this point, whose correlations are possible together."""
        directions = Directions(self, unit, range(self.dimensions), held)
        return directions.outwards(directions.start(point))

    def _climb(
        self,
        point: Floats,
        unit: int,
        effort: float,
        surface: Surface | None = None,
        held: Flags | None = None,
        rivals: Sequence[_Maximum] = (),
    ) -> _Maximum:
        """The maximum near this point. The climb is given up on reaching one of the `rivals`, or if it never will."""
        if self.size == 0:
            surface = Surface(self._drawn(point, unit, effort))
            return _Maximum(evaluate(self._with({unit: surface}), point[:, None], np.array([unit])), surface)
        is_rough, before, lane = effort == ROUGH, np.inf, np.zeros(1, np.int64)
        aim = min([one.value for one in rivals], default=np.inf) + RIVALRY
        rounds = _ROUGH_ROUNDS if is_rough else _ROUNDS
        point = point if surface else self._possible(point, unit, held)
        weak: list[int] = []
        for turn in range(rounds):
            # Where the maximum keeps moving, it is the draws' own noise that is being climbed.
            more = min(2 ** (turn // 2), 4)
            surface = surface or Surface(self._drawn(point, unit, more * effort, weak=weak))
            # Noise can lead a centred effect to a small sd, and a moving one back. So one that has moved stays moving.
            weak += surface.draws.roles.moving if turn and not is_rough else ()
            directions = Directions(own := self._with({unit: surface}), unit, surface.draws.order, held)
            inner, smoothing = directions.start(point), np.full(1, FIRST_SMOOTHING)
            # A few steps at a time, since draws that no longer serve are not worth following.
            for _ in range(1 if is_rough else 8):
                runs = descend(
                    directions,
                    inner[:, None],
                    lane,
                    steps=8,
                    held=held,
                    smoothing=smoothing,
                    least_smoothing=FIRST_SMOOTHING if is_rough else LEAST_SMOOTHING,
                    damping=1e-3 if is_rough else 1e-6,
                    tolerance=0.1 if is_rough else 1e-9 if held is None else self.tolerance,
                )
                inner, smoothing, value = runs.point[:, 0], runs.smoothing, float(runs.value[0])
                seen = surface.draws.seen(point := directions.outwards(inner))
                serves = (seen.is_covered or 0 <= seen.gain < _SLIGHT) and not seen.has_vanished
                # A drift that is all but 0 adds up to noise over a long way, where a parameter runs off.
                moves = (
                    np.abs(point - surface.draws.anchor)
                    / self.space.reach_at(surface.draws.anchor[:, None], np.array([unit]))[:, 0]
                )
                serves &= bool((moves[list(surface.draws.roles.direct)] < 1).all())
                if runs.converged[0] or value == np.inf or not (serves or turn == rounds - 1):
                    break
            has_ended = serves and (runs.converged[0] or not is_rough or not value < before)
            is_behind = value - 10 * (before - value) > aim
            if has_ended or value == np.inf or turn == rounds - 1 or is_behind or _among(point, rivals):
                break
            surface, before = None, value
        assert surface
        return _Maximum(own._onto_zero(directions.written(runs), held), surface)

    def _pooled_starts(self, units: Ints, seed: int) -> Floats:
        """As `pooled_optima`. A climb soon forgets its start, so short runs serve, which need only find the basins."""
        plain, lanes = self.without_effects, units.repeat(_POOLED_RUNS)
        plain.budget = 0.0
        if 0 < plain.size <= MOST_POOLED and not any(features_of(plain.likelihood)):
            points = draw(plain, units, _POOLED_RUNS, np.random.default_rng(seed)).reshape(plain.size, -1)
            runs = descend(plain, points, lanes, steps=20, least_smoothing=FIRST_SMOOTHING, tolerance=0.01)
            order = np.argsort(runs.value.reshape(len(units), -1)) + np.arange(0, len(lanes), _POOLED_RUNS)[:, None]
            # Runs that end at about the same height count as one, so that a recurrence of the maximum means something.
            is_new = np.diff(runs.value[order].clip(max=1e300), prepend=-np.inf) > RIVALRY
            is_new &= runs.value[order] < np.inf
            first = np.argsort(~is_new, kind="stable")[:, :POOLED_OPTIMA]
            if is_new.any(axis=1).all():
                return np.take_along_axis(np.where(is_new, runs.point[:, order], np.nan), first[None], axis=2)
        return pooled_optima(self, units, seed)

    def _starts(self, units: Ints, seed: int) -> tuple[Floats, Flags]:
        """(parameters, units, starts), the most promising first; and the units that have a fit without effects."""
        pooled, space, places = self._pooled_starts(units, seed), self.space, self.pooled_positions
        origin, scale = space.origin[places][:, units, None], space.scale[places][:, units, None]
        # Without effects, a mean may run to where its link is level, and from where no effect could bring it back.
        ordinary, plain = np.clip(pooled, origin - scale, origin + scale), self.without_effects
        if not np.isnan(pooled).all():
            optima = evaluate(plain, np.nan_to_num(pooled).reshape(plain.size, -1), units.repeat(pooled.shape[2]))
            pooled = np.where(looseness(plain, optima).T.reshape(pooled.shape) > _LOOSE, ordinary, pooled)
        known = np.concatenate([ordinary[:, :, :1], pooled], axis=2)
        points = draw(self, units, known.shape[2] + 1, np.random.default_rng([seed, 0]), boldness=0.3)
        points[places, :, :-1] = np.where(np.isnan(known), points[places, :, :-1], known)
        points = np.repeat(points[..., None], len(_SPREADS), axis=3)
        others = np.setdiff1d(np.arange(self.size), places)
        points[others] = space.scale[others][:, units, None, None] * _SPREADS
        points[[i for some in self.partners for i in some]] = 0.0
        shape, lanes = points.shape, np.repeat(units, points[0, 0].size)
        points = np.clip(points.reshape(self.size, -1), self.lower[:, lanes], self.upper[:, lanes])
        values = self.losses(points, lanes).reshape(shape[1:])
        points = np.take_along_axis(points.reshape(shape), values.argmin(axis=2)[None, :, :, None], axis=3)[..., 0]
        values = values.min(axis=2)
        # The ordinary start is among the first two, however poor it looks.
        values[:, 0] = np.minimum(values[:, 0], np.sort(values, axis=1)[:, 1])
        order = np.argsort(values, axis=1, kind="stable")
        return np.take_along_axis(points, order[None], axis=2), np.asarray(~np.isnan(pooled).all(axis=(0, 2)))

    @np.errstate(all="ignore")
    def losses(self, points: Floats, units: Ints) -> Floats:
        """By Laplace's approximation, which is enough to choose among starts."""
        found = []
        for lanes in self.lanes_at_once(units):
            integrands = self.integrands(points[:, lanes], units[lanes])
            peaks = find_peaks(integrands, np.zeros((self.dimensions, len(integrands))))
            found.append(self.per_lane(peaks.height - peaks.log_width, units[lanes]))
        return np.fmin(np.concatenate(found), np.inf)

    def search(self, units: Ints, seed: int, start: Floats | None, mover: Mover | None) -> Search:
        """Climbs from one start after another until the best maximum recurs or withstands some; to anneal, from all."""
        starts, has_pooled = self._with_some_groups(_STARTING_GROUPS)._starts(units, seed)
        sought = Sought.MANY_STARTS | np.where(has_pooled, Sought.WITHOUT_EFFECTS, 0)
        if start is not None:
            starts = np.concatenate([completed(self, start, units, seed)[:, :, None], starts], axis=2)
            sought |= Sought.GIVEN_START
        optima = []
        for unit, points in zip(units.tolist(), starts.transpose(1, 2, 0), strict=True):
            found, withstood = list[_Maximum](), 0
            for point in points[np.sort(np.unique(points, axis=0, return_index=True)[1])]:
                one = self._climb(point, unit, ROUGH, rivals=found)
                if one.value == np.inf and self.has_edges:
                    # Sds begin alike, which is on the edge of any order between them.
                    inside = made_valid(self, point[:, None], np.array([unit]), chosen=np.ones(1, bool))[:, 0]
                    one = self._climb(inside, unit, ROUGH, rivals=found)
                has_recurred = _among(one.point, found[:1])
                if not (has_recurred or _among(one.point, found[1:])):
                    found = sorted([*found, one], key=lambda one: one.value)
                withstood = 0 if found[0] is one else withstood + (found[0].value < np.inf)
                if mover is None and (has_recurred or withstood == _WITHSTOOD):
                    break
            optima.append(_padded([one for one in found if one.value <= found[0].value + RIVALRY], KEPT))
        return Search(one_after_another(optima), sought)

    def approach(self, points: Floats, units: Ints, doubted: Flags | None = None) -> Runs:
        """Roughly, since `refined` goes on from there."""
        return one_after_another([self._climb(point, unit, ROUGH).run for point, unit in each_lane(points, units)])

    def refined_near(self, points: Floats, units: Ints) -> Self:
        """A copy that keeps the further draws that its refits make, for as long as one profile lasts."""
        other = copy.copy(self)
        other._further = [] if self._further is None else self._further
        return other

    def minimise(self, points: Floats, units: Ints, held: Flags | None = None, doubted: Flags | None = None) -> Runs:
        runs, further = [], [] if self._further is None else self._further
        for lane, (point, unit) in enumerate(each_lane(points, units)):
            point = self._possible(point, unit, own := of_lanes(held, np.array([lane])))
            # The nearest draws so far, so that a profile does not go to and fro between two sets near its end.
            known = [surface for key, surface in (*self.surfaces.items(), *further) if key == unit]
            known.sort(key=lambda one: np.square((one.draws.anchor - point) / self.space.scale[:, unit]).sum())
            start = known[0] if known and known[0].draws.seen(point).is_served else None
            if (found := self._climb(point, unit, self.effort, start, own)).surface is not start:
                found = self._settled(found)
                further.append((unit, found.surface))
            runs.append(found.run)
        return one_after_another(runs)

    def _settled(self, found: _Maximum, shortfall: float = 0.0) -> _Maximum:
        """With the value that is to be reported. A refit keeps that of its draws."""
        if self.effort == REFIT or found.value == np.inf:
            return found
        run, estimate = found.run, self._estimate(found.point, int(found.run.units[0]))
        estimate = estimate._replace(values=estimate.values - shortfall / len(estimate.values))
        surface = Surface(found.surface.draws, estimate, found.point.copy())
        change = np.sum(surface.offsets) - np.sum(found.surface.offsets)
        return _Maximum(run.changed(run.at.value, run.smoothed_value + change), surface)

    def _confirmed(self, found: _Maximum) -> _Maximum:
        """Draws misplace a maximum, or make one on a ridge, if they are noisy or miss part of one group's posterior.

        The estimate's proposal has that part. A shortfall that is left is added to the value, whose distance from the
        estimate is then the error that a fit states.
        """
        unit, effort, was_noisy = int(found.run.units[0]), self.effort, False
        for turn in range(_CONFIRMATIONS + 1):
            run, surface = found = self._settled(found)
            if surface.estimate is None:
                return found
            noise = surface.draws.noise(found.point, run.smoothing[0])
            shortfall, ridges, is_level = Directions(self, unit, surface.draws.order).doubts(run, *noise)
            is_short = shortfall > surface.estimate.allowance
            # What is level from the first may diverge. To tell takes thousands of evaluations, so draws must be few.
            is_noisy = (is_short or ridges.size > 0) and not is_level
            if turn == _CONFIRMATIONS or not (is_noisy or np.abs(surface.offsets).max() > _ASTRAY):
                break
            effort, was_noisy = effort * (4 if is_noisy else 2), was_noisy or is_noisy
            draws = self._drawn(found.point, unit, effort, surface.estimate)
            found = self._climb(found.point, unit, effort, Surface(draws))
        run, surface = self._settled(found, shortfall) if is_short else found
        return _Maximum(run, replace(surface, ridges=ridges) if was_noisy else surface)

    def refined(self, optima: Runs, count: int) -> tuple[Self, Runs]:
        width, parts, surfaces = len(optima) // count, [], {}
        for own in (optima[begin : begin + width] for begin in range(0, len(optima), width)):
            unit, found = int(own.units[0]), list[_Maximum]()
            for point in own.point.T[(own.value < np.inf) | (np.arange(width) == 0)]:
                if not _among((one := self._climb(point, unit, self.effort, rivals=found)).point, found):
                    found = sorted([*found, self._confirmed(one)], key=lambda one: one.value)
            parts.append(_padded(found, width))
            surfaces[unit] = found[0].surface
        return self._with(surfaces), one_after_another(parts)

    def _has_made(self, run: Runs) -> bool:
        """Whether the run was made on this density's own draws."""
        if run.units[0] not in self.surfaces:
            return False
        return bool(np.isclose(evaluate(self, run.point, run.units, run.smoothing).value, run.value, 1e-12, 1e-6)[0])

    def judge(self, runs: Runs, with_errors: bool = True) -> Verdicts:
        """Each on draws that serve it. They fail if any group's integral rests on one or two of them."""
        parts = []
        for lane, unit in enumerate(runs.units.tolist()):
            own, run = self, runs[lane : lane + 1]
            if not self._has_made(run):
                own, run = self.refined(run, 1)
            verdict = Directions(own, unit, own.surfaces[unit].draws.order).judge(run, own.surfaces[unit].ridges)
            if not own.surfaces[unit].draws.seen(verdict.runs.point[:, 0]).worst < HOPELESS:
                verdict.status[verdict.status != UNBOUNDED] = FAILED
            parts.append(verdict.with_covariance(verdict.covariance))
        return parts[0].followed_by(*parts[1:])


def _among(point: Floats, maxima: Sequence[_Maximum]) -> bool:
    """Whether the draws of one of these reach the point, or show it to be nearly as good."""
    seen = (one.surface.draws.seen(point) for one in maxima if one.value < np.inf)
    return any(one.is_covered or one.gain > -RIVALRY for one in seen)


def _padded(maxima: Sequence[_Maximum], width: int) -> Runs:
    """Their runs, and then runs that have no value, up to this many."""
    spare = maxima[0].run.changed(maxima[0].run.at.value, np.inf)
    return one_after_another([*(one.run for one in maxima), *[spare] * width][:width])
