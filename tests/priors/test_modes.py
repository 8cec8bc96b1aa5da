"""Posterior modes, against conjugate forms and against SciPy on posteriors that are written out by hand."""

import pickle
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import likelier as lk

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")
Y = np.array([1.0, 2, 3, 2.5])
normal = stats.norm.logpdf


def mode(log_posterior, start):
    options = {"xatol": 1e-8, "fatol": 1e-11, "maxfev": 20_000}
    return optimize.minimize(lambda x: -log_posterior(*x), start, method="Nelder-Mead", options=options).x


def values(fit, *names):
    return [fit.params[name] for name in names]


@pytest.mark.parametrize("k", [0, 3, 10])
def test_a_beta_prior_adds_counts_and_stays_out_of_the_loglik(k):
    fit, p = lk.fit("k ~ binomial(10, p); prior p ~ beta(2, 3)", {"k": [k]}), (k + 1) / 13
    assert (fit.method, fit.status) == ("map", "ok")
    assert [fit.params["p"], fit.se["p"]] == pytest.approx([p, np.sqrt(p * (1 - p) / 13)], rel=1e-6)
    assert fit.loglik == pytest.approx(stats.binom.logpmf(k, 10, p))


@pytest.mark.parametrize("centre", [0, 500])
def test_a_normal_prior_is_weighed_by_precision_however_far_from_the_data(centre):
    fit = lk.fit(f"y ~ normal(m, 1); prior m ~ normal({centre}, 0.5)", {"y": Y})
    assert [fit.params["m"], fit.se["m"]] == pytest.approx([(Y.sum() + 4 * centre) / 8, 8**-0.5])


def test_weights_count_rows_and_not_priors():
    fit = lk.fit("k ~ poisson(r); prior r ~ gamma(3, 2)", {"k": [1, 4], "w": [5, 2]}, weights="w")
    assert fit.params["r"] == pytest.approx((13 + 2) / (7 + 2))


def test_a_long_table_has_its_prior_once():
    rng = np.random.default_rng(0)
    x = rng.integers(1, 4, 200_000)
    k = rng.poisson(2 * x)
    fit = lk.fit("k ~ poisson(r*x); prior r ~ gamma(1e5, 1e5)", {"k": k, "x": x})
    assert fit.params["r"] == pytest.approx((k.sum() + 1e5 - 1) / (x.sum() + 1e5))


def test_a_conflict_between_heavy_tails_gives_two_modes():
    fit = lk.fit("y ~ cauchy(m, 1); prior m ~ cauchy(20, 0.5)", {"y": [0.0]})
    expected = [mode(lambda m: stats.cauchy.logpdf(m) + stats.cauchy.logpdf(m, 20, 0.5), [x])[0] for x in (20, 0)]
    optima = fit.optima
    assert optima.m.tolist() == pytest.approx(expected, abs=1e-5)
    assert optima.loglik.tolist() == pytest.approx(stats.cauchy.logpdf(optima.m))
    assert (optima.log_posterior - optima.loglik).tolist() == pytest.approx(stats.cauchy.logpdf(optima.m, 20, 0.5))


@pytest.mark.parametrize(
    ("model", "k"),
    [
        ("k ~ binomial(10, p); prior p ~ beta(0.5, 0.5)", 0),
        ("k ~ binomial(10, p); prior p ~ beta(0.5, 0.5)", 10),
        ("k ~ poisson(p); prior p ~ gamma(0.5, 1)", 0),
        ("k ~ normal(p, 1); prior p ~ gamma(0.5, 1)", 0),
    ],
)
def test_an_infinite_prior_that_the_data_allow_leaves_no_mode(model, k):
    fit = lk.fit(model, {"k": [k]})
    assert fit.status == "unbounded"
    assert "the prior of p is infinite" in fit.notes[0]
    assert fit.loglik == pytest.approx(normal(0) if "normal" in model else 0, abs=1e-6)


def test_a_regular_mode_beside_an_infinite_prior_is_found_and_the_reader_told():
    fit = lk.fit("k ~ binomial(10, p); prior p ~ beta(0.5, 0.5)", {"k": [3]})
    assert (fit.status, fit.params["p"]) == ("ok", pytest.approx(2.5 / 9))
    assert "prior of p is infinite" in fit.notes[0]


@pytest.mark.parametrize("rest", ["prior m ~ normal(0, 1); m < 1", "prior m ~ uniform(-1, 1)"])
def test_bounds_and_supports_cut_a_prior(rest):
    fit = lk.fit(f"y ~ normal(m, 1); {rest}", {"y": Y})
    assert (fit.status, fit.params["m"]) == ("boundary", 1)


@pytest.mark.parametrize("scale", [1, 0.05])
def test_a_laplace_prior_thresholds_softly(scale):
    fit = lk.fit(f"y ~ normal(m, 1); prior m ~ laplace(0, {scale})", {"y": Y})
    assert (fit.status, fit.params["m"]) == ("ok", pytest.approx(max(Y.mean() - 1 / (4 * scale), 0), abs=1e-7))
    assert fit.loglik == pytest.approx(normal(Y, fit.params["m"]).sum())


@pytest.mark.parametrize("origin", [2000, 1e6])
def test_a_prior_is_on_the_intercept_as_written_beside_a_far_predictor(origin):
    x = origin + np.arange(30.0)
    y, design = 0.3 * (x - origin) + np.random.default_rng(0).normal(size=30), np.c_[np.ones(30), x]
    fit = lk.fit("y ~ normal(a + b*x, 1); prior a ~ normal(0, 1e4); prior b ~ normal(0, 1)", {"x": x, "y": y})
    inverse = np.linalg.pinv(np.vstack([design, np.diag([1e-4, 1])]))
    assert fit.status == "ok"
    assert values(fit, "a", "b") == pytest.approx(inverse[:, :30] @ y, rel=1e-5)
    assert [*fit.se.values()] == pytest.approx(np.linalg.norm(inverse, axis=1), rel=1e-4)


def test_priors_settle_a_ridge():
    fit = lk.fit("y ~ normal(a + b, 1); prior a, b ~ normal(0, 1)", {"y": Y})
    assert (fit.status, values(fit, "a", "b")) == ("ok", pytest.approx([Y.sum() / 9] * 2))


def test_priors_choose_among_signs_labels_and_turns():
    assert lk.fit("y ~ normal(a^2, 1); prior a ~ normal(-1, 1)", {"y": Y}).params["a"] < 0
    y = np.random.default_rng(0).normal([0, 6] * 30)
    mixture = "y ~ mixture(0.5, normal(a, 1), normal(b, 1)); prior a ~ normal({}, 5); prior b ~ normal({}, 5)"
    for centres in ((0, 6), (6, 0)):
        assert values(lk.fit(mixture.format(*centres), {"y": y}), "a", "b") == pytest.approx(centres, abs=0.4)
    fit = lk.fit("y ~ vonmises(m, 4); prior m ~ normal(6, 1)", {"y": [-0.1, 0.1]})
    assert fit.params["m"] == pytest.approx(mode(lambda m: 8 * np.cos(0.1) * np.cos(m) + normal(m, 6), [6])[0])


def test_a_prior_on_one_level_prevails_over_one_on_all():
    model = "y ~ normal(m[g], 1); prior m[a] ~ normal(0, 1); prior m ~ normal(9, 1); prior m[c] ~ flat"
    fit = lk.fit(model, {"y": [3.0, 3, 3], "g": [*"abc"]})
    assert [*fit.params.values()] == pytest.approx([1.5, 6, 3])


def test_groups_have_the_prior_each_and_workers_agree():
    data, model = {"id": range(11), "k": range(11)}, "k ~ binomial(10, p); prior p ~ beta(2, 2)"
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        fits = pickle.loads(pickle.dumps(lk.fit(model, data, by="id", executor=pool)))
    assert fits.params.p.tolist() == pytest.approx((np.arange(11) + 1) / 12)
    assert fits[3].loglik == pytest.approx(stats.binom.logpmf(3, 10, 4 / 12))
    assert "aic" not in fits.table


def test_many_levels_share_one_prior_on_what_they_share():
    y = np.random.default_rng(1).normal(np.linspace(-2, 2, 300)[:, None], 1, (300, 4))
    data = {"g": np.arange(300).repeat(4), "y": y.ravel()}
    fit = lk.fit("y ~ normal(m[g], s); prior m ~ normal(0, 1); prior s ~ gamma(200, 100)", data)

    def means(s):
        return y.sum(axis=1, keepdims=True) / (4 + s**2)

    def profile(s):
        return normal(y, means(s), s).sum() + normal(means(s)).sum() + stats.gamma.logpdf(s, 200, scale=0.01)

    (s,) = mode(profile, [1])
    assert fit._fitted.density.layout.shape.has_levels
    assert [*fit.params.values()] == pytest.approx([*means(s).ravel(), s], abs=1e-6)
    assert fit.loglik == pytest.approx(normal(y, means(s), s).sum())
    assert 2 * (profile(s) - profile(fit.confint(parameters="s").upper["s"])) == pytest.approx(3.8415, abs=2e-3)
    ends = fit.confint(parameters="m[0]").iloc[0]
    assert (ends.upper - ends.lower) / 2 == pytest.approx(1.96 * (4 / s**2 + 1) ** -0.5, rel=5e-3)


@pytest.mark.parametrize("integration", [None, "laplace"])
@pytest.mark.parametrize("crossed", [False, True])
def test_normal_effects_have_the_mode_of_the_marginal_normal(crossed, integration):
    rng, (g, h) = np.random.default_rng(2), np.indices((6, 5)).reshape(2, -1)
    y = 2 + rng.normal(size=6)[g] + rng.normal(size=5)[h] + rng.normal(size=30)
    model = "y ~ normal(m + u[g] + v, s); u[g] ~ normal(0, su); prior m ~ normal(0, 0.5); prior su ~ gamma(2, 3); "
    model = model.replace("+ v", "+ v[h]") + "v[h] ~ normal(0, 1)" if crossed else model.replace(" + v", "")
    fit = lk.fit(model, {"g": g, "h": h, "y": y}, integration=integration)

    def loglik(m, s, su):
        covariance = s**2 * np.eye(30) + su**2 * (g == g[:, None]) + crossed * (h == h[:, None])
        return stats.multivariate_normal.logpdf(y - m, None, covariance)

    def posterior(m, s, su):
        return loglik(m, s, su) + normal(m, 0, 0.5) + stats.gamma.logpdf(su, 2, scale=1 / 3)

    best = mode(posterior, [0, 1, 1])
    assert (fit.status, values(fit, "m", "s", "su")) == ("ok", pytest.approx(best, abs=1e-4))
    assert fit.loglik == pytest.approx(loglik(*best), abs=1e-3)
    end = fit.confint(parameters="m").upper["m"]
    rest = mode(lambda s, su: posterior(end, s, su), best[1:])
    assert 2 * (posterior(*best) - posterior(end, *rest)) == pytest.approx(3.8415, abs=5e-3)


def test_logistic_effects_have_the_mode_that_quadrature_gives():
    k, (z, w) = np.array([0, 1, 3, 3, 5, 8, 8, 2]), np.polynomial.hermite_e.hermegauss(100)
    model = "k ~ binomial(8, logistic(u[g])); u[g] ~ normal(m, s); prior m ~ normal(1, 0.5); prior s ~ normal(0, 1)"
    fit = lk.fit(model, {"g": range(8), "k": k})

    def loglik(m, s):
        return np.log(stats.binom.pmf(k[:, None], 8, special.expit(m + s * z)) @ w / w.sum()).sum()

    best = mode(lambda m, s: loglik(m, s) + normal(m, 1, 0.5) + normal(s), [0, 1])
    assert [*values(fit, "m", "s"), fit.loglik] == pytest.approx([*best, loglik(*best)], abs=1e-3)


def test_four_effects_that_are_sampled_have_the_prior_too():
    rng, g = np.random.default_rng(3), np.arange(25).repeat(8)
    j = np.tile(np.arange(4), 50)
    k = rng.binomial(10, special.expit(rng.normal(0.5, 1, (25, 4))[g, j]))
    # Each row has one of the effects, so the integral is a product of plain ones.
    model = (
        "k ~ binomial(10, Phi(probit(logistic(where(j == 0, a[g], where(j == 1, b[g], where(j == 2, c[g], d[g])))))))"
    )
    model += "".join(f"; {x}[g] ~ normal(m, s)" for x in "abcd") + "; prior m ~ normal(0, 0.1); prior s ~ gamma(40, 20)"
    fit, (z, w) = lk.fit(model, pd.DataFrame({"g": g, "j": j, "k": k})), np.polynomial.hermite_e.hermegauss(80)

    def loglik(m, s):
        rows = stats.binom.logpmf(k[:, None], 10, special.expit(m + s * z))
        return np.log(np.exp(rows.reshape(25, 2, 4, -1).sum(axis=1)) @ w / w.sum()).sum()

    best = mode(lambda m, s: loglik(m, s) + normal(m, 0, 0.1) + stats.gamma.logpdf(s, 40, scale=0.05), [0, 1])
    assert values(fit, "m", "s") == pytest.approx(best, abs=0.01)
    assert fit.loglik == pytest.approx(loglik(*values(fit, "m", "s")), abs=0.2)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("prior mm ~ normal(0, 1)", "Did you mean m?"),
        ("prior y ~ normal(0, 1)", "y is a column"),
        ("prior v ~ flat; v = s^2", "v is defined by the model"),
        ("prior m ~ flat; prior m ~ flat", "second prior"),
        ("prior m[a] ~ flat", "no parameter m[a]"),
        ("prior m ~ normal(0, s)", "made of numbers"),
        ("prior m ~ normal(0, 0)", "must be positive"),
        ("prior m ~ normal(0, inf)", "must be finite"),
        ("prior m ~ poisson(1)", "continuous"),
        ("prior m ~ 3", "is a family"),
        ("prior m ~ custom(1)", "density of its own"),
        ("prior m ~ censored(normal(0, 1), 0, 1)", "density of its own"),
        ("prior s ~ uniform(-2, -1)", "outside the range"),
        ("prior log(s) ~ normal(0, 1)", "as it is written"),
        ("prior m = 1", "Expected ~"),
    ],
)
def test_a_bad_prior_is_named(statement, message):
    with pytest.raises(lk.ModelError) as caught:
        lk.fit("y ~ normal(m, s); " + statement, {"y": Y})
    assert message in str(caught.value)


def test_garbled_priors_are_fitted_or_refused_in_words():
    rng = np.random.default_rng(0)
    words = [*"msy()[],~;=-01", "prior", "flat", "normal", "beta", "truncated", "lba", "inf", "1e308", '"a"', "if"]
    whole = [
        "prior m , s ~ normal ( 0 , 1 )",
        "prior s ~ truncated ( cauchy ( 0 , 1 ) , 0 , 1 )",
        "prior m ~ mixture ( 0.5 , normal ( 0 , 1 ) , beta ( 2 , 2 ) )",
    ]
    for _ in range(400):
        tokens = str(rng.choice(whole)).split()
        place = rng.integers(len(tokens))
        tokens[place : place + rng.integers(2)] = rng.choice(words, rng.integers(2)).tolist()
        with suppress(lk.LikelierError):
            lk.fit("y ~ normal(m, s); " + " ".join(tokens), {"y": Y}).summary()


def test_prior_is_still_a_name():
    assert lk.fit("y ~ normal(prior, 1); prior in [0, 9]; prior prior ~ flat", {"y": Y}).params[
        "prior"
    ] == pytest.approx(Y.mean())


@pytest.mark.parametrize("effects", ["none", "quadrature", "laplace", "crossed"])
def test_a_lasso_with_a_coefficient_at_zero_has_errors_and_profile_intervals(effects):
    rng, (g, h) = np.random.default_rng(1), np.indices((8, 6)).reshape(2, -1)
    x, z, noise = rng.normal(size=(3, 48))
    y, design = 0.5 + x + noise, np.c_[np.ones(48), x, z]
    terms = {"none": "", "crossed": " + u[g] + v[h]"}.get(effects, " + u[g]")
    model = f"y ~ normal(a + b*x + c*z{terms}, 1); prior b, c ~ laplace(0, 0.05)"
    model += "".join(f"; {term} ~ normal(0, 0.5)" for term in terms.split(" + ")[1:])
    fit = lk.fit(
        model, {"g": g, "h": h, "x": x, "z": z, "y": y}, integration="laplace" if effects == "laplace" else None
    )
    precision = np.linalg.inv(
        np.eye(48) + (1.0 * ("u" in terms) * (g == g[:, None]) + ("v" in terms) * (h == h[:, None])) / 4
    )

    def posterior(*b):
        return -(y - design @ b) @ precision @ (y - design @ b) / 2 - np.abs(b[1:]).sum() / 0.05

    def fall(index, value):
        rest = mode(lambda *b: posterior(*np.insert(b, index, value)), np.delete(best, index) + 0.02)
        return posterior(*best) - posterior(*np.insert(rest, index, value))

    best = mode(posterior, [0.5, 1, 0.1])
    assert fit.status == "ok" and abs(best[2]) < 1e-6 and values(fit, *"abc") == pytest.approx(best, abs=1e-5)
    errors = np.sqrt(np.linalg.inv(design[:, :2].T @ precision @ design[:, :2]).diagonal())
    assert [fit.se["a"], fit.se["b"]] == pytest.approx(errors, rel=1e-3)
    ends = fit.confint().loc[[*"abc"], ["lower", "upper"]].to_numpy()
    assert np.isfinite(ends).all()
    assert [fall(i, end) for i in range(3) for end in ends[i]] == pytest.approx(
        [stats.chi2(1).ppf(0.95) / 2] * 6, abs=0.01
    )


@pytest.mark.parametrize("levels", [4, 40])
@pytest.mark.parametrize("lacking", ["by", "declared"])
@pytest.mark.parametrize("sd", ["1", "sd"])
def test_a_level_without_rows_has_its_prior(levels, lacking, sd):
    s = np.arange(levels).repeat(3)
    data = pd.DataFrame({"s": s, "g": s >= levels // 2, "y": np.random.default_rng(0).normal(4, 1, len(s))})
    model, own = f"y ~ normal(a[s], {sd}); prior a ~ normal(5, 2)", data[data["g"]]
    if lacking == "by":
        fit = lk.fit(model, data, by="g")[True]
    else:
        fit = lk.fit(f"{model}; levels s = {[*range(levels)]}", own)
    assert (fit.status, fit.params["a[0]"], fit.se["a[0]"]) == ("ok", pytest.approx(5), pytest.approx(2))
    means = [fit.params[f"a[{level}]"] for level in own["s"]]
    assert fit.loglik == pytest.approx(normal(own["y"], means, fit.params.get("sd", 1)).sum())
    assert [*fit.confint().loc["a[0]", ["lower", "upper"]]] == pytest.approx(stats.norm(5, 2).interval(0.95), abs=1e-3)
    difference = fit.derive("a[0] - a[1]")
    assert difference.upper == pytest.approx(stats.norm(0, 8**0.5).ppf(0.975), abs=1e-2)


@pytest.mark.parametrize(
    ("prior", "status", "estimate", "error"),
    [
        ("gamma(3, 2)", "ok", 1, 0.5**0.5),
        ("laplace(3, 1)", "ok", 3, np.nan),
        ("exponential(1)", "boundary", 0, np.nan),
        ("flat", "unidentified", None, np.nan),
    ],
)
def test_among_many_levels_one_without_rows_is_judged_by_its_prior(prior, status, estimate, error):
    data = {"s": range(40), "g": np.arange(40) // 20, "y": np.linspace(5, 9, 40)}
    fit = lk.fit(f"y ~ normal(a[s], 1); prior a ~ {prior}", data, by="g")[1]
    assert (fit.status, fit.se["a[0]"]) == (status, pytest.approx(error, nan_ok=True))
    assert estimate is None or fit.params["a[0]"] == pytest.approx(estimate, abs=1e-7)


def test_a_lasso_beside_many_effects_keeps_the_errors_of_the_other_parameters():
    rng, g = np.random.default_rng(0), np.arange(12).repeat(10)
    data = {"g": g, **dict(zip("xzvw", rng.normal(size=(4, 120)), strict=True))}
    data["y"] = rng.poisson(np.exp(0.5 + 0.3 * rng.normal(size=12)[g]))
    model = "y ~ poisson(exp(a + u0 + u1*x + u2*v + u3*w{}))" + "".join(f"; u{i}[g] ~ normal(0, 0.2)" for i in range(4))
    fit, without = lk.fit(model.format(" + c*z") + "; prior c ~ laplace(0, 0.01)", data), lk.fit(model.format(""), data)
    assert (fit.status, fit.params["c"]) == ("ok", pytest.approx(0, abs=1e-6))
    assert fit.se["a"] == pytest.approx(without.se["a"], rel=0.02)
