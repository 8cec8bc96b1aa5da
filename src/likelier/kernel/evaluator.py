"""Evaluates expressions on arrays as NumPy would, but by compiled code."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from likelier.graph.expr import Expr
from likelier.graph.walk import Evaluator
from likelier.kernel.routine import BLOCK, Routine, Rows, Workspace
from likelier.kernel.run import record


class KernelEvaluator(Evaluator):
    def __init__(self, roots: Sequence[Expr]) -> None:
        super().__init__(roots)
        # By the symbols that are single numbers, since what depends on these alone is computed once.
        self._routines: dict[tuple[Expr, ...], Routine] = {}

    def truths(self, given: Mapping[Expr, Any]) -> list[Any]:
        shape = np.broadcast_shapes(*(np.shape(given[leaf]) for leaf in self.symbols))
        single = tuple(leaf for leaf in self.symbols if not (np.ndim(given[leaf]) and shape))
        columns, count = [leaf for leaf in self.symbols if leaf not in single], math.prod(shape)
        if single not in self._routines:
            self._routines[single] = Routine({x: i for i, x in enumerate(single)}, {}, columns, True, {}, self.roots)
        edges = np.unique(np.linspace(0, count, 4 * BLOCK + 1).astype(np.int64))
        workspace = Workspace(len(single) + 1, len(edges) - 1)
        workspace.values[:-1] = np.array([given[leaf] for leaf in single], float)[:, None]
        arrays = [np.broadcast_to(given[leaf], shape).astype(float).ravel() for leaf in columns]
        records = record(self._routines[single], workspace, Rows(arrays, edges[:-1], np.diff(edges)))
        values = (x.reshape(shape) for x in records.T)
        return [x != 0 if root.op.boolean else x for root, x in zip(self.roots, values, strict=True)]
