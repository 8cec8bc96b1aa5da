"""Fits every unit of a problem, and judges the result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.compiled import Problem
from likelier.density.indexed import IndexedProblem
from likelier.errors import ModelError, listing
from likelier.optimize.anneal import anneal
from likelier.optimize.descend import evaluate
from likelier.optimize.finish import from_rough_start, has_spike_nearby
from likelier.optimize.objective import Objective, Runs, one_after_another
from likelier.optimize.pool import KEPT
from likelier.optimize.quadratic import shape_of, spiking
from likelier.optimize.search import Sought, search
from likelier.optimize.verdict import BOUNDARY, UNBOUNDED, Trouble, Verdicts, covariance_apart_from, judge


class Estimates(NamedTuple):
    """By unit. `optima` has each unit's distinct results in a row, and `has_spike` whether one of them is a spike.

    `sought` has the flags of `Sought`, unless the estimates come from a file that does not record them.
    """

    verdicts: Verdicts
    optima: Runs
    has_spike: Flags
    sought: Ints | None = None

    def of_units(self, units: Ints) -> "Estimates":
        """These units' estimates, for a problem that has them alone and in this order."""
        verdicts, width = self.verdicts, len(self.optima) // len(self.has_spike)
        runs, optima = verdicts.runs[units], self.optima[(width * units[:, None] + np.arange(width)).ravel()]
        renumbered = np.arange(len(units))
        verdicts = verdicts._replace(
            runs=replace(runs, units=renumbered),
            point=verdicts.point[:, units],
            value=verdicts.value[units],
            status=verdicts.status[units],
            trouble=verdicts.trouble[:, units],
            covariance=verdicts.covariance[units],
        )
        optima = replace(optima, units=np.repeat(renumbered, width))
        return Estimates(verdicts, optima, self.has_spike[units], None if self.sought is None else self.sought[units])


def joined(parts: Sequence[Estimates]) -> Estimates:
    """The estimates of blocks of units, one block after another."""
    if len(parts) == 1:
        return parts[0]
    verdicts = [part.verdicts for part in parts]
    together = verdicts[0]._replace(
        runs=one_after_another([part.runs for part in verdicts]),
        point=np.hstack([part.point for part in verdicts]),
        value=np.hstack([part.value for part in verdicts]),
        status=np.hstack([part.status for part in verdicts]),
        trouble=np.hstack([part.trouble for part in verdicts]),
        covariance=np.concatenate([part.covariance for part in verdicts]),
    )
    optima = one_after_another([part.optima for part in parts])
    return Estimates(together, optima, *map(np.hstack, zip(*(part[2:] for part in parts), strict=True)))


def estimate(
    objective: Objective,
    *,
    start: Floats | None = None,
    how: bool | str = True,
    seed: int = 0,
    units: Ints | None = None,
) -> Estimates:
    """`start` is (parameters, units). `how` is True for the search, "anneal" to anneal in it, or False for none."""
    units = np.arange(objective.units) if units is None else units
    no_spike = np.zeros(len(units), bool)
    if isinstance(objective, IndexedProblem):
        from likelier.density.levels_fitting import estimate_indexed

        verdicts, optima, sought = estimate_indexed(objective, start, how, seed, units)
        return Estimates(verdicts, optima, no_spike, sought)
    if isinstance(objective, Problem) and objective.likelihood.structure.effects:
        from likelier.fitting.marginal import estimate_marginal

        return estimate_marginal(objective, start, how, seed, units)
    if objective.size == 0:
        runs = evaluate(objective, np.zeros((0, len(units))), units)
        return Estimates(judge(objective, runs), runs, no_spike, np.full(len(units), Sought.NOTHING_FREE))
    if not how:
        assert start is not None
        runs = from_rough_start(objective, start, units)
        return Estimates(judge(objective, runs), runs, no_spike, np.full(len(units), Sought.GIVEN_START))
    optima, sought = search(objective, units, seed, start, anneal if how == "anneal" else None)
    verdicts = judge(objective, optima[::KEPT])
    spikes = spiking(objective, optima).any(axis=0).reshape(-1, KEPT)
    has_spike = spikes.any(axis=1)
    # Beside a spike, only a proper maximum is worth reporting.
    if (poor := has_spike & (verdicts.status > BOUNDARY) & (verdicts.status != UNBOUNDED)).any():
        spike = optima[KEPT * np.arange(len(units)) + spikes.argmax(axis=1)]
        verdicts = judge(objective, verdicts.runs.replaced(poor, spike[poor]))
    # A spike sits on single rows, and outweighs the others soonest where they are few.
    few = (objective.has_spikes and objective.subsampled(0)) or objective
    return Estimates(verdicts, optima, has_spike | has_spike_nearby(few, verdicts.runs), sought)


def start_point(names: tuple[str, ...], start: Mapping[str, float], option: str = "start") -> Floats:
    """The values in the parameters' order, NaN where none is given. A value for `w2` serves for each `w2[…]`."""
    if not hasattr(start, "keys"):
        raise ModelError(f'{option} maps parameters to numbers, such as {{"{(*names, "a")[0]}": 0.5}}.')
    given = {key: start[key] for key in start.keys()}  # noqa: SIM118 (a Series iterates over its values)
    bases = [name.partition("[")[0] for name in names]
    known = {*names, *bases}
    if unknown := [key for key in given if key not in known]:
        raise ModelError(f"{option} names {listing(unknown)}, but the model's parameters are {listing(names)}.")
    for key, value in given.items():
        if not isinstance(value, Real) or not np.isfinite(float(value)):
            raise ModelError(f"{option} gives {key} the value {value!r}, which is not a finite number.")
    return np.array([given.get(name, given.get(base, np.nan)) for name, base in zip(names, bases, strict=True)], float)


def by_gauss_newton(problem: Problem) -> bool:
    """Whether its covariance comes from JᵀJ in place of the Hessian."""
    return problem.likelihood.squares and not isinstance(problem, IndexedProblem)


def least_squares_covariance(problem: Problem, verdicts: Verdicts, sse: Floats, rank: Ints) -> Floats:
    """s² (JᵀJ)⁻¹, with s² = SSE / (n - rank)."""
    count = problem.trials[verdicts.runs.units]
    with np.errstate(all="ignore"):
        variance = np.where(count > rank, sse / (count - rank), np.nan)
        ratio = variance / (sse / count + problem.constants[-1])
    covariance = _gauss_newton(problem, verdicts) if by_gauss_newton(problem) else verdicts.covariance
    return np.asarray(covariance * ratio[:, None, None])


def _gauss_newton(problem: Problem, verdicts: Verdicts) -> Floats:
    runs = verdicts.runs
    scored = evaluate(problem, runs.point, runs.units, runs.smoothing, exactness=0.0)
    pressed = (verdicts.trouble == Trouble.LOWER_BOUND) | (verdicts.trouble == Trouble.UPPER_BOUND)
    covariance = shape_of(problem, scored, pressed).covariance
    if len(troubled := np.flatnonzero((verdicts.trouble >= Trouble.FLAT).any(axis=0))):
        covariance[troubled] = covariance_apart_from(
            problem, scored[troubled], verdicts.trouble[:, troubled], pressed[:, troubled]
        )
    return np.where(np.isnan(verdicts.covariance), np.nan, covariance)
