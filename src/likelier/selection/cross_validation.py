"""Cross-validation: every fold of every unit is a lane, and all models are scored on the same folds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints, offsets, ranges
from likelier.density.base import Density
from likelier.errors import DataError, ModelError, option
from likelier.fitting.inputs import generator
from likelier.fitting.refit import Starts, refit, starts_of
from likelier.inference.bootstrap import Block, blocks_of
from likelier.model.likelihood import WEIGHT
from likelier.optimize.verdict import BOUNDARY, UNBOUNDED
from likelier.parallel import run_blocks
from likelier.selection.comparable import Entry

# Summed over the folds, for one model.
_MOST_ROWS = 2e9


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


def make_folds(entries: Sequence[Entry], count: int | None, cluster: str | None, seed: int) -> Folds:
    """`count` folds in each unit, or with None one for each case."""
    # If any model has a state, every model leaves out whole sequences: the longest that any of them has.
    each = [entry.rows.of_units(entry.units) for entry in entries]
    # Likewise with random effects, whole groups.
    chosen = [rows for rows in each if rows.states or rows.has_effects] or each[:1]
    for rows in each:
        rows.check_held_out(cluster)
    rows, cases = min(((rows, rows.cases(cluster)) for rows in chosen), key=lambda pair: pair[1].bounds[-1])
    _, first, case_of_row = np.unique(cases.of_row[rows.scored], return_index=True, return_inverse=True)
    owner, divides = rows.sample.unit_of_row[rows.scored][first], cases.copies is not None
    copies = rows.whole_weights("Cross-validation")[rows.scored] if divides else np.ones(len(first), np.int64)
    bounds = np.searchsorted(owner, np.arange(rows.units + 1))
    sizes = np.add.reduceat(copies, bounds[:-1])
    rows.require_several(cases._replace(bounds=bounds, copies=copies.astype(float)), owner, "Cross-validation")
    if count is None:
        case, ones = np.arange(len(first)), np.ones(len(first))
        folds = Folds(case_of_row, case, case, ones, copies.astype(float), owner, divides, cases.noun)
    else:
        if sizes.min() < count:
            raise DataError(
                option("cv", count)
                + f" needs {count} {cases.noun}, and a fit has only {sizes.min()}. Use "
                + option("cv", "loo")
                + "."
            )
        fold, case, held = _dealt(copies, bounds, count, divides, generator(seed))
        unit_of_fold = np.repeat(np.arange(len(sizes)), count)
        folds = Folds(case_of_row, fold, case, held, held, unit_of_fold, divides, cases.noun)
    if (total := rows.sample.counts[folds.unit_of_fold].sum()) > _MOST_ROWS:
        raise DataError(
            f"These folds have {total:,} rows in all, and the limit is {_MOST_ROWS:,.0f}. Use " + option("cv", 10) + "."
        )
    return folds


def _dealt(
    copies: Ints, bounds: Ints, count: int, divides: bool, rng: np.random.Generator
) -> tuple[Ints, Ints, Floats]:
    """Shuffles each unit's cases, or their copies, into folds of equal size."""
    owner = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    if not divides:
        case = np.lexsort([rng.random(len(owner)), owner])
        fold = count * owner + (np.arange(len(owner)) - bounds[owner]) % count
        order = np.lexsort([case, fold])
        return fold[order], case[order], np.ones(len(owner))
    parts = []
    for unit, (begin, end) in enumerate(pairwise(bounds)):
        left = copies[begin:end].copy()
        for fold in range(count):  # type: ignore[assignment]
            held = rng.multivariate_hypergeometric(left, left.sum() // (count - fold))
            left, case = left - held, np.flatnonzero(held)
            parts.append(np.array([np.full(len(case), count * unit + fold), begin + case, held[case]]))
    fold, case, held = np.hstack(parts)
    return fold, case, 1.0 * held


def held_out(entry: Entry, folds: Folds, seed: int, executor: Any) -> HeldOut:
    rows = entry.rows.of_units(entry.units)
    case_of_row = np.full(len(rows.sample), -1)
    case_of_row[rows.scored] = folds.case_of_row
    if rows.states:
        # A row that is not scored goes with its sequence.
        sequences = rows.sample.sequences
        case_of_row = np.repeat(np.maximum.reduceat(case_of_row, sequences[:-1]), np.diff(sequences))
        if (case_of_row[rows.scored] != folds.case_of_row).any():
            raise ModelError(
                "The models' sequences overlap. Name a column that holds whole ones, as in "
                + option("cv", "subject")
                + "."
            )
    if rows.has_effects:
        scored = np.sort(rows.scored)
        if np.diff(case_of_row[scored])[np.diff(rows.cases().of_row[scored]) == 0].any():
            raise ModelError(
                "The models' groups overlap. Name a column that holds whole ones, as in " + option("cv", "school") + "."
            )
    work = _Validator(entry, folds, case_of_row, starts_of(entry.fitted), seed)
    blocks = blocks_of(rows, folds.unit_of_fold, 1)
    logliks, statuses = zip(*run_blocks(work, blocks, "Cross-validation", executor), strict=True)
    return HeldOut(np.concatenate(logliks), np.concatenate(statuses))


@dataclass(frozen=True)
class _Validator:
    entry: Entry
    folds: Folds
    case_of_row: Ints
    starts: Starts
    seed: int

    def __call__(self, block: Block) -> HeldOut:
        folds, whole, units = self.folds, self.entry.rows, self.entry.units
        positions = folds.unit_of_fold[block.begin : block.end]
        parents, sizes = units[positions], whole.sample.counts[units]
        lane = np.repeat(np.arange(len(parents)), sizes[positions])
        rows = ranges(whole.sample.bounds[parents], sizes[positions])
        cases = self.case_of_row[ranges(offsets(sizes)[positions], sizes[positions])]
        own, width = slice(*np.searchsorted(folds.fold, block)), folds.case_of_row.max() + 2
        keys, wanted = (folds.fold[own] - block.begin) * width + folds.case[own], lane * width + cases
        holding = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        is_held = keys[holding] == wanted
        weights = whole.weights[rows]
        left = weights - is_held * folds.copies[own][holding] if folds.divides else weights

        def part(chosen: Any, weights: Floats) -> Density:
            sample = whole.sample.take(rows[chosen], np.bincount(lane[chosen], minlength=len(parents)))
            return whole.on(sample.with_columns({WEIGHT: weights[chosen]}) if folds.divides else sample, parents)

        training, test = part(left > 0 if folds.divides else ~is_held, left), part(is_held, weights)
        found = refit(training, self.starts, parents, self.seed)
        each = test.log_densities(training.parameters(found.point, unbiased=False))
        each = np.where(test.weights > 0, np.where(np.isnan(each), -np.inf, each), 0.0)
        loglik = np.bincount(holding[is_held], each if folds.divides else each * test.weights, len(keys))
        return HeldOut(np.where(found.status[folds.fold[own] - block.begin] < UNBOUNDED, loglik, np.nan), found.status)


def totals_by_unit(folds: Folds, loglik: Floats) -> Floats:
    return np.bincount(folds.unit_of_fold[folds.fold], loglik * folds.times).astype(float)


def total_error(folds: Folds, loglik: Floats) -> float:
    """The standard error of the sum over all cases, from their spread."""
    count = folds.times.sum()
    with np.errstate(invalid="ignore"):
        deviations = loglik - (loglik * folds.times).sum() / count
        return float(np.sqrt(count / (count - 1) * (folds.times * deviations**2).sum()))


def fold_notes(name: str, folds: Folds, found: HeldOut) -> list[str]:
    notes = []
    if outside := folds.times[found.loglik == -np.inf].sum():
        notes.append(
            f"{name}: {outside:,.0f} of the held-out {folds.noun} are impossible, or lie outside the valid region, "
            "under the fit to the rest. Its cv is therefore -inf."
        )
    if poor := int((found.status > BOUNDARY).sum()):
        notes.append(
            f"{name}: in {poor:,} of {len(found.status):,} folds the remaining data gave no proper maximum, as when "
            "a level is left out entirely. Its cv rests on arbitrary values there, or is NaN if there were none."
        )
    return notes
