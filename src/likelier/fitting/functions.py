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
from likelier.density.callback.priors import FunctionPriors
from likelier.density.callback.rough import Rough
from likelier.density.callback.steps import smoothed_if_rough
from likelier.errors import ModelError, option
from likelier.fitting.inputs import checked_start, point_of
from likelier.fitting.setup import NO_TRIALS, Setup, Study, some_fitted
from likelier.graph.expr import Expr
from likelier.language import syntax
from likelier.model.function import Caller, Function, unavailable
from likelier.model.groups import groups_of
from likelier.model.likelihood import WEIGHT
from likelier.model.preparation import Fault, Unscored, whole
from likelier.tables import Table

Started = TypeVar("Started", bound=Function)


@dataclass(frozen=True, eq=False)
class FunctionSetup(Setup):
    model: Function  # type: ignore[assignment]

    def __post_init__(self) -> None:
        super().__post_init__()
        is_uniform = np.isfinite([self.model.lower, self.model.upper]).all()
        if self.method == "map" and not (self.model.priors or is_uniform or self.is_unconstrained):
            example = option("priors", f"prior {self.model.names[0]} ~ normal(0, 1)", of="from_function")
            raise ModelError(
                option("method", "map") + " needs prior statements. Give from_function some, as in " + example + "."
            )
        if self.method not in (None, "mle", "map"):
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
    def _stated(self) -> FunctionPriors | None:
        return FunctionPriors(self.model, self.is_unconstrained) if self.method == "map" else None

    @property
    def priors(self) -> tuple[syntax.Prior, ...]:
        return (*self._stated.likelihood.structure.outline.priors,) if self._stated else ()

    @cached_property
    def _caller(self) -> Caller:
        return Caller(self._stated.confined(self.model) if self._stated else self.model, self.table)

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
        raise unavailable("Predicting, simulating or plotting the data", self.is_unconstrained)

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
        density, none = Callback(self._caller, sample, self._stated), np.zeros(0, np.int64)
        unscored = Unscored(none, none, np.flatnonzero(counts.get(WEIGHT, np.ones(1)) == 0))
        with np.errstate(all="ignore"):
            return Study(groups, smoothed_if_rough(density.measured()) if measured else density, unscored)


class NoCode(ModelError):
    """As one of a function's `invalid` exceptions, it leaves no point valid."""


def _not_saved(params: Any, data: Any) -> NoReturn:
    raise NoCode("A saved posterior holds no code. Sample the function again.")


@dataclass(frozen=True, eq=False)
class Reopened(FunctionSetup):
    """Of a saved posterior, which has all but the function's code. `roughness` is 0 for a smooth one."""

    columns: tuple[str, ...] = ()
    roughness: float = 0.0

    @staticmethod
    def record_of(setup: FunctionSetup) -> dict[str, Any]:
        model, density = setup.model, setup.density
        ends = {x: [None if math.isinf(end) else end for end in getattr(model, x)] for x in ("lower", "upper")}
        own: dict[str, Any] = {"name": model.name, "start": model.start, "priors": model.priors, "trials": model.trials}
        own |= {**ends, "columns": setup.columns_used, "roughness": float(density.noise[0]) * density.is_rough}
        return {"function": own, "options": {"weights": setup.weights, "by": setup.by, "seed": int(setup.seed)}}

    @staticmethod
    def of(record: Mapping[str, Any], table: Table) -> Reopened:
        own, options = record["function"], record["options"]
        lower, upper = (
            tuple(default if end is None else float(end) for end in own[x])
            for x, default in (("lower", -math.inf), ("upper", math.inf))
        )
        names, start = tuple(record["parameters"]), tuple(map(float, own["start"]))
        model = Function(_not_saved, names, start, lower, upper, own["trials"], (NoCode,), own["name"], own["priors"])
        found = Reopened(model, table, "map", options["weights"], options["seed"], by=tuple(options["by"]))
        return replace(found, columns=tuple(own["columns"]), roughness=float(own["roughness"]))

    @property
    def columns_used(self) -> list[str]:
        return [*self.columns]

    def _every_group(self, measured: bool = True) -> Study:
        study = super()._every_group(False)
        assert isinstance(study.density, Callback)
        return study._replace(density=Rough(study.density, self.roughness)) if self.roughness else study


def check_priors(function: Function) -> None:
    if function.priors:
        FunctionPriors(function, False)


def starting_at(function: Started, start: Mapping[str, float] | None) -> Started:
    """The same with these values in place of its own start's."""
    given = checked_start(function.variables, {} if start is None else start, False)
    return replace(function, start=tuple(np.where(np.isnan(given), function.start, given).tolist()))
