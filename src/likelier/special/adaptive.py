"""Integrals and zeros of any expression in one variable, as loops that check their own error.

The parts of the expression that the variable does not enter become the loop's arguments, so that it is compiled once
and differentiated by few numbers. Where the loop steps is decided by tests, which have no slope.
"""

from collections.abc import Callable, Collection, Sequence
from functools import lru_cache

from likelier.graph.derivatives import gradient
from likelier.graph.elementary import exp, logistic, magnitude, plain_log, sqrt, square, tanh
from likelier.graph.expr import BY_PARAMETER, INFINITY, NAN, ZERO, Expr, equal, frozen, is_blank, symbol, where
from likelier.graph.loops import Loop, LoopResult, Recurrence
from likelier.graph.walk import in_order, substitute
from likelier.special.gaussian import Phi
from likelier.special.quadrature import looked_up

# Kronrod's 15-point extension of Gauss's 7-point rule on [-1, 1], from the end to the middle.
_NODES = (
    0.991455371120812639, 0.949107912342758525, 0.864864423359769073, 0.741531185599394440,
    0.586087235467691130, 0.405845151377397167, 0.207784955007898468, 0.0,
)  # fmt: skip
_KRONROD = (
    0.022935322010529225, 0.063092092629978553, 0.104790010322250184, 0.140653259715525919,
    0.169004726639267903, 0.190350578064785410, 0.204432940075298892, 0.209482141084727828,
)  # fmt: skip
_GAUSS = (0.0, 0.129484966168869693, 0.0, 0.279705391489276668, 0.0, 0.381830050505118945, 0.0, 0.417959183673469388)
# The two rules may differ by this share of the integral on a panel. Kronrod's, which is kept, is far better than that.
TOLERANCE = 1e-9
# An integral that needs more panels has no value.
_MOST_PANELS = 400
# In log units: a term this far below the greatest is negligible, and a step between nodes this large hides a peak.
_NEGLIGIBLE, _UNRESOLVED = 20.0, 4.0
_CLIMBS = 12
# A zero is bracketed this closely, and Newton's method then gives it its last digits and its slopes.
_BRACKET = 1e-7

_VARIABLE = symbol("the variable of a loop", BY_PARAMETER)


def dependents(roots: Sequence[Expr], variables: Collection[Expr]) -> set[Expr]:
    """The nodes that any of the variables enters."""
    found = set(variables)
    for node in in_order(roots):
        if not found.isdisjoint(node.args):
            found.add(node)
    return found


def depends(x: Expr, variable: Expr) -> bool:
    return x in dependents([x], [variable])


def free_parts(roots: Sequence[Expr], variables: Collection[Expr]) -> list[Expr]:
    """The largest parts, other than numbers, that none of the variables enters."""
    inside = dependents(roots, variables)
    return [node for node in in_order(roots, inside.__contains__) if node not in inside and not node.is_constant]


def at(x: Expr, variable: Expr, value: Expr) -> Expr:
    return substitute([x], {variable: value})[0]


def slope(x: Expr, variable: Expr) -> Expr:
    return gradient(x, [variable])[0]


def _run(define: Callable[..., Recurrence], roots: Sequence[Expr], variable: Expr, *given: Expr) -> Expr:
    """The result of `define(*given, *roots)`, in whose roots the variable is `_VARIABLE`."""
    parts = free_parts(roots, [variable])
    holders = {x: symbol(f"part {i} of a loop", BY_PARAMETER) for i, x in enumerate(parts)}
    templates = tuple(substitute(roots, holders | {variable: _VARIABLE}))
    return _loop(define, templates, tuple(holders.values()), len(given))(*given, *parts)


@lru_cache(maxsize=256)
def _loop(
    define: Callable[..., Recurrence], templates: tuple[Expr, ...], holders: tuple[Expr, ...], given: int
) -> Loop:
    def filled(*arguments: Expr) -> Recurrence:
        return define(*arguments[:given], *substitute(templates, dict(zip(holders, arguments[given:], strict=True))))

    return Loop(define.__name__, given + len(holders), filled, 3 if define is _climb else 120)


def _lesser(a: Expr, b: Expr | float) -> Expr:
    return where(a < b, a, b)


def _greater(a: Expr, b: Expr | float) -> Expr:
    return where(a > b, a, b)


def clipped(x: Expr, low: Expr | float, high: Expr | float) -> Expr:
    """A blank becomes `high`."""
    return _greater(_lesser(x, high), low)


def inner_point(low: Expr, high: Expr) -> Expr:
    """Near 0, and clear of both ends."""
    margin = _lesser(0.5 * (high - low), 1.0)
    return frozen(clipped(ZERO, low + margin, high - margin))


def _climb(low: Expr, high: Expr, height: Expr) -> Recurrence:
    """Newton's method within a radius that shrinks after a step that does not gain."""
    rise = slope(height, _VARIABLE)
    bend = slope(rise, _VARIABLE)

    def step(best: Expr, top: Expr, trial: Expr, count: Expr) -> tuple[Expr, ...]:
        value, first, second = substitute([height, rise, bend], {_VARIABLE: trial})
        gains, radius = value > top, 2 + 4 * magnitude(trial - best)
        ahead = clipped(trial + clipped(first / _greater(-second, 1e-9), -radius, radius), low, high)
        # A step of under a width is close enough to march from.
        is_near = gains & ~(first * (ahead - trial) > 0.5)
        return (
            where(gains, trial, best),
            where(gains, value, top),
            where(gains, ahead, 0.5 * (best + trial)),
            where(is_near, _CLIMBS, count + 1),
        )

    start = inner_point(low, high)
    return Recurrence((start, -INFINITY, start, where(low < high, 0, _CLIMBS)), step, lambda *state: state[3] < _CLIMBS)


def _march(
    low: Expr, high: Expr, peak: Expr, top: Expr, width: Expr, height: Expr, factor: Expr, *watched: Expr
) -> Recurrence:
    """From the peak to one end and then to the other, in panels that are halved until the two rules agree.

    A narrow peak can fall between the nodes, but shows from afar in the integrand's logarithm, which is the first of
    those `watched`, and is then closed in on. One that stands on a floor shows only in its own exponent.
    """

    def first_length(end: Expr) -> Expr:
        return _lesser(width / magnitude(frozen(end) - peak), 1.0)

    def step(*state: Expr) -> tuple[Expr, ...]:
        kept, size, side, begin, length, node, kronrod, gauss, own_size, seen, unseen, panels, *earlier = state
        index, is_last = _lesser(node, 14 - node), node > 13
        offset, span = 0.5 * looked_up(index, _NODES), where(side > 0, high - peak, peak - low)
        along = span * (begin + length * (0.5 + where(node > 7, offset, -offset)))
        place = where(side > 0, peak + along, peak - along)
        logged, multiple, *logs = substitute([height - top, factor, watched[0] - top, *watched[1:]], {_VARIABLE: place})
        term = where(logged < -4 * _NEGLIGIBLE, 0, exp(logged) * multiple) * span * (0.5 * length)
        weighted = term * looked_up(index, _KRONROD)
        kronrod, gauss = kronrod + weighted, gauss + term * looked_up(index, _GAUSS)
        own_size, seen = own_size + magnitude(weighted), _greater(logs[0], seen)
        for i, (now, old, older) in enumerate(zip(logs, earlier, earlier[len(logs) :], strict=False)):
            unseen = _greater(_highest_between(node, older, old, now) + (logs[0] if i else 0), unseen)
        # Rounding in a huge logarithm is no error. A node far above the first peak spares the slopes that lead to it.
        allowed = (TOLERANCE + 1e-14 * magnitude(top)) * (
            size + own_size + where(seen > 1, 1e-3 * width * exp(seen), 0)
        )
        error, is_short = magnitude(kronrod - gauss), span * length < 1e-9 * width
        stands, end = is_last & (is_short | ~((error > allowed) | (unseen > seen - _NEGLIGIBLE))), begin + length
        turns, longer = stands & (end > 1 - 1e-14), _lesser(where(error < 1e-3 * allowed, 4, 1) * length, 1 - end)
        return (
            where(panels >= _MOST_PANELS, NAN, where(stands, kept + kronrod, kept)),
            where(stands, size + own_size, size),
            where(panels >= _MOST_PANELS, 2, side + turns),
            where(turns, 0, where(stands, end, begin)),
            where(turns, first_length(high), where(stands, longer, where(is_last, 0.5 * length, length))),
            where(is_last, 0, node + 1),
            *(where(is_last, 0, x) for x in (kronrod, gauss, own_size)),
            seen,
            where(is_last, -INFINITY, unseen),
            panels + is_last,
            *logs,
            *earlier[: len(logs)],
        )

    initial = (0, 0, where(low < high, 0, 2), 0, first_length(low), 0, 0, 0, 0, 0, -INFINITY, 0)
    return Recurrence((*initial, *[0] * (2 * len(watched))), step, lambda *state: state[2] < 2)


def _highest_between(node: Expr, older: Expr, old: Expr, now: Expr) -> Expr:
    """How high a logarithm may reach beside a panel's last three nodes, if these do not resolve it. Else -inf."""
    highest, lowest = _greater(_greater(older, old), now), _lesser(_lesser(older, old), now)
    # The first and the last node have only one neighbour.
    turns = (node > 1) & ((old >= highest) | ((node < 3) & (older >= highest)) | ((node > 13) & (now >= highest)))
    return where(turns & (highest - lowest > _UNRESOLVED), 2 * highest - lowest, -INFINITY)


def _bumps(roots: Sequence[Expr], variable: Expr) -> list[Expr]:
    """Logarithms that peak wherever a term of these rises and falls, or takes a step."""
    inside, found = dependents(roots, [variable]), list[Expr]()
    for node in in_order(roots, inside.__contains__):
        if node in inside and node.op in (logistic, Phi, tanh):
            found.append(-2 * magnitude(node.args[0]))
        elif node in inside and node.op is exp and depends(slope(node.args[0], variable), variable):
            found.append(node.args[0])
    return list(dict.fromkeys(found))


def integral(
    height: Expr, share: Expr, factor: Expr, variable: Expr, low: Expr, high: Expr, reach: float
) -> tuple[Expr, Expr]:
    """The integral of exp(height) * share * factor, as a logarithm and a multiple of its exponential.

    The integrand must be smooth, on a scale of about 1 or less, and negligible beyond the reach of both 0 and its peak.
    The share is a probability, which has a slope at 0 only outside the logarithm. The multiple is NaN where its error
    is too large.
    """
    # No node may fall on an end, where a test could go either way.
    margin, whole = _lesser(1e-9 * (high - low), 1e-9), height + plain_log(share)
    peak = frozen(clipped(_run(_climb, [whole], variable, low, high), low + margin, high - margin))
    rise = slope(whole, variable)
    top, first, second = map(frozen, substitute([whole, rise, slope(rise, variable)], {variable: peak}))
    top = where(top > -INFINITY, top, 0)
    width = 3 / sqrt(_greater(square(first) / 4 + _greater(-second, 0), 1.0))
    ends = _greater(low, _lesser(peak, 0) - reach), _lesser(high, _greater(peak, 0) + reach)
    roots = [height, share * factor, whole, *_bumps([whole, factor], variable)]
    return top, _run(_march, roots, variable, *ends, peak, top, where(width > 0, width, 1))


def is_integral(node: Expr) -> bool:
    return isinstance(node.op, LoopResult) and node.op.loop.name == _march.__name__


def _scan(low: Expr, high: Expr, gap: Expr) -> Recurrence:
    """Steps on until the sign changes. A step is halved there, and where the gap turns back from 0, as it may touch."""
    rise = slope(gap, _VARIABLE)

    def kind(x: Expr) -> Expr:
        return where(is_blank(x), 0, where(x > 0, 1, -1))

    def longest(place: Expr) -> Expr:
        return 0.25 + 0.02 * square(_lesser(magnitude(place), 10.0))

    def step(place: Expr, length: Expr, sign: Expr, nears: Expr, _: Expr) -> tuple[Expr, ...]:
        ahead = _lesser(place + length, high)
        value, first = substitute([gap, rise], {_VARIABLE: ahead})
        changes, will_near = ~equal(kind(value), sign), sign * first < 0
        halves = (changes | (nears & ~will_near)) & (length > _BRACKET)
        return (
            where(halves, place, ahead),
            where(halves, 0.5 * length, _lesser(2 * length, longest(ahead))),
            sign,
            where(halves, nears, will_near),
            halves | ~changes,
        )

    value, first = substitute([gap, rise], {_VARIABLE: low})
    initial = (low, longest(low), kind(value), kind(value) * first < 0, 1)
    return Recurrence(initial, step, lambda place, *others: (place < high) & others[-1])


def zeros(gap: Expr, variable: Expr, reach: float, count: int) -> tuple[list[Expr], Expr]:
    """The first so many zeros of a smooth gap within ± reach, blank if there are fewer; and a test for further ones."""
    found, place, end, rise = [], ZERO - reach, ZERO + reach, slope(gap, variable)
    for _ in range(count):
        polished = place = frozen(_run(_scan, [gap], variable, place, end))
        # Two steps of Newton's method have the zero's own slopes up to the third order.
        for _ in range(2):
            polished -= at(gap / rise, variable, polished)
        found.append(where(place < end, where(magnitude(polished - place) < 10 * _BRACKET, polished, place), NAN))
    return found, _run(_scan, [gap], variable, place, end) < end
