"""How far the log-likelihood may fall inside an interval, and how many standard errors that is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from statistics import NormalDist
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from likelier.arrays import Flags, Floats, Ints, numbered_within
from likelier.families.base import Family
from likelier.families.lognormal import LogNormal
from likelier.families.normal import Normal
from likelier.fitting.fitted import Fitted
from likelier.fitting.levels import Levels
from likelier.graph.derivatives import gradient as gradient_of
from likelier.graph.elementary import plain_log
from likelier.graph.expr import BY_ROW, Expr, total, where
from likelier.graph.intervals import TINY
from likelier.graph.scan import with_gradient
from likelier.graph.walk import symbols
from likelier.model.scales import branches
from likelier.optimize.curvature import SHARED
from likelier.optimize.verdict import UNBOUNDED, Trouble

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Beside a Gram matrix with a unit diagonal, it leaves out redundant directions and no others.
_RIDGE = 1e-10
# A range marks what is merely positive by the least number, of which a root makes more.
_NEXT_TO_ZERO = TINY**0.125


class Cutoffs(NamedTuple):
    """`errors` multiplies a standard error from `Fitted.covariance`. Both are NaN with no degree of freedom left.

    The `exact` ones are from F and t.
    """

    fall: Floats
    errors: Floats
    exact: Flags


class _Parts(NamedTuple):
    """The rows that each sd scales, as normal models of their own: `rows`, and the degrees of freedom left to them.

    These are NaN for a part that shares a direction with others, and so has no exact cut-off.

    `moves`, (2, parameters, units), are random changes of the estimates. If each part's change of the fitted values is
    multiplied by its `mark`, least squares gives the `marked` changes. So a quantity that rests on one part's rows
    alone, however the means are spelt, changes by just that part's mark times as much.
    """

    moves: Floats
    marked: Floats
    rows: Floats
    spare: Floats

    @property
    def marks(self) -> Floats:
        return _marks(len(self.rows))


def _marks(count: int) -> Floats:
    """From 1 to 2, in order, and irregular so that no balanced design averages some into another."""
    return 1 + (np.arange(count) + np.random.default_rng(0).uniform(0.25, 0.75, count)) / count


def _moves(fitted: Fitted) -> Floats:
    return np.random.default_rng(0).uniform(0.5, 1.5, (2, *fitted.point.shape))


def _as_normal(family: Family) -> Normal | None:
    """The family of the response or of its log."""
    if isinstance(family, LogNormal) and not family.shift.has_parameters:
        return Normal(family.mu, family.sigma)
    return family if isinstance(family, Normal) else None


def is_logged(fitted: Fitted) -> bool:
    """Whether it is the response's log that is normal. The textbook then has χ², though F holds."""
    density = fitted.density
    return density.has_formula and any(isinstance(x.family, LogNormal) for x in density.likelihood.observations)


def _free_sds(fitted: Fitted) -> set[Expr]:
    """The parameters of a normal model's sds, if they are quite free and no prior bends F. Else none."""
    density = fitted.density
    if density.priors:
        return set()
    # Beside shared parameters that are held, a level's residuals say nothing of the whole's.
    if not density.has_formula or density.has_effects or (isinstance(fitted, Levels) and not fitted.are_independent):
        return set()
    likelihood = density.likelihood
    families = [one.family for one in likelihood.observations]
    normal = [family for family in map(_as_normal, families) if family]
    sds = [x for family in normal for x in branches(family.sd) if x.has_parameters]
    # F rests on the sd taking whatever size the residuals have, from 0 to infinity.
    if len(normal) < len(families) or any(x.low > _NEXT_TO_ZERO or x.high < np.inf for x in sds):
        return set()
    others = [*(family.mean_ for family in normal), *(x for state in likelihood.states for x in state)]
    others += [x for limit in likelihood.structure.restrictions for x in (limit.low, limit.high)]
    spreads = {leaf for leaf in symbols(sds) if leaf.has_parameters}
    return spreads if spreads.isdisjoint(symbols(others)) else set()


def mean_parameters(fitted: Fitted) -> Flags | None:
    """The parameters of the mean, for least squares or a normal model with one sd that is quite free. Else None."""
    density = fitted.density
    if density.squares:
        return None if isinstance(fitted, Levels) else np.ones(density.size, bool)
    sds = _free_sds(fitted)
    of_mean = np.array([x not in sds for x in density.symbols])
    if len(sds) != 1 or (density.lower == density.upper)[~of_mean].any():
        return None
    spreads = [one.family.arguments()[1] for one in density.likelihood.observations]
    return of_mean if all(x.has_parameters and not x.varies & BY_ROW for x in spreads) else None


@dataclass(frozen=True, eq=False)
class PooledLevels(Levels):
    """Levels that share only a normal sd, with cut-offs that make their intervals those of the `parent` fit.

    No level's best fit depends on the sd, so the whole's profile is a function of one level's sum of squares.
    """

    parent: Fitted


def pooled_levels(fitted: Fitted, levels: Levels) -> Levels:
    """As `PooledLevels`, if that is what they are."""
    if fitted.is_least_squares or is_logged(fitted) or (of_mean := mean_parameters(fitted)) is None:
        return levels
    sds = {one.family.arguments()[1] for one in fitted.density.likelihood.observations}
    if len(sds) > 1 or (of_mean == (fitted.density.layout.shape.level == SHARED)).any():
        return levels
    return PooledLevels(**{x.name: getattr(levels, x.name) for x in fields(levels)}, parent=fitted)


def residual_df(fitted: Fitted) -> Floats:
    """By unit, for a fit that has `mean_parameters`, of whose k one is the sd. NaN if there are none to spare."""
    spare = fitted.nobs - (fitted.k - 1)
    return np.where(spare > 0, spare, np.nan)


_KNOWN: WeakKeyDictionary[Fitted, _Parts] = WeakKeyDictionary()


def _parts_of(fitted: Fitted) -> _Parts:
    if fitted not in _KNOWN:
        moves, units = _moves(fitted) * fitted.density.space.scale, fitted.density.units
        if (of_mean := mean_parameters(fitted)) is not None:
            spare = np.nan_to_num(residual_df(fitted))
            _KNOWN[fitted] = _Parts(moves, moves * of_mean[:, None] * _marks(units), fitted.nobs, spare)
        elif _free_sds(fitted):
            _KNOWN[fitted] = _separate_parts(fitted)
        else:
            _KNOWN[fitted] = _Parts(moves, 0 * moves, np.zeros(1), np.full(1, np.nan))
    return _KNOWN[fitted]


def _design(fitted: Fitted) -> tuple[csr_array, Floats]:
    """For each scored row, the slopes of its mean and of its sd's log, by (parameter, unit); and its weight."""
    from scipy.sparse import csr_array

    whole, units = fitted.density, fitted.density.units
    cells, first, _, parameter, points = whole.blocks(fitted.estimates.verdicts.runs.point)
    likelihood, sample = cells.likelihood, cells.sample
    # No other parameter's slope can cancel that of an sd, which enters no mean.
    each = ((likelihood.scores(one), *one.family.arguments()[:2]) for one in likelihood.observations)
    moments = total(where(is_scored, mean + plain_log(sd), 0) for is_scored, mean, sd in each)
    roots, states = with_gradient(moments, likelihood.parameters, tuple(likelihood.states))
    slopes = np.nan_to_num(sample.values(roots[1:], cells.parameter_values(points), states)[:, cells.scored])
    cell = sample.unit_of_row[cells.scored]
    slot, row = np.nonzero((slopes != 0) & ((parameter >= 0) & (cells.lower < cells.upper))[:, cell])
    place = parameter[slot, cell[row]] * units + np.searchsorted(first, cell[row], "right") - 1
    return csr_array((slopes[slot, row], (row, place)), (len(cell), whole.size * units)), cells.weights[cells.scored]


def _by_sd(slopes: csr_array) -> tuple[Ints, Flags]:
    """Rows whose sds move alike, as beside known weights, form a part. Gives each row's, and the parts whose sd can
    change alone, however it is coded. `slopes` are those of the rows' log sds.
    """
    from scipy.sparse import block_array
    from scipy.sparse.csgraph import connected_components

    marks = slopes @ np.random.default_rng(0).uniform(1, 2, slopes.shape[1])
    order, part = np.argsort(marks), np.empty(len(marks), np.int64)
    is_new = np.append(True, ~np.isclose(marks[order][1:], marks[order][:-1], 1e-11, 0))
    part[order], typical = np.cumsum(is_new) - 1, slopes[order[is_new]]
    # Parts that share parameters are free together, if they have as many between them as they are.
    linked = typical.astype(bool).astype(float)
    component = connected_components(block_array([[None, linked], [linked.T, None]]))[1]
    parts, parameters = (np.bincount(x, minlength=len(component)) for x in np.split(component, [typical.shape[0]]))
    return part, (parts <= parameters)[component[: typical.shape[0]]]


def _separate_parts(fitted: Fitted) -> _Parts:
    """Where the sd differs between rows. A part has degrees of freedom of its own if it shares no direction."""
    from scipy.sparse import csr_array, diags
    from scipy.sparse.csgraph import connected_components
    from scipy.sparse.linalg import splu

    (design, weights), sds, shape = _design(fitted), _free_sds(fitted), fitted.point.shape
    is_sd = np.repeat([x in sds for x in fitted.density.symbols], shape[1])
    part, is_free = _by_sd(design[:, np.flatnonzero(is_sd)])
    count = len(is_free) - 1

    with np.errstate(all="ignore"):
        length = np.sqrt(design.power(2).sum(axis=0))
        unit = np.where(is_sd | ~(length > 0) | ~(length < np.inf), 0.0, 1 / length)
    means, is_loose = (design @ diags(unit)).tocoo(), fitted.estimates.verdicts.trouble.ravel() >= Trouble.FLAT
    own, column = np.unique(part[means.row] * len(unit) + means.col, return_inverse=True)
    apart = csr_array((means.data, (means.row, column)), (len(weights), len(own)))
    products = (apart.T @ apart).tocoo()
    (of, left), right = np.divmod(own[products.row], len(unit)), own[products.col] % len(unit)
    gram, marked = (
        csr_array((x * products.data, (left, right)), (len(unit),) * 2) for x in (1.0, _marks(count + 1)[of])
    )
    solve = splu((gram + diags(np.where(unit == 0, 1.0, np.where(is_loose, _RIDGE, _RIDGE**1.5)))).tocsc()).solve

    # Parameters that no rows connect can share a column of the inverse.
    place = numbered_within(connected_components(gram)[1].astype(np.int64))
    inverse = solve(1.0 * (place[:, None] == np.arange(place.max() + 1)))
    leverage, rows = (
        np.bincount(of, products.data * inverse[left, place[right]], count + 1),
        np.bincount(part, weights, count + 1),
    )
    is_exact = is_free & (np.abs(leverage - np.rint(leverage)) < 0.01)
    spare = np.where(is_exact, np.maximum(rows - np.rint(leverage), 0), np.nan)

    moves = _moves(fitted).reshape(2, -1).T
    plain, changed = ((unit[:, None] * solve(x @ moves)).T.reshape(2, *shape) for x in (gram, marked))
    # No part's mark is 0.
    plain += is_sd.reshape(shape) * fitted.density.space.scale
    return _Parts(plain, changed, rows.astype(float), _parts_of(fitted.centred[0]).spare if fitted.centred else spare)


def has_separate_sds(fitted: Fitted) -> bool:
    """Whether its sd differs between rows, and yet F is exact for some part of it."""
    return mean_parameters(fitted) is None and not np.isnan(_parts_of(fitted).spare).all()


def cutoffs(fitted: Fitted, units: Ints, level: float, involved: Sequence[int] | Ints, gradient: Floats) -> Cutoffs:
    """From χ², or from F and t where they describe a normal mean.

    Each item has a `gradient`, (involved, items), by the `involved` parameters, which may differ between items too.
    """
    if isinstance(fitted, PooledLevels):
        whole, owners = fitted.parent, fitted.owners[units]
        _, errors, exact = _cutoffs(whole, owners, level)
        # With the sd held at its estimate, F's rise in the squares is a fall of half the square of these errors.
        errors = np.where(whole.estimates.verdicts.status[owners] < UNBOUNDED, errors, np.nan)
        return Cutoffs(errors**2 / 2, errors, exact)
    return _cutoffs(fitted, _part_of_each(fitted, units, involved, gradient), level)


def normal_samples(fitted: Fitted, units: Ints, gradient: Floats, is_textbook: bool) -> tuple[Floats, Floats]:
    """For items with these gradients by all parameters: the rows on which a normal mean rests, and those to spare.

    Both are infinite for any other item.
    """
    parts, chosen = _parts_of(fitted), _part_of_each(fitted, units, np.arange(len(gradient)), gradient)
    exact = (chosen >= 0) & ~np.isnan(parts.spare[chosen]) & (not (is_textbook and is_logged(fitted)))
    return np.where(exact, parts.rows[chosen], np.inf), np.where(exact, parts.spare[chosen], np.inf)


def rising_sd(fitted: Fitted) -> Floats:
    """By unit, the sign of the sd's slope by its parameter, in a fit by maximum likelihood with `mean_parameters`."""
    density, (leaf,) = fitted.density, _free_sds(fitted)
    (slope,) = gradient_of(density.likelihood.observations[0].family.arguments()[1], [leaf])
    return np.asarray(np.sign(density.sums([slope], density.parameter_values(fitted.point))[0]))


def _part_of_each(fitted: Fitted, units: Ints, involved: Sequence[int] | Ints, gradient: Floats) -> Ints:
    """The one on whose rows alone each item rests, or -1."""
    parts, rows = _parts_of(fitted), np.reshape(involved, (len(gradient), -1))
    with np.errstate(all="ignore"):
        # Without a slope to go by, it may depend on them all.
        gradient = np.where(np.isfinite(gradient).all(axis=0) & gradient.any(axis=0), gradient, 1.0)
        moved, marked = ((gradient * x[:, rows, units]).sum(axis=1) for x in (parts.moves, parts.marked))
        larger = np.abs(moved).argmax(axis=0), np.arange(len(units))
        mark = np.nan_to_num(marked[larger] / moved[larger])
        part = np.clip((mark - 1) * len(parts.rows), 0, len(parts.rows) - 1).astype(np.int64)
        alone = (np.abs(marked - parts.marks[part] * moved) < 1e-7 * np.abs(moved[larger])).all(axis=0)
    return np.where(alone, part, -1)


def parameter_cutoffs(fitted: Fitted, units: Ints, which: Ints, level: float) -> Cutoffs:
    return cutoffs(fitted, units, level, which, np.ones((1, len(units))))


def general_fall(fitted: Fitted, units: Ints, level: float) -> Floats:
    """For no parameter in particular. Only a unit that is one normal model has F for that."""
    if isinstance(fitted, PooledLevels):
        return parameter_cutoffs(fitted, units, 0 * units, level).fall
    return _cutoffs(fitted, np.full(len(units), -1) if mean_parameters(fitted) is None else units, level).fall


def _cutoffs(fitted: Fitted, chosen: Ints, level: float) -> Cutoffs:
    z, parts = NormalDist().inv_cdf(0.5 + level / 2), _parts_of(fitted)
    fall, errors = np.full(len(chosen), z**2 / 2), np.full(len(chosen), z)
    if (exact := (chosen >= 0) & ~np.isnan(parts.spare[chosen]) & (not is_logged(fitted))).any():
        from scipy.special import stdtrit

        count, spare = parts.rows[chosen[exact]], np.where(parts.spare > 0, parts.spare, np.nan)[chosen[exact]]
        t = np.asarray(stdtrit(spare, 0.5 + level / 2), np.float64)
        # Maximum likelihood divides the squares by n, and t needs them divided by n - p.
        fall[exact] = count / 2 * np.log1p(t**2 / spare)
        errors[exact] = t if fitted.is_least_squares else t * np.sqrt(count / spare)
    return Cutoffs(fall, errors, exact)
