"""The setup of a model that is a Python function."""

from __future__ import annotations

import math
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NoReturn, TypeVar

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.base import Density
from likelier.density.callback.density import TRIALS, Callback
from likelier.density.callback.steps import smoothed_if_rough
from likelier.errors import ModelError, option
from likelier.fitting.inputs import checked_start, point_of
from likelier.fitting.setup import NO_TRIALS, Setup, Study, some_fitted
from likelier.graph.expr import Expr
from likelier.model.function import Caller, Function, unavailable
from likelier.model.groups import groups_of
from likelier.model.likelihood import WEIGHT
from likelier.model.preparation import Fault, Unscored, whole

Started = TypeVar("Started", bound=Function)


@dataclass(frozen=True, eq=False)
class FunctionSetup(Setup):
    model: Function  # type: ignore[assignment]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.method == "map":
            raise ModelError(
                option("method", "map")
                + " needs prior statements, which a Python function cannot have. Write the model "
                'as text, such as "y ~ normal(m, sd); prior m ~ normal(0, 1)".'
            )
        if self.method not in (None, "mle"):
            raise ModelError(
                f"method is {self.method!r}, but a function gives a log-likelihood, which can only be maximised. "
                'For least squares, write the curve as text, such as "y ~ a * exp(-b*t)".'
            )

    @property
    def columns_used(self) -> list[str]:
        arguments = self._caller.arguments
        if any(argument.source == "data" for argument in arguments):
            return ["the whole table"]
        return [argument.key for argument in arguments if argument.source == "column"]

    @cached_property
    def _caller(self) -> Caller:
        return Caller(self.model, self.table)

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            pickle.dumps(self.model.loglik)
        except (AttributeError, TypeError, pickle.PicklingError) as error:
            raise ModelError(
                f"{self.model.name} cannot be pickled, which storing a fit or using an executor needs ({error}).\n"
                "Define it with def at the top level of a module or script."
            ) from None
        return super().__reduce__()

    @property
    def structure(self) -> NoReturn:
        raise unavailable("Predicting, simulating or plotting the data")

    def starting_at(self, start: Mapping[str, float] | None) -> tuple[Setup, Floats]:
        setup = replace(self, model=starting_at(self.model, start))
        return setup, np.array(setup.model.start)

    def density_at(self, params: Mapping[str, float]) -> tuple[Density, Floats]:
        point = point_of(self.model.variables, params)
        start = np.clip(point, self.model.lower, self.model.upper)
        return replace(self, model=replace(self.model, start=tuple(start.tolist())))._every_group(False).density, point

    def _without(self, study: Study, groups: Sequence[int]) -> Study:
        return study.without_invalid(groups, None if self.search else np.array(self.model.start))

    def _every_group(self, measured: bool = True) -> Study:
        table, named = self.table, {WEIGHT: self.weights, TRIALS: self.model.trials}
        headers = {leaf: table.find(name) for leaf, name in named.items() if name is not None}
        counts = {leaf: table.column(header).numbers() for leaf, header in headers.items()}

        def describe(leaf: Expr, rows: Ints) -> str:
            header, kind = headers[leaf], "a frequency" if leaf is WEIGHT else "a number of trials"
            cell = f"{header} = {table.column(header).show(rows[0])} in {table.describe_rows(rows)}"
            return f"{cell} is not {kind}. Correct it, or remove the row."

        faults = [
            Fault(np.flatnonzero(~((x >= 0) & (x < np.inf))), partial(describe, leaf)) for leaf, x in counts.items()
        ]
        groups = groups_of(table, self.by).without_faults(faults)
        trials = np.bincount(groups.of_row, math.prod(counts.values(), start=np.ones(len(table))))
        groups = some_fitted(groups.without(np.flatnonzero(trials == 0).tolist(), lambda _: NO_TRIALS))
        rows = [groups.rows(group) for group in groups.fitted]
        sample = whole(counts, table).take(np.concatenate(rows), np.array([len(own) for own in rows]))
        density, none = Callback(self._caller, sample), np.zeros(0, np.int64)
        unscored = Unscored(none, none, np.flatnonzero(counts.get(WEIGHT, np.ones(1)) == 0))
        with np.errstate(all="ignore"):
            return Study(groups, smoothed_if_rough(density.measured()) if measured else density, unscored)


def starting_at(function: Started, start: Mapping[str, float] | None) -> Started:
    """The same with these values in place of its own start's."""
    given = checked_start(function.variables, {} if start is None else start, False)
    return replace(function, start=tuple(np.where(np.isnan(given), function.start, given).tolist()))
