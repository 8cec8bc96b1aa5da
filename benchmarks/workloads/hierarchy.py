"""120 people with 200 trials of the two-step task and six random effects, against a Laplace EM written in Numba.

The EM has exact gradients and warm starts. It gives neither standard errors nor the maximum itself, and its
log-likelihood is Laplace's approximation. The population is as spread out as real ones are reported to be.
"""

import numba
import numpy as np
from scipy import special
from timing import first_run, seconds, verdict

import likelier as lk

PEOPLE, TRIALS, COMMON = 120, 200, 0.7
NAMES = ("alpha", "beta1", "beta2", "lambda", "w", "stick")
MEANS, SDS = np.array([0.0, 1.4, 1.2, 0.4, -0.4, 0.15]), np.array([1.2, 0.6, 0.5, 1.1, 1.2, 0.15])
MODEL = """
learning.two_step
alpha1 = logistic(u_alpha[subject]); alpha2 = alpha1
beta1 = exp(u_beta1[subject]); beta2 = exp(u_beta2[subject])
lambda = logistic(u_lambda[subject]); w = logistic(u_w[subject]); stick = u_stick[subject]
""" + "\n".join(f"u_{name}[subject] ~ normal(m_{name}, s_{name})" for name in NAMES)


def play(rng: np.random.Generator) -> dict[str, np.ndarray]:
    """The columns as (people, trials), with choices and states counted from 0."""
    u = MEANS[:, None] + SDS[:, None] * rng.standard_normal((6, PEOPLE))
    (alpha, trace, w), (beta1, beta2), stick = special.expit(u[[0, 3, 4]]), np.exp(u[1:3]), u[5]
    q1, q2, last, each = np.zeros((PEOPLE, 2)), np.zeros((PEOPLE, 2, 2)), np.zeros(PEOPLE), np.arange(PEOPLE)
    chances, rows = rng.uniform(0.25, 0.75, (PEOPLE, 2, 2)), []
    for _ in range(TRIALS):
        planned = (2 * COMMON - 1) * (q2[:, 1].max(axis=1) - q2[:, 0].max(axis=1))
        lead = w * planned + (1 - w) * (q1[:, 1] - q1[:, 0]) + stick * last
        first = 1 * (rng.logistic(size=PEOPLE) < beta1 * lead)
        state = np.where(rng.random(PEOPLE) < COMMON, first, 1 - first)
        second = 1 * (rng.logistic(size=PEOPLE) < beta2 * (q2[each, state, 1] - q2[each, state, 0]))
        reward, expected = 1 * (rng.random(PEOPLE) < chances[each, state, second]), q2[each, state, second]
        q1[each, first] += alpha * (expected - q1[each, first] + trace * (reward - expected))
        q2[each, state, second] += alpha * (reward - expected)
        last, chances = 2.0 * first - 1, np.clip(chances + rng.normal(0, 0.025, chances.shape), 0.25, 0.75)
        rows.append([first, state, second, reward])
    return dict(zip(("choice1", "state2", "choice2", "reward"), np.transpose(rows, (1, 2, 0)).copy(), strict=True))


def table(played: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    columns = {name: x.ravel() + (name != "reward") for name, x in played.items()}
    return columns | {"subject": np.repeat(np.arange(PEOPLE), TRIALS)}


@numba.njit(fastmath=True)
def cost_and_gradient(u, means, variances, first, state, second, reward):
    """Minus the log of one person's likelihood times the prior, without the prior's constant."""
    alpha, trace, w = 1 / (1 + np.exp(-u[0])), 1 / (1 + np.exp(-u[3])), 1 / (1 + np.exp(-u[4]))
    beta1, beta2, stick = np.exp(u[1]), np.exp(u[2]), u[5]
    q1, q1_alpha, q1_trace, q2, q2_alpha = np.zeros(2), np.zeros(2), np.zeros(2), np.zeros(4), np.zeros(4)
    cost, last, gradient = 0.0, 0.0, np.zeros(6)
    for trial in range(len(first)):
        a, b, sign = first[trial], 2 * state[trial] + second[trial], 2.0 * first[trial] - 1
        best0, best1 = int(q2[1] > q2[0]), 2 + int(q2[3] > q2[2])
        planned, habit = (2 * COMMON - 1) * (q2[best1] - q2[best0]), q1[1] - q1[0]
        lead, gap = w * planned + (1 - w) * habit + stick * last, q2[b] - q2[b ^ 1]
        odds1, odds2 = np.exp(-sign * beta1 * lead), np.exp(-beta2 * gap)
        cost += np.log((1 + odds1) * (1 + odds2))
        pull1, pull2 = -sign * beta1 * odds1 / (1 + odds1), -beta2 * odds2 / (1 + odds2)
        planned_alpha = (2 * COMMON - 1) * (q2_alpha[best1] - q2_alpha[best0])
        gradient[0] += pull1 * (w * planned_alpha + (1 - w) * (q1_alpha[1] - q1_alpha[0]))
        gradient[0] += pull2 * (q2_alpha[b] - q2_alpha[b ^ 1])
        gradient[1] += pull1 * lead
        gradient[2] += pull2 * gap
        gradient[3] += pull1 * (1 - w) * (q1_trace[1] - q1_trace[0])
        gradient[4] += pull1 * (planned - habit)
        gradient[5] += pull1 * last
        error2 = reward[trial] - q2[b]
        error1 = q2[b] - q1[a] + trace * error2
        q1_alpha[a] += error1 + alpha * ((1 - trace) * q2_alpha[b] - q1_alpha[a])
        q1_trace[a] += alpha * (error2 - q1_trace[a])
        q2_alpha[b] += error2 - alpha * q2_alpha[b]
        q1[a] += alpha * error1
        q2[b] += alpha * error2
        last = sign
    gradient[0] *= alpha * (1 - alpha)
    gradient[3] *= trace * (1 - trace)
    gradient[4] *= w * (1 - w)
    return cost + 0.5 * ((u - means) ** 2 / variances).sum(), gradient + (u - means) / variances


@numba.njit(fastmath=True)
def mode(u, *given):
    """By Newton's method: the mode, the cost there, and the inverse Hessian."""
    cost, gradient = cost_and_gradient(u, *given)
    for _ in range(50):
        hessian = np.empty((6, 6))
        # A wide step, since the maxima in the plan put kinks in the likelihood.
        for j in range(6):
            hessian[j] = (cost_and_gradient(u + 0.01 * np.eye(6)[j], *given)[1] - gradient) / 0.01
        values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
        inverse = (vectors / np.maximum(np.abs(values), 0.5 / given[1].max())) @ vectors.T
        step = -inverse @ gradient
        if -step @ gradient < 1e-6:
            break
        for _ in range(20):
            new_cost, new_gradient = cost_and_gradient(u + step, *given)
            if new_cost < cost:
                break
            step /= 2
        else:
            break
        u, cost, gradient = u + step, new_cost, new_gradient
    return u, cost, inverse


@numba.njit(fastmath=True)
def laplace_em(first, state, second, reward):
    """The means, the sds, Laplace's log-likelihood, and the iterations until no estimate moved by 0.001."""
    means, variances, modes = np.zeros(6), np.ones(6), np.zeros((len(first), 6))
    for iteration in range(1, 501):  # noqa: B007
        spread, loglik = np.zeros(6), 0.0
        for i in range(len(first)):
            modes[i], cost, inverse = mode(modes[i].copy(), means, variances, first[i], state[i], second[i], reward[i])
            spread += np.diag(inverse)
            loglik += 0.5 * np.log(np.linalg.det(inverse) / variances.prod()) - cost
        new_means = modes.sum(axis=0) / len(first)
        new_variances = (((modes - new_means) ** 2).sum(axis=0) + spread) / len(first)
        moved = max(np.abs(new_means - means).max(), np.abs(np.sqrt(new_variances) - np.sqrt(variances)).max())
        means, variances = new_means, new_variances
        if moved < 1e-3:
            break
    return means, np.sqrt(variances), loglik, iteration


def run() -> None:
    played = play(np.random.default_rng(0))
    data, columns = table(played), tuple(played.values())
    fit, cold = first_run(lambda: lk.fit(MODEL, data))
    (means, sds, laplace, iterations), their_cold = first_run(lambda: laplace_em(*columns))
    ours, theirs = seconds(lambda: lk.fit(MODEL, data)), seconds(lambda: laplace_em(*columns))
    estimates = {f"{kind}_{x}": y for kind, ys in (("m", means), ("s", sds)) for x, y in zip(NAMES, ys, strict=True)}
    true = lk.loglik(MODEL, data, estimates)
    print(f"\nTwo-step task, {PEOPLE} people of {TRIALS} trials, six random effects")
    print(f"  likelier    {ours:6.2f} s, {cold:5.2f} s with compiling: {fit.status}, log-likelihood {fit.loglik:.2f}")
    print(f"  Laplace EM  {theirs:6.2f} s, {their_cold:5.2f} s with compiling: {iterations} iterations, {laplace:.2f}")
    print(f"  At the EM's estimates the log-likelihood is {true:.2f}")
    verdict(f"an error of {fit.integration.error:.2f} in the log-likelihood", fit.integration.error < 0.5, 0.5)
    verdict(f"{ours / theirs:.1f}x the EM's time", ours <= 5 * theirs, "5x")
