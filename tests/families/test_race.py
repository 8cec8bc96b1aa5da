"""race, against SciPy's distributions and adaptive quadrature."""

from itertools import pairwise

import numpy as np
import pytest
from families.catalogue import build, draw
from families.routes import ROUTES, by_numpy, parameters
from families.test_response_times import CHOICE, TIME, Y
from scipy import integrate, stats

import likelier as lk
from likelier.graph.derivatives import gradient


def race(*runners):
    return build("race", *runners, width=2, levels=tuple(range(len(runners))))


def wald(drift, threshold, shift):
    return build("wald", drift, threshold, shift), stats.invgauss(1 / (drift * threshold), shift, threshold**2)


# Each runner beside SciPy's.
RACES = {
    "alike": [wald(2, 1, 0.2), wald(1, 1.5, 0.2), wald(3, 0.8, 0.45)],
    "unlike": [
        (build("gamma", 0.6, 2, 0.3), stats.gamma(0.6, 0.3, 0.5)),
        (build("loglogistic", 3, 0.5, 0.1), stats.fisk(3, 0.1, 0.5)),
        (build("exponential", 0.5), stats.expon(0, 2)),
    ],
    "narrow and wide": [
        (build("normal", 900, 2), stats.norm(900, 2)),
        (build("lognormal", 7, 2), stats.lognorm(2, 0, np.exp(7))),
    ],
    "wrapped": [
        (build("truncated", build("normal", 1, 0.5), 0.4, 2), stats.truncnorm(-1.2, 2, 1, 0.5)),
        (
            build("mixture", 0.25, build("uniform", 0, 1), build("uniform", 1, 3)),
            stats.rv_histogram(([1, 3], [0, 1, 3]), density=False),
        ),
    ],
}
each_race = pytest.mark.parametrize("name", RACES)


def density(frozen, winner, time):
    return np.prod([one.pdf(time) if place == winner else one.sf(time) for place, one in enumerate(frozen)], axis=0)


def integral(function, frozen):
    cuts = np.unique([one.ppf([0, 1e-3, 0.25, 0.9, 1 - 1e-6, 1]) for one in frozen])
    return sum(integrate.quad(function, *ends, epsabs=1e-10)[0] for ends in pairwise(cuts))


@each_race
def test_the_density_is_the_winners_times_the_others_chances_of_being_later(name):
    runners, frozen = zip(*RACES[name], strict=True)
    times, winners = draw(race(*runners), 50)
    expected = np.log([density(frozen, *pair) for pair in zip(winners, times, strict=True)])
    remaining = np.sum([one.logsf(times) for one in frozen], axis=0)
    for route in ROUTES:
        roots = [race(*runners).log_density(Y), *race(*runners).log_tails(TIME)]
        found = route(roots, {TIME: times, CHOICE: winners})
        np.testing.assert_allclose(found, [expected, np.log(-np.expm1(remaining)), remaining], rtol=1e-9, atol=1e-10)


@each_race
def test_chances_and_the_mean_time_are_integrals_of_the_density_and_the_draws_agree(name):
    runners, frozen = zip(*RACES[name], strict=True)
    places = range(len(runners))
    chances = [integral(lambda t, place=place: density(frozen, place, t), frozen) for place in places]
    mean = integral(lambda t: t * sum(density(frozen, place, t) for place in places), frozen)
    assert [x.low for x in race(*runners).timed_outcomes()] == pytest.approx([mean, *chances], rel=1e-6, abs=1e-6)
    times, winners = draw(race(*runners), 20_000)
    assert stats.kstest(1 - np.prod([one.sf(times) for one in frozen], axis=0), "uniform").pvalue > 1e-3
    assert stats.chisquare(np.bincount(winners.astype(int)), 20_000 * np.divide(chances, sum(chances))).pvalue > 1e-3


def test_a_chance_has_the_right_slope_where_a_density_jumps_at_a_shift():
    first, second, start = variables = parameters(3)
    late = race(build("exponential", first), build("exponential", second, start)).timed_outcomes()[2]
    chance = np.exp(-2 * 0.4) * 3 / 5
    found = by_numpy([late, *gradient(late, variables)], dict(zip(variables, (2, 3, 0.4), strict=True)))
    np.testing.assert_allclose(found, chance * np.array([1, -0.4 - 1 / 5, 1 / 3 - 1 / 5, -2]), rtol=1e-6)


def test_runners_with_shifts_of_their_own_have_bands():
    model = "(rt, key) ~ race(wald(v1, 1, t1), wald(v2, 1, t2))"
    fit = lk.fit(model, lk.simulate(model, 500, {"v1": 2, "t1": 0.2, "v2": 3, "t2": 0.4}))
    row = fit.predict(level=0.95).iloc[0]
    binomial = 1.96 * np.sqrt(row["P(1)"] * row["P(2)"] / 500)
    assert (row["P(1)_upper"] - row["P(1)_lower"]) / 2 == pytest.approx(binomial, rel=0.1)


def test_a_mean_that_does_not_exist_is_blank():
    mean, *chances = race(build("wald", 0, 1), build("wald", 0, 2)).timed_outcomes()
    assert np.isnan(mean.low)
    assert chances[0].low == pytest.approx(2 / np.pi * np.arctan(2), abs=1e-6)


def test_a_shift_stays_below_its_own_runners_wins_only():
    table = {"rt": [0.2, 0.5, 0.7, 0.9, 0.6], "key": list("ffjjj")}
    with pytest.warns(lk.FitWarning):
        fit = lk.fit("(rt, key) ~ race(j: exponential(2, start), f: exponential(1))", table)
    assert fit.params["start"] == pytest.approx(0.6)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("rt ~ race(wald(v, 1), wald(1, 1))", "race"),
        ("(rt, key) ~ race(wald(v, 1), 3)", "a family for each response"),
        ("(rt, key) ~ race(wald(v, 1), poisson(1))", "could tie"),
        ("(rt, key) ~ race(wald(v, 1), custom(v))", "no distribution function"),
        ("(rt, key) ~ race(wald(v, 1), wald(v, 1), wald(v, 1))", "3 alternatives"),
        ("(rt, key) ~ race(uniform(0, 0.6), wald(v, 1))", "later than one of the runners can finish"),
    ],
)
def test_what_is_no_race_is_explained(model, message):
    with pytest.raises((lk.ModelError, lk.DataError), match=message):
        lk.fit(model, {"rt": [0.5, 0.7], "key": [1, 2]})


def test_vectors_give_a_runner_for_each_element_by_its_own_level():
    rows = {"rt": [0.5, 0.9, 0.7], "key": ["b", "c", "a"]}
    text = 'levels side = ["c", "a", "b"]; (rt, key) ~ race(exponential(each(v[side])*[1, 1, 2]))'
    rates = {"a": 1.0, "b": 2 * 1.5, "c": 0.25}
    expected = sum(np.log(rates[key]) - sum(rates.values()) * rt for rt, key in zip(*rows.values(), strict=True))
    assert lk.loglik(text, rows, {"v[a]": 1, "v[b]": 1.5, "v[c]": 0.25}) == pytest.approx(expected)
    with pytest.raises(lk.ModelError, match="differ in length"):
        lk.fit("(rt, key) ~ race(gamma([a, a, a], [1, 2]))", rows)
