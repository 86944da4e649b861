import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.event_files import append, curve, framed, imported, points, scalar, stored, write_events

import gradwatch
from gradwatch.api.transfer.logs import LogFollower
from gradwatch.formats.events import reader


def test_only_what_is_new_is_added(tmp_path, any_db):
    path = write_events(tmp_path / "logs/a", *curve("x", range(3)))
    (tmp_path / "logs/b.csv").write_text("step,loss\n0,nan\n1,1\n")
    first = gradwatch.import_logs(tmp_path / "logs")
    revision = gradwatch.open().revision
    again = gradwatch.import_logs(tmp_path / "logs")
    assert again.lines() == ["Nothing new: 2 runs already up to date."]
    assert gradwatch.open().revision == revision

    append(path, framed(scalar("x", 2, 7), scalar("y", 3, 3)))
    append(tmp_path / "logs/b.csv", b"2,2\n")
    later = gradwatch.import_logs(tmp_path / "logs")
    assert [(run.id, run.points) for run in later.runs] == [(first.runs[0].id, 2), (first.runs[1].id, 1)]
    assert stored()["a"] == {"x": [(0, 0), (1, 1), (2, 2), (2, 7)], "y": [(3, 3)]}


def test_a_record_that_was_cut_is_read_once_it_is_whole(tmp_path):
    path, record = write_events(tmp_path / "a", scalar("x", 0, 0)), framed(scalar("x", 1, 1))
    append(path, record[:20])
    assert imported(path) == {"a": {"x": [(0, 0)]}}
    append(path, record[20:])
    assert imported(path) == {"a": {"x": [(0, 0), (1, 1)]}}


@pytest.mark.parametrize("cut", ["2", "2,0.2", "2,0.25,0", "2,0.25,0.7"])
def test_a_line_that_was_cut_is_put_right(tmp_path, cut):
    path, start = tmp_path / "a.csv", "step,loss,val_loss\n1,0.5,1\n"
    path.write_text(start + cut)
    gradwatch.import_logs(path)
    path.write_text(start + "2,0.25,0.75\n3,0.125,0.5\n")
    expected = {"train/loss": [(1, 0.5), (2, 0.25), (3, 0.125)], "val/loss": [(1, 1), (2, 0.75), (3, 0.5)]}
    assert imported(path) == {"a": expected}


def test_a_file_rewritten_with_more_columns_is_the_same_run(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("step,train_loss\n0,1\n")
    gradwatch.import_logs(path)
    path.write_text("step,val_loss,train_loss\n0,,1\n1,3,2\n")
    assert imported(path) == {"a": {"train/loss": [(0, 1), (1, 2)], "val/loss": [(1, 3)]}}


def test_a_path_used_again_holds_a_new_run(tmp_path):
    for value in (1, 2):
        shutil.rmtree(tmp_path / "logs", ignore_errors=True)
        write_events(tmp_path / "logs/a", scalar("x", 0, value))
        (tmp_path / "logs/b.csv").write_text(f"epoch,loss\n0,{value}\n")
        gradwatch.import_logs(tmp_path / "logs")
    assert imported(tmp_path / "logs") == {
        "a": {"x": [(0, 1)]},
        "a (2)": {"x": [(0, 2)]},
        "b": {"train/loss": [(0, 1)]},
        "b (2)": {"train/loss": [(0, 2)]},
    }


def test_checkpoints_are_one_run_unless_they_disagree(tmp_path):
    def save(step, losses):
        (folder := tmp_path / f"out/checkpoint-{step}").mkdir(parents=True)
        history = [{"step": number, "loss": loss} for number, loss in enumerate(losses, 1)]
        (folder / "trainer_state.json").write_text(json.dumps({"log_history": history}))
        return {name: len(series["train/loss"]) for name, series in imported(tmp_path / "out").items()}

    assert save(1, [9]) == {"out": 1}
    assert save(3, [9, 8, 7]) == {"out": 3}
    assert save(2, [9, 5]) == {"out": 3, "checkpoint-2": 2}


def test_a_renamed_run_keeps_growing_and_another_project_gets_a_copy(tmp_path):
    path = write_events(tmp_path / "a", scalar("x", 0, 0))
    gradwatch.import_logs(path, project="first")
    gradwatch.open().run("a").rename("mine")
    append(path, framed(scalar("x", 1, 1)))
    assert imported(path) == {"mine": {"x": [(0, 0), (1, 1)]}}
    gradwatch.import_logs(path, project="second")
    assert sorted(run.project for run in gradwatch.open().runs()) == ["first", "second"]


def test_a_run_that_a_training_resumed_still_takes_new_files(tmp_path):
    write_events(tmp_path / "a", *curve("x", range(2)))
    gradwatch.import_logs(tmp_path / "a")
    with gradwatch.start(name="a", resume=True) as run:
        run.log({"y": 1})
    write_events(tmp_path / "a", *curve("x", range(2, 4)))
    assert imported(tmp_path / "a")["a"]["x"] == [(step, step) for step in range(4)]
    assert [each.status for each in gradwatch.open().run("a").attempts()] == [
        "imported",
        "finished",
        "imported",
    ]


def test_imports_at_the_same_time_add_each_point_once(tmp_path, any_db):
    for name in "abc":
        write_events(tmp_path / "logs" / name, *curve("x", range(50)))
        (tmp_path / f"logs/{name}2.csv").write_text("step,x\n" + "".join(f"{n},{n}\n" for n in range(50)))
    gradwatch.open(create=True).close()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(gradwatch.import_logs, [tmp_path / "logs"] * 3))
    assert [len(run.series("x")) for run in gradwatch.open().runs()] == [50] * 6


def test_following_waits_for_half_written_data_without_complaint(tmp_path):
    logs, record = tmp_path / "logs", framed(scalar("Loss", 1, 1))
    write_events(logs / "a")
    keyed = write_events(logs / "a/Loss_val")  # its tags will say whose it is
    (logs / "b.csv").write_text("step,loss\n0,0.5\n1,0.2")
    (logs / "c.json").write_text('{"loss": [1, 2')
    follower = LogFollower(logs)
    append(keyed, record[:30])
    assert not follower.poll().notes
    assert stored() == {"b": {"train/loss": [(0, 0.5)]}}

    append(keyed, record[30:])
    append(logs / "b.csv", b"5\n")
    append(logs / "c.json", b"]}")
    assert not follower.poll().notes
    assert stored() == {
        "a": {"val/loss": [(1, 1)]},
        "b": {"train/loss": [(0, 0.5), (1, 0.25)]},
        "c": {"train/loss": [(0, 1), (1, 2)]},
    }
    assert not follower.poll().runs


def test_following_takes_a_last_line_once_its_writer_has_gone_quiet(tmp_path):
    (path := tmp_path / "a.csv").write_text("step,loss\n0,2\n1,1")
    os.utime(path, (0, time.time() - 3600))
    LogFollower(path).poll()
    assert stored() == {"a": {"train/loss": [(0, 2), (1, 1)]}}


def test_following_tries_a_file_again_that_could_not_be_read(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(5, "Input/output error")

    path = write_events(tmp_path / "a", scalar("x", 0, 0))
    os.utime(path, (0, 0))
    follower = LogFollower(path)
    with monkeypatch.context() as patch:
        patch.setattr(reader, "read_blocks", fail)
        assert "Input/output error" in follower.poll().notes[0].message
    follower.poll()
    assert stored() == {"a": {"x": [(0, 0)]}}


def test_following_leaves_a_deleted_run_deleted_but_importing_brings_it_back(tmp_path):
    path = write_events(tmp_path / "a", scalar("x", 0, 0))
    gradwatch.import_logs(path)
    gradwatch.open().trash("a")
    append(path, framed(scalar("x", 1, 1)))
    LogFollower(path).poll()
    assert stored() == {}
    assert imported(path) == {"a": {"x": [(0, 0), (1, 1)]}}


def test_the_background_follower_finds_new_runs(tmp_path):
    (tmp_path / "logs").mkdir()
    follower, reports = LogFollower(tmp_path / "logs"), []
    follower.start(reports.append)
    try:
        write_events(tmp_path / "logs/a", scalar("x", 0, 5))
        deadline = time.monotonic() + 60
        while not reports and time.monotonic() < deadline:
            time.sleep(0.05)
    finally:
        follower.stop()
    assert points(gradwatch.open().run(reports[0].runs[0].id), "x") == [(0, 5)]
