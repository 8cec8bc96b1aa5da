import numpy as np
import pandas as pd
import pytest
from inference.retention_data import EXPONENTIAL, MURDOCK, POWER, line
from scipy import stats

import likelier as lk

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")
ASYMPTOTE = "correct ~ binomial(n, c + w1*exp(-w2*t))"


def run(null, full, data, by=None, **options):
    return lk.lrt(lk.fit(null, data, by=by), lk.fit(full, data, by=by), **options)


def test_two_proportions_get_the_g_test():
    found = run("y ~ binomial(50, p)", "y ~ binomial(50, q[cond])", {"y": [20, 31], "cond": ["a", "b"]})
    known = stats.chi2_contingency([[20, 30], [31, 19]], correction=False, lambda_=0)
    assert (found.statistic, found.p, found.df) == pytest.approx(known[:3], rel=1e-6)


@pytest.mark.parametrize("models", [("y ~ a", "y ~ a + b*x"), ("y ~ normal(m, s)", "y ~ normal(a + b*x, sd)")])
def test_a_slope_gets_the_exact_f_test(models):
    data = line(6)
    found = run(*models, data)
    assert found.p == pytest.approx(stats.linregress(data.x, data.y).pvalue, rel=1e-5)
    assert run(*models, data, method="bootstrap", n=4000).p == pytest.approx(found.p, rel=0.5, abs=1e-3)


@pytest.mark.parametrize(
    ("null", "full", "method"),
    [
        ("y ~ exponential(r)", "y ~ weibull(shape, scale)", "chi2"),
        ("y ~ exponential(r)", "y ~ gamma(shape, rate); shape > 0.1", "chi2"),
        ("y ~ exponential(r)", "y ~ gamma(shape, rate); shape > 1", "bootstrap"),
        ("k ~ poisson(r)", "k ~ negbinomial(m, size)", "bootstrap"),
        ("k ~ poisson(r)", "k ~ mixture(w, poisson(a), poisson(b))", "bootstrap"),
        ("y ~ normal(m, s)", "y ~ normal(m + a*exp(-b*x), s); b in [0.1, 5]", "bootstrap"),
        ("y ~ normal(m, s)", "y ~ normal(m + a*x + b*x^2, s)", "F"),
        ("k ~ poisson(r)", "k ~ poisson(r + a^2*x)", "bootstrap"),
    ],
)
def test_chi_square_is_used_only_at_an_ordinary_point(null, full, method):
    rng = np.random.default_rng(0)
    data = {"y": rng.gamma(2, size=60), "k": rng.negative_binomial(3, 0.5, 60), "x": np.linspace(0, 3, 60)}
    assert run(null, full, data, n=5).method == method


def test_a_null_on_a_bound_gets_half_the_chi_square_p():
    found = run(EXPONENTIAL, ASYMPTOTE + "; c > 0", MURDOCK, n=3999)
    assert found.p == pytest.approx(stats.chi2.sf(found.statistic, 1) / 2, abs=0.005)
    assert "boundary" in found.notes[0]
    assert run(EXPONENTIAL, ASYMPTOTE, MURDOCK).method == "chi2"


def test_simulated_labels_reach_a_model_that_codes_them_differently():
    data = {"cond": ["z", "a"] * 40, "side": ["left"] * 30 + ["right", "left"] * 10 + ["right"] * 30}
    null, full = "side ~ categorical(right: p, left: 1 - p)", "side ~ categorical(q[cond], 1 - q[cond])"
    assert run(null, full, data, method="bootstrap").p == pytest.approx(run(null, full, data).p, abs=0.06)


@pytest.mark.parametrize(
    ("null", "full", "message"),
    [
        (POWER, EXPONENTIAL, "Both models have k = 2"),
        (ASYMPTOTE, EXPONENTIAL, "simpler model first"),
        (EXPONENTIAL, "correct ~ binomial(n, c + w1*t^-w2); c > 0", "fits worse"),
    ],
)
def test_models_that_are_not_nested_are_refused(null, full, message):
    with pytest.raises(lk.ModelError, match=message):
        run(null, full, MURDOCK)


@pytest.mark.parametrize(
    ("source", "null", "full"),
    [
        ("y ~ normal(a*exp(-b*t), 0.05)", "y ~ a*exp(-b*t)", "y ~ a*exp(-b*t) + c"),
        ("y ~ binomial(20, a*exp(-b*t))", None, "y ~ binomial(20, a*exp(-b*t + c*t^2))"),
        ("y ~ poisson(20*a + b)", "y ~ poisson(a)", "y ~ poisson(a + c*t); c > 0"),
    ],
)
def test_true_nulls_are_rejected_3_to_7_times_in_100(source, null, full):
    design = pd.DataFrame({"study": range(2500)}).merge(MURDOCK[["t"]], how="cross")
    found = run(null or source, full, lk.simulate(source, design, {"a": 0.85, "b": 0.08}), by="study", n=39)
    assert 0.03 <= (found.table.p <= 0.05).mean() <= 0.07
    assert found.df == 2500
    assert found.p > 0.01


def pairs_of_counts(people, trials, seed):
    y = np.random.default_rng(seed).binomial(trials, 0.6, 2 * people)
    return {"id": np.repeat(np.arange(people), 2), "cond": [1, 2] * people, "n": trials, "y": y}


def test_small_errors_do_not_add_up_over_many_groups():
    data = [pairs_of_counts(1000, 10, seed) for seed in range(12)]
    models = ("y ~ binomial(n, p)", "y ~ binomial(n, p[cond])")
    assert np.median([run(*models, one, by="id", method="chi2").p for one in data]) < 0.03
    found = [run(*models, one, by="id", n=199, seed=seed).p for seed, one in enumerate(data)]
    assert stats.kstest(found, "uniform").pvalue > 0.02


def test_nor_over_many_levels_of_one_fit():
    data = pairs_of_counts(70, 9, 1)
    together = run("y ~ binomial(n, p[id])", "y ~ binomial(n, p[id, cond])", data)
    apart = run("y ~ binomial(n, p)", "y ~ binomial(n, p[cond])", data, by="id")
    assert together.p == pytest.approx(apart.p, abs=0.15)
    assert together.p > stats.chi2.sf(together.statistic, 70)


@pytest.mark.parametrize("people", [20, 130])
def test_one_participant_at_the_ceiling_does_not_call_for_simulation(people):
    data = pairs_of_counts(people, 40, 0)
    data["y"][:2] = 40
    found = run("y ~ binomial(n, p[id])", "y ~ binomial(n, p[id]^(1 + d*(cond == 2)))", data)
    assert (found.method, found.p) == ("chi2", pytest.approx(stats.chi2.sf(found.statistic, 1)))


def test_a_null_at_a_fold_is_on_a_boundary():
    assert run("y ~ a", "y ~ a + abs(b)*x", line(12), n=5).method == "bootstrap"


def test_a_study_that_cannot_be_simulated_keeps_its_test_beside_a_group_on_a_bound():
    data = {"id": np.repeat([0, 1], 6), "c": [0, 0, 0, 0, 0, 1] * 2, "x": [-1, 1] * 6}
    data["y"] = [0.1, 0.2, 0.1, 0.3, 0.2, 0.4, 2, 1, 3, 2, 5, 4]
    null = "y ~ censored(exponential(r * exp(b*x)), right=c == 1); r < 2"
    found = run(null + "; b = 0", null, data, by="id")
    assert found.p == pytest.approx(stats.chi2.sf(found.statistic, 2))
    assert "cannot be simulated" in found.notes[0]


def test_a_group_that_any_curve_would_fit_is_named_and_does_not_decide_the_test():
    data = {"id": [1, 1, 1, 2, 2], "x": [0, 1, 2, 0, 1], "y": [1, 3, 2, 4, 5]}
    with pytest.raises(lk.ModelError, match="no more rows than that for id = 2"):
        run("y ~ a", "y ~ a + b*x", data, by="id")


@pytest.mark.parametrize("method", ["chi2", "bootstrap"])
def test_a_group_that_only_one_model_can_fit_changes_nothing_for_the_others(method):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"s": np.repeat([1, 2, 3], 8), "x": rng.random(24) + 0.5, "y": rng.poisson(6, 24)})
    data.loc[0, "x"] = np.inf
    models = "y ~ poisson(exp(a))", "y ~ poisson(exp(a + b*x))"
    whole, rest = (run(*models, rows, "s", method=method, n=49) for rows in (data, data[8:]))
    assert (whole.statistic, whole.df, whole.p) == pytest.approx((rest.statistic, 2, rest.p))
    assert whole.table["method"].tolist() == ["failed", method, method]
    assert "1 of 3 groups are left out" in whole.notes[0]


@pytest.mark.parametrize("labels", [("early", "late"), ("1,2", "[3]")])
def test_a_null_among_many_levels_is_found_whatever_they_are_called(labels):
    rng = np.random.default_rng(1)
    data = {"s": [f"{labels[0]}{i // 40}" for i in range(2600)], "c": [*labels] * 1300, "y": rng.normal(size=2600)}
    assert run("y ~ normal(m[s], sd)", "y ~ normal(m[s, c], sd)", data).method == "F"
