"""Figures of complexity, recovery, power and design."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from likelier.arrays import Floats
from likelier.inference.options import checked_choice
from likelier.planning.recovery import Recovered
from likelier.report.planning import Summary, estimates_table
from likelier.report.plots.canvas import COLOURS, DASHES, GREY, INK, MARKERS, Canvas, plain

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from likelier.selection.complexity import Penalty

_MOST_PANELS, _MOST_DOTS = 36, 2000


def draw(canvas: Canvas, summary: Summary, kind: str | None) -> Figure:
    kind = next(iter(summary.figures)) if kind is None else checked_choice("plot.kind", kind, list(summary.figures))
    _KINDS[kind](canvas, *summary.figures[kind])
    return canvas.finish()


def _line(canvas: Canvas, label: str, place: int) -> dict[str, Any]:
    look = {"color": COLOURS[place % len(COLOURS)], "linestyle": DASHES[place % len(DASHES)], "linewidth": 1.5}
    canvas.key(label, **look)
    return look


def _dots(place: int) -> dict[str, Any]:
    return {"color": COLOURS[place], "marker": MARKERS[place], "linestyle": "none"}


def _mark(canvas: Canvas, ax: Axes, x: float, label: str, dashes: str) -> None:
    if np.isfinite(x):
        ax.axvline(x, color=INK, linestyle=dashes, linewidth=1)
        canvas.key(label, color=INK, linestyle=dashes, linewidth=1)


def _on_log_scale(ax: Axes, values: Floats) -> None:
    ax.set_xscale("log")
    ax.xaxis.set_major_locator(LogLocator(subs=(1,) if values.max() > 300 * values.min() else (1, 2, 5)))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())


def _draw_penalties(canvas: Canvas, penalties: Mapping[str, Penalty], least: float) -> None:
    (ax,), nobs = canvas.panels([""]), min(one.nobs for one in penalties.values())
    sizes = np.geomspace(max(1, nobs / 30), 30 * nobs, 50)
    for place, (name, one) in enumerate(penalties.items()):
        look = _line(canvas, name, place)
        ax.plot(sizes, one.at(sizes), **look)
        ax.errorbar(one.nobs, one.value, 2 * one.error, color=look["color"], marker="o", markersize=4.5)
    if least > sizes[0]:
        ax.axvspan(sizes[0], min(least, sizes[-1]), color=GREY, alpha=0.5, linewidth=0)
        canvas.key("too few trials to rank", color=GREY, marker="s", markersize=8)
    _mark(canvas, ax, nobs, "this design", ":")
    _on_log_scale(ax, sizes)
    canvas.label("trials, N", "penalty")


def _draw_estimates(canvas: Canvas, by_method: Mapping[str, Recovered]) -> None:
    """Estimates against the truth, or their distribution where the truth is one value."""
    estimates = estimates_table(by_method)
    names, methods = list(estimates["parameter"].unique()), list(estimates["method"].unique())
    hidden, size = 0, None if len(names) == 1 else (2.8, 2.7)
    for name, ax in zip(names, canvas.panels(names[:_MOST_PANELS], share=False, size=size), strict=False):
        rows = estimates[estimates["parameter"] == name]
        truth, found = rows["true"].to_numpy(), rows["estimate"].to_numpy()
        low, high = _bulk(found, truth)
        shown = (found >= low) & (found <= high)
        hidden += int((~shown).sum())
        for place, method in enumerate(methods):
            own, colour = shown & (rows["method"] == method).to_numpy(), COLOURS[place]
            if np.ptp(truth) > 0:
                dots = truth[own][:_MOST_DOTS], found[own][:_MOST_DOTS]
                ax.plot(*dots, markersize=2.5, markeredgewidth=0, alpha=0.45, **_dots(place))
            else:
                ax.hist(found[own], 30, range=(low, high), color=colour, alpha=0.55)
            canvas.key(method, color=colour, marker=MARKERS[place])
        if np.ptp(truth) > 0:
            ax.plot(*[[truth.min(), truth.max()]] * 2, color=INK, linewidth=1)
            ax.set(xlabel="True value", ylabel="Estimate")
        else:
            _mark(canvas, ax, truth[0], "true value", "-")
            ax.set(xlabel="Estimate", ylabel="Data sets")
    canvas.footnote = f"The first {_MOST_PANELS} of {len(names)} parameters. " * (len(names) > _MOST_PANELS)
    canvas.footnote += f"Not shown: {hidden:,} estimates that are missing or far out." * bool(hidden)


def _bulk(values: Floats, also: Floats) -> tuple[float, float]:
    """A range that holds all of `also`, and the values but for wild ones."""
    finite = np.append(values[np.isfinite(values)], also[:1])
    low, high = np.quantile(finite, [0.1, 0.9])
    near = np.append(finite[(finite >= 3 * low - 2 * high) & (finite <= 3 * high - 2 * low)], also)
    return float(near.min()), float(near.max())


def _draw_matrices(canvas: Canvas, matrices: Mapping[str, pd.DataFrame], x: str, y: str, signed: bool = False) -> None:
    """By title. The values run from 0, or from -1, to 1."""
    largest, longest = (
        max(map(len, matrices.values())),
        max(len(plain(x)) for own in matrices.values() for x in own.index),
    )
    side = 2.6 + min(0.45 * largest, 9) + 0.04 * longest
    for ax, matrix in zip(canvas.panels(list(matrices), False, (side, side)), matrices.values(), strict=True):
        rows, columns, values = matrix.index, matrix.columns, matrix.to_numpy()
        ax.imshow(values, cmap="RdBu" if signed else "Blues", vmin=-1 if signed else 0, vmax=1)
        ax.set_xticks(range(len(columns)), list(map(plain, columns)), rotation=35, ha="right", rotation_mode="anchor")
        ax.set_yticks(range(len(rows)), list(map(plain, rows)))
        ax.spines[:].set_visible(False)
        for (row, column), value in np.ndenumerate(values) if largest <= 20 else ():
            text, colour = "–" if np.isnan(value) else f"{value:.2f}", "white" if abs(value) > 0.6 else INK
            ax.text(column, row, text, ha="center", va="center", color=colour, fontsize=9)
    canvas.label(x, y)


def _draw_differences(canvas: Canvas, differences: pd.DataFrame, cut: float, observed: float) -> None:
    (ax,), (first, second) = canvas.panels([""]), differences.columns
    values = differences.to_numpy()
    ends = _bulk(values.ravel(), np.nan_to_num([cut, observed]))
    for place, (name, own) in enumerate(zip(differences.columns, values.T, strict=True)):
        ax.hist(own[np.isfinite(own)], 60, range=ends, color=COLOURS[place], alpha=0.55)
        canvas.key(f"data from {name}", color=COLOURS[place], marker="s", markersize=8, alpha=0.55)
    _mark(canvas, ax, cut, "best cut", "--")
    _mark(canvas, ax, observed, "observed", "-")
    canvas.legend_outside = True
    canvas.label(f"log-likelihood: {first} − {second}", "data sets")


def _draw_power(canvas: Canvas, table: pd.DataFrame, target: float, size: int | None) -> None:
    (ax,), sizes = canvas.panels([""]), table.index.to_numpy()
    look = _line(canvas, "power ± 2 errors", 0)
    ax.errorbar(sizes, table["power"], 2 * table["error"], marker="o", markersize=4, **look)
    ax.axhline(target, color=GREY, linewidth=1, zorder=0)
    if size is not None:
        _mark(canvas, ax, size, f"{size:,} reach {target:g}", ":")
    if sizes.max() > 20 * sizes.min():
        _on_log_scale(ax, sizes)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_ylim(0, 1.02)
    canvas.label(str(table.index.name), "power")


def _draw_conditions(canvas: Canvas, conditions: pd.DataFrame) -> None:
    """The trials of the given design downwards and of the optimised one upwards, along each column."""
    headers = list(conditions.columns[:-2][:6]) or [""]
    for ax, header in zip(canvas.panels([""] * len(headers), share=False), headers, strict=True):
        summed = conditions.iloc[:, -2:].groupby(conditions[header] if header else np.zeros(len(conditions))).sum()
        places = summed.index.to_numpy()
        if places.dtype.kind not in "iuf":
            ax.set_xticks(range(len(places)), [plain(str(x)) for x in places], rotation=35, ha="right")
            places = np.arange(len(places))
        for place, (label, sign) in enumerate((("optimised", 1), ("given", -1))):
            trials = summed.iloc[:, 1 - place].to_numpy()
            look: dict[str, Any] = _dots(place) | {"markersize": 5}
            ax.vlines(places[trials > 0], 0, sign * trials[trials > 0], color=COLOURS[place], linewidth=1.5)
            ax.plot(places[trials > 0], sign * trials[trials > 0], **look)
            canvas.key(label, **look)
        ax.axhline(0, color=INK, linewidth=0.8)
        ax.yaxis.set_major_formatter(lambda value, _: f"{abs(value):,.10g}")
        ax.set(xlabel=canvas.axis(header), ylabel="Trials")
    canvas.legend_outside = True


_KINDS: dict[str, Callable[..., None]] = dict.fromkeys(("tradeoffs", "confusion", "inversion"), _draw_matrices)
_KINDS |= {"penalty": _draw_penalties, "estimates": _draw_estimates, "differences": _draw_differences}
_KINDS |= {"power": _draw_power, "trials": _draw_conditions}
