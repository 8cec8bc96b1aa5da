"""A problem is a model with a way to draw data for it. A case is one data set, with its independent likelihood."""

import inspect
import re
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import mpmath
import numpy as np
from numpy.random import Generator

from .distributions import Distribution
from .maths import Array, Exact

Design = Callable[[Generator], dict[str, Array]]
# The second covers cancellation between numbers as large as a double can hold.
DIGITS = (40, 400)


class Log(NamedTuple):
    """A range of true values that is uniform in the logarithm."""

    low: float
    high: float


class Seen(NamedTuple):
    """A range for what a user reads off a plot or a periodogram, so that the peers start at the true value."""

    low: float
    high: float


@dataclass(frozen=True)
class Problem:
    """The response is `y`. Each function takes the columns and parameters that it needs, by name.

    text: the model as likelier reads it. Restrictions are written `a > 0`, `a < 1` or `a in [0, 1]`.
    distribution: the same model, written apart with the functions of `maths`.
    truth: the range that each parameter's true value is drawn from.
    design: draws the predictors.
    step: rounds every response to a multiple. Without it, half of the continuous data sets are rounded lightly.
    spikes: whether the likelihood grows without limit somewhere, so that only a regular maximum is a rival.
    spurious: whether a regular maximum is too near a spike to count as a rival.
    aliased: whether a frequency is above the sampling limit.
    singular: whether a divisor in the text is 0, so that `diverged` is right although the likelihood is smooth.
    kinks: whether an estimate may sit on a kink, where it has no standard error.
    """

    name: str
    text: str
    distribution: Callable[..., Distribution]
    truth: Mapping[str, tuple[float, float]]
    design: Design
    step: float | None = None
    spikes: bool = False
    spurious: Callable[..., bool] = lambda: False
    aliased: Callable[..., bool] = lambda: False
    singular: Callable[..., bool] = lambda: False
    kinks: bool = False

    @cached_property
    def bounds(self) -> Array:
        """(lower or upper, parameters), read from the text."""
        ends = {name: [-np.inf, np.inf] for name in self.truth}
        for statement in map(str.strip, re.split(r"[;\n]", self.text)):
            if found := re.fullmatch(r"(\w+) in \[(\S+), (\S+)\]", statement):
                ends[found[1]] = [float(found[2]), float(found[3])]
            elif found := re.fullmatch(r"(\w+) ([<>])=? (-?[\d.]+)", statement):
                ends[found[1]][found[2] == "<"] = float(found[3])
            elif re.fullmatch(r"[^~=]*([<>]=?| in )[^~]*", statement):
                raise ValueError(f"{self.name}: write {statement!r} as a bound of one parameter by numbers.")
        return np.array(list(ends.values())).T

    def case(self, seed: int) -> "Case":
        """Draws again while the truth cannot give the data, or while a curve might pass through every point."""
        rng = np.random.default_rng([zlib.crc32(self.name.encode()), seed])
        for _ in range(100):
            truth = {name: _drawn(ends, rng) for name, ends in self.truth.items()}
            data = {name: np.asarray(column, float) for name, column in self.design(rng).items()}
            with np.errstate(all="ignore"):
                distribution = _call(self.distribution, data | truth)
                drawn = distribution.draw(rng, len(next(iter(data.values()))))
            data |= drawn if isinstance(drawn, dict) else {"y": drawn}
            data["y"] = data["y"].astype(float) if distribution.discrete else self._rounded(data["y"], rng)
            case = Case(self, seed, data, np.array(list(truth.values())))
            varied = len(np.unique(data["y"])) > (1 if distribution.discrete else len(truth))
            if varied and np.isfinite(case.value(case.truth)):
                return case
        raise ValueError(f"{self.name}: the truth gives no valid data.")

    def _rounded(self, y: Array, rng: Generator) -> Array:
        if self.step:
            return np.round(np.round(y / self.step) * self.step, 10)
        return np.round(y, 1 - int(np.floor(np.log10(y.std())))) if rng.random() < 0.5 and y.std() > 0 else y


@dataclass(frozen=True)
class Case:
    problem: Problem
    seed: int
    data: dict[str, Array]
    truth: Array

    def distribution(self, points: Array) -> Distribution:
        return _call(self.problem.distribution, self.data | self.named(points.T[:, :, None]))

    def named(self, point: Array) -> dict[str, Any]:
        return dict(zip(self.problem.truth, point, strict=True))

    def values(self, points: Array) -> Array:
        """Log-likelihoods in double precision for (points, parameters). It ignores bounds, as differences may."""
        with np.errstate(all="ignore"):
            totals = self.distribution(points).logpdf(self.data["y"]).sum(axis=-1)
        return np.where(np.isfinite(totals), totals, -np.inf)

    def value(self, point: Array) -> float:
        return float(self.values(point[None])[0]) if self.allows(point) else -np.inf

    def exact(self, point: Array, expected: float) -> float:
        """The log-likelihood by mpmath, with far more digits if it is not the one expected."""
        if not self.allows(point):
            return -np.inf
        numbers = np.array([[Exact(mpmath.mpf(float(value))) for value in point]])
        for digits in DIGITS:
            with mpmath.workdps(digits), np.errstate(all="ignore"):
                total = float(self.distribution(numbers).logpdf(self.data["y"]).sum())
            if abs(total - expected) < 1e-4:
                break
        if np.isnan(total) and (point == 0).any():
            return self.exact(off_zero(point), expected)
        return -np.inf if np.isnan(total) else total

    def allows(self, point: Array) -> bool:
        low, high = self.problem.bounds
        return bool(((point >= low) & (point <= high)).all())

    def holds(self, test: Callable[..., bool], point: Array) -> bool:
        with np.errstate(all="ignore"):
            return bool(_call(test, self.data | self.named(point)))


def off_zero(point: Array) -> Array:
    """Gives the limit where a formula has none of its own at 0, as for a scale, or jumps there, as 0^b does."""
    return np.where(point == 0, 1e-100, point)


def _drawn(ends: tuple[float, float], rng: Generator) -> float:
    return float(np.exp(rng.uniform(*np.log(ends))) if isinstance(ends, Log) else rng.uniform(*ends))


@cache
def _arguments(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)


def _call(function: Callable[..., Any], values: Mapping[str, Any]) -> Any:
    return function(*[values[name] for name in _arguments(function)])
