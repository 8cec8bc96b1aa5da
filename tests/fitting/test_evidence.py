"""A verdict rests on three things: the value is real, the parabola is real, and the search has finished."""

import math

import mpmath
import numpy as np
import pytest
from scipy import optimize, special, stats

import likelier as lk
from benchmarks.reliability.fitters import by_likelier
from benchmarks.reliability.judge import Judge
from benchmarks.reliability.problems import sets
from likelier.optimize import ridges, search, verdict
from likelier.optimize.descend import descend, evaluate
from likelier.optimize.experiments import Runaways
from likelier.optimize.quadratic import quadratic_at, spiking
from likelier.optimize.verdict import OK, judge

TIMES = np.array([0.25, 0.5, 1, 2, 4, 6, 8, 12, 24])
ORAL, EQUAL_RATES = "ka/(ka - ke)*(exp(-ke*x) - exp(-ka*x))", "k*x*exp(-k*x)"
SKEW_NORMAL = "y ~ custom(log(2/s) - log(2*pi)/2 - z^2/2 + log(Phi(a*z))); z = (y - m)/s; s > 0"


def least_squares(curve, y, start):
    """The log-likelihood, and the fit."""
    found = optimize.least_squares(lambda p: curve(*p) - y, start, xtol=1e-14, ftol=1e-14)
    return stats.norm.logpdf(found.fun, 0, np.sqrt(np.mean(found.fun**2))).sum(), found


def sharper_than_equal_rates(seed, groups=1):
    """No two different rates can peak as sharply as this."""
    rng, x = np.random.default_rng(seed), np.tile(TIMES, groups)
    y = 10 * (0.3 * x) ** 1.4 * np.exp(-0.3 * x) + rng.normal(0, 0.1, len(x))
    return {"x": x, "y": y, "g": np.repeat(np.arange(groups), len(TIMES)), "h": rng.integers(34, size=len(x))}


@pytest.mark.parametrize(
    ("text", "exact"),
    [
        ("(exp(-a*x) - exp(-(a + d)*x))/d", lambda a, d, x: (mpmath.exp(-a * x) - mpmath.exp(-(a + d) * x)) / d),
        ("1/d + (a - 1/d)/(1 + d*x)", lambda a, d, x: 1 / d + (a - 1 / d) / (1 + d * x)),
        ("(sqrt(a^2 + d*x) - a)/d", lambda a, d, x: (mpmath.sqrt(a**2 + d * x) - a) / d),
    ],
)
def test_the_bound_on_rounding_holds_and_is_not_idle(fit, text, exact):
    rng = np.random.default_rng(0)
    y = rng.normal(size=len(TIMES))
    density = fit(f"y ~ custom(-(y - ({text}))^2)", {"x": TIMES, "y": y})._fitted.density
    a, d = rng.uniform(0.2, 1, 40), 10 ** rng.uniform(-12, -6, 40)
    points = np.array([{"a": a, "d": d}[leaf.name] for leaf in density.symbols])
    runs = evaluate(density, points, np.zeros(40, np.int64))
    with mpmath.workdps(60):
        pairs = [(mpmath.mpf(one), mpmath.mpf(other)) for one, other in zip(a, d, strict=True)]
        true = [
            float(sum((v - exact(*pair, x)) ** 2 for x, v in zip(TIMES.tolist(), y.tolist(), strict=True)))
            for pair in pairs
        ]
    share = np.abs(runs.value - true) / runs.error
    assert share.max() < 1 and share.max() > 0.01


@pytest.mark.parametrize("seed", range(4))
def test_equal_rates_give_their_limit_and_errors_that_the_profile_bears_out(fit, seed):
    data = sharper_than_equal_rates(seed)
    x, y = data["x"], data["y"]
    limit, found = least_squares(lambda a, k: a * k * x * np.exp(-k * x), y, [10, 0.3])
    result = fit("y ~ A*" + ORAL, data, seed=seed)
    assert (result.status, result.loglik) == ("ok", pytest.approx(limit, abs=1e-5))
    ka = result.params["ka"] + result.se["ka"] / 4
    held, _ = least_squares(lambda a, ke: a * ka / (ka - ke) * (np.exp(-ke * x) - np.exp(-ka * x)), y, 0.9 * found.x)
    # The error is on 6 degrees of freedom, and the likelihood on 9.
    assert limit - held == pytest.approx(9 / 6 / 32, rel=0.3)
    assert "full Hessian" in result.notes[0]


@pytest.mark.parametrize(
    "model", ["y ~ A[g]*{}", "y ~ A[g]*{} + c[h]", "y ~ normal(exp(m + u[g])*{}, s); u[g] ~ normal(0, su)"]
)
def test_equal_rates_give_their_limit_with_levels_many_parameters_and_effects(fit, model):
    data = sharper_than_equal_rates(0, 12)
    data["y"] *= np.linspace(0.8, 1.2, 12)[data["g"]]
    result, limit = fit(model.format(ORAL), data), fit(model.format(EQUAL_RATES), data)
    assert (result.status, result.loglik) == ("ok", pytest.approx(limit.loglik, abs=1e-4))
    assert result.se["ka"] > limit.se["k"]


@pytest.mark.parametrize("seed", range(4))
def test_a_curve_without_a_plateau_diverges_to_a_power_law(fit, seed):
    x = np.repeat([0.01, 0.03, 0.1, 0.3, 1, 3, 10], 2)
    y = 100 - 4 * x - 0.01 * x**3 + np.random.default_rng(seed).normal(0, 0.5, len(x))
    result = fit("y ~ c + (d - c)/(1 + (x/e)^b); b > 0", {"x": x, "y": y}, seed=seed)
    limit, _ = least_squares(lambda d, a, b: d - a * x**b, y, [100, 4, 1])
    assert (result.status, set(result.flagged)) == ("diverged", {"c", "e"})
    assert result.loglik == pytest.approx(limit, abs=1e-4)


@pytest.mark.parametrize("seed", [1, 2])
def test_a_learner_who_never_forgets_diverges_to_counting(fit, seed):
    rng, lead, leads, choices, rewards = np.random.default_rng(seed), 0.0, [], [], []
    for _ in range(150):
        choice = rng.random() < stats.logistic.cdf(lead * abs(lead) / 100)
        reward = rng.random() < (0.7 if choice else 0.4)
        leads, choices, rewards = [*leads, lead], [*choices, 1 + choice], [*rewards, 1 * reward]
        lead += (2 * choice - 1) * (reward - 0.5)
    signed = np.array(leads) * (2 * np.array(choices) - 3)
    limit = optimize.minimize_scalar(lambda b: -stats.logistic.logcdf(b * signed).sum())
    model = "state q[y] = 0.5; y ~ categorical(softmax(beta*q)); next q[y] = q[y] + alpha*(r - q[y]); alpha in [0, 1]"
    result = fit(model, {"y": choices, "r": rewards})
    assert (result.status, result.loglik) == ("diverged", pytest.approx(-limit.fun, abs=2e-4))
    assert result.flagged["beta"] == "runs off to +infinity"


@pytest.mark.parametrize("seed", range(3))
def test_of_merging_exponentials_only_the_height_runs_off(fit, seed):
    data = sharper_than_equal_rates(seed)
    result = fit("y ~ A*(exp(-k1*x) - exp(-k2*x))", data)
    limit, _ = least_squares(lambda a, k: a * data["x"] * np.exp(-k * data["x"]), data["y"], [3, 0.3])
    assert (result.status, result.loglik) == ("diverged", pytest.approx(limit, abs=1e-5))
    assert [name for name, why in result.flagged.items() if "infinity" in why] == ["A"]


def test_a_threshold_that_follows_a_diverging_slope_does_not_run_off(fit):
    data = {"x": [0.038, 0.04, 0.042, 0.044, 0.046], "n": 40, "y": [0, 0, 9, 40, 40]}
    result = fit("y ~ binomial(n, 1 - exp(-(x/a)^b))", data)
    assert [name for name, why in result.flagged.items() if "infinity" in why] == ["b"]


@pytest.mark.parametrize("seed", range(3))
def test_a_skew_normal_diverges_to_a_half_normal(fit, seed):
    y = np.round(5 + np.random.default_rng(seed).exponential(size=25), 3)
    result = fit(SKEW_NORMAL, {"y": y})
    limit = stats.halfnorm.logpdf(y, y.min(), np.sqrt(np.mean((y - y.min()) ** 2))).sum()
    assert (result.status, result.loglik) == ("diverged", pytest.approx(limit, abs=1e-4))
    assert result.flagged["a"] == "runs off to +infinity"


def test_a_maximum_where_a_power_ends_is_on_the_boundary(fit):
    x = np.arange(8.0)
    y = 3 * np.sqrt((x - 0.6).clip(0)) - (x == 0)
    result = fit("y ~ a*(x - c)^p; p in [1.5, 3]", {"x": x, "y": y**3})
    limit, _ = least_squares(lambda a, p: a * x**p, y**3, [20, 1.6])
    assert (result.status, result.loglik) == ("boundary", pytest.approx(limit, abs=1e-5))
    assert "under a root or power" in result.notes[0]


def test_a_sigmoid_of_a_fitted_power_does_not_overflow():
    x, values = np.array([1.0, 2, 4]), {"e": 1.5, "b": 2000, "f": 1e-3}
    expected = stats.norm.logpdf(0, [1, (1.5 / 2) ** 2, (1.5 / 4) ** 2]).sum()
    assert lk.loglik("y ~ normal((1 + (x/e)^b)^-f, 1)", {"x": x, "y": 0}, values) == pytest.approx(expected)


def test_an_error_that_the_profile_belies_is_withheld(fit):
    # The curvature gives an error of 2.2, and the log-likelihood falls by ½ within 0.01.
    result = fit("y ~ custom(-0.1*(a - 1)^2 - 1e8*(a - 1)^4 - (y - m)^2)", {"y": [0]})
    assert result.status == "ok" and math.isnan(result.se["a"]) and "no parabola" in result.notes[0]
    assert result.se["m"] == pytest.approx(0.5**0.5)


def test_a_higher_peak_within_one_error_is_found_without_the_search(fit):
    model = "y ~ custom(-(a - y)^2/2 + 2*exp(-50*(a - 1)^2))"
    best = optimize.minimize_scalar(lambda a: a**2 / 2 - 2 * np.exp(-50 * (a - 1) ** 2), (0.9, 1, 1.1))
    assert fit(model, {"y": [0]}, start={"a": 0}, search=False).loglik == pytest.approx(-best.fun)


def test_a_verdict_does_not_take_the_word_of_a_run_on_a_level_ridge(fit):
    density = fit("y ~ custom(-(y - m)^2 - exp(-a))", {"y": [0]})._fitted.density
    point = np.array([[{"m": 0.0, "a": 18.0}[leaf.name]] for leaf in density.symbols])
    assert judge(density, evaluate(density, point, np.zeros(1, np.int64))).status[0] != OK


@pytest.mark.parametrize("seed", range(4))
def test_tied_values_do_not_hide_the_regular_maximum_of_a_student(fit, seed):
    y = np.round(50 + 1.5 * np.random.default_rng(seed).standard_t(2.5, 40))
    result = fit("y ~ student(df, m, s)", {"y": y}, seed=seed)
    best = optimize.minimize(lambda p: -stats.t.logpdf(y, *p).sum(), [3, 50, 1.5], method="Nelder-Mead", tol=1e-9)
    assert (result.status, result.loglik) == ("ok", pytest.approx(-best.fun, abs=1e-6))


@pytest.mark.parametrize("seed", range(4))
def test_a_short_tail_does_not_hide_the_regular_maximum_of_a_pareto(fit, seed):
    y = stats.genpareto(-0.4, scale=10).rvs(60, random_state=seed)
    result = fit("y ~ custom(-log(s) - (1 + 1/xi)*log(1 + xi*y/s)); s > 0", {"y": y}, seed=seed)
    shape, _, scale = stats.genpareto.fit(y, -0.4, floc=0, scale=10)
    best = stats.genpareto.logpdf(y, shape, 0, scale).sum()
    assert (result.status, result.loglik) == ("ok", pytest.approx(best, abs=1e-5))


def test_a_peak_far_below_plain_points_is_no_fit(fit):
    y = [-1.5, -0.7, -0.1, 0.2, 0.25, 0.3, 0.9, 1.3, 9]
    assert fit("y ~ mixture(w, normal(0, 1), normal(m, s))", {"y": y}).status == "unbounded"


def test_a_rate_is_sized_by_the_typical_wait_and_not_the_shortest(fit):
    y = np.append(np.random.default_rng(0).exponential(2, 50), 1e-6)
    assert 0.05 < fit("y ~ exponential(k)", {"y": y})._fitted.density.space.scale[0, 0] < 5


def test_a_group_gets_the_same_runs_in_any_batch(fit):
    t, rng = np.array([1, 3, 6, 9, 12, 18]), np.random.default_rng(0)
    data = {"id": np.repeat(np.arange(600), 6), "t": np.tile(t, 600), "y": rng.binomial(50, np.tile(0.9 / t**0.5, 600))}
    density = fit("y ~ binomial(50, a*t^-b)", data, by="id")._fitted.density
    assert list(search._rounds(density)) == list(search._rounds(density.of_units(np.arange(2))))


def test_a_search_that_its_budget_ends_says_so(fit, monkeypatch):
    model, data = "y ~ custom(-(a - y)^2/1e4 - (b - y)^2/1e4 + cos(a^2) + cos(b^2))", {"y": [3, 3], "id": [1, 2]}
    monkeypatch.setattr(search, "_ROUND_BUDGET", 1.0)
    monkeypatch.setattr(search, "_WHOLE_BUDGET", 1.0)
    monkeypatch.setattr(search, "_FIRST_BUDGET", 1.0)
    assert "cut short" in " ".join(fit(model, data).notes)
    assert fit(model, data, by="id").table["note"].str.contains("cut short").all()
    assert not fit("y ~ normal(exp(m), 1)", data).notes


def case_of(name, seed):
    (problem,) = (problem for problems in sets().values() for problem in problems if problem.name == name)
    return problem.case(seed)


def drawn(name, seed):
    case = case_of(name, seed)
    return case.problem.text, case.data


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
@pytest.mark.parametrize(
    ("name", "seed", "status"),
    [
        pytest.param("absorption-lag", 7, "ok", id="just beside a rounded kink"),
        pytest.param("inversion-recovery", 332, "ok", id="most runs agree on the second best"),
        pytest.param("light-response", 52, "boundary", id="on the edge of a root"),
        pytest.param("forgetting-power", 78, "unidentified", id="at the far end of a ridge"),
        pytest.param("two-component-floods", 3, "ok", id="behind many runs that crawl into spikes"),
        pytest.param("viral-clearance", 8, "ok", id="at equal rates beside a large factor"),
        pytest.param("competing-risks", 3, "ok", id="a short leap from a spike"),
        pytest.param("determinate-growth", 4, "ok", id="with a root of a minimum at 0"),
        pytest.param("double-slit", 26, "ok", id="with a wave of few cycles as an envelope"),
        pytest.param("contrast-gain", 3, "diverged", id="with a Hessian that underflows"),
        pytest.param("order-parameter", 37, "ok", id="with a threshold written as a divisor"),
        pytest.param("outbreak", 7, "diverged", id="with a mean that underflows"),
        pytest.param("crystallisation", 35, "diverged", id="on a ridge that a long stride loses"),
        pytest.param("turning-trend-years", 27, "ok", id="at the tip of a cone"),
        pytest.param("hidden-reversals", 6, "boundary", id="in a corner that has no value"),
        pytest.param("exponentiated-weibull", 7, "ok", id="far out, where rounding begins to tell"),
        pytest.param("ventriloquism", 51, "unidentified", id="a rounding error away from a valid bound"),
        pytest.param("order-parameter", 36, "ok", id="between two cusps"),
        pytest.param("operational-agonism", 18, "diverged", id="where a power would overflow"),
        pytest.param("independent-channels", 1, "ok", id="with an error that is owed to one that fails"),
        pytest.param("slow-binding", 1004, "failed", id="in the last digits of a difference"),
    ],
)
def test_an_independent_likelihood_bears_the_verdict_out(name, seed, status):
    answer = by_likelier(case := case_of(name, seed))
    assert (answer.status, Judge(case, {"": answer}).miss("")) == (status, None)


def test_the_side_of_a_narrow_valley_at_a_tiny_factor_is_no_spike(fit):
    x = np.linspace(1, 2, 20)
    density = fit("y ~ normal(log(a) + b*x, 0.1); a > 0", {"x": x, "y": x})._fitted.density
    points = np.array([{"a": [1e-30], "b": [1 + 30 * np.log(10) / x.mean() + 0.001]}[p.name] for p in density.symbols])
    assert not spiking(density, evaluate(density, points, np.zeros(1, np.int64))).any()


@pytest.mark.parametrize(
    ("name", "seed", "reasons"),
    [
        ("two-exponentials", 53, {"a": "infinity", "b": "infinity"}),
        ("skew-normal", 5, {"alpha": "+infinity"}),
        ("partial-inhibition", 21, {"top": "-infinity", "ic50": "+infinity"}),
        ("contrast", 52, {"a": "not identified", "b": "infinity"}),
        *(("two-rates", seed, {"beta": "infinity", "gain": "to 0", "loss": "to 0"}) for seed in (1, 5, 6, 10)),
    ],
)
def test_each_parameter_of_a_limit_is_named_for_what_it_does(fit, name, seed, reasons):
    result = fit(*drawn(name, seed))
    assert (result.status, set(result.flagged)) == ("diverged", set(reasons))
    assert all(reasons[name] in why for name, why in result.flagged.items())


def test_a_limit_beyond_the_smallest_numbers_has_diverged(fit):
    result = fit(*drawn("loss-aversion", 20))
    assert (result.status, result.flagged["mu"]) == ("diverged", "shrinks to 0")
    assert "outgrew floating point" in result.notes[0]


def test_a_limit_is_seen_through_the_rounding_of_large_responses(fit):
    x = np.arange(1.0, 21)
    result = fit("y ~ c + V*x/(K + x); K > 0", {"x": x, "y": 1.7e9 + x + 0.02 * x**2})
    assert (result.status, set(result.flagged)) == ("diverged", {"V", "K"})


def test_a_level_profile_is_examined_though_its_curvature_is_plain(fit):
    # The bump is too low to matter.
    model = "y ~ custom(1e-8*exp(-1e7*(a - 1)^2) - (y - m)^2)"
    assert fit(model, {"y": [0]}, start={"a": 1, "m": 0}, search=False).status == "unidentified"


@pytest.mark.parametrize("seed", [0, 1, 2, 4, 5])
def test_the_spike_that_is_weighed_is_the_one_with_the_best_plain_points(fit, seed):
    y = np.append(np.round(np.random.default_rng(seed).normal(size=12), 1), 8)
    assert fit("y ~ mixture(w, normal(0, 1), normal(m, s))", {"y": y}, seed=seed).status == "unbounded"


def test_a_run_that_its_own_error_stopped_far_out_is_never_taken_for_a_maximum(fit, monkeypatch):
    fitted = fit(*drawn("two-rates", 10))._fitted
    runs = fitted.estimates.verdicts.runs
    # Refits ask no more than that a point be regular.
    further = np.geomspace(1, 300, 40) ** np.array([[1], [-1], [-1]])
    along = descend(fitted.density, runs.point * further, np.zeros(40, np.int64))
    assert not quadratic_at(fitted.density, along).regular.any()
    nothing = np.zeros(runs.point.shape, bool)
    monkeypatch.setattr(verdict, "runaways", lambda _, runs: Runaways(runs, *[nothing] * 5, nothing[0]))
    assert judge(fitted.density, runs).status[0] != OK


@pytest.mark.parametrize("seed", [0, 3, 7])
def test_a_shifted_weibull_diverges_to_a_gumbel(fit, seed):
    y = 400 - 15 * np.random.default_rng(seed).gumbel(size=30)
    result, limit = fit("y ~ weibull(k, s, c)", {"y": y}), stats.gumbel_l.logpdf(y, *stats.gumbel_l.fit(y)).sum()
    assert (result.status, result.loglik) == ("diverged", pytest.approx(limit, abs=2e-4))


def test_a_shifted_wald_diverges_to_a_normal(fit):
    samples = [500 - 20 * np.random.default_rng(seed).gamma(6, size=40) for seed in range(15)]
    statuses = {fit("y ~ wald(k, s, c)", {"y": y}).status for y in samples if stats.skew(y) < 0}
    assert statuses == {"diverged"}


@pytest.mark.parametrize("seed", [22, 25])
def test_ties_in_rounded_data_do_not_outdo_two_clear_components(fit, seed):
    rng = np.random.default_rng(seed)
    y = np.round(np.append(rng.normal(10, 1.5, 100), rng.normal(16, 2, 100)))
    result = fit("y ~ mixture(w, normal(a, s), normal(b, u))", {"y": y})
    assert (result.status, result.params["a"], result.params["b"]) == (
        "ok",
        *(pytest.approx(m, abs=0.8) for m in (10, 16)),
    )


def test_a_step_among_close_points_leaves_the_other_errors(fit):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1000, 10_000)
    result = fit("y ~ normal(a + b*(x > k), s)", {"x": x, "y": 0.3 * (x > 612) + rng.normal(size=len(x))})
    assert result.flagged == {"k": "not identified"}
    assert result.se["a"] == pytest.approx(result.params["s"] / (x <= result.params["k"]).sum() ** 0.5)


@pytest.mark.filterwarnings("ignore:Another optimum")
@pytest.mark.parametrize("seed", [6, 10, 14, 22])
def test_the_profile_of_a_breakpoint_agrees_with_a_grid(fit, seed):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(0, 10, 30))
    y = 0.3 * x + 0.5 * (x - 6).clip(0) + 0.5 * rng.normal(size=30)
    result, grid = fit("y ~ a + b*x + c*max(x - k, 0)", {"x": x, "y": y}), np.linspace(x[0] - 0.1, x[-1] + 0.1, 800)
    designs = (np.column_stack([0 * x + 1, x, (x - k).clip(0)]) for k in grid)
    squares = np.array([((design @ np.linalg.lstsq(design, y, rcond=None)[0] - y) ** 2).sum() for design in designs])
    within = grid[squares <= result.sse * (1 + stats.f.ppf(0.95, 1, 26) / 26)]
    ends = result.confint(parameters=["k"]).loc["k", ["lower", "upper"]].tolist()
    assert ends == pytest.approx(within[[0, -1]], abs=0.05)
    beyond = result.likelihood_curve("k", [9.6, 12])["loglik"].iloc[1]
    assert beyond == pytest.approx(stats.norm.logpdf(0, 0, np.sqrt(squares[-1] / 30)) * 30 - 15)


def test_a_knot_at_the_end_of_a_level_stretch_is_unidentified(fit):
    """Only the last row lies beyond the second level's knot, so it fixes only c*(23 - k)."""
    x, g = np.tile(np.arange(24.0), 3), np.repeat(np.arange(3), 24)
    y = 0.15 * np.maximum(x - 12, 0) + np.random.default_rng(11).normal(0, 0.5, 72)
    result = fit("y ~ normal(a[g] + b[g]*x + c[g]*max(x - k[g], 0), 0.5)", {"x": x, "g": g, "y": y})
    assert (result.status, set(result.flagged)) == ("unidentified", {"c[1]", "k[1]"})
    assert 22 <= round(result.params["k[1]"], 5) < 23


@pytest.mark.parametrize("curve", ["c + (d - c)/(1 + (x/e)^b)", "c + (d - c)/(1 + exp(b*(log(x) - e)))"])
def test_the_plateau_that_runs_off_is_named_and_not_its_mirror_image(fit, curve):
    x = np.repeat([0.01, 0.03, 0.1, 0.3, 1, 3, 10], 2)
    for seed in range(1, 7):
        y = 100 - 4 * x**1.2 * (1 + x / 100) + np.random.default_rng(seed).normal(0, 0.1, len(x))
        result = fit(f"y ~ {curve}", {"x": x, "y": y})
        missing = min("cd", key=result.params.get)
        assert (result.status, set(result.flagged)) == ("diverged", {missing, "e"})


def test_a_group_is_fitted_in_its_own_units(fit):
    rng, x, group = np.random.default_rng(0), np.tile(TIMES, 4), np.repeat(np.arange(4), len(TIMES))
    units = np.array([1, 1e-9, 1e6, 1])
    y = 5 * np.exp(-0.2 * x) + rng.normal(0, 0.3, len(x))
    fits = fit("y ~ a*exp(-b*x)", {"x": x / units[group], "y": y * units[group], "id": group}, by="id")
    for index, unit in enumerate(units):
        loglik, found = least_squares(lambda a, b: a * np.exp(-b * TIMES), y[group == index], [5, 0.2])
        assert fits[index].loglik == pytest.approx(loglik - len(TIMES) * math.log(unit))
        best = found.x
        assert (fits[index].status, list(fits[index].params.values())) == ("ok", pytest.approx(best * unit, 1e-5, 0))


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_a_belief_is_not_pushed_to_where_rounding_holds_it():
    answer = by_likelier(case := case_of("hidden-reversals", 25))
    assert answer.loglik == pytest.approx(case.exact(answer.point, answer.loglik), abs=1e-4)


def test_a_few_close_rows_are_a_component_only_if_chance_would_not_give_them(fit):
    model, rng = "y ~ mixture(w, normal(a, s), normal(b, u))", np.random.default_rng(3)
    y = [np.append(rng.normal(0, 1, 50), rng.normal(3, 1, 30)) for _ in range(2)][1]
    found = fit(model, {"y": y}).params
    assert [found["s"], found["u"]] == pytest.approx([1, 1], abs=0.3)
    cluster = rng.normal(9, 0.05, 4)
    found = fit(model, {"y": np.append(y[:50], cluster)}).params
    assert [found["b"], found["u"]] == pytest.approx([cluster.mean(), cluster.std()], rel=1e-3)


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
@pytest.mark.parametrize(
    ("name", "data_seed"),
    [
        pytest.param("surface-reaction", 21, id="runs still find new maxima between poles"),
        pytest.param("inversion-recovery", 203, id="most runs end on one side of a kink"),
        pytest.param("two-failure-modes", 211, id="the leader turns out to be a spike"),
        pytest.param("hidden-reversals", 16, id="rounding hides every loss"),
    ],
)
def test_two_seeds_agree_and_are_borne_out(name, data_seed):
    case = case_of(name, data_seed)
    answers = {str(seed): by_likelier(case, seed=seed) for seed in (0, 1)}
    assert [Judge(case, answers).miss(seed) for seed in answers] == [None, None]
    assert answers["0"].status == answers["1"].status


@pytest.mark.parametrize("lead", [3e4, 5e4])
def test_a_gain_far_out_is_a_limit_though_no_run_can_follow_it(monkeypatch, lead):
    monkeypatch.setattr(ridges, "_STRIDES", ())
    start = {"a": 0.40715, "t0": -lead, "k": 1 / (lead + 20.2), "n": 0.2515 * lead}
    with pytest.warns(lk.FitWarning):
        assert "t0" in lk.fit(*drawn("crystallisation", 35), start=start, search=False).flagged


def test_scans_cannot_vouch_for_a_product_of_waves(fit):
    assert "cut short" in " ".join(fit(*drawn("double-slit", 53)).notes)


def omori(seed):
    """Counts that fall, or rise, about as an exponential does; and the log-likelihood of that limit."""
    rng, t = np.random.default_rng(seed), np.arange(1, 31.0)
    y = rng.poisson(rng.uniform(3, 8) * (1 + t / rng.uniform(5, 50)) ** -0.5)
    limit = optimize.minimize(lambda p: -stats.poisson.logpmf(y, np.exp(p[0] + p[1] * t)).sum(), [1, 0])
    return {"t": t, "y": y}, -limit.fun


@pytest.mark.parametrize("seed", [0, 1, 3, 65, 90])
def test_what_keeps_pace_with_an_overflowed_parameter_runs_off_too(fit, seed):
    data, limit = omori(seed)
    result = fit("y ~ poisson(K/(t + c)^p); c > 0", data)
    assert (result.status, set(result.flagged)) == ("diverged", {"K", "c", "p"})
    assert limit - 0.02 < result.loglik < limit


@pytest.mark.parametrize("seed", [0, 27, 33, 39])
def test_a_faint_maximum_far_out_is_no_limit(fit, seed):
    x = np.arange(1, 41.0)
    y = 300 + 500 * ((x + 15) / 16) ** -2 + np.random.default_rng(seed).normal(0, 30, 40)
    result = fit("y ~ c + a*(x + d)^-b", {"x": x, "y": y})
    assert result.loglik > least_squares(lambda c, a, k: c + a * np.exp(-k * x), y, [300, 500, 0.1])[0] + 0.005
    assert (result.status, set(result.flagged)) == ("unidentified", {"a"})


def test_a_slope_that_no_probe_can_follow_is_no_maximum(fit):
    rng = np.random.default_rng(25)
    p, gain = rng.choice([0.1, 0.25, 0.5, 0.75, 0.9], 80), rng.choice([20, 40, 60, 80, 100.0], 80)
    sure = np.maximum(np.round(gain * p * rng.uniform(0.4, 1.4, 80)), 1)
    worth = np.exp(-((-np.log(p)) ** 0.7)) * gain**0.85 - sure**0.85
    y = 1 * (rng.random(80) < special.expit(rng.choice([0.5, 2, 5]) * worth))
    model = "y ~ bernoulli(logistic(th*(exp(-d*(-log(p))^gm)*gain^a - sure^a)))"
    data = {"p": p, "gain": gain, "sure": sure, "y": y}
    assert (np.diff([fit(f"{model}; a = {a}", data).loglik for a in (4, 8, 16)]) > 0.01).all()
    assert {fit(model, data, seed=seed).status for seed in range(6)} <= {"diverged", "failed"}


@pytest.mark.parametrize("seed", [3, 12])
def test_the_spike_of_a_shifted_gamma_is_at_the_least_value(fit, seed):
    rng = np.random.default_rng(seed)
    y = 0.3 + rng.gamma(rng.uniform(1.2, 4), 0.1, 25)
    result = fit("y ~ gamma(a, b, c)", {"y": y})
    assert (result.status, list(result.flagged), result.params["c"]) == ("unbounded", ["c"], pytest.approx(y.min()))


def test_a_cusp_on_an_edge_is_on_the_boundary(fit):
    """With a start that can touch a threshold, the density has a cusp wherever t0 + st0 is a response time."""
    model = "(rt, upper) ~ wiener(1.4, 1.6, t0, w, sv=1, sw=sw, st0=st0)"
    data = lk.simulate(model, 30, {"t0": 0.4, "w": 0.55, "sw": 0.89, "st0": 0.2}, seed=11)
    result = fit(model, data, start={"t0": 0.436, "w": 0.5726, "sw": 0.85, "st0": 0.29}, search=False)
    t0, w, sw, st0 = (result.params[name] for name in ("t0", "w", "sw", "st0"))
    assert (w + sw / 2, np.abs(data.rt - t0 - st0).min()) == pytest.approx((1, 0), abs=1e-5)
    assert (result.status, set(result.flagged)) == ("boundary", {"w", "sw"})


def test_an_ex_gaussian_without_skew_is_a_normal_in_any_batch(fit):
    y = np.random.default_rng(0).normal(500, 50, (40, 60)).round()
    y = y[stats.skew(y, axis=1) < -0.05]
    fits = fit("y ~ exgaussian(mu, sigma, tau)", {"y": y.ravel(), "id": np.arange(len(y)).repeat(60)}, by="id")
    for index, own in enumerate(y):
        assert (fits[index].status, fits[index].params["tau"]) == ("boundary", 0)
        assert fits[index].se["mu"] == pytest.approx(own.std() / math.sqrt(60), rel=1e-4)


@pytest.mark.parametrize("seed", [410, 420])
def test_rows_that_rounding_puts_in_line_are_no_component(fit, seed):
    model, data = drawn("contaminated-line", seed)
    found = fit(model, data).params
    assert (data["y"] % 1 == 0).all() and min(found["s1"], found["s2"]) > 1
    unrounded = data["y"] + np.random.default_rng(0).uniform(-0.5, 0.5, count := len(data["y"]))
    both = {"x": np.tile(data["x"], 2), "y": np.append(data["y"], unrounded), "id": np.repeat([0, 1], count)}
    assert fit(model, both, by="id")[0].params["w"] == pytest.approx(found["w"], abs=1e-4)


@pytest.mark.parametrize(
    "y", [[0, 5, 61, 86, 100, 100, 100, 100], [0, 5, 2, 17, 29, 33, 36, 38], [2, 0, 0, 56, 90, 100, 100, 100]]
)
def test_a_small_power_does_not_magnify_the_rounding_of_a_threshold(fit, y):
    x, y = np.arange(10.0, 90, 10), np.array(y)
    starts = [(50, threshold - 0.1, 0.1) for threshold in x[:5]]
    best = max(least_squares(lambda g, c, p: g * np.maximum(x - c, 0) ** abs(p), y, start)[0] for start in starts)
    result = fit("y ~ normal(g*max(x - c, 0)^p, s); p > 0", {"x": x, "y": y})
    assert (result.status, result.loglik) == ("ok", pytest.approx(best, abs=1e-4))


def test_a_limit_that_ordinary_values_all_but_reach_is_a_limit(fit):
    gain, loss = (x.ravel() for x in np.meshgrid([10, 20, 30, 40], [5, 10, 15, 20]))
    model = "y ~ bernoulli(logistic(m*(gain^r - l*loss^r))); m > 0; l > 0; r in [0, 2]"
    result = fit(model, {"gain": gain, "loss": loss, "y": gain > 1.8 * loss})
    assert (result.status, result.flagged["m"]) == ("diverged", "runs off to +infinity")
    model = "k ~ binomial(10, g + (1 - g - l)*Phi((x - m)/s)); g in [0, 0.5]; l in [0, 0.5]; s > 0"
    result = fit(model, {"x": np.arange(-3, 4), "k": [1, 0, 0, 3, 10, 10, 10]})
    assert (result.status, result.flagged["s"]) == ("diverged", "shrinks to 0")


def test_an_onset_before_the_first_row_is_found(fit):
    model, data = drawn("sunspot-cycle-years", 6)
    year, start = data["year"], case_of("sunspot-cycle-years", 6).truth
    best = least_squares(lambda a, t, b: a * (year - t) ** 3 / (np.exp(((year - t) / b) ** 2) - 0.71), data["y"], start)
    assert fit(model, data).loglik == pytest.approx(best[0], abs=1e-6)


def test_a_bound_that_rounding_keeps_a_run_from_is_the_boundary(fit):
    model, data = drawn("subexponential-onset", 5)
    result, limit = fit(model, data), fit("y ~ negbinomial(r*c0*exp(r*t), size)", data)
    assert (result.status, result.loglik) == ("boundary", pytest.approx(limit.loglik, abs=1e-4))
    assert "upper bound, 1." in result.notes[0]


def test_a_path_that_rounding_holds_back_has_not_settled(fit):
    """Johnson's S_U tends to a lognormal here."""
    model, data = drawn("johnson-returns", 12)
    result, limit = fit(model, data), fit("y ~ lognormal(mu, sigma, shift)", {"y": -data["y"]})
    assert (result.status, result.loglik) == ("diverged", pytest.approx(limit.loglik, abs=1e-4))


def test_a_faint_peak_on_the_way_into_a_spike_is_no_component(fit):
    found = fit(*drawn("express-saccades", 4)).params
    assert min(found["s0"], found["s"]) > 0.02


def test_a_value_does_not_rest_on_the_rounding_of_huge_terms_that_cancel(fit):
    rng = np.random.default_rng(266)
    p, gain = rng.uniform(0.05, 0.95, 80).round(2), rng.uniform(10, 100, 80).round()
    sure = np.maximum(np.round(gain * p * rng.uniform(0.3, 1.6, 80)), 1)
    worth = np.exp(-((-np.log(p)) ** 0.7)) * gain**0.85 - sure**0.85
    y = 1 * (rng.random(80) < special.expit(rng.choice([0.3, 1, 2]) * worth))
    model = "y ~ bernoulli(logistic(th*(exp(-d*(-log(p))^gm)*gain^a - sure^a)))"
    start = {"th": 1.5692745894233799e-94, "d": 58.3487846348386, "gm": 0.7241630316772721, "a": 61.80256183945605}
    result = fit(model, {"p": p, "gain": gain, "sure": sure, "y": y}, start=start, search=False)
    with mpmath.workdps(60):
        th, d, gm, a = (mpmath.mpf(result.params[name]) for name in start)
        rows = zip(p.tolist(), gain.tolist(), sure.tolist(), strict=True)
        logits = [th * (mpmath.exp(-d * (-mpmath.log(x)) ** gm) * high**a - low**a) for x, high, low in rows]
    assert result.loglik == pytest.approx(special.log_expit((2 * y - 1) * np.array(logits, float)).sum(), abs=1e-3)


def test_a_spread_that_has_reached_zero_under_a_link_has_diverged(fit):
    data = {"x": np.arange(1.0, 8), "y": [9, 11, 11, 8, 20, 19, 20]}
    result = fit("y ~ binomial(20, 0.5 + (0.5 - l)*Phi((x - m)/s)); s > 0; l in [0, 0.1]", data)
    assert (result.status, result.flagged["s"]) == ("diverged", "shrinks to 0")
    assert result.loglik == pytest.approx(stats.binom.logpmf(data["y"], 20, [0.5] * 4 + [59 / 60] * 3).sum())


def test_the_step_of_rounded_data_need_not_be_a_decimal_place(fit):
    y = 5 * np.random.default_rng(0).integers(20, size=30) + 0.5
    assert fit("y ~ student(df, m, s)", {"y": y})._fitted.density.space.grain.max() == pytest.approx(5)


def test_a_ridge_that_ends_in_overflow_is_no_spike(fit):
    t, y = np.linspace(0, 9.63, 8), np.array([0.038, 0.089, 0.094, 0.066, 0.16, 0.171, 0.275, 0.414])
    result = fit("y ~ normal(y0 + A*exp(-exp(mu*exp(1)/A*(lag - t) + 1)), s); A > 0; mu > 0", {"t": t, "y": y})
    designs = (np.column_stack([0 * t + 1, np.exp(rate * t)]) for rate in np.linspace(0.05, 1, 1000))
    squares = min(np.linalg.lstsq(design, y, rcond=None)[1][0] for design in designs)
    assert result.status == "diverged"
    assert result.loglik == pytest.approx(-4 * (1 + np.log(2 * np.pi * squares / 8)), abs=0.01)


def test_a_consistent_chooser_has_diverged_though_lapses_are_allowed(fit):
    rng = np.random.default_rng(0)
    amount, delay = rng.uniform(21, 80, 1000).round(), rng.choice([1, 7, 14, 30, 90, 180], 1000)
    data = {"id": np.arange(20).repeat(50), "a": amount, "d": delay, "y": 1 * (amount / (1 + 0.03 * delay) > 20)}
    model = "y ~ bernoulli(e/2 + (1 - e)*logistic(b*(a/(1 + k*d)^s - 20))); k > 0; b > 0; s in [0.1, 3]; e in [0, 0.3]"
    fits = fit(model, data, by="id")
    for flagged in (fits[number].flagged for number in range(20)):
        assert [name for name, reason in flagged.items() if "infinity" in reason] == ["b"]


def test_beside_a_runaway_an_error_that_the_profile_belies_is_withheld(fit):
    data = {
        "t": [0.1, 0.2, 0.3, 0.45, 0.6, 0.9, 1.5, 2.5],
        "y": [0.368, 0.022, -0.129, 0.74, 1.173, 1.462, 0.902, 1.082],
    }
    result = fit("y ~ normal(top*(1 - exp(-b*max(t - onset, 0))), s); b > 0", data)
    assert (result.status, np.isnan(result.se["onset"])) == ("diverged", True)
    assert result.se["top"] == pytest.approx(result.params["s"] / 2, rel=1e-3)


def test_hills_curve_does_not_overflow():
    x, y = np.array([0.0, 8, 32, 100]), [3, 2, 11, 14]
    found = lk.loglik("y ~ poisson(b + r*x^n/(x^n + c^n))", {"x": x, "y": y}, {"b": 2, "r": 10, "c": 20, "n": 500})
    assert found == pytest.approx(stats.poisson.logpmf(y, [2, 2, 12, 12]).sum())


def test_a_negative_base_still_has_a_whole_power():
    x, y = np.array([-3.0, -1, 2]), [0.7, 0.2, 0.5]
    found = lk.loglik("y ~ normal(x^n/(x^n + c^n), 1)", {"x": x, "y": y}, {"n": 2, "c": 2})
    assert found == pytest.approx(stats.norm.logpdf(y, x**2 / (x**2 + 4)).sum())


def test_rates_that_merge_have_no_errors(fit):
    t = np.linspace(0, 6, 25)
    y = (1 + 4 * t + t**2) * np.exp(-1.2 * t) + np.random.default_rng(0).normal(0, 0.05, 25)
    result = fit("y ~ normal(p*exp(-k*t) + q*exp(-h*t), s)", {"t": t, "y": y})
    assert result.status == "diverged"
    assert [name for name, error in result.se.items() if not np.isnan(error)] == ["s"]


def _benchmark_fit(fit, name, seed):
    case = case_of(name, seed)
    return fit(case.problem.text, case.data)


def test_a_parameter_that_grows_as_a_log_is_named(fit):
    # Johnson's SU tends to a lognormal as its scale vanishes, with g = -d log(scale) + a constant.
    assert set(_benchmark_fit(fit, "johnson-returns", 12).flagged) == {"scale", "g"}
    # Here s only creeps up to 1.
    assert set(_benchmark_fit(fit, "supersaturation", 11).flagged) == {"h"}


def test_an_error_far_wider_than_the_bounds_is_tested_too(fit):
    result = _benchmark_fit(fit, "win-stay-and-learning", 11)
    assert not result.se["alpha"] > 1


def test_an_error_that_reaches_a_divisors_zero_is_tested(fit):
    """The fast term serves the first row alone, so its time and its share go to their limits together."""
    found = fit(*drawn("fluorescence-correlation", 503))
    assert "tt" in found.flagged and np.isnan(found.se["f"])


@pytest.mark.parametrize(
    ("name", "seed", "loose"), [("independent-channels", 1, "l2"), ("attentional-blink", 503, "depth")]
)
def test_an_error_is_withheld_if_a_side_stays_level_or_no_move_could_bear_it_out(fit, name, seed, loose):
    assert np.isnan(fit(*drawn(name, seed)).se[loose])


@pytest.mark.parametrize("ratio", [0.6, 0.82, 2.5])
@pytest.mark.parametrize(
    ("chance", "steep"),
    [
        ("logistic(mu*(gain^rho - lam*loss^rho))", "mu"),
        ("Phi((gain^rho - lam*loss^rho)/s)", "s"),
        ("1 - exp(-(gain/loss/a)^b)", "b"),
    ],
)
def test_gambles_that_a_nonlinear_rule_separates_diverge(fit, chance, steep, ratio):
    gain, loss = (x.ravel() for x in np.meshgrid(np.arange(10.0, 41, 4), np.arange(5.0, 21, 2)))
    found = fit(f"y ~ bernoulli({chance})", {"gain": gain, "loss": loss, "y": gain > ratio * loss})
    assert (found.status, found.loglik) == ("diverged", pytest.approx(0, abs=1e-6))
    assert found.flagged[steep] != "not identified"


@pytest.mark.parametrize("seed", range(12))
def test_equal_rates_are_approached_after_a_lag(fit, seed):
    x = np.array([0, 0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 24])

    def curve(d, k, lag, power=1.0):
        return d * (k * np.maximum(x - lag, 0)) ** power * np.exp(-k * np.maximum(x - lag, 0))

    y = curve(13, 0.3, 0.3, 1.15) + np.random.default_rng(seed).normal(0, 0.15, 12)
    found = fit("y ~ normal(d*ka/(ka - ke)*(exp(-ke*u) - exp(-ka*u)), s); u = max(x - lag, 0)", {"x": x, "y": y})
    assert found.status == "ok" and found.loglik > least_squares(curve, y, [13, 0.3, 0.4])[0] - 1e-4


@pytest.mark.parametrize("seed", range(8))
def test_an_onset_that_trades_off_with_an_amplitude_is_unidentified(fit, seed):
    t = np.linspace(0, 10, 200)
    y = np.sin(11 * t + 1) * (t > 3.65) * np.exp(3.65 - t) + np.random.default_rng(seed).normal(0.1, 0.14, 200)
    found = fit("y ~ normal(c + a*sin(w*t + p)*(t > onset)*exp(-(t - onset)/tau), s)", {"t": t, "y": y})
    assert found.status == "unidentified" and "onset" in found.flagged


def test_a_few_levels_with_waves_of_their_own_are_searched_apart(fit):
    widths, centres = np.array([9, 8.8, 8.7, 7, 8.6]), np.array([94.7, 101.5, 104.8, 92.9, 99.7])
    level, x = np.arange(5).repeat(61), np.tile(np.linspace(80, 120, 61), 5)
    squared = widths[level] ** 2 + (x - centres[level]) ** 2
    p = 0.04 + 0.9 * widths[level] ** 2 / squared * np.sin(np.sqrt(squared) / 2) ** 2
    y = np.random.default_rng(0).binomial(50, p)
    model = "y ~ binomial(50, c + a*w[id]^2/r*sin(sqrt(r)/2)^2); r = w[id]^2 + (x - m[id])^2"
    assert fit(model, {"id": level, "x": x, "y": y}).loglik > stats.binom.logpmf(y, 50, p).sum()


def test_scans_cannot_vouch_for_a_wave_within_a_wave(fit):
    t = np.linspace(0, 1, 100)
    y = np.sin(2 * np.pi * 3 * t + np.sin(2 * np.pi * t)) + np.random.default_rng(0).normal(0, 0.1, 100)
    assert "cut short" in " ".join(fit("y ~ a*sin(2*pi*f*t + b*sin(2*pi*g*t) + p)", {"t": t, "y": y}).notes)


@pytest.mark.parametrize("seed", [9, 10, 11])
def test_a_maximum_is_probed_along_a_valley_whose_sides_have_no_value(fit, seed):
    """Baranyi's curve short of its plateau, whose best fit may need three parameters to cancel in six digits."""
    t = np.linspace(0, 22, 13)

    @np.errstate(invalid="ignore")
    def curve(y0, mu, h0, top):
        grown = 1 + np.exp(-h0) * np.expm1(mu * t)
        return y0 + np.log(grown) - np.log1p((grown - 1) * np.exp(y0 - top))

    y = curve(6.8, 0.62, 3.3, 21) + np.random.default_rng(seed).normal(0, 0.3, 13)
    model = "y ~ normal(y0 + mu*(t + lag/mu) - log(1 + (exp(mu*t + lag) - 1)/exp(top - y0)), s)"
    found = fit(model + "; lag = log(exp(-mu*t) + exp(-h0) - exp(-mu*t - h0))", {"t": t, "y": y})
    assert found.status == "ok" and found.loglik > least_squares(curve, y, [6.8, 0.62, 3.3, 21])[0] - 1e-4
    there = curve(*(found.params[name] for name in ("y0", "mu", "h0", "top")))
    assert found.loglik == pytest.approx(stats.norm.logpdf(y, there, found.params["s"]).sum(), abs=1e-4)
