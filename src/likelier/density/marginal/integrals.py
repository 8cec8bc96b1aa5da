"""Integrates over each group's effects, with nodes placed at the integrand's peak, and differentiates the result.

For h = -log(likelihood × prior), -log ∫ exp(-h) has the gradient E[∇h] and the Hessian E[∇²h] - Cov[∇h], under the
posterior. With much data in a group, those two terms are large and nearly cancel. So the nodes are taken to move
with the peak as the parameters change, which leaves the integral as it is and removes the large part of both. The
gradient also follows the peak's width, and is then that of the rule's own value, however coarse the rule.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.hierarchical import Posterior
from likelier.density.marginal.routines import CENTRING, SHARE, Conditional, Kind, conditional
from likelier.kernel.routine import Rows, Workspace
from likelier.kernel.run import run
from likelier.model.hierarchy import hierarchy_of
from likelier.model.likelihood import Likelihood
from likelier.model.relaxation import SMOOTHING
from likelier.model.rules import Rule
from likelier.model.sample import Sample, evaluator
from likelier.optimize.curvature import inverse_root
from likelier.optimize.descend import descend, evaluate
from likelier.optimize.objective import Objective, Runs, Space, layout

# Numbers in one workspace, so that it stays in the cache.
_WORKSPACE = 400_000
# Kinks are rounded this much where the peak is sought, so that its curvature says how wide it is.
_CENTRING_SMOOTHING = 0.3
# The least precision, against the prior's 1, that is believed of a peak. A flatter top says nothing of its width.
_FLATTEST = 0.5
# In the peak's widths: the step over which exact Hessians are differenced, for the change of that width.
_STEP = 1e-4
# A node with less weight than this, relative to the heaviest, is left out, and its slopes may overflow.
_WEIGHTLESS = 1e-30
# In the population's sds from the peak: where a plateau is looked for. In its own widths: how far from there its top
# may be. In log-likelihood units: by how much it may miss the peak's height.
_ON_A_PLATEAU, _STEEPEST_PLATEAU, _MISFIT = np.array([-1.0, -0.5, 0.5, 1.0]), 6.0, 0.5


@dataclass(frozen=True)
class Integrands:
    """Integrand i covers `count[i]` rows from `first[i]` on. `inputs` is as a `Conditional` reads them.

    `has_kinks` says whether they have any in the effects. To round others would only move the peaks off their places.
    `steepest` is each one's parameter that is the largest sd, in ordinary sizes, or -1.
    """

    likelihood: Likelihood
    sample: Sample
    first: Ints
    count: Ints
    inputs: Floats
    has_kinks: bool
    steepest: Ints

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, chosen: Ints | slice) -> Integrands:
        return replace(self, **{x: getattr(self, x)[..., chosen] for x in ("first", "count", "inputs", "steepest")})

    def for_centring(self) -> Integrands:
        """Smoothed, and falling away at any edge by no more than one row's worth."""
        inputs, smoothing = self.inputs.copy(), len(self.likelihood.parameters)
        inputs[smoothing + 1] = 1 / self.count
        if self.has_kinks:
            inputs[smoothing] = _CENTRING_SMOOTHING
        return replace(self, inputs=inputs)

    def run(self, routines: Conditional, workspace: Workspace, width: int = 1) -> None:
        """Evaluate `width` lanes in a row for each integrand, at the standard effects that the workspace holds."""
        workspace.values[routines.inputs].reshape(-1, len(self), width)[:] = self.inputs[:, :, None]
        columns = [self.sample.column(x) for x in routines.columns]
        run(routines.stages, workspace, Rows(columns, *np.repeat([self.first, self.count], width, 1)))

    def at(self, kind: Kind, standard: Floats) -> Floats:
        """(results, integrands, points), at standard effects that are (effects, integrands, points)."""
        routines, width = conditional(self.likelihood, kind), standard.shape[2]
        workspace = Workspace(routines.slots, len(self) * width)
        workspace.values[routines.standard] = standard.reshape(len(standard), -1)
        self.run(routines, workspace, width)
        return workspace.values[routines.results].reshape(-1, len(self), width)

    def lanes_at_once(self, kind: Kind) -> int:
        return max(512, _WORKSPACE // conditional(self.likelihood, kind).slots)

    def batches(self, kind: Kind, width: int) -> Iterator[slice]:
        size = max(1, self.lanes_at_once(kind) // width)
        return (slice(begin, begin + size) for begin in range(0, len(self), size))

    def values(self, kind: Kind, standard: Floats) -> Floats:
        """The first result of `at`, for any number of integrands. `standard` is (effects, points), for all alike."""
        parts = []
        for batch in self.batches(kind, standard.shape[1]):
            some = self[batch]
            parts.append(some.at(kind, np.repeat(standard[:, None], len(some), axis=1))[0].copy())
        return np.vstack(parts)


class _Peaks(Objective):
    """Each integrand as a unit, whose parameters are the standard effects."""

    def __init__(self, integrands: Integrands, size: int) -> None:
        self.integrands, self.routines = integrands, conditional(integrands.likelihood, "mode")
        self.space = Space.alike(np.ones(size), len(integrands))
        self.upper = np.full((size, len(integrands)), np.inf)
        self.lower, self.noise = -self.upper, np.multiply(1e-12, integrands.count)
        self.cost, self.is_bounded = 100.0, True

    @property
    def slots(self) -> int:
        return self.routines.slots

    def evaluate(self, workspace: Workspace, units: Ints) -> None:
        self.integrands[units].run(self.routines, workspace)


class Peaks(NamedTuple):
    """z = centre + spread x makes an integrand roughly a standard normal density in x.

    `centre` is (effects, integrands), NaN where no valid point was found. `spread` is (effects, effects, integrands),
    upper triangular. `height` is minus the log of the integrand at the centre.
    """

    centre: Floats
    spread: Floats
    height: Floats

    def of(self, chosen: Ints | slice) -> Peaks:
        return Peaks(*(x[..., chosen] for x in self))

    @property
    def log_width(self) -> Floats:
        return np.asarray(np.log(self.spread.diagonal()).sum(axis=1))

    @property
    def is_flat(self) -> Flags:
        """Where the spread is held at its limit."""
        return np.asarray((self.spread.diagonal() ** 2 * _FLATTEST > 1 - 1e-12).any(axis=1))

    def placed(self, nodes: Floats) -> Floats:
        """(effects, integrands, nodes)."""
        return self.centre[:, :, None] + self.spread.transpose(0, 2, 1) @ nodes


def scattering(size: int, radii: tuple[float, ...]) -> Floats:
    """Standard effects at these distances, either way along each axis and the diagonal."""
    directions = np.unique(np.hstack([np.eye(size), np.ones((size, 1))]), axis=1)
    return np.hstack([sign * radius * directions for radius in radii for sign in (1, -1)])


def find_peaks(integrands: Integrands, starts: Floats, persist: bool = True) -> Peaks:
    """Climb from `starts`. With `persist`, one that is invalid is replaced by the best of a scattering."""
    size, smooth = len(starts), integrands.for_centring()
    objective, units = _Peaks(smooth, size), np.arange(len(smooth))
    runs = descend(objective, starts, units, steps=60, damping=1e-6)
    if persist and len(lost := np.flatnonzero(runs.value == np.inf)):
        tries = scattering(size, (0.0, 0.25, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 10.0))
        best = np.nan_to_num(smooth[lost].values("value", tries), nan=np.inf, posinf=np.inf).argmin(axis=1)
        runs = runs.replaced(lost, descend(objective, tries[:, best], lost, steps=60))
    with np.errstate(all="ignore"):
        # One more step leaves no trace of where the climb stopped, so the integral is smooth in the parameters.
        spread = _spread(runs)
        last = np.einsum("ikl,kl->il", spread, np.einsum("jkl,jl->kl", spread, runs.gradient))
        polished = evaluate(objective, runs.point - np.where(runs.converged, last, 0.0), units)
        if (worse := np.flatnonzero(~(polished.value < runs.value + 1e-6))).size:
            polished = polished.replaced(worse, runs[worse])
        return Peaks(np.where(polished.value < np.inf, polished.point, np.nan), _spread(polished), polished.value)


def _spread(runs: Runs) -> Floats:
    return inverse_root(runs.hessian.transpose(1, 2, 0), _FLATTEST)


@np.errstate(all="ignore")
def plateaus(integrands: Integrands, peaks: Peaks) -> tuple[Peaks, Flags]:
    """The peaks that the integrands would have without the cliffs of their largest sd; and which have such a plateau.

    A parabola fitted out on a plateau leads back to the peak's height. Where none does, the population stands in.
    """
    size, count = peaks.centre.shape
    each, axes = np.arange(count), np.broadcast_to(np.eye(size, size + 1)[:, None], (size, count, size + 1))
    doubled = integrands.inputs * (1 + (np.arange(len(integrands.inputs))[:, None] == integrands.steepest))
    change = np.subtract(*(_effects(replace(integrands, inputs=x), axes) for x in (doubled, integrands.inputs)))
    loadings = change[..., :-1] - change[..., -1:]
    across = loadings[(loadings**2).sum(axis=2).argmax(axis=0), each].T
    # Straight across the cliff, with the other effects following as the peak's shape tells.
    way = np.einsum("ikl,jkl,jl->il", peaks.spread, peaks.spread, across)
    way *= np.linalg.norm(across, axis=0) / (way * across).sum(axis=0)
    lanes, tries = each.repeat(len(_ON_A_PLATEAU)), np.tile(_ON_A_PLATEAU, count)
    back = -tries * way[:, lanes]
    runs = evaluate(_Peaks(integrands.for_centring(), size), peaks.centre[:, lanes] - back, lanes)
    spread = _spread(runs)
    white = np.einsum("jkl,jl->kl", spread, runs.gradient)
    rise = (back * runs.gradient).sum(axis=0) + np.einsum("il,lij,jl->l", back, runs.hessian, back) / 2
    misfit = np.fmin(np.abs(runs.value + rise - peaks.height[lanes]), np.inf)
    misfit[~((white**2).sum(axis=0) < _STEEPEST_PLATEAU**2)] = np.inf
    best = misfit.reshape(count, -1).argmin(axis=1) + len(_ON_A_PLATEAU) * each
    is_found, centre = misfit[best] < _MISFIT, runs.point - np.einsum("ikl,kl->il", spread, white)
    spread = np.where(is_found, spread[..., best], np.eye(size)[:, :, None])
    return Peaks(np.where(is_found, centre[:, best], 0.0), spread, peaks.height), is_found


def _under(rule: Rule, integrands: Integrands, peaks: Peaks) -> Peaks:
    """As this rule takes them."""
    return plateaus(integrands, peaks)[0] if rule.is_fixed else peaks


class Piece(NamedTuple):
    """Some nodes of a rule. Sums over earlier pieces are to be multiplied by `fading` before these are added.

    `results` is (results, integrands, nodes), and `weights` (integrands, nodes), relative to exp(`top`).
    """

    nodes: Floats
    results: Floats
    weights: Floats
    fading: Floats
    top: Floats


def pieces(integrands: Integrands, peaks: Peaks, rule: Rule, kind: Kind) -> Iterator[Piece]:
    """A node outside the valid region has no likelihood, and so no weight."""
    top, size = np.full(len(integrands), -1e300), integrands.lanes_at_once(kind)
    for begin in range(0, rule.size, size):
        nodes = rule.nodes[:, begin : begin + size]
        results = integrands.at(kind, peaks.placed(nodes))
        logs = np.fmax(rule.log_weights[begin : begin + size] - results[0], -np.inf)
        before, top = top, np.maximum(top, logs.max(axis=1))
        weights = np.exp(logs - top[:, None])
        if (weightless := weights < _WEIGHTLESS).any():
            np.copyto(results, 0.0, where=weightless)
        yield Piece(nodes, results, weights, np.exp(before - top), top)


def integrals(integrands: Integrands, peaks: Peaks, rule: Rule) -> Floats:
    """Minus the log of each integral. Infinite where no node is valid."""
    values, peaks = np.empty(len(integrands)), _under(rule, integrands, peaks)
    with np.errstate(all="ignore"):
        for batch in integrands.batches("value", rule.size):
            mass = np.zeros(1)
            for piece in pieces(integrands[batch], peaks.of(batch), rule, "value"):
                mass = mass * piece.fading + piece.weights.sum(axis=1)
            values[batch] = -np.log(mass) - piece.top
        return np.where(peaks.height < np.inf, values - peaks.log_width, np.inf)


def differentiated(integrands: Integrands, peaks: Peaks, rule: Rule) -> Floats:
    """(entries, integrands): minus the log of each integral, with its gradient and packed Hessian."""
    at = layout(conditional(integrands.likelihood, "full").size - len(peaks.centre))
    entries, peaks = np.empty((at.smoothing_slope, len(integrands))), _under(rule, integrands, peaks)
    with np.errstate(all="ignore"):
        for batch in integrands.batches("full", rule.size):
            value, gradient, hessian = _differentiated(integrands[batch], peaks.of(batch), rule)
            entries[at.value, batch], entries[at.gradient, batch] = value, gradient.T
            entries[at.hessian, batch] = hessian[:, at.rows, at.columns].T
    return entries


def _differentiated(integrands: Integrands, peaks: Peaks, rule: Rule) -> tuple[Floats, Floats, Floats]:
    effects, at = len(peaks.centre), layout(conditional(integrands.likelihood, "full").size)
    sums: list[Floats] = []
    for piece in pieces(integrands, peaks, rule, "full"):
        slopes = piece.results[at.gradient].transpose(1, 0, 2)
        weighted = slopes * piece.weights[:, None]
        terms = [
            piece.weights.sum(axis=1)[:, None, None],
            piece.results[1:].transpose(1, 0, 2) @ piece.weights[:, :, None],
            weighted @ slopes.transpose(0, 2, 1),
            weighted[:, :effects] @ piece.nodes.T,
        ]
        sums = (
            [old * piece.fading[:, None, None] + new for old, new in zip(sums, terms, strict=True)] if sums else terms
        )
    value = -np.log(sums[0][:, 0, 0]) - piece.top - peaks.log_width
    means, squares, leverage = (x / sums[0] for x in sums[1:])
    gradient = means[:, : at.size]
    hessian = means[:, at.size :, 0][:, at.shape.unpacked] - squares + gradient * gradient.transpose(0, 2, 1)
    if rule.is_fixed:
        return value, gradient[:, effects:, 0], hessian[:, effects:, effects:]

    spread = peaks.spread.transpose(2, 0, 1)
    around = integrands.for_centring().at("full", peaks.placed(_STEP * np.hstack([np.eye(effects), -np.eye(effects)])))
    # (integrands, variables, effects, steps)
    mixed = around[at.hessian][at.shape.unpacked[:, :effects]].transpose(2, 0, 1, 3)
    turning = (mixed[..., :effects] - mixed[..., effects:]) / (2 * _STEP)
    # How the rule's value changes with the spread. It would be 0 for an exact rule, by parts.
    sensitivity = (spread.transpose(0, 2, 1) @ leverage - np.eye(effects)) * (np.tri(effects).T - 0.5 * np.eye(effects))
    sensitivity[peaks.is_flat] = 0.0
    gradient = gradient - np.einsum("pvij,pij->pv", turning, spread @ sensitivity)[:, :, None]

    drift = -(mixed[..., 0] + mixed[..., effects])[:, effects:] @ (0.5 * spread @ spread.transpose(0, 2, 1))
    if integrands.has_kinks:
        # The centre is found at a fixed smoothing, and so does not move with it.
        drift[:, len(integrands.likelihood.parameters) :] = 0.0
    gradient = gradient[:, effects:] + drift @ gradient[:, :effects]
    hessian = hessian[:, effects:] + drift @ hessian[:, :effects]
    return value, gradient[:, :, 0], hessian[:, :, effects:] + hessian[:, :, :effects] @ drift.transpose(0, 2, 1)


def _effects(integrands: Integrands, standard: Floats) -> Floats:
    """(effects, integrands, points), from standard effects of that shape."""
    likelihood = integrands.likelihood
    hierarchy, inputs = hierarchy_of(likelihood.structure), integrands.inputs[:, :, None]
    given = dict(zip([*likelihood.parameters, SMOOTHING, CENTRING, SHARE, *hierarchy.covariates], inputs, strict=False))
    given.update(zip(hierarchy.standard, standard, strict=True))
    return np.array([np.broadcast_to(x, standard.shape[1:]) for x in evaluator(hierarchy.values)(given)])


def posterior(integrands: Integrands, peaks: Peaks, rule: Rule) -> Posterior:
    (means, sds), peaks = np.empty((2, *peaks.centre.shape)), _under(rule, integrands, peaks)
    for batch in integrands.batches("value", rule.size):
        some, their = integrands[batch], peaks.of(batch)
        # Moments about the peak, since a small sd would be lost beside a large mean.
        centre = _effects(some, their.centre[:, :, None])
        sums = np.zeros((3, *their.centre.shape))
        with np.errstate(all="ignore"):
            for piece in pieces(some, their, rule, "value"):
                offset = np.where(piece.weights > 0, _effects(some, their.placed(piece.nodes)) - centre, 0.0)
                sums = sums * piece.fading + [(piece.weights * offset**power).sum(axis=2) for power in range(3)]
            shift = sums[1] / sums[0]
            means[:, batch], sds[:, batch] = (
                centre[:, :, 0] + shift,
                np.sqrt(np.maximum(sums[2] / sums[0] - shift**2, 0)),
            )
    return Posterior(means, sds)
