"""Families through the whole engine: from text to draws, and back to estimates."""

import numpy as np
import pytest
from scipy import stats

import likelier as lk

DESIGN = {"x": np.linspace(-1, 1, 300), "trials": 20}


@pytest.mark.parametrize(
    ("model", "truth"),
    [
        ("y ~ censored(gamma(shape, rate), right=y >= 3)", {"shape": 2, "rate": 1}),
        ("y ~ truncated(negbinomial(exp(a + x), size), lo=1)", {"a": 1, "size": 2}),
        ("y ~ mixture(w, poisson(0), poisson(rate))", {"w": 0.3, "rate": 3}),
        ("y ~ zeroinflated(logistic(g*x), poisson(rate))", {"g": 1, "rate": 2}),
        ("y ~ zeroinflated(p, loglogistic(shape, scale, t0))", {"p": 0.3, "shape": 3, "scale": 1, "t0": 0.5}),
        ("y ~ censored(poisson(rate), right=y >= 4)", {"rate": 3}),
        ("(rt, key) ~ race(wald(2, b, t1), lognormal(m, 0.5, t2))", {"b": 1.2, "t1": 0.2, "m": -1, "t2": 0.4}),
        ("y ~ categorical(softmax([0, a + x, b*x]))", {"a": 0.3, "b": -1}),
        ("(u, v, z) ~ multinomial(p*q, p*(1 - q), 1 - p, n=trials)", {"p": 0.6, "q": 0.3}),
        ("(rt, up) ~ mixture(c, uniform(0, 4), wiener(a, v*x, t0, 0.5))", {"c": 0.1, "a": 1.5, "v": 2, "t0": 0.3}),
        ("(rt, up) ~ wiener(a, 1, t0, 0.5, st0=st0)", {"a": 1.2, "t0": 0.3, "st0": 0.25}),
    ],
)
def test_simulated_parameters_are_recovered_without_a_start(model, truth):
    fit = lk.fit(model, lk.simulate(model, DESIGN, truth))
    assert fit.status == "ok"
    assert all(abs(fit.params[name] - value) < 4 * fit.se[name] for name, value in truth.items())


def test_underdispersed_counts_end_at_the_poisson_limit():
    counts = np.array([2, 3, 3, 4, 3, 2, 4, 3])
    with pytest.warns(lk.FitWarning):
        fit = lk.fit("y ~ negbinomial(mu, 1/alpha); alpha > 0", {"y": counts})
    assert (fit.status, fit.params["alpha"]) == ("boundary", 0)
    assert fit.loglik == pytest.approx(stats.poisson(3).logpmf(counts).sum())


def test_a_choice_given_as_words_gets_the_way_to_code_it():
    with pytest.raises(lk.DataError, match='response == "upper"'):
        lk.fit("(rt, response) ~ wiener(a, v, t0, w)", {"rt": [0.6, 0.7], "response": ["upper", "lower"]})
