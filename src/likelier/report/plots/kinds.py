"""The kinds of figure, and which suits a model."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from likelier.errors import ModelError, listing
from likelier.families.censored import Censored
from likelier.families.interval import Interval
from likelier.report.plots import curves, distributions, roc
from likelier.report.plots.canvas import Canvas, Panel
from likelier.report.plots.densities import circular_origin
from likelier.report.plots.view import few_conditions, varying

KINDS: dict[str, Callable[..., None]] = {
    "curve": curves.curve,
    "means": curves.means,
    "calibration": curves.calibration,
    "learning": curves.learning,
    "distribution": distributions.distribution,
    "rt": distributions.rt,
    "survival": distributions.survival,
    "probability": distributions.probability,
    "roc": roc.roc,
}


def suitable_kind(panels: Sequence[Panel]) -> str:
    views = panels[0].views
    first, family = views[0], views[0].observations[0].family
    if isinstance(family, Censored | Interval):
        return "survival"
    if not all(view.outcomes for view in views) or circular_origin(first) is not None:
        return "distribution"
    if any(view.structure.states for view in views):
        return "learning"
    predictors, amounts = varying(views), curves.amounts(views)
    if amounts:
        others = {header: kind for header, kind in predictors.items() if header != amounts[0]}
        shown = few_conditions(others, [first], curves.MOST_SERIES)
        # A few dozen yes/no answers make no curve.
        outcome, count = first.outcomes[0], len(first.conditions(shown))
        is_sparse = outcome.is_proportion and count > 2 and first.mass(outcome.trials).sum() < 50 * count
        return "calibration" if is_sparse or set(others).difference(shown).intersection(amounts) else "curve"
    if len(few_conditions(predictors, [first], curves.MOST_MEANS)) < len(predictors):
        return "calibration"
    has_shape = not first.outcomes[0].is_proportion and not any(view.fitted.is_least_squares for view in views)
    is_rich = len(first.table) >= 20 * len(first.conditions(list(predictors))) or not predictors
    return "distribution" if has_shape and is_rich else "means"


def draw(drawer: Callable[..., None], kind: str, canvas: Canvas, subject: Any, options: Mapping[str, Any]) -> None:
    known = [name for name, p in inspect.signature(drawer).parameters.items() if p.kind is p.KEYWORD_ONLY]
    if unknown := [name for name in options if name not in known]:
        allowed = f"It has {listing(known)}." if known else "It has none."
        raise ModelError(f'The plot "{kind}" has no option {listing(unknown)}. {allowed}')
    drawer(canvas, subject, **options)
    canvas.finish()
