"""The tables, as the newest migration leaves them. `docs/storage.md` describes each."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    event,
)

from .column_types import FloatBits, JsonText, SafeText

REVISION = "0001"
VERSION_TABLE = "gradwatch_version"
BAND_SERIES = 1000  # a tail holds the series whose number, divided by this, is its `band`
GAP = " gap"  # after a token in `journals`: some of that journal, before `segment`, was not folded here
_IDS_A_QUERY = 900  # under the oldest SQLite's limit on parameters

metadata = MetaData()


def _run_id(*, primary_key: bool = False) -> Column[str]:
    return Column("run_id", Text, ForeignKey("runs.id"), nullable=False, primary_key=primary_key)


def _serial() -> Column[int]:
    """A key that grows in the order of insertion. SQLite only counts up a plain INTEGER."""
    return Column("serial", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _summary() -> list[Column[Any]]:
    return [
        Column("count", BigInteger, nullable=False),
        Column("nonfinite", BigInteger, nullable=False),
        Column("first_step", BigInteger),
        Column("last_step", BigInteger),
        Column("last", FloatBits),
        Column("min", Double),
        Column("min_step", BigInteger),
        Column("max", Double),
        Column("max_step", BigInteger),
    ]


runs = Table(
    "runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("project", SafeText, nullable=False),
    Column("number", Integer, nullable=False),
    Column("name", SafeText, nullable=False),
    Column("group_name", SafeText),
    Column("config", JsonText, nullable=False),
    Column("tags", JsonText, nullable=False),
    Column("notes", SafeText, nullable=False),
    Column("source", SafeText),
    Column("created", Double, nullable=False),
    Column("updated", Double, nullable=False),
    Column("trashed", Double),
    Column("last_step", BigInteger),
    Column("revision", BigInteger, nullable=False),
    Index("runs_by_project", "project", "number"),
    Index("runs_by_name", "name"),
)
_by_source = Index("runs_by_source", runs.c.source)


@event.listens_for(runs, "before_create")
def _hash_sources(_: Table, connection: Connection, **__: Any) -> None:
    """A source can be too long for PostgreSQL's B-tree. Saying so in `Index` would slow every start by
    importing that dialect."""
    if connection.dialect.name == "postgresql":
        _by_source.dialect_options["postgresql"]["using"] = "hash"


attempts = Table(
    "attempts",
    metadata,
    _run_id(primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("token", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("started", Double, nullable=False),
    Column("heartbeat", Double, nullable=False),
    Column("ended", Double),
    Column("first_step", BigInteger),
    Column("last_step", BigInteger),
    Column("rewound_to", BigInteger),
    Column("dropped", BigInteger, nullable=False),
    Column("process", JsonText, nullable=False),
    Column("error", SafeText),
    Column("environment", JsonText, nullable=False),
)

journals = Table(
    "journals",
    metadata,
    _run_id(primary_key=True),
    Column("token", Text, primary_key=True),
    Column("attempt", Integer, nullable=False),
    Column("segment", Integer, nullable=False),
    Column("folded_bytes", BigInteger, nullable=False),
)

series = Table(
    "series",
    metadata,
    _run_id(primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("name", SafeText, nullable=False),
    Column("meta", JsonText, nullable=False),
    Column("sampled", Boolean, nullable=False),
    Column("attempt", Integer),  # the latest that gave it a point; NULL if it was only defined
    *_summary(),
    Index("series_by_name", "run_id", "name", unique=True),
)

chunks = Table(
    "chunks",
    metadata,
    _serial(),
    _run_id(),
    Column("series", Integer, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("superseded", Boolean, nullable=False),
    *_summary(),
    # The blobs come last, so that SQLite reads a summary without touching their pages.
    Column("outline", LargeBinary),
    Column("data", LargeBinary, nullable=False),
    Index("chunks_by_series", "run_id", "series", "serial"),
)

tails = Table(
    "tails",
    metadata,
    _serial(),
    _run_id(),
    Column("attempt", Integer, nullable=False),
    Column("band", Integer, nullable=False),
    Column("count", BigInteger, nullable=False),
    Column("data", LargeBinary, nullable=False),
    Index("tails_by_band", "run_id", "band"),
    sqlite_autoincrement=True,  # readers cache tails by serial, so one must never be used again
)

records = Table(
    "records",
    metadata,
    _serial(),
    _run_id(),
    Column("attempt", Integer, nullable=False),
    Column("kind", Text, nullable=False),
    Column("name", SafeText, nullable=False),
    Column("step", BigInteger, nullable=False),
    Column("time", Double, nullable=False),
    Column("stepping", Integer, nullable=False),
    Column("superseded", Boolean, nullable=False),
    Column("data", LargeBinary, nullable=False),
    Column("blob", LargeBinary, nullable=False),
    Index("records_by_name", "run_id", "kind", "name", "step"),
)

facts = Table(
    "facts",
    metadata,
    _run_id(primary_key=True),
    Column("name", SafeText, primary_key=True),
    Column("value", JsonText, nullable=False),
)

caches = Table(
    "caches",
    metadata,
    _run_id(primary_key=True),
    Column("name", Text, primary_key=True),
    Column("revision", BigInteger, nullable=False),
    Column("value", JsonText, nullable=False),
)

RUN_DATA = (attempts, journals, series, chunks, tails, records, facts, caches)


def in_groups(ids: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Split the values of an IN clause."""
    for start in range(0, len(ids), _IDS_A_QUERY):
        yield ids[start : start + _IDS_A_QUERY]
