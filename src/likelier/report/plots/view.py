"""One fitted model on its rows, as the numbers that figures need."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError, listing
from likelier.families.censored import Censored
from likelier.families.curve import Curve
from likelier.fitting.fitted import Fitted
from likelier.fitting.prediction import placed_on, with_estimated_effects
from likelier.graph.expr import NAN, ONE, ZERO, Expr, equal, where
from likelier.graph.walk import substitute, symbols
from likelier.inference.bands import bands
from likelier.inference.posterior import Centre
from likelier.inference.predictive import credible_bands
from likelier.language.structure import Observation, Structure
from likelier.model.groups import groups_of
from likelier.model.hierarchy import hierarchy_of
from likelier.model.likelihood import STARTS_SEQUENCE
from likelier.model.population import without_groups
from likelier.model.prediction import Design, _cell_label, design_of
from likelier.model.subsample import kinds
from likelier.optimize.verdict import BOUNDARY
from likelier.tables import Table

# More levels than this are participants or items, and not the conditions of a design.
MOST_LEVELS = 12
# No more groups than this are each shown, since their mean would be too uncertain to say much.
FEW_GROUPS = 6


class Outcome(NamedTuple):
    """What is compared with the data at each row: a mean, or with a `level`, the probability of that level."""

    level: str
    observed: Expr
    predicted: Expr
    trials: Expr
    is_proportion: bool


class Ranges(NamedTuple):
    """A numeric column as a condition. Each range ends at one of the `tops`."""

    header: str
    tops: tuple[float, ...]

    def label(self, place: int) -> str:
        low, high = (f"{float(f'{top:.4g}'):g}".replace("-", "−") for top in (self.tops[place - 1], self.tops[place]))
        if place == len(self.tops) - 1:
            return f"{self.header} > {low}"
        return f"{low} < " * (place > 0) + f"{self.header} ≤ {high}"


Factor = str | Ranges


@dataclass(frozen=True, eq=False)
class View:
    """`members` keeps to some rows of the fit's table: some groups of a study, or else one of its random effects.

    `point` has values of the parameters to use in place of the estimates. `groupings` are the keys of the random
    effects of all the models that are drawn together, so that the data's bars do not depend on which comes first.
    """

    name: str
    fitted: Fitted
    response: str | None = None
    members: Ints | None = None
    point: Floats | None = None
    groupings: tuple[tuple[str, ...], ...] = ()
    _values: dict[tuple[Expr, ...], Floats] = field(default_factory=dict, init=False)
    _conditions: dict[tuple[Factor, ...], dict[str, Ints]] = field(default_factory=dict, init=False)
    _counts: dict[str, int] = field(default_factory=dict, init=False)

    @property
    def is_study(self) -> bool:
        return bool(self.fitted.setup.by)

    @property
    def is_posterior(self) -> bool:
        return isinstance(self.fitted, Centre)

    @property
    def is_one_group(self) -> bool:
        return self.members is not None and not self.is_study

    @property
    def structure(self) -> Structure:
        return self.fitted.setup.structure

    @cached_property
    def rows(self) -> Ints:
        """Positions in the fit's table."""
        rows = np.sort(self.fitted.density.sample.table_rows())
        return rows if self.members is None else np.intersect1d(rows, self.members)

    @cached_property
    def table(self) -> Table:
        whole = self.fitted.setup.table
        return whole if len(self.rows) == len(whole) else whole.take(self.rows)

    @cached_property
    def units(self) -> Ints:
        """Which of a study's fits each row has."""
        groups = self.fitted.setup.groups
        return groups.unit_of_group[groups.of_row[self.rows]]

    @cached_property
    def _design(self) -> Design:
        return self._design_on(self.table, self.units, True)

    def _design_on(self, table: Table, units: Ints, has_own_effects: bool) -> Design:
        if self.structure.effects and not has_own_effects:
            return without_groups(self.structure, table, units, "population")
        design = design_of(self.structure, table, units if self.is_study else None)
        return with_estimated_effects(self.fitted, design, units) if self.structure.effects else design

    def _parameters(self, units: Ints) -> dict[Expr, Floats]:
        point = (self.fitted.point if self.point is None else self.point)[:, np.flatnonzero(np.bincount(units))]
        # Least squares leaves out the parameters of the spread.
        unknown = dict.fromkeys(self.structure.parameters, np.full(point.shape[1], np.nan))
        return unknown | self.fitted.density.parameter_values(point)

    def values(self, *roots: Expr) -> Floats:
        """(expressions, rows), at the estimates of the parameters and of any random effects."""
        if roots not in self._values:
            self._values[roots] = self._design.values(roots, self._parameters(self.units))
        return self._values[roots]

    def along(self, root: Expr, rows: Ints, x: str, grid: Floats) -> Floats:
        """(rows, grid): with these values of `x` in each row. Random effects are averaged out, but for one group's."""
        each = np.repeat(rows, len(grid))
        table = self.table.take(each).with_columns({x: np.tile(grid, len(rows))})
        if self.structure.effects and not self.is_one_group:
            hierarchy = hierarchy_of(self.structure)
            (root,) = substitute([root], dict(zip(hierarchy.effects, hierarchy.values, strict=True)))
        design = self._design_on(table, self.units[each], self.is_one_group)
        return design.values([root], self._parameters(self.units[rows])).reshape(len(rows), -1)

    def band(self, row: int, x: str, grid: Floats, level: str) -> Floats | None:
        """The two ends of the 95% confidence band of an outcome's curve. A group's own, or a mean, has none."""
        # Where the estimates are not determined, neither is a band worth its time.
        if self.is_one_group or self.is_study or self.fitted.estimates.verdicts.status[0] > BOUNDARY:
            return None
        table = self.table.take(np.full(len(grid), row)).with_columns({x: grid})
        suffix = f"_{self.observations[0].names[0]}" * (len(self.observations) < len(self.structure.scored))
        placed = placed_on(self.fitted, table)
        found = credible_bands(placed) if self.is_posterior else bands(placed, 0.95, "auto", "population")[0]
        return found[(f"P({level})" if level else "predicted") + suffix]

    @cached_property
    def observations(self) -> list[Observation]:
        """Those of the response that is drawn: the chosen one, or the first."""
        scored = self.structure.scored
        chosen = next((one for one in scored if self.response in (None, *one.names)), None)
        if chosen is None:
            names = dict.fromkeys(name for one in scored for name in one.names)
            raise ModelError(f"response is {self.response!r}, but the model describes {listing(names)}.")
        return [one for one in scored if one.names == chosen.names]

    def label(self, position: int = 0) -> str:
        """A response's name, as the data spell it."""
        first = self.observations[0]
        facts = self.structure.columns.get(first.columns[position])
        return (facts and facts.header) or first.names[position]

    @property
    def measure(self) -> str:
        """The response that the `outcomes` concern: of a time and a choice the latter, unless the time is named."""
        first = self.observations[0]
        return self.label(int(bool(first.family.responses) and self.response != first.names[0]))

    def level_label(self, value: float) -> str:
        return _cell_label(self.structure, self.observations[0], value)

    def mass(self, trials: Expr) -> Floats:
        """How many observations each row counts as, where `trials` is 0 at those that are not scored."""
        weights = self.fitted.setup.weights
        counts = self.values(trials)[0] * (self.table.column(weights).numbers() if weights else 1)
        return np.asarray(np.nan_to_num(counts))

    @cached_property
    def outcomes(self) -> list[Outcome]:
        found: dict[str, Outcome] = {}
        for one in self.observations:
            scored = one.applies & ~one.family.is_missing(one.response)
            for new in self._outcomes_of(one):
                old = found.get(new.level, Outcome(new.level, NAN, NAN, ZERO, new.is_proportion))
                found[new.level] = old._replace(
                    observed=where(one.applies, new.observed, old.observed),
                    predicted=where(one.applies, new.predicted, old.predicted),
                    trials=where(scored, new.trials, old.trials),
                )
        return list(found.values())

    def _outcomes_of(self, one: Observation) -> list[Outcome]:
        family, y = one.family, one.response
        trials = family.trials(y)
        if isinstance(family, Censored) and family.responses:
            # Only the trials with a response have a time or a choice to compare.
            seen, trials = family.uncensored(), family.exact(y)
            if seen is None:
                return []
            family = seen
        if timed := family.timed_outcomes():
            (time, choice), chances = one.columns, zip(family.responses, timed[1:], strict=True)
            if self.response == one.names[0]:
                return [Outcome("", time, timed[0], trials, False)]
            return [Outcome(self.level_label(value), equal(choice, value), p, trials, True) for value, p in chances]
        if cells := family.cells(y):
            return [Outcome(self.level_label(c.value), c.count / trials, c.probability, trials, True) for c in cells]
        if len(one.names) > 1 or (curve := family.curve()) is None:
            return []
        if y in self.fitted.density.likelihood.proportions:
            return [Outcome("", y, curve, ONE, False)]
        return [
            Outcome("", family.observed(y), curve, trials, family.observed(y) is not y or family.name == "bernoulli")
        ]

    @cached_property
    def predictors(self) -> dict[str, bool]:
        """The columns that the model reads, each with whether it holds levels and not amounts."""
        # Whether a row is censored is part of its response.
        families = [one.family.d if isinstance(one.family, Censored) else one.family for one in self.observations]
        roots = [*(one.applies for one in self.observations), *(x for family in families for x in family.arguments())]
        means = [] if families[0].responses else [outcome.predicted for outcome in self.outcomes]
        of_mean = symbols([*(means or roots), *(mean for effects in self.structure.effects for mean in effects.means)])
        # A condition counts even if it changes only the spread.
        known = self.structure.columns
        pairs = zip(families, self.observations, strict=True)
        densities = [family.log_kernel(one.response) for family, one in pairs if not isinstance(family, Curve)]
        conditions = [leaf for leaf in symbols(densities) if leaf in known and known[leaf].levels]
        responses = {leaf for one in self.observations for leaf in one.columns}
        columns = [known.get(leaf) for leaf in (*of_mean, *conditions) if leaf not in responses]
        found = {facts.header: bool(facts.is_text or facts.levels) for facts in columns if facts and facts.header}
        return found | {key: True for key in self.fitted.setup.by if key != self.participant}

    @property
    def participant(self) -> str:
        """Of a study's keys, the one with the most values. Any others are conditions."""
        return max(self.fitted.setup.by, key=self.level_count, default="")

    @cached_property
    def clusters(self) -> dict[str, Ints]:
        """Whatever makes rows depend on each other, by name, with a number for each row. The coarsest comes first."""
        keys = [(self.participant,)] * self.is_study + [x for x in self.groupings if set(x) <= set(self.table.names)]
        keys += [(x,) for x, has_levels in self.predictors.items() if has_levels and self.level_count(x) > MOST_LEVELS]
        found = {" × ".join(headers): groups_of(self.table, headers).of_row for headers in keys}
        if not found and self.structure.states and self.sequences.max() >= FEW_GROUPS:
            return {"sequences": self.sequences}
        return dict(sorted(found.items(), key=lambda item: (item[0] != self.participant, item[1].max())))

    @cached_property
    def _starts(self) -> Ints:
        sample = self._design.sample
        return sample.sequences if STARTS_SEQUENCE in sample.columns else sample.bounds

    @cached_property
    def sequences(self) -> Ints:
        """Each row's sequence, from 0."""
        return self._design.in_table_order(np.repeat(np.arange(len(self._starts) - 1), np.diff(self._starts)))

    @cached_property
    def positions(self) -> Floats:
        """Each row's place in its sequence, from 1."""
        places = self._design.in_table_order(np.arange(1.0, len(self.table) + 1))
        return np.asarray(places - self._starts[self.sequences])

    def codes(self, header: str) -> Floats:
        """A column as numbers that tell its values apart."""
        column = self.table.column(header)
        return column.levels().codes if column.is_text else column.numbers()

    def level_count(self, header: str) -> int:
        """How many of a column's values occur in these rows."""
        if header not in self._counts:
            values = self.codes(header)
            self._counts[header] = len(np.unique(values[~np.isnan(values)]))
        return self._counts[header]

    def conditions(self, factors: Sequence[Factor], among: Ints | None = None) -> dict[str, Ints]:
        """The rows at each combination of these columns' levels, by a label such as "cond = easy"."""
        if (key := tuple(factors)) not in self._conditions:
            self._conditions[key] = self._grouped(key) if key else {"": np.arange(len(self.table))}
        if among is None or len(among) == len(self.table):
            return self._conditions[key]
        is_among = np.bincount(among, minlength=len(self.table)) > 0
        return {label: own for label, rows in self._conditions[key].items() if len(own := rows[is_among[rows]])}

    def _grouped(self, factors: Sequence[Factor]) -> dict[str, Ints]:
        cut = {one.header: one for one in factors if isinstance(one, Ranges)}
        places = {x: np.searchsorted(one.tops[:-1], self.codes(x)) + 0 * self.codes(x) for x, one in cut.items()}
        groups = groups_of(self.table.with_columns(places), tuple(map(header_of, factors)))

        def described(header: str, label: str) -> str:
            return cut[header].label(int(label)) if header in cut and label.isdigit() else f"{header} = {label}"

        labels = (", ".join(map(described, groups.columns, groups.labels(group))) for group in range(len(groups)))
        return {label: groups.rows(group) for group, label in enumerate(labels)}

    def distinct(self, leaves: Sequence[Expr], among: Ints, weights: Floats, most: int) -> tuple[Floats, Floats]:
        """(leaves, kinds) of these rows, or `most` of them chosen evenly by weight; and weights of the same sum."""
        values = self.values(*leaves)[:, among]
        kind = kinds(list(values))
        rows, shares = np.zeros(kind.max() + 1, np.int64), np.bincount(kind, weights).astype(float)
        rows[kind] = np.arange(len(kind))
        if len(rows) <= most:
            return values[:, rows], shares
        share = shares.sum() / most
        return values[:, rows[np.searchsorted(np.cumsum(shares), (np.arange(most) + 0.5) * share)]], np.full(
            most, share
        )


def header_of(factor: Factor) -> str:
    return factor.header if isinstance(factor, Ranges) else factor


def varying(views: Sequence[View]) -> dict[str, tuple[bool, int]]:
    """The predictors of any of the models that vary, each with whether it holds levels and how many values it has."""
    found: dict[str, tuple[bool, int]] = {}
    for view in views:
        for header, has_levels in view.predictors.items():
            if all(header in other.table.names for other in views) and (count := view.level_count(header)) > 1:
                earlier = found.get(header, (False, 0))
                found[header] = (has_levels or earlier[0], max(count, earlier[1]))
    return found


def amounts(views: Sequence[View]) -> list[str]:
    """The predictors that could serve as a horizontal axis, the one with the most values first."""
    counts = {header: count for header, (has_levels, count) in varying(views).items() if not has_levels and count > 2}
    return sorted(counts, key=lambda header: -counts[header])


def condition_count(views: Sequence[View], factors: Sequence[Factor]) -> int:
    return len({label for view in views for label in view.conditions(factors)})


def few_conditions(predictors: Mapping[str, tuple[bool, int]], views: Sequence[View], most: int) -> list[str]:
    """As many of the predictors as make at most `most` conditions together, over all the views' rows."""
    chosen: list[str] = []
    for header, (_, count) in sorted(predictors.items(), key=lambda item: (not item[1][0], item[1][1])):
        if count <= most and condition_count(views, [*chosen, header]) <= most:
            chosen.append(header)
    return chosen
