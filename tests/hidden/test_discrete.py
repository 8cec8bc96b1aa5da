"""Chains, latent classes and categorical variables, against sums over every path."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import likelier as lk

rng = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "y": rng.normal(1, 1.5, 12),
        "k": rng.poisson(2, 12),
        "x": rng.normal(size=12),
        "id": np.arange(12) % 2,
        "block": np.arange(12) // 2 % 2,
        "age": np.arange(12) % 2 * 1.5,
    }
)
ROWS.loc[[4, 9], "y"] = np.nan
MEANS = np.array([-1.0, 0.5, 2.0])
STEPS = np.array([[0.7, 0.1, 0.2], [0.3, 0.3, 0.4], [0.05, 0.15, 0.8]])


def stationary(steps):
    return np.linalg.matrix_power(steps, 5000)[0]


def densities(rows, means):
    """(rows, states), and 1 for a blank."""
    return np.nan_to_num(stats.norm.pdf(rows["y"].to_numpy()[:, None], means), nan=1.0)


def paths(first, steps, densities):
    """Every path, with its joint density. `steps` has a matrix for each row, or one."""
    count, size = densities.shape
    every, steps = (
        np.array([*itertools.product(range(size), repeat=count)]),
        np.broadcast_to(steps, (count, size, size)),
    )
    moves = steps[np.arange(count - 1), every[:, :-1], every[:, 1:]].prod(axis=1)
    return every, first[every[:, 0]] * moves * densities[np.arange(count), every].prod(axis=1)


def fixed(name, values):
    return "; ".join(f"{name}[{i + 1}] = {x}" for i, x in enumerate(values))


def switches(steps):
    return {f"z.switch[{i + 1},{j + 1}]": steps[i, j] for i, j in itertools.permutations(range(len(steps)), 2)}


CHAIN = f"hidden z ~ markov(3); reset id; y ~ normal(m[z], 1); {fixed('m', MEANS)}"
CHAIN += "".join(f"; {name} = {x}" for name, x in switches(STEPS).items())


def test_a_chain_sums_over_all_paths_from_its_stationary_distribution():
    expected = sum(np.log(paths(stationary(STEPS), STEPS, densities(x, MEANS))[1].sum()) for _, x in ROWS.groupby("id"))
    assert lk.loglik(CHAIN, ROWS, {}) == pytest.approx(expected)


def test_a_chain_has_its_chances_before_and_after_each_row_and_after_all():
    found = lk.fit(CHAIN, ROWS).predict(values=["z", "filtered(z)", "expected(z)", "m[z]", "z == 3"])
    for _, own in ROWS.groupby("id"):
        for row, index in enumerate(own.index):
            for name, seen in (("z", 6), ("filtered(z)", row + 1), ("expected(z)", row)):
                known = np.where(np.arange(6)[:, None] < seen, densities(own, MEANS), 1)
                every, joint = paths(stationary(STEPS), STEPS, known)
                chances = np.bincount(every[:, row], joint) / joint.sum()
                assert [found.loc[index, f"{name}[{i}]"] for i in (1, 2, 3)] == pytest.approx(chances)
                column = {"z": "m[z]", "expected(z)": "predicted"}.get(name)
                assert column is None or found.loc[index, column] == pytest.approx(chances @ MEANS)
    assert found["z == 3"].to_numpy() == pytest.approx(found["z[3]"].to_numpy())


@pytest.mark.parametrize("first", [None, [0.9, 0.1]])
def test_a_rows_columns_decide_the_step_to_the_next(first):
    text = f'levels mode = ["off", "on"]; hidden z ~ markov(mode, next=[1 - on, on]{f", first={first}" * bool(first)})'
    text += '; on = logistic(a[z] + b*x); reset id; y ~ normal(2*(z == "on"), 1)'
    expected = 0.0
    for _, own in ROWS.groupby("id"):
        on = expit(np.array([-1, 0.5]) + 0.8 * own["x"].to_numpy()[:, None])
        steps = np.stack([1 - on, on], axis=2)
        start = np.array(first) if first else stationary(steps[0])
        expected += np.log(paths(start, steps, densities(own, [0, 2]))[1].sum())
    assert lk.loglik(text, ROWS, {"a[off]": -1, "a[on]": 0.5, "b": 0.8}) == pytest.approx(expected)


def test_a_step_that_needs_a_blank_keeps_the_state_and_the_rows_evidence():
    rows = ROWS.assign(x=ROWS["x"].mask(ROWS.index == 2))
    on = expit(np.array([-1, 1]) + rows["x"].to_numpy()[:, None])
    steps = np.stack([1 - on, on], axis=2)
    steps[2] = np.eye(2)
    text = "hidden z ~ markov(2, next=[1 - on, on], first=[0.5, 0.5]); on = logistic(2*z - 3 + x); y ~ normal(z, 1)"
    expected = np.log(paths(np.array([0.5, 0.5]), steps, densities(rows, [1, 2]))[1].sum())
    assert lk.loglik(text, rows, {}) == pytest.approx(expected)


@pytest.mark.parametrize("order", [1, -1])
def test_several_responses_share_a_rows_state(order):
    observations = ["y ~ normal(z + 0.1*k, 1)", "k ~ poisson(z)"][::order]
    text = "; ".join(["hidden z ~ markov(2)", *observations])
    steps = np.array([[0.8, 0.2], [0.4, 0.6]])
    k = ROWS["k"].to_numpy()[:, None]
    both = densities(ROWS, [1, 2] + 0.1 * k) * stats.poisson.pmf(k, [1, 2])
    assert lk.loglik(text, ROWS, switches(steps)) == pytest.approx(
        np.log(paths(stationary(steps), steps, both)[1].sum())
    )


def test_a_categorical_variable_is_drawn_for_each_row_and_may_depend_on_another():
    text = "hidden a ~ categorical(lo: w, hi: 1 - w); hidden b ~ categorical(where(a == 'lo', [0.9, 0.1], [0.2, 0.8]))"
    text += "; y ~ normal(b, 1) if x > 0; y ~ normal(-b, 1) if x <= 0; k ~ poisson(where(a == 'lo', 1, 3))"
    joint = np.array([[0.3], [0.7]]) * [[0.9, 0.1], [0.2, 0.8]]
    each = stats.poisson.pmf(ROWS["k"].to_numpy()[:, None], [1, 3])[:, :, None] * joint
    each = each * densities(ROWS, np.sign(ROWS["x"].to_numpy())[:, None] * [1, 2])[:, None]
    assert lk.loglik(text, ROWS, {"w": 0.3}) == pytest.approx(np.log(each.sum(axis=(1, 2))).sum())
    found = lk.fit(text + "; w = 0.3", ROWS).predict(values=["a"])["a[hi]"]
    assert found.to_numpy() == pytest.approx(each[:, 1].sum(axis=1) / each.sum(axis=(1, 2)))


def learner(rows, rate):
    """The log-likelihood of a running mean."""
    value, logged = 0.5, 0.0
    for y in rows["y"].dropna():
        logged, value = logged + stats.norm.logpdf(y, value), value + rate * (y - value)
    return logged


@pytest.mark.parametrize("reset", ["", "reset block", "reset id, block"])
def test_each_latent_class_has_its_own_state_and_keeps_its_group_through_resets(reset):
    text = f"z[id] ~ categorical(w, 1 - w); w = logistic(age - 1); {fixed('rate', [0.1, 0.7])}"
    text += f"; state v = 0.5; next v = v + rate[z]*(y - v); y ~ normal(v, 1); {reset}"
    rows = ROWS.assign(y=ROWS["y"].mask(ROWS.index == 8))
    joint = [
        np.log(share) + sum(learner(x, rate) for _, x in own.groupby(own["block"] * bool(reset)))
        for who, own in rows.groupby("id")
        for share, rate in zip(expit(np.array([1, -1]) * (1.5 * who - 1)), [0.1, 0.7], strict=True)
    ]
    joint = np.reshape(joint, (2, 2))
    fit = lk.fit(text, rows)
    assert fit.loglik == pytest.approx(logsumexp(joint, axis=1).sum())
    chances = np.exp(joint[:, 1] - logsumexp(joint, axis=1))
    assert fit.predict(values=["z"])["z[2]"].to_numpy() == pytest.approx(chances[rows["id"]])


def test_a_slot_of_a_state_that_reads_the_class_is_its_mean():
    text = "z[id] ~ categorical(0.5, 0.5); state q[block] = 0; next q[block] = z; y ~ normal(q[block], 1)"
    found = lk.fit(text, ROWS).predict(values=["q[0]", "z"]).iloc[2:]
    assert found["q[0]"].to_numpy() == pytest.approx(1 + found["z[2]"].to_numpy())


def test_a_class_that_falls_far_behind_can_recover():
    rows = {"id": np.zeros(2000), "y": np.repeat([3.0, -3.1], 1000)}
    expected = logsumexp([stats.norm.logpdf(rows["y"], mean).sum() for mean in (1, -1)], b=0.5)
    assert lk.loglik("z[id] ~ categorical(0.5, 0.5); y ~ normal(3 - 2*z, 1)", rows, {}) == pytest.approx(expected)


def test_a_chain_within_latent_classes():
    text = "c[id] ~ categorical(0.3, 0.7); hidden z ~ markov(2, next=where(z == 1, [1 - p, p], [0.5, 0.5]))"
    text += "; p = 0.2*c; y ~ normal(z*c, 1); reset block"
    fit, expected = lk.fit(text, ROWS), 0.0
    found = fit.predict(values=["z"])["z[2]"]
    for _, own in ROWS.groupby("id"):
        joint, second = [0.3, 0.7], [pd.Series(0.0, own.index), pd.Series(0.0, own.index)]
        for c, (_, part) in itertools.product((0, 1), own.groupby("block")):
            steps = np.array([[0.8 - 0.2 * c, 0.2 + 0.2 * c], [0.5, 0.5]])
            every, each = paths(stationary(steps), steps, densities(part, (c + 1) * np.array([1, 2])))
            joint[c] *= each.sum()
            second[c][part.index] = each @ every / each.sum()
        expected += np.log(sum(joint))
        assert found[own.index].to_numpy() == pytest.approx(np.array(joint) @ np.array(second) / sum(joint))
    assert fit.loglik == pytest.approx(expected)


@pytest.mark.parametrize("length", [20, 4000])
def test_a_simulated_chain_switches_as_often_as_it_should(length):
    text = "hidden z ~ markov(2); reset id; y ~ bernoulli(where(z == 1, 0.001, 0.999))"
    y = lk.simulate(text, {"id": np.arange(20_000) // length}, {"z.switch[1,2]": 0.1, "z.switch[2,1]": 0.3})["y"]
    y = y.to_numpy().reshape(-1, length)
    before, after = y[:, :-1].ravel(), y[:, 1:].ravel()
    assert [y.mean(), after[before == 0].mean(), after[before == 1].mean()] == pytest.approx(
        [0.25, 0.1, 0.7], abs=0.025
    )


def test_a_design_without_responses_gets_the_marginal_prediction():
    found = lk.fit(CHAIN, ROWS).predict({"id": [0, 0, 0]})["predicted"]
    assert found.to_numpy() == pytest.approx([stationary(STEPS) @ MEANS] * 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hidden z ~ markov(2); y ~ normal(a, 1)", "z is not used"),
        ("hidden z ~ markov(2); y ~ m[z]", "A curve has no family"),
        ("hidden z ~ markov(2); y ~ normal(m[z], 1) if z == 1", "data alone"),
        ("hidden z ~ markov(2); y ~ normal(m[z], 1); k ~ given poisson(z)", "never scored"),
        ("hidden z ~ markov(2); state v = 0; next v = v + a[z]; y ~ normal(v, 1)", "every history of z"),
        ("hidden z ~ markov(2); y ~ normal(z == 3, s)", "not one of the levels"),
        ("hidden z ~ markov(2); y ~ normal(z, s); z.switch[2, 1] = 0", "cannot get from every state"),
        ("hidden z ~ markov(2); y ~ normal(z, s); z.switch[1, 1] = 0.5", "chance of staying"),
        ("hidden z ~ markov(2, next=softmax([0, b*y])); y ~ normal(z, s)", "no stationary distribution"),
        ("hidden z ~ markov(2, next=[a, b]); y ~ normal(z, s)", "must sum to 1"),
        ("hidden z ~ markov(3, next=[a, 1 - a]); y ~ normal(z, s)", "vector of 3"),
        ("hidden z ~ markov(2, 3); y ~ normal(z, s)", "by keyword"),
        ("hidden z ~ markov(1); y ~ normal(z, s)", "at least two"),
        ("hidden z ~ markov(15); hidden w ~ markov(15); y ~ normal(z + w, s)", "225 combinations"),
        ("hidden z ~ markov(2); reset z; y ~ normal(z, s)", "reset takes columns"),
        ("z[id] ~ markov(2); y ~ normal(z, s)", "reset subject"),
        ("levels z = [1, 2]; hidden z ~ categorical(w[z], 1 - w[z]); y ~ normal(z, s)", "drawn from itself"),
        ("hidden z ~ poisson(2); y ~ normal(z, s)", "plain continuous family"),
        ("z[id] ~ categorical(w, 1 - w); c[block] ~ categorical(w, 1 - w); y ~ normal(z + c, s)", "same columns"),
        ("z[id] ~ categorical(softmax([0, b*x])); y ~ normal(z, s)", "differs from other rows of the same id"),
        ("z[id] ~ categorical(w, 1 - w); u[block] ~ normal(0, 1); y ~ normal(z + u, s)", "of the same id"),
        ("z[id] ~ categorical(w, 1 - w); u[id] ~ normal(m[z], 1); y ~ normal(u + z, s)", "cannot read a hidden"),
    ],
)
def test_what_cannot_be_summed_is_refused_with_the_cause(text, message):
    with pytest.raises(lk.LikelierError, match=message):
        lk.fit(text, ROWS)


def test_a_row_of_a_chain_has_no_weight():
    with pytest.raises(lk.ModelError, match="cannot have a weight"):
        lk.fit(CHAIN, ROWS, weights="k")


def test_each_group_has_its_chances_of_the_classes_and_an_interval_across_them():
    text = "z[id] ~ categorical(a: w, b: 1 - w); k ~ binomial(10, p[z]); p in [0, 1]"
    rows = lk.simulate(text, {"id": np.arange(600) % 300}, {"w": 0.4, "p[a]": 0.3, "p[b]": 0.6})
    fit = lk.fit(text, rows)
    found, p = fit.individual(["z", "p[z]"]), np.array([fit.params["p[a]"], fit.params["p[b]"]])
    joint = stats.binom.pmf(rows["k"].to_numpy().reshape(2, 300, 1), 10, p).prod(axis=0)
    joint *= [fit.params["w"], 1 - fit.params["w"]]
    chances = joint / joint.sum(axis=1, keepdims=True)
    assert found[["z[a]", "z[b]"]].to_numpy() == pytest.approx(chances)
    assert found["p[z]"].to_numpy() == pytest.approx(chances @ p)
    width = found["upper_p[z]"] - found["lower_p[z]"]
    assert (width[chances.min(axis=1) > 0.1] > 0.25).all()
    assert width[chances[:, 0].argmax()] == pytest.approx(3.92 * fit.se["p[a]"], rel=0.1)


def test_a_classs_chance_averages_over_the_random_effects():
    text = "z[id] ~ categorical(0.5, 0.5); u[id] ~ normal(0, 1); y ~ normal(m + 3*z + u, 1)"
    rows = lk.simulate(text, {"id": np.arange(90) // 3}, {"m": 0})
    fit = lk.fit(text, rows)
    joint = stats.norm.pdf(
        rows.groupby("id")["y"].mean().to_numpy()[:, None], fit.params["m"] + np.array([3, 6]), (4 / 3) ** 0.5
    )
    assert fit.individual(["z"])["z[1]"].to_numpy() == pytest.approx(joint[:, 0] / joint.sum(axis=1), abs=0.02)


def test_a_chain_has_no_value_for_each_group():
    with pytest.raises(lk.ModelError, match="a value for each row"):
        lk.fit(CHAIN, ROWS).individual(["z"])


@pytest.mark.parametrize(
    "hidden",
    ["hidden z ~ markov(2, next=where(z == 1, [0.9, 0.1], [0.2, 0.8])); reset id", "z[id] ~ categorical(0.3, 0.7)"],
)
def test_a_row_that_is_left_out_is_predicted_from_the_later_rows_too(hidden):
    """The prior is so narrow that the posterior is the same without any row."""
    text = f"{hidden}; y ~ normal(m + 2*z - 2, 1)"
    post = lk.sample(f"{text}; prior m ~ normal(0, 0.001)", ROWS)
    without = (ROWS.assign(y=ROWS["y"].mask(ROWS.index == row)) for row in range(12))
    expected = sum(lk.loglik(text, ROWS, {"m": 0}) - lk.loglik(text, rows, {"m": 0}) for rows in without)
    found = lk.compare({"a": post, "b": post}, criterion="loo").table
    assert found.loc["a", "elpd"] == pytest.approx(expected, abs=1e-3)


def test_an_effect_with_a_sharp_peak_for_each_class_is_integrated_over_both():
    text = "z[id] ~ categorical(0.4, 0.6); u[id] ~ normal(0, 1); y ~ normal(3*z + z/2*u + m, 0.3)"
    rows = lk.simulate(text, {"id": np.arange(1200) // 30}, {"m": 0})
    y, sds = rows["y"].to_numpy().reshape(40, 30), np.sqrt(np.array([0.25, 1]) + 0.09 / 30)
    within = stats.norm.logpdf(y, y.mean(axis=1, keepdims=True), 0.3).sum() - 40 * stats.norm.logpdf(
        0, 0, 0.3 / 30**0.5
    )
    expected = within + np.log(stats.norm.pdf(y.mean(axis=1)[:, None], [3, 6], sds) @ [0.4, 0.6]).sum()
    assert lk.loglik(text, rows, {"m": 0}) == pytest.approx(expected, abs=0.01)
