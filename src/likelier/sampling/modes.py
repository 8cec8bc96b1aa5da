"""Where a sampler begins: the modes that the search finds, their mirror images, and whether the tails hold any mass.

The search is on the scale without bounds, so a mode lies inside them and has a curvature.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import Density
from likelier.fitting.symmetries import images
from likelier.graph.rounding import EPSILON
from likelier.optimize.descend import evaluate
from likelier.optimize.objective import Runs, one_after_another
from likelier.optimize.optima import KEPT, distinct
from likelier.optimize.quadratic import spiking
from likelier.sampling.coordinates import Coordinates
from likelier.sampling.target import as_one_model

# In log units: the lead over a mode at which its mass does not matter, however rough a normal law's guess of it is.
_NEGLIGIBLE = 12.0
_MOST_MODES = 24
# In squared standard errors, the distance within which two modes are one.
_SAME = 4.0
_DRAWS = 256
# In ordinary sizes, the distances between which a flat prior's tail is measured; and the least power of its fall.
_FAR, _LEAST_POWER = np.array([1e2, 1e4, 1e8, 1e16, 1e24]), 0.2
# If the least of all the modes that the search can keep has this share, there may be more.
_CROWDED = 0.01


class Modes(NamedTuple):
    """`shares` of the mass, (units, modes), are 0 beyond a unit's last. `points` is (units, modes, parameters).

    `draws`, (…, draws), come from a normal law at each, and `inside` is a point near it. These two are coordinates.
    `prior`, (units, 2, parameters), has the middle and the width of each one's prior as a coordinate, or NaN.
    A unit `is_crowded` if it has more modes than are here. The model `has_edges` that the coordinates can cross.
    """

    shares: Floats
    points: Floats
    draws: Floats
    inside: Floats
    prior: Floats
    is_crowded: Flags
    has_edges: bool

    def of_units(self, units: Ints) -> Modes:
        own = slice(np.count_nonzero(self.shares[units], axis=1).max())
        shares, points, draws, inside = (x[units, own] for x in self[:4])
        return Modes(shares, points, draws, inside, self.prior[units], self.is_crowded[units], self.has_edges)


def optima_of(density: Density, seed: int, start: Floats | None = None) -> Runs:
    """Each unit's `KEPT`, with their curvature. The spare ones have no value."""
    assert density.priors
    units = np.arange(density.units)
    start = density.priors.centres if start is None else start
    found = density.search(units, seed, start[:, None].repeat(len(units), axis=1), None).optima
    found = found if len(found) == KEPT * len(units) else distinct(density, found, len(units))
    lanes = np.flatnonzero(found.value < np.inf)
    if density.has_effects and len(lanes):
        found = found.replaced(lanes, evaluate(density, found.point[:, lanes], found.units[lanes]))
    return found


def modes_of(density: Density, coordinates: Coordinates, optima: Runs, rng: np.random.Generator) -> Modes:
    is_real = (optima.value < np.inf) & ~spiking(density, optima).any(axis=0)
    is_real[::KEPT] = True
    runs = optima[is_real]
    masses = _masses(density, runs)
    best = np.maximum.reduceat(masses, np.searchsorted(runs.units, np.arange(density.units)))
    # The places of a jump lie side by side, so the draws reach one from another.
    is_full = (
        np.bincount(runs.units, masses > best[runs.units] + np.log(_CROWDED)) == KEPT
    ) & ~density.space.rough.any()
    own = (runs[(runs.units == unit) & (masses >= top - _NEGLIGIBLE)] for unit, top in enumerate(best))
    each, unlike = zip(*(_with_images(density, some) for some in own), strict=True)
    is_crowded = (is_full & (np.array(unlike) > 1)) | [len(some) > _MOST_MODES for some in each]
    counts = np.minimum([*map(len, each)], _MOST_MODES)
    places = np.arange(counts.max())
    runs = one_after_another([own[places * (places < count)] for own, count in zip(each, counts, strict=True)])
    masses = np.where(places < counts[:, None], _masses(density, runs).reshape(density.units, -1), -np.inf)
    shares = np.exp(np.maximum(masses - masses.max(axis=1, keepdims=True), -_NEGLIGIBLE)) * (masses > -np.inf)

    roots = _roots(density, runs)
    noise = rng.standard_normal((len(runs), density.size, max(_DRAWS, 8 * min(density.size, 32))))
    noise[..., 0] *= 0.01
    points = runs.point[..., None] + (roots @ noise if roots.shape[2] > 1 else roots * noise).swapaxes(0, 1)
    bounds = (x[:, runs.units, None] for x in (density.lower, density.upper, density.space.scale))
    drawn = np.nan_to_num(coordinates.inwards(points, *bounds)).swapaxes(0, 1)
    drawn, written = drawn.reshape(*shares.shape, *drawn.shape[1:]), runs.point.T.reshape(*shares.shape, -1)
    shares, has_edges = shares / shares.sum(axis=1, keepdims=True), bool(as_one_model(density.likelihood)[0].limits)
    prior = _prior_spread(density, coordinates)
    return Modes(shares, written, drawn[..., 1:], drawn[..., 0], prior, is_crowded, has_edges)


def _prior_spread(density: Density, coordinates: Coordinates) -> Floats:
    typical = as_one_model(density.likelihood)[1].typical[:, None].repeat(density.units, axis=1)
    ordered = np.sort(
        coordinates.inwards(typical, *(x[..., None] for x in (density.lower, density.upper, density.space.scale)))
    )
    low, middle, high = (ordered[..., int(share * typical.shape[2])].T for share in (0.16, 0.5, 0.84))
    return np.stack([middle, (high - low) / 2], axis=1)


@np.errstate(all="ignore")
def _roots(density: Density, runs: Runs) -> Floats:
    """(lanes, parameters, …): a root of each covariance, or where there are levels only the sds.

    A slope, as at the edge of the valid region, confines a parameter as a curvature would.
    """
    widest = np.fmin(density.upper - density.lower, np.inf)[:, runs.units]
    widest = np.where(widest < np.inf, widest, density.space.reach(runs))
    slopes = np.square(np.nan_to_num(runs.gradient, posinf=0.0, neginf=0.0))
    bends = np.abs(np.nan_to_num(runs.curvature, posinf=0.0, neginf=0.0)) + slopes
    # A jump has no curvature, and its places are seldom far apart.
    bends = np.where(bends > 0, bends, (0.1 * widest) ** -2.0)
    if runs.at.shape.has_levels:
        return np.asarray(bends.T[..., None] ** -0.5)
    unit, every = bends.T[..., None] ** -0.5, np.arange(density.size)
    scaled = np.nan_to_num(runs.hessian * unit * unit.mT, posinf=0.0, neginf=0.0)
    scaled[:, every, every] = 1.0
    values, vectors = np.linalg.eigh(scaled)
    return np.asarray(unit * vectors / np.sqrt(np.maximum(np.abs(values), 1e-13))[:, None])


def _masses(density: Density, runs: Runs) -> Floats:
    """Their logs by Laplace's method, but for a constant. The value has the Jacobian, and the roots lack it."""
    roots, priors = _roots(density, runs), as_one_model(density.likelihood)[1]
    volume = np.linalg.slogdet(roots)[1] if roots.shape[1] == roots.shape[2] else np.log(roots).sum(axis=(1, 2))
    with np.errstate(divide="ignore"):
        gaps = np.log(np.abs(runs.point.T[:, None] - priors.bounds))
    return np.asarray(np.fmax(volume - runs.value - np.where(np.isfinite(gaps), gaps, 0.0).sum(axis=(1, 2)), -1e300))


def _with_images(density: Density, optima: Runs) -> tuple[Runs, int]:
    """One unit's modes with all that the model's symmetries make of them, which the search counts as one.

    With them comes the number of modes that are no image of another.
    """
    runs, unlike, done, unit = optima[:0], 0, 0, optima.units[:1]
    for lane in range(len(optima)):
        if _is_new(density, optima[lane : lane + 1], runs):
            runs, unlike = one_after_another([runs, optima[lane : lane + 1]]), unlike + 1
        while done < len(runs) <= _MOST_MODES:
            points, done = images(density, runs.point[:, done]), done + 1
            points = points[:, ((points >= density.lower[:, unit]) & (points <= density.upper[:, unit])).all(axis=0)]
            found = evaluate(density, points, unit.repeat(points.shape[1])) if points.size else runs[:0]
            for image in np.flatnonzero(found.value < optima.value.min() + _NEGLIGIBLE):
                if len(runs) <= _MOST_MODES and _is_new(density, found[image : image + 1], runs):
                    runs = one_after_another([runs, found[image : image + 1]])
    return runs, unlike


def _is_new(density: Density, run: Runs, known: Runs) -> bool:
    if len(known) == 0:
        return True
    # By the narrower of the two laws, since a plateau's reaches everywhere.
    moves, each = (known.point - run.point).T[..., None], (_roots(density, known), _roots(density, run))
    distances = [np.square(np.linalg.solve(x, moves) if x.shape[2] > 1 else moves / x).sum(axis=(1, 2)) for x in each]
    return bool(np.maximum(*distances).min() > _SAME)


def unbounded_mass(density: Density, best: Runs) -> Flags:
    """(parameters, lanes): those by which the posterior has no end of mass, in a spike or in a flat prior's tail."""
    found, priors = spiking(density, best), as_one_model(density.likelihood)[1]
    is_flat = np.array([one.family is None for one in priors.margins])[:, None] & ~found.any(axis=0)
    is_open = np.isinf([density.lower, density.upper])[..., best.units] & is_flat
    found |= is_open.any(axis=0) & ~(density.space.remoteness(best) < _FAR[-2])
    side, which, lanes = np.nonzero(is_open & ~found.any(axis=0))
    if len(lanes) == 0:
        return found
    # Further out, an integral over effects is all error.
    far = _FAR[: 2 if density.has_effects else None]
    distances = np.outer(far, density.space.reach(best)[which, lanes])
    held, start = np.tile(np.arange(density.size)[:, None] == which, len(far)), best[np.tile(lanes, len(far))]
    runs = density.minimise(start.point + held * ((2 * side - 1) * distances).ravel(), start.units, held)
    # The others' volume counts too, as when a mean is the less certain for a larger sd.
    runs.slots[runs.at.gradient], entries = 0.0, runs.slots[runs.at.hessian]
    entries[held[runs.at.rows] | held[runs.at.columns]] = 0.0
    entries[runs.at.diagonal] += held
    masses = _masses(density, runs).reshape(len(far), -1) + np.log(distances)
    is_level = np.diff(masses, axis=0) > -_LEAST_POWER * np.diff(np.log(far))[:, None]
    is_level = (is_level & (runs.value < 1 / EPSILON).reshape(len(far), -1)[1:]).any(axis=0)
    found[which[is_level], lanes[is_level]] = True
    return found
