"""How well the data fix the parameters: the likelihood's shape, bootstrap replicates, and estimates over groups."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from likelier.arrays import Floats
from likelier.report.plots.canvas import COLOURS, GREY, INK, Canvas, plain

# A fall in log-likelihood of -log(1 - level) bounds a joint region of two parameters.
_JOINT_LEVELS = (0.99, 0.95, 0.8, 0.5)


class Slice(NamedTuple):
    """The log-likelihood along one parameter, with its estimate and the ends of its interval."""

    values: Floats
    loglik: Floats
    estimate: float
    ends: Floats


def likelihood(canvas: Canvas, name: str, along: Slice, best: float) -> None:
    # The likelihood of many rows is too small to hold in a number.
    shift = 0.0 if best > -12 else best
    (ax,) = canvas.panels([""])
    ax.plot(along.values, np.exp(along.loglik - shift), color=COLOURS[0], linewidth=1.5)
    ax.vlines(along.estimate, 0, np.exp(best - shift), color=INK, linestyle=":", linewidth=1)
    ax.set_ylim(bottom=0)
    canvas.label(name, "likelihood" if shift == 0 else "likelihood, as a share of its maximum")
    canvas.say(f"The likelihood of {name}, with any other parameters refitted. The dotted line marks the estimate.")


def profiles(canvas: Canvas, slices: Mapping[str, Slice], best: float, level: float) -> None:
    axes = canvas.panels([""] * len(slices), share=False)
    for ax, (name, along) in zip(axes, slices.items(), strict=True):
        fall = np.where(np.isfinite(along.loglik), along.loglik - best, np.nan)
        ax.plot(along.values, fall, color=COLOURS[0], linewidth=1.5)
        ax.plot(along.estimate, 0, "o", color=INK, markersize=4, clip_on=False)
        limits = ax.get_xlim()
        if not np.isnan(along.ends).any():
            ax.axvspan(*np.clip(along.ends, *limits), color=COLOURS[0], alpha=0.12, linewidth=0)
        ax.set(xlabel=plain(name), xlim=limits, ylim=(-6, max(0.4, np.nanmax(fall, initial=0) + 0.4)))
        ax.xaxis.set_major_locator(MaxNLocator(4))
    canvas.label("", "log-likelihood − maximum")
    canvas.say(
        f"Profile log-likelihoods, with the other parameters refitted. Shading is the {100 * level:g}% interval."
    )


def surface(canvas: Canvas, axes: Mapping[str, Floats], fall: Floats, estimate: Floats) -> None:
    """`fall` is the log-likelihood less its maximum, indexed by the first parameter and then the second."""
    (ax,) = canvas.panels([""], size=(5.2, 3.9))
    x, y = axes.values()
    heights = np.ma.masked_invalid(fall.T)
    filled = ax.contourf(x, y, heights, np.linspace(-10, 0, 21), cmap="viridis", extend="min")
    bar = canvas.figure.colorbar(filled, ax=ax, label="log-likelihood − maximum", ticks=range(-10, 1, 2))
    bar.ax.tick_params(labelsize=9)
    falls = np.log1p(-np.array(_JOINT_LEVELS))
    lines = ax.contour(x, y, heights, falls, colors="black", linewidths=0.6, linestyles="solid")
    ax.clabel(lines, fmt={fall: f"{share:.0%}" for fall, share in zip(falls, _JOINT_LEVELS, strict=True)}, fontsize=7)
    ax.plot(*estimate, "+", color="black", markersize=8, clip_on=False)
    canvas.label(*axes)
    canvas.say("The log-likelihood, with joint confidence regions from χ². White is outside the valid region.")


def replicates(canvas: Canvas, samples: Mapping[str, Floats], marks: Floats, level: float) -> None:
    """`marks` has a row for each parameter: its estimate and the ends of its interval."""
    axes = canvas.panels([""] * len(samples), share=False)
    for ax, (name, values), (estimate, *ends) in zip(axes, samples.items(), marks, strict=True):
        finite = values[np.isfinite(values)]
        low, high = np.quantile(finite, [0.005, 0.995]) if len(finite) else (0.0, 0.0)
        margin = max(0.15 * (high - low), 1e-6 * abs(high), 1e-12)
        counts, edges = np.histogram(finite, 40, (low - margin, high + margin))
        ax.stairs(counts, edges, fill=True, color=GREY)
        ax.axvline(estimate, color=COLOURS[0], linewidth=1.5)
        for end in filter(np.isfinite, ends):
            ax.axvline(end, color=COLOURS[0], linewidth=1, linestyle="--")
        if unseen := len(values) - counts.sum():
            ax.set_title(f"{unseen:,} of {len(values):,} off the axis", fontsize=7, loc="right")
        ax.set_xlabel(plain(name))
        ax.xaxis.set_major_locator(MaxNLocator(4))
    canvas.label("", "replicates")
    canvas.say(
        f"Bootstrap replicates, with the estimate (solid) and the {100 * level:g}% percentile interval (dashed)."
    )


def estimates(canvas: Canvas, by_parameter: Mapping[str, Floats], groups: int) -> None:
    """Each parameter has rows of estimates and of standard errors, a column for each group that determines it."""
    axes = canvas.panels([""] * len(by_parameter), share=False)
    for ax, (name, found) in zip(axes, by_parameter.items(), strict=True):
        values, errors = found[:, np.argsort(found[0])]
        ranks, is_many = np.arange(1, len(values) + 1), len(values) > 200
        ax.plot(values, ranks, "o", color=INK, markersize=1 if is_many else 3, rasterized=is_many)
        limits = ax.get_xlim()
        if not is_many:
            ax.hlines(ranks, values - errors, values + errors, color=COLOURS[0], linewidth=0.9, zorder=1)
            # One huge error must not squeeze all the estimates together.
            room = np.ptp(limits) + np.nan_to_num(np.sort(errors)[: 1 + len(errors) // 2]).max(initial=0)
            ax.set_xlim(*np.clip(ax.get_xlim(), limits[0] - room, limits[1] + room))
        if len(values) < groups:
            ax.set_title(f"{groups - len(values):,} without an estimate", fontsize=7, loc="right")
        ax.set_xlabel(plain(name))
        ax.xaxis.set_major_locator(MaxNLocator(4))
        ax.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    canvas.label("", "groups, in order of their estimates")
    canvas.say("Each group's estimate" + (", with one standard error on either side." if groups <= 200 else "."))
