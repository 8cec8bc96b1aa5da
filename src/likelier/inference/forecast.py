"""Prediction intervals: where a new observation will lie, given that the parameters are only estimates.

A normal model has Student's interval. Any other is simulated, from refits to data sets drawn from the fit where those
are affordable. Estimates from few rows are biased as well as uncertain, so there the interval is also calibrated
(Beran 1990): a new observation lies as far out in the fitted distribution as the fit's own draws lie in the refits'.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, stdtrit

from likelier.arrays import Flags, Floats, Ints
from likelier.errors import DataError, LikelierError, listing
from likelier.families.base import Family
from likelier.families.normal import Normal
from likelier.families.wrapping import Coarsened
from likelier.fitting.inputs import generator
from likelier.fitting.plausible import MOST_AXES
from likelier.fitting.prediction import PREDICTED_FOR, Placed, blanked, checked_effects, open_rows, to_draw_from
from likelier.fitting.refit import starts_of
from likelier.graph.expr import INFINITY, NAN, ONE, ZERO, Expr, all_of, is_blank, where
from likelier.graph.scan import State, changed
from likelier.graph.walk import substitute, symbols
from likelier.inference.bands import student_ends
from likelier.inference.bootstrap import Plan, Refitted, can_simulate, percentile_ends, quantiles
from likelier.inference.influence import refit_costs
from likelier.inference.joint import Joint, effect_draws, plausible
from likelier.language.structure import Observation
from likelier.model.hierarchy import hierarchy_of
from likelier.model.population import without_groups
from likelier.model.prediction import RESIDUAL_SD, as_words, suffix_of, validity
from likelier.model.sample import Sample, evaluator
from likelier.model.subsample import kinds
from likelier.optimize.verdict import UNBOUNDED

# Draws for all the rows together; and for one row, the fewest without calibration and with it, and the most.
_DRAWS, _FEWEST, _FEWEST_CALIBRATED, _MOST = 2**22, 4000, 20_000, 200_000
_DRAWS_AT_ONCE, _MOST_HELD = 2**19, 10**8
# Sets of parameters for each unit, and the nanoseconds that their refits may take in all.
_REFITS, _AFFORDABLE = 500, 5e9
# Times the cost of the quickest group's.
_SLOW = 10
# With this many rows, or groups, for each parameter, calibration moves an end by less than its simulation error.
_MANY = 100
# The normal scores at which a distribution is pinned down, to put it on a scale where it has a mean and an sd.
_SCORES, _FAR = np.linspace(-3, 3, 13), 1e6


class Forecast(NamedTuple):
    """`ends` are (2, rows), by the name of the expectation that they surround.

    `method` is "t", "calibrated", "bootstrap", "wald" or "joint". If a study's groups differ, it lists theirs.
    """

    ends: dict[str, Any]
    method: str
    notes: tuple[str, ...] = ()


def forecast(placed: Placed, level: float, effects: str | None, seed: int) -> Forecast:
    fitted, structure = placed.fitted, placed.design.structure
    effects = checked_effects(fitted, effects, PREDICTED_FOR)
    observations = [one._replace(family=uncoarsened(one, fitted.is_least_squares)) for one in structure.scored]
    moments: dict[str, tuple[Expr, Expr]] = {}
    for one in observations if all(isinstance(one.family, Normal) for one in observations) and not effects else ():
        pairs = zip(
            one.family.arguments(),
            moments.get(name := "predicted" + suffix_of(structure, one), (NAN, NAN)),
            strict=True,
        )
        mean, sd = (where(one.applies, x, others) for x, others in pairs)
        moments[name] = mean, sd
    (found, is_left), units = student_ends(placed, moments, level), placed.unit_of_row
    is_open = open_rows(placed, effects)
    if is_open.any() and isinstance(errors := plausible(fitted, level), Joint):
        is_open = is_open & ~errors.follows_ridges(*(x for one in observations for x in one.family.arguments()))[units]
    is_left = np.isin(units, units[is_left & ~is_open]) if found else is_left
    methods, notes = ["t"] * (not is_left.all()), list[str]()
    # A group whose refits are slow, as those of an unidentified one are, must not deprive the others of theirs.
    costs = refit_costs(fitted.working)[units] if is_left.any() else np.zeros(len(units))
    is_slow = costs > _SLOW * costs[is_left].min(initial=np.inf)
    for rows in filter(len, map(np.flatnonzero, (is_left & ~is_slow, is_left & is_slow))):
        simulation = _Simulation(placed if len(rows) == len(units) else placed.of_rows(rows), level, effects, seed)
        for name, ends in simulation.all_ends(observations, level).items():
            found.setdefault(name, np.empty((2, len(units)), ends.dtype))[:, rows] = ends
        methods, notes = [*methods, simulation.method], [*notes, *simulation.notes()]
    found = {name: blanked(ends, is_open) for name, ends in found.items()}
    return Forecast(found, ", ".join(dict.fromkeys(methods)), tuple(notes))


def uncoarsened(observation: Observation, is_least_squares: bool) -> Family:
    """That of the true values, which is what `predicted` is the mean of."""
    family = observation.family
    if is_least_squares and (curve := family.curve()) is not None:
        return Normal(curve, RESIDUAL_SD)
    return family.d if isinstance(family, Coarsened) else family


def _unless_failed(plan: Plan, refitted: Refitted) -> Floats:
    found = refitted.found
    return np.where(found.status < UNBOUNDED, [*refitted.density.parameters(found.point).values()], np.nan)


def _refitted(plan: Plan) -> Floats:
    """(parameters, units, refits). With effects they get no verdict: that of one runaway outlasts a hundred refits."""
    if not plan.fitted.integrated:
        return plan.run(_unless_failed, "Refitting", None)
    starts, found = starts_of(plan.fitted).point, []
    for drawn, parents in map(plan.draw, plan.blocks):
        points, lanes = starts[:, parents], np.arange(len(parents))
        runs = drawn.refined_near(points, lanes).approach(points, lanes)
        found.append(np.where(runs.value < np.inf, runs.point, np.nan))
    return np.hstack(found).reshape(len(starts), -1, plan.count)


class _Simulation:
    def __init__(self, placed: Placed, level: float, effects: str | None, seed: int) -> None:
        self.placed, self.fitted, self.structure, self.seed = placed, placed.fitted, placed.design.structure, seed
        # It orders the rows and says what columns they need, which a new group's key is not.
        plain = without_groups(self.structure, placed.design.table, placed.unit_of_row, "typical") if effects else None
        self.design, self.states = plain or placed.design, placed.design.states
        self.rng, self.is_typical, sample = generator(seed), effects == "typical", self.design.sample
        self.errors = plausible(self.fitted, level, MOST_AXES if effects == "group" else None, seed)
        self.draws = effect_draws(self.errors) if effects == "group" else None
        self.effects = hierarchy_of(self.structure).effects if effects else ()
        self.unit_of_row, self.groups = placed.units[sample.unit_of_row], np.full((len(self.effects), len(sample)), -1)
        if self.draws:
            self.groups = self.draws.groups_at(self.design.table, placed.unit_of_row)[:, sample.table_rows()]
        self.estimates = to_draw_from(self.fitted, np.arange(self.fitted.density.units))
        self.method = "joint" if isinstance(self.errors, Joint) else "wald" if self.refits is None else "bootstrap"
        self.sets = self.errors.kept if isinstance(self.errors, Joint) else _REFITS
        self.drawn = self.invalid = 0

    @cached_property
    def refits(self) -> Floats | None:
        """(parameters, the fit's units, refits) of the working fit, with any residual sd last. NaN where one failed."""
        working, units = self.errors.working, self.placed.units
        # Shrunken estimates vary less than the parameters are in doubt, and so do those from a trend that ends near 0.
        if working.has_priors or isinstance(self.errors, Joint):
            return None
        if self.errors.axes.shape[2] < len(working.point) or _REFITS * refit_costs(working)[units].sum() > _AFFORDABLE:
            return None
        units = units[can_simulate(working, units)]
        points = np.full((len(self.estimates), working.density.units, _REFITS), np.nan)
        # Data that were censored by a flag cannot be drawn as they were recorded, but they can be resampled.
        for kind in ("parametric", "row"):
            with suppress(LikelierError):
                points[:, units] = _refitted(Plan(working, units, _REFITS, kind, seed=self.seed))
                return points
        return None

    def notes(self) -> Iterator[str]:
        fitted, units = self.fitted, self.placed.units
        unknown = self.errors.is_known[units].any(axis=0)
        if self.refits is None and unknown.any():
            names = listing(np.array(fitted.setup.names)[unknown])
            yield f"The prediction intervals take {names} as known, for want of a standard error."
        if self.invalid > 1e-3 * self.drawn:
            yield (
                f"Of the draws for the prediction intervals, {100 * self.invalid / self.drawn:.2g}% were left out, "
                "because a refit failed or the model is not valid there."
            )

    def all_ends(self, observations: Sequence[Observation], level: float) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for one in observations:
            add_ends(found, self._ends(one, level))
        return found

    def _ends(self, observation: Observation, level: float) -> dict[str, Any]:
        design, family, sample = self.design, observation.family, self.design.sample
        needed = [observation.applies, *family.arguments()]
        design.require(needed := [*needed, *(hierarchy_of(self.structure).values if (self.groups < 0).any() else ())])
        leaves = symbols(needed)
        if self.states:
            kind = np.arange(len(sample))
        else:
            kind = kinds([self.unit_of_row, *self.groups, *(sample.columns[x] for x in leaves if x in sample.columns)])
        rows, cells = np.unique(kind, return_index=True)[1], family.cells(observation.response)
        ends = np.full((2, family.columns if cells else 1, len(rows)), np.nan)
        patterns = 2 ** np.arange(len(self.groups)) @ (self.groups[:, rows] >= 0)
        for pattern in np.unique(patterns):
            chosen = np.flatnonzero(patterns == pattern)
            for block, found in self._by_block(observation, rows, chosen, level):
                ends[..., block] = np.where(patterns[block] == pattern, found, ends[..., block])
        return named_ends(self.placed._replace(design=design), observation, design.in_table_order(ends[..., kind]))

    def _by_block(self, one: Observation, rows: Ints, chosen: Ints, level: float) -> Iterator[tuple[Ints, Floats]]:
        """For the `chosen` of the rows, at which the same effects are known. A block holds whole sequences."""
        fitted, is_known = self.fitted, self.groups[:, rows[chosen[0]]] >= 0
        cases = fitted.density.sample.counts[self.placed.units].min()
        if fitted.integrated and not is_known.all() and not self.is_typical:
            cases = fitted.integrated.group_counts.min()
        # Without refits it cannot know the estimates' bias, but still gives the long tails that an unsure sd implies,
        # unless that is drawn by its likelihood.
        calibrates = cases < _MANY * len(fitted.point) and not (self.refits is None and len(self.errors.skewed))
        self.method = "calibrated" if calibrates and self.refits is not None else self.method
        each = int(np.clip(_DRAWS // len(chosen), _FEWEST_CALIBRATED if calibrates else _FEWEST, _MOST)) // self.sets
        size, starts = max(1, _DRAWS_AT_ONCE // (each * self.sets)), np.arange(len(chosen))
        if self.states:
            chosen, starts = np.arange(len(rows)), self.design.sample.sequences[:-1]
        for block in np.split(chosen, starts[np.flatnonzero(np.diff(starts // size)) + 1]):
            if len(block) * each * self.sets > _MOST_HELD:
                raise DataError(
                    f"A sequence has {len(block):,} rows, and prediction intervals can be simulated for "
                    f"{_MOST_HELD // (each * self.sets):,} at once. Give fewer."
                )
            draws = self._draws(one, rows[block], is_known, each, True)
            plain = self._draws(one, rows[block], is_known, each if calibrates else 1, False)
            is_valid = np.isnan(plain).mean(axis=(2, 3)) < 0.5
            self.drawn += is_valid.sum() * each * self.sets
            self.invalid += int(np.isnan(draws[is_valid]).sum())
            ends = np.full((2, *is_valid.shape), np.nan)
            if one.family.angles():
                draws, plain = (unwrapped(x, plain, (2, 3)) for x in (draws, plain))
            if calibrates:
                for place in zip(*np.nonzero(is_valid), strict=True):
                    ends[:, *place] = _calibrated(draws[place], plain[place], level)
            else:
                ends[:, is_valid] = percentile_ends(draws[is_valid].reshape(-1, each * self.sets), level)
            yield block, np.floor(ends) if one.family.discrete else ends

    def _given(self, rows: Ints, is_known: Flags, each: int, varies: bool) -> dict[Expr, Floats]:
        """The parameters, and the known effects or else the standard ones. They broadcast to (rows, refits, each)."""
        units, which = np.unique(self.unit_of_row[rows], return_inverse=True)
        which, size, errors = which if len(units) > 1 else which[:1], len(self.fitted.point), self.errors
        points = np.array([x[units, None] for x in self.estimates.values()]).reshape(-1, len(units), 1)
        steps = np.zeros((1, errors.axes.shape[2], 1))
        if varies and self.refits is None:
            points = np.vstack([errors.drawn(self.sets, units), points[size:].repeat(self.sets, axis=2)])
        elif varies and self.refits is not None:
            own = self.refits[:, units]
            steps = errors.steps_to(own[:size], units)[which]
            points = np.vstack([errors.written(own[:size], units), own[size:]])
        given = {leaf: x[which, :, None] for leaf, x in zip(self.estimates, points, strict=True)}
        if self.effects:
            shape, leaves = (1, self.sets, each), hierarchy_of(self.structure).standard
            given |= {leaf: self.rng.standard_normal(shape) * (not self.is_typical) for leaf in leaves}
        if self.draws and is_known.any():
            groups, picks = self.groups[:, rows], self.rng.integers(self.draws.count, size=(self.sets, each))
            is_drawn = varies and self.refits is None
            moments = self.draws.following(groups, self.sets) if is_drawn else self.draws.moments(groups, steps)
            standard, (means, sds) = self.draws.standard(groups), moments[..., None]
            for index in np.flatnonzero(is_known):
                given[self.effects[index]] = means[index] + sds[index] * standard[index][:, picks]
        return given

    def _draws(self, observation: Observation, rows: Ints, is_known: Flags, each: int, varies: bool) -> Floats:
        """(columns, rows, refits, each), NaN where the model is not valid. Counts are spread over their steps.

        Unless it `varies`, every refit has the estimates themselves.
        """
        structure, family, given = self.structure, observation.family, self._given(rows, is_known, each, varies)
        sample, places = self.design.sample.take(rows, np.array([len(rows)])), dict[Expr, Expr]()
        if self.effects:
            hierarchy = hierarchy_of(structure)
            chosen = np.where(is_known, np.array(self.effects), np.array(hierarchy.given)).tolist()
            places = dict(zip(self.effects, hierarchy.resolved(chosen), strict=True))
        states = changed(self.states, lambda roots: substitute(roots, places))
        present = {leaf for leaf, facts in structure.columns.items() if facts.header is not None}
        tests = [validity(structure, {*given, *self.effects, *present, *(state.symbol for state in states)})]
        tests += [observation.applies, *(~is_blank(x) for x in family.arguments())]
        cells = family.cells(observation.response)
        found = np.full((family.columns if cells else 1, len(rows), self.sets, each), np.nan)
        size = max(1, _DRAWS_AT_ONCE // (len(rows) * each))
        for some in (slice(begin, begin + size) for begin in range(0, self.sets, size)):
            own, part = {leaf: x[:, some] if x.shape[1] > 1 else x for leaf, x in given.items()}, found[:, :, some]
            values = partial(_values, sample, own, places, states)
            valid = np.broadcast_to(values(all_of(tests)) > 0, part.shape[1:])
            part[:, valid] = ordered_draws(observation, self.rng, partial(_where_valid, values, valid))
        return found


def add_ends(found: dict[str, Any], others: Mapping[str, Any]) -> None:
    """Several statements may describe one response, each at some of the rows."""
    for name, ends in others.items():
        is_lacking = np.isnan(ends) if ends.dtype.kind == "f" else np.isin(ends, np.array([None]))
        found[name] = np.where(is_lacking, found.get(name, ends), ends)


def ordered_draws(observation: Observation, rng: np.random.Generator, values: Callable[[Expr], Floats]) -> Floats:
    """(columns, draws) on a scale that has quantiles: a level is its place, and counts are spread over their steps."""
    family, cells = observation.family, observation.family.cells(observation.response)
    drawn: Any = np.atleast_2d(family.sample(rng, cache(values)))[: family.columns if cells else 1]
    if cells and family.columns == 1:
        order = np.argsort(codes := np.array([cell.value for cell in cells]))
        drawn = order[np.searchsorted(codes[order], drawn)]
    return np.asarray(drawn + rng.random(drawn.shape) if family.discrete else drawn)


def unwrapped(angles: Floats, around: Floats, axes: tuple[int, ...]) -> Floats:
    """Within half a turn of the mean direction of those `around`."""
    centre = np.angle(np.nansum(np.exp(1j * around), axis=axes, keepdims=True))
    return np.asarray(centre + (angles - centre + np.pi) % (2 * np.pi) - np.pi)


def _where_valid(values: Callable[[Expr], Any], valid: Flags, x: Expr) -> Floats:
    spread = np.broadcast_to(values(x), valid.shape)
    return spread.ravel() if valid.all() else spread[valid]


def _values(
    sample: Sample, given: Mapping[Expr, Floats], effects: Mapping[Expr, Expr], states: Sequence[State], x: Expr
) -> Any:
    """What broadcasts to (rows, refits, draws). With a state, each of the last two walks the rows by itself."""
    evaluate = evaluator((root := substitute([x], effects)[0],))
    if not any(state.symbol in evaluate.symbols for state in states):
        return evaluate({leaf: x[:, None, None] for leaf, x in sample.columns.items()} | dict(given))[0]
    shape = np.broadcast_shapes((len(sample), 1, 1), *(x.shape for x in given.values()))
    copies = sample.of_units(np.zeros(shape[1] * shape[2], np.int64))
    columns = {leaf: np.moveaxis(np.broadcast_to(x, shape), 0, 2).ravel() for leaf, x in given.items()}
    return np.moveaxis(copies.with_columns(columns).values([root], {}, states).reshape(*shape[1:], -1), 2, 0)


@np.errstate(all="ignore")
def _calibrated(draws: Floats, plain: Floats, level: float) -> Floats:
    """One row's ends, from (refits, each) under the refits and under the estimates.

    On the scale that makes the latter standard normal, each refit's distribution is known by its mean and sd.
    """
    # Beyond the draws that scale goes straight on, in logarithms if they are positive.
    there, back = (np.log, np.exp) if not ((draws <= 0) | (plain <= 0)).any() else (np.positive, np.positive)
    knots, scores = there(quantiles(plain.ravel(), ndtr(_SCORES))), np.concatenate([[-_FAR], _SCORES, [_FAR]])
    slopes = (knots[[0, -1]] - knots[[2, -3]]) / (_SCORES[2] - _SCORES[0])
    knots = np.insert(knots, [0, len(knots)], knots[[0, -1]] + slopes * (_FAR - _SCORES[-1]))
    theirs, own = (np.interp(there(x), knots, scores) for x in (draws, plain))
    counts = (is_known := ~np.isnan(theirs)).sum(axis=1, keepdims=True)
    means = theirs.sum(axis=1, keepdims=True, where=is_known) / counts
    sds = np.sqrt(((theirs - means) ** 2).sum(axis=1, keepdims=True, where=is_known) / (counts - 1))
    pivots = percentile_ends(((own - means) / sds).ravel(), level)
    # Means and sds from so few draws would widen it as they do Student's interval.
    each, share = draws.shape[1], 0.5 + level / 2
    pivots *= NormalDist().inv_cdf(share) / (stdtrit(each - 1, share) * np.sqrt(1 + 1 / each))
    return np.asarray(back(np.interp(pivots, scores, knots)))


def named_ends(placed: Placed, observation: Observation, ends: Floats) -> dict[str, Any]:
    """From (2, columns, rows), on the scale of the expectations: counts of trials become shares of them."""
    design, family, y = placed.design, observation.family, observation.response
    cells, suffix = family.cells(y), suffix_of(design.structure, observation)
    if cells and family.columns == 1:
        codes = np.append([cell.value for cell in cells], np.nan)
        codes = codes[np.where(np.isnan(ends[:, 0]), -1, np.clip(ends[:, 0], 0, len(cells) - 1)).astype(np.int64)]
        is_text = design.structure.holds_text(observation.columns[0])
        return {"predicted" + suffix: as_words(design.structure, codes) if is_text else codes}
    trials = family.arguments()[-1] if cells else family.trials(y) if family.observed(y) is not y else ONE
    # Calibration can reach beyond the support, where that has fixed ends.
    low, high = (ZERO, trials) if cells else family.support()
    limits = [-INFINITY if low.has_parameters else low, INFINITY if high.has_parameters else high]
    trials_by_row, *support = design.values([trials, *limits], to_draw_from(placed.fitted, placed.units))
    with np.errstate(all="ignore"):
        ends = (ends if family.angles() else np.clip(ends, *support)) / trials_by_row
    names = [f"P({name})" for name in observation.names] if cells else ["predicted"]
    return {name + suffix: ends[:, index] for index, name in enumerate(names)}
