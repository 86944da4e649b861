"""Two TensorFlow workers on loopback, of which only the chief stores."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import gradwatch

PROGRAM = """
import json
import numpy as np
import tensorflow as tf
import tf_keras as keras
import gradwatch

strategy = tf.distribute.MultiWorkerMirroredStrategy()
x = np.random.default_rng(0).normal(size=(24, 4)).astype("float32")
with strategy.scope():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4)])
    model.compile("sgd", "mse")
with gradwatch.start() as run:
    fitted = model.fit(x, x, 8, 2, 0, [gradwatch.KerasCallback(run)], validation_data=(x[:21], x[:21]))
    with run.validation("regression", scope="test") as val:
        val.update(x[:5], x[:5])
print(json.dumps(fitted.history))
"""


def test_fit_stores_the_jobs_results_and_one_workers_pass_is_kept_apart():
    with ExitStack() as stack:
        holders = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in holders]}
    tasks = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in (0, 1)]
    workers = [
        subprocess.Popen(
            [sys.executable, "-c", PROGRAM], env=os.environ | {"TF_CONFIG": task}, stdout=subprocess.PIPE
        )
        for task in tasks
    ]
    try:
        printed = [worker.communicate(timeout=300)[0] for worker in workers]
    finally:
        for worker in workers:
            worker.kill()

    assert [worker.returncode for worker in workers] == [0, 0]
    history, (run,) = json.loads(printed[0].splitlines()[-1]), gradwatch.open().runs()
    assert run.series("val/loss").values.tolist() == history["val_loss"]
    assert run.series("train/loss").values.tolist() == history["loss"]
    assert run.series("train/loss").steps.tolist() == [2, 5]
    assert run.summary()["test_rank0/count"].last == 5
    assert not {"val/count", "test/count"} & set(run.names())
