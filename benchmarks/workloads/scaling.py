"""How the time of a first fit, compiling included, grows with slots, categories, predictors, components and levels."""

from collections.abc import Callable

import numpy as np
from timing import first_run, verdict

import likelier as lk

ROWS = 6000
Case = tuple[str, dict[str, np.ndarray]]


def slots(size: int, rng: np.random.Generator) -> Case:
    item = np.arange(ROWS) % size
    seen = np.arange(ROWS) // size
    model = "ok ~ bernoulli(logistic(a + b*q[item])); state q[item] = 0; next q[item] = q[item] + r*(1 - q[item])"
    return model + "; r in [0, 1]", {"item": item, "ok": rng.binomial(1, 0.85 - 0.6 * 0.5**seen)}


def arms(size: int, rng: np.random.Generator) -> Case:
    model = f"""levels choice = {list(range(size))}; state q[choice] = 0; choice ~ categorical(softmax(beta*q))
        next q[choice] = q[choice] + alpha*(reward - q[choice]); reward ~ given bernoulli(0.5)
        alpha in [0, 1]; beta > 0; reset id"""
    design = {"id": np.arange(ROWS) // 250}
    return model, lk.simulate(model, design, {"alpha": 0.4, "beta": 6}, seed=int(rng.integers(1000)))


def categories(size: int, rng: np.random.Generator) -> Case:
    y = np.append(np.arange(size), rng.integers(size, size=ROWS - size))
    return "y ~ categorical(softmax(each(b[y]))); b[0] = 0", {"y": y}


def predictors(size: int, rng: np.random.Generator) -> Case:
    x = rng.normal(size=(size, ROWS))
    y = 1 * (rng.normal(size=size) @ x / size**0.5 > rng.logistic(size=ROWS))
    line = " + ".join(f"b{i}*x{i}" for i in range(size))
    return f"y ~ bernoulli(logistic(a + {line}))", {f"x{i}": column for i, column in enumerate(x)} | {"y": y}


def components(size: int, rng: np.random.Generator) -> Case:
    weights, parts = (", ".join(pattern.format(i) for i in range(1, size)) for pattern in ("w{}", "normal(m{}, 1)"))
    y = rng.normal(size=ROWS // 4) + 6 * rng.integers(size, size=ROWS // 4)
    return f"y ~ mixture(softmax([0, {weights}]), normal(m0, 1), {parts})", {"y": y}


def two_indices(size: int, rng: np.random.Generator) -> Case:
    g, h = np.arange(ROWS) % size, rng.integers(size // 5, size=ROWS)
    y = rng.normal(size=size)[g] + rng.normal(size=size)[h] + rng.normal(size=ROWS)
    return "y ~ normal(b[g] + c[h], s); c[0] = 0", {"g": g, "h": h, "y": y}


# Each with its sizes, and the power of the size that its work must grow by: 2 for a dense Hessian.
CASES: list[tuple[Callable[[int, np.random.Generator], Case], tuple[int, ...], int]] = [
    (slots, (40, 300, 2000), 1),
    (arms, (50, 150, 500), 1),
    (categories, (50, 150, 500), 1),
    (predictors, (100, 300, 1000), 2),
    (components, (10, 20, 30), 2),
    (two_indices, (100, 300, 1000), 2),
]


def run() -> None:
    lk.fit(*categories(40, np.random.default_rng(0)))
    for case, sizes, power in CASES:
        print(f"\n{case.__name__.replace('_', ' ').capitalize()}")
        times = []
        for size in sizes:
            model, data = case(size, np.random.default_rng(0))
            fit, time = first_run(lambda model=model, data=data: lk.fit(model, data))
            print(f"  {size:6,} {time:8.2f} s  {fit.status}")
            times.append(time)
        growth = np.log(times[-1] / times[0]) / np.log(sizes[-1] / sizes[0])
        verdict(f"time grows as the power {growth:.1f} of the size", growth < power + 0.2, power)
