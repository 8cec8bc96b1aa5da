"""One group's fit as it may be saved or reported: without the levels that only other groups have."""

from __future__ import annotations

from contextlib import suppress
from operator import contains
from typing import Any

import numpy as np

from likelier.arrays import Floats
from likelier.errors import LikelierError, ModelError
from likelier.fitting.fit import fit_setup
from likelier.fitting.fitted import Fitted
from likelier.fitting.saving import (
    MOST_DRIFT,
    Record,
    SetupWithLevels,
    from_record,
    levels_record,
    setup_of,
    setup_record,
    to_record,
    value_at,
    without_effects,
)
from likelier.fitting.setup import Setup
from likelier.language.syntax import Index, Number, Text
from likelier.optimize.starts import draw
from likelier.optimize.verdict import BOUNDARY, STATUS_OF, STATUSES, UNBOUNDED, UNIDENTIFIED, Trouble

_DRIVEN = ("lower_bound", "upper_bound", "rising", "falling", "vanishing")
_LONE, _TRIES = np.zeros(1, np.int64), 4


def with_own_levels(fitted: Fitted) -> Fitted:
    """One group's fit without the levels that only other groups have, unless its likelihood depends on them.

    It does on an alternative that the group never chose, and not on an item that it never saw.
    """
    setup = fitted.setup
    if not setup.is_text or not has_other_levels(setup):
        return fitted
    record, value = to_record(fitted), value_at(setup, fitted.point, -fitted.loglik_kernel)[1]
    for own in _shorter_levels(setup):
        with suppress(LikelierError):
            narrowed = _with_result_narrowed(_narrowed(record, setup, own), fitted)
            other = from_record(narrowed, setup.table)
            now = value_at(other.setup, other.point, -fitted.loglik_kernel)[1]
            keeps_k = (other.rank == fitted.rank) | (fitted.estimates.verdicts.status >= UNBOUNDED) | fitted.has_priors
            if np.allclose(now, value, rtol=1e-9, atol=MOST_DRIFT) and keeps_k.all():
                record, fitted = narrowed, other
    verdicts = fitted.estimates.verdicts
    # A prior that is infinite at a bound has no mode in a level without rows, and so left the rest without errors.
    if fitted.setup is not setup and verdicts.status[0] == UNBOUNDED and not (verdicts.trouble == Trouble.SPIKE).any():
        return fit_setup(fitted.setup, None)
    return fitted


def without_unread_levels(setup: Setup, point: Floats) -> Setup:
    """As `with_own_levels`, for a model with priors that has no fit. `point` is a valid one, or NaN."""
    if not has_other_levels(setup):
        return setup
    found, record = setup, setup_record(setup)
    for own in _shorter_levels(setup):
        with suppress(LikelierError):
            other = setup_of(narrowed := _narrowed(record, setup, own), setup.table)
            if _has_same_likelihood(setup, other, point):
                found, record = other, narrowed
    return found


def _has_same_likelihood(setup: Setup, other: Setup, point: Floats) -> bool:
    """Whether `other` has that of the `setup`, whatever values the parameters that it lacks are given."""
    position = {name: i for i, name in enumerate(setup.names)}
    if not position.keys() >= set(other.names):
        return False
    kept, tries = [position[x] for x in other.names], draw(setup.density, _LONE, _TRIES, np.random.default_rng(0))
    tries[kept] = np.where(np.isnan(point[kept, :, None]), tries[kept], point[kept, :, None])
    whole, part = ([_loss(x, own[..., i]) for i in range(_TRIES)] for x, own in ((setup, tries), (other, tries[kept])))
    return bool(np.allclose(whole, part, rtol=1e-9, atol=MOST_DRIFT, equal_nan=True))


def _loss(setup: Setup, point: Floats) -> float:
    density = setup.density
    return -without_effects(setup, point)[0] if density.has_effects else float(density.loss_at(point, _LONE).value[0])


def has_other_levels(setup: Setup) -> bool:
    """Whether this is one group of a study, with levels that only the others have."""
    return bool(setup.whole or isinstance(setup, SetupWithLevels)) and _own_levels(setup) != levels_record(
        setup.structure
    )


def _shorter_levels(setup: Setup) -> list[dict[str, Record]]:
    """For each column that has levels of other groups, its own."""
    levels = levels_record(setup.structure)
    return [{column: own} for column, own in _own_levels(setup).items() if own != levels[column]]


def _named(setup: Setup) -> set[str | float]:
    """What the model's text may mean as a level."""
    model = setup.structure.outline
    terms = [*model.terms(), *(x.target for x in model.level_definitions), *(x.target for x in model.priors)]
    keys = [key for term in terms if isinstance(term, Index) for key in term.args]
    values = {x.value for x in keys if isinstance(x, Number | Text)} | {x.value for x in terms if isinstance(x, Text)}
    return values | {key.place.text for key in keys}


def _own_levels(setup: Setup) -> dict[str, Record]:
    """Those that the rows have, or that the model's text names."""
    named, found = _named(setup), levels_record(setup.structure)
    for facts in (facts for facts in setup.structure.columns.values() if facts.levels):
        cells = setup.table.column(str(facts.header)).levels()
        codes = np.unique(cells.codes[~np.isnan(cells.codes)]).astype(np.int64)
        present = named | {x for code in codes for x in (cells.labels[code], cells.values[code])}
        kept = [i for i, pair in enumerate(zip(facts.levels, facts.labels, strict=True)) if present & set(pair)]
        found[facts.name] = {key: [values[i] for i in kept] for key, values in found[facts.name].items()}
    return found


def _narrowed(record: Record, setup: Setup, levels: Record) -> dict[str, Any]:
    """With these columns' levels, and without the combinations of any that neither the table nor the text has."""
    narrowed: dict[str, Any] = {**record, "levels": record["levels"] | levels, "combinations": {}}
    for name, cells in setup_of(narrowed, setup.table).structure.indexing.occurring:
        present = [{*own, *_named(setup)} for own in zip(*cells, strict=True)]
        listed = record["combinations"][name] if cells else ()
        narrowed["combinations"][name] = [cell for cell in listed if all(map(contains, present, cell))]
    return narrowed


def _with_result_narrowed(narrowed: Record, fitted: Fitted) -> dict[str, Any]:
    """The record's one result is still that of `fitted`, and loses the parameters that its model has lost."""
    setup, (result,) = setup_of(narrowed, fitted.setup.table), narrowed["results"]
    gone = set(narrowed["parameters"]) - set(setup.names)
    if fitted.has_priors:
        # A prior gives even a level without rows an error, or drives it to a bound.
        is_needed, names = not _has_same_likelihood(fitted.setup, setup, fitted.point), np.array(fitted.setup.names)
        kept = np.isin(names, setup.names) & ~np.isnan(fitted.covariance[0].diagonal())
        covariance = {"parameters": names[kept].tolist(), "rows": fitted.covariance[0][np.ix_(kept, kept)]}
        result = {**result, "covariance": covariance | {"blocks": [], "pivots": [[], []]}}
    else:
        # An alternative that was never chosen has been driven to where it adds nothing, but it is part of the model.
        driven = {name for name, kind in result["trouble"].items() if kind in _DRIVEN}
        is_needed = bool(gone & {*driven, *result["covariance"]["parameters"]})
    if is_needed or not set(setup.names) <= set(result["estimates"]):
        raise ModelError("The fit needs these levels.")
    trouble = {name: kind for name, kind in result["trouble"].items() if name not in gone}
    status = result["status"]
    if status in (STATUSES[BOUNDARY], STATUSES[UNIDENTIFIED]) and gone:
        status = STATUSES[STATUS_OF[[Trouble[kind.upper()] for kind in ("none", *trouble.values())]].max()]

    def remaining(stop: Record) -> dict[str, Any]:
        return {**stop, "estimates": {name: stop["estimates"][name] for name in setup.names}}

    stops = {"interior": remaining(result["interior"]), "other_optima": list(map(remaining, result["other_optima"]))}
    result = remaining(result) | stops | {"trouble": trouble, "status": status}
    return {**narrowed, "parameters": setup.names, "results": [result]}
