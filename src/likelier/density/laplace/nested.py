"""Quadrature within quadrature, for groups nested in ones that have few effects.

The gradient is the posterior's mean score, by Fisher's identity. So it is as exact as the rules are, and no more.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats
from likelier.density.laplace.cells import finite
from likelier.density.laplace.integral import Correction, Integral


class _Means(NamedTuple):
    """The log of the integral over Laplace's, by component; then posterior means of the effects and adjoints."""

    gap: Floats
    standard: Floats
    by_offsets: Floats
    by_loadings: Floats
    direct: Floats


class Nested(Integral):
    """Its `rules` are that of the leading effects, and that of all the others in a component."""

    corrections: dict[int, Correction] = {}  # noqa: RUF012 (it is never changed)

    @cached_property
    def value(self) -> Floats:
        return np.asarray(self.height + self.precision.log_determinant / 2 - self._means.gap)

    @property
    def means(self) -> Floats:
        return self._means.standard

    def gradient(self, by_component: bool = False) -> Floats:
        return self.by_parameters(*self._means[2:], by_component)

    @cached_property
    @np.errstate(all="ignore")
    def _means(self) -> _Means:
        pattern, (inner, outer) = self.pattern, self.rules
        assert outer
        noise, count = np.zeros((pattern.size, outer.size)), len(self.eta)
        for batch in pattern.batches:
            noise[batch.rest[batch.rest < pattern.size]] = outer.nodes[np.nonzero(batch.rest < pattern.size)[1]]
        of_cell, each = pattern.groups[pattern.lead].of_cell, []
        for logs, standard, weights, moves, at_nodes in self.beside(noise, inner, self.predictors.slopes):
            weighted = finite(at_nodes) * weights.take(of_cell, 1)[:, None]
            slopes = weighted[:, 1 : 1 + count]
            by_loadings = slopes.sum(axis=0)[:, None] * standard[pattern.at]
            by_loadings[:, pattern.leading] += np.einsum("kjn,kan->jan", slopes, moves.take(of_cell, 2))
            pattern.block(standard, pattern.lead)[:] += np.einsum("kg,kag->ag", weights, moves)
            each.append((logs, standard, slopes.sum(axis=0), by_loadings, weighted[:, 1 + count :].sum(axis=0)))
        logs, *parts = map(np.array, zip(*each, strict=True))
        logs += (outer.log_weights - (outer.nodes**2).sum(axis=0) / 2)[:, None]
        shares = np.exp(logs - (gap := np.logaddexp.reduce(logs)))
        owners = (pattern.owner, *[pattern.component_of_cell] * 3)
        means = (
            np.einsum("o...n,on->...n", finite(x), shares.take(own, 1)) for x, own in zip(parts, owners, strict=True)
        )
        return _Means(gap, *means)
