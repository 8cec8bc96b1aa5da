import csv
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from scipy import stats

import likelier as lk
from likelier.cli import commands_by_name, main
from likelier.errors import DataError, call, option

CSV = "t,n,correct\n1,100,94\n3,100,77\n6,100,40\n9,100,26\n12,100,24\n18,100,16\n"
POWER = "correct ~ binomial(n, w1 * t^-w2)"
COMMAND = [sys.executable, "-m", "likelier"]
posix = pytest.mark.skipif(os.name != "posix", reason="signals and terminals")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text(CSV)
    Path("b.csv").write_text(CSV.replace("94", "88"))


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        found, (out, err) = main(arguments), capsys.readouterr()
        assert found == status, err
        return json.loads(out, parse_constant=pytest.fail) if "--json" in arguments and not status else out + err

    return run


def test_two_models_give_the_papers_table(run):
    both = ["fit", "a.csv", "-m", f"power: {POWER}", "-m", "retention.exponential", "--json"]
    found = run(*both)
    assert [fit["loglik_kernel"] for fit in found["fits"]] == pytest.approx([-313.37, -305.31], abs=0.005)
    assert [row["model"] for row in found["comparison"]] == ["retention.exponential", "power"]
    assert [fit["sse"] for fit in run(*both, "--method", "lse")["fits"]] == pytest.approx([0.0540, 0.0169], abs=5e-5)


def test_the_verdict_heads_the_text_and_json_stays_strict(run):
    Path("c.csv").write_text("y\n1\n1\n1\n")
    assert run("fit", "c.csv", "-m", "y ~ normal(m, s)").startswith("unbounded")
    (fit,) = run("fit", "c.csv", "-m", "y ~ normal(m, s)", "--json")["fits"]
    assert (fit["loglik"], fit["se"]["s"]) == ("Infinity", None)


def test_inference_agrees_with_closed_forms(run):
    Path("c.csv").write_text("y,n,g\n7,10,a\n14,40,b\n")
    asked = ["--intervals", "wald", "--level", "0.9", "--derive", "2*w", "--robust", "--bootstrap", "200"]
    found = run("fit", "c.csv", "-m", "y ~ binomial(n, w[g])", "-m", "y ~ binomial(n, w)", "--lrt", "--json", *asked)
    null, g_test = found["fits"][1], stats.chi2_contingency([[7, 3], [14, 26]], False, "log-likelihood")
    ends = stats.norm.interval(0.9, 0.42, (0.42 * 0.58 / 50) ** 0.5)
    assert (null["intervals"][0]["lower"], null["derived"][0]["upper"]) == pytest.approx((ends[0], 2 * ends[1]))
    assert (found["lrt"][0]["statistic"], found["lrt"][0]["df"]) == pytest.approx((g_test.statistic, 1))
    assert null["robust_se"][0]["se"] == pytest.approx(2.8 * 2**0.5 / 50)
    assert null["bootstrap"][0]["used"] == 200


def test_goodness_of_fit_is_the_g_test(run):
    Path("c.csv").write_text("y,n\n30,100\n")
    (row,) = run("fit", "c.csv", "-m", "y ~ binomial(n, 0.4)", "--gof", "--json")["fits"][0]["gof"]
    assert (row["g2"], row["p"]) == pytest.approx(stats.power_divergence([30, 70], [40, 60], lambda_=0))


def test_a_file_for_each_participant(run):
    found = run(
        "fit", "?.csv", "-m", "retention.power", "--by", "file", "--json", "--intervals", "profile", "--table", "t.md"
    )
    assert [group["file"] for group in found["fits"][0]["groups"]] == ["a", "b"]
    assert found["fits"][0]["groups"][0]["w2"] == pytest.approx(0.498, abs=5e-4)
    assert "| a | 0.9531 [0.9076, 0.9811] | 0.4979 [0.4364, 0.5636] |" in Path("t.md").read_text()


def test_a_pattern_goes_on_without_a_model_that_the_data_do_not_suit(run):
    Path("c.csv").write_text(CSV.replace("t,", "delay,", 1).replace("\n1,", "\n0,"))
    found = run("fit", "c.csv", "-m", "retention.*r; t = delay", "-m", "retention.exponential; t = delay", "--json")
    assert "retention.power could not be fitted" in found["notes"][0]
    assert [fit["name"] for fit in found["fits"]] == ["retention.exponential_power", "retention.exponential"]


def test_models_of_different_responses_are_shown_but_not_ranked(run):
    found = run("fit", "a.csv", "-m", "correct ~ poisson(r)", "-m", "t ~ poisson(r)", "--json")
    assert "comparison" not in found and "not compared" in found["notes"][0]


def test_a_tree_file_with_restrictions_and_weights(run):
    Path("m.eqn").write_text(
        "6\nold hit d\nold hit (1-d)*g\nold miss (1-d)*(1-g)\nnew cr e\nnew fa (1-e)*g\nnew cr (1-e)*(1-g)\n"
    )
    Path("c.csv").write_text("tree,category,count\nold,hit,80\nold,miss,20\nnew,fa,30\nnew,cr,70\n")
    (fit,) = run("fit", "c.csv", "-m", "m.eqn", "--restrictions", "e = d", "--weights", "count", "--json")["fits"]
    assert (fit["name"], fit["params"]) == ("m", pytest.approx({"d": 0.5, "g": 0.6}))


def test_reading_options_and_filters(run):
    Path("c.txt").write_bytes("1|é|-99\n2|é|4,000\n3|x|9,000\n4|é|6,000\n".encode("cp1252"))
    reading = ["--names", "i,g,y", "--separator", "|", "--decimal", ",", "--blanks", "-9,-99", "--encoding", "cp1252"]
    found = run("fit", "c.txt", "-m", "y ~ poisson(r)", *reading, "--where", 'g == "é"', "--json")
    assert found["fits"][0]["params"]["r"] == pytest.approx(5)
    assert found["fits"][0]["unscored"]["blank_response"] == 1 and "removed 1 of 4" in found["data"]["notes"][-1]


def test_every_option_of_read_has_a_flag(run):
    assert all(f"--{name.replace('_', '-')} " in run("fit", "--help") for name in lk.read.__kwdefaults__)


def test_the_manual_names_every_command_and_flag(run):
    manual = (Path(__file__).parents[2] / "docs" / "commands.md").read_text(encoding="utf-8")
    for name in commands_by_name():
        assert f"likelier {name}" in manual
        assert [flag for flag in re.findall(r"--[a-z-]+", run(name, "--help")) if flag not in manual] == []


def test_all_outputs_are_written_and_a_saved_fit_goes_on(run):
    files = {"plot": "f.pdf", "table": "t.csv", "comparison": "c.tex", "predictions": "p.csv", "save": "s.json"}
    both = ["-m", "retention.power", "-m", "retention.exponential"]
    first = run("fit", "murdock1961", *both, "--json", *(f"--{flag}={name}" for flag, name in files.items()))
    assert Path("f.pdf").read_bytes().startswith(b"%PDF") and b"/Type3" not in Path("f.pdf").read_bytes()
    assert "toprule" in Path("c.tex").read_text()
    rows = list(csv.DictReader(Path("p.csv").read_text().splitlines()))
    assert len(rows) == 12 and float(rows[0]["predicted"]) == pytest.approx(0.953, abs=5e-4)
    assert run("show", "s.json", "--json") == first
    assert "cv_se" in run("show", "s.json", "--cv", "3")


def test_the_catalogue_is_listed_and_shown(run):
    assert "retention.power " in run("models") and "sdt." not in run("models", "retention")
    assert "w1 * t^-w2" in run("models", "retention.power")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv", "-m", POWER], "no file absent.csv"),
        (["a.csv", "-m", "corect ~ poisson(r)"], "Did you mean correct"),
        (["a.csv", "-m", "n ~ binomial(correct, p)"], "n = 100 in row 1 (line 2"),
        (["a.csv", "-m", "correct/n ~ binomial(n, p)"], "fit them with --method lse"),
        (["a.csv", "-m", "correct ~ poisson(r"], "never closed"),
        (["a.csv", "-m", "__import__('os').system('x')"], "not Python code"),
        (["a.csv", "-m", "retention.powr"], "Did you mean retention.power"),
        (["a.csv", "-m", "absent.eqn"], "Cannot read absent.eqn"),
        (["a.csv", "-m", ""], "no observation"),
        (["a.csv"], "--model"),
        (["a.csv", "-m", POWER, "--bootstrap", "many"], "invalid int"),
        (["a.csv", "-m", POWER, "--by", "who"], "no column who"),
        (["a.csv", "-m", POWER, "--start", "w1"], "names with numbers"),
        (["a.csv", "-m", POWER, "-m", POWER, "--start", "q=1"], "none of the models"),
        (["a.csv", "-m", POWER, "--skip", "x"], "numbers of lines"),
        (["a.csv", "-m", POWER, "--seed", "-1"], "seed is -1"),
        (["a.csv", "-m", POWER, "--level", "95"], "such as 0.95"),
        (["a.csv", "-m", POWER, "--intervals", "x"], "'profile'"),
        (["a.csv", "-m", POWER, "--bootstrap", "0"], "number of replicates"),
        (["a.csv", "-m", POWER, "--lrt"], "two or more models"),
        (["a.csv", "-m", POWER, "--cluster", "t"], "--cluster needs"),
        (["a.csv", "-m", POWER, "--plot", "f.doc"], ".png"),
        (["a.csv", "-m", POWER, "--plot", "f.png", "--plot-kind", "pie"], "The kinds are"),
        (["a.csv", "-m", POWER, "--report", "absent/r.html"], "no folder"),
        (["a.csv", "-m", POWER, "--table", "./a.csv"], "is an input"),
        (["*.csv", "-m", POWER, "--table", "b.csv"], "is an input"),
        (["-m", POWER, "--report", "a.csv", "b.csv"], "looks like a data file"),
        (["a.csv", "-m", POWER, "--report", "x", "--save", "x"], "both name"),
    ],
)
def test_bad_input_gets_its_message_and_changes_no_file(arguments, message, run):
    assert message in run("fit", *arguments, status=2)
    assert sorted(os.listdir()) == ["a.csv", "b.csv"] and Path("a.csv").read_text() == CSV


def test_a_model_that_looks_like_an_option_is_shown_as_written(run):
    assert "correct ~ poisson(r + skip); skip=1" in run("fit", "a.csv", "-m", "correct ~ poisson(r + skip); skip=1")


@pytest.mark.parametrize(
    ("command", "advice", "shown"),
    [
        ("fit", option("method", "lse"), "--method lse"),
        ("fit", option("method", "wald", of="confint"), "--intervals wald"),
        ("fit", option("method", "bootstrap", of="lrt"), 'Python\'s method="bootstrap"'),
        ("power", option("method", "bootstrap", of="lrt"), "--null-distribution bootstrap"),
        ("fit", option("skip", [2, 3]) + " " + option("decimal", ","), '--skip 2,3 --decimal ","'),
        ("fit", option("names", [...]) + " " + option("by"), "--names A,B --by COLUMN"),
        ("fit", option("at", {"t": 1}) + " " + option("search", False), "--at t=1 --search off"),
        ("fit", option("labels", ["$(a) b"]), "--labels '$(a) b'"),
        ("fit", call("robust_se") + " " + call("lk.recover_models"), "--robust likelier recover-models"),
        ("recover", option("truth", {"w": (0.1, 0.5)}), "--truth w=0.1:0.5"),
        ("recover", option("by"), "Python's by="),
    ],
)
def test_advice_names_only_flags_that_mean_the_same(command, advice, shown, run, monkeypatch):
    def refuse(*_):
        raise DataError("Use " + advice)

    monkeypatch.setattr("likelier.cli.inputs.Reading.table", refuse)
    assert run(command, "a.csv", "-m", POWER, status=2) == f"Error: Use {shown}\n"


def test_notes_and_causes_are_in_flags_and_users_text_is_not(run):
    Path("c.csv").write_text("g,y,key\nby=g,1,None\nby=g,2,f\nb,0.5,j\n")
    shown = " ".join(run("fit", "c.csv", "-m", "y ~ binomial(4, p)", "--by", "g").split())
    assert "give --blanks None" in shown and "by=g" in shown and "--by g" not in shown and "In --table" in shown
    kinked = run("fit", "a.csv", "-m", "correct ~ laplace(m, s)", "--where", "t < 18")
    assert "use --intervals profile" in " ".join(kinked.split())


def test_users_text_cannot_drive_the_terminal(run):
    Path("c.csv").write_text("g,y\n[red]\x1b[2J,1\nb,2\n")
    shown = run("fit", "c.csv", "-m", "y ~ poisson(r[g])", "--encoding", "utf-8", "--intervals", "wald")
    assert "[red]" in shown and "\x1b" not in shown


def test_help_imports_nothing_heavy():
    script = "import sys, likelier.cli as c; c.main(['fit', '--help']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "argparse" in loaded and not {"numpy", "pandas", "rich", "matplotlib", "llvmlite"} & set(loaded)


def test_standard_input_and_an_output_that_lacks_unicode():
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([*COMMAND, "fit", "-", "-m", POWER], input=CSV.encode(), capture_output=True, env=environment)
    assert (done.returncode, done.stderr) == (0, b"") and b"0.953123" in done.stdout


@posix
def test_a_closed_pipe_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "models"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@posix
def test_long_work_shows_progress_on_a_terminal_and_stops_quietly_on_ctrl_c():
    ours, theirs = os.openpty()
    arguments = [*COMMAND, "fit", "a.csv", "-m", POWER, "--bootstrap", "10000000", "--json"]
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as child:
        os.close(theirs)
        shown = b""
        try:
            while b"%" not in shown:
                shown += os.read(ours, 4096)
            child.send_signal(signal.SIGINT)
            out, _ = child.communicate(timeout=20)
        finally:
            child.kill()
            os.close(ours)
    assert (child.returncode, out) == (130, b"")


def test_a_cluster_gives_the_same_result(run):
    distributed = pytest.importorskip("distributed")
    arguments = ["fit", "a.csv", "b.csv", "-m", POWER, "--by", "file", "--bootstrap", "20", "--json"]
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None, "scheduler_port": 0}
    with distributed.LocalCluster(n_workers=1, processes=False, **options) as cluster:
        assert run(*arguments, "--scheduler", cluster.scheduler_address) == run(*arguments)
        assert cluster.scheduler.n_tasks > 0


FIT, ONE = "fit a.csv -m retention.power", "a.csv -m retention.power"
TWO = f"{ONE} -m retention.exponential"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"power {TWO} -n 20", "give --criterion aic or --criterion bic."),
        (f"power {TWO} --trials 10 --participants 3", "Give --trials or --participants, not both"),
        (f"power {TWO} --null-distribution x", "--null-distribution is 'x'"),
        (f"power {TWO} -n 1", "--data-sets is 1."),
        (f"{FIT} --resample cluster --bootstrap 10", "--resample cluster and --cluster, a column"),
        (f"{FIT} --by n --plot o.png --plot-kind surface", "with --where TEST in place of --by."),
        (f"{FIT} --plot o.png --plot-kind estimates", "a fit with --by."),
        (f"{FIT} --search off", "--search off needs --start A=1,B=2 for"),
        (f"{FIT} --level 95", "--level is 95.0."),
        (f"{FIT} --start w3=1", "--start names w3"),
        (f"{FIT} --seed -1", "--seed is -1."),
        (f"{FIT} --method x", '--method is "x".'),
        (f"{FIT} --decimal x", "--decimal is 'x'"),
        (f"{FIT} --labels x", "--labels names x"),
        (f"{FIT} --bootstrap 1", "Error: The number of replicates is 1."),
        (f"fit {TWO} --cv 1", "--cv is 1."),
        (f"fit {TWO} --lrt", "retention.power cannot be tested against retention.exponential. Both models have k = 2"),
        (f"recover {ONE} --truth w1=0.9", "--truth gives no value for w2"),
        (f"complexity {ONE} --precision 0", "--precision is 0.0."),
        (f"optimize-design {TWO} --quantity w1", "--quantity is for"),
        (f"optimize-design {ONE} --vary t=3:1", "--vary gives t"),
    ],
)
def test_a_message_speaks_of_an_option_by_its_flag(run, line, words):
    assert words in run(*line.split(), status=2)
