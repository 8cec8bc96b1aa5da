"""The precision of the standard effects given the data, H = I + Zᵀ W Z, factored by blocks (Bates et al. 2025).

The leading groups' own blocks are whitened away, which leaves their `cross` entries with the rest, B. The rest then
has the Schur complement H - BᵀB, which LAPACK inverts.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from likelier.arrays import Flags, Floats
from likelier.density.laplace.pattern import Pattern
from likelier.kernel.threads import on_large_stack
from likelier.optimize.curvature import inverse_root

# Against the prior's precision of 1, a pivot below this shows no peak.
_LEAST_PIVOT = 1e-6
# Up to this size, NumPy's loop over a stack of matrices is quicker than a call for each.
_MOST_STACKED = 48


class Precision:
    """`loadings` is (predictors, effects, cells), and `weights` (predictors, predictors, cells).

    `shift` is added to each component's diagonal. `log_determinant` and `definite` are by component too.
    """

    def __init__(self, pattern: Pattern, loadings: Floats, weights: Floats, shift: Floats) -> None:
        self.pattern, self.loadings, self.shift = pattern, loadings, shift
        self.weighted = np.einsum("ijn,jen->ien", weights, loadings)
        groups = pattern.groups[pattern.lead]
        self.root = self.own_root(pattern.lead)
        widths = self.root.diagonal()
        self.log_determinant = np.bincount(groups.component, -2 * np.log(widths).sum(axis=1))
        self.definite = np.bincount(groups.component, ~(widths**2 * _LEAST_PIVOT < 0.99).all(axis=1)) == 0
        self.blocks: list[tuple[Floats, Floats]] = []
        if not pattern.batches:
            return
        self._cell_roots = self.root[:, :, groups.of_cell]
        whitened = np.einsum("abn,jan->jbn", self._cell_roots, loadings[:, pattern.leading])
        weighted, last = self.weighted[:, pattern.others], pattern.batches[-1]
        cross, square = (
            np.bincount(places.ravel(), np.einsum("jan,jbn->abn", left, weighted).ravel(), part.stop)
            for places, left, part in zip(
                pattern.entries, (whitened, loadings[:, pattern.others]), (last.cross, last.square), strict=True
            )
        )
        for batch in pattern.batches:
            count, width = batch.rest.shape
            b, schur = cross[batch.cross].reshape(count, -1, width), square[batch.square].reshape(count, width, width)
            schur -= b.mT @ b
            schur[:, range(width), range(width)] += 1 + shift[batch.components, None] * (batch.rest < pattern.size)
            inverse, log_determinant, definite = on_large_stack(lambda: _inverted(schur))  # noqa: B023 (called at once)
            self.log_determinant[batch.components] += log_determinant
            self.definite[batch.components] &= definite
            self.blocks.append((b, inverse))

    def own_root(self, grouping: int) -> Floats:
        """(effects, effects, groups): upper triangular roots of the covariances that hold given all other groups."""
        pattern, own = self.pattern, self.pattern.groupings[grouping].effects
        blocks = pattern.by_group(np.einsum("jan,jbn->abn", self.loadings[:, own], self.weighted[:, own]), grouping)
        blocks += np.eye(len(blocks))[:, :, None] * (1 + self.shift[pattern.groups[grouping].component])
        return inverse_root(blocks, _LEAST_PIVOT)

    def solve(self, right: Floats) -> Floats:
        """H⁻¹ times (standard effects, sides)."""
        found = np.vstack([right, np.zeros(right.shape[1])])
        lead = self.pattern.block(found, self.pattern.lead)
        lead[:] = np.einsum("abg,ags->bgs", self.root, lead)
        for batch, (b, inverse) in zip(self.pattern.batches, self.blocks, strict=True):
            found[batch.rest] = inverse @ (found[batch.rest] - b.mT @ found[batch.lead])
        return self._followed(found)

    def _followed(self, found: Floats) -> Floats:
        """From the rest's values and the leading effects' whitened ones, which then make way for them."""
        for batch, (b, _) in zip(self.pattern.batches, self.blocks, strict=True):
            found[batch.lead] -= b @ found[batch.rest]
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
        return [np.linalg.cholesky(inverse) for _, inverse in self.blocks]

    def covariances(self) -> Floats:
        """(effects, effects, cells): the entries of H⁻¹ among each cell's effects."""
        pattern, size = self.pattern, len(self.root)
        found = np.empty((len(pattern.at), *pattern.at.shape))
        own = np.zeros((pattern.size + 1, size))
        followed = [b @ inverse for b, inverse in self.blocks]
        for batch, (b, _), q in zip(pattern.batches, self.blocks, followed, strict=True):
            by_group = (-1, size, b.shape[2])
            own[batch.lead.ravel()] = np.einsum("gar,gbr->gab", q.reshape(by_group), b.reshape(by_group)).reshape(
                -1, size
            )
        whitened = pattern.block(own, pattern.lead).transpose(0, 2, 1) + np.eye(size)[:, :, None]
        among_lead = np.einsum("acg,bcg->abg", np.einsum("abg,bcg->acg", self.root, whitened), self.root)
        found[pattern.leading, pattern.leading] = among_lead[:, :, pattern.groups[pattern.lead].of_cell]
        if pattern.batches:
            cross, square = (
                (parts[0] if len(parts) == 1 else np.concatenate(parts, axis=None)).ravel()[places]
                for parts, places in zip((followed, [x for _, x in self.blocks]), pattern.entries, strict=True)
            )
            cross = -np.einsum("abn,ben->aen", self._cell_roots, cross)
            found[pattern.leading, pattern.others], found[pattern.others, pattern.leading] = cross, cross.swapaxes(0, 1)
            found[pattern.others[:, None], pattern.others] = square
        return found


def _inverted(matrices: Floats) -> tuple[Floats, Floats, Flags]:
    """Inverses, log determinants, and which matrices are positive definite. The others count as the identity."""
    count, size, _ = matrices.shape
    if size <= _MOST_STACKED:
        try:
            pivots = np.linalg.cholesky(matrices).diagonal(0, 1, 2)
            return np.linalg.inv(matrices), 2 * np.log(pivots).sum(axis=1), np.isfinite(pivots).all(axis=1)
        except np.linalg.LinAlgError:
            pass
    from scipy.linalg.lapack import dpotrf, dpotri

    logs, definite = np.zeros(count), np.zeros(count, bool)
    for index, matrix in enumerate(matrices):
        root, fault = dpotrf(matrix.T, overwrite_a=True)
        definite[index] = fault == 0 and np.isfinite(root.diagonal()).all()
        logs[index] = 2 * np.log(root.diagonal()).sum() if definite[index] else 0.0
        upper = dpotri(root, overwrite_c=True)[0] if definite[index] else np.eye(size)
        matrix[:] = upper + np.triu(upper, 1).T
    return matrices, logs, definite
