"""Follows profiles outwards, all at once, to where they have fallen by the cut-off.

The signed root of the fall is nearly straight, so the secant finds it in a few refits. Each refit starts from the
line through its neighbours. Once a crossing is bracketed, bisection takes over whenever the secant is slow.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.inference.slices import Slicer
from likelier.optimize.objective import FAR

ENDS = ("crossed", "bound", "infinite", "failed")
CROSSED, BOUND, INFINITE, FAILED = range(len(ENDS))
_GOING = -1
_MOST_REFITS = 120
# In units of the root, which are standard errors. The last secant step leaves far less than this.
_CLOSE = 2e-4
# A goal must stand clear of that.
_LEAST_ROOT = 0.01
# A stretch that may hide a ridge is walked again in this many strides.
_STRIDES = 6
# In log-likelihood units, a rounding error that would show in an end.
_NOISY = 1e-3
# So many powers of ten from its estimate, a parameter's curvature is about to overflow or underflow.
_MOST_DECADES = 140


class Departure(NamedTuple):
    """By lane, where a profile sets out from. `side` is -1 or 1, and `limit` is the bound on that side.

    `step` is the expected distance to the crossing, `tangent` the parameters' change per unit of the quantity,
    and `scale` an ordinary size of it. `flat` lanes belong to a parameter that the data do not identify.
    A lane that `may_leap` could step unawares into another valley. `sizes` are the parameters' ordinary ones.
    """

    estimate: Floats
    point: Floats
    value: Floats
    noise: Floats
    fall: Floats
    side: Floats
    limit: Floats
    step: Floats
    tangent: Floats
    scale: Floats
    flat: Flags
    sizes: Floats
    may_leap: Flags

    def reaching(self, roots: Floats | None) -> "Departure":
        """To these roots of twice the fall. A lane whose root is negative ends on the side of its item's other lane."""
        if roots is None:
            return self
        lanes, goal = np.arange(len(roots)) ^ (roots < 0), np.maximum(np.abs(roots), _LEAST_ROOT)
        step = self.step * goal / np.sqrt(2 * self.fall)
        return self._replace(fall=goal**2 / 2, side=self.side[lanes], limit=self.limit[lanes], step=step)


class Arrival(NamedTuple):
    """By lane: the end, its kind and the last point inside, and the least objective met on the way, with its point.

    `cutoff`, (3, lanes), has the `Basis` of a calibrated one, the data sets behind it, and how many of those were lost.
    """

    end: Floats
    kind: Ints
    point: Floats
    least: Floats
    best: Floats
    cutoff: Ints


def joined(parts: Iterable[Arrival], ranks: Ints | None = None) -> Arrival:
    """Their lanes one after another, or sorted by the `ranks` of their items."""
    order = slice(None) if ranks is None else np.argsort(ranks.repeat(2), kind="stable")
    return Arrival(*(np.concatenate(x, axis=-1)[..., order] for x in zip(*parts, strict=True)))


@dataclass
class _Marks:
    """A point of each lane's profile. `x` is the quantity times the side, so it grows outwards."""

    x: Floats
    root: Floats
    point: Floats

    def copy(self) -> "_Marks":
        return _Marks(self.x.copy(), self.root.copy(), self.point.copy())

    def of(self, chosen: Flags) -> "_Marks":
        return _Marks(self.x[chosen], self.root[chosen], self.point[:, chosen])

    def set(self, lanes: Ints, source: "_Marks", chosen: Flags | Ints) -> None:
        self.x[lanes], self.root[lanes] = source.x[chosen], source.root[chosen]
        self.point[:, lanes] = source.point[:, chosen]


def find_crossings(slicer: Slicer, start: Departure) -> Arrival:
    walk = _Walk(slicer, start)
    with np.errstate(all="ignore"):
        for turn in range(_MOST_REFITS):
            if len(lanes := np.flatnonzero(walk.kind == _GOING)) == 0:
                break
            walk.advance(lanes, turn)
    # Refits that keep straying from a narrow valley use up the turns, though it has long since levelled off.
    is_open = (walk.kind == _GOING) & walk.has_levelled
    walk.kind[is_open] = np.where(walk.limit < np.inf, BOUND, INFINITE)[is_open]
    kind = np.where(walk.kind == _GOING, FAILED, walk.kind)
    point = np.where(walk.last.root < walk.goal + _CLOSE, walk.last.point, walk.inside.point)
    end = np.where(kind == FAILED, np.nan, start.side * walk.end + 0.0)
    return Arrival(end, kind, point, walk.least, walk.best, np.zeros((3, len(end)), np.int64))


class _Walk:
    def __init__(self, slicer: Slicer, start: Departure) -> None:
        self.slicer, self.start = slicer, start
        count = len(start.side)
        self.origin, self.limit = start.side * start.estimate, start.side * start.limit
        self.goal = np.sqrt(2 * start.fall)
        self.inside = _Marks(self.origin.copy(), np.zeros(count), start.point.copy())
        self.last, self.before, self.outside = self.inside.copy(), self.inside.copy(), self.inside.copy()
        self.outside.x[:] = np.inf
        self.jump = np.full(count, np.nan)
        self.outside_settled = np.zeros(count, bool)
        # The objective often has no value on a bound itself, so the last trial stops a hair short.
        self.brink = self.limit - 1e-9 * np.minimum(self.limit - self.origin, start.scale)
        self.approached, self.slow, self.stalls = np.zeros(count, bool), np.zeros(count, bool), np.zeros(count, int)
        # How many refits in a row have fallen short of the far side of the bracket, and how often that was retried.
        self.short, self.retries = np.zeros((2, count), int)
        # A stretch that is walked again, in strides of this length.
        self.stride, self.retraced = np.full(count, np.inf), np.full(count, -np.inf)
        # How often a refit has come back under other labels, and how much the root rose to the last point inside.
        self.relabellings, self.rise = np.zeros(count, int), np.full(count, np.inf)
        # The point inside at which the way last doubled, and whether the root had stopped rising by then.
        self.milestone, self.has_levelled = self.inside.copy(), np.zeros(count, bool)
        self.slope = np.full(count, np.inf)
        self.least, self.best = start.value.copy(), start.point.copy()
        self.end, self.kind = self.limit.copy(), np.full(count, _GOING)
        self.kind[self.origin >= self.limit] = BOUND
        self.kind[~np.isfinite(self.goal + start.value + self.origin)] = FAILED

    def _secant(self, lanes: Ints) -> Floats:
        last, before = self.last, self.before
        slope = (last.root[lanes] - before.root[lanes]) / (last.x[lanes] - before.x[lanes])
        return np.where((slope > 0) & (slope < np.inf), last.x[lanes] + (self.goal - last.root)[lanes] / slope, np.inf)

    def _is_collapsed(self, lanes: Ints) -> Flags:
        low, high = self.inside.x[lanes], self.outside.x[lanes]
        return (high < np.inf) & (high - low <= self._resolution(lanes, high))

    def _resolution(self, lanes: Ints, x: Floats) -> Floats:
        size = np.minimum(x - self.origin[lanes], np.abs(x) + 1e-3 * self.start.scale[lanes])
        return np.asarray(1e-7 * size + 1e-15 * np.abs(x))

    def _beside_jump(self, lanes: Ints, middle: Floats) -> Floats:
        """Just short of the one place in the bracket where the profile may jump, and then just past it."""
        side, low, high = self.start.side[lanes], self.inside.x[lanes], self.outside.x[lanes]
        jump = side * self.slicer.jump_between(lanes, *np.sort([side * low, side * high], axis=0))
        self.jump[lanes] = np.where(np.isnan(jump), self.jump[lanes], jump)
        before, after = (jump + share * self._resolution(lanes, jump) for share in (-0.4, 0.4))
        return np.where(before > low, before, np.where(after < high, after, middle))

    def _targets(self, lanes: Ints, turn: int) -> Floats:
        low, high, origin = self.inside.x[lanes], self.outside.x[lanes], self.origin[lanes]
        secant, step = self._secant(lanes), self.start.step[lanes]
        longest = origin + np.maximum((low - origin) * (4 if turn < 6 else 10), step)
        outwards = np.where(secant > low, np.minimum(secant, longest), longest)
        outwards = np.where(low < self.retraced[lanes], np.minimum(outwards, low + self.stride[lanes]), outwards)
        beyond = outwards >= self.brink[lanes]
        nearer = np.where(self.approached[lanes], self.brink[lanes], low + 0.9 * (self.brink[lanes] - low))
        self.approached[lanes] |= beyond
        # Halving on this scale is geometric between ends that lie many powers of ten apart.
        unit = 0.01 * self.start.scale[lanes]
        middle = unit * np.sinh((np.arcsinh(low / unit) + np.arcsinh(high / unit)) / 2)
        middle = np.where((middle > low) & (middle < high), middle, (low + high) / 2)
        if (is_halved := (high < np.inf) & ~((secant > low) & (secant < high) & ~self.slow[lanes])).any():
            middle = self._beside_jump(lanes, middle)
        between = np.where(is_halved, middle, secant)
        # A jump may be only a refit that went astray, so the far side is tried again from the near one.
        doubted = (self.short[lanes] >= 2) & (secant >= high) & (self.retries[lanes] < 2)
        self.retries[lanes] = np.where(high < np.inf, self.retries[lanes] + doubted, 0)
        between = np.where(self._is_collapsed(lanes) | doubted, high, between)
        return np.where(high < np.inf, between, np.where(beyond, nearer, outwards))

    def _guesses(self, lanes: Ints, targets: Floats) -> Floats:
        last, before, start = self.last, self.before, self.start
        run = last.x[lanes] - before.x[lanes]
        slope = (last.point[:, lanes] - before.point[:, lanes]) / run
        slope = np.where(run == 0, (start.side * start.tangent)[:, lanes], slope)
        guesses = last.point[:, lanes] + slope * (targets - last.x[lanes])
        # Only refits near the goal, or inside it, are known to lie on the valley that leads back to the estimate.
        sound = np.maximum(last.root[lanes], before.root[lanes]) < 1.3 * self.goal[lanes]
        # A valley that crosses short of a point inside is another one.
        sound &= (last.root[lanes] <= self.goal[lanes]) | (self._secant(lanes) > self.inside.x[lanes])
        sound &= np.isfinite(guesses).all(axis=0) & ~self._is_collapsed(lanes)
        return np.where(sound, guesses, self.inside.point[:, lanes])

    def _may_have_leapt(self, lanes: Ints, new: _Marks) -> Flags:
        """Where a parameter changes sign a curve may have a pole, with another valley beyond the ridge."""
        turned = (new.point * self.inside.point[:, lanes] < 0).any(axis=0)
        first = (self.stride[lanes] == np.inf) & (self.outside.x[lanes] == np.inf) & ~self.start.flat[lanes]
        return np.asarray(turned & first & (new.root < 0.9 * self.goal[lanes]) & (new.x > self.inside.x[lanes]))

    def _is_running_off(self, lanes: Ints, new: _Marks) -> Flags:
        start, inside = self.start, self.inside
        size, ordinary = np.abs(new.point), np.maximum(np.abs(start.point), start.sizes)[:, lanes]
        growth = size / np.abs(inside.point[:, lanes])
        vanishing = (size > 0) & (size < 1e-20 * np.abs(start.point[:, lanes])) & (growth < 1e-2)
        # A slope runs off as its breakpoint closes in on a row, but only up to there.
        is_beside_jump = np.abs(new.x - self.jump[lanes]) < self._resolution(lanes, new.x)
        return np.asarray((((size > FAR * ordinary) & (growth > 1.5)) | vanishing).any(axis=0) & ~is_beside_jump)

    def _is_adrift(self, lanes: Ints, new: _Marks) -> Flags:
        """Whether the profile is level because some parameter is running off. Rounding would soon fake an end."""
        start, inside, running = self.start, self.inside, self._is_running_off(lanes, new)
        step, left = new.x - inside.x[lanes], self.limit[lanes] - new.x
        # Steps that shrink towards a wall say nothing of what lies beyond it.
        striding = step > np.where(left < np.inf, 0.5 * left, 0.05 * (new.x - self.origin[lanes]))
        level = np.abs(new.root - inside.root[lanes]) < 1e-3 * (self.goal[lanes] - new.root)
        return np.asarray(running & striding & level & ~start.flat[lanes])

    def advance(self, lanes: Ints, turn: int) -> None:
        start, side, targets = self.start, self.start.side[lanes], self._targets(lanes, turn)
        cut = self.slicer.cut(lanes, side * targets, self._guesses(lanes, targets), self.inside.point[:, lanes])
        new = _Marks(side * cut.position, np.sqrt(2 * np.maximum(cut.value - start.value[lanes], 0)), cut.point)
        lower = (worst := cut.value + cut.error) < self.least[lanes]
        self.least[lanes[lower]], self.best[:, lanes[lower]] = worst[lower], cut.point[:, lower]
        decades = np.abs(np.log10(np.abs(cut.point / start.point[:, lanes])))
        is_extreme = ((decades > _MOST_DECADES) & (decades < np.inf)).any(axis=0)
        drowned = (cut.error > _NOISY) & (cut.value < np.inf) & self._is_running_off(lanes, new)
        # A root that nears its limit as 1/x does has as much left to rise as its slope times the way so far.
        left = self.slope[lanes] * np.minimum(new.x - self.origin[lanes], self.limit[lanes] - new.x)
        drowned |= is_extreme & ~cut.settled & (new.root + np.maximum(left, 0) < self.goal[lanes])
        self._end_in_noise(lanes[drowned])
        # The same fit under other labels belongs to the interval only if ever shorter steps still lead to it.
        relabelled, step = cut.relabelled & (new.root <= self.goal[lanes]), new.x - self.inside.x[lanes]
        self.relabellings[lanes] += relabelled
        leapt = relabelled & (self.relabellings[lanes] <= 2) & (step > 0)
        leapt |= self._may_have_leapt(lanes, new) & start.may_leap[lanes]
        if (leapt := leapt & (self.kind[lanes] == _GOING)).any():
            self.stride[lanes[leapt]], self.outside.x[lanes[leapt]] = step[leapt] / _STRIDES, np.inf
            self.retraced[lanes[leapt]], self.approached[lanes[leapt]] = new.x[leapt], False
            kept = ~leapt
            self._record(lanes[kept], targets[kept], new.of(kept), cut.settled[kept])
        else:
            self._record(lanes, targets, new, cut.settled)

    def _end_in_noise(self, lanes: Ints) -> None:
        """A profile that levels off until rounding drowns it is open, up to the bound or to where it has no value."""
        lanes = lanes[self.rise[lanes] < 0.1 * (self.goal - self.inside.root)[lanes]]
        low, high = self.inside.x[lanes], self.outside.x[lanes]
        walled = (high < np.inf) & (self.outside.root[lanes] == np.inf)
        self.end[lanes] = np.where(walled, np.where(low * high <= 0, 0.0, low), self.limit[lanes])
        self.kind[lanes] = np.where(self.end[lanes] < np.inf, BOUND, INFINITE)

    def _note_levelling(self, lanes: Ints, new: _Marks) -> None:
        start, known = self.start, self.milestone.x[lanes] - self.origin[lanes]
        doubled = new.x - self.origin[lanes] > np.maximum(2 * known, np.maximum(start.scale, start.step)[lanes])
        level = (known > 0) & (np.abs(new.root - self.milestone.root[lanes]) < 1e-3 * (self.goal[lanes] - new.root))
        self.has_levelled[lanes[doubled]] = (level & ~start.flat[lanes])[doubled]
        self.milestone.set(lanes[doubled], new, doubled)

    def _record(self, lanes: Ints, targets: Floats, new: _Marks, settled: Flags) -> None:
        start, inside, outside, goal = self.start, self.inside, self.outside, self.goal[lanes]
        was_collapsed, adrift = self._is_collapsed(lanes), self._is_adrift(lanes, new)
        previous_x, previous_root = inside.x[lanes], inside.root[lanes]
        within, valid = new.root <= goal, new.root < np.inf
        self._note_levelling(lanes[within], new.of(within))
        self.slow[lanes] = ~self.slow[lanes] & ~(np.abs(new.root - goal) < 0.5 * np.abs(self.last.root[lanes] - goal))
        moved = valid & (new.x != self.last.x[lanes])
        self.before.set(lanes[moved], self.last, lanes[moved])
        self.last.set(lanes[valid], new, valid)
        onwards = within & (new.x > previous_x)
        self.rise[lanes[onwards]] = (new.root - previous_root)[onwards]
        self.slope[lanes[onwards & settled]] = (self.rise[lanes] / (new.x - previous_x))[onwards & settled]
        inside.set(lanes[onwards], new, onwards)
        nearer = ~within & (new.x <= outside.x[lanes])
        outside.set(lanes[nearer], new, nearer)
        self.outside_settled[lanes[nearer]] = settled[nearer]
        outside.x[lanes[within & (new.x >= outside.x[lanes])]] = np.inf
        bracketed = outside.x[lanes] < np.inf
        self.short[lanes] = np.where(bracketed & within, self.short[lanes] + 1, 0)

        def conclude(chosen: Flags, kind: int | Ints, end: Floats) -> None:
            chosen = chosen & (self.kind[lanes] == _GOING)
            self.kind[lanes[chosen]] = np.broadcast_to(kind, len(lanes))[chosen]
            self.end[lanes[chosen]] = end[chosen]

        secant, distance = self._secant(lanes), new.x - self.origin[lanes]
        # Where the profile is nearly level, a root close to the goal may still be far from the crossing.
        near = np.abs(secant - new.x) < 1e-2 * distance
        close = np.abs(new.root - goal) < np.where(near, _CLOSE, 0.01 * _CLOSE) + 0.5 * start.noise[lanes] / goal
        conclude(close, np.where(settled, CROSSED, FAILED), np.where(near, secant, new.x))
        wall = np.where(outside.root[lanes] == np.inf, BOUND, np.where(self.outside_settled[lanes], CROSSED, FAILED))
        reached = np.where(np.abs(inside.x[lanes]) < 1e-9 * start.scale[lanes], 0.0, inside.x[lanes])
        # A scale has no value at 0, and so close to it, or to any bound, no refit settles.
        is_at_limit = (self.limit - inside.x < _CLOSE * (inside.x - self.origin))[lanes] & (wall == FAILED)
        reached = np.where(is_at_limit, self.limit[lanes], reached)
        wall[is_at_limit | ((reached == 0) & (wall == FAILED))] = BOUND
        conclude(was_collapsed & ~within, wall, np.where(wall == BOUND, reached, inside.x[lanes]))
        open_ended, limit = within & ~bracketed, self.limit[lanes]
        conclude(within & adrift, np.where(limit < np.inf, BOUND, INFINITE), limit)
        conclude(within & (new.x >= self.brink[lanes]), BOUND, limit)
        # A quantity that will not follow an ever stiffer pull has reached the end of its range.
        stalled = open_ended & (new.x - previous_x < 1e-6 * (targets - previous_x))
        self.stalls[lanes] = np.where(stalled, self.stalls[lanes] + 1, 0)
        # One that never left a diverged estimate may merely have no slope left to be pulled by.
        numb = start.flat[lanes] & (inside.x[lanes] - self.origin[lanes] < 1e-9 * start.scale[lanes])
        conclude(self.stalls[lanes] >= 2, np.where(numb, FAILED, BOUND), reached)
        # A profile that returns from a diverged estimate is flat for a long way, so only the way beyond 0 counts.
        far = (new.x - np.maximum(self.origin[lanes], 0)) / np.maximum(start.scale[lanes], start.step[lanes])
        level = (
            (far > FAR)
            & (new.root - previous_root < 1e-3 * (goal - new.root))
            & (distance > 2 * (previous_x - self.origin[lanes]))
        )
        endless = level | (far > 1e30) | (start.flat[lanes] & (far > 10) & (new.root < 3e-3))
        conclude(open_ended & endless & (limit == np.inf), INFINITE, limit)
