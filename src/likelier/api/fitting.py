"""Fitting a model, and using one at given parameter values."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, overload

from likelier.api.results import Fit, result_of
from likelier.api.values import design_table, index_of
from likelier.errors import ModelError, call, option
from likelier.fitting.fit import fit_setup, loglik_at, setup_for
from likelier.fitting.inputs import checked_start, generator, parameter_names
from likelier.fitting.setup import Setup
from likelier.language.binding import bind
from likelier.language.linear import settled_on
from likelier.language.outline import outline
from likelier.language.priors import has_own_priors
from likelier.language.responses import refuse_improper
from likelier.parallel import check_executor
from likelier.report.text import warn
from likelier.report.verdicts import statuses
from likelier.tables import Table, as_table

if TYPE_CHECKING:
    import pandas as pd

    from likelier.api.functions import Model
    from likelier.api.results import Fits

_MODEL_FILE = re.compile(r"[^~;=\n]*\.(eqn|model|txt)", re.IGNORECASE)


@overload
def fit(model: str | Model, data: Any, *, by: None = None, **options: Any) -> Fit: ...
@overload
def fit(model: str | Model, data: Any, *, by: str | Sequence[str], **options: Any) -> Fits: ...
def fit(  # type: ignore[misc]
    model: str | Model,
    data: Any,
    *,
    method: str | None = None,
    integration: str | None = None,
    start: Mapping[str, float] | None = None,
    search: bool | str = True,
    by: str | Sequence[str] | None = None,
    weights: str | None = None,
    seed: int = 0,
    executor: Any = None,
) -> Fit | Fits:
    """Fit a model by maximum likelihood, or say why it has no fit.

    Parameters
    ----------
    model
        Text in the model language, such as "correct ~ binomial(n, w1 * t^-w2)", or a `Model.from_function`.
    data
        A pandas, polars or Arrow table, a mapping of columns, or a file's path. It is never changed.
    method
        "mle", or "lse" for least squares on the family's mean. A curve without a family is always fitted by the latter.
        "reml" is restricted maximum likelihood, for a linear mixed model. "map" is the posterior mode, under the
        text's `prior` statements and a catalogue model's own, or a function's `priors`.
        It is the default if you wrote a prior.
    integration
        "laplace" integrates random effects out by Laplace's approximation alone. The default is more exact.
    start
        Values by name, tried besides the search's own.
    search
        False uses `start` alone. "anneal" adds simulated annealing, for rugged likelihoods.
    by
        A column's name, or several. Each group of rows that agree in them is fitted apart, and the result is a `Fits`.
    weights
        The name of a column of frequencies.
    seed
        For the search's random numbers.
    executor
        A `concurrent.futures` executor or a Dask client, among whose workers the groups are shared.
    """
    _check_model(model)
    options = {
        "method": method,
        "integration": integration,
        "search": search,
        "by": by,
        "weights": weights,
        "seed": seed,
    }
    result = fit_quietly(model, as_table(data), index_of(data), start=start, executor=executor, **options)
    warn(verdict_notes(result))
    return result


def verdict_notes(result: Fit | Fits) -> Sequence[str]:
    """The sentence that heads the summary, unless all is ok."""
    return () if (statuses(result._fitted) == "ok").all() else result.notes[:1]


def fit_quietly(
    model: str | Model,
    table: Table,
    index: pd.Index[Any] | None = None,
    *,
    start: Mapping[str, float] | None = None,
    executor: Any = None,
    **options: Any,
) -> Fit | Fits:
    """As `fit`, for callers that tell the verdict in their own way."""
    check_executor(executor)
    return result_of(fit_setup(setup_of(model, table, **options), start, executor), index)


def setup_of(model: str | Model, table: Table, **options: Any) -> Setup:
    """From the options as a user gives them."""
    _check_model(model)
    headers = {"by": _key_headers(table, options.get("by")), "weights": _header(table, options.get("weights"))}
    if isinstance(model, str) and outline(str(model)).formulas:
        model = settled_on(model, table, weights=_header(table, options.get("weights")))
    if options.get("method") is None and (has_own_priors(model) if isinstance(model, str) else model.priors):
        options["method"] = "map"
    return setup_for(model, table, **options | headers)


def loglik(model: str | Model, data: Any, params: Mapping[str, float], *, weights: str | None = None) -> float:
    """The log-likelihood at `params`, with every constant: -inf outside the bounds or the valid region."""
    _check_model(model)
    table = as_table(data)
    header = _header(table, weights)
    if isinstance(model, str) and header and outline(str(model)).formulas:
        model = settled_on(model, table, weights=header)
    return loglik_at(setup_for(model, table, weights=header), params)


def simulate(model: str, design: Any, params: Mapping[str, float], *, seed: int = 0) -> pd.DataFrame:
    """The design with responses drawn at `params`. For a model without predictors it may be a number of rows."""
    from likelier.model import prediction

    _check_model(model)
    if not isinstance(model, str):
        from likelier.model.function import unavailable

        raise unavailable("Simulating data")
    table = design_table(design)
    structure = bind(model, table, parameter_names(params), simulating=True)
    refuse_improper(structure)
    point = checked_start([structure.variables[leaf] for leaf in structure.parameters], params, True, "params")
    values = dict(zip(structure.parameters, point[:, None], strict=True))
    drawn = prediction.simulate(prediction.design_of(structure, table), values, generator(seed), False).to_pandas()
    return drawn if (index := index_of(design)) is None else drawn.set_axis(index)


def filter_rows(data: Any, test: str) -> pd.DataFrame:
    """The rows that pass a test in the model language, such as "rt > 0.2". One whose test needs a blank is removed.

    The count removed is in `attrs["reading_notes"]`, from where it reaches a fit's summary and its report.
    """
    from likelier.model import filters

    table = filters.filter_rows(as_table(data), test)
    kept = table.to_pandas()
    kept.attrs["reading_notes"] = list(table.notes)
    return kept


def _check_model(model: Any) -> None:
    is_path = isinstance(model, os.PathLike) or (isinstance(model, str) and _MODEL_FILE.fullmatch(model))
    if is_path:
        raise ModelError(
            f"{model} is the name of a file, and a model is its text. Read it with " + call("lk.read_model") + "."
        )
    if isinstance(model, str):
        return
    from likelier.api.functions import Model

    if not isinstance(model, Model):
        advice = ""
        if callable(model):
            example = call("lk.Model.from_function", 'lk.Model.from_function(loglik, start={"a": 1})')
            advice = " For a log-likelihood in Python, use " + example + "."
        elif hasattr(model, "columns") or isinstance(model, Mapping):
            advice = " The model comes first, and then the data."
        raise ModelError(f'A model is text, such as "y ~ normal(a + b*x, sd)", not {type(model).__name__}.' + advice)


def _header(table: Table, weights: str | None) -> str | None:
    if weights is not None and not isinstance(weights, str):
        raise ModelError("weights is the name of a column, such as " + option("weights", "count") + ".")
    return None if weights is None else table.find(weights)


def _key_headers(table: Table, by: str | Sequence[str] | None) -> tuple[str, ...]:
    if by is None:
        return ()
    names = list(by) if isinstance(by, list | tuple) else [by]
    if not names or not all(isinstance(name, str) for name in names):
        raise ModelError(
            "by is the name of a column or a list of names, such as " + option("by", ["subject", "condition"]) + "."
        )
    return tuple(dict.fromkeys(table.find(str(name)) for name in names))
