"""Files from the real writers of the PyTorch world."""

import io

import lightning
import numpy as np
import pytest
import tensorboardX
import torch
from PIL import Image
from support.event_files import imported, points, tensorboard_reads
from torch.utils.tensorboard import SummaryWriter

import gradwatch

WRITERS = pytest.mark.parametrize(
    "writer_class", [SummaryWriter, tensorboardX.SummaryWriter], ids=["torch", "X"]
)


@WRITERS
def test_every_kind_of_summary_lands_in_one_run(tmp_path, writer_class):
    picture = np.random.default_rng(0).integers(0, 256, (3, 4, 5), dtype=np.uint8)
    weights = np.linspace(-1, 2, 300)
    with writer_class(str(tmp_path / "logs/exp")) as writer:
        for step in range(3):
            writer.add_scalar("Loss/train", 1 / 2**step, step, walltime=1_700_000_000.5 + step)
            writer.add_scalars("Accuracy", {"train": 0.5, "val": 0.25}, step)
            writer.add_scalars("data/waves", {"sin": step, "cos": -step}, step)
        writer.add_histogram("fc.weight", weights, 2)
        writer.add_image("sample", picture, 2)
        writer.add_text("note", "héllo <b>", 2)
        writer.add_hparams({"lr": 0.1, "batch": 32, "optimizer": "sgd"}, {"hparam/best": 0.75})

    assert imported(tmp_path / "logs") == {
        "exp": {
            "train/loss": [(0, 1), (1, 0.5), (2, 0.25)],
            "train/accuracy": [(step, 0.5) for step in range(3)],
            "val/accuracy": [(step, 0.25) for step in range(3)],
            "data/waves/sin": [(step, step) for step in range(3)],
            "data/waves/cos": [(step, -step) for step in range(3)],
            "hparam/best": [(0, 0.75)],
        }
    }
    run = gradwatch.open().run("exp")
    assert (run.status, run.meta("train/loss")["tag"]) == ("imported", "Loss/train")
    assert repr(dict(run.config)) == "{'batch': 32, 'lr': 0.1, 'optimizer': 'sgd'}"
    assert run.series("train/loss").times.tolist() == [1_700_000_000.5 + step for step in range(3)]
    (bins,), (image,), (text,) = (run.records(kind) for kind in ("histogram", "image", "text"))
    assert np.histogram(weights, bins.data["edges"])[0].tolist() == bins.data["counts"]
    assert sum(bins.data["counts"]) == 300
    np.testing.assert_array_equal(Image.open(io.BytesIO(image.blob)), picture.transpose(1, 2, 0))
    assert (text.name, text.step, text.data) == ("note", 2, {"text": "héllo <b>"})


def test_new_style_scalars_and_tensors_of_every_precision(tmp_path):
    with SummaryWriter(tmp_path / "run") as writer:
        writer.add_scalar("double", 0.1, 1, new_style=True, double_precision=True)
        for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.int64):
            writer.add_tensor(str(dtype), torch.tensor(-3, dtype=dtype), 1)
    series = imported(tmp_path / "run")["run"]
    assert series.pop("double") == [(1, 0.1)]
    assert list(series.values()) == [[(1, -3)]] * 4


@WRITERS
def test_the_trials_of_a_sweep_are_runs_of_their_own(tmp_path, writer_class):
    with writer_class(str(tmp_path / "sweep")) as writer:
        for depth in range(3):
            writer.add_hparams({"depth": depth}, {"score": depth * 10})
    gradwatch.import_logs(tmp_path / "sweep")
    found = {run.config["depth"]: points(run, "score") for run in gradwatch.open().runs()}
    assert found == {0: [(0, 0)], 1: [(0, 10)], 2: [(0, 20)]}


def test_purge_step_is_a_resume(tmp_path):
    for purge_step, steps, value in ((None, range(5), 1), (3, range(3, 6), 2)):
        with SummaryWriter(tmp_path / "run", purge_step=purge_step) as writer:
            for step in steps:
                writer.add_scalar("x", value, step)
    assert imported(tmp_path / "run") == {"run": {"x": [(0, 1), (1, 1), (2, 1), (3, 2), (4, 2), (5, 2)]}}
    run = gradwatch.open().run("run")
    assert len(run.series("x", superseded=True)) == 8
    assert [attempt.rewound_to for attempt in run.attempts()] == [None, 3]


class Regression(lightning.LightningModule):
    def __init__(self, width=2):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(width, 1)

    def measure(self, name, batch):
        loss = self.layer(batch).square().mean()
        self.log(name, loss)
        return loss

    def training_step(self, batch):
        return self.measure("train_loss", batch)

    def validation_step(self, batch):
        self.measure("val_loss", batch)

    def test_step(self, batch):
        self.measure("test_loss", batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def test_lightnings_two_loggers_give_the_same_curves(tmp_path):
    loggers = lightning.pytorch.loggers
    quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}
    both = [
        loggers.TensorBoardLogger(tmp_path / "logs", "events"),
        loggers.CSVLogger(tmp_path / "logs", "csv"),
    ]
    trainer = lightning.Trainer(logger=both, max_epochs=2, log_every_n_steps=1, accelerator="cpu", **quiet)
    data = torch.utils.data.DataLoader(torch.ones(6, 2), 2)
    trainer.fit(model := Regression(), data, data)
    trainer.test(model, data, verbose=False)

    runs = imported(tmp_path / "logs")
    assert runs["events/version_0"] == runs["csv/version_0"]
    assert set(runs["csv/version_0"]) == {"epoch", "train/loss", "val/loss", "test/loss"}
    assert runs["csv/version_0"]["train/loss"] == tensorboard_reads(both[0].log_dir)["train_loss"]
    assert [(dict(run.config), len(run.attempts())) for run in gradwatch.open().runs()] == [
        ({"width": 2}, 1)
    ] * 2


def test_hugging_faces_events_and_states_agree(tmp_path, monkeypatch):
    import transformers

    monkeypatch.setenv("TENSORBOARD_LOGGING_DIR", str(tmp_path / "out/events"))
    size = {"vocab_size": 8, "n_positions": 4, "n_embd": 4, "n_layer": 1, "n_head": 1}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**size, bos_token_id=0, eos_token_id=0))
    data = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 4
    every_two = {"logging_steps": 2, "eval_steps": 2, "save_steps": 2, "eval_strategy": "steps"}
    arguments = transformers.TrainingArguments(
        tmp_path / "out", max_steps=4, report_to="tensorboard", use_cpu=True, disable_tqdm=True, **every_two
    )
    transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data).train()

    runs = imported(tmp_path / "out")
    assert set(runs) == {"out", "events"}  # both checkpoints are one run
    for name in ("train/loss", "val/loss", "optim/lr", "grad_norm/total"):
        assert [step for step, _ in runs["out"][name]] == [2, 4]
        np.testing.assert_allclose(runs["out"][name], runs["events"][name], rtol=1e-4)
    config = gradwatch.open().run("events").config
    assert (config["max_steps"], config["model.n_layer"]) == (4, 1)
