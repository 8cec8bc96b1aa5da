"""The options that say how to read the data, and which rows to keep."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, NamedTuple

from likelier.cli.options import Option
from likelier.errors import DataError

if TYPE_CHECKING:
    from likelier.tables import Table


def split(lists: Sequence[str] | None) -> list[str]:
    """The items of an option that may be repeated, or list several between commas."""
    return [item.strip() for listed in lists or () for item in listed.split(",")]


class Reading(NamedTuple):
    """reading the data"""

    where: Annotated[
        list[str] | None, Option('Keep only the rows that pass, as in "rt > 0.2". Repeatable.', "TEST")
    ] = None
    sheet: Annotated[str | None, Option("A workbook's sheet, by name or position from 1.", "NAME")] = None
    header: Annotated[int | None, Option("The line that names the columns, from 1.", "LINE")] = None
    names: Annotated[list[str] | None, Option("Names for the columns.", "A,B")] = None
    skip: Annotated[list[str] | None, Option("Lines to leave out, from 1.", "LINE,…")] = None
    separator: Annotated[str | None, Option('What stands between cells, or "tab".', "CHAR")] = None
    decimal: Annotated[str | None, Option('The decimal mark, "." or ",".', "CHAR")] = None
    encoding: Annotated[str | None, Option("The text's encoding, such as cp1252.", "NAME")] = None
    blanks: Annotated[list[str] | None, Option("Further cells that mean no value, such as -99.", "A,B")] = None
    labels: Annotated[list[str] | None, Option("Columns to keep as written, where NA is a label.", "A,B")] = None
    file_column: Annotated[
        str | None, Option('The column for each file\'s name. Several files get "file".', "NAME")
    ] = None

    def table(self, files: Sequence[str]) -> "Table":
        from likelier import datasets
        from likelier.tables import as_table, read_table

        if len(files) == 1 and files[0] in datasets.names() and not os.path.exists(files[0]):
            table = as_table(datasets.load(files[0]))
        else:
            if wrong := [line for line in split(self.skip) if not line.isdecimal()]:
                raise DataError(f"--skip has {wrong[0]!r}, but takes the numbers of lines, as in --skip 2,3.")
            table = read_table(
                files[0] if len(files) == 1 else files,
                sheet=int(self.sheet) if self.sheet and self.sheet.isdecimal() and len(self.sheet) < 3 else self.sheet,
                header=self.header,
                names=split(self.names) or None,
                skip=list(map(int, split(self.skip))),
                separator={"tab": "\t", "\\t": "\t", "space": " "}.get(self.separator or "", self.separator),
                decimal=self.decimal,
                encoding=self.encoding,
                blanks=split(self.blanks) or None,
                labels=split(self.labels),
                file_column=self.file_column,
            )
        for test in self.where or ():
            from likelier.model.filters import filter_rows

            table = filter_rows(table, test)
        return table
