"""A posterior to a JSON file and back, with every draw to its last bit."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from likelier.fitting import saving
from likelier.fitting.functions import FunctionSetup, Reopened
from likelier.inference.posterior import Centre
from likelier.report import saved
from likelier.report.files import PathLike
from likelier.sampling.sampler import STATUSES, Drawn, Results
from likelier.tables import as_table, records
from likelier.tables.sharing import only
from likelier.version import __version__

_DOUBLES = "<f8"
_KINDS = {"is_hamiltonian": bool, "modes": np.int64, "is_unbounded": bool}


def _layout(drawn: Drawn) -> dict[str, Any]:
    """What the axes of the arrays stand for: groups and effects by a row of theirs, from 1, or 0 for no group."""
    groups, members = drawn.setup.groups, drawn.members
    return {
        "parameters": list(drawn.setup.names),
        "first_rows": [int(groups.rows(group)[0]) + 1 for group in groups.fitted],
        "effects": {
            x.name: (members.table_rows[members.effect == i] + 1).tolist() for i, x in enumerate(members.symbols)
        },
    }


def save_posterior(centre: Centre, path: PathLike, keep: saved.Keep) -> None:
    centre = centre.with_own_levels()
    setup, arrays = centre.setup, centre.drawn.results._asdict()
    headers = saved.columns_used({"": centre}, None) | saved.columns_named(keep, [setup.table])
    table = only(setup.table, headers)
    if isinstance(setup, FunctionSetup):
        record = Reopened.record_of(setup) | _layout(centre.drawn)
        headers |= saved.columns_named([setup.model.trials] if setup.model.trials else [], [setup.table])
        # Where it is not known which columns the function reads, only the rows are counted.
        table = only(setup.table, headers) if headers else as_table({"row": np.arange(len(setup.table)) + 1})
    else:
        record = saving.setup_record(setup) | _layout(centre.drawn)
    record |= {"count": centre.count, "status": [STATUSES[code] for code in arrays.pop("status")]}
    record["arrays"] = {
        name: {"shape": x.shape, "base64": base64.b64encode(x.astype(_DOUBLES).tobytes()).decode()}
        for name, x in arrays.items()
    }
    document = {"format": saved.OF_POSTERIOR, "version": saved.FORMAT_VERSION, "written_by": __version__}
    document |= {"posterior": record, "tables": [records.to_record(table)]}
    saved.write_document(document, [setup.table], path)


def read_posterior(path: PathLike, document: Mapping[str, Any]) -> tuple[Drawn, int]:
    """With the count of draws that was asked for."""
    try:
        record = document["posterior"]
        reopen = Reopened.of if "function" in record else saving.setup_of
        setup = replace(reopen(record, records.from_record(document["tables"][0])), is_unconstrained=True)
        arrays = {
            name: np.frombuffer(base64.b64decode(x["base64"]), _DOUBLES)
            .reshape(x["shape"])
            .astype(_KINDS.get(name, float))
            for name, x in record["arrays"].items()
        }
        drawn = Drawn(setup, Results(np.array([*map(STATUSES.index, record["status"])]), **arrays))
        if changed := [name for name, now in _layout(drawn).items() if record[name] != now]:
            raise ValueError(f"its {changed[0].replace('first_rows', 'groups')} are not those of its model and data")
        units, size, chains, length = drawn.results.draws.shape
        is_whole = {len(x) for x in drawn.results} == {units} == {len(setup.groups.fitted)}
        is_whole &= size == len(setup.names) + len(drawn.members.effect) and drawn.results.mixing.shape[1:] == (size, 3)
        if not is_whole or record["count"] not in range(chains * (length - 1) + 1, chains * length + 1):
            raise ValueError("some of its draws are missing")
    except saved.DAMAGE as error:
        raise saved.damaged(path, error, "posterior") from None
    return drawn, int(record["count"])
