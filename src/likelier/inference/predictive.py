"""What a model expects and draws at the rows of any table, over the draws of its posterior."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.errors import DataError
from likelier.fitting.prediction import Copies, Placed, by_known_effects, placed_on, placed_with
from likelier.graph.expr import Expr, all_of, is_blank
from likelier.inference.bootstrap import percentile_ends
from likelier.inference.forecast import add_ends, named_ends, ordered_draws, uncoarsened, unwrapped
from likelier.inference.individual import Individual, cases_of
from likelier.inference.posterior import Centre, summarised, undefined_notes
from likelier.language.structure import Observation
from likelier.model.hierarchy import hierarchy_of
from likelier.model.population import nodes_of, with_new_groups
from likelier.model.prediction import Design, expectations, validity
from likelier.sampling.sampler import DRAWS

# Rows times columns times draws: what is aimed at, which takes a second or two, and what memory can hold.
_AFFORDABLE, _MOST_HELD = 20_000_000, 200_000_000
# They leave five beyond each end of a 95% band.
_FEWEST_DRAWS = 200


class Predictive(NamedTuple):
    """The `parts` of a design have their rows, and say which effects they are for. `picks` are the draws in use."""

    centre: Centre
    placed: Placed
    parts: list[tuple[Ints, Design, str]]
    picks: Ints

    @staticmethod
    def on(placed: Placed, effects: str | None, columns: int) -> Predictive:
        """With all the draws, or evenly spaced ones if so many `columns` would take long."""
        centre, length = placed.fitted, len(placed.unit_of_row)
        assert isinstance(centre, Centre)
        parts = [*by_known_effects(placed, effects)] if effects else [(np.arange(length), placed.design, "")]
        cost = columns * sum(len(rows) * nodes_of(part) for rows, part, _ in parts)
        count = min(centre.count, max(_AFFORDABLE // cost, _FEWEST_DRAWS))
        if count * columns * length > _MOST_HELD:
            raise DataError(
                f"The table has {length:,} rows, and a posterior can predict {_MOST_HELD // (count * columns):,} at "
                "once. Give fewer."
            )
        return Predictive(centre, placed, parts, np.arange(count) * centre.count // count)

    def _blocks(self) -> Iterator[tuple[Ints, slice, Design, dict[Expr, Floats]]]:
        """Rows and picks, with a copy of the former for each of the latter."""
        for rows, part, _ in self.parts:
            units, copies, done = self.placed.unit_of_row[rows], Copies(part, {}), 0
            places = self.centre.places_at(part.table, units)
            for size in copies.sizes(len(self.picks)):
                some = slice(done, done := done + size)
                yield rows, some, *self.centre.at_draws(copies.of(size)[0], units, places, self.picks[some])

    def values(self, roots: Sequence[Expr]) -> Floats:
        """(roots, rows, picks)."""
        found = np.empty((len(roots), len(self.placed.unit_of_row), len(self.picks)))
        for rows, some, block, given in self._blocks():
            found[:, rows, some] = block.values(roots, given).reshape(len(roots), -1, len(rows)).mT
        return found

    @property
    def is_valid(self) -> Expr:
        structure = self.placed.design.structure
        present = (leaf for leaf, facts in structure.columns.items() if facts.header is not None)
        effects = hierarchy_of(structure).effects if structure.effects else ()
        return validity(structure, {*structure.parameters, *effects, *present, *(x.symbol for x in structure.states)})

    def forecast(self, level: float, rng: np.random.Generator) -> dict[str, Any]:
        """The ends of a new observation, by the name of the expectation that they surround."""
        # No effect is averaged out here, and a draw of the parameters can serve several observations.
        count = max(len(self.picks), min(DRAWS, _AFFORDABLE // len(self.placed.unit_of_row)))
        over, found = self._replace(picks=np.arange(count) * self.centre.count // count), dict[str, Any]()
        for one in self.placed.design.structure.scored:
            one = one._replace(family=uncoarsened(one, False))
            draws = over._responses(one, rng)
            ends = percentile_ends(unwrapped(draws, draws, (2,)) if one.family.angles() else draws, level)
            placed = self.placed._replace(design=self.parts[0][1]) if len(self.parts) == 1 else self.placed
            add_ends(found, named_ends(placed, one, np.floor(ends) if one.family.discrete else ends))
        return found

    def _responses(self, one: Observation, rng: np.random.Generator) -> Floats:
        """(columns, rows, picks), NaN where the model is not valid."""
        family = one.family
        test = all_of([self.is_valid, one.applies, *(~is_blank(x) for x in family.arguments())])
        shape = (family.columns if family.cells(one.response) else 1, len(self.placed.unit_of_row), len(self.picks))
        found = np.empty(shape)
        for rows, some, block, given in self._blocks():
            block = with_new_groups(block, rng)
            drawn, valid = np.full((len(found), len(block.table)), np.nan), block.values([test], given)[0] > 0
            drawn[:, valid] = ordered_draws(one, rng, partial(_where_valid, block, given, valid))
            found[:, rows, some] = drawn.reshape(len(found), -1, len(rows)).mT
        return found


def _where_valid(design: Design, given: dict[Expr, Floats], valid: Flags, x: Expr) -> Floats:
    return np.asarray(design.values([x], given)[0, valid])


def credible_bands(placed: Placed) -> dict[str, Floats]:
    """The 95% ones of the expectations, for the population if there are random effects."""
    expected = expectations(placed.design.structure)
    over = Predictive.on(placed, "population" if placed.design.structure.effects else None, len(expected))
    return dict(zip(expected, percentile_ends(over.values([*expected.values()]), 0.95).swapaxes(0, 1), strict=True))


def individuals(centre: Centre, texts: Sequence[str], level: float) -> dict[str, Individual]:
    placed, each = placed_with(placed_on(centre, None), texts)
    found, effects = {}, "group" if centre.density.has_effects else None
    for name, one in (pair for slots in each for pair in slots.items()):
        keys, rows = cases_of(placed, name, one)
        rows = placed.design.sample.table_rows(rows)
        draws = Predictive.on(placed.of_rows(rows), effects, 1).values([one.root])[0]
        summary, notes = summarised(draws, level), undefined_notes(name, draws)
        values = np.array([summary[x] for x in ("mean", "sd", "lower", "upper")])
        found[name] = Individual(keys, rows if placed.rows is None else placed.rows[rows], values, "draws", notes)
    return found
