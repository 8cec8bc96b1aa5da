import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pytest
from inference.retention_data import EXPONENTIAL, LEARNER, MURDOCK, learner_logliks, line
from scipy import stats

import likelier as lk
from likelier.parallel import watching

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")
ENDS = ["lower", "upper"]


@pytest.fixture(scope="module")
def choices():
    return lk.simulate(LEARNER, {"block": np.repeat(np.arange(12), 40)}, {"alpha": 0.3, "beta": 4})


def test_sandwich_errors_of_a_line_are_whites_and_liang_and_zegers():
    data = line(30).assign(subject=np.arange(30) % 6)
    x = np.column_stack([np.ones(30), data.x])
    shifts = np.linalg.pinv(x).T * (data.y - x @ np.linalg.lstsq(x, data.y)[0]).to_numpy()[:, None]
    clustered = np.sqrt((pd.DataFrame(shifts).groupby(data.subject).sum() ** 2).sum())
    for fit in (lk.fit("y ~ a + b*x", data), lk.fit("y ~ normal(a + b*x, sd)", data)):
        for found, expected in (
            (fit.robust_se(), np.sqrt((shifts**2).sum(axis=0))),
            (fit.robust_se("subject"), clustered),
        ):
            np.testing.assert_allclose([found["a"], found["b"]], expected, rtol=1e-5)
    corrected = lk.fit("y ~ a + b*x", data).robust_se("subject", small_sample=True)
    assert corrected["b"] == pytest.approx(clustered[1] * np.sqrt(6 / 5 * 29 / 28), rel=1e-5)


def test_scores_follow_the_state(choices):
    fit, step = lk.fit(LEARNER, choices), 1e-6
    point = np.array([fit.params["alpha"], fit.params["beta"]])
    slopes = [learner_logliks(choices, *point + h) - learner_logliks(choices, *point - h) for h in step * np.eye(2)]
    shifts = fit.cov.loc[["alpha", "beta"], ["alpha", "beta"]].to_numpy() @ slopes / (2 * step)
    assert fit.robust_se()["alpha"] == pytest.approx(np.linalg.norm(shifts[0]), rel=1e-5)


def test_a_weighted_row_counts_as_that_many_rows():
    counted = pd.DataFrame({"y": [0, 1, 2, 3, 9], "times": [20, 30, 25, 10, 5]})
    weighted = lk.fit("y ~ poisson(rate)", counted, weights="times")
    y = np.repeat(counted.y, counted.times)
    assert weighted.robust_se()["rate"] == pytest.approx(np.sqrt(y.var(ddof=0) / 90))
    assert weighted.bootstrap(4000, "row").se["rate"] == pytest.approx(np.sqrt(y.var(ddof=0) / 90), rel=0.04)
    assert weighted.bootstrap(4000).se["rate"] == pytest.approx(np.sqrt(y.mean() / 90), rel=0.04)
    with pytest.raises(lk.DataError, match="count rows"):
        lk.fit("y ~ poisson(rate)", counted.assign(times=1.5), weights="times").bootstrap(10, "row")


@pytest.mark.parametrize("count", [50, 20_000])
def test_parametric_replicates_follow_the_fitted_distribution(count):
    data = {"y": [7, 1], "n": [10, 4], "cond": ["a", "b"]}
    result = lk.fit("y ~ binomial(n, p[cond])", data).bootstrap(count)
    samples = result.samples
    for name, n, p in (("p[a]", 10, 0.7), ("p[b]", 4, 0.25)):
        seen = [(samples[name] * n < k + 0.5).mean() for k in range(n + 1)]
        np.testing.assert_allclose(seen, stats.binom.cdf(range(n + 1), n, p), atol=1.7 / np.sqrt(count))
    assert abs(samples.corr().iloc[0, 1]) < 3 / np.sqrt(count)
    assert result.counts["boundary"] == ((samples < 1e-6) | (samples > 1 - 1e-6)).any(axis=1).sum()


def test_bca_agrees_with_scipys():
    y = np.random.default_rng(2).lognormal(size=40)
    result = lk.fit("y ~ normal(m, sd)", {"y": y}).bootstrap(20_000, "row")
    for method in ("percentile", "bca"):
        expected = stats.bootstrap((y,), np.mean, n_resamples=20_000, method=method, random_state=0).confidence_interval
        assert tuple(result.confint(method=method).loc["m", ENDS]) == pytest.approx(tuple(expected), rel=0.015)


def test_parametric_bca_is_close_to_the_exact_interval_of_an_exponential_mean():
    y = np.random.default_rng(0).exponential(size=10)
    result = lk.fit("y ~ exponential(rate)", {"y": y}).bootstrap(30_000)
    exact = 2 * y.sum() / stats.chi2.ppf([0.95, 0.05], 20)
    np.testing.assert_allclose(result.derive("1/rate", 0.9, "bca")[ENDS], [exact], rtol=0.04)


def test_clusters_are_resampled_whole():
    means = np.random.default_rng(0).normal(size=15)
    fit = lk.fit("y ~ normal(m, sd)", {"y": np.tile(means, 8), "subject": np.tile(np.arange(15), 8)})
    assert fit.bootstrap(4000, cluster="subject").se["m"] == pytest.approx(means.std() / np.sqrt(15), rel=0.05)


def test_sequences_are_never_cut(choices):
    first = choices[choices.block == 0]
    twice = lk.fit(LEARNER, pd.concat([first, first.assign(block=1)]))
    assert twice.bootstrap(20, "row").se["alpha"] < 1e-6
    with pytest.raises(lk.DataError, match="2 sequences"):
        lk.fit(LEARNER, first).bootstrap(20, "row")
    with pytest.raises(lk.ModelError, match="within a sequence"):
        lk.fit(LEARNER, choices).bootstrap(20, cluster="choice")


def test_a_learner_is_simulated_in_a_closed_loop(choices):
    fit = lk.fit(LEARNER, choices)
    assert fit.bootstrap(300).samples.beta.median() == pytest.approx(fit.params["beta"], abs=0.3 * fit.se["beta"])


def test_intervals_of_unknown_origin_are_resampled_and_not_simulated():
    fit = lk.fit("(low, high) ~ interval(exponential(rate))", {"low": [1, 2, 0, 3], "high": [2, 4, 1, 5]})
    for ask in (lambda: fit.bootstrap(10), lambda: fit.check("low")):
        with pytest.raises(lk.ModelError, match="how the intervals came about"):
            ask()
    assert fit.bootstrap(10, "row").n == 10
    low, text = np.arange(40) // 5 + np.arange(40) % 3, "(low, high) ~ interval(normal(u[g], s)); u[g] ~ normal(m, su)"
    grouped = lk.fit(text, {"low": low, "high": low + 1, "g": np.arange(40) // 5})
    with pytest.raises(lk.ModelError, match="how the intervals came about"):
        grouped.bootstrap(10)
    assert grouped.confint(parameters="m").lower["m"] < 5


def test_replicates_that_diverge_are_counted_and_widen_the_interval():
    fit = lk.fit("y ~ binomial(n, logistic(a))", {"y": [9], "n": [10]})
    with pytest.warns(lk.FitWarning, match="diverged"):
        result = fit.bootstrap(1000)
    assert result.counts["diverged"] == np.isposinf(result.samples.a).sum() == (result.status == "diverged").sum()
    assert result.counts["diverged"] == pytest.approx(1000 * 0.9**10, abs=50)
    assert result.confint().loc["a", ["upper", "used"]].tolist() == [np.inf, 1000]


def test_mixture_components_keep_their_labels():
    rng = np.random.default_rng(0)
    y = np.concatenate([rng.normal(0, 1, 70), rng.normal(6, 1, 30)])
    fit = lk.fit("y ~ mixture(w, normal(m1, s), normal(m2, s))", {"y": y})
    samples = fit.bootstrap(40, search=True).samples
    assert (samples.m1 - fit.params["m1"]).abs().max() < 1
    assert (samples.w - fit.params["w"]).abs().max() < 0.19


def test_results_depend_on_the_seed_and_not_on_who_computes_them():
    fit, progress = lk.fit(EXPONENTIAL, MURDOCK), []
    with watching(lambda *step: progress.append(step)):
        local = fit.bootstrap(20_000, seed=3)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert fit.bootstrap(20_000, seed=3, executor=pool).samples.equals(local.samples)
    assert progress[-1] == ("Bootstrap", 2, 2)
    assert not fit.bootstrap(50, seed=4).samples.equals(fit.bootstrap(50).samples)
    assert repr(pickle.loads(pickle.dumps(local))) == repr(local)


def test_each_group_is_resampled_from_its_own_rows():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": ["a"] * 30 + ["b"] * 50, "y": np.append(rng.normal(0, 1, 30), rng.normal(50, 9, 50))})
    fits = lk.fit("y ~ normal(m, sd)", data, by="id")
    expected = data.groupby("id").y.sem(ddof=0)
    np.testing.assert_allclose(fits.robust_se().m, expected, rtol=1e-5)
    for kind in ("parametric", "row"):
        np.testing.assert_allclose(fits.bootstrap(3000, kind).se.m, expected, rtol=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "whole number"),
        ({"n": 10**12}, "whole number"),
        ({"kind": "wild"}, "kind is"),
        ({"kind": "cluster"}, "go together"),
        ({"cluster": "subject"}, "no column subject"),
        ({"cluster": "n"}, "2 levels of n"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(lk.LikelierError, match=message):
        lk.fit(EXPONENTIAL, MURDOCK).bootstrap(**options)


def test_least_squares_simulates_with_the_variance_that_scales_its_residuals():
    x, y = np.arange(4.0), np.array([0.3, 0.6, 2.5, 2.8])
    variance = np.polyfit(x, y, 1, full=True)[1][0] / 2
    draws = lk.fit("y ~ a + b*x", {"x": x, "y": y}).simulate({"x": np.zeros(4000)}).y
    assert draws.var() == pytest.approx(variance, rel=0.1)
