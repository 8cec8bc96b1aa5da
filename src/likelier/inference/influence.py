"""How far each row, or each level of a column, moves the estimates: the fit with it less the fit without it.

Every case is left out in a lane of its own, if that is affordable. Otherwise one step of Newton's method shows which
cases matter most, and as many of those as are affordable are left out in earnest.
"""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints, ranges, sums_by
from likelier.density.base import Cases, Density
from likelier.errors import DataError, option
from likelier.fitting.fitted import Fitted
from likelier.fitting.left_out import scores_given_the_rest, without_rows
from likelier.fitting.plausible import Errors
from likelier.fitting.refit import Starts, refit, starts_of
from likelier.fitting.symmetries import aligned
from likelier.inference import sandwich
from likelier.inference.bootstrap import Block, as_estimates, blocks_of, can_simulate
from likelier.optimize.descend import evaluate
from likelier.optimize.verdict import OK, UNBOUNDED, Trouble
from likelier.parallel import run_blocks

METHODS = ("auto", "refit", "one-step")
# Nanoseconds for the refits that are made by default, and for those that can be insisted on.
_AFFORDABLE, _LONGEST = 4e9, 4e12
_MOST_NUMBERS = 10**8
# Evaluations that a refit takes: to a plain maximum, level by level, and at worst with a search or with the verdict's
# experiments, which are kept short where an evaluation is an integration. And nanoseconds to copy a row for it.
_PLAIN, _BY_LEVEL, _IRREGULAR, _INTEGRATED, _PER_ROW = 15, 80, 20_000, 30, 20


class Influential(NamedTuple):
    """By case: a row of the table that it holds, and its unit. `changes` is (parameters, cases), in standard errors.

    `status` is the verdict without the case, or -1 where it had no refit.
    """

    rows: Ints
    units: Ints
    changes: Floats
    cook: Floats
    status: Ints


def refit_costs(fitted: Fitted) -> Floats:
    """By unit, the nanoseconds that one refit is likely to take."""
    density, starts = fitted.density, starts_of(fitted)
    is_irregular = starts.searched | (fitted.estimates.verdicts.status != OK) | density.has_kinks
    if density.layout.shape.has_levels:
        doubted = starts.doubted | (fitted.estimates.verdicts.trouble != Trouble.NONE) | starts.searched
        steps = _BY_LEVEL + _IRREGULAR * doubted.mean(axis=0)
    else:
        steps = np.where(is_irregular, _INTEGRATED if density.is_approximate else _IRREGULAR, _PLAIN)
    return np.asarray(steps * density.cost + _PER_ROW * density.sample.counts)


def influential(fitted: Fitted, column: str | None, method: str, seed: int, executor: Any) -> Influential:
    working, every = fitted.working, np.arange(fitted.density.units)
    density = working.density
    # Rows that share random effects may be parted here, since the rest are fitted and not scored.
    cases = Density.cases(density, column, False) if density.has_formula else density.cases(column)
    is_wanted = np.isin(density.sample.unit_of_row, can_simulate(fitted, every)) & (cases.per_unit > 1).repeat(
        density.sample.counts
    )
    scored = density.scored[is_wanted[density.scored]]
    if len(scored) == 0:
        raise DataError(f"A fit has only 1 of the {cases.noun}, and nothing is left without it.")
    chosen, first = np.unique(cases.of_row[scored], return_index=True)
    rows, units = density.sample.table_rows(scored[first]), density.sample.unit_of_row[scored[first]]
    costs = refit_costs(working)[units]
    if len(chosen) * density.size > _MOST_NUMBERS or (method == "refit" and costs.sum() > _LONGEST):
        raise DataError(
            f"{len(chosen):,} {cases.noun} and {density.size:,} parameters are too many for this. Leave out whole "
            "participants, as with "
            + option("by", "subject", of="influence")
            + " or "
            + option("method", "auto", of="influence")
            + "."
        )
    shifts, status, order = np.empty((density.size, len(chosen))), np.full(len(chosen), -1), np.arange(len(chosen))
    if method == "one-step" or (method == "auto" and (costs.sum() > _AFFORDABLE or density.scatter)):
        shifts = _one_step(working, cases, column, chosen, units)
        if method == "auto":
            # A case also takes its share of the curvature with it, which among few groups is no small one.
            sizes = sums_by(cases.of_row, _weights_lost(density, cases))[chosen]
            with np.errstate(all="ignore"):
                shifts /= 1 - sizes / sums_by(density.sample.unit_of_row, density.weights)[units]
        cook = np.nan_to_num(_cook(working, shifts, units), nan=np.inf)
        # A refit shows nothing where there is no standard error at all, or where the change is less than its scatter.
        is_worth = ((~np.isnan(working.covariance.diagonal(0, 1, 2))).sum(axis=1)[units] > 0) & (method == "auto")
        order = _affordable(np.flatnonzero(is_worth & (cook * density.size / 2 >= density.scatter)), cook, costs)
    work = partial(_left_out, fitted, cases, chosen[order], units[order], starts_of(working), seed)
    blocks = blocks_of(len(order), density.sample.counts.max())
    for block, (points, verdicts) in zip(blocks, run_blocks(work, blocks, "Leaving out", executor), strict=True):
        own = order[block.begin : block.end]
        shifts[:, own], status[own] = working.point[:, units[own]] - points, verdicts
    cook = _cook(working, shifts, units)
    if fitted.centred:
        outwards, without = fitted.centred[1].outwards, working.point[:, units] - shifts
        moved = fitted.point[:, units] - outwards.points(without, units)
        shifts = np.where(status < 0, outwards.shifts(shifts, working.point, units), moved)
    with np.errstate(all="ignore"):
        return Influential(rows, units, shifts / np.sqrt(fitted.covariance.diagonal(0, 1, 2)).T[:, units], cook, status)


def _one_step(working: Fitted, cases: Cases, column: str | None, chosen: Ints, units: Ints) -> Floats:
    """(parameters, chosen): the covariance times each case's scores."""
    density = working.density
    if not density.has_effects:
        return sandwich.influence(working, np.arange(density.units), column, whole_sequences=False).shifts[:, chosen]
    scores, are_exact = scores_given_the_rest(errors := Errors(working), cases)
    shifts = sandwich.times_by_unit(errors.axes, scores, cases.bounds[:-1])[:, chosen]
    if are_exact or density.scatter:
        return shifts
    # The exact scores are what the gradient loses with the case, at the price of one evaluation each.
    costs = np.asarray(density.cost + _PER_ROW * density.sample.counts, float)[units]
    order = _affordable(np.arange(len(chosen)), np.nan_to_num(_cook(working, shifts, units), nan=np.inf), costs)
    for block in blocks_of(len(order), density.sample.counts.max()):
        own = order[block.begin : block.end]
        # A lane that leaves out nothing has the error that the integrals have in all lanes.
        controls, control_of = np.unique(units[own], return_inverse=True)
        parents = np.append(units[own], controls)
        rest = _without(density, cases, np.append(chosen[own], -1 - controls), parents)
        runs = evaluate(rest.up_to(1), working.estimates.verdicts.runs.point[:, parents], np.arange(len(parents)))
        gradients = np.where(runs.value < np.inf, runs.gradient, np.nan)
        lost = gradients[:, : len(own)] - gradients[:, len(own) + control_of]
        first = np.searchsorted(units[own], controls)
        exact = sandwich.times_by_unit(np.nan_to_num(working.covariance[controls]), lost, first)
        shifts[:, own] = np.where(np.isfinite(exact).all(axis=0), exact, shifts[:, own])
    return shifts


def _affordable(cases: Ints, cook: Floats, costs: Floats) -> Ints:
    """Those of these cases that have the most influence for their cost."""
    order = cases[np.argsort(-cook[cases] / costs[cases], kind="stable")]
    return np.sort(order[np.cumsum(costs[order]) < _AFFORDABLE])


def _weights_lost(density: Density, cases: Cases) -> Floats:
    """By row, if its case is left out. A row that stands for several loses one of them."""
    return density.weights if cases.copies is None else np.fmin(density.weights, 1)


def _without(density: Density, cases: Cases, left: Ints, parents: Ints) -> Density:
    """Each of these units without one case."""
    sample = density.sample
    rows = ranges(sample.bounds[parents], sample.counts[parents])
    weights = _weights_lost(density, cases)[rows]
    return without_rows(density, parents, weights * (cases.of_row[rows] == left.repeat(sample.counts[parents])))


def _cook(working: Fitted, shifts: Floats, units: Ints) -> Floats:
    """The squared length of each shift in errors, per parameter. Those without an error or an estimate do not count."""
    covariance, found = working.covariance, np.full(len(units), np.nan)
    is_used = ~np.isnan(shifts) & (covariance.diagonal(0, 1, 2).T > 0)[:, units]
    with np.errstate(all="ignore"):
        patterns = np.unique(np.vstack([units, np.packbits(is_used, axis=0)]), axis=1, return_inverse=True)[1].ravel()
        order = np.argsort(patterns, kind="stable")
        for cases in np.split(order, np.flatnonzero(np.diff(patterns[order])) + 1):
            if (used := is_used[:, cases[0]]).any():
                own = covariance[units[cases[0]]][np.ix_(used, used)]
                sds = np.sqrt(own.diagonal())[:, None]
                moves = shifts[np.ix_(used, cases)] / sds
                lengths = (moves * np.linalg.solve(own / sds / sds.T, moves)).sum(axis=0) / used.sum()
                found[cases] = np.where(np.isinf(moves).any(axis=0), np.inf, lengths)
    return found


def _left_out(
    fitted: Fitted, cases: Cases, chosen: Ints, units: Ints, starts: Starts, seed: int, block: Block
) -> tuple[Floats, Ints]:
    """The working fit's estimates without each of a block's cases, and their verdicts."""
    working = fitted.working
    density, parents = working.density, units[block.begin : block.end]
    # Refits on new draws all miss the fit's maximum alike. A lane that leaves out nothing shows by how much.
    controls, own = np.unique(parents, return_inverse=True) if density.scatter else (parents[:0], None)
    left, parents = np.append(chosen[block.begin : block.end], -1 - controls), np.append(parents, controls)
    rest = _without(density, cases, left, parents)
    found, sds = refit(rest, starts, parents, seed), np.sqrt(working.covariance.diagonal(0, 1, 2).T)[:, parents]
    points = aligned(rest, found.point, working.point[:, parents], sds, unsure=found.trouble >= Trouble.FLAT)
    points = as_estimates(points, found.trouble, np.isnan(points) | found.lost | (found.status > UNBOUNDED))
    size = block.end - block.begin
    misses = 0.0 if own is None else (points[:, size:] - working.point[:, controls])[:, own]
    return points[:, :size] - misses, found.status[:size]
