"""Likelihoods can be compared only if they are of the same data, measured in the same way."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.base import Density
from likelier.errors import DataError, ModelError, listing
from likelier.families.base import Family
from likelier.families.censored import Censored
from likelier.families.interval import Interval
from likelier.fitting.fitted import Fitted
from likelier.graph.expr import NAN, Expr, constant, equal, where


class Entry(NamedTuple):
    """A model's fit, and those of its units that are compared. The entries' units correspond one to one."""

    fitted: Fitted
    units: Ints

    @property
    def rows(self) -> Density:
        return self.fitted.density

    @property
    def k(self) -> Ints:
        return self.fitted.k[self.units]


class _Record(NamedTuple):
    """What a model scores: (columns, scored rows), with each row's unit and weight."""

    names: list[str]
    responses: Floats
    is_mass: Floats
    weights: Floats
    owner: Ints


def _is_mass(family: Family, y: Expr) -> Expr:
    """Whether the row's likelihood is a probability. NaN for a density as the user wrote it, which may be either."""
    if family.name == "custom":
        return NAN
    if isinstance(family, Censored):
        return family.right | family.left | constant(family.discrete)
    return ~equal(*y.args) | constant(family.discrete) if isinstance(family, Interval) else constant(family.discrete)


def _record(entry: Entry, codes: dict[str, int]) -> _Record:
    rows = entry.rows.of_units(entry.units)
    likelihood, structure = rows.likelihood, rows.likelihood.structure
    responses: dict[str, Expr] = {}
    kinds: dict[str, Expr] = {}
    texts = set()
    for one in likelihood.observations:
        scored = likelihood.scores(one)
        for name, leaf in zip(one.names, one.columns, strict=True):
            facts = structure.columns.get(leaf)
            name = facts.header if facts and facts.header else name
            responses[name] = where(scored, leaf, responses.get(name, NAN))
            kinds[name] = where(scored, _is_mass(one.family, one.response), kinds.get(name, NAN))
            texts |= {name} if structure.holds_text(leaf) else set()
    names = sorted(responses)
    values, is_mass = np.split(rows.sample.values([x[name] for x in (responses, kinds) for name in names]), 2)
    shared = np.array([*(codes.setdefault(word, len(codes)) for word in structure.words), np.nan])
    for name in texts:
        values[names.index(name)] = shared[np.nan_to_num(values[names.index(name)], nan=-1).astype(np.int64)]
    kept = rows.scored
    return _Record(names, values[:, kept], is_mass[:, kept], rows.weights[kept], rows.sample.unit_of_row[kept])


def _table_record(entry: Entry, headers: list[str], codes: dict[str, int]) -> _Record:
    """A function does not say what it describes, so these columns of its table stand for that."""
    rows = entry.rows.of_units(entry.units)
    kept, values = rows.scored, []
    for column in map(rows.table.column, headers):
        if column.is_text:
            levels = column.levels()
            shared = np.array([*(codes.setdefault(word, len(codes)) for word in levels.labels), np.nan])
            values.append(shared[np.nan_to_num(levels.codes, nan=-1).astype(np.int64)])
        else:
            values.append(column.numbers())
    cells = np.array(values)[:, rows.sample.table_rows(kept)]
    return _Record(headers, cells, np.full(cells.shape, np.nan), rows.weights[kept], rows.sample.unit_of_row[kept])


def _shared_headers(pair: Mapping[str, Entry], described: list[str]) -> list[str]:
    """The columns that both tables have, or of those the ones that a model in the language describes."""
    a, b = (entry.fitted.setup.table.names for entry in pair.values())
    if not (shared := [header for header in a if a.count(header) == b.count(header) == 1]):
        raise DataError(f"The tables of {listing(pair)} have no column in common. Fit both to the same table.")
    return [header for header in shared if header in described] or shared


def _sorted(record: _Record) -> _Record:
    order = np.lexsort([*record.is_mass, record.weights, *record.responses, record.owner])
    return _Record(record.names, *(x[..., order] for x in record[1:]))  # type: ignore[arg-type]


def _same(a: Any, b: Any) -> bool:
    return bool(a.shape == b.shape and np.allclose(a, b, rtol=1e-12, atol=0, equal_nan=True))


def check_comparable(entries: Mapping[str, Entry]) -> bool:
    """Refuse fits of different data. Returns whether their rows also come in the same order."""
    codes: dict[str, int] = {}
    (first, base), *others = sorted(entries.items(), key=lambda item: not item[1].rows.has_formula)
    reference, in_order = None if not base.rows.has_formula else _record(base, codes), True
    for name, entry in others:
        if reference is None or not entry.rows.has_formula:
            headers = _shared_headers({first: base, name: entry}, reference.names if reference else [])
            a, b = _table_record(base, headers, codes), _table_record(entry, headers, codes)
        else:
            a, b = reference, _record(entry, codes)
        _check_least_squares({first: (base, a), name: (entry, b)})
        if len(a.owner) != len(b.owner) or not np.array_equal(a.owner, b.owner):
            sizes = f"{first} scores {len(a.owner):,} rows and {name} {len(b.owner):,}"
            raise DataError(
                f"{first} and {name} are fits of different rows: {sizes}. A likelihood falls with every row, so fit "
                "both to the same rows. If only one model uses a column with blanks, remove those rows first."
            )
        if not (_same(a.responses, b.responses) and _same(a.weights, b.weights)):
            a, b, in_order = _sorted(a), _sorted(b), False
        _check_records(first, a, name, b)
    return in_order


def _check_least_squares(pair: Mapping[str, tuple[Entry, _Record]]) -> None:
    squares = [name for name, (entry, _) in pair.items() if entry.fitted.is_least_squares]
    counts = [name for name, (_, record) in pair.items() if (record.is_mass == 1).any()]
    if squares and counts:
        raise ModelError(
            f"{squares[0]} is a least-squares fit, whose likelihood is a normal density, and {counts[0]} gives "
            "probabilities. The two are on different scales. Fit both by the same method."
        )


def _check_records(first: str, a: _Record, second: str, b: _Record) -> None:
    if not _same(a.responses, b.responses) and a.names != b.names:
        raise ModelError(
            f"{first} describes {listing(a.names)} and {second} describes {listing(b.names)}, and likelihoods of "
            "different responses cannot be compared. Describe the same column in both: for a logged response, "
            "that is lognormal(mu, sigma) on the original one."
        )
    if not _same(np.sort(a.weights), np.sort(b.weights)):
        raise DataError(f"{first} and {second} weight the rows differently. Fit both with the same weights.")
    if not (_same(a.responses, b.responses) and _same(a.weights, b.weights)):
        raise DataError(
            f"{first} and {second} are fits of different rows: their values of {listing(a.names)} differ. "
            "Fit both to the same table."
        )
    if (a.is_mass > b.is_mass).any() or (a.is_mass < b.is_mass).any():
        mass, density = (first, second) if (a.is_mass > b.is_mass).any() else (second, first)
        raise ModelError(
            f"{mass} gives probabilities where {density} gives densities, which change with the unit of measurement. "
            "Use two families of counts or two continuous ones, with the same censoring."
        )


def require_same_order(in_order: bool, purpose: str) -> None:
    if not in_order:
        raise DataError(f"The fits have the same rows in different orders, and {purpose} pairs them. Sort them alike.")
