"""Turns what the planning calls are given into an experiment and its true values."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from likelier.errors import DataError, LikelierError, ModelError, listing, option
from likelier.fitting.fit import fit_setup
from likelier.fitting.fitted import Fitted
from likelier.fitting.inputs import checked_seed
from likelier.fitting.setup import Setup
from likelier.inference.options import checked_choice, checked_count
from likelier.language.outline import outline
from likelier.model.prediction import RESIDUAL_SD
from likelier.optimize.verdict import BOUNDARY, UNBOUNDED
from likelier.parallel import check_executor
from likelier.planning.experiment import Experiment, require_same_responses
from likelier.planning.truth import Truth, truth_of
from likelier.selection.candidate import Candidate
from likelier.tables import Table, as_table

MOST_DATA_SETS = 1_000_000


class Plan(NamedTuple):
    """`fits` has, for each model that was given as a fit, that fit."""

    names: list[str]
    experiment: Experiment
    fits: list[Fitted | None]
    notes: list[str]

    def truth(self, position: int, given: Any, seed: int) -> Truth:
        """By default the model's own fit, or its fit to the design's responses, or else all within its bounds."""
        model, notes = self.experiment.models[position], []
        if given is None and (given := self.fits[position]) is None and model.is_observed:
            given = self.fitted(position, seed)
            notes.append(f"The true values of {self.names[position]} are its estimates from the design's responses.")
        try:
            values, left_out = _true_values(model, {} if given is None else given)
            return truth_of(model, values, (*notes, *left_out))
        except ModelError as error:
            raise ModelError(f"{self.names[position]}: " * (len(self.names) > 1) + str(error)) from None

    def truths(self, given: Any, seed: int) -> list[Truth]:
        """From a mapping by the models' names, or from values that all the models share."""
        keys = list(given) if isinstance(given, Mapping) and not hasattr(given, "_fitted") else []
        nested = [key for key in keys if isinstance(given[key], Mapping) or key in self.names]
        if unknown := [key for key in keys if nested and key not in self.names]:
            raise ModelError(f"truth names {listing(unknown)}, but the models are {listing(self.names)}.")
        if nested or not keys:
            return [self.truth(i, given.get(name) if nested else given, seed) for i, name in enumerate(self.names)]
        own = [model.spellings for model in self.experiment.models]
        if unknown := [key for key in keys if not any(key in names for names in own)]:
            raise ModelError(f"truth names {listing(unknown)}, which is neither a model nor a parameter of one.")
        return [self.truth(i, {key: given[key] for key in keys if key in names}, seed) for i, names in enumerate(own)]

    def fitted(self, position: int, seed: int) -> Fitted:
        model, weights = self.experiment.models[position], self.experiment.weights
        return fit_setup(Setup(model.model, model.table, None, weights, seed, parameters=model.named_parameters), None)


def plan_of(models: Mapping[str, Any], design: Any, weights: str | None, seed: int, executor: Any) -> Plan:
    checked_seed(seed)
    check_executor(executor)
    fits, notes = [getattr(model, "_fitted", None) for model in models.values()], []
    for (name, model), fit in zip(models.items(), fits, strict=True):
        if not isinstance(model if fit is None else getattr(fit.setup, "model", None), str):
            raise ModelError(
                f"{name} is not text in the model language, nor a fit of such a model. Planning has to simulate data "
                "and to take expectations, and a Python function of the log-likelihood allows neither."
            )
    if weights is not None and not isinstance(weights, str):
        raise ModelError("weights is the name of a column, such as " + option("weights", "count") + ".")
    if design is not None:
        table = bound = _design_table(design)
    elif (first := next((fit for fit in fits if fit is not None), None)) is None:
        raise DataError('Give a design: a table of the predictors, such as {"t": [1, 3, 6], "n": 100}.')
    else:
        table = bound = first.setup.table
        weights = weights or first.setup.weights
        if first.setup.by:
            groups = first.setup.groups
            group = groups.fitted[np.argsort(first.nobs, kind="stable")[len(first.nobs) // 2]]
            table = bound.take(groups.rows(group))
            notes.append(f"The design is that of one group with the median number of trials: {groups.describe(group)}.")
    candidates = {}
    for (name, model), fit in zip(models.items(), fits, strict=True):
        text, roles = (
            (model, None) if fit is None else (fit.setup.model, frozenset(fit.setup.structure.roles.parameters))
        )
        candidates[name] = Candidate(text, bound, roles)
        try:
            candidates[name].check(table)
        except LikelierError as error:
            is_learner = isinstance(error, DataError) and "must be a column" in str(error) and outline(text).states
            advice = '\nIf the task produces it, say how, as in "reward ~ given bernoulli(0.7)".' * bool(is_learner)
            raise type(error)(f"{name}: " * (len(models) > 1) + str(error) + advice) from None
    require_same_responses(candidates)
    experiment = Experiment(tuple(candidates.values()), table, None if weights is None else table.find(weights))
    if len(idle := np.flatnonzero(experiment.row_trials == 0)):
        notes.append(f"The design has no trials, or lacks a predictor, in {table.describe_rows(idle)}.")
    return Plan(list(models), experiment, fits, notes)


def _design_table(design: Any) -> Table:
    if isinstance(design, int | np.integer):
        return as_table({"row": np.arange(1, checked_count("The design's number of rows", int(design), 1, 10**7) + 1)})
    if len(table := as_table(design)) == 0:
        raise DataError("The design has no rows.")
    return table


def _true_values(model: Candidate, given: Any) -> tuple[Mapping[str, Any], list[str]]:
    """A mapping by parameter, and a note if some rows of a table or groups of a study could not be used."""
    fitted = given if isinstance(given, Fitted) else getattr(given, "_fitted", None)
    if fitted is not None:
        status = fitted.estimates.verdicts.status
        columns = dict(zip(fitted.setup.names, fitted.point, strict=True))
        if model.is_curve and fitted.is_least_squares:
            columns["residual_sd"] = fitted.density.parameters(fitted.point)[RESIDUAL_SD]
        # A group that diverged has estimates that no participant has.
        usable = (status <= BOUNDARY) if len(status) > 1 else (status < UNBOUNDED)
    elif isinstance(given, Mapping) or type(given).__name__ == "Series":
        return dict(given.items()), []
    else:
        table = as_table(getattr(given, "samples", given))
        if not (columns := {name: table.column(name).numbers() for name in table.names if name in model.spellings}):
            raise ModelError(f"truth has the columns {listing(table.names)}, and none is among {listing(model.names)}.")
        usable = np.isfinite(list(columns.values())).all(axis=0)
    if not usable.any():
        raise ModelError("truth has no complete set of finite values. Give numbers or ranges instead.")
    note = f"{(~usable).sum():,} of the {len(usable):,} sets of true values lack a proper estimate, and were not used."
    return {name: values[usable] for name, values in columns.items()}, [note] * (not usable.all())


def checked_data_sets(n: int) -> int:
    return checked_count("n", n, 2, MOST_DATA_SETS)


def checked_share(option: str, value: float, example: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ModelError(f"{option} is {value!r}. Use a proportion between 0 and 1, such as {example}.")
    return float(value)


def checked_folds(criterion: Any, cv: int | str | None, others: tuple[str, ...] = ()) -> int | str | None:
    """Checks the criterion too."""
    from likelier.planning.scores import CRITERIA

    if not callable(criterion):
        checked_choice("criterion", criterion, (*others, *CRITERIA))
    if cv is None and criterion == "cv":
        raise ModelError(
            option("criterion", "cv") + " needs folds, such as " + option("cv", 10) + " or " + option("cv", "loo") + "."
        )
    return cv if cv is None or cv == "loo" else checked_count("cv", cv, 2, 1000)  # type: ignore[arg-type]
