"""Parameter recovery: data sets simulated at known values, fitted as real ones would be."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.fitting.fitted import Fitted
from likelier.fitting.inputs import generator
from likelier.fitting.symmetries import aligned
from likelier.inference.profile import profile_parameters, wald_parameters
from likelier.optimize.verdict import UNBOUNDED, Trouble
from likelier.parallel import run_blocks
from likelier.planning.experiment import Experiment


class Recovered(NamedTuple):
    """(parameters, data sets), but for `status`. An estimate is infinite where it diverged, and NaN if missing."""

    estimate: Floats
    error: Floats
    lower: Floats
    upper: Floats
    status: Ints


def estimated_by(experiment: Experiment, method: str) -> list[int]:
    """The positions of the parameters that the method estimates. Least squares leaves out a spread's."""
    model = experiment.models[0]
    return [model.parameters.index(parameter) for parameter in model.likelihood(method == "lse").parameters]


@dataclass(frozen=True)
class Recoverer:
    """All methods are given the same data sets."""

    experiment: Experiment
    methods: tuple[str, ...]
    intervals: str | None
    level: float
    seed: int

    def run(self, truth: Floats, executor: Any) -> list[Recovered]:
        blocks = [(part.start, truth[:, part]) for part in self.experiment.blocks(0, truth.shape[1])]
        by_method = zip(*run_blocks(self, blocks, "Parameter recovery", executor), strict=True)
        return [Recovered(*(np.concatenate(x, axis=-1) for x in zip(*parts, strict=True))) for parts in by_method]

    def __call__(self, block: tuple[int, Floats]) -> list[Recovered]:
        experiment, (begin, truth) = self.experiment, block
        drawn = experiment.draw(0, truth, generator(self.seed, 1, begin))
        fits = {method: experiment.fit(0, drawn, self.seed, method) for method in self.methods}
        return [self._read(_relabelled(fit, truth[estimated_by(experiment, method)])) for method, fit in fits.items()]

    def _read(self, fitted: Fitted) -> Recovered:
        size, count = fitted.point.shape
        ends = np.full((2, size, count), np.nan)
        if self.intervals:
            which, units = np.divmod(np.arange(size * count), count)
            find = profile_parameters if self.intervals == "profile" else wald_parameters
            found = find(fitted, units, which, self.level)
            fitted, ends = found.fitted, found.ends.reshape(ends.shape)
        verdicts = fitted.estimates.verdicts
        troubles = [verdicts.trouble == kind for kind in (Trouble.FLAT, Trouble.RISING, Trouble.FALLING)]
        estimate = np.select(troubles, [np.nan, np.inf, -np.inf], verdicts.point)
        estimate[:, verdicts.status >= UNBOUNDED] = np.nan
        return Recovered(estimate, np.sqrt(fitted.covariance.diagonal(0, 1, 2).T), ends[0], ends[1], verdicts.status)


def _relabelled(fitted: Fitted, truth: Floats) -> Fitted:
    """A mixture's components have no order of their own, so they take the one that is nearest to the truth."""
    problem, verdicts = fitted.density, fitted.estimates.verdicts
    points = aligned(problem, verdicts.point, verdicts.value, truth, np.zeros(truth.shape))
    if len(moved := np.flatnonzero((np.nan_to_num(points - verdicts.point) != 0).any(axis=0))) == 0:
        return fitted
    return fitted.with_verdicts(problem.judge(problem.minimise(points[:, moved], moved)))


def correlation(a: Floats, b: Floats) -> float:
    """Over the pairs that are finite. NaN if either does not vary."""
    both = np.isfinite(a) & np.isfinite(b)
    if both.sum() < 3 or np.ptp(a[both]) == 0 or np.ptp(b[both]) == 0:
        return np.nan
    return float(np.corrcoef(a[both], b[both])[0, 1])


def accuracy(truth: Floats, found: Recovered, index: int) -> dict[str, float]:
    """Of one parameter. Means are over the finite estimates, and an interval that is missing does not cover."""
    estimate, error, lower, upper = (x[index] for x in found[:4])
    finite, count = np.isfinite(estimate), len(truth)
    misses, ordered = (estimate - truth)[finite], np.sort((estimate - truth)[~np.isnan(estimate)])
    spread = float(misses.std(ddof=1)) if len(misses) > 1 else np.nan
    coverage = float(((lower <= truth) & (truth <= upper)).mean()) if not np.isnan(lower).all() else np.nan
    return {
        "true": float(truth.mean()),
        "bias": _mean(misses),
        "bias_se": spread / max(len(misses), 1) ** 0.5,
        "median_bias": _mean(ordered[[(len(ordered) - 1) // 2, len(ordered) // 2]]) if len(ordered) else np.nan,
        "sd": spread,
        "se": _mean(error[np.isfinite(error)] ** 2) ** 0.5,
        "rmse": _mean(misses**2) ** 0.5,
        "r": correlation(truth, estimate),
        "coverage": coverage,
        "coverage_se": (coverage * (1 - coverage) / count) ** 0.5,
        "no_estimate": count - len(misses),
    }


def _mean(values: Floats) -> float:
    with np.errstate(invalid="ignore"):
        return float(values.mean()) if len(values) else np.nan


def tradeoffs(misses: Sequence[Floats] | Floats) -> Floats:
    """The correlations between the parameters' errors."""
    return np.array([[correlation(a, b) for b in misses] for a in misses])
