"""The flags that name the data and the models, and the forms in which flags take their values."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import likelier as lk
from likelier.cli.flags import Flag
from likelier.errors import DataError, ModelError

if TYPE_CHECKING:
    from likelier.tables import Table

# No model begins with a label and a colon, and a Windows drive has no space after its own.
_LABELLED = re.compile(r"\s*([\w][\w .+-]*):\s+(.*)", re.DOTALL)
_FROM_CATALOGUE = re.compile(r"\s*([a-z_*?][\w.*?]*)\s*(;.*|)", re.DOTALL)
_LIKE_A_FILE = re.compile(r"[^~;=\n]*([/\\][^~;=\n]*|\.(eqn|model|txt))", re.IGNORECASE)
DataFiles = Annotated[
    list[str], Flag("Text, Excel, SPSS or Parquet files, or - for standard input.", "FILE", positional=True)
]
Weights = Annotated[str | None, Flag("A column of frequencies.", "COLUMN")]


def split(lists: Sequence[str] | None) -> list[str]:
    """The items of an option that may be repeated, or list several between commas."""
    return [item.strip() for listed in lists or () for item in listed.split(",")]


def headers(entries: Sequence[str] | None, known: Collection[str]) -> list[str]:
    """The columns that a flag lists. A header may itself hold a comma."""
    return [name for entry in entries or () for name in ([entry] if entry in known else split([entry]))]


def whole_or_word(text: str | None) -> Any:
    return int(text) if text and text.isdecimal() and len(text) < 16 else text


def labelled(entry: str, pattern: re.Pattern[str] = _LABELLED) -> tuple[str, str]:
    """The name in "NAME: …", or "", and the rest."""
    match = None if os.path.exists(entry) else pattern.fullmatch(entry)
    return (match[1].strip(), match[2]) if match else ("", entry)


def assignments(entries: Sequence[str] | None) -> list[str]:
    """From "a=1,b[x,y]=2"."""
    return [item for entry in entries or () for item in re.split(r"[,;](?![^[]*\])", entry)]


def numbers_by_name(entries: Sequence[str] | None, flag: str) -> dict[str, float]:
    found = {}
    for item in assignments(entries):
        name, _, value = item.rpartition("=")
        try:
            found[name.strip()] = float(value if name else "")
        except ValueError:
            raise ModelError(f"{flag} has {item!r}, but takes names with numbers, as in {flag} w1=1,w2=0.5.") from None
    return found


class Reading(NamedTuple):
    """reading the data"""

    where: Annotated[list[str] | None, Flag('Keep only the rows that pass, as in "rt > 0.2". Repeatable.', "TEST")] = (
        None
    )
    sheet: Annotated[str | None, Flag("A workbook's sheet, by name or position from 1.", "NAME")] = None
    header: Annotated[int | None, Flag("The line that names the columns, from 1.", "LINE")] = None
    names: Annotated[list[str] | None, Flag("Names for the columns.", "A,B")] = None
    skip: Annotated[list[str] | None, Flag("Lines to leave out, from 1.", "LINE,…")] = None
    separator: Annotated[str | None, Flag('What stands between cells, or "tab".', "CHAR")] = None
    decimal: Annotated[str | None, Flag('The decimal mark, "." or ",".', "CHAR")] = None
    encoding: Annotated[str | None, Flag("The text's encoding, such as cp1252.", "NAME")] = None
    blanks: Annotated[list[str] | None, Flag("Further cells that mean no value, such as -99.", "A,B")] = None
    labels: Annotated[list[str] | None, Flag("Columns to keep as written, where NA is a label.", "A,B")] = None
    file_column: Annotated[str | None, Flag('The column for each file\'s name. Several files get "file".', "NAME")] = (
        None
    )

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


class Named(NamedTuple):
    """`from_pattern` marks one of the models that a pattern such as `retention.*` stands for."""

    name: str
    text: str
    from_pattern: bool = False


class Models(NamedTuple):
    """models"""

    model: Annotated[
        list[str],
        Flag(
            "A model's text, a catalogue name, a pattern such as 'retention.*', or a file. "
            "Repeat it to compare models. 'NAME: MODEL' gives it a name.",
            "MODEL",
            names=("-m", "--model"),
        ),
    ]
    restrictions: Annotated[
        list[str] | None, Flag('For a tree file: restrictions, in a file or as "D1 = D2".', "FILE")
    ] = None
    layout: Annotated[str | None, Flag("For a tree file: how the data are laid out.", "long|wide")] = None
    categories: Annotated[
        list[str] | None, Flag("For a tree file: the data's names for its numbered categories.", "A,B")
    ] = None

    def named(self, table: "Table | None") -> list[Named]:
        found = [named for entry in self.model for named in self._expand(entry, table)]
        if (self.restrictions or self.layout or self.categories) and not any(map(_is_file, self.model)):
            raise ModelError("--restrictions, --layout and --categories are for a tree file, and no -m names a file.")
        counts = Counter(one.name for one in found)
        return [
            one if counts[one.name] == 1 else one._replace(name=f"{one.name} {position}")
            for position, one in enumerate(found, 1)
        ]

    def _expand(self, entry: str, table: "Table | None") -> Iterator[Named]:
        from likelier import catalogue

        label, text = labelled(entry)
        if _is_file(entry):
            options = {"layout": self.layout, "categories": split(self.categories) or None}
            read = lk.read_model(text, restrictions=self.restrictions or (), data=table, **options)  # type: ignore[arg-type]
            yield Named(label or os.path.splitext(os.path.basename(text))[0], read)
        elif not (match := _FROM_CATALOGUE.fullmatch(text)):
            yield Named(label or "model", text)
        elif set(match[1]) & set("*?") or "." not in match[1]:
            for name in catalogue.matching(match[1]):
                yield Named(f"{label} {name}".strip(), name + match[2], True)
        else:
            yield Named(label or match[1], text)


def _is_file(entry: str) -> bool:
    text = labelled(entry)[1]
    return (os.path.exists(text) and not os.path.isdir(text)) or bool(_LIKE_A_FILE.fullmatch(text))
