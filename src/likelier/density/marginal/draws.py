"""One unit's draws of its groups' effects, made at an anchor. Reweighted, they give a smooth likelihood around it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats
from likelier.density.hierarchical import Posterior
from likelier.density.marginal import reweighting
from likelier.density.marginal.importance import FEW, Proposal, log_sum, passes
from likelier.density.marginal.integrals import Integrands
from likelier.density.marginal.reweighting import LOG_WEIGHT, Roles, anchored, drawn, drift, held, of_group, row_sum
from likelier.density.marginal.routines import CENTRING, SHARE
from likelier.graph.expr import ZERO, Expr
from likelier.model.hierarchy import SHRINKAGE, hierarchy_of
from likelier.model.relaxation import SMOOTHING, relaxation_of
from likelier.model.sample import Sample, evaluator
from likelier.optimize.objective import Layout, layout

# Shares of an effect's precision that come from its group's rows. Below the first, reweighting would drown the
# curvature in its sd in noise. Below the second, that sd is as good as 0.
_WEAK, _IDLE = 0.1, 1e-3
# Effective draws of a group that fixes its effects well. The estimates' noise is then under a tenth of an error.
_EFFECTIVE = 128
# Groups beyond which each needs fewer.
_AMPLE = 32
# Draws of a group: the most, and the most if every evaluation reads the rows.
_MOST, _MOST_READ = 16_384, 2048
# Draws of all groups together. The noise in a standard error falls with these, and the least are as good as free.
_LEAST_IN_ALL, _MOST_IN_ALL = 2**16, 2**20
# Likewise, with any effort. They take 8 bytes for each effect.
_UTMOST = 2**22
# Draws serve until their weights have become this many times as uneven as at the anchor.
_MOST_UNEVEN = 3.0
_NUMBERS_AT_ONCE = 400_000
# Draws of all groups together that show how much the rows say about an effect.
_PROBES = 1000


def _given(integrands: Integrands) -> dict[Expr, Floats]:
    """The inputs of these groups, each as (groups, 1)."""
    likelihood = integrands.likelihood
    covariates = map(of_group, hierarchy_of(likelihood.structure).covariates)
    leaves = [*likelihood.parameters, SMOOTHING, CENTRING, SHARE, *covariates]
    given = dict(zip([*leaves, *relaxation_of(likelihood).sizes.values()], integrands.inputs[:, :, None], strict=True))
    return given | {held(x): given[x] for x in (*likelihood.parameters, SMOOTHING)}


def _values(roots: Sequence[Expr], given: dict[Expr, Floats], draws: Floats) -> Floats:
    """(roots, groups, draws), from draws that are (effects, groups, draws)."""
    found = evaluator(tuple(roots))(given | {drawn(j): x for j, x in enumerate(draws)})
    return np.array([np.broadcast_to(x, draws.shape[1:]) for x in found])


def _from_standard(integrands: Integrands, standard: Floats, order: Sequence[int] = ()) -> tuple[Floats, Floats]:
    """The effects and their slopes, each in the shape of `standard`. The `order` is by default the model's own."""
    _, effects, slopes = reweighting.coordinates(integrands.likelihood, Roles(tuple(order or range(len(standard)))))
    found = _values([*effects, *slopes], _given(integrands), standard)
    return found[: len(standard)], found[len(standard) :]


def _correlations(integrands: Integrands) -> Floats:
    """(groups, effects, effects), shrunk as the model's own factor has them."""
    size, pairs = (
        len(hierarchy_of(integrands.likelihood.structure).effects),
        reweighting.correlations(integrands.likelihood),
    )
    entries = [pairs.get(pair, ZERO) for pair in np.ndindex(size, size)]
    found = _values(entries, _given(integrands), np.zeros((0, len(integrands), 1)))
    return np.eye(size) + (1 - SHRINKAGE) * found.T.reshape(-1, size, size)


def _without(matrices: Floats, j: int) -> tuple[Floats, Floats]:
    """One step of Cholesky's method: the factor's column for this effect, and the covariances given the effect."""
    column = matrices[:, j] / np.sqrt(matrices[:, j, [j]])
    return column, matrices - column[:, :, None] * column[:, None]


def _factor(correlations: Floats, order: Sequence[int]) -> Floats:
    """A root of each group's matrix, which is triangular in this order."""
    factor = np.empty_like(correlations)
    for j in order:
        factor[:, :, j], correlations = _without(correlations, j)
    return factor


def _rotation(correlations: Floats, order: Sequence[int]) -> Floats:
    """By group, what turns the model's standard effects into those of the factor in this order."""
    axes, triangle = np.linalg.qr(np.nan_to_num(_factor(correlations, range(len(order))))[:, order].mT)
    return np.asarray((axes * np.copysign(1, triangle.diagonal(0, 1, 2))[:, None]).mT[:, np.argsort(order)])


def _weak(correlations: Floats, information: Floats, known: Sequence[int]) -> tuple[int, ...]:
    """The effects that the rows say little about once the others are given, by Cholesky's method with pivoting."""
    left, waiting, weak = correlations, list(range(len(information))), []
    while waiting:
        shares = _share(information * left.diagonal(0, 1, 2).T)
        waiting.remove(best := max(waiting, key=lambda j: (j not in known, shares[j])))
        if shares[best] < _WEAK or best in known:
            weak.append(best)
        left = _without(left, best)[1]
    # Each order is compiled apart, and makes no difference to independent effects.
    return tuple(weak if np.tril(correlations, -1).any() else sorted(weak))


def _row_sums(
    integrands: Integrands, given: dict[Expr, Floats], effects: Floats, roles: Roles, order: int = 2
) -> Floats:
    """(entries, groups, draws): the rows' loss and its derivatives."""
    likelihood = integrands.likelihood
    given = given | dict(zip(hierarchy_of(likelihood.structure).effects, effects, strict=True))
    sums = reweighting.rows(likelihood, roles, order)[0]
    return sums(given, integrands.sample, integrands.first, integrands.count, effects.shape[2])


class _Pilot(NamedTuple):
    """A few draws from which the roles are chosen. `effects` and their `sds` are (effects, groups, draws)."""

    integrands: Integrands
    effects: Floats
    sds: Floats
    weights: Floats

    def losses(self, effects: Floats, changed: dict[Expr, Floats] | None = None) -> Floats:
        return _row_sums(self.integrands, _given(self.integrands) | (changed or {}), effects, Roles())[0]  # type: ignore[no-any-return]

    def information(self) -> Floats:
        """(effects, groups): the rows' precision times the variance. Differences see a jump, as slopes would not."""
        # Only the mean over the groups is used, so many groups need few draws each, taken in proportion to the weights.
        count = min(8 * -(-_PROBES // (8 * len(self.weights))), self.weights.shape[1])
        chosen = (self.weights.cumsum(axis=1)[:, None] > ((np.arange(count) + 0.5) / count)[:, None]).argmax(axis=2)
        effects, sds = (np.take_along_axis(x, chosen[None], axis=2) for x in (self.effects, self.sds))
        steps = 0.5 * np.eye(len(effects))[:, :, None, None] * sds
        changes = np.array([self.losses(effects + step) for step in steps]) - self.losses(effects)
        return np.asarray(4 * np.square(np.fmin(np.abs(changes), 1e3)).mean(axis=2))

    def drifts(self, moving: tuple[int, ...]) -> tuple[Roles, Floats]:
        """With (groups, effects, drifting parameters): the moves of the effects that best undo each in the rows."""
        likelihood, size = self.integrands.likelihood, len(self.effects)
        if not (read := reweighting.in_rows(likelihood)):
            return Roles(moving), np.zeros((len(self.integrands), size, 0))
        given, losses = _given(self.integrands), self.losses(self.effects)
        jets = _row_sums(self.integrands, given, self.effects, Roles(tuple(range(size)), read), 1)
        jets = np.where(np.isfinite(jets).all(axis=0), jets, 0.0)[1:].transpose(1, 0, 2)
        by_effects, by_parameters = jets[:, :size], jets[:, size:]

        def regressed(units: Floats, weights: Floats, ridge: float) -> Floats:
            weighted = units * by_effects * weights[:, None]
            inverse = np.linalg.pinv(weighted @ (units * by_effects).mT + ridge * np.eye(size), 1e-14, hermitian=True)
            return np.asarray(-units * (inverse @ weighted @ by_parameters.mT))

        # The prior resists a drift, unless it undoes the parameter altogether.
        widths = np.vecdot(self.sds, self.weights).T[:, :, None] * ~np.isin(np.arange(size), moving)[:, None]
        drifts, units = (
            regressed(widths, self.weights, 1.0),
            1 / (np.abs(by_effects).mean(axis=2, keepdims=True) + 1e-100),
        )
        exact, direct = regressed(units, 1 / (np.square(units * by_effects).sum(axis=1) + 1e-100), 0.0), []
        for place, parameter in enumerate(likelihood.parameters[i] for i in read):
            # A step that changes a group's loss by about 1, since slopes show only that it stays the same at first.
            step = 1 / (np.vecdot(np.abs(by_parameters[:, place]), self.weights).mean() + 1e-100)
            after = self.losses(
                self.effects + step * exact[:, :, place].T[:, :, None], {parameter: given[parameter] + step}
            )
            if step < 1e99 and np.allclose(after[self.weights > 1e-9], losses[self.weights > 1e-9], 1e-9, 1e-6):
                drifts[:, :, place] = exact[:, :, place]
            else:
                direct.append(read[place])
        return Roles(moving, tuple(direct), read), drifts


class Seen(NamedTuple):
    """What draws show of a point: the `gain` in log-likelihood over their anchor, and one over the effective draws of
    the `worst` group; whether the weights are still even enough; and whether an sd has come to be as good as 0.
    """

    gain: float
    worst: float
    is_covered: bool
    has_vanished: bool

    @property
    def is_served(self) -> bool:
        return self.is_covered and not self.has_vanished


class _Made(NamedTuple):
    """`draws` is (effects, groups, draws). The `log_weights` lack the effects' density, and any rows that are read.

    They are scaled so that a group's weights sum to 1 at the anchor, where minus the log of its integral is `values`.
    """

    draws: Floats
    log_weights: Floats
    values: Floats
    unevenness: Floats


@dataclass(frozen=True, eq=False)
class Draws:
    """`count` draws of each group. They are made again when needed, since they take much memory.

    `integrands` are at the anchor. `information` and `drifts` are as a pilot gives them, with each effect's variance
    taken given the earlier ones in the `order`.
    """

    integrands: Integrands
    proposal: Proposal
    count: int
    roles: Roles
    drifts: Floats
    information: Floats

    @staticmethod
    @np.errstate(all="ignore")
    def of(integrands: Integrands, proposal: Proposal, waste: float, effort: float, weak: Sequence[int] = ()) -> Draws:
        """`waste` is the draws that make an effective one. An `effort` of 1 is enough for standard errors.

        The `weak` effects move, however much the rows say about them here.
        """
        found = list(passes(integrands, proposal, FEW // 4, np.random.default_rng(2)))
        standard, logs = (
            np.vstack([x.draws for x in found]).transpose(1, 0, 2),
            np.vstack([x.log_weights for x in found]),
        )
        weights = np.nan_to_num(np.exp(logs - log_sum(logs)[:, None]))
        (effects, slopes), correlations = _from_standard(integrands, standard), _correlations(integrands)
        size = len(effects)
        sds = slopes / _factor(correlations, range(size)).diagonal(0, 1, 2).T[:, :, None]
        pilot = _Pilot(integrands, effects, sds, weights)
        information = pilot.information()
        moving = _weak(correlations, information, weak)
        order, is_moving = Roles(moving).order(size), np.isin(np.arange(size), moving)
        # From here on, an effect is what the earlier ones leave of it.
        left = _factor(correlations, order).diagonal(0, 1, 2).T
        roles, drifts = pilot._replace(sds=sds * left[:, :, None]).drifts(moving)
        standard = (_rotation(correlations, order) @ standard.transpose(1, 0, 2)).transpose(1, 0, 2)
        # The information on an sd goes with the square of the share of the variance that the rows explain.
        explained = 1 - (np.vecdot(standard**2, weights) - np.vecdot(standard, weights) ** 2).mean(axis=1)
        wanted = _EFFECTIVE * waste / max(explained[~is_moving].min(initial=1.0), _WEAK) ** 2
        # Further groups steady a standard error, and a fit measures the noise in its estimates, as a refit does not.
        wanted *= np.clip(_AMPLE / len(integrands), 0.5, 1) if effort >= 1 else 1
        most = min(_MOST_READ if roles.reads_rows else _MOST, _MOST_IN_ALL / len(integrands))
        wanted = effort * np.fmin(max(wanted, min(_LEAST_IN_ALL / len(integrands), _MOST_READ)), most)
        count = 2 ** round(np.log2(max(min(wanted, _UTMOST / len(integrands)), FEW)))
        return Draws(integrands, proposal, count, roles, drifts, information * left**2)

    @property
    def anchor(self) -> Floats:
        return self.integrands.inputs[: len(self.integrands.likelihood.parameters), 0]

    @property
    def order(self) -> tuple[int, ...]:
        return self.roles.order(len(self.information))

    @cached_property
    def _idle(self) -> Flags:
        return _share(self.information) < _IDLE

    def _at(self, point: Floats, smoothing: float = 0.0) -> Integrands:
        inputs = self.integrands.inputs.copy()
        inputs[: len(point) + 1] = np.append(point, smoothing)[:, None]
        return replace(self.integrands, inputs=inputs)

    @cached_property
    def _last(self) -> dict[reweighting.Kind, tuple[bytes, Floats]]:
        return {}

    def _summed(self, point: Floats, smoothing: float, kind: reweighting.Kind) -> Floats:
        """(sums, groups, halves of the draws). A climb's last point is asked for again to settle and to judge it."""
        key = np.append(point, smoothing).tobytes()
        if (last := self._last.get(kind)) is None or last[0] != key:
            last = self._last[kind] = key, self._sums(point, smoothing, kind)
        return last[1]

    def _sums(self, point: Floats, smoothing: float, kind: reweighting.Kind) -> Floats:
        likelihood, roles, made = self.integrands.likelihood, self.roles, _made(self)
        parameters, effects = likelihood.parameters, hierarchy_of(likelihood.structure).effects
        inputs = _given(self._at(point, smoothing)) | dict(zip(map(held, effects), self._centres, strict=True))
        anchors = dict(zip(parameters, self.integrands.inputs[:, :, None], strict=False))
        inputs |= {anchored(x): values for x, values in anchors.items()}
        inputs |= {
            drift(j, i): self.drifts[:, [j], k] for j in range(len(effects)) for k, i in enumerate(roles.drifting)
        }
        sums, parts = reweighting.weights(likelihood, roles, kind), []
        for groups in self._batches():
            given, draws = {leaf: x[groups] for leaf, x in inputs.items()}, made.draws[:, groups]
            columns = {LOG_WEIGHT: made.log_weights[groups]} | {drawn(j): x for j, x in enumerate(draws)}
            if roles.reads_rows:
                # The rows stay at the anchor in all but the direct parameters.
                there = given | {x: anchors[x][groups] for i, x in enumerate(parameters) if i not in roles.direct}
                values = _values(reweighting.in_the_rows(likelihood, roles), given, draws)
                jets = _row_sums(self.integrands[groups], there, values, roles if kind == "jet" else Roles())
                is_valid = np.isfinite(jets.sum(axis=0))
                columns[LOG_WEIGHT] = np.where(is_valid, columns[LOG_WEIGHT] - jets[0], -np.inf)
                columns |= {row_sum(entry): x for entry, x in enumerate(np.where(is_valid, jets, 0.0))}
            bounds = self.count // 2 * np.arange(2 * draws.shape[1] + 1)
            sample = Sample({leaf: x.ravel() for leaf, x in columns.items()}, bounds)
            given = {leaf: x.repeat(2, axis=0) for leaf, x in given.items()}
            parts.append(sums(given, sample, bounds[:-1], np.diff(bounds)).reshape(-1, draws.shape[1], 2))
        return np.hstack(parts)

    def _batches(self) -> Iterator[slice]:
        """Whole blocks of lanes, whose rows' derivatives fit the cache."""
        count, step = len(self.integrands), len(self.integrands)
        if self.roles.reads_rows:
            step = 8 * max(
                1,
                _NUMBERS_AT_ONCE
                // (8 * self.count * reweighting.rows(self.integrands.likelihood, self.roles)[0].slots),
            )
        return (slice(begin, begin + step) for begin in range(0, count, step))

    @cached_property
    def _centres(self) -> Floats:
        """(effects, groups, 1). Moments are taken about these, since a small sd would be lost beside a large mean."""
        return _from_standard(self.integrands, self.proposal.centres[:, :1].transpose(2, 0, 1))[0]

    @np.errstate(all="ignore")
    def jets(self, point: Floats, smoothing: float = 0.0) -> Floats:
        """(entries, groups): minus the log of each integral, with its gradient and packed Hessian."""
        entries = _of_logarithm(self._summed(point, smoothing, "jet").sum(axis=2), len(point))
        entries[0] += _made(self).values
        return entries

    @np.errstate(all="ignore")
    def noise(self, point: Floats, smoothing: float) -> tuple[Floats, Floats]:
        """The likely errors in the gradient and Hessian, with a last axis for the groups: how the halves differ."""
        halves, size = _of_logarithm(self._summed(point, smoothing, "jet"), len(point)), len(point)
        gaps, at = np.nan_to_num(halves[..., 0] - halves[..., 1]) / 2, _layout(halves, size)
        return gaps[at.gradient][:size], gaps[at.hessian][at.shape.unpacked[:size, :size]]

    @np.errstate(all="ignore")
    def posterior(self, point: Floats) -> Posterior:
        sums = self._summed(point, 0.0, "moments").sum(axis=2)
        shifts, squares = np.split(sums[2:] / sums[0], 2)
        return Posterior(self._centres[:, :, 0] + shifts, np.sqrt(np.maximum(squares - shifts**2, 0)))

    @np.errstate(all="ignore")
    def seen(self, point: Floats) -> Seen:
        mass, squares = self._summed(point, 0.0, "moments").sum(axis=2)[:2]
        origin, unevenness = np.zeros((*self.information.shape, 1)), squares / mass**2
        here, there = (_from_standard(x, origin, self.order)[1][:, :, 0] for x in (self.integrands, self._at(point)))
        has_vanished = (_share(self.information * (there / here) ** 2) < _IDLE) & ~self._idle
        is_covered = unevenness.sum() < _MOST_UNEVEN * _made(self).unevenness.sum()
        return Seen(float(np.log(mass).sum()), float(unevenness.max()), bool(is_covered), bool(has_vanished.any()))


def _layout(jets: Floats, size: int) -> Layout:
    """By this many parameters, and any smoothing."""
    return layout(size + (len(jets) > layout(size).smoothing_slope))


def _of_logarithm(jets: Floats, size: int) -> Floats:
    """From the jets of sums to those of minus their logarithms."""
    at, entries = _layout(jets, size), -jets / jets[0]
    entries[at.hessian] += entries[at.gradient][at.rows] * entries[at.gradient][at.columns]
    entries[at.value] = -np.log(jets[0])
    return np.asarray(entries)


def _share(information: Floats) -> Floats:
    return np.asarray((information / (1 + information)).mean(axis=1))


@lru_cache(maxsize=8)
@np.errstate(all="ignore")
def _made(recipe: Draws) -> _Made:
    integrands, size, count = recipe.integrands, len(recipe.information), recipe.count
    draws, log_weights = np.empty((size, len(integrands), count)), np.empty((len(integrands), count))
    values, unevenness = np.empty((2, len(integrands)))
    is_moving = np.isin(np.arange(size), recipe.roles.moving)[:, None, None]
    rotation = _rotation(_correlations(integrands), recipe.order)
    # The likelihood is even in an sd. Mirrored draws keep it so, and its maximum can then lie at 0 exactly.
    mirror = rotation.mT * np.where(recipe._idle, -1, 1) @ rotation if recipe._idle.any() else None
    for one in passes(integrands, recipe.proposal, count, np.random.default_rng(3), mirror):
        groups, standard = one.groups, (rotation[one.groups] @ one.draws).transpose(1, 0, 2)
        effects, slopes = _from_standard(integrands[groups], standard, recipe.order)
        draws[:, groups], values[groups] = np.where(is_moving, standard, effects), -log_sum(one.log_weights)
        logs = one.log_weights + values[groups, None]
        unevenness[groups] = np.exp(2 * logs).sum(axis=1)
        if recipe.roles.reads_rows:
            logs = values[groups, None] - np.log(count * one.densities.sum(axis=1))
        else:
            logs += 0.5 * np.square(standard).sum(axis=0)
        log_weights[groups] = logs + np.log(np.where(is_moving, 1.0, slopes)).sum(axis=0)
    # Every second point of a lattice makes one of half the size.
    halves = np.arange(count).reshape(-1, 2).T.ravel()
    return _Made(draws.take(halves, 2), log_weights.take(halves, 1), values, unevenness)
