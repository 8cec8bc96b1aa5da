"""Lines up several fits, or several studies' fits, for a comparison."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from likelier.api.results import Fit, Fits
from likelier.arrays import Flags
from likelier.errors import DataError, ModelError, call, listing
from likelier.optimize.verdict import UNBOUNDED
from likelier.selection.comparable import Entry


def entries_of(fits: Mapping[str, Any]) -> dict[str, Entry]:
    """Of a study, the groups in which every model has a maximum."""
    for name, fit in fits.items():
        if not isinstance(fit, Fit | Fits):
            advice = " To compare model texts, give the table too." if isinstance(fit, str) else ""
            raise ModelError(f"{name} is a {type(fit).__name__}, not a result of " + call("lk.fit") + f".{advice}")
    grouped = [name for name, fit in fits.items() if isinstance(fit, Fits)]
    if not grouped:
        return {name: Entry(fit._fitted, fit._units) for name, fit in fits.items()}
    if len(grouped) < len(fits):
        raise ModelError(
            f"{listing(grouped)} was fitted by group and {listing(name for name in fits if name not in grouped)} was "
            "not. Fit all with the same by, or give one model a parameter per group, as in w2[subject]."
        )
    groups = {name: fit._fitted.setup.groups for name, fit in fits.items()}
    first = groups[grouped[0]]
    for name, own in groups.items():
        if len(own) != len(first) or not np.array_equal(own.keys().astype(str), first.keys().astype(str)):
            raise DataError(f"{grouped[0]} and {name} have different groups. Fit all to one table with the same by.")
    usable = np.all([_has_maximum(fit) for fit in fits.values()], axis=0)
    if not usable.any():
        raise DataError("There is no group in which every model has a maximum. See each model's table for the causes.")
    return {name: Entry(fit._fitted, groups[name].unit_of_group[usable]) for name, fit in fits.items()}


def _has_maximum(fits: Fits) -> Flags:
    fitted = fits._fitted
    return np.asarray(fitted.setup.groups.spread(fitted.estimates.verdicts.status < UNBOUNDED, False))


def left_out_note(entry: Entry) -> list[str]:
    groups = entry.fitted.setup.groups if entry.fitted.setup.by else None
    if groups is None or len(entry.units) == len(groups):
        return []
    missing = np.delete(np.arange(len(groups)), groups.fitted[entry.units])
    some = listing(f"({groups.describe(group)})" for group in missing[:3])
    return [f"{len(missing):,} of {len(groups):,} groups are left out, as some model has no maximum there: {some}."]
