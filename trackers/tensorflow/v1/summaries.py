"""`Run.log_summary`: what a `tf.compat.v1` summary op returns, as points and records."""

from typing import Any

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.summary_pb2 import Summary

from ....db.model import Stepping
from ....formats.events.summaries import records_of
from ....formats.events.tensors import scalar_of
from ...recording.recorder import Recorder

_SCALAR_PLUGINS = ("", "scalars")


def log_summary(recorder: Recorder, summary: Any, step: int | None = None) -> None:
    """Store a summary's scalars, histograms, images and text under their tags, all at one step."""
    scalars: dict[str, float] = {}
    records = []
    for value in _parsed(summary).value:
        plugin = value.metadata.plugin_data.plugin_name
        if plugin in _SCALAR_PLUGINS and (number := scalar_of(value)) is not None:
            scalars[value.tag] = number
        else:
            records += records_of(value, plugin, 0, 0.0)
    if not scalars and not records:
        return
    at = recorder.steps.place([*scalars, *((record.kind, record.name) for record in records)], step)
    stepping = Stepping(step is not None)
    recorder.write(scalars, at, stepping)
    for record in records:
        recorder.record(record.kind, record.name, record.data, record.blob, at, stepping=stepping)


def _parsed(summary: Any) -> Any:
    if type(summary).__name__ == "Summary":
        summary = summary.SerializeToString()  # TensorFlow and TensorBoard each have their own class for it
    elif hasattr(summary, "numpy"):
        summary = summary.numpy()
    if not isinstance(summary, bytes):
        raise TypeError(
            "log_summary() needs the bytes that Session.run returns for a summary op, or a Summary, "
            f"but got {type(summary).__name__}. For plain numbers, use run.log."
        )
    try:
        return Summary.FromString(summary)
    except DecodeError:
        raise ValueError(
            f"log_summary() got {len(summary):,} bytes that are no serialized Summary. "
            "Pass the result of an op such as tf.compat.v1.summary.merge_all()."
        ) from None
