"""Searches and judges Laplace's approximation in natural coordinates, and gives the results in sds and correlations."""

from __future__ import annotations

from typing import Self

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import MOST_BIASED, NOTABLE_ERROR
from likelier.density.laplace.accuracy import BIASING, Corrected
from likelier.density.laplace.approximation import MOST_CORRECTED
from likelier.density.laplace.curvature import Known
from likelier.density.laplace.predictors import predictors_of
from likelier.density.marginal.density import AGREEING, MOST_POOLED, explore
from likelier.density.runaway import FAR, FURTHEST, diverged, way_out
from likelier.errors import listing
from likelier.language import limits
from likelier.model.hierarchy import hierarchy_of
from likelier.model.likelihood import Likelihood
from likelier.model.relaxation import relaxation_of
from likelier.optimize.descend import descend, evaluate
from likelier.optimize.finish import finish, off_idle_bounds, plain_descent
from likelier.optimize.newton import LEAST_SMOOTHING
from likelier.optimize.objective import Runs, side_by_side
from likelier.optimize.optima import KEPT, distinct
from likelier.optimize.quadratic import quadratic_at
from likelier.optimize.search import Mover, Search, Sought, search, with_scans
from likelier.optimize.starts import completed, plainest
from likelier.optimize.verdict import (
    BOUNDARY,
    FAILED,
    OK,
    STATUS_OF,
    UNBOUNDED,
    Trouble,
    Verdicts,
    inverse_apart_from,
    judge,
    on_edges,
)

# In log-likelihood units: what setting a column of a factor to 0 may cost.
_NEGLIGIBLE = 1e-6
# Nanoseconds a gradient, up to which a linear model gets a second start.
_CHEAP = 2e6
_BALANCINGS = 3
# In log-likelihood units. An optimum this far behind can neither overtake the best nor reach into an interval.
_OUT_OF_THE_RACE = 30.0
# Likewise. Until rules correct it, Laplace's value ripples by this much as rows pass a rounded kink.
_RIPPLE = 0.3
# Of minimising and of suiting the rules and widths to the minimum.
_MOST_ROUNDS = 8
_BOUNDS = (Trouble.LOWER_BOUND, Trouble.UPPER_BOUND)
# A variance that the other parameters inflate more than this may be that of a ridge, which differences cannot tell.
_MOST_INFLATED = 1e3
# Errors of the log-likelihood that leave no maximum: in all, and for each group.
_HOPELESS, _HOPELESS_FOR_A_GROUP = 1.0, 0.02


def suits_laplace(likelihood: Likelihood) -> bool:
    """Else nodes over each group's effects serve better, or alone can."""
    structure = likelihood.structure
    groupings = hierarchy_of(structure).groupings
    if len(groupings) > 1 or structure.integration != "auto":
        return True
    predictors = predictors_of(likelihood)
    if not predictors.is_smooth or relaxation_of(likelihood).kinks or likelihood.squares:
        return False
    is_wide = len(likelihood.parameters) > limits.WRITTEN_OUT and groupings[0].size <= MOST_CORRECTED
    return is_wide or (predictors.is_exact and groupings[0].size > 2)


class Laplace(Corrected):
    def search(self, units: Ints, seed: int, start: Floats | None, mover: Mover | None) -> Search:
        own, count, is_direct = self, len(units), self.is_linear or self.is_wide
        if mover is None and is_direct and self.predictors.is_smooth:
            width = 2 if self.cost < _CHEAP or not self.is_linear else 1
            found, sought = self._from_guesses(self._first_guesses(units, seed, width), units)
        elif mover is None and self.predictors.is_smooth and not self.pattern.is_coupled:
            found, sought = explore(self.natural, units, seed, None)
        else:
            # From wild starts, the search for these modes would take a hundred times as long as from sensible ones.
            guesses = self._first_guesses(units, seed, 3, True)
            own = self.rounded_at(guesses[:, ::3], units)
            found, sought = own._from_guesses(guesses, units)
            if mover or not found.converged.reshape(count, -1).any(axis=1).all():
                more, sought = explore(own.natural, units, seed, mover)
                found = side_by_side([found, more], count)
            elif not is_direct:
                found, sought = with_scans(own.natural, Search(distinct(own, found, count), sought), units, seed)
        if start is not None:
            given = self.factors.inwards(completed(self, start, units, seed))
            found = side_by_side([found, own._descended(given, units)], count)
            sought = sought | Sought.GIVEN_START
        found = distinct(own.natural, found, count)
        is_far = found.value > found.value[::KEPT].repeat(KEPT) + _OUT_OF_THE_RACE
        return Search(self._as_written(found.changed(found.at.value, np.where(is_far, np.inf, found.value))), sought)

    def _from_guesses(self, points: Floats, units: Ints) -> Search:
        """Each unit has equally many points in a row, and so as many runs."""
        lanes = units.repeat(points.shape[1] // len(units))
        found = self._descended(self._balanced(points, lanes), lanes)
        values = np.sort(np.nan_to_num(found.value).reshape(len(units), -1))[:, :2]
        is_confirmed = self.is_linear | (np.ptp(values, axis=1) < (AGREEING if self.predictors.is_smooth else _RIPPLE))
        is_pooled = self.without_effects.has_one_minimum or not self.is_wide
        return Search(found, Sought.WITHOUT_EFFECTS * is_pooled | Sought.CUT_SHORT * ~is_confirmed)

    def _first_guesses(self, units: Ints, seed: int, width: int, is_searched: bool = False) -> Floats:
        """With uncorrelated effects that are large, and then small: plain values, or twice the fit without effects.

        That is taken if there is only one, or if it `is_searched` for.
        """
        natural, plain, lanes = self.natural, self.without_effects, units.repeat(width)
        scale, lower, upper = (x[:, lanes] for x in (self.space.scale, natural.lower, natural.upper))
        points = plainest(natural, lanes, lower + np.fmin(scale, (upper - lower) / 2))
        multiplies, turn = self.predictors.in_loadings, np.tile(np.arange(width), len(units))
        multiplies[[i for some in self.partners for i in some]] = False
        points[multiplies] = scale[multiplies] * 0.5 * 0.2 ** np.minimum(turn, 1)
        if plain.size and (plain.has_one_minimum or (is_searched and plain.size <= MOST_POOLED)):
            pooled = search(plain, units, seed).optima
            best = pooled.point[:, :: len(pooled) // len(units)].repeat(width, axis=1)
            points[self.pooled_positions] = np.where(turn < 2, best, points[self.pooled_positions])
        return np.clip(points, lower, upper)

    def _balanced(self, points: Floats, units: Ints) -> Floats:
        """Some turns of MacKay's fixed point for the covariances, which is quick from afar, as Newton's method is not.

        Meanwhile a scale of the response, which the fit without effects took for too large, goes down its slope.
        """
        factors, scales = self.factors, self.space.positive & self.predictors.reading(self.predictors.direct)
        for _ in range(_BALANCINGS * self.is_linear):
            moved = points.copy()
            for lanes, integral in self.integrals(points, units):
                moved[:, lanes] = factors.rescaled(points[:, lanes], *integral.moments())
                if self.predictors.is_exact and scales.any():
                    share = integral.gradient()[scales]
                    moved[scales, lanes] *= np.sqrt(
                        np.maximum(1 - share * points[scales, lanes] / self.trials[units[lanes]], 0.01)
                    )
            points = np.where(np.isfinite(moved).all(axis=0), moved, points)
        return np.clip(points, self.natural.lower[:, units], self.natural.upper[:, units])

    def _descended(self, points: Floats, units: Ints, damping: float = 1e-3, held: Flags | None = None) -> Runs:
        """In natural coordinates."""
        return descend(self.natural, points, units, steps=60 + 5 * self.size, damping=damping, held=held)

    def _as_written(self, runs: Runs) -> Runs:
        """Only their points and values."""
        slots = np.zeros(runs.slots.shape)
        slots[[runs.at.value, runs.at.converged]] = runs.value, runs.converged
        slots[runs.at.point] = self.factors.outwards(runs.point)
        return Runs(runs.at, slots, runs.units)

    def approach(self, points: Floats, units: Ints, doubted: Flags | None = None) -> Runs:
        starts = self._off_zero(points, units)
        return self._as_written(self.rounded_at(starts, units)._descended(starts, units))

    def minimise(self, points: Floats, units: Ints, held: Flags | None = None, doubted: Flags | None = None) -> Runs:
        """In natural coordinates, if what is held is one of them."""
        held = np.broadcast_to(False if held is None else held, points.shape)
        runs = Runs(self.layout, np.zeros((self.layout.kept.stop, len(units))), units)
        if len(lanes := np.flatnonzero(~held[self.factors.mixed].any(axis=0))):
            starts = np.where(held, points, self._off_zero(points, units))[:, lanes]
            runs = runs.replaced(lanes, self._inside(self._descended(starts, units[lanes], 1e-6, held[:, lanes])))
        if len(lanes := np.flatnonzero(~runs.converged)):
            found = finish(self, plain_descent(self, points[:, lanes], units[lanes], held[:, lanes]), held[:, lanes])
            is_spread = np.isin(np.arange(self.size), self.spreads)[:, None]
            runs = runs.replaced(lanes, off_idle_bounds(self, found, held[:, lanes], is_spread))
        return runs

    def _pivoted(self, point: Floats, unit: int) -> Self | None:
        """The same in other natural coordinates, if these do not suit the covariances at this point."""
        if (orders := self.factors.better_orders(point, self.space.scale[:, unit])) is None:
            return None
        predictors = predictors_of(self.likelihood, orders)
        if predictors is self.predictors:
            return None
        other = self.changed(predictors=predictors, factors=predictors.factors)
        other._set_rows(self.sample)
        return other.changed(offset=self.offset)

    def refined(self, optima: Runs, count: int) -> tuple[Self, Runs]:
        own = self._pivoted(optima.point[:, 0], 0) if self.units == 1 else None
        return (own or self)._refined(optima, count)

    def _refined(self, optima: Runs, count: int) -> tuple[Self, Runs]:
        leads = np.arange(len(optima)) % (len(optima) // count) == 0
        units = optima.units[chosen := leads | (optima.value < np.inf)]
        points, leads = self.factors.inwards(optima.point[:, chosen], 0.0), leads[chosen]
        ends = points[:, leads], units[leads]
        density = (self._gridded_at(*ends) or self.rounded_at(*ends)).anchored(*ends)
        runs = density._descended(points, units, 1e-10)
        for _ in range(_MOST_ROUNDS):
            if (finer := density.ruled_at(runs.point[:, leads], units[leads])) is density:
                break
            density, runs = (
                finer,
                finer._descended(self._off_zero(self.factors.outwards(runs.point), units), units, 1e-10),
            )
        density = density.anchored(*(ends := (runs.point[:, leads], units[leads]))).sampled_at(*ends)
        return density, distinct(density, optima.replaced(chosen, density._inside(runs, not leads.all())), count)

    def _inside(self, runs: Runs, is_exact: bool = False) -> Runs:
        """As runs in sds and correlations, which the optimiser can go on from. Near the anchor its Hessian serves."""
        points = np.clip(self.factors.outwards(runs.point), self.lower[:, runs.units], self.upper[:, runs.units])
        found = evaluate(self, points, runs.units, LEAST_SMOOTHING * self.is_smoothed, float(is_exact))
        found.slots[[runs.at.converged, runs.at.exactness]] = runs.converged, np.ones(len(runs))
        return found

    def judge(self, runs: Runs, with_errors: bool = True) -> Verdicts:
        """Each in coordinates that suit it."""
        pivoted = {lane: own for lane, own in enumerate(map(self._pivoted, runs.point.T, runs.units)) if own}
        plain = np.setdiff1d(np.arange(len(runs)), [*pivoted]).astype(np.int64)
        parts = [self._judged(runs[plain])] if len(plain) or not pivoted else []
        parts += [own._judged(runs[lane : lane + 1]) for lane, own in pivoted.items()]
        return parts[0].followed_by(*parts[1:]).of(np.argsort([*plain, *pivoted])) if pivoted else parts[0]

    def _judged(self, runs: Runs) -> Verdicts:
        units, anchors = runs.units, Known.within(self.anchor, self.size).point[:, runs.units]
        is_anchor = (self.factors.outwards(anchors) == runs.point).all(axis=0)
        ends = self._descended(np.where(is_anchor, anchors, self.factors.inwards(runs.point, 0.0)), units, 1e-10)
        strict = self.natural.changed(is_strict=True, has_scoring=True)
        ends = evaluate(strict, ends.point, units, ends.smoothing * self.has_kinks).changed(
            ends.at.converged, ends.converged
        )
        with np.errstate(all="ignore"):
            variances = (quadratic := quadratic_at(strict, ends)).inverse.diagonal()
            is_loose = (variances > strict.space.reach(ends) ** 2)[self.factors.places].any(axis=0)
            # The fit itself has had its sds examined. In a refit, one that is loosely fixed is merely near 0.
            is_loose &= not self.is_loose
            doubted = np.asarray(is_loose | (variances * ends.curvature > _MOST_INFLATED).any(axis=0))
        # Experiments on a hopeless approximation would only explore its error.
        is_unsure = doubted | ~quadratic.regular
        hopeless = self._is_hopeless(ends.point, units, doubted | (not self.is_loose))
        # So would those among the ripples that kinks leave. There sampling tests the estimates instead.
        is_rippled = self._is_rippled(ends.point, units, ~hopeless)
        hopeless |= is_rippled & is_unsure
        tried = ends.changed(ends.at.value, np.where(hopeless, np.inf, ends.value))
        # Through kinks a true Hessian at every step is too slow, unless a ridge must be followed.
        prober = strict if is_unsure.any() or self.predictors.is_smooth else self.natural
        inner = judge(prober, tried, ~doubted & (self.is_linear or self.is_loose) | is_rippled, doubted=doubted)
        value, status = np.where(hopeless, ends.value, inner.value), np.where(hopeless, FAILED, inner.status)
        found = self._outwards(self._with_limits(inner._replace(value=value, status=status)))
        is_lost = (found.status == FAILED) & ~hopeless
        if self.is_corrected and not self.is_loose and len(lanes := np.flatnonzero(found.status <= BOUNDARY)):
            biases = self.biases(found.point[:, lanes], found.covariance[lanes], units[lanes])
            found.status[lanes[(np.abs(biases) > MOST_BIASED).any(axis=0)]] = FAILED
        # Natural coordinates have no barrier, and so no minimum on one of the model's own edges.
        if self.has_edges and self._spelling.any():
            is_lost |= (found.status == OK) & on_edges(self, found.runs)[self._spelling].any(axis=0)
        if self.has_edges and len(lanes := np.flatnonzero(is_lost & (runs.value < np.inf))):
            strict = self.changed(is_strict=True, has_scoring=True)
            again = descend(strict, runs.point[:, lanes], units[lanes])
            found = found.replaced(lanes, judge(strict, finish(strict, again)))
        return found._replace(trouble=found.trouble * (found.status != FAILED)).with_covariance(found.covariance)

    @property
    def _spelling(self) -> Flags:
        """The parameters that only shape the effects' covariances, and yet have no natural coordinates."""
        return ~np.isin(np.arange(self.size), [*self.pooled_positions, *self.factors.places])

    def _is_hopeless(self, points: Floats, units: Ints, chosen: Flags) -> Flags:
        """Whether the error is large even for so many groups. The points are in natural coordinates."""
        # As an sd runs off, each integrand becomes a step, which a rule follows only by steps of its own.
        hopeless = self.steepness(points, units) > FAR
        if self.is_corrected and (chosen := chosen & ~hopeless).any():
            groups = np.bincount(self.sample.unit_of_row[self.members[1]])[units[chosen]]
            error = self.error_at(self.factors.outwards(points[:, chosen]), units[chosen])
            hopeless[chosen] = error > np.maximum(_HOPELESS, _HOPELESS_FOR_A_GROUP * groups)
        return hopeless

    def _is_rippled(self, points: Floats, units: Ints, chosen: Flags) -> Flags:
        """Whether kinks leave the approximation off by enough to bias it. The points are in natural coordinates."""
        if self.predictors.is_smooth or self.is_loose or not chosen.any():
            return np.zeros(len(units), bool)
        gap, error = self._gap_at(self.factors.inwards(self.factors.outwards(points), 0.0), units)
        return np.asarray(chosen & (np.abs(gap) + error > BIASING))

    def _with_limits(self, inner: Verdicts) -> Verdicts:
        """A huge sd diverges if nothing is lost at the furthest one. A group whose answers differ would lose much."""
        steepness = self.steepness(inner.point, inner.runs.units)
        if len(lanes := np.flatnonzero((steepness > FAR) & (inner.value < np.inf))) == 0:
            return inner
        natural, points, units = self.natural, inner.point[:, lanes], inner.runs.units[lanes]
        furthest = way_out(natural, np.union1d(self.spreads, self.factors.places), points, units, np.array([FURTHEST]))
        ends = evaluate(natural, furthest[..., 0], units)
        errors = [self.error_at(self.factors.outwards(x), units) for x in (points, ends.point)]
        error = np.fmin(np.add(*errors), _HOPELESS / 2)
        kept = np.flatnonzero(ends.value < inner.value[lanes] + error)
        return inner.replaced(lanes[kept], diverged(natural, ends[kept]))

    def why_failed(self, unit: int, point: Floats, trouble: Ints) -> str:
        units, points = np.array([unit]), point[:, None]
        if not self.is_corrected:
            return ""
        is_off = not self.error_at(points, units)[0] + abs(self.offset[unit]) <= NOTABLE_ERROR
        is_vanished = point[self.spreads] < 1e-3 * self.space.scale[self.spreads, unit]
        if not (is_off or is_vanished.any()):
            return ""
        gist = "no maximum could be established that holds for the exact integral over the effects too. "
        if is_vanished.any():
            points = np.where(np.isin(np.arange(self.size), self.spreads[is_vanished])[:, None], 0.0, points)
            rising = np.flatnonzero(self.biases(points, np.eye(self.size)[None], units) == -np.inf)
            if names := listing(self.symbols[i].name for i in rising):
                return (
                    f"{gist}Laplace's approximation peaks with {names} at 0, but sampling shows that the likelihood "
                    f"rises from there. Fix {names} at a few values and compare the fits, or remove an effect"
                )
        if not self.predictors.is_smooth and self.steepness(self.factors.inwards(points, 0.0), units)[0] < FAR:
            return (
                f"{gist}An effect passes through a kink (abs, min, max or where), beside which a group's likelihood "
                "can have two peaks, or a peak and a plateau. Laplace's approximation sees only one of them. Write the "
                "model so that the effects stay on one side, as with exp(u) in place of abs(u), or remove a grouping"
            )
        return (
            f"{gist}Laplace's approximation is poor where groups have very few trials, and where an sd is huge. "
            "Give one grouping fixed parameters, or remove an effect"
        )

    def _outwards(self, inner: Verdicts) -> Verdicts:
        """A column of a factor that is as good as 0 makes the covariance singular."""
        factors, trouble, sds = self.factors, inner.trouble.copy(), self.factors.sds
        vanishing = factors.vanishing(np.abs(inner.runs.curvature) * inner.point**2 < _NEGLIGIBLE)
        vanishing &= (trouble <= Trouble.KINK) & (inner.status != FAILED)
        natural = np.where(vanishing, 0.0, inner.point)
        point, slopes = factors.outwards(natural), factors.slopes(natural)
        trouble[vanishing] = Trouble.NONE
        trouble[factors.places] = np.where(trouble == Trouble.FALLING, Trouble.RISING, trouble)[factors.places]
        for block in factors.blocks:
            size, by_row = len(block), (trouble[block] * np.tri(len(block), dtype=int)[:, :, None]).max(axis=1)
            shared = np.minimum(np.maximum(by_row, by_row[:, None]), Trouble.FLAT)
            ends = np.where(point[block] > 0, Trouble.UPPER_BOUND, Trouble.LOWER_BOUND)
            edge = np.where((size == 2) & (np.abs(point[block]) > 0.5), ends, Trouble.EDGE)
            trouble[block] = np.maximum(shared, edge * vanishing[block.diagonal()].any(axis=0))
            point[block] = np.where(np.isin(trouble[block], _BOUNDS), np.sign(point[block]), point[block])
            trouble[block.diagonal()], point[block.diagonal()] = by_row, factors.outwards(natural)[block.diagonal()]
        trouble[sds] = np.where(point[sds] == 0, np.maximum(trouble[sds], Trouble.LOWER_BOUND), trouble[sds])
        # Where a parameter spells an sd, as k does in k*s, its bound has no slope either, and is only crept up to.
        lower = self.lower[:, inner.runs.units]
        with np.errstate(invalid="ignore"):
            is_there = np.abs(inner.runs.curvature) * (point - lower) ** 2 < _NEGLIGIBLE
        is_there &= self._spelling[:, None] & (trouble == Trouble.NONE) & (inner.status != FAILED)
        point[is_there], trouble[is_there] = lower[is_there], Trouble.LOWER_BOUND
        status = np.where(inner.status < UNBOUNDED, STATUS_OF[trouble].max(axis=0, initial=OK), inner.status)
        covariance, own = np.nan_to_num(inner.covariance), factors.places
        covariance[:, own] = slopes[:, own] @ covariance
        covariance[:, :, own] = covariance @ slopes[:, own].mT
        if self.is_restricted:
            covariance = self._with_known_variances(inner, covariance)
        runs = self._inside(inner.runs)
        return Verdicts(runs, point, inner.value, status, trouble, covariance).with_covariance(covariance)

    def _with_known_variances(self, inner: Verdicts, covariance: Floats) -> Floats:
        """REML's covariance of the coefficients is that of generalised least squares."""
        own = self.predictors.reading(self.predictors.coefficients or ())
        held = ~own[:, None] | np.isin(inner.trouble, _BOUNDS)
        among = inverse_apart_from(self.natural, inner.runs, inner.trouble, held)[0].matrix()
        return np.where(own[:, None] & own, among, covariance * ~(own[:, None] | own))
