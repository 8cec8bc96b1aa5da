"""Data against what the models expect: along a predictor, over trials, by condition, or against the prediction."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError
from likelier.report.plots.bins import Points, Rows, bin_codes, pooled, rows_of, scored
from likelier.report.plots.canvas import COLOURS, GREY, MARKERS, Canvas, Columns, Panel, conditions_of, plain
from likelier.report.plots.view import Outcome, View, varying

MOST_SERIES = 8
MOST_MEANS = 60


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
        everything = rows_of(view, outcome, x)
        for condition, among in conditions.items():
            if len(among := among[everything.mass[among] > 0]):
                label = ", ".join(filter(None, [condition, level * (len(outcomes) > 1)]))
                yield label, outcome, scored(everything, among), among


def _draw_points(canvas: Canvas, ax: Axes, points: Points, look: dict[str, Any]) -> None:
    if np.isnan(points.errors).all():
        ax.plot(points.x, points.observed, **(dict(look, markersize=2.5) if len(points.x) > 60 else look))
    else:
        ax.errorbar(points.x, points.observed, points.errors, elinewidth=0.9, **look)
        canvas.say("Bars are 95% confidence intervals that take the observations as independent.")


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
    if (
        x := first.table.find(x) if x else next(iter(amounts([view for panel in panels for view in panel.views])), None)
    ) is None:
        raise ModelError('The model has no numeric predictor to draw a curve over. Name a column as x, or try "means".')
    factors = conditions_of(panels, by, max(1, MOST_SERIES // len(_outcomes(first))), x)
    places = np.concatenate([panel.views[0].table.column(x).numbers() for panel in panels])
    low, middle, high = np.nanquantile(places, [0, 0.5, 1])
    if log and low <= 0:
        raise ModelError(f"{x} goes down to {low:g}, which a logarithmic axis cannot show.")
    log = bool(low > 0 and high > 50 * low and middle < 0.15 * high) if log is None else log
    canvas.say("Points are the data, and lines the fitted models.")
    for ax, panel in zip(canvas.panels([panel.title for panel in panels]), panels, strict=True):
        for place, view in enumerate(panel.views):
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
                wanted = len(panel.views) <= 2 and len(panels) == 1 if band is None else band
                some = np.linspace(0, len(grid) - 1, 100).astype(np.int64)
                if wanted and view.band and (ends := view.band(table.take(some), outcome.level)) is not None:
                    ax.fill_between(grid[some], *ends, color=look["color"], alpha=0.15, linewidth=0)
                    canvas.say("Shading is a pointwise 95% confidence band of the curve.")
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
    for ax, panel in zip(canvas.panels([panel.title for panel in panels]), panels, strict=True):
        for place, view in enumerate(panel.views):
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
    for ax, panel in zip(canvas.panels([panel.title for panel in panels]), panels, strict=True):
        for place, view in enumerate(panel.views):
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
                canvas.say("Bars are 95% confidence intervals that take the observations as independent.")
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
    everything = [rows_of(view, outcome, np.zeros(len(view.table))) for outcome in view.outcomes]
    for condition, among in view.conditions(factors).items():
        for outcome, all_rows in zip(view.outcomes, everything, strict=True):
            if len((rows := scored(all_rows, among)).x):
                level = f"{view.label()} = " * outcome.level.isdigit() + outcome.level
                label = ", ".join(filter(None, [condition, level])) or "all rows"
                yield label, pooled(rows, np.zeros(len(rows.x), np.int64), outcome.is_proportion)
