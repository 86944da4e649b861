"""Cases about the process: resumes, memory, speed, crashes and hangs."""

import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import tensorflow as tf

import gradwatch

from ..cases import Trial, case
from .loop import Training, each_epoch

QUICK = ("mlp", "conv", "regression")


def _resume(trial: Trial, *, restore: bool) -> None:
    first = Training(trial)
    first.train()
    trial.run.finish()
    second = Training(replace(trial, run=gradwatch.start("zoo", resume=trial.run.id)))
    if restore:
        second.model.set_weights(first.model.get_weights())
        second.optimizer.build(second.model.trainable_variables)
        second.optimizer.set_weights([variable.numpy() for variable in first.optimizer.variables])
    with second.run:
        second.rng = first.rng
        second.loop(150, passes=3)


@case(None, QUICK)
def correct_resume(trial: Trial) -> None:
    _resume(trial, restore=True)


@case("resume_jump", QUICK)
def weights_not_restored(trial: Trial) -> None:
    trial.expect(steps=(300, 301))
    _resume(trial, restore=False)


@case("memory_leak", ("mlp", "conv"))
def tapes_kept(trial: Trial) -> None:
    t, kept = Training(trial), []

    def measure_sensitivity() -> None:
        with tf.GradientTape(persistent=True) as tape:
            kept.append((tape, t.loss(t.data.x, t.data.y)))
        time.sleep(0.02)  # stands for the time that a GPU would take

    trial.expect("system/memory")
    t.loop(240, after=measure_sensitivity)


@case("slowdown", ("mlp", "regression"))
def operations_added_to_the_graph(trial: Trial) -> None:
    t = Training(trial)
    x, y = t.draw(60)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        inputs, targets = (tf.compat.v1.placeholder(a.dtype, a.shape[1:]) for a in (x, y))
        weights = tf.Variable(tf.zeros((x.shape[-1], t.data.outputs)))
        wanted = targets if t.data.task == "regression" else tf.one_hot(targets, t.data.outputs)
        loss = tf.reduce_mean((tf.matmul(inputs, weights) - wanted) ** 2)
        session.run(weights.initializer)
        trial.expect("time/step")
        for batch in zip(x, y, strict=True):
            descend = tf.compat.v1.train.AdamOptimizer(0.01).minimize(loss)  # belongs before the loop
            session.run(tf.compat.v1.variables_initializer(tf.compat.v1.global_variables()[-4:]))
            value, _ = session.run([loss, descend], dict(zip((inputs, targets), batch, strict=True)))
            t.run.log({"train/loss": value})


@case("slowdown", ("mlp", "regression"))
def traced_again_for_each_step(trial: Trial) -> None:
    t = Training(trial)
    update = tf.function(lambda x, y, step: t.update(x, y), autograph=False)
    trial.expect("time/step")
    t.loop(40, passes=0, update=lambda x, y: update(x, y, t.step))  # a Python number is part of the trace


@case("input_bound", QUICK)
def slow_loader(trial: Trial) -> None:
    t = Training(trial)
    x, y = t.draw(120)

    def from_a_slow_disk() -> Iterator[Any]:
        for batch in x:
            time.sleep(0.03)
            yield batch

    trial.expect("time/data_wait")
    t.loop(120, drawn=(from_a_slow_disk(), y))


@case("crashed", ("mlp", "conv"))
def label_out_of_range(trial: Trial) -> None:
    t = Training(trial)
    x, y = t.draw(120)
    y[70] += 10
    trial.expect(steps=(69, 70))
    t.train(120, drawn=(x, y))


@case("stalled", ("mlp",))
def callback_that_hangs(trial: Trial) -> None:
    trial.expect(steps=(99, 100))
    # The run is examined as it was just before the wait ends.
    Training(trial).fit(100, passes=1, callbacks=[each_epoch(lambda: threading.Event().wait(65))])
