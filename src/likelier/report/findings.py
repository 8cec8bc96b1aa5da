"""What an analysis found, as plain records from which the terminal's text, the JSON and the report are all made."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from likelier.report.export import as_text, flat
from likelier.report.summary import printable, wrapped
from likelier.tables.records import json_cell

if TYPE_CHECKING:
    import pandas as pd


class Finding(NamedTuple):
    """One table. `key` names it in JSON, and `method` is its sentence in the methods paragraph."""

    key: str
    title: str
    table: pd.DataFrame
    notes: tuple[str, ...] = ()
    method: str = ""


def finding_text(finding: Finding) -> str:
    return "\n".join([finding.title, as_text(finding.table, 5).rstrip(), *map(printable, wrapped(finding.notes))])


def json_ready(value: Any) -> Any:
    """Strict JSON: NaN is null, infinities are text, and a table is a list of its rows."""
    if hasattr(value, "itertuples"):
        table = flat(value)
        value = [dict(zip(table.columns, row, strict=True)) for row in table.itertuples(index=False, name=None)]
    if isinstance(value, Mapping):
        return {str(key): json_ready(item) for key, item in value.items()}
    return [*map(json_ready, value)] if isinstance(value, list | tuple | np.ndarray) else json_cell(value)
