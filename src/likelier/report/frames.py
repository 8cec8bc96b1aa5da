"""A fit's results as DataFrames. One fit is a study of one unit, whose tables have no key columns."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError, option
from likelier.fitting.fitted import Fitted
from likelier.fitting.inputs import generator
from likelier.fitting.setup import Setup
from likelier.inference.options import checked_choice, checked_count, checked_level
from likelier.model.groups import groups_of
from likelier.report.text import warn
from likelier.report.verdicts import flagged, remarks, statuses
from likelier.tables import Table

if TYPE_CHECKING:
    import pandas as pd

    from likelier.fitting.prediction import Placed
    from likelier.model.expressions import Expression

_MOST_SIMULATED = 100_000_000
NO_EFFECTS = 'The model has no random effects. One is written as "u[subject] ~ normal(0, sd)".'
_ENDS = {"bound": "is a bound", "failed": "not found"}


def frame(
    fitted: Fitted | Setup, units: Ints, columns: Mapping[str, Any], label: str = "", labels: Sequence[Any] = ()
) -> pd.DataFrame:
    """Each column is (units, labels), or (units,) without a `label`. A group that is not among the units is blank."""
    import pandas as pd

    setup, width = fitted if isinstance(fitted, Setup) else fitted.setup, len(labels) if label else 1
    shaped = {name: np.asarray(x).reshape(len(units), width) for name, x in columns.items()}
    if not setup.by:
        return pd.DataFrame({name: x[0] for name, x in shaped.items()}, pd.Index(labels, name=label) if label else None)
    groups = setup.groups
    cells = {label: np.tile(np.array(labels, object), len(groups))} if label else {}
    for name, x in shaped.items():
        is_text = x.dtype.kind in "OU"
        padded = np.full((len(groups), width), "failed" if is_text else np.nan, object if is_text else float)
        padded[groups.fitted[units]] = x
        cells[name] = x.ravel() if len(units) == len(groups) else padded.ravel()
    return with_keys(setup, np.repeat(np.arange(len(groups)), width), pd.DataFrame(cells))


def with_keys(setup: Setup, groups: Ints, *tables: pd.DataFrame) -> pd.DataFrame:
    """Side by side, after the key columns of each row's group."""
    import pandas as pd

    table = pd.concat([setup.groups.keys(groups), *tables], axis=1)
    return table.set_axis(distinct(table.columns), axis=1)


def distinct(names: Iterable[str]) -> list[str]:
    """A name that an earlier column has taken, as a key called `status` does, gains a trailing underscore."""
    seen: dict[str, None] = {}
    for name in names:
        while name in seen:
            name += "_"
        seen[name] = None
    return list(seen)


def points_table(fitted: Fitted, units: Ints, points: Floats, **more: Floats) -> pd.DataFrame:
    """A row for each column of `points`, which belongs to that one of `units`."""
    import pandas as pd

    table = pd.DataFrame(np.vstack([points, *more.values()]).T, columns=distinct([*fitted.setup.names, *more]))
    return with_keys(fitted.setup, fitted.setup.groups.fitted[units], table) if fitted.setup.by else table


def optima_table(fitted: Fitted) -> pd.DataFrame:
    points, heights = zip(*map(fitted.optima, range(len(fitted.loglik))), strict=True)
    units, found = np.repeat(np.arange(len(heights)), list(map(len, heights))), np.hstack(points)
    return points_table(fitted, units, found, **_heights(fitted, np.hstack(heights), found, units))


def _heights(fitted: Fitted, heights: Floats, points: Floats, units: Ints) -> dict[str, Floats]:
    """As columns, of which `loglik` has no prior in it."""
    if not fitted.has_priors:
        return {"loglik": heights}
    with np.errstate(invalid="ignore"):
        loglik = np.where(heights > -np.inf, heights + fitted.setup.density.penalty(points, units), np.nan)
    return {"loglik": loglik, "log_posterior": heights}


def standard_errors(fitted: Fitted) -> Floats:
    """(parameters, units), as the estimates are."""
    return np.sqrt(fitted.covariance.diagonal(0, 1, 2)).T


def by_group(fitted: Fitted, name: str, values: Any) -> pd.Series[Any]:
    import pandas as pd

    return pd.Series(values, fitted.setup.groups.index(), name=name, copy=True)


def flagged_groups(fitted: Fitted, notes: Any) -> pd.Series[Any]:
    return by_group(fitted, "note", notes).iloc[np.flatnonzero(statuses(fitted) != "ok")]


def by_group_and_parameter(fitted: Fitted, values: Floats) -> pd.DataFrame:
    """`values` is (parameters, units)."""
    import pandas as pd

    return pd.DataFrame(fitted.setup.groups.spread(values.T), fitted.setup.groups.index(), list(fitted.setup.names))


def covariance_table(fitted: Fitted) -> pd.DataFrame:
    import pandas as pd

    names, groups = list(fitted.setup.names), fitted.setup.groups
    index = pd.Index(names * len(groups))
    if groups.columns:
        keys = groups.keys(np.repeat(np.arange(len(groups)), len(names)))
        index = pd.MultiIndex.from_arrays([*(keys[name] for name in keys), index.rename("parameter")])
    return pd.DataFrame(groups.spread(fitted.covariance).reshape(len(index), len(names)), index, names)


def study_table(fitted: Fitted, notes: Any, intervals: pd.DataFrame | None = None) -> pd.DataFrame:
    """A row for each group, with its one of `notes`."""
    import pandas as pd

    groups, names = fitted.setup.groups, fitted.setup.names
    blocks = {"": groups.spread(fitted.point.T), "se_": groups.spread(standard_errors(fitted).T)}
    blocks |= {f"{side}_": ends for side, ends in interval_ends(fitted, intervals).items()}
    numbers = pd.DataFrame(np.hstack([*blocks.values()]), columns=[kind + name for kind in blocks for name in names])
    shown = (
        "loglik",
        *(("sse", "r2") if fitted.is_least_squares else ()),
        *(() if fitted.has_priors else ("aic", "bic")),
        "nobs",
    )
    rest = {name: groups.spread(getattr(fitted, name)) for name in shown} | {"status": statuses(fitted), "note": notes}
    return with_keys(fitted.setup, np.arange(len(groups)), numbers, pd.DataFrame(rest))


def interval_ends(fitted: Fitted, intervals: pd.DataFrame | None) -> dict[str, Floats]:
    """By side, each (groups, parameters)."""
    if intervals is None:
        return {}
    columns = {side: intervals[side + "_" * (side in fitted.setup.by)] for side in ("lower", "upper")}
    return {side: column.to_numpy().reshape(len(fitted.setup.groups), -1) for side, column in columns.items()}


def estimates_table(fitted: Fitted, intervals: pd.DataFrame | None = None) -> pd.DataFrame:
    """With the ends of any intervals, and notes: a row for each parameter, or in a study for each group."""
    if fitted.setup.by:
        return study_table(fitted, remarks(fitted), intervals)
    names, reasons = fitted.setup.names, flagged(fitted)
    columns: dict[str, Any] = {"estimate": fitted.point, "se": standard_errors(fitted)}
    notes = [[reasons[name]] if name in reasons else [] for name in names]
    for side, ends in interval_ends(fitted, intervals).items():
        columns[side] = ends
        for own, kind in zip(notes, () if intervals is None else intervals.get(f"{side}_end", ()), strict=False):
            own += [f"{side} end {_ENDS[kind]}"] if kind in _ENDS else []
    columns |= {"note": ["; ".join(own) for own in notes]} if any(notes) else {}
    return frame(fitted, np.arange(1), columns, "parameter", names)


def effects_table(fitted: Fitted) -> pd.DataFrame:
    import pandas as pd

    from likelier.fitting.plausible import effect_errors

    if (integrated := fitted.integrated) is None:
        raise ModelError(NO_EFFECTS)
    values, parts = np.vstack([integrated.posterior.means, effect_errors(fitted)]), []
    columns = [*integrated.names, *(f"se_{name}" for name in integrated.names)]
    for index, grouping in enumerate(integrated.groupings):
        keys = groups_of(fitted.setup.table, (*dict.fromkeys([*fitted.setup.by, *grouping.headers]),))
        groups = np.flatnonzero(integrated.grouping_of == index)
        groups = groups[np.argsort(numbers := keys.of_row[integrated.first_rows[groups]])]
        parts.append(pd.DataFrame(values[:, groups].T, keys.index(np.sort(numbers)), columns))
    return by_keys(parts)


def by_keys(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Tables that are indexed by different keys, one after another, each blank in the others' keys and columns."""
    import pandas as pd

    if len(parts) == 1:
        return parts[0]
    # Objects, so that whole numbers stay whole beside the blanks of other groupings' keys.
    keyed = pd.concat([part.index.to_frame(index=False).astype(object) for part in parts])
    return pd.concat(parts, ignore_index=True).set_axis(pd.MultiIndex.from_frame(keyed))


def integration_table(fitted: Fitted) -> pd.DataFrame | None:
    import pandas as pd

    if (integrated := fitted.integrated) is None:
        return None
    rows: list[Any] = list(map(integrated.of_unit, integrated.units.tolist()))
    return pd.DataFrame(rows, fitted.setup.groups.index(fitted.setup.groups.fitted))


def with_priors_note(is_profile: bool) -> str:
    how = "profiles of the posterior at the plain χ² cut-off" if is_profile else "from the posterior's curvature"
    return f"The intervals include the priors: they are {how}, with no calibration."


def predicted_columns(
    fitted: Fitted,
    data: Table | None,
    level: float | None,
    method: str = "auto",
    effects: str | None = None,
    values: str | Sequence[str] | None = None,
    interval: str = "confidence",
    seed: int = 0,
) -> tuple[Table, dict[str, Any], dict[Hashable, Any]]:
    """The rows, the columns to add to them, and what is to be said of any band.

    `valid` comes after the expectations, then the band's ends, and the values. These give way to the data's names.
    """
    from likelier.fitting.prediction import placed_on, placed_with, predicted
    from likelier.model.expressions import texts_of

    is_forecast = checked_choice("interval", interval, ("confidence", "prediction")) == "prediction"
    if method != "auto" and (level is None or is_forecast):
        advice = "Leave it out." if is_forecast else "Ask for one with " + option("level", 0.95, of="predict") + "."
        raise ModelError(f"method is {method!r}, but concerns the {'confidence ' * is_forecast}band. " + advice)
    placed, texts = placed_on(fitted, data), texts_of("values", values)
    extended, each = placed_with(placed, texts) if texts else (placed, [])
    wanted = {name: one for slots in each for name, one in slots.items()}
    found = predicted(extended, effects, [one.root for one in wanted.values()] if texts or is_forecast else None)
    attrs, band = dict[Hashable, Any](), dict[str, Any]()
    if is_forecast:
        from likelier.inference.forecast import forecast

        band, attrs["method"], notes = forecast(placed, checked_level(0.95 if level is None else level), effects, seed)
        attrs |= {"notes": notes} if notes else {}
        warn(notes)
    elif level is not None:
        from likelier.inference.bands import bands
        from likelier.inference.scanning import scan_notes

        band, attrs["method"] = bands(placed, level, method, effects)
        band = {name: np.where(np.isnan(found[name]), np.nan, ends) for name, ends in band.items()}
        if attrs["method"] == "profile" and (notes := tuple(scan_notes(fitted))):
            attrs["notes"] = notes
    if band and fitted.has_priors:
        attrs["notes"] = (*attrs.get("notes", ()), with_priors_note(attrs["method"] == "profile"))
    return placed.table, named_columns(extended, found, band, wanted), attrs


def named_columns(
    placed: Placed, found: Mapping[Any, Any], band: Mapping[str, Any], wanted: Mapping[str, Expression]
) -> dict[str, Any]:
    """What was `predicted` on a design, as columns for its table."""
    from likelier.model.prediction import as_words

    added = [("valid", found["valid"])]
    for name, ends in band.items():
        added += [(f"{name}_" * (name != "predicted") + side, ends[i]) for i, side in enumerate(("lower", "upper"))]
    added += [
        (name, as_words(placed.design.structure, found[x]) if is_text else found[x])
        for name, (x, is_text, _) in wanted.items()
    ]
    columns = {name: x for name, x in found.items() if isinstance(name, str) and name != "valid"}
    names = distinct([*dict.fromkeys([*placed.table.names, *columns]), *(name for name, _ in added)])[-len(added) :]
    columns |= {name: x for name, (_, x) in zip(names, added, strict=True)}
    return {name: placed.padded(x) for name, x in columns.items()}


def simulations_table(
    fitted: Fitted, data: Table | None, count: int | None, effects: str | None, seed: int
) -> pd.DataFrame:
    """With a `count`, the data sets follow one another, and a first column numbers them."""
    from likelier.fitting.prediction import placed_on, simulated, written_out

    placed, weights = written_out(placed_on(fitted, data))
    times = 1 if count is None else checked_count("n", count, 1, max(1, _MOST_SIMULATED // len(placed.table)))
    table = simulated(placed, times, generator(seed), effects, data is None).to_pandas()
    table = table.assign(**{name: np.tile(x, times) for name, x in weights.items()})
    if count is not None:
        table.insert(0, distinct([*table.columns, "replicate"])[-1], np.arange(len(table)) // len(placed.table) + 1)
    return table


def residuals_table(fitted: Fitted, kind: str, seed: int) -> pd.DataFrame:
    import pandas as pd

    from likelier.inference.residuals import KINDS, residuals

    return pd.DataFrame(residuals(fitted.density, fitted.point, checked_choice("kind", kind, KINDS), generator(seed)))


def likelihood_table(fitted: Fitted, names: Sequence[str], values: Any, refit: bool) -> pd.DataFrame:
    from likelier.inference.curves import over_grid

    points, heights = over_grid(fitted, names, values, refit)
    relative, units = np.exp(heights - max(heights.max(), fitted.height[0])), np.zeros(len(heights), np.int64)
    return points_table(fitted, units, points, **_heights(fitted, heights, points, units), relative=relative)
