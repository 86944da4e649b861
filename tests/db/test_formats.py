"""A database, a journal and an export of each released format open whole. `formats/make.py` wrote them."""

import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gradwatch
from gradwatch.db import schema

FOLDER = Path(__file__).with_name("formats")
FORMATS = sorted(path.stem for path in FOLDER.glob("*.db"))


@pytest.fixture(params=[f"{name}.{kind}" for name in FORMATS for kind in ("db", "json")])
def db(request, db_path):
    file = FOLDER / request.param
    if file.suffix == ".json":
        gradwatch.import_logs(file)
    else:
        shutil.copy(file, db_path)
        for journal in shutil.copytree(f"{file}-journals", Path(f"{db_path}-journals")).iterdir():
            os.utime(journal, (1e9, 1e9))  # git keeps no dates, and a fresh one would pass for a heartbeat
    with gradwatch.open() as database:
        yield database


def test_the_present_format_has_a_file():
    assert schema.REVISION in FORMATS


def test_runs_keep_their_description(db):
    statuses = {run.name: run.status for run in db.runs("fixture")}
    assert statuses == {"finished": "finished", "resumed": "failed", "killed": "killed"}
    run = db.run("finished")
    assert run.config == {"optimizer.lr": 0.01, "layers": [8, 3]}
    assert (run.tags, run.group, run.notes) == (["baseline"], "small", "A note.")
    assert run.attempts()[0].environment == {"command": "python train.py"}


def test_points_come_back_bit_for_bit(db):
    run = db.run("finished")
    odd = np.array([0.1, -0.0, 5e-324, np.nan, np.inf, -np.inf])
    assert run.series("odd").values.tobytes() == odd.tobytes()
    assert (run.summary()["odd"].best, run.summary()["odd"].nonfinite) == (0.1, 3)
    loss = run.series("train/loss")
    assert loss.steps.tolist() == list(range(5000))
    assert loss.values.tolist() == [9 if step == 1234 else step % 7 for step in range(5000)]
    assert run.created <= loss.times[0] < loss.times[-1] <= run.updated
    assert 1234 in run.series("train/loss", max_points=16).steps


def test_records_come_back(db):
    run = db.run("finished")
    assert run.records("text")[0].data["text"] == "é <b>"
    picture = Image.open(io.BytesIO(run.records("image")[0].blob)).convert("L")
    assert np.array_equal(picture, np.eye(4) * 255)
    assert run.series("val/accuracy").values.tolist() == [0.75]
    (found,) = db.compare(run).validations().values()
    assert found.count == 4


def test_a_resume_keeps_what_it_superseded(db):
    run = db.run("resumed")
    assert run.series("train/loss").values.tolist() == [0] * 6 + [6] * 10
    assert run.series("train/loss", superseded=True).superseded.sum() == 4
    assert [attempt.rewound_to for attempt in run.attempts()] == [None, 6]
    assert run.error == "RuntimeError: on purpose"


def test_a_killed_run_has_its_tail_and_its_journal_and_can_be_resumed(db):
    assert db.run("killed").series("train/loss").values.tolist() == [1, 2]
    with gradwatch.start("fixture", name="killed", resume=True) as run:
        run.log({"train/loss": 3})
    assert db.run("killed").series("train/loss").steps.tolist() == [0, 1, 2]
