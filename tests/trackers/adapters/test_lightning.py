"""`LightningLogger` under the real `Trainer`."""

import pickle
import time
from types import SimpleNamespace

import lightning.pytorch as pl
import numpy as np
import pytest
import pytorch_lightning
import torch
from lightning import Fabric
from lightning.pytorch.callbacks import LambdaCallback, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.plugins import MixedPrecision
from support.cuda import Card
from support.torch_runs import batches, gradient_norm, loss_of, mlp, same_weights, sgd, steps, stored, values
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import gradwatch
from gradwatch.trackers.adapters import lightning_internals as internals
from gradwatch.trackers.torch.model_tree import unwrapped

QUIET = {
    "accelerator": "cpu",
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "log_every_n_steps": 1,
}
pytestmark = pytest.mark.filterwarnings("ignore")


class Training:
    def __init__(self, lr=0.1):
        super().__init__()
        self.net = mlp()
        self.lr = lr
        self.unclipped, self.losses = [], []

    def training_step(self, batch):
        loss = loss_of(self.net, batch)
        self.log("train/loss", loss)
        self.losses.append(loss.item())
        return loss

    def validation_step(self, batch):
        self.log("val/loss", loss_of(self.net, batch))

    def on_after_backward(self):
        self.unclipped.append(gradient_norm(self))

    def configure_optimizers(self):
        return sgd(self, self.lr)


class Classifier(Training, pl.LightningModule):
    def __init__(self, lr=0.1):
        super().__init__(lr)
        self.save_hyperparameters()


class Loader:
    def __init__(self, data, delay=0.0):
        self.data, self.delay = data, delay

    def __len__(self):
        return len(self.data)

    def __iter__(self):
        for batch in self.data:
            time.sleep(self.delay)
            yield batch


@pytest.fixture(autouse=True)
def no_swallowed_failure(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    yield
    assert not [record for record in caplog.get_records("call") if "Training goes on" in record.getMessage()]


def fit(run, module, data=None, ckpt_path=None, validate=True, **options):
    logger = gradwatch.LightningLogger(run, every=2) if run else False
    trainer = pl.Trainer(logger=logger, **{"max_epochs": 2, **QUIET, **options})
    trainer.fit(
        module, data or Loader(batches(4)), Loader(batches(1)) if validate else None, ckpt_path=ckpt_path
    )
    return trainer


@pytest.mark.parametrize("clip", [None, 0.05])
def test_one_line_gives_metrics_norms_and_config_at_lightnings_steps(clip):
    plain, module, run = Classifier(), Classifier(), gradwatch.start()
    fit(None, plain, gradient_clip_val=clip)
    trainer = fit(run, module, gradient_clip_val=clip)
    assert pickle.loads(pickle.dumps(gradwatch.LightningLogger(run))).version == trainer.logger.version
    view = stored(run)
    assert same_weights(plain, module)
    assert steps(view, "train/loss") == steps(view, "grad_norm/total") == list(range(8))
    assert values(view, "train/loss") == module.losses
    assert steps(view, "val/loss") == [3, 7]
    assert values(view, "grad_norm/unclipped") == pytest.approx(module.unclipped)
    assert values(view, "grad_norm/total") == pytest.approx(
        [clip] * 8 if clip else module.unclipped, rel=1e-4
    )
    assert steps(view, "grad_norm/net/0/weight") == [0, 2, 4, 6]
    assert view.config == {"lr": 0.1}


def test_losses_that_are_on_a_card_are_stored(monkeypatch):
    module, run = Classifier(), gradwatch.start()
    with Card(monkeypatch):
        fit(run, module, validate=False, max_epochs=1, enable_checkpointing=False)
    assert values(stored(run), "train/loss") == module.losses != []


def test_accumulation_counts_steps_samples_and_input_wait():
    module, run = Classifier(), gradwatch.start()
    fit(run, module, Loader([*batches(3), *batches(1, size=5)], delay=0.02), accumulate_grad_batches=2)
    view = stored(run)
    assert steps(view, "grad_norm/total") == [0, 1, 2, 3]
    assert values(view, "grad_norm/total") == pytest.approx(module.unclipped[1::2])
    assert view.facts()["gradients"]["accumulation"] == 2
    assert values(view, "time/samples_seen") == [24, 41, 65, 82]
    waits = zip(values(view, "time/data_wait"), values(view, "time/step"), strict=True)
    assert [0.02 <= wait <= step for wait, step in waits] == [
        True
    ] * 2  # the first and last steps have no time


@pytest.mark.parametrize("saved_at", [{"every_n_epochs": 1}, {"every_n_train_steps": 4}])
def test_restoring_a_checkpoint_rewinds_the_run(tmp_path, saved_at):
    first, run = Classifier(), gradwatch.start(name="job")
    fit(run, first, callbacks=[ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **saved_at)])
    run.finish()
    second, run = Classifier(), gradwatch.start(name="job", resume=True)
    fit(run, second, ckpt_path=tmp_path / "step=4.ckpt", max_epochs=3)
    view = stored(run)
    assert steps(view, "train/loss") == steps(view, "grad_norm/total") == list(range(12))
    assert values(view, "train/loss") == first.losses[:4] + second.losses
    assert len(view.series("train/loss", superseded=True).steps) == 16
    assert values(view, "time/samples_seen")[-1] == 12 * 12


def test_loss_scaling_is_undone():
    module, run = Classifier(), gradwatch.start()
    plugin = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=64.0))
    fit(run, module, plugins=[plugin], gradient_clip_val=0.05)
    view = stored(run)
    assert values(view, "grad_norm/unclipped") == pytest.approx([norm / 64 for norm in module.unclipped])
    assert values(view, "grad_norm/total") == pytest.approx([0.05] * 8, rel=1e-4)


class Gan(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        torch.manual_seed(0)
        self.generator, self.critic = nn.Linear(8, 8), mlp()
        self.unclipped = {"generator": [], "critic": []}

    def training_step(self, batch):
        for name, optimizer in zip(self.unclipped, self.optimizers(), strict=True):
            with self.toggled_optimizer(optimizer):
                optimizer.zero_grad()
                self.manual_backward(self.critic(self.generator(batch[0])).sum())
                self.unclipped[name].append(gradient_norm(getattr(self, name)))
                self.clip_gradients(optimizer, 0.05, "norm")
                optimizer.step()

    def configure_optimizers(self):
        return sgd(self.generator), sgd(self.critic)


def test_two_optimizers_get_the_names_of_their_layers():
    module, run = Gan(), gradwatch.start()
    fit(run, module, validate=False)
    view = stored(run)
    for name, expected in module.unclipped.items():
        assert steps(view, f"grad_norm/{name}/total") == list(range(8))
        assert values(view, f"grad_norm/{name}/total") == pytest.approx([0.05] * 8, rel=1e-4)
        assert values(view, f"grad_norm/{name}/unclipped") == pytest.approx(expected)
    assert [record.data["missing"] for record in view.records("gradient_state")] == [[], []]


def test_lightning_under_its_other_name():
    class Other(Training, pytorch_lightning.LightningModule):
        pass

    module, run = Other(), gradwatch.start()
    trainer = pytorch_lightning.Trainer(logger=gradwatch.LightningLogger(run), max_epochs=1, **QUIET)
    trainer.fit(module, Loader(batches(3)))
    assert values(stored(run), "grad_norm/total") == pytest.approx(module.unclipped)


def test_something_other_than_a_run_is_refused():
    with pytest.raises(TypeError, match=r"`run`.*but got str"):
        gradwatch.LightningLogger("my-project")


class Logging(Classifier):
    """Logs whatever the test's functions do."""

    def __init__(self, train=None, evaluate=None):
        super().__init__()
        self.in_training, self.in_evaluation = train, evaluate
        self._log_hyperparams = False

    def training_step(self, batch):
        loss = loss_of(self.net, batch)
        self.losses.append(loss.item())
        if self.in_training:
            self.in_training(self, loss)
        return loss

    def validation_step(self, batch):
        self.in_evaluation(self, loss_of(self.net, batch))

    test_step = validation_step

    def save_hyperparameters(self):
        pass


@pytest.mark.parametrize("accumulated", [1, 2])
@pytest.mark.parametrize(
    ("log", "series"),
    [
        (None, "train/loss"),
        (lambda m, loss: m.log("loss", loss), "train/loss"),
        (lambda m, loss: m.log("train_loss", loss, on_epoch=True), "train/loss"),
        (lambda m, loss: m.log("train/loss", loss, on_epoch=True), "train/loss"),
        (lambda m, loss: m.log("train_loss", loss, on_step=False, on_epoch=True), "train/loss"),
        (lambda m, loss: m.log("train/loss", loss, on_step=False, on_epoch=True), "train/batch_loss"),
        (lambda m, loss: m.global_step % 3 == 1 and m.log("train_loss", loss), "train/loss"),
    ],
)
def test_each_steps_own_loss_arrives_however_rarely_lightning_logs(log, series, accumulated):
    module, run = Logging(log), gradwatch.start()
    fit(run, module, validate=False, log_every_n_steps=3, accumulate_grad_batches=accumulated)
    view = stored(run)
    assert steps(view, series) == list(range(8 // accumulated))
    assert values(view, series) == pytest.approx(np.reshape(module.losses, (-1, accumulated)).mean(1))


def test_a_loss_that_a_callback_logs_does_not_double_the_steps_own():
    def log(trainer, module, outputs, *_):
        module.log("train_loss", outputs["loss"] + 1)

    module, run = Logging(), gradwatch.start()
    fit(run, module, validate=False, log_every_n_steps=4, callbacks=[LambdaCallback(on_train_batch_end=log)])
    view = stored(run)
    assert values(view, "train/loss") == module.losses
    assert values(view, "train_loss") == pytest.approx(np.add(module.losses[3::4], 1))


def test_usual_names_land_in_their_scopes_and_are_found_as_logged():
    def train(module, loss):
        module.log("train_loss", loss, on_step=False, on_epoch=True)
        module.log_dict({"acc": 0.25, "kl": 1.0})
        if module.global_step == 1:
            module.log("once", 7.0)

    def evaluate(module, loss):
        module.log_dict({"acc": 0.5, "kl": 2.0})
        module.log("test_loss" if module.trainer.testing else "val_loss", 3.0, on_step=True, on_epoch=True)

    module, run = Logging(train, evaluate), gradwatch.start()
    trainer = fit(run, module, callbacks=[LearningRateMonitor("step")], num_sanity_val_steps=0)
    trainer.test(module, Loader(batches(1)), verbose=False)
    view = stored(run)
    expected = {"train/accuracy": [0.25] * 8, "val/accuracy": [0.5] * 2, "test/accuracy": [0.5], "once": [7]}
    expected |= {"kl": [1] * 8, "val/kl": [2] * 2, "val/loss": [3] * 2, "val_loss_epoch": [3] * 2}
    assert {name: values(view, name) for name in expected} == expected
    assert values(view, "optim/lr") == values(view, "lr-SGD") == [0.1] * 8
    assert steps(view, "test/loss") == [7]
    assert values(view, "train_loss") == pytest.approx(np.reshape(module.losses, (2, 4)).mean(1))
    assert view.summary()["train_loss"] == view.summary()["train/loss_epoch"]


def test_validating_a_checkpoint_leaves_the_curves_alone(tmp_path):
    run, module, data = gradwatch.start(name="job"), Classifier(), Loader(batches(1))
    trainer = fit(run, module, callbacks=[ModelCheckpoint(tmp_path, "{step}", save_top_k=-1)])
    (after,) = trainer.validate(module, data, ckpt_path=tmp_path / "step=4.ckpt", verbose=False)
    curve = values(stored(run), "val/loss")
    with gradwatch.start(name="job", resume=True) as run:
        trainer = pl.Trainer(logger=gradwatch.LightningLogger(run), **QUIET)
        trainer.validate(Classifier(), data, ckpt_path=tmp_path / "step=8.ckpt", verbose=False)
    view = stored(run)
    assert (steps(view, "val/loss"), values(view, "val/loss")) == ([3, 7], curve)
    assert (steps(view, "checkpoint/val/loss"), values(view, "checkpoint/val/loss")) == ([3, 7], curve)
    assert (after["val/loss"], steps(view, "train/loss"), view.last_step) == (curve[0], list(range(8)), 7)


def test_a_second_fit_goes_on_after_the_first():
    run, module = gradwatch.start(), Classifier()
    fit(run, module)
    trainer = fit(run, module, max_epochs=1)
    trainer.fit_loop.max_epochs = 2
    trainer.fit(module, Loader(batches(4)), Loader(batches(1)))
    view = stored(run)
    assert steps(view, "train/loss") == steps(view, "grad_norm/total") == list(range(16))
    assert (values(view, "train/loss"), steps(view, "val/loss")) == (module.losses, [3, 7, 11, 15])


def test_under_fabric_the_loops_own_steps_count():
    run, model = gradwatch.start(), mlp()
    fabric, optimizer = Fabric(accelerator="cpu", loggers=gradwatch.LightningLogger(run)), sgd(model)
    run.watch(model, optimizer)
    for step, batch in enumerate(batches(3), 1):
        fabric.backward(loss := loss_of(model, batch))
        optimizer.step()
        optimizer.zero_grad()
        fabric.log("train_loss", loss, step)
    view = stored(run)
    assert steps(view, "train/loss") == steps(view, "grad_norm/total") == [1, 2, 3]


class Configured(Classifier):
    def __init__(self, lr: float = 0.1):
        super().__init__(lr)

    def train_dataloader(self):
        return Loader(batches(3))


def test_lightning_cli_makes_the_logger_from_its_arguments(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["train.py"])
    logger = ["--trainer.logger=gradwatch.LightningLogger", "--trainer.logger.name=job"]
    for rate in (0.5, 0.25):
        arguments = ["fit", f"--model.lr={rate}", *logger, "--trainer.logger.resume=true"]
        cli = LightningCLI(Configured, args=arguments, trainer_defaults={"max_epochs": 1, **QUIET})
        view = stored(cli.trainer.logger.experiment)
        assert (view.name, view.config, values(view, "train/loss")) == ("job", {"lr": rate}, cli.model.losses)
    folder = tmp_path / "lightning_logs" / view.id
    assert len(list(folder.rglob("config.yaml"))) == 2
    assert list((folder / "checkpoints").iterdir())


def test_lightnings_private_parts_are_there_and_mean_what_we_take_them_to(tmp_path):
    seen = []

    def note(trainer, module, *_):
        tags = [each.tag for each in internals.logged_in_training(trainer)]
        seen.append((internals.logger_step(trainer), tags, internals.trainer_of(module) is trainer))

    callbacks = [LambdaCallback(on_train_batch_end=note)]
    trainer = fit(None, Classifier(), max_epochs=1, accumulate_grad_batches=2, callbacks=callbacks)
    assert seen == [(step, ["train/loss"], True) for step in (0, 0, 1, 1)]
    assert list(internals.missing(trainer)) == []
    trainer._checkpoint_connector.resume_start(trainer.checkpoint_callback.best_model_path)
    assert internals.checkpoint_step(trainer) == 1
    module = nn.Linear(1, 1)
    assert unwrapped(Fabric(accelerator="cpu").setup_module(module)) is module


def test_a_trainer_without_the_private_parts_gives_warnings_and_public_values():
    trainer = SimpleNamespace(global_step=7)
    assert len(list(internals.missing(trainer))) == 2
    assert internals.logger_step(trainer) == 7
    assert (internals.checkpoint_step(trainer), internals.logged_in_training(trainer)) == (None, None)


def test_a_lightning_that_hides_its_logs_gives_warnings_and_each_steps_loss(monkeypatch, caplog):
    monkeypatch.setattr(internals, "logged_in_training", lambda trainer: None)
    monkeypatch.setitem(internals._PARTS, "_gone", "something is lost")
    run, module = gradwatch.start(), Classifier()
    fit(run, module, max_epochs=1, log_every_n_steps=2)
    view = stored(run)
    assert values(view, "train/batch_loss") == pytest.approx(module.losses)
    assert values(view, "train/loss") == pytest.approx(module.losses[1::2])
    assert "only once in log_every_n_steps" in caplog.text and "has no trainer._gone" in caplog.text


def test_a_nan_names_the_examples_of_its_batch():
    x, y = (torch.cat(column) for column in zip(*batches(6), strict=True))
    x[13] = torch.nan
    iterate, loader = DataLoader.__iter__, DataLoader(TensorDataset(x, y), 4, shuffle=True)
    with gradwatch.start() as run:
        pl.Trainer(logger=gradwatch.LightningLogger(run), max_epochs=2, **QUIET).fit(Classifier(), loader)
    examples = stored(run).findings()[0].examples
    assert (len(examples), 13 in examples, DataLoader.__iter__) == (4, True, iterate)
