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


def trials(design: Design, *counts: int) -> Design:
    """Adds `n`, one of `counts` at every row."""

    def with_trials(rng: Generator) -> dict[str, Array]:
        columns = design(rng)
        return columns | {"n": np.full(len(next(iter(columns.values()))), rng.choice(counts))}

    return with_trials


def nyquist(t: Array) -> float:
    """Half the rate of the coarsest lattice that holds all times. Any higher frequency has a lower twin."""
    return 0.5e6 / np.gcd.reduce(np.round((t - t[0]) * 1e6).astype(int))
