"""Checks of the options that several calls share."""

from collections.abc import Iterable, Sequence
from numbers import Real

import numpy as np

from likelier.errors import ModelError, listing, named
from likelier.language.structure import Variable

MOST_REPLICATES = 20_000_000


def checked_level(value: float, name: str = "level", example: float = 0.95) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ModelError(named(name) + f" is {value!r}. Use a proportion between 0 and 1, such as {example}.")
    return float(value)


def checked_choice(option: str, value: str, allowed: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise ModelError(named(option) + f" is {value!r}. Use {listing((f'{word!r}' for word in allowed), 'or')}.")
    return value


def checked_count(option: str, count: int, least: int, most: int) -> int:
    if isinstance(count, bool) or not isinstance(count, int | np.integer) or not least <= count <= most:
        raise ModelError(named(option) + f" is {count!r}. Use a whole number from {least:,} to {most:,}.")
    return int(count)


def checked_replicates(count: int, units: int) -> int:
    return checked_count("The number of replicates", count, 2, max(2, MOST_REPLICATES // max(units, 1)))


def positions_of(variables: Sequence[Variable], names: str | Sequence[str] | None) -> list[int]:
    """Of these parameters, by default of all. `w2` stands for each `w2[…]`."""
    if names is None:
        return list(range(len(variables)))
    known: dict[str, list[int]] = {}
    for position, one in enumerate(variables):
        for name in {one.name, one.label}:
            known.setdefault(name, []).append(position)
    names = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
    if unknown := [name for name in names if not isinstance(name, str) or name not in known]:
        labels = listing(one.label for one in variables)
        raise ModelError(f"There is no parameter {unknown[0]}. The parameters are {labels}.")
    return list(dict.fromkeys(position for name in names for position in known[name]))
