"""One problem for each part of the search, which the search gets wrong without that part."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import likelier as lk
from benchmarks.reliability.climbing import climb
from benchmarks.reliability.problems import sets

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")


def learners(count, trials=40):
    """Outcomes of ±1, and the noisy predictions of them by learners who differ. Both are (learners, trials)."""
    rng = np.random.default_rng(0)
    outcomes = rng.choice([-1, 1], (count, trials), p=[0.35, 0.65])
    rate, beta = rng.uniform(0.05, 0.6, count), rng.uniform(0.3, 3, count)
    predictions, value = np.empty_like(outcomes), np.zeros(count)
    for trial, outcome in enumerate(outcomes.T):
        predictions[:, trial] = rng.random(count) < special.expit(beta * value)
        value += rate * (outcome - value)
    return outcomes, predictions


def loglik_of_counting(outcomes, predictions):
    """Logistic regression on the gains and the losses so far, with slopes that are not negative."""
    counts = np.stack([outcomes > 0, outcomes < 0]) * outcomes
    counts = counts.cumsum(axis=2) - counts
    slopes = np.zeros((2, len(outcomes), 1))
    for which in [0, 1] * 40:
        p, count = special.expit((slopes * counts).sum(axis=0)), counts[which]
        step = ((predictions - p) * count).sum(axis=1) / ((p * (1 - p) * count**2).sum(axis=1) + 1)
        slopes[which] = np.maximum(slopes[which] + step[:, None], 0)
    return special.log_expit((2 * predictions - 1) * (slopes * counts).sum(axis=0)).sum(axis=1)


@pytest.mark.parametrize("seed", range(2))
def test_a_better_fit_far_along_a_ridge_is_found(seed):
    """As the rates fall to 0 and beta rises, a learner comes to count. Few draws lead to that limit.

    A large study has few draws, so without runs from the ends of the ridges about 1% of these learners end below it.
    """
    outcomes, predictions = learners(3000)
    model = """
        y ~ bernoulli(logistic(beta*q))
        state q = 0
        next q = q + where(x > 0, gain, loss)*(x - q)
        gain in [0, 1]; loss in [0, 1]; beta > 0
    """
    data = {"id": np.arange(len(outcomes)).repeat(outcomes.shape[1]), "x": outcomes.ravel(), "y": predictions.ravel()}
    fits = lk.fit(model, data, by="id", seed=seed)
    assert (fits.loglik < loglik_of_counting(outcomes, predictions) - 0.01).mean() <= 0.002


def regular_loglik_of_mixture(y):
    def loss(point):
        w, m1, s1, m2, s2 = point
        z1, z2 = (y - m1) / s1, (y - m2) / s2
        return -np.log(w / s1 * np.exp(-(z1**2) / 2) + (1 - w) / s2 * np.exp(-(z2**2) / 2)).sum()

    bounds = [(0.1, 0.9), (-2, 2), (0.3, 3), (2, 6), (0.3, 3)]
    found = optimize.minimize(loss, [0.5, 0, 1, 4, 1], bounds=bounds)
    return -found.fun - len(y) / 2 * np.log(2 * np.pi)


@pytest.mark.parametrize(("sd", "seed"), [("s{}", 0), ("s{}", 1), ("exp(s{})", 0), ("exp(s{})", 3)])
def test_a_regular_maximum_is_found_among_spikes(sd, seed):
    """A component can shrink onto any value of a sample. Runs on their way there must not crowd out the rest."""
    y = np.random.default_rng(seed).normal(np.repeat([0, 4], 15), 1, (20, 30)).round(1)
    data = {"id": np.arange(20).repeat(30), "y": y.ravel()}
    fits = lk.fit(f"y ~ mixture(w, normal(m1, {sd.format(1)}), normal(m2, {sd.format(2)}))", data, by="id", seed=seed)
    assert list(fits.status) == ["ok"] * 20
    # A narrow component on six rows or more is regular too, and may fit better.
    assert (fits.loglik > np.array([regular_loglik_of_mixture(sample) for sample in y]) - 1e-4).all()


@pytest.mark.parametrize("seed", range(2))
def test_the_components_of_a_sum_are_found_one_after_another(seed):
    """No draw hits three narrow peaks at once. Crossing draws with the optima keeps the frequencies already found."""
    rng = np.random.default_rng(seed)
    x, frequencies = rng.uniform(0, 40, 50), rng.uniform([1, 11, 21], [9, 19, 29])
    y = np.sin(np.outer(x, frequencies) + rng.uniform(0, 6, 3)) @ [1, 0.8, 0.6] + rng.normal(0, 0.1, len(x))

    def residuals(frequencies):
        basis = np.hstack([np.sin(np.outer(x, frequencies)), np.cos(np.outer(x, frequencies))])
        return y - basis @ np.linalg.lstsq(basis, y)[0]

    waves = " + ".join(f"a{i}*sin(w{i}*x) + b{i}*cos(w{i}*x)" for i in (1, 2, 3))
    fit = lk.fit(f"y ~ {waves}; w1 in [0.1, 30]; w2 in [0.1, 30]; w3 in [0.1, 30]", {"x": x, "y": y}, seed=seed)
    assert fit.sse == pytest.approx(2 * optimize.least_squares(residuals, frequencies).cost, rel=1e-5)


@pytest.mark.parametrize("seed", range(2))
def test_annealing_follows_a_broad_trend_under_many_local_optima(seed):
    """A rhythm is seen at ever longer intervals. Early times give its frequency roughly; late ones add ripples."""
    rng = np.random.default_rng(seed)
    t, truth = np.geomspace(0.1, 1e5, 60), rng.uniform([1, -3], [9, 3])
    y = np.sin(truth[0] * t + truth[1]) + rng.normal(0, 0.2, len(t))
    best = optimize.least_squares(lambda point: y - np.sin(point[0] * t + point[1]), truth, x_scale=[1e-5, 1])
    model = "y ~ normal(sin(w*t + phase), 0.2); w in [0, 10]; phase in [-4, 4]"
    fit = lk.fit(model, {"t": t, "y": y}, search="anneal", seed=seed)
    assert fit.loglik == pytest.approx(stats.norm.logpdf(best.fun, 0, 0.2).sum(), abs=1e-3)


def test_many_components_each_find_their_cluster():
    rng, count = np.random.default_rng(0), 24
    cluster = rng.integers(count, size=50 * count)
    y = rng.normal(6 * cluster)
    weights, components = (", ".join(map(each.format, range(1, count))) for each in ("w{}", "normal(m{}, s)"))
    fit = lk.fit(f"y ~ mixture(softmax([0, {weights}]), normal(m0, s), {components})", {"y": y})
    shares = np.eye(count)[cluster]
    for _ in range(50):
        means = y @ shares / shares.sum(axis=0)
        sd = np.sqrt((shares * (y[:, None] - means) ** 2).sum() / len(y))
        joint = np.log(shares.mean(axis=0)) + stats.norm.logpdf(y[:, None], means, sd)
        shares = special.softmax(joint, axis=1)
    assert fit.loglik == pytest.approx(special.logsumexp(joint, axis=1).sum(), abs=1e-5)


# The likelihood is even in the sd between studies, so it has no slope at 0 however much there is to gain.
META_ANALYSES = {
    "written out": "y ~ normal(mean, sqrt(se^2 + sd^2)); sd > 0",
    "random effect": "y ~ normal(mean + u[study], se); u[study] ~ normal(0, sd)",
}


def best_sd(y):
    return np.sqrt(np.maximum(np.var(y, axis=-1) - 1, 0))


@pytest.mark.parametrize("model", META_ANALYSES.values(), ids=META_ANALYSES)
class TestAnSdOfZero:
    def test_a_start_there_is_left(self, model):
        y = np.array([-2.1, 0.3, 1.9, 0.8, -0.7, 2.6])
        fit = lk.fit(model, {"se": 1, "study": range(6), "y": y}, start={"mean": 0, "sd": 0}, search=False)
        assert (fit.status, fit.params["sd"]) == ("ok", pytest.approx(best_sd(y), rel=1e-4))

    def test_the_search_ends_there_only_if_that_is_best(self, model):
        y = np.random.default_rng(0).normal(0, 1.1, (300, 8))
        data = {"se": 1, "id": np.arange(300).repeat(8), "study": np.tile(np.arange(8), 300), "y": y.ravel()}
        fits = lk.fit(model, data, by="id")
        assert fits.params["sd"].to_numpy() == pytest.approx(best_sd(y), abs=2e-3)
        assert list(fits.status) == list(np.where(best_sd(y) > 0, "ok", "boundary"))

    def test_refits_that_begin_there_leave(self, model):
        """Of the two labs, one has studies that differ by more than chance. Both together have not."""
        y = np.array([[-1.6, -0.9, 1.0, 1.5], [-0.2, 0.1, 0.2, -0.1]])
        fit = lk.fit(model, {"se": 1, "lab": [1] * 4 + [2] * 4, "study": range(8), "y": y.ravel()})
        assert fit.params["sd"] == best_sd(y.ravel()) == 0
        samples = fit.bootstrap(20, cluster="lab", search=False).samples
        assert np.unique(samples["sd"].round(3)) == pytest.approx([0, best_sd(y[0])], abs=1e-3)

    def test_a_profile_that_begins_there_leaves(self, model):
        """Far from the data's mean, the best sd is no longer 0."""
        y = np.array([-0.9, 0.2, 1.1, -0.4])

        def loglik(mean):
            return stats.norm.logpdf(y, mean, np.sqrt(max(1, np.mean((y - mean) ** 2)))).sum()

        upper = optimize.brentq(lambda mean: loglik(0) - loglik(mean) - stats.chi2.ppf(0.95, 1) / 2, 0, 5)
        interval = lk.fit(model, {"se": 1, "study": range(4), "y": y}).confint(method="profile").loc["mean"]
        assert [interval.lower, interval.upper] == pytest.approx([-upper, upper], rel=1e-3)


@pytest.mark.parametrize("seed", [22, 81])
def test_a_learner_who_is_without_noise_but_for_lapses_is_found(seed):
    (problem,) = (one for some in sets().values() for one in some if one.name == "pavlovian-go-bias")
    case = problem.case(seed)
    fit = lk.fit(problem.text, case.data)
    assert fit.loglik == pytest.approx(case.value(np.array([fit.params[name] for name in case.named(case.truth)])))
    assert fit.loglik > climb(case, case.truth)[1] + 2


@pytest.mark.parametrize("curve", ["1 - exp(-(x/a)^b)", "x^b/(x^b + a^b)", "1 - exp(-exp(b*log(x/a)))"])
def test_a_psychometric_function_is_at_least_as_good_as_its_best_step(curve):
    rng = np.random.default_rng(0)
    x = np.sort(np.exp(rng.uniform(-2, 2, (60, 80))))
    y = rng.binomial(1, 0.5 + 0.46 * -np.expm1(-((x / rng.uniform(0.5, 2, (60, 1))) ** rng.uniform(1, 3, (60, 1)))))
    right, trials = y[:, ::-1].cumsum(axis=1), np.arange(1, 81)
    lapse = np.minimum(1 - right / trials, 0.1)
    steps = special.xlogy(right, 1 - lapse) + special.xlogy(trials - right, lapse) + (80 - trials) * np.log(0.5)
    model = f"y ~ bernoulli(0.5 + (0.5 - l)*({curve})); l in [0, 0.1]; a > 0; b > 0"
    fits = lk.fit(model, {"id": np.arange(60).repeat(80), "x": x.ravel(), "y": y.ravel()}, by="id")
    assert (fits.table.loglik > steps.max(axis=1) - 0.01).all()
