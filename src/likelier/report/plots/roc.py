"""The receiver operating characteristic of ratings or yes/no answers, with the models' own."""

import re
from collections.abc import Sequence

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError, listing
from likelier.report.plots.bins import rows_of
from likelier.report.plots.canvas import GREY, Canvas, Panel
from likelier.report.plots.view import View, varying

_NOISE = re.compile(r".* = (0|new|noise|lure|foil|absent|distractor|false)", re.IGNORECASE)


def _counts(view: View) -> Floats:
    """(observed or predicted, ratings, rows)."""
    if not view.outcomes or not view.outcomes[0].is_proportion:
        raise ModelError("An ROC needs ratings or yes/no answers: categorical, multinomial, binomial or bernoulli.")
    found = [rows_of(view, outcome) for outcome in view.outcomes]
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
    for ax, panel in zip(canvas.panels([panel.title for panel in panels], size=size), panels, strict=True):
        ax.plot([0, 1], [0, 1], color=GREY, linewidth=1)
        for place, view in enumerate(panel.views):
            counts, by_level = _counts(view)[:, ::direction], view.conditions([signal])
            others = view.conditions([header for header in factors if header != signal]).values()
            for level in (level for level in by_level if level != lure and lure in by_level):
                pairs = [[_rates(counts, np.intersect1d(o, by_level[k])) for k in (lure, level)] for o in others]
                observed, predicted = np.concatenate(pairs, axis=2).swapaxes(0, 1)
                series = level * (len(levels) > 2)
                if place == 0:
                    ax.plot(
                        *observed[:, (observed.sum(axis=0) > 0) & (observed.sum(axis=0) < 2)],
                        **canvas.data_look(series),
                    )
                predicted = predicted[:, ~np.isnan(predicted).any(axis=0)]
                ax.plot(*predicted[:, np.lexsort(predicted[::-1])], **canvas.model_look(view, place, series))
        ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    canvas.label("false-alarm rate", "hit rate")
