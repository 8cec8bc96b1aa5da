"""Frequencies, thresholds and small components, against SciPy's optimum from the true values or against enumeration."""

from itertools import combinations

import numpy as np
import pytest
from scipy import optimize, stats

import likelier as lk
from likelier.optimize.descend import descend

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")

WAVE = "y ~ c + a*sin(2*pi*f*x + p)"


def wave(x, f, noise=0.5, seed=0):
    return {"x": x, "y": 1 + np.sin(2 * np.pi * f * x + 1) + np.random.default_rng(seed).normal(0, noise, len(x))}


def least_squares(curve, y, truth):
    return 2 * optimize.least_squares(lambda point: y - curve(*point), truth, x_scale="jac").cost


def sse_of_wave(data, f):
    x = data["x"]
    return least_squares(lambda c, a, f, p: c + a * np.sin(2 * np.pi * f * x + p), data["y"], [1, 1, f, 1])


TIMES = {
    "even": (np.arange(3000) / 10, 4.321, 3),
    "long, with a wave too faint for a subsample": (np.arange(40_000) / 100, 37.123, 10),
    "random, and slower than the wave": (np.random.default_rng(1).uniform(0, 300, 100), 1.234, 0.5),
    "random, over ten thousand cycles": (np.random.default_rng(0).uniform(0, 100, 3000), 123.45, 1),
    "nightly": (np.arange(200) + np.random.default_rng(1).uniform(-0.1, 0.1, 200), 1.789, 0.1),
    "in two distant sessions": (np.append(np.arange(200), 250_000 + np.arange(200)) / 50, 13.579, 0.5),
}


@pytest.mark.parametrize(("x", "f", "noise"), TIMES.values(), ids=TIMES)
def test_a_frequency_is_found_among_many_cycles(x, f, noise):
    fit = lk.fit(WAVE, data := wave(x, f, noise))
    assert (fit.status, fit.notes, fit.params["f"]) == ("ok", (), pytest.approx(f, abs=0.01))
    assert fit.sse <= sse_of_wave(data, f) * (1 + 1e-9)


@pytest.mark.parametrize(
    ("angle", "value"), [("w*x", 17.0), ("x/w", 1 / 17), ("exp(w)*x", np.log(17)), ("sqrt(w/2)*x", 578.0)]
)
def test_a_frequency_is_found_however_it_is_written(angle, value):
    x = np.arange(2000) / 10
    y = np.sin(17 * x) + np.random.default_rng(0).normal(0, 1, len(x))
    assert lk.fit(f"y ~ sin({angle})", {"x": x, "y": y}).params["w"] == pytest.approx(value, rel=1e-3)


FAMILIES = {
    "poisson(exp({}))": lambda rng, z: rng.poisson(np.exp(z)),
    "bernoulli(logistic({}))": lambda rng, z: 1 * (rng.logistic(size=len(z)) < z),
    "normal(0, exp({}))": lambda rng, z: rng.normal(0, np.exp(z)),
    "cauchy({}, 0.3)": lambda rng, z: z + 0.3 * rng.standard_cauchy(len(z)),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_frequency_is_found_in_any_family(family):
    x = np.arange(2000.0)
    y = FAMILIES[family](np.random.default_rng(0), 0.5 + np.sin(2.345 * x + 1))
    fit = lk.fit("y ~ " + family.format("c + a*sin(w*x + p)"), {"x": x, "y": y})
    assert fit.params["w"] == pytest.approx(2.345, abs=1e-3)


def test_several_waves_are_found_in_turn():
    x, truth = np.arange(1500) / 10, [2, 23.4, 1, 1, 7.7, 2, 0.3, 15.1, 3]

    def curve(*point):
        return sum(a * np.sin(w * x + p) for a, w, p in np.reshape(point, (3, 3)))

    y = curve(*truth) + np.random.default_rng(0).normal(0, 0.5, len(x))
    fit = lk.fit("y ~ " + " + ".join(f"a{i}*sin(w{i}*x + p{i})" for i in range(3)), {"x": x, "y": y})
    assert fit.sse == pytest.approx(least_squares(curve, y, truth))


@pytest.mark.parametrize("sample", [2, 3, 6])
def test_a_weak_second_wave_on_uneven_times_is_the_best_within_the_limit(sample):
    rng = np.random.default_rng(sample)
    x, w = np.sort(rng.uniform(0, 100, 40)), rng.uniform(0.3, 3)
    y = np.sin(w * x + 1) + 0.3 * np.sin(1.5 * w * x) + rng.normal(0, 0.5, 40)

    def sse(rates):
        basis = np.column_stack([x**0, np.sin(np.outer(x, rates)), np.cos(np.outer(x, rates))])
        return ((y - basis @ np.linalg.lstsq(basis, y)[0]) ** 2).sum()

    grid = [(w, v) for v in np.arange(0.01, 16 * np.pi / np.median(np.diff(x)), 0.02)]
    best = min(optimize.minimize(sse, start).fun for start in sorted(grid, key=sse)[:12])
    for seed in range(2):
        fit = lk.fit("y ~ c + a*sin(w*x + p) + b*sin(v*x + q)", {"x": x, "y": y}, seed=seed)
        assert (fit.status, fit.sse) == ("ok", pytest.approx(best))


def test_a_faint_wave_is_sought_in_all_rows_of_a_long_uneven_record():
    data = wave(np.random.default_rng(0).uniform(0, 100, 20_000), 1234.5, noise=12)
    fit = lk.fit(WAVE, data)
    assert (fit.notes, fit.params["f"]) == ((), pytest.approx(1234.5, abs=0.01))


@pytest.mark.parametrize(("most", "is_cut_short"), [(100, False), (1e6, True)])
def test_a_range_too_wide_to_scan_is_reported(most, is_cut_short):
    fit = lk.fit(f"{WAVE}; f in [0, {most}]", wave(np.random.default_rng(0).uniform(0, 100, 40), 0.3, noise=0.1))
    assert any("cut short" in note for note in fit.notes) == is_cut_short


def test_scans_that_are_still_gaining_at_their_last_turn_are_reported(monkeypatch):
    monkeypatch.setattr("likelier.optimize.scans._MOST_TURNS", 1)
    assert "cut short" in lk.fit(WAVE, wave(np.arange(3000) / 10, 4.321, 3)).notes[0]


def test_bounds_may_ask_for_a_high_frequency_made_of_two_parameters():
    data = wave(np.random.default_rng(0).uniform(0, 100, 100), 40.0, noise=0.2)
    fit = lk.fit("y ~ c + a*sin(2*pi*v/d*x + p); v in [0, 100]; d in [2, 3]", data)
    assert fit.params["v"] / fit.params["d"] == pytest.approx(40, abs=0.01)


@pytest.mark.parametrize("count", [3, 8])
@pytest.mark.parametrize("indexed", [False, True])
def test_each_group_has_its_own_frequency_and_limit(indexed, count):
    rates = 10.0 * np.arange(1, count + 1)
    parts = [wave(np.arange(400) / rate, 0.41 * rate, seed=int(rate)) for rate in rates]
    data = {name: np.concatenate([part[name] for part in parts]) for name in "xy"} | {"id": rates.repeat(400)}
    if indexed:
        found = lk.fit("y ~ c + a[id]*sin(2*pi*f[id]*x + p[id])", data).params
        found = [value for name, value in found.items() if name.startswith("f[")]
    else:
        found = list(lk.fit(WAVE, data, by="id").params["f"])
    assert found == pytest.approx(0.41 * rates, rel=1e-3)


def test_a_slow_wave_does_not_stand_in_for_random_effects():
    x, group = np.arange(200.0), np.arange(200) // 25
    y = group % 3 + np.sin(2.2 * x + 1) + np.random.default_rng(0).normal(0, 0.5, len(x))
    fit = lk.fit("y ~ normal(u[g] + a*sin(w*x + p), s); u[g] ~ normal(0, sd)", {"x": x, "y": y, "g": group})
    assert fit.params["w"] == pytest.approx(2.2, abs=0.005)


class TestAliases:
    @pytest.mark.parametrize("digits", [2, 3, 4])
    @pytest.mark.parametrize("seed", range(5))
    def test_none_wins_or_widens_an_interval_where_times_are_rounded(self, digits, seed):
        x = np.arange(120) / 30
        fit = lk.fit(WAVE, wave(x, 2.5, seed=seed) | {"x": x.round(digits)}, seed=seed)
        assert list(fit.confint(parameters="f").loc["f", ["lower", "upper"]]) == pytest.approx([2.5, 2.5], abs=0.05)

    @pytest.mark.parametrize(
        ("bounds", "start", "expected"),
        [
            ("; f in [0, 1000]", None, 2.5),
            ("; f in [10, 40]", None, 27.5),
            ("; f in [210, 220]", None, 212.5),
            ("", {"f": 62}, 62.5),
        ],
    )
    def test_bounds_or_a_start_may_ask_for_one(self, bounds, start, expected):
        fit = lk.fit(WAVE + bounds, wave(np.arange(600) / 30, 2.5), start=start)
        assert fit.params["f"] == pytest.approx(expected, abs=0.01)

    def test_the_report_says_when_they_were_passed_over(self, tmp_path):
        for x, limited in ((np.arange(100.0), True), (np.random.default_rng(0).uniform(0, 100, 100), False)):
            lk.fit(WAVE, wave(x, 0.2)).report(page := tmp_path / f"{limited}.html")
            assert ("sampling limit" in page.read_text("utf-8")) == limited


@pytest.mark.parametrize("order", ["", "; k1 < k2"])
def test_two_breakpoints_fit_no_worse_than_any_pair_on_a_grid(order):
    x = np.arange(1, 41.0)
    curve = 2 + 0.1 * x + 0.6 * np.maximum(x - 14, 0) - 0.9 * np.maximum(x - 28, 0)
    y = curve + np.random.default_rng(0).normal(0, 2, (60, 40))
    bases = [np.column_stack([x**0, x, *np.maximum(x - np.c_[[*k]], 0)]) for k in combinations(x[1:-1], 2)]
    best = np.min([np.linalg.lstsq(basis, y.T)[1] for basis in bases], axis=0)
    data = {"id": np.arange(60).repeat(40), "x": np.tile(x, 60), "y": y.ravel()}
    fits = lk.fit("y ~ a + b*x + c1*max(x - k1, 0) + c2*max(x - k2, 0)" + order, data, by="id")
    assert (fits.loglik > -20 * (1 + np.log(2 * np.pi * best / 40)) - 1e-4).all()


def test_a_huge_slope_beyond_the_data_gains_nothing_from_the_rounding_of_its_kink():
    x = np.arange(1, 41.0)
    y = np.random.default_rng(0).normal(size=40) + 30 * (x / 40) ** 4
    density = lk.fit("y ~ normal(a + c*max(x - k, 0), 1)", {"x": x, "y": y})._fitted.density
    point = np.array([[0.0], [1e20], [140.0]])
    run = descend(density, point, np.zeros(1, np.int64), steps=1, smoothing=1e-9)
    assert run.value == pytest.approx((y**2).sum() / 2)


@pytest.mark.parametrize("seed", range(4))
def test_a_short_pulse_in_a_long_record_is_found(seed):
    x = np.arange(20_000.0)
    inside = (x > 12_345) & (x < 12_354)
    y = 2.5 * inside + np.random.default_rng(seed).normal(size=len(x))
    fit = lk.fit("y ~ a + h*(x > k1)*(x < k2)", {"x": x, "y": y})
    assert fit.sse <= sum(part.var() * len(part) for part in (y[inside], y[~inside])) + 1e-6


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("peak", ["h*exp(-(x - m)^2/(2*s^2))", "h*s^2/(s^2 + (x - m)^2)"])
def test_a_narrow_weak_peak_is_found(peak, seed):
    rng, x = np.random.default_rng(seed), np.arange(2000) / 2
    truth = [20, -0.01, 2, rng.uniform(50, 950), 1]

    def curve(a, b, h, m, s):
        return a + b * x + h * (np.exp(-((x - m) ** 2) / (2 * s**2)) if "exp" in peak else s**2 / (s**2 + (x - m) ** 2))

    y = curve(*truth) + rng.normal(0, 0.5, len(x))
    assert lk.fit(f"y ~ a + b*x + {peak}", {"x": x, "y": y}).sse == pytest.approx(least_squares(curve, y, truth))


@pytest.mark.parametrize(("mean", "sd", "count"), [(1.5, 0.01, 80), (-0.5, 0.005, 100)])
def test_a_component_of_a_fraction_of_a_percent_is_found(mean, sd, count):
    rng = np.random.default_rng(0)
    y = rng.permutation(np.append(rng.normal(size=30_000), rng.normal(mean, sd, count)))
    share = count / len(y)
    at_truth = np.log(share * stats.norm.pdf(y, mean, sd) + (1 - share) * stats.norm.pdf(y)).sum()
    fit = lk.fit("y ~ mixture(w, normal(m1, s1), normal(m2, s2))", {"y": y})
    assert fit.status == "ok"
    assert at_truth < fit.loglik < at_truth + 10
