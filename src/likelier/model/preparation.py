"""Reads a table into a sample for a model: which rows are used, which are left out and why, and what is wrong."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints, offsets
from likelier.errors import DataError, ModelError, listing, named, option
from likelier.families.base import Requirement
from likelier.families.curve import Curve
from likelier.graph.blanks import needs_blank, or_blank
from likelier.graph.expr import ONE, ZERO, Expr, all_of, any_of
from likelier.graph.lookup import is_choice
from likelier.graph.walk import symbols
from likelier.language import limits
from likelier.language.binding import of_one_level, without_big_index
from likelier.language.indexing import numbers_of
from likelier.language.priors import NO_FAMILY
from likelier.language.roles import ColumnFacts
from likelier.language.structure import ENDS_PART, Structure
from likelier.model.convexity import has_one_peak
from likelier.model.likelihood import STARTS_SEQUENCE, WEIGHT, Likelihood, likelihood_of
from likelier.model.sample import Sample
from likelier.model.scales import in_jumps
from likelier.model.subsample import kinds
from likelier.model.symmetry import phases
from likelier.optimize.curvature import MOST_TRACED
from likelier.tables import Table, number_label
from likelier.tables.spelling import as_number, twins

# An index with this many levels and parameters is solved level by level. A smaller one is mostly quicker written out.
MANY_LEVELS, MANY_PARAMETERS = 6, 12


class Fault(NamedTuple):
    """Rows of the table that are wrong in one way. `describe` gives the message for any of them."""

    rows: Ints
    describe: Callable[[Ints], str]

    def error(self) -> DataError:
        return DataError(self.describe(self.rows))


class Unscored(NamedTuple):
    """Rows of the table that add nothing to the likelihood, by cause."""

    blank_response: Ints
    blank_predictor: Ints
    zero_weight: Ints


def nothing_scored(counts: Iterable[int]) -> str:
    """The message for rows that are all unscored, from their numbers by cause."""
    causes = zip(counts, ("a blank response", "a blank predictor", "a weight of 0"), strict=True)
    return f"No row can be scored. Of the rows, there are {listing(f'{n} with {cause}' for n, cause in causes if n)}."


@dataclass(frozen=True)
class Prepared:
    """`groups` has the group of each of the sample's units. A group with no row to score has no unit."""

    likelihood: Likelihood
    sample: Sample
    groups: Ints
    unscored: Unscored
    faults: list[Fault]


def read_columns(structure: Structure, table: Table) -> dict[Expr, Floats]:
    """Every column's symbol with its numbers. A response that the table lacks is all blank."""
    columns: dict[Expr, Floats] = {}
    position = {word: float(code) for code, word in enumerate(structure.words)}
    for leaf, facts in structure.columns.items():
        if facts.header is None:
            columns[leaf] = np.full(len(table), np.nan)
        elif facts.is_text:
            levels = table.column(facts.header).levels()
            _refuse_merged_labels(facts, table)
            # A word that the model has never met equals none of its own.
            known = position | dict.fromkeys(map(str, facts.timeouts), np.nan)
            codes = [known.get(label, -2.0 - code) for code, label in enumerate(levels.labels)]
            columns[leaf] = np.array([*codes, np.nan])[np.nan_to_num(levels.codes, nan=-1).astype(np.int64)]
        else:
            columns[leaf] = numbers_of(table, facts)
    return columns


def _refuse_merged_labels(facts: ColumnFacts, table: Table) -> None:
    """A new table that holds only one of the labels 1.1 and 1.10 has been read as numbers, which do not say which."""
    column = table.column(str(facts.header))
    numbers = () if column.has_labels else set(column.levels().values)
    if numbers and (pair := twins(label for label in facts.labels if as_number(label) in numbers)):
        raise DataError(
            f"{facts.header} holds numbers, which do not tell the fit's {pair[0]} from its {pair[1]}. "
            "Give it as text, or read the file with " + option("labels", [facts.header]) + "."
        )


def with_computed(sample: Sample, derived: Mapping[Expr, Expr]) -> Sample:
    """With any of these columns that it lacks. A blank stays blank, however it is recoded."""
    for leaf, x in derived.items():
        if leaf not in sample.columns:
            blanks = blank_columns({source: sample.columns[source] for source in symbols([x])})
            sample = sample.with_columns({leaf: sample.values([or_blank(x, blanks, strict=True)])[0]})
    return sample


def whole(columns: dict[Expr, Floats], table: Table) -> Sample:
    return Sample(columns, np.array([0, len(table)]))


def blank_columns(columns: dict[Expr, Floats]) -> frozenset[Expr]:
    return frozenset(leaf for leaf, values in columns.items() if np.isnan(values.min(initial=0)))


def by_group(structure: Structure) -> Structure:
    """With any random effects, the model whose rows are ordered by their groups."""
    if not structure.effects:
        return structure
    from likelier.model.hierarchy import nested

    return nested(structure)


def arrange(structure: Structure, sample: Sample, rows: Ints | None, groups: Ints | None) -> tuple[Sample, Ints]:
    """These rows of a whole table's sample, by group and then by sequence; and the group of each unit."""
    parts = structure.hidden.parts if structure.hidden else ()
    keys = [sample.column(key) for key in reversed((*structure.resets, *parts))] + ([] if groups is None else [groups])
    present = np.zeros(1, np.int64)
    if keys or rows is not None:
        rows = np.arange(len(sample)) if rows is None else rows
        keys = [key[rows] for key in keys]
        if keys and not (len(keys) == 1 and (keys[0][1:] >= keys[0][:-1]).all()):
            order = np.lexsort(keys)
            rows, keys = rows[order], [key[order] for key in keys]
        counts = np.array([len(rows)]) if groups is None else np.bincount(groups[rows])
        present = np.flatnonzero(counts)
        if len(rows) == len(sample) and (rows[1:] > rows[:-1]).all():
            sample = Sample(sample.columns, offsets(counts[present]))
        else:
            sample = sample.take(rows, counts[present])
    if structure.states:
        sample = sample.with_columns({STARTS_SEQUENCE: _changes(keys[len(parts) :], len(sample))})
    if parts:
        sample = sample.with_columns({ENDS_PART: np.roll(_changes(keys, len(sample)), -1)})
    return sample, present


def _changes(keys: Iterable[Floats | Ints], length: int) -> Floats:
    """1 at the first row, and wherever a key differs from the row before."""
    starts = np.zeros(length)
    starts[:1] = 1
    for key in keys:
        starts[1:][key[1:] != key[:-1]] = 1
    return starts


def prepare(
    structure: Structure, table: Table, method: str | None, weights: str | None = None, groups: Ints | None = None
) -> Prepared:
    """`groups` numbers each row's group from 0."""
    if method not in (None, "mle", "lse", "reml", "map"):
        choices = (
            '"mle" for maximum likelihood, "lse" for least squares, "reml" for a linear mixed model, or "map" for the '
            "posterior mode"
        )
        raise ModelError(named("method") + f' is "{method}". Use {choices}.')
    structure = by_group(structure)
    squares = method == "lse" or all(isinstance(one.family, Curve) for one in structure.scored)
    if squares and structure.priors is not None:
        raise ModelError(NO_FAMILY)
    if structure.big_index and _is_quicker_whole(structure, squares):
        structure = without_big_index(structure)
    columns = read_columns(structure, table)
    if weights is not None and structure.hidden and structure.hidden.backward:
        raise ModelError(
            "Every row of a hidden chain or a latent class is evidence for the others, so it cannot have a weight. "
            "Give each trial a row, and leave one out by blanking its response."
        )
    if weights is not None:
        columns[WEIGHT] = table.column(weights).numbers()
    elif any(one.family.over_levels for one in structure.scored) and not structure.states:
        _refuse_ignored_counts(structure, table)
    headers = {leaf: facts.header for leaf, facts in structure.columns.items()} | {WEIGHT: weights}
    # Sums find blanks and infinities in one pass.
    with np.errstate(all="ignore"):
        odd = {leaf: values for leaf, values in columns.items() if not np.isfinite(values.sum())}
    everything = with_computed(whole(columns, table), structure.derived)
    proportions = frozenset(_proportions(structure, everything) if squares else ())
    variant = partial(likelihood_of, structure, squares, weights is not None)
    derived = variant(frozenset(), proportions).derived
    everything = with_computed(everything, derived)
    words = _Words(table, headers, everything.columns)
    blanks = blank_columns(odd | {leaf: everything.columns[leaf] for leaf in derived})
    likelihood = variant(blanks, proportions)

    rows, unscored, faults = _usable_rows(likelihood, everything, words)
    sample, present = arrange(structure, everything, rows, groups)
    if len(sample):
        if blanks:
            likelihood = variant(blank_columns({leaf: sample.columns[leaf] for leaf in blanks}), proportions)
        faults += _infinities(likelihood, sample, [*odd, *derived], words)
        faults += _unmet(likelihood, sample, words)
        faults += _unsteady(structure, sample, words)
        faults += _unknown_beginnings(likelihood, sample, words)
    return Prepared(likelihood, sample, present, unscored, faults)


def _is_quicker_whole(structure: Structure, squares: bool) -> bool:
    """Level by level, each level has a Hessian with all the shared parameters, and their search refits all levels.

    If they are many, that suits only a model that needs no search, or that has too many parameters for one Hessian.
    If they are fewer, it is still worth its time where a level's own parameters may have several peaks.
    """
    assert structure.big_index
    size, levels, local = len(structure.parameters), len(structure.big_index.levels), dict(structure.indexing.local)
    shared = frozenset(leaf for leaf in structure.parameters if structure.variables[leaf].name not in local)
    # All levels are one model, which a prior on one of them would break.
    if any(one.levels and one.name in local for one in structure.priors or ()):
        return True
    if (levels < MANY_LEVELS or size - len(shared) < MANY_PARAMETERS) and not _is_rugged(structure, squares, shared):
        return True
    built = partial(likelihood_of, structure, squares, False, frozenset(), frozenset())
    # Each level has a slot for every combination of its other indices, which a nested index leaves mostly empty.
    slots = levels * (len(of_one_level(structure).parameters) - len(shared))
    if slots > 2 * size and (len(shared) > MOST_TRACED or has_one_peak(built())):
        return size <= limits.DENSE or slots * len(shared) ** 2 > limits.PARAMETERS**2
    entries = levels * (len(shared) + (size - len(shared)) / levels) ** 2
    if len(shared) <= MOST_TRACED or entries <= size**2:
        return False
    likelihood = built()
    if len(shared) <= limits.WRITTEN_OUT and not has_one_peak(likelihood, shared):
        return False
    return entries > limits.PARAMETERS**2 or (size <= limits.DENSE and not has_one_peak(likelihood))


def _is_rugged(structure: Structure, squares: bool, shared: frozenset[Expr]) -> bool:
    """Whether even a few levels are best searched apart, since their peaks multiply in a search of all together.

    With shared parameters that is worth its time only for a jump or a wave, which no slope can follow.
    """
    likelihood = likelihood_of(structure, squares, False, frozenset(), frozenset())
    angles = phases(likelihood.roots, likelihood.parameters)
    rates = set(symbols(angles)).difference(*angles.values())
    is_jagged = not (set(structure.parameters) - shared).isdisjoint(in_jumps(likelihood) | rates)
    return (is_jagged or not shared) and not has_one_peak(likelihood, shared)


def _refuse_ignored_counts(structure: Structure, table: Table) -> None:
    """A table with a row for each category looks like one trial a row, and would give a fit that means nothing."""
    used = {facts.header for facts in structure.columns.values()}
    for header in table.names:
        if header.strip().casefold() in ("count", "counts", "freq") and header not in used:
            column = table.column(header)
            if not column.is_text and (column.numbers() > 1).any() and not (column.numbers() % 1 > 0).any():
                raise DataError(
                    f"The model does not use the column {header}. If it says how often each row occurred, give "
                    + option("weights", header)
                    + ". If each row is one trial, rename or remove the column."
                )


def _proportions(structure: Structure, sample: Sample) -> Iterator[Expr]:
    for one in structure.scored:
        if one.family.observed(one.response) is not one.response:
            y = sample.columns[one.response]
            if not ((y < 0) | (y > 1)).any() and ((y > 0) & (y < 1)).any():
                yield one.response


@lru_cache(maxsize=128)
def _row_tests(likelihood: Likelihood) -> tuple[Expr, Expr, Expr]:
    """Whether a row is covered by an observation or has no response, is scored by one, and needs a blank predictor."""
    blanks, needed = likelihood.blanks, []
    for one in likelihood.observations:
        family, y = one.family, one.response
        parts = family.arguments() if likelihood.squares else [family.log_density(y), *family.arguments()]
        predictors = blanks.difference(one.columns)
        undecided = needs_blank([one.applies], blanks) & ~family.is_missing(y)
        needed.append(undecided | (likelihood.scores(one) & needs_blank(parts, predictors)))
    scored = any_of(map(likelihood.scores, likelihood.observations))
    covered = any_of(one.applies for one in likelihood.observations)
    if covered is not ONE:
        covered |= all_of(one.family.is_missing(one.response) for one in likelihood.observations)
    restricted = [x for limit in likelihood.structure.restrictions for x in (limit.low, limit.high)]
    keys = (*likelihood.structure.resets, *(hidden.parts if (hidden := likelihood.structure.hidden) else ()))
    needed += [scored & needs_blank(restricted, blanks), needs_blank(keys, blanks)]
    return covered, scored, any_of(needed)


def _usable_rows(likelihood: Likelihood, table: Sample, words: _Words) -> tuple[Ints | None, Unscored, list[Fault]]:
    tests, none = _row_tests(likelihood), np.zeros(0, np.int64)
    if tests == (ONE, ONE, ZERO) and likelihood.weight is ONE and not likelihood.derived:
        return None, Unscored(none, none, none), []
    covered, scored, incomplete = table.values(tests) != 0
    faults: list[Fault] = []

    def refuse(wrong: Flags, describe: Callable[[Ints], str]) -> None:
        if wrong.any():
            faults.append(Fault(np.flatnonzero(wrong), describe))

    weighed = np.ones(len(table), bool)
    if likelihood.weight is WEIGHT:
        weights = table.columns[WEIGHT]
        weighed = weights != 0
        refuse(scored & ~(weights >= 0), partial(words.about, WEIGHT, "is not a frequency, which a weight must be."))
    for leaf, x in likelihood.structure.derived.items():
        undefined = np.isnan(table.columns[leaf]) & (
            table.column(needs_blank([x], likelihood.blanks, strict=True)) == 0
        )
        refuse(undefined, partial(words.about, symbols([x])[0], f"gives {leaf.name.strip()} no value."))
    tested = any_of(one.applies for one in likelihood.observations)
    advice = "is covered by no observation. Add one for such rows, or remove them."
    refuse(~covered & ~incomplete, lambda rows: words.about(symbols([tested])[0], advice, rows))
    blank_response, blank_predictor = np.flatnonzero(~scored & ~incomplete), np.flatnonzero(incomplete)
    unscored = Unscored(blank_response, blank_predictor, np.flatnonzero(scored & ~incomplete & ~weighed))
    if likelihood.structure.states:
        refuse(incomplete, partial(words.about_blank, likelihood.blanks))
        return None, unscored, faults
    used = scored & ~incomplete & weighed
    return None if used.all() else np.flatnonzero(used), unscored, faults


def _infinities(likelihood: Likelihood, sample: Sample, suspects: list[Expr], words: _Words) -> Iterator[Fault]:
    allowed = {end for one in likelihood.observations for end in one.family.open_ends(one.response)} if suspects else ()
    for leaf in suspects:
        if leaf not in allowed and len(rows := np.flatnonzero(np.isinf(sample.columns[leaf]))):
            problem = "is infinite. Correct it, or leave the cell empty if the value is missing."
            yield Fault(np.sort(sample.table_rows(rows)), partial(words.about, leaf, problem))


def _unmet(likelihood: Likelihood, sample: Sample, words: _Words) -> Iterator[Fault]:
    requirements = likelihood.requirements
    if requirements and sample.any(_any_unmet(likelihood)):
        for need in requirements:
            if len(rows := np.flatnonzero(sample.values([need.holds])[0] == 0)):
                yield Fault(np.sort(sample.table_rows(rows)), partial(words.about_requirement, need))


def _unknown_beginnings(likelihood: Likelihood, sample: Sample, words: _Words) -> Iterator[Fault]:
    read = {state.symbol for state in likelihood.states} if likelihood.structure.states else ()
    for state in (state for state in likelihood.structure.states if state.symbol in read):
        unknown = needs_blank([state.initial], likelihood.blanks)
        if unknown is not ZERO and len(rows := np.flatnonzero(sample.values([STARTS_SEQUENCE & unknown])[0])):
            problem = f"leaves {state.symbol.name} without a first value. Fill it in, or remove the row."
            yield Fault(np.sort(sample.table_rows(rows)), partial(words.about, symbols([unknown])[0], problem))


def _unsteady(structure: Structure, sample: Sample, words: _Words) -> Iterator[Fault]:
    if structure.effects:
        from likelier.model.hierarchy import unsteady_columns

        for leaf, rows, problem in unsteady_columns(structure, sample):
            yield Fault(rows, partial(words.about, leaf, problem))
    if structure.hidden and (groups := structure.hidden.groups):
        # A group of a latent class must be one sequence.
        keys = kinds([sample.unit_of_row, *map(sample.column, groups)])
        first = np.unique(keys, return_index=True)[1][keys]
        for key in (key for key in structure.resets if key not in groups):
            values = sample.column(key)
            if len(rows := np.flatnonzero(np.abs(values - values[first]) > 0)):
                group = listing(leaf.name.strip() for leaf in symbols(groups))
                problem = (
                    f"differs from other rows of the same {group}. It must stay the same, as the latent class does."
                )
                yield Fault(np.sort(sample.table_rows(rows)), partial(words.about, key, problem))


@lru_cache(maxsize=128)
def _any_unmet(likelihood: Likelihood) -> Expr:
    return any_of(~need.holds for need in likelihood.requirements)


class _Words(NamedTuple):
    """Messages that name a column, its value and the row."""

    table: Table
    headers: dict[Expr, str | None]
    columns: Mapping[Expr, Floats]

    def show(self, x: Expr, row: int) -> str:
        leaves = symbols([x])
        one_row = Sample({leaf: self.columns[leaf][[row]] for leaf in leaves}, np.array([0, 1]))
        value = number_label(number := one_row.values([x])[0, 0])
        header = self.headers.get(leaves[0]) if len(leaves) == 1 else None
        # The cell stands for what is computed from it if that is the same number, or none, or may be a label's code.
        if header and (number == self.columns[leaves[0]][row] or not np.isfinite(number) or is_choice(x)):
            return f"{header} = {self.table.column(header).show(row)}"
        if x in leaves:
            return f"{x.name.strip()} = {value}"
        return f"the value {value}" + (f", from {', '.join(self.show(leaf, row) for leaf in leaves)}," * bool(leaves))

    def about(self, x: Expr, problem: str, rows: Ints) -> str:
        return f"{self.show(x, rows[0])} in {self.table.describe_rows(rows)} " + problem

    def about_requirement(self, need: Requirement, rows: Ints) -> str:
        problem = (
            need.problem if need.other is None else need.problem.replace("{other}", self.show(need.other, rows[0]))
        )
        return self.about(need.subject, f"{problem}." + ("\n" + need.advice if need.advice else ""), rows)

    def about_blank(self, blanks: frozenset[Expr], rows: Ints) -> str:
        names = sorted(str(self.headers.get(leaf)) for leaf in blanks if np.isnan(self.columns[leaf][rows[0]]))
        return (
            f"{', '.join(names)} is blank in {self.table.describe_rows(rows)}, and a row of a sequence cannot be "
            "left out.\nFill it in, or blank the response too, which makes the row a missed trial."
        )
