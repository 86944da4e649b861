"""Databases that are missing, foreign, newer, older, corrupt, read-only or far away."""

import os
import shutil
import sqlite3
from collections import namedtuple
from contextlib import closing

import psutil
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine, text
from support.postgres import PASSWORD
from support.programs import run_program

import gradwatch
from gradwatch.db import schema
from gradwatch.db.engine import upgrading
from gradwatch.db.engine.location import locate
from gradwatch.db.model import NewRun
from gradwatch.db.store import Store

OPENERS = [gradwatch.open, gradwatch.start]


def sql(db, statement):
    engine = create_engine(locate(db).url)
    with engine.begin() as connection:
        result = connection.execute(text(statement))
        rows = result.all() if result.returns_rows else None
    engine.dispose()
    return rows


def test_the_migrations_make_the_same_tables_as_the_schema(any_db):
    engine = create_engine(locate(any_db).url)
    with engine.begin() as connection:
        upgrading.migrate(connection)
        context = MigrationContext.configure(connection, opts={"version_table": schema.VERSION_TABLE})
        assert context.get_current_revision() == schema.REVISION
        assert compare_metadata(context, schema.metadata) == []
    engine.dispose()
    with gradwatch.start() as run:
        run.log({"x": 1})
    assert gradwatch.open().run(run.id).series("x").values.tolist() == [1]


def test_a_source_may_be_longer_than_a_b_tree_takes(any_db):
    store, source = Store(any_db, create=True), os.urandom(4000).hex()
    with store.writing(NewRun("a", "p", "long", 0, source=source)) as writer:
        writer.begin_attempt("a", 0)
    assert [run.name for run in store.runs(source=source)] == ["long"]


@pytest.fixture
def next_format(tmp_path, monkeypatch):
    """Makes this version's successor, with a migration that runs the given code."""

    def install(code):
        folder = tmp_path / "migrations"
        shutil.copytree(upgrading.MIGRATIONS, folder, dirs_exist_ok=True)
        (folder / "versions" / "r9999_next.py").write_text(
            f"from alembic import op\nimport sqlalchemy as sa\nrevision = '9999'\n"
            f"down_revision = {schema.REVISION!r}\n"
            f"def upgrade():\n    op.add_column('runs', sa.Column('extra', sa.Text))\n    {code}\n"
        )
        monkeypatch.setattr(upgrading, "MIGRATIONS", folder)
        monkeypatch.setattr(schema, "REVISION", "9999")

    return install


def test_a_migration_backs_sqlite_up_first(db_path, next_format):
    gradwatch.start(name="old").finish()
    before = schema.REVISION
    next_format("pass")
    assert gradwatch.open().run("old").status == "finished"
    assert sql(db_path, "SELECT extra FROM runs") == [(None,)]
    backup = f"{db_path}.format-{before}.backup"
    assert sql(backup, "SELECT version_num, name FROM gradwatch_version, runs") == [(before, "old")]


def test_a_failed_migration_changes_nothing_and_is_tried_once(any_db, next_format, capsys):
    gradwatch.start(name="old").finish()
    before = sql(any_db, "SELECT * FROM gradwatch_version, runs")
    next_format("print('tried'); raise RuntimeError('half-way')")
    with pytest.raises(RuntimeError, match="half-way"):
        gradwatch.open()
    assert sql(any_db, "SELECT * FROM gradwatch_version, runs") == before
    assert capsys.readouterr().out == "tried\n"


def test_a_missing_file_is_an_error_and_is_not_created(db_path):
    with pytest.raises(gradwatch.DatabaseError, match=f"no database at {db_path}"):
        gradwatch.open()
    assert list(db_path.parent.iterdir()) == []


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("kind", ["another program's", "newer gradwatch"])
def test_foreign_and_newer_databases_are_refused_untouched(any_db, db_path, opener, kind):
    if kind == "newer gradwatch":
        gradwatch.start().finish()
        sql(any_db, "UPDATE gradwatch_version SET version_num = '0999'")
    else:
        sql(any_db, "CREATE TABLE runs (theirs TEXT)")
    before = sql(any_db, "SELECT * FROM runs"), db_path.exists() and db_path.read_bytes()
    with pytest.raises(gradwatch.DatabaseError, match=kind) as caught:
        opener()
    assert str(locate(any_db)) in str(caught.value)
    assert PASSWORD not in str(caught.value)
    assert (sql(any_db, "SELECT * FROM runs"), db_path.exists() and db_path.read_bytes()) == before


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize(
    "damage", [lambda _: b"step,loss\n" * 200, lambda d: d[:100] + b"\xff" * (len(d) - 100)]
)
def test_a_corrupt_file_is_refused_untouched(db_path, opener, damage):
    gradwatch.start().finish()
    db_path.write_bytes(content := damage(db_path.read_bytes()))
    with pytest.raises(gradwatch.DatabaseError, match=f"{db_path} is corrupt or no gradwatch database"):
        opener()
    assert db_path.read_bytes() == content


@pytest.mark.parametrize(
    ("address", "message"),
    [
        (".", "is a folder"),
        (":memory:", "in-memory"),
        ("mysql://127.0.0.1/x", "mysql:// is not supported"),
        ("postgresql://me:hunter2@127.0.0.1:port/x", "cannot be read"),
        ("postgresql://me:hunter2@x@127.0.0.1/x", "%40"),
    ],
)
def test_a_wrong_address_is_named(address, message):
    with pytest.raises(gradwatch.DatabaseError, match=message) as caught:
        gradwatch.start(db=address)
    assert "hunter2" not in str(caught.value)


def test_passwords_never_show(postgres):
    url = postgres.new_database()
    db = gradwatch.open(url)
    assert PASSWORD not in f"{db!r} {db.location} {locate(url + '?password=' + PASSWORD)}"
    with pytest.raises(gradwatch.DatabaseUnavailableError, match="password authentication failed") as caught:
        gradwatch.open(url.replace(PASSWORD, "hunter2"))
    assert "hunter2" not in str(caught.value)


def test_odd_paths_and_sqlite_urls_name_the_same_file(tmp_path):
    path = tmp_path / "new folder" / "100% #1 é.db"
    gradwatch.start(name="a", db=path).finish()
    assert gradwatch.open(path).run("a").status == "finished"
    gradwatch.start(name="b", db=f"sqlite:///{tmp_path}/plain.db").finish()
    assert gradwatch.open(tmp_path / "plain.db").run("b").status == "finished"


def test_a_network_file_system_gets_a_safe_mode_and_a_local_journal(db_path, tmp_path, monkeypatch, caplog):
    mount = namedtuple("mount", "mountpoint fstype")
    monkeypatch.setattr(
        psutil, "disk_partitions", lambda all: [mount("/", "ext4"), mount(str(tmp_path), "nfs4")]
    )
    with gradwatch.start() as run:
        run.log({"x": 1})
        assert list((tmp_path / "state").glob("*/*.journal"))
    assert caplog.text.count("network file system (nfs4)") == 1
    assert sql(db_path, "PRAGMA journal_mode") == [("delete",)]
    assert gradwatch.open().run(run.id).series("x").values.tolist() == [1]


def test_a_local_file_is_in_wal_mode(db_path):
    gradwatch.start().finish()
    assert sql(db_path, "PRAGMA journal_mode") == [("wal",)]


def test_deleting_runs_gives_the_space_back(db_path):
    with gradwatch.start() as run:
        for _ in range(20):
            run.log_text("noise", os.urandom(200_000).hex())
    full = db_path.stat().st_size
    with gradwatch.open() as db:
        db.delete(run.id)
        assert db_path.stat().st_size < full / 10


def test_a_reader_that_may_not_write_sees_a_dead_runs_journal(tmp_path):
    path = tmp_path / "archive" / "runs.db"
    run_program(
        """
        run = gradwatch.start(name="dead", db=sys.argv[1])
        run.log({"x": 1}); run.flush(); run.log({"x": 2})
        os.kill(os.getpid(), signal.SIGKILL)
        """,
        path,
    )
    with closing(sqlite3.connect(path)) as connection:  # closing it cleanly removes the -wal file
        connection.execute("SELECT * FROM runs")
    before = {file: file.read_bytes() for file in path.parent.rglob("*") if file.is_file()}
    path.chmod(0o444)
    path.parent.chmod(0o555)
    reader = run_program(
        """
        import ctypes
        if os.geteuid() == 0:  # root may write anything, until it gives up its capabilities
            header, none = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
            assert ctypes.CDLL(None).capset(header, none) == 0
        db = gradwatch.open(sys.argv[1])
        run = db.run("dead")
        print(db.read_only, run.status, run.series("x").values.tolist(), run.summary()["x"].count)
        """,
        path,
    )
    path.parent.chmod(0o755)
    assert reader.stdout.strip() == "True killed [1.0, 2.0] 2", reader.stderr
    assert {file: file.read_bytes() for file in path.parent.rglob("*") if file.is_file()} == before


def test_an_open_reader_follows_a_database_that_is_made_again(db_path):
    gradwatch.start(name="first").finish()
    reader = Store(None)
    assert [run.name for run in reader.runs()] == ["first"]
    for file in db_path.parent.glob("gradwatch.db*"):
        shutil.rmtree(file) if file.is_dir() else file.unlink()
    gradwatch.start(name="second").finish()
    assert [run.name for run in reader.runs()] == ["second"]
