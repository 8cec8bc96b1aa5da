"""The share of values above each time, for data that are censored or known only to lie in an interval."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from likelier.arrays import Floats
from likelier.errors import ModelError
from likelier.families.censored import Censored
from likelier.families.interval import Interval
from likelier.graph.elementary import exp
from likelier.graph.expr import Expr, truth
from likelier.language.structure import Observation
from likelier.report.plots.canvas import Canvas, Panel
from likelier.report.plots.distributions import averaged, scored_mass
from likelier.report.plots.panels import MOST_SERIES, Columns, parts, split
from likelier.report.plots.view import View

# More would merge into a ribbon.
_MOST_TICKS = 200


def _surviving(one: Observation) -> Expr:
    family = one.family.d if isinstance(one.family, Censored | Interval) else one.family
    return exp(family.log_sf(one.columns[0]))


def _known_range(view: View) -> Floats:
    """Where each row's true value is known to lie, as (2, rows)."""
    family, columns = view.observations[0].family, view.observations[0].columns
    if isinstance(family, Interval):
        return np.where(np.isnan(ends := view.values(*columns)), [[-np.inf], [np.inf]], ends)
    if ((len(columns) > 1 or family.over_levels) and not family.responses) or view.fitted.is_least_squares:
        raise ModelError('The plot "survival" needs a family of one numeric response, or of a time and a choice.')
    if not isinstance(family, Censored):
        return view.values(columns[0], columns[0])
    y = view.values(family.known(view.observations[0].response))[0]
    left, right = view.values(truth(family.left), truth(family.right)) == 1
    return np.array([np.where(left, -np.inf, y), np.where(right, np.inf, y)])


def survival(canvas: Canvas, panels: Sequence[Panel], *, by: Columns = None) -> None:
    series, facets = split(canvas, panels, by, MOST_SERIES, facets=False, ranges=True)
    are_times = True
    for ax, place, view, rows in parts(canvas, panels, facets):
        ends, mass = _known_range(view), np.sum([scored_mass(view, one) for one in view.observations], axis=0)
        finite = ends[:, mass > 0][np.isfinite(ends[:, mass > 0])]
        is_time = finite.min() >= 0 and not (ends[0, mass > 0] == -np.inf).any() and ends[1, mass > 0].max() == np.inf
        are_times &= bool(is_time)
        grid = np.linspace(0 if is_time else finite.min(), finite.max(), 250)
        for label, among in view.conditions(series, rows).items():
            if len(among := among[mass[among] > 0]):
                if place == 0:
                    _draw_survivors(canvas, ax, ends[:, among], mass[among], grid, label)
                # The solid line is the data's.
                ax.plot(grid, averaged(view, among, grid, of=_surviving), **canvas.model_look(view, place + 1, label))
    canvas.axes[0].set_ylim(-0.02, 1.02)
    first = panels[0].views[0]
    names = [first.label(position) for position in range(len(first.observations[0].names))]
    x = (
        names[0]
        if len(names) == 1 or first.observations[0].family.responses
        else "time"
        if are_times
        else " to ".join(names)
    )
    canvas.label(x, "proportion surviving" if are_times else "proportion above")


def _draw_survivors(canvas: Canvas, ax: Axes, ends: Floats, mass: Floats, grid: Floats, label: str) -> None:
    colour, (lower, upper) = canvas.colour(label), ends
    if ((lower == upper) | (upper == np.inf)).all():
        times, codes = np.unique(lower, return_inverse=True)
        at_risk = np.cumsum(np.bincount(codes, mass)[::-1])[::-1]
        share = np.cumprod(1 - np.bincount(codes, mass * (lower == upper)) / at_risk)
        ax.step([grid[0], *times], [1, *share], where="post", color=colour, linewidth=1)
        canvas.say("Steps are the Kaplan–Meier estimate, and smooth lines the fitted models.")
        if len(lost := np.unique(codes[upper == np.inf])):
            some = lost[:: 1 + (len(lost) - 1) // _MOST_TICKS]
            ax.plot(times[some], share[some], "|", color=colour, markersize=6, markeredgewidth=0.8)
            canvas.say("Ticks mark censored times" + (", of which some are shown." if len(some) < len(lost) else "."))
        canvas.key(label or "data", color=colour, linestyle="-", linewidth=1, marker="|" * bool(len(lost)))
    else:
        bounds = [
            1 - np.cumsum(np.histogram(np.minimum(e, 1e308), [-np.inf, *grid], weights=mass)[0]) / mass.sum()
            for e in ends
        ]
        ax.fill_between(grid, *bounds, color=colour, alpha=0.2, linewidth=0)
        canvas.key(label or "data", color=colour, alpha=0.2, marker="s", markersize=9, markeredgewidth=0)
        canvas.say("Shading is the range that the data leave open, and lines are the fitted models.")
