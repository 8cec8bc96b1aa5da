"""Fits that are compared: the groups that they share, whether they are of the same data, and passing data between them.

Likelihoods can be compared only if they are of the same data, measured in the same way.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.base import Density
from likelier.errors import DataError, ModelError, listing
from likelier.families.base import Family
from likelier.families.censored import Censored
from likelier.families.interval import Interval
from likelier.fitting.fitted import Fitted
from likelier.fitting.setup import Setup
from likelier.graph.expr import NAN, Expr, equal, where
from likelier.language.structure import Observation, Structure
from likelier.model.recording import with_new_responses
from likelier.optimize.verdict import UNBOUNDED


def check_groups(setups: Mapping[str, Setup]) -> None:
    """Refuse unless all have the same groups, or none has any."""
    if not (grouped := [name for name, setup in setups.items() if setup.by]):
        return
    if len(grouped) < len(setups):
        raise ModelError(
            f"{listing(grouped)} was fitted by group and {listing(name for name in setups if name not in grouped)} was "
            "not. Fit all with the same by, or give one model a parameter per group, as in w2[subject]."
        )
    keys = setups[grouped[0]].groups.keys().map(str)
    for name, setup in setups.items():
        if not np.array_equal(setup.groups.keys().map(str), keys):
            raise DataError(f"{grouped[0]} and {name} have different groups. Fit all to one table with the same by.")


def lined_up(fits: Mapping[str, Fitted]) -> dict[str, Fitted]:
    """With units that correspond one to one: of studies, the groups in which every model has a maximum."""
    check_groups({name: fitted.setup for name, fitted in fits.items()})
    if not any(fitted.setup.by for fitted in fits.values()):
        return dict(fits)
    usable = np.all([x.setup.groups.spread(x.estimates.verdicts.status < UNBOUNDED, False) for x in fits.values()], 0)
    if not usable.any():
        raise DataError("There is no group in which every model has a maximum. See each model's table for the causes.")
    return {name: fitted.only(usable[fitted.setup.groups.fitted]) for name, fitted in fits.items()}


def header_of(structure: Structure, leaf: Expr) -> str:
    """The name by which two models know the same column."""
    facts = structure.columns.get(leaf)
    return leaf.name if facts is None else facts.header or facts.name


def _recoded(positions: Floats, codes: Iterable[float]) -> Floats:
    return np.array([*codes, np.nan])[np.nan_to_num(positions, nan=-1).astype(np.int64)]


def in_codes_of(target: Structure, leaf: Expr, source: Structure, values: Floats) -> Floats:
    """One model's column as another reads it. A word that the target has never met equals none of its own."""
    if not target.holds_text(leaf):
        return values
    codes = {word: code for code, word in enumerate(target.words)}
    return _recoded(values, (codes.get(word, -2) for word in source.words))


def with_responses_of(source: Density, target: Density, parents: Ints) -> Density:
    """A data set for each of the target's `parents`, holding the responses that were drawn for another model."""
    theirs, own = source.likelihood.structure, target.likelihood.structure
    scored, wanted = (_by_header(x.likelihood.structure, x.observations) for x in (source, target))
    drawn = _by_header(theirs, [one for one in theirs.observations if one.given]) | scored
    # The same responses may go by other names in another table.
    drawn |= dict(zip(wanted, scored.values(), strict=False))
    template, columns = target.expanded.of_units(parents), {}
    for leaf, values in template.sample.columns.items():
        if (origin := drawn.get(header_of(own, leaf))) is not None:
            columns[leaf] = values.copy()
            columns[leaf][template.scored] = in_codes_of(
                own, leaf, theirs, source.sample.columns[origin][source.scored]
            )
    return target.on(with_new_responses(own, template.sample, columns), parents)


def _by_header(structure: Structure, observations: Iterable[Observation]) -> dict[str, Expr]:
    return dict(sorted({header_of(structure, leaf): leaf for one in observations for leaf in one.columns}.items()))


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
        return family.right | family.left | family.is_mass(y)
    return ~equal(*y.args) | family.is_mass(y.args[0]) if isinstance(family, Interval) else family.is_mass(y)


def _record(density: Density, codes: dict[str, int]) -> _Record:
    """`codes` numbers the words that any of the models has met."""
    likelihood, structure = density.likelihood, density.likelihood.structure
    responses: dict[str, Expr] = {}
    kinds: dict[str, Expr] = {}
    texts = set()
    for one in likelihood.observations:
        scored = likelihood.scores(one)
        for name, leaf in zip(one.names, one.columns, strict=True):
            name = header_of(structure, leaf) if leaf in structure.columns else name
            responses[name] = where(scored, leaf, responses.get(name, NAN))
            kinds[name] = where(scored, _is_mass(one.family, one.response), kinds.get(name, NAN))
            texts |= {name} if structure.holds_text(leaf) else set()
    names, kept = sorted(responses), density.scored
    values, is_mass = np.split(
        density.sample.values([x[name] for x in (responses, kinds) for name in names])[:, kept], 2
    )
    for row in map(names.index, texts):
        values[row] = _recoded(values[row], (codes.setdefault(word, len(codes)) for word in structure.words))
    return _Record(names, values, is_mass, density.weights[kept], density.sample.unit_of_row[kept])


def _table_record(density: Density, headers: list[str], codes: dict[str, int]) -> _Record:
    """A function does not say what it describes, so these columns of its table stand for that."""
    values = [
        _recoded(column.levels().codes, (codes.setdefault(word, len(codes)) for word in column.levels().labels))
        if column.is_text
        else column.numbers()
        for column in map(density.table.column, headers)
    ]
    cells, kept = np.array(values)[:, density.sample.table_rows(density.scored)], density.scored
    return _Record(headers, cells, np.nan * cells, density.weights[kept], density.sample.unit_of_row[kept])


def _shared_headers(pair: Mapping[str, Density], described: list[str]) -> list[str]:
    """The columns that both tables have, or of those the ones that a model in the language describes."""
    a, b = (density.table.names for density in pair.values())
    if not (shared := [header for header in a if a.count(header) == b.count(header) == 1]):
        raise DataError(f"The tables of {listing(pair)} have no column in common. Fit both to the same table.")
    return [header for header in shared if header in described] or shared


def _sorted(record: _Record) -> _Record:
    order = np.lexsort([*record.is_mass, record.weights, *record.responses, record.owner])
    return _Record(record.names, *(x[..., order] for x in record[1:]))  # type: ignore[arg-type]


def _same(a: Any, b: Any) -> bool:
    return bool(a.shape == b.shape and ((a == b).all() or np.allclose(a, b, rtol=1e-12, atol=0, equal_nan=True)))


def check_comparable(fits: Mapping[str, Fitted | Setup], paired_by: str = "") -> None:
    """Refuse fits of different data, and if some procedure is to pair their rows, those in different orders."""
    codes: dict[str, int] = {}
    (first, base), *others = sorted(((name, x.density) for name, x in fits.items()), key=lambda x: not x[1].has_formula)
    reference = _record(base, codes) if base.has_formula else None
    for name, density in others:
        if reference and density.has_formula:
            a, b = reference, _record(density, codes)
        else:
            headers = _shared_headers({first: base, name: density}, reference.names if reference else [])
            a, b = _table_record(base, headers, codes), _table_record(density, headers, codes)
        squares = [x for x in (first, name) if fits[x].density.squares]
        if squares and (counts := [x for x, record in ((first, a), (name, b)) if (record.is_mass == 1).any()]):
            raise ModelError(
                f"{squares[0]} is a least-squares fit, whose likelihood is a normal density, and {counts[0]} gives "
                "probabilities. The two are on different scales. Fit both by the same method."
            )
        if not np.array_equal(a.owner, b.owner):
            sizes = f"{first} scores {len(a.owner):,} rows and {name} {len(b.owner):,}"
            raise DataError(
                f"{first} and {name} are fits of different rows: {sizes}. A likelihood falls with every row, so fit "
                "both to the same rows. If only one model uses a column with blanks, remove those rows first."
            )
        in_order = _same(a.responses, b.responses) and _same(a.weights, b.weights)
        _check_records(first, a if in_order else _sorted(a), name, b if in_order else _sorted(b))
        if paired_by and not in_order:
            raise DataError(
                f"The fits have the same rows in different orders, and {paired_by} pairs them. Sort them alike."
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
