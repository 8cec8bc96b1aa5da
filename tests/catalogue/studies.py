"""For each catalogue model, a study to simulate and the model's log-likelihood written out apart from the language."""

from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

import likelier as lk


class Study(NamedTuple):
    """`loglik` takes the table and the parameters, both by attribute. `extra` completes the model.

    `error` is the relative error allowed in the log-likelihood, which is larger where it holds an integral.
    """

    design: pd.DataFrame
    truth: dict[str, float]
    loglik: Callable[[pd.DataFrame, SimpleNamespace], float] | None
    extra: str = ""
    error: float = 1e-9


RNG = np.random.default_rng(1)
STUDIES: dict[str, Study] = {}
Phi = stats.norm.cdf


@cache
def simulated(name):
    study = STUDIES[name]
    model = f"{name}; {study.extra}"
    return model, lk.simulate(model, study.design, study.truth, seed=3)


def indexed(name, values):
    return {f"{name}[{level}]": value for level, value in enumerate(values, 1)}


def counts(response, curve):
    return lambda d, p: stats.binom.logpmf(d[response], d.n, curve(d, p)).sum()


DELAYS = pd.DataFrame({"t": [0.25, 0.5, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144], "n": 20_000})
for name, truth, curve in [
    ("power", {"w1": 0.6, "w2": 0.3}, lambda d, p: p.w1 / d.t**p.w2),
    ("exponential", {"w1": 0.9, "w2": 0.03}, lambda d, p: p.w1 * np.exp(-p.w2 * d.t)),
    ("hyperbolic", {"w1": 0.9, "w2": 0.1}, lambda d, p: 1 / (1 / p.w1 + p.w2 / p.w1 * d.t)),
    ("logarithmic", {"w1": 0.7, "w2": 0.1}, lambda d, p: p.w1 - p.w2 * np.log(d.t)),
    (
        "exponential_power",
        {"w1": 0.9, "w2": 0.2, "shape": 0.5},
        lambda d, p: p.w1 * stats.weibull_min.sf(d.t, p.shape, scale=p.w2 ** (-1 / p.shape)),
    ),
    (
        "wickelgren",
        {"lambda": 0.9, "beta": 0.5, "psi": 0.4},
        lambda d, p: vars(p)["lambda"] / (1 + p.beta * d.t) ** p.psi,
    ),
    (
        "pareto",
        {"asymptote": 0.2, "w1": 0.9, "w2": 0.9, "gamma": 0.3},
        lambda d, p: p.asymptote + (1 - p.asymptote) * p.w1 * stats.lomax.sf(d.t, p.w2, scale=1 / p.gamma),
    ),
    (
        "power_asymptote",
        {"asymptote": 0.2, "w1": 0.9, "w2": 0.6},
        lambda d, p: p.asymptote + (1 - p.asymptote) * p.w1 * stats.lomax.sf(d.t, p.w2),
    ),
    (
        "exponential_asymptote",
        {"asymptote": 0.2, "w1": 0.9, "w2": 0.1},
        lambda d, p: p.asymptote + (1 - p.asymptote) * p.w1 * np.exp(-p.w2 * d.t),
    ),
    (
        "sum_of_exponentials",
        {"a1": 0.45, "T1": 1.15, "a2": 0.4, "T2": 28, "a3": 0.1},
        lambda d, p: p.a1 * np.exp(-d.t / p.T1) + p.a2 * np.exp(-d.t / p.T2) + p.a3,
    ),
]:
    STUDIES[f"retention.{name}"] = Study(DELAYS, truth, counts("correct", curve))

for name, truth, fall in [
    ("power", {"beta": 0.5}, lambda n, p: n**-p.beta),
    ("exponential", {"alpha": 0.05}, lambda n, p: np.exp(-p.alpha * n)),
    ("general_power", {"beta": 0.7, "prior": 3}, lambda n, p: (n + p.prior) ** -p.beta),
    ("apex", {"alpha": 0.03, "beta": 0.3}, lambda n, p: np.exp(-p.alpha * n) * n**-p.beta),
]:
    STUDIES[f"practice.{name}"] = Study(
        pd.DataFrame({"trial": np.tile(np.arange(1.0, 101), 5)}),
        {"asymptote": 400, "gain": 1200, **truth, "sd": 10},
        lambda d, p, fall=fall: stats.norm.logpdf(d.rt, p.asymptote + p.gain * fall(d.trial, p), p.sd).sum(),
    )

SIGMOIDS = {
    "logistic": ({"midpoint": 4, "scale": 0.7}, lambda p: stats.logistic(p.midpoint, p.scale)),
    "normal": ({"midpoint": 4, "scale": 1.1}, lambda p: stats.norm(p.midpoint, p.scale)),
    "weibull": ({"alpha": 4, "beta": 3}, lambda p: stats.weibull_min(p.beta, scale=p.alpha)),
    "gumbel": ({"location": 4, "scale": 0.9}, lambda p: stats.gumbel_l(p.location, p.scale)),
}
for name, (truth, sigmoid) in SIGMOIDS.items():
    STUDIES[f"psychometric.{name}"] = Study(
        pd.DataFrame({"x": np.arange(0, 9, 0.75), "n": 2000}),
        {**truth, "guess": 0.25, "lapse": 0.04},
        counts("correct", lambda d, p, sigmoid=sigmoid: p.guess + (1 - p.guess - p.lapse) * sigmoid(p).cdf(d.x)),
    )

STUDIES["sdt.yes_no"] = Study(
    pd.DataFrame({"signal": [0, 1], "n": 2000}),
    {"dprime": 1.4, "c": 0.3},
    counts("yes", lambda d, p: stats.norm.sf(p.c, p.dprime * (d.signal - 0.5))),
)


def ratings(d, p):
    edges = np.array([-np.inf, *(vars(p)[f"c[{k}]"] for k in range(1, 6)), np.inf])
    recollected = getattr(p, "R", 0)
    old = (1 - recollected) * np.diff(Phi(edges, p.mu, getattr(p, "sigma", 1))) + recollected * (np.arange(6) == 5)
    return np.log(np.array([np.diff(Phi(edges)), old])[d.signal, d.rating - 1]).sum()


for name, truth in [("equal_variance", {}), ("unequal_variance", {"sigma": 1.3}), ("dual_process", {"R": 0.3})]:
    STUDIES[f"sdt.{name}"] = Study(
        pd.DataFrame({"signal": [0, 1] * 2000}),
        {"mu": 1.1, **truth, "c[1]": -0.6, "c[2]": 0.1, "c[3]": 0.6, "c[4]": 1.1, "c[5]": 1.8},
        ratings,
        "levels rating = [1, 2, 3, 4, 5, 6]",
    )


def thresholds(old, new, g):
    hit, fa = old + (1 - old) * g, (1 - new) * g
    return {"hit": hit, "miss": 1 - hit, "fa": fa, "cr": 1 - fa}


def sources(p):
    cells = {}
    for source in "ABN":
        detected, recalled = (0, 0) if source == "N" else (p.D, p.D * p.d)
        guessed = detected - recalled + (1 - p.D) * p.b
        a, b = recalled * (source == "A") + guessed * p.g, recalled * (source == "B") + guessed * (1 - p.g)
        cells |= {f"{source}_A": a, f"{source}_B": b, f"{source}_N": 1 - a - b}
    return cells


def pairs(p):
    none, one, both = (1 - p.c) * stats.binom.pmf([0, 1, 2], 2, p.u)
    return {"E1": p.c * p.r, "E2": both, "E3": one, "E4": none + p.c * (1 - p.r), "F1": p.u, "F2": 1 - p.u}


for name, trees, truth, cells in [
    ("one_high_threshold", ["old", "new"], {"Do": 0.6, "g": 0.3}, lambda p: thresholds(p.Do, 0, p.g)),
    ("two_high_threshold", ["old", "new"], {"Do": 0.6, "g": 0.3}, lambda p: thresholds(p.Do, p.Do, p.g)),
    ("source_monitoring", ["A", "B", "N"], {"D": 0.6, "d": 0.5, "b": 0.3, "g": 0.4}, sources),
    ("pair_clustering", ["pair", "single"], {"c": 0.4, "r": 0.7, "u": 0.3}, pairs),
]:
    STUDIES[f"mpt.{name}"] = Study(
        pd.DataFrame({"tree": trees * 1500}), truth, lambda d, p, cells=cells: np.log(d.category.map(cells(p))).sum()
    )

TRIALS = pd.DataFrame({"trial": range(1500)})


def diffusion(d, p):
    """The series for large times, which has converged by 300 terms at these."""
    v, w = np.where(d.upper, -p.v, p.v), np.where(d.upper, 1 - p.w, p.w)
    t, k = d.rt.to_numpy() - p.t0, np.arange(1, 300)[:, None]
    series = np.pi * (k * np.exp(-((k * np.pi / p.a) ** 2) * t / 2) * np.sin(k * np.pi * w)).sum(axis=0)
    return (np.log(series / p.a**2) - v * p.a * w - v**2 * t / 2).sum()


def ballistic(d, p):
    t, b, total = d.rt.to_numpy() - p.t0, p.A + p.B, 0.0
    for response in (1, 2):
        v = vars(p)[f"v[{response}]"]
        near, far = (b - p.A) / t - v, b / t - v
        density = (v * (Phi(far) - Phi(near)) + stats.norm.pdf(near) - stats.norm.pdf(far)) / p.A
        ended = 1 + t / p.A * (near * Phi(near) - far * Phi(far) + stats.norm.pdf(near) - stats.norm.pdf(far))
        total += np.log(np.where(d.response == response, density / Phi(v), 1 - ended / Phi(v))).sum()
    return total


STUDIES["rt.exgaussian"] = Study(
    TRIALS,
    {"mu": 450, "sigma": 50, "tau": 150},
    lambda d, p: stats.exponnorm.logpdf(d.rt, p.tau / p.sigma, p.mu, p.sigma).sum(),
)
STUDIES["rt.shifted_wald"] = Study(
    TRIALS,
    {"drift": 2.5, "threshold": 1, "t0": 0.25},
    lambda d, p: stats.invgauss.logpdf(d.rt, 1 / (p.drift * p.threshold), p.t0, p.threshold**2).sum(),
)
STUDIES["rt.diffusion"] = Study(TRIALS, {"a": 1.5, "v": 0.9, "t0": 0.3, "w": 0.45}, diffusion)
# The families' own tests hold this density against quadrature.
STUDIES["rt.diffusion_full"] = Study(
    TRIALS[:300], {"a": 1.5, "v": 1.5, "t0": 0.3, "w": 0.45, "sv": 1.0, "sw": 0.3, "st0": 0.15}, None
)
STUDIES["rt.lba"] = Study(
    TRIALS, {"v[1]": 2.5, "v[2]": 1.5, "A": 0.8, "B": 0.7, "t0": 0.2}, ballistic, "levels response = [1, 2]"
)


def bandit(d, p):
    total = 0.0
    for _, block in d.groupby("block"):
        q, last = np.zeros(3), np.zeros(3)
        for choice, reward in zip(block.choice - 1, block.reward, strict=True):
            odds = np.exp(p.beta * q + getattr(p, "stick", 0) * last)
            total += np.log(odds[choice] / odds.sum())
            error, last = reward - q[choice], np.arange(3) == choice
            rate = p.alpha if hasattr(p, "alpha") else p.alpha_pos if error > 0 else p.alpha_neg
            q = np.where(last, q + rate * error, q * (1 - getattr(p, "decay", 0)))
    return total


BLOCKS = pd.DataFrame({"block": np.repeat(np.arange(60), 50)})
BANDIT = "reset block; levels choice = [1, 2, 3]; chance = [0.8, 0.5, 0.2]; reward ~ given bernoulli(chance[choice])"
for name, truth in [
    ("rescorla_wagner", {"alpha": 0.3}),
    ("two_rates", {"alpha_pos": 0.4, "alpha_neg": 0.15}),
    ("perseveration", {"alpha": 0.3, "stick": 0.6}),
    ("decay", {"alpha": 0.3, "decay": 0.1}),
]:
    STUDIES[f"learning.{name}"] = Study(BLOCKS, {**truth, "beta": 3}, bandit, BANDIT)


def two_step(d, p):
    total, transitions = 0.0, np.array([[0.7, 0.3], [0.3, 0.7]])
    for _, block in d.groupby("block"):
        first, second, last = np.zeros(2), np.zeros((2, 2)), np.zeros(2)
        for a, s, b, reward in zip(block.choice1 - 1, block.state2 - 1, block.choice2 - 1, block.reward, strict=True):
            net = p.beta1 * (p.w * transitions @ second.max(axis=1) + (1 - p.w) * first + p.stick * last)
            total += net[a] - np.logaddexp(*net) + p.beta2 * second[s, b] - np.logaddexp(*p.beta2 * second[s])
            first[a] += p.alpha1 * (second[s, b] - first[a])
            first[a] += p.alpha1 * vars(p)["lambda"] * (reward - second[s, b])
            second[s, b] += p.alpha2 * (reward - second[s, b])
            last = np.eye(2)[a]
    return total


STUDIES["learning.two_step"] = Study(
    pd.DataFrame({"block": np.repeat(np.arange(60), 50)} | {f"p{k}": np.repeat(RNG.random(120), 25) for k in "1234"}),
    {"alpha1": 0.5, "alpha2": 0.4, "beta1": 5, "beta2": 3.5, "lambda": 0.6, "w": 0.5, "stick": 0.1},
    two_step,
    "reset block; chance = [p1, p2, p3, p4]; reward ~ given bernoulli(chance[2*state2 + choice2 - 2])",
)

OFFERS = pd.DataFrame(
    {"amount_later": RNG.uniform(10, 40, 200), "delay_later": RNG.integers(7, 180, 200), "amount_sooner": 10, "n": 10}
).assign(delay_sooner=RNG.integers(0, 7, 200))
for name, worth in [("hyperbolic", lambda kt: 1 / (1 + kt)), ("exponential", lambda kt: np.exp(-kt))]:

    def later(d, p, worth=worth):
        gap = d.amount_later * worth(p.k * d.delay_later) - d.amount_sooner * worth(p.k * d.delay_sooner)
        return special.expit(p.beta * gap)

    STUDIES[f"choice.{name}"] = Study(OFFERS, {"k": 0.012, "beta": 0.4}, counts("chose_later", later))


def gambles(d, p):
    def value(x):
        return np.abs(x) ** p.rho * np.where(x < 0, -vars(p)["lambda"], 1)

    return special.expit(p.beta * ((value(d.gain) + value(-d.loss)) / 2 - value(d.certain)))


STUDIES["choice.prospect"] = Study(
    pd.DataFrame(
        {name: RNG.integers(low, 12, 200) for name, low in [("gain", 0), ("loss", 0), ("certain", -9)]}
    ).assign(n=10),
    {"rho": 0.8, "lambda": 1.6, "beta": 0.7},
    counts("gamble", gambles),
)


def recall(d, p):
    target = stats.vonmises.pdf(d.error, p.kappa)
    lures = [pd.Series(stats.vonmises.pdf(d.error - d[name], p.kappa)) for name in ("lure1", "lure2", "lure3")]
    other = pd.concat(lures, axis=1).mean(axis=1).fillna(pd.Series(target))
    swap = getattr(p, "swap", 0)
    return np.log(p.p_guess / (2 * np.pi) + (1 - p.p_guess) * ((1 - swap) * target + swap * other)).sum()


DISPLAYS = pd.DataFrame(
    {f"lure{k}": np.where(TRIALS.trial % 4 >= k, RNG.uniform(-3, 3, 1500), np.nan) for k in (1, 2, 3)}
)
STUDIES["working_memory.mixture"] = Study(DISPLAYS, {"kappa": 8, "p_guess": 0.2}, recall)
STUDIES["working_memory.swap"] = Study(DISPLAYS, {"kappa": 8, "p_guess": 0.2, "swap": 0.25}, recall)

for name, truth, attention in [
    ("gcm", {"w": 0.7}, lambda p: [p.w, 1 - p.w]),
    ("gcm4", {"w1": 0.4, "w2": 0.1, "w3": 0.3}, lambda p: [p.w1, p.w2, p.w3, 1 - p.w1 - p.w2 - p.w3]),
]:
    stimuli = RNG.integers(0, 4, (30, len(truth) + 1))

    def called_a(d, p, stimuli=stimuli, attention=attention):
        similarity = np.exp(-p.c * np.abs(stimuli[:, None] - stimuli[:8]) @ attention(p))
        return 1 / (1 + (1 / p.bias - 1) * similarity[:, 4:].sum(axis=1) / similarity[:, :4].sum(axis=1))

    STUDIES[f"categorization.{name}"] = Study(
        pd.DataFrame({f"x{k}": column for k, column in enumerate(stimuli.T, 1)}).assign(n=500),
        {"c": 2, **truth, "bias": 0.45},
        counts("chose_a", called_a),
        "; ".join(f"exemplars{k} = {column.tolist()}" for k, column in enumerate(stimuli[:8].T, 1))
        + "; in_a = [1, 1, 1, 1, 0, 0, 0, 0]",
    )


def chosen(logits, choice):
    return logits[choice] - special.logsumexp(logits)


def draws(block):
    decks = block.choice.to_numpy() - 1
    return zip(decks, np.take(GAINS, decks) - block.lost * np.take(LOSSES, decks), strict=True)


def prospect_valence(d, p):
    """As hBayesDM's igt_pvl_delta.stan computes it."""
    total = 0.0
    for _, block in d.groupby("block"):
        worth = np.zeros(4)
        for deck, net in draws(block):
            total += chosen((3**p.consistency - 1) * worth, deck)
            felt = net**p.rho if net >= 0 else -vars(p)["lambda"] * (-net) ** p.rho
            worth[deck] = (1 - p.alpha) * worth[deck] + p.alpha * felt
    return total


def outcome_representation(d, p):
    """As hBayesDM's igt_orl.stan computes it."""
    total = 0.0
    for _, block in d.groupby("block"):
        worth, wins, trace = np.zeros((3, 4))
        for deck, net in draws(block):
            total += chosen(worth + p.w_frequency * wins + p.stick * trace, deck)
            own, others = (p.alpha_gain, p.alpha_loss) if net >= 0 else (p.alpha_loss, p.alpha_gain)
            taken = np.arange(4) == deck
            worth += taken * own * (net - worth)
            wins += np.where(taken, own, others) * (np.sign(net) * np.where(taken, 1, -1 / 3) - wins)
            trace = np.maximum(trace, taken) / 3**p.K
    return total


# The third deck's loss cancels its gain, so some outcomes are exactly 0.
GAINS, LOSSES = [1, 1, 0.5, 0.5], [2.5, 12.5, 0.5, 2.5]
DECKS = f"""reset block; gains = {GAINS}; losses = {LOSSES}; risks = [0.5, 0.1, 0.5, 0.1]
    lost ~ given bernoulli(risks[choice]); reward = gains[choice] - lost*losses[choice]"""
STUDIES["gambling.pvl_delta"] = Study(
    BLOCKS, {"alpha": 0.2, "rho": 0.5, "lambda": 1.3, "consistency": 1.2}, prospect_valence, DECKS
)
STUDIES["gambling.orl"] = Study(
    BLOCKS,
    {"alpha_gain": 0.25, "alpha_loss": 0.1, "K": 0.5, "w_frequency": 1.5, "stick": -1.5},
    outcome_representation,
    DECKS,
)


def go_nogo(d, p):
    """As hBayesDM's gng_m4.stan computes it. The last value is the cue's own."""
    total = 0.0
    for (_, cue), trials in d.groupby(["block", "cue"]):
        values = np.zeros(3)
        for go, outcome in zip(trials.go, trials.good - (cue in (2, 4)), strict=True):
            press = special.expit(values[1] + p.bias + p.pavlovian * values[2] - values[0])
            total += np.log((1 - p.lapse) * (press if go else 1 - press) + p.lapse / 2)
            felt = outcome * (p.rho if outcome >= 0 else getattr(p, "rho_loss", p.rho))
            values[[go, 2]] += p.alpha * (felt - values[[go, 2]])
    return total


STUDIES["learning.go_nogo"] = Study(
    pd.DataFrame({"block": np.repeat(np.arange(30), 120), "cue": RNG.integers(1, 5, 3600)}),
    {"alpha": 0.2, "rho": 5, "bias": 0.5, "pavlovian": 0.3, "lapse": 0.1},
    go_nogo,
    "reset block; good ~ given bernoulli(where(go == (cue < 3), 0.8, 0.2)); reward = good - (cue == 2 or cue == 4)",
)


def kalman(d, p):
    """As hBayesDM's bandit4arm2_kalman_filter.stan computes it, but with the update in terms of precisions."""
    total, kept = 0.0, vars(p)["lambda"]
    for _, block in d.groupby("block"):
        mean, variance = np.full(3, float(p.q0)), np.full(3, p.sd0**2.0)
        for arm, payoff in zip(block.choice - 1, block.reward, strict=True):
            total += chosen(p.beta * mean, arm)
            precision = 1 / variance[arm] + 1 / 16
            mean[arm], variance[arm] = (mean[arm] / variance[arm] + payoff / 16) / precision, 1 / precision
            mean, variance = kept * mean + (1 - kept) * p.theta, kept**2 * variance + p.sd_drift**2
    return total


STUDIES["learning.kalman"] = Study(
    pd.DataFrame(
        {"block": np.repeat(np.arange(100), 20)} | {f"m{k}": np.repeat(RNG.uniform(20, 80, 200), 10) for k in "123"}
    ),
    {"lambda": 0.9, "theta": 50, "beta": 0.15, "q0": 60, "sd0": 5, "sd_drift": 2.5},
    kalman,
    "reset block; levels choice = [1, 2, 3]; means = [m1, m2, m3]; reward ~ given normal(means[choice], 10)",
)


def learnt_diffusion(d, p):
    """As hBayesDM's pstRT_rlddm1.stan computes it."""
    values, drifts = {}, []
    for block, upper, reward in zip(d.block, d.upper, d.reward, strict=True):
        pair = values.setdefault(block, [0.5, 0.5])
        drifts.append(p.scale * (pair[1] - pair[0]))
        pair[upper] += p.alpha * (reward - pair[upper])
    return diffusion(d, SimpleNamespace(a=p.a, v=np.array(drifts), t0=p.t0, w=0.5))


STUDIES["learning.diffusion"] = Study(
    pd.DataFrame({"block": np.tile(np.arange(25), 40)}),
    {"alpha": 0.15, "scale": 2.5, "a": 1.6, "t0": 0.3},
    learnt_diffusion,
    "reset block; reward ~ given bernoulli(where(upper, 0.8, 0.2))",
)


def items(d, p):
    """As ltm's rasch.R and loglikltm.R compute it: intercepts and slopes on a fixed Gauss–Hermite rule."""
    answers = d.pivot(index="person", columns="item", values="correct")
    if hasattr(p, "sd"):
        slopes, intercepts = np.array([(p.sd, -vars(p)[f"b[{item}]"]) for item in answers]).T
    else:
        slopes, intercepts = np.array([(vars(p)[f"a[{item}]"], vars(p)[f"d[{item}]"]) for item in answers]).T
    nodes, weights = np.polynomial.hermite_e.hermegauss(101)
    logits = intercepts[:, None] + np.outer(slopes, nodes)
    patterns = (answers == 1).to_numpy() @ special.log_expit(logits)
    patterns += (answers == 0).to_numpy() @ special.log_expit(-logits)
    return np.log(np.exp(patterns) @ weights / weights.sum()).sum()


# Some answers are missing.
ANSWERS = pd.DataFrame({"person": np.repeat(np.arange(600), 5), "item": [1, 2, 3, 4, 5] * 600}).drop(range(0, 600, 7))
LEVELS = [-1.2, -0.6, 0.4, 0.7, 1.1]
STUDIES["irt.rasch"] = Study(ANSWERS, indexed("b", LEVELS) | {"sd": 1.3}, items, error=1e-6)
STUDIES["irt.two_parameter"] = Study(
    ANSWERS, indexed("a", [1.2, 1.6, 1.4, 1.0, 1.5]) | indexed("d", LEVELS), items, error=1e-6
)


def observer(d, p):
    """The estimate of scikit-neuromsi's Kording2007 for one sense, inverted to give the measurement behind it."""
    precision = 1 / p.sd**2 + 1 / p.prior_sd**2
    measured = (d.response * precision - p.prior_mean / p.prior_sd**2) * p.sd**2
    return (stats.norm.logpdf(measured, d.x, p.sd) + np.log(precision * p.sd**2)).sum()


def fusion(d, p):
    """The density of scikit-neuromsi's AlaisBurr2004, in terms of precisions."""
    cues = d[["x1", "x2"]]
    precisions = cues.notna() / np.array([p.sd1, p.sd2]) ** 2
    total = precisions.sum(axis=1)
    return stats.norm.logpdf(d.response, (cues * precisions).sum(axis=1) / total, total**-0.5).sum()


CUES = pd.DataFrame({f"x{k}": np.where(np.arange(600) % 3 == k, np.nan, RNG.uniform(-10, 10, 600)) for k in (1, 2)})
STUDIES["perception.bayesian_observer"] = Study(
    pd.DataFrame({"x": RNG.uniform(0, 30, 600)}), {"sd": 4, "prior_mean": 12, "prior_sd": 6}, observer
)
STUDIES["perception.cue_combination"] = Study(CUES, {"sd1": 2, "sd2": 3.5}, fusion)


def racing(d, p, spread=1e-3):
    """As RDM.jl of SequentialSamplingModels.jl computes it, with starts in a narrow range about 0."""
    t, ends, total = d.rt.to_numpy() - p.t0, p.B + np.array([[-spread], [spread]]) / 2, 0.0
    for response in (1, 2):
        v = vars(p)[f"v[{response}]"]
        short, mirrored = (ends - v * t) / np.sqrt(t), (ends + v * t) / np.sqrt(t)
        # Each is a primitive in the distance to the threshold.
        density = v * Phi(short) - stats.norm.pdf(short) / np.sqrt(t)
        ended = (np.exp(2 * v * ends) * Phi(-mirrored) - Phi(-short)) / (2 * v)
        ended += np.sqrt(t) * (short * Phi(-short) - stats.norm.pdf(short))
        density, ended = (np.diff(x, axis=0)[0] / spread for x in (density, ended))
        total += np.log(np.where(d.response == response, density, 1 - ended)).sum()
    return total


STUDIES["rt.racing_diffusion"] = Study(
    TRIALS, {"v[1]": 2.5, "v[2]": 1.3, "B": 1.2, "t0": 0.2}, racing, "levels response = [1, 2]", error=1e-6
)


def switching(d, p):
    """As dynamax's logreg_hmm.py and hmm_filter compute it, from the chain's limit."""
    values, total = vars(p), 0.0
    states = [k for k in (1, 2, 3) if f"bias[{k}]" in values]
    steps = np.array([[values.get(f"z.switch[{i},{j}]", 0.0) for j in states] for i in states])
    steps += np.diag(1 - steps.sum(axis=1))
    weights, biases = (np.array([values[f"{name}[{k}]"] for k in states]) for name in ("weight", "bias"))
    for _, session in d.groupby("session"):
        belief = np.linalg.matrix_power(steps, 2**14)[0]
        for x, right in zip(session.x, session.right, strict=True):
            joint = belief * special.expit((2 * right - 1) * (weights * x + biases))
            total += np.log(joint.sum())
            belief = joint / joint.sum() @ steps
    return total


STUDIES["choice.glm_hmm"] = Study(
    pd.DataFrame({"session": np.repeat(np.arange(8), 250), "x": RNG.uniform(-1, 1, 2000)}),
    indexed("weight", [6, 1]) | indexed("bias", [-0.5, 1.5]) | {"z.switch[1,2]": 0.03, "z.switch[2,1]": 0.06},
    switching,
    "reset session; levels mode = [1, 2]; weight[1] > weight[2]",
)

DURATIONS = np.linspace(0.6, 1, 5)


def reproduction(d, p, durations=DURATIONS, chances=1):
    """As BLSbiased_fitter.m of swegger/Math computes it, on a fixed grid of measurements."""
    measured, step = np.linspace(-1, 3, 2001, retstep=True)
    belief = chances * stats.norm.pdf(measured[:, None], durations, p.w_measure * durations)
    estimate = belief @ durations / belief.sum(axis=1)
    x, response = d.x.to_numpy()[:, None], d.response.to_numpy()[:, None]
    joint = stats.norm.pdf(measured, x, p.w_measure * x)
    joint *= stats.norm.pdf(response, estimate + getattr(p, "offset", 0), p.w_produce * estimate)
    return np.log(step * joint.sum(axis=1)).sum()


STUDIES["perception.interval_timing"] = Study(
    pd.DataFrame({"x": np.tile(DURATIONS, 40)}),
    {"w_measure": 0.12, "w_produce": 0.07},
    reproduction,
    f"durations = {DURATIONS.tolist()}",
    error=1e-6,
)
