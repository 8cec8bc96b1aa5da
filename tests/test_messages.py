"""A message holds the options that it advises as records."""

import copy
import pickle
import warnings

import pytest

from likelier.errors import DataError, FitWarning, call, joined, option, spelled, spelling


@pytest.mark.parametrize("value", ["lse", "\t", 'say "a"', "it's", "C:\\x", "ä", 3, False, [2, 3], {"t": (0.1, 0.5)}])
def test_an_option_reads_as_the_python_that_gives_it(value):
    assert eval(f"dict({option('x', value)})") == {"x": value}


def test_options_outlast_nesting_copying_and_pickling():
    inner = DataError("Use " + option("method", "lse") + " or " + call("robust_se") + ".")
    outer = DataError(joined("\n", ["a: " + str(inner), "Give " + option("names", [...])]))
    for error in (outer, copy.deepcopy(outer), pickle.loads(pickle.dumps(outer))):
        assert str(error) == 'a: Use method="lse" or robust_se.\nGive names=[…]'
        assert [one[:2] for one in error.options] == [("method", "lse"), ("robust_se", None), ("names", [...])]


def test_a_warning_keeps_its_options():
    with pytest.warns(FitWarning) as caught:
        warnings.warn("Try " + option("by"), FitWarning, stacklevel=1)
    assert [one.name for one in caught[0].message.options] == ["by"]


def test_only_records_are_respelled_and_only_meanwhile():
    message = 'The cell method="lse" {} needs ' + option("method", "lse")
    with spelling(lambda one: one.name.upper()):
        assert spelled(message) == 'The cell method="lse" {} needs METHOD'
    assert spelled(message) == message
    assert type(spelled(message)) is str
