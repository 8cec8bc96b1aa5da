"""Hits against false alarms, with the curve that a model traces as its criterion moves."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError, listing
from likelier.graph.expr import ZERO, Expr
from likelier.graph.walk import Evaluator
from likelier.report.plots.canvas import GREY, Canvas, Panel
from likelier.report.plots.panels import MOST_SERIES, Columns, Part, parts, split
from likelier.report.plots.points import Points, Rows, pooled, rows_of, say_bars, shares
from likelier.report.plots.view import MOST_LEVELS, Factor, Outcome, View, amounts, varying

_NOISE = re.compile(r".* = (0|new|noise|lure|foil|absent|distractor|false)", re.IGNORECASE)
# A 0 is noise for certain only in a column that is named for signals.
_SURELY_NOISE = re.compile(
    r".* = (new|noise|lure|foil)|(is_?)?(signal|old|target|studied) = (0|false|absent)", re.IGNORECASE
)
_MOST_DISTINCT, _MOST_TRIED = 200, 40
# A mean of several groups' curves passes only near the means of their points.
_NEAR, _ON = 0.02, 0.001
_SWEPT = "A curve is what the model predicts as its criterion moves."
_JOINED = "Straight segments join the predictions of a model that has no criterion to move."


class _Pair(NamedTuple):
    """The rows of noise and of signal that make one series of points."""

    label: str
    noise: Ints
    signal: Ints


def suits(views: Sequence[View]) -> bool:
    """Whether these are models of detection: of ratings or yes/no answers, to signals and to noise."""
    first = views[0]
    if not first.outcomes[0].is_proportion or amounts(views):
        return False
    is_scale = len(first.outcomes) <= 2 or all(outcome.level.lstrip("-").isdigit() for outcome in first.outcomes)
    labels = (label for header in _factors(views) for label in first.conditions([header]))
    is_named = "sdt." in str(first.fitted.setup.model) and bool(_factors(views))
    return is_named or (is_scale and any(map(_SURELY_NOISE.fullmatch, labels)))


def _factors(views: Sequence[View]) -> list[str]:
    return [header for header, (_, count) in varying(views).items() if count <= MOST_LEVELS]


def _tails(view: View, is_reversed: bool = False) -> list[Outcome]:
    """For each criterion from the strictest, the outcome that a response lies beyond it."""
    if not view.outcomes or not view.outcomes[0].is_proportion:
        raise ModelError("An ROC needs ratings or yes/no answers: categorical, multinomial, binomial or bernoulli.")
    (yes, *others) = view.outcomes
    outcomes = view.outcomes if others else [yes._replace(observed=1 - yes.observed, predicted=1 - yes.predicted), yes]

    def added(tail: Outcome, one: Outcome) -> Outcome:
        return tail._replace(observed=tail.observed + one.observed, predicted=tail.predicted + one.predicted)

    return list(accumulate(outcomes[:-1] if is_reversed else outcomes[:0:-1], added))


def _scored(view: View, tail: Outcome, among: Ints) -> tuple[Rows, Ints]:
    rows = rows_of(view, tail, np.zeros(len(view.table)))
    return rows.take(among := among[rows.mass[among] > 0]), among


def _rates(view: View, tails: Sequence[Outcome], among: Ints) -> Points:
    """A point for each criterion."""
    each = [_scored(view, tail, among)[0] for tail in tails]
    codes = np.repeat(np.arange(len(each)), [len(rows.x) for rows in each])
    return pooled(Rows(*map(np.hstack, zip(*each, strict=True)))._replace(x=codes.astype(float)), codes, True)


def _by_rating(view: View, header: str) -> dict[str, float]:
    """The column's levels, from that with the lowest responses."""
    tails = _tails(view)
    scored = {label: rows for label, rows in view.conditions([header]).items() if len(_scored(view, tails[0], rows)[1])}
    found = {label: float(_rates(view, tails, rows).observed.sum()) for label, rows in scored.items()}
    return dict(sorted(found.items(), key=lambda item: item[1]))


def _pairs(view: View, among: Ints, signal: str, lure: str, factors: Sequence[Factor]) -> Iterator[_Pair]:
    """A condition without noise of its own, such as a study time, is held against all of it."""
    among = _scored(view, _tails(view)[0], among)[1]
    if (noise := view.conditions([signal], among).get(lure)) is None:
        return
    for condition, rows in view.conditions(factors, among).items():
        levels = view.conditions([signal], rows)
        for level in (level for level in levels if level != lure):
            label = ", ".join(filter(None, [level * (view.level_count(signal) > 2), condition]))
            yield _Pair(label, levels.get(lure, noise), levels[level])


def roc(
    canvas: Canvas, panels: Sequence[Panel], *, signal: str | None = None, noise: object = None, by: Columns = None
) -> None:
    first, factors = panels[0].views[0], _factors(panels[0].views)
    _tails(first)
    if signal is None and not factors:
        raise ModelError("An ROC needs a column that tells signal from noise. Name it as signal.")

    def plausibility(header: str) -> tuple[bool, bool, float]:
        ratings = _by_rating(first, header)
        named = (any(map(pattern.fullmatch, ratings)) for pattern in (_SURELY_NOISE, _NOISE))
        return next(named), next(named), float(np.ptp([*ratings.values()]))

    signal = first.table.find(signal) if signal else max(factors, key=plausibility)
    levels = list(_by_rating(first, signal))
    lure = next(filter(_NOISE.fullmatch, levels), levels[0]) if noise is None else f"{signal} = {noise}"
    if lure not in levels:
        raise ModelError(f"noise is {noise!r}, but the data have {listing(levels)}.")
    # Some scales run from "sure old" down. One participant who guesses must not turn the scale over for all.
    ratings = [_by_rating(panel.views[0], signal) for panel in panels]
    is_reversed = sum(own[lure] - np.mean([*own.values()]) for own in ratings if lure in own) > 0
    series, facets = split(canvas, panels, by, MOST_SERIES // max(1, len(levels) - 1), [signal], facets=False)
    canvas.say(f"Hits against false alarms ({lure}) at each criterion.")
    found = parts(canvas, panels, facets, (3.9, 3.8))
    ticks = np.linspace(0, 1, 6 if len(canvas.axes) < 4 else 3)
    canvas.axes[0].set(xticks=ticks, yticks=ticks, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    for ax in canvas.axes:
        ax.plot([0, 1], [0, 1], color=GREY, linewidth=1)
        ax.set_box_aspect(1)
    for part in found:
        ax, place, view, among = part
        tails, pairs = _tails(view, is_reversed), list(_pairs(view, among, signal, lure, series))
        rates = [[_rates(view, tails, rows) for rows in pair[1:]] for pair in pairs]
        for pair, (x, y) in zip(pairs, rates, strict=True) if place == 0 else ():
            # A rating that nobody gave would put a point in a corner.
            inside = np.abs(x.observed + y.observed - 1) < 1 - 1e-12
            bars = y.errors[:, inside], x.errors[:, inside]
            ax.errorbar(x.observed[inside], y.observed[inside], *bars, elinewidth=0.6, **canvas.data_look(pair.label))
            say_bars(canvas, view, y)
        _draw_model(canvas, part, tails, pairs, [np.array([x.predicted, y.predicted]) for x, y in rates])
    canvas.label("false-alarm rate", "hit rate")


def _draw_model(
    canvas: Canvas, part: Part, tails: Sequence[Outcome], pairs: Sequence[_Pair], predicted: Sequence[Floats]
) -> None:
    ax, place, view, _ = part
    # Yes/no conditions that differ only in bias lie on one curve.
    shared = _swept(view, tails, pairs[0], np.hstack(predicted)) if len(tails) == 1 < len(pairs) else None
    if shared is not None:
        ax.plot(*shared, **canvas.model_look(view, place, color="#555555"))
        canvas.say(_SWEPT)
        return
    for pair, points in zip(pairs, predicted, strict=True):
        line = _swept(view, tails, pair, points)
        canvas.say(_JOINED if line is None else _SWEPT)
        line = np.column_stack([[0, 0], points, [1, 1]]) if line is None else line
        ax.plot(*line, **canvas.model_look(view, place, pair.label))


def _swept(view: View, tails: Sequence[Outcome], pair: _Pair, points: Floats) -> Floats | None:
    """(2, steps): the rates as a criterion moves, or None if the model has none.

    A criterion is known by what it does: it moves both rates the same way, and through all the predicted `points`.
    """
    evaluate = Evaluator([(tail := tails[len(tails) // 2]).predicted])
    leaves, sides = [ZERO, *evaluate.symbols], []
    for among in pair[1:]:
        rows, among = _scored(view, tail, among)
        values, weights = view.distinct(leaves, among, shares(rows), _MOST_DISTINCT)
        sides.append((dict(zip(leaves, values[:, :, None], strict=True)), weights))

    def rates(leaf: Expr, shifts: Floats) -> Floats:
        moved = ((given | {leaf: np.clip(given[leaf] + shifts, leaf.low, leaf.high)}, w) for given, w in sides)
        return np.array([weights @ evaluate(given)[0] for given, weights in moved])

    best, widest = None, 0.0
    for leaf in [leaf for leaf in leaves if leaf.has_parameters][:_MOST_TRIED]:
        step = 1e-4 * (1 + np.abs(sides[0][0][leaf]).mean())
        slopes = np.diff(rates(leaf, np.array([-step, step]))).ravel() / (2 * step)
        if not slopes.prod() > 1e-12 * (slopes**2).sum():
            continue
        # Small steps near the estimate, and long ones out to the corners.
        line = rates(
            leaf,
            0.1
            * np.sinh(np.linspace(-6, 6, 601))
            / np.clip(np.abs(slopes).max(), 1e-6 / step, None)
            * np.sign(slopes[0]),
        )
        line = line[:, (np.abs(line - 0.5) <= 0.5 + 1e-9).all(axis=0)]
        if line.size == 0 or (np.diff(line) < -1e-9).any():
            continue
        # Measured across the diagonal, since a curve may be vertical at its ends.
        along, order = line.sum(axis=0), np.argsort(at := points.sum(axis=0))
        misses = (points[1] - np.interp(at, along, line[1]))[order]
        if np.abs(misses).max() < (_NEAR if view.clusters else _ON) and np.ptp(along) > widest + 1e-6:
            mended = np.interp(along, [0, *at[order], 2], [0, *misses, 0])
            best, widest = line + np.outer([-1, 1], mended), np.ptp(along)
    return best
