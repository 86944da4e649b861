"""Disturbs runs at random moments, and checks that no point is lost or repeated.

    python benchmarks/soak.py [--kills 500] [--signals 200] [--copies 100] [--replacements 200] [--db URL]

A kill is SIGKILL to a forked child that logs (with folding, sealing and new journal segments far more often
than usual), delivers a dead run's journal, or migrates. `disturbances.py` has the other three.
"""

import argparse
import mmap
import os
import random
import shutil
import signal
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import alembic.command  # noqa: F401  # imported before the fork, so that kills land in the migration
import disturbances
import numpy as np

import gradwatch
from gradwatch.db import schema
from gradwatch.db.engine import upgrading
from gradwatch.db.journal import folding, writer
from gradwatch.db.series import tails
from gradwatch.trackers.recording import delivery

# A successor to the present format that rewrites every chunk, so that it takes long enough to be hit.
MIGRATION = f"""
import sqlalchemy as sa
from alembic import op
revision, down_revision = "9999", {schema.REVISION!r}
def upgrade():
    op.add_column("chunks", sa.Column("copy", sa.LargeBinary))
    op.execute("UPDATE chunks SET copy = data")
"""

# The victim's count of `log` calls that have returned, and whether it is busy. Each is set by one store:
# `struct.pack_into` clears its target first, and a kill could land in between.
shared = memoryview(mmap.mmap(-1, 16)).cast("q")
RETURNED, BUSY = 0, 1
publish, published = shared.__setitem__, shared.__getitem__


def flag_busy(owner: object, name: str) -> None:
    """Have the victim say while it is inside that function."""
    inner = getattr(owner, name)

    def flagged(*args: object, **kwargs: object) -> object:
        publish(BUSY, 1)
        try:
            return inner(*args, **kwargs)
        finally:
            publish(BUSY, 0)

    setattr(owner, name, flagged)


def kill_during(work: Callable[[], object], delay: float, once: Callable[[], int]) -> bool:
    """Kill a child `delay` seconds after `once` comes true. Return whether it was busy."""
    publish(RETURNED, 0)
    publish(BUSY, 0)
    pid = os.fork()
    if pid == 0:
        try:
            work()
        finally:
            os._exit(0)
    while not once():
        if os.waitpid(pid, os.WNOHANG)[0]:
            return False
        time.sleep(0.0005)
    time.sleep(delay)
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    return bool(published(BUSY))


def log_forever(db: str, name: str, interval: float) -> None:
    delivery._INTERVAL, writer.SEGMENT_BYTES, tails._MAX_ROWS = interval, 200_000, 3
    flag_busy(folding.Folding, "fold")
    run = gradwatch.start("soak", name=name, db=db)
    for step in range(10**9):
        run.log({"a": step, "b": step * 0.1})
        publish(RETURNED, step + 1)


def deliver(db: str) -> None:
    flag_busy(folding.Folding, "fold")
    gradwatch.open(db)


def migrate(path: Path) -> None:
    schema.REVISION, upgrading.MIGRATIONS = "9999", path.parent / "migrations"
    flag_busy(upgrading, "migrate")
    gradwatch.open(path)


def check_run(db: str | Path, name: str, returned: int) -> int:
    with gradwatch.open(db) as database:
        run = database.run(name)
        a, b = run.series("a"), run.series("b")
        # The call that was under way may or may not have got its write in.
        assert returned <= len(a) <= returned + 1, f"{name}: {len(a)} points for {returned} calls"
        expected = np.arange(len(a))
        assert all(
            map(np.array_equal, (a.steps, a.values, b.values), (expected, expected, expected * 0.1))
        ), name
        assert (run.status, run.summary()["a"].count) == ("killed", len(a)), name
    return len(a) + len(b)


def check_file(path: Path) -> str:
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        (revision,) = connection.execute("SELECT version_num FROM gradwatch_version").fetchone()
        columns = [row[1] for row in connection.execute("PRAGMA table_info(chunks)")]
    assert ("copy" in columns) == (revision == "9999"), "a migration was left half done"
    return str(revision)


def kill_migration(path: Path, delay: float, name: str, returned: int) -> bool:
    copy = path.with_name("migrating.db")
    for old in path.parent.glob("migrating.db*"):
        old.unlink()
    shutil.copy(path, copy)
    busy = kill_during(lambda: migrate(copy), delay, lambda: published(BUSY))
    current, schema.REVISION = schema.REVISION, check_file(copy)
    check_run(copy, name, returned)
    schema.REVISION = current
    return busy


def soak(kills: int, seed: int, folder: Path, url: str | None) -> None:
    path = folder / "soak.db"
    db = url or str(path)
    shutil.copytree(upgrading.MIGRATIONS, folder / "migrations")
    (folder / "migrations" / "versions" / "r9999.py").write_text(MIGRATION)
    gradwatch.start("soak", db=db).finish()
    rng, tally, points = random.Random(seed), Counter[str](), 0
    while tally.total() < kills:
        name, interval = f"{seed}-{tally.total()}", rng.choice([0.001, 0.001, 0.02, 0.5])
        busy = kill_during(
            lambda name=name, interval=interval: log_forever(db, name, interval),
            rng.uniform(0, 0.25),
            lambda: published(RETURNED),
        )
        returned = published(RETURNED)
        tally["while logging and folding" if busy else "while logging"] += 1
        if rng.random() < 0.3 and tally.total() < kills:
            busy = kill_during(lambda: deliver(db), rng.uniform(0, 0.02), lambda: published(BUSY))
            tally["while delivering a dead run's journal" if busy else "just after that work"] += 1
        points += check_run(db, name, returned)
        if rng.random() < 0.15 and tally.total() < kills and not url:
            busy = kill_migration(path, rng.uniform(0, 0.05), name, returned)
            tally["while migrating" if busy else "just after that work"] += 1
    if not url:
        check_file(path)
    print(f"{kills} kills, {points:,} points: none lost, none repeated.")
    for moment, count in tally.most_common():
        print(f"{count:6} {moment}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Disturb runs at random moments.")
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--signals", type=int, default=200)
    parser.add_argument("--copies", type=int, default=100)
    parser.add_argument("--replacements", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--db", help="an empty PostgreSQL database (default: a temporary SQLite file)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        soak(args.kills, args.seed, Path(folder), args.db)
        rng = random.Random(args.seed)
        print(disturbances.signals(args.signals, rng, args.db or f"{folder}/signals.db"))
        if args.copies and not args.db:
            print(disturbances.copies(args.copies, rng, Path(folder)))
        if args.replacements and not args.db:
            print(disturbances.replacements(args.replacements, rng, Path(folder)))


if __name__ == "__main__":
    sys.exit(main())
