"""One group's fit as it may be saved or reported: without the levels that only other groups have."""

from __future__ import annotations

from contextlib import suppress
from operator import contains
from typing import Any

import numpy as np

from likelier.errors import LikelierError, ModelError
from likelier.fitting.fitted import Fitted
from likelier.fitting.saving import (
    MOST_DRIFT,
    Record,
    SetupWithLevels,
    from_record,
    levels_record,
    setup_of,
    to_record,
    value_at,
)
from likelier.fitting.setup import Setup
from likelier.language.syntax import Index, Number, Text
from likelier.optimize.verdict import STATUS_OF, STATUSES, UNBOUNDED, UNIDENTIFIED, Trouble
from likelier.tables import Table

_DRIVEN = ("lower_bound", "upper_bound", "rising", "falling", "vanishing")


def with_own_levels(fitted: Fitted) -> Fitted:
    """One group's fit without the levels that only other groups have, unless its likelihood depends on them.

    It does on an alternative that the group never chose, and not on an item that it never saw.
    """
    setup = fitted.setup
    if not setup.is_text or not has_other_levels(setup):
        return fitted
    own, levels = _own_levels(setup), levels_record(setup.structure)
    record, value = to_record(fitted), value_at(setup, fitted.point, -fitted.loglik_kernel)[1]
    for column in (column for column in levels if own[column] != levels[column]):
        with suppress(LikelierError):
            narrowed = _narrowed(record, setup.table, record["levels"] | {column: own[column]})
            other = from_record(narrowed, setup.table)
            now = value_at(other.setup, other.point, -fitted.loglik_kernel)[1]
            keeps_k = (other.rank == fitted.rank) | (fitted.estimates.verdicts.status >= UNBOUNDED) | fitted.has_priors
            if np.allclose(now, value, rtol=1e-9, atol=MOST_DRIFT) and keeps_k.all():
                record, fitted = narrowed, other
    return fitted


def has_other_levels(setup: Setup) -> bool:
    """Whether this is one group of a study, with levels that only the others have."""
    return bool(setup.whole or isinstance(setup, SetupWithLevels)) and _own_levels(setup) != levels_record(
        setup.structure
    )


def _own_levels(setup: Setup) -> dict[str, Record]:
    """Those that the rows have, or that the model's text names."""
    terms = list(setup.structure.outline.terms()) + [one.target for one in setup.structure.outline.level_definitions]
    keys = [key for term in terms if isinstance(term, Index) for key in term.args if isinstance(key, Number | Text)]
    named = {term.value for term in (*keys, *(term for term in terms if isinstance(term, Text)))}
    found = levels_record(setup.structure)
    for facts in (facts for facts in setup.structure.columns.values() if facts.levels):
        cells = setup.table.column(str(facts.header)).levels()
        codes = np.unique(cells.codes[~np.isnan(cells.codes)]).astype(np.int64)
        present = named | {x for code in codes for x in (cells.labels[code], cells.values[code])}
        kept = [i for i, pair in enumerate(zip(facts.levels, facts.labels, strict=True)) if present & set(pair)]
        found[facts.name] = {key: [values[i] for i in kept] for key, values in found[facts.name].items()}
    return found


def _narrowed(record: Record, table: Table, levels: Record) -> dict[str, Any]:
    """A record of one result, with these levels, and without the combinations of any that the table lacks."""
    narrowed: dict[str, Any] = {**record, "levels": levels, "combinations": {}}
    for name, cells in setup_of(narrowed, table).structure.indexing.occurring:
        present = list(map(set, zip(*cells, strict=True)))
        listed = record["combinations"][name] if cells else ()
        narrowed["combinations"][name] = [cell for cell in listed if all(map(contains, present, cell))]
    setup, (result,) = setup_of(narrowed, table), record["results"]
    gone = set(record["parameters"]) - set(setup.names)
    if setup.method == "map" and not (covariance := result["covariance"])["blocks"]:
        # A prior gives even a level without rows an error.
        kept = [i for i, name in enumerate(covariance["parameters"]) if name not in gone]
        rows, names = [[covariance["rows"][i][j] for j in kept] for i in kept], covariance["parameters"]
        result = {**result, "covariance": {**covariance, "parameters": [names[i] for i in kept], "rows": rows}}
    # An alternative that was never chosen has been driven to where it adds nothing, but it is part of the model.
    driven = {name for name, kind in result["trouble"].items() if kind in _DRIVEN}
    if gone & {*driven, *result["covariance"]["parameters"]} or not set(setup.names) <= set(result["estimates"]):
        raise ModelError("The fit needs these levels.")
    trouble = {name: kind for name, kind in result["trouble"].items() if name not in gone}
    status = result["status"]
    if status == STATUSES[UNIDENTIFIED] and gone:
        status = STATUSES[STATUS_OF[[Trouble[kind.upper()] for kind in ("none", *trouble.values())]].max()]

    def remaining(stop: Record) -> dict[str, Any]:
        return {**stop, "estimates": {name: stop["estimates"][name] for name in setup.names}}

    stops = {"interior": remaining(result["interior"]), "other_optima": list(map(remaining, result["other_optima"]))}
    result = remaining(result) | stops | {"trouble": trouble, "status": status}
    return narrowed | {"parameters": setup.names, "results": [result]}
