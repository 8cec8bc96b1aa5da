"""Finds the values by which a response column logs a trial without a response, such as "timeout" or a status of 0.

They are those that no answered trial has. As levels they would be runners that never win.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats
from likelier.errors import DataError
from likelier.graph.blanks import or_blank
from likelier.graph.expr import ONE, Expr, any_of, is_blank, truth
from likelier.graph.walk import evaluate, symbols
from likelier.language.expressions import TextAsNumber, number_in
from likelier.language.indexing import column_values
from likelier.language.keys import label
from likelier.language.outline import Outline
from likelier.language.roles import ColumnFacts, Roles, column_facts
from likelier.language.scope import Scope
from likelier.language.syntax import Apply, Name, Observation, Term
from likelier.tables import Table

# A value that only rows beyond this share of the answered ones have is no ordinary response.
_SLOWEST = 0.95


class _Trials(NamedTuple):
    """An observation's rows by kind, and the values of its `column` that the text makes levels."""

    column: ColumnFacts
    stated: set[float | str | None]
    answered: Flags
    censored: Flags
    has_time: Flags
    times: Floats


def facts_on(model: Outline, roles: Roles, table: Table) -> tuple[ColumnFacts, ...]:
    """The columns' facts, with the timeouts set apart from the levels."""
    facts = column_facts(roles, table)
    if not (before := list(_trials(model, roles, facts, table))):
        return facts
    changed = tuple(_set_apart(one, [x for x in before if x.column.name == one.name], table) for one in facts)
    by_name = {one.name: one for one in changed}
    for old, new in zip(before, _trials(model, roles, changed, table), strict=True) if changed != facts else ():
        if len(rows := np.flatnonzero((old.censored != new.censored) & old.has_time)):
            raise _ambiguous(by_name[old.column.name], table.describe_rows(rows), old.censored[rows[0]])
    return changed


def _ambiguous(column: ColumnFacts, place: str, is_censored: bool) -> DataError:
    name, mark = column.name.strip(), column.timeouts[0]
    test = f'{name} == "{mark}"' if column.is_text else f"{name} == {label(mark)}"
    if is_censored:
        return DataError(f"{test} marks a censored row, as in {place}, and is no level. Test for it as right={test}.")
    return DataError(
        f"{column.header} is blank in {place}, which cannot be told from the censored rows, where {test}.\n"
        f'Remove such rows, or if they are censored too, add "or blank({name})" to the test.'
    )


def _set_apart(column: ColumnFacts, trials: Sequence[_Trials], table: Table) -> ColumnFacts:
    answered = np.any([one.answered for one in trials], axis=0)
    if not answered.any():
        return column
    cells = table.column(str(column.header))
    codes = cells.levels().codes if column.is_text else cells.numbers()
    for one in (one for one in trials if not one.stated):
        _refuse_early_timeouts(one, codes, table)
    unanswered, counts = np.unique(codes[~np.isin(codes, codes[answered]) & ~np.isnan(codes)], return_counts=True)
    commonest = unanswered[np.argsort(-counts, kind="stable")].tolist()
    values = [cells.levels().labels[int(code)] for code in commonest] if column.is_text else commonest
    timeouts = tuple(x for x in values if not any(x in one.stated for one in trials))
    kept = {level: text for level, text in zip(column.levels, column.labels, strict=True) if level not in timeouts}
    return column._replace(levels=(*kept,), labels=(*kept.values(),), timeouts=timeouts)


def _refuse_early_timeouts(trials: _Trials, codes: Floats, table: Table) -> None:
    """A clock may log a timeout just short of the deadline. A real response also comes at ordinary times."""
    marks, counts = np.unique(codes[trials.censored], return_counts=True)
    is_marked = trials.answered & (codes == marks[counts.argmax()]) if len(marks) else np.zeros(len(codes), bool)
    others = trials.times[trials.answered & ~is_marked]
    if is_marked.any() and len(others) and trials.times[is_marked].min() > np.quantile(others, _SLOWEST):
        rows, name = np.flatnonzero(is_marked), trials.column.name.strip()
        cell = table.column(str(trials.column.header)).show(rows[0])
        raise DataError(
            f"{name} = {cell} marks the timeouts, but also stands before the deadline in {table.describe_rows(rows)}.\n"
            f'If that is a timeout, add "or {name} == …" with this value to the test. If it is a response, list them '
            f"all: levels {name} = […]."
        )


def _censoring(model: Outline, observation: Observation) -> list[Term]:
    """The tests, if it is a censored time with a choice."""
    call = next((x for x in model.through_definitions(observation.model) if not isinstance(x, Name)), None)
    if len(observation.responses) != 2 or not isinstance(call, Apply) or call.name != "censored":
        return []
    tagged = enumerate(zip(call.args, call.tags, strict=True))
    return [arg for place, (arg, tag) in tagged if (tag[0] != "d" if tag else place > 0)]


def _trials(model: Outline, roles: Roles, facts: Sequence[ColumnFacts], table: Table) -> Iterator[_Trials]:
    """Of the observations of a time with a choice, if one is censored, as far as the table settles them."""
    if not any(_censoring(model, one) for one in model.observations):
        return
    scope = Scope(model, roles, facts, {})
    scope.code_all_words()
    for one in (one for one in model.observations if len(one.responses) == 2):
        try:
            time, choice = scope.single(one.responses[0]), scope.value(one.responses[1]).items[0]
            applies = truth(scope.single(one.condition)) if one.condition else ONE
            censored = any_of(truth(scope.single(test)) for test in _censoring(model, one))
        except TextAsNumber as misuse:
            raise misuse.explained(table) from None
        if len(leaves := symbols([choice])) != 1:
            continue
        if not all(x in scope.columns and scope.columns[x].header for x in symbols([time, choice, applies, censored])):
            continue
        column = scope.columns[leaves[0]]
        has_time, is_censored = (_rows(scope, table, applies & x) for x in (~is_blank(time), censored))
        answered = (has_time == 1) & (is_censored == 0)
        yield _Trials(
            column,
            _stated(model, one, column, choice),
            answered,
            is_censored == 1,
            has_time == 1,
            _rows(scope, table, time),
        )


def _rows(scope: Scope, table: Table, test: Expr) -> Floats:
    given = column_values(table, {leaf: scope.columns[leaf] for leaf in symbols([test])}, scope.words)
    with np.errstate(all="ignore"):
        return np.broadcast_to(np.asarray(evaluate(or_blank(test, given), given), float), len(table))


def _stated(model: Outline, observation: Observation, column: ColumnFacts, choice: Expr) -> set[float | str | None]:
    calls = (x for x in model.through_definitions(observation.model) if isinstance(x, Apply))
    labels = [tag[0] for call in calls for tag in call.tags if tag and tag[1] == ":"]
    declared = model.levels[column.name].values if column.name in model.levels else ()
    boundaries = () if choice.args or model.is_over_levels(observation) else (0.0, 1.0)
    return {*labels, *map(number_in, labels), *declared, *boundaries}
