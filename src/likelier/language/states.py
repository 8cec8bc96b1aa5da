"""Turns `state` and `next` statements into what a scan carries from row to row."""

import math
from collections.abc import Iterator, Sequence

from likelier.graph.blanks import each_needs_blank
from likelier.graph.expr import BY_ROW, Expr, any_of, frozen, where
from likelier.graph.lookup import pick, store
from likelier.graph.scan import State
from likelier.graph.walk import symbols
from likelier.language import syntax
from likelier.language.expressions import Value
from likelier.language.scope import Scope
from likelier.language.structure import Cell
from likelier.language.syntax import Index, Name, Term


def states_of(scope: Scope) -> Iterator[State]:
    model = scope.outline
    for update in model.updates:
        if update.target.name not in model.states:
            name = update.target.name
            raise update.target.place.error(
                f'{name} is not a state. Declare it with its first value: "state {name} = 0".'
            )
    if model.resets and not (model.states or any(one.kind == "chain" for one in model.hidden.values())):
        raise model.resets[0].place.error("reset has no meaning in a model without a state or a hidden chain.")
    if computed := [key for key in model.resets if scope.value(key).items[0].has_parameters]:
        raise computed[0].place.error("reset takes columns, or what is computed from columns alone.")
    for name, statement in model.states.items():
        slots = scope.name(Name(name, statement.place))
        initial = _per_slot(scope, slots, statement.value)
        if any(leaf in scope.variables and scope.variables[leaf].role == "state" for leaf in symbols(initial)):
            raise statement.value.place.error("A state's first value cannot depend on a state.")
        updates = [update for update in model.updates if update.target.name == name]
        for target in (update.target for update in updates if isinstance(update.target, Index)):
            if not slots.levels or len(target.args) > len(_axes(slots)):
                raise target.place.error(f"Index {name} as its state statement does.")
        following = (_as_slots if slots.is_vector or not slots.levels else _as_table)(scope, slots, updates)
        yield from map(State, slots.items, initial, following)


def _keys(update: syntax.Next) -> tuple[Term, ...]:
    return getattr(update.target, "args", ())


def _as_slots(scope: Scope, slots: Value, updates: Sequence[syntax.Next]) -> tuple[Expr, ...]:
    """Updates apply in the order written, so where two meet, the later one stands.

    A blank key leaves it open which slots are the others, so then only the updates with as many keys stand.
    """
    following = slots.items
    keyed = dict.fromkeys(range(1, len(_axes(slots)) + 1), slots.items)
    for update in updates:
        following, depth = _updated(scope, slots, update, following), len(_keys(update))
        if depth and keyed[depth] is not slots.items:
            tests = scope.tests_of_slots(_keys(update), _axes(slots))
            following = tuple(map(where, blank_tests(tests), keyed[depth], following))
        for fewest in range(1, depth + 1):
            later = _updated(scope, slots, update, keyed[fewest])
            keyed[fewest] = tuple(map(where, blank_tests(later), keyed[fewest], later))
    return following


def _as_table(scope: Scope, slots: Value, updates: Sequence[syntax.Next]) -> tuple[Expr, ...]:
    """The same, by stores into one table."""
    axes, table = _axes(slots), slots.items[0]
    for index, update in enumerate(updates):
        keys, (values, skipped) = _keys(update), _over_last_axes(scope, slots, update.value)
        finer = [scope.first_slot(_keys(x), axes) for x in updates[index:] if len(_keys(x)) > len(keys)]
        first, among = scope.first_slot(keys, axes), scope.first_slot(keys[skipped:], axes[skipped:])
        scope.spend(width := math.prod(map(len, axes[len(keys) :])), update.place)
        for i in range(width):
            value = pick(among + i % len(values), *values) if len(set(values)) > 1 else values[0]
            table = store(table, where(any_of(blank_tests(finer)), -1, first + i), len(slots.levels), value)
    return (table,)


def _axes(slots: Value) -> tuple[Cell, ...]:
    return slots.axes or (slots.levels,)


def _updated(scope: Scope, slots: Value, update: syntax.Next, before: Sequence[Expr]) -> tuple[Expr, ...]:
    values = _per_slot(scope, slots, update.value)
    if before is not slots.items:
        # A value that needs a blank gives way to the earlier updates, and not to the old state.
        values = tuple(map(where, blank_tests(values), before, values))
    if isinstance(update.target, Name):
        return values
    return tuple(map(where, scope.tests_of_slots(update.target.args, _axes(slots)), values, before))


def blank_tests(roots: Sequence[Expr]) -> list[Expr]:
    """Marked as by `preset`, since these tests give a simulation no outcome to replay."""
    return list(map(frozen, each_needs_blank(roots, {leaf for leaf in symbols(roots) if leaf.varies == BY_ROW})))


def _over_last_axes(scope: Scope, slots: Value, term: Term) -> tuple[tuple[Expr, ...], int]:
    """The term's values, which are one, a row or all; and how many of the first indexes they do not run over."""
    value, axes = scope.numbers(term), _axes(slots)
    for skipped in range(len(axes) + 1):
        fits = len(value.items) == math.prod(map(len, axes[skipped:])) and value.is_vector == (skipped < len(axes))
        if fits and not (slots.axes and value.levels and _axes(value) != axes[skipped:]):
            return value.items, skipped
    if slots.axes:
        raise term.place.error("A table takes one number, a vector over its last index, or a table of its own shape.")
    lengths = sorted((len(value.items), len(slots.levels)))
    raise term.place.error(f"These vectors differ in length: {lengths[0]} and {lengths[1]}.")


def _per_slot(scope: Scope, slots: Value, term: Term) -> tuple[Expr, ...]:
    if not slots.is_vector:
        return (scope.single(term),)
    values, _ = _over_last_axes(scope, slots, term)
    scope.spend(len(slots.items), term.place)
    return values * (len(slots.items) // len(values))
