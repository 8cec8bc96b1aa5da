"""A chain's derivatives by two sweeps, against differences of a plain forward algorithm."""

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import softmax

import likelier as lk
from likelier.density.chain import passes

rng = np.random.default_rng(0)
# A sequence that is cut into chunks, one of a single row, and one that is not cut.
ROWS = {"y": rng.normal(0.5, 1, 460), "x": rng.normal(size=460), "id": np.repeat([0, 1, 2], [400, 1, 59])}
ROWS["y"][[0, 99, 459]] = np.nan


def forward(rows, densities, steps):
    steps, logged = np.broadcast_to(steps, (len(densities), *np.shape(steps)[-2:])), 0.0
    for row, own in enumerate(np.nan_to_num(densities, nan=1.0)):
        if row == 0 or rows["id"][row] != rows["id"][row - 1]:
            chances = np.linalg.solve((np.eye(len(own)) - steps[row] + 1).T, np.ones(len(own)))
        logged, chances = logged + np.log(chances @ own), (chances * own / (chances @ own)) @ steps[row]
    return logged


def free(point, rows=ROWS):
    steps = np.zeros((3, 3))
    steps[~np.eye(3, dtype=bool)] = point[4:]
    return forward(
        rows, stats.norm.pdf(rows["y"][:, None], point[:3], point[3]), steps + np.diag(1 - steps.sum(axis=1))
    )


def by_row(point):
    m1, m2, w, a1, a2, c = point
    odds = np.array([a1, a2]) + c * ROWS["x"][:, None]
    densities = w * stats.norm.pdf(ROWS["y"][:, None], [m1, m2]) + (1 - w) * stats.norm.pdf(ROWS["y"][:, None], 0, 3)
    other = stats.norm.logpdf(ROWS["x"], c).sum()
    return other + forward(ROWS, densities, softmax(np.stack([0 * odds, odds], axis=2), axis=2))


FREE = "hidden z ~ markov(3); reset id; y ~ normal(m[z], s)"
MODELS = {
    free: (FREE, [-1, 0.5, 1.5, 0.8, 0.1, 0.2, 0.05, 0.3, 0.4, 0.01]),
    by_row: (
        "parameters m, w, a, c; hidden z ~ markov(2, next=softmax([0, a[z] + c*x])); reset id"
        "; hidden k ~ categorical(w, 1 - w); y ~ normal(where(k == 1, m[z], 0), 2*k - 1); u ~ normal(c, 1)",
        [-0.5, 1, 0.8, -1, 1, 0.4],
    ),
}


@pytest.mark.parametrize("operations", [2000, 100])
@pytest.mark.parametrize("loglik", MODELS)
def test_value_gradient_and_hessian(loglik, operations, derivatives_at, monkeypatch):
    """With room for few operations, the directions are shared among lanes."""
    monkeypatch.setattr(passes, "MOST_OPERATIONS", operations)
    text, point = MODELS[loglik]
    text = text.replace("m[", f"m{operations}[").replace("parameters m", f"parameters m{operations}")
    value, gradient, hessian = derivatives_at(text, ROWS | {"u": ROWS["x"]}, point)
    h, direction = 1e-4, np.random.default_rng(1).normal(size=(2, len(point)))
    assert value == pytest.approx(loglik(np.array(point)))
    assert gradient == pytest.approx(optimize.approx_fprime(point, loglik, 1e-8), rel=1e-3, abs=1e-3)
    for a, b in (direction, direction[[0, 0]], direction[[1, 1]]):
        bend = sum(i * j * loglik(point + h * (i * a + j * b)) for i in (1, -1) for j in (1, -1)) / (4 * h * h)
        assert a @ hessian @ b == pytest.approx(bend, rel=2e-3)


def test_a_fit_without_starts_is_the_maximum_and_groups_get_the_same():
    truth = {"m[1]": -2, "m[2]": 0, "m[3]": 2, "s": 0.7}
    truth |= {f"z.switch[{i},{j}]": 0.1 for i in (1, 2, 3) for j in (1, 2, 3) if i != j}
    rows = {name: x.to_numpy() for name, x in lk.simulate(FREE, {"id": np.arange(600) // 300}, truth).items()}
    fit = lk.fit(FREE, rows)
    best = optimize.minimize(
        lambda x: -free(x, rows), list(truth.values()), bounds=[(-9, 9)] * 3 + [(0.1, 2)] + [(0.01, 0.4)] * 6, tol=1e-6
    )
    assert fit.status == "ok"
    assert -best.fun - 1e-6 < fit.loglik < -best.fun + 0.05
    alone = lk.fit(FREE, {name: x[300:] for name, x in rows.items()})
    assert lk.fit(FREE, rows, by="id")[1].loglik == pytest.approx(alone.loglik)


def test_ten_states_with_free_steps_can_be_fitted():
    text, states = "hidden z ~ markov(10); y ~ normal(m[z], 0.1)", np.random.default_rng(2).integers(10, size=1500)
    start = {f"m[{i + 1}]": i + 0.05 for i in range(10)}
    start |= {f"z.switch[{i + 1},{j + 1}]": 0.08 for i in range(10) for j in range(10) if i != j}
    fit = lk.fit(text, {"y": states}, start=start, search=False)
    share = np.mean(states[1:][states[:-1] == 2] == 6)
    assert fit.params["z.switch[3,7]"] == pytest.approx(share, abs=0.003)
    assert fit.se["z.switch[3,7]"] == pytest.approx(np.sqrt(share * (1 - share) / (states == 2).sum()), rel=0.05)


def test_labels_that_trade_places_are_the_same_fit():
    text = "hidden z ~ markov(2); y ~ normal(m[z], 1)"
    rows = lk.simulate(text, 400, {"m[1]": 0, "m[2]": 3, "z.switch[1,2]": 0.05, "z.switch[2,1]": 0.3})
    found = lk.recover(text, 400, dict(lk.fit(text, rows).params), n=12).table
    assert found["rmse"].max() < 0.3
