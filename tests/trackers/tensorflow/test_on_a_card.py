"""Custom loops whose tensors claim to be on a card. As there, reading any of them waits for all its work."""

import threading
import time

import keras
import numpy as np
import pytest
import tensorflow as tf
from support.keras_runs import LOSS, batches, data, mlp, stored
from support.programs import wait_until

import gradwatch
from gradwatch.trackers.tensorflow.graph.step_counter import GraphCounter
from gradwatch.trackers.tensorflow.loops import steps

PIECES = batches(*data(16 * 12))
TENSOR = type(tf.constant(0))


class Card:
    def __init__(self, monkeypatch):
        self.idle = threading.Event()
        self.idle.set()
        self.reads = []  # the thread of each
        self.lock = None  # a run's, for which its loop would wait
        self.waits = 0
        read = TENSOR._numpy

        def waiting_read(tensor):
            self.reads.append(thread := threading.current_thread())
            self.waits += bool(self.lock) and (thread is threading.main_thread() or self.lock._is_owned())
            assert self.idle.wait(20)
            return read(tensor)

        monkeypatch.setattr(TENSOR, "_numpy", waiting_read)
        monkeypatch.setattr(TENSOR, "backing_device", "/device:GPU:0")
        monkeypatch.setattr(GraphCounter, "is_on_accelerator", True)


def watched(run, name=None):
    model, optimizer = mlp(), keras.optimizers.SGD(0.1)
    run.watch(model, optimizer, name=name, every=4)

    @tf.function(jit_compile=True)
    def step(x, y):
        with tf.GradientTape() as tape:
            loss = LOSS(y, model(x, training=True))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    return step


def each_step(run, index, piece, step):
    run.log({"train/loss": step(*piece), "index": index})


def rarely(run, index, piece, step):
    loss = step(*piece)
    if index % 5 == 0:
        run.log({"train/loss": loss})


def with_its_own_steps(run, index, piece, step):
    loss = step(*piece)
    if index % 2:
        run.log({"train/loss": loss}, step=100 * index)


def assigning_the_step(run, index, piece, step):
    run.step = 10 * index
    run.log({"train/loss": step(*piece)})


def with_a_critic(run, index, piece, critic, actor):
    run.log({"critic/loss": critic(*piece)})
    if index % 3 == 0:
        run.log({"actor/loss": actor(*piece)})


def asking_for_the_step(run, index, piece, step):
    run.log({"train/loss": step(*piece)})
    run.log({"index": index})
    assert run.step == index


def train(loop, card=None, after_first_steps=lambda run: None):
    with gradwatch.start() as run:
        names = ["critic", "actor"] if loop is with_a_critic else [None]
        functions = [watched(run, name) for name in names]
        for index, piece in enumerate(run.batches(PIECES)):
            loop(run, index, piece, *functions)
            if index == 3:
                run.flush()
                after_first_steps(run)
            if card and index == 8:  # the background makes some of the calls, and the ending the rest
                wait_until(lambda: not run._recorder.steps.postpone.__self__._postponed)
        if card:
            card.lock = None
    view = stored(run)
    kept = [name for name in view.names() if not name.startswith(("system/", "time/"))]
    points = {name: (view.series(name).steps.tolist(), view.series(name).values.tolist()) for name in kept}
    return points, view.series("time/samples_seen")


@pytest.mark.parametrize(
    "loop", [each_step, rarely, with_its_own_steps, assigning_the_step, with_a_critic, asking_for_the_step]
)
def test_under_xla_no_step_waits_and_every_point_is_where_it_is_on_a_cpu(loop, monkeypatch):
    monkeypatch.setattr("gradwatch.trackers.recording.steps.timing._WINDOW", 0)  # a point for each step
    expected, expected_samples = train(loop)
    card = Card(monkeypatch)
    points, samples = train(loop, card, lambda run: setattr(card, "lock", run._recorder.writer.lock))

    assert points == expected
    assert any(name.endswith("/total") and len(at) == len(PIECES) for name, (at, _) in points.items())
    assert samples.steps.tolist() == expected_samples.steps.tolist()
    assert samples.values.tolist() == expected_samples.values.tolist()
    assert bool(card.waits) == (loop is asking_for_the_step)


def test_a_loop_that_is_far_ahead_of_the_background_loses_nothing(monkeypatch):
    monkeypatch.setattr(steps, "_MOST_POSTPONED", 4)
    card = Card(monkeypatch)
    points, _ = train(each_step, card)
    assert points["index"] == (list(range(12)), list(range(12)))


def test_tensors_that_wait_together_are_read_together(monkeypatch):
    card = Card(monkeypatch)
    with gradwatch.start() as run:
        card.idle.clear()
        for index in range(50):
            values = {"a": tf.constant(index / 2), "b": tf.constant(-index, tf.float32)}
            run.log(values | {"count": tf.constant([index], tf.int64)})
        card.idle.set()

    assert len(card.reads) <= 4  # the first call's, then all the others', each for two dtypes
    for name, factor in {"a": 0.5, "b": -1, "count": 1}.items():
        series = stored(run).series(name)
        assert series.steps.tolist() == list(range(50))
        assert series.values.tolist() == [factor * index for index in range(50)]


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize("starves", [False, True])
def test_a_loader_is_waited_for_only_while_the_card_is_idle(starves, xla, monkeypatch):
    card = Card(monkeypatch)

    def loader():
        for piece in PIECES:
            if starves:
                card.idle.set()
            time.sleep(0.06)
            card.idle.set()
            yield piece

    with gradwatch.start() as run:
        step = watched(run) if xla else lambda *_: tf.constant(1.0)
        for index, piece in enumerate(run.batches(loader())):
            loss = step(*piece)
            if index > 1:
                card.idle.clear()
            run.log({"train/loss": loss})
        card.idle.set()

    view = stored(run)
    share = np.median(view.series("time/data_wait").values / view.series("time/step").values)
    assert share > 0.5 if starves else share < 0.1
