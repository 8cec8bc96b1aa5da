"""For few coordinates: chains that propose independent draws from a mixture of t distributions (Tierney 1994).

The mixture begins at the modes, and is fitted to its own weighted draws (Cappé et al. 2008). No draw waits for another,
so all are lanes. A chain may jump between modes at any step, and the weights' mean is the evidence.
"""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol, Self

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.sampling.chains import CHAINS, Chains, log_mean
from likelier.sampling.diagnostics import pareto_k

# Tails heavier than the exponential ones that a bound leaves, at little cost in the middle.
_DEGREES = 5
# Components for each mode, enough to follow a skew or a bend.
_PARTS = 3
_MOST_ROUNDS, _STEPS = 14, 3
# The share of its draws that a mixture's weights amount to: one not worth bettering, and the least to learn from.
_GOOD, _LEARNABLE = 0.5, 0.1
# Spread over the components, so that none is lost before its mode has been seen well.
_SPARED = 0.06
# The share of each wide component, and how much wider the first is.
_GUARDING, _WIDENED = 0.08, 3.0
# Components that are added at once, and how many times as many draws they are then fitted by.
_ADDED, _MORE = 5, 4


class Target(Protocol):
    """Log densities in `size` coordinates. Points are (units, coordinates, draws)."""

    @property
    def units(self) -> int: ...
    @property
    def size(self) -> int: ...
    def of_units(self, units: Ints) -> Self: ...
    def log_density(self, points: Floats) -> Floats: ...


class Mixture(NamedTuple):
    """`weights` is (units, components), `means` (…, coordinates, 1), and `factors` (…, coordinates, coordinates)."""

    weights: Floats
    means: Floats
    factors: Floats

    def of_units(self, units: Ints) -> Mixture:
        return Mixture(*(x[units] for x in self))

    def beside(self, other: Mixture) -> Mixture:
        both = Mixture(*map(np.hstack, zip(self, other, strict=True)))
        return both._replace(weights=both.weights / 2)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        units, components, size, _ = self.means.shape
        which = (rng.random((units, 1, count)) > self.weights.cumsum(axis=1)[:, :-1, None]).sum(axis=1)
        noise = rng.standard_normal((units, size, count)) / np.sqrt(
            rng.chisquare(_DEGREES, (units, 1, count)) / _DEGREES
        )
        found = np.empty(noise.shape)
        for i in range(components):
            np.copyto(found, self.means[:, i] + self.factors[:, i] @ noise, where=which[:, None] == i)
        return found

    def densities(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """The log density; and (units, components, draws), each component's share of it and its t's precision there."""
        size, inverses = points.shape[1], np.linalg.inv(self.factors)
        precisions = np.empty((*self.weights.shape, points.shape[2]))
        for i in range(self.weights.shape[1]):
            whitened = inverses[:, i] @ (points - self.means[:, i])
            precisions[:, i] = _DEGREES / (_DEGREES + np.einsum("udn,udn->un", whitened, whitened))
        heights = -np.log(self.factors.diagonal(0, 2, 3)).sum(axis=2)
        top = heights.max(axis=1, keepdims=True)
        each = (self.weights * np.exp(heights - top))[..., None] * precisions ** ((_DEGREES + size) / 2)
        total = each.sum(axis=1) + 1e-300
        constant = (
            math.lgamma((_DEGREES + size) / 2) - math.lgamma(_DEGREES / 2) - size / 2 * math.log(_DEGREES * math.pi)
        )
        return np.log(total) + top + constant, each / total[:, None], precisions

    def fitted(self, points: Floats, weights: Floats) -> Mixture:
        """One step of EM. The weights sum to 1. A component that few draws speak of stays much as it is."""
        (_, shares, precisions), size = self.densities(points), points.shape[1]
        shares *= weights[:, None]
        pulls, mass = shares * precisions, shares.sum(axis=2)
        cases = (mass**2 / (np.square(shares).sum(axis=2) + 1e-300))[..., None, None]
        pulls /= pulls.sum(axis=2, keepdims=True) + 1e-300
        trust, means, factors = cases / (cases + 2 * size + 2), self.means.copy(), self.factors.copy()
        for i in range(mass.shape[1]):
            # In the component's own units, which keeps a narrow ridge's digits.
            whitened = np.linalg.inv(self.factors[:, i]) @ (points - self.means[:, i])
            shift = trust[:, i] * (whitened @ pulls[:, i, :, None])
            whitened -= shift
            spread = trust[:, i] * (whitened * pulls[:, i, None]) @ whitened.mT + (1 - trust[:, i]) * np.eye(size)
            means[:, i] += self.factors[:, i] @ shift
            factors[:, i] = self.factors[:, i] @ np.linalg.cholesky(spread)
        return Mixture(_spared(mass, self.weights > 0), means, factors)


class Proposal(NamedTuple):
    """A `mixture`, and two wide components that find what it has missed and bound the weights (Hesterberg 1995).

    One is the mixture's own normal law, widened. The other is as wide as the `prior`, which is that of the `Modes`.
    """

    mixture: Mixture
    prior: Floats

    def of_units(self, units: Ints) -> Proposal:
        return Proposal(self.mixture.of_units(units), self.prior[units])

    def guarded(self) -> Mixture:
        (weights, means, factors), own = self.mixture, self.prior.shape[2]
        units, _, size, _ = means.shape
        middle = (weights[..., None, None] * means).sum(axis=1, keepdims=True)
        parts = np.sqrt(weights)[..., None, None] * np.concatenate([factors, means - middle], axis=3)
        wide = _WIDENED * _lower_root(parts.swapaxes(1, 2).reshape(units, 1, size, -1))
        centre, widths = middle[:, 0, :, 0].copy(), np.linalg.norm(wide[:, 0], axis=2)
        is_known = self.prior[:, 1] > 0
        centre[:, :own][is_known], widths[:, :own][is_known] = self.prior[:, 0][is_known], self.prior[:, 1][is_known]
        return Mixture(
            np.hstack([(1 - 2 * _GUARDING) * weights, np.full((units, 2), _GUARDING)]),
            np.concatenate([means, middle, centre[:, None, :, None]], axis=1),
            np.concatenate([factors, wide, widths[:, None, :, None] * np.eye(size)], axis=1),
        )


def _lower_root(columns: Floats) -> Floats:
    """The Cholesky factor of their outer products' sum, without the rounding of forming that."""
    upper = np.asarray(np.linalg.qr(columns.mT, "r"))
    signs = np.sign(upper.diagonal(0, -2, -1))[..., None, :]
    # Draws that are all alike, as a stuck chain's are, say nothing of a width.
    return np.asarray(upper.mT * signs + np.eye(upper.shape[-1]) * (signs == 0))


def _spared(weights: Floats, is_present: np.ndarray) -> Floats:
    return np.asarray((1 - _SPARED) * weights + _SPARED * is_present / is_present.sum(axis=1, keepdims=True))


def _around(shares: Floats, draws: Floats, size: int, rng: np.random.Generator) -> Mixture:
    """Effects, which come after the modes' coordinates, are standard normal."""
    units, count, own, length = draws.shape
    means, factors = np.zeros((units, count, size, 1)), np.tile(np.eye(size), (units, count, 1, 1))
    means[:, :, :own] = draws.mean(axis=3, keepdims=True)
    factors[..., :own, :own] = _lower_root((draws - means[:, :, :own]) / math.sqrt(length))
    weights, means, factors = (x.repeat(_PARTS, axis=1) for x in (shares / _PARTS, means, factors))
    # Parts that began alike would stay so.
    means += factors @ rng.standard_normal(means.shape) * 0.5 / math.sqrt(size)
    return Mixture(_spared(weights, weights > 0), means, 0.9 * factors)


@np.errstate(invalid="ignore")
def _normalised(log_weights: Floats) -> tuple[Floats, Floats]:
    """The weights, and the share of the draws that they amount to."""
    weights = np.nan_to_num(np.exp(log_weights - log_weights.max(axis=1, keepdims=True)), nan=0.0)
    weights /= weights.sum(axis=1, keepdims=True) + 1e-300
    squares = np.square(weights).sum(axis=1)
    return weights, np.where(squares > 0, 1 / (squares * weights.shape[1] + 1e-300), 0.0)


def first_proposal(
    target: Target, shares: Floats, draws: Floats, prior: Floats, rng: np.random.Generator
) -> tuple[Proposal, Floats]:
    """From fields of the `Modes`. It comes with the share of its draws that each unit's weights last amounted to."""
    return _adapted(target, Proposal(_around(shares, draws, target.size, rng), prior), 1, rng)


def enriched(target: Target, proposal: Proposal, rng: np.random.Generator) -> tuple[Proposal, Floats]:
    """With further components where the weights are largest, as they are along a faint arm or up a funnel."""
    (weights, means, factors), guarded, units = proposal.mixture, proposal.guarded(), np.arange(target.units)[:, None]
    points = guarded.draw(_MORE * _count(proposal), rng)
    log_weights = target.log_density(points) - guarded.densities(points)[0]
    chosen = np.argsort(-2 * log_weights - rng.gumbel(size=log_weights.shape), axis=1)[:, :_ADDED]
    points = np.take_along_axis(points, chosen[:, None], axis=2)
    nearest = proposal.mixture.densities(points)[1].argmax(axis=1)
    weights = np.hstack([weights, np.full(chosen.shape, _SPARED)])
    means, factors = np.hstack([means, points.mT[..., None]]), np.hstack([factors, factors[units, nearest]])
    wider = Mixture(weights / weights.sum(axis=1, keepdims=True), means, factors)
    return _adapted(target, proposal._replace(mixture=wider), _MORE, rng)


def fitted_to(draws: Floats, rng: np.random.Generator) -> Mixture:
    """Its parts begin at the middle and at outlying draws, where a chain may have stuck."""
    units, _, count = draws.shape
    middle = draws.mean(axis=2, keepdims=True)
    root = _lower_root((draws - middle) / math.sqrt(count))
    distances = np.square(np.linalg.solve(root, draws - middle)).sum(axis=1)
    chosen = np.argsort(-2 * np.log(distances + 1e-300) - rng.gumbel(size=distances.shape), axis=1)[:, :_PARTS]
    means = np.concatenate([middle, np.take_along_axis(draws, chosen[:, None], axis=2)], axis=2).mT[..., None]
    found = Mixture(np.full((units, _PARTS + 1), 1 / (_PARTS + 1)), means, root[:, None].repeat(_PARTS + 1, axis=1))
    for _ in range(3 * _STEPS):
        found = found.fitted(draws, np.full((units, count), 1 / count))
    return found


def _count(proposal: Proposal) -> int:
    """Enough draws to fit it by."""
    return 256 * math.ceil(max(4, math.prod(proposal.mixture.means.shape[1:]) / 3))


def _adapted(target: Target, proposal: Proposal, effort: int, rng: np.random.Generator) -> tuple[Proposal, Floats]:
    mixture, going, count = proposal.mixture, np.arange(target.units), effort * _count(proposal)
    efficiency, stalls = np.zeros(target.units), np.zeros(target.units)
    for turn in range(_MOST_ROUNDS // effort + 1):
        own, guarded = mixture.of_units(going), proposal.of_units(going).guarded()
        points = guarded.draw(count, rng)
        log_weights = target.of_units(going).log_density(points) - guarded.densities(points)[0]
        weights, share = _normalised(log_weights)
        stalls[going] += (share > _LEARNABLE) & (share < 1.1 * efficiency[going])
        efficiency[going], flattened = share, share
        # A few large weights would say nothing of a shape. Their roots lead part of the way.
        for _ in range(10):
            if not (flattened < _LEARNABLE).any():
                break
            log_weights[flattened < _LEARNABLE] *= 0.6
            weights, flattened = _normalised(log_weights)
        for _ in range(_STEPS):
            own = own.fitted(points, weights)
        for whole, part in zip(mixture, own, strict=True):
            whole[going[share > 0]] = part[share > 0]
        # The first draws come from no fit, and so may have missed a tail.
        if turn and len(going := going[(share < _GOOD) & (stalls[going] < 2)]) == 0:
            break
    return proposal, efficiency


def independent_chains(
    target: Target, mixture: Mixture, length: int, thinning: int, rng: np.random.Generator
) -> Chains:
    """Each chain keeps `length` draws, one in so many."""
    kept, every, units = [], [], np.arange(target.units)[:, None]
    for turn, steps in enumerate(np.diff(np.linspace(0, length, min(thinning, length) + 1).astype(int)) * thinning):
        points = mixture.draw(steps * CHAINS, rng)
        every.append(log_weights := target.log_density(points) - mixture.densities(points)[0])
        if turn == 0:
            # Drawn by their weights, the chains begin in equilibrium.
            first = (log_weights[:, None] + rng.gumbel(size=(CHAINS, steps * CHAINS))).argmax(axis=2)
            current, held = np.take_along_axis(points, first[:, None], axis=2), log_weights[units, first]
        proposed = np.ascontiguousarray(log_weights.reshape(target.units, steps, CHAINS).swapaxes(0, 1))
        bids, is_taken = proposed + rng.standard_exponential(proposed.shape), np.empty(proposed.shape, bool)
        for bid, weight, taken in zip(bids, proposed, is_taken, strict=True):
            np.copyto(held, weight, where=np.greater(bid, held, taken))
        latest = np.maximum.accumulate(is_taken * np.arange(1, steps + 1)[:, None, None])[thinning - 1 :: thinning]
        places = (latest * CHAINS + np.arange(CHAINS)).transpose(1, 2, 0)
        drawn = np.take_along_axis(
            np.concatenate([current, points], axis=2), places.reshape(target.units, 1, -1), axis=2
        )
        kept.append(drawn.reshape(target.units, target.size, CHAINS, -1))
        current = kept[-1][..., -1]
    log_weights = np.hstack(every)
    (weights, share), count = _normalised(log_weights), log_weights.shape[1]
    with np.errstate(divide="ignore"):
        evidence = np.array([log_mean(log_weights), np.sqrt((1 / share - 1) / count)]).T
    return Chains(
        np.concatenate(kept, axis=3), evidence, np.zeros(target.units), pareto_k(log_weights), weights.max(axis=1)
    )
