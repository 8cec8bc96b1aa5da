"""A group's fit does not depend on which others are fitted with it."""

import numpy as np
import pandas as pd
import pytest

import likelier as lk
from likelier.optimize.objective import Places

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")


@pytest.mark.parametrize(
    "model",
    [
        "y ~ normal(c + a/(1 + (x/k)^h), s)",
        "y ~ a*exp(-p*x) + b*exp(-q*x)",
        "y ~ normal(a + b*max(x - k, 0), s)",
        "y ~ normal(where(x > k, a, b), s)",
        "y ~ mixture(w, normal(m, s), normal(n, t))",
    ],
)
def test_each_group_ends_where_it_would_alone(model):
    """Even along a ridge or a plateau, where any other start or step length would end elsewhere."""
    rng, groups = np.random.default_rng(0), []
    for number, rows in enumerate([8, 9, 12, 20, 20, 45, 130, 300]):
        x = np.sort(rng.uniform(0, 10, rows))
        y = np.exp(-x / rng.uniform(3, 30)) + rng.normal(0, 0.1, rows)
        groups.append(pd.DataFrame({"id": number, "x": x * rng.lognormal(), "y": y * rng.lognormal(0, 3)}))
    together = lk.fit(model, pd.concat(groups), by="id")
    for number, group in enumerate(groups):
        alone = lk.fit(model, group)
        assert together[number].status == alone.status
        assert together[number].loglik == pytest.approx(alone.loglik, abs=1e-7)
        assert together[number].params == pytest.approx(alone.params, rel=1e-3)


def test_places_give_each_units_quantiles_and_next_value():
    rng = np.random.default_rng(0)
    each = [np.sort(rng.integers(9, size=count)) * 1.0 for count in (1, 2, 7, 16, 33)]
    lengths = np.array([len(values) for values in each])
    places = Places(np.hstack(each), lengths.cumsum() - lengths, lengths)
    units, shares, x = rng.integers(5, size=200), rng.random(200), rng.integers(-2, 20, size=200) / 2
    expected = [np.quantile(each[unit], share) for unit, share in zip(units, shares, strict=True)]
    assert places.quantile(units, shares) == pytest.approx(expected)
    expected = [each[unit][each[unit] > value].min(initial=np.inf) for unit, value in zip(units, x, strict=True)]
    assert places.above(units, x).tolist() == expected
