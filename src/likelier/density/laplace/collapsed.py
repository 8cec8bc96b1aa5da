"""Laplace's method over the rest of the effects, after the leading ones have been integrated out by quadrature.

Where effects of two groupings multiply each other, their joint mode is far from their mass: it shrinks the many and
inflates the few. The mode of the few alone has no such fault. Their curvature is E[∇²h] - Cov[∇h] over the nodes (Louis
1982). The gradient takes the nodes as fixed, so it is as exact as the rule is, and no more.
"""

from __future__ import annotations

from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats, sums_by
from likelier.density.laplace.cells import finite
from likelier.density.laplace.cross import Dense, Sparse, cross_of, crosses_of
from likelier.density.laplace.integral import Correction, Integral
from likelier.density.laplace.modes import Mode, Place, find_mode, joint_place
from likelier.density.laplace.precision import Precision

# Twice a promised gain that the rule's error may hide, since its nodes follow the rest of the effects.
_HIDDEN = 0.01
# Shares of a group's weight: that of one node if the spacing is the peak's sd, and one that may be overlooked.
_HEAVIEST, _SLIGHT = 0.4, 1e-4


class _Nodes(NamedTuple):
    """By node: the leading effects' `moves`, each group's `weights`, and the rows' predictors and jets.

    `scores` are the rows' slopes by the rest less their means, `spread` has their sums by group, times the roots of the
    weights, and `added` is by component.
    """

    moves: Floats
    weights: Floats
    eta: Floats
    jets: Floats
    scores: Floats
    spread: list[Dense | Sparse]
    added: Floats


class Collapsed(Integral):
    """Its one rule is that of the leading effects, whose `modes` are those given the rest."""

    corrections: dict[int, Correction] = {}  # noqa: RUF012 (it is never changed)

    def _mode_from(self, start: Floats) -> Mode:
        mode = find_mode(self.pattern, self._collapsed_at, start, False, _HIDDEN)
        # The search ends at the place that it tried last, whose nodes are kept. The height is to be the joint one.
        return mode._replace(place=self._place_at(mode.place.standard))

    def _centred(self, standard: Floats) -> tuple[Floats, Mode]:
        """With the leading effects at the centres of their nodes."""
        return self._mode_given_others(standard, self.pattern.lead)

    def _collapsed_at(self, standard: Floats) -> Place:
        pattern, count, rest = self.pattern, len(self.offsets), self.loadings[:, self.pattern.others]
        standard, inner = self._centred(standard)
        nodes = self._nodes = self._nodes_around(inner, rest)
        mean = np.einsum("kjn,kn->jn", nodes.jets[:, 1:], nodes.weights.take(pattern.groups[pattern.lead].of_cell, 1))
        lead = np.where(inner.is_valid, inner.precision.log_determinant / 2, np.inf)
        height = pattern.by_component(inner.place.jets[0], standard**2 / 2) + nodes.added
        height = np.fmin(height + sums_by(pattern.groups[pattern.lead].component, lead), np.inf)

        weighted = np.einsum("ijn,jen->ien", mean[count:].reshape(count, count, -1), rest)
        schur = sums_by(pattern.entries[1], np.einsum("jan,jbn->abn", rest, weighted), pattern.batches[-1].square.stop)
        for cross in nodes.spread:
            schur -= cross.gram()
        slope = pattern.gathered(self.loadings, mean[:count]) + standard
        pattern.block(slope, pattern.lead)[:] = 0.0
        weights = inner.place.jets[1 + count :].reshape(count, count, -1)
        precision = partial(Precision, pattern, self.loadings, weights, schur=schur)
        return Place(standard, inner.place.eta, inner.place.jets, height, lambda: slope, precision)

    def _nodes_around(self, inner: Mode, rest: Floats) -> _Nodes:
        pattern, (rule,), root = self.pattern, self.rules, inner.precision.root
        assert rule
        groups, modes = pattern.groups[pattern.lead], inner.place.standard.reshape(len(root), -1)
        moves = np.einsum("abg,bk->kag", root, rule.nodes)
        eta = inner.place.eta + np.einsum(
            "jan,kan->kjn", self.loadings[:, pattern.leading], moves.take(groups.of_cell, 2)
        )
        jets = self._valid(self.rows(self.predictors.curvature, nodes=eta))
        rises = pattern.by_group(jets[:, 0] - inner.place.jets[0], pattern.lead)
        logs = np.fmax(rule.log_weights[:, None] - rises - (moves * (modes + moves / 2)).sum(axis=1), -np.inf)
        weights = np.nan_to_num(np.exp(logs - (mass := np.logaddexp.reduce(logs))))
        by_cell, scores = weights.take(groups.of_cell, 1), np.einsum("jen,kjn->ken", rest, jets[:, 1 : 1 + len(rest)])
        scores -= np.einsum("ken,kn->en", scores, by_cell)
        # The cross block has a row for each of a group's effects, so it takes that many nodes at a time.
        packed = np.zeros((-(-rule.size // len(root)), len(root), *scores.shape[1:]))
        np.multiply(scores, np.sqrt(by_cell)[:, None], out=packed.reshape(-1, *scores.shape[1:])[: rule.size])
        spread = crosses_of(pattern, packed)
        return _Nodes(moves, weights, eta, jets, scores, spread, -sums_by(groups.component, mass))

    @cached_property
    def value(self) -> Floats:
        return np.asarray(self.height + self._determinant[0] / 2 + self._nodes.added)

    @cached_property
    def _determinant(self) -> tuple[Floats, Floats]:
        """Its logarithm by component, and the slopes of that by the rest's curvature."""
        return self.precision.log_determinant, self.precision.rest_covariance

    @cached_property
    @np.errstate(all="ignore")
    def _carried(self) -> tuple[Floats, Floats, Floats, Floats]:
        """The drift; and the whole value's slopes by the offsets, the loadings and the direct variables.

        Half the log determinant changes as the mean over the nodes of ½ tr(C ∇²h) - ½ sᵀC s does, for the rest's
        covariance C and centred scores s. The mode's change is one more term in s, with the drift for -C s.
        """
        pattern, predictors, nodes, count = self.pattern, self.predictors, self._nodes, len(self.offsets)
        of_cell, rest = pattern.groups[pattern.lead].of_cell, self.loadings[:, pattern.others]
        shares, slopes = nodes.weights.take(of_cell, 1), nodes.jets[:, 1 : 1 + count]
        bends = nodes.jets[:, 1 + count :].reshape(len(shares), count, count, -1)
        with_rest = np.einsum("efn,jfn->jen", self._determinant[1][pattern.entries[1]], rest)
        variances = np.einsum("ien,jen->ijn", rest, with_rest)
        pulls = np.concatenate([x.times_square(self._determinant[1]) for x in nodes.spread])[: len(shares)]
        pulls /= -np.sqrt(np.where(shares > 0, shares, np.inf))[:, None]
        traces = np.einsum("ijn,kijn->kn", variances, bends) + np.einsum("ken,ken->kn", pulls, nodes.scores)
        traces = pattern.by_group(traces / 2, pattern.lead)
        factors = ((nodes.weights * traces).sum(axis=0) - traces).take(of_cell, 1)
        skews = finite(self.rows(predictors.skew, (predictors.variances, variances), nodes=nodes.eta))

        def by_predictors() -> tuple[Floats, Floats]:
            shifts = np.einsum("jen,ken->kjn", rest, pulls)
            found = skews + factors[:, None] * slopes + np.einsum("kijn,kjn->kin", bends, shifts)
            return shares[:, None] * found, shifts

        side = pattern.gathered(self.loadings, by_predictors()[0].sum(axis=0))
        pattern.block(side, pattern.lead)[:] = 0.0
        drift = -self.precision.solve(side[:, None])[:, 0]
        pulls += (moved := drift[pattern.at[pattern.others]])
        factors += 1 - pattern.by_group(np.einsum("ken,en->kn", nodes.scores, moved), pattern.lead).take(of_cell, 1)

        by_eta, shifts = by_predictors()
        by_loadings = by_eta.sum(axis=0)[:, None] * self.modes[pattern.at]
        by_loadings[:, pattern.leading] += np.einsum("kjn,kan->jan", by_eta, nodes.moves.take(of_cell, 2))
        by_loadings[:, pattern.others] += np.einsum("kjn,ken->jen", shares[:, None] * slopes, pulls)
        by_loadings[:, pattern.others] += np.einsum("ijn,jen->ien", np.einsum("kijn,kn->ijn", bends, shares), with_rest)
        direct = np.zeros((len(predictors.direct), len(of_cell)))
        if len(direct):
            given = (predictors.variances, variances), (predictors.shifts, shifts)
            own = self.rows(predictors.direct_slopes, *given, nodes=nodes.eta)
            own += (factors[:, None] - 1) * self.rows(predictors.slopes, nodes=nodes.eta)[:, 1 + count :]
            direct = np.einsum("kn,kdn->dn", shares, finite(own))
        return drift, by_eta.sum(axis=0), by_loadings, direct

    @property
    def drift(self) -> Floats:
        return self._carried[0]

    @property
    def means(self) -> Floats:
        standard, nodes = self.modes + self.drift, self._nodes
        self.pattern.block(standard, self.pattern.lead)[:] += np.einsum("kg,kag->ag", nodes.weights, nodes.moves)
        return standard

    def gradient(self, by_component: bool = False) -> Floats:
        return self.by_parameters(*self._carried[1:], by_component)


class Shape(NamedTuple):
    """Whether a grid is fine and wide enough for every group, and whether it shows several peaks in any."""

    is_resolved: bool
    has_rivals: bool


class Gridded(Collapsed):
    """The nodes are a grid over the population of one leading effect, and the same for all its groups.

    Beside a kink a group may have two peaks, or a peak and a plateau. Its mode then leaps as the parameters change, and
    the curvature there falls to 0, which a search would take for a gain. A grid needs neither.
    """

    def _place_at(self, standard: Floats) -> Place:
        """Of the prior alone, since the nodes carry the whole likelihood."""
        return joint_place(self.pattern, self.offsets, self.loadings, self._no_jets, standard)

    @staticmethod
    def _no_jets(eta: Floats) -> Floats:
        return np.zeros((1 + len(eta) + len(eta) ** 2, eta.shape[1]))

    def _centred(self, standard: Floats) -> tuple[Floats, Mode]:
        pattern, standard = self.pattern, standard.copy()
        (own := pattern.block(standard, pattern.lead)[0])[:] = 0.0
        eta, loadings = self.offsets + self.along(standard), self.loadings[:, pattern.leading]
        place = joint_place(pattern.alone[pattern.lead], eta, loadings, self._no_jets, own)
        return standard, Mode(place, place.precision(own), own == 0)

    @cached_property
    def _determinant(self) -> tuple[Floats, Floats]:
        """One of the rest may have two peaks too. As one of these fades, its curvature says nothing of the integral.

        So below the prior's curvature of 1, the logarithm gives way to a cubic that comes back to 0 at 0.
        """
        logs, slopes = self.precision.log_determinant.copy(), np.nan_to_num(self.precision.rest_covariance)
        for batch in self.pattern.batches:
            variances, axes = np.linalg.eigh(square := batch.within(slopes))
            short = 1 - 1 / (variances := np.maximum(variances, 1.0))
            logs[batch.components] += (np.log(variances) - short - short**2 / 2 + 1.5 * short**3).sum(axis=1)
            square += (axes * (1 + short - 4.5 * short**2 - variances)[:, None]) @ axes.mT
        return logs, slopes

    @property
    def shape(self) -> Shape:
        weights = self._nodes.weights
        is_peak = weights[1:-1] > np.maximum(np.maximum(weights[:-2], weights[2:]), _SLIGHT)
        return Shape(weights.max() < _HEAVIEST and weights[[0, -1]].max() < _SLIGHT, is_peak.sum(axis=0).max() > 1)

    @property
    def covariances(self) -> Floats:
        pattern, nodes, found = self.pattern, self._nodes, self.precision.covariances.copy()
        of_cell, lead = pattern.groups[pattern.lead].of_cell, pattern.leading.start
        apart = nodes.moves[:, 0] - (nodes.weights * nodes.moves[:, 0]).sum(axis=0)
        # By how much a group's mean falls as the rest rise.
        falls = np.einsum("kn,ken->en", (nodes.weights * apart).take(of_cell, 1), nodes.scores)
        followed = cross_of(pattern, falls[None]).times_square(self.precision.rest_covariance)[0]
        variances = (nodes.weights * apart**2).sum(axis=0) + pattern.by_group(falls * followed, pattern.lead).sum(
            axis=0
        )
        found[lead, lead] = variances[of_cell]
        found[lead, pattern.others] = found[pattern.others, lead] = -followed
        return found
