"""Whole distributions: histograms, probability functions, response-time quantiles and survival curves."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError
from likelier.families.censored import Censored
from likelier.families.interval import Interval
from likelier.fitting.inputs import point_of
from likelier.graph.elementary import exp
from likelier.graph.expr import Expr, truth
from likelier.language.structure import Observation
from likelier.report.plots.canvas import COLOURS, GREY, INK, Canvas, Columns, Panel, conditions_of
from likelier.report.plots.densities import averaged, circular_origin, quantiles, responses, scored_mass
from likelier.report.plots.view import View

_QUANTILES = [0.1, 0.3, 0.5, 0.7, 0.9]
_MOST_BARS = 400


def _by_condition(canvas: Canvas, panels: Sequence[Panel], by: Columns) -> Iterator[tuple[Axes, int, View, Ints]]:
    """A panel for each condition of each panel given; and in it each model with its place and its rows."""
    factors = conditions_of(panels, by, 12 if len(panels) == 1 else 1)
    cells = [(panel, condition) for panel in panels for condition in panel.views[0].conditions(factors)]
    if len(cells) > 120:
        raise ModelError(f"This figure would have {len(cells):,} panels. Choose fewer conditions or groups.")
    axes = canvas.panels([", ".join(filter(None, [panel.title, condition])) for panel, condition in cells])
    for ax, (panel, condition) in zip(axes, cells, strict=True):
        for place, view in enumerate(panel.views):
            if len(responses(view, among := view.conditions(factors)[condition]).y):
                yield ax, place, view, among


def _span(panels: Sequence[Panel]) -> tuple[float, float, Floats]:
    """The range to show, which a few wild values must not stretch, and the quartiles."""
    found = [responses(panel.views[0], np.arange(len(panel.views[0].table))) for panel in panels]
    y, _, mass = map(np.concatenate, zip(*found, strict=True))
    least, low, *quartiles, high, most = quantiles(y, mass, [0, 0.01, 0.25, 0.75, 0.99, 1])
    margin = 0.3 * (high - low) or 1.0
    return max(least, low - margin), min(most, high + margin), np.array(quartiles)


def _choices(view: View) -> dict[float, str]:
    levels = view.observations[0].family.responses
    return {level: f"{view.label(1)} = {view.level_label(level)}" for level in levels} or {0.0: ""}


def distribution(canvas: Canvas, panels: Sequence[Panel], *, by: Columns = None, bins: int | None = None) -> None:
    first = panels[0].views[0]
    if isinstance(first.observations[0].family, Censored):
        raise ModelError('A histogram would show censored values as exact. Try the plot "survival".')
    low, high, quartiles = _span(panels)
    origin, discrete = circular_origin(first), first.observations[0].family.discrete
    low, high = (-np.pi, np.pi) if origin is not None else (low, high) if high > low else (low - 1, high + 1)
    canvas.say("The histogram is the data, and lines are the fitted distributions, averaged over the rows.")
    for ax, place, view, among in _by_condition(canvas, panels, by):
        y, choice, mass = responses(view, among)
        if discrete:
            grid = np.arange(low, high + 1, np.ceil((high - low + 1) / _MOST_BARS))
            edges = np.arange(low - 0.5, high + (step := np.ceil((high - low + 1) / (bins or 50))), step)
        else:
            # The width of Freedman and Diaconis.
            count = (high - low) * mass.sum() ** (1 / 3) / (2 * np.ptp(quartiles) or high - low)
            edges = np.linspace(low, high, (bins or int(np.clip(count, np.log2(mass.sum() + 1) + 4, 50))) + 1)
            margin = 0.03 * (high - low) * (origin is None)
            grid = np.linspace(low - margin, high + margin, 250)
        for level, label in _choices(view).items():
            look = canvas.model_look(view, place, label)
            if place == 0:
                heights = np.histogram(y, edges, weights=mass * (choice == level))[0] / mass.sum() / np.diff(edges)
                colour, alpha = (look["color"], 0.3) if label else (GREY, 1.0)
                ax.stairs(heights, edges, fill=True, color=colour, alpha=alpha, linewidth=0)
                canvas.key(label or "data", color=colour, marker="s", markersize=9)
            ax.plot(grid, averaged(view, among, grid, level), marker="." * (discrete and len(grid) < 40), **look)
        if place == 0 and (outside := mass[(y < edges[0]) | (y > edges[-1])].sum()):
            ax.annotate(f"{outside:,g} off the axis", (1, 0.08), xycoords="axes fraction", ha="right", size=7)
        if discrete:
            ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    canvas.axes[0].set_ylim(bottom=0)
    measured = f" − {origin.name}" if origin is not None and not origin.is_constant else ""
    canvas.label(first.label() + measured, "probability" if discrete else "density")


def rt(canvas: Canvas, panels: Sequence[Panel], *, by: Columns = None) -> None:
    first = panels[0].views[0]
    if first.observations[0].family.discrete or isinstance(first.observations[0].family, Censored):
        raise ModelError('The plot "rt" needs a continuous response that is not censored.')
    low, high, _ = _span(panels)
    grid = np.linspace(low - 0.5 * (high - low), high, 600)
    canvas.say(
        "Points are the 0.1, 0.3, 0.5, 0.7 and 0.9 quantiles of the data, and lines the fitted distribution functions. "
        "Each rises to the probability of its response."
    )
    for ax, place, view, among in _by_condition(canvas, panels, by):
        y, choice, mass = responses(view, among)
        for level, label in _choices(view).items():
            if place == 0 and (chosen := choice == level).any():
                heights = np.array(_QUANTILES) * mass[chosen].sum() / mass.sum()
                ax.plot(quantiles(y[chosen], mass[chosen], _QUANTILES), heights, **canvas.data_look(label))
            if label:
                density = averaged(view, among, grid, level)
                cumulative = (np.cumsum(density) - density / 2) * (grid[1] - grid[0])
            else:
                cumulative = averaged(view, among, grid, of=lambda one: exp(one.family.log_cdf(one.response)))
            ax.plot(grid, cumulative, **canvas.model_look(view, place, label))
    canvas.axes[0].set(xlim=(low - 0.05 * (high - low), high), ylim=(-0.02, 1.02))
    canvas.label(first.label(), "cumulative probability")


def probability(
    canvas: Canvas,
    panels: Sequence[Panel],
    *,
    row: int = 1,
    at: Mapping[str, float] | Sequence[Mapping[str, float]] | None = None,
) -> None:
    views = [replace(view, name=panel.title or view.name) for panel in panels for view in panel.views]
    if at is not None:
        points = [at] if isinstance(at, Mapping) else at
        views = [_at(view, point) for view in views for point in points]
    if not isinstance(row, int) or not 1 <= row <= min(len(view.table) for view in views):
        raise ModelError(f"row is {row!r}. Use a number from 1 to {min(len(view.table) for view in views):,}.")
    first, among = views[0], np.array([row - 1])
    family, observed = first.observations[0].family, responses(first, among).y
    if not len(observed):
        raise ModelError(f"Row {row} is not scored, so it has no probability function. Choose another row.")
    low, high = _reach(views, among, observed[0])
    steps = np.ceil((high - low + 1) / _MOST_BARS)
    grid = np.arange(np.ceil(low), high + 0.5, steps) if family.discrete else np.linspace(low, high, 300)
    canvas.say(f"The probability of each possible response at row {row}. The triangle marks the one observed.")
    axes = canvas.panels([view.name if len(views) > 1 else "" for view in views])
    for ax, view in zip(axes, views, strict=True):
        for level, label in _choices(view).items():
            heights = averaged(view, among, grid, level)
            if family.discrete:
                ax.bar(grid, heights, 0.7 * steps, color=COLOURS[0])
                ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
            else:
                ax.plot(grid, heights, color=canvas.data_look(label)["color"] if label else COLOURS[0])
        ax.plot(responses(view, among).y, 0, "^", color=INK, clip_on=False, zorder=4)
    axes[0].set_ylim(bottom=0)
    canvas.label(first.label(), "probability" if family.discrete else "density")


def _at(view: View, point: Mapping[str, float]) -> View:
    names = view.fitted.setup.names
    values = dict(zip(names, point_of(view.fitted.setup.variables, point, "at", whole=False).tolist(), strict=True))
    title = ", ".join(f"{name} = {value:g}" for name, value in point.items())
    return replace(view, name=title, changed={name: value for name, value in values.items() if not np.isnan(value)})


def _reach(views: Sequence[View], among: Ints, observed: float) -> tuple[float, float]:
    """Where a row's distribution lies: its whole support if that is short, and else four sds about its mean."""
    family = views[0].observations[0].family
    least, most = views[0].values(*family.support())[:, among[0]]
    if most - least <= 40:
        return least, most
    ends = [observed]
    for view in views:
        family = view.observations[0].family
        if (mean := family.mean()) is None or (variance := family.variance()) is None or family.responses:
            ends += _span([Panel("", [view])])[:2]
        else:
            centre, spread = view.values(mean, variance)[:, among[0]]
            ends += [centre - 4 * np.sqrt(spread), centre + 4 * np.sqrt(spread)]
    finite = [end for end in ends if np.isfinite(end)]
    return max(least, min(finite)), min(most, max(finite))


def _surviving(one: Observation) -> Expr:
    family = one.family.d if isinstance(one.family, Censored | Interval) else one.family
    return exp(family.log_sf(one.columns[0]))


def _known_range(view: View) -> Floats:
    """Where each row's true value is known to lie, as (2, rows)."""
    family, columns = view.observations[0].family, view.observations[0].columns
    if isinstance(family, Interval):
        return np.where(np.isnan(ends := view.values(*columns)), [[-np.inf], [np.inf]], ends)
    if len(columns) > 1 or family.over_levels or view.fitted.is_least_squares:
        raise ModelError('The plot "survival" needs a family of one numeric response.')
    y = view.values(columns[0])[0]
    if not isinstance(family, Censored):
        return np.array([y, y])
    left, right = view.values(truth(family.left), truth(family.right)) == 1
    return np.array([np.where(left, -np.inf, y), np.where(right, np.inf, y)])


def survival(canvas: Canvas, panels: Sequence[Panel], *, by: Columns = None) -> None:
    factors = conditions_of(panels, by, 8 if len(panels) == 1 else 1)
    for ax, panel in zip(canvas.panels([panel.title for panel in panels]), panels, strict=True):
        for place, view in enumerate(panel.views):
            ends, mass = _known_range(view), np.sum([scored_mass(view, one) for one in view.observations], axis=0)
            finite = ends[:, mass > 0][np.isfinite(ends[:, mass > 0])]
            grid = np.linspace(finite.min(), finite.max(), 250)
            for label, among in view.conditions(factors).items():
                among = among[mass[among] > 0]
                if place == 0 and len(among):
                    _draw_survivors(canvas, ax, ends[:, among], mass[among], grid, label)
                ax.plot(grid, averaged(view, among, grid, of=_surviving), **canvas.model_look(view, place, label))
    canvas.axes[0].set_ylim(-0.02, 1.02)
    canvas.label(" to ".join(panels[0].views[0].observations[0].names), "proportion above")


def _draw_survivors(canvas: Canvas, ax: Axes, ends: Floats, mass: Floats, grid: Floats, label: str) -> None:
    colour, (lower, upper) = canvas.data_look(label)["color"], ends
    if ((lower == upper) | (upper == np.inf)).all():
        times, codes = np.unique(lower, return_inverse=True)
        at_risk = np.cumsum(np.bincount(codes, mass)[::-1])[::-1]
        share = np.cumprod(1 - np.bincount(codes, mass * (lower == upper)) / at_risk)
        ax.step([grid[0], *times], [1, *share], where="post", color=colour, linewidth=0.9)
        canvas.say("Steps are the Kaplan–Meier estimate, and smooth lines the fitted models.")
    else:
        bounds = [
            1 - np.cumsum(np.histogram(np.minimum(e, 1e308), [-np.inf, *grid], weights=mass)[0]) / mass.sum()
            for e in ends
        ]
        ax.fill_between(grid, *bounds, color=colour, alpha=0.2, linewidth=0)
        canvas.say("Shading is the range that the data leave open, and lines are the fitted models.")
