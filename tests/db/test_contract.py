"""What every back end must do. Each test runs on SQLite and on PostgreSQL."""

import math
import struct
import tracemalloc

import numpy as np
import pytest
from sqlalchemy import func, select, update

import gradwatch
from gradwatch.api.runs.timeline import elapsed
from gradwatch.db import schema
from gradwatch.db.model import Batch, Ending, NewRun, Points
from gradwatch.db.series import tails
from gradwatch.db.store import Store

pytestmark = pytest.mark.usefixtures("any_db")


def store_series(values, name="long"):
    count = len(values)
    zeros = np.zeros(count, np.int64)
    points = Points(["x"], zeros, np.arange(count), 1.7e9 + np.arange(count), values, zeros.astype(np.uint8))
    with Store(None, create=True).writing(NewRun(name, "p", name, 0.0)) as writer:
        writer.append(writer.begin_attempt("t", 0.0), Batch(points, ending=Ending("imported", 1.0)))
    return gradwatch.open().run(name)


def test_every_float64_comes_back_as_logged_both_live_and_sealed():
    odd_nan = struct.unpack("<d", struct.pack("<Q", 0xFFF8000000000123))[0]
    values = [0.1, -0.0, 5e-324, 1.7976931348623157e308, math.inf, -math.inf, odd_nan, math.nan]
    values += np.random.default_rng(0).integers(0, 2**63, 500).view(np.float64).tolist()
    with gradwatch.start() as run:
        for value in values:
            run.log({"x": value})
        assert run.flush()
        stored = gradwatch.open().run(run.id)
        assert stored.status == "running"
        assert stored.series("x").values.tobytes() == np.array(values).tobytes()
    series = stored.series("x")
    assert series.values.tobytes() == np.array(values).tobytes()
    assert series.values.dtype == np.float64
    assert series.steps.tolist() == list(range(len(values)))


def test_summaries_are_the_same_live_and_sealed():
    with gradwatch.start() as run:
        for loss in (3.0, 1.0, math.inf, 2.0, math.nan):
            run.log({"val/loss": loss, "val/accuracy": 1 / loss, "odd": 1})
            run.flush()
        stored = gradwatch.open().run(run.id)
        live = stored.summary()
    for summary in (live, stored.summary()):
        loss = summary["val/loss"]
        assert (loss.count, loss.nonfinite, loss.best, loss.best_step, loss.max, loss.last_step) == (
            5,
            2,
            1,
            1,
            3,
            4,
        )
        assert math.isnan(loss.last)
        assert (summary["val/accuracy"].best, summary["odd"].best) == (1.0, None)


def test_points_keep_their_order_across_many_folds_and_seals():
    rng = np.random.default_rng(1)
    logged = []
    with gradwatch.start() as run:
        for _ in range(130):  # more folds than a run keeps tails
            for step in rng.integers(0, 50, 40).tolist():
                logged.append((step, float(len(logged))))
                run.log({"x": logged[-1][1]}, step=step)
            run.flush()
        live = gradwatch.open().run(run.id).series("x")
    for series in (live, gradwatch.open().run(run.id).series("x")):
        assert list(zip(series.steps, series.values, strict=True)) == sorted(logged)


def test_a_reduced_million_points_keep_each_spike_and_nan():
    values = np.random.default_rng(0).normal(size=1_000_000)
    values[[123_456, 700_001, 345_678]] = 90, -80, math.nan
    run = store_series(values)
    reduced = run.series("x", max_points=1000)
    assert 900 < len(reduced) <= 1000
    assert {0, 123_456, 700_001, 345_678, 999_999} <= set(reduced.steps)
    assert reduced.values.tobytes() == values[reduced.steps].tobytes()
    assert (reduced.times == 1.7e9 + reduced.steps).all()
    assert reduced.counts.sum() == 999_999
    assert np.nansum(reduced.means * reduced.counts) == pytest.approx(np.nansum(values))

    part = run.series("x", max_points=100, steps=(100_000.5, 600_000))
    assert (part.steps[0], part.steps[-1], np.nanmax(part.values)) == (100_001, 600_000, 90)
    assert run.series("x", steps=(123_455, 123_457)).values.tolist() == values[123_455:123_458].tolist()
    assert len(run.series("x", steps=(2e6, None), max_points=10)) == 0


def test_one_bad_chunk_does_not_hide_the_rest(caplog):
    run = store_series(np.arange(3 * 4096.0))
    with run._store.connector.writing() as connection:
        connection.execute(
            update(schema.chunks).where(schema.chunks.c.first_step == 4096).values(data=b"junk")
        )
    assert run.series("x").steps.tolist() == [*range(4096), *range(8192, 12288)]
    assert "'x' in run long are damaged" in caplog.text


def test_text_stays_text(caplog):
    odd = "'; DROP TABLE runs; -- %_ \\ 損失 <b>" + "𝕏" * 450
    config = {odd: "nul \0 and \udc80", "nan": math.inf, "big": 10**30}
    with (
        pytest.raises(ValueError, match="bad"),
        gradwatch.start(odd, name=odd, tags=[odd], config=config) as run,
    ):
        run.log({odd: 1})
        run.log_text(odd, "nul \0")
        raise ValueError("bad \0 \udc80")
    (stored,) = gradwatch.open().runs(odd)
    assert (stored.name, stored.tags, stored.config, stored.status) == (odd, [odd], config, "failed")
    assert stored.series(odd).values.tolist() == [1]
    assert stored.records("text", odd)[0].data == {"text": "nul \0"}
    assert rb"bad \x00 \udc80" in caplog.text.encode()


def test_a_shared_name_is_an_error_that_lists_the_ids():
    runs = [gradwatch.start(project, name="twin") for project in "ab"]
    for run in runs:
        run.finish()
    db = gradwatch.open()
    with pytest.raises(gradwatch.RunLookupError, match=f"{runs[0].id}, {runs[1].id}"):
        db.run("twin")
    assert db.run("twin", "b").id == runs[1].id
    assert db.projects() == ["b", "a"]


def test_edits_trash_and_deletion():
    for name in ("kept", "gone"):
        with gradwatch.start(name=name) as run:
            run.log({"x": 1})
            run.log_text("t", "words")
    db = gradwatch.open()
    kept, gone = db.runs()
    before = db.revision
    kept.rename("renamed")
    kept.set_tags(["a", "b", "a"])
    kept.annotate("a note")
    assert db.revision != before
    assert (db.run("renamed").tags, db.run("renamed").notes) == (["a", "b"], "a note")

    db.trash(kept)
    assert db.runs() == [gone]
    assert db.runs()[0].number == 1
    db.restore(kept.id)
    db.delete("gone")
    assert db.runs() == [kept]
    assert kept.series("x").values.tolist() == [1]
    with db._store.connector.reading() as connection:
        for table in schema.RUN_DATA:
            assert connection.scalar(select(func.count()).where(table.c.run_id == gone.id)) == 0
    with pytest.raises(gradwatch.RunLookupError, match="deleted for good"):
        db.restore(gone)


def test_read_only_refuses_edits():
    gradwatch.start(name="a").finish()
    db = gradwatch.open(read_only=True)
    with pytest.raises(gradwatch.DatabaseError, match="read-only"):
        db.delete("a")
    assert db.run("a").status == "finished"


def test_a_failed_write_leaves_no_half_run():
    store = Store(None, create=True)
    with pytest.raises(OSError, match="the source"), store.writing(NewRun("a", "p", "a", 0.0)) as writer:
        writer.begin_attempt("t", 0.0)
        raise OSError("the source file")
    assert store.runs() == []


def test_to_pandas_has_a_row_for_each_point():
    with gradwatch.start() as run:
        run.log({"a": 1, "b": 2})
        run.log({"a": 3})
    table = gradwatch.open().run(run.id).to_pandas(["a", "b"])
    assert table[["name", "step", "value"]].to_numpy().tolist() == [["a", 0, 1], ["a", 1, 3], ["b", 0, 2]]


def test_an_unknown_series_suggests_a_close_name():
    with gradwatch.start() as run:
        run.log({"train/loss": 1})
    with pytest.raises(KeyError, match="Did you mean 'train/loss'"):
        gradwatch.open().run(run.id).series("train_loss")


def test_runs_of_one_moment_come_in_the_order_made():
    for name in "cab":
        store_series(np.zeros(1), name)
    assert [run.name for run in gradwatch.open().runs()] == list("cab")


def test_a_wide_run_is_sealed_band_by_band_into_long_chunks(monkeypatch):
    monkeypatch.setattr(tails, "_MAX_ROWS", 6)
    names = [f"s{number}" for number in range(2 * schema.BAND_SERIES + 500)]
    values = np.random.default_rng(0).normal(size=(11, 80, len(names)))  # folds, steps, series
    store, sealed = Store(None, create=True), []
    for fold, block in enumerate(values):
        steps = np.repeat(np.arange(80 * fold, 80 * fold + 80), len(names))
        which, stepping = np.tile(np.arange(len(names)), 80), np.zeros(len(steps), np.uint8)
        with store.writing(NewRun("wide", "p", "wide", 0.0)) as writer:
            points = Points(names, which, steps, 1.7e9 + steps, block.ravel(), stepping)
            writer.append(writer.begin_attempt("token", 0.0), Batch(points))
        with store.connector.reading() as connection:
            lengths = connection.scalars(select(schema.chunks.c["count"])).all()
        sealed.append(len(lengths))
        so_far = values[: fold + 1].reshape(-1, len(names))
        summaries = [entry.summary for entry in store.list_series(["wide"])["wide"].values()]
        assert [(each.count, each.min, each.last) for each in summaries] == [
            (len(column), column.min(), column[-1]) for column in so_far.T
        ]
        for number in (0, 999, 1000, 2499):
            assert store.series("wide", names[number]).values.tolist() == so_far[:, number].tolist()
    assert sealed == [0] * 6 + [1000, 2000, 2500, 2500, 2500]
    assert min(lengths) == 7 * 80


def test_the_wait_after_an_attempt_that_never_ended_is_no_running_time():
    with Store(None, create=True).writing(NewRun("job", "p", "job", 0.0)) as writer:
        writer.update_attempt(writer.begin_attempt("on a node that is gone", 100.0), heartbeat=160.0)
        writer.begin_attempt("requeued", 9000.0)
    attempts = gradwatch.open().run("job").attempts()
    assert [attempt.ended for attempt in attempts] == [160.0, None]
    assert elapsed(attempts, np.array([150.0, 9010.0])).tolist() == [50, 70]


def test_a_long_series_is_reduced_without_being_held_whole(any_db):
    rng = np.random.default_rng(0)
    values = rng.normal(size=1_000_000)
    values[[123_456, 700_001, 800_000]] = 50, -50, np.nan
    with Store(None, create=True).writing(NewRun("long", "p", "long", 0.0)) as writer:
        steps, zeros = np.arange(len(values)), np.zeros(len(values), np.int64)
        attempt = writer.begin_attempt("a", 0)
        writer.append(
            attempt, Batch(Points(["x"], zeros, steps, steps * 1.0, values, zeros.astype(np.uint8)))
        )
    run = gradwatch.open().run("long")
    tracemalloc.start()
    reduced = run.series("x", max_points=20_000, steps=(1000, 900_000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes * 1.5  # the points take four times that
    assert 10_000 < len(reduced) <= 20_000 and {1000, 123_456, 700_001, 800_000, 900_000} <= set(
        reduced.steps
    )
    np.testing.assert_array_equal(reduced.values, values[reduced.steps])
    mean = np.nansum(reduced.means * reduced.counts) / reduced.counts.sum()
    assert mean == pytest.approx(np.nanmean(values[1000:900_001]))
