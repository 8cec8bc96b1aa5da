"""The precision of the standard effects given the data, H = I + Zᵀ W Z, factored by blocks.

The leading groups' own blocks are whitened away, which leaves their entries with the rest, B. The rest then
has the Schur complement H - BᵀB, which LAPACK inverts.
"""

from __future__ import annotations

from functools import cached_property, partial

import numpy as np

from likelier.arrays import Floats, sums_by
from likelier.density.laplace.cross import cross_of
from likelier.density.laplace.pattern import Pattern
from likelier.kernel.threads import on_large_stack
from likelier.optimize.cholesky import invert_in_place
from likelier.optimize.curvature import inverse_root

# Against the prior's precision of 1, a pivot below this shows no peak.
_LEAST_PIVOT = 1e-6


class Precision:
    """`loadings` is (predictors, effects, cells), and `weights` (predictors, predictors, cells).

    If the pattern is coupled, `weights` has the products of W with its directions: (predictors, directions, cells).

    `shift` is added to each component's diagonal. `log_determinant` and `definite` are by component too. A given
    `schur` stands in for the data's part of the complement. `rest_covariance` is flat, as the pattern packs it.
    """

    def __init__(
        self, pattern: Pattern, loadings: Floats, weights: Floats, shift: Floats, schur: Floats | None = None
    ) -> None:
        self.pattern, self.loadings, self.weights, self.shift = pattern, loadings, weights, shift * (schur is None)
        self.weighted = weights if pattern.is_coupled else np.einsum("ijn,jen->ien", weights, loadings)
        groups = pattern.groups[pattern.lead]
        self.root = self.own_root(pattern.lead)
        widths = self.root.diagonal()
        self.log_determinant = sums_by(groups.component, -2 * np.log(widths).sum(axis=1))
        self.definite = (
            sums_by(groups.component, np.where((widths**2 * _LEAST_PIVOT < 0.99).all(axis=1), 0.0, 1.0)) == 0
        )
        if not pattern.batches:
            return
        self._cell_roots, rest = self.root.take(groups.of_cell, 2), loadings.take(pattern.others, 1)
        whitened = np.einsum("abn,jan->jbn", self._cell_roots, self.weighted[:, pattern.leading])
        self._by_cell = np.einsum("jan,jbn->abn", whitened, rest)
        self._cross = cross_of(pattern, self._by_cell)
        # It is inverted in place.
        self.rest_covariance = -self._cross.gram() if schur is None else schur.copy()
        if schur is None:
            among_rest = np.einsum("jan,jbn->abn", rest, self.weighted.take(pattern.other_directions, 1))
            self.rest_covariance += sums_by(pattern.reached_entries, among_rest, len(self.rest_covariance))
        for batch in pattern.batches:
            square, every = batch.within(self.rest_covariance), range(batch.rest.shape[1])
            square[:, every, every] += 1 + shift[batch.components, None] * (batch.rest < pattern.size)
            log_determinant, definite = on_large_stack(partial(invert_in_place, square))
            self.log_determinant[batch.components] += log_determinant
            self.definite[batch.components] &= definite

    def own_root(self, grouping: int) -> Floats:
        """(effects, effects, groups): upper triangular roots of the covariances that hold given all other groups."""
        pattern, own = self.pattern, self.pattern.groupings[grouping].effects
        blocks = pattern.by_group(np.einsum("jan,jbn->abn", self.loadings[:, own], self.weighted[:, own]), grouping)
        blocks += np.eye(len(blocks))[:, :, None] * (1 + self.shift[pattern.groups[grouping].component])
        return np.ascontiguousarray(inverse_root(blocks, _LEAST_PIVOT))

    def solve(self, right: Floats) -> Floats:
        """H⁻¹ times (standard effects, sides)."""
        found = np.vstack([right, np.zeros(right.shape[1])])
        lead = self.pattern.block(found, self.pattern.lead)
        lead[:] = np.einsum("abg,ags->bgs", self.root, lead)
        left = found - self._cross.times(found, True) if self.pattern.batches else found
        for batch in self.pattern.batches:
            found[batch.rest] = batch.within(self.rest_covariance) @ left[batch.rest]
        return self._followed(found)

    def _followed(self, found: Floats) -> Floats:
        """From the rest's values and the leading effects' whitened ones, which then make way for them."""
        found = found - self._cross.times(found, False) if self.pattern.batches else found
        lead = self.pattern.block(found, self.pattern.lead)
        lead[:] = np.einsum("abg,bgs->ags", self.root, lead)
        return found[:-1]

    def coloured(self, noise: Floats) -> Floats:
        """Standard normal (standard effects, draws), as draws with this precision."""
        found = np.vstack([noise, np.zeros(noise.shape[1])])
        for batch, root in zip(self.pattern.batches, self._rest_roots, strict=True):
            found[batch.rest] = root @ found[batch.rest]
        return self._followed(found)

    @cached_property
    def _rest_roots(self) -> list[Floats]:
        return [
            np.asarray(np.linalg.cholesky(batch.within(self.rest_covariance)), float) for batch in self.pattern.batches
        ]

    @cached_property
    def covariances(self) -> Floats:
        """(effects, effects, cells): the entries of H⁻¹ among each cell's effects."""
        pattern, lead, others = self.pattern, self.pattern.leading, self.pattern.others
        found, whitened = np.empty((len(pattern.at), *pattern.at.shape)), np.eye(len(self.root))[:, :, None]
        if pattern.batches:
            followed = self._cross.times_square(self.rest_covariance)
            whitened = whitened + pattern.by_group(np.einsum("aen,ben->abn", followed, self._by_cell), pattern.lead)
            found[lead, others] = -np.einsum("abn,ben->aen", self._cell_roots, followed)
            found[others, lead] = found[lead, others].swapaxes(0, 1)
            found[others[:, None], others] = self.rest_covariance[pattern.entries[1]]
        among_lead = np.einsum("acg,bcg->abg", np.einsum("abg,bcg->acg", self.root, whitened), self.root)
        found[lead, lead] = among_lead.take(pattern.groups[pattern.lead].of_cell, 2)
        return found
