"""Whole distributions, averaged over rows: histograms, probability functions, quantiles and survival curves."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError
from likelier.families.censored import Censored
from likelier.families.interval import Interval
from likelier.fitting.inputs import point_of
from likelier.graph.elementary import exp
from likelier.graph.expr import ZERO, Expr, all_of, truth, where
from likelier.graph.walk import evaluate, symbols
from likelier.inference.options import checked_count
from likelier.language.structure import Observation
from likelier.report.methods import families_in
from likelier.report.plots.canvas import COLOURS, GREY, INK, Canvas, Columns, Panel, conditions_of
from likelier.report.plots.view import View

_QUANTILES = [0.1, 0.3, 0.5, 0.7, 0.9]
_MOST_BARS = 400
# Rows that differ in their predictors are thinned to this many, evenly by weight, before a curve is averaged.
_MOST_DISTINCT = 120


class Responses(NamedTuple):
    """The scored rows. `choice` is 0 unless the response is a time with a choice."""

    y: Floats
    choice: Floats
    mass: Floats


def circular_origin(view: View) -> Expr | None:
    """For angles, what to measure them from: the target if the data give one, since errors are what has a shape."""
    centres = [
        family.arguments()[0] for family in families_in(view.observations[0].family) if family.name == "vonmises"
    ]
    if not centres:
        return None
    targets = [leaf for leaf in symbols(centres[:1]) if leaf in view.structure.columns]
    return targets[0] if len(targets) == 1 and not view.structure.columns[targets[0]].levels else ZERO


def _scored_mass(view: View, one: Observation) -> Floats:
    return view.mass(where(one.applies & ~one.family.is_missing(one.response), 1, 0))


def _responses(view: View, among: Ints) -> Responses:
    first = view.observations[0]
    if view.fitted.is_least_squares:
        raise ModelError(
            "Least squares fits only a mean, so there is no distribution to draw. Give the model a family."
        )
    if (first.family.over_levels and not first.family.responses) or len(first.names) > 1 + bool(first.family.responses):
        raise ModelError(f'{first.family.name} has no histogram to draw. Try the plot "means" or "survival".')
    columns, origin = first.columns, circular_origin(view)
    y, choice = view.values(columns[0] - (ZERO if origin is None else origin), columns[1] if len(columns) > 1 else ZERO)
    y = y if origin is None else (y + np.pi) % (2 * np.pi) - np.pi
    mass = sum(_scored_mass(view, one) for one in view.observations) + np.zeros(len(y))
    among = among[mass[among] > 0]
    return Responses(y[among], choice[among], mass[among])


def _density_of(one: Observation) -> Expr:
    family, y = one.family, one.response
    tests = [~limit.applies | (limit.low <= limit.high) for limit in family.limits(y)]
    tests += [need.holds for need in family.requirements(y) if need.of_support]
    return where(all_of(tests), exp(family.log_density(y)), 0)


def _averaged(
    view: View, among: Ints, grid: Floats, choice: float = 0.0, of: Callable[[Observation], Expr] = _density_of
) -> Floats:
    """A function of the response, on a grid, averaged over these rows."""
    total, mass, origin = np.zeros(len(grid)), 0.0, circular_origin(view)
    for one in view.observations:
        weights = _scored_mass(view, one)[among]
        if not weights.any():
            continue
        root, columns = of(one), one.columns
        leaves = [leaf for leaf in symbols([root]) if leaf not in columns]
        known, shares = _distinct(
            view.values(ZERO if origin is None else origin, *leaves)[:, among[weights > 0]], weights[weights > 0]
        )
        origins, *spread = np.repeat(known, len(grid), axis=1)
        given = dict(zip(leaves, spread, strict=True))
        y = np.tile(grid, len(shares)) + origins
        if origin is not None:
            # A uniform component knows nothing of circles, so angles go back to the turn that the data use.
            first = -np.pi * (np.nanmin(view.values(columns[0])) < 0)
            y = (y - first) % (2 * np.pi) + first
        given |= dict(zip(columns, [y, choice + 0 * y], strict=False))
        total += shares @ np.nan_to_num(evaluate(root, given) + 0 * origins, posinf=np.nan).reshape(len(shares), -1)
        mass += weights.sum()
    return total / (mass or 1.0)


def _distinct(rows: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The distinct columns of `rows`, or an even selection of them, with weights of the same sum."""
    order = np.lexsort(rows)
    rows, total = rows[:, order], np.cumsum(weights[order])
    last = np.flatnonzero(np.append(np.nan_to_num(np.diff(rows)).any(axis=0), True))
    if len(last) <= _MOST_DISTINCT:
        return rows[:, last], np.diff(total[last], prepend=0)
    share = total[-1] / _MOST_DISTINCT
    return rows[:, np.searchsorted(total, (np.arange(_MOST_DISTINCT) + 0.5) * share)], np.full(_MOST_DISTINCT, share)


def _quantiles(values: Floats, mass: Floats, shares: Floats | list[float]) -> Floats:
    return np.asarray(np.quantile(values, shares, weights=mass, method="inverted_cdf"))


def _by_condition(canvas: Canvas, panels: Sequence[Panel], by: Columns) -> Iterator[tuple[Axes, int, View, Ints]]:
    """A panel for each condition of each panel given; and in it each model with its place and its rows."""
    factors = conditions_of(panels, by, 12 if len(panels) == 1 else 1)
    cells = [(panel, condition) for panel in panels for condition in panel.views[0].conditions(factors)]
    if len(cells) > 120:
        raise ModelError(f"This figure would have {len(cells):,} panels. Choose fewer conditions or groups.")
    axes = canvas.panels([", ".join(filter(None, [panel.title, condition])) for panel, condition in cells])
    for ax, (panel, condition) in zip(axes, cells, strict=True):
        for place, view in enumerate(panel.views):
            if len(_responses(view, among := view.conditions(factors)[condition]).y):
                yield ax, place, view, among


def _span(panels: Sequence[Panel]) -> tuple[float, float, Floats]:
    """The range to show, which a few wild values must not stretch, and the quartiles."""
    found = [_responses(panel.views[0], np.arange(len(panel.views[0].table))) for panel in panels]
    y, _, mass = map(np.concatenate, zip(*found, strict=True))
    least, low, *quartiles, high, most = _quantiles(y, mass, [0, 0.01, 0.25, 0.75, 0.99, 1])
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
        y, choice, mass = _responses(view, among)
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
            ax.plot(grid, _averaged(view, among, grid, level), marker="." * (discrete and len(grid) < 40), **look)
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
        y, choice, mass = _responses(view, among)
        for level, label in _choices(view).items():
            if place == 0 and (chosen := choice == level).any():
                heights = np.array(_QUANTILES) * mass[chosen].sum() / mass.sum()
                ax.plot(_quantiles(y[chosen], mass[chosen], _QUANTILES), heights, **canvas.data_look(label))
            if label:
                density = _averaged(view, among, grid, level)
                cumulative = (np.cumsum(density) - density / 2) * (grid[1] - grid[0])
            else:
                cumulative = _averaged(view, among, grid, of=lambda one: exp(one.family.log_cdf(one.response)))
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
    row = checked_count("row", row, 1, min(len(view.table) for view in views))
    first, among = views[0], np.array([row - 1])
    family, observed = first.observations[0].family, _responses(first, among).y
    if not len(observed):
        raise ModelError(f"Row {row} is not scored, so it has no probability function. Choose another row.")
    low, high = _reach(views, among, observed[0])
    steps = np.ceil((high - low + 1) / _MOST_BARS)
    grid = np.arange(np.ceil(low), high + 0.5, steps) if family.discrete else np.linspace(low, high, 300)
    canvas.say(f"The probability of each possible response at row {row}. The triangle marks the one observed.")
    axes = canvas.panels([view.name if len(views) > 1 else "" for view in views])
    for ax, view in zip(axes, views, strict=True):
        for level, label in _choices(view).items():
            heights = _averaged(view, among, grid, level)
            if family.discrete:
                ax.bar(grid, heights, 0.7 * steps, color=COLOURS[0])
                ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
            else:
                ax.plot(grid, heights, color=canvas.data_look(label)["color"] if label else COLOURS[0])
        ax.plot(_responses(view, among).y, 0, "^", color=INK, clip_on=False, zorder=4)
    axes[0].set_ylim(bottom=0)
    canvas.label(first.label(), "probability" if family.discrete else "density")


def _at(view: View, point: Mapping[str, float]) -> View:
    given = point_of(view.fitted.setup.variables, point, "at", whole=False)[:, None]
    title = ", ".join(f"{name} = {value:g}" for name, value in point.items())
    return replace(view, name=title, point=np.where(np.isnan(given), view.fitted.point, given))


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
    for ax, place, view in canvas.each_model(panels):
        ends, mass = _known_range(view), np.sum([_scored_mass(view, one) for one in view.observations], axis=0)
        finite = ends[:, mass > 0][np.isfinite(ends[:, mass > 0])]
        grid = np.linspace(finite.min(), finite.max(), 250)
        for label, among in view.conditions(factors).items():
            among = among[mass[among] > 0]
            if place == 0 and len(among):
                _draw_survivors(canvas, ax, ends[:, among], mass[among], grid, label)
            ax.plot(grid, _averaged(view, among, grid, of=_surviving), **canvas.model_look(view, place, label))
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
