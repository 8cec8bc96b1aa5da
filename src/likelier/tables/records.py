"""A table as values that JSON can hold, and back, with nothing lost that a model can see."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

import numpy as np

from likelier.errors import DataError
from likelier.tables.cells import Cells, Coded, to_cells
from likelier.tables.column import Column
from likelier.tables.levels import occurring
from likelier.tables.origin import Origin
from likelier.tables.sharing import vetted
from likelier.tables.spelling import is_missing, label
from likelier.tables.table import Table


def json_number(value: float) -> float | str | None:
    """JSON has no NaN or infinity. `float` in Python, `Number` in JavaScript and `as.numeric` in R read these."""
    return value if math.isfinite(value) else None if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def json_numbers(values: np.ndarray[Any, Any]) -> list[Any]:
    """Nested lists, which `np.array(…, float)` reads back exactly."""
    cells = values.astype(object)
    if values.dtype.kind == "f":
        odd = ~np.isfinite(values)
        cells[odd] = np.array([json_number(value) for value in values[odd].tolist()], object)
    return list(cells.tolist())


def json_cell(cell: object) -> str | float | None:
    if is_missing(cell):
        return None
    if isinstance(cell, bool | np.bool_):
        return bool(cell)
    if isinstance(cell, Integral) and not isinstance(cell, np.timedelta64):
        return int(cell)
    return json_number(float(cell)) if isinstance(cell, float | np.floating) else str(cell)


def to_record(table: Table) -> dict[str, Any]:
    return {"rows": len(table), "notes": list(table.notes), "columns": list(map(_column_record, table.columns()))}


def _cells(column: Column) -> Cells:
    try:
        cells = column._cells
    except DataError:
        # No model can use a column of lists, so its text is enough.
        return to_cells(column.to_pandas().map(str))
    # A list is stored as the Series that it will be when loaded, so that saving again changes nothing.
    return to_cells(column.to_pandas()) if isinstance(cells, Coded) and not isinstance(column._stored, Coded) else cells


def _column_record(column: Column) -> dict[str, Any]:
    cells = _cells(column)
    if not isinstance(cells, Coded):
        return {"name": column.name, "type": cells.dtype.name, "values": json_numbers(cells)}
    kind = "category" if isinstance(column._stored, Coded) else column.to_pandas().dtype.name
    # A Categorical goes on listing the labels of rows that were left out.
    present = occurring(cells)
    codes = np.where(cells.codes < 0, -1, np.searchsorted(present, cells.codes))
    levels = [json_cell(cells.values[position]) for position in present]
    return {"name": column.name, "type": kind, "levels": levels, "ordered": cells.ordered, "codes": codes.tolist()}


def from_version_1(record: Mapping[str, Any]) -> dict[str, Any]:
    """Version 1 took NA as a blank even among the categories of an ordered Categorical, and kept every note."""
    columns = [dict(column) for column in record["columns"]]
    for column in columns:
        if column.get("ordered"):
            blank = {code for code, level in enumerate(column["levels"]) if label(level, among_words=True) is None}
            column["codes"] = [-1 if code in blank else code for code in column["codes"]]
    return {**record, "columns": columns, "has_all_notes": True}


def from_record(record: Mapping[str, Any]) -> Table:
    """Raises KeyError, TypeError or ValueError if the record is damaged."""
    length, columns = int(record["rows"]), record["columns"]
    names, stored = [column["name"] for column in columns], [_stored(column, length) for column in columns]
    notes = tuple(map(str, record["notes"]))
    if notes and not record.get("has_all_notes"):
        notes = vetted(notes, Table.of(names, stored, length, Origin()))
    return Table.of(names, stored, length, Origin(notes=notes, is_saved=True))


def _stored(column: Mapping[str, Any], length: int) -> Any:
    coded = "codes" in column
    kind = np.dtype(np.int64 if coded else column["type"])
    cells = column["codes" if coded else "values"]
    if kind.kind not in "biuf" or (numbers := np.array(cells, kind)).shape != (length,):
        raise ValueError(f"column {column['name']} does not hold {length} numbers")
    if not coded:
        return numbers
    levels = column["levels"]
    are_cells = all(isinstance(level, str | Real | None) for level in levels)
    if not (are_cells and -1 <= numbers.min() <= numbers.max() < len(levels)):
        raise ValueError(f"the codes of column {column['name']} do not match its levels")
    if column["type"] == "category":
        return Coded(numbers, levels, bool(column["ordered"]))
    import pandas as pd

    series = pd.Series(np.array([*levels, None], object)[numbers], dtype=object)
    # A type that this pandas lacks costs nothing but the look of the column.
    with suppress(TypeError, ValueError, ImportError):
        # Before version 3, pandas turns a blank into the text "None" for the type "str".
        series = series.astype(column["type"]).where(series.notna())
    return series


def fingerprint(table: Table) -> str:
    """SHA-256 of the names and values. It is the same whichever kind of file or table held them."""
    digest = hashlib.sha256()
    for column in (Column(one.name, _cells(one), Origin()) for one in table.columns()):
        labels: tuple[str, ...] = ()
        values = np.zeros(0)
        with suppress(DataError):
            labels = column.levels().labels if column.is_text else ()
            values = column.levels().codes if column.is_text else column.numbers()
        digest.update(json.dumps([column.name, labels]).encode())
        digest.update(np.where(np.isnan(values), np.nan, values + 0.0).astype("<f8").data)
    return digest.hexdigest()
