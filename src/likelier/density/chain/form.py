"""A hidden chain's likelihood as a product of one matrix for each row, which is linear in the forward chances."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from likelier.families.summed import Summed
from likelier.graph.derivatives import Pair
from likelier.graph.expr import ZERO, Expr, total, where
from likelier.graph.walk import substitute, symbols
from likelier.model.likelihood import Likelihood


class LinearForm(NamedTuple):
    """The chances of the `first` state, and for each combination of hidden levels, those of one state together:

    drawn    Its chance, given its state.
    logs     Its log density.
    steps    Its chance of going to each state.
    scoring  As `Family.scoring`. None if a family has no such pairs.

    `rest` is what the loss has besides.
    """

    first: tuple[Expr, ...]
    drawn: tuple[Expr, ...]
    logs: tuple[Expr, ...]
    steps: tuple[tuple[Expr, ...], ...]
    rest: Expr
    scoring: tuple[tuple[Pair, ...], ...] | None

    @property
    def roots(self) -> list[Expr]:
        return [*self.first, *self.drawn, *self.logs, *(x for row in self.steps for x in row), self.rest]

    def changed(self, change: Callable[[list[Expr]], Sequence[Expr]]) -> LinearForm:
        each = iter(change(self.roots))
        first, drawn, logs, *steps = (
            tuple(next(each) for _ in part) for part in (self.first, self.drawn, self.logs, *self.steps)
        )
        return LinearForm(first, drawn, logs, tuple(steps), next(each), self.scoring)


@lru_cache(maxsize=128)
def linear_form(likelihood: Likelihood) -> LinearForm | None:
    """None unless the model's only states are those of its chains."""
    if not (hidden := likelihood.structure.hidden) or not (chain := hidden.chain):
        return None
    summed = [
        (likelihood.scores(one), one.family, one.response)
        for one in likelihood.observations
        if isinstance(one.family, Summed)
    ]
    logs = [[where(test, x, 0) for x in family.logs(y)] for test, family, y in summed]
    pairs = [
        [[(where(test, w, 0), e) for w, e in x.scoring(y)] for x in family.components] for test, family, y in summed
    ]
    scoring = tuple(tuple(pair for own in each for pair in own) for each in zip(*pairs, strict=True))
    (rest,) = substitute([likelihood.loss], {family.log_kernel(y): ZERO for _, family, y in summed})
    summed_logs = tuple(map(total, zip(*logs, strict=True)))
    form = LinearForm(
        chain.first, chain.drawn, summed_logs, chain.steps, rest, scoring if all(map(all, pairs)) else None
    )
    read = {leaf for leaf in symbols(form.roots) if leaf.has_parameters}
    return form if summed and read <= {*likelihood.parameters} else None
