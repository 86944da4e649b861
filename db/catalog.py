"""Queries on runs and attempts: listing, editing and deleting. None of them reads a point."""

import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, delete, func, select, update

from . import schema
from .liveness import STALE_AFTER, is_alive
from .model import Attempt, RunInfo, Status
from .schema import attempts, caches, facts, runs

_IDS_A_QUERY = 900  # under the oldest SQLite's limit on parameters


def in_groups(ids: Sequence[Any]) -> Iterator[Sequence[Any]]:
    for start in range(0, len(ids), _IDS_A_QUERY):
        yield ids[start : start + _IDS_A_QUERY]


def list_runs(connection: Connection, *, trashed: bool = False, **equal: str | None) -> list[RunInfo]:
    """The runs whose columns have the values given (None matches any), oldest first."""
    other = attempts.alias()
    of_this_run = other.c.run_id == runs.c.id
    latest = select(func.max(other.c.number)).where(of_this_run).correlate(runs).scalar_subquery()
    dropped = select(func.sum(other.c.dropped)).where(of_this_run).correlate(runs).scalar_subquery()
    about = (attempts.c.status, attempts.c.error, attempts.c.process, attempts.c.heartbeat)
    query = (
        select(runs, *about, dropped.label("dropped"))
        .join_from(runs, attempts, (attempts.c.run_id == runs.c.id) & (attempts.c.number == latest))
        .where(runs.c.trashed.is_not(None) if trashed else runs.c.trashed.is_(None))
        .where(*(runs.c[column] == value for column, value in equal.items() if value is not None))
        .order_by(runs.c.created, runs.c.number, runs.c.id)
    )
    return [
        RunInfo(
            id=row.id,
            project=row.project,
            number=row.number,
            name=row.name,
            group=row.group_name,
            status=_status(row),
            error=row.error,
            config=row.config,
            tags=tuple(row.tags),
            notes=row.notes,
            created=row.created,
            updated=row.updated,
            last_step=row.last_step,
            revision=row.revision,
            dropped=int(row.dropped),
            source=row.source,
        )
        for row in connection.execute(query)
    ]


def list_projects(connection: Connection) -> list[str]:
    """The project with the latest activity comes first."""
    query = select(runs.c.project).where(runs.c.trashed.is_(None)).group_by(runs.c.project)
    return list(connection.scalars(query.order_by(func.max(runs.c.updated).desc())))


def lock_project(connection: Connection, project: str) -> None:
    """Have the runs of a project be created one at a time. SQLite's one write lock does that anyway."""
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(zlib.crc32(project.encode(errors="replace")))))


def next_number(connection: Connection, project: str) -> int:
    highest: int | None = connection.scalar(select(func.max(runs.c.number)).where(runs.c.project == project))
    return 0 if highest is None else highest + 1


def revision(connection: Connection) -> tuple[float, ...]:
    """A value that differs after any change to any run."""
    totals = select(func.count(), func.sum(runs.c.revision), func.max(runs.c.created))
    return tuple(float(total or 0) for total in connection.execute(totals).one())


def list_attempts(connection: Connection, run_id: str) -> list[Attempt]:
    """One that was resumed without having said how it ended counts as ended at its last sign of life."""
    query = select(attempts).where(attempts.c.run_id == run_id).order_by(attempts.c.number)
    rows = connection.execute(query).all()
    return [
        Attempt(
            number=row.number,
            status=_status(row),
            started=row.started,
            ended=row.heartbeat if row.ended is None and row is not rows[-1] else row.ended,
            first_step=row.first_step,
            last_step=row.last_step,
            rewound_to=row.rewound_to,
            error=row.error,
            dropped=row.dropped,
            environment=row.environment,
        )
        for row in rows
    ]


def live_writer(connection: Connection, run_id: str) -> Mapping[str, Any] | None:
    """The process that is certainly still writing the run, if there is one."""
    running = select(attempts.c.process).where(attempts.c.run_id == run_id, attempts.c.status == "running")
    return next((process for process in connection.scalars(running) if is_alive(process)), None)


def read_facts(connection: Connection, run_id: str) -> dict[str, Any]:
    rows = connection.execute(select(facts.c.name, facts.c.value).where(facts.c.run_id == run_id))
    return {row.name: row.value for row in rows}


def read_cache(connection: Connection, run_ids: Sequence[str], name: str) -> dict[str, tuple[int, Any]]:
    query = select(caches.c.run_id, caches.c.revision, caches.c.value).where(caches.c.name == name)
    return {
        run_id: (revision, value)
        for group in in_groups(run_ids)
        for run_id, revision, value in connection.execute(query.where(caches.c.run_id.in_(group)))
    }


def write_cache(connection: Connection, name: str, entries: Mapping[str, tuple[int, Any]]) -> None:
    for group in in_groups(sorted(entries)):
        ids = _lock(connection, runs.c.id.in_(group))
        connection.execute(delete(caches).where(caches.c.run_id.in_(ids), caches.c.name == name))
        rows = [{"run_id": i, "name": name, "revision": entries[i][0], "value": entries[i][1]} for i in ids]
        if rows:
            connection.execute(caches.insert(), rows)


def edit_runs(connection: Connection, run_ids: Sequence[str], **values: Any) -> int:
    """Set columns, and return how many of the runs exist."""
    statement = update(runs).values(**values, revision=runs.c.revision + 1)
    return sum(connection.execute(statement.where(runs.c.id.in_(ids))).rowcount for ids in in_groups(run_ids))


def trashed_before(connection: Connection, moment: float) -> list[str]:
    return list(connection.scalars(select(runs.c.id).where(runs.c.trashed <= moment)))


def delete_runs(connection: Connection, run_ids: Sequence[str]) -> None:
    for group in in_groups(sorted(run_ids)):
        _lock(connection, runs.c.id.in_(group))
        for table in schema.RUN_DATA:
            connection.execute(delete(table).where(table.c.run_id.in_(group)))
        connection.execute(delete(runs).where(runs.c.id.in_(group)))


def _lock(connection: Connection, which: ColumnElement[bool]) -> list[str]:
    return list(connection.scalars(select(runs.c.id).where(which).order_by(runs.c.id).with_for_update()))


def _status(attempt: Row[*tuple[Any, ...]]) -> Status:
    """A stale heartbeat is judged on each reading and never stored, since the run may only be slow."""
    status: Status = attempt.status
    if status != "running":
        return status
    alive = is_alive(attempt.process)
    if alive is None:
        alive = time.time() - attempt.heartbeat < STALE_AFTER
    return "running" if alive else "killed"
