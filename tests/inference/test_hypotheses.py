"""Tests of terms, marginal means and tests across participants, against R 4.2 (lmerTest, car) and SciPy."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import likelier as lk
from likelier.cli import main
from likelier.inference import nulls, terms
from likelier.inference.calibration import Aim
from likelier.inference.multiplicity import adjusted

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")


def unbalanced():
    i = np.arange(96)
    s, w, x = i % 12, i // 12, np.sin(1.3 * i)
    a, b = np.where(s < 5, "p", "q"), np.array(["x", "y", "z"])[(s + w) % 3]
    y = 1.2 * np.cos(2.1 * s**2) + 0.6 * np.sin(3.7 * w**2) + np.sin(0.37 * i**2)
    y += 0.4 * (b == "z") + 0.3 * x + 0.5 * (a == "q") * (b == "y")
    return pd.DataFrame({"s": s, "w": w, "a": a, "b": b, "x": x, "y": y, "k": 1 * (y > 0.3)})[i % 7 != 3]


DATA = unbalanced()
CROSSED = "y ~ normal(linear(a*b + x + (1 | s) + (1 | w)), sd)"


@pytest.mark.parametrize("method", ["mle", "reml"])
def test_a_crossed_model_s_terms_and_means_are_lmertest_s(method):
    fit = lk.fit(CROSSED, DATA, method=method)
    table, means = fit.tests().loc[["a", "b", "x", "a:b"]], fit.means("b")
    assert table.statistic.tolist() == pytest.approx([0.31420, 0.74418, 12.48565, 1.00468], rel=1e-3)
    assert table.den_df.tolist() == pytest.approx([9.969919, 58.767522, 58.714512, 59.956995], rel=2e-3)
    assert table.p.tolist() == pytest.approx([0.58748707, 0.47954691, 0.00080651, 0.37224092], rel=1e-3)
    assert means["lower"].tolist() == pytest.approx([-0.52414782, -0.51307858, -0.32669898], rel=1e-3)
    pairs = means.pairs("none")
    assert pairs.index.tolist() == ["x - y", "x - z", "y - z"]
    assert pairs.se.tolist() == pytest.approx([0.1981907307, 0.2095323609, 0.2044939179], rel=1e-4)
    assert pairs.p.tolist() == pytest.approx([0.96665, 0.33958, 0.34810], rel=1e-3)


@pytest.mark.parametrize("factor", ["b", 'factor(b, contrast="sum")', 'factor(b, reference="z")'])
def test_terms_are_car_s_under_any_coding(factor):
    normal = lk.fit(f"y ~ normal(linear(a*{factor} + x), sd)", DATA).tests()
    assert normal.p.tolist() == pytest.approx([0.369666, 0.936058, 0.021539, 0.544796], rel=1e-4)
    binary = lk.fit(f"k ~ bernoulli(logistic(linear(a*{factor} + x)))", DATA).tests(method="chi2")
    assert binary.statistic.tolist() == pytest.approx([2.5140034, 2.0633486, 2.0209633, 0.9051061], rel=1e-5)
    assert binary.p.tolist() == pytest.approx([0.11284, 0.35641, 0.15514, 0.63600], rel=1e-4)


@pytest.mark.parametrize("model", ["y ~ normal(linear(b), sd)", "y ~ normal(m[b], sd)", "y ~ m[b]"])
def test_tukey_s_pairs_are_r_s(model):
    pairs = lk.fit(model, DATA).means("b").pairs("tukey")
    assert pairs.p.tolist() == pytest.approx([0.91611804, 0.97474867, 0.98310217], rel=1e-5)
    assert pairs.upper.tolist() == pytest.approx([0.70094411, 0.78659214, 0.91237193], rel=1e-5)


def test_adjustments_are_those_of_their_definitions():
    p = np.array([[0.04, np.nan, 0.01, 0.03, 0.5]])
    assert adjusted(p, "holm")[0] == pytest.approx([0.09, np.nan, 0.04, 0.09, 0.5], nan_ok=True)
    assert adjusted(p, "bonferroni")[0] == pytest.approx([0.16, np.nan, 0.04, 0.12, 1], nan_ok=True)
    assert adjusted(p, "fdr")[0, [0, 2, 3, 4]] == pytest.approx(stats.false_discovery_control([0.04, 0.01, 0.03, 0.5]))


def test_means_behind_a_link_average_the_cells_log_odds():
    cells = DATA.groupby(["a", "b"]).k.mean().unstack()
    fit = lk.fit("k ~ bernoulli(logistic(linear(a*b)))", DATA)
    assert fit.means("b")["estimate"].tolist() == pytest.approx(np.log(cells / (1 - cells)).mean().tolist(), abs=1e-6)
    assert fit.means("b | a")["response"].tolist() == pytest.approx(cells.to_numpy().ravel())


def test_simple_effects_are_the_tests_within_each_level():
    table = lk.fit("k ~ bernoulli(logistic(linear(a*b)))", DATA).means("b", by="a", method="profile").tests()
    for level, rows in DATA.groupby("a"):
        g2 = stats.chi2_contingency(pd.crosstab(rows.b, rows.k), lambda_="log-likelihood")
        assert table.loc[level, ["statistic", "df", "p"]].tolist() == pytest.approx([*g2[:1], 2, g2.pvalue], rel=0.01)


def test_a_covariate_is_held_at_its_mean_or_where_asked():
    fit = lk.fit("y ~ normal(linear(a*x), sd)", DATA)
    lines = [np.polyfit(rows.x, rows.y, 1) for _, rows in DATA.groupby("a")]
    assert fit.means("a")["estimate"].tolist() == pytest.approx([np.polyval(x, DATA.x.mean()) for x in lines])
    assert fit.means("x", at={"x": [0, 2], "a": "q"})["estimate"].tolist() == pytest.approx(
        np.polyval(lines[1], [0, 2])
    )


def test_a_mean_that_needs_an_empty_cell_is_blank():
    data = DATA.query("a == 'p' or b != 'z'")
    means = lk.fit("y ~ normal(linear(a*b), sd)", data).means("b")
    expected = data.groupby(["a", "b"]).y.mean().unstack().mean(skipna=False)
    assert means["estimate"].tolist() == pytest.approx(expected.tolist(), nan_ok=True)
    assert means.pairs().p.isna().tolist() == [False, True, True]


def test_each_formula_and_each_group_has_its_own_rows():
    fits = lk.fit("y ~ normal(m, exp(v)); m = linear(b); v = linear(b)", DATA, by="a")
    table, alone = fits.tests(method="chi2"), fits["q"].tests(method="chi2")
    assert table.term.tolist() == ["m: b", "v: b"] * 2
    assert table.p[2:].tolist() == pytest.approx(alone.p.tolist())
    expected = np.log(DATA.groupby(["a", "b"]).y.std(ddof=0))
    assert fits.means("b", of="v", method="wald")["estimate"].tolist() == pytest.approx(expected.tolist(), abs=1e-6)
    with pytest.raises(lk.ModelError, match="Choose one"):
        fits.means("b")


def test_without_a_formula_each_parameter_is_tested():
    line = stats.linregress(DATA.x, DATA.y)
    table = lk.fit("y ~ normal(c + d*x, sd)", DATA).tests()
    assert table.p["d"] == pytest.approx(line.pvalue)
    assert np.isnan(table.p["sd"])
    bounded = lk.fit("y ~ normal(c + d*x, 1.3); d > 0", DATA).tests().loc["d"]
    z = line.slope * np.sqrt(len(DATA) * DATA.x.var(ddof=0)) / 1.3
    assert (bounded.method, bounded.p) == ("chi2 mixture", pytest.approx(stats.norm.sf(z), rel=1e-4))


def test_an_amplitude_of_0_is_simulated_since_its_rate_is_then_free():
    t = np.arange(40.0)
    data = {"t": t, "y": np.random.default_rng(0).normal(size=40)}
    row = lk.fit("y ~ normal(c*exp(-((t - m)/2)^2), 1); m in [0, 39]", data).tests(n=150).loc["c"]
    bumps = np.exp(-(((t - np.linspace(0, 39, 400)[:, None]) / 2) ** 2))
    null = ((np.random.default_rng(1).normal(size=(4000, 40)) @ bumps.T) ** 2 / (bumps**2).sum(axis=1)).max(axis=1)
    assert (row.method, row.p) == ("bootstrap", pytest.approx((null > row.statistic).mean(), abs=0.1))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("y ~ normal(linear(a + x), sd)", {"factors": "b"}, "does not depend on b"),
        ("y ~ normal(linear(a + x), sd)", {"factors": "x"}, "at which values"),
        ("y ~ normal(linear(a + x), sd)", {"factors": "a", "at": {"a": "r"}}, "no level of a"),
        ("y ~ normal(c*exp(d[a]*x), sd)", {"factors": "a"}, "linear in its parameters"),
    ],
)
def test_means_that_cannot_be_had_are_refused(model, options, message):
    with pytest.raises(lk.ModelError, match=message):
        lk.fit(model, DATA).means(**options)


def test_across_participants_the_tests_are_scipy_s():
    cells, group = DATA.groupby(["s", "b"]).y.mean().unstack(), DATA.groupby("s").a.first()
    fits, change = lk.fit("y ~ normal(m[b], 1)", DATA, by="s"), cells.z - cells.x
    test, exact = fits.test("m[z] - m[x]"), stats.ttest_rel(cells.z, cells.x)
    assert [test.statistic, test.p, test.lower, test.upper] == pytest.approx([*exact, *exact.confidence_interval()])
    assert test.d == pytest.approx(change.mean() / change.std())
    welch = stats.ttest_ind(change[group == "p"], change[group == "q"], equal_var=False)
    assert fits.test("m[z] - m[x]", between="a").p == pytest.approx(welch.pvalue)
    apart = lk.fit("y ~ normal(m, 1)", DATA.query("b != 'y'"), by=["s", "b"])
    assert apart.test("m", within="b").p == pytest.approx(exact.pvalue)
    assert apart.test("m", within="b", between="a").p == pytest.approx(welch.pvalue)
    with pytest.raises(lk.ModelError, match="not independent"):
        apart.test("m")


def test_a_diverged_estimate_keeps_its_rank_and_a_missing_one_is_counted():
    data = {"id": range(8), "n": 10, "y": [10, 9, 8, 7, 6, 4, 9, np.nan]}
    test = lk.fit("y ~ binomial(n, logistic(c))", data, by="id").test("c - 0.01")
    expected = stats.wilcoxon(np.log([1e9, 9, 4, 7 / 3, 1.5, 4 / 6, 9]) - 0.01).pvalue
    assert (test.method, test.n, test.left_out, test.p) == ("signed rank", 7, 1, pytest.approx(expected, rel=0.2))


def test_the_command_and_the_report_give_them(tmp_path, capsys):
    DATA.to_csv(path := tmp_path / "data.csv", index=False)
    asked = ["--tests", "--means", "b | a", "--means", "b", "--adjust", "none", "--report", str(tmp_path / "out.html")]
    assert main(["fit", str(path), "-m", CROSSED, *asked, "--json"]) == 0
    (found,) = json.loads(capsys.readouterr().out)["fits"]
    assert found["tests"][0]["p"] == pytest.approx(0.58748707, rel=1e-3)
    assert found["pairs_2"][0]["p"] == pytest.approx(0.96665, rel=1e-3)
    assert [row["a"] for row in found["simple_effects"]] == ["p", "q"]
    assert all(x in (tmp_path / "out.html").read_text() for x in ("Type II tests", "Satterthwaite", "Marginal means"))
    assert main(["fit", str(path), "-m", "y ~ normal(m, 1)", "--by", "s", "--test", "m", "--json"]) == 0
    (across,) = json.loads(capsys.readouterr().out)["fits"][0]["across"]
    assert across["p"] == pytest.approx(stats.ttest_1samp(DATA.groupby("s").y.mean(), 0).pvalue)


def test_people_at_the_ceiling_or_without_a_difference_make_no_effect():
    def study(first, second):
        data = {"id": np.tile(range(len(first)), 2), "c": np.repeat(["p", "q"], len(first)), "k": [*first, *second]}
        return lk.fit("k ~ binomial(6, logistic(linear(c)))", data, by="id").test("b_c[q]")

    ceiling = study([6] * 8 + [2, 4, 3, 5], [6] * 8 + [4, 2, 5, 3])
    assert (ceiling.left_out, ceiling.method, ceiling.p) == (8, "t", pytest.approx(1))
    assert study([1, 2, 4, 5] * 3, [1, 2, 4, 5] * 3).p == 1


def test_a_group_that_lacks_a_level_keeps_what_its_data_say():
    data = DATA.query("s > 0 or b != 'x'").assign(half=lambda x: np.minimum(x.s, 1))
    fits, own = lk.fit("y ~ normal(linear(b), sd)", data, by="half"), data.query("half == 0")
    exact = stats.ttest_ind(own.y[own.b == "y"], own.y[own.b == "z"]).pvalue
    assert fits.tests().p[0] == pytest.approx(exact, rel=1e-3)
    means = fits.means("b")
    assert means["estimate"][:3].tolist() == pytest.approx([np.nan, *own.groupby("b").y.mean()], nan_ok=True)
    assert means.pairs("none").p[:3].tolist() == pytest.approx([np.nan, np.nan, exact], rel=1e-3, nan_ok=True)
    assert means["se"][3:].tolist() == pytest.approx(fits[1].means("b")["se"].tolist())
    assert fits.test("b_b[z] - b_b[y]").left_out == 0


def test_weights_count_in_centres_knots_and_covariates():
    data = DATA.assign(count=1 + 5 * (DATA.x > 0))
    for formula in ("a*x", "a*scale(x)", "a + ns(x, df=3)"):
        model = f"y ~ normal(linear({formula}), sd)"
        weighted, long = lk.fit(model, data, weights="count"), lk.fit(model, data.loc[data.index.repeat(data["count"])])
        assert dict(weighted.params) == pytest.approx(dict(long.params), abs=1e-6)
        assert weighted.means("a")["estimate"].tolist() == pytest.approx(long.means("a")["estimate"].tolist())


def test_the_square_of_a_year_is_tested_as_that_of_its_distance():
    data = DATA.assign(year=2000 + DATA.w + DATA.s, n=np.rint(np.exp(2 + DATA.y / 2)))
    raw, near = (
        lk.fit(f"n ~ poisson(exp(linear({x} + I({x}^2))))", data.assign(d=data.year - 2009)) for x in ("year", "d")
    )
    assert raw.tests().statistic.iloc[1] == pytest.approx(near.tests().statistic.iloc[1], rel=1e-4)


def test_simple_effects_stand_beside_a_cell_at_the_ceiling():
    data = {"a": list("pppqqq"), "b": list("xyzxyz"), "k": [40, 25, 30, 12, 20, 18]}
    table = lk.fit("k ~ binomial(40, logistic(linear(a*b)))", data).means("b | a", method="profile").tests()
    for level, k in {"p": np.array([40, 25, 30]), "q": np.array([12, 20, 18])}.items():
        g2 = 2 * (stats.binom.logpmf(k, 40, k / 40) - stats.binom.logpmf(k, 40, k.mean() / 40)).sum()
        assert table.statistic[level] == pytest.approx(g2, rel=1e-4)


def test_a_nested_factor_is_averaged_within_its_own_level():
    means = lk.fit("y ~ normal(linear(a/factor(s)), sd)", DATA).means("a")
    assert means["estimate"].tolist() == pytest.approx(DATA.groupby(["a", "s"]).y.mean().groupby("a").mean().tolist())


def test_a_lognormal_model_has_the_tests_of_its_logs():
    table = lk.fit("z ~ lognormal(linear(a*b + x), sd)", DATA.assign(z=np.exp(DATA.y))).tests()
    assert table.p.tolist() == pytest.approx([0.369666, 0.936058, 0.021539, 0.544796], rel=1e-4)


@pytest.mark.parametrize("factor", ["a", 'factor(a, reference="B")', 'factor(a, contrast="sum")'])
def test_a_perfect_cell_leaves_the_others_as_glm_has_them_without_it(factor):
    data = {"a": list("AABBCC"), "b": list("xyxyxy"), "k": [20, 20, 12, 17, 7, 13]}
    means = lk.fit(f"k ~ binomial(20, logistic(linear({factor} + b)))", data).means("a")
    pairs = means.pairs("none")
    assert pairs.method.tolist() == ["separation", "separation", "profile"]
    assert pairs.se.isna().tolist() == [True, True, False]
    expected = [0.50125, 0.101024, 2.080388, 0.030058]
    assert pairs.loc["B - C", ["se", "lower", "upper", "p"]].tolist() == pytest.approx(expected, rel=1e-3)
    assert means["method"].tolist() == ["separation", "profile", "profile"]


def test_cells_beside_a_perfect_reference_keep_their_errors_in_an_interaction():
    data = {"a": list("AABBCC"), "b": list("xyxyxy"), "k": [20, 20, 12, 17, 7, 13]}
    fit = lk.fit("k ~ binomial(20, logistic(linear(a*b)))", data)
    k = np.array([12, 17, 7, 13])
    variances = 1 / k + 1 / (20 - k)
    assert fit.means("a").pairs("none").se["B - C"] == pytest.approx(np.sqrt(variances.sum()) / 2, rel=1e-5)
    assert fit.means("b | a").pairs().se["B"].item() == pytest.approx(np.sqrt(variances[:2].sum()), rel=1e-5)
    upper = fit.predict(data, level=0.95, method="wald")["upper"][2:]
    assert upper.tolist() == pytest.approx(1 / (1 + (20 - k) / k * np.exp(-1.959964 * variances**0.5)), rel=1e-5)


@pytest.mark.parametrize("levels", [3, 60])
def test_a_mean_beside_a_perfect_reference_has_the_error_of_its_own_counts(levels):
    k = np.array([20, 0, *(5 + np.arange(levels - 2) % 9)])
    fit = lk.fit("k ~ binomial(20, logistic(linear(a)))", {"a": [f"a{i:02}" for i in range(levels)], "k": k})
    expected = [np.nan, np.nan, *np.sqrt(1 / k[2:] + 1 / (20 - k[2:]))]
    assert fit.means("a", method="wald")["se"].tolist() == pytest.approx(expected, rel=1e-4, nan_ok=True)


@pytest.mark.parametrize("adjust", ["holm", "bonferroni", "tukey"])
def test_p_and_intervals_count_only_the_pairs_that_exist(adjust):
    data = DATA.query("a == 'p' or b != 'z'")
    pairs = lk.fit("y ~ normal(linear(a*b), sd)", data).means("b | a").pairs(adjust)
    cells, df = data.groupby(["a", "b"]).y, len(data) - 5
    sd = np.sqrt(((data.y - cells.transform("mean")) ** 2).sum() / df)
    three = stats.studentized_range.ppf(0.95, 3, df) / 2**0.5 if adjust == "tukey" else stats.t.isf(0.025 / 3, df)
    for level, t in {"p": three, "q": stats.t.isf(0.025, df)}.items():
        row, error = pairs.loc[(level, "x - y")], sd * np.sqrt((1 / cells.size()[level][["x", "y"]]).sum())
        assert row.upper - row.estimate == pytest.approx(t * error, rel=1e-5)
    assert row.p == pytest.approx(2 * stats.t.sf(abs(row.estimate) / error, df), rel=1e-5)


def test_a_factor_in_place_of_the_intercept_is_tested_for_being_0_at_the_reference():
    def squares(*columns):
        return np.linalg.lstsq(np.hstack(columns) * 1.0, DATA.y, None)[1][0]

    for reference in "xz":
        fit = lk.fit(f'y ~ normal(linear(0 + a + factor(b, reference="{reference}")), sd)', DATA)
        others = pd.get_dummies(DATA.b).drop(columns=reference)
        gain = squares(others) / squares(others, pd.get_dummies(DATA.a)) - 1
        assert fit.tests().statistic["a"] == pytest.approx(gain / 2 * (len(DATA) - 4))
        gain = squares(pd.get_dummies(DATA.b)) / squares(others, pd.get_dummies(DATA.a)) - 1
        assert fit.means("a").tests().statistic["a"] == pytest.approx(gain * (len(DATA) - 4))


def test_a_costly_test_needs_few_data_sets(monkeypatch):
    monkeypatch.setattr("likelier.inference.calibration._BUDGET", 0)
    rng, drawn, ratios = np.random.default_rng(0), [], nulls._ratios
    monkeypatch.setattr(nulls, "_ratios", lambda x, *rest: drawn.append(x.units) or ratios(x, *rest))
    g, x = np.divmod(np.arange(80), 2)
    k = rng.binomial(1, 0.4 + 0.2 * x)
    fit = lk.fit("k ~ bernoulli(logistic(linear(factor(g) + x)))", {"g": g, "x": x, "k": k})
    found = [terms.term_tests(fit._fitted, terms.terms_of(fit._fitted)[1:], Aim(0.95, seed)) for seed in range(4)]
    # With a parameter for each pair, the ratio is twice McNemar's.
    counts = np.array([(np.diff(k)[::2] == x).sum() for x in (-1, 1)])
    half = stats.power_divergence(counts, lambda_="log-likelihood").statistic
    assert [one.statistic[0] for one in found] == pytest.approx([2 * half] * 4, rel=1e-4)
    assert [stats.chi2.isf(one.p[0], 1) for one in found] == pytest.approx([half] * 4, rel=0.2)
    assert sum(drawn) < 4 * 192 / 2


def test_the_means_of_many_levels_beside_many_covariates_need_little_memory():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(300), 4)
    x, y = rng.normal(size=(len(g), 20)), rng.normal(size=len(g))
    columns = {f"x{i}": column for i, column in enumerate(x.T)}
    fit = lk.fit(f"y ~ normal(linear(factor(g) + {' + '.join(columns)}), sd)", {"g": g, "y": y, **columns})
    tracemalloc.start()
    try:
        errors, peak = fit.means("g", method="wald")["se"], tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # A covariance matrix for each mean would take 245 MB.
    assert peak < 100e6
    design = np.hstack([np.eye(300)[g], x - x.mean(axis=0)])
    variances = np.linalg.inv(design.T @ design).diagonal()[:300] * np.linalg.lstsq(design, y, None)[1] / len(y)
    assert errors.tolist() == pytest.approx(np.sqrt(variances), rel=1e-5)
