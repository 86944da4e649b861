import inspect
import io
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from support.event_files import imported, points, stored
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from torch.utils import tensorboard

import gradwatch
from gradwatch import SummaryWriter

PICTURE = torch.arange(60, dtype=torch.uint8).reshape(3, 4, 5)


def use_everything(writer):
    writer.add_scalar("Loss/train", torch.tensor(0.5, requires_grad=True), torch.tensor(1), walltime=5)
    writer.add_scalar("exact", 0.1, 1, new_style=True)
    writer.add_scalars("Accuracy", {"train": np.float32(0.75), "val": 0.25}, 1)
    writer.add_tensor("one", torch.tensor(2.0), 1)
    writer.add_histogram("w", torch.arange(10.0), 1)
    writer.add_histogram_raw("raw", 0, 2, 3, 4, 6, [1, 2], [1, 2], 1)
    writer.add_image("picture", PICTURE, 1)
    writer.add_images("batch", PICTURE[None], 1)
    writer.add_image_with_boxes("boxes", PICTURE, torch.tensor([[0, 0, 2, 2]]), 1)
    writer.add_text("note", "hello", 1)
    writer.add_hparams({"lr": 0.1, "layers": 2}, {"hparam/best": 3}, run_name="trial", global_step=1)
    writer.add_graph(torch.nn.Identity(), torch.ones(1))
    writer.add_audio("beep", torch.zeros(8), 1)
    writer.add_pr_curve("pr", np.array([0, 1]), np.array([0.25, 0.75]), 1)
    writer.add_mesh("mesh", torch.zeros(1, 3, 3))
    writer.add_embedding(torch.eye(2))
    writer.add_custom_scalars({"a": {"b": ["Multiline", ["exact"]]}})
    writer.flush()


def events_in(folder):
    return {
        path.parent.relative_to(folder): [
            (event.step, event.WhichOneof("what"), event.summary)
            for event in LegacyEventFileLoader(str(path)).Load()
        ]
        for path in folder.rglob("*tfevents*")
    }


def test_it_takes_pytorchs_arguments_for_every_method():
    def arguments(method):
        found = inspect.signature(method).parameters.values()
        return [(each.name, each.default) for each in found if each.kind != each.KEYWORD_ONLY]

    for name, method in inspect.getmembers(tensorboard.SummaryWriter, inspect.isfunction):
        assert arguments(getattr(SummaryWriter, name)) == arguments(method), name


def test_it_writes_the_same_events_as_pytorch_and_a_run_like_their_import(tmp_path):
    with tensorboard.SummaryWriter(tmp_path / "theirs") as writer:
        use_everything(writer)
    with SummaryWriter(tmp_path / "ours", project="p", config={"seed": 0}) as writer:
        use_everything(writer)
    assert events_in(tmp_path / "ours") == events_in(tmp_path / "theirs")
    assert (tmp_path / "ours/projector_config.pbtxt").exists()

    (run,) = gradwatch.open().runs("p")
    assert (run.status, run.config) == ("finished", {"seed": 0, "lr": 0.1, "layers": 2})
    assert points(run, "exact") == [(1, 0.1)]
    assert run.series("Loss/train").times.tolist() == [5]
    expected = imported(tmp_path / "theirs", db=tmp_path / "other.db")["theirs"]
    assert set(expected) == {"train/loss", "exact", "train/accuracy", "val/accuracy", "one", "hparam/best"}
    for name in expected:
        np.testing.assert_allclose(points(run, name), expected[name], rtol=1e-7)
    assert run.record_steps("histogram") == {"raw": [1], "w": [1]}
    assert set(run.record_steps("image")) == {"picture", "batch", "boxes"}
    np.testing.assert_array_equal(
        Image.open(io.BytesIO(run.records("image", "picture")[0].blob)), PICTURE.permute(1, 2, 0)
    )
    assert run.records("text", "note")[0].data == {"text": "hello"}


def test_watch_and_validation_share_the_run_without_sharing_series(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    with SummaryWriter(comment="-mine") as writer:
        writer.run.watch(model, optimizer)
        for step in range(3):
            writer.add_scalar("lr", 7, step)
            model(torch.ones(1)).sum().backward()
            optimizer.step()
        with writer.run.validation(None) as validation:
            validation.update(loss=2.0, count=1)
        writer.add_scalar("Loss/val", 9, 2)
    series = stored()[writer.log_dir]
    assert writer.log_dir.endswith("-mine")
    assert [step for step, _ in series["grad_norm/total"]] == [0, 1, 2]
    assert ({value for _, value in series["optim/lr"]}, series["lr"][0]) == ({0.5}, (0, 7))
    assert (series["val/loss"], series["Loss/val"]) == ([(2, 2)], [(2, 9)])


def test_purge_step_resumes_and_a_plain_rerun_does_not(tmp_path):
    for purge_step, steps, value in ((None, range(5), 1), (2, [3], 2), (None, [0], 3)):
        with SummaryWriter(tmp_path / "a", purge_step=purge_step) as writer:
            for step in steps:
                writer.add_scalar("x", value, step)
    assert [points(run, "x") for run in gradwatch.open().runs()] == [[(0, 1), (1, 1), (3, 2)], [(0, 3)]]


def test_adding_after_close_goes_on_in_the_same_run(tmp_path):
    writer = SummaryWriter(tmp_path / "a", name="a")
    for step in range(2):
        writer.add_scalar("x", step, step)
        writer.close()
    writer.close()
    assert (stored()["a"]["x"], gradwatch.open().run("a").status) == ([(0, 0), (1, 1)], "finished")


def test_each_trial_keeps_its_own_hyperparameters(tmp_path):
    with SummaryWriter(tmp_path / "a") as writer:
        for depth in range(3):
            writer.add_hparams({"depth": depth}, {"score": depth * 10})
    found = {run.config["depth"]: points(run, "score") for run in gradwatch.open().runs()}
    assert found == {0: [(0, 0)], 1: [(0, 10)], 2: [(0, 20)]}


def test_what_pytorch_accepts_never_raises_and_a_crash_is_recorded(tmp_path):
    with pytest.raises(ZeroDivisionError), SummaryWriter(tmp_path / "a", name="a") as writer:
        writer.add_scalar("before", 1, -1)
        writer.add_scalar("x", np.ones((1, 1)), 2.7)
        raise ZeroDivisionError
    assert (stored()["a"]["x"], gradwatch.open().run("a").status) == ([(2, 1)], "failed")


def test_it_does_not_load_tensorflow_and_needs_no_close(tmp_path):
    program = (
        "import sys; from gradwatch import SummaryWriter;"
        "SummaryWriter(sys.argv[1], name='a').add_scalar('x', 1, 0); print('tensorflow' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program, tmp_path / "a"], capture_output=True, text=True)
    assert done.stdout == "False\n", done.stderr
    assert (stored()["a"]["x"], gradwatch.open().run("a").status) == ([(0, 1)], "finished")


def test_tf_summary_works_after_it_is_imported(tmp_path):
    program = (
        "import sys; from gradwatch import SummaryWriter; import tensorflow as tf\n"
        "with tf.summary.create_file_writer(sys.argv[1]).as_default():\n"
        "    tf.summary.scalar('x', 0.5, step=3); tf.summary.flush()"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "a"], check=True, capture_output=True)
    assert imported(tmp_path / "a")["a"]["x"] == [(3, 0.5)]


@pytest.mark.parametrize("is_imported", [False, True], ids=["live", "imported"])
def test_secrets_in_text_are_masked(tmp_path, is_imported):
    with (tensorboard.SummaryWriter if is_imported else SummaryWriter)(str(tmp_path / "logs")) as writer:
        writer.add_text("hyperparameters", "|param|value|\n|-|-|\n|lr|0.1|\n|api_key|hunter2hunter2|")
        writer.add_text("note", "from postgresql://me:swordfish@db/runs")
    if is_imported:
        gradwatch.import_logs(tmp_path / "logs")
    (run,) = gradwatch.open().runs()
    assert run.config == {"lr": 0.1, "api_key": "***"}
    assert {record.name: record.data["text"] for record in run.records("text")} == {
        "hyperparameters": "|param|value|\n|-|-|\n|lr|0.1|\n|api_key|***|",
        "note": "from postgresql://me:***@db/runs",
    }
