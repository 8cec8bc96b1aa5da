"""Estimates, verdicts and refusals."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, special, stats

import likelier as lk

ONE_WAY = "y ~ normal(a + u[g], s); u[g] ~ normal(0, sd)"


def one_way(y):
    """The closed form for a balanced (groups, rows) table: mean, sd within, sd between."""
    within = y.var(axis=1, ddof=1).mean()
    return y.mean(), np.sqrt(within), np.sqrt(y.mean(axis=1).var() - within / y.shape[1])


def as_rows(y):
    return {"g": np.repeat(np.arange(len(y)), y.shape[1]), "y": y.ravel()}


@pytest.mark.parametrize(
    ("mean", "between", "within", "rows"), [(0, 1, 1, 5), (1e6, 1e3, 0.01, 5), (3e-6, 1e-6, 1e-6, 500)]
)
def test_a_balanced_design_gives_the_closed_form_in_any_units(mean, between, within, rows):
    rng = np.random.default_rng(0)
    y = rng.normal(rng.normal(mean, between, (20, 1)), within, (20, rows))
    fit, (a, s, sd) = lk.fit(ONE_WAY, as_rows(y)), one_way(y)
    assert (fit.status, fit.nobs, fit.k) == ("ok", 20 * rows, 3)
    assert fit.params == pytest.approx({"a": a, "s": s, "sd": sd}, rel=1e-5)
    assert fit.se["a"] == pytest.approx(np.sqrt((sd**2 + s**2 / rows) / 20), rel=1e-3)
    assert fit.bic == pytest.approx(3 * np.log(20 * rows) - 2 * fit.loglik)
    shrinkage = sd**2 / (sd**2 + s**2 / rows)
    assert fit.effects["u"].to_numpy() == pytest.approx(shrinkage * (y.mean(axis=1) - a), abs=1e-4 * sd)
    offset = (y.mean(axis=1) - a) * 2 * shrinkage * (1 - shrinkage)
    slopes = np.array([np.full(20, -shrinkage), -offset / s, offset / sd])
    variance = shrinkage * s**2 / rows + np.einsum("ig,ij,jg->g", slopes, fit.cov.to_numpy(), slopes)
    assert fit.effects["se_u"].to_numpy() == pytest.approx(np.sqrt(variance), rel=1e-3)


def test_groups_that_do_not_differ_give_an_sd_of_exactly_zero():
    y = np.random.default_rng(1).normal(size=(12, 6))
    y -= 0.7 * y.mean(axis=1, keepdims=True)
    with pytest.warns(lk.FitWarning, match="sd is at its lower bound"):
        fit = lk.fit(ONE_WAY, as_rows(y))
    assert (fit.status, fit.params["sd"], list(fit.flagged)) == ("boundary", 0, ["sd"])
    assert fit.loglik == pytest.approx(stats.norm.logpdf(y, y.mean(), y.std()).sum(), abs=1e-8)
    assert np.isnan(fit.se["sd"])
    assert list(fit.confint().loc["sd", ["lower", "lower_end", "upper_end"]]) == [0, "bound", "crossed"]


def test_a_start_at_an_sd_of_zero_is_left(logistic, choices):
    fit = lk.fit(logistic.model, choices, start={"a": 0, "b": 0, "sd": 0}, search=False)
    assert fit.params == pytest.approx(logistic.params, abs=1e-4)


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
@pytest.mark.parametrize("sign", [1, -1])
def test_a_correlation_may_lie_at_one(layout, linear, sign):
    rng, g, x = layout(15, 8, 2)
    noise = rng.normal(size=120)
    for rows in (g == i for i in range(15)):
        noise[rows] -= np.polyval(np.polyfit(x[rows], noise[rows], 1), x[rows])
    data = {"g": g, "x": x, "y": rng.normal(size=15)[g] * (1 + sign * 0.4 * x) + noise}
    fit = lk.fit(linear.model, data)
    single = lk.fit("y ~ normal(a + b*x + u[g]*(1 + c*x), s); u[g] ~ normal(0, su)", data)
    assert (fit.status, fit.params["cor[u,v]"]) == ("boundary", sign)
    assert fit.loglik == pytest.approx(single.loglik, abs=1e-6)


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_three_correlations_stay_possible_together(layout):
    rng, g, _ = layout(15, 12, 3)
    x = rng.normal(size=(180, 3))
    y = (x * (rng.normal(size=(15, 2)) @ [[1, 0, 0.6], [0, 1, 0.6]])[g]).sum(axis=1) + rng.normal(size=180)
    model = "y ~ normal(u[g]*x1 + v[g]*x2 + w[g]*x3, 1.3); (u[g], v[g], w[g]) ~ mvnormal(su, sv, sw)"
    fit = lk.fit(model, {"g": g, "y": y, "x1": x[:, 0], "x2": x[:, 1], "x3": x[:, 2]})

    def loss(factor):
        loads = (x @ factor.reshape(3, 3)).reshape(15, 12, 3)
        covariance, each = loads @ loads.transpose(0, 2, 1) + 1.69 * np.eye(12), y.reshape(15, 12, 1)
        return 0.5 * (
            np.linalg.slogdet(2 * np.pi * covariance)[1].sum() + (each * np.linalg.solve(covariance, each)).sum()
        )

    assert fit.status == "boundary"
    assert "singular" in fit.notes[0]
    assert fit.loglik == pytest.approx(-optimize.minimize(loss, np.eye(3).ravel()).fun, abs=1e-5)


def test_one_row_a_group_leaves_the_two_sds_unidentified():
    with pytest.warns(lk.FitWarning, match="unidentified"):
        fit = lk.fit(ONE_WAY, as_rows(np.random.default_rng(4).normal(size=(30, 1))))
    assert set(fit.flagged) == {"s", "sd"}


BINARY = "y ~ binomial(n, logistic(a + u[g])); u[g] ~ normal(0, sd)"


@pytest.mark.parametrize(("groups", "trials", "ones"), [(5, 30, 3), (100, 20, 20), (60, 4, 50)])
def test_an_sd_diverges_where_no_groups_responses_vary(groups, trials, ones):
    is_one = np.arange(groups) < ones
    with pytest.warns(lk.FitWarning):
        fit = lk.fit(BINARY, {"g": range(groups), "n": [trials] * groups, "y": trials * is_one})
    assert (fit.status, set(fit.flagged), np.isnan(fit.se["sd"])) == ("diverged", {"a", "sd"}, True)
    assert fit.loglik == pytest.approx(stats.bernoulli.logpmf(is_one, ones / groups).sum(), abs=0.1)


@pytest.mark.parametrize(("slope", "ran_off"), [(0, "su"), (1, "sv")])
def test_an_sd_diverges_beside_another_effect_of_its_grouping(slope, ran_off):
    g, x = np.arange(12).repeat(4), np.tile([-2, -1, 1, 2], 12)
    model = "y ~ bernoulli(logistic(u[g] + v[g]*x)); u[g] ~ normal(a, su); v[g] ~ normal(b, sv)"
    with pytest.warns(lk.FitWarning):
        fit = lk.fit(model, {"g": g, "x": x, "y": 1 * ((g < 4) == (x**slope > 0))})
    assert (fit.status, ran_off in fit.flagged) == ("diverged", True)
    assert fit.loglik == pytest.approx(stats.bernoulli.logpmf(np.arange(12) < 4, 1 / 3).sum(), abs=0.02)


def test_an_sd_diverges_beside_the_effect_of_another_response():
    rng, g = np.random.default_rng(0), np.arange(9).repeat(4)
    r = rng.normal(size=9)[g] + rng.normal(0, 0.3, 36)
    model = "y ~ bernoulli(logistic(u[g])); r ~ normal(v[g], e); u[g] ~ normal(a, su); v[g] ~ normal(m, sv)"
    with pytest.warns(lk.FitWarning):
        fit = lk.fit(model, {"g": g, "y": 1 * (g < 3), "r": r})
    # A balanced one-way layout has its maximum in closed form.
    within, between = r.reshape(9, 4).var(axis=1, ddof=1).mean(), 4 * r.reshape(9, 4).mean(axis=1).var()
    limit = stats.bernoulli.logpmf(np.arange(9) < 3, 1 / 3).sum()
    limit -= (36 * (1 + np.log(2 * np.pi)) + 27 * np.log(within) + 9 * np.log(between)) / 2
    assert (fit.status, set(fit.flagged)) == ("diverged", {"a", "su"})
    assert (fit.loglik, fit.integration.error) == (pytest.approx(limit, abs=0.01), pytest.approx(0, abs=0.01))


def test_a_diverged_sd_has_an_interval_that_is_open_above():
    with pytest.warns(lk.FitWarning):
        fit = lk.fit(BINARY, {"g": range(15), "n": [8] * 15, "y": [8] * 5 + [0] * 10})
    low, high = fit.confint(parameters="sd", method="profile")[["lower", "upper"]].to_numpy()[0]
    eta = np.linspace(-40, 40, 2001)

    def loss(z):
        prior = stats.norm(z * low, low)
        inside = integrate.trapezoid(special.expit([-eta, eta]) ** 8 * prior.pdf(eta), eta)
        return -np.log(inside + np.array([prior.cdf(-40), prior.sf(40)])) @ [10, 5]

    fall = optimize.minimize_scalar(loss, (-1, 0)).fun + 5 * np.log(1 / 3) + 10 * np.log(2 / 3)
    assert (2 * fall, high) == (pytest.approx(stats.chi2.ppf(0.95, 1), abs=0.03), np.inf)


def test_one_response_that_differs_gives_a_huge_sd_a_maximum():
    y = np.repeat([0, 20, 19], [66, 33, 1])
    fit = lk.fit(BINARY, {"g": range(100), "n": [20] * 100, "y": y})
    eta = np.linspace(-40, 40, 4001)
    chances = stats.binom.pmf([[0], [20], [19]], 20, special.expit(eta))

    def loss(x):
        prior = stats.norm(x[0] * x[1], x[1])
        inside = integrate.trapezoid(chances * prior.pdf(eta), eta)
        return -np.log(inside + np.array([prior.cdf(-40), prior.sf(40), 0])) @ [66, 33, 1]

    best = optimize.minimize(loss, [-0.4, 200], method="Nelder-Mead")
    assert (fit.status, fit.loglik) == ("ok", pytest.approx(-best.fun, abs=1e-3))
    assert fit.params["sd"] == pytest.approx(best.x[1], 0.01)


def test_the_share_of_effects_outside_the_valid_region_is_reported():
    fit = lk.fit("y ~ binomial(40, p[g]); p[g] ~ normal(m, sd)", {"g": range(8), "y": [36, 22, 35, 30, 37, 18, 34, 36]})
    assert fit.integration.outside == pytest.approx(stats.norm.sf(1, fit.params["m"], fit.params["sd"]), rel=0.15)
    assert "outside the valid region" in fit.summary().replace("\n  ", " ")


def test_a_kink_that_the_effects_sweep_over_leaves_the_errors_intact(layout):
    rng, g, x = layout(12, 10, 5)
    y = 2 * np.maximum(x - 0.5 * rng.normal(size=12)[g], 0) + 0.4 * rng.normal(size=120)
    model, data = "y ~ normal(2*max(x - k[g], 0), 0.4); k[g] ~ normal(m, 0.5)", {"g": g, "x": x, "y": y}
    fit = lk.fit(model, data)
    around = [lk.loglik(model, data, {"m": fit.params["m"] + side * fit.se["m"]}) for side in (-1, 1)]
    assert fit.status == "ok"
    assert fit.loglik - np.mean(around) == pytest.approx(0.5, abs=0.05)


def test_the_order_of_rows_and_the_groups_labels_do_not_matter(logistic, choices):
    shuffled = choices.sample(frac=1, random_state=0).assign(g=lambda d: [f"{29 - g:03d}" for g in d.g])
    fit = lk.fit(logistic.model, shuffled)
    assert fit.params == pytest.approx(logistic.params, abs=1e-5)
    assert fit.effects.loc["007", "u"] == pytest.approx(logistic.effects.loc[22, "u"], abs=1e-5)


def test_rows_without_a_group_are_left_out_and_counted(logistic, choices):
    fit = lk.fit(logistic.model, pd.concat([choices, choices[:3].assign(g=np.nan)]))
    assert fit.loglik == pytest.approx(logistic.loglik, abs=1e-8)
    assert "3 with a blank predictor" in fit.summary()


def test_by_gives_what_separate_fits_give(linear, lines):
    fits = lk.fit(linear.model, lines, by="half")
    for half, rows in lines.groupby("half"):
        alone = lk.fit(linear.model, rows)
        assert fits[half].params == pytest.approx(alone.params, abs=1e-5)
        assert fits.effects.loc[half].to_numpy() == pytest.approx(alone.effects.to_numpy(), abs=1e-5)
        assert fits.predict().predicted[rows.index].to_numpy() == pytest.approx(alone.predict().predicted, abs=1e-4)
    assert list(fits.nobs) == [96, 96]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("y ~ a + u[g]; u[g] ~ normal(0, sd)", {}, "need a family"),
        (ONE_WAY, {"method": "lse"}, "cannot fit them"),
        ("y ~ normal(a, s); u[g] ~ normal(0, sd)", {}, "u is not used"),
        ("y ~ normal(u[g], s); u[g] ~ normal(b*x, sd)", {}, "x = .* differs from other rows of its g"),
        ("y ~ normal(u[g], s); u[g] ~ normal(u[g], sd)", {}, "depends on the effect itself"),
        ("y ~ normal(u[g], s); u[g] ~ normal(0, -1)", {}, "is negative"),
        ("y ~ normal(u0[g], s)" + "".join(f"; u{i}[g] ~ normal(0, 1)" for i in range(41)), {}, "limit is 40"),
    ],
)
def test_a_model_that_cannot_be_integrated_is_refused_with_the_reason(lines, model, options, message):
    with pytest.raises(lk.LikelierError, match=message):
        lk.fit(model, lines, **options)
