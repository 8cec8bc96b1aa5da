import numpy as np
import pandas as pd
import pytest
from scipy import special

import likelier as lk


def forgetting(ceiling):
    rng = np.random.default_rng(0)
    trials = pd.DataFrame({"id": rng.integers(0, 3, 6000), "t": rng.choice([1, 2.5, 6, 12], 6000)})
    trials["y"] = rng.binomial(1, ceiling * trials["t"] ** -0.4)
    return trials, trials.groupby(["id", "t"], as_index=False).agg(y=("y", "sum"), n=("y", "size"))


@pytest.mark.parametrize("ceiling", [0.8, 1.0])
@pytest.mark.parametrize("curve", ["a * t^-b", "a[id] * t^-b"])
def test_repeated_trials_fit_as_their_counts_do(curve, ceiling):
    trials, counts = forgetting(ceiling)
    each, counted = lk.fit(f"y ~ bernoulli({curve})", trials), lk.fit(f"y ~ binomial(n, {curve})", counts)
    assert (each.status, each.nobs) == (counted.status, 6000)
    assert each.loglik == pytest.approx(counted.loglik_kernel, abs=1e-6)
    assert each.confint().loc["b"].tolist()[:4] == pytest.approx(counted.confint().loc["b"].tolist()[:4], rel=1e-4)


def test_repeated_rows_keep_their_groups_and_weights():
    trials, _ = forgetting(0.8)
    trials["w"] = 1 + np.arange(6000) % 2
    counts = trials.groupby(["id", "t", "y"], as_index=False)["w"].sum()
    each, counted = (lk.fit("y ~ a * t^-b", data, by="id", weights="w").table for data in (trials, counts))
    assert each[["a", "b", "loglik"]].to_numpy() == pytest.approx(counted[["a", "b", "loglik"]].to_numpy(), rel=1e-6)


def test_r2_of_groups_that_span_many_blocks_is_the_squared_correlation():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": np.repeat([0, 1, 2, 3], [16384, 5, 30_000, 40]), "x": rng.normal(size=46429)})
    data["y"] = 1e6 * data["id"] + data["x"] + rng.normal(size=len(data))
    expected = [part["x"].corr(part["y"]) ** 2 for _, part in data.groupby("id")]
    assert lk.fit("y ~ normal(a + b*x, s)", data, by="id").r2.tolist() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("seed", [0, 1])
def test_draws_are_independent_of_predictors_drawn_with_the_same_seed(seed):
    x = np.random.default_rng(seed).uniform(-2, 2, 4000)
    y = lk.simulate("y ~ bernoulli(logistic(b*x))", {"x": x}, {"b": 0.5}, seed=seed)["y"]
    assert y[x > 1].mean() == pytest.approx(special.expit(0.5 * x[x > 1]).mean(), abs=0.06)


def test_a_level_called_none_is_known_where_it_stands_alone():
    data = pd.DataFrame({"cue": ["none", "left"] * 3, "y": [1.0, 5, 2, 6, 3, 7]})
    model = "y ~ normal(m[cue], s)"
    assert lk.fit(model, data).predict({"cue": ["none"]})["predicted"].tolist() == pytest.approx([2])
    assert lk.fit(model, data[::2]).params["m[none]"] == pytest.approx(2)
    fits = lk.fit("y ~ normal(m, s)", data, by="cue")
    assert fits.predict({"cue": ["none"]})["predicted"].tolist() == pytest.approx([2])


@pytest.mark.parametrize(("third", "is_proven"), [("c - b*x", True), ("-c*x", True), ("c*b*x", False), ("c^2", False)])
def test_only_a_softmax_of_straight_terms_is_spared_the_search(third, is_proven):
    data = {"x": [1, 2, 3, 4, 5, 6, 7], "y": [0, 1, 2, 0, 1, 2, 1]}
    fit = lk.fit(f"y ~ categorical(softmax([0, a + b*x, {third}]))", data)
    assert fit._fitted.density.has_one_minimum == is_proven
