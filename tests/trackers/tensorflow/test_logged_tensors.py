"""Logged tensors that claim to be on a card. As there, reading any of them waits for all its work."""

import threading

import tensorflow as tf
from support.keras_runs import stored

import gradwatch

TENSOR = type(tf.constant(0))


def test_log_does_not_wait_and_tensors_that_wait_together_are_read_together(monkeypatch):
    idle, readers, read = threading.Event(), [], TENSOR._numpy

    def waiting_read(tensor):
        readers.append(threading.current_thread())
        assert idle.wait(20)
        return read(tensor)

    monkeypatch.setattr(TENSOR, "_numpy", waiting_read)
    monkeypatch.setattr(TENSOR, "backing_device", "/device:GPU:0")
    with gradwatch.start() as run:
        for index in range(50):
            values = {"a": tf.constant(index / 2), "b": tf.constant(-index, tf.float32)}
            run.log(values | {"count": tf.constant([index], tf.int64)})
        idle.set()

    assert threading.main_thread() not in readers
    assert len(readers) <= 4  # the first calls', then all the others', each for two dtypes
    for name, factor in {"a": 0.5, "b": -1, "count": 1}.items():
        series = stored(run).series(name)
        assert series.steps.tolist() == list(range(50))
        assert series.values.tolist() == [factor * index for index in range(50)]
