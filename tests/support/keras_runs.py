"""Small Keras models, their data, and what a plain GradientTape loop says of training them."""

import os
from dataclasses import dataclass, field

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import keras
import numpy as np
import tensorflow as tf

import gradwatch

PATHS = ["hidden/kernel", "hidden/bias", "head/kernel", "head/bias"]
BATCH = 16
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def data(count=72, seed=0):
    """With the default count, the last batch is short."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 6)).astype("float32")
    return x, (x[:, :3] + 0.5 * rng.normal(size=(count, 3))).argmax(axis=1).astype("int32")


def batches(x, y, size=BATCH):
    return [(x[start : start + size], y[start : start + size]) for start in range(0, len(x), size)]


def mlp(*middle, outputs=3, activation=None, kind=keras.Model):
    keras.utils.set_random_seed(0)
    inputs = keras.Input((6,))
    hidden = keras.layers.Dense(12, activation="relu", name="hidden")(inputs)
    for layer in middle:
        hidden = layer(hidden)
    return kind(inputs, keras.layers.Dense(outputs, activation, name="head", dtype="float32")(hidden))


def compiled(model=None, optimizer=None, loss=LOSS, **options):
    model = model or mlp()
    model.compile(optimizer or keras.optimizers.SGD(0.1), loss, **options)
    return model


def fit(model, *inputs, callback=None, callbacks=(), run_options=None, **options):
    """Train with the callback in a run of its own, and return that run as it was stored."""
    options = {"shuffle": False, "verbose": 0, **options}
    if not inputs or isinstance(inputs[0], np.ndarray):
        options.setdefault("batch_size", BATCH)
    with gradwatch.start("keras", **run_options or {}) as run:
        tracker = gradwatch.KerasCallback(run, **{"every": 1, **(callback or {})})
        model.fit(*inputs or data(), callbacks=[tracker, *callbacks], **options)
    return stored(run)


def stored(run):
    return gradwatch.open().run(run.id)


def norm(*arrays):
    return float(np.sqrt(sum(np.sum(np.asarray(each, dtype=np.float64) ** 2) for each in arrays)))


def same_weights(first, second):
    return [each.tobytes() for each in first.get_weights()] == [
        each.tobytes() for each in second.get_weights()
    ]


def evidence(run, name):
    return run.records("evidence", name)


@dataclass
class ByHand:
    """One entry a step."""

    losses: list = field(default_factory=list)
    accuracies: list = field(default_factory=list)
    gradients: list = field(default_factory=list)
    weights: list = field(default_factory=list)  # before the step

    @property
    def totals(self):
        return [norm(*gradients) for gradients in self.gradients]


def train_by_hand(pieces, model=None, rate=0.1, loss=LOSS):
    """Plain SGD, with no optimizer, tracker or graph."""
    model, seen = model or mlp(), ByHand()
    for x, y in pieces:
        with tf.GradientTape() as tape:
            outputs = model(x, training=True)
            value = loss(y, outputs)
        variables = model.trainable_variables
        gradients = [tf.convert_to_tensor(each).numpy() for each in tape.gradient(value, variables)]
        seen.losses.append(float(value))
        seen.accuracies.append(float(np.mean(np.argmax(outputs, -1) == y)))
        seen.gradients.append(gradients)
        seen.weights.append([each.numpy() for each in variables])
        for variable, gradient in zip(variables, gradients, strict=True):
            variable.assign_sub(rate * gradient)
    return seen


def assert_series(run, name, values, steps=None, rtol=1e-4):
    series = run.series(name)
    assert series.steps.tolist() == list(range(len(values)) if steps is None else steps)
    np.testing.assert_allclose(series.values, values, rtol=rtol, atol=1e-12)
