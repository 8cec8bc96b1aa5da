"""One fitted model on its rows, as the numbers that figures need."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError, listing
from likelier.families.censored import Censored
from likelier.families.curve import Curve
from likelier.fitting.fitted import Fitted
from likelier.fitting.prediction import placed_on, with_estimated_effects
from likelier.graph.expr import NAN, ONE, ZERO, Expr, where
from likelier.graph.walk import substitute, symbols
from likelier.inference.bands import bands
from likelier.language.structure import Observation, Structure
from likelier.model.groups import groups_of
from likelier.model.hierarchy import hierarchy_of
from likelier.model.likelihood import STARTS_SEQUENCE
from likelier.model.population import without_groups
from likelier.model.prediction import Design, _cell_label, design_of
from likelier.optimize.verdict import BOUNDARY
from likelier.tables import Table


class Outcome(NamedTuple):
    """What is compared with the data at each row: a mean, or with a `level`, the probability of that level."""

    level: str
    observed: Expr
    predicted: Expr
    trials: Expr
    is_proportion: bool


@dataclass(frozen=True, eq=False)
class View:
    """`members` keeps to some rows of the fit's table: those of one group of its random effects.

    `point` has values of the parameters to use in place of the estimates.
    """

    name: str
    fitted: Fitted
    response: str | None = None
    members: Ints | None = None
    point: Floats | None = None

    @property
    def structure(self) -> Structure:
        return self.fitted.setup.structure

    @cached_property
    def rows(self) -> Ints:
        """Positions in the fit's table."""
        sample = self.fitted.density.sample
        rows = np.sort(sample.table_rows(np.arange(*sample.bounds[:2])))
        return rows if self.members is None else np.intersect1d(rows, self.members)

    @cached_property
    def table(self) -> Table:
        whole = self.fitted.setup.table
        return whole if len(self.rows) == len(whole) else whole.take(self.rows)

    @cached_property
    def _design(self) -> Design:
        return self._design_on(self.table, True)

    def _design_on(self, table: Table, has_own_effects: bool) -> Design:
        if not self.structure.effects:
            return design_of(self.structure, table)
        if has_own_effects:
            return with_estimated_effects(self.fitted, design_of(self.structure, table), np.zeros(len(table), np.int64))
        return without_groups(self.structure, table, np.zeros(len(table), np.int64), "population")

    def values(self, *roots: Expr, table: Table | None = None) -> Floats:
        """(expressions, rows), at the estimates.

        Random effects are at their estimates too, but on a new `table` for no one group they are averaged out.
        """
        point = self.fitted.point if self.point is None else self.point
        # Least squares leaves out the parameters of the spread.
        parameters = dict.fromkeys(self.structure.parameters, np.full(1, np.nan))
        parameters |= self.fitted.density.parameter_values(point)
        design = self._design if table is None else self._design_on(table, self.members is not None)
        if self.structure.effects and table is not None and self.members is None:
            hierarchy = hierarchy_of(self.structure)
            roots = tuple(substitute(roots, dict(zip(hierarchy.effects, hierarchy.values, strict=True))))
        return design.values(roots, parameters)

    def band(self, table: Table, level: str) -> Floats | None:
        """The two ends of the 95% confidence band of an outcome's prediction. A group's own curve has none."""
        # Where the estimates are not determined, neither is a band worth its time.
        if self.members is not None or self.fitted.estimates.verdicts.status[0] > BOUNDARY:
            return None
        suffix = f"_{self.observations[0].names[0]}" * (len(self.observations) < len(self.structure.scored))
        found, _ = bands(placed_on(self.fitted, table), 0.95, "auto", "population")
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
        of_mean = [*symbols([outcome.predicted for outcome in self.outcomes] or roots)]
        # A condition counts even if it changes only the spread.
        known = self.structure.columns
        pairs = zip(families, self.observations, strict=True)
        densities = [family.log_kernel(one.response) for family, one in pairs if not isinstance(family, Curve)]
        conditions = [leaf for leaf in symbols(densities) if leaf in known and known[leaf].levels]
        responses = {leaf for one in self.observations for leaf in one.columns}
        columns = [known.get(leaf) for leaf in (*of_mean, *conditions) if leaf not in responses]
        return {facts.header: bool(facts.is_text or facts.levels) for facts in columns if facts and facts.header}

    @property
    def positions(self) -> Floats:
        """Each row's place in its sequence, from 1."""
        sample = self._design.sample
        starts = sample.sequences if STARTS_SEQUENCE in sample.columns else sample.bounds
        return self._design.in_table_order(np.arange(1.0, len(sample) + 1) - np.repeat(starts[:-1], np.diff(starts)))

    def level_count(self, header: str) -> int:
        """How many of a column's values occur in these rows."""
        column = self.table.column(header)
        values = column.levels().codes if column.is_text else column.numbers()
        return len(np.unique(values[~np.isnan(values)]))

    def conditions(self, headers: Sequence[str]) -> dict[str, Ints]:
        """The rows at each combination of these columns' levels, by a label such as "cond = easy"."""
        if not headers:
            return {"": np.arange(len(self.table))}
        groups = groups_of(self.table, tuple(headers))
        return {groups.describe(group): groups.rows(group) for group in range(len(groups))}


def varying(views: Sequence[View]) -> dict[str, tuple[bool, int]]:
    """The predictors of any of the models that vary, each with whether it holds levels and how many values it has."""
    found: dict[str, tuple[bool, int]] = {}
    for view in views:
        for header, has_levels in view.predictors.items():
            if all(header in other.table.names for other in views) and (count := view.level_count(header)) > 1:
                earlier = found.get(header, (False, 0))
                found[header] = (has_levels or earlier[0], max(count, earlier[1]))
    return found


def few_conditions(predictors: Mapping[str, tuple[bool, int]], views: Sequence[View], most: int) -> list[str]:
    """As many of the predictors as make at most `most` conditions together, over all the views' rows."""
    chosen: list[str] = []
    for header, (_, count) in sorted(predictors.items(), key=lambda item: (not item[1][0], item[1][1])):
        if count <= most and len({label for view in views for label in view.conditions([*chosen, header])}) <= most:
            chosen.append(header)
    return chosen
