"""The peak of an integrand over the standard effects, sought in all its independent components at once."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats
from likelier.density.laplace.pattern import Pattern
from likelier.density.laplace.precision import Precision

_MOST_STEPS, _MOST_CUTS = 50, 10
# Twice the gain that Newton's method may still promise at a mode; and that from which only rounding can stall it.
AT_MODE, _NEAR_MODE = 1e-16, 1e-7


class Place(NamedTuple):
    """At the `standard` effects: the predictors, the loss with its derivatives by them, and each component's `height`.

    That is minus the integrand's logarithm. Its slope, and its curvature with a shift, are computed on demand.
    """

    standard: Floats
    eta: Floats
    jets: Floats
    height: Floats
    slope: Callable[[], Floats]
    precision: Callable[[Floats], Precision]


class Mode(NamedTuple):
    place: Place
    precision: Precision
    is_valid: Flags


def joint_place(
    pattern: Pattern, offsets: Floats, loadings: Floats, jets_at: Callable[[Floats], Floats], standard: Floats
) -> Place:
    """Of the likelihood times the prior."""
    eta, count = offsets + pattern.along(loadings, standard), len(offsets)
    jets = jets_at(eta)
    return Place(
        standard,
        eta,
        jets,
        pattern.by_component(jets[0], standard**2 / 2),
        lambda: pattern.gathered(loadings, jets[1 : 1 + count]) + standard,
        lambda shift: Precision(pattern, loadings, jets[1 + count :].reshape(count, count, -1), shift),
    )


def find_mode(
    pattern: Pattern,
    at: Callable[[Floats], Place],
    start: Floats,
    is_parabola: bool,
    near: float = _NEAR_MODE,
    enough: float = AT_MODE,
) -> Mode:
    """Newton's method, with steps that are cut until they gain, and a shift wherever the curvature is not definite.

    Where twice the promised gain is less than `near`, the slope is trusted over the height. At `enough`, it stops.
    """
    here = at(start)
    if (here.height == np.inf).any() and start.any():
        here = at(start * (here.height < np.inf)[pattern.owner])
    count = len(here.height)
    before, going, share = np.full(count, np.inf), here.height < np.inf, np.ones(count)
    shift = np.zeros(count)
    for turn in range(_MOST_STEPS):
        # A shift that was needed is eased, but not sought afresh.
        least, shift = shift / 10, np.zeros(count)
        precision = plain = here.precision(shift)
        while (raised := ~precision.definite & going & (shift < 1e12)).any():
            precision = here.precision(shift := np.where(raised, np.maximum(10 * shift + 1, least), shift))
        slope = here.slope()
        move = -precision.solve(slope[:, None])[:, 0]
        decrement = -pattern.by_component(None, slope * move)
        going &= (decrement > enough) & ((decrement > _NEAR_MODE) | (decrement < before / 4))
        if not going.any() or turn == _MOST_STEPS - 1:
            break
        share, before = np.minimum(4 * share, 1.0), decrement
        for _ in range(_MOST_CUTS + 2):
            tried = at(here.standard + np.where(going[pattern.owner], share[pattern.owner] * move, 0.0))
            if not (worse := going & (decrement > near) & ~(tried.height < here.height)).any():
                break
            share = np.where(worse, share / 4, share)
            going &= share > 4.0**-_MOST_CUTS
        here = tried
        if is_parabola:
            decrement = 0 * decrement
            break
    return Mode(here, plain, plain.definite & (here.height < np.inf) & (decrement < 100 * _NEAR_MODE))
