"""A config that changes, within an attempt and between attempts."""

import random

import pytest
from support.programs import run_program

import gradwatch
from gradwatch.cli import main
from gradwatch.db.journal import writer


def test_a_change_writes_only_itself_and_survives_a_kill(db_path):
    run_program(
        """
        run = gradwatch.start(name="r")
        for number in range(1000):
            run.config[f"layer{number}"] = "gelu"
        os.kill(os.getpid(), signal.SIGKILL)
        """
    )
    assert sum(file.stat().st_size for file in db_path.parent.glob("*-journals/*.journal")) < 200_000
    assert gradwatch.open().run("r").config == {f"layer{number}": "gelu" for number in range(1000)}


def test_the_stored_config_follows_any_series_of_changes(monkeypatch):
    monkeypatch.setattr(writer, "SEGMENT_BYTES", 600)
    rng = random.Random(0)
    with gradwatch.start() as run:
        for _ in range(400):
            key, value = rng.choice("abcd"), rng.randrange(3)
            rng.choice(
                [
                    lambda k, v: run.config.update({k: v}),
                    lambda k, v: run.config.__setitem__(k, {"part": v}),
                    lambda k, v: run.config.setdefault(k, v),
                    lambda k, v: run.config.pop(k, None),
                ]
            )(key, value)
            if rng.random() < 0.1:
                assert run.flush() and gradwatch.open().run(run.id).config == run.config
    assert gradwatch.open().run(run.id).config == run.config != {}


def test_limits_count_the_whole_config_and_are_met_before_it_is_all_read():
    class Unread:
        def __str__(self):
            pytest.fail("the config was read past its limit")

    with gradwatch.start(config={"a": "x" * 3_000_000}) as run:
        run.config["a"] = "y" * 3_000_000
        for value in ("z" * 2_000_000, ["file.jpg"] * 600_000 + [Unread()]):
            with pytest.raises(gradwatch.LimitError, match="4,194,304 bytes"):
                run.config["b"] = value
        for action in (run.log, run.config.update):
            with pytest.raises(gradwatch.LimitError):
                action(dict.fromkeys(map(str, range(500_000)), Unread()))
        with pytest.raises(gradwatch.LimitError, match="step"):
            run.log({"x": 1}, step=2**53 + 1)
    assert list(run.config) == list(gradwatch.open().run(run.id).config) == ["a"]


def test_each_attempt_keeps_its_config_and_show_gives_the_change(any_db, tmp_path, capsys):
    for lr in (0.0123, 0.0456, 0.0456):
        with gradwatch.start(name="r", resume=True, config={"lr": lr, "floor": float("nan")}) as run:
            run.log({"x": 1})
    stored = gradwatch.open().run("r")
    gradwatch.export_runs([stored], "json", tmp_path / "r.json")
    gradwatch.import_logs(tmp_path / "r.json", db=tmp_path / "back.db")
    for copy in (stored, gradwatch.open(tmp_path / "back.db").run("r")):
        assert [attempt.config["lr"] for attempt in copy.attempts()] == [0.0123, 0.0456, 0.0456]
        assert "config" not in copy.attempts()[0].environment
    assert main(["show", "r"]) == 0
    changes = capsys.readouterr().out.partition("config changed in attempt")[2].splitlines()[1:]
    assert [line.split() for line in changes] == [["2", "1", "lr", "0.0123", "0.0456"]]


def test_a_renamed_run_is_still_resumed_by_its_script():
    gradwatch.start(name="job").finish()
    for name in ("best so far", "final"):
        gradwatch.open().runs()[0].rename(name)
        gradwatch.start(name="job", resume=True).finish()
    assert [(run.name, len(run.attempts())) for run in gradwatch.open().runs()] == [("final", 3)]
