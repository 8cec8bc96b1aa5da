"""Choosing among many values by a key, at a cost that does not grow with their number.

`pick` reads one of its arguments. `load` and `store` read and write a table, which is a state with many slots.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.graph import intervals
from likelier.graph.expr import NAN, ZERO, Expr, Primitive, any_of, equal, is_blank, where

# Up to this many values stay in registers, where comparing the key with each is quicker than a load.
FEW = 16


@dataclass(frozen=True, eq=False, repr=False)
class Search(Primitive):
    """The primitive of `position`, which is a different one for each list of codes.

    `stores` counts the values of the picks that it expands into.
    """

    stores: int = field(kw_only=True)


def _position(ordered: Floats, order: Ints, key: Any) -> Any:
    place = np.minimum(np.searchsorted(ordered, key), len(ordered) - 1)
    return np.where(ordered[place] == key, order[place], np.nan)


def _bisected(ordered: Floats, order: Ints, key: Expr) -> Expr:
    place = ZERO
    for power in reversed(range(len(order).bit_length())):
        place = where(pick(place + 2**power, *ordered) <= key, place + 2**power, place)
    return where(equal(pick(place, *ordered), key), pick(place, *order), NAN)


@lru_cache(maxsize=256)
def _position_among(codes: tuple[float, ...]) -> Primitive:
    order = np.argsort(codes)
    ordered = np.array(codes, float)[order]
    expand, stores = partial(_bisected, ordered, order), len(codes) * (2 + len(codes).bit_length())
    return Search("position", partial(_position, ordered, order), expand=expand, stores=stores)


def position(key: Expr, codes: Sequence[float]) -> Expr:
    """Which of the codes the key equals, counting from 0. NaN if none."""
    return _position_among(tuple(codes))(key)


def is_among(key: Expr, codes: Sequence[float]) -> Expr:
    return any_of(equal(key, code) for code in codes) if len(codes) <= FEW else ~is_blank(position(key, codes))


def _index(which: Any, size: int) -> Any:
    """`size` stands for any position that is blank or out of range."""
    return np.where((which >= 0) & (which < size), which, size).astype(np.int64)


def _pick(which: Any, *values: Any) -> Any:
    which = _index(which, len(values))
    if not any(isinstance(value, np.ndarray) for value in values):
        return np.array([*values, np.nan])[which]
    which, *arrays = np.broadcast_arrays(which, *values, np.nan)
    return np.take_along_axis(np.array(arrays), which[None], 0)[0]


def _simplify_pick(which: Expr, *values: Expr) -> Expr | None:
    if which.is_constant:
        return (*values, NAN)[int(_index(which.low, len(values)))]
    # One function of what is picked costs less than one of each value, and keeps its stable log and complement.
    if values[0].op.partials and all(x.op is values[0].op and len(x.args) == 1 for x in values):
        return values[0].op(pick(which, *(x.args[0] for x in values)))
    return None


# pick(which, *values) is the value at that position, or NaN if there is none.
pick: Primitive = Primitive(
    "pick",
    _pick,
    lambda _, which, *values: (0, *(equal(which, index) for index in range(len(values)))),
    lambda which, *spans: reduce(intervals.hull, spans),
    _simplify_pick,
)


def is_choice(node: Expr) -> bool:
    """Whether its first argument says which of the others it is."""
    return node.op is where or node.op is pick


def chosen(choice: Expr, others: Mapping[Expr, Expr]) -> Expr:
    """The same choice, among what `others` has for each of its values."""
    each = [others[value] for value in choice.args[1:]]
    return each[0] if len(set(each)) == 1 else choice.op(choice.args[0], *each)


def cases(choice: Expr) -> list[tuple[Expr, Expr]]:
    """What a choice can be, each with its test."""
    which, *values = choice.args
    tests = (which, ~which) if choice.op is where else (equal(which, index) for index in range(len(values)))
    return list(zip(tests, values, strict=True))


class Table(NamedTuple):
    """NumPy's value of a table: (lanes, slots + 1), and the stores that `committed` will make in it.

    They wait so that every load of a step sees the old slots, whatever order the step is evaluated in.
    """

    slots: Floats
    stores: tuple[tuple[Any, Any], ...] = ()

    def places(self, which: Any) -> tuple[Ints, Any]:
        return np.arange(len(self.slots)), _index(which, self.slots.shape[1] - 1)

    def committed(self) -> "Table":
        for which, value in self.stores:
            self.slots[self.places(which)] = value
        self.slots[:, -1] = np.nan
        return Table(self.slots)


def filled(first: Floats, size: int) -> Table:
    """A table for each lane, with the lane's value in every slot."""
    return Table(np.repeat(first[:, None], size + 1, axis=1)).committed()


# load(table, position, size) is NaN if there is no such slot. The table is a symbol, or a number that fills every slot.
load = Primitive("load", lambda x, which, _: x.slots[x.places(which)] if isinstance(x, Table) else x)
# store(table, position, size, value) is the table with that slot changed, if there is one.
store = Primitive("store", lambda table, which, _, value: Table(table.slots, (*table.stores, (which, value))))


def stores(table: Expr) -> list[Expr]:
    """The stores that lead from a table's symbol to this, first to last. None, if it is no table."""
    found = []
    while table.op is store:
        found.append(table)
        table = table.args[0]
    return found[::-1]


def stored_likewise(table: Expr, leaf: Expr, values: Sequence[Expr]) -> Expr:
    """Another table's symbol, with these values stored where `table` has its own."""
    for one, value in zip(stores(table), values, strict=True):
        leaf = store(leaf, *one.args[1:3], value)
    return leaf


def slots_of(table: Expr) -> int:
    """0 if it is no table."""
    return int(table.args[2].low) if table.op is store else 0
