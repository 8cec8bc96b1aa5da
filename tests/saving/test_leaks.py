"""Whatever must stay private is spelled with "secret", and no output may hold that word."""

import base64
import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import likelier as lk
from likelier.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "secret folder").mkdir()
    return tmp_path / "secret folder"


def text_of(path):
    text = Path(path).read_text(encoding="utf-8")
    figures = [base64.b64decode(svg).decode() for svg in re.findall(r"base64,([\w+/=]+)", text)]
    return "\n".join([text, *figures])


def assert_discreet(result, **options):
    """Gives the saved file and the report."""
    result.save("out.json")
    result.report("out.html", intervals="wald", **options)
    texts = text_of("out.json"), text_of("out.html")
    assert not re.findall(r"(?i).{0,60}secret.{0,30}", "\n".join(texts))
    return texts


def columns_in(path):
    return [[column["name"] for column in table["columns"]] for table in json.loads(Path(path).read_text())["tables"]]


def people(seed=0, rows=60):
    rng = np.random.default_rng(seed)
    who = np.repeat(["ann", "secret bo", "secret cy"], rows)
    own = [f"{name} {i}" for name, i in zip(who, rng.integers(0, 7, len(who)), strict=True)]
    columns = {"id": who, "item": own, "cond": rng.choice(["u", "v"], len(who)), "secret note": "secret words"}
    columns |= {"x": rng.normal(size=len(who)), "y": rng.poisson(4, len(who)), "w": rng.integers(1, 3, len(who))}
    return pd.DataFrame(columns)


def test_a_file_holds_the_columns_that_were_used_and_those_asked_for():
    fit = lk.fit("Y ~ poisson(exp(a + b*z)); z = x/2; data Y", people(), by="cond", weights="W")
    for keep, more in [(None, []), (["ID"], ["id"]), ("item", ["item"]), ("all", ["id", "item", "secret note"])]:
        fit.save("a.json", keep=keep)
        assert set(*columns_in("a.json")) == {"cond", "x", "y", "w", *more}
    for keep, message in [(["age"], "no column age"), (True, "names of columns"), ([1], "names of columns")]:
        with pytest.raises(lk.LikelierError, match=message):
            fit.save("b.json", keep=keep)
    assert not Path("b.json").exists()


@pytest.mark.parametrize("options", [{"cv": "COND"}, {"cv": 2, "cluster": "cond"}])
def test_a_comparison_keeps_the_column_of_its_folds(options):
    fits = {mean: lk.fit(f"y ~ poisson(exp({mean}))", people()) for mean in ("a", "a + b*x")}
    comparison = lk.compare(fits, **options)
    assert_discreet(comparison)
    assert columns_in("out.json") == [["cond", "x", "y"]]
    pd.testing.assert_frame_equal(lk.load("out.json").table, comparison.table)


@pytest.mark.parametrize(
    "model",
    [
        "y ~ normal(a + B*b, s); parameters B",
        "y ~ normal(x + Slope*b, s); x in [0, 9]; parameters x",
        "y ~ normal(b + B*pi, s)",
        "y ~ normal(a + slope*c, s); data c",
        "y ~ normal(a + slopf*b, s); slopf > -9",
    ],
)
def test_names_keep_their_roles_when_other_columns_are_gone(model):
    rng = np.random.default_rng(1)
    fit = lk.fit(model, {name: rng.normal(size=20) for name in ("y", "x", "b", "C", "pi", "slope")})
    fit.save("a.json")
    assert lk.load("a.json").summary() == fit.summary()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "model",
    [
        "y ~ poisson(r[id])",
        "y ~ poisson(exp(a[item] + b*x))",
        "y ~ poisson(r[item, cond])",
        'y ~ poisson(exp(m + a[item])); a["ann 0"] = 0',
        "y ~ a[item] + b*x",
        "y ~ poisson(exp(u[item])); u[item] ~ normal(m, s)",
        'y ~ poisson(where(item == "ann 1", a, b))',
        "y ~ normal(q[item], s); state q[item] = 4; next q[item] = q[item] + a*(y - q[item]); a in [0, 1]",
    ],
)
def test_one_groups_outputs_hold_no_level_of_another(model, seed):
    data = people(seed).astype([{}, {"id": "category"}, {"id": "category", "item": "category"}][seed])
    fit = lk.fit(model, data, by="id")["ann"]
    if seed == 0:
        assert_discreet(fit)
    fit.save("out.json", keep=["id", "item"])
    assert "secret" not in text_of("out.json")
    loaded = pickle.loads(pickle.dumps(lk.load("out.json")))
    own = [name for name in fit.params if "secret" not in name]
    assert dict(loaded.params) == {name: fit.params[name] for name in own} and loaded.loglik == fit.loglik
    pd.testing.assert_frame_equal(loaded.cov, fit.cov.loc[own, own], atol=1e-12)
    np.testing.assert_allclose(loaded.predict()["predicted"], fit.predict()["predicted"], rtol=1e-5)


def test_a_group_without_a_maximum_holds_no_level_of_another():
    data = {"id": [1, 1, 2, 2, 2], "c": ["u", "u", "secret", "secret", "secret"], "y": [1, 1, 2, 3, 5]}
    fit = lk.fit("y ~ normal(m[c], s)", data, by="id")[1]
    fit.save("a.json")
    assert "secret" not in text_of("a.json") and lk.load("a.json").status == fit.status == "unbounded"


def test_an_alternative_that_a_group_never_chose_stays_in_its_model():
    data = {"id": [1] * 4 + [2] * 4, "choice": list("aabbabcc")}
    fit = lk.fit("choice ~ categorical(p, q, 1 - p - q)", data, by="id")[1]
    fit.save("a.json")
    assert lk.load("a.json").predict()[["P(a)", "P(b)", "P(c)"]].iloc[0].tolist() == pytest.approx(
        [0.5, 0.5, 0], abs=1e-6
    )


@pytest.mark.parametrize("test", ['id != "secret bo" and id != "secret cy"', "`secret age` < 1", "secret_flag"])
def test_a_filter_is_counted_without_what_it_removed(test):
    data = people().astype({"id": "category"}).assign(**{"secret age": np.arange(180) // 60})
    kept = lk.filter_rows(lk.filter_rows(data.assign(secret_flag=data["id"] == "ann"), test), "abs(Y) < 1e3")
    for text in assert_discreet(lk.fit("y ~ poisson(r[id])", kept)):
        assert "removed 120 of 180 rows" in text and "abs(Y)" in text


@pytest.mark.parametrize("route", ["path", "frame", "columns"])
def test_notes_from_reading_tell_only_of_what_was_used(route, folder):
    rows = [
        "Export",
        "",
        "secret,cond,secret2,y",
        "Secret A,Left,none,1",
        "secret a,left,secret,2",
        ",,,",
        "b,left,c,4",
    ]
    (path := folder / "d.csv").write_text("\n".join(rows))
    data = {"path": path, "frame": lk.read(path), "columns": lk.read(path)[["cond", "y"]]}[route]
    for text in assert_discreet(lk.fit("y ~ poisson(r[cond])", data)):
        assert "1 empty row" in text and "different labels" in text


def test_a_groups_outputs_name_no_other_groups_file(folder):
    for name, first in (("ann", "t"), ("bob", "t"), ("secret", "secret3")):
        (folder / f"{name}.csv").write_text(f"Export\n\n{first},y\n1,10\n2,10\n3,5\n")
    for data in (folder / "*.csv", lk.read(folder / "*.csv")):
        fits = lk.fit("y ~ binomial(10, a*t^-b)", data, by="file")
        assert fits["ann"].status == "boundary"
        assert_discreet(fits["ann"])
        fits.report("all.html", intervals="wald")
        assert "secret folder" not in text_of("all.html")


def test_the_commands_report_does_not_list_the_columns_that_a_model_missed(folder):
    lk.datasets.load("murdock1961").assign(secret="secret").to_csv(folder / "d.csv", index=False)
    (folder / "mine.model").write_text("correct ~ binomial(n, p)")
    models = ["-m", str(folder / "mine.model"), "-m", "sdt.*"]
    assert main(["fit", str(folder / "d.csv"), *models, "--report", "r.html", "--save", "s.json"]) == 0
    assert "could not be fitted" in text_of("r.html") and "secret" not in text_of("r.html") + text_of("s.json")


def test_a_functions_report_names_no_column():
    def loglik(m, data):
        return -0.5 * (data["x"] - m) ** 2

    lk.fit(lk.Model.from_function(loglik, {"m": 0}), people()).report("r.html", intervals="wald")
    assert "secret" not in text_of("r.html")


def test_the_hash_is_that_of_the_columns_used():
    def digest(data):
        lk.fit("y ~ poisson(r)", data).report("r.html", intervals="wald")
        return re.search(r"SHA-256.*?([0-9a-f]{64})", text_of("r.html"), re.DOTALL)[1]

    assert digest(people()) == digest(people()[["y"]]) != digest(people(1))


def test_a_column_that_was_not_kept_is_explained():
    lk.fit("y ~ poisson(r)", people(), by="id").save("a.json")
    loaded = lk.load("a.json")
    for call in (lambda: loaded.robust_se("cond"), lambda: loaded["ann"].bootstrap(5, cluster="cond")):
        with pytest.raises(lk.DataError, match=r'keep=\["cond"\]'):
            call()


def test_the_command_keeps_what_it_is_told_to(capsys):
    people().to_csv("d.csv", index=False)
    fit = ["fit", "d.csv", "-m", "y ~ poisson(r)"]
    for keep, kept in [(["all"], list(people())), (["ID,x", "--keep", "w"], ["id", "x", "y", "w"])]:
        assert main([*fit, "--save", "a.json", "--keep", *keep]) == 0 and columns_in("a.json") == [kept]
    assert main(["show", "a.json", "--save", "b.json", "--keep", "x"]) == 0 and columns_in("b.json") == [["x", "y"]]
    for arguments, message in [
        ([*fit, "--keep", "id"], "--keep needs --save"),
        ([*fit, "--save", "c.json", "--keep", "age"], "no column age"),
        (["show", "b.json", "--robust", "--cluster", "id"], "--keep id"),
        (["show", "b.json", "--save", "b.json"], "--keep all"),
        (["show", "b.json", "--report", "b.json"], "is an input"),
    ]:
        assert main(arguments) == 2 and message in capsys.readouterr().err


def test_a_fit_from_another_process_does_not_replace_its_file(tmp_path):
    (path := tmp_path / "counts.csv").write_text("y\n1\n2\n")
    script = "import likelier, pickle, sys; pickle.dump(likelier.fit('y ~ a', 'counts.csv'), sys.stdout.buffer)"
    fit = pickle.loads(
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True).stdout
    )
    with pytest.raises(lk.DataError, match="is an input"):
        fit.export(path)


def test_files_and_folders_that_are_named_after_people_are_not_named(tmp_path, capsys):
    for person in ("Secret_A", "Secret_B"):
        (tmp_path / person).mkdir()
        (tmp_path / person / "d.csv").write_text(f"id,y\n{person[-1]},1\n{person[-1]},{'x' if 'A' in person else 2}\n")
        (tmp_path / f"{person}.csv").write_text("Title\n\nid,y,name\n1,1,Secret\n1,2,secret\n")
    outputs = [tmp_path / "out.html", tmp_path / "out.json"]
    for pattern in ("*/d.csv", "*.csv"):
        options = ["--by", "id", "--json", "--report", str(outputs[0]), "--save", str(outputs[1])]
        main(["fit", str(tmp_path / pattern), "-m", "y ~ poisson(a)", *options])
        assert "Secret" not in capsys.readouterr().out + "".join(x.read_text(encoding="utf-8") for x in outputs)


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_a_group_keeps_the_options_that_it_never_chose_however_many(tmp_path):
    data = {"id": [1] * 18 + [2] * 16, "c": list("ab" * 9 + "abcdefghijklmnop")}
    lk.fit("c ~ categorical(softmax(each(v[c])))", data, by="id")[1].save(tmp_path / "one.json")
    assert lk.load(tmp_path / "one.json").k == 15


def test_notes_that_came_back_as_text_give_nothing_away(folder):
    rows = ["Export", "", "secret,id,cond,y", "Secret A,1,Left,1", "secret a,1,left,2", "b,2,SECRET,4", "b,2,secret,3"]
    (path := folder / "d.csv").write_text("\n".join([*rows, "c,2,left,5"]))
    data = lk.filter_rows(lk.filter_rows(path, 'secret != "c"'), "y < 4.5")
    lk.fit("y ~ poisson(r[cond])", data, by="id").save("all.json", keep="all")
    loaded = lk.load("all.json")
    assert "'Secret A' and 'secret a'" in loaded.summary()
    for text in assert_discreet(loaded[1]):
        assert all(said in text for said in ("Took line 3", "removed 1 of 5 rows", "4.5", "different labels"))
    data.to_parquet("d.parquet")
    for text in assert_discreet(lk.fit("y ~ poisson(r)", pd.read_parquet("d.parquet"))):
        assert "Took line 3" in text and "removed 1 of 5 rows" in text


def test_a_note_is_judged_by_its_column_and_not_by_how_it_reads(folder):
    (path := folder / "Column y.csv").write_text("Title\n\ny,y has secret\n1,Abc\n2,abc\n")
    for text in assert_discreet(lk.fit("y ~ poisson(r)", pickle.loads(pickle.dumps(lk.read(path)))[["y"]])):
        assert "Took line 3" in text
