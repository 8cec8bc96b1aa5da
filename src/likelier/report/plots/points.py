"""Rows pooled into the points of a figure, with their error bars."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import offset_copy
from scipy import special

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError, listing
from likelier.model.subsample import kinds
from likelier.report.plots.canvas import Canvas
from likelier.report.plots.view import MOST_LEVELS, Factor, Outcome, View

# More points than this crowd a panel.
_MOST_POINTS = 60
# In printer's points, between the bars of two series.
_DODGE = 3.5


class Rows(NamedTuple):
    """One outcome at some rows. Each stands for `mass` observations. `clusters` is (groupings, rows)."""

    x: Floats
    observed: Floats
    predicted: Floats
    mass: Floats
    clusters: Ints | None = None

    def take(self, among: Ints) -> Rows:
        x, observed, predicted, mass = (values[among] for values in self[:4])
        return Rows(x, observed, predicted, mass, None if self.clusters is None else self.clusters[:, among])


class Points(NamedTuple):
    """`errors` are the distances down and up to the ends of each 95% interval, NaN where there is none.

    `across` has the places of the groupings that the intervals allow for.
    """

    x: Floats
    observed: Floats
    predicted: Floats
    errors: Floats
    across: Sequence[int] = ()


def outcomes_of(view: View) -> list[Outcome]:
    if not view.outcomes:
        raise ModelError(f'{view.observations[0].family.name} has no mean to draw here. Try the plot "distribution".')
    # Of two levels, one tells all.
    return view.outcomes[-1:] if len(view.outcomes) == 2 else view.outcomes


def level_of(view: View, outcome: Outcome) -> str:
    """Such as "rating = 3". Counts in a column each are known by that column's name."""
    first = view.observations[0]
    return f"{view.measure} = " * (len(first.names) == 1 or bool(first.family.responses)) + outcome.level


def quantity(canvas: Canvas, view: View) -> str:
    """What the outcomes measure, for an axis."""
    (first, *others), name = outcomes_of(view), view.measure
    if first.level:
        return "proportion" if others else f"proportion with {canvas.words(level_of(view, first))}"
    if not first.is_proportion or name in canvas.labels:
        return name
    # A letter, such as k, adds nothing.
    return "proportion" + f" {name}" * (len(name) > 1)


def rows_of(view: View, outcome: Outcome, x: Floats | None = None) -> Rows:
    """Without `x`, the prediction serves as it."""
    observed, predicted = view.values(outcome.observed, outcome.predicted)
    x = predicted if x is None else x
    mass = np.where(np.isfinite(x + observed), view.mass(outcome.trials), 0.0)
    return Rows(x, observed, predicted, mass, np.array([*view.clusters.values()], np.int64).reshape(-1, len(x)))


def by_condition(view: View, rows: Rows, factors: Sequence[Factor], among: Ints) -> Iterator[tuple[str, Rows, Ints]]:
    """The scored ones of these rows in each condition, with their positions."""
    for condition, own in view.conditions(factors, among).items():
        if len(own := own[rows.mass[own] > 0]):
            yield condition, rows.take(own), own


def bin_codes(
    rows: Rows, is_proportion: bool, bins: int | None, series: int = 1, singly: bool = True
) -> tuple[Ints, bool]:
    """Each row's point, and whether rows with different x share one. Several `series` in a panel get fewer bins.

    Only if `singly` may each row be a point.
    """
    values, codes = np.unique(rows.x, return_inverse=True)
    mass = np.bincount(codes, rows.mass)
    if singly and bins is None and not is_proportion and len(codes) <= 500 and mass.mean() < 3:
        return np.arange(len(codes)), False
    # Values that were chosen, unlike those that were measured, come up often or about equally often.
    # But a participant's age, say, comes up as often as that participant's trials.
    is_frequent = mass.mean() >= 10 and (rows.clusters is None or not len(rows.clusters))
    is_designed = is_frequent or np.quantile(mass, 0.25) >= max(2, np.quantile(mass, 0.75) / 1.5)
    if len(values) <= (bins or (_MOST_POINTS if is_designed else MOST_LEVELS)):
        return codes, False
    count = bins or int(np.clip(np.sqrt(rows.mass.sum() / series) / 2, 4, 20 if is_proportion else 30))
    # Bins hold about equally many observations, and never part rows of equal x.
    place = ((np.cumsum(mass) - mass / 2) / mass.sum() * count).astype(np.int64)
    return np.unique(place, return_inverse=True)[1][codes], True


def _cells(rows: Rows, codes: Ints) -> dict[int, Ints]:
    """For each grouping of which some point has several groups, each row's combination of point and group."""
    found = enumerate(kinds([codes, groups]) for groups in (() if rows.clusters is None else rows.clusters))
    return {place: cells for place, cells in found if cells.max() > codes.max()}


def _shares(mass: Floats, codes: Ints, cells: dict[int, Ints]) -> Floats:
    for own in [*cells.values()][:1]:
        mass = mass / np.bincount(own, mass)[own]
    return mass / np.bincount(codes, mass)[codes]


def shares(rows: Rows) -> Floats:
    """Each row's weight in the mean of them all, in which every group of the first grouping counts the same."""
    codes = np.zeros(len(rows.x), np.int64)
    return _shares(rows.mass, codes, _cells(rows, codes))


def _between(codes: Ints, cells: Ints, deviations: Floats) -> Floats:
    """The half-width of Student's interval over the groups at each point."""
    points = np.zeros(cells.max() + 1, np.int64)
    points[cells] = codes
    count, squares = np.bincount(points), np.bincount(points, np.bincount(cells, deviations) ** 2)
    return np.asarray(special.stdtrit(count - 1, 0.975) * np.sqrt(squares * count / (count - 1)), float)


def pooled(rows: Rows, codes: Ints, is_proportion: bool) -> Points:
    """Means by code, with Wilson's interval for a proportion and Student's for anything else.

    Where rows come in groups the interval is over those, and with several groupings it is the widest.
    """
    n, cells = np.bincount(codes, rows.mass), _cells(rows, codes)
    weights = _shares(rows.mass, codes, cells)
    x, mean, predicted = (np.bincount(codes, weights * values).astype(float) for values in rows[:3])
    centre, deviations = mean, rows.observed - mean[codes]
    with np.errstate(all="ignore"):
        half = np.asarray(
            special.stdtrit(n - 1, 0.975) * np.sqrt(np.bincount(codes, weights * deviations**2) / (n - 1))
        )
        if cells:
            half = np.fmax.reduce([_between(codes, own, weights * deviations) for own in cells.values()])
        if is_proportion:
            variance, ratio = np.abs(mean * (1 - mean)), special.ndtri(0.975) ** 2 / n
            if cells:
                # With as many trials as would give the groups' spread, after Korn and Graubard.
                ratio = np.maximum(ratio, half**2 / np.maximum(variance, 1e-12))
            centre, half = (mean + ratio / 2) / (1 + ratio), np.sqrt(ratio * variance + ratio**2 / 4) / (1 + ratio)
    errors = np.abs([mean - centre + half, centre + half - mean])
    order = np.argsort(x, kind="stable")
    return Points(x[order], mean[order], predicted[order], errors[:, order], [*cells])


def binned(
    canvas: Canvas, rows: Rows, is_proportion: bool, bins: int | None, series: int = 1, singly: bool = True
) -> Points:
    codes, is_binned = bin_codes(rows, is_proportion, bins, series, singly)
    if is_binned:
        canvas.say("Each point pools a bin of neighbouring rows; the models were fitted to the rows themselves.")
    return pooled(rows, codes, is_proportion)


def say_bars(canvas: Canvas, view: View, points: Points) -> None:
    names = [canvas.words([*view.clusters][place]) for place in points.across]
    over = f"of the mean over {listing(names, 'or')}" + ", whichever is wider" * (len(names) > 1)
    canvas.say(f"Bars are 95% confidence intervals {over if names else 'that take the observations as independent'}.")


def draw_points(canvas: Canvas, ax: Axes, view: View, points: Points, series: str) -> None:
    look = canvas.data_look(series)
    # The legend would find a place among the points, but not among their bars.
    canvas.legend_outside = True
    if np.isnan(points.errors).all():
        small: dict[str, Any] = {"markersize": 2.5} if len(points.x) > _MOST_POINTS else {}
        ax.plot(points.x, points.observed, **look | small)
    else:
        bars = ax.errorbar(points.x, points.observed, points.errors, elinewidth=0.8, **look)
        canvas.bars.setdefault(ax, []).append(bars)
        say_bars(canvas, view, points)


def dodge(canvas: Canvas) -> None:
    """Sets a panel's series side by side, so that no bar hides another. They move on the page, and keep their x."""
    for ax, each in canvas.bars.items():
        for place, bars in enumerate(each if len(each) > 1 else ()):
            shift = (place - (len(each) - 1) / 2) * min(_DODGE, 3 * _DODGE / (len(each) - 1))
            for artist in bars.get_children():
                artist.set_transform(offset_copy(ax.transData, canvas.figure, shift, units="points"))
            canvas.say("Series are moved slightly apart, so that their bars can be seen.")


def keep_to_proportions(canvas: Canvas, view: View) -> None:
    low, high = canvas.axes[0].get_ylim()
    if view.outcomes[0].is_proportion and high - low > 0.6:
        canvas.axes[0].set_ylim(-0.03, 1.03)
