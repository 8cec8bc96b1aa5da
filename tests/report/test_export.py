import csv
import io
import math

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from markupsafe import escape

import likelier as lk

AWKWARD = ["a|b", "*x*", "_y_", "<b>", "[l](u)", "a\\|b", "&amp;", "`c`", "w_1", "~~s~~", "$x$"]


def test_markdown_shows_text_as_it_was_written():
    html = (
        MarkdownIt("commonmark")
        .enable(["table", "strikethrough"])
        .render(lk.export(pd.DataFrame({"a": AWKWARD}), format="markdown"))
    )
    assert [cell.partition("</td>")[0] for cell in html.split('<td style="text-align:left">')[1:]] == list(
        map(escape, AWKWARD)
    )


def test_latex_escapes_text_and_typesets_numbers():
    table = pd.DataFrame({"x_1": [-1.5e-7, math.inf, math.nan]}, ["50% & $#", r"\input{a}", "[b]"])
    assert lk.export(table, format="latex").splitlines()[2:7] == [
        r" & x\_1 \\",
        r"\midrule",
        r"50\% \& \$\# & $-1.500 \times 10^{-7}$ \\",
        r"\textbackslash{}input\{a\} & $\infty$ \\",
        r"{[}b{]} & -- \\",
    ]


def test_csv_keeps_every_digit_and_holds_no_formula():
    table = pd.DataFrame({"=h": ["=1+1", " @x", "-3", 'a,"b"\nc'], "x": [1 / 3, -2.0, math.nan, 1e-300]})
    assert list(csv.reader(io.StringIO(lk.export(table, format="csv")))) == [
        ["'=h", "x"],
        ["'=1+1", repr(1 / 3)],
        ["' @x", "-2.0"],
        ["-3", ""],
        ['a,"b"\nc', "1e-300"],
    ]


def test_text_cannot_drive_a_terminal():
    assert "\x1b" not in lk.export(pd.DataFrame({"\x1b[2J": ["\x1b[31m"]}), format="text")


def test_a_fit_exports_its_estimates_in_the_format_that_the_name_says(tmp_path):
    fit = lk.fit("y ~ binomial(n, w)", {"y": [7], "n": [10]})
    assert "| w | 0.7000 | 0.1449 |" in fit.export()
    fit.export(tmp_path / "a.tex")
    assert r"w & $0.7000$ & $0.1449$" in (tmp_path / "a.tex").read_text()
    with pytest.raises(lk.ModelError, match=r"End it in \.md"):
        fit.export(tmp_path / "a.doc")
