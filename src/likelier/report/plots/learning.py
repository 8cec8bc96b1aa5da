"""Choices, or any other response, over the trials of a sequence."""

from collections.abc import Sequence

import numpy as np
from matplotlib.ticker import MaxNLocator

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError, named
from likelier.graph.walk import symbols
from likelier.model.subsample import kinds
from likelier.report.plots.canvas import GREY, Canvas, Panel
from likelier.report.plots.panels import FEW_SERIES, Columns, parts, split
from likelier.report.plots.points import (
    Rows,
    binned,
    by_condition,
    draw_points,
    keep_to_proportions,
    level_of,
    outcomes_of,
    quantity,
    rows_of,
)
from likelier.report.plots.view import View

_MOST_BLOCKS = 20
# A proportion of fewer choices than this is mostly noise.
_CHOICES_IN_BLOCK = 20
# Trials at the mean payoff that are added to each option's, so that one lucky try does not make it the best.
_PRIOR_TRIALS = 2


def learning(
    canvas: Canvas,
    panels: Sequence[Panel],
    *,
    by: Columns = None,
    bins: int | None = None,
    best: str | bool | None = None,
) -> None:
    first = panels[0].views[0]
    if best is None:
        best = _is_counterbalanced([panel.views[0] for panel in panels])
    colours = FEW_SERIES if best or len(outcomes_of(first)) == 1 else 1
    series, facets = split(canvas, panels, by, colours, facets=colours == 1 and len(panels) == 1)
    canvas.say("Points are the data by place in the sequence, and lines the models' predictions given the rows before.")
    if best is True:
        canvas.say("The best option is the one that paid most, on average, in its sequence.")
    for ax, place, view, among in parts(canvas, panels, facets):
        each = {level_of(view, outcome): rows_of(view, outcome, view.positions) for outcome in outcomes_of(view)}
        is_alone = not series and (bool(best) or len(each) == 1)
        if best and place == 0:
            ax.axhline(1 / max(2, len(view.outcomes)), color=GREY, linewidth=1, zorder=0)
            canvas.say("The grey line is chance.")
        for level, everything in ({"": _of_best(view, best)} if best else each).items():
            for condition, rows, _ in by_condition(view, everything, series, among):
                is_proportion = view.outcomes[0].is_proportion
                points = binned(canvas, rows, is_proportion, bins or _blocks(rows, is_proportion, is_alone))
                label = ", ".join(filter(None, [condition, level * (len(each) > 1)]))
                if place == 0:
                    draw_points(canvas, ax, view, points, label)
                ax.plot(points.x, points.predicted, **canvas.model_look(view, place, label))
    canvas.axes[0].xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    canvas.label("trial", "proportion choosing the best option" if best else quantity(canvas, first))
    keep_to_proportions(canvas, first)


def _blocks(rows: Rows, is_proportion: bool, is_alone: bool) -> int | None:
    """Several series with their bars need more room."""
    most = _MOST_BLOCKS if is_alone else _MOST_BLOCKS // 2
    if is_proportion:
        return int(np.clip(rows.mass.sum() // _CHOICES_IN_BLOCK, 4, most))
    return most if len(rows.x) >= 10 * rows.x.max() else None


def _options(view: View) -> tuple[list[str], Rows]:
    """Their levels; and rows whose observed and predicted values are (options, rows)."""
    each = [rows_of(view, outcome, view.positions) for outcome in view.outcomes]
    observed, predicted = np.array([(rows.observed, rows.predicted) for rows in each]).swapaxes(0, 1)
    if len(each) == 1:
        observed, predicted = (np.vstack([1 - share, share]) for share in (observed, predicted))
    levels = [outcome.level for outcome in view.outcomes] if len(each) > 1 else ["0", "1"]
    return levels, each[0]._replace(observed=observed, predicted=predicted)


def _payoff(view: View) -> Floats | None:
    """The one column of amounts that a choice's model reads only to update its states."""
    if not view.outcomes or not view.outcomes[0].is_proportion:
        return None
    structure = view.structure
    responses = {leaf for one in view.observations for leaf in one.columns}
    leaves = set(symbols([state.following for state in structure.states])) - responses
    columns = [
        facts for leaf, facts in structure.columns.items() if leaf in leaves and not (facts.is_text or facts.levels)
    ]
    headers = [facts.header for facts in columns if facts.header and facts.header not in view.predictors]
    return view.codes(headers[0]) if len(headers) == 1 else None


def _best_paying(view: View, payoff: Floats) -> tuple[Ints, Ints]:
    """The option that paid best in each problem, which is a sequence with one stimulus; and each row's problem."""
    stimuli = [view.codes(header) for header, has_levels in view.predictors.items() if has_levels]
    problems, (_, rows) = kinds([view.sequences, *stimuli]), _options(view)
    tries = np.nan_to_num(rows.observed) * rows.mass * np.isfinite(payoff)
    gains = np.nan_to_num(payoff - np.nanmean(payoff))
    means = [np.bincount(problems, own * gains) / (np.bincount(problems, own) + _PRIOR_TRIALS) for own in tries]
    return np.argmax(means, axis=0), problems


def _is_counterbalanced(views: Sequence[View]) -> bool:
    """Whether no option is the best much more often than by chance, so that its own curve would be flat."""
    if any(payoff is None for payoff in map(_payoff, views)):
        return False
    winners = np.concatenate([_best_paying(view, _payoff_of(view))[0] for view in views])
    return bool(np.bincount(winners).max() <= 1.5 * len(winners) / max(2, len(views[0].outcomes)))


def _payoff_of(view: View) -> Floats:
    if (payoff := _payoff(view)) is None:
        advice = "Name a column that holds each trial's best option as " + named("plot.best") + "."
        raise ModelError(f"It is not clear which column has the payoffs of {view.name}. " + advice)
    return payoff


def _of_best(view: View, best: str | bool) -> Rows:
    """Whether the best option was chosen, and the probability of that."""
    if not view.outcomes[0].is_proportion:
        raise ModelError(named("plot.best") + f" is for choices, and {view.measure} is an amount.")
    levels, rows = _options(view)
    if isinstance(best, str):
        header, option = view.table.find(best), np.full(len(rows.x), -1)
        for label, among in view.conditions([header]).items():
            if (level := label.removeprefix(f"{header} = ")) in levels:
                option[among] = levels.index(level)
            elif not np.isnan(view.codes(header)[among[0]]):
                raise ModelError(f"{label} in {view.table.describe_rows(among)}, which is no level of {view.measure}.")
    else:
        winners, problems = _best_paying(view, _payoff_of(view))
        option = winners[problems]
    observed, predicted = (values[option, np.arange(len(option))] for values in (rows.observed, rows.predicted))
    return rows._replace(observed=observed, predicted=predicted, mass=rows.mass * (option >= 0))
