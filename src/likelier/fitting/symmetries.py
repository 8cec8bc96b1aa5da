"""Points that are one and the same fit: like terms or components under other labels, other signs, and other turns."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations, cycle, permutations, product
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import Density
from likelier.families.base import Family
from likelier.families.mixture import Mixture
from likelier.families.summed import Summed
from likelier.families.wrapping import Wrapper
from likelier.fitting.fitted import Estimates
from likelier.graph.expr import Expr
from likelier.graph.scan import changed
from likelier.graph.walk import Evaluator, symbols
from likelier.language.indexing import key_names
from likelier.language.keys import label
from likelier.model.likelihood import Likelihood
from likelier.model.symmetry import Change, exchanges, phases, reflections
from likelier.model.typical import Typical
from likelier.optimize.descend import evaluate, values_at
from likelier.optimize.objective import Runs

_MOST_COMPONENTS = 6


class _Move(NamedTuple):
    """The parameters at `rows` take these `values` of their `sources`, and the `turned` ones then go whole turns.

    Each of the `groups`, which are numbered by row, may make the move or not.
    """

    rows: Ints
    values: list[Evaluator]
    sources: list[dict[Expr, Ints]]
    groups: Ints
    turned: Flags
    keeps_labels: bool

    def of(self, points: Floats) -> Floats:
        each = ({leaf: points[rows] for leaf, rows in sources.items()} for sources in self.sources)
        return np.vstack([value(given)[0] for value, given in zip(self.values, each, strict=True)])

    def pooled(self, by_row: Floats | Flags) -> Floats:
        """For each row, the sum over its group."""
        sums = np.zeros((self.groups.max() + 1, by_row.shape[1]))
        np.add.at(sums, self.groups, by_row)
        return sums[self.groups]


def has_labels(objective: Density) -> bool:
    """Whether it is a mixture, whose other optima are other components and no doubt about these."""
    return objective.has_spikes or (objective.has_formula and bool(_relabellings(objective.likelihood)))


def aligned(
    objective: Density,
    points: Floats,
    reference: Floats,
    errors: Floats,
    units: Ints | None = None,
    unsure: Flags | None = None,
) -> Floats:
    """Each point as the equivalent one that is nearest to its `reference`. By default there is one for every unit.

    Parameters that are `unsure` and have to change become NaN, as do those that change with them.
    """
    if points.size == 0 or not (moves := _moves_of(objective)):
        return points
    units = np.arange(points.shape[1]) if units is None else units
    best, scale = points.copy(), np.where(errors > 0, errors, 0.3 * objective.space.reach_at(reference, units))
    lost = np.zeros(points.shape, bool)

    def gain(move: _Move, old: Floats, new: Floats) -> Floats:
        before, after = (((x - reference[move.rows]) / scale[move.rows]) ** 2 for x in (old, new))
        return np.asarray(before * (1 - 1e-9) - after)

    for move, made in _improving(objective, moves, best, units, reference, gain):
        if unsure is not None:
            lost[move.rows] |= made & (move.pooled((unsure | lost)[move.rows]) > 0)
    return np.where(lost, np.nan, best)


def with_plain_signs(density: Density, runs: Runs) -> Runs:
    """With positive amplitudes and widths, wherever that makes no other parameter negative, and with small phases."""
    if not (moves := [move for move in _moves_of(density) if move.keeps_labels]):
        return runs
    lanes = np.flatnonzero(runs.value < np.inf)
    best, units = runs.point[:, lanes], runs.units[lanes]
    middle = np.clip(0.0, density.lower[:, units] + np.pi, density.upper[:, units] - np.pi)

    def gain(move: _Move, old: Floats, new: Floats) -> Floats:
        before, after = (np.arctan(np.abs(x - middle[move.rows])) for x in (old, new))
        return np.select([move.turned[:, None], new < 0, old < 0], [1e-3 * (before - after - 1e-9), -np.inf, 1.0], 0.0)

    if not list(_improving(density, moves, best, units, middle, gain)):
        return runs
    moved = (best != runs.point[:, lanes]).any(axis=0)
    old = runs[lanes[moved]]
    new = evaluate(density, best[:, moved], old.units, old.smoothing)
    return runs.replaced(lanes[moved], new.changed(new.at.converged, old.converged))


def images(density: Density, point: Floats) -> Floats:
    """(parameters, images): where one move of one group takes the point, which may be just as good a fit."""
    found = []
    for move in _moves_of(density):
        with np.errstate(all="ignore"):
            new = move.of(point[:, None])[:, 0]
        for group, turns in product(range(move.groups.max() + 1), (0, -1, 1) if move.turned.any() else (0,)):
            found.append(image := point.copy())
            image[move.rows] = np.where(move.groups == group, new + 2 * np.pi * turns * move.turned, point[move.rows])
    return np.reshape(found, (-1, len(point))).T


def _improving(
    objective: Density,
    moves: Sequence[_Move],
    best: Floats,
    units: Ints,
    centre: Floats,
    gain: Callable[[_Move, Floats, Floats], Floats],
) -> Iterator[tuple[_Move, Flags]]:
    """Makes moves in `best` while any gains, and gives each with where it was made. Angles turn towards `centre`."""
    idle = 0
    for move in cycle(moves):
        if (idle := idle + 1) > len(moves):
            return
        rows = move.rows
        with np.errstate(all="ignore"):
            old, new = best[rows], move.of(best)
            new -= 2 * np.pi * np.rint((new - centre[rows]) / (2 * np.pi)) * move.turned[:, None]
            allowed = (new >= objective.lower[rows][:, units]) & (new <= objective.upper[rows][:, units])
            made = move.pooled(np.where(allowed, gain(move, old, new), -np.inf)) > 0
            if len(lanes := np.flatnonzero(made.any(axis=0))) == 0:
                continue
            # All the levels that gain are checked in one evaluation.
            new, both = np.where(made, new, old), np.tile(best[:, lanes], 2)
            both[rows, len(lanes) :] = new[:, lanes]
            here, there = values_at(objective, both, np.tile(units[lanes], 2)).value.reshape(2, -1)
            made[:, lanes] &= np.abs(there - here) < 1e-6
        if made.any():
            best[rows], idle = np.where(made, new, old), 0
            yield move, made


def _moves_of(objective: Density) -> list[_Move]:
    return _moves(objective.likelihood) if objective.has_formula and not objective.has_one_minimum else []


_typical = lru_cache(maxsize=128)(Typical)


@lru_cache(maxsize=128)
def _moves(likelihood: Likelihood) -> list[_Move]:
    """From these the model's symmetries are composed. Whether one holds is checked by value, wherever it is made."""
    typical = _typical(likelihood)
    parameters, roots = typical.parameters, typical.of(likelihood.roots)
    signs = list(reflections(roots[0], changed(likelihood.states, typical.of), parameters))
    turning = phases(roots, parameters)
    of_phase = {x for terms in turning.values() for x in terms}
    changes = (*_relabellings(likelihood), *exchanges(roots, parameters), *signs)
    distinct = {frozenset(change.items()): change for change in changes if change}.values()
    # A frequency too may be a whole turn away, where the times are whole numbers.
    turns = [({p: p}, {p}, p in of_phase) for p in symbols(turning) if p in parameters]
    return [
        _Move(
            np.hstack(targets),
            [Evaluator([value]) for value in change.values()],
            sources,
            groups,
            np.repeat([p in turned for p in change], list(map(len, targets))),
            keeps_labels,
        )
        for change, turned, keeps_labels in (*((change, of_phase, change in signs) for change in distinct), *turns)
        for targets, sources, groups in typical.spread(change)
    ]


@lru_cache(maxsize=128)
def _relabellings(likelihood: Likelihood) -> list[Change]:
    """A mixture's components trade places. Its logarithms hide from the graph that the weights are alike."""
    found: list[Change] = []
    for one in likelihood.observations:
        family = one.family
        while isinstance(family, Wrapper):
            family = family.d
        if type(family) is Mixture and len(family.components) <= _MOST_COMPONENTS:
            orders = permutations(range(len(family.weights)))
            found += _swaps([[part] for part in family.components], family.weights, orders, _typical(likelihood))
    found += _hidden_swaps(likelihood)
    return [moved for swap in found if (moved := {p: x for p, x in swap.items() if x is not p})]


def _hidden_swaps(likelihood: Likelihood) -> Iterator[Change]:
    """Two levels of a hidden variable trade places, with all that is indexed by it."""
    structure, typical = likelihood.structure, _typical(likelihood)
    if not (hidden := structure.hidden):
        return
    summed = [one.family for one in likelihood.observations if isinstance(one.family, Summed)]
    by_label = {structure.variables[p][:2]: p for p in typical.parameters}
    for name in hidden.combinations[0]:
        levels = list(dict.fromkeys(one[name] for one in hidden.combinations))
        parts = [
            [x.components[i] for x in summed for i, one in enumerate(hidden.combinations) if one[name] == level]
            for level in levels
        ]
        keys = {name, getattr(structure.outline.hidden[name].distribution.args[0], "name", name)}
        places = {own: [key in keys for key in key_names(term)] for own, term in structure.outline.indexed.items()}
        for i, j in combinations(range(len(levels)), 2):
            order, pair = [{i: j, j: i}.get(x, x) for x in range(len(levels))], (label(levels[i]), label(levels[j]))
            other, indexed = dict(zip(pair, pair[::-1], strict=True)), {}
            for (own, cell), p in by_label.items():
                moved = (other.get(x, x) if is_key else x for x, is_key in zip(cell, places.get(own, ()), strict=False))
                indexed[p] = by_label.get((own, tuple(moved)), p)
            swap = next(_swaps(parts, hidden.priors.get(name, ()), [order], typical), {})
            yield {**swap, **{p: q for p, q in indexed.items() if q is not p}}


def _parameters_of(families: Sequence[Family], typical: Typical) -> list[Expr]:
    each = (set(symbols([x])) for family in families for x in typical.of(family.determinants()))
    return list(dict.fromkeys(p for leaves in each for p in typical.parameters if p in leaves))


def _swaps(
    parts: Sequence[Sequence[Family]], shares: Sequence[Expr], orders: Iterable[Sequence[int]], typical: Typical
) -> Iterator[Change]:
    weights, parameters = typical.of(shares), typical.parameters
    used, kinds = [_parameters_of(part, typical) for part in parts], [[*map(type, part)] for part in parts]
    own = [[p for p in of_part if sum(p in other for other in used) == 1] for of_part in used]
    for order in orders:
        if all(kinds[i] == kinds[j] and len(own[i]) == len(own[j]) for i, j in enumerate(order)):
            swap = {p: q for i, j in enumerate(order) for p, q in zip(own[i], own[j], strict=True)}
            swap |= {p: weights[j] for p, j in zip(weights, order, strict=False) if p in parameters}
            if weights and [*order] == [1, 0] and weights[0] not in parameters:
                # A weight on a logit or probit scale turns into its complement by a change of sign.
                swap |= {p: -p for p in symbols(weights) if p in parameters}
            yield swap


def _wrapped(points: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.asarray(points - 2 * np.pi * np.ceil(points / (2 * np.pi) - 0.5))


def within_half_a_turn(density: Density, estimates: Estimates) -> Estimates:
    """Turns each unbounded parameter of a mean direction, in the units where that leaves the likelihood as it is."""
    if not density.has_formula:
        return estimates
    likelihood, verdicts, optima = density.likelihood, estimates.verdicts, estimates.optima
    used = symbols(angle for one in likelihood.observations for angle in one.family.angles())
    # The levels of an indexed parameter enter alike, so one trial serves them all.
    by_name: defaultdict[str, list[int]] = defaultdict(list)
    for index, parameter in enumerate(likelihood.parameters if used else ()):
        if parameter in used and parameter.range == (-np.inf, np.inf):
            by_name[likelihood.structure.variables[parameter].name].append(index)
    for indices in by_name.values():
        point = verdicts.point.copy()
        point[indices] = _wrapped(point[indices])
        if np.array_equal(point, verdicts.point):
            continue
        there, here = (density.loss_at(x, verdicts.runs.units) for x in (point, verdicts.point))
        tilt = density.penalty(point, verdicts.runs.units) - density.penalty(verdicts.point, verdicts.runs.units)
        same = np.isclose(there.value + tilt, here.value, rtol=1e-11, atol=1e-9 + here.error)
        same &= ((point >= density.lower) & (point <= density.upper))[indices].all(axis=0)
        shift = np.where(same, point - verdicts.point, 0.0)
        verdicts = verdicts._replace(point=verdicts.point + shift, runs=_moved(verdicts.runs, shift))
        optima = _moved(optima, shift[:, optima.units])
    return estimates._replace(verdicts=verdicts, optima=optima)


def _moved(runs: Runs, shift: Floats) -> Runs:
    return runs.changed(runs.at.point, runs.point + shift)
