"""Fewer rows that stand for a long table: a subsample that a search can trust, or its distinct rows counted."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from likelier.arrays import Floats, Ints, ranges, scattered
from likelier.graph.expr import ONE, Expr
from likelier.graph.lookup import cases, is_choice
from likelier.graph.walk import in_order
from likelier.model.likelihood import COPIES, STARTS_SEQUENCE, Likelihood
from likelier.model.sample import Sample
from likelier.tables.levels import numbered

_ROWS_PER_LEVEL = 20


def subsample(likelihood: Likelihood, sample: Sample, wanted: int) -> Sample:
    """About `wanted` rows of each unit: whole sequences, or else a scattering with the extremes and every level."""
    pick = _sequences if STARTS_SEQUENCE in sample.columns else _rows
    kept = [
        np.arange(begin, end) if end - begin <= wanted else pick(likelihood, sample, slice(begin, end), wanted)
        for begin, end in zip(sample.bounds[:-1], sample.bounds[1:], strict=True)
    ]
    return sample.take(np.concatenate(kept), np.array([len(rows) for rows in kept]))


def _sequences(_: Likelihood, sample: Sample, unit: slice, wanted: int) -> Ints:
    """A sequence that is too long is cut short, which leaves its earlier rows as they were."""
    first, last = np.searchsorted(sample.sequences, [unit.start, unit.stop])
    chosen = first + np.argsort(scattered(last - first))
    lengths = np.minimum(np.diff(sample.sequences)[chosen], wanted)
    enough = 1 + np.searchsorted(np.cumsum(lengths), wanted)
    return ranges(sample.sequences[chosen[:enough]], lengths[:enough])


def _rows(likelihood: Likelihood, sample: Sample, unit: slice, wanted: int) -> Ints:
    # One row from each stretch of the table, at a place that no design's period can keep step with.
    stretch = (unit.stop - unit.start) / wanted
    rows = [((np.arange(wanted) + scattered(wanted)) * stretch).astype(np.int64)]
    columns = {leaf: values[unit] for leaf, values in sample.columns.items()}
    if likelihood.limits:
        # Not argmin, which copies a read-only array.
        rows.append(np.array([(x == end).argmax() for x in columns.values() for end in (x.min(), x.max())]))
    if tests := _level_tests(likelihood):
        whole = Sample(columns, np.array([0, unit.stop - unit.start]))
        found = whole.take(rows[0], np.array([wanted])).values(tests).sum(axis=1)
        for test in (test for test, count in zip(tests, found, strict=True) if count < _ROWS_PER_LEVEL):
            members = np.flatnonzero(whole.values([test])[0])
            rows.append(members[:: -(-len(members) // _ROWS_PER_LEVEL) or 1])
    chosen = np.sort(np.concatenate(rows), kind="stable")
    return np.asarray(unit.start + chosen[np.diff(chosen, prepend=-1) > 0])


@lru_cache(maxsize=128)
def _level_tests(likelihood: Likelihood) -> list[Expr]:
    """The tests of the data that choose between parameters."""
    written = [x for one in likelihood.observations for x in one.family.arguments()]
    choices = [node for node in in_order(written) if is_choice(node) and node.has_parameters]
    tests = [test for node in choices for test, _ in cases(node)]
    tests += [side for one in likelihood.observations if one.applies is not ONE for side in (one.applies, ~one.applies)]
    return [test for test in dict.fromkeys(tests) if not test.has_parameters]


# Below this many rows a fit's time is not in the kernel.
FEWEST_POOLED = 1000
_PROBED_ROWS = 512


def pooled(sample: Sample) -> Sample | None:
    """Each unit's distinct rows with their `COPIES`, or None if that saves little."""
    if len(sample) < FEWEST_POOLED:
        return None
    probed = (scattered(_PROBED_ROWS) * len(sample)).astype(np.int64)
    if any(len(np.unique(values[probed])) > 0.7 * _PROBED_ROWS for values in sample.columns.values()):
        return None
    kind = kinds([sample.unit_of_row, *sample.columns.values()])
    copies = np.bincount(kind)
    if 2 * len(copies) > len(sample):
        return None
    rows = np.empty(len(copies), np.int64)
    rows[kind] = np.arange(len(sample))
    counts = np.bincount(np.searchsorted(sample.bounds, rows, "right") - 1)
    return sample.take(rows, counts).with_columns({COPIES: copies.astype(float)})


def kinds(columns: Sequence[Floats | Ints]) -> Ints:
    """Numbers the distinct rows from 0, in their order by the first column, then the second. Blanks are alike."""
    kind, count = np.zeros(len(columns[0]), np.int64), 1
    for values in columns:
        if values[0] == values.min() == values.max():
            continue
        distinct, codes = numbered(values)
        kind *= len(distinct)
        kind += codes
        if (count := count * len(distinct)) > len(kind):
            distinct, kind = numbered(kind)
            count = len(distinct)
    return numbered(kind)[1]
