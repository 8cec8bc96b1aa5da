"""Results as panels of models, handed to the kind of figure that was asked for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from likelier.api import inference_figures
from likelier.api.results import Fit, Fits
from likelier.arrays import Floats
from likelier.errors import ModelError, listing
from likelier.inference.options import checked_count
from likelier.model.groups import Groups, groups_of
from likelier.report.plots.canvas import Canvas, Panel
from likelier.report.plots.kinds import KINDS, draw, suitable_kind
from likelier.report.plots.view import View
from likelier.tables import Table

MOST_GROUPS = 48
_MOST_BINS = 10_000


def figure_of(
    fits: Mapping[str, Fit | Fits],
    kind: str | None,
    canvas: Canvas,
    **options: Any,
) -> Canvas:
    _check(kind, canvas, options)
    if kind in inference_figures.KINDS:
        draw(inference_figures.KINDS[kind], kind, canvas, fits, options)
        return canvas
    chosen = options.pop("groups", None)
    panels = _panels(fits, options.pop("response", None), None if chosen is False else chosen, canvas)
    kind = kind or ("curve" if "x" in options else suitable_kind(panels))
    draw(KINDS[kind], kind, canvas, panels, options)
    return canvas


def _check(kind: Any, canvas: Canvas, options: Mapping[str, Any]) -> None:
    """What several kinds share."""
    known = [*KINDS, *inference_figures.KINDS]
    if kind is not None and kind not in known:
        raise ModelError(f"There is no plot called {kind!r}. The kinds are {listing(known, most=20)}.")
    if canvas.ax is not None and not isinstance(canvas.ax, Axes):
        raise ModelError(f"ax is one Matplotlib Axes, not a value of type {type(canvas.ax).__name__}.")
    if options.get("bins") is not None:
        checked_count("bins", options["bins"], 1, _MOST_BINS)
    if not isinstance(options.get("by"), Iterable | None):
        raise ModelError(f"by is {options['by']!r}. Give the name of a column, or a list of names.")
    if not isinstance(options.get("at"), Iterable | None):
        raise ModelError(
            f'at is {options["at"]!r}. Give values of parameters, such as {{"w": 0.2}}, or a list of those.'
        )


def _view(name: str, fit: Fit, response: str | None) -> View:
    def band(table: Table, level: str) -> Floats | None:
        # Where the estimates are not determined, neither is a band worth its time.
        if fit.status not in ("ok", "boundary"):
            return None
        of_population: dict[str, Any] = {"effects": "population"} if view.structure.effects else {}
        predicted = fit.predict(table, level=0.95, **of_population)
        stem = (f"P({level})" if level else "predicted") + suffix
        ends = [side if stem == "predicted" else f"{stem}_{side}" for side in ("lower", "upper")]
        return np.array([predicted[end + "_" * (end in table.names)] for end in ends])

    view = View(name, fit._fitted, fit._unit, response, band=band)
    suffix = f"_{view.observations[0].names[0]}" * (len(view.observations) < len(view.structure.scored))
    return view


def _panels(fits: Mapping[str, Fit | Fits], response: str | None, chosen: Any, canvas: Canvas) -> list[Panel]:
    studies = {name: result for name, result in fits.items() if isinstance(result, Fits)}
    if studies:
        return _study_panels(studies, response, chosen, canvas)
    views = [_view(name, fit, response) for name, fit in fits.items() if isinstance(fit, Fit)]
    if chosen is None:
        return [Panel("", views)]
    if (header := next(filter(None, (view.structure.group for view in views)), None)) is None:
        raise ModelError("groups chooses among the groups of by or of random effects, and this fit has neither.")
    each = [groups_of(view.fitted.setup.table, (header,)) for view in views]
    panels = [
        Panel(
            each[0].describe(group),
            [replace(v, members=own.rows(group), band=None) for v, own in zip(views, each, strict=True)],
        )
        for group in _positions(each[0], chosen, canvas)
    ]
    return _drawable([panel if len(panel.views[0].rows) else None for panel in panels], canvas)


def _study_panels(studies: Mapping[str, Fits], response: str | None, chosen: Any, canvas: Canvas) -> list[Panel]:
    groups = next(iter(studies.values()))._fitted.setup.groups

    def panel(group: int) -> Panel | None:
        own = {name: study.get(groups.key(group)) for name, study in studies.items()}
        fits = {name: fit for name, fit in own.items() if isinstance(fit, Fit)}
        # A model that is missing from one panel would shift the others' colours there.
        if len(fits) < len(own):
            return None
        status = next(iter(fits.values())).status
        title = groups.describe(group) + f" ({status})" * (len(fits) == 1 and status != "ok")
        return Panel(title, [_view(name, fit, response) for name, fit in fits.items()])

    return _drawable(list(map(panel, _positions(groups, chosen, canvas))), canvas)


def _positions(groups: Groups, chosen: Any, canvas: Canvas) -> list[int]:
    """Of the groups with these keys, or for None and True of the first ones."""
    if chosen is None or chosen is True:
        canvas.footnote = f"The first {MOST_GROUPS} of {len(groups):,} groups. " * (len(groups) > MOST_GROUPS)
        return list(range(min(len(groups), MOST_GROUPS)))
    keys = [chosen] if isinstance(chosen, str) or not isinstance(chosen, Iterable) else list(chosen)
    if unknown := [key for key in keys if groups.find(key) is None]:
        raise ModelError(f"No group has the key {unknown[0]!r}. The first key is {groups.key(0)!r}.")
    return [groups.find(key) or 0 for key in keys]


def _drawable(panels: list[Panel | None], canvas: Canvas) -> list[Panel]:
    if not (kept := [panel for panel in panels if panel is not None]):
        raise ModelError("None of these groups has a fit to draw.")
    if lacking := len(panels) - len(kept):
        canvas.footnote += f"Not shown: {lacking:,} without a fit."
    return kept
