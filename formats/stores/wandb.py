"""A run's folder under `wandb/`. Its `.wandb` file has all that was logged, as the package's messages."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

from google.protobuf.message import DecodeError

from ...core.errors import FormatError
from ...core.limits import MAX_STEP, MAX_TEXT_LENGTH
from ...db.model import Record
from ..events.summaries import describe_image
from ..json_text import parse_json
from ..limits import MAX_RECORD_BYTES
from ..settings import flatten
from ..wandb_rules import MetricRules, counts_epochs, leaves, nested
from .model import STRETCH_POINTS, About, Point, StoredRun, Stretch, points_of
from .wandb_records import MAGIC, read_records

SUMMARY = "wandb-summary.json"
SUMMARY_ONLY = (
    "it has only the run's last values. The curves are in the .wandb file of the run's folder, so import "
    "that folder"
)
_INTERRUPTED = 255  # the exit code after Ctrl-C
_AGGREGATES = (".min", ".max", ".mean", ".last", ".first", ".best")
_STRETCH_BYTES = 2**25  # of pictures
_FIRST_RECORDS = 20  # among which one describes the run

Row = dict[str, Any]


def is_run_folder(folder: Path, names: set[str]) -> bool:
    return any(name.endswith(".wandb") and name.startswith("run-") for name in names)


def files_of(folder: Path) -> list[Path]:
    return sorted(folder.glob("run-*.wandb"))


def read_folder(folder: Path, stamp: str) -> list[StoredRun]:
    return [run for path in files_of(folder) for run in read_file(path, stamp)]


def read_file(path: Path, stamp: str) -> list[StoredRun]:
    with path.open("rb") as file:
        if not (start := file.read(len(MAGIC))):
            raise FormatError(f"{path.name} is empty")
        if start != MAGIC:
            raise FormatError(f"{path.name} is not as W&B writes it. A Git LFS pointer needs `git lfs pull`")
    try:
        # Some versions tell their makers when they are imported.
        with patch.dict(os.environ, WANDB_ERROR_REPORTING="false"):
            message = import_module("wandb.proto.wandb_internal_pb2").Record
    except ImportError:
        raise FormatError(
            f"the run is in {path.name}, which only the wandb package can read. Install it: pip install wandb"
        ) from None
    for record, _ in itertools.islice(_messages(path, message, 0, []), _FIRST_RECORDS):
        if record.HasField("run"):
            return [_Run(path, message, record.run, stamp)]
    raise FormatError(f"{path.name} ends before it describes a run")


class _Run(StoredRun):
    def __init__(self, path: Path, message: Any, run: Any, stamp: str) -> None:
        started = run.start_time.seconds + run.start_time.nanos / 1e9
        about = About(run.run_id, run.project or None, started)
        super().__init__(f"wandb:{run.project}/{run.run_id}", repr(started), about, stamp)
        self._path, self._message = path, message
        self._describe(run)

    def read(self, cursor: dict[str, Any]) -> Iterator[Stretch]:
        """Steps are those of W&B's charts: `_step`, unless `define_metric` has named another value."""
        self._cursor, self._rules = cursor, MetricRules(cursor.setdefault("metrics", {}))
        if "offset" in cursor:
            self.about.config.clear()  # its first state, which later records may have changed
        damaged: list[int] = []
        rows: list[Row] = []
        size = 0
        for record, offset in _messages(self._path, self._message, cursor.get("offset", 0), damaged):
            cursor["offset"] = offset
            if row := self._take(record):
                rows.append(row)
                size += len(row)
            if size >= STRETCH_POINTS:
                yield from self._stretches(rows)
                rows, size = [], 0
        if summary := cursor.pop("summary", None):  # as the script left it
            rows.append(summary | cursor["last"] | {"_summary": True})
        yield from self._stretches(rows)
        if damaged:
            self.notes.append(f"{len(damaged):,} corrupt stretch(es) were skipped, from byte {damaged[0]:,}")

    def _take(self, record: Any) -> Row | None:
        about, last = (
            self.about,
            self._cursor.setdefault("last", {"_step": 0, "_timestamp": self.about.started}),
        )
        kind, summary = record.WhichOneof("record_type"), self._cursor.setdefault("summary", {})
        if kind == "history":
            row = {"_step": record.history.step.num, **dict(leaves(_nested(record.history.item)))}
            last.update({key: row[key] for key in last if isinstance(row.get(key), int | float)})
            for key in summary.keys() & row.keys():
                del summary[key]
            return {**row, **last}
        if kind == "summary":
            own = [item for item in record.summary.update if not getattr(item, "latest_from_history", False)]
            summary |= {key: value for key, value in leaves(_nested(own)) if not key.startswith("_")}
        elif kind == "run":
            self._describe(record.run)
        elif kind == "config":
            about.config |= _config(record.config.update)
        elif kind == "metric":
            metric = record.metric
            self._rules.define(metric.name or metric.glob_name, metric.step_metric or None, None)
        elif kind == "exit":
            code = record.exit.exit_code
            about.status = "interrupted" if code == _INTERRUPTED else "failed" if code else "finished"
            about.error = f"The program ended with status {code}." if about.status == "failed" else None
            runtime = record.exit.runtime or getattr(record.exit, "relative_time_ms", 0) / 1000
            about.ended = max(about.started + runtime, last["_timestamp"])
        elif kind == "artifact" and not record.artifact.type.startswith(("run_table", "wandb-")):
            self.left_out["artifact"] += 1
        return None

    def _describe(self, run: Any) -> None:
        about = self.about
        about.name, about.group = run.display_name or run.run_id, run.run_group or None
        about.tags, about.notes = [*run.tags, *filter(None, [run.job_type])], run.notes
        about.config |= _config(run.config.update)

    def _stretches(self, rows: list[Row]) -> Iterator[Stretch]:
        axes, known = self._cursor.setdefault("axes", {}), self._cursor.setdefault("tags", {})
        for axis in self._rules.axes():  # one with fractions, such as seconds, cannot give steps
            values = [row[axis] for row in rows if axis in row]
            if values and axis not in axes:
                axes[axis] = {"whole": all(map(_is_whole, values)), "value": None}
        points: list[Point] = []
        records: list[Record] = []
        in_epochs, size = set(), 0
        for row in rows:
            for axis, state in axes.items():
                state["value"] = row[axis] if state["whole"] and _is_whole(row.get(axis)) else state["value"]
            for tag, value in row.items():
                if tag.startswith("_"):
                    continue
                axis = self._rules.axis_of(tag) or ""
                along = axes.get(axis, {}).get("value")
                step, time = int(row["_step"] if along is None else along), row["_timestamp"]
                if along is not None and counts_epochs(axis):
                    in_epochs.add(tag)
                if "_summary" not in row:
                    known[tag] = float(value) if isinstance(value, int | float) else None
                elif tag.rpartition(".")[0] in known and tag.endswith(_AGGREGATES):
                    continue  # which W&B has worked out from the curve
                elif tag in known:  # a value in place of the curve's last, which is not a point of it
                    if not isinstance(value, int | float) or repr(float(value)) == repr(known[tag]):
                        continue
                    tag = f"summary/{tag}"
                if isinstance(value, int | float):
                    points.append((tag, step, time, value))
                elif value is not None:
                    new = self._records(tag, step, time, value)
                    records += new
                    size += sum(len(record.blob) for record in new)
            if size > _STRETCH_BYTES:
                yield Stretch(points_of(points), records, frozenset(in_epochs))
                points, records, size = [], [], 0
        yield Stretch(points_of(points), records, frozenset(in_epochs))

    def _records(self, tag: str, step: int, time: float, value: Any) -> list[Record]:
        if isinstance(value, str):
            return [Record("text", tag, step, time, {"text": value[:MAX_TEXT_LENGTH]})]
        kind = str(value.get("_type")) if isinstance(value, dict) else "list"
        if kind == "histogram" and (edges := _edges(value)):
            return [Record("histogram", tag, step, time, {"edges": edges, "counts": value["values"]})]
        files = [value.get("path")] if kind == "image-file" else []
        captions = [value.get("caption")] if files else []
        if kind == "images/separated":
            files, captions = value.get("filenames", []), value.get("captions") or []
        records = []
        for index, (file, caption) in enumerate(itertools.zip_longest(files, captions[: len(files)])):
            if about := describe_image(picture := self._media(str(file))):
                name = tag if kind == "image-file" else f"{tag}/{index}"
                data = about | ({"caption": str(caption)} if caption else {})
                records.append(Record("image", name, step, time, data, picture))
        if not records:
            self.left_out[kind.removesuffix("-file").partition("/")[0]] += 1
        return records

    def _media(self, name: str) -> bytes:
        """The log names the file, which must lie in the run's own folder."""
        folder = (self._path.parent / "files").resolve()
        path = (folder / name.replace("\\", "/")).resolve()
        usable = path.is_relative_to(folder) and path.is_file() and path.stat().st_size <= MAX_RECORD_BYTES
        return path.read_bytes() if usable else b""


def _messages(path: Path, message: Any, offset: int, damaged: list[int]) -> Iterator[tuple[Any, int]]:
    with path.open("rb") as file:
        for data, end in read_records(file, offset, damaged):
            try:
                yield message.FromString(data), end
            except DecodeError:
                damaged.append(end - len(data))


def _nested(items: Iterable[Any]) -> dict[str, Any]:
    """An item has either a key, or the path of keys to a nested value."""
    return nested((item.nested_key or [item.key], parse_json(item.value_json)) for item in items)


def _config(items: Iterable[Any]) -> dict[str, Any]:
    return flatten({key: value for key, value in _nested(items).items() if key != "_wandb"})


def _edges(histogram: Mapping[str, Any]) -> list[float] | None:
    counts, edges = histogram.get("values"), histogram.get("bins")
    if packed := histogram.get("packedBins"):  # as `watch` writes them
        edges = [packed["min"] + packed["size"] * index for index in range(packed["count"] + 1)]
    if not (isinstance(counts, list) and isinstance(edges, list) and len(edges) == len(counts) + 1):
        return None
    return (
        edges if all(isinstance(x, int | float) and abs(x) < float("inf") for x in edges + counts) else None
    )


def _is_whole(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) <= MAX_STEP and value == int(value)
