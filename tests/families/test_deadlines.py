"""The tails of times with a choice, and `censored` and `truncated` over them."""

import mpmath as mp
import numpy as np
import pytest
from families.catalogue import build, draw
from families.routes import ROUTES, assert_same_jet, by_kernel, by_numpy, exact_jet, jet, parameters
from families.test_response_times import CHOICE, TIME, Y, lba, wiener
from families.test_third_derivatives import check, fitted_third
from scipy import integrate, special, stats

import likelier as lk
from likelier.graph.expr import BY_ROW, constant, symbol, where

UPPER = symbol("upper", BY_ROW)


def exact_wiener_tail(upper, time, a, v, t0, w):
    """The large-time series of the density at both boundaries, integrated term by term."""
    u, drift = (time - t0) / a**2, v * a
    waves = range(1, int(mp.sqrt(mp.mp.dps / u)) + 3)
    rates = {k: (drift**2 + (k * mp.pi) ** 2) / 2 for k in waves}
    ends = {k: mp.exp(-drift * w) - (-1) ** k * mp.exp(drift * (1 - w)) for k in waves}
    remaining = mp.pi * mp.fsum(k * mp.sinpi(k * w) * ends[k] * mp.exp(-rates[k] * u) / rates[k] for k in waves)
    return mp.log(remaining if upper else 1 - remaining)


def exact_lba_tail(upper, time, v0, v1, A, b, t0, sd):
    t, remaining = time - t0, 1
    for v in (v0, v1):
        low, high = ((distance / t - v) / sd for distance in (b - A, b))
        arrived = 1 + t * sd / A * (low * mp.ncdf(low) - high * mp.ncdf(high) + mp.npdf(low) - mp.npdf(high))
        remaining *= 1 - arrived / mp.ncdf(v / sd)
    return mp.log(remaining if upper else 1 - remaining)


WIENER_POINTS = [
    (time + 0.25, a, v, 0.25, w)
    for time, a in [(0.012, 2), (0.0699, 1), (0.0701, 1), (1.3, 1.1), (90, 0.4)]
    for v, w in [(1.5, 0.4), (-6, 0.97), (40, 0.5), (0, 0.01)]
]
LBA_POINTS = [
    (0.7, 2.4, -0.7, 1.2, 2.3, 0.1, 0.6),
    (0.16, 2.4, 0.7, 1.2, 2.3, 0.1, 1),
    (300, 2.4, 0.7, 1.2, 2.3, 0.1, 1),
    (2, 18, 15, 1.2, 2.3, 0.1, 1),
    (0.7, 2.4, 0.7, 1e-7, 2.3, 0.1, 1),
    (0.7, 2.4, 0.7, 2, 2, 0.1, 1),
]
CLOSED = {
    "wiener": (wiener, exact_wiener_tail, WIENER_POINTS),
    "lba": (lambda *x: lba(x[:2], *x[2:]), exact_lba_tail, LBA_POINTS),
}


@pytest.mark.parametrize("name", CLOSED)
def test_both_tails_of_the_time_and_three_derivatives_hold_far_out(name):
    family, exact, points = CLOSED[name]
    variables, points = parameters(len(points[0]) - 1), [(side, *point) for point in points for side in (0, 1)]
    root = where(UPPER > 0, *family(*variables).log_tails(TIME).swapped())
    expected = [exact_jet(lambda *x, p=p: exact(p[0], mp.mpf(p[1]), *x), p[2:], 200) for p in points]
    for route in ROUTES:
        found = route(jet(root, variables), dict(zip((UPPER, TIME, *variables), np.transpose(points), strict=True)))
        for entries, wanted, point in zip(found.T, expected, points, strict=True):
            assert_same_jet(entries, wanted, point[2:], 1e-10)
    check(root, [UPPER, TIME], variables, exact, points[8:12], 1e-8)


def averaged_tail(upper, time, a, v, t0, w, sv, sw, st0):
    """The plain model's tail, which the test above vouches for, over a fine grid of drifts, starts and delays."""
    (nodes, weights), scores = np.polynomial.legendre.leggauss(40), np.linspace(-14, 14, 141) if sv else np.zeros(1)
    share, reach, (drift, start) = (nodes + 1) / 2, min(st0, time - t0), parameters(2)
    times = time - t0 - reach * (1 - share**2)
    grid = {TIME: times[:, None, None], start: w + sw * nodes[:, None] / 2, drift: v + sv * scores}
    logs = by_numpy([wiener(a, drift, 0, start).log_tails(TIME)[int(upper)]], grid)[0]
    mass = (share * weights)[:, None, None] * weights[:, None] / 2 * special.softmax(-(scores**2) / 2)
    covered = reach / st0 if st0 else 1
    return special.logsumexp([special.logsumexp(logs, b=mass), 0], b=[covered, (1 - covered) * upper])


FULL_POINTS = [
    (0.95, 1.5, 1.2, 0.25, 0.55, 1, 0.3, 0.2),
    (0.31, 1.5, 1.2, 0.25, 0.55, 1, 0.3, 0.2),
    (0.26, 2, -3, 0.25, 0.4, 0, 0.2, 0.1),
    (0.55, 1, 2, 0.25, 0.3, 0.5, 0.5, 0.4),
    (30, 1, 2, 0.25, 0.5, 1, 0.2, 0.3),
    (3, 0.6, -15, 0.25, 0.5, 0, 0.2, 2.5),
    (1, 2.5, 12, 0.25, 0.5, 0.5, 0, 0),
    (0.6, 2, 0, 0.25, 0.8, 3, 0, 0.1),
    (2, 3, 0.5, 0.25, 0.5, 0, 0.6, 0),
]


def test_the_full_diffusions_tails_agree_with_a_fine_grid():
    variables = parameters(7)
    given = dict(zip((TIME, *variables), np.transpose(FULL_POINTS), strict=True))
    expected = [[averaged_tail(upper, *point) for point in FULL_POINTS] for upper in (0, 1)]
    for route in ROUTES:
        np.testing.assert_allclose(route(wiener(*variables).log_tails(TIME), given), expected, rtol=0, atol=1e-7)


def test_the_full_diffusions_tails_have_three_derivatives():
    variables, points = parameters(7), [(1, 2, *FULL_POINTS[0][1:]), (0, *FULL_POINTS[1])]
    root = where(UPPER > 0, *wiener(*variables).log_tails(TIME).swapped())
    check(root, [UPPER, TIME], variables, averaged_tail, points, 1e-5, fitted_third)


def test_variabilities_of_zero_give_the_simple_models_tails_and_finite_derivatives():
    variables = parameters(3)
    given = {TIME: [0.33, 0.6, 3], **dict.fromkeys(variables, 0)}
    found = by_kernel(jet(wiener(1.5, 1, 0.3, 0.45, *variables).log_sf(TIME), variables), given)
    value, by_time, _ = by_numpy(jet(wiener(1.5, 1, 0.3 + variables[0], 0.45).log_sf(TIME), variables[:1]), given)
    np.testing.assert_allclose(found[:4], [value, [0, 0, 0], [0, 0, 0], by_time / 2], atol=1e-6)
    assert np.isfinite(found).all()


def walds(*drifts):
    return build("race", *(build("wald", v, 1, 0.2) for v in drifts), width=2, levels=(0, 1))


TIMED = {
    "wiener": lambda: wiener(1.4, 0.8, 0.2, 0.4),
    "full diffusion": lambda: wiener(1.2, -1, 0.2, 0.6, 1.5, 0.3, 0.2),
    "lba": lambda: lba(map(constant, (2.4, 1.5)), 1, 2, 0.2),
    "race": lambda: walds(2, 1),
    "contaminated": lambda: build("mixture", 0.2, build("exponential", 1), wiener(1.4, 2, 0.3, 0.5), width=2),
}


@pytest.mark.parametrize(
    ("name", "lo", "hi"),
    [*((name, 0.35, 1.1) for name in TIMED), *((x, 9, 9.5) for x in TIMED if x != "full diffusion")],
)
def test_a_truncated_density_integrates_to_one_and_gives_its_draws_and_predictions(name, lo, hi):
    family, grid = build("truncated", TIMED[name](), lo, hi, width=2), np.linspace(lo, hi, 801)
    densities = np.exp(by_numpy([family.log_density(Y)], {TIME: grid, CHOICE: [[0], [1]]})[0])
    cumulative = integrate.cumulative_simpson(densities, x=grid, initial=0)
    assert cumulative[:, -1].sum() == pytest.approx(1, abs=1e-7)
    expected = [integrate.simpson(grid * densities.sum(axis=0), x=grid), *cumulative[:, -1]]
    assert [x.low for x in family.timed_outcomes()] == pytest.approx(expected, rel=1e-6, abs=1e-7)
    times, choices = draw(family, 4000)
    levels = np.where(
        choices, cumulative[0, -1] + np.interp(times, grid, cumulative[1]), np.interp(times, grid, cumulative[0])
    )
    assert stats.kstest(levels, "uniform").pvalue > 1e-3


RACE = "race(wald(v1, b, t0), wald(v2, b, t0))"
MODELS = [
    ("wiener(a, v, t0, w)", {"a": 1.8, "v": 0.6, "t0": 0.3, "w": 0.45}),
    ("lba([v1, v2], 0.5, b, t0)", {"v1": 1.5, "v2": 0.5, "b": 1.4, "t0": 0.2}),
    (RACE, {"v1": 1.5, "v2": 0.8, "b": 1.4, "t0": 0.2}),
    ("mixture(c, uniform(0, 3), wiener(a, v, t0, 0.5))", {"c": 0.1, "a": 1.8, "v": 1, "t0": 0.3}),
]


@pytest.mark.parametrize(("family", "truth"), MODELS)
@pytest.mark.parametrize("wrapper", ["censored({}, right=rt >= 1.2)", "truncated({}, 0.4, 1.5)"])
def test_a_simulated_table_fits_again_without_a_start(wrapper, family, truth):
    model = f"(rt, response) ~ {wrapper.format(family)}"
    table = lk.simulate(model, 1500, truth)
    if wrapper.startswith("censored"):
        assert table["response"].isna().tolist() == (table["rt"] == 1.2).tolist()
        assert table["response"].isna().mean() > 0.1
    fit = lk.fit(model, table)
    assert (fit.status, fit.nobs) == ("ok", 1500)
    assert all(abs(fit.params[name] - value) < 4 * fit.se[name] for name, value in truth.items())


@pytest.mark.parametrize(
    ("test", "logged", "key"),
    [
        ("rt >= limit", 2, None),
        ("rt >= limit", 2.016, "late"),
        ("blank(key)", 2, None),
        ("rt >= limit or blank(rt)", None, None),
    ],
)
def test_a_trial_that_timed_out_is_scored_by_the_chance_of_no_response(test, logged, key):
    table = {"rt": [0.7, logged, 0.9, 0.8], "key": ["f", key and "j", "j", None], "limit": [2, 2, 1, 1]}
    if test == "blank(key)":
        table["rt"][3] = None
    fit = lk.fit(f"(rt, key) ~ censored(race(f: wald(2, 1), j: wald(1, 1)), right={test})", table)
    f, j = stats.invgauss(1 / 2), stats.invgauss(1)
    expected = f.logpdf(0.7) + j.logsf(0.7) + f.logsf(2) + j.logsf(2) + j.logpdf(0.9) + f.logsf(0.9)
    assert (fit.loglik, fit.nobs) == (pytest.approx(expected), 3)
    assert np.isfinite(fit.residuals()).sum().sum() == 3


def test_timeouts_that_are_logged_as_blanks_give_the_same_fit_and_are_drawn_anew():
    model = "(rt, up) ~ censored(wiener(a, v, 0.3, 0.5), right=rt >= 1.2 or blank(rt))"
    table = lk.simulate(model, 300, {"a": 1.8, "v": 0.6})
    fit, blanked = lk.fit(model, table), lk.fit(model, table.assign(rt=table["rt"].where(table["rt"] < 1.2)))
    assert (blanked.loglik, blanked.nobs) == (pytest.approx(fit.loglik), 300)
    assert blanked.simulate()["rt"].tolist() == pytest.approx(fit.simulate()["rt"].tolist())


def test_residuals_are_standard_normal_with_the_trials_that_timed_out():
    model = "(rt, up) ~ censored(wiener(2, 0.5, 0.3, 0.5), left=rt <= 0.5, right=rt >= 1.3)"
    residuals = np.ravel(lk.fit(model, lk.simulate(model, 600, {})).residuals())
    assert stats.kstest(residuals, "norm").pvalue > 1e-3


def test_a_deadline_inside_a_mixture_is_refused():
    with pytest.raises(lk.ModelError, match=r"censored\(mixture"):
        lk.simulate("(rt, up) ~ mixture(0.1, uniform(0, 3), censored(wiener(1, 1, 0.2, 0.5), right=rt >= 2))", 5, {})


def test_the_histogram_leaves_out_the_trials_without_a_response_and_gives_their_share():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    model = "(rt, key) ~ censored(race(exponential(1), exponential(0.5)), right=rt >= 1)"
    table = lk.simulate(model, 500, {})
    figure, missed = lk.fit(model, table).plot(), table["key"].isna().mean()
    bars = [patch.get_data() for patch in figure.axes[0].patches]
    assert sum(np.abs(x.values) @ np.diff(x.edges) for x in bars) == pytest.approx(1 - missed)
    note = f"No response: {missed:.1%} in the data, {np.exp(-1.5):.1%} by the model."
    assert any(note in text.get_text() for text in figure.findobj(pyplot.Text))
    pyplot.close(figure)
