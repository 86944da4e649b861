"""The first format."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _required(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


def _key(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


def _run_id(*, primary_key: bool = False) -> sa.Column[str]:
    return sa.Column("run_id", sa.Text, sa.ForeignKey("runs.id"), nullable=False, primary_key=primary_key)


def _serial() -> sa.Column[int]:
    return sa.Column("serial", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)


def _summary() -> list[sa.Column[Any]]:
    return [
        _required("count", sa.BigInteger),
        _required("nonfinite", sa.BigInteger),
        *(sa.Column(name, sa.BigInteger) for name in ("first_step", "last_step", "last")),
        sa.Column("min", sa.Double),
        sa.Column("min_step", sa.BigInteger),
        sa.Column("max", sa.Double),
        sa.Column("max_step", sa.BigInteger),
    ]


def upgrade() -> None:
    op.create_table(
        "runs",
        _key("id", sa.Text),
        _required("project", sa.Text),
        _required("number", sa.Integer),
        _required("name", sa.Text),
        sa.Column("group_name", sa.Text),
        *(_required(name, sa.Text) for name in ("config", "tags", "notes")),
        sa.Column("source", sa.Text),
        _required("created", sa.Double),
        _required("updated", sa.Double),
        sa.Column("trashed", sa.Double),
        sa.Column("last_step", sa.BigInteger),
        _required("revision", sa.BigInteger),
    )
    op.create_index("runs_by_project", "runs", ["project", "number"])
    op.create_index("runs_by_name", "runs", ["name"])
    op.create_index("runs_by_source", "runs", ["source"], postgresql_using="hash")
    op.create_table(
        "attempts",
        _run_id(primary_key=True),
        _key("number", sa.Integer),
        _required("token", sa.Text),
        _required("status", sa.Text),
        _required("started", sa.Double),
        _required("heartbeat", sa.Double),
        sa.Column("ended", sa.Double),
        *(sa.Column(name, sa.BigInteger) for name in ("first_step", "last_step", "rewound_to")),
        _required("dropped", sa.BigInteger),
        _required("process", sa.Text),
        sa.Column("error", sa.Text),
        _required("environment", sa.Text),
    )
    op.create_table(
        "journals",
        _run_id(primary_key=True),
        _key("token", sa.Text),
        _required("attempt", sa.Integer),
        _required("segment", sa.Integer),
        _required("folded_bytes", sa.BigInteger),
    )
    op.create_table(
        "series",
        _run_id(primary_key=True),
        _key("number", sa.Integer),
        _required("name", sa.Text),
        _required("meta", sa.Text),
        _required("sampled", sa.Boolean),
        sa.Column("attempt", sa.Integer),
        *_summary(),
    )
    op.create_index("series_by_name", "series", ["run_id", "name"], unique=True)
    op.create_table(
        "chunks",
        _serial(),
        _run_id(),
        _required("series", sa.Integer),
        _required("attempt", sa.Integer),
        _required("superseded", sa.Boolean),
        *_summary(),
        sa.Column("outline", sa.LargeBinary),
        _required("data", sa.LargeBinary),
    )
    op.create_index("chunks_by_series", "chunks", ["run_id", "series", "serial"])
    op.create_table(
        "tails",
        _serial(),
        _run_id(),
        _required("attempt", sa.Integer),
        _required("band", sa.Integer),
        _required("count", sa.BigInteger),
        _required("data", sa.LargeBinary),
        sqlite_autoincrement=True,
    )
    op.create_index("tails_by_band", "tails", ["run_id", "band"])
    op.create_table(
        "records",
        _serial(),
        _run_id(),
        _required("attempt", sa.Integer),
        _required("kind", sa.Text),
        _required("name", sa.Text),
        _required("step", sa.BigInteger),
        _required("time", sa.Double),
        _required("stepping", sa.Integer),
        _required("superseded", sa.Boolean),
        _required("data", sa.LargeBinary),
        _required("blob", sa.LargeBinary),
    )
    op.create_index("records_by_name", "records", ["run_id", "kind", "name", "step"])
    op.create_table("facts", _run_id(primary_key=True), _key("name", sa.Text), _required("value", sa.Text))
    op.create_table(
        "caches",
        _run_id(primary_key=True),
        _key("name", sa.Text),
        _required("revision", sa.BigInteger),
        _required("value", sa.Text),
    )
