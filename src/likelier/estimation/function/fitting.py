"""Fits a Python function, and checks the curvature behind each standard error."""

from __future__ import annotations

import copy
import math
import pickle
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.errors import DataError, ModelError
from likelier.estimation.blocks import run_blocks
from likelier.estimation.estimates import Estimates, estimate, joined, start_point
from likelier.estimation.fitted import Fitted
from likelier.estimation.function.calling import Function
from likelier.estimation.function.edges import Spot
from likelier.estimation.function.problem import FunctionProblem
from likelier.estimation.function.setup import FunctionSetup
from likelier.estimation.setup import whole_point
from likelier.solver.runs import Runs
from likelier.solver.shape import shape_of
from likelier.solver.verdict import BOUNDARY, UNBOUNDED, Trouble, Verdicts, covariance_apart_from
from likelier.tables import Table, number_label

_GROUPS_AT_ONCE = 8

Started = TypeVar("Started", bound=Function)


@dataclass(frozen=True, eq=False)
class FunctionFitted(Fitted):
    """Nothing is known of a function's constants, or of a curve."""

    setup: FunctionSetup

    @cached_property
    def constant(self) -> Floats:
        return np.zeros(self.problem.units)

    @cached_property
    def _squares(self) -> Floats:
        return np.full((2, self.problem.units), np.nan)

    def __reduce__(self) -> tuple[Any, ...]:
        require_pickling(self.setup.model)
        return FunctionFitted, (self.setup, self.estimates)

    def of_unit(self, unit: int) -> FunctionFitted:
        return FunctionFitted(self.setup.of_unit(unit), self.estimates.of_units(np.array([unit])))


def require_pickling(function: Function) -> None:
    try:
        pickle.dumps(function.loglik)
    except (AttributeError, TypeError, pickle.PicklingError) as error:
        raise ModelError(
            f"{function.name} cannot be pickled, as a fit must be to be stored or sent to an executor ({error}).\n"
            "Define it with def at the top level of a module or script."
        ) from None


def starting_at(function: Started, start: Mapping[str, float] | None) -> Started:
    """The same with these values in place of its own start's."""
    if start is None:
        return function
    given = start_point(function.names, start)
    point = np.where(np.isnan(given), function.start, given).tolist()
    for name, value, low, high in zip(function.names, point, function.lower, function.upper, strict=True):
        if not low <= value <= high:
            ends = f"{number_label(low)}, {number_label(high)}"
            raise ModelError(f"start gives {name} = {number_label(value)}, which is outside its bounds, [{ends}].")
    return replace(function, start=tuple(point))


def loglik_of(function: Function, table: Table, weights: str | None, params: Mapping[str, float]) -> float:
    point = whole_point(function.names, params)
    if ((point < function.lower) | (point > function.upper)).any():
        return -math.inf
    setup = FunctionSetup(replace(function, start=tuple(point.tolist())), table, weights=weights)
    with np.errstate(all="ignore"):
        return -setup.unmeasured.loss_of(0)(setup.model.start)


def fit_function(setup: FunctionSetup, executor: Any) -> FunctionFitted:
    units = np.arange(setup.problem.units)
    if setup.by:
        if executor is not None:
            require_pickling(setup.model)
        blocks = np.split(units, range(_GROUPS_AT_ONCE, len(units), _GROUPS_AT_ONCE))
        estimates = joined(list(run_blocks(partial(_estimate_block, setup), blocks, "Fitting groups", executor)))
    else:
        estimates = _estimate_block(setup, units)
    invalid = estimates.verdicts.value == np.inf
    if invalid.all():
        raise (DataError if setup.search else ModelError)(setup.why_invalid(0))
    if invalid.any():
        return FunctionFitted(setup.without_invalid(units[invalid]), estimates.of_units(units[~invalid]))
    return FunctionFitted(setup, estimates)


def _estimate_block(setup: FunctionSetup, units: Ints) -> Estimates:
    problem = setup.problem
    start = np.repeat(np.array(setup.model.start)[:, None], len(units), axis=1)
    found = estimate(problem, start=start, how=setup.search, seed=setup.seed, units=units)
    if setup.search and (spiked := found.verdicts.status == UNBOUNDED).any():
        # Only now is the function known to have spikes, beside which a regular maximum is the one wanted.
        wary = copy.copy(problem)
        wary.has_spikes = True
        parts = [
            estimate(wary, start=start[:, :1], how=setup.search, seed=setup.seed, units=units[[lane]])
            if spiked[lane]
            else _of_lane(found, lane)
            for lane in range(len(units))
        ]
        found = joined(parts)
    with np.errstate(all="ignore"):
        return found._replace(verdicts=_reviewed(problem, found.verdicts))


def _of_lane(found: Estimates, lane: int) -> Estimates:
    """As `Estimates.of_units`, but still numbered as in the whole problem."""
    one, unit = found.of_units(np.array([lane])), found.verdicts.runs.units[lane]
    runs, optima = (replace(part, units=part.units + unit) for part in (one.verdicts.runs, one.optima))
    return one._replace(verdicts=one.verdicts._replace(runs=runs), optima=optima)


def _reviewed(problem: FunctionProblem, verdicts: Verdicts) -> Verdicts:
    """With the edges and kinks that only further calls reveal, and the covariance from extrapolated differences."""
    runs, trouble, at = verdicts.runs, verdicts.trouble.copy(), verdicts.runs.at
    slots, fixed = runs.slots.copy(), verdicts.trouble.copy()
    for index in np.flatnonzero(verdicts.status < UNBOUNDED):
        lane = problem.lane(int(runs.units[index]))
        spot, own = Spot(runs.point[:, index].tolist(), float(runs.value[index])), trouble[:, index]
        if (slopes := lane.slopes(spot, runs.curvature[:, index].tolist(), careful=True)) is None:
            continue
        slots[at.hessian, index] = slopes.hessian[at.rows, at.columns]
        for position, (i, axis) in enumerate(zip(slopes.free, slopes.jet.axes, strict=True)):
            if own[i] == Trouble.NONE and not slopes.differences.is_smooth(position, axis):
                own[i] = fixed[i, index] = Trouble.KINK
        # The other parameters that the edge holds move along it, and the rest adjust to that.
        fixed[[pivot.parameter for pivot in slopes.pivots], index] = Trouble.EDGE
        if slopes.pivots:
            own[[i for i in lane.on_edge(spot) if own[i] <= Trouble.KINK]] = Trouble.EDGE
    careful = Runs(at, slots, runs.units)
    covariance = covariance_apart_from(problem, careful, fixed, shape_of(problem, careful).pressed)
    status = np.maximum(verdicts.status, BOUNDARY * (trouble == Trouble.EDGE).any(axis=0))
    trouble[(trouble == Trouble.NONE) & ~(covariance.diagonal(0, 1, 2).T > 0) & (status < UNBOUNDED)] = Trouble.KINK
    missing = ((trouble != Trouble.NONE) | (status >= UNBOUNDED)).T
    covariance = np.where(missing[:, :, None] | missing[:, None, :], np.nan, covariance)
    return verdicts._replace(status=status, trouble=trouble, covariance=covariance)
