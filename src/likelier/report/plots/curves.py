"""Data against what the models expect: along a predictor, by condition, or by prediction."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import FixedLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError, named
from likelier.graph.walk import symbols
from likelier.model.subsample import kinds
from likelier.report.plots.canvas import GREY, MARKERS, Canvas, Panel, plain
from likelier.report.plots.panels import FEW_SERIES, MOST_SERIES, Columns, Part, candidates, parts, split
from likelier.report.plots.points import (
    Points,
    Rows,
    binned,
    by_condition,
    dodge,
    draw_points,
    keep_to_proportions,
    level_of,
    outcomes_of,
    pooled,
    quantity,
    rows_of,
)
from likelier.report.plots.view import (
    FEW_GROUPS,
    MOST_LEVELS,
    Factor,
    Outcome,
    View,
    amounts,
    condition_count,
    header_of,
    varying,
)

MOST_MEANS = 60
_MOST_FAINT = 100


def _series(part: Part, factors: Sequence[Factor], x: Floats | None) -> Iterator[tuple[str, Outcome, Rows, Ints]]:
    for outcome in (outcomes := outcomes_of(view := part.view)):
        for condition, rows, among in by_condition(view, rows_of(view, outcome, x), factors, part.among):
            yield (
                ", ".join(filter(None, [condition, level_of(view, outcome) * (len(outcomes) > 1)])),
                outcome,
                rows,
                among,
            )


def curve(
    canvas: Canvas,
    panels: Sequence[Panel],
    *,
    x: str | None = None,
    by: Columns = None,
    bins: int | None = None,
    band: bool | None = None,
    log: bool | None = None,
) -> None:
    first = panels[0].views[0]
    x = first.table.find(x) if x else next(iter(amounts([view for panel in panels for view in panel.views])), None)
    if x is None:
        raise ModelError(
            "The model has no numeric predictor to draw a curve over. Name a column as "
            + named("plot.x")
            + ', or try "means".'
        )
    colours = 1 if len(outcomes_of(first)) > 1 else FEW_SERIES if len(panels) == 1 else MOST_SERIES
    series, facets = split(canvas, panels, by, colours, [x])
    places = np.concatenate([panel.views[0].table.column(x).numbers() for panel in panels])
    least = _least_on_log_axis(x, places := places[np.isfinite(places)], log)
    found = parts(canvas, panels, facets)
    if band is None:
        is_simple = len(panels[0].views) <= 2 and len(panels) == len(outcomes_of(first)) == 1
        band = is_simple and len(canvas.axes) <= FEW_GROUPS
    canvas.say("Points are the data, and lines the fitted models.")
    shown = {x, *map(header_of, [*series, *facets])}
    is_pooled = not shown.issuperset(varying([view for panel in panels for view in panel.views]))
    for part in found:
        ax, place, view, _ = part
        averaged = not shown.issuperset(varying([view]))
        each = list(_series(part, series, view.table.column(x).numbers()))
        for label, outcome, rows, among in each:
            # A line through single rows would zigzag if their predictions differ by more than x.
            is_shared = _shares_design(view, rows, among)
            is_path = not view.structure.states or bool((np.diff(rows.x) > 0).all())
            points = binned(
                canvas, rows, outcome.is_proportion, bins, len(each), is_shared and is_path and not is_pooled
            )
            if place == 0:
                draw_points(canvas, ax, view, points, label)
            look = canvas.model_look(view, place, label)
            if averaged or view.structure.states or view.predictors.get(x) or not is_shared:
                canvas.say("A line joins the model's mean predictions for the rows behind each point.")
                ax.plot(points.x, points.predicted, **look)
                continue
            grid = _grid(rows.x, least, 100 if view.is_study else 300)
            curves = view.along(outcome.predicted, among[np.unique(view.units[among], return_index=True)[1]], x, grid)
            ax.plot(grid, curves.mean(axis=0), **look)
            if view.structure.effects:
                own = "the group's estimated effects" if view.is_one_group else "the population's mean"
                canvas.say(f"A curve shows {own}.")
            if 1 < len(curves) <= _MOST_FAINT and len(panels[0].views) == 1:
                lines = np.stack(np.broadcast_arrays(grid, curves), axis=2)
                ax.add_collection(LineCollection(list(lines), color=look["color"], alpha=0.15, linewidth=0.5))
                canvas.say("Faint lines are the groups' own curves.")
            some = grid[np.linspace(0, len(grid) - 1, 100).astype(np.int64)]
            if band and (ends := view.band(among[0], x, some, outcome.level)) is not None:
                ax.fill_between(some, *ends, color=look["color"], alpha=0.15, linewidth=0)
                kind = "credible" if view.is_posterior else "confidence"
                canvas.say(f"Shading is a pointwise 95% {kind} band of the curve.")
    _scale(canvas.axes[0], places, least)
    dodge(canvas)
    canvas.label(x, quantity(canvas, first))
    keep_to_proportions(canvas, first)


def _shares_design(view: View, rows: Rows, among: Ints) -> bool:
    """Whether nearly every group ran every x. After staircases, say, the mean of the curves would miss the means."""
    if not view.is_study:
        return True
    groups, values = (kinds([x]).max() + 1 for x in (view.units[among], rows.x))
    return bool(kinds([view.units[among], rows.x]).max() + 1 >= 0.9 * groups * values)


def _least_on_log_axis(x: str, places: Floats, log: bool | None) -> float | None:
    """Where a logarithmic axis begins, after any 0, such as a control's dose. None for a linear axis."""
    if places.min() < 0 or places.max() == 0:
        if log:
            raise ModelError(f"{x} goes down to {places.min():g}, which a logarithmic axis cannot show.")
        return None
    low, middle, high = np.quantile(places[places > 0], [0, 0.5, 1])
    return float(low) if (high > 50 * low and middle < 0.15 * high if log is None else log) else None


def _grid(x: Floats, least: float | None, count: int) -> Floats:
    if least is None or x.max() == 0:
        return np.linspace(x.min(), x.max(), count)
    from_zero = np.linspace(0, least, count // 6 * bool(x.min() == 0), endpoint=False)
    return np.append(from_zero, np.geomspace(max(x.min(), least), x.max(), count - len(from_zero)))


def _scale(ax: Axes, places: Floats, least: float | None) -> None:
    """Panels share their axes, so one sets all."""
    if least is None:
        if (places == np.rint(places)).all():
            ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
        return
    if places.min() > 0:
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=least, linscale=0.6)
        powers = np.arange(np.ceil(np.log10(least)), np.log10(places.max()) + 0.01)
        ax.xaxis.set_major_locator(FixedLocator([0, *10.0 ** powers[:: 1 + len(powers) // 7]]))
    if least >= 1e-3 and places.max() < 1e5:
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        ax.xaxis.set_minor_formatter(NullFormatter() if places.max() > 10 * least else StrMethodFormatter("{x:g}"))
    ax.autoscale_view()


def calibration(canvas: Canvas, panels: Sequence[Panel], *, bins: int | None = None) -> None:
    canvas.say("The data against each model's predictions. Points on the diagonal are predicted well.")
    for part in parts(canvas, panels, size=(4.2, 3.9)):
        series = [rows for _, _, rows, _ in _series(part, [], None)]
        rows = Rows(*map(np.hstack, zip(*series, strict=True)))
        points = binned(canvas, rows, part.view.outcomes[0].is_proportion, bins)
        draw_points(canvas, part.ax, part.view, points, part.view.name)
        if part.place == 0:
            part.ax.axline((points.x[0], points.x[0]), slope=1, color=GREY, linewidth=1, zorder=0)
    canvas.label("predicted", f"observed {canvas.words(quantity(canvas, panels[0].views[0]))}")


def means(canvas: Canvas, panels: Sequence[Panel], *, by: Columns = None) -> None:
    """Along the horizontal axis go the response's levels if it has several, and else a factor's."""
    first, leaders = panels[0].views[0], [panel.views[0] for panel in panels]
    has_levels = len(outcomes := outcomes_of(first)) > 1
    ticked = [] if has_levels else _ticked(panels, by)
    series, facets = split(canvas, panels, by, FEW_SERIES, [*ticked, *_trees(first)])
    ticks = [outcome.level for outcome in outcomes] if has_levels else _labels(leaders, ticked)
    if len(ticks) > 4 * MOST_MEANS:
        raise ModelError(f'There are {len(ticks):,} means, too many to draw. Try the plot "calibration".')
    shown = [_tick(canvas, tick, ticked) for tick in ticks]
    canvas.say("Filled points are the data, and open marks the models' predictions.")
    conditions = _labels(leaders, series)
    # Lines would suggest an order that the categories of a tree, say, do not have.
    is_ordered = not has_levels or all(tick.lstrip("-").isdigit() for tick in ticks)
    size = (float(np.clip(1.5 + 0.3 * len(ticks) * len(conditions), 4, 7)), 3.4)
    for ax, place, view, among in parts(canvas, panels, facets, size):
        for condition, points in _means(view, among, series, ticked, ticks):
            shift = conditions.index(condition) - (len(conditions) - 1) / 2 if condition in conditions else 0
            points = points._replace(x=points.x + 0.12 * shift)
            if place == 0:
                draw_points(canvas, ax, view, points, condition)
            marks: dict[str, Any] = {"marker": MARKERS[1 + place % 7], "markersize": 7.5 - 2.5 * (len(canvas.axes) > 6)}
            marks |= {"markerfacecolor": "none", "linewidth": 0.9} | ({} if is_ordered else {"linestyle": "none"})
            ax.plot(points.x, points.predicted, **canvas.model_look(view, place, condition, **marks))
    _put_ticks(canvas, shown)
    x = first.measure * (len(first.observations[0].names) == 1) if has_levels else "".join(ticked * (len(ticked) == 1))
    canvas.label(x, quantity(canvas, first))


def _ticked(panels: Sequence[Panel], by: Columns) -> list[str]:
    """The first of `by`, or the factor with the most levels; or all, if few of their combinations occur."""
    found = candidates(panels, by).items()
    counts = {
        x: count for x, (has_levels, count) in found if by or count <= (MOST_MEANS if has_levels else MOST_LEVELS)
    }
    occurring = condition_count([panel.views[0] for panel in panels], list(counts))
    if occurring <= min(MOST_MEANS, prod(counts.values()) / 2):
        return list(counts)
    return (list(counts) if by else sorted(counts, key=lambda header: -counts[header]))[:1]


def _trees(view: View) -> list[str | None]:
    """The columns that choose among statements with categories of their own, which already tell them apart."""
    levels = sum(len(one.family.cells(one.response)) for one in view.observations)
    if len(view.observations) == 1 or len(view.outcomes) != levels:
        return []
    columns = view.structure.columns
    return [columns[leaf].header for leaf in symbols([one.applies for one in view.observations]) if leaf in columns]


def _labels(views: Sequence[View], factors: Sequence[Factor]) -> list[str]:
    fullest = sorted((view.conditions(factors) for view in views), key=len, reverse=True)
    return list(dict.fromkeys(label for conditions in fullest for label in conditions))


def _means(
    view: View, among: Ints, series: Sequence[Factor], ticked: Sequence[str], ticks: Sequence[str]
) -> Iterator[tuple[str, Points]]:
    """For each series, points whose x is their place among the `ticks`."""
    places, outcomes, found = {tick: place for place, tick in enumerate(ticks)}, outcomes_of(view), dict[str, Any]()
    for outcome in outcomes:
        x = np.full(len(view.table), places.get(outcome.level, np.nan))
        for label, rows in view.conditions(ticked).items() if len(outcomes) == 1 else ():
            x[rows] = places.get(label, np.nan)
        for condition, own, _ in by_condition(view, rows_of(view, outcome, x), series, among):
            found.setdefault(condition, []).append(own)
    for condition, each in found.items():
        every = Rows(*map(np.hstack, zip(*each, strict=True)))
        yield condition, pooled(every, kinds([every.x]), outcomes[0].is_proportion)


def _tick(canvas: Canvas, label: str, ticked: Sequence[str]) -> str:
    """One factor's name goes on the axis."""
    if len(ticked) == 1 and label not in canvas.labels:
        label = label.removeprefix(f"{ticked[0]} = ")
    return plain(canvas.words(label or "all rows"), 40)


def _put_ticks(canvas: Canvas, labels: Sequence[str]) -> None:
    spec = canvas.axes[0].get_subplotspec()
    room = (canvas.figure.get_figwidth() - 0.8) / (spec.get_gridspec().ncols if spec else 1) / len(labels)
    canvas.axes[0].set_xticks(range(len(labels)), labels)
    canvas.axes[0].set_xlim(-0.5, len(labels) - 0.5)
    if 0.075 * max(map(len, labels)) > room:
        for label in (label for ax in canvas.axes for label in ax.get_xticklabels()):
            label.set(rotation=40 if room > 0.25 else 90, ha="right", va="center", rotation_mode="anchor")
