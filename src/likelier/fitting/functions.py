"""A Python function, a table and the options of a fit."""

from __future__ import annotations

import copy
import math
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NoReturn, TypeVar

import numpy as np

from likelier.arrays import Floats, Ints, offsets
from likelier.density.callback.density import TRIALS, FunctionProblem, Opaque
from likelier.density.callback.edges import Spot
from likelier.density.callback.function import Caller, Function, unavailable
from likelier.density.callback.scales import rounding_of, space_of
from likelier.errors import DataError, ModelError, listing
from likelier.fitting.fit import Estimates, estimate, joined, start_point
from likelier.fitting.fitted import Fitted
from likelier.fitting.setup import NO_TRIALS, Setup, whole_point
from likelier.graph.expr import BY_PARAMETER, Expr, symbol
from likelier.model.groups import Groups, groups_of
from likelier.model.likelihood import WEIGHT
from likelier.model.preparation import Fault, Prepared, Unscored
from likelier.model.sample import Sample
from likelier.optimize.objective import Runs
from likelier.optimize.quadratic import shape_of
from likelier.optimize.starts import draw
from likelier.optimize.verdict import BOUNDARY, UNBOUNDED, Trouble, Verdicts, covariance_apart_from
from likelier.parallel import run_blocks
from likelier.tables import Table, number_label

_UNITS_TRIED, _DRAWS = 8, 200


@dataclass(frozen=True, eq=False)
class FunctionSetup(Setup):
    """With `whole`, the table is one group of that study, whose scales it keeps."""

    model: Function  # type: ignore[assignment]
    whole: FunctionSetup | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.method not in (None, "mle"):
            raise ModelError(
                f"method is {self.method!r}, but a function gives a log-likelihood, which can only be maximised. "
                'For least squares, write the curve as text, such as "y ~ a * exp(-b*t)".'
            )

    @cached_property
    def structure(self) -> NoReturn:
        raise unavailable("Predicting, simulating or plotting the data")

    @cached_property
    def prepared(self) -> Prepared:
        raise unavailable("This")

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.model.names

    @property
    def columns_used(self) -> list[str]:
        arguments = self._caller.arguments
        if any(argument.source == "data" for argument in arguments):
            return ["the whole table"]
        return [argument.key for argument in arguments if argument.source == "column"]

    @property
    def unscored(self) -> Unscored:
        none = np.zeros(0, np.int64)
        return Unscored(none, none, np.flatnonzero(self._counts.get(WEIGHT, np.ones(1)) == 0))

    @cached_property
    def groups(self) -> Groups:
        if self.invalid:
            return self._unsearched.groups.without(self.invalid, self._why_group_is_invalid)
        groups = groups_of(self.table, self.by).without_faults(list(self._faults()))
        each = math.prod(self._counts.values(), start=np.ones(len(self.table)))
        groups = groups.without(np.flatnonzero(np.bincount(groups.of_row, each) == 0).tolist(), lambda _: NO_TRIALS)
        if len(groups.fitted) == 0:
            raise DataError(f"No group can be fitted. For {groups.describe(0)}: " * bool(self.by) + groups.causes[0]())
        return groups

    @cached_property
    def problem(self) -> FunctionProblem:  # type: ignore[override]
        if self.whole or self.invalid:
            return (self.whole or self._unsearched).problem.on_table(self.table, self._sample)
        with np.errstate(all="ignore"):
            return self._measured(self.unmeasured)

    @cached_property
    def unmeasured(self) -> FunctionProblem:
        """The problem, before anything is learnt from calls away from the start."""
        function, sample = self.model, self._sample
        likelihood = Opaque(tuple(symbol(name, BY_PARAMETER) for name in function.names))
        problem = FunctionProblem(self._caller, likelihood, sample, space_of(function, None, function.start, 1.0))
        longest = int(sample.counts.argmax())
        with np.errstate(all="ignore"):
            first = self._caller.choose_form(function.start, self.groups.rows(self.groups.fitted[longest]))
        problem.by_row = self._is_by_row(first, int(sample.counts[longest]))
        return problem

    def _is_by_row(self, result: Any, rows: int) -> bool:
        """A lone -inf tells nothing, since any function may give up early with one."""
        by_row = not isinstance(result, float) or rows == 1
        if self.weights is not None and not by_row and math.isfinite(result):
            raise ModelError(
                f"weights needs a log-likelihood for each row, and {self.model.name} returns a total. "
                "Return the rows' values without summing them."
            )
        return by_row

    @cached_property
    def _sample(self) -> Sample:
        rows = [self.groups.rows(group) for group in self.groups.fitted]
        order = np.concatenate(rows)
        columns = {leaf: x[order] for leaf, x in self._counts.items()}
        return Sample(columns, offsets(np.array([len(own) for own in rows])), order)

    def without_invalid(self, units: Ints) -> FunctionSetup:
        other = replace(self, invalid=self.invalid + tuple(self.groups.fitted[units].tolist()))
        vars(other)["_unsearched"] = self._unsearched if self.invalid else self
        return other

    def of_unit(self, unit: int) -> FunctionSetup:
        table = self.table.take(self.groups.rows(self.groups.fitted[unit]))
        return replace(self, table=table, by=(), invalid=(), whole=self)

    def why_invalid(self, unit: int) -> str:
        """Why the function has no value at its start, nor anywhere else that was tried."""
        function, sample = self.model, self.problem.sample
        rows = own = sample.table_rows(np.arange(*sample.bounds[unit : unit + 2]))
        values, place = self.problem.row_logliks(unit, function.start), ""
        if np.isfinite(values).all():
            return f"{function.name} has a value at {function.describe(function.start)}, but none beside it."
        if self.problem.by_row:
            rows = rows[~np.isfinite(values)]
            place = f" in {self.table.describe_rows(rows)}"
        value = number_label(values[~np.isfinite(values)][0])
        blank = [name for name in dict.fromkeys(self.table.names) if _has_blanks(self.table, name, rows)]
        advice = "Give a start at which it is finite."
        if blank:
            advice = f"There are blanks in {listing(blank)}: remove those rows, or return 0 for them."
        outcome = f"returns {value}{place}"
        try:
            with np.errstate(all="ignore"):
                self.problem.caller.on(own, ())(function.start)
        except function.invalid as error:
            outcome = f"raises {error!r}"
        elsewhere = ", and no other point that was tried is valid" * bool(self.search)
        return f"{function.name} {outcome} at {function.describe(function.start)}{elsewhere}.\n{advice}"

    @cached_property
    def _unsearched(self) -> FunctionSetup:
        return replace(self, invalid=())

    def _why_group_is_invalid(self, group: int) -> str:
        return self._unsearched.why_invalid(self._unsearched.groups.unit_of_group[group])

    @cached_property
    def _caller(self) -> Caller:
        return Caller(self.model, self.table)

    @cached_property
    def _headers(self) -> dict[Expr, str]:
        named = {WEIGHT: self.weights, TRIALS: self.model.trials}
        return {leaf: self.table.find(name) for leaf, name in named.items() if name is not None}

    @cached_property
    def _counts(self) -> dict[Expr, Floats]:
        return {leaf: self.table.column(header).numbers() for leaf, header in self._headers.items()}

    def _faults(self) -> list[Fault]:
        def describe(leaf: Expr, rows: Ints) -> str:
            header, kind = self._headers[leaf], "a frequency" if leaf is WEIGHT else "a number of trials"
            cell = f"{header} = {self.table.column(header).show(rows[0])} in {self.table.describe_rows(rows)}"
            return f"{cell} is not {kind}. Correct it, or remove the row."

        wrong = {leaf: np.flatnonzero(~((x >= 0) & (x < np.inf))) for leaf, x in self._counts.items()}
        return [Fault(rows, partial(describe, leaf)) for leaf, rows in wrong.items() if len(rows)]

    def _measured(self, problem: FunctionProblem) -> FunctionProblem:
        """With the scales and the rounding error that the function shows at a valid point: its start, if possible."""
        function = self.model
        unit, point = _valid_point(problem) or (0, function.start)
        loss, trials = problem.loss_of(unit), float(problem.trials[unit])
        if (value := loss(point)) == math.inf:
            return problem
        problem.by_row = self._is_by_row(problem.call_of(unit)(point), int(problem.sample.counts[unit]))
        if abs(loss(point) - value) > 1e-9 * (abs(value) + 1):
            raise ModelError(
                f"{function.name} gave two different values at {function.describe(point)}, so it has no maximum to "
                "find.\nIf it draws random numbers, make the generator inside it from a fixed seed."
            )
        problem.space = space_of(function, loss, point, trials)
        problem.rounding = rounding_of(loss, point, problem.space.scale.tolist(), trials)
        return problem.on(problem.sample, np.arange(problem.units))


def _valid_point(problem: FunctionProblem) -> tuple[int, Sequence[float]] | None:
    start = problem.caller.function.start
    for unit in np.argsort(-problem.sample.counts, kind="stable")[:_UNITS_TRIED].tolist():
        if problem.loss_of(unit)(start) < math.inf:
            return unit, start
    points: Any = draw(problem, np.zeros(1, np.int64), _DRAWS, np.random.default_rng(0), 2.0)[:, 0].T.tolist()
    return next(((0, point) for point in points if problem.loss_of(0)(point) < math.inf), None)


def _has_blanks(table: Table, name: str, rows: Ints) -> bool:
    return table.names.count(name) == 1 and bool(table.column(name).to_pandas().take(rows).isna().any())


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
