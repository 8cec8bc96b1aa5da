"""The Hessian by many indexed parameters at once, where differences would take a gradient for each.

Over the leading effects it is E[∇²h] - Cov[∇h] (Louis 1982), by quadrature. A row reads few parameters, so the first
term is sparse. The rest of the effects count as parameters in this, and are then eliminated at their modes.
"""

from itertools import pairwise

import numpy as np

from likelier.arrays import Floats, Ints, numbered_within, offsets, sums_by
from likelier.density.laplace.cells import finite
from likelier.density.laplace.cross import DENSE_SPEED
from likelier.density.laplace.integral import Integral
from likelier.model.rules import Rule


@np.errstate(all="ignore")
def louis_hessians(integral: Integral, rule: Rule) -> Floats:
    """(coordinates, coordinates, lanes)."""
    pattern, predictors, cells, size = integral.pattern, integral.predictors, integral.cells, integral.size
    groups, rows = pattern.groups[pattern.lead], len(cells.sample)
    standard = np.array(predictors.hierarchy.standard, object)
    variables = [*dict.fromkeys([*predictors.direct, *predictors.linear])]
    joint, lanes = predictors.joint((*variables, *standard[pattern.others])), len(pattern.bounds) - 1

    # Each variable's place at each row. The last place takes those that are fixed.
    rest = np.zeros(pattern.size, np.int64)
    others = np.delete(np.arange(pattern.size), pattern.block(np.arange(pattern.size), pattern.lead))
    rest[others] = size + numbered_within(pattern.places[1][others])
    width = max(size, rest.max() + 1) + 1
    own = [cells.read[x][0] % width if x in cells.read else np.full(rows, predictors.position[x]) for x in variables]
    places = np.vstack([*own, rest[pattern.at[pattern.others]]])
    group_of_row, lane_of_group = groups.of_cell, pattern.unit_of[groups.component]
    lower = np.tril_indices(len(places))
    pairs, pair_of_row = np.unique(group_of_row * width + places, return_inverse=True)

    weights = integral.corrected(pattern.lead, rule).weights
    moves = integral.precision.root.transpose(0, 2, 1) @ rule.nodes
    bends, scores = np.zeros((len(lower[0]), rows)), np.empty((rule.size, len(pairs)))
    for weight, move, score in zip(weights, moves.transpose(2, 0, 1), scores, strict=True):
        effects = integral.modes.copy()
        pattern.block(effects, pattern.lead)[:] += move
        jets = finite(integral.rows(joint, (standard, effects[pattern.at])))
        bends += weight[group_of_row] * jets[len(places) :]
        score[:] = sums_by(pair_of_row, jets[: len(places)])
    group, place = np.divmod(pairs, width)
    weights = weights.take(group, 1)
    scores = np.sqrt(weights) * (scores - (weights * scores).sum(axis=0))
    bounds = np.searchsorted(lane_of_group[group], np.arange(lanes + 1))
    each = map(slice, bounds, bounds[1:])
    hessian = -np.array([_gram(scores[:, own], group[own] - group[own.start], place[own], width) for own in each])
    entries = (cells.sample.unit_of_row * width + places[lower[0]]) * width + places[lower[1]]
    mirrored = (cells.sample.unit_of_row * width + places[lower[1]]) * width + places[lower[0]]
    for where in (entries, mirrored):
        np.add.at(hessian.reshape(-1), where.ravel(), (bends / (1 + (lower[0] == lower[1]))[:, None]).ravel())
    hessian = hessian[:, :-1, :-1]
    among_rest, across = hessian[:, size:, size:] + np.eye(width - 1 - size), hessian[:, size:, :size]
    return np.asarray(hessian[:, :size, :size] - across.mT @ np.linalg.solve(among_rest, across)).transpose(1, 2, 0)


def _gram(scores: Floats, group: Ints, place: Ints, width: int) -> Floats:
    """The sum of each group's outer products at each node. `scores` is (nodes, entries), in the groups' order."""
    total, sizes = np.zeros((width, width)), np.bincount(group)
    if DENSE_SPEED * (sizes**2).sum() < len(scores) * len(sizes) * width**2:
        for own in (slice(*ends) for ends in pairwise(offsets(sizes))):
            square = scores[:, own].T @ scores[:, own]
            np.add.at(total.ravel(), (width * place[own, None] + place[own]).ravel(), square.ravel())
        return total
    dense = np.zeros((len(sizes), width))
    for score in scores:
        dense[group, place] = score
        total += dense.T @ dense
    return total
