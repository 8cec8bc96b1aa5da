"""Trees as the field saves them."""

import contextlib
import random

import numpy as np
import pandas as pd
import pytest
from language.test_limits import mutants
from scipy import stats

import likelier as lk
from likelier.api.models import read_model
from likelier.language.binding import bind
from likelier.tables import as_table

BRANCHES = "old hit Do\nold hit (1-Do)*g\nnew fa (1 - Dn) * g\nold\tmiss (1-Do)*(1-g)\nnew cr Dn\nnew cr (1-Dn)*(1-g)"
NUMBERED = "6\n2 10 Dn\n2 10 (1-Dn)*(1-g)\n2 9 (1-Dn)*g\n1 1 Do\n1 1 (1-Do)*g\n1 2 (1-Do)*(1-g)"
MPTINR = "# old\nDo + (1-Do)*g  # hit\n# miss\n(1-Do)*(1-g)\n \n\n(1-Dn)*g\nDn + (1-Dn)*(1-g)\n\n"
RESTARTED = "6\nold 1 Do\nold 1 (1-Do)*g\nold 2 (1-Do)*(1-g)\nnew 1 (1-Dn)*g\nnew 2 Dn\nnew 2 (1-Dn)*(1-g)"
COUNTS = {"hit": 80, "miss": 20, "fa": 10, "cr": 90}
LONG = pd.DataFrame({"Tree": ["old", "old", "new", "new"], "category": list(COUNTS), "count": COUNTS.values(), "g": 1})
WIDE = pd.DataFrame([{"id": 1, "g": 1, **COUNTS}])
NAMELESS = pd.DataFrame([COUNTS.values()], columns=["V1", "V2", "V3", "V4"])
# With equal thresholds, D = H - F and g = F / (1 - D).
EQUAL = pytest.approx({"Do": 0.7, "g": 1 / 3})
pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")


@pytest.fixture
def save(tmp_path):
    def write(text, name="model.eqn", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding, "replace"))
        return tmp_path / name

    return write


def estimates(path, data, restrictions="Dn = Do", **options):
    model = read_model(path, restrictions=restrictions, data=data, **options)
    return dict(lk.fit(model, data, weights="count" if "count" in data else None).params)


@pytest.mark.parametrize("data", [LONG, WIDE], ids=["long", "wide"])
@pytest.mark.parametrize("first", ["6\n", "\n6\n", "# a comment\n", "Two high thresholds (2HT), by Müller\n", "\n", ""])
def test_an_eqn_file_fits_whatever_its_first_line(save, first, data):
    assert estimates(save(first + BRANCHES), data) == EQUAL


@pytest.mark.parametrize(
    ("encoding", "newline", "end", "name"),
    [
        ("utf-8-sig", "\r\n", "\r\n\r\n", "M.EQN"),
        ("utf-16", "\r\n", "", "m.eqn"),
        ("cp1252", "\r", "\r\x1a", "m.eqn"),
        ("utf-8", "\n", "", "m.txt"),
    ],
)
def test_encodings_line_ends_and_extensions_do_not_matter(save, encoding, newline, end, name):
    text = f"Modell für die Wiedererkennung\n{BRANCHES}".replace("\n", newline) + end
    assert estimates(save(text, name, encoding), LONG) == EQUAL


@pytest.mark.parametrize(
    ("text", "name", "data", "categories"),
    [
        (MPTINR, "m.model", LONG, None),
        (MPTINR, "m.model", pd.concat([LONG, LONG]), None),
        (MPTINR, "m.model", LONG.assign(Tree=[1, 1, 2, 2], category=[1, 2, 3, 4])[::-1], None),
        (MPTINR, "m.model", LONG.assign(Tree=[1, 1, 2, 2], category=[1, 2, 1, 2])[::-1], None),
        (MPTINR, "m.model", WIDE[list(COUNTS)], None),
        (MPTINR, "m.model", WIDE.set_axis(["id", "g", "V1", "V2", "V3", "V4"], axis=1).iloc[:, ::-1], None),
        (MPTINR, "m.model", WIDE, list(COUNTS)),
        (NUMBERED, "m.eqn", LONG.assign(Tree=[1, 1, 2, 2], category=[1, 2, 9, 10]), None),
        (NUMBERED, "m.eqn", WIDE[list(COUNTS)], None),
        (NUMBERED, "m.eqn", WIDE.set_axis(["id", "g", "1", "2", "9", "10"], axis=1), None),
        (NUMBERED.replace(" 9 ", " 1 ").replace(" 10 ", " 2 "), "m.eqn", WIDE, list(COUNTS)),
    ],
)
def test_numbered_categories_find_their_counts(save, text, name, data, categories):
    assert estimates(save(text, name), data, categories=categories) == EQUAL


@pytest.mark.parametrize(
    ("text", "name", "data", "categories"),
    [
        (RESTARTED, "m.eqn", WIDE, list(COUNTS)),
        (RESTARTED, "m.eqn", LONG, list(COUNTS)),
        (RESTARTED, "m.eqn", NAMELESS.set_axis(["Old_1", "Old_2", "New_1", "New_2"], axis=1).iloc[:, ::-1], None),
        (RESTARTED.replace("new 1", "new 3").replace("new 2", "new 4"), "m.eqn", NAMELESS, None),
        (RESTARTED.replace("new", "unstudied"), "m.eqn", NAMELESS.iloc[:, ::-1], None),
        (MPTINR, "m.model", LONG.assign(category=[1, 2, 3, 4])[::-1], None),
        (MPTINR, "m.model", LONG.sort_values(["Tree", "category"]), list(COUNTS)),
        (MPTINR, "m.model", LONG.assign(category=list("ynyn"))[::-1], ["old_y", "old_n", "new_y", "new_n"]),
        (MPTINR, "m.model", NAMELESS.set_axis(["E1", "E2", "F1", "F2"], axis=1), None),
    ],
)
def test_named_trees_keep_the_files_order(save, text, name, data, categories):
    assert estimates(save(text, name), data, categories=categories) == EQUAL


@pytest.mark.parametrize(
    ("text", "name", "data", "message"),
    [
        (RESTARTED, "m.eqn", NAMELESS, "MPTinR takes the trees as new and old"),
        (RESTARTED, "m.eqn", WIDE[list(COUNTS)], "Programs differ"),
        (RESTARTED.replace("old", "t9").replace("new", "t10"), "m.eqn", NAMELESS, "as t10 and t9"),
        (RESTARTED.replace("old", "a").replace("new", "B"), "m.eqn", NAMELESS, "as B and a"),
        (MPTINR, "m.model", WIDE[sorted(COUNTS)], "alphabetical"),
        (MPTINR, "m.model", NAMELESS.set_axis(list("CFHM"), axis=1), "alphabetical"),
        (MPTINR, "m.model", NAMELESS.set_axis(["c10", "c11", "c8", "c9"], axis=1), "alphabetical"),
        (MPTINR, "m.model", LONG.sort_values(["Tree", "category"]), "alphabetical"),
        (MPTINR, "m.model", LONG.assign(category=[2, 1, 2, 1]), "not in the order of their numbers"),
        (MPTINR, "m.model", NAMELESS.assign(V5=7), "4 numbered categories, and the data have 5"),
    ],
)
def test_an_order_that_may_be_wrong_is_refused(save, text, name, data, message):
    with pytest.raises(lk.DataError, match=f"(?s){message}.*categories="):
        read_model(save(text, name), data=data)


def test_whatever_the_labels_and_order_of_lines_each_count_finds_its_category_or_none_does(save):
    rng, read = random.Random(1), 0
    for _ in range(25):
        trees, through = rng.sample(["old", "new", "Lure", "t2", "t10", "x"], 3), rng.random() < 0.5
        counts = {f"c{i}": rng.randint(5, 95) for i in range(1, 7)}
        lines = []
        for i, tree in enumerate(trees):
            first = 1 + 2 * i * through
            own = [f"{tree} {first} p{i}*0.5", f"{tree} {first} p{i}*(1-0.5)", f"{tree} {first + 1} (1-p{i})"]
            lines += rng.sample(own, 3)
        path, data, n = save("\n".join(["9", *lines])), pd.DataFrame([counts]), list(counts.values())
        shares = pytest.approx({f"p{i}": n[2 * i] / (n[2 * i] + n[2 * i + 1]) for i in range(3)})
        assert estimates(path, data[rng.sample(list(counts), 6)], (), categories=list(counts)) == shares
        with contextlib.suppress(lk.DataError):
            assert estimates(path, data, ()) == shares
            read += 1
    assert 0 < read < 25


@pytest.mark.parametrize(
    ("first", "last"),
    [
        ("2 high thresholds", ""),
        ("1 1 model", ""),
        ("6 branches", "\nSee Snodgrass 1988\nSee Corwin (1988)"),
        ("6", "\n\n1 old items\n2 = new items\nEnd of file"),
        ("3", ""),
        ("4", "\nChanged in 2011"),
        ("60", ""),
    ],
)
def test_titles_counts_and_notes_are_told_from_branches(save, first, last):
    assert estimates(save(first + NUMBERED[1:] + last), NAMELESS) == EQUAL


def test_a_file_may_begin_with_a_numbered_branch_and_be_quoted_as_by_r(save):
    assert estimates(save(NUMBERED[2:]), NAMELESS) == EQUAL
    rows = [line.split(None, 2) for line in BRANCHES.splitlines()]
    quoted = "\n".join(f'"{tree} items" "{name}" "{chance}"' for tree, name, chance in rows)
    assert estimates(save(f"6\n{quoted}"), LONG.assign(Tree=LONG.Tree + " items")) == EQUAL


@pytest.mark.parametrize("gaps", ["..#.", ".###", "####", "##_#"])
def test_a_comment_ends_a_tree_only_where_it_is_complete(save, gaps):
    lines = ["Do + (1-Do)*g", "(1-Do)*(1-g);", "(1-Dn)*g", "Dn + (1-Dn)*(1-g)"]
    text = "".join({".": "", "#": " # next\n", "_": "\n"}[gap] + f"{x}\n" for gap, x in zip(gaps, lines, strict=True))
    assert estimates(save(text, "m.model"), NAMELESS) == EQUAL


@pytest.mark.parametrize("name", ["g.1.2", "g.", ".g", "g..1", "or", "pi", "beta", "exp", "data", "γ"])
def test_any_name_of_rs_can_be_a_parameter(save, name):
    path = save(MPTINR.replace("g", name), "m.model")
    assert estimates(path, NAMELESS, ["Dn = Do", f"{name} < 0.9"]) == pytest.approx({"Do": 0.7, name: 1 / 3}, 1e-6)
    assert estimates(path, NAMELESS, f"Dn = {name} = 0.5") == pytest.approx({"Do": 0.6})


@pytest.mark.parametrize(
    ("miss", "hit"),
    [
        ("pnorm((c-mu)/2)", "1-pnorm((c-mu)/2)"),
        ("pnorm(c, mu, 2)", "pnorm(c, mu, 2, FALSE)"),
        ("pnorm(sd = sqrt(4), c, mean = mu)", "pnorm(c, mu, exp(log(2)), lower.tail = F)"),
    ],
)
def test_signal_detection_is_read_with_rs_functions_and_is_not_bounded(save, miss, hit):
    criterion = -stats.norm.ppf(0.1)
    path = save(f"{hit}\n{miss}\n# new\n1-pnorm(c)\npnorm(c)", "m.model")
    assert estimates(path, NAMELESS, ()) == pytest.approx({"c": criterion, "mu": criterion + 2 * stats.norm.ppf(0.8)})


def test_beside_rs_functions_a_probability_keeps_its_bounds_and_a_scale_its_sign(save):
    path = save("r + (1-r)*plogis(1, 0, s)\n(1-r)*(1-plogis(1, 0, s))", "m.model")
    counts = pd.DataFrame({"V1": [20], "V2": [80]})
    assert estimates(path, counts, "s = 1") == {"r": 0}
    assert estimates(path, counts, "r = 0")["s"] > 1e3
    assert estimates(path, counts.assign(V1=80, V2=20), "r = 0") == pytest.approx({"s": 1 / np.log(4)})


def test_a_model_file_is_not_written_over(save):
    path = save(BRANCHES)
    with pytest.raises(lk.LikelierError):
        lk.fit(read_model(path, restrictions="Dn = Do"), LONG, weights="count").save(path)
    assert path.read_text(encoding="utf-8") == BRANCHES


def test_labels_shared_by_trees_take_the_trees_name_in_a_wide_table(save):
    text = BRANCHES.replace("hit", "yes").replace("fa", "yes").replace("miss", "no").replace("cr", "no")
    assert estimates(save(text), WIDE.set_axis(["id", "g", "old_yes", "old_no", "new_yes", "new_no"], axis=1)) == EQUAL


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("# one threshold\r\nDn = 0\r\n", {"Do": 7 / 9, "g": 0.1}),
        ("Dn = g = .5", {"Do": 0.6}),
        ("Dn = g\nDn = 0.5", {"Do": 0.6}),
        ("0.5 = g", {"Do": 0.6, "Dn": 0.8}),
        ("Dn = Do\nDo = Dn", {"Do": 0.7, "g": 1 / 3}),
        ("Dn < Do\ng = 0.5", {"Do": 0.7, "Dn": 0.7}),
    ],
)
def test_restriction_files_fix_equate_and_order(save, lines, expected):
    assert estimates(save(BRANCHES), LONG, [save(lines, "r.restr")]) == pytest.approx(expected, 1e-6)


@pytest.mark.parametrize("text", ["# mine\ncorrect ~ binomial(n, w1 * t^-w2)\n", "retention.power\nt = t\n"])
def test_a_file_in_the_language_is_its_text(save, text):
    assert read_model(str(save(text, "m.txt", "utf-8-sig"))) == text


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "holds no model"),
        ("2\nold hit", {}, "line 2: Expected a tree, a category and a probability"),
        ("2\nold hit (1-a\nold miss a", {}, "line 2: This \\( is never closed"),
        ("2\nold hit a; y ~ b\nold miss 1-a", {}, "line 2: Expected the end"),
        ("2\nold hit dnorm(a)\nold miss 1-a", {}, "not a product or sum"),
        ("2\nold hit pnorm(a, log.p=TRUE)\nold miss 1-a", {}, "Here pnorm takes q, mean, sd and lower.tail"),
        ("2\nold hit a\nold miss 1-a\nnew fa b\nnew cr (1-b", {}, "line 5: This \\( is never closed"),
        ('2\nol"d hit a\nold miss 1-a', {}, "cannot be a label"),
        ("2\nold hit a\nnew miss 1-a", {}, "The tree old has one category"),
        ("2\nold a a\nold b 1-a", {"layout": "wide"}, "both a parameter and a column"),
        (BRANCHES, {"restrictions": "Dx = Do"}, "no parameter Dx"),
        (BRANCHES, {"restrictions": "Dn < Do = g"}, "Expected a restriction"),
        (BRANCHES, {"restrictions": ["g = 0.5", "g = 0.6"]}, "cannot be both"),
        (BRANCHES, {"restrictions": "absent.restr"}, "Cannot read absent.restr"),
        (BRANCHES, {"layout": "tall"}, "layout is 'tall'"),
        (BRANCHES, {"categories": list(COUNTS)}, "numbered"),
        (NUMBERED, {"data": WIDE}, "4 numbered categories, and the data have 6 columns"),
        (NUMBERED, {"categories": ["a"]}, "a list of 4 names"),
        ("x" * 300_000, {}, "too long"),
        ("\x00\x01\x02\x03" * 50, {}, "not plain text"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_faulty_file_is_refused_with_its_line(save, text, options, message):
    with pytest.raises(lk.LikelierError, match=message):
        read_model(save(text), **options)


@pytest.mark.parametrize(
    ("rows", "message"), [([0, 1, 2], "those of the data have 2 and 1"), ([1, 0, 0, 2, 3], "no labels")]
)
def test_a_file_without_labels_is_never_matched_by_guess(save, rows, message):
    with pytest.raises(lk.DataError, match=message):
        read_model(save(MPTINR, "m.model"), data=LONG.iloc[rows])


def test_a_tree_that_lacks_a_branch_is_refused(save):
    with pytest.raises(lk.ModelError, match="must sum to 1"):
        estimates(save(BRANCHES.replace("new cr Dn\n", "")), LONG)


def test_mangled_files_raise_only_our_own_errors(save, count=600):
    rng, read, tables = random.Random(0), 0, [as_table(LONG), as_table(WIDE)]
    # The mutations split words at spaces, so a mark stands in for the ends of lines.
    seeds = [text.replace("\n", " $ ") for text in (BRANCHES, NUMBERED, MPTINR)]
    for text, rule in zip(mutants(seeds, count, 0), mutants(["Dn = Do = 0.5", "g < Do < Dn"], count, 1), strict=True):
        path = save(
            text.replace("$", "\n"), rng.choice(["m.eqn", "m.model"]), rng.choice(["utf-8", "utf-16", "cp1252"])
        )
        table = rng.choice(tables)
        with contextlib.suppress(lk.LikelierError):
            model = read_model(path, restrictions=[rule] * (rng.random() < 0.3), data=table)
            read += 1
            bind(model, table)
    assert read > count / 20


@pytest.mark.parametrize(
    "data",
    [
        {"tree": ["old", "new", "new", "old"], "category": ["hit", "cr", "fa", "miss"], "count": [90, 80, 20, 10]},
        {"tree": [1, 1, 0, 0], "category": [1, 0, 1, 0], "count": [80, 20, 10, 90]},
    ],
)
def test_counts_whose_order_says_nothing_are_not_matched_by_it(data, tmp_path):
    (path := tmp_path / "t.model").write_text("D+(1-D)*g\n(1-D)*(1-g)\n\n(1-D)*g\nD+(1-D)*(1-g)\n")
    with pytest.raises(lk.DataError, match="categories="):
        lk.read_model(path, data=data)
