"""`markov(levels, next=…, first=…)`: where a hidden chain begins, and where it goes from each of its states."""

from collections.abc import Sequence

import numpy as np

from likelier.graph.expr import ONE, ZERO, Expr, total
from likelier.graph.lookup import pick
from likelier.graph.walk import symbols
from likelier.language import syntax
from likelier.language.scope import Scope
from likelier.language.syntax import Name
from likelier.special.stable import complement


def _given(scope: Scope, chain: syntax.Hidden, keyword: str) -> tuple[Expr, ...] | None:
    if (term := chain.keyword(keyword)) is None:
        return None
    value, count = scope.numbers(term), len(scope.levels(Name(chain.name, chain.place)))
    if len(value.items) != count:
        raise term.place.error(f"{chain.name} has {count} states, so {keyword} is a vector of {count} probabilities.")
    return value.items


def next_chances(scope: Scope, chain: syntax.Hidden) -> Sequence[Expr]:
    """Of each state at the next row, from the state that the scope assumes, or else from the chain's symbol."""
    if (given := _given(scope, chain, "next")) is not None:
        return given
    name = Name(chain.name, chain.place)
    levels, cells = tuple(scope.levels(name)), scope.cells(scope.outline.indexed[chain.switches])

    def row(old: float | str) -> list[Expr]:
        stay = complement(total(cells[old, new] for new in levels if new != old))
        return [stay if new == old else cells[old, new] for new in levels]

    if chain.name in scope.assumed:
        return row(scope.assumed[chain.name])
    return [pick(scope.position(name, levels), *column) for column in zip(*map(row, levels), strict=True)]


def first_chances(scope: Scope, chain: syntax.Hidden) -> Sequence[Expr]:
    if (given := _given(scope, chain, "first")) is not None:
        return given
    rows = []
    for level in scope.levels(Name(chain.name, chain.place)):
        with scope.assuming({**scope.assumed, chain.name: level}):
            rows.append(list(next_chances(scope, chain)))
    advice = 'Give the chances of its first state, as in "markov(2, first=[1, 0])".'
    responses = {x for one in scope.outline.observations for y in one.responses for x in scope.value(y).items}
    for leaf in symbols(x for row in rows for x in row):
        if leaf in responses or (leaf.varies > 2 and not _is_class(scope, leaf)):
            problem = f"The steps of {chain.name} read {leaf.name.strip()}, so it has no stationary distribution."
            raise chain.place.error(f"{problem} {advice}")
    reaches = np.array([[x is not ZERO for x in row] for row in rows]) | np.eye(len(rows), dtype=bool)
    if not np.linalg.matrix_power(reaches, len(rows)).all():
        raise chain.place.error(f"{chain.name} cannot get from every state to every other. {advice}")
    scope.spend(len(rows) ** 3 // 3 * (chain.name not in scope.assumed), chain.place)
    return _stationary(rows)


def _is_class(scope: Scope, leaf: Expr) -> bool:
    return leaf.name in scope.outline.hidden and scope.outline.hidden[leaf.name].kind == "class"


def _stationary(rows: list[list[Expr]]) -> list[Expr]:
    """By the elimination of Grassmann, Taksar and Heyman (1985), which never subtracts."""
    leaving = [ONE] * len(rows)
    for last in reversed(range(1, len(rows))):
        leaving[last] = total(rows[last][:last])
        onwards = [x / leaving[last] for x in rows[last][:last]] if last > 1 else []
        for i, row in enumerate(rows[:last]):
            for j, share in enumerate(onwards):
                row[j] += row[last] * share if i != j else 0
    # Without a division here, a state that is never left still has its chance of 1.
    shares = [ONE]
    for last in range(1, len(rows)):
        arriving = total(x * row[last] for x, row in zip(shares, rows, strict=False))
        whole = total(shares) * leaving[last] + arriving
        shares = [*(x * (leaving[last] / whole) for x in shares), arriving / whole]
    return shares
