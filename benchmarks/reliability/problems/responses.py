"""Extremes, mixtures, learners, choice, perception and memory."""

from itertools import pairwise

import numpy as np
from numpy.random import Generator

from ..designs import dated_sums, displays, grid, journeys, pedestals, price_lists, sample, trials, urns
from ..distributions import (
    EDGE,
    Binomial,
    Categorical,
    Density,
    Learner,
    Mass,
    Mixture,
    Normal,
    Weibull,
    diffusion,
    tapered,
)
from ..maths import (
    Array,
    Phi,
    exp,
    expm1,
    exprel,
    log,
    log1mexp,
    log1p,
    logaddexp,
    logistic,
    maximum,
    minimum,
    sqrt,
    where,
)
from ..problem import Log, Problem, Seen
from .applied import ladder, softplus
from .behaviour import bandit, decks

STEPS = 8


def students(rng: Generator) -> dict[str, Array]:
    return {"student": np.repeat(np.arange(rng.integers(8, 30)), STEPS)}


def two_gumbels(m1: Array, s1: Array, m2: Array, s2: Array) -> Density:
    def logs(y: Array) -> Array:
        first, second = (m1 - y) / s1, (m2 - y) / s2
        return logaddexp(first - log(s1), second - log(s2)) - exp(first) - exp(second)

    return Density(logs, lambda rng, size: maximum(rng.gumbel(m1, s1, size), rng.gumbel(m2, s2, size)))


def burr(c: Array, k: Array, s: Array) -> Density:
    return Density(
        lambda y: log(c) + log(k) - log(y) - softplus(-c * log(y / s)) - k * softplus(c * log(y / s)),
        lambda rng, size: s * np.expm1(rng.exponential(size=size) / k) ** (1 / c),
    )


def rainfall(x: Array, mu: Array, sigma: Array, theta: Array, eta: Array) -> Density:
    scale = log(sigma) - eta * log(x + theta)
    return Density(
        lambda y: (z := mu - y * exp(-scale)) - exp(z) - scale, lambda rng, size: exp(scale) * rng.gumbel(mu, 1, size)
    )


def exponentiated(a: Array, k: Array, s: Array) -> Density:
    def logs(y: Array) -> Array:
        z = k * log(y / s)
        ratio = log(exprel(-exp(z)))
        return log(a) + log(k) - log(y) - exp(z) - ratio + a * where(z < 0, z + ratio, log1mexp(exp(z)))

    return Density(logs, lambda rng, size: s * (-np.log1p(-(rng.random(size) ** (1 / a)))) ** (1 / k))


def cured(cure: Array, shape: Array, scale: Array) -> Density:
    def logs(y: Array) -> Array:
        z = shape * log(y / scale)
        return where(y < 60, log1p(-cure) + log(shape / y) + z - exp(z), logaddexp(log(cure), log1p(-cure) - exp(z)))

    return Density(
        logs, lambda rng, size: where(rng.random(size) < cure, 60, np.clip(scale * rng.weibull(shape, size), 0.1, 60))
    )


def p_values(w: Array, a: Array) -> Mixture:
    flat = Density(lambda y: 0 * y, lambda rng, size: rng.random(size))
    return Mixture(w, flat, Density(lambda y: log(a) + (a - 1) * log(y), lambda rng, size: rng.power(a, size)))


def experience(reward: Array, phi: Array, rho: Array, beta: Array) -> Learner:
    def learn(chosen: Array, paid: float, q: Array, count: Array) -> list[Array]:
        after = rho * count + 1
        return [where(chosen, (phi * count * q + paid) / after, q), where(chosen, after, count)]

    return Learner(reward, [[0, 0], [1, 1]], lambda q, count: beta * q, learn)


def kalman(reward: Array, drift: Array, beta: Array, bonus: Array) -> Learner:
    def learn(chosen: Array, paid: float, q: Array, v: Array) -> list[Array]:
        shrunk = 1 / (1 / v + 4 * chosen)
        return [q + 4 * chosen * shrunk * (paid - q) + 0 * drift, shrunk + drift]

    return Learner(reward, [[0.5, 0.5], [0.25, 0.25]], lambda q, v: beta * q + bonus * sqrt(v), learn)


def forgetful(reward: Array, alpha: Array, fade: Array, win: Array, lose: Array) -> Learner:
    def learn(chosen: Array, paid: float, q: Array) -> list[Array]:
        return [where(chosen, (1 - alpha) * q + alpha * (win if paid else -lose), (1 - fade) * q)]

    return Learner(reward, [[0, 0]], lambda q: q, learn)


def expectancy(reward: Array, w: Array, alpha: Array, c: Array) -> Learner:
    def learn(chosen: Array, paid: float, q: Array, trial: Array) -> list[Array]:
        return [q + alpha * chosen * (paid * (w if paid < 0 else 1 - w) - q), trial + 1]

    return Learner(reward, [[0] * 4, [1] * 4], lambda q, trial: q * (trial / 10) ** c, learn)


def tracing(prior: Array, learn: Array, guess: Array, slip: Array) -> Mass:
    """A hidden Markov chain by the forward algorithm, with one term for each student."""

    def logs(y: Array) -> Array:
        known, unknown = prior, 1 - prior
        for right in y.reshape(-1, STEPS).T:
            known, unknown = known * where(right, 1 - slip, slip), unknown * where(right, guess, 1 - guess)
            known, unknown = known + learn * unknown, (1 - learn) * unknown
        return log(known + unknown)

    def sampler(rng: Generator, size: int) -> Array:
        known = np.cumsum(rng.random((size // STEPS, STEPS)) < [prior] + [learn] * (STEPS - 1), axis=1) > 0
        return rng.random(size) < where(known, 1 - slip, guess).ravel()

    return Mass(logs, sampler)


def present_bias(
    wait: Array, gap: Array, soon: Array, late: Array, mu: Array, b: Array, d: Array, rho: Array
) -> Binomial:
    first = where(wait > 0, log(b) + wait * log(d), 0) + rho * log(soon)
    second = log(b) + (wait + gap) * log(d) + rho * log(late)
    return Binomial(
        1,
        logistic(
            mu
            * where(
                second > first,
                -exp(second) * expm1(first - second),
                where(first > -np.inf, exp(first) * expm1(second - first), 0),
            )
        ),
    )


def nested(t1: Array, t2: Array, t3: Array, car: Array, rail: Array, b: Array, lam: Array) -> Categorical:
    bus = (b * (t2 - t3) - rail) / lam
    transit = where(bus > 0, b * (t2 - t1), rail + b * (t3 - t1)) + lam * softplus(-abs(bus)) - car
    return Categorical([-softplus(transit), -softplus(-transit) - softplus(-bus), -softplus(-transit) - softplus(bus)])


def expo_power(p: Array, stake: Array, n: Array, a: Array, r: Array, noise: Array) -> Binomial:
    def worth(high: float, low: float) -> Array:
        """The log of |a| times the expected utility."""
        first, second = -a * (high * stake) ** (1 - r), -a * (low * stake) ** (1 - r)
        rest = logaddexp(log(p) + first, log1p(-p) + second)
        near = log(abs(p * expm1(first) + (1 - p) * expm1(second)))
        return where(abs(rest) < 1, near, maximum(rest, 0) + log1mexp(abs(rest)))

    return Binomial(n, logistic((worth(2, 1.6) - worth(3.85, 0.1)) / noise))


def dual_process(old: Array, r: Array, d: Array, c1: Array, c2: Array, c3: Array) -> Categorical:
    cuts, familiar = [c - d * old for c in (c1, c2, c3)], 1 - r * old
    inner = [where(low > 0, Phi(-low) - Phi(-high), Phi(high) - Phi(low)) for low, high in pairwise(cuts)]
    shares = [familiar * maximum(band, 0) for band in (Phi(cuts[0]), *inner)] + [r * old + familiar * Phi(-cuts[2])]
    return Categorical([where((c1 <= c2 + EDGE) & (c2 <= c3 + EDGE), log(share), np.nan) for share in shares])


def dipper(x: Array, dx: Array, n: Array, a: Array, p: Array, q: Array, z: Array) -> Binomial:
    low, high = (p * log(c) - logaddexp(q * log(c), log(z)) for c in (x, x + dx))
    return Binomial(
        n, Phi(a * exp(maximum(low, high)) * (expm1(minimum(high - low, 0)) - expm1(minimum(low - high, 0))) / sqrt(2))
    )


SET = "development"
PROBLEMS = [
    # Extremes
    Problem(
        "two-component-floods",  # Rossi, Fiorentino and Versace
        "y ~ custom(log(e1/s1 + e2/s2) - e1 - e2); e1 = exp(-(y - m1)/s1); e2 = exp(-(y - m2)/s2); s1 > 0; s2 > 0",
        two_gumbels,
        {"m1": Seen(200, 300), "s1": (30, 70), "m2": (0, 200), "s2": (120, 300)},
        sample(30, 120),
        step=1,
        spikes=True,
        # The narrow component then holds just the few smallest floods.
        spurious=lambda y, m1, s1, m2, s2: (
            logistic(np.sign(s2 - s1) * ((m1 - y) / s1 - (m2 - y) / s2 + log(s2 / s1))).sum() < 6
        ),
    ),
    Problem(
        "insurance-losses",  # Burr, type XII
        "y ~ custom(log(c) + log(k) - log(s) + (c - 1)*log(y/s) - (k + 1)*log(1 + (y/s)^c))",
        burr,
        {"c": (1.2, 4), "k": Log(0.5, 4), "s": Log(1e3, 5e4)},
        sample(25, 150),
        step=1,
    ),
    Problem(
        "tapered-moments",  # Kagan and Schoenberg, in units of the catalogue's threshold
        "y ~ custom(log(b/y + 1/corner) - b*log(y) + (1 - y)/corner); b > 0; corner > 0",
        tapered,
        {"b": (0.5, 0.8), "corner": Log(20, 5000)},
        sample(25, 200),
        step=0.01,
    ),
    Problem(
        "rainfall-durations",  # Koutsoyiannis, Kozonis and Manetas, with Gumbel's distribution
        "y ~ custom(-log(s) - z - exp(-z)); z = y/s - mu; s = sigma/(x + theta)^eta",
        rainfall,
        {"mu": (2.5, 4), "sigma": (4, 12), "theta": Log(0.03, 0.5), "eta": (0.6, 0.85)},
        ladder("x", 24, 12, 6, 2, 1, 0.5, 0.17, fewest=5, repeats=(8, 20)),
        step=0.01,
    ),
    Problem(
        "exponentiated-weibull",  # Floods, in Mudholkar and Hutson
        "y ~ custom(log(a) + log(k) - log(s) + (k - 1)*log(y/s) - u + (a - 1)*log(1 - exp(-u))); u = (y/s)^k",
        exponentiated,
        {"a": Log(0.7, 8), "k": (0.8, 3), "s": Log(100, 2000)},
        sample(25, 120),
        step=1,
    ),
    # Mixtures
    Problem(
        "two-regressions",  # De Veaux, with a common sd
        "y ~ mixture(w, normal(a1 + b1*x, s), normal(a2 + b2*x, s)); w in [0, 1]",
        lambda x, w, a1, b1, a2, b2, s: Mixture(w, Normal(a1 + b1 * x, s), Normal(a2 + b2 * x, s)),
        {
            "w": (0.25, 0.75),
            "a1": (1.7, 2.1),
            "b1": (-0.1, 0.2),
            "a2": (-0.2, 0.4),
            "b2": (0.7, 1.1),
            "s": Log(0.05, 0.25),
        },
        grid(1.3, 3.1, (30, 120)),
    ),
    Problem(
        "cure-fraction",  # Farewell, with 60 months of follow-up
        "y ~ custom(where(y < 60, log((1 - cure)*shape*h/y) - h, log(cure + (1 - cure)*exp(-h)))); "
        "h = (y/scale)^shape; cure in [0, 1]",
        cured,
        {"cure": (0.1, 0.6), "shape": (0.8, 2.2), "scale": Log(10, 60)},
        sample(30, 150),
        step=0.1,
    ),
    Problem(
        "p-values",  # The beta-uniform mixture of Pounds and Morris
        "y ~ mixture(w, uniform(0, 1), beta(a, 1)); w in [0, 1]",
        p_values,
        {"w": (0.3, 0.9), "a": (0.2, 0.7)},
        sample(40, 250),
        step=1e-9,
    ),
    Problem(
        "two-failure-modes",  # Kao
        "y ~ mixture(w, weibull(k1, s1), weibull(k2, s2)); w in [0, 1]",
        lambda w, k1, s1, k2, s2: Mixture(w, Weibull(k1, s1), Weibull(k2, s2)),
        {"w": (0.2, 0.6), "k1": (0.8, 2), "s1": Log(100, 600), "k2": (2.5, 6), "s2": (900, 2500)},
        sample(40, 200),
        step=0.1,
        spikes=True,
        spurious=lambda y, w: len(y) * min(w, 1 - w) < 6,
    ),
    # Learners
    Problem(
        "experience-weights",  # Camerer and Ho, as in den Ouden and others
        "levels arm = [1, 2]; state q[arm] = 0; state count[arm] = 1; y ~ categorical(softmax(beta*q)); "
        "after = rho*count[y] + 1; next q[y] = (phi*count[y]*q[y] + reward)/after; next count[y] = after; "
        "phi in [0, 1]; rho in [0, 1]; beta > 0",
        experience,
        {"phi": (0.3, 0.9), "rho": (0.1, 0.9), "beta": Log(1, 6)},
        bandit,
    ),
    Problem(
        "kalman-bandit",  # With the exploration bonus of Daw and others
        "levels arm = [1, 2]; state q[arm] = 0.5; state v[arm] = 0.25; "
        "y ~ categorical(softmax(beta*q + bonus*sqrt(v))); k = v[y]/(v[y] + 0.25); "
        "next q[y] = q[y] + k*(reward - q[y]); next v = v + drift; next v[y] = (1 - k)*v[y] + drift; drift > 0",
        kalman,
        {"drift": Log(0.002, 0.1), "beta": Log(1.5, 10), "bonus": (-1, 3)},
        bandit,
    ),
    Problem(
        "differential-forgetting",  # Ito and Doya
        "levels arm = [1, 2]; state q[arm] = 0; y ~ categorical(softmax(q)); next q = (1 - fade)*q; "
        "next q[y] = (1 - alpha)*q[y] + alpha*where(reward > 0, win, -lose); alpha in [0, 1]; fade in [0, 1]",
        forgetful,
        {"alpha": (0.15, 0.7), "fade": Log(0.03, 0.5), "win": (1, 4), "lose": (0, 2)},
        bandit,
    ),
    Problem(
        "expectancy-valence",  # Busemeyer and Stout, on net outcomes
        "levels y = [1, 2, 3, 4]; state q[y] = 0; state trial = 1; y ~ categorical(softmax((trial/10)^c*q)); "
        "next q[y] = q[y] + alpha*(reward*where(reward < 0, w, 1 - w) - q[y]); next trial = trial + 1; "
        "w in [0, 1]; alpha in [0, 1]; c in [-5, 5]",
        expectancy,
        {"w": (0.15, 0.7), "alpha": Log(0.05, 0.6), "c": (0, 1.3)},
        decks,
    ),
    Problem(
        "knowledge-tracing",  # Corbett and Anderson
        "state known = prior; reset student; y ~ bernoulli(p); p = known*(1 - slip) + (1 - known)*guess; "
        "after = where(y == 1, known*(1 - slip)/p, known*slip/(1 - p)); next known = after + (1 - after)*learn; "
        "prior in [0, 1]; learn in [0, 1]; guess in [0, 1]; slip in [0, 1]",
        tracing,
        {"prior": (0.1, 0.6), "learn": (0.05, 0.4), "guess": (0.1, 0.35), "slip": (0.03, 0.2)},
        students,
    ),
    # Gambling and choice
    Problem(
        "present-bias",  # Laibson, with power utility
        "y ~ bernoulli(logistic(mu*(b*d^(wait + gap)*late^rho - where(wait > 0, b, 1)*d^wait*soon^rho))); b > 0; d > 0",
        present_bias,
        {"mu": Log(0.3, 2), "b": (0.65, 1), "d": (0.94, 0.995), "rho": (0.6, 1)},
        dated_sums,
    ),
    Problem(
        "ambiguity",  # Levy and others, against an even chance of 5
        "y ~ bernoulli(1/(1 + exp(mu*(0.5*5^rho - (p - b*hidden/2)*prize^rho))))",
        lambda p, hidden, prize, mu, b, rho: Binomial(
            1, logistic(mu * 5**rho * ((p - b * hidden / 2) * (prize / 5) ** rho - 0.5))
        ),
        {"mu": Log(0.5, 4), "b": (0, 1), "rho": (0.35, 1)},
        urns,
    ),
    Problem(
        "nested-logit",  # McFadden: the car against a nest of bus and rail
        "levels y = [1, 2, 3]; y ~ categorical(1 - transit, transit*e2/(e2 + e3), transit*e3/(e2 + e3)); "
        "e2 = exp(b*t2/lam); e3 = exp((rail + b*t3)/lam); transit = logistic(lam*log(e2 + e3) - car - b*t1)",
        nested,
        {"car": (0, 1.2), "rail": (-0.5, 0.5), "b": (-0.08, -0.02), "lam": (0.25, 1)},
        journeys,
    ),
    Problem(
        "expo-power",  # Safe choices in Holt and Laury
        "y ~ binomial(n, 1/(1 + (risky/safe)^(1/noise))); u = (1 - exp(-a*(stake*[2, 1.6, 3.85, 0.1])^(1 - r)))/a; "
        "safe = p*u[1] + (1 - p)*u[2]; risky = p*u[3] + (1 - p)*u[4]",
        expo_power,
        {"a": Log(0.005, 0.06), "r": (0.1, 0.5), "noise": (0.07, 0.25)},
        trials(price_lists, 5, 20, 50),
        singular=lambda a: abs(a) < 1e-5,
    ),
    # Psychophysics, memory and response times
    Problem(
        "dual-process",  # Ratings of confidence, in Yonelinas
        "levels y = [1, 2, 3, 4]; y ~ categorical(bands((1 - r*old)*Phi([c1, c2, c3] - d*old))); r in [0, 1]",
        dual_process,
        {"r": (0.05, 0.5), "d": (0.4, 1.6), "c1": (-0.6, 0), "c2": (0.3, 0.8), "c3": (1.1, 1.9)},
        ladder("old", 0, 1, fewest=2, repeats=(30, 120)),
    ),
    Problem(
        "contrast-dipper",  # The transducer of Legge and Foley
        "y ~ binomial(n, Phi(a*((x + dx)^p/((x + dx)^q + z) - x^p/(x^q + z))/sqrt(2))); z > 0",
        dipper,
        {"a": (3, 7), "p": (2.3, 2.6), "q": (1.9, 2.1), "z": Log(1, 8)},
        trials(pedestals, 20, 40, 80),
    ),
    Problem(
        "memory-slots",  # Change detection, in Rouder and others
        "y ~ binomial(n, change*d + (1 - d)*g); d = attend*min(1, k/size); attend in [0, 1]; g in [0, 1]",
        lambda size, change, n, k, attend, g: Binomial(n, g + attend * minimum(k, size) / size * (change - g)),
        {"k": (1.5, 5), "attend": (0.75, 1), "g": (0.3, 0.7)},
        trials(displays, 20, 30, 60),
        kinks=True,
    ),
    Problem(
        "serial-dependence",  # The derivative of a Gaussian in Fischer and Whitney, in degrees
        "y ~ normal(bias + a*w*sqrt(2*exp(1))*x*exp(-(w*x)^2), sd)",
        lambda x, bias, a, w, sd: Normal(bias + np.sqrt(2) * a * w * x * exp(0.5 - (w * x) ** 2), sd),
        {"bias": (-1, 1), "a": (2, 8), "w": Log(0.015, 0.05), "sd": (4, 9)},
        grid(-90, 90, (60, 250)),
    ),
    Problem(
        "drift-diffusion",  # Ratcliff, without variability between trials
        "(y, upper) ~ wiener(a, v, t0, w); t0 > 0",
        diffusion,
        {"a": (0.8, 2.2), "v": (0.2, 2.5), "t0": Seen(0.2, 0.45), "w": (0.35, 0.65)},
        lambda rng: {"upper": sample(25, 150)(rng)["y"]},
        step=0.001,
    ),
]
