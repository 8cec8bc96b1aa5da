"""Models with many parameters, levels, categories or slots. Each log-likelihood is written again in plain NumPy."""

import numpy as np
import pytest
from random_expressions import COLUMN, PARAMETERS, random_expression
from scipy import special, stats

import likelier as lk
from likelier.density.compiled import Compiled
from likelier.density.routines import routines_of
from likelier.density.wide import Term, WideSum
from likelier.graph import derivatives, scan
from likelier.graph.derivatives import Sweeps, differentiate
from likelier.graph.elementary import square
from likelier.graph.expr import BY_PARAMETER, BY_ROW, symbol, total
from likelier.graph.lookup import pick
from likelier.graph.walk import Evaluator, substitute
from likelier.kernel.native import current_target
from likelier.kernel.routine import Rows
from likelier.kernel.run import lowered
from likelier.language.binding import bind
from likelier.model.preparation import prepare
from likelier.model.sample import Sample
from likelier.optimize.descend import evaluate
from likelier.special.stable import softmax
from likelier.special.trigonometric import sin
from likelier.tables import as_table

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")
RNG, ROWS = np.random.default_rng(0), 240
X = RNG.normal(size=(ROWS, 40))
DATA = {f"x{i}": X[:, i] for i in range(40)} | {"y": RNG.normal(size=ROWS), "z": RNG.normal(size=ROWS)}
DATA |= {name: RNG.permutation(np.arange(ROWS) % size) for name, size in (("g", 40), ("f", 40), ("h", 20), ("id", 3))}
DATA |= {"ok": RNG.integers(2, size=ROWS), "gap": np.where(DATA["z"] > 0, np.nan, DATA["z"])}
Y, Z, G, F, H = (DATA[name] for name in "yzgfh")
LINE = " + ".join(f"b{i}*x{i}" for i in range(40))


def each(p, pattern, count):
    return np.array([p.get(pattern.format(i), 0.0) for i in range(count)])


def line(p):
    return X @ each(p, "b{}", 40)


def remembered(p, keys, rewards, ids, decay=1.0):
    """The slots before each row. With a blank reward, the chosen slot decays like the others."""
    tables, seen = {}, []
    for key, reward, own in zip(keys, rewards, ids, strict=True):
        seen.append(old := tables.get(own, np.full(40, p.get("q0", 0.0))))
        tables[own] = decay * old
        if not np.isnan(reward):
            tables[own][key] = old[key] + p["alpha"] * (reward - old[key])
    return np.array(seen)


def at(values, keys):
    return values[np.arange(len(keys)), keys]


LEARNS = "state q[g] = q0; next q[g] = q[g] + alpha*(gap - q[g]); reset id"
MODELS = {
    "predictors": (
        f"ok ~ bernoulli(logistic({LINE}))",
        lambda p: stats.bernoulli.logpmf(DATA["ok"], special.expit(line(p))),
    ),
    "two wide nodes": (
        f"y ~ normal(a*({LINE}), exp(0.1*({LINE.replace('b', 'c')})))",
        lambda p: stats.norm.logpdf(Y, p["a"] * line(p), np.exp(0.1 * X @ each(p, "c{}", 40))),
    ),
    "a blank in a branch not taken": (
        f"y ~ normal(where(z > 0, a, {LINE} + c*gap), s)",
        lambda p: stats.norm.logpdf(Y, np.where(Z > 0, p["a"], line(p) + p["c"] * Z), p["s"]),
    ),
    "two indices and predictors": (
        f"y ~ normal(c[g] + {LINE}, s[h]) ; c[0] = 0; c[1] = b0; a = c[f]; z ~ normal(a, 1)",
        lambda p: (
            stats.norm.logpdf(Y, (c := each(p | {"c[1]": p["b0"]}, "c[{}]", 40))[G] + line(p), each(p, "s[{}]", 20)[H])
            + stats.norm.logpdf(Z, c[F])
        ),
    ),
    "one parameter at two keys": (
        "ok ~ bernoulli(logistic(c[g] - 2*c[f]))",
        lambda p: stats.bernoulli.logpmf(DATA["ok"], special.expit((c := each(p, "c[{}]", 40))[G] - 2 * c[F])),
    ),
    "categories": (
        "g ~ categorical(softmax(each(c[g]))); c[0] = 0",
        lambda p: special.log_softmax(each(p, "c[{}]", 40))[G],
    ),
    "categories with slopes": (
        "g ~ categorical(softmax(each(c[g]) + z*each(d[g])))",
        lambda p: at(special.log_softmax(each(p, "c[{}]", 40) + np.outer(Z, each(p, "d[{}]", 40)), axis=1), G),
    ),
    "categories with few parameters": (
        f"levels k = {list(range(40))}; g ~ categorical(softmax(-(0.1*k - m - b*z)^2))",
        lambda p: at(special.log_softmax(-((0.1 * np.arange(40) - p["m"] - p["b"] * Z[:, None]) ** 2), axis=1), G),
    ),
    "components": (
        f"y ~ mixture({', '.join(f'w{i}/20' for i in range(19))}, {', '.join(f'normal(m{i}, s)' for i in range(20))})",
        lambda p: np.log(
            stats.norm.pdf(Y[:, None], each(p, "m{}", 20), p["s"]) @ [*(w := each(p, "w{}", 19) / 20), 1 - w.sum()]
        ),
    ),
    "a table of state": (
        f"y ~ normal(b*q[g] - q[f]^2, s); {LEARNS}",
        lambda p: stats.norm.logpdf(
            Y, p["b"] * at(q := remembered(p, G, DATA["gap"], DATA["id"]), G) - at(q, F) ** 2, p["s"]
        ),
    ),
    "a table beside levels": (
        f"y ~ normal(c[f]*q[g], s); {LEARNS}",
        lambda p: stats.norm.logpdf(
            Y, each(p, "c[{}]", 40)[F] * at(remembered(p, G, DATA["gap"], DATA["id"]), G), p["s"]
        ),
    ),
    "arms that decay": (
        "g ~ categorical(softmax(b*q)); state q[g] = q0; next q = d*q; next q[g] = q[g] + alpha*(gap - q[g]); reset id",
        lambda p: at(special.log_softmax(p["b"] * remembered(p, G, DATA["gap"], DATA["id"], p["d"]), axis=1), G),
    ),
    "levels inside a state": (
        "y ~ normal(m, s); state m = 0; next m = c[g]*z",
        lambda p: stats.norm.logpdf(Y, np.append(0, (each(p, "c[{}]", 40)[G] * Z)[:-1]), p["s"]),
    ),
}


def density_of(model, data=DATA, method=None):
    prepared = prepare(bind(model, table := as_table(data)), table, method)
    return Compiled(prepared.likelihood, prepared.sample, table)


def assert_derivatives(density, loss, smoothing=0.0):
    """At two points at once. The Hessian is checked along random directions, which reach every entry."""
    rng, names = np.random.default_rng(1), [leaf.name for leaf in density.symbols]
    points = rng.uniform(0.3, 0.7, (len(names), 2))
    runs = evaluate(density, points, np.zeros(2, np.int64), smoothing)
    for lane, point in enumerate(points.T):
        for direction in rng.normal(size=(3, len(names))):
            f = [loss(dict(zip(names, point + 1e-3 * step * direction, strict=True))) for step in range(-2, 3)]
            slope, bend = np.dot(f, [1, -8, 0, 8, -1]) / 12e-3, np.dot(f, [-1, 16, -30, 16, -1]) / 12e-6
            assert runs.gradient[:, lane] @ direction == pytest.approx(slope, rel=1e-6)
            assert direction @ runs.hessian[lane] @ direction == pytest.approx(bend, rel=1e-5)
    return runs, dict(zip(names, points[:, 0], strict=True))


@pytest.mark.parametrize("name", MODELS)
def test_the_likelihood_and_its_derivatives_are_those_of_numpy(name):
    model, rows = MODELS[name]
    _, point = assert_derivatives(density := density_of(model), lambda p: -rows(p).sum())
    assert lk.loglik(model, DATA, point) == pytest.approx(rows(point).sum(), rel=1e-11)
    scores = density.log_density_gradients(density.parameter_values(np.array([*point.values()])[:, None]))[1:]
    last = [*point][-1]
    above, below = (rows(point | {last: point[last] + step}) for step in (1e-6, -1e-6))
    np.testing.assert_allclose(scores[-1], ((above - below) / 2e-6)[density.sample.table_rows()], atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("name", ["two indices and predictors", "components", "a table beside levels"])
def test_numpy_stands_in_for_the_kernel(name, monkeypatch):
    monkeypatch.setenv("LIKELIER_KERNEL", "numpy")
    assert_derivatives(density_of(MODELS[name][0]), lambda p: -MODELS[name][1](p).sum())


def test_least_squares_with_a_restriction_on_many_parameters():
    total = " + ".join(f"b{i}" for i in range(40))
    fit = lk.fit(f"y ~ {LINE}; {total} >= 3", DATA)
    # With the restriction active, the solution is that of the Lagrangian's linear system.
    system = np.block([[X.T @ X, np.ones((40, 1))], [np.ones(40), 0]])
    assert each(dict(fit.params), "b{}", 40) == pytest.approx(np.linalg.solve(system, [*X.T @ Y, 3])[:40], abs=1e-6)


def test_each_group_gets_its_own_regression_and_errors():
    fits = lk.fit(f"y ~ normal({LINE}, s)", DATA, by="id")
    for group in range(3):
        x, y = X[DATA["id"] == group], Y[DATA["id"] == group]
        b, (sse,), *_ = np.linalg.lstsq(x, y)
        assert each(dict(fits[group].params), "b{}", 40) == pytest.approx(b, abs=1e-7)
        assert fits[group].se["b7"] == pytest.approx(np.sqrt(sse / len(y) * np.linalg.inv(x.T @ x)[7, 7]), rel=1e-6)


def test_many_levels_beside_a_random_effect():
    y = Y + np.random.default_rng(2).normal(size=20)[H]
    fit = lk.fit("y ~ normal(c[g] + u[h], s); u[h] ~ normal(0, su)", DATA | {"y": y})
    covariance = fit.params["s"] ** 2 * np.eye(ROWS) + fit.params["su"] ** 2 * (H[:, None] == H)
    design = np.eye(40)[G]
    weighted = np.linalg.solve(covariance, design)
    means = np.linalg.solve(design.T @ weighted, weighted.T @ y)
    assert fit.status == "ok"
    assert each(dict(fit.params), "c[{}]", 40) == pytest.approx(means, abs=1e-5)
    assert fit.loglik == pytest.approx(stats.multivariate_normal.logpdf(y, design @ means, covariance), abs=1e-6)


def test_the_gradient_alone_is_that_of_the_whole_routine_and_takes_less():
    likelihood = density_of(MODELS["a table of state"][0]).likelihood
    gradient, whole = (routines_of(likelihood, "smoothed", order=order).rows for order in (1, 2))
    computed = {slot: x for slot, x in gradient.writes.items() if not x.is_constant}
    assert len(computed) == 1 + len(likelihood.parameters)
    assert len(gradient.carries) < len(whole.carries)
    assert all(whole.writes[slot] is x for slot, x in computed.items())


ITEMS = "y ~ normal(a + b*q[g], s); state q[g] = 0; next q[g] = q[g] + alpha*(y - q[g]); alpha in [0, 1]"
# Reading all the slots, to no effect, makes each a state of its own.
WRITTEN_OUT = ITEMS.replace("a + b", "a + 0*sum(q) + b")
TRUTH = {"a": 0.5, "b": 0.8, "s": 1, "alpha": 0.4}


@pytest.mark.parametrize("more", ["", "; reset id", "; reset h; next q[f] = q[f]/2 + 0*gap*alpha + gap"])
def test_a_table_and_separate_slots_are_one_model(more):
    design = {name: DATA[name] for name in ("g", "id", "h", "f")} | {"gap": DATA["gap"]}
    more = more.replace("gap", "preset(gap)").replace("next q[f]", "f = preset(f); next q[f]")
    table, slots = (lk.simulate(model + more, design, TRUTH, seed=3) for model in (ITEMS, WRITTEN_OUT))
    np.testing.assert_allclose(table["y"], slots["y"], rtol=1e-12)
    table.loc[::7, "y"] = np.nan
    one, other = (lk.fit(model + more, table) for model in (ITEMS, WRITTEN_OUT))
    assert one.loglik == pytest.approx(other.loglik, abs=1e-7)
    np.testing.assert_allclose(one.predict()["predicted"], other.predict()["predicted"], atol=1e-5)


def test_a_table_with_a_random_rate_is_the_model_with_a_sequence_for_each_slot():
    data = lk.simulate(ITEMS + "; reset id", {"g": np.tile(np.arange(20), 24), "id": np.arange(480) // 80}, TRUTH)
    model = ITEMS.replace("a + b", "a + u + b") + "; u[id] ~ normal(0, su)"
    point = TRUTH | {"su": 0.5}
    expected = lk.loglik(model.replace("q[g]", "q") + "; reset g", data, point)
    assert lk.loglik(model, data, point) == pytest.approx(expected, abs=1e-7)


def instructions(model, size):
    keys = np.arange(2 * size) % size
    rows = density_of(model, {"g": keys, "f": keys[::-1], "y": keys % 3}).routines.rows
    routines = [one.routine for one in rows.sums] if hasattr(rows, "sums") else [rows]
    return sum(lowered(routine, current_target()).text.count("\n") for routine in routines)


@pytest.mark.parametrize(
    "model",
    [
        ITEMS,
        "y ~ normal(c[g] + c[f], s)",
        "g ~ categorical(softmax(each(c[g]) + y*each(d[g])))",
        "g ~ categorical(softmax(b*q)); state q[g] = 0; next q[g] = q[g] + alpha*(y - q[g])",
    ],
)
def test_the_machine_code_does_not_grow_with_the_levels(model):
    assert instructions(model, 400) <= instructions(model, 150)


def test_a_state_that_depends_on_too_many_parameters_is_refused():
    data = {"g": np.arange(600) % 300, "y": np.arange(600) % 7}
    with pytest.raises(lk.ModelError, match=r"depends on \d{3} parameters.*over 25,000 numbers"):
        lk.fit("y ~ normal(m, s); state m = 0; next m = r*m + c[g]", data)


def test_slots_that_depend_on_too_many_parameters_are_refused_before_all_are_differentiated(monkeypatch):
    named = []
    monkeypatch.setattr(scan, "carrier", lambda *both, inner=scan.carrier: named.append(both) or inner(*both))
    model = "y ~ normal(q[g], s); state q[g] = each(c[g]); next q[g] = q[g] + a*(y - q[g])"
    with pytest.raises(lk.ModelError, match="over 25,000 numbers"):
        lk.fit(model, {"g": np.arange(600) % 300, "y": np.arange(600) % 7})
    assert len(named) < 10 * 300


def test_too_many_parameters_for_one_hessian_are_refused():
    data = {"g": np.arange(4000) % 2000, "h": np.arange(4000) // 4, "y": np.arange(4000) % 7}
    with pytest.raises(lk.ModelError, match=r"3,001 parameters that must be estimated together. The limit is 2,500"):
        lk.fit("y ~ normal(b[g] + c[h], s)", data)


@pytest.mark.parametrize(("mean", "by_level"), [("b[g] + c[f]", True), ("log(exp(b[g])*exp(c[f]) + 1e-300)", False)])
def test_two_large_indices_are_solved_together_if_they_need_a_search(mean, by_level):
    model, data = f"y ~ normal({mean}, s); c[0] = 0", DATA | {"g": np.arange(ROWS) % 60}
    assert bool(density_of(model, data).likelihood.structure.big_index) == by_level
    design = np.hstack([np.eye(60)[data["g"]], np.eye(40)[F, 1:]])
    expected = design @ np.linalg.lstsq(design, Y)[0]
    assert lk.fit(model, data).predict()["predicted"].to_numpy() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("own", "by_level"), [("b[g]", False), ("sin(b[g]*z)", True)])
def test_beside_a_middling_index_only_levels_that_may_have_several_peaks_are_searched_one_by_one(own, by_level):
    density = density_of(f"y ~ normal({own} + c[h], s[id]); c[0] = 0", DATA)
    assert bool(density.likelihood.structure.big_index) == by_level


@pytest.mark.parametrize("link", ["logistic", "Phi"])
def test_the_criteria_of_a_rating_scale_are_drawn_in_order(link):
    density = density_of(f"h ~ categorical(bands({link}(each(c[cut]) - b*z))); cut = cuts(h)")
    (chain,) = density.space.chains
    assert [density.symbols[index].name for index in chain] == [f"c[{level}]" for level in range(19)]


def test_a_probability_that_is_looked_up_keeps_its_tails():
    model = f"ok ~ bernoulli(p[k]); p = logistic(a*{list(range(1, 21))})"
    assert lk.loglik(model, {"ok": [0], "k": [20]}, {"a": 50}) == pytest.approx(-1000)


@pytest.mark.parametrize("seed", range(12))
def test_a_factored_hessian_is_the_one_that_is_written_out(seed, monkeypatch):
    """The arguments of a random expression are a long sum, a lookup, and a sum that shares a wide node."""
    rng, key = np.random.default_rng(seed), symbol("key", BY_ROW)
    variables = [symbol(f"v{i}", BY_PARAMETER) for i in range(40)]
    line = total(0.1 * x * sin(i * COLUMN) for i, x in enumerate(variables[:20]))
    shares = softmax([x * COLUMN for x in variables[15:35]])
    arguments = [
        line,
        pick(key, *variables[10:]),
        total(x * share for x, share in zip(variables, shares, strict=False)),
    ]
    (root,) = substitute([random_expression(rng, 3)[0]], dict(zip(PARAMETERS, rng.permutation(arguments), strict=True)))
    root += square(total(arguments))
    point, columns = rng.uniform(-1, 1, 40), {key: rng.integers(30, size=50) * 1.0, COLUMN: rng.uniform(-1, 1, 50)}
    wide, sample = WideSum([Term(root)], variables, 2, [], [], variables), Sample(columns, np.array([0, 50]))
    rows = Rows([sample.column(x) for x in wide.columns], np.array([0]), np.array([50]))
    monkeypatch.setattr(derivatives, "FEW", 10**6)
    entries = Evaluator(differentiate(root, variables).entries)(columns | dict(zip(variables, point, strict=True)))
    expected = [np.broadcast_to(x, 50).sum() for x in entries]
    np.testing.assert_allclose(wide(point[:, None], rows)[0], expected, rtol=1e-9, atol=1e-10)


def test_what_is_the_same_in_all_rows_takes_one_product():
    (one,) = density_of(MODELS["categories"][0]).routines.rows.sums
    assert not one.routine.records


def test_a_wide_node_that_no_row_needs_may_have_no_value():
    roots = " + ".join(f"sqrt(-b{i})" for i in range(40))
    density = density_of(f"y ~ normal(where(sin(z) > cos(z) + 1.9, {roots}, a), 1)")
    assert_derivatives(density, lambda p: -stats.norm.logpdf(Y, p["a"]).sum())


def test_a_band_of_many_categories_is_the_binomial_one_from_work_that_grows_with_their_number(monkeypatch):
    counts = 5 + np.arange(200) % 7
    fit = lk.fit("y ~ categorical(softmax(each(b[y]))); b[1] = 0", {"y": np.repeat(1 + np.arange(200), counts)})
    sizes, sweep = [], Sweeps.sweep
    monkeypatch.setattr(Sweeps, "sweep", lambda *args: sizes.append(len(found := sweep(*args))) or found)
    band = fit.predict({"y": [1]}, level=0.95).iloc[0]
    shares = counts / counts.sum()
    upper = special.expit(special.logit(shares) + stats.norm.ppf(0.975) / np.sqrt(counts * (1 - shares)))
    assert [band[f"P({level})_upper"] for level in range(1, 201)] == pytest.approx(upper, rel=1e-4)
    assert sum(sizes) < 10 * len(counts)


def test_a_band_of_many_arms_has_the_slopes_of_numpy():
    fit = lk.fit(f"g ~ categorical(softmax(b*q)); {LEARNS}; q0 = 0; b = 0.7", DATA)

    def logit(alpha):
        shares = special.softmax(0.7 * remembered({"alpha": alpha}, G, DATA["gap"], DATA["id"]), axis=1)
        return special.logit(shares[:, 3])

    rate = fit.params["alpha"]
    half = stats.norm.ppf(0.975) * fit.se["alpha"] * np.abs(logit(rate + 1e-5) - logit(rate - 1e-5)) / 2e-5
    np.testing.assert_allclose(fit.predict(level=0.95)["P(3)_upper"], special.expit(logit(rate) + half), rtol=1e-5)
