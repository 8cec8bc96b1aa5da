"""The parts of the importance sampler that a fit of an easy model would get by without."""

import numpy as np
import pytest
from scipy import special, stats

from likelier.density.marginal import importance, sampled
from likelier.density.marginal.draws import Draws, Seen
from likelier.density.marginal.surfaces import ROUGH
from likelier.fitting.setup import Setup
from likelier.tables import as_table

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")

UNIT = np.zeros(1, int)
PICKED = " + ".join(f"u{i}[g]*(item == {i})" for i in range(4))
# Through exp and log the model is not seen to be linear.
HIDDEN = f"log(exp({PICKED}) + 1e-300)"


def effects(distribution):
    return "".join(f"\nu{i}[g] ~ normal({distribution})" for i in range(4))


def items(y):
    g, item = np.divmod(np.arange(len(y)), 4)
    return {"g": g, "item": item, "y": np.asarray(y, float)}


def density_at(model, data, params):
    return Setup(model, as_table(data)).density_at(params)


def integrands_of(model, data):
    density, point = density_at(model + effects("0, 1"), data, {})
    return density.integrands(point[:, None], UNIT)


@pytest.fixture
def anchors(monkeypatch):
    """The points at which draws are made."""
    drawn, found = sampled.Sampled._drawn, []

    def recorded(density, point, *arguments, **options):
        found.append(point)
        return drawn(density, point, *arguments, **options)

    monkeypatch.setattr(sampled.Sampled, "_drawn", recorded)
    return found


def test_the_logarithm_of_a_noisy_integral_is_not_too_low():
    count = 4000
    integrands = integrands_of(f"y ~ normal({HIDDEN}, 0.4)", items(np.ones(4 * count)))
    prior = importance.Proposal(np.zeros((count, 8, 4)), np.tile(np.eye(4), (count, 8, 1, 1)))
    found = importance._round(integrands, prior, np.full(count, 2), 256, np.random.default_rng(0))[0]
    # Each of 4 rows has the variance 1.16, and the kernel lacks its constant.
    kernel = density_at(f"y ~ normal({HIDDEN}, 0.4)" + effects("0, 1"), items(np.ones(4)), {})[0].constant()[0]
    exact = kernel - 4 * stats.norm.logpdf(1, 0, 1.16**0.5)
    assert abs(found.values.sum() - count * exact) < 1.5 * found.error < found.variances.sum() / 2


def test_a_group_with_uneven_weights_gets_more_draws():
    data = {"g": range(6), "y": np.ones(6), "sd": [0.1] + [9] * 5}
    integrands = integrands_of("y ~ normal(u0[g]*u1[g] + u2[g]*u3[g], sd)", data)
    proposal = importance.proposal_for(integrands, 4, False, rng := np.random.default_rng(0))[0]
    made = importance.estimated(integrands, proposal, np.full(6, 1000.0), rng).draws
    assert made[0] >= 2 * made[1:].max()


def test_a_peak_without_mass_gets_no_component():
    # The peak at u0 = -1 is lower by 200 log-likelihood units.
    model = "y ~ normal(u0[g]^2, 0.1); z ~ normal(tanh(9*u0[g]) + 0.001*(u1[g] + u2[g] + u3[g]), 0.1)"
    integrands = integrands_of(model, {"g": [0], "y": [1.0], "z": [1.0]})
    assert importance._at_peaks(integrands, 4, 4, np.random.default_rng(0)).centres[0, :-1, 0].min() > 0


def test_draws_drift_with_a_parameter_that_they_can_nearly_stand_for():
    y = np.random.default_rng(0).normal(size=40)
    model = f"y ~ normal({HIDDEN} + c*(1 + 0.001*c), 0.05)" + effects("0, 1")
    density, point = density_at(model, items(y), {"c": 0})
    seen = density._drawn(point, 0, 1.0).seen(point + 0.3)
    there, here = (stats.norm.logpdf(y, mean, 1.0025**0.5).sum() for mean in (0.30009, 0))
    assert seen.is_covered
    assert seen.gain == pytest.approx(there - here, abs=0.02)


def test_a_kink_between_the_draws_still_curves_the_likelihood():
    rng, z = np.random.default_rng(0), np.linspace(-7, 7, 14001)
    y, x = rng.normal(size=(40, 1)) + rng.laplace(size=(40, 2)), np.array([-1.0, 1.0])
    data = {name: column.repeat(2) for name, column in items(y[:, 0]).items()} | {"y": y.ravel(), "x": np.tile(x, 40)}
    density, point = density_at(f"y ~ laplace({PICKED} + c*x, 1)" + effects("0, 1"), data, {"c": 0.3})

    def loss(c):
        joint = stats.laplace.logpdf((y - c * x)[:, :, None], z).sum(axis=1) + stats.norm.logpdf(z)
        return -special.logsumexp(joint, axis=1).sum()

    bend = (loss(0.33) - 2 * loss(0.3) + loss(0.27)) / 0.03**2
    assert density._drawn(point, 0, 4.0).jets(point)[2].sum() == pytest.approx(bend, rel=0.1)


def test_effects_that_the_rows_say_little_about_get_more_draws():
    found = (density_at(f"y ~ normal({HIDDEN}, {s})" + effects("0, 1"), items(np.zeros(400)), {}) for s in (0.1, 1.5))
    counts = [density._drawn(point, 0, 1.0).count for density, point in found]
    assert counts[1] >= 2 * counts[0]


SHIFTED = f"y ~ normal({HIDDEN}, 0.3)" + effects("m, 1")


def test_a_profile_uses_its_own_draws_again(anchors):
    density, point = density_at(SHIFTED, items(np.zeros(40)), {"m": 2})
    profile, held = density.refined_near(point[:, None], UNIT), np.ones((1, 1), bool)
    for m in (2, 2.01, 2.02):
        profile.minimise(np.full((1, 1), m, float), UNIT, held)
    assert len(anchors) == 1


def test_a_climb_that_will_never_catch_up_is_given_up(anchors):
    density, point = density_at(SHIFTED.replace("m, 1", "m^3 - 3*m, 1"), items(np.full(400, 9.0)), {"m": 2.5})
    best = density._climb(point, 0, ROUGH)
    best = best._replace(run=best.run.changed(best.run.at.value, -1e6))
    counts = []
    for rivals in ([best], []):
        anchors.clear()
        density._climb(np.array([-3.0]), 0, ROUGH, rivals=rivals)
        counts.append(len(anchors))
    assert counts[0] < counts[1]


def test_no_start_lies_where_a_link_is_level():
    # Without effects, the first mean runs off.
    model = f"y ~ binomial(9, logistic({PICKED}))" + "".join(f"\nu{i}[g] ~ normal(m{i}, 1)" for i in range(4))
    density, _ = density_at(model, items([9, 3, 4, 5] * 10), {f"m{i}": 0 for i in range(4)})
    assert density._pooled_starts(UNIT, 0)[0, 0, 0] > 6
    assert density._starts(UNIT, 0)[0][0].max() < 5


def test_draws_do_not_follow_a_parameter_of_the_rows_far(anchors):
    # Its drift is all but 0 here, so the weights stay even however far it goes.
    model = SHIFTED.replace("m, 1", "0, 1") + "; z ~ bernoulli(logistic(c))"
    density, point = density_at(model, items(np.zeros(40)) | {"z": np.ones(40)}, {"c": 0})
    assert 10 < density._climb(point, 0, 1.0).point[0] < 2 * anchors[-1][0] + 1


def test_a_maximum_that_keeps_moving_gets_more_draws_and_its_weak_effects_stay_weak(monkeypatch):
    density, point = density_at(f"y ~ normal({HIDDEN}, 1)" + effects("0, s"), items(np.zeros(40)), {"s": 0})
    drawn, asked = density._drawn, []

    def recorded(point, unit, effort, weak):
        asked.append((effort, {*weak}))
        return drawn(point, unit, 0.1, weak=weak)

    monkeypatch.setattr(density, "_drawn", recorded)
    monkeypatch.setattr(Draws, "seen", lambda *_: Seen(1.0, 0.0, False, False))
    density._climb(point, 0, 1.0)
    assert (asked[0], asked[-1]) == ((1, set()), (4, {0, 1, 2, 3}))


def test_components_that_begin_at_one_peak_can_part():
    integrands = integrands_of("y ~ normal(exp(u0[g] + u1[g] + u2[g] + u3[g]), 0.5)", {"g": [0], "y": [1.0]})
    centres = importance.proposal_for(integrands, 4, False, np.random.default_rng(0))[0].centres[0, :-1]
    assert np.ptp(centres, axis=0).min() > 0.1
