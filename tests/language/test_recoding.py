"""Responses that are computed from columns: their blanks, their levels, and their way back into a table."""

import numpy as np
import pandas as pd
import pytest

import likelier as lk

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")


def trials(rng, size=60):
    data = pd.DataFrame({"x": rng.normal(size=size), "id": np.arange(size) % 4, "w": rng.integers(1, 4, size)})
    right = rng.random(size) < 1 / (1 + np.exp(-data["x"]))
    return data.assign(
        key=np.where(right, "r", "l"),
        code=np.where(right, 1.0, rng.integers(2, 4, size)),
        side=rng.choice(["l", "r"], size),
        rt=0.4 + rng.gamma(3, 0.15, size),
    )


def recoding(rng, depth):
    """A test of the response, which is in both `key` and `code`."""
    if depth == 0:
        tests = ['key == "r"', 'key != "l"', "key == side", "code < 2", "code >= 2", "1 < code <= 3", "not code - 1"]
        return str(rng.choice([*tests, "min(code - 1, 1)", "code^0 * (code == 1)"]))
    forms = ["not ({})", "1 - ({})", "where({}, 1, 0)", "({}) > 0.5", "max({}, 0)", "({0}) or ({0})", "preset({})"]
    forms += [
        "where(x > 0, {0}, {1})",
        "({0}) == ({1}) + 0",
        "where({0}, {1}, x > 0)",
        "({0}) and x > 0",
        "x > 0 or ({0})",
    ]
    return str(rng.choice(forms)).format(recoding(rng, depth - 1), recoding(rng, 0))


MODELS = [
    ("y ~ bernoulli(logistic(a + b*x))", {}),
    ("y ~ bernoulli(p[id])", {"weights": "w"}),
    ("y ~ categorical(1 - p, p); levels y = [0, 1]", {"by": "id"}),
    ("y ~ a + b*x", {}),
    ("y ~ bernoulli(p) if x > 0; y ~ bernoulli(q) if x <= 0", {}),
    ("y ~ bernoulli(logistic(a + u[id])); u[id] ~ normal(0, su)", {}),
    ("(rt, y) ~ wiener(a, v, 0.2, 0.5)", {}),
    ("y ~ bernoulli(p); rt ~ lognormal(m + d*y, s)", {}),
    ("y + 1 ~ poisson(m)", {}),
    ("psychometric.logistic; guess = 0; lapse = 0; correct = y", {}),
]


@pytest.mark.parametrize("seed", range(4 * len(MODELS)))
def test_blanking_a_response_equals_dropping_its_row(seed):
    rng, (model, options) = np.random.default_rng(seed), MODELS[seed % len(MODELS)]
    data, model = trials(rng), f"{model}; y = {recoding(rng, rng.integers(3))}"
    missed = rng.random(len(data)) < 0.25
    blanked = data.assign(key=data["key"].mask(missed), code=data["code"].mask(missed))
    found, expected = lk.fit(model, blanked, **options), lk.fit(model, data[~missed], **options)
    for statistic in ("nobs", "loglik", "bic"):
        np.testing.assert_allclose(getattr(found, statistic), getattr(expected, statistic), atol=1e-6, err_msg=model)


KEYS = {"key": ["r", "r", "r", "l", None, None], "x": [1, 2, 3, 4, 5, 6]}


def test_the_missed_trials_are_counted():
    assert "2 with a blank response" in lk.fit('key == "r" ~ bernoulli(p)', KEYS).summary()


@pytest.mark.parametrize("response", ['where(blank(key), 0, key == "r")', 'not blank(key) and key == "r"'])
def test_a_miss_can_be_scored_on_purpose(response):
    assert lk.fit(f"y = {response}; y ~ bernoulli(p)", KEYS).params["p"] == pytest.approx(3 / 6)


def test_blank_sees_through_a_comparison():
    assert lk.fit('blank(key == "r") ~ bernoulli(p)', KEYS).params["p"] == pytest.approx(2 / 6)


def test_a_missed_trial_is_not_scored_and_teaches_nothing():
    model = 'y ~ bernoulli(q); state q = 0.5; next q = q + a*(y - q); y = key == "r"'
    assert lk.loglik(model, {"key": ["r", None, "l"]}, {"a": 0.5}) == pytest.approx(np.log(0.5 * 0.25))


def test_a_missed_trial_needs_no_condition():
    model = 'y ~ bernoulli(q) if kind == "free"; state q = 0.5; next q = q + a*(y - q)'
    data = {"y": [1, None, 0], "kind": ["free", None, "free"]}
    assert lk.loglik(model, data, {"a": 0.5}) == pytest.approx(np.log(0.5 * 0.25))


def test_a_first_value_is_not_made_from_a_blank():
    model, data = "y ~ normal(q, 1); state q = a*(x > 0); next q = q/2", {"x": [None, 1], "y": [1, 2]}
    with pytest.raises(lk.DataError, match="x = blank in row 1 leaves q without a first value"):
        lk.fit(model, data)
    assert lk.fit(model, data | {"x": [1, None]}).predict(data)["predicted"].isna().all()


@pytest.mark.parametrize("model", ['key == "r" ~ bernoulli(p)', "learning.rescorla_wagner; choice = key"])
def test_a_word_for_no_response_is_not_taken_for_a_key(model):
    data = {"key": ["r", "r", "l", "None"], "reward": [1, 0, 1, 0]}
    with pytest.raises(lk.DataError, match=r'key holds "None".*blanks=\["None"\]'):
        lk.fit(model, data)
    assert lk.fit(f'{model}; levels key = ["l", "None", "r"]', data).nobs == 4


def test_none_is_an_ordinary_category():
    assert lk.fit("pain ~ categorical(p, 1 - p)", {"pain": ["None", "Some", "Some"]}).nobs == 3


@pytest.mark.parametrize(
    ("model", "name", "recoded", "numbers"),
    [
        ("psychometric.normal; guess = 0; lapse = 0", "correct", 'key == "r"', (0, 1)),
        ("psychometric.normal; guess = 0; lapse = 0", "correct", "code == 1", (0, 1)),
        ("psychometric.normal; guess = 0; lapse = 0", "correct", 'correct == "r"', (0, 1)),
        ("sdt.yes_no; signal = x > 0", "yes", 'key != "l"', (0, 1)),
        ("rt.diffusion", "upper", 'key == "r"', (0, 1)),
        ("rt.lba", "response", 'where(key == "r", 2, 1)', (1, 2)),
        ("learning.rescorla_wagner; reward = x > 0", "choice", 'key == "r"', (0, 1)),
        ("learning.rescorla_wagner; reward = x > 0", "choice", '1 + (key == "r")', (1, 2)),
        ("learning.rescorla_wagner; reward = x > 0", "choice", '(key == "l") + 2*(key == "r")', (1, 2)),
        ("learning.perseveration; reward = x > 0", "choice", 'where(key == "r", "b", "a")', ("a", "b")),
    ],
)
def test_a_catalogue_model_takes_a_recoded_response(model, name, recoded, numbers):
    data = trials(np.random.default_rng(1))
    plain = lk.fit(model, data.assign(**{name: data["key"].map(dict(zip("lr", numbers, strict=True)))}))
    fit = lk.fit(f"{model}; {name} = {recoded}", data.assign(correct=data["key"]))
    assert fit.loglik == pytest.approx(plain.loglik, abs=1e-5)
    assert list(fit.params) == list(plain.params)


@pytest.mark.parametrize(
    ("model", "source"),
    [
        ('key == "r" ~ bernoulli(p)', "key"),
        ("y = side == key; y ~ bernoulli(p[side])", "key"),
        ("y = code < 2; y ~ bernoulli(p)", "code"),
        ('y = where(key == "r", "b", "a"); y ~ categorical(p, 1 - p)', "key"),
    ],
)
def test_a_recoded_response_is_simulated_back_into_its_column(model, source):
    data = trials(np.random.default_rng(2))
    data.loc[:4, source] = None
    drawn = lk.fit(model, data).simulate()
    (new,) = drawn.columns.difference(data.columns)
    assert drawn[source].isna().equals(data[source].isna()) and not drawn[source].equals(data[source])
    assert drawn["side"].equals(data["side"])
    direct = lk.fit("z ~ " + model.rpartition("~")[2], drawn.rename(columns={new: "z"}))
    assert lk.fit(model, drawn).loglik == pytest.approx(direct.loglik)


def test_a_source_that_cannot_be_recovered_is_left_blank():
    drawn = lk.fit("size = abs(e); size ~ exponential(rate)", {"e": [-1.5, 0.2, 0.7]}).simulate()
    assert drawn["e"].isna().all() and (drawn["size"] > 0).all()


def test_both_parts_of_a_hurdle_are_simulated_into_one_column():
    data = {"y": np.r_[np.zeros(600), np.random.default_rng(0).gamma(2, size=1400)]}
    drawn = lk.fit("y > 0 ~ bernoulli(p); y ~ gamma(shape, rate) if y > 0", data).simulate()["y"]
    assert drawn.notna().all() and (drawn == 0).mean() == pytest.approx(0.3, abs=0.04)


STAGES = [
    "c > 1 ~ bernoulli(p1); c > 2 ~ bernoulli(p2) if c > 1; c > 3 ~ bernoulli(p3) if c > 2",
    "c != 1 ~ bernoulli(p1); c != 2 ~ bernoulli(p2) if c >= 2; c == 4 ~ bernoulli(p3) if c > 2",
    "c == 4 ~ bernoulli(p3) if c > 2; c > 2 ~ bernoulli(p2) if c > 1; c > 1 ~ bernoulli(p1)",
]


@pytest.mark.parametrize("model", STAGES)
def test_a_column_that_is_modelled_in_stages_is_one_response(model):
    data, truth = {"c": [1, 2, 3, 4] * 300}, {"p1": 3 / 4, "p2": 2 / 3, "p3": 1 / 2}
    fit = lk.fit(model, data)
    assert (fit.nobs, fit.loglik) == (1200, pytest.approx(1200 * np.log(1 / 4)))
    samples = fit.bootstrap(200).samples
    assert samples[list(truth)].mean().to_dict() == pytest.approx(truth, abs=0.005)
    for drawn in (fit.simulate(), lk.simulate(model, 1200, truth)):
        assert drawn["c"].value_counts().to_dict() == pytest.approx(dict.fromkeys([1, 2, 3, 4], 300), abs=50)


@pytest.mark.parametrize("first", ["y > 0 ~ bernoulli(p)", "y == 0 ~ bernoulli(1 - p)"])
def test_a_hurdle_is_simulated_from_a_bare_design(first):
    drawn = lk.simulate(f"y ~ gamma(3, 1) if y > 0; {first}", 2000, {"p": 0.3})["y"]
    assert ((drawn == 0).mean(), drawn.mean()) == pytest.approx((0.7, 0.9), abs=0.06)


def test_constants_may_stand_in_a_response():
    assert lk.fit("e*pi/180 ~ vonmises(m, 1)", {"e": [80, 100]}).params["m"] == pytest.approx(np.pi / 2)


def test_a_text_response_of_a_bare_design_needs_its_levels():
    with pytest.raises(lk.ModelError, match="levels key = "):
        lk.simulate('key == "r" ~ bernoulli(p)', 5, {"p": 0})
    assert set(lk.simulate('key == "r" ~ bernoulli(p); levels key = ["l", "r"]', 5, {"p": 0})["key"]) == {"l"}


def test_a_lure_given_by_its_distance_from_the_response_stays_where_it_is():
    rng = np.random.default_rng(0)
    lure = rng.uniform(-3, 3, 300)
    data = pd.DataFrame({"error": rng.vonmises(lure * (rng.random(300) < 0.3), 8)})
    fit = lk.fit("working_memory.swap; lure1 = error - other", data.assign(other=data["error"] - lure))
    np.testing.assert_allclose(fit.simulate().eval("error - other"), lure)
    plain = lk.fit("working_memory.swap", data.assign(lure1=lure))
    np.testing.assert_allclose(fit.bootstrap(20).samples["swap"], plain.bootstrap(20).samples["swap"], atol=1e-4)


def test_counts_of_both_outcomes_keep_their_total():
    data = pd.DataFrame({"hit": [30, 25, 35], "miss": [10, 15, 5]})
    fit = lk.fit("hit ~ binomial(hit + miss, p)", data)
    assert (fit.simulate().eval("hit + miss") == 40).all()
    assert fit.bootstrap(4000).samples["p"].std() == pytest.approx(np.sqrt(0.75 * 0.25 / 120), rel=0.05)


@pytest.mark.parametrize(
    "model",
    [
        'key == "r" ~ bernoulli(where(last == 1, p, 1 - p)); state last = 1; next last = key == "r"',
        'echo ~ given bernoulli(y); y ~ bernoulli(where(last == 1, p, 1 - p)); y = key == "r"; state last = 1;'
        "next last = echo",
    ],
)
def test_a_recoded_draw_reaches_the_state_however_it_is_written(model):
    drawn = lk.simulate(model, {"key": ["l", "r"] * 10}, {"p": 1.0})
    assert set(drawn["key"]) == {"r"}


@pytest.mark.parametrize(
    ("model", "design", "column", "expected"),
    [
        ("log(rt) ~ normal(log(2*last), 1e-9); state last = 1; next last = rt", {"rt": [5] * 3}, "rt", [2, 4, 8]),
        ("c == 2 ~ bernoulli(last == 1); state last = 1; next last = c", {"c": [1, 1, 2]}, "c", [2, 1, 2]),
        ("c == best ~ bernoulli(1); y ~ normal(10*c, 1e-9)", {"c": [1, 2], "best": [2, 1]}, "y", [20, 10]),
    ],
)
def test_the_model_reads_the_column_behind_a_draw_as_it_was_drawn(model, design, column, expected):
    assert lk.simulate(model, design, {})[column].tolist() == pytest.approx(expected)


def test_a_column_that_the_draw_does_not_settle_is_not_read_stale():
    model = "c > 1 ~ bernoulli(logistic(b*last)); state last = 0; next last = c"
    with pytest.raises(lk.ModelError, match="reads c, but what it draws is c > 1"):
        lk.simulate(model, {"c": [1, 2, 3]}, {"b": 0.1})


def test_another_models_draws_reach_the_column_behind_them():
    data, null = {"c": np.random.default_rng(0).integers(1, 3, 60)}, "c == 2 ~ bernoulli(logistic(a))"
    full = "c == 2 ~ bernoulli(logistic(a + b*last)); state last = 0; next last = "
    plain, behind = (lk.fit(full + update, data) for update in ("(c == 2) + 1", "c"))
    tests = [lk.lrt(lk.fit(null, data), fit, method="bootstrap", n=199) for fit in (plain, behind)]
    assert tests[0].p == tests[1].p


@pytest.mark.parametrize("condition", ["", " if not blank(rt)", " if go"])
def test_omissions_can_be_modelled_beside_the_times(condition):
    rng = np.random.default_rng(0)
    data = {"rt": np.where(rng.random(600) < 0.7, rng.lognormal(-0.5, 0.3, 600), np.nan)}
    fit = lk.fit(f"rt ~ lognormal(m, s){condition}; go = not blank(rt); go ~ bernoulli(p)", data)
    assert fit.nobs == 600
    assert fit.bootstrap(200).samples[["p", "m", "s"]].mean().tolist() == pytest.approx(
        [fit.params[x] for x in "pms"], abs=0.005
    )
    times = fit.simulate()["rt"]
    assert (times.notna().mean(), np.log(times).std()) == pytest.approx((fit.params["p"], fit.params["s"]), abs=0.05)


def test_a_blank_is_drawn_where_it_is_the_response():
    keys = lk.fit("not blank(key) ~ bernoulli(p)", {"key": ["space", "space", "space", None] * 200}).simulate()["key"]
    assert (keys == "space").mean() == pytest.approx(0.75, abs=0.05) and keys.nunique() == 1


def test_a_column_of_codes_is_not_given_values_that_it_never_has():
    data = {"side": [1, -1] * 20, "sure": [1, 1, 2, 2] * 10}
    drawn = lk.fit("rating = side*sure; rating ~ categorical(softmax([0, a, b, c]))", data).simulate()
    assert set(drawn["rating"]) == {-2, -1, 1, 2} and drawn["side"].isna().all()


def test_planning_tells_apart_rows_by_a_predictor_that_also_recodes():
    design = {"key": ["l", "r"] * 200, "side": ["l", "r"] * 200}
    found = lk.recover("key == side ~ bernoulli(p[side])", design, {"p[l]": 0.9, "p[r]": 0.3}, n=50)
    assert found.table["bias"].abs().max() < 0.02
