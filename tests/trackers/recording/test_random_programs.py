"""Random programs of logs, assignments and resumes, against the step rules written out on plain lists."""

import math
import random
from dataclasses import dataclass

import pytest

import gradwatch
from gradwatch.db.journal import reader, writer
from gradwatch.db.series import queries as series_queries
from gradwatch.db.series import sealing, tail_cache, tails


@dataclass
class Point:
    name: str
    step: int
    value: float
    explicit: bool
    superseded: bool = False


class Rules:
    """One attempt, which adds to the `points` of those before it."""

    def __init__(self, points, automatic):
        self.points, self.automatic, self.logged = points, automatic, set()
        self.assign(max((point.step + 1 for point in points if not point.superseded), default=0))

    def assign(self, step):
        self.step, self.taken = step, set()

    def rewind(self, step):
        self.assign(step)
        for point in self.points:
            point.superseded |= point.step >= step and not point.explicit

    def log(self, values, given):
        if given is None and self.automatic and self.taken & values.keys():
            self.assign(self.step + 1)
        step = self.step if given is None else given
        if step > self.step:
            self.assign(step)
        if step == self.step:
            self.taken |= values.keys()
        for name, value in values.items():
            for point in self.points if name not in self.logged else ():
                point.superseded |= point.name == name and point.step >= step
            self.logged.add(name)
            self.points.append(Point(name, step, value, given is not None))


def assert_stored(points):
    view = gradwatch.open().run("job")
    summaries = view.summary()
    for name in {point.name for point in points}:
        every = sorted((point for point in points if point.name == name), key=lambda point: point.step)
        current = [point for point in every if not point.superseded]
        for expected, got in ((current, view.series(name)), (every, view.series(name, superseded=True))):
            rows = zip(got.steps.tolist(), got.values.tolist(), got.superseded.tolist(), strict=True)
            assert list(rows) == [(point.step, point.value, point.superseded) for point in expected]
        finite = [point.value for point in current if point.value < math.inf]
        summary = summaries[name]
        assert (summary.count, summary.last) == (len(current), current[-1].value if current else None)
        assert (summary.min, summary.max) == (min(finite, default=None), max(finite, default=None))


@pytest.mark.parametrize("seed", range(6))
def test_what_is_stored_follows_the_rules(seed, monkeypatch):
    # Small enough for each program to cross the borders of chunks, tails, bands, segments and reads.
    monkeypatch.setattr(sealing, "CHUNK_POINTS", 16)
    monkeypatch.setattr(sealing, "_SETTLED_POINTS", 8)
    monkeypatch.setattr(tails, "_MAX_ROWS", 2)
    for module in (tails, tail_cache, series_queries):
        monkeypatch.setattr(module, "BAND_SERIES", 2 if seed % 2 else 1000)
    monkeypatch.setattr(writer, "SEGMENT_BYTES", 1500)
    monkeypatch.setattr(reader, "_READ_BYTES", 512)
    rng, points, automatic = random.Random(seed), [], seed % 3 > 0
    for _ in range(3):
        rules = Rules(points, automatic)
        with gradwatch.start(name="job", resume=True, auto_step=automatic) as run:
            assert run.step == rules.step
            if rng.random() < 0.7:
                run.step = rng.randint(0, rules.step + 2)
                rules.rewind(run.step)
            for _ in range(80):
                names = rng.sample("abc", rng.randint(1, 2))
                values = {name: rng.random() if rng.random() < 0.9 else math.inf for name in names}
                given = max(0, rules.step + rng.randint(-6, 2)) if rng.random() < 0.2 else None
                run.log(values, step=given)
                rules.log(values, given)
                assert run.step == rules.step
                if rng.random() < 0.05:
                    run.step = max(0, rules.step + rng.randint(-2, 5))
                    rules.assign(run.step)
            assert run.flush()
            assert_stored(points)
        assert_stored(points)
