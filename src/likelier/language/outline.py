"""A model's statements sorted by kind: all that can be known of it without a table."""

import itertools
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TypeVar

from likelier import families
from likelier.errors import ModelError, listing
from likelier.language import limits, syntax
from likelier.language.formulas import Expansion, Terms, is_factor, terms_of_formula
from likelier.language.includes import with_include
from likelier.language.inlining import functions_in, with_calls_inlined
from likelier.language.parser import parse
from likelier.language.syntax import Apply, Index, Name, Statement, Term, terms_in

Kind = TypeVar("Kind")


class Outline:
    """Compared by identity: `outline` gives one object per text, which later steps use as a cache key.

    Only one without `formulas` can be bound. Once those are written out, `expansions` says what became of each.
    """

    def __init__(self, text: str, statements: list[Statement], expansions: tuple[Expansion, ...] = ()) -> None:
        def of_kind(kind: type[Kind]) -> list[Kind]:
            return [statement for statement in statements if isinstance(statement, kind)]

        self.text, self.statements, self.expansions = text, statements, expansions
        self.observations = of_kind(syntax.Observation)
        self.restrictions = of_kind(syntax.Restriction)
        self.effects = of_kind(syntax.RandomEffects)
        self.priors = of_kind(syntax.Prior)
        self.updates = of_kind(syntax.Next)
        self.resets = [name for reset in of_kind(syntax.Reset) for name in reset.names]
        self.declared_data = [data.target for data in of_kind(syntax.Data)]
        self.defaults = {data.target.name: data.default for data in of_kind(syntax.Data) if data.default is not None}
        self.declared_parameters = {statement.target.name: statement for statement in of_kind(syntax.Parameter)}
        definitions = of_kind(syntax.Definition)
        self.definitions = {d.target.name: d for d in definitions if isinstance(d.target, Name)}
        self.functions = functions_in(statements)
        self.level_definitions = [d for d in definitions if isinstance(d.target, Index)]
        self.indexed = {statement.target.name: statement.target for statement in of_kind(syntax.Indexed)}
        self.levels = {statement.name: statement for statement in of_kind(syntax.Levels)}
        self.states = {statement.target.name: statement for statement in of_kind(syntax.State)}
        self.effect_names = [name for effects in self.effects for name in effects.names]
        self.hidden = {one.name: one for one in of_kind(syntax.Hidden)}
        self.switches = {
            one.switches for one in self.hidden.values() if one.kind == "chain" and not one.keyword("next")
        }
        for one in (one for one in self.hidden.values() if one.switches in self.switches):
            self.indexed[one.switches] = Index(one.switches, (Name(one.name, one.place),) * 2, one.place)
        self.class_keys = [key for one in self.hidden.values() for key in one.keys]
        self.has_sequences = bool(self.states) or any(x.kind in ("class", "chain") for x in self.hidden.values())
        _refuse_repeats(statements)
        if gaps := of_kind(syntax.Gap):
            left = listing(gap.target.name for gap in gaps)
            raise gaps[0].place.error(f'The model leaves {left} for you to define. Add "{gaps[0].target.name} = …".')
        if not any(not observation.given for observation in self.observations):
            raise ModelError('The model has no observation to score. Add one, such as "y ~ normal(a + b*x, sd)".')
        self.formulas: dict[syntax.Formula, Terms] = {}
        self._size = 0
        for term in self.terms():
            self._spend(1, term.place)
            if isinstance(term, Index) and self.is_free(term.name) and all(isinstance(k, Name) for k in term.args):
                self.indexed.setdefault(term.name, term)
            if isinstance(term, syntax.Formula) and term not in self.formulas:
                self.formulas[term] = terms_of_formula(term, self._spend)

    def _spend(self, operations: int, place: syntax.Place) -> None:
        self._size += operations
        limits.check_size(self._size, place)

    def terms(self) -> Iterator[Term]:
        """Every term that is evaluated, observations first, so that parameters are listed as a reader meets them."""
        for observation in self.observations:
            yield from self.through_definitions(*observation.responses, observation.model, observation.condition)
        others = (self.states.values(), self.updates, self.level_definitions)
        yield from self.through_definitions(*(value for _, value, _ in itertools.chain(*others)))
        for update in self.updates:
            yield from self.through_definitions(*getattr(update.target, "args", ()))
        for effects in self.effects:
            yield from self.through_definitions(effects.distribution)
        for one in self.hidden.values():
            switches = self.indexed[one.switches] if one.switches in self.switches else None
            yield from self.through_definitions(one.distribution, switches)
        for restriction in self.restrictions:
            yield from self.through_definitions(restriction.low, restriction.high)
        for target in list(self.indexed.values()):
            yield from self.through_definitions(*target.args)

    def through_definitions(self, *terms: Term | None) -> Iterator[Term]:
        """The terms, all inside them, and all in the definitions that they use."""
        seen: set[str] = set()
        stack = [terms_in(*terms)]
        while stack:
            term = next(stack[-1], None)
            if term is None:
                stack.pop()
                continue
            yield term
            if isinstance(term, Name | Index) and term.name in self.definitions and term.name not in seen:
                seen.add(term.name)
                stack.append(terms_in(self.definitions[term.name].value))

    def is_free(self, name: str) -> bool:
        """Whether the text leaves the name to be a column or a parameter."""
        return not (name in self.definitions or name in self.states or name in self.effect_names or name in self.hidden)

    def bounded(self) -> set[str]:
        """The names that stand alone opposite a number."""
        return {found[0] for found in map(syntax.bounded_name, self.restrictions) if found}

    def must_be_data(self) -> Iterator[Term]:
        """The terms in which no parameter may stand."""
        yield from (
            *self.resets,
            *self.class_keys,
            *self._sets_of_states(),
            *(key for effects in self.effects for key in effects.keys),
        )
        for observation in self.observations:
            yield from observation.responses
            yield from [observation.condition] if observation.condition else []
        for term in self.terms():
            if isinstance(term, Index):
                yield from term.args
            elif isinstance(term, Apply) and term.name in ("binomial", "betabinomial"):
                named = [arg for arg, tag in zip(term.args, term.tags, strict=True) if tag == ("n", "=")]
                yield from named or (term.args[:1] if len(term.args) > 1 and not term.tags[0] else ())
            elif isinstance(term, syntax.Operation) and any(isinstance(arg, syntax.Text) for arg in term.args):
                yield from term.args if term.operators[0] in ("==", "!=") else ()
        for target in self.indexed.values():
            yield from target.args
        for update in self.updates:
            yield from getattr(update.target, "args", ())
        for state in self.states.values():
            yield from getattr(state.target, "args", ())
        marked = self.bounded() | {*self.declared_parameters, *self.indexed, "pi", "inf"}
        for term in terms_in(*self.formulas):
            yield from [term] if isinstance(term, Name) and self.is_free(term.name) and term.name not in marked else []

    def with_levels(self) -> Iterator[Term]:
        """The terms whose levels may be needed."""
        yield from self._sets_of_states()
        for target in (*self.indexed.values(), *(state.target for state in self.states.values())):
            yield from getattr(target, "args", ())
        for observation in self.observations:
            if self.is_over_levels(observation):
                yield observation.responses[-1]
        yield from (term.args[0] for term in terms_in(*self.formulas) if is_factor(term))

    def _sets_of_states(self) -> list[Term]:
        return [one.distribution.args[0] for one in self.hidden.values() if one.kind == "chain"]

    def is_over_levels(self, observation: syntax.Observation) -> bool:
        calls = (term for term in self.through_definitions(observation.model) if isinstance(term, Apply))
        return any(call.name in families.NAMES and families.family(call.name).over_levels for call in calls)


def _refuse_repeats(statements: Iterable[Statement]) -> None:
    seen: set[str] = set()
    for statement in statements:
        match statement:
            case syntax.Definition(target=Name(name)) | syntax.State(target=Name(name) | Index(name)):
                names: tuple[str, ...] = (name,)
            case syntax.Hidden(name):
                names = (name,)
            case syntax.Levels(name):
                names = (f"The list of levels of {name}",)
            case syntax.RandomEffects(names):
                pass
            case _:
                names = ()
        for name in names:
            if name in seen:
                raise statement.place.error(f"{name} is defined twice.")
            seen.add(name)


@lru_cache(maxsize=256)
def outline(text: str) -> Outline:
    return Outline(text, with_calls_inlined(with_include(parse(text))))
