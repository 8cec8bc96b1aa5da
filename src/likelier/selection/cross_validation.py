"""Cross-validation: every fold of every unit is a lane, and all models are scored on the same folds."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints, offsets, ranges
from likelier.density.base import Density
from likelier.errors import DataError, ModelError, option
from likelier.fitting.fitted import Fitted
from likelier.fitting.inputs import generator
from likelier.fitting.refit import Starts, refit, starts_of
from likelier.fitting.setup import density_of
from likelier.inference.bootstrap import Block, blocks_of
from likelier.inference.options import checked_count
from likelier.model.likelihood import WEIGHT
from likelier.optimize.verdict import UNBOUNDED
from likelier.parallel import run_blocks

# Summed over the folds, for one model.
_MOST_ROWS = 2e9
_MOST_FOLDS = 1_000_000
# Nanoseconds for one evaluation of all of a unit's folds, up to which each gets the search: about a second's worth.
_SEARCHED_COST = 2e6


class Folds(NamedTuple):
    """A holding is a case that a fold leaves out. They are sorted by fold and case, and folds by unit.

    `case_of_row` is for the scored rows. With `divides`, a case is a weighted row, of which a fold holds out
    `copies`. A holding counts `times` in the total, since leaving out any one copy of a row gives the same fit.
    """

    case_of_row: Ints
    fold: Ints
    case: Ints
    copies: Floats
    times: Floats
    unit_of_fold: Ints
    divides: bool
    noun: str


class HeldOut(NamedTuple):
    """The log-likelihood of each holding, -inf outside the valid region, and each fold's verdict."""

    loglik: Floats
    status: Ints


class Validation(NamedTuple):
    """`found` is by model."""

    folds: Folds
    found: list[HeldOut]

    @property
    def by_unit(self) -> Floats:
        """(models, units): the held-out log-likelihood."""
        units = self.folds.unit_of_fold[self.folds.fold]
        return np.array([np.bincount(units, one.loglik * self.folds.times) for one in self.found])

    def errors(self, less: int | None = None) -> Floats:
        """The standard error of each model's sum, or of its difference from one's, from the spread of the cases."""
        with np.errstate(invalid="ignore"):
            each = np.array([one.loglik for one in self.found]) - (0.0 if less is None else self.found[less].loglik)
        return error_of_sum(each, self.folds.times)


@np.errstate(all="ignore")
def error_of_sum(each: Floats, times: Floats) -> Floats:
    """Along the last axis, of cases that each count so many `times`."""
    count = times.sum()
    return np.asarray(np.sqrt(count / (count - 1) * (each - (each @ times)[..., None] / count) ** 2 @ times))


def cross_validate(
    fits: Collection[Fitted], cv: int | str, cluster: str | None, seed: int, executor: Any
) -> Validation:
    """`cv` is a number of folds, "loo", or a column whose levels are left out in turn."""
    count = None if isinstance(cv, str) else checked_count("cv", cv, 2, _MOST_FOLDS)
    folds = _folds([x.density for x in fits], count, cv if isinstance(cv, str) and cv != "loo" else cluster, seed)
    return Validation(folds, [_held_out(fitted, folds, seed, executor) for fitted in fits])


def _folds(each: Sequence[Density], count: int | None, cluster: str | None, seed: int) -> Folds:
    """`count` folds in each unit, or with None one for each case."""
    # If any model has a state, every model leaves out whole sequences: the longest that any of them has.
    # Likewise with random effects, whole groups.
    chosen = [density for density in each if density.states or density.has_effects] or each[:1]
    for density in each:
        density.check_held_out(cluster)
    density, cases = min(((x, x.cases(cluster)) for x in chosen), key=lambda pair: pair[1].bounds[-1])
    units, divides = density.sample.unit_of_row[density.scored], cases.copies is not None
    weights = density.whole_weights("Cross-validation")[density.scored] if divides else np.ones(len(units), np.int64)
    # Levels that share nothing in any model are divided as groups would be, if each has cases enough.
    for strata in (_common_strata(each), units):
        keys = strata * cases.bounds[-1] + cases.of_row[density.scored]
        _, first, case_of_row = np.unique(keys, return_index=True, return_inverse=True)
        stratum, copies = np.unique(strata[first], return_inverse=True)[1], weights[first]
        bounds, owner = offsets(np.bincount(stratum)), units[first]
        if (sizes := np.add.reduceat(copies, bounds[:-1])).min() >= (count or 2):
            break
    density.require_several(cases._replace(bounds=bounds, copies=copies.astype(float)), stratum, "Cross-validation")
    if count is None:
        place, most = np.arange(len(first)) - bounds[stratum], np.zeros(density.units, np.int64)
        np.maximum.at(most, owner, place + 1)
        case = np.argsort(fold := offsets(most)[owner] + place, kind="stable")
        unit_of_fold, times = np.repeat(np.arange(density.units), most), copies[case].astype(float)
        folds = Folds(case_of_row, fold[case], case, np.ones(len(case)), times, unit_of_fold, divides, cases.noun)
    else:
        if sizes.min() < count:
            raise DataError(
                option("cv", count)
                + f" needs {count} {cases.noun}, and a fit has only {sizes.min()}. Use "
                + option("cv", "loo")
                + "."
            )
        fold, case, held = _dealt(copies, bounds, count, divides, generator(seed))
        order = np.lexsort([case, fold := count * owner[case] + fold])
        unit_of_fold, held = np.repeat(np.arange(density.units), count), held[order]
        folds = Folds(case_of_row, fold[order], case[order], held, held, unit_of_fold, divides, cases.noun)
    if (total := density.sample.counts[folds.unit_of_fold].sum()) > _MOST_ROWS:
        raise DataError(
            f"These folds have {total:,} rows in all, and the limit is {_MOST_ROWS:,.0f}. Use " + option("cv", 10) + "."
        )
    return folds


def _common_strata(each: Sequence[Density]) -> Ints:
    """For the scored rows. Least squares shares a σ."""
    found = [(x.sample.unit_of_row if x.squares else x.strata)[x.scored] for x in each]
    return found[0] if all(np.array_equal(x, found[0]) for x in found) else each[0].sample.unit_of_row[each[0].scored]


def _dealt(
    copies: Ints, bounds: Ints, count: int, divides: bool, rng: np.random.Generator
) -> tuple[Ints, Ints, Floats]:
    """Shuffles each stratum's cases, or their copies, into folds of equal size."""
    owner = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    if not divides:
        case = np.lexsort([rng.random(len(owner)), owner])
        return (np.arange(len(owner)) - bounds[owner]) % count, case, np.ones(len(owner))
    parts = []
    for begin, end in pairwise(bounds):
        left = copies[begin:end].copy()
        for fold in range(count):
            held = rng.multivariate_hypergeometric(left, left.sum() // (count - fold))
            left, case = left - held, np.flatnonzero(held)
            parts.append(np.array([np.full(len(case), fold), begin + case, held[case]]))
    fold, case, held = np.hstack(parts)
    return fold, case, 1.0 * held


def _held_out(fitted: Fitted, folds: Folds, seed: int, executor: Any) -> HeldOut:
    density = fitted.density
    case_of_row = np.full(len(density.sample), -1)
    case_of_row[density.scored] = folds.case_of_row
    if density.states:
        # A row that is not scored goes with its sequence.
        sequences = density.sample.sequences
        case_of_row = np.repeat(np.maximum.reduceat(case_of_row, sequences[:-1]), np.diff(sequences))
        if (case_of_row[density.scored] != folds.case_of_row).any():
            raise ModelError(
                "The models' sequences overlap. Name a column that holds whole ones, as in "
                + option("cv", "subject")
                + "."
            )
    if density.has_effects:
        scored = np.sort(density.scored)
        if np.diff(case_of_row[scored])[np.diff(density.cases().of_row[scored]) == 0].any():
            raise ModelError(
                "The models' groups overlap. Name a column that holds whole ones, as in " + option("cv", "school") + "."
            )
    # The estimates know the held-out rows, and a refit from there alone may stay in a valley that only those favour.
    is_cheap = density.cost * len(folds.unit_of_fold) / density.units < _SEARCHED_COST and not density.has_one_minimum
    work = partial(_score_folds, fitted, folds, case_of_row, starts_of(fitted, is_cheap or None), seed)
    blocks = blocks_of(len(folds.unit_of_fold), density.sample.counts.max())
    return HeldOut(*map(np.concatenate, zip(*run_blocks(work, blocks, "Cross-validation", executor), strict=True)))


def _score_folds(fitted: Fitted, folds: Folds, case_of_row: Ints, starts: Starts, seed: int, block: Block) -> HeldOut:
    whole, parents = fitted.density, folds.unit_of_fold[block.begin : block.end]
    sizes = whole.sample.counts[parents]
    lane, rows = np.repeat(np.arange(len(parents)), sizes), ranges(whole.sample.bounds[parents], sizes)
    own, width = slice(*np.searchsorted(folds.fold, block)), folds.case_of_row.max() + 2
    keys, wanted = (folds.fold[own] - block.begin) * width + folds.case[own], lane * width + case_of_row[rows]
    holding = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    is_held, weights = keys[holding] == wanted, whole.weights[rows]
    left = weights - is_held * folds.copies[own][holding] if folds.divides else weights

    def part(chosen: Any, weights: Floats) -> Density:
        sample = whole.sample.take(rows[chosen], np.bincount(lane[chosen], minlength=len(parents)))
        return whole.on(sample.with_columns({WEIGHT: weights[chosen]}) if folds.divides else sample, parents)

    training, test = part(left > 0 if folds.divides else ~is_held, left), part(is_held, weights)
    if whole.has_formula:
        # Where a parameter rests that the training rows say nothing of must not depend on the others.
        training = density_of(whole.likelihood, training.sample, whole.table)
    found = refit(training, starts, parents, seed)
    each = test.log_densities(training.parameters(found.point, unbiased=False))
    each = np.where(test.weights > 0, np.where(np.isnan(each), -np.inf, each), 0.0)
    loglik = np.bincount(holding[is_held], each if folds.divides else each * test.weights, len(keys))
    return HeldOut(np.where(found.status[folds.fold[own] - block.begin] < UNBOUNDED, loglik, np.nan), found.status)
