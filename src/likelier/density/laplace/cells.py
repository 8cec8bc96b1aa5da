"""Evaluates a model's passes at the rows of some lanes, for one value of the effects or for a rule's nodes at once."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.laplace.passes import Pass
from likelier.density.laplace.pattern import Pattern
from likelier.density.laplace.predictors import Predictors
from likelier.graph.expr import Expr
from likelier.model.sample import Sample

# Rows in one stack of lanes or nodes, so that its arrays stay in the cache.
ROWS_AT_ONCE = 20_000

Inputs: TypeAlias = tuple[dict[Expr, Floats], dict[Expr, Floats]]


def finite(values: Floats) -> Floats:
    """With 0 for what is not, as at a node outside the valid region, which has no weight."""
    return values if np.isfinite(values.sum()) else np.where(np.isfinite(values), values, 0.0)


def _end_to_end(by_node: Floats, begin: int, count: int) -> Floats:
    """Some nodes' rows. A single node's serve for all."""
    if len(by_node) > 1:
        return by_node[begin : begin + count].ravel()
    return by_node[0] if count == 1 else np.tile(by_node[0], count)


class Cells:
    """The rows of some lanes, which are the units of `sample` and of `pattern`. `widths` is (kinks, lanes)."""

    def __init__(self, predictors: Predictors, sample: Sample, pattern: Pattern, widths: Floats) -> None:
        self.predictors, self.pattern, self.sample = predictors, pattern, sample
        self.widths = dict(zip(predictors.widths, widths, strict=True))
        self._copies = {1: sample}
        # For each slot and row, the parameter that it reads, or -1, and else its value.
        self.read: dict[Expr, tuple[Ints, Floats]] = {}
        for leaf, position, parameters, fixed in predictors.slots:
            places = np.nan_to_num(sample.column(position), nan=-1).astype(np.int64)
            self.read[leaf] = np.append(parameters, -1)[places], np.array([*fixed, np.nan])[places]

    def inputs(self, points: Floats) -> Inputs:
        """The parameters by lane, and the slots by row."""
        lanes = self.sample.unit_of_row
        slots = {leaf: np.where(at < 0, fixed, points[at, lanes]) for leaf, (at, fixed) in self.read.items()}
        return dict(zip(self.predictors.position, points, strict=True)) | self.widths, slots

    def rows(
        self, which: Pass, inputs: Inputs, *given: tuple[np.ndarray, Floats], nodes: Floats | None = None
    ) -> Floats:
        """(expressions, rows). Each pair has an array of symbols, and their values by cell.

        With the predictors at some `nodes`, the result has a first axis for these, as may any of the given values.
        """
        rows, count = len(self.sample), 1 if nodes is None else len(nodes)
        parameters, columns = inputs[0], dict(inputs[1])
        for leaves, values in given if nodes is None else (*given, (self.predictors.eta, nodes)):
            columns.update(zip(np.ravel(leaves), values.reshape(-1, np.size(leaves), rows).swapaxes(0, 1), strict=True))
        parts, size = [], -(-count // -(-count * rows // ROWS_AT_ONCE))
        for begin in range(0, count, size):
            if (copies := min(size, count - begin)) not in self._copies:
                self._copies[copies] = self.sample.of_units(np.tile(np.arange(len(self.sample.counts)), copies))
            found = which.values(
                self._copies[copies],
                parameters if copies == 1 else {leaf: np.tile(x, copies) for leaf, x in parameters.items()},
                {leaf: _end_to_end(x.reshape(-1, rows), begin, copies) for leaf, x in columns.items()},
            )
            parts.append(found.reshape(len(found), copies, rows).swapaxes(0, 1))
        return parts[0][0] if nodes is None else np.concatenate(parts)

    @np.errstate(all="ignore")
    def blur(self, points: Floats, eta: Floats, loadings: Floats, covariances: Floats) -> Floats:
        """(kinks, lanes): the sd that the standard effects' `covariances` give each gap, in the rows near its kink."""
        jets = self.rows(self.predictors.gaps, self.inputs(points), (self.predictors.eta, eta))
        jets = finite(jets).reshape(len(self.widths), 1 + len(eta), -1)
        slopes = np.einsum("kjn,jen->ken", jets[:, 1:], loadings)
        variances = np.einsum("ken,efn,kfn->kn", slopes, covariances, slopes)
        nearness = finite(variances / (variances + jets[:, 0] ** 2))
        sums = np.add.reduceat([nearness * variances, nearness], self.sample.bounds[:-1], axis=2)
        return np.asarray(np.sqrt(sums[0] / sums[1]))

    def design(self, points: Floats) -> tuple[Floats, Floats]:
        """The offsets, (predictors, cells), and the loadings, (predictors, effects, cells)."""
        design, count = self.predictors.design.values(self.sample, *self.inputs(points)), len(self.predictors.eta)
        offsets, loadings = design[:count], design[count:].reshape(count, *self.pattern.at.shape)
        if (kept := finite(loadings)) is not loadings:
            # The loss may not read such a predictor.
            offsets[~np.isfinite(loadings).all(axis=1)] = np.nan
        return offsets, kept
