import numpy as np
import pandas as pd
import pytest
from inference.retention_data import EXPONENTIAL, MURDOCK, POWER, line
from scipy import stats

import likelier as lk

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")


def as_trials(data):
    outcomes = [np.arange(n) < k for n, k in zip(data.n, data.correct, strict=True)]
    return pd.DataFrame({"t": np.repeat(data.t, data.n), "correct": np.concatenate(outcomes) * 1})


def test_g2_and_x2_are_the_same_for_counts_trials_and_weighted_trials():
    trials, model = as_trials(MURDOCK), "correct ~ bernoulli(w1 * t^-w2)"
    weighted = lk.fit(model, trials.value_counts().reset_index(), weights="count")
    for fit in (lk.fit(POWER, MURDOCK), lk.fit(model, trials.sample(frac=1, random_state=0)), weighted):
        found = fit.gof()
        assert (found.g2, found.x2, found.df, found.method) == pytest.approx((26.1179466, 24.486964, 4, "chi2"))
        assert (found.g2_p, found.x2_p) == pytest.approx((2.9958052e-05, 6.378602e-05), rel=1e-5)


def test_a_model_of_independence_gets_the_contingency_tables_test():
    counts = pd.DataFrame([[20, 30, 25], [35, 15, 22]], columns=["a", "b", "c"])
    found = lk.fit("(a, b, c) ~ multinomial(p, q, 1 - p - q)", counts).gof(pool=False)
    pearson, deviance = stats.chi2_contingency(counts), stats.chi2_contingency(counts, lambda_=0)
    assert (found.x2, found.x2_p, found.df, found.g2) == pytest.approx((*pearson[:3], deviance[0]), rel=1e-6)


def test_overdispersion_is_noted_even_where_pooling_hides_it():
    y = np.random.default_rng(0).negative_binomial(2, 0.2, 60)
    found = lk.fit("y ~ poisson(rate)", {"y": y}).gof()
    assert found.dispersion == pytest.approx(y.var(ddof=1) / y.mean())
    assert np.isnan(found.p)
    assert "overdispersed" in " ".join(found.notes)


def test_sparse_cells_get_a_bootstrap_p():
    fit = lk.fit(EXPONENTIAL, MURDOCK.assign(n=5, correct=[4, 4, 2, 2, 1, 1]))
    assert fit.gof(n=99).method == "bootstrap"
    assert "not to be trusted" in fit.gof(method="chi2").notes[0]
    plentiful = lk.fit(EXPONENTIAL, MURDOCK).gof(method="bootstrap", n=4000)
    assert plentiful.x2_p == pytest.approx(0.0351, abs=0.01)


def test_a_wrong_curve_is_found_in_single_trials():
    x = np.linspace(-3, 3, 400)
    data = lk.simulate("y ~ bernoulli(logistic(a + x^2))", {"x": x}, {"a": -2})
    assert lk.fit("y ~ bernoulli(logistic(a + b*x))", data).gof(n=99).p == 0.01
    assert lk.fit("y ~ bernoulli(logistic(a + b*x^2))", data).gof(n=99).p > 0.05


def test_continuous_data_are_tested_by_anderson_and_darlings_statistic():
    y = np.random.default_rng(0).gamma(6, size=60)
    found = lk.fit("y ~ normal(m, sd)", {"y": y}).gof(n=3999)
    known = stats.goodness_of_fit(stats.norm, y, known_params={"loc": y.mean(), "scale": y.std()}, n_mc_samples=9)
    assert found.shape == pytest.approx(known.statistic, rel=1e-5)
    assert found.p == pytest.approx(stats.goodness_of_fit(stats.norm, y, random_state=0).pvalue, abs=0.03)
    assert np.isnan(found.g2)


def test_a_wrong_curve_is_found_by_its_trend():
    data = line(60)
    assert lk.fit("y ~ a + b*x", data.assign(y=data.y + 0.5 * data.x**2)).gof(n=199).trend_p == 0.005


def test_residuals_of_counts_follow_their_definitions_and_keep_the_rows():
    data = MURDOCK.astype(float)
    data.loc[2, "correct"] = np.nan
    fit = lk.fit(EXPONENTIAL, data)
    law = stats.binom(100, fit.predict().predicted)
    np.testing.assert_allclose(fit.residuals("pearson"), (data.correct - law.mean()) / law.std())
    assert (fit.residuals("deviance") ** 2).sum() == pytest.approx(fit.gof().g2)
    shares = stats.norm.cdf(fit.residuals())
    assert ((law.cdf(data.correct - 1) <= shares) & (shares <= law.cdf(data.correct))).sum() == 5


@pytest.mark.parametrize(
    ("model", "truth"),
    [
        ("y ~ negbinomial(m, size)", {"m": 2, "size": 1.5}),
        ("y ~ censored(exponential(rate), right=y >= 1)", {"rate": 1}),
        ("(rt, r) ~ lba([v1, v2], 0.5, 1, 0.2)", {"v1": 2, "v2": 1}),
    ],
)
def test_quantile_residuals_of_a_true_model_are_normal(model, truth):
    residuals = lk.fit(model, lk.simulate(model, 500, truth)).residuals(seed=1)
    assert stats.kstest(residuals, "norm").pvalue > 0.05


def test_a_residual_that_the_family_lacks_is_refused():
    with pytest.raises(lk.ModelError, match="quantile"):
        lk.fit("y ~ cauchy(m, s)", line()).residuals("pearson")


@pytest.mark.parametrize("model", ["y ~ binomial(5, a*exp(-b*t))", "y ~ normal(a*exp(-b*t), 0.1)"])
def test_true_models_are_rejected_3_to_7_times_in_100(model):
    design = pd.DataFrame({"study": range(1200)}).merge(MURDOCK[["t"]], how="cross")
    fits = lk.fit(model, lk.simulate(model, design, {"a": 0.8, "b": 0.1}), by="study")
    assert 0.03 <= (fits.gof(n=39).p <= 0.05).mean() <= 0.07


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
@pytest.mark.parametrize(
    ("curve", "x", "y", "df"),
    [
        ("0.5 + 0.5*(1 - exp(-(x/a)^b))", [1, 2, 3, 4, 40], [52, 66, 88, 98, 100], 3),
        ("Phi(a + b*x)", [-900, 1, 2, 3, 900], [0, 30, 52, 68, 100], 3),
        ("g + (1 - g)*(1 - exp(-b*x)); g in [0, 1]", [0, 1, 2, 3], [0, 30, 52, 68], 2),
        # No values of b would give a success at x = 0.
        ("1 - exp(-b*x)", [0, 1, 2, 3], [0, 30, 52, 68], 2),
    ],
)
def test_only_a_cell_that_no_values_could_fill_costs_a_degree_of_freedom(curve, x, y, df):
    assert lk.fit(f"y ~ binomial(100, p); p = {curve}", {"x": x, "y": y}).gof(method="chi2").df == df


def test_counts_that_share_a_drawn_probability_are_not_held_to_the_binomial_variance():
    rng = np.random.default_rng(0)
    counts = rng.binomial(50, rng.beta(2, 3, 60))
    fit = lk.fit("y ~ betabinomial(50, p, precision)", {"y": counts})
    p, precision = fit.params["p"], fit.params["precision"]
    law = stats.betabinom(50, p * precision, (1 - p) * precision)
    np.testing.assert_allclose(fit.residuals("pearson"), (counts - law.mean()) / law.std())
    assert fit.gof(n=99).p > 0.05
    shares = np.where(rng.random((60, 1)) < 0.5, [0.7, 0.2, 0.1], [0.1, 0.2, 0.7])
    model = "(u, v, w) ~ mixture(m, multinomial(p, 0.2, 0.8 - p), multinomial(q, 0.2, 0.8 - q))"
    mixed = lk.fit(model, dict(zip("uvw", rng.multinomial(40, shares).T, strict=True)))
    assert mixed.gof(n=99, pool=False).p > 0.05
