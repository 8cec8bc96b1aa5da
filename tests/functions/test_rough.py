"""Stepped and noisy functions, against the smooth likelihoods that they stand for."""

import pickle

import numpy as np
import pytest
from functions.logliks import CEILING, binomial, normal
from scipy import integrate, optimize, special, stats

import likelier as lk

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")

Y = np.random.default_rng(0).normal(3, 2, 49)
MEAN, SD, ERRORS = Y.mean(), Y.std(), Y.std() / np.sqrt([49, 98])


def fitted(function, start, data, bounds=None, **options):
    return lk.fit(lk.Model.from_function(function, start, bounds=bounds), data, **options)


def rounded(mean, sd, y):
    return normal(y, mean, sd).round(2)


def values(mapping, names):
    return np.array([mapping[name] for name in names])


def ends(fit, names):
    return fit.confint().loc[list(names), ["lower", "upper"]].to_numpy()


def assert_alike(fit, exact, share):
    """Within this share of a standard error. An interval's ends lie two of them out."""
    names = list(fit.params)
    errors = values(exact.se, names)
    assert fit.status == exact.status
    assert np.abs((values(fit.params, names) - values(exact.params, names)) / errors).max() < share
    assert values(fit.se, names) == pytest.approx(errors, rel=share)
    assert np.abs((ends(fit, names) - ends(exact, names)) / errors[:, None]).max() < 2 * share


@pytest.mark.parametrize(("size", "draws", "share"), [(1, 200, 0.4), (2, 2000, 0.15), (2, 20_000, 0.05), (5, 500, 0.2)])
def test_a_simulated_probit_is_fitted_like_the_exact_one_in_a_few_thousand_calls(size, draws, share):
    rng, calls = np.random.default_rng(size), []
    x = np.column_stack([np.ones(20), rng.normal(0.5, 1, (20, size - 1))])
    data = {f"x{i}": x[:, i] for i in range(size)} | {"k": rng.binomial(20, special.ndtr(x @ rng.normal(0, 0.3, size)))}
    # One draw from each slice of the distribution leaves the steps, but no shift of the whole surface.
    noise = special.ndtri((np.arange(draws) + rng.random(draws)) / draws)

    def simulated(params, data):
        calls.append(1)
        return binomial(data.k, 20, np.searchsorted(noise, x @ np.array(params)) / draws)

    fit = fitted(simulated, {f"b{i}": 0 for i in range(size)}, data)
    assert len(calls) < 1500 * size
    assert_alike(fit, lk.fit(f"k ~ binomial(20, Phi({' + '.join(f'b{i}*x{i}' for i in range(size))}))", data), share)


@pytest.mark.parametrize("seed", range(4))
def test_far_too_few_draws_show_as_a_large_roughness_and_not_as_tiny_errors(seed):
    x, draws = np.linspace(-3, 5, 9), np.random.default_rng(seed).normal(size=200)
    data = {"x": x, "k": np.rint(1000 * (0.05 + 0.9 * special.ndtr((x - 1) / 1.4)))}

    def simulated(m, s, lapse, x, k):
        return binomial(k, 1000, lapse + (1 - 2 * lapse) * (m + s * draws < x[:, None]).mean(axis=1))

    fit = fitted(simulated, {"m": 0.2, "s": 1, "lapse": 0.1}, data, {"s": (0, 5), "lapse": (0, 0.5)})
    exact = lk.fit("k ~ binomial(1000, lapse + (1 - 2*lapse)*Phi((x - m)/s))", data)
    assert "other draws" in fit.notes[-1]
    # A noise above ½ hides the fall that an error stands for.
    assert fit.se["m"] == pytest.approx(np.nan if seed == 1 else exact.se["m"], rel=0.4, nan_ok=True)


@pytest.mark.parametrize(("digits", "unit"), [(0, 1), (1, 1), (2, 1), (4, 1), (2, 1e4), (2, 1e-4)])
def test_a_rounded_total_has_the_closed_forms_and_its_roughness_is_that_of_rounding(digits, unit):
    fit = fitted(lambda mean, sd, y: normal(y, mean, sd).sum().round(digits), {"mean": 0, "sd": 1}, {"y": Y * unit})
    assert fit.status == "ok"
    assert list(fit.params.values()) == pytest.approx([MEAN * unit, SD * unit], abs=0.1 * ERRORS[1] * unit)
    assert list(fit.se.values()) == pytest.approx(ERRORS * unit, rel=0.12)
    assert float(fit.notes[0].split("about ")[1].split()[0]) == pytest.approx(10.0**-digits / 12**0.5, rel=0.45)


@pytest.mark.parametrize(("seed", "digits"), [(0, 1), (0, 3), (3, 1), (4, 1)])
def test_the_wall_beside_an_sd_from_six_rows_passes_for_neither_noise_nor_curvature(seed, digits):
    y = np.random.default_rng(seed).normal(3, 2, 6)
    start, bounds = {"mean": 0, "sd": 1}, {"sd": (0, None)}
    fit = fitted(lambda mean, sd, y: normal(y, mean, sd).sum().round(digits), start, {"y": y}, bounds)
    assert fit.se["sd"] == pytest.approx(y.std() / 12**0.5, rel=0.1)
    assert float(fit.notes[0].split("about ")[1].split()[0]) == pytest.approx(10.0**-digits / 12**0.5, rel=0.45)


@pytest.mark.parametrize(("shift", "rows"), [(1000, 49), (0, 20_000)])
def test_single_precision_gives_the_closed_forms(shift, rows):
    y = np.random.default_rng(0).normal(3 + shift, 2, rows)

    def single(mean, sd, y):
        return (-0.5 * ((y.astype("f4") - np.float32(mean)) / np.float32(sd)) ** 2 - np.log(np.float32(sd))).sum()

    fit, half = fitted(single, {"mean": shift, "sd": 1}, {"y": y}), y.std() * np.expm1(3.8415 / rows) ** 0.5
    assert list(fit.se.values()) == pytest.approx(y.std() / np.sqrt([rows, 2 * rows]), rel=0.01)
    assert ends(fit, ["mean"])[0] - y.mean() == pytest.approx([-half, half], rel=0.01)


def test_a_loose_solver_is_fitted_like_the_solution():
    t = np.linspace(0.5, 12, 20)
    data = {"t": t, "y": 10 / (1 + 19 * np.exp(-0.9 * t)) + np.random.default_rng(0).normal(0, 0.3, 20)}

    def solved(r, top, t, y):
        path = integrate.solve_ivp(lambda _, u: r * u * (1 - u / top), (0, 12), [0.5], "LSODA", t, rtol=1e-3)
        return normal(y, path.y[0], 0.3)

    fit = fitted(solved, {"r": 0.5, "top": 8}, data, {"r": (0.01, 5), "top": (1, 50)})
    assert_alike(fit, lk.fit("y ~ normal(top/(1 + (2*top - 1)*exp(-r*t)), 0.3)", data, start=dict(fit.params)), 0.1)


TIMES = np.linspace(0.5, 12, 20)


def test_a_solver_that_is_smooth_at_a_mild_start_is_found_rough_at_the_maximum():
    y = 12 / 0.95 * (np.exp(-0.25 * TIMES) - np.exp(-1.2 * TIMES)) + np.random.default_rng(6).normal(0, 0.1, 20)

    def solved(ka, ke, y):
        slopes = np.array([[-ka, 0], [ka, -ke]])
        path = integrate.solve_ivp(lambda _, u: slopes @ u, (0, 12), [10, 0], "RK23", TIMES, rtol=0.01)
        return normal(y, path.y[1], 0.1)

    def curve(t, ka, ke):
        return 10 * ka / (ka - ke) * (np.exp(-ke * t) - np.exp(-ka * t))

    fit = fitted(solved, {"ka": 0.05, "ke": 0.02}, {"y": y}, {"ka": (0.01, 4), "ke": (0.01, 2)})
    covariance = optimize.curve_fit(curve, TIMES, y, [1.2, 0.25], np.full(20, 0.1), absolute_sigma=True)[1]
    assert "is rough" in fit.notes[0]
    assert list(fit.se.values()) == pytest.approx(covariance.diagonal() ** 0.5, rel=0.1)


@pytest.mark.parametrize(("rtol", "is_off"), [(1e-2, True), (1e-5, False)])
def test_a_solver_whose_error_shifts_the_estimates_is_told_by_its_rare_jumps(rtol, is_off):
    def solved(rate, first, y):
        path = integrate.solve_ivp(lambda _, u: -rate * u, (0, 12), [first], "RK23", TIMES, rtol=rtol)
        return normal(y, path.y[0], 0.05)

    fit = fitted(solved, {"rate": 0.3, "first": 8}, {"y": 10 * np.exp(-0.5 * TIMES)}, search=False)
    assert (abs(fit.params["rate"] - 0.5) > fit.se["rate"]) == is_off
    assert any("tighten it" in note for note in fit.notes) == is_off


# The best point lies against a jump; or on a smooth stretch among jumps, far from the solution's maximum. In the
# last case that is 2.3 standard errors away, and the jumps that show it are not close by.
@pytest.mark.parametrize(("seed", "rate"), [(0, 0.9), (5, 0.9), (0, 1.08), (1, 1.2), (6, 0.7)])
def test_an_unstable_solver_soon_fails_and_says_why(seed, rate):
    calls = []

    def solved(r, top, y):
        calls.append(1)
        path = integrate.solve_ivp(lambda _, u: r * u * (1 - u / top), (0, 12), [0.5], "RK45", TIMES, rtol=0.05)
        return normal(y, path.y[0], 0.2) if path.success else np.nan

    y = 10 / (1 + 19 * np.exp(-rate * TIMES)) + np.random.default_rng(seed).normal(0, 0.2, 20)
    fit = fitted(solved, {"r": 0.5, "top": 8}, {"y": y}, {"r": (0.01, 4), "top": (0.01, 30)})
    assert fit.status == "failed" and len(calls) < 10_000
    assert "jumps too much" in fit.notes[0] and "tighten the tolerance" in fit.notes[0]


@pytest.mark.parametrize("slope", [0, 1e6])
@pytest.mark.parametrize("distance", [1.5, 4])
def test_a_penalty_beside_the_maximum_is_no_solvers_jump(slope, distance):
    def penalised(mean, y):
        return normal(y, mean, SD).sum() if mean < MEAN + distance * ERRORS[0] else -1e6 - slope * mean

    fit = fitted(penalised, {"mean": 1}, {"y": Y})
    assert not fit.notes
    assert fit.se["mean"] == pytest.approx(ERRORS[0], rel=1e-6)


@pytest.mark.parametrize("gap", [-0.1, 0.1])
def test_a_high_jump_at_a_fixed_value_is_the_models_own(gap):
    def stepped(mean, sd, y):
        return normal(y, mean, sd).sum() - 20 * (mean > MEAN + gap) - 20 * (mean > MEAN + 1.2)

    fit = fitted(stepped, {"mean": 1, "sd": 1}, {"y": Y})
    assert (fit.status, fit.params["mean"]) == ("ok", pytest.approx(MEAN + min(gap, 0), abs=1e-5))


def test_the_notes_survive_a_function_that_fails_where_the_fit_never_called_it():
    known = {"sd": SD}
    fit = fitted(lambda mean, y: normal(y, mean, known["sd"]), {"mean": 1}, {"y": Y})
    known.clear()
    assert not fit.notes


def test_the_descent_that_tests_for_roughness_is_not_paid_for_twice():
    points = []

    def smooth(mean, sd, y):
        points.append((mean, sd))
        return normal(y, mean, sd)

    fitted(smooth, {"mean": 0, "sd": 1}, {"y": Y}, search=False)
    assert len(points) < len(set(points)) + 10


@pytest.mark.parametrize(
    ("seed", "count", "withheld"),
    [(3, 500, 3), (9, 500, 3), (102, 200, 3), (105, 200, 3), (2, 2000, 0), (4, 20_000, 0)],
)
def test_an_error_in_a_bent_valley_is_near_the_smooth_functions_or_withheld(seed, count, withheld):
    rng, edges = np.random.default_rng(seed), np.append(np.linspace(0.35, 1, 11), [1.2, 1.5])
    k = np.bincount(np.searchsorted(edges, 0.2 + rng.wald(0.4, 1.44, 400)), minlength=14)
    squares, uniform = rng.normal(size=count) ** 2, rng.random(count)

    def binned(shares):
        return k * np.log(1e-4 + np.diff(shares, prepend=0, append=1))

    def simulated(v, a, t0, k):
        # Michael, Schucany and Haas's draws from the Wald distribution, as multiples of its mean.
        w = squares / (2 * a * v)
        x = 1 + w - np.sqrt(w * (w + 2))
        return binned(np.searchsorted(np.sort(np.where(uniform <= 1 / (1 + x), x, 1 / x) * a / v), edges - t0) / count)

    def smooth(point):
        v, a, t0 = point
        return -binned(stats.invgauss.cdf(edges, 1 / (a * v), t0, a * a)).sum()

    top, steps = optimize.fmin(smooth, [3, 1.2, 0.2], xtol=1e-7, disp=False), 1e-4 * np.eye(3)
    bends = [
        [smooth(top + g + h) - smooth(top + g - h) - smooth(top - g + h) + smooth(top - g - h) for g in steps]
        for h in steps
    ]
    bounds = {"v": (0.1, 20), "a": (0.1, 10), "t0": (-1, 1)}
    fit = fitted(simulated, {"v": 2, "a": 1, "t0": 0.1}, {"k": k}, bounds)
    ratios = values(fit.se, bounds) / np.sqrt(np.linalg.inv(np.array(bends) / 4e-8).diagonal())
    assert np.isnan(ratios).sum() == withheld
    assert ratios[~np.isnan(ratios)] == pytest.approx(1, abs=0.25)
    assert ("bears out no standard error" in fit.notes[0]) == np.isnan(ratios).any()


def test_a_peak_that_the_noise_hides_is_not_called_unidentified():
    # Within its bounds the smooth log-likelihood falls by 3 at most.
    def noisy(mean, y):
        return -3 * mean**2 + np.random.default_rng(int(5e4 * (mean + 1))).normal(0, 4)

    fit = fitted(noisy, {"mean": 0.3}, {"y": Y}, {"mean": (-1, 1)})
    assert fit.status == "failed" and "noise hides whether the data identify mean" in fit.notes[0]


def test_nearly_collinear_parameters_keep_their_errors():
    x = 2000 + np.arange(49) / 10
    fit = fitted(lambda a, b, sd, y: rounded(a + b * x, sd, y), {"a": 0, "b": 1, "sd": 1}, {"y": Y + x})
    line = stats.linregress(x, Y + x)
    assert fit.params["b"] == pytest.approx(line.slope, abs=0.05 * line.stderr)
    assert fit.se["b"] == pytest.approx(line.stderr * (47 / 49) ** 0.5, rel=0.1)


def test_the_search_leaves_the_starts_own_valley():
    x = np.arange(49) / 5
    arguments = lambda w, y: rounded(np.sin(w * x), 0.3, y), {"w": 0.6}, {"y": np.sin(2.2 * x) + (Y - 3) / 8}
    assert fitted(*arguments, {"w": (0, 5)}).params["w"] == pytest.approx(2.2, abs=0.03)
    assert fitted(*arguments, {"w": (0, 5)}, search=False).params["w"] < 1.5


def is_cut_short(fit):
    return any("cut short" in note for note in fit.notes)


def wave(seed, highest, span):
    """A fit among about `highest * span / 6` peaks, and the highest value on a fine grid."""
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(0, span, 49))
    y = np.sin(rng.uniform(0.3, 0.95) * highest * x) + rng.normal(0, 0.3, 49)
    fit = fitted(lambda w, y: normal(y, np.sin(w * x), 0.3).sum().round(2), {"w": 0.6}, {"y": y}, {"w": (0, highest)})
    return fit, normal(y, np.sin(np.linspace(0, highest, 50_000)[:, None] * x), 0.3).sum(axis=1).max()


@pytest.mark.parametrize("seed", range(8))
def test_the_search_goes_on_while_it_finds_new_peaks(seed):
    fit, best = wave(seed, 10, 30)
    assert fit.loglik == pytest.approx(best, abs=0.05) and not is_cut_short(fit)


@pytest.mark.parametrize("seed", range(3))
def test_a_search_that_its_budget_ends_says_so(seed):
    assert is_cut_short(wave(seed, 20, 100)[0])


def test_a_narrow_peak_is_not_averaged_away_by_the_window_of_a_wide_one():
    def peaks(m, y):
        return np.logaddexp(-0.5 * ((m - 2) / 1.5) ** 2, 10 - 10 * np.log1p(((m - 8.5) / 0.2) ** 2)).round(2)

    fit = fitted(peaks, {"m": 1}, {"y": Y}, {"m": (0, 10)})
    assert (fit.params["m"], fit.loglik) == pytest.approx((8.5, 10), abs=0.05)


@pytest.mark.parametrize("far", [10, 20])
def test_a_few_runs_that_agree_do_not_hide_a_distant_peak(far):
    y = np.repeat([2, far], [8, 12]) + np.random.default_rng(0).normal(0, 0.2, 20)
    fit = fitted(lambda m, y: stats.cauchy.logpdf(y, m, 0.2).sum().round(2), {"m": 2}, {"y": y})
    assert fit.params["m"] == pytest.approx(np.median(y[8:]), abs=0.2)


@pytest.mark.parametrize("by_bound", [True, False])
@pytest.mark.parametrize(("wall", "status"), [(MEAN - 0.4, "boundary"), (MEAN + 0.15, "ok")])
def test_a_wall_within_the_window_holds_the_maximum_only_if_that_lies_beyond_it(by_bound, wall, status):
    def walled(mean, sd, y):
        return rounded(mean, sd, y) + (0 if by_bound or mean <= wall else np.nan)

    fit = fitted(walled, {"mean": 0, "sd": 1}, {"y": Y}, {"mean": (None, wall)} if by_bound else None)
    mean = min(wall, MEAN)
    assert fit.status == status
    assert list(fit.params.values()) == pytest.approx([mean, np.hypot(SD, mean - MEAN)], abs=0.02)


def test_a_slanting_edge_is_followed():
    data = CEILING | {"correct": [100, 90, 60, 36, 24, 10]}
    fit = fitted(
        lambda a, b, t, n, correct: binomial(correct, n, a * np.exp(-b * t)).round(2), {"a": 0.5, "b": 0.5}, data
    )
    exact = lk.fit("correct ~ binomial(n, a * exp(-b*t))", data)
    assert (fit.status, fit.loglik) == ("boundary", pytest.approx(exact.loglik, abs=0.1))


@pytest.mark.parametrize("digits", [1, 2, 4])
@pytest.mark.parametrize("combine", [np.add, np.multiply])
def test_a_ridge_is_unidentified_whether_straight_or_bent(combine, digits):
    def loglik(a, b, sd, y):
        return normal(y, combine(a, b), sd).sum().round(digits)

    fit = fitted(loglik, {"a": 1, "b": 1, "sd": 1}, {"y": Y})
    assert (fit.status, set(fit.flagged)) == ("unidentified", {"a", "b"})
    assert fit.se["sd"] == pytest.approx(ERRORS[1], rel=0.1)


def test_separation_diverges():
    data = {"x": [-2, -1, 1, 2, 3], "y": [0, 0, 1, 1, 1]}
    fit = fitted(lambda b, x, y: -np.logaddexp(0, (1 - 2 * y) * b * x).sum().round(2), {"b": 1}, data)
    assert (fit.status, fit.loglik) == ("diverged", pytest.approx(0, abs=0.02))


DOSES = np.linspace(-2, 2, 9)


def probit(seed, predictor, start, bounds=None, truth=0.3 + 0.8 * DOSES):
    """A simulated fit. The seed also sets the numbers of draws and of trials."""
    rng, count, n = np.random.default_rng(seed), [200, 1000, 5000][seed % 3], [20, 50][seed % 2]
    draws = np.sort(rng.normal(size=count))

    def simulated(params, k):
        p = 0.001 + 0.998 * np.searchsorted(draws, predictor(*params)) / count
        return special.xlogy(k, p) + special.xlog1py(n - k, -p)

    return fitted(simulated, start, {"k": rng.binomial(n, special.ndtr(truth))}, bounds)


RIDGES = {
    "product": (lambda a, b: 0.3 + a * b * DOSES, {"a": 1, "b": 1}),
    "product and intercept": (lambda a, b, c: c + a * b * DOSES, {"a": 1, "b": 1, "c": 0}),
    "difference": (lambda a, b: a - b + 0.8 * DOSES, {"a": 1, "b": 1}),
    "ratio": (lambda a, b, c: (a + b * DOSES) / c, {"a": 0.5, "b": 1, "c": 1}, {"c": (0, None)}),
    "bounded sum": (lambda a, b: 0.3 + (a + b) * DOSES, {"a": 0.5, "b": 0.5}, {"a": (0, None), "b": (0, None)}),
    "bounded product": (lambda a, b: 0.3 + 2 * a * b * DOSES, {"a": 0.5, "b": 0.5}, {"a": (0, 1), "b": (0, 1)}),
}


@pytest.mark.parametrize(
    ("ridge", "seed"),
    [
        ("product", 9),
        ("product", 12),
        ("product and intercept", 0),
        ("difference", 2),
        ("bounded sum", 1),
        ("bounded sum", 8),
        ("bounded product", 16),
        ("bounded product", 18),
        ("bounded product", 76),
    ],
)
def test_a_simulated_ridge_is_unidentified_and_spends_one_parameter_less(ridge, seed):
    fit = probit(seed, *RIDGES[ridge])
    assert (fit.status, set(fit.flagged)) == ("unidentified", {"a", "b"})
    assert fit.k == len(fit.params) - 1


def two_probabilities(seed, product, count, returned=np.asarray):
    rng = np.random.default_rng(seed)
    draws, k = np.sort(rng.random(count)), rng.binomial(20, product, 8)

    def simulated(a, b, k):
        return returned(binomial(k, 20, (np.searchsorted(draws, a * b) + 0.5) / (count + 1)))

    return fitted(simulated, {"a": 0.5, "b": 0.5}, {"k": k}, {"a": (0, 1), "b": (0, 1)})


@pytest.mark.parametrize(
    ("seed", "product", "count"),
    [(3, 0.9, 1000), (1, 0.95, 1000), (2, 0.95, 1000), (27, 0.98, 200), (46, 0.98, 1000), (33, 0.98, 5000)],
)
def test_a_short_ridge_in_a_corner_of_the_bounds_is_unidentified(seed, product, count):
    fit = two_probabilities(seed, product, count)
    assert (fit.status, set(fit.flagged), fit.k) == ("unidentified", {"a", "b"}, 1)


@pytest.mark.parametrize("seed", [19, 26, 27, 39, 46])
def test_a_short_ridge_shows_in_a_total_too(seed):
    fit = two_probabilities(seed, 0.98, 1000, np.sum)
    assert (fit.status, set(fit.flagged)) == ("unidentified", {"a", "b"})


@pytest.mark.parametrize(("seed", "count"), [(27, 200), (48, 200), (60, 200)])
def test_a_total_that_cannot_be_split_says_that_it_may_hide_a_ridge(seed, count):
    rng = np.random.default_rng(seed)
    draws, k = np.sort(rng.random(count)), rng.binomial(20, 0.98, 8)

    def simulated(a, b, data):
        return binomial(k, 20, (np.searchsorted(draws, a * b) + 0.5) / (count + 1)).sum()

    fit = fitted(simulated, {"a": 0.5, "b": 0.5}, {"k": k}, {"a": (0, 1), "b": (0, 1)})
    assert fit.status == "failed"
    assert "noise hides whether the data identify a and b" in fit.notes[0]


def test_a_simulations_steps_are_not_taken_for_the_models_own_where_a_window_holds_few():
    rng = np.random.default_rng(42)
    draws, both = np.sort(rng.random(200)), np.arange(8) % 2 == 0
    k = rng.binomial(20, np.where(both, 0.98**2, 0.98))

    def simulated(a, b, k):
        return binomial(k, 20, (np.searchsorted(draws, np.where(both, a * b, a)) + 0.5) / 201)

    fit = fitted(simulated, {"a": 0.5, "b": 0.5}, {"k": k}, {"a": (0, 1), "b": (0, 1)})
    # The rows of a·b have more successes than those of a, so b can only be 1.
    assert k[both].sum() > k[~both].sum()
    assert (fit.status, set(fit.flagged)) == ("boundary", {"b"})


def test_a_ridge_has_no_length_in_the_very_corner():
    fit = two_probabilities(0, 1, 1000)
    assert (fit.status, dict(fit.params)) == ("boundary", {"a": 1, "b": 1})


@pytest.mark.parametrize("seed", [8, 10, 13])
def test_a_ridge_that_leads_towards_0_is_followed_there_and_not_across(seed):
    fit = probit(seed, *RIDGES["ratio"])
    assert (fit.status, set(fit.flagged), fit.k) == ("unidentified", {"a", "b", "c"}, 2)


@pytest.mark.parametrize("seed", [0, 12])
def test_separation_but_for_ties_diverges_in_a_simulation(seed):
    fit = probit(seed, lambda a, b: a + b * DOSES, {"a": 0, "b": 1}, truth=99 * DOSES)
    assert (fit.status, set(fit.flagged)) == ("diverged", {"b"})


@pytest.mark.parametrize("seed", [0, 1, 2, 4])
def test_separation_leaves_a_simulated_spread_without_an_error(seed):
    fit = probit(seed, lambda m, s: (DOSES - m) / s, {"m": 0, "s": 1}, {"s": (0, None)}, truth=99 * (DOSES - 0.25))
    assert fit.status in ("boundary", "unidentified") and "s" in fit.flagged


@pytest.mark.parametrize("seed", [0, 6, 8, 10, 23, 29, 39, 114])
def test_doses_that_separate_the_responses_but_for_any_one_give_no_errors_in_a_simulation(seed):
    rng, n = np.random.default_rng(seed), [40, 10, 100, 40][seed % 4]
    draws, count = rng.logistic(size=[200, 1000, 5000][seed % 3]), rng.integers(4, 9)
    dose = np.arange(1.0, count + 1) if seed % 2 else np.sort(rng.uniform(0, 10, count))
    first = rng.integers(1, count)
    died = np.select([dose > dose[first], dose == dose[first]], [n, n // 3 if seed % 2 else n])

    def simulated(threshold, spread, died):
        return binomial(died, n, 0.001 + 0.998 * (threshold + spread * draws < dose[:, None]).mean(axis=1))

    fit = fitted(simulated, {"threshold": 1, "spread": 1}, {"died": died}, {"spread": (0, None)})
    assert fit.status in ("boundary", "unidentified") and np.isnan(list(fit.se.values())).all()
    assert fit.loglik == pytest.approx(binomial(died, n, np.clip(died / n, 0.001, 0.999)).sum(), abs=0.5)


def test_a_rounded_function_with_a_level_top_is_unidentified():
    fit = fitted(lambda m, y: np.round(-50 * max(abs(m - 3) - 2, 0) ** 2, 2), {"m": 0}, {"y": Y})
    assert (fit.status, fit.params["m"]) == ("unidentified", pytest.approx(3, abs=2))


@pytest.mark.parametrize(
    ("seed", "n", "rate", "spread"), [(18, 20, 0.1, 1.3), (85, 50, 0.1, 1.3), (6, 20, 0.02, 1.6), (6, 50, 0.1, 1.3)]
)
def test_a_simulated_lapse_rate_within_the_noise_of_its_bound_is_no_ridge(seed, n, rate, spread):
    rng, count = np.random.default_rng(seed), [200, 1000][seed % 3]
    x, draws = np.linspace(-4, 4, 11), np.sort(rng.normal(size=count))
    k = rng.binomial(n, rate + (1 - 2 * rate) * special.ndtr(x / spread))

    def simulated(m, s, lapse, k):
        share = 0.001 + 0.998 * np.searchsorted(draws, (x - m) / s) / count
        return binomial(k, n, lapse + (1 - 2 * lapse) * share)

    fit = fitted(simulated, {"m": 0, "s": 1, "lapse": 0.1}, {"k": k}, {"s": (0, None), "lapse": (0, 0.5)})
    text = f"k ~ binomial({n}, lapse + (1 - 2*lapse)*(0.001 + 0.998*Phi((x - m)/s))); lapse in [0, 0.5]; s > 0"
    exact = lk.fit(text, {"x": x, "k": k})
    assert (fit.status, fit.flagged) == (exact.status, exact.flagged)


@pytest.mark.parametrize("start", [20, 20.5])
def test_a_change_point_is_found_exactly_and_not_smoothed(start):
    x, y = np.arange(49), Y + 3 * (np.arange(49) > 25)
    fit = fitted(lambda d, k, x, y: normal(y, 3 + d * (x > k), 2), {"d": 1, "k": start}, {"x": x, "y": y})
    best = max(normal(y, np.where(x > k, y[x > k].mean(), 3), 2).sum() for k in range(48))
    assert (fit.status, fit.loglik) == ("unidentified", pytest.approx(best, abs=1e-6))


def test_a_whole_number_is_found_exactly_and_not_smoothed():
    k = np.random.default_rng(1).binomial(30, 0.7, 60)
    fit = fitted(
        lambda n, p, k: stats.binom.logpmf(k, n.round(), p).sum(), {"n": 40, "p": 0.5}, {"k": k}, {"p": (0, 1)}
    )
    best = max(stats.binom.logpmf(k, n, k.mean() / n).sum() for n in range(k.max(), 99))
    assert fit.loglik == pytest.approx(best, abs=1e-6)


def test_a_smooth_function_that_jumps_far_from_its_maximum_stays_exact():
    fit = fitted(lambda mean, sd, y: normal(y, mean, sd) - (mean < 0.05), {"mean": 0, "sd": 1}, {"y": Y})
    assert not fit.notes
    assert list(fit.se.values()) == pytest.approx(ERRORS, rel=1e-6)


def test_the_other_calls_work_on_the_surface(tmp_path):
    fit, exact = fitted(rounded, {"mean": 0, "sd": 1}, {"y": Y}), lk.fit("y ~ normal(mean, sd)", {"y": Y})
    ours, theirs = (one.derive("mean / sd") for one in (fit, exact))
    assert (ours.lower, ours.upper) == pytest.approx((theirs.lower, theirs.upper), abs=0.02)
    assert dict(fit.robust_se()) == pytest.approx(dict(exact.robust_se()), rel=0.1)
    assert dict(pickle.loads(pickle.dumps(fit)).se) == dict(fit.se)
    fit.report(path := tmp_path / "fit.html")
    assert "local regression" in path.read_text("utf-8")


def test_groups_of_unequal_size_each_get_their_own_estimates():
    g = np.repeat([0, 1, 2], [200, 50, 20])
    y = np.random.default_rng(0).normal(10 * g, 1 + g)
    fits, parts = fitted(rounded, {"mean": 0, "sd": 1}, {"g": g, "y": y}, by="g"), [y[g == i] for i in range(3)]
    assert list(fits.status) == ["ok"] * 3 and "rough" in fits.notes[0]
    assert list(fits.params["mean"]) == pytest.approx([part.mean() for part in parts], abs=0.03)
    assert list(fits.se["mean"]) == pytest.approx([part.std() / len(part) ** 0.5 for part in parts], rel=0.06)


def test_a_simulated_spread_whose_profile_is_level_down_to_zero_is_on_the_boundary():
    """At 0 itself the row on the slope drops to one side, which the limit does not."""
    draws, x = np.sort(np.random.default_rng(1).normal(size=5000)), np.linspace(-10, 10, 6)

    def simulated(lapse, m, s, x, k):
        return stats.binom.logpmf(k, 20, 0.5 + (0.5 - lapse) * np.searchsorted(draws, (x - m) / s) / 5000)

    start, bounds = {"lapse": 0.02, "m": 0.01, "s": x.std() / 2}, {"lapse": (0, 0.1), "s": (0, None)}
    fit = lk.fit(lk.Model.from_function(simulated, start, bounds=bounds), {"x": x, "k": [9, 17, 18, 20, 19, 19]})
    assert (fit.status, dict(fit.flagged)) == ("boundary", {"s": "level down to its lower bound"})
    assert fit.params["s"] > 0 and "of s is level down to its lower bound, 0, and the value shown" in fit.notes[0]


@pytest.mark.parametrize("seed", [2, 4, 5])
def test_a_whole_number_on_a_long_ridge_is_not_smoothed(seed):
    y = np.random.default_rng(seed).binomial(25, 0.6, 20)
    arguments = {"n": 30, "p": 0.5}, {"y": y}, {"n": (1, 500), "p": (0, 1)}
    fit = fitted(lambda n, p, y: stats.binom.logpmf(y, np.floor(n), p), *arguments)
    best = max((stats.binom.logpmf(y, n, y.mean() / n).sum(), n) for n in range(y.max(), 501))
    assert (fit.loglik, np.floor(fit.params["n"])) == pytest.approx(best)


def test_a_faint_peak_on_a_bent_ridge_is_no_plateau():
    gain, loss = (x.ravel() for x in np.meshgrid(np.arange(10.0, 41, 4), np.arange(5.0, 21, 2)))
    rng = np.random.default_rng(7)
    draws, y = np.sort(rng.normal(size=3000)), rng.binomial(3, special.ndtr((gain**0.8 - 1.7 * loss**0.8) / 3))

    def simulated(rho, lam, sd, y):
        return stats.binom.logpmf(y, 3, 0.01 + 0.98 * np.searchsorted(draws, (gain**rho - lam * loss**rho) / sd) / 3000)

    fit = fitted(simulated, {"rho": 1, "lam": 2, "sd": 1}, {"y": y}, {"sd": (0, None), "rho": (0, 2)})
    assert (fit.status, fit.k) == ("ok", 3)
