"""Optimal designs, against those that are known in closed form."""

import numpy as np
import pytest
from scipy import special

import likelier as lk

LOGISTIC = "y ~ binomial(n, logistic(a + b*x))"
LEVELS = {"x": [-4, -2, 0, 2, 4], "n": 200}
MURDOCK = {"t": [1, 3, 6, 9, 12, 18], "n": 100, "correct": [94, 77, 40, 26, 24, 16]}


@pytest.mark.parametrize(("a", "b"), [(0, 1), (1.3, -2.5)])
def test_a_logistic_curve_is_best_sampled_at_176_and_824(a, b):
    found = lk.optimize_design(LOGISTIC, LEVELS, {"a": a, "b": b}, vary={"x": (-5, 5)})
    assert sorted(special.expit(a + b * found.table["x"])) == pytest.approx([0.176, 0.824], abs=0.001)
    assert found.table["n"].tolist() == [500, 500]

    def determinant(x):
        p, rows = special.expit(a + b * x), np.column_stack([np.ones(len(x)), x])
        return np.linalg.det(rows.T * p * (1 - p) @ rows / len(x))

    ratio = determinant(found.table["x"].to_numpy()) / determinant(np.array(LEVELS["x"]))
    assert found.gain == pytest.approx(ratio**0.5, rel=1e-4)


@pytest.mark.parametrize("rows", [6, 60])
def test_a_parabola_takes_the_ends_and_the_middle(rows):
    model, truth = "y ~ normal(a + b*x + c*x^2, sd)", dict.fromkeys(["a", "b", "c", "sd"], 1)
    found = lk.optimize_design(model, {"x": np.linspace(2, 6, rows)}, truth, vary={"x": (2, 6)})
    assert sorted(found.table["x"]) == pytest.approx(np.repeat([2, 4, 6], rows // 3), abs=0.01)


def test_a_plane_takes_the_corners_beyond_the_given_values():
    model, design = "y ~ normal(a + b*u + c*v, 1)", {"u": [0.1, 0.5, 0.9] * 16, "v": [0.2, 0.8] * 24}
    found = lk.optimize_design(model, design, dict.fromkeys("abc", 1), vary={"u": (-1, 1), "v": [-2, 0, 2]})
    assert found.table.value_counts().to_dict() == {(u, v): 12 for u in (-1, 1) for v in (-2, 2)}


def test_a_decay_is_best_sampled_at_0_and_its_time_constant():
    model, truth = "y ~ normal(a*exp(-r*t), 1)", {"a": 5, "r": 0.25}
    found = lk.optimize_design(model, {"t": np.arange(1, 41)}, truth, vary={"t": (0, 40)})
    assert sorted(set(found.table["t"])) == pytest.approx([0, 4], abs=0.03)


def test_a_difference_shares_trials_by_standard_deviation():
    truth = {"p[a]": 0.5, "p[b]": 0.1}
    found = lk.optimize_design("y ~ binomial(n, p[g])", {"g": ["a", "b"], "n": 400}, truth, quantity="p[a] - p[b]")
    assert found.table["n"].tolist() == pytest.approx([500, 300], abs=6)
    assert found.comparison["se"].tolist() == pytest.approx([(0.34 / 400) ** 0.5, 0.8 / 800**0.5], rel=1e-3)


def test_a_vague_truth_spreads_the_trials():
    found = lk.optimize_design(LOGISTIC, LEVELS, {"a": (-6, 6), "b": 2}, vary={"x": (-5, 5)})
    assert len(found.table) > 3
    assert found.table["n"].sum() == 1000
    assert found.gain > 1


def test_a_line_is_told_from_a_parabola_by_the_t_optimal_design():
    models = {"line": "y ~ normal(a + b*x, 1)", "parabola": "y ~ normal(a + b*x + c*x^2, 1)"}
    design, truth = {"x": np.linspace(-1, 1, 40)}, {"a": 0, "b": 1, "c": 0.7}
    found = lk.optimize_design(models, design, truth, vary={"x": (-1, 1)}, n=200)
    assert found.table["x"].round(1).value_counts().to_dict() == pytest.approx({-1: 10, 0: 20, 1: 10}, abs=1)


def test_chosen_delays_tell_forgetting_curves_apart_better_than_murdocks():
    fits = {name: lk.fit(f"retention.{name}", MURDOCK) for name in ("power", "exponential")}
    found = lk.optimize_design(fits, vary={"t": (1, 18)}, trials=90, n=500)
    assert found.table["n"].sum() == 90
    murdock, chosen = (lk.recover_models(fits, x, seed=7, n=3000).accuracy for x in (MURDOCK | {"n": 15}, found.table))
    assert murdock < 0.9
    assert chosen > murdock + 0.03
    assert found.gain == pytest.approx(chosen - murdock, abs=4 * found.error)


def test_conditions_where_the_model_is_not_valid_are_left_out():
    found = lk.optimize_design("retention.power", MURDOCK, {"w1": 0.5, "w2": 1}, vary={"t": (0.1, 20)})
    assert found.table["t"].min() >= 0.5
    assert "left out" in found.notes[0]


def test_a_sequence_is_chosen_whole():
    # Only the trials after a success say anything about b, and they are most common where x is high.
    model = "y ~ bernoulli(where(last == 1, b, x)); state last = 0; next last = y; reset block"
    design = {"block": np.repeat(["one", "two"], 20), "x": 0.2}
    found = lk.optimize_design(model, design, {"b": 0.5}, vary={"x": (0.1, 0.9)})
    assert found.table["block"].tolist() == design["block"].tolist()
    assert found.table["x"].min() > 0.8

    def after_success(x):
        chances = [0.0]
        for _ in range(19):
            chances.append(0.5 * chances[-1] + x * (1 - chances[-1]))
        return sum(chances)

    exact = np.mean([after_success(x) for x in found.table["x"][::20]]) / after_success(0.2)
    assert found.gain == pytest.approx(exact, abs=5 * found.error)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vary": {"n": (1, 5)}}, "can vary x"),
        ({"vary": {"x": (5, 1)}}, "Use a range"),
        ({"vary": {"x": [1]}}, "No design"),
        ({"vary": {"x": np.arange(20_000)}}, "limit"),
        ({"vary": {"x": (0, 1)}, "trials": 1}, "too few"),
        ({"quantity": "c"}, "none of the parameters"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(lk.ModelError, match=message):
        lk.optimize_design(LOGISTIC, LEVELS, {"a": 0, "b": 1}, **options)


def test_a_quantity_of_one_parameter_has_that_parameters_error():
    found = lk.optimize_design(LOGISTIC, LEVELS, {"a": 1, "b": 0.5}, quantity="1/b")
    rows, p = np.column_stack([np.ones(5), LEVELS["x"]]), special.expit(1 + 0.5 * np.array(LEVELS["x"]))
    variance = np.linalg.inv(200 * rows.T * p * (1 - p) @ rows)[1, 1]
    assert found.comparison["se"]["given"] == pytest.approx(variance**0.5 / 0.5**2)
