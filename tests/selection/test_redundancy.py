"""k and every df count the directions that a model can tell apart."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import likelier as lk

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")


def factorial(seed=0, rows=2, columns=3, repeats=5):
    rng = np.random.default_rng(seed)
    data = pd.MultiIndex.from_product([range(rows), range(columns), range(repeats)], names=["g", "h", "id"])
    data = data.to_frame(index=False).assign(x=lambda d: rng.normal(size=len(d)))
    return data.assign(y=3 + data["g"] % 2 + 0.4 * data["h"] + rng.normal(size=len(data)), c=rng.poisson(4, len(data)))


def least_squares(data, *factors):
    design = np.hstack([*(pd.get_dummies(data[name]).to_numpy(float) for name in factors), data[["x"]]])
    sse, rank = ((data["y"] - design @ np.linalg.lstsq(design, data["y"])[0]) ** 2).sum(), np.linalg.matrix_rank(design)
    return sse, rank, np.sqrt(sse / (len(data) - rank) * np.linalg.pinv(design.T @ design)[-1, -1])


@pytest.mark.parametrize("seed", range(8))
def test_k_is_the_rank_of_any_design_with_empty_cells(seed):
    rng = np.random.default_rng(seed)
    data = factorial(seed, rng.choice([3, 30]), rng.integers(2, 5), 3)
    data = data[(rng.random((30, 5)) < 0.6)[data["g"], data["h"]] | (data["g"] == 0)]
    rank = least_squares(data, "g", "h")[1]
    assert lk.fit("y ~ normal(a + b[g] + d[h] + e*x, s)", data).k == rank + 1
    assert lk.fit("c ~ poisson(b[g] * d[h] * exp(e*x))", data).k == rank


@pytest.mark.parametrize("rows", [2, 20])
@pytest.mark.parametrize("form", ["y ~ {}", "y ~ normal({}, s)"])
def test_intervals_and_tests_have_the_degrees_of_freedom_of_the_rank(form, rows):
    data = factorial(rows=rows, repeats=2)
    null, full = (lk.fit(form.format(f"a + b[g] + e*x{more}"), data) for more in ("", " + d[h]"))
    (before, _, _), (sse, rank, error) = least_squares(data, "g"), least_squares(data, "g", "h")
    spare, test = len(data) - rank, lk.lrt(null, full)
    assert (test.df, test.method) == (2, "F")
    assert test.p == pytest.approx(stats.f.sf((before - sse) / 2 / (sse / spare), 2, spare), rel=1e-4)
    ends = full.confint(parameters="e", method="wald").loc["e"]
    assert ends["upper"] - ends["lower"] == pytest.approx(2 * stats.t.ppf(0.975, spare) * error, rel=1e-4)


def test_a_curve_is_simulated_with_the_residual_variance_of_its_rank():
    data = factorial(repeats=2)
    fit = lk.fit("y ~ a + b[g] + d[h] + e*x", data)
    assert fit.bootstrap(3000).samples["e"].std() == pytest.approx(least_squares(data, "g", "h")[2], rel=0.05)


def test_the_test_of_fit_has_them_too():
    data = factorial(repeats=1).assign(c=[30, 42, 55, 41, 39, 62])
    found = lk.fit("c ~ poisson(exp(a + b[g] + d[h]))", data).gof()
    expected = stats.chi2_contingency(data["c"].to_numpy().reshape(2, 3), lambda_="log-likelihood")
    assert (found.df, found.method, found.p) == (2, "chi2", pytest.approx(expected.pvalue, rel=1e-4))


def test_power_has_them_too():
    design, models = factorial()[["g", "h"]], ("y ~ normal(b[g], s)", "y ~ normal(b[g] + d[h], s)")
    found = lk.power(*models, design, {"b": 0, "d[0]": 0, "d[1]": 0.5, "d[2]": 1, "s": 1}, n=1500)
    exact = stats.ncf.sf(stats.f.isf(0.05, 2, 26), 2, 26, 5)
    assert found.table["power"].iloc[0] == pytest.approx(exact, abs=0.04)


ONE_ROW = {"n1": [50], "n2": [30], "n3": [0], "n4": [0]}
STEP = {"x": np.arange(20), "y": (np.arange(20) > 8) + 0.1 * np.cos(np.arange(20))}


@pytest.mark.parametrize(
    ("model", "data", "k"),
    [
        ("y ~ binomial(9, a*b); a in [0, 1]; b in [0, 1]", {"y": [9, 9]}, 1),
        ("y ~ binomial(9, logistic(a + b*x + c*x^2))", {"x": [1, 2], "y": [3, 5]}, 2),
        ("y ~ mixture(w, bernoulli(p), bernoulli(q))", {"y": [0, 1, 1]}, 1),
        ("y ~ categorical(softmax([a, b, c]))", {"y": [1, 2, 2, 3]}, 2),
        ("y ~ bernoulli(logistic(a + b + c*x))", {"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]}, 2),
        ("y ~ normal(a + u[id], s); u[id] ~ normal(m, su)", factorial(repeats=3).eval("y = y + 2*id"), 3),
        (
            "y ~ normal(a + u[id] + v[id], s); u[id] ~ normal(0, su); v[id] ~ normal(0, sv)",
            factorial().eval("y = y + id"),
            3,
        ),
        ("y ~ normal(where(x > k + j, a, b), s)", STEP, 4),
        ("learning.two_rates", {"choice": [1, 1, 2, 1, 1, 1, 2, 1], "reward": [1] * 8}, 2),
        ("y ~ custom(-(y - a*b)^2)", {"y": [2.0]}, 1),
        # Each of these parameters matters at ordinary values, though not at these estimates.
        ("y ~ bernoulli(logistic(a + b*x))", {"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]}, 2),
        ("y ~ normal(where(x > k, a, b), s)", STEP, 4),
        ("y ~ normal(where(x > k, a + k, b), s)", STEP, 4),
        ("y ~ uniform(lo, hi)", STEP, 2),
        ("y ~ binomial(9, a*exp(-b*x)); a in [0, 1]", {"x": [1, 2, 3], "y": [0, 0, 0]}, 2),
        ("y ~ negbinomial(m[g], size)", {"g": [1, 2, 3], "y": [3, 5, 9]}, 4),
        ("(n1, n2, n3, n4) ~ multinomial(softmax([0, a, b, c]))", ONE_ROW, 3),
        ("(n1, n2, n3, n4) ~ custom(n2*a + n3*b + n4*c - 80*log(1 + exp(a) + exp(b) + exp(c)))", ONE_ROW, 3),
        ("learning.rescorla_wagner", {"choice": [1, 2] * 4, "reward": [1] * 8}, 2),
        ("y ~ normal(a + u[id] + v[id]*x, s); (u[id], v[id]) ~ mvnormal(su, sv)", factorial(3, repeats=3), 5),
    ],
)
def test_k_counts_what_ordinary_values_tell_apart(model, data, k):
    fit = lk.fit(model, data)
    assert fit.status != "ok" and fit.k == k


@pytest.mark.parametrize("total", [False, True])
def test_a_functions_redundant_parameter_is_not_counted(total):
    def loglik(a, b, d, x, c):
        each = special.xlogy(c, a * b * np.exp(d * x)) - a * b * np.exp(d * x)
        return each.sum() if total else each

    model = lk.Model.from_function(loglik, {"a": 1, "b": 2, "d": 0}, bounds={"a": (0, None), "b": (0, None)})
    assert lk.fit(model, factorial()).k == 2


@pytest.mark.parametrize("seed", [0, 1, 2, 7])
def test_a_functions_change_point_is_counted(seed):
    def loglik(a, b, change, sd, y, year):
        return stats.norm.logpdf(y, np.where(year > change, b, a), sd)

    year = np.arange(1990, 2024.0)
    data = {"year": year, "y": 3 * (year > 2005) + np.random.default_rng(seed).normal(size=34)}
    model = lk.Model.from_function(loglik, {"a": 1, "b": 1, "change": 2010, "sd": 1}, bounds={"sd": (0, None)})
    fit, y = lk.fit(model, data, search=False), data["y"]
    least = min(y[:n].var() * n + y[n:].var() * (34 - n) for n in range(1, 34))
    assert (fit.k, fit.loglik) == (4, pytest.approx(-17 * np.log(2 * np.pi * np.e * least / 34)))


def test_a_group_that_lacks_a_level_has_fewer_parameters():
    data = factorial(rows=3, columns=2).query("g < 2 or h == 0")
    null, full = (lk.fit(model, data, by="g") for model in ("c ~ poisson(m)", "c ~ poisson(m[h])"))
    np.testing.assert_allclose(full.aic + 2 * full.loglik, [4, 4, 2])
    test = lk.lrt(null, full, method="chi2")
    assert (list(test.table["df"]), test.table["p"].iloc[2]) == ([1, 1, 0], 1)
    assert (test.df, test.p) == (2, pytest.approx(stats.chi2.sf(test.statistic, 2)))
    assert list(lk.compare({"null": null, "full": full}).table["k"].sort_values()) == [3, 5]


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        ("y ~ normal(b[g] + d[h], s)", 'd["0"] = 0'),
        ("y ~ normal(a + b[g] + d[h], s)", 'b["0"] = 0 and d["0"] = 0'),
        ("c ~ poisson(exp(b[g] + d[h]))", 'd["0"] = 0'),
        ("y ~ normal(b[g] * d[h], s)", 'd["0"] = 1'),
    ],
)
def test_the_advice_is_a_reference_level_that_mends_the_fit(model, advice):
    fit = lk.fit(model, factorial())
    assert fit.notes[0].endswith(f"for example {advice}.")
    mended = lk.fit(f"{model}; {advice.replace(' and ', '; ')}", factorial())
    assert (mended.status, mended.aic) == ("ok", pytest.approx(fit.aic))
