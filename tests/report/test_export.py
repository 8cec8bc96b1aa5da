import csv
import io
import math
import re

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from markupsafe import escape

import likelier as lk
from likelier.cli import main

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


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("µs ≥ −1", r"$\mu$s $\geq$ $-$1"),
        ("σ₁ ς ϕ Α ά", r"$\sigma$\textsubscript{1} $\varsigma$ $\phi$ A $\acute{\alpha}$"),
        ("ệ ą þ", r"\d{\^{e}} \UseTextAccent{T1}{\k}{a} \UseTextSymbol{T1}{\th}"),
        ("a--b !`", r"a-{}-b !\textasciigrave{}"),
    ],
)
def test_latex_spells_what_its_default_fonts_lack_or_would_join(text, expected):
    assert lk.export(pd.DataFrame({"a": [text]}), format="latex").splitlines()[4] == expected + r" \\"


def test_latex_names_the_characters_that_need_a_font():
    lines = lk.export(pd.DataFrame({"a": ["Йé被"]}), format="latex").splitlines()
    assert lines[0].startswith("%")
    assert lines[0].endswith("Й 被")
    assert lines[5] == r"Й\'{e}被 \\"


def test_long_text_in_latex_is_broken_so_that_it_fits_a_page():
    table = pd.DataFrame({name: ["a_long_name_without_spaces_" * 4] * 30 for name in "abcd"})
    for part in re.findall(r"\\midrule\n(.*?)\\bottomrule", lk.export(table, format="latex"), re.DOTALL):
        ems = [float(x) for x in re.findall(r"parbox\[t\]\{([\d.]+)em", part.partition("\n")[0])]
        # A4 less its margins is 45 ems wide and 58 lines high, and a letter takes half an em.
        assert sum(ems) + 1.2 * len(ems) < 45
        assert part.count("\n") * 108 / (2 * min(ems)) < 58
        assert r"\allowbreak" in part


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


STUDY = pd.DataFrame({"id": np.repeat(["a", "b", "c"], 4), "y": np.repeat([1.5, 2.5, 6.5], 4) + np.tile([-1, 1], 6)})


def test_a_study_is_printed_with_errors_beside_its_estimates_and_means_below():
    fits = lk.fit("y ~ normal(m, 1)", STUDY, by="id")
    loglik = -2 * math.log(2 * math.pi) - 2
    assert fits.export().splitlines()[::2] == [
        "| id | m | log L |",
        f"| a | 1.500 (0.500) | {loglik:.2f} |",
        f"| c | 6.500 (0.500) | {loglik:.2f} |",
        f"| SD | {math.sqrt(7):.3f} | – |",
    ]
    assert r"b & $2.500\ (0.500)$" in fits.export(format="latex")
    assert fits.export(format="csv").startswith("id,m,se_m,loglik,aic,bic,nobs,status,note")
    *_, row = csv.reader(io.StringIO(fits.export(format="csv", summary=True)))
    assert list(map(float, row[1:])) == pytest.approx([3.5, math.sqrt(7), 2.5, 2, 4.5, 3])


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_means_that_leave_out_a_group_say_so():
    fits = lk.fit("k ~ binomial(10, logistic(a))", {"id": list("abc"), "k": [5, 8, 10]}, by="id")
    *_, mean, _, _, count = fits.export().splitlines()
    assert mean.startswith(f"| Mean | {math.log(2):.4f} |") and count.startswith("| n | 2 | – | of 3; ")


def test_rounding_noise_is_0_but_a_small_number_is_kept():
    fit = lk.fit("y ~ normal(a + b*x, s)", {"y": [1, 3, 2, 5, 4, 7], "x": [-1, -1, 0, 0, 1, 1]})
    assert [row.split(" | ")[1] for row in lk.export(fit.influence()).splitlines()[4:6]] == ["0", "0"]
    table = pd.DataFrame({"estimate": [1e-16, 2e-16], "se": [1, 1e-17], "p": [1, 3e-89]})
    assert lk.export(table).splitlines()[2:] == ["| 0 | 1 | 1 |", "| 2.000e-16 | 1.000e-17 | 3.000e-89 |"]


def test_a_latex_table_too_large_for_a_page_is_cut_into_ones_that_fit_and_lose_nothing():
    table = pd.DataFrame(1000 + np.arange(100 * 32).reshape(100, 32)).add_prefix("column").rename_axis("id")
    parts = re.findall(r"\\toprule\n(.*?)\\bottomrule", lk.export(table, format="latex"), re.DOTALL)
    assert all(part.startswith("id & ") and part.count("\n") <= 44 for part in parts)
    assert max(part.partition("\n")[0].count("&") for part in parts) == 7
    assert sorted(map(int, re.findall(r"& \$(\d+)\$", "".join(parts)))) == list(range(1000, 4200))


def test_the_command_prints_a_studys_comparison_and_summary_for_a_paper(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    STUDY.to_csv("d.csv", index=False)
    models = ["-m", "free: y ~ normal(m, 1)", "-m", "wide: y ~ normal(α, 3)", "--by", "id"]
    assert main(["fit", "d.csv", *models, "--comparison", "c.tex", "--summary", "s.md", "--table", "t.tex"]) == 0
    aic = 12 * math.log(2 * math.pi) + 12 + 6
    head, _, best = (tmp_path / "c.tex").read_text().splitlines()[2:5]
    assert head == r"model & log L & k & AIC & $\Delta$ & wins & PXP & status \\"
    assert best.startswith(f"free & ${3 - aic / 2:.2f}$ & $3$ & ${aic:.2f}$ & $0.00$ & $3$ &")
    assert "| free | m | 3.500 | 2.646 | 2.500 |" in (tmp_path / "s.md").read_text(encoding="utf-8")
    assert r"model & id & m & $\alpha$ & log L \\" in (tmp_path / "t.tex").read_text()
