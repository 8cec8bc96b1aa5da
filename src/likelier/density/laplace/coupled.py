"""Laplace's method where an effect enters a state and changes within a sequence, as one by item does in a learner.

A row's loss then reads the effects of all earlier rows, so those that a sequence meets are coupled. The loss's Hessian
by the rows' predictors is never formed: a pass forwards and one back give its product with one direction, and there is
a direction for each effect that a sequence meets. All sequences take their own directions at once.

The determinant leaves out the bends of the states themselves, as Gauss–Newton does. Where a learner's rate saturates
they flatten a peak's top, and the true determinant would then give the fit a spike to climb.
"""

from __future__ import annotations

from functools import cache, cached_property, lru_cache

import numpy as np

from likelier.arrays import Floats
from likelier.density.laplace.cells import finite
from likelier.density.laplace.integral import Integral
from likelier.density.laplace.modes import Mode, Place, joint_place
from likelier.density.laplace.passes import BackwardPass, row_inputs
from likelier.density.laplace.precision import Precision
from likelier.density.laplace.predictors import Predictors
from likelier.graph.expr import BY_PARAMETER, MUL, ZERO, symbol, total
from likelier.graph.scan import changed
from likelier.graph.walk import substitute
from likelier.model.summing import differentiated


@lru_cache(maxsize=64)
def _derivative(predictors: Predictors, order: int, by_last: bool) -> tuple[BackwardPass, np.ndarray]:
    """The loss's derivative along so many directions, and their symbols.

    Its slopes are by the predictors and the direct variables, or else `by_last` direction.
    """
    steps = [symbol(f"step {i}", BY_PARAMETER) for i in range(order)]
    directions, eta = row_inputs("direction", order, len(predictors.eta)), [*predictors.eta]
    moved = {x: x + total(map(MUL, steps, own)) for x, own in zip(eta, directions.T, strict=True)}
    scan = differentiated(
        changed(predictors.states, lambda x: substitute(x, moved)), steps, min(order, 1), predictors.blanks
    )
    (loss,), back = substitute([predictors.loss], moved), dict.fromkeys(steps, ZERO)
    (root,) = substitute([scan.sweep(loss, order).get(tuple(range(order)), ZERO) if order else loss], back)
    states = changed(scan.states, lambda x: substitute(x, back))
    variables = [*directions[-1]] if by_last else [*eta, *predictors.direct]
    return BackwardPass(root, variables, states, predictors.blanks), directions


class Coupled(Integral):
    """Only a grouping that is the same throughout each sequence can have a rule."""

    def _swept(self, eta: Floats, *directions: Floats, by_last: bool = False) -> Floats:
        which, leaves = _derivative(self.predictors, len(directions), by_last)
        return self.rows(which, (self.predictors.eta, eta), *zip(leaves, directions, strict=True))

    @property
    def _slopes(self) -> BackwardPass:
        return _derivative(self.predictors, 0, False)[0]

    @cached_property
    def _directions(self) -> Floats:
        """(directions, predictors, cells)."""
        found = np.zeros((self.pattern.directions, *self.offsets.shape))
        found[self.pattern.own_directions, :, range(found.shape[2])] = self.loadings.transpose(1, 2, 0)
        return found

    def _place_at(self, standard: Floats) -> Place:
        place = joint_place(self.pattern, self.offsets, self.loadings, lambda x: self._valid(self._swept(x)), standard)

        @cache
        def products() -> Floats:
            return finite(np.stack([self._swept(place.eta, x)[1 : 1 + len(x)] for x in self._directions], axis=1))

        return place._replace(precision=lambda shift: Precision(self.pattern, self.loadings, products(), shift))

    def _mode_from(self, start: Floats) -> Mode:
        place, self._at_mode, is_valid = mode = super()._mode_from(start)
        if self.predictors.is_exact:
            return mode
        products = np.stack([self._swept(place.eta, x, x, by_last=True)[1:] for x in self._directions], axis=1)
        precision = Precision(self.pattern, self.loadings, finite(products), np.zeros(len(is_valid)))
        return Mode(place, precision, is_valid & precision.definite)

    @property
    def hessian(self) -> Precision:
        return self._at_mode

    def _of_determinant(self, covariances: Floats) -> tuple[Floats, Floats, Floats]:
        """What it keeps is the slopes by the direct variables."""
        pattern, count = self.pattern, len(self.eta)
        lead, others, sequence = pattern.leading, pattern.others, pattern.sequence_of_cell
        # (effects, directions, cells). Each direction is some cell's own, which knows its covariance with the lead.
        wide = np.empty((len(covariances), pattern.directions, len(sequence)))
        by_sequence = np.zeros((*wide[lead].shape[:2], sequence[-1] + 1))
        by_sequence[:, pattern.own_directions, sequence] = covariances[lead]
        wide[lead], wide[others, lead] = by_sequence.take(sequence, 2), covariances[others, lead]
        wide[others[:, None], pattern.other_directions] = self.precision.rest_covariance[pattern.reached_entries]
        for effects in (pattern.groupings[index].effects for index in self.corrections):
            wide[effects, effects] = covariances[effects, effects]
        partners = np.einsum("jen,ekn->kjn", self.loadings, wide)
        each = (self._swept(self.eta, *pair)[1:] for pair in zip(self._directions, partners, strict=True))
        slopes = sum(each, np.zeros(())) / 2
        return slopes[count:], slopes[:count], np.einsum("jkn,ekn->jen", self.precision.weighted, wide)

    def _of_drift(self, kept: Floats, shifts: Floats) -> tuple[Floats, Floats]:
        slopes, count = self._swept(self.eta, shifts)[1:], len(shifts)
        return slopes[:count], slopes[count:] + kept + self._direct_at_modes
