"""Whole distributions, averaged over rows: histograms, probability functions and quantiles."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError
from likelier.families.base import Family
from likelier.families.censored import Censored
from likelier.fitting.inputs import point_of
from likelier.graph.elementary import exp, expm1
from likelier.graph.expr import NAN, ZERO, Expr, all_of, any_of, where
from likelier.graph.walk import evaluate, symbols
from likelier.inference.options import checked_count
from likelier.language.structure import Observation
from likelier.report.methods import families_in
from likelier.report.plots.canvas import COLOURS, GREY, INK, Canvas, Panel
from likelier.report.plots.panels import Columns, Part, parts, split
from likelier.report.plots.view import View
from likelier.report.text import counted

_QUANTILES = [0.1, 0.3, 0.5, 0.7, 0.9]
_MOST_BARS = 400
# Rows that differ in their predictors are thinned to this many, evenly by weight, before a curve is averaged.
_MOST_DISTINCT = 200


class Responses(NamedTuple):
    """The scored rows that have a place on the axis, and the mass `apart` of those that have not.

    `choice` is 0 unless the response is a time with a choice.
    """

    y: Floats
    choice: Floats
    mass: Floats
    apart: float


def circular_origin(view: View) -> Expr | None:
    """For angles, what to measure them from: the target if the data give one, since errors are what has a shape."""
    centres = [
        family.arguments()[0] for family in families_in(view.observations[0].family) if family.name == "vonmises"
    ]
    if not centres:
        return None
    targets = [leaf for leaf in symbols(centres[:1]) if leaf in view.structure.columns]
    return targets[0] if len(targets) == 1 and not view.structure.columns[targets[0]].levels else ZERO


def scored_mass(view: View, one: Observation) -> Floats:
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
    mass = sum(scored_mass(view, one) for one in view.observations) + np.zeros(len(y))
    is_apart = view.values(any_of(one.applies & _is_apart(one) for one in view.observations))[0, among] == 1
    shown = among[(mass[among] > 0) & ~is_apart]
    return Responses(y[shown], choice[shown], mass[shown], mass[among[is_apart]].sum())


def _is_apart(one: Observation) -> Expr:
    """The test for a probability among densities: a trial without a response, or a hurdle's 0."""
    family, y = one.family, one.response
    return ~family.exact(y) if isinstance(family, Censored) else ZERO if family.discrete else family.is_mass(y)


def _chance_apart(one: Observation) -> Expr:
    family = one.family
    if not isinstance(family, Censored):
        return exp(family.log_density(ZERO))
    low, high = family.cut(0), family.cut(1)
    return NAN if low is None or high is None else -expm1(family.d.log_within(low, high))


def _note_apart(canvas: Canvas, panels: Sequence[Panel]) -> None:
    """Their share in the data and by each model, which a density cannot show."""
    for panel in panels:
        first = panel.views[0]
        rows = _responses(first, np.arange(len(first.table)))
        if rows.apart:
            what = "No response" if first.observations[0].family.responses else "Zeros"
            shares = [f"{rows.apart / (rows.apart + rows.mass.sum()):.1%} in the data"]
            for view in panel.views:
                if any(_is_apart(one) is not ZERO for one in view.observations):
                    masses = [scored_mass(view, one) for one in view.observations]
                    chances = view.values(*map(_chance_apart, view.observations))
                    if np.isfinite(share := np.where(masses, chances * masses, 0).sum() / np.sum(masses)):
                        shares.append(f"{share:.1%} by {view.name if panel.views[1:] else 'the model'}")
            canvas.footnote += f"{what}{f' ({panel.title})' * bool(panels[1:])}: {', '.join(shares)}. "


def _density_of(one: Observation) -> Expr:
    family, y = one.family, one.response
    tests = [~limit.applies | (limit.low <= limit.high) for limit in family.limits(y)]
    tests += [need.holds for need in family.requirements(y) if need.of_support]
    return where(all_of(tests) & ~_is_apart(one), exp(family.log_density(y)), 0)


def averaged(
    view: View, among: Ints, grid: Floats, choice: float = 0.0, of: Callable[[Observation], Expr] = _density_of
) -> Floats:
    """A function of the response, on a grid, averaged over these rows."""
    total, mass, origin = np.zeros(len(grid)), 0.0, circular_origin(view)
    for one in view.observations:
        weights = scored_mass(view, one)[among]
        if not weights.any():
            continue
        root, columns = of(one), one.columns
        leaves = [leaf for leaf in symbols([root]) if leaf not in columns]
        roots = [ZERO if origin is None else origin, *leaves]
        known, shares = view.distinct(roots, among[weights > 0], weights[weights > 0], _MOST_DISTINCT)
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


def _quantiles(values: Floats, mass: Floats, shares: Floats | list[float]) -> Floats:
    return np.asarray(np.quantile(values, shares, weights=mass, method="inverted_cdf"))


def _by_condition(canvas: Canvas, panels: Sequence[Panel], by: Columns) -> list[Part]:
    series, facets = split(canvas, panels, by, 1, ranges=True)
    if panels[0].views[0].is_study:
        canvas.say("The groups' trials are pooled, in the data and in the models alike.")
    found = parts(canvas, panels, [*series, *facets])
    return [part for part in found if len(_responses(part.view, part.among).y)]


def _span(panels: Sequence[Panel]) -> tuple[float, float, Floats]:
    """The range to show, which a few wild values must not stretch, and the quartiles."""
    found = [_responses(panel.views[0], np.arange(len(panel.views[0].table))) for panel in panels]
    y, mass = np.concatenate([x.y for x in found]), np.concatenate([x.mass for x in found])
    least, low, *quartiles, high, most = _quantiles(y, mass, [0, 0.01, 0.25, 0.75, 0.99, 1])
    margin = 0.3 * (high - low) or 1.0
    return max(least, low - margin), min(most, high + margin), np.array(quartiles)


def is_censored_measurement(family: Family) -> bool:
    """Censored times with a choice have a histogram still, since each response's bars leave out the trials without."""
    return isinstance(family, Censored) and not family.responses


def _choices(view: View) -> dict[float, str]:
    levels = view.observations[0].family.responses
    return {level: f"{view.label(1)} = {view.level_label(level)}" for level in levels} or {0.0: ""}


def distribution(canvas: Canvas, panels: Sequence[Panel], *, by: Columns = None, bins: int | None = None) -> None:
    first = panels[0].views[0]
    if is_censored_measurement(first.observations[0].family):
        raise ModelError('A histogram would show censored values as exact. Try the plot "survival".')
    low, high, quartiles = _span(panels)
    origin, discrete = circular_origin(first), first.observations[0].family.discrete
    low, high = (-np.pi, np.pi) if origin is not None else (low, high) if high > low else (low - 1, high + 1)
    canvas.say("The histogram is the data, and lines are the fitted distributions, averaged over the rows.")
    # Two responses would hide each other, so the first hangs below the axis.
    signs, outside = [-1, 1] if len(_choices(first)) == 2 else [1] * len(_choices(first)), 0.0
    for ax, place, view, among in _by_condition(canvas, panels, by):
        y, choice, mass, apart = _responses(view, among)
        if discrete:
            grid = np.arange(low, high + 1, np.ceil((high - low + 1) / _MOST_BARS))
            edges = np.arange(low - 0.5, high + (step := np.ceil((high - low + 1) / (bins or 50))), step)
        else:
            # The width of Freedman and Diaconis.
            count = (high - low) * mass.sum() ** (1 / 3) / (2 * np.ptp(quartiles) or high - low)
            edges = np.linspace(low, high, (bins or int(np.clip(count, np.log2(mass.sum() + 1) + 4, 50))) + 1)
            # Of rounded values, every bar must hold as many steps.
            step = np.diff(np.unique(y)).min(initial=np.inf)
            if bins is None and origin is None and (width := edges[1] - edges[0]) / 10 < step < high - low:
                width, start = step * np.ceil(width / step), y[y >= low].min(initial=high) - step / 2
                edges = np.arange(start, high + width, width)
            margin = 0.03 * (high - low) * (origin is None)
            grid = np.linspace(low - margin, high + margin, 250)
        for sign, (level, label) in zip(signs, _choices(view).items(), strict=False):
            if place == 0:
                heights = np.histogram(y, edges, weights=mass * (choice == level))[0] / np.diff(edges)
                heights /= mass.sum() + apart
                colour, alpha = (canvas.colour(label), 0.35) if label else (GREY, 1.0)
                ax.stairs(sign * heights, edges, fill=True, color=colour, alpha=alpha, linewidth=0)
                canvas.key(label or "data", color=colour, alpha=alpha, marker="s", markersize=9, markeredgewidth=0)
            look = canvas.model_look(view, place, label)
            ax.plot(grid, sign * averaged(view, among, grid, level), marker="." * (discrete and len(grid) < 40), **look)
        if place == 0:
            outside += mass[(y < edges[0]) | (y > edges[-1])].sum()
    _note_apart(canvas, panels)
    canvas.footnote += f"Off the axis: {counted(outside, 'value')}. " * bool(outside)
    ax = canvas.axes[0]
    if discrete:
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    if origin is not None:
        ax.set_xticks(np.pi * np.linspace(-1, 1, 5), ["−π", "−π/2", "0", "π/2", "π"])
    if min(signs) < 0:
        ax.yaxis.set_major_formatter(lambda value, _: f"{abs(value):.10g}")
    else:
        ax.set_ylim(bottom=0)
    measured = f" − {origin.name}" if origin is not None and not origin.is_constant else ""
    canvas.label(first.label() + measured, "probability" if discrete else "density")


def rt(canvas: Canvas, panels: Sequence[Panel], *, by: Columns = None) -> None:
    first = panels[0].views[0]
    if first.observations[0].family.discrete or is_censored_measurement(first.observations[0].family):
        raise ModelError('The plot "rt" needs a continuous response that is not censored.')
    low, high, _ = _span(panels)
    grid = np.linspace(low - 0.5 * (high - low), high, 400)
    canvas.say(
        "Points are the data's 0.1, 0.3, 0.5, 0.7 and 0.9 quantiles, and lines the fitted distribution functions."
    )
    if first.observations[0].family.responses:
        canvas.say("Each rises to the probability of its response.")
    for ax, place, view, among in _by_condition(canvas, panels, by):
        y, choice, mass, apart = _responses(view, among)
        for level, label in _choices(view).items():
            if place == 0 and (chosen := choice == level).any():
                places = _quantiles(y[chosen], mass[chosen], _QUANTILES)
                heights = np.array(_QUANTILES) * mass[chosen].sum() / (mass.sum() + apart)
                # A distribution function counts the zeros that lie below, and a response's own curve does not.
                heights += 0 if label else apart / (mass.sum() + apart) * (places > 0)
                ax.plot(places, heights, **canvas.data_look(label))
            if label:
                density = averaged(view, among, grid, level)
                cumulative = (np.cumsum(density) - density / 2) * (grid[1] - grid[0])
            else:
                cumulative = averaged(view, among, grid, of=lambda one: exp(one.family.log_cdf(one.response)))
            ax.plot(grid, cumulative, **canvas.model_look(view, place, label))
    _note_apart(canvas, panels)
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
    family, rows = first.observations[0].family, _responses(first, among)
    if not (len(rows.y) or rows.apart):
        raise ModelError(f"Row {row} is not scored, so it has no probability function. Choose another row.")
    low, high = _reach(views, among, rows.y)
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
                ax.plot(grid, heights, color=canvas.colour(label) if label else COLOURS[0])
                if label:
                    canvas.key(label, color=canvas.colour(label), linestyle="-")
        ax.plot(rows.y, 0 * rows.y, "^", color=INK, clip_on=False, zorder=4)
    axes[0].set_ylim(bottom=0)
    canvas.label(first.label(), "probability" if family.discrete else "density")


def _at(view: View, point: Mapping[str, float]) -> View:
    given = point_of(view.fitted.setup.variables, point, "at", whole=False)[:, None]
    title = ", ".join(f"{name} = {value:g}" for name, value in point.items())
    return replace(view, name=title, point=np.where(np.isnan(given), view.fitted.point, given))


def _reach(views: Sequence[View], among: Ints, observed: Floats) -> tuple[float, float]:
    """Where a row's distribution lies: its whole support if that is short, and else four sds about its mean."""
    family = views[0].observations[0].family
    least, most = views[0].values(*family.support())[:, among[0]]
    if most - least <= 40:
        return least, most
    ends = [*observed]
    for view in views:
        family = view.observations[0].family
        if (mean := family.mean()) is None or (variance := family.variance()) is None or family.responses:
            ends += _span([Panel("", [view])])[:2]
        else:
            centre, spread = view.values(mean, variance)[:, among[0]]
            ends += [centre - 4 * np.sqrt(spread), centre + 4 * np.sqrt(spread)]
    finite = [end for end in ends if np.isfinite(end)]
    return max(least, min(finite)), min(most, max(finite))
