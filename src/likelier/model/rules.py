"""Ladders of ever finer rules for ∫ f(x) dx, where f is roughly a standard normal density in 1 to 3 dimensions."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints

# In more dimensions a product of rules has too many nodes.
MOST_ON_A_GRID = 3
# In widths at the mode: how near it a stretched rule's nodes are evenly spaced, and how far they reach.
_EVEN, _REACH = 1e-2, 1e5


class Rule(NamedTuple):
    """∫ f(x) dx / (2π)^(d/2) ≈ Σ exp(log_weights) f(nodes), with `nodes` as (dimensions, count).

    Those of a rule that `is_fixed` cover the population, or the plateau beside a cliff, wherever the peak lies.
    """

    nodes: Floats
    log_weights: Floats
    method: str
    is_fixed: bool = False

    @property
    def size(self) -> int:
        return len(self.log_weights)

    @property
    def reach(self) -> float:
        """How far out it would meet a second peak as wide as the first, before its nodes end or lie too far apart."""
        return np.inf if self.is_fixed else float(self.nodes[:, self.log_weights <= 0].max())


def _against_normal(nodes: Floats, log_weights: Floats, method: str) -> Rule:
    """From a rule for expectations under the standard normal distribution."""
    return Rule(nodes, log_weights + 0.5 * (nodes**2).sum(axis=0), method)


def _product(points: Floats, dimensions: int) -> Floats:
    return points[np.indices((len(points),) * dimensions).reshape(dimensions, -1)]


def _hermite(order: int, dimensions: int) -> Rule:
    points, weights = np.polynomial.hermite_e.hermegauss(order)
    log_weights = _product(np.log(weights / weights.sum()), dimensions).sum(axis=0)
    return _against_normal(_product(points, dimensions), log_weights, "adaptive Gauss–Hermite quadrature")


def trapezoid(radius: float, spacing: float, dimensions: int) -> Rule:
    """Wider and denser than Gauss–Hermite can be, for long tails, second peaks and edges."""
    nodes = _product(np.linspace(-radius, radius, 2 * round(radius / spacing) + 1, dtype=np.float64), dimensions)
    nodes = nodes[:, (nodes**2).sum(axis=0) <= radius**2 + 1e-9]
    log_weight = dimensions * np.log(radius / round(radius / spacing) / np.sqrt(2 * np.pi))
    return Rule(nodes, np.full(nodes.shape[1], log_weight), "the adaptive trapezoid rule")


def stretched(spacing: float) -> Rule:
    """In one dimension: nodes at sinh(t) for evenly spaced t, which serve every scale at once.

    As an sd runs off, an integrand becomes a cliff beside a tail as long as the prior's, and the width at its mode is
    that of neither.
    """
    half = int(np.arcsinh(_REACH / _EVEN) / spacing)
    even = spacing * np.arange(-half, half + 1)
    weights = _EVEN * np.cosh(even) * spacing / np.sqrt(2 * np.pi)
    return Rule(_EVEN * np.sinh(even)[None], np.log(weights), "the adaptive trapezoid rule")


def _sobol(power: int, dimensions: int) -> Rule:
    from scipy.special import ndtri
    from scipy.stats import qmc

    half = ndtri(qmc.Sobol(dimensions, seed=power).random_base2(power - 1) + 2.0**-31).T
    # Mirrored and whitened, the points have the normal's first three moments exactly.
    whitened = np.linalg.solve(np.linalg.cholesky(half @ half.T / half.shape[1]), half)
    log_weights = np.full(2**power, -power * np.log(2))
    return _against_normal(np.hstack([whitened, -whitened]), log_weights, "importance sampling at Sobol points")


def _from_population(power: int, dimensions: int) -> Rule:
    """As an sd runs off, an integrand becomes the population cut off by cliffs, which may face any way."""
    # Mirrored in each axis, so that the likelihood stays even in each sd.
    corner, _, method, _ = _sobol(power - dimensions + 1, dimensions)
    signs = _product(np.array([1.0, -1.0]), dimensions)[:, : 2 ** (dimensions - 1)]
    nodes = (corner[:, None] * signs[:, :, None]).reshape(dimensions, -1)
    return _against_normal(nodes, np.full(2**power, -power * np.log(2)), method)._replace(is_fixed=True)


_ORDERS = {
    1: (5, 9, 15, 25, 41),
    2: (3, 5, 8, 13, 21),
    3: (3, 5, 7, 10, 14, 20, 28, 40),
}
_GRIDS = {1: ((20, 0.25), (50, 0.125)), 2: ((12, 0.45), (20, 0.3), (32, 0.2))}
_SPACINGS = {1: (0.007, 0.004, 0.0015)}
_POWERS = {2: (10, 12, 14, 16), 3: (11, 13, 15, 17)}


@cache
def _ladder(dimensions: int) -> list[Callable[[], Rule]]:
    return [
        *(partial(_hermite, order, dimensions) for order in _ORDERS[dimensions]),
        *(partial(trapezoid, *grid, dimensions) for grid in _GRIDS.get(dimensions, ())),
        *(partial(stretched, spacing) for spacing in _SPACINGS.get(dimensions, ())),
        *(partial(_from_population, power, dimensions) for power in _POWERS.get(dimensions, ())),
    ]


def finest(dimensions: int) -> int:
    """The highest level that has another above it to be checked against."""
    return first_fixed(dimensions) - 2


def first_fixed(dimensions: int) -> int:
    """From this level on, rules are fixed. They are a ladder of their own, which is reached only by a leap."""
    return len(_ladder(dimensions)) - len(_POWERS.get(dimensions, ()))


def has_finer(dimensions: int, levels: Ints | int) -> Flags:
    """Whether these levels can be raised, and then still be checked."""
    return np.asarray(np.not_equal(levels, finest(dimensions)) & np.less(levels, len(_ladder(dimensions)) - 2))


@cache
def rule(dimensions: int, level: int) -> Rule:
    return _ladder(dimensions)[level]()


@cache
def population(dimensions: int) -> tuple[Floats, Floats]:
    """Nodes, and weights that sum to 1, for means under the standard normal distribution itself."""
    few = {1: partial(trapezoid, 8, 0.1), 2: partial(trapezoid, 6.5, 0.35), 3: partial(_hermite, 12)}
    nodes, log_weights, *_ = few.get(dimensions, partial(_sobol, 11))(dimensions)
    weights = np.exp(log_weights - 0.5 * (nodes**2).sum(axis=0))
    return nodes, weights / weights.sum()
