"""Lays out results by unit as tables: for one fit by label, and for groups with their key columns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from likelier.arrays import Ints
from likelier.fitting.fitted import Fitted

if TYPE_CHECKING:
    import pandas as pd


def frame(
    fitted: Fitted, units: Ints, columns: Mapping[str, Any], label: str = "", labels: Sequence[Any] = ()
) -> pd.DataFrame:
    """Each column is (units, labels), or (units,) without a `label`. A group that is not among the units is blank."""
    import pandas as pd

    width = len(labels) if label else 1
    shaped = {name: np.asarray(x).reshape(len(units), width) for name, x in columns.items()}
    if not fitted.setup.by:
        return pd.DataFrame({name: x[0] for name, x in shaped.items()}, pd.Index(labels, name=label) if label else None)
    groups = fitted.setup.groups
    cells = {label: np.tile(np.array(labels, object), len(groups))} if label else {}
    for name, x in shaped.items():
        is_text = x.dtype.kind in "OU"
        padded = np.full((len(groups), width), "failed" if is_text else np.nan, object if is_text else float)
        padded[groups.fitted[units]] = x
        cells[name] = x.ravel() if len(units) == len(groups) else padded.ravel()
    return with_keys(fitted, np.repeat(np.arange(len(groups)), width), pd.DataFrame(cells))


def with_keys(fitted: Fitted, groups: Ints, table: pd.DataFrame) -> pd.DataFrame:
    """The table after the key columns of each row's group. A name that a key has taken gains an underscore."""
    import pandas as pd

    renamed = table.rename(columns={name: f"{name}_" for name in fitted.setup.by})
    return pd.concat([fitted.setup.groups.keys(groups), renamed], axis=1)
