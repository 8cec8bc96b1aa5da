"""Finds where a null model lies inside a fuller one, which decides whether Wilks's χ² holds.

The full model's parameters are fitted so that its log-likelihood equals the null's at every row. If that succeeds at
a strict minimum inside the valid region, the null is an ordinary point of the full model. Otherwise it lies on a
boundary or at infinity, leaves a parameter unidentified, or is no special case at all.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum
from itertools import groupby, product
from typing import NamedTuple

import numpy as np
from scipy import linalg

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import Density
from likelier.errors import LikelierError
from likelier.fitting.fitted import Fitted
from likelier.fitting.refit import starts_of
from likelier.graph.expr import Expr
from likelier.kernel.routine import Workspace
from likelier.language.structure import Variable
from likelier.model.sample import Sample
from likelier.optimize.descend import descend, evaluate
from likelier.optimize.objective import Objective, Runs, layout
from likelier.optimize.quadratic import quadratic_at
from likelier.optimize.starts import draw
from likelier.optimize.verdict import BOUNDARY, OK, Trouble
from likelier.selection.comparable import with_responses_of

_ENOUGH_ROWS, _MOST_ROWS = 300, 5000
# The summed squares of the differences in log-likelihood at which two models are one.
_EQUAL = 1e-8
_MOST_PARAMETERS = 120
# As a share of it, what the error of that match leaves of a score that the null has too.
_STILL = 1e-3


class Nesting(Enum):
    REGULAR = "the null is an ordinary point of the full model"
    BOUNDARY = "the null lies on a boundary of the full model"
    SINGULAR = "under the null a parameter of the full model is unidentified or infinite"
    UNKNOWN = "no parameter values were found at which the full model equals the null"


def starts_from_null(null: Fitted, full: Fitted, estimates: Floats) -> Floats:
    """(parameters, units): the full model's estimates, with these of the null for the parameters that both name."""
    points = starts_of(full, False).point.copy()
    for row, position in zip(points, _namesakes(full.setup.variables, null.setup.variables), strict=True):
        if position is not None:
            row[:] = estimates[position]
    return points


def _namesakes(full: Sequence[Variable], null: Sequence[Variable]) -> list[int | None]:
    """The position among the null's parameters of each of the full model's. The null may lack one index, or all."""
    positions = {one.label: index for index, one in enumerate(null)}
    found: dict[Variable, int | None] = {}
    for name, group in groupby(sorted(full, key=lambda one: one.name), lambda one: one.name):
        members = list(group)
        cells = [one.levels for one in members]
        ways: list[list[tuple[str, ...]]] = [
            cells,
            [()] * len(cells),
            *([x[:i] + x[i + 1 :] for x in cells] for i in range(len(cells[0]))),
        ]
        matches = ([positions.get(Variable(name, levels).label) for levels in way] for way in ways)
        # Two indexes may have levels of the same names, and the right one accounts for the most parameters.
        best = max(matches, key=lambda match: len({*match} - {None}))
        found |= zip(members, best, strict=True)
    return [found[one] for one in full]


def added_variances(null: Fitted, full: Fitted) -> int:
    """How many sds of random effects the full model adds, if it is the null once they and their correlations are 0."""
    if full.integrated is None or not null.setup.is_text:
        return 0
    small, large = _roles(null), _roles(full)
    added = {index for index, role in enumerate(large) if role not in small}
    sets = [{spread, *own} for spread, own in full.integrated.spreads.items() if spread in added]
    if not {*small} <= {*large} or not added <= set().union(*sets):
        return 0
    points = np.zeros(full.point.shape)
    points[[large.index(role) for role in small]] = null.point
    value, error, _ = full.density.loss_at(points, np.arange(full.density.units))
    return len(sets) if (np.abs(full.constant - value - null.loglik) < 1e-5 + 2 * (error + null.error)).all() else 0


def _roles(fitted: Fitted) -> list[str]:
    """The parameters' names, but an sd goes by its effect, since two models may well call it differently."""
    effects = fitted.setup.structure.effects
    by_effect = {sd.name: f"sd of {x.name}" for one in effects for x, sd in zip(one.symbols, one.sds, strict=True)}
    return [by_effect.get(name, name) for name in fitted.setup.names]


class Nested(NamedTuple):
    """If a fit has shown it, the full model is the null at this `point`, (parameters, 1), of the `mismatch`."""

    nesting: Nesting
    point: Floats | None = None
    mismatch: _Mismatch | None = None

    def contrasts(self, df: int) -> Floats:
        """(parameters, df): the functions of the full model's parameters that the null holds still at that point."""
        assert self.mismatch is not None
        assert self.point is not None
        null, full = self.mismatch.scores(self.point)
        lengths = np.linalg.norm(full, axis=0)
        full = full / np.where(lengths > 0, lengths, 1.0)
        beyond = full - null @ np.linalg.lstsq(null, full, None)[0]
        beyond *= np.linalg.norm(beyond, axis=0) > _STILL
        return np.asarray(
            np.linalg.svd(beyond, full_matrices=False)[2][:df].T * (lengths * beyond.any(axis=0))[:, None]
        )


def nesting_at(null: Fitted, full: Fitted) -> Nesting:
    return nested(null, full).nesting


def nested(null: Fitted, full: Fitted) -> Nested:
    """How one model lies in the other is a matter of their form, so the soundest unit speaks for all."""
    if not (null.density.by_row and full.density.by_row):
        return Nested(Nesting.UNKNOWN)
    unit = np.argmin(2 * null.status_but_for_redundancy + (full.status_but_for_redundancy > OK), keepdims=True)
    point, rng = _off_edges(null, unit), np.random.default_rng(0)
    named, own = starts_from_null(null, full, point)[:, unit], starts_of(full, False).point[:, unit]
    added = (named == own) * 1.0
    starts = np.hstack([named, own, named * (1 - added), named * (1 - added) + added])
    small, large = null.density.of_units(unit), full.density.of_units(unit)
    if small.has_effects and large.has_effects and (large.scatter or large.cases().per_unit[0] < 2 * large.size):
        # Crossed effects leave one case, which any model can match, and sampled integrals are too noisy for any.
        # What holds given the effects holds without them.
        small, large = small.given_effects(), large.given_effects()
    mismatch = _Mismatch(small, point, large, rng)
    if not (full.density.layout.shape.has_levels and mismatch.size > _MOST_PARAMETERS):
        if (best := _matched(mismatch, starts, rng)) is None:
            return Nested(Nesting.UNKNOWN)
        return Nested(_nesting_by_fit(mismatch, best, int(full.rank[unit[0]])), best.point, mismatch)
    if full.status_but_for_redundancy[unit[0]] > BOUNDARY:
        return Nested(Nesting.UNKNOWN)
    return Nested(_nesting_by_name(mismatch, starts, set(null.density.symbols)))


def _off_edges(null: Fitted, unit: Ints) -> Floats:
    """The null's estimates, moved inside any edge. One that both models have says nothing of how they are nested."""
    verdicts, density, point = null.estimates.verdicts, null.density.of_units(unit), null.point[:, unit]
    if verdicts.status[unit[0]] != BOUNDARY:
        return point
    trouble, point = verdicts.trouble[:, unit], point.copy()
    for spread, partners in null.spreads.items():
        # An ordinary covariance of the effects, since a small sd hides its correlations.
        point[partners] = np.where(trouble[partners] != Trouble.NONE, 0.0, point[partners])
        point[spread] = np.clip(0.3 * density.space.scale[spread], point[spread], density.upper[spread])
    trouble[point != null.point[:, unit]] = Trouble.NONE

    def is_valid(moved: Floats) -> bool:
        return bool(np.isfinite(density.log_densities(density.parameters(moved))).all())

    step = 0.02 * np.minimum(density.space.reach_at(point, np.zeros(1, np.int64)), density.upper - density.lower)
    inwards = 1.0 * (trouble == Trouble.LOWER_BOUND) - (trouble == Trouble.UPPER_BOUND)
    for index, sign in product(np.flatnonzero(trouble == Trouble.EDGE), (-1, 1)):
        moved = verdicts.runs.point[:, unit]
        moved[index] += sign * step[index]
        inwards[index] += sign * is_valid(moved)
    return inside if is_valid(inside := point + step * inwards) else point


def _nesting_by_name(mismatch: _Mismatch, starts: Floats, known: set[Expr]) -> Nesting:
    """With too many parameters to fit one model to the other, the null must be among the starts."""
    if len(equal := np.flatnonzero((mismatch.gaps(starts) ** 2).sum(axis=1) < _EQUAL)) == 0:
        return Nesting.UNKNOWN
    point, added = starts[:, equal[:1]], np.flatnonzero([leaf not in known for leaf in mismatch.full.symbols])
    nudges = np.zeros((len(point), min(len(added), _MOST_PARAMETERS)))
    # Levels of one parameter are alike, so some speak for the rest.
    tried = added[np.linspace(0, len(added) - 1, nudges.shape[1]).astype(np.int64)]
    nudges[tried, np.arange(len(tried))] = 1e-5 * mismatch.space.reach_at(point, np.zeros(1, np.int64))[tried, 0]
    around = point + np.hstack([nudges, -nudges])
    if mismatch.is_outside(around) or not np.isfinite(gaps := mismatch.gaps(around)).all():
        return Nesting.BOUNDARY
    up, down = np.split(gaps, 2)
    slopes, bends = np.linalg.norm(up - down, axis=1), np.linalg.norm(up + down, axis=1)
    if not (slopes > np.maximum(10 * bends, 1e-10)).all():
        return Nesting.SINGULAR
    independent = np.linalg.svd((up - down) / slopes[:, None], compute_uv=False)[-1] > 1e-5
    return Nesting.REGULAR if independent else Nesting.SINGULAR


def _matched(mismatch: _Mismatch, starts: Floats, rng: np.random.Generator) -> Runs | None:
    for points in (starts, draw(mismatch.full, np.zeros(1, np.int64), 8, rng)[:, 0]):
        runs = descend(mismatch, points, np.zeros(points.shape[1], np.int64), steps=40)
        if (best := runs.best_of(len(runs))).value[0] < _EQUAL:
            return best
    return None


def _nesting_by_fit(mismatch: _Mismatch, best: Runs, rank: int) -> Nesting:
    shape = quadratic_at(mismatch, best, _redundant(best.hessian[0], mismatch.space.reach(best)[:, 0], rank))
    errors = np.sqrt(np.abs(shape.covariance[0].diagonal()))
    nudges = 1e-3 * np.diag(np.where(shape.regular & (errors > 0), errors, 1e-3 * mismatch.space.scale[:, 0]))
    if mismatch.is_outside(around := best.point + np.hstack([nudges, -nudges])):
        return Nesting.BOUNDARY
    if not shape.regular[0]:
        return Nesting.SINGULAR
    valid = evaluate(mismatch.full, around, np.zeros(around.shape[1], np.int64)).value < np.inf
    # At a kink such as that of abs(b), both ways lead to the same models, as they do from a bound.
    is_folded = mismatch.full.has_kinks and (np.multiply(*np.split(mismatch.gaps(around), 2)).sum(axis=1) > 0).any()
    return Nesting.REGULAR if valid.all() and not is_folded else Nesting.BOUNDARY


def _redundant(hessian: Floats, reach: Floats, rank: int) -> Flags:
    """(parameters, 1): all but the `rank` parameters that are the most distinct."""
    held = np.zeros((len(reach), 1), bool)
    if rank < len(reach):
        held[linalg.qr(np.nan_to_num(hessian * np.outer(reach, reach)), pivoting=True)[2][rank:]] = True
    return held


def _on_enough_rows(null: Density, point: Floats, full: Density, rng: np.random.Generator) -> tuple[Density, Density]:
    """A few rows can be matched by accident, so they are multiplied by simulation. Very many are subsampled."""
    count, wanted, first = len(null.scored), max(_ENOUGH_ROWS, 20 * full.size), np.zeros(1, np.int64)
    if count > 20 * wanted + _MOST_ROWS and not (null.states or full.states):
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


def _as_one_unit(density: Density) -> Sample:
    """Numbered as one long table, so that the scored rows of the two models still pair up."""
    sample = density.sample
    origin = sample.table_rows() + len(density.table) * sample.unit_of_row
    return replace(sample, bounds=sample.bounds[[0, -1]], origin=origin)


class _Mismatch(Objective):
    """Half the summed squared differences between the full model's log-likelihoods and the null's, by Gauss–Newton."""

    def __init__(self, null: Density, point: Floats, full: Density, rng: np.random.Generator) -> None:
        parameters = null.parameters(point)
        null, self.full = _on_enough_rows(null, point, full, rng)
        self.null, self.parameters = null, parameters
        self.wanted = null.log_densities(parameters)[null.scored]
        # The residual sd of least squares.
        self.fixed = {leaf: parameters[leaf] for leaf in parameters.keys() - null.symbols}
        self.space, self.lower, self.upper = self.full.space, self.full.lower, self.full.upper
        self.noise, self.cost, self.is_bounded = np.zeros(1), 100 * self.full.cost, True

    def gaps(self, points: Floats) -> Floats:
        """(points, scored rows)."""
        each = (self.full.log_densities(self.full.parameter_values(x[:, None]) | self.fixed) for x in points.T)
        return np.array([values[self.full.scored] - self.wanted for values in each])

    def scores(self, point: Floats) -> tuple[Floats, Floats]:
        """(scored rows, parameters) of the null, and of the full model at this point."""
        pairs = (self.null, self.parameters), (self.full, self.full.parameter_values(point) | self.fixed)
        null, full = (np.nan_to_num(x.log_density_gradients(values)[1:, x.scored].T) for x, values in pairs)
        return null / np.maximum(np.linalg.norm(null, axis=0), 1e-300), full

    def is_outside(self, points: Floats) -> bool:
        return bool(((points < self.lower) | (points > self.upper)).any())

    def evaluate(self, workspace: Workspace, units: Ints) -> None:
        at, slots, full = layout(self.size), workspace.values, self.full
        copies = full.of_units(units)
        parameters = full.parameter_values(slots[at.trial]) | {leaf: x[units] for leaf, x in self.fixed.items()}
        jet = copies.log_density_gradients(parameters).reshape(1 + self.size, len(units), -1)[:, :, full.scored]
        result = slots[at.evaluation]
        with np.errstate(all="ignore"):
            gap, slopes = jet[0] - self.wanted, jet[1:].transpose(1, 0, 2)
            result[at.value], result[at.gradient] = 0.5 * (gap**2).sum(axis=1), (jet[1:] * gap).sum(axis=2)
            result[at.hessian] = (slopes @ slopes.transpose(0, 2, 1))[:, at.rows, at.columns].T
        result[at.smoothing_slope :] = 0.0
