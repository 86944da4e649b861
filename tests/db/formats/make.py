"""Writes a database, a journal and an export of the present format: python tests/db/formats/make.py

Run it once for each new format. `tests/db/test_formats.py` says what must be read back.
"""

import os
import shutil
import signal
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np

import gradwatch
from gradwatch.db import schema
from gradwatch.trackers.recording import delivery
from gradwatch.trackers.run import starting

# Nothing of the machine that writes it goes into the file.
starting.describe_environment = lambda: {"command": "python train.py"}
starting.this_process = lambda: {"boot": "elsewhere", "namespace": "", "host": "node", "pid": 1, "start": 0}
starting.keep_code = lambda recorder: None
starting.start_sampling = lambda recorder, peers: None


def finished(db):
    about = {"config": {"optimizer": {"lr": 0.01}, "layers": [8, 3]}, "tags": ["baseline"], "group": "small"}
    with gradwatch.start("fixture", name="finished", db=db, **about) as run:
        run.define("odd", goal="max")
        for step, value in enumerate([0.1, -0.0, 5e-324, np.nan, np.inf, -np.inf]):
            run.log({"odd": value}, step)
        for step in range(5000):
            run.log({"train/loss": 9.0 if step == 1234 else step % 7}, step)
        run.log_text("sample", "é <b>")
        run.log_image("picture", np.eye(4, dtype=np.uint8) * 255)
        with run.validation("multiclass") as val:
            val.update(np.eye(3)[[0, 1, 2, 2]] * 4 - 1, np.array([0, 1, 2, 0]))
    gradwatch.open(db).run("finished").annotate("A note.")


def resumed(db):
    for first in (0, 6):
        run = gradwatch.start("fixture", name="resumed", db=db, resume=True)
        run.step = first
        for _ in range(10):
            run.log({"train/loss": first})
        try:
            raise RuntimeError("on purpose")
        except RuntimeError:
            run.finish()


def killed(db):
    """Leaves one point in a tail, and another in the journal alone."""
    delivery._INTERVAL = 60
    run = gradwatch.start("fixture", name="killed", db=db)
    run.log({"train/loss": 1})
    run.flush()
    run.log({"train/loss": 2})
    os.kill(os.getpid(), signal.SIGKILL)


def export(db):
    """From a copy, since opening the database would deliver its journal."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(db.parent, folder, dirs_exist_ok=True)
        for journal in Path(folder).glob("*/*.journal"):
            os.utime(journal, (1e9, 1e9))
        with gradwatch.open(Path(folder, db.name)) as copy:
            gradwatch.export_runs(copy.runs(), "json", db.with_suffix(".json"))


def main():
    db = Path(__file__).with_name(f"{schema.REVISION}.db")
    if db.exists():
        sys.exit(f"{db} exists, and a released format's file must stay as it is.")
    for write in (finished, resumed, killed):
        if (pid := os.fork()) == 0:
            os.chdir(db.parent)
            write(db.name)
            os._exit(0)
        os.waitpid(pid, 0)
    with closing(sqlite3.connect(db)) as connection:
        connection.execute("UPDATE attempts SET error = 'RuntimeError: on purpose' WHERE status = 'failed'")
        connection.commit()
        connection.execute("VACUUM")
    for report in db.parent.glob("*/*.crash"):
        report.unlink()
    export(db)


if __name__ == "__main__":
    main()
