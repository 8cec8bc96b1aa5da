"""Judges a point apart from the search that found it.

Most points are settled by their Hessian. The others get two experiments: the penalty shows which parameters diverge,
and the probes which are unidentified, and whether the point is a minimum at all.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.optimize.curvature import Inverse, inverses
from likelier.optimize.descend import descend, evaluate, with_exact_curvature
from likelier.optimize.experiments import probe, runaways
from likelier.optimize.finish import better, finish, from_start
from likelier.optimize.objective import FAR, Objective, Runs, margin, one_after_another
from likelier.optimize.parabolas import is_plain, level_inwards, parabolas, well_fixed
from likelier.optimize.quadratic import (
    LEVEL,
    NEGLIGIBLE,
    at_bounds,
    held_by_smoothing,
    is_resolved,
    least_pivot,
    noise,
    quadratic_at,
    spiking,
)

STATUSES = ("ok", "boundary", "unidentified", "diverged", "unbounded", "failed")
OK, BOUNDARY, UNIDENTIFIED, DIVERGED, UNBOUNDED, FAILED = range(len(STATUSES))
STATUS_OF = np.array([OK, OK, BOUNDARY, BOUNDARY, BOUNDARY, UNIDENTIFIED, DIVERGED, DIVERGED, DIVERGED, UNBOUNDED])
# The faintest barrier is so stiff that rounding hides the curvature along its edge, which is measured under this one.
FIRM_SMOOTHING = 1e-5
# In units of both parameters' reach: one that follows another at this rate shares its trouble.
_FOLLOWS = 1e-3


class Trouble(IntEnum):
    """What is special about one parameter's estimate. `KINK` stands for any maximum that is no parabola."""

    NONE = 0
    KINK = 1
    LOWER_BOUND = 2
    UPPER_BOUND = 3
    EDGE = 4
    FLAT = 5
    RISING = 6
    FALLING = 7
    VANISHING = 8
    SPIKE = 9


class Verdicts(NamedTuple):
    """Per lane. `point` and `value` lie exactly on any edge; `runs` is just inside, where the optimiser can go on from.

    `covariance` is the inverse Hessian, NaN for parameters in trouble, and conditional on those at a bound or edge.
    """

    runs: Runs
    point: Floats
    value: Floats
    status: Ints
    trouble: Ints
    covariance: Floats

    def of(self, lanes: Ints) -> Verdicts:
        return Verdicts._make([self.runs[lanes], *(x[..., lanes] for x in self[1:-1]), self.covariance[lanes]])

    def followed_by(self, *others: Verdicts) -> Verdicts:
        runs, *arrays, covariances = zip(self, *others, strict=True)
        return Verdicts._make([one_after_another(runs), *map(np.hstack, arrays), np.concatenate(covariances)])

    def replaced(self, lanes: Ints, others: Verdicts) -> Verdicts:
        order = np.arange(len(self.value))
        order[lanes] = len(order) + np.arange(len(lanes))
        return self.followed_by(others).of(order)

    def with_covariance(self, covariance: Floats) -> Verdicts:
        """The array is taken over, and blanked for the parameters that have no error."""
        missing = ((self.trouble != Trouble.NONE) | (self.status >= UNBOUNDED)).T | ~(covariance.diagonal(0, 1, 2) > 0)
        covariance[missing] = covariance.transpose(0, 2, 1)[missing] = np.nan
        return self._replace(covariance=covariance)


def judge(
    objective: Objective, runs: Runs, untested: Flags | bool = False, retries: int = 3, doubted: Flags | None = None
) -> Verdicts:
    """Where the test of a standard error finds a better point, the verdict is on the minimum that this leads to.

    The `untested` lanes are spared that test, as the objective is accurate only close to them. The `doubted`
    ones have a Hessian that proves nothing.
    """
    quadratic = quadratic_at(objective, runs := with_exact_curvature(objective, runs))
    if doubted is not None:
        quadratic = quadratic._replace(regular=quadratic.regular & ~doubted)
    if not objective.has_one_minimum:
        # A kink may be the end of a level stretch, which the curvature of its rounding hides.
        quadratic = quadratic._replace(regular=quadratic.regular & ~on_kinks(objective, runs).any(axis=0))
    verdicts = _judged(objective, runs, quadratic.regular, quadratic.covariance)
    # Under an outsized exponent the Hessian's terms can underflow, which no bound on the value shows.
    is_ordinary = (objective.space.remoteness(runs) < FAR**0.5).all(axis=0)
    is_trusted = is_plain(objective, runs, quadratic) & (is_ordinary | objective.has_one_minimum)
    plain = untested | (quadratic.regular & is_trusted)
    if not objective.has_one_minimum:
        verdicts = _without_belied_errors(
            objective, verdicts, ~plain & np.isin(verdicts.status, (UNIDENTIFIED, DIVERGED))
        )
    if len(lanes := np.flatnonzero(~plain & (verdicts.status <= BOUNDARY))) == 0 or objective.size == 0:
        return verdicts
    runs = verdicts.runs[lanes]
    belied, level, lowest = parabolas(objective, runs, np.nan_to_num(verdicts.covariance[lanes]))
    level = np.asarray(level.any(axis=0))
    beaten = lowest.worst < runs.worst - 10 * NEGLIGIBLE - 4 * noise(objective, runs)
    if len(loose := lanes[level & ~beaten & quadratic.regular[lanes]]):
        unsettled = np.zeros(len(loose), bool)
        verdicts = verdicts.replaced(
            loose, _judged(objective, verdicts.runs[loose], unsettled, verdicts.covariance[loose])
        )
    verdicts.trouble[:, lanes] = np.where(
        belied & (verdicts.trouble[:, lanes] == Trouble.NONE), Trouble.KINK, verdicts.trouble[:, lanes]
    )
    # Where rounding has stopped a run, a profile that is level and no parabola may be a ridge that goes on rising.
    stopped = lanes[level & belied.any(axis=0) & ~quadratic.real[lanes]]
    verdicts.status[stopped[verdicts.status[stopped] == OK]] = FAILED
    if len(lanes := lanes[beaten]) and retries:
        again = judge(
            objective, from_start(objective, lowest.point[:, beaten], lowest.units[beaten]), retries=retries - 1
        )
        # A way into a spike is no evidence against a regular maximum.
        kept = np.flatnonzero((again.status != UNBOUNDED) & (again.value < verdicts.value[lanes]))
        verdicts = verdicts.replaced(lanes[kept], again.of(kept))
    else:
        verdicts.status[lanes] = FAILED
    return verdicts.with_covariance(verdicts.covariance)


def _without_belied_errors(objective: Objective, verdicts: Verdicts, chosen: Flags) -> Verdicts:
    """Beside a ridge or a runaway, the errors that remain are tested too."""
    if len(lanes := np.flatnonzero(chosen & (verdicts.trouble == Trouble.NONE).any(axis=0))) == 0:
        return verdicts
    runs, covariance = verdicts.runs[lanes], np.nan_to_num(verdicts.covariance[lanes])
    belied, level, _ = parabolas(objective, runs, covariance)
    level |= level_inwards(objective, runs, covariance)
    verdicts.trouble[:, lanes] = np.maximum(verdicts.trouble[:, lanes], Trouble.KINK * (belied | level))
    return verdicts.with_covariance(verdicts.covariance)


def _judged(objective: Objective, runs: Runs, regular: Flags, covariance: Floats) -> Verdicts:
    """The `regular` runs keep their `covariance`. The others get the experiments."""
    trouble = np.where(spiking(objective, runs), Trouble.SPIKE, Trouble.NONE)
    settled = regular | trouble.any(axis=0)
    doubtful = np.flatnonzero(~settled & (runs.value < np.inf))
    if len(doubtful):
        examined, trouble[:, doubtful], settled[doubtful] = _examine(objective, runs[doubtful])
        runs = runs.replaced(doubtful, examined)
    for at_bound, kind in zip(at_bounds(objective, runs), (Trouble.LOWER_BOUND, Trouble.UPPER_BOUND), strict=True):
        _mark(trouble, at_bound, kind)
    _mark(trouble, on_edges(objective, runs), Trouble.EDGE)
    _mark(trouble, on_kinks(objective, runs), Trouble.KINK)
    if len(minima := doubtful[settled[doubtful]]):
        relaxed = partial(descend, objective, smoothing=FIRM_SMOOTHING, least_smoothing=FIRM_SMOOTHING)
        trouble[:, minima], inverse = errors_at(objective, runs[minima], trouble[:, minima], relaxed)
        covariance[minima] = inverse.matrix()

    point, value = runs.point.copy(), runs.value
    held = np.flatnonzero(((trouble == Trouble.EDGE) | (trouble == Trouble.KINK)).any(axis=0) & objective.is_smoothed)
    if len(held):
        exact = at_smoothing_zero(
            objective, runs[held], quadratic_at(objective, runs[held], trouble[:, held] >= Trouble.FLAT).covariance
        )
        point[:, held], value[held] = exact.point, exact.value
    low, high = trouble == Trouble.LOWER_BOUND, trouble == Trouble.UPPER_BOUND
    point, value = onto_bounds(objective, runs.units, point, value, low, high)

    status = np.where(settled, STATUS_OF[trouble].max(axis=0, initial=OK), FAILED)
    if len(stopped := np.flatnonzero(np.isin(status, (DIVERGED, FAILED)) & (value < np.inf) & (objective.size > 0))):
        point[:, stopped] = _clear_of_walls(objective, point[:, stopped], runs.units[stopped], value[stopped])
    return Verdicts(runs, point, value, status, trouble, covariance).with_covariance(covariance)


def _clear_of_walls(objective: Objective, points: Floats, units: Ints, values: Floats) -> Floats:
    """Where huge terms cancel under a saturated link, rounding alone may keep a point on the good side of a wall.

    No slope shows that, so each parameter is tried in its twelfth digit, and backs off from such a wall.
    """
    size, each = objective.size, units.repeat(2 * objective.size)
    shares = 1 + 1e-12 * np.hstack([np.eye(size), -np.eye(size)])[:, None]
    near = np.clip((points[:, :, None] * shares).reshape(size, -1), objective.lower[:, each], objective.upper[:, each])
    rises = evaluate(objective.up_to(0), near, each).value.reshape(len(units), -1) - values[:, None]
    lanes, opposite = np.arange(len(units)), (rises.argmax(axis=1) + size) % (2 * size)
    is_walled = (rises.max(axis=1) > 1 / FAR) & (np.abs(rises[lanes, opposite]) < 10 * NEGLIGIBLE)
    return np.where(is_walled, near[:, 2 * size * lanes + opposite], points)


def _mark(trouble: Ints, parameters: Flags, kind: Trouble) -> None:
    """The first trouble found in a parameter stands."""
    trouble[parameters & (trouble == Trouble.NONE)] = kind


def _examine(objective: Objective, runs: Runs, retries: int = 3) -> tuple[Runs, Ints, Flags]:
    """The runs, perhaps moved to a plainer or better point; their trouble; and whether each is a minimum at all."""
    before, had_converged = runs.value, runs.converged
    runs, rising, falling, vanishing, dwindling, stranded, overflowing = runaways(objective, runs)
    probed = probe(objective, runs)
    # A scale that goes to 0 by itself has met its bound. With others that run off, it is part of their limit.
    at_zero = vanishing & objective.space.positive[:, None] & ~(rising | falling).any(axis=0)
    stranded = (stranded & probed.flat) | (objective.space.is_far(runs) & probed.gaining)
    rising, falling = rising | (stranded & (runs.point > 0)), falling | (stranded & (runs.point < 0))
    kinds = [Trouble.RISING, Trouble.FALLING, Trouble.LOWER_BOUND, Trouble.VANISHING, Trouble.FLAT]
    trouble = np.select([rising, falling, at_zero, vanishing | dwindling, probed.flat], kinds, Trouble.NONE)

    slack = 10 * NEGLIGIBLE + 4 * noise(objective, runs)
    beaten = (probed.lowest.worst < runs.worst - slack) & ~overflowing
    is_minimum = ~beaten & (had_converged | trouble.any(axis=0) | _has_stopped(objective, runs))
    # A run also stops where the ridge has grown too narrow for rounding, or a term overflows. That proves nothing.
    there = quadratic_at(objective, runs)
    is_firm = there.stationary & (there.real | probed.enclosed | is_plain(objective, runs, there))
    is_inside = ~np.any(at_bounds(objective, runs), axis=(0, 1))
    remote = objective.space.is_far(runs) & ~(well_fixed(objective, runs, there) & there.inverse.definite)
    is_hindered = remote.any(axis=0) | (probed.blocked & is_inside)
    is_exact = runs.error < np.maximum(1 / FAR, 1e4 * objective.noise[runs.units])
    # Where the derivatives show no minimum and nothing accounts for that, the probes must.
    is_shown = there.stationary | probed.enclosed | ~is_inside | objective.space.rough.any()
    is_shown |= on_edges(objective, runs).any(axis=0)
    is_minimum &= trouble.any(axis=0) | ((is_firm | ~is_hindered) & is_shown & is_resolved(objective, runs) & is_exact)
    if not is_minimum.all():
        low, high = _closing_on_bounds(objective, runs) & ~is_minimum & ~beaten & ~is_hindered & is_exact
        trouble[low], trouble[high] = Trouble.LOWER_BOUND, Trouble.UPPER_BOUND
        is_minimum |= (low | high).any(axis=0)
    arrived = probed.arrived & ~beaten & ~trouble.any(axis=0)
    if arrived.any():
        bound = probed.on_bound[arrived]
        runs = runs.replaced(arrived, evaluate(objective, bound.point, bound.units, bound.smoothing))
    if retries and len(again := np.flatnonzero(beaten | (runs.value < before - 1e3 * slack))):
        start = better(runs, probed.lowest)[again]
        released = descend(objective, start.point, start.units, smoothing=start.smoothing)
        improved = finish(objective, better(start, released, -NEGLIGIBLE))
        examined, found, is_minimum[again] = _examine(objective, improved, retries - 1)
        # A probe may leap into a spike, which is weighed apart.
        taken = ~((found == Trouble.SPIKE).any(axis=0) & there.stationary[again] & objective.has_spikes)
        runs, trouble[:, again[taken]] = runs.replaced(again[taken], examined[taken]), found[:, taken]

    spike = spiking(objective, runs)
    if not objective.is_bounded:
        # It has not levelled off even here, so it rises without limit.
        spike |= (np.abs(runs.point) > 1e40 * objective.space.scale[:, runs.units]) & (rising | falling) & probed.steep
    return runs, np.where(spike, Trouble.SPIKE, trouble), is_minimum | spike.any(axis=0)


def _closing_on_bounds(objective: Objective, runs: Runs) -> Flags:
    """Lower and upper: a gap that no reader could see but that matters, as where the objective is 0/0 in a corner."""
    gaps = np.array([runs.point - objective.lower[:, runs.units], objective.upper[:, runs.units] - runs.point])
    scale, gain = (
        objective.space.scale[:, runs.units],
        np.array([runs.gradient, -runs.gradient]) * np.fmin(gaps, FAR**3),
    )
    # Rounding may stop a run further off, with nothing left to gain.
    is_spent = (gaps < scale / FAR) & (gain > 0) & (gain < 1e-4) & (margin(runs.error) > NEGLIGIBLE)
    is_tiny = ((gaps < scale / FAR**2) | is_spent) & ~np.array(at_bounds(objective, runs))
    return np.asarray(is_tiny & ~objective.space.positive[:, None])


def _has_stopped(objective: Objective, runs: Runs) -> Flags:
    """Whether something other than the limit on steps explains why each run went no further."""
    low, high = at_bounds(objective, runs)
    lower, upper = objective.lower[:, runs.units], objective.upper[:, runs.units]
    creeping = ((low & (runs.point > lower)) | (high & (runs.point < upper))).any(axis=0)
    return np.asarray(
        runs.converged | creeping | objective.space.rough.any() | quadratic_at(objective, runs).stationary
    )


def errors_at(
    objective: Objective, runs: Runs, trouble: Ints, relaxed: Callable[[Floats, Ints], Runs] | None
) -> tuple[Ints, Inverse]:
    """The covariance at irregular minima, and their trouble with the parameters added for which it says nothing.

    `relaxed` gives the minima near some points of some units at `FIRM_SMOOTHING`.
    """
    if relaxed and (stiff := (trouble == Trouble.EDGE).any(axis=0)).any():
        runs = runs.replaced(stiff, relaxed(runs.point[:, stiff], runs.units[stiff]))
    # A slope that remains at a minimum can only end in a jump or a kink.
    with np.errstate(all="ignore"):
        sloping = runs.gradient**2 > 1e-6 * np.abs(runs.curvature)
    jumping = sloping & objective.space.rough[:, None] & (trouble <= Trouble.KINK)
    jumping &= (trouble == Trouble.NONE) | (not objective.has_kinks)
    trouble[jumping] = Trouble.KINK
    inverse, ridges = inverse_apart_from(objective, runs, trouble, quadratic_at(objective, runs).pressed | jumping)
    # A level's own parameter may follow shared ones along a ridge, or out to infinity.
    moves, shared = inverse.following(ridges), trouble[runs.at.shape.shared]
    outwards = 1.0 * (shared == Trouble.RISING) - (shared == Trouble.FALLING)
    drift = np.einsum("lir,lr->il", moves, np.einsum("lsr,sl->lr", ridges, outwards))
    follows = np.asarray((np.abs(moves) > _FOLLOWS).any(axis=2)).T
    for found, kind in (
        (drift > _FOLLOWS, Trouble.RISING),
        (drift < -_FOLLOWS, Trouble.FALLING),
        (follows, Trouble.FLAT),
    ):
        _mark(trouble, found, kind)
    _mark(trouble, ~(inverse.diagonal() > 0), Trouble.KINK)
    return trouble, inverse


def inverse_apart_from(objective: Objective, runs: Runs, trouble: Ints, pressed: Flags) -> tuple[Inverse, Floats]:
    """The covariance of the parameters that are not in trouble, with the others free to adjust where they can.

    Only directions among the parameters in trouble are left out, and only those along which nothing changes. These
    ridges come second, as (lanes, shared parameters, directions), padded with zeros.
    """
    shape, loose = runs.at.shape, (trouble >= Trouble.FLAT) & ~pressed
    # Smoothing confines the parameters on an edge or kink to it, so they need not be held.
    sound = np.isin(trouble, (Trouble.NONE, Trouble.EDGE, Trouble.KINK)) & ~pressed
    unit = np.where(loose | sound, objective.space.reach(runs), 0.0)
    loose, sound, ridges = loose[shape.shared].T[:, None], sound[shape.shared].T[:, None], []

    def invert(hessian: Floats) -> tuple[Floats, Flags]:
        hessian, identity = np.nan_to_num(hessian, posinf=0.0, neginf=0.0), np.eye(len(shape.shared))
        values, vectors = np.linalg.eigh(hessian * loose * loose.transpose(0, 2, 1))
        vectors, curved = vectors * loose.transpose(0, 2, 1), values > np.maximum(LEVEL, 1e-13 * values[:, -1:])
        ridges.append(vectors * ~curved[:, None])
        among_loose = (vectors * np.where(curved, 1 / values, 0.0)[:, None]) @ vectors.transpose(0, 2, 1)
        following = (identity - among_loose @ hessian) * sound
        reduced = hessian @ following
        scale = np.where(sound, 1 / np.sqrt(np.abs(reduced.diagonal(0, 1, 2)))[:, None], 0.0)
        outer = scale * scale.transpose(0, 2, 1)
        inverse, definite = inverses(np.where(outer == 0, identity, reduced * outer))
        whole = among_loose + following @ (inverse * outer) @ following.transpose(0, 2, 1)
        return np.where(definite[:, None, None], whole, np.nan), definite

    with np.errstate(all="ignore"):
        entries = np.nan_to_num(runs.slots[runs.at.hessian], posinf=0.0, neginf=0.0)
        return shape.inverse(entries, unit, least_pivot(runs), invert), ridges[0]


def _curvature(objective: Objective, runs: Runs, factor: float) -> Floats:
    return np.abs(evaluate(objective, runs.point, runs.units, factor * runs.smoothing).curvature)


def on_edges(objective: Objective, runs: Runs) -> Flags:
    """The parameters whose curvature comes from the barrier, and so grows with the smoothing.

    A cusp can drown that, so those count too that the barrier's slope puts within six digits of the edge.
    """
    found = np.zeros(runs.point.shape, bool)
    if objective.has_edges:
        sharp = objective.with_sharp_kinks()
        pulled = evaluate(sharp, runs.point, runs.units, runs.smoothing) if objective.has_kinks else runs
        if len(lanes := np.flatnonzero(held_by_smoothing(pulled).any(axis=0))):
            found[:, lanes] = _curvature(sharp, runs[lanes], 2) > 1.1 * np.abs(pulled[lanes].curvature)
        with np.errstate(all="ignore"):
            is_near = np.abs(pulled.smoothing_gradient * runs.point) > FAR**2
        found |= is_near & ~objective.space.is_far(runs).any(axis=0) & (runs.smoothing > 0)
    return found


def on_kinks(objective: Objective, runs: Runs) -> Flags:
    """The parameters whose curvature comes from a rounded kink: it falls as that widens, or narrows away from them."""
    if not objective.has_kinks:
        return np.zeros(runs.point.shape, bool)
    return np.minimum(_curvature(objective, runs, 100), _curvature(objective, runs, 0.01)) < 0.5 * np.abs(
        runs.curvature
    )


def at_smoothing_zero(objective: Objective, runs: Runs, covariance: Floats) -> Runs:
    """The points after a last step to smoothing 0, or as much of it as is valid."""
    with np.errstate(all="ignore"):
        force = runs.smoothing * runs.smoothing_gradient - runs.gradient
        move = np.nan_to_num(np.einsum("lij,jl->il", np.nan_to_num(covariance), force))
    # On the edge itself, rounding decides whether a point is valid, and NumPy's differs from the kernel's. So it is
    # reached only by a round number.
    tries = [_rounded(runs.point + move, bits) for bits in (30, 40)]
    tries += [runs.point + share * move for share in (1 - 1e-4, 1 - 1e-2, 0.9, 0)]
    units = np.repeat(runs.units, len(tries))
    points = np.stack(tries, axis=2).reshape(objective.size, -1)
    tried = evaluate(objective, np.clip(points, objective.lower[:, units], objective.upper[:, units]), units)
    return tried.best_of(len(tries), tried.value + np.tile(1e-11 * np.arange(len(tries)), len(runs)))


def _rounded(points: Floats, bits: int) -> Floats:
    mantissa, exponent = np.frexp(points)
    return np.ldexp(np.rint(mantissa * 2.0**bits) / 2.0**bits, exponent)


def onto_bounds(
    objective: Objective, units: Ints, point: Floats, value: Floats, low: Flags, high: Flags
) -> tuple[Floats, Floats]:
    """Close the last gap to a bound that Newton's method could only approach, if the bound itself is valid."""
    target = np.where(low, objective.lower[:, units], np.where(high, objective.upper[:, units], point))
    short = ((low | high) & (target != point)).any(axis=0)
    if not short.any():
        return point, value
    there = value.copy()
    there[short] = evaluate(objective, target[:, short], units[short]).value
    closed = there < value + NEGLIGIBLE
    return np.where(closed, target, point), np.where(closed, there, value)
