"""What likelier raises and warns with, and the words of its messages.

Advice such as method="lse" is `--method lse` to a user of the command. So a message keeps each option that it names as
a record, and whoever shows the message spells it:

    raise DataError(f"{name} is not a count. Fit proportions with " + option("method", "lse") + ".")
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, Self


class Option(NamedTuple):
    """A keyword or a call that a message advises. `words` are how Python's users read it.

    `value` is None if none is advised. `of` is the call that takes the keyword, where calls differ in its meaning.
    `is_advised` is False where the message only speaks of the option.
    """

    name: str
    value: object
    of: str
    words: str
    is_advised: bool = True


class Message(str):
    """Text, as Python's users read it, that knows which of its parts are options.

    `+`, `joined`, `str` and pickling keep the parts. An f-string or a method of `str` gives the bare text.
    """

    parts: tuple[str | Option, ...]

    def __new__(cls, *parts: str | Option) -> Self:
        self = super().__new__(cls, "".join(part if isinstance(part, str) else part.words for part in parts))
        self.parts = tuple(inner for part in parts for inner in (part.parts if isinstance(part, Message) else [part]))
        return self

    def __add__(self, other: str) -> "Message":
        return Message(self, other)

    def __radd__(self, other: str) -> "Message":
        return Message(other, self)

    def __str__(self) -> str:
        return self


def option(name: str, value: object = None, *, of: str = "", words: str = "") -> Message:
    """A keyword, as in by= or skip=[2, 3]. In a list, `...` stands for values that the user must fill in."""
    return Message(Option(name, value, of, words or f"{name}={'' if value is None else _literal(value)}"))


def call(name: str, words: str = "") -> Message:
    """A function, method or attribute, such as lk.compare, robust_se or .table."""
    return option(name, words=words or name)


def named(key: str) -> Message:
    """A keyword that a sentence speaks of, as in "level is 95". In "power.method", `power` is the call it is `of`."""
    of, _, name = key.rpartition(".")
    return Message(Option(name, None, of, name, False))


def _literal(value: object) -> str:
    match value:
        case str():
            return '"' + "".join('\\"' if letter == '"' else repr(letter)[1:-1] for letter in value) + '"'
        case list():
            return f"[{', '.join(map(_literal, value))}]"
        case dict():
            return "{" + ", ".join(f"{_literal(key)}: {_literal(item)}" for key, item in value.items()) + "}"
    return "…" if value is ... else str(value)


def joined(separator: str, texts: Iterable[str]) -> Message:
    """`separator.join(texts)`, with their options kept."""
    return Message(*[part for text in texts for part in (separator, text)][1:])


_spell: ContextVar[Callable[[Option], str]] = ContextVar("spell", default=lambda option: option.words)


@contextmanager
def spelling(spell: Callable[[Option], str]) -> Iterator[None]:
    """Meanwhile `spelled` writes options in this way."""
    token = _spell.set(spell)
    try:
        yield
    finally:
        _spell.reset(token)


def spelled(text: str) -> str:
    """The bare text for its reader. This is the last step before it is wrapped, cut or printed."""
    return "".join(part if isinstance(part, str) else _spell.get()(part) for part in Message(text).parts)


class _Advising(Exception):
    def __str__(self) -> str:
        # Exactly a str, as whatever passes errors and warnings between processes expects.
        return "".join(super().__str__())

    @property
    def options(self) -> tuple[Option, ...]:
        """The options that the message advises, each with its `name` and `value`."""
        return tuple(part for part in message_of(self).parts if isinstance(part, Option) and part.is_advised)


def message_of(error: BaseException | str) -> Message:
    """As `str`, but with the options kept."""
    return Message(error.args[0] if isinstance(error, _Advising) and len(error.args) == 1 else str(error))


class LikelierError(_Advising):
    """A mistake in what likelier was given. The message names the cause and the way out."""


class ModelError(LikelierError):
    """A mistake in the model's text, or in the options that go with it."""


class DataError(LikelierError):
    """A table that cannot be read, or that the model cannot describe."""


class FitWarning(_Advising, UserWarning):
    """A fit whose verdict is not `ok`."""


def listing(items: Iterable[object], conjunction: str = "and", most: int = 12) -> str:
    """Words for a message: "a, b and c"."""
    words = [str(item) for item in items]
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1} more"]
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else "".join(words)


@contextmanager
def prefixed(opening: str) -> Iterator[None]:
    """Begins the message of any error with these words, which say what model it concerns."""
    try:
        yield
    except LikelierError as error:
        raise type(error)(opening + message_of(error)) from None
