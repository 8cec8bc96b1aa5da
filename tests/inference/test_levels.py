"""The levels of an index get the care that groups do."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import likelier as lk
from likelier.inference.slices import HeldParameters

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")

CUTOFF = stats.chi2.ppf(0.95, 1) / 2
ENDS = ["lower", "upper"]


def study(seed, levels, respond, rows=20):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, levels * rows).round(2)
    y = respond(rng, x, rng.uniform(2, 8, levels).repeat(rows))
    return pd.DataFrame({"g": np.arange(levels).repeat(rows), "x": x, "y": y})


def decay(rng, x, k):
    return rng.poisson(2 + 6 * np.exp(-x / k))


def hinge(rng, x, k):
    return rng.poisson(np.exp(1 + 0.2 * np.maximum(x - k, 0)))


@pytest.mark.parametrize(
    ("model", "data"),
    [
        ("y ~ poisson(c@ + a@*exp(-b@*x))", study(2, 5, decay)),
        ("y ~ poisson(exp(a@ + b@*max(x - k@, 0)))", study(2, 5, hinge)),
        ("y ~ mixture(w@, normal(m@, s@), normal(n@, t@))", study(1, 3, lambda rng, x, k: rng.normal(3.0 * (x > k)))),
        ("y ~ weibull(h@, c@, t@)", study(1, 3, lambda rng, x, k: 1 + rng.weibull(k / 2))),
    ],
)
def test_with_nothing_shared_the_intervals_are_those_of_the_groups(model, data):
    indexed, groups = (
        lk.fit(model.replace("@", "[g]"), data).confint(method="profile"),
        lk.fit(model.replace("@", ""), data, by="g"),
    )
    for row in groups.confint(method="profile").itertuples():
        found = indexed.loc[f"{row.parameter}[{row.g}]", ENDS].tolist()
        assert found == pytest.approx([row.lower, row.upper], rel=1e-4, nan_ok=True)


def test_beside_a_shared_parameter_a_level_passes_through_infinity_too():
    data = study(2, 7, lambda rng, x, k: rng.normal(2 + 6 * np.exp(-x / k), 1.5))
    fit = lk.fit("y ~ normal(c[g] + a[g]*exp(-b[g]*x), s)", data)
    intervals, checked = fit.confint(), 0
    for level, rows in data.groupby("g"):
        # At b = 0 the curve is a line, on both sides of which c is infinite.
        p = {name: fit.params[f"{name}[{level}]"] for name in "abc"}
        own = ((rows.y - p["c"] - p["a"] * np.exp(-p["b"] * rows.x)) ** 2).sum()
        if (np.polyfit(rows.x, rows.y, 1, full=True)[1][0] - own) / (2 * fit.params["s"] ** 2) < CUTOFF:
            assert intervals.loc[f"c[{level}]", ENDS].tolist() == [-np.inf, np.inf]
            checked += 1
    assert checked >= 2


def test_a_breakpoint_far_beyond_the_data_leaves_the_intercept_free_on_both_sides():
    data = study(3, 2, hinge).query("g == 0")
    fit = lk.fit("y ~ poisson(exp(a + b*max(x - k, 0)))", data)
    assert fit.loglik - stats.poisson.logpmf(data.y, data.y.mean()).sum() < CUTOFF
    assert fit.confint().loc["a", ENDS].tolist() == [-np.inf, np.inf]


@pytest.mark.parametrize("method", ["profile", "wald"])
def test_a_level_with_its_own_sd_gets_its_own_t(method):
    data = study(4, 4, lambda rng, x, k: rng.normal(x, k), rows=6)
    fit, rows = lk.fit("y ~ normal(a[g] + b[g]*x, s[g])", data), data.query("g == 1")
    line, t = stats.linregress(rows.x, rows.y), stats.t.ppf(0.975, 4) * np.array([-1, 1])
    assert fit.confint(method=method).loc["b[1]", ENDS].tolist() == pytest.approx(line.slope + t * line.stderr, 1e-4)
    band = fit.predict({"g": [1, 2], "x": [0, 0]}, level=0.95, method=method).iloc[0]
    assert band[ENDS].tolist() == pytest.approx(line.intercept + t * line.intercept_stderr, 1e-4)


def test_a_test_over_levels_with_their_own_sds_follows_the_sum_of_their_f_tests():
    data = study(0, 4, lambda rng, x, k: rng.normal(1.15 * x), rows=6)
    test = lk.lrt(*(lk.fit(f"y ~ normal(a[g] + {slope}x, s[g])", data) for slope in ("", "b[g]*")))
    exact = 6 * np.log1p(np.random.default_rng(0).f(1, 4, (100_000, 4)) / 4).sum(axis=1)
    assert test.p == pytest.approx((exact > test.statistic).mean(), abs=0.05)
    assert test.p > 2 * stats.chi2.sf(test.statistic, 4)


def test_a_change_points_interval_ends_on_rows_without_bisecting_to_them(monkeypatch):
    data, cuts, cut = study(0, 1, lambda rng, x, k: rng.poisson(3 + 6 * (x > k))), [], HeldParameters.cut
    fit = lk.fit("y ~ poisson(where(x > k, b, a))", data)
    monkeypatch.setattr(HeldParameters, "cut", lambda *args: cuts.append(1) or cut(*args))
    x, y = data.sort_values("x")[["x", "y"]].to_numpy().T
    sums, counts = y.cumsum()[:-1], np.arange(1, len(y))
    profile = special.xlogy(sums, sums / counts) + special.xlogy(y.sum() - sums, (y.sum() - sums) / counts[::-1])
    inside = np.flatnonzero(profile > profile.max() - CUTOFF)
    found = fit.confint(parameters="k", method="profile").loc["k", ENDS].tolist()
    assert found == pytest.approx([x[inside[0]], x[inside[-1] + 1]], abs=1e-6)
    assert len(cuts) < 20


@pytest.mark.parametrize("count", [3, 15])
def test_levels_that_share_only_an_sd_are_profiled_one_at_a_time(count, monkeypatch):
    data, sizes, cut = study(1, count, lambda rng, x, k: rng.normal(5.0 * (x > k))), set(), HeldParameters.cut
    fit = lk.fit("y ~ normal(where(x < k[g], m1[g], m2[g]), s)", data)
    monkeypatch.setattr(HeldParameters, "cut", lambda own, *args: sizes.add(own.objective.size) or cut(own, *args))
    found = fit.confint(parameters=["k", "m1"], method="profile")
    assert sizes == {4}

    def splits(rows):
        x, y = rows.sort_values("x")[["x", "y"]].to_numpy().T
        each = np.flatnonzero(np.diff(x)) + 1
        sse = [i * y[:i].var() + (len(y) - i) * y[i:].var() for i in each]
        return np.array([sse, x[each - 1], x[each], each, y.cumsum()[each - 1] / each])

    levels, spare = [splits(rows) for _, rows in data.groupby("g")], len(data) - fit.k + 1
    rise = sum(level[0].min() for level in levels) * stats.f.ppf(0.95, 1, spare) / spare
    for g, level in enumerate(levels):
        highest = level[0].min() + rise
        sse, before, after, rows, mean = level[:, level[0] < highest]
        half = np.sqrt((highest - sse) / rows)
        assert found.loc[f"k[{g}]", ENDS].tolist() == pytest.approx([before[0], after[-1]], abs=1e-5)
        assert found.loc[f"m1[{g}]", ENDS].tolist() == pytest.approx([min(mean - half), max(mean + half)], abs=1e-4)


def test_change_points_that_gain_only_together_are_found():
    data = study(5, 3, lambda rng, x, k: rng.poisson(3 + 2.5 * (x > k)), rows=15)
    events = rows = 0
    for _, level in data.groupby("g"):
        past = level.x.to_numpy() > np.append(-1, level.x)[:, None]
        events, rows = np.add.outer(events, past @ level.y.to_numpy()), np.add.outer(rows, past.sum(axis=1))
    total = data.y.sum()
    sides = [special.xlogy(y, y / np.maximum(n, 1)) for y, n in ((events, rows), (total - events, len(data) - rows))]
    fit = lk.fit("y ~ poisson(where(x > k[g], b, a))", data)
    assert fit.loglik == pytest.approx(sum(sides).max() - total - special.gammaln(data.y + 1).sum())
    assert "k[0], k[1] or k[2] between the neighbouring data points" in fit.notes[0]


def least_squares_hinge(x, y):
    """The breakpoint, and the coefficients, by a search in each gap."""

    def solved(k):
        design = np.column_stack([np.ones(len(x)), np.maximum(x - k, 0)])
        coefficients = np.linalg.lstsq(design, y, rcond=None)[0]
        return ((y - design @ coefficients) ** 2).sum(), k, coefficients

    gaps = zip(np.sort(x)[:-2], np.sort(x)[1:-1], strict=True)
    ends = (optimize.minimize_scalar(lambda k: solved(k)[0], bounds=gap, options={"xatol": 1e-8}).x for gap in gaps)
    return min(map(solved, ends), key=lambda found: found[0])


def twenty_rows_with_a_hinge():
    rng = np.random.default_rng(21)
    x = rng.uniform(0, 10, 20).round(2)
    return x, rng.normal(0.5 * np.maximum(x - 5, 0)).round(2)


def test_a_fold_does_not_stay_in_the_valley_that_its_held_out_row_favours():
    (x, y), expected = twenty_rows_with_a_hinge(), 0
    for i in range(20):
        sse, k, (a, b) = least_squares_hinge(np.delete(x, i), np.delete(y, i))
        expected += stats.norm.logpdf(y[i], a + b * max(x[i] - k, 0), np.sqrt(sse / 19))
    models = {"hinge": "y ~ normal(a + b*max(x - k, 0), s)", "line": "y ~ normal(a + b*x, s)"}
    assert lk.compare(models, {"x": x, "y": y}, cv="loo").table.cv["hinge"] == pytest.approx(expected, abs=1e-3)


def test_resamples_of_a_breakpoint_are_searched():
    x, y = twenty_rows_with_a_hinge()
    fit = lk.fit("y ~ normal(a + b*max(x - k, 0), s)", {"x": x, "y": y})
    default, searched, local = (fit.bootstrap(200, search=how).samples.s for how in (None, True, False))
    assert default.tolist() == pytest.approx(searched.tolist())
    assert (local > searched + 1e-6).any()


@pytest.mark.parametrize("model", ["y ~ normal(m[g, c], s[g, c])", "y ~ normal(m[g, c] + 0*x, s[c])"])
def test_each_separate_normal_part_gets_its_own_t(model):
    data = study(0, 3, lambda rng, x, k: rng.normal(k), rows=8).assign(c=np.tile([0, 1], 12))
    cells = data.groupby(["c", "g"]).y
    variances = cells.var()[1] if "s[c]" in model else cells.var()[[(1, 2)]]
    half = stats.t.ppf(0.975, 3 * len(variances)) * np.sqrt(variances.mean() / 4)
    found = lk.fit(model, data).confint().loc["m[2,1]", ENDS].tolist()
    assert found == pytest.approx(cells.mean()[1, 2] + np.array([-half, half]), 1e-4)


def test_a_level_that_collapses_or_diverges_costs_the_others_nothing():
    y = np.append(np.random.default_rng(0).poisson(4, 40), [0, 0])
    data = {"g": [0] * 40 + [1, 1], "y": y + np.append(np.zeros(41), 0.5), "k": y}
    replicates = lk.fit("y ~ normal(m[g], s[g])", data).bootstrap(200, kind="row")
    used = replicates.confint().used
    assert used["m[0]"] == 200 > 150 > used["m[1]"]
    recovered = lk.recover("y ~ normal(m[g], s[g])", {"g": data["g"][:-1]}, {"m": 0, "s": 1}, n=20)
    assert recovered.table.no_estimate[["m[0]", "m[1]"]].tolist() == [0, 20]
    counts = lk.fit("k ~ poisson(exp(a[g]))", data)
    assert counts.robust_se(small_sample=False)["a[0]"] == pytest.approx(y[:40].std() / y[:40].mean() / np.sqrt(40))


def test_a_product_of_parameters_that_have_run_off_has_both_ends():
    rng = np.random.default_rng(1)
    outcomes = rng.choice([-1, 1], 60, p=[0.4, 0.6])
    count = outcomes.cumsum() - outcomes
    y = 1 * (rng.random(60) < special.expit(0.02 * np.sign(count) * count**2))
    model = "state q = 0; y ~ bernoulli(logistic(b*q)); next q = q + a*(r - q); a in [0, 1]; b > 0"
    fit = lk.fit(model, {"r": outcomes, "y": y})
    slope = fit.derive("a*b")

    def excess(product):
        return fit.loglik - stats.bernoulli.logpmf(y, special.expit(product * count)).sum() - CUTOFF

    assert fit.status == "diverged"
    assert slope.lower == pytest.approx(optimize.brentq(excess, 0, slope.estimate), rel=1e-3)


@pytest.mark.parametrize("levels", [3, 9])
def test_what_no_spike_touches_keeps_its_profile(levels):
    data = study(0, levels, lambda rng, x, k: rng.normal(k), rows=8).assign(c=np.tile([0, 1], 4 * levels))
    data = data.drop([0, 2, 4])
    fit, cells = lk.fit("y ~ normal(m[g, c], s[g, c])", data), data.groupby(["g", "c"]).y
    intervals, half = fit.confint(), stats.t.ppf(0.975, 3) * cells.sem()[0, 1]
    assert (fit.status, intervals.lower_end["m[0,0]"]) == ("unbounded", "failed")
    assert intervals.loc["m[0,1]", ENDS].tolist() == pytest.approx(cells.mean()[0, 1] + np.array([-half, half]), 1e-4)
    beside, without = (
        lk.fit(fit.model, x).derive("m[2,1] - m[1,1]", method="profile") for x in (data, data.query("g > 0"))
    )
    assert (beside.lower, beside.upper) == pytest.approx((without.lower, without.upper), 1e-4)


@pytest.mark.parametrize("method", ["profile", "wald"])
@pytest.mark.parametrize("sd", ["exp(s[g]))", "s[g]); s[0] = 1", "where(g == 0, 1, s))", "s[g]/sqrt(w))"])
def test_the_t_does_not_depend_on_how_the_sd_is_written(sd, method):
    data = study(0, 2, lambda rng, x, k: rng.normal(k), rows=3).assign(w=[1, 2, 5] * 2 if "w)" in sd else 1)
    intervals = lk.fit(f"y ~ normal(m[g], {sd}", data).confint(method=method)
    for level, rows in data.groupby("g"):
        mean = np.average(rows.y, weights=rows.w)
        half = stats.t.ppf(0.975, 2) * np.sqrt(np.average((rows.y - mean) ** 2, weights=rows.w) / 2)
        half = stats.norm.ppf(0.975) / np.sqrt(3) if level == 0 and "1" in sd else half
        assert intervals.loc[f"m[{level}]", ENDS].tolist() == pytest.approx([mean - half, mean + half], 1e-4)


def test_a_row_that_pins_a_ratio_has_a_band_of_no_width():
    fit = lk.fit("y ~ binomial(20, p^g/(p^g + (1 - p)^g))", {"p": [0, 0.1, 0.5, 0.9, 1], "y": [0, 4, 9, 15, 20]})
    assert fit.predict({"p": [0, 1]}, level=0.95)[ENDS].to_numpy().tolist() == [[0, 0], [1, 1]]


@pytest.mark.parametrize("method", ["profile", "wald"])
@pytest.mark.parametrize(
    ("mean", "quantity"),
    [
        ("mu + b*(g == 1) + c*(g == 2)", "mu + b"),
        ("mu + m[g]", "mu + m[1]"),
        ("mu + b*(g - 1) + c*(g - 1)^2", "mu"),
        ("m[g] + b*x*(g != 1)", "m[1]"),
    ],
)
def test_a_mean_gets_its_own_t_however_it_is_coded(mean, quantity, method):
    data = study(0, 3, lambda rng, x, k: rng.normal(k), rows=4)
    own, fit = data.y[data.g == 1], lk.fit(f"y ~ normal({mean}, s[g])", data)
    found = fit.derive(quantity, method=method)
    if method == "profile" or fit.status == "ok":
        assert (found.lower, found.upper) == pytest.approx(stats.ttest_1samp(own, 0).confidence_interval(), 1e-4)
    else:
        assert np.isnan(found.lower)


def test_what_rests_on_several_sds_gets_no_t_in_a_balanced_design():
    y = np.random.default_rng(0).normal(size=(1, 6)) + np.arange(3)[:, None]
    data = {"g": np.arange(3).repeat(6), "x": np.tile(np.arange(6) - 2.5, 3), "y": y.ravel()}
    fit = lk.fit("y ~ normal(a[g] + b*x, s[g])", data)
    for quantity in ("b", "a[0] + a[2]"):
        found = fit.derive(quantity, method="wald")
        assert found.upper - found.estimate == pytest.approx(stats.norm.ppf(0.975) * found.se)


@pytest.mark.parametrize("weighted", [False, True])
def test_rows_are_resampled_within_levels_that_share_nothing(weighted):
    data = (
        study(0, 4, lambda rng, x, k: rng.poisson(k), rows=6)
        .assign(c=np.tile([0, 1], 12), w=2)
        .sample(frac=1, random_state=0)
    )
    fit = lk.fit("y ~ poisson(m[g, c])", data, weights="w" if weighted else None)
    found, cells = fit.bootstrap(4000, kind="row").confint(), data.groupby(["g", "c"]).y
    assert (found.used == 4000).all()
    assert found.se.tolist() == pytest.approx((cells.std(ddof=0) / np.sqrt(3 + 3 * weighted)).tolist(), 0.06, abs=1e-6)


@pytest.mark.parametrize("cv", ["c", "loo", 4])
def test_levels_that_share_nothing_are_validated_as_groups(cv):
    data = study(0, 7, lambda rng, x, k: rng.poisson(5 + k + x), rows=12).assign(c=np.tile([0, 1, 2], 28))[2:]
    models = {"slope": "y ~ poisson(exp(a{0} + b{0}*x))", "flat": "y ~ poisson(exp(a{0}))"}
    grouped, indexed = (
        lk.compare({name: text.format(index) for name, text in models.items()}, data, by=by, cv=cv).table
        for index, by in (("", "g"), ("[g]", None))
    )
    pd.testing.assert_frame_equal(indexed.filter(like="cv"), grouped.filter(like="cv"), atol=1e-4)


@pytest.mark.parametrize("count", [3, 9])
def test_a_one_row_level_costs_a_shared_slope_nothing(count, tmp_path):
    rest, model = study(0, count, lambda rng, x, k: rng.normal(k + x), rows=10), "y ~ normal(a[g] + b*x, s[g])"
    without, fit = (lk.fit(model, x) for x in (rest, pd.concat([rest, pd.DataFrame({"g": [99], "x": 0.7, "y": 3.1})])))
    fit.save(tmp_path / "fit.json")
    assert fit.status == "unbounded"
    assert set(fit.flagged) <= {"a[99]", "s[99]"}
    assert np.isnan([fit.se["a[99]"], fit.robust_se()["a[99]"]]).all()
    for one in (fit, lk.load(tmp_path / "fit.json")):
        for name in ("b", "a[1]", "s[1]"):
            assert (one.params[name], one.se[name]) == pytest.approx((without.params[name], without.se[name]), 1e-4)
            assert one.robust_se()[name] == pytest.approx(without.robust_se()[name], 1e-4)
        ends, expected = (x.confint(parameters="b", method="profile")[ENDS].to_numpy() for x in (one, without))
        assert ends == pytest.approx(expected, 1e-4)


def test_a_spike_that_pins_the_slope_leaves_it_no_error():
    pair = pd.DataFrame({"g": 99, "x": [0.2, 0.7], "y": [1.0, 1.5]})
    data = pd.concat([study(0, 3, lambda rng, x, k: rng.normal(k + x), rows=10), pair])
    fit = lk.fit("y ~ normal(a[g] + b*x, s[g])", data)
    assert fit.status == "unbounded"
    assert np.isnan(fit.se["b"])


@pytest.mark.parametrize("kind", ["parametric", "row"])
@pytest.mark.parametrize("count", [3, 9])
def test_the_levels_beside_an_unbounded_one_are_bootstrapped(kind, count):
    data = study(0, count, lambda rng, x, k: rng.normal(k + x), rows=30)
    data.loc[data.g == 0, "y"] = 2.5
    found = lk.fit("y ~ normal(m[g], s[g])", data).bootstrap(300, kind=kind).confint()
    assert found.used["m[1]"] == 300
    assert found.used["m[0]"] == 0
    assert found.se["m[1]"] == pytest.approx(data.y[data.g == 1].std(ddof=0) / 30**0.5, 0.15)


@pytest.mark.parametrize("count", [3, 9])
@pytest.mark.parametrize("redundant", ["", " + mu"])
def test_a_separated_level_costs_a_shared_slope_no_robust_error(count, redundant):
    data = study(0, count, lambda rng, x, k: 1 * (rng.logistic(size=len(x)) < (x - k) / 2), rows=60)
    data.loc[data.g == 0, "y"] = 0
    fit, rest = lk.fit(f"y ~ bernoulli(logistic(a[g] + b*x{redundant}))", data), data[data.g > 0]
    design = np.column_stack([rest.x, pd.get_dummies(rest.g).astype(float)])
    p = special.expit(
        design @ [fit.params[x] for x in ["b", *(f"a[{g}]" for g in range(1, count))]] + fit.params.get("mu", 0)
    )
    bread = np.linalg.inv(design.T * p * (1 - p) @ design)
    assert fit.status == "diverged"
    assert fit.robust_se()["b"] == pytest.approx(np.linalg.norm(design @ bread[0] * (rest.y - p)), 1e-3)


@pytest.mark.parametrize("term", ["(x > k)", "min(x, k)"])
@pytest.mark.parametrize(("seed", "place"), [(1, 9.0), (2, 3.0)])
def test_a_one_row_level_costs_a_shared_threshold_nothing(seed, place, term):
    x, model = np.tile(np.arange(1.0, 13), 2), f"y ~ normal(a[g] + b*{term}, s[g])"
    y = 0.7 * np.minimum(x, 6) + np.random.default_rng(seed).normal(size=40)[16:]
    rest = pd.DataFrame({"g": np.arange(2).repeat(12), "x": x, "y": y})
    whole = pd.concat([rest, pd.DataFrame({"g": [9], "x": place, "y": 2.0})])
    found, expected = (lk.fit(model, data).confint(parameters=["b", "k"]) for data in (whole, rest))
    assert found[ENDS].to_numpy() == pytest.approx(expected[ENDS].to_numpy(), abs=2e-3)
    assert found.estimate["b"] == pytest.approx(expected.estimate["b"], 1e-4)


@pytest.mark.parametrize("sd", ["exp(l + k*(g == 1))", "s + k*(g == 1)", "s*k^(g == 1)"])
def test_a_mean_gets_its_own_t_however_the_sds_are_coded(sd):
    data = study(0, 2, lambda rng, x, k: rng.normal(k), rows=4)
    found = lk.fit(f"y ~ normal(m[g], {sd})", data).confint(parameters="m[1]")[ENDS].to_numpy()[0]
    assert found == pytest.approx(stats.ttest_1samp(data.y[data.g == 1], 0).confidence_interval(), 1e-4)
