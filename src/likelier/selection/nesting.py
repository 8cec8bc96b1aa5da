"""Finds where a null model lies inside a fuller one, which decides whether Wilks's χ² holds.

The full model's parameters are fitted so that its log-likelihood equals the null's at every row. If that succeeds at
a strict minimum inside the valid region, the null is an ordinary point of the full model. Otherwise it lies on a
boundary or at infinity, leaves a parameter unidentified, or is no special case at all.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum
from itertools import product

import numpy as np
from scipy import linalg

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import Density
from likelier.errors import LikelierError
from likelier.fitting.refit import starts_of
from likelier.graph.expr import Expr
from likelier.kernel.routine import Workspace
from likelier.model.sample import Sample
from likelier.optimize.descend import descend, evaluate
from likelier.optimize.objective import Objective, layout
from likelier.optimize.quadratic import quadratic_at
from likelier.optimize.starts import draw
from likelier.optimize.verdict import BOUNDARY, OK, Trouble
from likelier.selection.comparable import Entry
from likelier.selection.responses import with_responses_of

_ENOUGH_ROWS, _MOST_ROWS = 300, 5000
# The summed squares of the differences in log-likelihood at which two models are one.
_EQUAL = 1e-8
_MOST_PARAMETERS = 120


class Nesting(Enum):
    REGULAR = "the null is an ordinary point of the full model"
    BOUNDARY = "the null lies on a boundary of the full model"
    SINGULAR = "under the null a parameter of the full model is unidentified or infinite"
    UNKNOWN = "no parameter values were found at which the full model equals the null"


def starts_from_null(null: Entry, full: Entry, estimates: Floats) -> Floats:
    """(parameters, units): the full model's estimates, with the null's for the parameters that both name."""
    points = starts_of(full.fitted, False).point[:, full.units]
    for row, position in zip(points, _namesakes(full.fitted.setup.names, null.fitted.setup.names), strict=True):
        if position is not None:
            row[:] = estimates[position]
    return points


def _namesakes(full: Sequence[str], null: Sequence[str]) -> list[int | None]:
    """The position among the null's names of each of the full model's. The null may lack one index, or all."""
    positions = {name: index for index, name in enumerate(null)}
    found: dict[str, int | None] = {}
    levels: dict[str, dict[str, list[str]]] = {}
    for name in full:
        base, _, keys = name.removesuffix("]").partition("[")
        levels.setdefault(base, {})[name] = keys.split(",")
    for base, members in levels.items():
        options = [{name: positions.get(name, positions.get(base)) for name in members}]
        for i in range(min(map(len, members.values()))):
            tied = {name: f"{base}[{','.join(keys[:i] + keys[i + 1 :])}]" for name, keys in members.items()}
            options.append({name: positions.get(other) for name, other in tied.items()})
        # Two indexes may have levels of the same names, and the right one accounts for the most parameters.
        found |= max(options, key=lambda option: len({*option.values()} - {None}))
    return [found[name] for name in full]


def nesting_at(null: Entry, full: Entry) -> Nesting:
    """How one model lies in the other is a matter of their form, so the soundest unit speaks for all."""
    if not (null.rows.by_row and full.rows.by_row):
        return Nesting.UNKNOWN
    statuses = [entry.fitted.status_but_for_redundancy[entry.units] for entry in (null, full)]
    soundest = [int(np.argmin(2 * statuses[0] + (statuses[1] > OK)))]
    null, full = (Entry(entry.fitted, entry.units[soundest]) for entry in (null, full))
    point = _off_edges(null)
    named, own = starts_from_null(null, full, point), starts_of(full.fitted, False).point[:, full.units]
    added = (named == own) * 1.0
    starts = np.hstack([named, own, named * (1 - added), named * (1 - added) + added])
    small, large = (entry.rows.of_units(entry.units) for entry in (null, full))
    if large.layout.shape.has_levels and large.size > _MOST_PARAMETERS:
        return _nesting_by_name(small, point, large, starts, statuses[1][soundest[0]] <= BOUNDARY)
    return _nesting_of(small, point, large, starts, int(full.fitted.rank[full.units[0]]))


def _off_edges(null: Entry) -> Floats:
    """The null's estimates, moved inside any edge. One that both models have says nothing of how they are nested."""
    verdicts, problem, point = null.fitted.estimates.verdicts, null.fitted.density, null.fitted.point[:, null.units]
    trouble = verdicts.trouble[:, null.units]
    if verdicts.status[null.units[0]] != BOUNDARY:
        return point
    on_edge, room = (
        trouble == Trouble.EDGE,
        np.minimum(problem.space.reach(point), (problem.upper - problem.lower)[:, null.units]),
    )
    inwards = 1.0 * (trouble == Trouble.LOWER_BOUND) - (trouble == Trouble.UPPER_BOUND)
    rows = null.rows.of_units(null.units)
    if on_edge.any():
        inwards = np.where(on_edge, _free_ways(rows, verdicts.runs.point[:, null.units], on_edge[:, 0], room), inwards)
    inside = point + 0.02 * room * inwards
    return inside if np.isfinite(rows.log_densities(rows.parameters(inside))).all() else point


def _free_ways(rows: Density, point: Floats, chosen: Flags, room: Floats) -> Floats:
    """For each chosen parameter, the direction in which it can move and stay valid, or 0."""
    signs = np.zeros(point.shape)
    for index, sign in product(np.flatnonzero(chosen), (-1, 1)):
        moved = point.copy()
        moved[index] += 0.02 * sign * room[index]
        signs[index] += sign * np.isfinite(rows.log_densities(rows.parameters(moved))).all()
    return signs


def _nesting_by_name(null: Density, null_point: Floats, full: Density, starts: Floats, sound: bool) -> Nesting:
    """With too many parameters to fit one model to the other, the null must be among the starts."""
    parameters = null.parameters(null_point)
    null, full = _on_enough_rows(null, null_point, full, np.random.default_rng(0))
    wanted = null.log_densities(parameters)[null.scored]
    residual = {leaf: x for leaf, x in parameters.items() if leaf not in null.symbols}

    def gaps(point: Floats) -> Floats:
        return np.asarray(full.log_densities(full.parameter_values(point) | residual)[full.scored] - wanted)

    point = next((x for x in np.hsplit(starts, starts.shape[1]) if (gaps(x) ** 2).sum() < _EQUAL), None)
    if point is None or not sound:
        return Nesting.UNKNOWN
    known = set(null.symbols)
    added = np.flatnonzero([leaf not in known for leaf in full.symbols])
    nudges = np.zeros((len(point), min(len(added), _MOST_PARAMETERS)))
    # Levels of one parameter are alike, so some speak for the rest.
    tried = added[np.linspace(0, len(added) - 1, nudges.shape[1]).astype(np.int64)]
    nudges[tried, np.arange(len(tried))] = 1e-5 * full.space.reach(point)[tried, 0]
    around = point + np.hstack([nudges, -nudges])
    if ((around < full.lower) | (around > full.upper)).any():
        return Nesting.BOUNDARY
    up, down = np.split(np.array([gaps(x) for x in np.hsplit(around, around.shape[1])]), 2)
    if not np.isfinite([up, down]).all():
        return Nesting.BOUNDARY
    slopes, bends = np.linalg.norm(up - down, axis=1), np.linalg.norm(up + down, axis=1)
    if not (slopes > np.maximum(10 * bends, 1e-10)).all():
        return Nesting.SINGULAR
    independent = np.linalg.svd((up - down) / slopes[:, None], compute_uv=False)[-1] > 1e-5
    return Nesting.REGULAR if independent else Nesting.SINGULAR


def _nesting_of(null: Density, null_point: Floats, full: Density, starts: Floats, rank: int) -> Nesting:
    """Each has one unit. `starts` are points of the full model to try first."""
    parameters, rng = null.parameters(null_point), np.random.default_rng(0)
    null, full = _on_enough_rows(null, null_point, full, rng)
    wanted = null.log_densities(parameters)[null.scored]
    residual = {leaf: x for leaf, x in parameters.items() if leaf not in null.symbols}
    mismatch = _Mismatch(full, wanted, residual)
    best = None
    for points in (starts, draw(full, np.zeros(1, np.int64), 8, rng)[:, 0]):
        runs = descend(mismatch, points, np.zeros(points.shape[1], np.int64), steps=40)
        if (best := runs.best_of(len(runs))).value[0] < _EQUAL:
            break
    assert best is not None
    if not best.value[0] < _EQUAL:
        return Nesting.UNKNOWN
    shape = quadratic_at(mismatch, best, _redundant(best.hessian[0], mismatch.space.reach(best.point)[:, 0], rank))
    errors = np.sqrt(np.abs(shape.covariance[0].diagonal()))
    nudges = 1e-3 * np.diag(np.where(shape.regular & (errors > 0), errors, 1e-3 * mismatch.space.scale))
    around = best.point + np.hstack([nudges, -nudges])
    if ((around < mismatch.lower) | (around > mismatch.upper)).any():
        return Nesting.BOUNDARY
    if not shape.regular[0]:
        return Nesting.SINGULAR
    valid = evaluate(full, around, np.zeros(around.shape[1], np.int64)).value < np.inf
    # At a kink such as that of abs(b), both ways lead to the same models, as they do from a bound.
    return Nesting.REGULAR if valid.all() and not _is_folded(mismatch, around) else Nesting.BOUNDARY


def _redundant(hessian: Floats, reach: Floats, rank: int) -> Flags:
    """(parameters, 1): all but the `rank` parameters that are the most distinct."""
    held = np.zeros((len(reach), 1), bool)
    if rank < len(reach):
        held[linalg.qr(np.nan_to_num(hessian * np.outer(reach, reach)), pivoting=True)[2][rank:]] = True
    return held


def _is_folded(mismatch: _Mismatch, around: Floats) -> bool:
    if not mismatch.rows.has_kinks:
        return False
    copies = mismatch.rows.of_units(np.zeros(around.shape[1], np.int64))
    fixed = {leaf: np.repeat(x, around.shape[1]) for leaf, x in mismatch.fixed.items()}
    each = copies.log_densities(copies.parameter_values(around) | fixed).reshape(around.shape[1], -1)
    up, down = np.split(each[:, mismatch.rows.scored] - mismatch.wanted, 2)
    return bool(((up * down).sum(axis=1) > 0).any())


def _on_enough_rows(null: Density, point: Floats, full: Density, rng: np.random.Generator) -> tuple[Density, Density]:
    """A few rows can be matched by accident, so they are multiplied by simulation. Very many are subsampled."""
    count, wanted, first = len(null.scored), max(_ENOUGH_ROWS, 20 * full.size), np.zeros(1, np.int64)
    if count > 20 * wanted + _MOST_ROWS and not (null.likelihood.states or full.likelihood.states):
        kept = np.sort(rng.choice(count, 20 * wanted, replace=False))
        null, full = (x.on(x.sample.take(x.scored[kept], np.array([len(kept)])), first) for x in (null, full))
    elif count < wanted and null.weights.sum() < 20 * _MOST_ROWS and full.has_formula:
        copies = np.zeros(-(-wanted // int(max(null.weights.sum(), count))), np.int64)
        try:
            drawn = null.simulated(copies, point, rng)
        except LikelierError:  # Not every model can be simulated, and the observed rows still show most faults.
            return null, full
        pair = (drawn, with_responses_of(drawn, full, copies))
        null, full = (x.on(_as_one_unit(x), first) for x in pair)
    return null, full


def _as_one_unit(rows: Density) -> Sample:
    """Numbered as one long table, so that the scored rows of the two models still pair up."""
    sample = rows.sample
    origin = sample.table_rows() + len(rows.table) * sample.unit_of_row
    return replace(sample, bounds=sample.bounds[[0, -1]], origin=origin)


class _Mismatch(Objective):
    """Half the summed squared differences between a model's log-likelihoods and the wanted ones, by Gauss–Newton."""

    def __init__(self, rows: Density, wanted: Floats, fixed: dict[Expr, Floats]) -> None:
        self.rows, self.wanted, self.fixed = rows, wanted, fixed
        problem = rows
        self.space, self.lower, self.upper = problem.space, problem.lower, problem.upper
        self.noise, self.cost, self.is_bounded = np.zeros(1), 100 * problem.cost, True

    def evaluate(self, workspace: Workspace, units: Ints) -> None:
        at, slots, rows = layout(self.size), workspace.values, self.rows
        copies = rows.of_units(units)
        parameters = rows.parameter_values(slots[at.trial]) | {leaf: x[units] for leaf, x in self.fixed.items()}
        jet = copies.log_density_gradients(parameters).reshape(1 + self.size, len(units), -1)[:, :, rows.scored]
        result = slots[at.evaluation]
        with np.errstate(all="ignore"):
            gap, slopes = jet[0] - self.wanted, jet[1:].transpose(1, 0, 2)
            result[at.value], result[at.gradient] = 0.5 * (gap**2).sum(axis=1), (jet[1:] * gap).sum(axis=2)
            result[at.hessian] = (slopes @ slopes.transpose(0, 2, 1))[:, at.rows, at.columns].T
        result[at.smoothing_slope :] = 0.0
