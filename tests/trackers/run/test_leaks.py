"""Secrets reach no file, and descriptors and journals do not pile up."""

import pickle
import threading

import numpy as np
import psutil
import pytest
from support.programs import run_program, wait_until

import gradwatch
from gradwatch.db.journal import writer

SECRETS = {
    name: f"{name}-5ecre7-value" for name in ("url", "config", "environment", "flag", "header", "text")
}


def test_no_secret_is_stored_in_a_traceback_a_finding_a_text_or_a_note(tmp_path, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", SECRETS["environment"])
    message = (
        "403 for https://me:{url}@example.org, key {config} or {environment}; Command '['curl', '--token', "
        "'{flag}']' sent Authorization: Bearer {header}".format(**SECRETS)
    )
    with pytest.raises(OSError), gradwatch.start(config={"api_key": SECRETS["config"]}) as run:
        run.log_text("settings", "lr: 0.1\npassword: {text}\n".format(**SECRETS))
        journals = b"".join(file.read_bytes() for file in tmp_path.rglob("*.journal"))
        raise OSError(message)
    stored = gradwatch.open().run(run.id)
    stored.annotate("data from s3://me:{url}@bucket".format(**SECRETS))
    gradwatch.export_runs([stored], "json", tmp_path / "run.json")
    files = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert b"5ecre7" not in journals + files + repr([stored.findings(), run.findings()]).encode()
    assert "403 for https://me:***@example.org, key *** or ***" in stored.error
    assert stored.records("text")[0].data["text"] == "lr: 0.1\npassword: ***\n"


def test_thousands_of_pool_tasks_share_a_journal_for_each_worker(db_path):
    result = run_program(
        """
        import glob, multiprocessing, psutil
        def task(run, step):
            run.log({"x": step}, step=step)
            return psutil.Process().num_fds()
        with gradwatch.start(name="r") as run, multiprocessing.get_context("fork").Pool(2) as pool:
            descriptors = pool.starmap(task, [(run, step) for step in range(2000)], chunksize=1)
            print(max(descriptors) - min(descriptors), len(glob.glob(sys.argv[1] + "-journals/*.journal")))
        """,
        db_path,
    )
    spread, journals = map(int, result.stdout.split())
    assert spread < 10 and journals <= 3
    assert gradwatch.open().run("r").series("x").values.tolist() == list(range(2000))
    assert list(db_path.parent.glob("*-journals/*")) == []


def test_a_worker_that_serves_many_runs_and_logs_much_keeps_few_files_open(db_path, monkeypatch):
    monkeypatch.setattr(writer, "SEGMENT_BYTES", 1000)
    sent = []
    for _ in range(20):
        with gradwatch.start() as run:
            sent.append(pickle.dumps(run))
    before = psutil.Process().num_fds()
    for copy in map(pickle.loads, sent):
        for step in range(200):
            copy.log({"x": step}, step=step)
    assert psutil.Process().num_fds() - before < 24
    assert [run.series("x").values.tolist() for run in gradwatch.open().runs()] == [list(range(200))] * 20
    assert len(list(db_path.parent.glob("*-journals/*"))) <= 8  # the last file of each open journal


def test_databases_that_were_opened_keep_no_descriptors(tmp_path):
    before = psutil.Process().num_fds()
    for number in range(10):
        gradwatch.start(db=tmp_path / f"{number}.db").finish()
        gradwatch.open(tmp_path / f"{number}.db").runs()[0].rename("edited")
    assert psutil.Process().num_fds() <= before


def test_copies_of_a_run_that_log_device_values_leave_no_threads():
    class OnADevice:
        shape, dtype, device = (), "float32", "gpu:0"

        def __array__(self, dtype=None, copy=None):
            return np.array(0.5)

    with gradwatch.start() as run:
        before = set(threading.enumerate())
        for step in range(30):
            pickle.loads(pickle.dumps(run)).log({"x": OnADevice()}, step=step)
        wait_until(lambda: set(threading.enumerate()) <= before)
    assert gradwatch.open().run(run.id).series("x").values.tolist() == [0.5] * 30
