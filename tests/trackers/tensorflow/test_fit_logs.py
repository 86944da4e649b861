"""The user's own metrics, sample weights and settings in `fit`."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from sklearn import metrics
from support.keras_runs import LOSS, assert_series, compiled, data, fit, mlp

import gradwatch

X, Y = data(53, seed=1)


class Scorer(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        logs |= {"val_bleu": epoch + 0.5, "val_f1": epoch + 7, "test_rouge": 3, "note": "fine", "speed": 2}


@pytest.mark.parametrize("first", [True, False])
def test_another_callbacks_logs_are_kept_wherever_it_stands(first):
    model = compiled()
    with gradwatch.start() as run:
        callbacks = [Scorer(), gradwatch.KerasCallback(run)][:: 1 if first else -1]
        model.fit(X, Y, 16, 2, validation_data=(X, Y), verbose=0, callbacks=callbacks)
    run = gradwatch.open().run(run.id)

    for name, values in {
        "val/bleu": [0.5, 1.5],
        "val/f1": [7, 8],
        "test/rouge": [3, 3],
        "train/speed": [2, 2],
    }.items():
        assert_series(run, name, values, [3, 7])
    f1 = metrics.f1_score(Y, np.argmax(model(X), 1), average="macro")
    assert run.summary()["val/f1_builtin"].last == pytest.approx(f1)
    assert [record.step for record in run.records("validation", "val")] == [3, 7]


def test_a_compiled_metric_keeps_its_name_and_each_classs_value():
    own = [keras.metrics.Recall(thresholds=0.9), keras.metrics.F1Score(name="f"), "accuracy"]
    model = compiled(mlp(activation="softmax"), loss="categorical_crossentropy", metrics=own)
    run = fit(model, X, np.eye(3)[Y], validation_data=(X, np.eye(3)[Y]))
    history, last = model.history.history, {name: each.last for name, each in run.summary().items()}

    assert (last["train/recall"], last["val/recall"]) == (history["recall"][0], history["val_recall"][0])
    recall = metrics.recall_score(Y, np.argmax(model(X), 1), average="macro")
    assert last["val/recall_builtin"] == pytest.approx(recall) and "val/accuracy_builtin" not in last
    for scope, key in (("train", "f"), ("val", "val_f")):
        assert [last[f"{scope}/f/{index}"] for index in range(3)] == pytest.approx(np.array(history[key][0]))


@pytest.mark.parametrize("reduction", ["sum_over_batch_size", "mean_with_sample_weight"])
def test_sample_weights_weigh_the_metrics_and_the_loss_is_kerass_on_the_whole_set(reduction, said):
    weights = np.random.default_rng(0).random(53).astype("float32") * (np.arange(53) >= 20)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, reduction=reduction)
    model = compiled(loss=loss, weighted_metrics=["accuracy"])
    last = {name: each.last for name, each in fit(model, validation_data=(X, Y, weights)).summary().items()}

    predicted = np.argmax(model(X), 1)
    assert last["val/accuracy"] == pytest.approx(metrics.accuracy_score(Y, predicted, sample_weight=weights))
    assert last["val/f1"] == pytest.approx(
        metrics.f1_score(Y, predicted, average="macro", sample_weight=weights)
    )
    assert last["val/loss"] == pytest.approx(float(loss(Y, model(X), weights)), rel=1e-5)
    assert (last["val/count"], said()) == (33, [])


def test_weights_and_a_mask_combine(said):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Embedding(4, 4, mask_zero=True), keras.layers.Dense(3)]
    model = compiled(keras.Sequential([keras.Input((5,), dtype="int32"), *layers]))
    rng = np.random.default_rng(0)
    tokens, targets = rng.integers(0, 4, (21, 5)), rng.integers(0, 3, (21, 5))
    each = rng.integers(0, 3, (21, 5)).astype("float32")
    run = fit(model, tokens, targets, validation_data=(tokens, targets, each))

    right = np.argmax(model(tokens), -1) == targets
    assert run.summary()["val/accuracy"].last == pytest.approx(
        np.average(right, weights=each * (tokens != 0))
    )
    assert run.summary()["val/loss"].last == pytest.approx(
        float(LOSS(targets, model(tokens), each)), rel=1e-5
    )
    assert said() == []


class WithPenalty(keras.Model):
    def test_step(self, batch):
        x, y = batch
        loss = self.compute_loss(x, y, self(x)) + tf.reduce_mean(x**2)
        self.metrics[0].update_state(loss)
        return {"loss": self.metrics[0].result()}


def test_the_validation_loss_is_the_one_that_the_step_reports():
    model = compiled(mlp(kind=WithPenalty))
    run = fit(model, validation_data=(X, Y))
    assert run.summary()["val/loss"].last == pytest.approx(float(LOSS(Y, model(X))) + np.mean(X**2), rel=1e-5)


def test_settings_join_the_config_and_replace_none_of_the_users():
    halving = keras.callbacks.LearningRateScheduler(lambda _, rate: rate / 2)
    model = compiled(optimizer=keras.optimizers.AdamW(0.001, clipnorm=2.0))
    config = fit(model, callbacks=[halving], run_options={"config": {"loss": "mine"}}).config
    wanted = {"optimizer": "AdamW", "learning_rate": 0.001, "optimizer.clipnorm": 2, "batch_size": 16}
    assert (wanted | {"loss": "mine"}).items() <= config.items()

    config = fit(
        compiled(optimizer=keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.3, 9)))
    ).config
    assert (config["learning_rate"], config["learning_rate.initial_learning_rate"]) == ("CosineDecay", 0.3)
    assert config["loss"] == "SparseCategoricalCrossentropy"
