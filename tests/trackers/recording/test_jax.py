"""JAX only queues its work, even on a CPU. It slows TensorFlow's import, so the suite does without it."""

import json
import subprocess
import sys
import threading
import time
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest

import gradwatch
from gradwatch.trackers.recording import lifecycle
from gradwatch.trackers.recording.devices import awaited

# In a process of its own, since JAX's threads do not survive the forks of other tests.
PROGRAM = """
import json, time, gradwatch, jax, jax.numpy as jnp

work = jax.jit(lambda a: jax.lax.fori_loop(0, 40, lambda _, b: jnp.tanh(b @ b.T), a))
step = jax.jit(lambda a, count: (work(a), count + 1 + 0 * work(a).mean()), donate_argnums=1)
a, count = step(jnp.ones((384, 384)), jnp.zeros(()))
count.block_until_ready()

def loader():
    for _ in range(8):
        a.block_until_ready()  # as a copy to the device does
        yield [0] * 4

unfinished = []
with gradwatch.start(name="jax") as run:
    for _ in run.batches(loader()):
        a, count = step(a, count)
        run.log({"count": count})
        unfinished.append(not a.is_ready())
print(json.dumps(unfinished))
"""


class Array:
    """What `log` uses of a JAX array."""

    shape, dtype, device = (), np.dtype("float32"), "cpu:0"

    def __init__(self, value, finished):
        self.value, self.finished = value, finished

    def is_ready(self):
        return self.finished.is_set()

    def copy(self):
        return Array(self.value, self.finished)

    def __array__(self, dtype=None, copy=None):
        assert self.is_ready() or threading.current_thread() is not threading.main_thread()
        self.finished.wait()
        return np.float32(self.value)[...]


def device_put(arrays, may_alias=True):
    return arrays if may_alias else {name: each.copy() for name, each in arrays.items()}


@pytest.mark.parametrize("put", [device_put, lambda arrays: arrays], ids=["JAX", "an older JAX"])
def test_an_unfinished_array_is_read_later_even_if_it_is_donated(monkeypatch, put):
    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(device_put=put))
    finished = threading.Event()
    with gradwatch.start(name="r") as run:
        for value in range(5):
            if value == 3:
                finished.set()
            run.log({"x": (array := Array(value, finished))})
            array.value = None
    series = gradwatch.open().run("r").series("x")
    assert series.steps.tolist() == series.values.tolist() == list(range(5))


def test_a_run_that_ends_well_waits_for_work_that_is_still_queued(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(device_put=device_put))
    monkeypatch.setattr(lifecycle, "_DEVICE_WAIT", 0.01)
    finished = threading.Event()
    with gradwatch.start(name="r") as run:
        run.log({"x": Array(7, finished)})
        threading.Timer(1.5, finished.set).start()  # as after a `scan` over a whole epoch
    assert gradwatch.open().run("r").series("x").values.tolist() == [7]


def test_a_loader_that_holds_up_the_waiting_thread_is_still_waited_for(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(device_put=device_put))

    def loader():
        for _ in range(8):
            finished.set()  # the device has little to do
            time.sleep(0.03)
            may_run.release()
            yield [0] * 4

    finished, may_run = threading.Event(), threading.Semaphore(0)
    awaited._waiter.submit(may_run.acquire)  # for the first batch
    with gradwatch.start(name="r") as run:
        for _ in run.batches(loader()):
            awaited._waiter.submit(may_run.acquire)  # as the interpreter's lock would hold it
            run.log({"x": Array(1, finished := threading.Event())})
        may_run.release(2), finished.set()
    view = gradwatch.open().run("r")
    assert np.median(view.series("time/data_wait").values / view.series("time/step").values) > 0.5


@pytest.mark.skipif(find_spec("jax") is None, reason="needs JAX")
def test_log_does_not_wait_and_the_devices_work_is_no_input_wait():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.returncode == 0 and "gradwatch" not in done.stderr, done.stderr
    assert any(json.loads(done.stdout))  # a `log` that waited would leave every step finished
    view = gradwatch.open().run("jax")
    assert view.series("count").values.tolist() == list(range(2, 10))
    assert view.series("count").steps.tolist() == list(range(8))
    shares = view.series("time/data_wait").values / view.series("time/step").values
    assert np.median(shares) < 0.5  # by the host's clock it is nearly all
