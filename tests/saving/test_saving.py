import json
import math
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import likelier as lk
from likelier import catalogue
from likelier.api.saving import load
from likelier.language.includes import with_include
from likelier.language.parser import parse
from likelier.language.syntax import Prior
from likelier.language.unparse import resolved
from likelier.optimize.verdict import Trouble

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")

MURDOCK = lk.datasets.load("murdock1961")
POWER = "correct ~ binomial(n, w1 * t^-w2)"
RNG = np.random.default_rng(0)
CASES = {
    "ok": (POWER, MURDOCK, {}),
    "lse": ("retention.exponential", MURDOCK, {"method": "lse", "seed": 3}),
    "adapted": ("retention.power; t = delay; w2 = rate", MURDOCK.rename(columns={"t": "delay"}), {}),
    "boundary": (POWER, MURDOCK.assign(correct=[100, 90, 60, 40, 30, 20]), {}),
    "unidentified": ("correct ~ binomial(n, a * b * t^-w2)", MURDOCK, {}),
    "diverged": ("y ~ bernoulli(logistic(b * x))", {"x": [-2, -1, 1, 2], "y": [0, 0, 1, 1]}, {}),
    "unbounded": ("y ~ normal(m, s)", {"y": [1.0, 1.0, 1.0]}, {}),
    "no parameters": ("correct ~ binomial(n, 0.5)", MURDOCK[["n", "correct"]], {}),
    "several optima": ("y ~ cauchy(m, 0.1)", {"y": [-5, -5.1, 0, 4, 4.05, 4.1]}, {}),
    "open ends": (
        "(a, b) ~ interval(normal(m, s))",
        {"a": [-math.inf, 1, 2, None, 0], "b": [1, 2, math.inf, 3, 0]},
        {},
    ),
    "levels, weights and blanks": (
        "y ~ poisson(r[cond])",
        {"y": [1, 4, None, 2, 7], "cond": ["007", "é<b>", "007", "007", "é<b>"], "w": [1, 2, 1, 0, 3]},
        {"weights": "w"},
    ),
    "a big index": ("y ~ normal(m[id], s)", {"id": np.arange(1200) // 3, "y": RNG.normal(size=1200)}, {}),
    "an index by least squares": ("y ~ m[id]", {"id": np.arange(150) // 3, "y": RNG.normal(size=150)}, {}),
    "random effects": (
        "y ~ binomial(10, logistic(u[id])); u[id] ~ normal(m, s)",
        {"id": np.arange(24) // 2, "y": np.repeat([1, 9, 5, 3, 10, 0, 6, 7, 2, 8, 4, 5], 2)},
        {},
    ),
    "state": (
        "y ~ normal(q, s); state q = 0; next q = q + a * (y - q); a in [0, 1]",
        {"y": RNG.normal(size=60).cumsum() + RNG.normal(size=60)},
        {},
    ),
}
STATISTICS = ("loglik", "loglik_kernel", "sse", "r2", "aic", "aicc", "bic", "nobs", "k")


def strict(path):
    return json.loads(Path(path).read_text(), parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def again(result, path, **options):
    result.save(path, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return load(path)


@pytest.mark.parametrize("case", CASES)
def test_a_loaded_fit_is_the_fit_that_was_saved(case, tmp_path):
    model, data, options = CASES[case]
    fit = lk.fit(model, data, **options)
    loaded = again(fit, tmp_path / "a.json")
    np.testing.assert_equal([dict(loaded.params), dict(loaded.se)], [dict(fit.params), dict(fit.se)])
    np.testing.assert_equal([getattr(loaded, n) for n in STATISTICS], [getattr(fit, n) for n in STATISTICS])
    assert (loaded.model, loaded.status, loaded.notes, loaded.flagged) == (model, fit.status, fit.notes, fit.flagged)
    assert loaded.summary() == fit.summary() == pickle.loads(pickle.dumps(loaded)).summary()
    pd.testing.assert_frame_equal(loaded.optima, fit.optima)
    pd.testing.assert_frame_equal(loaded.predict(), fit.predict())
    loaded.save(tmp_path / "b.json")
    assert strict(tmp_path / "b.json") == strict(tmp_path / "a.json")


@pytest.mark.parametrize("case", ["ok", "lse", "boundary"])
def test_a_loaded_fit_can_do_what_a_fresh_one_can(case, tmp_path):
    model, data, options = CASES[case]
    fit = lk.fit(model, data, **options)
    loaded = again(fit, tmp_path / "a.json")
    pd.testing.assert_frame_equal(loaded.simulate(), fit.simulate())
    pd.testing.assert_frame_equal(loaded.confint(), fit.confint(), rtol=1e-6)
    pd.testing.assert_frame_equal(loaded.bootstrap(20).samples, fit.bootstrap(20).samples, rtol=1e-5)
    assert loaded.robust_se() == pytest.approx(fit.robust_se(), nan_ok=True)


def test_a_loaded_fit_remembers_how_it_was_sought(tmp_path):
    loaded = again(lk.fit(POWER, MURDOCK, start={"w1": 0.9, "w2": 0.5}, search=False), tmp_path / "a.json")
    loaded.report(tmp_path / "a.html", intervals="wald")
    assert "from one given starting point" in (tmp_path / "a.html").read_text(encoding="utf-8")


def study():
    parts = [MURDOCK.assign(id=name, correct=MURDOCK.correct - less) for less, name in enumerate(["007", "7", "x"])]
    return pd.concat([*parts, MURDOCK.assign(id="bad", correct=101), MURDOCK.assign(id=None)])


def test_fits_keep_every_group_with_those_that_failed(tmp_path):
    fits = lk.fit(POWER, study(), by="id")
    loaded = again(fits, tmp_path / "a.json")
    pd.testing.assert_frame_equal(loaded.table, fits.table, check_exact=True)
    assert loaded["007"].summary() == fits["007"].summary()
    assert "more than the number of trials" in loaded["bad"].notes[0]


def test_one_group_saves_only_its_own_rows_and_levels(tmp_path):
    data = {"id": [1, 1, 1, 2, 2, 2], "cond": list("abcaab"), "y": [1, 2, 3, 4, 5, 6]}
    fit = lk.fit("y ~ poisson(r[cond])", data, by="id")[2]
    loaded = again(fit, tmp_path / "a.json")
    assert strict(tmp_path / "a.json")["tables"][0]["rows"] == 3
    assert dict(loaded.params) == pytest.approx({"r[a]": 4.5, "r[b]": 6}) and loaded.status == "ok"
    assert pickle.loads(pickle.dumps(loaded)).loglik == fit.loglik


def test_a_comparison_loads_as_one_and_stores_its_data_once(tmp_path):
    comparison = lk.compare({name: lk.fit(name, MURDOCK) for name in ("retention.power", "retention.exponential")})
    pd.testing.assert_frame_equal(again(comparison, tmp_path / "a.json").table, comparison.table)
    assert len(strict(tmp_path / "a.json")["tables"]) == 1


def test_columns_of_every_type_come_back_as_they_were(tmp_path):
    data = MURDOCK.assign(
        flag=[True, False] * 3,
        single=np.float32(0.1),
        long=2**60 + np.arange(6),
        nullable=pd.array([1, None] * 3, "Int64"),
        rank=pd.Categorical(["low", "high"] * 3, ["low", "high"], ordered=True),
        when=pd.date_range("2020-01-01", periods=6),
        odd=[math.inf, -math.inf, math.nan, 5e-324, -0.0, 1 / 3],
        words=["a", None, "\x1b", "Infinity", "", "𝛼"],
    )
    loaded = again(lk.fit(POWER, data), tmp_path / "a.json", keep="all").predict()
    pd.testing.assert_frame_equal(loaded[data.columns], data, check_exact=True)


def test_a_fit_outlives_a_change_to_the_catalogue(tmp_path):
    fit = lk.fit("retention.power", MURDOCK)
    fit.save(path := tmp_path / "a.json")
    for changed in ("retention.exponential", "retention.gone"):
        document = strict(path)
        document["fits"][0]["model"] = changed
        (tmp_path / "b.json").write_text(json.dumps(document))
        loaded = load(tmp_path / "b.json")
        assert "t^-w2" in loaded.model
        pd.testing.assert_frame_equal(loaded.predict(), fit.predict())


def shape(node):
    """A syntax tree without its places."""
    if not isinstance(node, tuple | list):
        return node
    return [type(node).__name__, *(shape(part) for part in node if type(part).__name__ != "Place")]


ODD = (
    "retention.power; t = -(-`a b`)^(2^-x)^3 / (c*d) - (e - -1e-30) + (not f and (g or h)) + ((i<j) < k) + (l == 'q\"')"
)


@pytest.mark.parametrize("model", [*catalogue.names(), ODD])
def test_the_resolved_text_has_the_same_syntax_tree(model):
    statements = with_include(parse(model))
    priors = [one for one in statements if isinstance(one, Prior)]
    assert shape(parse(resolved(model, priors))) == shape(statements)
    assert shape(parse(resolved(model))) == shape([one for one in statements if one not in priors])


def test_version_1_files_open_whole():
    """The files were written by release 0.1.0, and must never be written anew. The values are the paper's."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        comparison = load(Path(__file__).with_name("version1_comparison.json"))
        fits = load(Path(__file__).with_name("version1_groups.json"))
    assert comparison.fits["power"].loglik_kernel == pytest.approx(-313.37, abs=0.005)
    assert dict(comparison.fits["exponential"].params) == pytest.approx({"w1": 1.070, "w2": 0.131}, abs=5e-4)
    assert np.isfinite(comparison.fits["power"].confint()[["lower", "upper"]]).all(axis=None)
    assert fits.status.to_dict() == {"007": "ok", "bad": "failed", "ceiling": "boundary"}
    assert dict(fits["007"].params) == pytest.approx({"w1": 0.953, "w2": 0.498}, abs=5e-4)
    words = "kink lower_bound upper_bound edge flat rising falling vanishing spike"
    assert set(words.upper().split()) <= set(Trouble.__members__)


def test_a_damaged_file_gets_our_own_error(tmp_path):
    lk.fit(*CASES["levels, weights and blanks"][:2]).save(path := tmp_path / "a.json")
    text, refused = path.read_text(), 0

    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            yield node, key
            yield from places(node[key])

    for position in range(len(list(places(json.loads(text))))):
        for junk in (None, "x", -7, [], {}):
            node, key = list(places(document := json.loads(text)))[position]
            node[key] = junk
            path.write_text(json.dumps(document))
            try:
                load(path).summary()
            except lk.LikelierError:
                refused += 1
    assert refused > 150


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"t,n\n1,2", "not JSON"),
        (b"\x80\x04", "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b"[1]", "not a saved fit"),
        (b'{"format": "likelier", "version": 3, "written_by": "9.0"}', "Upgrade"),
    ],
    ids=range(5),
)
def test_other_files_are_refused_with_the_cause(content, message, tmp_path):
    (path := tmp_path / "a.json").write_bytes(content)
    with pytest.raises(lk.DataError, match=message):
        load(path)


def test_edited_data_are_noticed(tmp_path):
    lk.fit(POWER, MURDOCK).save(path := tmp_path / "a.json")
    path.write_text(path.read_text().replace("[94,77", "[90,77"))
    with pytest.warns(lk.FitWarning, match="no longer give"):
        load(path)
