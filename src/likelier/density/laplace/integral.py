"""Laplace's approximation, h(ẑ) + ½ log det H for h = -log(likelihood × prior), with its exact gradient.

The gradient is by adjoints, as in TMB (Kristensen et al. 2016): only the entries of H⁻¹ within a cell are needed, and
one more solve carries the change of the mode. Each group's own departure from a normal shape can be added by
quadrature, with the other groups at their modes. For one grouping that is adaptive quadrature itself.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints, sums_by
from likelier.density.laplace.cells import Cells, finite
from likelier.density.laplace.modes import AT_MODE, Mode, Place, find_mode, joint_place
from likelier.density.laplace.passes import Pass
from likelier.density.laplace.precision import Precision
from likelier.graph.expr import Expr
from likelier.model.rules import Rule
from likelier.optimize.curvature import inverse_root, partial_inverse

# Twice the gain that may be left where a group has gone alone.
_ROUGHLY = 0.1
# At the mode, kinks are rounded over this many sds, or single rows would put bumps in a peak. Nodes see one sd.
BLUNTED = 2.0


class Correction(NamedTuple):
    """What quadrature adds for each group of one grouping, and the slopes of its sum.

    These are by the modes, the cells' predictors and loadings, the rows' direct variables, and half the blocks of H.
    `weights` are the nodes' shares of the posterior, and `shift` is its mean less its mode.
    """

    value: Floats
    weights: Floats
    shift: Floats
    by_modes: Floats
    by_predictors: Floats
    by_loadings: Floats
    by_direct: Floats
    by_block: Floats


class Beside(NamedTuple):
    """At one draw of the `standard` effects, with the leading ones integrated by nodes that lie `moves` from there.

    `logs`, by component, is the log of that integral over what Laplace's method takes it for. `weights` are the nodes'
    shares in each group, and `rows` is (nodes, expressions, rows).
    """

    logs: Floats
    standard: Floats
    weights: Floats
    moves: Floats
    rows: Floats


class Restriction(NamedTuple):
    """REML's ½ log det(XᵀV⁻¹X / 2π) by lane, and what it adds to the predictor's covariances with the effects.

    `whitened` has the columns of X less what the effects absorb of them, combined so that XᵀV⁻¹X is the identity.
    `estimator` has the weight of each row in each column's estimate.
    """

    value: Floats
    whitened: Floats
    covariances: Floats
    estimator: Floats


class Integral:
    """At `points` in natural coordinates, with modes sought from `start`, and a rule or None for each grouping.

    An `earlier` precision serves again if it is the same, as in a linear model where only coefficients have changed.
    """

    @np.errstate(all="ignore")
    def __init__(
        self,
        cells: Cells,
        points: Floats,
        start: Floats,
        rules: Sequence[Rule | None],
        is_restricted: bool,
        earlier: Precision | None = None,
    ) -> None:
        self.cells, self.rules, self.is_restricted, self._earlier = cells, rules, is_restricted, earlier
        self.pattern, self.predictors = cells.pattern, cells.predictors
        self.size, self.points, self._inputs = len(points), points, cells.inputs(points)
        (self.offsets, self.loadings), count = cells.design(points), len(cells.predictors.eta)
        (self.modes, self.eta, jets, height, *_), self.precision, is_valid = self._mode_from(start)
        self.losses, self.slope, self.weights = jets[0], jets[1 : 1 + count], self.precision.weights
        self.height = np.where(is_valid, height, np.nan)

    def rows(
        self, which: Pass, *given: tuple[np.ndarray, Floats], nodes_of: Sequence[int] = (), nodes: Floats | None = None
    ) -> Floats:
        """At the nodes of some groupings, a kink is narrower if it is the largest one that moves it."""
        parameters, slots = self._inputs
        for width, moves in zip(self.predictors.widths, self.predictors.kinks_moved, strict=True):
            if (moves * self.pattern.counts).argmax() in nodes_of:
                parameters = parameters | {width: parameters[width] / BLUNTED}
        return self.cells.rows(which, (parameters, slots), *given, nodes=nodes)

    def along(self, standard: Floats) -> Floats:
        """(predictors, cells): how these standard effects move the predictors."""
        return self.pattern.along(self.loadings, standard)

    def _gathered(self, by_predictors: Floats) -> Floats:
        return self.pattern.gathered(self.loadings, by_predictors)

    @property
    def _slopes(self) -> Pass:
        """The loss, and its slopes by the predictors and the direct variables."""
        return self.predictors.slopes

    def _jets_at(self, eta: Floats) -> Floats:
        return self._valid(self.rows(self.predictors.curvature, (self.predictors.eta, eta)))

    @staticmethod
    def _valid(jets: Floats) -> Floats:
        if not np.isfinite(jets.sum()):
            jets.swapaxes(-2, -1)[~np.isfinite(jets).all(axis=-2)] = np.append(np.inf, np.zeros(jets.shape[-2] - 1))
        return jets

    def _place_at(self, standard: Floats) -> Place:
        return joint_place(self.pattern, self.offsets, self.loadings, self._jets_at, standard)

    def _mode_from(self, start: Floats) -> Mode:
        """A component has one step length, which its hardest group sets. So from afar each group first goes alone."""
        pattern, is_exact = self.pattern, self.predictors.is_exact
        earlier, self._earlier = self._earlier, None
        if is_exact and earlier and earlier.pattern is pattern and np.array_equal(earlier.loadings, self.loadings):

            def at(standard: Floats) -> Place:
                place = self._place_at(standard)
                is_same = np.array_equal(place.jets[1 + len(place.eta) :].ravel(), earlier.weights.ravel())
                return place._replace(precision=lambda _: earlier) if is_same and earlier.definite.all() else place

            return find_mode(pattern, at, start, True)
        if is_exact or not pattern.batches:
            return find_mode(pattern, self._place_at, start, is_exact)
        if start.any():
            if (mode := find_mode(pattern, self._place_at, start, False)).is_valid.all():
                return mode
            start = mode.place.standard * mode.is_valid[pattern.owner]
        for grouping in filter(pattern.steady.__getitem__, np.argsort(pattern.counts)[::-1]):
            start = self._mode_given_others(start, grouping, _ROUGHLY)[0]
        return find_mode(pattern, self._place_at, start, False)

    def _mode_given_others(self, standard: Floats, grouping: int, enough: float = AT_MODE) -> tuple[Floats, Mode]:
        """All standard effects, with this grouping's at their mode; and that mode, with a component a group."""
        pattern, alone, standard = self.pattern, self.pattern.alone[grouping], standard.copy()
        own = pattern.block(standard, grouping)
        start, own[:] = own.flatten(), 0.0
        loadings = self.loadings[:, pattern.groupings[grouping].effects]
        at = partial(joint_place, alone, self.offsets + self.along(standard), loadings, self._jets_at)
        mode = find_mode(alone, at, start, False, enough=enough)
        own[:] = mode.place.standard.reshape(own.shape)
        return standard, mode

    @cached_property
    @np.errstate(all="ignore")
    def value(self) -> Floats:
        """By component. NaN where there is no mode."""
        value = self.height + self.precision.log_determinant / 2
        for index, one in self.corrections.items():
            value += sums_by(self.pattern.groups[index].component, one.value)
        if self.is_restricted:
            lanes = self.pattern.unit_of
            value += (self.restriction.value / np.bincount(lanes))[lanes]
        return np.asarray(value)

    @cached_property
    def corrections(self) -> dict[int, Correction]:
        return {index: self.corrected(index, rule) for index, rule in enumerate(self.rules) if rule}

    @np.errstate(all="ignore")
    def corrected(self, index: int, rule: Rule) -> Correction:
        pattern, predictors, count = self.pattern, self.predictors, len(self.offsets)
        of_cell, loadings = pattern.groups[index].of_cell, self.loadings[:, pattern.groupings[index].effects]
        width, modes = self.precision.own_root(index), pattern.block(self.modes, index)
        # A fixed rule is centred at 0 and has the population's width.
        root = np.eye(len(width))[:, :, None] + np.zeros(width.shape) if rule.is_fixed else width
        moves = np.einsum("abg,bk->kag", root, rule.nodes) - rule.is_fixed * modes
        spread = np.einsum("jan,abn->bjn", loadings, root.take(of_cell, 2))
        centre = self.eta - np.einsum("jan,an->jn", loadings, modes.take(of_cell, 1)) if rule.is_fixed else self.eta
        at_nodes = self.rows(self._slopes, nodes_of=[index], nodes=centre + np.tensordot(rule.nodes.T, spread, 1))
        rises = pattern.by_group(at_nodes[:, 0] - self.losses, index) + (moves * (modes + moves / 2)).sum(axis=1)
        logs = np.fmax(rule.log_weights[:, None] - rises, -np.inf)
        weights = np.exp(logs - (top := logs.max(axis=0)))
        weights /= (mass := weights.sum(axis=0))
        by_cell = weights.take(of_cell, 1)
        at_nodes = finite(at_nodes)
        slopes = at_nodes[:, 1 : 1 + count] * by_cell[:, None]
        # (nodes' axes, predictors, cells), and then the slope by the root, in its own axes.
        leverage = np.tensordot(rule.nodes, slopes, 1)
        by_root = pattern.by_group(np.einsum("ajn,bjn->abn", spread, leverage), index)
        by_root += np.einsum(
            "cag,cbg->abg", root, np.einsum("kcg,bk->cbg", weights[:, None] * (modes + moves), rule.nodes)
        )
        by_root *= (np.tri(len(root)).T - np.eye(len(root)) / 2)[:, :, None]
        by_block = np.einsum("acg,cdg,bdg->abg", root, by_root + by_root.swapaxes(0, 1), root)
        direct = np.einsum("kdn,kn->dn", at_nodes[:, 1 + count :], by_cell)
        found = Correction(
            value=-top - np.log(mass),
            weights=weights,
            shift=(shift := np.einsum("kg,kag->ag", weights, moves)),
            by_modes=shift,
            by_predictors=slopes.sum(axis=0) - self.slope,
            by_loadings=np.einsum("bjn,abn->jan", leverage, root.take(of_cell, 2)),
            by_direct=direct - self._direct_at_modes if predictors.direct else direct,
            by_block=-by_block,
        )
        if not rule.is_fixed:
            return found
        return found._replace(
            value=found.value + np.log(width.diagonal()).sum(axis=1),
            by_modes=-modes - pattern.by_group(np.einsum("jan,jn->an", loadings, slopes.sum(axis=0)), index),
            by_loadings=found.by_loadings - slopes.sum(axis=0)[:, None] * modes.take(of_cell, 1),
            by_block=-np.einsum("acg,bcg->abg", width, width),
        )

    def beside(self, noise: Floats, rule: Rule | None, which: Pass) -> Iterator[Beside]:
        """For each column of standard normal `noise`, as a draw from the approximation. The loss leads `which`."""
        pattern, lead, root = self.pattern, self.pattern.lead, self.precision.root
        nodes, log_weights = rule[:2] if rule else (np.zeros((len(root), 1)), np.zeros(1))
        moves, groups = np.einsum("abg,bk->kag", root, nodes), pattern.groups[lead]
        spread = np.einsum("jan,abn->bjn", self.loadings[:, pattern.leading], root.take(groups.of_cell, 2))
        steps, every = np.tensordot(nodes.T, spread, 1), range(len(pattern.groups))
        # The rest are drawn around their means, and the leading effects' nodes follow them.
        centre = self.drift * (bool(pattern.batches) or not rule)
        for draw, white in zip(self.precision.coloured(noise).T + centre, noise.T, strict=True):
            eta, standard = self.eta + self.along(draw), self.modes + draw
            rows = self.rows(which, nodes_of=every, nodes=eta + steps)
            rises = pattern.by_group(rows[:, 0] - self.losses, lead)
            rises += (moves * (pattern.block(standard, lead) + moves / 2)).sum(axis=1)
            each = np.fmax(log_weights[:, None] - rises, -np.inf)
            logs, prior = np.logaddexp.reduce(each), pattern.by_component(None, white**2 - standard**2 + self.modes**2)
            yield Beside(sums_by(groups.component, logs) + prior / 2, standard, np.exp(each - logs), moves, rows)

    @cached_property
    def _direct_at_modes(self) -> Floats:
        return self.rows(self._slopes, (self.predictors.eta, self.eta))[1 + len(self.eta) :]

    @property
    def fixed_design(self) -> tuple[Flags, Floats]:
        """The coefficients of a linear mixed model that these rows read, and their columns."""
        cells, leaves = self.cells, self.predictors.coefficients or []
        columns = np.zeros((self.size + 1, len(cells.sample)))
        for leaf, values in zip(leaves, self.rows(self.predictors.fixed_design), strict=True):
            places = cells.read[leaf][0] if leaf in cells.read else self.predictors.position[leaf]
            columns[places, np.arange(len(values))] += values
        return (is_read := np.any(columns[:-1], axis=1)), columns[:-1][is_read]

    @cached_property
    def restriction(self) -> Restriction:
        pattern, (_, columns), weights = self.pattern, self.fixed_design, self.weights[0]
        sides = np.reshape([self._gathered(weights * x) for x in columns], (-1, pattern.size))
        absorbed = self.precision.solve(sides.T).T
        left = columns - np.reshape([self.along(x)[0] for x in absorbed], columns.shape)
        value, (solved, whitened) = np.zeros(len(pattern.bounds) - 1), np.zeros((2, *left.shape))
        for lane, own in enumerate(map(slice, pattern.bounds, pattern.bounds[1:])):
            # A redundant column is left out, as its coefficient would be.
            kept = partial_inverse(columns[:, own] @ columns[:, own].T, True, 1e-11)[1]
            information = (weights[0, own] * columns[kept, own]) @ left[kept, own].T
            root = inverse_root(information, 0.0) if kept.any() else information
            value[lane] = -np.log(root.diagonal() * np.sqrt(2 * np.pi)).sum() if np.isfinite(root).all() else np.nan
            whitened[kept, own] = root.T @ left[kept, own]
            solved[kept, own] = root @ whitened[kept, own]
        with_effects = -np.einsum("enk,kn->en", absorbed.T.take(pattern.at, 0), solved)
        return Restriction(value, whitened, with_effects, np.multiply(solved, weights, out=solved))

    @cached_property
    @np.errstate(all="ignore")
    def _adjoints(self) -> tuple[Floats, Floats, Floats, Floats]:
        """As `_of_determinant`, for all the terms beside h; and the `drift`."""
        pattern, covariances, by_modes = self.pattern, self.precision.covariances, np.zeros(self.pattern.size)
        for index, one in self.corrections.items():
            covariances = covariances.copy()
            own = pattern.groupings[index].effects
            covariances[own, own] += one.by_block.take(pattern.groups[index].of_cell, 2)
            pattern.block(by_modes, index)[:] = one.by_modes
        kept, skew, by_loadings = self._of_determinant(covariances)
        if self.predictors.is_exact:
            return kept, skew, by_loadings, by_modes
        skew += sum(one.by_predictors for one in self.corrections.values())
        return kept, skew, by_loadings, -self.hessian.solve((self._gathered(skew) + by_modes)[:, None])[:, 0]

    @property
    def hessian(self) -> Precision:
        """Of h, by which the mode moves."""
        return self.precision

    def _of_determinant(self, covariances: Floats) -> tuple[Floats, Floats, Floats]:
        """Of ½ tr(covariances H): what `_of_drift` needs, and slopes by the predictors and, at fixed W, loadings."""
        predictors, with_effects = self.predictors, np.einsum("efn,jfn->jen", covariances, self.loadings)
        variances = np.einsum("ien,jen->ijn", self.loadings, with_effects)
        if self.is_restricted:
            variances = variances + (self.restriction.whitened**2).sum(axis=0)
            with_effects = with_effects + self.restriction.covariances
        by_loadings = np.einsum("ijn,jen->ien", self.weights, with_effects)
        if predictors.is_exact:
            return variances, np.zeros(self.eta.shape), by_loadings
        skew = self.rows(predictors.skew, (predictors.eta, self.eta), (predictors.variances, variances))
        return variances, skew, by_loadings

    def _of_drift(self, kept: Floats, shifts: Floats) -> tuple[Floats, Floats]:
        """W times the predictors' `shifts`; and the direct variables' slopes, of h and the determinant, with these."""
        own = self.predictors
        direct = self.rows(own.direct_slopes, (own.eta, self.eta), (own.variances, kept), (own.shifts, shifts))
        return np.einsum("ijn,jn->in", self.weights, shifts), direct

    @property
    def drift(self) -> Floats:
        """To first order, the standard effects' means less their modes."""
        return self._adjoints[3]

    @np.errstate(all="ignore")
    def gradient(self, by_component: bool = False) -> Floats:
        """(coordinates, lanes or components)."""
        pattern, (kept, skew, by_loadings, drift) = self.pattern, self._adjoints
        followed, direct = self._of_drift(kept, self.along(drift))
        by_offsets = self.slope + skew + followed
        by_loadings = (
            by_loadings + self.slope[:, None] * drift[pattern.at] + by_offsets[:, None] * self.modes[pattern.at]
        )
        for index, one in self.corrections.items():
            by_loadings[:, pattern.groupings[index].effects] += one.by_loadings
            direct += one.by_direct
        return self.by_parameters(by_offsets, by_loadings, direct, by_component)

    def by_parameters(self, by_offsets: Floats, by_loadings: Floats, direct: Floats, by_component: bool) -> Floats:
        """A gradient, from those by the cells' offsets and loadings and by the rows' direct variables."""
        pattern, predictors = self.pattern, self.predictors
        adjoints = np.vstack([by_offsets, by_loadings.reshape(-1, by_offsets.shape[1])])
        linear = self.rows(predictors.linear_slopes, (predictors.adjoints, adjoints))
        owner = pattern.component_of_cell if by_component else None
        return self._totals(zip([*predictors.direct, *predictors.linear], [*direct, *linear], strict=True), owner)

    def _totals(self, by_row: Iterable[tuple[Expr, Floats]], owner: Ints | None) -> Floats:
        """By parameter, and by owner or else by lane."""
        sample, count = self.cells.sample, len(self.cells.sample.counts if owner is None else self.pattern.unit_of)
        totals = np.zeros((self.size + 1, count))
        for leaf, values in by_row:
            if leaf in self.cells.read:
                places = self.cells.read[leaf][0] % len(totals) * count + (
                    sample.unit_of_row if owner is None else owner
                )
                totals += sums_by(places, values, totals.size).reshape(totals.shape)
            else:
                sums = np.add.reduceat(values, sample.bounds[:-1]) if owner is None else sums_by(owner, values)
                totals[self.predictors.position[leaf]] += sums
        return totals[:-1]

    def moments(self) -> tuple[Floats, Floats]:
        """(effects, effects, lanes), summed over the groups: the squares of the standard effects' modes, and what the
        data have taken from their prior covariance. At a maximum by their covariance the two are alike.
        """
        pattern, covariances = self.pattern, self.precision.covariances
        sums = np.zeros((2, *covariances.shape[:2], len(pattern.bounds) - 1))
        for index, (one, groups) in enumerate(zip(pattern.groupings, pattern.groups, strict=True)):
            modes, own = pattern.block(self.modes, index), one.effects
            each = [modes * modes[:, None], np.eye(one.size)[:, :, None] - covariances[own, own][..., groups.first]]
            first = np.searchsorted(pattern.unit_of[groups.component], np.arange(sums.shape[-1]))
            sums[:, own, own] = np.add.reduceat(each, first, axis=-1)
        return sums[0], sums[1]

    @property
    def means(self) -> Floats:
        """Of the standard effects, given the data."""
        standard = self.modes.copy()
        for index, one in self.corrections.items():
            self.pattern.block(standard, index)[:] += one.shift
        return standard

    @property
    def covariances(self) -> Floats:
        """(effects, effects, cells): of the standard effects, given the data."""
        return self.precision.covariances

    @np.errstate(all="ignore")
    def effects(self) -> tuple[Floats, Floats]:
        """(effects, cells): the means and sds given the data."""
        pattern = self.pattern
        given = (np.array(self.predictors.hierarchy.standard, object), self.means[pattern.at])
        jets = self.rows(self.predictors.effect_jets, given)
        jets = jets.reshape(len(pattern.at), -1, jets.shape[1])
        return jets[:, 0], np.sqrt(np.einsum("aen,efn,afn->an", jets[:, 1:], self.covariances, jets[:, 1:]))
