"""A linear map under which a posterior is close to standard normal, learnt from draws and their gradients.

The covariance of the draws and the inverse covariance of the gradients both estimate a normal law's own. Their
geometric mean is exact for it from any points (Seyboldt et al. 2024). Only the directions that it shows to be
notably long or short are kept, so the cost grows in proportion to the coordinates.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints

# A ratio of variances that is not worth a direction.
_NOTABLE = 1.5
# The estimate is drawn towards the last one as if by so many points, and far less if the points outnumber the axes.
_PRIOR_POINTS = 3.0
_MOST_POINTS = 400


class _Layer(NamedTuple):
    """Stretches along some orthonormal `axes`, and then along the coordinates. All have the units first."""

    scales: Floats
    axes: Floats
    stretches: Floats

    def stretched(self, x: Floats, power: int) -> Floats:
        return x + self.axes @ ((self.stretches**power - 1) * (self.axes.mT @ x)) if self.axes.size else x


class Metric(NamedTuple):
    layers: tuple[_Layer, ...] = ()

    def of_units(self, units: Ints) -> Metric:
        return Metric(tuple(_Layer(*(x[units] for x in layer)) for layer in self.layers))

    def coloured(self, x: Floats) -> Floats:
        """From standard normal to the posterior's own shape."""
        for layer in reversed(self.layers):
            x = layer.scales * layer.stretched(x, 1)
        return x

    def whitened(self, x: Floats) -> Floats:
        for layer in self.layers:
            x = layer.stretched(x / layer.scales, -1)
        return x

    def pulled_back(self, gradient: Floats) -> Floats:
        """As the gradient by the whitened coordinates."""
        for layer in self.layers:
            gradient = layer.stretched(gradient * layer.scales, 1)
        return gradient

    @property
    def log_determinant(self) -> Floats:
        return np.asarray(sum(np.log(x).sum(axis=1) for layer in self.layers for x in (layer.scales, layer.stretches)))

    def refined(self, moves: Floats, gradients: Floats, with_axes: bool = True) -> Metric:
        """`moves` lead from the middle to some points, at which the log density has these gradients."""
        x, g = self.whitened(moves), self.pulled_back(gradients)
        x, g = (y - y.mean(axis=2, keepdims=True) for y in (x, g))
        spread, steepness = (np.square(y).sum(axis=2, keepdims=True) for y in (x, g))
        with np.errstate(all="ignore"):
            # A density that is level in a coordinate, as between a change point's places, has only its spread to go by.
            scales = np.fmin((spread / steepness) ** 0.25, 3 * np.sqrt(spread / x.shape[2]))
        scales = np.where((scales > 0) & (scales < np.inf), scales, 1.0)
        some = slice(None, None, -(-x.shape[2] // _MOST_POINTS))
        axes, stretches = (
            _axes(x[..., some] / scales, g[..., some] * scales) if with_axes else (x[..., :0], x[:, :0, :1])
        )
        return Metric((*self.layers, _Layer(scales, axes, stretches)))


def _axes(x: Floats, g: Floats) -> tuple[Floats, Floats]:
    """Most of the points propose the axes, and the rest measure them, so that none is kept for its noise."""
    (x, other_x), (g, other_g) = (np.split(y, [3 * y.shape[2] // 4], axis=2) for y in (x, g))
    basis = np.linalg.qr(np.concatenate([x, g], axis=2))[0] if x.shape[1] > 2 * x.shape[2] else None
    x, g = (y if basis is None else basis.mT @ y for y in (x, g))
    prior = _PRIOR_POINTS * np.clip((2 * x.shape[1] / x.shape[2]) ** 4, 1e-4, 1.0)
    spread, steepness = (y @ y.mT + prior * np.eye(y.shape[1]) for y in (x, g))
    # With LLᵀ for the gradients and C for the draws, the mean is L⁻ᵀ √(LᵀCL) L⁻¹.
    lower = np.linalg.cholesky(steepness)
    values, vectors = np.linalg.eigh(lower.mT @ spread @ lower)
    root = np.linalg.solve(lower.mT, vectors * np.maximum(values, prior**2)[:, None] ** 0.25)
    variances, axes = np.linalg.eigh(root @ root.mT)
    axes = axes if basis is None else basis @ axes
    with np.errstate(all="ignore"):
        proposed = np.log(variances)
        measured = 0.5 * np.log(np.square(axes.mT @ other_x).sum(axis=2) / np.square(axes.mT @ other_g).sum(axis=2))
    logs = np.nan_to_num(np.clip(measured, np.minimum(proposed, 0), np.maximum(proposed, 0)))
    logs *= np.abs(logs) > np.log(_NOTABLE)
    kept = np.argsort(-np.abs(logs), axis=1)[:, : np.count_nonzero(logs, axis=1).max()]
    return np.take_along_axis(axes, kept[:, None], axis=2), np.exp(np.take_along_axis(logs, kept, axis=1) / 2)[
        ..., None
    ]
