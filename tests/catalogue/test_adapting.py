"""Statements beside a catalogue name adapt the model."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from catalogue.studies import SIGMOIDS, STUDIES
from scipy import stats

import likelier as lk
from likelier.api.models import model_text, models

MURDOCK = lk.datasets.load("murdock1961").assign(cond=list("aabbab"))
pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")


@pytest.mark.parametrize(
    ("name", "printed"), [("power", (-313.37, 0.953, 0.498)), ("exponential", (-305.31, 1.070, 0.131))]
)
def test_the_retention_models_give_the_papers_table(name, printed):
    for model in (f"retention.{name}", model_text(f"retention.{name}")):
        fit = lk.fit(model, MURDOCK)
        assert (round(fit.loglik_kernel, 2), round(fit.params["w1"], 3), round(fit.params["w2"], 3)) == printed


@pytest.mark.parametrize(
    ("adapted", "written"),
    [
        ("w2 = 0.5", "correct ~ binomial(n, w1/sqrt(t))"),
        ("t = t/2 + 1", "correct ~ binomial(n, w1*(t/2 + 1)^-w2)"),
        ("t = t + shift; shift > 0", "correct ~ binomial(n, w1*(t + shift)^-w2)"),
        ("w2[cond]", "correct ~ binomial(n, w1*t^-w2[cond])"),
        ("w2 = rate[cond]", "correct ~ binomial(n, w1*t^-rate[cond])"),
        ("w2 > 0.6", "correct ~ binomial(n, w1*t^-w2); w2 > 0.6"),
        ("p = w1", "correct ~ binomial(n, w1)"),
        ("correct ~ betabinomial(n, p, k)", "correct ~ betabinomial(n, w1*t^-w2, k)"),
        ("tenth = 10^(1/w2)", "correct ~ binomial(n, w1*t^-w2)"),
        ("data w1; w1 = n/125", "correct ~ binomial(n, 0.8*t^-w2)"),
    ],
)
def test_an_adapted_model_is_the_one_written_out(adapted, written):
    fit, expected = lk.fit(f"retention.power; {adapted}", MURDOCK), lk.fit(written, MURDOCK)
    assert fit.loglik == pytest.approx(expected.loglik, 1e-9)
    assert dict(fit.params) == pytest.approx(dict(expected.params), 1e-4)


def test_an_alias_may_name_a_column_that_the_model_has_a_name_like():
    data = MURDOCK.rename(columns={"t": "w2", "correct": "p", "n": "Trials"})
    fit = lk.fit("t = w2; correct = p; retention.power; n = trials", data)
    assert dict(fit.params) == dict(lk.fit("retention.power", MURDOCK).params)
    assert list(fit.simulate().columns) == list(data.columns)


def test_the_catalogues_bound_holds_for_each_level_until_it_is_replaced():
    rising = {"t": [1, 4, 1, 4], "n": 100, "correct": [50, 25, 50, 100 / 1.25], "cond": list("aabb")}
    bounded = lk.fit("retention.power; w1 = 0.5; w2 = rate[cond]", rising)
    assert (bounded.status, dict(bounded.params)) == ("boundary", pytest.approx({"rate[a]": 0.5, "rate[b]": 0}))
    freed = lk.fit("retention.power; w1 = 0.5; w2[cond]; w2 > -1", rising)
    assert freed.params["w2[b]"] == pytest.approx(-np.log(1.6) / np.log(4))


def test_a_bound_frees_what_the_catalogue_fixes():
    data = {"tree": ["old", "old", "new", "new"], "category": ["hit", "miss", "fa", "cr"], "count": [80, 20, 10, 90]}
    fit = lk.fit("mpt.two_high_threshold; g = 0.5; Dn in [0, 1]", data, weights="count")
    assert dict(fit.params) == pytest.approx({"Do": 0.6, "Dn": 0.8})


def test_a_tree_has_a_wide_form():
    fit = lk.fit(
        "mpt.one_high_threshold.wide; fa = false_alarms", [{"Hit": 80, "miss": 20, "false_alarms": 20, "cr": 80}]
    )
    assert dict(fit.params) == pytest.approx({"Do": 0.75, "g": 0.2})


def test_without_n_each_row_is_a_trial():
    trials = pd.DataFrame([(row.t, int(i < row.correct)) for row in MURDOCK.itertuples() for i in range(100)])
    fit, pooled = (
        lk.fit("retention.power", trials.set_axis(["t", "correct"], axis=1)),
        lk.fit("retention.power", MURDOCK),
    )
    assert (fit.loglik, fit.nobs) == pytest.approx((pooled.loglik_kernel, 600))


def test_yes_no_gives_the_textbook_indices():
    hit, false_alarm = stats.norm.ppf([0.8, 0.3])
    fit = lk.fit('sdt.yes_no; signal = item == "old"', {"item": ["old", "new"], "n": 50, "yes": [40, 15]})
    assert dict(fit.params) == pytest.approx({"dprime": hit - false_alarm, "c": -(hit + false_alarm) / 2})


def test_milliseconds_become_seconds():
    truth = STUDIES["rt.diffusion"].truth
    data = lk.simulate("rt.diffusion", 50, truth)
    converted = lk.loglik("rt.diffusion; rt = rt/1000", data.assign(rt=1000 * data.rt), truth)
    assert converted == pytest.approx(lk.loglik("rt.diffusion", data, truth))


@pytest.mark.parametrize("name", SIGMOIDS)
def test_the_threshold_is_the_quantile_of_the_sigmoid(name):
    truth, sigmoid = SIGMOIDS[name]
    model = f"psychometric.{name}; criterion = 0.8; correct ~ custom(threshold)"
    assert lk.loglik(model, {"correct": [0]}, truth) == pytest.approx(sigmoid(SimpleNamespace(**truth)).ppf(0.8))


def test_a_learner_takes_other_states_updates_and_levels():
    model = """learning.rescorla_wagner; levels choice = ["a", "b", "c"]
        state q[choice] = [1, 0, 0]; next q = alpha*q"""
    expected = -np.log(np.exp(2) + 2) - np.log(np.exp(1) + 2)
    assert lk.loglik(model, {"choice": ["b", "b"]}, {"alpha": 0.5, "beta": 2}) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("retention.powr", r"Did you mean retention.power\?"),
        ("Retention.Power", r"Did you mean retention.power\?"),
        ("exponential", "practice.exponential or retention.exponential"),
        ("retention.zzz", "The retention models are"),
        ("zzz.zzz", "Its groups are"),
        ("retention.*", r"lk.models\(pattern\)"),
        ("my_model.eqn", "lk.read_model"),
        ("retention.power.wide", "Only a tree"),
        ("retention.power; retention.exponential", "one catalogue model"),
        ("retention.power; W2 = rate[cond]", r"has no name W2.*Did you mean w2\?"),
        ("retention.power; levels option = [1, 2]", "has no name option"),
        ("retention.power; t = dealy", "dealy must be a column"),
        ("retention.power; w2 = -1", "can never hold.*\n  retention.power, line"),
        ("psychometric.normal", 'x must be a column.*\n.*"x = its_name"'),
        ("categorization.gcm; in_a = [1, 0]", "leaves exemplars1 and exemplars2 for you"),
    ],
)
def test_mistakes_in_adapting_are_named(model, message):
    with pytest.raises(lk.LikelierError, match=message):
        lk.fit(model, MURDOCK)


def test_counts_without_their_trials_ask_for_n():
    with pytest.raises(lk.DataError, match="n must be a column"):
        lk.fit("retention.power", MURDOCK.rename(columns={"n": "trials"}))


def test_patterns_and_groups_select_names():
    assert (
        list(models("choice.*"))
        == list(models("choice"))
        == ["choice.exponential", "choice.glm_hmm", "choice.hyperbolic", "choice.prospect"]
    )
    assert repr(models("retention.power")) == "retention.power  Power law of forgetting"
    for wrong in ("retension.*", "../errors"):
        with pytest.raises(lk.ModelError, match="no model called"):
            models(wrong)
        with pytest.raises(lk.ModelError, match="no model called"):
            model_text(wrong)


def test_an_unknown_name_lists_every_group():
    with pytest.raises(lk.ModelError) as refusal:
        model_text("zzz")
    assert all(name.partition(".")[0] in str(refusal.value) for name in models())
