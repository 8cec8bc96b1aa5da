"""Decides which names are data and which are parameters, and what the graph needs to know of each column."""

import difflib
import math
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from likelier.errors import DataError, ModelError, listing
from likelier.graph.intervals import ANYTHING, TINY, Interval
from likelier.language import limits
from likelier.language.outline import Outline
from likelier.language.syntax import Apply, Index, Name, Number, Observation, Operation, Term, Text, Titled
from likelier.tables import Column, Table

CONSTANTS = {"pi": math.pi, "inf": math.inf}


class Roles(NamedTuple):
    """`data` pairs each name with its column's header, or with None for a response that is yet to be simulated.

    `defaults` has the numbers that stand in for absent columns. `single_trials` pairs each count whose number of trials
    is such a default with the name of that number. `grouping` are the columns that only tell rows apart.
    """

    data: tuple[tuple[str, str | None], ...]
    parameters: tuple[str, ...]
    responses: frozenset[str]
    with_levels: frozenset[str]
    defaults: tuple[tuple[str, float], ...] = ()
    single_trials: tuple[tuple[str, Name], ...] = ()
    grouping: frozenset[str] = frozenset()


class ColumnFacts(NamedTuple):
    """Coarse on purpose: tables that agree in these share one compiled kernel.

    `timeouts` are the values by which a response logs that none came. They are no levels, and are read as blanks.
    """

    name: str
    header: str | None
    is_text: bool = False
    span: Interval = ANYTHING
    levels: tuple[float | str, ...] = ()
    labels: tuple[str, ...] = ()
    timeouts: tuple[float | str, ...] = ()


def _folded(name: str) -> str:
    return name.strip().casefold()


def _free_names(outline: Outline, terms: Iterable[Term]) -> dict[str, Name]:
    """Inside its own definition a name means the column, so that `rt = rt/1000` does what it says."""
    found: dict[str, Name] = {}
    for term in terms:
        if isinstance(term, Name | Index):
            definition = outline.definitions.get(term.name)
            if outline.is_free(term.name) or (definition and _inside(term, definition.value)):
                found.setdefault(term.name, Name(term.name, term.place))
    return found


def _inside(term: Term, outer: Term) -> bool:
    return term.place.source == outer.place.source and outer.place.start <= term.place.start < outer.place.end


@lru_cache(maxsize=256)
def assign_roles(
    outline: Outline, headers: tuple[str, ...], parameters: frozenset[str] | None = None, simulating: bool = False
) -> Roles:
    """With `parameters`, those names are parameters and no others. While simulating, responses may be absent."""

    def names(terms: Iterable[Term]) -> dict[str, Name]:
        return _free_names(outline, outline.through_definitions(*terms))

    declared = outline.bounded() | set(outline.indexed) | set(outline.declared_parameters)
    # An alias may hold a parameter, as "t = delay + shift" does, if it is marked as one.
    aliased = {name: term for name, term in names(outline.declared_data).items() if name not in declared}
    required = _free_names(outline, outline.declared_data) | aliased | names(outline.must_be_data())
    used = _free_names(outline, outline.terms()) | required
    required |= {name: term for name, term in used.items() if name in outline.definitions}
    responses = names(response for observation in outline.observations for response in observation.responses)
    spellings: dict[str, list[str]] = {}
    for header in headers:
        spellings.setdefault(_folded(header), []).append(header)
    data: dict[str, str | None] = {}
    free: list[str] = []
    defaults: dict[str, float] = {}
    for name, term in used.items():
        exact = [header for header in spellings.get(_folded(name), ()) if header == name]
        alike = exact or spellings.get(_folded(name), [])
        if name in outline.declared_parameters and outline.is_free(name):
            if name in required:
                raise required[name].place.error(
                    f"{name} is one of the model's parameters, but a column is needed here."
                )
            free.append(name)
        elif parameters is not None and name in parameters and name not in required:
            free.append(name)
        elif not alike and name in outline.defaults and outline.is_free(name):
            defaults[name] = outline.defaults[name]
        elif not alike and (name in outline.levels or name in CONSTANTS) and name not in declared:
            if name in responses and name in outline.levels:
                data[name] = _header(term, alike, headers, simulating)
        elif exact or name in required or (parameters is not None and (alike or name in responses)):
            data[name] = _header(term, alike, headers, simulating and name in responses)
        elif name in declared or not alike or (len(name) == 1 and alike[0] in used):
            free.append(name)
        elif len(name) > 1 or alike[0].strip() == name:
            data[name] = _header(term, alike, headers, False)
        else:
            raise term.place.error(_both_ways(name, alike[0]))
    if len(free) > limits.PARAMETERS:
        raise ModelError(f"The model has {len(free):,} parameters. The limit is {limits.PARAMETERS:,}.")
    if parameters is None:
        taken = set(data.values())
        unused = [header for header in headers if header not in taken]
        for name in free:
            if name not in declared:
                _refuse_slips(used[name], unused)
        _refuse_unscored(outline, [used[name] for name in free])
    position = {name: index for index, name in enumerate(outline.declared_parameters)}
    free.sort(key=lambda name: position.get(name, len(position)))
    single_trials = tuple(
        (column, used[n])
        for one, n in _trial_counts(outline)
        if n in defaults and all(isinstance(term, Name) for term in outline.through_definitions(*one.responses))
        for column in names(one.responses)
    )
    levelled = frozenset(_levelled(outline))
    keys = (*outline.resets, *outline.class_keys, *(key for effects in outline.effects for key in effects.keys))
    grouping = frozenset(_free_names(outline, outline.through_definitions(*keys)))
    absent = tuple(defaults.items())
    return Roles(tuple(data.items()), tuple(free), frozenset(responses), levelled, absent, single_trials, grouping)


def _trial_counts(outline: Outline) -> Iterator[tuple[Observation, str]]:
    for one in outline.observations:
        if isinstance(one.model, Apply) and one.model.name.endswith("binomial") and isinstance(one.model.args[0], Name):
            yield one, one.model.args[0].name


def _refuse_unscored(outline: Outline, free: list[Name]) -> None:
    """Nothing could estimate a parameter that only describes the task."""
    if not (tasks := [one.model for one in outline.observations if one.given]):
        return
    others = [one.model for one in outline.observations if not one.given]
    others += [statement.value for statement in (*outline.states.values(), *outline.updates)]
    others += [one.distribution for one in outline.hidden.values()]
    in_tasks, elsewhere = (_free_names(outline, outline.through_definitions(*terms)) for terms in (tasks, others))
    for term in free:
        if term.name in in_tasks and term.name not in elsewhere:
            raise term.place.error(
                f"{term.name} is no column, and is used only after given, which is never scored, so it cannot be "
                f'estimated. Define it, as in "{term.name} = 0.8".'
            )


def _levelled(outline: Outline) -> Iterable[str]:
    """Columns that are indexed by, or compared with text: their labels must be read as written."""
    terms = list(outline.with_levels())
    for term in outline.terms():
        if isinstance(term, Operation) and {"==", "!="} & {*term.operators} and any(map(_is_label, term.args)):
            terms += [arg for arg in term.args if isinstance(arg, Name)]
    return _free_names(outline, outline.through_definitions(*terms))


def _is_label(term: Term) -> bool:
    """Text, or a number that is written with a zero to spare, as the item 1.10 is."""
    return isinstance(term, Text) or (
        isinstance(term, Number) and bool(re.fullmatch(r"\d+\.\d*[1-9]0+", term.place.text))
    )


def _header(term: Name, alike: list[str], headers: tuple[str, ...], may_be_absent: bool) -> str | None:
    if len(set(alike)) > 1:
        raise term.place.error(f"{term.name} could be the column {listing(alike, 'or')}. Spell it as its header does.")
    if not alike and not may_be_absent:
        raise _absent(term, headers)
    return alike[0] if alike else None


def _absent(term: Name, headers: tuple[str, ...]) -> DataError:
    near = difflib.get_close_matches(term.name, headers, 1)
    advice = f"Did you mean {near[0]}? " if near else ""
    alias = f'\nIf yours has another name, add "{term.name} = its_name".' * isinstance(term.place.source, Titled)
    return DataError(
        f"{term.name.strip()} must be a column, but the data have none of that name. "
        f"{advice}The columns are {listing(headers, most=30)}.{alias}\n{term.place.pointer()}"
    )


def _both_ways(name: str, header: str) -> str:
    return (
        f'Is {name} the column "{header}" or a parameter? For the column, write `{header}`. '
        f'For a parameter, rename it or declare it: "parameters {name}".'
    )


def _refuse_slips(term: Name, unused: list[str]) -> None:
    if term.name.partition(".")[0] in ("np", "numpy", "math") and "." in term.name:
        raise term.place.error(f"A model is not Python code: write {term.name.partition('.')[2]}, not {term.name}.")
    for header in unused if len(term.name) >= 4 else ():
        if _one_slip(_folded(term.name), _folded(header)):
            raise term.place.error(_both_ways(term.name, header))


def _one_slip(a: str, b: str) -> bool:
    """Whether one letter dropped, added, changed or swapped with its neighbour turns a into b."""
    same = next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
    a, b = a[same:], b[same:]
    return a[1:] in (b, b[1:]) or a == b[1:] or (a[:2] == b[1::-1] and a[2:] == b[2:])


def column_facts(roles: Roles, table: Table) -> tuple[ColumnFacts, ...]:
    for response, trials in roles.single_trials:
        header = dict(roles.data).get(response)
        column = None if header is None else table.column(header)
        if column and not column.is_text and (column.numbers() > dict(roles.defaults)[trials.name]).any():
            raise _absent(trials, table.names)
    return tuple(
        _facts(name, table.column(header), roles) if header is not None else ColumnFacts(name, None)
        for name, header in roles.data
    )


def _facts(name: str, column: Column, roles: Roles) -> ColumnFacts:
    if column.is_text or (name in roles.with_levels | roles.grouping and column.has_labels):
        labels = column.levels().labels
        return ColumnFacts(name, column.name, True, ANYTHING, labels, labels)
    # A response's values change in simulation, so nothing is assumed of them.
    span = ANYTHING if name in roles.responses else _coarse_range(column)
    if name not in roles.with_levels:
        return ColumnFacts(name, column.name, False, span)
    numbers = np.unique(column.numbers())
    values = tuple(numbers[~np.isnan(numbers)].tolist())
    levels = column.levels()
    written = dict(zip(map(float, levels.values), levels.labels, strict=True))
    return ColumnFacts(name, column.name, False, span, values, tuple(written[value] for value in values))


def _coarse_range(column: Column) -> Interval:
    # A blank makes the least NaN, and so the range unbounded: no test on the column is then decided in advance.
    numbers = column.numbers()
    low = numbers.min()
    floor = next((mark for mark in (1.0, TINY, 0.0) if low >= mark), -math.inf)
    # The first rows usually spare a pass over all.
    return (floor, 1.0 if floor >= 0 and numbers[:99].max() <= 1 and numbers.max() <= 1 else math.inf)
