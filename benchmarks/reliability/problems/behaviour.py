"""Psychometric and forgetting curves, learners and gambling."""

import numpy as np
from numpy.random import Generator

from ..designs import dilutions, grid, times, trials
from ..distributions import Binomial, Curve, Learner
from ..maths import Array, Phi, exp, expm1, log, log1p, logistic
from ..problem import Log, Problem


def bandit(rng: Generator) -> dict[str, Array]:
    """Two arms that pay 1 or 0. In half of the tasks they swap halfway."""
    count, better = rng.integers(40, 120), rng.choice([0.6, 0.7, 0.8])
    chances = np.tile([better, 1 - better], (count, 1))
    if rng.random() < 0.5:
        chances[count // 2 :] = 1 - chances[count // 2 :]
    return {"reward": rng.random((count, 2)) < chances}


def decks(rng: Generator) -> dict[str, Array]:
    """Net outcomes of the Iowa gambling task, in hundreds."""
    losses = (rng.random((100, 4)) < [0.5, 0.1, 0.5, 0.1]) * [2.5, 12.5, 0.5, 2.5]
    return {"reward": [1, 1, 0.5, 0.5] - losses}


def gambles(rng: Generator) -> dict[str, Array]:
    count = rng.integers(40, 160)
    return {"gain": 2 * rng.integers(5, 21, count), "loss": rng.integers(5, 21, count)}


def lotteries(rng: Generator) -> dict[str, Array]:
    count = rng.integers(50, 160)
    prize, p = rng.choice([20, 50, 100], count), rng.choice([0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 1], count)
    return {"prize": prize, "p": p, "sure": np.ceil(prize * rng.uniform(0.05, 0.9, count))}


def offers(rng: Generator) -> dict[str, Array]:
    count = rng.integers(27, 120)
    return {"now": rng.integers(10, 100, count), "delay": rng.choice([0, 1, 7, 30, 90, 180, 365], count)}


def two_rates(reward: Array, gain: Array, loss: Array, beta: Array) -> Learner:
    def learn(chosen: Array, paid: float, q: Array) -> list[Array]:
        return [q + (gain if paid else loss) * chosen * (paid - q)]

    return Learner(reward, [[0.5, 0.5]], lambda q: beta * q, learn)


def sticky(reward: Array, alpha: Array, beta: Array, stay: Array) -> Learner:
    def learn(chosen: Array, paid: float, q: Array, last: Array) -> list[Array]:
        return [q + alpha * chosen * (paid - q), chosen + 0 * last]

    return Learner(reward, [[0, 0], [0, 0]], lambda q, last: beta * q + stay * last, learn)


def valence(reward: Array, shape: Array, aversion: Array, alpha: Array, c: Array) -> Learner:
    def learn(chosen: Array, paid: float, q: Array) -> list[Array]:
        utility = paid**shape if paid >= 0 else -aversion * (-paid) ** shape
        return [q + alpha * chosen * (utility - q)]

    return Learner(reward, [[0] * 4], lambda q: expm1(log(3) * c) * q, learn)


def decaying(reward: Array, w: Array, decay: Array, beta: Array) -> Learner:
    def learn(chosen: Array, paid: float, q: Array) -> list[Array]:
        return [decay * q + chosen * paid * (w if paid < 0 else 1 - w)]

    return Learner(reward, [[0] * 4], lambda q: beta * q, learn)


SET = "development"
PROBLEMS = [
    Problem(
        "psychometric",
        "y ~ binomial(n, g + (1 - g - lapse)*Phi((x - m)/s)); g in [0, 0.5]; lapse in [0, 0.5]; s > 0",
        lambda x, n, g, lapse, m, s: Binomial(n, g + (1 - g - lapse) * Phi((x - m) / s)),
        {"g": (0, 0.2), "lapse": (0, 0.1), "m": (-2, 2), "s": Log(0.3, 2)},
        trials(grid(-4, 4, (7, 11)), 10, 20, 50),
    ),
    Problem(
        "contrast",
        "y ~ binomial(n, 0.5 + (0.5 - lapse)*(1 - exp(-(x/a)^b))); lapse in [0, 0.1]",
        lambda x, n, lapse, a, b: Binomial(n, 0.5 - (0.5 - lapse) * expm1(-((x / a) ** b))),
        {"lapse": (0, 0.06), "a": Log(0.01, 0.1), "b": (1, 4)},
        trials(dilutions(0.08, 0.6, zero=0.3), 10, 20, 40),
    ),
    Problem(
        "forgetting-power",
        "y ~ binomial(n, a*(1 + b*t)^-c); a in [0, 1]; b > 0; c > 0",
        lambda t, n, a, b, c: Binomial(n, a * exp(-c * log1p(b * t))),
        {"a": (0.7, 1), "b": Log(0.05, 2), "c": Log(0.2, 2)},
        trials(times(10, 100, rows=(6, 10)), 20, 50, 200),
    ),
    Problem(
        "forgetting-floor",
        "y ~ binomial(n, c + a*exp(-b*t))",
        lambda t, n, a, b, c: Binomial(n, c + a * exp(-b * t)),
        {"a": (0.4, 0.75), "b": Log(0.03, 0.8), "c": (0, 0.25)},
        trials(times(10, 60, rows=(6, 10)), 10, 50, 200),
    ),
    Problem(
        "practice",
        "y ~ a + b*(t + e)^-c; e > 0",
        lambda t, a, b, e, c: Curve(a + b * (t + e) ** -c),
        {"a": (300, 600), "b": (500, 2000), "e": Log(1, 10), "c": (0.3, 1)},
        times(30, 300, rows=(12, 40)),
        step=1,
    ),
    Problem(
        "delta-rule",
        "levels arm = [1, 2]; state q[arm] = 0.5; y ~ categorical(softmax(beta*q)); "
        "next q[y] = q[y] + alpha*(reward - q[y]); alpha in [0, 1]; beta > 0",
        lambda reward, alpha, beta: two_rates(reward, alpha, alpha, beta),
        {"alpha": Log(0.02, 0.8), "beta": Log(0.5, 10)},
        bandit,
    ),
    Problem(
        "two-rates",
        "levels arm = [1, 2]; state q[arm] = 0.5; y ~ categorical(softmax(beta*q)); "
        "next q[y] = q[y] + where(reward > 0, gain, loss)*(reward - q[y]); gain in [0, 1]; loss in [0, 1]; beta > 0",
        two_rates,
        {"gain": Log(0.05, 0.8), "loss": Log(0.02, 0.6), "beta": Log(1, 10)},
        bandit,
    ),
    Problem(
        "sticky",
        "levels arm = [1, 2]; state q[arm] = 0; state last[arm] = 0; "
        "y ~ categorical(softmax(beta*q + stay*last)); next q[y] = q[y] + alpha*(reward - q[y]); "
        "next last = 0; next last[y] = 1; alpha in [0, 1]",
        sticky,
        {"alpha": Log(0.05, 0.7), "beta": Log(0.5, 6), "stay": (-0.5, 1.5)},
        bandit,
    ),
    Problem(
        "iowa-valence",
        "levels y = [1, 2, 3, 4]; state q[y] = 0; y ~ categorical(softmax((3^c - 1)*q)); "
        "u = where(reward >= 0, 1, -aversion)*abs(reward)^shape; next q[y] = q[y] + alpha*(u - q[y]); "
        "shape in [0, 1]; aversion in [0, 5]; alpha in [0, 1]; c in [0, 5]",
        valence,
        {"shape": (0.1, 0.9), "aversion": Log(0.2, 3), "alpha": Log(0.02, 0.6), "c": (0.3, 1.8)},
        decks,
    ),
    Problem(
        "iowa-decay",
        "levels y = [1, 2, 3, 4]; state q[y] = 0; y ~ categorical(softmax(beta*q)); "
        "next q = decay*q; next q[y] = decay*q[y] + reward*where(reward < 0, w, 1 - w); "
        "w in [0, 1]; decay in [0, 1]; beta > 0",
        decaying,
        {"w": (0.1, 0.7), "decay": (0.2, 0.9), "beta": Log(0.2, 2)},
        decks,
    ),
    Problem(
        "loss-aversion",
        "y ~ bernoulli(logistic(mu*(gain^rho - aversion*loss^rho)))",
        lambda gain, loss, mu, rho, aversion: Binomial(1, logistic(mu * (gain**rho - aversion * loss**rho))),
        {"mu": Log(0.2, 2), "rho": (0.6, 1.1), "aversion": (1, 2.8)},
        gambles,
    ),
    Problem(
        "probability-weighting",
        "y ~ bernoulli(logistic(beta*(exp(-(-log(p))^g)*prize^rho - sure^rho))); g > 0; rho > 0",
        lambda p, prize, sure, beta, g, rho: Binomial(
            1, logistic(beta * (exp(-(abs(log(p)) ** g)) * prize**rho - sure**rho))
        ),
        {"beta": Log(0.2, 2), "g": (0.4, 1.1), "rho": (0.5, 1)},
        lotteries,
    ),
    Problem(
        "discounting",
        "y ~ bernoulli(logistic(beta*(100/(1 + k*delay)^s - now))); k > 0; s > 0",
        lambda delay, now, beta, k, s: Binomial(1, logistic(beta * (100 * exp(-s * log1p(k * delay)) - now))),
        {"beta": Log(0.04, 0.4), "k": Log(0.003, 0.2), "s": (0.4, 1.3)},
        offers,
    ),
]
