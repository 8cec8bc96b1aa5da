"""For many coordinates: Hamiltonian Monte Carlo, with all chains in step so that they are lanes.

Under a good metric a quarter of a period carries a chain to an independent point. So a trajectory has about that
length, at random, and no chain waits while another looks for its U-turn. Between modes a chain tries to jump.
"""

from __future__ import annotations

import copy
import math
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.parallel import pulse
from likelier.sampling.bridge import Independent, Normals, bridged
from likelier.sampling.chains import CHAINS, Chains, flat
from likelier.sampling.groupwise import Move
from likelier.sampling.metric import Metric
from likelier.sampling.modes import Modes
from likelier.sampling.target import Target

_WINDOWS, _SETTLING = (20, 30, 50), 25
# The shares of trajectories that are to be accepted, and that may leave the valid region.
_ACCEPTED, _LOST = 0.8, 0.4
_QUARTER = math.pi / 2
_MOST_STEPS, _MOST_PARTS = 200, 4
# An error in energy that shows a trajectory to have left the posterior.
_DIVERGENT = 1000.0
# Of fitting the effects' sites before any chain moves, and the chains' worth of points that give the first metric.
_SITE_ROUNDS, _FIRST_POINTS = 3, 12
# A chain that accepts less is stuck, and in the warm-up takes another's place.
_STUCK = 0.1
# An error in the log evidence that is worth a second bridge.
_ROUGH = 0.05
# The most draws of each chain's run that the groups' proposals are fitted to.
_REMEMBERED = 250


class Trace(NamedTuple):
    """Each has the chains and the draws as its last axes."""

    points: Floats
    gradients: Floats
    heights: Floats
    accepted: Floats
    diverged: Floats


class Hamiltonian:
    """The chains' state and tuning. `centres`, (units, coordinates, modes), is NaN beyond a unit's last mode.

    By unit: the size of the `steps`, the acceptance that is their `aim`, the `times` that cross the posterior, and the
    `shares` of those that its edges allow.
    """

    def __init__(self, target: Target, modes: Modes, rng: np.random.Generator) -> None:
        self.target, self.rng, self.metric, self.has_edges = target, rng, Metric(), modes.has_edges
        self.moves: list[Move] = []
        self.seen = np.zeros((target.units, target.size, 0))
        centres = np.zeros((target.units, target.size, modes.shares.shape[1]))
        centres[:, : modes.draws.shape[2]] = modes.draws.mean(axis=3).mT
        self.centres = np.where(modes.shares[:, None] > 0, centres, np.nan)
        self.steps, self.times = np.full(target.units, target.size**-0.25), np.full(target.units, _QUARTER)
        self.aim, self.shares = np.full(target.units, _ACCEPTED), np.ones(target.units)
        each = [valid_starts(target, modes, rng) for _ in range(_FIRST_POINTS)]
        self._learn(np.stack(each, axis=3), np.stack([target.with_gradient(x)[1] for x in each], axis=3), False)
        self._move_to(each[0])
        for length in _WINDOWS:
            self.learn_from(self.run(length, is_tuning=True), fits_groups=length in (_WINDOWS[0], _WINDOWS[-1]))

    def of_units(self, units: Ints) -> Hamiltonian:
        other = copy.copy(self)
        other.target, other.metric = self.target.of_units(units), self.metric.of_units(units)
        other.moves = [move.of_units(units) for move in self.moves]
        for name in ("centres", "steps", "times", "shares", "aim", "seen", "points", "heights", "gradients"):
            setattr(other, name, getattr(self, name)[units])
        return other

    def _move_to(self, points: Floats) -> None:
        self.points, (self.heights, self.gradients) = points, self.target.with_gradient(points)

    @property
    def _normals(self) -> Normals:
        return Normals(self.centres, self.metric)

    def _learn(self, points: Floats, gradients: Floats, moves_centres: bool = True, with_axes: bool = True) -> Floats:
        """Refines the metric, and gives the points' distances from their modes."""
        points, modes = flat(points), self._normals.nearest(flat(points))
        if moves_centres:
            is_own = 1.0 * (modes[..., None] == np.arange(self.centres.shape[2]))
            counts = is_own.sum(axis=1, keepdims=True)
            self.centres = np.where(counts > 0, points @ is_own / np.maximum(counts, 1), self.centres)
        moves = points - self._normals.centres_of(modes)
        self.metric = self.metric.refined(moves, flat(gradients), with_axes)
        return moves

    def learn_from(self, trace: Trace, is_slow: bool = False, fits_groups: bool = True) -> None:
        """The metric, and how long a trajectory must be to cross the posterior where that is longer than it seems.

        The groups get moves of their own if they may have several modes, or if the chains are slow.
        """
        is_stuck, best = trace.accepted.mean(axis=2) < _STUCK, trace.accepted.mean(axis=2).argmax(axis=1)
        own = np.where(is_stuck, best[:, None], np.arange(CHAINS))[:, None, :, None]
        points, gradients = (np.take_along_axis(x[..., x.shape[3] // 5 :], own, axis=2) for x in trace[:2])
        moves = self._learn(points, gradients)
        implied = self.metric.coloured(self.rng.standard_normal((*moves.shape[:2], 256))).std(axis=2)
        self.times = _QUARTER * np.clip((moves.std(axis=2) / implied).max(axis=1) / 1.1, 1.0, 10.0)
        if fits_groups and self.target.spans and (is_slow or self.target.is_rugged):
            # A faint mode that an earlier run met must not be forgotten.
            latest = flat(points[..., :: -1 - points.shape[3] // _REMEMBERED])
            self.seen = np.concatenate([latest, self.seen], axis=2) if is_slow else latest
            self.moves = [Move.of(self.target, span, self.seen, is_slow, self.rng) for span in self.target.separable]
        self._move_to(points[..., -1])

    def run(self, length: int, thinning: int = 1, is_tuning: bool = False) -> Trace:
        shapes = (self.points.shape,) * 2 + (self.heights.shape,) * 3
        trace = Trace(*(np.zeros((length, *shape)) for shape in shapes))
        for turn in range(length * thinning):
            for move in self.moves:
                self._move_to(move(self.target, self.points, self.rng))
            errors = self._transition()
            is_lost, accepted = np.isnan(errors), np.nan_to_num(np.exp(-np.maximum(errors, 0)))
            # To meet the edge of the valid region is no fault of the steps, but of the trajectory's length.
            is_out = is_lost & self.has_edges
            diverged = (errors > _DIVERGENT) | (is_lost & ~is_out)
            if is_tuning:
                rate = 2 / (turn + 2) ** 0.6
                self.steps *= np.exp(rate * ((accepted - self.aim[:, None]) * ~is_out).mean(axis=1))
                self.shares = np.minimum(self.shares * np.exp(rate * (_LOST - is_out.mean(axis=1))), 1.0)
            if self.centres.shape[2] > 1:
                self._jump()
            for kept, x in zip(trace, (self.points, self.gradients, self.heights), strict=False):
                kept[turn // thinning] = x
            trace.accepted[turn // thinning] += accepted / thinning
            trace.diverged[turn // thinning] += diverged / thinning
            pulse()
        return Trace(*(np.moveaxis(x, 0, -1) for x in trace))

    @np.errstate(all="ignore")
    def _transition(self) -> Floats:
        """Gives each chain's error in energy, or NaN if it met a point that is not valid."""
        rng, metric, times = self.rng, self.metric, self.times * self.shares
        needed = times / self.steps
        count = math.ceil(min(needed.max(), 3 * np.median(needed), _MOST_STEPS) * rng.uniform(0.6, 1.4))
        # An occasional short step lets a chain into a narrow place, and out again.
        longest = np.minimum(self.steps, 2 * times / count)[:, None, None]
        step = longest * np.exp(-0.5 * rng.exponential(0.3, (len(longest), 1, self.heights.shape[1])))
        momentum, points, gradients = rng.standard_normal(self.points.shape), self.points, self.gradients
        energy, is_lost = 0.5 * np.square(momentum).sum(axis=1) - self.heights, np.zeros(self.heights.shape, bool)
        momentum += 0.5 * step * metric.pulled_back(gradients)
        for turn in range(count):
            points = points + step * metric.coloured(momentum)
            heights, gradients = self.target.with_gradient(points)
            momentum += (1.0 if turn < count - 1 else 0.5) * step * metric.pulled_back(gradients)
            is_lost |= heights == -np.inf
        error = np.where(is_lost, np.nan, 0.5 * np.square(momentum).sum(axis=1) - heights - energy)
        self._take(rng.standard_exponential(error.shape) > error, points, heights, gradients)
        return error

    def _take(self, is_taken: Flags, points: Floats, heights: Floats, gradients: Floats) -> None:
        self.heights = np.where(is_taken, heights, self.heights)
        self.points = np.where(is_taken[:, None], points, self.points)
        self.gradients = np.where(is_taken[:, None], gradients, self.gradients)

    @np.errstate(invalid="ignore")
    def _jump(self) -> None:
        """To the like place in another mode. That is symmetric if the place belongs to that mode."""
        normals = self._normals
        others = normals.any_modes(self.heights.shape[1], self.rng)
        points = self.points + normals.centres_of(others) - normals.centres_of(normals.nearest(self.points))
        heights, gradients = self.target.with_gradient(points)
        is_taken = self.rng.standard_exponential(heights.shape) > self.heights - heights
        self._take(is_taken & (normals.nearest(points) == others), points, heights, gradients)

    def chains(self, length: int, thinning: int) -> tuple[Chains, Trace]:
        """Where Python's time outweighs the kernel's, a chain is run as several stretches at once.

        They begin at points of its own, so that chains which keep apart still show it (Margossian et al. 2024).
        """
        parts = max(x for x in (1, 2, _MOST_PARTS) if x == 1 or (x * CHAINS <= self.target.width and length % x == 0))
        self._move_to(flat(self.run(_SETTLING, is_tuning=True).points[..., :: -(_SETTLING // parts)][..., :parts]))
        return self._as_chains(self.run(length // parts, thinning))

    def continued(self, trace: Trace, before: int, thinning: int) -> tuple[Chains, Trace]:
        """The chains that gave the `trace` with the thinning `before`, run on as they are until they have this one."""
        trace = Trace(*(x.reshape(*x.shape[:-2], self.heights.shape[1], -1) for x in trace))
        length = trace.heights.shape[-1]
        kept = np.linspace(length - 1, -1, length * before // thinning, endpoint=False).astype(int)[::-1]
        # A divergence counts even if its draw is not kept.
        trace = trace._replace(diverged=trace.diverged.mean(axis=-1, keepdims=True).repeat(length, axis=-1))
        pairs = zip(trace, self.run(length - len(kept), thinning), strict=True)
        return self._as_chains(Trace(*(np.concatenate([old[..., kept], new], axis=-1) for old, new in pairs)))

    def _as_chains(self, trace: Trace) -> tuple[Chains, Trace]:
        trace = Trace(*(x.reshape(*x.shape[:-2], CHAINS, -1) for x in trace))
        diverged, units = trace.diverged.mean(axis=(1, 2)), len(self.aim)
        return Chains(trace.points, copy.copy(self)._evidence(trace), diverged, *np.full((2, units), np.nan)), trace

    def _evidence(self, trace: Trace) -> Floats:
        """Half the chains give a law, and the bridge runs between that and the other half."""
        target, half = self.target, CHAINS // 2
        fitting, others = trace.points[:, :, :half], (trace.points[:, :, half:], trace.heights[:, half:], self.rng)
        self._learn(fitting, trace.gradients[:, :, :half], with_axes=False)
        found = bridged(target, self._normals, *others)
        if not target.is_rugged or (found[:, 1] < _ROUGH).all():
            return found
        second = bridged(target, Independent(target, flat(fitting), self.rng), *others)
        return np.where(second[:, 1:] < found[:, 1:], second, found)


def valid_starts(target: Target, modes: Modes, rng: np.random.Generator) -> Floats:
    """One for each chain, shared among the modes by their weights. One that is not valid is drawn towards its mode."""
    units, own = np.arange(target.units)[:, None], modes.draws.shape[2]
    shares = np.sqrt(modes.shares) / np.sqrt(modes.shares).sum(axis=1, keepdims=True)
    which = ((np.arange(CHAINS) + 0.5) / CHAINS > shares.cumsum(axis=1)[:, :-1, None]).sum(axis=1)
    centres, points = (
        np.zeros((target.units, target.size, CHAINS)),
        rng.standard_normal((target.units, target.size, CHAINS)),
    )
    centres[:, :own] = modes.inside[units, which].mT
    points[:, :own] = modes.draws[units, which, :, rng.integers(modes.draws.shape[3], size=which.shape)].mT
    floor = target.with_gradient(centres)[0] - _DIVERGENT - 2 * target.size
    for _ in range(30):
        if not (is_off := ~(target.with_gradient(points)[0] > floor)).any():
            break
        points = np.where(is_off[:, None], centres + 0.6 * (points - centres), points)
    return points


def with_sites(target: Target, modes: Modes, rng: np.random.Generator) -> Target:
    """With sites that fit the likelihood of any effects near the modes."""
    for _ in range(_SITE_ROUNDS * (len(target.stages) > 2)):
        target = target.with_sites_at(np.concatenate([valid_starts(target, modes, rng) for _ in range(2)], axis=2), rng)
    return target
