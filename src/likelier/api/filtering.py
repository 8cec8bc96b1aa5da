"""Leaving out rows, in a way that summaries and reports can count."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from likelier.model import filters
from likelier.tables import as_table

if TYPE_CHECKING:
    import pandas as pd


def filter_rows(data: Any, test: str) -> pd.DataFrame:
    """The rows that pass a test in the model language, such as "rt > 0.2". One whose test needs a blank is removed.

    The count removed is in `attrs["reading_notes"]`, from where it reaches a fit's summary and its report.
    """
    table = filters.filter_rows(as_table(data), test)
    kept = table.to_pandas()
    kept.attrs["reading_notes"] = list(table.notes)
    return kept
