"""The same fit under other labels, signs or turns is one fit."""

import numpy as np
import pytest
from scipy import stats

import likelier as lk
from likelier.fitting.fit import setup_for
from likelier.fitting.symmetries import aligned
from likelier.tables import as_table

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")
X = np.arange(1, 41.0)


def nearest(model, point, reference):
    data = {"x": X / 7, "y": np.sin(X), "g": np.arange(40) % 8}
    density = setup_for(model, as_table(data)).density
    names = [leaf.name for leaf in density.symbols]
    point, reference = (np.array([[x.get(name, 0.5)] for name in names], float) for x in (point, reference))
    found = aligned(density, point, reference, np.ones(point.shape))
    return [found[:, 0], point[:, 0], reference[:, 0]]


@pytest.mark.parametrize(
    ("model", "point", "same"),
    [
        (
            "y ~ a*exp(-p*x) + b*exp(-q*x) + c*exp(-r*x)",
            {"a": 2, "p": 3, "b": 4, "q": 5, "c": 6, "r": 1},
            {"a": 6, "p": 1, "b": 2, "q": 3, "c": 4, "r": 5},
        ),
        ("y ~ a*exp(-p*x) - b*exp(-q*x)", {"a": 2, "p": 3, "b": 4, "q": 1}, {"a": -4, "p": 1, "b": -2, "q": 3}),
        ("y ~ w*exp(-p*x) + (1 - w)*exp(-q*x)", {"w": 0.2, "p": 3, "q": 1}, {"w": 0.8, "p": 1, "q": 3}),
        ("y ~ a*(exp(-p*x) - exp(-q*x))/(q - p)", {"p": 3, "q": 1}, {"p": 1, "q": 3}),
        ("y ~ a*logistic(x - p)*logistic(x - q)", {"p": 3, "q": 1}, {"p": 1, "q": 3}),
        (
            "y ~ exp(-((x - m)/s)^2) + exp(-((x - n)/t)^2)",
            {"m": 1, "s": -2, "n": 5, "t": 1},
            {"m": 5, "s": 1, "n": 1, "t": 2},
        ),
        ("y ~ c + a*sin(2*pi*x/T)", {"a": -2, "T": -3}, {"a": 2, "T": 3}),
        ("y ~ a*sin(x/T + p)", {"a": -2, "T": 3, "p": 1 + 5 * np.pi}, {"a": 2, "T": 3, "p": 1}),
        ("y ~ a*q; state q = 0; next q = r*q + u*x", {"a": -2, "u": -3}, {"a": 2, "u": 3}),
        ("y ~ normal(m[g], sqrt(x + t[g]^2))", {"t[2]": -1}, {"t[2]": 1}),
        ("y ~ exp(-p[g]*x) + exp(-q[g]*x)", {"p[2]": 1, "q[2]": 3, "p[3]": 2}, {"p[2]": 3, "q[2]": 1, "p[3]": 2}),
    ],
)
def test_a_copy_of_a_point_is_turned_back_into_it(model, point, same):
    found, _, expected = nearest(model, point, same)
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize(
    "model", ["y ~ exp(-p*x) - exp(-q*x)", "y ~ exp(-p*x) + 2*exp(-q*x)", "y ~ exp(-p*x) + exp(-q*x); p > 2"]
)
def test_a_point_that_only_looks_like_a_copy_stays(model):
    found, point, _ = nearest(model, {"p": 3, "q": 1}, {"p": 1, "q": 3})
    np.testing.assert_array_equal(found, point)


@pytest.mark.parametrize("seed", [206, 215])
def test_two_breakpoints_have_the_intervals_of_a_grid_that_keeps_their_order(seed):
    y = 2 + 0.1 * X + 0.6 * np.maximum(X - 14, 0) - 0.9 * np.maximum(X - 28, 0)
    y += 1.2 * np.random.default_rng(seed).normal(size=40)
    first, second = np.meshgrid(np.arange(2, 23, 0.2), np.arange(23, 39, 0.2))
    columns = np.broadcast_arrays(1, X, *(np.maximum(X - k.reshape(-1, 1), 0) for k in (first, second)))
    sse = y @ y - ((y @ np.linalg.qr(np.stack(columns, axis=2))[0]) ** 2).sum(axis=1)
    within = sse < sse.min() * (1 + stats.f.ppf(0.95, 1, 34) / 34)
    known = [np.sort(k.ravel()[within])[[0, -1]] for k in (first, second)]
    fit = lk.fit("y ~ a + b*x + c1*max(x - k1, 0) + c2*max(x - k2, 0)", {"x": X, "y": y})
    table = fit.confint(parameters=["k1", "k2"]).sort_values("estimate")
    np.testing.assert_allclose(table[["lower", "upper"]], known, atol=0.25)


def test_replicates_that_are_searched_anew_keep_the_labels_and_signs_of_the_fit():
    y = np.exp(-(((X - 12) / 3) ** 2)) + np.exp(-(((X - 28) / 4) ** 2)) + np.random.default_rng(0).normal(0, 0.05, 40)
    model, start = "y ~ exp(-((x - m)/s)^2) + exp(-((x - n)/t)^2)", {"m": 28, "s": -4, "n": 12, "t": 3}
    samples = lk.fit(model, {"x": X, "y": y}, start=start, search=False).bootstrap(20, search=True).samples
    np.testing.assert_allclose(samples[list(start)], np.tile(list(start.values()), (20, 1)), atol=0.7)
