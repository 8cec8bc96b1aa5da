"""A model with one typical parameter for all the levels of each indexed one, so that its form shows through lookups."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from likelier.arrays import Ints
from likelier.graph.expr import Expr
from likelier.graph.lookup import is_choice
from likelier.graph.walk import rebuild, symbols
from likelier.language.indexing import key_names, plain_keys
from likelier.model.likelihood import Likelihood


class Spread(NamedTuple):
    """A change of typical parameters, level by level. Its parts are in the order of the change.

    `targets` has each part's positions among all the parameters, and `sources` those of what its new values are made
    from. `groups` numbers, for all the targets in a row, the sets that must change together.
    """

    targets: list[Ints]
    sources: list[dict[Expr, Ints]]
    groups: Ints


class Typical:
    """An index is left out only where each row reads the parameter at its own level of it."""

    def __init__(self, likelihood: Likelihood) -> None:
        outline, variables = likelihood.structure.outline, likelihood.structure.variables
        plain = plain_keys(outline, outline.indexed)
        first: dict[tuple[str, ...], Expr] = {}
        self._typical: dict[Expr, Expr] = {}
        # By typical parameter: its keys, and the position that it has at each of their levels.
        self._keys: dict[Expr, list[str]] = {}
        self._positions: defaultdict[Expr, dict[tuple[str, ...], int]] = defaultdict(dict)
        for index, leaf in enumerate(likelihood.parameters):
            name, levels = variables[leaf].name, variables[leaf].levels
            pairs = list(zip(key_names(outline.indexed[name]) if name in plain else (), levels, strict=False))
            own = {key: level for key, level in pairs if key and key in plain[name]}
            kept = [level for key, level in pairs if key not in own] if own else levels
            typical = self._typical[leaf] = first.setdefault((name, *kept), leaf)
            self._keys[typical] = list(own)
            self._positions[typical][tuple(own.values())] = index
        self.parameters = tuple(first.values())

    def of(self, roots: Sequence[Expr]) -> list[Expr]:
        def change(node: Expr, args: tuple[Expr, ...]) -> Expr | None:
            if is_choice(node) and not args[0].has_parameters:
                options = [x for x in dict.fromkeys(args[1:]) if not x.is_constant]
                if len(options) == 1 and self._keys.get(options[0]):
                    return options[0]
            return self._typical.get(node)

        return rebuild(roots, change)

    def spread(self, change: Mapping[Expr, Expr]) -> Iterator[Spread]:
        """As each level of the keys that all its parameters have may make it alone, and as all make it together."""
        common = [key for key in self._keys[next(iter(change))] if all(key in self._keys[p] for p in change)]
        for keys in (common, []) if common else ([],):
            if found := self._grouped(change, keys):
                yield found

    def _grouped(self, change: Mapping[Expr, Expr], keys: Sequence[str]) -> Spread | None:
        members: list[dict[int, tuple[tuple[str, ...], dict[Expr, int]]]] = []
        broken = set()
        for typical, value in change.items():
            members.append({})
            leaves = symbols([value])
            for levels, index in self._positions[typical].items():
                at = dict(zip(self._keys[typical], levels, strict=True))
                group = tuple(at[key] for key in keys)
                sources = {x: self._positions[x].get(tuple(at.get(k, "") for k in self._keys[x]), -1) for x in leaves}
                members[-1][index] = group, sources
                if -1 in sources.values():
                    broken.add(group)
        # A level at which the model's text fixes one of the parameters cannot follow.
        whole = set.intersection(*({group for group, _ in part.values()} for part in members)) - broken
        if not whole:
            return None
        number = {group: index for index, group in enumerate(sorted(whole))}
        members = [{index: entry for index, entry in part.items() if entry[0] in whole} for part in members]
        return Spread(
            [np.array(list(part)) for part in members],
            [
                {x: np.array([sources[x] for _, sources in part.values()]) for x in symbols([value])}
                for part, value in zip(members, change.values(), strict=True)
            ],
            np.array([number[group] for part in members for group, _ in part.values()]),
        )
