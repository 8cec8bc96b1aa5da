"""A table cut down for good, as if the other rows had never been in it."""

from dataclasses import replace
from functools import partial

from likelier.arrays import Ints
from likelier.tables.cells import Coded
from likelier.tables.column import Column
from likelier.tables.origin import Origin
from likelier.tables.table import Table


def subset(table: Table, rows: Ints, note: str) -> Table:
    """Unlike `Table.take`, levels that no longer occur are gone. Rows still keep their numbers in messages."""
    origin = replace(table._origin.take(rows), notes=(*table.notes, note))
    return Table(table.names, len(rows), partial(_cut_column, table, rows, origin), origin)


def _cut_column(table: Table, rows: Ints, origin: Origin, position: int) -> Column:
    whole = table._at(position)
    if isinstance(whole._stored, Coded):
        return Column(whole.name, replace(whole._stored, codes=whole._stored.codes[rows]), origin)
    return Column(whole.name, whole.to_pandas().take(rows), origin)
