"""The marginal likelihood against closed forms and brute force."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import likelier as lk
from likelier.fitting.setup import Setup
from likelier.model.rules import finest, rule
from likelier.optimize.descend import evaluate
from likelier.tables import as_table

LOGISTIC = "y ~ bernoulli(logistic(a + b*x + u[g])); u[g] ~ normal(0, sd)"


def on_grid(data, log_density, sd, mean=0.0, points=20001):
    """`log_density(rows, u)` is (rows, values of u)."""
    z = np.linspace(-9, 9, points)
    prior = stats.norm.logpdf(z) + np.log(z[1] - z[0])
    groups = ({name: rows[name].to_numpy()[:, None] for name in rows} for _, rows in data.groupby("g"))
    return sum(special.logsumexp(log_density(rows, mean + sd * z).sum(axis=0) + prior) for rows in groups)


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_every_rule_gives_the_normal_its_mass_and_covariance(dimensions):
    for level in range(min(finest(dimensions) + 2, 9 if dimensions < 3 else 2)):
        nodes, log_weights, *_ = rule(dimensions, level)
        weights = np.exp(log_weights - 0.5 * (nodes**2).sum(axis=0))
        assert weights.sum() == pytest.approx(1, abs=1e-10)
        assert (nodes * weights) @ nodes.T == pytest.approx(np.eye(dimensions), abs=1e-10)


@pytest.mark.parametrize("sd", [0.0, 0.3, 2.0, 8.0])
def test_a_logistic_model_agrees_with_adaptive_integration(choices, sd):
    def group(rows):
        eta, y = (0.2 + 0.7 * rows.x).to_numpy(), rows.y.to_numpy()

        def density(z):
            return np.exp(special.log_expit((2 * y - 1) * (eta + sd * z)).sum() - z * z / 2) / np.sqrt(2 * np.pi)

        return np.log(integrate.quad(density, -9, 9, epsabs=0, points=[-0.5, 0, 0.5], limit=200)[0])

    expected = sum(group(rows) for _, rows in choices.groupby("g"))
    assert lk.loglik(LOGISTIC, choices, {"a": 0.2, "b": 0.7, "sd": sd}) == pytest.approx(expected, abs=3e-6)


def test_a_nonlinear_model_with_two_effects_agrees_with_brute_force():
    rng, t = np.random.default_rng(0), np.array([1.0, 3, 6, 9, 12, 18])
    u, v = rng.multivariate_normal([0, 0], [[0.5, 0.1], [0.1, 0.15]], 16).T[:, :, None]
    y = rng.binomial(30, special.expit(1.5 + u) * t ** -np.exp(-0.8 + v))
    data = {"g": np.repeat(np.arange(16), 6), "t": np.tile(t, 16), "y": y.ravel()}
    fit = lk.fit("y ~ binomial(30, logistic(a + u[g]) * t^-exp(b + v[g])); (u[g], v[g]) ~ mvnormal(su, sv)", data)
    z1, z2 = (x.ravel() for x in np.meshgrid(*[np.arange(-6.5, 6.5, 0.125)] * 2))
    prior = stats.norm.logpdf([z1, z2]).sum(axis=0) + 2 * np.log(0.125)

    def brute(a, b, su, sv, r):
        p = special.expit(a + su * z1) * t[:, None] ** -np.exp(b + sv * (r * z1 + np.sqrt(1 - r * r) * z2))
        each = y @ np.log(p) + (30 - y) @ np.log1p(-p) + prior
        return special.logsumexp(each, axis=1).sum() + np.log(special.comb(30, y)).sum()

    point, errors = (np.array([x[name] for name in ("a", "b", "su", "sv", "cor[u,v]")]) for x in (fit.params, fit.se))
    steps, units = 0.01 * np.diag(errors), np.outer(errors, errors)
    slopes = [(brute(*point + h) - brute(*point - h)) / 0.02 for h in steps]
    signs = [(1, 1), (-1, -1), (1, -1), (-1, 1)]
    bends = [[sum(i * j * brute(*point + i * h + j * k) for i, j in signs) / 4e-4 for h in steps] for k in steps]
    assert fit.status == "ok"
    assert fit.loglik == pytest.approx(brute(*point), abs=3e-6)
    assert slopes == pytest.approx(np.zeros(5), abs=1e-3)
    assert np.sqrt(np.diag(np.linalg.inv(-np.array(bends) / units))) == pytest.approx(errors, rel=2e-3)


@pytest.mark.parametrize("size", [3, 6])
def test_a_linear_model_with_many_correlated_effects_is_exact(layout, size):
    rng, g, y = layout(5, 9, size)
    x, sds = rng.normal(size=(45, size)), rng.uniform(0.3, 2, size)
    correlation = np.corrcoef(rng.normal(size=(size, 20)))
    indices = range(size)
    model = f"y ~ normal({' + '.join(f'u{i}[g]*x{i}' for i in indices)}, 0.7)\n"
    model += f"({', '.join(f'u{i}[g]' for i in indices)}) ~ mvnormal({', '.join(f's{i}' for i in indices)})"
    params = {f"s{i}": sds[i] for i in indices} | {
        f"cor[u{j},u{i}]": correlation[i, j] for i in indices for j in range(i)
    }
    spread = np.outer(sds, sds) * correlation
    expected = sum(
        stats.multivariate_normal(cov=x[g == i] @ spread @ x[g == i].T + 0.49 * np.eye(9)).logpdf(y[g == i])
        for i in range(5)
    )
    data = {"g": g, "y": y} | {f"x{i}": x[:, i] for i in indices}
    assert lk.loglik(model, data, params) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("size", [6, 12])
def test_with_many_effects_the_reported_error_covers_the_true_one(size):
    # Each effect has rows of its own, so the integral is a product of single ones.
    rng = np.random.default_rng(size)
    g, item = np.divmod(np.arange(4 * size), size)
    data = pd.DataFrame({"g": g, "item": item, "y": rng.binomial(20, special.expit(rng.normal(size=len(g))))})
    model = f"y ~ binomial(20, logistic({' + '.join(f'u{i}[g]*(item == {i})' for i in range(size))}))\n"
    fit = lk.fit(model + "\n".join(f"u{i}[g] ~ normal(0, 1)" for i in range(size)), data)
    apart = data.assign(g=np.arange(len(g)))
    expected = on_grid(apart, lambda r, u: stats.binom.logpmf(r["y"], 20, special.expit(u)), 1.0, points=501)
    assert abs(fit.loglik - expected) < 2 * fit.integration.error < 0.1


def test_censoring_and_weights_are_integrated_with_the_rest(layout):
    rng, g, x = layout(8, 6, 2)
    data = pd.DataFrame(
        {"g": g, "y": np.minimum(np.exp(x), 2), "late": 1 * (np.exp(x) > 2), "w": rng.integers(0, 4, 48)}
    )

    def log_density(rows, u):
        shape = stats.weibull_min(1.3, scale=np.exp(u))
        return rows["w"] * np.where(rows["late"], shape.logsf(rows["y"]), shape.logpdf(rows["y"]))

    model = "y ~ censored(weibull(k, exp(u[g])), right=late); u[g] ~ normal(m, sd)"
    found = lk.loglik(model, data, {"k": 1.3, "m": 0.2, "sd": 0.5}, weights="w")
    assert found == pytest.approx(on_grid(data, log_density, 0.5, 0.2, 2001), abs=3e-6)


def test_each_group_has_a_state_of_its_own_even_if_rows_interleave():
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"g": np.tile(np.arange(5), 25), "r": rng.normal(size=125), "y": rng.binomial(1, 0.5, 125)})

    def log_density(rows, u):
        q, each = 0 * u, []
        for r, y in zip(rows["r"], rows["y"], strict=True):
            each.append(special.log_expit((2 * y - 1) * 2 * q))
            q = q + special.expit(u) * (r - q)
        return np.array(each)

    model = "state q = 0; next q = q + logistic(u[g])*(r - q); y ~ bernoulli(logistic(b*q)); u[g] ~ normal(m, sd)"
    found = lk.loglik(model, data, {"b": 2, "m": -1, "sd": 0.8})
    assert found == pytest.approx(on_grid(data, log_density, 0.8, -1, 2001), abs=3e-6)


def test_a_second_peak_is_found_and_counted(layout):
    rng, g, x = layout(6, 30, 4)
    data = pd.DataFrame({"g": g, "x": x, "y": rng.normal((1 + 0.3 * rng.normal(size=6)[g]) ** 2 * x, 0.5)})
    found = lk.loglik("y ~ normal(u[g]^2 * x, 0.5); u[g] ~ normal(m, sd)", data, {"m": 0.2, "sd": 1})
    expected = on_grid(data, lambda r, u: stats.norm.logpdf(r["y"], u**2 * r["x"], 0.5), 1, 0.2, 4001)
    assert found == pytest.approx(expected, abs=1e-5)


def test_effects_outside_the_valid_region_have_no_likelihood():
    data = pd.DataFrame({"g": [1, 2, 3], "y": [14, 17, 11]})

    def log_density(rows, u):
        return np.where((u > 0) & (u < 1), stats.binom.logpmf(rows["y"], 20, np.clip(u, 0, 1)), -np.inf)

    found = lk.loglik("y ~ binomial(20, p[g]); p[g] ~ normal(m, sd)", data, {"m": 0.8, "sd": 0.2})
    assert found == pytest.approx(on_grid(data, log_density, 0.2, 0.8), abs=2e-4)


def test_an_effects_distribution_may_depend_on_its_group_and_on_another_effect(layout):
    _, g, y = layout(6, 4, 5)
    data = pd.DataFrame({"g": g, "y": y, "age": g * 0.5, "arm": g % 2, "x": np.tile(np.arange(4.0), 6)})
    model = "y ~ normal(u[g] + v[g]*x, 1); u[g] ~ normal(b*age, s[arm]); v[g] ~ normal(0.5*u[g], 0.3)"
    expected = 0
    for _, rows in data.groupby("g"):
        load, sd = 1 + 0.5 * rows.x.to_numpy(), (0.4, 1.5)[rows.arm.iloc[0]]
        covariance = sd**2 * np.outer(load, load) + 0.09 * np.outer(rows.x, rows.x) + np.eye(4)
        expected += stats.multivariate_normal(0.2 * rows.age * load, covariance).logpdf(rows.y)
    assert lk.loglik(model, data, {"b": 0.2, "s[0]": 0.4, "s[1]": 1.5}) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("rows", [2, 3000])
def test_even_the_coarsest_rule_has_the_gradient_of_its_own_value(layout, rows):
    rng, g, x = layout(6, rows, 6)
    data = {"g": g, "x": x, "y": rng.binomial(1, special.expit(x + 2 * rng.normal(size=6)[g]))}
    model = "y ~ bernoulli(logistic(a + u[g] + (b + v[g])*x)); (u[g], v[g]) ~ mvnormal(su, sv)"
    marginal, point = Setup(model, as_table(data)).density, np.array([[0.3], [0.8], [3.0], [1.5], [0.4]])
    ahead, behind = (evaluate(marginal, point + h * np.eye(5), np.zeros(5, int)).value for h in (1e-4, -1e-4))
    slopes = evaluate(marginal, point, np.zeros(1, int)).gradient[:, 0]
    assert slopes == pytest.approx((ahead - behind) / 2e-4, rel=1e-5, abs=1e-6)
