"""Read one event file, from where the last reading stopped."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from ...db.model import Ints, Points, Record
from ..points import as_seconds, make_points, select
from . import hparams
from .bulk import TagPoints, decode_scalars
from .framing import BLOCK_BYTES, HEADER_BYTES, Block, Damage, read_blocks
from .summaries import records_of
from .tensors import scalar_of
from .writer import OWN_PLUGIN, OWN_WRITER

_KIND_NAMES = {
    "graph_def": "graph",
    "meta_graph_def": "graph",
    "graph_keras_model": "graph",
    "graph_run_metadata": "graph",
    "graph_run_metadata_graph": "graph",
    "tagged_run_metadata": "graph",
    "pr_curves": "PR curve",
    "custom_scalars": "chart layout",
    "histo": "unreadable histogram",
    "histograms": "unreadable histogram",
    "image": "unreadable image",
    "images": "unreadable image",
}


@dataclass
class Stretch:
    """Consecutive events, under their own tags."""

    restart: int | None = None  # the writer resumed from this step, just before these events
    points: Points = field(default_factory=lambda: make_points([], [], [], [], []))
    records: list[Record] = field(default_factory=list)
    config: dict[str, Any] = field(default_factory=dict)
    attachments: list[bytes] = field(default_factory=list)  # what an export carries for gradwatch alone

    def __bool__(self) -> bool:
        return bool(len(self.points) or self.records or self.config or self.attachments)


@dataclass
class Position:
    """All that must be remembered to go on reading a file."""

    offset: int = 0
    plugins: dict[str, str] = field(default_factory=dict)  # only a tag's first event names its plugin
    own: bool = False  # gradwatch wrote the file, so its tags are series names already


class EventReader:
    """Yields stretches in file order, moving `position` past each block that it has yielded."""

    def __init__(self, path: Path, position: Position | None = None) -> None:
        self.path = path
        self.position = position or Position()
        self.damage: list[Damage] = []  # the first few
        self.damage_count = 0
        self.skipped: Counter[str] = Counter()

    def read(self, block_bytes: int = BLOCK_BYTES) -> Iterator[Stretch]:
        with self.path.open("rb") as file:
            for item in read_blocks(file, self.position.offset, block_bytes):
                if isinstance(item, Damage):
                    self._report(item)
                else:
                    yield from self._decode(item)
                self.position.offset = item.end or self.position.offset

    def _report(self, damage: Damage) -> None:
        self.damage_count += 1
        if len(self.damage) < 5:
            self.damage.append(damage)

    def _decode(self, block: Block) -> Iterator[Stretch]:
        tags: dict[str, int] = {}
        columns, others = decode_scalars(block, tags)
        stretches, cuts = [Stretch()], []
        scalars: list[tuple[int, int, int, float, float]] = []
        spans = zip(
            others.tolist(), block.starts[others].tolist(), block.lengths[others].tolist(), strict=True
        )
        for row, start, length in spans:
            try:
                event = Event.FromString(block.data[start : start + length])
                if event.HasField("session_log") and event.session_log.status == SessionLog.START:
                    stretches.append(Stretch(restart=event.step))
                    cuts.append(row)
                for tag, number in self._take(event, stretches[-1]):
                    scalars.append(
                        (row, tags.setdefault(tag, len(tags)), event.step, event.wall_time, number)
                    )
            except (DecodeError, UnicodeDecodeError):
                offset = block.offset + start - HEADER_BYTES
                self._report(Damage(offset, f"the record at byte {offset} is no event; skipped", block.end))
        if scalars:
            columns.append(TagPoints(*(np.array(column) for column in zip(*scalars, strict=True))))
        if columns:
            rows, points = _in_file_order(columns, list(tags))
            bounds = [0, *np.searchsorted(rows, cuts).tolist(), len(rows)]
            for index, stretch in enumerate(stretches):
                stretch.points = select(points, slice(bounds[index], bounds[index + 1]))
        yield from stretches

    def _take(self, event: Any, stretch: Stretch) -> Iterator[tuple[str, float]]:
        """Yield the event's scalars, and put all else that it holds in the stretch."""
        what = event.WhichOneof("what")
        if what == "file_version":
            self.position.own |= event.source_metadata.writer == OWN_WRITER
        elif what in _KIND_NAMES:
            self.skipped[_KIND_NAMES[what]] += 1
        for value in event.summary.value:
            value.tag = value.tag or value.node_name  # TensorFlow 1's tensor summaries
            number = scalar_of(value)
            if number is not None:
                yield value.tag, number
            else:
                self._take_other(value, event, stretch)

    def _take_other(self, value: Any, event: Any, stretch: Stretch) -> None:
        plugin = value.metadata.plugin_data.plugin_name
        if plugin:
            self.position.plugins[value.tag] = plugin
        plugin = self.position.plugins.get(value.tag, "")
        if plugin == hparams.PLUGIN:
            stretch.config |= hparams.config_of(value)
        elif plugin == OWN_PLUGIN:
            stretch.attachments.append(value.metadata.plugin_data.content)
        elif records := records_of(value, plugin, event.step, float(as_seconds(event.wall_time))):
            stretch.records += records
            if records[0].kind == "text" and not self.position.own:
                stretch.config |= hparams.config_in_text(records[0].name, records[0].data["text"])
        else:
            kind = plugin[:40] or value.WhichOneof("value") or "empty summary"
            self.skipped[_KIND_NAMES.get(kind, kind)] += 1


def _in_file_order(columns: list[TagPoints], tags: list[str]) -> tuple[Ints, Points]:
    rows = np.concatenate([column.rows for column in columns])
    order = np.argsort(rows, kind="stable")
    series, steps, times, values = (
        np.concatenate([getattr(column, part) for column in columns])[order]
        for part in ("series", "steps", "times", "values")
    )
    return rows[order], make_points(tags, series, steps, as_seconds(times), values)
