"""Values by row and by group, influence and checks by simulation: their tables, notes and sentences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from likelier.errors import ModelError, listing, named
from likelier.fitting.fitted import Fitted
from likelier.fitting.inputs import checked_seed
from likelier.inference.bootstrap import percentile_ends
from likelier.inference.options import checked_choice, checked_level
from likelier.model.expressions import texts_of
from likelier.model.groups import groups_of
from likelier.optimize.verdict import BOUNDARY, STATUSES
from likelier.report.frames import by_keys, distinct, predicted_columns
from likelier.report.tables import Finding
from likelier.report.text import warn

if TYPE_CHECKING:
    from likelier.inference.checks import Checked
    from likelier.inference.individual import Individual

_SHOWN = 10
_INDIVIDUAL = {
    "posterior": "are means given each group's data, with {} intervals that also allow for the parameters' errors",
    "profile": "have {} profile-likelihood intervals",
    "wald": "have {} Wald intervals",
    "draws": "are posterior means, with central {} intervals",
}
_PREDICTION = {
    "t": "are from Student's t",
    "calibrated": "were calibrated by the bootstrap",
    "bootstrap": "were simulated from bootstrap estimates",
    "wald": "were simulated with parameters drawn from the estimates' normal approximation",
    "joint": "were simulated with parameters drawn from their joint posterior",
}


def _percent(level: float) -> str:
    return f"{100 * level:g}%"


def abridged(finding: Finding) -> Finding:
    """For a reader. Of a long table it has the first rows, or those of the most influence."""
    table, which = finding.table, "first"
    if "cook" in table.attrs:
        table, which = table.sort_values(table.attrs["cook"], ascending=False, kind="stable"), "most influential"
    if len(table) <= 3 * _SHOWN:
        return finding._replace(table=table)
    note = (
        f"These are the {which} {_SHOWN} of {len(table):,}. The call in Python, and the command's JSON, give them all."
    )
    return finding._replace(table=table.head(_SHOWN), notes=(*finding.notes, note))


def by_row(fitted: Fitted, values: Sequence[str], level: float | None, seed: int) -> Finding:
    """The results alone, without the data's columns. With a `level`, they have prediction intervals."""
    values, interval = texts_of("values", values), "prediction" if level else "confidence"
    table, columns, attrs = predicted_columns(fitted, None, level, values=values, interval=interval, seed=seed)
    own = pd.DataFrame(columns, pd.Index(table.row_names(np.arange(len(table))), name=distinct([*columns, "row"])[-1]))
    at = "the estimates" + ", with each group's effects at their means given its data" * fitted.density.has_effects
    sentences = [f"Values of {listing(values)} were computed for each row at {at}."] * bool(values)
    if level:
        how = ", and in other groups ".join(_PREDICTION[x] for x in attrs["method"].split(", "))
        how += ", and those of the effects' distribution from their likelihood" * (
            how.endswith(_PREDICTION["wald"]) and fitted.density.has_effects
        )
        sentences.append(f"{_percent(level)} prediction intervals {how}.")
    title = "Values by row" + (f", with {_percent(level)} prediction intervals" if level else "")
    return Finding("predictions", title, own, attrs.get("notes", ()), " ".join(sentences))


def individual(fitted: Fitted, names: str | Sequence[str], level: float, find: Any = None) -> Finding:
    """`find` stands in for `individuals`."""
    from likelier.inference.classes import by_class, reads_hidden
    from likelier.inference.individual import individuals

    if not (texts := texts_of("individual.names", names)):
        raise ModelError('Name a definition, a parameter or a random effect, such as "alpha".')
    found, setup, parts = dict[str, "Individual"](), fitted.setup, []
    for is_hidden, own_texts in groupby(texts, partial(reads_hidden, fitted)):
        found |= (by_class if is_hidden else find or individuals)(fitted, [*own_texts], checked_level(level))
    # What all of a fit's rows share is shown beside each of its groups.
    for keys in [*dict.fromkeys(one.keys for one in found.values() if one.keys)] or [()]:
        groups = groups_of(setup.table, (*setup.by, *keys))
        own = {name: one for name, one in found.items() if one.keys in (keys, ())}
        rows = np.hstack([one.rows for one in own.values() if one.keys == keys])
        shown = np.unique(groups.of_row[rows]) if keys else np.arange(len(groups))
        owners, columns = np.zeros(len(groups), np.int64), dict[str, Any]()
        owners[groups.of_row] = setup.groups.of_row
        for name, one in own.items():
            of, places = (groups, shown) if one.keys else (setup.groups, owners[shown])
            values = np.full((4, len(of)), np.nan)
            values[:, of.of_row[one.rows]] = one.values
            columns |= zip((name, f"se_{name}", f"lower_{name}", f"upper_{name}"), values[:, places], strict=True)
        part = pd.DataFrame(columns, groups.index(shown) if groups.columns else None)
        parts.append(part.set_axis(distinct([*groups.columns, *columns])[len(groups.columns) :], axis=1))
    methods = {one.method: [name for name in found if found[name].method == one.method] for one in found.values()}
    words = (f"Values of {listing(x)} {_INDIVIDUAL[how].format(_percent(level))}." for how, x in methods.items())
    words = (x.replace("profile-likelihood", f"profile-{fitted.maximised}") for x in words)
    table = by_keys(parts)
    table.attrs = {"method": {name: one.method for name, one in found.items()}}
    notes = tuple(note for one in found.values() for note in one.notes)
    return Finding("individual", f"Values by group, with {_percent(level)} intervals", table, notes, " ".join(words))


def influence(
    fitted: Fitted, by: str | None, method: str, seed: int, executor: Any, by_position: bool = False
) -> Finding:
    """Rows are named as in messages, unless they go `by_position` in the fit's table."""
    from likelier.inference.influence import METHODS, influential

    if not isinstance(by, str | None):
        raise ModelError(named("influence.by") + f' is {by!r}. Name one column, such as "subject".')
    setup, method = fitted.setup, checked_choice("influence.method", method, METHODS)
    header = None if by is None else setup.table.find(by)
    if header in setup.by:
        raise ModelError(f"Each {header} has a fit of its own, and no influence on another's. Leave out single rows.")
    found = influential(fitted, header, method, checked_seed(seed), executor)
    groups = groups_of(setup.table, (*setup.by, *([] if header is None else [header])))
    order = np.argsort(found.rows if header is None else groups.of_row[found.rows])
    is_refit, status = found.status[order] >= 0, np.array([*STATUSES, None], object)[found.status[order]]
    columns = [*found.changes[:, order], found.cook[order], np.where(is_refit, "refit", "one-step"), status]
    names = distinct([*groups.columns, *setup.names, "cook", "method", "status"])
    table = pd.DataFrame(dict(zip(names[len(groups.columns) :], columns, strict=True)))
    if header is None:
        keys = groups.keys(groups.of_row[found.rows[order]]) if setup.by else None
        rows = (
            pd.Index(found.rows[order])
            if by_position
            else pd.Index(setup.table.row_names(found.rows[order]), name="row")
        )
        table = pd.concat([keys, table], axis=1).set_axis(rows)
    else:
        table.index = groups.index(groups.of_row[found.rows[order]])
    case, poor = "row" if header is None else f"level of {header}", int((found.status > BOUNDARY).sum())
    how = "one step of Newton's method from the estimates"
    how += f", and for {is_refit.sum():,} of them, chiefly the most influential, by refitting" * bool(is_refit.any())
    notes = [f"{poor:,} of the fits without one {case} have no plain maximum; see status."] * bool(poor)
    if np.isnan(fitted.covariance.diagonal(0, 1, 2)).any():
        notes.append("An estimate that has no standard error has no change either, and is left out of cook.")
    table.attrs = {"notes": tuple(notes), "cook": names[-3]}
    sentence = (
        f"The influence of each {case} was measured by {'refitting without it' if is_refit.all() else how}, as the "
        "change of each estimate in standard errors and as Cook's distance."
    )
    return Finding("influence", f"Influence of each {case}, in standard errors", table, tuple(notes), sentence)


class CheckResult(NamedTuple):
    """`subject` says what was computed, as in "mean of choice == best"."""

    finding: Finding
    found: Checked
    subject: str
    level: float

    @property
    def band(self) -> str:
        count, source = self.found.simulated.shape[2], self.found.source
        return f"the central {_percent(self.level)} of {count:,} data sets simulated from {source}"


def _name(statistic: Any) -> str:
    if not callable(statistic):
        return statistic if isinstance(statistic, str) else "quantiles"
    name = str(getattr(statistic, "__name__", ""))
    return name if name.isidentifier() else "statistic"


def check(
    fitted: Fitted,
    what: str | Sequence[str] | Callable[[Any], Any],
    by: str | Sequence[str] | None = None,
    statistic: Any = "mean",
    bins: Any = None,
    level: float = 0.95,
    count: int | None = None,
    effects: str | None = None,
    seed: int = 0,
) -> CheckResult:
    from likelier.inference.checks import checked
    from likelier.inference.held import WAY_OUT

    level, asked = checked_level(level), what if callable(what) else texts_of("check.what", what)
    if not callable(asked) and not asked:
        raise ModelError('Say what to check, such as "rt" or "choice == best".')
    if callable(asked) and not (isinstance(statistic, str) and statistic == "mean"):
        raise ModelError("A function of the rows is the statistic itself, so leave out " + named("statistic") + ".")
    found = checked(fitted, asked, texts_of("check.by", by), statistic, bins, count, effects, seed)
    (kinds, cells), simulated, observed = found.observed.shape, found.simulated, found.observed[..., None]
    used = (~np.isnan(simulated)).sum(axis=2)
    # Sums that are equal but for rounding are ties.
    is_tied = np.isclose(simulated, observed, rtol=1e-10, atol=0)
    tails = [((side | is_tied).sum(axis=2) + 1) / (used + 1) for side in (simulated < observed, simulated > observed)]
    lower, upper = percentile_ends(simulated, level)
    with np.errstate(invalid="ignore"):
        columns = {"observed": found.observed, "simulated": np.nansum(simulated, axis=2) / used}
    p = np.where(np.isnan(found.observed) | (used == 0), np.nan, np.minimum(2 * np.minimum(*tails), 1))
    columns |= {"lower": lower, "upper": upper, "p": p, "rows": np.tile(found.rows, (kinds, 1)), "used": used}
    parts = [*(x.repeat(kinds) for x in found.keys.values()), *(np.tile(x, cells) for x in found.labels.values())]
    parts += [x.T.ravel() for x in columns.values()]
    table = pd.DataFrame(dict(zip(distinct([*found.keys, *found.labels, *columns]), parts, strict=True)))
    subject = _name(asked) if callable(asked) else f"{_name(statistic)} of {listing(asked)}"
    result = CheckResult(Finding("check", "", table), found, subject, level)
    where = f" by {listing(found.by)}" * bool(found.by)
    effects = {"new": ", with new random effects", "group": ", with each group's own effects", None: ""}[found.effects]
    sentence = f"We compared the {subject}{where} with {result.band}{effects}."
    outside = ((found.observed < lower) | (found.observed > upper)) & (p < 1)
    notes = [
        f"In {outside.sum():,} of {(~np.isnan(p)).sum():,} comparisons, the data lie outside {result.band}{effects}."
    ]
    notes += [f"{found.outside:,} of the data's rows lie in none of the cells, and are left out."] * bool(found.outside)
    notes += [f"{found.left_out:,} group(s) have no estimates to simulate from, and are left out."] * bool(
        found.left_out
    )
    notes += [f"{100 * found.strays:.2g}% of the simulated rows fell in none of the cells."] * bool(found.strays)
    doubts = [
        f"In the data, {name} follows exactly from {inputs}, but the simulations hold it at its observed values. "
        "Unless it was fixed before the responses, the band is wrong. " + WAY_OUT
        for name, inputs in found.held.doubted.items()
    ]
    warn(doubts)
    notes += doubts
    if others := [name for name in found.held.columns if name not in found.held.doubted]:
        notes.append(
            f"The simulations hold {listing(others, most=len(others))} as observed, which is wrong for a column that "
            "was computed from the responses."
        )
    return result._replace(finding=Finding("check", f"Check of the {subject}{where}", table, tuple(notes), sentence))
