import numpy as np
import pytest

from likelier.fitting.setup import Setup
from likelier.optimize.descend import evaluate
from likelier.tables import as_table


@pytest.fixture
def derivatives_at():
    """The log-likelihood with its gradient and Hessian, as the kernel gives them."""

    def at(text, rows, point):
        density = Setup(text, as_table(rows)).density
        runs = evaluate(density.up_to(2), np.array(point, float)[:, None], np.zeros(1, np.int64))
        hessian = np.zeros((len(point), len(point)))
        hessian[np.tril_indices(len(point))] = runs.slots[runs.at.hessian, 0]
        hessian += np.tril(hessian, -1).T
        return density.constant()[0] - runs.value[0], -runs.slots[runs.at.gradient, 0], -hessian

    return at
