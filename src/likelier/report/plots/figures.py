"""The kinds of figure, and which of them suits a model."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from likelier.errors import ModelError, listing
from likelier.families.interval import Interval
from likelier.fitting.fitted import Fitted
from likelier.inference.options import checked_count
from likelier.inference.posterior import Centre
from likelier.report.plots.canvas import Canvas, Panel, Style
from likelier.report.plots.curves import MOST_MEANS, calibration, curve, means
from likelier.report.plots.distributions import circular_origin, distribution, is_censored_measurement, probability, rt
from likelier.report.plots.learning import learning
from likelier.report.plots.panels import MOST_SERIES, panels_of
from likelier.report.plots.posterior import density, pairs, rank, trace
from likelier.report.plots.roc import roc, suits
from likelier.report.plots.survival import survival
from likelier.report.plots.uncertainty import bootstrap, estimates, likelihood, profile, residuals, surface
from likelier.report.plots.view import amounts, few_conditions, varying

_MOST_BINS = 10_000
# Those that hold the data against the models take panels, and the others the fits.
_OF_PANELS = (curve, means, calibration, learning, distribution, rt, survival, probability, roc)
OF_DATA = tuple(kind.__name__ for kind in _OF_PANELS)
_OF_FITS = (residuals, likelihood, profile, surface, bootstrap, estimates)
_KINDS: dict[str, Callable[..., None]] = {kind.__name__: kind for kind in (*_OF_PANELS, *_OF_FITS)}
_OF_POSTERIORS: dict[str, Callable[..., None]] = {x.__name__: x for x in (*_OF_PANELS, density, trace, rank, pairs)}


def draw(canvas: Canvas, fits: Mapping[str, Fitted], kind: str | None, **options: Any) -> Figure:
    kinds = _OF_POSTERIORS if isinstance(next(iter(fits.values())), Centre) else _KINDS
    _check(kind, kinds, canvas, options)
    canvas.style = Style.taken_from(options)
    subject: Mapping[str, Fitted] | list[Panel] = fits
    if kind is None or kind in OF_DATA:
        # One row's distribution has no mean over groups.
        groups = options.pop("groups", (kind == "probability" and any(x.setup.by for x in fits.values())) or None)
        subject = panels_of(canvas, fits, options.pop("response", None), groups)
        kind = kind or ("curve" if "x" in options else _suitable_kind(subject))
    known = [name for name, x in inspect.signature(kinds[kind]).parameters.items() if x.kind is x.KEYWORD_ONLY]
    if unknown := [name for name in options if name not in known]:
        raise ModelError(
            f'The plot "{kind}" has no option {listing(unknown)}. It has {listing([*known, *Style._fields], most=20)}.'
        )
    try:
        kinds[kind](canvas, subject, **options)
        if kinds is _OF_POSTERIORS and kind in OF_DATA:
            canvas.say(
                "The model is drawn at the parameters' posterior medians, in the main mode if there are several."
            )
        return canvas.finish()
    except BaseException:
        canvas.discard()
        raise


def _check(kind: Any, kinds: Iterable[str], canvas: Canvas, options: Mapping[str, Any]) -> None:
    """What several kinds share."""
    if kind is not None and kind not in [*kinds]:
        raise ModelError(f"There is no plot called {kind!r}. The kinds are {listing(kinds, most=20)}.")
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


def _suitable_kind(panels: Sequence[Panel]) -> str:
    views = panels[0].views
    first, family = views[0], views[0].observations[0].family
    if is_censored_measurement(family) or isinstance(family, Interval):
        return "survival"
    if not all(view.outcomes for view in views) or circular_origin(first) is not None:
        return "distribution"
    if any(view.structure.outline.states for view in views):
        return "learning"
    if family.responses:
        return "distribution"
    if suits(views):
        return "roc"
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
    # Repeated measures are about the conditions' means.
    return "distribution" if has_shape and is_rich and not (first.structure.effects and predictors) else "means"
