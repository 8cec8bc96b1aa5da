"""The likelihood-ratio test of a linear restriction within one fit, against whichever law holds for it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import Density
from likelier.fitting.fitted import Fitted
from likelier.inference.bartlett import PARTS, control_for, settled_factor
from likelier.inference.bootstrap import bootstrap_p
from likelier.inference.calibration import (
    UNDRAWN,
    Aim,
    affordable_draws,
    bartlett_p,
    can_draw,
    data_sets,
    draws_for,
    least,
)
from likelier.inference.quantities import Contrasts
from likelier.inference.references import NO_GAIN, Basis, joint_reference, mixture_p
from likelier.inference.slices import Penalised, refit_holding
from likelier.optimize.descend import evaluate
from likelier.optimize.finish import better, plain_descent
from likelier.optimize.objective import Objective, Runs
from likelier.optimize.verdict import UNIDENTIFIED

# The weight of the penalty that holds a contrast at 0, over the information of a typical parameter.
_STIFFNESS = 1e6
# In log-likelihood units, what that may leave of the effect of a parameter that has none.
_IDLE = 1e-4
# A p-value below the least that a simulation gives.
_CLEAR = 1e-3


class Tests(NamedTuple):
    """By item. The `statistic` is F where there is a `den_df`, and else twice the gain in log-likelihood.

    `cutoff`, (3, items), has the `Basis` of p, the data sets behind it, and how many of those were lost.
    """

    statistic: Floats
    df: Floats
    den_df: Floats
    p: Floats
    cutoff: Ints

    @staticmethod
    def blank(count: int) -> Tests:
        statistic, df, den_df, p = np.full((4, count), np.nan)
        return Tests(statistic, df, den_df, p, np.zeros((3, count), np.int64))

    def put(self, items: Ints | int, others: Tests) -> None:
        for whole, part in zip(self, others, strict=True):
            whole[..., items] = part


class Null(NamedTuple):
    """The `zeroed` parameters are 0, or else the `contrasts` are."""

    zeroed: Flags
    contrasts: Contrasts | None = None

    def best(self, density: Density, points: Floats, units: Ints, is_searched: bool = False) -> Runs:
        """From these valid points."""
        held = self.zeroed[:, None].repeat(len(units), axis=1)
        if self.contrasts is not None:
            return self._pulled(density, points, units)
        runs = refit_holding(density, np.where(held, 0.0, points), points, units, held)
        if is_searched and not held.all():
            starts = np.where(held, 0.0, runs.point)
            runs = better(runs, least(density.of_units(units), starts, np.arange(len(units)), held, True))
        return runs

    def _pulled(self, density: Density, points: Floats, units: Ints) -> Runs:
        assert self.contrasts is not None
        (weights, offsets), lanes = self.contrasts, np.arange(len(units))
        objective: Objective = density.coupling(np.flatnonzero(weights.any(axis=1)))
        rates = _STIFFNESS * density.trials[units] / (np.abs(weights).T @ density.space.scale[:, units]) ** 2
        quantity = self.contrasts.as_quantity([leaf.name for leaf in density.symbols], 1)
        for index, rate in enumerate(rates):
            objective = Penalised(
                objective, lanes if index else units, quantity, 0 * lanes + index, np.zeros(len(lanes)), rate
            )
        starts = points - np.linalg.lstsq(weights.T, weights.T @ points + offsets[:, None], None)[0]
        starts = np.clip(starts, objective.lower, objective.upper)
        starts = np.where(evaluate(density, starts, units).value < np.inf, starts, points)
        runs = plain_descent(objective, starts, lanes)
        return evaluate(density, runs.point, units).changed(runs.at.value, runs.value)


def ratio_tests(
    fitted: Fitted, units: Ints, null: Null, wider: Null, contrasts: Floats, aim: Aim, may_search: bool
) -> Tests:
    """Of the `null` within the `wider` model. `contrasts`, (parameters, units, df), estimate what tells them apart."""
    from scipy.special import chdtrc

    density, verdicts, found = fitted.density, fitted.estimates.verdicts, Tests.blank(len(units))
    points, is_searched = (
        verdicts.runs.point[:, units],
        may_search and not (density.has_one_minimum or density.has_effects),
    )
    runs = null.best(density, points, units, is_searched)
    if (finer := density.refined_near(runs.point, units)) is not density:
        runs = null.best(finer, runs.point, units)
    best = wider.best(finer, points, units, is_searched).value if wider.zeroed.any() else verdicts.value[units]
    with np.errstate(invalid="ignore"):
        found.statistic[:] = np.where(runs.value < np.inf, np.maximum(2 * (runs.value - best), 0.0), np.nan)
    statistic, df = found.statistic, found.df
    df[:] = contrasts.shape[2]
    if null.contrasts is None and not density.layout.shape.has_levels:
        for lane in np.flatnonzero((verdicts.status[units] == UNIDENTIFIED) & ~np.isnan(statistic)):
            hessian = evaluate(density, points[:, [lane]], units[[lane]]).hessian[0]
            df[lane] = _rank(hessian, ~wider.zeroed) - _rank(hessian, ~null.zeroed) or np.nan
    if aim.seed is None:
        return found._replace(p=chdtrc(df, statistic))
    theory = joint_reference(fitted, units, contrasts)
    # A smaller model leaves more of a normal sample to spare.
    theory = theory._replace(spent=theory.spent - wider.zeroed.sum() * (theory.basis == Basis.F))
    roots = np.sign((contrasts[..., 0] * (points - runs.point)).sum(axis=0)) * np.sqrt(statistic)
    found.p[:] = np.where(df == 1, theory.p_of_root(roots), theory.p_of_ratio(statistic, df))
    found.cutoff[0] = theory.basis
    is_singular = frees_a_parameter(fitted, runs.point, units, null.zeroed) & (df > 0)
    at_zero = (density.lower == 0) | (density.upper == 0)
    is_bound = at_zero[null.zeroed & ~wider.zeroed][:, units].any(axis=0) & ~is_singular
    found.p[is_bound], found.cutoff[0, is_bound] = mixture_p(statistic[is_bound], df[is_bound]), Basis.MIXTURE
    # The free parameter has about as many places to choose from as there are rows, and no draw would reach this.
    bound = found.p * fitted.nobs[units]
    is_plain = is_singular & (bound < _CLEAR)
    found.p[is_plain], found.cutoff[0, is_plain] = bound[is_plain], Basis.BONFERRONI
    lanes = np.flatnonzero((is_singular | theory.doubted) & ~is_bound & ~is_plain & (statistic > NO_GAIN) & (df > 0))
    if len(lanes) and not can_draw(fitted, units[lanes[0]]):
        found.cutoff[1, lanes], lanes = UNDRAWN, lanes[:0]
    for lane in lanes:
        one, point, searched = density.of_units(units[[lane]]), runs.point[:, [lane]], is_singular[lane]
        count, control, factor = draws_for(one, aim, False, searched), None, None
        if not (searched or aim.draws) and count > affordable_draws(one) + 1 and df[lane] == contrasts.shape[2]:
            control = control_for(fitted, units[lane], point, wider.zeroed, contrasts[:, lane])
        ratios = scores = np.zeros(0)
        for drawn in data_sets(one, point, count, aim.seed, PARTS if control else 1):
            ratios = np.append(ratios, _ratios(drawn, point, null, wider, searched))
            if control:
                scores = np.append(scores, control.scores(drawn))
                if factor := settled_factor(ratios, scores, df[lane], count):
                    break
        if searched:
            p = bootstrap_p(statistic[lane], ratios)
        else:
            p = chdtrc(df[lane], statistic[lane] / factor) if factor else bartlett_p(statistic[lane], df[lane], ratios)
        basis = Basis.BOOTSTRAP if searched else Basis.BARTLETT
        found.p[lane], found.cutoff[:, lane] = p, (basis, len(ratios), np.isnan(ratios).sum())
    if (by_f := (found.cutoff[0] == Basis.F) & (df > 0)).any():
        found.den_df[by_f], found.statistic[by_f] = theory.spare[by_f], theory.f_of(statistic, df)[by_f]
    return found


def frees_a_parameter(fitted: Fitted, points: Floats, units: Ints, held: Flags) -> Flags:
    """Whether one that is not `held` changes nothing at these points alone, as a rate does at an amplitude of 0."""
    density = fitted.density
    if density.has_one_minimum or density.has_effects:
        return np.zeros(len(units), bool)
    here, there = (_idle(density, x, units) for x in (points, fitted.estimates.verdicts.runs.point[:, units]))
    return np.asarray((here & ~there)[~held].any(axis=0))


def _idle(density: Density, points: Floats, units: Ints) -> Flags:
    found, there = np.zeros(points.shape, bool), evaluate(density, points, units)
    lower, upper, scale = (x[:, units] for x in (density.lower, density.upper, density.space.scale))
    for i in np.flatnonzero(density.space.rough | (np.abs(there.curvature) * scale**2 < _IDLE).any(axis=1)):
        moved, has_room = points.copy(), upper[i] - points[i] >= points[i] - lower[i]
        moved[i] = np.clip(moved[i] + np.where(has_room, scale[i], -scale[i]), lower[i], upper[i])
        with np.errstate(invalid="ignore"):
            found[i] = np.abs(evaluate(density, moved, units).value - there.value) < _IDLE
    return found


def _rank(hessian: Floats, free: Flags) -> int:
    with np.errstate(all="ignore"):
        unit = np.nan_to_num(free / np.sqrt(np.abs(hessian.diagonal())), posinf=0.0)
    return int(np.linalg.matrix_rank(np.nan_to_num(hessian * np.outer(unit, unit)), 1e-7, hermitian=True))


def _ratios(drawn: Density, point: Floats, null: Null, wider: Null, is_searched: bool) -> Floats:
    units = np.arange(drawn.units)
    points, held = point.repeat(len(units), axis=1), wider.zeroed[:, None].repeat(len(units), axis=1)
    # What has no effect under the null stays put there.
    still = drawn.holding(_idle(drawn, points, units), points) if is_searched else drawn
    runs = null.best(still, points, units)
    # With one minimum the start is free, and the null's fit has already taken any perfect cells to their limits.
    starts = np.where(drawn.has_one_minimum & (runs.value < np.inf), runs.point, points)
    with np.errstate(invalid="ignore"):
        gains = runs.value - least(drawn, starts, units, held, is_searched).value
    return np.where(np.isfinite(gains), np.maximum(2 * gains, 0.0), np.nan)
