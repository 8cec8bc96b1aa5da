"""Every outcome that a row can have, with its probability, where they are few enough to list."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats
from likelier.families.categorical import Categorical
from likelier.families.multinomial import Multinomial
from likelier.families.normal import Normal
from likelier.graph.expr import ONE, ZERO, Expr, constant, where
from likelier.graph.walk import symbols
from likelier.language.structure import Observation
from likelier.model.sample import Sample
from likelier.selection.candidate import Candidate, on_grid
from likelier.selection.information import shares_of

_NORMAL_NODES = 5


class Outcome(NamedTuple):
    probability: Expr
    responses: dict[Expr, Expr]


def outcomes_of(candidate: Candidate, sample: Sample, nodes: bool = False) -> list[Outcome] | None:
    """For rows of one trial each, else None. With `nodes`, Gauss–Hermite nodes stand for a normal's outcomes."""
    if candidate.structure.states or len(candidate.scored) < len(candidate.observations):
        return None
    found: list[Outcome] = []
    covering = np.zeros(len(sample))
    for one in candidate.scored:
        covers, own = candidate.covers(one, sample), _listed(one, nodes)
        read = symbols([covers, *(x for outcome in own for x in (outcome.probability, *outcome.responses.values()))])
        if not own or not set(read).isdisjoint(candidate.responses):
            return None
        covering += sample.column(covers)
        found += [Outcome(ZERO, {})] * (len(own) - len(found))
        for position, (probability, responses) in enumerate(own):
            before = found[position]
            merged = {leaf: where(covers, x, before.responses.get(leaf, np.nan)) for leaf, x in responses.items()}
            found[position] = Outcome(where(covers, probability, before.probability), before.responses | merged)
    return found if (covering == 1).all() and (candidate.trials(sample) == 1).all() else None


def _listed(observation: Observation, nodes: bool) -> list[Outcome]:
    family, columns = observation.family, observation.columns
    if isinstance(family, Normal) and nodes:
        places, weights = np.polynomial.hermite_e.hermegauss(_NORMAL_NODES)
        pairs = zip(places, weights / weights.sum(), strict=True)
        return [Outcome(constant(weight), {columns[0]: family.mean_ + family.sd * z}) for z, weight in pairs]
    shares = shares_of(family)
    if isinstance(family, Multinomial):
        own_columns = zip(shares, columns, strict=True)
        return [Outcome(p, {leaf: ONE if leaf is own else ZERO for leaf in columns}) for p, own in own_columns]
    levels = family.levels if isinstance(family, Categorical) else (0.0, 1.0)
    return [Outcome(p, {columns[0]: constant(level)}) for p, level in zip(shares, levels, strict=False)]


def tabulated(
    candidate: Candidate, outcomes: list[Outcome], sample: Sample, points: Floats
) -> tuple[Floats, dict[Expr, Floats]]:
    """The probabilities, and each response's values: all (points, rows, outcomes)."""

    def stacked(roots: list[Expr]) -> Floats:
        values = on_grid(roots, sample, candidate.at(points))
        return np.stack([np.broadcast_to(x, (points.shape[1], len(sample))) for x in values], axis=-1)

    blank = constant(np.nan)
    responses = {leaf: stacked([one.responses.get(leaf, blank) for one in outcomes]) for leaf in candidate.responses}
    # At a valid point only rounding can have made a probability negative.
    return np.abs(stacked([one.probability for one in outcomes])), responses
