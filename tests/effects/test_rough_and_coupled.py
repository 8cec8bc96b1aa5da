"""Several groupings whose effects pass through a kink or a state, against sums over grids and dense algebra."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import likelier as lk
from likelier.density.laplace import approximation
from likelier.fitting.setup import Setup
from likelier.optimize.descend import evaluate
from likelier.tables import as_table

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")

EFFECTS = "; u[s] ~ normal(0, su); w[i] ~ normal(0, 0.5)"
SUBJECTS, ROWS = 20, 12


def design(items=2):
    rng, size = np.random.default_rng(0), SUBJECTS * ROWS
    columns = {"t": rng.uniform(0, 10, size), "c": rng.integers(0, 2, size), "j": rng.integers(0, 20, size)}
    return {"s": np.arange(SUBJECTS).repeat(ROWS), "i": rng.integers(0, items, size), **columns}


def assert_is_the_maximum(fit, data, log_likelihood):
    """`log_likelihood` gives the rows' from the parameters, the columns and the effects. There are two items."""
    columns = {name: data[name].to_numpy(float).reshape(SUBJECTS, ROWS).T[..., None, None, None] for name in data}
    people, items = (fit.effects.dropna(subset=name) for name in "uw")
    # The fit's effects only place the grids.
    u = (people.u.to_numpy() + people.se_u.to_numpy() * np.linspace(-5, 5, 41)[:, None]).T[:, None, None]
    mean = items.w.mean() + items.se_w.mean() * np.linspace(-5, 5, 11)[:, None, None]
    half = items.w.diff().iloc[1] / 2 + np.linspace(-0.45, 0.45, 11)[:, None]
    widths = np.log(people.se_u / 4).sum() + np.log(2 * items.se_w.mean() * 0.09)

    def exact(x):
        rows = log_likelihood(x, columns, u, mean + half * (2 * columns["i"] - 1))
        each = special.logsumexp(sum(rows) + stats.norm.logpdf(u, 0, x["su"]), axis=-1, keepdims=True).sum(axis=0)
        return special.logsumexp(each + sum(stats.norm.logpdf(mean + x, 0, 0.5) for x in (half, -half))) + widths

    point = pd.Series(fit.params)
    top = exact(point)
    assert fit.status == "ok"
    assert abs(fit.loglik - top) < 2 * fit.integration.error < 0.7
    for name in point.index:
        up, down = (top - exact(point + x * fit.cov[name] / fit.se[name]) for x in (0.4, -0.4))
        assert abs(up - down) / 0.8 < 0.25, f"{name} is off by this many standard errors"
        assert (up + down) / 0.4**2 == pytest.approx(1, abs=0.3)


def hinge(x, own, u, w):
    return -0.5 * (own["y"] - w - x["b"] * np.maximum(own["t"] - x["k"] - u, 0)) ** 2 - np.log(2 * np.pi) / 2


def outliers(x, own, u, w):
    return -np.abs(own["y"] - u - w - x["b"] * own["t"]) / x["e"] - np.log(2 * x["e"])


def counts(x, own, u, w):
    rate = np.maximum(0, x["b"] * own["t"] - 1 + u + w)
    return special.xlogy(own["y"], rate) - rate - special.gammaln(own["y"] + 1)


@pytest.mark.parametrize(
    ("model", "truth", "log_likelihood"),
    [
        ("y ~ normal(w[i] + b*max(t - k - u[s], 0), 1)", {"b": 1, "k": 5}, hinge),
        ("y ~ laplace(b*t + u[s] + w[i], e)", {"b": 0.2, "e": 1}, outliers),
        ("r = b*t - 1 + u[s] + w[i]; y ~ poisson(where(r > 0, r, 0))", {"b": 0.5}, counts),
    ],
)
def test_effects_through_a_kink_are_fitted_as_by_the_exact_integral(model, truth, log_likelihood):
    data = lk.simulate(model + EFFECTS, design(), truth | {"su": 1})
    assert_is_the_maximum(lk.fit(model + EFFECTS, data), data, log_likelihood)


def test_rounding_follows_the_units_of_the_data():
    model = "y ~ laplace(a + u[s] + w[i], e); u[s] ~ normal(0, su); w[i] ~ normal(0, sw)"
    data = lk.simulate(model, design(6), {"a": 0, "e": 1, "su": 1, "sw": 1})
    plain, tiny = (lk.fit(model, data.assign(y=data.y * unit)) for unit in (1, 1e-4))
    for name, value in plain.params.items():
        assert tiny.params[name] * 1e4 == pytest.approx(value, abs=0.05 * plain.se[name])


@pytest.mark.parametrize(
    ("mean", "jumps"),
    [
        ("where(t > k + u[s], b, 0)", True),
        ("b*(t > k + u[s])*t", True),
        ("where(t > k + u[s], b*(t - k), 0)", True),
        ("b*(u[s] == t)", True),
        ("b[c]*(t > k[c] + u[s])*(t - k[c] - u[s])", False),
        ("where(t <= exp(u[s]), b*t, b*exp(u[s]))", False),
    ],
)
def test_a_test_is_refused_only_if_its_branches_do_not_meet(mean, jumps):
    setup = Setup(f"y ~ normal(w[i] + {mean}, 1)" + EFFECTS, as_table(design() | {"y": design()["t"] ** 0.5}))
    if jumps:
        with pytest.raises(lk.ModelError, match="makes the likelihood jump"):
            _ = setup.density
    else:
        assert len(setup.density.widths) == 1


LEARNER = "state q = 0; reset s; y ~ normal(b*q, 1); next q = q + logistic(u[s])*(2*c - 1 + w[i]/2 - q)"


def learning(x, own, u, w):
    q = 0 * u
    for y, c, bonus in zip(own["y"], own["c"], w, strict=True):
        yield -0.5 * (y - x["b"] * q) ** 2 - np.log(2 * np.pi) / 2
        q = q + special.expit(u) * (2 * c - 1 + bonus / 2 - q)


@pytest.fixture(scope="module")
def learner():
    data = lk.simulate(LEARNER + EFFECTS, design(), {"b": 3, "su": 1})
    return lk.fit(LEARNER + EFFECTS, data), data


def test_a_state_may_carry_an_effect_from_item_to_item(learner):
    assert_is_the_maximum(*learner, learning)


def test_a_coupled_linear_model_is_exact():
    model = "state q[j] = u[s]; reset s; y ~ normal(q[j] + q[c], e); next q[j] = f*q[j] + w[i]"
    model += "; u[s] ~ normal(0, su); w[i] ~ normal(0, sw)"
    data = lk.simulate(model, design(7), {"e": 1, "f": 0.5, "su": 0.5, "sw": 2})

    def exact(x):
        e, f, su, sw = x
        loadings, unit = [], np.eye(SUBJECTS + 7)
        for row in data.itertuples():
            if row.Index % ROWS == 0:
                q = np.tile(su * unit[row.s], (20, 1))
            loadings.append(q[row.j] + q[row.c])
            q[row.j] = f * q[row.j] + sw * unit[SUBJECTS + row.i]
        covariance = np.inner(loadings, loadings) + e**2 * np.eye(len(data))
        return -(data.y @ np.linalg.solve(covariance, data.y) + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2

    fit = lk.fit(model, data)
    point = np.array([fit.params[name] for name in ("e", "f", "su", "sw")])
    assert (fit.status, fit.loglik) == ("ok", pytest.approx(exact(point), abs=1e-7))
    assert optimize.approx_fprime(point, exact, 1e-6) == pytest.approx(0, abs=2e-3)


@pytest.mark.parametrize(
    "model",
    [
        "state q = a + u[s]; c ~ bernoulli(logistic(b*q + w[i])); next q = q + logistic(u[s] + w[i])*(r - q)",
        "state q[j] = a; c ~ bernoulli(logistic(q[j] - q[i] + b[i] + z[half])); z[half] ~ normal(0, sz);"
        "next q[j] = q[j] + logistic(u[s])*(r + w[i] - q[j]); next q[i] = f*q[i]",
        "state q = 0; t ~ laplace(q, e); next q = max(0, q/2 + u[s] + w[i])",
    ],
)
def test_the_gradient_through_coupled_effects_is_that_of_the_value(model):
    data = pd.DataFrame(design(5)).assign(half=lambda d: d.s // 2, r=lambda d: d.t.where(d.t > 1) / 10)
    density = Setup(f"reset s; {model}" + EFFECTS, as_table(data)).density
    density = density.changed(levels=tuple(int(is_steady) - 1 for is_steady in density.pattern.steady))
    point, steps = np.random.default_rng(0).uniform(0.3, 0.6, (density.size, 1)), 1e-5 * np.eye(density.size)
    up, down = (density.losses(point + x, np.zeros(density.size, np.int64)) for x in (steps, -steps))
    gradient = evaluate(density.up_to(1), point, np.zeros(1, np.int64)).gradient[:, 0]
    assert gradient == pytest.approx((up - down) / 2e-5, rel=1e-6, abs=1e-5)


def test_a_coupled_fit_is_saved_and_predicts(learner, tmp_path):
    fit, data = learner
    fit.save(tmp_path / "fit.json")
    loaded = lk.load(tmp_path / "fit.json")
    u, w = (fit.effects[name].dropna().to_numpy() for name in "uw")
    second = fit.params["b"] * special.expit(u) * (2 * data.c[::ROWS] - 1 + w[data.i[::ROWS]] / 2)
    assert loaded.predict(data).predicted[1::ROWS].tolist() == pytest.approx(second.tolist(), abs=1e-3)


def test_what_a_state_cannot_carry_is_refused_with_the_way_out(monkeypatch):
    data, rest = design(5) | {"y": design()["c"]}, "; y ~ normal(q + u[s], e); next q = q/2 + w[i]" + EFFECTS
    with pytest.raises(lk.DataError, match=r"reads only the first row.*\n.*q\[i\] \+ w\[i\]"):
        lk.fit("state q = w[i]; reset s" + rest, data)
    with pytest.raises(lk.DataError, match="some other grouping must be the same"):
        lk.fit("state q = 0; reset c" + rest, data)
    monkeypatch.setattr(approximation, "_MOST_COUPLED", 1000)
    with pytest.raises(lk.ModelError, match="meets 6 random effects"):
        lk.fit("state q = 0; reset s" + rest, data)
