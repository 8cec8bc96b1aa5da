"""Published models of learning, choice, perception, memory, timing, movement and tuning, written without fitting."""

import numpy as np
from numpy.random import Generator

from ..designs import dilutions, grid, nyquist, sample, trials
from ..distributions import (
    Binomial,
    Categorical,
    Curve,
    Density,
    Gamma,
    Learner,
    LogNormal,
    Mass,
    Mixture,
    NegativeBinomial,
    Normal,
    Poisson,
    diffusion,
)
from ..maths import Array, Phi, cos, exp, expm1, exprel, log, log1p, logistic, maximum, minimum, pi, where
from ..problem import Design, Log, Problem, Seen
from .applied import ladder
from .behaviour import bandit, lotteries
from .outcomes import crossed


def go_cues(rng: Generator) -> dict[str, Array]:
    """Go to win, go to avoid, wait to win and wait to avoid. `valid` is whether the feedback follows the rule."""
    cue = rng.permutation(np.repeat([1, 2, 3, 4], rng.choice([20, 30, 45])))
    return {"cue": cue, "reward": rng.random(len(cue)) < 0.8}


def repetitions(rng: Generator) -> dict[str, Array]:
    return {"x": rng.random(rng.integers(60, 200)) < rng.choice([0.5, 0.7, 0.8])}


def spins(rng: Generator) -> dict[str, Array]:
    count = rng.integers(30, 90)
    safe, prize, won = rng.random(count) < 0.4, rng.choice([0.4, 0.8, 1.2, 2], count), rng.random(count) < 0.5
    sure = rng.choice([-0.4, -0.2, 0, 0.2, 0.4, 0.6], count)
    return {"sure": safe * sure, "ev": ~safe * (sure + prize / 4), "rpe": ~safe * prize * (won - 0.5)}


def delayed_amounts(rng: Generator) -> dict[str, Array]:
    count = rng.integers(27, 120)
    late = rng.choice([25, 35, 55, 85, 250, 1000], count)
    delay = rng.choice([7, 14, 30, 60, 120, 180], count)
    return {"late": late, "delay": delay, "now": np.round(late * rng.uniform(0.2, 0.98, count))}


def splits(rng: Generator) -> dict[str, Array]:
    return dict(zip(["own1", "other1", "own2", "other2"], rng.integers(1, 21, (4, rng.integers(40, 120))), strict=True))


def practice_trials(rng: Generator) -> dict[str, Array]:
    return {"t": np.arange(1, rng.integers(20, 80))}


def flashes(rng: Generator) -> dict[str, Array]:
    return {"t": np.round(0.3 + np.arange(rng.integers(24, 49)) / rng.choice([30, 60]), 6)}


def clamps(rng: Generator) -> dict[str, Array]:
    """Baseline, rotation, trials without feedback, and washout."""
    lengths = [rng.integers(5, 15), rng.integers(30, 90), rng.choice([0, 10, 30]), rng.integers(10, 40)]
    return {
        "rotation": np.repeat([0, rng.choice([15, 30, 45]), 0, 0], lengths),
        "shown": np.repeat([1, 1, 0, 1], lengths),
    }


def saccades(rng: Generator) -> dict[str, Array]:
    return {"x": np.round(rng.uniform(0.5, rng.choice([6, 12, 25]), rng.integers(20, 150)), 1)}


def pulse_trains(rng: Generator) -> dict[str, Array]:
    """The milliseconds until the next pulse, in trains that end with a test of recovery."""
    gaps = rng.choice([10, 20, 50, 100], rng.integers(1, 4), replace=False)
    trains = [[gap] * 7 + [500, 30000] for gap in gaps]
    return {"gap": np.ravel(trains)}


def intervals(rng: Generator) -> dict[str, Array]:
    first = rng.choice([400, 600, 800])
    return {"x": rng.choice(first + 80 * np.arange(6), rng.integers(30, 150))}


def coherences(rng: Generator) -> dict[str, Array]:
    x = rng.choice([0, 0.032, 0.064, 0.128, 0.256, 0.512], rng.integers(40, 160))
    return {"x": x, "upper": 0 * x}


def steps(low: float, high: float) -> Design:
    """Equal steps from 0, each of a size between `low` and `high`."""
    return lambda rng: {"x": np.round(rng.uniform(low, high), -1) * np.arange(rng.integers(10, 21))}


def pavlovian(cue: Array, reward: Array, alpha: Array, rho: Array, bias: Array, pav: Array, noise: Array) -> Mass:
    def run(act: Array) -> list[Array]:
        go, wait, value = ([0 * alpha] * 4 for _ in range(3))
        chances = []
        for row, k in enumerate(cue.astype(int) - 1):
            chances.append(noise / 2 + (1 - noise) * logistic(go[k] - wait[k] + bias + pav * value[k]))
            went, paid = act(row, k, chances[-1])
            q = go if went else wait
            q[k] = q[k] + alpha * (rho * paid - q[k])
            value[k] = value[k] + alpha * (rho * paid - value[k])
        return chances

    def sampler(rng: Generator, size: int) -> Array:
        y, paid = np.zeros(size), np.zeros(size)

        def act(row: int, k: int, chance: float) -> tuple[float, float]:
            y[row] = rng.random() < chance
            paid[row] = float((y[row] == (k < 2)) == reward[row]) - k % 2
            return y[row], paid[row]

        run(act)
        return {"y": y, "reward": paid}

    return Mass(lambda y: Binomial(1, np.hstack(run(lambda row, *_: (y[row], reward[row])))).logpdf(y), sampler)


def propensities(reward: Array, strength: Array, forget: Array, spread: Array) -> Learner:
    """The state is the share left of the first propensity, and what has been earned since."""

    def learn(chosen: Array, paid: float, left: Array, earned: Array) -> list[Array]:
        return [(1 - forget) * left, (1 - forget) * earned + paid * (spread + chosen * (1 - 2 * spread))]

    return Learner(reward, [[1, 1], [0, 0]], lambda left, earned: log(strength * left + earned), learn)


def stay_or_learn(reward: Array, alpha: Array, beta: Array, stay: Array, shift: Array, w: Array) -> Learner:
    def learn(chosen: Array, paid: float, q: Array, rule: Array) -> list[Array]:
        again = stay if paid else 1 - shift
        return [q + alpha * chosen * (paid - q), chosen * again + (1 - chosen) * (1 - again)]

    def weigh(q: Array, rule: Array) -> Array:
        return log(w * rule + (1 - w) * logistic(beta * (q - q[..., ::-1])))

    return Learner(reward, [[0.5, 0.5], [0.5, 0.5]], weigh, learn)


def two_timescales(reward: Array, fast: Array, slow: Array, w: Array, beta: Array) -> Learner:
    def learn(chosen: Array, paid: float, recent: Array, remote: Array) -> list[Array]:
        return [recent + fast * (chosen * paid - recent), remote + slow * (chosen * paid - remote)]

    return Learner(reward, [[0, 0], [0, 0]], lambda recent, remote: beta * (w * recent + (1 - w) * remote), learn)


def surprise(x: Array, a: Array, b: Array, leak: Array, s: Array) -> LogNormal:
    counts, path = [0 * leak, 0 * leak], []
    for shown in x.astype(int):
        path.append(log((counts[0] + counts[1] + 2) / (counts[shown] + 1)))
        counts = [leak * (count + int(k == shown)) for k, count in enumerate(counts)]
    return LogNormal(a + b * np.hstack(path), s)


def happiness(sure: Array, ev: Array, rpe: Array, w0: Array, w1: Array, w2: Array, w3: Array, g: Array) -> Curve:
    mood, path = 0 * g, []
    for certain, expected, error in zip(sure, ev, rpe, strict=True):
        mood = g * mood + w1 * certain + w2 * expected + w3 * error
        path.append(w0 + mood)
    return Curve(np.hstack(path))


def weighted(p: Array, prize: Array, sure: Array, g: Array, rho: Array, beta: Array) -> Binomial:
    weight = p**g * exp(-log(p**g + (1 - p) ** g) / g)
    return Binomial(1, logistic(beta * (weight * prize**rho - sure**rho)))


def salience(p: Array, prize: Array, sure: Array, delta: Array, rho: Array, beta: Array) -> Binomial:
    up = p * delta ** -(abs(prize - sure) / (prize + sure + 10))
    down = (1 - p) * delta ** -(sure / (sure + 10))
    return Binomial(1, logistic(beta * (prize**rho * up / (up + down) - sure**rho)))


def inequity(own1: Array, other1: Array, own2: Array, other2: Array, envy: Array, guilt: Array, mu: Array) -> Binomial:
    def utility(own: Array, other: Array) -> Array:
        return own - where(own < other, envy, guilt) * abs(own - other)

    return Binomial(1, logistic(mu * (utility(own1, other1) - utility(own2, other2))))


def order(x: Array, n: Array, l1: Array, l2: Array, tau: Array, delta: Array) -> Binomial:
    def below(d: Array) -> Array:
        early, late = l1 * exp(l2 * minimum(d, 0)), l1 - l2 * expm1(-l1 * maximum(d, 0))
        return where(d < 0, early, late) / (l1 + l2)

    return Binomial(n, below(delta - x - tau) - below(-delta - x - tau))


def ratings(old: Array, d: Array, s: Array, c1: Array, c2: Array, c3: Array) -> Categorical:
    z = [(c - d * old) / where(old, s, 1) for c in (c1, c2, c3)]
    return Categorical([log(p) for p in (Phi(z[0]), Phi(z[1]) - Phi(z[0]), Phi(z[2]) - Phi(z[1]), Phi(-z[2]))])


def distinctiveness(x: Array, delay: Array, n: Array, c: Array, threshold: Array, slope: Array) -> Binomial:
    crowd = sum(exp(-c * abs(np.log((delay + 8 - x) / (delay + age)))) for age in range(8))
    return Binomial(n, logistic(slope * (1 / crowd - threshold)))


def drifting(x: Array, upper: Array, a: Array, k: Array, t0: Array) -> Density:
    def sampler(rng: Generator, size: int) -> Array:
        drawn = {"y": np.zeros(size), "upper": np.zeros(size)}
        for level in np.unique(x):
            for name, column in diffusion(upper, a, k * level, t0, 0.5).draw(rng, (x == level).sum()).items():
                drawn[name][x == level] = column
        return drawn

    return Density(lambda y: diffusion(upper, a, k * x, t0, 0.5 + 0 * a).logpdf(y), sampler)


def express(w: Array, early: Array, s0: Array, mu: Array, s: Array) -> Mixture:
    return Mixture(w, LogNormal(early, s0), LogNormal(mu, s))


def saturating(rotation: Array, shown: Array, a: Array, b: Array, limit: Array, start: Array) -> Curve:
    path = [start]
    for target, seen in zip(rotation[:-1], shown, strict=False):
        error = target - path[-1]
        path.append(a * path[-1] + seen * b * error / (1 + (error / limit) ** 2))
    return Curve(np.hstack(path))


def synapse(gap: Array, a: Array, u0: Array, rec: Array, fac: Array) -> Curve:
    r, u, path = 1 + 0 * u0, u0, []
    for wait in gap:
        path.append(a * r * u)
        r, u = 1 + (r * (1 - u) - 1) * exp(-wait / rec), u0 + u * (1 - u0) * exp(-wait / fac)
    return Curve(np.hstack(path))


def surround(x: Array, r0: Array, kc: Array, wc: Array, ks: Array, ws: Array) -> Poisson:
    centre, flank = ((2 * Phi(np.sqrt(2) * x / width) - 1) ** 2 for width in (wc, ws))
    return Poisson(r0 + kc * centre / (1 + ks * flank))


SET = "held-out"
PROBLEMS = [
    # Learners
    Problem(
        "pavlovian-go-bias",  # Guitart-Masip and others
        "levels cue = [1, 2, 3, 4]; state go[cue] = 0; state wait[cue] = 0; state v[cue] = 0; "
        "y ~ bernoulli(noise/2 + (1 - noise)*logistic(go[cue] - wait[cue] + bias + pav*v[cue])); "
        "next go[cue] = go[cue] + y*alpha*(rho*reward - go[cue]); "
        "next wait[cue] = wait[cue] + (1 - y)*alpha*(rho*reward - wait[cue]); "
        "next v[cue] = v[cue] + alpha*(rho*reward - v[cue]); alpha in [0, 1]; noise in [0, 1]; rho > 0",
        pavlovian,
        {"alpha": Log(0.05, 0.5), "rho": Log(2, 10), "bias": (-0.3, 1.2), "pav": (0, 0.8), "noise": (0.01, 0.2)},
        go_cues,
    ),
    Problem(
        "roth-erev-propensities",
        "levels arm = [1, 2]; state q[arm] = strength; y ~ categorical(q/sum(q)); "
        "next q = (1 - forget)*q + spread*reward; next q[y] = (1 - forget)*q[y] + (1 - spread)*reward; "
        "strength > 0; forget in [0, 1]; spread in [0, 1]",
        propensities,
        {"strength": Log(0.5, 9), "forget": (0.02, 0.3), "spread": (0.03, 0.25)},
        bandit,
    ),
    Problem(
        "win-stay-and-learning",  # Worthy and Maddox
        "levels arm = [1, 2]; state q[arm] = 0.5; state rule[arm] = 0.5; "
        "y ~ categorical(w*rule + (1 - w)*softmax(beta*q)); next q[y] = q[y] + alpha*(reward - q[y]); "
        "again = where(reward > 0, stay, 1 - shift); next rule = 1 - again; next rule[y] = again; "
        "alpha in [0, 1]; beta > 0; stay in [0, 1]; shift in [0, 1]; w in [0, 1]",
        stay_or_learn,
        {"alpha": Log(0.08, 0.6), "beta": Log(2, 10), "stay": (0.7, 0.98), "shift": (0.3, 0.9), "w": (0.2, 0.7)},
        bandit,
    ),
    Problem(
        "two-timescale-income",  # Corrado, Sugrue, Seung and Newsome
        "levels arm = [1, 2]; state recent[arm] = 0; state remote[arm] = 0; "
        "y ~ categorical(softmax(beta*(w*recent + (1 - w)*remote))); "
        "next recent = (1 - fast)*recent; next recent[y] = (1 - fast)*recent[y] + fast*reward; "
        "next remote = (1 - slow)*remote; next remote[y] = (1 - slow)*remote[y] + slow*reward; "
        "fast in [0, 1]; slow in [0, 1]; w in [0, 1]; beta > 0",
        two_timescales,
        {"fast": (0.3, 0.7), "slow": Log(0.02, 0.12), "w": (0.3, 0.8), "beta": Log(1.5, 5)},
        bandit,
    ),
    Problem(
        "leaky-surprise",  # Response times under the leaky counts of Meyniel, Maheu and Dehaene
        "state n1 = 0; state n0 = 0; p = (n1 + 1)/(n0 + n1 + 2); y ~ lognormal(a - b*log(where(x, p, 1 - p)), s); "
        "next n1 = leak*(n1 + x); next n0 = leak*(n0 + 1 - x); leak in [0, 1]",
        surprise,
        {"a": (5.6, 6.1), "b": (0.05, 0.3), "leak": (0.6, 0.97), "s": (0.1, 0.25)},
        repetitions,
        step=1,
    ),
    Problem(
        "abrupt-acquisition",  # Gallistel, Fairhurst and Balsam
        "y ~ poisson(base + a*(1 - 2^(-(t/onset)^s))); base > 0; onset > 0; s > 0",
        lambda t, base, a, onset, s: Poisson(base - a * expm1(-np.log(2) * (t / onset) ** s)),
        {"base": Log(0.1, 2), "a": Log(4, 30), "onset": Log(6, 45), "s": Log(1.2, 10)},
        practice_trials,
    ),
    # Gambling and discounting
    Problem(
        "momentary-happiness",  # Rutledge, Skandali, Dayan and Dolan
        "state past = 0; mood = g*past + w1*sure + w2*ev + w3*rpe; y ~ w0 + mood; next past = mood; g in [0, 1]",
        happiness,
        {"w0": (40, 65), "w1": (3, 15), "w2": (2, 12), "w3": (6, 18), "g": (0.3, 0.85)},
        spins,
        step=1,
    ),
    Problem(
        "cumulative-prospects",  # Tversky and Kahneman
        "y ~ bernoulli(logistic(beta*(w*prize^rho - sure^rho))); w = p^g/(p^g + (1 - p)^g)^(1/g); g > 0; rho > 0",
        weighted,
        {"g": (0.45, 1), "rho": (0.55, 1), "beta": Log(0.15, 1.5)},
        lotteries,
    ),
    Problem(
        "salient-payoffs",  # Bordalo, Gennaioli and Shleifer, with continuous weights
        "y ~ bernoulli(logistic(beta*(up/(up + down)*prize^rho - sure^rho))); "
        "up = p*delta^(-abs(prize - sure)/(prize + sure + 10)); down = (1 - p)*delta^(-sure/(sure + 10)); "
        "delta in [0, 1]; rho > 0",
        salience,
        {"delta": (0.2, 0.9), "rho": (0.6, 1), "beta": Log(0.15, 1)},
        lotteries,
    ),
    Problem(
        "two-system-discounting",  # Indifference points, after McClure and others
        "y ~ w*b^delay + (1 - w)*d^delay; w in [0, 1]; b in [0, 1]; d in [0, 1]",
        lambda delay, w, b, d: Curve(w * b**delay + (1 - w) * d**delay),
        {"w": (0.15, 0.7), "b": (0.85, 0.99), "d": (0.997, 0.9999)},
        ladder("delay", 1, 2, 7, 14, 30, 90, 180, 365, 1825, fewest=6, repeats=(1, 2)),
        step=0.01,
    ),
    Problem(
        "magnitude-effect",  # Vincent
        "y ~ bernoulli(lapse + (1 - 2*lapse)*Phi((late/(1 + k*delay) - now)/s)); k = exp(m*log(late) + c); "
        "lapse in [0, 0.5]; s > 0",
        lambda late, delay, now, lapse, m, c, s: Binomial(
            1, lapse + (1 - 2 * lapse) * Phi((late * logistic(-c - m * np.log(late) - np.log(delay)) - now) / s)
        ),
        {"lapse": (0, 0.08), "m": (-0.5, -0.05), "c": (-4, -1.5), "s": Log(3, 20)},
        delayed_amounts,
    ),
    Problem(
        "inequity-aversion",  # Fehr and Schmidt
        "y ~ bernoulli(logistic(mu*(u1 - u2))); u1 = own1 - envy*max(other1 - own1, 0) - guilt*max(own1 - other1, 0); "
        "u2 = own2 - envy*max(other2 - own2, 0) - guilt*max(own2 - other2, 0); envy > 0; guilt in [0, 1]",
        inequity,
        {"envy": (0, 1.2), "guilt": (0, 0.6), "mu": Log(0.15, 1.2)},
        splits,
    ),
    # Psychophysics
    Problem(
        "magnitude-estimates",  # Stevens's law with a threshold
        "y ~ lognormal(log(k*(x - x0)^b), s)",
        lambda x, k, x0, b, s: LogNormal(log(k * (x - x0) ** b), s),
        {"k": Log(0.5, 10), "x0": (0, 4), "b": (0.3, 1.4), "s": (0.1, 0.4)},
        ladder("x", 5, 10, 20, 40, 80, 160, 320, 640, fewest=5, repeats=(2, 5)),
        step=0.01,
    ),
    Problem(
        "number-acuity",  # Halberda and Feigenson
        "y ~ binomial(n, guess/2 + (1 - guess)*Phi((x - 1)/(w*sqrt(x^2 + 1)))); guess in [0, 1]; w > 0",
        lambda x, n, guess, w: Binomial(n, 1 - guess / 2 - (1 - guess) * Phi((1 - x) / np.hypot(x, 1) / w)),
        {"guess": (0, 0.2), "w": Log(0.1, 0.6)},
        trials(ladder("x", 2, 1.5, 1.33, 1.25, 1.2, 1.17, 1.14, 1.11, fewest=6), 8, 16, 40),
    ),
    Problem(
        "independent-channels",  # Judgements of synchrony, in Garcia-Perez and Alcala-Quintana
        "y ~ binomial(n, high - low); d1 = delta - x - tau; d2 = -delta - x - tau; "
        "high = where(d1 < 0, l1/(l1 + l2)*exp(l2*d1), 1 - l2/(l1 + l2)*exp(-l1*d1)); "
        "low = where(d2 < 0, l1/(l1 + l2)*exp(l2*d2), 1 - l2/(l1 + l2)*exp(-l1*d2)); l1 > 0; l2 > 0; delta > 0",
        order,
        {"l1": Log(0.012, 0.05), "l2": Log(0.012, 0.05), "tau": (-60, 40), "delta": (60, 200)},
        trials(grid(-450, 450, (9, 15)), 10, 20, 40),
    ),
    Problem(
        "visual-attention-exposure",  # Bundesen and Harms, for one of 26 letters
        "y ~ binomial(n, p + (1 - p)/26); p = 1 - exp(-v*max(t - t0, 0)/1000); v > 0",
        lambda t, n, v, t0: Binomial(n, 1 - 25 / 26 * exp(-v * maximum(t - t0, 0) / 1000)),
        {"v": Log(15, 100), "t0": (5, 35)},
        trials(ladder("t", 10, 20, 30, 50, 80, 140, 200, fewest=6), 12, 25, 50),
        kinks=True,
    ),
    Problem(
        "attentional-blink",  # Cousineau, Charbonneau and Jolicoeur
        "y ~ binomial(n, low + depth*(1 - exp(-log(lag - 1 + sparing*exp(b))^2*exp(-b)))); sparing > 0",
        lambda lag, n, low, depth, sparing, b: Binomial(
            n, low - depth * expm1(-(log(lag - 1 + sparing * exp(b)) ** 2) / exp(b))
        ),
        {"low": (0.2, 0.55), "depth": (0.2, 0.44), "sparing": (0.05, 0.8), "b": (-0.5, 1)},
        trials(ladder("lag", *range(1, 11), fewest=7), 20, 40, 80),
    ),
    Problem(
        "rhythmic-sampling",  # Landau and Fries
        "y ~ binomial(n, c + b*t + a*cos(2*pi*f*t + phase)); f > 0",
        lambda t, n, c, b, a, f, phase: Binomial(n, c + b * t + a * cos(2 * pi * f * t + phase)),
        {"c": (0.5, 0.7), "b": (-0.08, 0.08), "a": (0.05, 0.14), "f": Seen(3.5, 9), "phase": (-3, 3)},
        trials(flashes, 20, 50, 150),
        # The times lie on a screen's frames, and were rounded to microseconds.
        aliased=lambda t, f: f > nyquist(np.round((t - t[0]) * 60) / 1000) * 0.06,
    ),
    # Memory
    Problem(
        "unequal-variance-ratings",  # Egan
        "levels y = [1, 2, 3, 4]; y ~ categorical(bands(Phi(([c1, c2, c3] - d*old)/where(old, s, 1)))); s > 0",
        ratings,
        {"d": (0.6, 2.2), "s": (1, 1.6), "c1": (-0.5, 0.1), "c2": (0.4, 0.9), "c3": (1.1, 1.8)},
        ladder("old", 0, 1, fewest=2, repeats=(30, 100)),
    ),
    Problem(
        "temporal-distinctiveness",  # SIMPLE, of Brown, Neath and Chater, for lists of eight
        "y ~ binomial(n, logistic(slope*(1/crowd - threshold))); ages = delay + [0, 1, 2, 3, 4, 5, 6, 7]; "
        "crowd = sum(exp(-c*abs(log(delay + 8 - x) - log(ages)))); c > 0",
        distinctiveness,
        {"c": Log(4, 18), "threshold": (0.35, 0.65), "slope": (5, 12)},
        trials(crossed(ladder("x", *range(1, 9), fewest=8), "delay", 1, 10), 15, 40, 100),
    ),
    Problem(
        "cumulative-recall",  # Bousfield and Sedgewick's curve, as words in each five seconds
        "y ~ poisson(total*(exp(-max(t - 5 - t0, 0)/tau) - exp(-max(t - t0, 0)/tau))); tau > 0; t0 > 0",
        lambda t, total, tau, t0: Poisson(
            total * (exp(-maximum(t - 5 - t0, 0) / tau) - exp(-maximum(t - t0, 0) / tau))
        ),
        {"total": Log(25, 300), "tau": Log(10, 70), "t0": (0.5, 4)},
        ladder("t", *range(5, 95, 5), fewest=6),
        kinks=True,
    ),
    Problem(
        "consolidation-chain",  # Two stores of the memory chain model, in Murre and Dros
        "y ~ mu1*exp(-a1*t) + mu1*mu2*(exp(-a2*t) - exp(-a1*t))/(a1 - a2); a1 > 0; a2 > 0",
        lambda t, mu1, mu2, a1, a2: Curve(
            mu1 * (exp(-a1 * t) + mu2 * t * exp(-minimum(a1, a2) * t) * exprel(-abs(a1 - a2) * t))
        ),
        {"mu1": (0.55, 0.9), "mu2": (0.15, 0.35), "a1": (0.5, 1.3), "a2": Log(0.0004, 0.005)},
        ladder("t", 0.33, 1, 9, 24, 48, 144, 744, fewest=6, repeats=(1, 3)),
        step=0.001,
        singular=lambda a1, a2: abs(a1 - a2) < 1e-3 * abs(a2),
    ),
    # Response times
    Problem(
        "pieron-law",
        "y ~ normal(m, cv*m); m = t0 + k*x^-b",
        lambda x, t0, k, b, cv: Normal(t0 + k * x**-b, cv * (t0 + k * x**-b)),
        {"t0": (160, 280), "k": (80, 300), "b": (0.25, 1), "cv": (0.02, 0.12)},
        ladder("x", 1, 2, 4, 8, 16, 32, 64, 100, fewest=5, repeats=(2, 8)),
        step=1,
    ),
    Problem(
        "coherence-diffusion",  # The proportional rate of Palmer, Huk and Shadlen, trial by trial
        "(y, upper) ~ wiener(a, k*x, t0, 0.5); t0 > 0",
        drifting,
        {"a": (1, 2), "k": Log(4, 18), "t0": Seen(0.22, 0.42)},
        coherences,
        step=0.001,
    ),
    Problem(
        "express-saccades",  # The two modes of Fischer and Ramsperger
        "y ~ mixture(w, lognormal(early, s0), lognormal(mu, s)); w in [0, 1]",
        express,
        {"w": (0.1, 0.5), "early": (4.55, 4.8), "s0": (0.07, 0.15), "mu": (5, 5.4), "s": (0.14, 0.28)},
        sample(50, 200),
        step=1,
        spikes=True,
        spurious=lambda y, w: len(y) * min(w, 1 - w) < 6,
    ),
    Problem(
        "central-bottleneck",  # The refractory period, after Pashler
        "y ~ base + slope*max(slack - soa, 0)",
        lambda soa, base, slope, slack: Curve(base + slope * maximum(slack - soa, 0)),
        {"base": (420, 650), "slope": (0.7, 1.1), "slack": (180, 550)},
        ladder("soa", 0, 50, 100, 200, 300, 450, 700, 1000, fewest=6, repeats=(1, 4)),
        step=1,
        kinks=True,
    ),
    Problem(
        "delayed-speed-up",  # Evans, Brown, Mewhort and Heathcote
        "y ~ lognormal(log(a + b*(tau + 1)/(tau + exp(r*t))), s); a > 0; tau > 0; r > 0",
        lambda t, a, b, tau, r, s: LogNormal(log(a + b * (tau + 1) / (tau + exp(r * t))), s),
        {"a": (0.5, 1), "b": (0.6, 2.5), "tau": Log(0.3, 30), "r": Log(0.05, 0.4), "s": (0.06, 0.25)},
        practice_trials,
        step=0.001,
    ),
    Problem(
        "interval-reproduction",  # Regression to the mean under scalar noise, after Cicchini and others
        "y ~ normal(m, wp*m); m = prior + (x - prior)/(1 + (k*x/1000)^2); k > 0",
        lambda x, prior, k, wp: Normal(m := prior + (x - prior) / (1 + (k * x / 1000) ** 2), wp * m),
        {"prior": (600, 1000), "k": (0.4, 1.3), "wp": (0.05, 0.14)},
        intervals,
        step=1,
    ),
    # Motor control
    Problem(
        "error-relevance",  # A single state that discounts large errors, after Wei and Koerding
        "state hand = start; y ~ hand; e = rotation - hand; next hand = a*hand + shown*b*e/(1 + (e/limit)^2); "
        "a in [0, 1]; b in [0, 1]; limit > 0",
        saturating,
        {"a": (0.93, 0.995), "b": Log(0.08, 0.35), "limit": Log(15, 60), "start": (-2, 2)},
        clamps,
        step=0.1,
    ),
    Problem(
        "saccade-main-sequence",  # Baloh and others
        "y ~ gamma(shape, shape/m); m = vmax*(1 - exp(-x/c))",
        lambda x, vmax, c, shape: Gamma(shape, -shape / (vmax * expm1(-x / c))),
        {"vmax": (400, 750), "c": (5, 15), "shape": Log(25, 150)},
        saccades,
        step=1,
    ),
    Problem(
        "lognormal-stroke",  # Plamondon
        "y ~ where(t > t0, d/(s*sqrt(2*pi)*(t - t0))*exp(-(log(t - t0) - mu)^2/(2*s^2)), 0); s > 0",
        lambda t, d, t0, mu, s: Curve(where(t > t0, d * exp(LogNormal(mu, s, t0).logpdf(t)), 0)),
        {"d": Log(3, 25), "t0": Seen(0.02, 0.15), "mu": (-1.8, -1.2), "s": (0.15, 0.4)},
        lambda rng: {"t": np.arange(rng.integers(40, 80)) / 100},
    ),
    # Neural tuning
    Problem(
        "speed-tuning",  # Nover, Anderson and DeAngelis
        "y ~ poisson(r0 + a*exp(-log((x + s0)/(best + s0))^2/(2*s^2))); s0 > 0; best > 0; s > 0",
        lambda x, r0, a, s0, best, s: Poisson(r0 + a * exp(-0.5 * (log1p((x - best) / (best + s0)) / s) ** 2)),
        {"r0": Log(1, 12), "a": Log(12, 80), "s0": Log(0.1, 2), "best": Log(1.5, 30), "s": (0.7, 1.7)},
        ladder("x", 0, 0.5, 1, 2, 4, 8, 16, 32, 64, fewest=8, repeats=(2, 6)),
    ),
    Problem(
        "surround-suppression",  # The ratio of Gaussians of Cavanaugh, Bair and Movshon
        "y ~ poisson(r0 + kc*(2*Phi(sqrt(2)*x/wc) - 1)^2/(1 + ks*(2*Phi(sqrt(2)*x/ws) - 1)^2)); wc > 0; ws > 0; ks > 0",
        surround,
        {"r0": Log(0.5, 6), "kc": Log(20, 120), "wc": Log(0.3, 1.2), "ks": Log(0.2, 4), "ws": Log(1.5, 5)},
        dilutions(6, 16),
    ),
    Problem(
        "supersaturation",  # Peirce
        "y ~ negbinomial(r0 + rmax*x^h/(c50^(s*h) + x^(s*h)), size); c50 > 0; h > 0; s > 0",
        lambda x, r0, rmax, c50, h, s, size: NegativeBinomial(r0 + rmax * x**h / (c50 ** (s * h) + x ** (s * h)), size),
        {
            "r0": Log(1, 6),
            "rmax": Log(12, 60),
            "c50": Log(0.08, 0.5),
            "h": (1.5, 3.5),
            "s": (0.9, 1.3),
            "size": Log(6, 40),
        },
        ladder("x", 0, 0.02, 0.04, 0.08, 0.16, 0.32, 0.48, 0.64, 1, fewest=8, repeats=(4, 10)),
    ),
    Problem(
        "integrate-and-fire-rate",  # Lapicque, in hertz against picoamperes
        "y ~ where(x > rheobase, 1000/(refractory - tau*log(1 - rheobase/x)), 0); rheobase > 0; refractory > 0",
        lambda x, rheobase, refractory, tau: Curve(
            where(x > rheobase, 1000 / (refractory - tau * log1p(-rheobase / maximum(x, 1))), 0)
        ),
        {"rheobase": Seen(50, 220), "refractory": (2, 10), "tau": Log(15, 60)},
        steps(25, 55),
        step=1,
        kinks=True,
    ),
    Problem(
        "synaptic-facilitation",  # Markram, Wang and Tsodyks
        "state r = 1; state u = u0; y ~ a*r*u; next r = 1 + (r*(1 - u) - 1)*exp(-gap/rec); "
        "next u = u0 + u*(1 - u0)*exp(-gap/fac); u0 in [0, 1]; rec > 0; fac > 0",
        synapse,
        {"a": Log(1, 8), "u0": Log(0.08, 0.6), "rec": Log(100, 800), "fac": Log(20, 600)},
        pulse_trains,
    ),
]
