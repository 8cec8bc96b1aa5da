"""The tables of a study and of a comparison, as a paper prints them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from likelier.errors import ModelError, named
from likelier.fitting.fitted import Fitted
from likelier.report import frames
from likelier.report.tables import Estimate, Finding
from likelier.report.verdicts import determined, statuses
from likelier.selection.criteria import OF_POSTERIORS

if TYPE_CHECKING:
    import pandas as pd

    from likelier.report.comparison import Compared

_ALPHA = 0.05


def over_groups(fitted: Fitted) -> pd.DataFrame:
    """A row for each parameter. `groups` counts the estimates that the data determine, which alone enter."""
    import pandas as pd

    if not fitted.setup.by:
        raise ModelError("A summary over groups needs a fit with " + named("by") + ".")
    values = pd.DataFrame(np.where(determined(fitted), fitted.point, np.nan).T, columns=list(fitted.setup.names))
    found = {"mean": values.mean(), "sd": values.std(), "median": values.median()}
    found |= {"q1": values.quantile(0.25), "q3": values.quantile(0.75), "groups": values.count()}
    return pd.DataFrame(found).rename_axis("parameter")


def each_group(fitted: Fitted, intervals: pd.DataFrame | None = None, summarised: bool = False) -> pd.DataFrame:
    """Each estimate shares a cell with its interval, or its error. If `summarised`, rows of means follow.

    If those leave out any group, a last row counts the ones that entered.
    """
    import pandas as pd

    groups, names = fitted.setup.groups, list(fitted.setup.names)
    ends = [*frames.interval_ends(fitted, intervals).values()] or [groups.spread(frames.standard_errors(fitted).T)]
    numbers = np.stack([groups.spread(fitted.point.T), *ends], axis=2).tolist()
    rest = zip(groups.spread(fitted.loglik).tolist(), statuses(fitted), strict=True)
    rows = [[*(Estimate(x, aside) for x, *aside in row), *more] for row, more in zip(numbers, rest, strict=True)]
    keys = list(map(groups.labels, range(len(groups))))
    if summarised and len(groups.fitted) > 1:
        across = over_groups(fitted)
        below = {label: [*across[label.lower()].tolist(), None, ""] for label in ("Mean", "SD", "Median")}
        if (across["groups"] < len(groups)).any():
            below["n"] = [*across["groups"].tolist(), None, f"of {len(groups):,}; the rest are undetermined"]
        keys += [(label, *[""] * (len(groups.columns) - 1)) for label in below]
        rows += below.values()
    index = pd.MultiIndex.from_tuples(keys, names=groups.columns)
    table = pd.DataFrame(rows, index, [*names, *(x + "_" * (x in names) for x in ("loglik", "status"))], dtype=object)
    return table.iloc[:, :-1] if (statuses(fitted) == "ok").all() else table


def stacked(by_model: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """One below another, after a key that names the model if there are several."""
    import pandas as pd

    if len(by_model) == 1:
        return next(iter(by_model.values()))
    table = pd.concat(by_model, names=["model"])
    return table.droplevel(1).reset_index(allow_duplicates=True) if table.index.names[1] is None else table


def summary(fits: Mapping[str, Fitted]) -> pd.DataFrame:
    return stacked({name: over_groups(fitted) for name, fitted in fits.items()})


def estimates(fits: Mapping[str, Fitted], intervals: Mapping[str, pd.DataFrame], format: str) -> pd.DataFrame:
    """In CSV, a study's every number has a column of its own. `intervals` are by model."""
    if format == "csv" or not all(fitted.setup.by for fitted in fits.values()):
        return stacked({name: frames.estimates_table(fitted, intervals.get(name)) for name, fitted in fits.items()})
    table = stacked({name: each_group(fitted, intervals.get(name), True) for name, fitted in fits.items()})
    if "status" in table and "status" not in own_names(*fits.values()):
        table["status"] = table["status"].fillna("")
    return table.iloc[:, np.argsort(table.columns.isin(["loglik", "status"]), kind="stable")]


def own_names(*fits: Fitted) -> set[str]:
    """The user's names that may head a column, and must not be taken for statistics."""
    return {name for fitted in fits if fitted.setup.by for name in (*fitted.setup.by, *fitted.setup.names)}


def ranking(compared: Compared, format: str) -> pd.DataFrame:
    """What decided it. N shows only if the models differ in it."""
    table, criterion = compared.finding.table, str(compared.ranking.criterion)
    if format == "csv" or criterion in OF_POSTERIORS:
        return table
    shown = {"loglik", "k", criterion, "delta", "status"}
    # Summed over groups, one weight is nearly always 1.
    shown |= {"aic", "bic", "weight"} if compared.groups is None else {"wins", "protected_exceedance"}
    shown |= {"cv": {"delta_cv_se"}, "fia": {"fia_error"}}.get(criterion, set())
    shown |= {"nobs"} if table["nobs"].nunique() > 1 else set()
    return table[[name for name in table if name in shown]]


def misfit(fitted: Fitted, goodness: Finding | None) -> str:
    """A sentence if the test of fit rejects the model or finds overdispersion: in a study, more often than chance."""
    if goodness is None:
        return ""
    from scipy import special

    by, table = fitted.setup.by, goodness.table
    signs = [
        ("the goodness-of-fit test rejects the model", "p", None),
        ("the counts vary more than the model allows", "dispersion", table.attrs.get("overdispersed", 0)),
    ]
    for sign, name, count in signs:
        values = np.asarray(table.get(name + "_" * (name in by), []), float)
        tested, count = np.count_nonzero(~np.isnan(values)), (values < _ALPHA).sum() if count is None else count
        if count and special.bdtrc(count - 1, tested, _ALPHA) <= _ALPHA * (1 + 1e-9):
            where = f"in {count:,} of {tested:,} groups (p < {_ALPHA})" if by else f"({name} = {values[0]:.2g})"
            return (
                f"poor fit: {sign} {where}. The estimates are the best that it allows, "
                "but their intervals take it to be true. See where it misses the data."
            )
    return ""
