"""The Hessian by many indexed parameters at once, where differences would take a gradient for each.

Over the leading effects it is E[∇²h] - Cov[∇h] (Louis 1982), by quadrature. A row reads few parameters, so the first
term is sparse. The rest of the effects count as parameters in this, and are then eliminated at their modes.
"""

import numpy as np

from likelier.arrays import Floats, numbered_within, sums_by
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
    bounds, lower = np.searchsorted(lane_of_group, np.arange(lanes + 1)), np.tril_indices(len(places))

    weights, moves = (
        integral.corrected(pattern.lead, rule).weights,
        integral.precision.root.transpose(0, 2, 1) @ rule.nodes,
    )
    bends, mean = np.zeros((len(lower[0]), rows)), np.zeros((len(lane_of_group), width))
    hessian, scattered = np.zeros((lanes, width, width)), (group_of_row * width + places).ravel()
    for weight, move in zip(weights, moves.transpose(2, 0, 1), strict=True):
        effects = integral.modes.copy()
        pattern.block(effects, pattern.lead)[:] += move
        jets = np.nan_to_num(integral.rows(joint, (standard, effects[pattern.at])), posinf=0.0, neginf=0.0)
        bends += weight[group_of_row] * jets[len(places) :]
        scores = sums_by(scattered, jets[: len(places)], mean.size).reshape(mean.shape)
        mean += weight[:, None] * scores
        hessian -= [x.T @ x for x in np.split(np.sqrt(weight)[:, None] * scores, bounds[1:-1])]
    hessian += [x.T @ x for x in np.split(mean, bounds[1:-1])]
    entries = (cells.sample.unit_of_row * width + places[lower[0]]) * width + places[lower[1]]
    half = sums_by(entries, (bends / (1 + (lower[0] == lower[1]))[:, None]), hessian.size)
    hessian = (hessian + half.reshape(hessian.shape) + half.reshape(hessian.shape).mT)[:, :-1, :-1]
    among_rest, across = hessian[:, size:, size:] + np.eye(width - 1 - size), hessian[:, size:, :size]
    return np.asarray(hessian[:, :size, :size] - across.mT @ np.linalg.solve(among_rest, across)).transpose(1, 2, 0)
