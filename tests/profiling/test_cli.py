import os
import sys

import pytest

import tensor_workbench as wb
from tensor_workbench import _cli


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", list(sys.argv))
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_lab_copies_the_notebooks_overwrites_nothing_and_starts_lab(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(os, "execv", lambda program, command: started.append(command[1:]))
    bundled = sorted(path.name for path in _cli.bundled_notebooks().glob("*.ipynb"))
    (tmp_path / "course").mkdir()
    (tmp_path / "course" / bundled[0]).write_text("my work")
    _cli.main(["lab", "course", "--no-browser"])
    assert sorted(path.name for path in (tmp_path / "course").glob("*.ipynb")) == bundled
    assert (tmp_path / "course" / bundled[0]).read_text() == "my work"
    assert started == [["-m", "jupyterlab", f"--notebook-dir={tmp_path / 'course'}", "--no-browser"]]
    _cli.main(["lab", "fresh"])
    assert started[1][-1] == f"--LabApp.default_url=/lab/tree/{bundled[0]}"


@pytest.mark.parametrize("options", [[], ["--profile"]])
@pytest.mark.parametrize(("ending", "status"), [("", 0), ("sys.exit(7)", 7), ("1 / 0", 1)])
def test_run_saves_the_trace_however_the_script_ends(tmp_path, capsys, ending, status, options):
    script = f"import sys, tensor_workbench as wb\nprint(__name__, sys.argv[1:])\nwb.ones(2).exp()\n{ending}"
    (tmp_path / "train.py").write_text(script)
    assert _cli.main(["run", "train.py", "--trace", "out.fxt", *options, "--", "--limit", "3"]) == status
    printed = capsys.readouterr()
    assert printed.out == "__main__ ['--limit', '3']\n"
    assert ("ZeroDivisionError" in printed.err) == (status == 1) and "runpy" not in printed.err
    assert [e.location.line for e in wb.load_trace("out.fxt").events if (e.kind, e.name) == ("op", "exp")] == [3]


def test_view_prints_converts_and_opens(tmp_path, capsys, monkeypatch):
    opened = []
    monkeypatch.setattr(_cli.webbrowser, "open", opened.append)
    monkeypatch.setattr(_cli.tempfile, "tempdir", str(tmp_path))
    (tmp_path / "t.json").write_text('[{"ph": "X", "name": "work", "ts": 0, "dur": 5}]')
    assert _cli.main(["view", "t.json", "-o", "t.fxt"]) == 0 and not opened
    assert _cli.main(["view", "t.fxt"]) == 0
    assert capsys.readouterr().out.count("`work` has the most self time") == 2
    assert opened == [next(tmp_path.glob("*/trace.html")).as_uri()]


@pytest.mark.parametrize(
    "command", ["view absent.fxt", "view junk", "run absent.py --trace t.fxt", "run junk --trace t.png"]
)
def test_a_mistake_is_one_line(tmp_path, capsys, command):
    (tmp_path / "junk").write_text("print('ran')")
    assert _cli.main(command.split()) == 2
    printed = capsys.readouterr()
    assert not printed.out and printed.err.count("\n") == 1


def test_doctor_fails_only_when_something_is_broken(capsys, monkeypatch):
    assert _cli.main(["doctor"]) == 0
    assert "a gradient came out right" in capsys.readouterr().out
    monkeypatch.setattr("jupyter_core.paths.jupyter_path", lambda *parts: [])
    assert _cli.main(["doctor"]) == 1
    assert "FAIL  Lab extension" in capsys.readouterr().out
