import json
from pathlib import Path

import pandas as pd
import pytest
from scipy import stats

from likelier.cli import main

COIN = ["sample", "coin.csv", "-m", "k ~ binomial(n, p); 0 < p < 1"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("coin.csv").write_text("who,k,n\na,7,10\nb,2,10\n")


def test_the_command_gives_the_beta_posterior_and_show_gives_it_again(capsys):
    asked = ["--derive", "p - 0.5", "--check", "k", "--prior", "--evidence", "--level", "0.8", "--json"]
    files = ["--save", "p.json", "--write-draws", "d.csv", "--report", "r.html", "--plot", "p.png", "--table", "t.md"]
    assert main([*COIN, "--draws", "2001", *asked, *files, "--predictions", "e.csv", "--simulate", "s.csv"]) == 0
    found = json.loads(printed := capsys.readouterr().out)["posterior"]
    assert found["table"][0]["upper"] == pytest.approx(stats.beta(10, 12).ppf(0.9), abs=0.03)
    assert found["derived"][0]["above_zero"] == pytest.approx(stats.beta(10, 12).sf(0.5), abs=0.06)
    assert found["check"][0]["simulated"] == pytest.approx(5, abs=0.5)
    assert pd.read_csv("d.csv").shape == (2001, 1) and all(Path(name).stat().st_size for name in files[1::2])
    assert main(["show", "p.json", *asked]) == 0
    assert capsys.readouterr().out == printed


def test_groups_are_printed_with_their_verdicts(capsys):
    assert main([*COIN, "--by", "who", "--evidence", "--plot", "p.svg", "--plot-kind", "density"]) == 0
    out, err = capsys.readouterr()
    # Under a uniform prior every count of 11 is as likely.
    assert out.startswith("ok: the chains agree in every group") and "-2.4" in out.replace("-2.39", "-2.4") and not err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([*COIN, "--gof"], "unrecognized arguments: --gof"),
        ([*COIN, "--draws", "5"], "--draws 5 will not do"),
        ([*COIN, "--prior"], "--prior needs --check"),
        ([*COIN, "-m", "retention.power"], "takes one model"),
        ([*COIN, "--write-draws", "coin.csv"], "is an input"),
        (["show", "p.json", "--gof", "--bootstrap", "9"], "--bootstrap and --gof cannot be used with a posterior"),
        (["show", "fit.json", "--write-draws", "d.csv"], "--write-draws cannot be used with saved fits"),
    ],
)
def test_what_does_not_apply_is_refused(arguments, words, capsys):
    main([*COIN, "--draws", "200", "--save", "p.json"])
    main(["fit", *COIN[1:], "--save", "fit.json"])
    assert main(arguments) == 2 and words in capsys.readouterr().err
