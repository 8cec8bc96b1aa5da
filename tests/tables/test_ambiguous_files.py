"""Codes for blanks, labels that look like numbers, and rows that are no data: read rightly, or refused."""

import csv
import json
import random
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import likelier as lk
from likelier.tables import as_table
from likelier.tables.inputs import is_input

NAN = np.nan
WRITERS = {
    "commas.csv": lambda frame, path: frame.to_csv(path, index=False),
    "semicolons.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=",", float_format="%.2f"),
    "exponents.txt": lambda frame, path: frame.to_csv(path, index=False, sep="\t", float_format="%.6e"),
    "book.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "spss.sav": lambda frame, path: pyreadstat.write_sav(frame, str(path)),
    "table.parquet": lambda frame, path: frame.to_parquet(path),
}


@pytest.fixture
def save(tmp_path):
    def write(text, name="data.csv"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path

    return write


@pytest.mark.parametrize("codes", [["-99", "skip"], [-99, "skip"], ["-99,0", "skip"], np.array(["-99.0", "skip"])])
@pytest.mark.parametrize("name", WRITERS)
def test_codes_match_by_value_in_every_format_and_add_to_the_usual_blanks(tmp_path, name, codes):
    columns = {"n": [1, -99, 3, 99], "x": [-99, 0.25, NAN, -9.9], "w": ["NA", "-99.0", "skip", "go"]}
    WRITERS[name](pd.DataFrame(columns), path := tmp_path / name)
    table = as_table(lk.read(path, blanks=codes))
    assert_array_equal(table.column("n").numbers(), [1, NAN, 3, 99])
    assert_array_equal(table.column("x").numbers(), [NAN, 0.25, NAN, -9.9])
    assert_array_equal(table.column("w").levels().codes, [NAN, NAN, NAN, 0])
    assert is_input(path)


def test_codes_respect_the_types_of_parquet(tmp_path):
    columns = {"x": np.float32([-99.9, 1]), "hit": [False, True], "c": pd.Categorical(["0", "a"]), "l": [[0], [1]]}
    pd.DataFrame(columns).to_parquet(path := tmp_path / "a.parquet")
    assert lk.read(path, blanks=[-99.9, 0]).isna().sum().to_dict() == {"x": 1, "hit": 0, "c": 1, "l": 0}


def test_a_code_is_matched_after_thousands_are_read(save):
    frame = lk.read(save("a;b\n9.999;FALSE\n1.000;TRUE\n2,5;TRUE\n"), blanks=[9999, 1, 0])
    assert_array_equal(frame, [[NAN, 0], [1000, 1], [2.5, 1]])


@pytest.mark.parametrize("name", ["commas.csv", "book.xlsx", "spss.sav", "table.parquet"])
def test_na_can_be_kept_as_a_label_through_a_fit_and_saving(tmp_path, name):
    frame = pd.DataFrame({"scale": ["NA", "PA", "NA", "", "PA"], "y": [2, 5, 4, 9, 7]})
    WRITERS[name](frame, path := tmp_path / name)
    lk.fit("y ~ poisson(m[scale])", lk.read(path, labels=["Scale"])).save(saved := tmp_path / "fit.json")
    assert dict(lk.load(saved).params) == pytest.approx({"m[NA]": 3, "m[PA]": 6})
    assert_allclose(lk.load(saved).predict().iloc[:3, 2], [3, 6, 3])


def test_na_among_labels_of_its_kind_is_pointed_out(save):
    (note,) = lk.read(save("country,sex\nNA,f\nZA,NA\n")).attrs["reading_notes"]
    assert note.startswith("Column country has NA")
    with pytest.raises(lk.DataError, match="labels names land, but the columns are country"):
        lk.read(save("country,y\nNA,1\n"), labels=["land"])


PAIRS = [("1.1", "1.10"), ("7", "007"), ("1.5", "01.5"), ("9007199254740992", "9007199254740993")]


@pytest.mark.parametrize("route", ["mapping", "frame", "path", "read", "two files"])
@pytest.mark.parametrize("pair", PAIRS)
def test_labels_that_are_one_number_stay_apart(save, route, pair):
    columns = {"item": [pair[0]] * 2 + [pair[1]] * 2, "y": [1, 3, 6, 8]}
    lines = [f"{item},{y}\n" for item, y in zip(*columns.values(), strict=True)]
    path = save("item,y\n" + "".join(lines))
    files = [save("item,y\n" + "".join(lines[at : at + 2]), f"{at}.csv") for at in (0, 2)]
    routes = {"mapping": columns, "frame": pd.DataFrame(columns), "path": path, "read": lk.read(path)}
    data = routes.get(route, files)
    expected = {f"m[{pair[0]}]": 2, f"m[{pair[1]}]": 7}
    assert dict(lk.fit("y ~ poisson(m[item])", data).params) == pytest.approx(expected)
    assert_allclose(lk.fit("y ~ poisson(m)", data, by="item").table["m"], [2, 7])
    compared = lk.fit(f'y ~ poisson(where(item == "{pair[1]}", b, a))', data)
    assert dict(compared.params) == pytest.approx({"a": 2, "b": 7})
    # As a number it is constant, so the slope is the mean over that number.
    assert lk.fit(f"y ~ poisson(b*item/{float(pair[0])})", data).params["b"] == pytest.approx(4.5)


def test_long_whole_numbers_stay_apart_as_an_index():
    fit = lk.fit("y ~ poisson(m[id])", {"id": np.array([2**60, 2**60 + 1]), "y": [2, 7]})
    assert_allclose(list(dict(fit.params).values()), [2, 7])


@pytest.mark.parametrize(
    ("first", "second"),
    [("1 2", "1.0 2.00"), ("0.5 0.25", "0.50 0.25"), ("0.5 1", ".5 +1"), ("0.00001 100000", "1e-05 1e+05")],
)
def test_files_that_write_numbers_differently_share_their_levels(save, first, second):
    paths = [
        save("x,y\n" + "".join(f"{x},1\n" for x in own.split()), f"{i}.csv") for i, own in enumerate([first, second])
    ]
    assert lk.read(paths)["x"].tolist() == [float(x) for x in first.split()] * 2
    assert len(lk.fit("y ~ poisson(m[x])", paths).params) == 2


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("v;x\n2.1;1,987\n2.1;1,234", {}, [1.987, 1.234]),
        ("v;x\n0.25;1.234\n0.5;1.502", {}, [1.234, 1.502]),
        ("v;x\n1;870\n2;1.234", {"decimal": ","}, [870, 1234]),
        ("v;x\n1;870\n2;1.234", {"decimal": "."}, [870, 1.234]),
        ("v;x\n1;1.234.567\n2;1.234", {}, [1234567, 1234]),
        ("v,x\n1,1.234\n2,1.502", {}, [1.234, 1.502]),
        ('v,x\n1,"1,3"\n2,3', {}, ["1,3", "3"]),
        ("v\tx\n1\t1,3\n2\t2,10", {}, ["1,3", "2,10"]),
        ("v;x\n0.25;1,3\n2;3", {}, ["1,3", "3"]),
        ("v;x\n1;1,3\n2;2,10", {}, ["1,3", "2,10"]),
        ("v;x\n1;1,3\n2;1,2,3", {}, ["1,3", "1,2,3"]),
        ("v;x\n0,25;1,3\n2;3", {"labels": ["x"]}, ["1,3", "3"]),
        ('v,x\n1,"1,3"\n2,3', {"decimal": ","}, [1.3, 3]),
        ('v,x\n"0,25","1,3"\n2,3', {}, [1.3, 3]),
        ("v;x\n1;1,3\n2;3", {}, [1.3, 3]),
    ],
)
def test_commas_and_points_are_read_as_meant(save, text, options, expected):
    assert lk.read(save(text), **options)["x"].tolist() == expected


@pytest.mark.parametrize(
    "text",
    [
        "v;x\n1;1.234\n2;1.502",
        "v;x\n2.1;870\n2.1;1.234",
        "v\tx\n1\t870\n2\t1.234",
        "v\tx\n2.1\t1,870\n2.1\t1,234",
        "v,x\n1,870\n2,1.234",
        pytest.param("v;x\n" + "1;870\n" * 2000 + "2;1.234", id="far down"),
    ],
)
def test_what_may_be_a_thousand_or_a_decimal_is_refused(save, text):
    with pytest.raises(lk.DataError, match=r"(?s)x = 1.* in line \d+ may be a decimal or 1\d\d\d.*decimal="):
        lk.read(save(text))


@pytest.mark.parametrize(
    ("ids", "closing", "skip"),
    [
        ("1 2 3", "Mean,0.47\nSD,0.21", [5, 6]),
        ("a b c", "M,0.47\nSD,0.21\nN,3", [5, 6, 7]),
        ("a b c", "\nMean RT:,0.467\nSource: second run,", [6, 7]),
        ("a b c", "Std. Dev.,0.208", [5]),
        ("1 2 3", "Median,0.4", [5]),
        ("1 2 3", ",0.466667\n,0.208167", [5, 6]),
    ],
)
def test_closing_summaries_are_refused_with_the_lines_to_skip(save, ids, closing, skip):
    path = save("id,rt\n" + "".join(f"{i},{x}\n" for i, x in zip(ids.split(), (0.3, 0.4, 0.7), strict=True)) + closing)
    with pytest.raises(lk.DataError, match="summary") as caught:
        lk.read(path)
    assert f"skip={skip}" in str(caught.value)
    assert lk.read(path, skip=skip)["rt"].tolist() == [0.3, 0.4, 0.7]
    assert len(lk.read(path, labels=["id"])) == 3 + len(skip)


@pytest.mark.parametrize(
    "text",
    [
        "sex,y\nF,1\nF,3\nM,2\nM,4",
        "key,x\nz,1\nz,3\nz,2\n,2",
        "cond,y\nmin,1\nmid,5\nmax,9",
        "y,id,again\n1,7,\n0,7,\n,7,n",
    ],
)
def test_trials_that_resemble_summaries_are_data(save, text):
    assert len(lk.read(save(text))) == text.count("\n")


@pytest.mark.parametrize("options", [{}, {"header": 1}])
@pytest.mark.parametrize("seed", range(6))
def test_qualtrics_headers_are_left_out_whatever_their_line_breaks(tmp_path, seed, options):
    draw = random.Random(seed)
    names = ["ResponseId", *(f"Q{i}" for i in range(draw.choice([1, 4, 300])))]
    questions = ["Response ID", *("How; often,\n" * draw.randrange(1, 20) + "\n" * (seed % 2) + "?" for _ in names[1:])]
    answers = [[f"R_{row}", *(draw.randrange(7) for _ in names[1:])] for row in range(draw.choice([1, 30]))]
    with (path := tmp_path / "survey.csv").open("w", newline="", encoding="utf-16" if seed % 2 else "utf-8") as file:
        identifiers = [f'{{"ImportId":"{name}"}}' for name in names]
        csv.writer(file, delimiter=",\t"[seed % 2]).writerows([names, questions, identifiers, *answers])
    frame = lk.read(path, **options)
    assert (list(frame), frame.to_numpy().tolist()) == (names, answers)
    assert frame.attrs["reading_notes"] == ["survey.csv: Left out 2 rows that Qualtrics puts below the header."]


def test_a_line_break_does_not_make_a_second_header_the_first(save):
    with pytest.raises(lk.DataError, match=r"skip=\[3\]"):
        lk.read(save('"time\nof day",rt\nhours,ms\n1,2\n3,4\n'))


@pytest.mark.parametrize("end", ["END OF FILE", "END OF FILE,,\r\n", '"END OF FILE"\n'])
def test_gorillas_last_line_is_left_out_and_counted(save, end):
    frame = lk.read(save("Event Index,Task,RT\n1,a,512.5\n2,a,498\n" + end))
    assert frame["Event Index"].tolist() == [1, 2]
    assert frame.attrs["reading_notes"] == ["data.csv: Left out 1 end mark, first at line 4."]


def test_a_workbook_notes_merged_data_and_keeps_numbers_as_stored(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Title"], ["id", "item", "x"], ["a", 1.234, 1.234], [None, "new", "0,25"], ["b", "old", 870]]:
        book.active.append(row)
    book.active.merge_cells("A1:C1")
    book.active.merge_cells("A3:A4")
    book.save(path := tmp_path / "a.xlsx")
    frame = lk.read(path)
    assert (frame["item"].tolist(), frame["x"].tolist()) == (["1.234", "new", "old"], [1.234, 0.25, 870])
    assert "1 range of merged cells, first at line 3" in frame.attrs["reading_notes"][-1]


@pytest.mark.parametrize("pattern", ["Exp [1]/*/*", "Exp */run [a]/*.csv", "Exp [1]/**/s[12]*.csv"])
def test_patterns_take_brackets_as_written_and_pass_over_lock_files(save, tmp_path, pattern):
    for name in ("Exp [1]/run [a]/s1.csv", "Exp [1]/run [a]/s2.csv", "Exp 1/run a/s9.csv"):
        save("x\n1\n", name)
    for name in ("~$s1.csv", "Thumbs.db", ".~lock.s1.csv#"):
        save("\0", f"Exp [1]/run [a]/{name}")
    assert lk.read(tmp_path / pattern)["file"].tolist() == ["s1", "s2"]
    assert len(lk.read(list((tmp_path / "Exp [1]/run [a]").iterdir()))) == 2


def test_names_and_notes_hold_no_more_of_a_path_than_is_needed(save, tmp_path):
    frame = lk.read([save("Secret title\nx,y,z\n1,2,3\n", f"study/{who}/raw/data.csv") for who in ("p1", "p2")])
    assert frame["file"].tolist() == ["p1/raw/data.csv", "p2/raw/data.csv"]
    assert set(frame.attrs["reading_notes"]) == {"data.csv: Took line 2 as the header, and left out 1 line above it."}


@pytest.mark.parametrize(
    "model",
    [
        "u[item] ~ normal(0, s); y ~ poisson(exp(a + u[item]))",
        "state q = 0; reset item; next q = y; y ~ normal(a + b*q, s)",
        "y ~ poisson(m[item] + (NUMBER > 1.15) + NUMBER)",
    ],
)
def test_such_labels_group_rows_as_words_do_and_still_count_as_numbers(model):
    items = np.repeat(["1.1", "1.10", "1.2", "1.20"], 10)
    y = np.random.default_rng(0).poisson(np.repeat([4, 19, 6, 15], 10))
    words = {"item": [f"i{item}" for item in items], "x": items.astype(float), "y": y}
    expected = lk.fit(model.replace("NUMBER", "x"), words)
    fit = lk.fit(model.replace("NUMBER", "item"), {"item": items, "y": y})
    assert fit.loglik == pytest.approx(expected.loglik)
    assert sorted(dict(fit.params).values()) == pytest.approx(sorted(dict(expected.params).values()), rel=1e-4)


def test_a_fit_of_format_version_1_keeps_the_labels_that_it_merged_and_blanked(recwarn):
    path = Path(__file__).with_name("saved") / "labels_version_1.json"
    fit = lk.load(path)
    assert list(dict(fit.params)) == json.loads(path.read_text(encoding="utf-8"))["fits"][0]["parameters"]
    assert len(fit.effects) == 3
    assert not any("log-likelihood" in str(warning.message) for warning in recwarn)


@pytest.mark.parametrize(
    "closing",
    ["Mean,500.0\nSD,158.1\n95% CI,196\nSkewness,0", "Media,500.0\nDesviación,158.1", "Moyenne,500\nÉcart,158"],
)
def test_a_summary_is_known_by_its_values_in_any_language_and_whatever_follows(save, closing):
    with pytest.raises(lk.DataError, match=r"skip=\[7, 8"):
        lk.read(save("id,rt\na,300\nb,400\nc,500\nd,600\ne,700\n" + closing))


@pytest.mark.parametrize("text", ["size,y\nS,1\nL,2\nM,3", "state,y\nNY,1\nCA,2\nSD,3", "id,y\na,1\nb,3\nc,2\nd,1"])
def test_a_label_must_go_with_its_own_statistic(save, text):
    assert len(lk.read(save(text))) == text.count("\n")


def test_decimals_beside_whole_numbers_of_their_own_size_are_no_thousands(save):
    assert lk.read(save("id,rt\n1,523.125\n2,487\n3,612.375\n"))["rt"].tolist() == [523.125, 487, 612.375]


def stacked(folder, *texts):
    for number, text in enumerate(texts):
        (folder / f"{number}.csv").write_text(text)
    return folder / "*.csv"


def test_what_one_file_shows_of_a_column_holds_for_the_others(tmp_path):
    with pytest.raises(lk.DataError, match="may be a decimal or 1100"):
        lk.read(stacked(tmp_path, "id\trt\n1\t987\n1\t804\n", "id\trt\n2\t1.100\n2\t1.204\n"))
    answers = lk.read(stacked(tmp_path, "id;q\n1;1,2\n1;1,2,3\n", "id;q\n2;1,2\n2;1,3\n"))["q"]
    assert answers.tolist() == ["1,2", "1,2,3", "1,2", "1,3"]
    items = lk.read(stacked(tmp_path, "item,y\n1.1,1\n1.2,1\n1.11,1\n", "item,y\n1.10,9\n1.12,9\n"))["item"]
    assert items.nunique() == 5


ITEMS = "item,y\n1.1,1\n1.10,9\n1.2,3\n"


def test_a_number_does_not_stand_for_either_of_two_labels(save):
    fit = lk.fit("y ~ poisson(m[item])", path := save(ITEMS))
    assert lk.read(path, blanks=["1.10"], labels=["item"])["item"].isna().tolist() == [False, True, False]
    with pytest.raises(lk.ModelError, match="Quote the one meant"):
        lk.fit("y ~ poisson(m[item]*where(item == 1.10, 2, 1))", path)
    with pytest.raises(lk.ModelError, match="Quote the one meant"):
        lk.filter_rows(path, "item != 1.10")
    with pytest.raises(lk.DataError, match=r"do not tell the fit's 1\.1 from its 1\.10"):
        fit.predict(save("item,z\n1.10,1\n"))
    assert fit.predict({"item": ["1.10"]})["predicted"].tolist() == pytest.approx([9])
