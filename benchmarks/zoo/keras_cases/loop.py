"""A correct Keras training, by `fit` or by a custom loop, with a seam wherever a case makes its mistake."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import gradwatch

from ..cases import Trial
from ..data import VOCABULARY, Array, data_for

WIDTH = 32
RATES = {"adam": 3e-3, "adamw": 3e-3, "rmsprop": 2e-3, "sgd": 0.05}
Body = Callable[[Any], Any]


def stack(*parts: Any) -> Body:
    def body(x: Any) -> Any:
        for part in parts:
            x = part(x)
        return x

    return body


def dense(name: str, width: int = WIDTH, activation: str | None = "relu", **options: Any) -> Any:
    return layers.Dense(width, activation, name=name, **options)


def body_of(architecture: str) -> Body:
    rows = layers.Reshape((8, 8))
    if architecture == "conv":  # its first bias stands before a batch norm, and so has no gradient
        first = layers.Reshape((8, 8, 1)), layers.Conv2D(8, 3, name="body_0")
        norm = layers.BatchNormalization(momentum=0.9, name="body_norm"), layers.ReLU()
        return stack(*first, *norm, layers.Flatten(), dense("body_1"))
    if architecture == "recurrent":
        return stack(rows, layers.GRU(WIDTH, name="body_0"), layers.Dropout(0.1, name="body_dropout"))
    if architecture == "transformer":  # the bias of its keys has no gradient
        attention = layers.MultiHeadAttention(2, 8, name="body_attention")
        block = (lambda x: x + attention(x, x)), layers.LayerNormalization(name="body_norm")
        end = layers.Dropout(0.1, name="body_dropout"), layers.Flatten(), dense("body_1", activation="gelu")
        return stack(rows, dense("body_0", 16, None), *block, *end)
    if architecture == "language":
        cell = layers.SimpleRNN(WIDTH, return_sequences=True, name="body_1")
        return stack(layers.Embedding(VOCABULARY, 16, name="body_0"), cell)
    return stack(dense("body_0", 64), dense("body_1"))


def make_optimizer(name: str, rate: Any, **options: Any) -> Any:
    if name == "sgd":
        return keras.optimizers.SGD(rate, momentum=0.9, **options)
    kinds = {"adam": "Adam", "adamw": "AdamW", "rmsprop": "RMSprop"}
    return getattr(keras.optimizers, kinds[name])(rate, **options)


class Training:
    def __init__(self, trial: Trial, body: Body | None = None, rate: float = 1.0) -> None:
        """`rate` multiplies the learning rate that suits the optimizer."""
        keras.utils.set_random_seed(trial.seed)
        self.trial, self.run = trial, trial.run
        self.rng = np.random.default_rng(trial.seed)
        self.data = data_for(trial.architecture, self.rng)
        inputs = keras.Input(self.data.x.shape[1:], dtype=self.data.x.dtype)
        features = (body or body_of(trial.architecture))(inputs)
        self.model = keras.Model(inputs, dense("head", self.data.outputs, None)(features))
        self.rate = rate * RATES[trial.optimizer]
        self.optimizer = make_optimizer(trial.optimizer, self.rate)
        self.criterion = (
            keras.losses.MeanSquaredError()
            if self.data.task == "regression"
            else keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        )
        self.batch_size = int(self.rng.choice([16, 32, 64]))
        self.step = 0

    def draw(self, steps: int) -> tuple[Array, Array]:
        """The batches of a whole training, stacked."""
        count = steps * self.batch_size
        epochs = [self.rng.permutation(len(self.data.x)) for _ in range(count // len(self.data.x) + 1)]
        order = np.concatenate(epochs)[:count].reshape(steps, self.batch_size)
        return self.data.x[order], self.data.y[order]

    def held_out(self) -> Any:
        return tf.data.Dataset.from_tensor_slices((self.data.held_x, self.data.held_y)).batch(128)

    def train(self, steps: int = 300, *, drawn: tuple[Array, Array] | None = None, passes: int = 6) -> None:
        """By `fit` or by the custom loop, as the seed has it."""
        (self.loop if self.trial.seed % 2 else self.fit)(steps, drawn=drawn, passes=passes)

    def fit(
        self,
        steps: int = 300,
        *,
        drawn: tuple[Array, Array] | None = None,
        passes: int = 6,
        callbacks: Sequence[Any] = (),
        **options: Any,
    ) -> None:
        self.model.compile(self.optimizer, self.criterion, jit_compile=False)
        self.model.fit(
            tf.data.Dataset.from_tensor_slices(drawn or self.draw(steps)),
            epochs=passes or 1,
            steps_per_epoch=steps // (passes or 1),
            callbacks=[gradwatch.KerasCallback(self.run), *callbacks],
            verbose=0,
            shuffle=False,
            **{"validation_data": self.held_out() if passes else None, **options},
        )

    def loss(self, x: Any, y: Any) -> Any:
        return self.criterion(y, self.model(x, training=True))

    def update(self, x: Any, y: Any, variables: Any = None) -> Any:
        variables = variables or self.model.trainable_variables
        with tf.GradientTape() as tape:
            loss = self.loss(x, y)
        self.optimizer.apply(tape.gradient(loss, variables), variables)
        return loss

    def validate(self, batches: Iterable[Any] | None = None, *, training: bool = False) -> None:
        with self.run.validation(self.data.task) as val:
            for x, y in self.held_out() if batches is None else batches:
                outputs = self.model(x, training=training)
                val.update(outputs, y, loss=self.criterion(y, outputs))

    def loop(
        self,
        steps: int = 300,
        *,
        drawn: tuple[Iterable[Any], Iterable[Any]] | None = None,
        passes: int = 6,
        update: Callable[[Any, Any], Any] | None = None,
        after: Callable[[], object] = lambda: None,
        validate: Callable[[], object] | None = None,
    ) -> None:
        """Train for so many more steps. Each function that is given replaces the method of its name."""
        self.run.watch(self.model, self.optimizer)
        update = update or tf.function(self.update, autograph=False)
        for x, y in self.run.batches(zip(*(drawn or self.draw(steps)), strict=True)):
            self.run.log({"train/loss": update(x, y)})
            self.step += 1
            if passes and self.step % (steps // passes) == 0:
                (validate or self.validate)()
            after()


def each_epoch(action: Callable[[], object]) -> Any:
    return keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: action())
