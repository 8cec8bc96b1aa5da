"""The figures that need more than the fit: each computes its numbers by the public calls, and hands them over."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from likelier.api.bootstrap import Bootstrap
from likelier.api.results import Fit, Fits
from likelier.errors import ModelError, listing
from likelier.optimize.verdict import UNBOUNDED, Trouble
from likelier.report.plots import residuals as residual_plots
from likelier.report.plots import uncertainty
from likelier.report.plots.canvas import Canvas, plain
from likelier.report.plots.curves import amounts
from likelier.report.plots.uncertainty import Slice
from likelier.report.plots.view import View

Results = Mapping[str, Fit | Fits]
Names = str | Sequence[str] | None
_MOST_PANELS = 36


def _one(fits: Results) -> Fit | Fits:
    if len(fits) > 1:
        raise ModelError(f"This plot shows one model, and there are {len(fits)}: {listing(fits)}. Draw it for each.")
    return next(iter(fits.values()))


def _alone(fit: Fit | Fits) -> Fit:
    if isinstance(fit, Fits):
        raise ModelError("This plot shows one group's fit. Choose one, by fits[key] or with a filter in place of by.")
    return fit


def _names(fit: Fit | Fits, parameters: Names) -> list[str]:
    names = [fit._fitted.setup.names[position] for position in fit._positions(parameters)]
    if not 0 < len(names) <= _MOST_PANELS:
        raise ModelError(f"This plot shows 1 to {_MOST_PANELS} parameters, not {len(names):,}. Choose with parameters.")
    return names


def _slice(fit: Fit, name: str, values: Any, ends: Any) -> Slice:
    table = fit.likelihood_curve(name, values).to_numpy()
    at, estimate = list(fit.params).index(name), fit.params[name]
    # Even steps across a wide range could pass over a narrow peak.
    near = estimate + np.nan_to_num(fit.se[name], posinf=0) * np.linspace(-3, 3, 25)
    if len(near := np.unique(near[(near >= table[:, at].min()) & (near <= table[:, at].max())])):
        table = np.vstack([table, fit.likelihood_curve(name, near).to_numpy()])
    table = table[np.argsort(table[:, at])]
    return Slice(table[:, at], table[:, -2], estimate, ends)


def likelihood(canvas: Canvas, fits: Results, *, parameter: str | None = None, values: Any = 201) -> None:
    fit = _alone(_one(fits))
    name = _names(fit, parameter or list(fit.params)[:1])[0]
    uncertainty.likelihood(canvas, name, _slice(fit, name, values, None), fit.loglik)


def profile(canvas: Canvas, fits: Results, *, parameters: Names = None, level: float = 0.95) -> None:
    fit = _alone(_one(fits))
    names = _names(fit, parameters)
    ends = fit.confint(level, parameters=names)[["lower", "upper"]].to_numpy()
    slices = {name: _slice(fit, name, 61, own) for name, own in zip(names, ends, strict=True)}
    uncertainty.profiles(canvas, slices, fit.loglik, level)


def surface(canvas: Canvas, fits: Results, *, parameters: Names = None, values: Any = None) -> None:
    fit = _alone(_one(fits))
    if len(names := _names(fit, parameters or list(fit.params)[:2])) != 2:
        raise ModelError(f"A surface needs two parameters, not {listing(names)}.")
    is_quick = len(fit.params) == 2 and fit._fitted.density.cost < 1e5
    values = (151 if is_quick else 31) if values is None else values
    table = fit.likelihood_surface(names[0], names[1], values).to_numpy()
    x, y = (table[:, list(fit.params).index(name)] for name in names)
    axes = {names[0]: np.unique(x), names[1]: np.unique(y)}
    if min(map(len, axes.values())) < 2:
        raise ModelError("A surface needs at least two values of each parameter.")
    fall = np.full([len(axis) for axis in axes.values()], np.nan)
    fall[np.searchsorted(axes[names[0]], x), np.searchsorted(axes[names[1]], y)] = table[:, -2] - fit.loglik
    uncertainty.surface(canvas, axes, np.minimum(fall, 0), np.array([fit.params[name] for name in names]))


def bootstrap(
    canvas: Canvas, fits: Results, *, replicates: int | Bootstrap = 2000, parameters: Names = None, level: float = 0.95
) -> None:
    fit = _alone(_one(fits))
    result = replicates if isinstance(replicates, Bootstrap) else fit.bootstrap(replicates)
    names, samples = _names(fit, parameters), result.samples
    marks = result.confint(level, parameters=names)[["estimate", "lower", "upper"]].to_numpy()
    uncertainty.replicates(canvas, {name: samples[name].to_numpy() for name in names}, marks, level)


def estimates(canvas: Canvas, fits: Results, *, parameters: Names = None) -> None:
    study = _one(fits)
    if not isinstance(study, Fits):
        raise ModelError('The plot "estimates" shows the groups of a fit with by. For one fit, try "profile".')
    fitted, found = study._fitted, {}
    verdicts = fitted.estimates.verdicts
    for name in _names(study, parameters):
        at = fitted.setup.names.index(name)
        known = (verdicts.status < UNBOUNDED) & (verdicts.trouble[at] < Trouble.FLAT)
        found[name] = np.array([fitted.point[at], np.sqrt(fitted.covariance[:, at, at])])[:, known]
    uncertainty.estimates(canvas, found, len(study))


def residuals(
    canvas: Canvas, fits: Results, *, x: str | None = None, residual: str = "quantile", seed: int = 0
) -> None:
    views = [View(name, fit._fitted) for name, fit in fits.items()]
    x = views[0].table.find(x) if x else next(iter(amounts(views)), None)
    found = {}
    for name, fit in fits.items():
        table = fit._fitted.setup.table
        values = np.asarray(fit.residuals(residual, seed=seed), float).reshape(len(table), -1)
        places = table.column(x).numbers() if x else np.arange(1.0, len(table) + 1)
        found[name] = np.array([np.repeat(places, values.shape[1]), values.ravel()])
    if weights := views[0].fitted.setup.weights:
        canvas.footnote = plain(f"Each row counts once, whatever its {weights}.")
    residual_plots.residuals(canvas, found, x or "row", residual)


KINDS: dict[str, Callable[..., None]] = {
    kind.__name__: kind for kind in (residuals, likelihood, profile, surface, bootstrap, estimates)
}
