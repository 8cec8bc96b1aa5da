"""Posteriors and evidences against closed forms and quadrature, for every kind of model and both samplers."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import likelier as lk
from likelier.fitting.setup import Setup
from likelier.sampling import hamiltonian, sampler
from likelier.sampling.effects import members_of
from likelier.sampling.metric import Metric
from likelier.sampling.modes import optima_of
from likelier.sampling.prior import JointPrior
from likelier.sampling.target import as_one_model
from likelier.tables import as_table

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")

SEPARATED = {"x": [-3, -2, -1, 1, 2, 3], "y": [0, 0, 0, 1, 1, 1]}


@pytest.fixture(params=["mixture", "hamiltonian"])
def either_sampler(request, monkeypatch):
    if request.param == "hamiltonian":
        monkeypatch.setattr(sampler, "_MOST_FOR_A_MIXTURE", 0)
    else:
        monkeypatch.setattr(sampler, "_by_hamiltonian", None)


def grid(**sizes):
    return dict(zip(sizes, np.indices([*sizes.values()]).reshape(len(sizes), -1), strict=True))


def holds(posterior, moments, evidence=None):
    assert posterior.status == "ok"
    for name, (mean, sd) in moments.items():
        assert posterior.draws[name].mean() == pytest.approx(mean, abs=0.12 * sd), name
        assert posterior.draws[name].std() == pytest.approx(sd, rel=0.12), name
    if evidence is not None:
        found = posterior.evidence()
        assert found.error < 0.06
        assert found.value == pytest.approx(evidence, abs=0.01 + 4 * found.error)


def on_a_grid(log_density, **axes):
    """The moments and the log of the integral, by the midpoint rule."""
    steps = {name: (high - low) / count for name, (low, high, count) in axes.items()}
    nodes = np.meshgrid(*(low + steps[x] * (np.arange(n) + 0.5) for x, (low, _, n) in axes.items()), indexing="ij")
    logs = log_density(*nodes)
    weights = special.softmax(logs)
    means = [(weights * x).sum() for x in nodes]
    moments = {
        name: (m, np.sqrt((weights * (x - m) ** 2).sum())) for name, x, m in zip(axes, nodes, means, strict=True)
    }
    return moments, special.logsumexp(logs) + np.log([*steps.values()]).sum()


def normal_with(covariance, y):
    """The log density of y, for a stack of covariances."""
    solved = np.linalg.solve(covariance, np.broadcast_to(y, covariance.shape[:-1])[..., None])[..., 0]
    return -0.5 * (solved @ y + np.linalg.slogdet(2 * np.pi * covariance)[1])


def same(labels):
    return np.equal.outer(labels, labels) * 1.0


def beta_moments(a, b):
    return stats.beta(a, b).mean(), stats.beta(a, b).std()


@pytest.mark.parametrize(
    ("prior", "a", "b"), [("", 1, 1), ("prior p ~ beta(2, 3)", 2, 3), ("prior p ~ beta(0.5, 0.5)", 0.5, 0.5)]
)
def test_a_rate_has_its_beta_posterior(either_sampler, prior, a, b):
    posterior = lk.sample(f"y ~ binomial(10, p); {prior}", {"y": [0]})
    holds(posterior, {"p": beta_moments(a, b + 10)}, stats.betabinom.logpmf(0, 10, a, b))


def test_a_prior_is_cut_to_the_model_s_range_and_renormalised(either_sampler):
    y = np.array([3.1, 4.4, 3.7, 5.0, 3.9])
    exact = on_a_grid(
        lambda s: stats.norm.logpdf(y, 4, s[:, None]).sum(1) + stats.halfnorm.logpdf(s, 0, 2), s=(0, 9, 900)
    )
    holds(lk.sample("y ~ normal(4, s); prior s ~ normal(0, 2)", {"y": y}), *exact)


def test_a_bound_that_a_response_sets_is_not_renormalised(either_sampler):
    exact = on_a_grid(lambda top: -3 * np.log(top) + stats.expon.logpdf(top, 0, 2), top=(3, 60, 3000))
    holds(lk.sample("y ~ uniform(0, top); prior top ~ exponential(0.5)", {"y": [1, 3, 2.5]}), *exact)


@pytest.mark.parametrize(("priors", "shape"), [("", 1), ("prior p[2] ~ beta(2, 1)", 2)])
def test_an_order_cuts_the_prior(either_sampler, priors, shape):
    def log_density(low, high):
        share = np.select([low < high, low == high], [0, np.log(0.5)], -np.inf) - np.log(shape / (shape + 1))
        return (
            stats.binom.logpmf(9, 20, low) + stats.binom.logpmf(7, 20, high) + stats.beta.logpdf(high, shape, 1) + share
        )

    posterior = lk.sample(f"y ~ binomial(20, p[c]); p[1] < p[2]; {priors}", {"c": [1, 2], "y": [9, 7]})
    holds(posterior, *on_a_grid(log_density, **{"p[1]": (0, 1, 300), "p[2]": (0, 1, 300)}))


def test_weights_that_sum_to_less_than_1_are_uniform_by_default(either_sampler):
    posterior = lk.sample("(a, b, c) ~ multinomial(p, q, 1 - p - q)", {"a": [3], "b": [5], "c": [0]})
    holds(posterior, {"p": beta_moments(4, 7), "q": beta_moments(6, 5)}, -np.log(math.comb(10, 2)))


def test_a_long_order_has_its_evidence():
    chain = " < ".join(f"m[{i}]" for i in range(12))
    posterior = lk.sample(f"y ~ normal(m[i], 0.1); {chain}; prior m ~ normal(0, 5)", {"i": range(12), "y": range(12)})
    expected = stats.norm.logpdf(np.arange(12), 0, np.hypot(5, 0.1)).sum() + special.gammaln(13)
    holds(posterior, {"m[5]": (5, 0.1)}, expected)


def test_a_posterior_may_lie_against_the_edge_of_the_valid_region(either_sampler):
    t, k = np.array([1, 3, 6]), np.array([20, 14, 9])

    def log_density(a, b):
        p = a[..., None] * np.exp(-b[..., None] * t)
        is_valid = p[..., 0] <= 1
        logs = stats.binom.logpmf(k, 20, np.minimum(p, 1)).sum(-1) - np.log(2 * is_valid.mean())
        return np.where(is_valid, logs, -np.inf)

    posterior = lk.sample("k ~ binomial(20, a*exp(-b*t)); a in [0, 2]; b in [0, 1]", {"t": t, "k": k})
    holds(posterior, *on_a_grid(log_density, a=(0, 2, 700), b=(0, 1, 700)))


def test_a_faint_arm_of_the_posterior_is_followed(monkeypatch):
    monkeypatch.setattr(sampler, "_by_hamiltonian", None)
    t, k = np.array([1, 3, 6, 9, 12, 18]), np.array([51, 37, 30, 32, 27, 29])

    def log_density(a, b, c):
        return sum(stats.binom.logpmf(y, 100, c + (1 - c) * a * np.exp(-b * x)) for x, y in zip(t, k, strict=True))

    model = "k ~ binomial(100, c + (1 - c)*a*exp(-b*t)); a in [0, 1]; b in [0, 1]; c in [0, 1]"
    exact = on_a_grid(log_density, a=(0, 1, 60), b=(0, 1, 150), c=(0, 1, 100))
    for seed in range(4):
        holds(lk.sample(model, {"t": t, "k": k}, seed=seed), *exact)


@pytest.mark.parametrize("centre", [0, 0.5])
def test_separate_modes_get_their_weights(either_sampler, centre):
    y = np.array([3.1, 4.4, 3.7, 5.0, 3.9])

    def log_density(m):
        return stats.norm.logpdf(y, m[:, None] ** 2, 0.3).sum(1) + stats.norm.logpdf(m, centre, 1.5)

    posterior = lk.sample(f"y ~ normal(m^2, 0.3); prior m ~ normal({centre}, 1.5)", {"y": y})
    holds(posterior, *on_a_grid(log_density, m=(-3, 3, 3000)))


def test_a_mixture_s_evidence_counts_every_order_of_its_labels():
    y = np.random.default_rng(0).normal(size=90) + np.arange(90) % 3 * 8
    model = "y ~ mixture(w1, w2, normal(m1, 1), normal(m2, 1), normal(m3, 1)); prior m1, m2, m3 ~ normal(8, 10)"
    free, ordered = (lk.sample(model + order, {"y": y}) for order in ("", "; m1 < m2 < m3"))
    apart = sum(normal_with(np.eye(30) + 100, y[i::3] - 8) for i in range(3))
    expected = apart + 3 * special.gammaln(31) - special.gammaln(93) + np.log(2 * 6)
    holds(free, {"m1": (y.mean(), 6.5)}, expected)
    holds(ordered, {"m1": (y[::3].mean(), 30**-0.5)}, expected)


def test_a_change_point_has_its_posterior():
    x = np.arange(20.0)
    y = np.random.default_rng(1).normal(size=20) + 1.5 * (x > 8)

    def log_density(k, d):
        return stats.norm.logpdf(y, d[..., None] * (x > k[..., None])).sum(-1) + stats.norm.logpdf(d, 0, 2) - np.log(19)

    posterior = lk.sample("y ~ normal(where(x > k, d, 0), 1); k in [0, 19]; prior d ~ normal(0, 2)", {"x": x, "y": y})
    holds(posterior, *on_a_grid(log_density, k=(0, 19, 190), d=(-8, 8, 300)))


@pytest.mark.parametrize("weighted", [False, True])
def test_each_of_many_levels_has_its_own_posterior(weighted):
    g, y = np.arange(120) % 40, np.random.default_rng(2).normal(size=120)
    copies = 1 + weighted * (np.arange(120) % 3)
    model = "y ~ normal(m[g], 1); m[0] = 0; prior m ~ normal(0, 2)"
    posterior = lk.sample(model, {"g": g, "y": y, "n": copies}, weights="n" if weighted else None)
    g, y = g.repeat(copies), y.repeat(copies)
    precision = (g == 7).sum() + 0.25
    expected = normal_with(np.eye(len(y)) + 4 * same(g) * (g > 0), y)
    holds(posterior, {"m[7]": (y[g == 7].sum() / precision, precision**-0.5)}, expected)


def test_a_narrow_ridge_of_many_coefficients_is_sampled():
    rng = np.random.default_rng(3)
    g, x = np.arange(200) % 20, 2000 + rng.normal(size=200)
    y, design = rng.normal(size=200), np.c_[np.equal.outer(g, range(20)), x]
    covariance = np.linalg.inv(design.T @ design + np.eye(21) / 100**2)
    moments = zip(covariance @ design.T @ y, np.sqrt(covariance.diagonal()), strict=True)
    posterior = lk.sample("y ~ normal(m[g] + b*x, 1); prior m, b ~ normal(0, 100)", {"g": g, "x": x, "y": y})
    holds(posterior, dict(zip([*(f"m[{i}]" for i in range(20)), "b"], moments, strict=True)))


@pytest.mark.parametrize(("sd", "rows"), [(0, 2), (3, 3)])
@pytest.mark.parametrize("spelling", ["a + u[g], 1); u[g] ~ normal(0, su)", "u[g], 1); u[g] ~ normal(a, su)"])
def test_effects_need_no_centring_by_the_user(spelling, sd, rows):
    rng, g = np.random.default_rng(4), np.arange(24).repeat(rows)
    y = sd * rng.normal(size=24)[g] + rng.normal(size=len(g))

    def log_density(su):
        return normal_with(np.eye(len(y)) + 4 + su[:, None, None] ** 2 * same(g), y) + stats.halfnorm.logpdf(su, 0, 2)

    posterior = lk.sample(f"y ~ normal({spelling}; prior a, su ~ normal(0, 2)", {"g": g, "y": y})
    holds(posterior, *on_a_grid(log_density, su=(0, 8, 200)))


def decaying(design):
    """How each row's state weighs the earlier rows of its sequence."""
    lags = np.subtract.outer(design["h"], design["h"])
    return same(design["g"]) * (lags > 0) * 0.5 ** np.maximum(lags - 1, 0)


TWO_GROUPINGS = {
    "crossed": ("y ~ normal(u[g] + v[h], 1); v[h] ~ normal(0, sv)", lambda d: same(d["h"])),
    "nested": ("y ~ normal(v[g, c], 1); v[g, c] ~ normal(u[g], sv)", lambda d: same(d["g"]) * same(d["c"])),
    "through a state": (
        "y ~ normal(u[g] + q, 1); state q = 0; reset g; next q = 0.5*q + v[h]; v[h] ~ normal(0, sv)",
        lambda d: decaying(d) @ same(d["h"]) @ decaying(d).T,
    ),
}


@pytest.mark.parametrize("kind", TWO_GROUPINGS)
def test_several_groupings_have_their_posterior(kind):
    (model, shape), design = TWO_GROUPINGS[kind], grid(g=8, h=6)
    design["c"] = design["h"] // 2
    y = np.random.default_rng(5).multivariate_normal(np.zeros(48), np.eye(48) + same(design["g"]) + shape(design))

    def log_density(su, sv):
        covariance = (
            np.eye(48) + su[..., None, None] ** 2 * same(design["g"]) + sv[..., None, None] ** 2 * shape(design)
        )
        return normal_with(covariance, y) + stats.halfnorm.logpdf(su) + stats.halfnorm.logpdf(sv)

    posterior = lk.sample(model + "; u[g] ~ normal(0, su); prior su, sv ~ normal(0, 1)", design | {"y": y})
    holds(posterior, *on_a_grid(log_density, su=(0, 4, 40), sv=(0, 4, 40)))


def test_a_correlation_matrix_is_uniform_by_default():
    y = np.random.default_rng(6).multivariate_normal(np.zeros(3), 0.6 + 0.65 * np.eye(3), 10)
    model = "y ~ normal(where(h == 0, u[g], where(h == 1, v[g], w[g])), 0.5); (u[g], v[g], w[g]) ~ mvnormal(1, 1, 1)"

    def log_density(a, b, c):
        one = 1 + 0 * a
        matrices = np.moveaxis(np.array([[one, a, b], [a, one, c], [b, c, one]]), (0, 1), (-2, -1))
        is_valid = np.linalg.det(matrices) > 0
        matrices = np.where(is_valid[..., None, None], matrices, np.eye(3)) + 0.25 * np.eye(3)
        return np.where(is_valid, sum(normal_with(matrices, x) for x in y) - np.log(np.pi**2 / 2), -np.inf)

    axes = dict.fromkeys(["cor[u,v]", "cor[u,w]", "cor[v,w]"], (-1, 1, 40))
    holds(lk.sample(model, grid(g=10, h=3) | {"y": y.ravel()}), *on_a_grid(log_density, **axes))


def test_a_learner_with_missed_trials_has_its_posterior(either_sampler):
    rng = np.random.default_rng(7)
    choice, reward = np.where(np.arange(40) % 9 == 4, np.nan, rng.integers(1, 3, 40)), rng.integers(2, size=40)

    def log_density(alpha, beta):
        q, total = [0 * alpha, 0 * alpha], -np.log(5)
        for c, r in zip(choice, reward, strict=True):
            if not np.isnan(c):
                total = total + special.log_expit(beta * (q[int(c) - 1] - q[2 - int(c)]))
                q[int(c) - 1] = q[int(c) - 1] + alpha * (r - q[int(c) - 1])
        return total

    model = "learning.rescorla_wagner; beta < 5; prior alpha, beta ~ flat"
    exact = on_a_grid(log_density, alpha=(0, 1, 200), beta=(0, 5, 200))
    holds(lk.sample(model, {"choice": choice, "reward": reward}), *exact)


def test_each_study_of_a_batch_has_its_own_groups_and_posterior(either_sampler):
    data = pd.DataFrame(grid(study=3, g=6, h=2)).query("g < 4 + study")
    data["y"] = np.random.default_rng(8).normal(size=len(data)) * (1 + data.study)
    model = "y ~ normal(u[g], 1); u[g] ~ normal(0, su); prior su ~ normal(0, 2)"
    posteriors = lk.sample(model, data, by="study")
    for study, rows in data.groupby("study"):

        def log_density(su, rows=rows):
            covariance = np.eye(len(rows)) + su[:, None, None] ** 2 * same(rows.g.to_numpy())
            return normal_with(covariance, rows.y.to_numpy()) + stats.halfnorm.logpdf(su, 0, 2)

        holds(posteriors[study], *on_a_grid(log_density, su=(0, 10, 300)))


def test_draws_depend_on_the_seed_and_not_on_the_executor(monkeypatch):
    monkeypatch.setattr(sampler, "_NUMBERS_AT_ONCE", 800)
    model, data = "y ~ binomial(10, p)", {"id": range(6), "y": range(6)}
    with ThreadPoolExecutor(2) as executor:
        shared = lk.sample(model, data, by="id", draws=400, executor=executor).draws
    pd.testing.assert_frame_equal(shared, lk.sample(model, data, by="id", draws=400).draws)
    assert not shared.equals(lk.sample(model, data, by="id", draws=400, seed=1).draws)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        ("y ~ bernoulli(logistic(a + b*x)); prior a, b ~ flat", SEPARATED),
        ("y ~ student(df, 0, 1); prior df ~ flat", {"y": [0.1, -0.5, 1, 300, -2]}),
        ("y ~ normal(a + b, 1); prior a, b ~ flat", SEPARATED),
        ("y ~ normal(a*b, 1); prior a, b ~ flat", SEPARATED),
        ("y ~ normal(a, s); prior a, s ~ flat", {"y": [1, 2]}),
        ("y ~ normal(a, s); prior a, s ~ normal(0, 1)", {"y": [1, 1, 1]}),
        ("k ~ binomial(100, 0.1 + 0.8*exp(-b*t)); b > 0; prior b ~ flat", {"t": [1, 3, 6], "k": [80, 60, 40]}),
        ("y ~ normal(u[g], 1); u[g] ~ normal(m, s); prior m, s ~ flat", {"y": [1, 2, 5, 6], "g": [1, 1, 2, 2]}),
    ],
)
def test_an_improper_posterior_is_named(model, data):
    assert lk.sample(model, data).status == "improper"


def test_flat_priors_serve_where_the_data_make_the_posterior_proper():
    y = np.array([1, 2, 4, 2.2, 0, 3, 1.5, 2.5, 0.7, 1.1])
    law = stats.t(8, y.mean(), np.sqrt(y.var() / 8))
    posterior = lk.sample("y ~ normal(a, s); prior a, s ~ flat", {"y": y})
    holds(posterior, {"a": (law.mean(), law.std())})
    with pytest.raises(lk.ModelError, match="needs a proper prior for a and s"):
        posterior.evidence()


def test_a_missing_prior_is_refused_with_one_that_serves():
    model, data = "y ~ normal(a + b*x, s)", {"x": range(8), "y": [500, 620, 710, 690, 850, 930, 940, 1100]}
    with pytest.raises(lk.ModelError, match="no prior for a, b and s") as refusal:
        lk.sample(model, data)
    proposed = "\n".join(line for line in str(refusal.value).splitlines() if line.lstrip().startswith("prior"))
    assert lk.sample(f"{model}\n{proposed}", data).draws.b.mean() == pytest.approx(
        np.polyfit(*data.values(), 1)[0], abs=2
    )


def test_chains_that_do_not_mix_are_not_ok(monkeypatch):
    monkeypatch.setattr(sampler, "_MOST_FOR_A_MIXTURE", 0)
    monkeypatch.setattr(hamiltonian.Hamiltonian, "_jump", lambda _: None)
    assert lk.sample("y ~ normal(m^2, 0.1); prior m ~ normal(0, 2)", {"y": [4, 4.1]}, draws=400).status == "multimodal"


def test_more_modes_than_the_search_keeps_are_not_ok():
    model = "y ~ normal(sin(w*x), 0.1); prior w ~ normal(0, 100)"
    assert lk.sample(model, {"x": [1.0], "y": [0.3]}, draws=400).status == "multimodal"


def test_the_gradient_is_that_of_the_log_density():
    rng, design = np.random.default_rng(9), grid(g=5, h=4, c=2)
    model = """
    y ~ normal(a[c] + u[g] + v[g]*h + w[g]*c + z[h], s); a[0] < a[1]
    (u[g], v[g], w[g]) ~ mvnormal(su, su, su); z[h] ~ normal(0, exp(b*h)); prior a, b, s, su ~ normal(0, 1)
    """
    density = Setup(model, as_table(design | {"y": rng.normal(size=40)}), "map", is_unconstrained=True).density
    target, _ = sampler.prepared(density, members_of(density), optima_of(density, 0), rng)
    point = 0.5 * rng.normal(size=(1, target.size, 1))
    ahead, behind = (target.log_density(point + step * np.eye(target.size))[0] for step in (1e-6, -1e-6))
    assert target.with_gradient(point)[1].ravel() == pytest.approx((ahead - behind) / 2e-6, rel=1e-4, abs=1e-5)


def test_a_metric_whitens_a_normal_law_from_points_that_are_not_its_draws():
    rng = np.random.default_rng(10)
    root = np.linalg.qr(rng.normal(size=(12, 12)))[0] * np.geomspace(0.01, 10, 12)
    precision, metric = np.linalg.inv(root @ root.T), Metric()
    for _ in range(3):
        points = metric.coloured(rng.normal(size=(1, 12, 100)))
        metric = metric.refined(points, -precision @ points)
    assert np.linalg.svdvals(metric.whitened(root[None]))[0] == pytest.approx(np.ones(12), abs=0.3)
    assert metric.log_determinant[0, 0] == pytest.approx(np.linalg.slogdet(metric.coloured(np.eye(12)[None])[0])[1])


def test_draws_from_the_prior_keep_to_the_valid_region():
    model = "k ~ binomial(20, a*x + b); a in [0, 1]; b in [0, 1]"
    density = Setup(model, as_table({"x": [0, 1], "k": [3, 9]}), "map").density
    (draws,) = JointPrior(density, "This").draws(4000, np.random.default_rng(0))
    assert draws.sum(axis=0).max() <= 1
    assert stats.kstest(draws[0], stats.beta(1, 2).cdf).pvalue > 1e-3


def test_a_catalogue_prior_does_not_take_back_a_widened_bound():
    with pytest.raises(lk.ModelError, match="prior for beta ends at 0"):
        lk.sample("learning.rescorla_wagner; beta > -5", {"choice": [1, 2, 1], "reward": [1, 0, 1]})


@pytest.mark.parametrize("crossed", ["", " + 0.001*v[h]"])
def test_each_group_s_mirrored_modes_get_their_weights(crossed):
    design = grid(g=5, h=3)
    y = np.array([4, 1, 2, 3, 5])[design["g"]] + 0.2 * np.random.default_rng(11).normal(size=15)
    u = np.linspace(-4, 4, 1601)
    each = stats.norm.pdf(y.reshape(5, 3, 1), u**2, 0.3).prod(axis=1)

    def log_density(m):
        return np.log(stats.norm.pdf(u, m[:, None], 2) @ each.T * 0.005).sum(axis=1) + stats.norm.logpdf(m, 1)

    model = f"y ~ normal(u[g]^2{crossed}, 0.3); u[g] ~ normal(m, 2); prior m ~ normal(1, 1)"
    posterior = lk.sample(model + "; v[h] ~ normal(0, 1)" * bool(crossed), design | {"y": y})
    holds(posterior, *on_a_grid(log_density, m=(-5, 6, 200)))


def test_two_modes_of_one_height_are_two():
    for seed in range(4):
        posterior = lk.sample("y ~ cauchy(m, 0.1); prior m ~ cauchy(0, 0.1)", {"y": [100]}, seed=seed)
        holds(posterior, {"m": (50, 50)}, stats.cauchy.logpdf(100, 0, 0.2))


def test_mass_closer_to_a_bound_than_a_double_can_be_is_counted():
    rate = lk.sample("y ~ binomial(10, p); prior p ~ beta(0.02, 0.02)", {"y": [10]})
    counts = lk.sample("y ~ poisson(r); prior r ~ gamma(0.001, 0.001)", {"y": [0, 0, 0]})
    assert rate.evidence().value == pytest.approx(stats.betabinom.logpmf(10, 10, 0.02, 0.02), abs=0.03)
    assert counts.evidence().value == pytest.approx(0.001 * np.log(0.001 / 3.001), abs=0.03)
    assert rate.status == counts.status == "ok"


def test_an_order_between_indexed_parameters_holds_within_each_level_alone():
    model = "y ~ normal(where(c == 0, a[s], b[s]), 0.1); a < b; prior a, b ~ normal(0, 3)"
    posterior = lk.sample(model, grid(s=2, c=2) | {"y": [-3, -2, 2, 3]})
    expected = stats.norm.logpdf([-3, -2, 2, 3], 0, np.hypot(3, 0.1)).sum() + 2 * np.log(2)
    holds(posterior, {"a[1]": (2, 0.1), "b[0]": (-2, 0.1)}, expected)
    density = Setup(model, as_table(grid(s=40, c=2) | {"y": range(80)}), "map").density
    assert len(as_one_model(density.likelihood)[0].limits) == 40
