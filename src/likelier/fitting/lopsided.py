"""Draws of the effects of groups whose posterior is lopsided, as it is at floor or ceiling.

Most groups' draws have one shape, which is shifted and stretched as the parameters vary. But a posterior that the data
cut off on one side widens on the other alone, and stretched draws would reach values that the data rule out. So these
groups are drawn anew at each set of parameters, given the other groupings' effects there: one sweep of Gibbs's sampler.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from likelier.arrays import Flags, Floats, Ints, offsets, ranges
from likelier.density.laplace.predictors import predictors_of
from likelier.density.marginal.density import Marginal
from likelier.density.marginal.groups import Grouped
from likelier.fitting.plausible import EffectDraws, resampled_effects
from likelier.graph.expr import BY_ROW, ONE, symbol
from likelier.graph.walk import substitute, symbols
from likelier.model.hierarchy import groups_in, without_effects
from likelier.model.likelihood import STARTS_SEQUENCE, likelihood_of

# One shape errs by about its skew times the log of its stretch. A shape without skew may gain some on the way.
_MOST_STRAIN, _LEAST_SKEW = 0.1, 0.15
# A normal shape errs without any stretch, as much as the true one does with this.
_OF_A_NORMAL_SHAPE = 0.25
# The values of one effect that are weighed at each set of parameters, and how many of these, or rows, are held at once.
_NODES, _AT_ONCE = 128, 2**18
# The rows that are evaluated in about a second, and as how many a node's other work counts.
_AFFORDABLE, _ROWS_A_NODE, _FEWEST_SETS, _MOST_SETS = 10**8, 30, 100, 2000
_GOLDEN, _ENOUGH_DRAWS = (5**0.5 - 1) / 2, 512


class Lopsided:
    """Groups are numbered as `EffectDraws.groups_at` gives them, for each effect and row."""

    def __init__(self, draws: EffectDraws) -> None:
        self.draws, self.density = draws, draws.density
        hierarchy, sample, (grouping, first) = self.density.hierarchy, self.density.sample, self.density.members
        self.of_row, self.groupings = np.empty((self.density.dimensions, len(sample)), np.int64), list[slice]()
        self.counts, self.starts, rows = np.zeros(len(first), np.int64), np.zeros(len(first), np.int64), []
        for index, one in enumerate(hierarchy.groupings):
            level, own = groups_in(sample, one.keys)[0], np.flatnonzero(grouping == index)
            self.of_row[one.effects] = of_row = own[np.argsort(level[first[own]])][level]
            self.counts[own] = np.bincount(of_row)[own]
            self.starts[own] = index * len(sample) + offsets(self.counts[own])[:-1]
            rows.append(np.argsort(of_row, kind="stable"))
            # Only its own rows may speak of a group: no state carries its effects on, and no others depend on them.
            others = hierarchy.given[: one.effects.start] + hierarchy.given[one.effects.stop :]
            is_carried = self.density.states and (np.diff(of_row)[sample.columns[STARTS_SEQUENCE][1:] == 0] != 0).any()
            if not is_carried and set(hierarchy.effects[one.effects]).isdisjoint(symbols(others)):
                self.groupings.append(one.effects)
        self.rows, self.skews = np.concatenate(rows), cache(self._skews)
        self.kept_normal = [one for one in hierarchy.groupings if one.effects not in self.groupings]
        if predictors_of(self.density.likelihood).is_exact:
            self.groupings, self.kept_normal = [], []

    def are_strained(self, groups: Ints, standard: Floats, fixed: Floats, moving: Floats) -> Flags:
        """(effects, rows): where `standard` draws would mislead at the estimates' sds, or at the varying ones."""
        found, is_grouped = np.zeros(groups.shape, bool), isinstance(self.density, Grouped)
        for own in self.groupings:
            with np.errstate(all="ignore"):
                some = moving[own, :, :: max(moving.shape[2] // _ENOUGH_DRAWS, 1)]
                middle, high = np.quantile(some, [0.5, 0.99], axis=2)
                stretch = np.log(np.fmax(high, fixed[own, :, 0]) / middle) + _OF_A_NORMAL_SHAPE * (not is_grouped)
            skews = _third(standard) if is_grouped else self.skews(own.start, own.stop)[:, groups[own.start]]
            found[own] = (stretch * np.fmax(np.abs(skews), _LEAST_SKEW) > _MOST_STRAIN).any(axis=0)
        return found

    @np.errstate(all="ignore")
    def _skews(self, start: int, stop: int) -> Floats:
        """(its effects, all groups), at the medians. Doubt about other groupings adds spread and no skew."""
        draws, posterior = self.draws, np.array(self.density.posterior(self.draws.medians))
        groups, found = np.unique(self.of_row[start]), np.zeros(posterior[0, start:stop].shape)
        points = draws.medians[:, draws.integrated.unit_of_group[groups], None]
        own = self._drawn(slice(start, stop), groups, points, _NODES, lambda x: np.take_along_axis(posterior[0], x, 1))
        found[:, groups] = _third((own - own.mean(axis=2, keepdims=True)) / posterior[1, start:stop][:, groups, None])
        return found

    def affordable(self, groups: Ints, are_strained: Flags) -> int:
        """The sets of parameters at which these can be drawn `anew`."""
        work = sum(
            (self.counts[np.unique(groups[own][are_strained[own]])] + _ROWS_A_NODE).sum() * (own.stop - own.start) ** 2
            for own in self.groupings
        )
        return 2 * int(np.clip(_AFFORDABLE // (work * _NODES), _FEWEST_SETS, min(_MOST_SETS, self.draws.count)) // 2)

    def anew(self, groups: Ints, are_strained: Flags, points: Floats, sets: int, varies: bool) -> Floats:
        """(effects, rows, sets × each). `points`, (parameters, rows, sets), are drawn ones if it `varies`."""
        draws, each = self.draws, self.draws.count // sets

        def stretched(some: Ints) -> Floats:
            means, sds = draws.following(some, sets) if varies else draws.moments(some)
            return np.asarray(means + sds * draws.standard(some, sets))

        # With one grouping nothing else is drawn, so at the estimates one set serves.
        is_alone = len(self.density.hierarchy.groupings) == 1
        found = np.empty((*groups.shape, sets * each)) if is_alone else stretched(groups).repeat(each, axis=2)
        if is_alone and not varies:
            points, each = points[..., :1], sets * each
        for own in self.groupings:
            if len(rows := np.flatnonzero(are_strained[own.start])):
                distinct, first, which = np.unique(groups[own.start, rows], return_index=True, return_inverse=True)
                found[own, rows] = self._drawn(own, distinct, points[:, rows[first]], each, stretched)[:, which]
        return found

    def _drawn(self, own: slice, groups: Ints, points: Floats, each: int, others: Callable[[Ints], Floats]) -> Floats:
        """(own effects, groups, sets × each), at (parameters, groups, sets). `others` gives effects at those sets."""
        sets, size, nodes = points.shape[2], own.stop - own.start, max(_NODES, 2 ** int(np.log2(each)))
        # Together the sets' picks fill the range of shares evenly.
        shares, parts = (np.arange(each) + ((0.5 + np.arange(sets) * _GOLDEN) % 1)[:, None]) / each, []
        for some in _batches(sets * self.counts[groups]):
            density, lanes = self._apart(own, groups[some], sets, others)
            at, turns = points[:, some].reshape(len(points), -1), np.arange(len(lanes)) % sets
            batches = _batches(np.full(len(lanes), nodes * size**2))
            parts += [resampled_effects(density, lanes[x], at[:, x], nodes, shares[turns[x]]) for x in batches]
        return np.concatenate(parts, axis=1).reshape(size, len(groups), sets * each)

    def _apart(self, own: slice, groups: Ints, sets: int, others: Callable[[Ints], Floats]) -> tuple[Grouped, Ints]:
        """A density in which the other effects are columns, and its group for each of these groups and sets."""
        if isinstance(density := self.density, Grouped):
            return density, groups.repeat(sets)
        likelihood, effects, counts = density.likelihood, density.hierarchy.effects, self.counts[groups]
        known = {x: symbol(f"known effect {i}", BY_ROW) for i, x in enumerate(effects) if x not in effects[own]}
        kept = tuple(
            one._replace(means=tuple(substitute(one.means, known)), sds=tuple(substitute(one.sds, known)))
            for one in likelihood.structure.effects
            if one.symbols[0] not in known
        )
        structure = replace(without_effects(likelihood.structure, [known.get(x, x) for x in effects]), effects=kept)
        likelihood = likelihood_of(
            structure, False, likelihood.weight is not ONE, likelihood.blanks, likelihood.proportions
        )
        rows, sizes = self.rows[ranges(self.starts[groups], counts)], counts.repeat(sets)
        places, turns = ranges(offsets(counts)[:-1].repeat(sets), sizes), (np.arange(len(sizes)) % sets).repeat(sizes)
        values = others(self.of_row[:, rows]).reshape(len(effects), len(rows), sets)[:, places, turns]
        columns = {known[leaf]: x.copy() for leaf, x in zip(effects, values, strict=True) if leaf in known}
        sample = density.sample.take(rows[places], sizes).with_columns(columns)
        return Marginal(likelihood, sample, density.table), np.arange(len(sizes))


def _third(standard: Floats) -> Floats:
    return np.asarray((standard * standard * standard).mean(axis=-1))


def _batches(sizes: Ints) -> Iterator[Ints]:
    yield from np.split(np.arange(len(sizes)), 1 + np.flatnonzero(np.diff(offsets(sizes)[:-1] // _AT_ONCE)))
