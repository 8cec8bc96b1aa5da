"""Natural coordinates for the effects' covariances: the entries of their Cholesky factors, without signs or bounds.

A likelihood is smooth and even in each column of a factor. So a singular covariance, which in sds and correlations lies
on a curved edge, is an ordinary minimum there. A factor's diagonal takes the places of the sds among the parameters,
and the entries below it those of the correlations. But a factor is unique only if its zero pivots come last, so the
effects may have to be taken in another order.
"""

from __future__ import annotations

from collections import Counter
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.graph.expr import BY_PARAMETER, ONE, ZERO, Expr, symbol, total
from likelier.graph.intervals import TINY
from likelier.graph.walk import substitute, symbols
from likelier.language.structure import Effects
from likelier.model.hierarchy import SHRINKAGE, hierarchy_of, implied_limits
from likelier.model.likelihood import Likelihood
from likelier.model.priors import priors_of
from likelier.model.scales import branches

# In one turn, so that a variance which the data hardly show stays clear of 0, where it has no slope.
_MOST_RESCALED = 30.0
# Three correlations are shrunk by this much, so that rounding leaves a singular matrix of them possible.
_INSIDE = 1e-10
# A pivot under this share of a later one's leaves a valley so bent that no Hessian shows its minimum.
_POOR_PIVOT = 0.05

Orders: TypeAlias = tuple[tuple[int, ...], ...]


class Factors(NamedTuple):
    """`blocks` have the places of correlated effects' parameters, as symmetric matrices. `lone` are other sds' places.

    `symbols` stand for the coordinates, and `values` are the effects in them. `rest` makes the limits on the blocks'
    parameters hold.
    """

    blocks: tuple[Ints, ...]
    lone: Ints
    symbols: tuple[Expr, ...]
    values: tuple[Expr, ...]
    rest: dict[Expr, Expr]
    # For each block, and each lone sd that one effect has to itself: its places, and those of its effects.
    own: tuple[tuple[Ints, Ints], ...]

    def better_orders(self, point: Floats, scale: Floats) -> Orders | None:
        """For each block, its effects with those last that are small for their `scale`, or that the others explain.

        None if the present order serves.
        """
        factors = []
        for block in self.blocks:
            sizes = (point / scale)[block.diagonal(), None]
            factor = _correlation_factor(point[block][..., None], SHRINKAGE)[0] * sizes / max(sizes.max(), TINY)
            factors.append(np.nan_to_num(factor))
        if not any(map(_has_poor_pivot, factors)):
            return None
        # Few fits get here, and SciPy's linear algebra is slow to load.
        from scipy.linalg import qr

        places = (effects - effects.min() for _, effects in self.own)
        return tuple(tuple(own[qr(x.T, pivoting=True)[2]].tolist()) for x, own in zip(factors, places, strict=False))

    @property
    def sds(self) -> Ints:
        return np.concatenate([self.lone, *(block.diagonal() for block in self.blocks)])

    @property
    def places(self) -> Ints:
        return np.concatenate([self.lone, *(block[np.tril_indices(len(block))] for block in self.blocks)])

    @property
    def mixed(self) -> Ints:
        """The parameters that are made of several coordinates."""
        return np.setdiff1d(self.places, [*self.lone, *(block[0, 0] for block in self.blocks)])

    def inwards(self, points: Floats, shrinkage: float = SHRINKAGE) -> Floats:
        """From sds and correlations. NaN where those are not possible together."""
        natural = points.copy()
        for block in self.blocks:
            below = np.tril_indices(len(block))
            factor = _correlation_factor(points[block], shrinkage) * points[block.diagonal()].T[:, :, None]
            natural[block[below]] = factor[:, *below].T
        return natural

    def outwards(self, natural: Floats) -> Floats:
        """To sds and correlations. An effect without an sd is given no correlation."""
        points = natural.copy()
        points[self.lone] = np.abs(natural[self.lone])
        for block in self.blocks:
            sds, rows = _rows(natural, block)
            points[block] = (1 - _INSIDE * (len(block) > 2)) * np.clip(rows @ rows.mT, -1, 1).transpose(1, 2, 0)
            points[block.diagonal()] = sds.T
        return points

    def slopes(self, natural: Floats) -> Floats:
        """(lanes, parameters, coordinates), of `outwards`."""
        found = np.tile(np.eye(len(natural)), (natural.shape[1], 1, 1))
        found[:, self.lone, self.lone] = np.sign(natural[self.lone].T)
        for block in self.blocks:
            (sds, rows), (later, earlier) = _rows(natural, block), np.tril_indices(len(block), -1)
            found[:, block, block] = 0.0
            for i, own in enumerate(block):
                found[:, own[i], own[: i + 1]] = rows[:, i, : i + 1]
            for i, j in zip([*later, *earlier], [*earlier, *later], strict=True):
                turn = rows[:, j] - rows[:, i] * (rows[:, i] * rows[:, j]).sum(axis=1, keepdims=True)
                found[:, block[i, j], block[i, : i + 1]] = turn[:, : i + 1] / np.where(sds > 0, sds, np.inf)[:, [i]]
        return found

    @np.errstate(all="ignore")
    def separable(self, natural: Floats, jets: Floats) -> tuple[Floats, Floats]:
        """The gradient and (lanes, size, size) Hessian in natural coordinates, of a sum with a term for each parameter.

        `jets` are the terms' first and second derivatives. Those of correlations must be 0.
        """
        gradient, hessian = jets[0].copy(), jets[1].T[:, :, None] * np.eye(len(natural))
        rows = [*self.lone[:, None], *(block[i, : i + 1] for block in self.blocks for i in range(len(block)))]
        for row in rows:
            (slope, bend), sd = jets[:, row[-1]], np.linalg.norm(natural[row], axis=0)
            along, across = np.nan_to_num(natural[row] / sd).T, np.where(sd > 0, slope / sd, bend)[:, None, None]
            gradient[row], outer = slope * along.T, along[:, :, None] * along[:, None]
            hessian[:, row[:, None], row] = bend[:, None, None] * outer + across * (np.eye(len(row)) - outer)
        return gradient, hessian

    def chained(self, points: Floats, gradient: Floats, hessian: Floats | None) -> tuple[Floats, Floats]:
        """A gradient and (lanes, size, size) Hessian in natural coordinates, as those in sds and correlations."""
        gradient, hessian = (
            gradient.T.copy(),
            np.zeros((0, len(points), len(points))) if hessian is None else hessian.copy(),
        )
        for block in self.blocks:
            size, (later, earlier) = len(block), np.tril_indices(len(block), -1)
            sds, below, half = points[block.diagonal()].T, np.tril_indices(size), np.tri(size) - np.eye(size) / 2
            factor = np.nan_to_num(_correlation_factor(points[block], SHRINKAGE))
            factor[:, range(size), range(size)] += _INSIDE**2
            inverse, by_entry = np.linalg.inv(factor), gradient[:, block] * np.tri(size)
            # Murray (2016): a change dR of the matrix changes its factor K by K Φ(K⁻¹ dR K⁻ᵀ).
            pairs = (1 - SHRINKAGE) * np.einsum("lia,lja->laij", inverse[:, :, later], inverse[:, :, earlier])
            turns = factor[:, None] @ ((pairs + pairs.mT) * half)
            by_matrix = inverse.mT @ ((factor.mT @ (sds[:, :, None] * by_entry)) * half) @ inverse
            moves = np.concatenate([np.eye(size)[:, :, None] * factor[:, None], sds[:, None, :, None] * turns], axis=1)
            old, new, slopes = block[below], np.append(block.diagonal(), block[later, earlier]), moves[:, :, *below]
            gradient[:, new] = np.einsum("lab,lb->la", slopes, gradient[:, old])
            if not len(hessian):
                continue
            hessian[:, new] = slopes @ hessian[:, old]
            hessian[:, :, new] = hessian[:, :, old] @ slopes.mT
            mixed = np.einsum("lij,laij->lia", by_entry, turns)
            hessian[:, new[:size, None], new[size:]] += mixed
            hessian[:, new[size:, None], new[:size]] += mixed.mT
            bent = (by_matrix + by_matrix.mT)[:, None] @ turns
            hessian[:, new[size:, None], new[size:]] -= np.einsum("laij,lbij->lab", bent, turns)
        return gradient.T, hessian

    @np.errstate(all="ignore")
    def rescaled(self, natural: Floats, squares: Floats, explained: Floats) -> Floats:
        """With each covariance L Lᵀ turned into L G^-½ A G^-½ Lᵀ, for the `squares` A and the `explained` G."""
        natural = natural.copy()
        for block, effects in self.own:
            a, g = (np.nan_to_num(x[effects[:, None], effects].transpose(2, 0, 1)) for x in (squares, explained))
            values, vectors = np.linalg.eigh(g)
            root = (vectors / np.sqrt(np.maximum(values, 1e-12))[:, None]) @ vectors.mT
            values, vectors = np.linalg.eigh(root @ a @ root)
            factor = natural[block].transpose(2, 0, 1) * np.tri(len(block))
            factor = factor @ (vectors * np.sqrt(np.clip(values, 1 / _MOST_RESCALED, _MOST_RESCALED))[:, None])
            below = np.tril_indices(len(block))
            natural[block[below]] = np.asarray(np.linalg.qr(factor.mT, "r")).mT[:, *below].T
        return natural

    def vanishing(self, is_negligible: Flags) -> Flags:
        """The coordinates of each column that is negligible throughout."""
        found = np.zeros(is_negligible.shape, bool)
        for column in [*self.lone[:, None], *(block[i:, i] for block in self.blocks for i in range(len(block)))]:
            found[column] = is_negligible[column].all(axis=0)
        return found


def _has_poor_pivot(factor: Floats) -> bool:
    left = np.sqrt((factor**2)[:, ::-1].cumsum(axis=1)[:, ::-1])
    return bool((np.abs(factor.diagonal()) < _POOR_PIVOT * (left.max(axis=0) - _POOR_PIVOT)).any())


def _rows(natural: Floats, block: Ints) -> tuple[Floats, Floats]:
    """The lengths of the factor's rows, which are the sds, and their directions. The lanes come first."""
    factor = natural[block].transpose(2, 0, 1) * np.tri(len(block))
    sds = np.linalg.norm(factor, axis=2)
    return sds, factor / np.where(sds > 0, sds, 1.0)[:, :, None]


@np.errstate(all="ignore")
def _correlation_factor(entries: Floats, shrinkage: float) -> Floats:
    """(lanes, size, size), of matrices with a unit diagonal and these entries beside it. They may be singular."""
    size = len(entries)
    left = np.where(np.eye(size, dtype=bool), 1.0, (1 - shrinkage) * entries.transpose(2, 0, 1))
    factor = np.zeros(left.shape)
    for i in range(size):
        pivot = left[:, i, [i]]
        factor[:, i:, i] = left[:, i:, i] / np.sqrt(np.where((pivot <= 0) & (pivot > -_INSIDE), np.inf, pivot))
        left = left - factor[:, :, [i]] * factor[:, None, :, i]
    return factor


@lru_cache(maxsize=128)
def factors_of(likelihood: Likelihood, orders: Orders = ()) -> Factors:
    """Sds and correlations keep their own coordinates if they have bounds or other uses, or a prior needs that."""
    structure, position = likelihood.structure, {leaf: i for i, leaf in enumerate(likelihood.parameters)}
    hierarchy = hierarchy_of(structure)
    others = [x for one in structure.observations for x in one.family.arguments()]
    others += [x for state in structure.states for x in state] + [x for one in structure.effects for x in one.means]
    others += [x for one in structure.effects for sd in one.sds for x in branches(sd) if x.args]
    implied = {limit for one in structure.effects for limit in implied_limits(one)}
    others += [x for limit in structure.restrictions if limit not in implied for x in (limit.low, limit.high)]
    others += {*symbols([priors.penalty])} - priors.mirrored if (priors := priors_of(likelihood)) else ()
    free = {leaf for leaf in position if leaf.low <= TINY and leaf.high == np.inf}.difference(symbols(others))
    uses = Counter(leaf for one in structure.effects for sd in one.sds for leaf in branches(sd))
    free |= {x for one in structure.effects for x in one.correlations if x.range == (-1, 1)}.difference(symbols(others))

    standard = dict(zip(hierarchy.effects, hierarchy.standard, strict=True))
    given, tied = dict(zip(hierarchy.effects, hierarchy.given, strict=True)), set[Expr]()
    blocks: list[tuple[Ints, Effects]] = []
    own = {leaf: symbol(f"natural {leaf.name}", BY_PARAMETER) for leaf in free}
    rest: dict[Expr, Expr] = {}
    for one in (one for one in structure.effects if one.correlations):
        tied.update(leaf for sd in one.sds for leaf in branches(sd))
        if free.issuperset([*one.sds, *one.correlations]) and all(uses[sd] == 1 for sd in one.sds):
            block = np.diag([position[sd] for sd in one.sds])
            block[np.tril_indices(len(block), -1)] = [position[x] for x in one.correlations]
            order = list(orders[len(blocks)] if orders else range(len(block)))
            block = (block + np.tril(block, -1).T)[order][:, order]
            effects, means = (tuple(x[i] for i in order) for x in (one.symbols, one.means))
            blocks.append((block, one._replace(symbols=effects)))
            rest |= dict.fromkeys(one.sds, ONE) | dict.fromkeys(one.correlations, ZERO)
            for i, (leaf, mean) in enumerate(zip(effects, means, strict=True)):
                entries = (own[likelihood.parameters[place]] for place in block[i, : i + 1])
                given[leaf] = mean + total(x * standard[z] for x, z in zip(entries, effects, strict=False))
    lone = [leaf for leaf in uses if leaf in free - tied]
    rest |= dict.fromkeys(lone, ONE)
    values = substitute(hierarchy.resolved([*given.values()]), {leaf: own[leaf] for leaf in lone})
    coordinates = tuple(own[leaf] if leaf in rest else leaf for leaf in position)
    apart = [
        (np.array([[position[one.sds[0]]]]), one)
        for one in structure.effects
        if one.sds[0] in lone and uses[one.sds[0]] == 1
    ]
    places = [(block, np.array([*map(hierarchy.effects.index, one.symbols)])) for block, one in [*blocks, *apart]]
    sds = np.array([position[x] for x in lone], np.int64)
    return Factors(tuple(block for block, _ in blocks), sds, coordinates, tuple(values), rest, tuple(places))
