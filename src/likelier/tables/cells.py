"""The caller's columns, from any library.

Each is copied at once, as cheaply as its library allows. When first used, it is put in one of two plain forms: an array
of numbers, or codes into its distinct values.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from likelier.arrays import Ints
from likelier.errors import DataError

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"

LARGEST_EXACT_INTEGER = 2**53


@dataclass(frozen=True, slots=True)
class Coded:
    """Cells as positions in `values`, so that each distinct text is interpreted once. Code -1 is blank."""

    codes: Ints
    values: Sequence[Any]
    ordered: bool = False


Cells: TypeAlias = "Array | Coded"


def is_pandas(value: object, kind: str) -> bool:
    """`isinstance(value, pandas.<kind>)` without importing pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, getattr(pandas, kind))


def to_cells(stored: Any) -> Cells:
    """Convert a stored column: a tuple, an array, a pandas Series or `Coded`.

    Raises TypeError if a cell holds a list or the like.
    """
    if isinstance(stored, tuple):
        return _from_objects(stored)
    if isinstance(stored, np.ndarray):
        return _from_array(stored)
    return stored if isinstance(stored, Coded) else _from_series(stored)


def to_series(stored: Any) -> Any:
    """A stored column as a pandas Series that shares nothing with it."""
    import pandas as pd

    if isinstance(stored, Coded):
        return pd.Series(pd.Categorical.from_codes(stored.codes, pd.Index(stored.values), ordered=stored.ordered))
    if isinstance(stored, tuple):
        return pd.Series(stored, dtype=object if _has_long_integers(stored) else None)
    return pd.Series(stored, copy=True).reset_index(drop=True)


def zero_padded(series: Any, width: int) -> Any:
    """Whole numbers as their file wrote them, such as "007". A Series that now holds something else is left alone."""
    if series.dtype.kind not in "iuf":
        return series
    codes, values = series.factorize(sort=True)
    if not all(value >= 0 and float(value).is_integer() for value in values):
        return series
    return Coded(codes.astype(np.int64, copy=False), [str(int(value)).zfill(width) for value in values])


def _from_array(array: Array) -> Cells:
    if array.dtype.kind in "biuf":
        return array
    # tolist() would turn nanosecond times into integers.
    return _from_objects(list(array) if array.dtype.kind in "mM" else array.tolist())


def _from_objects(objects: Sequence[Any]) -> Cells:
    kinds = set(map(type, objects))
    if kinds <= {float, np.float64} or (kinds <= {bool, int, float} and not _has_long_integers(objects)):
        return np.array(objects)
    positions: dict[Any, int] = {}
    codes = np.array([positions.setdefault(cell, len(positions)) for cell in objects], dtype=np.int64)
    return Coded(codes, [_plain(cell) for cell in positions])


def _from_series(series: Any) -> Cells:
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return np.asarray(series.to_numpy())
    if dtype.kind == "f":
        return np.asarray(series.to_numpy(dtype=np.float64, na_value=np.nan))
    if dtype.name == "category":
        return Coded(series.array.codes.astype(np.int64), dtype.categories.tolist(), bool(dtype.ordered))
    codes, values = series.array.factorize()
    return Coded(codes.astype(np.int64, copy=False), [_plain(cell) for cell in values.tolist()])


def _has_long_integers(objects: Iterable[Any]) -> bool:
    return any(type(cell) is int and abs(cell) > LARGEST_EXACT_INTEGER for cell in objects)


def _plain(cell: Any) -> Any:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return cell.item() if isinstance(cell, np.integer | np.bool_ | np.str_) and cell.dtype.kind != "m" else cell


def copy_pandas(data: Any) -> Any:
    """A DataFrame or Series that later changes to `data` do not reach."""
    pandas = sys.modules["pandas"]
    copies_on_write = not pandas.__version__.startswith("2.") or pandas.options.mode.copy_on_write is True
    return data.copy(deep=not copies_on_write)


def copy_columns(columns: Mapping[Any, Any], length: int | None = None) -> tuple[list[Any], int]:
    """Each column in a form that `to_cells` takes, and their common length. Single values are repeated."""
    copies = [None if _is_single(column) else _copy_column(name, column) for name, column in columns.items()]
    reference = "the table"
    for name, copy in zip(columns, copies, strict=True):
        if copy is None:
            continue
        found = len(copy.codes if isinstance(copy, Coded) else copy)
        if length is None:
            length, reference = found, str(name)
        elif found != length:
            raise DataError(
                f"Column {name} has {found} {'row' if found == 1 else 'rows'}, but {reference} has {length}. "
                "Give every column the same length, with None for a missing value."
            )
    _check_alignment({name: copy for name, copy in zip(columns, copies, strict=True) if is_pandas(copy, "Series")})
    length = 1 if length is None else length
    pairs = zip(columns.values(), copies, strict=True)
    return [_repeat(column, length) if copy is None else copy for column, copy in pairs], length


def copy_narwhals(series: Any) -> Any:
    """A polars or Arrow column. Numbers are copied, because they may be a view of the caller's NumPy array."""
    import narwhals as nw

    dtype = series.dtype
    if dtype.is_float() or dtype.is_integer():
        numbers = np.array(series.to_numpy())
        # Nulls turn integers into floats, which long identifiers do not survive.
        if dtype.is_float() or numbers.dtype.kind != "f" or not (np.abs(numbers) >= LARGEST_EXACT_INTEGER).any():
            return numbers
    cells = series.to_list()
    if isinstance(dtype, nw.Enum) or (series.implementation.is_pyarrow() and nw.is_ordered_categorical(series)):
        values = list(dtype.categories) if isinstance(dtype, nw.Enum) else _arrow_categories(series)
        positions = {value: position for position, value in enumerate(values)}
        return Coded(np.array([positions.get(cell, -1) for cell in cells], dtype=np.int64), values, ordered=True)
    return tuple(cells)


def _arrow_categories(series: Any) -> list[Any]:
    return list(series.to_native().combine_chunks().dictionary.to_pylist())


def _is_single(column: Any) -> bool:
    if isinstance(column, list):
        return False
    return isinstance(column, str | bytes) or not isinstance(column, Iterable) or getattr(column, "ndim", 1) == 0


def _repeat(value: Any, length: int) -> Any:
    if hasattr(value, "__array__"):
        return np.full(length, np.asarray(value))
    return np.full(length, value) if isinstance(value, int | float) else (value,) * length


def _copy_column(name: object, column: Any) -> Any:
    if isinstance(column, list | tuple | range):
        return tuple(column)
    if isinstance(column, np.ndarray):
        return _copy_array(name, column)
    if is_pandas(column, "Series"):
        return copy_pandas(column)
    if isinstance(column, Mapping | Set):
        raise DataError(f"Column {name} is a {type(column).__name__}. Give its cells as a list, in row order.")
    library = type(column).__module__.partition(".")[0]
    if library == "pandas" and column.ndim == 1:
        return sys.modules["pandas"].Series(column, copy=True)
    if library in ("polars", "pyarrow", "narwhals"):
        import narwhals as nw

        if library == "pyarrow" and isinstance(column, sys.modules["pyarrow"].Array):
            column = sys.modules["pyarrow"].chunked_array([column])
        series = nw.from_native(column, series_only=True, pass_through=True)
        if isinstance(series, nw.Series):
            return copy_narwhals(series)
    return _copy_array(name, np.asarray(column)) if hasattr(column, "__array__") else tuple(column)


def _copy_array(name: object, array: Any) -> Any:
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise DataError(f"Column {name} has shape {array.shape}. Give each column as one dimension.")
    if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
        return tuple(array.ravel().tolist())
    return np.array(array).reshape(-1)


def _check_alignment(series: Mapping[Any, Any]) -> None:
    """Rows pair up by position here and by index in pandas. Refuse where the two would disagree."""
    names = list(series)
    for name in names[1:]:
        first, other = series[names[0]].index, series[name].index
        if not first.equals(other) and other.isin(first).all():
            raise DataError(
                f"The Series {names[0]} and {name} have their rows in different orders. "
                "Join them in a DataFrame to pair rows by index, or give arrays to pair them by position."
            )
