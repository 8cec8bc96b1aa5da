"""A model as expressions in its parameters and columns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from likelier.families.base import Family, Limit
from likelier.families.integrated import Continuous
from likelier.graph.expr import BY_PARAMETER, BY_ROW, VECTOR, Expr, symbol
from likelier.graph.intervals import ANYTHING, UNIT, Interval
from likelier.graph.scan import State
from likelier.language import syntax
from likelier.language.outline import Outline
from likelier.language.roles import ColumnFacts, Roles
from likelier.language.syntax import Place

# A level of each of a parameter's indices.
Cell: TypeAlias = tuple[float | str, ...]
# A level of each discrete hidden variable, by its name.
Combination: TypeAlias = Mapping[str, float | str]
# 1 at the last row before a reset within a latent class's group.
ENDS_PART = symbol("the end of a part of a sequence", BY_ROW, UNIT)


class Variable(NamedTuple):
    """What a symbol stands for. `levels` label the cell of an indexed one, as `easy` does in `w2[easy]`."""

    name: str
    levels: tuple[str, ...] = ()
    support: Interval = ANYTHING
    role: Literal["data", "parameter", "latent", "state", "hidden"] = "parameter"

    @property
    def label(self) -> str:
        return f"{self.name}[{','.join(self.levels)}]" if self.levels else self.name

    @property
    def symbol(self) -> Expr:
        varies = {"data": BY_ROW, "state": BY_PARAMETER | BY_ROW, "hidden": BY_PARAMETER | BY_ROW}.get(
            self.role, BY_PARAMETER
        )
        return symbol(self.label, varies, self.support)


class Observation(NamedTuple):
    """`response` is a `VECTOR` if there are several `names`. `applies` tests the rows that it covers."""

    names: tuple[str, ...]
    response: Expr
    family: Family
    applies: Expr
    given: bool
    place: Place

    @property
    def columns(self) -> tuple[Expr, ...]:
        return self.response.args if self.response.op is VECTOR else (self.response,)


class Effects(NamedTuple):
    """Random effects that are drawn together: normal with these means, sds and correlations (lower triangle).

    They are drawn once for each combination of the `keys` that occurs.
    """

    symbols: tuple[Expr, ...]
    means: tuple[Expr, ...]
    sds: tuple[Expr, ...]
    correlations: tuple[Expr, ...]
    keys: tuple[Expr, ...]


@dataclass(frozen=True)
class Chain:
    """All chains as one, with the chances of its `first` state.

    Each combination of hidden levels has its chance of being `drawn` in its state, and its `steps` to every state.
    """

    first: tuple[Expr, ...]
    drawn: tuple[Expr, ...]
    steps: tuple[tuple[Expr, ...], ...]


class Hidden(NamedTuple):
    """What is known of a model's hidden variables, which its families and states no longer hold.

    chances     Of each of the `combinations`: "expected" before a row's responses, "filtered" after them, and
                "smoothed" after the whole sequence. The last read the states that run `backward` from its end.
    hindsight   What a row's log density gains by being given the later rows too.
    continuous  For each combination, the continuous variables.
    priors      By level, the chances of each latent class and of each categorical variable.
    copied      The states that have a copy for each latent class.
    groups      The columns by which latent classes vary. Within those, states begin anew by the `parts`.
    optional    The responses that serve only as evidence, so that a table to predict for may lack them.
    chain       None without chains, and within latent classes.
    """

    combinations: tuple[Combination, ...]
    chances: Mapping[str, tuple[Expr, ...]]
    backward: tuple[State, ...]
    hindsight: Expr
    continuous: tuple[tuple[Continuous, ...], ...]
    priors: Mapping[str, tuple[Expr, ...]]
    copied: frozenset[str]
    groups: tuple[Expr, ...]
    parts: tuple[Expr, ...]
    optional: frozenset[Expr]
    chain: Chain | None


class Prior(NamedTuple):
    """Of the parameter's cell at these `levels`, or without any of each of its cells. A flat one has no `family`."""

    name: str
    levels: tuple[str, ...]
    family: Family | None
    statement: syntax.Prior


class Lookup(NamedTuple):
    """A key that must be one of `values` wherever it is not blank."""

    key: Expr
    values: tuple[float, ...]
    description: str


class Indexing(NamedTuple):
    """How indexed parameters are laid out.

    occurring  For a parameter with several indices, the combinations of levels that the table has.
    local      The parameters that have the model's one big index, each with that index's place among its own. A row
               depends on them at one level of it alone.
    apart      The columns whose levels have no parameter in common, and so are as the groups of `by`.
    one_level  Whether the big index is left out, which gives the model of any one of its levels.
    """

    occurring: tuple[tuple[str, tuple[Cell, ...]], ...] = ()
    local: tuple[tuple[str, int], ...] = ()
    apart: tuple[str, ...] = ()
    one_level: bool = False


class BigIndex(NamedTuple):
    """`level` is a row's position among `levels`."""

    level: Expr
    levels: tuple[float | str, ...]


class LinearTerm(NamedTuple):
    """Setting the `coefficients` to 0 drops the term. Those that are fixed or aliased are not among them."""

    name: str
    variables: frozenset[str]
    coefficients: tuple[Expr, ...]


class Linear(NamedTuple):
    """A `linear(…)` of the model. `name` begins its coefficients' names, and is empty if the model has only this one.

    fixed        The value without the random terms. The next three describe this part.
    terms        All but the intercept, in R's order.
    factors      By header, the levels of each column that serves as a factor.
    covariates   The headers of the other columns that it reads.
    inestimable  0 at a row where the data determine `fixed`; its mean over rows is 0 if they determine that mean.
                 None unless cells are empty or columns aliased.
    """

    name: str
    fixed: Expr
    value: Expr
    terms: tuple[LinearTerm, ...]
    factors: Mapping[str, tuple[float | str, ...]]
    covariates: tuple[str, ...]
    inestimable: Expr | None = None


@dataclass(frozen=True, eq=False)
class Structure:
    """Parameters are symbols that carry their name and bounds. A text column's symbol holds positions in `words`.

    A response that is computed from columns has a symbol of its own, whose expression is in `derived`. So has a term
    from which the response cancels, as from `hit + miss`, since it must not change when that is drawn anew.
    """

    outline: Outline
    roles: Roles
    variables: Mapping[Expr, Variable]
    parameters: tuple[Expr, ...]
    columns: Mapping[Expr, ColumnFacts]
    derived: Mapping[Expr, Expr]
    derived_texts: frozenset[Expr]
    words: tuple[str, ...]
    observations: tuple[Observation, ...]
    restrictions: tuple[Limit, ...]
    states: tuple[State, ...]
    resets: tuple[Expr, ...]
    effects: tuple[Effects, ...]
    lookups: tuple[Lookup, ...]
    facts: tuple[ColumnFacts, ...]
    indexing: Indexing
    # Each indexed parameter's value, a symbol or what fixes it, at each combination of levels.
    cells: Mapping[str, Mapping[Cell, Expr]]
    big_index: BigIndex | None
    # How any random effects are to be integrated out: "auto", "laplace" or "reml".
    integration: str = "auto"
    linears: tuple[Linear, ...] = ()
    # None unless the method asks for them.
    priors: tuple[Prior, ...] | None = None
    # Whether the mode is sought on the scale without bounds on which a sampler moves. It then lies on no bound.
    is_unconstrained: bool = False
    hidden: Hidden | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(parameter.name for parameter in self.parameters)

    def headers(self, leaves: Iterable[Expr]) -> tuple[str, ...]:
        return tuple(self.columns[leaf].header or self.columns[leaf].name for leaf in leaves)

    def holds_text(self, leaf: Expr) -> bool:
        return self.columns[leaf].is_text if leaf in self.columns else leaf in self.derived_texts

    @property
    def scored(self) -> list[Observation]:
        return [observation for observation in self.observations if not observation.given]
