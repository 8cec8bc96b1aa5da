"""Works out how large each parameter is likely to be, by dimensional analysis.

Terms that are added are of one size, the argument of `exp` is about 1, and a mean is like the response. In logs these
are linear equations, and their least-squares solution gives each parameter's size as a product of powers of the data's
sizes. So a change of units moves the start values exactly as it moves the optimum.

A term without parameters, such as an offset, may be negligible in its sum. So it counts as no smaller than the sum must
be by the other equations. The factor that raises it to that is its shortfall.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, reduce
from itertools import chain, compress
from typing import NamedTuple, TypeAlias

import numpy as np

from likelier.arrays import Flags, Floats, Ints, scattered
from likelier.families.base import Limit
from likelier.graph.derivatives import differentiate
from likelier.graph.elementary import absolute, exp, expm1, logistic, magnitude, maximum, plain_log, power, sqrt, square
from likelier.graph.expr import ADD, BY_ROW, DIV, MUL, NAN, NEG, SUB, ZERO, Expr, frozen, gate, jump, total, where
from likelier.graph.lookup import Search, is_choice, load, pick, store
from likelier.graph.scan import reached
from likelier.graph.walk import in_order, symbols
from likelier.kernel.threads import on_large_stack
from likelier.model.likelihood import Likelihood
from likelier.model.relaxation import relaxation_of
from likelier.model.sample import Sample, evaluator
from likelier.optimize.objective import Places, Space
from likelier.special.gaussian import Phi
from likelier.special.stable import summands

# A size as a product of powers: of parameters by name, of (data, "size" | "spread" | "level"), of (sum, "shortfall"),
# and of the number 10.
Form: TypeAlias = dict[str | tuple[Expr, str] | None, float]

_POWERS = {NEG: 1.0, absolute: 1.0, magnitude: 1.0, frozen: 1.0, square: 2.0, sqrt: 0.5}
_WEAK, _RIDGE = 0.1, 1e-9
# The size of the argument of a link that a floor or a ceiling, such as a lapse rate, allows to become a step.
_STEEPNESS = (ZERO, "steepness")


def _combined(a: Form, b: Form, exponent: float) -> Form:
    return {key: a.get(key, 0.0) + exponent * b.get(key, 0.0) for key in (*a, *b)}


def _is_data(x: Expr) -> bool:
    return x.varies == BY_ROW


def branches(x: Expr) -> Iterator[Expr]:
    """What an expression can be, through any choice: the levels of an indexed parameter."""
    order = in_order([x], is_choice)
    tests = {node.args[0] for node in order if is_choice(node)}
    return (node for node in order if not is_choice(node) and node not in tests)


def _intercepts(x: Expr) -> dict[Expr, float]:
    """Of an exponential: the levels of a parameter that is added in its exponent, with their factor there."""
    for term, weight in summands(x.args[0]).items() if x.op is exp else ():
        factor, term = _without_constants(term)
        if weight * factor and all(leaf.has_parameters and not leaf.args for leaf in branches(term) if leaf is not NAN):
            return dict.fromkeys(branches(term), weight * factor)
    return {}


def _without_constants(x: Expr) -> tuple[float, Expr]:
    if x.op in (MUL, DIV) and x.args[1].is_constant:
        return x.args[1].low ** (1 if x.op is MUL else -1), x.args[0]
    return (x.args[0].low, x.args[1]) if x.op is MUL and x.args[0].is_constant else (1.0, x)


def _solution(system: Floats, unknown: Flags) -> Floats:
    """The unknowns in terms of each column. The ridge makes a parameter that nothing speaks of about 1."""
    left = system[:, unknown]
    ridge = _RIDGE * np.eye(left.shape[1])
    return np.asarray(-on_large_stack(lambda: np.linalg.solve(left.T @ left + ridge, left.T @ system)))


def _demanded(system: Floats, unknown: Flags, is_shortfall: Flags) -> Floats:
    """The shortfalls in terms of each column. One that the parameters could make up for is 0."""
    if not is_shortfall.any():
        return np.zeros((0, len(unknown)))
    rest = system + system[:, unknown] @ _solution(system, unknown)
    left, values, right = on_large_stack(lambda: np.linalg.svd(rest[:, is_shortfall], full_matrices=False))
    # What the ridge leaves over is no demand.
    kept = values > _RIDGE**0.5
    return np.asarray(-(right[kept].T / values[kept]) @ left[:, kept].T @ rest)


class Magnitudes:
    """The sizes of a model's parameters, then of the `measured` expressions, as powers of sizes of `data`."""

    def __init__(self, likelihood: Likelihood, measured: Sequence[Expr]) -> None:
        self.variables = likelihood.structure.variables
        self.forms: dict[Expr, Form | None] = {}
        self.equations: list[tuple[Form, float]] = []
        # For each location parameter, the data that it lies among.
        self.among: dict[Expr, Expr] = {}
        # Likewise for each sd, the data whose spread it is.
        self.spread_of: dict[Expr, Expr] = {}
        structure, observations = likelihood.structure, likelihood.observations
        anchors = [anchor for one in observations for anchor in one.family.anchors(one.response)]
        pairs = [(state.symbol, x) for state in likelihood.states for x in (state.initial, state.following)]
        pairs += [(limit.low, limit.high) for limit in structure.restrictions]
        spreads = [pair for group in structure.effects for pair in zip(group.symbols, group.sds, strict=True)]
        pairs += spreads
        # An effect's sd that is an exponential has any size, and its exponent lies around the log of that.
        self.logged = {x: own for x in in_order([sd for _, sd in spreads]) if (own := _intercepts(x))}
        self.written = [x for one in observations for x in one.family.arguments()]
        self.written += [*(anchor.argument for anchor in anchors), *(x for pair in pairs for x in pair)]
        # Weibull's and Gumbel's curves are exponentials of a power or of an exponential.
        chances = [x for one in observations if one.family.discrete for x in one.family.arguments()]
        self.in_exponents, floored = _in_exponents(chances), _in_exponents([x for x in chances if x.op in (ADD, SUB)])
        self.has_lapse = any(x.op in (power, exp) for x in floored) or any(
            x.op in (logistic, Phi) and x not in self.written for x in in_order(self.written)
        )
        self._analyse(self.written)
        for anchor in anchors:
            like = self._data(anchor.like, "spread" if anchor.role == "spread" else "level")
            self._equate(self.forms[anchor.argument], like)
            if anchor.role == "location" and _is_data(anchor.like):
                self._locate(anchor.argument, anchor.like)
            if anchor.role == "spread" and _is_data(anchor.like):
                self.spread_of.update(dict.fromkeys(branches(anchor.argument), anchor.like))
        for a, b in pairs:
            # A fixed sd sizes an effect that nothing else does, but may be negligible beside the terms around it.
            self._equate(self.forms[a], self.forms[b], _WEAK if (a, b) in spreads and not b.has_parameters else 1.0)
        equations = list(self.equations)
        self._analyse(measured)
        wanted: list[Form] = [{self.variables[leaf].name: 1.0} for leaf in likelihood.parameters]
        self._solve(equations, wanted + [self.forms.get(x) or {} for x in (*measured, *self.logged)])

    def _data(self, x: Expr, aspect: str) -> Form | None:
        if x.is_constant:
            return {None: np.log10(abs(x.low))} if 0 < abs(x.low) < np.inf else None
        return {(x, aspect): 1.0} if _is_data(x) else None

    def _equate(self, a: Form | None, b: Form | None, weight: float = 1.0) -> Form | None:
        """Note that two sizes are equal, and give the one that is better known."""
        if a is None or b is None:
            return b if a is None else a
        self.equations.append((_combined(a, b, -1), weight))
        return min(a, b, key=lambda form: sum(isinstance(key, str) for key in form))

    def _locate(self, x: Expr, data: Expr) -> None:
        for leaf in branches(x):
            if not leaf.args and leaf.has_parameters:
                self.among.setdefault(leaf, data)

    def _locate_divisor(self, gap: Expr) -> None:
        """In `max(1 - x/k, 0)`, k is a threshold among the x as much as in `max(k - x, 0)`."""
        rest = [x for x in summands(gap) if not (x.is_constant and abs(x.low) in (0, 1))]
        if len(rest) == 1 and rest[0].op is DIV and _is_data(rest[0].args[0]):
            self._locate(rest[0].args[1], rest[0].args[0])

    def _analyse(self, roots: Sequence[Expr]) -> None:
        for node in in_order(roots, lambda node: node.has_parameters):
            if node not in self.forms:
                self.forms[node] = self._form(node) if node.has_parameters else self._data(node, "size")

    def _form(self, node: Expr) -> Form | None:
        """None stands for a size that could be anything."""
        op, args = node.op, node.args
        if not args:
            return {self.variables[node].name if node in self.variables else node.name: 1.0}
        forms = [self.forms[arg] for arg in args]
        first, last = forms[0], forms[-1]
        exponent = args[1].low if op is power and args[1].is_constant else _POWERS.get(op)
        if exponent is not None:
            return None if first is None else _combined({}, first, exponent)
        if op in (MUL, DIV, gate):
            return None if first is None or last is None else _combined(first, last, -1 if op is DIV else 1)
        if is_choice(node):
            return reduce(self._equate, forms[1:])
        if op is load or op is store:
            return first if op is load else self._equate(first, last)
        if op in (ADD, SUB, maximum) or op.name in ("less", "at_most"):
            shortfall: Form = {(node, "shortfall"): 1.0} if op in (ADD, SUB) else {}
            first, last = (
                form if form is None or arg.has_parameters else form | shortfall
                for arg, form in zip(args, forms, strict=True)
            )
            shared = self._equate(first, last)
            for data, other in (args, args[::-1]):
                if _is_data(data) and op is not ADD:
                    negated = data.op is NEG and other.op is NEG
                    self._locate(*(x.args[0] if negated else x for x in (other, data)))
                    shared = {(data, "spread"): 1.0} | shortfall if op is SUB else shared
            if op not in (ADD, SUB):
                self._locate_divisor(args[0] - args[1])
            return {} if op.boolean else shared
        if op.boolean or isinstance(op, Search):
            return {}
        if op is plain_log or op is power:
            self._equate(first, {}, _WEAK)
            self._equate(last if op is power else None, {_STEEPNESS: 1.0} if node in self.in_exponents else {})
            return {}
        if op in (logistic, Phi) or (op is exp and node in self.in_exponents):
            self._equate(first, {_STEEPNESS: 1.0})
            return {}
        # A wave may go through many cycles over the data.
        self._equate(first, {None: 0.5} if op.name in ("sin", "cos") else {})
        if node in self.logged:
            return {f"exponential {[*self.logged].index(node)}": 1.0}
        return None if op.name == "exp" and args[0].op in (ADD, SUB) else {}

    def _solve(self, equations: list[tuple[Form, float]], wanted: list[Form]) -> None:
        keys = list(dict.fromkeys(key for form in (*(form for form, _ in equations), *wanted) for key in form))
        unknown = np.array([isinstance(key, str) for key in keys], bool)
        place = {key: index for index, key in enumerate(keys)}

        def matrix(forms: Sequence[Form]) -> Floats:
            filled = np.zeros((len(forms), len(keys)))
            for row, form in zip(filled, forms, strict=True):
                row[[place[key] for key in form]] = list(form.values())
            return filled

        repeats = Counter((tuple(form.items()), weight) for form, weight in equations)
        weights = np.array([weight for _, weight in repeats])
        system = matrix([dict(items) for items, _ in repeats]) * weights[:, None]
        is_shortfall = np.array([isinstance(key, tuple) and key[1] == "shortfall" for key in keys], bool)
        given = ~unknown & ~is_shortfall
        self.known = [key for key in compress(keys, given) if not isinstance(key, str)]
        powers = matrix(wanted)
        powers += powers[:, unknown] @ _solution(system, unknown)
        self.powers, self.by_shortfall = powers[:, given], powers[:, is_shortfall]
        # A weak equation is a guess that ignores units, and so demands nothing of a sum.
        self.shortfalls = _demanded(system[weights > _WEAK], unknown, is_shortfall)[:, given]
        self.data = list(
            dict.fromkeys(
                [*(key[0] for key in self.known if key), *self.among.values(), *self.spread_of.values(), ZERO]
            )
        )

    def sizes(self, values: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """From (data, units, rows): the sizes, their factors from shortfalls, their doubt in decades, and spreads."""
        finite = np.isfinite(values)
        values = np.where(finite, values, 0.0)
        counts = np.maximum(finite.sum(axis=2), 1)
        size = np.sort(np.abs(values))
        largest = np.where(size[..., -1] > 0, size[..., -1], 1.0)
        values /= largest[..., None]
        values -= (values.sum(axis=2) / counts)[..., None]
        spread = np.sqrt((np.where(finite, values, 0.0) ** 2).sum(axis=2) / counts)
        spread = largest * np.where(spread > 1e-14, spread, 1.0)
        zeros, width = (size == 0).sum(axis=2, keepdims=True), size.shape[2]
        small = np.take_along_axis(size, np.minimum(zeros + (width - zeros) // 10, width - 1), axis=2)[..., 0]
        top, bottom = np.log10(largest), np.log10(np.clip(np.minimum(small, spread), 1e-8 * largest, None))
        aspects = {
            "size": ((top + bottom) / 2, (top - bottom) / 2),
            "spread": (np.log10(spread) - 0.3, np.full(top.shape, 0.5)),
            "steepness": (0 * top, 0 * top),
            "level": (top - 0.2, np.full(top.shape, 0.3)),
        }
        place = {x: index for index, x in enumerate(self.data)}
        logs, raised, decades = np.zeros((3, len(self.powers), top.shape[1]))
        shortfalls = np.zeros((len(self.shortfalls), top.shape[1]))
        # Term by term, since a matrix product rounds differently for one unit and for many.
        for index, key in enumerate(self.known):
            log, doubt = (part[place[key[0]]] for part in aspects[key[1]]) if key else (1.0, 0.0)
            logs += self.powers[:, index, None] * log
            decades += np.abs(self.powers[:, index, None]) * doubt
            shortfalls += self.shortfalls[:, index, None] * log
        for powers, shortfall in zip(self.by_shortfall.T, shortfalls, strict=True):
            raised += powers[:, None] * np.maximum(shortfall, 0.0)
        sizes, factors = 10 ** np.clip([logs + raised, raised], -150, 150)
        return sizes, factors, decades, spread

    def powers_of(self, key: tuple[Expr, str]) -> Floats:
        """The power of one size of the data in each of the sizes."""
        return np.asarray(self.powers @ [known == key for known in self.known])

    def divisors(self) -> set[Expr]:
        """The expressions that stand only in denominators."""
        order = in_order(self.written, lambda node: node.has_parameters)
        uses: defaultdict[Expr, set[bool]] = defaultdict(set, {root: {False} for root in self.written})
        for node in reversed(order):
            for position, arg in enumerate(node.args):
                passes = node.op in (MUL, square, where, pick, absolute) and uses[node] == {True}
                uses[arg].add(passes or (node.op is DIV and position == 1))
        return {node for node in order if uses[node] == {True}}


@lru_cache(maxsize=128)
def magnitudes_of(likelihood: Likelihood) -> Magnitudes:
    return Magnitudes(likelihood, tuple(relaxation_of(likelihood).sizes))


_ROWS_FOR_SIZES = 1024
_NUMBERS_AT_ONCE = 100_000


def _in_exponents(roots: Sequence[Expr]) -> set[Expr]:
    return set(in_order([x.args[0] for x in in_order(roots) if x.op in (exp, expm1)]))


class Traits(NamedTuple):
    """The parts of a `Space` that follow from the model alone."""

    positive: Flags
    linear: Flags
    factor: Flags
    divisor: Flags
    rough: Flags
    steepness: Floats
    chains: list[list[int]]
    has_lapse: bool


def hints(likelihood: Likelihood, sample: Sample) -> tuple[Space, Floats]:
    """The search's space, and by unit the typical sizes that the relaxation asks for."""
    magnitudes, size, count = magnitudes_of(likelihood), len(likelihood.parameters), len(sample.counts)
    sizes, factors, decades = np.empty((3, len(magnitudes.powers), count))
    means, spreads, grains = np.zeros((3, len(magnitudes.data), count))
    row_of = {x: index for index, x in enumerate(magnitudes.data)}
    for units, values in _blocks(sample, magnitudes.data):
        sizes[:, units], factors[:, units], decades[:, units], spreads[:, units] = magnitudes.sizes(values)
        for row in {row_of[x] for x in magnitudes.among.values()}:
            means[row, units] = _mean(values[row])
        for row in {row_of[x] for x in magnitudes.spread_of.values()}:
            grains[row, units] = _grain(values[row])
    scale, (origin, grain) = sizes[:size].copy(), np.zeros((2, size, count))
    sizes, logged = np.split(sizes, [len(sizes) - len(magnitudes.logged)])
    logs = {
        leaf: np.log(x) / factor
        for x, own in zip(logged, magnitudes.logged.values(), strict=True)
        for leaf, factor in own.items()
    }
    for index, parameter in enumerate(likelihood.parameters):
        origin[index] = logs.get(parameter, 0.0)
        if (data := magnitudes.among.get(parameter)) is not None:
            origin[index], decades[index] = means[row_of[data]], 0.5
            scale[index] = spreads[row_of[data]] * factors[index]
        if (data := magnitudes.spread_of.get(parameter)) is not None:
            grain[index] = grains[row_of[data]]
    space = Space(scale, origin, decades[:size], grain, places_of(likelihood, sample), *_traits(likelihood))
    return space, sizes[size:]


def places_of(likelihood: Likelihood, sample: Sample) -> dict[int, Places]:
    among = magnitudes_of(likelihood).among
    places = {data: _places(sample, data) for data in {among[x] for x in likelihood.parameters if x in among}}
    return {index: places[among[x]] for index, x in enumerate(likelihood.parameters) if x in among}


def _places(sample: Sample, data: Expr) -> Places:
    (first, count), parts, begin = np.empty((2, len(sample.counts)), np.int64), [], 0
    for units, (values,) in _blocks(sample, [data]):
        finite = np.isfinite(values)
        first[units], count[units] = begin + values.shape[1] * np.arange(len(units)), np.maximum(finite.sum(axis=1), 1)
        parts.append(np.nan_to_num(np.sort(np.where(finite, values, np.nan))).ravel())
        begin += values.size
    return Places(np.concatenate(parts), first, count)


def _blocks(sample: Sample, roots: Sequence[Expr]) -> Iterator[tuple[Ints, Floats]]:
    """Some units at a time, with (expressions, units, rows): all their rows, or a scattering of a long unit's.

    NaN pads a unit to a width that follows from its own length, so that its sums do not depend on the others.
    """
    widths = np.minimum(1 << np.frexp(sample.counts - 1)[1].astype(np.int64), _ROWS_FOR_SIZES)
    for width in set(widths.tolist()):
        alike, at_once = np.flatnonzero(widths == width), max(1, _NUMBERS_AT_ONCE // (width * len(roots)))
        for units in (alike[begin : begin + at_once] for begin in range(0, len(alike), at_once)):
            counts, rows = sample.counts[units, None], np.arange(width)
            is_real = rows < counts
            if (counts > width).any():
                rows = np.where(counts > width, scattered(width) * counts, rows).astype(np.int64)
            rows = (sample.bounds[units, None] + rows * is_real).ravel()
            columns = {leaf: sample.columns[leaf][rows] for leaf in evaluator(tuple(roots)).symbols}
            values = Sample(columns, np.array([0, len(rows)])).values(roots)
            yield units, np.where(is_real, values.reshape(len(roots), -1, width), np.nan)


def _mean(values: Floats) -> Floats:
    finite = np.isfinite(values)
    return np.asarray(np.where(finite, values, 0.0).sum(axis=1) / np.maximum(finite.sum(axis=1), 1))


@np.errstate(all="ignore")
def _grain(values: Floats) -> Floats:
    """For each row of `values`: the step to which they are rounded, or 0 if that is under a millionth."""
    millionths = (values - np.fmin.reduce(values, axis=1)[:, None]) * 1e6
    whole = np.rint(millionths)
    is_rounded = ~((np.abs(millionths - whole) > 1e-3) | (whole > 1e12)).any(axis=1)
    grain = np.zeros(len(values))
    grain[is_rounded] = 1e-6 * np.gcd.reduce(np.nan_to_num(whole[is_rounded]).astype(np.int64), axis=1)
    return grain


@lru_cache(maxsize=128)
def _traits(likelihood: Likelihood) -> Traits:
    parameters = likelihood.parameters

    def flags(members: Iterable[Expr]) -> Flags:
        chosen = set(members)
        return np.array([parameter in chosen for parameter in parameters], bool)

    nodes = in_order(likelihood.roots)
    tested = in_jumps(likelihood)
    positive = [
        parameters[box.parameter]
        for box in likelihood.boxes
        if box.end is ZERO and not box.is_upper and box.limit.reachable is ZERO and box.limit.log_slack is None
    ]
    kinked = symbols(node for node in nodes if node.op in (absolute, maximum))
    linear, factor = _straight(likelihood, {*tested, *kinked, *positive})
    divisors = magnitudes_of(likelihood).divisors()
    steepness = np.rint(magnitudes_of(likelihood).powers_of(_STEEPNESS)[: len(parameters)])
    kinds = map(flags, (positive, linear, factor, divisors, tested))
    return Traits._make([*kinds, steepness, _chains(likelihood), magnitudes_of(likelihood).has_lapse])


def in_jumps(likelihood: Likelihood) -> set[Expr]:
    """The symbols that enter a test, directly or through a state."""
    jumps = [node for node in in_order(likelihood.roots) if node.op is jump]
    return set(symbols([*jumps, *(x for state in reached(likelihood.states, jumps) for x in state)]))


def _straight(likelihood: Likelihood, excluded: set[Expr]) -> tuple[list[Expr], list[Expr]]:
    """Parameters in which the curve is jointly straight, and those of them that multiply a nonlinear term."""
    parameters = likelihood.parameters
    curves = [curve for one in likelihood.observations if (curve := one.family.curve()) is not None]
    if likelihood.states or not curves or len(parameters) > 60:
        return [], []
    jet = differentiate(total(curves), parameters)

    def bends(i: int, j: int) -> bool:
        return jet.hessian[max(i, j)][min(i, j)] is not ZERO

    chosen: list[int] = []
    for i, parameter in enumerate(parameters):
        if jet.gradient[i] is not ZERO and parameter not in excluded and not any(bends(i, j) for j in (i, *chosen)):
            chosen.append(i)
    factors = [i for i in chosen if any(bends(i, j) for j in range(len(parameters)))]
    return [parameters[i] for i in chosen], [parameters[i] for i in factors]


def _chains(likelihood: Likelihood) -> list[list[int]]:
    position = {parameter: index for index, parameter in enumerate(likelihood.parameters)}
    chains: list[list[int]] = []
    stated = (zip(branches(x.low), branches(x.high), strict=False) for x in likelihood.structure.restrictions)
    for low, high in dict.fromkeys([*chain(*stated), *map(_criteria, likelihood.limits)]):
        if low in position and high in position:
            a, b = position[low], position[high]
            before = next((run for run in chains if run[-1] == a), [a])
            after = next((run for run in chains if run[0] == b and run is not before), [b])
            chains = [run for run in chains if run is not before and run is not after] + [before + after]
    return chains


def _criteria(limit: Limit) -> tuple[Expr, Expr]:
    """The lower and the higher term that a limit comes down to, as F(b - x) - F(a - x) >= 0 does to a and b."""
    high, low = limit.high.args if limit.low is ZERO and limit.high.op is SUB else (limit.high, limit.low)
    if low.op is high.op and low.op in (logistic, Phi):
        low, high = low.args[0], high.args[0]
    terms = sorted((item for item in summands(high - low).items() if item[1]), key=lambda item: item[1])
    return (terms[0][0], terms[1][0]) if [weight for _, weight in terms] == [-1, 1] else (low, high)
