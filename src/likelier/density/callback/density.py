"""The density of a Python function. Its scales, its edges and its rows' independence are found by experiment."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache, partial
from itertools import pairwise
from operator import le
from typing import Any, Self

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import Cases, Density, Loss
from likelier.density.callback import judging
from likelier.density.callback.differences import LossAt, moved, rounding_of, space_of
from likelier.density.callback.edges import Lane, Spot
from likelier.density.callback.jumps import jump_near, up_to_jump
from likelier.density.callback.noise import Sharpness
from likelier.density.callback.priors import FunctionPriors
from likelier.density.callback.sliding import SURVEY, along_kinks, is_at_rest, met_by, under_penalty
from likelier.errors import ModelError, listing, option
from likelier.graph.expr import BY_ROW, ONE, Expr, symbol
from likelier.graph.rounding import EPSILON
from likelier.kernel.routine import Workspace
from likelier.model.function import Call, Caller, unavailable
from likelier.model.likelihood import STARTS_SEQUENCE, WEIGHT, Likelihood
from likelier.model.sample import Sample
from likelier.optimize.objective import Runs, layout
from likelier.optimize.search import Mover, Search
from likelier.optimize.starts import draw
from likelier.optimize.verdict import Verdicts
from likelier.tables import Table
from likelier.tables.spelling import number_label

TRIALS = symbol("the trials", BY_ROW, (0.0, math.inf))
# Nanoseconds, as for a function that calls scipy.stats. Timing the function would make results depend on the clock.
_PER_CALL, _PER_ROW = 80_000, 50
_UNITS_KEPT, _UNITS_TRIED, _UNITS_TESTED, _DRAWS = 256, 8, 3, 200
_VALUES_KEPT = 2000
# Beyond this, the optimiser's sums would overflow.
_LARGEST = 1e200


class Callback(Density):
    """`rounding` is the function's relative error. `valid_start` is the unit and the point where it was measured.

    `loss_of` a unit is the objective, with the penalty of any `stated` priors. `plain_loss_of` it is without.
    """

    score_error = 1e-5
    # During a search, what the runs of each unit have met.
    met: set[tuple[int, Sharpness]] | None = None
    valid_start: tuple[int, Sequence[float]] | None = None

    def __init__(self, caller: Caller, sample: Sample, stated: FunctionPriors | None = None) -> None:
        """Nothing is learnt here from calls away from the start, which is left to `measured`."""
        function, self.caller, self.table = caller.function, caller, caller.table
        self.variables, self.symbols = function.variables, tuple(one.symbol for one in function.variables)
        self.space, self.redundant = (
            space_of(function, None, function.start, 1.0, len(sample.counts)),
            np.zeros(len(sample.counts), np.int64),
        )
        self.rounding, self.has_slopes, self.stated = 2 * EPSILON, True, stated
        if stated:
            self.priors, self.counts_twins = stated.priors, stated.priors.is_unconstrained
        self._set_rows(sample)
        rows = sample.of_units(np.array([sample.counts.argmax()])).table_rows()
        with np.errstate(all="ignore"):
            self._learn_form(caller.choose_form(function.start, rows), len(rows))

    def _learn_form(self, result: Any, rows: int) -> None:
        """A lone -inf tells nothing, since any function may give up early with one."""
        self.by_row = not isinstance(result, float) or rows == 1
        if WEIGHT in self.sample.columns and not self.by_row and math.isfinite(result):
            self._require_rows("weights")

    def measured(self) -> Callback:
        """With the scales and the rounding error that the function shows at a valid point: its start, if possible."""
        function = self.caller.function
        with np.errstate(all="ignore"):
            unit, point = self._valid_point() or (0, function.start)
            loss, trials = self.loss_of(unit), float(self.trials[unit])
            if (value := loss(point)) == math.inf:
                return self
            self._learn_form(self.call_of(unit)(point), int(self.sample.counts[unit]))
            if abs(loss(point) - value) > 1e-9 * (abs(value) + 1):
                raise ModelError(
                    f"{function.name} gave two different values at {function.describe(point)}, so it has no maximum to "
                    "find.\nIf it draws random numbers, make the generator inside it from a fixed seed."
                )
            self.space = space_of(function, loss, point, trials, self.units)
            self.rounding = rounding_of(loss, point, self.space.scale[:, 0].tolist(), trials)
            self.valid_start = unit, point
        return self.on(self.sample, np.arange(self.units))

    def _valid_point(self) -> tuple[int, Sequence[float]] | None:
        start = self.caller.function.start
        for unit in np.argsort(-self.sample.counts, kind="stable")[:_UNITS_TRIED].tolist():
            if self.loss_of(unit)(start) < math.inf:
                return unit, start
        points: Any = draw(self, np.zeros(1, np.int64), _DRAWS, np.random.default_rng(0), 2.0)[:, 0].T.tolist()
        return next(((0, point) for point in points if self.loss_of(0)(point) < math.inf), None)

    @property
    def likelihood(self) -> Likelihood:  # type: ignore[override]
        """The sampler reads the priors and their limits from this, which has nothing else."""
        if not (self.stated and self.stated.priors.is_unconstrained):
            raise unavailable("This")
        return self.stated.likelihood

    def _set_rows(self, sample: Sample, parents: Ints | None = None) -> None:
        if self.caller.table is not self.table:
            self.caller = Caller(self.caller.function, self.table, self.caller.as_frame)
        function, self.sample = self.caller.function, sample
        self.lower, self.upper = (
            np.repeat(np.array(ends)[:, None], len(sample.counts), axis=1) for ends in (function.lower, function.upper)
        )
        weight, trials = (leaf if leaf in sample.columns else ONE for leaf in (WEIGHT, TRIALS))
        self.trials = sample.per_unit(weight * trials)
        self.noise = 4 * self.rounding * self.trials
        calls = 1 + self.size + self.size**2
        self.cost = calls * (_PER_CALL + _PER_ROW * len(sample) / len(sample.counts))
        self.call_of = lru_cache(_UNITS_KEPT)(self._call_of)
        self.loss_of = lru_cache(_UNITS_KEPT)(self._loss_of)
        self.plain_loss_of = lru_cache(_UNITS_KEPT)(self._plain_loss_of) if self.stated else self.loss_of

    def up_to(self, order: int) -> Callback:
        other = copy.copy(self)
        other.has_slopes = order > 0
        return other

    def _call_of(self, unit: int) -> Call:
        """A unit that is made of several sequences is passed one at a time."""
        sample = self.sample
        rows = np.arange(*sample.bounds[unit : unit + 2])
        if STARTS_SEQUENCE not in sample.columns:
            return self.caller.on(sample.table_rows(rows))
        cuts = [*np.flatnonzero(sample.columns[STARTS_SEQUENCE][rows]), len(rows)]
        parts = [tuple(sample.table_rows(rows[a:b]).tolist()) for a, b in pairwise(cuts)]
        # A resample holds many sequences more than once, and one call serves all their copies.
        places = {part: place for place, part in enumerate(dict.fromkeys(parts))}
        calls = [(self.caller.on(np.array(part)), len(part)) for part in places]
        order = [places[part] for part in parts]

        def joined(point: Sequence[float]) -> Floats:
            values = [_shared(call(point), count) for call, count in calls]
            return np.concatenate([values[place] for place in order])

        return joined

    def _loss_of(self, unit: int) -> LossAt:
        loss = partial(_penalised, self.stated, self.plain_loss_of(unit)) if self.stated else self._plain_loss_of(unit)
        return _remembering(loss) if self.valid_start and unit == self.valid_start[0] else loss

    def _plain_loss_of(self, unit: int) -> LossAt:
        call, function, sample = self.call_of(unit), self.caller.function, self.sample
        lower, upper, add = function.lower, function.upper, np.add.reduce
        weights = sample.columns[WEIGHT][slice(*sample.bounds[unit : unit + 2])] if WEIGHT in sample.columns else None
        counted = None if weights is None else np.flatnonzero(weights)

        def loss(point: Sequence[float]) -> float:
            if not (all(map(le, lower, point)) and all(map(le, point, upper))):
                return math.inf
            total = call(point)
            if not isinstance(total, float):
                total = add(total if weights is None else weights[counted] * total[counted])
            # An infinite density is no more a value to compare than NaN is.
            return -float(total) if abs(total) < _LARGEST else math.inf

        return loss

    def row_logliks(self, unit: int, point: Sequence[float]) -> Floats:
        with np.errstate(all="ignore"):
            return _shared(self.call_of(unit)(point), self.sample.counts[unit])

    def lane(self, unit: int) -> Lane:
        function = self.caller.function
        ends = list(function.lower), list(function.upper)
        trials = float(self.trials[unit])
        return Lane(
            self.loss_of(unit), *ends, self.space.scale[:, unit].tolist(), self.rounding, trials, [*range(self.size)]
        )

    def evaluate(self, workspace: Workspace, units: Ints) -> None:
        self.evaluate_adding(workspace, units, None)

    def evaluate_adding(
        self, workspace: Workspace, units: Ints, term: Callable[[int, Sequence[float]], float] | None
    ) -> Flags:
        """It may move a trial that is not valid, or that has met a kink or a jump."""
        at, slots = layout(self.size), workspace.values
        result, added = slots[at.evaluation], np.zeros(len(units), bool)
        result[:] = 0.0
        trials, anchors = slots[at.trial].T.tolist(), slots[at.point].T.tolist()
        curvatures = slots[at.hessian][at.diagonal].T.tolist()
        may_slide = (slots[at.running] != 0) & (slots[at.tolerance] < SURVEY) & (not self.space.rough.any())
        with np.errstate(all="ignore"):
            # A trial that is refused ends a run which has nothing left to gain, and spares it another slide.
            result[at.value, resting := is_at_rest(slots, at)] = math.inf
            for index in np.flatnonzero(~resting).tolist():
                unit = int(units[index])
                lane, trial, best = self.lane(unit), trials[index], math.inf
                if slots[at.running, index]:
                    best = slots[at.value, index]
                    lane.movable = np.flatnonzero(slots[at.lower, index] < slots[at.upper, index]).tolist()
                    lane.error = float(slots[at.error, index])
                if term and any(_is_at_edge(lane, point) for point in (trial, anchors[index])):
                    lane, added[index] = lane.adding(partial(term, index)), True
                spot = lane.reached(trial, anchors[index]) if best < math.inf else lane.begun(trial)
                # A trial that will be rejected needs no slopes.
                if self.has_slopes and spot.value < best + 0.01 + 1e-9 * abs(best) + 2 * self.noise[unit]:
                    slopes = lane.checked_slopes(spot, curvatures[index])
                    met = met_by(slopes) if slopes and may_slide[index] else set()
                    if self.met is not None:
                        self.met.update((unit, kind) for kind in met)
                    if "kink" in met or ("jump" in met and slots[at.rejections, index]):
                        if term and not added[index]:
                            lane, added[index] = lane.adding(partial(term, index)), True
                        move = along_kinks if "kink" in met else up_to_jump
                        spot, slopes = under_penalty(move, lane, spot.point, slots[:, index], curvatures[index])
                    if slopes is None:
                        spot = spot._replace(value=math.inf)
                    else:
                        result[at.gradient, index] = slopes.gradient
                        result[at.hessian, index] = slopes.hessian[at.rows, at.columns]
                slots[at.trial, index], result[at.value, index] = spot.point, spot.value
                slots[at.trial_error, index] = lane.error
        result[at.value, result[at.value] == np.inf] = np.nan
        return added

    def on_edges(self, points: Floats, units: Ints) -> Flags:
        """(parameters, lanes): which are held by the edge beyond which the function has no value."""
        return judging.on_edges(self.lane, points, units)

    def edges_met(self, unit: int, point: Floats) -> Iterator[tuple[str, set[str]]]:
        held = np.flatnonzero(self.on_edges(point[:, None], np.array([unit])))
        yield "the function stops being finite", {self.symbols[index].name for index in held}

    def loss_at(self, points: Floats, units: Ints) -> Loss:
        with np.errstate(all="ignore"):
            each = zip(units.tolist(), points.T.tolist(), strict=True)
            value = [self.plain_loss_of(unit)(point) for unit, point in each]
        return Loss(np.array(value), self.noise[units], self)

    def why_invalid(self, unit: int, point: Floats | None = None) -> str:
        """Any `point` is the function's start."""
        function, sample = self.caller.function, self.sample
        rows = own = sample.table_rows(np.arange(*sample.bounds[unit : unit + 2]))
        values, place = self.row_logliks(unit, function.start), ""
        if np.isfinite(values).all():
            return f"{function.name} has a value at {function.describe(function.start)}, but none beside it."
        if self.by_row:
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
                self.caller.on(own, ())(function.start)
        except function.invalid as error:
            outcome = f"raises {error!r}"
        elsewhere = ", and no other point that was tried is valid" * (point is None)
        return f"{function.name} {outcome} at {function.describe(function.start)}{elsewhere}.\n{advice}"

    def search(self, units: Ints, seed: int, start: Floats | None, mover: Mover | None) -> Search:
        watched = copy.copy(self)
        watched.met = set()
        found = Density.search(watched, units, seed, start, mover)
        return judging.followed_up(self, self.lane, found, watched.met, self.caller.function.start)

    def judge(self, runs: Runs, with_errors: bool = True) -> Verdicts:
        return judging.judged(self, self.lane, runs, with_errors)

    def why_failed(self, unit: int, point: Floats, trouble: Ints) -> str:
        return judging.why_failed(self.lane(unit), point)

    def jump_near(self, unit: int, point: Floats, covariance: Floats) -> float:
        return jump_near(self.lane(unit), point, covariance[covariance.diagonal() > 0])[0]

    @cached_property
    def scored(self) -> Ints:
        return np.flatnonzero(self.weights * self.sample.columns.get(TRIALS, 1.0) > 0)

    def log_densities(self, parameters: dict[Expr, Floats]) -> Floats:
        self._require_rows("Cross-validation")
        return np.concatenate([self.row_logliks(*each) for each in enumerate(self._points(parameters).T.tolist())])

    def log_density_gradients(self, parameters: dict[Expr, Floats]) -> Floats:
        self._require_rows("A sandwich error, or a BCa interval,")
        with np.errstate(all="ignore"):
            return np.hstack([self._scores(*each) for each in enumerate(self._points(parameters).T.tolist())])

    def cases(self, cluster: str | None = None, whole_sequences: bool = True) -> Cases:
        cases, name = super().cases(cluster), self.caller.function.name
        if not whole_sequences or self.is_exchangeable:
            return cases
        if cluster is None:
            raise ModelError(
                f"In {name} a row's likelihood depends on other rows, as in a model of learning, so single rows cannot "
                "be resampled or left out.\nName a column that holds whole sequences, as in "
                + option("cluster", "subject")
                + "."
            )
        in_pieces = self._in_pieces(cases).take(np.argsort(cases.of_row, kind="stable"), self.sample.counts)
        if not self._is_alike(in_pieces, 1):
            raise ModelError(
                f"In {name} the likelihood of one level of {cluster} depends on the others, so they cannot be "
                f"resampled or left out.\nUse a column that holds whole sequences, or start afresh at each {cluster}."
            )
        return cases

    def check_held_out(self, cluster: str | None) -> None:
        self._require_rows("Cross-validation")
        self.cases(cluster)

    def resampled(self, parents: Ints, cases: Cases, rng: np.random.Generator) -> Self:
        if self.is_exchangeable:
            return super().resampled(parents, cases, rng)
        # Two copies of one participant must not run together into one long sequence.
        return Density.resampled(self.on(self._in_pieces(cases), np.arange(self.units)), parents, cases, rng)

    def _require_rows(self, purpose: str) -> None:
        if not self.by_row:
            raise ModelError(
                f"{purpose} needs a log-likelihood for each row, and {self.caller.function.name} returns a "
                "total.\nReturn the rows' values without summing them."
            )

    def _scores(self, unit: int, point: Sequence[float]) -> Floats:
        """By the steps that suit the total."""
        lane, found = self.lane(unit), np.full((1 + len(point), self.sample.counts[unit]), np.nan)
        if (value := lane.loss(point)) == math.inf:
            return found
        found[0] = self.row_logliks(unit, point)
        for i, axis in enumerate(lane.differences(Spot(list(point), value)).axes([0.0] * len(point))):
            if axis is not None:
                near, other = (
                    self.row_logliks(unit, moved(point, i, n * axis.step)) for n in (1, 2 if axis.side else -1)
                )
                found[1 + i] = (4 * near - other - 3 * found[0] if axis.side else near - other) / (2 * axis.step)
        return found

    def _in_pieces(self, cases: Cases) -> Sample:
        starts = np.zeros(len(self.sample))
        starts[np.unique(cases.of_row, return_index=True)[1]] = 1
        return self.sample.with_columns({STARTS_SEQUENCE: starts})

    @cached_property
    def is_exchangeable(self) -> bool:
        """Whether the rows twice over, in any order, hold just twice the information."""
        twice = np.tile(np.arange(len(self.sample)), 2)
        order = np.lexsort([np.random.default_rng(0).random(len(twice)), self.sample.unit_of_row[twice]])
        return self._is_alike(self.sample.take(twice[order], 2 * self.sample.counts), 2)

    def _is_alike(self, sample: Sample, factor: float) -> bool:
        """Whether on these rows the log-likelihood is this multiple of its own, but for a constant."""
        units = np.argsort(-self.sample.counts, kind="stable")[:_UNITS_TESTED]
        other, start = self.on(sample, np.arange(self.units)), np.array(self.caller.function.start)[:, None]
        draws = draw(self, units[:1], 8, np.random.default_rng(0))[:, 0]
        points = np.hstack([start, start + 0.1 * (draws - start)]).T.tolist()
        with np.errstate(all="ignore"):
            for unit in units.tolist():
                own, theirs = np.array([[x.plain_loss_of(unit)(point) for point in points] for x in (self, other)])
                gaps = (theirs - factor * own)[np.isfinite(own)]
                allowed = (1e-9 + 100 * self.rounding) * (np.abs(own[np.isfinite(own)]) + self.trials[unit])
                if len(gaps) and not np.ptp(gaps) <= allowed.max() + 10 * self.noise[unit]:
                    return False
        return True


def _is_at_edge(lane: Lane, point: list[float]) -> bool:
    return lane.loss(point) == math.inf or bool(lane.blocked(point, lane.movable))


def _penalised(stated: FunctionPriors, loss: LossAt, point: Sequence[float]) -> float:
    penalty = stated.penalty(point)
    return penalty + loss(point) if penalty < _LARGEST else math.inf


def _remembering(loss: LossAt) -> LossAt:
    """Keeps the first values. The test for roughness descends from the start, and the fit then takes the same steps."""
    known: dict[tuple[float, ...], float] = {}

    def recalled(point: Sequence[float]) -> float:
        if (value := known.get(key := tuple(point))) is None:
            value = loss(point)
            if len(known) < _VALUES_KEPT:
                known[key] = value
        return value

    return recalled


def _shared(result: Any, count: int) -> Floats:
    """A total is shared equally among its rows."""
    return np.full(count, result / count) if isinstance(result, float) else result


def _has_blanks(table: Table, name: str, rows: Ints) -> bool:
    return table.names.count(name) == 1 and bool(table.column(name).to_pandas().take(rows).isna().any())
