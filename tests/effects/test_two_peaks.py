"""Crossed effects whose groups have two peaks, or a peak and a plateau, against sums over grids."""

import numpy as np
import pytest
from scipy import special, stats

import likelier as lk
from likelier.density.laplace import accuracy
from likelier.density.laplace.density import Laplace
from likelier.fitting.integrated import ByLaplace
from likelier.fitting.setup import Setup
from likelier.optimize.descend import evaluate
from likelier.tables import as_table

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")

EFFECTS = "; u[subject] ~ normal(0, su); w[item] ~ normal(0, sw)"
FOLDED = "y ~ normal(abs(a + u[subject] + w[item]) + b*x, s)" + EFFECTS
CAPPED = "y ~ normal(min(a + u[subject], c + w[item]) + b*x, s)" + EFFECTS
TRUTHS = {
    FOLDED: {"a": 0.8, "b": 0.5, "s": 0.4, "su": 0.8, "sw": 0.4},
    CAPPED: {"a": 1, "c": 1.2, "b": 0.5, "s": 0.3, "su": 0.8, "sw": 0.6},
}
UNIT = np.zeros(1, np.int64)


def simulated(model, seed, items=6):
    subject, item, _ = np.indices((16, items, 12 // items)).reshape(3, -1)
    design = {"subject": subject, "item": item, "x": np.random.default_rng(1).uniform(-2, 2, len(item))}
    return lk.simulate(model, design, TRUTHS[model], seed=seed)


# At the estimates, by a grid over subjects within 2,500 adaptive draws of the items, in NumPy.
@pytest.mark.parametrize(("model", "seed", "exact"), [(FOLDED, 15, -138.03), (CAPPED, 12, -66.15)], ids=["abs", "min"])
def test_groups_with_two_peaks_are_fitted(model, seed, exact):
    fit = lk.fit(model, simulated(model, seed))
    assert (fit.status, fit.loglik) == ("ok", pytest.approx(exact, abs=0.1))
    assert not any("standard errors too" in note for note in fit.notes)


def test_effects_on_a_grid_have_the_moments_of_both_peaks():
    data, x = simulated(FOLDED, 0, items=2), TRUTHS[FOLDED] | {"sw": 0.1}
    u, w = np.linspace(-5, 5, 161) * x["su"], np.linspace(-5, 5, 31) * x["sw"]
    left = (data.y - x["b"] * data.x).to_numpy().reshape(16, 2, 6, 1, 1)
    cells = stats.norm.logpdf(left, np.abs(x["a"] + w[:, None] + u), x["s"]).sum(axis=2)
    joint = cells[:, 0, :, None] + cells[:, 1, None] + stats.norm.logpdf(u, 0, x["su"])
    items = special.logsumexp(joint, axis=3).sum(axis=0) - (w[:, None] ** 2 + w**2) / (2 * x["sw"] ** 2)
    weights = np.einsum("sijk,ij->sk", special.softmax(joint, axis=3), special.softmax(items))
    setup = Setup(FOLDED, as_table(data))
    point = np.array([[x[name]] for name in setup.names])
    means, sds = np.array(setup.density.around(point, None).posterior(point))[:, 0, :16]
    # The items' uncertainty is followed only to first order. Under one peak the sds would be a quarter of these.
    assert means == pytest.approx(weights @ u, abs=0.05)
    assert sds == pytest.approx(np.sqrt(weights @ u**2 - (weights @ u) ** 2), rel=0.15)


def test_a_fading_peak_is_no_gain_and_has_the_slope_of_its_value():
    density = Setup(CAPPED, as_table(simulated(CAPPED, 12))).density
    point = np.array([[1.129, 1.615, 0.502, 0.28, 0.668, 0.36]]).T
    density = density.ruled_at(point, UNIT)
    # As an item's peak fades, the logarithm of its curvature would fall without end.
    line = point + np.outer(np.eye(6)[5], np.linspace(-0.02, 0.04, 25))
    _, integral = next(density.integrals(line, UNIT.repeat(25)))
    widest = np.linalg.eigvalsh(integral.precision.rest_covariance.reshape(25, 6, 6))[:, -1]
    values = density.losses(line, UNIT.repeat(25))
    assert widest.max() > 2
    point, steps = line[:, [np.abs(widest - 1.5).argmin()]], 1e-6 * np.eye(6)
    up, down = (density.losses(point + x, UNIT.repeat(6)) for x in (steps, -steps))
    gradient = evaluate(density.up_to(1), point, UNIT).gradient[:, 0]
    assert gradient == pytest.approx((up - down) / 2e-6, rel=1e-3, abs=1e-2)
    assert values[widest.argmax()] > values[np.abs(widest - 1.5).argmin()] - 0.1


def test_without_a_grid_the_failure_names_the_kink(monkeypatch):
    monkeypatch.setattr(accuracy.Corrected, "_gridded_at", lambda *_: None)
    fit = lk.fit(FOLDED, simulated(FOLDED, 15))
    assert (fit.status, "two peaks" in fit.notes[0]) == ("failed", True)


def test_a_note_does_not_contradict_the_verdict(monkeypatch):
    monkeypatch.setattr(ByLaplace, "biases", lambda self, _: np.full(self.points.shape, 20.0))
    data = simulated(FOLDED, 15)
    fit = lk.fit("y ~ normal(a + u[subject] + w[item], s)" + EFFECTS, data)
    assert fit.status in ("ok", "boundary")
    assert "disagree" in fit.notes[-1]


LEARNER = """levels arm = [1, 2]; state q[arm] = 0; reset subject
choice ~ categorical(softmax(beta*q))
reward ~ given bernoulli(where(choice == 1, 0.75, 0.25))
next q[choice] = q[choice] + logistic(m + u[subject] + w[item])*(reward - q[choice])"""


@pytest.fixture(scope="module")
def choices():
    """By sums over grids and draws in NumPy, the likelihood rises from su = 0 to a peak near 0.5."""
    design = {"subject": np.arange(12).repeat(50), "item": np.random.default_rng(0).integers(0, 5, 600)}
    return lk.simulate(LEARNER + EFFECTS, design, {"m": -1, "su": 0.8, "sw": 1.2, "beta": 4}, seed=1)


def test_a_rule_leads_an_sd_off_zero(choices):
    fit = lk.fit(LEARNER + EFFECTS, choices)
    assert (fit.status, fit.params["su"]) == ("ok", pytest.approx(0.5, abs=0.12))


def test_without_a_rule_the_failure_says_that_the_likelihood_rises(choices, monkeypatch):
    monkeypatch.setattr(Laplace, "_with_rules", lambda self, *_: self)
    fit = lk.fit(LEARNER + EFFECTS, choices)
    assert (fit.status, "su at 0, but sampling shows" in fit.notes[0]) == ("failed", True)


def test_an_end_that_sampling_belies_is_failed(monkeypatch):
    fit, exact = lk.fit(CAPPED, simulated(CAPPED, 12)), Laplace.loss_at
    assert fit.confint(method="profile", parameters="b").lower_end["b"] == "crossed"
    monkeypatch.setattr(Laplace, "loss_at", lambda *x: (found := exact(*x))._replace(value=found.value - 1))
    assert fit.confint(method="profile", parameters="b").lower_end["b"] == "failed"
