"""How far the log-likelihood may fall inside an interval, and how many standard errors that is."""

from collections.abc import Iterable, Sequence
from statistics import NormalDist
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.families.normal import Normal
from likelier.fitting.fitted import Fitted
from likelier.fitting.levels import Levels
from likelier.graph.elementary import plain_log
from likelier.graph.expr import BY_ROW, Expr, total, where
from likelier.graph.intervals import TINY
from likelier.graph.scan import with_gradient
from likelier.graph.walk import symbols
from likelier.model.scales import branches
from likelier.optimize.verdict import Trouble

# A range marks what is merely positive by the least number, of which a root makes more.
_NEXT_TO_ZERO = TINY**0.125


class Cutoffs(NamedTuple):
    """`errors` multiplies a standard error from `Fitted.covariance`. Both are NaN with no degree of freedom left."""

    fall: Floats
    errors: Floats


class _Parts(NamedTuple):
    """The separate normal models within a fit, each with its own rows and one sd.

    `of`, (parameters, units), is the part whose mean each parameter is in, or -1. `rows` and `spare`, their degrees of
    freedom or NaN, are by part.
    """

    of: Ints
    rows: Floats
    spare: Floats


def _free_sds(fitted: Fitted) -> set[Expr]:
    """The parameters of a normal model's sds, if they are quite free. Else none."""
    density = fitted.density
    # Beside shared parameters that are held, a level's residuals say nothing of the whole's.
    if not density.has_formula or density.has_effects or (isinstance(fitted, Levels) and not fitted.are_independent):
        return set()
    likelihood = density.likelihood
    families = [one.family for one in likelihood.observations]
    normal = [family for family in families if isinstance(family, Normal)]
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
    spreads = [one.family.sd for one in density.likelihood.observations if isinstance(one.family, Normal)]
    return of_mean if all(x.has_parameters and not x.varies & BY_ROW for x in spreads) else None


def residual_df(fitted: Fitted) -> Floats:
    """By unit, for a fit that has `mean_parameters`, of whose k one is the sd. NaN if there are none to spare."""
    spare = fitted.nobs - (fitted.k - 1)
    return np.where(spare > 0, spare, np.nan)


_KNOWN: WeakKeyDictionary[Fitted, _Parts] = WeakKeyDictionary()


def _parts_of(fitted: Fitted) -> _Parts:
    if fitted not in _KNOWN:
        if (of_mean := mean_parameters(fitted)) is not None:
            of = np.where(of_mean[:, None], np.arange(fitted.density.units), -1)
            _KNOWN[fitted] = _Parts(of, fitted.nobs, residual_df(fitted))
        elif _free_sds(fitted):
            _KNOWN[fitted] = _separate_parts(fitted)
        else:
            _KNOWN[fitted] = _Parts(np.full(fitted.point.shape, -1), np.zeros(0), np.zeros(0))
    return _KNOWN[fitted]


def _separate_parts(fitted: Fitted) -> _Parts:
    """Where the sd differs between rows. A row ties together the parameters that its mean and its sd read."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    whole, units = fitted.density, fitted.density.units
    cells, first, _, parameter, points = whole.blocks(fitted.estimates.verdicts.runs.point)
    likelihood, sample = cells.likelihood, cells.sample
    # No other parameter's slope can cancel that of an sd, which enters no mean.
    each = ((likelihood.scores(one), *one.family.arguments()) for one in likelihood.observations)
    moments = total(where(is_scored, mean + plain_log(sd), 0) for is_scored, mean, sd in each)
    roots, states = with_gradient(moments, likelihood.parameters, tuple(likelihood.states))
    slopes = sample.values(roots[1:], cells.parameter_values(points), states)[:, cells.scored]
    cell = sample.unit_of_row[cells.scored]
    slot, row = np.nonzero((slopes != 0) & ((parameter >= 0) & (cells.lower < cells.upper))[:, cell])
    place = parameter[slot, cell[row]] * units + np.searchsorted(first, cell[row], "right") - 1
    design = sparse.csr_array((np.nan_to_num(slopes[slot, row]), (row, place)), (len(cell), whole.size * units))
    ties = sparse.csr_array((np.ones(len(row)), (row, place)), design.shape)
    number, part = connected_components(ties.T @ ties)
    sds, part_of_row = _free_sds(fitted), np.full(len(cell), number)
    is_sd, part_of_row[row] = np.repeat([x in sds for x in whole.symbols], units), part[place]
    count, rank = np.bincount(part_of_row, cells.weights[cells.scored], number)[:number], np.bincount(part, ~is_sd)
    # The sd must scale all of a part's rows alike, as it does beside known weights.
    scaling, (least, most) = design @ is_sd, np.full((2, number + 1), np.inf) * [[1], [-1]]
    np.minimum.at(least, part_of_row, scaling)
    np.maximum.at(most, part_of_row, scaling)
    is_exact = ((np.bincount(part, is_sd) == 1) & np.isclose(least, most, atol=0)[:number])[part] & ~is_sd
    for own in np.unique(part[is_exact & (fitted.estimates.verdicts.trouble.ravel() == Trouble.FLAT)]):
        rank[own] = np.linalg.matrix_rank(design[part_of_row == own][:, (part == own) & ~is_sd].toarray())
    return _Parts(
        np.where(is_exact, part, -1).reshape(-1, units),
        count.astype(float),
        np.where(count > rank, count - rank, np.nan),
    )


def has_separate_sds(fitted: Fitted) -> bool:
    """Whether its sd differs between rows, and yet F is exact for some part of it."""
    return mean_parameters(fitted) is None and bool((_parts_of(fitted).of >= 0).any())


def _sole_part(fitted: Fitted, units: Ints, involved: Sequence[int], read: Flags | bool) -> Ints:
    """By item, the part whose mean has all the parameters that it reads, or -1."""
    of = _parts_of(fitted).of
    if len(involved) == 0:
        # Only a unit that is one normal model has a cut-off for no parameter in particular.
        return np.full(len(units), -1) if has_separate_sds(fitted) else np.asarray(of.max(axis=0, initial=-1)[units])
    of = of[list(involved)][:, units]
    read = read | ~np.any(np.broadcast_to(read, of.shape), axis=0)
    last = of.max(axis=0, initial=-1, where=read)
    return np.where((of == last).all(axis=0, where=read), last, -1)


def have_exact_cutoffs(fitted: Fitted, functions: Iterable[Sequence[int]]) -> Flags:
    """Whether each function, which reads these parameters, gets F and t."""
    units = np.arange(fitted.density.units)
    return np.array([(_sole_part(fitted, units, some, True) >= 0).any() for some in functions], bool)


def cutoffs(fitted: Fitted, units: Ints, level: float, involved: Sequence[int], read: Flags | bool = True) -> Cutoffs:
    """For a function of the `involved` parameters: from χ², or from F and t where they describe a normal mean.

    `read`, (involved, items), marks those that each item depends on.
    """
    return _cutoffs(fitted, _sole_part(fitted, units, involved, read), level)


def parameter_cutoffs(fitted: Fitted, units: Ints, which: Ints, level: float) -> Cutoffs:
    return _cutoffs(fitted, _parts_of(fitted).of[which, units], level)


def _cutoffs(fitted: Fitted, parts: Ints, level: float) -> Cutoffs:
    z = NormalDist().inv_cdf(0.5 + level / 2)
    fall, errors = np.full(len(parts), z**2 / 2), np.full(len(parts), z)
    if (exact := parts >= 0).any():
        from scipy.special import stdtrit

        count, spare = (x[parts[exact]] for x in _parts_of(fitted)[1:])
        t = np.asarray(stdtrit(spare, 0.5 + level / 2), np.float64)
        # Maximum likelihood divides the squares by n, and t needs them divided by n - p.
        fall[exact] = count / 2 * np.log1p(t**2 / spare)
        errors[exact] = t if fitted.is_least_squares else t * np.sqrt(count / spare)
    return Cutoffs(fall, errors)
