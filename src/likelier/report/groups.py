"""The fits of many groups as plain text."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from likelier.errors import call, listing, spelled
from likelier.fitting.fitted import Fitted
from likelier.optimize.verdict import FAILED, OK, STATUSES, UNBOUNDED, Trouble
from likelier.report.summary import setting
from likelier.report.text import aligned, fixed, number, printable, wrapped
from likelier.report.verdicts import REASONS

_GROUPS_SHOWN = 10
# Finding the row that no parameters can give takes a search of its own for each group.
_MOST_SEARCHED = 200
_SEE_GROUP = "No parameter values make the model valid. This group's own notes name the row."
_NO_MAXIMUM = "the likelihood was still rising where the search ended"


def statuses(fitted: Fitted) -> NDArray[Any]:
    """Each group's verdict, as a position in `STATUSES`."""
    return np.asarray(fitted.setup.groups.spread(fitted.estimates.verdicts.status, FAILED))


def remarks(fitted: Fitted) -> NDArray[Any]:
    """For each group, a line on what its verdict concerns, or on why it has no fit. Empty if it is ok."""
    setup, verdicts = fitted.setup, fitted.estimates.verdicts
    by_unit = np.full(len(verdicts.status), "", object)
    troubled = np.flatnonzero(verdicts.status != OK)
    # Many groups share few patterns, so each pattern is worded once.
    patterns, which = np.unique(verdicts.trouble[:, troubled].T, axis=0, return_inverse=True)
    worded = [
        "; ".join(f"{name} {REASONS[kind]}" for name, kind in zip(setup.names, row, strict=True) if kind in REASONS)
        for row in patterns.tolist()
    ]
    by_unit[troubled] = np.array(worded, object)[which.ravel()]
    by_unit[verdicts.status == FAILED] = _NO_MAXIMUM
    by_group = np.asarray(setup.groups.spread(by_unit, ""))
    unexplained = set(setup.invalid[_MOST_SEARCHED:])
    for group, cause in setup.groups.causes.items():
        by_group[group] = _SEE_GROUP if group in unexplained else spelled(cause()).replace("\n", " ")
    return by_group


def verdict_notes(fitted: Fitted) -> tuple[str, ...]:
    """Nothing if every group is ok. Else the count of each verdict, with the first group that has no fit."""
    groups, counts = fitted.setup.groups, np.bincount(statuses(fitted), minlength=len(STATUSES))
    if counts[OK] == len(groups):
        return ()
    counted = listing(f"{count:,} {status}" for status, count in zip(STATUSES, counts, strict=True) if count)
    note = (
        f"Verdicts of the {len(groups):,} groups: {counted}. In "
        + call(".table")
        + ", status and note say which, and why."
    )
    if groups.causes:
        first = min(groups.causes)
        which = "One group" if len(groups.causes) == 1 else f"{len(groups.causes):,} groups"
        such_as = ":" if len(groups.causes) == 1 else ", such as"
        note += f" {which} could not be fitted{such_as} {groups.describe(first)}. " + groups.causes[first]()
    return (note,)


def _spread_of_estimates(fitted: Fitted) -> list[str]:
    """Quartiles, as a few estimates far out are usual. One that the data do not determine is left out."""
    verdicts = fitted.estimates.verdicts
    rows = [["", "median", "quartiles", "", "groups"]]
    for name, values, trouble in zip(fitted.setup.names, fitted.point, verdicts.trouble, strict=True):
        known = values[(verdicts.status < UNBOUNDED) & (trouble < Trouble.FLAT)]
        quartiles = np.quantile(known, [0.5, 0.25, 0.75]) if len(known) else [np.nan] * 3
        rows.append([name, *(number(value, 4) for value in quartiles), f"{len(known):,}"])
    return aligned(rows) if len(rows) > 1 else []


def _totals(fitted: Fitted) -> list[str]:
    units = len(fitted.loglik)
    sums = {"log-likelihood": fitted.loglik, "AIC": fitted.aic, "BIC": fitted.bic}
    rows = [(name, fixed(values.sum())) for name, values in sums.items()]
    rows += [("N", f"{fitted.nobs.sum():,.15g}"), ("k", f"{fitted.k.sum():,}")]
    return [f"Summed over {units:,} fitted group{'s' * (units != 1)}", *aligned(rows)]


def _first_groups(fitted: Fitted) -> list[str]:
    groups, status, names = fitted.setup.groups, statuses(fitted), fitted.setup.names[:8]
    rows = [[*groups.columns, *names, "loglik", "status"]]
    for group, unit in enumerate(groups.unit_of_group[:_GROUPS_SHOWN]):
        cells = [*(number(x, 4) for x in fitted.point[: len(names), unit]), fixed(fitted.loglik[unit])]
        rows.append([*groups.labels(group), *(cells if unit >= 0 else ["–"] * len(cells)), STATUSES[status[group]]])
    more = (
        [f"and {len(groups) - _GROUPS_SHOWN:,} more, in " + spelled(call(".table"))]
        if len(groups) > _GROUPS_SHOWN
        else []
    )
    return aligned(rows, left=(*range(len(groups.columns)), len(rows[0]) - 1)) + more


def summary(fitted: Fitted) -> str:
    groups = fitted.setup.groups
    blocks = [
        wrapped(verdict_notes(fitted) or ["ok: a maximum of the likelihood in every group."]),
        aligned([*setting(fitted), ("Groups", f"{len(groups):,}, by {listing(groups.columns)}")], left=(0, 1)),
        _spread_of_estimates(fitted),
        _first_groups(fitted),
        _totals(fitted),
        wrapped(fitted.setup.table.notes),
    ]
    return printable("\n\n".join("\n".join(block) for block in blocks if block))
