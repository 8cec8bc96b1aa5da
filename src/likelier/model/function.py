"""A user's function on rows of a table: what it is called with, and what it may return."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.errors import DataError, ModelError, listing, option
from likelier.language.structure import Variable
from likelier.tables import Table, number_label

# From the parameters to the log-likelihood of some rows: one number, or one for each row.
Call: TypeAlias = Callable[[Sequence[float]], Any]
_DATA = ("data", "df", "d", "dat", "table", "rows", "frame")
_PARAMS = ("params", "parameters", "pars", "theta")
_FORMS = 'Write it as "loglik(params, data)", or name each argument like a parameter or a column.'


@dataclass(frozen=True, eq=False, repr=False)
class Function:
    """`start`, `lower` and `upper` follow `names`. `trials` is a column, and `invalid` are exceptions that mean NaN.

    `priors` are statements in the language.
    """

    loglik: Callable[..., Any]
    names: tuple[str, ...]
    start: tuple[float, ...]
    lower: tuple[float, ...]
    upper: tuple[float, ...]
    trials: str | None
    invalid: tuple[type[Exception], ...]
    name: str
    priors: str = ""

    def __repr__(self) -> str:
        return f"Python function {self.name}"

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(
            Variable(name, (), ends)
            for name, ends in zip(self.names, zip(self.lower, self.upper, strict=True), strict=True)
        )

    def describe(self, point: Sequence[float] | Floats) -> str:
        return ", ".join(f"{name} = {number_label(x)}" for name, x in zip(self.names, point, strict=True))


def unavailable(what: str, is_sampled: bool = False) -> ModelError:
    cause = (
        f"{what} needs a model in the language: a Python function gives a log-likelihood, but neither a mean nor a "
        "way to draw data.\nWrite the model as text, or compute this yourself from "
    )
    if is_sampled:
        return ModelError(cause + 'post.draws. For figures, use plot("density"), "pairs", "trace" or "rank".')
    return ModelError(
        cause + "fit.params. For uncertainty, use "
        "profile intervals or bootstrap("
        + option("kind", "row", of="bootstrap")
        + '); for figures, plot("profile"); to keep a fit, pickle.'
    )


class Caller:
    """With `as_frame`, the function gets a DataFrame and Series in place of arrays."""

    def __init__(self, function: Function, table: Table, as_frame: bool = False) -> None:
        self.function, self.table, self.as_frame = function, table, as_frame
        self.arguments = arguments_of(function.loglik, function.names, table)
        self._arrays: dict[str, Any] = {}

    def choose_form(self, point: Sequence[float], rows: Ints) -> Any:
        """The first call. Arrays are many times quicker, so only a function that fails on them gets pandas."""
        try:
            return self.on(rows, ())(point)
        except Exception as error:
            self.as_frame, is_listed = True, isinstance(error, self.function.invalid)
        # Out here, an error that remains reaches the user without the first one's traceback.
        try:
            return self.on(rows, ())(point)
        except self.function.invalid:
            self.as_frame = not is_listed
            return np.nan

    def on(self, rows: Ints, invalid: tuple[type[Exception], ...] | None = None) -> Call:
        function, count = self.function, len(rows)
        loglik, names, ignored = function.loglik, function.names, function.invalid if invalid is None else invalid
        data = self._frame.take(rows).reset_index(drop=True) if self.as_frame else self._columns(rows)
        getters = [(keyword, self._getter(source, key, data)) for keyword, source, key in self.arguments]
        positional = [get for keyword, get in getters if keyword is None]
        keywords = [(keyword, get) for keyword, get in getters if keyword is not None]

        def call(point: Sequence[float]) -> Any:
            # NumPy's numbers give NaN or infinity where Python's would raise or turn complex.
            params = Params(zip(names, map(np.float64, point), strict=True))
            try:
                result = loglik(*[get(params) for get in positional], **{key: get(params) for key, get in keywords})
            except ignored:
                return np.nan
            except Exception as error:
                error.add_note(_note(function, point, error))
                raise
            if isinstance(result, float) or (
                type(result) is np.ndarray and result.shape == (count,) and result.dtype == float
            ):
                return result
            return _checked(function, result, count)

        return call

    def _getter(self, source: str, key: str, data: Any) -> Callable[[Params], Any]:
        if source in ("params", "parameter"):
            return (lambda params: params) if source == "params" else (lambda params: params[key])
        value = data if source == "data" else data[key]
        # A function may write to its DataFrame, and the next call must not see that.
        return (lambda _: value.copy()) if self.as_frame else (lambda _: value)

    def _columns(self, rows: Ints) -> Columns:
        return Columns(self._array, self.table.names, rows)

    def _array(self, name: str) -> Any:
        if name not in self._arrays:
            column = self.table.column(name)
            cells = column.to_pandas().to_numpy()
            # Whole numbers stay whole, so that they can index.
            self._arrays[name] = cells if column.is_text or cells.dtype.kind in "biu" else column.numbers()
        return self._arrays[name]

    @cached_property
    def _frame(self) -> Any:
        return self.table.to_pandas()


def _note(function: Function, point: Sequence[float], error: Exception) -> str:
    note = f"likelier called {function.name} with {function.describe(point)}."
    if isinstance(error, ArithmeticError | ValueError) and tuple(point) != function.start:
        note += (
            " The search tries values far from the start. If these are not valid, give bounds, return -inf there, "
            "or pass " + option("invalid", of="from_function") + f"{type(error).__name__} to from_function."
        )
    return note


def _checked(function: Function, result: Any, count: int) -> Any:
    wanted = f"It must return the log-likelihood: one number, or one for each of the {count:,} rows."
    try:
        values = np.asarray(result)
        numbers = None if values.dtype.kind in "cUSb" or result is None else values.astype(float)
    except (TypeError, ValueError):
        numbers = None
    if numbers is None:
        raise ModelError(f"{function.name} returned {result!r:.60}. {wanted}")
    if numbers.shape in ((count,), (count, 1)):
        return numbers.ravel()
    if numbers.size == 1:
        return numbers.item()
    raise ModelError(
        f"{function.name} returned an array of shape {numbers.shape}. {wanted} Give 0 for a row that is not scored."
    )


class Params(dict[str, Any]):
    """Values by name, by attribute or by position. Like a Series, it unpacks into its values."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"There is no parameter {name}. start names {listing(self.keys())}.")
        return self[name]

    def __missing__(self, key: Any) -> Any:
        if isinstance(key, str):
            raise KeyError(f"There is no parameter {key}. start names {listing(self.keys())}.")
        return np.array(self)[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(list(self.values()), dtype)


class Columns:
    """Some rows of a table as read-only arrays, `data["t"]` or `data.t`, at a small part of a DataFrame's cost."""

    def __init__(self, whole: Callable[[str], Any], names: Sequence[str], rows: Any) -> None:
        self.__whole, self.__names, self.__rows = whole, names, rows
        self.__taken: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        if name not in self.__taken:
            self.__taken[name] = taken = self.__whole(name)[self.__rows]
            taken.flags.writeable = False
        return self.__taken[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_Columns") or name not in self.__names:
            raise AttributeError(f"The data have no column {name}.")
        vars(self)[name] = column = self[name]
        return column

    def __len__(self) -> int:
        return len(self.__rows)

    def __iter__(self) -> Iterator[str]:
        return iter(self.__names)


class Argument(NamedTuple):
    """`source` is "params", "data", "parameter" or "column", and `key` the name of either of the last two."""

    keyword: str | None
    source: str
    key: str = ""


def arguments_of(function: Callable[..., Any], parameters: Sequence[str], table: Table) -> list[Argument]:
    try:
        declared = list(inspect.signature(function).parameters.values())
    except ValueError:  # Compiled functions may not tell.
        declared = []
    named = [one for one in declared if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    takes_more = any(one.kind is one.VAR_KEYWORD for one in declared)
    if not named and not (declared and declared[0].kind is declared[0].VAR_KEYWORD):
        return [Argument(None, "params"), Argument(None, "data")]
    spread = any(one.name in parameters for one in named) or (takes_more and not _names_params(named, table))
    found: list[Argument] = []
    for position, one in enumerate(named):
        keyword = None if position == len(found) and one.kind is not one.KEYWORD_ONLY else one.name
        sources = {argument.source for argument in found}
        is_required = one.default is one.empty
        if one.name in parameters:
            found.append(Argument(keyword, "parameter", one.name))
        elif one.name == "data" or (one.name in _DATA and one.name not in table.names and is_required):
            found.append(Argument(keyword, "data"))
        elif not spread and "params" not in sources and (position == 0 or one.name in _PARAMS or "data" in sources):
            found.append(Argument(keyword, "params"))
        elif header := _header(one.name, table, is_required):
            found.append(Argument(keyword, "column", header))
        elif not spread and len(named) - sum(x.default is not x.empty for x in named) == 2 and position == 1:
            found.append(Argument(keyword, "data"))
        elif is_required:
            raise ModelError(
                f"The function's argument {one.name} is neither a parameter ({listing(parameters)}) nor a column "
                f"({listing(table.names, most=30)}).\nIf it is a parameter, give it a value in start. {_FORMS}"
            )
    if spread:
        missing = [name for name in parameters if name not in {one.name for one in named}]
        if missing and not takes_more:
            raise ModelError(f"start names {listing(missing)}, but the function has no such argument. {_FORMS}")
        found += [Argument(name, "parameter", name) for name in missing]
    if not any(argument.source in ("data", "column") for argument in found):
        raise ModelError(
            f"The function takes no data, so it could not tell one group or resample from another. {_FORMS}"
        )
    return found


def _names_params(named: Sequence[inspect.Parameter], table: Table) -> bool:
    return any(one.name not in _DATA and not _header(one.name, table, True) for one in named[:2])


def _header(name: str, table: Table, loosely: bool) -> str | None:
    try:
        return table.find(name) if loosely or name in table.names else None
    except DataError:
        return None
