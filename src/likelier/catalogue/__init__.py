"""The field's models, as text in the language: `GROUP/NAME.model` is `GROUP.NAME`, and its first line describes it."""

import difflib
import re
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from likelier.errors import ModelError, listing

_FOLDER = Path(__file__).parent


@cache
def names() -> tuple[str, ...]:
    return tuple(sorted(f"{path.parent.name}.{path.stem}" for path in _FOLDER.glob("*/*.model")))


@cache
def text(name: str) -> str:
    if name not in names():
        raise ModelError(unknown(name))
    return (_FOLDER / f"{name.replace('.', '/')}.model").read_text(encoding="utf-8")


def to_copy(name: str) -> str:
    """With its priors as comments. In a copy they would be the user's own, and change how it is fitted."""
    return (
        re.sub(r"(?m)^(?=prior \w.*~)", "# ", text(name)) + "# In a copy of this text, uncomment a prior to use it.\n"
    )


def description(name: str) -> str:
    return text(name).partition("\n")[0].removeprefix("# ")


def matching(pattern: str) -> list[str]:
    """The names that a pattern such as `retention.*` covers. A group's name covers its models."""
    found = [name for name in names() if fnmatchcase(name, pattern) or name.partition(".")[0] == pattern]
    if not found:
        raise ModelError(unknown(pattern))
    return found


def unknown(name: str) -> str:
    """The message for a name that is not in the catalogue."""
    groups: dict[str, list[str]] = {}
    for known in names():
        groups.setdefault(known.partition(".")[0], []).append(known)
    folded = name[:100].lower()
    group, _, rest = folded.partition(".")
    near = [known for known in names() if known.partition(".")[2] == (rest or group)]
    if folded not in groups and "*" not in folded:
        near = difflib.get_close_matches(folded, names(), 1, 0.8) or near
    if near:
        advice = f"Did you mean {listing(near, 'or')}?"
    elif similar := difflib.get_close_matches(group, groups, 1):
        advice = f"The {similar[0]} models are {listing(groups[similar[0]], most=20)}."
    else:
        advice = f"Its groups are {listing(groups, most=20)}."
    return f"The catalogue has no model called {name[:100]}. {advice}"
