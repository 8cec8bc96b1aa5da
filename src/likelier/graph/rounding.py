"""Running error analysis: how far rounding may have moved a value, as an expression beside it.

Each operation rounds its result by a share of it, and the slope by that node carries this to the root (Linnainmaa
1976). The slopes are those of the gradient's sweep, so the bound costs a few operations more.
"""

from collections.abc import Iterable, Sequence

from likelier.graph.derivatives import Sweeps, gradient
from likelier.graph.elementary import log1p, magnitude, plain_log, softplus, sqrt, square
from likelier.graph.expr import ADD, BY_PARAMETER, DIV, INFINITY, MUL, NEG, SUB, ZERO, Expr, gate, symbol, total, where
from likelier.graph.lookup import is_choice, store
from likelier.graph.scan import Differentiated, State, changed
from likelier.graph.walk import substitute, symbols

EPSILON = 2.0**-52
# These hand a relative error on unchanged, or nearly, so it is counted once, where the chain of them ends.
_PASSING = {MUL, DIV, NEG, gate, square, sqrt}
_LOGARITHMS = {plain_log, log1p, softplus}
_SHARE = symbol("the share of a state that is rounded", BY_PARAMETER)


def rounding_error(sweeps: Sweeps, root: Expr, defined: Iterable[Expr] = ()) -> Expr:
    """Of the operations on the variables, whose own rounding is left out. 0 where the bound has no value."""
    weighed: dict[Expr, tuple[Expr, Expr]] = {}
    sweeps.sweep(root, 1, defined, weighed=weighed)
    # The terms that the root only adds up are counted, and not their partial sums.
    outer = {node for node, (slope, _) in weighed.items() if not slope.has_parameters}
    adding = {node for node in outer if _is_straight(node)}
    ends = {arg for node in weighed if node in adding or node.op not in _PASSING for arg in node.args}
    # A logarithm is too small to matter as a term, and the kernel may never form it row by row.
    exempt = adding | {node for node in outer if node.op in _LOGARITHMS}
    bound = total(
        magnitude(product)
        for node, (_, product) in weighed.items()
        if node in ends and node not in exempt and not is_choice(node)
    )
    return where(bound < INFINITY, EPSILON * bound, 0)


def carried_error(states: Sequence[State], root: Expr, blanks: Iterable[Expr]) -> tuple[Expr, list[State]]:
    """An estimate of what the rounding of the states does to the root, and further states that carry it.

    It is the slope by a share that is added to every update. Only an update that bends can magnify that without limit,
    as Bayes' rule does near certainty, so others cost nothing.
    """
    own = {state.symbol for state in states}
    bent = {
        state.symbol
        for state in states
        if state.following.op is not store and not own.isdisjoint(symbols(gradient(state.following, [state.symbol])))
    }
    if not bent:
        return ZERO, []
    nudged = [x._replace(following=x.following * (1 + _SHARE)) if x.symbol in bent else x for x in states]
    scan, none = Differentiated(nudged, [_SHARE], 1, blanks), {_SHARE: ZERO}
    (slope,) = substitute([magnitude(scan.sweep(root, 1).get((0,), ZERO))], none)
    carriers = changed(scan.states[len(states) :], lambda roots: substitute(roots, none))
    return where(slope < INFINITY, EPSILON * slope, 0), carriers


def _is_straight(node: Expr) -> bool:
    if node.op in (MUL, gate):
        return not all(arg.has_parameters for arg in node.args)
    return node.op in (ADD, SUB, NEG) or is_choice(node)
