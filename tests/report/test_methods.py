"""The methods paragraph says what ran, which is often not what was asked for."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import likelier as lk
from likelier.optimize import search
from likelier.report.analysis import Analysis, Requests

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")
MURDOCK = lk.datasets.load("murdock1961")
FLAT, LINE, CURVE = "y ~ normal(a, s)", "y ~ normal(a + b*x, s)", "y ~ normal(a*exp(b*x), s)"
TRACKER = "y ~ normal(q, s); state q = 0; next q = q + r*(y - q); r in [0, 1]; reset id"
MIXED = "y ~ normal(a + u, s); u[id] ~ normal(0, su)"


def trials(count=120, groups=6, seed=0):
    rng, owner = np.random.default_rng(seed), np.arange(count) * groups // count
    x = rng.normal(size=count)
    y = 2 + 0.5 * x + rng.normal(size=groups)[owner] + rng.normal(size=count)
    return pd.DataFrame({"id": owner, "x": x, "y": y})


DATA = trials()


def paragraph(fits, **requests):
    fits = fits if isinstance(fits, dict) else {"model": fits}
    return Analysis({name: fit._fitted for name, fit in fits.items()}, Requests(**requests)).run().paragraph([*fits])


def fitted(data=DATA, by=None, **models):
    return {name: lk.fit(model, data, by=by) for name, model in models.items()}


@pytest.mark.parametrize("search_option", [True, False, "anneal"])
@pytest.mark.parametrize("model", [LINE, CURVE, MIXED, "y ~ normal(a[id] + b*x, s)", "y ~ normal(a[id]*exp(b*x), s)"])
def test_many_starts_and_annealing_are_claimed_exactly_where_they_ran(monkeypatch, model, search_option):
    movers, explore = [], search.explore
    monkeypatch.setattr(search, "explore", lambda *args: movers.append(args[5]) or explore(*args))
    start = None if search_option else {name: 0.5 for name in ("a", "b", "s", "su") if re.search(rf"\b{name}\b", model)}
    text = paragraph(lk.fit(model, trials(240, 40), search=search_option, start=start))
    assert ("many automatic" in text) == (bool(movers) or (model is MIXED and bool(search_option)))
    assert ("annealing" in text) == any(movers)
    assert ("given" in text) == (not search_option)
    assert ("at most one peak" in text) == ("+ b*x" in model and bool(search_option))


def test_a_subsample_is_mentioned_for_a_long_table_alone():
    assert "first on a subsample" in paragraph(lk.fit(CURVE, trials(20_000)))
    assert "subsample" not in paragraph(lk.fit(CURVE, DATA))


def test_a_model_without_parameters_claims_no_search_errors_or_check():
    text = paragraph(lk.fit("y ~ normal(0, 1)", DATA))
    assert "No parameter was free" in text and not re.search("Newton|Standard errors|optimum", text)


def test_each_group_keeps_the_record_of_its_search():
    fits = lk.fit(LINE, DATA, by="id", start={"a": 1})
    assert "one automatic starting point and from the given one" in paragraph(fits[3])


def test_a_loaded_fit_claims_only_what_its_file_records(tmp_path):
    lk.fit(CURVE, DATA, search="anneal").save(tmp_path / "fit.json")
    text = paragraph(lk.load(tmp_path / "fit.json"))
    assert "simulated annealing" in text and lk.__version__ not in text
    text = paragraph(lk.load(Path(__file__).parents[1] / "saving" / "version1_groups.json"))
    assert "does not record" in text and "starting" not in text


def test_what_holds_for_some_models_names_them():
    text = paragraph(fitted(line=LINE, curve=CURVE), derive=["s"])
    assert "For line, the likelihood provably" in text and "For curve, the optimum was sought" in text
    assert text.count("For ") == 2
    assert "For line, intervals (95%) for b came" in paragraph(fitted(line=LINE, flat=FLAT), derive=["b"])


@pytest.mark.parametrize(
    "model",
    [
        "y ~ custom(-log(s) - (y - a)^2/(2*s^2)); s > 0",
        "y ~ mixture(0.9, normal(a, s), custom(-abs(y)))",
        lk.Model.from_function(lambda a, s, y: stats.norm.logpdf(y, a, s), {"a": 0, "s": 1}, bounds={"s": (0, None)}),
    ],
    ids=["custom", "within a mixture", "function"],
)
def test_constants_are_not_vouched_for_in_a_likelihood_that_the_user_wrote(model):
    fits = fitted(own=model, line=LINE)
    text = paragraph(fits)
    assert "all constants" not in text and "For own, the log-likelihood is reported as it was written" in text
    assert "own kept every constant" in lk.compare(fits).notes[-1]
    assert "all constants" in paragraph(fitted(flat=FLAT, line=LINE))


def test_least_squares_states_its_likelihood_and_its_errors():
    text = paragraph(lk.fit("y ~ a*exp(b*x)", DATA, method="lse"), intervals="wald")
    assert all(words in text for words in ("least squares", "normal errors", "Gauss–Newton", "with a t cut-off."))
    assert "Gauss–Newton" in paragraph(lk.fit("y ~ a[id] + b*x", trials(240, 40), method="lse"))


def test_rows_and_groups_that_were_left_out_are_counted():
    data = DATA.assign(y=DATA.y.mask((DATA.id == 0) | (DATA.index == 50)))
    text = paragraph(fitted(data, "id", flat=FLAT, line=LINE))
    assert "120 rows, of which 21 with a blank response were not scored (N = 99)" in text
    assert "1 could not be fitted, which left out 20 rows" in text and "summed over 5 groups of the 6" in text


@pytest.mark.parametrize(
    ("model", "cluster", "cases", "case"),
    [
        (LINE, None, "120 rows", "row"),
        (TRACKER, None, "6 whole sequences", "sequence"),
        (MIXED, None, "6 whole levels of id", "level of id"),
        (LINE, "id", "6 whole levels of id", "level of id"),
    ],
)
def test_the_cases_that_were_resampled_and_left_out_are_named(model, cluster, cases, case):
    fits, kind = fitted(flat=FLAT, other=model), "cluster" if cluster else "row"
    text = paragraph(fits, cv="loo", bootstrap=10, resample=kind, cluster=cluster)
    assert f"left out one {case} at a time, {cases.split()[0]} in all" in text
    assert f"10 data sets drawn by resampling {cases.partition(' ')[2]} with" in text
    assert f"used 3 folds. The {cases} were dealt" in paragraph(fits, cv=3, cluster=cluster)


def test_weighted_rows_are_split_into_their_observations():
    counts = {"y": [0, 1, 0, 1], "x": [0, 0, 1, 1], "w": [9, 3, 4, 8]}
    fits = {name: lk.fit(f"y ~ bernoulli({name})", counts, weights="w") for name in ("p", "p[x]")}
    text = paragraph(fits, cv="loo", bootstrap=10, resample="row")
    assert "one observation of a weighted row at a time, 24 in all" in text and "resampling observations" in text


def test_replicates_without_an_estimate_are_counted():
    fit = lk.fit("y ~ normal(m[g], s)", {"y": [1, 2, 4, 3, 7, 5], "g": list("aaaaab")})
    lacking = fit.bootstrap(40, "row").samples.isna().any(axis=1).sum()
    assert lacking and f"of 40 refits, {lacking} lacked an estimate" in paragraph(fit, bootstrap=40, resample="row")


def test_each_interval_names_its_own_cut_off_and_replicates():
    fit = lk.fit(LINE, DATA)
    text = paragraph(fit, intervals="profile", derive=["a/b", "s^2"])
    assert "an F cut-off for the parameters of the mean and a chi-square one for the others" in text
    assert re.search("for a/b came from [^;]* an F cut-off; those for s.2 came from [^;]* a chi-square cut-off", text)
    assert "for a/b came from percentiles of the refits to 30 data" in paragraph(fit, bootstrap=30, derive=["a/b"])


def test_random_effects_state_their_rule_and_cluster_the_sandwich():
    fit = lk.fit(MIXED, DATA)
    text = paragraph(fit, robust=True)
    assert f"(6 levels) were integrated out by {fit.integration.method}, with {fit.integration.nodes[0]} nodes" in text
    assert "clustered by the levels of id" in text and "clustered" not in paragraph(lk.fit(LINE, DATA), robust=True)


@pytest.mark.parametrize(
    ("models", "by", "words"),
    [
        ((FLAT, LINE), None, "with p from the F distribution."),
        ((FLAT, LINE), "id", "summed over 6 groups, with p from the F distribution in each"),
        ((FLAT, "y ~ normal(a, exp(c + d*x))"), None, "with p from the χ² distribution."),
        ((FLAT, MIXED), None, "with p from an equal mixture of two χ²"),
        ((FLAT, f"{LINE}; b >= 0"), None, "with p from a parametric bootstrap of 999 data sets from the null"),
        ((FLAT, f"{LINE}; b <= 0"), None, "showed no gain, so that p is 1."),
    ],
)
def test_the_test_that_gave_p_is_named(models, by, words):
    assert words in paragraph(fitted(DATA, by, null=models[0], full=models[1]), lrt=True).partition("We tested")[2]


def test_a_test_that_simulated_nothing_does_not_say_that_it_did():
    assert "data sets" not in " ".join(lk.lrt(*fitted(null=FLAT, full=f"{LINE}; b <= 0").values()).notes)


def test_a_calibrated_sum_gives_the_replicates_that_each_group_had():
    fits = fitted(trials(400, 50), "id", null=FLAT, full="y ~ normal(a, exp(c + d*x))")
    assert "double parametric bootstrap of 21 data sets a group" in paragraph(fits, lrt=True)


def test_goodness_of_fit_counts_the_groups_of_each_reference():
    study = pd.concat([MURDOCK.assign(id=1), MURDOCK.assign(id=2, n=4, correct=[4, 3, 2, 1, 1, 0])])
    text = paragraph(lk.fit("retention.exponential", study, by="id"), gof=True)
    assert "the χ² distribution in 1 group and a parametric bootstrap of 999 data sets in 1 group" in text
    assert "no p-value" in paragraph(lk.fit("correct ~ binomial(n, p[t])", MURDOCK), gof=True)


def test_t_intervals_are_not_called_profiles():
    data = trials(groups=12).assign(c=["p", "q"] * 60)
    text = paragraph(lk.fit("y ~ normal(linear(c + (1 | id)), s)", data), means=["c"], intervals="auto")
    around = "came from the t distribution around the REML estimate, on Satterthwaite's degrees of freedom"
    assert f"(95%) {around}, for the coefficients, and otherwise from the profile likelihood, with a cut-off on" in text
    assert f"their intervals {around}." in text
    text = paragraph(lk.fit("y ~ normal(linear(c), s)", data), means=["c"])
    assert "their intervals came from the t distribution on the residual degrees of freedom." in text
