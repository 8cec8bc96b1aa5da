"""Parses a model's tokens by recursive descent. The text is never executed."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

from likelier.language import limits, syntax
from likelier.language.syntax import Apply, Index, Name, Number, Operation, Statement, Term, Text, Vector
from likelier.language.tokens import Token, tokenize

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_NAMES = ("name", "quoted")
_KEYWORDS = ("data", "parameters", "reset", "levels", "state", "next", "prior", "hidden")
# A formula's operators, from the loosest to the tightest.
FORMULA_OPERATORS = (("|", "||"), ("+", "-"), ("*", "/"), (":",), ("^",))
_CLOSING = {"(": ")", "[": "]"}
_IN_LINEAR = 'R\'s formulas stand inside linear(…), as in "y ~ normal(linear(a + a:b + (1 | subject)), sd)".'
_MISPLACED = {"=": " To compare, write ==.", ":": f" {_IN_LINEAR}"}
_MISPLACED |= dict.fromkeys(("|", "||"), f' Write "or" between tests. {_IN_LINEAR}')


def parse(source: str) -> list[Statement]:
    return _Parser(source).statements()


def parse_expression(source: str) -> Term:
    parser = _Parser(source)
    term = parser.expression()
    parser.expect("end", "the end of the expression")
    return term


class _Parser:
    def __init__(self, source: str) -> None:
        self.tokens = tokenize(source)
        self.position = self.nesting = 0
        self.in_formula = False

    def peek(self, ahead: int = 0) -> Token:
        return self.tokens[min(self.position + ahead, len(self.tokens) - 1)]

    def accept(self, *kinds: str) -> Token | None:
        token = self.peek()
        if token.kind not in kinds:
            return None
        self.position += 1
        return token

    def expect(self, kind: str, wanted: str) -> Token:
        return self.accept(kind) or self.refuse(wanted)

    def refuse(self, wanted: str) -> Token:
        token = self.peek()
        found = {"end": "the text ends", ";": "the statement ends"}.get(token.kind, f"found {token.place.text}")
        adjacent = token.kind in (*_NAMES, "number", "(") and self.tokens[self.position - 1].kind in ("number", ")")
        advice = " To multiply, write *." if adjacent else _MISPLACED.get(token.kind, "")
        raise token.place.error(f"Expected {wanted}, but {found}.{advice}")

    def since(self, token: Token) -> syntax.Place:
        return token.place.to(self.tokens[self.position - 1].place)

    def statements(self) -> list[Statement]:
        found: list[Statement] = []
        count = itertools.count(1)
        while not self.accept("end"):
            if not self.accept(";"):
                if next(count) > limits.STATEMENTS:
                    raise self.peek().place.error(f"The model has more than {limits.STATEMENTS:,} statements.")
                found += self.statement()
                if self.peek().kind not in (";", "end"):
                    self.refuse("an operator or the end of the statement")
        return found

    def statement(self) -> list[Statement]:
        first = self.peek()
        if first.kind == "name" and self.peek(1).kind in _NAMES and first.value in _KEYWORDS:
            # A keyword is one only before a name, so columns may be called state or data.
            self.position += 1
            if first.value == "prior":
                return self.priors(first)
            if first.value == "hidden":
                return [self.hidden(first)]
            return self.list_of_names(first) if first.value in _KEYWORDS[:3] else [self.declaration(first)]
        left = self.responses()
        if len(left) > 1 or self.peek().kind == "~":
            self.expect("~", "~")
            return [self.observation(left, first)]
        term = left[0]
        if self.accept("="):
            if isinstance(term, Apply) and not any(term.tags) and all(isinstance(arg, Name) for arg in term.args):
                return [self.function(term, first)]
            if not isinstance(term, Name | Index):
                raise term.place.error("Only a name can be defined. For an observation, write ~ in place of =.")
            if isinstance(term, Name) and self.accept("..."):
                return [syntax.Gap(term, self.since(first))]
            return [syntax.Definition(term, self.expression(), self.since(first))]
        if self.accept("in"):
            ends = self.atom()
            if not isinstance(ends, Vector) or len(ends.args) != 2:
                raise ends.place.error("Expected a range such as [0, 1].")
            pairs = [(ends.args[0], term), (term, ends.args[1])]
            return [syntax.Restriction(low, high, self.since(first)) for low, high in pairs]
        if self.peek().kind not in (";", "end"):
            self.refuse("~, = or an operator")
        return self.bare(term)

    def function(self, head: Apply, first: Token) -> Statement:
        arguments = tuple(arg.name for arg in head.args if isinstance(arg, Name))
        if len(set(arguments)) < len(arguments):
            raise head.place.error("A function's arguments need distinct names.")
        return syntax.Function(Name(head.name, first.place), arguments, self.expression(), self.since(first))

    def bare(self, term: Term) -> list[Statement]:
        if isinstance(term, Index):
            return [syntax.Indexed(term, term.place)]
        if isinstance(term, Name):
            return [syntax.Include(term.name, term.place)]
        if isinstance(term, Operation) and set(term.operators) <= set(COMPARISONS[:4]):
            steps = zip(term.operators, itertools.pairwise(term.args), strict=True)
            return [syntax.Restriction(*(pair if "<" in sign else pair[::-1]), term.place) for sign, pair in steps]
        raise term.place.error('This is not an observation ("y ~ …"), a definition ("p = …") or a bound ("b > 0").')

    def list_of_names(self, keyword: Token) -> list[Statement]:
        found: list[Statement] = []
        while not found or self.accept(","):
            name = self.name()
            if keyword.value == "data":
                found.append(syntax.Data(name, self.default() if self.accept("=") else None, name.place))
            elif keyword.value == "reset":
                found.append(syntax.Reset((name,), name.place))
            else:
                found.append(syntax.Parameter(name, name.place))
        return found

    def priors(self, first: Token) -> list[Statement]:
        targets: list[Name | Index] = []
        while not targets or self.accept(","):
            if not isinstance(target := self.atom(), Name | Index):
                raise target.place.error('A prior is for a parameter as it is written, as in "prior b ~ normal(0, 1)".')
            targets.append(target)
        self.expect("~", '~, as in "prior b ~ normal(0, 1)"')
        distribution = self.expression()
        return [syntax.Prior(target, distribution, self.since(first)) for target in targets]

    def hidden(self, first: Token) -> Statement:
        target = self.atom()
        self.expect("~", '~, as in "hidden m ~ normal(x, s)"')
        if isinstance(target, Index):
            return self.observation((target,), first)
        call = self.expression()
        if not isinstance(target, Name) or not isinstance(call, Apply):
            raise self.since(first).error('A hidden variable is a name with a family: "hidden m ~ normal(x, s)".')
        others = {("next", "="), ("first", "=")}
        if call.name == "markov" and (call.tags[0] or len(others.intersection(call.tags)) < len(call.tags) - 1):
            raise call.place.error("markov takes its states, and then by keyword the probabilities next and first.")
        return syntax.Hidden(target.name, (), call, self.since(first))

    def default(self) -> float:
        term = self.expression()
        if not isinstance(term, Number):
            raise term.place.error("Expected the number that stands in for this column where the data lack it.")
        return term.value

    def declaration(self, first: Token) -> Statement:
        keyword, target = first.value, self.atom()
        if not isinstance(target, Name | Index) or (keyword == "levels" and isinstance(target, Index)):
            raise target.place.error(f"Expected a name after {keyword}.")
        self.expect("=", "=")
        value = self.expression()
        if keyword != "levels":
            return (syntax.State if keyword == "state" else syntax.Next)(target, value, self.since(first))
        literals = [item.value for item in getattr(value, "args", ()) if isinstance(item, Number | Text)]
        if not isinstance(value, Vector) or len(set(literals)) != len(value.args) or len(set(map(type, literals))) != 1:
            raise value.place.error('Levels are distinct numbers, or distinct texts: [1, 2] or ["left", "right"].')
        if len(literals) > limits.LEVELS:
            raise target.place.error(f"{target.name} has {len(literals):,} levels. The limit is {limits.LEVELS:,}.")
        return syntax.Levels(target.name, tuple(literals), self.since(first))

    def name(self) -> Name:
        token = self.accept(*_NAMES) or self.refuse("a name")
        return Name(token.value, token.place)

    def responses(self) -> tuple[Term, ...]:
        """Several terms in brackets, or else any expression."""
        start = self.position
        if self.accept("("):
            terms = [self.expression()]
            while self.accept(","):
                terms.append(self.expression())
            if len(terms) > 1:
                self.expect(")", ")")
                return tuple(terms)
            self.position = start
        return (self.expression(),)

    def observation(self, left: tuple[Term, ...], first: Token) -> Statement:
        given = self.peek()[:2] == ("name", "given") and self.peek(1).kind == "name"
        self.position += given
        model = self.expression()
        effects = [term for term in left if isinstance(term, Index)]
        if not effects:
            condition = self.expression() if self.accept("if") else None
            return syntax.Observation(left, model, condition, given, self.since(first))
        keys = [{key.name: key for key in effect.args if isinstance(key, Name)} for effect in effects]
        is_plain = len(effects) == len(left) and all(len(x) == len(e.args) for x, e in zip(keys, effects, strict=True))
        if given or not isinstance(model, Apply) or not is_plain:
            raise self.since(first).error("A random effect is written u[subject] ~ normal(0, sd).")
        if len({tuple(own) for own in keys}) > 1:
            raise self.since(first).error("Correlated effects vary by the same columns. Give the others a ~ each.")
        names = tuple(effect.name for effect in effects)
        if model.name == "markov":
            raise model.place.error('A chain for each group is written "hidden z ~ markov(…); reset subject".')
        if model.name == "categorical" and len(names) == 1:
            return syntax.Hidden(names[0], tuple(keys[0].values()), model, self.since(first))
        return syntax.RandomEffects(names, tuple(keys[0].values()), model, self.since(first))

    def run_of(self, operators: tuple[str, ...], operand: Callable[[], Term]) -> Term:
        first, args, signs = self.peek(), [operand()], []
        while sign := self.accept(*operators):
            signs.append(sign.kind)
            args.append(operand())
        return Operation(tuple(signs), tuple(args), self.since(first)) if signs else args[0]

    def nested(self, rule: Callable[[], Term]) -> Term:
        self.nesting += 1
        if self.nesting > limits.NESTING:
            raise self.peek().place.error(f"The expression is nested more than {limits.NESTING} deep.")
        term = rule()
        self.nesting -= 1
        return term

    def expression(self) -> Term:
        return self.nested(lambda: self.run_of(("or",), self.conjunction))

    def conjunction(self) -> Term:
        return self.run_of(("and",), self.negation)

    def negation(self) -> Term:
        if sign := self.accept("not"):
            return Operation(("not",), (self.nested(self.negation),), self.since(sign))
        return self.run_of(COMPARISONS, self.sum)

    def sum(self) -> Term:
        return self.run_of(("+", "-"), self.product)

    def product(self) -> Term:
        return self.run_of(("*", "/"), self.signed)

    def signed(self) -> Term:
        first = self.peek()
        if sign := self.accept("-", "+"):
            operand = self.nested(self.signed)
            if isinstance(operand, Number):
                return Number(-operand.value if sign.kind == "-" else operand.value, self.since(sign))
            return Operation((sign.kind,), (operand,), self.since(sign))
        base = self.atom()
        return Operation(("^",), (base, self.nested(self.signed)), self.since(first)) if self.accept("^") else base

    def atom(self) -> Term:
        token = self.accept("number", "text", "(", "[", *_NAMES) or self.refuse("a number, a name or a bracket")
        if token.kind == "number":
            if math.isinf(float(token.value)):
                raise token.place.error("This number is too large.")
            return Number(float(token.value), token.place)
        if token.kind == "text":
            return Text(token.value, token.place)
        if token.kind == "(":
            inner = self.expression()
            self.close(token)
            return inner
        if token.kind == "[":
            return Vector(self.arguments(token)[0], self.since(token))
        if opening := self.accept("["):
            return Index(token.value, self.arguments(opening)[0], self.since(token))
        if opening := self.accept("("):
            if token.value == "linear":
                return self.formula(token, opening)
            call = Apply(token.value, *self.arguments(opening), self.since(token))
            return _with_plain_options(call) if self.in_formula else call
        return Name(token.value, token.place)

    def formula(self, first: Token, opening: Token) -> Term:
        if self.in_formula:
            raise first.place.error('One linear(…) cannot stand inside another. Define it first: "m = linear(…)".')
        self.in_formula = True
        body = self.formula_terms()
        if self.peek().kind == "~":
            raise self.peek().place.error('Only the right side stands in linear(…): "y ~ normal(linear(a + b), sd)".')
        self.close(opening)
        self.in_formula = False
        return syntax.Formula((body,), self.since(first))

    def formula_terms(self, level: int = 0) -> Term:
        first = self.peek()
        if level < len(FORMULA_OPERATORS):
            return self.run_of(FORMULA_OPERATORS[level], lambda: self.formula_terms(level + 1))
        if self.accept("-", "+"):
            return Operation((first.kind,), (self.nested(lambda: self.formula_terms(2)),), self.since(first))
        if not self.accept("("):
            return self.atom()
        inner = self.nested(self.formula_terms)
        self.close(first)
        return inner

    def close(self, opening: Token) -> None:
        if self.peek().kind in ("end", ";"):
            raise opening.place.error(f"This {opening.kind} is never closed.")
        self.expect(_CLOSING[opening.kind], f"an operator or {_CLOSING[opening.kind]}")

    def arguments(self, opening: Token) -> tuple[tuple[Term, ...], tuple[tuple[str, str] | None, ...]]:
        args: list[Term] = []
        tags: list[tuple[str, str] | None] = []
        while not args or (self.accept(",") and self.peek().kind != _CLOSING[opening.kind]):
            tags.append(self.tag() if opening.kind == "(" else None)
            args.append(self.expression())
        self.close(opening)
        return tuple(args), tuple(tags)

    def tag(self) -> tuple[str, str] | None:
        negative = self.peek().kind == "-" and self.peek(1).kind == "number"
        label, mark = self.peek(negative), self.peek(negative + 1)
        if (mark.kind, label.kind) != ("=", "name") and not (
            mark.kind == ":" and label.kind in (*_NAMES, "text", "number")
        ):
            return None
        self.position += 2 + negative
        return "-" * negative + label.value, mark.kind


def _with_plain_options(call: Apply) -> Apply:
    """R writes some options as bare words, which name neither columns nor parameters, and its vectors as c(…)."""

    def plain(position: int, arg: Term, tag: tuple[str, str] | None) -> Term:
        if isinstance(arg, Name) and position and call.name in ("factor", "C"):
            return Text(arg.name, arg.place)
        if isinstance(arg, Name) and tag and arg.name.lower() in ("true", "false"):
            return Number(float(arg.name.lower() == "true"), arg.place)
        return Vector(arg.args, arg.place) if isinstance(arg, Apply) and tag and arg.name == "c" else arg

    return call._replace(args=tuple(map(plain, itertools.count(), call.args, call.tags)))
