import pickle

import numpy as np
import pandas as pd
import pytest
from groups.studies import forgetting, learners
from scipy import optimize, special, stats

import likelier as lk
from likelier.density.indexed import Indexed
from likelier.fitting.refit import refit, starts_of
from likelier.model import preparation

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")

LEARNING = """choice ~ bernoulli(logistic(beta * (q[1] - q[0])))
    state q[choice] = 0; next q[choice] = q[choice] + alpha[id] * (reward - q[choice]); alpha in [0, 1]"""


def regression(data):
    """Least squares for an intercept per participant and one slope: estimates, SSE and (XᵀX)⁻¹."""
    design = np.column_stack([pd.get_dummies(data.id).to_numpy(float), data.t])
    inverse = np.linalg.inv(design.T @ design)
    estimates = inverse @ (design.T @ data.z.to_numpy())
    return estimates, ((data.z - design @ estimates) ** 2).sum(), inverse


def test_a_thousand_intercepts_and_their_covariance_match_linear_algebra():
    data = forgetting(1000).sample(frac=0.8, random_state=0)
    estimates, sse, inverse = regression(data)
    fit = pickle.loads(pickle.dumps(lk.fit("z ~ normal(a[id] + b*t, sd)", data)))
    assert (fit.status, fit.k, len(fit.optima)) == ("ok", 1002, 1)
    np.testing.assert_allclose(list(fit.params.values())[:-1], estimates, atol=1e-6)
    np.testing.assert_allclose(fit.cov.iloc[:-1, :-1], sse / len(data) * inverse, rtol=1e-4, atol=1e-12)
    np.testing.assert_allclose(fit.predict().predicted, estimates[data.id] + estimates[-1] * data.t, atol=1e-5)
    assert lk.loglik(fit.model, data, fit.params) == pytest.approx(fit.loglik)


def test_least_squares_pools_the_squares_over_levels():
    data = forgetting(40)
    estimates, sse, inverse = regression(data)
    fit = lk.fit("z ~ a[id] + b*t", data)
    assert fit.sse == pytest.approx(sse)
    np.testing.assert_allclose(list(fit.params.values()), estimates, atol=1e-6)
    np.testing.assert_allclose(fit.cov, sse / (len(data) - 41) * inverse, rtol=1e-4, atol=1e-12)


def test_a_factor_alone_gives_each_levels_mean():
    data = forgetting(200)
    fit = lk.fit("y ~ poisson(rate[id])", data)
    np.testing.assert_allclose(list(fit.params.values()), data.groupby("id").y.mean(), rtol=1e-5)
    np.testing.assert_allclose(list(fit.se.values()), np.sqrt(data.groupby("id").y.mean() / 12), rtol=1e-4)


@pytest.mark.parametrize(
    "model",
    [
        'y ~ binomial(n, a[id] * t^-(b[id] + d[cond])); d["easy"] = 0',
        "y ~ binomial(n, a * t^-b[id, cond]); b > 0.4",
        "z ~ normal(mu + a[id] + b*t, sd[id]); a[0] = 0",
        "z ~ normal(mu + a[id] + b*t, sd[cond]); w = 1; b < w",
    ],
)
def test_solving_by_level_agrees_with_writing_all_levels_out(model, monkeypatch):
    data = forgetting(12, seed=2, highest=1.0)
    data.loc[(data.id == 3) & (data.t == 1), "y"] = 20
    ours = lk.fit(model, data)
    monkeypatch.setattr(preparation, "MANY_LEVELS", 100)
    dense = lk.fit(model, data)
    assert isinstance(ours._fitted.density, Indexed)
    assert not isinstance(dense._fitted.density, Indexed)
    assert (ours.status, ours.flagged) == (dense.status, dense.flagged)
    assert ours.loglik == pytest.approx(dense.loglik, abs=1e-6)
    assert ours.se == pytest.approx(dense.se, rel=1e-3, nan_ok=True)


def test_a_shared_parameter_may_rest_on_the_edge():
    data = forgetting(30)
    data.loc[data.t == 1, "y"] = 20
    fit = lk.fit("y ~ binomial(n, a * t^-b[id])", data)
    assert (fit.status, list(fit.flagged)) == ("boundary", ["a"])
    assert fit.loglik == pytest.approx(lk.fit("y ~ binomial(n, t^-b)", data, by="id").loglik.sum(), abs=1e-5)


def test_only_the_level_that_diverges_is_flagged():
    data = forgetting(30)
    data.loc[data.id == 4, "y"] = 20
    model = "y ~ binomial(n, logistic(u[id] + b*t))"
    fit, without = lk.fit(model, data), lk.fit(model, data[data.id != 4])
    assert (fit.status, fit.flagged) == ("diverged", {"u[4]": "runs off to +infinity"})
    assert (fit.loglik, fit.se["b"]) == pytest.approx((without.loglik, without.se["b"]), rel=1e-5)


def test_a_level_without_responses_is_unidentified():
    data = forgetting(20)
    data.loc[data.id == 5, "z"] = np.nan
    fit = lk.fit("z ~ normal(a[id] + b*t, sd)", data)
    assert (fit.status, list(fit.flagged)) == ("unidentified", ["a[5]"])
    assert fit.params["b"] == pytest.approx(regression(data.dropna())[0][-1])


def test_the_search_finds_each_levels_own_frequency():
    rng = np.random.default_rng(0)
    frequencies, who, x = rng.uniform(0.5, 4, 50), np.repeat(np.arange(50), 40), rng.uniform(0, 10, 2000)
    data = {"id": who, "x": x, "y": 1.5 * np.sin(frequencies[who] * x) + rng.normal(0, 0.2, 2000)}
    fit = lk.fit("y ~ normal(a * sin(w[id] * x), sd); w in [0, 5]", data)
    np.testing.assert_allclose([fit.params[f"w[{i}]"] for i in range(50)], frequencies, atol=0.03)


def test_learning_rates_per_participant_maximise_a_plain_loop():
    data = learners(15, 120)
    choices, rewards = (data[name].to_numpy().reshape(-1, 15) for name in ("choice", "reward"))

    def loss(point):
        values, total = np.zeros((2, 15)), 0.0
        for choice, reward in zip(choices, rewards, strict=True):
            total -= special.log_expit((2 * choice - 1) * point[0] * (values[1] - values[0])).sum()
            values += (np.arange(2)[:, None] == choice) * point[1:] * (reward - values)
        return total

    fit = lk.fit(LEARNING + "; reset id", data)
    point = np.array(list(fit.params.values()))
    assert isinstance(fit._fitted.density, Indexed)
    assert fit.loglik == pytest.approx(-loss(point))
    assert np.abs(optimize.approx_fprime(point, loss, 1e-7)).max() < 1e-3


@pytest.mark.parametrize("model", [LEARNING, "choice ~ bernoulli(logistic(u[id] - u[0] * reward))"])
def test_levels_that_are_tied_together_are_not_solved_apart(model):
    data = learners(12, 10)
    fit = lk.fit(model, data, start={"u": 0} if "u[" in model else {"alpha": 0.3, "beta": 1}, search=False)
    assert not isinstance(fit._fitted.density, Indexed)
    assert lk.loglik(model, data, fit.params) == pytest.approx(fit.loglik)


@pytest.mark.parametrize("participants", [3, 30])
def test_combinations_that_no_row_has_are_not_parameters(participants):
    data = forgetting(participants).query("not (id == 1 and cond == 'hard')")
    fit = lk.fit("y ~ poisson(rate[id, cond])", data)
    means = {f"rate[{who},{cond}]": mean for (who, cond), mean in data.groupby(["id", "cond"]).y.mean().items()}
    assert fit.status == "ok"
    assert fit.params == pytest.approx(means, rel=1e-5)
    assert fit.predict({"id": [2], "cond": ["hard"]}).predicted[0] == pytest.approx(means["rate[2,hard]"], rel=1e-5)
    with pytest.raises(lk.DataError, match="in row 1 is not one of the model's levels"):
        fit.predict({"id": [1], "cond": ["hard"]})


def test_a_big_index_works_within_groups():
    data = forgetting(20)
    fits = lk.fit("z ~ a[id] + b*t", data, by="cond")
    for cond, rows in data.groupby("cond"):
        np.testing.assert_allclose(fits.params.loc[cond], regression(rows)[0], atol=1e-6)
        assert fits[cond].sse == pytest.approx(regression(rows)[1])


@pytest.mark.parametrize("options", [{"start": {"b": 0.0}}, {"start": {"a": 0.5, "b": 0, "sd": 1}, "search": False}])
def test_a_start_may_be_given(options):
    data = forgetting(20)
    fit = lk.fit("z ~ normal(a[id] + b*t, sd)", data, **options)
    assert fit.params["b"] == pytest.approx(regression(data)[0][-1])


def test_a_row_that_no_values_can_give_is_named():
    data = forgetting(20)
    data.loc[100, "t"] = 0
    with pytest.raises(lk.DataError, match="row 101"):
        lk.fit("y ~ binomial(n, a[id] * t^-b); b > 0.01", data)


def test_profile_intervals_of_a_linear_model_are_students():
    data = forgetting(15)
    estimates, sse, inverse = regression(data)
    half = stats.t.ppf(0.975, len(data) - 16) * np.sqrt(sse / (len(data) - 16) * inverse.diagonal())
    intervals = lk.fit("z ~ a[id] + b*t", data).confint()
    np.testing.assert_allclose(intervals[["lower", "upper"]].T, [estimates - half, estimates + half], atol=1e-5)


def test_holding_a_parameter_costs_what_the_quadratic_says():
    data = forgetting(400)
    estimates, sse, inverse = regression(data)
    problem = lk.fit("z ~ normal(a[id] + b*t, 1)", data)._fitted.density
    held = np.arange(401)[:, None] == [7, 400]
    runs = problem.minimise(estimates[:, None] + 0.01 * held, np.zeros(2, int), held)
    assert runs.converged.all()
    np.testing.assert_allclose(runs.value, (sse + 0.01**2 / inverse.diagonal()[[7, 400]]) / 2, rtol=1e-9)


def test_resamples_are_refitted_each_with_its_own_levels():
    data = forgetting(30)
    fitted = lk.fit("z ~ a[id] + b*t", data)._fitted
    rows = [np.random.default_rng(0).integers(360, size=360), np.arange(12, 360)]
    problem = fitted.density.on(fitted.density.sample.take(np.hstack(rows), np.array([360, 348])), np.zeros(2, int))
    point, _, status, *_ = refit(problem, starts_of(fitted), np.zeros(2, int), 0)
    np.testing.assert_allclose(point[-1], [regression(data.iloc[these])[0][-1] for these in rows], rtol=1e-6)
    assert list(status) == [0, 2]


def test_a_contrast_between_two_of_a_thousand_levels_has_its_exact_interval():
    data = forgetting(1000)
    estimates, _, inverse = regression(data)
    contrast = np.zeros(1001)
    contrast[[3, 700]] = 1, -1
    half = stats.norm.ppf(0.975) * np.sqrt(contrast @ inverse @ contrast)
    found = lk.fit("z ~ normal(a[id] + b*t, 1)", data).derive("a[3] - a[700]")
    assert (found.lower, found.upper) == pytest.approx(contrast @ estimates + np.array([-half, half]), abs=1e-4)


def test_levels_that_trade_off_against_a_shared_factor_are_flagged_with_it():
    data = forgetting(8)
    fit = lk.fit("z ~ normal(m*a[id] + b[id]*t, 1)", data)
    assert set(fit.flagged) == {"m", *(f"a[{level}]" for level in range(8))}
    assert 1e-2 < abs(fit.params["m"]) < 1e2


@pytest.mark.parametrize("levels", [4, 20])
def test_a_level_that_is_held_out_whole_is_not_scored_by_its_own_rows(levels):
    y = np.random.default_rng(0).normal(size=2 * levels)
    data = {"id": np.arange(levels).repeat(2), "y": y}
    table = lk.compare({"each": "y ~ normal(a[id], 1)", "one": "y ~ normal(a, 1)"}, data, cv="id").table
    others = (y.sum() - y.reshape(-1, 2).sum(axis=1).repeat(2)) / (len(y) - 2)
    assert table.loc["each", "cv"] == pytest.approx(stats.norm.logpdf(y, others).sum(), abs=1e-3)


@pytest.mark.parametrize("levels", [1, 200])
def test_a_flat_median_has_its_exact_interval_among_any_number_of_levels(levels):
    y = np.random.default_rng(0).normal(size=(levels, 8))
    fit = lk.fit("y ~ laplace(a[id], s[id])", {"id": np.arange(levels).repeat(8), "y": y.ravel()})

    def excess(a):
        return 16 * np.log(np.abs(y[0] - a).sum() / np.abs(y[0] - np.median(y[0])).sum()) - stats.chi2.ppf(0.95, 1)

    ends = [optimize.brentq(excess, np.median(y[0]), far) for far in (-5, 5)]
    assert fit.confint(parameters="a[0]").loc["a[0]", ["lower", "upper"]].tolist() == pytest.approx(ends, abs=1e-4)
    assert (fit.status, fit.flagged["a[0]"]) == ("unidentified", "not identified")


@pytest.mark.parametrize("seed", range(2))
def test_hinges_that_lie_between_the_rows_are_a_regular_maximum(seed):
    rng, level = np.random.default_rng(seed), np.arange(12).repeat(12)
    x = rng.uniform(0, 3, 144).round(2)
    y = 2 * np.maximum(x - rng.normal(1.2, 0.25, 12)[level], 0) + rng.normal(0, 0.4, 144)
    fit = lk.fit("y ~ normal(b*max(x - a[id], 0), s)", {"id": level, "x": x, "y": y})
    grid = np.linspace(0, 3, 6001)[:, None, None]
    squares = ((y.reshape(12, 12) - fit.params["b"] * np.maximum(x.reshape(12, 12) - grid, 0)) ** 2).sum(axis=2)
    assert fit.status == "ok"
    assert 144 * fit.params["s"] ** 2 == pytest.approx(squares.min(axis=0).sum(), abs=1e-4)


def test_a_shared_parameter_that_the_levels_edges_hold_has_no_error():
    rng, level = np.random.default_rng(0), np.arange(15).repeat(10)
    x = rng.uniform(0, 3, 150)
    fit = lk.fit("y ~ exponential(rate, a[id] + c*x)", {"id": level, "x": x, "y": 0.4 * x + rng.exponential(1, 150)})
    assert "edge" in fit.flagged["c"]
    assert np.isnan(fit.se["c"])


def test_a_band_over_hundreds_of_levels_is_walds():
    data = forgetting(400)
    _, _, inverse = regression(data)
    band = lk.fit("z ~ normal(a[id] + b*t, 1)", data).predict(data.iloc[:1], level=0.95)
    error = np.sqrt(inverse[np.ix_([0, 400], [0, 400])].sum())
    assert (band.upper - band.predicted).item() == pytest.approx(stats.norm.ppf(0.975) * error, rel=1e-5)


def test_levels_of_other_groups_do_not_cost_a_group_its_robust_errors():
    data = forgetting(16).assign(site=lambda table: table.id // 8)
    model = "z ~ normal(a[id] + b*t, sd)"
    alone = lk.fit(model, data[data.site == 0]).robust_se()["b"]
    assert lk.fit(model, data, by="site")[0].robust_se()["b"] == pytest.approx(alone, rel=1e-5)


def test_a_blank_key_leaves_its_rows_out_of_a_comparison():
    data = forgetting(3).assign(id=lambda table: table.id.where(table.index > 0))
    models = {"flat": "z ~ normal(a, sd)", "line": "z ~ normal(a + b*t, sd)"}
    whole, kept = (lk.compare(models, rows, by="id").table.loglik for rows in (data, data.dropna()))
    assert whole.tolist() == pytest.approx(kept.tolist())


@pytest.mark.parametrize(
    ("model", "apart"),
    [
        ("z ~ normal(a + b*(t > k[cond]), s)", True),
        ("z ~ normal(a + b*max(t - k[cond], 0), s)", False),
        ("y ~ binomial(n, a[cond] * t^-b[cond])", True),
        ("y ~ binomial(n, a * t^-b[cond])", False),
        ("y ~ binomial(n, logistic(a[cond] + b[cond]*t))", False),
    ],
)
def test_few_levels_are_searched_apart_only_where_their_peaks_would_multiply(model, apart):
    assert isinstance(lk.fit(model, forgetting(4))._fitted.density, Indexed) == apart
