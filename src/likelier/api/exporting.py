"""Tables for a paper or a spreadsheet."""

from __future__ import annotations

from typing import TYPE_CHECKING

from likelier.api.values import Printed
from likelier.errors import DataError
from likelier.report.files import PathLike, writable, write_text
from likelier.report.tables import format_of, formatted

if TYPE_CHECKING:
    import pandas as pd


def export(table: pd.DataFrame, path: PathLike | None = None, *, format: str | None = None, digits: int = 4) -> str:
    """Any table, such as `fit.confint()`, as text; which is also written to `path`, if there is one.

    `format` is "markdown", "latex" (for the booktabs package), "csv" or "text". By default it follows the end of the
    path, or is Markdown. Numbers get `digits` significant digits, except in CSV, which keeps them all.
    """
    import pandas as pd

    if not isinstance(table, pd.DataFrame | pd.Series):
        raise DataError(f"export takes a pandas table, such as fit.confint(), not a {type(table).__name__}.")
    format = format or ("markdown" if path is None else format_of(writable(path)))
    text = formatted(pd.DataFrame(table), format, digits)
    if path is not None:
        # Without the mark, Excel takes UTF-8 for a Windows code page.
        write_text(path, "\ufeff" * (format == "csv" and not text.isascii()) + text)
    return Printed(text)
