"""Tests of each term of a formula, or else of each parameter, and of families of contrasts.

Those of terms are of type II: each is tested in the model without the interactions that contain it, so no coding of the
factors changes the result, unless the term stands in for a missing intercept or slope.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.fitting.fitted import Fitted
from likelier.inference.calibration import Aim
from likelier.inference.linear import LinearModel, linear_model
from likelier.inference.nulls import Null, Tests, ratio_tests
from likelier.inference.quantities import Contrasts
from likelier.optimize.verdict import UNBOUNDED
from likelier.parallel import run_blocks

# With more, a search for each would take longer than anyone waits.
_MOST_SEARCHED = 40


class Term(NamedTuple):
    """Its own parameters, and those of the terms that contain it."""

    name: str
    own: Ints
    containing: Ints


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
    test = partial(
        _of_term, fitted, linear_model(fitted) if aim.seed is not None else None, aim, len(terms) <= _MOST_SEARCHED
    )
    return _by_unit([*run_blocks(test, terms, "Testing")])


def _by_unit(parts: list[Tests]) -> Tests:
    return Tests(*(np.stack(x, -1).reshape(*x[0].shape[:-1], -1) for x in zip(*parts, strict=True)))


def _of_term(fitted: Fitted, model: LinearModel | None, aim: Aim, may_search: bool, term: Term) -> Tests:
    density, is_open = fitted.density, fitted.estimates.verdicts.status < UNBOUNDED
    found, every = Tests.blank(density.units), np.arange(density.units)
    if len(term.own) == 0:
        return found
    dropped, zeroed = (np.isin(np.arange(density.size), x) for x in (term.containing, [*term.own, *term.containing]))
    if model:
        covariance = model.design_covariance if len(term.containing) else model.fitted.covariance
        for unit in every[is_open & model.suits(zeroed[:, None].astype(float), every)].tolist():
            found.put(unit, _by_f(model, Contrasts(_adjusted(covariance[unit], term), np.zeros(len(term.own))), unit))
            is_open[unit] = False
    is_open &= ((density.lower <= 0) & (density.upper >= 0))[zeroed].all(axis=0)
    is_scale = density.space.positive[term.own].any() and term.own[0] not in fitted.spreads
    if len(units := every[is_open]) and not is_scale:
        fitted = _centred_if_alike(fitted, zeroed, dropped)
        contrasts = np.stack([_adjusted(fitted.covariance[unit], term) for unit in units], axis=1)
        found.put(units, ratio_tests(fitted, units, Null(zeroed), Null(dropped), contrasts, aim, may_search))
    return found


def _adjusted(covariance: Floats, term: Term) -> Floats:
    """Contrasts that estimate the term's coefficients in the model without the terms that contain it."""
    contrasts, rest = np.zeros((len(covariance), len(term.own))), term.containing
    contrasts[term.own] = np.eye(len(term.own))
    if len(rest) and np.isfinite(among := covariance[np.ix_(rest, [*rest, *term.own])]).all():
        contrasts[rest] = -np.linalg.solve(among[:, : len(rest)], among[:, len(rest) :])
    return contrasts


def _centred_if_alike(fitted: Fitted, *sets: Flags) -> Fitted:
    """The fit on centred predictors, if there these sets of parameters at 0 make the same models."""
    if not fitted.centred:
        return fitted
    (centred, centring), units = fitted.centred, np.arange(fitted.density.units)
    written = (centring.outwards.points(np.where(x[:, None], 0.0, centred.point), units)[x] for x in sets)
    return fitted if any(x.any() for x in written) else centred


def _by_f(model: LinearModel, contrasts: Contrasts, unit: int) -> Tests:
    values = contrasts.offsets + model.fitted.point[:, unit] @ contrasts.weights
    f, df, den_df, p, basis = map(np.asarray, model.f_test(contrasts.weights, values, unit))
    return Tests(f, df, den_df, p, np.array([basis, 0, 0]))


def contrast_tests(fitted: Fitted, families: Sequence[Contrasts], aim: Aim) -> Tests:
    """For each unit and each family, that all its contrasts are 0. Those that the data do not fix are left out."""
    model, parts = linear_model(fitted) if aim.seed is not None else None, []
    none = np.zeros(fitted.density.size, bool)
    for family in families:
        parts.append(found := Tests.blank(fitted.density.units))
        for unit, is_known in enumerate(family.are_estimable(fitted)):
            if not is_known.any():
                continue
            own = Contrasts(*(x[..., is_known] for x in family))
            if model and model.suits(own.weights, np.full(is_known.sum(), unit)).all():
                found.put(unit, _by_f(model, own, unit))
            else:
                one = np.array([unit])
                found.put(one, ratio_tests(fitted, one, Null(none, own), Null(none), own.weights[:, None], aim, False))
    return _by_unit(parts)
