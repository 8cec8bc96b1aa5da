"""State, against loops written by hand."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import likelier as lk

LEARNER = """
levels arm = [1, 2, 3]
state q[arm] = q0
choice ~ categorical(softmax(beta*q))
next q[choice] = q[choice] + alpha*(reward - q[choice])
alpha in [0, 1]; beta > 0
"""
TASK = "chance = [0.85, 0.4, 0.15]; reward ~ given bernoulli(chance[choice])"
TRUTH = {"alpha": 0.3, "beta": 4.0, "q0": 0.2}


def play(subjects=3, blocks=2, trials=60, seed=0):
    """Learners run by hand, with the rows of all sequences interleaved and the sequences of unequal length."""
    rng, rows = np.random.default_rng(seed), []
    for subject in range(subjects):
        for block in range(blocks):
            q = np.full(3, TRUTH["q0"])
            for trial in range(trials - 3 * subject):
                choice = rng.choice(3, p=special.softmax(TRUTH["beta"] * q))
                reward = float(rng.random() < [0.85, 0.4, 0.15][choice])
                q[choice] += TRUTH["alpha"] * (reward - q[choice])
                rows.append((f"s{subject}", block, trial, choice + 1.0, reward, trial + rng.random()))
    table = pd.DataFrame(rows, columns=["subject", "block", "trial", "choice", "reward", "order"])
    return table.sort_values("order", ignore_index=True).drop(columns="order")


def chances(data, keys, alpha, beta, q0):
    values, found = {}, []
    for row in data.to_dict("records"):
        q = values.setdefault(tuple(row[key] for key in keys), np.full(3, float(q0)))
        odds = np.exp(beta * q)
        found.append(odds / odds.sum())
        if not np.isnan(row["choice"] + row["reward"]):
            q[int(row["choice"]) - 1] += alpha * (row["reward"] - q[int(row["choice"]) - 1])
    return np.array(found)


def by_hand(data, keys, **params):
    scored = data.choice.notna().to_numpy()
    return np.log(chances(data, keys, **params)[scored, data.choice[scored].astype(int) - 1]).sum()


def with_blanks(data, seed=0):
    luck = np.random.default_rng(seed).random(len(data))
    return data.assign(choice=data.choice.mask(luck < 0.1), reward=data.reward.mask((luck > 0.03) & (luck < 0.15)))


@pytest.mark.parametrize("keys", [[], ["subject"], ["subject", "block"], ["block", "subject"]])
@pytest.mark.parametrize("seed", range(3))
def test_each_key_has_its_own_state_and_missed_trials_keep_their_place(keys, seed):
    data = with_blanks(play(seed=seed), seed) if seed else play()
    params = dict(zip(TRUTH, np.random.default_rng(seed).uniform(0, [1, 8, 1]), strict=True))
    model = LEARNER + (f"reset {', '.join(keys)}" if keys else "")
    assert lk.loglik(model, data, params) == pytest.approx(by_hand(data, keys, **params), 1e-12)


@pytest.mark.parametrize("data", [play(), with_blanks(play())], ids=["whole", "blanks"])
def test_estimates_and_errors_are_those_of_differences_of_the_loop(data):
    fit = lk.fit(LEARNER + "reset subject, block", data)
    point, steps = np.array([fit.params[name] for name in TRUTH]), np.diag([0.01 * fit.se[name] for name in TRUTH])

    def at(x):
        return by_hand(data, ["subject", "block"], **dict(zip(TRUTH, x, strict=True)))

    assert fit.loglik == pytest.approx(at(point), 1e-12)
    assert [at(point + h) - at(point - h) for h in steps] == pytest.approx([0, 0, 0], abs=1e-6)
    curvature = [
        [at(point + h + k) - at(point + h - k) - at(point - h + k) + at(point - h - k) for k in steps] for h in steps
    ]
    errors = np.sqrt(np.diag(np.linalg.inv(-np.array(curvature) / 4))) * np.diag(steps)
    assert [fit.se[name] for name in TRUTH] == pytest.approx(errors, 1e-3)
    assert fit.nobs == data.choice.notna().sum()


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_each_group_has_its_own_state():
    data = with_blanks(play())
    fits = lk.fit(LEARNER + "reset block", data, by="subject")
    for row in fits.table.to_dict("records"):
        own = data[data.subject == row["subject"]]
        assert row["loglik"] == pytest.approx(by_hand(own, ["block"], **{name: row[name] for name in TRUTH}), 1e-9)


def test_predictions_come_back_in_the_order_of_the_table():
    data = with_blanks(play())
    fit = lk.fit(LEARNER + "reset subject, block", data)
    predicted = fit.predict()[["P(1)", "P(2)", "P(3)"]]
    np.testing.assert_allclose(predicted, chances(data, ["subject", "block"], **fit.params), 1e-10)


def test_sequences_too_many_for_one_lane_are_never_cut():
    one = play(subjects=1, blocks=1, trials=37)
    many = pd.concat([one.assign(block=block) for block in range(700)])
    fit = lk.fit(LEARNER + "reset block; q0 = 0", many)
    assert fit.loglik == pytest.approx(700 * by_hand(one, [], q0=0, **fit.params), 1e-10)


def test_every_next_reads_the_old_state():
    model = "state a = 1; state b = c; next a = b; next b = a + b; y ~ normal(a, 1)"
    expected = stats.norm.logpdf(0, [1, 1, 2, 3, 5, 8]).sum()
    assert lk.loglik(model, {"y": [0] * 6}, {"c": 1}) == pytest.approx(expected)


def test_a_series_has_the_estimates_of_its_regression():
    y = np.cumsum(np.random.default_rng(0).normal(size=80))
    fit = lk.fit("state last = 0; next last = y; y ~ normal(a + b*last, s)", {"y": y})
    assert [fit.params["b"], fit.params["a"]] == pytest.approx(np.polyfit(np.append(0, y[:-1]), y, 1), 1e-6)


def test_slots_are_looked_up_by_text_and_by_any_expression():
    rng = np.random.default_rng(0)
    shown = np.array([rng.choice(list("ABCD"), 2, replace=False) for _ in range(200)])
    data = pd.DataFrame(shown, columns=["left", "right"]).assign(went_left=rng.integers(0, 2, 200), r=rng.random(200))
    model = """levels cue = ["A", "B", "C", "D"]; state q[cue] = [0.1, 0.2, 0.3, 0.4]
        went_left ~ bernoulli(logistic(b*(q[left] - q[right])))
        chosen = where(went_left, left, right)
        next q = (1 - forget)*q
        next q[chosen] = q[chosen] + a*(r - q[chosen])"""
    q, expected = {"A": 0.1, "B": 0.2, "C": 0.3, "D": 0.4}, 0
    for left, right, went_left, r in data.itertuples(index=False):
        expected += stats.bernoulli.logpmf(went_left, special.expit(3 * (q[left] - q[right])))
        chosen = left if went_left else right
        q = {cue: value + 0.4 * (r - value) if cue == chosen else 0.9 * value for cue, value in q.items()}
    assert lk.loglik(model, data, {"a": 0.4, "b": 3, "forget": 0.1}) == pytest.approx(expected, 1e-12)


def test_vectors_update_together_as_in_compound_conditioning():
    rng = np.random.default_rng(0)
    cues, shock = rng.integers(0, 2, (120, 3)), rng.integers(0, 2, 120)

    def expectations(rate):
        strengths, found = np.zeros(3), []
        for present, outcome in zip(cues, shock, strict=True):
            found.append(strengths @ present)
            strengths = strengths + rate * present * (outcome - found[-1])
        return np.array(found)

    y = expectations(0.2) + rng.normal(0, 0.1, 120)
    model = """levels cue = [1, 2, 3]; state v[cue] = 0; x = [x1, x2, x3]
        y ~ sum(v*x); next v = v + rate*x*(shock - sum(v*x)); rate in [0, 0.6]"""
    fit = lk.fit(model, dict(zip(["x1", "x2", "x3"], cues.T, strict=True), shock=shock, y=y))
    best = optimize.minimize_scalar(lambda rate: ((y - expectations(rate)) ** 2).sum(), (0.1, 0.2, 0.3), tol=1e-10)
    assert fit.params["rate"] == pytest.approx(best.x, 1e-6)


def test_a_first_value_is_read_at_the_first_row_of_its_sequence():
    data = {"g": [1, 2, 1, 2], "x": [10, 20, 30, 40], "y": [10, 20, 11, 21]}
    model = "state m = x; next m = m + step; reset g; y ~ normal(m, 1)"
    assert lk.loglik(model, data, {"step": 1}) == pytest.approx(4 * stats.norm.logpdf(0))


def test_an_update_that_needs_no_blank_goes_on_through_a_missed_trial():
    model = "state count = 0; state last = 0; next count = count + 1; next last = y; y ~ normal(b*count + last, 1)"
    expected = stats.norm.logpdf([5, 1], [0, 2 + 5]).sum()
    assert lk.loglik(model, {"y": [5, None, 1]}, {"b": 1}) == pytest.approx(expected)


@pytest.mark.parametrize("slots", [3, 40])
@pytest.mark.parametrize(
    ("updates", "expected"),
    [
        ("next q[i] = 5; next q[i] = z", [0, 5, 7]),
        ("next q[i] = 5; next q[j] = 9", [0, 5, 9]),
        ("next q = q + 5; next q[i] = z", [0, 5, 7]),
        ("next q[i] = 5; next q = z", [0, 5, 7]),
        ("next q = q + 5; next q[j] = 9", [0, 0, 9]),
        ("next q[j] = 4; next q = q + 2; next q[i] = q[i] + 1; next q[j] = z", [0, 1, 7]),
    ],
)
def test_an_update_that_needs_a_blank_leaves_an_earlier_one_standing(slots, updates, expected):
    data = {"i": [1, 1, 1], "j": [None, 1, 1], "z": [None, 7, 7], "y": 0}
    model = f"levels item = {list(range(slots))}; state q[item] = 0; y ~ normal(q[i], 1); {updates}"
    assert lk.fit(model, data).predict().predicted.tolist() == expected


def test_a_row_of_weight_zero_still_teaches():
    data = play(subjects=1, blocks=1).assign(counted=lambda table: table.trial % 2)
    each = np.log(chances(data, [], **TRUTH)[data.index, data.choice.astype(int) - 1])
    assert lk.loglik(LEARNER, data, TRUTH, weights="counted") == pytest.approx(each @ data.counted)


def test_given_is_never_scored():
    data = play()
    assert lk.loglik(LEARNER + TASK, data, TRUTH) == pytest.approx(by_hand(data, [], **TRUTH))


def test_a_blank_in_a_column_that_only_the_task_reads_is_harmless():
    data = play().assign(p=np.nan)
    model = LEARNER + "reward ~ given bernoulli(p)"
    assert lk.loglik(model, data, TRUTH) == pytest.approx(by_hand(data, [], **TRUTH))


@pytest.mark.parametrize("observed", [False, True])
def test_simulated_choices_draw_their_own_outcomes_and_learn_from_them(observed):
    design = pd.DataFrame({"subject": np.tile(np.arange(300), 40)})
    design = design.assign(choice=3, reward=1) if observed else design
    data = lk.simulate(LEARNER + TASK + "; reset subject", design, TRUTH, seed=1)
    assert data.groupby("choice").reward.mean().tolist() == pytest.approx([0.85, 0.4, 0.15], abs=0.04)
    # Choices follow the probabilities that a loop gives on the simulated history, at every level of confidence.
    p, chose = chances(data, ["subject"], **TRUTH)[:, 0], data.choice.to_numpy() == 1
    for rows in np.array_split(np.argsort(p), 6):
        assert abs((chose - p)[rows].sum()) < 4 * np.sqrt((p * (1 - p))[rows].sum())
    assert chose[-3000:].mean() > 0.75


def test_a_fit_simulates_with_its_missed_trials_in_place():
    data = with_blanks(play())
    fit = lk.fit(LEARNER + TASK + "; reset subject, block", data)
    simulated = fit.simulate(seed=1)
    assert simulated.choice.isna().equals(data.choice.isna())
    assert simulated.reward[data.choice.isna()].isna().all()
    assert simulated.equals(fit.simulate(seed=1))
    assert not simulated.equals(fit.simulate(seed=2))


BINARY = "choice ~ bernoulli(logistic(b*q)); state q = 0;"
TASK_COLUMNS = pd.DataFrame({"reward": [1, 0] * 10, "other": 0.5, "outcome": ["win", "loss"] * 10, "choice": 1})


@pytest.mark.parametrize(
    "update",
    [
        "next q = q + (2*choice - 1)*reward",
        "next q = where(reward > 0, 1, -1)*(2*choice - 1)",
        'next q = (outcome == "win")*(2*choice - 1)',
        "next q = q + where(choice == 1, reward, -reward)",
        "next q = q + where(choice == 1, reward, 0)",
        "state won = 0; state last = 0; next won = reward; next last = choice; next q = won*last",
    ],
)
def test_outcomes_are_never_replayed_against_new_choices(update):
    with pytest.raises(lk.ModelError, match=r"the column (reward|outcome).*\n.*~ given"):
        lk.simulate(BINARY + update, TASK_COLUMNS, {"b": 1})


@pytest.mark.parametrize(
    ("update", "expected"),
    [
        ("next q = 2*reward - 1", [0, 1] * 10),
        ("next q = where(choice == 1, reward - 0.5, other)", [0, 1] * 10),
        ("next q = 2*preset(reward) - 1 + 0.1*choice", [0, 1] * 10),
        ("next q = where(choice == reward, 2*choice - 1, 1 - 2*choice)", [0, 1] * 10),
    ],
)
def test_columns_that_do_not_answer_the_response_may_be_read(update, expected):
    data = lk.simulate(BINARY.replace("q = 0", "q = -1") + update, TASK_COLUMNS, {"b": 200})
    assert data.choice.tolist() == expected


@pytest.mark.parametrize(
    ("model", "change", "message"),
    [
        (LEARNER, {"choice": 4}, "choice = 4 in row 1"),
        (LEARNER.replace("beta*q", "beta*q*x"), {"x": np.nan}, "x is blank in row 1.*sequence"),
        (LEARNER + "reset x", {"x": np.nan}, "x is blank in row 1"),
        (LEARNER + "reset person", {}, "person must be a column"),
        (LEARNER + "next z = 1", {}, "z is not a state"),
        (LEARNER + "state q = 1", {}, "q is defined twice"),
        (LEARNER + "q0 = q[1]", {}, "first value cannot depend on a state"),
        (LEARNER + "next q = [1, 2]", {}, "differ in length"),
        (LEARNER + "reward ~ given bernoulli(pays[choice])", {}, "pays is no column, and is used only after given"),
        ("reward ~ bernoulli(p); reset block", {}, "without a state"),
        ("reward ~ bernoulli(p); p = z; z = p", {}, "defined by itself"),
    ],
)
def test_mistakes_with_state_are_named(model, change, message):
    with pytest.raises(lk.LikelierError, match=message):
        lk.fit(model, play(1, 1, 10).assign(**change))


def test_a_recoded_response_closes_the_loop_too():
    data = play(1, 1, 200).rename(columns={"choice": "key"}).assign(key=lambda table: table.key - 1)
    model = LEARNER + "choice = key + 1;"
    assert lk.loglik(model, data, TRUTH) == pytest.approx(by_hand(data.assign(choice=data.key + 1), [], **TRUTH))
    recoded = lk.simulate(model + TASK, data, TRUTH)
    assert (recoded.key + 1).equals(lk.simulate(LEARNER + TASK, 200, TRUTH).choice)
    with pytest.raises(lk.ModelError, match="the column reward"):
        lk.simulate(model, data, TRUTH)


BANDIT = "levels choice = [1, 2]; reward ~ given bernoulli(where(choice == 1, 0.8, 0.2))"
PEOPLE = {"id": np.repeat(np.arange(200), 40), "group": np.repeat(["a", "b"], 4000), "phase": [1, 2] * 4000}
PEOPLE |= {"age": np.repeat([0, 1], 4000), "load": np.repeat([0, 1], 4000) + np.tile([0, 1e-9], 4000)}


@pytest.mark.parametrize(
    ("rate", "values"),
    [
        ("reset id; alpha[group]", {"alpha[a]": 0, "alpha[b]": 0.4}),
        ("reset id; alpha[group, phase]", {"alpha": 0.4, "alpha[a,1]": 0, "alpha[a,2]": 0}),
        ("reset id; alpha = r*age", {"r": 0.4}),
        ("reset id; alpha = r*load", {"r": 0.4}),
        ("alpha = logistic(u[id]); u[id] ~ normal(m[group], s)", {"m[a]": -30, "m[b]": 0, "s": 0.2}),
        ("alpha = logistic(u[id] + r*load); u[id] ~ normal(m, s)", {"m": -30, "r": 30, "s": 0.2}),
    ],
)
def test_learners_whose_parameters_vary_are_simulated_from_a_bare_design(rate, values):
    drawn = lk.simulate(f"learning.rescorla_wagner; {BANDIT}; {rate}", PEOPLE, values | {"beta": 6})
    guessers, learners = (drawn["choice"] == 1).groupby(drawn["group"]).mean()
    assert guessers == pytest.approx(0.5, abs=0.03) and learners > 0.8


def test_a_groups_own_first_value_is_no_outcome():
    model = f"learning.decay; {BANDIT}; reset id; q0[group]; alpha[group]"
    drawn = lk.simulate(model, PEOPLE, {"alpha": 0.3, "beta": 3, "decay": 0.2, "q0": 0.5})
    assert lk.fit(model, drawn).simulate()["choice"].notna().all()


@pytest.mark.parametrize("update", ["alpha*(rho*reward - q[choice])", "alpha*rho*reward"])
def test_a_scaled_outcome_in_a_bare_design_is_still_an_outcome(update):
    model = f"learning.rescorla_wagner; levels choice = [1, 2]; next q[choice] = q[choice] + {update}"
    with pytest.raises(lk.ModelError, match="reward ~ given"):
        lk.simulate(model, {"reward": [0, 1, 1, 0]}, {"alpha": 0.3, "beta": 3, "rho": 1})


def test_a_rate_that_follows_an_observed_column_from_trial_to_trial_must_be_marked():
    model, values = f"learning.rescorla_wagner; {BANDIT}; alpha[won]", {"alpha": 0.3, "beta": 3}
    observed = {"choice": [1, 2, 1], "reward": [1, 0, 1], "won": [1, 0, 1]}
    with pytest.raises(lk.ModelError, match=r"won = preset\(won\)"):
        lk.simulate(model, observed, values)
    assert len(lk.simulate(f"{model}; won = preset(won)", observed, values)) == 3
