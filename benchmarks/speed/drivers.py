"""The same few calls on each tracker. Runs as a script in that tracker's own environment:

    python drivers.py TRACKER WORK FOLDER JSON_ARGUMENTS

It prints one line of JSON, and imports nothing that is not the tracker's or the standard library's.
"""

import json
import os
import random
import resource
import statistics
import struct
import sys
import time
from array import array
from pathlib import Path


class Gradwatch:
    def __init__(self, folder):
        import gradwatch

        self.gradwatch, self.db = gradwatch, os.environ.get("BENCHMARK_URL") or folder / "runs.db"
        self.name = folder.name

    def start(self):
        run = self.gradwatch.start("bench", name=self.name, db=self.db)
        self.log, self.close = run.log, run.finish

    def reader(self):
        run = self.gradwatch.open(self.db).run(self.name)
        return lambda name: run.series(name).values


class TensorBoard:
    """One event a value with `simple_value`, which is what PyTorch's SummaryWriter writes."""

    def __init__(self, folder):
        self.folder = str(folder)

    def start(self):
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.compat.proto.summary_pb2 import Summary
        from tensorboard.summary.writer.event_file_writer import EventFileWriter

        writer = EventFileWriter(self.folder, max_queue_size=1000)

        def log(values, step):
            for tag, value in values.items():
                summary = Summary(value=[Summary.Value(tag=tag, simple_value=value)])
                writer.add_event(Event(wall_time=time.time(), step=step, summary=summary))

        self.log, self.close = log, writer.close

    def reader(self):
        from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
        from tensorboard.compat import tf

        _ = tf.io  # TensorFlow is imported lazily, which is no part of reading

        def read(name):
            events = EventAccumulator(self.folder, size_guidance={"scalars": 0}).Reload()
            return [event.value for event in events.Scalars(name)]

        return read


class MLflow:
    def __init__(self, folder):
        import mlflow

        self.mlflow = mlflow
        mlflow.set_tracking_uri(f"sqlite:///{folder}/mlflow.db")

    def start(self):
        self.mlflow.start_run()
        self.log = lambda values, step: self.mlflow.log_metrics(values, step=step, synchronous=False)

    def store(self, rows):
        """In batches: a step at a time, 100,000 points take it a quarter of an hour."""
        metric, now = self.mlflow.entities.Metric, int(time.time() * 1000)
        metrics = [metric(*item, now, step) for step, row in enumerate(rows) for item in row.items()]
        self.mlflow.MlflowClient().log_batch(self.mlflow.active_run().info.run_id, metrics)

    def close(self):
        self.mlflow.flush_async_logging()
        self.mlflow.end_run()

    def reader(self):
        client = self.mlflow.MlflowClient()
        (run,) = client.search_runs(["0"])
        return lambda name: [metric.value for metric in client.get_metric_history(run.info.run_id, name)]


class Aim:
    def __init__(self, folder):
        import aim

        self.aim, self.folder = aim, str(folder)

    def start(self):
        run = self.aim.Run(repo=self.folder, capture_terminal_logs=False)
        self.log, self.close = lambda values, step: run.track(values, step=step), run.close

    def reader(self):
        from aim.sdk.index_manager import RepoIndexManager
        from aim.storage.context import Context

        repo = self.aim.Repo(self.folder)
        (run_hash,) = repo.list_all_runs()
        RepoIndexManager.get_index_manager(repo).index(run_hash)  # it gives no points before this
        run = repo.get_run(run_hash)
        return lambda name: run.get_metric(name, Context({})).values.sparse_numpy()[1]


class Trackio:
    def __init__(self, folder):
        os.environ["TRACKIO_DIR"] = str(folder)
        import trackio

        self.trackio = trackio

    def start(self):
        run = self.trackio.init("bench", name="run", embed=False, capture_console=False)
        self.log, self.close = run.log, self.trackio.finish

    def reader(self):
        from trackio.sqlite_storage import SQLiteStorage

        return lambda name: [row["value"] for row in SQLiteStorage.get_metric_values("bench", "run", name)]


class Wandb:
    def __init__(self, folder):
        import wandb

        self.wandb, self.folder = wandb, folder

    def start(self):
        settings = self.wandb.Settings(console="off", silent=True)
        self.log = self.wandb.init(project="bench", dir=self.folder, mode="offline", settings=settings).log

    def close(self):
        self.wandb.finish()
        self.wandb.teardown()  # ends its service, so that the service's CPU time is counted

    def reader(self):
        """It has no offline reader. This one only checks what was stored, from its LevelDB-style log."""
        from wandb.proto.wandb_internal_pb2 import Record

        data = next(self.folder.glob("wandb/offline-run-*/*.wandb")).read_bytes()
        items, pieces, at = [], [], 7
        while at + 7 <= len(data):
            if (left := -at % 32768) < 7:
                at += left
            size, kind = struct.unpack_from("<HB", data, at + 4)
            pieces.append(data[at + 7 : at + 7 + size])
            at += 7 + size
            if kind in (1, 4):  # a whole record, or the last piece of one
                items += Record.FromString(b"".join(pieces)).history.item
                pieces = []
        return lambda name: [float(i.value_json) for i in items if name in (i.key, *i.nested_key)]


TRACKERS = {kind.__name__.lower(): kind for kind in (Gradwatch, TensorBoard, MLflow, Aim, Trackio, Wandb)}


def walks(steps, series):
    """Each step's values: float32 random walks, the same in every process."""
    rng, names, state = random.Random(0), names_of(series), array("f", [0] * series)
    for _ in range(steps):
        state = array("f", [value + rng.gauss(0, 1) for value in state])
        yield dict(zip(names, state, strict=True))


def names_of(series):
    return [f"train/metric{number}" for number in range(series)]


def all_cpu():
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def write(make, steps, series, pace=None):
    rows = walks(steps, series) if pace else list(walks(steps, series))  # the widest would take gigabytes
    before, began = resident(), time.perf_counter()
    tracker = make()
    tracker.start()
    result = {"start": time.perf_counter() - began, "added": resident() - before}
    time.sleep(1)  # whatever it does once, in the background
    log, clock, calls = tracker.log, time.perf_counter, []
    cpu, own, began = all_cpu(), time.thread_time(), clock()
    for step, row in enumerate(rows):
        if pace:
            time.sleep(max(0, began + step / pace - clock()))
        called = clock()
        log(row, step)
        calls.append(clock() - called)
    own, seconds = time.thread_time() - own, clock() - began
    tracker.close()
    result["background"] = (all_cpu() - cpu - own) / seconds  # with closing, so that every point is sealed
    return result | {"call": statistics.median(calls or [0]), "cpu": all_cpu() - cpu}


def fill(make, steps, series):
    """Store points in the quickest way, to be read."""
    tracker = make()
    tracker.start()
    if hasattr(tracker, "store"):
        tracker.store(walks(steps, series))
    else:
        for step, row in enumerate(walks(steps, series)):
            tracker.log(row, step)
    tracker.close()
    return {}


def read(make, steps, series, repeats=1):
    """Times reading the first series, and checks that it and the last hold what was logged."""
    reader, names, times = make().reader(), names_of(series), []
    for _ in range(repeats):
        began = time.perf_counter()
        first = reader(names[0])
        times.append(time.perf_counter() - began)
    rows = [{name: row[name] for name in (names[0], names[-1])} for row in walks(steps, series)]
    for name, found in ((names[0], first), (names[-1], reader(names[-1]) if series > 1 else first)):
        assert sorted(map(float, found)) == sorted(row[name] for row in rows), f"{name}: {len(found)} points"
    return {"read": times[0], "again": min(times)}


def memory(make, points):
    """Resident bytes after each tenth of the points."""
    tracker, row, sizes = make(), next(walks(1, 10)), []
    tracker.start()
    for step in range(points // 10):
        row["train/metric0"] = random.random()
        tracker.log(row, step)
        if (step + 1) % (points // 100) == 0:
            sizes.append(resident())
    tracker.close()
    return {"sizes": sizes}


if __name__ == "__main__":
    name, work, folder, arguments = sys.argv[1:]
    sys.path.remove(str(Path(__file__).parent))  # its siblings must not hide a tracker's modules
    result = globals()[work](lambda: TRACKERS[name](Path(folder)), **json.loads(arguments))
    print(f"\nRESULT {json.dumps(result)}", flush=True)
