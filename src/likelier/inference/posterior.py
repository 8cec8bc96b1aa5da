"""A posterior in the shape of a fit, so that designs, checks and figures serve both; and summaries of its draws."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.errors import ModelError
from likelier.fitting.fitted import Estimates, Fitted
from likelier.fitting.inputs import generator
from likelier.fitting.own_levels import without_unread_levels
from likelier.graph.expr import Expr
from likelier.inference.bootstrap import percentile_ends, quantiles
from likelier.model.groups import groups_of, members_met
from likelier.model.hierarchy import groupings_of
from likelier.model.prediction import Design
from likelier.optimize import verdict
from likelier.optimize.objective import Runs
from likelier.sampling.prior import JointPrior, evidence_of
from likelier.sampling.sampler import IMPROPER, Drawn, Results, for_sampling, sample_setup
from likelier.tables import Table

# A mode of less than one such slice of the draws hardly moves a summary. Each needs enough draws for a steady width.
_SLICES, _DRAWS_A_SLICE = 40, 40
# Between two modes, the density falls to less than this share of the lower one's.
_DIP = 0.4


class Split(NamedTuple):
    """A parameter's draws have modes on both sides of a gap that runs from `low` to `high`. A `share` lies below."""

    parameter: int
    low: float
    high: float
    share: float


def splits(draws: Floats) -> list[Split]:
    """Of (parameters, draws). Slices that hold equally many draws are the wider, the lower the density is."""
    if (count := min(_SLICES, draws.shape[1] // _DRAWS_A_SLICE)) < 3:
        return []
    edges = np.quantile(draws, np.linspace(0, 1, count + 1), axis=1).T
    widths, found = np.diff(edges), []
    left, right = np.minimum.accumulate(widths, axis=1), np.minimum.accumulate(widths[:, ::-1], axis=1)[:, ::-1]
    dips = np.maximum(left, right) / np.where(widths > 0, widths, np.nan)
    for index in np.flatnonzero((dips < _DIP).any(axis=1)).tolist():
        low, high = edges[index, np.nanargmin(dips[index]) :][:2]
        found.append(Split(index, low, high, float((draws[index] < (low + high) / 2).mean())))
    return found


@dataclass(frozen=True, eq=False)
class Centre(Fitted):
    """Its estimates are the medians of each unit's main mode, and a unit without draws has failed.

    The chains are equally long, and so may hold a few more draws than the `count` that was asked for.
    """

    drawn: Drawn
    count: int
    medians: Floats
    source: str = "the posterior"

    # The effects are among the draws, and nothing is refitted.
    integrated = centred = None
    method_name = "draws from the posterior"

    @staticmethod
    def of(drawn: Drawn, count: int | None = None, source: str = "the posterior") -> Centre:
        results, size = drawn.results, len(drawn.setup.names)
        draws = results.draws.reshape(*results.draws.shape[:2], -1)[..., :count]
        medians = np.median(draws, axis=2)
        for unit in np.flatnonzero((results.modes > 1) & (results.status < IMPROPER)):
            own = draws[unit]
            while found := splits(own[:size]):
                index, low, high, share = found[0]
                own = own[:, (own[index] < (low + high) / 2) == (share > 0.5)]
            medians[unit] = np.median(own, axis=1)
        units, point = np.arange(len(draws)), medians[:, :size].T
        runs = Runs(drawn.setup.density.layout, np.empty((0, len(units))), units)
        status = np.where(results.status < IMPROPER, verdict.OK, verdict.FAILED)
        unknown, trouble = np.broadcast_to(np.nan, (len(units), size, size)), np.zeros(point.shape, np.int64)
        verdicts = verdict.Verdicts(runs, point, unknown[:, :1].sum(axis=(1, 2)), status, trouble, unknown)
        estimates = Estimates(verdicts, runs, np.zeros(len(units), bool))
        return Centre(drawn.setup, estimates, drawn, draws.shape[2], medians, source)

    @property
    def draws(self) -> Floats:
        """(units, parameters and the effects' places, draws), one chain after another."""
        chains = self.drawn.results.draws
        return chains.reshape(*chains.shape[:2], -1)[..., : self.count]

    @property
    def parameters(self) -> Floats:
        return self.draws[:, : len(self.setup.names)]

    @property
    def has_draws(self) -> Flags:
        return np.asarray(self.drawn.results.status < IMPROPER)

    @cached_property
    def covariance(self) -> Floats:
        deviations = self.parameters - self.parameters.mean(axis=2, keepdims=True)
        return np.asarray(deviations @ deviations.mT / (self.count - 1))

    @property
    def effect_places(self) -> dict[str, dict[str, int]]:
        """Of a lone posterior, by effect and by its group's label: where that lies in a draw."""
        members, found = self.drawn.members, {}
        for grouping in groupings_of(self.setup.density.likelihood.structure):
            groups = groups_of(self.setup.table, grouping.headers)
            for effect in range(len(members.symbols))[grouping.effects]:
                own = np.flatnonzero(members.effect == effect)
                keys = (",".join(groups.labels(group)) for group in groups.of_row[members.table_rows[own, 0]])
                found[members.symbols[effect].name] = dict(zip(keys, (len(self.point) + own).tolist(), strict=True))
        return found

    def of_unit(self, unit: int) -> Centre:
        return Centre.of(self.drawn.of_unit(unit), self.count, self.source)

    def only(self, kept: Flags) -> Centre:
        if kept.all():
            return self
        own = Results(*(x[kept] for x in self.drawn.results))  # type: ignore[arg-type]
        is_used = (self.drawn.members.table_rows[:, kept] >= 0).any(axis=1)
        places = np.append(np.ones(len(self.point), bool), is_used)
        own = own._replace(draws=own.draws[:, places], mixing=own.mixing[:, places])
        return Centre.of(Drawn(self.setup.without_invalid(np.flatnonzero(~kept)), own), self.count, self.source)

    def with_own_levels(self) -> Centre:
        """One group's posterior without the parameters of other groups' levels, which are independent of its own."""
        results, names = self.drawn.results, self.setup.names
        own = without_unread_levels(self.setup, self.parameters[:1, :, 0].T) if self.setup.is_text else self.setup
        if own is self.setup:
            return self
        own, position = for_sampling(own), {name: i for i, name in enumerate(names)}
        kept = [position[name] for name in own.names]
        if results.is_unbounded.any() and not results.is_unbounded[:, kept].any():
            # It was improper only for their sake.
            return Centre.of(sample_setup(own, self.count), self.count, self.source)
        places = [*kept, *range(len(names), results.draws.shape[1])]
        results = results._replace(
            draws=results.draws[:, places], mixing=results.mixing[:, places], is_unbounded=results.is_unbounded[:, kept]
        )
        found = Centre.of(Drawn(own, results), self.count, self.source)
        # The mass was that within the limits of all levels. With an improper prior there is no evidence to keep.
        with suppress(ModelError):
            change = np.c_[np.nan_to_num(self.evidence()[0] - found.evidence()[0]), 0.0]
            found = replace(found, drawn=Drawn(own, results._replace(log_mass=results.log_mass + change)))
        return found

    def prior(self, count: int, seed: int) -> Centre:
        """Its effects are 0, since they are always drawn anew."""
        results, density = self.drawn.results, self.setup.density
        draws = np.zeros((*results.draws.shape[:2], 1, count))
        draws[:, : density.size, 0] = JointPrior(density, "Simulating from the prior").draws(count, generator(seed, 6))
        results = results._replace(draws=draws, status=0 * results.status, modes=0 * results.modes)
        return Centre.of(replace(self.drawn, results=results), source="the prior")

    def evidence(self) -> tuple[Floats, Floats]:
        return evidence_of(self.setup.density, self.drawn.results.log_mass, generator(self.setup.seed, 5))

    def places_at(self, table: Table, unit_of_row: Ints) -> Ints:
        """(effects, rows): where each lies in a draw, or -1 in a group that the data did not have."""
        members = self.drawn.members
        found = np.empty((len(members.symbols), len(table)), np.int64)
        for grouping in groupings_of(self.setup.structure):
            effects = np.arange(len(found))[grouping.effects]
            rows = members.table_rows[members.effect == effects[0]]
            within, owners = np.nonzero(rows >= 0)
            met = members_met(self.setup.table, grouping.headers, rows[within, owners], owners, table, unit_of_row)
            first = len(self.point) + np.searchsorted(members.effect, effects)
            found[effects] = np.where(met < 0, -1, first[:, None] + within[met])
        return found

    def effects_at(self, table: Table, unit_of_row: Ints) -> Floats:
        places = self.places_at(table, unit_of_row)
        return np.where(places < 0, np.nan, self.medians[unit_of_row, places])

    def varied(
        self, copies: Design, parameters: dict[Expr, Floats], unit_of_row: Ints, rng: np.random.Generator
    ) -> tuple[Design, dict[Expr, Floats]]:
        picks = rng.integers(self.count, size=len(copies.table) // len(unit_of_row))
        places = self.places_at(copies.table.take(np.arange(len(unit_of_row))), unit_of_row)
        return self.at_draws(copies, unit_of_row, places, picks)

    def at_draws(
        self, copies: Design, unit_of_row: Ints, places: Ints, picks: Ints
    ) -> tuple[Design, dict[Expr, Floats]]:
        """Each copy of a design gets one of the `picks`: its parameters, and any effects that the design holds."""
        sample, draws = copies.sample, self.draws
        copy, row = np.divmod(sample.table_rows(), len(unit_of_row))
        effects = {
            leaf: np.where(own[row] < 0, np.nan, draws[unit_of_row[row], own[row], picks[copy]])
            for (leaf, _), own in zip(copies.effects, places, strict=False)
            if leaf in sample.columns
        }
        points = self.parameters[np.unique(unit_of_row), :, picks[:, None]].reshape(len(sample.counts), -1).T
        sample = replace(sample, columns={**sample.columns, **effects})
        return copies._replace(sample=sample), self.setup.density.parameter_values(points)


def undefined_notes(name: str, draws: Floats) -> tuple[str, ...]:
    """What a summary of these draws must say of those that it leaves out."""
    if not (count := np.isnan(draws).sum()):
        return ()
    return (f"{name} has no value in {100 * count / draws.size:.3g}% of the draws, which are left out.",)


@np.errstate(all="ignore")
def mean_of_known(draws: Floats) -> Floats:
    """Along the last axis."""
    is_known = ~np.isnan(draws)
    return np.asarray(np.sum(draws, axis=-1, where=is_known) / is_known.sum(axis=-1))


@np.errstate(all="ignore")
def summarised(draws: Floats, level: float) -> dict[str, Floats]:
    """Along the last axis, of the draws that have a value. The interval is the central one."""
    count = (is_known := ~np.isnan(draws)).sum(axis=-1)
    mean = mean_of_known(draws)
    squares = np.sum(np.square(draws - mean[..., None]), axis=-1, where=is_known)
    (median,), (lower, upper) = quantiles(draws, np.full([1] * draws.ndim, 0.5)), percentile_ends(draws, level)
    sd, above = np.sqrt(squares / np.maximum(count - 1, 0)), (draws > 0).sum(axis=-1) / count
    return {"mean": mean, "sd": sd, "lower": lower, "median": median, "upper": upper, "above_zero": above}
