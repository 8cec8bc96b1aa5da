"""The rules of the language: expressions, statements, names and blanks."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import likelier as lk
from likelier.language.binding import bind
from likelier.tables import as_table

Y = np.array([1.0, 2.5, 2.0, 4.5, 6.0, 5.0])
DATA = pd.DataFrame({"x": [1.0, 2, 3, 4, 5, 6], "y": Y, "cond": ["hard", "easy"] * 3, "g": [10, 10, 10, 2, 2, 2]})
pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")


def value(expression):
    """With the column x = 2, the column cond = "hard" and the parameter a = 0.25."""
    return lk.loglik(f"y ~ custom(({expression}) + a - a)", {"x": [2], "y": [0], "cond": ["hard"]}, {"a": 0.25})


def roles(model, data):
    found = bind(model, as_table(data)).roles
    return {header for _, header in found.data}, set(found.parameters)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("1 + x*3 - 8/x/2", 5), ("x - 1 - 1", 0), ("-x^2", -4), ("x^-a", 2**-0.25), ("x**3**2", 512), ("-2^2", -4),
        ("x^-1*4", 2), ("1e-2 + .5 + 2.", 2.51), ("2 × x − 1", 3), ("pi", math.pi),
        ("(x > 1) + (x >= 3) + (x == 2) + (x != 2) + (x <= 2)", 3), ("1 < x < 3", 1), ("3 > x > 2", 0),
        ('cond == "hard"', 1), ("cond != 'hard'", 0), ("x > 1 and a > 1 or not x == 3", 1), ("not x > 1 and 0", 0),
        ("exp(a)", math.exp(0.25)), ("log(a)", math.log(0.25)), ("log10(a)", math.log10(0.25)),
        ("log1p(a)", math.log(1.25)), ("expm1(a)", math.expm1(0.25)), ("sqrt(a)", 0.5), ("abs(a - x)", 1.75),
        ("min(x, a, 1)", 0.25), ("max([x, a])", 2), ("sin(a)", math.sin(0.25)), ("cos(a)", math.cos(0.25)),
        ("tan(a)", math.tan(0.25)), ("atan(a)", math.atan(0.25)), ("tanh(a)", math.tanh(0.25)),
        ("logistic(a)", special.expit(0.25)), ("logit(a)", -math.log(3)), ("Phi(a)", stats.norm.cdf(0.25)),
        ("probit(a)", stats.norm.ppf(0.25)), ("lgamma(a)", math.lgamma(0.25)), ("where(x > 5, log(-a), a)", 0.25),
        ("sum([1, x]*[a, 3] + 1)", 8.25), ("max(softmax([a, x]))", special.expit(1.75)),
        ("sum(bands([a, 0.75])*[1, 10, 100])", 30.25), ("blank(x)", 0), ("preset(x)", 2),
    ],
)  # fmt: skip
def test_expressions_have_their_usual_values(expression, expected):
    assert value(expression) == pytest.approx(expected, 1e-13)


def test_probit_has_the_right_derivatives():
    fit = lk.fit("y ~ normal(probit(p), 4); p in [0, 1]", {"y": [0.5, 1.5]})
    assert (fit.params["p"], fit.se["p"]) == pytest.approx((stats.norm.cdf(1), stats.norm.pdf(1) * 4 / 2**0.5), 1e-6)


def test_statements_come_in_any_order_with_comments_and_over_lines():
    text = "# a line\r\nm = a +\n b*x  # its mean\n\n;; y ~ normal(\n sd=s,\n mean=m)"
    assert lk.loglik(text, DATA, {"a": 1, "b": 2, "s": 3}) == pytest.approx(
        stats.norm.logpdf(Y, 1 + 2 * DATA.x, 3).sum()
    )


def test_observations_add_and_if_picks_their_rows():
    model = 'y ~ normal(a, 1) if cond == "hard"; y ~ normal(b, 1) if cond == "easy"; x ~ poisson(r)'
    assert dict(lk.fit(model, DATA).params) == pytest.approx({"a": 3, "b": 4, "r": 3.5})


def test_a_curve_is_fitted_by_least_squares():
    fit = lk.fit("y ~ a + b*x", DATA)
    assert [fit.params["b"], fit.params["a"]] == pytest.approx(np.polyfit(DATA.x, Y, 1))


def test_the_branch_not_taken_spoils_neither_value_nor_slope():
    fit = lk.fit("y ~ normal(where(x > 3, sqrt(b*(x - 3)), 2), 1)", DATA)
    root = np.sqrt([1, 2, 3])
    assert (fit.status, fit.params["b"]) == ("ok", pytest.approx((root @ Y[3:] / 6) ** 2))


@pytest.mark.parametrize(
    ("restriction", "expected"),
    [("m < 3", 3), ("4 <= m", 4), ("m in [-1, 2*pi/5]", 2 * math.pi / 5), ("m < y", 1), ("0 < m < x + 1", 2)],
)
def test_an_estimate_may_lie_on_a_restriction(restriction, expected):
    fit = lk.fit(f"y ~ normal(m, 1); {restriction}", DATA)
    assert (fit.status, fit.params["m"]) == ("boundary", pytest.approx(expected, 1e-7))


def test_an_order_that_the_data_contradict_pools_them():
    fit = lk.fit('y ~ normal(where(cond == "easy", a, b), 1); a < b', DATA)
    assert dict(fit.params) == pytest.approx({"a": 3.5, "b": 3.5}, 1e-6)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("y ~ normal(m[cond], 1)", {"m[easy]": 4, "m[hard]": 3}),
        ("y ~ normal(m, 1); m[g]", {"m[2]": 15.5 / 3, "m[10]": 5.5 / 3}),
        ("y ~ normal(m[cond], 1); m < 3.5", {"m[easy]": 3.5, "m[hard]": 3}),
        ('y ~ normal(a + m[cond], 1); m["easy"] = 0', {"a": 4, "m[hard]": -1}),
        ('y ~ normal(m[cond], 1); levels cond = ["hard", "easy"]', {"m[hard]": 3, "m[easy]": 4}),
        ("y ~ normal(m[cond, g], 1)", {"m[easy,2]": 4.75, "m[easy,10]": 2.5, "m[hard,2]": 6, "m[hard,10]": 1.5}),
    ],
)
def test_an_index_gives_one_parameter_per_level_in_natural_order(model, expected):
    params = lk.fit(model, DATA).params
    assert list(params) == list(expected)
    assert dict(params) == pytest.approx(expected)


def test_each_runs_over_the_first_index_and_looks_up_the_others():
    params = {"v[2,easy]": 1, "v[10,easy]": 2, "v[2,hard]": 3, "v[10,hard]": 4}
    assert lk.loglik("y ~ custom(sum(each(v[g, cond])*[1, 10]))", DATA, params) == 3 * (21 + 43)


def test_cuts_lie_between_levels():
    fit = lk.fit("r ~ categorical(bands(logistic(each(c[cut])))); cut = cuts(r)", {"r": [1, 1, 5, 9, 9, 9, 9, 9]})
    assert dict(fit.params) == pytest.approx({"c[1]": special.logit(2 / 8), "c[5]": special.logit(3 / 8)})


@pytest.mark.parametrize(
    ("model", "columns", "data", "parameters"),
    [
        ("y ~ a*state + next*levels + data*reset", "state next levels data reset", "state next levels data reset", "a"),
        ("y ~ lambda + beta*gamma + parameters", "parameters", "parameters", "lambda beta gamma"),
        ("y ~ a*`odd-name!`", "odd-name!", "odd-name!", "a"),
        ("y ~ a*delay", "DELAY", "DELAY", "a"),
        ("y ~ a*t; data t", "T", "T", "a"),
        ("y ~ a*p; p = 2*b", "p", "", "a b"),
        ("y ~ R*x; R > 0", "r x", "x", "R"),
        ("y ~ R*r", "r", "r", "R"),
        ("y ~ a*x; parameters a", "a x", "x", "a"),
        ("y ~ a*x; x = x/1000", "x", "x", "a"),
        ("y ~ a*x; data x = 2", "X", "X", "a"),
        ("y ~ a*x; data x = 2", "", "", "a"),
        ("y ~ dealy*x; parameters dealy", "x delay", "x", "dealy"),
    ],
)
def test_names_are_definitions_columns_or_parameters(model, columns, data, parameters):
    table = dict.fromkeys([" Y ", *columns.split()], (1.0, 2.0))
    assert roles(model, table) == ({" Y ", *data.split()}, set(parameters.split()))


def test_a_fit_keeps_its_roles_on_a_new_table():
    fit = lk.fit("y ~ b*x", DATA)
    assert fit.predict({"x": [2.0], "b": [100.0]}).predicted.tolist() == pytest.approx([2 * fit.params["b"]])


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        ("y ~ normal(b*x, 1)", 2),
        ('y ~ normal(where(cond == "hard", b*x, b), 1)', 4),
        ('y ~ mixture(w*(cond == "hard"), normal(x, 1), normal(b, 1)); w in [0, 1]', 4),
        ("y ~ normal(where(blank(x), b, b*x), 1)", 5),
        ('y ~ normal(b + (cond == "hard" and x > 2), 1)', 4),
    ],
)
def test_a_blank_matters_only_where_it_is_evaluated(model, rows):
    data = DATA.assign(x=[1, None, None, None, 5, 6], y=[*Y[:5], None])
    fit = lk.fit(model, data)
    assert (fit.nobs, math.isfinite(fit.loglik)) == (rows, True)


@pytest.mark.parametrize(
    ("model", "message", "marked"),
    [
        ("y ~ normal(a + , s)", "Expected a number", ","),
        ("y ~ normal(a, s", "never closed", "("),
        ("y ~ 2x", r"To multiply, write \*", "x"),
        ("y ~ a(x + 1)", r"To multiply, write a\*", "a(x + 1)"),
        ("y ~ normal(m, s)\nm = ln(x)", "Did you mean log", "ln(x)"),
        ("y ~ nromal(a, s)", "Did you mean normal", "nromal(a, s)"),
        ("y ~ 1 + normal(a, s)", "is a family", "normal(a, s)"),
        ("y ~ normal(a)", "also needs sd", "normal(a)"),
        ('y ~ a if cond = "hard"', "To compare, write ==", "="),
        ("y ~ a*(x > 1 & x < 3)", 'Write "and"', "&"),
        ("y ~ a*x.^b", r"Write \^", "."),
        ("y ~ a; a = 1; a = 2", "defined twice", "a = 2"),
        ("y ~ a*[1, 2]", "This is a vector", "a*[1, 2]"),
        ("y ~ a*sum(x)", "does not run over rows", "sum(x)"),
        ('y ~ a*"hard"', "This is text", '"hard"'),
        ("y ~ a*cond", "cond", "cond"),
        ("y ~ a; b > 0", "b is not used", "b"),
        ("y ~ a; a > 1; a < 0", "no room", "a < 0"),
        ("y ~ a*X", 'the column "x" or a parameter.*`x`.*"parameters X"', "X"),
        ("y ~ a*cnod", 'the column "cond" or a parameter', "cnod"),
        ("z ~ normal(a, s)", "z must be a column", "z"),
        ("y ~ a*t; data t", "t must be a column", "t"),
        ("y ~ a[g]; parameters g", "g is one of the model's parameters", "g"),
        ("y ~ a*x[g]", "x is a column", "x[g]"),
        ('y ~ m[cond]; m["mild"] = 0', "not one of the levels: easy or hard", '"mild"'),
        ("y ~ a if a > 0", "a must be a column", "a"),
        ("y ~ a; a = ...", "leaves a for you to define", "a = ..."),
        ("y ~ blank(a)", "blank takes a column", "a"),
        ("y ~ a; data x = a", "Expected the number", "a"),
        ("y ~ a*1e999", "too large", "1e999"),
    ],
)
def test_a_mistake_is_named_and_underlined(model, message, marked):
    with pytest.raises(lk.LikelierError, match=message) as caught:
        lk.fit(model, DATA)
    *_, where, line, marks = str(caught.value).splitlines()
    assert line[marks.index("^") : len(marks)] == marked
    assert where == f"  line {model.count(chr(10)) + 1}, column {marks.index('^') - 3}:"


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("", "no observation"),
        ("y = a + b*x", "no observation"),
        ('y ~ a if cond == "hard"', '"easy" in row 2.*covered by no observation'),
        ("cond ~ categorical(p, q)", "must sum to 1"),
        ('y ~ a + b*(cond == "Hard")', 'never "Hard", but it is "hard"'),
        (print, "A model is text"),
    ],
)
def test_a_model_that_cannot_describe_the_table_is_refused(model, message):
    with pytest.raises(lk.LikelierError, match=message):
        lk.fit(model, DATA)


@pytest.mark.parametrize(
    "code",
    [
        "__import__('os').mkdir('ran')",
        "y ~ open('ran', 'w')",
        "y ~ exec(\"open('ran', 'w')\")",
        "import os; os.mkdir('ran')",
        "lambda x: a*x",
        "def f(x):\n    return a*x",
        "y ~ np.exp(a*x)",
        "y ~ np.pi*a",
        "y ~ [a for a in x]",
        "y ~ ().__class__",
    ],
)
def test_python_is_refused_and_never_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(lk.ModelError):
        lk.fit(code, DATA)
    assert not list(tmp_path.iterdir())
