"""Opening saved fits."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from likelier.api.comparison import compare
from likelier.api.results import result_of
from likelier.api.values import ByName
from likelier.errors import LikelierError
from likelier.report.files import PathLike
from likelier.report.saved import OF_POSTERIOR, read_document, read_saved


def load(path: PathLike) -> Any:
    """The `Fit`, `Fits`, `Comparison`, `Posterior` or `Posteriors` in this file, from this release or an earlier one.

    Several fits that cannot be compared, which only the command saves together, come back as a mapping by name.
    """
    if (document := read_document(path))["format"] == OF_POSTERIOR:
        from likelier.api.posterior import posterior_of
        from likelier.report.saved_draws import read_posterior

        return posterior_of(*read_posterior(path, document))
    found, ranking = read_saved(path, document)
    fits = {name: result_of(fitted) for name, fitted in found.items()}
    if ranking is not None:
        return compare(fits, **ranking._asdict())
    if len(fits) == 1:
        return next(iter(fits.values()))
    with suppress(LikelierError):
        return compare(fits)
    return ByName(fits)
