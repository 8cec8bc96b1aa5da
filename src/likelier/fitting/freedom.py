"""Satterthwaite's (1946) degrees of freedom, for any model with random effects.

A coefficient's variance depends on the estimated covariances of the effects, and so has an error of its own. That is
matched to the error of a variance from a normal sample. By maximum likelihood the variance is also too small, as it is
in such a sample when degrees of freedom are spent on the mean. Cox and Reid's (1987) adjustment says by how much.

Satterthwaite leaves out two errors, which few groups make large. A variance that is estimated at 0 is not known to
be 0. And the estimates weigh the rows by the covariances, so they share in their errors (Kackar and Harville 1984).
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from likelier.arrays import Flags, Floats, Ints, quadratic_forms
from likelier.density.hierarchical import Hierarchical
from likelier.density.laplace.density import Laplace
from likelier.density.laplace.information import average_information, estimators_apart
from likelier.density.laplace.predictors import predictors_of
from likelier.fitting.fit import estimate
from likelier.fitting.fitted import Fitted
from likelier.graph.walk import symbols
from likelier.optimize.descend import evaluate, values_at
from likelier.optimize.verdict import UNBOUNDED, Trouble

# In standard errors.
_STEP = 0.02
# As a share of the change between the groups, about the most that binary responses give a direction within them.
_STRETCH = 0.45
# Each costs two Hessians. More are the loadings of items, whose errors average out.
_MOST_AXES = 250
# Beside a unit diagonal, the curvature along what changes nothing: a redundant dummy, a singular factor's turn.
_IDLE = 1e-7
# Each at least halves the error in the logarithm of how far an sd can rise.
_RISES = 5


class Freedom(NamedTuple):
    """`covariance`, (units, coefficients, coefficients), is of the `coefficients` given the other parameters.

    `changes`, (axes, units, …), are its changes by one standard error along each axis of those. `shortfall` is what
    maximum likelihood leaves it short. The rest are (parameters, units). A parameter of the effects' distribution
    `widens` it (1) or narrows it (-1), and rests on so many `groups`, of which the coefficients have `spent` some.
    Any other has infinitely many groups. `point`, `hessian` and the `axes` are in natural coordinates, if any.
    """

    coefficients: Flags
    covariance: Floats
    changes: Floats
    shortfall: Floats
    groups: Floats
    spent: Floats
    widens: Floats
    point: Floats
    hessian: Floats
    axes: Floats

    def as_sample(self, gradient: Floats, units: Ints) -> tuple[Floats, Floats]:
        """For each column of `gradient`, the size of the like normal sample, and the parameters of its mean."""
        own, matrices = gradient[self.coefficients], (self.covariance, self.shortfall, *self.changes)
        variance, short, *changes = (quadratic_forms(x, own, units) for x in matrices)
        with np.errstate(all="ignore"):
            size = np.nan_to_num(2 * variance**2 / np.square(changes).sum(axis=0), nan=np.inf, posinf=np.inf)
            size = np.maximum(size, 1.0) + np.zeros(len(units))
            return size, np.where(size < np.inf, np.clip(size * short / variance, 0, size - 1), 0.0)


class Doubts(NamedTuple):
    """What Satterthwaite leaves out of a fit by REML, as matrices like those of `Freedom`.

    `changes` are half those as each variance of 0 rises by one standard error, since it can err on one side only. The
    errors of the weights add `observed` to the covariance with these responses, and `expected` on average.
    """

    changes: Floats
    observed: Floats
    expected: Floats


_DOUBTS: WeakKeyDictionary[Fitted, Doubts] = WeakKeyDictionary()
_KNOWN: WeakKeyDictionary[Fitted, Freedom] = WeakKeyDictionary()
_REFITS: WeakKeyDictionary[Fitted, Fitted | None] = WeakKeyDictionary()


def linear_coefficients(fitted: Fitted) -> Flags | None:
    """Those of a linear mixed model, if it is one and they are free."""
    if not fitted.density.has_effects or fitted.setup.structure.restrictions or fitted.has_priors:
        return None
    predictors, density = predictors_of(fitted.density.likelihood), fitted.density
    # Another response may have a model of any kind.
    if not predictors.coefficients or len({type(one.family) for one in density.likelihood.observations}) > 1:
        return None
    own = predictors.reading(predictors.coefficients)
    return own if np.isinf([density.lower[own], density.upper[own]]).all() else None


def by_reml(fitted: Fitted) -> Fitted | None:
    """The fit by REML, if the model is a linear mixed one and that has a maximum."""
    if linear_coefficients(fitted) is None:
        return None
    if fitted.setup.method == "reml":
        return fitted
    if fitted not in _REFITS:
        setup = fitted.setup
        # A group of a study keeps that study's levels.
        whole = setup.whole and replace(setup.whole, method="reml", integration=None)
        setup = replace(setup, method="reml", integration=None, whole=whole)
        refit = Fitted(setup, estimate(setup.density, start=fitted.point, how=False))
        _REFITS[fitted] = refit if (refit.estimates.verdicts.status < UNBOUNDED).any() else None
    return _REFITS[fitted]


def freedom_of(fitted: Fitted) -> Freedom:
    if fitted not in _KNOWN:
        with np.errstate(all="ignore"):
            _KNOWN[fitted] = _freedom(fitted)
    return _KNOWN[fitted]


def _freedom(fitted: Fitted) -> Freedom:
    density, verdicts = fitted.density, fitted.estimates.verdicts
    assert isinstance(density, Hierarchical)
    is_restricted, units, own = fitted.setup.method == "reml", np.arange(density.units), _coefficients(fitted)
    point, is_free = verdicts.runs.point, np.isin(verdicts.trouble, (Trouble.NONE, Trouble.FLAT))
    slopes, groups = np.tile(np.eye(density.size), (len(units), 1, 1)), groups_behind(fitted)
    if isinstance(density, Laplace):
        # In Cholesky factors a singular covariance is an ordinary minimum.
        point, is_free[density.factors.places] = density.factors.inwards(verdicts.point, 0.0), True
        density, slopes = density.natural, density.factors.slopes(point)
    is_free &= verdicts.status < UNBOUNDED
    hessian = evaluate(density, point, units).hessian
    root = _inverse_root(among := hessian[:, own][:, :, own], is_free[own])

    def after(move: Floats) -> Floats:
        """How far the coefficients' curvature falls, as a share of it."""
        fall = among - _curvature(density, point + move)[:, own][:, :, own]
        return np.asarray(root.mT @ np.nan_to_num(fall, posinf=0.0, neginf=0.0) @ root)

    # Of the other parameters' own covariance, in which the coefficients are free to adjust.
    axes = np.zeros(((~own).sum(), *point.shape))
    axes[:, ~own] = np.transpose(np.linalg.qr(_inverse_root(hessian, is_free)[:, ~own].mT, "r"), (1, 2, 0))
    steps = _steps(density, point, axes)
    bends = [(after(x * h) - after(-x * h)) / (2 * h[:, None, None]) for x, h in zip(axes, steps, strict=True)]
    vanished = [i for i in fitted.spreads if (verdicts.point[i] == 0).any() and not (is_restricted or own[i])]
    bends += [after(_STEP * density.space.scale * (np.arange(density.size) == i)[:, None]) for i in vanished]
    shares, directions = np.linalg.eigh(np.nan_to_num(np.reshape(bends, (len(bends), *among.shape))))
    if not is_restricted:
        relative = np.nan_to_num(shares / np.abs(shares).max(axis=2, keepdims=True, initial=0.0))
        # An sd of 0 has no error to go by. Its groups give it that of a variance in a normal sample.
        shares[len(axes) :] = (
            np.sign(shares[len(axes) :]) * ((verdicts.point == 0) * np.sqrt(2 / groups))[vanished, :, None]
        )
        # Behind a link a larger sd also stretches every coefficient, which the likelihood ratio already allows for.
        # The directions that vary between the groups stand out above that.
        shares *= relative**8 / (relative**8 + _STRETCH**8)
    changes = (root @ directions * shares[:, :, None]) @ (root @ directions).mT
    # In standard errors along each axis. On average its bound has made up half of that of an sd of 0.
    biases = shares.sum(axis=2) * np.repeat([0.5, 0.25], [len(axes), len(vanished)])[:, None] * (not is_restricted)
    shifts = np.einsum("uij,aju,au->iu", slopes, axes, biases[: len(axes)])
    shifts /= np.sqrt(fitted.covariance.diagonal(0, 1, 2).T)
    groups[own | is_restricted | _shared_scales(density)] = np.inf
    # The mean takes at least one degree of freedom, and a sample of n then loses 1/√(2n) errors of its sd to each.
    spent = np.clip(np.fmax(np.abs(shifts) * np.sqrt(2 * groups), 1), 0, groups - 1)
    shortfall = np.einsum("au,auij->uij", biases, changes)
    widens = np.where(shifts < 0, -1.0, 1.0)
    return Freedom(own, root @ root.mT, changes, shortfall, groups, spent, widens, point, hessian, axes)


def doubts_of(fitted: Fitted) -> Doubts:
    if fitted not in _DOUBTS:
        with np.errstate(all="ignore"):
            _DOUBTS[fitted] = _doubts(fitted, freedom_of(fitted))
    return _DOUBTS[fitted]


def _doubts(fitted: Fitted, freedom: Freedom) -> Doubts:
    assert isinstance(fitted.density, Laplace)
    density, own, point, axes = fitted.density.natural, freedom.coefficients, freedom.point, freedom.axes
    units, errors = np.arange(density.units), np.linalg.norm(axes, axis=0)
    expected = np.zeros(freedom.covariance.shape)
    for lanes, here in density.integrals(point, units):
        for axis, step in zip(axes[..., lanes], _steps(density, point, axes)[:, lanes], strict=True):
            ((_, there),) = density.integrals(point[:, lanes] + axis * step, units[lanes])
            expected[lanes] += estimators_apart(here, there)[:, own][:, :, own] / step[:, None, None] ** 2
    follows = freedom.covariance @ np.einsum("uij,aju->uia", np.nan_to_num(freedom.hessian[:, own]), axes)
    changes = []
    for i in fitted.spreads:
        if (has_vanished := np.abs(point[i]) <= _STEP * errors[i]).any():
            root = _inverse_root(_curvature(density, _risen(density, freedom, i))[:, own][:, :, own], own[own, None])
            changes.append((root @ root.mT - freedom.covariance) * has_vanished[:, None, None] / 2)
    return Doubts(np.reshape(changes, (-1, *expected.shape)), follows @ follows.mT, np.nan_to_num(expected))


def _risen(density: Hierarchical, freedom: Freedom, index: int) -> Floats:
    """The point with this sd as far above 0 as costs half a unit, which grows as its second to fourth power."""
    units, point = np.arange(density.units), freedom.point.copy()
    least = values_at(density, point, units).value
    point[index] = np.fmin(freedom.hessian[:, index, index] ** -0.5, density.space.scale[index])
    for _ in range(_RISES):
        cost = np.clip(values_at(density, point, units).value - least, 1e-3, 1e3)
        point[index] = np.fmin(point[index] * (2 * cost) ** (-1 / 3), density.upper[index])
    return point


def _steps(density: Hierarchical, point: Floats, axes: Floats) -> Floats:
    """(axes, units), for differences within the bounds."""
    room = np.minimum(point - density.lower, density.upper - point)
    return np.asarray(np.fmin.reduce(room / np.abs(2 * axes), axis=1, initial=_STEP, where=axes != 0))


def covariance_without_effects(fitted: Fitted) -> Floats:
    """(units, parameters, parameters): that of a REML fit's coefficients if the rows were independent."""
    density, own = fitted.density, _coefficients(fitted)
    assert isinstance(density, Laplace)
    points = fitted.point.copy()
    points[density.factors.places] = 0.0
    with np.errstate(all="ignore"):
        root = _inverse_root(_curvature(density.natural, points), own[:, None])
    return np.asarray(root @ root.mT)


def _curvature(density: Hierarchical, points: Floats) -> Floats:
    """(units, parameters, parameters), right among the coefficients. Under REML one factorisation gives it."""
    units = np.arange(density.units)
    if not (isinstance(density, Laplace) and density.is_restricted):
        return evaluate(density, points, units).hessian
    steps = 1e-6 * density.space.reach_at(points, units)
    each = (average_information(x, steps[:, some]) for some, x in density.integrals(points, units))
    return np.concatenate([*each], axis=2).transpose(2, 0, 1)


def _coefficients(fitted: Fitted) -> Flags:
    """Those of REML, or else the parameters that the model has without its effects too."""
    density = fitted.density
    assert isinstance(density, Hierarchical)
    if fitted.setup.method == "reml":
        return (predictors := predictors_of(density.likelihood)).reading(predictors.coefficients or ())
    own = np.isin(np.arange(density.size), density.pooled_positions) & ~_shared_scales(density)
    return own if (~own).sum() <= _MOST_AXES else own | [bool(one.levels) for one in density.variables]


def _shared_scales(density: Hierarchical) -> Flags:
    """Those of the response that also scale an effect, as s does in an sd of k*s. They are part of its covariance."""
    likelihood = density.likelihood
    curves = [likelihood.loss if x is None else x for x in (one.family.curve() for one in likelihood.observations)]
    read = {*symbols(sd for one in likelihood.structure.effects for sd in one.sds)}
    read -= {*symbols([*curves, *(x for state in density.states for x in state)])}
    read -= {*symbols(mean for one in likelihood.structure.effects for mean in one.means)}
    return np.array([x in read and i in density.pooled_positions for i, x in enumerate(likelihood.parameters)], bool)


def _inverse_root(hessian: Floats, is_free: Flags) -> Floats:
    """R with R Rᵀ the inverse among the free parameters, over the directions that have a curvature."""
    unit = np.nan_to_num(is_free.T / np.sqrt(hessian.diagonal(0, 1, 2)), posinf=0.0)[:, :, None]
    values, vectors = np.linalg.eigh(np.nan_to_num(hessian * unit * unit.mT, posinf=0.0, neginf=0.0))
    return np.asarray(unit * vectors * np.where(values > _IDLE, values**-0.5, 0.0)[:, None])


def groups_behind(fitted: Fitted) -> Floats:
    """(parameters, units): of the grouping whose distribution each enters, or else of the smallest."""
    density, integrated = fitted.density, fitted.integrated
    assert integrated
    assert isinstance(density, Hierarchical)
    counts = np.tile(integrated.group_counts.min(axis=0) * 1.0, (density.size, 1))
    for grouping, count in zip(integrated.groupings, integrated.group_counts, strict=True):
        read = {*symbols(density.hierarchy.given[grouping.effects])}
        counts[[leaf in read for leaf in density.symbols]] = count
    return counts
