"""Planning with random effects, against the t tests to which balanced normal models reduce."""

import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import likelier as lk
from likelier.api.planning import _plan
from likelier.planning.differences import check_labels
from likelier.planning.participants import participants_of


def pair(model, null="m", full="m + d*patient"):
    return tuple(f"{model}; u[subject] ~ normal({mean}, s)" for mean in (null, full))


NORMAL = pair("y ~ normal(u[subject], sd)")
CROSSED = pair("y ~ normal(u[subject] + v[item], sd); v[item] ~ normal(0, sv)")
PATTERN = {"subject": [1, 2], "patient": [0, 1]}
TRUTH = {"m": 0, "d": 0.6, "s": 0.8, "sd": 1}


def study(people, trials):
    subject = np.repeat(np.arange(people), trials)
    return {"subject": subject, "patient": subject % 2, "item": np.tile(np.arange(trials), people)}


def t_power(people, trials, d=0.6, exact=False, share=0.5):
    """Of the two-sample test of the participants' means. χ² cuts N log(1 + t²/(N - 2)) at 3.84."""
    critical = stats.f.isf(0.05, 1, people - 2) if exact else (people - 2) * np.expm1(stats.chi2.isf(0.05, 1) / people)
    return stats.ncf.sf(critical, 1, people - 2, 1e-12 + people * share * (1 - share) * d**2 / (0.64 + 1 / trials))


def assert_power(found, exact):
    assert (np.abs(found.table["power"] - exact) < 3.5 * found.table["error"]).all()
    assert not found.table["failed"].any()


@pytest.mark.parametrize("d", [0, 0.6])
def test_two_groups_have_the_size_and_power_of_the_t_test(d):
    found = lk.power(*NORMAL, PATTERN, TRUTH | {"d": d}, participants=40, trials=3, n=500)
    assert_power(found, t_power(40, 3, d))


def test_trials_are_counted_for_each_participant():
    found = lk.power(*NORMAL, study(30, 4), TRUTH | {"sd": 3}, trials=[2, 18], n=200)
    assert_power(found, [t_power(30, 2 / 9), t_power(30, 2)])


def test_few_participants_get_a_test_of_the_right_size():
    assert t_power(6, 4, 0) > 0.13
    found = lk.power(*NORMAL, PATTERN, TRUTH | {"d": 0}, participants=6, trials=4, n=500)
    assert_power(found, 0.05)
    assert found.table["power"][6] < 0.09
    assert "critical value is simulated" in found.notes[0]


def test_the_search_keeps_unequal_shares_and_finds_the_textbook_size():
    design = {"subject": [*"abc"] * 3, "group": ["control", "control", "patient"] * 3}
    truth = {"m[control]": 0, "m[patient]": 1, "s": 0.8, "sd": 1}
    found = lk.power(*pair("y ~ normal(u[subject], sd)", full="m[group]"), design, truth, n=64)
    assert found.over == "participants"
    assert found.size % 3 == 0
    assert t_power(found.size, 3, 1, share=1 / 3) == pytest.approx(0.8, abs=0.12)


def test_shared_items_cancel_from_a_difference_between_groups():
    found = lk.power(*CROSSED, study(2, 26), TRUTH | {"sv": 2}, participants=30, n=128)
    assert_power(found, t_power(30, 26))
    assert found.notes == ()


def test_a_test_of_crossed_effects_finds_an_ordinary_null():
    data = lk.simulate(CROSSED[1], study(24, 16), TRUTH | {"sv": 0.5})
    assert lk.lrt(*(lk.fit(model, data) for model in CROSSED)).method == "satterthwaite"


def test_a_null_without_effects_gives_the_test_of_their_variance():
    found = lk.power("y ~ normal(m, sd)", NORMAL[0], study(10, 4), {"m": 0, "s": 0.6, "sd": 1}, participants=10, n=400)
    assert_power(found, stats.f.sf(stats.f.isf(0.05, 9, 30) / (1 + 4 * 0.36), 9, 30))


def participants(models, design, subject=None):
    return participants_of(_plan({"m": models[1]}, design, None, 0, None).experiment, subject)


def test_resizing_keeps_the_groups_and_the_spread_of_a_covariate():
    design = {"subject": range(40), "patient": [0, 0, 0, 1] * 10, "age": np.random.default_rng(0).permutation(40)}
    people = participants(pair("y ~ normal(u[subject], 1)", full="m + d*patient + b*age"), design)
    assert people.step == 4
    for number in (20, 100):
        table = people.numbering(number).experiment.table.to_pandas()
        assert (table["subject"].nunique(), table["patient"].mean()) == (number, 0.25)
        assert table["age"].quantile([0.25, 0.75]).tolist() == pytest.approx([9.75, 29.25], abs=2)


def test_new_participants_share_items_but_not_sessions():
    model = "y ~ normal(u[subject] + v[item] + w[session], 1); v[item] ~ normal(0, 1); w[session] ~ normal(0, 1)"
    people = participants(pair(model), study(2, 4) | {"session": [1, 1, 2, 2, 3, 3, 4, 4]})
    assert people.numbering(6).experiment.table.to_pandas().nunique()[["item", "session"]].tolist() == [4, 12]
    items = participants(pair(model), study(2, 4) | {"session": 1}, "item").numbering(10).experiment.table.to_pandas()
    assert items.nunique()[["item", "subject"]].tolist() == [10, 2]


def test_fewer_trials_keep_conditions_that_alternate():
    design = study(2, 8) | {"hard": [0, 1] * 8}
    people = participants(pair("y ~ normal(u[subject] + v[item] + b*hard, 1); v[item] ~ normal(0, 1)"), design)
    assert people.running(4).experiment.table.to_pandas().groupby(["subject", "hard"]).size().tolist() == [2] * 4


def test_a_population_and_its_members_are_recovered_with_the_textbook_errors():
    shuffled = pd.DataFrame(study(40, 4)).sample(frac=1, random_state=0)
    found = lk.recover(NORMAL[1], shuffled, TRUTH | {"d": 0}, n=256, intervals="wald")
    assert found.table["sd"]["d"] == pytest.approx((0.89 / 10) ** 0.5, rel=0.13)
    assert found.table["coverage"]["d"] == pytest.approx(0.94, abs=0.045)
    reliability = 0.64 / 0.89
    assert found.effects.loc["u"].tolist() == pytest.approx([reliability**0.5 / 2, reliability**0.5, 0.95, 0], abs=0.02)


def test_counted_trials_share_their_participants_effect():
    model, nodes = "y ~ bernoulli(logistic(u[subject])); u[subject] ~ normal(m, 1)", np.linspace(-7, 7, 701)
    joint = stats.binom.pmf(np.arange(21)[:, None], 20, special.expit(nodes)) * stats.norm.pdf(nodes) * 0.02
    # The information on m is the variance of the effect's posterior mean.
    information = ((joint @ nodes) ** 2 / joint.sum(axis=1)).sum()
    found = lk.recover(model, study(30, 20), {"m": 0}, n=256, intervals=None)
    assert found.table["sd"]["m"] == pytest.approx((30 * information) ** -0.5, rel=0.13)
    assert found.effects["r"]["u"] == pytest.approx(information**0.5, abs=0.02)


def test_crossed_effects_are_each_recovered_in_their_own_groups():
    effects = lk.recover(CROSSED[1], study(20, 20), TRUTH | {"sv": 0.3, "d": 0}, n=40, intervals=None).effects
    assert effects["r"][["u", "v"]].tolist() == pytest.approx([(0.64 / 0.69) ** 0.5, (0.09 / 0.14) ** 0.5], abs=0.05)


def test_learners_differ_in_their_rates():
    task = "learning.rescorla_wagner; levels choice = [1, 2]; reward ~ given bernoulli(where(choice == 1, 0.7, 0.3))"
    model, truth = pair(task + "; alpha = logistic(u[subject])")[1], {"m": -1.5, "d": 1, "s": 0.6, "beta": 4}
    found = lk.recover(model, study(30, 80), truth, n=8, intervals=None)
    assert (found.table["bias"].abs() < 4 * found.table["bias_se"]).all()
    assert found.effects["r"]["u"] > 0.6


def test_hierarchical_models_are_told_apart_as_the_t_test_says_wherever_they_run():
    arguments = dict(zip(("same", "differ"), NORMAL, strict=True)), study(30, 3), TRUTH
    found, critical = lk.recover_models(*arguments, n=130), 28 * np.expm1(2 / 30)
    exact = [stats.f.sf(critical, 1, 28), stats.ncf.sf(critical, 1, 28, 7.5 * 0.36 / (0.64 + 1 / 3))]
    assert (np.abs(found.confusion["differ"] - exact) < 3.5 * found.errors["differ"]).all()
    with ThreadPoolExecutor(2) as pool:
        there = lk.recover_models(*arguments, n=130, executor=pool)
    assert pickle.loads(pickle.dumps(there)).cross_fit().differences.equals(found.cross_fit().differences)


def test_only_a_model_with_one_peak_is_spared_its_search():
    models = {
        "line": "y ~ normal(u[subject] + b*item, 1)",
        "wave": "y ~ normal(u[subject] + 2*sin(b*item), 1); 0 < b < 3",
    }
    plan = _plan({name: pair(x)[0] for name, x in models.items()}, study(8, 12), None, 0, None)
    experiment, rng = plan.experiment, np.random.default_rng(0)
    drawn = experiment.draw(1, plan.truth(1, {"m": 0, "s": 1, "b": (0.3, 2.7)}).draw(experiment, 6, rng)[0], rng)
    quick = pickle.loads(pickle.dumps(experiment.with_starts(drawn)))
    assert list(quick.starts) == [0]
    assert quick.fit(0, drawn).loglik == pytest.approx(experiment.fit(0, drawn).loglik, abs=1e-4)


RATES = ("y ~ binomial(n, p)", "y ~ binomial(n, p[group])", {"group": ["a", "b"], "n": 100})
VALUES = np.linspace(0.5, 0.8, 7)


SHIFTED = 'y ~ binomial(n, p + d*(group == "b"))'


@pytest.mark.parametrize(
    ("full", "truth", "options"),
    [
        (RATES[1], {"p": (0.5, 0.8)}, {"participants": 30}),
        (RATES[1], {"p": stats.beta(8, 4)}, {}),
        (RATES[1] + "; 0 < p < 1", {}, {"trials": 200, "criterion": "bic"}),
        (RATES[1], {"p[a]": VALUES, "p[b]": VALUES[::-1] + 0.01}, {"participants": 10}),
        (RATES[1], {"p[a]": (0.5, 0.8), "p[b]": (0.55, 0.85)}, {"trials": 100_000}),
        ('y ~ binomial(n, where(group == "a", pa, pb))', {"pa": (0.5, 0.8), "pb": (0.5, 0.8)}, {}),
        (SHIFTED, {"p": 0.6, "d": (-0.1, 0.1)}, {"participants": 10}),
    ],
)
def test_chance_differences_cannot_pass_for_one_between_populations(full, truth, options):
    with pytest.raises(lk.ModelError, match=r"differ by chance(.|\n)*u\[subject\] ~ normal(.|\n)*within=True"):
        lk.power(RATES[0], full, RATES[2], truth, n=20, **options)


def test_many_groups_cannot_differ_by_chance_either():
    with pytest.raises(lk.ModelError, match="differ by chance"):
        lk.power(*RATES[:2], {"group": [*"abcdefgh"], "n": 100}, {"p": (0.5, 0.8)}, trials=800, n=20)


def test_populations_with_random_effects_cannot_differ_by_chance():
    models, truth = pair("y ~ normal(u[subject], 1)", full="m[patient]"), {"m": (-9, 9), "s": 1}
    with pytest.raises(lk.ModelError, match="differ by chance"):
        lk.power(*models, study(30, 2), truth, participants=30, within=True, n=2)


def test_the_bias_of_few_trials_hides_no_chance_difference():
    # With two trials a group, the statistic's mean is 1.5 where there is no difference at all.
    with pytest.raises(lk.ModelError, match="differ by chance"):
        lk.power(*RATES[:2], RATES[2] | {"n": 2}, {"p": (0.2, 0.8)}, participants=60, method="chi2", n=2)


MEANS = ("y ~ normal(m, 1)", "y ~ normal(m + d*x, 1)", {"x": [0, 1] * 20})


def test_an_uncertain_difference_of_one_direction_has_its_average_power():
    found = lk.power(*MEANS, {"m": (-5, 5), "d": (0, 1.2)}, trials=40, n=2000)
    assert_power(found, stats.ncx2.sf(3.8415, 1, 10 * np.linspace(0.006, 1.194, 100) ** 2).mean())


def test_no_effect_on_a_bound_is_no_chance_difference():
    found = lk.power(MEANS[0], MEANS[1] + "; d > 0", MEANS[2], {"m": (-5, 5), "d": 0}, trials=40, n=400)
    assert_power(found, 0.05)


@pytest.mark.parametrize("how", ["said", "fitted", "no conditions"])
def test_differences_within_participants_may_have_either_direction(how):
    models, design, truth = MEANS[:2], MEANS[2], {"m": 0, "d": [-0.5, 0.5]}
    if how == "fitted":
        x = np.tile(design["x"], 2)
        truth = lk.fit(models[1], {"x": x, "y": x * np.repeat([-0.5, 0.5], 40), "id": np.repeat([1, 2], 40)}, by="id")
    if how == "no conditions":
        models, design, truth = ("y ~ normal(0, 1)", "y ~ normal(d, 1)"), 10, {"d": [-0.5, 0.5]}
    found = lk.power(*models, design, truth, participants=4, within=how == "said", n=500)
    assert_power(found, stats.ncx2.sf(stats.chi2.isf(0.05, 4), 4, 10))


def test_labels_that_recur_in_both_groups_must_be_meant():
    models = pair("y ~ normal(u[subject], sd)")[0], pair("y ~ normal(u[subject] + d*patient, sd)")[0]
    design = {"subject": [1, 1, 2, 2], "patient": [0, 1, 0, 1]}
    with pytest.raises(lk.ModelError, match="give each their own subject"):
        lk.power(*models, design, TRUTH, participants=40)
    # The paired t test.
    critical = 39 * np.expm1(stats.chi2.isf(0.05, 1) / 40)
    found = lk.power(*models, design, TRUTH, participants=40, within=True, n=200)
    assert_power(found, stats.ncf.sf(critical, 1, 39, 40 * 0.36 / 2))


def crossing(labels):
    """Twelve people, in two groups of two sexes, who each run three levels of x."""
    person, x = np.divmod(np.arange(36), 3)
    return {"subject": person % labels, "patient": person // 6, "sex": person % 2, "x": x}


@pytest.mark.parametrize(
    ("null", "full"),
    [
        ("u[subject], sd[patient])", "u[subject] + d*patient, sd[patient])"),
        ("u[subject], sd[patient])", "where(patient == 1, u[subject] + d, u[subject]), sd[patient])"),
        ("u[subject], 1)", "where(patient == 1, u[subject] + d*sex, u[subject]), 1)"),
        ("m[patient] + u[subject], sd)", "m[patient] + u[subject], sd[patient])"),
        ("u[subject] + b*patient + c*sex, 1)", "u[subject] + b*patient + c*sex + d*sex*patient, 1)"),
        ("u[subject]*2^(b*x), sd[patient])", "(u[subject] + d*patient)*2^(b*x), sd[patient])"),
        ("(u[subject] + b*patient)*x, 1)", "(u[subject] + b*patient + d*sex + c*sex*patient)*x, 1)"),
        ("v[subject, patient], 1); v[subject, patient] ~ normal(u[subject], sv)", None),
    ],
)
def test_recurring_labels_are_refused_though_the_null_reads_the_group(null, full):
    full = full or null.replace("(u[subject]", "(u[subject] + d*patient")
    models = [f"y ~ normal({x}; u[subject] ~ normal(0, s)" for x in (null, full)]
    truth = {x: 1 for x in ("m", "b", "c", "d", "s", "sd", "sv") if re.search(rf"\b{x}\b", models[1])}
    with pytest.raises(lk.ModelError, match=r"use of patient, of which(.|\n)*give each their own subject"):
        lk.power(*models, crossing(6), truth, participants=12, n=2)
    apart = _plan(dict(zip("ab", models, strict=True)), crossing(12), None, 0, None)
    check_labels(participants_of(apart.experiment, None))


def test_reml_recovers_the_variance_of_few_groups_without_bias():
    found = lk.recover(NORMAL[1], study(6, 4), TRUTH | {"s": 3}, method=["mle", "reml"], n=20, intervals=None)
    table = found.estimates.pivot_table("estimate", "data_set", ["method", "parameter"])
    # The variance of the participants' means has the divisor 6 - 2, where maximum likelihood has 6.
    mle, reml = (table[method]["s"] ** 2 + table[method]["sd"] ** 2 / 4 for method in ("mle", "reml"))
    assert (reml / mle).to_numpy() == pytest.approx(1.5, rel=1e-3)


@pytest.mark.parametrize("model", [NORMAL[1], CROSSED[1]])
def test_a_row_without_its_group_is_left_out_as_in_a_fit(model):
    data = pd.DataFrame(lk.simulate(model, study(8, 4), TRUTH | ({"sv": 1} if "sv" in model else {}))).astype(float)
    data.loc[5, "subject"] = np.nan
    fit = lk.fit(model, data)
    assert np.flatnonzero(lk.simulate(model, data.drop(columns="y"), fit.params).y.isna()).tolist() == [5]
    assert np.flatnonzero(fit.simulate().y.isna()).tolist() == [5]
    found = lk.recover(fit, n=2, intervals=None)
    assert (found.trials, fit.nobs) == (31, 31)
    assert "row 6" in found.notes[0]


def test_one_value_for_both_groups_is_no_difference():
    found = lk.power(*RATES, {"p": VALUES}, trials=200)
    assert found.notes == ()
    assert_power(found, 0.05)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lk.power("y ~ normal(m, sd)", NORMAL[1], study(8, 2), TRUTH), "same random effects"),
        (lambda: lk.power(*NORMAL, PATTERN, TRUTH, trials=[2, 4], participants=[8, 9]), "one number for the other"),
        (lambda: lk.power(*NORMAL, PATTERN, TRUTH, subject="patient"), "which of these holds the participants"),
        (lambda: lk.power(*RATES, {"p": 0.5}, subject="group"), "these have none"),
        (lambda: lk.power(*pair("y ~ normal(u[subject], sd[subject])"), study(2, 3), TRUTH), "other levels of sd"),
        (lambda: lk.recover(NORMAL[1], {"subject": [1, 1], "patient": [0, 1]}, TRUTH), "differs from other rows"),
        (lambda: lk.recover(NORMAL[1], {"subject": [None, None], "patient": 0}, TRUTH), "blank in row 1"),
        (lambda: lk.power("y ~ normal(m, sd)", NORMAL[1], study(8, 2), TRUTH, criterion="aic"), "same random effects"),
        (lambda: lk.recover(NORMAL[1], study(8, 2), TRUTH | {"s": -1}), "must not be negative"),
        (lambda: lk.recover(NORMAL[1], study(8, 2), TRUTH, method="lse"), "cannot fit them"),
        (lambda: lk.recover(pair("y ~ bernoulli(u[subject])")[0], study(8, 9), {"m": 0.8, "s": 0.3}), "not valid"),
        (lambda: lk.optimize_design(NORMAL[1], study(8, 2), TRUTH), "with random effects"),
    ],
)
def test_what_cannot_be_planned_is_refused(call, message):
    with pytest.raises(lk.LikelierError, match=message):
        call()


def test_a_slope_that_the_null_lacks_cannot_pass_for_a_mean_effect():
    null = "y ~ normal(m + u[subject], e); u[subject] ~ normal(0, s)"
    full = null.replace("m + ", "m + (d + v[subject])*c + ") + "; v[subject] ~ normal(0, sv)"
    truth = {"m": 0, "d": 0, "e": 1, "s": 1, "sv": 1}
    with pytest.raises(lk.ModelError, match="win by those alone"):
        lk.power(null, full, {"subject": [1] * 4, "c": [0, 1] * 2}, truth, participants=30, n=10)


@pytest.mark.parametrize(
    ("null", "full", "truth"),
    [
        (
            "m + u[subject] + v[subject]*x, 1); u[subject] ~ normal(0, s); v[subject] ~ normal(0, sv)",
            "m + d*patient + u[subject] + v[subject]*x, 1); (u[subject], v[subject]) ~ mvnormal(s, sv)",
            {"sv": 1, "cor[u,v]": 0.6},
        ),
        (
            "m + u[subject]*x, 1); u[subject] ~ normal(0, s)",
            "m + d*patient + u[subject], 1); u[subject] ~ normal(0, s)",
            {},
        ),
    ],
)
@pytest.mark.parametrize("method", ["auto", "chi2"])
def test_identical_populations_get_no_power_from_a_null_with_other_effects(null, full, truth, method):
    design = study(4, 10)
    design["x"] = design.pop("item") % 2 - 0.5
    models, truth = (f"y ~ normal({x}" for x in (null, full)), {"m": 0, "d": 0, "s": 1, **truth}
    with pytest.raises(lk.ModelError, match="that the null lacks"):
        lk.power(*models, design, truth, participants=40, n=20, method=method)
