"""A message holds the options that it advises as records."""

import ast
import copy
import inspect
import pickle
import re
import warnings
from pathlib import Path

import pytest

import likelier as lk
from likelier.errors import DataError, FitWarning, call, joined, message_of, option, spelled, spelling


@pytest.mark.parametrize("value", ["lse", "\t", 'say "a"', "it's", "C:\\x", "ä", 3, False, [2, 3], {"t": (0.1, 0.5)}])
def test_an_option_reads_as_the_python_that_gives_it(value):
    assert eval(f"dict({option('x', value)})") == {"x": value}


def test_options_outlast_nesting_copying_and_pickling():
    inner = DataError("Use " + option("method", "lse") + " or " + call("robust_se") + ".")
    outer = DataError(joined("\n", ["a: " + message_of(inner), "Give " + option("names", [...])]))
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


def public_keywords():
    public = [getattr(lk, name) for name in lk.__all__]
    methods = [getattr(one, name) for one in public if inspect.isclass(one) for name in dir(one) if name[0] != "_"]
    return {name for one in public + methods if inspect.isfunction(one) for name in inspect.signature(one).parameters}


def texts_in(node):
    """The string literals, apart from docstrings and the words of records."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node
    is_record = isinstance(node, ast.Call) and ast.unparse(node.func) in ("option", "call")
    if not is_record and not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from texts_in(child)


def test_no_message_spells_an_option_by_hand():
    # Model text, as in multinomial(…, n=trials), and markup are the same for every reader.
    exempt = re.compile(r"\b(multinomial|censored|markov)\([^)]*\)|<[^>]*>?")
    by_hand = re.compile(rf"(?<![\w-])({'|'.join(public_keywords())})=(?!=)|\blk\.\w")
    source = Path(lk.__file__).parent
    left = [
        f"{path.relative_to(source)}:{text.lineno}: {found[0]}"
        for path in source.rglob("*.py")
        if "cli" not in path.relative_to(source).parts
        for text in texts_in(ast.parse(path.read_text(encoding="utf-8")))
        if (found := by_hand.search(exempt.sub("", text.value)))
    ]
    assert not left, "\n".join(left)


def test_an_errors_text_is_exactly_a_str():
    with pytest.raises(lk.ModelError) as raised:
        lk.fit("y ~ normal(a, 1)", {"y": [1.0]}, search=False)
    assert type(str(raised.value)) is str
    assert [(one.name, one.value) for one in raised.value.options] == [("search", False), ("start", None)]


def test_an_option_that_is_only_spoken_of_is_bare_and_no_advice():
    with pytest.raises(lk.ModelError, match=r"^start names b,") as raised:
        lk.fit("y ~ normal(a, 1)", {"y": [1.0]}, start={"b": 1})
    assert not raised.value.options


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"resample": "x"}, "resample is 'x'"),
        ({"intervals": "x"}, "intervals is 'x'"),
        ({"resample": "cluster"}, 'resample="cluster" needs a column, as in cluster="subject"'),
    ],
)
def test_a_report_names_its_own_keywords(asked, words, tmp_path):
    with pytest.raises(lk.ModelError, match=words):
        lk.fit("y ~ normal(a, 1)", {"y": [1.0, 2.0]}).report(tmp_path / "a.html", bootstrap=5, **asked)


@pytest.mark.parametrize("levels", [3, 20])
def test_a_computed_key_is_not_mistaken_for_its_column(levels):
    model = "state q[i] = 0; p = softmax(q); y ~ normal(b * p[i + 1], 1); next q[i] = y"
    with pytest.raises(DataError, match=f"the value {levels}, from i = {levels - 1}, in row {levels} is not one of"):
        lk.loglik(model, {"i": range(levels), "y": [0.5] * levels}, {"b": 1})


def test_nor_is_it_in_a_prediction():
    fit = lk.fit("v = [1, 2]; y ~ normal(b * v[i + 1], 1)", {"i": [0, 1], "y": [1.0, 2.5]})
    with pytest.raises(DataError, match="i = 2 in row 1 gives a value that is not one of"):
        fit.predict({"i": [2]})
