"""What `watch` and `log` add to a training step. Run as a module, it measures one framework.

Two copies of a model, one of them tracked, take turns at short stretches of training, so that both meet
the same noise. The tracker's background threads run during the plain copy's turns too, which hides their
cost, so their CPU time is reported beside it.
"""

import json
import statistics
import subprocess
import sys
import threading
import time

import numpy as np
import psutil

import gradwatch
from gradwatch.trackers.gradients import DEFAULT_EVERY

from .report import print_table

STRETCH = DEFAULT_EVERY  # steps: one whole period of the sampled series
MODELS = {"transformer": 20, "convolutional": 20, "tiny MLP": 200}  # turns for each


def data_for(model, scale):
    rng = np.random.default_rng(0)
    size = {"transformer": 16, "convolutional": 32, "tiny MLP": 32}[model] * scale
    shape = {"transformer": (size, 64, 128), "convolutional": (size, 32, 32, 3), "tiny MLP": (size, 64)}[
        model
    ]
    return rng.normal(size=shape).astype(np.float32), rng.integers(0, 10, size)


def torch_trainer(model, x, y, run):
    import torch
    from torch import nn

    torch.manual_seed(0)
    if model == "transformer":
        blocks = [nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True) for _ in range(3)]
        net = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(64 * 128, 10))
    elif model == "convolutional":
        x, net = x.transpose(0, 3, 1, 2).copy(), nn.Sequential()
        for before, after in ((3, 32), (32, 64), (64, 128), (128, 128)):
            net.extend(
                [nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)]
            )
        net.extend([nn.Flatten(), nn.Linear(512, 10)])
    else:
        net = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    optimizer = torch.optim.Adam(net.parameters(), 1e-5)
    x, y = torch.from_numpy(x), torch.from_numpy(y)
    if run:
        run.watch(net, optimizer)

    def stretch():
        began = time.perf_counter()
        for _ in range(STRETCH):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(net(x), y)
            loss.backward()
            optimizer.step()
            if run:
                run.log({"train/loss": loss})
        return time.perf_counter() - began

    return stretch


def keras_trainer(model, x, y, run):
    import keras
    import tensorflow as tf
    from keras import layers

    keras.utils.set_random_seed(0)
    h = inputs = keras.Input(x.shape[1:])
    if model == "transformer":
        for _ in range(3):
            h = layers.LayerNormalization()(h + layers.MultiHeadAttention(4, 32)(h, h))
            h = layers.LayerNormalization()(h + layers.Dense(128)(layers.Dense(512, "relu")(h)))
    elif model == "convolutional":
        for width in (32, 64, 128, 128):
            h = layers.BatchNormalization()(layers.Conv2D(width, 3, padding="same")(h))
            h = layers.MaxPool2D()(layers.ReLU()(h))
    else:
        h = layers.Dense(64, "relu")(h)
    net = keras.Model(inputs, layers.Dense(10)(layers.Flatten()(h)))
    net.compile(keras.optimizers.Adam(1e-5), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    batches = tf.data.Dataset.from_tensors((x, y)).repeat(STRETCH)
    return lambda callbacks, epochs: net.fit(
        batches,
        epochs=epochs,
        verbose=0,
        callbacks=[*([gradwatch.KerasCallback(run)] if run else []), *callbacks],
    )


def keras_turns(plain, tracked, turns):
    """Each `fit` runs in a thread, and hands over to the other after each epoch."""
    import keras

    permits, times = [threading.Semaphore(1), threading.Semaphore(0)], ([], [])

    class Turn(keras.callbacks.Callback):
        def __init__(self, who):
            super().__init__()
            self.who = who

        def on_epoch_begin(self, epoch, logs=None):
            permits[self.who].acquire()
            self.began = time.perf_counter()

        def on_epoch_end(self, epoch, logs=None):
            times[self.who].append(time.perf_counter() - self.began)
            permits[1 - self.who].release()

    other = threading.Thread(target=plain, args=([Turn(0)], turns))
    other.start()
    tracked([Turn(1)], turns)
    other.join()
    return times


def background_cpu():
    ours = {thread.native_id for thread in threading.enumerate() if thread.name.startswith("gradwatch")}
    return sum(t.user_time + t.system_time for t in psutil.Process().threads() if t.id in ours)


def measure(framework, model, scale, db):
    x, y = data_for(model, scale)
    turns = 2 + max(4, MODELS[model] // scale)
    with gradwatch.start("bench", db=db) as run:
        trainer = torch_trainer if framework == "PyTorch" else keras_trainer
        plain, tracked = trainer(model, x, y, None), trainer(model, x, y, run)
        began, cpu = time.perf_counter(), background_cpu()
        if framework == "PyTorch":
            times = list(zip(*[(plain(), tracked()) for _ in range(turns)], strict=True))
        else:
            times = keras_turns(plain, tracked, turns)
        background = (background_cpu() - cpu) / (time.perf_counter() - began)
    assert len(gradwatch.open(db).run(run.id).series("grad_norm/total")) == turns * STRETCH
    plain, tracked = (np.array(each[2:]) for each in times)  # the first turns trace and warm up
    extra = (tracked / plain - 1) * 100
    error = 1.25 * 1.48 * np.median(abs(extra - np.median(extra))) / len(extra) ** 0.5  # of a median
    return [
        statistics.median(plain) / STRETCH * 1e3,
        f"{np.median(extra):+.1f} ± {error:.1f}",
        background * 100,
    ]


def overhead(scratch, server):
    rows = []
    for framework in ("PyTorch", "Keras"):
        for model, scale in [*((model, 1) for model in MODELS), ("transformer", 10), ("convolutional", 10)]:
            command = [sys.executable, "-m", __name__, framework, model, str(scale), scratch / "overhead.db"]
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr[-3000:]
            label = model if scale == 1 else f"{model}, ten times the batch"
            rows.append([framework, label, *json.loads(done.stdout.splitlines()[-1])])
    header = ["", "model", "ms a step, untracked", "% more when tracked", "background, % of a core"]
    print_table("`watch` and `log` with defaults, on the CPU", header, rows)


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4])))
