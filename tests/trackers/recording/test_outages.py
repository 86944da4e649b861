"""Training goes on, and nothing is lost, while the database or the disk is away."""

import shutil
import sqlite3
from contextlib import closing, contextmanager

import pytest
from support.postgres import PASSWORD
from support.programs import run_program, wait_until

import gradwatch
from gradwatch.cli import main
from gradwatch.db.journal import writer
from gradwatch.trackers.recording import delivery


def values(run, name="x"):
    return gradwatch.open().run(run.id).series(name).values.tolist()


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path, isolation_level=None, timeout=60)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        yield


def test_a_locked_database_warns_once_and_gets_everything_afterwards(db_path, caplog, monkeypatch):
    monkeypatch.setattr(delivery, "_LOCK_IS_NORMAL_FOR", 0)
    monkeypatch.setattr(writer, "SEGMENT_BYTES", 10_000)
    with gradwatch.start() as run:
        with locked(db_path):
            for value in range(3000):
                run.log({"x": value})
            assert not run.flush(timeout=1)
            wait_until(lambda: "is locked" in caplog.text)
            assert len(list(db_path.parent.glob("*-journals/*.journal"))) > 5
        assert run.flush()
        assert len(list(db_path.parent.glob("*-journals/*.journal"))) <= 2  # folded segments are deleted
    assert values(run) == list(range(3000))
    assert len(caplog.records) == 1


def test_a_run_that_starts_and_ends_under_a_lock_is_delivered_by_sync(db_path, caplog, capsys):
    gradwatch.open(create=True).close()
    with locked(db_path):
        run = gradwatch.start(name="patient", config={"lr": 1})
        run.log({"x": 1})
        assert not run.finish(timeout=0.5)
        assert f"its journal is in {db_path}-journals" in caplog.text
        assert values(run) == [1]  # a reader lays the journal over the database meanwhile
    assert main(["sync"]) == 0
    assert "patient  delivered" in capsys.readouterr().out
    stored = gradwatch.open().run("patient")
    assert (stored.status, stored.config, values(run)) == ("finished", {"lr": 1}, [1])
    assert list(db_path.parent.glob("*-journals/*")) == []


def test_a_restarted_server_gets_everything(postgres, caplog, monkeypatch):
    monkeypatch.setenv("GRADWATCH_DB", postgres.new_database())
    with gradwatch.start() as run:
        run.log({"x": 0})
        run.flush()
        postgres.stop()
        try:
            run.log({"x": 1})
            assert not run.flush(timeout=1)
            late = gradwatch.start()
            late.log({"x": 5})
        finally:
            postgres.start()
        run.log({"x": 2})
    assert late.finish()
    assert (values(run), values(late)) == ([0, 1, 2], [5])
    assert caplog.text.count("Training goes on") == 2  # once for each run
    assert PASSWORD not in caplog.text


@pytest.mark.parametrize("pattern", ["gradwatch.db", "gradwatch.db*"])
def test_a_database_deleted_under_a_live_run_is_made_again(db_path, caplog, pattern):
    with gradwatch.start(name="survivor", config={"lr": 1}) as run:
        run.log({"x": 0})
        run.flush()
        for path in db_path.parent.glob(pattern):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        run.log({"x": 1})
        assert run.flush()
        assert list(db_path.parent.glob("*-journals/*.journal"))  # a crash would again lose nothing
    assert values(run) == [0, 1]
    assert gradwatch.open().run("survivor").config == {"lr": 1}
    assert caplog.text.count("made again") == 1


def test_a_place_that_cannot_be_written_falls_back_on_the_local_folder(tmp_path, caplog):
    (tmp_path / "blocked").touch()
    path = tmp_path / "blocked" / "runs.db"
    run = gradwatch.start(db=path)
    run.log({"x": 1})
    assert not run.finish(timeout=0.2)
    assert f"its journal is in {tmp_path / 'state'}" in caplog.text
    (tmp_path / "blocked").unlink()
    assert main(["sync", "--db", str(path)]) == 0
    assert gradwatch.open(path).run(run.id).series("x").values.tolist() == [1]


# The kernel refuses writes past RLIMIT_FSIZE as it does on a full disk, half-written entries included.
FULL_DISK = """
import resource
from gradwatch.db.journal import writer
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
def set_room(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
writer.MAX_UNWRITTEN_BYTES = int(sys.argv[1])
run = gradwatch.start(name="full")
set_room(5001)
for value in range(20_000):
    run.log({"x": value})
print(run.flush(timeout=1))
set_room(resource.RLIM_INFINITY)
print(run.finish())
"""


def test_a_full_disk_loses_nothing_once_there_is_room_again():
    result = run_program(FULL_DISK, 2**25)
    assert result.stdout.split() == ["False", "True"], result.stderr
    assert result.stderr.count("the journal in") - result.stderr.count("wait in the journal in") == 1
    run = gradwatch.open().run("full")
    assert (run.series("x").values.tolist(), run.dropped) == (list(range(20_000)), 0)


def test_what_not_even_memory_may_hold_is_counted_on_the_run():
    result = run_program(FULL_DISK, 100_000)
    assert result.stdout.split() == ["False", "False"], result.stderr
    run = gradwatch.open().run("full")
    kept = run.series("x")
    assert (kept.steps == kept.values).all()
    assert 0 < len(kept) < 20_000
    assert 20_000 <= len(kept) + run.dropped < 21_000  # the rest are timings and hardware readings


def test_a_working_database_needs_no_journal_on_disk(db_path, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_UNWRITTEN_BYTES", 100_000)
    for blocked in (tmp_path / "state", tmp_path / "gradwatch.db-journals"):
        blocked.touch()
    with gradwatch.start() as run:
        for value in range(20_000):
            run.log({"x": value})
            if value % 500 == 0:
                assert run.flush()
    assert values(run) == list(range(20_000))
