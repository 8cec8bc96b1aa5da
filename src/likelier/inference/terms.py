"""Tests that some parameters are 0: each term of a formula, or else each parameter.

They are of type II: a term is tested in the model without the interactions that contain it, so no coding of the
factors changes the result.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import Density
from likelier.fitting.fitted import Fitted
from likelier.inference.bootstrap import bootstrap_p
from likelier.inference.calibration import (
    UNDRAWN,
    Aim,
    bartlett_p,
    can_draw,
    data_sets,
    draws_for,
    least,
)
from likelier.inference.linear import LinearModel, linear_model
from likelier.inference.references import NO_GAIN, Basis, joint_reference, mixture_p
from likelier.inference.slices import refit_holding
from likelier.optimize.descend import evaluate
from likelier.optimize.finish import better
from likelier.optimize.objective import Runs
from likelier.optimize.verdict import UNBOUNDED, UNIDENTIFIED
from likelier.parallel import run_blocks

# With more, a search for each would take longer than anyone waits.
_MOST_SEARCHED = 40


class Term(NamedTuple):
    """Its own parameters, and those of the terms that contain it."""

    name: str
    own: Ints
    containing: Ints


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


def terms_of(fitted: Fitted) -> list[Term]:
    linears = [one for one in (fitted.setup.structure.linears if fitted.setup.is_text else ()) if one.terms]
    position, none = {name: index for index, name in enumerate(fitted.setup.names)}, np.zeros(0, np.int64)
    if not linears:
        # An sd of 0 takes its correlations with it.
        return [Term(name, np.array([i, *fitted.spreads.get(i, ())]), none) for name, i in position.items()]
    found = []
    for linear in linears:
        places = {term: [position[x.name] for x in term.coefficients if x.name in position] for term in linear.terms}
        for term, own in places.items():
            containing = [i for other, some in places.items() if term.variables < other.variables for i in some]
            name = f"{linear.name}: {term.name}" if linears[1:] else term.name
            found.append(Term(name, np.array(own, np.int64), np.array(containing, np.int64)))
    return found


def term_tests(fitted: Fitted, terms: list[Term], aim: Aim) -> Tests:
    """The items are each unit's terms."""
    is_searched = len(terms) <= _MOST_SEARCHED and not (fitted.density.has_one_minimum or fitted.density.has_effects)
    model = linear_model(fitted) if aim.seed is not None else None
    parts = [*run_blocks(partial(_test, fitted, model, aim, is_searched), terms, "Testing")]
    return Tests(*(np.stack(x, -1).reshape(*x[0].shape[:-1], -1) for x in zip(*parts, strict=True)))


def _test(fitted: Fitted, model: LinearModel | None, aim: Aim, is_searched: bool, term: Term) -> Tests:
    found, units = Tests.blank(fitted.density.units), np.flatnonzero(fitted.estimates.verdicts.status < UNBOUNDED)
    if len(term.own) == 0:
        return found
    is_read = np.isin(np.arange(fitted.density.size), [*term.own, *term.containing])
    if model:
        by_f = model.suits(is_read[:, None].astype(float), units)
        covariance = model.design_covariance if len(term.containing) else model.fitted.covariance
        for unit in units[by_f].tolist():
            contrasts = _adjusted(covariance[unit], term)
            test = model.f_test(contrasts, model.fitted.point[:, unit] @ contrasts, unit)
            found.statistic[unit], found.df[unit], found.den_df[unit], found.p[unit] = test
        found.cutoff[0, units[by_f]], units = model.basis, units[~by_f]
    density = fitted.density
    is_possible = np.asarray(((density.lower <= 0) & (density.upper >= 0))[is_read].all(axis=0))
    is_scale = density.space.positive[term.own].any() and term.own[0] not in fitted.spreads
    if len(units := units[is_possible[units]]) and not is_scale:
        for whole, part in zip(found, _by_ratio(fitted, term, units, aim, is_searched), strict=True):
            whole[..., units] = part
    return found


def _adjusted(covariance: Floats, term: Term) -> Floats:
    """Contrasts that estimate the term's coefficients in the model without the terms that contain it."""
    contrasts, rest = np.zeros((len(covariance), len(term.own))), term.containing
    contrasts[term.own] = np.eye(len(term.own))
    if len(rest) and np.isfinite(among := covariance[np.ix_(rest, [*rest, *term.own])]).all():
        contrasts[rest] = -np.linalg.solve(among[:, : len(rest)], among[:, len(rest) :])
    return contrasts


def _at_zero(fitted: Fitted, density: Density, units: Ints, held: Flags, is_searched: bool) -> Runs:
    """The best fits with the `held` parameters at 0."""
    anchors = fitted.estimates.verdicts.runs.point[:, units]
    held = np.repeat(held[:, None], len(units), axis=1)
    runs = refit_holding(density, np.where(held, 0.0, anchors), anchors, units, held)
    if is_searched and held.any() and not held.all():
        found = least(density.of_units(units), np.where(held, 0.0, runs.point), np.arange(len(units)), held, True)
        runs = better(runs, found)
    return runs


def _by_ratio(fitted: Fitted, term: Term, units: Ints, aim: Aim, is_searched: bool) -> Tests:
    from scipy.special import chdtrc

    density, verdicts, found = fitted.density, fitted.estimates.verdicts, Tests.blank(len(units))
    dropped, zeroed = (np.isin(np.arange(density.size), x) for x in (term.containing, [*term.own, *term.containing]))
    null = _at_zero(fitted, density, units, zeroed, is_searched)
    if (finer := density.refined_near(null.point, units)) is not density:
        null = finer.minimise(null.point, units, np.repeat(zeroed[:, None], len(units), axis=1))
    full = _at_zero(fitted, finer, units, dropped, is_searched).value if dropped.any() else verdicts.value[units]
    with np.errstate(invalid="ignore"):
        statistic = found.statistic[:] = np.where(null.value < np.inf, np.maximum(2 * (null.value - full), 0.0), np.nan)
    df = found.df
    df[:] = len(term.own)
    for lane in np.flatnonzero((verdicts.status[units] == UNIDENTIFIED) & (not density.layout.shape.has_levels)):
        df[lane] = _rank(null.hessian[lane], ~dropped) - _rank(null.hessian[lane], ~zeroed) or np.nan
    if aim.seed is None:
        return found._replace(p=chdtrc(df, statistic))
    contrasts = [_adjusted(fitted.covariance[unit], term) for unit in units]
    theory = joint_reference(fitted, units, np.stack(contrasts, axis=1))
    # A smaller model leaves more of a normal sample to spare.
    theory = theory._replace(spent=theory.spent - dropped.sum() * (theory.basis == Basis.F))
    roots = np.sign(fitted.point[term.own[0], units]) * np.sqrt(statistic)
    found.p[:] = np.where(df == 1, theory.p_of_root(roots), theory.p_of_ratio(statistic, df))
    found.cutoff[0] = theory.basis
    is_bound = ((density.lower == 0) | (density.upper == 0))[term.own][:, units].any(axis=0)
    is_singular = np.asarray((_idle(density, null) & ~_idle(density, verdicts.runs[units]))[~zeroed].any(axis=0))
    if (own := is_bound & ~is_singular).any():
        found.p[own], found.cutoff[0, own] = mixture_p(statistic[own], df[own]), Basis.MIXTURE
    lanes = np.flatnonzero((is_singular | (theory.doubted & ~is_bound)) & (statistic > NO_GAIN) & (df > 0))
    if len(lanes) and not can_draw(fitted, units[lanes[0]]):
        found.cutoff[1, lanes], lanes = UNDRAWN, lanes[:0]
    for lane in lanes:
        one, point, searched = density.of_units(units[[lane]]), null.point[:, lane], is_singular[lane]
        drawn = data_sets(one, point[:, None], draws_for(one, aim, False, searched), aim.seed)
        ratios = np.concatenate([_ratios(x, point, dropped, zeroed, searched) for x in drawn])
        found.p[lane] = (
            bootstrap_p(statistic[lane], ratios) if searched else bartlett_p(statistic[lane], df[lane], ratios)
        )
        found.cutoff[:, lane] = Basis.BOOTSTRAP if searched else Basis.BARTLETT, len(ratios), np.isnan(ratios).sum()
    if (by_f := (found.cutoff[0] == Basis.F) & (df > 0)).any():
        found.den_df[by_f], found.statistic[by_f] = theory.spare[by_f], theory.f_of(statistic, df)[by_f]
    return found


def _idle(density: Density, runs: Runs) -> Flags:
    """(parameters, runs): those that change nothing there, as a rate does once its amplitude is 0."""
    found = np.zeros(runs.point.shape, bool)
    if density.has_one_minimum or density.has_effects:
        return found
    lower, upper = density.lower[:, runs.units], density.upper[:, runs.units]
    there = evaluate(density, runs.point, runs.units)
    for i in np.flatnonzero(density.space.rough | (there.curvature == 0).any(axis=1)):
        moved, step = runs.point.copy(), density.space.scale[i, runs.units]
        moved[i] = np.clip(moved[i] + np.where(moved[i] < upper[i], step, -step), lower[i], upper[i])
        found[i] = np.isclose(evaluate(density, moved, runs.units).value, there.value, 1e-12, 0)
    return found


def _rank(hessian: Floats, free: Flags) -> int:
    with np.errstate(all="ignore"):
        unit = np.nan_to_num(free / np.sqrt(np.abs(hessian.diagonal())), posinf=0.0)
    return int(np.linalg.matrix_rank(np.nan_to_num(hessian * np.outer(unit, unit)), 1e-7, hermitian=True))


def _ratios(drawn: Density, point: Floats, dropped: Flags, zeroed: Flags, is_searched: bool) -> Floats:
    units = np.arange(drawn.units)
    points, held = point[:, None].repeat(len(units), 1), [x[:, None].repeat(len(units), 1) for x in (zeroed, dropped)]
    null, full = (least(drawn, points, units, x, is_searched).value for x in held)
    with np.errstate(invalid="ignore"):
        return np.where(np.isfinite(null - full), np.maximum(2 * (null - full), 0.0), np.nan)
