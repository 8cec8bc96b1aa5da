"""Runs a routine with NumPy: the compiled kernel's oracle, and its stand-in where there is none."""

from typing import Any

import numpy as np

from likelier.arrays import Floats
from likelier.graph.expr import Expr
from likelier.graph.lookup import filled, slots_of
from likelier.kernel.routine import Routine, Rows

# Rows times lanes evaluated at once: large enough to hide NumPy's overhead, small enough to stay in the cache.
_CELLS = 16384


def interpret(routine: Routine, values: Floats, rows: Rows) -> None:
    if not routine.summed:
        # Copies, because a result may be a view of a slot that is about to be written.
        results = [np.array(result) for result in routine.evaluator(_inputs(routine, values))]
        for slot, result in zip(routine.writes, results, strict=True):
            values[slot] = result
        return
    at_once = _CELLS if routine.carries else max(1, _CELLS // max(1, int(rows.count.max())))
    for begin in range(0, values.shape[1], at_once):
        part = slice(begin, begin + at_once)
        records = None if rows.records is None else rows.records[rows.count[:begin].sum() :]
        some = Rows(rows.columns, rows.first[part], rows.count[part], records)
        values[list(routine.writes), part] = _sums(routine, values[:, part], some)


def _inputs(routine: Routine, values: Floats) -> dict[Expr, Any]:
    return {leaf: values[slot] for leaf, slot in routine.reads.items()}


def _sums(routine: Routine, values: Floats, rows: Rows) -> Floats:
    given = _inputs(routine, values) | dict.fromkeys(routine.carries, 0.0)
    tables = {leaf: slots_of(following) for leaf, following in routine.carries.items() if slots_of(following)}
    given |= {leaf: filled(np.zeros(values.shape[1]), size) for leaf, size in tables.items()}
    sums = np.zeros((len(routine.writes), values.shape[1]))
    longest, places = int(rows.count.max()), np.cumsum(rows.count) - rows.count
    step = 1 if routine.carries else _CELLS
    for begin in range(0, longest, step):
        position = np.arange(begin, min(begin + step, longest))[:, None]
        index = rows.first + np.minimum(position, np.maximum(rows.count - 1, 0))
        given.update((leaf, column[index]) for leaf, column in zip(routine.columns, rows.columns, strict=False))
        results = routine.evaluator(given)
        running = position < rows.count
        with np.errstate(all="ignore"):
            for so_far, term in zip(sums, results, strict=False):
                so_far += np.where(running, term, 0.0).sum(axis=0)
        for number, x in enumerate(results[len(sums) :][: len(routine.records)]):
            assert rows.records is not None
            rows.records[(places + position)[running], number] = np.broadcast_to(x, running.shape)[running]
        for leaf, x in zip(routine.carries, results[len(sums) + len(routine.records) :], strict=True):
            given[leaf] = x.committed() if leaf in tables else x
    return sums
