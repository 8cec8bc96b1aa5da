"""Tables drawn at random, written by Python's csv module, and read in blocks of any size."""

import csv
import io
import random

import pytest

from likelier.errors import DataError
from likelier.tables import read_table
from likelier.tables.files import delimited

WORDS = ["a", "b c", "x,y", "p;q", 'say "no"', '"', "two\nlines", 'a,\n"b",\nc', "é", "k, ", "a|\tb"]


@pytest.fixture(params=[1, 30, 1 << 20])
def any_block_size(request, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_LETTERS", request.param)


@pytest.mark.usefixtures("any_block_size")
@pytest.mark.parametrize("seed", range(24))
def test_cells_and_lines_come_back_as_written(tmp_path, seed):
    draw = random.Random(seed)
    separator, end = ",;\t "[seed % 4], ["\n", "\r\n", "\r"][seed % 3]
    file = io.StringIO()
    writer = csv.writer(file, delimiter=separator, quoting=draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    writer.writerow(["i", "u", "v"])
    rows, lines = [], []
    for number in range(30):
        file.write("\n" * (draw.random() < 0.15))
        words = draw.choices(WORDS if separator != " " else WORDS[:-1], k=2)
        cells = [number, *words, "", ""][: 3 if separator == " " else draw.choice([2, 3, 3, 3, 4, 5])]
        lines.append(file.getvalue().count("\n") + 1)
        rows.append([number, *(cell.strip() for cell in [*cells, ""][1:3])])
        writer.writerow(cells)
    path = tmp_path / "data.csv"
    path.write_bytes(file.getvalue().replace("\r\n", "\n").replace("\n", end).encode(draw.choice(["utf-8", "utf-16"])))
    table = read_table(path, separator=separator)
    assert table.to_pandas().fillna("").to_numpy().tolist() == rows
    assert [table.describe_rows(row) for row in range(30)] == [f"row {r + 1} (line {lines[r]})" for r in range(30)]


@pytest.mark.usefixtures("any_block_size")
@pytest.mark.parametrize("below", ["", "4,d\n", "4,d\n" * 99, '4,"d"\n5,"e"\n', '4,""\n'])
def test_an_open_quote_is_named_whatever_follows(tmp_path, below):
    (path := tmp_path / "data.csv").write_text('i,u\n1,"a\nb"\n2,5" wide\n3,"c\n' + below)
    with pytest.raises(DataError, match="Line 5 opens a quote"):
        read_table(path, separator=",")


@pytest.mark.usefixtures("any_block_size")
@pytest.mark.parametrize(
    ("text", "separator"),
    [
        ('i, u\n1,  "a,  ""b"""\n2, 5" wide\n', ","),
        ('  i \t u\n 1   "a,  ""b"""  \r\n\t\n2\t"5"" wide"', " "),
    ],
)
def test_spaces_count_only_inside_a_cell(tmp_path, text, separator):
    (path := tmp_path / "data.csv").write_bytes(text.encode())
    assert read_table(path, separator=separator).to_pandas()["u"].tolist() == ['a,  "b"', '5" wide']


def test_a_row_out_of_all_proportion_is_refused(tmp_path):
    (path := tmp_path / "data.csv").write_text("i,u\n" + "1,2\n" * 50_000 + "," * 50_000)
    with pytest.raises(DataError, match="50,001 cells"):
        read_table(path)
