"""The density of a model with few random effects, whose rules are refined until they are accurate where it is used."""

from __future__ import annotations

import copy
from typing import Self

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import NOTABLE_ERROR, Loss
from likelier.density.hierarchical import Hierarchical
from likelier.density.marginal.accuracy import QUICK, THOROUGH, refined, reviewed
from likelier.density.marginal.groups import HOPELESS, RIVALRY
from likelier.density.marginal.quadrature import Quadrature
from likelier.density.runaway import FAR, FURTHEST, SMOOTH, diverged, drawn_in, steepness, way_out
from likelier.model.rules import has_finer
from likelier.optimize.descend import descend, evaluate
from likelier.optimize.finish import finish, off_idle_bounds, plain_descent
from likelier.optimize.objective import Runs, side_by_side
from likelier.optimize.optima import KEPT, distinct
from likelier.optimize.quadratic import quadratic_at, spiking
from likelier.optimize.search import Mover, Search, Sought, follow_spikes, search, with_scans
from likelier.optimize.starts import completed, draw
from likelier.optimize.verdict import Verdicts, judge

_ROUNDS = 5
POOLED_OPTIMA = 3
MOST_POOLED = 30
_DRAWS_PER_RUN = 8
# On the coarsest rule, runs this close in value have found one optimum.
AGREEING = 0.01
# Nanoseconds for one evaluation, times the parameters, up to which the optimiser's whole search is affordable.
_AFFORDABLE = 3e6


class Marginal(Quadrature):
    def loss_at(self, points: Floats, units: Ints) -> Loss:
        return Loss(*refined(self, points, units))

    def search(self, units: Ints, seed: int, start: Floats | None, mover: Mover | None) -> Search:
        # Rules that were refined for one point are no better elsewhere, and can cost hundreds of times as much.
        found, sought = explore(self.placed(self.coarsest), units, seed, mover)
        values = found.value.reshape(len(units), -1)
        with np.errstate(invalid="ignore"):
            contends = (values < values[:, :1] + RIVALRY) & (np.diff(values, prepend=-np.inf) > AGREEING)
        contends[:, 3:] = False
        found = found.changed(found.at.value, np.where(contends.ravel(), found.smoothed_value, np.inf))
        if start is None:
            return Search(found, sought)
        given = self.approach(completed(self, start, units, seed), units)
        return Search(side_by_side([found, given], len(units)), sought | Sought.GIVEN_START)

    def approach(self, points: Floats, units: Ints, doubted: Flags | None = None) -> Runs:
        """Roughly, since `refined` goes on from there."""
        return descend(self, points, units, steps=60)

    def minimise(self, points: Floats, units: Ints, held: Flags | None = None, doubted: Flags | None = None) -> Runs:
        return self._at_zero_or_off(finish(self, plain_descent(self, points, units, held), held), held)

    def _at_zero_or_off(self, runs: Runs, held: Flags | None = None) -> Runs:
        """Newton's method stops just short of an sd of 0, and a maximum there may be only a local one."""
        is_spread = np.isin(np.arange(self.size), self.spreads)[:, None]
        return self._onto_zero(off_idle_bounds(self, self._onto_zero(runs, held), held, is_spread), held)

    def loosened(self) -> Self:
        other = copy.copy(self)
        other.tolerance = max(2e-3, 20 * self.tolerance)
        return other

    def refined_near(self, points: Floats, units: Ints) -> Self:
        points = np.clip(points, self.lower[:, units], self.upper[:, units])
        return self.placed(refined(self.loosened(), points, units, QUICK, rivals=False)[2].placement)

    def _for_scores(self, points: Floats) -> Self:
        return refined(self, points, np.arange(self.units), QUICK)[2]

    def refined(self, optima: Runs, count: int) -> tuple[Self, Runs]:
        chosen = (optima.value < np.inf) | (np.arange(len(optima)) % (len(optima) // count) == 0)
        points, units = optima.point[:, chosen], optima.units[chosen]
        owners = np.flatnonzero(chosen) // (len(optima) // count)
        if self.size == 0:
            return (rules := refined(self, points, units)[2]), evaluate(rules, points, units)
        starts, smoothing = drawn_in(self, self.spreads, points, units), np.maximum(optima.smoothing[chosen], 1e-4)
        rules, runs = self._settled(starts, units, smoothing, SMOOTH, _on_spikes(self, optima[chosen]))
        if len(steep := np.flatnonzero(is_capped := rules._is_at(SMOOTH, runs.point, units))):
            # The cap is no optimum, and one run of each unit is enough to follow.
            steep = steep[np.argsort(runs.value[steep], kind="stable")]
            lanes = steep[np.unique(owners[steep], return_index=True)[1]]
            rules, ends = rules._followed_out(runs[lanes], points[:, lanes])
            runs = runs.changed(runs.at.value, np.where(is_capped, np.inf, runs.smoothed_value)).replaced(lanes, ends)
            is_capped[lanes] = rules._is_at(FURTHEST, ends.point, ends.units)
        is_open = ~is_capped
        if len(going := np.flatnonzero(is_open & ~rules._is_lost(runs, is_open & ~runs.converged))):
            runs = runs.replaced(going, finish(rules, runs[going]))
        if is_open.any():
            runs = runs.replaced(is_open, rules._at_zero_or_off(runs[is_open]))
        return rules, distinct(rules, optima.replaced(chosen, runs), count)

    def _is_at(self, size: float, points: Floats, units: Ints) -> Flags:
        return steepness(self, self.spreads, points, units) > 0.99 * size

    def _capped(self, size: float) -> Self:
        """With no sd above this many ordinary sizes."""
        other, own = copy.copy(self), self.spreads
        other.upper = self.upper.copy()
        other.upper[own] = np.clip(size * self.space.scale[own], self.lower[own], self.upper[own])
        return other

    def _refined_beside(self, spikes: Flags, points: Floats, units: Ints, budget: float, rivals: bool = True) -> Self:
        """At a spike, two rules differ by rounding, which no finer one removes."""
        return self if spikes.all() else refined(self, points[:, ~spikes], units[~spikes], budget, rivals)[2]

    def _settled(self, points: Floats, units: Ints, smoothing: Floats, cap: float, spikes: Flags) -> tuple[Self, Runs]:
        """Rules and minima that suit each other. A run that ends at the `cap` asks for no slow rule."""
        rules = self._refined_beside(spikes, points, units, QUICK, rivals=False)
        runs = descend(rules._capped(cap), points, units, steps=50, smoothing=smoothing)
        for _ in range(_ROUNDS):
            budget = QUICK if rules._is_at(cap, runs.point, units).all() else THOROUGH
            if (finer := rules._refined_beside(_on_spikes(rules, runs), runs.point, units, budget)) is rules:
                break
            changed = (np.vstack(finer.placement) != np.vstack(rules.placement)).any(axis=0)
            rules, lanes = finer, np.flatnonzero(np.logical_or.reduceat(changed, finer.group_bounds[:-1])[units])
            again = descend(
                rules._capped(cap), runs.point[:, lanes], units[lanes], steps=40, smoothing=runs.smoothing[lanes]
            )
            runs = runs.replaced(lanes, again)
        return rules, runs

    def _followed_out(self, runs: Runs, rivals: Floats) -> tuple[Self, Runs]:
        """To the limit if nothing is lost there, and else to a minimum from the best of the way and the `rivals`."""
        line = way_out(self, self.spreads, runs.point, runs.units, np.geomspace(SMOOTH, FURTHEST, 5))
        line, lanes = np.concatenate([rivals[..., None], line], axis=2), np.arange(len(runs))
        found = refined(self.loosened(), line.reshape(self.size, -1), runs.units.repeat(line.shape[2]), rivals=False)
        values, errors = (x.reshape(len(runs), -1) for x in found[:2])
        values += self.penalty(line.reshape(self.size, -1), runs.units.repeat(line.shape[2])).reshape(values.shape)
        # Each is taken at its worst, but for the limit.
        values[:, :-1] += errors[:, :-1]
        values[:, -1] -= np.fmin(errors[:, -1], HOPELESS)
        points = line[:, lanes, np.nan_to_num(values, nan=np.inf).argmin(axis=1)]
        rules, is_limit = self, self._is_at(FURTHEST, points, runs.units)
        if len(lanes := np.flatnonzero(~is_limit)):
            rules, ends = self._settled(
                points[:, lanes], runs.units[lanes], runs.smoothing[lanes], FURTHEST, np.zeros(len(lanes), bool)
            )
            runs = runs.replaced(lanes, ends)
        if len(lanes := np.flatnonzero(is_limit)):
            rules = refined(rules, points[:, lanes], runs.units[lanes], rivals=False)[2]
            runs = runs.replaced(lanes, evaluate(rules, points[:, lanes], runs.units[lanes]))
        return rules, runs

    def _is_lost(self, runs: Runs, doubtful: Flags) -> Flags:
        """Which doubtful runs even the finest rule cannot serve. Long work on them would only explore its error."""
        most = np.maximum.reduceat(self.placement.levels, self.group_bounds[:-1])[runs.units]
        lost = doubtful & ~has_finer(self.dimensions, most) & ~_on_spikes(self, runs)
        if lost.any():
            error = refined(self, runs.point[:, lost], runs.units[lost], budget=0, rivals=False)[1]
            lost[lost] = error > max(NOTABLE_ERROR, self.tolerance)
        return np.asarray(lost)

    def judge(self, runs: Runs, with_errors: bool = True) -> Verdicts:
        """A lost run fails without the experiments, as one that has no value would. One at the limit needs none.

        Nor does a regular minimum whose errors nobody will read.
        """
        is_limit, is_regular = self._is_at(FURTHEST, runs.point, runs.units), quadratic_at(self, runs).regular
        lost = is_limit | self._is_lost(runs, ~is_limit & ~is_regular)
        far = steepness(self, self.spreads, runs.point, runs.units) > FAR
        tried = runs.changed(runs.at.value, np.where(lost, np.inf, runs.smoothed_value))
        verdicts = judge(self, tried, far | (is_regular & (not with_errors)))
        value = np.where(lost, runs.value, verdicts.value)
        verdicts = verdicts._replace(runs=verdicts.runs.replaced(lost, runs[lost]), value=value)
        return reviewed(self, verdicts.replaced(np.flatnonzero(is_limit), diverged(self, runs[is_limit])))


def _on_spikes(marginal: Hierarchical, runs: Runs) -> Flags:
    return np.asarray(spiking(marginal, runs).any(axis=0))


def explore(marginal: Hierarchical, units: Ints, seed: int, mover: Mover | None) -> Search:
    """Searches on the coarsest rule, mostly from the fits without effects. The results need not have converged."""
    count, annealed = len(units), mover is not None
    part = marginal.subsampled(0) or marginal
    pooled = pooled_optima(marginal, units, seed)
    sought = np.full(count, Sought.MANY_STARTS | Sought.SUBSAMPLE * (part is not marginal))
    sought[~np.isnan(pooled).all(axis=(0, 2))] |= Sought.WITHOUT_EFFECTS
    runs = _round(part, units, pooled, np.random.default_rng([seed, 0]), 1)
    values = runs.value.reshape(count, -1)
    agreeing = (values < values.min(axis=1, keepdims=True) + AGREEING) & (values < np.inf)
    pool = distinct(part, runs, count)
    # The best fit without effects should lead to the best with them, and some other start should confirm it.
    doubtful = ~agreeing[:, 0] | (agreeing.sum(axis=1) < 2) | annealed
    if not (marginal.has_spikes or marginal.is_bounded) and len(lanes := KEPT * np.flatnonzero(doubtful)):
        # Runs into a spike never agree, and nothing can beat it. Regular minima get a search of their own.
        ends = plain_descent(part, pool.point[:, lanes], pool.units[lanes])
        spiked = _on_spikes(part, ends)
        pool, doubtful[lanes[spiked] // KEPT] = pool.replaced(lanes[spiked], ends[spiked]), False
    if doubtful.any():
        some, lanes = units[doubtful], np.repeat(doubtful, KEPT)
        # Where an sd is running off, runs disagree only in how far they got, and the coarse rule is all error.
        sds = pool.point[part.spreads][:, ::KEPT][:, doubtful] / part.space.scale[part.spreads][:, some]
        affordable = part.cost * part.size < _AFFORDABLE and not (sds > FAR).any(axis=0).all()
        # Likewise on their way into a spike. Where only the sds can make a second minimum, a few runs will find it.
        affordable &= not (marginal.has_spikes and marginal.without_effects.has_one_minimum)
        if annealed or affordable or not agreeing[doubtful].any():
            further, also = search(part, some, seed, mover=mover)
            sought[doubtful] |= also
        else:
            further = _round(part, some, pooled[:, doubtful], np.random.default_rng([seed, 1]), 3)
        runs = side_by_side([pool[lanes], further], len(some))
        runs = follow_spikes(part, runs, len(runs) // len(some)) if part.has_spikes else runs
        pool = pool.replaced(lanes, distinct(part, runs, len(some)))
    return with_scans(part, Search(pool, sought), units, seed)


def pooled_optima(marginal: Hierarchical, units: Ints, seed: int) -> Floats:
    """(parameters that the model without effects has, units, optima), NaN where there is none."""
    plain = marginal.without_effects
    # With very many parameters, the model without effects would take longer to compile than it could save.
    if plain.size == 0 or plain.size > MOST_POOLED:
        return np.full((plain.size, len(units), POOLED_OPTIMA), np.nan)
    optima = search(plain, units, seed).optima
    points = np.where(optima.value < np.inf, optima.point, np.nan).reshape(plain.size, len(units), KEPT)
    return points[:, :, :POOLED_OPTIMA]


def _round(marginal: Hierarchical, units: Ints, pooled: Floats, rng: np.random.Generator, repeats: int) -> Runs:
    """Runs from the best fit without effects, twice; from the next ones; and from draws alone."""
    size, count, space = marginal.size, len(units), marginal.space
    sources = np.tile([0, 0, *range(1, POOLED_OPTIMA), -1], repeats)
    width = len(sources)
    points = draw(marginal, units, width * _DRAWS_PER_RUN, rng).reshape(size, count, width, _DRAWS_PER_RUN)
    known = np.where(sources[:, None] < 0, np.nan, pooled[:, :, sources, None])
    points[marginal.pooled_positions] = np.where(np.isnan(known), points[marginal.pooled_positions], known)
    ladder = 10 ** np.linspace(-2.5, 0.3, _DRAWS_PER_RUN)
    points[marginal.spreads, :, 0] = space.scale[marginal.spreads][:, units, None] * ladder
    # Correlations drawn one by one are seldom possible together.
    points[[i for some in marginal.partners for i in some]] *= (
        np.minimum(np.arange(width), 1)[:, None] / marginal.dimensions
    )
    lanes = np.repeat(units, width * _DRAWS_PER_RUN)
    points = np.clip(points.reshape(size, -1), marginal.lower[:, lanes], marginal.upper[:, lanes])
    best = marginal.losses(points, lanes).reshape(-1, _DRAWS_PER_RUN).argmin(axis=1)
    best += _DRAWS_PER_RUN * np.arange(len(best))
    return descend(marginal, points[:, best], lanes[best], steps=40 + size, damping=1e-2)
