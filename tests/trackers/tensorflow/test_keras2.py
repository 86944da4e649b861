"""Keras 2 (`tf_keras`), against a plain GradientTape loop."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras as keras
from sklearn import metrics
from support.keras_runs import (
    PATHS,
    assert_series,
    batches,
    data,
    fit,
    norm,
    same_weights,
    stored,
    train_by_hand,
)

import gradwatch

X, Y = data()
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def mlp(kind=keras.Model, middle=lambda hidden: hidden):
    keras.utils.set_random_seed(0)
    inputs = keras.Input((6,))
    hidden = middle(keras.layers.Dense(12, activation="relu", name="hidden")(inputs))
    return kind(inputs, keras.layers.Dense(3, name="head")(hidden))


def compiled(optimizer=None, model=None, **options):
    model = model or mlp()
    model.compile(optimizer or keras.optimizers.SGD(0.1), LOSS, ["accuracy"], **options)
    return model


@pytest.mark.parametrize(
    ("optimizer", "mode"),
    [
        (lambda: keras.optimizers.SGD(0.1), {}),
        (lambda: keras.optimizers.legacy.SGD(0.1), {"steps_per_execution": 3}),
        (lambda: keras.mixed_precision.LossScaleOptimizer(keras.optimizers.SGD(0.1)), {"run_eagerly": True}),
    ],
)
def test_fit_gives_each_batchs_values_and_the_whole_sets_and_changes_nothing(optimizer, mode, said):
    model, plain = compiled(optimizer(), **mode), compiled(optimizer(), **mode)
    run = fit(model, epochs=2, validation_data=(X[:53], Y[:53]))
    plain.fit(X, Y, 16, 2, shuffle=False, verbose=0, validation_data=(X[:53], Y[:53]))
    expected = train_by_hand(batches(X, Y) * 2, mlp(), loss=LOSS)

    assert said() == []
    assert same_weights(model, plain) and model.history.history == plain.history.history
    assert_series(run, "train/loss", expected.losses)
    assert_series(run, "train/accuracy", expected.accuracies)
    assert_series(run, "grad_norm/total", expected.totals)
    for index, path in enumerate(PATHS):
        assert_series(run, f"grad_norm/{path}", [norm(each[index]) for each in expected.gradients])
    assert_series(run, "val/loss", plain.history.history["val_loss"], [4, 9])
    assert_series(run, "val/count", [53, 53], [4, 9])
    f1 = metrics.f1_score(Y[:53], np.argmax(model(X[:53]), 1), average="macro")
    assert run.summary()["val/f1"].last == pytest.approx(f1)
    assert run.summary()["time/samples_seen"].last == 144
    wanted = {"optimizer": "SGD", "learning_rate": 0.1, "batch_size": 16}
    assert wanted.items() <= run.config.items()
    assert model.evaluate(X, Y, verbose=0) == plain.evaluate(X, Y, verbose=0)


class Gate(keras.layers.Layer):
    def build(self, shape):
        self.gain = self.add_weight("gain", (), initializer="ones")

    def call(self, inputs):
        if tf.reduce_mean(inputs) > 0:
            inputs = inputs * self.gain
        return inputs


class OwnStep(keras.Model):
    def train_step(self, batch):
        x, y = batch
        if tf.shape(x)[0] < 0:
            x = -x
        with tf.GradientTape() as tape:
            outputs = self(x, training=True)
            loss = self.compiled_loss(y, outputs)
        gradients = tape.gradient(loss, self.trainable_variables)
        self.optimizer.apply_gradients(zip(gradients, self.trainable_variables, strict=True))
        self.compiled_metrics.update_state(y, outputs)
        return {metric.name: metric.result() for metric in self.metrics}


def test_a_step_and_a_layer_of_ones_own_may_branch_on_tensors(said):
    run = fit(compiled(model=mlp(OwnStep, Gate())))
    expected = train_by_hand(batches(X, Y), mlp(middle=Gate()), loss=LOSS)

    assert said() == [] and "grad_norm/gate/gain" in run.names()
    assert_series(run, "train/loss", expected.losses)
    assert_series(run, "grad_norm/total", expected.totals)


class BuiltByItsFirstBatch(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense, self.mean = keras.layers.Dense(1, activity_regularizer="l2"), keras.metrics.Mean()

    def call(self, inputs):
        return self.dense(inputs)

    def test_step(self, batch):
        outputs = self(batch[0])
        self.mean.update_state(outputs)
        return {"own": tf.reduce_mean(outputs), "running": 2 * self.mean.result()}


def test_an_eager_test_steps_own_number_is_averaged_though_its_first_batch_writes_the_weights(said):
    model = compiled(model=BuiltByItsFirstBatch(), run_eagerly=True)
    with gradwatch.start() as run:
        model.evaluate(X, Y, 16, verbose=0, callbacks=[gradwatch.KerasCallback(run)])

    [warning] = said()
    assert "compute_metrics" in warning
    assert_series(stored(run), "test/own", [np.mean(model(X))])
    assert_series(stored(run), "test/running", [2 * np.mean(model(X))])


def test_a_tape_loop_is_watched_with_its_schedule_and_its_frozen_layer():
    model, schedule = mlp(), keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5)
    optimizer = keras.optimizers.Adam(schedule)
    model.get_layer("hidden").trainable = False

    @tf.function
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = LOSS(y, model(x))
        gradients = tape.gradient(loss, model.trainable_variables)
        optimizer.apply_gradients(zip(gradients, model.trainable_variables, strict=True))
        return tf.linalg.global_norm(gradients)

    with gradwatch.start() as run:
        run.watch(model, optimizer)
        norms = [float(step(x, y)) for x, y in batches(X, Y)]
    assert_series(stored(run), "grad_norm/total", norms)
    assert_series(stored(run), "optim/lr", 0.1 * 0.5 ** np.arange(5))
    (table,) = stored(run).records("parameters")
    assert [row["trainable"] for row in table.data["parameters"]] == [False, False, True, True]
