"""ArviZ as the oracle of the diagnostics."""

import warnings

import numpy as np
import pytest
from scipy import signal

import likelier as lk
from likelier.sampling.diagnostics import mixing, pareto_k

with warnings.catch_warnings(action="ignore"):
    arviz = pytest.importorskip("arviz")


def chains(kind, length):
    noise = np.random.default_rng(0).standard_normal((8, length))
    slow = signal.lfilter([1], [1, -0.9], noise)
    return {
        "independent": noise,
        "slow": slow,
        "antithetic": signal.lfilter([1], [1, 0.5], noise),
        "apart": noise + np.arange(8)[:, None] / 2,
        "unequal spreads": noise * np.arange(1, 9)[:, None],
        "heavy": np.exp(slow),
        "tied": noise.repeat(3, axis=1)[:, :length],
    }[kind]


@pytest.mark.parametrize("length", [20, 125, 500])
@pytest.mark.parametrize("kind", ["independent", "slow", "antithetic", "apart", "unequal spreads", "heavy", "tied"])
def test_rhat_and_effective_sizes_agree(kind, length):
    draws = chains(kind, length)
    rhat, bulk, tail = (x.item() for x in mixing(draws[None]))
    assert rhat == pytest.approx(arviz.rhat(draws), rel=1e-5)
    assert bulk == pytest.approx(arviz.ess(draws, method="bulk"), rel=1e-4)
    assert tail == pytest.approx(arviz.ess(draws, method="tail"), rel=1e-4)


@pytest.mark.parametrize("count", [100, 4000])
@pytest.mark.parametrize("shape", [0.1, 0.5, 0.9, 2.0])
def test_pareto_k_agrees(shape, count):
    logs = shape * np.random.default_rng(1).exponential(size=count)
    assert pareto_k(logs[None]).item() == pytest.approx(float(arviz.psislw(logs.copy())[1]), abs=1e-6)


def test_arviz_gets_the_chains_by_name_and_level():
    data = {"s": list("bbaacc"), "c": list("xzxzxz"), "y": [3.0, 4.0, -2.0, -1.0, 0.5, 1.5]}
    post = lk.sample("y ~ normal(m[c] + u, 1); u[s] ~ normal(0, 2); prior m ~ normal(0, 3)", data)
    found = post.to_arviz()
    theirs, ours = arviz.summary(found, round_to="none"), post.table
    assert list(theirs.index) == ["m[x]", "m[z]", "u[a]", "u[b]", "u[c]"]
    columns = ["mean", "sd", "r_hat", "ess_bulk", "ess_tail"]
    assert np.allclose(theirs[columns][:2], ours[["mean", "sd", "rhat", "ess_bulk", "ess_tail"]], rtol=1e-3)
    assert np.allclose(theirs[["mean", "sd"]][2:], post.effects)
    assert found.observed_data["y"].values.tolist() == data["y"]


@pytest.mark.parametrize(
    ("model", "columns"),
    [
        ("log(rt) ~ normal(a, 1); prior a ~ normal(0, 1)", ["rt"]),
        ("key == ans ~ bernoulli(p); 0 < p < 1", ["key", "ans"]),
        ("ok = key == ans; ok ~ bernoulli(p); 0 < p < 1", ["key", "ans"]),
        ("rt > 0.45 ~ bernoulli(p); rt ~ lognormal(0, 1) if rt > 0.45; 0 < p < 1", ["rt"]),
    ],
)
def test_a_computed_response_is_observed_in_its_columns(model, columns):
    data = {"rt": [0.4, 0.5, 0.7], "key": ["r", "l", "r"], "ans": ["r", "r", "r"]}
    observed = lk.sample(model, data, draws=400).to_arviz().observed_data
    assert {name: observed[name].values.tolist() for name in observed} == {name: data[name] for name in columns}
