"""Choices, or any other response, over the trials of a sequence."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from likelier.arrays import Flags, Floats
from likelier.errors import DataError, ModelError, named, option, spelled
from likelier.graph.expr import Expr, choose, constant
from likelier.graph.walk import substitute, symbols
from likelier.report.plots.canvas import GREY, Canvas, Panel
from likelier.report.plots.panels import FEW_SERIES, Columns, parts, split
from likelier.report.plots.points import (
    Rows,
    binned,
    by_condition,
    dodge,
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
# An option's own curve is flat unless it is the favourite this much more often than by chance.
_AGREEMENT = 4 / 3


class Target(NamedTuple):
    """The options whose choice is shown. `flags` has, for each level, whether it is among them at each row."""

    flags: dict[str, Flags]
    name: str
    meaning: str


def learning(
    canvas: Canvas,
    panels: Sequence[Panel],
    *,
    by: Columns = None,
    bins: int | None = None,
    best: str | bool | None = None,
) -> None:
    first, targets = panels[0].views[0], _targets(panels, best)
    target = targets.get(first)
    colours = FEW_SERIES if target or len(outcomes_of(first)) == 1 else 1
    series, facets = split(canvas, panels, by, colours, facets=colours == 1 and len(panels) == 1)
    canvas.say("Points are the data by place in the sequence, and lines the models' predictions given the rows before.")
    undecided = 0.0
    for ax, place, view, among in parts(canvas, panels, facets):
        each = {level_of(view, outcome): rows_of(view, outcome, view.positions) for outcome in outcomes_of(view)}
        if target:
            levels, rows = _options(view)
            flags = np.array([targets[view].flags[level] for level in levels])
            counts = np.asarray(flags.any(axis=0) & ~flags.all(axis=0))
            observed, predicted = ((values * flags).sum(axis=0) for values in (rows.observed, rows.predicted))
            each = {"": rows._replace(observed=observed, predicted=predicted, mass=rows.mass * counts)}
            if place == 0:
                undecided += float(rows.mass[among] @ ~counts[among])
                if len(kept := among[counts[among]]):
                    ax.axhline(flags[:, kept].mean(), color=GREY, linewidth=1, zorder=0)
                canvas.say(f"{target.meaning} The grey line is chance.")
        for level, everything in each.items():
            for condition, rows, own in by_condition(view, everything, series, among):
                is_proportion = view.outcomes[0].is_proportion
                count = bins or _blocks(rows, is_proportion, not series and len(each) == 1)
                points = binned(canvas, rows, is_proportion, count, singly=not np.ptp(view.sequences[own]))
                label = ", ".join(filter(None, [condition, level * (len(each) > 1)]))
                if place == 0:
                    draw_points(canvas, ax, view, points, label)
                ax.plot(points.x, points.predicted, **canvas.model_look(view, place, label))
    if target and undecided:
        canvas.footnote += f"Not shown: {undecided:,.15g} of the trials, without a {target.name} option. "
    dodge(canvas)
    canvas.axes[0].xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    canvas.label("trial", f"proportion choosing the {target.name} option" if target else quantity(canvas, first))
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


def _targets(panels: Sequence[Panel], best: str | bool | None) -> dict[View, Target]:
    """By view; or none, for each option's own curve.

    The best option is never inferred from the payoffs. Those drove the choices, so luck would look like learning.
    """
    first = panels[0].views[0]
    is_choice = outcomes_of(first)[0].is_proportion
    if isinstance(best, str):
        if not is_choice:
            raise ModelError(named("plot.best") + f" is for choices, and {first.measure} is an amount.")
        return {view: _in_column(view, best) for panel in panels for view in panel.views}
    if best is False or not is_choice or not all(map(_are_alike, panels)):
        return {}
    found = [next(filter(None, map(_paying_most, panel.views)), None) for panel in panels]
    if not all(found) and any(_payoff(view) is not None for view in panels[0].views):
        favourites = [_favoured(panel.views) for panel in panels]
        if np.mean([_agreement(x.views[0], own) for x, own in zip(panels, favourites, strict=True)]) < _AGREEMENT:
            found = [*favourites]
    return {view: own for x, own in zip(panels, found, strict=True) if own and all(found) for view in x.views}


def _are_alike(panel: Panel) -> bool:
    """Whether its models have the same rows and options, so that what one says of them holds for all."""
    return len({(view.rows.tobytes(), frozenset(x.level for x in view.outcomes)) for view in panel.views}) == 1


def _in_column(view: View, name: str) -> Target:
    header = view.table.find(name)
    flags = {level: np.zeros(len(view.table), bool) for level in _options(view)[0]}
    for label, among in view.conditions([header]).items():
        if (level := label.removeprefix(f"{header} = ")) in flags:
            flags[level][among] = True
        elif not np.isnan(view.codes(header)[among[0]]):
            raise ModelError(f"{label} in {view.table.describe_rows(among)}, which is no level of {view.measure}.")
    return Target(flags, "best", f"The best option is the one in the column {header}.")


def _payoff(view: View) -> Expr | None:
    """The one column of amounts that a choice's model reads only to update its states."""
    responses = {leaf for one in view.observations for leaf in one.columns}
    leaves = set(symbols([state.following for state in view.structure.states])) - responses
    found = [
        leaf
        for leaf, facts in view.structure.columns.items()
        if leaf in leaves and facts.header and not (facts.is_text or facts.levels or facts.header in view.predictors)
    ]
    return found[0] if len(found) == 1 else None


def _paying_most(view: View) -> Target | None:
    """By the mean of the payoff's `given` statement, had each option been chosen."""
    payoff, one = _payoff(view), view.observations[0]
    given = [x for x in view.structure.observations if x.given and x.response is payoff]
    cases = [(x.applies, curve) for x in given if (curve := x.family.curve()) is not None]
    if payoff is None or not cases:
        return None
    values = one.family.responses or [cell.value for cell in one.family.cells(one.response)] or [0, 1]
    means = [substitute([choose(cases)], {one.columns[-1]: constant(value)})[0] for value in values]
    # The data may lack a column that only the task draws and reads.
    with suppress(DataError):
        levels = _options(view)[0]
        flags = _highest(dict(zip(levels, view.values(*means), strict=True))) if len(levels) == len(means) else {}
        if len({x.tobytes() for x in flags.values()}) > 1:
            mean = f"the highest expected {view.structure.headers([payoff])[0]}"
            return Target(flags, "best", f"The best option on a trial has {mean}, by the model's given statement.")
    return None


def _favoured(views: Sequence[View]) -> Target:
    each = [dict(zip(levels, rows.predicted, strict=True)) for levels, rows in map(_options, views)]
    who = "the model" if len(views) == 1 else "the models on average"
    meaning = (
        f"The favoured option is the likeliest by {who}, given the trials before. It need not pay best, so a rise "
        "shows preference and not accuracy. For that, name a column with each trial's best option, as in "
    )
    flags = _highest({level: np.sum([own[level] for own in each], axis=0) for level in each[0]})
    return Target(flags, "favoured", spelled(meaning + option("best", "correct", of="plot") + "."))


def _highest(values: Mapping[str, Floats]) -> dict[str, Flags]:
    top = np.max([*values.values()], axis=0)
    return {level: np.isclose(own, top, rtol=1e-9, atol=0) for level, own in values.items()}


def _agreement(view: View, target: Target) -> float:
    """How often a row's favourite is the commonest in its tenth of the trials, as a multiple of chance."""
    tenths = ((view.positions - 1) * 10 // view.positions.max()).astype(np.int64)
    counts = np.array([np.bincount(tenths, flags) for flags in target.flags.values()])
    return float(len(counts) * counts.max(axis=0).sum() / max(counts.sum(), 1))
