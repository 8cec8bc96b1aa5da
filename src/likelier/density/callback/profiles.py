"""Judges the maximum of a rough function by its profiles.

It is regular only if each of them falls on both sides, in the function's own values as well as on the fitted surface.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.callback.differences import moved
from likelier.density.callback.edges import Lane, Spot, is_spike
from likelier.density.callback.surface import Smoother, Surface
from likelier.optimize.verdict import Trouble

# In log-likelihood units: the falls at a 95% interval's ends and at one standard error, and one too slight to count.
INTERVAL, ONE_ERROR, SLIGHT = 2.0, 0.5, 0.01
# In units of a parameter's size. A profile that is still level this far away counts as level for ever.
_FAR = 5.0
# In units of the noise: a difference between two of the function's values that is no accident.
_CLEAR = 3.0

Refit: TypeAlias = Callable[[Smoother, Sequence[float]], Surface | None]


class Top(NamedTuple):
    """The minimum of the surface."""

    point: Floats
    value: float
    hessian: Floats


class Finding(NamedTuple):
    """If the top `is_beaten`, `point` is what beats it. Otherwise it is the estimate."""

    point: Floats
    trouble: Ints
    covariance: Floats
    is_beaten: bool = False


class _Cut(NamedTuple):
    """A point of a profile: the surface's fall there, how much of that may be error, and the function's own fall."""

    point: Floats
    fall: float
    error: float
    own: float

    def has_fallen(self, noise: float) -> bool:
        return self.fall > self.error and self.own > _CLEAR * noise + SLIGHT

    def least_error(self, top: Floats, i: int, noise: float) -> float:
        """The standard error of parameter i, were its profile a parabola that falls as far as it may have here."""
        return float(abs(self.point[i] - top[i])) / math.sqrt(2 * (max(self.fall, 0.0) + noise + SLIGHT))

    def belies(self, variance: float, distance: float, noise: float) -> bool:
        """Whether the parabola claims a fall here of a dozen times what could go unseen."""
        return 0 < 24 * variance * max(self.error, self.fall, _CLEAR * noise + SLIGHT) < distance**2


def examined(smoother: Smoother, refit: Refit, top: Top, may_move: bool) -> Finding:
    lane, point, noise = smoother.lane, top.point, smoother.noise
    trouble = np.select([point <= lane.lower, point >= lane.upper], [Trouble.LOWER_BOUND, Trouble.UPPER_BOUND])
    spot = Spot(point.tolist(), lane.loss(point.tolist()))
    for pivot in lane.blocked(spot.point, np.flatnonzero(trouble == Trouble.NONE).tolist()):
        trouble[pivot.parameter] = Trouble.SPIKE if is_spike(lane.loss, spot, pivot) else Trouble.EDGE
    if (trouble == Trouble.SPIKE).any():
        return Finding(point, trouble, np.zeros_like(top.hessian))
    covariance, is_flat = _inverse(top.hessian, trouble == Trouble.NONE), np.zeros(len(point), bool)
    here, fall, estimate = _Cut(point, 0.0, noise, 0.0), max(INTERVAL, 4 * noise), point
    level, meets_bound, errors = [here], np.zeros(len(point), bool), np.zeros(len(point))
    for i, size in enumerate(lane.sizes(spot.point)):
        variance = abs(covariance[i, i])
        first = min(math.sqrt(2 * fall * variance) or math.inf, size / 2)
        tangent = covariance[i] / variance if variance else np.eye(len(point))[i]
        sides = _Profile(smoother.holding(i), refit, top, spot.value, i, size, tangent).sides(first)
        lowest = min(chain([here], *sides), key=lambda cut: cut.fall + cut.error)
        if may_move and lowest.fall < -lowest.error:
            return Finding(lowest.point, trouble, covariance, is_beaten=True)
        # The ends of the stretch that is level, and whether the profile stays so beyond them.
        ends = [[here, *(cut for cut in cuts if not cut.has_fallen(noise))][-1] for cuts in sides]
        below, above = (end is [here, *cuts][-1] for end, cuts in zip(ends, sides, strict=True))
        errors[i] = np.mean([max(cut.least_error(point, i, noise) for cut in cuts) for cuts in sides if cuts] or 0.0)
        level += [cut for cut in chain(*sides) if cut.own < noise + SLIGHT]
        meets_bound[i] = (below and lane.lower[i] > -np.inf) or (above and lane.upper[i] < np.inf)
        is_wide = any(end.belies(variance, end.point[i] - point[i], noise) for end in ends)
        if below and not above and lane.lower[i] == -np.inf:
            trouble[i] = Trouble.FALLING
        elif above and not below and lane.upper[i] == np.inf:
            trouble[i] = Trouble.RISING
        elif (below and above) or (is_wide and max(end.own for end in ends) < SLIGHT):
            is_flat |= _moved_far(ends, top, fall, noise, meets_bound)
            is_flat[i] = True
        elif trouble[i]:
            continue
        elif (below or above) and estimate is point and _has_levelled_off(lane, ends[above], point, i):
            trouble[i], estimate = Trouble.UPPER_BOUND if above else Trouble.LOWER_BOUND, ends[above].point
        elif is_wide or all(
            8 * variance * (cuts[0].fall + noise) < (cuts[0].point[i] - point[i]) ** 2 for cuts in sides
        ):
            # The error is less than half of what the profile shows.
            trouble[i] = Trouble.KINK
    # Where bounds cut a ridge short, each profile finds the end at its own bound and steps over the other's.
    if meets_bound.any() and (on_ridge := _moved_far(level, top, fall, noise, meets_bound)).sum() > 1:
        is_flat |= on_ridge
    held = np.isin(trouble, (Trouble.LOWER_BOUND, Trouble.UPPER_BOUND, Trouble.EDGE))
    # Across more than a standard error of a skewed or bent valley a parabola is too steep, which the profiles show.
    covariance = _inverse(top.hessian, ~held)
    widening = np.where(held | (smoother.rise < ONE_ERROR), 1.0, np.fmax(1.0, errors / np.sqrt(covariance.diagonal())))
    return Finding(estimate, np.where(is_flat, Trouble.FLAT, trouble), covariance * np.outer(widening, widening))


def _moved_far(cuts: Sequence[_Cut], top: Top, fall: float, noise: float, meets_bound: Flags) -> Flags:
    """The parameters that differ among the cuts by more than they could unless others made up for it.

    For one that only a bound has stopped, it is enough that the move alone would have shown above the noise.
    """
    moves = np.ptp([cut.point for cut in cuts], axis=0)
    alone = (moves / 2) ** 2 * top.hessian.diagonal() / 2
    is_far = (alone > fall / 2) & (moves > 0.2 * np.abs(top.point))
    return np.asarray(is_far | (meets_bound & (alone > _CLEAR * noise + SLIGHT)))


def _has_levelled_off(lane: Lane, end: _Cut, top: Floats, i: int) -> bool:
    """Whether the function is as good at this end as at the top, and parameter i no longer changes it at all."""
    there = end.point.tolist()
    return end.own < SLIGHT and lane.loss(moved(there, i, (top[i] - there[i]) / 10)) == lane.loss(there)


def _inverse(hessian: Floats, free: Flags) -> Floats:
    inverse, block = np.zeros_like(hessian), np.ix_(free, free)
    inverse[block] = np.linalg.inv(hessian[block])
    return inverse


@dataclass(frozen=True)
class _Profile:
    """Of the parameter at `index`, which the `smoother` holds. `own` is the function's loss at the top."""

    smoother: Smoother
    refit: Refit
    top: Top
    own: float
    index: int
    size: float
    tangent: Floats

    def sides(self, first: float) -> list[list[_Cut]]:
        """Downwards and upwards. A ridge such as that of a product does not pass through 0, but only approaches it."""
        origin, noise = self.top.point[self.index], self.smoother.noise
        outwards = list(self._cuts(step := math.copysign(first, origin), False))
        is_level = not outwards or not outwards[-1].has_fallen(noise)
        inwards = list(self._cuts(-step, is_level))
        return [inwards, outwards] if step > 0 else [outwards, inwards]

    def _cuts(self, step: float, keeps_sign: bool) -> Iterator[_Cut]:
        """In growing steps, for as long as the profile is level within the noise."""
        i, lane, noise, origin = self.index, self.smoother.lane, self.smoother.noise, self.top.point
        there, tangent = origin, self.tangent
        powers = tangent * origin[i] / origin
        while abs(step) < 3 * _FAR * self.size:
            target = there[i] / 5 if keeps_sign and (origin[i] + step) * origin[i] <= 0 else origin[i] + step
            if (target := np.clip(target, lane.lower[i], lane.upper[i])) == there[i]:
                return
            guess = self._guess(there, target, tangent, powers)
            if (surface := self.refit(self.smoother, guess)) is None:
                yield _Cut(np.array(guess), math.inf, 0.0, math.inf)
                return
            point, fall = surface.point, surface.value - self.top.value
            guessed, own = (lane.loss(x) - self.own for x in (guess, point.tolist()))
            if own > guessed + INTERVAL + _CLEAR * noise:
                # The refit has lost a valley that is narrower than its window.
                point, fall = np.array(guess), guessed
            # Across a bent valley a parabola is off by more than the noise.
            yield (cut := _Cut(point, fall, noise + surface.misfit + SLIGHT, min(guessed, own)))
            if cut.has_fallen(noise) or (keeps_sign and 20 * abs(target) < min(abs(origin[i]), lane.scale[i])):
                return
            tangent, powers = (point - there) / (target - there[i]), np.log(point / there) / np.log(target / there[i])
            there, step = point, 3 * step

    def _guess(self, there: Floats, target: float, tangent: Floats, powers: Floats) -> list[float]:
        """The others follow by sums or by factors, or stay; or one of them keeps its product or its ratio."""
        i, lane, ones = self.index, self.smoother.lane, np.eye(len(there))
        by_factors = there * (target / there[i]) ** np.vstack([powers, ones[i], ones, -ones])
        guesses = np.vstack([there + tangent * (target - there[i]), by_factors])
        guesses[:, i] = target
        guesses = np.clip(guesses[np.isfinite(guesses).all(axis=1)], lane.lower, lane.upper)
        distinct: list[list[float]] = [list(guess) for guess in dict.fromkeys(map(tuple, guesses.tolist()))]
        return min(distinct, key=lane.loss)
