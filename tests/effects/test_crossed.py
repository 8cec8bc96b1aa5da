"""Crossed and nested effects, REML and Laplace's method, against dense algebra and nested quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import likelier as lk
from likelier.density.laplace import collapsed, cross, information, integral, louis, precision
from likelier.optimize.descend import evaluate
from likelier.parallel import PULSE, watching

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")

EFFECTS = "; u[s] ~ normal(0, su); v[i] ~ normal(0, sv)"
LINEAR = "y ~ normal(a + b*x + u[s] + v[i], e)" + EFFECTS
LOGISTIC = "hit ~ bernoulli(logistic(a + b*x + u[s] + v[i]))" + EFFECTS
MAXIMAL = (
    "y ~ normal(a + u[s] + v[i] + (b + w[s])*x + q[s]*c, e);"
    "(u[s], w[s], q[s]) ~ mvnormal(su, sw, sq); v[i] ~ normal(0, sv)"
)
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(60)
WEIGHTS = WEIGHTS / WEIGHTS.sum()


def study(seed=1, subjects=14, items=9, rows=160):
    rng = np.random.default_rng(seed)
    s, i, x = np.arange(rows) % subjects, rng.integers(0, items, rows), rng.normal(size=rows)
    mean = 0.3 + 0.5 * x + rng.normal(size=subjects)[s] + 0.8 * rng.normal(size=items)[i]
    noisy = {"y": mean + rng.normal(size=rows), "hit": 1 * (mean + rng.logistic(size=rows) > 0)}
    return pd.DataFrame({"s": s, "i": i, "x": x, "c": rng.integers(0, 2, rows), "school": s // 2, **noisy})


def same(column):
    return np.equal.outer(*[np.asarray(column)] * 2)


def dense(data, covariance, restricted=False):
    """The log-likelihood at the best coefficients of 1 and x, those, and their covariance."""
    design, precision = np.column_stack([np.ones(len(data)), data.x]), np.linalg.inv(covariance)
    information = design.T @ precision @ design
    beta = np.linalg.solve(information, design.T @ precision @ data.y)
    residuals = data.y.to_numpy() - design @ beta
    value = -(residuals @ precision @ residuals + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2
    return value - restricted * np.linalg.slogdet(information / (2 * np.pi))[1] / 2, beta, np.linalg.inv(information)


def crossed(data, sds):
    return sds[0] ** 2 * same(data.s) + sds[1] ** 2 * same(data.i) + sds[2] ** 2 * np.eye(len(data))


@pytest.mark.parametrize("method", ["mle", "reml"])
def test_a_crossed_linear_model_is_exact(method):
    data = study()
    best = optimize.minimize(lambda x: -dense(data, crossed(data, x), method == "reml")[0], [1, 1, 1])
    fit, (_, beta, covariance) = lk.fit(LINEAR, data, method=method), dense(data, crossed(data, best.x))
    assert (fit.status, fit.method, fit.integration.nodes) == ("ok", method, (0, 0))
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-6)
    assert [fit.params[name] for name in ("a", "b", "su", "sv", "e")] == pytest.approx([*beta, *best.x], 1e-3)
    assert [fit.se["a"], fit.se["b"]] == pytest.approx(covariance.diagonal() ** 0.5, 1e-3 if method == "reml" else 0.02)


@pytest.mark.parametrize("method", ["mle", "reml"])
def test_effects_whose_sds_are_all_zero_leave_the_plain_regression(method):
    fit = lk.fit(LINEAR + "; su = 0; sv = 0", data := study(), method=method)
    best = optimize.minimize(lambda x: -dense(data, crossed(data, [0, 0, *x]), method == "reml")[0], [1])
    assert (fit.status, fit.loglik) == ("ok", pytest.approx(-best.fun, abs=1e-6))


@pytest.mark.parametrize("sd", [0, 1e-9, 1e-4])
def test_a_tiny_fixed_sd_does_not_hide_a_free_one(sd):
    fit = lk.fit(LOGISTIC.replace("v[i])", "v[i] + w[c])") + f"; sv = {sd}; w[c] ~ normal(0, {sd})", study())
    alone = lk.fit("hit ~ bernoulli(logistic(a + b*x + u[s])); u[s] ~ normal(0, su)", study())
    assert (fit.status, fit.loglik) == ("ok", pytest.approx(alone.loglik, abs=0.02))
    assert lk.fit(LOGISTIC + "; su = 0; sv = 0", study()).status == "ok"


def test_a_profile_of_an_sd_is_that_of_the_dense_likelihood():
    data, fit = study(), lk.fit(LINEAR, study())
    for end in fit.confint(parameters="sv", method="profile")[["lower", "upper"]].to_numpy()[0]:
        best = optimize.minimize(lambda x, sd=end: -dense(data, crossed(data, [x[0], sd, x[1]]))[0], [1, 1])
        assert 2 * (fit.loglik + best.fun) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=2e-3)


@pytest.mark.parametrize("seed", range(4))
def test_a_singular_covariance_is_a_boundary(seed):
    data = study(seed)
    loadings = np.column_stack([np.ones(len(data)), data.x, data.c])

    def loss(x):
        factor = np.zeros((3, 3))
        factor[np.tril_indices(3)] = x[2:]
        return -dense(data, crossed(data, [0, *x[:2]]) + same(data.s) * (loadings @ factor @ factor.T @ loadings.T))[0]

    best, fit = optimize.minimize(loss, [1, 1, 1, 0.1, 0.3, 0.1, 0.1, 0.3]), lk.fit(MAXIMAL, data)
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-5)
    assert fit.status == ("boundary" if abs(best.x[-1] * best.x[4]) < 1e-4 else "ok")
    assert ("singular" in fit.notes[0]) == (fit.status == "boundary")
    assert lk.loglik(MAXIMAL, data, fit.params) == pytest.approx(fit.loglik, abs=1e-6)
    assert len(fit.simulate()) == len(data)


def test_nested_effects_may_be_centred_on_one_another():
    data = study()
    fit = lk.fit("y ~ normal(v[s, c] + b*x, e); v[s, c] ~ normal(a + u[s], sv); u[s] ~ normal(0, su)", data)
    su, sv, e = (fit.params[name] for name in ("su", "sv", "e"))
    covariance = crossed(data.assign(i=2 * data.s + data.c), [su, sv, e])
    assert fit.loglik == pytest.approx(dense(data, covariance)[0], abs=1e-6)
    residuals = np.linalg.solve(covariance, data.y - fit.params["a"] - fit.params["b"] * data.x)
    assert fit.effects.u.dropna().tolist() == pytest.approx(su**2 * np.bincount(data.s, residuals), abs=1e-5)
    new = fit.predict({"s": [3, 99], "c": [7, 0], "x": 0})
    assert new.effects.tolist() == ["s", "population"]
    assert new.predicted.tolist() == pytest.approx(fit.params["a"] + np.array([fit.effects.u.dropna().iloc[3], 0]))


def test_sparse_and_dense_elimination_agree(monkeypatch):
    data = study(subjects=60, items=40, rows=300)
    for speed in (1e-9, 1e9):
        monkeypatch.setattr(cross, "DENSE_SPEED", speed)
        fit = lk.fit(LINEAR, data)
        sds = [fit.params[name] for name in ("su", "sv", "e")]
        assert (fit.status, fit.loglik) == ("ok", pytest.approx(dense(data, crossed(data, sds))[0], abs=1e-6))


def test_a_linear_fit_factors_its_precision_few_times(monkeypatch):
    made, own = [], precision.Precision.__init__
    monkeypatch.setattr(precision.Precision, "__init__", lambda *args: made.append(1) or own(*args))
    data = study(subjects=300, items=40, rows=12_000)
    assert lk.fit(LINEAR.replace("b*x", "b*x + d*c + f*x*c + g*x^2"), data).status == "ok"
    assert len(made) <= 12
    made.clear()
    assert lk.fit(MAXIMAL, data).loglik > -np.inf
    assert len(made) <= 23
    made.clear()
    assert lk.fit(LINEAR.replace("y ~ normal", "y ~ lognormal"), data.assign(y=np.exp(data.y))).status == "ok"
    assert len(made) <= 12


def test_laplaces_approximation_is_that_of_the_textbook():
    data, fit = study(), lk.fit(LOGISTIC, study(), integration="laplace")
    a, b, su, sv = (fit.params[name] for name in ("a", "b", "su", "sv"))
    design, z = np.hstack([su * np.eye(14)[data.s], sv * np.eye(9)[data.i]]), np.zeros(23)
    for _ in range(30):
        p = special.expit(a + b * data.x.to_numpy() + design @ z)
        hessian = np.eye(23) + design.T * p * (1 - p) @ design
        z += np.linalg.solve(hessian, design.T @ (data.hit - p) - z)
    expected = stats.bernoulli.logpmf(data.hit, p).sum() - z @ z / 2 - np.linalg.slogdet(hessian)[1] / 2
    assert fit.loglik == pytest.approx(expected, abs=1e-7)


def test_laplaces_bias_is_corrected_or_said():
    rng = np.random.default_rng(1)
    counts = rng.binomial(2, special.expit(-0.5 + rng.normal(size=(400, 1)) + rng.normal(size=(400, 3))))

    def exact(x):
        p = special.expit(x[0] + x[1] * NODES[:, None] + x[2] * NODES)
        return np.log((stats.binom.pmf(np.arange(3)[:, None, None], 2, p) @ WEIGHTS)[counts].prod(1) @ WEIGHTS).sum()

    best = optimize.minimize(lambda x: -exact(x), [0, 1, 1]).x
    data = {"s": np.arange(400).repeat(3), "c": np.tile(range(3), 400), "k": counts.ravel()}
    model = "k ~ binomial(2, logistic(a + u[s] + v[s, c])); u[s] ~ normal(0, su); v[s, c] ~ normal(0, sv)"
    plain, default = lk.fit(model, data, integration="laplace"), lk.fit(model, data)
    for fit in (plain, default):
        true_error = abs(fit.loglik - exact([fit.params[name] for name in ("a", "su", "sv")]))
        assert true_error < 2 * fit.integration.error
    assert default.integration.error < 0.01 < 3 < plain.integration.error
    assert [default.params[name] for name in ("a", "su", "sv")] == pytest.approx(best, abs=2e-3)
    said = float(plain.notes[-1].partition("sv about ")[2].split()[0])
    assert said == pytest.approx((best[2] - plain.params["sv"]) / plain.se["sv"], 0.3)


def test_crossed_binary_effects_are_corrected_to_within_their_stated_error():
    data = study(3, subjects=60, items=3, rows=180).assign(i=np.arange(180) // 60)
    fit = lk.fit("hit ~ bernoulli(logistic(a + u[s] + v[i])); u[s] ~ normal(0, 2); v[i] ~ normal(0, 0.4)", data)
    nodes, weights = np.polynomial.hermite_e.hermegauss(21)
    signs = 2 * data.hit.to_numpy().reshape(3, 60, 1, 1) - 1
    chances = special.expit(signs * (fit.params["a"] + 0.4 * nodes[:, None] + 2 * NODES))
    people = np.einsum("sau,sbu,scu,u->sabc", *chances, WEIGHTS).prod(axis=0)
    exact = np.log(np.einsum("abc,a,b,c", people, *[weights / weights.sum()] * 3))
    assert abs(fit.loglik - exact) < 2 * fit.integration.error < 0.2


def test_a_learners_state_may_have_effects_by_subject_while_its_choices_have_them_by_item():
    model = """state q = 0.5; hit ~ bernoulli(logistic(t*(q - 0.5) + v[i])); next q = q + logistic(u[s])*(c - q)
    reset s; u[s] ~ normal(m, 1); v[i] ~ normal(0, 0.5)"""
    rng = np.random.default_rng(0)
    design = {"s": np.arange(12).repeat(30), "i": rng.integers(0, 2, 360), "c": rng.integers(0, 2, 360)}
    data = lk.simulate(model, design, {"t": 5, "m": -0.5})
    item, c, hit = (data[name].to_numpy().reshape(12, 30).T[..., None, None, None] for name in ("i", "c", "hit"))
    nodes, weights = np.polynomial.hermite_e.hermegauss(31)
    weights = weights / weights.sum()

    def exact(x):
        q, chances = 0.5, 1.0
        for t in range(30):
            bias = 0.5 * np.where(item[t], nodes[:, None], nodes[:, None, None])
            chances = chances * special.expit((2 * hit[t] - 1) * (x[0] * (q - 0.5) + bias))
            q = q + special.expit(x[1] + nodes) * (c[t] - q)
        return np.log(weights @ (chances @ weights).prod(axis=0) @ weights)

    fit = lk.fit(model, data)
    point = np.array([fit.params["t"], fit.params["m"]])
    assert (fit.status, fit.loglik) == ("ok", pytest.approx(exact(point), abs=0.02))
    for move in 0.3 * np.linalg.cholesky(fit.cov.loc[["t", "m"], ["t", "m"]]).T:
        assert [exact(point) - exact(point + x) for x in (move, -move)] == pytest.approx([0.045] * 2, 0.2)


def test_crossed_effects_that_multiply_each_other_are_estimated_as_by_the_exact_integral():
    rng, items = np.random.default_rng(0), 8
    eta = np.exp(rng.normal(0, 0.6, items)) * rng.normal(size=(100, 1))
    y = rng.binomial(5, special.expit(eta))
    data = {"s": np.arange(100).repeat(items), "i": np.tile(range(items), 100), "y": y.ravel()}
    fit = lk.fit("y ~ binomial(5, logistic(exp(a[i])*u[s])); u[s] ~ normal(0, 1); a[i] ~ normal(m, sa)", data)
    assert fit.status == "ok"

    # The fit's effects only place the draws, whose weights make up for that.
    own = fit.effects.dropna(subset="a")
    proposal = stats.multivariate_t(own.a, np.diag(own.se_a**2), df=10, seed=0)
    draws, constant = proposal.rvs(2000), np.log(special.comb(5, y)).sum()
    etas = np.exp(draws)[:, :, None] * NODES[15:45]
    people = np.exp(y @ etas - 5 * np.logaddexp(0, etas).sum(axis=1, keepdims=True)) @ WEIGHTS[15:45]
    logs = np.log(people).sum(axis=1) + constant - proposal.logpdf(draws) - np.log(len(draws))

    def exact(x):
        return special.logsumexp(logs + stats.norm.logpdf(draws, *x).sum(axis=1))

    point, errors = (np.array([x["m"], x["sa"]]) for x in (fit.params, fit.se))
    assert abs(fit.loglik - exact(point)) < 2 * fit.integration.error < 0.3
    assert (abs(optimize.minimize(lambda x: -exact(x), point).x - point) < 0.1 * errors).all()


@pytest.mark.parametrize(("subjects", "items"), [(15, 6), (8, 12)])
def test_an_sd_diverges_where_each_subject_always_gives_the_same_answer(subjects, items):
    s, i = np.divmod(np.arange(subjects * items), items)
    data, model = pd.DataFrame({"s": s, "i": i, "hit": 1 * (s % 3 == 0)}), LOGISTIC.replace("b*x + ", "")
    fit, ones = lk.fit(model, data), data.hit.sum() // items
    limit = stats.bernoulli.logpmf(np.arange(subjects) < ones, ones / subjects).sum()
    assert (fit.status, "su" in fit.flagged) == ("diverged", True)
    assert abs(fit.loglik - limit) < 2 * fit.integration.error + 0.02 < 0.5
    assert lk.fit(model, data.assign(hit=data.hit ^ (data.index == 0))).status != "diverged"


def test_an_sd_diverges_beside_a_slope_of_its_grouping():
    s, i = np.divmod(np.arange(9 * 4), 4)
    model = "hit ~ bernoulli(logistic(a + u[s] + w[s]*(i - 1.5) + v[i])); w[s] ~ normal(0, 0.5); sv = 0.5" + EFFECTS
    fit = lk.fit(model, {"s": s, "i": i, "hit": 1 * (s < 3)})
    assert (fit.status, "su" in fit.flagged) == ("diverged", True)
    assert fit.loglik == pytest.approx(stats.bernoulli.logpmf(np.arange(9) < 3, 1 / 3).sum(), abs=0.02)


def test_modes_are_found_beside_many_cliffs():
    rng, (s, i) = np.random.default_rng(3), np.divmod(np.arange(60 * 4), 4)
    x, hit = rng.normal(size=(60, 4)), rng.random(60) < 0.3
    data = {"s": s, "i": i, "x": x.ravel(), "hit": 1 * hit[s]}
    limit = np.where(hit, stats.norm.logcdf(-0.6 + 0.1 * x.min(axis=1)), stats.norm.logsf(-0.6 + 0.1 * x.max(axis=1)))
    found = lk.loglik(LOGISTIC, data, {"a": -3600, "b": 600, "su": 6000, "sv": 0.01})
    assert found == pytest.approx(limit.sum(), abs=0.2)


def test_the_gradient_of_the_collapsed_integral_is_that_of_its_value():
    from likelier.fitting.setup import Setup
    from likelier.tables import as_table

    model = "y ~ normal(a + exp(v[i])*u[s] + w[s]*x, exp(l + v[i]/2) + e); w[s] ~ normal(0, sw)" + EFFECTS
    density = Setup(model, as_table(study())).density.changed(kind=collapsed.Collapsed, levels=(3, 3))
    point, steps = np.random.default_rng(0).uniform(0.3, 0.6, (density.size, 1)), 1e-5 * np.eye(density.size)
    up, down = (density.losses(point + x, np.zeros(density.size, np.int64)) for x in (steps, -steps))
    gradient = evaluate(density.up_to(1), point, np.zeros(1, np.int64)).gradient[:, 0]
    assert gradient == pytest.approx((up - down) / 2e-5, abs=1e-4)


@pytest.mark.parametrize("method", ["mle", "reml"])
@pytest.mark.parametrize("seed", range(3))
def test_an_effect_for_each_row_is_confounded_with_the_noise(seed, method):
    fit = lk.fit(LINEAR, study(seed).assign(i=np.arange(160)), method=method)
    assert (fit.status, set(fit.flagged), fit.k) == ("unidentified", {"e", "sv"}, 4)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (MAXIMAL, "reml"),
        (LOGISTIC, None),
        ("y ~ student(5, a + u[s] + exp(v[i]/3)*x, exp(l + u[s]/5))" + EFFECTS, None),
        ("hit ~ poisson(exp(a[k]*u[s])); u[s] ~ normal(v[school], su); v[school] ~ normal(m, sv)", None),
        (
            "state q = 0.5; hit ~ bernoulli(logistic(t*q + v[i]*x)); next q = q + logistic(u[s] + x)*(c - q); reset s;"
            "u[s] ~ normal(m, su); v[i] ~ normal(0, sv)",
            None,
        ),
    ],
)
def test_the_gradient_and_hessian_are_those_of_the_value(model, method):
    from likelier.fitting.setup import Setup
    from likelier.tables import as_table

    density = Setup(model, as_table(study().assign(k=np.arange(160) % 20)), method).density
    density = density.changed(levels=(0, 0)) if method is None else density
    point, steps = np.random.default_rng(0).uniform(0.3, 0.6, (density.size, 1)), 1e-5 * np.eye(density.size)
    here = evaluate(density, point, np.zeros(1, np.int64))
    up, down = (evaluate(density, point + x, np.zeros(density.size, np.int64)) for x in (steps, -steps))
    assert here.gradient[:, 0] == pytest.approx((up.value - down.value) / 2e-5, rel=1e-6, abs=1e-6)
    assert here.hessian[0] == pytest.approx((up.gradient - down.gradient) / 2e-5, abs=1e-3 * np.abs(here.hessian).max())


@pytest.mark.parametrize(
    "model",
    [
        MAXIMAL,
        MAXIMAL.replace("v[i]", "v[s, c]"),
        MAXIMAL.replace(" + v[i]", "").partition("; v[i]")[0],
        MAXIMAL.replace("[s]", "[school]").replace("v[i]", "v[s, c]").replace("e);", "e + g*c);"),
        MAXIMAL.replace("q[s]*c", "(q[s] + p[i])*c").replace("v[i] ~ normal(0, sv)", "(v[i], p[i]) ~ mvnormal(sv, sp)"),
        MAXIMAL.replace("normal(0, sv)", "normal(0, sv[half])"),
    ],
)
@pytest.mark.parametrize("method", ["mle", "reml"])
def test_a_linear_models_hessian_by_formula_is_that_by_differences(model, method):
    from likelier.fitting.setup import Setup
    from likelier.tables import as_table

    table = as_table(study(rows=320).assign(part=np.arange(320) // 200, half=lambda d: d.i % 2))
    density, units = Setup(model, table, method, by=("part",)).density.natural, np.arange(2)
    points = np.random.default_rng(0).uniform(0.3, 0.9, (density.size, 2))
    ((_, there),) = density.integrals(points, units)
    known = np.append(
        np.flatnonzero(density.predictors.reading(density.predictors.coefficients)), density.factors.own[0][0]
    )
    known = np.append(known, density.factors.own[-1][0])
    found = information.linear_hessians(there, np.ones(points.shape))
    for i in np.unique(known):
        step = 1e-5 * (np.arange(density.size) == i)[:, None]
        up, down = (evaluate(density.up_to(1), points + x, units).gradient for x in (step, -step))
        assert found[known, i] == pytest.approx((up - down)[known] / 2e-5, abs=1e-5)


@pytest.mark.parametrize("speed", [1e-9, 1e9])
def test_item_parameters_beside_random_persons_match_quadrature(speed, monkeypatch):
    monkeypatch.setattr(louis, "DENSE_SPEED", speed)
    rng, items = np.random.default_rng(0), 20
    truth = np.append(np.exp(rng.normal(0.2, 0.2, items)), rng.normal(0, 0.7, items))
    y = 1 * (truth[:items] * (rng.normal(size=(300, 1)) - truth[items:]) + rng.logistic(size=(300, items)) > 0)
    data = {"person": np.arange(300).repeat(items), "item": np.tile(range(items), 300), "y": y.ravel()}
    fit = lk.fit("y ~ bernoulli(logistic(a[item]*(u[person] - b[item]))); u[person] ~ normal(0, 1)", data)

    def exact(x):
        eta = x[:items] * (NODES[:, None] - x[items:])
        return special.logsumexp(y @ eta.T - np.logaddexp(0, eta).sum(axis=1), axis=1, b=WEIGHTS).sum()

    point, covariance = np.array(list(fit.params.values())), fit.cov.to_numpy()
    assert (fit.status, fit.loglik) == ("ok", pytest.approx(exact(point), abs=5e-3))
    for column in (0, 25):
        move = 0.1 * covariance[column] / covariance[column, column] ** 0.5
        assert [exact(point) - exact(point + x) for x in (move, -move)] == pytest.approx([0.005] * 2, 0.06)


def test_reml_fits_are_refitted_only_where_their_fixed_effects_differ():
    data = study()
    full, flat = (lk.fit(text, data, method="reml") for text in (LINEAR, LINEAR.replace("b*x + ", "")))
    plain = lk.fit("y ~ normal(a + b*x + u[s], e); u[s] ~ normal(0, su)", data, method="reml")
    assert lk.lrt(plain, full).statistic == pytest.approx(2 * (full.loglik - plain.loglik))
    test, by_ml = lk.lrt(flat, full), lk.fit(LINEAR, data).loglik - lk.fit(LINEAR.replace("b*x + ", ""), data).loglik
    assert (test.method, test.statistic) == ("satterthwaite", pytest.approx(2 * by_ml))
    assert "refitted by maximum likelihood" in test.notes[0]
    assert lk.compare({"full": full, "flat": flat}).fits["full"].method == "mle"


def test_a_singular_covariance_in_both_models_leaves_the_test_to_theory():
    null, full = (lk.fit(text, study(0)) for text in (MAXIMAL.replace("(b + w[s])", "w[s]"), MAXIMAL))
    assert (null.status, lk.lrt(null, full).method) == ("boundary", "satterthwaite")


def test_the_bootstrap_draws_every_grouping_anew():
    fit = lk.fit(LINEAR, study())
    assert fit.bootstrap(400).se["a"] == pytest.approx(fit.se["a"], 0.12)
    with pytest.raises(lk.ModelError, match="Crossed effects tie all rows"):
        fit.bootstrap(10, kind="row")


def test_nested_groups_are_resampled_by_the_outermost():
    data = study(subjects=60, rows=360).assign(i=lambda d: d.s // 2)
    fit = lk.fit(LINEAR, data)
    assert fit.bootstrap(300, kind="row").se["a"] == pytest.approx(fit.robust_se()["a"], 0.15)
    with pytest.raises(lk.ModelError, match="Use i,"):
        fit.robust_se("s")


@pytest.mark.parametrize("options", [{}, {"integration": "laplace"}])
def test_loading_takes_no_integral(options, tmp_path, monkeypatch):
    fit = lk.fit(LOGISTIC, study(), **options)
    fit.save(tmp_path / "fit.json")
    with monkeypatch.context() as patch:
        patch.delattr(integral.Integral, "_mode_from")
        loaded = lk.load(tmp_path / "fit.json")
        assert (loaded.loglik, loaded.params, loaded.status) == (fit.loglik, fit.params, fit.status)
    assert str(loaded) == str(fit)
    pd.testing.assert_frame_equal(loaded.confint(), fit.confint(), atol=1e-4)


def test_a_long_fit_shows_that_it_goes_on():
    heard = []
    with watching(lambda *report: heard.append(report)):
        lk.fit(LINEAR, study())
    assert (PULSE, 0, 0) in heard


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (LOGISTIC, {"method": "reml"}, "needs a normal response"),
        ("y ~ normal(exp(a) + u[s] + v[i], e)" + EFFECTS, {"method": "reml"}, "linear in all its parameters"),
        ("y ~ normal(a, e)", {"method": "reml"}, "for a model with random effects"),
        (LINEAR, {"integration": "nodes"}, '"auto" or "laplace"'),
        ("y ~ normal(u[s], e); u[s] ~ normal(v[i], su); v[i] ~ normal(0, sv)", {}, r"index by both: \[i, s\]"),
        ("y ~ normal(u[s] + v[i], e); (u[s], v[i]) ~ mvnormal(su, sv)", {}, "by the same columns"),
        ("state q = 0; y ~ normal(q + v[i], e); next q = q/2 + u[s]" + EFFECTS, {}, "reset s"),
    ],
)
def test_what_cannot_be_fitted_is_refused_with_the_reason(model, options, message):
    with pytest.raises(lk.LikelierError, match=message):
        lk.fit(model, study(), **options)


def test_the_error_of_sampling_covers_a_tail_that_few_draws_meet(monkeypatch):
    from likelier.density.laplace import importance
    from likelier.fitting.setup import Setup
    from likelier.tables import as_table

    # Each of 23 effects adds a skew, so the integral is a power of a single one.
    def skew(z):
        return 0.1 * z**3 - 0.01 * z**4

    density = Setup(LOGISTIC, as_table(study())).density.natural
    ((_, there),) = density.integrals(np.ones((4, 1)), np.zeros(1, np.int64))
    truth, shares = 23 * np.log(np.exp(skew(NODES)) @ WEIGHTS), []
    for seed in range(40):
        turn = stats.ortho_group.rvs(23, random_state=seed)
        monkeypatch.setattr(importance, "_log_weights", lambda _, z, __, turn=turn: skew(turn @ z).sum(axis=0)[:, None])
        gap, error = importance.sampled_gap(there, None, 112)
        shares.append(abs(gap[0] - truth) / error[0])
    assert max(shares) < 2


@pytest.mark.parametrize("by", [None, "copy"])
def test_a_covariance_that_is_singular_in_its_first_effects_is_on_the_boundary(by):
    """Balanced, so the cell means' covariance has the maximum's axes, and one of them adds to the residuals."""
    rng, people, repeats = np.random.default_rng(0), 20, 4
    means, noise = rng.normal(size=(people, 2))[:, [0, 0, 1]], rng.normal(0, 0.5, (people, 3, repeats))
    noise -= noise.mean(axis=2, keepdims=True)
    subject, cell, _ = np.indices(noise.shape).reshape(3, -1)
    data = pd.DataFrame({"s": subject, "c": cell, "y": (means[..., None] + noise).ravel()})
    model = "y ~ normal(m[c] + u[s]*(c == 0) + v[s]*(c == 1) + w[s]*(c == 2), e)"
    model += "; (u[s], v[s], w[s]) ~ mvnormal(su, sv, sw)"
    fit = lk.fit(model, pd.concat([data.assign(copy=i) for i in range(2 if by else 1)]), by=by)
    fit, within = fit[1] if by else fit, 3 * (repeats - 1) + 1
    variances = repeats * np.linalg.eigvalsh(np.cov(means.T, bias=True))[1:]
    logs = np.log(variances).sum() + within * np.log((noise**2).sum() / people / within)
    assert fit.loglik == pytest.approx(-people * (logs + 3 * repeats * (1 + np.log(2 * np.pi))) / 2, abs=1e-5)
    assert (fit.status, fit.k) == ("boundary", 10)


def test_reml_without_coefficients_is_maximum_likelihood():
    model, data = "y ~ normal(u[s], e); u[s] ~ normal(0, su)", study()
    assert lk.fit(model, data, method="reml").loglik == pytest.approx(lk.fit(model, data).loglik)
