"""The options that name models: as text, from the catalogue, or in files."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, NamedTuple

from likelier.cli.options import Option
from likelier.cli.reading import split
from likelier.errors import ModelError

if TYPE_CHECKING:
    from likelier.tables import Table

# No model begins with a label and a colon, and a Windows drive has no space after its own.
_LABELLED = re.compile(r"\s*([\w][\w .+-]*):\s+(.*)", re.DOTALL)
_FROM_CATALOGUE = re.compile(r"\s*([a-z_*?][\w.*?]*)\s*(;.*|)", re.DOTALL)
_LIKE_A_FILE = re.compile(r"[^~;=\n]*([/\\][^~;=\n]*|\.(eqn|model|txt))", re.IGNORECASE)


class Named(NamedTuple):
    """`from_pattern` marks one of the models that a pattern such as `retention.*` stands for."""

    name: str
    text: str
    from_pattern: bool = False


class Models(NamedTuple):
    """models"""

    model: Annotated[
        list[str],
        Option(
            "A model's text, a catalogue name, a pattern such as 'retention.*', or a file. "
            "Repeat it to compare models. 'NAME: MODEL' gives it a name.",
            "MODEL",
            flags=("-m", "--model"),
        ),
    ]
    restrictions: Annotated[
        list[str] | None, Option('For a tree file: restrictions, in a file or as "D1 = D2".', "FILE")
    ] = None
    layout: Annotated[str | None, Option("For a tree file: how the data are laid out.", "long|wide")] = None
    categories: Annotated[
        list[str] | None, Option("For a tree file: the data's names for its numbered categories.", "A,B")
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

        label, text = _labelled(entry)
        if _is_file(entry):
            from likelier.api.models import read_model

            options = {"layout": self.layout, "categories": split(self.categories) or None}
            read = read_model(text, restrictions=self.restrictions or (), data=table, **options)  # type: ignore[arg-type]
            yield Named(label or os.path.splitext(os.path.basename(text))[0], read)
        elif not (match := _FROM_CATALOGUE.fullmatch(text)):
            yield Named(label or "model", text)
        elif set(match[1]) & set("*?") or "." not in match[1]:
            for name in catalogue.matching(match[1]):
                yield Named(f"{label} {name}".strip(), name + match[2], True)
        else:
            yield Named(label or match[1], text)


def _labelled(entry: str) -> tuple[str, str]:
    match = None if os.path.exists(entry) else _LABELLED.fullmatch(entry)
    return (match[1].strip(), match[2]) if match else ("", entry)


def _is_file(entry: str) -> bool:
    text = _labelled(entry)[1]
    return (os.path.exists(text) and not os.path.isdir(text)) or bool(_LIKE_A_FILE.fullmatch(text))


def numbers_by_name(entries: Sequence[str] | None, flag: str) -> dict[str, float]:
    """From "a=1,b[x,y]=2"."""
    found = {}
    for item in (item for entry in entries or () for item in re.split(r"[,;](?![^[]*\])", entry)):
        name, _, value = item.rpartition("=")
        try:
            found[name.strip()] = float(value if name else "")
        except ValueError:
            raise ModelError(f"{flag} has {item!r}, but takes names with numbers, as in {flag} w1=1,w2=0.5.") from None
    return found
