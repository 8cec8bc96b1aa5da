"""The complexity penalties of fits that are being compared, each on the rows that it scored."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from likelier.arrays import Floats
from likelier.errors import ModelError
from likelier.selection.candidate import Candidate
from likelier.selection.comparable import Entry
from likelier.selection.complexity import Integrand, Penalty, penalty_notes, penalty_of


def unit_penalties(entries: Mapping[str, Entry], seed: int, executor: Any, notes: list[str]) -> tuple[Floats, Floats]:
    """The penalties by (model, unit), and the Monte Carlo error of each model's sum. Adds to the notes."""
    found = {}
    for name, entry in entries.items():
        try:
            found[name] = _of_units(entry, seed, executor)
        except ModelError as error:
            raise ModelError(f"{name} has no FIA. " + str(error)) from None
    smallest = int(np.argmin([one.nobs for one in next(iter(found.values()))]))
    notes += penalty_notes({name: own[smallest] for name, own in found.items()})
    # The units share their random numbers, so their errors add.
    errors = [sum(one.error for one in own) for own in found.values()]
    return np.array([[one.value for one in own] for own in found.values()]), np.array(errors)


def _of_units(entry: Entry, seed: int, executor: Any) -> list[Penalty]:
    """Units whose designs have the same proportions share one integral."""
    rows, setup = entry.rows, entry.fitted.setup
    if not setup.is_text:
        raise ModelError("It is a Python function, and FIA needs expectations over data. Use AIC, BIC or cv.")
    if entry.fitted.is_least_squares:
        raise ModelError("It was fitted by least squares, and FIA needs a family fitted by maximum likelihood.")
    candidate = Candidate(setup.model, setup.table, setup.parameters)
    sample, known, penalties = rows.sample, {}, []
    # A missed trial of a sequence keeps its place.
    used = np.arange(len(sample)) if candidate.structure.states else rows.scored
    ends = np.searchsorted(sample.unit_of_row[used], np.arange(len(sample.counts) + 1))
    for unit in entry.units:
        table = setup.table.take(np.sort(sample.table_rows(used[ends[unit] : ends[unit + 1]])))
        integrand = Integrand(candidate, table, setup.weights)
        cells, copies = integrand.cells
        design = np.array([copies * candidate.trials(cells) / integrand.nobs, *map(cells.column, candidate.predictors)])
        key = (design if candidate.structure.states else design[:, np.lexsort(design)]).tobytes()
        if key not in known:
            known[key] = penalty_of(candidate, table, setup.weights, seed, executor)
        penalties.append(known[key]._replace(nobs=integrand.nobs))
    return penalties
