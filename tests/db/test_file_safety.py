"""An SQLite file stays whole while it is copied, replaced, shared by machines and users, or out of room."""

import os
import shutil
import signal
import sqlite3
import subprocess
import tempfile
from collections import namedtuple
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from support.programs import launch, run_program

import gradwatch
from gradwatch.api.runs.health import health_of
from gradwatch.db.engine import sqlite_file, wal

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="acting as two users needs root")
Mount = namedtuple("Mount", "mountpoint fstype")
ON_NFS = """
import psutil, types
psutil.disk_partitions = lambda all: [types.SimpleNamespace(mountpoint="/", fstype="nfs4")]
"""


def pragma(path, name):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute(f"PRAGMA {name}").fetchone()[0]


def points(path):
    with gradwatch.open(path) as db:
        return {run.name: run.series("x").values.tolist() for run in db.runs()}


def train(path, name, steps=3):
    with gradwatch.start(name=name, db=path) as run:
        for step in range(steps):
            run.log({"x": step})


def move(source, target):
    shutil.copyfile(source, f"{target}.part")
    os.replace(f"{target}.part", target)  # noqa: PTH105


@pytest.mark.parametrize("mount", ["", ON_NFS], ids=["local", "network"])
def test_writers_that_keep_dropping_their_posix_locks_lose_nothing(db_path, mount):
    program = (
        mount
        + """
import glob, threading
from gradwatch.db.engine import wal
wal._CHECKPOINT_PAGES = 20
def touch_every_file():
    while True:
        for name in glob.glob(os.environ["GRADWATCH_DB"] + "*"):
            try: open(name, "rb").close()
            except OSError: pass
        time.sleep(0.0005)
run = gradwatch.start(name=sys.argv[1])
threading.Thread(target=touch_every_file, daemon=True).start()
for step in range(60):
    run.log({"x": step})
    run.log_text("t", os.urandom(3000).hex())
    assert run.flush()
    assert gradwatch.open().run(run.id).series("x").values.tolist() == list(range(step + 1))
assert run.finish()
"""
    )
    writers = [launch(program, name) for name in "abc"]
    for writer in writers:
        assert (writer.communicate()[1].count("Traceback"), writer.returncode) == (0, 0)
    assert points(db_path) == {name: list(range(60)) for name in "abc"}
    assert pragma(db_path, "integrity_check") == "ok"


def test_another_program_cannot_take_the_log_from_a_run_that_archived_its_folder(db_path, tmp_path_factory):
    trainer = launch(
        """
        import shutil
        run = gradwatch.start(name="r")
        run.log({"x": 0}); run.flush()
        shutil.make_archive(sys.argv[1], "tar", os.path.dirname(os.environ["GRADWATCH_DB"]))
        print(); input()
        run.log({"x": 1})
        """,
        tmp_path_factory.mktemp("archive") / "code",
    )
    trainer.stdout.readline()
    assert pragma(db_path, "integrity_check") == "ok"  # as the last to close, it would remove the log
    assert all(file.exists() for file in wal.log_files(db_path))
    train(db_path, "neighbour")
    trainer.communicate("\n")
    assert points(db_path) == {"r": [0, 1], "neighbour": [0, 1, 2]}


def test_reading_leaves_the_locks_of_the_programs_own_connection(db_path):
    train(db_path, "r")
    with closing(sqlite3.connect(db_path, isolation_level=None)) as own:
        own.execute("BEGIN IMMEDIATE")
        assert points(db_path) == {"r": [0, 1, 2]}
        other = "import sqlite3; sqlite3.connect(sys.argv[1], timeout=0).execute('BEGIN IMMEDIATE')"
        assert "database is locked" in run_program(other, db_path).stderr


def test_no_write_can_meet_a_checkpoint(db_path, monkeypatch):
    """That is what SQLite's WAL-reset bug needs."""
    refused, connect = [], wal.connect

    def try_to_write(statement):
        if "wal_checkpoint" in statement:
            with closing(sqlite3.connect(db_path, timeout=0)) as other:
                try:
                    other.execute("BEGIN IMMEDIATE")
                    refused.append(False)
                except sqlite3.OperationalError:
                    refused.append(True)

    def traced(*arguments):
        driver = connect(*arguments)
        driver.set_trace_callback(try_to_write)
        return driver

    monkeypatch.setattr(wal, "connect", traced)
    with gradwatch.start() as run:
        for _ in range(24):
            run.log_text("noise", os.urandom(400_000).hex())
            run.flush()
        assert db_path.stat().st_size > 4e6 and wal.log_files(db_path)[0].stat().st_size < 6e6
    assert len(refused) >= 2 and all(refused)


@pytest.mark.parametrize("fetch", [shutil.copyfile, move])
def test_an_open_reader_shows_the_file_that_replaced_its_own(db_path, tmp_path, fetch):
    train(cluster := tmp_path / "cluster.db", "a")
    shutil.copyfile(cluster, db_path)
    db = gradwatch.open()
    db.run("a").rename("edited here")
    before = db_path.read_bytes(), db_path.stat().st_mtime_ns
    assert health_of(db.runs())
    assert (db_path.read_bytes(), db_path.stat().st_mtime_ns) == before  # looking writes nothing
    train(cluster, "b", 5000)
    fetch(cluster, db_path)
    assert {run.name: len(run.series("x")) for run in db.runs()} == {"a": 3, "b": 5000}
    assert db_path.read_bytes() == cluster.read_bytes()
    assert not any(file.exists() for file in wal.log_files(db_path))


def test_a_reader_waits_for_a_copy_that_is_under_way(db_path, tmp_path):
    train(db_path, "old")
    train(cluster := tmp_path / "cluster.db", "new", 5000)
    db = gradwatch.open()
    copier = launch(
        """
        content = open(sys.argv[1], "rb").read()
        with open(sys.argv[2], "wb", buffering=0) as target:
            for start in range(0, len(content), 4096):
                target.write(content[start : start + 4096]); print(); time.sleep(0.002)
        """,
        cluster,
        db_path,
    )
    copier.stdout.readline()
    assert [run.name for run in db.runs()] == ["new"]
    copier.communicate()
    assert db_path.read_bytes() == cluster.read_bytes()


@pytest.mark.parametrize("fetch", [shutil.copyfile, move])
@pytest.mark.parametrize("fate", ["goes on", "was killed"])
def test_a_runs_log_is_never_laid_over_another_file(db_path, tmp_path, fetch, fate):
    train(cluster := tmp_path / "cluster.db", "fetched", 5000)
    trainer = launch("run = gradwatch.start(name='r'); run.log({'x': 0}); run.flush(); print(); input()")
    trainer.stdout.readline()
    trainer.send_signal(signal.SIGKILL if fate == "was killed" else 0)
    fetch(cluster, db_path)
    assert points(db_path)["fetched"] == list(range(5000))
    trainer.communicate("\n")
    assert points(db_path) == {"fetched": list(range(5000)), "r": [0]}
    assert pragma(db_path, "integrity_check") == "ok"


def test_a_copy_of_the_folder_of_a_live_run_keeps_its_log(db_path, tmp_path_factory):
    copy = tmp_path_factory.mktemp("copy")
    with gradwatch.start(name="r") as run:
        run.log({"x": 7})
        run.flush()
        for file in (db_path, wal.log_files(db_path)[0]):
            shutil.copy(file, copy)
    assert points(copy / db_path.name) == {"r": [7]}


@pytest.mark.parametrize(("kind", "mode"), [("xfs", "wal"), ("fuse", "delete"), ("newfs", "delete")])
def test_only_a_file_system_known_to_be_local_gets_wal(db_path, monkeypatch, kind, mode):
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: [Mount("/", kind)])
    train(db_path, "r")
    assert (pragma(db_path, "journal_mode"), points(db_path)) == (mode, {"r": [0, 1, 2]})


def test_the_machine_that_owns_the_disk_keeps_the_mode_that_a_job_chose(db_path):
    run_program(ON_NFS + "gradwatch.start(name='job').log({'x': 1})")
    train(db_path, "here")
    assert (pragma(db_path, "journal_mode"), points(db_path)) == ("delete", {"job": [1], "here": [0, 1, 2]})


def test_another_machine_reads_a_file_in_wal_mode_and_writes_once_it_is_free(db_path):
    with gradwatch.start(name="here") as run:
        run.log({"x": 1})
        run.flush()
        job = run_program(
            ON_NFS
            + """
print(gradwatch.open().run("here").series("x").values.tolist())
run = gradwatch.start(name="job"); run.log({"x": 2}); print(run.finish(timeout=0.5))
"""
        )
        assert job.stdout.split() == ["[1.0]", "False"] and "in use on the machine" in job.stderr
        assert db_path.read_bytes()[18] == 2  # WAL
        next(db_path.parent.glob("state/*")).rename(db_path.parent / "away")  # it is on the job's machine
    (db_path.parent / "away").rename(gradwatch.open()._store.location.state_folder)
    run_program(ON_NFS + "gradwatch.open()")
    assert (pragma(db_path, "journal_mode"), points(db_path)) == ("delete", {"here": [1], "job": [2]})


def test_a_log_that_nobody_uses_does_not_keep_another_machine_out(db_path, monkeypatch):
    run_program("run = gradwatch.start(name='r'); run.log({'x': 1}); run.flush(); os._exit(0)")
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: [Mount("/", "nfs4")])
    monkeypatch.setattr(sqlite_file, "_LOG_IN_USE_FOR", 0)
    train(db_path, "job")
    assert (pragma(db_path, "journal_mode"), points(db_path)) == ("delete", {"r": [1], "job": [0, 1, 2]})


# The modules are loaded first, since these users may be unable to read this Python's files.
AS_USER = """
import numpy as np
from gradwatch.cli import main
open("log.csv", "w").write("step,loss\\n1,2\\n")
with gradwatch.start(db="warm-up.db") as run:
    run.log({"x": 0})
gradwatch.import_logs("log.csv", db="warm-up.db"); gradwatch.open("warm-up.db").runs()
os.environ["GRADWATCH_JOURNAL"] = os.path.abspath("shared/state" + sys.argv[1])
os.environ["GRADWATCH_DB"] = os.path.abspath("shared/runs.db")
user = int(sys.argv[1]); os.setgroups([60000]); os.setgid(user); os.setuid(user); os.umask(0o022)
"""


@pytest.fixture
def as_user(request):
    folder = Path(tempfile.mkdtemp())  # only its owner may enter pytest's
    request.addfinalizer(lambda: shutil.rmtree(folder))
    folder.chmod(0o755)
    (folder / "shared").mkdir()
    (folder / "shared").chmod(0o1777)

    def start(user, code):
        return launch(AS_USER + code, user, cwd=folder)

    start.folder = folder / "shared"
    return start


@as_root
@pytest.mark.parametrize("owner_is", ["gone", "training", "killed"])
def test_a_colleague_who_may_not_write_leaves_nothing_in_the_owners_way(as_user, owner_is):
    owner = as_user(
        60001, "run = gradwatch.start(name='r'); run.log({'x': 1}); run.flush(); print(); input()"
    )
    owner.stdout.readline()
    if owner_is != "training":
        owner.send_signal(signal.SIGKILL if owner_is == "killed" else 0)
        owner.communicate("\n")
        (as_user.folder / "runs.db-shm").unlink(missing_ok=True)
    said, errors = as_user(
        60002,
        "print(gradwatch.open().run('r').series('x').values)\n"
        "try: gradwatch.import_logs('log.csv')\nexcept gradwatch.DatabaseError as error: print(error)\n"
        "print(gradwatch.start().finish(timeout=0.1))",
    ).communicate()
    assert said.startswith("[1.]\n") and "may not write" in said and said.endswith("False\n"), errors
    assert {file.stat().st_uid for file in as_user.folder.glob("runs.db*")} == {60001}
    if owner_is == "training":
        owner.communicate("\n")
    assert as_user(60001, "print(gradwatch.start().finish())").communicate()[0] == "True\n"


@as_root
def test_the_log_of_a_groups_database_can_be_written_by_the_group(as_user):
    as_user(60001, "gradwatch.start().finish()").communicate()
    os.chown(as_user.folder / "runs.db", -1, 60000)
    (as_user.folder / "runs.db").chmod(0o664)
    as_user(60002, "gradwatch.start().flush(); os._exit(0)").communicate()
    assert as_user(60001, "print(gradwatch.start().finish())").communicate()[0] == "True\n"


@pytest.mark.parametrize("last_run", ["finished", "was killed"])
def test_a_disk_with_no_room_at_all_can_be_read_and_cleared(tmp_path, last_run):
    private = ["unshare", "--map-root-user", "--mount"]
    (disk := tmp_path / "disk").mkdir()
    mount = f"mount -t tmpfs -o size=24m tmpfs {disk}"
    if not shutil.which("unshare") or subprocess.run([*private, *mount.split()], check=False).returncode:
        pytest.skip("a small disk needs a mount namespace")
    result = run_program(
        f"""
        import shutil, sqlite3, subprocess
        subprocess.run({mount!r}.split(), check=True)
        os.environ["GRADWATCH_DB"] = "{disk}/runs.db"
        with gradwatch.start(name="old") as run:
            for _ in range(50):
                run.log_text("t", os.urandom(60_000).hex())
        code = "import gradwatch, os; r = gradwatch.start(name='new'); r.log(dict(x=1)); r.flush(); "
        code += "r.log(dict(x=2)); os._exit(0)" * {last_run != "finished"}
        subprocess.run([sys.executable, "-c", code])
        with open("{disk}/checkpoint", "wb", buffering=0) as file:
            file.write(bytes(shutil.disk_usage("{disk}").free))
        assert shutil.disk_usage("{disk}").free == 0
        db = gradwatch.open()
        exported = gradwatch.export_runs(db.runs(), "json", "{tmp_path}/all.json")
        print([run.name for run in db.runs()], exported > 0)
        db.delete("old")
        print(shutil.disk_usage("{disk}").free > 3e6, [run.name for run in gradwatch.open().runs()])
        print(gradwatch.start().finish(), db.run("new").series("x").values[0])
        file = sqlite3.connect("{disk}/runs.db")
        print(*(file.execute("PRAGMA " + p).fetchone()[0] for p in ("integrity_check", "journal_mode")))
        """,
        inside=private,
    )
    assert result.stdout.splitlines() == ["['old', 'new'] True", "True ['new']", "True 1.0", "ok wal"], (
        result.stderr
    )


def test_a_killed_parents_locks_do_not_live_on_in_its_forked_child(db_path):
    parent = launch(
        """
        import threading
        from gradwatch.db.store import Store
        store, inside = Store(None, create=True), threading.Event()
        def hold():
            with store.connector.writing():
                inside.set(); time.sleep(60)
        threading.Thread(target=hold).start(); inside.wait()
        if not os.fork():
            print(); sys.stdin.read()
        os._exit(0)
        """
    )
    parent.stdout.readline()
    parent.wait()
    train(db_path, "r")
    parent.communicate()
    assert points(db_path) == {"r": [0, 1, 2]}
    assert not list(db_path.parent.glob("*-journals/*"))
