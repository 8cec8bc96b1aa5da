"""The planning commands give what the calls give, with their tables and figures."""

import json

import pytest

import likelier as lk
from likelier.cli import main
from likelier.parallel import watching

COLUMNS = ["--column", "t=1,3,6,9,12,18", "--column", "n=20"]
DESIGN = {"t": [1, 3, 6, 9, 12, 18], "n": 20}
PAIR = ["retention.power", "retention.exponential"]
BOTH = ["-m", PAIR[0], "-m", PAIR[1]]
TRUTH, GIVEN = {"w1": (0.8, 1), "w2": [0.2]}, ["--truth", "w1=0.8:1,w2=0.2", "-n", "50"]
CASES = {
    "complexity": (BOTH, lambda: lk.complexity(PAIR, DESIGN)),
    "recover": (
        ["-m", PAIR[1], *GIVEN, "--method", "mle,lse"],
        lambda: lk.recover(PAIR[1], DESIGN, TRUTH, n=50, method=["mle", "lse"]),
    ),
    "recover-models": ([*BOTH, *GIVEN], lambda: lk.recover_models(PAIR, DESIGN, TRUTH, n=50)),
    "recover-models --cross-fit": ([*BOTH, *GIVEN], lambda: lk.recover_models(PAIR, DESIGN, TRUTH, n=50).cross_fit()),
    "power": (
        [*BOTH, *GIVEN, "--criterion", "aic", "--trials", "30,60"],
        lambda: lk.power(*PAIR, DESIGN, TRUTH, n=50, criterion="aic", trials=[30, 60]),
    ),
    "optimize-design": (
        ["-m", PAIR[1], *GIVEN, "--vary", "t=1:30"],
        lambda: lk.optimize_design(PAIR[1], DESIGN, TRUTH, vary={"t": (1, 30)}),
    ),
}


@pytest.mark.parametrize("command", CASES)
def test_a_command_gives_what_its_call_gives(command, tmp_path, capsys):
    options, call = CASES[command]
    files = ["--table", str(tmp_path / "out.csv"), "--plot", str(tmp_path / "out.svg")]
    assert main([*command.split(), *COLUMNS, *options, "--json", *files]) == 0
    document, steps = json.loads(capsys.readouterr().out), []
    with watching(lambda *step: steps.append(step)):
        table = call().table
    rows, column = document.get("table") or document["confusion"], table.columns[0]
    assert [row[column] for row in rows] == pytest.approx(table[column].tolist())
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 1 + len(table)
    assert "<svg" in (tmp_path / "out.svg").read_text()
    assert steps[-1][1] == steps[-1][2]


def test_power_with_random_effects_takes_both_sizes_and_the_participants_column(capsys):
    models = [f"y ~ bernoulli(logistic(u[who])); u[who] ~ normal({mean}, s)" for mean in ("m", "m + d*patient")]
    design = ["--column", "who=1,2", "--column", "patient=0,1", "--truth", "m=0,d=0.5,s=0.6", "-n", "20"]
    sizes = ["--trials", "30", "--participants", "40", "--subject", "who"]
    assert main(["power", "-m", models[0], "-m", models[1], *design, *sizes, "--json"]) == 0
    truth = {"m": 0, "d": 0.5, "s": 0.6}
    found = lk.power(*models, {"who": [1, 2], "patient": [0, 1]}, truth, trials=30, participants=40, n=20)
    (row,) = json.loads(capsys.readouterr().out)["table"]
    assert (row["participants"], row["power"]) == (40, found.table["power"][40])


def test_true_values_come_from_saved_fits(tmp_path, capsys):
    (fit := lk.fit(PAIR[0], lk.datasets.load("murdock1961"))).save(tmp_path / "fit.json")
    assert main(["recover", *COLUMNS, "-m", PAIR[0], "--truth", str(tmp_path / "fit.json"), "-n", "5", "--json"]) == 0
    assert [row["true"] for row in json.loads(capsys.readouterr().out)["table"]] == pytest.approx(
        [*fit.params.values()]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-m", PAIR[0]], "Give a design"),
        ([*COLUMNS, "-m", PAIR[0]], "--truth w1=0.1:0.5"),
        ([*COLUMNS, "-m", PAIR[0], "--truth", "w1=high"], "a number or a range"),
        ([*COLUMNS, "-m", PAIR[0], "--truth", "other: w1=1"], "names other"),
        ([*COLUMNS, "--column", "x=1,2,3,4", "-m", PAIR[0]], "evenly"),
        ([*COLUMNS, *BOTH], "one model"),
    ],
)
def test_a_slip_is_explained_in_flags(arguments, message, capsys):
    assert main(["recover", *arguments]) == 2
    assert message in capsys.readouterr().err
