"""The parsed form of a model's text."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple, TypeAlias

from likelier.errors import ModelError

_SHOWN = 100


class Titled(str):
    """Text that is not the user's own, so that a message must say where it comes from."""

    origin: str


class Place(NamedTuple):
    """The characters `source[start:end]`."""

    source: str
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source[self.start : self.end]

    def to(self, other: Place) -> Place:
        return Place(self.source, self.start, other.end)

    def pointer(self) -> str:
        """The line, or as much of it as fits, with the place underlined."""
        line_start = self.source.rfind("\n", 0, self.start) + 1
        line = self.source[line_start:].partition("\n")[0]
        column = self.start - line_start
        skipped = max(0, column - _SHOWN // 2) if len(line) > _SHOWN else 0
        shown = "".join(c if c.isprintable() else " " for c in line[skipped : skipped + _SHOWN])
        width = max(1, min(self.end - self.start, len(shown) - column + skipped))
        number = self.source.count("\n", 0, self.start) + 1
        origin = f"{self.source.origin}, " if isinstance(self.source, Titled) else ""
        marks = " " * (column - skipped) + "^" * width
        return f"  {origin}line {number}, column {column + 1}:\n    {shown}\n    {marks}"

    def error(self, message: str) -> ModelError:
        return ModelError(message + f"\n{self.pointer()}")


class Number(NamedTuple):
    value: float
    place: Place


class Text(NamedTuple):
    value: str
    place: Place


class Name(NamedTuple):
    name: str
    place: Place


class Index(NamedTuple):
    name: str
    args: tuple[Term, ...]
    place: Place


class Apply(NamedTuple):
    """A call. `tags` has, for each argument, None, or its keyword or label and the "=" or ":" after it."""

    name: str
    args: tuple[Term, ...]
    tags: tuple[tuple[str, str] | None, ...]
    place: Place


class Operation(NamedTuple):
    """A run of operators of one precedence, between the arguments or, if there are as many, before the only one."""

    operators: tuple[str, ...]
    args: tuple[Term, ...]
    place: Place


class Vector(NamedTuple):
    args: tuple[Term, ...]
    place: Place


class Formula(NamedTuple):
    """`linear(…)`. Down to the names and calls in its one argument, the operators are those of R's formulas."""

    args: tuple[Term, ...]
    place: Place


Term: TypeAlias = Number | Text | Name | Index | Apply | Operation | Vector | Formula


class Observation(NamedTuple):
    responses: tuple[Term, ...]
    model: Term
    condition: Term | None
    given: bool
    place: Place


class RandomEffects(NamedTuple):
    names: tuple[str, ...]
    keys: tuple[Name, ...]
    distribution: Apply
    place: Place


class Hidden(NamedTuple):
    """With `keys` it is a latent class, which is drawn once for each combination of their values."""

    name: str
    keys: tuple[Name, ...]
    distribution: Apply
    place: Place

    @property
    def kind(self) -> Literal["class", "chain", "discrete", "continuous"]:
        if self.keys or self.distribution.name == "markov":
            return "class" if self.keys else "chain"
        return "discrete" if self.distribution.name == "categorical" else "continuous"

    @property
    def switches(self) -> str:
        """The name of a chain's free chances of going from one state to another."""
        return f"{self.name}.switch"

    def keyword(self, name: str) -> Term | None:
        return dict(zip(self.distribution.tags, self.distribution.args, strict=True)).get((name, "="))


class Prior(NamedTuple):
    target: Name | Index
    distribution: Term
    place: Place

    @property
    def is_own(self) -> bool:
        """Whether the user wrote it, and not a catalogue model."""
        return not isinstance(self.place.source, Titled)


class Definition(NamedTuple):
    """With an `Index` as its target, it defines one level of an indexed parameter."""

    target: Name | Index
    value: Term
    place: Place


class Function(NamedTuple):
    target: Name
    arguments: tuple[str, ...]
    value: Term
    place: Place


class Restriction(NamedTuple):
    low: Term
    high: Term
    place: Place


class Indexed(NamedTuple):
    target: Index
    place: Place


class Levels(NamedTuple):
    name: str
    values: tuple[float | str, ...]
    place: Place


class State(NamedTuple):
    target: Name | Index
    value: Term
    place: Place


class Next(NamedTuple):
    target: Name | Index
    value: Term
    place: Place


class Reset(NamedTuple):
    names: tuple[Name, ...]
    place: Place


class Data(NamedTuple):
    """With a `default`, the column may be absent."""

    target: Name
    default: float | None
    place: Place


class Parameter(NamedTuple):
    target: Name
    place: Place


class Gap(NamedTuple):
    """A definition that a catalogue model leaves to its user."""

    target: Name
    place: Place


class Include(NamedTuple):
    name: str
    place: Place


Statement: TypeAlias = (
    Observation | RandomEffects | Definition | Restriction | Indexed | Levels | State | Next | Reset
    | Data | Parameter | Gap | Include | Prior | Function | Hidden
)  # fmt: skip


def terms_in(*terms: Term | None) -> Iterator[Term]:
    """The terms and everything inside them, from left to right."""
    for term in terms:
        if term is not None:
            yield term
            yield from terms_in(*getattr(term, "args", ()))


def names_in(*terms: Term | None) -> set[str]:
    return {term.name for term in terms_in(*terms) if isinstance(term, Name | Index)}


def rewritten(term: Term, change: Callable[[Term], Term]) -> Term:
    """With `change` applied to every part, from the inside out."""
    if not isinstance(term, Number | Text | Name):
        term = term._replace(args=tuple(rewritten(arg, change) for arg in term.args))
    return change(term)


def bounded_name(restriction: Restriction) -> tuple[str, bool] | None:
    """The name that stands alone opposite a number, if one does, and whether the number is its upper bound."""
    for side, other in ((restriction.low, restriction.high), (restriction.high, restriction.low)):
        if isinstance(side, Name) and side.name != "inf" and _is_fixed(other):
            return side.name, side is restriction.low
    return None


def _is_fixed(term: Term) -> bool:
    return names_in(term) <= {"inf", "pi"}
