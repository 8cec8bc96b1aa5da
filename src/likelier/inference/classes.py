"""What reads a latent class, for each group: its mean given the group's data, with an interval.

Each draw of the parameters, and of any random effects, gives every class a chance and a value. The interval is that of
all these values, weighted by their chances.
"""

from collections.abc import Sequence

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError, option
from likelier.fitting.fitted import Fitted
from likelier.fitting.lopsided import Lopsided
from likelier.fitting.plausible import MOST_AXES
from likelier.fitting.prediction import Copies, Placed, placed_on, placed_with, predicted
from likelier.graph.expr import Expr
from likelier.inference.bootstrap import can_simulate
from likelier.inference.individual import Individual
from likelier.inference.joint import effect_draws, plausible
from likelier.inference.posterior import Centre
from likelier.inference.predictive import Predictive
from likelier.language.inlining import inlined
from likelier.language.parser import parse_expression
from likelier.language.responses import sources
from likelier.language.syntax import Index, Name
from likelier.model.population import with_effects
from likelier.model.subsample import kinds

# Rows times draws that are aimed at, and the bounds on the draws.
_AFFORDABLE, _FEWEST, _MOST = 4_000_000, 200, 4000


def reads_hidden(fitted: Fitted, text: str) -> bool:
    if not fitted.setup.is_text or not (model := fitted.setup.structure.outline).hidden or text in fitted.setup.names:
        return False
    terms = model.through_definitions(inlined(parse_expression(text), model.functions))
    return any(isinstance(term, Name | Index) and term.name in model.hidden for term in terms)


def by_class(fitted: Fitted, texts: Sequence[str], level: float) -> dict[str, Individual]:
    placed, each = placed_with(placed_on(fitted, None), texts)
    wanted = {name: one for slots in each for name, one in slots.items()}
    structure, sample, hidden = placed.design.structure, placed.design.sample, placed.design.structure.hidden
    assert hidden
    group = placed.design.in_table_order(kinds([sample.unit_of_row, *map(sample.column, hidden.groups)]))
    rows = np.unique(group, return_index=True)[1]
    everywhere = predicted(placed, None, [one.root for one in wanted.values()])
    for text, slots in zip(texts, each, strict=True):
        values = np.array([everywhere[one.root] for one in slots.values()])
        if not hidden.groups or not np.allclose(values, values[:, rows[group]], 1e-7, 1e-12, equal_nan=True):
            advice = option("values", [text], words=f'predict(values=["{text}"])')
            raise ModelError(
                f"{text} has a value for each row, and not one for each latent class's group. Use " + advice + "."
            )
    is_usable = np.isin(placed.unit_of_row[rows], can_simulate(fitted, np.arange(fitted.density.units)))
    roots = list(dict.fromkeys(x for one in wanted.values() for pair in one.cases for x in pair))
    fixed, varied = (dict(zip(roots, x, strict=True)) for x in _at_draws(placed, roots, rows, level))
    keys = tuple(x for x in structure.headers(sources(structure, hidden.groups)) if x not in fitted.setup.by)
    found = {}
    for name, one in wanted.items():
        mean = sum(fixed[chance] * fixed[x] for chance, x in one.cases).mean(axis=1)  # type: ignore[union-attr]
        chances, values = (np.hstack([varied[x] for x in part]) for part in zip(*one.cases, strict=True))
        summary = np.where(
            np.isnan(everywhere[one.root][rows]) | ~is_usable, np.nan, [mean, *_spread(values, chances, level)]
        )
        method = "draws" if isinstance(fitted, Centre) else "posterior"
        found[name] = Individual(keys, rows if placed.rows is None else placed.rows[rows], summary, method)
    return found


def _at_draws(placed: Placed, roots: Sequence[Expr], rows: Ints, level: float) -> tuple[Floats, Floats]:
    """(roots, rows, draws): with the parameters at their estimates, and with them drawn too."""
    fitted, design = placed.fitted, placed.design
    if isinstance(fitted, Centre):
        over = Predictive.on(placed, "group" if fitted.density.has_effects else None, len(roots))
        return (found := over.values(roots)[:, rows]), found
    errors, count = plausible(fitted, level, MOST_AXES), int(np.clip(_AFFORDABLE // len(design.table), _FEWEST, _MOST))
    count, fixed, effects = count - count % 2, 1, list[Floats | None]((None, None))
    if fitted.integrated:
        # Beside classes a group's effects have several peaks, so they are drawn anew at each set of parameters.
        draws = effect_draws(errors)
        groups, own = np.unique(draws.groups_at(design.table, placed.unit_of_row), axis=1, return_inverse=True)
        lopsided, units, every = Lopsided(draws), draws.integrated.unit_of_group[groups[0]], np.ones(groups.shape, bool)
        count = fixed = (
            min(count, lopsided.affordable(groups, every)) if lopsided.groupings else min(count, draws.count)
        )
        sets = fitted.point[:, units, None].repeat(count, axis=2), errors.drawn(count, units)
        anew = (lopsided.anew(groups, every, x, count, x is sets[1]) for x in sets)
        # One draw for each set, at a share of the posterior that changes from set to set.
        effects = [
            x.reshape(*groups.shape, count, -1)[..., range(count), np.arange(count) % (x.shape[2] // count)]
            for x in anew
        ]
    estimates = fitted.point[:, placed.units, None].repeat(fixed, axis=2)
    results = []
    for points, drawn in zip((estimates, errors.drawn(count, placed.units)), effects, strict=True):
        copies, parts, done = Copies(design, {}), [], 0
        for size in copies.sizes(points.shape[2]):
            block, some = copies.of(size)[0], slice(done, done := done + size)
            if drawn is not None:
                block = with_effects(block, drawn[:, own.ravel(), some].mT.reshape(len(drawn), -1))
            given = fitted.density.parameter_values(points[..., some].mT.reshape(len(points), size * len(placed.units)))
            parts.append(block.values(roots, given).reshape(len(roots), size, -1)[..., rows].mT)
        results.append(np.concatenate(parts, axis=2))
    return results[0], results[1]


def _spread(values: Floats, weights: Floats, level: float) -> list[Floats]:
    """For each row: the sd, and the ends of the central interval. A draw outside the valid region has no weight."""
    is_valid = np.isfinite(values) & (weights >= 0)
    values, weights = np.where(is_valid, values, 0.0), np.where(is_valid, weights, 0.0)
    with np.errstate(invalid="ignore"):
        weights /= weights.sum(axis=1, keepdims=True)
    sd = np.sqrt((weights * (values - (weights * values).sum(axis=1, keepdims=True)) ** 2).sum(axis=1))
    order = values.argsort(axis=1)
    values, below = np.take_along_axis(values, order, 1), np.take_along_axis(weights, order, 1).cumsum(axis=1)
    places = ((below >= share).argmax(axis=1) for share in ((1 - level) / 2, (1 + level) / 2))
    return [sd, *(values[np.arange(len(values)), x] + 0 * sd for x in places)]
