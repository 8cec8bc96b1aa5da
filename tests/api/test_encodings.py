import ast
import io
import os
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest

import likelier as lk
from likelier.encoding import SPELL_OUT

DATA = {"who": ["Łucja"] * 3 + ["美咲"] * 3, "t": [1, 3, 9] * 2, "n": 6, "k": [6, 4, 1, 5, 4, 2]}
MODEL = "k ~ binomial(n, α * t^-β)"


@pytest.fixture(scope="module")
def results():
    fit, null = lk.fit(MODEL, DATA), lk.fit(MODEL + "; β = 0", DATA)
    groups, comparison = lk.fit("k ~ binomial(n, α)", DATA, by="who"), lk.compare({"μ": fit, "ν": null})
    texts = [fit.summary(), groups.summary(), comparison.summary(), fit.export()]
    tests = [fit.gof(n=19), lk.lrt(null, fit, n=19), fit.derive("α/β"), fit.bootstrap(20)]
    return [fit, groups, comparison, *texts, *tests, lk.recover(MODEL, {"t": [1, 3, 9], "n": 50}, fit.params, n=5)]


@pytest.mark.parametrize("encoding", ["cp1252", "cp437", "cp932", "ascii", "utf-8"])
def test_every_result_prints_in_any_encoding(results, encoding):
    with redirect_stdout(stream := io.TextIOWrapper(io.BytesIO(), encoding)):
        for result in results:
            print(result, f"{result}", [result], flush=True)
    printed = stream.buffer.getvalue().decode(encoding)
    assert ("alpha * t^-beta" if encoding in ("cp1252", "ascii") else "α * t^-") in printed
    assert ("Łucja" if encoding == "utf-8" else r"\u0141ucja") in printed


def test_text_for_files_and_the_notes_do_not_depend_on_the_output():
    fit = lk.fit(MODEL, DATA)
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "cp1252")):
        assert "α".encode() in fit.export(format="csv").encode()
        print(*fit.gof(method="chi2").notes)


def test_what_an_encoding_has_stays_and_the_rest_is_spelled_out():
    assert "χ² − Δλ é 美".encode("cp1252", SPELL_OUT).decode("cp1252") == r"chi² - Deltalambda é \u7f8e"


def test_the_command_spells_out_what_its_output_lacks():
    command = [sys.executable, "-m", "likelier", "fit", "murdock1961", "-m", "correct ~ binomial(n, χ * t^-b)"]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert (done.returncode, done.stderr) == (0, b"") and b"chi * t^-b" in done.stdout


def test_no_file_is_opened_in_the_locales_encoding():
    careless = []
    for path in Path(lk.__path__[0]).rglob("*.py"):
        for call in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(call, ast.Call):
                name, words = ast.unparse(call.func), [x.value for x in call.args if isinstance(x, ast.Constant)]
                opens = name == "open" or (name.endswith((".open", ".read_text", ".write_text")) and name != "os.open")
                if opens and not {"rb", "wb", "xb"} & set(words) and "encoding" not in [x.arg for x in call.keywords]:
                    careless.append(f"{path.name}:{call.lineno}")
    assert careless == []
