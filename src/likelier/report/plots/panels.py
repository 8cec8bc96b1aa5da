"""Which rows go together in a figure: a panel for each group or one for their mean, and within those the conditions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from likelier.arrays import Ints
from likelier.errors import ModelError, listing, named
from likelier.fitting.fitted import Fitted
from likelier.model.groups import Groups, groups_of
from likelier.model.hierarchy import groupings_of
from likelier.report.plots.canvas import Canvas, Panel, plain
from likelier.report.plots.view import (
    FEW_GROUPS,
    MOST_LEVELS,
    Factor,
    Ranges,
    View,
    condition_count,
    few_conditions,
    header_of,
    varying,
)
from likelier.report.verdicts import statuses

# Colours in one panel; with error bars, fewer can be told apart.
MOST_SERIES, FEW_SERIES = 8, 4
MOST_PANELS = 240
_MOST_FACETS = 24

Columns = str | Sequence[str] | None
Predictors = dict[str, tuple[bool, int]]


class Split(NamedTuple):
    """Columns whose conditions get a colour each, and those whose conditions get a panel each."""

    series: Sequence[Factor]
    facets: Sequence[Factor]


class Part(NamedTuple):
    """One model in one panel, at the rows `among`. The model in `place` 0 draws the data."""

    ax: Axes
    place: int
    view: View
    among: Ints


def groups_in(fitted: Fitted) -> Groups | None:
    """Those that can have a panel each: of by, or else of the first random effects."""
    if fitted.setup.by:
        return fitted.setup.groups
    return next((groups_of(fitted.setup.table, one.headers) for one in groupings_of(fitted.setup.structure)), None)


def shows_each_group(fitted: Fitted) -> bool:
    """By default."""
    view = View("", fitted)
    return view.is_study and view.level_count(view.participant) <= FEW_GROUPS


def panels_of(canvas: Canvas, fits: Mapping[str, Fitted], response: str | None, chosen: Any) -> list[Panel]:
    """One for all the rows, or one for each chosen group."""
    keys = tuple(one.headers for fitted in fits.values() for one in groupings_of(fitted.setup.structure))
    views = [View(name, fitted, response, groupings=keys) for name, fitted in fits.items()]
    if (chosen := shows_each_group(views[0].fitted) if chosen is None else chosen) is False:
        return [Panel("", _on_common_groups(canvas, views) if views[0].is_study else views)]
    if (first := next(filter(None, (groups_in(view.fitted) for view in views)), None)) is None:
        raise ModelError("groups chooses among the groups of by or of random effects, and this fit has neither.")
    each = [x.setup.groups if x.setup.by else groups_of(x.setup.table, first.columns) for x in fits.values()]
    panels, positions = [], _positions(canvas, each[0], chosen)
    for group in positions:
        own = list(filter(None, map(_of_group, views, each, repeat(each[0].key(group)))))
        # A model that is missing from one panel would shift the others' colours there.
        if len(own) == len(views):
            status = statuses(own[0].fitted)[0] if views[0].is_study and len(own) == 1 else "ok"
            panels.append(Panel(each[0].describe(group) + f" ({status})" * (status != "ok"), own))
    _count_missing(canvas, len(panels), len(positions))
    return panels


def _of_group(view: View, groups: Groups, key: Any) -> View | None:
    if (group := groups.find(key)) is None or group in groups.causes:
        return None
    if view.is_study:
        return replace(view, fitted=view.fitted.of_unit(groups.unit_of_group[group]))
    return own if len((own := replace(view, members=groups.rows(group))).rows) else None


def _on_common_groups(canvas: Canvas, views: Sequence[View]) -> list[View]:
    """A mean is over the groups that every model has fitted."""
    each = [(view, view.fitted.setup.groups) for view in views]
    keys = [[*map(groups.key, range(len(groups)))] for _, groups in each]
    fitted = (
        {*map(own.__getitem__, np.flatnonzero(statuses(view.fitted) != "failed"))}
        for view, own in zip(views, keys, strict=True)
    )
    common = set.intersection(*fitted)
    _count_missing(canvas, len(common), len(keys[0]))
    canvas.say(f"Means over {len(common):,} groups, each with its own fit.")
    kept = (np.array([key in common for key in own]) for own in keys)
    return [
        view if is_kept.all() else replace(view, members=np.flatnonzero(is_kept[groups.of_row]))
        for (view, groups), is_kept in zip(each, kept, strict=True)
    ]


def _count_missing(canvas: Canvas, shown: int, wanted: int) -> None:
    if not shown:
        raise ModelError("None of these groups has a fit to draw.")
    if shown < wanted:
        canvas.footnote += f"Not shown: {wanted - shown:,} without a fit. "


def _positions(canvas: Canvas, groups: Groups, chosen: Any) -> list[int]:
    """Of the groups with these keys, or for True of all that there is room for."""
    if chosen is True:
        canvas.footnote += f"The first {MOST_PANELS} of {len(groups):,} groups. " * (len(groups) > MOST_PANELS)
        return list(range(min(len(groups), MOST_PANELS)))
    keys = [chosen] if isinstance(chosen, str) or not isinstance(chosen, Iterable) else list(chosen)
    _check_room(len(keys))
    if unknown := [key for key in keys if groups.find(key) is None]:
        raise ModelError(f"No group has the key {unknown[0]!r}. The first key is {groups.key(0)!r}.")
    return [groups.find(key) or 0 for key in keys]


def _check_room(count: int) -> None:
    if count > MOST_PANELS:
        choose = "Choose fewer with " + named("plot.groups") + " or " + named("plot.by") + "."
        raise ModelError(f"This figure would have {count:,} panels, and there is room for {MOST_PANELS}. " + choose)


def candidates(panels: Sequence[Panel], by: Columns, without: Iterable[str | None] = ()) -> Predictors:
    """The columns that may set conditions apart: those in `by`, or else the predictors that vary."""
    if by is None:
        found = varying([view for panel in panels for view in panel.views])
    else:
        leaders = [panel.views[0] for panel in panels]
        headers = [leaders[0].table.find(name) for name in ([by] if isinstance(by, str) else by)]
        found = {header: (True, max(view.level_count(header) for view in leaders)) for header in headers}
    return {header: kind for header, kind in found.items() if header not in without}


def split(
    canvas: Canvas,
    panels: Sequence[Panel],
    by: Columns,
    colours: int,
    without: Sequence[str | None] = (),
    *,
    facets: bool = True,
    ranges: bool = False,
) -> Split:
    """As many conditions as there are `colours` share a panel. The figure says over which predictors it must pool.

    All of `by` is shown, and by default what there is room for. With `ranges`, that includes the thirds of an amount.
    """
    series, apart = _split(canvas, panels, by, colours, without, facets, ranges)
    if pooled := candidates(panels, None, [*without, *map(header_of, [*series, *apart])]):
        canvas.footnote += plain(f"Pooled over {listing(map(canvas.words, pooled))}.", 90) + " "
    return Split(series, apart)


def _split(
    canvas: Canvas,
    panels: Sequence[Panel],
    by: Columns,
    colours: int,
    without: Sequence[str | None],
    facets: bool,
    ranges: bool,
) -> Split:
    leaders, left = [panel.views[0] for panel in panels], candidates(panels, by, without)
    if canvas.ax is not None:
        # The user's axes are one panel.
        if by is not None:
            return Split(list(left), [])
        colours, ranges, facets = MOST_SERIES if colours > 1 else 1, ranges and not facets, False
    series: list[Factor] = [*few_conditions(left, leaders, colours)]
    left = {header: kind for header, kind in left.items() if header not in series}
    if by is not None:
        _check_room(max(left.values(), default=(True, 0))[1])
        return Split(series, list(left))
    room = min(_MOST_FACETS if len(panels) == 1 else FEW_GROUPS, MOST_PANELS // len(panels)) if facets else 1
    designed = {header: kind for header, kind in left.items() if kind[0] or kind[1] <= MOST_LEVELS}
    apart: list[Factor] = [*few_conditions(designed, leaders, room)]
    for header in (header for header in left if ranges and header not in designed):
        values = np.concatenate([view.codes(header) for view in leaders])
        tops = np.unique(np.nanquantile(values, [1 / 3, 2 / 3, 1], method="inverted_cdf"))
        chosen, most = (apart, min(room, MOST_LEVELS)) if facets else (series, colours // 2)
        if len(tops) > 1 and condition_count(leaders, chosen) * len(tops) <= most:
            chosen.append(Ranges(header, tuple(tops)))
    return Split(series, apart)


def parts(
    canvas: Canvas, panels: Sequence[Panel], facets: Sequence[Factor] = (), size: tuple[float, float] | None = None
) -> list[Part]:
    """Lays out a panel for each condition of each of the `panels`. A `size` serves if that makes just one."""
    cells = [(panel, condition) for panel in panels for condition in panel.views[0].conditions(facets)]
    _check_room(len(cells))
    leaders = [panel.views[0] for panel in panels]
    period = condition_count(leaders, facets if len(panels) > 1 else facets[1:][-1:])
    titles = [", ".join(filter(None, [panel.title, condition])) for panel, condition in cells]
    axes = canvas.panels(titles, size=size if len(cells) == 1 else None, period=1 if len(cells) % period else period)
    return [
        Part(ax, place, view, view.conditions(facets)[condition])
        for ax, (panel, condition) in zip(axes, cells, strict=True)
        for place, view in enumerate(panel.views)
        if condition in view.conditions(facets)
    ]
