"""The routines that run over a chain's rows.

With the backward chances β known, the likelihood is Σ α · outlook at every row. It is linear in the forward chances α,
so a row's part of the Hessian needs only α's first derivatives, and the row's own second ones, which are sparse.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.chain.form import LinearForm
from likelier.graph.derivatives import Derivatives, Sweeps, gradient
from likelier.graph.elementary import exp, plain_log
from likelier.graph.expr import BY_INPUT, BY_PARAMETER, BY_ROW, ONE, ZERO, Expr, frozen, gate, symbol, total, where
from likelier.graph.rounding import rounding_error
from likelier.graph.scan import State
from likelier.graph.walk import symbols
from likelier.kernel.routine import Rows, Workspace
from likelier.kernel.run import record
from likelier.model.likelihood import STARTS_SEQUENCE
from likelier.model.sample import Sample
from likelier.model.summing import summing_routine
from likelier.special.logarithmic import weighted_terms
from likelier.special.stable import unlogged

# Here `STARTS_SEQUENCE` marks the first row of a chunk.
ENDS_CHUNK = symbol("the end of a chunk", BY_ROW)
# Operations on tangents for a row in one routine. Beyond that, compiling would take longer than a fit.
MOST_OPERATIONS = 2000
# Keeps the information on a chance of 0 finite.
LEAST_CHANCE = 1e-10


def _named(name: str, count: int, varies: int) -> list[Expr]:
    return [symbol(f"{name} {i}", varies) for i in range(count)]


def _dot(a: Iterable[Expr], b: Iterable[Expr]) -> Expr:
    """Term after term, so that each is one fused instruction."""
    return sum(map(Expr.__mul__, a, b), ZERO)


class Pass:
    """A routine that runs on any sample. Its sums come back in the parts in which they were given."""

    def __init__(
        self,
        inputs: Sequence[Expr],
        parts: Sequence[Sequence[Expr]],
        states: Sequence[State] = (),
        records: Sequence[Expr] = (),
    ) -> None:
        sums, ends = list(chain(*parts)), np.cumsum([0, *map(len, parts)])
        slots = {x: slot for slot, x in enumerate(dict.fromkeys(sums), len(inputs))}
        self._parts, self._slots = list(map(slice, ends[:-1], ends[1:])), np.array([slots[x] for x in sums], np.int64)
        writes = {slot: x for x, slot in slots.items()}
        self._routine, self._columns = summing_routine({x: i for i, x in enumerate(inputs)}, writes, states, records)

    def __call__(self, inputs: Sequence[Floats], sample: Sample, first: Ints, count: Ints) -> list[Floats]:
        """Each part, (lanes, sums), and last the records. The inputs are blocks of (inputs, lanes)."""
        reads = len(self._routine.reads)
        workspace = Workspace(reads + len(self._routine.writes), len(first))
        np.concatenate(inputs, out=workspace.values[:reads])
        rows = Rows([np.ascontiguousarray(sample.column(x), float) for x in self._columns], first, count)
        records, sums = record(self._routine, workspace, rows), workspace.values[self._slots].T
        return [*(sums[:, part] for part in self._parts), records]


class Passes:
    """Each takes the `inputs`, then its own. Rows read the `moving` variables, and first chances the `starting`."""

    def __init__(
        self, form: LinearForm, variables: Sequence[Expr], blanks: Iterable[Expr], inputs: Sequence[Expr]
    ) -> None:
        self.form, self.variables, self.inputs, self.count = form, variables, inputs, len(form.first)
        # Where a family has its probability itself, that spares a logarithm and an exponential for each state.
        self._logs, multiples = zip(*map(unlogged, form.logs), strict=True)
        self._factors = [*map(Expr.__mul__, form.drawn, multiples)]
        self._sweeps = Sweeps(variables, 2, blanks)
        self._state_of = [s * self.count // len(form.logs) for s in range(len(form.logs))]
        read, begun = set(symbols([*form.drawn, *form.logs, *chain(*form.steps)])), set(symbols(form.first))
        self.moving, self.starting = (np.flatnonzero([x in own for x in variables]) for own in (read, begun))
        self.begins_by_row = any(x.varies & BY_ROW for x in form.first)
        self.beta = _named("the backward chance", self.count, BY_ROW)
        self._edge = _named("the chance at the edge of a chunk", self.count, BY_INPUT)
        # The forward chances have no slopes of their own here: their tangents are carried beside them.
        self._alpha = _named("the forward chance", self.count, BY_ROW | BY_INPUT)
        before = [self._alpha[h] for h in self._state_of]
        shift, weights = self._densities(before)
        whole = frozen(_dot(before, weights))
        self._weights = [x * (1 / whole) for x in weights]
        self._filtered = [*map(Expr.__mul__, before, self._weights)]
        self._later = [_dot(self._filtered, column) for column in zip(*form.steps, strict=True)]
        self._carried = [*map(State, self._alpha, self._edge, self._later)]
        scale = 1 / frozen(_dot(self._later, self.beta))
        self._ahead = [_dot(row, self.beta) * scale for row in form.steps]
        self._outlooks = self._by_state([*map(Expr.__mul__, self._weights, self._ahead)])
        self._likelihood, self._value = _dot(self._alpha, self._outlooks), form.rest - (plain_log(whole) + shift)

    def _densities(self, chances: Sequence[Expr]) -> tuple[Expr, list[Expr]]:
        """A log scale at which the combinations with these chances do not underflow, and their densities on it."""
        if all(x is ZERO for x in self._logs):
            return ZERO, self._factors
        shift = weighted_terms([*map(Expr.__mul__, chances, self._factors)], self._logs)[0]
        # One that cannot be reached yet may be far likelier than the others, and its slope must stay a number.
        gaps = (x - shift for x in self._logs)
        return shift, [x * exp(where(gap > 300, 300, gap)) for x, gap in zip(self._factors, gaps, strict=True)]

    def _by_state(self, terms: Sequence[Expr]) -> list[Expr]:
        return [total(x for x, own in zip(terms, self._state_of, strict=True) if own == h) for h in range(self.count)]

    @cached_property
    def first(self) -> Pass:
        """At a sequence's first row: its first chances."""
        return Pass(self.inputs, [self.form.first])

    @cached_property
    def first_slopes(self) -> Pass:
        """From weights and a direction: the first chances' slopes along it, and their weighted sum's row of Hessian."""
        own = [self.variables[i] for i in self.starting.tolist()]
        weights, seed = (
            _named("the weight of a state", self.count, BY_PARAMETER),
            _named("the seed", len(own), BY_INPUT),
        )
        found = gradient(_dot(seed, gradient(_dot(weights, self.form.first), own)), [*weights, *own])
        return Pass([*self.inputs, *weights, *seed], [found[: self.count], found[self.count :]])

    @cached_property
    def across(self) -> Pass:
        """The product of a chunk's matrices, row after row, up to a factor."""
        form, size = self.form, self.count
        product = _named("the product of matrices", size * size, BY_PARAMETER | BY_ROW)
        rows = [product[i * size : (i + 1) * size] for i in range(size)]
        reached = [total(product[h::size]) for h in self._state_of]
        weights = self._densities(reached)[1]
        weights = [x * (1 / _dot(reached, weights)) for x in weights]
        later = [
            _dot((row[h] * x for h, x in zip(self._state_of, weights, strict=True)), column)
            for row in rows
            for column in zip(*form.steps, strict=True)
        ]
        identity = (ONE if x else ZERO for x in np.eye(size).flat)
        return Pass(self.inputs, [[ENDS_CHUNK * x for x in later]], [*map(State, product, identity, later)])

    @cached_property
    def backward(self) -> Pass:
        """On reversed rows, from β at the chunk's end: records β at each row."""
        beta = _named("the carried backward chance", self.count, BY_PARAMETER | BY_ROW)
        ahead = [_dot(row, beta) for row in self.form.steps]
        terms = [*map(Expr.__mul__, ahead, self._densities(ahead)[1])]
        earlier = [x * (1 / total(terms)) for x in self._by_state(terms)]
        return Pass([*self.inputs, *self._edge], [], [*map(State, beta, self._edge, earlier)], beta)

    def _forward(self, order: int, others: Iterable[Derivatives]) -> tuple[Ints, Pass]:
        """Sums the error with the value, the first row's outlooks, the likelihood's gradient, and further entries.

        It comes with the places of those among the loss's gradient and packed Hessian.
        """
        own, size = self._sweeps.sweep(self._likelihood, order), len(self.variables)
        entries: Derivatives = {by: -x for by, x in own.items() if len(by) == 2}
        for other in (self._sweeps.sweep(self.form.rest, 2), *others):
            entries |= {by: entries.get(by, ZERO) + x for by, x in other.items()}
        places = [by[0] if len(by) == 1 else size + by[1] * (by[1] + 1) // 2 + by[0] for by in entries]
        error = rounding_error(self._sweeps, self._likelihood + self.form.rest)
        slopes = [own.get((i,), ZERO) for i in range(size)]
        outlooks = [STARTS_SEQUENCE * x for x in self._outlooks]
        parts = [[error, self._value], outlooks, slopes, [*entries.values()]]
        return np.array(places, np.int64), Pass([*self.inputs, *self._edge], parts, self._carried)

    @cached_property
    def scoring(self) -> tuple[Ints, Pass]:
        """From α at the chunk's start. Its curvature is the information that known states would give, as in EM."""
        form, smoothed = self.form, [frozen(x * y) for x, y in zip(self._filtered, self._ahead, strict=True)]
        states = self._by_state(smoothed)
        pairs = [(states[h] / (x + LEAST_CHANCE), x) for h, x in zip(self._state_of, form.drawn, strict=True)]
        pairs += [(w / (x + LEAST_CHANCE), x) for w, row in zip(smoothed, form.steps, strict=True) for x in row]
        pairs += [(chance * w, x) for chance, own in zip(smoothed, form.scoring or (), strict=False) for w, x in own]
        found = [self._sweeps.sweep(ZERO, 2, exactness=ZERO, outer=[(frozen(w), x) for w, x in pairs])]
        if form.scoring is None:
            found.append(self._sweeps.sweep(-total(map(gate, smoothed, form.logs)), 2))
        return self._forward(1, ({by: x for by, x in one.items() if len(by) == 2} for one in found))

    @cached_property
    def exact(self) -> tuple[Ints, Pass]:
        """Likewise, with each row's own part of the Hessian. What joins two rows is left to `crossed`."""
        return self._forward(2, ())

    @cached_property
    def crossed(self) -> tuple[Floats, Pass]:
        """From α at the chunk's start and the seeds, which are (inputs, lanes for each chunk).

        The directions are the moving variables and then that α. For each, it has the sums of α's tangent times the
        outlooks' gradients, and then the tangent at the chunk's end.
        """
        count, moving = self.count, [(i,) for i in self.moving.tolist()]
        steps, columns = list(chain(*self.form.steps)), list(zip(*self.form.steps, strict=True))
        *slopes, of_outlooks = (
            [self._sweeps.sweep(x, 1) for x in part] for part in (self._weights, steps, self._outlooks)
        )
        directions, each = len(moving) + count, 2 * (len(steps) + sum(map(len, of_outlooks)) + 2 * count)
        # Seeds that are inputs cost operations which ones and zeros do not.
        lanes = (
            1
            if directions * each <= MOST_OPERATIONS
            else -(-directions // max(MOST_OPERATIONS // (each + 2 * len(steps)), 1))
        )
        seeds = [_named(f"the seed {d} of", directions, BY_INPUT) for d in range(-(-directions // lanes))]
        given = np.eye(lanes * len(seeds), directions).reshape(lanes, -1).T
        if lanes == 1:
            seeds, given = [[ONE if x else ZERO for x in row] for row in np.eye(directions)], given[:0]
        states, results = [*self._carried], list[Expr]()
        for d, seed in enumerate(seeds):
            by: Derivatives = dict(zip(moving, seed, strict=False))
            of_weights, of_steps = ([_dot((by[i] for i in x), x.values()) for x in part] for part in slopes)
            tangent = _named(f"the tangent {d} of", count, BY_PARAMETER | BY_ROW)
            pairs = zip(self._state_of, self._weights, of_weights, strict=True)
            moved = [*(tangent[h] * x + self._alpha[h] * slope for h, x, slope in pairs), *self._filtered]
            following = [_dot(moved, [*column, *of_steps[h::count]]) for h, column in enumerate(columns)]
            states += map(State, tangent, seed[len(moving) :], following)
            results += [_dot(tangent, (x.get(i, ZERO) for x in of_outlooks)) for i in moving]
            results += [ENDS_CHUNK * x for x in following]
        inputs = [*self.inputs, *self._edge, *(x for seed in seeds for x in seed if not x.is_constant)]
        return given, Pass(inputs, [results], states)
