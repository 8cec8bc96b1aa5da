"""Data in: any table, mapping or file becomes a `Table`, whose columns give numbers or levels."""

from likelier.tables.column import Column
from likelier.tables.levels import Levels
from likelier.tables.sources import as_table, read, read_table
from likelier.tables.spelling import number_label
from likelier.tables.table import Table

__all__ = ["Column", "Levels", "Table", "as_table", "number_label", "read", "read_table"]
