"""A statistic of the data as points, on the band that simulations from each fit give it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from likelier.errors import ModelError, listing, named
from likelier.report.plots.canvas import COLOURS, DASHES, Canvas, Style, plain
from likelier.report.text import number

if TYPE_CHECKING:
    from likelier.report.checking import CheckResult

# Numbers with more values than this are joined by a line.
_FEW = 5
_MOST_SERIES, _MOST_PANELS, _MOST_TICKS = 8, 60, 40


def draw_checks(canvas: Canvas, results: Mapping[str, CheckResult]) -> None:
    """`results` are by model, and of one statistic of the same data."""
    (_histograms if next(iter(results.values())).found.observed.size == 1 else _bands)(canvas, results)


def figure_of_checks(canvas: Canvas, results: Mapping[str, CheckResult], **style: Any) -> Figure:
    canvas.style = Style.taken_from(style)
    if style:
        raise ModelError(f"The figure of a check has no option {listing(style)}. It has {listing(Style._fields)}.")
    try:
        draw_checks(canvas, results)
        return canvas.finish()
    except BaseException:
        canvas.discard()
        raise


def _colour(place: int) -> str:
    return COLOURS[place % len(COLOURS)]


def _name(results: Mapping[str, CheckResult], name: str) -> str:
    return name if len(results) > 1 else "simulated"


def _subject(canvas: Canvas, result: CheckResult) -> str:
    """Without the backticks that only the model's language needs."""
    return re.sub("`([^`]*)`", lambda name: canvas.labels.get(name[1], name[1]), result.subject)


def _histograms(canvas: Canvas, results: Mapping[str, CheckResult]) -> None:
    (ax,), first = canvas.panels([""]), next(iter(results.values()))
    each = [x[np.isfinite(x)] for x in (one.found.simulated.ravel() for one in results.values())]
    levels = np.unique(pooled := np.hstack(each))
    edges = np.histogram_bin_edges(pooled, 30)
    if 1 < len(levels) < 100:
        # Counts and shares come in steps, of which every bar must hold as many.
        step = np.diff(levels).min()
        width = step * np.ceil(np.ptp(levels) / step / 30)
        edges = np.arange(levels[0] - step / 2, levels[-1] + width, width)
    for place, (name, values) in enumerate(zip(results, each, strict=True)):
        ax.hist(values, edges.tolist(), color=_colour(place), alpha=0.45, histtype="stepfilled")
        canvas.key(_name(results, name), color=_colour(place), alpha=0.45, linestyle="-", linewidth=7)
    ax.axvline(first.found.observed.item(), color=canvas.data_look()["color"], linewidth=1.5)
    ax.plot(first.found.observed.item(), 1, transform=ax.get_xaxis_transform(), clip_on=False, **canvas.data_look())
    canvas.label(subject := _subject(canvas, first), "simulated data sets")
    source = first.found.source
    canvas.say(f"The line is the {subject} in the data, and the bars count it in data sets simulated from {source}.")


def _bands(canvas: Canvas, results: Mapping[str, CheckResult]) -> None:
    first = next(iter(results.values()))
    # The results' own columns may have been renamed, to give way to the keys.
    tables = [one.finding.table for one in results.values()]
    by, labels = first.found.by, list(tables[0].columns[len(first.found.keys) : -7])
    x, *others = [*by[:1], *labels[::-1], *by[1:]]
    levels = list(dict.fromkeys(tables[0][x]))
    is_line = pd.api.types.is_numeric_dtype(tables[0][x]) and x not in first.found.labelling
    is_line &= len(levels) > _FEW or x in labels or len(first.found.keys) > len(by)
    # Quantiles lie above one another. Anything else may coincide, and more than two long bands would hide each other.
    is_stacked = "quantile" in first.found.labels and bool(by)
    most = 2 if is_line and not is_stacked else _MOST_SERIES
    series = others[:1] if others and tables[0][others[0]].nunique() <= most else []
    apart = others[len(series) :]
    panels = list(dict.fromkeys(_conditions(tables[0], apart)))
    if len(panels) > _MOST_PANELS:
        raise ModelError(named("check.by") + f" makes {len(panels):,} panels, and a figure can show {_MOST_PANELS}.")
    names = list(dict.fromkeys(_conditions(tables[0], series)))
    width = 1 if is_stacked else len(names)
    axes = dict(zip(panels, canvas.panels(panels), strict=True))
    for place, (name, table) in enumerate(zip(results, tables, strict=True)):
        dashes: Any = DASHES[place % len(DASHES)]
        parts: Any = table.groupby([np.array(_conditions(table, some)) for some in (apart, series)], sort=False)
        for (panel, line), rows in ((key, rows) for key, rows in parts if key[0] in axes and key[1] in names):
            look, (observed, middle, lower, upper) = canvas.data_look(line), rows.iloc[:, -7:-3].to_numpy(float).T
            colour = look["color"] if line else _colour(place)
            ax, at = axes[panel], rows[x].to_numpy(float) if is_line else pd.Index(levels).get_indexer(rows[x]) * 1.0
            if is_line:
                ax.fill_between(at, lower, upper, color=colour, alpha=0.22, linewidth=0)
                ax.plot(at, middle, color=colour, linestyle=dashes, linewidth=1.2)
            else:
                room = min(0.8 / width, 0.3 * len(results), 0.12 * len(levels) * len(results))
                at += room * (names.index(line) % width - (width - 1) / 2)
                left, own_room = at + room * (place / len(results) - 0.45), 0.9 * room / len(results)
                ax.bar(left, upper - lower, own_room, lower, align="edge", color=colour, alpha=0.25, linewidth=0)
                ax.hlines(middle, left, left + own_room, colors=colour, linestyles=dashes, linewidth=1.2)
                ax.use_sticky_edges = False
            if place == 0:
                look["markersize"] *= 0.6 if len(levels) > _MOST_TICKS else 1
                ax.plot(at, observed, **look)
        canvas.key(_name(results, name), color="#555555" if series else _colour(place), linestyle=dashes)
    for ax in axes.values():
        _ticks(canvas, ax, levels, is_line)
    canvas.legend_outside = True
    canvas.label(x, subject := _subject(canvas, first))
    canvas.say(f"Points are the {subject} in the data. Lines are the means, and bands {first.band}.")


def _ticks(canvas: Canvas, ax: Axes, levels: Sequence[Any], is_line: bool) -> None:
    if is_line:
        ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=isinstance(levels[0], int)))
        return
    step = -(-len(levels) // _MOST_TICKS)
    words = [plain(canvas.words(_word(level))) for level in levels[::step]]
    is_crowded = sum(map(len, words)) + len(words) > 12 * ax.get_position().width * ax.figure.figure.get_figwidth()
    ax.set_xticks(range(0, len(levels), step), words, rotation=90 * is_crowded)
    ax.set_xlim(-0.6, len(levels) - 0.4)


def _word(level: Any) -> str:
    return number(level, 4) if isinstance(level, float) else str(level)


def _conditions(table: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """For each row, such as "cond = easy, upper = 1"."""
    each = [[_word(x) if name == "quantity" else f"{name} = {_word(x)}" for x in table[name]] for name in names]
    return [", ".join(parts) for parts in zip(*each, strict=True)] or [""] * len(table)
