"""Default intervals and tests in small samples, against exact laws and against lmerTest 3.1."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import likelier as lk
from likelier.inference.calibration import Law

RNG = np.random.default_rng(4)
X = np.arange(6.0)
Y = X + RNG.normal(size=6)
SSE = np.polyfit(X, Y, 2, full=True)[1][0]
SD_ENDS = np.sqrt(SSE / stats.chi2.ppf([0.975, 0.025], 3))
G = np.repeat(np.arange(8), 10)
CLUSTERS = {"g": G, "x": G // 4, "w": np.arange(80) % 2, "y": 2 * RNG.normal(size=8)[G] + RNG.normal(size=80)}
CLUSTER_MEANS = CLUSTERS["y"].reshape(2, 4, 10).mean(axis=2)
EFFECT = "; u[g] ~ normal(0, su)"


def ends(fit, name, **options):
    return fit.confint(parameters=name, **options).loc[name, ["lower", "upper"]].to_numpy(float)


@pytest.mark.parametrize(
    ("sd", "expected"), [("s", SD_ENDS), ("exp(s)", np.log(SD_ENDS)), ("exp(-s)", -np.log(SD_ENDS[::-1]))]
)
def test_a_normal_sd_has_its_exact_interval_however_it_is_written(sd, expected):
    fit = lk.fit(f"y ~ normal(a + b*x + c*x^2, {sd})", {"x": X, "y": Y})
    assert ends(fit, "s") == pytest.approx(expected, rel=1e-4)
    assert fit.confint().method.tolist() == ["profile"] * 3 + ["exact"]
    assert fit.derive(f"s - ({expected[0]})").p == pytest.approx(0.05, rel=1e-4)
    assert fit.derive(f"({expected[1]}) - s").p == pytest.approx(0.05, rel=1e-4)


def test_a_lognormal_model_is_a_normal_one_of_the_logs():
    fit = lk.fit("y ~ lognormal(m, s)", {"y": np.exp(Y)})
    assert ends(fit, "m") == pytest.approx(stats.ttest_1samp(Y, 0).confidence_interval(), rel=1e-4)
    assert ends(fit, "s") == pytest.approx(np.sqrt(6 * Y.var() / stats.chi2.ppf([0.975, 0.025], 5)), rel=1e-4)


def test_the_textbook_interval_stays_as_it_is():
    def fall(s):
        return SSE / s**2 + 12 * np.log(s) - 6 - 6 * np.log(SSE / 6) - stats.chi2.ppf(0.95, 1)

    fit, s = lk.fit("y ~ normal(a + b*x + c*x^2, s)", {"x": X, "y": Y}), np.sqrt(SSE / 6)
    expected = [optimize.brentq(fall, s / 9, s), optimize.brentq(fall, s, 9 * s)]
    assert ends(fit, "s", method="profile") == pytest.approx(expected, rel=1e-4)


def test_an_interval_may_lie_wholly_above_the_estimate():
    pairs = np.random.default_rng(0).normal(size=(40, 2))
    fit = lk.fit("y ~ normal(m[g], s)", {"g": np.arange(80) // 2, "y": pairs.ravel()})
    expected = np.sqrt(pairs.var(axis=1).sum() * 2 / stats.chi2.ppf([0.975, 0.025], 40))
    assert fit.params["s"] < expected[0]
    assert ends(fit, "s") == pytest.approx(expected, rel=1e-4)


def test_simulation_finds_the_exact_interval_where_the_model_hides_it():
    fit = lk.fit("y ~ student(1e6, a + b*x + c*x^2, s)", {"x": X, "y": Y})
    assert ends(fit, "s", n=20_000) == pytest.approx(SD_ENDS, rel=0.04)
    assert fit.derive(f"s^2 - {SD_ENDS[1] ** 2}", n=4000).p == pytest.approx(0.05, abs=0.006)
    exact = lk.fit("y ~ normal(a + b*x + c*x^2, s)", {"x": X, "y": Y}).derive("a + 2*b")
    found = fit.derive("a + 2*b", n=4000)
    assert found.method == "simulation"
    assert [found.lower, found.upper] == pytest.approx(
        [exact.lower, exact.upper], abs=0.04 * (exact.upper - exact.lower)
    )


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_the_end_of_a_range_has_its_exact_interval():
    y = np.random.default_rng(1).random(50)
    low, high = ends(lk.fit("y ~ uniform(0, top)", {"y": y}), "top", n=6000)
    assert [low, high - low] == pytest.approx([y.max(), y.max() * (0.05 ** (-1 / 50) - 1)], rel=0.06)


def test_a_group_is_calibrated_as_it_would_be_alone():
    data = {"id": np.arange(24) // 8, "y": np.random.default_rng(2).gamma(3, size=24)}
    fits = lk.fit("y ~ gamma(k, r)", data, by="id")
    together = fits.confint().query("id == 2 and parameter == 'k'")
    assert together[["lower", "upper"]].to_numpy()[0] == pytest.approx(ends(fits[2], "k"), rel=1e-3)


def test_plenty_of_data_are_not_simulated():
    counts = lk.fit("y ~ poisson(exp(a + b*x))", {"x": X, "y": [90, 120, 140, 200, 260, 310]})
    assert counts.confint().method.eq("profile").all()
    assert (
        lk.fit("y ~ poisson(exp(a + b*x))", {"x": X, "y": [0, 1, 0, 2, 1, 4]}).confint().method.eq("simulation").all()
    )


def test_a_model_that_cannot_be_simulated_says_so():
    table = lk.fit("y ~ custom(-log(s) - (y - m)^2/(2*s^2)); s > 0", {"y": Y}).confint()
    assert table.method.eq("profile").all()
    assert "cannot be simulated" in table.attrs["notes"][0]


def test_weighted_draws_give_the_quantile_of_another_law():
    z = stats.norm.ppf((np.arange(2000) + 0.5) / 2000) + 2
    law = Law.of(0.5 + 1.2 * z, np.exp(2 - 2 * z))
    assert law.root(1.96) == pytest.approx(0.5 + 1.2 * 1.96, abs=0.005)
    assert law.score(0.5 + 1.2 * 3) == pytest.approx(3, abs=0.005)


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_a_change_point_s_interval_covers_it():
    x = np.tile(np.arange(30.0), 300)
    data = {"id": np.arange(9000) // 30, "x": x, "y": 1.5 * (x > 14.5) + np.random.default_rng(3).normal(size=9000)}
    table = lk.fit("y ~ normal(a + where(x > k, d, 0), s)", data, by="id").confint(parameters="k")
    assert 0.935 < ((table.lower < 14.5) & (table.upper > 14.5)).mean() < 0.985


@pytest.mark.parametrize("method", ["mle", "reml"])
def test_balanced_clusters_get_the_t_test_of_their_means(method):
    exact = stats.ttest_ind(*CLUSTER_MEANS[::-1])
    null, full = (lk.fit(f"y ~ normal({m} + u[g], s)" + EFFECT, CLUSTERS, method=method) for m in ("a", "a + b*x"))
    assert ends(full, "b") == pytest.approx(exact.confidence_interval(), rel=1e-3)
    assert [full.derive("b").p, lk.lrt(null, full).p] == pytest.approx([exact.pvalue] * 2, rel=1e-3)
    assert lk.lrt(null, full).method == "satterthwaite"
    assert lk.lrt(null, full, method="chi2").p < 0.9 * exact.pvalue


def test_the_restriction_is_found_however_the_null_is_spelt():
    full = lk.fit("y ~ normal(m[x] + u[g], s)" + EFFECT, CLUSTERS)
    null = lk.fit("y ~ normal(a + 0.7*x + u[g], s)" + EFFECT, CLUSTERS)
    assert lk.lrt(null, full).p == pytest.approx(stats.ttest_ind(CLUSTER_MEANS[1] - 0.7, CLUSTER_MEANS[0]).pvalue, 1e-3)


def test_a_nonlinear_model_of_clusters_gets_the_same_from_its_ratio():
    fit = lk.fit("y ~ normal(a + 9*tanh(b/9)*x + c*w + u[g], s)" + EFFECT, CLUSTERS)
    exact = stats.ttest_ind(*CLUSTER_MEANS[::-1])
    assert 9 * np.tanh(ends(fit, "b") / 9) == pytest.approx([*exact.confidence_interval()], rel=0.01)
    assert fit.tests().p["b"] == pytest.approx(exact.pvalue, rel=0.02)
    # What varies within the clusters needs no correction.
    assert ends(fit, "c") == pytest.approx(ends(fit, "c", method="profile"), rel=0.01)
    band = fit.predict({"x": [0], "w": [0.5]}, effects="population", level=0.95)
    half = stats.t.ppf(0.975, 6) * np.sqrt(CLUSTER_MEANS.var(axis=1, ddof=1).mean() / 4)
    assert (band.upper - band.lower)[0] / 2 == pytest.approx(half, rel=0.02)


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_six_clusters_of_binary_responses_keep_the_level():
    rng, g = np.random.default_rng(5), np.repeat(np.arange(6 * 600), 20)
    y = 1 * (0.5 * rng.normal(size=3600)[g] + rng.logistic(size=len(g)) > 0)
    data = pd.DataFrame({"id": g // 6, "g": g % 6, "x": g % 2, "y": y})
    null, full = (lk.fit(f"y ~ bernoulli(logistic({m} + u[g]))" + EFFECT, data, by="id") for m in ("a", "a + b*x"))
    # Half of the sds are 0, and most false findings are among those.
    assert (lk.lrt(null, full, method="chi2").table.p < 0.05).mean() > 0.075
    assert 0.03 < (full.derive("b", method="auto").p < 0.05).mean() < 0.065


def test_a_ratio_of_few_rows_is_scaled_to_its_simulated_mean():
    null, full = (lk.fit(f"y ~ student(1e6, {m}, s)", {"x": X, "y": Y}) for m in ("a + b*x", "a + b*x + c*x^2"))
    gain = np.polyfit(X, Y, 1, full=True)[1][0] / SSE - 1
    test, exact = lk.lrt(null, full), stats.f.sf(3 * gain, 1, 3)
    assert (test.method, full.tests().method["c"]) == ("bartlett", "bartlett")
    assert [test.p, full.tests().p["c"]] == pytest.approx([exact] * 2, rel=0.12)
    assert lk.lrt(null, full, method="chi2").p < 0.8 * exact


def test_a_small_cell_is_calibrated_however_large_the_table():
    rng, g = np.random.default_rng(6), np.arange(404) < 4
    data = {"g": np.where(g, "few", "many"), "y": rng.normal(size=404) * (1 + 2 * g)}
    fit = lk.fit("y ~ normal(linear(g), s[g])", data)
    # The large cell's mean is as good as known.
    welch = stats.ttest_ind(data["y"][~g], data["y"][g], equal_var=False).confidence_interval()
    assert ends(fit, "b_g[many]", n=4000) == pytest.approx([*welch], abs=0.05 * (welch[1] - welch[0]))
    assert fit.tests().method["g"] == "bartlett"
    assert fit.confint().method["s[many]"] == "profile"


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_six_clusters_of_counts_keep_the_level():
    rng, g = np.random.default_rng(7), np.repeat(np.arange(6 * 500), 8)
    data = {"id": g // 6, "g": g % 6, "x": g % 2, "y": rng.poisson(np.exp(1 + 0.4 * rng.normal(size=3000)[g]))}
    table = lk.fit("y ~ poisson(exp(linear(x + (1 | g))))", data, by="id").tests()
    assert 0.025 < (table.p < 0.05).mean() < 0.07


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_a_step_that_was_sought_may_be_chance():
    x, splits = np.arange(40.0), np.arange(6, 36)

    def largest_gain(y):
        before = np.cumsum(y - y.mean(axis=-1, keepdims=True), axis=-1)[..., splits - 1]
        return (before**2 * 40 / (splits * (40 - splits))).max(axis=-1)

    noise = np.random.default_rng(8).normal(size=(5000, 40))
    y = noise[np.argmin(np.abs(largest_gain(noise) - 5))]
    fit, p = lk.fit("y ~ normal(a + b*(x > k), 1); k in [5, 34.5]", {"x": x, "y": y}), (largest_gain(noise) > 5).mean()
    found = fit.derive("b", n=100)
    assert (found.p, found.lower * found.upper) == (pytest.approx(p, abs=0.1), 0)
    assert np.prod(ends(fit, "b", method="profile")) > 0
    clear = lk.fit(fit.model, {"x": x, "y": y + 4 * (x > 20)}).tests().loc["b"]
    assert (clear.method, clear.p) == ("bonferroni", pytest.approx(40 * stats.chi2.sf(clear.statistic, 1)))


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_a_cell_without_errors_gets_the_rule_of_three():
    fit = lk.fit("y ~ binomial(n, logistic(a))", {"y": [500], "n": [500]})
    assert stats.logistic.cdf(ends(fit, "a")) == pytest.approx([0.05 ** (1 / 500), 1], rel=1e-6)
    assert fit.derive("a - 5").p == pytest.approx(stats.logistic.cdf(5) ** 500, rel=1e-3)


def slopes_of_six_groups():
    """Each group's mean and slope are seen almost exactly, and the slopes differ between the arms."""
    rng, g, x = np.random.default_rng(2), np.arange(48) // 8, np.tile([-1.0, 1.0], 24)
    slopes = rng.normal(size=6) + np.arange(6) % 2
    means = slopes + rng.normal(size=6)
    return {"g": g, "t": g % 2, "x": x, "y": means[g] + slopes[g] * x + 0.02 * rng.normal(size=48)}, means, slopes


def test_a_contrast_between_groups_beside_correlated_slopes_is_close_to_their_analysis_of_covariance():
    data, means, slopes = slopes_of_six_groups()
    design = np.c_[np.arange(6) % 2, np.ones(6), slopes]
    (estimate, *_), (squares,), *_ = np.linalg.lstsq(design, means)
    half = stats.t.ppf(0.975, 3) * np.sqrt(squares / 3 * np.linalg.inv(design.T @ design)[0, 0])
    null, full = (lk.fit(f"y ~ normal(linear(x {t} + (1 + x | g)), s)", data) for t in ("", "+ t"))
    found = full.derive("b_t")
    assert found.method == "adjusted"
    assert [found.lower, found.upper] == pytest.approx([estimate - half, estimate + half], abs=0.1 * half)
    test = lk.lrt(null, full)
    assert test.method == "adjusted" and test.p == pytest.approx(found.p) == pytest.approx(full.tests().p["t"])
    # The slope itself is a plain mean of the groups'.
    assert full.tests().p["x"] == pytest.approx(stats.ttest_1samp(slopes, 0).pvalue, rel=0.02)


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_an_sd_estimated_at_0_is_not_taken_as_known():
    rng, sizes = np.random.default_rng(0), [2, 3, 5, 30, 40, 8] * 500
    g = np.arange(len(sizes)).repeat(sizes)
    data = {
        "study": g // 6,
        "g": g % 6,
        "t": g % 2,
        "y": 0.3 * rng.normal(size=len(sizes))[g] + rng.normal(size=len(g)),
    }
    # Satterthwaite's own test rejects 10% of these.
    p = lk.fit("y ~ normal(linear(t + (1 | g)), s)", data, by="study", method="reml").tests().p
    assert 0.01 < (p < 0.05).mean() < 0.065


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_four_small_groups_that_agree_by_chance_are_no_strong_evidence():
    data = {"g": np.arange(12) // 3, "t": np.arange(12) // 6, "y": [1, 2, 1, 2, 1, 1, 9, 8, 10, 9, 10, 9]}
    null, full = (lk.fit(f"y ~ poisson(exp(linear(1 {t} + (1 | g))))", data) for t in ("", "+ t"))
    simulated = lk.lrt(null, full, method="bootstrap", n=1999).p
    assert lk.lrt(null, full).method == full.tests().method["t"] == "bartlett"
    assert lk.lrt(null, full).p == pytest.approx(simulated, abs=0.01)
    assert full.tests().p["t"] == pytest.approx(simulated, abs=0.01)


def test_the_correlation_of_well_seen_effects_has_pearson_s_test():
    data, means, slopes = slopes_of_six_groups()
    null, full = (lk.fit(f"y ~ normal(linear(x + (1 + x {bar} g)), s)", data, method="reml") for bar in ("||", "|"))
    expected = stats.pearsonr(means, slopes).pvalue
    assert full.derive("cor[u_g,u_g_x]").p == pytest.approx(expected, rel=0.05)
    assert lk.lrt(null, full).p == pytest.approx(expected, rel=0.05)


def test_a_factor_with_random_slopes_has_hotelling_s_test():
    rng, (g, c, _) = np.random.default_rng(11), np.indices((8, 4, 3)).reshape(3, -1)
    y = rng.normal(size=(8, 4))[g, c] + 0.5 * c + 0.05 * rng.normal(size=96)
    differences = np.diff(y.reshape(8, 4, 3).mean(axis=2))
    squared = 8 * differences.mean(axis=0) @ np.linalg.solve(np.cov(differences.T), differences.mean(axis=0))
    found = lk.fit("y ~ normal(linear(factor(c) + (factor(c) | g)), s)", {"g": g, "c": c, "y": y}).tests().iloc[0]
    assert [found.statistic, found.den_df] == pytest.approx([squared * 5 / 21, 5], rel=0.01)


def test_counts_can_be_drawn_at_any_rate():
    drawn = lk.simulate("y ~ poisson(exp(a + x))", {"x": [0, 50] * 200}, {"a": 1}).y.to_numpy()
    assert [drawn[::2].mean(), drawn[1::2].std() ** 2] == pytest.approx(np.exp([1, 51]), rel=0.2)
