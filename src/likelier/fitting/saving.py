"""A fit as values that JSON can hold, and back. docs/saving.md describes them, and is a promise to users.

Only what a user could name is stored. The optimiser's own state is made again by evaluating at the saved points.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import Density
from likelier.errors import LikelierError, ModelError
from likelier.fitting.covariance import Compact, compact
from likelier.fitting.fitted import Estimates, Fitted, integrated_at
from likelier.fitting.setup import Bound, Setup
from likelier.language.binding import bind_to
from likelier.language.formulas import Coefficient, ExpandedTerm, Expansion, Factor
from likelier.language.linear import settled, written_out
from likelier.language.roles import ColumnFacts, assign_roles
from likelier.language.structure import Structure
from likelier.language.timeouts import facts_on
from likelier.language.unparse import resolved
from likelier.optimize.curvature import SHARED
from likelier.optimize.descend import evaluate
from likelier.optimize.objective import Runs
from likelier.optimize.optima import SAME
from likelier.optimize.search import Sought
from likelier.optimize.verdict import STATUSES, Trouble, Verdicts
from likelier.tables import Table
from likelier.tables.records import json_number, json_numbers

Record = Mapping[str, Any]
# In log-likelihood units: far above rounding, and far below anything that matters.
MOST_DRIFT = 1e-4


class Stored(NamedTuple):
    """What a file says of each unit. `has_drifted` is whether the model and the data now give another likelihood."""

    covariances: Sequence[Compact]
    loglik: Floats
    loglik_kernel: Floats
    has_drifted: Flags


@dataclass(frozen=True, eq=False)
class Loaded(Fitted):
    """A fit with its file's numbers. The covariance, which the verdicts lack, is written out when it is first used."""

    stored: Stored

    def __reduce__(self) -> tuple[Any, ...]:
        return Loaded, (self.setup, self.estimates, self.stored)

    def of_unit(self, unit: int) -> Loaded:
        one = super().of_unit(unit)
        return Loaded(one.setup, one.estimates, Stored._make(part[unit : unit + 1] for part in self.stored))

    @cached_property
    def covariance(self) -> Floats:
        matrices: Floats = np.empty(self.estimates.verdicts.covariance.shape)
        for arrow, matrix in zip(self.stored.covariances, matrices, strict=True):
            arrow.write_out(matrix)
        return matrices

    @cached_property
    def loglik(self) -> Floats:
        return self.stored.loglik

    @cached_property
    def loglik_kernel(self) -> Floats:
        return self.stored.loglik_kernel


@dataclass(frozen=True, eq=False)
class SetupWithLevels(Setup):
    """For one group of a study, saved alone: its model may need levels of the study that its rows lack."""

    levels: Mapping[str, Record] | None = None
    combinations: Record | None = None

    @cached_property
    def _bound(self) -> Bound:
        model = written_out(self.model, self.table, self.parameters)
        roles = assign_roles(model, self.table.names, self.parameters)
        facts = []
        for column in facts_on(model, roles, self.table):
            if saved := (self.levels or {}).get(column.name):
                labels = tuple(saved["labels"])
                levels = tuple(map(float, saved["numbers"])) if "numbers" in saved else labels
                column = column._replace(is_text="numbers" not in saved, levels=levels, labels=labels)
                column = column._replace(timeouts=tuple(x for x in column.timeouts if x not in levels))
            elif self.levels is not None and column.is_text:
                # Text is saved with its labels, so this was fitted as numbers: version 1 took 1.1 and 1.10 as one.
                column = ColumnFacts(column.name, column.header)
            facts.append(column)
        structure = bind_to(model, roles, tuple(facts), self.table)
        if self.combinations:
            occurring = tuple((name, tuple(map(tuple, cells))) for name, cells in self.combinations.items())
            structure = bind_to(
                model, roles, tuple(facts), self.table, structure.indexing._replace(occurring=occurring)
            )
        return Bound(structure, self.table, [])


def _combinations(structure: Structure) -> dict[str, Any]:
    return {name: [list(cell) for cell in cells] for name, cells in structure.indexing.occurring}


def levels_record(structure: Structure) -> dict[str, Record]:
    return {
        facts.name: {"labels": list(facts.labels)}
        | ({} if facts.is_text else {"numbers": json_numbers(np.array(facts.levels))})
        for facts in structure.columns.values()
        if facts.levels
    }


def _linear_record(structure: Structure) -> list[Record]:
    """One group's fit, saved alone, does not list the levels that it has given up."""
    shown = {level for facts in structure.facts for level in facts.levels}
    records: list[Record] = []
    for one in structure.outline.expansions:
        factors = []
        for factor in one.factors:
            is_column = any(facts.name == factor.key and facts.levels for facts in structure.facts)
            levels = [level for level in factor.levels if level in shown or not is_column]
            factors.append(factor._replace(levels=levels)._asdict())
        terms = [term._asdict() | {"coefficients": dict(term.coefficients)} for term in one.terms]
        records.append(one._asdict() | {"terms": terms, "factors": factors})
    return records


def _expansion(record: Record) -> Expansion:
    terms = (
        ExpandedTerm(x["name"], (*x["variables"],), tuple(Coefficient(a, (*b,)) for a, b in x["coefficients"].items()))
        for x in record["terms"]
    )
    factors = (Factor(x["key"], (*x["levels"],), (*x["unused"],), x["is_fixed"]) for x in record["factors"])
    parts = {"terms": (*terms,), "factors": (*factors,), "notes": tuple(map(tuple, record["notes"]))}
    return Expansion(**{**record, **parts})


def to_record(fitted: Fitted) -> dict[str, Any]:
    if not fitted.setup.is_text:
        raise ModelError(
            "A model that is a Python function cannot be saved, because a saved fit holds no code.\n"
            "Pickle the fit, or write its estimates with export or report."
        )
    return setup_record(fitted.setup) | _results(fitted)


def setup_record(setup: Setup) -> dict[str, Any]:
    roles = setup.structure.roles
    options = {"method": setup.method, "weights": setup.weights, "by": list(setup.by)}
    options |= {"integration": setup.integration} if setup.integration else {}
    return {
        "model": str(setup.model),
        "resolved_model": resolved(setup.model, setup.priors),
        "options": options | {"seed": int(setup.seed), "search": setup.search},
        "roles": {"data": dict(roles.data), "parameters": list(roles.parameters)},
        "levels": levels_record(setup.structure),
        "combinations": _combinations(setup.structure),
        **({"linear": _linear_record(setup.structure)} if setup.structure.linears else {}),
        "parameters": list(setup.names),
    }


def _results(fitted: Fitted) -> dict[str, Any]:
    setup, (verdicts, optima, has_spike, sought) = fitted.setup, fitted.estimates
    names = np.array(setup.names, object)
    # Each group has a parameter for every level of the study. Where it has no rows, all groups hold the same value.
    is_flat = verdicts.trouble == Trouble.FLAT
    resting = np.where(is_flat.sum(axis=1) > 1, fitted.point[np.arange(len(names)), is_flat.argmax(axis=1)], np.nan)
    is_idle = is_flat & (fitted.point == resting[:, None])

    def by_name(point: Floats, wanted: Flags) -> dict[str, Any]:
        return dict(zip(names[wanted], map(json_number, point[wanted].tolist()), strict=True))

    def stops(runs: Runs) -> list[dict[str, Any]]:
        found = zip(runs.point.T, runs.smoothing.tolist(), runs.converged.tolist(), strict=True)
        return [
            {"estimates": by_name(x, x != resting), "softness": smoothed, "converged": done}
            for x, smoothed, done in found
        ]

    others: list[list[dict[str, Any]]] = [[] for _ in has_spike]
    optima = optima[optima.converged & (optima.value < np.inf) & (optima.value > verdicts.value[optima.units] + SAME)]
    for unit, stop in zip(optima.units.tolist(), stops(optima), strict=True):
        others[unit].append(stop)
    interiors, covariances, troubled = (
        stops(verdicts.runs),
        _covariances(fitted),
        (verdicts.trouble != Trouble.NONE) & ~is_idle,
    )
    results = [
        {
            "group": list(setup.groups.labels(group)) if setup.by else [],
            "first_row": int(setup.groups.rows(group)[0]) + 1,
            "status": STATUSES[verdicts.status[unit]],
            "loglik": json_number(float(fitted.loglik[unit])),
            "loglik_kernel": json_number(float(fitted.loglik_kernel[unit])),
            "estimates": by_name(fitted.point[:, unit], ~is_idle[:, unit]),
            "covariance": {
                "parameters": names[covariances[unit].parameters].tolist(),
                "rows": json_numbers(covariances[unit].rows),
                "blocks": list(map(json_numbers, covariances[unit].blocks)),
                "pivots": covariances[unit].pivots.tolist(),
            },
            "trouble": {
                names[i]: Trouble(verdicts.trouble[i, unit]).name.lower() for i in np.flatnonzero(troubled[:, unit])
            },
            "has_spike": bool(has_spike[unit]),
            "sought": None if sought is None else [str(flag.name).lower() for flag in Sought(int(sought[unit]))],
            "interior": interiors[unit],
            "other_optima": others[unit],
        }
        for unit, group in enumerate(setup.groups.fitted.tolist())
    ]
    for result, value in zip(results, without_effects(setup, fitted.point), strict=False):
        result["kernel_without_effects"] = json_number(value)
    return {"idle": by_name(resting, ~np.isnan(resting)), "results": results}


def without_effects(setup: Setup, points: Floats) -> list[float]:
    """By unit, a value that shows whether model and data are the same, and needs no integral. Empty without effects."""
    if not setup.density.has_effects:
        return []
    from likelier.density.hierarchical import Hierarchical

    density = setup.density
    assert isinstance(density, Hierarchical)
    loss = density.without_effects.loss_at(points[density.pooled_positions], np.arange(density.units))
    return [*(-loss.value).tolist()]


def _covariances(fitted: Fitted) -> Sequence[Compact]:
    if isinstance(fitted, Loaded) and any(arrow.blocks for arrow in fitted.stored.covariances):
        return fitted.stored.covariances
    level = fitted.setup.density.layout.shape.level
    trouble = fitted.estimates.verdicts.trouble[level == SHARED]
    hidden = ~np.isin(trouble, (Trouble.NONE, Trouble.LOWER_BOUND, Trouble.UPPER_BOUND))
    return [compact(matrix, level, count) for matrix, count in zip(fitted.covariance, hidden.sum(axis=0), strict=True)]


def from_version_1(record: Record) -> dict[str, Any]:
    """Version 1 wrote out every covariance matrix, and every parameter of every group. It had no `sought`."""

    def upgraded(result: Record) -> dict[str, Any]:
        known = [i for i in range(len(record["parameters"])) if result["covariance"][i][i] is not None]
        rows = [[result["covariance"][i][j] for j in known] for i in known]
        names = [record["parameters"][i] for i in known]
        covariance = {"parameters": names, "rows": rows, "blocks": [], "pivots": [[], []]}
        return {**result, "covariance": covariance, "sought": None}

    return {**record, "idle": {}, "results": list(map(upgraded, record["results"]))}


def from_record(record: Record, table: Table) -> Loaded:
    """Raises KeyError, IndexError, TypeError or ValueError if the record is damaged."""
    setup, results = setup_of(record, table), record["results"]
    if sorted(setup.names) != sorted(record["parameters"]):
        raise ValueError("its parameters are not those of its model")
    saved = setup.groups.of_row[[result["first_row"] - 1 for result in results]]
    if len(lacking := np.flatnonzero(~np.isin(setup.groups.fitted, saved))):
        setup = setup.without_invalid(lacking)
    if len(np.unique(saved)) < len(saved):
        raise ValueError("a group has two results")
    # An earlier release may have fitted a group in which this one finds nothing to score.
    by_group = dict(zip(saved.tolist(), results, strict=True))
    return _rebuilt(setup, [by_group[group] for group in setup.groups.fitted.tolist()], record["idle"])


class _Reader:
    """Turns a result's names into positions, at a cost that follows what the result holds."""

    def __init__(self, names: Sequence[str], idle: Record) -> None:
        self.position, self.idle = {name: position for position, name in enumerate(names)}, idle
        self.resting = np.array([idle.get(name) for name in names], float)

    def positions(self, names: Iterable[str]) -> Ints:
        return np.array([self.position[name] for name in names], np.int64)

    def points(self, records: Sequence[Record]) -> Floats:
        points, needed = np.tile(self.resting[:, None], len(records)), self.position.keys() - self.idle.keys()
        for point, estimates in zip(points.T, (record["estimates"] for record in records), strict=True):
            if lacking := needed - estimates.keys():
                raise KeyError(min(lacking))
            point[self.positions(estimates)] = np.array(list(estimates.values()), float)
        return points

    def trouble(self, result: Record) -> Ints:
        trouble = np.full(len(self.resting), int(Trouble.FLAT))
        trouble[self.positions(result["estimates"])] = Trouble.NONE
        trouble[self.positions(result["trouble"])] = [Trouble[kind.upper()] for kind in result["trouble"].values()]
        return trouble

    def arrow(self, record: Record) -> Compact:
        known = self.positions(record["parameters"])
        rows = np.array(record["rows"], float).reshape(len(record["rows"]), len(known))
        blocks = [np.array(block, float).reshape(len(block), len(block)) for block in record["blocks"]]
        pivots = np.array(record["pivots"], np.int64).reshape(2, len(record["pivots"][0]))
        variances = np.concatenate([part.diagonal() for part in (rows, *blocks)])
        if len(variances) != len(known) or (variances < 0).any() or not (rows.diagonal()[pivots] > 0).all():
            raise ValueError("a variance is missing or negative")
        if not np.isfinite(rows[pivots]).all():
            raise ValueError("a covariance is missing")
        return Compact(known, rows, blocks, pivots)


def _rebuilt(setup: Setup, results: Sequence[Record], idle: Record) -> Loaded:
    reader, units = _Reader(setup.names, idle), np.arange(len(results))
    point = reader.points(results)
    loglik, kernel = np.array([[result[key] for result in results] for key in ("loglik", "loglik_kernel")], float)
    is_integrated = all("kernel_without_effects" in result for result in results)
    density: Callable[[], Density]
    if is_integrated:
        density, value = cache(lambda: integrated_at(setup.density, point, -kernel).density), -kernel
    else:
        known, value = value_at(setup, point, -kernel)
        density = cache(lambda: known)
    runs = _runs(setup, density, reader, [result["interior"] for result in results], units)
    status = np.array([STATUSES.index(result["status"]) for result in results])
    trouble = np.array([reader.trouble(result) for result in results]).T
    unwritten = np.broadcast_to(np.nan, (len(units), len(point), len(point)))
    penalty = setup.density.penalty(point, units)
    verdicts = Verdicts(runs, point, value + penalty, status, trouble, unwritten)
    has_spike = np.array([bool(result["has_spike"]) for result in results])
    others = (_optima(setup, density, reader, results), has_spike, _sought(results))
    now, regular = Fitted(setup, Estimates(verdicts, *others)), np.isfinite(kernel)
    then = np.array([result.get("kernel_without_effects") for result in results], float) if is_integrated else kernel
    with np.errstate(invalid="ignore"):
        drift = np.abs((without_effects(setup, point) if is_integrated else now.loglik_kernel) - then)
        has_drifted = np.isfinite(then) & ~(drift <= MOST_DRIFT * (1 + 1e-3 * np.abs(then)))
    if not now.is_least_squares:
        verdicts = verdicts._replace(value=np.where(regular & ~has_drifted, -kernel, value) + penalty)
    covariances = [reader.arrow(result["covariance"]) for result in results]
    return Loaded(setup, Estimates(verdicts, *others), Stored(covariances, loglik, kernel, has_drifted))


def _sought(results: Sequence[Record]) -> Ints | None:
    if any(result["sought"] is None for result in results):
        return None
    return np.array([sum({Sought[flag.upper()] for flag in result["sought"]}) for result in results], np.int64)


def value_at(setup: Setup, point: Floats, saved: Floats) -> tuple[Density, Floats]:
    """The problem as the fit ended on it, and its value for each unit, without any priors."""
    if not setup.structure.effects:
        density, units = setup.density, np.arange(len(saved))
        with np.errstate(invalid="ignore"):
            return density, evaluate(density, point, units).value - density.penalty(point, units)
    # The problem begins with its coarsest rules, and the fit ended on finer ones.
    found = integrated_at(setup.density, point, None)
    return found.density, found.nearest(saved)


def setup_of(record: Record, table: Table) -> Setup:
    # The user's own text serves for as long as the catalogue still gives it the same meaning, and the same priors.
    with suppress(LikelierError):
        setup = _setup_from(record["model"], record, table)
        if resolved(setup.model, setup.priors) == record["resolved_model"]:
            return setup
    return _setup_from(record["resolved_model"], record, table)


def _setup_from(text: str, record: Record, table: Table) -> Setup:
    options, text = record["options"], settled(text, tuple(map(_expansion, record.get("linear", ()))))
    chosen = {name: options[name] for name in ("method", "weights", "seed", "search")}
    chosen["integration"] = options.get("integration")
    setup = Setup(text, table, **chosen, parameters=frozenset(record["roles"]["parameters"]), by=tuple(options["by"]))
    levels, combinations = record["levels"], record.get("combinations")
    with suppress(ModelError):
        if levels_record(setup.structure) == levels and combinations in (None, _combinations(setup.structure)):
            return setup
    own = {f.name: getattr(setup, f.name) for f in fields(setup)}
    return SetupWithLevels(**own, levels=levels, combinations=combinations)


class _Deferred(Runs):
    """Evaluated when first read, since with random effects that takes integrals."""

    evaluated: Callable[[], Runs]

    @cached_property
    def slots(self) -> Floats:
        return self.evaluated().slots

    def __reduce__(self) -> tuple[Any, ...]:
        return Runs, (self.at, self.slots, self.units)


def _runs(setup: Setup, density: Callable[[], Density], reader: _Reader, stops: Sequence[Record], units: Ints) -> Runs:
    points, smoothing = reader.points(stops), np.array([stop["softness"] for stop in stops], float)
    at, converged = setup.density.layout, np.array([bool(stop["converged"]) for stop in stops])
    runs = object.__new__(_Deferred)
    vars(runs).update(
        at=at,
        units=units,
        evaluated=lambda: evaluate(density(), points, units, smoothing).changed(at.converged, converged),
    )
    return runs


def _optima(setup: Setup, density: Callable[[], Density], reader: _Reader, results: Sequence[Record]) -> Runs:
    """Every unit needs equally many, so runs that count as unfinished fill the places that are left."""
    width = 1 + max(len(result["other_optima"]) for result in results)
    stops = []
    for result in results:
        filler = {**result["interior"], "converged": False}
        stops += [filler, *result["other_optima"], *[filler] * width][:width]
    return _runs(setup, density, reader, stops, np.repeat(np.arange(len(results)), width))
