"""Keeps the rows that pass a test written in the model language, such as `rt > 0.2`."""

import numpy as np

from likelier.errors import DataError, ModelError
from likelier.language import syntax
from likelier.language.binding import bind_to
from likelier.language.outline import Outline
from likelier.language.parser import COMPARISONS, parse_expression
from likelier.language.roles import CONSTANTS, assign_roles, column_facts
from likelier.model.prediction import design_of
from likelier.tables import Table
from likelier.tables.origin import on_filter


def filter_rows(table: Table, test: str) -> Table:
    """The rows where `test` holds, with a note that counts the others. A row whose test needs a blank is removed."""
    if not isinstance(test, str):
        raise ModelError(f'A filter is text, such as "rt > 0.2", not {type(test).__name__}.')
    term = parse_expression(test.strip())
    is_test = isinstance(term, syntax.Operation) and term.operators[0] in (*COMPARISONS, "and", "or", "not")
    names = {part.name for part in syntax.terms_in(term) if isinstance(part, syntax.Name)}
    if not (is_test or isinstance(term, syntax.Name)) or names <= CONSTANTS.keys() - set(table.names):
        raise term.place.error('A filter tests columns, as in rt > 0.2 or cond == "hard".')
    # As a computed response, the test gets the language's rules for names, text and blanks.
    outline = Outline(test, [syntax.Observation((term,), syntax.Number(0.0, term.place), None, False, term.place)])
    roles = assign_roles(outline, table.names)
    structure = bind_to(outline, roles, column_facts(roles, table), table)
    response = structure.observations[0].response
    (holds,) = design_of(structure, table).values([structure.derived.get(response, response)], {})
    blank = np.isnan(holds)
    kept = np.flatnonzero((holds != 0) & ~blank)
    if not len(kept):
        raise DataError(f"None of the {len(table):,} rows has {term.place.text}, so there is nothing left to fit.")
    blanks = f", {blank.sum():,} of them for a blank" if blank.any() else ""
    removed = f"{len(table) - len(kept):,} of {len(table):,} rows"
    headers = [header for _, header in roles.data if header]
    labels = [part.value for part in syntax.terms_in(term) if isinstance(part, syntax.Text)]
    return table.subset(kept, on_filter(term.place.text, f"{removed}{blanks}.", headers, labels))
