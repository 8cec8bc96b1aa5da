import base64
import json
import os
import re
import shutil
import subprocess
from html import unescape
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import likelier as lk
from likelier.cli import main
from likelier.report import pages
from likelier.report.analysis import Analysis, Requests
from likelier.report.tables import Finding
from likelier.tables import as_table
from likelier.tables.records import fingerprint

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")
MURDOCK = lk.datasets.load("murdock1961")
MARKUP = "<script>alert(1)</script><img src=x>"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    MURDOCK.to_csv(folder / "recall.csv", index=False)
    models = ["-m", "retention.power", "-m", "flat: correct ~ binomial(n, a*b/t)", "--where", "t > 0", "--gof"]
    assert main(["fit", str(folder / "recall.csv"), *models, "--seed", "7", "--report", str(folder / "r.html")]) == 0
    return folder / "r.html"


def test_the_report_has_its_parts_in_order_and_needs_nothing_else(report):
    page = Page(report.read_text(encoding="utf-8"))
    parts = ["unidentified: ", "poor fit: ", "Best first by AIC", "0.9076", "Figure 1", "We fitted 2 models", "Seed7"]
    assert (places := [page.text.index(part) for part in parts]) == sorted(places)
    assert "math" in page.tags and "script" not in page.tags and str(report.parent) not in page.text
    assert len(page.links) == 3 and all(link.startswith("data:") for link in page.links)
    assert fingerprint(as_table(MURDOCK)) in page.text and f"likelier {lk.__version__}" in page.text


def test_the_methods_paragraph_says_what_was_run_and_no_more(report):
    methods = unescape(re.search(r"<p>We fitted.*", report.read_text(encoding="utf-8"))[0])
    said = ("binomial family", "removed 0 of 6 rows", "N = 600", "flat left some", "profile likelihood", "G²", "AIC")
    assert [words for words in said if words not in methods] == []
    assert "least squares" not in methods and "Bootstrap" not in methods


def test_the_hash_changes_with_any_cell_but_not_with_how_it_is_stored():
    digest = fingerprint(as_table(MURDOCK))
    assert {fingerprint(as_table(same)) for same in (MURDOCK.astype(float), MURDOCK.astype(str))} == {digest}
    assert digest not in {
        fingerprint(as_table(x)) for x in (MURDOCK[::-1], MURDOCK.replace(94, 95), MURDOCK.add_prefix("_"))
    }


def test_users_text_stays_text_in_a_report_and_a_notebook(tmp_path):
    data = pd.concat([MURDOCK.assign(id=MARKUP), MURDOCK.assign(id="b")]).rename(columns={"t": MARKUP})
    model = f"correct ~ binomial(n, a * `{MARKUP}`^-b) # {MARKUP}"
    fits = lk.fit(model, data, by="id")
    comparison = lk.compare({MARKUP: fits, "other": lk.fit("correct ~ binomial(n, a)", data, by="id")})
    comparison.report(tmp_path / "r.html", title=MARKUP, derive="2*a")
    shown = [result._repr_html_() for result in (fits, fits[MARKUP], comparison)]
    for page in map(Page, [(tmp_path / "r.html").read_text(encoding="utf-8"), *shown]):
        assert MARKUP in page.text and "table" in page.tags and "script" not in page.tags and "x" not in page.links


def test_a_studys_report_gives_each_groups_interval_and_names_those_without_a_fit(tmp_path):
    data = pd.concat([MURDOCK.assign(id="007"), MURDOCK.assign(id="bad", correct=101)])
    lk.fit("retention.power", data, by="id").report(tmp_path / "r.html")
    text = Page((tmp_path / "r.html").read_text(encoding="utf-8")).text
    assert "0070.9531 [0.9076, 0.9811]0.4979 [0.4364, 0.5636]" in text
    assert "badcorrect = 101 in row 7" in text and "Of the 2 groups, 1 could not be fitted" in text


def test_the_verdict_says_if_the_test_of_fit_rejects_the_model(tmp_path):
    def verdict(y, **options):
        data = {"y": y, "g": range(len(y))}
        lk.fit("y ~ binomial(100, 0.5)", data, **options).report(tmp_path / "r.html", gof=True)
        return Page((tmp_path / "r.html").read_text(encoding="utf-8")).text.partition("Model and")[0]

    p = stats.power_divergence([66, 34], [50, 50], lambda_=0).pvalue
    assert f"rejects the model (p = {p:.2g})" in verdict([66]) and "ok:" not in verdict([66])
    assert "poor" not in verdict([55])
    # One rejection in four is within chance, and two are not.
    assert "poor" not in verdict([66, 50, 52, 48], by="g")
    assert "in 2 of 4 groups" in verdict([66, 30, 52, 48], by="g")


def test_overdispersion_is_a_poor_fit_though_no_p_is_left(tmp_path, capsys):
    for y, is_poor in (([2, 18, 4, 16], True), ([9, 11, 8, 12], False)):
        (data := tmp_path / "d.csv").write_text("\n".join(["y", *map(str, y)]))
        assert main(["fit", str(data), "-m", "y ~ poisson(m)", "--gof", "--report", str(tmp_path / "r.html")]) == 0
        for text in (capsys.readouterr().out, (tmp_path / "r.html").read_text(encoding="utf-8")):
            # X² is 200 / 10, on 3 df.
            assert ("poor fit: the counts vary more than the model allows (dispersion = 6.7)" in text) == is_poor
            assert ("poor fit" in text) == is_poor


def test_a_wide_study_is_reported_in_tables_that_fit_and_with_every_group_drawn(tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "_GROUPS_A_PAGE", 4)
    data = {"id": np.arange(126) // 18, "c": np.arange(126) % 9, "y": np.random.default_rng(0).normal(size=126)}
    fits = lk.fit("y ~ normal(m[c], 1)", data, by="id")
    fits.report(tmp_path / "r.html", intervals="wald", labels={"id": "Rat"})
    html = (tmp_path / "r.html").read_text(encoding="utf-8")
    heads = [re.findall(">([^<]+)</th>", head) for head in re.findall("<thead>.*", html)]
    blocks = [head[1:] for head in heads if head[0] == "id"]
    assert [name for block in blocks for name in block] == [*(f"m[{c}]" for c in range(9)), "log L"]
    assert max(map(len, blocks)) <= 4
    drawn = "".join(base64.b64decode(svg).decode() for svg in re.findall('base64,([^"]+)', html))
    assert re.findall(r">Rat = (\d)<", drawn) == list("0123456")


def test_any_finding_is_shown_with_its_figure(tmp_path):
    def figure(canvas):
        canvas.panels([""])[0].plot([0, 1])
        canvas.say("A diagonal.")

    analysis = Analysis(lk.fit("retention.power", MURDOCK)._fits, Requests("wald")).run()
    table = pd.DataFrame({"statistic": [4.5], "den_df": [17.0], "p": [0.012345], "method": ["F"]}, ["a:b[c]"])
    analysis.findings["model"]["tests"] = Finding("tests", "Terms", table, figure=figure)
    pages.write_report(analysis, tmp_path / "r.html")
    text = " ".join(Page((tmp_path / "r.html").read_text(encoding="utf-8")).text.split())
    assert "a:b[c]4.500170.0123F Figure 1. A diagonal." in text and "Figure 2. Points are" in text


def test_a_fit_without_a_maximum_still_gets_its_report(tmp_path):
    lk.fit("y ~ normal(m, s)", {"y": [1, 1, 1]}).report(tmp_path / "r.html")
    assert "had an unbounded likelihood" in (tmp_path / "r.html").read_text(encoding="utf-8")


MEASURE = """<body><iframe width="360"></iframe><iframe width="1200"></iframe><script>
const found = [];
for (const frame of document.querySelectorAll("iframe")) {
  frame.onload = () => {
    const page = frame.contentDocument, [base, power] = page.querySelector("msup").children;
    found.push({
      fits: page.documentElement.scrollWidth <= page.documentElement.clientWidth,
      drawn: [...page.images].every(image => image.naturalWidth > 0),
      raised: power.getBoundingClientRect().top < base.getBoundingClientRect().top - 1,
    });
    document.title = JSON.stringify(found);
  };
  frame.srcdoc = PAGE;
}</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_a_browser_shows_the_figures_and_the_maths_on_wide_and_narrow_screens(report, tmp_path):
    source = json.dumps(report.read_text(encoding="utf-8")).replace("<", "\\u003c")
    (frames := tmp_path / "frames.html").write_text(MEASURE.replace("PAGE", source))
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom" + " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}", frames.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True).stdout
    found = json.loads(re.search("<title>(.*?)</title>", shown)[1])
    assert found == [{"fits": True, "drawn": True, "raised": True}] * 2
