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
from likelier.density.callback.surface import INTERVAL, ONE_ERROR, SLIGHT, Smoother, Surface
from likelier.optimize.verdict import Trouble

# In units of a parameter's size. A profile that is still level this far away counts as level for ever.
_FAR = 5.0
# In units of the noise: a difference between two of the function's values that is no accident.
_CLEAR = 3.0
# Two measures of a standard error agree if the variances are within a factor of 2.
_AGREEMENT = math.sqrt(2)
_MOST_REFITS = 5
# The share of a parameter's curvature that another can make up for. On a ridge it is 1, less what the noise hides.
_SHARED = 0.25

Refit: TypeAlias = Callable[[Smoother, Sequence[float]], Surface | None]


class Top(NamedTuple):
    """The minimum of the surface."""

    point: Floats
    value: float
    hessian: Floats


class Finding(NamedTuple):
    """If the top `is_beaten`, `point` is what beats it. Otherwise it is the estimate.

    `profiles` has each parameter's cuts, downwards and upwards. If it `is_undecided`, the troubled may form a ridge.
    """

    point: Floats
    trouble: Ints
    covariance: Floats
    profiles: Sequence[list[list[_Cut]]] = ()
    is_beaten: bool = False
    is_undecided: bool = False


class _Cut(NamedTuple):
    """A point of a profile: the surface's fall there, how much of that may be error, and the function's own fall."""

    point: Floats
    fall: float
    error: float
    own: float

    def has_fallen(self, noise: float) -> bool:
        return self.fall > self.error and self.is_worse(noise)

    def is_worse(self, noise: float) -> bool:
        """By the function's own values."""
        return self.own > _CLEAR * noise + SLIGHT

    def belies(self, variance: float, distance: float, noise: float) -> bool:
        """Whether the parabola claims a fall here of a dozen times what could go unseen."""
        return 0 < 24 * variance * max(self.error, self.fall, _CLEAR * noise + SLIGHT) < distance**2


def examined(
    smoother: Smoother, refit: Refit, top: Top, may_move: bool, redundant: Callable[[Floats], Flags | None]
) -> Finding:
    """`redundant` gives the parameters that make up for each other away from a point, or None if no rows can tell."""
    lane, point, noise = smoother.lane, top.point, smoother.noise
    trouble = np.select([point <= lane.lower, point >= lane.upper], [Trouble.LOWER_BOUND, Trouble.UPPER_BOUND])
    spot, is_on_bound = Spot(point.tolist(), lane.loss(point.tolist())), trouble != Trouble.NONE
    for pivot in lane.blocked(spot.point, np.flatnonzero(trouble == Trouble.NONE).tolist()):
        trouble[pivot.parameter] = Trouble.SPIKE if is_spike(lane.loss, spot, pivot) else Trouble.EDGE
    if (trouble == Trouble.SPIKE).any():
        return Finding(point, trouble, np.zeros_like(top.hessian))
    covariance, is_flat = _inverse(top.hessian, trouble == Trouble.NONE), np.zeros(len(point), bool)
    here, fall, estimate = _Cut(point, 0.0, noise, 0.0), max(INTERVAL, 4 * noise), point
    level, meets_bound, profiles = [here], np.zeros(len(point), bool), []
    for i, size in enumerate(lane.sizes(spot.point)):
        variance = abs(covariance[i, i])
        first = min(math.sqrt(2 * fall * variance) or math.inf, size / 2)
        tangent = covariance[i] / variance if variance else np.eye(len(point))[i]
        sides = _Profile(smoother.holding(i), refit, top, spot.value, i, size, tangent).sides(first)
        profiles.append(sides)
        lowest = min(chain([here], *sides), key=lambda cut: cut.fall + cut.error)
        if may_move and lowest.fall < -lowest.error:
            return Finding(lowest.point, trouble, covariance, is_beaten=True)
        # The ends of the stretch that is level, and whether the profile stays so beyond them.
        ends = [[here, *(cut for cut in cuts if not cut.has_fallen(noise))][-1] for cuts in sides]
        below, above = (end is [here, *cuts][-1] for end, cuts in zip(ends, sides, strict=True))
        level += [cut for cut in chain(*sides) if cut.own < noise + SLIGHT]
        meets_bound[i] = (below and lane.lower[i] > -np.inf) or (above and lane.upper[i] < np.inf)
        is_wide = any(end.belies(variance, end.point[i] - point[i], noise) for end in ends)
        is_plateau = all(abs(cut.own) < SLIGHT for cut in chain(*sides) if not cut.has_fallen(noise))
        if below and not above and lane.lower[i] == -np.inf:
            trouble[i] = Trouble.FALLING
        elif above and not below and lane.upper[i] == np.inf:
            trouble[i] = Trouble.RISING
        elif (below and above) or (is_wide and is_plateau):
            is_flat |= _moved_far(ends, top, fall, noise, meets_bound)
            is_flat[i] = True
        elif trouble[i]:
            continue
        elif (below or above) and estimate is point and _has_levelled_off(lane, ends[above], point, i, noise):
            trouble[i], estimate = Trouble.UPPER_BOUND if above else Trouble.LOWER_BOUND, ends[above].point
        elif is_wide or all(
            8 * variance * (cuts[0].fall + noise) < (cuts[0].point[i] - point[i]) ** 2 for cuts in sides
        ):
            # The error is less than half of what the profile shows.
            trouble[i] = Trouble.KINK
    # Bounds may cut a ridge too short for the profiles to show it.
    points = np.array([cut.point for cut in level])
    at_end = meets_bound | ((points <= lane.lower) | (points >= lane.upper)).any(axis=0)
    is_undecided = False
    if at_end.any() and (at_end | is_flat).sum() > 1:
        ridge = redundant(point)
        # In a corner the window is too lopsided for the curvature to rule a ridge out.
        doubted = at_end & (_entangled(top.hessian, at_end) | is_on_bound if ridge is None else ridge)
        # Only a maximum in the very corner leaves a ridge no length at all.
        has_length = not all(_is_best_on_bound(lane, spot, i) for i in np.flatnonzero(doubted).tolist())
        if is_flat.any():
            is_flat |= ridge is not None and ridge
        elif doubted.sum() > 1 and has_length:
            is_flat, is_undecided = (doubted, True) if ridge is None else (ridge, False)
    # Noise that hides the fall at one error can make any peak look level.
    if is_undecided or (is_flat.any() and noise > ONE_ERROR):
        return Finding(point, Trouble.KINK * is_flat, covariance * np.nan, is_undecided=True)
    held = np.isin(trouble, (Trouble.LOWER_BOUND, Trouble.UPPER_BOUND, Trouble.EDGE))
    covariance = _inverse(top.hessian, ~held)
    if estimate is not point and (there := refit(smoother.holding(*lane.movable), estimate.tolist())):
        # An error that changes along the level stretch, as a location's does with its spread, belongs to no estimate.
        ratios = np.sqrt(_inverse(there.hessian, ~held).diagonal() / covariance.diagonal())
        trouble[(trouble == Trouble.NONE) & (np.maximum(ratios, 1 / ratios) > _AGREEMENT)] = Trouble.KINK
    trouble[is_flat] = Trouble.FLAT
    for i in np.flatnonzero((trouble == Trouble.NONE) & trouble.any()).tolist():
        # A spread that has gone leaves its location a plateau between walls, which a window takes for a parabola.
        values = [lane.loss(moved(estimate.tolist(), i, n * math.sqrt(abs(covariance[i, i])) / 2)) for n in (-1, 0, 1)]
        trouble[i] = Trouble.KINK * (values[1] in values[::2])
    return Finding(estimate, trouble, covariance, profiles)


def with_checked_errors(smoother: Smoother, refit: Refit, top: Top, found: Finding) -> Finding:
    """Across more than a standard error of a skewed or bent valley a parabola is too steep, which the profiles show.

    So each error is raised to its profile's. Where the two are far apart, neither tells the curvature at the top.
    """
    if smoother.rise < ONE_ERROR:
        return found
    if smoother.noise > ONE_ERROR:
        # The fall that an error stands for is lost in the noise, and a wider stretch need not curve as the top does.
        return found._replace(trouble=np.maximum(found.trouble, Trouble.KINK))
    trouble, covariance, point = found.trouble.copy(), found.covariance, top.point
    own, sizes, widening = smoother.lane.loss(point.tolist()), smoother.lane.sizes(point.tolist()), np.ones(len(point))
    # The errors are conditional on the parameters that have no variance.
    smoother = smoother.holding(*(held := np.flatnonzero(covariance.diagonal() == 0).tolist()))
    for i in np.flatnonzero((trouble == Trouble.NONE) & (covariance.diagonal() > 0)).tolist():
        profile = _Profile(smoother.holding(i), refit, top, own, i, sizes[i], covariance[i] / covariance[i, i])
        error = math.sqrt(covariance[i, i])
        ratio = profile.error(error, [[], []] if held else found.profiles[i]) / error
        trouble[i], widening[i] = Trouble.KINK if ratio > _AGREEMENT else Trouble.NONE, max(1.0, ratio)
    return found._replace(trouble=trouble, covariance=covariance * np.outer(widening, widening))


def _moved_far(cuts: Sequence[_Cut], top: Top, fall: float, noise: float, meets_bound: Flags) -> Flags:
    """The parameters that differ among the cuts by more than they could unless others made up for it.

    For one that only a bound has stopped, it is enough that the move alone would have shown above the noise.
    """
    moves = np.ptp([cut.point for cut in cuts], axis=0)
    alone = (moves / 2) ** 2 * top.hessian.diagonal() / 2
    is_far = (alone > fall / 2) & (moves > 0.2 * np.abs(top.point))
    return np.asarray(is_far | (meets_bound & (alone > _CLEAR * noise + SLIGHT)))


def _entangled(hessian: Floats, among: Flags) -> Flags:
    """The parameters for which one of these others could make up."""
    shared = hessian**2 / np.outer(hessian.diagonal(), hessian.diagonal()) - np.eye(len(hessian))
    return np.asarray((shared[among] > _SHARED).any(axis=0))


def _is_best_on_bound(lane: Lane, spot: Spot, i: int) -> bool:
    """By the function's own values, since a maximum that is a step or two inside is lost in any window."""
    inwards = (spot.point[i] <= lane.lower[i]) - (spot.point[i] >= lane.upper[i])
    steps = inwards * lane.sizes(spot.point)[i] * 0.5 ** np.arange(1, 20)
    return bool(inwards) and all(lane.loss(moved(spot.point, i, step)) > spot.value - SLIGHT for step in steps)


def _has_levelled_off(lane: Lane, end: _Cut, top: Floats, i: int, noise: float) -> bool:
    """Whether the function is as good at this end as at the top: short of the bound, or on it without any slope."""
    there = end.point.tolist()
    if lane.lower[i] < there[i] < lane.upper[i]:
        return not end.is_worse(noise)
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
            cut, is_bound = (
                self._cut(self._guess(there, target, tangent, powers)),
                target in (lane.lower[i], lane.upper[i]),
            )
            if is_bound and cut.is_worse(noise):
                # A spread of exactly 0 makes a step, which its limit need not be, and its valley narrows on the way.
                for _ in range(2):
                    near = self._cut(self._guess(there, (2 * target + there[i]) / 3, tangent, powers))
                    if near.has_fallen(noise):
                        break
                    (tangent, powers), there = self._trend(there, near.point), near.point
                else:
                    cut = near
            yield cut
            if (
                is_bound
                or cut.has_fallen(noise)
                or (keeps_sign and 20 * abs(target) < min(abs(origin[i]), lane.scale[i]))
            ):
                return
            (tangent, powers), there, step = self._trend(there, cut.point), cut.point, 3 * step

    def error(self, guess: float, sides: list[list[_Cut]]) -> float:
        """The standard error of a parabola that is as wide as the profile where both have fallen by a window's rise."""
        (below, low), (above, high) = map(self._reach, (-guess, guess), sides)
        if min(low, high) > 1:
            # Skew lengthens one side by about the factor by which it shortens the other.
            return math.sqrt(below / low * above / high)
        return (below + above) / (low + high) if low + high else math.inf

    def _reach(self, error: float, known: list[_Cut]) -> tuple[float, float]:
        """How far the profile goes until it has fallen by that rise, or ends; and the standard errors that this makes.

        These are the root of twice the fall, which is nearly straight.
        """
        i, lane, origin = self.index, self.smoother.lane, self.top.point
        for cut in known[:1]:
            distance = abs(cut.point[i] - origin[i])
            # A clear fall that is as the parabola foretold saves the refits.
            if abs(cut.fall - (distance / error) ** 2 / 2) < _CLEAR * cut.error < cut.fall:
                return distance, math.sqrt(2 * (cut.fall + self.smoother.noise))
        goal, there, trend = (
            math.sqrt(2 * self.smoother.rise),
            origin,
            (self.tangent, self.tangent * origin[i] / origin),
        )
        inside, outside, step = (0.0, 0.0), None, goal * error
        for _ in range(_MOST_REFITS):
            if (target := np.clip(origin[i] + step, lane.lower[i], lane.upper[i])) == there[i]:
                break
            if (cut := self._cut(self._guess(there, target, *trend))).fall == math.inf:
                step = (step + there[i] - origin[i]) / 2
                continue
            distance, root = abs(target - origin[i]), math.sqrt(2 * max(cut.fall, 0.0))
            if abs(cut.fall - self.smoother.rise) < cut.error:
                return distance, root
            if root > goal:
                outside = distance, root
            else:
                inside, trend, there = (distance, root), self._trend(there, cut.point), cut.point
            if outside:
                distance = float(np.interp(goal, [inside[1], outside[1]], [inside[0], outside[0]]))
            step = math.copysign(distance if outside else distance * goal / max(root, goal / 2), error)
        return (abs(step), goal) if outside else inside

    def _cut(self, guess: list[float]) -> _Cut:
        lane, noise = self.smoother.lane, self.smoother.noise
        if (surface := self.refit(self.smoother, guess)) is None:
            return _Cut(np.array(guess), math.inf, 0.0, math.inf)
        point, fall = surface.point, surface.value - self.top.value
        guessed, own = (lane.loss(x) - self.own for x in (guess, point.tolist()))
        if own > guessed + INTERVAL + _CLEAR * noise:
            # The refit has lost a valley that is narrower than its window.
            point, fall = np.array(guess), guessed
        # Across a bent valley a parabola is off by more than the noise.
        return _Cut(point, fall, noise + surface.misfit + SLIGHT, min(guessed, own))

    def _trend(self, before: Floats, after: Floats) -> tuple[Floats, Floats]:
        """How the others have followed: by sums, and by factors."""
        sums, factors = after - before, np.log(after / before)
        return sums / sums[self.index], factors / factors[self.index]

    def _guess(self, there: Floats, target: float, tangent: Floats, powers: Floats) -> list[float]:
        """The others follow by sums or by factors, or stay; or one of them keeps its product or its ratio."""
        i, lane, ones = self.index, self.smoother.lane, np.eye(len(there))
        by_factors = there * (target / there[i]) ** np.vstack([powers, ones[i], ones, -ones])
        guesses = np.vstack([there + tangent * (target - there[i]), by_factors])
        guesses[:, i] = target
        guesses = np.clip(guesses[np.isfinite(guesses).all(axis=1)], lane.lower, lane.upper)
        distinct: list[list[float]] = [list(guess) for guess in dict.fromkeys(map(tuple, guesses.tolist()))]
        return min(distinct, key=lane.loss)
