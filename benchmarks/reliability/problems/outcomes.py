"""Models of lifetimes, counts, learning, choice, perception and memory."""

import numpy as np
from numpy.random import Generator

from ..designs import dilutions, grid, journeys, sample, times, trials
from ..distributions import (
    EDGE,
    Binomial,
    Categorical,
    Curve,
    Density,
    Learner,
    LogNormal,
    Mass,
    Mixture,
    NegativeBinomial,
    Normal,
    Poisson,
    Wald,
)
from ..maths import (
    Array,
    Phi,
    exp,
    expm1,
    exprel,
    lgamma,
    log,
    log1mexp,
    log1p,
    log_Phi,
    logaddexp,
    logistic,
    maximum,
    minimum,
    tanh,
    where,
)
from ..problem import Design, Log, Problem, Seen
from .applied import ladder, life_table, record, softplus
from .behaviour import bandit, lotteries, offers


def crossed(first: Design, name: str, *values: float) -> Design:
    """Repeats a design at each of the values."""

    def design(rng: Generator) -> dict[str, Array]:
        ((key, column),) = first(rng).items()
        return {key: np.tile(column, len(values)), name: np.repeat(values, len(column))}

    return design


def litters(rng: Generator) -> dict[str, Array]:
    x = np.repeat([0, 25, 50, 100, 200][: rng.integers(4, 6)], rng.integers(5, 15))
    return {"x": x, "n": rng.integers(5, 15, len(x))}


def shocks(rng: Generator) -> dict[str, Array]:
    """Partial reinforcement, then extinction."""
    return {"shock": np.append(rng.random(rng.integers(12, 40)) < 0.6, np.zeros(rng.integers(0, 20)))}


def stems(k: Array, s: Array) -> Density:
    edge = k * (log(10) - log(s))
    return Density(
        lambda y: log(k) - log(y) + edge + k * log(y / 10) - exp(edge) * expm1(k * log(y / 10)),
        lambda rng, size: s * (exp(edge) + rng.exponential(size=size)) ** (1 / k),
    )


def stacy(k: Array, p: Array, s: Array) -> Density:
    return Density(
        lambda y: log(p) - log(y) + k * (z := p * (log(y) - log(s))) - exp(z) - lgamma(k),
        lambda rng, size: s * rng.gamma(k, size=size) ** (1 / p),
    )


def bathtub(k1: Array, s1: Array, k2: Array, s2: Array) -> Density:
    def logs(y: Array) -> Array:
        first, second = k1 * (log(y) - log(s1)), k2 * (log(y) - log(s2))
        return logaddexp(log(k1) + first, log(k2) + second) - log(y) - exp(first) - exp(second)

    return Density(logs, lambda rng, size: maximum(minimum(s1 * rng.weibull(k1, size), s2 * rng.weibull(k2, size)), 1))


def logistic_floods(m: Array, a: Array, k: Array) -> Density:
    return Density(
        lambda y: k * (z := -log1p(-k * (y - m) / a) / k) - softplus(z) - softplus(-z) - log(a),
        lambda rng, size: m - a * np.expm1(-k * rng.logistic(size=size)) / k,
    )


def widening(year: Array, a: Array, b: Array, c: Array, d: Array) -> Density:
    mode, scale = a + b * year, c + d * year
    return Density(
        lambda y: (z := (mode - y) * exp(-scale)) - exp(z) - scale, lambda rng, size: rng.gumbel(mode, exp(scale))
    )


def abundances(mu: Array, k: Array) -> Mass:
    counts = NegativeBinomial(mu, k)
    return Mass(
        lambda y: counts.logpdf(y) - log1mexp(k * log1p(mu / k)),
        lambda rng, size: (drawn := counts.draw(rng, 50 * size))[drawn > 0][:size],
    )


def inflated(x: Array, g0: Array, g1: Array, a: Array, b: Array) -> Mass:
    odds, counts = g0 + g1 * x, Poisson(exp(a + b * x))
    return Mass(
        lambda y: where(y > 0, kept := counts.logpdf(y) - softplus(odds), logaddexp(kept, -softplus(-odds))),
        lambda rng, size: counts.draw(rng, size) * (rng.random(size) > logistic(odds)),
    )


def malformed(x: Array, n: Array, a: Array, b: Array, phi: Array) -> Mass:
    """The beta-binomial as an urn, one draw at a time."""
    p, q = logistic(a + b * x), logistic(-a - b * x)

    def logs(y: Array) -> Array:
        total = lgamma(n + 1) - lgamma(y + 1) - lgamma(n - y + 1)
        for j in range(int(n.max())):
            total = total + where(j < y, log(p + j / phi), 0) + where(j < n - y, log(q + j / phi), 0)
            total = total - where(j < n, log1p(j / phi), 0)
        return where(phi > 0, total, np.nan)

    return Mass(logs, lambda rng, size: rng.binomial(n.astype(int), rng.beta(p * phi, q * phi)))


def cohorts(w1: Array, w2: Array, first: Array, growth: Array, r: Array, s: Array) -> Density:
    weights, means = [w1, w2, maximum(1 - w1 - w2, 0)], [first, first + growth, first + growth * (1 + r)]

    def logs(y: Array) -> Array:
        total = sum(w * exp(Normal(m, s).logpdf(y)) for w, m in zip(weights, means, strict=True))
        return where(w1 + w2 <= 1 + EDGE, log(total), np.nan)

    return Density(logs, lambda rng, size: rng.normal(rng.choice(means, size, p=weights), s))


def fictive(reward: Array, alpha: Array, other: Array, beta: Array, bias: Array) -> Learner:
    """Values are measured from their first, here and in `optimist`."""

    def learn(chosen: Array, paid: float, q: Array) -> list[Array]:
        return [q + where(chosen, alpha * (paid - 0.5 - q), other * (0.5 - paid - q))]

    return Learner(reward, [[0, 0]], lambda q: beta * q + bias * np.array([1, 0]), learn)


def optimist(reward: Array, q0: Array, alpha: Array, beta: Array, lapse: Array) -> Learner:
    return Learner(
        reward,
        [[0, 0]],
        lambda q: log(lapse / 2 + (1 - lapse) * logistic(beta * (q - q[..., ::-1]))),
        lambda chosen, paid, q: [q + alpha * chosen * (paid - q0 - q)],
    )


def kernel(reward: Array, alpha: Array, beta: Array, eta: Array, habit: Array) -> Learner:
    def learn(chosen: Array, paid: float, q: Array, k: Array) -> list[Array]:
        return [q + alpha * chosen * (paid - 0.5 - q), k + eta * (chosen - k)]

    return Learner(reward, [[0, 0], [0, 0]], lambda q, k: beta * q + habit * k, learn)


def actor_critic(reward: Array, critic: Array, actor: Array, decay: Array) -> Learner:
    def learn(chosen: Array, paid: float, h: Array, v: Array) -> list[Array]:
        return [(1 - decay) * h + actor * chosen * (paid - v), v + critic * (paid - v)]

    return Learner(reward, [[0, 0], [0, 0]], lambda h, v: h, learn)


def reversal(reward: Array, p: Array, h: Array, beta: Array) -> Learner:
    """The state is the log odds that each arm is the better."""

    def learn(chosen: Array, paid: float, odds: Array) -> list[Array]:
        z = odds + (2 * chosen - 1) * (2 * paid - 1) * log1p((2 * p - 1) / (1 - p))
        lead, far = (1 - 2 * h) * tanh(z / 2), log(h + (1 - 2 * h) * logistic(z))
        return [where(abs(lead) < 0.5, log1p(lead) - log1p(-lead), far - far[..., ::-1])]

    return Learner(reward, [[0, 0]], lambda odds: beta * tanh(odds / 2) / 2, learn)


def conditioning(shock: Array, up: Array, down: Array, base: Array, gain: Array, sd: Array) -> Normal:
    values = [0 * up]
    for given in shock[:-1]:
        values.append(values[-1] + (up if given else down) * (given - values[-1]))
    return Normal(base + gain * np.hstack(values), sd)


def regret(t1: Array, t2: Array, t3: Array, car: Array, b: Array, mu: Array) -> Categorical:
    def felt(longer: Array) -> Array:
        z = b * longer / mu
        return maximum(b * longer, 0) + mu * log1p(expm1(-abs(z)) / 2)

    u = [car - felt(t2 - t1) - felt(t3 - t1), -felt(t1 - t2) - felt(t3 - t2), -felt(t1 - t3) - felt(t2 - t3)]
    return Categorical([-softplus(logaddexp(u[i - 1] - u[i], u[i - 2] - u[i])) for i in range(3)])


def giving(x: Array, a: Array, rho: Array, sd: Array) -> Density:
    kept = Normal(share := logistic((log(a) - log1p(-a) + rho * log(x)) / (1 - rho)), sd)
    return Density(
        lambda y: where(y <= 0, log_Phi(-share / sd), where(y >= 1, log_Phi((share - 1) / sd), kept.logpdf(y))),
        lambda rng, size: np.clip(kept.draw(rng, size), 0, 1),
    )


def disappointment(p: Array, prize: Array, sure: Array, mu: Array, a: Array, b: Array) -> Binomial:
    up, down = exp(-a * sure) * (prize - sure) * exprel(-a * (prize - sure)), sure * exprel(-a * sure)
    return Binomial(1, logistic(mu * (p * up - (1 - p) * (1 + b) * down) / (p + (1 - p) * (1 + b))))


def sources(source: Array, d1: Array, d2: Array, d: Array, g: Array, b: Array) -> Categorical:
    seen = where(source == 1, d1, where(source == 2, d2, 0))
    guessed = seen * (1 - d) + (1 - seen) * b
    shares = [seen * d * (source == 1) + guessed * g, seen * d * (source == 2) + guessed * (1 - g)]
    return Categorical([*map(log, shares), log1p(-seen) + log1p(-b)])


def activation(t: Array, lag: Array, n: Array, d: Array, tau: Array, s: Array) -> Binomial:
    first, second, third = (-d * log(t + j * lag) for j in range(3))
    return Binomial(n, logistic((logaddexp(first, logaddexp(second, third)) - tau) / s))


def race(correct: Array, m1: Array, m2: Array, s: Array, t0: Array) -> Density:
    def sampler(rng: Generator, size: int) -> Array:
        right, wrong = rng.lognormal(m1, s, size), rng.lognormal(m2, s, size)
        return {"y": t0 + minimum(right, wrong), "correct": 1.0 * (right < wrong)}

    winner, loser = where(correct, m1, m2), where(correct, m2, m1)
    return Density(lambda y: LogNormal(winner, s, t0).logpdf(y) + log_Phi((loser - log(y - t0)) / s), sampler)


def distracted(lapse: Array, v: Array, a: Array, t0: Array) -> Mixture:
    flat = Density(lambda y: where(y <= 3, -log(3), -np.inf), lambda rng, size: rng.uniform(0, 3, size))
    wald = Wald(v, a, t0)
    return Mixture(lapse, flat, Density(lambda y: where(y > t0, wald.logpdf(y), -np.inf), wald.draw))


SET = "development"
PROBLEMS = [
    # Extremes and lifetimes
    Problem(
        "stem-diameters",
        "y ~ truncated(weibull(k, s), lo=10)",
        stems,
        {"k": Log(0.6, 2.5), "s": Log(5, 30)},
        sample(20, 150),
        step=0.1,
    ),
    Problem(
        "frailty",
        "y ~ poisson(exposure*a*exp(b*age)/(1 + s*a/b*(exp(b*age) - 1)))",
        lambda age, exposure, a, b, s: Poisson(exposure * a / (exp(-b * age) + s * a * age * exprel(-b * age))),
        {"a": Log(1e-5, 6e-5), "b": (0.09, 0.115), "s": (0.05, 0.3)},
        life_table,
        singular=lambda b: abs(b) < 1e-6,
    ),
    Problem(
        "generalised-gamma",
        "y ~ custom(log(p) - log(y) + k*p*log(y/s) - (y/s)^p - lgamma(k)); k > 0",
        stacy,
        {"k": Log(0.7, 5), "p": (0.8, 2.5), "s": Log(50, 1000)},
        sample(25, 150),
        step=0.1,
    ),
    Problem(
        "competing-risks",
        "y ~ custom(log((k1*h1 + k2*h2)/y) - h1 - h2); h1 = (y/s1)^k1; h2 = (y/s2)^k2; k1 > 0; k2 > 0",
        bathtub,
        {"k1": (0.5, 1.1), "s1": Log(1000, 6000), "k2": (2.5, 6), "s2": (800, 2000)},
        sample(30, 150),
        step=1,
        spikes=True,
        # The steeper hazard then accounts for just the few longest lives.
        spurious=lambda y, k1, s1, k2, s2: (
            logistic(np.sign(k1 - k2) * (log(k1 / k2) + k1 * log(y / s1) - k2 * log(y / s2))).sum() < 6
        ),
    ),
    Problem(
        "logistic-floods",
        "y ~ custom(-log(a) - (1 - k)*z - 2*log(1 + exp(-z))); z = -log(1 - k*(y - m)/a)/k",
        logistic_floods,
        {"m": Seen(150, 400), "a": (15, 50), "k": (-0.4, 0.1)},
        sample(15, 80),
        step=0.1,
        spikes=True,
        singular=lambda k: abs(k) < 1e-4,
    ),
    Problem(
        "widening-maxima",
        "y ~ custom(-log(s) - z - exp(-z)); z = (y - a - b*year)/s; s = exp(c + d*year)",
        widening,
        {"a": (-20, -10), "b": (0.02, 0.03), "c": (-10.5, -10), "d": (0.005, 0.0055)},
        record,
        step=0.1,
    ),
    # Mixtures and counts
    Problem(
        "species-abundances",
        "y ~ truncated(negbinomial(mu, k), lo=1)",
        abundances,
        {"mu": Log(1, 20), "k": Log(0.1, 2)},
        sample(20, 150),
    ),
    Problem(
        "inflated-regression",
        "y ~ mixture(logistic(g0 + g1*x), poisson(0), poisson(exp(a + b*x)))",
        inflated,
        {"g0": (-2, 0.5), "g1": (-0.3, 0.2), "a": (0, 1.2), "b": (-0.1, 0.2)},
        grid(0, 10, (30, 120)),
    ),
    Problem(
        "litter-effects",
        "y ~ betabinomial(n, logistic(a + b*x), phi)",
        malformed,
        {"a": (-3.5, -1.5), "b": (0.005, 0.03), "phi": Log(2, 50)},
        litters,
    ),
    Problem(
        "site-occupancy",
        "y ~ mixture(psi, binomial(n, logistic(a + b*x)), binomial(n, 0)); psi in [0, 1]",
        lambda x, n, psi, a, b: Mixture(psi, Binomial(n, logistic(a + b * x)), Binomial(n, 0 * x)),
        {"psi": (0.3, 0.9), "a": (-2, 0.5), "b": (-1, 1)},
        trials(grid(-2, 2, (25, 100)), 2, 3, 5),
    ),
    Problem(
        "contaminated-line",
        "y ~ mixture(w, normal(a + b*x, s1), normal(a + b*x, s2)); w in [0, 1]",
        lambda x, w, a, b, s1, s2: Mixture(w, Normal(a + b * x, s1), Normal(a + b * x, s2)),
        {"w": (0.65, 0.95), "a": (0, 20), "b": (0.2, 2), "s1": (1, 3), "s2": (5, 15)},
        grid(0, 50, (25, 120)),
        spikes=True,
        spurious=lambda y, w, s1, s2: len(y) * (w if s1 < s2 else 1 - w) < 6,
    ),
    Problem(
        "length-cohorts",
        "y ~ mixture(w1, w2, normal(first, s), normal(first + growth, s), normal(first + growth + r*growth, s)); "
        "w1 in [0, 1]; w2 in [0, 1]",
        cohorts,
        {
            "w1": (0.3, 0.55),
            "w2": (0.2, 0.35),
            "first": Seen(10, 20),
            "growth": (6, 12),
            "r": (0.5, 0.9),
            "s": (1, 2.5),
        },
        sample(60, 250),
        step=0.1,
    ),
    # Learners
    Problem(
        "fictive-updates",
        "levels arm = [1, 2]; state q[arm] = 0.5; y ~ categorical(softmax(beta*q + [bias, 0])); "
        "next q = q + other*(1 - reward - q); next q[y] = q[y] + alpha*(reward - q[y]); "
        "alpha in [0, 1]; other in [0, 1]",
        fictive,
        {"alpha": Log(0.08, 0.7), "other": Log(0.02, 0.4), "beta": Log(1, 8), "bias": (-0.5, 0.5)},
        bandit,
    ),
    Problem(
        "optimistic-start",
        "levels arm = [1, 2]; state q[arm] = q0; y ~ categorical(lapse/2 + (1 - lapse)*softmax(beta*q)); "
        "next q[y] = q[y] + alpha*(reward - q[y]); q0 in [0, 1]; alpha in [0, 1]; lapse in [0, 1]; beta > 0",
        optimist,
        {"q0": (0.2, 1), "alpha": Log(0.05, 0.6), "beta": Log(3, 15), "lapse": (0.02, 0.25)},
        bandit,
    ),
    Problem(
        "choice-kernel",
        "levels arm = [1, 2]; state q[arm] = 0.5; state k[arm] = 0; y ~ categorical(softmax(beta*q + habit*k)); "
        "next q[y] = q[y] + alpha*(reward - q[y]); next k = (1 - eta)*k; next k[y] = k[y] + eta*(1 - k[y]); "
        "alpha in [0, 1]; eta in [0, 1]; beta > 0",
        kernel,
        {"alpha": Log(0.1, 0.7), "beta": Log(1.5, 8), "eta": Log(0.05, 0.7), "habit": (0, 2)},
        bandit,
    ),
    Problem(
        "actor-critic",
        "levels arm = [1, 2]; state h[arm] = 0; state v = 0; y ~ categorical(softmax(h)); e = reward - v; "
        "next v = v + critic*e; next h = (1 - decay)*h; next h[y] = (1 - decay)*h[y] + actor*e; "
        "critic in [0, 1]; decay in [0, 1]",
        actor_critic,
        {"critic": Log(0.03, 0.5), "actor": Log(0.3, 2), "decay": Log(0.02, 0.4)},
        bandit,
    ),
    Problem(
        "hidden-reversals",
        "levels y = [1, 2]; state b = 0.5; y ~ categorical(softmax(beta*[b, 1 - b])); "
        "like = where((y == 1) == (reward > 0), p, 1 - p); post = b*like/(b*like + (1 - b)*(1 - like)); "
        "next b = (1 - h)*post + h*(1 - post); p in [0.5, 1]; h in [0, 0.5]; beta > 0",
        reversal,
        {"p": (0.6, 0.9), "h": Log(0.02, 0.3), "beta": Log(1, 6)},
        bandit,
    ),
    Problem(
        "fear-extinction",
        "state v = 0; y ~ normal(base + gain*v, sd); next v = v + where(shock > 0, up, down)*(shock - v); "
        "up in [0, 1]; down in [0, 1]",
        conditioning,
        {"up": Log(0.08, 0.6), "down": Log(0.03, 0.3), "base": (0.1, 0.5), "gain": (0.3, 1), "sd": (0.08, 0.25)},
        shocks,
    ),
    # Gambling and choice
    Problem(
        "random-regret",
        "levels y = [1, 2, 3]; y ~ categorical(softmax([car, 0, 0] - mu*(r1 + r2))); own = [t1, t2, t3]; "
        "r1 = log(1 + exp(b*([t2, t3, t1] - own)/mu)); r2 = log(1 + exp(b*([t3, t1, t2] - own)/mu)); mu > 0",
        regret,
        {"car": (0, 1), "b": (-0.08, -0.02), "mu": Log(0.2, 3)},
        journeys,
        singular=lambda mu: mu < 1e-5,
    ),
    Problem(
        "dictator-shares",
        "y ~ censored(normal(g/(x^(rho/(rho - 1)) + g), sd), left=y <= 0, right=y >= 1); "
        "g = (a/(1 - a))^(1/(1 - rho)); a in [0, 1]; rho < 1",
        giving,
        {"a": (0.5, 0.85), "rho": (-2, 0.6), "sd": (0.05, 0.2)},
        ladder("x", 1, 0.5, 2, 0.33, 3, 0.25, 4, fewest=5, repeats=(3, 7)),
        step=0.01,
    ),
    Problem(
        "time-sensitivity",
        "y ~ bernoulli(lapse/2 + (1 - lapse)*logistic(beta*(100*exp(-(k*delay)^s) - now))); "
        "k > 0; s > 0; lapse in [0, 1]",
        lambda delay, now, k, s, beta, lapse: Binomial(
            1, lapse / 2 + (1 - lapse) * logistic(beta * (100 * exp(-((k * delay) ** s)) - now))
        ),
        {"k": Log(0.002, 0.05), "s": (0.3, 1.1), "beta": Log(0.05, 0.3), "lapse": (0, 0.15)},
        offers,
    ),
    Problem(
        "purchase-demand",
        "y ~ q0*10^(k*(exp(-alpha*q0*x) - 1))",
        lambda x, q0, k, alpha: Curve(q0 * exp(log(10) * k * expm1(-alpha * q0 * x))),
        {"q0": (5, 25), "k": (1.5, 4), "alpha": Log(0.001, 0.02)},
        ladder("x", 0, 0.1, 0.25, 0.5, 1, 1.5, 2, 3, 4, 5, 6, 8, 10, 15, 20, fewest=9),
    ),
    Problem(
        "effort-costs",
        "y ~ binomial(n, logistic(bias + beta*(pay - k*x^p)))",
        lambda x, pay, n, bias, beta, k, p: Binomial(n, logistic(bias + beta * (pay - k * x**p))),
        {"bias": (-1, 1), "beta": Log(0.25, 1.2), "k": (6, 20), "p": (1, 3)},
        trials(crossed(ladder("x", 0.16, 0.32, 0.48, 0.64, 0.8, 0.96, fewest=4), "pay", 1, 3, 6, 9, 12), 3, 5, 8),
    ),
    Problem(
        "disappointment",
        "y ~ bernoulli(logistic(mu*(p/(1 + (1 - p)*b)*(1 - exp(-a*prize))/a - (1 - exp(-a*sure))/a))); b > -1",
        disappointment,
        {"mu": Log(0.1, 0.6), "a": (-0.005, 0.03), "b": (-0.2, 1.5)},
        lotteries,
        singular=lambda a: abs(a) < 1e-5,
    ),
    # Psychophysics
    Problem(
        "equivalent-noise",
        "y ~ lognormal(log(sqrt((internal^2 + x^2)/samples)), s)",
        lambda x, internal, samples, s: LogNormal(log((internal**2 + x**2) / samples) / 2, s),
        {"internal": Log(1, 12), "samples": Log(2, 30), "s": (0.1, 0.35)},
        ladder("x", 0, 1, 2, 4, 8, 16, 32, fewest=5, repeats=(1, 3)),
        step=0.01,
    ),
    Problem(
        "contrast-sensitivity",
        "y ~ peak - where(x < best, min(fall, drop), fall); fall = log10(2)*(2*log(x/best)/(width*log(2)))^2; drop > 0",
        lambda x, peak, best, width, drop: Curve(
            peak - minimum(4 * (log(x / best) / width) ** 2 / log(2) / log(10), where(x < best, drop, np.inf))
        ),
        {"peak": (1.6, 2.4), "best": Log(1.5, 5), "width": (2, 4), "drop": (0.15, 0.7)},
        ladder("x", 0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 18, fewest=9, repeats=(1, 2)),
        kinks=True,
    ),
    Problem(
        "dark-adaptation",
        "y ~ cone + a*exp(-t/tau) - slope*max(t - knee, 0)",
        lambda t, cone, a, tau, slope, knee: Curve(cone + a * exp(-t / tau) - slope * maximum(t - knee, 0)),
        {"cone": (-2.5, -1.5), "a": (1, 2.5), "tau": Log(0.8, 4), "slope": (0.12, 0.28), "knee": (7, 16)},
        times(15, 30, rows=(18, 45)),
        kinks=True,
    ),
    Problem(
        "ventriloquism",
        "y ~ normal(w*x*common/(common + (1 - prior)/80), sd); common = prior*exp(-x^2/(2*s^2))/(s*sqrt(2*pi)); "
        "prior in [0, 1]; s > 0",
        lambda x, w, prior, s, sd: Normal(
            w * x * logistic(log(80 * prior) - log1p(-prior) + Normal(0, s).logpdf(x)), sd
        ),
        {"w": (0.5, 0.95), "prior": (0.2, 0.8), "s": (5, 14), "sd": (2, 6)},
        ladder("x", 0, -5, 5, -10, 10, -15, 15, -20, 20, -30, 30, fewest=7, repeats=(4, 15)),
    ),
    Problem(
        "notched-noise",
        "y ~ k + 10*log10((1 - r)*(2 + p*x)*exp(-p*x)/p + r*(0.8 - x)); r in [0, 1]",
        lambda x, k, p, r: Curve(k + 10 / log(10) * log((1 - r) * (2 / p + x) * exp(-p * x) + r * (0.8 - x))),
        {"k": (65, 80), "p": (15, 35), "r": Log(1e-6, 1e-3)},
        ladder("x", 0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, fewest=5, repeats=(2, 3)),
    ),
    Problem(
        "contrast-gain",
        "y ~ binomial(n, Phi(dmax*c^h/(c^h + c50^h)/sqrt(2))); c = x*where(cued, gain, 1); c50 > 0; gain > 0",
        lambda x, cued, n, dmax, c50, h, gain: Binomial(
            n, Phi(dmax * logistic(h * (log(x * where(cued, gain, 1)) - log(c50))) / np.sqrt(2))
        ),
        {"dmax": (1.5, 3.5), "c50": Log(4, 25), "h": (1.2, 3.5), "gain": (1, 2)},
        trials(crossed(dilutions(25, 90, zero=0), "cued", 0, 1), 10, 20, 40),
    ),
    # Memory and response times
    Problem(
        "source-monitoring",
        "levels y = [1, 2, 3]; seen = where(source == 1, d1, where(source == 2, d2, 0)); "
        "y ~ categorical(seen*(d*(source == 1) + (1 - d)*g) + (1 - seen)*b*g, "
        "seen*(d*(source == 2) + (1 - d)*(1 - g)) + (1 - seen)*b*(1 - g), (1 - seen)*(1 - b)); "
        "d1 in [0, 1]; d2 in [0, 1]; d in [0, 1]; g in [0, 1]; b in [0, 1]",
        sources,
        {"d1": (0.4, 0.9), "d2": (0.3, 0.9), "d": (0.1, 0.9), "g": (0.3, 0.7), "b": (0.05, 0.4)},
        ladder("source", 1, 2, 3, fewest=3, repeats=(16, 64)),
    ),
    Problem(
        "base-level-activation",
        "y ~ binomial(n, 1/(1 + exp((tau - log(t^-d + (t + lag)^-d + (t + 2*lag)^-d))/s)))",
        activation,
        {"d": (0.35, 0.65), "tau": (-1.5, -0.4), "s": (0.2, 0.5)},
        trials(crossed(ladder("t", 2, 8, 32, 64, 128, 512, fewest=4), "lag", 1, 10, 60), 12, 30, 100),
        singular=lambda s: abs(s) < 1e-5,
    ),
    Problem(
        "serial-position",
        "y ~ binomial(n, 1 - (1 - middle)*(1 - a*exp(-b*(x - 1)))*(1 - c*exp(-d*(15 - x))))",
        lambda x, n, middle, a, b, c, d: Binomial(
            n, 1 - (1 - middle) * (1 - a * exp(b * (1 - x))) * (1 - c * exp(d * (x - 15)))
        ),
        {"middle": (0.1, 0.4), "a": (0.15, 0.5), "b": Log(0.3, 1.2), "c": (0.6, 0.95), "d": Log(0.2, 0.7)},
        trials(ladder("x", *range(1, 16), fewest=15), 20, 40, 120),
    ),
    Problem(
        "lognormal-race",
        "y ~ custom(-log(s*(y - t0)*sqrt(2*pi)) - won^2/2 + log(Phi(-lost))); "
        "won = (log(y - t0) - where(correct, m1, m2))/s; lost = (log(y - t0) - where(correct, m2, m1))/s; t0 > 0",
        race,
        {"m1": (-1.4, -0.8), "m2": (-0.7, 0), "s": (0.35, 0.8), "t0": Seen(0.15, 0.35)},
        lambda rng: {"correct": sample(30, 150)(rng)["y"]},
        step=0.001,
        spikes=True,
    ),
    Problem(
        "chronometric",
        "y ~ t0 + where(x > 0, a/(k*x)*tanh(a*k*x), a^2)",
        lambda x, t0, a, k: Curve(t0 + a**2 * where(x > 0, tanh(a * k * x) / (a * k * x), 1)),
        {"t0": (0.25, 0.45), "a": (0.55, 1), "k": Log(5, 30)},
        ladder("x", 0, 0.016, 0.032, 0.064, 0.128, 0.256, 0.512, fewest=6, repeats=(1, 3)),
        step=0.001,
        singular=lambda a, k: abs(a * k) < 1e-3,
    ),
    Problem(
        "distracted-responses",
        "y ~ mixture(lapse, uniform(0, 3), wald(v, a, t0)); lapse in [0, 1]; v > 0",
        distracted,
        {"lapse": (0.01, 0.12), "v": (2, 5), "a": (0.6, 1.5), "t0": Seen(0.12, 0.3)},
        sample(40, 200),
        step=0.001,
        spikes=True,
        spurious=lambda y, lapse: len(y) * (1 - lapse) < 6,
    ),
]
