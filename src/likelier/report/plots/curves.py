"""Data against what the models expect: along a predictor, over trials, by condition, by prediction, or as an ROC."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy import special

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError, listing, named
from likelier.report.plots.canvas import COLOURS, GREY, MARKERS, Canvas, Columns, Panel, conditions_of, plain
from likelier.report.plots.view import Outcome, View, varying

MOST_SERIES = 8
MOST_MEANS = 60
_BARS = "Bars are 95% confidence intervals that take the observations as independent."
_NOISE = re.compile(r".* = (0|new|noise|lure|foil|absent|distractor|false)", re.IGNORECASE)


class Rows(NamedTuple):
    """One outcome at some rows. Each stands for `mass` observations."""

    x: Floats
    observed: Floats
    predicted: Floats
    mass: Floats


class Points(NamedTuple):
    """`errors` are the distances down and up to the ends of each 95% interval, NaN where there is none."""

    x: Floats
    observed: Floats
    predicted: Floats
    errors: Floats


def _rows_of(view: View, outcome: Outcome, x: Floats | None = None) -> Rows:
    """Without `x`, the prediction serves as it."""
    observed, predicted = view.values(outcome.observed, outcome.predicted)
    x = predicted if x is None else x
    return Rows(x, observed, predicted, np.where(np.isfinite(x + observed), view.mass(outcome.trials), 0.0))


def _scored(rows: Rows, among: Ints) -> Rows:
    among = among[rows.mass[among] > 0]
    return Rows(*(values[among] for values in rows))


def bin_codes(rows: Rows, is_proportion: bool, bins: int | None) -> tuple[Ints, bool]:
    """Each row's point, and whether rows with different x share one."""
    values, codes = np.unique(rows.x, return_inverse=True)
    per_value = rows.mass.sum() / len(values)
    if bins is None and not is_proportion and len(codes) <= 500 and per_value < 3:
        return np.arange(len(codes)), False
    if len(values) <= (bins or (60 if per_value >= 10 else 12 if per_value >= 4 else 4)):
        return codes, False
    count = bins or int(np.clip(np.sqrt(rows.mass.sum()) / 2, 4, 20 if is_proportion else 30))
    # Bins hold about equally many observations, and never part rows of equal x.
    mass = np.bincount(codes, rows.mass)
    place = ((np.cumsum(mass) - mass / 2) / mass.sum() * count).astype(np.int64)
    return np.unique(place, return_inverse=True)[1][codes], True


def pooled(rows: Rows, codes: Ints, is_proportion: bool) -> Points:
    """Means by code, with Wilson's interval for a proportion and Student's for anything else."""
    n = np.bincount(codes, rows.mass)
    x, mean, predicted = (np.bincount(codes, rows.mass * values) / n for values in rows[:3])
    with np.errstate(all="ignore"):
        if is_proportion:
            z = special.ndtri(0.975)
            centre = (n * mean + z**2 / 2) / (n + z**2)
            half = z * np.sqrt(n * np.abs(mean * (1 - mean)) + z**2 / 4) / (n + z**2)
        else:
            squares = np.bincount(codes, rows.mass * (rows.observed - mean[codes]) ** 2)
            centre, half = mean, np.asarray(special.stdtrit(n - 1, 0.975) * np.sqrt(squares / (n - 1) / n), float)
    errors = np.abs([mean - centre + half, centre + half - mean])
    order = np.argsort(x, kind="stable")
    return Points(x[order], mean[order], predicted[order], errors[:, order])


def amounts(views: Sequence[View]) -> list[str]:
    """The predictors that could serve as a horizontal axis, the one with the most values first."""
    counts = {header: count for header, (has_levels, count) in varying(views).items() if not has_levels and count > 2}
    return sorted(counts, key=lambda header: -counts[header])


def _outcomes(view: View) -> list[Outcome]:
    if not view.outcomes:
        raise ModelError(f'{view.observations[0].family.name} has no mean to draw here. Try the plot "distribution".')
    # Of two levels, one tells all.
    return view.outcomes[-1:] if len(view.outcomes) == 2 else view.outcomes


def _quantity(view: View) -> str:
    outcomes = _outcomes(view)
    if outcomes[0].level:
        subject = f"{view.label()} = " * (len(view.observations[0].names) == 1) + outcomes[0].level
        return f"proportion with {subject}" if len(outcomes) == 1 else "proportion"
    return f"{view.label()} (proportion)" if outcomes[0].is_proportion else view.label()


def _series(view: View, factors: Sequence[str], x: Floats | None) -> Iterator[tuple[str, Outcome, Rows, Ints]]:
    outcomes, conditions = _outcomes(view), view.conditions(factors)
    for outcome in outcomes:
        level = f"{view.label()} = " * (len(view.observations[0].names) == 1) + outcome.level
        everything = _rows_of(view, outcome, x)
        for condition, among in conditions.items():
            if len(among := among[everything.mass[among] > 0]):
                label = ", ".join(filter(None, [condition, level * (len(outcomes) > 1)]))
                yield label, outcome, _scored(everything, among), among


def _draw_points(canvas: Canvas, ax: Axes, points: Points, look: dict[str, Any]) -> None:
    if np.isnan(points.errors).all():
        ax.plot(points.x, points.observed, **(dict(look, markersize=2.5) if len(points.x) > 60 else look))
    else:
        ax.errorbar(points.x, points.observed, points.errors, elinewidth=0.9, **look)
        canvas.say(_BARS)


def _points(canvas: Canvas, rows: Rows, outcome: Outcome, bins: int | None) -> Points:
    codes, is_binned = bin_codes(rows, outcome.is_proportion, bins)
    if is_binned:
        canvas.say("Each point pools a bin of neighbouring rows; the models were fitted to the rows themselves.")
    return pooled(rows, codes, outcome.is_proportion)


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
    factors = conditions_of(panels, by, max(1, MOST_SERIES // len(_outcomes(first))), x)
    places = np.concatenate([panel.views[0].table.column(x).numbers() for panel in panels])
    low, middle, high = np.nanquantile(places, [0, 0.5, 1])
    if log and low <= 0:
        raise ModelError(f"{x} goes down to {low:g}, which a logarithmic axis cannot show.")
    log = bool(low > 0 and high > 50 * low and middle < 0.15 * high) if log is None else log
    canvas.say("Points are the data, and lines the fitted models.")
    for ax, place, view in canvas.each_model(panels):
        averaged = [header for header in varying([view]) if header not in (x, *factors)]
        for label, outcome, rows, among in _series(view, factors, view.table.column(x).numbers()):
            points = _points(canvas, rows, outcome, bins)
            if place == 0:
                _draw_points(canvas, ax, points, canvas.data_look(label))
            look = canvas.model_look(view, place, label)
            if averaged or view.structure.states or view.predictors.get(x):
                canvas.say("A line joins the model's mean predictions for the rows behind each point.")
                ax.plot(points.x, points.predicted, **look)
                continue
            if view.structure.effects:
                own = "the group's estimated effects" if view.members is not None else "the population's mean"
                canvas.say(f"A curve shows {own}.")
            grid = (np.geomspace if log else np.linspace)(rows.x.min(), rows.x.max(), 300)
            table = view.table.take(np.full(len(grid), among[0])).with_columns({x: grid})
            ax.plot(grid, view.values(outcome.predicted, table=table)[0], **look)
            wanted = len(panels[0].views) <= 2 and len(panels) == 1 if band is None else band
            some = np.linspace(0, len(grid) - 1, 100).astype(np.int64)
            if wanted and (ends := view.band(table.take(some), outcome.level)) is not None:
                ax.fill_between(grid[some], *ends, color=look["color"], alpha=0.15, linewidth=0)
                canvas.say("Shading is a pointwise 95% confidence band of the curve.")
    for ax in canvas.axes:
        if log:
            ax.set_xscale("log")
        elif (places == np.rint(places)).all():
            ax.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    canvas.label(x, _quantity(first))
    _keep_to_proportions(canvas, first)


def _keep_to_proportions(canvas: Canvas, view: View) -> None:
    low, high = canvas.axes[0].get_ylim()
    if view.outcomes[0].is_proportion and high - low > 0.5:
        canvas.axes[0].set_ylim(-0.02, 1.02)


def learning(canvas: Canvas, panels: Sequence[Panel], *, by: Columns = None, bins: int | None = None) -> None:
    factors = conditions_of(panels, by, 1)
    canvas.say("Points are the data by place in the sequence, and lines the models' predictions given the rows before.")
    for ax, place, view in canvas.each_model(panels):
        for label, outcome, rows, _ in _series(view, factors, view.positions):
            is_crowded = bins is None and rows.x.max() > 25 and len(rows.x) >= 10 * rows.x.max()
            points = _points(canvas, rows, outcome, 25 if is_crowded else bins)
            if place == 0:
                _draw_points(canvas, ax, points, canvas.data_look(label))
            ax.plot(points.x, points.predicted, **canvas.model_look(view, place, label))
    canvas.label("trial", _quantity(panels[0].views[0]))
    _keep_to_proportions(canvas, panels[0].views[0])


def calibration(canvas: Canvas, panels: Sequence[Panel], *, bins: int | None = None) -> None:
    canvas.say("The data against each model's predictions. Points on the diagonal are predicted well.")
    for ax, place, view in canvas.each_model(panels):
        series = list(_series(view, [], None))
        rows = Rows(*map(np.concatenate, zip(*(rows for _, _, rows, _ in series), strict=True)))
        points = _points(canvas, rows, series[0][1], bins)
        _draw_points(canvas, ax, points, canvas.data_look(view.name))
        if place == 0:
            ax.axline((points.x[0], points.x[0]), slope=1, color=GREY, linewidth=1, zorder=0)
    canvas.label("predicted", f"observed {_quantity(panels[0].views[0])}")


def means(canvas: Canvas, panels: Sequence[Panel], *, by: Columns = None) -> None:
    first = panels[0].views[0]
    factors = conditions_of(panels, by, MOST_MEANS)
    canvas.say("Black points are the data, and open marks the models' predictions.")
    found = [[dict(_means(view, factors)) for view in panel.views] for panel in panels]
    labels = list(dict.fromkeys(label for panel in found for label in panel[0]))
    if len(labels) > 4 * MOST_MEANS:
        raise ModelError(f'There are {len(labels):,} means, too many to draw. Try the plot "calibration".')
    size = (5.5 if len(panels) == 1 else 2.2, 1.0 + 0.24 * len(labels) + 0.4 * (len(panels) == 1))
    for ax, panel, by_model in zip(canvas.panels([p.title for p in panels], size=size), panels, found, strict=True):
        for place, (view, by_label) in enumerate(zip(panel.views, by_model, strict=True)):
            heights = [labels.index(label) for label in by_label if label in labels]
            _, observed, predicted, errors = map(np.hstack, zip(*(by_label[labels[h]] for h in heights), strict=True))
            if place == 0:
                ax.errorbar(observed, heights, xerr=errors, elinewidth=0.9, **canvas.data_look())
                canvas.say(_BARS)
            look: dict[str, Any] = {"color": COLOURS[place % len(COLOURS)], "marker": MARKERS[1:][place % 7]}
            look |= {"markerfacecolor": "none", "markersize": 7, "markeredgewidth": 1.2, "linestyle": "none"}
            ax.plot(predicted, heights, **look)
            canvas.key(view.name, **look)
        ax.set_yticks(range(len(labels)), map(plain, labels))
        ax.set_ylim(len(labels) - 0.5, -0.5)
        ax.grid(axis="y", color="#EEEEEE")
    canvas.legend_outside = True
    canvas.label("proportion" if first.outcomes[0].level else _quantity(first), "")


def _means(view: View, factors: Sequence[str]) -> Iterator[tuple[str, Points]]:
    _outcomes(view)
    everything = [_rows_of(view, outcome, np.zeros(len(view.table))) for outcome in view.outcomes]
    for condition, among in view.conditions(factors).items():
        for outcome, all_rows in zip(view.outcomes, everything, strict=True):
            if len((rows := _scored(all_rows, among)).x):
                level = f"{view.label()} = " * outcome.level.isdigit() + outcome.level
                label = ", ".join(filter(None, [condition, level])) or "all rows"
                yield label, pooled(rows, np.zeros(len(rows.x), np.int64), outcome.is_proportion)


def _counts(view: View) -> Floats:
    """(observed or predicted, ratings, rows)."""
    if not view.outcomes or not view.outcomes[0].is_proportion:
        raise ModelError("An ROC needs ratings or yes/no answers: categorical, multinomial, binomial or bernoulli.")
    found = [_rows_of(view, outcome) for outcome in view.outcomes]
    counts = np.nan_to_num([[rows.observed * rows.mass, rows.predicted * rows.mass] for rows in found]).swapaxes(0, 1)
    return counts if len(found) > 1 else np.concatenate([found[0].mass - counts, counts], axis=1)


def _rates(counts: Floats, among: Ints) -> Floats:
    """The share of each rating and those above it, from the highest down, after a first 0."""
    cumulative = np.cumsum(counts[:, ::-1, among].sum(axis=2), axis=1)
    with np.errstate(invalid="ignore"):
        return np.hstack([np.zeros((2, 1)), cumulative / cumulative[:, -1:]])


def _levels_by_rating(view: View, counts: Floats, header: str) -> dict[str, float]:
    found = {label: float(_rates(counts, rows)[0].sum()) for label, rows in view.conditions([header]).items()}
    return dict(sorted(found.items(), key=lambda item: item[1]))


def roc(canvas: Canvas, panels: Sequence[Panel], *, signal: str | None = None, noise: object = None) -> None:
    first = panels[0].views[0]
    counts = _counts(first)
    factors = [header for header, (_, count) in varying(panels[0].views).items() if count <= 12]
    if signal is None and not factors:
        raise ModelError("An ROC needs a column that tells signal from noise. Name it as signal.")

    def plausibility(header: str) -> tuple[bool, float]:
        ratings = _levels_by_rating(first, counts, header)
        return any(map(_NOISE.fullmatch, ratings)), float(np.ptp([*ratings.values()]))

    signal = first.table.find(signal) if signal else max(factors, key=plausibility)
    levels = list(_levels_by_rating(first, counts, signal))
    lure = next(filter(_NOISE.fullmatch, levels), levels[0]) if noise is None else f"{signal} = {noise}"
    if lure not in levels:
        raise ModelError(f"noise is {noise!r}, but the data have {listing(levels)}.")
    # Some scales run from "sure old" down.
    direction = -1 if lure == levels[-1] else 1
    canvas.say(f"Hits against false alarms ({lure}) at each criterion. Lines join the models' predictions.")
    size = (3.8, 3.7) if len(panels) == 1 else (2.0, 2.0)
    models = canvas.each_model(panels, size)
    for ax in canvas.axes:
        ax.plot([0, 1], [0, 1], color=GREY, linewidth=1)
        ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    for ax, place, view in models:
        counts, by_level = _counts(view)[:, ::direction], view.conditions([signal])
        others = view.conditions([header for header in factors if header != signal]).values()
        for level in (level for level in by_level if level != lure and lure in by_level):
            pairs = [[_rates(counts, np.intersect1d(o, by_level[k])) for k in (lure, level)] for o in others]
            observed, predicted = np.concatenate(pairs, axis=2).swapaxes(0, 1)
            series = level * (len(levels) > 2)
            if place == 0:
                is_inside = (observed.sum(axis=0) > 0) & (observed.sum(axis=0) < 2)
                ax.plot(*observed[:, is_inside], **canvas.data_look(series))
            predicted = predicted[:, ~np.isnan(predicted).any(axis=0)]
            ax.plot(*predicted[:, np.lexsort(predicted[::-1])], **canvas.model_look(view, place, series))
    canvas.label("false-alarm rate", "hit rate")
