import sys

import pytest

import gradwatch
from gradwatch.cli import main


@pytest.fixture(autouse=True)
def runs():
    for name in ("a", "b", "twin", "twin"):
        gradwatch.start(name=name).finish()


def names():
    return [run.name for run in gradwatch.open().runs()]


def test_runs_go_by_name_or_id():
    assert main(["delete", "a", gradwatch.open().runs()[-1].id]) == 0
    assert names() == ["b", "twin"]


@pytest.mark.parametrize("wrong", ["missing", "twin"])
def test_one_wrong_name_deletes_nothing(wrong, capsys):
    assert main(["delete", "a", wrong]) == 2
    assert wrong in capsys.readouterr().err
    assert len(names()) == 4


def test_a_live_run_is_spared(capsys):
    with gradwatch.start(name="live") as run:
        run.flush()
        assert main(["delete", "live"]) == 2
    assert "--force" in capsys.readouterr().err
    assert "live" in names()


def test_a_person_at_a_terminal_is_asked(monkeypatch, capsys):
    for stream in (sys.stdin, sys.stdout):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda question: "")
    assert (main(["delete", "a"]), len(names())) == (1, 4)
    assert (main(["delete", "a", "--yes"]), len(names())) == (0, 3)
