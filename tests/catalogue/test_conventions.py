"""What a model's comments say of its variants, and of other programs' parameters, is true."""

from types import SimpleNamespace

import numpy as np
import pytest
from catalogue.studies import STUDIES, chosen, indexed, reproduction, simulated, switching
from scipy import stats

import likelier as lk


def test_the_two_step_parameters_convert_to_those_of_hbayesdm():
    model, data = simulated("learning.two_step")
    truth = STUDIES["learning.two_step"].truth
    p, total = SimpleNamespace(**truth), 0.0
    pi, trace = p.beta1 * p.stick, truth["lambda"] / (1 - p.alpha2)
    for _, block in data.groupby("block"):
        first, second, last = np.zeros(2), np.zeros((2, 2)), np.zeros(2)
        for a, s, b, reward in zip(block.choice1 - 1, block.state2 - 1, block.choice2 - 1, block.reward, strict=True):
            planned = 0.7 * second.max(axis=1) + 0.3 * second.max(axis=1)[::-1]
            total += chosen(p.beta1 * (p.w * planned + (1 - p.w) * first) + pi * last, a)
            total += chosen(p.beta2 * second[s], b)
            first[a] += p.alpha1 * (second[s, b] - first[a])
            second[s, b] += p.alpha2 * (reward - second[s, b])
            first[a] += trace * p.alpha1 * (reward - second[s, b])
            last = np.eye(2)[a]
    assert lk.loglik(model, data, truth) == pytest.approx(total, 1e-9)


def test_the_mean_non_decision_time_is_t0_and_half_its_range():
    fixed = {"a": 1.0, "v": 0.0, "t0": 0.3, "w": 0.5, "st0": 0.4}
    times = lk.simulate("rt.diffusion; st0 > 0", {"trial": range(4000)}, fixed, seed=1).rt
    assert times.mean() - 0.25 == pytest.approx(0.3 + 0.4 / 2, abs=0.015)  # Without drift, a decision takes a²/4.


def test_punishments_may_have_their_own_weight_in_go_nogo():
    model, data = simulated("learning.go_nogo")
    study = STUDIES["learning.go_nogo"]
    values = study.truth | {"rho_loss": 2.0}
    expected = study.loglik(data, SimpleNamespace(**values))
    assert lk.loglik(f"{model}; rho_loss > 0", data, values) == pytest.approx(expected, 1e-9)


def test_an_outcome_of_nothing_is_worth_nothing_at_the_bound_of_rho():
    """With 0^0 = 1, the likelihood would jump at the bound, and a fit could end on that one point."""
    model, data = simulated("gambling.pvl_delta")
    at, near = (lk.loglik(model, data, STUDIES["gambling.pvl_delta"].truth | {"rho": rho}) for rho in (0, 1e-12))
    assert at == pytest.approx(near, 1e-9)


def test_cues_may_have_a_free_weight_and_give_a_judgement():
    data = {"x1": [1.0, None, -2.0], "x2": [None, 3.0, 1.0], "response": [1, 0, 1]}
    model = "perception.cue_combination; weight in [0, 1]; response ~ bernoulli(Phi(fused/spread))"
    expected = stats.norm.logcdf([1 / 2, -3 / 4, (-2 * 0.25 + 0.75) / np.hypot(0.25 * 2, 0.75 * 4)]).sum()
    assert lk.loglik(model, data, {"sd1": 2, "sd2": 4, "weight": 0.25}) == pytest.approx(expected)


def test_an_observer_may_work_on_a_log_scale_with_motor_noise():
    data = {"x": [1.0, 2.0, 5.0], "response": [1.5, 2.2, 3.9]}
    model = "perception.bayesian_observer; x = log(x); response = log(response); sd_motor > 0; prior_sd = 0.4"
    fitted = lk.loglik(model, data, {"sd": 0.3, "prior_mean": 1, "sd_motor": 0.1})
    logs = stats.norm.logpdf(np.log(data["response"]), 0.64 * np.log(data["x"]) + 0.36, np.hypot(0.64 * 0.3, 0.1))
    assert fitted == pytest.approx(logs.sum())


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_an_item_keyed_in_reverse_ends_on_its_bound_unless_that_is_widened():
    model, data = simulated("irt.two_parameter")
    reverse = data.assign(correct=np.where(data["item"] == 2, 1 - data.correct, data.correct))
    bounded, widened = lk.fit(model, reverse), lk.fit(f"{model}; a > -10", reverse)
    assert (bounded.status, bounded.params["a[2]"]) == ("boundary", 0)
    assert widened.loglik == pytest.approx(lk.fit(model, data).loglik, abs=1e-3)
    assert widened.params["a[1]"] * widened.params["a[2]"] < 0


@pytest.mark.parametrize("labels", [(1, 0), (3, 2), ("left", "right")])
def test_racing_responses_may_have_any_labels(labels):
    model, data = simulated("rt.racing_diffusion")
    truth = STUDIES["rt.racing_diffusion"].truth
    relabelled = data.assign(response=np.take(labels, data.response - 1))
    values = {f"v[{labels[0]}]": truth["v[1]"], f"v[{labels[1]}]": truth["v[2]"], "B": truth["B"], "t0": truth["t0"]}
    assert lk.loglik("rt.racing_diffusion", relabelled, values) == pytest.approx(lk.loglik(model, data, truth))


def test_the_glm_hmm_has_three_states_by_default():
    _, data = simulated("choice.glm_hmm")
    switches = {f"z.switch[{i},{j}]": 0.02 * i + 0.01 * j for i in (1, 2, 3) for j in (1, 2, 3) if i != j}
    values = indexed("weight", [6, 1, 2]) | indexed("bias", [0, 1.5, -2]) | switches
    expected = switching(data, SimpleNamespace(**values))
    assert lk.loglik("choice.glm_hmm; reset session", data, values) == pytest.approx(expected, 1e-9)


def test_durations_with_chances_can_stand_for_the_uniform_prior_of_the_paper():
    _, data = simulated("perception.interval_timing")
    values = {"w_measure": 0.12, "w_produce": 0.07, "offset": 0.02}
    nodes, weights = np.polynomial.legendre.leggauss(12)
    prior = f"durations = {(0.8 + 0.2 * nodes).tolist()}; chances = {weights.tolist()}"
    uniform = reproduction(data, SimpleNamespace(**values), np.linspace(0.6001, 0.9999, 2000))
    given = lk.loglik(f"perception.interval_timing; {prior}; offset > -inf", data, values)
    assert given == pytest.approx(uniform, abs=1e-3)
