"""A group of `by` that the model fits exactly has no maximum, and neither slows nor changes the others."""

import numpy as np
import pytest

import likelier as lk
from likelier.density.marginal import quadrature

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")


@pytest.mark.parametrize("exact", [np.full(60, 3.0), np.sin(np.arange(10)).repeat(6)], ids=["constant", "by level"])
def test_an_exact_fit_is_unbounded_and_costs_under_eight_times_the_study(exact, monkeypatch):
    rng, row = np.random.default_rng(0), np.arange(36 * 60)
    data = {"study": row // 60, "g": row % 60 // 6, "x": rng.normal(size=len(row))}
    data["y"] = rng.normal(data["x"] + rng.normal(size=360)[row // 6])
    differentiated, nodes = quadrature.differentiated, [0]

    def counted(integrands, peaks, rule):
        nodes[0] += len(integrands) * rule.size
        assert nodes[0] < most
        return differentiated(integrands, peaks, rule)

    monkeypatch.setattr(quadrature, "differentiated", counted)
    model, most = "y ~ normal(linear(x + (1 | g)), s)", np.inf
    before = lk.fit(model, data, by="study")
    data["y"][:60], most, nodes[0] = exact, 8 * nodes[0], 0
    after = lk.fit(model, data, by="study")
    assert list(after.status) == ["unbounded", *list(before.status)[1:]]
    np.testing.assert_allclose(list(after.loglik)[1:], list(before.loglik)[1:], atol=1e-8)
