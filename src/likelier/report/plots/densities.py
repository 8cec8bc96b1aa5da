"""What a model says of the whole distribution of a response, averaged over rows."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError
from likelier.families.base import Family
from likelier.graph.elementary import exp
from likelier.graph.expr import ZERO, Expr, all_of, where
from likelier.graph.walk import evaluate, symbols
from likelier.language.structure import Observation
from likelier.report.plots.view import View

# Rows that differ in their predictors are thinned to this many, evenly by weight, before a curve is averaged.
_MOST_DISTINCT = 120


class Responses(NamedTuple):
    """The scored rows. `choice` is 0 unless the response is a time with a choice."""

    y: Floats
    choice: Floats
    mass: Floats


def _within(family: object) -> Iterator[Family]:
    if isinstance(family, Family):
        yield family
        family = tuple(getattr(family, field.name) for field in dataclasses.fields(family))  # type: ignore[arg-type]
    for part in family if type(family) is tuple else ():
        yield from _within(part)


def circular_origin(view: View) -> Expr | None:
    """For angles, what to measure them from: the target if the data give one, since errors are what has a shape."""
    centres = [family.arguments()[0] for family in _within(view.observations[0].family) if family.name == "vonmises"]
    if not centres:
        return None
    targets = [leaf for leaf in symbols(centres[:1]) if leaf in view.structure.columns]
    return targets[0] if len(targets) == 1 and not view.structure.columns[targets[0]].levels else ZERO


def scored_mass(view: View, one: Observation) -> Floats:
    return view.mass(where(one.applies & ~one.family.is_missing(one.response), 1, 0))


def responses(view: View, among: Ints) -> Responses:
    first = view.observations[0]
    if view.fitted.is_least_squares:
        raise ModelError(
            "Least squares fits only a mean, so there is no distribution to draw. Give the model a family."
        )
    if (first.family.over_levels and not first.family.responses) or len(first.names) > 1 + bool(first.family.responses):
        raise ModelError(f'{first.family.name} has no histogram to draw. Try the plot "means" or "survival".')
    columns, origin = first.columns, circular_origin(view)
    y, choice = view.values(columns[0] - (ZERO if origin is None else origin), columns[1] if len(columns) > 1 else ZERO)
    y = y if origin is None else (y + np.pi) % (2 * np.pi) - np.pi
    mass = sum(scored_mass(view, one) for one in view.observations) + np.zeros(len(y))
    among = among[mass[among] > 0]
    return Responses(y[among], choice[among], mass[among])


def density_of(one: Observation) -> Expr:
    family, y = one.family, one.response
    tests = [~limit.applies | (limit.low <= limit.high) for limit in family.limits(y)]
    tests += [need.holds for need in family.requirements(y) if need.of_support]
    return where(all_of(tests), exp(family.log_density(y)), 0)


def averaged(
    view: View, among: Ints, grid: Floats, choice: float = 0.0, of: Callable[[Observation], Expr] = density_of
) -> Floats:
    """A function of the response, on a grid, averaged over these rows."""
    total, mass, origin = np.zeros(len(grid)), 0.0, circular_origin(view)
    for one in view.observations:
        weights = scored_mass(view, one)[among]
        if not weights.any():
            continue
        root, columns = of(one), one.columns
        leaves = [leaf for leaf in symbols([root]) if leaf not in columns]
        known, shares = _distinct(
            view.values(ZERO if origin is None else origin, *leaves)[:, among[weights > 0]], weights[weights > 0]
        )
        origins, *spread = np.repeat(known, len(grid), axis=1)
        given = dict(zip(leaves, spread, strict=True))
        y = np.tile(grid, len(shares)) + origins
        if origin is not None:
            # A uniform component knows nothing of circles, so angles go back to the turn that the data use.
            first = -np.pi * (np.nanmin(view.values(columns[0])) < 0)
            y = (y - first) % (2 * np.pi) + first
        given |= dict(zip(columns, [y, choice + 0 * y], strict=False))
        total += shares @ np.nan_to_num(evaluate(root, given) + 0 * origins, posinf=np.nan).reshape(len(shares), -1)
        mass += weights.sum()
    return total / (mass or 1.0)


def _distinct(rows: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The distinct columns of `rows`, or an even selection of them, with weights of the same sum."""
    order = np.lexsort(rows)
    rows, total = rows[:, order], np.cumsum(weights[order])
    last = np.flatnonzero(np.append(np.nan_to_num(np.diff(rows)).any(axis=0), True))
    if len(last) <= _MOST_DISTINCT:
        return rows[:, last], np.diff(total[last], prepend=0)
    share = total[-1] / _MOST_DISTINCT
    return rows[:, np.searchsorted(total, (np.arange(_MOST_DISTINCT) + 0.5) * share)], np.full(_MOST_DISTINCT, share)


def quantiles(values: Floats, mass: Floats, shares: Floats | list[float]) -> Floats:
    return np.asarray(np.quantile(values, shares, weights=mass, method="inverted_cdf"))
