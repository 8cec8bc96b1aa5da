"""What a definition, such as a learning rate, is for each group: its mean given the group's data, with an interval."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.errors import ModelError, option
from likelier.fitting.estimable import has_ridge
from likelier.fitting.fitted import Fitted
from likelier.fitting.lopsided import Lopsided
from likelier.fitting.plausible import MOST_AXES, EffectDraws
from likelier.fitting.prediction import Placed, placed_on, placed_with, predicted
from likelier.graph.expr import BY_ROW, Expr, constant
from likelier.graph.walk import substitute, symbols
from likelier.inference.bootstrap import can_simulate, percentile_ends
from likelier.inference.calibration import Aim
from likelier.inference.defaults import quantity_intervals
from likelier.inference.joint import Joint, effect_draws, plausible
from likelier.inference.profile import MOST_INVOLVED, wald_quantity
from likelier.inference.quantities import Quantity
from likelier.language.responses import sources
from likelier.model.expressions import Expression
from likelier.model.hierarchy import groupings_of, hierarchy_of
from likelier.model.prediction import refuse_unestimated
from likelier.model.sample import evaluator
from likelier.model.subsample import kinds

_NUMBERS_AT_ONCE, _LONG_TAILED = 2**21, 4


class Individual(NamedTuple):
    """One definition, at a row of the table for each combination of its `keys`, which follow those of any `by`.

    `values` has the estimate, its error and the two ends. `method` is "posterior", "profile" or "wald".
    """

    keys: tuple[str, ...]
    rows: Ints
    values: Floats
    method: str
    notes: tuple[str, ...] = ()


def individuals(fitted: Fitted, texts: Sequence[str], level: float) -> dict[str, Individual]:
    placed, each = placed_with(placed_on(fitted, None), texts)
    usable = can_simulate(fitted, np.arange(fitted.density.units), not fitted.integrated)
    draws = effect_draws(plausible(fitted, level, MOST_AXES)) if fitted.integrated else None
    wanted = {name: one for slots in each for name, one in slots.items()}
    cases = {name: cases_of(placed, name, one) for name, one in wanted.items()}
    found: dict[str, Individual] = {}
    # Those of the same groups share their draws, which are most of the work.
    for keys in dict.fromkeys(keys for keys, _ in cases.values()):
        roots = {name: wanted[name].root for name in cases if cases[name][0] == keys}
        rows = cases[next(iter(roots))][1]
        effects = set(hierarchy_of(placed.design.structure).effects if draws else ())
        drawn = {name: root for name, root in roots.items() if not effects.isdisjoint(symbols([root]))}
        values = _given_the_data(placed, draws, [*drawn.values()], rows, level) if draws and drawn else ()
        results = {name: (x, "posterior") for name, x in zip(drawn, values, strict=True)}
        results |= {name: _estimated(placed, x, rows, level) for name, x in roots.items() if name not in drawn}
        own = placed.design.sample.table_rows(rows)
        if has_ridge(fitted).any():
            there = predicted(placed, None, [*roots.values()])
            for name, (x, method) in results.items():
                # A profile follows the ridge, as joint draws may, and so its ends stand.
                is_open, stands = np.isnan(there[roots[name]][own]), np.full(len(own), method == "profile")
                if draws and name in drawn and isinstance(draws.errors, Joint):
                    stands = draws.errors.follows_ridges(roots[name])[placed.unit_of_row[own]]
                x[0, is_open] = x[1:, is_open & ~stands] = np.nan
        for x, method in results.values():
            x[:, (method == "posterior") & ~np.isin(placed.unit_of_row[own], usable)] = np.nan
        own = own if placed.rows is None else placed.rows[own]
        found |= {
            name: Individual(keys, own, x, how, _notes(name, x, level) * (how == "posterior"))
            for name, (x, how) in results.items()
        }
    return {name: found[name] for name in wanted}


def _is_long_tailed(values: Floats, level: float) -> Flags:
    """Whether an error is several times what its interval suggests."""
    with np.errstate(invalid="ignore"):
        suggested = (values[3] - values[2]) / (2 * NormalDist().inv_cdf(0.5 + level / 2))
    return np.asarray((suggested > 0) & (values[1] > _LONG_TAILED * suggested))


def _notes(name: str, values: Floats, level: float) -> tuple[str, ...]:
    count = int((_is_long_tailed(values, level) | (np.isnan(values[1]) & (values[3] > values[2]))).sum())
    note = (
        f"For {count:,} group(s) the posterior of {name} has so long a tail that its error comes from a few far "
        "values. Report the interval."
    )
    return (note,) * bool(count)


def cases_of(placed: Placed, name: str, expression: Expression) -> tuple[tuple[str, ...], Ints]:
    """The headers that tell its values apart, and a row of the sample for each combination of them."""
    structure, sample, leaves = placed.design.structure, placed.design.sample, symbols([expression.root])
    changing = {*(x.symbol for x in structure.states), *(x for one in structure.observations for x in one.columns)}
    if not changing.isdisjoint(leaves):
        raise ModelError(
            f"{name} reads a state or a response, and so has a value for each row and not for each group. Use "
            + option("values", [name], words=f'predict(values=["{name}"])')
            + "."
        )
    if expression.is_text or not expression.root.has_parameters:
        raise ModelError(f"{name} depends on no parameter or random effect, so there is nothing to estimate.")
    placed.design.require([expression.root])
    refuse_unestimated(structure, [expression.root], placed.fitted.density.parameter_values(placed.fitted.point))
    effects = hierarchy_of(structure).effects if structure.effects else ()
    groupings = [one for one in groupings_of(structure) if not set(effects[one.effects]).isdisjoint(leaves)]
    keys = list(dict.fromkeys(key for one in groupings for key in one.keys))
    columns = sources(structure, (leaf for leaf in leaves if leaf.varies == BY_ROW))
    is_scored = np.zeros(len(placed.table), bool)
    is_scored[placed.fitted.density.sample.table_rows()] = True
    is_scored = (is_scored if placed.rows is None else is_scored[placed.rows])[sample.table_rows()]
    rows = np.flatnonzero(is_scored & ~np.isnan([0.0 * is_scored, *map(sample.column, (*keys, *columns))]).any(axis=0))
    if len(rows) == 0:
        raise ModelError(f"{name} needs a blank in every row that was fitted.")
    kind = kinds([sample.unit_of_row[rows], *(sample.columns[key][rows] for key in keys)])
    # A column that tells no more rows apart, as a participant's age does not, is no key. Indexes are tried first.
    for leaf in sorted(columns, key=lambda leaf: leaf.name not in structure.roles.with_levels):
        if (finer := kinds([kind, sample.columns[leaf][rows]])).max() > kind.max():
            keys, kind = [*keys, leaf], finer
    headers = (header for header in structure.headers(keys) if header not in placed.fitted.setup.by)
    return tuple(headers), rows[np.unique(kind, return_index=True)[1]]


def _estimated(placed: Placed, root: Expr, rows: Ints, level: float) -> tuple[Floats, str]:
    """As `derive` would give it at each of these rows."""
    fitted, sample = placed.fitted, placed.design.sample
    units, columns = placed.units[sample.unit_of_row[rows]], sample.given(symbols([root]), {}, rows)
    whole = Quantity(root, fitted.density.symbols, columns)
    if len(whole.involved) <= MOST_INVOLVED:
        found = quantity_intervals(fitted, units, whole, Aim(level, 0))
        return np.vstack([found.estimate, found.error, found.ends]), "profile"
    # At one row it reads few of an index's parameters.
    at_rows = (substitute([root], {leaf: constant(x[i]) for leaf, x in columns.items()})[0] for i in range(len(rows)))
    each = [wald_quantity(fitted, units[[i]], Quantity(x, whole.parameters), level) for i, x in enumerate(at_rows)]
    return np.hstack([np.vstack([one.estimate, one.error, one.ends]) for one in each]), "wald"


def _given_the_data(placed: Placed, draws: EffectDraws, roots: Sequence[Expr], rows: Ints, level: float) -> Floats:
    """(roots, 4, rows). The mean is at the estimates. For the rest these vary too, and the effects follow them."""
    sample, density, evaluate = placed.design.sample, placed.fitted.density, evaluator(tuple(roots))
    own, effects = sample.table_rows(rows), hierarchy_of(placed.design.structure).effects
    groups = draws.groups_at(placed.design.table, placed.unit_of_row)[:, own]
    found, units = np.empty((len(roots), 4, len(rows))), placed.unit_of_row[own]
    lopsided, strained, is_read = Lopsided(draws), np.zeros(groups.shape, bool), np.zeros(len(effects), bool)
    for one in groupings_of(placed.design.structure):
        is_read[one.effects] = not set(effects[one.effects]).isdisjoint(evaluate.symbols)
    size = max(1, _NUMBERS_AT_ONCE // (draws.count * max(len(effects), len(evaluate.symbols))))

    def summarise(block: Ints, points: Floats, fixed: Floats, moving: Floats) -> None:
        columns = {leaf: x[:, None] for leaf, x in sample.given(evaluate.symbols, {}, rows[block]).items()}
        at_estimates, varied = (
            evaluate(columns | density.parameter_values(at) | dict(zip(effects, x, strict=True)))
            for at, x in ((placed.fitted.point[:, units[block], None], fixed), (points, moving))
        )
        for result, plain, values in zip(found, at_estimates, varied, strict=True):
            # A draw beyond an edge of the valid region has no value, and no likelihood either.
            plain, values = (
                np.ma.masked_invalid(np.broadcast_to(x, like.shape[1:]))
                for x, like in ((plain, fixed), (values, moving))
            )
            moments = np.ma.filled(np.ma.array([plain.mean(axis=1), values.std(axis=1)]), np.nan)
            result[:, block] = *moments, *percentile_ends(values.filled(np.nan), level)

    def drawn(count: int, units: Ints) -> Floats:
        distinct, which = np.unique(units, return_inverse=True)
        return draws.errors.drawn(count, distinct)[:, which if len(distinct) > 1 else which[:1]]

    for block in np.split(np.arange(len(rows)), range(size, len(rows), size)):
        standard = draws.standard(groups[:, block])
        both = draws.moments(groups[:, block]), draws.following(groups[:, block], draws.count)
        strained[:, block] = lopsided.are_strained(groups[:, block], standard, *(sds for _, sds in both))
        # The effects that no root reads do not matter.
        strained[:, block] &= is_read[:, None]
        if (is_plain := ~strained[:, block].any(axis=0)).any():
            stretched = ((means + sds * standard).compress(is_plain, axis=1) for means, sds in both)
            summarise(block[is_plain], drawn(draws.count, units[block[is_plain]]), *stretched)
    if len(left := np.flatnonzero(strained.any(axis=0))):
        sets = lopsided.affordable(groups, strained)
        for block in np.split(left, range(size, len(left), size)):
            points, shape = drawn(sets, units[block]), (len(placed.fitted.point), len(block), sets)
            fixed, moving = (
                lopsided.anew(groups[:, block], strained[:, block], np.broadcast_to(x, shape), sets, x is points)
                for x in (placed.fitted.point[:, units[block], None], points)
            )
            summarise(block, points.repeat(moving.shape[2] // sets, axis=2), fixed, moving)
    if any(is_read[one.effects].any() for one in lopsided.kept_normal):
        # A normal tail that the data may rule out must not decide a mean or an error.
        for values in found:
            values[:2, _is_long_tailed(values, level)] = np.nan
    return found
