"""Opening saved fits."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from likelier.api.comparison import compare
from likelier.api.results import result_of
from likelier.api.values import ByName
from likelier.errors import LikelierError
from likelier.report.files import PathLike
from likelier.report.saved import read_saved


def load(path: PathLike) -> Any:
    """The `Fit`, `Fits` or `Comparison` that was saved in this file, by this release or any earlier one.

    Several fits that cannot be compared, which only the command saves together, come back as a mapping by name.
    """
    found, ranking = read_saved(path)
    fits = {name: result_of(fitted) for name, fitted in found.items()}
    if ranking is not None:
        return compare(fits, **ranking._asdict())
    if len(fits) == 1:
        return next(iter(fits.values()))
    with suppress(LikelierError):
        return compare(fits)
    return ByName(fits)
