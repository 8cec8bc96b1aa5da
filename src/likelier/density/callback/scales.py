"""Learns from a function near its start what dimensional analysis tells of a model in the language."""

import math
from collections.abc import Sequence

import numpy as np

from likelier.density.callback.differences import LossAt, moved
from likelier.model.function import Function
from likelier.optimize.newton import EPSILON
from likelier.optimize.objective import Space

_MOST_ROUNDING = 1e-6
_DECADES = 30


def space_of(function: Function, loss: LossAt | None, start: Sequence[float], trials: float) -> Space:
    """`loss` is valid at `start`. Without one, the start values and the bounds must do."""
    size = len(start)
    scale = np.array([abs(x) or 1.0 for x in start])
    positive, rough, none = np.zeros((3, size), bool)
    if loss is not None:
        value = loss(start)
        for i, x in enumerate(start):
            # A start of 0 says nothing of the size, which is then what changes every row's likelihood.
            telling = 1.0 if x else max(1.0, trials / 4, abs(value) / 10)
            distance = _distance(loss, start, i, value, telling, float(scale[i]), may_shrink=not x)
            scale[i] = scale[i] if distance is None else distance
            is_still = any(loss(moved(start, i, side * 1e-4 * scale[i])) == value for side in (1, -1))
            rough[i] = is_still and distance is not None
            positive[i] = function.lower[i] == 0 and loss(moved(start, i, -x)) == math.inf
    scale = np.minimum(scale, np.subtract(function.upper, function.lower))
    factor = np.array(start) != 0
    return Space(scale, np.zeros(size), np.full(size, 0.5), {}, positive, none, factor & ~rough, none, rough)


def _distance(
    loss: LossAt, start: Sequence[float], index: int, value: float, change: float, step: float, may_shrink: bool
) -> float | None:
    """How far the parameter must move, to a power of ten, to change the loss this much. None if no move does."""

    def is_enough(step: float) -> bool:
        changes = [abs(loss(moved(start, index, side * step)) - value) for side in (1, -1)]
        return max((x for x in changes if x < math.inf), default=math.inf) >= change

    if not is_enough(step):
        return next((step * 10.0**n for n in range(1, _DECADES // 2) if is_enough(step * 10.0**n)), None)
    if not may_shrink:
        return step
    return next((step / 10.0**n for n in range(_DECADES) if not is_enough(step / 10.0 ** (n + 1))), step)


def rounding_of(loss: LossAt, start: Sequence[float], scale: Sequence[float], trials: float) -> float:
    """The loss's relative error. Its high differences over a short line hold nothing else (Moré and Wild 2011)."""
    found = []
    # A line may cross a kink or leave the valid region, so there are two.
    for spacing in (1.37e-6, -0.83e-6):
        values = np.array(
            [
                loss([x + n * spacing * (abs(x) or size) for x, size in zip(start, scale, strict=True)])
                for n in range(1, 9)
            ]
        )
        if np.isfinite(values).all():
            found.append(math.sqrt((np.diff(values, 4) ** 2).mean() / 70) / (abs(values[0]) + trials))
    return float(np.clip(3 * min(found, default=0.0), 2 * EPSILON, _MOST_ROUNDING))
