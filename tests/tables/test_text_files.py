import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from likelier.errors import DataError
from likelier.tables import as_table, read

HEADER = "cond,t,p\n"
BODY = "café,1,0.94\nhard,3,0.5\neasy,12,-0.25\n"
EXPECTED = {"cond": ["café", "hard", "easy"], "t": [1, 3, 12], "p": [0.94, 0.5, -0.25]}


def each_line(change):
    return lambda text: "".join(change(number, line) + "\n" for number, line in enumerate(text.splitlines()))


SAVED_AS = {
    "clean": lambda text: text,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "Windows text": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "old Mac line ends": lambda text: text.replace("\n", "\r"),
    "doubled line ends": lambda text: text.replace("\n", "\r\r\n"),
    "no last line end": str.rstrip,
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "separator line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "spaces after commas": lambda text: text.replace(",", ", "),
    "aligned with spaces": each_line(lambda _, line: "".join(cell.rjust(8) for cell in line.split(","))),
    "header as a comment": lambda text: "# " + text.replace(",", " "),
    "title": lambda text: "Recall, second run\n\n" + text,
    "title in a spreadsheet": lambda text: "Recall,,\n,,\n" + text,
    "export details": lambda text: "Exported by,Lab 2\nVersion,3\n" + text,
    "group names": lambda text: "Design,,Result\n" + text,
    "E-Prime": lambda text: "STRING,INTEGER,STRING\nEXPNAME,SUBJECT,VARIABLE\n1,1,2\n" + text,
    "empty rows": lambda text: text.replace("\nhard", "\n\n,,\n  \nhard", 1) + ",,\n\n",
    "repeated header": lambda text: text.replace("\nhard", "\n" + HEADER + "hard", 1),
    "code fence": lambda text: f"```csv\n{text}```\n",
    "trailing commas": each_line(lambda _, line: line + ","),
    "trailing commas below the header": each_line(lambda number, line: line + "," * bool(number)),
    "all quoted": each_line(lambda _, line: '"' + line.replace(",", '","') + '"'),
    "write.csv": each_line(lambda number, line: f'"{number or ""}",{line}'),
    "write.table": each_line(lambda number, line: (f'"{number}" ' if number else "") + line.replace(",", " ")),
    "pandas index": each_line(lambda number, line: f"{number - 1 if number else ''},{line}"),
}


@pytest.fixture
def save(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


# The layout is judged from the opening rows, which a long file goes past.
@pytest.mark.parametrize("repeats", [1, 100])
@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_reads_the_same_however_it_was_saved(save, form, repeats):
    frame = read(save(SAVED_AS[form](HEADER + BODY * repeats)))
    assert frame.to_dict("list") == {name: cells * repeats for name, cells in EXPECTED.items()}


def test_numbers_come_back_bit_for_bit(save):
    random = np.random.default_rng(0)
    numbers = random.normal(size=2000) * 10.0 ** random.integers(-300, 300, 2000)
    assert_array_equal(read(save("x\n" + "\n".join(map(repr, numbers.tolist()))))["x"], numbers)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("i,x\n1,NA\n2,null\n3,None\n4,.\n5,2", {}, [np.nan] * 4 + [2]),
        ("i,x\n1,TRUE\n2,False\n3,", {}, [1, 0, np.nan]),
        ("i,x\n1,-99\n2,5", {"blanks": ["-99"]}, [np.nan, 5]),
        ("i,x\n1,None\n2,Low", {"blanks": []}, ["None", "Low"]),
        ("i,x\n1,2\n2\n3,4", {}, [2, np.nan, 4]),
        ('i,x\n1,"1,234.5"\n2,7', {}, [1234.5, 7]),
        ("i;x\n1;1.234,5\n2;2\u00a0000", {}, [1234.5, 2000]),
        ("i;x\n1;1,234\n2;2,500", {}, [1.234, 2.5]),
        ('i,x\n0.5,"1,234"\n2,7', {}, [1234, 7]),
        ('i,x\n1,"1,234"\n2,7', {"decimal": ","}, [1.234, 7]),
        ("i;x\n0,5;1.234\n2;7", {"decimal": ","}, [1234, 7]),
        ("x\n0,5\n0,25", {"separator": ";"}, [0.5, 0.25]),
        ("1 2\n3 4", {"names": ["i", "x"]}, [2, 4]),
        ("i,x\nn,s\n1,2\n3,4", {"skip": [2]}, [2, 4]),
        ("a,b\ni,x\n1,2\n3,4", {"header": 2}, [2, 4]),
        ("Subject,12\nDate,May\n\ni,x\n1,2\n3,4", {}, [2, 4]),
        ("x,1,3\n7,2,2\n8,4,1", {}, [7, 8]),
        ("c,x\na,\nb,\nc,1\nd,2", {}, [np.nan, np.nan, 1, 2]),
        ("c,x\na,late\nb,1\nc,2", {}, ["late", "1", "2"]),
        ("x,c\n1,a\n2,b\n7,total", {}, [1, 2, 7]),
        ('i,x\n1,"a\nb"\n2,c', {}, ["a\nb", "c"]),
        pytest.param("i,x\n1," + "a" * 200_000 + "\n2,b", {}, ["a" * 200_000, "b"], id="long cell"),
    ],
)
def test_cells_are_read_as_meant(save, text, options, expected):
    assert_array_equal(read(save(text), **options)["x"].tolist(), expected)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_an_accent_far_down_decides_the_encoding(save, encoding):
    frame = read(save(("cond,t\n" + "easy,1\n" * 100_000 + "café,2\n").encode(encoding)))
    assert frame["cond"].iloc[-1] == "café"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("label", ["é", "“€”€“µ”", "charset=cp1252 Größe"])
def test_decoding_does_not_depend_on_what_the_text_says(save, label, encoding):
    frame = read(save(f"{label},t\n{label},1\n".encode(encoding)), separator=",")
    assert frame.to_dict("list") == {label: [label], "t": [1]}
    assert ("reading_notes" in frame.attrs) == (encoding == "cp1252")


def test_another_code_page_must_be_named(save):
    path = save("cond,t\n簡単、難しい,1\n".encode("cp932"))
    assert read(path, encoding="cp932")["cond"].tolist() == ["簡単、難しい"]
    with pytest.raises(DataError, match="encoding="):
        read(path)


@pytest.mark.parametrize(
    "labels",
    [("007", "012", "100"), ("7", "007"), ("9007199254740992", "9007199254740993"), ("1" * 30, "1" * 29 + "2")],
)
def test_identifiers_stay_as_written(save, labels):
    path = save("id,y\n" + "".join(f"{label},1\n" for label in labels) + ",1\n")
    frame = read(path)
    for data in (path, frame, frame[frame["y"] > 0]):
        assert as_table(data).column("id").levels().labels == labels


def test_padded_numbers_are_still_numbers(save):
    assert read(save("block,y\n01,1\n02,1\n"))["block"].sum() == 3


def test_a_table_that_was_read_can_be_changed(save):
    frame = read(save(HEADER + BODY))
    frame.loc[0, "p"] = 1.0
    assert frame["p"][0] == 1


def test_rows_left_out_are_counted(save):
    notes = " ".join(as_table(read(save("Recall\n" + HEADER + "\n,,\n" + BODY + "Easy,1\n"))).notes)
    for words in ("1 line above", "2 empty rows, first at line 3", "1 short row", "'easy' and 'Easy'"):
        assert words in notes


@pytest.mark.parametrize("repeats", [1, 100])
@pytest.mark.parametrize("two_lines", ['"a\nb",1,1\n', "a,1,1\n\n"])
def test_a_message_gives_the_line_in_the_file(save, repeats, two_lines):
    table = pickle.loads(pickle.dumps(as_table(save(HEADER + BODY * repeats + two_lines + "a,1,late\n"))))
    with pytest.raises(DataError, match=rf'p = "late" in row {3 * repeats + 2} \(line {3 * repeats + 4}\)'):
        table.column("p").numbers()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("t,p\n", "no rows"),
        ("1,0.5\n2,0.7\n", "no names"),
        ("t,p\ns,%\n1,2\n3,4\n", r"skip=\[2\]"),
        ("t,p\n1,0,94\n2,0,77\n", "Line 2 has 3 cells"),
        ("p\n0,94\n0,77\n", "decimal comma"),
        ("t n p\n1 2 3\n4 5\n6 7 8\n", "Line 3 has 2 cells"),
        ("c,p\na,1\nb,2\nTotal,3\n", r"skip=\[4\]"),
        ("t;p\n0,5;1.234\n1,5;2.345\n", "decimal="),
        ('t,p\n1,"1,234"\n2,"2,345"\n', "decimal="),
        ("t;p\n1;0,5\n2;late\n3;0,7\n", '"late" in row 2'),
        ('p,c\n1,a\n2,"b\n3,c\n4,d\n', "Line 3 opens a quote"),
        pytest.param(HEADER + BODY * 100 + 'a,1,"2\n' + BODY, "Line 302 opens a quote", id="late quote"),
        pytest.param(HEADER + BODY * 100 + "a,1,2,3\n" + BODY, "Line 302 has 4 cells", id="late extra cell"),
        pytest.param(bytes(range(256)), "not plain text", id="binary"),
        pytest.param(HEADER + BODY * 9 + "a\0,1,2\n", "NULL|not plain text", id="NUL"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(save, text, message):
    with pytest.raises(DataError, match=message):
        as_table(save(text)).column("p").numbers()


def test_standard_input_is_read(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO((HEADER + BODY).encode("utf-16"))))
    assert read("-").to_dict("list") == EXPECTED


def test_several_files_are_stacked_by_column_name(save, tmp_path):
    paths = [save("id,rt\n007,0.5\n", "s2.csv"), save("RT;ID;age\n0,25;120;30\n", "s10.csv")]
    expected = pd.DataFrame({"id": [7, 120], "rt": [0.5, 0.25], "age": [np.nan, 30], "file": ["s2", "s10"]})
    for source in (paths, tmp_path / "s*.csv"):
        pd.testing.assert_frame_equal(read(source).astype({"file": str}), expected)
    table = as_table(paths)
    assert table.column("id").levels().labels == ("007", "120")
    assert table.describe_rows(np.array([1])) == "row 1 of s10.csv (line 2)"
    assert table.notes == ("Column age is not in s2.csv, so it is blank in those rows.",)


def test_wrong_paths_are_refused_with_the_cause(save, tmp_path):
    first, other = save("file,y\n1,2\n"), save("a,b\n1,2\n", "other.csv")
    for source, message in [
        (tmp_path / "none.csv", "no file"),
        (tmp_path, "folder"),
        (tmp_path / "*.tsv", "No file matches"),
        ([first, first], "twice"),
        ([first, other], "no column in common"),
        ([first], "file_column="),
    ]:
        with pytest.raises(DataError, match=message):
            read(source)


@pytest.mark.parametrize(
    ("last", "labels"),
    [
        ("007", ("007", "12")),
        ("late", ("12", "late")),
        ("TRUE", ("1", "12")),
        ("n/a", ("12",)),
        ("2.5", ("2.5", "12")),
        ("9007199254740993\n1,NA", ("12", "9007199254740993")),
        ("1" * 30, ("12", "1" * 30)),
    ],
)
def test_a_cell_far_down_is_read_as_one_at_the_top_would_be(save, last, labels):
    assert as_table(save("i,x\n" + "1,12\n" * 300 + f"1,{last}\n")).column("x").levels().labels == labels


def test_long_and_short_files_stack(save):
    paths = [save("id,x\n" + "120,0.1\n" * 300, "a.csv"), save("id,x\n007,2\n", "b.csv")]
    assert as_table(paths).column("id").levels().labels == ("007", "120")
    assert read(paths)["x"].tolist() == [0.1] * 300 + [2]


def test_a_long_table_that_was_read_can_be_changed(save):
    frame = read(save(HEADER + BODY * 100))
    frame.loc[0, "p"] = 1.0
    assert frame["p"][0] == 1


@pytest.mark.parametrize("repeats", [1, 300])
def test_a_row_of_na_keeps_its_place(save, repeats):
    assert_array_equal(read(save("x,y\n" + "1,2\n" * repeats + "NA,NA\n\n3,4\n"))["x"][-3:], [1, np.nan, 3])


@pytest.mark.parametrize("repeats", [1, 300])
def test_the_last_rows_are_treated_alike_in_files_of_any_length(save, repeats):
    frame = read(save("x,y\n" + "1,2\n" * repeats + "3\nNA,NA\n"))
    assert_array_equal(frame[-2:], [[3, np.nan], [np.nan, np.nan]])
    assert f"1 short row with blanks, first at line {repeats + 2}" in frame.attrs["reading_notes"][0]


@pytest.mark.parametrize("word", ["None", "null", "NULL"])
def test_none_is_a_label_among_words_and_a_blank_among_numbers(save, word):
    path = save(f"dose,rt\nLow,0.5\n{word},{word}\nNA,0.7\n")
    table = as_table(path)
    assert table.column("dose").levels().labels == ("Low", word)
    assert_array_equal(table.column("rt").numbers(), [0.5, np.nan, 0.7])
    (note,) = table.notes
    assert note.startswith(f"Column dose has {word} as a label")
    assert f'blanks=["{word}"]' in note
    told = as_table(read(path, blanks=[word]))
    assert (told.column("dose").levels().labels, told.notes) == (("Low",), ())


def test_files_pasted_together_lose_their_marks_and_headers(save):
    assert read(save((HEADER + BODY).encode("utf-8-sig") * 2))["t"].tolist() == EXPECTED["t"] * 2
