"""A row whose value no parameter moves, such as one at x = 0 under a root, has derivatives of 0."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import likelier as lk

X = np.repeat([0.0, 1, 2, 4, 7, 12, 20, 35], 3)
CURVES = [
    "a*(1 - exp(-b*x))^c",
    "a*log(1 + b*x)^c",
    "a*sqrt(1 - exp(-b*x)) + c*x/10",
    "(a - a*exp(-b*x))^c",
    "a*(1 - 1/(1 + b*x))^c",
    "a*(1 - b/(b + x/40))^c",
    "a*(1 - (1 - b)^x)^c",
    "a*(1 - exp(-(b*x)^c))",
    "a*tanh(b*x)^c",
    "a*sqrt(tanh(b*x)^c)",
    "a*exp(c*log(1 - exp(-b*x)))",
    "a/(1 + (1/log(1 + b*x))^c)",
    "a*Phi(c*probit(1 - exp(-b*x)))",
    "a*(1 - exp(-b*max(x - 1, 0)))^c",
    "a*(0.5 + atan(c*log(b*x))/pi)",
    "a*sqrt(Phi(c*log(b*x)))",
]
NAMES = {"max": np.maximum, "Phi": special.ndtr, "probit": special.ndtri, "atan": np.arctan, "pi": np.pi} | {
    name: getattr(np, name) for name in ("exp", "log", "sqrt", "tanh")
}
TRUTH = {"a": 8.0, "b": 0.15, "c": 0.6}


def curve(text, point, x=X):
    with np.errstate(all="ignore"):
        return eval(text.replace("^", "**"), NAMES | dict(zip("abc", point, strict=True)) | {"x": x})


def maximum_of(loglik, start):
    options = {"xatol": 1e-9, "fatol": 1e-11, "maxfev": 5000}
    return -optimize.minimize(lambda p: -loglik(p).sum(), start, method="Nelder-Mead", options=options).fun


@pytest.mark.parametrize("text", CURVES)
def test_a_curve_through_a_fixed_origin_has_the_estimates_and_errors_of_its_other_rows(text):
    y = curve(text, TRUTH.values()) + np.random.default_rng(0).normal(0, 0.03, len(X))
    whole, rest = (
        lk.fit(f"y ~ normal({text}, 0.03)", {"x": X[rows], "y": y[rows]}, start=TRUTH, search=False)
        for rows in (X >= 0, X > 0)
    )
    assert whole.status == "ok"
    assert whole.loglik == pytest.approx(
        maximum_of(lambda p: stats.norm.logpdf(y, curve(text, p), 0.03), [*TRUTH.values()]), abs=1e-6
    )
    assert dict(whole.se) == pytest.approx(dict(rest.se), rel=1e-4)


@pytest.mark.parametrize(
    ("family", "law"),
    [
        ("poisson(20*{})", lambda mean: stats.poisson(20 * mean)),
        ("binomial(500, {}/10)", lambda mean: stats.binom(500, mean / 10)),
        ("normal(x, 0.1 + {})", lambda mean: stats.norm(X, 0.1 + mean)),
    ],
)
@pytest.mark.parametrize("text", [CURVES[0], CURVES[3], CURVES[7], "a*Phi(c*log(b*x))"])
def test_a_fixed_origin_does_no_harm_inside_a_family(family, law, text):
    text = f"({text})"
    y = law(curve(text, TRUTH.values())).rvs(random_state=1)
    fit = lk.fit("y ~ " + family.format(text), {"x": X, "y": y}, start=TRUTH, search=False)
    score = "logpdf" if "normal" in family else "logpmf"
    expected = maximum_of(lambda p: getattr(law(curve(text, p)), score)(y), [fit.params[name] for name in "abc"])
    assert fit.status == "ok" and fit.loglik == pytest.approx(expected, abs=1e-6)


def test_a_probit_of_log_dose_takes_a_control_group():
    k = stats.binom(50, curve("Phi(c*log(b*x))", TRUTH.values())).rvs(random_state=1)
    whole, rest = (lk.fit("k ~ binomial(50, Phi(c*log(b*x)))", {"x": X[x], "k": k[x]}) for x in (X >= 0, X > 0))
    assert whole.status == "ok" and dict(whole.se) == pytest.approx(dict(rest.se), rel=1e-6)


def test_a_root_of_a_state_that_begins_at_zero():
    def mean(point):
        return point[0] * (1 - (1 - point[1]) ** np.arange(30)) ** point[2]

    y = mean([*TRUTH.values()]) + np.random.default_rng(0).normal(0, 0.1, 30)
    fit = lk.fit("state v = 0; y ~ normal(a*v^c, 0.1); next v = v + b*(1 - v); b in [0, 1]", {"y": y})
    expected = maximum_of(lambda p: stats.norm.logpdf(y, mean(p), 0.1), [*TRUTH.values()])
    assert fit.status == "ok" and fit.loglik == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        "y ~ normal(a*(1 - exp(-b[g]*x))^c, 0.1)",
        "y ~ normal(a[h]*(1 - exp(-b[g]*x))^c, 0.1)",
        "y ~ normal(a*(1 - exp(-exp(m + u[g])*x))^c, 0.1); u[g] ~ normal(0, s)",
    ],
)
def test_a_fixed_origin_does_no_harm_among_many_levels_or_effects(model):
    rng, g, x = np.random.default_rng(0), np.repeat(np.arange(36), len(X)), np.tile(X, 36)
    y = curve(CURVES[0], [8, 0.15 * rng.lognormal(0, 0.3, 36)[g], 0.6], x) + rng.normal(0, 0.1, len(x))
    data = {"g": g, "h": rng.integers(8, size=len(x)), "x": x, "y": y}
    whole, rest = lk.fit(model, data), lk.fit(model, {name: column[x > 0] for name, column in data.items()})
    assert whole.status == "ok"
    assert whole.loglik == pytest.approx(rest.loglik + stats.norm.logpdf(y[x == 0], 0, 0.1).sum(), abs=1e-4)
    assert whole.se["c"] == pytest.approx(rest.se["c"], rel=1e-3)
