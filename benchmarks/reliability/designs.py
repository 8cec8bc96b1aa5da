"""Random designs. They take no notice of the truth, so they often miss a plateau or a peak, as real ones do."""

import numpy as np
from numpy.random import Generator

from .maths import Array
from .problem import Design


def _significant(values: Array, digits: int) -> Array:
    return np.array([float(f"{value:.{digits}g}") for value in values])


def sample(fewest: int, most: int) -> Design:
    """No predictors. Small samples are the commoner."""
    return lambda rng: {"y": np.zeros(round(fewest * (most / fewest) ** rng.random()))}


def dilutions(low: float, high: float, zero: float = 0.5) -> Design:
    """Six to nine doses below a top dose between `low` and `high`, replicated. `zero` is the chance of a control."""

    def design(rng: Generator) -> dict[str, Array]:
        top, factor = low * (high / low) ** rng.random(), rng.choice([2, 3, 10**0.5])
        doses = _significant(top / factor ** np.arange(rng.integers(6, 10))[::-1], 3)
        return {"x": np.repeat(np.append(0, doses) if rng.random() < zero else doses, rng.integers(2, 4))}

    return design


def times(low: float, high: float, zero: float = 0.5, rows: tuple[int, int] = (8, 24)) -> Design:
    """Rounded times up to an end between `low` and `high`: evenly spaced, or closer at first."""

    def design(rng: Generator) -> dict[str, Array]:
        end, count = low * (high / low) ** rng.random(), rng.integers(*rows, endpoint=True)
        t = np.linspace(end / count, end, count) if rng.random() < 0.5 else np.geomspace(end / 60, end, count)
        return {"t": _significant(np.append(0, t[1:]) if rng.random() < zero else t, 2)}

    return design


def years(rng: Generator) -> dict[str, Array]:
    return {"year": rng.integers(1950, 1990) + rng.choice([1, 2, 3]) * np.arange(rng.integers(10, 22))}


def grid(low: float, high: float, rows: tuple[int, int]) -> Design:
    """Evenly spaced `x`, with up to a quarter of the range cut from each end."""

    def design(rng: Generator) -> dict[str, Array]:
        first, last = np.array([low, high]) + rng.random(2) * (high - low) * [0.25, -0.25]
        return {"x": np.round(np.linspace(first, last, rng.integers(*rows, endpoint=True)), 2)}

    return design


def recording(low: float, high: float, step: float, rows: tuple[int, int] = (40, 160)) -> Design:
    """Times on multiples of `step`, for a duration between `low` and `high`: at random, or all from the first on."""

    def design(rng: Generator) -> dict[str, Array]:
        count, ticks = rng.integers(*rows, endpoint=True), int(rng.uniform(low, high) / step)
        taken = np.arange(count) if rng.random() < 0.3 else np.sort(rng.integers(ticks, size=count))
        return {"t": np.round(taken * step, 6)}

    return design


def dated_sums(rng: Generator) -> dict[str, Array]:
    count = rng.integers(60, 160)
    weeks = {"wait": rng.choice([0, 0, 2, 4], count), "gap": rng.choice([1, 2, 4, 8, 16], count)}
    return weeks | {"soon": (soon := rng.integers(10, 40, count)), "late": np.ceil(soon * rng.uniform(1, 2, count))}


def urns(rng: Generator) -> dict[str, Array]:
    count = rng.integers(60, 160)
    hidden = rng.choice([0, 0, 0, 0.25, 0.5, 0.75], count)
    p = np.where(hidden > 0, 0.5, rng.choice([0.13, 0.25, 0.38, 0.75], count))
    return {"p": p, "hidden": hidden, "prize": rng.choice([5, 9.5, 18, 34, 65], count)}


def journeys(rng: Generator) -> dict[str, Array]:
    return dict(zip(["t1", "t2", "t3"], rng.integers(15, 70, (3, rng.integers(60, 250))), strict=True))


def price_lists(rng: Generator) -> dict[str, Array]:
    p, stake = np.meshgrid(np.arange(1, 11) / 10, [1, 20, 50, 90][: rng.integers(2, 5)])
    return {"p": p.ravel(), "stake": stake.ravel()}


def pedestals(rng: Generator) -> dict[str, Array]:
    """Contrasts in percent."""
    x, factor = np.meshgrid([0.1, 0.5, 1, 2, 4, 8, 16, 32][: rng.integers(6, 9)], [0.5, 1, 2])
    return {"x": x.ravel(), "dx": np.round(factor * (0.5 + 0.15 * x), 2).ravel()}


def displays(rng: Generator) -> dict[str, Array]:
    size, change = np.meshgrid([2, 4, 6, 8, 12][: rng.integers(3, 6)], [0, 1])
    return {"size": size.ravel(), "change": change.ravel()}


def trials(design: Design, *counts: int) -> Design:
    """Adds `n`, one of `counts` at every row."""

    def with_trials(rng: Generator) -> dict[str, Array]:
        columns = design(rng)
        return columns | {"n": np.full(len(next(iter(columns.values()))), rng.choice(counts))}

    return with_trials


def nyquist(t: Array) -> float:
    """Half the rate of the coarsest lattice that holds all times. Any higher frequency has a lower twin."""
    return 0.5e6 / np.gcd.reduce(np.round((t - t[0]) * 1e6).astype(int))
