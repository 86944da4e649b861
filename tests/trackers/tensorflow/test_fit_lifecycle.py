"""Resumes, interruptions, saving, and what is left of `KerasCallback` afterwards."""

import copy
import json
import os
import pickle
import threading
import time

import keras
import numpy as np
import pytest
import tensorflow as tf
from support.keras_runs import (
    BATCH,
    assert_series,
    batches,
    compiled,
    data,
    evidence,
    fit,
    mlp,
    same_weights,
    stored,
    train_by_hand,
)
from support.programs import run_program

import gradwatch
from gradwatch.trackers.tensorflow.graph import reductions

OPTIONS = {"batch_size": BATCH, "shuffle": False, "verbose": 0}


@pytest.fixture(scope="module")
def by_hand():
    return train_by_hand(batches(*data()) * 3)


class Interrupt(keras.callbacks.Callback):
    def __init__(self, after):
        self.left = after

    def on_train_batch_end(self, batch, logs=None):
        self.left -= 1
        if not self.left:
            raise KeyboardInterrupt


def patches_on(model):
    owners = [model, model.optimizer, *model.layers, keras.metrics.Mean]
    return [name for each in owners for name, value in vars(each).items() if "patches" in _file_of(value)]


def _file_of(value):
    return getattr(getattr(value, "__code__", None), "co_filename", "")


def test_a_restored_model_rewinds_its_run_to_the_checkpoint(tmp_path, by_hand):
    def attempt(*extra):
        backup = keras.callbacks.BackupAndRestore(tmp_path / "backup")
        options = {"name": "long", "resume": True}
        return fit(compiled(), epochs=3, callbacks=[backup, *extra], run_options=options)

    with pytest.raises(KeyboardInterrupt):
        attempt(Interrupt(after=8))
    first = gradwatch.open().run("long")
    assert first.status == "interrupted"
    assert_series(first, "train/loss", by_hand.losses[:8])

    run = attempt()
    assert_series(run, "train/loss", by_hand.losses)
    assert run.series("grad_norm/head/bias").steps.tolist() == list(range(15))
    everything = run.series("grad_norm/total", superseded=True)
    assert everything.steps[everything.superseded].tolist() == [5, 6, 7]
    assert run.series("time/samples_seen").values[-1] == pytest.approx(3 * 72, abs=BATCH)


def test_weights_alone_rewind_by_the_initial_epoch_and_a_fresh_model_rewinds_nothing():
    options = {"name": "long", "resume": True}
    fit(compiled(), epochs=2, run_options=options)
    run = fit(compiled(), epochs=2, initial_epoch=1, run_options=options)
    assert run.series("train/loss").steps.tolist() == list(range(10))

    run = fit(compiled(), run_options=options)
    assert run.series("train/loss").steps.tolist() == list(range(15))


def test_a_checkpoints_evaluation_rewinds_nothing_and_is_not_the_last_steps(tmp_path):
    def evaluate(run, model):
        return model.evaluate(*data(), verbose=0, callbacks=[gradwatch.KerasCallback(run, scope="val")])

    def train(run, model, *callbacks):
        callbacks = [gradwatch.KerasCallback(run), *callbacks]
        model.fit(*data(), BATCH, 2, verbose=0, validation_data=data(), callbacks=callbacks)

    with gradwatch.start(name="long") as run:
        train(run, compiled(), keras.callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras"))
        loss = evaluate(run, keras.saving.load_model(tmp_path / "1.keras"))
    losses = stored(run).series("val/loss").values
    assert_series(stored(run), "val/loss", [loss, losses[1]], [4, 9])
    assert stored(run).series("checkpoint/val/loss").values == pytest.approx([loss])

    with gradwatch.start(name="long", resume=True) as run:
        evaluate(run, keras.saving.load_model(tmp_path / "1.keras"))
    assert_series(stored(run), "val/loss", losses, [4, 9])
    assert len(stored(run).series("train/loss")) == 10

    with gradwatch.start(name="long", resume=True) as run:
        evaluate(run, model := keras.saving.load_model(tmp_path / "1.keras"))
        train(run, model)
    assert stored(run).series("train/loss").steps.tolist() == list(range(15))
    assert stored(run).series("val/loss").steps.tolist() == [4, 9, 14]


@pytest.mark.parametrize("small", [False, True])
def test_an_evaluation_of_restored_weights_is_not_the_last_steps_result(small):
    model = compiled(keras.Sequential([keras.Input((6,)), keras.layers.Dense(3)]) if small else mlp())
    # No epoch improves by this much, so the first one's weights come back when training ends.
    restore = keras.callbacks.EarlyStopping(min_delta=100, patience=5, restore_best_weights=True)
    with gradwatch.start() as run:
        tracker = gradwatch.KerasCallback(run, scope="val")
        model.fit(*data(), epochs=2, validation_data=data(), callbacks=[tracker, restore], **OPTIONS)
        losses = model.history.history["val_loss"]
        model.evaluate(*data(), BATCH, verbose=0, callbacks=[tracker])

    assert losses[0] != pytest.approx(losses[1], rel=1e-3)
    assert_series(stored(run), "val/loss", losses, [4, 9])
    assert stored(run).series("checkpoint/val/loss").values == pytest.approx(losses[:1])


def test_a_second_models_fit_goes_on_after_the_firsts(by_hand):
    with gradwatch.start() as run:
        for _ in range(2):
            compiled().fit(*data(), BATCH, shuffle=False, verbose=0, callbacks=[gradwatch.KerasCallback(run)])
    assert_series(stored(run), "train/loss", by_hand.losses[:5] * 2)
    assert_series(stored(run), "grad_norm/total", by_hand.totals[:5] * 2)


def test_later_fits_go_on_from_the_last_step_and_trace_again_only_after_compile(by_hand):
    traces = []

    class Counting(keras.Model):
        def train_step(self, batch):
            traces.append(1)
            return super().train_step(batch)

    model, counts = compiled(mlp(kind=Counting)), []
    with gradwatch.start() as run:
        for recompile in (False, False, True):
            if recompile:
                compiled(model)
            model.fit(*data(), callbacks=[gradwatch.KerasCallback(run)], **OPTIONS)
            counts.append(len(traces))

    assert counts[0] == counts[1] < counts[2]
    assert_series(stored(run), "train/loss", by_hand.losses)
    assert_series(stored(run), "grad_norm/total", by_hand.totals)


def test_only_the_fits_that_have_the_callback_are_recorded(by_hand):
    model = compiled()
    model.fit(*data(), **OPTIONS)
    with gradwatch.start() as run:
        with pytest.raises(KeyboardInterrupt):
            model.fit(*data(), callbacks=[gradwatch.KerasCallback(run), Interrupt(after=5)], **OPTIONS)
        model.fit(*data(), **OPTIONS)

    assert_series(stored(run), "grad_norm/total", by_hand.totals[5:10], range(5, 10))
    assert patches_on(model) == []


def test_a_model_saves_and_pickles_during_training_and_nothing_is_left_after_it(tmp_path):
    model, copies, during = compiled(optimizer=keras.optimizers.Adam()), [], []
    threads = set(threading.enumerate())  # other tests' runs may still be open

    def save(epoch, logs):
        during.extend(patches_on(model))
        model.save(tmp_path / "model.keras")
        copies.extend([keras.models.load_model(tmp_path / "model.keras"), pickle.loads(pickle.dumps(model))])

    fit(model, validation_data=data(), callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=save)])

    assert during == ["train_function"]
    assert [same_weights(model, each) for each in copies] == [True, True]
    assert len(copies[0].optimizer.variables) == len(model.optimizer.variables) == 10
    assert patches_on(model) == []
    assert not {"train_step", "test_step", "compute_loss", "compute_metrics"} & set(vars(model))
    assert not [each for each in set(threading.enumerate()) - threads if each.name.startswith("gradwatch")]


def test_watching_as_well_counts_no_step_twice(by_hand):
    model = compiled()
    with gradwatch.start() as run:
        run.watch(model, model.optimizer)
        model.fit(*data(), callbacks=[gradwatch.KerasCallback(run)], **OPTIONS)

    assert_series(stored(run), "grad_norm/total", by_hand.totals[:5])


def test_a_failure_inside_the_tracker_warns_once_and_training_goes_on(monkeypatch, said):
    monkeypatch.setattr(reductions, "float32_squares", lambda *arguments: 1 / 0)
    plain, tracked = compiled(), compiled()
    plain.fit(*data(), **OPTIONS)
    run = fit(tracked)

    [warning] = said()
    assert "ZeroDivisionError" in warning
    assert same_weights(plain, tracked)
    assert len(run.series("train/loss")) == 5


def test_a_slow_input_shows_as_waiting():
    def slowly():
        for piece in batches(*data(160)):
            time.sleep(0.2)
            yield piece

    signature = (tf.TensorSpec((BATCH, 6)), tf.TensorSpec((BATCH,), tf.int32))
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False  # or a slow step would hide the wait
    run = fit(
        compiled(), tf.data.Dataset.from_generator(slowly, output_signature=signature).with_options(options)
    )

    waits, steps = run.series("time/data_wait").values, run.series("time/step").values
    assert waits.max() > 0.05
    assert (waits <= steps).all()


def test_the_scale_of_inputs_is_taken_after_the_models_own_rescaling():
    layers = [keras.layers.Rescaling(0.001), keras.layers.Dense(3)]
    x, y = data(16)
    run = fit(compiled(keras.Sequential(layers)), x * 5000, y)

    [note] = evidence(run, "input_scale")
    assert (note.data["layer"], note.data["normalized"]) == ("dense", False)
    assert note.data["max_abs"] == pytest.approx(5 * np.abs(x).max())


def test_a_copy_of_the_callback_logs_to_the_same_run():
    with gradwatch.start() as run:
        compiled().fit(*data(16), callbacks=copy.deepcopy([gradwatch.KerasCallback(run)]), **OPTIONS)

    assert len(stored(run).series("train/loss")) == 1


def test_a_run_that_is_not_enabled_leaves_the_model_alone(db_path):
    model, during = compiled(), []
    look = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: during.extend(patches_on(model)))
    with gradwatch.start(enabled=False) as run:
        model.fit(*data(), validation_data=data(), callbacks=[gradwatch.KerasCallback(run), look], **OPTIONS)

    assert during == []
    assert not db_path.exists()


def test_another_back_end_gives_running_means_marked_as_such_and_one_warning():
    pytest.importorskip("torch")
    done = run_program(
        """
        import json, keras, numpy as np
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
        model.compile("sgd", "mse")
        x = np.arange(20.0).reshape(10, 2) / 20
        with gradwatch.start(name="other") as run:
            options = {"batch_size": 4, "epochs": 2, "validation_data": (x, x[:, 0]), "verbose": 0}
            model.fit(x, x[:, 0], callbacks=[gradwatch.KerasCallback(run)], **options)
        print(json.dumps(model.history.history))
        """,
        env={**os.environ, "KERAS_BACKEND": "torch"},
    )

    assert done.returncode == 0, done.stderr
    assert done.stderr.count("gradwatch:") == done.stderr.count("On the torch back end") == 1
    run, history = gradwatch.open().run("other"), json.loads(done.stdout)
    assert run.meta("train/loss")["running_mean"]
    assert run.series("train/loss").steps.tolist() == list(range(6))
    assert run.series("train/loss").values[[2, 5]].tolist() == history["loss"]
    assert_series(run, "val/loss", history["val_loss"], [2, 5])
