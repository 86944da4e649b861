"""Event files written and read with TensorBoard's own code, and a short way to see what an import gave."""

import io
import itertools

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

import gradwatch

START = 1_700_000_000
_seconds = itertools.count(START)


def scalar(tag, step, value, time=None):
    summary = Summary(value=[Summary.Value(tag=tag, simple_value=value)])
    return Event(wall_time=next(_seconds) if time is None else time, step=step, summary=summary)


def curve(tag, steps, value=None):
    """Each point's value is its step, unless one is given."""
    return [scalar(tag, step, step if value is None else value) for step in steps]


def restart(step):
    return Event(wall_time=START, step=step, session_log=SessionLog(status=SessionLog.START))


def framed(*events):
    data = io.BytesIO()
    writer = RecordWriter(data)
    for event in events:
        writer.write(event if isinstance(event, bytes) else event.SerializeToString())
    return data.getvalue()


def write_events(folder, *events):
    """A new file that sorts after all earlier ones."""
    moment = next(_seconds)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"events.out.tfevents.{moment}.host"
    path.write_bytes(framed(Event(wall_time=moment, file_version="brain.Event:2"), *events))
    return path


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def points(run, name, **options):
    series = run.series(name, **options)
    return list(zip(series.steps.tolist(), series.values.tolist(), strict=True))


def stored(db=None):
    """Every run's points, by run name and series name."""
    return {run.name: {name: points(run, name) for name in run.names()} for run in gradwatch.open(db).runs()}


def imported(*paths, **options):
    gradwatch.import_logs(*paths, **options)
    return stored(options.get("db"))


def tensorboard_reads(folder):
    """The scalars of one folder as TensorBoard's Python back end has them, none sampled away."""
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray

    accumulator = EventAccumulator(str(folder), tensor_size_guidance={"scalars": 0}).Reload()
    return {
        tag: [(event.step, float(make_ndarray(event.tensor_proto))) for event in accumulator.Tensors(tag)]
        for tag in accumulator.PluginTagToContent("scalars")
    }
