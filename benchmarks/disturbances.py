"""The soak's other parts: signals, copies of the folder, and replaced files. Each returns its figures."""

import hashlib
import itertools
import logging
import multiprocessing
import os
import random
import shutil
import signal
import sqlite3
import tarfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from multiprocessing.context import ForkProcess
from pathlib import Path

import numpy as np

import gradwatch
from gradwatch.db.engine import wal
from gradwatch.trackers.recording import delivery

FORK = multiprocessing.get_context("fork")
SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1)


def fork(work: Callable[..., object], *arguments: object) -> ForkProcess:
    def hurried() -> None:
        delivery._INTERVAL, wal._CHECKPOINT_PAGES = 0.005, 50
        logging.disable()
        work(*arguments)

    (child := FORK.Process(target=hurried)).start()
    return child


def whole_count(run: gradwatch.RunView) -> int:
    values = run.series("x").values
    assert np.array_equal(values, np.arange(len(values))), f"{run.name} has lost or repeated points"
    return len(values)


def check_integrity(path: Path) -> None:
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)], path


def signals(count: int, rng: random.Random, db: str) -> str:
    """A child logs, flushes and finishes, and gets one signal at any moment of that."""
    returned, place = FORK.RawValue("q"), FORK.RawValue("q")
    places = ("logging", "flushing", "finishing", "afterwards")

    def train(name: str, number: int, own_handler: bool) -> None:
        signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
        with suppress(KeyboardInterrupt):
            with gradwatch.start("signals", name=name, db=db) as run:
                if own_handler:
                    signal.signal(number, lambda *_: (run.finish(), os._exit(0)))
                for step in range(6000):
                    run.log({"x": step})
                    returned.value = step + 1
                    if step % 2000 == 1999:
                        place.value = 1
                        run.flush()
                        place.value = 0
                place.value = 2
            place.value = 3
            time.sleep(60)

    tally, slowest = Counter[str](), 0.0
    for index in range(count):
        returned.value = place.value = 0
        number, target = rng.choice(SIGNALS), rng.randrange(3)
        child = fork(train, str(index), number, rng.random() < 0.3)
        while not returned.value or place.value < target:
            time.sleep(0.0002)
        time.sleep(rng.uniform(0, 0.01))
        tally[places[place.value]] += 1
        began = time.monotonic()
        os.kill(child.pid, number)
        child.join(30)
        assert not child.is_alive(), f"{number.name} hung run {index}"
        slowest = max(slowest, time.monotonic() - began)
        with gradwatch.open(db) as database:
            run = database.run(str(index), "signals")
            assert returned.value <= whole_count(run) <= returned.value + 1, index
            assert run.status in ("finished", "interrupted"), (index, number.name, run.status, run.error)
    where = ", ".join(f"{tally[name]} {name}" for name in places)
    return f"{count} signals ({where}): no point lost, no wrong status; the slowest end took {slowest:.1f} s."


def copies(count: int, rng: random.Random, folder: Path) -> str:
    """Three trainers each copy, archive or hash the folder while they log. A plain SQLite client looks in."""
    (work := folder / "work").mkdir()
    path, failed = work / "runs.db", FORK.Value("q")

    def archive(target: Path) -> None:
        with tarfile.open(target, "w") as file:
            file.add(work)

    actions = (
        lambda target: shutil.copytree(work, target.with_suffix(".copy"), dirs_exist_ok=True),
        archive,
        lambda _: [hashlib.sha256(file.read_bytes()) for file in work.rglob("*") if file.is_file()],
    )

    def train(name: str, own: random.Random, times: int) -> None:
        with gradwatch.start("copies", name=name, db=path) as run:
            steps = itertools.count()
            for _ in range(times):
                for step in itertools.islice(steps, 2000):
                    run.log({"x": step})
                time.sleep(own.uniform(0, 0.02))
                try:
                    own.choice(actions)(folder / name)
                except OSError:  # a neighbour's journal went while the folder was being read
                    failed.value += 1

    shares = [len(range(first, count, 3)) for first in range(min(count, 3))]
    trainers = [fork(train, str(at), random.Random(rng.random()), share) for at, share in enumerate(shares)]
    while any(trainer.is_alive() for trainer in trainers):
        time.sleep(0.05)
        if path.exists():
            with closing(sqlite3.connect(path)) as connection:
                connection.execute("SELECT count(*) FROM sqlite_master").fetchall()
    with gradwatch.open(path) as database:
        counts = [whole_count(database.run(str(at))) for at in range(len(shares))]
    assert counts == [2000 * share for share in shares]
    check_integrity(path)
    return f"{count} copies, {sum(counts):,} points: none lost; {failed.value} copies met a vanishing file."


def replacements(count: int, rng: random.Random, folder: Path) -> str:
    """Other copies are fetched over a file, in place or by renaming, while a reader reads without pause."""
    source, path = folder / "cluster.db", folder / "fetched.db"
    versions = []
    for number in range(6):
        with gradwatch.start("fetched", name=str(number), db=source) as run:
            for step in range(20_000):
                run.log({"x": step})
        versions.append(shutil.copyfile(source, folder / f"version{number}.db"))
    shutil.copyfile(versions[0], path)
    database, stop, reads, errors = gradwatch.open(path), threading.Event(), itertools.count(), []

    def read() -> None:
        while not stop.is_set():
            try:
                assert whole_count(database.run("0")) == 20_000
                next(reads)
            except Exception as error:  # noqa: BLE001
                errors.append(error)

    (reader := threading.Thread(target=read)).start()
    try:
        for _ in range(count):
            version, in_place = rng.randrange(len(versions)), rng.random() < 0.5
            if rng.random() < 0.3:
                database.run("0").annotate("an edit, which the next copy replaces")
            time.sleep(rng.uniform(0, 0.02))
            target = path if in_place else folder / "incoming"
            fork(shutil.copyfile, versions[version], target).join()
            target.replace(path)
            assert len(database.runs()) == version + 1
            assert path.read_bytes() == versions[version].read_bytes()
    finally:
        stop.set()
        reader.join()
    assert not errors, errors[:3]
    check_integrity(path)
    return f"{count} replaced files under {next(reads):,} reads: each shown whole, and left as it came."
