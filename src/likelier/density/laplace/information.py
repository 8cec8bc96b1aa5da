"""A first Hessian for a generalised linear mixed model: the average information (Gilmour, Thompson and Cullis 1995).

With V the covariance of the working response and r its residuals, a coefficient's column is the predictor's slope, and
a covariance parameter's is V′V⁻¹r. Their products under V⁻¹ take one solve, where differences would factor H for each.
"""

import numpy as np

from likelier.arrays import Floats
from likelier.density.laplace.integral import Integral


@np.errstate(all="ignore")
def average_information(integral: Integral, steps: Floats) -> Floats:
    """(coordinates, coordinates, lanes), right for those that only the predictor reads. `steps` give its slopes."""
    pattern, predictors, weights = integral.pattern, integral.predictors, integral.weights[0, 0]
    columns, sides = np.zeros((integral.size, len(weights))), np.zeros((integral.size, pattern.size))
    for i in np.flatnonzero(predictors.reading(predictors.linear)):
        offsets, loadings = integral.cells.design(integral.points + steps * (np.arange(integral.size) == i)[:, None])
        column = offsets - integral.offsets
        if predictors.in_loadings[i]:
            change = loadings - integral.loadings
            column = pattern.along(change, integral.modes) - integral.along(pattern.gathered(change, integral.slope))
        columns[i] = np.nan_to_num(column[0], copy=False) / steps[i, integral.cells.sample.unit_of_row]
        sides[i] = pattern.gathered(integral.loadings, weights * columns[[i]])
    solved, lane_of = integral.precision.solve(sides.T), pattern.places[1]
    order = np.argsort(lane_of, kind="stable")
    effects, rows = (
        np.split(order, np.cumsum(np.bincount(lane_of))[:-1]),
        map(slice, pattern.bounds, pattern.bounds[1:]),
    )
    products = [
        (weights[own] * columns[:, own]) @ columns[:, own].T - sides[:, some] @ solved[some]
        for own, some in zip(rows, effects, strict=True)
    ]
    spreads = predictors.in_loadings
    return np.asarray(np.stack(products, axis=2) * (np.equal.outer(spreads, spreads) / (1 + spreads))[:, :, None])
