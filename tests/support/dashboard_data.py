"""Writes runs straight to a database, far faster than training them, for the dashboard's tests."""

import time

import numpy as np

from gradwatch.db.model import Batch, Ending, NewRun, Points, new_id
from gradwatch.db.store import Store


def points(series, started=0.0, pace=0.01):
    """`series` maps names to values (at steps 0, 1, …) or to (steps, values)."""
    pairs = [own if isinstance(own, tuple) else (np.arange(len(own)), own) for own in series.values()]
    steps = np.concatenate([np.empty(0, np.int64), *(np.asarray(own, np.int64) for own, _ in pairs)])
    values = np.concatenate([np.empty(0), *(np.asarray(own, float) for _, own in pairs)])
    which = np.repeat(np.arange(len(pairs)), [len(own) for own, _ in pairs]).astype(np.int64)
    return Points(list(series), which, steps, started + pace * steps, values, np.zeros(len(steps), np.uint8))


class Writer:
    """Adds finished runs, each newer than the last."""

    def __init__(self, path):
        self.store = Store(path, create=True)
        self.clock = time.time() - 30 * 86_400

    def add(
        self, project, name, series=None, *, config=None, group=None, tags=(), status="finished", **batch
    ):
        run = NewRun(new_id(), project, name, self.clock, group, tags)
        logged = points(series or {}, self.clock)
        self.clock = float(logged.times.max(initial=self.clock)) + 1
        with self.store.writing(run) as writer:
            attempt = writer.begin_attempt(run.id, run.created, batch.pop("environment", None))
            writer.append(attempt, Batch(logged, config=config or {}, **batch))
            writer.end_attempt(attempt, Ending(status, self.clock))
        return run.id

    def close(self):
        self.store.close()


def falling(count, seed=0, floor=0.1):
    """A healthy loss."""
    noise = np.random.default_rng(seed).normal(1, 0.05, count)
    return (floor + 2 * np.exp(-6 * np.arange(count) / count)) * noise
