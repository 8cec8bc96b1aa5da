"""Problems that are the same in several spellings, but have a shape or a question that `PROBLEMS` cannot hold."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import likelier as lk

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")
ENDS = ["lower", "upper"]
# Solved all together, and level by level.
few_and_many = pytest.mark.parametrize("levels", [5, 6])


def study(levels, x):
    return pd.DataFrame({"g": np.repeat(np.arange(levels), len(x)), "x": np.tile(x, levels) * 1.0})


@pytest.mark.parametrize(("levels", "seed"), [(5, 0), (5, 3), (6, 0), (6, 3)])
def test_intervals_cover_every_plateau_of_a_shared_change_point(levels, seed):
    data = study(levels, np.arange(15))
    data["y"] = np.random.default_rng(seed).normal(0.7 * (data.x > 7))
    y, spare = data.y.to_numpy().reshape(levels, 15), 13 * levels - 1
    sides = {"b": [y[:, :k] for k in range(1, 15)], "a": [y[:, k:] for k in range(1, 15)]}
    sse = sum(np.array([part.shape[1] * part.var(axis=1).sum() for part in parts]) for parts in sides.values())
    room = sse.min() * (1 + stats.f.ppf(0.95, 1, spare) / spare) - sse
    fit = lk.fit("y ~ normal(where(x > k, a[g], b[g]), s); k in [0, 13.5]", data)
    table, expected = fit.confint(), {}
    for name, parts in sides.items():
        within = [(part, x) for part, x in zip(parts, room, strict=True) if x > 0]
        ends = [part.mean(axis=1) + side * np.sqrt(x / part.shape[1]) for part, x in within for side in (-1, 1)]
        expected[name] = np.transpose([np.min(ends, axis=0), np.max(ends, axis=0)])
        np.testing.assert_allclose(table.loc[[f"{name}[{g}]" for g in range(levels)], ENDS], expected[name], atol=2e-3)
    found = fit.derive("b[4] + b[4]^3")
    assert [found.lower, found.upper] == pytest.approx(expected["b"][4] + expected["b"][4] ** 3, abs=0.02)


@few_and_many
def test_levels_beside_an_unbounded_one_keep_their_errors(levels):
    data = study(levels, np.arange(6))
    data["y"] = np.where(data.g == 1, 2.0, np.random.default_rng(0).normal(3 * np.exp(-0.4 * data.x), 0.2))
    fit = lk.fit("y ~ normal(exp(a[g] - b[g]*x), s[g])", data)
    assert fit.status == "unbounded"
    assert np.isnan([fit.se[f"{name}[1]"] for name in "abs"]).all()
    for level, rows in data[data.g != 1].groupby("g"):
        x, y = rows.x.to_numpy(), rows.y.to_numpy()
        a, b = optimize.curve_fit(lambda x, a, b: np.exp(a - b * x), x, y, (1, 0.4))[0]
        mean, design = np.exp(a - b * x), np.array([np.ones(6), -x])
        variance = np.mean((y - mean) ** 2)
        errors = np.sqrt(variance * np.linalg.inv(design * mean * (2 * mean - y) @ design.T).diagonal())
        found = [(fit.params[f"{name}[{level}]"], fit.se[f"{name}[{level}]"]) for name in "abs"]
        expected = [(a, errors[0]), (b, errors[1]), (variance**0.5, (variance / 12) ** 0.5)]
        np.testing.assert_allclose(found, expected, rtol=1e-3)


@few_and_many
def test_a_spike_that_fixes_a_shared_parameter_leaves_no_errors(levels):
    data = study(levels, np.arange(-2, 3))
    data["y"] = np.where(data.g == 1, 2.0, np.random.default_rng(0).normal(size=len(data)))
    fit = lk.fit("y ~ normal(a[g] + c*x, s[g])", data)
    assert fit.status == "unbounded"
    assert np.isnan(list(fit.se.values())).all()


@few_and_many
@pytest.mark.parametrize("shared", ["", " + c*x^2"])
def test_without_the_search_an_invalid_start_is_refused(levels, shared):
    data = study(levels, np.arange(5))
    data["y"] = 1 + np.random.default_rng(0).poisson(4, len(data))
    model, others = f"y ~ poisson(a[g] + b[g]*x{shared})", {"c": 0} if shared else {}
    with pytest.raises(lk.ModelError, match="cannot begin at start"):
        lk.fit(model, data, start={"a": 1, "b": -1} | others, search=False)
    assert lk.fit(model, data, start={"a": 1, "b": 1} | others, search=False).status == "ok"


Y = np.array([2.1, -1.6, 1.4, 4.2, 0.1, -0.9])


@pytest.mark.parametrize(
    "model",
    [
        "y ~ normal(m, sqrt(1 + sd^2))",
        "y ~ normal(m, 1 + exp(s))",
        "y ~ normal(m, s); s > 1",
        "y ~ normal(m, s); s > one",
        "y ~ normal(m, s); s < 20",
        "y ~ normal(m, sqrt(one + sd^2))",
        "y ~ normal(m + u[case], 1); u[case] ~ normal(0, sd)",
    ],
)
def test_an_sd_that_cannot_take_every_size_gets_the_cut_off_of_chi_square(model):
    half = Y.std() * np.sqrt(np.expm1(stats.chi2.ppf(0.95, 1) / len(Y)))
    found = lk.fit(model, {"y": Y, "one": 1, "case": range(6)}).confint(method="profile", parameters="m")
    assert found.loc["m", ENDS].tolist() == pytest.approx([Y.mean() - half, Y.mean() + half], abs=2e-3)


@pytest.mark.parametrize("sd", ["s", "2*exp(s)", "sqrt(exp(s))", "sqrt(v)", "1/sqrt(precision)"])
def test_an_sd_that_can_take_every_size_gets_the_t_interval(sd):
    found = lk.fit(f"y ~ normal(m, {sd})", {"y": Y}).confint(parameters="m")
    assert found.loc["m", ENDS].tolist() == pytest.approx(stats.t.interval(0.95, 5, Y.mean(), stats.sem(Y)), abs=2e-3)
