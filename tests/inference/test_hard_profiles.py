"""Profiles that are no single smooth valley, against grids and closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import likelier as lk

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")
FALL = stats.chi2.ppf(0.95, 1) / 2
ENDS, KINDS = ["lower", "upper"], ["lower_end", "upper_end"]
DELAYS = np.array([1, 3, 6, 9, 12, 18.0])
META = {"y": np.array([0.09, 0.81, -0.72]), "se": np.array([0.8, 0.7, 0.9])}


def span(grid, logliks):
    return grid[logliks > logliks.max() - FALL][[0, -1]]


def test_an_interval_reaches_a_separate_optimum_that_fits_as_well():
    y, grid = np.array([-5, -4.8, -5.3, 5, 5.2, 4.6]), np.linspace(-8, 8, 16001)
    known = span(grid, stats.cauchy.logpdf(y, grid[:, None], 0.5).sum(axis=1))
    fit = lk.fit("y ~ cauchy(m, 0.5)", {"y": y})
    with pytest.warns(lk.FitWarning, match="Another optimum"):
        assert fit.confint(method="profile").loc["m", ENDS].tolist() == pytest.approx(known, abs=2e-3)
    cubic = fit.derive("m^3 + m", method="profile")
    assert [cubic.lower, cubic.upper] == pytest.approx(known**3 + known, rel=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_a_change_point_interval_holds_every_plateau_within_the_cut_off(seed):
    x = np.arange(30.0)
    y = 1.5 * (x > 14) + np.random.default_rng(seed).normal(0, 1, 30)
    logliks = np.array([-0.5 * (k * y[:k].var() + (30 - k) * y[k:].var()) for k in range(1, 30)])
    found = lk.fit("y ~ normal(where(x > k, a, b), 1); k in [0, 28.5]", {"x": x, "y": y}).confint(
        parameters="k", method="profile"
    )
    assert found.loc["k", ENDS].tolist() == pytest.approx(span(x[:-1], logliks) + np.array([0, 1]), abs=1e-4)


def test_a_profile_does_not_leap_over_a_pole():
    y = np.array([1.2, 2.6, 6.4, 8.1, 12.5, 16.2])
    fit = lk.fit("y ~ v*t/(k + t)", {"t": DELAYS, "y": y})

    def excess(k):
        x = DELAYS / (k + DELAYS)
        return y @ y - (x @ y) ** 2 / (x @ x) - fit.sse * (1 + stats.f.ppf(0.95, 1, 4) / 4)

    assert fit.confint().loc["k", ENDS].tolist() == pytest.approx([optimize.brentq(excess, 1, 100), np.inf], rel=1e-4)


def test_a_rate_that_may_be_zero_leaves_the_asymptote_free_on_both_sides():
    table = lk.fit("y ~ c + a*exp(-b*t)", {"t": DELAYS, "y": [10, 9.2, 7.4, 6.6, 5.1, 2.9]}).confint()
    assert table.lower["b"] < 0 < table.upper["b"]
    assert table.loc["c", ENDS].tolist() == [-np.inf, np.inf]


def test_a_shifted_lognormal_that_may_be_normal_has_open_ends():
    y = 300 + stats.lognorm.ppf((np.arange(25) + 0.5) / 25, 0.25, scale=150)
    fit = lk.fit("y ~ lognormal(m, s, t0)", {"y": y})
    assert fit.loglik - stats.norm.logpdf(y, y.mean(), y.std()).sum() < FALL
    table = fit.confint()
    assert (table.upper["m"], table.lower["s"], table.lower["t0"]) == (np.inf, 0, -np.inf)


def test_a_profile_lifts_an_sd_off_zero_where_it_has_no_slope():
    grid, spread = np.linspace(-2, 2, 2001), np.hypot(META["se"], np.linspace(0, 3, 301)[:, None])
    known = span(grid, stats.norm.logpdf(META["y"], grid[:, None, None], spread).sum(axis=2).max(axis=1))
    fit = lk.fit("y ~ normal(m, sqrt(se^2 + tau^2)); tau > 0", META)
    assert fit.params["tau"] == 0
    assert fit.confint(method="profile").loc["m", ENDS].tolist() == pytest.approx(known, abs=3e-3)
    assert fit.derive("m + m^3", method="profile").upper == pytest.approx(known[1] + known[1] ** 3, rel=5e-3)


def test_the_bootstrap_of_an_sd_at_zero_is_that_of_its_variance():
    models = ("y ~ normal(m, sqrt(se^2 + tau^2)); tau > 0", "y ~ normal(m, sqrt(se^2 + v)); v > 0")
    sds, variances = (lk.fit(model, META).bootstrap(500).samples for model in models)
    np.testing.assert_allclose(sds.tau**2, variances.v, atol=1e-3)


def test_a_variance_estimated_at_zero_has_an_interval():
    y = np.random.default_rng(0).normal(size=(10, 4))
    y -= 0.7 * y.mean(axis=1, keepdims=True)
    data = {"y": y.ravel(), "g": np.repeat(np.arange(10), 4)}
    fit = lk.fit("y ~ normal(a + u[g], s); u[g] ~ normal(0, su)", data)
    within, between = 40 * y.var(axis=1).mean(), 40 * y.mean(axis=1).var()
    shares = np.linspace(0, 0.5, 5001)
    inflation = 1 + 4 * shares / (1 - shares)
    known = span(shares, -20 * np.log(within + between / inflation) - 5 * np.log(inflation))
    found = fit.derive("su^2 / (su^2 + s^2)", method="profile")
    assert [found.lower, found.upper] == pytest.approx(known, abs=2e-4)


def test_a_ratio_whose_denominator_may_be_zero_spans_the_whole_line():
    fit = lk.fit("y ~ normal(a + b*x, 1)", {"x": [-1, 0, 1], "y": [4.7, 5, 5.3]})
    found = fit.derive("-a/b")
    assert (found.lower, found.upper) == (-np.inf, np.inf)


def test_a_group_with_one_cluster_does_not_stop_the_others():
    data = pd.DataFrame({"g": [0] * 4 + [1] * 4, "id": [1, 1, 2, 2, 3, 3, 3, 3], "y": [1, 3, 4, 8, 2, 5, 1, 4]})
    errors = lk.fit("y ~ poisson(r)", data, by="g").robust_se("id")
    np.testing.assert_allclose(errors["r"], [np.hypot(4, 4) / 4, np.nan], rtol=1e-5)


def test_an_sd_that_diverges_is_not_profiled_through_the_error_of_its_integral():
    groups = np.repeat(np.arange(9), 6)
    fit = lk.fit("y ~ bernoulli(logistic(a + u[g])); u[g] ~ normal(0, su)", {"g": groups, "y": groups % 2})
    assert fit.status == "diverged"
    assert fit.loglik == pytest.approx(4 * np.log(4 / 9) + 5 * np.log(5 / 9), abs=0.01 + 2 * fit.integration.error)
    assert fit.confint().loc[["a", "su"], KINDS].to_numpy().tolist() == [
        ["infinite", "failed"],
        ["crossed", "infinite"],
    ]


@pytest.mark.parametrize("family", ["binomial(10, {})", "poisson({})"])
def test_a_negative_rate_is_not_valid_for_underflowing_to_zero(family):
    model, data = "y ~ " + family.format("a*exp(-b*t)"), {"t": DELAYS, "y": [0] * 6}
    assert lk.loglik(model, data, {"a": -1, "b": 1000}) == -np.inf
    assert lk.fit(model, data).confint().loc["a", ENDS].tolist() == [0, np.inf]


@pytest.mark.parametrize("seed", [3, 26, 27, 28, 38])
def test_an_amplitude_that_goes_round_with_the_period_reaches_furthest_on_any_turn(seed):
    rng = np.random.default_rng(seed)
    x = rng.choice([300, 1900]) + np.arange(60.0)
    y = 0.6 * np.sin(2 * np.pi * x / 9.6 + rng.uniform(0, 6)) + rng.normal(0, 0.35, 60)
    angles = 2 * np.pi * x / np.linspace(9, 10.2, 10001)[:, None]
    design = np.stack([np.sin(angles), np.cos(angles)], axis=2)
    inverse = np.linalg.inv(design.transpose(0, 2, 1) @ design)
    best = (inverse @ (y @ design)[..., None])[..., 0]
    sse = y @ y - (best * (y @ design)).sum(axis=1)
    room = sse.min() * (1 + stats.f.ppf(0.95, 1, 57) / 57) - sse
    best, half = best[room > 0], np.sqrt(room[room > 0, None] * inverse[room > 0].diagonal(0, 1, 2))
    table = lk.fit("y ~ a*sin(2*pi*x/T) + b*cos(2*pi*x/T); T in [8, 12]", {"x": x, "y": y}).confint()
    known = np.transpose([(best - half).min(axis=0), (best + half).max(axis=0)])
    np.testing.assert_allclose(table.loc[["a", "b"], ENDS], known, atol=2e-3)


@pytest.mark.parametrize("shape", [8, 15])
def test_a_shifted_gamma_that_may_be_normal_may_be_skewed_either_way(shape):
    y = 7 - stats.gamma.ppf((np.arange(30) + 0.5) / 30, shape, scale=0.25)
    fit = lk.fit("y ~ custom((k - 1)*log((y - t)/s) - (y - t)/s - lgamma(k) - log(abs(s))); k > 0", {"y": y})
    assert fit.loglik - stats.norm.logpdf(y, y.mean(), y.std()).sum() < FALL
    table = fit.confint()
    assert (table.upper["k"], table.lower["t"], table.upper["t"]) == (np.inf, -np.inf, np.inf)
    s = table.upper["s"]

    def loss(p):
        return -stats.gamma.logpdf(y, (p[1] / s) ** 2, p[0] - p[1] ** 2 / s, s).sum()

    assert s > 0
    assert fit.loglik + optimize.minimize(loss, [y.mean(), y.std()], method="Nelder-Mead").fun == pytest.approx(
        FALL, abs=5e-3
    )


@pytest.mark.parametrize(
    ("draw", "at"), [(0, 15.5), (0, 13.5), (3, 17.5), (7, 25.5)], ids=["on the kink", "near", "far", "weak"]
)
def test_a_band_around_a_hinge_spans_the_confidence_region(draw, at):
    t, knots = np.arange(30.0), np.linspace(0, 28.99, 2900)
    y = 0.1 * np.maximum(t - 15, 0) + np.random.default_rng(0).normal(0, 0.5, (8, 30))[draw]
    # At each knot the model is a straight line, whose band has a closed form.
    x = np.maximum(t - knots[:, None], 0)
    new, x = np.maximum(at - knots, 0) - x.mean(axis=1), x - x.mean(axis=1, keepdims=True)
    spread = (x**2).sum(axis=1)
    slope = x @ y / spread
    room = slope**2 * spread - (slope**2 * spread).max() + 2 * FALL * 0.5**2
    mean, half = (y.mean() + slope * new)[room > 0], np.sqrt((room * (1 / 30 + new**2 / spread))[room > 0])
    band = lk.fit("y ~ normal(a + c*max(t - k, 0), 0.5)", {"t": t, "y": y}).predict({"t": [at]}, level=0.95)
    assert band[ENDS].iloc[0].tolist() == pytest.approx([(mean - half).min(), (mean + half).max()], abs=1e-4)


def test_a_band_that_kinks_would_make_slow_is_by_the_delta_method():
    t = np.linspace(0, 20, 10_000)
    y = np.random.default_rng(0).normal(np.maximum(t - 12, 0))
    fit = lk.fit("y ~ normal(a + c*max(t - k, 0), s)", {"t": t, "y": y})
    assert fit.predict({"t": t[::8]}, level=0.95).attrs["method"] == "wald"
    assert fit.predict({"t": [15]}, level=0.95).attrs["method"] == "profile"


def at_best_rate(y):
    return stats.bernoulli.logpmf(y, y.mean()).sum()


def test_a_rate_of_zero_does_not_hide_the_plateaus_on_which_it_is_not():
    y = np.array(list("0000111101100101111111010111111101111111"), int)
    first, last = span(np.arange(1, 40), np.array([at_best_rate(y[:k]) + at_best_rate(y[k:]) for k in range(1, 40)]))
    series = {"x": np.arange(1, 41), "y": y}
    model = "y ~ bernoulli(where(x > k, p, q))"
    assert lk.fit(model, series).confint(method="profile").loc["k", ENDS].tolist() == pytest.approx(
        [first, last + 1], abs=1e-3
    )
    both = {"x": np.tile(series["x"], 2), "y": np.append(y, 1 - y[::-1]), "id": np.repeat([0, 1], 40)}
    found = lk.fit(model + "; k[id]; p[id]; q[id]", both).confint(parameters="k[0]", method="profile")
    assert found.loc["k[0]", ENDS].tolist() == pytest.approx([first, last + 1], abs=1e-3)


def test_a_shared_rate_reaches_as_far_as_any_level_s_own_change_point_allows():
    rng, x, grid = np.random.default_rng(1), np.arange(1, 41.0), np.arange(0.01, 1, 0.0025)
    y = rng.binomial(1, np.where(x > rng.uniform(8, 32, (3, 1)), 0.85, 0.45))
    before, trials = np.c_[np.zeros(3), y.cumsum(axis=1)], np.arange(41)
    after, rate = before[:, -1:] - before, grid[:, None, None]
    early = special.xlogy(before, rate) + special.xlogy(trials - before, 1 - rate)
    late = special.xlogy(after, rate) + special.xlogy(40 - trials - after, 1 - rate)
    known = span(grid, np.array([(early + one).max(axis=2).sum(axis=1).max() for one in late]))
    fit = lk.fit(
        "y ~ bernoulli(where(x > k[id], p, q))", {"id": np.repeat(range(3), 40), "x": np.tile(x, 3), "y": y.ravel()}
    )
    assert fit.confint(parameters="p").loc["p", ENDS].tolist() == pytest.approx(known, abs=0.003)


def test_an_interval_reaches_where_two_breakpoints_close_in_to_a_step():
    rng, x = np.random.default_rng(2), np.arange(1, 21.0)
    y = (
        1
        + 0.3 * np.maximum(x - 6, 0)
        - 0.4 * np.maximum(x - 13, 0)
        + rng.normal(0, 0.7, (8, 1))
        + rng.normal(0, 1, (8, 20))
    )
    model = "y ~ normal(a + u[id] + c*max(x - k1, 0) + e*max(x - k2, 0), s); u[id] ~ normal(0, su); k1 < k2"
    fit = lk.fit(model, {"id": np.repeat(range(8), 20), "x": np.tile(x, 8), "y": y.ravel()})

    def loglik(k1, k2):
        """The design is balanced, so least squares gives the curve."""
        design = np.c_[np.ones(20), np.maximum(x - k1, 0), np.maximum(x - k2, 0)]
        residuals = y - design @ np.linalg.lstsq(design, y.mean(axis=0), rcond=None)[0]
        within, between = residuals.var(axis=1, ddof=1).mean(), np.mean(residuals.mean(axis=1) ** 2)
        return stats.multivariate_normal(cov=within * np.eye(20) + between - within / 20).logpdf(residuals).sum()

    inside, outside = (max(loglik(k1, k2) for k1 in np.linspace(1, k2 - 1e-3, 400)) for k2 in (8.05, 7.95))
    assert outside < fit.loglik - FALL < inside
    assert fit.confint(0.95, "profile", parameters="k2").loc["k2", "lower"] == pytest.approx(8, abs=0.05)


def test_a_difference_between_levels_reaches_every_plateau_of_their_change_points():
    rng, x, grid = np.random.default_rng(0), np.arange(1, 41.0), np.linspace(0, 1, 501)
    y = np.array([rng.binomial(1, np.where(x > rng.uniform(10, 30), 0.85, 0.35)) for _ in range(2)])
    first, second = (
        np.max(
            [at_best_rate(one[:k]) + stats.bernoulli.logpmf(one[k:, None], grid).sum(axis=0) for k in range(1, 40)], 0
        )
        for one in y
    )
    both = first[:, None] + second
    within = (grid[:, None] - grid)[both > both.max() - FALL]
    data = {"id": np.repeat([0, 1], 40), "x": np.tile(x, 2), "y": y.ravel()}
    found = lk.fit("y ~ bernoulli(where(x > k[id], p[id], q[id]))", data).derive("p[0] - p[1]")
    assert [found.lower, found.upper] == pytest.approx([within.min(), within.max()], abs=0.003)
