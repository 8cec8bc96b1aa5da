"""Adaptive importance sampling of each group's standard effects, for where a grid would have too many nodes.

A group's proposal is a mixture with equal shares. It begins as Laplace's approximations at the integrand's peaks, and
EM fits it to the weighted draws of each pass, as in population Monte Carlo. One component stays the
effects' own distribution, which bounds the weights and finds what the others miss. Components are products of logistic
densities: their tails outlast the normal's, and the weights vanish smoothly at the ends of their quantiles, which is
what a lattice rule needs. Each lattice has a random shift, so passes are unbiased and groups' errors independent.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.base import NOTABLE_ERROR
from likelier.density.marginal.integrals import Integrands, find_peaks

COMPONENTS = 8
# Draws of a group in one pass, at first and at most.
FEW, _MANY = 256, 2048
# Draws for each effective one, at which a proposal is good enough.
_GOOD = 3.5
_DRAWS_AT_ONCE = 16_384
# Peaks are climbed from the means, and from this many more starts: the best of some draws, and their opposites.
_CLIMBS = 4
# In log-likelihood units. A peak with this much less mass than the heaviest gets no component.
_SLIGHT = 6.0
# The error that is worth a second's work. One that is ten times smaller is worth a hundredth of that.
_ERROR_PER_SECOND = 0.3
# Seconds that may be spent in any case, to make the error one that is not worth a note.
_SPARE = 0.25


class Proposal(NamedTuple):
    """`centres` is (groups, components, effects), and `factors` has a root of each one's covariance."""

    centres: Floats
    factors: Floats

    def of(self, chosen: Ints | slice) -> Proposal:
        return Proposal(self.centres[chosen], self.factors[chosen])

    def drawn(self, count: int, shifts: Floats) -> Floats:
        """(groups, effects, draws), as many from each component. `shifts` has the shape of `centres`."""
        groups, _, size = shifts.shape
        shares = _lattice(count // COMPONENTS, size) + shifts[..., None]
        shares -= shares >= 1
        draws = self.centres[..., None] + _scale(size) * self.factors @ np.log(shares / (1 - shares))
        return draws.transpose(0, 2, 1, 3).reshape(groups, size, count)

    def densities(self, draws: Floats) -> Floats:
        """(groups, components, draws): each component's part of the density, times (2π)^(effects/2)."""
        groups, size, count = draws.shape
        inverse, roots = np.linalg.inv(_scale(size) * self.factors), np.empty((groups, COMPONENTS, count))
        # The logistic density is (2 cosh(x/2))⁻². One component at a time stays in the cache.
        for k in range(COMPONENTS):
            tails = np.exp(inverse[:, k] / 2 @ (draws - self.centres[:, k, :, None]), dtype=np.float32)
            roots[:, k] = (tails + 1 / tails).prod(axis=1)
        heights = np.abs(np.linalg.det(inverse)) * (2 * np.pi) ** (size / 2) / COMPONENTS
        return np.asarray(heights[..., None] / roots**2)

    def refitted(self, draws: Floats, weights: Floats) -> Proposal:
        """One step of EM, as far as the effective draws go. `weights` is (groups, components, draws)."""
        size, mass = draws.shape[1], weights.sum(axis=2, keepdims=True)
        weights = weights / np.maximum(mass, 1e-300)
        effective = np.where(mass > 1e-300, 1 / np.vecdot(weights, weights)[..., None], 0.0)
        step, origin = effective / (effective + 2 * size), self.centres[:, :1]
        offsets, old = draws - origin.mT, self.centres - origin
        means = step * (weights @ offsets.mT) + (1 - step) * old
        squares = np.stack([(weights * offsets[:, [j]]) @ offsets.mT for j in range(size)], axis=2)
        squares = step[..., None] * squares + (1 - step[..., None]) * (self.factors @ self.factors.mT + _outer(old))
        variances, axes = np.linalg.eigh(squares - _outer(means))
        variances = np.maximum(variances, 1e-14 * variances[..., -1:])
        return _defended(origin + means, axes * np.sqrt(variances)[:, :, None] @ axes.mT)


def _scale(size: int) -> float:
    """Of a logistic density, for effects of variance 1.

    For normal ones 0.58 is best. But EM cannot fit a tail that it has not seen, and on learners' data a wider proposal
    halves the error. This one wastes about half its draws, however many effects there are.
    """
    return float(0.58 + 0.42 / np.sqrt(size))


def _outer(vectors: Floats) -> Floats:
    return vectors[..., :, None] * vectors[..., None, :]


def _defended(centres: Floats, factors: Floats) -> Proposal:
    centres[:, -1], factors[:, -1] = 0.0, np.eye(centres.shape[2])
    return Proposal(centres, factors)


@cache
def _lattice(count: int, size: int) -> Floats:
    """(size, count): a rank-1 lattice, built component by component for the least worst-case error."""
    candidates = np.outer(np.arange(1, count // 2 + 1, 2), np.arange(count)) % count / count
    terms, product, chosen = 1 + 2 * (candidates**2 - candidates + 1 / 6), np.ones(count), []
    for _ in range(size):
        chosen.append(int((terms @ product).round(9).argmin()))
        product = product * terms[chosen[-1]]
    return np.asarray(candidates[chosen])


class Pass(NamedTuple):
    """Some groups' `draws`, as (groups, effects, draws), with their `densities` by component and their log weights."""

    groups: slice
    draws: Floats
    densities: Floats
    log_weights: Floats


def passes(
    integrands: Integrands, proposal: Proposal, count: int, rng: np.random.Generator, mirror: Floats | None = None
) -> Iterator[Pass]:
    """`count` draws of each group. One outside the valid region has no likelihood, and so no weight.

    With a `mirror`, which is (groups, effects, effects), the second half of the draws is the first reflected in it.
    """
    shifts: Floats = np.asarray(rng.random(proposal.centres.shape))
    step = max(1, _DRAWS_AT_ONCE // count)
    for groups in (slice(begin, begin + step) for begin in range(0, len(integrands), step)):
        own = proposal.of(groups)
        if mirror is None:
            draws = own.drawn(count, shifts[groups])
            densities = own.densities(draws)
        else:
            half = own.drawn(count // 2, shifts[groups])
            densities = own.densities(draws := np.concatenate([half, mirror[groups] @ half], axis=2))
            densities = (densities + np.roll(densities, count // 2, axis=2)) / 2
        losses = integrands[groups].at("value", draws.transpose(1, 0, 2))[0]
        yield Pass(groups, draws, densities, np.fmax(-losses - np.log(count * densities.sum(axis=1)), -np.inf))


def _adapted(
    integrands: Integrands, proposal: Proposal, count: int, rng: np.random.Generator
) -> tuple[Proposal, Floats, Floats]:
    """After one pass: the proposal refitted, the log of each integral, and one over its effective draws."""
    refitted, (logs, unevenness) = Proposal(*map(np.empty_like, proposal)), np.empty((2, len(integrands)))
    for groups, draws, densities, log_weights in passes(integrands, proposal, count, rng):
        logs[groups] = log_sum(log_weights)
        weights = np.nan_to_num(np.exp(log_weights - logs[groups, None]))
        unevenness[groups] = np.vecdot(weights, weights)
        densities *= (weights / densities.sum(axis=1))[:, None]
        refitted.centres[groups], refitted.factors[groups] = proposal.of(groups).refitted(draws, densities)
    return refitted, logs, unevenness


def log_sum(logs: Floats) -> Floats:
    """Of the exponentials along the last axis."""
    top = np.maximum(logs.max(axis=-1), -1e300)
    return np.asarray(top + np.log(np.exp(logs - top[..., None]).sum(axis=-1)))


def _at_peaks(integrands: Integrands, size: int, climbs: int, rng: np.random.Generator) -> Proposal:
    count, each = len(integrands), np.arange(len(integrands))[:, None]
    starts = np.zeros((size, count, 1 + climbs))
    if climbs:
        tries = 1.5 * rng.standard_normal((size, FEW // 2))
        best = tries[:, np.argsort(integrands.values("value", tries), axis=1)[:, : climbs // 2]]
        starts[:, :, 1:] = np.concatenate([best, -best], axis=2)
    peaks = find_peaks(integrands[np.repeat(each, 1 + climbs)], starts.reshape(size, -1))
    log_mass = np.fmax(peaks.log_width - peaks.height, -np.inf).reshape(count, -1)
    turns = np.arange(COMPONENTS) % (1 + climbs)
    is_slight = log_mass[:, turns] < log_mass.max(axis=1, keepdims=True) - _SLIGHT
    chosen = (1 + climbs) * each + np.where(is_slight, log_mass.argmax(axis=1)[:, None], turns)
    is_valid = log_mass.ravel() > -np.inf
    centres = np.where(is_valid, peaks.centre, 0.0).T[chosen]
    factors = np.where(is_valid, peaks.spread, np.eye(size)[..., None]).transpose(2, 0, 1)[chosen]
    # EM cannot part components that are alike.
    return _defended(centres + (factors @ rng.normal(0, size**-0.5, (COMPONENTS, size, 1)))[..., 0], factors)


@np.errstate(all="ignore")
def proposal_for(integrands: Integrands, size: int, is_rough: bool, rng: np.random.Generator) -> tuple[Proposal, float]:
    """With the draws that it takes for an effective one, on average over the groups.

    Passes grow for as long as that is poor. A rough proposal has only the first, and knows one peak.
    """
    proposal, count = _at_peaks(integrands, size, 0 if is_rough else _CLIMBS, rng), FEW
    proposal = proposal if is_rough else _adapted(integrands, proposal, FEW, rng)[0]
    while True:
        proposal, _, unevenness = _adapted(integrands, proposal, count, rng)
        if is_rough or count == _MANY or not count * unevenness.mean() > _GOOD:
            return proposal, count * float(unevenness.mean())
        count *= 2


class Estimate(NamedTuple):
    """By group: minus the log of the integral, its variance, the draws that it rests on, and the last proposal.

    `waste` is as `proposal_for` gives it.
    """

    values: Floats
    variances: Floats
    draws: Ints
    proposal: Proposal
    waste: float

    @property
    def error(self) -> float:
        """Of the sum: two standard errors."""
        return 2 * float(np.sqrt(self.variances.sum()))

    @property
    def allowance(self) -> float:
        """How far below its maximum a fit may end: too little to matter beside the error, or to be worth a note."""
        return max(self.error / 4, NOTABLE_ERROR / 2)

    @property
    def stated(self) -> float:
        """The error with that allowance."""
        return float(np.hypot(self.error, self.allowance))


@np.errstate(all="ignore")
def estimated(integrands: Integrands, proposal: Proposal, costs: Floats, rng: np.random.Generator) -> Estimate:
    """With as many passes as the error is worth, most where the weights are uneven. `costs` are ns for one draw.

    A round's size is fixed before it begins, and it replaces the last one. To draw more only of a group that has
    just met a heavy weight would dilute all such weights, and leave the sum too low.
    """
    repeats, count, seconds = np.full(len(integrands), 2), 2 * FEW, 1e-9 * costs
    while True:
        found, unevenness = _round(integrands, proposal, repeats, count, rng)
        proposal, spent = found.proposal, float(found.draws @ seconds)
        # The error falls as the root of the time, and what it is worth rises likewise.
        wanted = found.error * np.sqrt(spent) / _ERROR_PER_SECOND
        wanted = max(wanted, min(spent * (2 * found.error / NOTABLE_ERROR) ** 2, _SPARE))
        # A new round repeats the work, which an error that is already small repays only if it is halved.
        if not (2 if found.error > _ERROR_PER_SECOND else 4) * spent < wanted < np.inf:
            return found
        shares = np.sqrt(unevenness / seconds)
        draws = shares * wanted / (shares @ seconds)
        while count < _MANY and 4 * count <= np.median(draws):
            count *= 2
        repeats = np.maximum(np.rint(draws / count).astype(np.int64), 2)


def _round(
    integrands: Integrands, proposal: Proposal, repeats: Ints, count: int, rng: np.random.Generator
) -> tuple[Estimate, Floats]:
    logs, unevenness = np.full((len(repeats), repeats.max()), -np.inf), np.zeros(len(repeats))
    proposal = Proposal(*map(np.copy, proposal))
    for turn in range(repeats.max()):
        going = np.flatnonzero(repeats > turn)
        refitted, logs[going, turn], squares = _adapted(integrands[going], proposal.of(going), count, rng)
        proposal.centres[going], proposal.factors[going] = refitted
        unevenness[going] += squares / repeats[going]
    means = log_sum(logs) - np.log(repeats)
    misses = np.expm1(logs - means[:, None]) * (np.arange(repeats.max()) < repeats[:, None])
    variances = np.vecdot(misses, misses) / (repeats * (repeats - 1))
    # The log of an unbiased estimate is too low by half its variance.
    values = -means - np.nan_to_num(variances) / 2
    return Estimate(values, variances, count * repeats, proposal, count * float(unevenness.mean())), unevenness
