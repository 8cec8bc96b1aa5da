"""The kinds of figure, which of them suits a model, and the panels that it gets."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from likelier.errors import ModelError, listing
from likelier.families.censored import Censored
from likelier.families.interval import Interval
from likelier.fitting.fitted import Fitted
from likelier.inference.options import checked_count
from likelier.model.groups import Groups, groups_of
from likelier.model.hierarchy import groupings_of
from likelier.report.plots.canvas import Canvas, Panel
from likelier.report.plots.curves import MOST_MEANS, MOST_SERIES, amounts, calibration, curve, learning, means, roc
from likelier.report.plots.distributions import circular_origin, distribution, probability, rt, survival
from likelier.report.plots.uncertainty import bootstrap, estimates, likelihood, profile, residuals, surface
from likelier.report.plots.view import View, few_conditions, varying
from likelier.report.verdicts import statuses

_MOST_GROUPS = 48
_MOST_BINS = 10_000
# Those that hold the data against the models take panels, and the others the fits.
_OF_PANELS = (curve, means, calibration, learning, distribution, rt, survival, probability, roc)
_OF_FITS = (residuals, likelihood, profile, surface, bootstrap, estimates)
_KINDS: dict[str, Callable[..., None]] = {kind.__name__: kind for kind in (*_OF_PANELS, *_OF_FITS)}


def draw(canvas: Canvas, fits: Mapping[str, Fitted], kind: str | None, **options: Any) -> Figure:
    _check(kind, canvas, options)
    subject: Mapping[str, Fitted] | list[Panel] = fits
    if kind is None or _KINDS[kind] in _OF_PANELS:
        subject = _panels(fits, options.pop("response", None), options.pop("groups", None), canvas)
        kind = kind or ("curve" if "x" in options else _suitable_kind(subject))
    known = [name for name, x in inspect.signature(_KINDS[kind]).parameters.items() if x.kind is x.KEYWORD_ONLY]
    if unknown := [name for name in options if name not in known]:
        raise ModelError(f'The plot "{kind}" has no option {listing(unknown)}. It has {listing(known)}.')
    try:
        _KINDS[kind](canvas, subject, **options)
        return canvas.finish()
    except BaseException:
        canvas.discard()
        raise


def _check(kind: Any, canvas: Canvas, options: Mapping[str, Any]) -> None:
    """What several kinds share."""
    if kind is not None and kind not in [*_KINDS]:
        raise ModelError(f"There is no plot called {kind!r}. The kinds are {listing(_KINDS, most=20)}.")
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


def _panels(fits: Mapping[str, Fitted], response: str | None, chosen: Any, canvas: Canvas) -> list[Panel]:
    """One for all the rows; or one for each chosen group, of by or else of random effects."""
    views, chosen = [View(name, fitted, response) for name, fitted in fits.items()], None if chosen is False else chosen
    if is_study := bool(views[0].fitted.setup.by):
        each = [view.fitted.setup.groups for view in views]
    elif chosen is None:
        return [Panel("", views)]
    elif grouping := next((one for view in views for one in groupings_of(view.structure)), None):
        each = [groups_of(view.fitted.setup.table, grouping.headers) for view in views]
    else:
        raise ModelError("groups chooses among the groups of by or of random effects, and this fit has neither.")

    def of_group(view: View, groups: Groups, key: Any) -> View | None:
        if (group := groups.find(key)) is None or group in groups.causes:
            return None
        if is_study:
            return replace(view, fitted=view.fitted.of_unit(groups.unit_of_group[group]))
        return own if len((own := replace(view, members=groups.rows(group))).rows) else None

    panels, positions = [], _positions(each[0], chosen, canvas)
    for group in positions:
        own = list(filter(None, map(of_group, views, each, repeat(each[0].key(group)))))
        # A model that is missing from one panel would shift the others' colours there.
        if len(own) == len(views):
            status = statuses(own[0].fitted)[0] if is_study and len(own) == 1 else "ok"
            panels.append(Panel(each[0].describe(group) + f" ({status})" * (status != "ok"), own))
    if not panels:
        raise ModelError("None of these groups has a fit to draw.")
    if lacking := len(positions) - len(panels):
        canvas.footnote += f"Not shown: {lacking:,} without a fit."
    return panels


def _positions(groups: Groups, chosen: Any, canvas: Canvas) -> list[int]:
    """Of the groups with these keys, or for None and True of the first ones."""
    if chosen is None or chosen is True:
        canvas.footnote = f"The first {_MOST_GROUPS} of {len(groups):,} groups. " * (len(groups) > _MOST_GROUPS)
        return list(range(min(len(groups), _MOST_GROUPS)))
    keys = [chosen] if isinstance(chosen, str) or not isinstance(chosen, Iterable) else list(chosen)
    if unknown := [key for key in keys if groups.find(key) is None]:
        raise ModelError(f"No group has the key {unknown[0]!r}. The first key is {groups.key(0)!r}.")
    return [groups.find(key) or 0 for key in keys]


def _suitable_kind(panels: Sequence[Panel]) -> str:
    views = panels[0].views
    first, family = views[0], views[0].observations[0].family
    if isinstance(family, Censored | Interval):
        return "survival"
    if not all(view.outcomes for view in views) or circular_origin(first) is not None:
        return "distribution"
    if any(view.structure.states for view in views):
        return "learning"
    predictors = varying(views)
    if numeric := amounts(views):
        others = {header: kind for header, kind in predictors.items() if header != numeric[0]}
        shown = few_conditions(others, [first], MOST_SERIES)
        # A few dozen yes/no answers make no curve.
        outcome, count = first.outcomes[0], len(first.conditions(shown))
        is_sparse = outcome.is_proportion and count > 2 and first.mass(outcome.trials).sum() < 50 * count
        return "calibration" if is_sparse or set(others).difference(shown).intersection(numeric) else "curve"
    if len(few_conditions(predictors, [first], MOST_MEANS)) < len(predictors):
        return "calibration"
    has_shape = not first.outcomes[0].is_proportion and not any(view.fitted.is_least_squares for view in views)
    is_rich = len(first.table) >= 20 * len(first.conditions(list(predictors))) or not predictors
    return "distribution" if has_shape and is_rich else "means"
