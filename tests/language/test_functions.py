"""The user's own functions."""

import numpy as np
import pytest
from scipy import stats

import likelier as lk

rng = np.random.default_rng(0)
X = rng.uniform(0.5, 3, 40)
DATA = {"x": X, "y": 1 + 2 * X**2 + rng.normal(size=40), "g": np.arange(40) % 2 + 1}


@pytest.mark.parametrize(
    ("text", "mean"),
    [
        ("f(u, v) = u - 2*v; y ~ normal(f(a, x), 1)", 0.5 - 2 * X),
        ("f(u, v) = u - 2*v; y ~ normal(f(v=a, u=x), 1)", X - 1),
        ("f(x, a) = x - 2*a; y ~ normal(f(a, x), 1)", 0.5 - 2 * X),
        ("f(u) = 2*u; y ~ normal(f(a + x), 1)", 1 + 2 * X),
        ("f(u) = u*u; y ~ normal(f(f(x)) + a, 1)", X**4 + 0.5),
        # The x of the inner function is the column, whatever the outer calls its argument.
        ("inner(u) = u*x; outer(x) = inner(x) + x; y ~ normal(outer(a), 1)", 0.5 * X + 0.5),
        ("at(v) = v[g]; both = [a, 3]; y ~ normal(at(both), 1)", np.where(DATA["g"] == 1, 0.5, 3)),
        ("noisy(m) = normal(m, 1); y ~ noisy(a*x)", 0.5 * X),
        ("half(u) = u/2; x = half(x); y ~ normal(a*x, 1)", X / 4),
    ],
)
def test_a_call_is_its_body_with_the_arguments_put_in(text, mean):
    assert lk.loglik(text, DATA, {"a": 0.5}) == pytest.approx(stats.norm.logpdf(DATA["y"], mean).sum())


def test_functions_serve_in_formulas_and_results_and_survive_saving(tmp_path):
    fit = lk.fit("sq(u) = u^2; y ~ normal(linear(sq(x)), s)", DATA)
    slope, intercept = np.polyfit(X**2, DATA["y"], 1)
    fit.save(tmp_path / "fit.json")
    for one in (fit, lk.load(tmp_path / "fit.json"), lk.fit(fit.expanded, DATA)):
        assert one.predict()["predicted"].to_numpy() == pytest.approx(intercept + slope * X**2)
        assert one.predict(values=["sq(x + 1)"])["sq(x + 1)"].to_numpy() == pytest.approx((X + 1) ** 2)
        assert one.derive("sq(s)").estimate == pytest.approx(np.var(DATA["y"] - slope * X**2))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("f(u) = g(u); g(u) = f(u); y ~ f(a)", "f → g → f"),
        ("f(u, v) = u*v; y ~ f(a)", "takes u and v"),
        ("f(u) = u; y ~ f(a, x)", "takes u"),
        ("f(u, v) = u*v; y ~ f(a, u=x)", "takes u and v"),
        ("f(u, u) = u; y ~ f(a, x)", "distinct names"),
        ("f(u) = u; f(v) = v; y ~ f(a)", "defined twice"),
        ("log(y) = a*x", "write ~"),
        ("f(u) = linear(u); y ~ f(x)", "pass it to the function"),
        ("f(v) = v[g]; y ~ f(a*[1, 2])", "pass its name"),
    ],
)
def test_a_wrong_function_is_refused_with_the_cause(text, message):
    with pytest.raises(lk.ModelError, match=message):
        lk.fit(text, DATA)
