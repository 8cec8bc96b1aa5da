"""Text of any size or shape gets a model or one of our own errors."""

import contextlib
import random
import re

import pytest

import likelier as lk
from likelier.api.models import model_text, models
from likelier.language import limits
from likelier.language.binding import bind
from likelier.tables import as_table

TABLE = as_table(
    {"y": [1, 0, 1, None], "x": [0.5, 1, 2, 3], "n": 3, "g": [1, 2, 1, 2], "cond": list("abab"), "e": [None] * 4}
)


def doubling(first, step, count):
    return "; ".join([f"d0 = {first}", *(f"d{i + 1} = {step.replace('@', f'd{i}')}" for i in range(count))])


TOO_LARGE = {
    "length": ("y ~ a" + " " * limits.LENGTH, "200,000"),
    "brackets": ("y ~ " + "(" * 5000 + "a" + ")" * 5000, "nested more than 50"),
    "calls": ("y ~ " + "exp(" * 5000 + "a" + ")" * 5000, "nested more than 50"),
    "signs": ("y ~ " + "-" * 50_000 + "a", "nested more than 50"),
    "nots": ("y ~ " + "not " * 20_000 + "a", "nested more than 50"),
    "powers": ("y ~ a" + "^a" * 20_000, "nested more than 50"),
    "definitions": ("y ~ d1500; " + doubling("a", "exp(@)", 1500), "nested more than 120"),
    "functions": ("y ~ f40(a); f0(u) = u; " + "; ".join(f"f{i + 1}(u) = f{i}(u + u)" for i in range(40)), "100,000"),
    "calling": ("y ~ f40(a); f0(u) = u; " + "; ".join(f"f{i + 1}(u) = f{i}(f{i}(u))" for i in range(40)), "100,000"),
    "called": ("y ~ f900(a); f0(u) = u; " + "; ".join(f"f{i + 1}(u) = f{i}(u)" for i in range(900)), "more than 120"),
    "wrapped": (f"f(u) = {'exp(' * 40}u{')' * 40}; y ~ {'f(' * 40}a{')' * 40}", "nested more than 120"),
    "slots": ("y ~ a*sum(q); state q[" + ", ".join("g" * 40) + "] = 0", "The limit is 50,000"),
    "states": ("hidden z ~ markov(200); y ~ normal(m[z], 1)", "The limit is 5,000"),
    "steps": ("hidden z ~ markov(70); y ~ normal(m[z], 1)", "100,000 operations"),
    "thresholds": ("hidden m ~ normal(0, 1); y ~ normal(" + "+".join(f"(m > {i})" for i in range(99)) + ", a)", "40"),
    "kinks": ("hidden m ~ normal(0, 1); y ~ bernoulli(" + "+".join(f"abs(m - {i})" for i in range(40)) + " > a)", "40"),
    "statements": ("y ~ a;" * 2001, "2,000 statements"),
    "repeats": ("y ~ d;" * 1000 + "d = a" + " + x" * 1000, "100,000 operations"),
    "families": ("y ~ d40; " + doubling("normal(a, 1)", "mixture(0.5, @, @)", 40), "nested more than 8"),
    "parameters": ("y ~ " + "+".join(f"b{i}" for i in range(6000)), "6,000 parameters"),
    "cells": ("y ~ b[" + ", ".join("g" * 40) + "]", "The limit is 5,000"),
    "levels": (f"y ~ q[g]; state q[k] = a; levels k = {list(range(6000))}", "The limit is 5,000"),
    "size": (f"v = a*{list(range(4000))}; y ~ " + "+".join(f"sum(v*{i})" for i in range(50)), "100,000 operations"),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_a_model_past_a_limit_is_refused_briefly(name):
    model, message = TOO_LARGE[name]
    with pytest.raises(lk.ModelError, match=message) as caught:
        bind(model, TABLE)
    assert len(str(caught.value)) < 500


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("y ~ custom(" + "abs(" * 47 + "a" + ")" * 48, 1),
        ("y ~ custom(a" + " + x - x" * 2000 + ")", 1),
        ("y ~ custom(d50); " + doubling("a", "@ + @", 50), 2.0**50),
    ],
    ids=["deep", "long", "shared"],
)
def test_a_large_model_within_the_limits_has_its_value(model, expected):
    assert lk.loglik(model, {"y": [0], "x": [1]}, {"a": 1}) == expected


SEEDS = [
    "y ~ binomial(n, a*x^-b); a in [0, 1]; b > 0; b[cond]; b['a'] = 1",
    'y ~ bernoulli(p) if cond == "a"; y ~ categorical(0: 1 - p, 1: p) if not cond == "a"; 0 < p < x',
    "levels k = [0, 1]; state q[k] = 0; reset g; y ~ categorical(softmax(b*q)); next q[y] = q[y] + a*(x - q[y])",
    "state s = 0; next s = y*preset(g) + x; y ~ bernoulli(logistic(b*s)); x ~ given normal(y, 1)",
    "x ~ mixture(w, censored(lognormal(m, s), right=g == 2), truncated(normal(m, sd=s), 0, inf))",
    "(x, g) ~ lba(each(v[g]), A, A + 1, 0.1); data e = 0, z = 1; parameters A, v",
    "g ~ categorical(bands(Phi(each(c[k]) - where(blank(e), m, e)))); k = cuts(g)",
    "x ~ normal(u + v*sum([n, g]), s); (u[cond], v[cond]) ~ mvnormal(su, sv)",
    "to(u, v) = u + a*(v - u); at(v) = v[g]; state q[cond, g] = 0; g ~ categorical(softmax(q[cond]))"
    "; next q[cond, g] = to(at(q[cond]), v=x); next q[cond] = to(q[cond], 0)",
    "levels k = ['a', 'b']; hidden z ~ markov(k, first=[w, 1 - w]); reset g; x ~ normal(m[z], 1 + (z == 'a'))",
    "z[g] ~ categorical(w, 1 - w); state q = 0; next q = q + a[z]*y; y ~ bernoulli(logistic(q)); reset cond",
    "hidden m ~ normal(x, s); hidden z ~ categorical(a: w, b: 1 - w); y ~ bernoulli(abs(m) < c[z])",
    "hidden z ~ markov(2, next=softmax([0, a[z]*x])); hidden m ~ gamma(z, r); y ~ poisson(m)",
    "(x, g) ~ censored(race(wald(a, 1), loglogistic(b, 2)), right=x > 2); y ~ zeroinflated(w, poisson(a))",
    "retention.power; t = x; correct = y; w2 = rate[cond]; w1 < 2",
    "learning.decay; choice = g; reward = x; reset cond; levels choice = [1, 2]; q0 in [0, 1]",
    "mpt.one_high_threshold.wide; hit = g; miss = n; fa = n; cr = g",
    "(y, g) ~ multinomial(p, 1 - p); (x, e) ~ interval(gamma(a, b))",
]
WORD = re.compile(r"""[\w.]+|"[^"]*"|'[^']*'|[<>=!]=|\S""")
ODD = ["\x00", "\n", "\ud800", "٣", "²", "é", "`", '"', "#", "...", "1e308", "0", "-1", "inf", "{", "\\", "()", "[]"]


def mutants(seeds, count, seed):
    """Each is a seed with a few words dropped, added or replaced, most often by a word of the same sort."""
    rng, split = random.Random(seed), [WORD.findall(text) for text in seeds]
    words = [word for text in split for word in text] + ODD
    sorts = {sort: [word for word in words if word[0].isalnum() == sort] for sort in (False, True)}
    for _ in range(count):
        text = list(rng.choice(split))
        for _ in range(rng.choice([1, 1, 2, 3])):
            at = rng.randrange(len(text))
            alike = [rng.choice(sorts[text[at][0].isalnum()])]
            text[at : at + 1] = rng.choice([[], [text[at], rng.choice(words)], alike, alike, alike, alike])
        yield " ".join(text + [";", *rng.choice(split)] * (rng.random() < 0.1))


def test_mangled_models_raise_only_our_own_errors():
    accepted = 0
    for text in mutants(SEEDS, 4000, seed=0):
        with contextlib.suppress(lk.LikelierError):
            bind(text, TABLE)
            accepted += 1
    assert 100 < accepted < 2000


def test_any_beginning_of_a_catalogue_model_raises_only_our_own_errors():
    for name in models():
        text = model_text(name)
        for end in range(0, len(text), 17):
            with pytest.raises(lk.LikelierError):
                bind(text[:end] + "\ndata absent", TABLE)
