"""Models that are Python functions, for what the language cannot say."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from likelier.errors import ModelError, call, listing, option
from likelier.fitting.functions import check_priors, starting_at
from likelier.model.function import Function

# One evaluation takes as many calls as the square of this.
_MOST_PARAMETERS = 60


@dataclass(frozen=True, eq=False, repr=False)
class Model(Function):
    """A model for `lk.fit`, `lk.sample`, `lk.loglik` and `lk.compare`. Make one with `Model.from_function`."""

    @classmethod
    def from_function(
        cls,
        loglik: Callable[..., Any],
        start: Mapping[str, float],
        *,
        bounds: Mapping[str, Sequence[float | None]] | None = None,
        priors: str | None = None,
        trials: str | None = None,
        invalid: type[Exception] | Sequence[type[Exception]] = (),
        name: str | None = None,
    ) -> Model:
        """A model whose log-likelihood is a Python function, differentiated numerically.

        Parameters
        ----------
        loglik
            `loglik(params, data)`, or a function whose arguments are named like the parameters and columns. It returns
            a value for each row, or their total, and NaN or -inf where the parameters are not valid. `params["a"]` or
            `params.a` is a number, and `data["t"]` or `data.t` an array of one group's rows. A function that needs
            more than that gets a DataFrame.
        start
            Names the parameters, and gives each a plausible value. The search begins there and all around.
        bounds
            For some parameters, the least and the greatest value, such as {"p": (0, 1), "sd": (0, None)}. The
            function is never called beyond them.
        priors
            Statements as in the language, such as "prior a, b ~ normal(0, 1); a < b". With them `lk.fit` gives the
            posterior mode. `lk.sample` needs a prior for each parameter that lacks two bounds.
        trials
            The column that says how many trials a row holds, for the N of BIC and AICc. By default each row is one.
        invalid
            Exceptions that only mean that the parameters are not valid, such as the ValueError of `math.log`.
        name
            For summaries and messages. By default the function's own.
        """
        if not callable(loglik):
            advice = " Model text goes to " + call("lk.fit") + " as it is." if isinstance(loglik, str) else ""
            raise ModelError(f"from_function needs a function, not {type(loglik).__name__}." + advice)
        names = _names(start)
        lower, upper = zip(*_bounds(names, {} if bounds is None else bounds), strict=True)
        if trials is not None and not isinstance(trials, str):
            raise ModelError(
                f"trials is {trials!r}. It is the name of a column, such as "
                + option("trials", "n", of="from_function")
                + "."
            )
        exceptions = tuple(invalid) if isinstance(invalid, list | tuple) else (invalid,)
        if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in exceptions):
            raise ModelError(f"invalid is {invalid!r}. Give exception classes, such as (ValueError, OverflowError).")
        if not isinstance(priors, str | None):
            example = option("priors", f"prior {names[0]} ~ normal(0, 1)", of="from_function")
            raise ModelError(f"priors is {priors!r:.60}. It is text, such as " + example + ".")
        own = getattr(getattr(loglik, "func", loglik), "__name__", type(loglik).__name__)
        blank, text = (math.nan,) * len(names), (priors or "").strip()
        model = cls(loglik, names, blank, lower, upper, trials, exceptions, str(name or own), text)
        check_priors(model)
        return starting_at(model, start)


def _names(start: Mapping[str, float]) -> tuple[str, ...]:
    names = tuple(start.keys()) if hasattr(start, "keys") else ()
    if not names or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ModelError(f'start is {start!r:.60}. It maps each parameter\'s name to a number, such as {{"a": 0.5}}.')
    if len(names) > _MOST_PARAMETERS:
        raise ModelError(
            f"start names {len(names):,} parameters, and the limit for a function is {_MOST_PARAMETERS}. "
            "Fit each group apart with by, or write the model in the language."
        )
    return names


def _bounds(names: Sequence[str], bounds: Mapping[str, Any]) -> list[tuple[float, float]]:
    if not isinstance(bounds, Mapping):
        raise ModelError('bounds maps parameters to pairs, such as {"p": (0, 1), "sd": (0, None)}.')
    if unknown := [name for name in bounds if name not in names]:
        raise ModelError(f"bounds names {listing(unknown)}, but the parameters in start are {listing(names)}.")
    return [_ends(name, bounds.get(name, (None, None))) for name in names]


def _ends(name: str, pair: Any) -> tuple[float, float]:
    if not hasattr(pair, "__len__") or len(pair) != 2 or not all(x is None or isinstance(x, Real) for x in pair):
        raise ModelError(f"bounds gives {name} {pair!r}. Give a pair, such as (0, 1), with None for an open end.")
    low, high = (default if x is None else float(x) for x, default in zip(pair, (-math.inf, math.inf), strict=True))
    if not low < high:
        raise ModelError(f"The bounds of {name}, {pair!r}, leave it no room. To fix it, set it inside the function.")
    return low, high
