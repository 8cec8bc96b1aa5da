"""Values that a fit leaves plausible, as draws: of its parameters, and of each group's effects given its data."""

from __future__ import annotations

import copy
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy.special import ndtri

from likelier.arrays import Floats, Ints, offsets
from likelier.density.hierarchical import Posterior
from likelier.density.laplace.density import Laplace
from likelier.density.laplace.factors import factors_of
from likelier.density.marginal.groups import Grouped
from likelier.density.marginal.integrals import Integrands, find_peaks
from likelier.fitting.estimable import estimable_covariance
from likelier.fitting.fitted import Fitted
from likelier.fitting.sd_coordinates import SdCoordinates
from likelier.fitting.sds import SCORES, likely_values, widened
from likelier.model.sample import evaluator
from likelier.tables import Table

# Multiples of their roots fill a cube evenly. In more dimensions than this, random numbers do better.
_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53)
# Each axis costs two integrations. Beyond this many, random mixtures of them stand in.
MOST_AXES = 40
# In standard errors, for slopes. The model as written loses digits beside a far predictor, so it is long.
_STEP = 0.03
# In normal scores, for chords. Along one of this length a parabola has its true mean.
_CHORD = 1.25
# A quarter of a group's draws has each of these widths, and the last quarter comes from the population.
_WIDTHS = np.array([1.0, 1.3, 2.0])
_NUMBERS_KEPT, _FEWEST_DRAWS, _MOST_DRAWS = 2**23, 512, 16384
_NODES = 1024


@lru_cache(maxsize=4)
def even_normals(dimensions: int, count: int) -> Floats:
    """(dimensions, count): standard normal, mirrored and evenly spread."""
    if dimensions <= len(_PRIMES):
        half: Any = ndtri(np.outer(np.sqrt(_PRIMES[:dimensions]), np.arange(1, count // 2 + 1)) % 1)
    else:
        half = np.random.default_rng(0).standard_normal((dimensions, count // 2))
    if 0 < 4 * dimensions < count:
        half = np.linalg.solve(np.linalg.cholesky(half @ half.T / half.shape[1]), half)
    (found := np.hstack([half, -half])).setflags(write=False)
    return found


class Errors:
    """The estimates' errors along independent `axes`, (units, parameters, axes). One that has none counts as known.

    They are those of the `working` fit.
    """

    def __init__(self, fitted: Fitted, most: int | None = None, covariance: Floats | None = None) -> None:
        self.fitted, self.working = fitted, fitted.working
        known = np.nan_to_num(self.working.covariance if covariance is None else covariance)
        sds = np.sqrt(known.diagonal(0, 1, 2))[:, :, None]
        scale = np.where(sds > 0, sds, 1.0)
        lengths, turns = np.linalg.eigh(known / scale / scale.mT)
        lengths = np.sqrt(np.where(lengths > np.finfo(float).eps * len(fitted.point), lengths, 0.0))[:, None]
        self.axes = sds * turns * lengths
        # From a move of the parameters to its steps along the axes.
        self.inverse = (turns / scale / np.where(lengths > 0, lengths, np.inf)).mT
        if most is not None and len(fitted.point) > most:
            mixing = np.random.default_rng(0).choice([-1.0, 1.0], (len(fitted.point), most)) / most**0.5
            self.axes = self.axes @ mixing

    def written(self, points: Floats, units: Ints) -> Floats:
        """Points of the working fit, (parameters, units, draws), in the model's own parameters."""
        if not self.fitted.centred:
            return points
        owners = np.repeat(units, points.shape[2])
        return self.fitted.centred[1].outwards.points(points.reshape(len(points), -1), owners).reshape(points.shape)

    def either_side(self) -> list[tuple[Floats, Floats, Floats]]:
        """For each axis: the points ahead and back, and by unit how many errors they lie apart."""
        point, density, found = self.working.point, self.working.density, []
        room, units = np.minimum(point - density.lower, density.upper - point), np.arange(density.units)
        for axis in self.axes.T:
            with np.errstate(all="ignore"):
                share = np.where(axis != 0, room / np.abs(2 * axis), _STEP).min(axis=0, initial=_STEP)
            sides = self.written(point[:, :, None] + (share * axis)[:, :, None] * [1, -1], units)
            found.append((sides[..., 0], sides[..., 1], 2 * share))
        return found


def effect_errors(fitted: Fitted) -> Floats:
    """(effects, groups): the posterior sds, widened by the delta method for the parameters' own errors."""
    integrated = fitted.integrated
    assert integrated
    at, variance = integrated.density.posterior, integrated.posterior.sds**2
    for ahead, back, gap in Errors(fitted, MOST_AXES).either_side():
        variance += ((at(ahead).means - at(back).means) / gap[integrated.unit_of_group]) ** 2
    return np.sqrt(variance)


class Plausible(Errors):
    """The parameters are normal around their estimates, but for those of the effects' covariances.

    Their likelihood is far from normal with few groups or near 0, so they take its quantile at their normal score.
    The axes are in `coordinates` that hold the sds themselves.
    """

    def __init__(self, fitted: Fitted, level: float, most: int | None = None) -> None:
        self.coordinates = SdCoordinates(fitted.working)
        covariance = widened(fitted.working, estimable_covariance(fitted.working), level)
        covariance = np.nan_to_num(self.coordinates.covariance_of(covariance))
        self.skewed, self.quantiles = likely_values(fitted.working, self.coordinates)
        self.widths = np.ptp(self.quantiles[..., np.abs(SCORES) <= 1], axis=2) / 2
        for parameter, width in zip(self.skewed, self.widths, strict=True):
            error = np.sqrt(covariance[:, parameter, parameter])
            covariance[:, parameter] *= (width / np.where(error > 0, error, np.inf))[:, None]
            covariance[:, :, parameter], covariance[:, parameter, parameter] = covariance[:, parameter], width**2
        self.covariance, self.is_known = covariance, covariance.diagonal(0, 1, 2) == 0
        super().__init__(fitted, most, covariance)

    def steps_to(self, points: Floats, units: Ints) -> Floats:
        """(units, axes, draws), for (parameters, units, draws) of the working fit."""
        moves = self.coordinates.inwards(points) - self.coordinates.point[:, units, None]
        return np.asarray(self.inverse[units] @ moves.swapaxes(0, 1))

    def drawn(self, count: int, units: Ints) -> Floats:
        """(parameters, units, count)."""
        return self.moved(even_normals(self.axes.shape[2], count), units)

    def medians(self, units: Ints) -> Floats:
        return self.moved(np.zeros((self.axes.shape[2], 1)), units)[..., 0]

    def moved(self, steps: Floats, units: Ints) -> Floats:
        """(parameters, units, draws), at steps of (axes, draws)."""
        return self.written(self.allowed(self.coordinates_at(steps, units), units), units)

    def coordinates_at(self, steps: Floats, units: Ints) -> Floats:
        moves = (self.axes[units] @ steps).swapaxes(0, 1)
        points = self.coordinates.point[:, units, None] + moves
        for parameter, quantiles, widths in zip(self.skewed, self.quantiles, self.widths, strict=True):
            for own, move, unit in zip(points[parameter], moves[parameter], units, strict=True):
                own[:] = np.interp(move, SCORES * widths[unit], quantiles[unit])
        return np.asarray(points)

    def allowed(self, points: Floats, units: Ints) -> Floats:
        """From coordinates, (parameters, units, draws), to points of the working fit. Each stops at its bounds."""
        density, coordinates = self.working.density, self.coordinates
        points = np.clip(points, coordinates.lower[:, units, None], coordinates.upper[:, units, None])
        owners = units.repeat(points.shape[2])
        points = coordinates.outwards(points.reshape(len(points), len(owners)), owners).reshape(points.shape)
        # Correlations that are not possible together give way until they are.
        for block in factors_of(density.likelihood).blocks if density.has_effects else ():
            is_beside = ~np.eye(len(block), dtype=bool)
            least = np.linalg.eigvalsh(np.nan_to_num(np.moveaxis(points[block], (0, 1), (2, 3))) * is_beside)[..., 0]
            points[block[is_beside]] /= np.maximum(-1.001 * least, 1)
        return points


class EffectDraws:
    """`count` draws of each group's effects given its data, and how they change with the parameters.

    That change is taken from the parameters' medians, since at an sd of 0 the effects have neither shape nor slope.
    """

    def __init__(self, errors: Plausible) -> None:
        assert errors.fitted.integrated
        self.errors, self.integrated = errors, errors.fitted.integrated
        self.density, self.posterior = self.integrated.density, self.integrated.posterior
        self.medians = errors.medians(self.integrated.units)
        effects = (~np.isnan(self.posterior.means)).sum()
        self.count = 2 * int(np.clip(_NUMBERS_KEPT // max(effects, 1), _FEWEST_DRAWS, _MOST_DRAWS) // 2)

    def groups_at(self, table: Table, unit_of_row: Ints) -> Ints:
        """(effects, rows): the group that has each effect there, or -1 if the fit has not met it."""
        numbering, means = copy.copy(self.integrated), self.posterior.means
        numbering.posterior = Posterior(*[np.where(np.isnan(means), np.nan, np.arange(means.shape[1]))] * 2)
        found = numbering.effects_at(self.errors.fitted.setup.table, table, unit_of_row)
        return np.nan_to_num(found, nan=-1).astype(np.int64)

    @cached_property
    def _changes(self) -> Floats:
        """(2, effects, groups, 1 + 2 axes): the means and sds at the medians, and their slopes ahead and back."""
        steps = _CHORD * np.eye(self.errors.axes.shape[2])
        ends = self.errors.moved(np.hstack([steps, -steps]), self.integrated.units)
        centre = np.array(self.density.posterior(self.medians))
        centre = np.where(np.isnan(centre), np.array(self.posterior), centre)
        slopes = [(np.array(self.density.posterior(x)) - centre) / _CHORD for x in np.moveaxis(ends, 2, 0)]
        # Beyond an edge of the valid region they go no further.
        return np.stack([centre, *map(np.nan_to_num, slopes)], axis=3)

    def moments(self, groups: Ints, steps: Floats | None = None) -> Floats:
        """The means and sds, (2, effects, rows, draws): at the estimates, or at steps of (rows or 1, axes, draws)."""
        if steps is None:
            return np.take_along_axis(np.array(self.posterior), groups[None], 2)[..., None]
        sides = np.concatenate([np.ones((len(steps), 1, steps.shape[2])), steps.clip(0), (-steps).clip(0)], axis=1)
        own = np.take_along_axis(self._changes, groups[None, ..., None], 2)
        return np.asarray(own @ sides[0] if len(sides) == 1 else (own[..., None, :] @ sides)[..., 0, :])

    def following(self, groups: Ints, count: int) -> Floats:
        """The means and sds, (2, effects, rows, count), at the parameters that the errors give as `drawn`."""
        return self.moments(groups, even_normals(self.errors.axes.shape[2], count)[None])

    def standard(self, groups: Ints, count: int | None = None) -> Floats:
        """(effects, rows, count), from (effects, rows) as `groups_at` gives. They have no meaning at -1."""
        count = count or self.count
        if isinstance(self.density, Laplace):
            deviations, places = self._jointly
            own, half = np.take_along_axis(places, groups, 1), count // 2
            return np.concatenate([deviations[own, first : first + half] for first in (0, self.count // 2)], axis=2)
        assert isinstance(self.density, Grouped)
        distinct, which = np.unique(groups[0] % len(self.integrated.unit_of_group), return_inverse=True)
        points = self.medians[:, self.integrated.unit_of_group[distinct]]
        shares = np.broadcast_to((np.arange(count) + 0.5) / count, (len(distinct), count))
        return _standardised(resampled_effects(self.density, distinct, points, _NODES, shares))[:, which]

    @cached_property
    def _jointly(self) -> tuple[Floats, Ints]:
        """From the normal approximation to all effects together; and for each effect and group, its row of these."""
        density, rng = self.density, np.random.default_rng(0)
        assert isinstance(density, Laplace)
        each = [one for _, one in density.integrals(density.inwards(self.medians), self.integrated.units)]
        leaves, firsts = np.array(density.hierarchy.standard, object), offsets(np.array([x.pattern.size for x in each]))
        standard = np.vstack(
            [x.precision.coloured(rng.standard_normal((x.pattern.size, self.count // 2))) for x in each]
        )
        at = np.hstack([x.pattern.at + first for x, first in zip(each, firsts, strict=False)])
        jets = np.hstack([x.rows(x.predictors.effect_jets, (leaves, x.means[x.pattern.at])) for x in each])
        effect, group = np.nonzero(~np.isnan(self.posterior.means))
        rows, places = density.members[1][group], np.zeros(self.posterior.means.shape, np.int64)
        slopes, places[effect, group] = jets.reshape(len(at), -1, at.shape[1])[effect, 1:, rows], np.arange(len(rows))
        half = sum(x[:, None] * standard[own[rows]] for x, own in zip(slopes.T, at, strict=True))
        return _standardised(np.hstack([half, -half])), places


def resampled_effects(density: Grouped, groups: Ints, points: Floats, nodes: int, shares: Floats) -> Floats:
    """(effects, groups, picks), each group at its column of `points`. `nodes` serve one effect. See `_resampled`."""
    hierarchy, size, units = (
        density.hierarchy,
        density.dimensions,
        np.searchsorted(density.group_bounds, groups, "right") - 1,
    )
    distinct, first = np.unique(units, return_index=True)
    integrands = density.integrands(points[:, first], distinct)[np.searchsorted(density.groups_of(distinct), groups)]
    integrands.inputs[: len(points)] = points
    standard = _resampled(integrands, size, nodes * 2 ** min(size - 1, 2), shares)
    given = density.sample.given([*hierarchy.covariates], {}, density.members[1][groups])
    given |= density.parameter_values(points)
    given = {leaf: x[:, None] for leaf, x in given.items()} | dict(zip(hierarchy.standard, standard, strict=True))
    return np.array([np.broadcast_to(x, standard.shape[1:]) for x in evaluator(hierarchy.values)(given)])


def _standardised(draws: Floats) -> Floats:
    centred = draws - draws.mean(axis=-1, keepdims=True)
    sds = np.sqrt((centred**2).mean(axis=-1, keepdims=True))
    return np.asarray(centred / np.where(sds > 0, sds, 1.0))


@np.errstate(all="ignore")
def _resampled(integrands: Integrands, size: int, final: int, shares: Floats) -> Floats:
    """(effects, integrands, picks) of the standard effects, by importance sampling that adapts to its own draws.

    Of its `final` draws it picks those below which lie these `shares` of the weight, (integrands, picks).
    """
    peaks = find_peaks(integrands, np.zeros((size, len(integrands))))
    centre, root = np.nan_to_num(peaks.centre.T[:, :, None]), np.nan_to_num(peaks.spread.transpose(2, 0, 1), nan=1.0)
    for number in (*[max(final // 8, 32)] * 2, final):
        # Each quarter is a stretch of the sequence, with its mirror image.
        noise, share = even_normals(size, number).reshape(size, 2, 4, -1).swapaxes(1, 2).reshape(size, -1), number // 4
        draws = centre + root @ (noise * np.repeat([*_WIDTHS, 1.0], share))
        draws[:, :, -share:] = noise[:, -share:]
        distance, width = ((np.linalg.inv(root) @ (draws - centre)) ** 2).sum(axis=1), np.linalg.slogdet(root)[1]
        parts = [-distance / (2 * x**2) - size * np.log(x) - width[:, None] for x in _WIDTHS]
        heights = [integrands[x].at("value", draws[x].swapaxes(0, 1))[0] for x in integrands.batches("value", number)]
        logs = np.fmax(-np.vstack(heights) - np.logaddexp.reduce([*parts, -(draws**2).sum(axis=1) / 2]), -1e300)
        weights = np.exp(logs - logs.max(axis=1, keepdims=True))[:, None]
        weights /= weights.sum(axis=2, keepdims=True)
        # The old shape counts as some draws, so that a few heavy ones cannot collapse it.
        trust = 1 / (1 + 4 * size * (weights**2).sum(axis=2, keepdims=True))
        centre = (weights * draws).sum(axis=2, keepdims=True)
        spread = (weights * (draws - centre)) @ (draws - centre).mT
        root = np.linalg.cholesky(trust * spread + (1 - trust) * root @ root.mT)
    # In order along one effect, so that evenly spaced picks follow its distribution closely.
    order = np.argsort(draws[:, 0])
    sums = np.take_along_axis(weights[:, 0], order, 1).cumsum(axis=1)
    picks = np.array([own[x[:-1].searchsorted(at)] for own, x, at in zip(order, sums, shares, strict=True)])
    return np.take_along_axis(draws, picks[:, None], 2).swapaxes(0, 1)
