"""States with several indexes, against a plain loop. Small ones are slots of their own, and large ones one table."""

import numpy as np
import pytest
from scipy.special import log_softmax

import likelier as lk

HEAD = "state q[stim, action] = first; reset who; action ~ categorical(softmax(beta*q[stim]))"
AT = {"alpha": 0.3, "beta": 2.0}


def trials(stimuli, count=240):
    rng = np.random.default_rng(stimuli)
    columns = {"stim": rng.permutation(np.arange(count) % stimuli), "action": rng.integers(3, size=count) * 1.0}
    columns["action"][[5, 77]] = np.nan
    return columns | {"reward": rng.random(count), "who": np.arange(count) % 2}


def one_slot(q, s, a, r):
    q[s, a] += 0.3 * (r - q[s, a])


def row_then_slot(q, s, a, r):
    old = q[s, a]
    q[s] *= 0.9
    q[s, a] = old + 0.3 * (r - old)


def all_then_slot(q, s, a, r):
    old = q[s, a]
    q *= 0.9
    q[s, a] = old + 0.3 * (r - old)


def by_row_vector(q, s, a, r):
    q[s, a] = (q[s] + 0.3 * (r - q[s]))[a]


SLOT = "next q[stim, action] = q[stim, action] + alpha*(reward - q[stim, action])"
UPDATES = {
    one_slot: SLOT,
    row_then_slot: f"next q[stim] = 0.9*q[stim]; {SLOT}",
    all_then_slot: f"next q = 0.9*q; {SLOT}",
    by_row_vector: "next q[stim, action] = q[stim] + alpha*(reward - q[stim])",
}


def walked(data, update, first):
    tables, total, before = np.zeros((2, data["stim"].max() + 1, 3)) + first, 0.0, []
    for s, a, r, who in zip(*data.values(), strict=True):
        before.append(tables[who].copy())
        if not np.isnan(a):
            total += log_softmax(2.0 * tables[who, s])[int(a)]
            update(tables[who], s, int(a), r)
    return total, np.array(before)


@pytest.mark.parametrize("stimuli", [2, 7, 30])
@pytest.mark.parametrize("first", [0.2, [0.5, 0.0, 0.1]])
@pytest.mark.parametrize("update", UPDATES)
def test_a_table_is_updated_as_a_loop_would(update, first, stimuli):
    data = trials(stimuli)
    found = lk.loglik(f"{HEAD}; first = {first}; {UPDATES[update]}", data, AT)
    assert found == pytest.approx(walked(data, update, first)[0])


@pytest.mark.parametrize("stimuli", [2, 30])
def test_slots_and_rows_come_back_by_name(stimuli):
    data = trials(stimuli)
    fit = lk.fit(f"{HEAD}; first = 0; {SLOT}; alpha = 0.3; beta = 2", data)
    values, before = fit.predict(values=["q", "q[stim]"]), walked(data, one_slot, 0.0)[1]
    assert values["q[1,2]"].to_numpy() == pytest.approx(before[:, 1, 2])
    assert values["q[stim][1]"].to_numpy() == pytest.approx(before[np.arange(240), data["stim"], 1])


@pytest.mark.parametrize("stimuli", [3, 20])
def test_a_simulated_learner_is_recovered(stimuli):
    text = f"{HEAD}; first = 0; {SLOT}; levels action = [0, 1, 2]; alpha in [0, 1]"
    text += "; reward ~ given bernoulli(where(action == (stim > 1), 0.8, 0.2))"
    design = {"stim": np.arange(4000) % stimuli, "who": np.arange(4000) // 400}
    fit = lk.fit(text, lk.simulate(text, design, AT))
    assert all(abs(fit.params[name] - AT[name]) < 3.5 * fit.se[name] < AT[name] for name in AT)


@pytest.mark.parametrize(
    ("update", "message"),
    [
        ("next q[stim, action, who] = alpha", "as its state statement does"),
        ("next q[stim] = alpha*[1, 2]", "a vector over its last index"),
        ("next q[stim] = each(alpha[stim])", "a vector over its last index"),
        ("next q[stim] = alpha*q[stim, action, who]", "a table with 2 indexes"),
        ("state p[action, stim] = 0; next q = alpha*q + p", "another order"),
    ],
)
def test_a_wrong_shape_is_refused(update, message):
    with pytest.raises(lk.ModelError, match=message):
        lk.fit(f"{HEAD}; first = 0; {update}", trials(3) | {"stim": trials(3)["stim"] + 10})
