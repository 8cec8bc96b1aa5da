import numpy as np
import pytest
from functions.logliks import LINE, normal

import likelier as lk
from likelier.density.callback import density
from likelier.density.callback.edges import Lane
from likelier.density.callback.kinks import breakpoints, onto_kinks

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")

X = np.arange(1.0, 9)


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


def test_a_kink_that_two_parameters_move_holds_neither():
    # Each alone can only lose at (1, 1), while together they gain all the way to (3, 3).
    lane = lane_of(lambda p: 10 * abs(p[0] - p[1]) + (p[0] - 3) ** 2, 2)
    assert onto_kinks(lane, [1.0, 1.0])[1] == []


def test_a_smooth_function_is_not_scanned(monkeypatch):
    monkeypatch.delattr(density, "scanned")
    assert lk.fit(LINE, {"x": X, "y": np.sin(X)}).status == "ok"
