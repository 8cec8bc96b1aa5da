"""The user's own functions: each call is replaced by the function's body, so no later step knows of them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from likelier import families
from likelier.errors import listing
from likelier.language import limits, syntax
from likelier.language.formulas import INSIDE_TERMS, WHOLE_TERMS
from likelier.language.functions import FUNCTIONS, OTHER_FUNCTIONS
from likelier.language.syntax import Apply, Formula, Function, Index, Name, Number, Operation, Statement, Term, Text


class _Sized(NamedTuple):
    """A term, with its operations and depth as a tree: an argument is shared, but later steps meet it at each use."""

    term: Term
    size: int = 1
    depth: int = 1


def functions_in(statements: Sequence[Statement]) -> dict[str, Function]:
    functions: dict[str, Function] = {}
    for one in statements:
        if not isinstance(one, Function):
            continue
        if (name := one.target.name) in functions:
            raise one.place.error(f"{name} is defined twice.")
        if name in (*FUNCTIONS, *OTHER_FUNCTIONS, *families.NAMES, *INSIDE_TERMS, *WHOLE_TERMS, "markov", "mvnormal"):
            advice = "Give your function another name, or for an observation write ~ in place of =."
            raise one.target.place.error(f"The language has its own {name}. {advice}")
        if formula := next((term for term in syntax.terms_in(one.value) if isinstance(term, Formula)), None):
            raise formula.place.error("linear(…) has coefficients of its own, so pass it to the function instead.")
        functions[name] = one
    return functions


def with_calls_inlined(statements: list[Statement]) -> list[Statement]:
    """The functions themselves stay, for the expressions that a user asks for later."""
    if not (functions := functions_in(statements)):
        return statements
    inliner = _Inliner(functions)

    def changed(part: Any) -> Any:
        if isinstance(part, Term):
            return inliner.inlined(part, {}).term
        return tuple(map(changed, part)) if type(part) is tuple else part

    return [one if isinstance(one, Function) else type(one)(*map(changed, one)) for one in statements]


def inlined(term: Term, functions: Mapping[str, Function]) -> Term:
    return _Inliner(functions).inlined(term, {}).term if functions else term


class _Inliner:
    def __init__(self, functions: Mapping[str, Function]) -> None:
        self.functions, self.steps, self.depth = functions, 0, 0
        self.calling: list[str] = []

    def inlined(self, term: Term, given: Mapping[str, _Sized], in_formula: bool = False) -> _Sized:
        """`given` has the arguments of the function whose body this is. `in_formula`, the operators are R's."""
        self.steps, self.depth = self.steps + 1, self.depth + 1
        self._check(term, self.steps, self.depth)
        found = self._of(term, given, in_formula)
        self._check(term, found.size, found.depth)
        self.depth -= 1
        return found

    def _check(self, term: Term, size: int, depth: int) -> None:
        limits.check_size(size, term.place)
        if depth > limits.DEPTH:
            raise term.place.error(f"Through its functions, the model is nested more than {limits.DEPTH} deep.")

    def _of(self, term: Term, given: Mapping[str, _Sized], in_formula: bool) -> _Sized:
        if isinstance(term, Number | Text | Name):
            return given.get(term.name, _Sized(term)) if isinstance(term, Name) else _Sized(term)
        are_terms = isinstance(term, Formula) or (in_formula and isinstance(term, Operation))
        args = [self.inlined(arg, given, are_terms) for arg in term.args]
        if isinstance(term, Apply) and term.name in self.functions:
            body = self._called(term, args)
            return body._replace(term=Apply("I", (body.term,), (None,), term.place)) if in_formula else body
        if isinstance(term, Index) and term.name in given:
            indexed = given[term.name]
            if not isinstance(indexed.term, Name | Index):
                raise indexed.term.place.error(f"The function indexes {term.name}, so define this and pass its name.")
            # A row of a table takes the further indexes after its own.
            args = [*(indexed._replace(term=key) for key in getattr(indexed.term, "args", ())), *args]
            term = term._replace(name=indexed.term.name)
        whole = term._replace(args=tuple(arg.term for arg in args))
        return _Sized(whole, 1 + sum(arg.size for arg in args), 1 + max(arg.depth for arg in args))

    def _called(self, call: Apply, args: Sequence[_Sized]) -> _Sized:
        function = self.functions[call.name]
        if call.name in self.calling:
            cycle = " → ".join([*self.calling[self.calling.index(call.name) :], call.name])
            raise call.place.error(f"A function cannot call itself: {cycle}. To carry a value over rows, use state.")
        named = [tag[0] for tag in call.tags if tag and tag[1] == "="]
        names = [*function.arguments[: len(args) - len(named)], *named]
        if (
            any(call.tags[: len(args) - len(named)])
            or len(names) < len(args)
            or sorted(names) != sorted(function.arguments)
        ):
            raise call.place.error(f"{call.name} takes {listing(function.arguments)}, each once.")
        self.calling.append(call.name)
        body = self.inlined(function.value, dict(zip(names, args, strict=True)))
        self.calling.pop()
        # Messages, and a response's name, then show the call. A formula is known by its own place.
        is_kept = isinstance(body.term, Number | Text | Name | Formula)
        return body if is_kept else body._replace(term=body.term._replace(place=call.place))
