"""Four or more effects. Most models give each effect rows of its own, so the exact integral is a product of sums."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import likelier as lk
from likelier.density.marginal import draws, sampled, surfaces
from likelier.density.marginal.directions import Directions
from likelier.density.marginal.draws import Draws
from likelier.density.marginal.importance import proposal_for
from likelier.fitting.setup import Setup
from likelier.optimize.descend import evaluate
from likelier.optimize.verdict import FAILED, OK
from likelier.tables import as_table

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")

GROUPS, TRIALS = 25, 30
NODES = np.linspace(-7, 7, 281)
LOG_PRIOR = stats.norm.logpdf(NODES) + np.log(NODES[1] - NODES[0])
PICKED = " + ".join(f"u{i}[g]*(item == {i})" for i in range(4))
MODEL = f"y ~ binomial({TRIALS}, logistic({PICKED}))\n" + "\n".join(f"u{i}[g] ~ normal(m{i}, s{i})" for i in range(4))


def study(sds, seed=0):
    rng = np.random.default_rng(seed)
    g, item = np.divmod(np.arange(4 * GROUPS), 4)
    y = rng.binomial(TRIALS, special.expit(0.5 + np.take(sds, item) * rng.normal(size=len(g))))
    return pd.DataFrame({"g": g, "item": item, "y": y, "patient": g % 2})


def log_joint(y, mean, sd, lapse=0.0):
    chance = lapse / 2 + (1 - lapse) * special.expit(np.reshape(mean, (-1, 1)) + np.reshape(sd, (-1, 1)) * NODES)
    return stats.binom.logpmf(np.asarray(y)[:, None], TRIALS, chance) + LOG_PRIOR


def exact(y, mean, sd, lapse=0.0):
    return special.logsumexp(log_joint(y, mean, sd, lapse), axis=1).sum()


def maximum(loglik, start):
    """The estimates, their errors and the maximum."""
    found = optimize.minimize(lambda x: -loglik(x), start, method="Nelder-Mead", tol=1e-6)
    steps, signs = 1e-3 * np.eye(len(start)), [(1, 1), (-1, -1), (1, -1), (-1, 1)]
    bends = [[sum(i * j * loglik(found.x + i * h + j * k) for i, j in signs) / 4e-6 for h in steps] for k in steps]
    return found.x, np.sqrt(np.diag(np.linalg.inv(-np.array(bends)))), -found.fun


def by_item(data):
    return [maximum(lambda x, y=rows.y: exact(y, *x), [0.5, 0.5]) for _, rows in data.groupby("item")]


def assert_agrees(fit, names, estimates, errors, loglik):
    assert abs(fit.loglik - loglik) < 2 * fit.integration.error + 0.01 < 0.1
    assert np.abs(np.array([fit.params[name] for name in names]) - estimates) / errors == pytest.approx(0, abs=0.1)
    assert [fit.se[name] for name in names] == pytest.approx(errors, rel=0.05)


@pytest.fixture(scope="module")
def data():
    return study([1.0, 0.7, 1.5, 0.6])


@pytest.fixture(scope="module")
def fit(data):
    return lk.fit(MODEL, data)


def test_estimates_errors_and_loglik_are_those_of_the_exact_integral(fit, data):
    estimates, errors, logliks = map(np.ravel, zip(*by_item(data), strict=True))
    assert (fit.status, fit.integration.method) == ("ok", "adaptive importance sampling")
    assert_agrees(fit, [f"{x}{i}" for i in range(4) for x in "ms"], estimates, errors, logliks.sum())


def test_effects_are_their_posterior_means(fit, data):
    mean, sd = fit.params["m2"], fit.params["s2"]
    expected = special.softmax(log_joint(data.y[data.item == 2], mean, sd), axis=1) @ (mean + sd * NODES)
    assert fit.effects["u2"].to_numpy() == pytest.approx(expected, abs=0.03)


def test_a_fit_is_the_same_again_and_once_saved(fit, data, tmp_path):
    fit.save(tmp_path / "fit.json")
    loaded = lk.load(tmp_path / "fit.json")
    assert (loaded.loglik, loaded.integration) == (fit.loglik, fit.integration)
    assert lk.fit(MODEL, data).params == fit.params
    assert lk.loglik(MODEL, data, fit.params) == pytest.approx(fit.loglik, abs=1e-9)


def test_a_part_is_fitted_as_it_would_be_alone(fit, data):
    both = pd.concat([study([1.0] * 4, 1).assign(part=0), data.assign(part=1)])
    assert lk.fit(MODEL, both, by="part").table.loglik.iloc[1] == pytest.approx(fit.loglik, abs=1e-6)


def test_an_sd_of_zero_is_a_boundary_with_a_profile():
    data = study([1.0, 0.7, 1.5, 0.0])
    data.loc[data.item == 3, "y"] = y = 17 + np.arange(GROUPS) % 5
    fit = lk.fit(MODEL, data)
    top = stats.binom.logpmf(y, TRIALS, y.mean() / TRIALS).sum()

    def fall(sd):
        return top + optimize.minimize_scalar(lambda mean: -exact(y, mean, sd)).fun - stats.chi2.ppf(0.95, 1) / 2

    assert (fit.status, fit.params["s3"]) == ("boundary", 0)
    assert fit.confint(method="profile").upper["s3"] == pytest.approx(optimize.brentq(fall, 0.01, 1), rel=0.05)


def test_a_profile_gets_new_draws_on_its_way_to_an_sd_of_zero():
    data = study([1.0, 0.7, 1.5, 0.0])
    data.loc[data.item == 3, "y"] = y = 15 + np.array([-5, -2, 0, 2, 5])[np.arange(GROUPS) % 5]
    assert 0 < by_item(data)[3][2] - exact(y, 0, 0) < 1.5
    interval = lk.fit(MODEL, data).confint().loc["s3"]
    assert (interval.lower, interval.lower_end) == (0, "bound")


def test_a_parameter_in_the_rows_and_a_covariate_of_a_mean_are_estimated():
    data = study([2.5] * 4)
    data["y"] = np.random.default_rng(1).binomial(TRIALS, 0.1 + 0.8 * data.y / TRIALS)
    model = f"y ~ binomial({TRIALS}, lapse/2 + (1 - lapse)*logistic({PICKED})); lapse in [0, 1]\n"
    fit = lk.fit(model + "\n".join(f"u{i}[g] ~ normal(m + d*patient, s)" for i in range(4)), data)
    expected = maximum(lambda x: exact(data.y, x[0] + x[1] * data.patient, x[2], x[3]), [0.5, 0, 2.5, 0.2])
    assert_agrees(fit, ["m", "d", "s", "lapse"], *expected)


def test_a_parameter_added_to_an_effect_only_reweights(fit, data):
    added = " + ".join(f"(m{i} + u{i}[g])*(item == {i})" for i in range(4))
    model = f"y ~ binomial({TRIALS}, logistic({added}))\n" + "\n".join(f"u{i}[g] ~ normal(0, s{i})" for i in range(4))
    setup, other = Setup(model, as_table(data)), lk.fit(model, data)
    point = np.array([[other.params[name]] for name in setup.names])
    assert not setup.density.loss_at(point, np.zeros(1, int)).density.surfaces[0].draws.roles.reads_rows
    assert_agrees(other, list(fit.params), [*fit.params.values()], [*fit.se.values()], fit.loglik)


# Through exp and log the model is not seen to be linear.
CORRELATED = """y ~ normal(log(exp(u[g]*x0 + v[g]*x1) + 1e-300) + w[g]*x2 + t[g]*x3, 1.2)
(u[g], v[g], w[g], t[g]) ~ mvnormal(su, sv, sw, st)"""


def normal_loss(factor, table):
    x = np.column_stack([table[f"x{i}"] for i in range(4)])
    loads, each = (x @ factor.reshape(4, 4)).reshape(20, 12, 4), table["y"].reshape(20, 12, 1)
    covariance = loads @ loads.mT + 1.44 * np.eye(12)
    return (np.linalg.slogdet(2 * np.pi * covariance)[1].sum() + (each * np.linalg.solve(covariance, each)).sum()) / 2


def slopes_study(factor, noise=1.2, seed=0):
    rng, g = np.random.default_rng(seed), np.arange(240) // 12
    x = rng.normal(size=(240, 4))
    y = noise * rng.normal(size=240) + (x * (rng.normal(size=(20, 4)) @ factor.T)[g]).sum(axis=1)
    return {"g": g, "y": y} | {f"x{i}": x[:, i] for i in range(4)}


def params_of(factor):
    sds = np.linalg.norm(factor, axis=1)
    matrix = factor @ factor.T / np.outer(sds, sds)
    pairs = {f"cor[{'uvwt'[j]},{'uvwt'[i]}]": matrix[i, j] for i in range(4) for j in range(i)}
    return dict(zip(["su", "sv", "sw", "st"], sds, strict=True)) | pairs


@pytest.mark.parametrize("rank", [4, 2])
def test_correlated_effects_agree_with_the_normal_closed_form(layout, rank):
    rng, g, _ = layout(20, 12, 4)
    x = rng.normal(size=(240, 4))
    y = (x * (rng.normal(size=(20, rank)) @ (np.eye(4)[:rank] + 0.4))[g]).sum(axis=1) + rng.normal(size=240)
    table = {"g": g, "y": y} | {f"x{i}": x[:, i] for i in range(4)}
    fit, best = lk.fit(CORRELATED, table), optimize.minimize(normal_loss, np.eye(4).ravel(), (table,))
    assert (fit.status, fit.integration.method) == ("ok" if rank == 4 else "boundary", "adaptive importance sampling")
    assert fit.loglik == pytest.approx(-best.fun, abs=2 * fit.integration.error + 0.02)
    sds = np.linalg.norm(best.x.reshape(4, 4), axis=1)
    assert [fit.params[name] for name in ("su", "sv", "sw", "st")] == pytest.approx(sds, abs=0.03)


def test_a_narrow_second_peak_is_counted():
    rng = np.random.default_rng(0)
    g, item = np.divmod(np.arange(40), 4)
    y = np.where(item == 0, 1.0, 0.0) + 0.1 * rng.normal(size=40)
    model = f"y ~ normal({PICKED.replace('u0[g]', 'u0[g]^2')}, 0.1)\n"
    model += "\n".join(f"u{i}[g] ~ normal(m, 1)" for i in range(4))
    z = np.linspace(-7, 7, 5601)
    means = np.where(item[:, None] == 0, (0.2 + z) ** 2, 0.2 + z)
    each = stats.norm.logpdf(y[:, None], means, 0.1) + stats.norm.logpdf(z) + np.log(z[1] - z[0])
    found = lk.loglik(model, {"g": g, "item": item, "y": y}, {"m": 0.2})
    assert found == pytest.approx(special.logsumexp(each, axis=1).sum(), abs=0.1)


UNIT = np.zeros(1, int)
STANDARD = "".join(f"\nu{i}[g] ~ normal(0, 1)" for i in range(4))


def density_at(model, data, params):
    return Setup(model, as_table(data)).density_at(params)


def proposal(model, y):
    density, point = density_at(model + STANDARD, {"g": range(len(y)), "y": y}, {})
    return proposal_for(density.integrands(point[:, None], UNIT), 4, False, np.random.default_rng(0))


def test_a_proposal_comes_to_follow_a_curved_posterior():
    # Laplace's approximations take over 30 draws for an effective one.
    assert proposal("y ~ normal(u0[g]*u1[g] + 0.01*(u2[g] + u3[g]), 0.07)", np.linspace(0.5, 1.5, 20))[1] < 20


@np.errstate(all="ignore")
def test_no_weight_exceeds_a_multiple_of_the_likelihood():
    found = proposal("y ~ normal(exp(u0[g] + u1[g] + u2[g] + u3[g]), 0.01)", [3.0])[0]
    z = np.random.default_rng(0).normal(size=(1, 4, 1000))
    # An eighth is a product of logistic densities, each of which is over a 1.4th of the normal everywhere.
    assert (np.exp(-(z**2).sum(axis=1) / 2) / found.densities(z).sum(axis=1)).max() < 8 * 1.4**4


def test_an_integral_that_rests_on_a_draw_or_two_fails_the_fit():
    shell = " + ".join(f"u{i}[g]^2" for i in range(4))
    for width, status in ((1.0, OK), (1e-6, FAILED)):
        model = f"y ~ normal({shell}, {width}); x ~ normal(m, 1)" + STANDARD
        density, point = density_at(model, {"g": [0, 1], "y": [3.0, 4.0], "x": [0.0, 1.0]}, {"m": 0})
        run, surface = density._climb(point, 0, 1.0)
        assert density._with({0: surface}).judge(run).status[0] == status


def test_draws_that_miss_a_peak_are_made_again():
    g, item = np.divmod(np.arange(40), 4)
    y = np.where(item == 0, 1.0, 0.3)
    model = f"y ~ normal({PICKED.replace('u0[g]', 'u0[g]^2')}, 0.02)\n"
    model += "\n".join(f"u{i}[g] ~ normal(m, 1)" for i in range(4))
    density, point = density_at(model, {"g": g, "item": item, "y": y}, {"m": 0.5})
    # Rough draws know only the peak at u0 = 1. With both, the score is tanh(m) - m + 3(0.3 - m).
    rough = density._climb(point, 0, 1 / 16)
    expected = optimize.brentq(lambda m: np.tanh(m) - 4 * m + 0.9, 0, 1)
    assert abs(rough.point[0] - expected) > 0.05
    assert density._confirmed(rough).point[0] == pytest.approx(expected, abs=0.01)


def test_a_climb_from_afar_leaves_its_first_draws_behind(fit, data):
    density, point = density_at(MODEL, data, {name: -3 if name[0] == "m" else 0.3 for name in fit.params})
    found = density.minimise(point[:, None], UNIT).point[:, 0]
    assert found == pytest.approx(np.ravel([estimates for estimates, _, _ in by_item(data)]), abs=0.03)


def test_the_groups_values_add_up_to_the_one_reported(fit, data):
    density, point = density_at(MODEL, data, fit.params)
    value, _, accurate = density.loss_at(point[:, None], UNIT)
    assert accurate.by_group(point[:, None], UNIT)[0].sum() == pytest.approx(value[0], abs=1e-9)


def test_the_likelihood_is_even_in_an_sd(fit, data):
    density, point = density_at(MODEL, data, fit.params | {"s3": 0})
    slopes = density.by_group(point[:, None], UNIT)[1 + list(fit.params).index("s3")]
    assert slopes == pytest.approx(0, abs=1e-9)


# With seed 90 the way to the maximum leads through sds of 0.
@pytest.mark.parametrize(("true_rank", "seed", "rank"), [(0, 0, 0), (0, 90, 1), (1, 0, 1), (2, 0, 2)])
def test_a_singular_covariance_of_any_rank_is_a_boundary_that_is_soon_found(true_rank, seed, rank, monkeypatch):
    factor = np.random.default_rng(1).normal(0, 0.5, (4, 4)) * (np.arange(4) < true_rank)
    table, jets, left = slopes_study(factor, 0.9, seed), Draws.jets, iter(range(100))

    def counted(*arguments):
        assert next(left, None) is not None, "too many evaluations"
        return jets(*arguments)

    monkeypatch.setattr(Draws, "jets", counted)
    fit, best = lk.fit(CORRELATED, table), optimize.minimize(normal_loss, np.eye(4).ravel(), (table,))
    assert np.linalg.matrix_rank(best.x.reshape(4, 4), 1e-3) == rank
    assert fit.status == "boundary"
    assert fit.loglik == pytest.approx(-best.fun, abs=2 * fit.integration.error)


def test_draws_follow_a_small_first_effect_that_all_but_fixes_a_large_one():
    here = np.array([[0.05, 0, 0, 0], [0.9, 0.15, 0, 0], [0, 0, 0.8, 0], [0, 0, 0.3, 0.6]])
    there = here.copy()
    there[:2, :2] = [[-0.05, 0], [-0.6, 0.7]]
    table = slopes_study(here)
    density, point = density_at(CORRELATED, table, params_of(here))
    gain = density._drawn(point, 0, 1.0).seen(density_at(CORRELATED, table, params_of(there))[1])
    assert gain.is_covered
    assert gain.gain == pytest.approx(normal_loss(here, table) - normal_loss(there, table), abs=0.02)


def test_derivatives_by_the_directions_are_those_of_the_value():
    factor = np.random.default_rng(0).normal(0, 0.5, (4, 4))
    density, point = density_at(CORRELATED, slopes_study(factor), params_of(factor))
    directions = Directions(density._for_scores(point[:, None]), 0, (2, 0, 3, 1))
    inner, steps = directions.start(point)[:, None], 1e-5 * np.eye(10)
    run, above, below = (evaluate(directions, inner + x, np.zeros(x.shape[1], int)) for x in (0 * inner, steps, -steps))
    assert run.gradient[:, 0] == pytest.approx((above.value - below.value) / 2e-5, rel=1e-4, abs=1e-4)
    assert run.hessian[0] == pytest.approx((above.gradient - below.gradient) / 2e-5, rel=1e-4, abs=1e-3)


def test_starts_lie_in_different_basins():
    g, item = np.divmod(np.arange(40), 4)
    model = f"y ~ normal(m^2 + tanh({PICKED}), 1); x ~ normal(m, 1)" + STANDARD
    density, _ = density_at(model, {"g": g, "item": item, "y": 4.0 + 0 * g, "x": 0.2 + 0 * g}, {"m": 0})
    # Without effects the slope is 2m(4 - m²) + 0.2 - m, which falls through 0 twice.
    expected = [*np.sort(np.roots([-2, 0, 7, 0.2]))[[2, 0]], np.nan]
    assert density._pooled_starts(UNIT, 0).ravel() == pytest.approx(expected, abs=0.05, nan_ok=True)


def test_an_effect_that_is_known_to_be_weak_is_followed_to_an_sd_near_zero():
    here, there = np.diag([0.8, 0.8, 0.2, 0.8]), np.diag([0.8, 0.8, 0.01, 0.8])
    table = slopes_study(here)
    density, point = density_at(CORRELATED, table, params_of(here))
    far = density_at(CORRELATED, table, params_of(there))[1]
    assert not density._drawn(point, 0, 1.0).seen(far).is_covered
    seen = density._drawn(point, 0, 1.0, weak=[2]).seen(far)
    assert seen.is_covered
    assert seen.gain == pytest.approx(normal_loss(here, table) - normal_loss(there, table), abs=0.05)


def calls_of(monkeypatch, owner, name):
    """A list that grows by what each call returns."""
    function, results = getattr(owner, name), []

    def recorded(*arguments, **options):
        results.append(function(*arguments, **options))
        return results[-1]

    monkeypatch.setattr(owner, name, recorded)
    return results


@pytest.mark.parametrize("may_draw_more", [True, False])
def test_what_noisy_draws_cost_is_regained_or_else_stated(may_draw_more, monkeypatch):
    monkeypatch.setattr(draws, "_MOST", 256)
    monkeypatch.setattr(draws, "_MOST_READ", 256)
    monkeypatch.setattr(sampled, "_ASTRAY", np.inf)
    monkeypatch.setattr(sampled, "_CONFIRMATIONS", 2 * may_draw_more)
    table = slopes_study(0.3 * np.eye(4) + 0.05, seed=12)
    fit, best = lk.fit(CORRELATED, table), -optimize.minimize(normal_loss, np.eye(4).ravel(), (table,)).fun
    shortfall = best - lk.loglik(CORRELATED, table, fit.params)
    assert shortfall < 0.01 if may_draw_more else shortfall > 0.02
    assert max(shortfall, abs(fit.loglik - best)) < fit.integration.error < (0.02 if may_draw_more else 0.2)


def test_a_correlated_fit_is_integrated_closely_only_once(monkeypatch):
    estimates = calls_of(monkeypatch, surfaces, "estimated")
    assert lk.fit(CORRELATED, slopes_study(np.eye(4) + 0.3)).integration.error < 0.02
    assert len(estimates) == 1


def test_a_restriction_and_its_barrier_are_followed(data):
    model, apart = MODEL + "\ns0 < s1", by_item(data)
    assert apart[0][0][1] > apart[1][0][1]
    y0, y1 = data.y[data.item == 0], data.y[data.item == 1]
    top = maximum(lambda x: exact(y0, x[0], x[2]) + exact(y1, x[1], x[2]), [0.5, 0.5, 0.8])[2]
    fit = lk.fit(model, data)
    assert fit.status == "boundary"
    assert fit.loglik == pytest.approx(top + apart[2][2] + apart[3][2], abs=2 * fit.integration.error)
    density, point = density_at(model, data, fit.params | {"s0": 0.6})
    jets = density._drawn(point, 0, 1.0).jets
    assert jets(point, 0.1)[1 + len(point)] == pytest.approx((jets(point, 0.11)[0] - jets(point, 0.09)[0]) / 0.02)


def test_noise_in_the_draws_does_not_pass_for_curvature_on_a_ridge(fit, data, monkeypatch):
    monkeypatch.setattr(draws, "_MOST", 512)
    monkeypatch.setattr(draws, "_MOST_READ", 512)
    # Only s0² + sv² is identified.
    found = lk.fit(MODEL.replace("u0[g]*(", "(u0[g] + v[g])*(") + "\nv[g] ~ normal(0, sv)", data)
    assert found.status == "unidentified"
    assert [name for name, error in found.se.items() if np.isnan(error)] == ["s0", "sv"]
    assert np.hypot(found.params["s0"], found.params["sv"]) == pytest.approx(fit.params["s0"], abs=0.01)
    assert found.se["m0"] == pytest.approx(fit.se["m0"], rel=0.02)


def test_what_is_level_gets_no_more_draws_for_its_verdict(monkeypatch):
    monkeypatch.setattr(draws, "_MOST", 256)
    monkeypatch.setattr(draws, "_MOST_READ", 256)
    monkeypatch.setattr(sampled, "_ASTRAY", np.inf)
    table = slopes_study(factor := 0.3 * np.eye(4) + 0.05, seed=12)
    model, params = CORRELATED + "; z ~ normal(a + b, 1)", params_of(factor) | {"a": 0, "b": 0}
    density, point = density_at(model, table | {"z": table["x0"]}, params)
    assert density._confirmed(density._climb(point, 0, 1.0)).surface.draws.count == 256


def test_errors_beside_a_singular_covariance_allow_for_its_correlations():
    table = slopes_study(np.random.default_rng(1).normal(0, 0.5, (4, 4)) * (np.arange(4) < 3), 0.9, 1)
    fit = lk.fit(CORRELATED, table)
    best = optimize.minimize(normal_loss, np.eye(4).ravel(), (table,)).x.reshape(4, 4)
    axes, lengths, _ = np.linalg.svd(best)
    rank = (lengths > 1e-3).sum()
    # A factor of that rank is free to turn, which changes neither the likelihood nor the sds.
    factor, steps = (axes * lengths).ravel(), 1e-3 * np.eye(16)[np.arange(16) % 4 < rank]
    signs = [(1, 1), (-1, -1), (1, -1), (-1, 1)]
    bends = [[sum(i * j * normal_loss(factor + i * h + j * k, table) for i, j in signs) for h in steps] for k in steps]
    slopes = np.array([(axes * lengths * h.reshape(4, 4)).sum(axis=1) for h in steps]) / np.linalg.norm(best, axis=1)
    errors = 2 * np.sqrt(np.diag(slopes.T @ np.linalg.pinv(bends, 1e-4) @ slopes))
    assert fit.status == "boundary"
    assert [fit.se[name] for name in ("su", "sv", "sw", "st")] == pytest.approx(errors, rel=0.03)
