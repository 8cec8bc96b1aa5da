"""Functions of the parameters, with their derivatives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.errors import ModelError, listing, named, option
from likelier.fitting.centring import same_but_for_rounding
from likelier.fitting.estimable import drift, has_ridge
from likelier.fitting.fitted import Fitted
from likelier.graph.derivatives import differentiate
from likelier.graph.elementary import exp, plain_log, square
from likelier.graph.expr import BY_PARAMETER, BY_ROW, MUL, Expr, constant, jump, symbol, total
from likelier.graph.walk import in_order, substitute, symbols
from likelier.language.expressions import Translator, Value, scalar
from likelier.language.inlining import inlined
from likelier.language.keys import label
from likelier.language.parser import parse_expression
from likelier.language.roles import CONSTANTS
from likelier.language.syntax import Index, Name, Number, Term, Text
from likelier.model.relaxation import kinks_of, with_rounded_kinks
from likelier.model.sample import evaluator
from likelier.optimize.verdict import UNBOUNDED

_CHECKED_ITEMS, _CHECKED_POINTS = 200, 8
_SMOOTHING = symbol("the smoothing of a quantity", BY_PARAMETER)


@dataclass(frozen=True, eq=False)
class Quantity:
    """`root` is in `parameters` and `columns`. An item is one case of it, and has an entry in each column.

    A column without dimensions is the same for all items.
    """

    root: Expr
    parameters: tuple[Expr, ...]
    columns: Mapping[Expr, Floats] = field(default_factory=dict)

    @cached_property
    def involved(self) -> list[int]:
        used = set(symbols([self.root]))
        return [index for index, parameter in enumerate(self.parameters) if parameter in used]

    @cached_property
    def _entries(self) -> tuple[Expr, ...]:
        return differentiate(self.root, [self.parameters[i] for i in self.involved], blanks=self.columns).entries

    def _evaluate(self, roots: tuple[Expr, ...], points: Floats, items: Ints | slice) -> Floats:
        given = {self.parameters[i]: points[i] for i in self.involved} | {
            leaf: x[items] if x.ndim else x for leaf, x in self.columns.items()
        }
        return np.array([np.broadcast_to(x, points.shape[1:]) for x in evaluator(roots)(given)], float)

    def value(self, points: Floats, items: Ints | slice = slice(None)) -> Floats:
        return self._evaluate((self.root,), points, items)[0]  # type: ignore[no-any-return]

    def gradient(self, points: Floats) -> Floats:
        """By the `involved` parameters."""
        return self._evaluate(self._entries[: 1 + len(self.involved)], points, slice(None))[1:]

    def whole_gradient(self, points: Floats) -> Floats:
        """By all the parameters."""
        found = np.zeros(points.shape)
        found[self.involved] = self.gradient(points)
        return found

    def jet(self, points: Floats, items: Ints) -> Floats:
        """The value, gradient and packed Hessian by the `involved` parameters, in the order of their layout."""
        return self._evaluate(self._entries, points, items)

    def rounded(self, points: Floats, scale: Floats) -> Quantity | None:
        """With any kinks rounded by the smoothing, as a last parameter. Each item has a column of both.

        A kink's size is how far the parameters move it when they change by their `scale`.
        """
        sizes: dict[Expr, Expr] = {}
        columns = dict(self.columns)
        for node, gap in kinks_of([self.root]).items():
            own = replace(self, root=gap)
            size = (scale[own.involved] * np.abs(own.gradient(points))).sum(axis=0)
            sizes[node] = symbol(f"the size of kink {len(sizes)}", BY_ROW)
            columns[sizes[node]] = np.where((size > 0) & (size < np.inf), size, 1.0)
        (root,) = with_rounded_kinks([self.root], sizes, _SMOOTHING)
        return Quantity(root, (*self.parameters, _SMOOTHING), columns) if sizes else None

    def of_items(self, items: Flags | Ints | slice) -> Quantity:
        return replace(self, columns={leaf: x[items] if x.ndim else x for leaf, x in self.columns.items()})

    def read(self, points: Floats) -> Flags:
        """(involved, items): `reads` for each."""
        return np.array([self.reads(points, np.arange(points.shape[1]), i) for i in self.involved])

    def reads(self, points: Floats, items: Ints, parameter: int) -> Flags:
        """Whether each item depends on the parameter, even without a slope. Of an indexed one, it reads one level."""
        blanked = np.where(np.arange(len(points))[:, None] == parameter, np.nan, points)
        return np.asarray(self.value(blanked, items) != self.value(points, items))


class Contrasts(NamedTuple):
    """Each is its `offset` plus its column of `weights` times the parameters. The offset is NaN if no data fix it."""

    weights: Floats
    offsets: Floats

    def between(self, first: Ints, second: Ints) -> Contrasts:
        return Contrasts(*(x[..., first] - x[..., second] for x in self))

    def as_quantity(self, names: Sequence[str], units: int) -> Quantity:
        """Its items are each unit's contrasts."""
        parameters, read = tuple(symbol(x, BY_PARAMETER) for x in names), np.flatnonzero(self.weights.any(axis=1))
        offset, *leaves = (symbol(f"weight {i}", BY_ROW) for i in range(1 + len(read)))
        root = offset + total(leaf * parameters[i] for leaf, i in zip(leaves, read, strict=True))
        columns = np.tile(np.vstack([self.offsets, self.weights[read]]), units)
        return Quantity(root, parameters, dict(zip([offset, *leaves], columns, strict=True)))

    def are_estimable(self, fitted: Fitted) -> Flags:
        """(units, contrasts): whether each unit has a maximum whose data fix each contrast."""
        found = (fitted.estimates.verdicts.status < UNBOUNDED)[:, None] & ~np.isnan(self.offsets)
        if has_ridge(fitted).any():
            found &= drift(fitted, lambda moved: moved.point.T @ self.weights) == 0
        return np.asarray(found)


def on_centred(fitted: Fitted, units: Ints, quantity: Quantity) -> tuple[Fitted, Quantity]:
    """The fit on centred predictors, if there is one, and the same quantity in its parameters.

    A prediction is the same expression at centred columns, which loses no digits. Others get the map back written in.
    """
    if not fitted.centred:
        return fitted, quantity
    centred, (moves, _, outwards) = fitted.centred
    columns = dict(quantity.columns)
    for move, distance in zip(moves, outwards.distances.values(), strict=True):
        # A new table has symbols of its own.
        columns |= {x: move.lowered(columns[x], distance[units]) for x in columns if x.name == move.column.name}
    if _is_unmoved(fitted, units, quantity, lowered := replace(quantity, columns=columns)):
        return centred, lowered
    roots = substitute(outwards.roots, dict(zip(centred.density.symbols, quantity.parameters, strict=True)))
    (root,) = substitute([quantity.root], dict(zip(quantity.parameters, roots, strict=True)))
    columns = {**quantity.columns, **{leaf: x[units] for leaf, x in outwards.distances.items()}}
    return centred, Quantity(root, quantity.parameters, columns)


def _is_unmoved(fitted: Fitted, units: Ints, quantity: Quantity, lowered: Quantity) -> bool:
    """Whether `lowered` in the centred parameters is the quantity, at the estimates and at random points."""
    assert fitted.centred
    centred, centring = fitted.centred
    if not any(leaf.name == move.column.name for leaf in symbols([quantity.root]) for move in centring.moves):
        return False
    some = np.unique(np.linspace(0, len(units) - 1, _CHECKED_ITEMS).astype(np.int64))
    items = np.tile(some, _CHECKED_POINTS)
    points, moving = centred.point[:, units[items]], np.arange(len(items)) >= len(some)
    points += (
        moving
        * np.random.default_rng(0).normal(0, 0.5, points.shape)
        * centred.density.space.reach_at(points, units[items])
    )
    written = centring.outwards.points(points, units[items])
    return same_but_for_rounding(
        lowered.value(points, items)[:, None], lambda x: quantity.value(x, items)[:, None], written
    )


def in_logs(quantity: Quantity, factor: Expr) -> Quantity | None:
    """The log of its size, if it is this parameter times exponentials."""
    parts = [x for x in in_order([quantity.root], lambda x: x.op is MUL) if x.op is not MUL and x is not factor]
    if not parts or any(x.op is not exp for x in parts):
        return None
    return replace(quantity, root=0.5 * plain_log(square(factor)) + total(x.args[0] for x in parts))


def delta_error(gradient: Floats, covariance: Floats) -> Floats:
    """From (parameters, lanes) and (lanes, k, k). NaN only where a parameter without an error matters."""
    with np.errstate(all="ignore"):
        outer = gradient.T[:, :, None] * gradient.T[:, None, :]
        return np.asarray(np.sqrt(np.maximum(np.where(outer == 0, 0.0, outer * covariance).sum(axis=(1, 2)), 0.0)))


def delta_errors(fitted: Fitted, units: Ints, parameters: Ints, gradient: Floats) -> Floats:
    """`delta_error` by `covariance_among`, for a few lanes at a time, since each has k² numbers."""
    parameters, size = np.broadcast_to(parameters, gradient.shape), max(1, 2**20 // max(len(gradient), 1) ** 2)
    errors = np.empty(len(units))
    for some in (slice(begin, begin + size) for begin in range(0, len(units), size)):
        errors[some] = delta_error(gradient[:, some], covariance_among(fitted, units[some], parameters[:, some]))
    return errors


def parse_quantity(
    fitted: Fitted, text: str, at: Mapping[str, float] | None = None, may_jump: bool = False
) -> Quantity:
    """An expression in the parameters, the model's definitions, and the columns that `at` gives a value."""
    if not isinstance(text, str):
        raise ModelError(f'A derived quantity is text, such as "log(2)/w2", not {type(text).__name__}.')
    if at is not None and not (isinstance(at, Mapping) and all(isinstance(x, Real) for x in at.values())):
        raise ModelError(named("at") + f' is {at!r}. It maps columns to numbers, such as {{"t": 5}}.')
    names = _Names(fitted, at or {})
    functions = fitted.setup.structure.outline.functions if fitted.setup.is_text else {}
    root = names.single(inlined(parse_expression(text), functions))
    if not root.has_parameters:
        known = f"The parameters are {listing(fitted.setup.names)}." if fitted.setup.names else "The model has none."
        raise ModelError(f"{text} depends on no parameter. {known}")
    if not may_jump and any(node.op is jump for node in in_order([root])):
        raise ModelError(f"{text} compares parameters, so it jumps and has no interval. Derive their difference.")
    return Quantity(root, tuple(names.parameters.values()), names.columns)


class _Names(Translator):
    def __init__(self, fitted: Fitted, at: Mapping[str, float]) -> None:
        super().__init__()
        self.parameters = {name: symbol(name, BY_PARAMETER) for name in fitted.setup.names}
        self.variables, self.at = fitted.setup.variables, dict(at)
        if clash := [name for name in at if name in self.parameters]:
            raise ModelError(named("at") + f" gives values to columns, but names the parameter {listing(clash)}.")
        self.definitions: dict[str, Term] = {}
        # A predictor that the fit has centred stays a column, so that it can be centred here too.
        self.moved = {move.column.name for move in fitted.centred[1].moves} if fitted.centred else set()
        self.columns: dict[Expr, Floats] = {}
        if fitted.setup.is_text:
            outline = fitted.setup.structure.outline
            self.at = dict(fitted.setup.structure.roles.defaults) | self.at
            self.definitions = {name: definition.value for name, definition in outline.definitions.items()}
            for definition in outline.level_definitions:
                if isinstance(definition.target, Index):
                    self.definitions[_spelled(definition.target)] = definition.value

    def _translate(self, term: Term) -> Value:
        return self.name(term) if isinstance(term, Name) else super()._translate(term)

    def name(self, term: Name, base: str = "") -> Value:
        name = term.name
        if name in self.parameters:
            return scalar(self.parameters[name])
        if name in self.at and name in self.moved:
            self.columns[leaf := symbol(name, BY_ROW)] = np.array(self.at[name], float)
            return scalar(leaf)
        if name in self.at:
            return scalar(constant(self.at[name]))
        if name in self.definitions:
            return self.value(self.definitions[name])
        if name in CONSTANTS:
            return scalar(constant(CONSTANTS[name]))
        if levels := [one.label for one in self.variables if one.name == (base or name)]:
            raise term.place.error(f"Name one of the parameters {listing(levels, 'or')}.")
        known = f"{name} is none of the parameters, which are {listing(self.parameters)}."
        raise term.place.error(f"{known} For a column, give its value: " + option("at", {name: 1}) + ".")

    def levels(self, term: Term) -> dict[float | str, str]:
        raise term.place.error("A derived quantity has no rows, and so no levels. Name one parameter, as in w2[easy].")

    def index(self, term: Index) -> Value:
        return self.name(Name(_spelled(term), term.place), term.name)


def _spelled(term: Index) -> str:
    """As results name it, so that w2[easy] and w2["easy"] are one."""
    keys = [key.value if isinstance(key, Text) else key.place.text for key in term.args]
    keys = [
        label(key.value) if isinstance(key, Number) and "." in text else text
        for key, text in zip(term.args, keys, strict=True)
    ]
    return f"{term.name}[{','.join(keys)}]"


def covariance_among(fitted: Fitted, units: Ints, parameters: Ints) -> Floats:
    """(lanes, k, k). `parameters` is (k, lanes), or (k, 1) for all lanes alike."""
    return fitted.covariance[units[:, None, None], parameters.T[:, :, None], parameters.T[:, None, :]]
