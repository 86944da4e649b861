"""Large databases and event files, made quickly."""

import struct

import google_crc32c
import numpy as np
from tensorboard.compat.proto.event_pb2 import Event

from gradwatch.db.model import Batch, Ending, NewRun, Points, new_id
from gradwatch.db.store import Store

START = 1.7e9


def names_of(series):
    return [f"train/metric{number:02}" for number in range(series)]


def curves(seed, series, steps):
    """Noisy falling curves, a row each, with a one-step spike. Returns the spikes' steps too."""
    rng = np.random.default_rng(seed)
    values = (np.exp(-3 * np.arange(steps) / steps) + rng.normal(0, 0.02, (series, steps))).astype(np.float32)
    spikes = rng.integers(1, steps - 1, series)
    values[np.arange(series), spikes] = 5
    return values, spikes


def store_runs(db, runs, names, steps):
    store = Store(db, create=True)
    for number in range(runs):
        values, _ = curves(number, len(names), steps)
        with store.writing(NewRun(new_id(), "bench", f"run{number}", START + number)) as writer:
            attempt = writer.begin_attempt(new_id(), START + number)
            writer.append(attempt, Batch(config={"lr": 10.0 ** -(number % 5), "seed": number}))
            for first in range(0, steps, 81_920):
                block = values[:, first : first + 81_920].astype(np.float64)
                at = np.tile(np.arange(first, first + block.shape[1]), len(names))
                which = np.repeat(np.arange(len(names)), block.shape[1])
                points = Points(names, which, at, START + at / 20, block.ravel(), np.zeros(len(at), np.uint8))
                writer.append(attempt, Batch(points))
            writer.end_attempt(attempt, Ending("finished", START + number + steps / 20))
    store.close()


def write_events(folder, runs, names, steps):
    for number in range(runs):
        values, _ = curves(number, len(names), steps)
        (folder / f"run{number}").mkdir(parents=True)
        with (folder / f"run{number}" / "events.out.tfevents.1700000000.bench").open("wb") as file:
            file.write(_framed(Event(wall_time=START, file_version="brain.Event:2")))
            event = Event()
            value = event.summary.value.add()
            for event.step, row in enumerate(values.T.tolist()):
                event.wall_time = START + event.step / 20
                for value.tag, value.simple_value in zip(names, row, strict=True):
                    file.write(_framed(event))


def _framed(event):
    data = event.SerializeToString()
    size = struct.pack("<Q", len(data))
    return size + _checksum(size) + data + _checksum(data)


def _checksum(data):
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
