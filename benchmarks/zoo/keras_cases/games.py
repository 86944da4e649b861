"""GANs and reinforcement learning, whose losses need not fall."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from ..cases import Trial, case
from ..data import Pole, ring
from .loop import dense, make_optimizer

ADAPTIVE = ("adam", "rmsprop")


def _network(inputs: int, outputs: int) -> Any:
    return keras.Sequential(
        [keras.Input((inputs,)), dense("a", 64), dense("b", 64), dense("c", outputs, None)]
    )


def _descend(optimizer: Any, tape: Any, loss: Any, model: Any) -> None:
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)


@case(None, ("gan",), ADAPTIVE)
def gan(trial: Trial) -> None:
    keras.utils.set_random_seed(trial.seed)
    rng, generator, judge = np.random.default_rng(trial.seed), _network(8, 2), _network(2, 1)
    optimizers = [make_optimizer(trial.optimizer, 1e-3) for _ in range(2)]
    trial.run.watch(generator, optimizers[0], name="generator")
    trial.run.watch(judge, optimizers[1], name="discriminator")

    def step(real: Any) -> dict[str, Any]:
        with tf.GradientTape(persistent=True) as tape:
            scores = judge(generator(tf.random.normal((64, 8))))
            g_loss = tf.reduce_mean(tf.nn.softplus(-scores))
            d_loss = tf.reduce_mean(tf.nn.softplus(scores) + tf.nn.softplus(-judge(real)))
        _descend(optimizers[0], tape, g_loss, generator)
        _descend(optimizers[1], tape, d_loss, judge)
        return {"loss/generator": g_loss, "loss/discriminator": d_loss}

    traced = tf.function(step, autograph=False)
    for _ in range(700):
        trial.run.log(traced(ring(rng, 64)))


@case(None, ("dqn",), ADAPTIVE)
def deep_q_learning(trial: Trial) -> None:
    keras.utils.set_random_seed(trial.seed)
    rng, run = np.random.default_rng(trial.seed), trial.run
    pole, online, target = Pole(rng), _network(4, 2), _network(4, 2)
    optimizer = make_optimizer(trial.optimizer, 1e-3)
    run.watch(online, optimizer)

    def learn(states: Any, actions: Any, nexts: Any, ends: Any) -> Any:
        goal = 1 + 0.99 * tf.reduce_max(target(nexts), 1) * tf.cast(~ends, "float32")
        with tf.GradientTape() as tape:
            loss = keras.losses.huber(goal, tf.gather(online(states), actions, batch_dims=1))
        _descend(optimizer, tape, loss, online)
        return loss

    traced, act, replay = tf.function(learn, autograph=False), tf.function(online, autograph=False), []
    for step in range(2000):
        run.step, state = step, pole.state
        explore = rng.random() < max(0.05, 1 - step / 1000)
        action = int(rng.integers(2) if explore else np.argmax(act(state[None])))
        over = pole.push(action)
        replay.append((state, action, pole.state, over))
        if over:
            run.log({"reward": pole.age})
            pole.reset()
        if step >= 200 and step % 2 == 0:
            entries = [replay[at] for at in rng.integers(len(replay), size=32)]
            run.log({"loss": traced(*map(np.array, zip(*entries, strict=True)))})
        if step % 100 == 0:
            target.set_weights(online.get_weights())
