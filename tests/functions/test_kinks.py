import numpy as np
import pytest
from functions.logliks import LINE, normal
from scipy import optimize, stats

import likelier as lk
from likelier.density.callback import kinks
from likelier.density.callback.edges import Lane
from likelier.density.callback.kinks import breakpoints

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")

X, FREE = np.arange(1.0, 9), (None, None)


def stick(a, b, c, k, s, x, y):
    return normal(y, a + b * x + c * np.maximum(x - k, 0), s)


STICK = lk.Model.from_function(stick, {"a": 400, "b": 40, "c": 200, "k": 4, "s": 50}, bounds={"s": (0, None)})


def least_squares(y, k):
    """The log-likelihood with the break at k, and the errors of a, b and c."""
    design = np.column_stack([np.ones(len(X)), X, np.maximum(X - k, 0)])
    variance = np.mean((y - design @ np.linalg.lstsq(design, y, rcond=None)[0]) ** 2)
    errors = np.sqrt(variance * np.linalg.inv(design.T @ design).diagonal())
    return -len(X) / 2 * (np.log(2 * np.pi * variance) + 1), errors


def lane_of(loss, size):
    return Lane(loss, [-np.inf] * size, [np.inf] * size, [1.0] * size, 1e-15, 8.0, [*range(size)])


def test_a_breakpoint_is_scanned():
    y = [560, 580, 690, 980, 1170, 1200, 1390, 1780]
    fit = lk.fit(STICK, {"x": X, "y": y})
    assert fit.status == "ok"
    assert fit.loglik == pytest.approx(max(least_squares(y, k)[0] for k in np.linspace(2, 7, 2001)), abs=1e-4)


@pytest.mark.parametrize(
    "y",
    [
        [360, 350, 540, 550, 560, 740, 880, 1030],
        # The profile starts level on one side.
        [400, 480, 610, 650, 730, 940, 1140, 1340],
    ],
)
def test_a_maximum_on_a_kink_is_ok(y):
    fit, (loglik, errors) = lk.fit(STICK, {"x": X, "y": y}, search=False), least_squares(y, 5)
    assert (fit.status, fit.loglik) == ("ok", pytest.approx(loglik, abs=1e-6))
    assert fit.params["k"] == pytest.approx(5, abs=1e-5)
    assert [fit.se[name] for name in "abc"] == pytest.approx(errors, rel=1e-3)
    assert np.isnan(fit.se["k"])
    assert "kink" in fit.notes[0]


@pytest.mark.parametrize("origin", [0, 2000])
def test_the_scan_spans_the_rows_wherever_they_lie(origin):
    lane = lane_of(lambda p: float(((np.sin(X) - p[0] * np.maximum(origin + X - p[1], 0)) ** 2).sum()), 2)
    spans = breakpoints(lane, np.array([0.3, origin + 4.5]))
    assert spans == {1: pytest.approx((origin + 1, origin + 8), abs=1)}


@pytest.mark.parametrize("y", [[460, 450, 720, 820, 940, 1120, 1350, 1320], [520, 590, 570, 670, 720, 800, 830, 1040]])
def test_a_breakpoint_in_the_last_gap_is_unidentified(y):
    fit = lk.fit(STICK, {"x": X, "y": y})
    assert (fit.status, set(fit.flagged)) == ("unidentified", {"c", "k"})
    assert fit.loglik == pytest.approx(least_squares(y, 7.5)[0], abs=1e-6)


def test_a_kink_that_two_parameters_move_is_followed():
    # Each alone can only lose at (1, 1), while together they gain all the way to (3, 3).
    model = lk.Model.from_function(lambda a, b, x: -10 * abs(a - b) - (a - 3) ** 2, {"a": 1, "b": 1})
    fit = lk.fit(model, {"x": X}, search=False)
    assert (fit.status, list(fit.params.values())) == ("ok", pytest.approx([3, 3], abs=1e-3))


def least_deviations(x, y, bounds):
    """By linear programming: the intercept, the slope and the sum."""
    identity = np.eye(len(y))
    design = np.column_stack([np.ones(len(y)), x, identity, -identity])
    found = optimize.linprog([0, 0] + [1] * 2 * len(y), A_eq=design, b_eq=y, bounds=bounds + [(0, None)] * 2 * len(y))
    return *found.x[:2], found.fun


@pytest.mark.parametrize(("seed", "least"), [(0, None), (1, None), (2, 4)])
def test_least_absolute_deviations_are_those_of_linear_programming(seed, least):
    rng = np.random.default_rng(seed)
    y = 2 + (x := rng.uniform(0, 10, 15)) + rng.laplace(size=15)
    bounds = {"a": (least, None), "s": (0, None)}
    model = lk.Model.from_function(
        lambda a, b, s, x, y: -abs(y - a - b * x) / s - np.log(2 * s), {"a": 5, "b": 1, "s": 1}, bounds=bounds
    )
    fit, (a, b, total) = lk.fit(model, {"x": x, "y": y}, search=False), least_deviations(x, y, [bounds["a"], FREE])
    assert fit.status == ("boundary" if least else "ok")
    assert list(fit.params.values()) == pytest.approx([a, b, total / 15], rel=1e-4)
    assert list(fit.se.values()) == pytest.approx([np.nan, np.nan, total / 15**1.5], rel=1e-3, nan_ok=True)
    for end in fit.confint().loc["b", ["lower", "upper"]]:
        there = least_deviations(x, y, [bounds["a"], (end, end)])[2]
        assert 2 * 15 * np.log(there / total) == pytest.approx(3.8415, abs=1e-3)


def test_a_function_with_kinks_is_searched_on_after_its_first_runs_agree():
    def floor(a, b, c, d, s, x, y, z):
        return normal(y, np.maximum(a, b + c * x) + d * z, s)

    x, (z, _, noise) = np.arange(1, 13), np.random.default_rng([77, 7]).normal(size=(3, 12))
    data = {"x": x, "z": z + 0.3 * x, "y": np.maximum(5, x) + noise - 1.2 * (x == 5) + z}
    model = lk.Model.from_function(floor, {"a": 5, "b": 0, "c": 1, "d": 0, "s": 1}, bounds={"s": (0, None)})
    text = lk.fit("y ~ normal(max(a, b + c*x) + d*z, s)", data)
    assert lk.fit(model, data).loglik == pytest.approx(text.loglik, abs=1e-5)


def test_an_error_allows_for_the_parameters_that_follow_along_their_kink():
    # On the kink a = b = 2c, which leaves c a curvature of 1. With a and b held it would be 5.
    def loglik(a, b, c, x):
        return -10 * abs(a - b) - (a - 2 * c) ** 2 / 2 - (c - 1) ** 2 / 2

    fit = lk.fit(lk.Model.from_function(loglik, {"a": 1, "b": 3, "c": 2}), {"x": X}, search=False)
    assert list(fit.se.values()) == pytest.approx([np.nan, np.nan, 1], rel=1e-3, nan_ok=True)


def test_the_kink_at_the_end_of_a_level_top_leaves_the_other_errors_alone():
    y = np.random.default_rng([1, 2]).laplace(size=23)[1:]
    model = lk.Model.from_function(
        lambda m, s, y: -abs(y - m) / s - np.log(s), {"m": 1, "s": 1}, bounds={"s": (0, None)}
    )
    fit = lk.fit(model, {"y": y})
    assert (fit.status, set(fit.flagged)) == ("unidentified", {"m"})
    assert fit.se["s"] == pytest.approx(abs(y - np.median(y)).mean() / 22**0.5, rel=1e-3)


def test_a_jump_at_one_parameters_own_value_holds_the_maximum():
    y = 0.3 + np.random.default_rng(0).exponential(0.25, 100)
    model = lk.Model.from_function(lambda t, r, y: np.where(y > t, np.log(r) - r * (y - t), -20), {"t": 0, "r": 1})
    fit, rate = lk.fit(model, {"y": y}), 1 / (y.mean() - y.min())
    assert (fit.status, list(fit.params.values())) == ("ok", pytest.approx([y.min(), rate]))
    assert list(fit.se.values()) == pytest.approx([np.nan, rate / 10], nan_ok=True)


def test_a_jump_that_two_parameters_move_gives_no_verdict():
    def penalised(a, b, x):
        return -((a - 3) ** 2) - (b - 2) ** 2 if a + b < 4 else -1e6

    fit = lk.fit(lk.Model.from_function(penalised, {"a": 1, "b": 1}), {"x": X})
    assert fit.status == "failed" and "return -inf instead" in fit.notes[0]


def test_a_smooth_function_is_not_scanned(monkeypatch):
    monkeypatch.delattr(kinks, "_scanned")
    assert lk.fit(LINE, {"x": X, "y": np.sin(X)}).status == "ok"


def test_several_change_points_each_find_their_step():
    rng = np.random.default_rng(2)
    g, x = np.arange(3).repeat(20), rng.uniform(0, 10, 60).round(2)
    y = rng.normal(1.0 * (x > rng.uniform(2, 8, 3)[g])).round(2)

    def steps(a, b, s, k0, k1, k2):
        return normal(y, a + b * (x > np.array([k0, k1, k2])[g]), s)

    start = {"a": 0.1, "b": 1, "s": 1, "k0": 5, "k1": 5, "k2": 5}
    model = lk.Model.from_function(lambda params, data: steps(*params), start, bounds={"s": (0, None)})
    sums = counts = 0
    for level in range(3):
        past = x[g == level] > np.append(-1, x[g == level])[:, None]
        sums, counts = np.add.outer(sums, past @ (y - y.mean())[g == level]), np.add.outer(counts, past.sum(axis=1))
    squares = 60 * y.var() - (60 * sums**2 / np.maximum(counts * (60 - counts), 1)).max()
    assert lk.fit(model, {"y": y}).loglik == pytest.approx(-30 * (1 + np.log(2 * np.pi * squares / 60)))


def test_a_line_through_every_point_is_unbounded():
    model = lk.Model.from_function(
        lambda a, b, s, x, y: normal(y, a + b * x, s), {"a": 0, "b": 1, "s": 1}, bounds={"s": (0, None)}
    )
    x = np.arange(1.0, 13)
    assert lk.fit(model, {"x": x, "y": 2 + 3 * x}).status == "unbounded"


@pytest.mark.parametrize(("seed", "as_text"), [(35, True), (55, True), (73, True), (73, False)])
def test_the_intervals_of_a_floor_under_a_line_cover_every_place_of_their_meeting(seed, as_text):
    x = np.arange(1.0, 13)
    y = np.maximum(3, 0.6 * x - 0.5) + np.random.default_rng(seed).normal(0, 0.5, 12)
    function = lk.Model.from_function(
        lambda a, b, c, s, x, y: normal(y, np.maximum(a, b + c * x), s),
        {"a": 2, "b": 0, "c": 1, "s": 1},
        bounds={"s": (0, None)},
    )
    fit = lk.fit("y ~ normal(max(a, b + c*x), s)" if as_text else function, {"x": x, "y": y})
    ratio = 1 + stats.f.ppf(0.95, 1, 9) / 9 if as_text else np.exp(stats.chi2.ppf(0.95, 1) / 12)
    lower, upper = fit.confint(parameters=["a", "b", "c"])[["lower", "upper"]].to_numpy().T
    for k in np.linspace(1.01, 11.99, 500):
        design, to_written = np.column_stack([0 * x + 1, (x - k).clip(0)]), np.array([[1, 0], [1, -k], [0, 1]])
        coefficients, (squares,) = np.linalg.lstsq(design, y, rcond=None)[:2]
        if (spare := 12 * fit.params["s"] ** 2 * ratio - squares) > 0:
            half = np.sqrt(spare * np.diag(to_written @ np.linalg.inv(design.T @ design) @ to_written.T))
            assert (lower < to_written @ coefficients - half + 1e-3).all()
            assert (upper > to_written @ coefficients + half - 1e-3).all()
