"""The share of the prior that is kept, for random spellings, against plain Monte Carlo in NumPy."""

import numpy as np
import pytest
from scipy import special, stats

import likelier as lk
from likelier.fitting.setup import Setup
from likelier.sampling.prior import JointPrior
from likelier.sampling.sampler import for_sampling
from likelier.tables import as_table

DATA = {
    "x": np.array([0.4, -0.3, 0.1, 0.6, -0.1, 0.2]),
    "c": np.array([1, 0, 1, 1, 0, 1]),
    "y": np.array([0.3, 0.1, 1.2, 0.9, 0.5, 0.7]),
    "row": np.arange(6),
    "z": np.zeros(6),
    "g": np.array([1, 1, 1, 2, 2, 2]),
}
PRIORS = "; prior a, b ~ normal(0.5, 0.7)"
NUMPY = {
    **{name: getattr(np, name) for name in ("sqrt", "log", "log10", "log1p", "tanh", "abs", "where")},
    "probit": special.ndtri,
    "logit": special.logit,
    "Phi": special.ndtr,
    "min": np.minimum,
    "max": np.maximum,
}
RESTRICTED = ["sqrt(#)", "log(#)", "log10(#)", "log1p(#)", "probit(#)", "logit(#)", "(#)^0.3", "(#)^b", "1/max(#, 0)"]
OTHERS = ["tanh(#)", "Phi(#)", "abs(#)", "(# + @)", "(# - @)", "(#)*(@)", "min(#, @)", "where(x > 0, #, @)"]
OTHERS += ["where(a > b, #, @)"]


def spelling(rng, depth):
    """An expression, of which the outermost function has a restricted domain."""

    def part(depth):
        if depth == 0:
            return rng.choice(["a", "b", "(a + x)", "(b - x)", "(a + b)", "(1 - a*b)"])
        # An infinity that a further function makes finite is a case of its own.
        form = rng.choice([*RESTRICTED[:-1], *OTHERS])
        return form.replace("#", part(depth - 1)).replace("@", part(0))

    return rng.choice(RESTRICTED).replace("#", part(depth))


def finite(e):
    return np.isfinite(e)


# A model around an expression E; and where it is valid, from the values of E by row and draw.
C = DATA["c"] == 1
PLACES = {
    "mean": ("y ~ normal(E, 1)", finite),
    "sd": ("y ~ normal(0, E)", lambda e: finite(e) & (e > 0)),
    "probability": ("c ~ bernoulli(E)", lambda e: (e >= 0) & (e <= 1)),
    "component": ("y ~ mixture(0.3, normal(E, 1), normal(0, 2))", lambda e: ~np.isnan(e)),
    "custom": ("y ~ custom(-(y - E)^2)", finite),
    "beside an effect": ("y ~ normal(E + u[g], 1); u[g] ~ normal(0, 1)", finite),
    "mean of an effect": ("y ~ normal(u[row], 1); u[row] ~ normal(E, 1)", finite),
    "beside a hidden variable": ("hidden m ~ normal(0, 1); y ~ normal(m + E, 1)", finite),
    "bound": ("y ~ truncated(normal(0, 1), E, 1.5)", lambda e: e < 1.5),
    "censored bound": ("y ~ censored(truncated(normal(0, 1), 0, E), right=y > 1)", lambda e: e > 0),
    "restriction": ("y ~ normal(0, 1); E - 9 < y", lambda e: ~np.isnan(e) & (e < np.inf)),
    "update": ("state q = 0; next q = q + E*(y - q); y ~ normal(q, 1)", lambda e: finite(e[:-1])),
    "first value": ("state q = E; next q = q + y; y ~ normal(q, 1)", lambda e: finite(e[:1])),
    "branch": ("state q = 0; next q = where(c == 1, q + E, y); y ~ normal(q, 1)", lambda e: finite(e[:-1][C[:-1]])),
    "slot": (
        "state q[c] = 0; next q[c] = q[c] + E*y; y ~ normal(sum(q), 1); c ~ bernoulli(0.5)",
        lambda e: finite(e[:-1]),
    ),
    "table": (
        f"levels c = {[*range(20)]}; state q[c] = 0; next q[c] = q[c] + E*y; y ~ normal(q[c], 1); c ~ poisson(1)",
        lambda e: finite(e[:4]),
    ),
    "selected limit": ("c ~ bernoulli(0.5); y ~ normal(0, where(c == 1, E, 1))", lambda e: (finite(e) & (e > 0))[C]),
}


def joint_prior(text, data=DATA):
    return JointPrior(for_sampling(Setup(text, as_table(data), "map")).density, "This")


def kept_share(prior):
    cut = sum(margin.log_mass for margin in prior.priors.margins)
    return np.exp(prior.log_mass(np.random.default_rng(0))[0][0] + cut)


def compare(place, seed):
    """With the first spelling of this seed that leaves a fair share of the prior."""
    (model, holds), rng = PLACES[place], np.random.default_rng([seed, *place.encode()])

    def is_valid(a, b):
        with np.errstate(all="ignore"):
            values = eval(text.replace("^", "**"), {**NUMPY, "a": a, "b": b, "x": DATA["x"][:, None]})
            return holds(np.broadcast_to(values, (len(C), len(a)))).all(axis=0)

    expected = 0.0
    while not 0.1 < expected < 0.95:
        text = spelling(rng, rng.integers(3))
        expected = is_valid(*rng.normal(0.5, 0.7, (2, 50_000))).mean()
    model = model.replace("E", f"({text})") + "; z ~ normal(a + b, 1)" + PRIORS
    prior = joint_prior(model)
    assert kept_share(prior) == pytest.approx(expected, abs=0.025), model
    draws = dict(zip((x.name for x in prior.density.variables), prior.draws(500, rng)[0], strict=True))
    assert is_valid(draws["a"], draws["b"]).all(), model


@pytest.mark.parametrize("place", PLACES)
def test_any_spelling_keeps_the_share_that_has_a_value(place):
    for seed in range(3):
        compare(place, seed)


TIMES = {"t": [0, 1, 2, 4], "k": [9, 8, 6, 5], "rt": [0.5, 0.9, 0.3, 0.7], "g": [1, 1, 2, 2], "c": [1, 0, 1, 1]}
ABOVE_ZERO = stats.norm.sf(0, 0.5, 0.7)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        # A pole that rules the responses out is cut, and an infinity with which they are possible is a value.
        ("k ~ binomial(10, 0.95*exp(-exp(a)*t^b))", ABOVE_ZERO),
        ("k ~ poisson(exp(a)*t^b + 1)", ABOVE_ZERO),
        ("k ~ binomial(10, 0.95*logistic(a + b*log(t)))", 1),
        # So is what overflows.
        ("k ~ poisson(exp(900*a*t + b))", 1),
        ("c ~ bernoulli(exp(900*a)/(exp(900*a) + exp(900*b) + 1))", 1),
        # A response or an effect sets these limits.
        ("rt ~ lognormal(a, 1, b)", 1),
        ("rt ~ lognormal(logistic(a*log(t)), 1, b)", 1),
        ("rt ~ custom(log(rt - b) - (rt - a)^2)", 1),
        ("rt ~ custom(where(rt > b, -(rt - a)^2, log(0)))", 1),
        ("rt ~ normal(sqrt(a + u[g]), exp(b)); u[g] ~ normal(0, 1)", 1),
        ("rt ~ normal(where(u[g] > -1, sqrt(a), b), 1); u[g] ~ normal(0, 1)", 1),
        ("state n = 0; next n = n + (c == 1); c ~ bernoulli(logistic(b) + a*n)", 1),
        # A response only selects here.
        ("state q = 0; next q = c; rt ~ normal(b, where(q == 1, a, 1))", ABOVE_ZERO),
        ("state q = 0; next q = c; c ~ bernoulli(0.5); rt ~ normal(b, 1 + (a - 1)*(q == 1))", ABOVE_ZERO),
        ("state q = 0; next q = q + where(rt > q, sqrt(a), b)*(rt - q); rt ~ normal(q, 1)", ABOVE_ZERO),
        ("state q[c] = a; next q[c] = q[c] + 9; c ~ categorical(q/sum(q)); rt ~ normal(b, 1)", ABOVE_ZERO),
        # These are exactly 0 for a whole range of the parameter.
        ("rt ~ normal(b, max(a, 0))", ABOVE_ZERO),
        ("rt ~ truncated(normal(b, 1), 0, max(a, 0))", ABOVE_ZERO),
        # No count lies between these ends.
        ("k ~ truncated(poisson(exp(b)), 0.5, a + 1)", ABOVE_ZERO),
    ],
)
def test_what_cuts_the_prior_and_what_does_not(model, expected):
    assert kept_share(joint_prior(model + PRIORS, TIMES)) == pytest.approx(expected, abs=0.02)


def test_the_evidence_is_that_of_the_limit_written_out():
    data, text = {"r": [1, 0, 1, 1, 0, 1], "c": [1, 1, 0, 1, 1, 0]}, "state q[c] = 0; c ~ categorical(softmax(b*q))"
    text += "; next q[c] = q[c] + sqrt(a)*(r - q[c])" + PRIORS
    implied, written = (lk.sample(x, data).evidence().value for x in (text, text + "; a > 0"))
    assert implied == pytest.approx(written, abs=0.04)


def test_a_truncated_component_needs_its_ends_in_order():
    text = "y ~ mixture(0.5, truncated(normal(0, 1), a, b), normal(0, 2))"
    assert lk.loglik(text, {"y": [0.1, 2.0]}, {"a": 1, "b": -1}) == -np.inf
