"""What is planned: models on a design, and their true values: fixed, drawn, or taken from a table or a fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.errors import DataError, LikelierError, ModelError, listing, message_of, named, option
from likelier.fitting.fit import fit_setup
from likelier.fitting.fitted import Fitted
from likelier.fitting.setup import Setup
from likelier.language.linear import settled_on
from likelier.language.outline import outline
from likelier.language.priors import has_own_priors
from likelier.model.hierarchy import hierarchy_of
from likelier.model.prediction import RESIDUAL_SD
from likelier.model.sample import Sample
from likelier.optimize.verdict import BOUNDARY, UNBOUNDED
from likelier.planning.experiment import Experiment
from likelier.selection.candidate import Candidate, on_grid
from likelier.tables import Table, as_table, number_label
from likelier.tables.cells import is_pandas

# Draws tried for each one wanted, before the ranges are taken to miss the valid region.
_MOST_TRIES = 2000


class Plan(NamedTuple):
    """`fits` has, for each model that was given as a fit, that fit."""

    experiment: Experiment
    fits: list[Fitted | None]
    notes: list[str]
    executor: Any

    def truth(self, position: int, given: Any) -> Truth:
        """By default the model's own fit, or its fit to the design's responses, or else all within its bounds."""
        model, name, notes = self.experiment.models[position], self.experiment.names[position], []
        with self.experiment.about(position):
            if given is None and (given := self.fits[position]) is None and model.is_observed:
                given = self.fitted(position, self.method(position))
                notes.append(f"The true values of {name} are its estimates from the design's responses.")
            return _truth_of(position, model, {} if given is None else given, notes)

    def truths(self, given: Any) -> list[Truth]:
        """From a mapping by the models' names, or from values that all the models share."""
        names, keys = self.experiment.names, list(given) if isinstance(given, Mapping) else []
        nested = [key for key in keys if isinstance(given[key], Mapping | Fitted) or key in names]
        if unknown := [key for key in keys if nested and key not in names]:
            raise ModelError(named("truth") + f" names {listing(unknown)}, but the models are {listing(names)}.")
        if nested or not keys:
            return [self.truth(i, given.get(name) if nested else given) for i, name in enumerate(names)]
        own = [model.spellings for model in self.experiment.models]
        if unknown := [key for key in keys if not any(key in spellings for spellings in own)]:
            raise ModelError(
                named("truth") + f" names {listing(unknown)}, which is neither a model nor a parameter of one."
            )
        return [self.truth(i, {key: given[key] for key in keys if key in known}) for i, known in enumerate(own)]

    def method(self, position: int) -> str | None:
        """That of the model's fit, or the one that its text implies."""
        if fit := self.fits[position]:
            return fit.setup.method
        return "map" if has_own_priors(self.experiment.models[position].model) else None

    def fitted(self, position: int, method: str | None = None) -> Fitted:
        """To the design's own responses."""
        model, weights, seed = self.experiment.models[position], self.experiment.weights, self.experiment.seed
        return fit_setup(
            Setup(model.model, model.table, method, weights, seed, parameters=model.named_parameters), None
        )


def plan_of(models: Mapping[str, Any], table: Table | None, weights: str | None, seed: int, executor: Any) -> Plan:
    """Each model is a text or a `Fitted`. Without a table, the design is that of the first fit."""
    fits, notes, bound = [x if isinstance(x, Fitted) else None for x in models.values()], [], table
    for name, model in models.items():
        if not (model.setup.is_text if isinstance(model, Fitted) else isinstance(model, str)):
            raise ModelError(
                f"{name} is not text in the model language, nor a fit of such a model. Planning has to simulate data "
                "and to take expectations, and a Python function of the log-likelihood allows neither."
            )
    if table is None or bound is None:
        if (first := next(filter(None, fits), None)) is None:
            raise DataError('Give a design: a table of the predictors, such as {"t": [1, 3, 6], "n": 100}.')
        table, bound, weights = first.setup.table, first.setup.table, weights or first.setup.weights
        if first.setup.by:
            groups = first.setup.groups
            group = groups.fitted[np.argsort(first.nobs, kind="stable")[len(first.nobs) // 2]]
            table = bound.take(groups.rows(group))
            notes.append(f"The design is that of one group with the median number of trials: {groups.describe(group)}.")
    candidates = tuple(
        Candidate(fit.setup.model, bound, frozenset(fit.setup.structure.roles.parameters))
        if fit
        else Candidate(settled_on(x, bound, simulating=True), bound)
        for x, fit in zip(models.values(), fits, strict=True)
    )
    if 0 < (lacking := _without_groups(candidates, table)).sum() < len(table):
        notes.append(f"As in a fit, {table.describe_rows(np.flatnonzero(lacking))} is left out for a blank.")
        table = table.take(np.flatnonzero(~lacking))
        candidates = tuple(replace(x, table=table) if len(bound) == len(lacking) else x for x in candidates)
    weights = None if weights is None else table.find(weights)
    _check(experiment := Experiment(tuple(models), candidates, table, weights, seed))
    if len(idle := np.flatnonzero(experiment.row_trials == 0)):
        notes.append(f"The design has no trials, or lacks a predictor, in {table.describe_rows(idle)}.")
    return Plan(experiment, fits, notes, executor)


def _without_groups(models: Sequence[Candidate], table: Table) -> Flags:
    """The rows in which no random effects can be drawn. Those of a sequence cannot be left out, and are refused."""
    lacking = np.zeros(len(table), bool)
    for model in models:
        # Any fault is reported later, with the model's name.
        with suppress(LikelierError):
            if model.effects and not model.structure.states:
                hierarchy, sample = hierarchy_of(model.structure), model.sample(table)
                for leaf in (*hierarchy.keys, *hierarchy.covariates):
                    lacking[sample.table_rows()] |= np.isnan(sample.columns[leaf])
    return lacking


def _check(experiment: Experiment) -> None:
    """Each model must be able to give data on the design, and all must describe the same responses."""
    for position, model in enumerate(experiment.models):
        with experiment.about(position):
            try:
                model.check(experiment.table)
            except DataError as error:
                is_learner = "must be a column" in str(error) and outline(model.model).states
                advice = '\nIf the task produces it, say how, as in "reward ~ given bernoulli(0.7)".' * bool(is_learner)
                raise DataError(message_of(error) + advice) from None
    (first, own), *others = (
        (name, {model.header(leaf): one.family.discrete for one in model.scored for leaf in one.columns})
        for name, model in zip(experiment.names, experiment.models, strict=True)
    )
    for name, theirs in others:
        if own.keys() != theirs.keys():
            raise ModelError(
                f"{first} describes {listing(own)} and {name} describes {listing(theirs)}, so neither can be fitted "
                "to the other's data. Give them the same responses."
            )
        if own != theirs:
            raise ModelError(f"Of {first} and {name}, one gives a probability and one a density, which do not compare.")


class Range(NamedTuple):
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Truth:
    """For each parameter of one of an experiment's models: a `Range`, a column of values, or an object with `rvs`.

    Columns are read row by row. If it `is_of_individuals`, each row is known to be one person's estimates.
    """

    model: int
    sources: tuple[Any, ...]
    notes: tuple[str, ...] = ()
    is_of_individuals: bool = False

    @property
    def rows(self) -> int:
        return max((len(x) for x in self.sources if isinstance(x, np.ndarray)), default=1)

    @property
    def is_random(self) -> bool:
        return not all(isinstance(x, np.ndarray) for x in self.sources)

    def draw(
        self, experiment: Experiment, count: int, rng: np.random.Generator, in_turn: bool = True
    ) -> tuple[Floats, float]:
        """(parameters, count), all valid on the design; and the share of draws that had to be made again."""
        candidate, sample = experiment.models[self.model], experiment.distinct(self.model)
        rows = np.arange(count) % self.rows if count >= self.rows else np.arange(count) * self.rows // count
        rows = rows if in_turn else rng.integers(self.rows, size=count)
        points, waiting, tries = np.empty((len(self.sources), count)), np.arange(count), 0
        while len(waiting):
            # Several tries at once for each, so that a rarely valid draw does not cost a pass of its own.
            each = 1 + min(tries // len(waiting), 4096 // len(waiting))
            tried = self._points(np.repeat(rows[waiting], each), rng)
            valid = candidate.valid(sample, tried).reshape(-1, each)
            found, first = valid.any(axis=1), valid.argmax(axis=1)
            points[:, waiting] = tried[:, each * np.arange(len(waiting)) + first]
            waiting, tries = waiting[~found], tries + int(np.where(found, first + 1, each).sum())
            if len(waiting) and (not self.is_random or tries > _MOST_TRIES * (10 + count - len(waiting))):
                with experiment.about(self.model):
                    raise ModelError(self._why_invalid(candidate, sample, points[:, waiting[0]]))
        return points, 1 - count / tries

    def _points(self, rows: Ints, rng: np.random.Generator) -> Floats:
        points = np.empty((len(self.sources), len(rows)))
        for out, source in zip(points, self.sources, strict=True):
            if isinstance(source, np.ndarray):
                out[:] = source[rows % len(source)]
            elif isinstance(source, Range):
                out[:] = rng.uniform(*source, len(rows))
            else:
                out[:] = source.rvs(size=len(rows), random_state=rng)
        return points

    def _why_invalid(self, candidate: Candidate, sample: Sample, point: Floats) -> str:
        cause = "a value lies outside its bounds"
        for limit in candidate.limits:
            broken = on_grid([limit.applies & ~(limit.low <= limit.high)], sample, candidate.at(point[:, None]))[0]
            if np.any(broken):
                cause = f"{limit.rule}, in row {sample.table_rows()[np.argmax(broken)] + 1} of the design"
        values = ", ".join(f"{name} = {value:.6g}" for name, value in zip(candidate.names, point, strict=True))
        opening = "Almost none of the true values drawn is" if self.is_random else "The true values are not"
        return f"{opening} valid. At {values}: {cause}. Give values at which the model holds."


def _truth_of(model: int, candidate: Candidate, given: Any, notes: list[str]) -> Truth:
    """A value for `w2` serves for each `w2[…]`. A parameter that is left out ranges over its bounds, if it has both."""
    is_fit = isinstance(given, Fitted)
    given, names = _by_parameter(candidate, given, notes), candidate.names
    if unknown := [key for key in given if key not in candidate.spellings]:
        raise ModelError(
            named("truth") + f" names {listing(unknown)}, but the model's parameters are {listing(names)}."
        )
    sources: list[Any] = []
    missing: list[str] = []
    by_bounds: list[str] = []
    for one in candidate.variables:
        if (key := one.label if one.label in given else one.name) in given:
            sources.append(_source(one.label, given[key], Range(*one.support)))
        else:
            (by_bounds if np.isfinite(one.support).all() else missing).append(one.name)
            sources.append(Range(*one.support))
    if missing:
        raise ModelError(
            named("truth")
            + f" gives no value for {listing(dict.fromkeys(missing))}. Give a number or a range, as in "
            + option("truth", {missing[0]: (0.1, 0.5)})
            + ", or a table of values, or a fit."
        )
    if len(lengths := {len(x) for x in sources if isinstance(x, np.ndarray)} - {1}) > 1:
        raise ModelError(
            "The columns of " + named("truth") + f" have {listing(sorted(lengths))} values. Make them equally long."
        )
    if by_bounds:
        notes.append(
            f"True values of {listing(dict.fromkeys(by_bounds))} were drawn evenly between the model's bounds."
        )
    return Truth(model, tuple(sources), tuple(notes), is_fit)


def _by_parameter(model: Candidate, given: Any, notes: list[str]) -> Mapping[str, Any]:
    """From a fit, a table or a mapping. Adds a note if some rows of a table or groups of a study could not be used."""
    if isinstance(given, Fitted):
        status = given.estimates.verdicts.status
        columns = dict(zip(given.setup.names, given.point, strict=True))
        if model.is_curve and given.is_least_squares:
            columns["residual_sd"] = given.density.parameters(given.point)[RESIDUAL_SD]
        # A group that diverged has estimates that no participant has.
        usable = (status <= BOUNDARY) if len(status) > 1 else (status < UNBOUNDED)
    elif isinstance(given, Mapping) or is_pandas(given, "Series"):
        return dict(given.items())
    else:
        table = as_table(given)
        if not (columns := {name: table.column(name).numbers() for name in table.names if name in model.spellings}):
            raise ModelError(
                named("truth") + f" has the columns {listing(table.names)}, and none is among {listing(model.names)}."
            )
        usable = np.asarray(np.isfinite(list(columns.values())).all(axis=0))
    if not usable.any():
        raise ModelError(named("truth") + " has no complete set of finite values. Give numbers or ranges instead.")
    note = f"{(~usable).sum():,} of the {len(usable):,} sets of true values lack a proper estimate, and were not used."
    notes += [note] * (not usable.all())
    return {name: values[usable] for name, values in columns.items()}


def _source(name: str, value: Any, bounds: Range) -> Any:
    if hasattr(value, "rvs"):
        return value
    try:
        values = np.array([value] if isinstance(value, Real) else value, float)
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.ndim != 1 or len(values) == 0 or not np.isfinite(values).all():
        raise ModelError(
            named("truth") + f" gives {name} the value {value!r:.60}. Use a finite number, a range such as (0.1, 0.5), "
            "a list of values, or a SciPy distribution."
        )
    if len(outside := values[(values < bounds.low) | (values > bounds.high)]):
        ends = ", ".join(map(number_label, bounds))
        raise ModelError(
            named("truth") + f" gives {name} = {number_label(outside[0])}, which is outside its bounds, [{ends}]."
        )
    if not isinstance(value, tuple):
        return values
    if len(values) != 2 or values[0] > values[1]:
        raise ModelError(
            named("truth") + f" gives {name} the range {value!r:.60}. A range is (low, high); for values use a list."
        )
    return Range(*values)


def redrawn_note(share: float, name: str = "") -> list[str]:
    owner = f" for {name}" if name else ""
    return [f"{100 * share:.2g}% of the true values drawn{owner} were not valid, and were drawn again."] * (share > 0)
