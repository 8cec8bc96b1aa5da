"""How large a model may be. Each limit is there so that a refusal is quick."""

from likelier.language.syntax import Place

LENGTH = 200_000  # characters of text
STATEMENTS = 2_000
NESTING = 50  # brackets and calls inside one another
DEPTH = 120  # the same, counted through definitions
PARAMETERS = 5_000
DENSE = 2_500  # parameters in one Hessian: all, unless a big index is solved level by level
LEVELS = 5_000  # of one index, state or categorical response
SLOTS = 50_000  # of a state with several indexes
CARRIED = 25_000  # numbers that go from row to row: the states' values, and their first and second derivatives
TERMS = 1_000  # of one linear(…), once its products are multiplied out
DEGREE = 20  # of a polynomial or a spline
KNOTS = 100  # of a spline
EFFECTS = 40  # random ones
COMBINATIONS = 200  # of the levels of all discrete hidden variables
INTEGRALS = 3  # continuous hidden variables in one observation
SIZE = 100_000  # operations, once vectors and levels are written out

# No limit, but a change of method: up to this many parameters, a Hessian is quicker with every entry written out.
WRITTEN_OUT = 32


def check_size(operations: int, place: Place) -> None:
    if operations > SIZE:
        raise place.error(f"Written out, the model has more than {SIZE:,} operations.")
