"""What is refused because its likelihood is not that of any distribution, and the lookalikes that are fine."""

import numpy as np
import pytest
from scipy import stats

import likelier as lk

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")

rng = np.random.default_rng(0)
DATA = {"x": np.arange(40) % 5, "y": rng.gamma(3, size=40), "z": rng.normal(size=40), "rt": 0.4 + rng.random(40)}
DATA |= {"up": rng.integers(0, 2, 40), "k": rng.poisson(3, 40), "m": rng.poisson(3, 40), "cond": ["a", "b"] * 20}


@pytest.mark.parametrize(
    "model",
    [
        "y ~ normal(a + b*y, s)",
        "y ~ a + b*y",
        "y ~ normal(a, s*y)",
        "log(y) ~ normal(a + b*y, s)",
        "y ~ normal(a + b*err, s); err = (y - x)^2",
        "y ~ normal(a + b*(y - x), s)",
        "y ~ normal(y*x, s)",
        "y ~ normal(y - x, s)",
        "(rt, up) ~ wiener(a, v, rt - x/100, 0.5)",
        "y ~ truncated(normal(a, s), lo=y - x, hi=y + x)",
        "y ~ normal(a*q, s); state q = y; next q = y; reset x",
        "y ~ normal(a*preset(y), s)",
        "y - x ~ normal(a*x + b*y, s)",
        "rt = rt*2; rt ~ gamma(a, b*rt)",
        "(rt, up) ~ wiener(a, v[up], t0, 0.5)",
        "(rt, up) ~ mixture(w, uniform(0, 5), wiener(a + b*rt, v, t0, 0.5))",
        "k ~ mixture(where(k == 0, w, 0), poisson(0), poisson(r))",
        "k ~ binomial(k + 5, p)",
        "y ~ truncated(normal(a, s), lo=y - 1)",
        "y ~ censored(normal(a*y, s), right=y >= 5)",
        "(k, m) ~ multinomial(p^k, 1 - p^k)",
        "y ~ normal(a, s) if y < 3; y ~ normal(b, s) if y >= 3",
        "y ~ normal(a*y + u[x], s); u[x] ~ normal(0, su)",
    ],
)
def test_a_response_inside_its_own_distribution_is_refused(model):
    with pytest.raises(lk.ModelError, match="inside its own distribution"):
        lk.fit(model, DATA)


@pytest.mark.parametrize("call", [lk.loglik, lk.simulate, lk.recover])
def test_every_way_in_refuses_it(call):
    with pytest.raises(lk.ModelError, match="inside its own distribution"):
        call("y ~ normal(b*y, 1)", DATA, {"b": 0.5})


@pytest.mark.parametrize("first", ["y", "log(y)"])
def test_responses_that_depend_on_one_another_are_refused(first):
    with pytest.raises(lk.ModelError, match="depend on one another"):
        lk.fit(f"{first} ~ normal(a*z, s); z ~ normal(b*y, t)", DATA)


@pytest.mark.parametrize(
    "model",
    [
        "up == 1 ~ bernoulli(p); up == 0 ~ bernoulli(q)",
        "y ~ lognormal(a, s); log(y) ~ normal(b, s)",
        "z ~ normal(a, s); z > 0 ~ bernoulli(p)",
        "k ~ binomial(k + m, p); m ~ binomial(k + m, q)",
    ],
)
def test_recoding_does_not_hide_that_a_response_is_scored_twice(model):
    with pytest.raises(lk.ModelError, match="no probability model"):
        lk.fit(model, DATA)


def test_a_response_is_not_scored_twice():
    with pytest.raises(lk.ModelError, match=r"y is scored twice in row 3 \(and 7 more\)"):
        lk.fit("y ~ normal(a, s) if x <= 2; y ~ normal(b, s) if x >= 2", DATA)


x, y, z, k, m, rt = (DATA[name] for name in (*"xyzkm", "rt"))


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("y - x ~ normal(a*x, 1)", stats.norm.logpdf(y - x, 0.3 * x)),
        ("k ~ binomial(k + m, a^(k + m))", stats.binom.logpmf(k, k + m, 0.3 ** (k + m))),
        ("(k, m) ~ multinomial(a, 1 - a, n=k + m)", stats.binom.logpmf(k, k + m, 0.3)),
        ("z ~ vonmises(z - x, a)", stats.vonmises.logpdf(x, 0.3)),
        ("z ~ normal(a + preset(z - x), 1)", stats.norm.logpdf(x, 0.3)),
        ("y/(y + rt) ~ normal(a, 1/(y + rt))", stats.norm.logpdf(y / (y + rt), 0.3, 1 / (y + rt))),
        ("k + m ~ poisson(6); k ~ binomial(k + m, a)", stats.poisson.logpmf(k, 1.8) + stats.poisson.logpmf(m, 4.2)),
        ("z > 0 ~ bernoulli(a); abs(z) ~ exponential(1)", np.log(np.where(z > 0, 0.3, 0.7)) - abs(z)),
        (
            "y ~ normal(where(on, a*q, 0), 1); state q = y; next q = y; state on = 0; next on = 1",
            stats.norm.logpdf(y, 0.3 * np.r_[0, y[:-1]]),
        ),
        ("y ~ custom(log(a) - a*y)", stats.expon.logpdf(y, scale=1 / 0.3)),
        ("y ~ censored(exponential(a), right=y >= 4)", np.log(0.3) * (y < 4) - 0.3 * y),
        ("y ~ exponential(a) if y < 4; y ~ custom(-a*y) if y >= 4", np.log(0.3) * (y < 4) - 0.3 * y),
        ("y ~ exponential(a) if not blank(y)", np.log(0.3) - 0.3 * y),
        ("y ~ normal(a*last, 1); state last = 0; next last = y", stats.norm.logpdf(y, 0.3 * np.r_[0, y[:-1]])),
        ("z ~ normal(a*y, 1); y ~ exponential(a)", stats.norm.logpdf(z, 0.3 * y) + np.log(0.3) - 0.3 * y),
        (
            "k == 0 ~ bernoulli(a); k - 1 ~ poisson(2) if k > 0",
            np.where(k, np.log(0.7 * stats.poisson.pmf(np.maximum(k - 1, 0), 2)), np.log(0.3)),
        ),
    ],
)
def test_lawful_uses_of_the_response_keep_their_likelihood(model, expected):
    assert lk.loglik(model, DATA, {"a": 0.3}) == pytest.approx(expected.sum())


@pytest.mark.parametrize("model", ["y ~ x", "y ~ x*z", "y ~ 1", "y ~ x + z - 1", "log(y) ~ x + x^2", "y ~ cond"])
def test_an_r_formula_is_refused_with_the_way_to_write_it(model):
    with pytest.raises(lk.ModelError, match=r"An R formula stands inside.*~ normal\(linear\("):
        lk.fit(model, DATA)


@pytest.mark.parametrize(("model", "slope"), [("y ~ b*x; b = 1", 1), ("y ~ 0.5*x", 0.5)])
def test_a_curve_whose_coefficients_are_fixed_is_a_null_model(model, slope):
    assert lk.fit(model, DATA).sse == pytest.approx(((y - slope * x) ** 2).sum())
