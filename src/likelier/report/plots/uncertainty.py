"""Checks of a fit, and how well the data fix its parameters: the likelihood's shape, replicates, groups' estimates."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy import special

from likelier.arrays import Floats
from likelier.errors import ModelError, listing, named, option
from likelier.fitting.fitted import Fitted
from likelier.inference.curves import over_grid
from likelier.inference.options import positions_of
from likelier.report.frames import effects_table, residuals_table, standard_errors
from likelier.report.inference import REPLICATES, Names, Resampled, confint, resampled
from likelier.report.plots.canvas import COLOURS, GREY, INK, Canvas, plain
from likelier.report.plots.points import Rows, bin_codes, pooled
from likelier.report.plots.view import View, amounts
from likelier.report.verdicts import determined

Models = Mapping[str, Fitted]
MOST_PARAMETERS = 36
_MOST_NAMED = 40
_MOST_POINTS = 4000
_FAINT: dict[str, Any] = {"markersize": 2, "alpha": 0.3, "markeredgewidth": 0, "rasterized": True}
_JOINED: dict[str, Any] = {"linestyle": "-", "linewidth": 1}
# A fall in log-likelihood of -log(1 - level) bounds a joint region of two parameters.
_JOINT_LEVELS = (0.99, 0.95, 0.8, 0.5)


def _only(fits: Models, of_groups: bool = False) -> Fitted:
    if len(fits) > 1:
        raise ModelError(f"This plot shows one model, and there are {len(fits)}: {listing(fits)}. Draw it for each.")
    (fitted,) = fits.values()
    if fitted.setup.by and not of_groups:
        choice = option("where", words="fits[key], or a filter")
        raise ModelError(
            "This plot shows one group's fit. Choose one with " + choice + " in place of " + named("by") + "."
        )
    if of_groups and not (fitted.setup.by or fitted.density.has_effects):
        shows = 'The plot "estimates" shows random effects, or the groups of a fit with ' + named("by")
        raise ModelError(shows + '. For one fit, try "profile".')
    return fitted


def _chosen(fitted: Fitted, parameters: Names) -> dict[str, int]:
    """The position of each, by name."""
    chosen = positions_of(fitted.setup.variables, parameters)
    if not 0 < len(chosen) <= MOST_PARAMETERS:
        raise ModelError(
            f"This plot shows 1 to {MOST_PARAMETERS} parameters, not {len(chosen):,}. Choose with parameters."
        )
    return {fitted.setup.names[position]: position for position in chosen}


def _panels(canvas: Canvas, chosen: Mapping[str, int], label: str) -> Iterator[tuple[Axes, str, int]]:
    """One for each parameter, which runs along its horizontal axis."""
    for ax, (name, position) in zip(canvas.panels([""] * len(chosen), share=False), chosen.items(), strict=True):
        ax.set_xlabel(canvas.symbol(name))
        ax.xaxis.set_major_locator(MaxNLocator(3))
        yield ax, name, position
    canvas.label("", label)


def _along(fitted: Fitted, position: int, values: Any) -> tuple[Floats, Floats]:
    """Values of a parameter in order, and its profile log-likelihood at them."""
    name = [fitted.setup.names[position]]
    points, loglik = over_grid(fitted, name, [values], True)
    x, error = points[position], np.nan_to_num(standard_errors(fitted)[position], posinf=0)
    # Even steps across a wide range could pass over a narrow peak.
    near = fitted.point[position] + error * np.linspace(-3, 3, 25)
    if len(near := np.unique(near[(near >= x.min()) & (near <= x.max())])):
        x, loglik = np.append(x, near), np.append(loglik, over_grid(fitted, name, [near], True)[1])
    return np.sort(x), loglik[np.argsort(x)]


def likelihood(canvas: Canvas, fits: Models, *, parameter: str | None = None, values: Any = 201) -> None:
    fitted = _only(fits)
    name, position = next(iter(_chosen(fitted, parameter or fitted.setup.names[:1]).items()))
    (x, loglik), (best,) = _along(fitted, position, values), fitted.height
    # The likelihood of many rows is too small to hold in a number.
    shift = 0.0 if best > -12 and not fitted.has_priors else best
    (ax,) = canvas.panels([""])
    ax.plot(x, np.exp(loglik - shift), color=COLOURS[0], linewidth=1.5)
    ax.vlines(fitted.point[position], 0, np.exp(best - shift), color=INK, linestyle=":", linewidth=1)
    ax.set_ylim(bottom=0)
    ax.set_xlabel(canvas.symbol(name))
    canvas.label("", fitted.maximised + ", as a share of its maximum" * bool(shift))
    canvas.say(
        f"The {fitted.maximised} of {name}, with any other parameters refitted. The dotted line marks the estimate."
    )


def profile(canvas: Canvas, fits: Models, *, parameters: Names = None, level: float = 0.95) -> None:
    chosen = _chosen(fitted := _only(fits), parameters)
    intervals = confint(fitted, level, "profile", parameters=[*chosen])
    for ax, name, position in _panels(canvas, chosen, f"log-{fitted.maximised} − maximum"):
        x, loglik = _along(fitted, position, 61)
        fall = np.where(np.isfinite(loglik), loglik - fitted.height, np.nan)
        ax.plot(x, fall, color=COLOURS[0], linewidth=1.5)
        ax.plot(fitted.point[position], 0, "o", color=INK, markersize=4, clip_on=False)
        limits, ends = ax.get_xlim(), [intervals.lower[name], intervals.upper[name]]
        if not np.isnan(ends).any():
            ax.axvspan(*np.clip(ends, *limits), color=COLOURS[0], alpha=0.12, linewidth=0)
        ax.set(xlim=limits, ylim=(-6, max(0.4, np.nanmax(fall, initial=0) + 0.4)))
    canvas.say(
        f"Log-{fitted.maximised}s with the other parameters refitted. Shading is the {100 * level:g}% profile interval."
    )


def surface(canvas: Canvas, fits: Models, *, parameters: Names = None, values: Any = None) -> None:
    fitted = _only(fits)
    if len(chosen := _chosen(fitted, parameters or fitted.setup.names[:2])) != 2:
        raise ModelError(f"A surface needs two parameters, not {listing(chosen)}.")
    is_quick = fitted.density.size == 2 and fitted.density.cost < 1e5
    points, loglik = over_grid(fitted, [*chosen], (151 if is_quick else 31) if values is None else values, True)
    (x, columns), (y, rows) = (np.unique(points[position], return_inverse=True) for position in chosen.values())
    if min(len(x), len(y)) < 2:
        raise ModelError("A surface needs at least two values of each parameter.")
    fall = np.full((len(y), len(x)), np.nan)
    fall[rows, columns] = np.minimum(loglik - fitted.height, 0)
    heights, (ax,) = np.ma.masked_invalid(fall), canvas.panels([""], size=(5.2, 3.9))
    filled = ax.contourf(x, y, heights, np.linspace(-10, 0, 21), cmap="viridis", extend="min")
    bar = canvas.figure.colorbar(filled, ax=ax, label=f"Log-{fitted.maximised} − maximum", ticks=range(-10, 1, 2))
    bar.ax.tick_params(labelsize=9)
    falls = np.log1p(-np.array(_JOINT_LEVELS))
    lines = ax.contour(x, y, heights, falls, colors="black", linewidths=0.6, linestyles="solid")
    ax.clabel(lines, fmt={fall: f"{share:.0%}" for fall, share in zip(falls, _JOINT_LEVELS, strict=True)}, fontsize=7)
    ax.plot(*fitted.point[[*chosen.values()]], "+", color="black", markersize=8, clip_on=False)
    ax.set(**dict(zip(("xlabel", "ylabel"), map(canvas.symbol, chosen), strict=True)))
    canvas.say(f"The log-{fitted.maximised}, with joint confidence regions from χ². White is outside the valid region.")


def bootstrap(
    canvas: Canvas,
    fits: Models,
    *,
    replicates: int | Resampled = REPLICATES,
    parameters: Names = None,
    level: float = 0.95,
) -> None:
    fitted = _only(fits)
    found = replicates if isinstance(replicates, Resampled) else resampled(fitted, replicates)
    fitted = _only({"": found.replicates.plan.fitted})
    chosen = _chosen(fitted, parameters)
    intervals = None if fitted.has_priors else found.confint(level, parameters=[*chosen])
    for ax, name, position in _panels(canvas, chosen, "replicates"):
        values = found.replicates.points[position, 0]
        finite = values[np.isfinite(values)]
        low, high = np.quantile(finite, [0.005, 0.995]) if len(finite) else (0.0, 0.0)
        margin = max(0.15 * (high - low), 1e-6 * abs(high), 1e-12)
        counts, edges = np.histogram(finite, 40, (low - margin, high + margin))
        ax.stairs(counts, edges, fill=True, color=GREY)
        ax.axvline(fitted.point[position, 0], color=COLOURS[0], linewidth=1.5)
        for end in () if intervals is None else filter(np.isfinite, (intervals.lower[name], intervals.upper[name])):
            ax.axvline(end, color=COLOURS[0], linewidth=1, linestyle="--")
        if unseen := len(values) - counts.sum():
            ax.set_title(f"{unseen:,} of {len(values):,} off the axis", fontsize=7, loc="right")
    ends = f" and the {100 * level:g}% percentile interval (dashed)" * (intervals is not None)
    canvas.say(f"Bootstrap replicates, with the estimate (solid){ends}.")


class _Spread(NamedTuple):
    """One quantity in each of the groups, NaN where the data give no estimate."""

    grouping: str
    keys: list[str]
    values: Floats
    errors: Floats


def _of_groups(fitted: Fitted, parameters: Names) -> dict[str, _Spread]:
    groups, points = fitted.setup.groups, np.where(determined(fitted), fitted.point, np.nan)
    keys, errors = [", ".join(groups.labels(group)) for group in range(len(groups))], standard_errors(fitted)
    return {
        name: _Spread(", ".join(groups.columns), keys, groups.spread(points[place]), groups.spread(errors[place]))
        for name, place in _chosen(fitted, parameters).items()
    }


def _of_effects(fitted: Fitted, parameters: Names) -> dict[str, _Spread]:
    table, found = effects_table(fitted), {}
    names = list(table.columns[: table.shape[1] // 2])
    for name in [parameters] if isinstance(parameters, str) else parameters or names:
        if name not in names:
            raise ModelError(f"{name} is not one of the random effects, {listing(names)}.")
        own = table[table[name].notna()]
        keys = own.index.to_frame(index=False).dropna(axis=1, how="all")
        labels = [", ".join(map(str, key)) for key in keys.itertuples(index=False)]
        found[name] = _Spread(", ".join(keys.columns), labels, own[name].to_numpy(), own[f"se_{name}"].to_numpy())
    return found


def estimates(canvas: Canvas, fits: Models, *, parameters: Names = None) -> None:
    fitted = _only(fits, of_groups=True)
    found = (_of_groups if fitted.setup.by else _of_effects)(fitted, parameters)
    most = max(len(one.keys) for one in found.values())
    width = 4.0 if len(found) == 1 else 3.0 if len(found) in (2, 4) else 2.2
    size = (width, 0.7 + 0.105 * np.clip(most if most <= _MOST_NAMED else 18, 9, None))
    axes = canvas.panels([""] * len(found), False, size, 3 if len(found) > 4 else 1)
    for ax, (name, one) in zip(axes, found.items(), strict=True):
        ax.set_xlabel(canvas.symbol(name))
        _draw_spread(ax, one)
    if len(groupings := {one.grouping for one in found.values()}) == 1:
        canvas.label("", *groupings)
    else:
        for ax, one in zip(axes, found.values(), strict=True):
            ax.set_ylabel(canvas.axis(one.grouping))
    canvas.say("Each group's estimate" + (", with one standard error on either side." if most <= 200 else "."))
    canvas.say(
        "The dotted line is the median." + f" Above {_MOST_NAMED} groups, only some are named." * (most > _MOST_NAMED)
    )


def _draw_spread(ax: Axes, spread: _Spread) -> None:
    order = np.argsort(spread.values, kind="stable")[: np.count_nonzero(~np.isnan(spread.values))]
    values, errors, ranks = spread.values[order], spread.errors[order], np.arange(1, len(order) + 1)
    is_many = len(values) > 200
    ax.plot(values, ranks, "o", color=INK, markersize=3 if len(values) <= _MOST_NAMED else 1.5, rasterized=is_many)
    limits = ax.get_xlim()
    if not is_many:
        ax.hlines(ranks, values - errors, values + errors, color=COLOURS[0], linewidth=0.8, zorder=1)
        # One huge error must not squeeze all the estimates together.
        room = np.ptp(limits) + np.nan_to_num(np.sort(errors)[: 1 + len(errors) // 2]).max(initial=0)
        ax.set_xlim(*np.clip(ax.get_xlim(), limits[0] - room, limits[1] + room))
    if len(values):
        ax.axvline(np.median(values), color=INK, linestyle=":", linewidth=0.8)
    if lacking := len(spread.keys) - len(values):
        ax.set_title(f"{lacking:,} without an estimate", fontsize=7, loc="right")
    count = len(values) if len(spread.keys) <= _MOST_NAMED else min(len(values), 12)
    some = np.rint(np.linspace(0, len(values) - 1, count)).astype(np.int64)
    ax.set_yticks(ranks[some], [plain(spread.keys[group], 20) for group in order[some]], fontsize=7)
    ax.xaxis.set_major_locator(MaxNLocator(4))


def residuals(canvas: Canvas, fits: Models, *, x: str | None = None, residual: str = "quantile", seed: int = 0) -> None:
    views = [View(name, fitted) for name, fitted in fits.items()]
    x = views[0].table.find(x) if x else next(iter(amounts(views)), None)
    found = {name: residuals_table(fitted, residual, seed).to_numpy(float) for name, fitted in fits.items()}
    along, normal = canvas.panels(["", ""], share=False, size=(3.3, 2.8))
    canvas.say(
        f"{residual.capitalize()} residuals, which should scatter evenly about 0 (left) and follow the line (right)."
    )
    for name, values in found.items():
        places = fits[name].setup.table.column(x).numbers() if x else np.arange(1.0, len(values) + 1)
        pairs = np.array([np.repeat(places, values.shape[1]), values.ravel()])
        _draw_residuals(canvas, name, *pairs[:, np.isfinite(pairs).all(axis=0)])
    along.axhline(0, color=GREY, linewidth=1, zorder=0)
    normal.axline((0, 0), slope=1, color=GREY, linewidth=1, zorder=0)
    along.set(xlabel=canvas.axis(x or "row"), ylabel=canvas.axis(f"{residual} residual"))
    normal.set_xlabel("Normal quantile")
    if weights := views[0].fitted.setup.weights:
        canvas.footnote = plain(f"Each row counts once, whatever its {weights}.")


def _draw_residuals(canvas: Canvas, name: str, x: Floats, values: Floats) -> None:
    (along, normal), look, is_many = canvas.axes, canvas.data_look(name), len(values) > 100
    dots = look | _FAINT if is_many else look
    some = np.linspace(0, len(values) - 1, min(len(values), _MOST_POINTS)).astype(np.int64)
    along.plot(x[some], values[some], **dots)
    if is_many:
        rows = Rows(x, values, values, np.ones(len(x)))
        means = pooled(rows, bin_codes(rows, False, 12)[0], False)
        along.errorbar(means.x, means.observed, means.errors, **look | _JOINED)
        canvas.say("The joined points are means of bins, with 95% intervals.")
    if len(some) < len(values):
        canvas.say(f"The dots are {len(some):,} of the {len(values):,} rows.")
    expected = special.ndtri((some + 0.625) / (len(values) + 0.25))
    normal.plot(expected, np.sort(values)[some], **dots)[0].set_alpha(1)
