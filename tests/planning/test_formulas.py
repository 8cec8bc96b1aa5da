import numpy as np
import pytest

import likelier as lk


def test_a_formula_keeps_the_designs_constants_as_participants_are_added():
    design = {"subject": np.repeat([1, 2], 5), "x": np.tile([-2, -1, 0, 1, 2], 2)}
    # On these ten rows, the first orthonormal polynomial is x / sqrt(20).
    null, full = "y ~ normal(linear(1 | subject), 1)", "y ~ normal(linear({} + (1 | subject)), 1)"
    size = {"participants": [12], "within": True, "n": 20}
    found = [
        lk.power(null, full.format(term), design, {"intercept": 0, "sd_subject": 1} | slope, **size)
        for term, slope in [("poly(x, 1)", {"b_poly_x_1": 1}), ("x", {"b_x": 20**-0.5})]
    ]
    assert found[0].table["power"].tolist() == pytest.approx(found[1].table["power"].tolist())
