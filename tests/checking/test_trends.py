"""Intervals where the random effects' sd has a trend and the groups are few."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import likelier as lk
from likelier.inference.joint import plausible

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")

MEANS, SHARE = np.array([0.1, 0.0, 0.2, -0.3, 0.4, -0.9, 2.4, -1.6]), np.linspace(0, 1, 8)


def table(means=MEANS):
    g = np.repeat(np.arange(8), 4)
    return pd.DataFrame({"g": g, "age": 20 + 50 * SHARE[g], "y": means[g] + np.tile([-1.2, -0.4, 0.4, 1.2], 8)})


def shares_below(ends, name, is_straight=False):
    """By hand, on a grid of the first and the last group's sds. The intercept is flat, and integrated exactly."""
    first, last = (x.reshape(-1, 1) for x in np.meshgrid(*[np.geomspace(1e-3, 300, 120)] * 2))
    variance = (first * (1 - SHARE) + last * SHARE if is_straight else first ** (1 - SHARE) * last**SHARE) ** 2
    kept = variance / (total := variance + 1 / 4)
    doubt = 1 / (1 / total).sum(axis=1, keepdims=True)
    a = doubt * (MEANS / total).sum(axis=1, keepdims=True)
    weights = stats.norm.pdf(MEANS, a, total**0.5).prod(axis=1) * doubt[:, 0] ** 0.5 * kept[:, 0] * kept[:, -1]
    mean, spread = {
        "u": (kept * (MEANS - a), kept / 4 + kept**2 * doubt),
        "a + u": (a + kept * (MEANS - a), kept / 4 + (1 - kept) ** 2 * doubt),
        "new": (a, variance + doubt + 1),
    }[name]
    return np.array([weights @ stats.norm.cdf(x, mean, spread**0.5) for x in ends.to_numpy().T]) / weights.sum()


def assert_central(shares, within=0.01):
    np.testing.assert_allclose(shares, np.broadcast_to([[0.025], [0.975]], shares.shape), atol=within)


@pytest.mark.parametrize(
    ("sd", "method"),
    [("exp(c + d*age)", None), ("exp(c + d*age)", "reml"), ("su*k^(age/50)", None), ("c + d*age", None)],
)
def test_intervals_follow_the_joint_posterior_of_a_trend_s_two_ends(sd, method):
    fit = lk.fit(f"y ~ normal(a + u[g], 1); u[g] ~ normal(0, {sd})", table(), method=method)
    found = fit.individual(["u", "a + u"])
    for name in ("u", "a + u"):
        assert_central(shares_below(found[[f"lower_{name}", f"upper_{name}"]], name, sd == "c + d*age"))
    new = fit.predict({"g": 10 + np.arange(8), "age": 20 + 50 * SHARE}, interval="prediction")
    assert_central(shares_below(new[["lower", "upper"]], "new", sd == "c + d*age"))


def test_each_group_of_a_study_has_its_own_trend():
    data = pd.concat([table(3 * MEANS[::-1]).assign(lab=0), table().assign(lab=1)])
    found = lk.fit("y ~ normal(a + u[g], 1); u[g] ~ normal(0, exp(c + d*age))", data, by="lab").individual("u")
    assert_central(shares_below(found[["lower_u", "upper_u"]][8:], "u"))


def test_coefficients_too_many_to_sample_still_pass_on_their_errors():
    # Each group has two further rows that have a coefficient each, and so say nothing of the effects.
    extra = table().iloc[::2].assign(own=1 + np.arange(16))
    data = pd.concat([table().assign(own=0), extra])
    model = "y ~ normal(a + where(own > 0, b[own], 0) + u[g], 1); u[g] ~ normal(0, exp(c + d*age)); b[0] = 0"
    fit = lk.fit(model, data)
    assert_central(shares_below(fit.individual("u")[["lower_u", "upper_u"]], "u"), 0.015)
    # Such a row alone fixes its mean, and a new observation there has twice the noise.
    ends = fit.predict(extra, interval="prediction")
    assert (ends["upper"] - ends["lower"]).median() > 2 * 1.96 * 2**0.5


def test_a_trend_that_is_open_because_the_sd_is_0_still_leaves_an_interval():
    data = table(np.array([0.1, 0, -0.1, 0.2, -0.2, 0.1, 0, -0.1]))
    sds = "su*(age/20)^p", "exp(c + p*log(age))"
    fits = [lk.fit(f"y ~ normal(a + u[g], 1); u[g] ~ normal(0, {sd})", data) for sd in sds]
    assert fits[0].status == "unidentified"
    np.testing.assert_allclose(*(x.individual("u").eval("upper_u - lower_u") for x in fits), rtol=0.08)
    ends = (x.predict({"g": 9, "age": [20, 45, 70]}, interval="prediction").eval("upper - lower") for x in fits)
    np.testing.assert_allclose(*ends, rtol=0.08, equal_nan=False)


def test_a_trend_that_its_bounds_all_but_fix_is_as_good_as_known():
    model = "y ~ normal(a + u[g], 1); u[g] ~ normal(0, exp(c + d*age)); "
    fits = [lk.fit(model + x, table()) for x in ("d in [0.05, 0.0500001]", "d = 0.05")]
    bounded, known = (x.individual("u")["se_u"] for x in fits)
    assert (bounded / known).between(0.95, 1.25).all()


def test_a_seed_varies_the_joint_draws_and_hardly_the_ends():
    fit, new = lk.fit("y ~ normal(a + u[g], 1); u[g] ~ normal(0, exp(c + d*age))", table()), {"g": 9, "age": [20, 70]}
    ends = np.array([fit.predict(new, interval="prediction", seed=x)[["lower", "upper"]] for x in range(10)])
    assert (ends.std(axis=0) < 0.012 * np.diff(ends.mean(axis=0))).all()
    assert not np.array_equal(*(plausible(fit._fitted, 0.95, seed=x).drawn(9, np.array([0])) for x in (0, 1)))
