import os
import shutil
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

import likelier as lk
from likelier.cli import main
from likelier.report.files import write_text, writing

ROWS = "y,age\n1,30\n2,40\n"


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (path := tmp_path / "out").write_text("old")
    with pytest.raises(KeyboardInterrupt), writing(path) as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert path.read_text() == "old" and os.listdir(tmp_path) == ["out"]


@pytest.mark.skipif(os.name == "nt", reason="links and modes")
def test_a_link_and_the_permissions_survive(tmp_path):
    (real := tmp_path / "real").write_text("old")
    real.chmod(0o600)
    (link := tmp_path / "link").symlink_to(real)
    write_text(link, "new")
    assert link.is_symlink() and real.read_text() == "new" and real.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("method", ["save", "report", "export"])
def test_the_data_file_is_never_overwritten(method, tmp_path):
    (path := tmp_path / "data.csv").write_text("y\n1\n2\n")
    fit = lk.fit("y ~ poisson(r)", path)
    with pytest.raises(lk.DataError, match="is an input"):
        getattr(fit, method)(tmp_path / "." / "data.csv")
    assert path.read_text() == "y\n1\n2\n"


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(lk.DataError, match="no folder"):
        write_text(tmp_path / "absent" / "out", "")


@pytest.fixture
def data(tmp_path, monkeypatch):
    """A file that has been read by a relative path, and has left no trace in the table."""
    monkeypatch.chdir(tmp_path)
    Path("data.csv").write_text(ROWS)
    table = pd.DataFrame(lk.read("data.csv").to_dict("list"))
    return tmp_path / "data.csv", table


def from_another_folder(path):
    os.chdir(path.parent.parent)
    return path


def linked(path):
    (link := path.with_name("link.csv")).symlink_to(path)
    return link


def hard_linked_and_rewritten(path):
    (link := path.with_name("link.csv")).hardlink_to(path)
    path.write_text("other,names\n1,2\n")
    return link


def renamed(path):
    return path.rename(path.with_name("moved.csv"))


def corrected_and_renamed(path):
    path.write_text(ROWS + "9,60\n")
    return renamed(path)


def saved_anew_by_an_editor(path):
    path.with_name("draft").write_text("other,names\n1,2\n")
    return path.with_name("draft").replace(path)


@pytest.mark.parametrize(
    "route",
    [
        from_another_folder,
        pytest.param(linked, marks=pytest.mark.skipif(os.name == "nt", reason="links")),
        hard_linked_and_rewritten,
        renamed,
        corrected_and_renamed,
        saved_anew_by_an_editor,
    ],
)
def test_a_file_that_was_read_is_known_by_any_route(route, data):
    path, fit = route(data[0]), lk.fit("y ~ poisson(r)", data[1])
    before = path.read_bytes()
    for write in (fit.save, fit.export, fit.report, partial(lk.export, data[1])):
        with pytest.raises(lk.DataError, match="is an input"):
            write(path)
    assert path.read_bytes() == before


def test_another_file_with_the_inode_of_a_deleted_input_may_be_replaced(data):
    # No system can be made to hand out an inode again, but this leaves what it would: new name, new content.
    (path := renamed(data[0])).write_text("parameter,estimate\n")
    write_text(path, "new")
    assert path.read_text() == "new"


def test_the_place_of_a_deleted_input_is_free_again(data):
    data[0].unlink()
    for text in (ROWS, "again"):
        write_text(data[0], text)
    assert data[0].read_text() == "again"


@pytest.mark.parametrize("flag", ["--table", "--predictions"])
def test_the_file_behind_standard_input_is_an_input(flag, tmp_path, monkeypatch, capsys):
    (path := tmp_path / "data.csv").write_text(ROWS)
    with path.open() as stream:
        monkeypatch.setattr("sys.stdin", stream)
        assert main(["fit", "-", "-m", "y ~ poisson(r)", flag, str(path)]) == 2
    assert "is an input" in capsys.readouterr().err and path.read_text() == ROWS


@pytest.fixture
def saved(tmp_path):
    """A saved fit from elsewhere, with a column that its model does not use."""
    return Path(shutil.copy(Path(__file__).with_name("version1") / "fits.json", tmp_path))


def test_a_loaded_file_is_replaced_only_by_a_save_that_keeps_its_data(saved):
    loaded, before = lk.load(saved), saved.read_bytes()
    one, other = next(iter(loaded.values())), lk.fit("y ~ poisson(r)", {"y": [1, 2]})
    writers = [loaded.report, partial(loaded.export, format="csv"), loaded.save, other.save]
    for write in (*writers, partial(one.save, keep="all")):
        with pytest.raises(lk.DataError, match="is an input"):
            write(saved)
    assert saved.read_bytes() == before
    loaded.save(saved, keep="all")
    for write in writers[:3]:
        with pytest.raises(lk.DataError, match="is an input"):
            write(saved)
    pd.testing.assert_frame_equal(lk.load(saved).predict(), loaded.predict())


def test_a_program_may_save_load_and_save_again_under_one_name(tmp_path):
    for mean in (2, 5):
        lk.fit("y ~ poisson(r)", {"y": [mean - 1, mean + 1], "age": [30, 40]}).save(path := tmp_path / "a.json")
        lk.load(path).save(path)
        assert lk.load(path).params["r"] == pytest.approx(mean)


@pytest.mark.parametrize(
    "command",
    [
        "fit d.csv -m tree.txt --restrictions equal.txt --table tree.txt",
        "fit d.csv -m tree.txt --restrictions equal.txt --report equal.txt",
        "fit d.csv -m mine.txt --save mine.txt",
        "complexity d.csv -m mine.txt --table d.csv",
        "recover d.csv -m mine.txt --truth truth.csv --table truth.csv",
    ],
)
def test_a_command_refuses_before_its_work_to_replace_any_input(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    files = {"d.csv": "yes,no\n7,3\n", "tree.txt": "p*q\n1-p*q\n", "equal.txt": "p = q\n", "truth.csv": "p\n0.5\n"}
    files["mine.txt"] = "yes ~ binomial(10, p)"
    for name, text in files.items():
        Path(name).write_text(text)
    assert main(command.split()) == 2
    printed = capsys.readouterr()
    assert "is an input" in printed.err and not printed.out
    assert {name: Path(name).read_text() for name in os.listdir()} == files
