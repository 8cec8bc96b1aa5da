"""Measures a function's roughness: what a polynomial leaves of its values along a line (Moré and Wild 2011)."""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

import numpy as np

from likelier.arrays import Floats
from likelier.density.callback.differences import LossAt

# As a share of the value. To follow up smaller differences would cost a smooth function calls.
FAINTEST_JUMP = 1e-9
# In standard errors.
_NOTABLE_JUMP = 0.1
_ORDER, _HALVINGS = 6, 24
_LINES, _POINTS = 6, 13

Sharpness: TypeAlias = Literal["smooth", "kink", "jump"]


def jump_between(loss: LossAt, begin: Floats, end: Floats, least: float) -> float:
    """The height of a jump on this line, or 0 if none above `least` shows."""
    return _closed_in(loss, begin, end, least)[0][-1]


def sharpness(loss: LossAt, begin: Floats, end: Floats, least: float) -> Sharpness:
    """Of what outlasts on this line the halvings that end any smooth bend. A kink fades, as no jump does."""
    heights = _closed_in(loss, begin, end, least, _HALVINGS // 3)[0]
    if heights[-1] == 0:
        return "smooth"
    return "kink" if heights[-1] < heights[len(heights) // 2 - 1] / 2 else "jump"


def _closed_in(
    loss: LossAt, begin: Floats, end: Floats, least: float, halvings: int = _HALVINGS
) -> tuple[list[float], Floats, Floats]:
    """That height as it seems at each spacing, and evenly spaced values across the jump, with their places.

    The spacing is halved again and again around the largest sixth difference. That of a smooth function then falls by a
    factor of 64 each time, of a kink by 2, and of a jump not at all.
    """

    def at(places: Floats) -> Floats:
        return np.array([loss((begin + place * (end - begin)).tolist()) for place in places])

    values, between = at(places := np.linspace(0, 1, _ORDER + 1)), np.arange(1, _ORDER + 1)
    found = []
    for _ in range(halvings):
        heights = np.abs(np.diff(values, _ORDER)) / math.comb(_ORDER - 1, _ORDER // 2)
        if not least < heights[first := int(heights.argmax())] < math.inf:
            return [0.0], values, places
        found.append(float(heights[first]))
        kept = slice(first, first + _ORDER + 1)
        middles = (places[kept][1:] + places[kept][:-1]) / 2
        places, values = np.insert(places[kept], between, middles), np.insert(values[kept], between, at(middles))
    return found, values, places


def jump_beside(loss: LossAt, start: Floats, sizes: Floats, least: float) -> float:
    """On lines long enough to meet a solver's changes of step. Each parameter goes the way in which it has room."""
    steps = 0.083 * sizes
    if loss((start + steps).tolist()) == math.inf:
        steps *= [1 if loss((start + step).tolist()) < math.inf else -1 for step in np.diag(steps)]
    # The first line may follow the ridge of a ratio or a difference, along which nothing changes.
    lines = [steps, steps / np.sqrt(1 + np.arange(len(steps)))][: len(steps)]
    return next(filter(None, (jump_between(loss, start + line / 7, start + line, least) for line in lines)), 0.0)


def jump_in_errors(loss: LossAt, top: Floats, moves: Floats) -> tuple[float, Floats]:
    """The highest jump on these moves from a minimum, in standard errors, or 0 if none matters; and where it lies.

    The root of twice the rise counts standard errors. It is nearly straight, and unlike the loss it jumps by as much
    far from the minimum as near it.
    """
    least = loss(top.tolist())

    def root(point: Sequence[float]) -> float:
        return math.sqrt(2 * max(loss(point) - least, 0.0))

    highest, place = 0.0, top
    for move in moves:
        # Right beside the minimum the root magnifies noise. A jump near a line's end shows at a tenth of its height.
        (*_, jump), values, shares = _closed_in(root, begin := top + move / 50, end := top + move, _NOTABLE_JUMP / 10)
        # Beyond a solver's jump the slope is much as before. Beyond a penalty's or a floor's it is quite another.
        before, after = np.diff(values)[[0, -1]]
        if jump > max(highest, _NOTABLE_JUMP) and 0.5 < before / after < 2:
            highest, place = jump, begin + shares.mean() * (end - begin)
    return highest, place


def _chords(loss: LossAt, centre: Floats, axes: Floats, ceiling: float) -> Iterator[list[Floats]]:
    """The ends of some lines across the ellipsoid that has these axes as columns, where it is below the ceiling."""
    rng = np.random.default_rng(0)
    for _ in range(_LINES):
        direction, offset = (x / np.linalg.norm(x) for x in rng.normal(size=(2, len(centre))))
        ends = np.array([[-1.0], [1.0]]) * direction + 0.3 * rng.random() * offset
        tries = [[centre + share * (axes @ end) for share in (1, 0.5, 0.1)] for end in ends]
        yield [next((point for point in points if loss(point.tolist()) < ceiling), centre) for points in tries]


def jump_within(loss: LossAt, centre: Floats, axes: Floats, ceiling: float, least: float) -> float:
    jumps = (jump_between(loss, begin, end, least) for begin, end in _chords(loss, centre, axes, ceiling))
    return next(filter(None, jumps), 0.0)


def noise_within(loss: LossAt, centre: Floats, axes: Floats, ceiling: float) -> float:
    """The sd of the loss about a smooth surface. No polynomial follows a wall, so the lines end below the `ceiling`."""
    squares, count = 0.0, 0
    for begin, end in _chords(loss, centre, axes, ceiling):
        values = np.array([loss(point) for point in np.linspace(begin, end, _POINTS).tolist()])
        if len(valid := np.flatnonzero(values < np.inf)) > _ORDER:
            basis = np.linalg.qr(np.vander(valid - valid.mean(), _ORDER))[0]
            rest = values[valid] - values[valid[0]]
            squares, count = squares + ((rest - basis @ (basis.T @ rest)) ** 2).sum(), count + len(valid) - _ORDER
    return math.sqrt(squares / max(count, 1))
