"""Hidden Markov chains: a Gaussian one against hmmlearn, a GLM-HMM against Numba, and the wait for ten states."""

import itertools

import numba
import numpy as np
from hmmlearn.hmm import GaussianHMM
from scipy import optimize
from timing import Contender, first_run, race, warm_seconds

import likelier as lk

ROWS = 10_000
GLM = "hidden z ~ markov(3); reset day; right ~ bernoulli(logistic(a[z] + b[z]*x))"


def sticky(states: int, stay: float) -> np.ndarray:
    return np.where(np.eye(states), stay, (1 - stay) / (states - 1))


def named(steps: np.ndarray, **by_state: np.ndarray) -> dict[str, float]:
    pairs = itertools.permutations(range(len(steps)), 2)
    values = {f"{name}[{i + 1}]": x for name, own in by_state.items() for i, x in enumerate(own)}
    return values | {f"z.switch[{i + 1},{j + 1}]": steps[i, j] for i, j in pairs}


def gaussian(states: int) -> tuple[Contender, dict[str, Contender]]:
    """From one rough start. hmmlearn estimates where the chain begins, so both are told."""
    means, even = 2.0 * np.arange(states), np.full(states, 1 / states)
    text = f"hidden z ~ markov({states}, first={even.tolist()}); y ~ normal(m[z], s[z])"
    y = lk.simulate(text, ROWS, named(sticky(states, 0.9), m=means, s=np.ones(states)))["y"].to_numpy()
    means, sds, steps = means + 0.5 * (-1) ** np.arange(states), np.full(states, 1.5), sticky(states, 0.8)

    def with_hmmlearn(implementation: str) -> float:
        options = {"params": "tmc", "init_params": "", "covars_prior": 0, "implementation": implementation}
        model = GaussianHMM(states, n_iter=1000, tol=1e-3, **options)
        model.startprob_, model.transmat_, model.means_, model.covars_ = even, steps, means[:, None], sds[:, None] ** 2
        return model.fit(y[:, None]).monitor_.history[-1]

    start = named(steps, m=means, s=sds)
    peers = {"hmmlearn": lambda: with_hmmlearn("log"), "hmmlearn, scaling": lambda: with_hmmlearn("scaling")}
    return lambda: lk.fit(text, {"y": y}, start=start, search=False).loglik, peers


@numba.njit(fastmath=True)
def glm_cost(point, x, right, begins):
    steps = np.ones((3, 3))
    for i in range(3):
        steps[i, (i + 1) % 3], steps[i, (i + 2) % 3] = np.exp(point[6 + 2 * i]), np.exp(point[7 + 2 * i])
        steps[i] /= steps[i].sum()
    first = np.linalg.solve((np.eye(3) - steps + 1).T, np.ones(3))
    chances, joint, cost = first.copy(), np.empty(3), 0.0
    for row in range(len(x)):
        whole = 0.0
        for i in range(3):
            before = first[i] if begins[row] else chances[i]
            joint[i] = before / (1 + np.exp((1 - 2 * right[row]) * (point[i] + point[3 + i] * x[row])))
            whole += joint[i]
        cost -= np.log(whole)
        for j in range(3):
            chances[j] = (joint[0] * steps[0, j] + joint[1] * steps[1, j] + joint[2] * steps[2, j]) / whole
    return cost


def glm(data) -> None:
    day, x, right = (np.asarray(data[name], float) for name in ("day", "x", "right"))
    rng, given = np.random.default_rng(0), (x, right, np.diff(day, prepend=np.nan) != 0)
    starts = rng.normal(np.repeat([0, 1 / x.std(), -3], [3, 3, 6]), 1, (10, 12))
    bounds = [(-100, 100)] * 6 + [(-25, 10)] * 6

    def with_scipy() -> float:
        return -min(optimize.minimize(glm_cost, start, given, bounds=bounds).fun for start in starts)

    title = f"A GLM-HMM with 3 states on {len(x):,} trials: the default search against ten starts"
    race(title, lambda: lk.fit(GLM, data).loglik, {"SciPy, Numba": with_scipy}, target=1, repeats=3, tolerance=1e-2)


def run() -> None:
    ours, peers = gaussian(3)
    for name, peer in peers.items():
        race(f"A Gaussian chain with 3 states and {ROWS:,} rows", ours, {name: peer}, target=3, tolerance=1e-2)
    design = {"day": np.arange(5000) // 500, "x": np.random.default_rng(0).choice([-2, -0.5, 0, 0.5, 2], 5000)}
    glm(lk.simulate(GLM, design, named(sticky(3, 0.97), a=np.array([0, -2, 2]), b=np.array([4, 1, 1]))))
    ours, peers = gaussian(10)
    first = first_run(ours)[1]
    print(f"A chain with 10 states: compiling takes {first - warm_seconds(ours):.2f} s (target: under 1 s)")
    race(f"A Gaussian chain with 10 states and {ROWS:,} rows", ours, peers, repeats=3, tolerance=1e-2)
