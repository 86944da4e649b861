from pathlib import Path

import pytest
from support.event_files import curve, imported, points, restart, scalar, write_events

import gradwatch
from gradwatch.formats.importer.discovery import natural_order

LAYOUTS = {
    "train and test": (
        {"a/train": ["loss"], "a/test": ["loss"]},
        {"a": {"train/loss", "test/loss"}},
    ),
    "an estimator": (
        {"a": ["loss"], "a/eval": ["loss"], "a/eval_hard": ["loss"]},
        {"a": {"train/loss", "val/loss", "val/hard/loss"}},
    ),
    "keras with batches and its own summaries": (
        {
            "a/train": ["batch_loss", "epoch_loss"],
            "a/validation": ["epoch_loss"],
            "a/metrics": ["learning rate"],
        },
        {"a": {"train/batch_loss", "train/loss", "val/loss", "optim/lr"}},
    ),
    "scope above the run": (
        {"train/a": ["loss"], "val/a": ["loss"], "train/b": ["loss"], "val/b": ["loss"]},
        {"a": {"train/loss", "val/loss"}, "b": {"train/loss", "val/loss"}},
    ),
    "scope after the name": (
        {"a_train": ["loss"], "a_val": ["loss"]},
        {"a": {"train/loss", "val/loss"}},
    ),
    "a run called test": (
        {"test": ["loss"], "baseline": ["loss"]},
        {"test": {"train/loss"}, "baseline": {"train/loss"}},
    ),
    "yolo's runs are called train": (
        {"train": ["train/loss", "val/loss"], "train2": ["train/loss"]},
        {"train": {"train/loss", "val/loss"}, "train2": {"train/loss"}},
    ),
    "runs named after their only tag": (
        {"reward_a": ["reward"], "reward_b": ["reward"]},
        {"reward_a": {"reward"}, "reward_b": {"reward"}},
    ),
    "two folders of one scope": (
        {"a/train": ["loss"], "a/eval": ["loss"], "a/val": ["loss"]},
        {"a": {"train/loss", "val/loss", "val/loss (2)"}},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_folders_become_runs_as_a_person_would_group_them(tmp_path, layout):
    folders, expected = LAYOUTS[layout]
    for folder, tags in folders.items():
        write_events(tmp_path / "logs" / folder, *(event for tag in tags for event in curve(tag, range(2))))
    runs = imported(tmp_path / "logs")
    assert {name: set(series) for name, series in runs.items()} == expected
    assert {len(found) for series in runs.values() for found in series.values()} == {2}


def test_importing_one_folder_of_a_run_and_later_the_rest_gives_one_run(tmp_path):
    for folder in ("train", "validation"):
        write_events(tmp_path / "a" / folder, scalar("epoch_loss", 0, 1))
    gradwatch.import_logs(tmp_path / "a/train")
    assert imported(tmp_path / "a") == {"a": {"train/loss": [(0, 1)], "val/loss": [(0, 1)]}}


def test_a_restart_is_one_attempt_and_keeps_repeated_steps(tmp_path):
    for value in (1, 2):
        for folder in ("train", "validation"):
            write_events(tmp_path / "a" / folder, *curve("epoch_loss", range(2), value))
    assert imported(tmp_path / "a")["a"]["val/loss"] == [(0, 1), (0, 2), (1, 1), (1, 2)]
    assert len(gradwatch.open().run("a").attempts()) == 2


def test_a_file_with_one_result_is_no_restart(tmp_path):
    write_events(tmp_path / "a", *curve("epoch", range(9)))
    write_events(tmp_path / "a", scalar("epoch", 4, 9), scalar("test_loss", 4, 1))
    assert len(imported(tmp_path / "a")["a"]["epoch"]) == 10
    assert len(gradwatch.open().run("a").attempts()) == 1


def test_a_resume_inside_one_file(tmp_path):
    write_events(tmp_path / "a", *curve("x", range(40), 1), restart(20), *curve("x", range(20, 30), 2))
    assert imported(tmp_path / "a")["a"]["x"] == [(step, 1 + (step >= 20)) for step in range(30)]


def test_an_evaluation_jobs_resume_leaves_the_training_alone(tmp_path):
    write_events(tmp_path / "a/train", *curve("loss", range(9)))
    write_events(tmp_path / "a/val", *curve("loss", range(3), 1))
    write_events(tmp_path / "a/val", restart(1), *curve("loss", range(1, 3), 2))
    series = imported(tmp_path / "a")["a"]
    assert (len(series["train/loss"]), series["val/loss"]) == (9, [(0, 1), (1, 2), (2, 2)])


def test_a_trainers_table_beside_its_events_joins_the_run_and_doubles_nothing(tmp_path):
    write_events(tmp_path / "train", *curve("train/loss", (1, 2)), *curve("lr/pg0", (1, 2)))
    (tmp_path / "train/args.yaml").write_text("imgsz: 640\napi_key: abc\n")
    (tmp_path / "train/results.csv").write_text("epoch,train/loss,val/loss\n1,1,5\n2,2,6\n")
    runs = imported(tmp_path / "train")
    assert set(runs) == {"train"}
    assert runs["train"]["train/loss"] == runs["train"]["results.csv/train/loss"] == [(1, 1), (2, 2)]
    run = gradwatch.open().run("train")
    assert points(run, "val/loss") == [(1, 5), (2, 6)]
    assert (run.config, run.meta("train/loss")["axis"]) == ({"imgsz": 640, "api_key": "***"}, "epoch")


def test_a_name_that_is_taken_grows_by_its_folders(tmp_path):
    for project in ("one", "two"):
        write_events(tmp_path / project / "version_0", scalar("x", 0, 1))
        gradwatch.import_logs(tmp_path / project)
    assert [run.name for run in gradwatch.open().runs()] == ["version_0", "two/version_0"]


def test_settings_that_only_a_name_gives(tmp_path):
    for name in ("ppo_seed_1", "ppo_seed_20", "lr=1e-3,bs=32", "seedless"):
        write_events(tmp_path / "logs" / name, scalar("x", 0, 1))
    gradwatch.import_logs(tmp_path / "logs")
    assert {run.name: (run.config, run.group) for run in gradwatch.open().runs()} == {
        "ppo_seed_1": ({"seed": 1}, "ppo"),
        "ppo_seed_20": ({"seed": 20}, "ppo"),
        "lr=1e-3,bs=32": ({"lr": 0.001, "bs": 32}, None),
        "seedless": ({}, None),
    }


def test_links_neither_loop_nor_double_a_run(tmp_path):
    write_events(tmp_path / "logs/a", scalar("x", 0, 1))
    write_events(tmp_path / "elsewhere", scalar("x", 0, 1))
    for name, target in {"0latest": "logs/a", "up": ".", "b": "elsewhere", "self": "logs/self"}.items():
        (tmp_path / "logs" / name).symlink_to(tmp_path / target)
    assert set(imported(tmp_path / "logs")) == {"a", "b"}


def test_the_order_of_files_does_not_depend_on_how_the_disk_lists_them():
    paths = [Path(name) for name in ("run_01", "run_1", "run_2", "run_10")]
    for listed in (paths, paths[::-1]):
        assert sorted(listed, key=natural_order) == paths
