"""Mistakes in the model, the data or the loop."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from ..cases import CLASSIFIERS, Trial, case
from .loop import WIDTH, Training, body_of, dense, each_epoch, make_optimizer, stack

ON_FLOATS = (*CLASSIFIERS, "regression")


def _followed_by(trial: Trial, function: Any) -> Training:
    body = body_of(trial.architecture)
    return Training(trial, stack(body, layers.Lambda(function, output_shape=lambda shape: shape)))


@case("non_finite", ("recurrent", "transformer"))
def nan_in_one_batch(trial: Trial) -> None:
    t, at = Training(trial), 40 + 23 * trial.seed % 100
    x, y = t.draw(180)
    x[at, 0] = np.nan
    trial.expect(steps=(at, at))
    t.train(180, drawn=(x, y))


@case("non_finite", ("mlp",))
def log_of_zero(trial: Trial) -> None:
    t = Training(trial)
    # The head gives logits, and the loss takes them for probabilities.
    t.criterion = lambda y, p: (
        -tf.reduce_mean(tf.one_hot(tf.cast(y, "int32"), 10) * tf.math.log(tf.nn.relu(p)))
    )
    trial.expect("train/loss")
    t.loop(60, passes=0)


@case("diverged", optimizers=("sgd", "adam", "rmsprop"))
def rate_far_too_high(trial: Trial) -> None:
    trial.expect(steps=(0, 25))
    Training(trial, rate=1000).train(180)


@case("loss_spike", (*CLASSIFIERS, "language"))
def one_batch_with_wrong_labels(trial: Trial) -> None:
    t, at = Training(trial), 200 + 17 * trial.seed % 60
    x, y = t.draw(360)
    y[at] = (y[at] + 1) % t.data.outputs
    trial.expect(steps=(at, at))
    t.train(360, drawn=(x, y))


@case("exploding_gradients", ("recurrent",), ("sgd", "adam"))
def rnn_without_clipping(trial: Trial) -> None:
    cell = layers.SimpleRNN(WIDTH, recurrent_initializer=keras.initializers.RandomNormal(0, 0.7), name="rnn")
    trial.expect("rnn/")
    Training(trial, stack(layers.Reshape((64, 1)), cell)).train(120)


@case("vanishing_gradients", ("mlp",), ("sgd",))
def deep_sigmoid_stack(trial: Trial) -> None:
    depth = (10, 14, 12, 20)[trial.seed % 4]
    trial.expect("body_0/")
    Training(trial, stack(*(dense(f"body_{at}", activation="sigmoid") for at in range(depth)))).train(180)


@case("no_gradient")
def stopped_gradient(trial: Trial) -> None:
    trial.expect("body_")
    _followed_by(trial, tf.stop_gradient).train(120)


@case("no_gradient", ("mlp", "conv", "regression"))
def features_through_numpy(trial: Trial) -> None:
    trial.expect("body_")
    t = _followed_by(trial, lambda h: tf.ensure_shape(tf.numpy_function(np.tanh, [h], h.dtype), h.shape))
    t.train(120)


class _Threshold(layers.Layer):  # type: ignore[misc]
    def build(self, _: Any) -> None:
        self.threshold = self.add_weight(name="threshold", shape=(), initializer="zeros")

    def call(self, x: Any) -> Any:
        return tf.where(x > self.threshold, x, 0.0)


@case("no_gradient", ON_FLOATS)
def threshold_only_in_a_condition(trial: Trial) -> None:
    trial.expect("gate/threshold")
    Training(trial, stack(body_of(trial.architecture), _Threshold(name="gate"))).train(120)


@case("no_gradient", ("mlp", "regression"))
def features_through_a_dataset(trial: Trial) -> None:
    t = Training(trial)
    encoder, head = keras.Model(t.model.input, t.model.layers[-2].output), t.model.layers[-1]

    def update(x: Any, y: Any) -> Any:
        with tf.GradientTape() as tape:
            features = next(iter(tf.data.Dataset.from_tensors(encoder(x))))
            loss = t.criterion(y, head(features))
        t.optimizer.apply(tape.gradient(loss, t.model.trainable_variables), t.model.trainable_variables)
        return loss

    trial.expect("body_")
    t.loop(60, update=update)


@case("not_updated")
def variables_listed_before_the_head_was_added(trial: Trial) -> None:
    t = Training(trial)
    variables = t.model.trainable_variables[:-2]
    trial.expect("head/")
    t.loop(120, update=tf.function(lambda x, y: t.update(x, y, variables), autograph=False))


@case("not_updated", ("language", "mlp", "conv"))
def gradients_never_applied(trial: Trial) -> None:
    t = Training(trial)

    def update(x: Any, y: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = t.loss(x, y)
        tape.gradient(loss, t.model.trainable_variables)
        return loss

    trial.expect(steps=(0, 1))
    t.loop(120, update=tf.function(update, autograph=False))


@case("not_updated")
def learning_rate_of_zero(trial: Trial) -> None:
    trial.expect(steps=(0, 1))
    Training(trial, rate=0).train(120)


@case("weights_reset")
def initializer_each_epoch(trial: Trial) -> None:
    t = Training(trial)

    def initialize() -> None:
        for weight in t.model.trainable_variables:
            if len(weight.shape) > 1:
                weight.assign(keras.initializers.GlorotUniform()(weight.shape))

    trial.expect(steps=(49, 51))
    t.fit(250, passes=5, callbacks=[each_epoch(initialize)])


@case("dead_units", ("mlp", "regression"))
def most_relus_dead(trial: Trial) -> None:
    t = Training(trial)
    bias = t.model.get_layer("body_1").bias
    bias.assign(np.where(np.arange(WIDTH) < (28, 32)[trial.seed % 2], -8.0, 0.0))
    trial.expect("body_1/")
    t.train(180)


@case("not_learning", ON_FLOATS)
def labels_shuffled_apart_from_inputs(trial: Trial) -> None:
    t = Training(trial)
    trial.expect("train/loss")
    t.train(drawn=(t.draw(300)[0], t.draw(300)[1]))


@case("unscaled_inputs", ("mlp", "regression", "recurrent"))
def raw_features_in_the_thousands(trial: Trial) -> None:
    t = Training(trial)
    scales = t.rng.uniform(500, 5000, t.data.x.shape[1]).astype("float32")
    t.data.x, t.data.held_x = (t.data.x + 2) * scales, (t.data.held_x + 2) * scales
    trial.expect(steps=(0, 1))
    t.train(180)


@case("overfitting", ("mlp", "conv", "transformer", "language"), ("adam", "adamw", "rmsprop"))
def few_noisy_examples(trial: Trial) -> None:
    t = Training(trial, rate=2)
    t.data.keep(slice(60 if trial.architecture == "language" else 120))
    t.data.y[::4] = t.rng.permutation(t.data.y[::4])
    trial.expect("val/loss")
    t.train(480, passes=16)


@case("one_class", CLASSIFIERS)
def rare_class_never_predicted(trial: Trial) -> None:
    t = Training(trial)
    t.data.y, t.data.held_y = ((t.rng.random(len(y)) < 0.05).astype(int) for y in (t.data.y, t.data.held_y))
    trial.expect("val/")
    t.train(120)


@case("validation_count", ("mlp", "conv", "regression"))
def validation_set_that_repeats(trial: Trial) -> None:
    t = Training(trial)
    endless = iter(t.held_out().repeat())
    trial.expect("val/count")
    t.loop(120, validate=lambda: t.validate(next(endless) for _ in range(4)))


@case("validation_in_train_mode", ("conv", "recurrent", "transformer"))
def validated_with_training_true(trial: Trial) -> None:
    t = Training(trial)
    trial.expect("body_")
    t.loop(120, passes=3, validate=lambda: t.validate(training=True))


@case("diverged", ("mlp", "conv", "regression"), ("sgd", "adam"))
def schedule_that_keeps_rising(trial: Trial) -> None:
    t = Training(trial)
    rates = [t.rate, 30 * t.rate, 1000 * t.rate]
    schedule = keras.optimizers.schedules.PiecewiseConstantDecay([150, 170], rates)
    t.optimizer = make_optimizer(trial.optimizer, schedule)
    trial.expect(steps=(150, 180))
    t.train()
