"""What every family provides. A family is a frozen record of expressions: its arguments, as the language names them."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.errors import ModelError, listing
from likelier.graph.elementary import exp, is_whole, rint
from likelier.graph.expr import BY_ROW, INFINITY, ONE, VECTOR, ZERO, Expr, any_of, constant, is_blank, symbol, where
from likelier.special import stable
from likelier.special.logarithmic import Tails, log_between

# Gives an expression's value at every row that is being simulated.
Values: TypeAlias = Callable[[Expr], Floats]
# A row's random numbers: uniform on [0, 1), and standard normal.
UNIFORM, NORMAL = symbol("uniform noise", BY_ROW), symbol("normal noise", BY_ROW)


@dataclass(frozen=True)
class Limit:
    """`low <= high` at every row that `applies` selects: part of the valid region.

    `rule` says so in words. `reachable`, free of parameters, marks the rows whose likelihood stays above 0 at
    equality, where an optimum can therefore lie. `log_slack` is log(high - low) for a slack that cannot exceed 1.
    `of_support` marks a limit that only keeps y in the support, which binds no mixture and no censored row.
    `is_cusp` marks one at which the likelihood's slope may be infinite.
    """

    low: Expr
    high: Expr
    rule: str
    reachable: Expr = ONE
    log_slack: Expr | None = None
    applies: Expr = ONE
    of_support: bool = False
    is_cusp: bool = False


@dataclass(frozen=True)
class Requirement:
    """A test of the data alone. Where it fails: "SUBJECT = 0.94 in row 1 PROBLEM. ADVICE".

    `{other}` in `problem` becomes the name and value of `other`. `of_support` is as for a `Limit`.
    """

    subject: Expr
    holds: Expr
    problem: str
    advice: str = ""
    other: Expr | None = None
    of_support: bool = False


@dataclass(frozen=True)
class Cell:
    """One outcome of a trial: its level, or its column's position. `count` says how often the row holds it."""

    value: float
    probability: Expr
    count: Expr


@dataclass(frozen=True)
class Anchor:
    """Where to look for start values: `argument` is like the values of `like`, which is free of parameters.

    It lies among them ("location"), is about as large as they are ("size"), or as their spread ("spread").
    """

    argument: Expr
    like: Expr
    role: Literal["location", "size", "spread"] = "size"


@dataclass(frozen=True)
class Call:
    """A family as the text calls it. A vector argument is one `VECTOR` expression.

    `width` counts the response's columns. `levels` holds the values that the last of them can take, in the order of
    the arguments, for a family that is `over_levels`. `response` is y, which sampling needs for a multinomial's
    totals and for the point of censoring.
    """

    positional: tuple[Expr | Family, ...]
    keywords: Mapping[str, Expr | Family]
    width: int = 1
    levels: tuple[float, ...] = ()
    response: Expr | None = None


class Family(ABC):
    """A distribution of the response `y`: one column, or a `VECTOR` of several."""

    name: ClassVar[str]
    width: ClassVar[int] = 1
    # Whether the response decides how many columns it describes.
    any_width: ClassVar[bool] = False
    # How many columns the families among its arguments describe, if not as many as it does.
    inner_width: ClassVar[int | None] = None
    over_levels: ClassVar[bool] = False
    # False for those that stand for the sum or integral over hidden variables.
    is_written: ClassVar[bool] = True

    @classmethod
    def build(cls, call: Call) -> Self:
        """Fill the fields from the call, by position or keyword. Raises ModelError, to which the place is added."""
        return cls(**{name: cls.scalar(name, argument) for name, argument in cls.match(call).items()})

    @classmethod
    def scalar(cls, name: str, argument: Expr | Family) -> Expr:
        if not isinstance(argument, Expr) or argument.op is VECTOR:
            raise ModelError(f"The argument {name.rstrip('_')} of {cls.name} must be one number or expression.")
        return argument

    @classmethod
    def _fields(cls) -> dict[str, dataclasses.Field[Any]]:
        """The arguments, by their names in the language. A field `mean_` is the argument `mean`."""
        return {field.name.rstrip("_"): field for field in dataclasses.fields(cls) if not field.kw_only}  # type: ignore[arg-type]

    @classmethod
    def match(cls, call: Call) -> dict[str, Expr | Family]:
        """The call's arguments by field name."""
        fields = cls._fields()
        usage = f"{cls.name}({', '.join(fields)})"
        if call.width != cls.width:
            raise ModelError(f"{usage} describes {cls.width} column(s), but {call.width} stand before the ~.")
        if len(call.positional) > len(fields):
            raise ModelError(f"{usage} takes at most {len(fields)} argument(s), but got {len(call.positional)}.")
        given = dict(zip(fields, call.positional, strict=False))
        for name, argument in call.keywords.items():
            if name not in fields or name in given:
                raise ModelError(f"{usage} {'got a second' if name in given else 'has no'} argument {name}.")
            given[name] = argument
        if missing := [n for n, field in fields.items() if n not in given and field.default is dataclasses.MISSING]:
            raise ModelError(f"{usage} also needs {listing(missing)}.")
        return {fields[name].name: argument for name, argument in given.items()}

    @property
    def columns(self) -> int:
        """How many columns this instance describes, where `width` is only the usual number."""
        return self.width

    @property
    def responses(self) -> tuple[float, ...]:
        """For a response time with a choice, the values that the choice can take."""
        return ()

    def measurement(self, y: Expr) -> Expr:
        """What the tails describe: of a time with a choice, the time."""
        return y.args[0] if self.responses else y

    @property
    def discrete(self) -> bool:
        """Whether the likelihood is a probability rather than a density."""
        return False

    def is_mass(self, y: Expr) -> Expr:
        """The test for a value that has a probability of its own."""
        return constant(self.discrete)

    @property
    def has_spikes(self) -> bool:
        """Whether the density can grow without limit at single rows beside a regular maximum, as in a mixture."""
        return False

    def arguments(self) -> list[Expr]:
        """The expressions that must have a value at every scored row."""
        values = [getattr(self, field.name) for field in self._fields().values()]
        return [part for x in values if isinstance(x, Expr) for part in _parts(x)]

    def determinants(self) -> list[Expr]:
        """The expressions that settle the distribution, of which the response must therefore be no part."""
        return self.arguments()

    @abstractmethod
    def log_kernel(self, y: Expr) -> Expr:
        """The log density without `log_constant`. It may assume that `limits` and `requirements` hold."""

    def log_constant(self, y: Expr) -> Expr:
        """The term that no parameter can enter, such as a binomial coefficient."""
        return ZERO

    def log_density(self, y: Expr) -> Expr:
        return self.log_kernel(y) + self.log_constant(y)

    def log_cdf(self, y: Expr) -> Expr:
        """log P(Y <= y), for any y."""
        return self.log_tails(y).lower

    def log_sf(self, y: Expr) -> Expr:
        """log P(Y > y), for any y."""
        return self.log_tails(y).upper

    def log_tails(self, y: Expr) -> Tails:
        """With `responses`, y is the time alone, and these are its tails whatever the choice. So too the `support`."""
        return self.inner_tails(_floor(y) if self.discrete else y).emptied(*self._beyond_support(y))

    def _beyond_support(self, y: Expr) -> tuple[Expr, Expr]:
        """The tests for an empty lower tail and an empty upper one."""
        low, high = self.support()
        return y < low if self.discrete else y <= low, y >= high

    def inner_tails(self, y: Expr) -> Tails:
        """Both tails, where neither is empty. For a family of counts, y is whole."""
        raise ModelError(f"{self.name} has no distribution function, so it cannot be censored, truncated or raced.")

    def before(self, y: Expr) -> Expr:
        """A point whose `log_cdf` is log P(Y < y)."""
        return -_floor(-y) - 1 if self.discrete else y

    def log_within(self, low: Expr, high: Expr) -> Expr:
        """log P(low <= Y <= high)"""
        return log_between(self.log_tails(self.before(low)), self.log_tails(high))

    def mean_within(self, low: Expr, high: Expr) -> Expr | None:
        """The mean of the values from low to high, where there is a closed form."""
        mean, shares = self.mean(), []
        for end in (self.before(low), high):
            logged = self.log_imbalance(_floor(end) if self.discrete else end)
            if logged is None:
                return None
            shares.append(where(any_of(self._beyond_support(end)), 0, exp(logged - self.log_within(low, high))))
        return None if mean is None else mean + shares[0] - shares[1]

    def log_imbalance(self, y: Expr) -> Expr | None:
        """log E[(Y - mean) 1(Y > y)], for y as in `inner_tails`. Most often it is the density times a quadratic."""
        return None

    def cells(self, y: Expr) -> list[Cell]:
        """The outcomes of a family over levels or count columns, which has these in place of a curve."""
        return []

    def mean(self) -> Expr | None:
        """None where the family has none."""
        return None

    def timed_outcomes(self) -> list[Expr] | None:
        """For a response time with a choice: the mean time, then the chance of each of `responses`."""
        return None

    def angles(self) -> list[Expr]:
        """The mean directions, if the response lies on a circle."""
        return []

    def variance(self) -> Expr | None:
        return None

    @abstractmethod
    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        """One draw per row: shape (rows,), or (columns, rows). The arguments are valid at every row."""

    def from_noise(self) -> Expr | None:
        """A draw as an expression in `UNIFORM` and `NORMAL`, which lets a long sequence be simulated in the kernel."""
        return None

    def support(self) -> tuple[Expr, Expr]:
        return (-INFINITY, INFINITY)

    def edges(self) -> list[Expr]:
        """Where the density may begin, end or break."""
        return list(self.support())

    def parts(self) -> tuple[Family, ...]:
        """The families among its arguments."""
        return ()

    def limits(self, y: Expr) -> list[Limit]:
        """What the arguments must satisfy, given y. Here, what their types say: `Positive` or `NotNegative`."""
        return [
            limit(part, f"{self.name}'s {name}")
            for name, field in self._fields().items()
            for limit in getattr(field.type, "__metadata__", ())
            for part in dict.fromkeys(_parts(getattr(self, field.name)))
        ]

    def requirements(self, y: Expr) -> list[Requirement]:
        return []

    def is_missing(self, y: Expr) -> Expr:
        """The test for a row that has no response to score."""
        return any_of(map(is_blank, _parts(y)))

    def open_ends(self, y: Expr) -> list[Expr]:
        """The columns in which infinity has a meaning."""
        return []

    def trials(self, y: Expr) -> Expr:
        """How many observations the row counts as."""
        return ONE

    def curve(self) -> Expr | None:
        """The mean on the scale of plots, least squares and r²: a binomial's is a proportion."""
        return self.mean()

    def observed(self, y: Expr) -> Expr:
        """The response on the scale of `curve`."""
        return y

    def anchors(self, y: Expr) -> list[Anchor]:
        return []

    def scoring(self, y: Expr) -> list[tuple[Expr, Expr]]:
        """Pairs (w, e) such that Σ w ∇e ∇eᵀ guides a distant search better than the Hessian does, if there are any."""
        return []


def _parts(x: Expr) -> tuple[Expr, ...]:
    return x.args if x.op is VECTOR else (x,)


def _floor(x: Expr) -> Expr:
    return rint(x) - (rint(x) > x)


def at_rows(values: Values, rows: Flags | Ints) -> Values:
    return lambda x: values(x)[rows]


def not_negative(argument: Expr, description: str, reachable: Expr = ONE) -> Limit:
    return Limit(ZERO, argument, f"{description} must be at least 0", reachable)


def positive(argument: Expr, description: str) -> Limit:
    """The limit of a scale or shape, at which the likelihood vanishes."""
    return Limit(ZERO, argument, f"{description} must be positive", reachable=ZERO)


Positive: TypeAlias = Annotated[Expr, positive]
NotNegative: TypeAlias = Annotated[Expr, not_negative]


def probability(p: Expr, description: str, may_be_zero: Expr = ONE, may_be_one: Expr = ONE) -> list[Limit]:
    return [
        Limit(ZERO, p, f"{description} must be at least 0", may_be_zero, stable.log(p)),
        Limit(p, ONE, f"{description} must be at most 1", may_be_one, stable.log(stable.complement(p))),
    ]


def count(x: Expr, family: str, advice: str = "") -> Requirement:
    return Requirement(x, is_whole(x) & (x >= 0), f"is not a count, which {family} needs", advice)
